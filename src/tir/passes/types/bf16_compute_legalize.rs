//! BF16ComputeLegalize: does `bfloat16` arithmetic in `float32`, and converts with integer operations.

use super::{is_bf16, retyped};
use crate::base::dtype::Class;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::writes::named_elements;
use crate::tir::build;
use crate::tir::builtins::{Intrinsic, Returns};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

options! {
    pub struct Options {
        /// Tests for NaN when rounding. Without it, as in TVM, a NaN with bits set in its lower half may become zero or
        /// infinite, and NVIDIA's GPUs make such NaNs.
        keep_nan: bool = "False",
    }
}

pub static BF16_COMPUTE_LEGALIZE: PassOver<Function, Options> = Pass {
    details: "A value is rounded to `bfloat16` only at a cast, and where it is stored, returned or passed on. A \
        `bfloat16` buffer that the function allocates becomes `float32`, unless its pointer is used or it has a view \
        of another type.",
    changes_floats: true,
    ..Pass::new("BF16ComputeLegalize", "Does `bfloat16` arithmetic in `float32`.", |function, options, diagnostics| {
        run(function, options.keep_nan, diagnostics)
    })
};

pub fn run(function: &mut Function, keep_nan: bool, diagnostics: &mut Vec<Diagnostic>) {
    let mut survey = Survey::default();
    survey.body(&function.body);
    let promote = |pointer: &Var| {
        let Type::Pointer { element, scope } = &pointer.ty else { return None };
        Some((pointer.clone(), Var::new(pointer.name.clone(), Type::pointer(wide(*element), scope), pointer.span)))
    };
    let vars = survey.allocated.difference(&survey.exposed).filter_map(promote).collect();
    function.body = Promoter { vars, buffers: FxHashMap::default(), keep_nan, diagnostics }.body(&function.body);
}

fn wide(dtype: DType) -> DType {
    if is_bf16(dtype) { retyped(dtype, Class::Float, 32) } else { dtype }
}

/// Finds the function's own `bfloat16` memory, and that whose bytes something else can see.
#[derive(Default)]
struct Survey {
    allocated: FxHashSet<Var>,
    exposed: FxHashSet<Var>,
}

