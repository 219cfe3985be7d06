//! Cuts a long reduction with few results into parts, so that every thread has some of it.
//!
//! That makes a stage of partial totals, and a second, shorter reduction over those. How it is done depends on the
//! shapes and the target alone, so a result does not change with the number of threads that run it.

use super::{Site, code};
use crate::tir::ir::{Body, Expr};
use crate::tir::rewrite::Rewrite;
use crate::tir::size::Size;
use crate::tir::stage::formula::Axes;
use crate::tir::stage::values::*;
use crate::tir::stage::versions::Case;
use crate::tir::stage::{Fold, Stage};
use crate::tir::substitute::Substitution;

/// Cuts a nest of loops into blocks: each has `size` positions along `axis`, and all those of the axes after it.
pub struct Blocking {
    pub axis: usize,
    pub size: i128,
}

impl Blocking {
    /// Cuts the nest into blocks of at most `most` steps. Blocks that are all equal are preferred.
    pub fn of(extents: &[i128], most: i128) -> Blocking {
        let inside = |axis: usize| product_of(extents[axis + 1..].iter().copied());
        let axis = (0..extents.len()).find(|&axis| inside(axis) <= most).unwrap_or(0);
        let size = most / inside(axis).max(1);
        let even = (size / 2 + 1..=size).rev().take(1 << 12).find(|size| extents[axis] % size == 0);
        Blocking { axis, size: even.unwrap_or(size) }
    }

    /// Cuts a nest whose extents may be open. A block that holds a whole open axis may have any number of steps.
    fn of_sizes(extents: &[Size], most: i128) -> Blocking {
        /// The fewest steps in the known axes that make it worth cutting the open axis before them.
        const MIN_INSIDE: i128 = 64;
        let first_known = extents.iter().rposition(Size::is_open).map_or(0, |open| open + 1);
        let known: Vec<i128> = extents[first_known..].iter().filter_map(Size::known).collect();
        let inside = product_of(known.iter().copied()).max(1);
        match first_known.checked_sub(1).filter(|_| inside <= most) {
            None => {
                let Blocking { axis, size } = Blocking::of(&known, most);
                Blocking { axis: first_known + axis, size }
            }
            Some(open) if inside >= MIN_INSIDE || extents[..open].iter().all(|extent| *extent == 1) => {
                Blocking { axis: open, size: most / inside }
            }
            Some(open) => Blocking { axis: open - 1, size: 1 },
        }
    }
}

/// Gives a position in a whole reduction, from that of a part and that within the part.
type Position<'p> = &'p dyn Fn(&[Expr], &[Expr]) -> Vec<Expr>;

impl Site {
    /// Whether `stage` is a reduction to cut: one with under `count_below` results, of at least `least_length` steps.
    pub(super) fn is_long(&mut self, stage: &Stage, count_below: i128, least_length: i128) -> bool {
        let Some(fold) = stage.fold.as_ref().filter(|fold| fold.merge.is_some() && self.is_whole_device()) else {
            return false;
        };
        let (count, length) = (stage.count(), fold.length());
        let condition = count.at_most(count_below - 1) & length.at_least(least_length);
        // Each version of a kernel adds to the time that it takes to compile. So a part whose sizes are open is not cut
        // again, nor is a reduction with both its count and its length open.
        match self.is_part || count.is_open() && length.is_open() {
            true => condition.known() == Some(true),
            false => self.version.is_for(Case::FewLongSums, condition),
        }
    }

    /// Computes a stage that [`Site::is_long`] has accepted, with a partial total for each `most` steps.
    pub(super) fn in_parts(&mut self, stage: &Stage, most: i128) -> Body {
        let fold = stage.fold.as_ref().expect("only a reduction is long");
        let (merge, over) = (fold.merge.expect("its parts can be merged"), &fold.over.extents);
        let Blocking { axis, size } = Blocking::of_sizes(over, most);
        let (total, whole) = (Expr::var(&fold.total, stage.buffer.span), over[axis].floor_div(size));
        let blocks = with(&over[..=axis], axis, whole.clone());
        let part = |blocks: &[Size], over: &[Size], old: Position| {
            let (axes, over) = (Axes::new("i", &[blocks, &stage.axes.extents].concat()), Axes::new("k", over));
            let buffer = code::temporary("parts", total.dtype, &axes.extents, "global", stage.buffer.span);
            let (at, value) = (axes.indices(), total.clone());
            let fold = fold.along(over.clone(), &old(&at[..blocks.len()], &over.indices()), &stage.axes);
            let mut known: Substitution = stage.axes.set_to(&at[blocks.len()..]).collect();
            Stage::filling(&buffer, axes, value, Some(fold)).map(|expr| known.expr(expr))
        };
        let mut stages = vec![part(&blocks, &with(&over[axis..], 0, size.into()), &|block, step| {
            [&block[..axis], &[block[axis].clone() * size + step[0].clone()], &step[1..]].concat()
        })];
        let (left, own, mut value) = (over[axis].floor_mod(size), stage.axes.indices(), stage.value.clone());
        if left != 0 {
            let first = &whole * size;
            let rest = part(&[], &with(over, axis, left), &|_, step| with(step, axis, step[axis].clone() + &first));
            let both = merge.of(total.clone(), code::load(&rest.buffer, &own));
            value = Substitution::from_iter([(fold.total.clone(), both)]).expr(&value);
            stages.push(rest);
        }
        let over = Axes::new("k", &blocks);
        let term = code::load(&stages[0].buffer, &[over.indices(), own].concat());
        stages.push(Stage { value, fold: Some(Fold { over, term, ..fold.clone() }), ..stage.clone() });
        let was_part = std::mem::replace(&mut self.is_part, true);
        let body = self.inner(stages, std::slice::from_ref(&stage.buffer));
        self.is_part = was_part;
        body
    }
}
