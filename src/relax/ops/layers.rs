//! Products, convolutions, pools, resizing and attention.

use super::Rule::Graph;
use super::manipulation::broadcast_to;
use super::{Builder, Failure, Operands, Result, Row, Rule, Value, int, ints, is_same};
use crate::base::DType;
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ops::layout::Layout;
use crate::relay::ty::{Dim, TensorType};

macro_rules! conv {
    ($rank:literal, $extra:literal, $data:literal, $kernel:literal) => {
        concat!(
            "data weight strides:n",
            $rank,
            "=1 padding:pad",
            $rank,
            "=0 ",
            $extra,
            " dilation:n",
            $rank,
            "=1 groups:int=1 ",
            "data_layout:text=",
            $data,
            " kernel_layout:text=",
            $kernel,
            " out_layout:layout=None out_dtype:type=None"
        )
    };
}

macro_rules! pool {
    ($rank:literal, $counts_padding:literal, $layout:literal) => {
        concat!(
            "data pool_size:n",
            $rank,
            "=1 strides:n",
            $rank,
            "=1 padding:pad",
            $rank,
            "=0 dilation:n",
            $rank,
            "=1 ",
            "ceil_mode:flag=False count_include_pad:flag=",
            $counts_padding,
            " layout:text=",
            $layout,
            " out_layout:layout=None ",
            "| pool_size strides dilation padding ceil_mode count_include_pad layout out_layout"
        )
    };
}

const CONV: Rule = Graph(|b, call| {
    let names = "strides padding output_padding dilation groups data_layout kernel_layout out_layout out_dtype";
    b.op(call.call.name, &[call.tensor(0)?, call.tensor(1)?], &call.attrs(names))
});
const MAX: Rule = Graph(|b, call| pool(b, call, "pool_size strides dilation padding ceil_mode layout"));
const AVERAGE: Rule =
    Graph(|b, call| pool(b, call, "pool_size strides dilation padding ceil_mode count_include_pad layout"));
const ADAPTIVE: Rule = Graph(|b, call| pool(b, call, "output_size layout"));
const RESIZE: &str = "data size:shape roi:typed=None layout:text=NCHW method:text=linear \
    coordinate_transformation_mode:text=half_pixel rounding_method:text=round cubic_alpha:float=-0.75 cubic_exclude:int=0 \
    extrapolation_value:float=0.0 out_dtype:type=None";
const ATTENTION: &str = "query key value bias=None scale:typed=None causal_mask:text=None window_size:int=None";

pub const ROWS: &[Row] = &[
    (
        "matmul",
        "x1 x2 out_dtype:type=None",
        Graph(|b, call| matmul(b, [call.tensor(0)?, call.tensor(1)?], call.dtype("out_dtype"))),
    ),
    ("outer", "x1 x2", Graph(outer)),
    ("einsum", "operands:tuple subscripts:text", Graph(einsum)),
    ("nn.conv1d", conv!(1, "", "NCW", "OIW"), CONV),
    ("nn.conv2d", conv!(2, "", "NCHW", "OIHW"), CONV),
    ("nn.conv3d", conv!(3, "", "NCDHW", "OIDHW"), CONV),
    ("nn.conv1d_transpose", conv!(1, "output_padding:n1=0", "NCW", "IOW"), CONV),
    ("nn.conv2d_transpose", conv!(2, "output_padding:n2=0", "NCHW", "IOHW"), CONV),
    ("nn.conv3d_transpose", conv!(3, "output_padding:n3=0", "NCDHW", "IODHW"), CONV),
    ("nn.max_pool1d", pool!(1, "False", "NCW"), MAX),
    ("nn.max_pool2d", pool!(2, "False", "NCHW"), MAX),
    ("nn.max_pool3d", pool!(3, "False", "NCDHW"), MAX),
    ("nn.avg_pool1d", pool!(1, "True", "NCW"), AVERAGE),
    ("nn.avg_pool2d", pool!(2, "False", "NCHW"), AVERAGE),
    ("nn.avg_pool3d", pool!(3, "True", "NCDHW"), AVERAGE),
    ("nn.adaptive_avg_pool1d", "data output_size:n1=None layout:text=NCW out_layout:layout=None", ADAPTIVE),
    ("nn.adaptive_avg_pool2d", "data output_size:n2=None layout:text=NCHW out_layout:layout=None", ADAPTIVE),
    ("nn.adaptive_avg_pool3d", "data output_size:n3=None layout:text=NCDHW out_layout:layout=None", ADAPTIVE),
    ("image.resize2d", RESIZE, Graph(resize)),
    ("nn.attention", ATTENTION, Graph(attention)),
    ("nn.attention_bias", ATTENTION, Graph(attention)),
];

