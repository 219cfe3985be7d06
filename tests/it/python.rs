//! TVMScript in Python files. What is read from them is in `tests/snapshots/python`.

use crate::lsp_client::Editor;
use crate::support::*;
use serde_json::{Value, json};

const FILE: &str = r#"from tvm.script import ir as I, tir as T
N = 4
other = int(input())

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def helper() -> T.int32:
        return N

    @T.prim_func
    def main(A: T.Buffer((N,), "int32")):
        last = N - 1
        A[last] = Module.helper()

    @T.prim_func
    def spare(A: T.Buffer((other,), "int32")):
        A[0] = 0

def make():
    @T.prim_func
    def main(B: T.Buffer((N,), "int32")):
        B[0] = 7

    return T.max(N, main)
"#;

#[test]
fn entry_picks_one_program() {
    let folder = Folder::with(&[
        ("a.py", FILE),
        ("none.py", "import tvm\n"),
        ("b.tir", "@T.prim_func\ndef main(B: T.Buffer((4,), \"int32\")):\n    B[0] = 8\n"),
    ]);
    for (args, status, said) in [
        ("print a.py", 2, "`Module` or `make.main`"),
        ("print a.py --entry main", 2, "`Module.main` or `make.main`"),
        ("print a.py --entry helpr", 2, "did you mean `--entry helper`?"),
        ("print none.py", 2, "has no TVMScript"),
        ("print a.py --entry Module", 1, "error[unsupported]: `spare` is a template: `other` is computed"),
        ("run a.py --entry spare", 1, "error[unsupported]: `spare` is a template: `other` is computed"),
        ("run a.py --entry Module.main", 0, "[0, 0, 0, 4]"),
        ("run a.py --entry make.main", 0, "[7, 0, 0, 0]"),
        ("run-pass a.py --entry Module.main --pass Simplify", 0, "def helper("),
        ("lower a.py --entry make.main", 0, "= 7"),
        ("build a.py --entry make.main --emit cuda", 1, "unbound-host-access"),
        ("diff b.tir a.py --entry make.main", 1, "a.py:23:"),
        ("run a.py --entry spare --define other=3", 0, "[0, 0, 0]"),
        ("run a.py --entry make.main -D N=2", 0, "[7, 0]"),
        ("check a.py --define N", 2, "such as n=128"),
        ("check a.py", 0, "1 file checked. Functions in Python: 4 read whole, 0 in part, 0 not at all"),
    ] {
        let ran = folder.irc(&args.split(' ').collect::<Vec<_>>());
        assert_eq!(ran.status, status, "{args}: {ran:?}");
        assert_has(&(ran.out + &ran.err), said);
    }
    assert_has(&irc(&["print", "examples/matmul.tir", "--entry", "main"]).err, "has no function `main`");
}

#[test]
fn a_folder_is_checked_and_never_formatted() {
    let wrong = FILE.replace("B[0]", "B[N]");
    let folder = Folder::with(&[("a.py", &wrong), ("b.py", "print 'not even Python 3' (((\n"), ("c.tir", "x = 1\n")]);
    std::fs::create_dir(folder.path("venv")).unwrap();
    std::fs::write(folder.path("venv/pyvenv.cfg"), "").unwrap();
    std::fs::write(folder.path("venv/a.py"), &wrong).unwrap();
    std::fs::write(folder.path("latin.py"), b"# coding: latin-1\nname = '\xE9'\n").unwrap();
    assert_eq!(folder.irc(&["fmt", "."]).status, 0);
    assert_eq!(irc_in(ROOT.as_ref(), &["fmt", "-", "--lang", "python"], &wrong).status, 2);
    assert_eq!(folder.read("a.py"), wrong);

    std::fs::remove_file(folder.path("c.tir")).unwrap();
    let ran = folder.irc(&["check", ".", "--format", "short"]);
    let errors: Vec<&str> = ran.err.lines().filter(|line| line.contains("error[")).collect();
    assert_eq!((ran.status, errors.len()), (1, 1), "{}", ran.err);
    assert_has(errors[0], "a.py:23:");
}

const TEMPLATE: &str = "from tvm.script import tir as T
from project.sizes import padded
from .. import macros
from ..macros import *

