//! Fetches the next panel of a weight while the tiles of this one are computed.
//!
//! A network's weights do not fit the caches. Without this, the first tile of each panel waits for all of it to come
//! from memory, and the memory is idle during the other tiles.

use crate::base::Span;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::stage::Stage;
use crate::tir::stage::values::{self, int};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

const LINE_BYTES: i128 = 64;
/// With more tiles to a panel than this, the wait is too small a share of the time to matter.
const MAX_TILES: i128 = 32;
/// Of an open number of tiles, the first this many share the fetching. The others ask again for what is already there.
const OPEN_TILES: i128 = 4;

/// One tile's share of the next panel.
#[derive(Clone)]
pub struct Ahead {
    buffer: Buffer,
    /// The position of the share's first element.
    start: Expr,
    /// How many elements each step of the sum fetches, and the extents of the steps.
    per_step: i128,
    over: Vec<Expr>,
}

impl Ahead {
    /// `load` is that of the weight. `loops` are those around the tile, each with its axis, its extent and its variable. `first` is an element of the
    /// stage that has the tile's panel.
    pub fn of(stage: &Stage, load: &Access, loops: &[(usize, Expr, Expr)], first: &[Expr]) -> Option<Ahead> {
        let (buffer, fold) = (load.buffer.clone(), stage.fold.as_ref()?);
        let over = values::exprs(&fold.over.extents);
        let chooses_panel =
            |axis: usize| load.indices.iter().any(|index| uses_var(index, |var| *var == stage.axes.vars[axis]));
        let inner = &loops[loops.iter().rposition(|(axis, ..)| chooses_panel(*axis))? + 1..];
        let (extents, numbers): (Vec<Expr>, Vec<Expr>) =
            inner.iter().map(|(_, extent, number)| (extent.clone(), number.clone())).unzip();
        let count = |sizes: &[Expr]| crate::tir::build::product(sizes).as_int();
        let number = values::flatten(&numbers, &extents);
        let (tiles, number) = match count(&extents) {
            Some(tiles) => (Some(tiles).filter(|tiles| (2..=MAX_TILES).contains(tiles))?, number),
            None => (OPEN_TILES, values::index(BinOp::Min, &number, OPEN_TILES - 1)),
        };
        let (steps, lanes) = (count(&over)?, buffer.shape.last()?.as_int()?);
        // Past the end of a weight this large, a position could overflow.
        count(&buffer.shape).filter(|&elements| elements < 1 << 28)?;

        let zeros = vec![int(0); over.len()];
        let mut known: Substitution = stage.axes.set_to(first).chain(fold.over.set_to(&zeros)).collect();
        let panel =
            values::flatten(&load.indices.iter().map(|index| known.expr(index)).collect::<Vec<_>>(), &buffer.shape);
        let per_step = (lanes + tiles - 1) / tiles;
        let start = panel + steps * lanes + number * (steps * per_step);
        Some(Ahead { buffer, start, per_step, over })
    }

    /// The hints for the step at `position`.
    pub fn hints(&self, position: &[Expr], span: Span) -> Vec<Stmt> {
        let (first, line) = (
            self.start.clone() + values::flatten(position, &self.over) * self.per_step,
            LINE_BYTES / self.buffer.dtype.bytes(),
        );
        let hint = |skipped: i128| {
            // The last index counts on through the other dimensions.
            let indices = values::with(
                &vec![int(0); self.buffer.shape.len()],
                self.buffer.shape.len() - 1,
                first.clone() + skipped,
            );
            Stmt::new(
                StmtKind::Prefetch(Region {
                    buffer: self.buffer.clone(),
                    ranges: indices.into_iter().map(Range::point).collect(),
                    span,
                }),
                span,
            )
        };
        (0..self.per_step).step_by(line.max(1) as usize).map(hint).collect()
    }
}