impl Visit for Survey {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Allocate(node) if is_bf16(node.dtype) => _ = self.allocated.insert(node.var.clone()),
            StmtKind::DeclBuffer(buffer) => return self.use_buffer(buffer, stmt.span),
            StmtKind::Block(block) => {
                self.allocated.extend(
                    block.allocs.iter().filter(|buffer| is_bf16(buffer.dtype)).map(|buffer| buffer.data.clone()),
                );
                self.exposed.extend(block.matches.iter().map(|each| each.source.buffer.data.clone()));
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        if let Some([element]) = expr.as_call_to(Intrinsic::AddressOf)
            && let ExprKind::Load(access) = &element.kind
        {
            self.use_var(&access.buffer.data, expr.span);
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        if var.dtype().is_handle() {
            self.exposed.insert(var.clone());
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        if !is_bf16(buffer.dtype) {
            self.use_var(&buffer.data, span);
        }
    }
}

/// Where an expression was `bfloat16`, its rewrite is that or `float32`.
struct Promoter<'d> {
    /// The pointers, lets and reducers' parameters that are now `float32`.
    vars: FxHashMap<Var, Var>,
    buffers: FxHashMap<Buffer, Buffer>,
    keep_nan: bool,
    diagnostics: &'d mut Vec<Diagnostic>,
}

fn call(intrinsic: Intrinsic, value: Expr, number: i128) -> Expr {
    let (dtype, span) = (value.dtype, value.span);
    Expr::intrinsic(intrinsic, vec![value, build::constant(Scalar::Int(number), dtype, span)], dtype, span)
}

fn reinterpret(value: Expr, class: Class) -> Expr {
    let (dtype, span) = (retyped(value.dtype, class, value.dtype.bits), value.span);
    Expr::intrinsic(Intrinsic::Reinterpret, vec![value], dtype, span)
}

fn promoted(value: Expr) -> Expr {
    if !is_bf16(value.dtype) {
        return value;
    }
    let bits = retyped(value.dtype, Class::UInt, 32);
    reinterpret(call(Intrinsic::ShiftLeft, build::cast(reinterpret(value, Class::UInt), bits), 16), Class::Float)
}

impl Promoter<'_> {
    /// `value`, which is `float32`, as the nearest `bfloat16`, with ties going to even.
    fn rounded(&self, value: Expr) -> Expr {
        // The value is used more than once, so one that is large or has effects gets a name.
        if value.size > 64 || crate::tir::effects::effect(&value) == crate::tir::builtins::Effect::Opaque {
            let var = Var::new("unrounded", Type::Prim(value.dtype), value.span);
            let (body, span) = (self.rounded(Expr::var(&var, value.span)), value.span);
            return Expr::new(ExprKind::Let { var, value, body: body.clone() }, body.dtype, span);
        }
        let bits = reinterpret(value.clone(), Class::UInt);
        let is_odd = call(Intrinsic::BitwiseAnd, call(Intrinsic::ShiftRight, bits.clone(), 16), 1);
        let mut sum = bits.clone() + (is_odd + 0x7FFF);
        if self.keep_nan {
            // The carry out of a NaN's low bits could reach its sign, and losing them could leave an infinity.
            let is_nan = Expr::intrinsic(
                Intrinsic::Isnan,
                vec![value.clone()],
                DType::BOOL.with_lanes(value.dtype.lanes),
                value.span,
            );
            let kind = ExprKind::Select {
                condition: is_nan,
                then: call(Intrinsic::BitwiseOr, bits, 0x40_0000),
                otherwise: sum.clone(),
            };
            sum = Expr::new(kind, sum.dtype, value.span);
        }
        reinterpret(
            build::cast(call(Intrinsic::ShiftRight, sum, 16), retyped(value.dtype, Class::UInt, 16)),
            Class::BFloat,
        )
    }

    fn converted(&self, value: Expr, dtype: DType) -> Expr {
        match value.dtype {
            own if own == dtype => value,
            _ if is_bf16(dtype) => self.rounded(build::cast(value, wide(dtype))),
            _ => build::cast(promoted(value), dtype),
        }
    }

    fn wide(&mut self, expr: &Expr) -> Expr {
        promoted(expr.descend(|| self.expr(expr)))
    }

    fn unchanged_type(&mut self, expr: &Expr) -> Expr {
        let new = expr.descend(|| self.expr(expr));
        self.converted(new, expr.dtype)
    }

    /// Gives `var` the type of its new value.
    fn bind(&mut self, var: &Var, dtype: DType) -> Var {
        let new =
            if dtype == var.dtype() { var.clone() } else { Var::new(var.name.clone(), Type::Prim(dtype), var.span) };
        self.vars.insert(var.clone(), new.clone());
        new
    }

    fn call(&mut self, expr: &Expr, callee: &Callee, args: &[Expr]) -> Expr {
        let named = named_elements(expr);
        let is_all_reduce = expr.as_call_to(Intrinsic::ThreadAllreduce).is_some();
        let is_math = matches!(callee, Callee::Intrinsic(intrinsic)
            if matches!(intrinsic.returns(), Returns::Number | Returns::Mask | Returns::Branches) || *intrinsic == Intrinsic::Ldexp);
        let mut new = Vec::with_capacity(args.len());
        for (position, arg) in args.iter().enumerate() {
            new.push(match named.contains(&position) {
                true => self.expr(arg),
                false if is_math || is_all_reduce => self.wide(arg),
                false => self.unchanged_type(arg),
            });
        }
        if let Some(result) = new[named].iter().find(|result| is_all_reduce && is_bf16(result.dtype)) {
            let error = Diagnostic::error(
                Code::Unsupported,
                result.span,
                "this result of an all-reduce cannot become `float32`",
            );
            self.diagnostics
                .push(error.help("reduce into a `local` buffer that the function allocates, and copy from that"));
        }
        let dtype = if is_math { wide(expr.dtype) } else { expr.dtype };
        Expr::new(ExprKind::Call { callee: callee.clone(), args: new.into() }, dtype, expr.span)
    }

