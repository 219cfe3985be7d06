//! The language server on Relax.

use crate::lsp::{applied, ask, ask_whole, each, editing, editor};
use crate::support::{assert_has, example};
use serde_json::{Value, json};

pub const RELAX: &str = r#"rows = TypeVar("rows")

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def copy(X: T.Buffer((rows, 8), "float32"), Y: T.Buffer((rows, 8), "float32")):
        for i, j in T.grid(rows, 8):
            Y[i, j] = X[i, j]

    @R.function
    def main(x: R.Tensor((rows, 8), "float32"), flag: R.Tensor((), "bool")):
        cls = Module
        with R.dataflow():
            copied = R.call_tir(cls.copy, (x,), out_ty=R.Tensor((rows, 8), "float32"))
            scores = R.nn.softmax(cls.twice(copied), axis=1)
            R.output(scores)
        if flag:
            chosen = R.exp(scores)
        elif flag:
            chosen = cls.twice(scores)
        else:
            chosen = scores
        left, right = R.split(chosen, 2, axis=1)
        told: R.Tensor((rows, 4), "float32") = left + right
        return told

    @R.function(private=True)
    def twice(v: R.Tensor(("n", 8), "float32")) -> R.Tensor(("n", 8), "float32"):
        @R.function
        def plus(w: R.Tensor((n, 8), "float32")):
            return R.add(w, v)
        return plus(v)
"#;

/// Two modules of a test, with a function of one name.
const PYTHON: &str = r#"import tvm
from tvm.script import ir as I, relax as R, tirx as T

@I.ir_module
class Before:
    @T.prim_func(s_tir=True)
    def kernel(A: T.Buffer((4,), "int32")):
        A[0] = 1

    @R.function
    def main(early: R.Tensor((4,), "int32")):
        return early

@I.ir_module
class After:
    @T.prim_func(s_tir=True)
    def kernel(B: T.Buffer((8,), "int32")):
        B[0] = 1

    @R.function
    def other(x: R.Tensor((8,), "int32")):
        y = After.main(x)
        return y

    @R.function
    def main(late: R.Tensor((8,), "int32")):
        return late
"#;

/// The module with one more line in its dataflow block.
fn typing(marked: &str) -> String {
    RELAX.replace("            R.output", &format!("            {}\n            R.output", marked.replace('|', "")))
}

#[test]
fn a_hover_gives_a_signature_or_a_type() {
    let mut editor = editor();
    let [wide, local] = ["rows", "n"].map(|size| format!("R.Tensor(({size}, 8), dtype=\"float32\")"));
    let main = format!("def main(x: {wide}, flag: R.Tensor((), dtype=\"bool\")) -> {}", wide.replace('8', "4"));
    let [four, eight] = [4, 8].map(|size| format!("R.Tensor(({size},), dtype=\"int32\")"));
    for (text, marked, code) in [
        (RELAX, "def |main", main),
        (RELAX, "cls.|twice", format!("def twice(v: {local}) -> {local}")),
        (RELAX, "return |plus", format!("def plus(w: {local}) -> {local}")),
        (RELAX, "split(|chosen", format!("chosen: {wide}")),
        (RELAX, "nn.|softmax", "R.nn.softmax(data, axis=-1)".to_owned()),
        (PYTHON, "def |main(early", format!("def main(early: {four}) -> {four}")),
        (PYTHON, "After.|main", format!("def main(late: {eight}) -> {eight}")),
        (PYTHON, "def |kernel(B", "def kernel(B: T.Buffer((8,), \"int32\", scope=\"global\"))".to_owned()),
    ] {
        let shown = ask(&mut editor, text, marked, "hover", json!({}))["contents"]["value"].take();
        assert_eq!(shown, format!("```python\n{code}\n```"), "{marked}");
    }
}

#[test]
fn a_binding_has_a_hint_unless_its_line_says_the_type() {
    let mut editor = editing("a.relax", RELAX);
    assert_eq!(editor.diagnostics(), json!([]));
    let hints = ask_whole(&mut editor, "inlayHint");
    assert_eq!(each(&hints, "/position/line"), json!([0, 14, 17, 19, 21, 22, 22]));
    assert_eq!(hints[1]["label"], ": R.Tensor((rows, 8), dtype=\"float32\")");
    assert_eq!(hints[5]["label"], ": R.Tensor((rows, 4), dtype=\"float32\")");
}

