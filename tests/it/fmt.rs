use crate::generate;
use crate::random::Random;
use crate::support::*;
use irc::Program;
use irc_grammar::{Range, python, relay};
use std::path::Path;

const MESSY: &str = "@T.prim_func\ndef f( n:T.int32 ):\n\tT.evaluate(n+1) # one\n";
const TIDY: &str = "@T.prim_func\ndef f(n: T.int32):\n    T.evaluate(n + 1)  # one\n";

fn relay_tokens(text: &str) -> impl Iterator<Item = (relay::Token, Range)> {
    relay::tokens(text, Range::new(0, text.len() as u32))
}

fn comments<'t>(name: &str, text: &'t str) -> Vec<&'t str> {
    let ranges: Vec<Range> = if name.ends_with(".tir") {
        python::tokens(text).filter(|(token, _)| *token == python::Token::Comment).map(|(_, range)| range).collect()
    } else {
        relay_tokens(text).filter(|(token, _)| *token == relay::Token::Comment).map(|(_, range)| range).collect()
    };
    ranges.into_iter().map(|range| range.of(text).trim_end()).collect()
}

/// The same program with other spaces, and with other lines and more comments if it `breaks`.
fn respaced_tir(text: &str, breaks: bool, random: &mut Random) -> String {
    use python::Token::*;
    let unit = random.pick(&[" ", "  ", "\t"]);
    let (mut out, mut depth, mut previous) = (String::new(), 0, Newline);
    for (token, range) in python::tokens(text) {
        match token {
            _ if previous == Newline => out += &unit.repeat(python::indent_at(text, range.start) as usize),
            _ if previous == Comment => {}
            Newline if breaks => out += random.pick(&["", " ", "\n\n\n\n", "# end", "\n  # own line"]),
            _ if breaks && depth > 0 => out += random.pick(&[" ", " ", "\t", "\n", "\n\n\n ", "# in\n", "\\\n"]),
            _ if breaks => out += random.pick(&[" ", " ", " ", "  ", "\t", " \\\n"]),
            _ => out += random.pick(&[" ", "  ", "\t"]),
        }
        depth += i32::from(matches!(token, LParen | LBracket | LBrace));
        depth -= i32::from(matches!(token, RParen | RBracket | RBrace));
        out += range.of(text);
        previous = token;
    }
    out
}

fn respaced_relay(text: &str, breaks: bool, random: &mut Random) -> String {
    let (mut out, mut end) = (String::new(), 0);
    for (token, range) in relay_tokens(text) {
        out += &text[end..range.start as usize];
        // A `ty=` comment means something only directly after its expression.
        out += match breaks && token != relay::Token::Comment {
            true => random.pick(&["", "", "", "", " ", "\t", "\n", "\n\n\n\n", " // end\n", " /* in */"]),
            false => random.pick(&["", " ", "\t"]),
        };
        out += range.of(text);
        end = range.end as usize;
    }
    out + &text[end..]
}

/// Named programs with no syntax errors.
fn programs() -> Vec<(String, String)> {
    let paths = ["examples", "tests/snapshots"].into_iter().flat_map(|folder| files(folder, &["tir", "relay"]));
    let mut all = Vec::new();
    for (index, path) in paths.enumerate() {
        let (name, text) = (format!("{index}-{}", path.file_name().unwrap().display()), std::fs::read_to_string(&path));
        let text = text.unwrap();
        let errors = if name.ends_with(".tir") { python::parse(&text).1 } else { relay::parse(&text).1 };
        all.extend(errors.is_empty().then_some((name, text)));
    }
    let mut random = Random(19);
    for index in 0..60 {
        let choices: Vec<u16> = (0..index * 10).map(|_| random.below(1 << 16) as u16).collect();
        all.push((format!("generated-{index}.tir"), generate::program(&choices)));
    }
    all
}

