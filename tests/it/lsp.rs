use crate::lsp_client::Editor;
use crate::support::{assert_has, example};
use serde_json::{Value, json};

const TIR: &str = r#"@T.prim_func
def scale(A: T.Buffer((64,), "float32"), n: T.int32):
    T.func_attr({"target": T.target("cuda", host="llvm")})
    half = n // 2
    for i in T.thread_binding(64, thread="threadIdx.x"):
        with T.block("scale"):
            vi = T.axis.spatial(64, i)
            A[vi] = T.exp(A[vi]) * half
"#;

const RELAY: &str = r#"type Option[A] { Some(A), None }

def @double(%v: Tensor[(4), float32]) {
  add(%v, %v)
}

def @main(%x: Tensor[(4), float32]) {
  %0 = on_device(@double(%x), device_type=2);
  let %y = nn.softmax(%0, axis=0);
  Some(%y)
}
"#;

pub fn editor() -> Editor {
    let markdown = json!(["markdown"]);
    let signatures = json!({"documentationFormat": markdown, "parameterInformation": {"labelOffsetSupport": true}});
    let abilities = json!({
        "hover": {"contentFormat": markdown},
        "completion": {"completionItem": {"documentationFormat": markdown}},
        "signatureHelp": {"signatureInformation": signatures},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": true},
        "rename": {"prepareSupport": true},
    });
    Editor::start(json!({"capabilities": {"textDocument": abilities}})).0
}

pub fn editing(name: &str, text: &str) -> Editor {
    let mut editor = editor();
    editor.open(name, text);
    editor
}

/// Opens `text`, and makes a request at the `|` in `marked`, which is a part of it with that added.
pub fn ask(editor: &mut Editor, text: &str, marked: &str, method: &str, mut params: Value) -> Value {
    let offset = text.find(&marked.replace('|', "")).unwrap() + marked.find('|').unwrap();
    let name = match () {
        () if text.starts_with("import") => "a.py",
        () if text.contains("R.function") => "a.relax",
        () if text.contains("prim_func") => "a.tir",
        () => "a.relay",
    };
    editor.open(name, text);
    let line_start = text[..offset].rfind('\n').map_or(0, |at| at + 1);
    params["textDocument"] = json!({"uri": editor.uri});
    params["position"] = json!({"line": text[..offset].matches('\n').count(), "character": offset - line_start});
    let mut response = editor.request(&format!("textDocument/{method}"), params);
    if response.get("error").is_some() { response } else { response["result"].take() }
}

/// A request about the whole of the open file.
pub fn ask_whole(editor: &mut Editor, method: &str) -> Value {
    let range = json!({"start": {"line": 0, "character": 0}, "end": {"line": 9999, "character": 0}});
    let params = json!({"textDocument": {"uri": editor.uri}, "range": range, "context": {"diagnostics": []}, "options": {"tabSize": 4, "insertSpaces": true}});
    editor.request(&format!("textDocument/{method}"), params)["result"].take()
}

