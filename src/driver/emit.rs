//! The code that `irc build` writes for other programs to use.

use super::compile::Lowered;
use super::interface::entry_name;
use super::table::MAKE_PACKED_API;
use super::{Error, Goal, Job, Module, Result, Runner};
use crate::base::target::DeviceKind;
use crate::base::{Target, diagnostic};
use crate::codegen::c::{self, Dialect};
use crate::codegen::network::{self, Network};
use crate::runtime::cuda;
use crate::tir::analysis::calls;
use crate::tir::passes::retarget;
use crate::vm::native;
use crate::{check, tir};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Emit {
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
    /// A saved executable, which `irc run` takes
    Exe,
}

pub struct Emitted {
    pub bytes: Vec<u8>,
    /// For a CPU, the C header, and the linker's flags for the libraries that the code calls.
    pub header: String,
    pub libraries: Vec<&'static str>,
}

impl Emit {
    /// The source code of a target.
    fn usual(target: &Target) -> Result<Emit> {
        match target.device() {
            DeviceKind::Cpu => Ok(Emit::LlvmIr),
            DeviceKind::Cuda => Ok(Emit::Cuda),
            DeviceKind::OpenCl => Ok(Emit::Opencl),
            _ => Err(Error::usage(format!("irc has no back end for `{}`", target.kind()))
                .with_help("use `--target llvm`, `--target cuda` or `--target opencl`")),
        }
    }

    /// The kind of target that it is for. An executable is for any.
    fn target(self) -> Option<(&'static str, DeviceKind)> {
        match self {
            Emit::LlvmIr | Emit::Asm | Emit::Obj | Emit::So => Some(("llvm", DeviceKind::Cpu)),
            Emit::Opencl => Some(("opencl", DeviceKind::OpenCl)),
            Emit::Cuda | Emit::Ptx => Some(("cuda", DeviceKind::Cuda)),
            Emit::Exe => None,
        }
    }
}

impl Job {
    /// What to write. What is `asked` and the job's target each follow from the other, or else from the module.
    pub fn choose(&mut self, asked: Option<Emit>, module: &Module) -> Result<Emit> {
        let own = retarget::own_target(&module.tir).or(self.config.target.clone());
        let Some(emit) = asked else {
            return self.target.as_ref().or(own.as_ref()).map_or(Ok(Emit::LlvmIr), Emit::usual);
        };
        match (emit.target(), &self.target) {
            (Some((kind, device)), Some(target)) if target.device() != device => {
                let name = clap::ValueEnum::to_possible_value(&emit)
                    .map_or(String::new(), |value| value.get_name().to_owned());
                return Err(Error::usage(format!(
                    "`--emit {name}` is for the target `{kind}`, not `{}`",
                    target.kind()
                ))
                .with_help("leave one of the two out: each follows from the other"));
            }
            (Some((kind, device)), None) if own.is_none_or(|own| own.device() != device) => {
                self.target = Some(Target::parse(kind)?)
            }
            _ => {}
        }
        Ok(emit)
    }

    /// `emit` is what [`Job::choose`] gave, and is not an executable.
    pub fn emit(mut self, module: Module, emit: Emit, runner: &mut Runner) -> Result<Emitted> {
        let (device, target) =
            (emit.target().map_or(DeviceKind::Cpu, |(_, device)| device), self.default_target(&module));
        // These kernels are launched by the user's own host code, which would not know to read their faults.
        if device.is_gpu() {
            self.choices.disable_checks();
        }
        let (has_graph, has_checks) = (module.has_graph(), self.choices.has_checks());
        let lowered = self.lower(module, Goal::Kernels, runner)?;
        let mut functions = if has_graph { only_for(device, &lowered.module.tir) } else { lowered.module.tir.clone() };
        runner.report(check::lowered(&functions))?;
        let dialect = match emit {
            Emit::Opencl => Dialect::OpenCl,
            Emit::Cuda | Emit::Ptx => Dialect::Cuda,
            _ => {
                let format = match emit {
                    Emit::LlvmIr => native::Format::Ir,
                    Emit::Asm if self.is_linked => native::Format::LinkedAssembly,
                    Emit::Asm => native::Format::Assembly,
                    _ => native::Format::Object,
                };
                let network = if has_graph { self.network(&lowered, &mut functions, &target, runner)? } else { None };
                let built = native::build(&functions, network.as_ref(), &target, format, has_checks);
                let native::Built { bytes, header, libraries } = runner.accept(built)?;
                return Ok(Emitted { bytes, header, libraries });
            }
        };
        let source = c::emit_marked(&functions, dialect, has_checks, self.is_linked && emit != Emit::Ptx).map_err(
            |mut errors| {
                diagnostic::sort(&mut errors);
                crate::vm::Error::Program(errors)
            },
        );
        let source = runner.accept(source)?;
        if source.kernels.is_empty() {
            let help = match has_graph {
                false => "bind its loops to threads, or add `--require-pass DefaultGPUSchedule`",
                true => "none of its operators runs on this target",
            };
            return Err(Error::usage(format!("`{}` has no kernel", self.file.name)).with_help(help));
        }
        let text = match (emit, target.option("arch")) {
            (Emit::Ptx, None) if source.capability > 0 => {
                cuda::compile(&source.text, Some(&cuda::oldest_arch(source.capability)?))?
            }
            (Emit::Ptx, arch) => cuda::compile(&source.text, arch)?,
            _ => source.text,
        };
        Ok(Emitted { bytes: text.into_bytes(), header: String::new(), libraries: Vec::new() })
    }

    /// The steps of the whole network, or else a warning. With MakePackedAPI, `functions` gains one that calls it.
    fn network(
        &self,
        lowered: &Lowered,
        functions: &mut tir::ir::Module,
        target: &Target,
        runner: &mut Runner,
    ) -> Result<Option<Network>> {
        let (entry, mut found) = (entry_name(&lowered.interface, None)?, Vec::new());
        let traced = network::trace(&lowered.module, &entry, functions).map_err(|mut cause| {
            cause.message = format!("only the kernels are written, and no function for `@{entry}`: {}", cause.message);
            cause.help.get_or_insert_with(|| "`--emit exe` saves the whole program, for `irc run`".to_owned());
            found.push(cause.into_warning());
        });
        if let Ok(network) = &traced
            && self.choices.required.contains(&MAKE_PACKED_API.name)
        {
            functions.functions.extend(network.packed(target, &mut found));
        }
        runner.report(found).map(|()| traced.ok())
    }
}

/// The functions of a network that one back end compiles. Those that launch kernels belong with the kernels.
fn only_for(device: DeviceKind, module: &tir::ir::Module) -> tir::ir::Module {
    let own = |position: &usize| module.functions[*position].target().map_or(DeviceKind::Cpu, Target::device);
    let is_kept = |&position: &usize| {
        calls::reached(module, [position]).iter().map(own).find(|kind| kind.is_gpu()).unwrap_or(DeviceKind::Cpu)
            == device
    };
    let functions = (0..module.functions.len()).filter(is_kept).map(|position| module.functions[position].clone());
    tir::ir::Module { functions: functions.collect(), ..Default::default() }
}
