//! A call whose arguments LowerTVMBuiltin has put on a stack becomes `T.call_packed` again.

use crate::base::{DType, with_stack};
use crate::tir::abi::ffi;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn raised(body: &Body) -> Body {
    Stacks::default().body(body)
}

/// The stacks of tagged values that have been found.
#[derive(Default)]
struct Stacks(FxHashSet<Var>);

/// By a stack and a position in it, the value that was last stored there.
type Slots = FxHashMap<(Var, i128), Expr>;

impl Stacks {
    /// The slot, the field and the value of a store to one of the stacks.
    fn store<'s>(&self, stmt: &'s Stmt) -> Option<((Var, i128), i128, &'s Expr)> {
        let StmtKind::Evaluate(call) = &stmt.kind else { return None };
        let [stack, index, field, value] = call.as_call_to(Intrinsic::StructSet)? else { return None };
        Some(((self.0.get(stack.as_var()?)?.clone(), index.as_int()?), field.as_int()?, value))
    }
}

fn is_stack(value: &Expr) -> bool {
    let kind = value.as_call_to(Intrinsic::StackAlloca).and_then(<[Expr]>::first).map(|kind| &kind.kind);
    matches!(kind, Some(ExprKind::Str(kind)) if &**kind == ffi::STACK)
}

fn call_with(slots: &Slots, call: &Expr) -> Option<Expr> {
    let [name, stack, begin, end] = call.as_call_to(Intrinsic::CallPackedLowered)? else { return None };
    let args = (begin.as_int()?..end.as_int()?).map(|at| slots.get(&(stack.as_var()?.clone(), at)).cloned());
    let args = [Some(name.clone())].into_iter().chain(args).collect::<Option<_>>()?;
    Some(Expr::intrinsic(Intrinsic::CallPacked, args, DType::INT32, call.span))
}

impl Rewrite for Stacks {
    /// A call's values are stored just ahead of it, in the same body. Any other call stays, and is refused when it runs.
    fn body(&mut self, body: &Body) -> Body {
        let (mut out, mut slots) = (BodyBuilder::default(), Slots::default());
        for stmt in body.iter() {
            match &stmt.kind {
                StmtKind::Let { var, value } if is_stack(value) => {
                    self.0.insert(var.clone());
                    out.push(Stmt::new(StmtKind::Let { var: var.clone(), value: emit::null(stmt.span) }, stmt.span));
                }
                _ if let Some((slot, field, value)) = self.store(stmt) => {
                    // A value carries its own type, so the tag beside it is not needed.
                    if field == ffi::VALUE {
                        let mut lets = Vec::new();
                        let is_plain = value.kind.is_leaf() || value.dtype.is_handle();
                        slots.insert(
                            slot,
                            if is_plain { value.clone() } else { emit::named(value, &mut lets, stmt.span) },
                        );
                        lets.into_iter().for_each(|binding| out.push(binding));
                    }
                }
                StmtKind::Evaluate(call) if let Some(call) = call_with(&slots, call) => {
                    out.push(Stmt::new(StmtKind::Evaluate(call), stmt.span))
                }
                _ => {
                    let sets_value = &mut |inner: &Stmt| self.store(inner).is_some_and(|store| store.1 == ffi::VALUE);
                    if !slots.is_empty() && Body::from(stmt.clone()).contains(sets_value) {
                        slots.clear();
                    }
                    out.push(with_stack(|| rewrite_stmt(self, stmt)));
                }
            }
        }
        out.finish()
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
