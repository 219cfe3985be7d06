//! The statements of a function.

use super::names::Binding;
use super::pending::{Opened, Pending};
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::tir::analysis::size::Size;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use irc_grammar::python::{self as py, ExprId, Suite};

impl<'t> Reader<'t> {
    /// The body that `read` builds, in a scope `levels` deeper than the statement at `span`.
    pub(super) fn nested(
        &mut self,
        span: Span,
        levels: usize,
        read: &mut dyn FnMut(&mut Self, &mut BodyBuilder),
    ) -> Body {
        let mut out = BodyBuilder::default();
        if self.language.function.depth + levels > Size::MAX_DEPTH {
            if !std::mem::replace(&mut self.language.function.too_deep, true) {
                self.error(
                    Code::LimitExceeded,
                    span,
                    format!("statements are nested more than {} deep here", Size::MAX_DEPTH),
                );
            }
        } else {
            self.language.function.depth += levels;
            self.scoped(|this| with_stack(|| read(this, &mut out)));
            self.language.function.depth -= levels;
        }
        out.finish()
    }

    pub(super) fn body(&mut self, mut suite: Suite<'t>, span: Span) -> Body {
        self.nested(span, 1, &mut |this, out| this.statements(&mut suite, out))
    }

    /// Reads all that is left of `suite`.
    pub(super) fn statements(&mut self, suite: &mut Suite<'t>, out: &mut BodyBuilder) {
        while let Some((stmt, mut body)) = suite.next() {
            let span = self.at(stmt.range);
            self.note_scope(span);
            self.doubt = None;
            match self.statement(stmt, &mut body, suite, out) {
                Ok(None) => {}
                Ok(Some(opened)) => {
                    self.close(opened, span, out, &mut |this, out| this.statements(suite, out));
                    // Nothing is left, unless it was too deep to read.
                    *suite = Suite::default();
                }
                Err(Reported) => self.recover(stmt, body, suite),
            }
        }
    }

    /// Looks for more mistakes under a statement that failed, and keeps it from causing any.
    fn recover(&mut self, stmt: &'t py::Stmt, mut body: Suite<'t>, rest: &mut Suite<'t>) {
        self.language.function.damaged = true;
        let span = self.at(stmt.range);
        let poison = |this: &mut Self| match stmt.kind {
            py::StmtKind::Assign { target, .. } | py::StmtKind::For { target, .. } => this.poison(target),
            py::StmtKind::Def { name, .. } | py::StmtKind::Class { name } => {
                this.names.insert(name.of(this.tree.source), Val::Poison)
            }
            py::StmtKind::With(items) => this.tree[items].iter().for_each(|&item| {
                if let py::ExprKind::Alias { name: Some(name), .. } = this.tree[item].kind {
                    this.poison(name);
                }
            }),
            py::StmtKind::Broken { names } | py::StmtKind::Other(names) => this.poison_unknown(names),
            _ => {}
        };
        if body.peek().is_none() || matches!(stmt.kind, py::StmtKind::Def { .. } | py::StmtKind::Class { .. }) {
            poison(self);
            // If this line may have launched threads, nothing can be said about where the next ones run.
            let text = stmt.range.of(self.tree.source);
            if text.contains("launch") || text.contains(".attr") {
                self.nested(span, 1, &mut |this, out| this.statements(rest, out));
            }
            return;
        }
        self.language.function.broken_headers += 1;
        self.language.function.blocks.push(Default::default());
        self.nested(span, 1, &mut |this, out| {
            poison(this);
            this.statements(&mut body, out);
        });
        self.language.function.blocks.pop();
        self.language.function.broken_headers -= 1;
        while let Some(py::StmtKind::Elif(_) | py::StmtKind::Else) = rest.peek().map(|next| next.kind) {
            rest.next().map(|(_, body)| self.body(body, span));
        }
    }

    /// A line that could not be parsed may have been meant to define any name on it.
    pub fn poison_unknown(&mut self, names: py::List) {
        for &name in &self.tree[names] {
            if !self.names.contains(&self.tree.text(name)) {
                self.poison(name);
            }
        }
    }

