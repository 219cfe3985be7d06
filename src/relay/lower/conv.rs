//! Convolutions, in any layout. They are written for the plain one, and the indices simplify to the real one.

use super::LoweringJob;
use super::matmul::operand;
use super::movement::{padded, relaid, whole_index, whole_size};
use super::stages::Stages;
use crate::relay::ops::call::Result;
use crate::relay::ops::conv::{Conv, Geometry};
use crate::relay::ops::layout::Layout;
use crate::relay::ops::window::Window;
use crate::relay::ty::{Condition, Dim, Size};
use crate::tir::ir::{BinOp, Expr};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

fn ends_in(layout: &Layout, name: char) -> bool {
    layout.axes.last().is_some_and(|axis| axis.name == name)
}

/// Stores a tensor in `layout`, and gives a formula that reads it back in the `plain` layout.
fn stored_as(stages: &mut Stages, name: &str, tensor: &Formula, plain: &Layout, layout: &Layout) -> Formula {
    let whole = relaid(&stages.stored(name, &relaid(tensor, plain, layout)), layout, plain);
    Formula::new(tensor.shape(), |at| whole.at(at))
}

/// A convolution in the plain layouts, with no padding left to add.
struct PlainConv {
    data: Formula,
    weight: Formula,
    windows: Vec<Window>,
}

impl PlainConv {
    fn forward(geometry: &Geometry, data: Formula, weight: Formula) -> PlainConv {
        let sides =
            || [(0, 0); 2].into_iter().chain(geometry.windows.iter().map(|window| (window.before, window.after)));
        let shape: Vec<Size> =
            data.shape().iter().zip(sides()).map(|(size, (before, after))| size + (before + after)).collect();
        let before: Vec<i128> = sides().map(|(before, _)| before).collect();
        PlainConv {
            data: padded(&data, &shape, &before, number(0.0, data.dtype())),
            weight,
            windows: geometry.windows.clone(),
        }
    }

    /// Rewrites a transposed convolution as an ordinary one of stride 1, with zeros between the data's elements and
    /// the weight reversed.
    fn transposed(geometry: &Geometry, data: &Formula, weight: &Formula, result: &[Size]) -> PlainConv {
        let (windows, taps) = (&geometry.windows, &weight.shape()[2..]);
        let overhang = |side: usize| windows[side].reach(&taps[side]) - 1;
        let sizes: Vec<Size> = (0..taps.len()).map(|side| &result[2 + side] + overhang(side)).collect();
        let spread = Formula::new(&[&data.shape()[..2], &sizes].concat(), |at| {
            let (mut source, mut conditions) = (at.to_vec(), Vec::new());
            for (side, window) in windows.iter().enumerate() {
                let distance = at[2 + side].clone() + &(Size::from(window.before) - overhang(side));
                source[2 + side] = quotient(&distance, window.stride);
                conditions.push(index(BinOp::Eq, &remainder(&distance, window.stride), 0));
                conditions.push(is_within(&source[2 + side], &data.shape()[2 + side]));
            }
            branch(all(conditions), data.at(&source), number(0.0, data.dtype()))
        });
        let (inputs, outputs) = (weight.shape()[0].floor_div(i128::from(geometry.groups)), &weight.shape()[1]);
        let reversed = Formula::new(&[&[result[1].clone(), inputs.clone()], taps].concat(), |at| {
            let channels = [quotient(&at[0], outputs) * &inputs + at[1].clone(), remainder(&at[0], outputs)];
            let taps = at[2..].iter().zip(taps).map(|(tap, size)| (size - 1).expr() - tap.clone());
            weight.at(&channels.into_iter().chain(taps).collect::<Vec<_>>())
        });
        PlainConv {
            data: spread,
            weight: reversed,
            windows: windows.iter().map(|&window| Window { stride: 1, ..window }).collect(),
        }
    }
}

