//! Takes a barrier or a guard out of generated kernels, and holds `irc check` to the sanitizer.

use crate::random::Random;
use crate::support::{Folder, assert_has};
use serde_json::Value;
use std::collections::BTreeSet;

const BARRIER: &str = "T.tvm_storage_sync(\"shared\")";

fn kernel(shapes: [&str; 2], blocks: &str, threads: usize, body: &str) -> String {
    let [from, to] = shapes;
    let body = body.replace("SYNC", BARRIER).replace('\n', "\n    ");
    format!(
        "@T.prim_func\ndef main(a: T.handle, b: T.handle, n: T.int32):\n    T.func_attr({{\"target\": T.target(\"cuda\", host=\"llvm\")}})\n    \
         A = T.match_buffer(a, ({from},))\n    B = T.match_buffer(b, ({to},))\n    bx = T.launch_thread(\"blockIdx.x\", {blocks})\n    \
         S = T.decl_buffer(({},), scope=\"shared\")\n    L = T.decl_buffer((1,), scope=\"local\")\n    \
         tx = T.launch_thread(\"threadIdx.x\", {threads})\n    {body}\n",
        2 * threads + 8
    )
}

/// A correct kernel of one of the kinds that people write by hand.
fn generate(random: &mut Random) -> String {
    let (steps, blocks, rounds) = (2 + random.below(5), 1 + random.below(6), 2 + random.below(9));
    let (t, reach) = (1 << steps, 1 + random.below(3));
    let (all, tiles) = ((blocks * t).to_string(), format!("(n + {}) // {t}", t - 1));
    let (blocks, at) = (blocks.to_string(), format!("bx * {t} + tx"));
    match random.below(7) {
        0 => kernel(
            [&all, &blocks],
            &blocks,
            t,
            &format!(
                "S[tx] = A[{at}]\nSYNC\nfor k in range({steps}):\n    if tx < T.shift_right({}, k):\n        \
             S[tx] = S[tx] + S[tx + T.shift_right({0}, k)]\n    SYNC\nif tx == 0:\n    B[bx] = S[tx]",
                t / 2
            ),
        ),
        1 => kernel(
            [&format!("{all} * {rounds}"), &all],
            &blocks,
            t,
            &format!(
                "L[0] = 0.0\nfor k in range({rounds}):\n    S[tx] = A[k * {all} + {at}]\n    SYNC\n    for j in range({t}):\n        \
             L[0] = L[0] + S[j] * S[(tx + j) % {t}]\n    SYNC\nB[{at}] = L[0]"
            ),
        ),
        2 => kernel(
            [&format!("n + {reach}"), "n"],
            &tiles,
            t,
            &format!(
                "S[tx] = 0.0\nif {at} < n + {reach}:\n    S[tx] = A[{at}]\nif tx < {reach}:\n    \
             S[tx + {t}] = T.if_then_else({at} + {t} < n + {reach}, A[{at} + {t}], 0.0)\nSYNC\nif {at} < n:\n    B[{at}] = S[tx] + S[tx + {reach}]"
            ),
        ),
        3 => kernel(
            [&all, &all],
            &blocks,
            t,
            &format!(
                "S[tx] = A[{at}]\nfor k in range({steps}):\n    SYNC\n    L[0] = 0.0\n    if tx >= T.shift_left(1, k):\n        \
             L[0] = S[tx - T.shift_left(1, k)]\n    SYNC\n    S[tx] = S[tx] + L[0]\nB[{at}] = S[tx]"
            ),
        ),
        4 => kernel(
            ["n", "n"],
            &tiles,
            t,
            &format!(
                "S[tx] = 1.0\nif {at} < n:\n    S[tx] = A[{at}]\nSYNC\nif {at} < n:\n    B[{at}] = S[{} - tx]",
                t - 1
            ),
        ),
        5 => kernel(
            [&format!("{t} * {rounds}"), &all],
            &blocks,
            t,
            &format!(
                "L[0] = 0.0\nS[tx] = A[tx]\nfor k in range({rounds}):\n    SYNC\n    if k + 1 < {rounds}:\n        \
             S[(k + 1) % 2 * {t} + tx] = A[(k + 1) * {t} + tx]\n    L[0] = L[0] + S[k % 2 * {t} + (tx + {reach}) % {t}]\nB[{at}] = L[0]"
            ),
        ),
        _ => kernel(
            [&all, &all],
            &blocks,
            t,
            &format!(
                "if tx == 0:\n    S[0] = A[{at}]\nSYNC\nL[0] = S[0]\nSYNC\nif A[{at}] > 0.0:\n    S[tx] = L[0]\nB[{at}] = L[0] * A[{at}]"
            ),
        ),
    }
}

