//! TVM's binary form of one tensor, which both `.params` files and Relay's metadata hold.

use super::dtype::{Class, Lanes};
use super::{DType, Tensor};
use std::io::Read;

const MAGIC: u64 = 0xDD5E_40F0_96B4_A13F;

/// The most dimensions that a stored tensor may have.
pub const MAX_RANK: usize = 64;

/// DLPack's codes for the classes of element.
const CODES: [(u8, Class); 4] = [(0, Class::Int), (1, Class::UInt), (2, Class::Float), (4, Class::BFloat)];

/// Releases of TVM after 0.19 store `bool` with this code and 8 bits, not as `uint1`.
const BOOL_CODE: u8 = 6;

#[derive(Debug)]
pub struct Error {
    pub message: String,
    /// Whether the data is beyond irc's limits, as opposed to wrong.
    pub too_large: bool,
}

impl From<String> for Error {
    fn from(message: String) -> Error {
        Error { message, too_large: false }
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Error {
        message.to_owned().into()
    }
}

impl Error {
    pub fn limit(message: String) -> Error {
        Error { message, too_large: true }
    }
}

/// The tensor whose elements are the `length` little-endian bytes that `data` has. They go straight to their place.
pub fn tensor(dtype: DType, shape: Vec<usize>, length: u64, mut data: impl Read) -> Result<Tensor, Error> {
    let too_large = Tensor::can_hold(dtype);
    let wanted = Tensor::size_in_bytes(dtype, &shape).map_err(|message| Error { message, too_large })?;
    if length != wanted as u64 {
        let state = if length < wanted as u64 { "the data is cut short" } else { "there is more data than fits" };
        let sizes = format!("a `{dtype}` tensor of shape {shape:?} takes {wanted} bytes, but there are {length}");
        return Err(format!("{state}: {sizes}").into());
    }
    let mut tensor = Tensor::zeros(dtype, shape).map_err(Error::limit)?;
    data.read_exact(tensor.elements_mut()).map_err(damaged)?;
    if dtype == DType::BOOL {
        tensor.elements_mut::<u8>().iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    Ok(tensor)
}

pub fn damaged(error: std::io::Error) -> String {
    format!("the data is cut short or damaged ({error})")
}

/// Little-endian bytes that have not been read yet.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], String> {
        let left = self.0.len();
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        taken.ok_or_else(|| format!("the data is cut short: the next part takes {length} bytes, but there are {left}"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N as u64)?);
        Ok(array)
    }

    pub fn u64(&mut self) -> Result<u64, String> {
        self.array().map(u64::from_le_bytes)
    }

    /// Bytes that follow their own length.
    pub fn counted(&mut self) -> Result<&'a [u8], String> {
        let length = self.u64()?;
        self.take(length)
    }
}

/// A stored tensor, or else why irc cannot hold its type. A file that has such a one is still sound.
pub type Entry = Result<Tensor, String>;

/// Reads one tensor, and leaves `input` just after it.
pub fn read(input: &mut Cursor) -> Result<Tensor, Error> {
    Ok(read_entry(input)??)
}

/// As [`read`], but it also steps over a tensor whose type irc cannot hold.
pub fn read_entry(input: &mut Cursor) -> Result<Entry, Error> {
    if input.u64()? != MAGIC {
        return Err("the data does not start as TVM's tensors do".into());
    }
    // A reserved word, then the device, which is always the CPU.
    input.take(16)?;
    let rank = i32::from_le_bytes(input.array()?);
    if !(0..=MAX_RANK as i32).contains(&rank) {
        return Err(format!("a tensor has at most {MAX_RANK} dimensions, but this one claims {rank}").into());
    }
    let dtype = dtype(input.array()?);
    let size = |_| {
        let size = i64::from_le_bytes(input.array()?);
        usize::try_from(size).map_err(|_| format!("a dimension cannot have the size {size}"))
    };
    let shape = (0..rank).map(size).collect::<Result<_, String>>()?;
    let bytes = input.counted()?;
    match dtype {
        Ok(dtype) if Tensor::can_hold(dtype) => tensor(dtype, shape, bytes.len() as u64, bytes).map(Ok),
        Ok(dtype) => Ok(Err(format!("tensors of `{dtype}` are not supported"))),
        Err(why) => Ok(Err(why)),
    }
}

fn dtype([code, bits, low, high]: [u8; 4]) -> Result<DType, String> {
    let lanes = Lanes { count: u16::from_le_bytes([low, high]), scalable: false };
    if (code, bits) == (BOOL_CODE, 8) {
        return Ok(DType::BOOL.with_lanes(lanes));
    }
    let class = CODES.iter().find(|(known, _)| *known == code).map(|&(_, class)| class);
    let dtype = class.map(|class| DType { class, bits, lanes });
    // The spelling reads back only if the class has such a width.
    let dtype = dtype.filter(|&dtype| DType::parse(&dtype.to_string()) == Some(dtype));
    dtype.ok_or_else(|| format!("elements with the type code {code} and {bits} bits are not supported"))
}

/// Writes a tensor as TVM 0.19 does, which is the last release that reads Relay's metadata.
pub fn write(out: &mut Vec<u8>, tensor: &Tensor) {
    let dtype = tensor.dtype();
    let (code, _) = CODES.iter().find(|(_, class)| *class == dtype.class).expect("a tensor holds no other class");
    write_as(out, tensor, [*code, dtype.bits]);
}

/// Writes a tensor for TVM after 0.19, which would take 0.19's `bool` for integers that are packed eight to a byte.
pub fn write_current(out: &mut Vec<u8>, tensor: &Tensor) {
    if tensor.dtype() == DType::BOOL { write_as(out, tensor, [BOOL_CODE, 8]) } else { write(out, tensor) }
}

fn write_as(out: &mut Vec<u8>, tensor: &Tensor, [code, bits]: [u8; 2]) {
    out.extend([MAGIC, 0].into_iter().flat_map(u64::to_le_bytes));
    // The device is CPU 0.
    out.extend([1, 0, tensor.shape().len() as i32].into_iter().flat_map(i32::to_le_bytes));
    out.extend([code, bits, 1, 0]);
    out.extend(tensor.shape().iter().chain([&tensor.bytes().len()]).flat_map(|&size| (size as u64).to_le_bytes()));
    out.extend_from_slice(tensor.bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Tensor, Vec<u8>) {
        let tensor = tensor(DType::BOOL, vec![1, 3], 3, &[1, 0, 1][..]).unwrap();
        let mut bytes = Vec::new();
        write(&mut bytes, &tensor);
        (tensor, bytes)
    }

    #[test]
    fn both_codes_of_bool_read() {
        let (tensor, mut bytes) = sample();
        assert_eq!(read(&mut Cursor(&bytes)).unwrap(), tensor);
        assert_eq!(bytes[28..30], [1, 1]);
        bytes.clear();
        write_current(&mut bytes, &tensor);
        assert_eq!(bytes[28..30], [6, 8]);
        assert_eq!(read(&mut Cursor(&bytes)).unwrap(), tensor);
    }

    #[test]
    fn a_false_header_is_refused() {
        let cases = [(0, "does not start"), (27, "at most 64"), (28, "type code"), (30, "not supported")];
        for (position, wanted) in cases.into_iter().chain([(32, "takes"), (39, "the size -"), (55, "cut short")]) {
            let (_, mut bytes) = sample();
            bytes[position] = 0xff;
            let error = read(&mut Cursor(&bytes)).unwrap_err();
            assert!(error.message.contains(wanted) && !error.too_large, "{position}: {error:?}");
        }
    }
}