#[test]
fn a_name_leads_to_its_definition_and_is_renamed_everywhere() {
    let mut editor = editor();
    for (marked, name, lines) in [
        ("cls.|copy", "copy", json!([5, 13])),
        ("cls.|twice", "twice", json!([14, 19, 27])),
        ("return |plus", "plus", json!([29, 31])),
        ("exp(|scores", "scores", json!([14, 15, 17, 19, 21])),
        ("|chosen = scores", "chosen", json!([17, 19, 21, 22])),
        ("told: R.Tensor((|rows", "rows", json!([0, 0, 5, 5, 6, 10, 13, 23])),
    ] {
        let defined = if name == "twice" { &lines[2] } else { &lines[0] };
        assert_eq!(ask(&mut editor, RELAX, marked, "definition", json!({}))["range"]["start"]["line"], *defined);
        let references =
            ask(&mut editor, RELAX, marked, "references", json!({"context": {"includeDeclaration": true}}));
        assert_eq!(each(&references, "/range/start/line"), lines, "{marked}");
        let edit = ask(&mut editor, RELAX, marked, "rename", json!({"newName": "other"}));
        assert_eq!(applied(RELAX, &edit["changes"][&editor.uri]), RELAX.replace(name, "other"));
    }
    for (marked, new) in [("exp(|scores", "flag"), ("cls.|twice", "copy"), ("add(|w", "v")] {
        assert_has(&ask(&mut editor, RELAX, marked, "rename", json!({"newName": new}))["error"].to_string(), "clash");
    }
}

#[test]
fn completion_follows_the_namespace_and_the_operator() {
    let mut editor = editor();
    let mut check = |text: &str, marked: &str, offered: &str, withheld: &str| {
        let labels = each(&ask(&mut editor, text, marked, "completion", json!({})), "/label");
        let has = |label: &str| labels.as_array().unwrap().contains(&json!(label));
        assert!(has(offered) && !has(withheld), "{marked}: {labels}");
    };
    for (marked, offered, withheld) in [
        ("y = R.|", "matmul", "softmax"),
        ("y = R.|", "nn", "vdevice"),
        ("y = R.nn.|", "softmax", "matmul"),
        ("y = R.op.nn.re|", "relu", "matmul"),
        ("y = I.|", "lookup_vdevice", "matmul"),
        ("y = R.call_tir(cls.|", "copy", "plus"),
        ("y = cls.t|", "twice", "plus"),
        ("y = R.add(x, |", "copied", "chosen"),
        ("y = R.nn.softmax(x, |", "axis=", "data="),
        ("y = cls.twice(|", "copied", "v="),
        ("y = R.astype(x, \"|", "float16", "copied"),
        ("y = R.nn.conv2d(x, x, data_layout=\"|", "NHWC", "row_major"),
    ] {
        check(&typing(marked), marked, offered, withheld);
    }
    check(&PYTHON.replace("After.main(x)", "After."), "After.|", "main", "early");
    check(&PYTHON.replace("return early", "return Before.main"), "Before.|main", "kernel", "other");
}

#[test]
fn signature_help_is_that_of_relax_and_not_of_tir() {
    let mut editor = editor();
    for (marked, start, active) in [
        ("y = R.exp(|", "R.exp(x)", 0),
        ("y = R.nn.softmax(x, |", "R.nn.softmax(data, axis=-1)", 1),
        ("y: R.Tensor((4,), ndim=|", "R.Tensor(shape=None", 3),
        ("y = cls.main(x, |", "def main(x: R.Tensor((rows, 8), dtype=\"float32\"), flag: ", 1),
    ] {
        let help = ask(&mut editor, &typing(marked), marked, "signatureHelp", json!({}));
        assert!(help["signatures"][0]["label"].as_str().is_some_and(|label| label.starts_with(start)), "{help}");
        assert_eq!(help["activeParameter"], active);
    }
}

#[test]
fn the_outline_has_local_functions_and_parameters_have_their_colour() {
    let mut editor = editing("a.relax", RELAX);
    let outline = ask_whole(&mut editor, "documentSymbol");
    assert_eq!(each(&outline, "/name"), json!(["copy", "main", "twice"]));
    assert_eq!(each(&outline[2]["children"], "/name"), json!(["plus"]));

    editor.open("a.relax", "@R.function\ndef f(x: R.Tensor):\n    y = x\n    return y\n");
    let tokens = ask_whole(&mut editor, "semanticTokens/full");
    let sorts = Vec::from_iter(tokens["data"].as_array().unwrap().chunks(5).map(|token| &token[3]));
    // The last three are `y`, `x` and `y`: a variable, a parameter and a variable.
    assert_eq!(json!(sorts[sorts.len() - 3..]), json!([0, 1, 0]));
}

#[test]
fn the_view_takes_the_passes_of_both_languages() {
    let mut editor = editing("a.relax", &example("mlp.relax"));
    let lens = ask_whole(&mut editor, "codeLens")[0]["command"].take();
    assert_eq!(lens["title"], "Run FoldConstant");
    let mut execute = |command: &str, passes: Value| {
        let params = json!({"command": command, "arguments": [{"uri": editor.uri, "passes": passes}]});
        editor.request("workspace/executeCommand", params)["result"].take()
    };
    let listed = execute("irc.listPasses", Value::Null).to_string();
    assert!(listed.contains("FuseOps") && listed.contains("LowerInitBlock"));
    for (passes, language, part) in [("FuseOps", "relay", "Primitive=1"), ("LowerInitBlock", "tir", "R.call_tir(")] {
        let view = execute("irc.runPasses", passes.into());
        assert_eq!(view["language"], language);
        assert_has(view["text"].as_str().unwrap(), part);
    }
}
