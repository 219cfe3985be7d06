//! Finds the decorated functions and classes.

use super::scopes::Scopes;
use irc_grammar::Range;
use irc_grammar::python::Token;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Function,
    Module,
    Macro,
    /// A definition that irc does not read, with the reason.
    Refused(&'static str),
}

pub struct Script {
    pub kind: Kind,
    /// The line of the script's `def` or `class`.
    pub line: usize,
    pub name: Range,
    /// The script's text, from its innermost decorator to the end of its body.
    pub whole: Range,
    /// The parts of `whole` that are TVMScript.
    pub parts: Vec<Range>,
    /// The scripts inside this one, if it is a module.
    pub members: Vec<Script>,
}

/// The path of an import as the reader's namespaces spell it, if it is in TVMScript's package.
pub fn canonical(path: &str) -> Option<String> {
    // Inside TVM, imports are relative.
    let inner = path.strip_prefix("tvm.").or(path.strip_prefix('.'))?.trim_start_matches('.');
    let parts: Vec<&str> = inner.split('.').filter(|part| *part != "parser").collect();
    match parts[..] {
        ["script", ref rest @ ..] => Some([&["tvm", "script"], rest].concat().join(".")),
        [dialect, "script", ref rest @ ..] => Some([&["tvm", "script", dialect], rest].concat().join(".")),
        _ => None,
    }
}

/// TVM's printer writes its imports as comments.
fn unimported(name: &str) -> Option<&str> {
    match name {
        "T" => Some("tvm.script.tir"),
        "I" => Some("tvm.script.ir"),
        "R" => Some("tvm.script.relax"),
        "tvm" => Some("tvm"),
        _ => None,
    }
}

fn decorator(scopes: &Scopes, line: usize) -> Option<Kind> {
    let text = scopes.lines.all[line].range.of(scopes.lines.source)[1..].trim_start();
    let path = scopes.path(text, line, unimported)?;
    if path.starts_with("tilelang.") && [".prim_func", ".macro"].iter().any(|end| path.ends_with(end)) {
        return Some(Kind::Refused("TileLang is not supported"));
    }
    Some(match canonical(&path)?.strip_prefix("tvm.script.")? {
        "tir.prim_func" | "tirx.prim_func" => Kind::Function,
        "ir_module" | "ir.ir_module" => Kind::Module,
        "tir.macro" | "tirx.macro" | "tir.inline" | "tirx.inline" => Kind::Macro,
        "tir" => Kind::Refused("it has the TVMScript of TVM 0.7, whose blocks and types are not supported"),
        "tirx.jit" => Kind::Refused("`T.jit` takes its constants from Python"),
        "relax.function" => Kind::Refused("Relax is not supported"),
        _ => return None,
    })
}

/// The script whose `def` or `class` is `line`, if it has one of TVM's decorators.
fn script(scopes: &Scopes, line: usize) -> Option<Script> {
    let lines = &scopes.lines;
    let name = lines.defined(line)?;
    let is_decorator = |&above: &usize| {
        lines.all[above].parent == lines.all[line].parent && lines.all[above].range.of(lines.source).starts_with('@')
    };
    let (above, kind) = (0..line).rev().take_while(is_decorator).find_map(|at| Some((at, decorator(scopes, at)?)))?;
    let kind = if above + 1 == line { kind } else { Kind::Refused("another decorator changes it first") };
    let whole = lines.extent(line - 1, line);
    let parts = if let Kind::Refused(_) = kind { Vec::new() } else { vec![whole] };
    Some(Script { kind, line, name, whole, parts, members: Vec::new() })
}

/// Leaves out of a module what is not TIR.
fn add_members(scopes: &Scopes, module: &mut Script) {
    let lines = &scopes.lines;
    let children = std::iter::successors(Some(module.line + 1), |&line| Some(lines.all.get(line)?.end));
    let mut parts = Vec::new();
    for line in children.take_while(|&line| line < lines.all[module.line].end) {
        let (whole, first) = (lines.extent(line, line), lines.tokens_of(line)[0]);
        let refused = |name: Range, why: &'static str| Script {
            kind: Kind::Refused(why),
            line,
            name,
            whole,
            parts: Vec::new(),
            members: Vec::new(),
        };
        let member = match (script(scopes, line).filter(|script| script.kind != Kind::Module), lines.defined(line)) {
            (Some(script), _) => script,
            (None, Some(name)) => refused(name, "it is plain Python"),
            _ if first.0 == Token::At => continue,
            _ if lines.all[line].end > line + 1 => refused(first.1, "it is plain Python"),
            _ => match lines.tokens_of(line).get(2).filter(|word| word.1.of(lines.source).starts_with("module_global"))
            {
                Some(&(_, name)) => refused(name, "Relax is not supported"),
                None => {
                    parts.push(whole);
                    continue;
                }
            },
        };
        parts.extend(&member.parts);
        module.members.push(member);
    }
    let header = lines.all[module.line - 1].range.to(lines.all[module.line].range);
    // A class with nothing left in it would be a syntax error.
    module.parts = if parts.is_empty() && !module.members.is_empty() { parts } else { [vec![header], parts].concat() };
}

/// Finds the scripts that are not inside another script, in the order of the text.
pub fn find(scopes: &Scopes) -> Vec<Script> {
    let (mut found, mut line) = (Vec::new(), 0);
    while line < scopes.lines.all.len() {
        let Some(mut script) = script(scopes, line) else {
            line += 1;
            continue;
        };
        if script.kind == Kind::Module {
            add_members(scopes, &mut script);
        }
        line = scopes.lines.all[line].end;
        found.push(script);
    }
    found
}