pub fn lower(job: &mut LoweringJob, member: Conv) -> Result<Formula> {
    let geometry = member.geometry(&job.call)?;
    let plain_data = &geometry.plain_data;
    let sizes = |dims: Vec<Dim>| dims.iter().filter_map(Dim::size).collect::<Vec<Size>>();
    let result = sizes(geometry.out_shape(&job.call)?);
    if job.inputs.iter().any(Formula::is_empty) {
        return Ok(job.zeros());
    }
    if let Some(result) = super::winograd::lower(job, &geometry) {
        return Ok(result);
    }
    let data = relaid(&job.stages.stored("data", &job.inputs[0]), &geometry.data, plain_data);
    let weight = relaid(&job.stages.stored("weight", &job.inputs[1]), &geometry.kernel, &geometry.plain_kernel);
    let plain_weight = sizes(geometry.plain_weight_shape(&job.call)?);
    let weight = if weight.shape() == plain_weight { weight } else { weight.reshaped(&plain_weight) };
    // An image with no elements gives zeros, even where its padding meets a weight that is infinite.
    let padded_sides = geometry
        .windows
        .iter()
        .zip(&data.shape()[2..])
        .filter(|(window, _)| geometry.transposed || window.before + window.after > 0);
    let is_all_padding = Condition::is_empty(&padded_sides.map(|(_, size)| size.clone()).collect::<Vec<_>>());
    for (side, window) in geometry.windows.iter().enumerate() {
        let reach = window.reach(&weight.shape()[2 + side]);
        job.limit_index(&data.shape()[2 + side] + &result[2 + side] + window.before + window.after + reach)?;
    }
    if let Some(sums) = super::conv_phases::lower(job, &geometry, [&data, &weight], &result) {
        return Ok(relaid(&sums.cast(job.dtype), plain_data, &geometry.out));
    }
    let PlainConv { mut data, weight, windows } = match geometry.transposed {
        true => PlainConv::transposed(&geometry, &data, &weight, &result),
        false => PlainConv::forward(&geometry, data, weight),
    };

    // A partial block is filled with zeros afterwards.
    let is_whole = plain_data
        .axes
        .iter()
        .zip(&result)
        .all(|(axis, size)| whole_size(&geometry.out, &job.shape, axis.name) == *size);
    let (out, shape) = if is_whole { (&geometry.out, &job.shape) } else { (plain_data, &result) };
    let (inputs, outputs) = (weight.shape()[1].clone(), result[1].floor_div(i128::from(geometry.groups)));
    if geometry.transposed || windows.iter().any(|window| window.before + window.after > 0) {
        data = stored_as(job.stages, "padded", &data, plain_data, &geometry.data);
    }
    // With an axis for the groups, each is a product of matrices of its own.
    let channels = out.position('C').filter(|_| geometry.groups > 1 && outputs != 1 && out.block('C').is_none());
    let mut grouped = shape.clone();
    channels
        .into_iter()
        .for_each(|axis| _ = grouped.splice(axis..=axis, [i128::from(geometry.groups).into(), outputs.clone()]));

    // The channels that lie together in the data are the innermost steps.
    let (blocks, block) = match geometry.data.block('C').map(i128::from) {
        None if ends_in(&geometry.data, 'C') => (1.into(), inputs.clone()),
        Some(block) if ends_in(&geometry.data, 'C') && inputs.floor_mod(block) == 0 => {
            (inputs.floor_div(block), block.into())
        }
        _ => (inputs.clone(), 1.into()),
    };
    let over = [&[blocks], &weight.shape()[2..], std::slice::from_ref(&block)].concat();
    let (data, weight) = (operand(&data, job.dtype), operand(&weight, job.dtype));
    let term = |at: &[Expr], step: &[Expr]| {
        let (mut at, group) = (at.to_vec(), channels.map(|axis| at[axis].clone()));
        channels.into_iter().for_each(|axis| at[axis] = at.remove(axis) * &outputs + at[axis].clone());
        let at: Vec<Expr> = plain_data.axes.iter().map(|axis| whole_index(out, &at, axis.name)).collect();
        let (input, taps) = (step[0].clone() * &block + step[over.len() - 1].clone(), &step[1..over.len() - 1]);
        let group = group.unwrap_or_else(|| if geometry.groups == 1 { int(0) } else { quotient(&at[1], &outputs) });
        let mut source = vec![at[0].clone(), group * &inputs + input.clone()];
        for ((window, position), tap) in windows.iter().zip(&at[2..]).zip(taps) {
            source.push(position.clone() * window.stride + tap.clone() * window.dilation);
        }
        apply(BinOp::Mul, data.at(&source), weight.at(&[&[at[1].clone(), input], taps].concat()))
    };
    let zero = number(0.0, data.dtype());
    let sums = job.stages.reduce((&grouped, &over), (BinOp::Add, zero.clone()), term).reshaped(shape);
    let sums = sums.map(|sum| select_if(&is_all_padding, zero, sum));
    Ok(relaid(&sums.cast(job.dtype), out, &geometry.out))
}
