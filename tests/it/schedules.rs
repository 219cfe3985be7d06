//! Traces: the Python that they may use, the steps that are refused, tensor cores, and the commands and the editor.

use crate::lsp::editor;
use crate::support::{Folder, Ran, assert_has, example};
use serde_json::{Value, json};

/// `Y` is a product of `A` and `B`, and `Out` adds its neighbours in a row of `Y`.
const PROGRAM: &str = r#"@T.prim_func
def main(A: T.Buffer((6, 8), "int32"), B: T.Buffer((8, 10), "int32"), Out: T.Buffer((6, 9), "int32")):
    Y = T.alloc_buffer((6, 10), "int32")
    for i, j, k in T.grid(6, 10, 8):
        with T.block("Y"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                Y[vi, vj] = 0
            Y[vi, vj] = Y[vi, vj] + A[vi, vk] * B[vk, vj]
    for x, y in T.grid(6, 9):
        with T.block("Out"):
            vx, vy = T.axis.remap("SS", [x, y])
            Out[vx, vy] = Y[vx, vy] + Y[vx, vy + 1]
"#;

const LOOPS: &str = "i, j, k = sch.get_loops('Y')\nx, y = sch.get_loops('Out')\n";

fn irc(program: &str, trace: &str, command: &str) -> Ran {
    let folder = Folder::with(&[("p.tir", program), ("t.py", trace)]);
    folder.irc(&format!("{command} p.tir --trace t.py").split(' ').collect::<Vec<_>>())
}

/// The program after the steps, which must have kept its values.
fn scheduled(program: &str, trace: &str) -> String {
    let ran = irc(program, trace, "schedule --validate");
    assert_eq!((ran.status, &*ran.err), (0, ""), "{trace}");
    ran.out
}

fn assert_refused(program: &str, trace: &str, code: &str, said: &str) {
    let ran = irc(program, trace, "schedule --format short");
    let line = trace.lines().position(|line| line.contains("# here")).map_or(trace.lines().count(), |at| at + 1);
    assert!(ran.status == 1 && ran.err.starts_with(&format!("t.py:{line}:")), "{trace}\n{ran:?}");
    assert_has(&ran.err, &format!("error[{code}]"));
    assert_has(&ran.err, said);
}

#[test]
fn a_trace_may_be_typed_in_many_ways() {
    let printed = "# from tvm import s_tir\ndef apply_trace(sch: s_tir.Schedule) -> None:\n  b0 = sch.get_sblock(name=\"Y\", func_name=\"main\")\n  \
        l1, l2, l3 = sch.get_loops(block=b0)\n  v4, v5 = sch.sample_perfect_tile(loop=l2, n=2, max_innermost_factor=16, decision=[3, 5])\n  \
        l6, l7 = sch.split(loop=l2, factors=[v4, v5], preserve_unit_iters=True, disable_predication=False)\n  sch.reorder(l3, l7)\n";
    let wanted = scheduled(PROGRAM, printed);
    assert_has(&wanted, "for i, j_0, k, j_1 in T.grid(6, 2, 8, 5):");
    for typed in [
        "*_, j, k = sch.get_loops('Y')\nsch.reorder(k, sch.split(j, [None, 5])[-1])",
        "import tvm\nfrom tvm import s_tir\ns = s_tir.Schedule(Module)\nloops = s.get_loops(s.get_block('Y'))\n\
         parts = s.split(loops[1], factors=(2, s.get(loops[1]).extent // 2))\ns.reorder(*[parts[1], loops[2]][::-1])\ns.mod.show()\nprint(s.trace)",
        "def tile(loop, size=5):\n    return sch.split(loop, [None, size])\n\ndef mine(sch):\n    '''Tiles.'''\n    \
         for at, loop in enumerate(sch.get_loops('Y')):\n        if at == 1:\n            _, inner = tile(loop)\n        elif at > 1:\n            sch.reorder(loop, inner)\n",
        "\u{feff}def schedule(sch):\r\n\ti, j, k = sch.get_loops('Y')\r\n\tsch.reorder(k, sch.split(j, [2, 5])[1])\r\nif __name__ == '__main__':\r\n\tschedule(sch)\r\n",
    ] {
        assert_eq!(scheduled(PROGRAM, typed), wanted, "{typed}");
    }
}

#[test]
fn loops_of_two_widths_can_be_fused_and_bound() {
    let copy = |extents: &str, row: &str| {
        format!(
            "@T.prim_func\ndef main(A: T.Buffer(({extents}), 'int32'), B: T.Buffer(({extents}), 'int32')):\n    \
             for i, j in T.grid({extents}):\n        with T.block('B'):\n            \
             vi, vj = T.axis.remap('SS', [i, j])\n            B[{row}, vj] = A[vi, vj] * 2\n"
        )
    };
    let fused = "f = sch.fuse(*sch.get_loops('B'))\n";
    for extents in ["T.int64(6), 10", "6, T.int64(10)"] {
        scheduled(&copy(extents, "vi"), &format!("{fused}sch.bind(f, 'threadIdx.x')"));
        let steps = "a, b = sch.split(f, [None, 32])\nsch.bind(a, 'blockIdx.x')\nsch.bind(b, 'threadIdx.x')";
        // The digit is taken in the wide type, in which the fused loop counts.
        assert_has(
            &scheduled(&copy(extents, "vi"), &format!("{fused}{steps}")),
            "T.Cast(\"int32\", (i_j_fused_0 * T.int64(32)",
        );
    }
    // Here the cast does wrap around, so every row is the first.
    let wrapping = copy("T.int64(6), 10", "T.Cast('int32', vi * T.int64(4294967296))");
    assert_refused(&wrapping, &format!("{fused}sch.bind(f, 'threadIdx.x')"), "invalid-schedule", "one element of `B`");
}

#[test]
fn mistakes_in_a_trace_are_named_at_their_line() {
    for (step, code, said) in [
        ("sch.spilt(i, [2, 3])", "invalid-schedule", "no `spilt`"),
        ("sch.split(i, factor=[2, 3])", "invalid-schedule", "no parameter `factor`"),
        ("sch.split('Y', [2, 3])", "invalid-schedule", "needs a loop"),
        ("a, b, c = sch.split(i, [2, 3])", "invalid-schedule", "3 names here, and the step gives 2 loops"),
        ("sch.split(i, [2, 2])", "invalid-schedule", "does not cover"),
        ("sch.fuse(i, j)\nsch.unroll(i)", "invalid-schedule", "no longer in the program"),
        ("sch.get_block('Ot')", "invalid-schedule", "no block `Ot`"),
        ("sch.bind(i, 'threadidx.x')", "invalid-schedule", "no thread axis"),
        ("sch.cache_read('Y', 0, 'shard')", "invalid-schedule", "no storage scope"),
        ("sch.sample_perfect_tile(i, 2)", "invalid-schedule", "draws nothing at random"),
        ("sch.unroll(ii)", "undefined-name", "`ii`"),
        ("sch.rolling_buffer('Y', 0)", "unsupported", "rolling_buffer"),
        ("import os\nos.system('touch ran')", "unsupported", "no Python is run"),
        ("sch.unroll(i", "syntax-error", ""),
        ("def f(): f()  # here\nf()", "limit-exceeded", "nested"),
        ("range(10 ** 12)", "limit-exceeded", "operations"),
        ("for _ in range(10000): i = sch.split(i, [None, 1])[1]", "limit-exceeded", "loops"),
    ] {
        assert_refused(PROGRAM, &format!("{LOOPS}{step}"), code, said);
    }
}

#[test]
fn a_step_that_could_change_a_value_is_refused() {
    let horner = PROGRAM.replace("Y[vi, vj] + A", "Y[vi, vj] * 3 + A");
    let scan = PROGRAM.replace("Y[vx, vy + 1]", "Out[vx, T.max(vy - 1, 0)]");
    let maximum = PROGRAM.replace("Y[vi, vj] + A[vi, vk] * B[vk, vj]", "T.max(Y[vi, vj], A[vi, vk] - 9)");
    let overwriting = PROGRAM.replace("Out[vx, vy] = Y", "B[vx, vy] = Y");
    for (program, step, said) in [
        (PROGRAM, "sch.parallel(k)", "all update one element of `Y`"),
        (PROGRAM, "sch.bind(k, 'blockIdx.x')", "all update one element"),
        (PROGRAM, "sch.bind(i, 'threadIdx.x')\nsch.bind(j, 'threadIdx.x')", "both on threadIdx.x"),
        (PROGRAM, "sch.reverse_compute_at('Out', j)", "different iterations"),
        (PROGRAM, "sch.compute_inline('Y')", "is a reduction"),
        (PROGRAM, "sch.reorder(k, i)\nsch.decompose_reduction('Y', i)", "start the result again"),
        (PROGRAM, "sch.compute_at('Y', y)\nsch.decompose_reduction('Y', x)", "several iterations"),
        (PROGRAM, "sch.transform_layout('Y', 'Y', lambda a, b: a + b)", "to one place"),
        (
            PROGRAM,
            "sch.bind(x, 'blockIdx.x')\nsch.set_scope('Y', 0, 'shared')  # here\nsch.unroll(y)",
            "from one kernel to another",
        ),
        (&horner, "sch.reorder(*sch.split(k, [2, 4])[::-1])", "order in which"),
        (&horner, "sch.rfactor(k, 0)", "may matter"),
        (&scan, "sch.vectorize(y)", "other instances write"),
        (&maximum, "sch.pad_einsum('Y', [1, 1, 16])", "zeros along `vk`"),
        (&overwriting, "sch.compute_at('Y', x)", "before a later block changes it"),
    ] {
        assert_refused(program, &format!("{LOOPS}{step}"), "invalid-schedule", said);
    }
    let shown = irc(PROGRAM, &format!("{LOOPS}sch.parallel(k)"), "schedule").err;
    ["t.py:3:1", "p.tir:", "the block `Y` writes `Y`", "`rfactor`"]
        .into_iter()
        .for_each(|part| assert_has(&shown, part));
}

#[test]
fn steps_keep_values_where_a_plain_reading_would_lose_them() {
    let padding = PROGRAM.replace("(6, 9)", "(6, 12)").replace("grid(6, 9)", "grid(6, 12)");
    let padding = padding.replace("Y[vx, vy] + Y[vx, vy + 1]", "T.if_then_else(vy < 10, Y[vx, vy], 7)");
    let copy = PROGRAM.replace(" + Y[vx, vy + 1]", "");
    let misdeclared =
        PROGRAM.replace("            Out[vx, vy] =", "            T.reads(Y[vx, vy])\n            Out[vx, vy] =");
    for (program, step, shown) in [
        // The partial results past the end are never started.
        (PROGRAM, "sch.rfactor(sch.split(k, [None, 16])[1], 0)", "T.where(k_1 < 8)"),
        (PROGRAM, "sch.split(j, [None, 4], disable_predication=True)", "T.where(j_0 * 4 + j_1 < 10)"),
        (&padding, "sch.reverse_compute_at('Out', j)", "Out_border"),
        // Each iteration makes every other element.
        (&copy, "a, b = sch.split(j, [None, 2])\nsch.reorder(b, a)\nsch.reverse_compute_at('Out', b)", "% 2 == j_1"),
        (&misdeclared, "sch.compute_at('Y', y)", "T.grid(2, 8)"),
    ] {
        assert_has(&scheduled(program, &format!("{LOOPS}{step}")), shown);
    }
}

#[test]
fn symbolic_sizes_are_split_fused_and_padded() {
    let program = r#"@T.prim_func
def main(a: T.handle, b: T.handle):
    n, m = T.int32(), T.int32()
    A, B = T.match_buffer(a, (n, m), "int32"), T.match_buffer(b, (n,), "int32")
    S = T.alloc_buffer((n, m), "int32")
    for i, j in T.grid(n, m):
        with T.block("S"):
            vi, vj = T.axis.remap("SS", [i, j])
            S[vi, vj] = A[vi, vj] * 2
    for i, k in T.grid(n, m):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0
            B[vi] = B[vi] + S[vi, vk]
"#;
    let trace = "sch.parallel(sch.split(sch.fuse(*sch.get_loops('S')), [None, 7])[0])\nsch.pad_einsum('B', [4, 8])\n\
        i, k = sch.get_loops('B')\nsch.rfactor(sch.split(k, [None, 8])[1], 1)";
    let text = scheduled(program, trace);
    ["T.parallel((n * m + 6) // 7)", "(n + 3) // 4 * 4", "B_pad_rf"]
        .into_iter()
        .for_each(|part| assert_has(&text, part));
}

const HALF_PRODUCT: &str = r#"@T.prim_func
def main(A: T.Buffer((32, 32), "float16"), B: T.Buffer((32, 32), "float16"), C: T.Buffer((32, 32), "float32")):
    for i, j, k in T.grid(32, 32, 32):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + T.Cast("float32", A[vi, vk]) * T.Cast("float32", B[vk, vj])
"#;

/// Stages both operands through shared memory to `scopes`, for one tile of the result in each block of threads.
fn tensor_core_trace([a, b, c]: [&str; 3], layout: &str, [load_a, load_b, fill, multiply, store]: [&str; 5]) -> String {
    format!(
        "i, j, k = sch.get_loops('C')
i0, i1 = sch.split(i, [None, 16])
j0, j1 = sch.split(j, [None, 16])
k0, k1 = sch.split(k, [None, 16])
sch.reorder(i0, j0, k0, i1, j1, k1)
tiles = sch.fuse(i0, j0)
sch.bind(tiles, 'blockIdx.x')
loads = []
for index, scope in enumerate(['{a}', '{b}']):
    shared = sch.cache_read('C', index, 'shared')
    fragment = sch.cache_read('C', index, scope)
    sch.compute_at(fragment, k0)
    sch.compute_at(shared, k0)
    sch.bind(sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 32])[1], 'threadIdx.x')
    loads += [fragment]
result = sch.cache_write('C', 0, '{c}')
sch.reverse_compute_at(result, tiles)
start = sch.decompose_reduction('C', k0)
for block in loads + [start]:
    {layout}
sch.tensorize(sch.get_loops(loads[0])[-2], '{load_a}')
sch.tensorize(sch.get_loops(loads[1])[-2], '{load_b}')
sch.tensorize(sch.get_loops(start)[-2], '{fill}')
sch.tensorize(i1, '{multiply}')
sch.tensorize(sch.get_loops(result)[-2], '{store}')
"
    )
}

