//! `irc bisect`.

use super::execute::ExecuteArgs;
use super::pass_args::PassArgs;
use super::watcher::Watch;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::Sources;
use crate::driver::bisect::{self, Finding};
use crate::driver::{Goal, Runner, bisect_dump};
use crate::files::{self, dump};
use crate::harness::supervise::{self, Journal};
use crate::runtime::random::Spread;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(mut_arg("level", |level| level.default_value("4").help("The level that is in doubt")))]
pub struct Args {
    /// The program, or - for standard input. Or what TVM dumped: a folder of numbered files, or a PrintAfterAll log
    file: PathBuf,
    /// The level to compare with. --require-pass does not apply to it
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=4))]
    good: u8,
    #[command(flatten)]
    execute: ExecuteArgs,
    #[command(flatten)]
    options: PassArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let mut journal = Journal::inherited();
    if args.execute.target().is_some() && !journal.is_kept() && !console.is_test() {
        // The other process shows the progress, and writes the only SARIF document.
        console.progress = Default::default();
        console.document();
        let status = supervise::run_again(files::is_stdin(&args.file))?;
        return if status == 0 { Ok(Verdict::Good) } else { Err(Failure::Relayed(status)) };
    }
    let mut sources = Sources::default();
    sources.dialect = console.style.dialect;
    let mut watch = Watch::new(&args.options);
    watch.is_trial = true;
    let saves = args.options.report.is_some() || args.options.dump_dir.is_some();
    if let Some(stages) = dump::read(&console.resolve(&args.file), &mut sources)? {
        args.execute.refuse_for_dump()?;
        if saves || !args.options.params.is_empty() {
            return Err(Failure::usage(
                "no pass runs on a dump, so `--report`, `--dump-dir` and `--params` have no use",
            ));
        }
        let finding = watch.run(&sources, console, |runner| Ok(bisect_dump::search(&stages, runner)))?;
        return conclude(finding, console);
    }
    args.execute.on_its_thread(|| {
        let mut sources = Sources::default();
        let (job, subject) = args.execute.load(&args.file, (&args.options, &[]), &mut sources, console)?;
        watch.supplied = args.options.validate.then(|| subject.supplied());
        let finding = watch.run(&sources, console, |runner| {
            bisect::search(job.clone(), args.good, (&subject, &sources), &mut journal, runner)
        })?;
        if saves {
            // What goes wrong in this run has been said already.
            let whole = |runner: &mut Runner| {
                match job.target {
                    Some(_) => _ = job.lower(subject.module.clone(), Goal::Run, runner),
                    None => _ = bisect::run_once(&job, &subject, &subject.suited(Spread::Small), runner),
                }
                runner.diagnostics.clear();
                Ok(())
            };
            watch.is_trial = false;
            watch.run(&sources, console, whole)?;
        }
        conclude(finding, console)
    })
}

fn conclude(Finding { text, is_clear, faults }: Finding, console: &mut Console) -> Outcome {
    faults.into_iter().for_each(|what| console.log(&Failure::fault(what).render(false)));
    console.result(&text, None).map(|_| Verdict::good_if(is_clear))
}
