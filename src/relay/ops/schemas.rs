//! The attributes that several operators share, and those too long for a row of the table.
//!
//! Order and defaults are those of TVM's text format, which are not always those of its Python functions.

use super::attrs::{Attr, Form, Preset};

pub const fn required(name: &'static str, form: Form) -> Attr {
    Attr { name, form, default: None, always_printed: true, stored_as: None }
}

const fn defaulted(name: &'static str, form: Form, default: Preset) -> Attr {
    Attr { name, form, default: Some(default), always_printed: false, stored_as: None }
}

/// For one that TVM's text always has, but that a person may leave out.
pub const fn printed(attr: Attr) -> Attr {
    Attr { always_printed: true, ..attr }
}

/// For the first attribute of an operator whose attributes TVM keeps in the metadata, as a `relay.attrs.{kind}Attrs`.
pub const fn stored(kind: &'static str, first: Attr) -> Attr {
    Attr { stored_as: Some(kind), ..first }
}

/// Integers, of which there are none by default.
pub const fn list(name: &'static str) -> Attr {
    defaulted(name, Form::Ints, Preset::Ints(&[]))
}

pub const fn optional(name: &'static str, form: Form) -> Attr {
    defaulted(name, form, Preset::None)
}

pub const fn int(name: &'static str, default: i64) -> Attr {
    defaulted(name, Form::Int, Preset::Int(default))
}

pub const fn float(name: &'static str, default: f64) -> Attr {
    defaulted(name, Form::Float, Preset::Float(default))
}

pub const fn flag(name: &'static str, default: bool) -> Attr {
    defaulted(name, Form::Flag, Preset::Flag(default))
}

