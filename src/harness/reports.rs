//! The results of `irc test`, for people, as JSON and as JUnit XML.

use super::snapshot::Ending;
use crate::base::text::count;
use serde_json::json;
use std::time::Duration;

pub struct Outcome {
    pub test: String,
    pub ending: Ending,
    pub took: Duration,
}

impl Outcome {
    /// The status for programs, and what there is to say of it.
    fn parts(&self) -> (&'static str, &str) {
        match &self.ending {
            Ending::Passed(_) => ("passed", ""),
            Ending::Blessed => ("blessed", ""),
            Ending::Failed(why) => ("failed", why),
            Ending::FailedAsExpected(why) => ("xfailed", why),
            Ending::Skipped(why) => ("skipped", why),
            Ending::NotATest => ("skipped", "it has no `RUN:` line"),
        }
    }
}

pub fn number(outcomes: &[Outcome], status: &str) -> usize {
    outcomes.iter().filter(|outcome| outcome.parts().0 == status).count()
}

pub fn human(outcomes: &[Outcome]) -> String {
    let line = |outcome @ Outcome { test, ending, .. }: &Outcome| match ending {
        Ending::Passed(warnings) => warnings.iter().map(|warning| format!("warning: {test}: {warning}\n")).collect(),
        Ending::Blessed => format!("blessed {test}\n"),
        Ending::Failed(why) => format!("FAILED {test}\n{why}\n"),
        Ending::FailedAsExpected(_) => String::new(),
        Ending::Skipped(_) | Ending::NotATest => format!("skipped {test}: {}\n", outcome.parts().1),
    };
    let others = [("xfailed", "failed as expected"), ("blessed", "blessed"), ("skipped", "skipped")];
    let others = others.map(|(status, words)| (number(outcomes, status), words));
    let others = String::from_iter(
        others.iter().filter(|(number, _)| *number > 0).map(|(number, words)| format!(", {number} {words}")),
    );
    let tests = count(outcomes.iter().filter(|outcome| !matches!(outcome.ending, Ending::NotATest)).count(), "test");
    let [passed, failed] = ["passed", "failed"].map(|status| number(outcomes, status));
    format!("{}{tests}: {passed} passed, {failed} failed{others}\n", String::from_iter(outcomes.iter().map(line)))
}

pub fn json(outcomes: &[Outcome]) -> String {
    let line = |outcome: &Outcome| {
        let ((status, message), seconds) = (outcome.parts(), outcome.took.as_secs_f64());
        let warnings = if let Ending::Passed(warnings) = &outcome.ending { &warnings[..] } else { &[] };
        format!(
            "{}\n",
            json!({"test": outcome.test, "status": status, "message": message, "warnings": warnings, "seconds": seconds})
        )
    };
    outcomes.iter().map(line).collect()
}

/// XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let allowed = text.replace(|c: char| c.is_control() && !"\n\t".contains(c) || "\u{FFFE}\u{FFFF}".contains(c), "?");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn junit(outcomes: &[Outcome]) -> String {
    let case = |outcome: &Outcome| {
        let (status, text) = outcome.parts();
        let (first, text) = (escaped(text.lines().next().unwrap_or_default()), escaped(text));
        let inner = match status {
            "failed" => format!("<failure message=\"{first}\">{text}</failure>"),
            "skipped" => format!("<skipped message=\"{first}\"/>"),
            "xfailed" => format!("<skipped message=\"failed as expected: {first}\"/>"),
            _ => String::new(),
        };
        format!(
            "    <testcase classname=\"irc\" name=\"{}\" time=\"{:.3}\">{inner}</testcase>\n",
            escaped(&outcome.test),
            outcome.took.as_secs_f64()
        )
    };
    let (tests, failures, skipped) =
        (outcomes.len(), number(outcomes, "failed"), number(outcomes, "skipped") + number(outcomes, "xfailed"));
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"irc\" tests=\"{tests}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\">\n{}  </testsuite>\n</testsuites>\n",
        String::from_iter(outcomes.iter().map(case))
    )
}
