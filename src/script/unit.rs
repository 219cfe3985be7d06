//! One file of Python: its tree, the scripts in it, and the names that its functions may change at any time.

use super::find::{self, Script};
use super::{Language, methods};
use irc_grammar::python::{self, ExprId, ExprKind, Part, StmtKind, Suite, Token, Tree};
use irc_grammar::{Range, SyntaxError};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;
use typed_arena::Arena;

/// The files that are read along the way, which must last as long as the values that come from them.
#[derive(Default)]
pub struct Texts<'t> {
    sources: Arena<String>,
    units: Arena<Unit<'t>>,
    trees: Arena<Tree<'t>>,
}

impl<'t> Texts<'t> {
    pub(super) fn keep(&'t self, text: String) -> &'t str {
        self.sources.alloc(text)
    }

    pub(super) fn keep_tree(&'t self, tree: Tree<'t>) -> &'t Tree<'t> {
        self.trees.alloc(tree)
    }

    pub(super) fn keep_unit(&'t self, unit: Unit<'t>) -> &'t Unit<'t> {
        self.units.alloc(unit)
    }
}

pub struct Unit<'t> {
    pub tree: Tree<'t>,
    /// All of the file, as Python's own grammar reads it.
    pub top: Part,
    /// In the order of the text. None is inside another.
    pub scripts: Vec<Script>,
    pub(super) path: Option<PathBuf>,
    /// The dotted path that each name is imported from or is short for, anywhere in the file.
    pub(super) aliases: FxHashMap<&'t str, String>,
    /// The names in a `global` or a `nonlocal`.
    pub(super) shared: FxHashSet<&'t str>,
    /// The names whose values are changed in place, each with where that is, in order.
    changed: Vec<(u32, &'t str)>,
    /// Those of them that a function changes without assigning them.
    pub(super) changed_in_functions: FxHashSet<&'t str>,
}

/// The names that `text` may look up, each once. A quoted size has its names inside a string, as an f-string does.
pub fn mentioned(text: &str) -> Vec<&str> {
    let (mut names, mut previous) = (FxHashSet::default(), Token::Newline);
    for (token, range) in python::tokens(text) {
        match (token, range.of(text)) {
            (Token::Name, name) if previous != Token::Dot => _ = names.insert(name),
            (Token::Str | Token::OtherStr, quoted) if token == Token::OtherStr || !quoted.contains('\n') => {
                names.extend(quoted.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()))
            }
            _ => {}
        }
        previous = token;
    }
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    names
}

/// From the start of a statement to the end of its body.
pub(super) fn extent(stmt: &python::Stmt, body: &Suite) -> Range {
    let end = body.flattened().iter().rev().take(2).fold(stmt.range.end, |end, last| end.max(last.range.end));
    Range::new(stmt.range.start, end)
}

/// The name that `a` stands for in `a`, `a[i]` or `a[i][j]`.
fn root<'t>(tree: &Tree<'t>, mut id: ExprId) -> Option<(u32, &'t str)> {
    while let ExprKind::Subscript { base, .. } = tree[id].kind {
        id = base;
    }
    matches!(tree[id].kind, ExprKind::Name).then(|| (tree[id].range.start, tree.text(id)))
}

impl<'t> Unit<'t> {
    pub fn new<L: Language<'t>>(source: &'t str, path: Option<PathBuf>) -> Result<Unit<'t>, SyntaxError> {
        let (tree, top) = python::parse_python(source)?;
        let (mut shared, mut changed) = (FxHashSet::default(), Vec::new());
        for expr in tree.exprs() {
            if let ExprKind::Attribute { base, name } = expr.kind
                && methods::CHANGING.contains(&name.of(source))
            {
                changed.extend(root(&tree, base));
            }
        }
        for stmt in tree.suite(&top).flattened() {
            let targets = match &stmt.kind {
                StmtKind::Assign { target, .. } | StmtKind::AugAssign { target, .. } => std::slice::from_ref(target),
                StmtKind::Other(targets) => &tree[*targets],
                StmtKind::Shared(names) => {
                    shared.extend(tree[*names].iter().map(|&name| tree.text(name)));
                    continue;
                }
                _ => continue,
            };
            let items = targets.iter().filter(|&&target| matches!(tree[target].kind, ExprKind::Subscript { .. }));
            changed.extend(items.filter_map(|&target| root(&tree, target)));
        }
        changed.sort_unstable();

        let aliases = find::aliases(&tree, &top);
        let (tree, scripts) = find::scripts::<L>(tree, &top, &aliases);
        let mut unit =
            Unit { tree, top, scripts, path, aliases, shared, changed, changed_in_functions: FxHashSet::default() };
        unit.changed_in_functions = unit.find_changed_in_functions();
        Ok(unit)
    }

    fn find_changed_in_functions(&self) -> FxHashSet<&'t str> {
        let (mut found, mut pending) = (FxHashSet::default(), vec![self.tree.suite(&self.top)]);
        while let Some(suite) = pending.pop() {
            for (stmt, body) in suite.filter(|(stmt, _)| self.script_around(stmt.range.start).is_none()) {
                let StmtKind::Def { params, .. } = stmt.kind else {
                    pending.push(body);
                    continue;
                };
                let assigned = body.flattened().iter().filter_map(|stmt| match stmt.kind {
                    StmtKind::Assign { target, .. } => Some(self.tree.text(target)),
                    _ => None,
                });
                let params = self.tree[params].iter().map(|&param| super::call::param_name(&self.tree, param));
                let own = FxHashSet::from_iter(assigned.chain(params));
                found.extend(self.changed_in(&body).filter(|name| !own.contains(name)));
            }
        }
        found
    }

    /// The names whose values a body changes in place.
    pub(super) fn changed_in<'u>(&'u self, body: &Suite) -> impl Iterator<Item = &'t str> + use<'u, 't> {
        let whole = body.peek().map(|first| extent(first, body)).unwrap_or_default();
        let from = &self.changed[self.changed.partition_point(|(at, _)| *at < whole.start)..];
        let inside = from.iter().take_while(move |(at, _)| *at < whole.end);
        inside.filter(|(at, _)| self.script_around(*at).is_none()).map(|(_, name)| *name)
    }

    /// The number of the script whose text has `offset`.
    pub(super) fn script_around(&self, offset: u32) -> Option<usize> {
        let at = self.scripts.partition_point(|script| script.whole.end <= offset);
        self.scripts.get(at).filter(|script| script.whole.start <= offset).map(|_| at)
    }
}
