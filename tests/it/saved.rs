//! Files as people save them, and what the commands that rewrite files keep of that.

use crate::support::*;

type Save = fn(&str) -> Vec<u8>;

fn crlf(text: &str) -> String {
    text.replace('\n', "\r\n")
}

fn wide(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{}", crlf(text)).encode_utf16().flat_map(bytes).collect()
}

fn indented(text: &str) -> String {
    text.split_inclusive('\n').map(|line| format!("{}{line}", if line == "\n" { "" } else { "    " })).collect()
}

/// A colour for every word, inside strings too.
fn coloured(text: &str) -> String {
    text.split_inclusive([' ', '\n', '"']).map(|part| format!("\x1b[38;5;28;01m{part}\x1b[39;00m")).collect()
}

/// The ways that `fmt` keeps.
const KEPT: [(&str, Save); 7] = [
    ("crlf", |text| crlf(text).into()),
    ("cr", |text| text.replace('\n', "\r").into()),
    ("mark", |text| format!("\u{FEFF}{text}").into()),
    ("utf16le", |text| wide(text, u16::to_le_bytes)),
    ("utf16be", |text| wide(text, u16::to_be_bytes)),
    ("fence", |text| format!("```python\n{text}```\n").into()),
    ("windows-fence", |text| wide(&format!("````\n{text}````\n"), u16::to_le_bytes)),
];

/// Those that it tidies, and `--fix` keeps.
const TIDIED: [(&str, Save); 3] = [
    ("tabs", |text| text.replace("    ", "\t").into()),
    ("unended", |text| text.trim_end().into()),
    ("indented", |text| indented(text).into()),
];

const OTHERS: [(&str, Save); 3] = [
    ("coloured", |text| coloured(text).into()),
    ("listed", |text| indented(&format!("``` text\n{text}```")).into()),
    ("run-on", |text| format!("```\n{}```", text.trim_end()).into()),
];

fn with_metadata() -> String {
    let folder = Folder::with(&[("a.relay", "def @main(%x: Tensor[(2), int32]) { %x + const([1, 2], int32) }")]);
    let text = folder.irc(&["print", "a.relay"]).out;
    assert_has(&text, "#[metadata]");
    text
}

#[test]
fn every_command_gives_what_it_does_for_the_clean_file() {
    let python = format!("import os\nfrom tvm.script import tir as T\n{}", example("matmul.tir"));
    for (extension, text, pass) in [
        ("tir", example("vector_add.tir"), "AnnotateDeviceRegions"),
        ("py", python, "LowerInitBlock"),
        ("relay", with_metadata(), "FoldConstant"),
    ] {
        let (folder, clean) = (Folder::with(&[]), format!("clean.{extension}"));
        folder.write(&clean, &text);
        let mut names = Vec::new();
        for (way, save) in KEPT.iter().chain(&TIDIED).chain(&OTHERS) {
            names.push(format!("{way}.{}", extension.to_uppercase()));
            folder.write(&names[names.len() - 1], save(&text));
        }
        for command in [
            &["check"][..],
            &["print"],
            &["diff", &clean],
            &["run-pass", "--pass", pass],
            &["lower", "--target", "llvm"],
            &["run", "--random-inputs"],
        ] {
            let result = |name: &str| {
                let ran = folder.irc(&[command, &[name]].concat());
                (ran.status, ran.err, ran.out)
            };
            let expected = result(&clean);
            assert_eq!(expected.0, 0, "{expected:?}");
            names.iter().for_each(|name| assert_eq!(result(name), expected, "{command:?} {name}"));
        }
        // With no extension, the content says what the language is.
        for name in names.iter().filter(|_| extension != "py") {
            std::fs::copy(folder.path(name), folder.path("pasted")).unwrap();
            assert_eq!(folder.irc(&["diff", "pasted", &clean]).status, 0, "{name}");
        }
    }
}

#[test]
fn fmt_keeps_line_endings_encodings_and_fences() {
    let tir = "@T.prim_func\ndef f(n: T.int32):\n    T.evaluate(n + 1)  # é\n";
    for (name, tidy) in [("A.TIR", tir), ("A.Relay", "// é\ndef @f() {\n  %0 = 1 + 1;\n  %0\n}\n")] {
        let (folder, messy) = (Folder::with(&[]), tidy.replace(" + ", "+"));
        let kept = KEPT.map(|(way, save)| (way, save(&messy), save(tidy)));
        let tidied = TIDIED.iter().chain(&OTHERS[..1]).map(|(way, save)| (*way, save(&messy), tidy.into()));
        for (way, before, after) in kept.into_iter().chain(tidied) {
            folder.write(name, before);
            assert_eq!(folder.irc(&["fmt", "."]).status, 0, "{way}");
            assert_eq!(
                std::fs::read(folder.path(name)).unwrap().escape_ascii().to_string(),
                after.escape_ascii().to_string()
            );
        }
    }
}

#[test]
fn fix_keeps_the_style_of_the_file() {
    let aliased: (&str, Save) = ("alias", |text| text.replace("T.", "Tx.").replace("as T", "as Tx").into());
    let folder = Folder::with(&[]);
    for (way, save) in KEPT.iter().chain(&TIDIED).chain(&OTHERS[1..]).chain([&aliased]) {
        folder.write("a.tir", save(&example("conv2d_relu.tir")));
        let ran = folder.irc(&["check", ".", "--fix"]);
        assert_eq!((ran.status, &*ran.err), (0, "1 file checked: 1 fix applied\n"), "{way}");
        assert!(std::fs::read(folder.path("a.tir")).unwrap() == save(&example("conv2d_relu.tir.out")), "{way}");
    }
}