fn pool(b: &mut Builder, call: &Operands, names: &'static str) -> Result<Id> {
    let x = call.tensor(0)?;
    let is_identity = call.call.name.contains("adaptive") && call.attr("output_size") == AttrValue::None;
    let pooled = if is_identity { x } else { b.op(call.call.name, &[x], &call.attrs(names))? };
    let pooled = if call.flag("ceil_mode") { without_windows_of_padding(b, call, x, pooled)? } else { pooled };
    let (from, to) = (call.attr("layout"), call.attr("out_layout"));
    if from == to {
        Ok(pooled)
    } else {
        b.op("layout_transform", &[pooled], &[("src_layout", from), ("dst_layout", to)])
    }
}

/// Unlike Relay's, a pool of Relax drops the window that `ceil_mode` adds if that starts after the image.
fn without_windows_of_padding(b: &mut Builder, call: &Operands, x: Id, pooled: Id) -> Result<Id> {
    let [taps, strides, dilations, padding] = ["pool_size", "strides", "dilation", "padding"]
        .map(|name| Vec::from_iter(call.ints(name).into_iter().map(i128::from)));
    let (sizes, mut dims, mut slices) = (b.shape_of(x)?, b.shape_of(pooled)?, Vec::new());
    let layout = call.text("layout").and_then(Layout::parse);
    let axes = "DHW"[3 - taps.len()..].chars().filter_map(|name| layout.as_ref()?.position(name));
    for (side, axis) in axes.enumerate() {
        let (reach, stride, after) =
            ((taps[side] - 1) * dilations[side] + 1, strides[side], padding[taps.len() + side]);
        match sizes[axis].size().zip(dims[axis].size()) {
            _ if after + stride <= reach => {}
            Some((size, all)) => {
                let kept = (size + padding[side]).ceil_div(stride).min(&all).max(&all - 1);
                slices.extend((kept != all).then_some((axis, [0.into(), kept, 1.into()])));
            }
            None => dims[axis] = Dim::Any,
        }
    }
    let pooled = b.sized(pooled, &dims)?;
    if slices.is_empty() { Ok(pooled) } else { super::indexing::slice(b, pooled, &slices, true) }
}

fn outer(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, y) = (call.tensor(0)?, call.tensor(1)?);
    if (b.rank(x)?, b.rank(y)?) != (1, 1) {
        return Err(Failure::mismatch("needs two vectors"));
    }
    let column = b.expand(x, 1, 1)?;
    b.op("multiply", &[column, y], &[])
}

fn einsum(b: &mut Builder, call: &Operands) -> Result<Id> {
    let operands = b.node(&call.values[0])?;
    b.op("einsum", &[operands], &[("equation", call.attr("subscripts"))])
}

fn resize(b: &mut Builder, call: &Operands) -> Result<Id> {
    let (x, Value::Shape(size, _)) = (call.tensor(0)?, call.shape(1)?) else {
        return Err(Failure::mismatch("needs a shape"));
    };
    let names = "roi layout method coordinate_transformation_mode rounding_method cubic_alpha cubic_exclude extrapolation_value out_dtype";
    let mut attrs = call.attrs(names);
    // TVM has sent a tie to the even position since Relay was removed.
    attrs.iter_mut().filter(|own| own.1 == super::text("round")).for_each(|own| own.1 = super::text("round_to_even"));
    if let Some(known) = size.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
        attrs.push(("size", ints(known)));
        return b.op("image.resize2d", &[x], &attrs);
    }
    let shape = Value::Shape([&[Dim::from(0)], &size[..]].concat(), None);
    let sized = b.shaped("zeros", &[], &shape, Some(DType::BOOL))?;
    b.op("irc.resize2d", &[x, sized], &attrs)
}

