//! Results that are small enough to work out by hand.

use super::*;

pub fn eval(call: &str, args: &[&str]) -> Result<Data> {
    let (op, attrs) = bind(call).unwrap();
    op.eval(&grouped(op, args.iter().map(|text| tensor(text)).collect()), &attrs)
}

/// Compares the result, or its last field. In `expected`, `null` is NaN.
#[track_caller]
pub fn check(call: &str, args: &[&str], expected: &str) {
    let result = eval(call, args).unwrap();
    let last = if let Data::Tuple(fields) = &result { fields.last().unwrap() } else { &result };
    let (Data::Tensor(actual), expected) = (last, tensor(expected)) else { panic!("{result:?}") };
    let close = |(a, b): (Scalar, Scalar)| match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => (a - b).abs() < 1e-4 || a.is_nan() && b.is_nan(),
        _ => a == b,
    };
    assert_eq!(TensorType::of(actual), TensorType::of(&expected));
    assert!(actual.scalars().zip(expected.scalars()).all(close), "{:?}", actual.scalars().collect::<Vec<_>>());
}

const GRID: &str = "[[1,2,3],[4,5,6]]";
const IMAGE: &str = "[[[[1,2,3],[4,5,6],[7,8,9]]]]";

#[test]
fn elementwise() {
    check("round", &["[0.5,1.5,-2.5]"], "[0,2,-2]");
    check("clip a_min=0 a_max=1", &["[-1,0.5,3,null]"], "[0,0.5,1,null]");
    check("clip a_min=-1000 a_max=5", &["int8:[-128,100]"], "int8:[-128,5]");
    check("fast_tanh", &["[0,null]"], "[0,null]");
    check("negative", &["int8:[-128,1]"], "int8:[-128,-1]");
    check("bitwise_not", &["bool:[0,1]"], "bool:[1,0]");
    check("floor", &["int64:[9007199254740993]"], "int64:[9007199254740993]");
    check("cast dtype=uint8", &["int32:[257,-1]"], "uint8:[1,255]");
}

#[test]
fn broadcasts() {
    check("subtract", &["[[10],[20]]", "[1,2]"], "[[9,8],[19,18]]");
    check("power", &["int32:[2,-1,2,3]", "int32:[10,-3,-1,0]"], "int32:[1024,-1,0,1]");
    check("right_shift", &["int8:-8", "int8:[1,100,-1]"], "int8:[-4,-1,-1]");
    check("left_shift", &["uint8:3", "uint8:[7,8]"], "uint8:[128,0]");
    assert_eq!(eval("left_shift", &["1", "2"]).unwrap_err().code, Code::TypeMismatch);
    check("where", &["bool:[[1],[0]]", "[1,2]", "0"], "[[1,2],[0,0]]");
    check("nn.prelu axis=0", &["[[-1,2],[-3,4]]", "[2,10]"], "[[-2,2],[-30,4]]");
    assert_eq!(eval("mod", &["int32:[1,2]", "int32:[1,0]"]).unwrap_err().code, Code::DivisionByZero);
}

#[test]
fn fills() {
    check("ndarray_size", &["7"], "int32:1");
    check("full shape=[2] dtype=int8", &["2.9"], "int8:[2,2]");
    check("one_hot depth=2 axis=0", &["int32:[1,0,5]", "1", "-1"], "[[-1,1,-1],[1,-1,-1]]");
}

#[test]
fn movements() {
    check("transpose", &[GRID], "[[1,4],[2,5],[3,6]]");
    check("strided_slice begin=-1 end=-9 strides=-2 axes=1", &[GRID], "[[3,1],[6,4]]");
    check("strided_slice begin=[1,1] end=[-1,1] slice_mode=size", &[GRID], "[[5]]");
    check("reverse axis=0", &[GRID], "[[4,5,6],[1,2,3]]");
    check("repeat repeats=2 axis=0", &["[1,2]"], "[1,1,2,2]");
    check("tile reps=[2,2]", &["[1,2]"], "[[1,2,1,2],[1,2,1,2]]");
    check("nn.pad pad_width=[[2,1]] pad_mode=reflect", &["[1,2,3]", "0"], "[3,2,1,2,3,2]");
    check("nn.pad pad_width=[[2,1]] pad_mode=edge", &["[1,2,3]", "0"], "[1,1,1,2,3,3]");
    check("nn.pad pad_width=[[0,-1],[-1,1]]", &[GRID, "9"], "[[2,3,9]]");
    check("nn.pad pad_width=[[1,0]]", &["[1]", "int8:[7]"], "[7,1]");
    check("layout_transform src_layout=NC dst_layout=CN2c", &[GRID], "[[[1,2],[4,5]],[[3,0],[6,0]]]");
    check("layout_transform src_layout=C3c dst_layout=2cC", &[GRID], "[[1,3,5],[2,4,6]]");
}

