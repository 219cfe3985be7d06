//! A contraction on a CPU. A tile of sums stays in the vector registers, while one operand gives it vectors and the
//! other single elements.

use super::loops::{Panels, Tiling};
use crate::base::VectorUnit;
use crate::tir::ir::{Access, Body, Expr};
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::contraction::{Contraction, Operand};
use crate::tir::rules::cut::Cut;
use crate::tir::rules::pack::{Packing, as_load};
use crate::tir::rules::{Form, Site, code};
use crate::tir::size::Size;
use crate::tir::stage::Stage;
use crate::tir::stage::address::{Address, is_contiguous, loads};
use crate::tir::stage::formula::{Axes, simplified};
use crate::tir::stage::values::{exprs, flatten, is_within, product_of, typical};
use crate::tir::stage::versions::Case;
use crate::tir::substitute::Substitution;

/// With fewer rows than this, rearranging the other operand would cost more than it saves.
const MIN_ROWS_TO_PACK: i128 = 8;
/// The most rows of a tile whose addresses can each have a register.
const MAX_ADDRESSES: i128 = 8;

/// The operand that the lanes lie along, and the other.
fn sides<'c>(found: &'c Contraction) -> (&'c Operand, &'c Operand) {
    let Contraction { rows, columns, stage, .. } = found;
    let width = |operand: &Operand| operand.axes.last().map_or(0, |&axis| stage.axes.extents[axis].most());
    // Vectors of an image's row would be short or strided, so a plain convolution has them along its channels.
    let last = &stage.axes.vars[stage.axes.vars.len() - 1];
    let is_sampled = || loads(&columns.value).iter().any(|load| stage.address(load).stride(last) != Some(1));
    let prefers_rows = (columns.has_window || columns.axes.len() > 1 && is_sampled()) && width(rows) >= 4;
    if prefers_rows && !rows.has_window { (rows, columns) } else { (columns, rows) }
}

fn has_few_rows(site: &mut Site, found: &Contraction, other: &Operand) -> bool {
    /// A copy of this many elements takes too little time to be worth a version of the kernel.
    const SMALL: i128 = 1 << 12;
    // In an attention of a sequence to itself, the other operand is small whenever the rows are few.
    let (rows, vectors) = (found.count(&other.axes), found.other(other));
    let most = |size: &Size| if *size == rows { MIN_ROWS_TO_PACK } else { size.most() };
    let copied = product_of(found.extents(&vectors.axes).iter().chain(&found.fold.over.extents).map(most));
    !(rows.is_open() && copied <= SMALL) && site.version.is_for(Case::FewRows, rows.at_most(MIN_ROWS_TO_PACK - 1))
}

/// There are none if vectors along the sum are better.
pub fn candidates(site: &mut Site, found: &Contraction, unit: VectorUnit) -> Vec<Form> {
    let ((vectors, other), dtype, stage) = (sides(found), found.fold.total.dtype(), found.stage);
    let (full, axis) = (unit.tile_lanes(dtype), vectors.axes[vectors.axes.len() - 1]);
    let width = stage.axes.extents[axis].most();
    // A panel of a narrow matrix would be mostly padding.
    let is_known = width * 2 > full && Packing::new(found, vectors, Some(full)).is_known(site);
    let step = found.fold.over.vars.last().filter(|step| is_contiguous(&found.fold.term, step, &stage.all_axes()));
    if step.is_some() && !is_known && (width < 4 || has_few_rows(site, found, other)) {
        return Vec::new();
    }
    let one = unit.lanes(dtype);
    // Three vectors across leave fewer rows to address, and suit the widths that two would leave a ragged end of.
    let rounded = (width + one - 1) / one * one;
    let prefers_three = unit.widest_tile(dtype) > full && rounded % full != 0 && rounded % (full + one) == 0;
    let first = if prefers_three { full + one } else { full };
    let tiles = [first, full, full + one, unit.widest_tile(dtype), one].into_iter().flat_map(|lanes| {
        let lanes = lanes.min(panel_width(width, one));
        let rows = unit.tile_rows(lanes, dtype);
        [rows, rows.min(MAX_ADDRESSES), rows.min(6)].map(|rows| Form::RegisterTiles { rows, lanes })
    });
    tiles.collect()
}

/// `width`, rounded up to whole vectors of `one` lanes, or to a whole shorter one.
pub fn panel_width(width: i128, one: i128) -> i128 {
    if width >= one { (width + one - 1) / one * one } else { (width.max(1) as u128).next_power_of_two() as i128 }
}

/// The axes of a panel and of a lane in it, and `load` in terms of those in place of `axis`.
fn in_panels(stage: &Stage, load: &Access, axis: usize, lanes: i128) -> (Axes, Access) {
    let cut = Axes::new("j", &[stage.axes.extents[axis].ceil_div(lanes), lanes.into()]);
    let mut within =
        Substitution::from_iter([(stage.axes.vars[axis].clone(), flatten(&cut.indices(), &exprs(&cut.extents)))]);
    (cut, Access { indices: load.indices.iter().map(|index| within.expr(index)).collect(), ..load.clone() })
}

