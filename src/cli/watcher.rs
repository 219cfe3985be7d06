//! Gives a run the instruments that its flags ask for, and shows what they find.

use super::console::MAX_SHOWN;
use super::pass_args::{PassArgs, shown_names};
use super::{Console, Failure};
use crate::base::{Sources, render};
use crate::driver::instruments::{Instruments, Screen, Wanted, nothing_validated, time_table};
use crate::driver::{self, Runner, Supplied, Validation};
use std::path::PathBuf;

/// How to watch the passes of one run.
pub struct Watch<'a> {
    args: &'a PassArgs,
    /// The inputs that `--validate` tries as well as made-up ones.
    pub supplied: Option<Supplied>,
    /// Whether the run is one of several, so that it shows and saves nothing but its diagnostics.
    pub is_trial: bool,
}

impl<'a> Watch<'a> {
    pub fn new(args: &'a PassArgs) -> Self {
        Watch { args, supplied: None, is_trial: false }
    }

    /// Lends `work` a runner with the instruments that were asked for, and shows the diagnostics that it collects.
    pub fn run<T>(
        &self,
        sources: &Sources,
        console: &mut Console,
        work: impl FnOnce(&mut Runner) -> driver::Result<T>,
    ) -> Result<T, Failure> {
        let (args, is_shown) = (self.args, !self.is_trial);
        if let Some(folder) = args.dump_dir.as_ref().filter(|_| is_shown && !console.is_test()) {
            std::fs::create_dir_all(folder).map_err(|error| crate::files::failed("create", folder, &error))?;
        }
        let validation = match () {
            () if args.validate => Validation::On,
            () if console.is_test() && is_shown => Validation::IfRunnable,
            () => Validation::Off,
        };
        let wanted = Wanted {
            before: shown_names(&args.print_before)?,
            after: shown_names(&args.print_after)?,
            after_all: args.print_after_all,
            changes: args.print_changed,
            dump: args.dump_dir.is_some(),
            report: args.report.is_some(),
            inline_constants: console.style.inline_constants,
            has_color: console.has_color(),
        };
        let (report, mut diagnostics) = (args.report.as_ref().filter(|_| is_shown), Vec::new());
        let mut output = Output { console, folder: args.dump_dir.as_ref(), failure: None };
        let mut watcher =
            Instruments::new((is_shown && args.shows_passes()).then_some(wanted), self.supplied.as_ref(), &mut output);
        let outcome = work(&mut Runner {
            verify: !args.no_verify,
            validation,
            observer: &mut watcher,
            diagnostics: &mut diagnostics,
        });
        let Instruments { not_run, times, report: page, has_validated, .. } = watcher;
        let failure = output.failure;
        for name in not_run.into_iter().filter(|_| is_shown && outcome.is_ok()) {
            console.remark(&format!("note: {name} did not run here, so nothing was printed for it"));
        }
        if args.validate && is_shown && outcome.is_ok() && !has_validated {
            console.nothing_compared = Some((sources.clone(), nothing_validated(!times.is_empty())));
        }
        if args.time_passes && is_shown {
            console.log(&time_table(&times));
        }
        let shown = console.require(sources, &diagnostics);
        if let Some((path, page)) = report.zip(page) {
            let mut problems: String =
                diagnostics.iter().take(MAX_SHOWN).map(|found| render::human(sources, found, false)).collect();
            problems += if let Err(driver::Error::Fault(what)) = &outcome { what } else { "" };
            console.save(path, page.page(sources.first().map_or("", |file| &file.name), &problems).as_bytes())?;
        }
        match (outcome, failure) {
            (Ok(_) | Err(driver::Error::Rejected), Some(failure)) => Err(failure),
            (outcome, _) => Ok(outcome?).and_then(|result| if is_shown { shown.map(|()| result) } else { Ok(result) }),
        }
    }
}

impl Screen for Output<'_> {
    fn log(&mut self, text: &str) {
        self.console.log(text);
    }

    fn progress(&mut self, doing: &dyn Fn() -> String) {
        self.console.progress.say(doing);
    }

    fn dump(&mut self, name: &str, text: &str) {
        let path = self.folder.filter(|_| self.failure.is_none()).map(|folder| folder.join(name));
        path.into_iter().for_each(|path| self.failure = self.console.result(text, Some(&path)).err());
    }
}

struct Output<'o> {
    console: &'o mut Console,
    folder: Option<&'o PathBuf>,
    failure: Option<Failure>,
}
