//! The linked view, hints about costs, the server's settings, and editors that can do little.

use crate::lsp::{ask, ask_whole, editing, editor};
use crate::lsp_client::Editor;
use crate::support::{Folder, assert_has};
use serde_json::{Value, json};

const TRANSPOSE: &str = r#"@T.prim_func
def flip(A: T.Buffer((32, 32), "float32"), B: T.Buffer((32, 32), "float32")):
    for bx in T.thread_binding(1, thread="blockIdx.x"):
        with T.block("tile"):
            S = T.alloc_buffer((32, 32), "float32", scope="shared")
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                for i in range(32):
                    S[tx, i] = A[tx, i] * T.float32(3)
                for i in range(32):
                    B[i, tx] = S[i, tx]
"#;

const FILL: &str =
    "@T.prim_func\ndef fill(A: T.Buffer((64,), \"int32\")):\n    for i in range(64):\n        A[i] = 12345\n";

fn view(editor: &mut Editor, mut argument: Value) -> Value {
    argument["uri"] = editor.uri.clone().into();
    let mut response =
        editor.request("workspace/executeCommand", json!({"command": "irc.runPasses", "arguments": [argument]}));
    assert_eq!(response["error"], Value::Null);
    response["result"].take()
}

/// The source's line for the first line of a view that has `text`.
fn source_of(view: &Value, text: &str) -> Value {
    let line =
        view["text"].as_str().unwrap().lines().position(|line| line.contains(text)).unwrap_or_else(|| panic!("{view}"));
    view["links"].as_array().unwrap().iter().find(|link| link[0] == line).map_or(Value::Null, |link| link[1].clone())
}

#[test]
fn each_view_has_the_commands_text_and_links_its_lines() {
    let folder = Folder::with(&[("a.tir", TRANSPOSE)]);
    let editor = &mut editing("a.tir", TRANSPOSE);
    for (emit, language) in [("cuda", "cu"), ("opencl", "cl")] {
        let shown = view(editor, json!({"emit": emit}));
        assert_eq!(
            (&shown["text"], &shown["language"]),
            (&json!(folder.irc(&["build", "a.tir", "--emit", emit]).out), &json!(language))
        );
        assert_eq!((source_of(&shown, "3.0f"), source_of(&shown, "B[")), (json!(7), json!(9)));
    }
    let shown = view(editor, json!({"passes": "Simplify"}));
    assert_eq!(shown["text"], folder.irc(&["run-pass", "a.tir", "--pass", "Simplify"]).out);
    assert_eq!((source_of(&shown, "def flip"), source_of(&shown, "] = S[")), (json!(1), json!(9)));

    // The lens lowers a function whose threads are loops, since it could not be split as it is.
    let lens = ask_whole(editor, "codeLens");
    let split = view(editor, lens[0]["command"]["arguments"][0].clone());
    assert_has(split["text"].as_str().unwrap(), "def flip_kernel(");
    assert_eq!(source_of(&split, "T.float32(3"), 7);

    let editor = &mut editing("a.relay", "def @main(%x: Tensor[(4), float32]) {\n  %0 = exp(%x);\n\n  tanh(%0)\n}\n");
    let shown = view(editor, json!({"passes": "InferType"}));
    assert_eq!((source_of(&shown, "exp("), source_of(&shown, "tanh(")), (json!(1), json!(3)));
}

#[test]
#[cfg(feature = "llvm")]
fn assembly_is_linked_even_in_a_parallel_loop() {
    for text in [FILL, &FILL.replace("range", "T.parallel")] {
        let shown = view(&mut editing("a.tir", &text.replace("12345", "A[i] * 12345")), json!({"emit": "asm"}));
        let assembly = shown["text"].as_str().unwrap();
        assert!(!assembly.contains(".loc") && !assembly.contains("debug_"), "{assembly}");
        assert_eq!(source_of(&shown, "mul"), 3, "{assembly}");
    }
}

#[test]
fn a_wasteful_access_in_a_loop_has_a_hint_and_no_diagnostic() {
    let editor = &mut editing("a.tir", TRANSPOSE);
    assert_eq!(editor.diagnostics(), json!([]));
    let hints = ask_whole(editor, "inlayHint");
    let found =
        Vec::from_iter(hints.as_array().unwrap().iter().map(|hint| json!([hint["position"]["line"], hint["label"]])));
    assert_eq!(found, [json!([7, " 32-way bank conflicts"]), json!([7, " 8× transactions"])]);
    let hover = ask(editor, TRANSPOSE, "= |A[tx", "hover", json!({}));
    let expected = "stays within `A[0:32, 0:32]`.\n\nIt takes up to 32 transactions for each warp, where 4 would do.";
    assert_has(hover["contents"]["value"].as_str().unwrap(), expected);
}

#[test]
fn errors_are_not_crowded_out_by_warnings() {
    let unused = String::from_iter((0..600).map(|number| format!("    v{number} = 1\n")));
    let found = editing("a.tir", &format!("{FILL}{unused}    A[64] = 0\n")).diagnostics();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["code"]), (500, &json!("out-of-bounds")));
}

