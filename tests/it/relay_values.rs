//! Floats in Relay: results that are known exactly, from the interpreter and from each back end.

use crate::relay_results::{Element, network, results, targets, write_inputs};
use crate::support::assert_has;

const NAN: f64 = f64::NAN;

/// Runs a program of the vector `%x` whose results are the expressions, and checks each to within `tolerance` of itself.
#[track_caller]
fn assert_values(x: &[f32], levels: &[&str], tolerance: f64, cases: &[(&str, &[f64])]) {
    let fields: Vec<&str> = cases.iter().map(|case| case.0).collect();
    let folder = network(&format!(
        "def @main(%x: Tensor[({}), float32]) {{ %h = cast(%x, dtype=\"float16\"); ({},) }}",
        x.len(),
        fields.join(",\n")
    ));
    write_inputs(&folder, &[("x", x)], &[]);
    let compiled = targets().into_iter().flat_map(|target| {
        // PoCL takes a second over each kernel.
        levels
            .iter()
            .take(if target == "llvm" { levels.len() } else { 1 })
            .map(move |level| vec!["--target", target, level])
    });
    for flags in std::iter::once(Vec::new()).chain(compiled) {
        for (actual, (text, expected)) in results(&folder, &flags).0.iter().zip(cases) {
            let agree =
                |(a, &b): (&Element, &f64)| *a == Element::Float(b) || (a.value() - b).abs() <= tolerance * b.abs();
            let is_right = actual.len() % expected.len() == 0 && actual.iter().zip(expected.iter().cycle()).all(agree);
            assert!(is_right, "{text} with {flags:?} gives {actual:?}, and not {expected:?}");
        }
    }
}

const OPTIMISED: &[&str] = &["-O3", "-O0", "-O2", "-O4"];

#[test]
fn constants_are_not_regrouped() {
    assert_values(
        &[1000.0, 1004.0],
        OPTIMISED,
        2e-3,
        &[
            ("(%h + -1000f16) * 200f16", &[0.0, 800.0]),
            ("%h * 0.0002f16 * 0.0005f16", &[1e-4, 1.004e-4]),
            ("%x * 1e30f * 1e-30f * 1e-30f * 1e-10f", &[1e-37, 1.004e-37]),
            ("(%x * 16384f + -16384000f) * 0.7f", &[0.0, 45875.2]),
            ("(%x + 1e10f) + -1e10f", &[1024.0]),
        ],
    );
}

#[test]
fn a_batch_norm_subtracts_a_large_mean_exactly() {
    let norm = |data: &str| {
        format!(
            "nn.batch_norm({data}, const([0.3], float32), const([0], float32), const([9000000], float32), const([1], float32), epsilon=0f).0"
        )
    };
    let column = "reshape(%x, newshape=[3, 1])";
    let (plain, after_layer) = (norm(column), norm(&format!("nn.dense({column}, const([[1]], float32))")));
    assert_values(
        &[9e6, 9000001.0, 8999993.0],
        OPTIMISED,
        1e-6,
        &[(&plain, &[0.0, 0.3, -2.1]), (&after_layer, &[0.0, 0.3, -2.1])],
    );
}

#[test]
fn a_scale_is_folded_only_into_a_weight_that_can_take_it() {
    assert_values(
        &[0.001],
        OPTIMISED,
        2e-3,
        &[
            ("nn.dense(%h, const([[500]], float16)) * 500f16", &[250.0]),
            ("nn.dense(%h * 1000f16, const([[500]], float16))", &[500.0]),
            ("nn.dense(%x, const([[1e30]], float32)) * 1e10f", &[1e37]),
            ("nn.dense(%x * 1e10f, const([[1e30]], float32))", &[1e37]),
            ("nn.dense(abs(%x * 1e38f), const([[1e-30]], float32)) * 1e-20f", &[1e-15]),
            ("nn.dense(abs(%x * 1e38f) * 1e-20f, const([[1e-30]], float32))", &[1e-15]),
        ],
    );
    let folder = network(
        "def @main(%x: Tensor[(1, 1, 4, 4), float32]) {
           %0 = nn.conv2d(%x, const([[[[3]]]], float32));
           nn.batch_norm(%0, const([2], float32), const([5], float32), const([7], float32), const([1], float32), epsilon=0f).0
         }",
    );
    let passes = crate::levels::relay_passes("-O3");
    let optimised = folder.irc(&["run-pass", "main.relay", "--inline-constants", "--pass", &passes]).out;
    assert_has(&optimised, "const([[[[6]]]], float32)");
    assert!(!optimised.contains("multiply"), "{optimised}");
}

