//! A transposed convolution with no multiplication by the zeros between the data's elements.
//!
//! Positions that are a stride apart use the same taps, so each such phase is an ordinary convolution.

use super::LoweringJob;
use super::matmul::operand;
use super::movement::padded;
use crate::relay::ops::conv::Geometry;
use crate::relay::ops::window::Window;
use crate::relay::ty::Size;
use crate::tir::ir::BinOp;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

/// The result in the plain layout, if the strides divide the kernel and the sizes of an image are known.
pub fn lower(
    job: &mut LoweringJob,
    geometry: &Geometry,
    [data, weight]: [&Formula; 2],
    result: &[Size],
) -> Option<Formula> {
    let (windows, is_known) =
        (&geometry.windows, data.shape()[1..].iter().chain(&result[1..]).all(|size| !size.is_open()));
    let taps = |(window, size): (&Window, &Size)| {
        size.known().filter(|size| window.dilation == 1 && size % window.stride == 0).map(|size| size / window.stride)
    };
    let taps = windows.iter().zip(&weight.shape()[2..]).map(taps).collect::<Option<Vec<i128>>>()?;
    (geometry.transposed && is_known && windows.iter().any(|window| window.stride > 1)).then_some(())?;
    let (sides, groups) = (0..windows.len(), i128::from(geometry.groups));
    let (inputs, outputs) = (weight.shape()[0].floor_div(groups), weight.shape()[1].clone());
    // A position, with its padding, is a number of whole strides and a phase.
    let skipped = |side: usize| windows[side].before.div_euclid(windows[side].stride);
    let strides =
        |side: usize| (&result[2 + side] + windows[side].before).ceil_div(windows[side].stride) - skipped(side);
    let shape =
        [&data.shape()[..2], &Vec::from_iter(sides.clone().map(|side| strides(side) + (taps[side] - 1)))].concat();
    let before = Vec::from_iter([0, 0].into_iter().chain(sides.clone().map(|side| taps[side] - 1 - skipped(side))));
    let data = job.stages.stored("padded", &padded(data, &shape, &before, number(0.0, data.dtype())));
    let (data, weight) = (operand(&data, job.dtype), operand(weight, job.dtype));

    let phases = windows.iter().map(|window| Size::from(window.stride));
    let shape = [result[0].clone(), groups.into()]
        .into_iter()
        .chain(sides.clone().map(strides))
        .chain(phases)
        .chain([outputs.clone()]);
    let over = Vec::from_iter([inputs.clone()].into_iter().chain(taps.iter().map(|&count| count.into())));
    let sums =
        job.stages.reduce((&Vec::from_iter(shape), &over), (BinOp::Add, number(0.0, data.dtype())), |at, step| {
            let (input, output) = (at[1].clone() * &inputs + step[0].clone(), at[at.len() - 1].clone());
            let places = sides.clone().map(|side| at[2 + side].clone() + step[1 + side].clone());
            let tap = |side: usize| {
                (int(taps[side] - 1) - step[1 + side].clone()) * windows[side].stride
                    + at[2 + windows.len() + side].clone()
            };
            let value = data.at(&Vec::from_iter([at[0].clone(), input.clone()].into_iter().chain(places)));
            apply(
                BinOp::Mul,
                value,
                weight.at(&Vec::from_iter([input, output].into_iter().chain(sides.clone().map(tap)))),
            )
        });
    Some(Formula::new(result, |at| {
        let position = |side: usize| at[2 + side].clone() + windows[side].before;
        let strides = sides.clone().map(|side| quotient(&position(side), windows[side].stride) - skipped(side));
        let phases = sides.clone().map(|side| remainder(&position(side), windows[side].stride));
        let outer = [at[0].clone(), quotient(&at[1], &outputs)].into_iter();
        sums.at(&Vec::from_iter(outer.chain(strides).chain(phases).chain([remainder(&at[1], &outputs)])))
    }))
}
