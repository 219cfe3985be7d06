//! CUDA C++.
//!
//! NVRTC has no include path, so the text includes nothing. It is also plain C++, given definitions of
//! CUDA's keywords and builtins: all inline PTX but that of the tensor cores is under `__CUDA_ARCH__`.

use super::library::Library;
use super::syntax::{AsyncCopy, DynamicShared, Syntax, Words};
use super::text::{Space, Text, list};
use crate::base::DType;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::THREAD_TAGS;

pub struct Cuda;

const WORDS: Words = Words {
    integers: [
        ["signed char", "short", "int", "long long"],
        ["unsigned char", "unsigned short", "unsigned", "unsigned long long"],
    ],
    long_suffix: "LL",
    float_suffix: "f",
    restrict: "__restrict__",
    device_function: "__device__ ",
    shared_array: "__shared__ ",
    constant_array: "static __device__ const ",
    aligned: |bytes| format!(" __align__({bytes})"),
    block_barrier: "__syncthreads()",
    warp_barrier: "__syncwarp()",
};

const DYNAMIC_SHARED: &str = "\
#ifndef IRC_DYNAMIC_SHARED
extern __shared__ unsigned char irc_dynamic_shared[]$aligned;
#define IRC_DYNAMIC_SHARED irc_dynamic_shared
#endif
";

const HALF_TO_FLOAT: &str = r#"#ifdef __CUDA_ARCH__
float x;
asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
return x;
#else
unsigned rest = (bits & 0x7fffu) << 13;
float size = rest >= 0x0f800000u ? $float(rest | 0x7f800000u) : $float(rest) * $float(0x77800000u);
return bits & 0x8000u ? -size : size;
#endif"#;

