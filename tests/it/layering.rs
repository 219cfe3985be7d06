//! Holds the source to its layers: imports run one way, and no two folders import each other.

use crate::support::{ROOT, files};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};

/// A part may use the parts in the rows above its own. It may use another in its own row, unless that makes a cycle.
///
/// A module belongs to the longest part whose path starts its own.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["runtime", "script"],
    &[
        "tir::ir",
        "tir::builtins",
        "tir::abi",
        "tir::build",
        "tir::context",
        "tir::emit",
        "tir::effects",
        "tir::visit",
        "tir::rewrite",
        "tir::substitute",
        "tir::jumps",
        "tir::library",
        "tir::parallel",
        "tir::vocabulary",
    ],
    &["tir::arith", "tir::conditions", "tir::extents", "tir::dialect", "tir::equal", "tir::print"],
    &["tir::analysis"],
    &["tir::parse", "tir::passes", "tir::raise"],
    &["tir::size"],
    &["tir::stage"],
    &["tir::rules"],
    &["tir::schedule"],
    &["relay::ty", "relay::device", "relay::metadata", "relay::ops", "relay::written", "relay::ir"],
    &[
        "relay::kernels",
        "relay::schedule",
        "relay::unify",
        "relay::effects",
        "relay::infer",
        "relay::placement",
        "relay::equal",
    ],
    &["relay::parse", "relay::print", "relay::passes", "relay::lower"],
    &["relax"],
    &["interp", "codegen"],
    &["vm"],
    &["check", "fmt"],
    &["driver"],
    &["ide", "reduce"],
    &["files", "harness"],
    &["api", "cli", "fuzz", "main"],
];

/// What only the last two rows may name, since it reads or writes files or the terminal.
const INPUT_AND_OUTPUT: &[&str] =
    &["std::fs", "std::io::stdin", "std::io::stdout", "std::io::stderr", "std::process", "println", "eprintln"];

/// A path that a module names, from the root of its crate.
struct Import {
    from: String,
    to: String,
}

/// What the code outside of unit tests holds.
#[derive(Default)]
struct Survey {
    imports: Vec<Import>,
    /// The modules that are compiled only for unit tests, which may use any layer.
    test_modules: Vec<String>,
}

fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

impl Survey {
    /// Reads `tokens`, which stand in `module`. The arguments and bodies of macros are read like any other code.
    fn read(&mut self, module: &[String], tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        loop {
            rest = match rest {
                [] => return,
                [hash, attribute, item @ ..] if is_punct(hash, '#') && attribute.to_string() == "[cfg (test)]" => {
                    self.skip_test_item(module, item)
                }
                [TokenTree::Ident(keyword), name, TokenTree::Group(body), after @ ..] if keyword == "mod" => {
                    self.read(&[module, &[name.to_string()]].concat(), body.stream());
                    after
                }
                // The `super` of `pub(super)` imports nothing.
                [TokenTree::Ident(keyword), TokenTree::Group(_), after @ ..] if keyword == "pub" => after,
                [TokenTree::Group(group), after @ ..] => {
                    self.read(module, group.stream());
                    after
                }
                [TokenTree::Ident(start), ..] => match &*start.to_string() {
                    "crate" | "std" | "println" | "eprintln" => self.path(module, Vec::new(), rest),
                    "self" | "super" => self.path(module, module.to_vec(), rest),
                    _ => &rest[1..],
                },
                [_, after @ ..] => after,
            };
        }
    }

    /// Passes over the one item that `#[cfg(test)]` marks, and gives the tokens after it.
    fn skip_test_item<'t>(&mut self, module: &[String], tokens: &'t [TokenTree]) -> &'t [TokenTree] {
        let is_last = |token: &TokenTree| match token {
            TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
            _ => is_punct(token, ';'),
        };
        let (item, after) = tokens.split_at(tokens.iter().position(is_last).map_or(tokens.len(), |last| last + 1));
        if let [.., keyword, name, _] = item
            && keyword.to_string() == "mod"
        {
            self.test_modules.push([module, &[name.to_string()]].concat().join("::"));
        }
        after
    }

    /// Notes each path in the `use` tree or plain path that starts `tokens`, and gives the tokens after it.
    fn path<'t>(&mut self, module: &[String], mut path: Vec<String>, mut tokens: &'t [TokenTree]) -> &'t [TokenTree] {
        loop {
            match tokens.first() {
                Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                    let items: Vec<TokenTree> = group.stream().into_iter().collect();
                    for item in items.split(|token| is_punct(token, ',')).filter(|item| !item.is_empty()) {
                        self.path(module, path.clone(), item);
                    }
                    return &tokens[1..];
                }
                Some(TokenTree::Ident(segment)) if segment == "super" => _ = path.pop(),
                Some(TokenTree::Ident(segment)) if segment == "crate" || segment == "self" => {}
                Some(TokenTree::Ident(segment)) => path.push(segment.to_string()),
                _ => break,
            }
            tokens = &tokens[1..];
            match tokens {
                [first, second, after @ ..] if is_punct(first, ':') && is_punct(second, ':') => tokens = after,
                _ => break,
            }
        }
        self.imports.push(Import { from: module.join("::"), to: path.join("::") });
        tokens
    }
}

/// The part of `layers` that `path` belongs to, and its row.
fn part_of<'l>(layers: &[&[&'l str]], path: &str) -> Option<(&'l str, usize)> {
    let parts = layers.iter().enumerate().flat_map(|(row, parts)| parts.iter().map(move |&part| (part, row)));
    parts.filter(|(part, _)| is_within(path, part)).max_by_key(|(part, _)| part.len())
}

