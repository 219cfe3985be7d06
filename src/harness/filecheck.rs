//! Matches a test's output with its `CHECK` lines, as LLVM's FileCheck does.
//!
//! The crates for this have either another syntax or several older parser libraries, so it stands on `regex` alone.

use crate::base::text::printable;
use regex::Regex;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// So many times, one after the other.
    Plain(usize),
    Next,
    Same,
    Empty,
    Not,
    Label,
    Dag,
}

impl Kind {
    pub fn named(name: &str) -> Option<Kind> {
        Some(match name.strip_prefix("CHECK")? {
            "" => Kind::Plain(1),
            "-NEXT" => Kind::Next,
            "-SAME" => Kind::Same,
            "-EMPTY" => Kind::Empty,
            "-NOT" => Kind::Not,
            "-LABEL" => Kind::Label,
            "-DAG" => Kind::Dag,
            other => Kind::Plain(other.strip_prefix("-COUNT-")?.parse().ok().filter(|count| *count > 0)?),
        })
    }
}

enum Part<'t> {
    Text(String),
    Regex(&'t str),
    Define(&'t str, &'t str),
    Use(&'t str),
}

pub struct Check<'t> {
    pub kind: Kind,
    written: &'t str,
    line: usize,
    parts: Vec<Part<'t>>,
}

/// Any run of spaces and tabs counts as one space.
fn squeezed(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars().map(|c| if c == '\t' { ' ' } else { c }) {
        out.extend((c != ' ' || !out.ends_with(' ')).then_some(c));
    }
    out
}

