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
