//! How an axis is cut into tiles, and the code for a tile of each size.

use super::code::{blocks_of, when};
use super::nest::{Nest, Tile};
use crate::tir::ir::*;
use crate::tir::size::Size;
use crate::tir::stage::values::{self, int};

#[derive(Clone)]
pub enum Cut {
    /// Into `count` tiles of `size`, and then `rest` tiles of `rest_size`.
    Known { count: i128, size: i128, rest: i128, rest_size: i128 },
    /// Into as many tiles of the first of `sizes` as fit. What is left counts as one more tile, and is computed in
    /// pieces of the other sizes, which fall to 1.
    Open { extent: Size, sizes: Vec<i128> },
    /// The same, but all the pieces have one size, so the last may reach past the extent.
    Ragged { extent: Size, size: i128, piece: i128 },
}

impl Cut {
    /// Whole tiles, and one for what is left.
    pub fn into_tiles(extent: &Size, size: i128) -> Cut {
        let Some(extent) = extent.known() else { return Cut::open(extent, [size, size / 4]) };
        let size = size.min(extent);
        Cut::Known { count: extent / size, size, rest: (extent % size).min(1), rest_size: extent % size }
    }

    /// The fewest tiles, as near one size as they can be: a short tile cannot hide the latency of its additions.
    pub fn evenly(extent: &Size, most: i128) -> Cut {
        let Some(known) = extent.known() else { return Cut::open(extent, [most, most / 2, most / 4]) };
        let tiles = (known + most - 1) / most;
        match known % tiles {
            0 => Cut::into_tiles(extent, known / tiles),
            count => Cut::Known { count, size: known / tiles + 1, rest: tiles - count, rest_size: known / tiles },
        }
    }

    fn open(extent: &Size, sizes: impl IntoIterator<Item = i128>) -> Cut {
        Cut::Open { extent: extent.clone(), sizes: sizes.into_iter().filter(|&size| size > 1).chain([1]).collect() }
    }

    /// The size of the largest tile.
    pub fn size(&self) -> i128 {
        match self {
            Cut::Known { size, .. } | Cut::Ragged { size, .. } => *size,
            Cut::Open { sizes, .. } => sizes[0],
        }
    }

    /// How many tiles there are.
    pub fn tiles(&self) -> Expr {
        match self {
            Cut::Known { count, rest, .. } => int(count + rest),
            Cut::Open { extent, .. } | Cut::Ragged { extent, .. } => blocks_of(&extent.expr(), self.size()),
        }
    }

    /// How many tiles there are if an open extent turns out to be `extent`.
    pub fn tiles_for(&self, extent: i128) -> i128 {
        self.tiles().as_int().unwrap_or((extent + self.size() - 1) / self.size())
    }
}

impl Nest<'_> {
    /// The code for a tile of each size. Along the axes in `sides`, `tile` has its number in place of its position.
    pub fn sized(&self, tile: Tile, sides: &[(usize, Cut, ForKind)]) -> Body {
        let Some(((axis, cut, kind), others)) = sides.split_first() else { return self.tile(&tile) };
        let number = &tile.first[*axis];
        let at = |first: Expr, size: i128| {
            let sides = tile.sides.iter().cloned().chain([(*axis, size, kind.clone())]).collect();
            Tile { first: values::with(&tile.first, *axis, first), sides, ..tile.clone() }
        };
        let version = |first: Expr, size: i128| self.sized(at(first, size), others);
        let then = version(number.clone() * cut.size(), cut.size());
        let (count, otherwise) = match cut {
            Cut::Known { rest: 0, .. } => return then,
            Cut::Open { sizes, .. } if sizes.len() == 1 => return then,
            &Cut::Known { count, size, rest, rest_size } => {
                let later = if rest == 1 { int(0) } else { (number.clone() - count) * rest_size };
                (int(count), version(later + count * size, rest_size))
            }
            Cut::Open { extent, sizes } => {
                let (count, mut stmts) = (values::quotient(&extent.expr(), sizes[0]), Vec::new());
                let (mut first, mut left) = (count.clone() * sizes[0], values::remainder(&extent.expr(), sizes[0]));
                for &size in &sizes[1..] {
                    let pieces = values::quotient(&left, size);
                    let piece = |piece: Expr| version(first.clone() + piece * size, size);
                    stmts.extend(self.repeat("piece", pieces.clone(), ForKind::Serial, piece).iter().cloned());
                    (first, left) = (first + pieces * size, values::remainder(&left, size));
                }
                (count, stmts.into_iter().collect())
            }
            &Cut::Ragged { ref extent, size, piece } => {
                let count = values::quotient(&extent.expr(), size);
                // With a test in place of an open count of pieces, each access can be proved to be in bounds.
                let pieces = if piece == size { 1 } else { (size - 2) / piece + 1 };
                let rest = self.repeat("piece", int(pieces), ForKind::Serial, |number| {
                    let first = count.clone() * size + number * piece;
                    let (is_there, mut tile) = (values::index(BinOp::Lt, &first, extent), at(first, piece));
                    tile.ragged.push(*axis);
                    when(is_there, self.sized(tile, others), self.span)
                });
                (count, rest)
            }
        };
        let condition = crate::tir::build::binary(BinOp::Lt, number.clone(), count);
        Stmt::new(StmtKind::If { condition, then, otherwise: Some(otherwise) }, self.span).into()
    }
}
