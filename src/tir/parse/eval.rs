//! Evaluates expressions.

use super::val::{Arg, Items, Namespace, Val};
use super::{Outcome, Reader, Reported};
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::Expr;
use irc_grammar::MAX_NESTING;
use irc_grammar::python::{BinaryOp, ExprId, ExprKind, List, literal};

impl<'t> Reader<'t> {
    pub(super) fn eval(&mut self, id: ExprId) -> Arg {
        let span = self.span(id);
        let outcome = match self.tree[id].kind {
            ExprKind::Name => self.lookup(self.tree.text(id), span).and_then(|val| self.repeated(val, span)),
            ExprKind::Int | ExprKind::Float | ExprKind::Str => self.literal(id, span),
            _ if self.expr_depth >= MAX_NESTING => Err(self.too_deep(span)),
            _ => {
                self.expr_depth += 1;
                // The stack keeps room for many more levels than this.
                let outcome = match self.expr_depth % 4 {
                    0 => with_stack(|| self.compound(id, span)),
                    _ => self.compound(id, span),
                };
                self.expr_depth -= 1;
                outcome.and_then(|val| self.within_limits(val, span))
            }
        };
        Arg { val: outcome.unwrap_or(Val::Poison), span }
    }

    fn too_deep(&mut self, span: Span) -> Reported {
        let message = format!("this expression is nested more than {MAX_NESTING} deep");
        if self.diagnostics.last().is_some_and(|last| last.message == message) {
            return Reported;
        }
        self.report(Diagnostic::error(Code::LimitExceeded, span.prefix(1), message).help("name some of its parts"))
    }

    fn within_limits(&mut self, val: Val, span: Span) -> Outcome<Val> {
        let message = match &val {
            Val::Expr(expr) if expr.size > Expr::MAX_SIZE => {
                format!("this expression has more than {} parts", Expr::MAX_SIZE)
            }
            Val::List(items) | Val::Dict(items) if items.depth > Items::MAX_DEPTH => {
                format!("lists are nested more than {} deep here", Items::MAX_DEPTH)
            }
            Val::List(items) | Val::Dict(items) if items.weight > Items::MAX_WEIGHT => {
                format!("this list has more than {} items", Items::MAX_WEIGHT)
            }
            _ => return Ok(val),
        };
        Err(self.error(Code::LimitExceeded, span, message))
    }

    /// Counts items that are made and not written out. The count is the whole file's, or many lists would add up.
    pub(super) fn copy_items(&mut self, count: usize, span: Span) -> Outcome<()> {
        if count <= Items::MAX_WEIGHT - self.copied_items {
            self.copied_items += count;
            return Ok(());
        }
        let message = format!("this takes the file's computed lists and strings past {} items", Items::MAX_WEIGHT);
        Err(self.error(Code::LimitExceeded, span, message))
    }

    /// Counts a use of a name for a large value. Each use is a copy in the program, for a few bytes of text.
    #[inline]
    fn repeated(&mut self, val: Val, span: Span) -> Outcome<Val> {
        const LARGE: usize = 100;
        const MAX_REPEATED: usize = 1 << 24;
        let weight = val.weight();
        if weight <= LARGE {
            return Ok(val);
        }
        self.repeated_parts = self.repeated_parts.saturating_add(weight);
        if self.repeated_parts <= MAX_REPEATED {
            return Ok(val);
        }
        let message = format!("this takes the large values that the file repeats by name past {MAX_REPEATED} parts");
        Err(self.error(Code::LimitExceeded, span, message))
    }

    fn literal(&mut self, id: ExprId, span: Span) -> Outcome<Val> {
        let text = self.tree.text(id);
        let val = match self.tree[id].kind {
            ExprKind::Int => {
                literal::int(text).map(Val::Int).ok_or("this is not an integer that fits in 128 bits".to_owned())
            }
            ExprKind::Float => literal::float(text).map(Val::Float).ok_or("this is not a number".to_owned()),
            _ => literal::string(text)
                .map(|text| Val::Str(text.into()))
                .map_err(|bad| format!("`{bad}` is not a valid escape")),
        };
        val.map_err(|message| self.error(Code::SyntaxError, span, message))
    }

