//! Hugging Face's format: JSON that describes the tensors, then their elements.

use super::{about, printable, too_many_dimensions};
use crate::base::dtype::Class;
use crate::base::ndarray::{self, Entry, Error, MAX_RANK};
use crate::base::{DType, Tensor};
use indexmap::IndexMap;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

const DTYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::BOOL),
    (Dtype::I8, DType::scalar(Class::Int, 8)),
    (Dtype::I16, DType::scalar(Class::Int, 16)),
    (Dtype::I32, DType::INT32),
    (Dtype::I64, DType::INT64),
    (Dtype::U8, DType::scalar(Class::UInt, 8)),
    (Dtype::U16, DType::scalar(Class::UInt, 16)),
    (Dtype::U32, DType::UINT32),
    (Dtype::U64, DType::UINT64),
    (Dtype::F16, DType::scalar(Class::Float, 16)),
    (Dtype::BF16, DType::scalar(Class::BFloat, 16)),
    (Dtype::F32, DType::FLOAT32),
    (Dtype::F64, DType::FLOAT64),
];

/// The key under which the header holds its notes.
const RESERVED_NAME: &str = "__metadata__";

pub fn read(bytes: &[u8]) -> Result<Vec<(String, Entry)>, Error> {
    let file = SafeTensors::deserialize(bytes).map_err(|error| match error {
        SafeTensorError::InvalidHeaderLength | SafeTensorError::MetadataIncompleteBuffer => {
            "the .safetensors file is cut short, or is not of the size that its header claims".to_owned()
        }
        _ => format!("the header of the .safetensors file is wrong ({})", printable(&error.to_string())),
    })?;
    let mut views = file.tensors();
    // They come in the order of a hash table.
    views.sort_by(|(a, first), (b, second)| (first.data().as_ptr(), a).cmp(&(second.data().as_ptr(), b)));
    let named = |(name, view): (String, _)| match tensor(&view) {
        Ok(tensor) => Ok((name, tensor)),
        Err(problem) => Err(about(&name, problem)),
    };
    views.into_iter().map(named).collect()
}

fn tensor(view: &TensorView) -> Result<Entry, Error> {
    match DTYPES.iter().find(|(theirs, _)| *theirs == view.dtype()) {
        None => Ok(Err(format!("tensors of `{}` are not supported", view.dtype()))),
        Some(_) if view.shape().len() > MAX_RANK => Err(too_many_dimensions().into()),
        Some(&(_, dtype)) => {
            ndarray::tensor(dtype, view.shape().to_vec(), view.data().len() as u64, view.data()).map(Ok)
        }
    }
}

pub fn write(tensors: &[(String, Tensor)]) -> Result<Vec<u8>, String> {
    let unwritable = |error: SafeTensorError| format!("the .safetensors file cannot be made: {error}");
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        if name == RESERVED_NAME {
            return Err(format!("a tensor in a .safetensors file cannot have the name `{name}`"));
        }
        let known = DTYPES.iter().find(|(_, ours)| *ours == tensor.dtype());
        let &(dtype, _) = known.ok_or_else(|| format!("a .safetensors file cannot hold `{}`", tensor.dtype()))?;
        views.push((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes()).map_err(unwritable)?));
    }
    safetensors::serialize(views, None).map_err(unwritable)
}

/// Reads the JSON that lists the files of a sharded checkpoint. It gives each file with the names of its tensors.
pub fn shards(index: &[u8]) -> Result<IndexMap<String, Vec<String>>, String> {
    let json: serde_json::Value = serde_json::from_slice(index).map_err(|error| format!("it is not JSON ({error})"))?;
    let map = json["weight_map"].as_object().ok_or("it has no `weight_map`, which an index of safetensors has")?;
    let mut shards = IndexMap::<String, Vec<String>>::new();
    for (name, file) in map {
        let file = file.as_str().ok_or_else(|| format!("its `weight_map` names no file for `{}`", printable(name)))?;
        shards.entry(file.to_owned()).or_default().push(name.clone());
    }
    Ok(shards)
}