def make(n=6):
    @T.prim_func
    def kernel(A: T.Buffer((padded(n),), 'int32')):
        macros.fill(A, n)
        A[last(A)] = -1
";

#[test]
fn imports_are_followed_within_the_project() {
    let folder = Folder::with(&[]);
    std::fs::create_dir_all(folder.path("project/kernels")).unwrap();
    for (name, text) in [
        ("__init__.py", "from . import macros\nfrom .sizes import TILE\n"),
        ("sizes.py", "import project\nTILE = 4\ndef padded(n):\n    return -(-n // project.TILE) * TILE\n"),
        (
            "macros.py",
            "from tvm.script import tir as T\nVALUE = 7\nlast = lambda B: B.shape[0] - 1\n\
             @T.macro\ndef fill(B, n):\n    for i in range(n + 1):\n        B[i] = VALUE\n",
        ),
        ("kernels/fill.py", TEMPLATE),
        ("kernels/twice.py", &format!("{TEMPLATE}make(2)\n")),
    ] {
        std::fs::write(folder.path(&format!("project/{name}")), text).unwrap();
    }
    for (args, status, said) in [
        ("run project/kernels/fill.py", 0, "[7, 7, 7, 7, 7, 7, 7, -1]"),
        ("run project/kernels/fill.py -D n=1", 0, "[7, 7, 0, -1]"),
        ("run project/kernels/twice.py", 2, "one has n = 2, and another n = 6"),
        ("check project/kernels/fill.py -D n=4 --format short", 1, "fill.py:9:9: error[out-of-bounds]"),
    ] {
        let ran = folder.irc(&args.split(' ').collect::<Vec<_>>());
        assert_eq!(ran.status, status, "{args}: {ran:?}");
        assert_has(&(ran.out + &ran.err), said);
    }
}

#[test]
fn a_fix_for_some_values_is_not_applied_to_a_template() {
    let text = "import tvm\ndef make(n):\n    @T.prim_func\n    def f(A: T.Buffer((n,))):\n        for i in range(n):\n            A[i] = 0.0\nmake(8)\n";
    let folder = Folder::with(&[("a.py", text)]);
    assert_has(&folder.irc(&["check", "a.py", "--target", "cuda", "--fix"]).err, "unbound-host-access");
    assert_eq!(folder.read("a.py"), text);
}

#[test]
fn an_ill_formed_function_is_printed_and_not_transformed() {
    let text = "@T.prim_func(check_well_formed=False)\ndef f():\n    n = T.int32()\n    T.evaluate(n)\n";
    let folder = Folder::with(&[("f.py", text)]);
    assert_has(&folder.irc(&["print", "f.py"]).out, "T.evaluate(n)");
    let ran = folder.irc(&["run-pass", "f.py", "--pass", "Simplify"]);
    assert_eq!(ran.status, 1);
    assert_has(&ran.err, "nothing gives `n` a value");
}

#[test]
fn long_chains_end() {
    let function = |body: &str| format!("@T.prim_func\ndef f(A: T.Buffer((4,), \"int32\")):\n    {body}\n");
    let constants: String = (0..20_000).map(|n| format!("n{} = n{n} + 1\n", n + 1)).collect();
    let found = irc::check("a.py", &format!("n0 = 0\n{constants}{}", function("A[n20000] = 0")));
    assert_has(&found[0].to_string(), "20000");

    for python in [
        "def n(): return n()\nn = n()".to_owned(),
        "def n(k): return n(k) + n(k) if input() else 1\nn = n(1)".to_owned(),
        "n = 1\nwhile True: n += 1".to_owned(),
        "n = sum(sum(1 for a in range(9999)) for b in range(9999))".to_owned(),
        "n = [1]\nfor a in range(99): n = [n, n]\nn = len(n) + input()".to_owned(),
        format!("n = {}input(){}", "(-".repeat(20_000), ")".repeat(20_000)),
        format!("n = input(){}", " + 1".repeat(40_000)),
        format!("n = 0\n{}", "if input(): n += 1\n".repeat(20_000)),
    ] {
        let found = irc::check("a.py", &format!("{python}\n{}", function("A[n] = typo")));
        assert_has(&found.last().unwrap().to_string(), "`typo` is not defined");
    }
    let found = irc::check("a.py", &format!("n = {}1\n{}", "-".repeat(1_000_000), function("pass")));
    assert_has(&found[0].to_string(), "nested more than");

    let comment = "#".repeat(1000);
    let macros: String =
        (0..60).map(|n| format!("@T.macro\ndef m{}():\n    m{n}()  {comment}\n    m{n}()\n", n + 1)).collect();
    let found = irc::check("a.py", &format!("@T.macro\ndef m0():\n    pass\n{macros}{}", function("m60()")));
    assert_eq!(found.len(), 1);
    assert_has(&found[0].to_string(), "expand to more than");
}

