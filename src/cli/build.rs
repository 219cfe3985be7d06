//! `irc build`.

use super::console::Entry;
use super::instruments::PassArgs;
use super::network::NetworkArgs;
use super::{Console, Failure, Outcome, Verdict, cpu, lower};
use crate::base::target::DeviceKind;
use crate::base::{Sources, Target, diagnostic};
use crate::check;
use crate::codegen::c::{self, Dialect};
use crate::driver::{Language, Program, Purpose};
use crate::runtime::cuda;
use crate::tir::passes::retarget;
use clap::ValueEnum;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    entry: Entry,
    /// The target, such as llvm, cuda or opencl. Without one, it follows from --emit or from the file
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// What to write. Without it, the target's source: llvm-ir, cuda or opencl
    #[arg(long, value_name = "KIND")]
    emit: Option<Emit>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emit {
    /// LLVM's IR, as text
    LlvmIr,
    /// Assembly for a CPU
    Asm,
    /// An object file
    Obj,
    /// A shared library
    So,
    /// The kernels in OpenCL C
    Opencl,
    /// The kernels in CUDA C++
    Cuda,
    /// The kernels in PTX, compiled by NVRTC
    Ptx,
}

/// What the back end for CPUs can write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Artifact {
    LlvmIr,
    Asm,
    Object,
    SharedLibrary,
}

impl Emit {
    fn usual(target: &Target) -> Result<Emit, Failure> {
        match target.device() {
            DeviceKind::Cpu => Ok(Emit::LlvmIr),
            DeviceKind::Cuda => Ok(Emit::Cuda),
            DeviceKind::OpenCl => Ok(Emit::Opencl),
            _ => Err(Failure::usage(format!("irc has no back end for `{}`", target.kind()))
                .with_help("use `--target llvm`, `--target cuda` or `--target opencl`")),
        }
    }

    /// The kind of target that it is for.
    fn target(self) -> (&'static str, DeviceKind) {
        match self {
            Emit::LlvmIr | Emit::Asm | Emit::Obj | Emit::So => ("llvm", DeviceKind::Cpu),
            Emit::Opencl => ("opencl", DeviceKind::OpenCl),
            Emit::Cuda | Emit::Ptx => ("cuda", DeviceKind::Cuda),
        }
    }
}

/// What to write, and the target that overrides the file's `own` if one does.
fn choose(args: &Args, own: Option<&Target>) -> Result<(Emit, Option<Target>), Failure> {
    let Some(emit) = args.emit else {
        return Ok((args.target.as_ref().or(own).map_or(Ok(Emit::LlvmIr), Emit::usual)?, args.target.clone()));
    };
    let (kind, device) = emit.target();
    match &args.target {
        Some(target) if target.device() != device => {
            let name = emit.to_possible_value().map_or(String::new(), |value| value.get_name().to_owned());
            Err(Failure::usage(format!("`--emit {name}` is for the target `{kind}`, not `{}`", target.kind()))
                .with_help("leave one of the two out: each follows from the other"))
        }
        None if own.is_none_or(|own| own.device() != device) => Ok((emit, Some(Target::parse(kind)?))),
        target => Ok((emit, target.clone())),
    }
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let mut plan = args.options.plan()?;
    let mut sources = Sources::default();
    let Some(mut program) = console.load(&args.file, &args.entry, Purpose::Transform, &mut sources)? else {
        return Ok(Verdict::Bad);
    };
    let language = program.language();
    let own = if let Program::Tir(module) = &program { retarget::own_target(module) } else { None };
    let (emit, asked) = choose(&args, own.as_ref())?;
    // These kernels are launched by the user's own host code, which would not know to read their faults.
    if emit.target().1.is_gpu() {
        plan.choices.disable_checks();
    }
    let has_checks = plan.choices.has_checks();
    if language == Language::Relay {
        let kernels =
            args.network.kernels(program, (asked.as_ref(), Some(emit.target().1)), &plan, &mut sources, console)?;
        let Some(kernels) = kernels else { return Ok(Verdict::Bad) };
        program = kernels;
    } else {
        args.network.refuse_for_tir()?;
        if lower::for_back_end(&mut program, asked.as_ref(), &plan, Vec::new(), &sources, console)? == Verdict::Bad {
            return Ok(Verdict::Bad);
        }
    }
    let Program::Tir(module) = &program else { return Err(Failure::fault("lowering did not give TIR")) };
    if console.report(&sources, &check::lowered(module)) == Verdict::Bad {
        return Ok(Verdict::Bad);
    }
    let (target, output) = (asked.or(own).unwrap_or_else(Target::llvm), args.output.as_deref());
    let mut for_cpu = |artifact| cpu::build(module, (&target, has_checks), artifact, output, &sources, console);
    let dialect = match emit {
        Emit::LlvmIr => return for_cpu(Artifact::LlvmIr),
        Emit::Asm => return for_cpu(Artifact::Asm),
        Emit::Obj => return for_cpu(Artifact::Object),
        Emit::So => return for_cpu(Artifact::SharedLibrary),
        Emit::Opencl => Dialect::OpenCl,
        Emit::Cuda | Emit::Ptx => Dialect::Cuda,
    };
    let source = match c::emit(module, dialect, has_checks) {
        Ok(source) => source,
        Err(mut errors) => {
            diagnostic::sort(&mut errors);
            return Ok(console.report(&sources, &errors));
        }
    };
    if source.kernels.is_empty() {
        let help = match language {
            Language::Tir => "bind its loops to threads, or add `--require-pass DefaultGPUSchedule`",
            Language::Relay => "none of its operators runs on this target",
        };
        return Err(Failure::usage(format!("`{}` has no kernel", args.file.display())).with_help(help));
    }
    match emit {
        Emit::Ptx => console.result(&cuda::compile(&source.text, target.option("arch"))?, output),
        _ => console.result(&source.text, output),
    }
}
