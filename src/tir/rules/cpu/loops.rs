//! The loops of a stage on a CPU: tiles that stay in the vector registers, inside a parallel loop.

use super::prefetch::Ahead;
use crate::tir::ir::*;
use crate::tir::rules::code::blocks_of;
use crate::tir::rules::cut::Cut;
use crate::tir::rules::nest::{Nest, Tile};
use crate::tir::rules::parts::Blocking;
use crate::tir::stage::values::{self, int, product_of};
use crate::tir::{build, emit};

/// Less work than this is done before another thread could start.
pub const MIN_PARALLEL_WORK: i128 = 1 << 15;
/// Loops are joined into the parallel one until it has this many iterations.
pub const MIN_TASKS: i128 = 48;
/// A tile of fewer rows than this takes as long, since it waits for its own additions.
const MIN_ROWS: i128 = 4;

/// Which elements are computed together.
#[derive(Clone, Default)]
pub struct Tiling {
    /// The axis to vectorize, and the most lanes to use.
    pub lanes: Option<(usize, i128)>,
    /// Another axis along which a tile has several elements, and the most that it has.
    pub rows: Option<(usize, i128)>,
    /// Whether a tile's rows go on from the end of their axis to the next position of the axis before it.
    pub wraps: bool,
    /// See [`Tile::sum_lanes`].
    pub sum_lanes: Option<i128>,
    /// See [`Tile::padding`].
    pub padding: Option<i128>,
    /// The axes along which a tile may reach past an open extent. See [`Tile::ragged`].
    pub ragged: Vec<usize>,
    /// See [`Tile::turned`].
    pub turned: Option<Access>,
    pub panels: Option<Panels>,
    /// The load of a weight that is read once, a panel at a time and in the order of its memory.
    pub streamed: Option<Access>,
}

/// The order of the loops of a product. A band of the first operand stays in the cache while each panel of the second
/// passes over it.
#[derive(Clone)]
pub struct Panels {
    /// The axes that choose a product in a batch, and those that choose a panel. The others choose a place in the first
    /// operand.
    pub batch: Vec<usize>,
    pub axes: Vec<usize>,
    /// The bytes that the first operand of one product takes, with a typical value for each open size.
    pub bytes: i128,
    /// Whether a size of the first operand is open.
    pub is_open: bool,
}

impl Panels {
    /// How many of the first operand's `tiles` a band may have, or `None` if it needs no bands.
    fn tiles_in_band(&self, tiles: i128) -> Option<i128> {
        /// Half of the smallest second-level cache that is common.
        const BAND_BYTES: i128 = 256 << 10;
        match self.bytes / BAND_BYTES + 1 {
            // The operand may turn out far larger than is typical.
            1 if self.is_open => Some(tiles * BAND_BYTES / self.bytes.max(1)),
            bands => (bands > 1 && tiles > 1).then(|| (tiles + bands - 1) / bands),
        }
    }
}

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
    let (batch, loops): (Vec<TileLoop>, Vec<TileLoop>) =
        loops.into_iter().partition(|each| panels.batch.contains(&each.axis));
    let (across, places): (Vec<TileLoop>, Vec<TileLoop>) =
        loops.into_iter().partition(|each| panels.axes.contains(&each.axis));
    let extents: Vec<i128> = places.iter().map(|each| each.typical).collect();
    let most = panels.tiles_in_band(product_of(extents.iter().copied()));
    let Some(most) = most.filter(|_| !across.is_empty() && !places.is_empty()) else {
        return [batch, across, places].concat();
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
    [&batch, &places[..axis], &[bands], &across, &[band], &places[axis + 1..]].concat()
}

impl Nest<'_> {
    /// With `is_parallel`, the outer loops are shared among the threads if there is enough work.
    pub fn loops(&self, tiling: &Tiling, is_parallel: bool) -> Body {
        let (Tiling { lanes, rows, sum_lanes, panels, streamed, .. }, fold) = (tiling, &self.stage.fold);
        let mut extents = self.stage.axes.extents.clone();
        let lanes = lanes.map(|(axis, most)| (axis, most.min(extents[axis].most().max(1))));
        let wraps = rows.map(|(axis, _)| axis).filter(|_| tiling.wraps);
        if let Some(axis) = wraps {
            (extents[axis - 1], extents[axis]) = (1.into(), &extents[axis - 1] * &extents[axis]);
        }
        let is_ragged = |axis: usize| extents[axis].is_open() && tiling.ragged.contains(&axis);
        let cut = |axis: usize| match (lanes, *rows) {
            (Some((along, size)), _) if along == axis && is_ragged(axis) => {
                Cut::Ragged { extent: extents[axis].clone(), size, piece: size }
            }
            (_, Some((along, size))) if along == axis && is_ragged(axis) => {
                Cut::Ragged { extent: extents[axis].clone(), size, piece: size.min(MIN_ROWS) }
            }
            (Some((along, most)), _) if along == axis => Cut::into_tiles(&extents[axis], most),
            (_, Some((along, most))) if along == axis && tiling.turned.is_some() => {
                Cut::into_tiles(&extents[axis], most)
            }
            (_, Some((along, most))) if along == axis => Cut::evenly(&extents[axis], most),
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

        // Dividing a joined index would keep LLVM from vectorizing the innermost loop.
        let joinable =
            if lanes.is_none() && fold.is_none() { loops.len().saturating_sub(1).max(1) } else { loops.len() };
        let is_enough = |&joined: &usize| product_of(loops[..joined].iter().map(|each| each.tasks)) >= MIN_TASKS;
        let joined = if !is_parallel || self.stage.work().most() < MIN_PARALLEL_WORK {
            0
        } else {
            (0..joinable).find(is_enough).unwrap_or(joinable)
        };
        let (outer, inner) = loops.split_at(joined.min(loops.len()));
        let outer: Vec<Expr> = outer.iter().map(|each| each.extent.clone()).collect();
        let inner: Vec<_> =
            inner.iter().map(|each| (format!("i{}", each.axis), each.extent.clone(), ForKind::Serial)).collect();
        // The last band may be short.
        let is_whole = |each: &TileLoop| cut(each.axis).tiles().as_int().is_some_and(|tiles| tiles % each.step == 0);
        let short = loops.iter().find(|each| each.step > 1 && !is_whole(each));

        let sides =
            [(rows.map(|(axis, _)| axis), ForKind::Unrolled), (lanes.map(|(axis, _)| axis), ForKind::Vectorized)];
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
                let ahead = lanes.zip(streamed.as_ref()).and_then(|((axis, count), load)| {
                    Ahead::of(self.stage, load, &places, &values::with(&first, axis, first[axis].clone() * count))
                });
                let body = self.sized(
                    Tile {
                        first,
                        sides: Vec::new(),
                        ragged: Vec::new(),
                        wraps,
                        ahead,
                        sum_lanes: *sum_lanes,
                        padding: tiling.padding,
                        turned: tiling.turned.clone(),
                    },
                    &sides,
                );
                is_there.map_or(body.clone(), |is_there| emit::when(is_there, body, self.span).into())
            })
        })
    }
}