#[test]
fn formatting_is_idempotent_and_keeps_comments_and_meaning() {
    let (mut cases, mut random) = (Vec::new(), Random(5));
    for (name, text) in programs() {
        let respaced = if name.ends_with(".tir") { respaced_tir } else { respaced_relay };
        for round in 1..4 {
            cases.push((format!("{round}-{name}"), respaced(&text, round > 1, &mut random), text.clone()));
        }
        cases.push((format!("0-{name}"), text.clone(), text));
    }
    let folder = Folder::with(&cases.iter().map(|(name, text, _)| (&**name, &**text)).collect::<Vec<_>>());
    for args in [&["fmt", "."][..], &["fmt", ".", "--check"]] {
        let ran = folder.irc(args);
        assert_eq!((ran.status, &*ran.out), (0, ""), "{}", ran.err);
    }
    let mut compared = 0;
    for (name, text, original) in &cases {
        let formatted = folder.read(name);
        assert_eq!(comments(name, &formatted), comments(name, text), "{name}");
        match (Program::parse(name, original), Program::parse(name, &formatted)) {
            (Ok(before), Ok(after)) => {
                assert!(before.is_equivalent(&after), "{name}:\n{formatted}");
                compared += 1;
            }
            (before, after) => assert_eq!(before.is_ok(), after.is_ok(), "{name}:\n{formatted}"),
        }
    }
    assert!(compared * 4 > cases.len() * 3, "only {compared} of {} were compared", cases.len());
}

#[test]
fn printed_programs_are_already_formatted() {
    let print = |(name, text): (String, String)| Some((Program::parse(&name, &text).ok()?.to_string(), name));
    let printed: Vec<_> = programs().into_iter().filter_map(print).collect();
    let folder = Folder::with(&printed.iter().map(|(text, name)| (&**name, &**text)).collect::<Vec<_>>());
    let ran = folder.irc(&["fmt", ".", "--check"]);
    assert_eq!((ran.status, &*ran.out), (0, ""), "{}", ran.err);
}

#[test]
fn check_shows_a_diff_and_writes_nothing() {
    let folder = Folder::with(&[("messy.tir", MESSY), ("tidy.tir", TIDY)]);
    let ran = folder.irc(&["fmt", "messy.tir", "tidy.tir", "--check"]);
    assert_eq!((ran.status, &*ran.err, &*folder.read("messy.tir")), (1, "1 file would change\n", MESSY));
    assert_has(&ran.out, "--- messy.tir\n+++ messy.tir\n@@");
    assert_has(&ran.out, "\n+def f(n: T.int32):\n");
    assert!(!ran.out.contains("tidy.tir"));
}

#[test]
fn standard_input_goes_to_standard_output() {
    for (input, output) in [(MESSY, TIDY), (TIDY, TIDY), ("def @f(){1}", "def @f() { 1 }\n"), (" \n\n", "")] {
        let ran = irc_in(Path::new(ROOT), &["fmt", "-"], input);
        assert_eq!((ran.status, &*ran.out, &*ran.err), (0, output, ""));
    }
}

#[cfg(unix)]
#[test]
fn permissions_are_kept_and_a_tidy_file_is_not_rewritten() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let folder = Folder::with(&[("messy.tir", MESSY), ("tidy.tir", TIDY)]);
    std::fs::set_permissions(folder.path("messy.tir"), PermissionsExt::from_mode(0o750)).unwrap();
    let metadata = |name| std::fs::metadata(folder.path(name)).unwrap();
    let inode = metadata("tidy.tir").ino();
    assert_eq!(folder.irc(&["fmt", "."]).err, "1 file formatted\n");
    assert_eq!((metadata("messy.tir").mode() & 0o777, metadata("tidy.tir").ino()), (0o750, inode));
}

#[test]
fn a_syntax_error_spares_its_file_and_a_name_error_does_not() {
    let broken = MESSY.replace("n+1", "n+");
    let folder = Folder::with(&[("a.tir", &broken), ("b.tir", &MESSY.replace("n+1", "m+1"))]);
    let ran = folder.irc(&["fmt", "."]);
    assert_eq!((ran.status, folder.read("a.tir"), folder.read("b.tir")), (1, broken, TIDY.replace("n + 1", "m + 1")));
    assert_has(&ran.err, "error[syntax-error]");
}

#[test]
fn a_python_file_is_refused() {
    let folder = Folder::with(&[("f.py", MESSY)]);
    let ran = folder.irc(&["fmt", "f.py"]);
    assert_eq!((ran.status, &*folder.read("f.py")), (2, MESSY));
    assert_has(&ran.err, "`f.py` is a Python file");
}

#[test]
fn deep_nesting_keeps_the_output_in_proportion() {
    let nest = |open: &str, close: &str| format!("{}1{}", open.repeat(9_000), close.repeat(9_000));
    let folder = Folder::with(&[("a.tir", &nest("(\n", "\n)")), ("b.relay", &nest("{1;", "}"))]);
    assert_eq!(folder.irc(&["fmt", "."]).status, 0);
    for name in ["a.tir", "b.relay"] {
        assert!(folder.read(name).lines().all(|line| line.len() < 500), "{name}");
    }
    assert_eq!(folder.irc(&["fmt", ".", "--check"]).status, 0);
}
