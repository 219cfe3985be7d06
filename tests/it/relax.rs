//! Relax from end to end. The expected values were worked out by hand.

use crate::support::{Folder, assert_has, example, irc, irc_in};
use std::path::Path;

const HEAD: &str = "n = TypeVar('n')\n@I.ir_module\nclass Module:\n";

/// A module with these functions, which are written with no indentation.
fn module(functions: &str) -> String {
    HEAD.to_owned() + &String::from_iter(functions.trim().lines().map(|line| format!("    {line}\n")))
}

fn run(text: &str, flags: &[&str]) -> crate::support::Ran {
    irc_in(Path::new("."), &[&["run", "-"], flags].concat(), text)
}

/// `main` takes nothing, and must give what `expected` does, in the interpreter and compiled.
#[track_caller]
fn assert_gives(functions: &str, expected: &str) {
    let reference = module(&format!("@R.function\ndef main():\n    return {expected}"));
    let folder = Folder::with(&[("a.relax", &module(functions)), ("b.relax", &reference)]);
    assert_eq!(folder.irc(&["run", "b.relax", "--output", "b.npy"]).status, 0);
    let targets: &[&[&str]] = if cfg!(feature = "llvm") { &[&[], &["--target", "llvm", "-O3"]] } else { &[&[]] };
    for target in targets {
        let ran = folder.irc(&[&["run", "a.relax", "--expect", "b.npy"], *target].concat());
        assert_eq!(ran.status, 0, "{target:?}: {}{}", ran.out, ran.err);
    }
    let printed = folder.irc(&["print", "a.relax"]).out;
    folder.write("printed.relax", &printed);
    assert_eq!(folder.irc(&["print", "printed.relax"]).out, printed);
    assert_eq!(folder.irc(&["diff", "a.relax", "printed.relax"]).status, 0);
}

const BUMP: &str = "
@T.prim_func(private=True, s_tir=True)
def bump(A: T.Buffer((n,), 'float32'), by: T.float32):
    for i in range(n):
        with T.sblock('A'):
            v = T.axis.spatial(n, i)
            A[v] = A[v] + by
";

const DOUBLE: &str = "
@T.prim_func(private=True, s_tir=True)
def double(B: T.Buffer((n,), 'float32'), A: T.Buffer((n,), 'float32')):
    for i in range(n):
        with T.sblock('B'):
            v = T.axis.spatial(n, i)
            B[v] = A[n - 1 - v] * 2.0
";

#[test]
fn a_symbol_gets_its_value_from_a_call_or_a_match() {
    let functions = "
@R.function(private=True)
def pairs(x: R.Tensor((n, 2), 'int32')):
    return R.reshape(x, (2 * n,)) + R.astype(R.arange(2 * n), 'int32')
@R.function
def main():
    k = T.int64()
    flat = R.match_cast(Module.pairs(R.const([[5, 5], [7, 7]])), R.Tensor((k,), 'int32'))
    return R.concat((flat, R.full((k - 3,), R.const(9))))
";
    assert_gives(functions, "R.const([5, 6, 9, 10, 9])");
}

#[test]
fn branches_closures_and_recursion() {
    let functions = "
@R.function
def main():
    step = R.const(3)
    @R.function
    def total(i: R.Tensor((), 'int32')) -> R.Tensor((), 'int32'):
        if i > R.const(0):
            rest = total(i - R.const(1)) + step
        else:
            rest = i
        return rest
    if total(R.const(4)) > R.const(11):
        r = R.const([1, 2])
    else:
        r = R.const([3, 4, 5])
    return r
";
    assert_gives(functions, "R.const([1, 2])");
}

#[test]
fn a_call_in_place_leaves_its_argument_to_other_readers() {
    let main = "
@R.function
def main():
    x = R.negative(R.const([1.0, 2.0]))
    y = R.call_tir_inplace(Module.bump, (x, T.float32(10)), inplace_indices=[0], out_ty=R.Tensor((2,), 'float32'))
    return R.concat((y, x))
";
    assert_gives(&[BUMP, main].concat(), "R.const([9.0, 8.0, -1.0, -2.0])");
}

fn planned(offset: usize) -> String {
    format!(
        "{DOUBLE}
@R.function(pure=False)
def main():
    storage = R.memory.alloc_storage(R.shape([128]), 0, 'global', 'uint8')
    a = R.memory.alloc_tensor(storage, 0, R.shape([2]), 'float32')
    Module.double(a, R.const([1.0, 2.0]))
    b = R.memory.alloc_tensor(storage, {offset}, R.shape([2]), 'float32')
    Module.double(b, R.const([5.0, 6.0]))
    return R.concat((a, b))"
    )
}