const FLOAT_TO_HALF: &str = r#"#ifdef __CUDA_ARCH__
unsigned short bits;
asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
return bits;
#else
unsigned sign = $bits(x) >> 16 & 0x8000u, size = $bits(x) & 0x7fffffffu;
if (size >= 0x47800000u) return sign | (size > 0x7f800000u ? 0x7e00u : 0x7c00u);
// Floats near 0.5 are as far apart as subnormal halves, so the sum does the rounding.
if (size < 0x38800000u) return sign | ($bits($float(size) + 0.5f) - 0x3f000000u);
return sign | (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
#endif"#;

const START_COPY: &str = r#"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
unsigned address = (unsigned)__cvta_generic_to_shared(to);
asm volatile("cp.async.$cache.shared.global [%0], [%1], $bytes, %2;" :: "r"(address), "l"(from), "r"(wanted ? $bytes : 0) : "memory");
#else
struct alignas($bytes) Bytes { unsigned char each[$bytes]; };
*(Bytes*)to = wanted ? *(const Bytes*)from : Bytes{};
#endif"#;

fn from_sm_80(instruction: &str) -> String {
    format!(
        "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800\nasm volatile(\"{instruction};\" ::: \"memory\");\n#endif"
    )
}

fn bit_caster(library: &mut Library, from: DType, to: DType) -> String {
    let (source, result) = (library.ty(from), library.ty(to));
    library.function(format!("irc_{from}_as_{to}"), result, &format!("{source} x"), |_| {
        format!("union {{ {source} from; {result} to; }} both = {{x}};\nreturn both.to;")
    })
}

impl Syntax for Cuda {
    fn name(&self) -> &'static str {
        "CUDA"
    }

    fn words(&self) -> &'static Words {
        &WORDS
    }

    fn preamble(&self, _: &str) -> &'static str {
        ""
    }

    fn kernel_head(&self, block: Option<[i128; 3]>, is_staged: bool) -> String {
        // The compiler cannot see dynamic shared memory, and would spill registers to make room for more blocks.
        let blocks = if is_staged { ", 1" } else { "" };
        let bounds = block.map(|[x, y, z]| format!(" __launch_bounds__({}{blocks})", x * y * z));
        format!("extern \"C\" __global__ void{}", bounds.unwrap_or_default())
    }

    fn qualifier(&self, _: Space) -> &'static str {
        ""
    }

    fn has_free_functions(&self) -> bool {
        true
    }

    fn has_tensor_cores(&self) -> bool {
        true
    }

    fn thread_index(&self, axis: usize) -> Text {
        Text::name(THREAD_TAGS[axis])
    }

    fn dynamic_shared(&self, library: &mut Library) -> DynamicShared {
        let text = |library: &mut Library| DYNAMIC_SHARED.replace("$aligned", &library.aligned());
        DynamicShared::Expression(Text::name(library.define("IRC_DYNAMIC_SHARED".into(), text)))
    }

    /// CUDA's own vector types stop at four lanes. An aligned struct gives the same instructions.
    fn vector_type(&self, library: &mut Library, element: DType, lanes: usize) -> String {
        let (name, ty) = (format!("irc_{element}x{lanes}"), library.ty(element));
        let bytes = element.bytes() * lanes as i128;
        library.define(name.clone(), |_| {
            format!("struct __attribute__((may_alias, aligned({bytes}))) {name} {{ {ty} s[{lanes}]; }};\n")
        })
    }

    fn vector(&self, ty: &str, lanes: &[Text]) -> String {
        format!("{ty}{{{{{}}}}}", list(lanes))
    }

    fn lane(&self, lane: usize) -> String {
        format!(".s[{lane}]")
    }

    fn bit_cast(&self, library: &mut Library, value: &Text, from: DType, to: DType) -> Text {
        Text::call(&bit_caster(library, from, to), [value])
    }

    fn infinity(&self, library: &mut Library) -> Text {
        let body = |library: &mut Library| {
            format!("return {}(0x7f800000u);", bit_caster(library, DType::UINT32, DType::FLOAT32))
        };
        Text::call(&library.function("irc_infinity".into(), "float", "", body), [])
    }

    fn half_to_float(&self, library: &mut Library) -> String {
        HALF_TO_FLOAT.replace("$float", &bit_caster(library, DType::UINT32, DType::FLOAT32))
    }

    fn float_to_half(&self, library: &mut Library) -> String {
        FLOAT_TO_HALF
            .replace("$float", &bit_caster(library, DType::UINT32, DType::FLOAT32))
            .replace("$bits", &bit_caster(library, DType::FLOAT32, DType::UINT32))
    }

    fn count_bits(&self, intrinsic: Intrinsic, value: &Text, bits: u8) -> Text {
        match (intrinsic, bits) {
            (Intrinsic::Popcount, 64) => Text::call("__popcll", [value]),
            (Intrinsic::Popcount, _) => Text::call("__popc", [value]),
            (_, 64) => Text::call("__clzll", [value]),
            (_, 32) => Text::call("__clz", [value]),
            _ => Text::call("__clz", [value]).infix("-", &Text::name(32 - bits)),
        }
    }

    fn warp_function(&self, intrinsic: Intrinsic) -> Option<&'static str> {
        Some(match intrinsic {
            Intrinsic::WarpShuffle => "__shfl_sync",
            Intrinsic::WarpShuffleUp => "__shfl_up_sync",
            Intrinsic::WarpShuffleDown => "__shfl_down_sync",
            _ => "__activemask",
        })
    }

    fn async_copy(&self, library: &mut Library, step: AsyncCopy) -> Option<Text> {
        let mut bare = |name: String, instruction: &str| {
            Text::call(&library.function(name, "void", "", |_| from_sm_80(instruction)), [])
        };
        Some(match step {
            AsyncCopy::Commit => bare("irc_commit_copies".into(), "cp.async.commit_group"),
            AsyncCopy::Wait(left) => {
                bare(format!("irc_wait_for_copies_{left}"), &format!("cp.async.wait_group {left}"))
            }
            AsyncCopy::Start { to, from, bytes, wanted } => {
                // Only a copy of 16 bytes can pass by the first-level cache.
                let cache = if bytes == 16 { "cg" } else { "ca" };
                let body = |_: &mut Library| START_COPY.replace("$cache", cache).replace("$bytes", &bytes.to_string());
                let params = "void* to, const void* from, bool wanted";
                Text::call(&library.function(format!("irc_copy_{bytes}"), "void", params, body), [&to, &from, &wanted])
            }
        })
    }
}
