//! Buffers and allocations.

use super::arguments::Args;
use super::names::Binding;
use super::pending::Pending;
use super::val::{Arg, Object, Unknown, Val};
use super::{Outcome, Reader};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::memory::base_pointer;
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::visit::any_part;
use std::rc::Rc;

/// A buffer that has no name yet. The variables that it makes up are named after it.
#[derive(Clone)]
pub struct BufferSpec {
    shape: Vec<Expr>,
    dtype: DType,
    /// What the type is a guess for.
    guess: Option<Rc<Unknown>>,
    pub data: Option<Var>,
    strides: Vec<Expr>,
    elem_offset: Option<Expr>,
    scope: Name,
    align: i64,
    offset_factor: i64,
    auto_broadcast: bool,
    axis_separators: Vec<i64>,
}

impl<'t> Reader<'t> {
    /// Reads the arguments of `T.Buffer`. A shape or a type that is left out is that of `source`.
    pub(super) fn buffer_spec(&mut self, args: &[Arg], source: Option<&Region>) -> Outcome<BufferSpec> {
        let given = |index: usize| args.get(index).filter(|arg| !matches!(arg.val, Val::None));
        let shape = match (given(0), source) {
            (None, Some(source)) => Ok(source.ranges.iter().map(|range| range.extent.clone()).collect()),
            _ => self.shape(&args[0]),
        };
        let guess = match (given(1), source) {
            (Some(dtype), _) => dtype.val.unknown().cloned(),
            (None, source) => {
                source.and_then(|source| self.language.function.stand_ins.types.get(&source.buffer).cloned())
            }
        };
        let dtype = match given(1) {
            Some(dtype) => self.element_type(dtype),
            None => Ok(source.filter(|_| given(0).is_none()).map_or(DType::FLOAT32, |source| source.buffer.dtype)),
        };
        let data = given(2).map(|data| self.data_pointer(data)).transpose();
        let (shape, dtype, data): (Vec<Expr>, _, _) = (shape?, dtype?, data?);

        let index_type = shape.first().map_or(DType::INT32, |size| size.dtype);
        let strides = self.each(given(3).map_or(&[], Arg::items), |this, stride| match &stride.val {
            Val::Str(name) => Ok(Expr::var(&Var::new(name.clone(), Type::Prim(index_type), stride.span), stride.span)),
            _ => this.integer(stride),
        })?;
        if !strides.is_empty() && strides.len() != shape.len() {
            let message =
                format!("this buffer has {}, but {}", count(shape.len(), "dimension"), count(strides.len(), "stride"));
            return Err(self.error(Code::TypeMismatch, args[3].span, message));
        }
        let scope = given(5).map_or(Ok("global".into()), |scope| self.scope(scope))?;
        if let Some(data) =
            data.as_ref().filter(|data| given(5).is_some() && data.scope() != &*scope && !scope.is_empty())
        {
            let message =
                format!("this scope has no effect, since `{}` points to `{}` memory", data.name, data.scope());
            self.report(Diagnostic::error(Code::TypeMismatch, args[5].span, message).into_warning());
        }
        let auto_broadcast = match given(8).map(|kind| self.string(kind)).transpose()?.as_deref() {
            None | Some("" | "default") => false,
            Some("auto" | "auto_broadcast") => true,
            Some(_) => {
                return Err(self.error(
                    Code::BadArgument,
                    args[8].span,
                    "`buffer_type` is `\"default\"` or `\"auto\"`",
                ));
            }
        };
        let elem_offset = given(4).map(|offset| self.integer(offset)).transpose()?;
        self.check_layout_depth(shape.iter().chain(&strides).chain(&elem_offset))?;
        Ok(BufferSpec {
            elem_offset,
            align: given(6).map_or(Ok(0), |align| self.alignment(align))?,
            offset_factor: given(7).map_or(Ok(0), |factor| self.alignment(factor))?,
            axis_separators: self.each(given(9).map_or(&[], Arg::items), Self::known_int)?,
            shape,
            dtype,
            guess,
            data,
            strides,
            scope,
            auto_broadcast,
        })
    }

