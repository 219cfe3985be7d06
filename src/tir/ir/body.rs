//! Sequences of statements, kept in one normal form.

use super::{Stmt, StmtKind};
use crate::base::with_stack;
use std::sync::Arc;

/// Statements that run in order. An empty body does nothing, and is printed as `T.evaluate(0)`.
///
/// A body is flat: a let lasts to its end, so a long chain of lets needs no recursion. In it, a
/// [`StmtKind::Scope`] always starts with a binder and is never last.
#[derive(Clone, Debug, Default)]
pub struct Body(Arc<[Stmt]>);

impl Body {
    pub fn same(&self, other: &Body) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The one statement of this body, if it has exactly one.
    pub fn only(&self) -> Option<&Stmt> {
        if let [stmt] = &self[..] { Some(stmt) } else { None }
    }

    /// Calls `action` on every statement, at any depth, outermost first.
    pub fn for_each(&self, mut action: impl FnMut(&Stmt)) {
        self.contains(&mut |stmt| {
            action(stmt);
            false
        });
    }

    /// The first thing that `pick` finds in a statement, at any depth.
    pub fn find_map<T>(&self, mut pick: impl FnMut(&Stmt) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.contains(&mut |stmt| {
            found = pick(stmt);
            found.is_some()
        });
        found
    }

    /// Whether any statement, at any depth, passes `test`.
    pub fn contains(&self, test: &mut impl FnMut(&Stmt) -> bool) -> bool {
        self.iter().any(|stmt| test(stmt) || stmt.bodies().any(|body| with_stack(|| body.contains(test))))
    }
}

impl std::ops::Deref for Body {
    type Target = [Stmt];
    fn deref(&self) -> &[Stmt] {
        &self.0
    }
}

impl From<Stmt> for Body {
    fn from(stmt: Stmt) -> Body {
        Body::from_iter([stmt])
    }
}

impl FromIterator<Stmt> for Body {
    fn from_iter<I: IntoIterator<Item = Stmt>>(stmts: I) -> Body {
        let mut builder = BodyBuilder::default();
        stmts.into_iter().for_each(|stmt| builder.push(stmt));
        builder.finish()
    }
}

/// Collects statements into a [`Body`].
#[derive(Default)]
pub struct BodyBuilder(Vec<Stmt>);

impl BodyBuilder {
    pub fn push(&mut self, stmt: Stmt) {
        match &stmt.kind {
            StmtKind::Evaluate(value) if value.as_int() == Some(0) => {}
            StmtKind::Scope(body) if !body.first().is_some_and(Stmt::is_binder) => self.splice(body),
            _ => self.0.push(stmt),
        }
    }

    /// Adds the statements of `body`, whose binders still end where it does.
    pub fn splice(&mut self, body: &[Stmt]) {
        let (free, scoped) = body.split_at(body.iter().position(Stmt::is_binder).unwrap_or(body.len()));
        free.iter().for_each(|stmt| self.push(stmt.clone()));
        if let Some(first) = scoped.first() {
            self.0.push(Stmt::new(StmtKind::Scope(scoped.iter().cloned().collect()), first.span));
        }
    }

    pub fn finish(mut self) -> Body {
        if let Some(last) = self.0.pop_if(|last| matches!(last.kind, StmtKind::Scope(_))) {
            self.0.extend(last.bodies().flat_map(|body| body.iter().cloned()));
        }
        Body(self.0.into())
    }
}