/// The dimensions that two lists of them broadcast to.
fn common(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let each = |back: usize| match (a.iter().nth_back(back), b.iter().nth_back(back)) {
        (Some(a), Some(b)) if b.known() == Some(1) || is_same(a, b) => Ok(a.clone()),
        (Some(a), Some(b)) if a.known() == Some(1) => Ok(b.clone()),
        (Some(a), Some(b)) if !a.may_equal(b) => {
            Err(Failure::mismatch(format!("cannot broadcast a batch of {a} with one of {b}")))
        }
        (Some(a), Some(b)) => Ok(a.size().zip(b.size()).map_or(Dim::Any, |(a, b)| Dim::from(&a.broadcast(&b)))),
        (a, b) => Ok(a.or(b).cloned().unwrap_or(Dim::Any)),
    };
    (0..a.len().max(b.len())).rev().map(each).collect()
}

/// NumPy's product of matrices: a vector is one row or one column, and the dimensions before the last two broadcast.
fn matmul(b: &mut Builder, [x, y]: [Id; 2], dtype: Option<DType>) -> Result<Id> {
    let (x_rank, y_rank) = (b.rank(x)?, b.rank(y)?);
    if x_rank == 0 || y_rank == 0 {
        return Err(Failure::mismatch("cannot take a scalar"));
    }
    if b.dtype(x)? != b.dtype(y)? && dtype.is_none() {
        return Err(Failure::mismatch(format!("cannot mix `{}` and `{}` elements", b.dtype(x)?, b.dtype(y)?)));
    }
    if x_rank == 1 || y_rank == 1 {
        let factors = [b.expand(x, 0, usize::from(x_rank == 1))?, b.expand(y, 1, usize::from(y_rank == 1))?];
        let added = [(x_rank, -2), (y_rank, -1)].into_iter().filter(|(rank, _)| *rank == 1).map(|(_, axis)| axis);
        return matmul(b, factors, dtype).and_then(|product| b.op("squeeze", &[product], &[("axis", ints(added))]));
    }
    let [x, y] = match dtype.filter(|_| b.dtype(x).ok() != b.dtype(y).ok()) {
        Some(dtype) => [b.cast(x, dtype)?, b.cast(y, dtype)?],
        None => [x, y],
    };
    let attrs = Vec::from_iter(dtype.map(|dtype| ("out_dtype", super::text(dtype))));
    if y_rank == 2 {
        return b.op("nn.matmul", &[x, y], &attrs);
    }
    let (left, right) = (b.shape_of(x)?, b.shape_of(y)?);
    let batch = common(&left[..x_rank - 2], &right[..y_rank - 2])?;
    // The graph's product has one batch dimension, which broadcasts only if it is 1.
    let (mut whole, mut flat) = (None, Vec::new());
    for (mut factor, dims) in [(x, &left), (y, &right)] {
        let (own, matrix) = dims.split_at(dims.len() - 2);
        let is_whole =
            own.len() == batch.len() && own.iter().zip(&batch).all(|(a, b)| is_same(a, b) || a.size().is_none());
        if !is_whole && (own.iter().any(|dim| dim.known() != Some(1)) || factor == y && whole.is_none()) {
            factor = broadcast_to(b, factor, &Value::Shape([&batch, matrix].concat(), None))?;
            whole = Some(factor);
        }
        whole = whole.or(is_whole.then_some(factor));
        factor = b.expand(factor, 0, usize::from(b.rank(factor)? == 2))?;
        while b.rank(factor)? > 3 {
            factor = b.op("reshape", &[factor], &[("newshape", ints([-3, -2]))])?;
        }
        flat.push(factor);
    }
    let attrs = [attrs, vec![("transpose_b", AttrValue::Bool(false))]].concat();
    let mut product = b.op("nn.batch_matmul", &flat, &attrs)?;
    let dims = [&batch[..], &[left[x_rank - 2].clone(), right[y_rank - 1].clone()]].concat();
    if let Some(whole) = whole.filter(|_| batch.len() > 1) {
        product = match dims.iter().map(Dim::known).collect::<Option<Vec<_>>>() {
            Some(_) => b.reshape(product, &Value::Shape(dims.clone(), None))?,
            None => b.op("reshape_like", &[product, whole], &[("lhs_end", int(1)), ("rhs_end", int(batch.len()))])?,
        };
    }
    b.sized(product, &dims)
}

