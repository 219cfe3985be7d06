//! A 3 × 3 convolution by Winograd's minimal filtering, which trades multiplications for additions and some accuracy.
//!
//! Each tile of the image and each filter is evaluated at a few points. One product of matrices for each pair of points
//! sums over the channels, and the tiles of the result are interpolated from those sums.

use super::LoweringJob;
use super::stages::Stages;
use crate::base::{DType, Span, Tensor, VectorUnit};
use crate::relay::ops::conv::Geometry;
use crate::relay::ty::Size;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rules::{self, Hardware};
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;
use crate::tir::stage::{Producer, Verbatim};

const TAPS: usize = 3;
/// Beside infinity. Their powers are exact in binary, and the mix of small and large keeps the rounding low.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 0.5, -2.0];

type Matrix = Vec<Vec<f64>>;

/// The three transforms for tiles of `side` results along an axis.
struct Transforms {
    side: usize,
    data: Matrix,
    filter: Matrix,
    result: Matrix,
}

impl Transforms {
    fn new(side: usize) -> Transforms {
        let (size, points) = (side + TAPS - 1, &POINTS[..side + TAPS - 2]);
        let others =
            |left_out: usize| points.iter().enumerate().filter(move |(at, _)| *at != left_out).map(|(_, point)| *point);
        // The coefficients of the polynomial that vanishes at all the points but one.
        let vanishing = |left_out: usize| {
            let start: Vec<f64> = (0..size).map(|power| f64::from(power == 0)).collect();
            others(left_out).fold(start, |old, root| {
                (0..size)
                    .map(|power| power.checked_sub(1).map_or(0.0, |lower| old[lower]) - root * old[power])
                    .collect()
            })
        };
        // At infinity, only the highest of `count` coefficients matters.
        let power = |at: usize, power: usize, count: usize| {
            points.get(at).map_or(f64::from(power == count - 1), |point| point.powi(power as i32))
        };
        let scale = |at: usize| points.get(at).map_or(1.0, |point| others(at).map(|other| point - other).product());
        Transforms {
            side,
            data: (0..size).map(vanishing).collect(),
            filter: (0..size).map(|at| (0..TAPS).map(|tap| power(at, tap, TAPS) / scale(at)).collect()).collect(),
            result: (0..side).map(|row| (0..size).map(|at| power(at, row, side)).collect()).collect(),
        }
    }
}

/// The sizes of a convolution whose channels are in blocks.
struct Sizes {
    /// The batch, the blocks of channels, the height, the width, and the channels in a block.
    data: [i128; 5],
    result: [i128; 5],
}

impl Sizes {
    /// The tiles down and across one image.
    fn tiles(&self, side: usize) -> [i128; 2] {
        [2, 3].map(|axis| (self.result[axis] + side as i128 - 1) / side as i128)
    }

    /// The side of the tiles that should take the least time, unless the direct form should.
    fn best_side(&self) -> Option<usize> {
        // In multiply-adds: reading one weight from memory, and transforming one element.
        const WEIGHT_COST: f64 = 16.0;
        const ELEMENT_COST: f64 = 24.0;
        let channels = [self.data, self.result].map(|shape| (shape[1] * shape[4]) as f64);
        let cost = |side: usize| {
            let tiles = (self.result[0] * product_of(self.tiles(side))) as f64;
            let transforms =
                if side == 1 { 0.0 } else { tiles * ELEMENT_COST * (1.0 / channels[0] + 1.0 / channels[1]) };
            ((side + TAPS - 1).pow(2)) as f64 * (tiles + WEIGHT_COST + transforms)
        };
        [1, 2, 4].into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b))).filter(|&side| side > 1)
    }
}

