//! A trace whose first comments name its program, as in `# irc: schedule matmul.tir`, so that it can be checked alone.

use super::{Language, Purpose, entry};
use crate::base::{Code, Diagnostic, SourceFile, Span};
use crate::tir::schedule::Schedule;
use crate::tir::schedule::trace::{self, Listener};
use std::ops::ControlFlow;
use std::sync::Arc;

/// What the comment says.
pub struct Heading<'t> {
    pub span: Span,
    /// Relative to the trace's folder.
    pub path: &'t str,
    /// What follows `::`, as `--entry` takes it.
    pub entry: Option<&'t str>,
}

impl Heading<'_> {
    pub fn of(trace: &SourceFile) -> Option<Heading<'_>> {
        let lines = (0..).map(|index| trace.line_range(index)).take_while(|line| trace.is_python && !line.is_empty());
        let is_comment =
            |line: &std::ops::Range<usize>| trace.text[line.clone()].trim().chars().next().is_none_or(|c| c == '#');
        lines.take_while(is_comment).find_map(|line| {
            let text = trace.text[line.clone()].trim_end();
            let rest = text
                .trim_start()
                .strip_prefix('#')?
                .trim_start()
                .strip_prefix("irc:")?
                .trim_start()
                .strip_prefix("schedule")?;
            let name = Some(rest.trim_start()).filter(|name| name.len() < rest.len())?;
            let (path, entry) = name.split_once("::").map_or((name, None), |(path, entry)| (path, Some(entry)));
            let end = line.start + text.len();
            Some(Heading { span: trace.span(end - name.len()..end), path, entry })
        })
    }
}

pub struct Traced {
    trace: Arc<SourceFile>,
    /// The program's file, or why it cannot be read.
    pub program: Result<Arc<SourceFile>, String>,
    /// The schedule before any step.
    start: Result<Schedule, Diagnostic>,
}

impl Traced {
    pub fn new(trace: Arc<SourceFile>, heading: &Heading, program: Result<Arc<SourceFile>, String>) -> Traced {
        let error = |message: String| Diagnostic::error(Code::InvalidSchedule, heading.span, message);
        let start = program.clone().map_err(error).and_then(|file| {
            let picked = heading.entry.filter(|_| file.is_python);
            let read = entry::read(&file, Language::of(&file), Purpose::Transform, picked, None);
            let read = read.map_err(|failure| {
                error(failure.message)
                    .help(failure.help.replace("--entry ", "::").replace("`--entry`", "`::` after the path"))
            })?;
            if let Some(first) = read.diagnostics.iter().find(|found| found.is_error()) {
                return Err(error(format!("`{}` has an error", heading.path)).label(first.span, &*first.message));
            }
            let mut schedule = super::schedule::start(&read.module.tir, read.function.as_deref());
            schedule.step = heading.span;
            heading.entry.filter(|_| !file.is_python).into_iter().try_for_each(|name| schedule.work_on(name))?;
            Ok(schedule)
        });
        Traced { trace, program, start }
    }

    /// The schedule where the replay ended, if it could begin, and the errors.
    pub fn replay(&self, listener: Listener) -> (Option<Schedule>, Vec<Diagnostic>) {
        match self.start.clone() {
            Ok(mut schedule) => {
                let errors = trace::replay(&self.trace, &mut schedule, listener);
                (Some(schedule), errors)
            }
            Err(error) => (None, vec![error]),
        }
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        match (self.start.clone(), &self.program) {
            (Ok(mut schedule), Ok(program)) => {
                super::schedule::replay(&self.trace, program, &mut schedule, &mut |_, _| ControlFlow::Continue(()))
            }
            (start, _) => start.err().into_iter().collect(),
        }
    }
}