#[test]
fn planned_memory_is_shared_as_it_is_written() {
    assert_gives(&planned(64), "R.const([4.0, 2.0, 12.0, 10.0])");
    let stages = [("0_Plain.relax", module(&planned(64))), ("1_PlanMemory.relax", module(&planned(0)))];
    let folder = Folder::with(&stages.each_ref().map(|(name, text)| (*name, &**text)));
    let ran = folder.irc(&["bisect", "."]);
    assert!(ran.status == 1 && ran.out.starts_with("PlanMemory"), "{ran:?}");
}

#[test]
fn a_kernel_that_is_planned_over_its_own_argument_reads_what_it_has_written() {
    let plan = |offset: usize, length: usize| {
        module(&format!(
            "{DOUBLE}
@R.function(pure=False)
def main():
    storage = R.memory.alloc_storage(R.shape([512]), 0, 'global', 'uint8')
    a = R.memory.alloc_tensor(storage, 0, R.shape([{length}]), 'float32')
    Module.double(a, R.arange(0, {length}, dtype='float32'))
    b = R.memory.alloc_tensor(storage, {offset}, R.shape([{length}]), 'float32')
    Module.double(b, a)
    return b"
        ))
    };
    assert_has(&run(&plan(64, 4), &[]).out, "[0.0, 4.0, 8.0, 12.0]");
    assert_has(&run(&plan(0, 4), &[]).out, "[0.0, 4.0, 8.0, 0.0]");
    assert_has(&run(&plan(64, 32), &[]).err, "writes `B`, whose memory overlaps that of `A`");
    if cfg!(feature = "llvm") {
        assert_has(&run(&plan(0, 4), &["--target", "llvm"]).err, "memory that another of its arguments has");
    }
}

#[test]
fn a_size_that_does_not_match_stops_the_run_at_its_line() {
    let text = module(
        "
@R.function
def main():
    k = T.int64()
    shape = R.match_cast(R.tensor_to_shape(R.abs(R.const([2, 3], 'int64'))), R.Shape([k, k]))
    return R.const(1)",
    );
    let ran = run(&text, &["--format", "short"]);
    assert_eq!(ran.status, 1, "{ran:?}");
    assert_has(&ran.err, ":7:");
    assert_has(&ran.err, "is not `R.Shape([k, k])`");
}

#[test]
fn what_cannot_run_can_still_be_checked_and_printed() {
    let text = module(
        "@R.function(pure=False)\ndef main(x: R.Tensor((2,), 'float32')):\n    return R.call_packed('mine', x, ty_args=R.Tensor((2,), 'float32'))",
    );
    for command in ["check", "print"] {
        assert_eq!(irc_in(Path::new("."), &[command, "-"], &text).status, 0);
    }
    let ran = run(&text, &["--random-inputs", "--format", "short"]);
    assert_has(&ran.err, ":6:16: error[unsupported]: `R.call_packed` with `mine`");
}

#[test]
fn the_example_is_drawn_formatted_and_told_from_another() {
    let text = example("mlp.relax");
    assert_has(&irc(&["print", "--dot", "examples/mlp.relax"]).out, "softmax");
    assert_eq!(irc(&["fmt", "--check", "examples/mlp.relax"]).status, 0);
    let [renamed, changed] = [text.replace("hidden", "h"), text.replace("nn.softmax", "nn.log_softmax")];
    let folder = Folder::with(&[("a.relax", &text), ("renamed.relax", &renamed), ("changed.relax", &changed)]);
    assert_eq!(folder.irc(&["diff", "a.relax", "renamed.relax"]).status, 0);
    let ran = folder.irc(&["diff", "a.relax", "changed.relax", "--format", "short"]);
    assert_eq!(ran.status, 1);
    assert_has(&(ran.out + &ran.err), "a.relax:21:");
}

#[test]
fn reducing_keeps_only_what_the_command_needs() {
    let folder = Folder::with(&[("a.relax", &example("mlp.relax"))]);
    let ran = folder.irc(&["reduce", "a.relax", "-o", "small.relax", "--", "grep", "-q", "softmax"]);
    let small = folder.read("small.relax");
    assert!(
        ran.status == 0 && small.contains("softmax") && !small.contains("matmul") && !small.contains("prim_func"),
        "{small}"
    );
}

