//! Chooses the CPU, optimises a module for it, and writes the result.

use super::emitter::{Emitter, Frame};
use super::lines::{Lines, marked};
use super::tvm_ffi::EntryPoints;
use super::{Error, Outcome, header, start};
use crate::base::Target;
use crate::codegen::network::Network;
use crate::tir::arith::Analyzer;
use crate::tir::ir;
use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{self, CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};

#[derive(Clone, Copy)]
pub enum Format {
    Ir,
    Assembly,
    /// With a [`crate::base::links::mark`] on each instruction.
    LinkedAssembly,
    Object,
}

pub struct Built {
    pub bytes: Vec<u8>,
    pub header: String,
    /// The linker's flags for the libraries that it calls.
    pub libraries: Vec<&'static str>,
}

pub fn host_cpu() -> String {
    start::start();
    TargetMachine::get_host_cpu_name().to_string()
}

fn architecture(triple: &str) -> &str {
    match triple.split('-').next().unwrap_or_default() {
        "arm64" => "aarch64",
        name => name,
    }
}

/// Without `-mcpu`, code for this machine's architecture is for this machine's CPU.
pub(super) fn machine(target: &Target, will_run_here: bool) -> Outcome<TargetMachine> {
    start::start();
    let option = |wanted: &str| target.option(wanted).map(|value| value.replace('\0', ""));
    let own = TargetMachine::get_default_triple().as_str().to_string_lossy().into_owned();
    let triple = option("mtriple").unwrap_or(own.clone());
    let is_native = architecture(&triple) == architecture(&own);
    if !["x86_64", "aarch64"].contains(&architecture(&triple)) {
        return Err(Error::Target(format!("irc generates code for x86_64 and aarch64, and not for `{triple}`")));
    }
    if will_run_here && !is_native {
        return Err(Error::Target(format!("code for `{triple}` cannot run on this machine, which is `{own}`")));
    }
    let present = TargetMachine::get_host_cpu_features().to_string();
    let (cpu, mut features) = match option("mcpu").filter(|cpu| cpu != "native") {
        None if is_native => (host_cpu(), vec![present.clone()]),
        cpu => (cpu.unwrap_or("generic".to_owned()), Vec::new()),
    };
    features.extend(option("mattr"));
    if will_run_here {
        // An instruction that this CPU lacks would kill the process.
        features.extend(present.split(',').filter(|feature| feature.starts_with('-')).map(str::to_owned));
    }
    // LLVM aborts if it does not know the CPU and so doubts these.
    features.extend((architecture(&triple) == "x86_64").then(|| "+64bit,+sse2".to_owned()));
    let triple = TargetMachine::normalize_triple(&TargetTriple::create(if will_run_here { &own } else { &triple }));
    let kind = targets::Target::from_triple(&triple).map_err(|why| Error::Target(why.to_string()))?;
    kind.create_target_machine(
        &triple,
        &cpu,
        &features.join(","),
        OptimizationLevel::Aggressive,
        RelocMode::PIC,
        CodeModel::Default,
    )
    .ok_or_else(|| Error::Target(format!("LLVM cannot generate code for `{cpu}`")))
}

pub(super) fn generate<'c, 'm>(
    context: &'c Context,
    module: &'m Module<'c>,
    source: &'m ir::Module,
    machine: &TargetMachine,
    (will_be_linked, has_checks): (bool, bool),
    lines: Option<Lines<'c>>,
) -> Outcome<Emitter<'c, 'm>> {
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let mut emitter = Emitter {
        context,
        module,
        builder: context.create_builder(),
        source,
        interfaces: Vec::new(),
        will_be_linked,
        has_checks,
        faults: Vec::new(),
        analyzer: Analyzer::default(),
        frame: Frame::default(),
        lines,
    };
    emitter.functions()?;
    Ok(emitter)
}

pub(super) fn optimize(emitter: &Emitter, machine: &TargetMachine) -> Outcome<()> {
    let settings = [
        ("target-cpu", machine.get_cpu().to_string()),
        ("target-features", machine.get_feature_string().to_string_lossy().into()),
    ];
    for function in emitter.module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        emitter.mark(function, AttributeLoc::Function, "nounwind", 0);
        for (key, value) in &settings {
            function.add_attribute(AttributeLoc::Function, emitter.context.create_string_attribute(key, value));
        }
    }
    emitter.module.verify()?;
    let options = PassBuilderOptions::create();
    options.set_loop_interleaving(true);
    options.set_loop_unrolling(true);
    emitter.module.run_passes("default<O3>", machine, options)?;
    emitter.reveal_quotients(machine)
}

/// Compiles a lowered module, to be linked into another program. A `network` calls its functions.
pub fn build(
    source: &ir::Module,
    network: Option<&Network>,
    target: &Target,
    format: Format,
    has_checks: bool,
) -> Outcome<Built> {
    let (context, machine) = (start::context(), machine(target, false)?);
    let module = context.create_module("irc");
    let lines = matches!(format, Format::LinkedAssembly).then(|| Lines::new(&context, &module));
    let mut emitter = generate(&context, &module, source, &machine, (true, has_checks), lines)?;
    let network = network.map(|network| emitter.network(network).map(|interface| (network, interface))).transpose()?;
    emitter.lines.take().into_iter().for_each(|lines| lines.finish(&module));
    let libraries =
        ["-lm"].into_iter().chain(module.get_function("irc_parallel").map(|_| "-lgomp")).collect::<Vec<_>>();
    let entry_points = EntryPoints::of(&source.functions, &emitter.interfaces);
    let header = header::write(&emitter, network, &libraries) + &entry_points.remark();

    for assembly in [include_str!("support.ll").to_owned()].into_iter().chain(entry_points.assembly(&emitter.faults)) {
        let text = MemoryBuffer::create_from_memory_range_copy((assembly + "\0").as_bytes(), "support");
        let support = context.create_module_from_ir(text)?;
        support.set_triple(&machine.get_triple());
        support.set_data_layout(&machine.get_target_data().get_data_layout());
        module.link_in_module(support)?;
    }
    optimize(&emitter, &machine)?;
    let written = |kind: FileType| Ok::<_, Error>(machine.write_to_memory_buffer(&module, kind)?.as_slice().to_vec());
    let mut bytes = match format {
        Format::Ir => module.print_to_string().to_bytes().to_vec(),
        Format::Assembly => written(FileType::Assembly)?,
        Format::LinkedAssembly => marked(&String::from_utf8_lossy(&written(FileType::Assembly)?)).into_bytes(),
        Format::Object => written(FileType::Object)?,
    };
    if !matches!(format, Format::Object) {
        bytes.retain(|&byte| byte != 0);
    }
    Ok(Built { bytes, header, libraries })
}
