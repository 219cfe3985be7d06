//! Gives a stage its loops: tiles in registers and parallel loops on a CPU, and threads on a GPU.

use super::stages::{Stage, Tiling};
use super::values::{self, int};
use crate::base::{DType, Span, Target};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;

/// The most rows of a tile. With 16 lanes, 6 rows take 12 of AVX2's 16 registers, and the operands take 3.
const ROWS: i128 = 6;
/// Less work than this is done before another thread could start.
const MIN_PARALLEL_WORK: i128 = 1 << 15;
/// Loops are joined into the parallel one until it has this many iterations.
const MIN_TASKS: i128 = 48;
const THREADS: i128 = 256;
/// How many elements a thread computes, if they share an operand and enough threads are left to fill a GPU.
const ROWS_IN_THREAD: i128 = 4;
const MIN_THREADS: i128 = 4096;

/// The statements that give a temporary its memory.
pub fn declare(buffer: &Buffer) -> [Stmt; 2] {
    let count = int(buffer.shape.iter().filter_map(Expr::as_int).product::<i128>().max(1));
    let (var, dtype) = (buffer.data.clone(), buffer.dtype.stored());
    let node = Allocate { var, dtype, extents: vec![count], condition: Expr::bool(true), annotations: Attrs::new() };
    [StmtKind::Allocate(node), StmtKind::DeclBuffer(buffer.clone())].map(|kind| Stmt::new(kind, buffer.span))
}

pub fn nest(stage: &Stage, target: &Target) -> Body {
    let nest = Nest { stage, span: stage.buffer.span };
    match stage.axes.extents.iter().product() {
        0 => Body::default(),
        count if target.device().is_gpu() => nest.threads(
            count,
            target.number("max_num_threads").map_or(THREADS, |most| i128::from(most).clamp(1, THREADS)),
        ),
        count => nest.loops(count),
    }
}

/// How one axis is cut: into `count` tiles of `size`, and then `rest` tiles of `rest_size`.
#[derive(Clone, Copy)]
struct Cut {
    count: i128,
    size: i128,
    rest: i128,
    rest_size: i128,
}

impl Cut {
    /// Whole tiles, and one for what is left.
    fn into_tiles(extent: i128, size: i128) -> Cut {
        let size = size.min(extent);
        Cut { count: extent / size, size, rest: (extent % size).min(1), rest_size: extent % size }
    }

    /// The fewest tiles, as near one size as they can be: a short tile cannot hide the latency of its additions.
    fn evenly(extent: i128, most: i128) -> Cut {
        let tiles = (extent + most - 1) / most;
        match extent % tiles {
            0 => Cut::into_tiles(extent, extent / tiles),
            count => Cut { count, size: extent / tiles + 1, rest: tiles - count, rest_size: extent / tiles },
        }
    }
}

/// The elements that are computed together.
#[derive(Clone)]
struct Tile {
    first: Vec<Expr>,
    /// Each axis along which it has several, with how many and the kind of their loop. Lanes come last.
    sides: Vec<(usize, i128, ForKind)>,
}

struct Nest<'n> {
    stage: &'n Stage,
    span: Span,
}