#[test]
fn a_tensorized_matmul_keeps_its_values() {
    let spread = "sch.transform_layout(block, ('write', 0), lambda i, j: (i // 16, j // 16, i % 8 * 4 + j % 8 // 2, j % 16 // 8 * 4 + i % 16 // 8 * 2 + j % 2))";
    let transposed = HALF_PRODUCT.replace("B[vk, vj]", "B[vj, vk]");
    for (program, b, sync) in [(HALF_PRODUCT, "b", ["", ""]), (&*transposed, "b_trans", ["_trans", "_trans_b"])] {
        let wmma = [
            "wmma_load_16x16x16_f16_a_shared",
            &format!("wmma_load_16x16x16_f16_{b}_shared"),
            "wmma_fill_16x16x16_f32",
            &format!("wmma_sync_16x16x16_f16f16f32{}", sync[0]),
            "wmma_store_16x16x16_f32_global",
        ];
        let mma = [
            "mma_ldmatrix_f16_a",
            &format!("mma_ldmatrix_f16_{b}"),
            "mma_fill_16x16_f32",
            &format!("mma_f16f16f32{}", sync[1]),
            "mma_store_16x16_f32_global_",
        ];
        for (trace, call) in [
            (
                tensor_core_trace(["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"], "pass", wmma),
                "T.tvm_mma_sync(",
            ),
            (tensor_core_trace(["warp"; 3], spread, mma), "T.ptx_mma("),
        ] {
            let folder = Folder::with(&[("p.tir", program), ("t.py", &trace)]);
            let script = "$IRC schedule p.tir --trace t.py -o s.tir && $IRC diff --values p.tir s.tir && \
                $IRC run s.tir --random-inputs --sanitize && $IRC lower p.tir --trace t.py --target 'cuda -arch=sm_80' -o l.tir && $IRC diff --values p.tir l.tir";
            let ran = folder.shell(script);
            assert_eq!(ran.status, 0, "{call}: {}", ran.err);
            assert_has(&folder.read("l.tir"), call);
            let other = if program == HALF_PRODUCT { &transposed } else { HALF_PRODUCT };
            assert_has(&irc(other, &trace, "schedule").err, "in another order");
        }
    }
}

