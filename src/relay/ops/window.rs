//! The geometry of a window that slides along an axis, for convolution and pooling.

use super::call::{Call, Result};
use super::dims::{self, Shape};
use crate::relay::ty::{Dim, Size};

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub stride: i128,
    pub dilation: i128,
    /// The padding on each side.
    pub before: i128,
    pub after: i128,
}

impl Window {
    /// One for each of `count` axes, from `strides`, `dilation` and `padding`.
    pub fn all(call: &Call, count: usize) -> Result<Vec<Window>> {
        let (strides, dilation) = (numbers(call, "strides", count, 1)?, numbers(call, "dilation", count, 1)?);
        let given = call.attrs.ints("padding").len();
        if ![1, count, 2 * count].contains(&given) {
            let help = "give one for all sides, one for each axis, or those before each axis and then those after";
            return Err(call.wrong_length("padding", 2 * count).help(help));
        }
        let padding = numbers(call, "padding", given, 0)?;
        let window = |axis: usize| Window {
            stride: strides[axis],
            dilation: dilation[axis],
            before: padding[axis % given],
            after: padding[(axis + count) % given],
        };
        Ok((0..count).map(window).collect())
    }

    /// The distance that a window of `taps` elements covers.
    pub fn reach(&self, taps: &Size) -> Size {
        (taps - 1) * self.dilation + 1
    }

    /// The input position of one element of one window, which is in the padding if it is outside the axis.
    pub fn source(&self, position: usize, tap: usize) -> i128 {
        position as i128 * self.stride + tap as i128 * self.dilation - self.before
    }

    /// How many windows of `taps` elements there are along an axis. With `ceil_mode` the last may overhang.
    pub fn positions(&self, call: &Call, size: &Dim, taps: &Dim) -> Result<Dim> {
        let spare = if call.attrs.flag("ceil_mode") { self.stride - 1 } else { 0 };
        let padded = |size: Size| size + (self.before + self.after);
        let room = |size: Size, taps: Size| padded(size) + spare - self.reach(&taps);
        let shape = Shape(&call.tensor(0)?.shape);
        if let Some((size, taps)) = size.size().zip(taps.size()) {
            call.require(room(size.clone(), taps.clone()).at_least(0), || {
                let (reach, padded) = (self.reach(&taps), padded(size));
                let mut message = format!("cannot fit a window of {reach} into an axis of {shape}");
                message.extend(padded.known().map(|padded| format!(" whose size, with padding, is {padded}")));
                call.mismatch(&[0], message).help("check the layout, or add padding")
            })?;
        }
        dims::combine(size, taps, |size, taps| room(size, taps).floor_div(self.stride) + 1)
    }
}

/// An attribute's value for each of `count` axes. Each fits in 32 bits, so that products of them cannot overflow.
pub(super) fn numbers(call: &Call, name: &str, count: usize, least: i64) -> Result<Vec<i128>> {
    let check = |value| match i32::try_from(call.at_least(name, value, least)?) {
        Ok(value) => Ok(value.into()),
        Err(_) => Err(call.invalid(&[], format!("needs `{name}` to fit in 32 bits, but is given {value}"))),
    };
    call.per_axis(name, call.attrs.ints(name), count)?.into_iter().map(check).collect()
}
