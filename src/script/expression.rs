//! Evaluates expressions.

use super::unknown::{COMPUTED, either};
use super::value::{MAX_DEPTH, MAX_WEIGHT};
use super::{Arg, ArgOf, Evaluator, Language, Object, Outcome, Reported, Term, Unknown, Val, Value};
use crate::base::{Code, Diagnostic, Span, with_stack};
use irc_grammar::MAX_NESTING;
use irc_grammar::python::{BinaryOp, ExprId, ExprKind, List, literal};

/// The most parts that one value of the language may have.
const MAX_PARTS: usize = 1 << 20;

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub fn eval(&mut self, id: ExprId) -> ArgOf<'t, L> {
        let (span, first) = (self.span(id), self.diagnostics.len());
        let outcome = match self.tree[id].kind {
            ExprKind::Name => self.name(self.tree.text(id), span).and_then(|val| self.repeated(val, span)),
            ExprKind::Int | ExprKind::Float | ExprKind::Str => self.literal(id, span),
            _ if self.depth >= MAX_NESTING => Err(self.too_deep(span)),
            _ => {
                self.depth += 1;
                self.scopes.steps += usize::from(self.scopes.current.is_some());
                // The stack keeps room for many more levels than this.
                let outcome = match self.depth % 4 {
                    0 => with_stack(|| self.compound(id, span)),
                    _ => self.compound(id, span),
                };
                self.depth -= 1;
                outcome.and_then(|val| self.within_limits(val, span))
            }
        };
        Arg { val: outcome.unwrap_or_else(|_| self.failed(id, first)), span }
    }

    /// The value of an expression that has failed, with the diagnostics from `first` on. If irc is what fell short,
    /// Python would have had a value.
    #[cold]
    fn failed(&mut self, id: ExprId, first: usize) -> Val<'t, L> {
        let is_unsupported = self.diagnostics[first..].last().is_some_and(|last| last.code == Code::Unsupported);
        match self.is_python() && (is_unsupported || !self.host.is_in_script) {
            true => Value::Unknown(Unknown::new(self.tree.text(id), COMPUTED, Term::Leaf, !self.host.is_in_script)),
            false => Value::Poison,
        }
    }

    fn too_deep(&mut self, span: Span) -> Reported {
        let message = format!("this expression is nested more than {MAX_NESTING} deep");
        if self.diagnostics.last().is_some_and(|last| last.message == message) {
            return Reported;
        }
        self.report(Diagnostic::error(Code::LimitExceeded, span.prefix(1), message).help("name some of its parts"))
    }

    pub(super) fn within_limits(&mut self, val: Val<'t, L>, span: Span) -> Outcome<Val<'t, L>> {
        let message = match &val {
            Value::Object(object) if object.weight() >= MAX_PARTS => {
                format!("this expression has more than {MAX_PARTS} parts")
            }
            Value::List(items) | Value::Dict(items) if items.depth > MAX_DEPTH => {
                format!("lists are nested more than {MAX_DEPTH} deep here")
            }
            Value::List(_) | Value::Dict(_) if val.weight() > MAX_WEIGHT => {
                format!("this list has more than {MAX_WEIGHT} items")
            }
            _ => return Ok(val),
        };
        Err(self.error(Code::LimitExceeded, span, message))
    }

    /// Counts items that are made and not written out. The count is the whole file's, or many lists would add up.
    pub(super) fn copy_items(&mut self, count: usize, span: Span) -> Outcome<()> {
        if count <= MAX_WEIGHT - self.copied_items {
            self.copied_items += count;
            return Ok(());
        }
        let message = format!("this takes the file's computed lists and strings past {MAX_WEIGHT} items");
        Err(self.error(Code::LimitExceeded, span, message))
    }

    /// Counts a use of a name for a large value. Each use is a copy in the program, for a few bytes of text.
    #[inline]
    fn repeated(&mut self, val: Val<'t, L>, span: Span) -> Outcome<Val<'t, L>> {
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

    fn literal(&mut self, id: ExprId, span: Span) -> Outcome<Val<'t, L>> {
        let text = self.tree.text(id);
        let val = match self.tree[id].kind {
            ExprKind::Int => {
                literal::int(text).map(Value::Int).ok_or("this is not an integer that fits in 128 bits".to_owned())
            }
            ExprKind::Float => literal::float(text).map(Value::Float).ok_or("this is not a number".to_owned()),
            _ => literal::string(text)
                .map(|text| Value::Str(text.into()))
                .map_err(|bad| format!("`{bad}` is not a valid escape")),
        };
        val.map_err(|message| self.error(Code::SyntaxError, span, message))
    }

    fn compound(&mut self, id: ExprId, span: Span) -> Outcome<Val<'t, L>> {
        let tree = self.tree;
        match tree[id].kind {
            ExprKind::Name | ExprKind::Int | ExprKind::Float | ExprKind::Str => Ok(self.eval(id).val),
            ExprKind::Bool(value) => Ok(Value::Bool(value)),
            ExprKind::None => Ok(Value::None),
            ExprKind::Text => Ok(Value::Str(tree.text(id).into())),
            ExprKind::Paren(inner) => Ok(self.eval(inner).val),
            ExprKind::Concat(a, b) => self.format(&[a, b], span),
            ExprKind::Format(parts) => self.format(&tree[parts], span),
            kind @ (ExprKind::Tuple(items) | ExprKind::List(items)) => {
                let mut args = Vec::with_capacity(tree[items].len());
                tree[items].iter().try_for_each(|&item| self.eval_into(item, &mut args))?;
                Ok(Value::List(super::Items::from_iter(args).mutable(matches!(kind, ExprKind::List(_)))))
            }
            ExprKind::Dict(entries) => self.dict(entries),
            ExprKind::Comprehension { element, clauses } => self.comprehension(element, &tree[clauses], span),
            ExprKind::Attribute { base, name } => {
                let base = self.eval(base);
                self.attribute(&base, name.of(tree.source), self.at(name), span)
            }
            ExprKind::Call { callee, args } => self.call_written(callee, args, span),
            ExprKind::Subscript { .. } if let Some(val) = L::special_subscript(self, tree.text(id)) => Ok(val),
            ExprKind::Subscript { base, indices } => self.subscript_written(base, indices, span),
            ExprKind::Unary(op, operand) => {
                let operand = self.eval(operand);
                self.unary(op, &operand, span)
            }
            ExprKind::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right) if self.is_python() => {
                self.short_circuit(op, left, right, span)
            }
            ExprKind::Binary(op, left, right) => self.infix(op, left, right, span),
            ExprKind::Conditional { condition, then, otherwise } => self.conditional(condition, then, otherwise, span),
            ExprKind::Lambda { params, body } => Ok(self.lambda(params, body)),
            ExprKind::Ellipsis => Err(self.unsupported(span, "`...` as a value")),
            ExprKind::Slice { .. } => Err(self.unsupported(span, "a slice of anything but a buffer or a list")),
            ExprKind::Starred(_) => Err(self.unsupported(span, "unpacking with `*` here")),
            ExprKind::DoubleStarred(_) => Err(self.unsupported(span, "unpacking with `**` here")),
            ExprKind::Other(parts) => {
                for &part in &tree[parts] {
                    let part = self.eval(part);
                    self.scopes.escape(&part.val);
                }
                Err(self.unsupported(span, "this Python"))
            }
            ExprKind::Keyword { .. }
            | ExprKind::Pair(..)
            | ExprKind::Param { .. }
            | ExprKind::Alias { .. }
            | ExprKind::Clause { .. } => Err(self.error(Code::SyntaxError, span, "expected an expression")),
        }
    }

    /// Strings side by side, or the parts of an f-string.
    fn format(&mut self, parts: &[ExprId], span: Span) -> Outcome<Val<'t, L>> {
        let parts = Vec::from_iter(parts.iter().map(|&part| self.eval(part)));
        let mut text = String::new();
        for part in &parts {
            match (part.val.text(), part.val.unknown()) {
                (Some(own), _) => text += &own,
                (_, Some(unknown)) => return Ok(unknown.derive(Term::Leaf, true)),
                _ if matches!(part.val, Value::Poison) => return Err(Reported),
                _ => return Err(self.unsupported(part.span, &format!("{} in an f-string", part.val.describe()))),
            }
        }
        self.copy_items(text.len() / 16, span).map(|()| Value::Str(text.into()))
    }

    fn conditional(&mut self, condition: ExprId, then: ExprId, otherwise: ExprId, span: Span) -> Outcome<Val<'t, L>> {
        let condition = self.eval(condition);
        if let Some(holds) = condition.val.truth() {
            return Ok(self.eval(if holds { then } else { otherwise }).val);
        }
        // A side may be wrong for the values that do not choose it.
        let unknown = condition.val.unknown().filter(|unknown| unknown.is_fixed);
        let first = self.diagnostics.len();
        let (then, otherwise) = (self.eval(then), self.eval(otherwise));
        unknown.iter().for_each(|_| self.name_condition(first, condition.span));
        match [&condition, &then, &otherwise].into_iter().find_map(|part| part.val.unknown()) {
            Some(_) if let Value::Unknown(condition) = &condition.val => {
                self.has_forked = true;
                Ok(either(condition, &then.val, &otherwise.val, span))
            }
            _ if self.is_plain_python() => Err(self.unsupported(condition.span, "Python's test of this value")),
            Some(unknown) => {
                Ok(unknown.derive(Term::Choice([condition.clone(), then.clone(), otherwise.clone()]), false))
            }
            None => L::conditional(self, [&condition, &then, &otherwise], span),
        }
    }

    /// Says of the diagnostics from `first` on that they hold only for one outcome of the condition at `span`.
    pub fn name_condition(&mut self, first: usize, span: Span) {
        for found in self.diagnostics[first..].iter_mut().filter(|found| found.code != Code::Unsupported) {
            found.labels.push((span, "for the values with which this leads here".to_owned()));
        }
    }

    /// `base.name`, whose name is written at `at`.
    pub fn attribute(&mut self, base: &ArgOf<'t, L>, name: &str, at: Span, span: Span) -> Outcome<Val<'t, L>> {
        match (L::member(self, base, name, at, span), &base.val) {
            (Some(outcome), _) => outcome,
            (None, Value::Unknown(unknown)) => Ok(match &unknown.term {
                Term::Import(folder, path) => self.value_at(folder.as_deref(), &format!("{path}.{name}"), span),
                _ => self.part_of(unknown, format!(".{name}")),
            }),
            (None, _) => Err(Reported),
        }
    }

    /// A member or an item of an unknown value. It is the same one each time, until something may have changed it.
    pub(super) fn part_of(&self, whole: &Unknown<L::Object>, key: String) -> Val<'t, L> {
        let mut parts = whole.parts.borrow_mut();
        match parts.get(&key) {
            Some((changes, part)) if *changes == self.scopes.changes => part.clone(),
            _ => {
                let part = whole.leaf();
                parts.insert(key, (self.scopes.changes, part.clone()));
                part
            }
        }
    }

    fn subscript_written(&mut self, base: ExprId, indices: List, span: Span) -> Outcome<Val<'t, L>> {
        // Taking one item of a named list does not repeat the rest.
        let base = match self.tree[base].kind {
            ExprKind::Name => {
                let (span, first) = (self.span(base), self.diagnostics.len());
                Arg { val: self.name(self.tree.text(base), span).unwrap_or_else(|_| self.failed(base, first)), span }
            }
            _ => self.eval(base),
        };
        match base.val {
            Value::List(_) | Value::Dict(_) | Value::Str(_) | Value::Unknown(_) => self.item(&base, indices, span),
            _ => L::subscript(self, base, indices, span),
        }
    }
}
