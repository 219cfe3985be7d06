//! A transposition on a CPU. A square of elements is read in whole vectors, and turned in the registers.

use crate::base::dtype::Lanes;
use crate::tir::context::branch_of;
use crate::tir::emit;
use crate::tir::ir::{Access, Body, Buffer, Expr, ExprKind, ForKind};
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::code;
use crate::tir::rules::nest::{Nest, Tile};
use crate::tir::stage::formula::Axes;
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Stage, replace_loads};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;

/// A larger square would not fit the registers.
pub const MAX_SIDE: i128 = 16;

/// The load that runs along `across`, if it is made for every element.
pub fn turned_load(stage: &Stage, across: usize) -> Option<Access> {
    let runs = |load: &Access| stage.address(load).stride(&stage.axes.vars[across]) == Some(1);
    let is_plain = |load: &Access| load.buffer.dtype.is_scalar() && !load.buffer.dtype.is_bool();
    let has_branch = any_part(&stage.value, |part| branch_of(part).is_some());
    stage.loads().into_iter().find(|load| !has_branch && is_plain(load) && runs(load))
}

/// The stage with an axis in two, if it reads a blocked layout along that. The block is then an axis to transpose.
pub fn unblocked(stage: &Stage) -> Option<Stage> {
    let (Axes { vars, extents, .. }, loads) = (&stage.axes, stage.loads());
    let is_cut = |&axis: &usize| loads.iter().any(|load| stage.address(load).stride(&vars[axis]).is_none());
    let block = loads.iter().filter_map(|load| load.buffer.shape.last()?.as_int()).find(|&block| block > 1)?;
    let axis = (0..vars.len().checked_sub(1)?).rfind(is_cut).filter(|&axis| extents[axis].floor_mod(block) == 0)?;
    let parts = [extents[axis].floor_div(block), block.into()];
    let axes = Axes::new("i", &[&extents[..axis], &parts, &extents[axis + 1..]].concat());
    let mut old = axes.indices();
    old[axis] = old[axis].clone() * block + old.remove(axis + 1);
    Some(stage.along(axes, &old))
}

impl Nest<'_> {
    /// The code for a tile that reads `load` along its first side and is stored along its second, if it is a square.
    pub fn square(&self, tile: &Tile, load: &Access) -> Option<Body> {
        let &[(across, side, _), (along, lanes, _)] = &tile.sides[..] else { return None };
        (side == lanes && side >= 4 && side.count_ones() == 1).then_some(())?;
        let (span, dtype) = (self.span, load.buffer.dtype);
        let squares =
            Vec::from_iter((0..=side.ilog2()).map(|_| emit::buffer("square", dtype, int(side * side), "local", span)));
        let read = self.repeat("row", int(side), ForKind::Unrolled, |row| {
            self.repeat("lane", int(side), ForKind::Vectorized, |lane| {
                let at = values::with(&tile.first, across, tile.first[across].clone() + lane.clone());
                let at = values::with(&at, along, tile.first[along].clone() + row.clone());
                let mut known: Substitution = self.stage.axes.set_to(&at).collect();
                code::store(&squares[0], &[row * side + lane], known.expr(&emit::load(load.clone(), span)))
            })
        });
        let wide = Lanes { count: side as u16, scalable: false };
        let vector = |square: &Buffer, row: Expr| {
            let ramp = ExprKind::Ramp { base: row * side, stride: int(1) };
            emit::element(square, Expr::new(ramp, int(0).dtype.with_lanes(wide), span))
        };
        // Putting the even elements before the odd ones rotates the bits of a position. Half a turn swaps row and column.
        let steps = squares.windows(2).flat_map(|pair| [(pair, 0), (pair, 1)]).map(|(pair, odd)| {
            self.repeat("row", int(side / 2), ForKind::Unrolled, |row| {
                let rows = [0, 1].map(|next| ExprKind::Load(vector(&pair[0], row.clone() * 2 + next)));
                let vectors = rows.map(|row| Expr::new(row, dtype.with_lanes(wide), span)).into();
                let indices = (0..side).map(|lane| int(2 * lane + odd)).collect();
                let value = Expr::new(ExprKind::Shuffle { vectors, indices }, dtype.with_lanes(wide), span);
                emit::store(vector(&pair[1], row + odd * side / 2), value, span).into()
            })
        });
        let write = self.each(tile, &|at, slot| {
            let mut known: Substitution = self.stage.axes.set_to(at).collect();
            let element = code::load(&squares[squares.len() - 1], std::slice::from_ref(slot));
            let turned = |own: &Access| (own == load).then(|| element.clone());
            code::finish(self.stage, |expr| known.expr(&replace_loads(expr, &turned)))
        });
        Some(code::join(squares.iter().map(code::declared).chain([read]).chain(steps).chain([write])))
    }
}
