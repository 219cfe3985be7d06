//! The operators of TVM 0.19 that irc lacks, so that none is taken for a misspelling of another.

/// The names under each prefix.
const MISSING: &[(&str, &str)] = &[
    (
        "",
        "acos acosh adv_index arange argsort argwhere asin asinh atanh auto_scheduler_layout_transform \
         contrib_reverse_reshape cosh cumprod cumsum debug einsum fixed_point_multiply fixed_point_multiply_per_axis \
         invert_permutation isfinite isinf isnan log10 log2 logical_xor matrix_set_diag meshgrid \
         meta_schedule_layout_transform reinterpret reverse_sequence scatter scatter_add scatter_elements scatter_nd \
         searchsorted sequence_mask sinh sliding_window sort sparse_fill_empty_rows sparse_reshape sparse_to_dense \
         stft dft strided_set topk trilu trunc_divide trunc_mod unique unravel_index",
    ),
    ("annotation.", "bitpack_end bitpack_start cast_hint checkpoint"),
    ("contrib.ethosu.", "binary_elementwise conv2d depthwise_conv2d identity pooling unary_elementwise"),
    (
        "dyn.",
        "broadcast_to expand_dims full image.resize2d nn.pad nn.upsampling nn.upsampling3d one_hot ones reshape \
         sparse_to_dense squeeze strided_slice tile topk zeros",
    ),
    ("image.", "affine_grid crop_and_resize dilation2d grid_sample resize1d resize3d"),
    (
        "nn.",
        "adaptive_avg_pool1d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d \
         avg_pool1d avg_pool2d_grad avg_pool3d batch_to_space_nd bitpack bitserial_conv2d bitserial_dense \
         contrib_conv2d_gemm_weight_transform contrib_conv2d_gemm_without_weight_transform \
         contrib_conv2d_winograd_nnpack_weight_transform contrib_conv2d_winograd_weight_transform \
         contrib_conv2d_winograd_without_weight_transform contrib_conv3d_winograd_weight_transform \
         contrib_conv3d_winograd_without_weight_transform contrib_dense_pack contrib_depthwise_conv2d_NCHWc \
         conv1d_transpose conv2d_backward_weight conv3d_transpose correlation cross_entropy cross_entropy_with_logits \
         deformable_conv2d depth_to_space dilate fifo_buffer internal.sparse_dense_padded max_pool1d max_pool2d_grad \
         max_pool3d mirror_pad nll_loss space_to_batch_nd space_to_depth sparse_add sparse_conv2d sparse_dense \
         sparse_transpose upsampling3d",
    ),
    (
        "qnn.",
        "abs add avg_pool2d batch_matmul concatenate contrib_dense_pack conv2d conv2d_transpose dense dequantize erf \
         exp hardswish leaky_relu log mul quantize requantize rsqrt sigmoid simulated_dequantize simulated_quantize \
         softmax sqrt subtract tanh",
    ),
    ("random.", "multinomial normal threefry_generate threefry_split uniform"),
    ("relay.op.annotation.", "simulated_quantize"),
    (
        "vision.",
        "all_class_non_max_suppression get_valid_counts multibox_prior multibox_transform_loc non_max_suppression \
         proposal regular_non_max_suppression roi_align roi_pool yolo_reorg",
    ),
    ("vm.", "shape_func"),
];

/// If TVM has an operator of this name and irc has none, a sentence that says so.
pub fn missing(name: &str) -> Option<String> {
    let lists = |(prefix, names): &(&str, &str)| {
        name.strip_prefix(prefix).is_some_and(|own| names.split(' ').any(|each| each == own))
    };
    MISSING.iter().any(lists).then(|| format!("`{name}` is an operator of TVM that irc lacks"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relay::ops::Op;

    #[test]
    fn no_operator_that_irc_has_is_listed() {
        assert_eq!(Op::all().find(|op| missing(op.name()).is_some()), None);
        assert!(missing("nn.max_pool3d").is_some() && missing("max_pool3d").is_none());
    }
}
