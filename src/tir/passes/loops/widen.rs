//! Computes an expression for all the iterations of a loop at once.

use crate::base::dtype::Lanes;
use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use rustc_hash::FxHashMap;

/// Each method gives what is the same in every iteration as it is, and nothing for what has no vector form.
pub struct Widener {
    lanes: Lanes,
    /// The loop's variable, and the lets that follow from it.
    vectors: FxHashMap<Var, Expr>,
}

/// The intrinsics that back ends compute on vectors.
fn takes_vectors(intrinsic: Intrinsic) -> bool {
    use Intrinsic::*;
    matches!(intrinsic, Exp | Exp2 | Exp10 | Log | Log2 | Log10 | Sqrt | Sigmoid | Pow | Fma)
        || matches!(intrinsic, Sin | Cos | Tan | Sinh | Cosh | Tanh | Erf | Fabs | Floor | Ceil | Trunc | Round)
        || matches!(intrinsic, BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseNot | ShiftLeft | ShiftRight | Popcount)
        || matches!(intrinsic, QMultiplyShift | QMultiplyShiftPerAxis | Likely)
}

impl Widener {
    pub fn new(var: &Var, start: &Expr, lanes: Lanes) -> Widener {
        let ramp = ExprKind::Ramp { base: start.clone(), stride: Expr::int(1, var.dtype()) };
        let all = Expr::new(ramp, var.dtype().with_lanes(lanes), Span::NONE);
        Widener { lanes, vectors: [(var.clone(), all)].into_iter().collect() }
    }

    pub fn is_vector(&self, var: &Var) -> bool {
        self.vectors.contains_key(var)
    }

    pub fn varies(&self, expr: &Expr) -> bool {
        uses_var(expr, |var| self.is_vector(var))
    }

    /// The variable that replaces `var`, whose value has become `value`.
    pub fn bind(&mut self, var: &Var, value: &Expr) -> Var {
        if value.dtype == var.dtype() {
            self.forget(var);
            return var.clone();
        }
        let wide = Var::new(var.name.clone(), Type::Prim(value.dtype), var.span);
        self.vectors.insert(var.clone(), Expr::var(&wide, var.span));
        wide
    }

    pub fn forget(&mut self, var: &Var) {
        self.vectors.remove(var);
    }

    fn wide(&self, dtype: DType) -> Option<DType> {
        Some(dtype.with_lanes(dtype.lanes.times(self.lanes)?)).filter(|_| dtype.is_number())
    }

    /// `new`, which replaces `old`, as a vector even if it is the same in every iteration.
    pub fn filled(&self, new: Expr, old: &Expr) -> Option<Expr> {
        let lanes = self.wide(old.dtype)?.lanes;
        match &new.kind {
            _ if new.dtype.lanes == lanes || new.dtype.is_scalar() => Some(build::broadcast(new, lanes)),
            ExprKind::Broadcast(value) if value.dtype.is_scalar() => Some(build::broadcast(value.clone(), lanes)),
            _ => None,
        }
    }

    /// The access for all the lanes at once. Only its last index may become a vector.
    pub fn access(&mut self, access: &Access) -> Option<Access> {
        let Some((last, others)) = access.indices.split_last() else { return Some(access.clone()) };
        let index = self.expr(last)?;
        let mut fixed = others.iter().chain(access.buffer.layout()).chain(&access.predicate);
        if fixed.any(|part| self.varies(part)) || access.predicate.is_some() && !index.same(last) {
            return None;
        }
        Some(Access { indices: others.iter().cloned().chain([index]).collect(), ..access.clone() })
    }