#[test]
fn keys_scopes_layouts_and_keywords_complete() {
    let editor = &mut editor();
    let relay = "def @main(%x: Tensor[(4), float32]) {\n  ";
    for (text, marked, expected) in [
        (format!("{FILL}    T.func_attr({{\"a\": 1, \""), "1, \"|", "tir.noalias"),
        (format!("{FILL}    for j in T.serial(2, annotations={{\""), "{\"|", "software_pipeline_stage"),
        (format!("{FILL}    T.attr(0, \""), "0, \"|", "pragma_import_c"),
        (format!("{FILL}    T.tvm_storage_sync(\""), "sync(\"|", "warp"),
        (format!("{FILL}    B = T.alloc_buffer((4,), scope=\""), "scope=\"|", "wmma.accumulator"),
        (format!("{FILL}    wh"), "wh|", "while"),
        (format!("{relay}nn.conv2d(%x, %x, kernel_layout=\""), "layout=\"|", "HWIO"),
        (format!("{relay}add(%"), "add(%|", "%x"),
    ] {
        let items = ask(editor, &text, marked, "completion", json!({}));
        assert!(items.as_array().unwrap().iter().any(|item| item["label"] == expected), "{marked}: {items}");
    }
    let help = ask(
        editor,
        &format!("{TRANSPOSE}                    B[i, "),
        "S[i, tx]\n                    B[i, |",
        "signatureHelp",
        json!({}),
    );
    assert_eq!((&help["signatures"][0]["label"], &help["activeParameter"]), (&json!("B[32, 32]: float32"), &json!(1)));
}

#[test]
fn the_server_reads_the_settings_file_and_finds_the_workspaces_symbols() {
    let folder = Folder::with(&[
        ("irc.toml", "target = \"cuda\"\nexclude = [\"old.tir\"]"),
        ("flip.tir", TRANSPOSE),
        ("old.tir", TRANSPOSE),
    ]);
    let root = folder.path("").canonicalize().unwrap().display().to_string();
    let editor = &mut Editor::start(json!({"capabilities": {}, "rootUri": format!("file://{root}")})).0;
    editor.open(&format!("{}/fill.tir", &root[1..]), FILL);
    assert_eq!(editor.diagnostics()[0]["code"], "unbound-host-access");
    assert_has(view(editor, json!({"passes": "Simplify"}))["text"].as_str().unwrap(), "\"cuda\"");
    let symbols = editor.request("workspace/symbol", json!({"query": "FL"}))["result"].take();
    assert_eq!(Vec::from_iter(symbols.as_array().unwrap().iter().map(|symbol| &symbol["name"])), ["fill", "flip"]);

    let of_settings = |editor: &mut Editor, text: &str| {
        folder.write("irc.toml", text);
        editor.notify("workspace/didChangeWatchedFiles", json!({"changes": []}));
        editor.wait_for(|message| message["params"]["uri"] == format!("file://{root}/irc.toml"))["params"]["diagnostics"].take()
    };
    assert_eq!(of_settings(editor, "\ntarget = ")[0]["range"]["start"]["line"], 1);
    assert_eq!(editor.diagnostics(), json!([]));
    assert_eq!(of_settings(editor, ""), json!([]));
}

#[test]
fn settings_are_asked_for_and_can_be_taken_back() {
    let workspace = json!({"configuration": true, "codeLens": {"refreshSupport": true}});
    let editor = &mut Editor::start(json!({"capabilities": {"workspace": workspace}})).0;
    editor.open("a.tir", FILL);
    assert_eq!(editor.diagnostics(), json!([]));
    editor.notify("workspace/didChangeConfiguration", json!({"settings": null}));
    let asked = editor.wait_for(|message| message["method"] == "workspace/configuration");
    editor.send_raw(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": [{"target": "cuda"}]}).to_string());
    editor.wait_for(|message| message["params"]["diagnostics"][0]["code"] == "unbound-host-access");
    editor.wait_for(|message| message["method"] == "workspace/codeLens/refresh");
    editor.unread.clear();
    editor.notify("workspace/didChangeConfiguration", json!({"settings": {"irc": {}}}));
    assert_eq!(editor.diagnostics(), json!([]));
}

#[test]
fn an_editor_gets_only_what_it_says_that_it_takes() {
    let unknown = json!({"textDocument": {"hover": {"contentFormat": ["html"]}}});
    let (mut editor, result) = Editor::start(json!({"capabilities": unknown, "trace": "compact"}));
    assert_eq!(result["capabilities"]["renameProvider"], true);
    let hover = ask(&mut editor, FILL, "|A[i]", "hover", json!({}));
    assert!(hover["contents"]["kind"] == "plaintext" && !hover.to_string().contains("```"), "{hover}");
    assert_eq!(ask_whole(&mut editor, "documentSymbol")[0]["location"]["uri"], "file:///a.tir");
    let call = FILL.replace("12345", "T.max(1, 2, 3)").replace('\n', "\r");
    editor.open("a.tir", &call);
    let mut help = |character: usize| {
        let params = json!({"textDocument": {"uri": editor.uri}, "position": {"line": 3, "character": character}});
        editor.request("textDocument/signatureHelp", params)["result"].take()
    };
    assert!(help(21)["signatures"][0]["parameters"][0]["label"].is_string());
    assert_eq!((help(24)["activeParameter"].take(), help(27)["activeParameter"].take()), (json!(1), json!(1)));
    assert_eq!(editor.request("$/unknown", json!({}))["error"]["code"], -32601);

    let item = json!({"uri": "file://localhost/my%20k.tir", "languageId": "", "version": 1, "text": "x"});
    editor.notify("textDocument/didOpen", json!({"textDocument": item}));
    editor.wait_for(|message| message["params"]["uri"] == item["uri"]);
    let refusal = editor
        .request("workspace/executeCommand", json!({"command": "irc.runPasses", "arguments": [{"uri": item["uri"]}]}));
    assert_has(refusal["error"]["message"].as_str().unwrap(), "my k.tir:1:1");
}
