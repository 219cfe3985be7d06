//! Tensors in the memory of the places where a program runs, and the operators that manage that memory.

use super::device::{Error, Result};
use super::host::Host;
use super::pool::{Lease, Pool};
use super::value::Value;
use crate::base::dtype::Class;
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Tensor};
use std::rc::Rc;

/// The place that is the host's own memory.
pub const HOST: usize = 0;
/// The bytes to which kernels take their buffers to be aligned.
pub const BUFFER_ALIGNMENT: usize = 64;
const BYTE: DType = DType::scalar(Class::UInt, 8);

#[derive(Clone)]
pub struct Resident {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub place: usize,
    pub lease: Lease,
}

impl Resident {
    pub fn size(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bytes() as usize
    }

    /// Whether the two are certain to share a byte. Only on the host is a buffer an address.
    pub fn overlaps(&self, other: &Resident) -> bool {
        let extent = |own: &Resident| if own.place == HOST { own.size() as u64 } else { own.size().min(1) as u64 };
        let [a, b] = [self, other].map(|own| own.lease.buffer.0..own.lease.buffer.0.saturating_add(extent(own)));
        self.place == other.place && a.start.max(b.start) < a.end.min(b.end)
    }
}

impl From<Resident> for Value {
    fn from(resident: Resident) -> Value {
        Value::Resident(Rc::new(resident))
    }
}

/// A pool for each place, from [`HOST`] on.
pub struct Places(pub Vec<Pool>);

impl Default for Places {
    fn default() -> Places {
        Places(vec![Pool::new(Box::<Host>::default())])
    }
}

fn size_of(dtype: DType, shape: &[usize]) -> Result<usize> {
    Tensor::size_in_bytes(dtype, shape).map_err(|why| Error::Misuse(Code::LimitExceeded, why))
}

/// The elements of an integer tensor, as sizes.
pub fn sizes(tensor: &Tensor) -> Result<Vec<usize>> {
    let size = |value: Scalar| match value {
        Scalar::Int(size @ 0..) => Ok(size.try_into().unwrap_or(usize::MAX)),
        _ => Err(Error::Misuse(Code::BadArgument, format!("{value} is not a size"))),
    };
    tensor.scalars().map(size).collect()
}

/// The size that a scalar holds, given its [`sizes`].
pub fn only(sizes: &[usize]) -> Result<usize> {
    if let [size] = sizes {
        Ok(*size)
    } else {
        Err(Error::Misuse(Code::TypeMismatch, "a size must be one number".to_owned()))
    }
}

/// The one element of an integer tensor, as a size.
pub fn size(tensor: &Tensor) -> Result<usize> {
    only(&sizes(tensor)?)
}

/// The same elements as `value`, which is a tensor, in another shape.
pub fn reshaped(value: &Value, shape: Vec<usize>) -> Result<Value> {
    let fits = |(dtype, own)| size_of(dtype, own) == size_of(dtype, &shape);
    match value {
        Value::Tensor(tensor) if value.layout().is_some_and(fits) => Ok(Value::Tensor(tensor.reshaped(shape))),
        Value::Resident(own) if value.layout().is_some_and(fits) => Ok(Resident { shape, ..(**own).clone() }.into()),
        _ => Err(Error::Misuse(Code::TypeMismatch, format!("the tensor does not fill the shape {shape:?}"))),
    }
}

impl Places {
    pub fn pool(&mut self, place: usize) -> Result<&mut Pool> {
        self.0.get_mut(place).ok_or_else(|| Error::Fault(format!("there is no place {place}")))
    }

    /// Its contents are undefined.
    pub fn storage(&mut self, size: usize, place: usize) -> Result<Resident> {
        if size > Tensor::MAX_BYTES {
            return Err(Error::Misuse(Code::LimitExceeded, format!("a tensor of {size} bytes is larger than 1 GiB")));
        }
        Ok(Resident { dtype: BYTE, shape: vec![size], place, lease: self.pool(place)?.take(size)? })
    }

    /// The tensor that starts `offset` bytes into a storage.
    pub fn tensor(&mut self, storage: &Resident, offset: usize, dtype: DType, shape: Vec<usize>) -> Result<Resident> {
        let (size, room, pool) = (size_of(dtype, &shape)?, storage.size(), self.pool(storage.place)?);
        if offset.saturating_add(size) > room {
            let message = format!("a tensor of {size} bytes at the offset {offset} does not fit its storage of {room}");
            return Err(Error::Misuse(Code::OutOfBounds, message));
        }
        let alignment = pool.device.alignment();
        if !offset.is_multiple_of(alignment) {
            let message = format!("the offset {offset} is not a multiple of {alignment}, as this device needs");
            return Err(Error::Misuse(Code::BadArgument, message));
        }
        Ok(Resident { dtype, shape, place: storage.place, lease: pool.view(&storage.lease, offset, size)? })
    }

    pub fn upload(&mut self, tensor: &Tensor, place: usize) -> Result<Resident> {
        let lease = self.pool(place)?.copy_of(tensor.bytes())?;
        Ok(Resident { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), place, lease })
    }

    pub fn download(&mut self, resident: &Resident) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(resident.dtype, resident.shape.clone())
            .map_err(|why| Error::Misuse(Code::LimitExceeded, why))?;
        if tensor.count() > 0 {
            self.pool(resident.place)?.device.copy_out(resident.lease.buffer, tensor.elements_mut())?;
        }
        Ok(tensor)
    }

    /// The value with a copy on the host in place of each resident tensor.
    pub fn fetch(&mut self, value: &Value) -> Result<Value> {
        value.map_tensors(&mut |value| match value {
            Value::Resident(resident) => self.download(resident).map(Value::Tensor),
            other => Ok(other.clone()),
        })
    }
}
