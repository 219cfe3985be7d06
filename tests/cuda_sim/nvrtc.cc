// A stand-in for NVRTC. Its "PTX" and its "cubin" are the source as plain C++, which the simulated driver compiles.

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

namespace {

using std::string;

enum Status { kSuccess = 0, kInvalidOption = 5 };
constexpr int kArchitectures[] = {52, 70, 75, 80, 86, 90};

constexpr char kCubin[] = "// cubin\n";

struct Program {
  string source, translated;
  bool is_cubin = false;
};

bool is_word(char c) { return isalnum(static_cast<unsigned char>(c)) || c == '_'; }

// Just past the parenthesis that closes the one at `open`.
size_t closing(const string& text, size_t open) {
  size_t at = open + 1;
  for (int depth = 1; depth > 0; ++at) depth += (text.at(at) == '(') - (text.at(at) == ')');
  return at;
}

// Turns `("a.b %0, [%1], 4;" : "=r"(x) : "l"(y))` into `irc_sim::ptx::a_b((x), (y), 4)`. The tensor cores have too
// many instructions for a function each, so theirs become `irc_sim::tensor_cores("a.b", (x), (y), 4)`.
string instruction(const string& parts) {
  size_t start = parts.find('"') + 1, end = parts.find('"', start);
  std::vector<string> operands;
  for (size_t at = end; (at = parts.find('(', at)) != string::npos; at += operands.back().size()) {
    operands.push_back(parts.substr(at, closing(parts, at) - at));
  }
  size_t space = parts.find_first_of(" ;", start);
  string opcode = parts.substr(start, space - start), call = "irc_sim::ptx::" + opcode + "(";
  std::replace(call.begin(), call.end(), '.', '_');
  if (opcode.find(".sync.aligned") != string::npos) call = "irc_sim::tensor_cores(\"" + opcode + "\",";
  for (size_t at = space; at < end; ++at) {
    if (parts[at] == '%') {
      size_t digits;
      call += operands.at(std::stoul(parts.substr(at + 1), &digits));
      at += digits;
    } else if (!strchr("[]{};", parts[at])) {
      call += parts[at];
    }
  }
  return call + ")";
}

// What the driver finds the kernel by. `at` is just past its `__global__`.
string entry(const string& source, size_t at, const string& section) {
  string bound = "1024";
  size_t open = source.find('(', at);
  if (source.find("__launch_bounds__", at) < open) {
    bound = std::to_string(atoi(source.c_str() + open + 1));
    open = source.find('(', closing(source, open));
  }
  size_t start = source.rfind(' ', open) + 1;
  string name = source.substr(start, open - start), limits = "__start_" + section + ", __stop_" + section;
  return "{\"" + name + "\", irc_sim::call<::" + name + ">, irc_sim::count(::" + name + "), " + bound + ", " + limits +
         "},\n";
}

string translate(const string& source) {
  string text, declarations, entries, section;
  int kernels = 0;
  for (size_t at = 0, end; at < source.size(); at = end) {
    for (end = at + 1; is_word(source[at]) && is_word(source[end]);) ++end;
    string word = source.substr(at, end - at);
    if (word == "asm") {
      size_t open = source.find('(', at);
      end = closing(source, open);
      word = instruction(source.substr(open, end - open));
    } else if (word == "__global__") {
      // Each kernel's shared arrays get a section, so that the driver can measure and spoil them.
      section = "irc_shared_" + std::to_string(kernels++);
      declarations +=
          "extern __attribute__((weak)) unsigned char __start_" + section + "[], __stop_" + section + "[];\n";
      entries += entry(source, end, section);
    } else if (word == "__shared__") {
      word = "static __attribute__((section(\"" + section + "\")))";
    }
    text += word;
  }
  return text + "\n" + declarations +
         "extern __attribute__((visibility(\"default\"))) const irc_sim::Kernel irc_kernels[] = {\n" + entries +
         "{}};\n";
}

}  // namespace

extern "C" {

Status nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return kSuccess;
}

Status nvrtcGetSupportedArchs(int* all) {
  std::copy(std::begin(kArchitectures), std::end(kArchitectures), all);
  return kSuccess;
}

Status nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  *program = new Program{source, ""};
  return kSuccess;
}

Status nvrtcDestroyProgram(Program** program) {
  delete *program;
  return kSuccess;
}

Status nvrtcCompileProgram(Program* program, int count, const char** options) {
  const string prefix = "--gpu-architecture=";
  int architecture = kArchitectures[0];
  for (const string& option : std::vector<string>(options, options + count)) {
    if (option.rfind(prefix, 0) == 0) {
      architecture = atoi(option.c_str() + option.find('_') + 1);
      program->is_cubin = option.compare(prefix.size(), 3, "sm_") == 0;
    } else if (option != "--std=c++17") {
      return kInvalidOption;
    }
  }
  program->translated = "#define __CUDA_ARCH__ " + std::to_string(architecture * 10) + "\n#include \"kernel.h\"\n" +
                        translate(program->source);
  return kSuccess;
}

Status nvrtcGetPTXSize(Program* program, size_t* size) {
  *size = program->translated.size() + 1;
  return kSuccess;
}

Status nvrtcGetPTX(Program* program, char* text) {
  strcpy(text, program->translated.c_str());
  return kSuccess;
}

// Only a real architecture gives machine code. The driver knows it by its first line.
Status nvrtcGetCUBINSize(Program* program, size_t* size) {
  *size = program->is_cubin ? strlen(kCubin) + program->translated.size() + 1 : 0;
  return kSuccess;
}

Status nvrtcGetCUBIN(Program* program, char* image) {
  if (program->is_cubin) strcpy(image, (kCubin + program->translated).c_str());
  return kSuccess;
}

Status nvrtcGetProgramLogSize(Program*, size_t* size) {
  *size = 1;
  return kSuccess;
}

Status nvrtcGetProgramLog(Program*, char* text) {
  *text = 0;
  return kSuccess;
}
}
