//! BF16StorageLegalize: keeps `bfloat16` values as `uint16`, once nothing computes with them.

use super::{is_bf16, retyped};
use crate::base::dtype::Class;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::builtins::{Intrinsic, Returns};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::FxHashMap;

pub static BF16_STORAGE_LEGALIZE: PassOver<Function> = Pass {
    details: "A parameter that is a buffer or a scalar keeps its type, and is read through a view or `T.reinterpret`. \
        So are the arguments and results of calls.",
    needs: "no arithmetic in `bfloat16`, which BF16ComputeLegalize removes",
    ..Pass::new("BF16StorageLegalize", "Keeps `bfloat16` values as `uint16`.", |function, _, diagnostics| {
        run(function, diagnostics)
    })
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    // What a caller passes keeps its type, but for a pointer, which is a handle either way.
    let kept = function.params.iter().filter(|param| param.buffer.is_some() || is_bf16(param.var.dtype()));
    let vars = kept.map(Param::passed).map(|var| (var.clone(), var.clone())).collect();
    let mut retyper = Retyper { vars, buffers: FxHashMap::default(), diagnostics };
    function.params.iter_mut().for_each(|param| param.var = retyper.use_var(&param.var));
    function.body = retyper.body(&function.body);
}

fn stored(dtype: DType) -> DType {
    if is_bf16(dtype) { retyped(dtype, Class::UInt, 16) } else { dtype }
}

/// The bits of `value` as `dtype`.
fn reinterpreted(value: Expr, dtype: DType) -> Expr {
    match value.as_call_to(Intrinsic::Reinterpret) {
        _ if value.dtype == dtype => value,
        Some([inner]) if inner.dtype == dtype => inner.clone(),
        _ => Expr::intrinsic(Intrinsic::Reinterpret, vec![value.clone()], dtype, value.span),
    }
}

fn bits_of(constant: &Expr) -> Expr {
    let Some(value) = constant.as_scalar().filter(|_| is_bf16(constant.dtype)) else { return constant.clone() };
    Expr::int(half::bf16::from_f64(value.as_f64()).to_bits().into(), stored(constant.dtype)).at(constant.span)
}

/// Where an expression was `bfloat16`, its rewrite is `uint16`.
struct Retyper<'d> {
    vars: FxHashMap<Var, Var>,
    buffers: FxHashMap<Buffer, Buffer>,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Retyper<'_> {
    fn call(&mut self, expr: &Expr, callee: &Callee, args: &[Expr]) -> Expr {
        use Intrinsic::*;
        let mut new: Vec<Expr> = args.iter().map(|arg| expr.descend(|| self.expr(arg))).collect();
        let mut dtype = stored(expr.dtype);
        match (callee, &new[..]) {
            (Callee::Intrinsic(Reinterpret), [value]) => return reinterpreted(value.clone(), dtype),
            // These only move bits, or name a place.
            (
                Callee::Intrinsic(
                    IfThenElse | AddressOf | TypeAnnotation | AccessPtr | Vectorlow | Vectorhigh | Vectorcombine,
                ),
                _,
            )
            | (Callee::Intrinsic(WarpShuffle | WarpShuffleUp | WarpShuffleDown), _) => {}
            _ => {
                new = new.into_iter().zip(args).map(|(new, old)| reinterpreted(new, old.dtype)).collect();
                dtype = expr.dtype;
            }
        }
        reinterpreted(
            Expr::new(ExprKind::Call { callee: callee.clone(), args: new.into() }, dtype, expr.span),
            stored(dtype),
        )
    }
}

impl Rewrite for Retyper<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let new = rewrite_stmt(self, stmt);
        let mut kind = match (&new.kind, &stmt.kind) {
            (StmtKind::Return(value), StmtKind::Return(old)) => {
                StmtKind::Return(reinterpreted(value.clone(), old.dtype))
            }
            (StmtKind::Allocate(_) | StmtKind::AllocateConst { .. }, _) => new.kind.clone(),
            _ => return out.push(new),
        };
        match &mut kind {
            StmtKind::Allocate(node) => node.dtype = stored(node.dtype),
            StmtKind::AllocateConst { dtype, values, .. } => {
                (*dtype, *values) = (stored(*dtype), values.iter().map(bits_of).collect())
            }
            _ => {}
        }
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if !is_bf16(expr.dtype) && !expr.kind.operands().any(|operand| is_bf16(operand.dtype)) {
            return rewrite_expr(self, expr);
        }
        let is_math = |intrinsic: &Intrinsic| matches!(intrinsic.returns(), Returns::Number | Returns::Mask);
        match &expr.kind {
            ExprKind::Float(_) => return bits_of(expr),
            ExprKind::Binary(..) | ExprKind::Cast(_) | ExprKind::Ramp { .. } => {}
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. } if is_math(intrinsic) => {}
            ExprKind::Call { callee, args } => return self.call(expr, callee, args),
            ExprKind::Shuffle { .. } => {
                return Expr::new(rewrite_expr(self, expr).kind.clone(), stored(expr.dtype), expr.span);
            }
            _ => return reinterpreted(rewrite_expr(self, expr), stored(expr.dtype)),
        }
        let error = Diagnostic::error(
            Code::Unsupported,
            expr.span,
            "this computes with `bfloat16`, which is to become `uint16`",
        );
        self.diagnostics.push(error.help("run BF16ComputeLegalize first"));
        expr.clone()
    }

    fn use_var(&mut self, var: &Var) -> Var {
        let ty = match &var.ty {
            Type::Prim(dtype) if is_bf16(*dtype) => Type::Prim(stored(*dtype)),
            Type::Pointer { element, scope } if is_bf16(*element) => Type::pointer(stored(*element), scope),
            _ => return var.clone(),
        };
        self.vars.entry(var.clone()).or_insert_with(|| Var::new(var.name.clone(), ty, var.span)).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.use_var(var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let (data, dtype) = (self.use_var(&buffer.data), stored(buffer.dtype));
        if data == buffer.data && dtype == buffer.dtype {
            return buffer.clone();
        }
        self.buffers
            .entry(buffer.clone())
            .or_insert_with(|| BufferData { data, dtype, ..BufferData::clone(buffer) }.into())
            .clone()
    }
}
