//! Which instructions a target's code may have, and which this machine has.

use super::{Outcome, machine, start};
use crate::base::Target;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::TargetMachine;

/// The extensions that LLVM may choose instructions from by itself. Those for ciphers or the system do not matter.
const X86: &str = "sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt movbe bmi bmi2 tbm adx gfni avx avx2 fma fma4 xop f16c \
    avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert avx512f avx512bw avx512cd avx512dq avx512vl avx512vbmi \
    avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512ifma avx512bf16 avx512fp16 egpr ndd";
const ARM: &str = "sve sve2 dotprod fullfp16 bf16 i8mm";

/// This machine's triple, and its CPU's features.
pub fn host_features() -> (String, Vec<String>) {
    start::start();
    let triple = TargetMachine::normalize_triple(&TargetMachine::get_default_triple());
    let listed = TargetMachine::get_host_cpu_features().to_string();
    let present = listed.split(',').filter_map(|feature| feature.strip_prefix('+'));
    // LLVM does not look for these.
    #[cfg(target_arch = "aarch64")]
    let present = {
        use std::arch::is_aarch64_feature_detected as has;
        let more =
            [("dotprod", has!("dotprod")), ("fullfp16", has!("fp16")), ("bf16", has!("bf16")), ("i8mm", has!("i8mm"))];
        present.chain(more.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)))
    };
    (triple.as_str().to_string_lossy().into_owned(), present.map(str::to_owned).collect())
}

/// The triple of a target, and the features that its `-mcpu` and `-mattr` turn on.
///
/// LLVM's C interface cannot list a CPU's features. Its inliner knows them: it inlines a function that has one more
/// feature than its caller only if the caller's CPU has that feature anyway.
pub fn features_of(target: &Target) -> Outcome<(String, Vec<String>)> {
    let (context, machine) = (start::context(), machine::machine(target, false)?);
    let triple = machine.get_triple().as_str().to_string_lossy().into_owned();
    let known: Vec<&str> = if triple.starts_with("x86") { X86 } else { ARM }.split_whitespace().collect();
    let probe = |number: usize| {
        format!(
            "define internal i32 @has{number}() {{ ret i32 1 }}\ndefine i32 @ask{number}() {{\n %r = call i32 @has{number}()\n ret i32 %r\n}}\n"
        )
    };
    let text = (0..known.len()).map(probe).collect::<String>() + "\0";
    let module =
        context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "probe"))?;
    module.set_triple(&machine.get_triple());
    let (cpu, own) = (machine.get_cpu().to_string(), machine.get_feature_string().to_string_lossy());
    for (position, function) in module.get_functions().enumerate() {
        let features = if position % 2 == 0 { format!("{own},+{}", known[position / 2]) } else { own.to_string() };
        for (key, value) in [("target-cpu", &*cpu), ("target-features", features.trim_start_matches(','))] {
            function.add_attribute(
                inkwell::attributes::AttributeLoc::Function,
                context.create_string_attribute(key, value),
            );
        }
    }
    module.run_passes("cgscc(inline),globaldce", &machine, PassBuilderOptions::create())?;
    let is_inlined = |number: &usize| module.get_function(&format!("has{number}")).is_none();
    Ok((triple, (0..known.len()).filter(is_inlined).map(|number| known[number].to_owned()).collect()))
}
