//! Shows, dumps and times the passes as they run.

use super::console::MAX_SHOWN;
use super::pass_args::{PassArgs, shown_names};
use super::{Console, Failure};
use crate::base::{Code, Diagnostic, Sources, Span, render};
use crate::driver::bisect::text_for;
use crate::driver::diff::unified_diff;
use crate::driver::report::Report;
use crate::driver::{self, Language, Module, Observer, Pass, Runner, Supplied, Validation};
use std::time::Duration;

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
        let (report, printed) = (
            args.report.as_ref().filter(|_| is_shown),
            [shown_names(&args.print_before)?, shown_names(&args.print_after)?],
        );
        let (mut diagnostics, (text, times, failure, has_validated)) = (Vec::new(), Default::default());
        let mut watcher = Watcher {
            watch: self,
            console,
            not_run: printed.concat(),
            printed,
            text,
            times,
            failure,
            report: report.map(|_| Report::default()),
            has_validated,
        };
        let outcome = work(&mut Runner {
            verify: !args.no_verify,
            validation,
            observer: &mut watcher,
            diagnostics: &mut diagnostics,
        });
        let Watcher { not_run, times, failure, report: page, has_validated, .. } = watcher;
        for name in not_run.into_iter().filter(|_| is_shown && outcome.is_ok()) {
            console.remark(&format!("note: {name} did not run here, so nothing was printed for it"));
        }
        if args.validate && is_shown && outcome.is_ok() && !has_validated {
            let help = match times.is_empty() {
                true => "no pass runs here: add `--pass`, or a `--target` that is compiled",
                false => "the warnings say why; without `--validate` the passes run unchecked",
            };
            let error = Diagnostic::error(Code::Unsupported, Span::NONE, "nothing was validated").help(help);
            console.nothing_compared = Some((sources.clone(), error));
        }
        if args.time_passes && is_shown {
            let total = [("total", times.iter().map(|(_, took)| *took).sum())];
            let line = |(name, took): &(&str, Duration)| format!("{:>10.3} ms  {name}\n", took.as_secs_f64() * 1e3);
            console.log(&times.iter().chain(&total).map(line).collect::<String>());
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

struct Watcher<'w> {
    watch: &'w Watch<'w>,
    console: &'w mut Console,
    /// The passes to print the module before, and after.
    printed: [Vec<&'static str>; 2],
    /// Those of them that have not run yet.
    not_run: Vec<&'static str>,
    /// What the last pass could change, and its language, if that has been printed.
    text: Option<(Language, String)>,
    times: Vec<(&'static str, Duration)>,
    failure: Option<Failure>,
    report: Option<Report>,
    /// Whether the results of any pass have been compared.
    has_validated: bool,
}

impl Watcher<'_> {
    /// Prints the module under a title, and saves it in the dump as `name`, if either is given.
    fn show(&mut self, module: &Module, title: Option<String>, name: Option<&str>) {
        let folder = self.watch.args.dump_dir.as_ref().filter(|_| self.failure.is_none());
        let path = folder.zip(name).map(|(folder, name)| {
            folder.join(format!("{:03}_{}.{}", self.times.len(), name.replace(' ', "_"), module.language().extension()))
        });
        if title.is_some() || path.is_some() {
            let text = module.print(self.console.style.inline_constants);
            path.into_iter().for_each(|path| self.failure = self.console.result(&text, Some(&path)).err());
            title
                .into_iter()
                .for_each(|title| self.console.log(&format!("{}{text}\n", module.language().heading(&title))));
        }
    }

    /// The text to compare around a pass, if anything does. A network's weights are left out for a pass over its TIR.
    fn compared(&self, pass: &Pass, module: &Module) -> Option<(Language, String)> {
        let is_wanted = self.watch.args.print_changed || self.report.is_some();
        is_wanted.then(|| (pass.language(), text_for(pass, module, self.console.style.inline_constants)))
    }
}

impl Observer for Watcher<'_> {
    fn supplied(&self) -> Option<&Supplied> {
        self.watch.supplied.as_ref()
    }

    fn wants_modules(&self) -> bool {
        !self.watch.is_trial && self.watch.args.shows_passes()
    }

    fn validated(&mut self) {
        self.has_validated = true;
    }

    fn progress(&mut self, doing: &str) {
        self.console.progress.say(|| doing.to_owned());
    }

    fn before(&mut self, pass: &'static Pass, module: &Module) {
        self.console.progress.say(|| format!("running {}", pass.name));
        if self.watch.is_trial {
            return;
        }
        self.not_run.retain(|name| !pass.is_among(&[name]));
        let title = pass.is_among(&self.printed[0]).then(|| format!("before {}", pass.name));
        self.show(module, title, self.times.is_empty().then_some("input"));
        if self.text.as_ref().is_none_or(|(language, _)| *language != pass.language()) {
            self.text = self.compared(pass, module);
            self.report
                .iter_mut()
                .zip(&self.text)
                .for_each(|(report, (language, text))| report.before(text, *language));
        }
    }

    fn after(&mut self, pass: &'static Pass, module: &Module, took: Duration) {
        if self.watch.is_trial {
            return;
        }
        self.times.push((pass.name, took));
        let is_printed = self.watch.args.print_after_all || pass.is_among(&self.printed[1]);
        self.show(module, is_printed.then(|| format!("after {}", pass.name)), Some(pass.name));
        let after = self.compared(pass, module);
        let (Some((_, before)), Some((language, after))) = (std::mem::replace(&mut self.text, after), &self.text)
        else {
            return;
        };
        self.report.iter_mut().for_each(|report| report.after(pass.name, took, after, *language));
        if self.watch.args.print_changed {
            let changes = unified_diff(&before, after, self.console.has_color());
            let title = format!("{} {}", pass.name, if changes.is_empty() { "changed nothing" } else { "changed" });
            self.console.log(&(language.heading(&title) + &changes));
        }
    }
}
