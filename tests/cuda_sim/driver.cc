// A stand-in for the CUDA driver, with the limits of an sm_86 device. It reads these variables:
//
//   CUDA_SIM_DEVICES  how many devices there are
//   CUDA_SIM_MEMORY   the bytes of memory that each has
//   CUDA_SIM_FLAGS    more flags for g++
//   CUDA_SIM_OLD      if it is 1, the driver is older than NVRTC and so refuses its PTX
//   CUDA_SIM_TRACE    a file that gets a line for each allocation, copy, launch and launch of a graph

#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "threads.h"

namespace {

using irc_sim::Guarded;
using irc_sim::Kernel;
using std::string;

enum Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kUnsupportedPtxVersion = 222,
  kInvalidHandle = 400,
  kNotFound = 500,
  kLaunchFailed = 719,
};

constexpr int kDefaultShared = 48 << 10, kMostShared = 99 << 10;

struct Function {
  const Kernel* kernel;
  int allowed_shared;
  intptr_t device;

  int static_shared() const { return kernel->shared_end - kernel->shared_start; }
};

struct Launch {
  const Kernel* kernel;
  irc_sim::Index blocks, threads;
  unsigned shared;
  // irc gives each argument eight bytes.
  std::vector<irc_sim::Word> words;
};

using Graph = std::vector<Launch>;

// Any stream but the default one is only for capturing.
struct Stream {
  Graph* captured;
};

bool is_initialized;
// What a call that needs a context answers. A kernel's failure stays, as it does on a device.
Status context = kInvalidContext;
// The current context, which is the number of its device plus one, and how many are retained.
intptr_t current;
int retained;
std::map<uintptr_t, Guarded> allocations;
size_t used;

size_t setting(const char* name, size_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }
int device_count() { return setting("CUDA_SIM_DEVICES", 1); }
size_t memory() { return setting("CUDA_SIM_MEMORY", size_t(4) << 30); }

void trace(const string& what, size_t number) {
  const char* path = getenv("CUDA_SIM_TRACE");
  if (FILE* file = path ? fopen(path, "a") : nullptr) {
    fprintf(file, "%s %zu\n", what.c_str(), number);
    fclose(file);
  }
}

Status copy(const char* what, uintptr_t on_device, void* to, const void* from, size_t size) {
  if (context) return context;
  auto found = allocations.upper_bound(on_device);
  if (found == allocations.begin()) return kInvalidValue;
  --found;
  if (on_device - found->first + size > found->second.size) return kInvalidValue;
  trace(what, size);
  memcpy(to, from, size);
  return kSuccess;
}

// A launch is asynchronous, so only a later call learns of a failure.
void run(Launch& launch) {
  std::vector<void*> arguments;
  for (auto& word : launch.words) arguments.push_back(&word);
  if (const char* why =
          irc_sim::launch(*launch.kernel, launch.blocks, launch.threads, launch.shared, arguments.data())) {
    fprintf(stderr, "cuda_sim: in %s, %s\n", launch.kernel->name, why);
    context = kLaunchFailed;
  }
}

const Kernel* kernels(void* module) { return static_cast<const Kernel*>(dlsym(module, "irc_kernels")); }

// Undefined behaviour traps, because a GPU's compiler may do anything with it.
constexpr char kCompile[] =
    "g++ -std=c++17 -O0 -w -pipe -fPIC -shared -nostdlib -fvisibility=hidden -fno-builtin -fno-exceptions "
    "-ffp-contract=off -fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero "
    "-fsanitize-undefined-trap-on-error $CUDA_SIM_FLAGS -I\"$CUDA_SIM_HEADERS\" \"$CUDA_SIM_WORK/module.cc\" "
    "-o \"$CUDA_SIM_WORK/module.so\" -lm -lc -lgcc 2>&1";