    pub(super) fn decl_buffer(&mut self, args: &[Arg]) -> Outcome<Pending> {
        match args.get(2).map(|data| &data.val) {
            Some(Val::Object(Object::Expr(pointer)))
                if pointer.dtype.is_handle() && matches!(pointer.kind, ExprKind::Call { .. }) =>
            {
                let mut args = args.to_vec();
                args[2].val = Val::None;
                let spec = self.buffer_spec(&args, None)?;
                let scope =
                    base_pointer(pointer).filter(|base| base.scope() != "global").map(|base| base.scope().into());
                Ok(Pending::DeclOver(BufferSpec { scope: scope.unwrap_or(spec.scope), ..spec }, pointer.clone()))
            }
            _ => self.buffer_spec(args, None).map(|spec| Pending::DeclBuffer(spec, Attrs::new())),
        }
    }

    /// The memory of `source`, with another shape or type.
    pub(super) fn view_spec(
        &mut self,
        source: &Buffer,
        shape: Vec<Expr>,
        dtype: DType,
        offset: Expr,
        span: Span,
    ) -> Outcome<BufferSpec> {
        let bytes = |shape: &[Expr], dtype: DType| {
            shape.iter().try_fold(dtype.bytes(), |all, size| all.checked_mul(size.as_int()?))
        };
        if shape.iter().any(|size| size.as_int().is_some_and(|size| size < 0)) {
            return Err(self.error(Code::BadArgument, span, "a size cannot be negative"));
        }
        // TVM prints views of another size once its passes have reused or shrunk an allocation.
        if bytes(&shape, dtype).zip(bytes(&source.shape, source.dtype)).is_some_and(|(new, old)| new > old) {
            let warning =
                Diagnostic::error(Code::TypeMismatch, span, format!("this view is larger than `{}`", source.name));
            self.report(warning.label(source.span, "its shape is given here").into_warning());
        }
        self.check_layout_depth(shape.iter())?;
        Ok(BufferSpec {
            shape,
            dtype,
            guess: self.language.function.stand_ins.types.get(source).or(self.doubt.as_ref()).cloned(),
            data: Some(source.data.clone()),
            strides: Vec::new(),
            elem_offset: Some(offset).filter(|offset| offset.as_int() != Some(0) || source.offset_factor != 1),
            scope: source.scope().into(),
            align: source.align,
            offset_factor: if source.offset_factor == 1 { 0 } else { source.offset_factor },
            auto_broadcast: false,
            axis_separators: Vec::new(),
        })
    }

