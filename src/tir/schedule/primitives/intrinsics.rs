//! The tensor-core intrinsics that `tensorize` knows, by TVM's names.
//!
//! Each is written as a function in TVMScript. Its first statement is the loop nest that it stands for, and the rest
//! are what replaces that nest.

use crate::base::SourceFile;
use crate::tir::ir::Function;

pub const EXAMPLES: &str = "wmma_load_16x16x16_f16_a_shared, wmma_sync_16x16x16_f16f16f32, wmma_fill_16x16x16_f32, \
    wmma_store_16x16x16_f32_global, mma_ldmatrix_f16_a, mma_f16f16f32, mma_fill_16x16_f32 and mma_store_16x16_f32_global_";

/// A parameter: its name, its element type, its scope and its shape.
type Operand<'o> = (&'o str, &'o str, &'o str, &'o str);

const TILE: &str = "(16, 16)";
/// A tile as a warp holds it: eight elements for each of its threads.
const SPREAD: &str = "(32, 8)";
const WARP: &str = "for tx in T.thread_binding(32, thread='threadIdx.x'):";

pub fn find(name: &str) -> Option<Function> {
    let words: Vec<&str> = name.trim_end_matches('_').split('_').collect();
    let (operands, nest, calls) = match words[..] {
        ["wmma", step, "16x16x16", ref rest @ ..] => wmma(step, rest)?,
        ["mma", ref rest @ ..] => mma(rest)?,
        _ => return None,
    };
    let param = |(name, ..): &Operand| format!("{name}_handle: T.handle");
    let mut text =
        format!("@T.prim_func\ndef intrinsic({}):\n", operands.iter().map(param).collect::<Vec<_>>().join(", "));
    for (name, dtype, scope, shape) in operands {
        let strides = if shape == TILE { format!(", strides=('{name}_s0', '{name}_s1')") } else { String::new() };
        let factor = if scope == "warp" || words[..2] == ["mma", "store"] { 1 } else { 16 };
        text += &format!(
            "    {name} = T.match_buffer({name}_handle, {shape}, '{dtype}', scope='{scope}', offset_factor={factor}{strides})\n"
        );
    }
    text += &format!("    {nest}\n    {calls}\n");
    let (module, errors) = crate::tir::parse::read(&SourceFile::generated(text), true);
    debug_assert!(errors.is_empty(), "{errors:?}");
    module.functions.into_iter().next()
}

fn dtype(word: &str) -> Option<&'static str> {
    Some(match word {
        "f16" => "float16",
        "f32" => "float32",
        "s8" => "int8",
        "s32" => "int32",
        _ => return None,
    })
}

fn memory(words: &[&str]) -> Option<&'static str> {
    Some(match words {
        ["global"] => "global",
        ["shared"] => "shared",
        ["shared", "dyn"] => "shared.dyn",
        _ => return None,
    })
}

/// The types of the operands and of the sum.
fn product_types(word: &str) -> Option<(&'static str, &'static str)> {
    Some(match word {
        "f16f16f32" => ("float16", "float32"),
        "f16f16f16" => ("float16", "float16"),
        "s8s8s32" => ("int8", "int32"),
        _ => return None,
    })
}

fn each_element(statement: &str) -> String {
    format!("for i, j in T.grid(16, 16):\n        {statement}")
}

fn multiply([c, a, b]: [&str; 3], (operand, sum): (&str, &str)) -> String {
    let [a, b] = [("A", a), ("B", b)].map(|(name, at)| {
        if operand == sum { format!("{name}[{at}]") } else { format!("T.Cast('{sum}', {name}[{at}])") }
    });
    format!("for i, j, k in T.grid(16, 16, 16):\n        C[{c}] = C[{c}] + {a} * {b}")
}

/// The address of a tile in memory. The mask is 1 for reading it and 2 for writing it.
fn address(name: &str, dtype: &str, mask: u8) -> String {
    format!(
        "T.tvm_access_ptr(T.type_annotation('{dtype}'), {name}.data, {name}.elem_offset, {name}.strides[0] * 16, {mask})"
    )
}

