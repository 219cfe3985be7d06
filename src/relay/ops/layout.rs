//! Layouts such as `NCHW` and `NCHW4c`: a capital names an axis, and `4c` is a block of four split off from `C`.

use super::array;
use super::call::{Call, Result};
use super::dims::{self, Shape};
use crate::base::Tensor;
use crate::base::scalar::Scalar;
use crate::relay::ty::Dim;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub axes: Vec<Axis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The capital letter that names the axis. A block has the name of the axis that it is split off from.
    pub name: char,
    /// The size of the block, or `None` if this is not a block.
    pub block: Option<u32>,
}

impl Layout {
    pub fn parse(text: &str) -> Option<Layout> {
        let mut layout = Layout { axes: Vec::new() };
        for part in text.split_inclusive(|letter: char| !letter.is_ascii_digit()) {
            let letter = part.chars().next_back().filter(char::is_ascii_alphabetic)?;
            let (digits, name) = (&part[..part.len() - 1], letter.to_ascii_uppercase());
            let block = if part.len() == 1 { None } else { Some(digits.parse().ok().filter(|&size| size > 0)?) };
            if block.is_some() == (letter == name) || layout.find(name, block.is_some()).is_some() {
                return None;
            }
            layout.axes.push(Axis { name, block });
        }
        let complete = layout.axes.iter().all(|axis| layout.position(axis.name).is_some());
        (complete && !text.is_empty()).then_some(layout)
    }

    /// The layout with these capitals and no blocks.
    pub fn plain(names: &str) -> Layout {
        Layout { axes: names.chars().map(|name| Axis { name, block: None }).collect() }
    }

    /// The layout in an attribute.
    pub fn of(call: &Call, attribute: &str) -> Result<Layout> {
        Layout::parse(call.attrs.str(attribute)).ok_or_else(|| call.invalid(&[], format!("needs `{attribute}`")))
    }

    /// The layout in an attribute, which must have the same capitals as `other`.
    pub fn like(call: &Call, attribute: &str, other: &Layout) -> Result<Layout> {
        let layout = Layout::of(call, attribute)?;
        let within = |a: &Layout, b: &Layout| a.names().all(|name| b.position(name).is_some());
        if within(&layout, other) && within(other, &layout) {
            return Ok(layout);
        }
        Err(call.invalid(&[], format!("needs `{attribute}` to have the same axes as `{other}`, but it is `{layout}`")))
    }

    fn names(&self) -> impl Iterator<Item = char> {
        self.axes.iter().filter(|axis| axis.block.is_none()).map(|axis| axis.name)
    }

    fn find(&self, name: char, is_block: bool) -> Option<usize> {
        self.axes.iter().position(|axis| axis.name == name && axis.block.is_some() == is_block)
    }

    pub fn position(&self, name: char) -> Option<usize> {
        self.find(name, false)
    }

    /// The size of the block that is split off from an axis.
    pub fn block(&self, name: char) -> Option<u32> {
        self.axes[self.find(name, true)?].block
    }

    /// The shape of an argument, which must fit this layout.
    pub(super) fn shape_of<'a>(&self, call: &Call<'a>, index: usize) -> Result<&'a [Dim]> {
        let shape = &call.tensor(index)?.shape;
        let wanted: Vec<Dim> =
            self.axes.iter().map(|axis| axis.block.map_or(Dim::Any, |size| i64::from(size).into())).collect();
        call.require(dims::all_equal(shape, &wanted), || {
            let (name, wanted, found) = (call.op.params()[index], Shape(&wanted), Shape(shape));
            let message =
                format!("needs `{name}` to have a shape like {wanted}, for the layout `{self}`, but it has {found}");
            call.mismatch(&[index], message)
        })?;
        Ok(shape)
    }

    /// Converts a shape to a layout with the same capitals. As in TVM, a size that fits in 32 bits loses its `i64`.
    pub fn convert_shape(&self, shape: &[Dim], to: &Layout) -> Result<Vec<Dim>> {
        let convert = |axis: &Axis| {
            let outer = self.position(axis.name).map_or(Dim::Any, |position| dims::narrow(&shape[position]));
            match (axis.block, self.block(axis.name).unwrap_or(1), to.block(axis.name).unwrap_or(1)) {
                (Some(size), ..) => Ok(i64::from(size).into()),
                (None, old, new) if old == new => Ok(outer),
                (None, old, new) => dims::map(&outer, |size| (size * i128::from(old)).ceil_div(new.into())),
            }
        };
        to.axes.iter().map(convert).collect()
    }

    /// Rearranges a tensor into a layout with the same capitals.
    pub(super) fn convert(&self, tensor: &Tensor, to: &Layout) -> Result<Tensor> {
        if self == to {
            return Ok(tensor.clone());
        }
        let parts = |name| self.position(name).into_iter().chain(self.find(name, true));
        let sizes: Vec<usize> = to.names().map(|name| parts(name).map(|axis| tensor.shape()[axis]).product()).collect();
        let order: Vec<usize> = to.names().flat_map(parts).collect();
        let mut whole = array::permute(tensor, &order)?.reshaped(sizes.clone());

        // The axes of the result, with each block right after its capital, and their sizes.
        let (mut places, mut split) = (Vec::new(), Vec::new());
        for (axis, (name, size)) in to.names().zip(sizes).enumerate() {
            let block = to.block(name).map(|block| block as usize);
            let padded = size.next_multiple_of(block.unwrap_or(1));
            if padded != size {
                whole = array::remap(&whole, axis, padded, Scalar::Int(0), &|at| (at < size).then_some(at))?;
            }
            places.extend(to.position(name).into_iter().chain(to.find(name, true)));
            split.extend(std::iter::once(padded / block.unwrap_or(1)).chain(block));
        }
        let mut order: Vec<usize> = (0..places.len()).collect();
        order.sort_by_key(|&axis| places[axis]);
        array::permute(&whole.reshaped(split), &order)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.axes.iter().try_for_each(|axis| match axis.block {
            Some(size) => write!(f, "{size}{}", axis.name.to_ascii_lowercase()),
            None => write!(f, "{}", axis.name),
        })
    }
}

/// The positions of an image's axes in the first argument, by the attribute `layout`.
pub fn image_axes(call: &Call) -> Result<Vec<usize>> {
    let (layout, names) = (Layout::of(call, "layout")?, call.op.spatial_axes());
    layout.shape_of(call, 0)?;
    let axes = names.chars().map(|name| layout.position(name).filter(|_| layout.block(name).is_none()));
    axes.collect::<Option<_>>().ok_or_else(|| {
        let names = crate::base::text::listed(names.chars().map(|name| format!("`{name}`")), "and");
        call.invalid(&[], format!("needs a layout with {names}, and no blocks of them, but has `{layout}`"))
    })
}
