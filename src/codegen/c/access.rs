//! Loads and stores: as vectors where the lanes are neighbours and aligned, and else one at a time.

use super::Outcome;
use super::expr::{lane, lanes_of};
use super::function::{Emitter, LINE};
use super::library::storage;
use super::syntax::VECTOR_BYTES;
use super::text::{Pointee, Text};
use crate::base::dtype::Class;
use crate::base::{DType, Span};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::{check_of, effect};
use crate::tir::ir::*;

/// An index in a type that has room for its sums and products.
pub fn widened(index: &Expr) -> Expr {
    let wide = match (index.dtype.class, index.dtype.bits) {
        (Class::Int, 32 | 64) => return index.clone(),
        (_, ..32) => DType::INT32,
        _ => DType::INT64,
    };
    build::cast(index.clone(), wide.with_lanes(index.dtype.lanes))
}

/// Where an access is, in scalars from the start of its buffer's memory.
struct Position {
    /// A vector, unless all the lanes are neighbours.
    start: Expr,
    /// How many neighbours begin at each lane of `start`.
    run: usize,
}

fn position(access: &Access) -> Position {
    let (buffer, mut indices) = (&access.buffer, access.indices.to_vec());
    let mut run = lanes_of(buffer.dtype);
    // Merging shared memory adds an offset to each lane.
    if let Some(last) = indices.last_mut()
        && let ExprKind::Binary(BinOp::Add, lanes, shift) = &last.kind
        && let (ExprKind::Ramp { base, stride }, ExprKind::Broadcast(shift)) = (&lanes.kind, &shift.kind)
        && base.dtype == shift.dtype
    {
        *last = Expr::new(
            ExprKind::Ramp { base: base.clone() + shift.clone(), stride: stride.clone() },
            last.dtype,
            last.span,
        );
    }
    if let Some(last) = indices.last_mut()
        && let ExprKind::Ramp { base, stride } = &last.kind
        && (stride.as_int() == Some(1) && base.dtype.is_scalar() && base.dtype.bits >= 32)
        && buffer.strides.last().is_none_or(|stride| stride.as_int() == Some(1))
    {
        run *= lanes_of(last.dtype);
        *last = base.clone();
    }
    let mut flat: Option<Expr> = None;
    for (axis, (index, size)) in indices.iter().zip(&buffer.shape).enumerate() {
        let (index, stride) = (widened(index), buffer.strides.get(axis).map(widened));
        flat = Some(match (flat, stride) {
            (None, None) => index,
            (None, Some(stride)) => index * stride,
            (Some(flat), None) => flat * widened(size) + index,
            (Some(flat), Some(stride)) => flat + index * stride,
        });
    }
    let mut start = flat.unwrap_or_else(|| Expr::int(0, DType::INT32));
    if buffer.elem_offset.as_int() != Some(0) {
        start = start + widened(&buffer.elem_offset);
    }
    if !buffer.dtype.is_scalar() {
        start = start * i128::from(buffer.dtype.lanes.count);
    }
    Position { start, run }
}

/// The places that an access touches.
struct Places {
    each: Vec<Text>,
    /// If each is a vector, its type and its lanes.
    vector: Option<(String, usize)>,
}

impl Emitter<'_, '_> {
    fn data(&mut self, buffer: &Buffer, span: Span) -> Outcome<(Text, Pointee)> {
        self.check_storable(buffer.dtype, span)?;
        let text = self.variable(&buffer.data, span)?.swap_remove(0);
        let pointee = text.pointee.ok_or_else(|| self.refuse("a buffer whose data is not a pointer", span))?;
        Ok((text, pointee))
    }

    pub fn address(&mut self, access: &Access, span: Span) -> Outcome<Text> {
        let (data, pointee) = self.data(&access.buffer, span)?;
        let data = self.repointed(data, Pointee { element: storage(access.buffer.dtype), ..pointee });
        self.advanced(data, &position(access).start)
    }

    /// The most lanes of an access that can be moved at once.
    fn width(&self, access: &Access, position: &Position, pointee: Pointee) -> usize {
        let is_plain = access.predicate.is_none() && !self.is_masked && !pointee.is_volatile;
        if !is_plain || !pointee.is_aligned || !position.start.dtype.is_scalar() {
            return 1;
        }
        let most = VECTOR_BYTES.min(access.buffer.align.into()) / storage(access.buffer.dtype).bytes();
        let fits = |&width: &usize| {
            position.run.is_multiple_of(width)
                && width as i128 <= most
                && self.analyzer.divides(&position.start, width as i128)
        };
        [16, 8, 4, 2].into_iter().find(fits).unwrap_or(1)
    }

