//! The settings file, comments that silence a line, and the formats for code review.

use crate::support::{Folder, assert_has};
use serde_json::{Value, json};

const FILL: &str =
    "@T.prim_func\ndef fill(A: T.Buffer((4,), \"int32\")):\n    spare = 1\n    for i in range(4):\n        A[i] = i\n";

fn project(settings: (&str, &str)) -> Folder {
    let folder = Folder::with(&[settings]);
    for inner in ["src", "src/generated"] {
        std::fs::create_dir(folder.path(inner)).unwrap();
        folder.write(&format!("{inner}/fill.tir"), FILL);
    }
    folder
}

#[test]
fn the_nearest_file_gives_the_target_the_severities_and_what_to_leave_out() {
    let own = "target = \"cuda\"\nexclude = [\"generated\"]\nseverity.unused = \"off\"\n";
    for settings in
        [("irc.toml", own), ("pyproject.toml", &format!("\u{FEFF}[project]\r\nname = \"x\"\r\n[tool.irc]\r\n{own}"))]
    {
        let folder = project(settings);
        let check = |args: &[&str]| folder.irc(&[&["check", "--format", "short"], args].concat());
        let expected =
            "src/fill.tir:5:9: error[unbound-host-access]: `A` is in GPU memory, but this write runs on the host\n";
        assert_eq!(check(&["src"]).err, expected);
        assert_eq!(check(&["src", "--target", "llvm"]).status, 0);
        assert_eq!(check(&["src/generated/fill.tir"]).status, 1);
        assert_eq!(check(&["src/generated/fill.tir", "--force-exclude"]).status, 0);
        assert_has(&folder.irc(&["lower", "src/fill.tir"]).err, "unbound-host-access");
        assert_has(&folder.irc(&["build", "src/fill.tir", "--require-pass", "DefaultGPUSchedule"]).out, "__global__");
        folder.write("src/irc.toml", "");
        assert_eq!(check(&["src"]).err.matches("warning[unused]").count(), 2);
    }
}

#[test]
fn a_mistake_in_the_settings_is_shown_at_its_place() {
    for (text, expected) in [
        ("\ntarget = cuda\n", "irc.toml:2:10: error[syntax-error]"),
        ("traget = \"cuda\"\n", "irc.toml:1:1: error[syntax-error]: unknown field `traget`"),
        ("target = \"cdua\"\n", "irc.toml:1:10: error[bad-argument]"),
        ("[severity]\nunsued = \"off\"\n", "irc.toml:2:1: error[bad-argument]: there is no code `unsued`"),
        ("[severity]\nunused = \"no\"\n", "irc.toml:2:10: error[syntax-error]"),
        ("exclude = [\"a\", \"[\"]\n", "irc.toml:1:17: error[bad-argument]"),
    ] {
        for command in ["check", "print"] {
            let ran = project(("irc.toml", text)).irc(&[command, "src/fill.tir", "--format", "short"]);
            assert_has(&ran.err, expected);
            assert_eq!(ran.status, 2);
        }
    }
    assert_eq!(project(("pyproject.toml", "[tool.other\n")).irc(&["check", "src"]).status, 0);
}

#[test]
fn a_comment_silences_only_its_line_and_its_codes() {
    let text = FILL.replace("= 1", "= 1  # irc: ignore[data-race, unused]\n    other = 2  # irc: ignore[data-race]\n    A[0] = x  # irc: ignore[undefined-name]");
    let relay =
        "def @main(%x: Tensor[(4), float32]) {\n  %0 = exp(%x); // irc: ignore[unused]\n  %1 = exp(%x);\n  %x\n}\n";
    let folder = Folder::with(&[("a.tir", &text), ("b.tir", &text.replace("= x", "= 0")), ("c.relay", relay)]);
    let found = folder.irc(&["check", ".", "--format", "short"]).err;
    let places = Vec::from_iter(found.lines().map(|line| line.trim_start_matches("./").split("]:").next().unwrap()));
    assert_eq!(
        places,
        ["a.tir:5:12: error[undefined-name", "b.tir:4:5: warning[unused", "c.relay:3:3: warning[unused"]
    );
}

#[test]
fn warnings_fail_a_command_only_when_they_are_denied() {
    let folder = Folder::with(&[("a.tir", FILL), ("b.tir", &FILL.replace("spare", "_spare"))]);
    let status = |args: &[&str]| folder.irc(&[&["check"], args].concat()).status;
    assert_eq!(
        [status(&["a.tir"]), status(&["a.tir", "--deny", "warnings"]), status(&["b.tir", "--deny", "warnings"])],
        [0, 1, 0]
    );
}

#[test]
fn sarif_is_one_document_and_github_a_line_each() {
    let folder = Folder::with(&[("a, b.tir", FILL), ("c.tir", &FILL.replace("A[i]", "AA[i]"))]);
    let sarif: Value = serde_json::from_str(&folder.irc(&["check", ".", "--format", "sarif"]).out).unwrap();
    let results = &sarif["runs"][0]["results"];
    let region = json!({"startLine": 3, "startColumn": 5, "endLine": 3, "endColumn": 10});
    assert_eq!(
        results[0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "a%2C%20b.tir"}, "region": region})
    );
    assert_eq!((&results[0]["level"], &results[1]["ruleId"]), (&json!("warning"), &json!("undefined-name")));
    assert_eq!(results[1]["fixes"][0]["artifactChanges"][0]["replacements"][0]["insertedContent"]["text"], "A");

    let of_another: Value = serde_json::from_str(&folder.irc(&["print", "c.tir", "--format", "sarif"]).err).unwrap();
    assert_eq!(of_another["runs"][0]["results"][0], results[1]);
    assert_eq!(
        folder.irc(&["check", "a, b.tir", "--format", "github"]).out,
        "::warning file=a%2C b.tir,line=3,endLine=3,col=5,endColumn=10,title=unused::`spare` is never used%0Ahelp: delete it, or start its name with `_`\n"
    );
}

#[test]
fn python_says_what_a_script_is_built_for() {
    let script = format!("import tvm\nfrom tvm.script import tir as T\n\n{}\n", FILL.replace("spare", "_spare"));
    for (rest, target, status) in [
        ("tvm.build(fill, target=\"cuda\")", "llvm", 1),
        ("tvm.compile(fill, 'llvm')", "cuda", 0),
        ("tvm.build(fill, target=\"cuda\" if gpu else \"llvm\")", "llvm", 0),
        ("sch = tvm.tir.Schedule(fill)\ntvm.build(fill, target=\"cuda\")", "cuda", 0),
        ("print(fill)", "cuda", 1),
    ] {
        let ran = Folder::with(&[("a.py", &(script.clone() + rest))]).irc(&["check", "a.py", "--target", target]);
        assert_eq!(ran.status, status, "{rest}: {ran:?}");
    }
}
