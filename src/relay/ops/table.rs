//! The operators whose families are spread over `ops` and `lower`, one to a row. `families` has the others.

use super::Kind;
use super::attrs::{Attr, Form};
use super::broadcast::Broadcast;
use super::conv::Conv;
use super::elementwise::{Elementwise, Math};
use super::fill::{Fill, Filler};
use super::gather::Gather;
use super::join::Join;
use super::matmul::Matmul;
use super::movement::Movement;
use super::norm::Norm;
use super::pool::{Pool, Region};
use super::reduce::Reduce;
use super::reshape::Reshape;
use super::resize::Resize;
use super::schemas::*;
use super::vm::VmOp;
use crate::base::scalar::BinOp;

pub struct Row {
    pub name: &'static str,
    pub kind: Kind,
    pub params: &'static [&'static str],
    pub attrs: &'static [Attr],
    pub doc: &'static str,
}

/// A row is `name(arguments) attributes => member, "documentation";`, under the name of its family.
macro_rules! table {
    (@attrs) => { &[] };
    (@attrs $attrs:expr) => { $attrs };
    ($($family:path { $($name:literal ($($param:ident),*) $($attrs:expr)? => $member:expr, $doc:literal;)* })*) => {
        &[$($(Row {
            name: $name,
            kind: $family($member),
            params: &[$(stringify!($param)),*],
            attrs: table!(@attrs $($attrs)?),
            doc: $doc,
        },)*)*]
    };
}

pub(super) use table;

const fn math(function: Math) -> Kind {
    Kind::Elementwise(Elementwise::Math(function))
}

const fn arithmetic(op: BinOp) -> Kind {
    Kind::Broadcast(Broadcast::Arithmetic(op))
}