#[test]
fn norms_of_half_floats_are_computed_in_float32() {
    let [ones, zeros, one, zero] = [("ones", 2), ("zeros", 2), ("ones", 1), ("zeros", 1)]
        .map(|(op, size)| format!("{op}(shape=[{size}], dtype=\"float16\")"));
    let image = "reshape(%h, newshape=[1, 1, 2])";
    assert_values(
        &[3000.0, -4000.0],
        &["-O2", "-O0"],
        2e-3,
        &[
            (&format!("nn.layer_norm(%h, {ones}, {zeros})"), &[1.0, -1.0]),
            (&format!("nn.instance_norm({image}, {one}, {zero})"), &[1.0, -1.0]),
            (&format!("nn.group_norm({image}, {one}, {zero}, num_groups=1)"), &[1.0, -1.0]),
            (
                &format!(
                    "nn.batch_norm({image}, const([1e-4], float16), {zero}, const([-64000], float16), {zero}, epsilon=1e-8f).0 / 2f16"
                ),
                &[f64::INFINITY, 30000.0],
            ),
            ("nn.l2_normalize(%h, eps=1e-12f)", &[0.6, -0.8]),
            ("nn.lrn(%h, size=3, axis=0, bias=0f, alpha=3f, beta=0.5f)", &[0.6, -0.8]),
        ],
    );
}

#[test]
fn a_long_sum_keeps_its_precision() {
    let filled = |shape: &str| format!("broadcast_to(%x, shape=[{shape}])");
    let (row, term) = (filled("1, 1000003"), f64::from(0.7f32));
    assert_values(
        &[0.7],
        &["-O2"],
        2e-5,
        &[
            (&format!("mean({})", filled("3, 1000003")), &[term]),
            (&format!("mean({}, axis=[0])", filled("50021, 64")), &[term]),
            (&format!("variance({}, const([0], float32))", filled("2000000")), &[term * term]),
            (&format!("nn.global_avg_pool2d({})", filled("1, 1, 1500, 1001")), &[term]),
            (&format!("nn.dense({row}, {row})"), &[term * term * 1000003.0]),
            (&format!("nn.conv2d({0}, {0})", filled("1, 111111, 3, 3")), &[term * term * 999999.0]),
        ],
    );
}

#[test]
fn many_threads_of_a_gpu_share_a_long_sum() {
    let source = network("def @main(%x: Tensor[(16777216), float32]) { sum(%x) }")
        .irc(&["build", "main.relay", "--emit", "cuda"])
        .out;
    // The first kernel has a vector in each of its turns, and the second adds the parts.
    let (kernels, loads) = (source.matches("__global__").count(), source.matches("(irc_float32x4*)(p0 + ").count());
    assert_eq!((kernels, loads), (2, 16), "{source}");
}

#[test]
fn nan_is_propagated_as_in_numpy() {
    let (others, image) = ("const([5, nanf, 5, 5], float32)", "reshape(%x, newshape=[1, 1, 2, 2])");
    assert_values(
        &[-1.0, 2.0, f32::NAN, 7.0],
        &["-O2", "-O0"],
        0.0,
        &[
            (&format!("maximum(%x, {others})"), &[5.0, NAN, NAN, 7.0]),
            (&format!("minimum({others}, %x)"), &[-1.0, NAN, NAN, 5.0]),
            ("minimum(maximum(%x, 0f), 6f)", &[0.0, 2.0, NAN, 6.0]),
            ("clip(nn.relu(%h), a_min=-5f, a_max=6f)", &[0.0, 2.0, NAN, 6.0]),
            ("max(%x)", &[NAN]),
            ("min(reshape(%h, newshape=[2, 2]), axis=[0])", &[NAN, 2.0]),
            ("argmax(tile(%x, reps=[100]))", &[2.0]),
            ("argmin(tile(%x, reps=[100]), select_last_index=True)", &[398.0]),
            (&format!("nn.max_pool2d({image}, pool_size=[1, 2])"), &[2.0, NAN]),
            ("nn.l2_normalize(%x, eps=1f)", &[NAN]),
            (&format!("max({others}) + %x"), &[NAN]),
        ],
    );
}

#[test]
fn floored_division_of_floats_starts_from_the_exact_remainder() {
    assert_values(
        &[59904.0, -1000.0],
        &["-O2"],
        0.0,
        &[
            ("floor_mod(%h, 5.25f16)", &[1.5, 2.75]),
            ("floor_mod(cast(%x, dtype=\"bfloat16\"), const(-7, bfloat16))", &[-2.0, -6.0]),
            ("floor_mod(%x * 1048576f, 11f)", &[9.0, 1.0]),
            ("floor_divide(%x, -7f)", &[-8558.0, 142.0]),
            ("floor_divide(%x, 0f)", &[f64::INFINITY, f64::NEG_INFINITY]),
        ],
    );
}

#[test]
fn narrow_integers_are_resized_exactly_and_without_doubles() {
    let image = "cast(broadcast_to(%x, shape=[1, 1, 5, 3]), dtype=\"uint8\")";
    let [linear, cubic] =
        ["linear", "cubic"].map(|method| format!("image.resize2d({image}, size=[11, 7], method=\"{method}\")"));
    let root = format!("sqrt({image})");
    assert_values(&[255.0], &["-O2"], 0.0, &[(&linear, &[255.0]), (&cubic, &[255.0]), (&root, &[15.0])]);
    let folder = network(&format!("def @main(%x: Tensor[(1), float32]) {{ ({linear}, {cubic}, {root}) }}"));
    let source = folder.irc(&["build", "main.relay", "--emit", "opencl"]).out;
    assert!(source.contains("__kernel") && !source.contains("double"), "{source}");
}
