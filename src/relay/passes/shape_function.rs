//! Shape functions. One runs on the host before its kernel, checks the shapes of the inputs, and gives those of the results.

use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::signature::signature;
use crate::tir::arith::size_condition;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::any_part;
use crate::tir::{build, emit, print};
use rustc_hash::FxHashSet;

fn wide(value: i128) -> Expr {
    Expr::int(value, DType::INT64)
}

/// A statement that fails with `code` unless `condition` holds.
pub fn require(condition: Expr, code: Code, message: &str, span: Span) -> Stmt {
    let args = vec![condition, Expr::string(code.name(), span), Expr::string(message, span)];
    Stmt::new(StmtKind::Evaluate(Expr::intrinsic(Intrinsic::Checked, args, DType::BOOL, span)), span)
}

/// Gives each symbolic size of `buffers` its value, and requires their other sizes to be as declared. `actual` gives
/// the size that the tensor for a buffer has along an axis, as an `int64`.
pub fn bind_sizes(
    buffers: &[Buffer],
    mut actual: impl FnMut(usize, usize) -> Expr,
    known: &mut FxHashSet<Var>,
    span: Span,
) -> Vec<Stmt> {
    let (mut lets, mut checks) = (Vec::new(), Vec::new());
    for (number, buffer) in buffers.iter().enumerate() {
        for (axis, declared) in buffer.shape.iter().enumerate() {
            let size = actual(number, axis);
            if let Some(var) = declared.as_var().filter(|var| known.insert((*var).clone())) {
                let value = build::cast(size.clone(), var.dtype());
                lets.push(Stmt::new(StmtKind::Let { var: var.clone(), value }, span));
            }
            let message = format!("`{}` must have the size {} along axis {axis}", buffer.name, print::expr(declared));
            let agrees = Expr::binary(BinOp::Eq, size, build::cast(declared.clone(), DType::INT64), span);
            checks.push(require(agrees, Code::TypeMismatch, &message, span));
        }
    }
    lets.extend(checks);
    lets
}

/// Requires the sizes of `buffers` to be ones that the kernel's indices can count, which its passes have relied on.
pub fn limit_sizes(buffers: &[Buffer], span: Span) -> impl Iterator<Item = Stmt> {
    buffers.iter().map(move |buffer| {
        let message = format!("a size of `{}` is negative, or too large for its type", buffer.name);
        require(size_condition(&buffer.shape), Code::LimitExceeded, &message, span)
    })
}

/// The function takes the shape of each of the kernel's first `inputs` buffers. For each other buffer it then gives
/// the shape and the size in bytes.
pub fn of(kernel: &Function, inputs: usize, name: Name) -> Result<Function, Diagnostic> {
    let (span, mut params) = (kernel.span, Vec::new());
    let buffers: Vec<Buffer> = signature(kernel).params.into_iter().filter_map(|param| param.buffer).collect();
    let mut param = |name: String, shape: Vec<Expr>| {
        let data = Var::new(&*name, Type::pointer(DType::INT64, "global"), span);
        let var = Var::new(format!("{name}_handle"), Type::Prim(DType::HANDLE), span);
        let buffer = Buffer::from(BufferData::new(name.into(), data, DType::INT64, shape, span));
        params.push(Param { var, buffer: Some(buffer.clone()) });
        buffer
    };
    let mut shape_param = |of: &Buffer, is_result: bool| {
        let shape = param(format!("{}_shape", of.name), vec![emit::int(of.shape.len() as i128)]);
        (shape, is_result.then(|| param(format!("{}_bytes", of.name), Vec::new())))
    };
    let places: Vec<_> =
        buffers.iter().zip(0..).map(|(buffer, number)| shape_param(buffer, number >= inputs)).collect();
    let along = |number: usize, axis: usize| emit::element(&places[number].0, emit::int(axis as i128));

    let mut known = FxHashSet::default();
    let mut body =
        bind_sizes(&buffers[..inputs], |number, axis| emit::load(along(number, axis), span), &mut known, span);
    let is_unknown = |expr: &Expr| {
        any_part(expr, |part| match &part.kind {
            ExprKind::Var(var) => !known.contains(var),
            kind => matches!(kind, ExprKind::Load(_) | ExprKind::Call { callee: Callee::Function(_), .. }),
        })
    };
    if let Some(buffer) = buffers.iter().find(|buffer| buffer.shape.iter().any(is_unknown)) {
        let message = format!("the shapes of the inputs do not say what shape `{}` has", buffer.name);
        return Err(Diagnostic::error(Code::Unsupported, buffer.span.or(span), message));
    }
    // What a kernel asserts before it does anything else is what it needs of its sizes.
    for stmt in kernel.implicit_root().map_or(&kernel.body, |root| &root.body).iter() {
        let StmtKind::Assert { condition, message } = &stmt.kind else { break };
        if let (ExprKind::Str(message), false) = (&message.kind, is_unknown(condition)) {
            body.push(require(condition.clone(), Code::TypeMismatch, message, stmt.span));
        }
    }
    body.extend(limit_sizes(&buffers, span));
    for (number, buffer) in buffers.iter().enumerate() {
        let Some(bytes) = &places[number].1 else { continue };
        let sizes: Vec<Expr> = buffer.shape.iter().map(|size| build::cast(size.clone(), DType::INT64)).collect();
        body.extend(sizes.iter().zip(0..).map(|(size, axis)| emit::store(along(number, axis), size.clone(), span)));
        let total = sizes.into_iter().fold(wide(buffer.dtype.bytes()), |total, size| total * size);
        body.push(emit::store(Access { buffer: bytes.clone(), indices: [].into(), predicate: None }, total, span));
    }
    let attrs = [(key::IS_SHAPE_FUNC.into(), Value::bool(true))].into();
    let function =
        Function { name, params, returns: None, attrs, body: body.into_iter().collect(), without_s_tir: false, span };
    Ok(function)
}
