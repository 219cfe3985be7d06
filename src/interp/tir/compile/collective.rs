//! Values that threads compute together: the active mask, and calls to functions in which they meet.
//!
//! A value is otherwise computed one thread at a time, so each of these becomes a step of its own, ahead of the
//! statement that uses it and under the conditions that are around it there.

use super::Compiler;
use crate::base::{DType, Span};
use crate::interp::tir::code::{Op, Slot, Step, StepKind, Value};
use crate::tir::analysis::device::threads;
use crate::tir::builtins::Intrinsic::*;
use crate::tir::ir::{BinOp, Callee, Expr, ExprKind, Function, Type, Var};
use crate::tir::visit::for_each_expr;

impl Compiler<'_> {
    fn temporary(&mut self, dtype: DType) -> Slot {
        self.slot(&Var::new("", Type::Prim(dtype), Span::NONE))
    }

    /// The value that `step` leaves in a new slot.
    pub(super) fn ahead(&mut self, dtype: DType, span: Span, step: impl FnOnce(Slot) -> StepKind) -> Op {
        let slot = self.temporary(dtype);
        self.before.push(Step { kind: step(slot), span });
        Op::Var(slot)
    }

    /// Whether the threads that call a function wait for one another in it, or in a function that it calls.
    pub(super) fn meets_in(&mut self, function: usize) -> bool {
        let functions = &self.module.functions;
        *self.meetings.entry(function).or_insert_with(|| {
            let (mut seen, mut pending, mut meets) = (vec![function], vec![function], false);
            while let Some(next) = pending.pop().filter(|_| !meets) {
                // A kernel has threads of its own, and one host thread launches it.
                if functions[next].body.contains(&mut |stmt| threads(stmt).is_some()) {
                    continue;
                }
                for_each_expr(&functions[next].body, |expr| {
                    let ExprKind::Call { callee, args } = &expr.kind else { return };
                    let is_callee = |function: &Function| match (callee, args.first().map(|first| &first.kind)) {
                        (Callee::Function(name), _) => function.name == *name,
                        (_, Some(ExprKind::Str(symbol))) => function.global_symbol() == Some(symbol),
                        _ => false,
                    };
                    match callee {
                        Callee::Intrinsic(
                            StorageSync | ThreadAllreduce | WarpActivemask | WarpShuffle | WarpShuffleUp
                            | WarpShuffleDown,
                        ) => meets = true,
                        Callee::Function(_) | Callee::Intrinsic(CallExtern | CallPureExtern) => {
                            let new = functions.iter().position(is_callee).filter(|callee| !seen.contains(callee));
                            seen.extend(new);
                            pending.extend(new);
                        }
                        Callee::Intrinsic(intrinsic) => meets |= intrinsic.uses_tensor_cores(),
                    }
                });
            }
            meets
        })
    }

    /// A value, and the steps that must come before it.
    pub(super) fn apart(&mut self, expr: &Expr) -> (Value, Vec<Step>) {
        let first = self.before.len();
        (self.value(expr), self.before.split_off(first))
    }

    /// Runs `steps` where `condition` holds and where it fails. The result stands for the condition from then on.
    fn under(&mut self, condition: Value, [then, otherwise]: [Vec<Step>; 2]) -> Value {
        if then.is_empty() && otherwise.is_empty() {
            return condition;
        }
        let (dtype, span) = (condition.dtype, condition.span);
        let slot = self.temporary(dtype);
        let saved = || Value { op: Op::Var(slot), dtype, span, is_deep: false };
        let steps = [StepKind::Let(slot, condition), StepKind::If(saved(), then, otherwise)];
        self.before.extend(steps.map(|kind| Step { kind, span }));
        saved()
    }

    pub(super) fn choice(&mut self, condition: &Expr, then: &Expr, otherwise: &Expr) -> Op {
        let (condition, (then, first), (otherwise, second)) =
            (self.value(condition), self.apart(then), self.apart(otherwise));
        Op::Select(Box::new([self.under(condition, [first, second]), then, otherwise]))
    }

    /// `and` or `or`, whose second operand is computed only if the first does not decide.
    pub(super) fn logical(&mut self, op: BinOp, a: &Expr, b: &Expr) -> Op {
        let (a, (b, steps)) = (self.value(a), self.apart(b));
        let sides = if op == BinOp::And { [steps, Vec::new()] } else { [Vec::new(), steps] };
        Op::Binary(op, Box::new([self.under(a, sides), b]))
    }

    pub(super) fn let_value(&mut self, var: &Var, value: &Expr, body: &Expr) -> Op {
        let (slot, mut value, (body, steps)) = (self.slot(var), self.value(value), self.apart(body));
        if !steps.is_empty() {
            let saved = Value { op: Op::Var(slot), dtype: value.dtype, span: value.span, is_deep: false };
            let span = value.span;
            self.before.push(Step { kind: StepKind::Let(slot, std::mem::replace(&mut value, saved)), span });
            self.before.extend(steps);
        }
        Op::Let(slot, Box::new([value, body]))
    }
}
