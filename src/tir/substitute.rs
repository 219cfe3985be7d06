//! Replaces variables with expressions.

use super::ir::{Buffer, Expr, ExprKind, Var};
use super::rewrite::{BufferVersions, Rewrite, rewrite_expr};
use crate::base::Span;
use rustc_hash::FxHashMap;

/// A [`Rewrite`] that replaces variables, in buffers too. Each replacement must have its variable's
/// type, and that of a buffer's pointer must be a variable.
#[derive(Default)]
pub struct Substitution {
    values: FxHashMap<Var, Expr>,
    buffers: BufferVersions,
}

impl Substitution {
    pub fn insert(&mut self, var: Var, value: Expr) {
        self.values.insert(var, value);
    }

    pub fn remove(&mut self, var: &Var) {
        self.values.remove(var);
    }
}

impl FromIterator<(Var, Expr)> for Substitution {
    fn from_iter<I: IntoIterator<Item = (Var, Expr)>>(pairs: I) -> Self {
        Substitution { values: pairs.into_iter().collect(), buffers: BufferVersions::default() }
    }
}

impl Rewrite for Substitution {
    fn expr(&mut self, expr: &Expr) -> Expr {
        match &expr.kind {
            ExprKind::Var(var) => match self.values.get(var) {
                Some(value) if value.kind.is_leaf() => value.at(expr.span.or(value.span)),
                value => value.unwrap_or(expr).clone(),
            },
            _ => rewrite_expr(self, expr),
        }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.values.get(var).and_then(Expr::as_var).unwrap_or(var).clone()
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }
}

/// Moves a function's body onto other buffers.
pub struct Moved {
    pub vars: Substitution,
    buffers: FxHashMap<Buffer, Buffer>,
}

impl Moved {
    /// Replaces each buffer in `old` with the one at the same position in `new`, and other variables as `vars` says.
    pub fn onto<'b>(
        old: impl IntoIterator<Item = &'b Buffer>,
        new: impl IntoIterator<Item = &'b Buffer>,
        vars: Substitution,
    ) -> Moved {
        let mut moved = Moved { vars, buffers: FxHashMap::default() };
        for (old, new) in old.into_iter().zip(new) {
            moved.vars.insert(old.data.clone(), Expr::var(&new.data, Span::NONE));
            moved.buffers.insert(old.clone(), new.clone());
        }
        moved
    }
}

impl Rewrite for Moved {
    fn expr(&mut self, expr: &Expr) -> Expr {
        if expr.as_var().is_some() { self.vars.expr(expr) } else { rewrite_expr(self, expr) }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.vars.use_var(var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        self.buffers.get(buffer).cloned().unwrap_or_else(|| self.vars.buffer(buffer))
    }
}
