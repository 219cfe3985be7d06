//! Shows, dumps and times the passes as they run.

use super::instruments::Plan;
use super::report::Report;
use super::{Console, Failure};
use crate::driver::{LOWERING, Language, Observer, Pass, Program, Supplied};
use crate::relay::print::without_metadata;
use std::time::Duration;

pub struct Watcher<'w> {
    plan: &'w Plan<'w>,
    console: &'w mut Console,
    /// The program as it stands, if that has been printed.
    text: Option<String>,
    language: Option<Language>,
    pub times: Vec<(&'static str, Duration)>,
    pub failure: Option<Failure>,
    pub report: Option<Report>,
    /// Whether the results of any pass have been compared.
    pub has_validated: bool,
}

impl<'w> Watcher<'w> {
    pub fn new(plan: &'w Plan, console: &'w mut Console) -> Self {
        let report = plan.report().is_some().then(Report::default);
        Watcher {
            plan,
            console,
            text: None,
            language: None,
            times: Vec::new(),
            failure: None,
            report,
            has_validated: false,
        }
    }

    fn record(&mut self, program: &Program, write: impl FnOnce(&mut Report, &str)) {
        if let Some(mut report) = self.report.take() {
            write(&mut report, self.text(program));
            self.report = Some(report);
        }
    }

    fn text(&mut self, program: &Program) -> &str {
        self.text.get_or_insert_with(|| program.print(self.console.style.inline_constants))
    }

    /// For the pass that is running.
    fn shows_diff(&self, pass: &Pass) -> bool {
        let pipeline = self.times.iter().rev().take_while(|(name, _)| *name != LOWERING);
        let earlier = || pipeline.filter(|(name, _)| *name == pass.name).count();
        self.plan.args.print_changed || self.plan.suspect.is_some_and(|suspect| suspect == (pass.name, earlier()))
    }

    fn heading(&mut self, program: &Program, title: &str) {
        let comment = if program.language() == Language::Tir { "#" } else { "//" };
        self.console.log(&format!("{comment} ---- {title} ----\n"));
    }

    fn show(&mut self, program: &Program, title: &str) {
        self.heading(program, title);
        let text = format!("{}\n", self.text(program));
        self.console.log(&text);
    }

    fn dump(&mut self, program: &Program, name: &str) {
        if let Some(folder) = self.plan.dump_dir().filter(|_| self.failure.is_none()) {
            let path = folder.join(format!("{:03}_{name}.{}", self.times.len(), program.language().extension()));
            let text = self.text(program).to_owned();
            self.failure = self.console.result(&text, Some(&path)).err();
        }
    }
}

impl Observer for Watcher<'_> {
    fn supplied(&self) -> Option<&Supplied> {
        self.plan.supplied.as_ref()
    }

    fn validated(&mut self) {
        self.has_validated = true;
    }

    fn before(&mut self, pass: &'static Pass, program: &Program) {
        self.console.progress.say(|| format!("running {}", pass.name));
        // With several targets, the Relay program comes back after the TIR of each.
        if self.language.replace(program.language()) != Some(program.language()) {
            self.text = None;
        }
        if self.times.is_empty() {
            self.dump(program, "input");
            self.record(program, |report, text| report.before(text, program.language()));
        }
        if pass.is_among(&self.plan.print_before) {
            self.show(program, &format!("before {}", pass.name));
        }
        if self.shows_diff(pass) {
            self.text(program);
        }
    }

    fn after(&mut self, pass: &'static Pass, program: &Program, took: Duration) {
        let before = self.text.take();
        self.language = Some(program.language());
        let shows_diff = self.shows_diff(pass);
        self.times.push((pass.name, took));
        self.dump(program, pass.name);
        self.record(program, |report, text| report.after(pass.name, took, text, program.language()));
        if self.plan.args.print_after_all || pass.is_among(&self.plan.print_after) {
            self.show(program, &format!("after {}", pass.name));
        }
        if let Some(before) = before.filter(|_| shows_diff) {
            let color = self.console.has_color();
            let changes = match self.plan.suspect {
                Some(_) => short_diff(&before, self.text(program)),
                None => unified_diff(&before, self.text(program), color),
            };
            self.heading(
                program,
                &format!("{} {}", pass.name, if changes.is_empty() { "changed nothing" } else { "changed" }),
            );
            self.console.log(&changes);
        }
    }
}

/// The lines that differ, with three of context. It is empty if the texts are the same.
pub fn unified_diff(old: &str, new: &str, color: bool) -> String {
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') if color => format!("\x1b[32m{line}\x1b[0m\n"),
        Some(b'-') if color => format!("\x1b[31m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    diff.unified_diff().to_string().lines().map(paint).collect()
}

/// The start of the diff, without a Relay program's metadata, whose weights would bury the change.
pub fn short_diff(old: &str, new: &str) -> String {
    const MAX_LINES: usize = 200;
    let [old, new] = [old, new].map(without_metadata);
    let diff = unified_diff(&old, &new, false);
    let rest = diff.lines().count().saturating_sub(MAX_LINES);
    let rest = (rest > 0).then(|| format!("... and {}\n", crate::base::text::count(rest, "more line")));
    diff.lines().take(MAX_LINES).map(|line| format!("{line}\n")).chain(rest).collect()
}
