//! The loops of a stage on a CPU: tiles that stay in the vector registers, inside a parallel loop.

use super::cut::Cut;
use super::prefetch::Ahead;
use super::{Nest, Tile, blocks_of};
use crate::base::VectorUnit;
use crate::relay::lower::reduction::Blocking;
use crate::relay::lower::stages::{Panels, Stage, Tiling, Wrap};
use crate::relay::lower::values::{self, int, product_of};
use crate::relay::ty::Size;
use crate::tir::ir::*;
use crate::tir::{build, emit};

/// Less work than this is done before another thread could start.
const MIN_PARALLEL_WORK: i128 = 1 << 15;
/// Loops are joined into the parallel one until it has this many iterations.
pub const MIN_TASKS: i128 = 48;

/// The most rows of a tile whose addresses can each have a register.
const MAX_ADDRESSES: i128 = 8;

/// One loop over tiles. Each iteration moves on by `step` tiles along `axis`.
#[derive(Clone)]
struct TileLoop {
    axis: usize,
    extent: Expr,
    step: i128,
    /// The extent that is expected when bands are cut, by [`values::typical`].
    typical: i128,
    /// The extent that is expected when tasks are counted, by [`values::typical_shape`].
    tasks: i128,
}

/// The loops in the order that `panels` asks for.
fn banded(loops: Vec<TileLoop>, panels: &Panels) -> Vec<TileLoop> {
    let (across, places): (Vec<TileLoop>, Vec<TileLoop>) =
        loops.into_iter().partition(|each| panels.axes.contains(&each.axis));
    let extents: Vec<i128> = places.iter().map(|each| each.typical).collect();
    let most = panels.tiles_in_band(product_of(extents.iter().copied()));
    let Some(most) = most.filter(|_| !across.is_empty() && !places.is_empty()) else {
        return [across, places].concat();
    };
    let Blocking { axis, size } = Blocking::of(&extents, most);
    let whole = &places[axis];
    let count = |tiles: i128| (tiles + size - 1) / size;
    let (typical, tasks) = (count(whole.typical), count(whole.tasks));
    let bands = TileLoop { axis: whole.axis, extent: blocks_of(&whole.extent, size), step: size, typical, tasks };
    let (extent, tasks) = match whole.extent.as_int() {
        Some(_) => (int(size), size),
        None if size == 1 => (int(1), 1),
        None => (values::index(BinOp::Min, &whole.extent, size), whole.tasks.min(size)),
    };
    let band = TileLoop { axis: whole.axis, extent, step: 1, typical: size, tasks };
    [&places[..axis], &[bands], &across, &[band], &places[axis + 1..]].concat()
}

impl Nest<'_> {
    pub(super) fn loops(&self, unit: VectorUnit) -> Body {
        let Stage { axes, fold, value, tiling: Tiling { lanes, rows, wrap, panels, .. }, .. } = self.stage;
        let mut extents = axes.extents.clone();
        // LLVM finds the vectors in a long innermost loop by itself, but would unroll a block of channels.
        let is_block = |&last: &usize| fold.is_none() && matches!(extents[last].known(), Some(4 | 8 | 16 | 32));
        let block = extents.len().checked_sub(1).filter(is_block);
        let dtype = fold.as_ref().map_or(value.dtype, |fold| fold.total.dtype());
        let lanes = lanes.or(Tiling::along(block).lanes);
        let lanes = lanes.map(|(axis, most)| (axis, most.min(unit.tile_lanes(dtype)).min(extents[axis].most().max(1))));
        let most_rows = unit.tile_rows(lanes.map_or(1, |(_, count)| count), dtype);
        // Rows that wrap at an open extent would need a division for each address.
        let wraps = rows.filter(|&axis| !extents[axis].is_open()).filter(|&axis| match wrap {
            Wrap::Never => false,
            Wrap::AtACost => {
                most_rows <= MAX_ADDRESSES && Cut::evenly(&extents[axis], most_rows).size() < most_rows - 1
            }
            Wrap::Freely => true,
        });
        if let Some(axis) = wraps {
            (extents[axis - 1], extents[axis]) = (1.into(), &extents[axis - 1] * &extents[axis]);
        }
        let cut = |axis: usize| match lanes {
            Some((along, most)) if along == axis => Cut::into_tiles(&extents[axis], most),
            _ if *rows == Some(axis) => Cut::evenly(&extents[axis], most_rows),
            _ => Cut::into_tiles(&extents[axis], 1),
        };
        let expected = values::typical_shape(&extents);
        let loops = (0..extents.len()).map(|axis| {
            let [typical, tasks] =
                [values::typical(&extents[axis]), expected[axis]].map(|size| cut(axis).tiles_for(size));
            TileLoop { axis, extent: cut(axis).tiles(), step: 1, typical, tasks }
        });
        let mut loops: Vec<TileLoop> = loops.filter(|each| each.extent.as_int() != Some(1)).collect();
        if let Some(panels) = panels {
            loops = banded(loops, panels);
        }

        let work = Size::product(extents.iter().chain(fold.iter().flat_map(|fold| &fold.over.extents)));
        // Dividing a joined index would keep LLVM from vectorizing the innermost loop.
        let joinable =
            if lanes.is_none() && fold.is_none() { loops.len().saturating_sub(1).max(1) } else { loops.len() };
        let is_enough = |&joined: &usize| product_of(loops[..joined].iter().map(|each| each.tasks)) >= MIN_TASKS;
        let joined =
            if work.most() < MIN_PARALLEL_WORK { 0 } else { (0..joinable).find(is_enough).unwrap_or(joinable) };
        let (outer, inner) = loops.split_at(joined.min(loops.len()));
        let outer: Vec<Expr> = outer.iter().map(|each| each.extent.clone()).collect();
        let inner: Vec<_> =
            inner.iter().map(|each| (format!("i{}", each.axis), each.extent.clone(), ForKind::Serial)).collect();
        // The last band may be short.
        let is_whole = |each: &TileLoop| cut(each.axis).tiles().as_int().is_some_and(|tiles| tiles % each.step == 0);
        let short = loops.iter().find(|each| each.step > 1 && !is_whole(each));

        let sides = [(*rows, ForKind::Unrolled), (lanes.map(|(axis, _)| axis), ForKind::Vectorized)];
        let sides: Vec<_> = sides.into_iter().filter_map(|(axis, kind)| Some((axis?, cut(axis?), kind))).collect();
        self.repeat("task", build::product(&outer), ForKind::Parallel, |task| {
            self.grid(&inner, &values::unflatten(&task, &outer), &|numbers| {
                let mut first = vec![int(0); extents.len()];
                for (TileLoop { axis, step, .. }, number) in loops.iter().zip(numbers) {
                    first[*axis] = first[*axis].clone() + number.clone() * *step;
                }
                let is_there =
                    short.map(|each| build::binary(BinOp::Lt, first[each.axis].clone(), cut(each.axis).tiles()));
                let places: Vec<_> = loops
                    .iter()
                    .zip(numbers)
                    .map(|(each, number)| (each.axis, each.extent.clone(), number.clone()))
                    .collect();
                let ahead = lanes.and_then(|(axis, count)| {
                    Ahead::of(self.stage, &places, &values::with(&first, axis, first[axis].clone() * count))
                });
                let body = self.sized(Tile { first, sides: Vec::new(), wraps, ahead }, &sides);
                is_there.map_or(body.clone(), |is_there| emit::when(is_there, body, self.span).into())
            })
        })
    }
}
