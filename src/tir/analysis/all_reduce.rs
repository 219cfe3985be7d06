//! The arguments of `T.tvm_thread_allreduce`.

use crate::base::Span;
use crate::tir::ir::{Access, BinOp, Expr, ExprKind, Var};

pub struct AllReduce<'a> {
    pub values: &'a [Expr],
    /// A thread in which this fails contributes nothing.
    pub condition: &'a Expr,
    /// Where each combined value is stored.
    pub results: Vec<(&'a Access, Span)>,
    /// The variables of the threads whose values are combined.
    pub threads: &'a [Expr],
}

impl AllReduce<'_> {
    /// Takes the arguments of the call apart; `None` if they do not have the right form.
    pub fn of(args: &[Expr]) -> Option<AllReduce<'_>> {
        let (count, rest) = args.split_first()?;
        let count = usize::try_from(count.as_int()?).ok()?;
        let (values, rest) = rest.split_at_checked(count)?;
        let (condition, rest) = rest.split_first()?;
        let (results, threads) = rest.split_at_checked(count)?;
        Some(AllReduce { values, condition, results: results.iter().map(place).collect::<Option<_>>()?, threads })
    }
}

/// FlattenBuffer puts a cast around the load of a `bool`.
fn place(result: &Expr) -> Option<(&Access, Span)> {
    let load = if let ExprKind::Cast(inner) = &result.kind { inner } else { result };
    if let ExprKind::Load(access) = &load.kind { Some((access, load.span)) } else { None }
}

/// The variable that one of an all-reduce's threads stands for. Where a bound loop does not start at zero, the
/// passes have added its start.
pub fn thread_of(thread: &Expr, is_launched: impl Fn(&Var) -> bool + Copy) -> Option<&Var> {
    match &thread.kind {
        ExprKind::Var(var) => Some(var).filter(|var| is_launched(var)),
        ExprKind::Cast(inner) | ExprKind::Binary(BinOp::Sub, inner, _) => thread_of(inner, is_launched),
        ExprKind::Binary(BinOp::Add, a, b) if thread.size < 100 => {
            thread_of(a, is_launched).xor(thread_of(b, is_launched))
        }
        _ => None,
    }
}
