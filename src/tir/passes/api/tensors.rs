//! Takes the tensors of a packed function apart: binds what its buffers leave open, and asserts the rest.

use super::{Prologue, int};
use crate::base::dtype::Class;
use crate::base::{DType, Span, Target};
use crate::tir::abi::{self, Field};
use crate::tir::arith::Analyzer;
use crate::tir::build::all;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit::{self, element};
use crate::tir::ir::*;
use crate::tir::{build, print};
use rustc_hash::FxHashSet;

pub fn assert(condition: Expr, message: String) -> StmtKind {
    StmtKind::Assert { condition, message: Expr::string(message, Span::NONE) }
}

pub fn field(of: &Var, index: usize, field: Field, dtype: DType) -> Expr {
    let args = vec![Expr::var(of, of.span), int(index as i128), int(field as i32)];
    Expr::intrinsic(Intrinsic::StructGet, args, dtype, of.span)
}

fn is_null(pointer: &Var) -> Expr {
    Expr::intrinsic(Intrinsic::Isnullptr, vec![Expr::var(pointer, pointer.span)], DType::BOOL, pointer.span)
}

pub fn is_not_null(pointer: &Var) -> Expr {
    Expr::new(ExprKind::Not(is_null(pointer)), DType::BOOL, pointer.span)
}

fn equal(a: Expr, b: Expr) -> Expr {
    build::binary(BinOp::Eq, a, b)
}

fn choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    let (dtype, span) = (otherwise.dtype, otherwise.span);
    Expr::intrinsic(Intrinsic::IfThenElse, vec![condition, build::cast(then, dtype), otherwise], dtype, span)
}

/// Item `index` of a shape or of strides, as a `dtype`.
fn item(array: &Buffer, index: usize, dtype: DType) -> Expr {
    build::cast(emit::load(element(array, int(index as i128)), array.span), dtype)
}

pub struct Tensors<'p> {
    prologue: &'p mut Prologue,
    /// The assertions. They follow all the lets, since a size such as `n + 1` may come before the tensor that gives
    /// `n`.
    checks: Prologue,
    bound: FxHashSet<Var>,
    device: Var,
    /// How messages name the current tensor, and where its buffer is declared.
    name: String,
    span: Span,
}

