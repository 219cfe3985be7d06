//! The attributes that the newer dialect puts around an allocation of wmma fragments.
//!
//! There the allocation outlives the `with` that it stands in. In the IR nothing outlives its body, so the
//! attributes become annotations of the allocation.

use super::Reader;
use crate::tir::ir::*;
use irc_grammar::python::{self as py, ExprId, ExprKind, List, Suite};

/// `T.attr(name, key, value)`.
struct Mark<'t> {
    name: &'t str,
    key: &'static str,
    value: ExprId,
}

impl<'t> Reader<'t> {
    fn mark(&self, id: ExprId) -> Option<Mark<'t>> {
        let ExprKind::Call { callee, args } = self.tree[id].kind else { return None };
        let &[node, key, value] = &self.tree[args] else { return None };
        let quoted = Some(self.tree.text(key)).filter(|_| matches!(self.tree[key].kind, ExprKind::Str))?;
        let key = key::FRAGMENT_MARKS.into_iter().find(|known| quoted.trim_matches(['"', '\'']) == *known)?;
        self.tree.text(callee).ends_with(".attr").then(|| Mark { name: self.tree.text(node), key, value })
    }

    /// The marks of a `with` whose body is more marks and then the marked buffer's definition, and that last line.
    fn marks(&self, items: List, mut body: Suite<'t>) -> Option<(Vec<Mark<'t>>, Suite<'t>)> {
        let &[item] = &self.tree[items] else { return None };
        let ExprKind::Alias { value, name: None } = self.tree[item].kind else { return None };
        let mut marks = vec![self.mark(value)?];
        while let py::StmtKind::Expr(id) = body.peek()?.kind {
            marks.push(self.mark(id)?);
            body.next();
        }
        let py::StmtKind::Assign { target, value: Some(value), .. } = body.peek()?.kind else { return None };
        let ExprKind::Call { callee, .. } = self.tree[value].kind else { return None };
        let is_marked = marks.iter().all(|mark| mark.name == self.tree.text(target));
        let is_allocation = self.tree.text(callee).ends_with(".alloc_buffer");
        (is_marked && is_allocation && body.clone().count() == 1).then_some((marks, body))
    }

    /// Reads a `with` that only marks an allocation, and says whether this is one.
    pub(super) fn marked_fragments(&mut self, items: List, body: &Suite<'t>, out: &mut BodyBuilder) -> bool {
        let Some((marks, mut last)) = self.marks(items, body.clone()).filter(|_| self.is_tirx()) else { return false };
        let mut annotations = Attrs::new();
        for Mark { key, value, .. } in marks {
            let value = self.eval(value);
            annotations.extend(self.string(&value).map(|text| (key.into(), Value::string(text))));
        }
        let mut defined = BodyBuilder::default();
        self.statements(&mut last, &mut defined);
        for stmt in defined.finish().iter() {
            let mut kind = stmt.kind.clone();
            if let StmtKind::Allocate(node) = &mut kind {
                node.annotations.append(&mut annotations);
            }
            out.push(Stmt::new(kind, stmt.span));
        }
        true
    }
}