    fn compound(&mut self, id: ExprId, span: Span) -> Outcome<Val> {
        let tree = self.tree;
        match tree[id].kind {
            ExprKind::Name | ExprKind::Int | ExprKind::Float | ExprKind::Str => Ok(self.eval(id).val),
            ExprKind::Bool(value) => Ok(Val::Bool(value)),
            ExprKind::None => Ok(Val::None),
            ExprKind::Paren(inner) => Ok(self.eval(inner).val),
            ExprKind::Concat(a, b) => {
                let (a, b) = (self.eval(a), self.eval(b));
                Ok(Val::Str(format!("{}{}", self.string(&a)?, self.string(&b)?).into()))
            }
            ExprKind::Tuple(items) | ExprKind::List(items) => {
                let mut args = Vec::with_capacity(tree[items].len());
                tree[items].iter().try_for_each(|&item| self.eval_into(item, &mut args))?;
                Ok(Val::List(args.into_iter().collect()))
            }
            ExprKind::Dict(entries) => self.dict(entries),
            ExprKind::Attribute { base, name } => {
                let base = self.eval(base);
                let at = Span::new(self.file, name);
                let first = self.diagnostics.len();
                self.member(base, name.of(tree.source), at, span)
                    .inspect(|val| self.note_member(at, val))
                    .inspect_err(|_| self.doubt_member(first, span))
            }
            ExprKind::Call { callee, args } => {
                let callee = self.eval(callee);
                self.call(callee, args, span)
            }
            // TVM's printer leaves out each string that has a line end. A message can do without those parts.
            ExprKind::Subscript { .. }
                if self.function.is_in_message && tree.text(id).starts_with("metadata[") && self.is_tirx() =>
            {
                Ok(Val::Str(" ... ".into()))
            }
            ExprKind::Subscript { base, indices } => {
                // Taking one item of a named list does not repeat the rest.
                let base = match tree[base].kind {
                    ExprKind::Name => {
                        let span = self.span(base);
                        Arg { val: self.lookup(tree.text(base), span).unwrap_or(Val::Poison), span }
                    }
                    _ => self.eval(base),
                };
                match base.val {
                    Val::Dict(_) | Val::Str(_) if self.host.is_some() => self.entry(&base, indices, span),
                    _ => self.subscript(base, indices, span),
                }
            }
            ExprKind::Unary(op, operand) => {
                let operand = self.eval(operand);
                self.unary(op, &operand, span)
            }
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) if self.host.is_some() => {
                self.short_circuit(op, left, right, span)
            }
            ExprKind::Binary(op, left, right) => self.infix(op, left, right, span),
            ExprKind::Conditional { condition, then, otherwise } => {
                let condition = self.eval(condition);
                if let Val::Bool(holds) = condition.val {
                    return Ok(self.eval(if holds { then } else { otherwise }).val);
                }
                let (then, otherwise) = (self.eval(then), self.eval(otherwise));
                self.if_then_else(&condition, &then, &otherwise, span).map(Val::Expr)
            }
            ExprKind::Lambda { params, body } => Ok(Val::Lambda(params, body)),
            ExprKind::Ellipsis => Err(self.unsupported(span, "`...` as a value")),
            ExprKind::Slice { .. } => Err(self.unsupported(span, "a slice of anything but a buffer")),
            ExprKind::Starred(_) => Err(self.unsupported(span, "unpacking with `*` here")),
            ExprKind::Keyword { .. } | ExprKind::Pair(..) | ExprKind::Param { .. } | ExprKind::Alias { .. } => {
                Err(self.error(Code::SyntaxError, span, "expected an expression"))
            }
        }
    }

    /// Adds one item of a list or a call to `args`, or several if it is starred.
    pub(super) fn eval_into(&mut self, id: ExprId, args: &mut Vec<Arg>) -> Outcome<()> {
        let ExprKind::Starred(inner) = self.tree[id].kind else {
            args.push(self.eval(id));
            return Ok(());
        };
        let list = self.eval(inner);
        let Val::List(items) = &list.val else { return Err(self.expected("a list", &list)) };
        self.copy_items(items.len(), list.span)?;
        args.extend(items.iter().cloned());
        Ok(())
    }

    fn dict(&mut self, entries: List) -> Outcome<Val> {
        let mut items = Vec::new();
        for &entry in &self.tree[entries] {
            let ExprKind::Pair(key, value) = self.tree[entry].kind else {
                return Err(self.error(Code::SyntaxError, self.span(entry), "expected `key: value`"));
            };
            items.extend([self.eval(key), self.eval(value)]);
        }
        Ok(Val::Dict(items.into_iter().collect()))
    }

    pub(super) fn call(&mut self, callee: Arg, args: List, span: Span) -> Outcome<Val> {
        let given = self.arguments(args, callee.span, span);
        match &callee.val {
            Val::Builtin(Builtin::Form(form @ (Form::Macro | Form::MetaVar))) => self.meta_form(*form, given?),
            Val::Builtin(Builtin::Form(form @ (Form::Min | Form::Max)))
                if let Some(outcome) = given.as_ref().ok().and_then(|given| self.extreme(*form, given)) =>
            {
                outcome
            }
            Val::Lambda(..) => Err(self.unsupported(span, "a call to a lambda")),
            Val::Macro(_) => Err(self.unsupported(span, "a macro inside an expression")),
            Val::Namespace(Namespace::IrModule) => self.module_decorator(given?),
            Val::Builtin(Builtin::Form(form)) => self.form(*form, given?),
            Val::Builtin(Builtin::Intrinsic(intrinsic)) => self.intrinsic(*intrinsic, given?).map(Val::Expr),
            Val::DType(dtype) => self.construct(*dtype, given?),
            Val::Method(method, receiver) => self.method(*method, receiver, given?),
            Val::Function(name) => self.call_function(name, given?).map(Val::Expr),
            _ => Err(self.expected("something to call", &callee)),
        }
    }
}
