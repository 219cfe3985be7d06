//! `--report` and `irc print --dot`.

use crate::support::{Folder, assert_has, example};

#[test]
fn the_report_has_each_pass_and_tells_host_from_device() {
    let folder = Folder::with(&[("main.tir", &example("vector_add.tir"))]);
    let ran = folder.irc(&[
        "run-pass",
        "main.tir",
        "-p",
        "SkipAssert,AnnotateDeviceRegions,SplitHostDevice",
        "--report",
        "out.html",
    ]);
    assert_eq!(ran.status, 0);
    let page = folder.read("out.html");
    assert_has(&page, "3 passes ran");
    assert_has(&page, "<details id=\"pass-3\"><summary class=\"row\"><i>3</i><b>SplitHostDevice</b><time>");
    let line =
        |part: &str| page.rsplit("<div class=\"").find(|line| line.contains(part)).unwrap().split('"').next().unwrap();
    assert_eq!(line("T.launch_thread"), "same device");
    assert_eq!(line("_kernel("), "same device");
    assert_eq!(line("Module."), "same host");
    assert!(!page.contains("http:") && !page.contains("https:") && !page.contains("<script"));
}

#[test]
fn a_report_is_written_when_a_pass_fails_and_the_users_text_stays_text() {
    let source = example("conv2d_relu.tir").replace("T.block(\"T_relu\")", "T.block('</pre><script>a&b')");
    let folder = Folder::with(&[("<b>.tir", &source)]);
    assert_eq!(
        folder.irc(&["run-pass", "<b>.tir", "-p", "LowerInitBlock,VerifyMemory", "--report", "out.html"]).status,
        1
    );
    let page = folder.read("out.html");
    for part in
        ["<h1>&lt;b&gt;.tir</h1>", "&lt;/pre&gt;&lt;script&gt;a&amp;b", "error[unbound-host-access]", "LowerInitBlock"]
    {
        assert_has(&page, part);
    }
    assert!(!page.contains("<script"));
}

#[test]
fn a_drawing_has_the_groups_and_the_devices() {
    let folder = Folder::with(&[("main.relay", &example("two_devices.relay")), ("main.tir", &example("matmul.tir"))]);
    let passes = "PlanDevices(targets=['llvm', 'cuda'], default='cuda'),FuseOps";
    assert_eq!(folder.irc(&["run-pass", "main.relay", "-p", passes, "-o", "fused.relay"]).status, 0);
    let drawing = folder.irc(&["print", "fused.relay", "--dot"]).out;
    let groups: Vec<&str> =
        drawing.split("label=\"fused\"").skip(1).map(|rest| rest.split('}').next().unwrap()).collect();
    assert!(groups.iter().any(|group| group.contains("negative\\nTensor[(4), float32]\\ncpu:0")), "{drawing}");
    assert!(
        groups.iter().any(|group| group.contains("multiply") && group.contains("add\\nTensor[(4), float32]\\ncuda:0"))
    );
    assert_has(&drawing, "device_copy");
    assert_eq!(folder.irc(&["print", "main.tir", "--dot"]).status, 2);
}
