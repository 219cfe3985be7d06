//! `irc run`.

use super::execute::{ExecuteArgs, Job};
use super::instruments::PassArgs;
use super::results::{show, tensors};
use super::subject::Subject;
use super::timer::Timer;
use super::{Console, Failure, Outcome, Verdict, second_opinion};
use crate::base::{Code, Diagnostic, Sources};
use crate::driver::{Language, Sample};
use crate::interp::relay::Value;
use crate::interp::tir::AsWritten;
use crate::runtime::random::Spread;
use crate::runtime::tensor_file;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum MadeUp {
    /// Large and odd values that suit their uses, and open sizes such as 67
    Varied,
    /// Floats from -1 to 1, integers up to 8, and open sizes of 4
    Small,
}

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// Make up the inputs that are not given. Without a kind they are varied, but small in a snapshot test
    #[arg(long, value_name = "KIND", require_equals = true)]
    random_inputs: Option<Option<MadeUp>>,
    /// Save the results in a file of any of those kinds
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run it this many times, and report the times taken
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Look for races, divergent barriers and reads of memory never written. It is for TIR
    #[arg(long)]
    sanitize: bool,
    /// Count only the barriers that are in the program, and assume none for shared memory
    #[arg(long, requires = "sanitize")]
    as_written: bool,
    /// A pass to apply first, as for run-pass
    #[arg(short, long = "pass", value_name = "PASS")]
    passes: Vec<String>,
    #[command(flatten)]
    execute: ExecuteArgs,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    args.execute.on_its_thread(|| run_here(&args, console))
}

fn run_here(args: &Args, console: &mut Console) -> Outcome {
    let mut timer = Timer::start(args.repeat.unwrap_or(1));
    let mut plan = args.options.plan()?;
    let first = &plan.named(&args.passes, args.execute.is_interpreted(), console)?;
    let format = args.output.as_ref().map(|path| {
        let format = path.extension().and_then(|extension| tensor_file::Format::of_extension(extension.to_str()?));
        format.ok_or_else(|| format!("`{}` must end in .npz, .npy, .safetensors or .params", path.display()))
    });
    let format = format.transpose()?;
    let inputs = args.execute.inputs(console)?;

    let mut sources = Sources::default();
    let Some(program) = args.execute.load(&args.file, &mut sources, console)? else { return Ok(Verdict::Bad) };
    let subject = Subject::new(program, inputs, &args.execute, &mut plan, console)?;
    // A snapshot holds every element, so it needs small sizes, and values that no change to irc will move.
    let usual = if console.is_test() { MadeUp::Small } else { MadeUp::Varied };
    let sample = match args.random_inputs.map(|kind| kind.unwrap_or(usual)) {
        Some(MadeUp::Varied) => subject.suited(Spread::Wide),
        Some(MadeUp::Small) => subject.plain(),
        None => subject.as_given(),
    };
    let sanitize = args.sanitize.then_some(AsWritten { fixed: args.as_written, dynamic: args.as_written });
    let seed = args.random_inputs.map(|_| args.execute.seed);
    let job = Job { args: &args.execute, plan: &plan, first, sanitize, seed };
    let results = job.run(subject.program.clone(), subject.inputs(&sample), &mut timer, &mut sources, console)?;
    let mut shapes = subject.open_shapes(&sample);
    let Some(results) = results else {
        shapes.iter().for_each(|shapes| console.remark(&format!("note: the made-up shapes were {shapes}")));
        return Ok(Verdict::Bad);
    };
    if args.repeat.is_some() {
        console.log(&timer.report());
    }

    let mut findings = Vec::new();
    if !args.execute.is_interpreted() {
        findings.extend(sample.maker.is_none().then(|| second_opinion::missing_inputs(&subject)).into_iter().flatten());
        findings.extend(
            args.options.validate.then(|| second_opinion::difference(&subject, &sample, &tensors(&results))).flatten(),
        );
    }
    // Some faults need a second block, and others a size that leaves the first one short.
    if args.sanitize && args.random_inputs == Some(None) && shapes.is_some() {
        let other = subject.suited(if sample.is_wide() { Spread::Small } else { Spread::Wide });
        plan.saves = false;
        let job = Job { args: &args.execute, plan: &plan, first, sanitize, seed };
        let mut errors = errors_on(&other, &subject, job, &mut sources, console)?;
        shapes = shapes.filter(|_| !errors.is_empty());
        // A program may rule those sizes out, or be too large to run with them.
        errors.retain(|error| !matches!(error.code, Code::AssertionFailed | Code::LimitExceeded));
        findings.extend(errors);
    }
    if console.report(&sources, &findings) == Verdict::Bad {
        return Ok(Verdict::Bad);
    }
    let unseen = match subject.program.language() {
        Language::Relay => {
            Some("nothing was sanitized, since a graph has no threads; `irc lower` gives its kernels".to_owned())
        }
        Language::Tir => shapes.map(|shapes| format!("only these made-up shapes were tried: {shapes}")),
    };
    if let Some(unseen) = unseen.filter(|_| args.sanitize) {
        console.remark(&format!("note: {unseen}"));
    }
    let Some((path, format)) = args.output.as_ref().zip(format) else {
        return show(&subject, &sample, &results, console);
    };
    let tensor = |(name, value): (String, Value)| match value {
        Value::Tensor(tensor) => Ok((name, tensor)),
        _ => Err(format!("`{name}` is not a tensor, so it cannot be saved; without `--output` it is shown")),
    };
    let bytes = tensor_file::write(format, &results.into_iter().map(tensor).collect::<Result<Vec<_>, _>>()?)?;
    console.save(path, &bytes).map(|()| Verdict::Good)
}

/// Sanitizes the program on a second sample, and gives the errors that it has there.
fn errors_on(
    sample: &Sample,
    subject: &Subject,
    job: Job,
    sources: &mut Sources,
    console: &Console,
) -> Result<Vec<Diagnostic>, Failure> {
    let (mut trial, shapes) = (console.for_trial(), subject.open_shapes(sample).unwrap_or_default());
    job.run(subject.program.clone(), subject.inputs(sample), &mut Timer::start(1), sources, &mut trial)?;
    let found = trial.capture.into_iter().flat_map(|trial| trial.diagnostics).map(|(_, _, found, _)| found);
    Ok(found
        .filter(Diagnostic::is_error)
        .map(|error| error.note(format!("the made-up shapes were {shapes}")))
        .collect())
}