    fn places(&mut self, access: &Access, span: Span, is_store: bool) -> Outcome<Places> {
        let ((data, pointee), element) = (self.data(&access.buffer, span)?, storage(access.buffer.dtype));
        let position = position(access);
        let (width, start) = (self.width(access, &position, pointee), &position.start);
        let is_masked = access.predicate.is_some() && !is_store && !start.dtype.is_scalar();
        let mut starts = if is_masked { self.masked(start)? } else { self.value(start)? };
        // One lane's store must not move the next lane's place.
        if position.run > width || is_store && starts.len() > 1 && effect(start) != Effect::Pure {
            starts = starts.into_iter().map(|text| self.share(text, start.dtype)).collect();
        }
        let offsets = starts.iter().flat_map(|start| (0..position.run).step_by(width).map(|at| start.plus(at)));
        if width > 1 {
            let data = self.repointed(data, Pointee { element, ..pointee });
            let ty = self.syntax.vector_type(self.library(), element, width);
            let pointer = self.library().pointer_to(&ty, pointee);
            let at = |offset: Text| if offset.code == "0" { data.clone() } else { data.infix("+", &offset) };
            let each = offsets.map(|offset| at(offset).cast(&pointer).prefix("*")).collect();
            return Ok(Places { each, vector: Some((ty, width)) });
        }
        let is_own_type = pointee.element == element && !pointee.is_punned;
        let data = match is_own_type {
            true => data,
            false => {
                let aliasing = self.library().aliasing(element);
                data.cast(&self.library().pointer_to(&aliasing, pointee))
            }
        };
        Ok(Places { each: offsets.map(|offset| data.index(&offset)).collect(), vector: None })
    }

    pub fn load(&mut self, access: &Access, expr: &Expr) -> Outcome<Vec<Text>> {
        let (dtype, element) = (expr.dtype, storage(expr.dtype));
        let mask = access.predicate.as_ref().map(|mask| self.value(mask)).transpose()?;
        let places = self.places(access, expr.span, false)?;
        let mut lanes = Vec::new();
        for (at, mut place) in places.each.into_iter().enumerate() {
            if let Some((ty, width)) = &places.vector {
                let name = self.fresh("v");
                self.line(format!("{ty} {name} = {place};"));
                lanes.extend((0..*width).map(|at| Text::name(format!("{name}{}", self.syntax.lane(at)))));
                self.vectors.insert(name, ty.clone());
                continue;
            }
            if let Some(mask) = &mask {
                place = Text::choice(lane(mask, at), &place, &self.library().zero(element));
            }
            lanes.push(if self.is_ordered { self.share(place, element) } else { place });
        }
        Ok(lanes.into_iter().map(|held| self.library().loaded(held, dtype)).collect())
    }

    pub fn store(&mut self, access: &Access, value: &Expr, span: Span) -> Outcome<()> {
        let dtype = build::access_type(access).ok_or_else(|| self.refuse("a store of this many lanes", span))?;
        self.check_type(dtype, span)?;
        let mask = access.predicate.as_ref().map(|mask| self.value(mask)).transpose()?;
        let mask: Option<Vec<Text>> = mask.map(|mask| mask.into_iter().map(|on| self.share(on, DType::BOOL)).collect());
        let (places, element) = (self.places(access, span, true)?, storage(dtype));
        // A check only keeps the store from happening. Its value may have a shuffle that every thread must make.
        let values = match access.predicate.as_ref().filter(|mask| check_of(mask.lane()).is_none()) {
            Some(_) => self.masked(&build::cast(value.clone(), dtype))?,
            None => self.value_as(value, dtype)?,
        };
        let mut values: Vec<Text> = values.into_iter().map(|value| self.library().stored(value, dtype)).collect();
        // Every lane is computed before any is stored.
        if places.each.len() > 1 && effect(value) != Effect::Pure {
            for (at, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_name()) {
                let zero = self.library().zero(element);
                let wanted = mask.as_ref().map_or(value.clone(), |mask| Text::choice(lane(mask, at), value, &zero));
                *value = self.declare("t", wanted, element);
            }
        }
        for (at, place) in places.each.iter().enumerate() {
            let guard = mask.as_ref().map_or(String::new(), |mask| format!("if ({}) ", lane(mask, at)));
            let value = match &places.vector {
                Some((ty, width)) => self.vector(ty, &values[at * width..][..*width], dtype),
                None => lane(&values, at).code.clone(),
            };
            self.line(format!("{guard}{place} = {value};"));
        }
        Ok(())
    }

    /// The vector with these lanes, which may be one that was just loaded.
    fn vector(&mut self, ty: &str, lanes: &[Text], dtype: DType) -> String {
        let whole = lanes[0].code.strip_suffix(&self.syntax.lane(0)).filter(|name| {
            let is_its_lane = |(at, text): (usize, &Text)| text.code == format!("{name}{}", self.syntax.lane(at));
            self.vectors.get(*name).is_some_and(|own| own == ty) && lanes.iter().enumerate().all(is_its_lane)
        });
        if let Some(name) = whole {
            return name.to_owned();
        }
        let (mut lanes, element) = (lanes.to_vec(), storage(dtype));
        if lanes.iter().map(|text| text.code.len()).sum::<usize>() > LINE {
            lanes = lanes.into_iter().map(|text| self.share(text, element)).collect();
        }
        self.syntax.vector(ty, &self.unpromoted(&lanes, element))
    }
}
