//! Expressions, calls and accesses.

use super::Compiler;
use crate::base::Span;
use crate::base::scalar::{self, Scalar};
use crate::interp::tir::code::{Dimension, Op, Place, Scratch, StepKind, Value};
use crate::interp::tir::memory;
use crate::tir::abi;
use crate::tir::analysis::calls;
use crate::tir::analysis::signature::is_packed;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{Access, Callee, Expr, ExprKind, Function};
use crate::tir::library::library_call;

impl Compiler<'_> {
    pub(super) fn values(&mut self, exprs: &[Expr]) -> Vec<Value> {
        exprs.iter().map(|expr| self.value(expr)).collect()
    }

    fn boxed<const N: usize>(&mut self, exprs: [&Expr; N]) -> Box<[Value; N]> {
        Box::new(exprs.map(|expr| self.value(expr)))
    }

    pub(super) fn value(&mut self, expr: &Expr) -> Value {
        if let Some(call) = library_call(expr).filter(|_| !matches!(calls::callee(self.module, expr), Some((Ok(_), _))))
        {
            return self.value(&call);
        }
        let op = expr.descend(|| match &expr.kind {
            ExprKind::Int(value) => Op::Constant(Scalar::Int(*value)),
            ExprKind::Float(value) => Op::Constant(scalar::cast(Scalar::Float(*value), expr.dtype)),
            ExprKind::Str(_) => Op::Constant(Scalar::Int(0)),
            ExprKind::Var(var) => Op::Var(self.slot(var)),
            ExprKind::Cast(a) => Op::Cast(Box::new(self.value(a))),
            ExprKind::Not(a) => Op::Not(Box::new(self.value(a))),
            ExprKind::Broadcast(a) => Op::Broadcast(Box::new(self.value(a))),
            ExprKind::Binary(op, a, b) if op.is_logical() => self.logical(*op, a, b),
            ExprKind::Binary(op, a, b) => Op::Binary(*op, self.boxed([a, b])),
            ExprKind::Select { condition, then, otherwise } => self.choice(condition, then, otherwise),
            ExprKind::Load(access) => Op::Load(Box::new(self.place(access, expr.span))),
            ExprKind::Ramp { base, stride } => Op::Ramp(self.boxed([base, stride])),
            ExprKind::Shuffle { vectors, indices } => {
                Op::Shuffle { vectors: self.values(vectors), indices: self.values(indices) }
            }
            ExprKind::Let { var, value, body } => self.let_value(var, value, body),
            ExprKind::Call { callee: Callee::Function(name), args } => {
                self.call(expr, name, args, |function| function.name == *name)
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => {
                match (intrinsic, &args[..], args.first().map(|first| &first.kind)) {
                    (Intrinsic::IfThenElse, [condition, then, otherwise], _) => self.choice(condition, then, otherwise),
                    (Intrinsic::WarpActivemask, ..) => self.ahead(expr.dtype, expr.span, StepKind::ActiveMask),
                    (Intrinsic::AddressOf, [element], Some(ExprKind::Load(access))) => {
                        Op::Address(Box::new(self.place(access, element.span)))
                    }
                    (Intrinsic::CallPacked, _, Some(ExprKind::Str(symbol))) if &**symbol == abi::SET_DEVICE => {
                        Op::Constant(Scalar::Int(0))
                    }
                    (Intrinsic::CallCpacked, [_, args @ .., _], Some(ExprKind::Str(symbol)))
                    | (
                        Intrinsic::CallPacked | Intrinsic::CallExtern | Intrinsic::CallPureExtern,
                        [_, args @ ..],
                        Some(ExprKind::Str(symbol)),
                    ) => self.call(expr, symbol, args, |function| function.global_symbol() == Some(symbol)),
                    _ => match crate::tir::effects::check_of(expr) {
                        Some((condition, error)) => {
                            let value = |op: Op| Value { op, dtype: expr.dtype, span: expr.span, is_deep: false };
                            let [holds, fails] = [Op::Constant(Scalar::Int(1)), Op::Fault(error)].map(value);
                            Op::Select(Box::new([self.value(condition), holds, fails]))
                        }
                        None => Op::Intrinsic(*intrinsic, self.values(args)),
                    },
                }
            }
        });
        Value { op, dtype: expr.dtype, span: expr.span, is_deep: expr.size > 32 }
    }

    fn call(&mut self, call: &Expr, name: &str, args: &[Expr], is_callee: impl Fn(&Function) -> bool) -> Op {
        match self
            .module
            .functions
            .iter()
            .position(is_callee)
            .map(|index| (index, &self.module.functions[index].params))
        {
            None => Op::Refused(format!("a call to `{name}`, which is outside the module")),
            Some((function, _)) if is_packed(&self.module.functions[function]) => {
                Op::Call { function, args: self.values(args) }
            }
            Some((_, params)) if params.iter().any(|param| param.buffer.is_some()) => {
                Op::Refused(format!("a call to `{name}`, which takes buffers"))
            }
            Some((_, params)) if args.len() < params.len() => {
                Op::Refused(format!("a call to `{name}` with too few arguments"))
            }
            Some((function, _)) if self.meets_in(function) => {
                let args = self.values(args);
                self.ahead(call.dtype.element(), call.span, |result| StepKind::Call { result, function, args })
            }
            Some((function, _)) => Op::Call { function, args: self.values(args) },
        }
    }

    pub(super) fn place(&mut self, access: &Access, span: Span) -> Place {
        let (mut buffer, mut indices) = (access.buffer.clone(), access.indices.to_vec());
        while let Some((source, starts)) = self.views.get(&buffer) {
            let mut outer = starts.clone();
            outer
                .iter_mut()
                .rev()
                .zip(indices.into_iter().rev())
                .for_each(|(start, index)| *start = start.clone() + index);
            (buffer, indices) = (source.clone(), outer);
        }
        let own = match (&self.parallel, self.block_depth) {
            (None, _) => Scratch::No,
            (_, 0) => Scratch::OfLoops,
            _ => Scratch::OfBlocks,
        };
        let (first, scratch) = self.regions.entry(buffer.data.clone()).or_insert((self.parallel.clone(), own));
        if *first != self.parallel {
            *scratch = Scratch::No;
        }
        let dim = |(axis, (index, size)): (usize, (&Expr, &Expr))| Dimension {
            index: self.value(index),
            size: self.value(size),
            stride: buffer.strides.get(axis).map(|stride| self.value(stride)),
        };
        let dims: Vec<Dimension> = indices.iter().zip(&buffer.shape).enumerate().map(dim).collect();
        let plain = |dim: &Dimension| match (&dim.index.op, &dim.size.op) {
            (Op::Var(slot), Op::Constant(Scalar::Int(size))) if dim.index.dtype.is_scalar() => {
                Some((*slot, u32::try_from(*size).ok()?))
            }
            _ => None,
        };
        let is_compact =
            buffer.dtype.is_scalar() && buffer.strides.is_empty() && buffer.elem_offset.as_int() == Some(0);
        let is_small = buffer
            .shape
            .iter()
            .try_fold(1u32, |count, size| count.checked_mul(size.as_int()?.try_into().ok()?))
            .is_some();
        Place {
            plain: if is_compact && is_small { dims.iter().map(plain).collect() } else { None },
            dims,
            data: self.slot(&buffer.data),
            offset: (buffer.elem_offset.as_int() != Some(0)).then(|| self.value(&buffer.elem_offset)),
            predicate: access.predicate.as_ref().map(|mask| self.value(mask)),
            is_storable: memory::is_storable(buffer.dtype),
            bytes: buffer.dtype.element().bytes() as u8,
            buffer,
            span,
            site: Default::default(),
        }
    }
}