    /// A layout may read a buffer, as a sparse matrix's does. A chain of such buffers would be
    /// walked again at every link.
    fn check_layout_depth<'e>(&mut self, mut layout: impl Iterator<Item = &'e Expr>) -> Outcome<()> {
        fn loads(expr: &Expr, depth: usize) -> bool {
            any_part(
                expr,
                |part| matches!(&part.kind, ExprKind::Load(access) if depth == 0 || access.buffer.layout().any(|field| loads(field, depth - 1))),
            )
        }
        match layout.find(|field| loads(field, 2)) {
            Some(field) => Err(self.error(
                Code::LimitExceeded,
                field.span,
                "this size is read through too many buffers whose own sizes are read; name it with a let",
            )),
            None => Ok(()),
        }
    }

    fn shape(&mut self, arg: &Arg) -> Outcome<Vec<Expr>> {
        match &arg.val {
            // It may be a tuple of any length.
            Val::Unknown(unknown) if !unknown.is_number() => Err(self.not_known(unknown, arg.span)),
            _ => self.each(arg.items(), Self::size),
        }
    }

    /// A scope that is not known is taken to be private memory, of which least can be said.
    fn scope(&mut self, arg: &Arg) -> Outcome<Name> {
        let Val::Unknown(unknown) = &arg.val else { return self.string(arg) };
        self.guess(unknown);
        self.not_known(unknown, arg.span);
        Ok("local".into())
    }

    /// Every address has the alignment 1.
    fn alignment(&mut self, arg: &Arg) -> Outcome<i64> {
        let Val::Unknown(unknown) = &arg.val else { return self.known_int(arg) };
        self.guess(unknown);
        Ok(1)
    }

    fn size(&mut self, arg: &Arg) -> Outcome<Expr> {
        let size = match &arg.val {
            Val::Str(text) if self.is_tirx() && self.language.function.is_in_signature => {
                self.quoted_size(arg, text).and_then(|size| self.integer(&size))?
            }
            _ => self.integer(arg)?,
        };
        if size.as_int().is_some_and(|size| size < 0) {
            return Err(self.error(Code::BadArgument, arg.span, "a size cannot be negative"));
        }
        Ok(size)
    }

    fn element_type(&mut self, arg: &Arg) -> Outcome<DType> {
        match self.dtype(arg)? {
            DType::VOID => Err(self.error(Code::TypeMismatch, arg.span, "memory cannot hold elements of type `void`")),
            dtype => Ok(dtype),
        }
    }

    fn data_pointer(&mut self, arg: &Arg) -> Outcome<Var> {
        let data = self.expr_where(arg, "a pointer", DType::is_handle)?;
        data.as_var().cloned().ok_or_else(|| {
            let error = Diagnostic::error(Code::TypeMismatch, arg.span, "a buffer's `data` must be a variable");
            self.report(error.help("name this pointer first: `p: T.handle(\"float32\") = ...`"))
        })
    }

    pub(super) fn make_buffer(&mut self, spec: BufferSpec, binding: Binding<'t>) -> Buffer {
        let (name, span): (Name, _) =
            (if binding.name.is_empty() { "buffer" } else { binding.name }.into(), binding.span);
        // Two views of one memory cannot be laid over each other without their types.
        self.language.function.stand_ins.is_rough |= spec.guess.is_some() && spec.data.is_some();
        let data =
            spec.data.unwrap_or_else(|| Var::new(name.clone(), Type::pointer(spec.dtype.stored(), &spec.scope), span));
        let mut buffer = BufferData::new(name, data, spec.dtype, spec.shape, span);
        let index_type = buffer.elem_offset.dtype;
        let unknown =
            |part: &str| Expr::var(&Var::new(format!("{}_{part}", binding.name), Type::Prim(index_type), span), span);
        buffer.strides = match spec.strides.is_empty() && spec.auto_broadcast {
            true => (0..buffer.shape.len()).map(|axis| unknown(&format!("s{axis}"))).collect(),
            false => spec.strides,
        };
        if let Some(offset) = spec.elem_offset.or_else(|| (spec.offset_factor != 0).then(|| unknown("elem_offset"))) {
            buffer.elem_offset = offset;
        }
        if spec.align > 0 {
            buffer.align = spec.align;
        }
        buffer.offset_factor = spec.offset_factor.max(1);
        buffer.auto_broadcast = spec.auto_broadcast;
        buffer.axis_separators = spec.axis_separators;

        let buffer = Buffer::from(buffer);
        self.language.function.stand_ins.types.extend(spec.guess.map(|guess| (buffer.clone(), guess)));
        if !self.language.function.buffers.contains(&buffer.data) {
            self.language.function.buffers.insert(buffer.data.clone(), buffer.clone());
        }
        self.bind(binding, Val::from(buffer.clone()));
        buffer
    }

    /// A buffer that gives their values to the variables that stand alone in it.
    pub(super) fn make_matched(&mut self, spec: BufferSpec, binding: Binding<'t>) -> Buffer {
        let buffer = self.make_buffer(spec, binding);
        for var in buffer.layout().filter_map(Expr::as_var).chain([&buffer.data]) {
            if self.language.function.awaits_definition(var) {
                self.language.function.defined.insert(var.clone(), ());
            }
        }
        buffer
    }

    pub(super) fn match_buffer(&mut self, args: &Args) -> Outcome<Pending> {
        let handle = if let Val::Object(Object::Expr(expr)) = &args[0].val { expr.as_var() } else { None };
        let Some(handle) = handle else {
            let source = self.region(&args[0])?;
            let mut spec = self.buffer_spec(&args.all()[1..], Some(&source))?;
            self.doubt_type_of(&source.buffer);
            if self.doubt.is_some() && spec.dtype != source.buffer.dtype {
                spec.guess = spec.guess.or(self.doubt.clone());
                spec.dtype = source.buffer.dtype;
            }
            if spec.dtype != source.buffer.dtype || spec.shape.len() > source.ranges.len() {
                let shown = |rank: usize, dtype: DType| format!("{} of `{dtype}`", count(rank, "dimension"));
                let (wanted, there) =
                    (shown(spec.shape.len(), spec.dtype), shown(source.ranges.len(), source.buffer.dtype));
                let error = Diagnostic::error(
                    Code::TypeMismatch,
                    args.span,
                    format!("this buffer has {wanted}, which its source cannot give"),
                );
                return Err(self.report(error.label(args[0].span, format!("this has {there}"))));
            }
            if args.optional(6).is_none() {
                spec.scope = source.buffer.scope().into();
            }
            return Ok(Pending::MatchRegion(source, spec));
        };
        let Some(&index) = self.language.function.handles.get(handle) else {
            return Err(self.expected("a `T.handle` parameter or a region of a buffer", &args[0]));
        };
        if let Some(earlier) = &self.language.function.params[index].buffer {
            let error =
                Diagnostic::error(Code::DuplicateName, args[0].span, format!("`{}` is matched twice", handle.name));
            return Err(self.report(error.label(earlier.span, "first matched here")));
        }
        if args.optional(1).is_none() {
            return Err(self.error(Code::BadArgument, args.span, "`T.match_buffer` of a parameter needs a shape"));
        }
        Ok(Pending::MatchParam(index, self.buffer_spec(&args.all()[1..], None)?))
    }

    pub(super) fn allocate(&mut self, args: &Args) -> Outcome<Pending> {
        let (extents, dtype) = (self.shape(&args[0]), self.element_type(&args[1]));
        let scope = args.optional(2).map_or(Ok("global".into()), |scope| self.scope(scope))?;
        let condition = args.optional(3).map_or(Ok(Expr::bool(true)), |condition| self.boolean(condition))?;
        let annotations = self.attrs(args.optional(4))?;
        Ok(Pending::Allocate {
            ty: Type::Pointer { element: dtype?, scope },
            dtype: dtype?,
            extents: extents?,
            condition,
            annotations,
        })
    }

    pub(super) fn allocate_const(&mut self, args: &Args) -> Outcome<Pending> {
        let (dtype, extents) = (self.element_type(&args[1])?, self.each(args[2].items(), Self::size)?);
        let mut values = Vec::new();
        self.constants(&args[0], dtype.element(), &mut values)?;
        let wanted = (build::product(&extents) * i128::from(dtype.lanes.count)).as_int();
        if let Some(wanted) = wanted.filter(|&wanted| wanted != values.len() as i128) {
            let message = format!("this has {}, but the extents hold {wanted}", count(values.len(), "value"));
            return Err(self.error(Code::TypeMismatch, args[0].span, message));
        }
        Ok(Pending::AllocateConst { dtype, extents, values, annotations: self.attrs(args.optional(3))? })
    }

    fn constants(&mut self, arg: &Arg, dtype: DType, values: &mut Vec<Expr>) -> Outcome<()> {
        if let Val::List(items) = &arg.val {
            return items.iter().try_for_each(|item| self.constants(item, dtype, values));
        }
        let value = self.expr_like(arg, dtype)?.as_scalar().ok_or_else(|| self.expected("a constant", arg))?;
        values.push(self.constant(value, dtype, arg.span)?);
        Ok(())
    }
}
