//! TVMScript inside a file of any Python, which is never run.
//!
//! Only the decorated functions and classes are parsed, with the assignments that they depend on. Of the rest it is
//! enough to know which names each line binds. A name whose value is not certain is [`Val::Python`], and a function
//! that meets one, or anything else that is `unsupported`, is set aside with one note.

mod bindings;
mod constants;
mod fate;
mod lines;
mod scopes;
mod scripts;
mod values;

use super::val::Val;
use super::{Meaning, Reader};
use crate::base::{Code, Diagnostic, Index, Severity, SourceFile, Span, diagnostic};
use crate::tir::ir::Module;
pub use fate::Fate;
use irc_grammar::python::{self, Part, Tree};
use irc_grammar::{ErrorKind, Range};
use rustc_hash::FxHashMap;
use scopes::Scopes;
use scripts::Kind;

pub struct Host<'t> {
    scopes: &'t Scopes<'t>,
    /// The value of each binding that has been evaluated, keyed by the binding's number.
    values: FxHashMap<usize, Val>,
}

/// A function or a module in a Python file.
pub struct Script {
    /// The script's name after those of the definitions around it, such as `make.kernel`. A repeated title ends in
    /// `#2`, `#3` and so on.
    pub title: String,
    pub name: Span,
    pub whole: Span,
    /// The names of a module's functions, those that were set aside too.
    pub members: Vec<Span>,
    /// The module that was read, without the functions that were set aside.
    pub module: Module,
    /// The `unsupported` notes are on the names of what was set aside.
    pub diagnostics: Vec<Diagnostic>,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Scripts {
    pub all: Vec<Script>,
    /// The text that is TVMScript, macros included, in order.
    pub places: Vec<Span>,
    /// The syntax errors in macros, or why the file is not read at all.
    pub diagnostics: Vec<Diagnostic>,
}

pub fn is_set_aside(diagnostic: &Diagnostic) -> bool {
    diagnostic.code == Code::Unsupported && diagnostic.severity == Severity::Note
}

fn set_aside(file: &SourceFile, name: Range, why: &str) -> Diagnostic {
    let message = format!("`{}` is not read: {why}", name.of(&file.text));
    Diagnostic::error(Code::Unsupported, Span::new(file.id, name), message).into_note()
}

fn syntax_errors(file: &SourceFile, scopes: &Scopes, part: &Part) -> Vec<Diagnostic> {
    let convert = |error: &irc_grammar::SyntaxError| match error.kind {
        ErrorKind::Malformed if scopes.lines.may_be_python(error.range.start) => {
            Diagnostic::error(Code::Unsupported, Span::new(file.id, error.range), "this Python is not supported")
        }
        _ => Diagnostic::from_syntax(file.id, error.clone()),
    };
    part.errors.iter().map(convert).collect()
}

/// Puts one note in place of the diagnostics of each function that has an `unsupported` one.
fn settle(file: &SourceFile, script: &scripts::Script, module: &mut Module, found: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let owners: Vec<&scripts::Script> = script.members.iter().chain([script]).collect();
    let mut owned = vec![Vec::new(); owners.len()];
    for diagnostic in found {
        let at = script.members.partition_point(|member| member.whole.end < diagnostic.span.start);
        let is_in_member = owners[at].whole.start <= diagnostic.span.start;
        owned[if is_in_member { at } else { owners.len() - 1 }].push(diagnostic);
    }
    let mut kept = Vec::new();
    for (owner, own) in owners.into_iter().zip(owned) {
        let cause = own.iter().filter(|each| each.code == Code::Unsupported).min_by_key(|each| each.span.start);
        let note = match (owner.kind, cause) {
            (Kind::Refused(why), _) => set_aside(file, owner.name, why),
            // Its callers have the notes.
            (Kind::Macro, Some(_)) => continue,
            (_, Some(cause)) => {
                let mut note = set_aside(file, owner.name, &cause.message);
                let place = Some(cause.span).filter(|span| span.start != owner.name.start);
                note.labels.extend(place.map(|span| (span, "here".to_owned())).into_iter().chain(cause.labels.clone()));
                note.help = cause.help.clone();
                note
            }
            (_, None) => {
                kept.extend(own);
                continue;
            }
        };
        if owner.kind == Kind::Module {
            kept.clear();
        }
        kept.push(note);
    }
    let aside: rustc_hash::FxHashSet<u32> =
        kept.iter().filter(|each| is_set_aside(each)).map(|n| n.span.start).collect();
    module.functions.retain(|function| !aside.contains(&function.span.start) && !aside.contains(&script.name.start));
    diagnostic::sort(&mut kept);
    kept
}

/// The syntax of the TVMScript alone.
pub fn parse(text: &str) -> Tree<'_> {
    let found = scripts::find(&Scopes::of(text));
    python::parse_parts(text, found.iter().map(|script| &script.parts[..])).0
}