#[test]
fn a_kernel_with_plain_loops_gets_threads_on_a_gpu() {
    let ran = irc(&["build", "examples/mlp.relax", "--target", "cuda", "--emit", "cuda"]);
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_has(&ran.out, "leaky_kernel");
}

#[test]
fn a_nearest_neighbour_halfway_between_two_is_the_even_one() {
    // The positions are 0, 0.5, 1, 1.5 and 2.
    let main = "
@R.function
def main():
    x = R.const([[[[1.0, 2.0, 3.0]]]])
    return R.image.resize2d(x, (1, 5), method='nearest_neighbor', coordinate_transformation_mode='align_corners')
";
    assert_gives(main, "R.const([[[[1.0, 1.0, 2.0, 3.0, 3.0]]]])");
}

/// `main` gives the function `f` a tensor of these elements, whose size `f` does not know.
fn called_with(elements: &str, shape: &str, body: &str) -> String {
    format!(
        "@R.function(private=True)\ndef f(x: R.Tensor({shape}, 'float32')):\n    return {body}\n\n\
        @R.function\ndef main():\n    return Module.f(R.const({elements}))"
    )
}

#[test]
fn a_pool_has_no_window_that_starts_after_the_image() {
    let elements = "[[[1.0, 2.0, 3.0, 4.0, 5.0]]]";
    for shape in ["(1, 1, 5)", "(1, 1, n)"] {
        let pool = |call: &str| called_with(elements, shape, &format!("R.nn.{call}, ceil_mode=True)"));
        assert_gives(&pool("max_pool1d(x, 2, 2, padding=1"), "R.const([[[1.0, 3.0, 5.0]]])");
        assert_gives(&pool("avg_pool1d(x, 3, 3, padding=1, count_include_pad=True"), "R.const([[[1.0, 4.0]]])");
        assert_gives(&pool("max_pool1d(x, 2, 2"), "R.const([[[2.0, 4.0, 5.0]]])");
        assert_gives(&pool("max_pool1d(x, 1, 3"), "R.const([[[1.0, 4.0]]])");
    }
}

#[test]
fn an_image_is_resized_to_a_symbolic_size() {
    let size = "T.Cast('int64', T.float32(2.0) * T.Cast('float32', n))";
    let body = format!("R.image.resize2d(x, (1, {size}), method='nearest_neighbor')");
    assert_gives(&called_with("[[[[1.0, 2.0]]]]", "(1, 1, 1, n)", &body), "R.const([[[[1.0, 1.0, 2.0, 2.0]]]])");
}

