//! Generated Relay programs through each pass and each level, validated and read back.

mod extremes;
mod open_sizes;
mod operators;
mod program;

use crate::random::Random;
use crate::relay_results::{assert_near_interpreter, network, targets};
use crate::support::{Folder, irc};
use program::program;

/// Passes with other options than their defaults, or after what gives them work.
const VARIANTS: [&str; 9] = [
    "PlanDevices(targets=['llvm', 'cuda'], default='cuda')",
    "DeadCodeElimination(inline_once=True)",
    "ToGraphNormalForm(keep_captured=True)",
    "FuseOps(max_depth=3)",
    "FuseOps,DefuseOps",
    "CombineParallelDense(to_batch=False)",
    "ConvertLayout(desired_layouts={'nn.conv2d': ['NHWC', 'default'], 'nn.max_pool2d': ['NHWC']})",
    "ConvertLayout(desired_layouts={'nn.conv2d': ['NCHW', 'OIHW'], 'nn.conv2d_transpose': ['NHWC']})",
    "ConvertLayout(desired_layouts={'nn.conv2d': ['NCHW2c', 'default']})",
];

fn seeds() -> std::ops::Range<u64> {
    let number = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first = number("IRC_FIRST_SEED", 0);
    first..first + number("PROPTEST_CASES", 25)
}

/// Each Relay pass that can run alone, and the variants.
fn passes() -> Vec<String> {
    let listing = irc(&["passes"]).out;
    let rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let names = rows.filter(|row| row.get(1) == Some(&"Relay") && row[0] != "LowerTE").map(|row| row[0]);
    let passes: Vec<String> = names.chain(VARIANTS).map(str::to_owned).collect();
    assert!(passes.len() > 30, "{listing}");
    passes
}

/// The `RUN:` lines of one program. `irc test` itself checks that what they print reads back.
fn commands(seed: u64, text: &str, passes: &[String]) -> String {
    let mut random = Random(seed);
    // Which values are shared decides where a copy may go, so devices are planned before a pass changes that.
    let first = if text.contains("device_") { "PlanDevices," } else { "" };
    let mut mixed = || first.to_owned() + &(0..6).map(|_| random.pick(passes)).collect::<Vec<_>>().join(",");
    let runs =
        passes.iter().cloned().chain([mixed(), mixed(), mixed()]).map(|pass| format!("run-pass --pass \"{pass}\""));
    let target = |level: u64| ["", " --target llvm", " --target cuda"][((seed + level) % 3) as usize];
    let levels = (0..5).map(|level| format!("lower -O{level}{}", target(level)));
    runs.chain(levels).map(|command| format!("// RUN: {command} --validate\n")).collect()
}

#[test]
fn generated_programs_keep_their_values_through_each_pass_and_level() {
    let passes = passes();
    let mut failures = String::new();
    for batch in seeds().collect::<Vec<_>>().chunks(32) {
        let folder = Folder::with(&[]);
        for &seed in batch {
            let text = program(seed);
            let text = format!("{text}{}", commands(seed, &text, &passes));
            std::fs::write(folder.path(&format!("{seed}.relay")), text).unwrap();
        }
        let ran = folder.irc(&["test", ".", "--bless"]);
        assert!(ran.out.contains(&format!("{} tests", batch.len())) || batch.len() == 1, "{}{}", ran.out, ran.err);
        for report in ran.out.split("FAILED ./").skip(1) {
            let (name, why) = report.split_once('\n').unwrap();
            let kept = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
            std::fs::copy(folder.path(name), &kept).unwrap();
            failures += &format!("{}\n{}\n", kept.display(), why.split("\nblessed").next().unwrap());
        }
        assert_eq!(ran.status != 0, ran.out.contains("FAILED ./"), "{}{}", ran.out, ran.err);
    }
    assert!(failures.is_empty(), "{failures}");
}

/// The back ends that a seed is run on. PoCL takes a second over each kernel, so it gets a few of them.
fn targets_for(seed: u64) -> impl Iterator<Item = &'static str> {
    targets().into_iter().filter(move |target| *target == "llvm" || seed % 8 == 2)
}

fn assert_back_ends_agree(seed: u64, folder: &Folder) {
    let share = if folder.read("main.relay").contains("float16") { 2e-2 } else { 1e-3 };
    for target in targets_for(seed) {
        assert_near_interpreter(folder, &["--target", target, &format!("-O{}", seed / 5 % 5)], share);
    }
}

#[test]
fn generated_programs_give_the_interpreters_values_on_the_back_ends() {
    seeds().for_each(|seed| assert_back_ends_agree(seed, &network(&program(seed))));
}

#[test]
fn generated_programs_with_most_sizes_open_give_the_interpreters_values_on_the_back_ends() {
    seeds().for_each(|seed| assert_back_ends_agree(seed, &open_sizes::program(seed)));
}

#[test]
fn exact_operators_agree_to_the_bit_on_extreme_values() {
    for seed in seeds() {
        let folder = extremes::program(seed);
        for target in targets_for(seed) {
            assert_near_interpreter(&folder, &["--target", target, &format!("-O{}", seed % 5)], 0.0);
        }
    }
}

#[test]
fn planning_devices_again_changes_nothing() {
    for text in seeds().map(program) {
        let mut once = irc::Program::parse("generated.relay", &text).unwrap_or_else(|error| panic!("{text}\n{error}"));
        once.run_passes(VARIANTS[0]).unwrap_or_else(|error| panic!("{text}\n{error}"));
        let mut twice = once.clone();
        twice.run_passes(VARIANTS[0]).unwrap();
        assert!(twice.is_equivalent(&once), "{once}\n{twice}");
    }
}
