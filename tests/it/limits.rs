//! Large and deep programs. These run on a test thread, whose stack is small.

use irc::{Error, Program};

const HEAD: &str = "@T.prim_func\ndef f(A: T.Buffer((4,), \"int32\"), x: T.int32):\n";

#[test]
fn a_hundred_thousand_lets_are_read_passed_printed_and_dropped() {
    let launch = "    T.func_attr({\"target\": T.target(\"cuda\", host=\"llvm\")})\n    t = T.launch_thread(\"threadIdx.x\", 4)\n";
    let text = format!("{HEAD}{launch}{}    A[t] = x\n", "    x = x + 1\n".repeat(100_000));
    let mut program = Program::parse("lets.tir", &text).unwrap();
    program.run_passes("AnnotateDeviceRegions, SplitHostDevice, LowerDeviceKernelLaunch").unwrap();
    let printed = program.to_string();
    assert!(printed.ends_with("x_100000: T.int32 = x_99999 + 1\n        A_1[t] = x_100000\n"));
    assert!(program.is_equivalent(&Program::parse("again.tir", &printed).unwrap()));
}

#[test]
fn deep_programs_within_the_limits_work() {
    let sum = format!("    A[0] = x{}\n", " + x".repeat(9_000));
    let attrs = "    T.attr(0, \"note\", 1)\n".repeat(1_900);
    let elifs = format!("    if x == 0:\n        pass\n{}", "    elif x == 1:\n        pass\n".repeat(500));
    for body in [sum, attrs, elifs] {
        let text = format!("{HEAD}{body}");
        assert!(irc::check("deep.tir", &text).is_empty());
        let mut program = Program::parse("deep.tir", &text).unwrap();
        program.run_passes("ConvertSSA").unwrap();
        assert!(program.is_equivalent(&Program::parse("again.tir", &program.to_string()).unwrap()));
    }
}

#[test]
fn an_expression_that_is_deeper_than_can_be_written_runs() {
    let text = format!("{HEAD}    A[0] = T.all(*[x > 0] * 150_000)\n");
    let ran = crate::support::Folder::with(&[("a.tir", &text)]).irc(&["run", "a.tir", "--input", "x=1"]);
    assert_eq!(ran.status, 0, "{}", ran.err);
}

#[test]
fn past_a_limit_there_is_one_diagnostic() {
    let doubling = (0..40).map(|_| "    s = [s, s]\n").collect::<String>();
    for body in [
        format!("    A[0] = {}x\n", "(".repeat(100_000)),
        format!("    A[0] = x{}\n", " + x".repeat(100_000)),
        format!("    A[0] = {}x\n", "-".repeat(100_000)),
        format!("    A[0] = {}x{}\n", "T.abs(".repeat(100), ")".repeat(100)),
        format!("    T.evaluate(x{})\n", " < x".repeat(300_000)),
        format!("    s = [0]\n{doubling}"),
        "    T.attr(0, \"note\", 1)\n".repeat(10_000),
        format!("    if x == 0:\n        pass\n{}", "    elif x == 1:\n        pass\n".repeat(10_000)),
        "    A[0] = 2 ** 2 ** 20\n".to_owned(),
    ] {
        let found = irc::check("huge.tir", &format!("{HEAD}{body}"));
        assert_eq!(found.iter().map(|each| each.code()).collect::<Vec<_>>(), ["limit-exceeded"], "{}", &body[..22]);
    }
}

#[test]
fn inlining_stops_before_it_explodes() {
    let level = |n| format!("@T.prim_func(private=True)\ndef f{n}():\n    f{0}()\n    f{0}()\n", n + 1);
    let text = (0..60).map(level).collect::<String>() + "@T.prim_func(private=True)\ndef f60():\n    T.evaluate(1)\n";
    let outcome = Program::parse("doubling.tir", &text).unwrap().run_passes("InlinePrivateFunctions");
    assert!(matches!(outcome, Err(Error::Program(found)) if found[0].code() == "limit-exceeded"));
}