fn wmma<'w>(step: &str, words: &[&str]) -> Option<(Vec<Operand<'w>>, String, String)> {
    // The fragments of a buffer are numbered along its rows of tiles.
    let number = |name: &str| {
        format!(
            "{name}.elem_offset // {name}.strides[0] // 16 * ({name}.strides[0] // 16) + {name}.elem_offset % {name}.strides[0] // 16"
        )
    };
    let (c, copy) = (number("C"), each_element("C[i, j] = A[i, j]"));
    Some(match (step, words) {
        ("load", [element @ ("f16" | "s8"), side @ ("a" | "b"), rest @ ..]) => {
            let (order, rest) = rest.strip_prefix(&["trans"]).map_or(("row_major", rest), |rest| ("col_major", rest));
            let (element, fragment) = (dtype(element)?, if *side == "a" { "wmma.matrix_a" } else { "wmma.matrix_b" });
            let call = format!(
                "T.tvm_load_matrix_sync(C.data, 16, 16, 16, {c}, {}, A.strides[0], '{order}')",
                address("A", element, 1)
            );
            (vec![("A", element, memory(rest)?, TILE), ("C", element, fragment, TILE)], copy, call)
        }
        ("store", [element @ ("f16" | "f32" | "s32"), rest @ ..]) => {
            let element = dtype(element)?;
            let call = format!(
                "T.tvm_store_matrix_sync(A.data, 16, 16, 16, {}, {}, C.strides[0], 'row_major')",
                number("A"),
                address("C", element, 2)
            );
            (vec![("A", element, "wmma.accumulator", TILE), ("C", element, memory(rest)?, TILE)], copy, call)
        }
        ("fill", [element @ ("f16" | "f32" | "s32")]) => {
            let element = dtype(element)?;
            let call = format!("T.tvm_fill_fragment(C.data, 16, 16, 16, {c}, T.float32(0))");
            (vec![("C", element, "wmma.accumulator", TILE)], each_element(&format!("C[i, j] = T.{element}(0)")), call)
        }
        ("sync", [types] | [types, "trans"]) => {
            let types @ (operand, sum) = product_types(types)?;
            let call =
                format!("T.tvm_mma_sync(C.data, {c}, A.data, {}, B.data, {}, C.data, {c})", number("A"), number("B"));
            let operands = vec![
                ("A", operand, "wmma.matrix_a", TILE),
                ("B", operand, "wmma.matrix_b", TILE),
                ("C", sum, "wmma.accumulator", TILE),
            ];
            (operands, multiply(["i, j", "i, k", if words.len() == 1 { "k, j" } else { "j, k" }], types), call)
        }
        _ => return None,
    })
}

fn mma<'w>(words: &[&str]) -> Option<(Vec<Operand<'w>>, String, String)> {
    // The thread and the register that hold an element, as the PTX manual lays out the operands of `mma.m16n8k16`.
    let held = |row: char, column: char| {
        format!("{row} % 8 * 4 + {column} % 8 // 2, {column} // 8 * 4 + {row} // 8 * 2 + {column} % 2")
    };
    let own = held('i', 'j');
    Some(match words {
        ["ldmatrix", "f16", rest @ ..] => {
            let (scope, rest) = rest.strip_suffix(&["dyn"]).map_or(("shared", rest), |rest| ("shared.dyn", rest));
            // Each thread names one row of one of the tile's four 8 by 8 quarters.
            let (by_columns, by_rows) = (
                "A.strides[0] * (tx % 16) + 8 * (tx // 16)",
                "A.strides[0] * 8 * (tx // 16) + A.strides[0] * (tx % 8) + 8 * (tx % 16 // 8)",
            );
            let (transposes, row) = match rest {
                ["a"] => ("False", by_columns),
                ["b"] => ("True", by_columns),
                ["b", "trans"] => ("False", by_rows),
                _ => return None,
            };
            let call = format!(
                "{WARP}\n        T.ptx_ldmatrix('float16', T.bool({transposes}), 4, '.b16', C.data, C.elem_offset + 8 * tx, {}, {row})",
                address("A", "float16", 1)
            );
            (
                vec![("C", "float16", "warp", SPREAD), ("A", "float16", scope, TILE)],
                each_element(&format!("C[{own}] = A[i, j]")),
                call,
            )
        }
        ["fill", "16x16", element @ ("f16" | "f32")] => {
            let element = dtype(element)?;
            let call = format!("{WARP}\n        T.mma_fill('{element}', 8, C.data, C.elem_offset)");
            (vec![("C", element, "warp", SPREAD)], each_element(&format!("C[{own}] = T.{element}(0)")), call)
        }
        ["store", "16x16", element @ ("f16" | "f32"), rest @ ..] => {
            let element = dtype(element)?;
            let call = format!(
                "{WARP}\n        T.mma_store('{element}', 16, 16, {}, A.data, A.elem_offset, C.strides[0])",
                address("C", element, 2)
            );
            (
                vec![("A", element, "warp", SPREAD), ("C", element, memory(rest)?, TILE)],
                each_element(&format!("C[i, j] = A[{own}]")),
                call,
            )
        }
        [types @ ("f16f16f32" | "f16f16f16")] | [types @ ("f16f16f32" | "f16f16f16"), "trans", "b"] => {
            let types @ (operand, sum) = product_types(types)?;
            // One instruction makes eight columns.
            let half = |from: u8| {
                format!(
                    "T.ptx_mma('{sum}', 'm16n8k16', 'row', 'col', 'fp16', 'fp16', 'fp{}', A.data, A.elem_offset + tx * 8, B.data, B.elem_offset + tx * 8 + {from}, C.data, C.elem_offset + tx * 8 + {from}, T.bool(False))",
                    &sum["float".len()..]
                )
            };
            let b = if words.len() == 1 { held('k', 'j') } else { held('j', 'k') };
            let operands =
                vec![("A", operand, "warp", SPREAD), ("B", operand, "warp", SPREAD), ("C", sum, "warp", SPREAD)];
            (
                operands,
                multiply([&own, &held('i', 'k'), &b], types),
                format!("{WARP}\n        {}\n        {}", half(0), half(4)),
            )
        }
        _ => return None,
    })
}