void* compile(const char* source, string& log) {
  Dl_info self;
  dladdr(&is_initialized, &self);
  string library = self.dli_fname, folder = string(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp") + "/cuda_sim.XXXXXX";
  if (!mkdtemp(folder.data())) abort();
  setenv("CUDA_SIM_HEADERS", library.substr(0, library.rfind('/')).c_str(), true);
  setenv("CUDA_SIM_WORK", folder.c_str(), true);
  string input = folder + "/module.cc", output = folder + "/module.so";
  FILE* file = fopen(input.c_str(), "w");
  if (!file || fputs(source, file) < 0 || fclose(file)) abort();
  FILE* compiler = popen(kCompile, "r");
  if (!compiler) abort();
  for (int c; (c = fgetc(compiler)) != EOF;) log += char(c);
  void* module = nullptr;
  if (pclose(compiler) == 0 && !(module = dlopen(output.c_str(), RTLD_NOW))) log += dlerror();
  unlink(input.c_str());
  unlink(output.c_str());
  rmdir(folder.c_str());
  return module;
}

}  // namespace

extern "C" {

Status cuInit(unsigned flags) {
  is_initialized = !flags && device_count();
  return flags ? kInvalidValue : is_initialized ? kSuccess : kNoDevice;
}

Status cuDeviceGetCount(int* count) {
  *count = device_count();
  return is_initialized ? kSuccess : kNotInitialized;
}

Status cuDeviceGet(int* device, int number) {
  *device = number;
  return number < device_count() ? kSuccess : kInvalidDevice;
}

Status cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "Simulator %d", device);
  return kSuccess;
}

Status cuDeviceTotalMem_v2(size_t* bytes, int) {
  *bytes = memory();
  return kSuccess;
}

Status cuDeviceGetAttribute(int* value, int which, int) {
  static const std::map<int, int> kAttributes = {
      {1, 1024},            // Threads in a block
      {2, 1024},            // and along x,
      {3, 1024},            // y
      {4, 64},              // and z.
      {5, INT32_MAX},       // Blocks along x,
      {6, 65535},           // y
      {7, 65535},           // and z.
      {8, kDefaultShared},  // Shared memory,
      {97, kMostShared},    // and for a kernel that asks.
      {75, 8},              // The compute capability's major
      {76, 6},              // and minor numbers.
  };
  if (!kAttributes.count(which)) return kInvalidValue;
  *value = kAttributes.at(which);
  return kSuccess;
}

Status cuDevicePrimaryCtxRetain(void** handle, int device) {
  trace("open", device);
  *handle = reinterpret_cast<void*>(intptr_t(device) + 1);
  ++retained;
  return kSuccess;
}

Status cuDevicePrimaryCtxRelease_v2(int) {
  if (--retained) return kSuccess;
  trace("leaked", used);
  context = kInvalidContext;
  return kSuccess;
}

Status cuCtxSetCurrent(void* handle) {
  current = intptr_t(handle);
  if (context == kInvalidContext && retained) context = kSuccess;
  return current >= 1 && current <= device_count() ? kSuccess : kInvalidContext;
}

