use crate::support::*;
use std::path::Path;

const SPLIT: [&str; 4] = ["run-pass", "examples/vector_add.tir", "--pass", "AnnotateDeviceRegions,SplitHostDevice"];

fn split_with(flags: &[&str]) -> Ran {
    irc(&[&SPLIT[..], flags].concat())
}

#[test]
fn the_unbound_access_reads_well() {
    let expected = r#"error[unbound-host-access]: `T_relu` is in GPU memory, but this write runs on the host
   ┌─ examples/conv2d_relu.tir:30:13
   │
14 │     T.func_attr({"target": T.target("opencl", host="llvm")})
   │                            ------------------------------- parameters live on this device
   ·
27 │     for n, c, h, w in T.grid(1, 8, 14, 14):
   │     -------------------------------------- none of these loops is bound to a thread
   ·
30 │             T_relu[v_n, v_c, v_h, v_w] = T.max(conv[v_n, v_c, v_h, v_w], T.float32(0))
   │             ^^^^^^ written here
   │
   = help: did you forget to bind? `irc check --fix` binds these loops to blockIdx.x and threadIdx.x
"#;
    let ran = irc(&["check", "examples/conv2d_relu.tir"]);
    assert_eq!((ran.status, &*ran.out), (1, ""));
    assert_has(&ran.err, expected);
    assert_has(&irc(&["check", "examples/conv2d_relu.tir", "--color", "always"]).err, "\x1b[");
}

#[test]
fn json_has_the_promised_fields_and_counts_characters() {
    let ran = irc_in(
        Path::new(ROOT),
        &["check", "-", "--format", "json"],
        "@T.prim_func\ndef f(größe: T.int32):\n    T.evaluate(größe + gröse)\n",
    );
    assert_eq!((ran.status, &*ran.err), (1, ""));
    let found: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    let expected = serde_json::json!({"code": "undefined-name", "severity": "error", "file": "<stdin>", "line": 3, "column": 24, "end_line": 3, "end_column": 29, "help": "did you mean `größe`?", "labels": []});
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&found[field], value, "{field}"));
    assert_eq!(found["fixes"][0]["edits"][0]["text"], "größe");
}

#[test]
fn bad_usage_is_status_2_with_a_suggestion() {
    for (flags, suggestion) in [
        (&["--pass", "SplitHostDevise"][..], "`SplitHostDevice`"),
        (&["--pass", "SplitHostDevice(keep_targt=True)"], "`keep_target`"),
        (&["--pass", "SplitHostDevice(7)"], "True or False"),
        (&["--pass", "BindTarget"], "needs the option `target`"),
        (&["--pass", "BindTarget(cdua)"], "`cuda`"),
        (&["--config", "tir.SplitHostDevice.keep_targt=1"], "`tir.SplitHostDevice.keep_target`"),
        (&["--print-after", "SkipAsert"], "`SkipAssert`"),
    ] {
        let ran = split_with(flags);
        assert_eq!((ran.status, &*ran.out), (2, ""), "{flags:?}");
        assert_has(&ran.err, suggestion);
    }
    let ran = irc(&["print", "examples/matmull.tir"]);
    assert_eq!(ran.status, 2);
    assert_has(&ran.err, "did you mean `examples/matmul.tir`?");
}

#[test]
fn instruments_go_to_standard_error() {
    let plain = split_with(&[]);
    for (flags, part) in [
        (&["--print-before", "SplitHostDevice"][..], "# ---- before SplitHostDevice ----\n"),
        (&["--print-after-all"], "# ---- after AnnotateDeviceRegions ----\n"),
        (&["--print-changed"], "\n+        T.attr(T.target(\"cuda\"), \"target\", 0)\n"),
        (&["--time-passes"], " ms  SplitHostDevice\n"),
    ] {
        let ran = split_with(flags);
        assert_eq!(ran.out, plain.out);
        assert_has(&ran.err, part);
    }
    assert!(!split_with(&["--disable-pass", "SplitHostDevice"]).out.contains("_kernel"));

    let folder = Folder::with(&[]);
    split_with(&["--dump-dir", folder.path("dumps").to_str().unwrap()]);
    assert_eq!(folder.read("dumps/002_SplitHostDevice.tir"), plain.out);
    assert_eq!(folder.irc(&["diff", "dumps/000_input.tir", "dumps/001_AnnotateDeviceRegions.tir"]).status, 1);
}

#[test]
fn diff_ignores_names_and_points_into_both_files() {
    let text = example("matmul.tir");
    let folder = Folder::with(&[
        ("a.tir", &text),
        ("renamed.tir", &text.replace("vk", "r")),
        ("b.tir", &text.replace("= 0", "= 1")),
    ]);
    assert_eq!(folder.irc(&["diff", "a.tir", "renamed.tir"]).status, 0);
    let ran = folder.irc(&["diff", "a.tir", "b.tir"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "a.tir:15:29");
    assert_has(&ran.err, "b.tir:15:29");
}

#[test]
fn a_failed_command_leaves_its_output_file_alone() {
    let folder = Folder::with(&[
        ("bad.tir", "@T.prim_func\ndef f(:\n"),
        ("good.tir", &example("matmul.tir")),
        ("out.tir", "precious"),
    ]);
    assert_eq!(folder.irc(&["print", "bad.tir", "-o", "out.tir"]).status, 1);
    assert_eq!(folder.read("out.tir"), "precious");
    assert_eq!(folder.irc(&["print", "good.tir", "-o", "out.tir"]).status, 0);
    assert_eq!(folder.read("out.tir"), example("matmul.tir.out"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let mut child = command(Path::new(ROOT), &["print", "-"]).spawn().unwrap();
    drop(child.stdout.take());
    std::io::Write::write_all(&mut child.stdin.take().unwrap(), example("matmul.tir").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn the_tool_describes_itself() {
    assert_has(&irc(&["passes"]).out, "LowerDeviceKernelLaunch");
    assert_has(&irc(&["passes", "tir.SplitHostDevice"]).out, "`keep_target` (default `False`");
    assert_has(&irc(&["explain", "gpu-limit"]).out, "max_num_threads");
    assert_has(&irc(&["explain", "T.grid"]).out, "T.grid(*extents)");
    assert_has(&irc(&["completions", "bash"]).out, "run-pass");
}
