//! What the Python around a script goes on to do with it, as far as a call that names it shows.

use super::Unit;
use crate::base::source::FileId;
use crate::base::{Span, Target};
use irc_grammar::python::{ExprId, ExprKind, Tree, literal};
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub enum Fate {
    #[default]
    Unknown,
    /// It is given as it stands to `tvm.build` or `tvm.compile`, with this target.
    Built(Target),
    /// It is given to a schedule, a tuner or a pass.
    Scheduled,
}

/// The target among the arguments that follow a call's first.
fn target(tree: &Tree, rest: &[ExprId], file: FileId) -> Option<Target> {
    let named = rest.iter().find_map(|&arg| match tree[arg].kind {
        ExprKind::Keyword { name, value } if name.of(tree.source) == "target" => Some(value),
        _ => None,
    });
    let written = named.or(rest.first().copied()).filter(|&id| matches!(tree[id].kind, ExprKind::Str))?;
    Some(Target::parse(&literal::string(tree.text(written)).ok()?).ok()?.at(Span::new(file, tree[written].range)))
}

impl<'t> Unit<'t> {
    /// The fate of each name that is a call's first argument.
    pub fn fates(&self, file: FileId) -> FxHashMap<&'t str, Fate> {
        let (tree, mut fates) = (&self.tree, FxHashMap::default());
        for expr in tree.exprs() {
            let ExprKind::Call { callee, args } = expr.kind else { continue };
            let Some((&first, rest)) = tree[args].split_first() else { continue };
            let (whole, is_whole) = match tree[first].kind {
                ExprKind::Name => (first, true),
                ExprKind::Subscript { base, .. } => (base, false),
                _ => continue,
            };
            let name = tree.text(whole);
            match (tree[callee].kind, tree.text(callee).rsplit('.').next()) {
                // A pass is called on the result of another call.
                (ExprKind::Call { .. }, _) | (_, Some("Schedule" | "tune_tir")) => {
                    _ = fates.insert(name, Fate::Scheduled)
                }
                (_, Some("build" | "compile")) if is_whole => {
                    target(tree, rest, file)
                        .into_iter()
                        .for_each(|own| _ = fates.entry(name).or_insert(Fate::Built(own)));
                }
                _ => {}
            }
        }
        fates
    }
}
