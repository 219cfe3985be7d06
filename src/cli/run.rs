//! `irc run`.

use super::execute::{ExecuteArgs, Executor, in_pool};
use super::pass_args::PassArgs;
use super::watcher::Watch;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::text::listed;
use crate::base::{Code, Diagnostic, Sources};
use crate::driver::execute::{Outputs, Saved};
use crate::driver::{Coverage, Runner, Sample, Subject, Timer, results};
use crate::files;
use crate::interp::tir::AsWritten;
use crate::runtime::random::Spread;
use crate::runtime::tensor_file::{self, Format};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum MadeUp {
    /// Large and odd values that suit their uses, and open sizes such as 67
    Varied,
    /// Floats from -1 to 1, integers up to 8, and open sizes of 4
    Small,
}

#[derive(clap::Args)]
pub struct Args {
    /// The program or a saved executable, or - for standard input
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
    /// Report the time of each kernel, with its share and its line. In the interpreter, the memory transactions and bank
    /// conflicts of each access
    #[arg(long)]
    profile: bool,
    /// Compare the results with those in a file, and fail with the worst element if they differ by more than rounding
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// List the range of each operator of a graph, its NaNs and its line
    #[arg(long)]
    stats: bool,
    /// Look for races, divergent barriers and reads of memory never written. In a graph, for the first NaN or infinity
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
    let mut timer = Timer::start(args.repeat.unwrap_or(1));
    (timer.is_profiling, timer.statistics) = (args.profile, args.stats.then(Default::default));
    let format = args.output.as_ref().map(|path| {
        let format = path.extension().and_then(|extension| Format::of_extension(extension.to_str()?));
        format.ok_or_else(|| format!("`{}` must end in .npz, .npy, .safetensors or .params", path.display()))
    });
    let mut run = Run { args: &args, format: format.transpose()?, timer, sources: Sources::default() };
    match files::is_executable(&console.resolve(&args.file)) {
        true => in_pool(|| {
            console
                .load_saved(&args.file, &mut run.sources)?
                .map_or(Ok(Verdict::Bad), |saved| run.saved(saved, console))
        }),
        false => args.execute.on_its_thread(|| run.program(console)),
    }
}

struct Run<'r> {
    args: &'r Args,
    /// That of the output.
    format: Option<Format>,
    timer: Timer,
    sources: Sources,
}