impl Tensors<'_> {
    /// Gives the variable that holds the number of the tensors' device, if there are any tensors.
    pub fn bind(params: &[Param], symbol: &str, target: &Target, prologue: &mut Prologue) -> Option<Var> {
        let buffers = || params.iter().filter_map(|param| Some((&param.var, param.buffer.as_ref()?)));
        let span = buffers().next()?.1.span;
        let device = Var::new("dev_id", Type::Prim(DType::INT32), span);
        let bound = params.iter().map(|param| param.var.clone()).collect();
        let mut tensors =
            Tensors { prologue, checks: Prologue::default(), bound, device: device.clone(), name: String::new(), span };
        for (handle, buffer) in buffers() {
            (tensors.name, tensors.span) = (format!("{symbol}.{}", handle.name), buffer.span);
            tensors.tensor(handle, buffer, target);
        }
        let Tensors { checks, .. } = tensors;
        prologue.device(Expr::var(&device, span), target, span);
        prologue.0.extend(checks.0);
        buffers().for_each(|(_, buffer)| prologue.push(StmtKind::DeclBuffer(buffer.clone()), buffer.span));
        Some(device)
    }

    /// Gives `wanted` the value `given` if it is a variable that has none, and else asserts that they agree.
    fn unify(&mut self, wanted: &Expr, given: Expr, what: &str) {
        if let Some(var) = wanted.as_var().filter(|var| self.bound.insert(Var::clone(var))) {
            return self.prologue.push(StmtKind::Let { var: var.clone(), value: given }, self.span);
        }
        self.require(equal(wanted.clone(), given), what);
    }

    fn require(&mut self, condition: Expr, what: &str) {
        let message =
            format!("Argument {}.{what} has an unsatisfied constraint: {}", self.name, print::expr(&condition));
        let simple = Analyzer::default().simplify(&condition);
        if simple.as_int() != Some(1) {
            self.checks.push(assert(simple, message), self.span);
        }
    }

    /// Declares the shape or the strides of a tensor as a buffer.
    fn array(&mut self, handle: &Var, which: Field, what: &str, length: usize) -> Buffer {
        let name: Name = format!("{}_{what}", self.name.replace('.', "_")).into();
        let data = Var::new(name.clone(), Type::pointer(DType::INT64, ""), self.span);
        self.prologue
            .push(StmtKind::Let { var: data.clone(), value: field(handle, 0, which, DType::HANDLE) }, self.span);
        // A message about strides names both the pointer and the buffer, as the printed function does.
        let name = if which == Field::Strides { format!("{name}_1").into() } else { name };
        let buffer = Buffer::from(BufferData::new(name, data, DType::INT64, vec![int(length as i128)], self.span));
        self.prologue.push(StmtKind::DeclBuffer(buffer.clone()), self.span);
        buffer
    }

    fn tensor(&mut self, handle: &Var, buffer: &Buffer, target: &Target) {
        let (name, span, dtype, rank) = (self.name.clone(), self.span, buffer.dtype, buffer.shape.len());
        let get = |which: Field, dtype: DType| field(handle, 0, which, dtype);
        self.prologue
            .push(assert(is_not_null(handle), format!("{name} is expected to have non-NULL DLTensor* pointer")), span);
        let has_rank = equal(int(rank as i128), get(Field::Rank, DType::INT32));
        self.prologue.push(assert(has_rank, format!("{name}.ndim is expected to equal {rank}")), span);
        let type_fields = [
            (Field::TypeCode, 8, abi::type_code(dtype)),
            (Field::TypeBits, 8, dtype.bits.into()),
            (Field::TypeLanes, 16, dtype.lanes.count.into()),
        ];
        let has_type = all(type_fields.map(|(which, bits, value)| {
            let unsigned = DType::scalar(Class::UInt, bits);
            equal(get(which, unsigned), Expr::int(value, unsigned))
        }));
        self.checks.push(assert(has_type, format!("{name}.dtype is expected to be {dtype}")), span);

        let shape = self.array(handle, Field::Shape, "shape", rank);
        for (axis, size) in buffer.shape.iter().enumerate() {
            self.unify(size, item(&shape, axis, size.dtype), &format!("shape[{axis}]"));
        }
        let strides = self.array(handle, Field::Strides, "strides", buffer.strides.len());
        if buffer.strides.is_empty() {
            self.compact(buffer, &strides);
        } else {
            self.strided(buffer, &shape, &strides);
        }
        self.offset(buffer, get(Field::ByteOffset, DType::UINT64));
        self.unify(&int(target.device().code()), get(Field::DeviceType, DType::INT32), "device_type");
        self.unify(&Expr::var(&self.device, span), get(Field::DeviceId, DType::INT32), "device_id");

        self.unify(&Expr::var(&buffer.data, span), get(Field::Data, DType::HANDLE), "data");
        self.prologue.attribute(
            Value::Expr(Expr::var(&buffer.data, span)),
            "storage_alignment",
            int(buffer.align),
            span,
        );
        let is_empty = equal(build::product(&buffer.shape), int(0));
        let has_memory = build::binary(BinOp::Or, is_empty, is_not_null(&buffer.data));
        self.checks.push(assert(has_memory, format!("{name} is expected to have non-NULL data pointer")), span);
    }

    fn compact(&mut self, buffer: &Buffer, strides: &Buffer) {
        let Some(index_type) = buffer.shape.first().map(|size| size.dtype) else { return };
        let (mut expected, mut conditions) = (Expr::int(1, index_type), Vec::new());
        for (axis, size) in buffer.shape.iter().enumerate().rev() {
            let agrees = equal(expected.clone(), item(strides, axis, index_type));
            conditions.push(build::binary(BinOp::Or, equal(size.clone(), int(1)), agrees));
            expected = expected * size.clone();
        }
        let check = assert(all(conditions), format!("{}.strides: expected to be compact array", self.name));
        let then = Stmt::new(check, self.span).into();
        self.checks.push(StmtKind::If { condition: is_not_null(&strides.data), then, otherwise: None }, self.span);
    }

    /// A tensor may leave its strides out, and is then compact.
    fn strided(&mut self, buffer: &Buffer, shape: &Buffer, strides: &Buffer) {
        let mut compact = int(1);
        for (axis, (stride, size)) in buffer.strides.iter().zip(&buffer.shape).enumerate().rev() {
            let mut given = choose(is_null(&strides.data), compact.clone(), item(strides, axis, stride.dtype));
            if buffer.auto_broadcast {
                given = choose(equal(size.clone(), int(1)), int(0), given);
            }
            self.unify(stride, given, &format!("strides[{axis}]"));
            compact = compact * item(shape, axis, stride.dtype);
        }
    }

    fn offset(&mut self, buffer: &Buffer, bytes: Expr) {
        let (offset, width) = (&buffer.elem_offset, Expr::int(buffer.dtype.bytes(), DType::UINT64));
        if offset.as_int().is_some() {
            let wanted = build::cast(offset.clone(), DType::UINT64) * width;
            let condition = equal(wanted, bytes);
            let message = format!(
                "Argument {}.byte_offset has an unsatisfied constraint: {}",
                self.name,
                print::expr(&condition)
            );
            return self.checks.push(assert(condition, message), self.span);
        }
        self.unify(offset, build::cast(build::binary(BinOp::Div, bytes, width), offset.dtype), "elem_offset");
        if buffer.offset_factor > 1 {
            self.require(
                equal(build::binary(BinOp::Mod, offset.clone(), int(buffer.offset_factor)), int(0)),
                "elem_offset",
            );
        }
    }
}
