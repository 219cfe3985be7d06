//! The page that `--report` writes: each pass, its time and its diff.

use super::{Language, Module, Purpose};
use crate::base::Sources;
use crate::relay::print::without_metadata;
use crate::tir::analysis::device::{enters_device, is_kernel, marked_target};
use crate::tir::ir::Stmt;
use crate::tir::visit::{Visit, walk_stmt};
use similar::ChangeTag;
use std::fmt::Write;
use std::time::Duration;

/// A browser is slow with more lines than this in one listing.
const MAX_LINES: usize = 5_000;

/// A program's text, with whether each line runs on a device.
#[derive(Default)]
struct Listing {
    text: String,
    on_device: Vec<bool>,
}

impl Listing {
    fn new(text: &str, language: Language) -> Listing {
        struct Marker<'m> {
            marks: &'m mut dyn FnMut(crate::base::Span, bool),
            on_device: bool,
        }
        impl Visit for Marker<'_> {
            fn stmt(&mut self, stmt: &Stmt) {
                let around = self.on_device;
                self.on_device =
                    marked_target(stmt).map_or(around || enters_device(stmt), |target| target.device().is_gpu());
                (self.marks)(stmt.span, self.on_device);
                walk_stmt(self, stmt);
                self.on_device = around;
            }
        }
        let text = without_metadata(text);
        if language == Language::Relay {
            return Listing { text, on_device: Vec::new() };
        }
        // The spans of a pass's result point into the user's file. Those of its text, read again, point into that.
        let file = Sources::default().add("", &*text);
        let mut marks = vec![None; text.lines().count()];
        for function in &Module::read(&file, language, Purpose::Inspect).0.tir.functions {
            let on_device = is_kernel(function);
            // Its decorator is on the line before its name.
            marks[file.line_index(function.span.range().start).saturating_sub(1)] = Some(on_device);
            let marks = &mut |span: crate::base::Span, on_device| {
                marks
                    .get_mut(file.line_index(span.range().start))
                    .filter(|_| !span.is_none())
                    .into_iter()
                    .for_each(|mark| *mark = Some(on_device));
            };
            Marker { marks, on_device }.body(&function.body);
        }
        let carried = marks.into_iter().scan(false, |current, mark| {
            *current = mark.unwrap_or(*current);
            Some(*current)
        });
        Listing { on_device: carried.collect(), text }
    }

    fn side(&self, line: usize) -> &'static str {
        self.on_device.get(line).map_or("", |&on_device| if on_device { "device" } else { "host" })
    }
}

/// Text that stays text, in an element or in an attribute.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn listing<'l>(lines: impl Iterator<Item = (&'l str, &'l str, &'l str)>) -> String {
    let mut html = "<pre>".to_owned();
    for (number, (change, side, text)) in lines.enumerate() {
        if number == MAX_LINES {
            html += "<div class=\"gap\">the rest is left out</div>";
            break;
        }
        _ = write!(html, "<div class=\"{change} {side}\">{}</div>", escaped(text.trim_end()));
    }
    html + "</pre>"
}

fn whole(program: &Listing) -> String {
    listing(program.text.lines().enumerate().map(|(line, text)| ("same", program.side(line), text)))
}

struct Entry {
    name: &'static str,
    took: Duration,
    /// The lines added and removed, and the diff.
    change: Option<(usize, usize, String)>,
}

#[derive(Default)]
pub struct Report {
    input: String,
    current: Listing,
    entries: Vec<Entry>,
}

impl Report {
    /// The text that the next pass is compared with. It is the input if no pass has run yet.
    pub fn before(&mut self, text: &str, language: Language) {
        self.current = Listing::new(text, language);
        if self.entries.is_empty() {
            self.input = whole(&self.current);
        }
    }

    pub fn after(&mut self, name: &'static str, took: Duration, text: &str, language: Language) {
        let old = std::mem::replace(&mut self.current, Listing::new(text, language));
        let diff =
            similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&old.text, &self.current.text);
        let mut lines = Vec::new();
        for (number, group) in diff.grouped_ops(3).iter().enumerate() {
            lines.extend((number > 0).then_some(("gap", "", "…")));
            lines.extend(group.iter().flat_map(|op| diff.iter_changes(op)).map(|change| {
                let side = change
                    .new_index()
                    .map_or(old.side(change.old_index().unwrap_or(0)), |line| self.current.side(line));
                let kind = match change.tag() {
                    ChangeTag::Equal => "same",
                    ChangeTag::Insert => "added",
                    ChangeTag::Delete => "removed",
                };
                (kind, side, change.value())
            }));
        }
        let total = |kind: &str| lines.iter().filter(|line| line.0 == kind).count();
        let change = (!lines.is_empty()).then(|| (total("added"), total("removed"), listing(lines.iter().copied())));
        self.entries.push(Entry { name, took, change });
    }

    /// `problems` is the text of what the passes found, and of what stopped them.
    pub fn page(&self, file: &str, problems: &str) -> String {
        let milliseconds = |took: Duration| format!("{:.2} ms", took.as_secs_f64() * 1e3);
        let longest =
            self.entries.iter().map(|entry| entry.took).max().unwrap_or_default().max(Duration::from_nanos(1));
        let (file, changed) = (escaped(file), self.entries.iter().filter(|entry| entry.change.is_some()).count());
        let mut html = format!(
            "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
             <title>{file}: passes</title>\n<style>\n{}</style>\n<h1>{file}</h1>\n\
             <p>{} ran in {}, and {changed} changed the program. TIR is marked as <span class=\"host\">host code</span> \
             or <span class=\"device\">device code</span>.</p>\n",
            include_str!("report.css"),
            crate::base::text::count(self.entries.len(), "pass"),
            milliseconds(self.entries.iter().map(|entry| entry.took).sum()),
        );
        if !problems.is_empty() {
            _ = writeln!(html, "<pre class=\"problems\">{}</pre>", escaped(problems.trim_end()));
        }
        let plain = |title: &str, body: &str| {
            format!("<details><summary class=\"row\"><i></i><b>{title}</b></summary>{body}</details>\n")
        };
        html += &plain("The input", &self.input);
        for (Entry { name, took, change }, number) in self.entries.iter().zip(1..) {
            let (time, share) = (milliseconds(*took), took.as_secs_f64() / longest.as_secs_f64() * 100.0);
            let cells = format!(
                "<i>{number}</i><b>{name}</b><time>{time}</time><span class=\"bar\"><span style=\"width:{share:.0}%\"></span></span>"
            );
            _ = match change {
                Some((added, removed, diff)) => writeln!(
                    html,
                    "<details id=\"pass-{number}\"><summary class=\"row\">{cells}<span><ins>+{added}</ins> <del>−{removed}</del></span></summary>{diff}</details>"
                ),
                None => writeln!(html, "<div class=\"row idle\">{cells}<span>no change</span></div>"),
            };
        }
        html + &plain("The result", &whole(&self.current)) + "</html>\n"
    }
}
