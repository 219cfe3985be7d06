//! Results that NumPy gives for the same arguments, and calls that are refused.

use super::values::{check, eval};

#[track_caller]
fn refuses(call: &str, args: &[&str], reason: &str) {
    let message = eval(call, args).unwrap_err().message;
    assert!(message.contains(reason), "{message}");
}

#[test]
fn functions_and_predicates() {
    check("log2", &["[0.25,0.75]"], "[-2,-0.41504]");
    check("log10", &["[0.25,0.75]"], "[-0.60206,-0.12494]");
    check("asin", &["[0.25,0.75]"], "[0.25268,0.84806]");
    check("acos", &["[0.25,0.75]"], "[1.31812,0.72273]");
    check("sinh", &["[0.25,0.75]"], "[0.25261,0.82232]");
    check("cosh", &["[0.25,0.75]"], "[1.03141,1.29468]");
    check("asinh", &["[0.25,0.75]"], "[0.24747,0.69315]");
    check("atanh", &["[0.25,0.75]"], "[0.25541,0.97296]");
    check("acosh", &["[1.25,1.75]"], "[0.69315,1.15881]");
    check("isnan", &["[3,null,-1,3,0]"], "bool:[0,1,0,0,0]");
    check("isfinite", &["[3,null,-1,3,0]"], "bool:[1,0,1,1,1]");
    check("isinf", &["[1e39,null,-1e39,1]"], "bool:[1,0,1,0]");
    check("logical_xor", &["bool:[1,1,0]", "bool:[[1],[0]]"], "bool:[[0,0,1],[1,1,0]]");
    check("trunc_divide", &["[7,-7]", "2"], "[3,-3]");
    check("trunc_mod", &["int32:[7,-7]", "int32:2"], "int32:[1,-1]");
}

#[test]
fn orders_are_stable_and_nan_is_the_greatest() {
    check("sort", &["[3,null,-1,3,0]"], "[-1,0,3,3,null]");
    check("argsort", &["[3,null,-1,3,0]"], "int32:[2,4,0,3,1]");
    check("topk k=3", &["[3,null,-1,3,0]"], "int32:[1,0,3]");
    check("topk k=1 axis=0 ret_type=values", &["[[1,2,3],[4,5,6]]"], "[[4,5,6]]");
    check("dyn.topk is_ascend=true", &["[3,null,-1,3,0]", "int32:2"], "int32:[2,4]");
    refuses("topk k=6", &["[3,null,-1,3,0]"], "cannot take 6 elements");
    refuses("dyn.topk", &["[3,null,-1,3,0]", "int32:6"], "more than its axis has");
    check("unique return_counts=true", &["int32:[5,2,5,9,2,5]"], "int32:[2,3,1,0,0,0]");
    check("unique sorted=false return_counts=true", &["int32:[5,2,5,9,2,5]"], "int32:[3,2,1,0,0,0]");
    check("argwhere", &["[[1,0,1],[0,1,0]]"], "int32:[[0,0],[0,2],[1,1]]");
}

#[test]
fn scans_and_scatters() {
    check("cumsum", &["[[1,2,3],[4,5,6]]"], "[1,3,6,10,15,21]");
    check("cumsum axis=0 exclusive=true", &["[[1,2,3],[4,5,6]]"], "[[0,0,0],[1,2,3]]");
    check("cumprod axis=1", &["int8:[[3,6,9],[12,15,18]]"], "int8:[[3,18,-94],[12,-76,-88]]");
    check(
        "scatter_elements axis=1 reduction=add",
        &["[[1,2,3],[4,5,6]]", "int32:[[2,-1],[0,1]]", "[[10,20],[30,40]]"],
        "[[1,2,33],[34,45,6]]",
    );
    check("scatter_nd", &["[[1,2,3],[4,5,6]]", "int32:[[1,0,1],[2,0,2]]", "[7,8,9]"], "[[8,2,3],[4,5,9]]");
    refuses(
        "scatter_elements",
        &["[[1,2,3],[4,5,6]]", "int32:[[2,-1],[0,1]]", "[[10,20],[30,40]]"],
        "outside an axis of size 2",
    );
}