#[test]
fn joins_and_gathers() {
    check("concatenate axis=1", &[GRID, "[[7],[8]]"], "[[1,2,3,7],[4,5,6,8]]");
    check("stack axis=-1", &["[1,2]", "[3,4]"], "[[1,3],[2,4]]");
    check("split indices_or_sections=[1] axis=1", &[GRID], "[[2,3],[5,6]]");
    check("take", &[GRID, "int32:[-1,9]"], "[1,6]");
    check("take axis=1 mode=wrap", &[GRID, "int32:-1"], "[3,6]");
    check("take axis=1 batch_dims=1", &[GRID, "int32:[[2,0],[1,1]]"], "[[3,1],[5,5]]");
    check("gather axis=0", &[GRID, "int32:[[1,0,1]]"], "[[4,2,6]]");
    check("gather_nd", &[GRID, "int32:[[1,0],[2,1]]"], "[6,2]");
    check("gather_nd batch_dims=1", &[GRID, "int32:[[2,0]]"], "[3,4]");
    assert!(eval("take mode=fast", &[GRID, "int32:6"]).unwrap_err().message.contains("index 6"));
}

#[test]
fn reductions() {
    check("sum axis=0 exclude=true keepdims=true", &[GRID], "[[6],[15]]");
    check("sum axis=1", &["[[],[]]"], "[0,0]");
    check("sum", &["bool:[1,0,1]"], "bool:1");
    check("mean", &["int32:[-3,-4]"], "int32:-3");
    check("variance axis=0 unbiased=true", &[GRID, "[[2.5,3.5,4.5]]"], "[4.5,4.5,4.5]");
    check("argmax", &["[1,5,5]"], "int32:1");
    check("argmin select_last_index=true", &["[1,5,1]"], "int32:2");
    check("collapse_sum_to shape=[2,1]", &[GRID, "int32:[2,1]"], "[[6],[15]]");
}

#[test]
fn contractions() {
    check("nn.dense", &[GRID, "[[1,0,-1]]"], "[[-2],[-2]]");
    check("nn.matmul transpose_a=true", &[GRID, "[[1],[10]]"], "[[41],[52],[63]]");
    check("nn.batch_matmul", &["[[[1,2]]]", "[[[1],[1]],[[0],[5]]]"], "[[[3]],[[10]]]");
    check("nn.dense out_dtype=int32", &["int8:[100,100]", "int8:[[100,1]]"], "int32:[10100]");
    check("nn.conv2d dilation=2", &[IMAGE, "[[[[1,1],[1,-1]]]]"], "[[[[2]]]]");
    check("nn.conv2d strides=2 padding=[1,0,0,1]", &[IMAGE, "[[[[1,1],[1,1]]]]"], "[[[[3,3],[24,15]]]]");
    check("nn.conv1d groups=2", &["[[[1],[10]]]", "[[[1],[2]],[[3],[4]]]"], "[[[1],[2],[30],[40]]]");
    check("nn.conv1d data_layout=NCW2c out_layout=NWC", &["[[[[1,2],[3,4]]]]", "[[[1],[10]]]"], "[[[21],[43]]]");
    check(
        "nn.conv2d_transpose strides=[1,2] output_padding=[0,1]",
        &["[[[[1,10]]]]", "[[[[1,2,3]]]]"],
        "[[[[1,2,13,20,30,0]]]]",
    );
    check(
        "nn.conv2d_transpose groups=2",
        &["[[[[1]],[[10]]]]", "[[[[1]],[[2]]],[[[3]],[[4]]]]"],
        "[[[[1]],[[2]],[[30]],[[40]]]]",
    );
}

