//! Operators that reduce, scan or sort along axes.

use super::Rule::Graph;
use super::{Builder, Operands, Result, Row, Value, ints};
use crate::base::DType;
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;

const REDUCE: &str = "x axis:ints=None keepdims:flag=False";
const ARG_REDUCE: &str = "x axis:int=None keepdims:flag=False";
const SCAN: &str = "data axis:int=None dtype:type=None exclusive:flag=False";

pub const ROWS: &[Row] = &[
    ("sum", REDUCE, Graph(reduce)),
    ("prod", REDUCE, Graph(reduce)),
    ("mean", REDUCE, Graph(reduce)),
    ("max", REDUCE, Graph(reduce)),
    ("min", REDUCE, Graph(reduce)),
    ("variance", REDUCE, Graph(variance)),
    ("std", REDUCE, Graph(|b, call| variance(b, call).and_then(|variance| b.op("sqrt", &[variance], &[])))),
    ("argmax", ARG_REDUCE, Graph(|b, call| reduce(b, call).and_then(|position| b.cast(position, DType::INT64)))),
    ("argmin", ARG_REDUCE, Graph(|b, call| reduce(b, call).and_then(|position| b.cast(position, DType::INT64)))),
    (
        "collapse_sum_like",
        "data collapse_target",
        Graph(|b, call| b.op("collapse_sum_like", &[call.tensor(0)?, call.tensor(1)?], &[])),
    ),
    ("collapse_sum_to", "data shape:shape", Graph(collapse_to)),
    ("cumsum", SCAN, Graph(scan)),
    ("cumprod", SCAN, Graph(scan)),
    ("sort", "x axis:int=-1 descending:flag=False", Graph(|b, call| sort(b, call, "axis", !call.flag("descending")))),
    (
        "argsort",
        "data axis:int=-1 descending:flag=False dtype:type=int32",
        Graph(|b, call| sort(b, call, "axis dtype", !call.flag("descending"))),
    ),
    (
        "topk",
        "data k:int=1 axis:int=-1 ret_type:text=both largest:flag=True dtype:type=int32",
        Graph(|b, call| sort(b, call, "k axis ret_type dtype", !call.flag("largest"))),
    ),
];

/// An empty list of axes reduces none in Relax, and all of them in the graph.
fn has_no_axis(call: &Operands) -> bool {
    call.attr("axis") == ints::<i64>([])
}

fn reduce(b: &mut Builder, call: &Operands) -> Result<Id> {
    if has_no_axis(call) {
        call.tensor(0)
    } else {
        b.op(call.call.name, &[call.tensor(0)?], &call.attrs("axis keepdims"))
    }
}

fn variance(b: &mut Builder, call: &Operands) -> Result<Id> {
    let x = call.tensor(0)?;
    if has_no_axis(call) {
        return b.op("zeros_like", &[x], &[]);
    }
    let mean = b.op("mean", &[x], &[&call.attrs("axis")[..], &[("keepdims", AttrValue::Bool(true))]].concat())?;
    b.op("variance", &[x, mean], &call.attrs("axis keepdims"))
}

fn collapse_to(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, shape): (Id, &Value) = (call.tensor(0)?, call.shape(1)?);
    let target = b.shaped("zeros", &[], shape, Some(b.dtype(x)?))?;
    b.op("collapse_sum_like", &[x, target], &[])
}

fn scan(b: &mut Builder, call: &Operands) -> Result<Id> {
    b.op(call.call.name, &[call.tensor(0)?], &call.attrs("axis dtype exclusive"))
}

fn sort(b: &mut Builder, call: &Operands, names: &'static str, ascends: bool) -> Result<Id> {
    b.op(
        call.call.name,
        &[call.tensor(0)?],
        &[&call.attrs(names)[..], &[("is_ascend", AttrValue::Bool(ascends))]].concat(),
    )
}
