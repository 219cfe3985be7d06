//! Writes the reference pages, and checks that the stored ones are current.

use crate::base::Code;
use crate::check::explanation;
use crate::driver::reference::describe;
use crate::relay::ops::Op;

use crate::base::Sources;
use crate::driver::{Language, Module, Pass};
use crate::tir::builtins::{Builtin, Form, Intrinsic};
use crate::tir::schedule::trace::PRIMITIVES;

fn builtins_page() -> String {
    let rows = |builtins: Vec<Builtin>| -> String {
        let row = |builtin: Builtin| {
            format!("| `{}` | {} |\n", builtin.signature().usage(), builtin.signature().doc.replace('|', "\\|"))
        };
        builtins.into_iter().map(row).collect()
    };
    let head = "| Builtin | Meaning |\n|---|---|\n";
    format!(
        "Arguments in square brackets may be left out. Every data type is a builtin too: `T.int64(1)` is a constant, `T.float32(x)` a cast and `T.int32()` a new variable.\n\n## Statements, buffers and expressions\n\n{head}{}\n## Intrinsics\n\n{head}{}",
        rows(Form::ALL.iter().copied().map(Builtin::Form).collect()),
        rows(Intrinsic::ALL.iter().copied().map(Builtin::Intrinsic).collect()),
    )
}

fn operators_page() -> String {
    let rows: String =
        Op::all().map(|op| format!("| `{}` | {} |\n", op.usage(), op.doc().replace('|', "\\|"))).collect();
    format!(
        "Relay's operators, with their attributes' defaults. [Relay](../relay.md) describes `on_device` and `device_copy`.\n\n| Operator | Meaning |\n|---|---|\n{rows}"
    )
}

fn relax_page() -> String {
    let mut usages =
        Vec::from_iter(crate::relax::ops::Operator::all().iter().map(|own| format!("- `{}`\n", own.usage())));
    usages.sort();
    format!("The operators of [Relax](../relax.md) that irc has. They mean what they do in TVM.\n\n{}", usages.concat())
}

fn primitives_page() -> String {
    let rows: String =
        PRIMITIVES.iter().map(|each| format!("| `{}` | {} |\n", each.signature(), each.summary)).collect();
    format!("What a [trace](../schedules.md) can call on `sch`.\n\n| Method | Meaning |\n|---|---|\n{rows}")
}

#[test]
fn the_reference_pages_are_current() {
    let passes: Vec<_> = Pass::all().map(|pass| format!("## {}\n\n{}", pass.name, describe(pass))).collect();
    let codes: Vec<_> = Code::ALL
        .iter()
        .map(|&code| format!("## {}\n\n{}\n\n{}", code.name(), code.summary(), explanation(code)))
        .collect();
    let pages = [
        ("Builtins", builtins_page()),
        ("Operators", operators_page()),
        ("Passes", passes.join("\n")),
        ("Relax", relax_page()),
        ("Primitives", primitives_page()),
        ("Diagnostics", codes.join("\n")),
    ];
    pages.into_iter().for_each(|(title, body)| assert_current(title, &body));
}

pub fn assert_current(title: &str, body: &str) {
    let path = format!("{}/docs/reference/{}.md", env!("CARGO_MANIFEST_DIR"), title.to_lowercase());
    let text = format!(
        "# {title}\n\n<!-- Generated from the source. To update it: IRC_BLESS=1 cargo test --lib reference -->\n\n{body}"
    );
    if std::env::var_os("IRC_BLESS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    assert!(stored == text, "{path} is stale: run `IRC_BLESS=1 cargo test --lib reference`");
}

#[test]
fn the_examples_in_explanations_do_what_they_say() {
    let mut tried = 0;
    for &code in Code::ALL {
        for (heading, expected) in [("Wrong:\n\n```", Some(code)), ("Right:\n\n```", None)] {
            for example in explanation(code).split(heading).skip(1) {
                let text = example.split_once('\n').unwrap().1.split("```").next().unwrap();
                let file = Sources::default().add("example", text);
                let mut found: Vec<Code> = Module::check(&file, Language::of(&file), &Default::default())
                    .iter()
                    .map(|each| each.code)
                    .collect();
                found.dedup();
                assert_eq!(found, expected.as_slice(), "{text}");
                tried += 1;
            }
        }
    }
    assert!(tried >= 24);
}