    fn reducer(&mut self, reducer: &Reducer) -> Reducer {
        let params = reducer.params.iter().map(|param| self.bind(param, wide(param.dtype()))).collect();
        let [results, identity] =
            [&reducer.results, &reducer.identity].map(|all| all.iter().map(|each| self.wide(each)).collect());
        Reducer { params, results, identity }
    }
}

impl Rewrite for Promoter<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let kind = match &stmt.kind {
            StmtKind::Let { var, value } if is_bf16(var.dtype()) => {
                let value = self.expr(value);
                StmtKind::Let { var: self.bind(var, value.dtype), value }
            }
            StmtKind::Return(value) => StmtKind::Return(self.unchanged_type(value)),
            StmtKind::Attr(attr @ Attr { node: Value::Reducer(reducer), .. }) => {
                let node = Value::Reducer(self.reducer(reducer).into());
                StmtKind::Attr(Attr { node, body: self.body(&attr.body), ..attr.clone() })
            }
            _ => {
                let new = rewrite_stmt(self, stmt);
                match (&new.kind, &stmt.kind) {
                    (StmtKind::Store { access, value, target }, StmtKind::Store { value: old, .. })
                        if is_bf16(old.dtype) =>
                    {
                        let value = self.converted(value.clone(), build::access_type(access).unwrap_or(old.dtype));
                        StmtKind::Store { access: access.clone(), value, target: *target }
                    }
                    (StmtKind::Allocate(node), StmtKind::Allocate(old)) if node.var != old.var => {
                        StmtKind::Allocate(Allocate { dtype: wide(node.dtype), ..node.clone() })
                    }
                    _ => return out.push(new),
                }
            }
        };
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if !is_bf16(expr.dtype) && !expr.kind.operands().any(|operand| is_bf16(operand.dtype)) {
            return rewrite_expr(self, expr);
        }
        let kind = match &expr.kind {
            ExprKind::Float(_) => return build::cast(expr.clone(), DType::FLOAT32),
            ExprKind::Cast(inner) => {
                let inner = expr.descend(|| self.expr(inner));
                return self.converted(inner, expr.dtype);
            }
            ExprKind::Call { callee, args } => return self.call(expr, callee, args),
            ExprKind::Let { var, value, body } => {
                let value = expr.descend(|| self.expr(value));
                ExprKind::Let { var: self.bind(var, value.dtype), value, body: self.wide(body) }
            }
            ExprKind::Binary(op, a, b) => ExprKind::Binary(*op, self.wide(a), self.wide(b)),
            ExprKind::Select { condition, then, otherwise } => ExprKind::Select {
                condition: self.wide(condition),
                then: self.wide(then),
                otherwise: self.wide(otherwise),
            },
            ExprKind::Broadcast(inner) => ExprKind::Broadcast(self.wide(inner)),
            ExprKind::Ramp { base, stride } => ExprKind::Ramp { base: self.wide(base), stride: self.wide(stride) },
            ExprKind::Shuffle { vectors, indices } => {
                let [vectors, indices] = [vectors, indices].map(|all| all.iter().map(|each| self.wide(each)).collect());
                ExprKind::Shuffle { vectors, indices }
            }
            _ => return rewrite_expr(self, expr),
        };
        Expr::new(kind, wide(expr.dtype), expr.span)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.vars.get(var).unwrap_or(var).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.use_var(var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let Some(data) = self.vars.get(&buffer.data).cloned() else { return buffer.clone() };
        let promote = || BufferData { data, dtype: wide(buffer.dtype), ..BufferData::clone(buffer) }.into();
        self.buffers.entry(buffer.clone()).or_insert_with(promote).clone()
    }
}