impl Nest<'_> {
    fn repeat(&self, name: &str, extent: i128, kind: ForKind, body: impl FnOnce(Expr) -> Body) -> Body {
        if extent == 1 && !matches!(kind, ForKind::Thread(_)) {
            return body(int(0));
        }
        let var = Var::new(name, Type::Prim(DType::INT32), self.span);
        let (body, range) = (body(Expr::var(&var, self.span)), Range::from_extent(int(extent)));
        Stmt::new(StmtKind::For(For { var, range, kind, annotations: Attrs::new(), body }), self.span).into()
    }

    /// Loops in one another. `body` is given `outer` and then their variables.
    fn grid(&self, loops: &[(String, i128, ForKind)], outer: &[Expr], body: &dyn Fn(&[Expr]) -> Body) -> Body {
        let Some(((name, extent, kind), inner)) = loops.split_first() else { return body(outer) };
        self.repeat(name, *extent, kind.clone(), |index| self.grid(inner, &[outer, &[index]].concat(), body))
    }

    fn threads(&self, count: i128, most: i128) -> Body {
        let Stage { axes, tiling, .. } = self.stage;
        let is_worth =
            |&axis: &usize| axes.extents[axis] % ROWS_IN_THREAD == 0 && count / ROWS_IN_THREAD >= MIN_THREADS;
        let rows = tiling.rows.filter(is_worth);
        let size = |axis: usize| if Some(axis) == rows { ROWS_IN_THREAD } else { 1 };
        let tiles: Vec<i128> = axes.extents.iter().enumerate().map(|(axis, extent)| extent / size(axis)).collect();
        let count: i128 = tiles.iter().product();
        let threads = count.min(most);
        let blocks = (count + threads - 1) / threads;
        self.repeat("block", blocks, ForKind::Thread("blockIdx.x".into()), |block| {
            self.repeat("thread", threads, ForKind::Thread("threadIdx.x".into()), |thread| {
                let position = block * threads + thread;
                let first = values::unflatten(&position, &tiles).into_iter().zip(0..).map(|(at, axis)| at * size(axis));
                let sides = rows.map(|axis| (axis, ROWS_IN_THREAD, ForKind::Unrolled)).into_iter().collect();
                let body = self.tile(&Tile { first: first.collect(), sides });
                match blocks * threads == count {
                    true => body,
                    false => emit::when(values::index(BinOp::Lt, &position, count), body, self.span).into(),
                }
            })
        })
    }

    fn loops(&self, count: i128) -> Body {
        let Stage { axes, fold, tiling: Tiling { lanes, rows, order }, .. } = self.stage;
        let extents = &axes.extents;
        // LLVM finds the vectors in a long innermost loop by itself, but would unroll a block of channels.
        let block = extents.len().checked_sub(1).filter(|&last| fold.is_none() && matches!(extents[last], 4 | 8 | 16));
        let lanes = lanes.or(block.map(|last| (last, Tiling::LANES)));
        let cut = |axis: usize| match lanes {
            Some((along, most)) if along == axis => Cut::into_tiles(extents[axis], most),
            _ if *rows == Some(axis) => Cut::evenly(extents[axis], ROWS),
            _ => Cut::into_tiles(extents[axis], 1),
        };
        let mut order = order.clone().unwrap_or_else(|| (0..extents.len()).collect());
        let tiles = |axis: &usize| cut(*axis).count + cut(*axis).rest;
        order.retain(|axis| tiles(axis) > 1);

        let work = fold.iter().flat_map(|fold| &fold.over.extents).fold(count, |work, extent| work * extent);
        // Dividing a joined index would keep LLVM from vectorizing the innermost loop.
        let joinable =
            if lanes.is_none() && fold.is_none() { order.len().saturating_sub(1).max(1) } else { order.len() };
        let is_enough = |&joined: &usize| order[..joined].iter().map(tiles).product::<i128>() >= MIN_TASKS;
        let joined = if work < MIN_PARALLEL_WORK { 0 } else { (0..joinable).find(is_enough).unwrap_or(joinable) };
        let (outer, inner) = order.split_at(joined.min(order.len()));
        let outer: Vec<i128> = outer.iter().map(tiles).collect();
        let inner: Vec<_> = inner.iter().map(|axis| (format!("i{axis}"), tiles(axis), ForKind::Serial)).collect();

        let sides = [(*rows, ForKind::Unrolled), (lanes.map(|(axis, _)| axis), ForKind::Vectorized)];
        let sides: Vec<_> = sides.into_iter().filter_map(|(axis, kind)| Some((axis?, cut(axis?), kind))).collect();
        self.repeat("task", outer.iter().product(), ForKind::Parallel, |task| {
            self.grid(&inner, &values::unflatten(&task, &outer), &|numbers| {
                let mut first = vec![int(0); extents.len()];
                order.iter().zip(numbers).for_each(|(&axis, number)| first[axis] = number.clone());
                self.sized(Tile { first, sides: Vec::new() }, &sides)
            })
        })
    }

    /// The code for a tile of each size. Along the axes in `sides`, `tile` has its number in place of its position.
    fn sized(&self, tile: Tile, sides: &[(usize, Cut, ForKind)]) -> Body {
        let Some(((axis, cut, kind), others)) = sides.split_first() else { return self.tile(&tile) };
        let number = &tile.first[*axis];
        let version = |first: Expr, size: i128| {
            let sides = tile.sides.iter().cloned().chain([(*axis, size, kind.clone())]).collect();
            self.sized(Tile { first: values::with(&tile.first, *axis, first), sides }, others)
        };
        let then = version(number.clone() * cut.size, cut.size);
        if cut.rest == 0 {
            return then;
        }
        let later = if cut.rest == 1 { int(0) } else { (number.clone() - cut.count) * cut.rest_size };
        let otherwise = Some(version(later + cut.count * cut.size, cut.rest_size));
        Stmt::new(StmtKind::If { condition: values::index(BinOp::Lt, number, cut.count), then, otherwise }, self.span)
            .into()
    }

    fn tile(&self, tile: &Tile) -> Body {
        let Stage { buffer, axes, value, fold, .. } = self.stage;
        let access =
            |buffer: &Buffer, at: &[Expr]| Access { buffer: buffer.clone(), indices: at.into(), predicate: None };
        let sizes: Vec<i128> = tile.sides.iter().map(|side| side.1).collect();
        let totals = fold.as_ref().map(|fold| {
            (fold, emit::buffer("total", fold.total.dtype().stored(), int(sizes.iter().product()), "local", self.span))
        });
        let loops: Vec<_> =
            tile.sides.iter().map(|(axis, size, kind)| (format!("j{axis}"), *size, kind.clone())).collect();
        // Stores `value` for each element of the tile: in its total, or at last in the stage's buffer.
        let each = |value: &Expr, position: &[Expr], is_last: bool| {
            self.grid(&loops, &[], &|offsets| {
                let mut at = tile.first.clone();
                tile.sides
                    .iter()
                    .zip(offsets)
                    .for_each(|(side, offset)| at[side.0] = at[side.0].clone() + offset.clone());
                let (mut known, mut place): (Substitution, _) = (axes.set_to(&at).collect(), access(buffer, &at));
                if let Some((fold, totals)) = &totals {
                    let total = access(totals, &[values::flatten(offsets, &sizes)]);
                    known.insert(
                        fold.total.clone(),
                        values::cast(emit::load(total.clone(), self.span), fold.total.dtype()),
                    );
                    fold.over.set_to(position).for_each(|(var, index)| known.insert(var, index));
                    place = if is_last { place } else { total };
                }
                let value = values::cast(known.expr(value), place.buffer.dtype);
                emit::store(place, value, self.span).into()
            })
        };
        let Some((fold, totals)) = &totals else { return each(value, &[], true) };
        let steps = fold.over.vars.iter().zip(&fold.over.extents);
        let steps: Vec<_> = steps.map(|(var, &extent)| (var.name.to_string(), extent, ForKind::Serial)).collect();
        let parts = [
            each(&fold.start, &[], false),
            self.grid(&steps, &[], &|at| each(&fold.step, at, false)),
            each(value, &[], true),
        ];
        declare(totals).into_iter().chain(parts.iter().flat_map(|part| part.iter().cloned())).collect()
    }
}