/// The kernel with each one of its barriers and guards gone in turn.
fn spoilt(text: &str) -> Vec<String> {
    let lines = Vec::from_iter(text.lines());
    let without = |at: usize| {
        let indent = &lines[at][..lines[at].len() - lines[at].trim_start().len()];
        let instead = match lines[at].trim_start() {
            BARRIER => "T.evaluate(0)",
            line if line.starts_with("if ") => "if True:",
            _ => return None,
        };
        Some([&lines[..at], &[&format!("{indent}{instead}")], &lines[at + 1..]].concat().join("\n"))
    };
    (0..lines.len()).filter_map(without).collect()
}

fn errors(json: &str) -> Vec<Value> {
    json.lines().flat_map(serde_json::from_str).filter(|each: &Value| each["severity"] == "error").collect()
}

/// Whether two findings are of one kind, and about one line.
fn agree(a: &Value, b: &Value) -> bool {
    let lines = |found: &Value| {
        let labels = found["labels"].as_array().unwrap().iter().filter(|_| found["code"] == "data-race");
        BTreeSet::from_iter(labels.chain([found]).map(|place| place["line"].as_u64()))
    };
    a["code"] == b["code"] && !lines(a).is_disjoint(&lines(b))
}

#[test]
fn the_sanitizer_confirms_each_error_at_its_witness() {
    let seeds = std::env::var("PROPTEST_CASES").map_or(40, |count| count.parse().unwrap());
    let folder = Folder::with(&[]);
    let check = |text: &str| {
        folder.write("k.tir", text);
        errors(&folder.irc(&["check", "k.tir", "--as-written", "--format", "json"]).out)
    };
    let sanitize = |size: &str| {
        let flags = ["--sanitize", "--as-written", "--random-inputs=small", "--format", "json"];
        errors(&folder.irc(&[&["run", "k.tir", "--input", &format!("n={size}")], &flags[..]].concat()).err)
    };
    let (mut kernels, mut reported, mut sanitized, mut shared, mut faulty, mut caught) = (0, 0, 0, 0, 0, 0);
    for seed in 0..seeds {
        let text = generate(&mut Random(seed));
        assert_eq!((check(&text), sanitize("65")), (vec![], vec![]), "seed {seed}:\n{text}");
        for text in spoilt(&text) {
            let found = check(&text);
            for error in &found {
                let witness = error["message"].as_str().unwrap().split_once("n = ").map_or("65", |(_, rest)| rest);
                let confirmed = sanitize(witness.split(|c: char| !c.is_ascii_digit()).next().unwrap());
                assert!(
                    confirmed.iter().any(|other| agree(error, other)),
                    "seed {seed}: {error}\n{confirmed:?}\n{text}"
                );
            }
            let confirmed = sanitize("65");
            (kernels, reported, sanitized) = (kernels + 1, reported + found.len(), sanitized + confirmed.len());
            shared += confirmed.iter().filter(|other| found.iter().any(|error| agree(error, other))).count();
            faulty += usize::from(!confirmed.is_empty());
            caught += usize::from(!confirmed.is_empty() && !found.is_empty());
        }
    }
    println!(
        "{kernels} spoilt kernels, {reported} errors confirmed; check has {shared} of the sanitizer's {sanitized} findings, in {caught} of its {faulty} kernels"
    );
    assert!(caught * 10 >= faulty * 8 && faulty * 2 > kernels, "{caught} of {faulty}, among {kernels}");
}

