//! `irc lower`.

use super::console::Entry;
use super::instruments::{PassArgs, Plan};
use super::network::NetworkArgs;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::{Code, Sources, Target};
use crate::driver::{Invocation, Language, Program, Purpose, Request};
use crate::tir::passes::retarget;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    entry: Entry,
    /// The target, such as llvm or cuda. It overrides those in the file, and is llvm if there are none
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let plan = args.options.plan()?;
    let mut sources = Sources::default();
    let Some(mut program) = console.load(&args.file, &args.entry, Purpose::Transform, &mut sources)? else {
        return Ok(Verdict::Bad);
    };
    if program.language() == Language::Relay {
        let kernels = args.network.kernels(program, (args.target.as_ref(), None), &plan, &mut sources, console)?;
        return kernels.map_or(Ok(Verdict::Bad), |kernels| console.program(kernels, args.output.as_deref()));
    }
    args.network.refuse_for_tir()?;
    match lower(&mut program, args.target.as_ref(), &plan, Extras::default(), &sources, console)? {
        Verdict::Good => console.program(program, args.output.as_deref()),
        Verdict::Bad => Ok(Verdict::Bad),
    }
}

#[derive(Default)]
struct Extras {
    /// The passes that run before the pipeline.
    first: Vec<Invocation>,
    is_for_back_end: bool,
}

/// Lowers TIR for irc's own back ends, after the passes `first`.
pub fn for_back_end(
    program: &mut Program,
    target: Option<&Target>,
    plan: &Plan,
    first: Vec<Invocation>,
    sources: &Sources,
    console: &mut Console,
) -> Outcome {
    lower(program, target, plan, Extras { first, is_for_back_end: true }, sources, console)
}

/// Checks a program, and runs the pipeline on it.
fn lower(
    program: &mut Program,
    target: Option<&Target>,
    plan: &Plan,
    extras: Extras,
    sources: &Sources,
    console: &mut Console,
) -> Outcome {
    let Program::Tir(module) = program else { return Err(Failure::fault("Relay was given to the TIR pipeline")) };
    let asked = target.map(retarget::hosted);
    asked.iter().for_each(|target| retarget::run(module, target));
    let target = asked.or_else(|| retarget::own_target(module)).unwrap_or_else(|| retarget::hosted(&Target::llvm()));
    let request = plan.choices.request(Language::Tir, Some(&target));
    let steps = Request { is_for_back_end: extras.is_for_back_end, ..request }.plan()?;
    let mut invocations = extras.first;
    invocations.extend(steps.into_iter().filter(|step| step.runs).map(|step| step.invocation));

    let mut problems = sources.first().map_or(Vec::new(), |file| program.problems(file, Some(&target)));
    if plan.choices.required.contains(&crate::driver::table::DEFAULT_GPU_SCHEDULE.name) {
        problems.retain(|problem| problem.code != Code::UnboundHostAccess);
    }
    match console.report(sources, &problems) {
        Verdict::Good => plan.run(program, None, &invocations, sources, console),
        Verdict::Bad => Ok(Verdict::Bad),
    }
}