/// The convolution's result, if it is one that this form suits and its weight is known.
pub fn lower(job: &mut LoweringJob, geometry: &Geometry) -> Option<Formula> {
    let Hardware::Cpu(unit) = job.stages.site.hardware else { return None };
    let known = |shape: &[Size]| <[i128; 5]>::try_from(shape.iter().map(Size::known).collect::<Option<Vec<_>>>()?).ok();
    let sizes = Sizes { data: known(job.inputs[0].shape())?, result: known(&job.shape)? };
    let [inner, outer] = [sizes.data[4], sizes.result[4]];
    let layouts = [&geometry.data, &geometry.kernel, &geometry.out].map(ToString::to_string);
    let is_plain = geometry.windows.iter().all(|window| (window.stride, window.dilation) == (1, 1));
    let is_float = job.inputs.iter().all(|input| input.dtype() == DType::FLOAT32) && job.dtype == DType::FLOAT32;
    let suits = (job.stages.allows_winograd && is_plain && is_float && geometry.groups == 1 && !geometry.transposed)
        && layouts == [format!("NCHW{inner}c"), format!("OIHW{inner}i{outer}o"), format!("NCHW{outer}c")]
        && [inner, outer].iter().all(|block| block % unit.lanes(DType::FLOAT32) == 0);
    // An infinite weight would spoil results that the direct form leaves finite.
    let is_usable = |weight: &Tensor| {
        weight.shape()[2..4] == [TAPS; 2] && weight.elements::<f32>().iter().all(|value| value.is_finite())
    };
    let weight = suits.then(|| job.stages.site.value_of(job.inputs[1].buffer()?).cloned())?.filter(is_usable)?;
    let transforms = Transforms::new(sizes.best_side()?);

    let (stages, [down, across]) = (&mut *job.stages, sizes.tiles(transforms.side));
    let (points, tiles) = (transforms.data.len().pow(2) as i128, sizes.data[0] * down * across);
    let spectrum = |shape: &[i128; 5]| [points, shape[1], tiles, shape[4]].map(Size::from);
    // The temporaries are larger than the image, and past the limit on a tensor only the direct form fits.
    [&sizes.data, &sizes.result]
        .into_iter()
        .all(|shape| points * tiles * shape[1] * shape[4] * 4 < Tensor::MAX_BYTES as i128)
        .then_some(())?;
    let filters = stages.constant(transformed_filters(&weight, &transforms.filter)?);
    let data = stages.stored("data", &job.inputs[0]);
    let nest = TileNest { unit, span: stages.span, tiles: [sizes.data[0], down, across] };

    let evaluated = stages.buffer("evaluated", DType::FLOAT32, &spectrum(&sizes.data));
    let body = nest.each(&sizes.data, &|place| {
        let element = |row: usize, column: usize| {
            let at = |axis: usize, offset: usize| {
                place.tile[axis].clone() * transforms.side as i128 + (offset as i128 - geometry.windows[axis].before)
            };
            let (y, x) = (at(0, row), at(1, column));
            let is_inside = all([is_within(&y, &data.shape()[2]), is_within(&x, &data.shape()[3])]);
            branch(
                is_inside,
                data.at(&[place.image.clone(), place.block.clone(), y, x, place.channel.clone()]),
                number(0.0, DType::FLOAT32),
            )
        };
        nest.transform(&transforms.data, &element, &|row, column| {
            place.in_spectrum(&evaluated, row * transforms.data.len() + column)
        })
    });
    add_nest(stages, data.buffer()?, &evaluated, body);

    let evaluated = Formula::of(&evaluated, &spectrum(&sizes.data));
    let term = |at: &[Expr], step: &[Expr]| {
        let [point, block, tile, channel] = [0, 1, 2, 3].map(|axis| at[axis].clone());
        let value = evaluated.at(&[point.clone(), step[0].clone(), tile, step[1].clone()]);
        apply(BinOp::Mul, value, filters.at(&[point, block, step[0].clone(), step[1].clone(), channel]))
    };
    let (shape, over) = (&spectrum(&sizes.result), &[sizes.data[1], inner].map(Size::from));
    let sums = stages.reduce((shape, over), (BinOp::Add, number(0.0, DType::FLOAT32)), term);
    let sums = stages.stored("sums", &sums);

    let side = transforms.side as i128;
    let rounded_up = [sizes.result[0], sizes.result[1], down * side, across * side, outer].map(Size::from);
    let (whole, summed) = (stages.buffer("interpolated", DType::FLOAT32, &rounded_up), sums.buffer()?);
    let body = nest.each(&sizes.result, &|place| {
        let sum = |row: usize, column: usize| {
            emit::load(place.in_spectrum(summed, row * transforms.data.len() + column), nest.span)
        };
        nest.transform(&transforms.result, &sum, &|row, column| {
            let [y, x] = [(0, row), (1, column)].map(|(axis, offset)| place.tile[axis].clone() * side + offset as i128);
            Access {
                buffer: whole.clone(),
                indices: [place.image.clone(), place.block.clone(), y, x, place.channel.clone()].into(),
                predicate: None,
            }
        })
    });
    add_nest(stages, summed, &whole, body);
    let whole = Formula::of(&whole, &rounded_up);
    Some(Formula::new(&job.shape, |at| whole.at(at)))
}

fn add_nest(stages: &mut Stages, read: &Buffer, written: &Buffer, body: Body) {
    let (reads, writes) = (vec![read.clone()], vec![written.clone()]);
    stages.producers.push(Producer::Verbatim(Verbatim { reads, writes, allocs: Vec::new(), body }));
}

