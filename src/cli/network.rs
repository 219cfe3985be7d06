//! Compiles a Relay program, for `irc lower`, `irc build` and `irc run`.

use super::instruments::Plan;
use super::{Console, Failure, Verdict, files, run_relay};
use crate::base::target::DeviceKind;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, SourceFile, Sources, Target};
use crate::driver::{Compiler, Invocation, Language, Network, Place, Placing, Program, Purpose, Request, Stop, Unit};
use crate::relay::ir::Kind;
use crate::relay::lower::Custom;
use crate::relay::ops::{self, Op};
use crate::tir::passes::retarget::hosted;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Relay")]
pub struct NetworkArgs {
    /// Use your own TIR for an operator wherever its shapes fit and its results agree, as in nn.conv2d=my_conv.tir
    #[arg(long = "impl", value_name = "OP=FILE", value_parser = implementation)]
    implementations: Vec<(Op, PathBuf)>,
    /// Keep the program's devices apart, and run one kind on another target, as in cuda=opencl
    #[arg(long, value_name = "DEVICE=TARGET", value_parser = Placing::mapping)]
    map_device: Vec<(i32, Target)>,
}

fn implementation(text: &str) -> Result<(Op, PathBuf), String> {
    let (name, path) = text.split_once('=').ok_or("write an operator and a file, as in `nn.conv2d=my_conv.tir`")?;
    let unknown = || match nearest(name, Op::all().map(|op| op.name())) {
        Some(near) => format!("there is no operator `{name}`; did you mean `{near}`?"),
        None => format!("there is no operator `{name}`"),
    };
    Ok((Op::named(name).ok_or_else(|| ops::missing(name).unwrap_or_else(unknown))?, path.into()))
}

/// What [`NetworkArgs`] name, read and checked.
pub struct Setup {
    placing: Placing,
    entry: String,
    customs: Vec<Custom>,
    files: Vec<Arc<SourceFile>>,
    kept_ops: Vec<String>,
}

impl NetworkArgs {
    pub fn is_given(&self) -> bool {
        !self.implementations.is_empty() || self.maps_devices()
    }

    pub fn maps_devices(&self) -> bool {
        !self.map_device.is_empty()
    }

    pub fn refuse_for_tir(&self) -> Result<(), Failure> {
        if self.is_given() { Err(Failure::usage("`--impl` and `--map-device` are for Relay programs")) } else { Ok(()) }
    }

    /// It gives nothing if it has reported an error. `place` is a target that was asked for, and a device's number.
    pub fn setup(
        &self,
        module: &crate::relay::ir::Module,
        entry: Option<&str>,
        (target, number): (Option<&Target>, usize),
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Option<Setup>, Failure> {
        let default = Place { target: hosted(target.unwrap_or(&Target::llvm())), number };
        let placing =
            Placing { default, overrides: target.is_some() && !self.maps_devices(), map: self.map_device.clone() };
        let entry = run_relay::entry(module, entry)?.name.to_string();
        let mut setup = Setup { placing, entry, customs: Vec::new(), files: Vec::new(), kept_ops: Vec::new() };
        let mut problems = Vec::new();
        for (op, path) in &self.implementations {
            let input = files::read(&console.resolve(path), sources)?;
            if Language::of(&input.file) != Language::Tir {
                return Err(Failure::usage(format!("`--impl` takes TIR, and `{}` is Relay", path.display())));
            }
            let (program, found) = Program::read(&input.file, Language::Tir, Purpose::Transform);
            problems.extend(input.refusal.map_or(found, |refusal| vec![refusal]));
            let functions = if let Program::Tir(module) = program { module.functions } else { Vec::new() };
            for function in functions {
                match Custom::new(*op, function) {
                    Ok(custom) => setup.customs.push(custom),
                    Err(error) => problems.push(error),
                }
            }
            setup.files.resize(setup.customs.len(), input.file);
            setup.kept_ops.push(op.name().to_owned());
            let mut nodes = module.defs.iter().flat_map(|def| def.graph.nodes());
            if !nodes.any(|node| matches!(node.kind, Kind::Op { op: called, .. } if called == *op)) {
                console.remark(&format!(
                    "note: the program has no `{}`, so `{}` may go unused",
                    op.name(),
                    path.display()
                ));
            }
        }
        Ok((console.report(sources, &problems) == Verdict::Good).then_some(setup))
    }

    /// The kernels of a Relay program: all, or those that irc's back end for one kind of device is to compile. It
    /// gives nothing if it has reported an error.
    pub fn kernels(
        &self,
        program: Program,
        (target, back_end): (Option<&Target>, Option<DeviceKind>),
        plan: &Plan,
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Option<Program>, Failure> {
        let Program::Relay(module) = &program else {
            return Err(Failure::fault("TIR was given to the Relay pipeline"));
        };
        let Some(setup) = self.setup(module, None, (target, 0), sources, console)? else { return Ok(None) };
        let compiler = Compiler { will_run: false, ..setup.compiler(plan, back_end.is_some()) };
        Ok(compile(program, &compiler, Vec::new(), plan, sources, console)?.map(|(_, units)| {
            let units = units.into_iter().filter(|unit| back_end.is_none_or(|kind| kind == unit.place.target.device()));
            let functions = units.flat_map(|unit| unit.module.functions).collect();
            Program::Tir(crate::tir::ir::Module { functions, ..Default::default() })
        }))
    }
}

impl Setup {
    pub fn compiler<'s>(&'s self, plan: &'s Plan, is_for_back_end: bool) -> Compiler<'s> {
        let request = plan.choices.request(Language::Relay, None);
        let request = Request { is_for_back_end, entry: &self.entry, kept_ops: &self.kept_ops, ..request };
        Compiler {
            request,
            placing: &self.placing,
            customs: &self.customs,
            custom_files: &self.files,
            call_each: crate::executor::call_each,
            will_run: true,
        }
    }
}

/// Checks a Relay program and runs `first` and then both pipelines. It gives nothing if it has reported an error.
pub fn compile(
    mut program: Program,
    compiler: &Compiler,
    mut first: Vec<Invocation>,
    plan: &Plan,
    sources: &Sources,
    console: &mut Console,
) -> Result<Option<(Network, Vec<Unit>)>, Failure> {
    first.extend(compiler.relay_passes()?);
    let problems = sources.first().map_or(Vec::new(), |file| program.problems(file, None));
    if console.report(sources, &problems) == Verdict::Bad
        || plan.bind(&mut program, Some(compiler.request.entry), sources, console)? == Verdict::Bad
    {
        return Ok(None);
    }
    plan.watch(sources, console, |runner| {
        let network = compiler.optimize(runner, program, &first)?;
        let (wanted, open) = network.calls();
        if let Some(&span) = open.first().filter(|_| !compiler.will_run) {
            let error =
                Diagnostic::error(Code::Unsupported, span, "a kernel needs every size, and this call leaves some open");
            runner.diagnostics.push(
                error.help("write the sizes in the types; `irc run` compiles a kernel for each shape that it meets"),
            );
            return Err(Stop::Rejected);
        }
        compiler.lower(runner, &network, wanted).map(|units| (network, units))
    })
}
