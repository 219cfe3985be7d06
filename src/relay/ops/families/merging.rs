//! Sorts with a thread for each element, for a GPU that has too few lines to give each thread one.
//!
//! Each pass merges pairs of sorted runs. An element of the result finds its source by a binary search.

use super::prelude::*;
use crate::relay::ops::stages::Stages;
use crate::tir::builtins::Intrinsic;
use crate::tir::rules::heap::{entry, is_less, position_in};
use values::{against, apply, clamp, index, int, select, with};

/// The positions along `axis` of `keys`, in their order. That axis has the known size `length`.
pub fn order(stages: &mut Stages, keys: &Formula, axis: usize, length: i128) -> Formula {
    let passes = (2 * length - 1).ilog2();
    let (shape, greatest) =
        (with(keys.shape(), axis, (1 << passes).into()), values::far_end(BinOp::Min, keys.dtype(), true));
    let padded = |at: &[Expr]| values::branch(index(BinOp::Lt, &at[axis], length), keys.at(at), greatest.clone());
    let word = |number: usize| Formula::new(&shape, |at| entry(padded(at), at[axis].clone()).swap_remove(number));
    let mut words = Vec::from_iter((0..usize::from(keys.dtype().bits / 32)).map(word));
    for pass in 0..passes {
        words = words.iter().map(|word| stages.stored("runs", word)).collect();
        let width: i128 = 1 << pass;
        // The place of element `offset` of the left or the right run, in the pair that `at` is in.
        let place = |at: &[Expr], side: i128, offset: Expr| {
            with(
                at,
                axis,
                values::quotient(&at[axis], 2 * width) * (2 * width) + side * width + clamp(&offset, 0, width - 1),
            )
        };
        let is_left_first = |at: &[Expr], left: Expr, right: Expr| {
            let [left, right] = [place(at, 0, left), place(at, 1, right)]
                .map(|from| Vec::from_iter(words.iter().map(|word| word.at(&from))));
            is_less(&left, &right)
        };
        let earlier = |at: &[Expr]| values::remainder(&at[axis], 2 * width);
        // How many of the elements ahead of this one come from the left run.
        let from_left = stages.fold((&shape, DType::INT32), &[i128::from(pass + 1).into()], |at, step, found| {
            let more = found.clone() + values::call(Intrinsic::ShiftRight, vec![int(width), step[0].clone()]);
            let fits = apply(BinOp::Le, more.clone(), index(BinOp::Min, &earlier(at), width));
            let is_ahead = values::all([fits, is_left_first(at, more.clone() - 1, earlier(at) - more.clone())]);
            [index(BinOp::Max, &(earlier(at) - width), 0), select(is_ahead, more, found)]
        });
        let merged = |word: &Formula| {
            Formula::new(&shape, |at| {
                let (left, right) = (from_left.at(at), earlier(at) - from_left.at(at));
                let has = |offset: &Expr| index(BinOp::Lt, offset, width);
                let beats = apply(
                    BinOp::Or,
                    against(BinOp::Eq, has(&right), 0.0),
                    is_left_first(at, left.clone(), right.clone()),
                );
                select(values::all([has(&left), beats]), word.at(&place(at, 0, left)), word.at(&place(at, 1, right)))
            })
        };
        words = words.iter().map(merged).collect();
    }
    let last = stages.stored("runs", &words[words.len() - 1]);
    Formula::new(keys.shape(), |at| position_in(last.at(at)))
}
