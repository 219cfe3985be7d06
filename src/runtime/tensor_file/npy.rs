//! NumPy's file of one array: a Python dictionary that describes it, then its elements.
//!
//! `npyz` reads and writes the dictionary. The elements are copied in bulk, straight into the tensor's memory.

use super::{printable, too_many_dimensions};
use crate::base::dtype::Class;
use crate::base::ndarray::{self, Entry, Error, MAX_RANK};
use crate::base::tensor::with_element;
use crate::base::{DType, Tensor};
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use std::io::Read;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's letter for each class of element. It has no `bfloat16`, and saves that of `ml_dtypes` as two raw bytes.
const LETTERS: [(TypeChar, Class); 4] = [
    (TypeChar::Int, Class::Int),
    (TypeChar::Uint, Class::UInt),
    (TypeChar::Float, Class::Float),
    (TypeChar::RawData, Class::BFloat),
];

/// The longest dictionary that the first version of the format allows. Only an array of records needs more.
const MAX_HEADER: usize = u16::MAX as usize;

const NO_RECORDS: &str = "arrays of records are not supported";

/// Reads the `size` bytes of `file`.
pub fn read(mut file: impl Read, size: u64) -> Result<Entry, Error> {
    let (mut header, start) = read_header(&mut file.by_ref().take(size))?;
    let described = screen(&mut header[start..])?.and_then(|()| {
        let header = NpyHeader::from_reader(&*header).map_err(|error| {
            format!(
                "the array's header is not supported ({})",
                printable(error.to_string().lines().next().unwrap_or(""))
            )
        })?;
        let npyz::DType::Plain(element) = header.dtype() else { return Err(NO_RECORDS.to_owned()) };
        Ok((dtype(&element)?, element.endianness(), header))
    });
    let left = size - header.len() as u64;
    let (dtype, endianness, header) = match described {
        Ok(known) => known,
        Err(why) => return Ok(Err(why)),
    };
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    if shape.len() > MAX_RANK {
        return Err(too_many_dimensions().into());
    }
    let is_column_major = header.order() == Order::Fortran;
    if is_column_major {
        shape.reverse();
    }
    let mut tensor = ndarray::tensor(dtype, shape, left, file)?;
    if endianness == Endianness::Big {
        tensor.elements_mut::<u8>().chunks_exact_mut(dtype.bytes() as usize).for_each(<[u8]>::reverse);
    }
    Ok(Ok(if is_column_major { transposed(&tensor).map_err(Error::limit)? } else { tensor }))
}

/// The bytes that come before the elements, and where the dictionary starts in them. `npyz` would allocate whatever
/// length the file claims, so that is tested here.
fn read_header(file: &mut impl Read) -> Result<(Vec<u8>, usize), Error> {
    let mut header = Vec::new();
    let mut extend = |header: &mut Vec<u8>, count: usize| {
        let start = header.len();
        header.resize(start + count, 0);
        file.read_exact(&mut header[start..]).map_err(ndarray::damaged)
    };
    extend(&mut header, MAGIC.len() + 2)?;
    let version = header.strip_prefix(MAGIC).ok_or("the data is not a NumPy array")?[0];
    extend(&mut header, if version == 1 { 2 } else { 4 })?;
    let start = header.len();
    let length = header[MAGIC.len() + 2..].iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_HEADER {
        return Err(Error::limit(format!("the array's header claims {length} bytes, and the most is {MAX_HEADER}")));
    }
    extend(&mut header, length)?;
    Ok((header, start))
}

/// Keeps from `npyz` what it cannot take: nested brackets, on which its parser needs exponential time, and sizes whose
/// product overflows. As in an [`Entry`], the inner error is about this array alone.
fn screen(dictionary: &mut [u8]) -> Result<Result<(), String>, Error> {
    // Without records, only the dictionary, the shape and a unit of time open a bracket.
    if dictionary.iter().filter(|byte| b"{([".contains(byte)).count() > 3 {
        return Ok(Err(NO_RECORDS.to_owned()));
    }
    let mut count = 1u64;
    for word in dictionary.split_mut(|byte| !byte.is_ascii_alphanumeric() && !b"_+-".contains(byte)) {
        if word.first().is_none_or(u8::is_ascii_alphabetic) {
            continue;
        }
        // Python 2 wrote an `L` after a long integer.
        if let [.., last @ b'L'] = word {
            *last = b' ';
        }
        let digits = str::from_utf8(word).ok().map(str::trim_end).filter(|digits| !digits.contains('+'));
        let size: u64 =
            digits.and_then(|digits| digits.parse().ok()).ok_or("the array's header has no valid `shape`")?;
        count =
            count.checked_mul(size.max(1)).ok_or_else(|| Error::limit("the array is larger than 1 GiB".to_owned()))?;
    }
    Ok(Ok(()))
}

fn dtype(element: &TypeStr) -> Result<DType, String> {
    let class = LETTERS.iter().find(|(letter, _)| *letter == element.type_char()).map(|&(_, class)| class);
    let what = match (element.type_char(), class, element.size_field()) {
        (TypeChar::Bool, ..) => return Ok(DType::BOOL),
        (_, Some(class), bytes @ (1 | 2 | 4 | 8)) if class != Class::BFloat || bytes == 2 => {
            return Ok(DType::scalar(class, bytes as u8 * 8));
        }
        (TypeChar::Object, ..) => "pickled Python objects",
        (TypeChar::Complex, ..) => "complex numbers",
        (TypeChar::ByteStr | TypeChar::UnicodeStr, ..) => "strings",
        (TypeChar::DateTime | TypeChar::TimeDelta, ..) => "dates or times",
        _ => "this type",
    };
    Err(format!("arrays of {what} (`{element}`) are not supported"))
}

/// The tensor with its dimensions in reverse order.
fn transposed(tensor: &Tensor) -> Result<Tensor, String> {
    let mut result = Tensor::zeros(tensor.dtype(), tensor.shape().iter().rev().copied().collect())?;
    // The size and the stride in `tensor` of each dimension that moves, from the result's innermost.
    let mut axes = Vec::new();
    let mut stride = 1;
    for &size in tensor.shape().iter().rev().filter(|&&size| size > 1) {
        axes.insert(0, (size, stride));
        stride *= size;
    }
    let (mut index, mut position) = (vec![0; axes.len()], 0);
    with_element!(tensor.dtype(), T => {
        let source = tensor.elements::<T>();
        for element in result.elements_mut::<T>() {
            *element = source[position];
            for (at, &(size, stride)) in index.iter_mut().zip(&axes) {
                *at += 1;
                position += stride;
                if *at < size {
                    break;
                }
                *at = 0;
                position -= size * stride;
            }
        }
    });
    Ok(result)
}

/// All of the file that comes before the tensor's bytes.
pub fn header(tensor: &Tensor) -> Vec<u8> {
    let dtype = tensor.dtype();
    let (letter, _) = LETTERS.iter().find(|(_, class)| *class == dtype.class).expect("a tensor holds no other class");
    let letter = if dtype == DType::BOOL { TypeChar::Bool } else { *letter };
    let order = if dtype.bytes() == 1 { Endianness::Irrelevant } else { Endianness::Little };
    let element = format!("{order}{letter}{}", dtype.bytes()).parse().expect("NumPy has each type of tensor");
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new_header_only().dtype(npyz::DType::Plain(element)).shape(&shape);
    options.writer(Vec::new()).write_header_only().expect("writing to memory cannot fail")
}