    pub fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        let kind = match &expr.kind {
            ExprKind::Var(var) => return Some(self.vectors.get(var).map_or(expr.clone(), |wide| wide.at(expr.span))),
            kind if kind.is_leaf() => return Some(expr.clone()),
            ExprKind::Load(access) => {
                let new = expr.descend(|| self.access(access))?;
                if new.indices.last().map(|index| index.dtype) == access.indices.last().map(|index| index.dtype) {
                    return Some(expr.clone());
                }
                ExprKind::Load(new)
            }
            ExprKind::Let { var, value, body } => {
                let new_value = expr.descend(|| self.expr(value))?;
                let new_var = self.bind(var, &new_value);
                let new_body = expr.descend(|| self.expr(body));
                self.forget(var);
                match new_body? {
                    same if same.same(body) && new_value.same(value) => return Some(expr.clone()),
                    new => ExprKind::Let { var: new_var, value: new_value, body: self.filled(new, body)? },
                }
            }
            kind => {
                let new: Vec<Expr> =
                    expr.descend(|| kind.operands().map(|old| self.expr(old)).collect::<Option<_>>())?;
                if new.iter().zip(kind.operands()).all(|(new, old)| new.same(old)) {
                    return Some(expr.clone());
                }
                self.operation(expr, new)?
            }
        };
        Some(Expr::new(kind, self.wide(expr.dtype)?, expr.span))
    }

    /// `expr` on the operands `new`, of which at least one has become a vector.
    fn operation(&self, expr: &Expr, new: Vec<Expr>) -> Option<ExprKind> {
        let old: Vec<&Expr> = expr.kind.operands().collect();
        let filled = |position: usize| self.filled(new[position].clone(), old[position]);
        let is_kept = |position: usize| new[position].same(old[position]);
        Some(match &expr.kind {
            ExprKind::Cast(_) => match widened_ramp(&new[0], expr.dtype) {
                Some(ramp) => ramp,
                None => ExprKind::Cast(filled(0)?),
            },
            ExprKind::Not(_) => ExprKind::Not(filled(0)?),
            ExprKind::Binary(op, ..) => match moved_ramp(*op, &new[0], &new[1]) {
                Some(ramp) => ramp,
                None => ExprKind::Binary(*op, filled(0)?, filled(1)?),
            },
            ExprKind::Select { condition, .. } => {
                let condition = match condition.dtype.lanes == expr.dtype.lanes {
                    true => filled(0)?,
                    false => is_kept(0).then(|| condition.clone())?,
                };
                ExprKind::Select { condition, then: filled(1)?, otherwise: filled(2)? }
            }
            // Each iteration's ramp must start where the one before ends.
            ExprKind::Ramp { stride, .. } => {
                let ExprKind::Ramp { base, stride: step } = &new[0].kind else { return None };
                let length = stride.as_int()? * i128::from(expr.dtype.lanes.count);
                (step.as_int()? == length && !expr.dtype.lanes.scalable)
                    .then(|| ExprKind::Ramp { base: base.clone(), stride: stride.clone() })?
            }
            ExprKind::Call { callee: callee @ Callee::Intrinsic(intrinsic), args } => {
                // How many leading arguments stay scalars.
                let fixed = match intrinsic {
                    Intrinsic::IfThenElse => 1,
                    Intrinsic::CallLlvmPureIntrin => 2,
                    Intrinsic::Reinterpret if args.first()?.dtype.lanes == expr.dtype.lanes => 0,
                    _ => takes_vectors(*intrinsic).then_some(0)?,
                };
                let arg = |at: usize| if at < fixed { is_kept(at).then(|| new[at].clone()) } else { filled(at) };
                ExprKind::Call { callee: callee.clone(), args: (0..args.len()).map(arg).collect::<Option<_>>()? }
            }
            _ => return None,
        })
    }
}

/// A ramp stays one when a scalar shifts or stretches it, which keeps contiguous accesses plain to see.
fn moved_ramp(op: BinOp, a: &Expr, b: &Expr) -> Option<ExprKind> {
    let is_left = !a.dtype.is_scalar();
    let (vector, scalar) = if is_left { (a, b) } else { (b, a) };
    let ExprKind::Ramp { base, stride } = &vector.kind else { return None };
    if !scalar.dtype.is_scalar() || !scalar.dtype.is_integer() {
        return None;
    }
    let (base, stride, scalar) = (base.clone(), stride.clone(), scalar.clone());
    let (base, stride) = match op {
        BinOp::Add | BinOp::Sub if is_left => (build::binary(op, base, scalar), stride),
        BinOp::Add | BinOp::Sub => {
            (build::binary(op, scalar, base), build::binary(op, Expr::int(0, stride.dtype), stride))
        }
        BinOp::Mul if scalar.as_int()? > 0 => (base * scalar.clone(), stride * scalar),
        _ => return None,
    };
    Some(ExprKind::Ramp { base, stride })
}

/// The lane numbers as a ramp of 64 bits. As a cast of one, they would make a gather of each access that they index.
fn widened_ramp(value: &Expr, to: DType) -> Option<ExprKind> {
    let ExprKind::Ramp { base, stride } = &value.kind else { return None };
    let is_lane_number = base.as_int() == Some(0) && stride.as_int() == Some(1) && base.dtype.bits >= 32;
    (is_lane_number && to == DType::INT64).then(|| ExprKind::Ramp { base: Expr::int(0, to), stride: Expr::int(1, to) })
}