/// Most Python files are ruled out by this alone.
fn may_have_scripts(text: &str) -> bool {
    ["tvm", "prim_func", "ir_module"].iter().any(|word| text.contains(word))
}

pub fn has_scripts(text: &str) -> bool {
    may_have_scripts(text) && (python::too_long(text).is_some() || !scripts::find(&Scopes::of(text)).is_empty())
}

/// Reads all the TVMScript in a Python file. For `for_passes`, see [`super::read`].
pub fn read(file: &SourceFile, for_passes: bool, index: Option<&mut Index<Meaning>>) -> Scripts {
    if !may_have_scripts(&file.text) {
        return Scripts::default();
    }
    if let Some(error) = python::too_long(&file.text) {
        return Scripts { diagnostics: vec![Diagnostic::from_syntax(file.id, error)], ..Scripts::default() };
    }
    let scopes = Scopes::of(&file.text);
    let found = scripts::find(&scopes);
    if found.is_empty() {
        return Scripts::default();
    }
    let needed = constants::needed(&scopes, &found);
    let texts = needed.iter().map(|needed| std::slice::from_ref(&needed.text));
    let (tree, parts) = python::parse_parts(&file.text, texts.chain(found.iter().map(|script| &script.parts[..])));
    let mut reader = Reader::new(file, &tree, for_passes);
    reader.host = Some(Host { scopes: &scopes, values: FxHashMap::default() });
    needed.iter().zip(&parts).for_each(|(needed, part)| reader.evaluate(&scopes, needed, part));
    reader.index = index.map(|index| &mut *index);

    let (mut scripts, mut repeats) = (Scripts::default(), FxHashMap::<String, usize>::default());
    let span = |range: Range| Span::new(file.id, range);
    let fates = fate::of_names(&scopes.lines, file.id);
    for (script, part) in found.iter().zip(&parts[needed.len()..]) {
        scripts.places.extend(script.parts.iter().copied().map(span));
        reader.diagnostics = syntax_errors(file, &scopes, part);
        if script.kind == Kind::Macro {
            scripts.diagnostics.extend(reader.diagnostics.drain(..).filter(|each| each.code != Code::Unsupported));
            continue;
        }
        reader.functions.clear();
        let mut module = match script.parts.is_empty() {
            true => Module::default(),
            false => reader.at_line(script.whole, script.line, |this| this.module(tree.suite(part))),
        };
        let diagnostics = settle(file, script, &mut module, std::mem::take(&mut reader.diagnostics));

        let names =
            [script.line].into_iter().chain(scopes.around(script.line)).filter_map(|at| scopes.lines.defined(at));
        let mut names: Vec<&str> = names.map(|name| name.of(&file.text)).collect();
        names.reverse();
        let title = match *repeats.entry(names.join(".")).and_modify(|count| *count += 1).or_insert(1) {
            1 => names.join("."),
            count => format!("{}#{count}", names.join(".")),
        };
        let members = script.members.iter().filter(|member| member.kind != Kind::Macro);
        let members = members.map(|member| span(member.name)).collect();
        let (name, whole) = (span(script.name), span(script.whole));
        let fate = fates.get(script.name.of(&file.text)).cloned().unwrap_or_default();
        scripts.all.push(Script { title, name, whole, members, module, diagnostics, fate });
    }
    scripts
}

impl Reader<'_> {
    /// Whether the function called `name`, whose diagnostics start at `first`, is to be set aside. If so, one
    /// diagnostic on its name is left of them, since those inside a macro could not be told from another caller's.
    pub(super) fn needs_python(&mut self, first: usize, name: Span) -> bool {
        let is_cause = |each: &&Diagnostic| self.host.is_some() && each.code == Code::Unsupported;
        let Some(mut cause) = self.diagnostics[first..].iter().find(is_cause).cloned() else { return false };
        let place = std::mem::replace(&mut cause.span, name);
        cause.labels.insert(0, (place, "here".to_owned()));
        self.diagnostics.truncate(first);
        self.diagnostics.push(cause);
        true
    }
}
