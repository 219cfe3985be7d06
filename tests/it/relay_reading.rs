//! Relay as TVM and its importers write it, and what `irc diff` makes of it.

use crate::relay_results::network;
use crate::support::{Folder, Ran, assert_has};

fn diff(a: &str, b: &str) -> Ran {
    Folder::with(&[("a.relay", a), ("b.relay", b)]).irc(&["diff", "a.relay", "b.relay"])
}

/// The program gives this `int32`, and so does what `print` and `fmt` make of it.
#[track_caller]
fn assert_gives(source: &str, inputs: &[&str], expected: i32) {
    let folder = network(source);
    assert_eq!(folder.irc(&["print", "main.relay", "-o", "printed.relay"]).err, "");
    folder.write("tidy.relay", source);
    assert_eq!(folder.irc(&["fmt", "tidy.relay"]).status, 0);
    for file in ["main.relay", "printed.relay", "tidy.relay"] {
        let inputs: Vec<&str> = inputs.iter().flat_map(|input| ["--input", input]).collect();
        let ran = folder.irc(&[&["run", file], &inputs[..]].concat());
        assert_eq!((&*ran.out, &*ran.err), (&*format!("output_0: int32 {expected}\n"), ""), "{}", folder.read(file));
    }
}

#[test]
fn names_from_a_model_are_read_as_they_are_declared() {
    let source = "def @main(%in:0: int32, %net/conv-1/w: int32, %relu;net/add:1: int32, %n:int32) {
        let %t-1: (int32,) = (%n-1,); %0 = %in:0 * %net/conv-1/w;add(%0, %relu;net/add:1-%t-1.0)
    }";
    assert_gives(source, &["in:0=2", "net/conv-1/w=3", "relu;net/add:1=100", "n=11"], 96);
}

#[test]
fn a_match_arm_has_bindings_without_braces() {
    let source = "type Pair { Two(int32, int32), Zero }
    def @main() { match (Two(3, 4)) { Zero => let %z = 0; %z, Two(%a, %b) => %0 = %a * %b; let %c = %0 + %0; %c + 1 } }";
    assert_gives(source, &[], 25);
}

#[test]
fn marks_for_another_compiler_change_no_value() {
    let source = r#"def @main(%x: int32) {
        %0 = annotation.compiler_begin((%x, 5), compiler="board");
        %1 = fn (%y: int32, Primitive=1) { %y * %y }(%0.0 + %0.1, axis=0, attrs_type_key="relay.attrs.SoftmaxAttrs");
        annotation.compiler_end(%1, compiler="board")
    }"#;
    assert_gives(source, &["x=2"], 49);
    assert_eq!(network(source).irc(&["lower", "main.relay", "--validate"]).status, 0);
}

#[test]
fn an_operator_that_only_tvm_has_is_no_typo() {
    let check =
        |name: &str| network(&format!("def @main(%x: float32) {{ {name}(%x) }}")).irc(&["check", "main.relay"]).err;
    for name in ["stft", "nn.upsampling3d", "qnn.exp", "vision.roi_align"] {
        assert_has(&check(name), &format!("error[unsupported]: `{name}` is an operator of TVM"));
        assert!(!check(name).contains("did you mean"));
    }
    assert_has(&check("nn.relux"), "error[undefined-name]");
}

#[test]
fn a_window_with_no_element_gets_a_warning() {
    let check = |how: &str| {
        network(&format!("def @main(%x: Tensor[(1, 1, 5, 4), float32]) {{ nn.max_pool2d(%x, {how}) }}"))
            .irc(&["check", "main.relay"])
    };
    assert_has(&check("pool_size=1, strides=2, ceil_mode=True").err, "window 2 along the width holds no element");
    assert_has(&check("pool_size=2, padding=[2, 0]").err, "window 0 along the height holds no element");
    assert_eq!(check("pool_size=2, strides=2, padding=1, ceil_mode=False").err, "");
}

#[test]
fn collapse_sum_to_keeps_its_attributes_in_the_metadata() {
    let source = "def @main(%x: Tensor[(4, 1, 5), float32]) { collapse_sum_to(%x, const([1, 5]), shape=[1, 5]) }";
    let printed = network(source).irc(&["print", "main.relay"]).out;
    assert_has(&printed, ", meta[relay.attrs.InitOpAttrs][0])");
    assert_eq!(diff(source, &printed).status, 0);
}

#[test]
fn type_parameters_are_compared_by_position() {
    let data = |params: &str, fields: &str| format!("type Either[{params}] {{ Left({fields}) }}");
    assert_eq!(diff(&data("A, B", "A"), &data("X, Y", "X")).status, 0);
    assert_eq!(diff(&data("A, B", "A"), &data("A, B", "B")).status, 1);
    let first = |params: &str, x: &str, y: &str| format!("def @first[{params}](%x: {x}, %y: {y}) -> {x} {{ %x }}");
    assert_eq!(diff(&first("A, B", "A", "B"), &first("B, A", "B", "A")).status, 0);
    assert_eq!(diff(&first("A, B", "A", "B"), &first("A, B", "B", "A")).status, 1);
    assert_eq!(diff(&first("A, B", "A", "A"), &first("A, B", "A", "B")).status, 1);
}

#[test]
fn opaque_constants_are_not_counted_as_equal() {
    let dump = |numbers: [u32; 2]| {
        let [a, b] = numbers.map(|number| format!("meta[relay.Constant][{number}] /* ty=Tensor[(3), int8] */"));
        format!("def @f() {{ {a} }}\ndef @g() {{ {b} }}")
    };
    assert_eq!([diff(&dump([0, 0]), &dump([0, 1])).status, diff(&dump([0, 1]), &dump([1, 1])).status], [1, 1]);
    assert_has(&diff(&dump([0, 1]), &dump([4, 2])).err, "the values of 2 constants were not compared");
}
