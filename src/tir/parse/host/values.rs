//! What Python would do with its own values. In a Python file the reader must agree with it, or else not judge.

use crate::base::{Code, Edit, Span};
use crate::tir::builtins::Form;
use crate::tir::parse::arguments::Given;
use crate::tir::parse::val::{Arg, Val};
use crate::tir::parse::{Outcome, Reader};
use irc_grammar::python::{BinaryOp, ExprId, List};

impl Reader<'_> {
    /// `and` or `or`, whose right side is not evaluated if a boolean on its left decides.
    pub(in crate::tir::parse) fn short_circuit(
        &mut self,
        op: BinaryOp,
        left: ExprId,
        right: ExprId,
        span: Span,
    ) -> Outcome<Val> {
        let left = self.eval(left);
        if matches!(left.val, Val::Bool(holds) if holds == (op == BinaryOp::Or)) {
            return Ok(left.val);
        }
        let right = self.eval(right);
        self.operator(op, &left, &right, span)
    }

    /// An entry of a dictionary, by a key that is a string or an integer.
    pub(in crate::tir::parse) fn entry(&mut self, base: &Arg, indices: List, span: Span) -> Outcome<Val> {
        if let (Val::Dict(entries), &[key]) = (&base.val, &self.tree[indices]) {
            let key = self.eval(key).val;
            let is_wanted = |entry: &&[Arg]| match (&entry[0].val, &key) {
                (Val::Str(a), Val::Str(b)) => a == b,
                (Val::Int(a), Val::Int(b)) => a == b,
                _ => false,
            };
            if let Some(entry) = entries.chunks(2).rfind(is_wanted) {
                return Ok(entry[1].val.clone());
            }
        }
        Err(self.unsupported(span, &format!("this index into {}", base.val.describe())))
    }

    /// Python's own `min` or `max`, which takes a list or any number of values.
    pub(in crate::tir::parse) fn extreme(&mut self, form: Form, given: &Given) -> Option<Outcome<Val>> {
        if self.host.is_none() || !["min", "max"].contains(&&self.tree.source[given.callee.range()]) {
            return None;
        }
        let all = if let [only] = &given.positional[..] { only.items() } else { &given.positional };
        let integers: Option<Vec<i128>> =
            all.iter().map(|arg| if let Val::Int(value) = arg.val { Some(value) } else { None }).collect();
        let integers = integers.filter(|_| given.keywords.is_empty()).into_iter().flatten();
        match if form == Form::Min { integers.min() } else { integers.max() } {
            Some(value) => Some(Ok(Val::Int(value))),
            None if given.positional.len() == 2 && given.keywords.is_empty() => None,
            None => Some(Err(self.unsupported(given.span, "this use of Python's `min` or `max`"))),
        }
    }

    /// Refuses an operator that the reader has no rule for, if Python would apply it to its own values.
    pub(in crate::tir::parse) fn refuse_python_operands(&mut self, operands: &[&Arg], span: Span) -> Outcome<()> {
        let is_number = |arg: &&Arg| matches!(arg.val, Val::Bool(_) | Val::Int(_) | Val::Float(_));
        let is_object = |arg: &&Arg| matches!(arg.val, Val::None | Val::Str(_) | Val::List(_) | Val::Dict(_));
        if self.host.is_some() && operands.iter().all(|arg| is_number(arg) || is_object(arg)) {
            return Err(self.unsupported(span, "this operation on Python's own values"));
        }
        Ok(())
    }

    /// TVM's objects and Python's have many members that irc lacks. So if the diagnostic at `first` is about one, it
    /// stays an error only if it looks like a slip of the keyboard.
    pub(in crate::tir::parse) fn doubt_member(&mut self, first: usize, span: Span) {
        let source = self.tree.source;
        let is_slip = |edit: &Edit| {
            let [written, known] = [&source[edit.span.range()], &edit.text].map(str::to_lowercase);
            written.len() > 3 && strsim::osa_distance(&written, &known) == 1
        };
        if let Some(found) = self.diagnostics.get_mut(first).filter(|_| self.host.is_some())
            && found.code == Code::UndefinedName
            && !found.fixes.iter().flat_map(|fix| &fix.edits).any(is_slip)
        {
            found.code = Code::Unsupported;
            found.message = format!("irc does not know `{}`", &source[span.range()]);
        }
    }
}