#[test]
fn bless_keeps_the_style_of_the_expected_output() {
    let folder = Folder::with(&[]);
    for (way, save) in &KEPT[..5] {
        folder.write("a.tir", save(&example("matmul.tir")));
        folder.write("a.tir.out", save("stale\n"));
        assert_has(&folder.irc(&["test", ".", "--bless"]).out, "1 blessed");
        assert!(std::fs::read(folder.path("a.tir.out")).unwrap() == save(&example("matmul.tir.out")), "{way}");
        assert_has(&folder.irc(&["test", "."]).out, "1 passed");
    }
}

#[test]
fn characters_from_a_web_page_are_named() {
    let python = format!("from tvm.script import tir as T\n{}", example("matmul.tir"));
    let inline = "def @main(%x: Tensor[(2), int32]) {\n  cast(%x, dtype=\"float32\")\n}";
    for (name, text) in [("a.tir", example("matmul.tir")), ("a.py", python), ("a.relay", inline.to_owned())] {
        for (plain, typeset, wanted) in [
            ("\"float32\"", "“float32”", "curly quote `“` (U+201C)"),
            (", ", ",\u{A0}", "no-break space (U+00A0)"),
            ("\n  ", "\n\u{A0} ", "no-break space (U+00A0)"),
            ("(", "(\u{200B}", "invisible character (U+200B)"),
        ] {
            let ran = Folder::with(&[(name, &text.replace(plain, typeset))]).irc(&["check", name]);
            assert_eq!(ran.status, 1, "{name} {wanted}: {}", ran.err);
            assert_has(ran.err.lines().next().unwrap(), wanted);
        }
    }
    let folder = Folder::with(&[("a.relay", &with_metadata().replace("\"root\"", "“root”"))]);
    assert_has(&folder.irc(&["check", "a.relay"]).err, "curly quote");
}

#[test]
fn what_only_looks_like_a_fence_or_a_colour_is_not_dropped() {
    let head = "@T.prim_func\ndef f(x: T.int32):\n    T.evaluate(x)";
    for text in [format!("{head} ``` x\n"), format!("{head}\n    ``` T.evaluate(1)\n")] {
        assert_has(&Folder::with(&[("a.tir", &text)]).irc(&["check", "a.tir"]).err, "unexpected ```");
    }
    let folder = Folder::with(&[("a.tir", &format!("{head}\n    assert x > 0, '''\x1b[1m\n\x1b[0m'''\n"))]);
    assert_has(&folder.irc(&["print", "a.tir"]).out, "\\x1b[1m");
}

#[cfg(target_os = "linux")]
mod rewriting {
    use super::*;
    use std::os::unix::fs::{PermissionsExt, symlink};

    /// Each command that rewrites a file, with the link to that file, and a folder in which it has work to do.
    fn jobs() -> [(&'static str, &'static str, Folder); 4] {
        let (unbound, long) = (example("conv2d_relu.tir"), "// words\n".repeat(200));
        let relay = format!("{long}def @main() {{ 1+1 }}");
        let jobs = [
            ("fmt a.relay", "a.relay", Folder::with(&[("real", &relay)])),
            ("check --fix a.tir", "a.tir", Folder::with(&[("real", &unbound)])),
            ("test --bless a.tir", "a.tir.out", Folder::with(&[("real", "stale"), ("a.tir", &unbound)])),
            ("print a.tir -o out", "out", Folder::with(&[("real", "stale"), ("a.tir", &unbound)])),
        ];
        jobs.iter().for_each(|(_, link, folder)| symlink("real", folder.path(link)).unwrap());
        jobs
    }

    #[test]
    fn permissions_and_links_are_kept() {
        for (command, link, folder) in jobs() {
            let before = folder.read("real");
            std::fs::set_permissions(folder.path("real"), PermissionsExt::from_mode(0o750)).unwrap();
            assert_eq!(folder.shell(&format!("\"$IRC\" {command}")).status, 0);
            assert!(folder.path(link).is_symlink() && folder.read("real") != before, "{command}");
            assert_eq!(folder.path("real").metadata().unwrap().permissions().mode() & 0o777, 0o750);
        }
        let [.., (command, link, folder)] = jobs();
        std::fs::remove_file(folder.path("real")).unwrap();
        folder.shell(&format!("\"$IRC\" {command}"));
        assert!(folder.path(link).is_symlink() && folder.path("real").is_file());
    }

    #[test]
    fn a_full_disk_or_a_kill_in_the_middle_of_a_write_loses_nothing() {
        for (command, _, folder) in jobs() {
            let (before, listing) = (folder.read("real"), folder.shell("ls -A").out);
            // Past 512 bytes, a write fails if the signal is ignored, and kills the program if it is not.
            let full = folder.shell(&format!("trap '' XFSZ; ulimit -f 1; exec \"$IRC\" {command}"));
            assert_has(&full.err, "cannot write");
            assert_eq!((full.status, &folder.read("real"), folder.shell("ls -A").out), (2, &before, listing));
            let killed = folder.shell(&format!("ulimit -c 0; ulimit -f 1; exec \"$IRC\" {command}"));
            assert_eq!((killed.status, folder.read("real")), (-1, before), "{command}");
        }
        let full = Folder::with(&[("a.tir", &example("matmul.tir"))]).shell("\"$IRC\" fmt - < a.tir > /dev/full");
        assert_eq!(full.status, 2);
        assert_has(&full.err, "no space left");
    }
}