#[test]
fn the_barrier_that_is_offered_ends_the_race() {
    let text = kernel(["64", "64"], "1", 64, "S[tx] = A[tx]\nB[tx] = S[63 - tx]");
    for newline in ["\n", "\r\n"] {
        let text = text.replace('\n', newline);
        let folder = Folder::with(&[("k.tir", &text)]);
        assert_eq!(folder.irc(&["check", "k.tir"]).status, 0, "ThreadSync would add it");
        let [race] = &errors(&folder.irc(&["check", "k.tir", "--as-written", "--format", "json"]).out)[..] else {
            panic!()
        };
        assert_eq!(race["message"], "threads 63 and 0 both touch `S[63]`, with no barrier between");
        let edit = &race["fixes"][0]["edits"][0];
        assert_eq!((&edit["line"], &edit["column"], &edit["end_column"]), (&11.into(), &5.into(), &5.into()));
        folder.write("k.tir", text.replace("B[tx] = ", &format!("{}B[tx] = ", edit["text"].as_str().unwrap())));
        assert_eq!(folder.irc(&["check", "k.tir", "--as-written"]).status, 0);
        assert_eq!(folder.irc(&["run", "k.tir", "--sanitize", "--as-written", "--random-inputs"]).status, 0);
    }
}

#[test]
fn no_code_is_generated_for_a_race() {
    let folder = Folder::with(&[("k.tir", &kernel(["64", "64"], "2", 64, "B[tx] = A[tx] + T.Cast(\"float32\", bx)"))]);
    let ran = folder.irc(&["build", "k.tir"]);
    assert_has(&ran.err, "error[data-race]: thread 0 of block 0 and thread 0 of block 1 both touch `B[0]`");
    assert_eq!((ran.status, &*ran.out), (1, ""));
}

/// The editor's estimate follows a few blocks with no data, and the profile runs them all.
#[test]
fn a_hover_gives_the_cost_that_a_run_counts() {
    let (folder, mut compared) = (Folder::with(&[]), BTreeSet::new());
    let mut editor = crate::lsp::editor();
    for seed in 0..24 {
        let random = &mut Random(seed);
        let [global, shared] = [(); 2].map(|()| [1, 2, 3, 4, 8, 32, 33][random.below(7)]);
        let (dtype, lanes) = (["float32", "float16", "float64"][random.below(3)], [1, 1, 2][random.below(3)]);
        let text = format!(
            "@T.prim_func\ndef main(A: T.Buffer((8, 4400), \"{dtype}\"), B: T.Buffer((8, 128), \"{dtype}\")):\n    \
             for bx in T.thread_binding(2, thread=\"blockIdx.x\"):\n        S = T.decl_buffer((4400,), \"{dtype}\", scope=\"shared\")\n        \
             for tx in T.thread_binding(64, thread=\"threadIdx.x\"):\n            for k in range(4):\n                \
             for v in T.vectorized({lanes}):\n                    \
             S[tx * {shared} * {lanes} + v] = A[bx * 4 + k, tx * {global} * {lanes} + v]\n                    \
             B[bx * 4 + k, tx * {lanes} + v] = S[tx * {shared} * {lanes} + v]\n"
        );
        folder.write("k.tir", &text);
        let table = folder.irc(&["run", "k.tir", "--profile", "--random-inputs"]).err;
        assert_eq!(table.lines().count(), 5, "{table}");
        for row in table.lines().skip(1) {
            let [_, line, column, counted] = row.splitn(4, ':').collect::<Vec<_>>()[..] else { panic!("{row}") };
            let [line, column] = [line, column].map(|number| number.parse::<usize>().unwrap() - 1);
            let (before, after) = text.lines().nth(line).unwrap().split_at(column);
            let hover =
                crate::lsp::ask(&mut editor, &text, &format!("{before}|{after}"), "hover", serde_json::json!({}));
            assert_has(hover["contents"]["value"].as_str().unwrap(), &format!("{counted}."));
            compared.insert(counted.to_owned());
        }
    }
    assert!(compared.len() > 8 && compared.contains(" 8-way bank conflicts"), "{compared:?}");
}
