//! The comments that make a file a test: `RUN`, `CHECK` and its kin, `EXPECT`, `XFAIL` and `REQUIRES`.

use super::expectations::comment;
use super::filecheck::{Check, Kind};
use crate::base::text::{listed, printable};

const NAMES: [&str; 12] = [
    "RUN",
    "EXPECT",
    "XFAIL",
    "REQUIRES",
    "CHECK",
    "CHECK-NEXT",
    "CHECK-SAME",
    "CHECK-EMPTY",
    "CHECK-NOT",
    "CHECK-LABEL",
    "CHECK-DAG",
    "CHECK-COUNT-n",
];

/// Those of LLVM's lit that irc lacks. A test that has one would not do what its author meant.
const OTHERS: [&str; 4] = ["UNSUPPORTED", "DEFINE", "REDEFINE", "ALLOW_RETRIES"];

#[derive(Default)]
pub struct Directives<'t> {
    pub commands: Vec<String>,
    pub checks: Vec<Check<'t>>,
    /// The function or module that the output must equal.
    pub expected: Option<&'t str>,
    /// Why the test must fail.
    pub failure: Option<&'t str>,
    pub targets: Vec<&'t str>,
    /// The line of the first directive.
    pub first: Option<usize>,
}

/// Whether a comment that is no `RUN:` line looks as if it was meant for one, as `RUN print` and `Run: print` do.
fn is_mistyped_run(text: &str, is_command: &dyn Fn(&str) -> bool) -> bool {
    let (word, rest) = text.split_at(text.find(|letter: char| !letter.is_alphabetic()).unwrap_or(text.len()));
    let words: Vec<&str> =
        rest.trim_start_matches([':', ';', '.', '-', '=', '：', ' ', '\t']).split_whitespace().collect();
    let has_colon = rest.trim_start().starts_with([':', '：']);
    let is_command = words.first().is_some_and(|name| is_command(name));
    let is_near = word.len() > 1 && strsim::damerau_levenshtein(&word.to_ascii_uppercase(), "RUN") <= 1;
    // Prose also says "Run check to see it" and "Run: irc check FILE", so in lower case it must have a test's form.
    match word.chars().all(char::is_uppercase) {
        true => is_near && (is_command || words.first() == Some(&"irc") || word == "RUN" && has_colon),
        false => is_near && is_command && (has_colon || words.get(1).is_some_and(|flag| flag.starts_with('-'))),
    }
}

/// The same for the other directives. `NOTE:` and `TODO:` are close to none, and stay comments.
fn is_mistyped(text: &str) -> bool {
    let word =
        text.split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter)).next().unwrap_or_default();
    let (has_colon, upper) = (text[word.len()..].trim_start().starts_with([':', '：']), word.to_uppercase());
    let stem = upper.split(['-', '_']).next().unwrap_or_default();
    let is_near = NAMES[1..].iter().any(|name| [stem, &upper].iter().any(|own| strsim::osa_distance(own, name) <= 1));
    match word == upper {
        true => {
            has_colon && (is_near || word.starts_with("CHECK") || OTHERS.contains(&word)) || NAMES[1..].contains(&word)
        }
        false => has_colon && NAMES[5..].contains(&&*upper),
    }
}

impl<'t> Directives<'t> {
    /// Gives `false` if there is no directive with this name.
    fn add(&mut self, name: &str, rest: &'t str, line: usize) -> Result<bool, String> {
        match (name, Kind::named(name)) {
            ("RUN", _) => match self.commands.last_mut().filter(|last| last.ends_with('\\')) {
                Some(last) => *last = format!("{} {rest}", &last[..last.len() - 1]),
                None => self.commands.push(rest.to_owned()),
            },
            (_, Some(kind)) => {
                let follows = self.checks.iter().any(|check| !matches!(check.kind, Kind::Not | Kind::Dag));
                if matches!(kind, Kind::Next | Kind::Same | Kind::Empty) && !follows {
                    return Err(format!("`{name}` needs a `CHECK` before it"));
                }
                self.checks.push(Check::new(kind, rest, line)?)
            }
            ("EXPECT" | "REQUIRES", _) if rest.is_empty() => return Err(format!("`{name}:` needs a name")),
            ("EXPECT", _) if self.expected.replace(rest).is_some() => {
                return Err("a test has only one `EXPECT:`".to_owned());
            }
            ("EXPECT", _) => {}
            ("XFAIL", _) => self.failure = Some(rest),
            ("REQUIRES", _) => self.targets.extend(rest.split([',', ' ', '&']).filter(|name| !name.is_empty())),
            _ => return Ok(false),
        }
        self.first.get_or_insert(line);
        Ok(true)
    }

    /// The error names the line that is wrong.
    pub fn of(text: &'t str, is_command: &dyn Fn(&str) -> bool) -> Result<Directives<'t>, String> {
        let (mut found, mut unknown) = (Directives::default(), None);
        for (body, line) in
            text.lines().zip(1..).filter_map(|(own, line)| Some((comment(own.trim_start())?.trim(), line)))
        {
            let is_known = body.split_once(':').map_or(Ok(false), |(name, rest)| found.add(name, rest.trim(), line));
            let bare = body.trim_start_matches(['#', '/', ' ', '\t']);
            match is_known.map_err(|why| format!("line {line}: {why}\n"))? {
                false if is_mistyped_run(bare, is_command) => {
                    return Err(format!(
                        "line {line} is not run: it must start with `RUN:`, and has `{}`\n",
                        printable(body)
                    ));
                }
                false if is_mistyped(bare) => unknown = unknown.or(Some((line, body))),
                _ => {}
            }
        }
        if let Some((line, body)) = unknown.filter(|_| !found.commands.is_empty()) {
            let known = listed(NAMES.map(|name| format!("{name}:")), "and");
            return Err(format!("line {line} has the unknown directive `{}`; there are {known}\n", printable(body)));
        }
        match found.commands.last().is_some_and(|last| last.ends_with('\\')) {
            true => Err("its last `RUN:` line ends in `\\`, and none follows\n".to_owned()),
            false => Ok(found),
        }
    }
}