#[test]
fn products_in_einsteins_notation() {
    check("einsum equation=ij,kj", &["[[1,2,3],[4,5,6]]", "[[1,2,3],[4,5,6]]"], "[[14,32],[32,77]]");
    check("einsum equation=ii->i", &["[[10,20],[30,40]]"], "[10,40]");
    check("einsum equation=...j,j->...", &["[[1,2,3],[4,5,6]]", "[1,2,3]"], "[14,32]");
    check("einsum equation=ij,jk,k->i", &["[[10,20],[30,40]]", "[[1,2,3],[4,5,6]]", "[4,5,6]"], "[1860,4040]");
    check("einsum equation=ij->", &["[[1,2,3],[4,5,6]]"], "21");
    refuses("einsum equation=ij,jk", &["[[1,2,3],[4,5,6]]", "[[1,2,3],[4,5,6]]"], "differ in size");
    refuses("einsum equation=ij->ii", &["[[1,2,3],[4,5,6]]"], "different axes");
}

#[test]
fn positions_and_blocks() {
    check("trilu", &["[[1,2,3],[4,5,6]]", "int32:1"], "[[0,2,3],[0,0,6]]");
    check("trilu upper=false", &["[[1,2,3],[4,5,6]]", "int32:0"], "[[1,0,0],[4,5,0]]");
    check("adv_index", &["[[1,2,3],[4,5,6]]", "int32:[[1],[0]]", "int32:[-1,0]"], "[[6,4],[3,1]]");
    check("meshgrid indexing=xy", &["[0.25,0.75]", "[1,2,3]"], "[[1,1],[2,2],[3,3]]");
    check("reverse_sequence", &["[[1,2,3],[4,5,6]]", "int32:[2,9]"], "[[2,1,3],[6,5,4]]");
    check(
        "nn.mirror_pad pad_width=[[1,0],[2,1]]",
        &["[[1,2,3],[4,5,6]]"],
        "[[2,1,1,2,3,3],[2,1,1,2,3,3],[5,4,4,5,6,6]]",
    );
    check(
        "nn.mirror_pad mode=REFLECT pad_width=[[0,0],[2,1]]",
        &["[[1,2,3],[4,5,6]]"],
        "[[3,2,1,2,3,2],[6,5,4,5,6,5]]",
    );
    check(
        "nn.depth_to_space block_size=2",
        &["[[[[0]],[[1]],[[2]],[[3]],[[4]],[[5]],[[6]],[[7]]]]"],
        "[[[[0,2],[4,6]],[[1,3],[5,7]]]]",
    );
    check(
        "nn.depth_to_space block_size=2 mode=CRD",
        &["[[[[0]],[[1]],[[2]],[[3]],[[4]],[[5]],[[6]],[[7]]]]"],
        "[[[[0,1],[2,3]],[[4,5],[6,7]]]]",
    );
    check(
        "nn.space_to_depth block_size=2",
        &["[[[[0,1],[2,3]],[[4,5],[6,7]]]]"],
        "[[[[0]],[[4]],[[1]],[[5]],[[2]],[[6]],[[3]],[[7]]]]",
    );
    refuses("adv_index", &["[[1,2,3],[4,5,6]]", "int32:[2]"], "`adv_index` is given");
    refuses("nn.space_to_depth block_size=2", &["[[[[1,2,3],[4,5,6]]]]"], "width is a multiple of 2");
}

#[test]
fn images_of_one_and_three_dimensions() {
    check("nn.max_pool1d pool_size=2", &["[[[1,2,3],[4,5,6]]]"], "[[[2,3],[5,6]]]");
    check("nn.avg_pool3d pool_size=[2,1,2]", &["[[[[[0,1],[2,3]],[[4,5],[6,7]]]]]"], "[[[[[2.5],[4.5]]]]]");
    check("nn.adaptive_max_pool3d output_size=[2,1,1]", &["[[[[[0,1],[2,3]],[[4,5],[6,7]]]]]"], "[[[[[3]],[[7]]]]]");
    check("nn.conv1d_transpose", &["[[[1,2,3]]]", "[[[0.25,0.75]]]"], "[[[0.25,1.25,2.25,2.25]]]");
    check(
        "image.resize1d size=5 coordinate_transformation_mode=align_corners",
        &["[[[1,2,3]]]"],
        "[[[1,1.5,2,2.5,3]]]",
    );
    check("image.resize3d size=1", &["uint8:[[[[[0,30],[60,90]],[[120,150],[180,210]]]]]"], "uint8:[[[[[105]]]]]");
}

