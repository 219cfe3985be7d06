use crate::support::{Folder, assert_has, irc};

/// The Relay passes that run, each with its reason.
fn listed(args: &[&str]) -> Vec<(String, String)> {
    let ran = irc(&[&["pipeline", "--lang", "relay"], args].concat());
    assert_eq!(ran.status, 0, "{}", ran.err);
    let step = |line: &str| line[4..].split_once("  ").map(|(pass, why)| (pass.to_owned(), why.trim().to_owned()));
    ran.out.lines().take_while(|line| !line.is_empty()).filter_map(step).collect()
}

/// Those that come before LowerTE, as `--pass` takes them.
pub fn relay_passes(level: &str) -> String {
    let passes = listed(&[level]).into_iter().map(|(pass, _)| pass).take_while(|pass| pass != "LowerTE");
    passes.collect::<Vec<_>>().join(",")
}

fn reasons(args: &[&str], pass: &str) -> Vec<String> {
    listed(args)
        .into_iter()
        .filter(|(name, _)| name.trim_end_matches("(check_values=True)") == pass)
        .map(|(_, why)| why)
        .collect()
}

#[test]
fn every_level_keeps_the_values_of_the_examples() {
    for (level, example) in
        ["-O0", "-O1", "-O2", "-O3", "-O4"].iter().flat_map(|level| [(level, "small_network"), (level, "two_devices")])
    {
        let ran =
            irc(&["run-pass", &format!("examples/{example}.relay"), "--validate", "--pass", &relay_passes(level)]);
        assert_eq!((ran.status, &*ran.err), (0, ""));
        assert_has(&ran.out, "Primitive=1");
    }
}

#[test]
fn each_pass_is_listed_with_why_it_runs() {
    let required = ["-O0", "--require-pass", "FoldScaleAxis"];
    assert_eq!(reasons(&required, "ForwardFoldScaleAxis"), ["required"]);
    assert_eq!(reasons(&required, "FoldConstant"), ["needed by BackwardFoldScaleAxis"; 2]);
    assert_eq!(reasons(&["-O2"], "FoldConstant"), ["level 2"]);
    assert_eq!(reasons(&["-O3", "--disable-pass", "FoldConstant"], "FoldConstant"), [""; 0]);
    assert_eq!(reasons(&["-O3", "--disable-pass", "FoldScaleAxis"], "BackwardFoldScaleAxis"), [""; 0]);
    assert_eq!(reasons(&["-O3", "--target", "opencl"], "InferFragment"), [""; 0]);
    assert_has(&reasons(&["-O0"], "FuseOps(fuse_opt_level=0)")[0], "needed for code generation");
    assert_eq!(reasons(&["-O0", "--require-pass", "OpFusion,HoistIfThenElse"], "FuseOps(fuse_opt_level=1)").len(), 1);
    assert_eq!(reasons(&["-O3"], "FuseOps(fuse_opt_level=3, join_rows=True)").len(), 1);
    assert_eq!(reasons(&["-O3", "--config", "relay.FuseOps.join_rows=false"], "FuseOps(fuse_opt_level=3)").len(), 1);
}

#[test]
fn a_relay_request_that_cannot_be_met_is_refused_with_the_reason() {
    for (flag, reason) in [
        ("--disable-pass=OpFusion", "fuse_opt_level=0"),
        ("--disable-pass=PlanDevices", "every value must have a device"),
        ("--disable-pass=FlattenBuffer", "each access must have one index"),
        ("--require-pass=InferFragment", "only for CUDA"),
        ("--require-pass=ConvertLayout", "desired_layouts"),
        ("--require-pass=InferType", "not in this pipeline"),
    ] {
        let ran = irc(&["pipeline", "--lang", "relay", "--target", "opencl", flag]);
        assert_eq!(ran.status, 2);
        assert_has(&ran.err, reason);
    }
}

#[test]
fn an_open_batch_keeps_its_blocked_layout() {
    let calls = |batch: &str| {
        let source = format!(
            "#[version = \"0.0.5\"]
def @main(%x: Tensor[({batch}, 16, 8, 8), float32], %w: Tensor[(16, 16, 3, 3), float32], %b: Tensor[(16), float32]) {{
  %0 = nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1, 1]), %b));
  %1 = strided_slice(add(%0, nn.conv2d(%0, %w, padding=[1, 1])), begin=[0, 0, 1], end=[99, 16, 7]);
  nn.conv2d(nn.max_pool2d(%1, pool_size=[2, 2]), %w)
}}"
        );
        let folder = Folder::with(&[("main.relay", &source)]);
        let ran = folder.irc(&["run-pass", "main.relay", "--pass", "AlterOpLayout"]);
        assert_eq!((ran.status, &*ran.err), (0, ""));
        ["nn.contrib_conv2d_NCHWc(", "layout_transform("].map(|name| ran.out.matches(name).count())
    };
    assert_eq!(calls("1")[0], 3);
    assert_eq!([calls("?"), calls("n")], [calls("1"); 2]);
}
