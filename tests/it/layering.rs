use crate::support::{ROOT, files};

/// A module may use those in its own row and in the rows above it.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["runtime"],
    &[
        "tir::ir",
        "tir::builtins",
        "tir::abi",
        "tir::build",
        "tir::context",
        "tir::emit",
        "tir::analysis::effects",
        "tir::visit",
        "tir::rewrite",
        "tir::substitute",
        "tir::jumps",
        "tir::parallel",
        "tir::mod",
    ],
    &["tir::arith", "tir::extents", "tir::dialect", "tir::equal", "tir::print"],
    &["tir::analysis"],
    &["tir::parse", "tir::passes"],
    &["relay::ty", "relay::device", "relay::metadata", "relay::ops", "relay::ir", "relay::mod"],
    &["relay::schedule", "relay::unify", "relay::effects", "relay::infer", "relay::placement", "relay::equal"],
    &["relay::parse", "relay::print", "interp", "codegen"],
    &["relay::passes", "relay::lower"],
    &["check", "fmt"],
    &["driver"],
    &["ide", "executor", "reduce"],
    &["api", "cli", "fuzz", "lib", "main"],
];

fn layer(path: &str) -> Option<usize> {
    let is_in = |module: &&str| {
        path.strip_prefix(module).is_some_and(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    LAYERS.iter().position(|row| row.iter().any(is_in))
}

#[test]
fn imports_run_one_way() {
    let mut imports = 0;
    for file in files("src", &["rs"]) {
        let name = file.strip_prefix(format!("{ROOT}/src")).unwrap().to_str().unwrap().replace(['/', '\\'], "::");
        let own = layer(&name).unwrap_or_else(|| panic!("{name} is in no layer"));
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        for path in code.split("crate::").skip(1) {
            let path = path.split(';').next().unwrap();
            // `a::{b, c}` names `a::b` and `a::c`.
            let (prefix, items) = path
                .split_once('{')
                .filter(|(prefix, _)| prefix.is_empty() || prefix.ends_with("::"))
                .unwrap_or((path, ""));
            for used in items.split(',').filter_map(|item| layer(&format!("{prefix}{}", item.trim()))) {
                assert!(used <= own, "{name} uses crate::{path}, which is above it");
                imports += 1;
            }
        }
        let does_io = ["std::fs", "std::io::std", "println!", "std::process"].iter().any(|call| code.contains(call));
        assert!(!does_io || own == LAYERS.len() - 1, "{name} does input or output");
    }
    assert!(imports > 200);
}