/// The two modules with one parent that hold `a` and `b`. There are none if one of `a` and `b` holds the other.
fn siblings(a: &str, b: &str) -> Option<(String, String)> {
    let (a, b): (Vec<&str>, Vec<&str>) = (a.split("::").collect(), b.split("::").collect());
    let last = a.iter().zip(&b).position(|(a, b)| a != b)?;
    Some((a[..=last].join("::"), b[..=last].join("::")))
}

/// What is wrong with the imports of `sources`, each of which is a path under `src` and its text.
fn violations(layers: &[&[&str]], sources: &[(String, String)]) -> BTreeSet<String> {
    let (mut survey, mut folders) = (Survey::default(), BTreeSet::new());
    for (file, text) in sources {
        let mut module: Vec<String> = file.trim_end_matches(".rs").split(['/', '\\']).map(str::to_owned).collect();
        folders.extend((1..module.len()).map(|depth| module[..depth].join("::")));
        module.pop_if(|name| name == "mod" || name == "lib");
        survey.read(&module, text.parse().unwrap());
    }
    let is_unit = |module: &str| folders.contains(module) || layers.iter().any(|row| row.contains(&module));
    let mut found = BTreeSet::new();
    // Each edge between two siblings is kept with one import that makes it.
    let mut edges: BTreeMap<(String, String), &Import> = BTreeMap::new();
    for import @ Import { from, to } in &survey.imports {
        if survey.test_modules.iter().any(|module| is_within(from, module)) {
            continue;
        }
        let Some((_, own_row)) = part_of(layers, from) else {
            found.insert(format!("{from} is in no layer"));
            continue;
        };
        if own_row + 2 < layers.len() && INPUT_AND_OUTPUT.iter().any(|name| is_within(to, name)) {
            found.insert(format!("{from} uses {to}, which does input or output"));
        }
        let Some((_, used_row)) = part_of(layers, to) else { continue };
        if used_row > own_row {
            found.insert(format!("{from} uses {to}, which is in a later layer"));
        }
        if let Some(edge) = siblings(from, to).filter(|(a, b)| is_unit(a) && is_unit(b)) {
            edges.entry(edge).or_insert(import);
        }
    }
    for ((a, b), Import { from, to }) in &edges {
        let mut reached = vec![b];
        for next in 0.. {
            let Some(&current) = reached.get(next) else { break };
            let new = edges.keys().filter(|(start, end)| start == current && !reached.contains(&end));
            reached.extend(new.map(|(_, end)| end).collect::<Vec<_>>());
        }
        if reached.contains(&a) {
            found.insert(format!("{a} and {b} import each other: {from} uses {to}"));
        }
    }
    found
}

#[test]
fn imports_run_one_way() {
    let source = |file: std::path::PathBuf| {
        let name = file.strip_prefix(format!("{ROOT}/src")).unwrap().to_str().unwrap().to_owned();
        (name, std::fs::read_to_string(&file).unwrap())
    };
    let sources: Vec<_> = files("src", &["rs"]).into_iter().map(source).collect();
    assert!(sources.len() > 200);
    let found = Vec::from_iter(violations(LAYERS, &sources));
    assert!(found.is_empty(), "{}", found.join("\n"));
}

fn made_up(sources: &[(&str, &str)]) -> Vec<String> {
    let sources: Vec<_> = sources.iter().map(|&(file, text)| (file.to_owned(), text.to_owned())).collect();
    Vec::from_iter(violations(&[&["a", "b", "c"], &["io"], &["top"]], &sources))
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let back = ("b/mod.rs", "use crate::a::A;");
    for import in [
        "use crate::b::B;",
        "use super::super::b::B;",
        "use crate::{c::{self, C}, {b::{B as Other}}};",
        "fn f() { g(|| vec![crate::b::B]) }",
        "mod inner { use super::super::super::b::B; }",
        "#[cfg(test)] mod tests; #[cfg(test)] fn helper() {} use crate::b::B;",
    ] {
        let expected = ["a and b import each other", "b and a import each other"];
        let found = made_up(&[("a/x.rs", import), back]);
        assert_eq!(Vec::from_iter(found.iter().map(|line| line.split(": ").next().unwrap())), expected, "{import}");
        assert!(made_up(&[("a/x.rs", import)]).is_empty(), "{import}");
    }
}

#[test]
fn a_longer_cycle_and_one_between_inner_folders_are_found() {
    let ring = [("a/mod.rs", "use crate::b;"), ("b/mod.rs", "use crate::c;"), ("c/mod.rs", "use crate::a;")];
    assert_eq!(made_up(&ring).len(), 3);
    let found = made_up(&[("a/x/mod.rs", "use super::y::Y;"), ("a/y/z.rs", "use crate::a::x::*;")]);
    assert_eq!(found[0], "a::x and a::y import each other: a::x uses a::y::Y");
}

#[test]
fn a_later_layer_and_files_are_out_of_bounds_except_to_unit_tests() {
    let code = "use crate::top::T; use std::{fs, mem};";
    let expected = ["a uses std::fs, which does input or output", "a uses top::T, which is in a later layer"];
    assert_eq!(made_up(&[("a/mod.rs", code)]), expected);
    assert_eq!(made_up(&[("stray.rs", "use crate::a;")]), ["stray is in no layer"]);
    assert!(made_up(&[("a/mod.rs", "#[cfg(test)] mod tests; // crate::top"), ("a/tests.rs", code)]).is_empty());
}
