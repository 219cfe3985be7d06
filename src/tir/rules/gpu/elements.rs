//! A thread for each element, or for each short vector of them.

use super::{TEAM, VECTOR_BYTES, WARP, barrier, launch};
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::nest::{Nest, Tile};
use crate::tir::rules::{Site, code, transposed_axis};
use crate::tir::size::Size;
use crate::tir::stage::address::is_aligned;
use crate::tir::stage::values::{self, int, product_of, typical_shape};
use crate::tir::stage::{Stage, replace_loads};
use crate::tir::substitute::Substitution;

/// With fewer threads than this, vectors would leave part of a GPU idle.
const MIN_THREADS: i128 = 1 << 13;

/// The most lanes in which the last axis can be read and written.
fn lanes(stage: &Stage) -> i128 {
    let Some((var, extent)) = stage.axes.vars.last().zip(stage.axes.extents.last()) else { return 1 };
    let (axes, count) = (stage.all_axes(), product_of(typical_shape(&stage.axes.extents)));
    let fits = |&lanes: &i128| {
        let is_even = extent.floor_mod(lanes) == 0 && count / lanes >= MIN_THREADS;
        let target = stage.address(&stage.target());
        is_even && target.is_aligned(var, lanes) && stage.exprs().all(|expr| is_aligned(expr, var, lanes, &axes))
    };
    [8, 4, 2].into_iter().filter(|lanes| lanes * stage.buffer.dtype.bytes() <= VECTOR_BYTES).find(fits).unwrap_or(1)
}

pub fn apply(site: &Site, stage: &Stage, most: i128) -> Body {
    if let Some(across) = transposed_axis(stage).filter(|_| site.is_whole_device() && most >= TEAM) {
        return transposed(site, stage, across);
    }
    let (lanes, last, nest) = (lanes(stage), stage.axes.vars.len().wrapping_sub(1), Nest::of(stage));
    let shape =
        stage.axes.extents.iter().enumerate().map(|(axis, size)| size.floor_div(if axis == last { lanes } else { 1 }));
    let shape: Vec<Size> = shape.collect();
    let count = Size::product(&shape);
    let threads = if site.is_whole_device() { count.most().clamp(1, most) } else { TEAM };
    launch(site, code::blocks_of(&count.expr(), threads), [1, threads], nest.span, |block, [warp, thread]| {
        let position = block * threads + warp * WARP + thread;
        let mut tile = Tile { first: values::unflatten(&position, &values::exprs(&shape)), ..Tile::default() };
        if lanes > 1 {
            tile.first[last] = tile.first[last].clone() * lanes;
            tile.sides.push((last, lanes, ForKind::Vectorized));
        }
        code::when(code::is_below(&position, &count, threads), nest.tile(&tile), nest.span)
    })
}

/// A square passes through shared memory, so that a warp reads neighbours along one axis and writes them along another.
fn transposed(site: &Site, stage: &Stage, across: usize) -> Body {
    let (extents, last, span) = (&stage.axes.extents, stage.axes.vars.len() - 1, stage.buffer.span);
    let is_cut = |axis: usize| axis == across || axis == last;
    let squares = extents
        .iter()
        .enumerate()
        .map(|(axis, size)| code::blocks_of(&size.expr(), if is_cut(axis) { WARP } else { 1 }));
    let squares: Vec<Expr> = squares.collect();
    // A load that is under a branch may be outside its buffer elsewhere, so then the whole value goes through.
    let is_across = |load: &Access| stage.address(load).stride(&stage.axes.vars[across]) == Some(1);
    let has_branch = crate::tir::visit::any_part(&stage.value, |part| crate::tir::context::branch_of(part).is_some());
    let turned = stage
        .loads()
        .into_iter()
        .find(|load| is_across(load) && !has_branch && stage.address(load).stride(&stage.axes.vars[last]) != Some(0));
    let value = turned.as_ref().map_or(stage.value.clone(), |load| code::load(&load.buffer, &load.indices));
    // One more in each row puts the elements of a column in different banks.
    let square = code::temporary("square", value.dtype, &[(WARP * (WARP + 1)).into()], "shared.dyn", span);
    launch(site, build::product(&squares), [TEAM / WARP, WARP], span, |block, [warp, thread]| {
        let first = values::unflatten(&block, &squares);
        let each = |is_reading: bool, body: &dyn Fn(&mut Substitution, [Expr; 1]) -> Body| {
            code::repeat("row", int(WARP * WARP / TEAM), ForKind::Unrolled, span, |row| {
                let row = row * (TEAM / WARP) + warp.clone();
                let offsets = if is_reading { [thread.clone(), row] } else { [row, thread.clone()] };
                let mut at = first.clone();
                [across, last]
                    .iter()
                    .zip(&offsets)
                    .for_each(|(&axis, offset)| at[axis] = at[axis].clone() * WARP + offset.clone());
                let is_there = build::all([across, last].map(|axis| code::is_below(&at[axis], &extents[axis], WARP)));
                code::when(
                    is_there,
                    body(&mut stage.axes.set_to(&at).collect(), [offsets[0].clone() * (WARP + 1) + offsets[1].clone()]),
                    span,
                )
            })
        };
        let read = each(true, &|known, at| code::store(&square, &at, known.expr(&value)));
        let write = each(false, &|known, at| {
            let held = code::load(&square, &at);
            let value = match &turned {
                Some(turned) => replace_loads(&stage.value, &|load| (load == turned).then(|| held.clone())),
                None => held,
            };
            code::finish(&Stage { value, ..stage.clone() }, |expr| known.expr(expr))
        });
        code::join([code::declared(&square), read, barrier(span), write])
    })
}
