//! The diagnostics that a snapshot test's comments expect.

use crate::base::Diagnostic;
use crate::base::text::count;
use std::path::Path;

/// The most problems that are described for one test.
const MAX_SHOWN: usize = 100;

/// A diagnostic with its file, its line and its text for people.
pub type Reported = (String, usize, Diagnostic, String);

/// The rest of `text`, if it starts a comment in either language.
pub fn comment(text: &str) -> Option<&str> {
    text.strip_prefix('#').or(text.strip_prefix("//"))
}

/// A comment such as `# error[undefined-name]: is not defined`.
pub struct Expectation<'t> {
    pub line: usize,
    /// Such as `error[undefined-name]`.
    pub kind: &'t str,
    /// A part of the message.
    words: &'t str,
}

impl Expectation<'_> {
    fn is_met_by(&self, diagnostic: &Diagnostic) -> bool {
        let kind = format!("{}[{}]", diagnostic.severity.name(), diagnostic.code.name());
        kind == self.kind && diagnostic.message.contains(self.words)
    }
}

/// In the order of their lines.
pub fn expectations(text: &str) -> Vec<Expectation<'_>> {
    let mut all = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let body = |at: usize| {
            Some((at, comment(&line[at..])?.trim_start()))
                .filter(|(_, body)| ["error[", "warning[", "note["].iter().any(|kind| body.starts_with(kind)))
        };
        let mut end = line.len();
        for (at, body) in line.rmatch_indices(['#', '/']).filter_map(|(at, _)| body(at)) {
            let own = &body[..body.len() - (line.len() - end)];
            let (kind, words) = own.split_once(':').unwrap_or((own, ""));
            all.push(Expectation { line: index + 1, kind: kind.trim(), words: words.trim() });
            end = at;
        }
    }
    all
}

/// A description of each diagnostic that was not expected, and each that was and did not come.
pub fn compare_diagnostics(text: &str, name: &str, reported: &[Reported]) -> String {
    let expected = expectations(text);
    let mut is_met = vec![false; expected.len()];
    let mut problems = Vec::new();
    let mut seen = rustc_hash::FxHashSet::default();
    for (file, line, diagnostic, shown) in reported {
        // Two `RUN:` lines may both report it.
        let repeats = !seen.insert(shown);
        let fits =
            |at: &usize| !is_met[*at] && Path::new(file) == Path::new(name) && expected[*at].is_met_by(diagnostic);
        let on_line =
            expected.partition_point(|own| own.line < *line)..expected.partition_point(|own| own.line <= *line);
        match on_line.filter(fits).max_by_key(|&at| expected[at].words.len()) {
            _ if repeats => {}
            Some(at) => is_met[at] = true,
            None => problems.push(format!("this was not expected:\n{shown}")),
        }
    }
    for (Expectation { line, kind, words }, _) in expected.iter().zip(is_met).filter(|(_, is_met)| !is_met) {
        problems.push(format!("{name}:{line}: this was expected, and did not come: {kind} {words}\n"));
    }
    if problems.len() > MAX_SHOWN {
        let hidden = problems.split_off(MAX_SHOWN).len();
        problems.push(format!("... and {} not shown\n", count(hidden, "problem")));
    }
    problems.concat()
}
