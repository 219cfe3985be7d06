//! The memory that one operand covers.

use super::{Arguments, Fragment, Outcome};
use crate::base::dtype::Class;
use crate::base::{Code, DType};
use crate::tir::analysis::memory::{base_pointer, pointee_type};
use crate::tir::build;
use crate::tir::emit::int;
use crate::tir::ir::*;

/// How the lanes of a warp share an operand.
#[derive(Clone, Copy)]
pub enum Holder {
    /// All name one fragment, whose elements are dealt out in a way that NVIDIA does not document.
    Fragment(Fragment),
    /// All name one tile of memory.
    Tile,
    /// Each names one row, which is its own registers.
    Registers,
    /// Each of this many lanes, from the first, names one row of memory. What the others give is ignored.
    Rows(usize),
    /// All name the start of `warp` memory that has a row for each lane.
    Warp,
}

/// Rows of elements, which start `offset * step` bytes after `pointer`.
#[derive(Clone)]
pub struct Operand {
    pub holder: Holder,
    pub pointer: Expr,
    pub offset: Expr,
    pub step: i128,
    /// The type that the operation takes the memory to hold.
    pub element: DType,
    /// How many rows one lane names.
    pub rows: usize,
    pub columns: usize,
    /// The elements from one row to the next.
    pub stride: Expr,
    /// The bytes that the start of each row must be a multiple of.
    pub align: i128,
}

impl Operand {
    /// Rows with nothing between them, at the pointer itself.
    pub(super) fn new(holder: Holder, pointer: &Expr, element: DType, [rows, columns]: [usize; 2]) -> Operand {
        let (bytes, pointer, stride) = (element.bytes(), pointer.clone(), int(columns as i128));
        Operand { holder, pointer, offset: int(0), step: bytes, element, rows, columns, stride, align: bytes }
    }

    pub fn name(&self) -> Name {
        base_pointer(&self.pointer).map_or("the memory".into(), |var| var.name.clone())
    }

    pub fn row_bytes(&self) -> i128 {
        self.columns as i128 * self.element.bytes()
    }

    /// How many bytes after the pointer a row starts, as an `int64`.
    pub fn row_start(&self, row: usize) -> Expr {
        let wide = |value: &Expr| build::cast(value.clone(), DType::INT64);
        wide(&self.offset) * self.step + wide(&self.stride) * (row as i128 * self.element.bytes())
    }

    /// What to say of rows that start where the instruction cannot take them.
    pub fn misalignment(&self) -> String {
        format!("each row of `{}` must start at a multiple of {} bytes here", self.name(), self.align)
    }
}

impl Arguments<'_> {
    /// What `pointer` points to, which is taken to be `otherwise` if it has no type.
    pub(super) fn pointee(&self, pointer: &Expr, otherwise: DType) -> Outcome<DType> {
        if !pointer.dtype.is_handle() || matches!(pointer.kind, ExprKind::Str(_)) {
            return Err(self.expected(Code::TypeMismatch, pointer, "a pointer"));
        }
        let dtype = pointee_type(pointer).unwrap_or(otherwise);
        match scope_of(pointer) {
            Some(scope) if scope.contains(".matrix") || scope.starts_with("wmma.") => {
                Err(self.unsupported(pointer, format_args!("with `{scope}` memory here")))
            }
            _ if !dtype.is_number() => Err(self.expected(Code::TypeMismatch, pointer, "a pointer to numbers")),
            _ if dtype.bits < 8 => Err(self.unsupported(pointer, format_args!("of `{}`", dtype.element()))),
            _ => Ok(dtype),
        }
    }

    /// Memory that is declared with unsigned integers may hold the bits of any type.
    pub(super) fn require_holds(&self, pointer: &Expr, element: DType) -> Outcome<DType> {
        let held = self.pointee(pointer, element)?;
        if held.element() == element || held.class == Class::UInt {
            return Ok(held);
        }
        let message = format!("`{}` takes `{element}` here, but this points to `{held}`", self.name());
        Err(self.error(Code::TypeMismatch, pointer, message))
    }

    /// A tile in shared or global memory.
    pub(super) fn tile(&self, pointer: &Expr, stride: &Expr, element: DType, size: [usize; 2]) -> Outcome<Operand> {
        self.require_holds(pointer, element)?;
        if scope_of(pointer).is_some_and(|scope| !scope.starts_with("shared") && !scope.starts_with("global")) {
            return Err(self.expected(Code::BadArgument, pointer, "shared or global memory"));
        }
        Ok(Operand { stride: self.integer(stride)?, ..Operand::new(Holder::Tile, pointer, element, size) })
    }

    /// `count` elements of each lane. The offset counts what the pointer points to.
    pub(super) fn registers(&self, pointer: &Expr, offset: &Expr, element: DType, count: usize) -> Outcome<Operand> {
        let (step, offset) = (self.pointee(pointer, element)?.bytes(), self.integer(offset)?);
        Ok(Operand { offset, step, ..Operand::new(Holder::Registers, pointer, element, [1, count]) })
    }
}

/// The storage scope that a pointer is declared with.
pub(super) fn scope_of(pointer: &Expr) -> Option<&str> {
    base_pointer(pointer).filter(|var| matches!(var.ty, Type::Pointer { .. })).map(|var| var.scope())
}
