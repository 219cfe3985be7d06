//! The arguments of a call to compiled code, as its function's interface wants them.

use super::jit::{Entry, Library};
use crate::base::scalar::Scalar;
use crate::base::{DType, Diagnostic, Tensor};
use crate::interp::tir::Inputs;
use crate::runtime::host::{self, Line};
use crate::tir::abi::{self, Tag};
use crate::tir::ir::{Function, Param, Var};

/// A word for each parameter, with the memory that some of them point to.
pub struct Words {
    pub(super) words: Vec<u64>,
    /// The place for the result comes first.
    memory: Vec<Vec<Line>>,
    /// The type of the result, and the type in which it is stored.
    result: Option<[DType; 2]>,
}

fn copied(bytes: &[u8]) -> Vec<Line> {
    let mut lines = host::lines(bytes.len());
    bytemuck::cast_slice_mut(&mut lines)[..bytes.len()].copy_from_slice(bytes);
    lines
}

impl Words {
    /// `tensors` are the address and the shape of each buffer of `signature`.
    pub fn new<'t>(
        entry: &Entry,
        signature: &Function,
        mut tensors: impl Iterator<Item = (u64, &'t [usize])>,
        scalar: impl Fn(&Var) -> Option<Scalar>,
    ) -> Words {
        let mut this = Words { words: Vec::new(), memory: Vec::new(), result: None };
        let place = this.hold(&[0; 8]);
        let word = |var: &Var| match scalar(var) {
            Some(Scalar::Int(value)) => value as u64,
            Some(Scalar::Float(value)) => value.to_bits(),
            None => 0,
        };
        let mut tags = Vec::new();
        for Param { var, buffer } in &signature.params {
            let (tag, value) = match buffer.as_ref().and_then(|buffer| Some((buffer, tensors.next()?))) {
                Some((buffer, (data, shape))) if entry.is_packed => {
                    (Tag::Tensor, this.header(data, buffer.dtype, &shape[..buffer.shape.len()]))
                }
                Some((_, (data, _))) => (Tag::Handle, data),
                None => (Tag::of(var.dtype()).0, word(var)),
            };
            tags.push(tag as i32);
            this.words.push(value);
        }
        if entry.is_packed {
            let values = std::mem::take(&mut this.words);
            let [values, kinds, result_tag] =
                [bytemuck::cast_slice(&values), bytemuck::cast_slice(&tags), &[0; 8]].map(|bytes| this.hold(bytes));
            this.words = vec![values, kinds, tags.len() as u64, place, result_tag, 0];
            this.result = signature.returns.as_ref().map(|ty| [ty.dtype(), Tag::of(ty.dtype()).1]);
        } else {
            this.words.extend(entry.params.iter().skip(signature.params.len()).map(word).chain([place]));
            this.result = entry.result.map(|dtype| [dtype; 2]);
        }
        this
    }

    /// Gives the address of a copy of `bytes`.
    fn hold(&mut self, bytes: &[u8]) -> u64 {
        let mut lines = copied(bytes);
        let address = lines.as_mut_ptr() as u64;
        self.memory.push(lines);
        address
    }

    /// A `DLTensor`, as the words that a little-endian machine holds.
    fn header(&mut self, data: u64, dtype: DType, shape: &[usize]) -> u64 {
        let sizes = self.hold(bytemuck::cast_slice(shape));
        let kind = abi::type_code(dtype) as u64 | u64::from(dtype.bits) << 8 | u64::from(dtype.lanes.count) << 16;
        let cpu = crate::base::target::DeviceKind::Cpu.code() as u64;
        self.hold(bytemuck::cast_slice(&[data, cpu, shape.len() as u64 | kind << 32, sizes, 0, 0]))
    }
}

/// Compiled code with a copy of its inputs.
pub struct Call<'l> {
    library: &'l Library,
    words: Words,
    /// Each buffer as it starts, and its memory.
    tensors: Vec<((String, Tensor), Vec<Line>)>,
}

impl<'l> Call<'l> {
    /// For the library's first entry.
    pub fn new(library: &'l Library, signature: &Function, inputs: Inputs) -> Call<'l> {
        let held = |named: (String, Tensor)| {
            let lines = copied(named.1.bytes());
            (named, lines)
        };
        let mut tensors: Vec<_> = inputs.tensors.into_iter().map(held).collect();
        let places = tensors.iter_mut().map(|((_, tensor), lines)| (lines.as_mut_ptr() as u64, tensor.shape()));
        let words = Words::new(library.entry(0), signature, places, |var| inputs.scalars.get(var).copied());
        Call { library, words, tensors }
    }

    pub fn run(&mut self) -> Result<(), Diagnostic> {
        self.library.call(0, &self.words)
    }

    /// Each buffer as it is now, and what the function returned as `result`.
    pub fn results(&self) -> Vec<(String, Tensor)> {
        let copy = |like: &Tensor, lines: &[Line]| {
            Tensor::from_bytes(like.dtype(), like.shape().to_vec(), &bytemuck::cast_slice(lines)[..like.bytes().len()])
                .ok()
        };
        let buffers = self.tensors.iter().filter_map(|((name, like), lines)| Some((name.clone(), copy(like, lines)?)));
        let is_free = self.tensors.iter().all(|((name, _), _)| name != "result");
        let result = self.words.result.filter(|_| is_free).and_then(|[dtype, stored]| {
            let value = copy(&Tensor::zeros(stored, Vec::new()).ok()?, &self.words.memory[0])?.get(0);
            Some(("result".to_owned(), Tensor::from_scalars(dtype, Vec::new(), [value]).ok()?))
        });
        buffers.chain(result).collect()
    }
}
