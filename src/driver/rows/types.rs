//! The rows for the passes that change the types of indices and values.

use crate::base::{Code, Diagnostic};
use crate::driver::request::Options;
use crate::driver::table::{OptionKind, Pass, PassOption, Run, pass};
use crate::tir::ir::Function;
use crate::tir::passes::types::*;

pub(super) const PASSES: &[Pass] = &[
    Pass {
        level: 1,
        details: "The variable of a loop, a thread or an axis is narrowed if its range fits, and so does all the arithmetic that it is a part of. So are the constants and casts in indices and comparisons. Shapes, parameters, lets, stored values and unsigned types keep their types.",
        options: &[PassOption {
            name: "target_bits",
            kind: OptionKind::Count,
            default: Some("32"),
            doc: "The width to narrow to: 8, 16, 32 or 64.",
        }],
        ..pass("NarrowDataType", "Computes indices in fewer bits, where they certainly fit.", Run::Function(narrow))
    },
    Pass {
        details: "A value is rounded to `bfloat16` only at a cast, and where it is stored, returned or passed on. A `bfloat16` buffer that the function allocates becomes `float32`, unless its pointer is used or it has a view of another type.",
        options: &[PassOption {
            name: "keep_nan",
            kind: OptionKind::Bool,
            default: Some("False"),
            doc: "Tests for NaN when rounding. Without it, as in TVM, a NaN with bits set in its lower half may become zero or infinite, and NVIDIA's GPUs make such NaNs.",
        }],
        changes_floats: true,
        ..pass(
            "BF16ComputeLegalize",
            "Does `bfloat16` arithmetic in `float32`.",
            Run::Function(|function, options, diagnostics| {
                bf16_compute_legalize::run(function, options.flag("keep_nan"), diagnostics)
            }),
        )
    },
    Pass {
        details: "A parameter that is a buffer or a scalar keeps its type, and is read through a view or `T.reinterpret`. So are the arguments and results of calls.",
        needs: "no arithmetic in `bfloat16`, which BF16ComputeLegalize removes",
        ..pass(
            "BF16StorageLegalize",
            "Keeps `bfloat16` values as `uint16`.",
            Run::Function(|function, _, diagnostics| bf16_storage_legalize::run(function, diagnostics)),
        )
    },
];

fn narrow(function: &mut Function, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    match options.count("target_bits") {
        bits @ (8 | 16 | 32 | 64) => narrow_data_type::run(function, bits as u8),
        bits => {
            let message = format!("the indices of `{}` cannot have {bits} bits", function.name);
            let error = Diagnostic::error(Code::BadArgument, function.span, message);
            diagnostics.push(error.help("set `target_bits` to 8, 16, 32 or 64"));
        }
    }
}
