//! A generated program with most of its parameters' sizes left open, and inputs of the sizes that it was written for.

use super::program::{Value, written_with_known_sizes};
use crate::random::Random;
use crate::relay_results::network;
use crate::support::Folder;
use safetensors::{Dtype, tensor::TensorView};

/// Makes up a tensor for `param`: floats from -1 to 1, and integers from 0 to 7.
fn elements(param: &Value, random: &mut Random) -> (Dtype, Vec<u8>) {
    let (dtype, bytes): (_, fn(usize) -> Vec<u8>) = match param.dtype {
        "float16" => (Dtype::F16, |number| half::f16::from_f32(number as f32 / 32.0 - 1.0).to_le_bytes().into()),
        "float32" => (Dtype::F32, |number| (number as f32 / 32.0 - 1.0).to_le_bytes().into()),
        "float64" => (Dtype::F64, |number| (number as f64 / 32.0 - 1.0).to_le_bytes().into()),
        "int32" => (Dtype::I32, |number| (number as i32 % 8).to_le_bytes().into()),
        "int64" => (Dtype::I64, |number| (number as i64 % 8).to_le_bytes().into()),
        "int8" => (Dtype::I8, |number| vec![number as u8 % 8]),
        "uint8" => (Dtype::U8, |number| vec![number as u8 % 8]),
        _ => (Dtype::BOOL, |number| vec![number as u8 % 2]),
    };
    (dtype, (0..param.shape.iter().product()).flat_map(|_: usize| bytes(random.below(64))).collect())
}

pub fn program(seed: u64) -> Folder {
    let ((mut text, params), mut random) = (written_with_known_sizes(seed), Random(seed));
    for param in &params {
        let mut sizes: Vec<String> = param.shape.iter().map(usize::to_string).collect();
        let declared = |sizes: &[String]| format!("{param}: Tensor[({}), ", sizes.join(", "));
        for axis in (0..sizes.len()).filter(|_| random.below(4) > 0) {
            let mut opened = sizes.clone();
            opened[axis] = "?".to_owned();
            // A call such as `squeeze` with no axes has no type unless the size is known.
            let changed = text.replace(&declared(&sizes), &declared(&opened));
            if irc::check("generated.relay", &changed).is_empty() {
                (text, sizes) = (changed, opened);
            }
        }
    }
    let tensors: Vec<_> = params.iter().map(|param| elements(param, &mut random)).collect();
    let views = params.iter().zip(&tensors).map(|(param, (dtype, bytes))| {
        (param.name.trim_start_matches('%'), TensorView::new(*dtype, param.shape.clone(), bytes).unwrap())
    });
    let folder = network(&text);
    folder.write("in.safetensors", safetensors::serialize(views, None).unwrap());
    folder
}
