//! `irc tune`, and its records.

use crate::cuda::{irc_with, simulator};
use crate::rules::good;
use crate::support::{Folder, assert_has};

const NETWORK: &str = "def @main(%x: Tensor[(40, 64), T], %y: Tensor[(48, 64), T], %z: Tensor[(700, 48), T]) {
  (nn.dense(%x, %y), nn.softmax(%z))
}";

fn network(dtype: &str) -> Folder {
    Folder::with(&[("main.relay", &NETWORK.replace(", T]", &format!(", {dtype}]")))])
}

#[test]
fn every_candidate_for_a_gpu_gives_the_same_values() {
    let Some(simulator) = simulator().and_then(|path| path.to_str()) else { return };
    for dtype in ["float32", "float16"] {
        let folder = network(dtype);
        let ran =
            good(irc_with(&folder, &[("LD_LIBRARY_PATH", simulator)], &["tune", "main.relay", "--target", "cuda"]));
        assert_has(&ran.out, "tuned 2 kernels");
        let records = folder.read("main.tuning");
        ["on Simulator 0 (sm_86)", "sch.staged_tiles(blocks, ", "sch.thread_rows(blocks, "]
            .into_iter()
            .for_each(|part| assert_has(&records, part));
        assert_eq!(records.contains("tensor_cores=True"), dtype == "float16");
    }
}

#[test]
#[cfg(feature = "llvm")]
fn a_build_takes_the_recorded_form_only_on_its_device_and_for_its_rules() {
    let folder = Folder::with(&[("p.tir", &crate::support::example("plain_matmul.tir"))]);
    let trace = || good(folder.irc(&["schedule", "p.tir", "--auto", "--print-trace"])).out;
    let first_guess = trace();
    assert_has(&good(folder.irc(&["tune", "p.tir"])).err, "[1/1] p.tir:");
    // Which form wins depends on the machine, so the test puts in one that never is the first guess.
    let lanes = if first_guess.contains("lanes=32") {
        16
    } else if first_guess.contains("lanes=8") {
        4
    } else {
        8
    };
    let lanes = if cfg!(target_arch = "aarch64") { 4 } else { lanes };
    let written = folder.read("p.tuning");
    let records =
        format!("{}sch.register_tiles(blocks, rows=6, lanes={lanes})\n", &written[..written.find("sch.").unwrap()]);
    folder.write("p.tuning", format!("\u{feff}{}", records.replace('\n', "\r\n")));
    assert_has(&trace(), &format!("rows=6, lanes={lanes})"));
    for stale in [
        records.replace(", on ", ", on another "),
        records.replace(", rules ", ", rules 99"),
        records.replace("rows=6", "rows=1000"),
    ] {
        folder.write("p.tuning", stale);
        assert_eq!(trace(), first_guess);
    }
}

#[test]
#[cfg(feature = "llvm")]
fn tuning_goes_on_where_it_stopped_and_keeps_the_records_of_other_devices() {
    let folder = network("float32");
    let tune = || good(folder.irc(&["tune", "main.relay", "--records", "r.txt"])).out;
    assert_has(&tune(), "tuned 2 kernels");
    let whole = folder.read("r.txt");
    let (first, second) = whole.split_at(whole.rfind("\n# kernel").unwrap());
    let other = second.replace(", on ", ", on another ");
    folder.write("r.txt", format!("{first}{other}"));
    let again = tune();
    ["tuned 1 kernel,", "left out 1 kernel with a record already"]
        .into_iter()
        .for_each(|part| assert_has(&again, part));
    assert!(folder.read("r.txt").starts_with(&format!("{first}{other}")));
    assert_has(&tune(), "no kernel was timed");
    good(folder.irc(&["run", "main.relay", "--random-inputs=small", "-o", "expected.npz"]));
    let run =
        ["run", "main.relay", "--target=llvm", "--records=r.txt", "--random-inputs=small", "--expect=expected.npz"];
    good(folder.irc(&run));
}

#[test]
fn records_of_version_1_are_read_and_any_other_file_is_refused_by_name() {
    let folder = network("float32");
    let lower = |records: &str| (folder.write("main.tuning", records), folder.irc(&["lower", "main.relay"])).1;
    let stored =
        std::fs::read_to_string(format!("{}/tests/programs/version_1/model.tuning", crate::support::ROOT)).unwrap();
    good(lower(&stored));
    good(lower(&stored.replace('\n', "\r")));
    for (records, why) in [
        (&*stored.replace("version 1", "version 2"), "is of version 2, and this irc reads version 1"),
        ("my notes\n", "does not start with"),
        (&stored[..stored.rfind("sch.").unwrap()], "has no step"),
        (&format!("{stored}import os\n"), "line 10 is neither a comment nor the step"),
        (&format!("{stored}import os\n").replace('\n', "\r"), "line 10 is neither a comment nor the step"),
    ] {
        let ran = lower(records);
        assert_eq!(ran.status, 2);
        ["main.tuning", why].into_iter().for_each(|part| assert_has(&ran.err, part));
    }
    assert_has(&folder.irc(&["lower", "main.relay", "--records", "none"]).err, "there is no file `none`");
}

#[test]
fn records_are_read_only_where_the_rules_choose_a_schedule() {
    let folder = network("float32");
    folder.write("main.tir", crate::support::example("plain_matmul.tir"));
    folder.write("main.tuning", "my notes\n");
    for (command, status) in [
        ("run main.relay --random-inputs=small", 0),
        ("run-pass main.relay --pass FuseOps", 0),
        ("lower main.tir", 0),
        ("lower main.relay", 2),
        ("run-pass main.tir --pass Simplify --auto", 2),
    ] {
        let ran = folder.irc(&Vec::from_iter(command.split(' ')));
        assert_eq!((ran.status, ran.err.contains("main.tuning")), (status, status != 0), "{command}");
    }
}
