//! The tensors that the library owns.

use super::{DType, Error};
use crate::base;
use crate::runtime::view;
use std::fmt;

/// A compact, row-major array that is cheap to clone. Its `Display` shows a few of its elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor(pub(super) base::Tensor);

impl Tensor {
    /// A tensor with a copy of `bytes`, which are its elements in this machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor, Error> {
        let mut tensor = base::Tensor::zeros(dtype.0, shape.to_vec()).map_err(Error::Usage)?;
        let size = tensor.bytes().len();
        if size != bytes.len() {
            let shape = view::tuple(shape);
            return Err(Error::Usage(format!("a {dtype} {shape} has {size} bytes, and not {}", bytes.len())));
        }
        tensor.elements_mut().copy_from_slice(bytes);
        Ok(Tensor(tensor))
    }

    /// The type of an element.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Its elements, aligned for their type. A `bool` takes a byte.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// This copies the elements first if a clone shares them.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.elements_mut()
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&view::summary(&self.0))
    }
}
