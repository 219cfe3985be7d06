//! Allocations and pointers.

use super::Outcome;
use super::convert::float_bits;
use super::function::Emitter;
use super::library::{is_short_float, storage, unsigned};
use super::syntax::DynamicShared;
use super::text::{Pointee, Space, Text, list};
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::tensor_cores::Role;
use crate::tir::ir::*;

const DYNAMIC_PARAMETER: &str = "irc_dynamic_shared";

impl Emitter<'_, '_> {
    pub fn allocate(&mut self, node: &Allocate) -> Outcome<()> {
        let (var, scope) = (&node.var, node.var.scope());
        let space = match scope.split('.').next() {
            Some("shared") => Space::Shared,
            Some("local") => Space::Private,
            Some("wmma") if Role::of(var).is_some() && !self.survey.accessed_as.contains_key(var) => {
                return self.allocate_fragments(node);
            }
            _ if scope == "global" => self.space_of_temporary()?,
            _ => return Err(self.refuse(format!("memory in the scope `{scope}`"), self.span)),
        };
        self.check_storable(node.dtype, self.span)?;
        let is_dynamic = scope == "shared.dyn";
        if space == Space::Shared && !is_kernel(self.function) && (is_dynamic || !self.syntax.has_free_functions()) {
            let error = self.refuse("shared memory that is allocated outside a kernel", self.span);
            return Err(error.help("allocate it in the kernel, and pass a pointer"));
        }
        let pointee = Pointee {
            is_aligned: self.survey.needs_alignment(var, node.dtype),
            is_volatile: self.survey.volatile.contains(var),
            ..Pointee::new(space, storage(node.dtype))
        };
        if is_dynamic {
            return self.dynamic_shared(var, pointee);
        }
        let (count, name, words) = (self.count(&node.extents, node.dtype)?, self.fresh(&var.name), self.syntax.words());
        if space == Space::Private {
            self.reserve(count * pointee.element.bytes());
        }
        let declaration = format!(
            "{}{} {name}[{count}]{};",
            if pointee.is_volatile { "volatile " } else { "" },
            self.library().ty(pointee.element),
            if pointee.is_aligned { self.library().aligned() } else { String::new() }
        );
        match space {
            // OpenCL allows it only in a kernel's outermost scope.
            Space::Shared => self.prologue += &format!("    {}{declaration}\n", words.shared_array),
            _ => self.line(declaration),
        }
        self.vars.insert(var.clone(), vec![Text::name(name).pointing_to(pointee)]);
        Ok(())
    }

    /// Counts an array among those that each thread has.
    pub fn reserve(&mut self, bytes: i128) {
        let instance = &mut self.unit.instances[self.instance];
        // The arrays of scopes that have ended share their memory with this one.
        self.live_bytes += bytes;
        instance.private_bytes = instance.private_bytes.max(self.live_bytes);
        if bytes > instance.largest_array.0 {
            instance.largest_array = (bytes, self.span);
        }
    }

    /// Memory with no scope belongs to the threads that are launched under it.
    fn space_of_temporary(&self) -> Outcome<Space> {
        let is_launched_later = |axis: usize| !self.bound[axis] && !self.survey.extents[axis].is_empty();
        if self.bound == [false; 6] && (0..3).any(is_launched_later) {
            let error = self.refuse("global memory that a kernel allocates for all its blocks", self.span);
            return Err(error.help("allocate it on the host"));
        }
        Ok(if (3..6).any(is_launched_later) { Space::Shared } else { Space::Private })
    }

    pub fn check_storable(&self, dtype: DType, span: Span) -> Outcome<()> {
        self.check_type(dtype, span)?;
        if dtype.is_number() { Ok(()) } else { Err(self.refuse(format!("memory that holds a `{dtype}`"), span)) }
    }

    /// The length of a C array that holds this many values. A size with a small bound takes that bound.
    pub fn count(&self, extents: &[Expr], dtype: DType) -> Outcome<i128> {
        const MAX_BOUND: i128 = 1 << 16;
        let mut count = i128::from(dtype.lanes.count);
        for extent in extents {
            let size =
                extent.as_int().or_else(|| Some(self.analyzer.bounds(extent).max).filter(|&max| max < MAX_BOUND));
            let size = size.ok_or_else(|| {
                let error = self.refuse("an allocation whose size is not a constant", self.span);
                error.help("give it a constant size, or use the scope `shared.dyn`")
            })?;
            count = count.saturating_mul(size.max(0));
        }
        match count.saturating_mul(dtype.element().bytes()) > i32::MAX.into() {
            true => Err(self.refuse("an allocation of 2 GiB or more in a kernel", self.span)),
            false => Ok(count.max(1)),
        }
    }

    fn dynamic_shared(&mut self, var: &Var, pointee: Pointee) -> Outcome<()> {
        if std::mem::replace(&mut self.has_dynamic_shared, true) {
            return Err(self.refuse("a second allocation of dynamic shared memory", self.span));
        }
        let bytes = match self.syntax.dynamic_shared(self.library()) {
            DynamicShared::Expression(bytes) => bytes,
            DynamicShared::Parameter => {
                // The argument is aligned for the type that it points to.
                let widest = self.syntax.vector_type(self.library(), DType::UINT32, 4);
                let ty = self.library().pointer_to(&widest, Pointee::new(Space::Shared, DType::VOID));
                self.extra_parameter = Some(format!("{ty} {DYNAMIC_PARAMETER}"));
                Text::name(DYNAMIC_PARAMETER)
            }
        };
        let start = bytes.cast(&self.library().pointer_type(pointee)).pointing_to(pointee);
        let name = self.declare(&var.name, start, DType::HANDLE);
        self.vars.insert(var.clone(), vec![name]);
        Ok(())
    }