/// Whether the loads that vary along `axis` stay inside their buffers to the end of the last panel.
fn is_padded(stage: &Stage, axis: usize, lanes: i128) -> bool {
    let is_inside = |load: &Access| {
        let (cut, moved) = in_panels(stage, load, axis, lanes);
        let is_within = |((old, new), size): ((&Expr, &Expr), &Expr)| {
            old == new || simplified(&is_within(new, &Size::of_expr(size)), &[&cut]).as_int() == Some(1)
        };
        load.indices.iter().zip(&moved.indices).zip(&load.buffer.shape).all(is_within)
    };
    let Some(found) = Contraction::of(stage) else { return false };
    as_load(&sides_along(&found, axis).value).is_some_and(|load| is_inside(&load))
}

fn sides_along<'c>(found: &'c Contraction, axis: usize) -> &'c Operand {
    if found.rows.axes.contains(&axis) { &found.rows } else { &found.columns }
}

/// The contraction with `operand` in panels of `lanes`, and the stages that make those, if any must.
pub fn packed(site: &mut Site, found: &Contraction, operand: &Operand, lanes: i128) -> (Vec<Stage>, Stage) {
    let (stage, axis) = (found.stage, operand.axes[operand.axes.len() - 1]);
    // How the address moves from lane to lane within a panel, and from step to step.
    let strides = |load: Access| {
        let (cut, load) = in_panels(stage, &load, axis, lanes);
        let address = Address::of(&load, &[&stage.axes, &found.fold.over, &cut]);
        [&cut.vars[1], &found.fold.over.vars[found.fold.over.vars.len() - 1]].map(|var| address.stride(var))
    };
    let [across, down] = as_load(&operand.value).map_or([None; 2], strides);
    let is_whole = stage.axes.extents[axis].floor_mod(lanes) == 0 || is_padded(stage, axis, lanes);
    let is_in_panels = across == Some(1) && is_whole && down.is_some_and(|down| (0..=lanes).contains(&down));
    if is_in_panels || operand.has_window {
        return (Vec::new(), stage.clone());
    }
    let (packing, other) = (Packing::new(found, operand, Some(lanes)), found.other(operand));
    if let Some(reader) = packing.when_compiling(site) {
        return (Vec::new(), reader);
    } else if across == Some(1) && (!site.is_whole_device() || has_few_rows(site, found, other)) {
        return (Vec::new(), stage.clone());
    }
    packing.when_running()
}

pub fn apply(site: &mut Site, found: &Contraction, [most_rows, lanes]: [i128; 2], unit: VectorUnit) -> Body {
    let ((vectors, other), stage) = (sides(found), found.stage);
    let (axis, extents) = (vectors.axes[vectors.axes.len() - 1], &stage.axes.extents);
    let (copies, reader) = packed(site, found, vectors, lanes);
    let rows = other.axes.last().copied();
    // Rows that wrap at an open extent would need a division for each address.
    let wraps = rows.is_some_and(|axis| {
        let is_short = !extents[axis].is_open() && Cut::evenly(&extents[axis], most_rows).size() < most_rows - 1;
        other.axes.contains(&axis.wrapping_sub(1)) && most_rows <= MAX_ADDRESSES && is_short
    });
    let shapes = Vec::from_iter(
        loads(&other.value).into_iter().flat_map(|load| load.buffer.shape.clone()).map(|size| Size::of_expr(&size)),
    );
    let bytes =
        product_of(shapes.iter().map(typical).chain([other.value.dtype.bytes()])) / found.typical(&found.batch).max(1);
    let is_open = shapes.iter().any(Size::is_open);
    let panels = Panels { batch: found.batch.clone(), axes: vectors.axes.clone(), bytes, is_open };
    let is_streamed = |load: &Access| {
        let width = load.buffer.shape.last().and_then(|size| size.as_int());
        site.value_of(&load.buffer).is_some() && width == Some(lanes)
    };
    let term = reader.fold.iter().flat_map(|fold| loads(&fold.term));
    let streamed =
        term.filter(|load| !loads(&other.value).contains(load)).find(is_streamed).filter(|_| site.is_whole_device());
    let one = unit.lanes(found.fold.total.dtype()).min(lanes);
    let is_padded = is_padded(&reader, axis, lanes);
    let padding = (lanes % one == 0 && !extents[axis].is_open() && is_padded).then_some(one);
    // Rows that wrap have no one axis whose end they could stop at.
    let ragged = Vec::from_iter(rows.filter(|_| !wraps).into_iter().chain(is_padded.then_some(axis)));
    let (lanes, rows) = (Some((axis, lanes)), rows.map(|axis| (axis, most_rows)));
    let tiling =
        Tiling { turned: None, lanes, rows, wraps, sum_lanes: None, padding, ragged, panels: Some(panels), streamed };
    code::join([site.helper(&copies), super::nest(site, &reader, &tiling)])
}