    fn statement(
        &mut self,
        stmt: &py::Stmt,
        body: &mut Suite<'t>,
        rest: &mut Suite<'t>,
        out: &mut BodyBuilder,
    ) -> Outcome<Option<Opened>> {
        let span = self.at(stmt.range);
        if let Some(outcome) = self.meta_statement(stmt, rest, out) {
            return outcome.map(|()| None);
        }
        match stmt.kind {
            py::StmtKind::Expr(id) => return self.bare(id, span, out),
            py::StmtKind::Assign { target, annotation, value } => {
                return self.assignment(target, annotation, value, span, out);
            }
            py::StmtKind::AugAssign { target, op, value } => {
                let (old, operand) = (self.eval(target), self.eval(value));
                let new = Arg { val: self.operator(op, &old, &operand, span)?, span: operand.span };
                return self.assign(target, Some(old), new, span, out);
            }
            py::StmtKind::Assert { condition, message } => {
                let condition = self.eval(condition);
                self.language.function.is_in_message = true;
                let message = message.map(|message| self.eval(message));
                self.language.function.is_in_message = false;
                out.push(self.assertion(&condition, message.as_ref(), span)?);
            }
            py::StmtKind::Return(Some(value)) => {
                let value = self.eval(value);
                out.push(self.returning(&value, span)?);
            }
            py::StmtKind::For { target, iter } => out.splice(&self.for_loop(target, iter, body, span)?),
            py::StmtKind::While(condition) => {
                let condition = self.eval(condition);
                let condition = self.condition(&condition)?;
                out.push(Stmt::new(StmtKind::While { condition, body: self.body(std::mem::take(body), span) }, span));
            }
            py::StmtKind::If(condition) => self.branches(condition, std::mem::take(body), rest, span, out),
            py::StmtKind::With(items) if self.marked_fragments(items, body, out) => {}
            py::StmtKind::With(items) => {
                let mut outcome = Ok(());
                let inner =
                    self.nested(span, 0, &mut |this, out| outcome = this.with(&this.tree[items], body, span, out));
                outcome?;
                out.splice(&inner);
            }
            py::StmtKind::Pass => {}
            py::StmtKind::Import { from, names } => self.import(from, names),
            py::StmtKind::Broken { .. } => return Err(Reported),
            py::StmtKind::Elif(_) | py::StmtKind::Else => {
                return Err(self.error(Code::SyntaxError, span, "this does not follow an `if`"));
            }
            py::StmtKind::Return(None) => {
                let error = Diagnostic::error(Code::Unsupported, span, "`return` with no value is not supported");
                return Err(self.report(error.help("write `return 0`, or put what follows under an `else`")));
            }
            py::StmtKind::Break => {
                out.push(Stmt::new(StmtKind::Evaluate(self.jump(Intrinsic::BreakLoop, span)?), span))
            }
            py::StmtKind::Continue => {
                out.push(Stmt::new(StmtKind::Evaluate(self.jump(Intrinsic::ContinueLoop, span)?), span))
            }
            py::StmtKind::Decorator(_) => {}
            py::StmtKind::Raise | py::StmtKind::Shared(_) | py::StmtKind::Other(_) => {
                return Err(self.unsupported(span, "this statement of Python's"));
            }
            py::StmtKind::Def { .. } => return Err(self.unsupported(span, "a function inside a function")),
            py::StmtKind::Class { .. } => return Err(self.unsupported(span, "a class inside a function")),
        }
        Ok(None)
    }

    /// Whether an expression that stands as a statement is a docstring or `...`.
    pub fn is_filler(&self, id: ExprId) -> bool {
        matches!(self.tree[id].kind, py::ExprKind::Str | py::ExprKind::Concat(..) | py::ExprKind::Ellipsis)
    }

    fn bare(&mut self, id: ExprId, span: Span, out: &mut BodyBuilder) -> Outcome<Option<Opened>> {
        if self.is_filler(id) {
            return Ok(None);
        }
        let value = self.eval(id);
        match value.val {
            Val::None => {}
            Val::Object(Object::Pending(pending)) if matches!(*pending, Pending::Block(_) | Pending::Init) => {
                return Err(self.error(
                    Code::Misplaced,
                    span,
                    format!("{} needs `with` before it, and a body", pending.describe()),
                ));
            }
            Val::Object(Object::Pending(pending)) => return self.open(*pending, Binding { name: "", span }, span, out),
            // A plain function may give back a statement as well as a value.
            Val::Unknown(ref unknown) if !unknown.is_number() => return Err(self.not_known(unknown, span)),
            Val::List(_) | Val::Dict(_) | Val::Object(Object::Buffer(_)) | Val::Object(Object::Builtin(_)) => {
                return Err(self.expected("a statement", &value));
            }
            _ => out.push(Stmt::new(StmtKind::Evaluate(self.expr(&value)?), span)),
        }
        Ok(None)
    }

    pub(super) fn assertion(&mut self, condition: &Arg, message: Option<&Arg>, span: Span) -> Outcome<Stmt> {
        let message = match message {
            Some(message @ Arg { val: Val::List(_), .. }) => self.assertion_message(message),
            Some(message @ Arg { val: Val::Unknown(_), .. }) => {
                self.label(message).map(|text| Expr::string(text, span))
            }
            Some(message) => self.expr(message),
            None => Ok(Expr::string("", span)),
        };
        Ok(Stmt::new(StmtKind::Assert { condition: self.condition(condition)?, message: message? }, span))
    }

