//! Offers a barrier for a race, once the function has been followed again with that barrier in it.

use super::probe::{Callees, Options, Race, findings};
use crate::base::{Code, Diagnostic, Edit, Fix, SourceFile, Span};
use crate::tir::ir::Function;

/// What the decorator of `function` calls TVMScript's namespace, which is nearly always `T`.
pub(super) fn namespace<'t>(source: &'t str, function: &Function) -> Option<&'t str> {
    let before = source.get(..function.span.start as usize)?;
    Some(source[before.rfind('@')? + 1..].lines().next()?.split_once(".prim_func")?.0)
}

/// The edit that puts a barrier on a line of its own ahead of a statement.
fn barrier_before(statement: Span, function: &Function, file: &SourceFile) -> Option<Edit> {
    let start = statement.start as usize;
    let line = file.line_range(file.line_index(start)).start;
    let (indent, rest) = (file.text.get(line..start)?, &file.text[start..]);
    let is_own_line = indent.trim_start_matches([' ', '\t']).is_empty() && !rest.starts_with("elif");
    let text = format!("{}.tvm_storage_sync(\"shared\"){}{indent}", namespace(&file.text, function)?, file.newline());
    (is_own_line && statement.file == file.id).then(|| Edit { span: statement.prefix(0), text })
}

pub fn with_fix<'m>(
    race: Race,
    function: &'m Function,
    callees: &'m Callees<'m>,
    options: Options,
    file: &SourceFile,
) -> Diagnostic {
    let edit = race.barrier_before.and_then(|statement| barrier_before(statement, function, file));
    let Some(edit) = edit else { return race.diagnostic };
    let left = findings(function, callees, Options { barrier_before: race.barrier_before, ..options });
    let is_mended = left.races.iter().all(|other| other.memory != race.memory)
        && left.others.iter().all(|other| other.code != Code::DivergentBarrier);
    // Which of the two accesses should come first is the user's to say.
    let fix = Fix { title: "Add a barrier between the two accesses".to_owned(), safe: false, edits: vec![edit] };
    if is_mended { race.diagnostic.fix(fix) } else { race.diagnostic }
}
