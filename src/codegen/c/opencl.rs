//! OpenCL C 1.2, with no extension but that for doubles.

use super::library::Library;
use super::syntax::{AsyncCopy, DynamicShared, Syntax, Words};
use super::text::{Space, Text, list};
use crate::base::DType;
use crate::tir::builtins::Intrinsic;

pub struct OpenCl;

/// TIR's barrier orders a block's accesses to global memory too, as CUDA's does.
const BARRIER: &str = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)";

const WORDS: Words = Words {
    integers: [["char", "short", "int", "long"], ["uchar", "ushort", "uint", "ulong"]],
    long_suffix: "L",
    float_suffix: "",
    restrict: "restrict",
    device_function: "static ",
    shared_array: "__local ",
    constant_array: "__constant ",
    aligned: |bytes| format!(" __attribute__((aligned({bytes})))"),
    block_barrier: BARRIER,
    warp_barrier: BARRIER,
};

impl Syntax for OpenCl {
    fn name(&self) -> &'static str {
        "OpenCL"
    }

    fn words(&self) -> &'static Words {
        &WORDS
    }

    fn preamble(&self, text: &str) -> &'static str {
        // No user's name is `double` or `double4`, though one may have that in it.
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let has_doubles =
            words.any(|word| word.trim_start_matches("as_").trim_end_matches(char::is_numeric) == "double");
        if has_doubles { "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\n" } else { "" }
    }

    fn kernel_head(&self, block: Option<[i128; 3]>, _: bool) -> String {
        let size = block.map(|[x, y, z]| format!("__attribute__((reqd_work_group_size({x}, {y}, {z})))\n"));
        format!("{}__kernel void", size.unwrap_or_default())
    }

    fn qualifier(&self, space: Space) -> &'static str {
        match space {
            Space::Global => "__global ",
            Space::Shared => "__local ",
            Space::Private => "__private ",
            Space::Constant => "__constant ",
        }
    }

    fn has_free_functions(&self) -> bool {
        false
    }

    fn has_tensor_cores(&self) -> bool {
        false
    }

    fn thread_index(&self, axis: usize) -> Text {
        Text::call(if axis < 3 { "get_group_id" } else { "get_local_id" }, [&Text::name(axis % 3)])
    }

    fn dynamic_shared(&self, _: &mut Library) -> DynamicShared {
        DynamicShared::Parameter
    }

    fn vector_type(&self, library: &mut Library, element: DType, lanes: usize) -> String {
        format!("{}{lanes}", library.ty(element))
    }

    fn vector(&self, ty: &str, lanes: &[Text]) -> String {
        format!("({ty})({})", list(lanes))
    }

    fn lane(&self, lane: usize) -> String {
        format!(".s{lane:x}")
    }

    fn bit_cast(&self, library: &mut Library, value: &Text, _: DType, to: DType) -> Text {
        Text::call(&format!("as_{}", library.ty(to)), [value])
    }

    fn infinity(&self, _: &mut Library) -> Text {
        Text::name("INFINITY")
    }

    fn half_to_float(&self, _: &mut Library) -> String {
        "return vload_half(0, (const __private half*)&bits);".into()
    }

    fn float_to_half(&self, _: &mut Library) -> String {
        "ushort bits;\nvstore_half_rte(x, 0, (__private half*)&bits);\nreturn bits;".into()
    }

    fn count_bits(&self, intrinsic: Intrinsic, value: &Text, _: u8) -> Text {
        Text::call(if intrinsic == Intrinsic::Popcount { "popcount" } else { "clz" }, [value])
    }

    fn warp_function(&self, _: Intrinsic) -> Option<&'static str> {
        None
    }

    /// The copy is done at once, so there is nothing to wait for.
    fn async_copy(&self, library: &mut Library, step: AsyncCopy) -> Option<Text> {
        let AsyncCopy::Start { to, from, bytes, wanted } = step else { return None };
        let params = "__local void* to, const __global void* from, bool wanted";
        let copy = library.function(format!("irc_copy_{bytes}"), "void", params, |_| {
            let read = format!("vload{bytes}(0, (const __global uchar*)from)");
            format!("vstore{bytes}(wanted ? {read} : (uchar{bytes})(0), 0, (__local uchar*)to);")
        });
        Some(Text::call(&copy, [&to, &from, &wanted]))
    }
}
