//! Subscripts: loads, stores and regions.

use super::arguments::Given;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::dtype::Lanes;
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::arith::{Linear, extent_between};
use crate::tir::build;
use crate::tir::builtins::{Builtin, Form, Intrinsic};
use crate::tir::ir::*;
use irc_grammar::python::{self, ExprId, List};

/// One index between the brackets.
enum Index {
    Value(Arg),
    Slice { start: Option<Arg>, stop: Option<Arg>, step: Option<Arg>, span: Span },
}

impl Reader<'_> {
    pub(super) fn indexed(&mut self, base: Arg, indices: List, span: Span) -> Outcome<Val> {
        let ids = &self.tree[indices];
        let is_slice = |id: &ExprId| matches!(self.tree[*id].kind, python::ExprKind::Slice { .. });
        if ids.iter().any(is_slice) && matches!(base.val, Val::Object(Object::Buffer(_)) | Val::Poison) {
            let indices: Vec<Index> = ids.iter().map(|&id| self.index(id)).collect();
            let buffer = self.buffer(&base)?;
            return self.sliced(buffer, &indices, span);
        }
        let mut args = Vec::with_capacity(ids.len());
        ids.iter().try_for_each(|&id| self.eval_into(id, &mut args))?;
        match (&base.val, &args[..]) {
            // The older spelling of these types has square brackets.
            (Val::Object(Object::Builtin(Builtin::Form(form @ (Form::Buffer | Form::Ptr)))), _) => {
                self.form(*form, Given { positional: args, keywords: Vec::new(), callee: base.span, span })
            }
            (Val::Object(Object::Builtin(Builtin::Form(Form::LetType))), [ty]) => {
                self.needs_tirx(span, "`T.let`")?;
                Ok(super::pending::Pending::LetType(self.ty(ty)?).into())
            }
            // It may be a tuple of all the indices.
            (Val::Object(Object::Buffer(buffer)), [Arg { val: Val::Unknown(unknown), .. }])
                if buffer.shape.len() != 1 && !unknown.is_number() =>
            {
                Err(self.not_known(unknown, span))
            }
            (Val::Object(Object::Expr(expr)), _) if expr.dtype.is_handle() && self.allocated(expr).is_none() => {
                let error =
                    Diagnostic::error(Code::TypeMismatch, base.span, "a handle has no shape, so it cannot be indexed");
                Err(self.report(error.help("make a buffer of it, with `T.match_buffer` for a parameter or `T.decl_buffer(..., data=...)` for a pointer")))
            }
            _ => {
                let indices = if let [only] = &args[..] { only.items() } else { &args };
                let access = self.access(&base, indices, None, span)?;
                self.load(access, span).map(Val::from)
            }
        }
    }

    fn index(&mut self, id: ExprId) -> Index {
        let python::ExprKind::Slice { start, stop, step } = self.tree[id].kind else {
            return Index::Value(self.eval(id));
        };
        let [start, stop, step] = [start, stop, step].map(|part| part.map(|part| self.eval(part)));
        Index::Slice { start, stop, step, span: self.span(id) }
    }

    /// A region, or with a step, which only a vector has, a load.
    fn sliced(&mut self, buffer: Buffer, indices: &[Index], span: Span) -> Outcome<Val> {
        self.check_rank(&buffer, indices.len(), span)?;
        let mut ranges = Vec::with_capacity(indices.len());
        let mut stepped = false;
        for (index, size) in indices.iter().zip(&buffer.shape) {
            ranges.push(match index {
                Index::Value(index) => Range::point(self.expr_where(index, "an integer index", DType::is_integer)?),
                Index::Slice { start, stop, step, span } => {
                    let whole = Arg { val: Val::from(size.clone()), span: *span };
                    let range = self.slice(start.as_ref(), stop.as_ref().unwrap_or(&whole))?;
                    match step {
                        Some(step) => {
                            stepped = true;
                            let step = self.known_int(step)?;
                            Range::point(self.ramp_over(&range, step.into(), *span)?)
                        }
                        None => range,
                    }
                }
            });
        }
        let region = Region { buffer, ranges, span };
        if !stepped {
            return Ok(Val::from(region));
        }
        let access = self.region_access(&region)?;
        self.load(access, span).map(Val::from)
    }

    /// Unlike a loop's, a slice's start keeps its type when its end has a wider one.
    fn slice(&mut self, start: Option<&Arg>, stop: &Arg) -> Outcome<Range> {
        let Some(start) = start else { return self.range_between(None, stop) };
        let (min, stop) = (self.integer(start), self.integer(stop));
        let (min, stop) = (min?, stop?);
        let dtype = self.common_type(&min, &stop, stop.span)?;
        Ok(Range { extent: extent_between(&build::cast(min.clone(), dtype), &build::cast(stop, dtype)), min })
    }

    /// The vector of every `step`th index in `range`.
    fn ramp_over(&mut self, range: &Range, step: i128, span: Span) -> Outcome<Expr> {
        let Some(lanes) = lanes_in(&range.extent, step) else {
            let error = Diagnostic::error(
                Code::TypeMismatch,
                span,
                "this slice is used as a vector, so it needs a constant length from 1 to 65535",
            );
            return Err(self.report(error.help("to copy or compute a whole region, write a loop")));
        };
        if lanes == Lanes::ONE {
            return Ok(range.min.clone());
        }
        let stride = self.constant(crate::base::scalar::Scalar::Int(step), range.min.dtype, span)?;
        Ok(Expr::new(ExprKind::Ramp { base: range.min.clone(), stride }, range.min.dtype.with_lanes(lanes), span))
    }

    /// The vector access that a region stands for where a value is needed.
    pub(super) fn region_access(&mut self, region: &Region) -> Outcome<Access> {
        let indices =
            region.ranges.iter().map(|range| self.ramp_over(range, 1, region.span)).collect::<Outcome<_>>()?;
        self.checked(Access { buffer: region.buffer.clone(), indices, predicate: None }, region.span)
    }

    pub(super) fn access(
        &mut self,
        buffer: &Arg,
        indices: &[Arg],
        predicate: Option<&Arg>,
        span: Span,
    ) -> Outcome<Access> {
        let buffer = self.buffer(buffer)?;
        let (given, is_one) = (indices.len(), indices.len() == 1);
        let indices = self.each(indices, |this, index| this.expr_where(index, "an integer index", DType::is_integer));
        // One index that could not be read may have been meant as a tuple of them all.
        if indices.is_ok() || !is_one {
            self.check_rank(&buffer, given, span)?;
        }
        let indices = indices?;
        let predicate = predicate.map(|mask| self.boolean(mask)).transpose()?;
        self.checked(Access { buffer, indices: indices.into(), predicate }, span)
    }

    /// The access that `vload` or `vstore` makes for a value of `dtype`, which may take several elements from `begin` on.
    pub(super) fn vector_access(
        &mut self,
        buffer: &Arg,
        begin: &Arg,
        dtype: DType,
        predicate: Option<&Arg>,
        span: Span,
    ) -> Outcome<Access> {
        let mut access = self.access(buffer, begin.items(), None, span)?;
        access.predicate = predicate.map(|mask| self.boolean(mask)).transpose()?;
        let (own, wanted) = (access.buffer.dtype.lanes.count, dtype.lanes.count);
        let row = access.buffer.shape.last().and_then(Expr::as_int).unwrap_or(i128::MAX);
        let is_compact = access.buffer.strides.is_empty() && access.indices.iter().all(|index| index.dtype.is_scalar());
        if access.indices.len() > 1 && is_compact && i128::from(wanted / own) > row {
            // It runs on into the next rows, which is in bounds only for a flat view of the memory.
            let Access { buffer, indices, .. } = &access;
            let flat = indices[1..]
                .iter()
                .zip(&buffer.shape[1..])
                .fold(indices[0].clone(), |all, (index, size)| all * size.clone() + index.clone());
            let view = BufferData { shape: vec![build::product(&buffer.shape)], ..BufferData::clone(buffer) };
            let (view, guess) = (Buffer::from(view), self.guess_for(buffer));
            self.language.function.stand_ins.types.extend(guess.map(|guess| (view.clone(), guess)));
            (access.buffer, access.indices) = (view, [flat].into());
        }
        let Some(last) = access.indices.last_mut().filter(|last| last.dtype.is_scalar() && wanted > own) else {
            return self.checked(access, span);
        };
        if wanted % own != 0 {
            return Err(self.error(
                Code::TypeMismatch,
                span,
                format!("a `{dtype}` is not a whole number of this buffer's elements"),
            ));
        }
        let (lanes, stride) = (Lanes { count: wanted / own, ..dtype.lanes }, Expr::int(1, last.dtype));
        *last = Expr::new(ExprKind::Ramp { base: last.clone(), stride }, last.dtype.with_lanes(lanes), last.span);
        self.checked(access, span)
    }

    fn checked(&mut self, access: Access, span: Span) -> Outcome<Access> {
        if let Some(vector) = access.indices.iter().rev().skip(1).find(|index| !index.dtype.is_scalar()) {
            return Err(self.error(Code::TypeMismatch, vector.span.or(span), "only the last index may be a vector"));
        }
        if let Some(mask) = &access.predicate
            && let Some(dtype) = build::access_type(&access).filter(|dtype| dtype.lanes != mask.dtype.lanes)
        {
            let message = format!("this predicate is `{}`, but the access is `{dtype}`", mask.dtype);
            return Err(self.error(Code::TypeMismatch, mask.span.or(span), message));
        }
        Ok(access)
    }

    pub(super) fn check_rank(&mut self, buffer: &Buffer, given: usize, span: Span) -> Outcome<()> {
        let rank = buffer.shape.len();
        if rank == given {
            return Ok(());
        }
        let message =
            format!("`{}` has {}, but is given {}", buffer.name, count(rank, "dimension"), count(given, "index"));
        let error = Diagnostic::error(Code::TypeMismatch, span, message).label(buffer.span, "its shape is given here");
        Err(self.report_certain(if rank == 0 { error.help(format!("write `{}[()]`", buffer.name)) } else { error }))
    }

    fn access_type(&mut self, access: &Access, span: Span) -> Outcome<DType> {
        build::access_type(access).ok_or_else(|| self.error(Code::TypeMismatch, span, "this access has too many lanes"))
    }

    pub(super) fn load(&mut self, access: Access, span: Span) -> Outcome<Expr> {
        let dtype = self.access_type(&access, span)?;
        self.doubt_type_of(&access.buffer);
        Ok(Expr::new(ExprKind::Load(access), dtype, span))
    }

    /// The place that the left side of an assignment names.
    pub(super) fn place(&mut self, target: &Arg) -> Outcome<Access> {
        match &target.val {
            Val::Object(Object::Region(region)) => self.region_access(region),
            Val::Object(Object::Expr(expr)) => match &expr.kind {
                ExprKind::Load(access) => Ok(access.clone()),
                _ => Err(self.expected("an element of a buffer", target)),
            },
            Val::Unknown(unknown)
                if let Some(ExprKind::Load(access)) = target.val.as_any_expr().map(|expr| &expr.kind) =>
            {
                self.guess(unknown);
                Ok(access.clone())
            }
            _ => Err(self.expected("an element of a buffer", target)),
        }
    }

    pub(super) fn store(&mut self, access: Access, value: &Arg, target: Span, span: Span) -> Outcome<Stmt> {
        let dtype = self.access_type(&access, target)?;
        self.doubt_type_of(&access.buffer);
        let given = self.expr_like(value, dtype)?;
        let (from, name) = (given.dtype, &access.buffer.name);
        let mismatch = |message: String| {
            let error = Diagnostic::error(Code::TypeMismatch, value.span, message).here(format!("this is `{from}`"));
            error.label(target, format!("this is `{dtype}`"))
        };
        if from != dtype && !(from.is_number() && dtype.is_number() && (from.is_scalar() || from.lanes == dtype.lanes))
        {
            return Err(self.report(mismatch(format!("a `{from}` cannot be stored in this part of `{name}`"))));
        }
        if from.is_float() && dtype.is_integer() {
            let warning =
                mismatch(format!("this value loses its fraction when it is stored in `{name}`")).into_warning();
            self.report(warning.help(format!("if that is meant, write `T.Cast(\"{dtype}\", ...)`")));
        }
        Ok(Stmt::new(StmtKind::Store { access, value: build::cast(given, dtype), target }, span))
    }

    /// A slice, one element, or a whole buffer.
    pub(super) fn region(&mut self, arg: &Arg) -> Outcome<Region> {
        match &arg.val {
            Val::Object(Object::Region(region)) => Ok(Region::clone(region)),
            Val::Object(Object::Buffer(buffer)) => Ok(Region::whole(buffer, arg.span)),
            Val::Poison => Err(Reported),
            _ => {
                let Access { buffer, indices, .. } = self.place(arg)?;
                Ok(Region { buffer, ranges: indices.into_iter().map(Range::point).collect(), span: arg.span })
            }
        }
    }

    /// A number of lanes: `4`, or `T.vscale() * 4`.
    pub(super) fn lanes(&mut self, arg: &Arg) -> Outcome<Lanes> {
        let lanes = lanes_in(&self.integer(arg)?, 1).filter(|lanes| *lanes != Lanes::ONE);
        lanes.ok_or_else(|| {
            self.error(Code::BadArgument, arg.span, "a vector needs a constant number of lanes, from 2 to 65535")
        })
    }
}

/// How many lanes cover `extent` in steps of `step`.
fn lanes_in(extent: &Expr, step: i128) -> Option<Lanes> {
    let form = Linear::expanding(extent, &mut |atom| match &atom.kind {
        ExprKind::Cast(inner) => Some(Linear::of(inner)),
        _ => None,
    });
    let (length, scalable) = match &form.terms[..] {
        [] => (form.constant, false),
        [(atom, factor)] if form.constant == 0 && atom.as_call_to(Intrinsic::Vscale).is_some() => (*factor, true),
        _ => return None,
    };
    let count = (length + step - step.signum()).checked_div(step)?;
    Some(Lanes { count: count.try_into().ok().filter(|&count| count > 0)?, scalable })
}
