//! Moves loads out of the values that a `T.Select` chooses between.
//!
//! A formula may always compute both values. The back end does not know that, and unless it can prove a vector load to
//! be within a buffer of constant size, it reads the chosen lanes one at a time.

use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{Buffer, Expr, ExprKind, Type, Var};
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::stage::{Fold, Stage};
use crate::tir::visit::any_part;

/// The stage with its loads ahead of its choices, if it has an open size or reads a buffer that has one.
pub fn ahead_of_choices(stage: &Stage) -> Option<Stage> {
    let is_open = |buffer: &Buffer| buffer.shape.iter().any(|size| size.as_int().is_none());
    (is_open(&stage.buffer) || stage.reads().iter().any(is_open)).then(|| Stage {
        value: with_lets(&stage.value),
        fold: stage.fold.as_ref().map(|fold| Fold { term: with_lets(&fold.term), ..fold.clone() }),
        ..stage.clone()
    })
}

fn with_lets(value: &Expr) -> Expr {
    let mut mover = Mover { lets: Vec::new(), is_in_choice: false };
    let body = mover.expr(value);
    let within = |body: Expr, (var, load)| Expr::new(ExprKind::Let { var, value: load, body }, value.dtype, value.span);
    mover.lets.into_iter().rev().fold(body, within)
}

struct Mover {
    lets: Vec<(Var, Expr)>,
    is_in_choice: bool,
}

impl Rewrite for Mover {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let is_load = |part: &Expr| matches!(part.kind, ExprKind::Load(_));
        // A branch guards its loads, so it can only move as a whole.
        if is_load(expr) || expr.as_call_to(Intrinsic::IfThenElse).is_some() {
            if !self.is_in_choice || !any_part(expr, is_load) {
                return expr.clone();
            }
            let position = self.lets.iter().position(|(_, value)| value == expr).unwrap_or_else(|| {
                self.lets.push((Var::new("loaded", Type::Prim(expr.dtype), expr.span), expr.clone()));
                self.lets.len() - 1
            });
            return Expr::var(&self.lets[position].0, expr.span);
        }
        let was_in_choice = self.is_in_choice;
        self.is_in_choice |= matches!(expr.kind, ExprKind::Select { .. });
        let moved = rewrite_expr(self, expr);
        self.is_in_choice = was_in_choice;
        moved
    }
}
