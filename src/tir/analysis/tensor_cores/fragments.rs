//! The shape and the layout of each wmma fragment, which only the calls that use it say.

use super::{Shape, as_call, call_in};
use crate::base::{DType, Span};
use crate::tir::analysis::accesses::{Accesses, MemoryAccess, Usage};
use crate::tir::analysis::memory::Origins;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    A,
    B,
    Accumulator,
}

impl Role {
    pub fn scope(self) -> &'static str {
        match self {
            Role::A => "wmma.matrix_a",
            Role::B => "wmma.matrix_b",
            Role::Accumulator => "wmma.accumulator",
        }
    }

    pub fn of(pointer: &Var) -> Option<Role> {
        [Role::A, Role::B, Role::Accumulator].into_iter().find(|role| role.scope() == pointer.scope())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    RowMajor,
    ColumnMajor,
}

impl Layout {
    pub fn name(self) -> &'static str {
        if self == Layout::RowMajor { "row_major" } else { "col_major" }
    }

    pub(super) fn of(arg: &Expr) -> Option<Layout> {
        let is_named = |layout: &Layout| matches!(&arg.kind, ExprKind::Str(name) if &**name == layout.name());
        [Layout::RowMajor, Layout::ColumnMajor].into_iter().find(is_named)
    }
}

/// The type of the fragments in one allocation.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub role: Role,
    pub element: DType,
    pub shape: Shape,
    /// That of its first load or store. It is a part of a multiplicand's type, and an accumulator's calls may differ.
    pub layout: Option<Layout>,
}

impl Fragment {
    /// Its rows and its columns.
    pub fn size(&self) -> [usize; 2] {
        let Shape { m, n, k } = self.shape;
        match self.role {
            Role::A => [m, k],
            Role::B => [k, n],
            Role::Accumulator => [m, n],
        }
    }

    pub fn count(&self) -> usize {
        self.size().iter().product()
    }
}

/// What the calls in a function say of one allocation, each with the first call that says it.
#[derive(Default)]
pub(super) struct Uses {
    pub shape: Option<(Shape, Span)>,
    pub layout: Option<(Layout, Span)>,
    /// A plain load or store of one of its elements.
    pub element_access: Option<Span>,
}

#[derive(Default)]
pub struct Fragments {
    origins: Origins,
    uses: FxHashMap<Var, Uses>,
    /// The memory of the parameters, whose shapes a caller may know.
    pub(super) given: Vec<Var>,
}

/// The shape in the arguments of a fill, a load or a store.
pub(super) fn written_shape(args: &[Expr]) -> Option<Shape> {
    let size = |at: usize| usize::try_from(args.get(at)?.as_int()?).ok().filter(|size| (1..=256).contains(size));
    Some(Shape { m: size(1)?, n: size(2)?, k: size(3)? })
}

impl Fragments {
    pub fn of(function: &Function) -> Fragments {
        let mut calls = Vec::new();
        function.body.for_each(|stmt| calls.extend(call_in(stmt).cloned()));
        if calls.is_empty() {
            return Fragments::default();
        }
        let given = function.buffers().map(|buffer| buffer.data.clone()).collect();
        let mut found = Fragments { origins: Origins::of(function), uses: FxHashMap::default(), given };
        for call in &calls {
            use Intrinsic::{FillFragment, LoadMatrixSync, StoreMatrixSync};
            let Some((FillFragment | LoadMatrixSync | StoreMatrixSync, args)) = as_call(call) else { continue };
            let Some(uses) = args.first().and_then(|pointer| found.uses_mut(pointer)) else { continue };
            uses.shape = uses.shape.or(written_shape(args).zip(Some(call.span)));
            uses.layout = uses.layout.or(args.get(7).and_then(Layout::of).zip(Some(call.span)));
        }
        calls.iter().for_each(|call| found.share_shape(call));
        let is_element = |access: &MemoryAccess| matches!(access.usage, Usage::Read | Usage::Write);
        for access in Accesses::without_scopes(&function.body, is_element) {
            if let Some(uses) = found.uses.get_mut(found.origins.get(access.place.pointer())) {
                uses.element_access.get_or_insert(access.span);
            }
        }
        found
    }

    fn uses_mut(&mut self, pointer: &Expr) -> Option<&mut Uses> {
        let pointer = pointer.as_var().filter(|var| Role::of(var).is_some())?;
        Some(self.uses.entry(self.origins.get(pointer).clone()).or_default())
    }

    /// A fragment that only products use takes the shape of their other operands.
    fn share_shape(&mut self, call: &Expr) {
        let pointers = call.as_call_to(Intrinsic::MmaSync).unwrap_or_default().iter().step_by(2);
        let known = pointers.clone().find_map(|pointer| self.uses_mut(pointer)?.shape);
        for pointer in pointers {
            self.uses_mut(pointer).into_iter().for_each(|uses| uses.shape = uses.shape.or(known));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty()
    }

    pub(super) fn uses(&self, pointer: &Var) -> Option<&Uses> {
        self.uses.get(self.origins.get(pointer))
    }

    /// The type of the fragments that `pointer` points to, if some call gives their shape.
    pub fn get(&self, pointer: &Var) -> Option<Fragment> {
        let (uses, Type::Pointer { element, .. }) = (self.uses(pointer)?, &pointer.ty) else { return None };
        let (shape, layout) = (uses.shape?.0, uses.layout.map(|(layout, _)| layout));
        Some(Fragment { role: Role::of(pointer)?, element: *element, shape, layout })
    }
}