#[test]
fn a_convolution_in_bands_has_no_seams() {
    let (op, attrs) = bind("nn.conv1d").unwrap();
    let ramp = Tensor::from_scalars(DType::FLOAT32, vec![1, 1, 300_000], (0..).map(Scalar::Int)).unwrap();
    let expected = Tensor::from_scalars(DType::FLOAT32, vec![1, 1, 299_999], (0..).map(|at| Scalar::Int(2 * at + 1)));
    let result = op.eval(&[Data::Tensor(ramp), Data::Tensor(tensor("[[[1,1]]]"))], &attrs);
    assert_eq!(result.unwrap(), Data::Tensor(expected.unwrap()));
}

#[test]
fn pools() {
    check("nn.max_pool2d pool_size=2 strides=2 ceil_mode=true", &[IMAGE], "[[[[5,6],[8,9]]]]");
    check("nn.avg_pool2d pool_size=2 strides=2 padding=1", &[IMAGE], "[[[[1,2.5],[5.5,7]]]]");
    check(
        "nn.avg_pool2d pool_size=2 strides=2 padding=1 count_include_pad=true",
        &[IMAGE],
        "[[[[0.25,1.25],[2.75,7]]]]",
    );
    check(
        "nn.avg_pool2d pool_size=2 strides=2 ceil_mode=true count_include_pad=true",
        &[IMAGE],
        "[[[[3,4.5],[7.5,9]]]]",
    );
    check("nn.adaptive_avg_pool2d output_size=2", &[IMAGE], "[[[[3,4],[6,7]]]]");
    check("nn.global_avg_pool2d layout=NHWC", &["int32:[[[[1,2],[4,6]]]]"], "int32:[[[[2,4]]]]");
}

#[test]
fn resizes() {
    let row = &["[[[[0,12]]]]"];
    check("nn.upsampling scale_w=2", row, "[[[[0,0,12,12]]]]");
    check("nn.upsampling scale_w=2 method=bilinear align_corners=true", row, "[[[[0,4,8,12]]]]");
    check("image.resize2d size=[1,4]", row, "[[[[0,3,9,12]]]]");
    check(
        "image.resize2d size=[1,4] method=cubic coordinate_transformation_mode=asymmetric",
        row,
        "[[[[0,6,12,12.75]]]]",
    );
    let crop = "coordinate_transformation_mode=tf_crop_and_resize roi=[0,0.5,1,1.5] extrapolation_value=-1";
    check(&format!("image.resize2d size=[1,3] {crop}"), row, "[[[[6,12,-1]]]]");
}

#[test]
fn normalisations() {
    check("nn.softmax axis=0", &["[[1000,0],[1000,-1000]]"], "[[0.5,1],[0.5,0]]");
    check("nn.layer_norm", &["[[1,3],[10,30]]", "[1,2]", "[0,5]"], "[[-1,7],[-1,7]]");
    check("nn.instance_norm scale=false", &["[[[1,3],[30,10]]]", "[9,9]", "[0,5]"], "[[[-1,1],[6,4]]]");
    check("nn.group_norm num_groups=2", &["[[1,3,30,10]]", "[1,1,1,2]", "[0,0,0,0]"], "[[-1,1,1,-2]]");
    check("nn.l2_normalize eps=0 axis=0", &["[3,4]"], "[0.6,0.8]");
    check("nn.lrn size=3 axis=0 bias=0 alpha=3 beta=1", &["[1,2,0]"], "[0.2,0.4,0]");
    let result = eval("nn.batch_norm epsilon=0", &["[[5]]", "[3]", "[1]", "[1]", "[4]"]).unwrap();
    assert_eq!(result, Data::tuple(["[[7]]", "[1]", "[4]"].map(tensor)));
}

#[test]
fn oversized_work_is_refused() {
    assert_eq!(eval("zeros shape=[65536,65536]", &[]).unwrap_err().code, Code::LimitExceeded);
    assert_eq!(eval("expand_dims axis=0 num_newaxis=999999999999", &["1"]).unwrap_err().code, Code::LimitExceeded);
    let image = Data::Tensor(Tensor::zeros(DType::FLOAT32, vec![1, 1, 1000, 1000]).unwrap());
    let (op, attrs) = bind("nn.max_pool2d pool_size=500").unwrap();
    assert_eq!(op.eval(&[image], &attrs).unwrap_err().code, Code::LimitExceeded);
}
