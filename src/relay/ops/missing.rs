//! The operators of TVM 0.19 that irc lacks, so that none is taken for a misspelling of another.

/// The names under each prefix.
const MISSING: &[(&str, &str)] = &[
    (
        "",
        "auto_scheduler_layout_transform contrib_reverse_reshape debug fixed_point_multiply \
         fixed_point_multiply_per_axis invert_permutation matrix_set_diag meta_schedule_layout_transform \
         reinterpret scatter scatter_add searchsorted sequence_mask sliding_window sparse_fill_empty_rows \
         sparse_reshape sparse_to_dense stft dft strided_set unravel_index",
    ),
    ("annotation.", "bitpack_end bitpack_start cast_hint checkpoint"),
    ("contrib.ethosu.", "binary_elementwise conv2d depthwise_conv2d identity pooling unary_elementwise"),
    ("dyn.", "expand_dims image.resize2d nn.pad nn.upsampling nn.upsampling3d sparse_to_dense squeeze"),
    ("image.", "affine_grid crop_and_resize dilation2d grid_sample"),
    (
        "nn.",
        "avg_pool2d_grad batch_to_space_nd bitpack bitserial_conv2d bitserial_dense \
         contrib_conv2d_gemm_weight_transform contrib_conv2d_gemm_without_weight_transform \
         contrib_conv2d_winograd_nnpack_weight_transform contrib_conv2d_winograd_weight_transform \
         contrib_conv2d_winograd_without_weight_transform contrib_conv3d_winograd_weight_transform \
         contrib_conv3d_winograd_without_weight_transform contrib_dense_pack contrib_depthwise_conv2d_NCHWc \
         conv2d_backward_weight correlation cross_entropy cross_entropy_with_logits deformable_conv2d dilate \
         fifo_buffer internal.sparse_dense_padded max_pool2d_grad nll_loss space_to_batch_nd sparse_add \
         sparse_conv2d sparse_dense sparse_transpose upsampling3d",
    ),
    (
        "qnn.",
        "abs contrib_dense_pack conv2d_transpose erf exp hardswish leaky_relu log rsqrt sigmoid \
         simulated_dequantize simulated_quantize softmax sqrt tanh",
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
        assert!(missing("nn.upsampling3d").is_some() && missing("upsampling3d").is_none());
    }
}