    pub(super) fn returning(&mut self, value: &Arg, span: Span) -> Outcome<Stmt> {
        let value = match self.language.function.returns.as_ref().map(Type::dtype) {
            Some(wanted) => match self.expr_like(value, wanted)? {
                given if given.dtype.is_number() && wanted.is_number() && given.dtype.lanes == wanted.lanes => {
                    build::cast(given, wanted)
                }
                _ => self.value_for(&Type::Prim(wanted), value, self.language.function.returns_span)?,
            },
            None => self.expr(value)?,
        };
        Ok(Stmt::new(StmtKind::Return(value), span))
    }

    /// An `if`, with the `elif` and `else` that follow it in `rest`.
    fn branches(
        &mut self,
        condition: ExprId,
        then: Suite<'t>,
        rest: &mut Suite<'t>,
        span: Span,
        out: &mut BodyBuilder,
    ) {
        let condition = self.eval(condition);
        // A condition that Python itself decides picks one branch, and the other is not read.
        let decided = condition.val.truth().filter(|_| self.is_python() || matches!(condition.val, Val::Bool(_)));
        let (first, choice) =
            (self.diagnostics.len(), condition.val.unknown().filter(|own| own.is_fixed).map(|_| condition.span));
        let unknown = condition.val.unknown().cloned();
        let may_be_pythons = unknown.as_ref().is_some_and(|own| own.is_fixed || !own.is_number());
        let condition = if decided.is_some() { Err(Reported) } else { self.condition(&condition) };
        let (is_unscoped, bound) = (self.is_tirx() && decided.is_some(), self.language.function.bindings.len());
        // There a branch that Python decides has no scope of its own.
        let side = |this: &mut Self, mut body: Suite<'t>, span: Span, out: &mut BodyBuilder| match is_unscoped {
            true => {
                with_stack(|| this.statements(&mut body, out));
                Body::default()
            }
            false => this.body(body, span),
        };
        let then = if decided == Some(false) { Body::default() } else { side(self, then, span, out) };
        let mut otherwise = None;
        while let Some(kind @ (py::StmtKind::Elif(_) | py::StmtKind::Else)) = rest.peek().map(|next| next.kind)
            && let Some((next, body)) = rest.next()
        {
            let span = self.at(next.range);
            otherwise = match kind {
                _ if decided == Some(true) || self.language.function.too_deep => continue,
                py::StmtKind::Elif(condition) if is_unscoped => {
                    return with_stack(|| self.branches(condition, body, rest, span, out));
                }
                py::StmtKind::Elif(condition) => {
                    Some(self.nested(span, 1, &mut |this, out| this.branches(condition, body.clone(), rest, span, out)))
                }
                _ => Some(side(self, body, span, out)),
            };
            if !self.language.function.too_deep {
                break;
            }
        }
        choice.into_iter().for_each(|span| self.name_condition(first, span));
        if let Some(unknown) = unknown.filter(|_| self.is_tirx() && may_be_pythons) {
            self.outlive_branch(bound, &unknown);
        }
        match (decided, condition) {
            (Some(true), _) => out.splice(&then),
            (Some(false), _) => out.splice(&otherwise.unwrap_or_default()),
            (None, condition) => {
                let condition = condition.unwrap_or_else(|_| self.lost_condition(span));
                out.push(Stmt::new(StmtKind::If { condition, then, otherwise }, span))
            }
        }
    }

    fn with(&mut self, items: &[ExprId], body: &mut Suite<'t>, span: Span, out: &mut BodyBuilder) -> Outcome<()> {
        for (index, &item) in items.iter().enumerate() {
            let (value, name) = match self.tree[item].kind {
                py::ExprKind::Alias { value, name } => (self.eval(value), name),
                _ => (self.eval(item), None),
            };
            let binding = name.map_or(Ok(Binding { name: "", span }), |name| self.binding(name))?;
            let pending = match value.val {
                Val::Object(Object::Pending(pending)) if pending.has_scope() => *pending,
                _ => return Err(self.expected("something with a body, such as `T.block(...)`", &value)),
            };
            if let Some(opened) = self.open(pending, binding, span, out)? {
                let mut outcome = Ok(());
                self.close(opened, span, out, &mut |this, out| {
                    outcome = this.with(&items[index + 1..], body, span, out)
                });
                return outcome;
            }
        }
        self.statements(body, out);
        Ok(())
    }
}
