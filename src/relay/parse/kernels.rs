//! The TIR in a Relay file: irc's `#[tir]` section, and the parameters of TVM's `primfn`s.

use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, SourceFile, Span};
use crate::relay::ir::Primfn;
use crate::relay::ty::{Dim, TensorType};
use crate::tir;
use irc_grammar::Range;
use irc_grammar::relay::{Tree, outside_strings};
use rustc_hash::FxHashMap;

pub fn script(tree: &Tree, file: &SourceFile, diagnostics: &mut Vec<Diagnostic>) -> tir::ir::Module {
    let Some(range) = tree.script else { return tir::ir::Module::default() };
    let (module, found) = tir::parse::read(&file.section(Span::new(file.id, range).range()), true);
    diagnostics.extend(found);
    tir::ir::Module { is_lone_function: false, ..module }
}

pub fn primfns(tree: &Tree, file: &SourceFile, diagnostics: &mut Vec<Diagnostic>) -> Vec<Primfn> {
    let read = |&range: &Range| {
        let text = range.of(&file.text);
        let name = text[1..].split('=').next().unwrap_or_default().trim_end();
        let span = Span::new(file.id, range).prefix(1 + name.len());
        let buffers = buffers(text).filter(|_| text.ends_with('}')).unwrap_or_else(|| {
            let message = format!("`@{name}` is cut short, or takes something other than buffers");
            diagnostics.push(Diagnostic::error(Code::Unsupported, span, message));
            Vec::new()
        });
        Primfn { name: name.into(), buffers, text: text.into(), span }
    };
    let all: Vec<Primfn> = tree.primfns.iter().map(read).collect();
    diagnostics.extend(all.first().map(|first| {
        let functions = count(all.len(), "`primfn`");
        let message = format!("the bodies of {functions} are not checked: irc reads only their parameters");
        let note = Diagnostic::error(Code::Unsupported, first.span, message).into_note();
        note.help("`mod[name].script()` prints one as TVMScript, which irc reads")
    }));
    all
}

/// The buffer of each parameter, from `buffer_map = {handle: name}` and `buffers = {name: Buffer(data, dtype, shape)}`.
fn buffers(text: &str) -> Option<Vec<TensorType>> {
    let (names, declared) = (entries(text, "buffer_map = {")?, entries(text, "buffers = {")?);
    let buffer = |param: &str| {
        let parts = items(declared.get(names.get(param.split_once(':')?.0.trim())?)?, "(")?;
        let [_, dtype, shape, ..] = parts[..] else { return None };
        let size = |size: &str| size.trim_end_matches("i64").parse::<i64>().map_or(Dim::Any, Dim::from);
        Some(TensorType::new(items(shape, "[")?.into_iter().map(size), DType::parse(dtype)?))
    };
    items(text, "primfn(")?.into_iter().map(buffer).collect()
}

/// The `key: value` items of a list, as [`items`] finds them.
fn entries<'t>(text: &'t str, opening: &str) -> Option<FxHashMap<&'t str, &'t str>> {
    let entry = |item: &'t str| item.split_once(':').map(|(key, value)| (key.trim(), value.trim()));
    items(text, opening)?.into_iter().map(entry).collect()
}

/// The items of the list that starts after the first `opening`, and ends at the bracket that closes it.
fn items<'t>(text: &'t str, opening: &str) -> Option<Vec<&'t str>> {
    let inside = text.split_once(opening)?.1;
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in outside_strings(inside) {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        if depth < 0 || depth == 0 && c == ',' {
            found.extend(Some(inside[start..at].trim()).filter(|item| !item.is_empty()));
            start = at + 1;
        }
        if depth < 0 {
            return Some(found);
        }
    }
    None
}
