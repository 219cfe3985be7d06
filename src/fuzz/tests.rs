//! A short, seeded run of each target, and the inputs on which a long one once failed.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::path::Path;

type Target = fn(&[u8]) -> bool;

fn files(folders: &[&str], extensions: &[&str]) -> Vec<Vec<u8>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = folders.iter().flat_map(|folder| walkdir::WalkDir::new(root.join(folder)).sort_by_file_name());
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|own| extensions.iter().any(|each| own == *each)));
    wanted.map(|path| std::fs::read(path).unwrap()).collect()
}

/// The entries of a dictionary in libFuzzer's format.
fn words(target: &str) -> Vec<Vec<u8>> {
    let text = std::fs::read_to_string(format!("{}/fuzz/words/{target}.dict", env!("CARGO_MANIFEST_DIR"))).unwrap();
    // Its escapes are Python's, and each character stands for a byte.
    let word = |line| irc_grammar::python::literal::string(line).unwrap().chars().map(|c| c as u8).collect();
    text.lines().map(word).collect()
}

#[track_caller]
fn run(target: Target, input: &[u8]) -> bool {
    std::panic::catch_unwind(|| target(input)).unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
}

fn mutate(name: &str, target: Target, seeds: Vec<Vec<u8>>, rounds: usize) {
    let (words, mut random) = (words(name), TestRng::from_seed(RngAlgorithm::XorShift, b"seeded mutations"));
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut input = seeds[below(seeds.len())].clone();
        for _ in 0..=below(2) {
            let start = below(input.len() + 1);
            let (removed, added) = match below(4) {
                0 => (1, vec![below(256) as u8]),
                1 => (below(12), Vec::new()),
                2 => (below(3), words[below(words.len())].clone()),
                _ => {
                    let other = &seeds[below(seeds.len())];
                    (below(12), other.iter().skip(below(other.len())).take(below(40)).copied().collect())
                }
            };
            input.splice(start..input.len().min(start + removed), added);
        }
        accepted += usize::from(run(target, &input));
    }
    assert!(accepted > rounds / 50 && accepted < rounds, "{accepted} of {rounds} were accepted");
}

#[test]
fn mutated_tvmscript() {
    mutate("tir", super::tir, files(&["examples", "tests/snapshots", "tests/programs"], &["tir", "py"]), 400);
}

#[test]
fn mutated_relay() {
    mutate("relay", super::relay, files(&["examples", "tests/snapshots"], &["relay"]), 400);
}

#[test]
fn mutated_metadata() {
    mutate("metadata", super::metadata, files(&["fuzz/seeds"], &["json"]), 1000);
}

#[test]
fn mutated_tensor_files() {
    mutate("tensors", super::tensors, files(&["fuzz/seeds"], &["npy", "npz", "safetensors", "params"]), 5000);
}

#[test]
fn mutated_executables() {
    mutate("executable", super::executable, files(&["tests/programs"], &["ircx"]), 2000);
}

#[test]
fn inputs_that_once_failed() {
    let function = |line: &str| format!("@T.prim_func\ndef f(x: T.int32):\n    {line}\n");
    for line in
        [r#"assert x > 0, "prim\x66n(""#, r#"T.func_attr({"a": T.target({"kind": "c", "b": {"z": 1, "y": 2}})})"#]
    {
        assert!(run(super::tir, function(line).as_bytes()), "{line}");
    }
    assert!(run(super::relay, b"fn (A=nanf, B=const([-nanf])) { 1 }"));
    assert!(run(super::metadata, include_bytes!("../../fuzz/seeds/metadata/attributes.json")));
    let devices = include_str!("../../fuzz/seeds/metadata/devices.json");
    for odd in ["a'", "a,b", "a)", "]a", r#"\"a"#, r"a\\", r"a\nb", " a "] {
        assert!(run(super::metadata, devices.replace("global", odd).replace("sm_80", odd).as_bytes()), "{odd}");
    }
    for hides_a_builtin in [
        "type int32 { A }\n(A, 1)",
        "type Ref[A] { B(A) }\nref(B(1))",
        "type A { add(int32) }\n1 + 1",
        "type A { inff }\n1e39f",
        "fn [int32](%x: int32) { (%x, 1) }",
    ] {
        assert!(!run(super::relay, hides_a_builtin.as_bytes()));
        assert_eq!(crate::check("a.relay", hides_a_builtin)[0].code(), "duplicate-name");
    }
}