#[test]
fn each_step_is_shown_as_a_pass_and_the_other_commands_take_a_trace() {
    let trace = format!("{LOOPS}sch.unroll(k)\nsch.compute_at('Y', x)");
    let changed = irc(PROGRAM, &trace, "schedule --print-changed").err;
    ["unroll at line 3 changed", "+            for k in T.unroll(8):", "compute_at at line 4 changed"]
        .into_iter()
        .for_each(|part| assert_has(&changed, part));
    let after = irc(PROGRAM, &trace, "schedule --print-after unroll").err;
    assert!(after.contains("after unroll at line 3") && !after.contains("compute_at"), "{after}");
    assert_eq!(irc(PROGRAM, &trace, "run --random-inputs").out, irc(PROGRAM, "", "run --random-inputs").out);
    let bound = format!("{LOOPS}sch.compute_at('Y', y)\nsch.set_scope('Y', 0, 'local')\nsch.bind(x, 'blockIdx.x')");
    assert_has(&irc(PROGRAM, &bound, "build --target cuda").out, "blockIdx.x");
    // The result has the layout that the trace gives its parameter.
    assert_has(
        &irc(PROGRAM, "sch.transform_layout('Out', 'Out', lambda a, b: (b, a))", "run --random-inputs").out,
        "9, 6",
    );
}

