//! Operators whose sizes are values, and others that take several kernels or loops of their own, on each back end.

use crate::relay_results::{assert_near_interpreter, network, results, targets, write_inputs};
use crate::support::{Folder, assert_has};

/// A program of the matrix `%m`, which has open sizes, and of the vector `%s`.
fn program(body: &str, sizes: [i64; 2]) -> Folder {
    let folder = network(&format!(
        "def @main(%x: Tensor[(?), float32], %s: Tensor[(2), int64]) {{
            %m = dyn.reshape(%x, %s);
            %two = take(%s, 0);
            {body}
        }}"
    ));
    write_inputs(&folder, &[("x", &[3.0, -1.0, 0.0, 3.0, 8.5, -2.0])], &[("s", &sizes)]);
    folder
}

#[test]
fn sizes_that_are_computed_reach_the_kernels() {
    let body =
        "(dyn.strided_slice(%m, %s - %s, %s, const([1, 2], int64)) + 1f, dyn.tile(%m, %s), arange(0i64, %two, 1i64),
        dyn.broadcast_to(%m, concatenate((%s, %s))), dyn.topk(%m, %two).1, argwhere(%m), dyn.full(2f, %s) * %m,
        dyn.one_hot(%s, 1f, 0f, %two + %two))";
    let folder = program(body, [2, 3]);
    let values = |output: usize| Vec::from_iter(results(&folder, &[]).0[output].iter().map(|element| element.value()));
    assert_eq!(values(0), [4.0, 1.0, 4.0, -1.0]);
    assert_eq!(values(4), [0.0, 2.0, 1.0, 0.0]);
    for target in targets() {
        assert_near_interpreter(&folder, &["--target", target, "-O3"], 0.0);
    }
    if targets().contains(&"llvm") {
        assert_near_interpreter(&folder, &["--target", "llvm", "-O0"], 0.0);
    }
}

#[test]
fn sorts_scans_and_scatters_agree_with_the_interpreter() {
    let body = r#"%order = argsort(%m);
        (sort(%m, axis=0), cumsum(%m, axis=1), scatter_elements(%m, %order, %m, axis=1, reduction="add"), unique(%x).2,
        qnn.quantize(%m, 0.05f, 3, out_dtype="uint8"))"#;
    for target in targets() {
        assert_near_interpreter(&program(body, [2, -1]), &["--target", target], 0.0);
    }
}

#[test]
fn a_size_that_cannot_be_is_an_error_at_its_call() {
    let compiled = targets().into_iter().take(1).map(|target| vec!["--target", target]);
    for flags in std::iter::once(Vec::new()).chain(compiled) {
        for (sizes, reason) in [([-2, 3], "a negative size"), ([-1, -1], "what -1 stands for"), ([4, 2], "4, 2")] {
            let args = [&["run", "main.relay", "--inputs", "in.safetensors"], &flags[..]].concat();
            let said = program("negative(%m)", sizes).irc(&args).err;
            assert_has(&said, "main.relay:2:");
            assert_has(&said, reason);
        }
    }
}

#[test]
fn attributes_that_tvm_keeps_in_the_metadata_read_back() {
    let folder = network(
        r#"def @main(%x: Tensor[(2, 3), int32], %n: int32) {
            (cumsum(%x, axis=1, exclusive=True), cumprod(%x, dtype="int64"), trilu(%x, 0, upper=False),
             scatter_elements(%x, %x, %x, axis=-1, reduction="min"), arange(1, 7, 2), arange(1, %n, 2))
        }"#,
    );
    let printed = folder.irc(&["print", "main.relay"]).out;
    assert_has(&printed, "meta[relay.attrs.ScanopAttrs][1]");
    assert_has(&printed, "Tensor[(3), float32], Tensor[(?), float32]");
    let inline = |folder: &Folder| folder.irc(&["print", "main.relay", "--inline-constants"]).out;
    assert_has(&inline(&folder), r#"axis=-1, reduction="min""#);
    assert_eq!(inline(&network(&printed)), inline(&folder));
}
