//! Variables, and the buffers that give memory a shape.

use super::{Expr, Name};
use crate::base::{DType, Span};
use std::sync::Arc;

/// Declares a shared handle that is equal only to its own clones.
macro_rules! identity {
    ($(#[$doc:meta])* $name:ident($data:ident)) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(Arc<$data>);

        impl $name {
            /// A number that no other live variable or buffer has.
            pub fn id(&self) -> usize {
                Arc::as_ptr(&self.0) as usize
            }
        }

        impl From<$data> for $name {
            fn from(data: $data) -> Self {
                $name(Arc::new(data))
            }
        }

        impl std::ops::Deref for $name {
            type Target = $data;
            fn deref(&self) -> &$data {
                &self.0
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                Arc::ptr_eq(&self.0, &other.0)
            }
        }

        impl Eq for $name {}

        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                state.write_usize(self.id());
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(&self.name)
            }
        }
    };
}

/// The type of a variable or of a function's result.
#[derive(Clone, Debug)]
pub enum Type {
    /// A number, a vector, or a handle to something unknown.
    Prim(DType),
    /// A handle to elements in a storage scope, such as `shared`. An empty one means `global`.
    Pointer { element: DType, scope: Name },
}

impl PartialEq for Type {
    fn eq(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Prim(a), Type::Prim(b)) => a == b,
            (Type::Pointer { element: a, .. }, Type::Pointer { element: b, .. }) => {
                a == b && self.scope() == other.scope()
            }
            _ => false,
        }
    }
}

impl Type {
    fn scope(&self) -> &str {
        match self {
            Type::Pointer { scope, .. } if !scope.is_empty() => scope,
            _ => "global",
        }
    }

    pub fn pointer(element: DType, scope: &str) -> Type {
        Type::Pointer { element, scope: scope.into() }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Type::Prim(dtype) => *dtype,
            Type::Pointer { .. } => DType::HANDLE,
        }
    }
}

identity! {
    /// A variable. It never changes its value within one run of its scope.
    Var(VarData)
}

#[derive(Clone)]
pub struct VarData {
    pub name: Name,
    pub ty: Type,
    /// A promise that the value is not negative. Nothing checks it, so no pass relies on it.
    pub is_size: bool,
    /// Where the name was introduced.
    pub span: Span,
}

impl Var {
    pub fn new(name: impl Into<Name>, ty: Type, span: Span) -> Var {
        VarData { name: name.into(), ty, is_size: false, span }.into()
    }

    /// A different variable with the same name and type.
    pub fn fresh(&self) -> Var {
        VarData::clone(self).into()
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The storage scope that this points into.
    pub fn scope(&self) -> &str {
        self.ty.scope()
    }
}

identity! {
    /// A view of the memory that a variable points to. Buffers with the same `data` are aliases.
    Buffer(BufferData)
}

#[derive(Clone)]
pub struct BufferData {
    pub name: Name,
    pub data: Var,
    pub dtype: DType,
    pub shape: Vec<Expr>,
    /// The distance in elements between neighbours along each dimension. It is empty for a compact, row-major buffer.
    pub strides: Vec<Expr>,
    pub elem_offset: Expr,
    /// The alignment of `data`, in bytes.
    pub align: i64,
    /// `elem_offset` is a multiple of this.
    pub offset_factor: i64,
    /// Whether an argument's dimension of size 1 is repeated to fit.
    pub auto_broadcast: bool,
    /// The axes at which flattening starts a new dimension.
    pub axis_separators: Vec<i64>,
    pub span: Span,
}

impl BufferData {
    pub const DEFAULT_ALIGN: i64 = 64;

    /// A compact buffer over `data`.
    pub fn new(name: Name, data: Var, dtype: DType, shape: Vec<Expr>, span: Span) -> BufferData {
        let index_type = shape.first().map_or(DType::INT32, |extent| extent.dtype);
        BufferData {
            name,
            data,
            dtype,
            shape,
            strides: Vec::new(),
            elem_offset: Expr::int(0, index_type),
            align: Self::DEFAULT_ALIGN,
            offset_factor: 1,
            auto_broadcast: false,
            axis_separators: Vec::new(),
            span,
        }
    }

    pub fn scope(&self) -> &str {
        self.data.scope()
    }

    /// The shape, the strides and the offset.
    pub fn layout(&self) -> impl Iterator<Item = &Expr> {
        self.shape.iter().chain(&self.strides).chain([&self.elem_offset])
    }

    /// Whether everything but the shape, the type and the scope has its default value.
    pub fn is_plain(&self) -> bool {
        self.strides.is_empty()
            && self.elem_offset.as_int() == Some(0)
            && (self.align, self.offset_factor) == (Self::DEFAULT_ALIGN, 1)
            && !self.auto_broadcast
            && self.axis_separators.is_empty()
    }
}

/// The integers from `min` up to, but not including, `min + extent`.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub min: Expr,
    pub extent: Expr,
}

impl Range {
    pub fn from_extent(extent: Expr) -> Range {
        Range { min: Expr::int(0, extent.dtype), extent }
    }

    /// The first integer after the range.
    pub fn end(&self) -> Expr {
        self.min.clone() + self.extent.clone()
    }

    pub fn point(min: Expr) -> Range {
        Range { extent: Expr::int(1, min.dtype.element()), min }
    }
}

/// A box of a buffer's elements.
#[derive(Clone, Debug)]
pub struct Region {
    pub buffer: Buffer,
    pub ranges: Vec<Range>,
    pub span: Span,
}

impl Region {
    /// `inner`, which indexes a buffer that is matched to this region, as it indexes this region's buffer.
    pub fn within(&self, inner: &[Range]) -> Vec<Range> {
        let mut ranges = self.ranges.clone();
        for (outer, inner) in ranges.iter_mut().rev().zip(inner.iter().rev()) {
            *outer = Range { min: outer.min.clone() + inner.min.clone(), extent: inner.extent.clone() };
        }
        ranges
    }

    /// The element that `access` names.
    pub fn element(access: &super::Access, span: Span) -> Region {
        Region {
            buffer: access.buffer.clone(),
            ranges: access.indices.iter().cloned().map(Range::point).collect(),
            span,
        }
    }

    pub fn whole(buffer: &Buffer, span: Span) -> Region {
        let ranges = buffer.shape.iter().cloned().map(Range::from_extent).collect();
        Region { buffer: buffer.clone(), ranges, span }
    }
}