Status cuGetErrorName(Status status, const char** name) {
  *name = status == kLaunchFailed ? "CUDA_ERROR_LAUNCH_FAILED" : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

Status cuCtxSynchronize() { return context; }

Status cuMemAlloc_v2(uintptr_t* address, size_t size) {
  if (context) return context;
  if (size == 0) return kInvalidValue;
  if (size > memory() - used) return kOutOfMemory;
  trace("allocate", size);
  used += size;
  // The address, which is the key, is known only once the memory is in its node.
  auto node = allocations.extract(allocations.try_emplace(0, size).first);
  *address = node.key() = uintptr_t(node.mapped().bytes);
  allocations.insert(std::move(node));
  return kSuccess;
}

Status cuMemFree_v2(uintptr_t address) {
  if (!allocations.count(address)) return kInvalidValue;
  used -= allocations.at(address).size;
  allocations.erase(address);
  return context;
}

Status cuMemcpyHtoD_v2(uintptr_t to, const void* from, size_t size) {
  return copy("copy_in", to, reinterpret_cast<void*>(to), from, size);
}

Status cuMemcpyDtoH_v2(void* to, uintptr_t from, size_t size) {
  return copy("copy_out", from, to, reinterpret_cast<void*>(from), size);
}

Status cuModuleLoadDataEx(void** module, const char* image, unsigned count, int* options, void** values) {
  constexpr int kErrorLog = 5, kErrorLogSize = 6;
  if (context) return context;
  if (setting("CUDA_SIM_OLD", 0) && string(image).rfind("// cubin", 0) != 0) return kUnsupportedPtxVersion;
  const bool is_machine_code = string(image).rfind("\177ELF", 0) == 0;
  string log = is_machine_code ? "the simulator cannot run a GPU's machine code\n" : "";
  *module = is_machine_code ? nullptr : compile(image, log);
  for (auto kernel = *module ? kernels(*module) : nullptr; kernel && kernel->name; ++kernel) {
    if (kernel->shared_end - kernel->shared_start <= kDefaultShared) continue;
    log += string("Entry function '") + kernel->name + "' uses too much shared data\n";
    *module = nullptr;
  }
  std::map<int, void*> given;
  for (unsigned each = 0; each < count; ++each) given[options[each]] = values[each];
  snprintf(static_cast<char*>(given[kErrorLog]), uintptr_t(given[kErrorLogSize]), "%s", log.c_str());
  return *module ? kSuccess : kInvalidPtx;
}

Status cuModuleUnload(void* module) { return dlclose(module) ? kInvalidValue : context; }

Status cuModuleGetFunction(Function** function, void* module, const char* name) {
  const Kernel* kernel = kernels(module);
  while (kernel->name && strcmp(kernel->name, name)) ++kernel;
  if (!kernel->name) return kNotFound;
  *function = new Function{kernel, 0, current};
  (*function)->allowed_shared = kDefaultShared - (*function)->static_shared();
  return kSuccess;
}

Status cuFuncGetAttribute(int* value, int which, Function* function) {
  constexpr int kMaxThreads = 0, kStaticShared = 1;
  if (which != kMaxThreads && which != kStaticShared) return kInvalidValue;
  *value = which == kMaxThreads ? function->kernel->max_threads : function->static_shared();
  return kSuccess;
}

Status cuFuncSetAttribute(Function* function, int which, int value) {
  constexpr int kMaxDynamicShared = 8;
  if (which != kMaxDynamicShared || value + function->static_shared() > kMostShared) return kInvalidValue;
  function->allowed_shared = value;
  return kSuccess;
}

Status cuLaunchKernel(Function* function, unsigned a, unsigned b, unsigned c, unsigned x, unsigned y, unsigned z,
                      unsigned shared, Stream* stream, void** arguments, void** extra) {
  if (context) return context;
  if (function->device != current) return kInvalidHandle;
  size_t threads = size_t(x) * y * z;
  bool fits = threads <= function->kernel->max_threads && z <= 64 && a <= INT32_MAX && b <= 65535 && c <= 65535 &&
              shared <= unsigned(function->allowed_shared);
  if (!fits || !a || !b || !c || !threads || (stream && !stream->captured) || extra) return kInvalidValue;
  Launch launch{function->kernel, {a, b, c}, {x, y, z}, shared, {}};
  for (unsigned each = 0; each < function->kernel->parameters; ++each) {
    launch.words.push_back(*static_cast<irc_sim::Word*>(arguments[each]));
  }
  if (stream) {
    stream->captured->push_back(launch);
    return kSuccess;
  }
  trace("launch", threads);
  run(launch);
  return kSuccess;
}

Status cuStreamCreate(Stream** stream, unsigned) {
  *stream = new Stream{};
  return context;
}

Status cuStreamDestroy_v2(Stream* stream) {
  delete stream;
  return context;
}

Status cuStreamBeginCapture_v2(Stream* stream, int) {
  if (!stream || stream->captured) return kInvalidValue;
  stream->captured = new Graph;
  return context;
}

Status cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->captured;
  stream->captured = nullptr;
  return *graph ? context : kInvalidValue;
}

Status cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  *executable = new Graph(*graph);
  return context;
}

Status cuGraphDestroy(Graph* graph) {
  delete graph;
  return context;
}

Status cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

Status cuGraphLaunch(Graph* executable, Stream* stream) {
  if (context) return context;
  if (stream) return kInvalidValue;
  trace("graph", executable->size());
  for (Launch& launch : *executable) {
    if (!context) run(launch);
  }
  return kSuccess;
}
}
