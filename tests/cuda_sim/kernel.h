// CUDA's keywords and builtins in plain C++. Like NVRTC, it brings in no system header.
#pragma once

#include "interface.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (irc_sim::machine->thread)
#define blockIdx (irc_sim::machine->block)
#define blockDim (irc_sim::machine->threads)
#define gridDim (irc_sim::machine->blocks)
#define IRC_DYNAMIC_SHARED (irc_sim::machine->dynamic_shared)
#define __syncthreads() irc_sim::machine->barrier(__COUNTER__)
#define __activemask() irc_sim::machine->active_mask(__COUNTER__)

namespace irc_sim {

static Machine* machine;

template <class... Parameter>
void unpack(void (*kernel)(Parameter...), [[maybe_unused]] void** arguments) {
  // Braces evaluate in order, where a call's parentheses need not.
  struct InOrder {
    InOrder(void (*kernel)(Parameter...), Parameter... values) { kernel(values...); }
  };
  InOrder{kernel, *static_cast<Parameter*>(*arguments++)...};
}

template <class... Parameter>
constexpr unsigned count(void (*)(Parameter...)) {
  return sizeof...(Parameter);
}

template <auto kernel>
void call(Machine* running, void** arguments) {
  machine = running;
  unpack(kernel, arguments);
}

// `pick` takes a lane's place in its group of `width` to the place that it reads. One outside means its own.
template <class T, class Pick>
T shuffle(unsigned mask, T value, int width, Pick pick) {
  if (width < 1 || width > 32 || (width & (width - 1))) machine->fail("a shuffle's width is not a power of two");
  int own = machine->lane % width, other = pick(own);
  Word bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = machine->exchange(mask, bits, machine->lane + (other >= 0 && other < width ? other - own : 0));
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class... Operand>
void tensor_cores(const char* opcode, Operand&&... operands) {
  void* each[] = {&operands...};
  machine->tensor_cores(opcode, {each, sizeof...(operands)});
}

// The other instructions that inline PTX may use, with `_` for each dot.
namespace ptx {

inline void cvt_f32_f16(float& to, unsigned short bits) { to = __builtin_bit_cast(_Float16, bits); }
inline void cvt_rn_f16_f32(unsigned short& to, float x) { to = __builtin_bit_cast(unsigned short, _Float16(x)); }

#if __CUDA_ARCH__ >= 800
inline void cp_async_ca_shared_global(unsigned to, const void* from, unsigned size, unsigned read) {
  machine->start_copy(to, from, size, read);
}
inline void cp_async_cg_shared_global(unsigned to, const void* from, unsigned size, unsigned read) {
  if (size != 16) machine->fail("cp.async.cg copies only 16 bytes");
  machine->start_copy(to, from, size, read);
}
inline void cp_async_commit_group() { machine->commit_copies(); }
inline void cp_async_wait_group(unsigned left) { machine->wait_for_copies(left); }
#endif

}  // namespace ptx
}  // namespace irc_sim

#define IRC_SHUFFLES(T)                                                                       \
  inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {                    \
    return irc_sim::shuffle(mask, value, width, [=](int) { return lane & (width - 1); });     \
  }                                                                                           \
  inline T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32) {              \
    return irc_sim::shuffle(mask, value, width, [=](int own) { return own - int(by & 31); }); \
  }                                                                                           \
  inline T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32) {            \
    return irc_sim::shuffle(mask, value, width, [=](int own) { return own + int(by & 31); }); \
  }
IRC_SHUFFLES(int)
IRC_SHUFFLES(unsigned)
IRC_SHUFFLES(long long)
IRC_SHUFFLES(unsigned long long)
IRC_SHUFFLES(float)
IRC_SHUFFLES(double)

inline void __syncwarp(unsigned mask = ~0u) { irc_sim::machine->exchange(mask, 0, irc_sim::machine->lane); }
inline unsigned __ballot_sync(unsigned mask, int holds) { return irc_sim::machine->vote(mask, holds); }
inline void __trap() { irc_sim::machine->fail("a kernel trapped"); }
inline unsigned long __cvta_generic_to_shared(const void* pointer) { return irc_sim::machine->shared_address(pointer); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define IRC_UNARY(name) \
  extern "C" {          \
  double name(double);  \
  float name##f(float); \
  }
#define IRC_BINARY(name)       \
  extern "C" {                 \
  double name(double, double); \
  float name##f(float, float); \
  }
// clang-format off
IRC_UNARY(exp) IRC_UNARY(exp2) IRC_UNARY(exp10) IRC_UNARY(erf) IRC_UNARY(log) IRC_UNARY(log2) IRC_UNARY(log10)
IRC_UNARY(log1p) IRC_UNARY(sqrt) IRC_UNARY(sin) IRC_UNARY(cos) IRC_UNARY(tan) IRC_UNARY(asin) IRC_UNARY(acos)
IRC_UNARY(atan) IRC_UNARY(sinh) IRC_UNARY(cosh) IRC_UNARY(tanh) IRC_UNARY(asinh) IRC_UNARY(acosh) IRC_UNARY(atanh)
IRC_UNARY(fabs) IRC_UNARY(floor) IRC_UNARY(ceil) IRC_UNARY(trunc) IRC_UNARY(rint) IRC_UNARY(nearbyint) IRC_UNARY(round)
IRC_BINARY(pow) IRC_BINARY(fmod) IRC_BINARY(atan2) IRC_BINARY(hypot) IRC_BINARY(copysign) IRC_BINARY(nextafter)
IRC_BINARY(fmin) IRC_BINARY(fmax)

extern "C" {
double ldexp(double, int);
float ldexpf(float, int);
double fma(double, double, double);
float fmaf(float, float, float);
}
// clang-format on

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return float(rsqrt(x)); }
inline bool isnan(double x) { return x != x; }
inline bool isinf(double x) { return __builtin_isinf(x); }

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}
