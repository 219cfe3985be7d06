//! Calls a function that takes tagged values or plain pointers, as TVM's runtime would.

use super::code::Sharing;
use super::eval::{Outcome, int, unsupported};
use super::machine::{Frame, Machine};
use super::memory::{self, DEFINED, Memory};
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Span};
use crate::tir::abi::{self, Field, Tag};
use crate::tir::analysis::signature::{device_type, is_packed};

pub enum Argument {
    Scalar(Scalar, DType),
    Tensor { pointer: Scalar, dtype: DType, shape: Vec<usize> },
}

/// A structure is held as a word for each field, in the order of their numbers.
const FIELDS: usize = 16;
const WORD: usize = 8;

impl Machine<'_> {
    fn words(&mut self, words: impl IntoIterator<Item = Scalar>) -> Scalar {
        let bytes = |word: Scalar| match word {
            Scalar::Int(value) => (value as i64).to_ne_bytes(),
            Scalar::Float(value) => value.to_ne_bytes(),
        };
        self.bytes(words.into_iter().flat_map(bytes).collect())
    }

    fn bytes(&mut self, bytes: Vec<u8>) -> Scalar {
        self.memories.push(Memory::new(bytes, Sharing::All, false, Span::NONE));
        memory::pointer(self.memories.len() - 1)
    }

    /// What `T.tvm_struct_get` gives, if `pointer` is to structures.
    pub fn field(&self, pointer: i128, index: i128, field: i128, dtype: DType) -> Option<Scalar> {
        let word = usize::try_from(index.checked_mul(FIELDS as i128)?.checked_add(field)?).ok()?;
        let bytes = self.memories.get(memory::split(pointer).0)?.bytes.chunks_exact(WORD).nth(word)?;
        let value = memory::read(bytes, Tag::of(dtype).1);
        Some(if dtype.is_number() { scalar::cast(value, dtype) } else { value })
    }

    fn packed(&mut self, argument: &Argument, device: i128) -> (Tag, Scalar) {
        let (pointer, dtype, shape) = match argument {
            Argument::Scalar(value, dtype) => return (Tag::of(*dtype).0, *value),
            Argument::Tensor { pointer, dtype, shape } => (pointer, dtype, shape),
        };
        let fields = [
            (Field::Data, int(*pointer)),
            (Field::Shape, int(self.words(shape.iter().map(|&size| Scalar::Int(size as i128))))),
            (Field::Rank, shape.len() as i128),
            (Field::TypeCode, abi::type_code(*dtype)),
            (Field::TypeBits, dtype.bits.into()),
            (Field::TypeLanes, dtype.lanes.count.into()),
            (Field::DeviceType, device),
        ];
        (Tag::Tensor, self.words(structure(fields.map(|(field, value)| (field, Scalar::Int(value))))))
    }

    /// Gives what the function returns: for a packed one its result, and not its status.
    pub fn call_lowered(&mut self, function: usize, arguments: &[Argument], thread: usize) -> Outcome<Option<Scalar>> {
        let (code, callee) = (self.code(function), &self.module.functions[function]);
        let plain = |argument: &Argument| match argument {
            Argument::Scalar(value, _) | Argument::Tensor { pointer: value, .. } => *value,
        };
        let mut values: Vec<Scalar> = arguments.iter().map(plain).collect();
        let result = self.memories.len();
        if is_packed(callee) {
            let outputs = [self.words([Scalar::Int(0)]), self.bytes((Tag::Null as i32).to_ne_bytes().into())];
            let device = device_type(callee).unwrap_or(1);
            let packed: Vec<_> = arguments.iter().map(|argument| self.packed(argument, device)).collect();
            let array = self.words(packed.iter().flat_map(|(_, value)| structure([(Field::Value, *value)])));
            let tags = self.bytes(packed.iter().flat_map(|(tag, _)| (*tag as i32).to_ne_bytes()).collect());
            values = vec![array, tags, Scalar::Int(packed.len() as i128), outputs[0], outputs[1], Scalar::Int(0)];
        }
        if values.len() != code.params.len() || callee.params.iter().any(|param| param.buffer.is_some()) {
            return Err(unsupported(&format!("`{}` with these parameters", callee.name), callee.span));
        }
        let mut frame = Frame::new(&code, 0, callee.span)?;
        code.params.iter().zip(values).for_each(|(param, value)| *frame.register(0, param.var) = (value, DEFINED));
        self.run(&mut frame, &code.body, &[thread])?;
        if !is_packed(callee) {
            return Ok(*frame.result(0));
        }
        let tag = int(memory::read(&self.memories[result + 1].bytes, DType::INT32));
        let dtype = Tag::of(if tag == Tag::Float as i128 { DType::FLOAT32 } else { DType::INT64 }).1;
        Ok((tag != Tag::Null as i128).then(|| memory::read(&self.memories[result].bytes, dtype)))
    }
}

fn structure<const N: usize>(fields: [(Field, Scalar); N]) -> [Scalar; FIELDS] {
    let mut words = [Scalar::Int(0); FIELDS];
    fields.into_iter().for_each(|(field, value)| words[field as usize] = value);
    words
}