/// The first choice is the default.
pub const fn choice(name: &'static str, choices: &'static [&'static str]) -> Attr {
    defaulted(name, Form::Choice(choices), Preset::Str(choices[0]))
}

pub const fn dtype(name: &'static str, default: &'static str) -> Attr {
    defaulted(name, Form::DType, Preset::Str(default))
}

pub const fn layout(name: &'static str, default: &'static str) -> Attr {
    defaulted(name, Form::Layout, Preset::Str(default))
}

const fn per_axis(name: &'static str, default: &'static [i64]) -> Attr {
    defaulted(name, Form::PerAxis(default.len()), Preset::Ints(default))
}

const OUT_DTYPE: Attr = dtype("out_dtype", "");
const LAYOUT: Attr = layout("layout", "NCHW");
const OUT_LAYOUT: Attr = layout("out_layout", "");

pub const COMPILER: &[Attr] = &[defaulted("compiler", Form::Any, Preset::Str(""))];
pub const FILL: &[Attr] = &[required("shape", Form::Ints), printed(dtype("dtype", "float32"))];
pub const SHAPED: &[Attr] = &[required("shape", Form::Ints), dtype("dtype", "")];
pub const COLLAPSE: &[Attr] = &[stored("InitOp", SHAPED[0]), SHAPED[1]];
pub const MEASURE: &[Attr] = &[printed(dtype("dtype", "int32"))];
pub const ONE_HOT: &[Attr] = &[int("depth", 1), int("axis", -1), printed(dtype("dtype", "float32"))];

pub const RESHAPE_LIKE: &[Attr] =
    &[int("lhs_begin", 0), optional("lhs_end", Form::Int), int("rhs_begin", 0), optional("rhs_end", Form::Int)];
pub const AXES: &[Attr] = &[printed(optional("axes", Form::Ints))];
pub const STRIDED_SLICE: &[Attr] = &[
    required("begin", Form::Ints),
    required("end", Form::Ints),
    printed(per_axis("strides", &[1])),
    choice("slice_mode", &["end", "size"]),
    AXES[0],
];
pub const PAD: &[Attr] =
    &[required("pad_width", Form::Pairs), choice("pad_mode", &["constant", "edge", "reflect", "symmetric"])];
pub const TAKE: &[Attr] =
    &[int("batch_dims", 0), optional("axis", Form::Int), choice("mode", &["clip", "wrap", "fast"])];

pub const REDUCE: &[Attr] = &[optional("axis", Form::Ints), flag("keepdims", false), flag("exclude", false)];
pub const ARG_REDUCE: &[Attr] = &[REDUCE[0], REDUCE[1], flag("select_last_index", false), REDUCE[2]];
pub const VARIANCE: &[Attr] = &[REDUCE[0], REDUCE[1], REDUCE[2], flag("unbiased", false)];

const fn conv(ones: &'static [i64], padding: &'static [i64], data: &'static str, kernel: &'static str) -> [Attr; 10] {
    [
        per_axis("strides", ones),
        per_axis("padding", padding),
        per_axis("dilation", ones),
        int("groups", 1),
        optional("channels", Form::Int),
        optional("kernel_size", Form::PerAxis(ones.len())),
        layout("data_layout", data),
        layout("kernel_layout", kernel),
        OUT_LAYOUT,
        OUT_DTYPE,
    ]
}

pub const CONV1D: &[Attr] = &conv(&[1], &[0, 0], "NCW", "OIW");
pub const CONV2D: &[Attr] = &conv(&[1, 1], &[0, 0], "NCHW", "OIHW");
pub const CONV3D: &[Attr] = &conv(&[1, 1, 1], &[0, 0, 0], "NCDHW", "OIDHW");

const fn transposed(
    ones: &'static [i64],
    zeros: &'static [i64],
    data: &'static str,
    kernel: &'static str,
) -> [Attr; 11] {
    let [strides, padding, dilation, groups, channels, size, data, kernel, out, dtype] =
        conv(ones, zeros, data, kernel);
    [channels, size, strides, per_axis("output_padding", zeros), padding, dilation, groups, data, kernel, out, dtype]
}

pub const CONV1D_TRANSPOSE: &[Attr] = &transposed(&[1], &[0], "NCW", "IOW");
pub const CONV2D_TRANSPOSE: &[Attr] = &transposed(&[1, 1], &[0, 0], "NCHW", "IOHW");
pub const CONV3D_TRANSPOSE: &[Attr] = &transposed(&[1, 1, 1], &[0, 0, 0], "NCDHW", "IODHW");

pub const MATMUL: &[Attr] =
    &[printed(optional("units", Form::Int)), OUT_DTYPE, flag("transpose_a", false), flag("transpose_b", false)];
pub const DENSE: &[Attr] = MATMUL.split_at(2).0;
pub const BATCH_MATMUL: &[Attr] = MATMUL.split_at(1).1;

const fn pool(ones: &'static [i64], zeros: &'static [i64], data: &'static str) -> [Attr; 8] {
    [
        required("pool_size", Form::PerAxis(ones.len())),
        per_axis("strides", ones),
        per_axis("dilation", ones),
        per_axis("padding", zeros),
        layout("layout", data),
        OUT_LAYOUT,
        flag("ceil_mode", false),
        flag("count_include_pad", false),
    ]
}

const fn adaptive(count: usize, data: &'static str) -> [Attr; 3] {
    [defaulted("output_size", Form::PerAxis(count), Preset::Ints(&[])), layout("layout", data), OUT_LAYOUT]
}

pub const AVG_POOL1D: &[Attr] = &pool(&[1], &[0], "NCW");
pub const AVG_POOL: &[Attr] = &pool(&[1, 1], &[0, 0], "NCHW");
pub const AVG_POOL3D: &[Attr] = &pool(&[1, 1, 1], &[0, 0, 0], "NCDHW");
pub const MAX_POOL1D: &[Attr] = AVG_POOL1D.split_at(AVG_POOL.len() - 1).0;
pub const MAX_POOL: &[Attr] = AVG_POOL.split_at(AVG_POOL.len() - 1).0;
pub const MAX_POOL3D: &[Attr] = AVG_POOL3D.split_at(AVG_POOL.len() - 1).0;
pub const GLOBAL_POOL: &[Attr] = &[LAYOUT, OUT_LAYOUT];
pub const ADAPTIVE_POOL1D: &[Attr] = &adaptive(1, "NCW");
pub const ADAPTIVE_POOL: &[Attr] = &adaptive(2, "NCHW");
pub const ADAPTIVE_POOL3D: &[Attr] = &adaptive(3, "NCDHW");

pub const UPSAMPLING: &[Attr] = &[
    printed(float("scale_h", 1.0)),
    printed(float("scale_w", 1.0)),
    LAYOUT,
    choice("method", &["nearest_neighbor", "bilinear", "bicubic"]),
    flag("align_corners", false),
];

const fn resize(count: usize, data: &'static str) -> [Attr; 10] {
    [
        required("size", Form::PerAxis(count)),
        optional("roi", Form::Floats),
        layout("layout", data),
        choice("method", &["linear", "nearest_neighbor", "cubic"]),
        choice(
            "coordinate_transformation_mode",
            &[
                "half_pixel",
                "align_corners",
                "asymmetric",
                "pytorch_half_pixel",
                "tf_half_pixel_for_nn",
                "tf_crop_and_resize",
            ],
        ),
        choice(
            "rounding_method",
            &["round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "round_to_even", ""],
        ),
        float("cubic_alpha", -0.5),
        int("cubic_exclude", 0),
        float("extrapolation_value", 0.0),
        OUT_DTYPE,
    ]
}

pub const RESIZE1D: &[Attr] = &resize(1, "NCW");
pub const RESIZE: &[Attr] = &resize(2, "NCHW");
pub const RESIZE3D: &[Attr] = &resize(3, "NCDHW");

pub const SOFTMAX: &[Attr] = &[int("axis", -1)];
pub const GROUP_NORM: &[Attr] = &[
    required("num_groups", Form::Int),
    int("axis", 1),
    float("epsilon", 1e-5),
    flag("center", true),
    flag("scale", true),
];
pub const CHANNEL_NORM: &[Attr] = GROUP_NORM.split_at(1).1;
pub const LAYER_NORM: &[Attr] = &[int("axis", -1), GROUP_NORM[2], GROUP_NORM[3], GROUP_NORM[4]];
pub const LRN: &[Attr] =
    &[int("size", 5), int("axis", 1), float("bias", 2.0), float("alpha", 1e-4), float("beta", 0.75)];

pub const CHECK: &[Attr] = &[required("code", Form::Any), required("message", Form::Any), optional("help", Form::Any)];
pub const ALLOC_STORAGE: &[Attr] = &[dtype("dtype", "float32"), optional("virtual_device", Form::Any)];
pub const ALLOC_TENSOR: &[Attr] = &[
    dtype("dtype", "float32"),
    printed(optional("const_shape", Form::Any)),
    printed(optional("assert_shape", Form::Ints)),
];