pub static TABLE: &[Row] = table! {
    math {
        "exp"(data) => Math::Exp, "Raises e to the power of each element.";
        "log"(data) => Math::Log, "The natural logarithm of each element.";
        "sqrt"(data) => Math::Sqrt, "The square root of each element.";
        "rsqrt"(data) => Math::Rsqrt, "One over the square root of each element.";
        "sigmoid"(data) => Math::Sigmoid, "`1 / (1 + exp(-x))` for each element `x`.";
        "tanh"(data) => Math::Tanh, "The hyperbolic tangent of each element.";
        "erf"(data) => Math::Erf, "The error function of each element.";
        "sin"(data) => Math::Sin, "The sine of each element.";
        "cos"(data) => Math::Cos, "The cosine of each element.";
        "tan"(data) => Math::Tan, "The tangent of each element.";
        "atan"(data) => Math::Atan, "The inverse tangent of each element.";
        "log2"(data) => Math::Log2, "The logarithm to base 2 of each element.";
        "log10"(data) => Math::Log10, "The logarithm to base 10 of each element.";
        "asin"(data) => Math::Asin, "The inverse sine of each element.";
        "acos"(data) => Math::Acos, "The inverse cosine of each element.";
        "sinh"(data) => Math::Sinh, "The hyperbolic sine of each element.";
        "cosh"(data) => Math::Cosh, "The hyperbolic cosine of each element.";
        "asinh"(data) => Math::Asinh, "The inverse hyperbolic sine of each element.";
        "acosh"(data) => Math::Acosh, "The inverse hyperbolic cosine of each element.";
        "atanh"(data) => Math::Atanh, "The inverse hyperbolic tangent of each element.";
        "fast_exp"(data) => Math::Exp, "`exp`, which a back end may approximate.";
        "fast_tanh"(data) => Math::Tanh, "`tanh`, which a back end may approximate.";
        "fast_erf"(data) => Math::Erf, "`erf`, which a back end may approximate.";
        "floor"(data) => Math::Floor, "Rounds each element down.";
        "ceil"(data) => Math::Ceil, "Rounds each element up.";
        "trunc"(data) => Math::Trunc, "Rounds each element towards zero.";
        "round"(data) => Math::Round, "Rounds each element to the nearest whole number, and a tie to the even one.";
    }
    Kind::Elementwise {
        "negative"(data) => Elementwise::Negative, "Negates each element.";
        "abs"(data) => Elementwise::Abs, "The absolute value of each element.";
        "sign"(data) => Elementwise::Sign, "-1, 0 or 1, by the sign of each element.";
        "bitwise_not"(data) => Elementwise::BitwiseNot, "Flips every bit of each element.";
        "logical_not"(data) => Elementwise::LogicalNot, "Whether each element is false.";
        "clip"(data) &[required("a_min", Form::Float), required("a_max", Form::Float)] => Elementwise::Clip,
            "Moves each element into the range from `a_min` to `a_max`.";
        "nn.relu"(data) => Elementwise::Relu, "Replaces negative elements with zero.";
        "nn.leaky_relu"(data) &[float("alpha", 0.25)] => Elementwise::LeakyRelu,
            "Multiplies negative elements by `alpha`.";
        "cast"(data) &[required("dtype", Form::DType)] => Elementwise::Cast, "Converts each element to `dtype`.";
        "cast_like"(data, dtype_like) => Elementwise::CastLike,
            "Converts each element to the element type of `dtype_like`.";
        "copy"(data) => Elementwise::Copy, "The same tensor.";
        "annotation.stop_fusion"(data) => Elementwise::StopFusion, "The same value; nothing is fused across it.";
        "annotation.compiler_begin"(data) COMPILER => Elementwise::StopFusion,
            "The same value, marked as entering a region for another compiler. irc compiles the region itself.";
        "annotation.compiler_end"(data) COMPILER => Elementwise::StopFusion,
            "The same value, marked as leaving such a region.";
        "nn.dropout"(data) &[float("rate", 0.5)] => Elementwise::Dropout,
            "The tensor and a mask of ones, since nothing is dropped during inference.";
    }
    arithmetic {
        "add"(lhs, rhs) => BinOp::Add, "Adds two tensors, with broadcasting.";
        "subtract"(lhs, rhs) => BinOp::Sub, "Subtracts `rhs` from `lhs`, with broadcasting.";
        "multiply"(lhs, rhs) => BinOp::Mul, "Multiplies two tensors element by element, with broadcasting.";
        "divide"(lhs, rhs) => BinOp::Div, "Divides `lhs` by `rhs`; integers round towards zero.";
        "floor_divide"(lhs, rhs) => BinOp::FloorDiv, "Divides `lhs` by `rhs`, and rounds down.";
        "mod"(lhs, rhs) => BinOp::Mod, "The remainder of a division, with the sign of `lhs`.";
        "trunc_mod"(lhs, rhs) => BinOp::Mod, "The same as `mod`.";
        "floor_mod"(lhs, rhs) => BinOp::FloorMod, "The remainder of a division, with the sign of `rhs`.";
        "maximum"(lhs, rhs) => BinOp::Max, "The greater of each pair of elements.";
        "minimum"(lhs, rhs) => BinOp::Min, "The lesser of each pair of elements.";
        "equal"(lhs, rhs) => BinOp::Eq, "Whether `lhs == rhs`, for each pair of elements.";
        "not_equal"(lhs, rhs) => BinOp::Ne, "Whether `lhs != rhs`, for each pair of elements.";
        "less"(lhs, rhs) => BinOp::Lt, "Whether `lhs < rhs`, for each pair of elements.";
        "less_equal"(lhs, rhs) => BinOp::Le, "Whether `lhs <= rhs`, for each pair of elements.";
        "greater"(lhs, rhs) => BinOp::Gt, "Whether `lhs > rhs`, for each pair of elements.";
        "greater_equal"(lhs, rhs) => BinOp::Ge, "Whether `lhs >= rhs`, for each pair of elements.";
        "logical_and"(lhs, rhs) => BinOp::And, "Whether both of each pair of elements are true.";
        "logical_or"(lhs, rhs) => BinOp::Or, "Whether either of each pair of elements is true.";
    }
    Kind::Broadcast {
        "power"(lhs, rhs) => Broadcast::Power, "Raises `lhs` to the power `rhs`, with broadcasting.";
        "left_shift"(lhs, rhs) => Broadcast::ShiftLeft, "Shifts the bits of `lhs` left by `rhs` places.";
        "right_shift"(lhs, rhs) => Broadcast::ShiftRight, "Shifts the bits of `lhs` right, keeping the sign.";
        "bitwise_and"(lhs, rhs) => Broadcast::BitAnd, "The bits that are set in both of each pair of elements.";
        "bitwise_or"(lhs, rhs) => Broadcast::BitOr, "The bits that are set in either of each pair of elements.";
        "bitwise_xor"(lhs, rhs) => Broadcast::BitXor, "The bits that differ in each pair of elements.";
        "where"(condition, x, y) => Broadcast::Where, "Takes from `x` where `condition` holds, and from `y` elsewhere.";
        "nn.bias_add"(data, bias) &[int("axis", 1)] => Broadcast::BiasAdd, "Adds a vector along `axis`.";
        "nn.prelu"(data, alpha) &[int("axis", 1)] => Broadcast::Prelu,
            "Multiplies negative elements by a vector that lies along `axis`.";
    }
    Kind::Fill {
        "zeros"() FILL => Fill::Shaped(Filler::Zero), "A tensor of zeros.";
        "ones"() FILL => Fill::Shaped(Filler::One), "A tensor of ones.";
        "full"(fill_value) SHAPED => Fill::Shaped(Filler::Argument), "A tensor filled with one scalar.";
        "zeros_like"(data) => Fill::Like(Filler::Zero), "Zeros, with the type of `data`.";
        "ones_like"(data) => Fill::Like(Filler::One), "Ones, with the type of `data`.";
        "full_like"(data, fill_value) => Fill::Like(Filler::Argument), "One scalar throughout, with the type of `data`.";
        "shape_of"(data) MEASURE => Fill::ShapeOf, "The shape of a tensor, as a vector.";
        "vm.shape_of"(data) &[printed(dtype("dtype", "int64"))] => Fill::ShapeOf,
            "`shape_of`, as TVM's virtual machine spells it.";
        "ndarray_size"(data) MEASURE => Fill::Size, "How many elements a tensor has.";
        "one_hot"(indices, on_value, off_value) ONE_HOT => Fill::OneHot,
            "Adds an axis of `depth` elements, with `on_value` at each index and `off_value` elsewhere.";
    }
    Kind::Reshape {
        "reshape"(data) &[required("newshape", Form::Ints), flag("allowzero", false)] => Reshape::To,
            "The same elements in `newshape`, where 0 copies a dimension, -1 is whatever is left, -2 copies all the \
             rest, -3 merges two and -4 splits one into the next two values.";
        "reshape_like"(data, shape_like) RESHAPE_LIKE => Reshape::Like,
            "Replaces a range of the dimensions of `data` with a range of those of `shape_like`.";
        "squeeze"(data) &[optional("axis", Form::Ints)] => Reshape::Squeeze,
            "Removes the given dimensions of size 1, or all of them.";
        "expand_dims"(data) &[required("axis", Form::Int), int("num_newaxis", 1)] => Reshape::ExpandDims,
            "Inserts dimensions of size 1 at `axis`.";
        "nn.batch_flatten"(data) => Reshape::BatchFlatten, "Merges every dimension but the first.";
    }
    Kind::Movement {
        "transpose"(data) AXES => Movement::Transpose, "Puts the axes in the given order, or reverses their order.";
        "strided_slice"(data) STRIDED_SLICE => Movement::StridedSlice, "Takes `begin:end:stride` along each axis.";
        "slice_like"(data, shape_like) AXES => Movement::SliceLike, "Cuts `data` down to the sizes of `shape_like`.";
        "reverse"(data) &[required("axis", Form::Int)] => Movement::Reverse, "Reverses the elements along `axis`.";
        "repeat"(data) &[required("repeats", Form::Int), required("axis", Form::Int)] => Movement::Repeat,
            "Repeats each element along `axis`.";
        "tile"(data) &[required("reps", Form::Ints)] => Movement::Tile, "Repeats the whole tensor along each axis.";
        "broadcast_to"(data) SHAPED => Movement::BroadcastTo, "Stretches dimensions of size 1 to fill `shape`.";
        "broadcast_to_like"(data, shape_like) => Movement::BroadcastLike,
            "Stretches dimensions of size 1 to fill the shape of `shape_like`.";
        "layout_transform"(data) &[required("src_layout", Form::Layout), required("dst_layout", Form::Layout)]
            => Movement::LayoutTransform, "Rearranges a tensor into another layout, filling a partial block with zeros.";
        "nn.pad"(data, pad_value) PAD => Movement::Pad,
            "Adds elements before and after each axis; a negative width removes them. `symmetric` is irc's own mode.";
    }
    Kind::Join {
        "concatenate"(data) &[int("axis", 0)] => Join::Concatenate, "Joins a tuple of tensors along one of their axes.";
        "stack"(data) &[int("axis", 0)] => Join::Stack, "Joins a tuple of tensors along a new axis.";
        "split"(data) &[required("indices_or_sections", Form::Sections), int("axis", 0)] => Join::Split,
            "Cuts a tensor into a number of equal parts, or at a list of positions.";
    }
    Kind::Gather {
        "take"(data, indices) TAKE => Gather::Take, "Picks slices along `axis`, or elements of the flattened tensor.";
        "gather"(data, indices) &[required("axis", Form::Int)] => Gather::Elements,
            "Picks one element for each index, which replaces its own position along `axis`.";
        "gather_nd"(data, indices) &[int("batch_dims", 0), optional("index_rank", Form::Int)] => Gather::Coordinates,
            "Picks slices by coordinates, which lie along the first axis of `indices`.";
    }
    Kind::Reduce {
        "sum"(data) REDUCE => Reduce::Sum, "The sum along the given axes, or along all of them.";
        "prod"(data) REDUCE => Reduce::Product, "The product along the given axes.";
        "mean"(data) REDUCE => Reduce::Mean, "The average along the given axes.";
        "variance"(data, mean) VARIANCE => Reduce::Variance, "The average squared distance from `mean`.";
        "max"(data) REDUCE => Reduce::Max, "The greatest element along the given axes.";
        "min"(data) REDUCE => Reduce::Min, "The least element along the given axes.";
        "all"(data) REDUCE => Reduce::All, "Whether every element along the given axes is true.";
        "any"(data) REDUCE => Reduce::Any, "Whether some element along the given axes is true.";
        "argmax"(data) ARG_REDUCE => Reduce::ArgMax, "The position of the greatest element along the given axes.";
        "argmin"(data) ARG_REDUCE => Reduce::ArgMin, "The position of the least element along the given axes.";
        "collapse_sum_like"(data, shape_like) => Reduce::CollapseLike,
            "Undoes a broadcast, by summing down to the shape of `shape_like`.";
        "collapse_sum_to"(data, shape) COLLAPSE => Reduce::CollapseTo, "Undoes a broadcast, by summing down to `shape`.";
    }
    Kind::Conv {
        "nn.conv1d"(data, weight) CONV1D => Conv::Forward("W"), "A convolution over one dimension.";
        "nn.conv2d"(data, weight) CONV2D => Conv::Forward("HW"), "A convolution over two dimensions.";
        "nn.conv3d"(data, weight) CONV3D => Conv::Forward("DHW"), "A convolution over three dimensions.";
        "nn.contrib_conv2d_NCHWc"(data, weight) CONV2D => Conv::Forward("HW"),
            "`nn.conv2d`, as TVM names it once its channels are in blocks.";
        "nn.conv1d_transpose"(data, weight) CONV1D_TRANSPOSE => Conv::Transposed("W"),
            "`nn.conv2d_transpose` over one dimension.";
        "nn.conv3d_transpose"(data, weight) CONV3D_TRANSPOSE => Conv::Transposed("DHW"),
            "`nn.conv2d_transpose` over three dimensions.";
        "nn.conv2d_transpose"(data, weight) CONV2D_TRANSPOSE => Conv::Transposed("HW"),
            "The transpose of a convolution, which spreads each element over a window.";
    }
    Kind::Matmul {
        "nn.dense"(data, weight) DENSE => Matmul::Dense, "Multiplies `data` by the transpose of `weight`.";
        "nn.matmul"(tensor_a, tensor_b) MATMUL => Matmul::Plain, "Multiplies two matrices.";
        "nn.batch_matmul"(tensor_a, tensor_b) BATCH_MATMUL => Matmul::Batched, "Multiplies two batches of matrices.";
    }
    Kind::Pool {
        "nn.max_pool2d"(data) MAX_POOL => Pool::Max(Region::Sliding), "The greatest element of each window.";
        "nn.avg_pool2d"(data) AVG_POOL => Pool::Average(Region::Sliding), "The average of each window.";
        "nn.global_max_pool2d"(data) GLOBAL_POOL => Pool::Max(Region::Global), "The greatest element of each image.";
        "nn.global_avg_pool2d"(data) GLOBAL_POOL => Pool::Average(Region::Global), "The average of each image.";
        "nn.adaptive_avg_pool2d"(data) ADAPTIVE_POOL => Pool::Average(Region::Adaptive),
            "Averages over windows that are chosen to give `output_size`.";
        "nn.adaptive_max_pool2d"(data) ADAPTIVE_POOL => Pool::Max(Region::Adaptive),
            "The greatest elements of windows that are chosen to give `output_size`.";
        "nn.max_pool1d"(data) MAX_POOL1D => Pool::Max(Region::Sliding), "`nn.max_pool2d` over one dimension.";
        "nn.avg_pool1d"(data) AVG_POOL1D => Pool::Average(Region::Sliding), "`nn.avg_pool2d` over one dimension.";
        "nn.adaptive_max_pool1d"(data) ADAPTIVE_POOL1D => Pool::Max(Region::Adaptive),
            "`nn.adaptive_max_pool2d` over one dimension.";
        "nn.adaptive_avg_pool1d"(data) ADAPTIVE_POOL1D => Pool::Average(Region::Adaptive),
            "`nn.adaptive_avg_pool2d` over one dimension.";
        "nn.max_pool3d"(data) MAX_POOL3D => Pool::Max(Region::Sliding), "`nn.max_pool2d` over three dimensions.";
        "nn.avg_pool3d"(data) AVG_POOL3D => Pool::Average(Region::Sliding), "`nn.avg_pool2d` over three dimensions.";
        "nn.adaptive_max_pool3d"(data) ADAPTIVE_POOL3D => Pool::Max(Region::Adaptive),
            "`nn.adaptive_max_pool2d` over three dimensions.";
        "nn.adaptive_avg_pool3d"(data) ADAPTIVE_POOL3D => Pool::Average(Region::Adaptive),
            "`nn.adaptive_avg_pool2d` over three dimensions.";
    }
    Kind::Resize {
        "nn.upsampling"(data) UPSAMPLING => Resize::ByScale, "Scales the height and width of each image.";
        "image.resize2d"(data) RESIZE => Resize::ToSize, "Resamples each image to `size`.";
        "image.resize1d"(data) RESIZE1D => Resize::ToSize, "`image.resize2d` over one dimension.";
        "image.resize3d"(data) RESIZE3D => Resize::ToSize, "`image.resize2d` over three dimensions.";
        "irc.resize2d"(data, sized) RESIZE.split_at(1).1 => Resize::ToShape,
            "irc's own: `image.resize2d` to the last two of the three sizes of `sized`.";
    }
    Kind::Norm {
        "nn.softmax"(data) SOFTMAX => Norm::Softmax, "Exponentials, scaled to sum to 1 along `axis`.";
        "nn.fast_softmax"(data) SOFTMAX => Norm::Softmax, "`nn.softmax`, which a back end may approximate.";
        "nn.log_softmax"(data) SOFTMAX => Norm::LogSoftmax, "The logarithm of `nn.softmax`.";
        "nn.batch_norm"(data, gamma, beta, moving_mean, moving_var) CHANNEL_NORM => Norm::Batch,
            "Standardises each channel by a given mean and variance, and gives a tuple of the result and those two.";
        "nn.layer_norm"(data, gamma, beta) LAYER_NORM => Norm::Layer, "Standardises along `axis`.";
        "nn.instance_norm"(data, gamma, beta) CHANNEL_NORM => Norm::Instance, "Standardises each channel of each sample.";
        "nn.group_norm"(data, gamma, beta) GROUP_NORM => Norm::Group, "Standardises each group of channels.";
        "nn.l2_normalize"(data) &[required("eps", Form::Float), printed(optional("axis", Form::Ints))] => Norm::L2,
            "Divides by the Euclidean length along the given axes.";
        "nn.lrn"(data) LRN => Norm::LocalResponse, "Divides each element by a power of the squares around it.";
    }
    Kind::Vm {
        "call_lowered"(func, ins) => VmOp::CallLowered,
            "Calls a TIR function on the tensors in the tuple `ins`, and gives its other buffers.";
        "vm.check"(value, failed) CHECK => VmOp::Check,
            "irc's own: `value`, or an error with this code and message if the `bool` `failed` is true.";
        "memory.alloc_storage"(size, shape, alignment) ALLOC_STORAGE => VmOp::AllocStorage, "Reserves `size` bytes.";
        "memory.alloc_tensor"(storage, offset, shape) ALLOC_TENSOR => VmOp::AllocTensor,
            "Places a tensor `offset` bytes into a storage.";
        "vm.sized"(data, shape) &[required("newshape", Form::Ints)] => VmOp::ReshapeTensor,
            "irc's own: `vm.reshape_tensor`, with `shape` on any device. It brings computed sizes to a kernel.";
        "vm.reshape_tensor"(data, shape) &[required("newshape", Form::Ints)] => VmOp::ReshapeTensor,
            "The same memory, in another shape.";
        "memory.kill"(to_free) => VmOp::Kill, "Marks a variable as no longer needed.";
        "vm.invoke_tvm_op"(op, ins, outs) => VmOp::Invoke, "Calls a TIR function, which writes into `outs`.";
    }
};