#[test]
fn no_keystroke_puts_a_diagnostic_in_the_python() {
    let (start, end) = (FILE.find("B[0] = 7").unwrap(), FILE.find("\n\n    return T.max").unwrap());
    for at in 0..FILE.len() {
        for (typed, deleted) in [("", 1), ("(", 0), (")", 0), ("\n", 0), ("'''", 0), ("é", 0)] {
            let found = irc::check("a.py", &[&FILE[..at], typed, &FILE[at + deleted..]].concat());
            if (start..end).contains(&at) && typed != "\n" {
                assert!(found.iter().all(|each| !each.to_string().contains("a.py:25:")), "{typed} at {at}");
            }
        }
    }
}

fn ask(editor: &mut Editor, method: &str, line: usize, character: usize) -> Value {
    let params = json!({
        "textDocument": {"uri": editor.uri},
        "position": {"line": line, "character": character},
        "context": {"includeDeclaration": true, "triggerKind": 1, "isRetrigger": false},
        "newName": "other_name",
        "options": {"tabSize": 4, "insertSpaces": true},
    });
    let mut response = editor.request(&format!("textDocument/{method}"), params);
    assert!(response.get("error").is_none(), "{method}: {response}");
    response["result"].take()
}

#[test]
fn the_server_speaks_only_inside_tvmscript() {
    let mut editor = Editor::start(json!({"capabilities": {}})).0;
    editor.open("a.py", FILE);
    assert_eq!(editor.diagnostics(), json!([]));

    assert_has(&ask(&mut editor, "hover", 12, 15).to_string(), "the constant 4");
    assert_has(&ask(&mut editor, "completion", 21, 18).to_string(), "thread_binding");
    assert_has(&ask(&mut editor, "signatureHelp", 21, 25).to_string(), "T.Buffer(");
    for method in ["hover", "completion", "signatureHelp"] {
        assert_eq!(ask(&mut editor, method, 24, if method == "signatureHelp" { 17 } else { 13 }), Value::Null);
    }
    for method in [
        "formatting",
        "rename",
        "prepareRename",
        "definition",
        "references",
        "documentHighlight",
        "documentSymbol",
        "foldingRange",
        "semanticTokens/full",
    ] {
        assert_eq!(ask(&mut editor, method, 12, 9), Value::Null, "{method}");
    }

    editor.edit(1, 4..5, "0");
    assert_has(&editor.diagnostics().to_string(), "out-of-bounds");
}

#[test]
fn the_server_runs_passes_on_one_program() {
    let mut editor = Editor::start(json!({"capabilities": {}})).0;
    editor.open("a.py", FILE);
    let lenses = ask(&mut editor, "codeLens", 0, 0);
    let entries = lenses.as_array().unwrap().iter().map(|lens| lens["command"]["arguments"][0]["entry"].clone());
    assert_eq!(entries.collect::<Value>(), json!(["Module.helper", "Module.main", "make.main"]));

    let mut run = |mut argument: Value| {
        (argument["uri"], argument["passes"]) = (json!(editor.uri), json!("Simplify"));
        editor.request("workspace/executeCommand", json!({"command": "irc.runPasses", "arguments": [argument]}))
    };
    let at_cursor = run(json!({"line": 22}))["result"].take();
    assert_eq!(at_cursor["entry"], "make.main");
    assert_has(at_cursor["text"].as_str().unwrap(), "B[0] = 7");
    assert_eq!(run(json!({"entry": "make.main"}))["result"], at_cursor);
    assert_has(&run(json!({"line": 1}))["error"]["message"].to_string(), "more than one program");
}
