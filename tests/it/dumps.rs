//! `irc bisect` on what a compiler has dumped.

use crate::support::{Folder, assert_has, example};

/// irc's own stages for a kernel, as the names and the texts of their files.
fn stages() -> (Folder, Vec<(String, String)>) {
    let folder = Folder::with(&[("main.tir", &example("row_sums.tir"))]);
    assert_eq!(folder.irc(&["lower", "main.tir", "--target", "cuda", "--dump-dir", "dump"]).status, 0);
    let names =
        std::fs::read_dir(folder.path("dump")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut stages: Vec<_> = names.map(|name| (name.clone(), folder.read(&format!("dump/{name}")))).collect();
    stages.sort();
    (folder, stages)
}

#[test]
fn the_stage_that_was_spoilt_is_named_in_a_folder_and_in_a_log() {
    let (folder, stages) = stages();
    let clean = folder.irc(&["bisect", "dump"]);
    assert_eq!((clean.status, &*clean.err), (0, ""));
    assert_has(&clean.out, &format!("No pass is at fault. Of {} stages, {} were run", stages.len(), stages.len() - 1));

    let at = stages.iter().position(|(name, _)| name.contains("FlattenBuffer")).unwrap();
    let (name, text) = &stages[at];
    let last_kernel = "threadIdx_x = T.launch_thread(\"threadIdx.x\", 128)";
    let unbound = text.replace(last_kernel, &format!("sums_1[0] = sums_1[1]\n        {last_kernel}"));
    let spoilt = [
        (text.replacen("T.float32(0.0)", "T.float32(1.0)", 1), "changed a result of"),
        (text.replacen("T.float32(0.0)", "nothing", 1), "gives a program that is not well formed"),
        (unbound, "leaves an access unbound"),
    ];
    for (spoilt, what) in spoilt {
        std::fs::write(folder.path(&format!("dump/{name}")), &spoilt).unwrap();
        let entry = |(position, (name, text)): (usize, &(String, String))| {
            let (pass, text) = (&name[4..name.len() - 4], if position == at { &spoilt } else { text });
            format!(
                "After Running Pass: The meta data of the pass - pass name: tir.{pass}, opt_level: 0, required passes: []\n\n{text}\n"
            )
        };
        std::fs::write(folder.path("all.log"), stages.iter().enumerate().map(entry).collect::<String>()).unwrap();
        for path in ["dump", "all.log"] {
            let ran = folder.irc(&["bisect", path]);
            assert_eq!(ran.status, 1, "{ran:?}");
            assert_has(&ran.out, &format!("FlattenBuffer, stage {} of {}, {what}", at + 1, stages.len()));
        }
    }
}

#[test]
fn a_damaged_file_is_reported_and_no_pass_is_blamed() {
    let (folder, stages) = stages();
    let (name, text) = &stages[2];
    folder.write(&format!("dump/{name}"), [&text.as_bytes()[..100], b"\xFF"].concat());
    folder.write("all.log", [b"After Running Pass: name=\"tir.Simplify\"\n", text.as_bytes(), b"\xFF"].concat());
    for path in ["dump", "all.log"] {
        let ran = folder.irc(&["bisect", path]);
        assert_eq!((ran.status, &*ran.out), (1, ""));
        assert_has(&ran.err, "this file is not UTF-8 text");
    }
}
