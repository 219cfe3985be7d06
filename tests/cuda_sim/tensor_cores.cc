// The layouts of `mma` and `ldmatrix` follow the tables of NVIDIA's PTX manual, case by case. That of a wmma fragment
// is not documented, so the one here is unlike them on purpose, and code that relied on it would fail.

#include "tensor_cores.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace irc_sim {
namespace {

using std::string;
using Warp = std::array<Operands, kWarp>;

template <class T>
T read(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(void* to, T value) {
  memcpy(to, &value, sizeof value);
}

// A type of element, by PTX's name.
struct Type {
  string name;

  unsigned bytes() const { return std::stoi(name.substr(name.find_first_of("0123456789"))) / 8; }

  double get(const void* from) const {
    if (name == "f16") return double(read<_Float16>(from));
    if (name == "bf16") return __builtin_bit_cast(float, uint32_t(read<uint16_t>(from)) << 16);
    if (name == "tf32") return __builtin_bit_cast(float, read<uint32_t>(from) >> 13 << 13);
    if (name == "f32") return read<float>(from);
    if (name == "f64") return read<double>(from);
    return name == "s8" ? read<int8_t>(from) : name == "u8" ? read<uint8_t>(from) : read<int32_t>(from);
  }

  void set(void* to, double value) const {
    if (name == "f16") return write(to, _Float16(value));
    if (name == "f32") return write(to, float(value));
    name == "f64" ? write(to, value) : write(to, uint32_t(int64_t(value)));
  }
};

struct Opcode {
  std::vector<string> words;
  std::vector<Type> types;
  std::vector<string> layouts;
  unsigned m = 0, n = 0, k = 0;

  explicit Opcode(const char* text) {
    std::istringstream stream(text);
    for (string word; std::getline(stream, word, '.');) {
      words.push_back(word);
      sscanf(word.c_str(), "m%un%uk%u", &m, &n, &k);
      if (word == "row" || word == "col") layouts.push_back(word);
      if (strstr(" f16 bf16 tf32 f32 f64 s8 u8 s32 ", (" " + word + " ").c_str())) types.push_back({word});
    }
  }

  bool has(const char* word) const { return std::count(words.begin(), words.end(), word); }
};

// The registers of one matrix, which are `count` of each lane's operands from `first` on.
struct Matrix {
  char role;
  Type type;
  unsigned rows, columns, first, count;

  Matrix(const Opcode& opcode, char role, Type type, unsigned first)
      : role(role),
        type(type),
        rows(role == 'b' ? opcode.k : opcode.m),
        columns(role == 'a' ? opcode.k : opcode.n),
        first(first) {
    bool is_repeated = opcode.has("wmma") && role != 'c' && type.name == "f16";
    count = is_repeated ? 8 : rows * columns / kWarp / per_register();
  }

  unsigned per_register() const { return std::max(1u, 4 / type.bytes()); }
  unsigned end() const { return first + count; }

  // Element `i` of a lane.
  void* at(const Operands& lane, unsigned i) const {
    return static_cast<char*>(lane.each[first + i / per_register()]) + i % per_register() * type.bytes();
  }
};

// Where in a matrix, counting row by row, element `i` of a lane is for `mma`.
unsigned mma_position(const Matrix& matrix, unsigned lane, unsigned i) {
  unsigned group = lane >> 2, member = lane % 4, bytes = matrix.type.bytes(), row, column;
  if (matrix.role == 'c') {
    row = group + (i < 2 ? 0 : 8), column = member * 2 + (i & 1);
  } else if (matrix.role == 'a' && bytes == 1) {
    row = group + (i % 8 < 4 ? 0 : 8), column = member * 4 + (i & 3) + (i < 8 ? 0 : 16);
  } else if (matrix.role == 'a' && bytes == 2) {
    row = group + (i % 4 < 2 ? 0 : 8), column = member * 2 + (i & 1) + (i < 4 ? 0 : 8);
  } else if (matrix.role == 'a') {
    row = group + (i % 2 ? 8 : 0), column = member + (i < 2 ? 0 : 4);
  } else if (bytes == 1) {
    row = member * 4 + (i & 3) + (i < 4 ? 0 : 16), column = group;
  } else if (bytes == 2) {
    row = member * 2 + (i & 1) + (i < 2 ? 0 : 8), column = group;
  } else {
    row = member + i * 4, column = group;
  }
  return row * matrix.columns + column;
}

// The same for wmma. A multiplicand is dealt out in the order of its memory, so a product must name its layout.
unsigned wmma_position(const Matrix& matrix, const string& layout, unsigned lane, unsigned i) {
  unsigned number = (i * kWarp + (kWarp - 1 - lane)) % (matrix.rows * matrix.columns);
  bool is_by_columns = matrix.role != 'c' && layout == "col";
  return is_by_columns ? number % matrix.rows * matrix.columns + number / matrix.rows : number;
}

// Calls `visit` with each element in the registers of `matrix`, and its position.
template <class Visit>
void each_element(const Opcode& opcode, const Matrix& matrix, const string& layout, const Warp& warp, Visit visit) {
  bool is_wmma = opcode.has("wmma");
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (unsigned i = 0; i < matrix.count * matrix.per_register(); ++i) {
      visit(matrix.at(warp[lane], i), is_wmma ? wmma_position(matrix, layout, lane, i) : mma_position(matrix, lane, i));
    }
  }
}

constexpr char kWrongOperands[] = "an instruction of the tensor cores has the wrong number of operands";

const char* multiply(const Opcode& opcode, const Warp& warp) {
  // A wmma product of halves names only the types of its accumulators.
  std::vector<Type> types = opcode.types;
  if (types.size() == 2) types.insert(types.begin() + 1, 2, Type{"f16"});
  Matrix d(opcode, 'c', types[0], 0), a(opcode, 'a', types[1], d.end()), b(opcode, 'b', types[2], a.end());
  Matrix c(opcode, 'c', types[3], b.end());
  if (warp[0].count != c.end()) return kWrongOperands;
  auto values = [&](const Matrix& matrix, const string& layout) {
    std::vector<double> all(matrix.rows * matrix.columns);
    each_element(opcode, matrix, layout, warp, [&](void* own, unsigned at) { all[at] = matrix.type.get(own); });
    return all;
  };
  std::vector<double> left = values(a, opcode.layouts[0]), right = values(b, opcode.layouts[1]), sums = values(c, "");
  bool saturates = opcode.has("satfinite");
  each_element(opcode, d, "", warp, [&](void* own, unsigned at) {
    double sum = sums[at];
    for (unsigned k = 0; k < opcode.k; ++k) {
      sum = std::fma(left[at / opcode.n * opcode.k + k], right[k * opcode.n + at % opcode.n], sum);
    }
    d.type.set(own, saturates ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum);
  });
  return nullptr;
}

const char* transfer(const Opcode& opcode, const Warp& warp, Resolve shared) {
  bool is_load = opcode.has("load"), is_shared = opcode.has("shared");
  Matrix matrix(opcode, is_load ? opcode.words[2][0] : 'c', opcode.types[0], is_load ? 0 : 1);
  if (warp[0].count != matrix.count + 2) return kWrongOperands;
  auto tile = [&](const Operands& lane) {
    const void* address = lane.each[is_load ? matrix.count : 0];
    return std::pair{is_shared ? read<unsigned>(address) : read<uintptr_t>(address),
                     read<unsigned>(lane.each[matrix.count + 1])};
  };
  uintptr_t start = tile(warp[0]).first;
  size_t stride = tile(warp[0]).second, bytes = matrix.type.bytes();
  if (std::any_of(warp.begin(), warp.end(), [&](auto& lane) { return tile(lane) != tile(warp[0]); })) {
    return "the lanes of a warp give wmma different tiles";
  }
  if (start % 16 || stride * bytes % 16) return "wmma has a misaligned tile";
  const string& layout = opcode.layouts[0];
  each_element(opcode, matrix, layout, warp, [&](void* own, unsigned at) {
    size_t row = at / matrix.columns, column = at % matrix.columns;
    uintptr_t address = start + (layout == "row" ? row * stride + column : column * stride + row) * bytes;
    void* memory = is_shared ? shared(address, bytes) : reinterpret_cast<void*>(address);
    memcpy(is_load ? own : memory, is_load ? memory : own, bytes);
  });
  return nullptr;
}

const char* ldmatrix(const Opcode& opcode, const Warp& warp, Resolve shared) {
  unsigned count = opcode.has("x4") ? 4 : opcode.has("x2") ? 2 : 1;
  if (warp[0].count != count + 1) return kWrongOperands;
  bool is_transposed = opcode.has("trans");
  for (unsigned matrix = 0; matrix < count; ++matrix) {
    for (unsigned row = 0; row < 8; ++row) {
      unsigned address = read<unsigned>(warp[matrix * 8 + row].each[count]);
      const unsigned char* memory = shared(address, 16);
      if (address % 16) return "ldmatrix has a misaligned row";
      for (unsigned column = 0; column < 8; ++column) {
        unsigned number = is_transposed ? column * 8 + row : row * 8 + column;
        memcpy(static_cast<char*>(warp[number / 2].each[matrix]) + number % 2 * 2, memory + column * 2, 2);
      }
    }
  }
  return nullptr;
}

}  // namespace

const char* play(const char* text, const Warp& warp, Resolve shared) {
  Opcode opcode(text);
  if (opcode.has("ldmatrix")) return ldmatrix(opcode, warp, shared);
  return opcode.has("mma") ? multiply(opcode, warp) : transfer(opcode, warp, shared);
}

}  // namespace irc_sim