#[test]
fn shapes_that_tensors_hold() {
    check("arange dtype=int32", &["int32:9", "int32:0", "int32:-4"], "int32:[9,5,1]");
    check("arange", &["0", "1", "0.375"], "[0,0.375,0.75]");
    check("dyn.reshape", &["[[1,2,3],[4,5,6]]", "int32:[0,-1,1]"], "[[[1],[2],[3]],[[4],[5],[6]]]");
    check("dyn.broadcast_to", &["[0.25,0.75]", "int32:[2,2]"], "[[0.25,0.75],[0.25,0.75]]");
    check("dyn.full", &["int32:7", "int32:[1,2]"], "int32:[[7,7]]");
    check("dyn.ones", &["int32:[2]"], "[1,1]");
    check("dyn.zeros dtype=int8", &["int32:[1]"], "int8:[0]");
    check("dyn.tile", &["[0.25,0.75]", "int32:[2,2]"], "[[0.25,0.75,0.25,0.75],[0.25,0.75,0.25,0.75]]");
    check("dyn.one_hot axis=0", &["int32:[2,0]", "1", "0", "int32:3"], "[[0,1],[0,0],[1,0]]");
    check("dyn.strided_slice", &["[[1,2,3],[4,5,6]]", "int32:[-1,9]", "int32:[2,-9]", "int32:[1,-2]"], "[[6,4]]");
    refuses("arange", &["int32:0", "int32:1", "int32:0"], "a step of 0");
    refuses("dyn.reshape", &["[[1,2,3],[4,5,6]]", "int32:[-1,-1]"], "what -1 stands for");
    refuses("dyn.reshape", &["[[1,2,3],[4,5,6]]", "int32:[4,2]"], "`dyn.reshape` cannot turn");
    refuses("dyn.zeros", &["int32:[-1]"], "a negative size");
    refuses("dyn.ones shape=[3]", &["int32:[2]"], "the one in its attribute");
}

#[test]
fn quantized_arithmetic() {
    check("qnn.quantize", &["[-9,0.26,40]", "0.125", "int32:3"], "int8:[-69,5,127]");
    check(
        "qnn.dequantize axis=0",
        &["uint8:[[1,2,3],[4,5,6]]", "[0.25,0.75]", "int32:2"],
        "[[-0.25,0,0.25],[1.5,2.25,3]]",
    );
    check("qnn.requantize", &["int32:[-3,-1,1,3,999]", "1", "int32:0", "2", "int32:1"], "int8:[0,1,2,3,127]");
    check(
        "qnn.requantize rounding=TONEAREST",
        &["int32:[-3,-1,1,3,999]", "1", "int32:0", "2", "int32:0"],
        "int8:[-2,-1,1,2,127]",
    );
    check(
        "qnn.add",
        &["uint8:[10,200]", "uint8:[30,90]", "0.5", "int32:4", "0.25", "int32:10", "0.75", "int32:7"],
        "uint8:[18,165]",
    );
    check(
        "qnn.subtract",
        &["uint8:[10,200]", "uint8:[30,90]", "0.5", "int32:4", "0.25", "int32:10", "0.75", "int32:7"],
        "uint8:[4,111]",
    );
    check(
        "qnn.mul",
        &["uint8:[10,200]", "uint8:[30,90]", "0.5", "int32:4", "0.25", "int32:10", "0.75", "int32:7"],
        "uint8:[27,255]",
    );
    check(
        "qnn.concatenate",
        &["uint8:[10,200]", "uint8:[30,90]", "0.5", "0.25", "int32:4", "int32:10", "0.75", "int32:7"],
        "uint8:[11,138,14,34]",
    );
    check(
        "qnn.dense",
        &["uint8:[[1,2,3],[4,5,6]]", "int8:[[1,2,3],[4,5,6]]", "int32:3", "int32:1", "1", "1"],
        "int32:[[-1,-10],[8,26]]",
    );
    check(
        "qnn.batch_matmul transpose_b=true",
        &["uint8:[[[1,2,3],[4,5,6]]]", "int8:[[[1,2,3],[4,5,6]]]", "int32:3", "int32:1", "1", "1"],
        "int32:[[[-1,-10],[8,26]]]",
    );
    check(
        "qnn.conv2d padding=[0,1]",
        &["uint8:[[[[1,2,3]]]]", "int8:[[[[2,5]]]]", "int32:3", "int32:1", "1", "1"],
        "int32:[[[[-8,-6,-1,0]]]]",
    );
    check(
        "qnn.avg_pool2d pool_size=2",
        &["uint8:[[[[1,2,3],[4,5,6]]]]", "1", "int32:1", "0.5", "int32:0"],
        "uint8:[[[[4,6]]]]",
    );
    refuses("qnn.quantize", &["[[1,2,3],[4,5,6]]", "[0.25,0.75]", "int32:0"], "one for each position along axis 1");
    refuses("qnn.dequantize", &["[[1,2,3],[4,5,6]]", "1", "int32:0"], "integers");
}
