//! Type relations on sizes that are unknown, symbolic or wide, which no value can have.

use super::*;
use crate::relay::ty::{Dim, Symbol};
use std::sync::Arc;

fn types(shapes: &[&str]) -> Vec<Type> {
    let symbol = Arc::new(Symbol { name: "n".into(), dtype: DType::INT32, is_size: true, is_exact: false });
    let dim = |text: &str| match text {
        "?" => Dim::Any,
        "n" => Dim::Symbol(symbol.clone()),
        _ => Dim::Known { size: text.trim_end_matches("i64").parse().unwrap(), wide: text.ends_with("i64") },
    };
    shapes.iter().map(|shape| TensorType::new(shape.split(", ").map(dim), DType::FLOAT32).into()).collect()
}

#[track_caller]
fn check(call: &str, shapes: &[&str], expected: &str) {
    let (op, attrs) = bind(call).unwrap();
    let result = op.infer(&types(shapes), &attrs).map_or_else(|error| error.message, |ty| ty.to_string());
    assert!(result.contains(expected), "{result}");
}

#[test]
fn unknown_sizes_flow_through() {
    check("add", &["?, 1, n, ?", "5, 1, 4"], "(?, 5, n, 4)");
    check("nn.conv2d padding=1 strides=2", &["n, 3, ?, 8", "6, 3, 3, 3"], "(n, 6, ?, 4)");
    check("nn.batch_flatten", &["n, n, 2"], "(n, ?)");
    check("nn.pad pad_width=[[0,0]]", &["n", "2"], "needs `pad_value` to be a scalar");
    check("squeeze", &["?, 1"], "cannot tell which sizes of (?, 1) are 1");
}

#[test]
fn wide_sizes_stay_wide() {
    check("nn.max_pool2d pool_size=2", &["1i64, 3, 4i64, 4"], "(1i64, 3, 3i64, 3)");
    check("reshape newshape=[2,-1]", &["4i64, 3"], "(2, 6i64)");
    check("argmax axis=1", &["4i64, 3"], "(4i64), int64");
    check("nn.batch_flatten", &["1, 4294967296, 4294967296"], "does not fit in 64 bits");
}

#[test]
fn reshape_codes() {
    check("reshape newshape=[0,-1]", &["?, 3, 4"], "(?, 12)");
    check("reshape newshape=[-3,-2]", &["2, 3, 4, 5"], "(6, 4, 5)");
    check("reshape newshape=[-4,-1,2,-2]", &["6, n"], "(3, 2, n)");
    check("reshape newshape=[0,7] allowzero=true", &["3, 0"], "(0, 7)");
    check("reshape newshape=[5,-1]", &["3, 4"], "12 is not a multiple of 5");
    check("reshape_like lhs_begin=1 rhs_end=-1", &["2, 6", "3, 2, 9"], "(2, 3, 2)");
}

#[test]
fn weights_follow_from_the_data() {
    let implied = |call, shape| {
        let (op, attrs) = bind(call).unwrap();
        op.implied_args(&types(&[shape])[0], &attrs).pop().unwrap()
    };
    let shape = |shape| types(&[shape]).pop();
    assert_eq!(
        implied("nn.conv2d channels=8 kernel_size=3 groups=2 kernel_layout=HWIO", "1, 4, 9, 9"),
        shape("3, 3, 2, 8")
    );
    assert_eq!(implied("nn.conv2d_transpose channels=8 kernel_size=3", "1, 4, 9, 9"), shape("4, 8, 3, 3"));
    assert_eq!(implied("nn.dense units=5", "2, 7"), shape("5, 7"));
    assert_eq!(implied("nn.batch_norm", "2, 7, 3"), shape("7"));
    assert_eq!(implied("nn.dense", "2, 7"), None);
}