#[test]
fn a_quoted_size_may_have_escaped_quotes() {
    let text = |size: &str| {
        module(&format!(
            "@R.function\ndef main(x: R.Tensor((n,), 'int8'), y: R.Tensor(({size},), 'int8')):\n    return y"
        ))
    };
    let [quoted, plain] =
        [r#""T.Cast(\"int64\", T.Cast(\"int8\", n))""#, "T.Cast('int64', T.Cast('int8', n))"].map(text);
    let folder = Folder::with(&[("a.relax", &quoted), ("b.relax", &plain)]);
    let ran = folder.irc(&["diff", "a.relax", "b.relax"]);
    assert_eq!(ran.status, 0, "{ran:?}");
}

#[test]
fn a_result_that_a_kernel_does_not_give_stops_the_run() {
    let functions = |length: usize| {
        format!(
            "
@T.prim_func(private=True, s_tir=True)
def copy(A: T.Buffer((n,), 'float32'), B: T.Buffer((n,), 'float32')):
    for i in range(n):
        B[i] = A[i]

@R.function(private=True)
def f(x: R.Tensor((n,), 'float32'), like: R.Tensor(('m',), 'float32')):
    m = T.int64()
    return R.call_tir(Module.copy, (x,), out_ty=R.Tensor((m,), 'float32'))

@R.function
def main():
    return Module.f(R.const([1.0, 2.0]), R.zeros(({length},), 'float32'))"
        )
    };
    assert_gives(&functions(2), "R.const([1.0, 2.0])");
    let targets: &[&[&str]] = if cfg!(feature = "llvm") { &[&[], &["--target", "llvm"]] } else { &[&[]] };
    targets.iter().for_each(|flags| assert_eq!(run(&module(&functions(3)), flags).status, 1, "{flags:?}"));
}

#[test]
fn what_tvms_front_ends_write_runs() {
    let expanded = "
@R.function
def main():
    with R.dataflow():
        shape = R.call_packed('vm.builtin.tensor_to_shape', R.const([2], 'int64'), ty_args=(R.Shape(ndim=1),))
        y = R.broadcast_to(R.const([3.0]), shape)
        R.output(y)
    return y";
    assert_gives(expanded, "R.const([3.0, 3.0])");
    let with_effects =
        module("@R.function\ndef main(x: R.Tensor((), 'int32'), _io: R.Object):\n    return (x + x, (_io,))");
    assert_has(&run(&with_effects, &["--input", "x=21"]).out, "42");
}

/// Each stage takes twice the steps that the interpreter is allowed.
#[test]
#[cfg(feature = "llvm")]
fn the_long_kernels_of_a_dump_are_compared_as_native_code() {
    let stage = |loops: &str, term: &str| {
        module(&format!(
            "
@T.prim_func(private=True, s_tir=True)
def product(A: T.Buffer((440, 440), 'float32'), C: T.Buffer((440, 440), 'float32')):
    for {loops} in T.grid(440, 440, 440):
        with T.sblock('C'):
            y, x, z = T.axis.remap('SSR', [i, j, k])
            with T.init():
                C[y, x] = 0.0
            C[y, x] = C[y, x] + A[y, z] * {term}

@R.function
def main(a: R.Tensor((440, 440), 'float32')):
    return R.call_tir(Module.product, (a,), out_ty=R.Tensor((440, 440), 'float32'))"
        ))
    };
    let first = module("@R.function\ndef main(a: R.Tensor((440, 440), 'float32')):\n    return R.matmul(a, a)");
    let (legal, reordered) = (stage("i, j, k", "A[z, x]"), stage("k, i, j", "A[z, x]"));
    let folder =
        Folder::with(&[("0_Import.relax", &first), ("1_Legalize.relax", &legal), ("2_Reorder.relax", &reordered)]);
    assert_has(&folder.irc(&["bisect", "."]).out, "No pass is at fault. Of 3 stages, 2 were run");
    for (wrong, verdict) in [("A[x, z]", "changed a result"), ("A[z, x + z // 439]", "out of bounds")] {
        folder.write("3_Broken.relax", stage("i, j, k", wrong));
        let ran = folder.irc(&["bisect", "."]);
        assert!(ran.status == 1 && ran.out.starts_with("Broken") && ran.out.contains(verdict), "{ran:?}");
    }
}

#[test]
fn the_rarer_operators_of_imported_models() {
    let cases = [
        ("R.size(x)", "R.const(6, 'int64')"),
        ("R.nonzero(x - R.const(2.0))", "R.const([[0, 0, 1, 1, 1], [0, 2, 0, 1, 2]], 'int64')"),
        ("R.eye_like(x, 1, 'int32')", "R.const([[0, 1, 0], [0, 0, 1]])"),
        ("R.outer(R.sum(x, 1), R.max(x, 0))", "R.const([[24.0, 30.0, 36.0], [60.0, 75.0, 90.0]])"),
        ("R.meshgrid((R.sum(x, 1), R.max(x, 0)), 'xy')[1]", "R.const([[4.0, 4.0], [5.0, 5.0], [6.0, 6.0]])"),
        (
            "R.slice_scatter(x, R.const([[7.0, 8.0], [9.0, 0.0]]), 0, 9, 2, 1)",
            "R.const([[7.0, 2.0, 8.0], [9.0, 5.0, 0.0]])",
        ),
        ("R.reverse_sequence(x, R.const([2, 3]))", "R.const([[2.0, 1.0, 3.0], [6.0, 5.0, 4.0]])"),
        ("R.log_add_exp(R.max(x, 1) * R.const(50.0), R.const(150.0))", "R.const([150.69315, 300.0])"),
        (
            "R.nn.pixel_shuffle(R.reshape(R.take(x, R.const([0, 2]), 1), (4, 1, 1)), 2)",
            "R.const([[[1.0, 3.0], [4.0, 6.0]]])",
        ),
    ];
    for (call, expected) in cases {
        assert_gives(&called_with("[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]", "(2, n)", call), expected);
    }
}

#[test]
fn a_mistake_is_told_in_the_programs_own_words() {
    let checked = |call: &str| {
        let text = module(&format!("@R.function\ndef main(x: R.Tensor((n, 4), 'float32')):\n    return {call}"));
        let ran = irc_in(Path::new("."), &["check", "-"], &text);
        ran.out + &ran.err
    };
    assert_has(&checked("R.matmul(x, R.zeros((5, 3), 'float32'))"), "cannot multiply shapes (n, 4) and (5, 3)");
    assert_has(&checked("R.transpose(x)"), "it is called `R.permute_dims`");
}