/// Each argument has the axes batch, position, head and feature.
fn attention(b: &mut Builder, call: &Operands) -> Result<Id> {
    let dims = (0..3).map(|index| b.shape_of(call.tensor(index)?)).collect::<Result<Vec<_>>>()?;
    let [[batch, queries, heads, features], [_, keys, shared_heads, _], [.., outputs]] =
        &Vec::from_iter(dims.iter().map(Vec::as_slice))[..]
    else {
        return Err(Failure::mismatch("needs tensors with 4 dimensions"));
    };
    let (dtype, result) = (b.floats(call.tensor(0)?)?, [batch, queries, heads, outputs].map(Dim::clone));
    if call.attr("window_size") != AttrValue::None {
        return b.only_typed(TensorType::new(result, dtype), "with a window");
    }
    let mut by_head = |index: usize, order: [usize; 4]| {
        if b.dtype(call.tensor(index)?)? != dtype {
            return Err(Failure::mismatch("needs its tensors to have one element type"));
        }
        let own = b.transpose(call.tensor(index)?, order)?;
        match heads.known().zip(shared_heads.known()) {
            Some((heads, shared @ 1..)) if index > 0 && heads > shared && heads % shared == 0 => {
                b.op("repeat", &[own], &[("repeats", AttrValue::Int(heads / shared)), ("axis", int(1))])
            }
            _ => Ok(own),
        }
    };
    let (query, key, value) = (by_head(0, [0, 2, 1, 3])?, by_head(1, [0, 2, 3, 1])?, by_head(2, [0, 2, 1, 3])?);
    let scores = matmul(b, [query, key], None)?;
    let mut scores = match (call.call.attr("scale").float(), features.known(), features.size()) {
        (Some(scale), ..) => b.with_number("multiply", scores, scale)?,
        (_, Some(features), _) => b.with_number("divide", scores, (features as f64).sqrt())?,
        (_, _, Some(features)) => {
            let features = b.scalar(&features.wide(), false).and_then(|features| b.cast(features, dtype))?;
            b.op("sqrt", &[features], &[]).and_then(|root| b.op("divide", &[scores, root], &[]))?
        }
        _ => scores,
    };
    if call.values.len() > 3 {
        scores = b.op("add", &[scores, call.tensor(3)?], &[])?;
    }
    if let Some(corner) = call.text("causal_mask") {
        let diagonal = match (corner, keys.size().zip(queries.size())) {
            ("BottomRight", Some((keys, queries))) => (&keys - &queries).max(queries - keys),
            ("TopLeft" | "BottomRight", _) => 0.into(),
            _ => return Err(Failure::invalid("needs `causal_mask` to be \"TopLeft\" or \"BottomRight\"")),
        };
        let (diagonal, ones) = (b.scalar(&diagonal.wide(), false)?, b.op("ones_like", &[scores], &[])?);
        let seen = b.op("trilu", &[ones, diagonal], &[("upper", AttrValue::Bool(false))])?;
        let (is_seen, hidden) = (b.with_number("greater", seen, 0.0)?, b.number(f64::NEG_INFINITY, scores)?);
        scores = b.op("where", &[is_seen, scores, hidden], &[])?;
    }
    let weights = b.op("nn.softmax", &[scores], &[])?;
    let mixed = matmul(b, [weights, value], None).and_then(|mixed| b.transpose(mixed, [0, 2, 1, 3]))?;
    b.sized(mixed, &result)
}