#[test]
fn a_fault_at_run_time_points_into_the_program_as_it_was_written() {
    let program = PROGRAM.replace("* B[vk, vj]", "// (B[vk, vj] // 100)");
    let trace = format!("{LOOPS}sch.rfactor(sch.split(k, [None, 2])[1], 0)\nsch.cache_read('Y_rf', 1, 'local')");
    assert_has(&irc(&program, &trace, "run --random-inputs=small --format short").err, "p.tir:9:");
}

#[test]
fn the_library_applies_a_trace_or_leaves_the_program_as_it_was() {
    let mut program = irc::Program::parse("plain.tir", &example("plain_matmul.tir")).unwrap();
    let before = program.to_string();
    let Err(irc::Error::Program(errors)) =
        program.schedule("t.py", "i, j, k = sch.get_loops('C')\nsch.unroll(i)\nsch.parallel(k)")
    else {
        panic!()
    };
    assert_eq!((errors[0].code(), errors[0].line(), program.to_string()), ("invalid-schedule", 3, before));
    program.schedule("t.py", &example("fast_matmul.py")).unwrap();
    assert_has(&program.to_string(), "T.parallel(8)");
}

#[test]
fn a_trace_that_names_its_program_is_checked_and_previewed() {
    let trace =
        format!("# irc: schedule p.tir\n{LOOPS}a, b = sch.split(j, [None, 5])\nsch.unroll(a)\nsch.parallel(k)\n");
    let folder = Folder::with(&[("p.tir", PROGRAM), ("t.py", &trace), ("lost.py", "# irc: schedule q.tir\n")]);
    assert_has(&folder.shell("$IRC check t.py --format short 2>&1").out, "t.py:6:1: error[invalid-schedule]");
    assert_has(&folder.shell("$IRC check lost.py 2>&1").out, "there is no file `q.tir`");

    let (editor, path) = (&mut editor(), |name: &str| folder.path(name).to_str().unwrap()[1..].to_owned());
    editor.open(&path("t.py"), &trace);
    let (found, uri) = (editor.diagnostics(), editor.uri.clone());
    assert_eq!((&found[0]["code"], &found[0]["range"]["start"]["line"]), (&json!("invalid-schedule"), &json!(5)));
    assert_eq!(found[0]["relatedInformation"][0]["location"]["uri"], format!("file:///{}", path("p.tir")));
    let at = |editor: &mut crate::lsp_client::Editor, method: &str, line: usize, character: usize| {
        let params = json!({"textDocument": {"uri": uri}, "position": {"line": line, "character": character}});
        editor.request(&format!("textDocument/{method}"), params)["result"].to_string()
    };
    assert_has(&at(editor, "hover", 3, 3), "for j_1 in range(5)");
    assert_has(&at(editor, "hover", 5, 13), "`vk` (reduced)");
    assert_has(&at(editor, "completion", 4, 4), "reverse_compute_at");
    assert_has(&at(editor, "completion", 2, 22), "\"label\":\"Out\"");
    assert_has(&at(editor, "signatureHelp", 3, 20), "split(loop, factors");
    let mut view = |line: usize| {
        let params = json!({"command": "irc.runPasses", "arguments": [{"uri": uri, "line": line}]});
        editor.request("workspace/executeCommand", params).to_string()
    };
    assert!(view(3).contains("j_0") && !view(3).contains("T.unroll") && view(4).contains("T.unroll(2)"));
    assert_has(&view(5), "invalid-schedule");

    // An edit of the program, saved or not, is an edit of what the trace means.
    editor.open(&path("p.tir"), &PROGRAM.replace("T.grid(6, 10, 8)", "T.grid(6, 10, 1)"));
    editor.wait_for(|message: &Value| message["params"]["uri"] == uri && message["params"]["diagnostics"] == json!([]));
}
