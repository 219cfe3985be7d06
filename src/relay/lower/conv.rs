//! Convolutions, in any layout. They are written for the plain one, and the indices simplify to the real one.

use super::formula::Formula;
use super::matmul::operand;
use super::movement::{padded, relaid, whole_index, whole_size};
use super::reduction::Reduction;
use super::stages::{Panels, Stages, Tiling, Wrap};
use super::values::*;
use super::{Hardware, LoweringJob};
use crate::relay::ops::call::Result;
use crate::relay::ops::conv::{Conv, Geometry};
use crate::relay::ops::layout::{Axis, Layout};
use crate::relay::ops::window::Window;
use crate::relay::ty::{Condition, Dim, Size};
use crate::tir::ir::{BinOp, Expr};

/// The position in a layout of the channels that lie closest together.
fn inner_channels(layout: &Layout, name: char) -> usize {
    let is_block = layout.block(name).is_some();
    layout.axes.iter().position(|axis| axis.name == name && axis.block.is_some() == is_block).unwrap_or(0)
}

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
    let (Conv::Forward(spatial) | Conv::Transposed(spatial)) = member;
    let (plain_data, plain_kernel) = (&geometry.plain_data, &Layout::plain(&format!("OI{spatial}")));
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
    let PlainConv { mut data, mut weight, windows } = match geometry.transposed {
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
    let (channels, width) = (inner_channels(out, 'C'), out.position('W').unwrap_or(0));
    let stages = &mut *job.stages;
    let tiling = match stages.hardware {
        Hardware::Gpu { .. } => Tiling { rows: Some(channels).filter(|_| outputs.most() > 1), ..Tiling::default() },
        // A depthwise convolution does so little with each element that a padded copy would double its time.
        Hardware::Cpu(_) if geometry.groups > 1 && outputs == 1 && ends_in(out, 'C') => Tiling::along(Some(channels)),
        Hardware::Cpu(unit) => {
            let is_padded = geometry.transposed || windows.iter().any(|window| window.before + window.after > 0);
            if is_padded {
                data = stored_as(stages, "padded", &data, plain_data, &geometry.data);
            }
            // A vector of channels must not straddle two groups.
            let fits = |&lanes: &i128| geometry.groups == 1 && outputs.most() >= lanes || outputs.floor_mod(lanes) == 0;
            let lanes = unit.blocks(job.dtype).find(fits);
            match lanes {
                Some(lanes) => {
                    if geometry.transposed || !ends_in(&geometry.kernel, 'O') {
                        let mut panels = plain_kernel.clone();
                        panels.axes.push(Axis { name: 'O', block: Some(lanes as u32) });
                        weight = stored_as(stages, "packed", &weight, plain_kernel, &panels);
                    }
                    Tiling {
                        lanes: Some((channels, lanes)),
                        rows: Some(width),
                        streamed: weight.source().filter(|_| ends_in(&geometry.kernel, 'O')),
                        wrap: wrap(&geometry, &weight.shape()[2..], out),
                        panels: Some(Panels::over(
                            &data,
                            (0..shape.len()).filter(|&axis| out.axes[axis].name == 'C').collect(),
                        )),
                    }
                }
                None => Tiling::along(Some(width).filter(|_| ends_in(out, 'W'))),
            }
        }
    };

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
        let at: Vec<Expr> = plain_data.axes.iter().map(|axis| whole_index(out, at, axis.name)).collect();
        let (input, taps) = (step[0].clone() * &block + step[over.len() - 1].clone(), &step[1..over.len() - 1]);
        let group = if geometry.groups == 1 { int(0) } else { quotient(&at[1], &outputs) };
        let mut source = vec![at[0].clone(), group * &inputs + input.clone()];
        for ((window, position), tap) in windows.iter().zip(&at[2..]).zip(taps) {
            source.push(position.clone() * window.stride + tap.clone() * window.dilation);
        }
        apply(BinOp::Mul, data.at(&source), weight.at(&[&[at[1].clone(), input], taps].concat()))
    };
    let (op, zero) = (BinOp::Add, number(0.0, data.dtype()));
    let identity = zero.clone();
    let sums = Reduction { shape, over: &over, op, identity, term: &term, tiling, is_contiguous: false }.lower(stages);
    let sums = sums.map(|sum| select_if(&is_all_padding, zero, sum));
    Ok(relaid(&sums.cast(job.dtype), out, &geometry.out))
}

/// Whether a tile may take positions from two rows of the image.
fn wrap(geometry: &Geometry, taps: &[Size], out: &Layout) -> Wrap {
    let has_rows =
        |layout: &Layout| layout.to_string().contains("HW") && layout.block('H').or(layout.block('W')).is_none();
    let is_pointwise = taps.iter().all(|taps| *taps == 1) && geometry.windows.iter().all(|window| window.stride == 1);
    match has_rows(out) {
        true if is_pointwise && has_rows(&geometry.data) => Wrap::Freely,
        true => Wrap::AtACost,
        false => Wrap::Never,
    }
}