/// `[[NAME]]` or `[[NAME:regex]]` at the start of `text`, and its length. Other double brackets are a tensor's.
fn variable(text: &str) -> Option<(Part<'_>, usize)> {
    let inner = text.strip_prefix("[[")?;
    let (name, rest) = inner.split_at(inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some(())?;
    if rest.starts_with("]]") {
        return Some((Part::Use(name), name.len() + 4));
    }
    let (regex, mut depth, mut is_escaped) = (rest.strip_prefix(':')?, 0, false);
    let (end, _) = regex.char_indices().find(|&(at, c)| {
        let is_end = !is_escaped && depth == 0 && regex[at..].starts_with("]]");
        depth += if is_escaped { 0 } else { i32::from(c == '[') - i32::from(c == ']') };
        is_escaped = !is_escaped && c == '\\';
        is_end
    })?;
    Some((Part::Define(name, &regex[..end]), name.len() + end + 5))
}

impl<'t> Check<'t> {
    pub fn new(kind: Kind, written: &'t str, line: usize) -> Result<Check<'t>, String> {
        if written.is_empty() != (kind == Kind::Empty) {
            return Err(if kind == Kind::Empty {
                "`CHECK-EMPTY:` takes no pattern"
            } else {
                "this check has no pattern"
            }
            .to_owned());
        }
        let (mut parts, mut plain, mut at) = (Vec::new(), 0, 0);
        while let Some(next) = written[at..].chars().next() {
            let found = match written[at..].strip_prefix("{{") {
                Some(inner) => {
                    let end = inner.find("}}").ok_or("this `{{` is never closed")?;
                    // In `{{a{2}}}` the first brace belongs to the regular expression.
                    let end = inner.len() - inner[end..].trim_start_matches('}').len() - 2;
                    Some((Part::Regex(&inner[..end]), end + 4))
                }
                None => variable(&written[at..]),
            };
            let Some((part, length)) = found else {
                at += next.len_utf8();
                continue;
            };
            if let Part::Regex(regex) | Part::Define(_, regex) = part {
                Regex::new(regex).map_err(|why| {
                    format!(
                        "`{regex}` is not a regular expression: {}",
                        why.to_string().rsplit("error: ").next().unwrap_or_default()
                    )
                })?;
            }
            if kind == Kind::Label && !matches!(part, Part::Regex(_)) {
                return Err("`CHECK-LABEL:` cannot have a variable".to_owned());
            }
            parts.extend([Part::Text(squeezed(&written[plain..at])), part]);
            (at, plain) = (at + length, at + length);
        }
        parts.push(Part::Text(squeezed(&written[plain..])));
        Ok(Check { kind, written, line, parts })
    }
}

struct Matcher<'t> {
    /// As it was printed, for messages. `text` has the same lines, squeezed.
    output: &'t str,
    text: String,
    variables: FxHashMap<&'t str, String>,
}

impl<'t> Matcher<'t> {
    fn failure(&self, check: &Check, what: &str, at: usize) -> String {
        let numbered = self.output.lines().zip(1..).skip(self.text[..at].matches('\n').count()).take(12);
        let shown = String::from_iter(numbered.map(|(own, line)| format!("{line:5} | {}\n", printable(own))));
        let value = |part: &Part| {
            if let Part::Use(name) = part {
                Some(format!(", with {name} = `{}`", self.variables.get(name)?))
            } else {
                None
            }
        };
        let values = String::from_iter(indexmap::IndexSet::<_>::from_iter(check.parts.iter().filter_map(value)));
        format!("line {}: `{}` {what}{values}. The output there:\n{shown}", check.line, printable(check.written))
    }

    /// The first match that lies in `within`. It sets the variables that the pattern defines.
    fn find(&mut self, check: &Check<'t>, within: Range<usize>) -> Result<Option<Range<usize>>, String> {
        if let [Part::Text(plain)] = &check.parts[..] {
            let plain = if check.kind == Kind::Empty { "\n\n" } else { plain };
            let found = self.text[within.clone()].find(plain).map(|at| within.start + at);
            return Ok(found.map(|at| if check.kind == Kind::Empty { at + 1..at + 1 } else { at..at + plain.len() }));
        }
        // `regex` has no back references, so a use on the defining line is a second group that must be the same.
        let (mut source, mut groups) = ("(?m)".to_owned(), Vec::<(&str, &str)>::new());
        for part in &check.parts {
            let group = match *part {
                Part::Define(name, regex) => Some((name, regex)),
                Part::Use(name) => groups.iter().copied().find(|(own, _)| *own == name),
                _ => None,
            };
            source += &match (part, group) {
                (_, Some((_, regex))) => format!("(?P<irc{}>{regex})", groups.len()),
                (Part::Text(text), _) => regex::escape(text),
                (Part::Regex(regex), _) => format!("(?:{regex})"),
                (Part::Use(name) | Part::Define(name, _), _) => regex::escape(
                    self.variables
                        .get(name)
                        .ok_or_else(|| format!("line {}: no line above defines `[[{name}]]`\n", check.line))?,
                ),
            };
            groups.extend(group);
        }
        let (regex, mut from) =
            (Regex::new(&source).map_err(|why| format!("line {}: {why}\n", check.line))?, within.start);
        while let Some(found) = regex.captures_at(&self.text[..within.end], from) {
            let (whole, mut values) = (found.get_match().range(), FxHashMap::default());
            let value = |at: usize| found.name(&format!("irc{at}")).map_or("", |own| own.as_str());
            if groups.iter().enumerate().all(|(at, (name, _))| *values.entry(*name).or_insert(value(at)) == value(at)) {
                self.variables.extend(values.into_iter().map(|(name, value)| (name, value.to_owned())));
                return Ok(Some(whole));
            }
            from = self.text.ceil_char_boundary(whole.start + 1);
            if whole.start >= within.end {
                break;
            }
        }
        Ok(None)
    }

    fn require(&mut self, check: &Check<'t>, within: Range<usize>) -> Result<Range<usize>, String> {
        self.find(check, within.clone())?.ok_or_else(|| self.failure(check, "was not found", within.start))
    }

    fn forbid(&mut self, checks: &[Check<'t>], within: Range<usize>) -> Result<(), String> {
        checks.iter().try_for_each(|check| match self.find(check, within.clone())? {
            Some(found) => Err(self.failure(check, "must not be there, and is", found.start)),
            None => Ok(()),
        })
    }

    /// Matches the checks in any order, with no two matches overlapping, and gives the part that they cover.
    fn unordered(&mut self, checks: &[Check<'t>], within: Range<usize>) -> Result<Range<usize>, String> {
        let mut taken = std::collections::BTreeMap::<usize, usize>::new();
        for check in checks {
            let mut found = self.require(check, within.clone())?;
            while let Some((_, &end)) = taken.range(..found.end).next_back().filter(|(_, end)| **end > found.start) {
                found = self.require(check, end..within.end)?;
            }
            taken.insert(found.start, found.end);
        }
        Ok(taken.keys().min().copied().unwrap_or(within.start)..taken.values().max().copied().unwrap_or(within.start))
    }

    /// Matches checks that have no label among them. `end` is where the next label was found.
    fn section(&mut self, checks: &[Check<'t>], Range { start: mut at, end }: Range<usize>) -> Result<(), String> {
        let mut forbidden: &[Check] = &[];
        for group in checks.chunk_by(|a, b| a.kind == b.kind && matches!(a.kind, Kind::Not | Kind::Dag)) {
            let check = &group[0];
            let found = match check.kind {
                Kind::Not => {
                    forbidden = group;
                    continue;
                }
                Kind::Dag => self.unordered(group, at..end)?,
                Kind::Plain(count) => {
                    let first = self.require(check, at..end)?;
                    (1..count).try_fold(first, |all, done| {
                        let next = self.find(check, all.end..end)?;
                        let short = || self.failure(check, &format!("was found {done} of {count} times"), all.end);
                        next.map(|next| all.start..next.end).ok_or_else(short)
                    })?
                }
                _ => self.require(check, at..end)?,
            };
            match (check.kind, self.text[at..found.start].matches('\n').count()) {
                (Kind::Same, 1..) => return Err(self.failure(check, "is not on the line of the match before it", at)),
                (Kind::Next | Kind::Empty, 0 | 2..) => {
                    return Err(self.failure(check, "is not on the line after the match before it", at));
                }
                _ => self.forbid(std::mem::take(&mut forbidden), at..found.start)?,
            }
            at = found.end;
        }
        self.forbid(forbidden, at..end)
    }
}

/// What does not match, which is at most one check between each two labels.
pub fn problems(checks: &[Check], output: &str) -> String {
    let mut matcher = Matcher { output, text: squeezed(output), variables: FxHashMap::default() };
    let (mut problems, mut at, length) = (String::new(), 0, matcher.text.len());
    for section in checks.split_inclusive(|check| check.kind == Kind::Label) {
        let (section, label) = match section.split_last().filter(|(last, _)| last.kind == Kind::Label) {
            Some((label, before)) => (before, matcher.require(label, at..length)),
            None => (section, Ok(length..length)),
        };
        match label {
            Ok(label) => {
                problems.extend(matcher.section(section, at..label.start).err());
                at = label.end;
            }
            Err(problem) => return problems + &problem,
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::super::directives::Directives;

    const OUTPUT: &str = "def f(a, b):\n  x =  a + 1\n\n  y = x * x\ndef g(c):\n  z = [[1, 2]] + c\n";

    /// Each is the checks with `;` between them, and the line of the first that fails.
    const CASES: &[(&str, Option<usize>)] = &[
        (": def f;-SAME: b):;-NEXT: x = a;-EMPTY:;-NEXT: y", None),
        (": def g;: def f", Some(2)),
        (": def f;-NEXT: y =", Some(2)),
        (": def f;-NEXT: a, b", Some(2)),
        (": def f;-SAME: x", Some(2)),
        (": def f;-EMPTY:", Some(2)),
        (": x =;-NOT: z;: def g", None),
        (": x =;-NOT: *;: def g", Some(2)),
        (": y;-NOT: c", Some(2)),
        ("-LABEL: def f;: z;-LABEL: def g", Some(2)),
        ("-LABEL: def f;-NOT: z;-LABEL: def g;-NEXT: z", None),
        ("-DAG: y =;-DAG: x =;: def g", None),
        ("-DAG: y =;-DAG: x =;: + 1", Some(3)),
        ("-DAG: def;-DAG: def;-DAG: def", Some(3)),
        ("-DAG: y =;-NOT: none;-DAG: x =", Some(3)),
        ("-COUNT-2: def", None),
        ("-COUNT-3: def", Some(1)),
        (": [[V:[a-z]+]] = a;: = [[V]] * [[V]]", None),
        (": [[V:[a-z]+]] = a;: + [[V]]", Some(2)),
        (": [[V:[a-z]]] * [[V]]", None),
        (": ([[V:[a-z]]], [[V]])", Some(1)),
        (": {{^ y.{5}}}* x{{$}}", None),
    ];

    #[test]
    fn each_directive_passes_and_fails_as_in_filecheck() {
        for &(checks, failing) in CASES.iter().chain(&[(": [[1, 2]]", None), (": [[W]]", Some(1))]) {
            let text = String::from_iter(checks.split(';').map(|check| format!("# CHECK{check}\n")));
            let problems = super::problems(&Directives::of(&text, &|_| false).unwrap().checks, OUTPUT);
            let line = problems.strip_prefix("line ").map(|rest| rest.split(':').next().unwrap().parse().unwrap());
            assert_eq!(line, failing, "{checks}: {problems}");
        }
    }
}
