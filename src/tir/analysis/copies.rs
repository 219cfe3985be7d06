//! Asynchronous copies, as the plain stores that they stand for.

use crate::base::DType;
use crate::base::scalar::Scalar;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;

/// A `T.ptx_cp_async` as a copy that is done at once. Each offset counts its own pointer's elements.
pub fn as_stores(call: &Expr) -> Option<Vec<Stmt>> {
    let [to, to_offset, from, from_offset, bytes, condition @ ..] = call.as_call_to(Intrinsic::PtxCpAsync)? else {
        return None;
    };
    let (span, element) = (call.span, call.dtype.element());
    let count = u16::try_from(bytes.as_int()?.checked_div(element.bytes())?).ok().filter(|&count| count > 0)?;
    let lanes = crate::base::dtype::Lanes { count, scalable: false };
    let mut stmts = Vec::new();
    let mut place = |pointer: &Expr, offset: &Expr| {
        let (base, int) = (pointer.as_var()?, |value: i128| Expr::int(value, DType::INT32));
        let Type::Pointer { element: unit, .. } = base.ty else { return None };
        let unit = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), unit, span);
        let value =
            Expr::intrinsic(Intrinsic::AccessPtr, vec![unit, pointer.clone(), offset.clone()], DType::HANDLE, span);
        let var = base.fresh();
        stmts.push(Stmt::new(StmtKind::Let { var: var.clone(), value }, span));
        let buffer = BufferData::new(var.name.clone(), var, element, vec![int(count.into())], span).into();
        let all = Expr::new(ExprKind::Ramp { base: int(0), stride: int(1) }, DType::INT32.with_lanes(lanes), span);
        Some(Access { buffer, indices: [all].into(), predicate: None })
    };
    let (access, source) = (place(to, to_offset)?, place(from, from_offset)?);
    let dtype = element.with_lanes(lanes);
    let mut value = Expr::new(ExprKind::Load(source), dtype, span);
    if let [condition] = condition {
        let zero = build::constant(Scalar::Int(0), dtype, span);
        value = Expr::intrinsic(Intrinsic::IfThenElse, vec![condition.clone(), value, zero], dtype, span);
    }
    stmts.push(Stmt::new(StmtKind::Store { access, value, target: span }, span));
    Some(stmts)
}

/// Whether a store in an `async_scope` is a copy from global to shared memory, which is all that can be asynchronous.
pub fn is_copy(to: &Access, value: &Expr) -> bool {
    let source = crate::tir::context::branch_of(value).map_or(value, |[_, source, _]| source);
    to.buffer.scope().starts_with("shared")
        && matches!(&source.kind, ExprKind::Load(from) if from.buffer.scope() == "global")
}
