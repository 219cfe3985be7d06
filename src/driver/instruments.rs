//! Prints, dumps, compares and times the module around each pass.

use super::bisect::text_for;
use super::diff::unified_diff;
use super::report::Report;
use super::{Language, Module, Observer, Pass, Supplied};
use crate::base::{Code, Diagnostic, Span};
use std::time::Duration;

/// Where the instruments' text goes.
pub trait Screen {
    fn log(&mut self, text: &str);
    fn progress(&mut self, doing: &dyn Fn() -> String);
    /// Saves one file of the dump.
    fn dump(&mut self, name: &str, text: &str);
}

pub struct Wanted {
    /// The passes to print the module before, and after.
    pub before: Vec<&'static str>,
    pub after: Vec<&'static str>,
    pub after_all: bool,
    pub changes: bool,
    pub dump: bool,
    pub report: bool,
    pub inline_constants: bool,
    pub has_color: bool,
}

pub struct Instruments<'i> {
    /// With none, the passes are only timed.
    wanted: Option<Wanted>,
    supplied: Option<&'i Supplied>,
    screen: &'i mut dyn Screen,
    /// What the last pass could change, and its language, if that has been printed.
    text: Option<(Language, String)>,
    /// The passes to print around that have not run yet.
    pub not_run: Vec<&'static str>,
    pub times: Vec<(&'static str, Duration)>,
    pub report: Option<Report>,
    /// Whether the results of any pass have been compared.
    pub has_validated: bool,
}

impl Wanted {
    /// The text to compare around a pass, if anything does. A network's weights are left out for a pass over its TIR.
    fn compared(&self, pass: &Pass, module: &Module) -> Option<(Language, String)> {
        (self.changes || self.report).then(|| (pass.language(), text_for(pass, module, self.inline_constants)))
    }

    /// Prints the module under a title, and saves it in the dump with a number and a name, if either is given.
    fn show(&self, module: &Module, title: Option<String>, file: Option<(usize, &str)>, screen: &mut dyn Screen) {
        let (file, language) = (file.filter(|_| self.dump), module.spelling());
        if title.is_none() && file.is_none() {
            return;
        }
        let text = module.print(self.inline_constants);
        if let Some((number, name)) = file {
            screen.dump(&format!("{number:03}_{}.{}", name.replace(' ', "_"), language.extension()), &text);
        }
        title.into_iter().for_each(|title| screen.log(&format!("{}{text}\n", language.heading(&title))));
    }
}

impl<'i> Instruments<'i> {
    pub fn new(wanted: Option<Wanted>, supplied: Option<&'i Supplied>, screen: &'i mut dyn Screen) -> Self {
        let not_run = wanted.iter().flat_map(|wanted| wanted.before.iter().chain(&wanted.after)).copied().collect();
        let report = wanted.as_ref().filter(|wanted| wanted.report).map(|_| Report::default());
        Instruments { wanted, supplied, screen, text: None, not_run, times: Vec::new(), report, has_validated: false }
    }
}

impl Observer for Instruments<'_> {
    fn supplied(&self) -> Option<&Supplied> {
        self.supplied
    }

    fn wants_modules(&self) -> bool {
        self.wanted.is_some()
    }

    fn validated(&mut self) {
        self.has_validated = true;
    }

    fn progress(&mut self, doing: &str) {
        self.screen.progress(&|| doing.to_owned());
    }

    fn before(&mut self, pass: &'static Pass, module: &Module) {
        self.screen.progress(&|| format!("running {}", pass.name));
        let Some(wanted) = &self.wanted else { return };
        self.not_run.retain(|name| !pass.is_among(&[name]));
        let title = pass.is_among(&wanted.before).then(|| format!("before {}", pass.name));
        wanted.show(module, title, self.times.is_empty().then_some((0, "input")), self.screen);
        if self.text.as_ref().is_none_or(|(language, _)| *language != pass.language()) {
            self.text = wanted.compared(pass, module);
            self.report
                .iter_mut()
                .zip(&self.text)
                .for_each(|(report, (language, text))| report.before(text, *language));
        }
    }

    fn after(&mut self, pass: &'static Pass, module: &Module, took: Duration) {
        self.times.push((pass.name, took));
        let Some(wanted) = &self.wanted else { return };
        let title = (wanted.after_all || pass.is_among(&wanted.after)).then(|| format!("after {}", pass.name));
        wanted.show(module, title, Some((self.times.len(), pass.name)), self.screen);
        let after = wanted.compared(pass, module);
        let (Some((_, before)), Some((language, after))) = (std::mem::replace(&mut self.text, after), &self.text)
        else {
            return;
        };
        self.report.iter_mut().for_each(|report| report.after(pass.name, took, after, *language));
        if wanted.changes {
            let changes = unified_diff(&before, after, wanted.has_color);
            let title = format!("{} {}", pass.name, if changes.is_empty() { "changed nothing" } else { "changed" });
            self.screen.log(&(language.heading(&title) + &changes));
        }
    }
}

/// A line for each pass that ran, and their total.
pub fn time_table(times: &[(&str, Duration)]) -> String {
    let total = [("total", times.iter().map(|(_, took)| *took).sum())];
    let line = |(name, took): &(&str, Duration)| format!("{:>10.3} ms  {name}\n", took.as_secs_f64() * 1e3);
    times.iter().chain(&total).map(line).collect()
}

/// The error of a run that was to validate its passes and could compare none.
pub fn nothing_validated(has_run_passes: bool) -> Diagnostic {
    let help = match has_run_passes {
        true => "the warnings say why; without `--validate` the passes run unchecked",
        false => "no pass runs here: add `--pass`, or a `--target` that is compiled",
    };
    Diagnostic::error(Code::Unsupported, Span::NONE, "nothing was validated").help(help)
}