/// The value at `pointer` in each item.
pub fn each(items: &Value, pointer: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

/// `text`, which is ASCII, after `edits`.
pub fn applied(text: &str, edits: &Value) -> String {
    let offset = |position: &Value| {
        text.split_inclusive('\n').take(position["line"].as_u64().unwrap() as usize).map(str::len).sum::<usize>()
            + position["character"].as_u64().unwrap() as usize
    };
    let mut result = text.to_owned();
    for edit in edits.as_array().unwrap().iter().rev() {
        result.replace_range(
            offset(&edit["range"]["start"])..offset(&edit["range"]["end"]),
            edit["newText"].as_str().unwrap(),
        );
    }
    result
}

#[test]
fn the_unbound_access_is_underlined_and_fixed() {
    let text = example("conv2d_relu.tir");
    let mut editor = editing("a.tir", &text);
    let first = editor.diagnostics()[0].take();
    assert_eq!(
        (&first["code"], &first["range"]["start"]),
        (&json!("unbound-host-access"), &json!({"line": 29, "character": 12}))
    );
    assert_eq!(each(&first["relatedInformation"], "/location/range/start/line"), json!([13, 26]));

    // A half-typed line leaves the rest of the file checked.
    editor.edit(26, 0..0, "    x = T.max(\n");
    assert_eq!(
        each(&editor.diagnostics(), "/code"),
        json!(["syntax-error", "unbound-host-access", "unbound-host-access"])
    );

    editor.open("a.tir", &text);
    let actions = ask_whole(&mut editor, "codeAction");
    assert_eq!(each(&actions, "/title"), json!(["Bind the loops to threads"]));
    assert_eq!(applied(&text, &actions[0]["edit"]["changes"][&editor.uri]), example("conv2d_relu.tir.out"));
}

#[test]
fn the_other_quick_fixes_mend_what_they_are_for() {
    let devices = "def @main(%x {virtual_device=1}: float32, %y {virtual_device=2}: float32) {\n  add(%x, %y)\n}\n";
    for (name, text, title) in [
        ("a.tir", &*TIR.replace("* half", "* hlaf"), "Change to `half`"),
        ("a.relay", devices, "Insert a device_copy from cuda:0 to cpu:0"),
    ] {
        let mut editor = editing(name, text);
        let actions = ask_whole(&mut editor, "codeAction");
        assert_eq!(each(&actions, "/title"), json!([title]));
        editor.open(name, &applied(text, &actions[0]["edit"]["changes"][&editor.uri]));
        assert_eq!(editor.diagnostics(), json!([]));
    }
}

#[test]
fn the_target_setting_is_for_functions_that_name_none() {
    let mut editor = Editor::start(json!({"capabilities": {}, "initializationOptions": {"target": "cuda"}})).0;
    editor.open("a.tir", &example("matmul.tir"));
    assert_eq!(editor.diagnostics()[0]["code"], "unbound-host-access");
    editor.notify("workspace/didChangeConfiguration", json!({"settings": {"irc": {"target": ""}}}));
    assert_eq!(editor.diagnostics(), json!([]));
    editor.notify("workspace/didChangeConfiguration", json!({"settings": {"irc": {"target": "cdua"}}}));
    assert_has(
        &editor.wait_for(|message| message["method"] == "window/showMessage").to_string(),
        "did you mean `cuda`",
    );
}

#[test]
fn hovers() {
    let mut editor = editor();
    let device = "This line runs on the **device** (cuda), launched with `threadIdx.x` = `64`.";
    let access =
        "This access stays within `A[0:64]`.\n\nIt takes up to 4 transactions for each warp, which is the least.";
    for (text, marked, expected) in [
        (
            TIR,
            "|A[vi] =",
            format!("```python\nA: T.Buffer((64,), \"float32\", scope=\"global\")\n```\n\n{access}\n\n{device}"),
        ),
        (
            TIR,
            "(64, |i)",
            format!("```python\ni: T.int32\n```\n\nRuns from `0` to `63`, as `threadIdx.x`.\n\n{device}"),
        ),
        (TIR, "T.e|xp", format!("```python\nT.exp(x)\n```\n\ne to the power `x`.\n\n{device}")),
        (TIR, "= |n //", "```python\nn: T.int32\n```\n\nThis line runs on the **host**.".to_owned()),
        (RELAY, "softmax(%|0", "```relay\n%0: Tensor[(4), float32]\n```\n\nPlanned device: **cuda:0**.".to_owned()),
        (RELAY, "Some(%|y)", "```relay\n%y: Tensor[(4), float32]\n```\n\nPlanned device: **cpu:0**.".to_owned()),
        (
            RELAY,
            "def @|double",
            "```relay\ndef @double(%v: Tensor[(4), float32]) -> Tensor[(4), float32]\n```".to_owned(),
        ),
    ] {
        assert_eq!(ask(&mut editor, text, marked, "hover", json!({}))["contents"]["value"], expected, "{marked}");
    }
    let operator = ask(&mut editor, RELAY, "nn.|softmax", "hover", json!({})).to_string();
    assert_has(&operator, "nn.softmax(data, axis=-1)");
    assert_has(&operator, "This call gives `Tensor[(4), float32]`");
}

#[test]
fn inlay_hints_give_only_the_types_that_are_left_out() {
    assert_eq!(each(&ask_whole(&mut editing("a.tir", TIR), "inlayHint"), "/label"), json!([": T.int32"]));
    let hints = ask_whole(&mut editing("a.relay", RELAY), "inlayHint");
    assert_eq!(each(&hints, "/position"), json!([{"line": 7, "character": 4}, {"line": 8, "character": 8}]));
    assert_eq!(hints[1]["label"], ": Tensor[(4), float32]");
}

#[test]
fn completions() {
    let mut editor = editor();
    let (tir, relay) = (|line: &str| format!("{TIR}{line}\n"), |line: &str| RELAY.replace("  Some(%y)", line));
    for (text, marked, offered, withheld) in [
        (tir("    T.thr"), "    T.thr|", "thread_binding", "half"),
        (tir("    T.bl"), "    T.bl|\n", "block", "sblock"),
        (format!("# import tirx\n{}", tir("    T.sb")), "    T.sb|", "sblock", "block"),
        (tir("    v = T.axis."), "v = T.axis.|", "remap", "grid"),
        (tir("    x = A."), "x = A.|", "shape", "grid"),
        (tir("    x = T.max(n, "), "max(n, |", "half", "vi"),
        (tir("            "), "half\n            |", "vi", "dummy"),
        (tir("    B = T.alloc_buffer((4,), sc"), "(4,), sc|", "scope=", "shape="),
        (tir("    t = T.launch_thread(\""), "T.launch_thread(\"|", "blockIdx.y", "half"),
        (relay("  add(%x, %"), "(%x, %|", "%y", "%v"),
        (relay("  nn.re"), "nn.re|", "nn.relu", "axis="),
        (relay("  sum(%y, )"), "sum(%y, |", "keepdims=", "data="),
        (relay("  @"), "  @|", "@double", "add"),
    ] {
        let labels = each(&ask(&mut editor, &text, marked, "completion", json!({})), "/label");
        let has = |label: &str| labels.as_array().unwrap().contains(&json!(label));
        assert!(has(offered) && !has(withheld), "{marked}: {labels}");
    }
}

#[test]
fn signature_help_follows_the_cursor() {
    let mut editor = editor();
    for (text, marked, active) in [
        (TIR, "spatial(64, |i", "binding"),
        (TIR, "thread=\"|thread", "[thread]"),
        (RELAY, "axis=|0", "axis=-1"),
        (RELAY, "@double(|%x", "%v: Tensor[(4), float32]"),
    ] {
        let help = ask(&mut editor, text, marked, "signatureHelp", json!({}));
        let signature = &help["signatures"][0];
        let ends = &signature["parameters"][help["activeParameter"].as_u64().unwrap() as usize]["label"];
        assert_eq!(
            &signature["label"].as_str().unwrap()
                [ends[0].as_u64().unwrap() as usize..ends[1].as_u64().unwrap() as usize],
            active
        );
    }
}

#[test]
fn definitions_references_and_renaming() {
    let mut editor = editor();
    for (text, marked, lines, old, new) in [
        (TIR, "exp(A[|vi", json!([6, 7, 7]), "vi", "row"),
        (RELAY, "(@|double", json!([2, 7]), "double", "twice"),
        (RELAY, "add(%|v", json!([2, 3, 3]), "%v", "%value"),
    ] {
        assert_eq!(ask(&mut editor, text, marked, "definition", json!({}))["range"]["start"]["line"], lines[0]);
        assert_eq!(
            each(
                &ask(&mut editor, text, marked, "references", json!({"context": {"includeDeclaration": true}})),
                "/range/start/line"
            ),
            lines
        );
        let edit = ask(&mut editor, text, marked, "rename", json!({"newName": new}));
        assert_eq!(applied(text, &edit["changes"][&editor.uri]), text.replace(old, new));
    }
    for (marked, new, refusal) in
        [("exp(A[|vi", "half", "clash"), ("exp(A[|vi", "for", "not a valid name"), ("T.|exp", "e", "this file defines")]
    {
        assert_has(&ask(&mut editor, TIR, marked, "rename", json!({"newName": new}))["error"].to_string(), refusal);
    }
}

#[test]
fn outline_folding_and_tokens() {
    let mut editor = editing("a.tir", TIR);
    let outline = ask_whole(&mut editor, "documentSymbol");
    assert_eq!(
        (
            &outline[0]["name"],
            &outline[0]["range"]["end"]["line"],
            &outline[0]["children"][0]["range"]["start"]["line"]
        ),
        (&json!("scale"), &json!(7), &json!(5))
    );
    assert_eq!(each(&ask_whole(&mut editor, "foldingRange"), "/startLine"), json!([1, 4, 5]));
    // `T` is a namespace, `prim_func` a builtin, `scale` a function and `A` a parameter.
    let tokens = ask_whole(&mut editor, "semanticTokens/full");
    assert_eq!(
        json!(tokens["data"].as_array().unwrap()[..20]),
        json!([0, 1, 1, 5, 0, 0, 2, 9, 2, 1, 1, 4, 5, 2, 0, 0, 6, 1, 1, 0])
    );

    editor.open("a.relay", RELAY);
    assert_eq!(each(&ask_whole(&mut editor, "documentSymbol"), "/name"), json!(["Option", "@double", "@main"]));
    assert_eq!(each(&ask_whole(&mut editor, "foldingRange"), "/endLine"), json!([3, 9]));
}

#[test]
fn formatting_tidies_a_file_unless_it_has_a_syntax_error() {
    for (name, tidy) in [("a.tir", TIR), ("a.relay", RELAY)] {
        let messy = tidy.replace(", ", " ,").replace("\n  ", "\n   ");
        assert_eq!(applied(&messy, &ask_whole(&mut editing(name, &messy), "formatting")), tidy);
        assert_eq!(ask_whole(&mut editing(name, &format!("{messy}(")), "formatting"), Value::Null);
    }
}

#[test]
fn passes_run_on_the_unsaved_text() {
    let mut editor = Editor::start(json!({"capabilities": {"window": {"showDocument": {"support": true}}}})).0;
    editor.open("a.tir", &example("vector_add.tir"));
    let lens = ask_whole(&mut editor, "codeLens")[0]["command"].take();
    let result = editor.request("workspace/executeCommand", lens.clone());
    assert_eq!(
        (&result["result"]["text"], &result["result"]["language"]),
        (&json!(example("vector_add.tir.out")), &json!("tir"))
    );
    let shown = editor.wait_for(|message| message["method"] == "window/showDocument")["params"]["uri"]
        .as_str()
        .unwrap()
        .replace("file://", "");
    assert_eq!(std::fs::read_to_string(&shown).unwrap(), example("vector_add.tir.out"));

    let listed = editor
        .request("workspace/executeCommand", json!({"command": "irc.listPasses", "arguments": lens["arguments"]}))
        .to_string();
    assert!(listed.contains("SplitHostDevice") && !listed.contains("FoldConstant"));
    editor.edit(19, 8..9, "D");
    assert_has(
        &editor.request("workspace/executeCommand", lens)["error"].to_string(),
        "a.tir:20:9: error[undefined-name]",
    );
    editor.request("shutdown", Value::Null);
    assert!(!std::path::Path::new(&shown).exists());
}

#[test]
fn a_request_after_a_burst_of_edits_sees_them_all() {
    let mut editor = editing("a.tir", TIR);
    let typed = "    total = half + 1";
    typed.char_indices().for_each(|(column, c)| editor.edit(8, column..column, &c.to_string()));
    let hover = editor.request(
        "textDocument/hover",
        json!({"textDocument": {"uri": editor.uri}, "position": {"line": 8, "character": 5}}),
    );
    assert_has(&hover.to_string(), "total: T.int32");
    assert_eq!(each(&editor.diagnostics(), "/code"), json!(["unused"]));
    let earlier: Vec<i64> =
        editor.unread.drain(..).map(|message| message["params"]["version"].as_i64().unwrap()).collect();
    assert!(earlier.is_sorted() && earlier.last() < Some(&editor.version), "{earlier:?}");

    editor.notify("textDocument/didClose", json!({"textDocument": {"uri": editor.uri}}));
    assert_eq!(editor.wait_for(|_| true)["params"], json!({"uri": editor.uri, "diagnostics": []}));
}

#[test]
fn positions_are_right_beyond_the_bmp_and_with_crlf() {
    let text = "@T.prim_func\r\ndef f(n: T.int32):\r\n    T.call_extern(\"void\", \"😀é\", m)\r\n";
    for (encodings, column) in [(json!(["utf-16"]), 33), (json!(["utf-16", "utf-8"]), 36)] {
        let (mut editor, result) =
            Editor::start(json!({"capabilities": {"general": {"positionEncodings": encodings}}}));
        assert_eq!(result["capabilities"]["positionEncoding"], *encodings.as_array().unwrap().last().unwrap());
        editor.open("a.tir", text);
        assert_eq!(
            editor.diagnostics()[0]["range"],
            json!({"start": {"line": 2, "character": column}, "end": {"line": 2, "character": column + 1}})
        );
        // Past the end of a line is its end, ahead of the CR.
        editor.edit(2, column..999, "n)");
        assert_eq!(editor.diagnostics(), json!([]));
    }
}

#[test]
fn a_request_can_be_cancelled() {
    let mut editor = editing("a.tir", &format!("{TIR}{}", "    half = half + 1\n".repeat(100_000)));
    let id = editor.send_request("textDocument/semanticTokens/full", json!({"textDocument": {"uri": editor.uri}}));
    editor.notify("$/cancelRequest", json!({"id": id}));
    assert_eq!(editor.response(id)["error"]["code"], -32800);
}

#[test]
fn bad_messages_and_faults_do_not_end_the_server() {
    let mut editor = editing("a.tir", TIR);
    for (body, code) in
        [("{\"jsonrpc\": ", -32700), ("[1, 2]", -32600), ("{\"jsonrpc\": \"2.0\", \"id\": 900, \"method\": 7}", -32600)]
    {
        editor.send_raw(body);
        assert_eq!(editor.wait_for(|message| message.get("error").is_some())["error"]["code"], code);
    }
    assert_eq!(editor.request("textDocument/hover", json!({"position": 1}))["error"]["code"], -32602);
    assert_eq!(editor.request("no/such", json!({}))["error"]["code"], -32601);
    let fault = editor.request("workspace/executeCommand", json!({"command": "irc.panic"}));
    assert_eq!(fault["error"]["code"], if cfg!(debug_assertions) { -32603 } else { -32602 });
    editor.edit(500, 7..9, "\n");
    assert_eq!(editor.diagnostics(), json!([]));
}

#[test]
fn no_place_in_a_half_typed_file_makes_a_request_fail() {
    let mut editor = editor();
    for (name, text) in [
        ("a.tir", TIR.replace("half", "größe")),
        ("a.relay", RELAY.to_owned()),
        ("a.relax", crate::lsp_relax::RELAX.to_owned()),
    ] {
        for (end, _) in text.char_indices() {
            editor.open(name, &text[..end]);
            let position = json!({"line": text[..end].matches('\n').count(), "character": 999});
            for method in
                ["hover", "completion", "signatureHelp", "rename", "documentSymbol", "semanticTokens/full", "codeLens"]
            {
                let response = editor.request(
                    &format!("textDocument/{method}"),
                    json!({"textDocument": {"uri": editor.uri}, "position": position, "newName": "z"}),
                );
                assert_ne!(response["error"]["code"], -32603, "{method} after:\n{}\n{response}", &text[..end]);
            }
            assert!(!editor.diagnostics().to_string().contains("a fault in irc"), "{}", &text[..end]);
        }
    }
}

#[test]
fn exit_ends_the_server_while_its_input_is_still_open() {
    for (shuts_down, status) in [(true, 0), (false, 1)] {
        let mut editor = editing("a.tir", TIR);
        if shuts_down {
            assert_eq!(editor.request("shutdown", Value::Null).get("result"), Some(&Value::Null));
        }
        editor.notify("exit", Value::Null);
        let _input = editor.server.stdin.take();
        assert_eq!(editor.server.wait().unwrap().code(), Some(status));
    }
}