/// Each filter at each pair of points, with those outermost and the other axes as they were.
fn transformed_filters(weight: &Tensor, matrix: &Matrix) -> Option<Tensor> {
    let &[outputs, inputs, _, _, inner, outer] = weight.shape() else { return None };
    let (size, block) = (matrix.len(), inner * outer);
    let mut result = Tensor::zeros(DType::FLOAT32, vec![size * size, outputs, inputs, inner, outer]).ok()?;
    for (point, all) in result.elements_mut::<f32>().chunks_exact_mut(outputs * inputs * block).enumerate() {
        for (out, filters) in
            all.chunks_exact_mut(block).zip(weight.elements::<f32>().chunks_exact(TAPS * TAPS * block))
        {
            for (tap, values) in filters.chunks_exact(block).enumerate() {
                let factor = (matrix[point / size][tap / TAPS] * matrix[point % size][tap % TAPS]) as f32;
                if factor != 0.0 {
                    out.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
                }
            }
        }
    }
    Some(result)
}

/// One channel of one tile.
struct Place {
    image: Expr,
    block: Expr,
    /// Down and across.
    tile: [Expr; 2],
    /// Among the tiles of all the images.
    number: Expr,
    channel: Expr,
}

impl Place {
    fn in_spectrum(&self, buffer: &Buffer, point: usize) -> Access {
        let indices = [int(point as i128), self.block.clone(), self.number.clone(), self.channel.clone()];
        Access { buffer: buffer.clone(), indices: indices.into(), predicate: None }
    }
}

/// The loops over the tiles, each of which is transformed in the vector registers.
struct TileNest {
    unit: VectorUnit,
    span: Span,
    /// The images, and the tiles down and across each.
    tiles: [i128; 3],
}

impl TileNest {
    fn each(&self, &[_, blocks, _, _, block]: &[i128; 5], body: &dyn Fn(&Place) -> Body) -> Body {
        let ([images, down, across], lanes) = (self.tiles, self.unit.lanes(DType::FLOAT32));
        let repeat = |name: &str, extent: i128, kind: ForKind, body: &dyn Fn(Expr) -> Body| {
            rules::repeat(name, int(extent), kind, self.span, body)
        };
        repeat("task", images * down * blocks, ForKind::Parallel, &|task| {
            let outer = unflatten(&task, &[images, down, blocks].map(int));
            repeat("x", across, ForKind::Serial, &|x| {
                repeat("vector", block / lanes, ForKind::Serial, &|vector| {
                    repeat("lane", lanes, ForKind::Vectorized, &|lane| {
                        let number = flatten(&[outer[0].clone(), outer[1].clone(), x.clone()], &self.tiles.map(int));
                        let (image, block, tile) = (outer[0].clone(), outer[2].clone(), [outer[1].clone(), x.clone()]);
                        body(&Place { image, block, tile, number, channel: vector.clone() * lanes + lane })
                    })
                })
            })
        })
    }

    /// Stores `matrix` times the square of `element`s times the transpose of `matrix`.
    fn transform(
        &self,
        matrix: &Matrix,
        element: &dyn Fn(usize, usize) -> Expr,
        place: &dyn Fn(usize, usize) -> Access,
    ) -> Body {
        let (size, mut stmts) = (matrix[0].len(), Vec::new());
        let mut halves: Vec<Vec<Expr>> = vec![Vec::new(); matrix.len()];
        for column in 0..size {
            let loaded: Vec<Expr> =
                (0..size).map(|row| emit::named(&element(row, column), &mut stmts, self.span)).collect();
            halves.iter_mut().zip(matrix).for_each(|(half, factors)| {
                half.push(emit::named(&combination(factors, &loaded), &mut stmts, self.span))
            });
        }
        for (row, half) in halves.iter().enumerate() {
            stmts.extend(
                matrix
                    .iter()
                    .enumerate()
                    .map(|(column, factors)| emit::store(place(row, column), combination(factors, half), self.span)),
            );
        }
        stmts.into_iter().collect()
    }
}

fn combination(factors: &[f64], values: &[Expr]) -> Expr {
    let terms = factors.iter().zip(values).filter(|(factor, _)| **factor != 0.0);
    let term = |(&factor, value): (&f64, &Expr)| {
        if factor == 1.0 { value.clone() } else { against(BinOp::Mul, value.clone(), factor) }
    };
    terms.map(term).reduce(|sum, term| apply(BinOp::Add, sum, term)).unwrap_or_else(|| number(0.0, DType::FLOAT32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transforms_give_the_correlation() {
        let times = |matrix: &Matrix, vector: &[f64]| -> Vec<f64> {
            matrix.iter().map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
        };
        let (data, filter) = ([3.0, -1.0, 4.0, 1.0, -5.0, 9.0], [2.0, 7.0, -1.0]);
        for side in [2, 4] {
            let transforms = Transforms::new(side);
            let products: Vec<f64> = times(&transforms.data, &data)
                .iter()
                .zip(times(&transforms.filter, &filter))
                .map(|(a, b)| a * b)
                .collect();
            let found: Vec<f64> =
                times(&transforms.result, &products).iter().map(|value| (value * 1e9).round() / 1e9).collect();
            assert_eq!(found, [-5.0, 25.0, 20.0, -42.0][..side]);
        }
    }
}