    pub fn constant(&mut self, var: &Var, dtype: DType, extents: &[Expr], values: &[Expr]) -> Outcome<()> {
        self.check_storable(dtype, self.span)?;
        let (count, element) = (self.count(extents, dtype)?.max(values.len() as i128), dtype.element());
        let numbers = values.iter().map(|value| Some(scalar::cast(value.as_scalar()?, element)));
        let numbers: Vec<Scalar> =
            numbers.collect::<Option<_>>().ok_or_else(|| self.refuse("a constant that is not a number", self.span))?;
        // An initialiser has no portable way to write an infinity or a NaN.
        let as_bits = is_short_float(dtype) || numbers.iter().any(|number| !number.as_f64().is_finite());
        let held = if as_bits { unsigned(dtype.bits) } else { storage(dtype) };
        let is_aligned = self.survey.needs_alignment(var, dtype);
        let (name, words) = (self.fresh_global(&format!("{}_values", var.name)), self.syntax.words());
        self.library().define(name.clone(), |library| {
            let literal = |&number: &Scalar| match as_bits {
                true => library.hexadecimal(float_bits(number.as_f64(), dtype), dtype.bits),
                false => library.literal(number, held),
            };
            let literals: Vec<Text> =
                numbers.iter().chain(numbers.is_empty().then_some(&Scalar::Int(0))).map(literal).collect();
            let rows: String = literals.chunks(8).map(|row| format!("    {},\n", list(row))).collect();
            let aligned = if is_aligned { library.aligned() } else { String::new() };
            format!("{}{} {name}[{count}]{aligned} = {{\n{rows}}};\n", words.constant_array, library.ty(held))
        });
        let pointee = Pointee { is_aligned, ..Pointee::new(Space::Constant, held) };
        // CUDA's pointers have no qualifier, so one that is made from this must lose its `const`.
        let start = match is_aligned && self.syntax.qualifier(Space::Constant).is_empty() {
            true => Text::name(name).cast(&self.library().pointer_type(pointee)),
            false => Text::name(name),
        };
        self.vars.insert(var.clone(), vec![start.pointing_to(pointee)]);
        Ok(())
    }

    /// The value of a handle, and what it points to.
    pub fn pointer(&mut self, expr: &Expr) -> Outcome<(Text, Pointee)> {
        let text = self.scalar(expr)?;
        let pointee = text.pointee.ok_or_else(|| self.refuse(format!("a `{}` as a pointer", expr.dtype), expr.span))?;
        Ok((text, pointee))
    }

    /// `pointer`, with a cast if its C type is not that of a pointer to `wanted`.
    pub fn repointed(&mut self, pointer: Text, wanted: Pointee) -> Text {
        let ty = self.library().pointer_type(wanted);
        let is_same = pointer.pointee.is_some_and(|own| self.library().pointer_type(own) == ty);
        let is_punned = wanted.is_punned || pointer.pointee.is_some_and(|own| own.element != wanted.element);
        if is_same { pointer } else { pointer.cast(&ty) }.pointing_to(Pointee { is_punned, ..wanted })
    }

    /// A pointer to the value at `offset` in an array of `unit`s that starts at `pointer`.
    pub fn offset_pointer(&mut self, pointer: &Expr, unit: DType, offset: &Expr) -> Outcome<Text> {
        self.check_storable(unit, pointer.span)?;
        let (start, pointee) = self.pointer(pointer)?;
        let start = self.repointed(start, Pointee { element: storage(unit), ..pointee });
        let offset = super::access::widened(offset) * i128::from(unit.lanes.count);
        self.advanced(start, &offset)
    }

    pub fn advanced(&mut self, pointer: Text, offset: &Expr) -> Outcome<Text> {
        let Some(pointee) = pointer.pointee.filter(|_| offset.as_int() != Some(0)) else { return Ok(pointer) };
        let step = super::syntax::VECTOR_BYTES / pointee.element.bytes().max(1);
        let is_aligned = pointee.is_aligned && self.analyzer.divides(offset, step);
        Ok(pointer.infix("+", &self.scalar(offset)?).pointing_to(Pointee { is_aligned, ..pointee }))
    }

    /// If two values are pointers, gives them one type.
    pub fn common_pointee(&mut self, a: &mut Text, b: &mut Text, span: Span) -> Outcome<Option<Pointee>> {
        let (Some(first), Some(second)) = (a.pointee, b.pointee) else { return Ok(None) };
        if self.syntax.qualifier(first.space) != self.syntax.qualifier(second.space) {
            return Err(self.refuse("a choice between pointers into different scopes", span));
        }
        let common = Pointee {
            element: if first.element == second.element { first.element } else { DType::VOID },
            is_aligned: first.is_aligned && second.is_aligned,
            is_volatile: first.is_volatile || second.is_volatile,
            is_punned: first.is_punned || second.is_punned,
            ..first
        };
        (*a, *b) = (self.repointed(a.clone(), common), self.repointed(b.clone(), common));
        Ok(Some(common))
    }
}