impl Run<'_> {
    fn saved(&mut self, saved: Saved, console: &mut Console) -> Outcome {
        let Args { execute, options, passes, sanitize, random_inputs, .. } = self.args;
        let is_other =
            |executor: &Executor| !matches!(executor, Executor::Native(target) if saved.executable.runs_on(target));
        if options.is_given()
            || execute.network.is_given()
            || !passes.is_empty()
            || *sanitize
            || self.args.stats
            || execute.target.as_ref().is_some_and(is_other)
        {
            return Err(Failure::usage(
                "a saved executable is compiled already, so it takes no passes and no other target",
            )
            .with_help("give those flags to `irc build --emit exe`"));
        }
        if execute.device.is_some() && !saved.executable.uses_gpu() {
            return Err(Failure::usage("`--device` is for a GPU, and this executable uses none"));
        }
        let subject = Subject::new(
            saved.interface.clone(),
            execute.entry.as_deref(),
            execute.inputs(console)?,
            None,
            execute.seed,
        )?;
        // Without the source, nothing says which large values would suit it.
        let sample = if random_inputs.is_some() { subject.plain() } else { subject.as_given() };
        let (inputs, device) = (subject.inputs(&sample), execute.device.unwrap_or(0));
        let outputs = Watch::new(options)
            .run(&self.sources, console, |runner| saved.run(inputs, device, &mut self.timer, runner))?;
        self.conclude(&subject, &sample, outputs, console)
    }

    fn program(&mut self, console: &mut Console) -> Outcome {
        let args = self.args;
        if args.execute.target().is_some() && args.sanitize {
            return Err(Failure::usage("`--sanitize` needs `--target interp`"));
        }
        let (job, subject) =
            args.execute.load(&args.file, (&args.options, &args.passes), &mut self.sources, console)?;
        if args.stats && (job.target.is_some() || !subject.module.has_graph()) {
            return Err(Failure::usage(
                "`--stats` lists the operators of a graph, so it needs one, and `--target interp`",
            ));
        }
        if args.profile && job.target.is_none() && subject.module.has_graph() {
            return Err(Failure::usage(
                "a graph has kernels only once it is compiled, so `--profile` needs `--target llvm`, `opencl` or `cuda`",
            ));
        }
        // A snapshot holds every element, so it needs small sizes, and values that no change to irc will move.
        let usual = if console.is_test() { MadeUp::Small } else { MadeUp::Varied };
        let sample = match args.random_inputs.map(|kind| kind.unwrap_or(usual)) {
            Some(MadeUp::Varied) => subject.suited(Spread::Wide),
            Some(MadeUp::Small) => subject.plain(),
            None => subject.as_given(),
        };
        let sanitize = args.sanitize.then_some(AsWritten { fixed: args.as_written, dynamic: args.as_written });
        let call = |sample: &Sample, timer: &mut Timer, runner: &mut Runner| match job.target {
            Some(_) => job.run(subject.module.clone(), subject.inputs(sample), timer, runner),
            None => job.interpret(subject.module.clone(), subject.inputs(sample), sanitize, timer, runner),
        };
        let mut watch = Watch::new(&args.options);
        watch.supplied = args.options.validate.then(|| subject.supplied());
        let outcome = watch.run(&self.sources, console, |runner| call(&sample, &mut self.timer, runner));
        let mut shapes = subject.open_shapes(&sample);
        if let (Err(Failure::Rejected), Some(shapes)) = (&outcome, &shapes) {
            console.remark(&format!("note: the made-up shapes were {shapes}"));
        }
        let (outputs, mut findings) = (outcome?, Vec::new());
        if job.target.is_some() {
            findings.extend(sample.maker.is_none().then(|| subject.missing_inputs()).into_iter().flatten());
            findings.extend(
                args.options.validate.then(|| subject.difference(&sample, &results::tensors(&outputs))).flatten(),
            );
        }
        // Some faults need a second block, and others a size that leaves the first one short.
        if args.sanitize && args.random_inputs == Some(None) && shapes.is_some() {
            let (other, mut errors) =
                (subject.suited(if sample.is_wide() { Spread::Small } else { Spread::Wide }), Vec::new());
            _ = call(&other, &mut Timer::start(1), &mut Runner::new(&mut errors));
            errors.retain(Diagnostic::is_error);
            shapes = shapes.filter(|_| !errors.is_empty());
            // A program may rule those sizes out, or be too large to run with them.
            errors.retain(|error| !matches!(error.code, Code::AssertionFailed | Code::LimitExceeded));
            let note = format!("the made-up shapes were {}", subject.open_shapes(&other).unwrap_or_default());
            findings.extend(errors.into_iter().map(|error| error.note(&*note)));
        }
        console.require(&self.sources, &findings)?;
        if let Some(shapes) = shapes.filter(|_| args.sanitize) {
            console.remark(&format!("note: only these made-up shapes were tried: {shapes}"));
        }
        self.conclude(&subject, &sample, outputs, console)
    }

    /// Holds the results to those in the file at `path`.
    fn compare(&self, path: &Path, subject: &Subject, outputs: &Outputs, console: &mut Console) -> Outcome {
        let (format, saved) = files::read_tensors(&console.resolve(path))?;
        let (errors, compared) = subject.against_saved((path, format), saved, outputs)?;
        if errors.is_empty() {
            console.remark(&format!("as expected: {}", listed(compared.into_iter().take(20), "and")));
        }
        Ok(console.report(&self.sources, &errors))
    }

    /// Gives the times, and saves the results or shows them: briefly, or in a snapshot test in full.
    fn conclude(&self, subject: &Subject, sample: &Sample, outputs: Outputs, console: &mut Console) -> Outcome {
        let times = [
            self.args.repeat.map(|_| self.timer.report()),
            self.timer.statistics.as_ref().map(|statistics| statistics.table(&self.sources)),
            self.args.profile.then(|| self.timer.profile(&self.sources)),
        ];
        times.into_iter().flatten().for_each(|text| console.log(&text));
        let verdict =
            self.args.expect.as_ref().map(|path| self.compare(path, subject, &outputs, console)).transpose()?;
        if let Some((path, format)) = self.args.output.as_ref().zip(self.format) {
            console.save(path, &tensor_file::write(format, &results::to_save(outputs)?)?)?;
            return Ok(verdict.unwrap_or(Verdict::Good));
        }
        if let Some(verdict) = verdict {
            return Ok(verdict);
        }
        let Some(capture) = &mut console.capture else { return console.result(&results::short(&outputs), None) };
        let start = capture.output.len();
        capture.output += &results::whole(&outputs)?;
        capture.views.push((start..capture.output.len(), results::short(&outputs)));
        let mut coverage = Coverage::default();
        coverage.add(&subject.module, &subject.entry, sample, &results::tensors(&outputs));
        capture.warnings.extend(coverage.gap().map(|gap| format!("{gap}, which shows nothing of how it was computed")));
        Ok(Verdict::Good)
    }
}
