//! `irc passes` and `irc explain`, and the reference pages that say the same.

use crate::base::Code;
use crate::base::text::nearest;
use crate::check::explanation;
use crate::driver::Pass;
use crate::relay::ops::Op;
use crate::relay::parse::FORMS;
use crate::tir::builtins::Builtin;

pub fn passes(name: Option<&str>) -> Result<String, String> {
    if let Some(name) = name {
        let pass = Pass::named(name)?;
        return Ok(format!("{}\n\n{}", pass.name, describe(pass)));
    }
    let width = Pass::all().map(|pass| pass.name.len()).max().unwrap_or(0);
    Ok(Pass::all()
        .map(|pass| format!("{:width$}  {:5}  {}\n", pass.name, pass.language().name(), pass.summary))
        .collect())
}

fn describe(pass: &Pass) -> String {
    let mut text = format!("{} {}", pass.summary, pass.details).trim_end().to_owned();
    text += &format!("\n\n- Language: {}\n- Level: {}\n", pass.language().name(), pass.level);
    text += &format!("- Needs: {}\n", if pass.needs.is_empty() { "nothing" } else { pass.needs });
    text += &format!("- May change float results: {}\n", if pass.changes_floats { "yes" } else { "no" });
    for option in pass.options {
        let default = option.default.map_or("required".to_owned(), |default| format!("default `{default}`"));
        text += &format!("- Option `{}` ({default}; key `{}`): {}\n", option.name, pass.config_key(option), option.doc);
    }
    text
}

pub fn explain(name: Option<&str>) -> Result<String, String> {
    let names = || Code::ALL.iter().map(|code| code.name());
    let Some(name) = name else {
        let width = names().map(str::len).max().unwrap_or(0);
        return Ok(Code::ALL.iter().map(|code| format!("{:width$}  {}\n", code.name(), code.summary())).collect());
    };
    if let Some(builtin) = Builtin::named(name.strip_prefix("T.").unwrap_or(name)) {
        return Ok(format!("{}\n\n{}\n", builtin.signature().usage(), builtin.signature().doc));
    }
    if let Some(op) = Op::named(name) {
        return Ok(format!("{}\n\n{}\n\nFusion pattern: {:?}\n", op.usage(), op.doc(), op.pattern()));
    }
    if let Some(form) = FORMS.iter().find(|form| form.name == name) {
        return Ok(format!("{}\n\n{}\n", form.usage, form.doc));
    }
    match (Code::from_name(name), nearest(name, names())) {
        (Some(code), _) => Ok(format!("{name}: {}\n\n{}", code.summary(), explanation(code))),
        (None, Some(near)) => Err(format!("there is no diagnostic `{name}`; did you mean `{near}`?")),
        (None, None) => Err(format!("there is no diagnostic `{name}`; `irc explain` lists them")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;
    use crate::driver::{Language, Program};
    use crate::tir::builtins::{Form, Intrinsic};
    use clap::CommandFactory;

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

    fn commands_page() -> String {
        let mut cli = super::super::Cli::command();
        cli.build();
        let section = |command: &mut clap::Command| {
            format!("## irc {}\n\n```text\n{}```\n", command.get_name().to_owned(), command.render_help())
        };
        cli.get_subcommands_mut()
            .filter(|command| command.get_name() != "help")
            .map(section)
            .collect::<Vec<_>>()
            .join("\n")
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
            ("Commands", commands_page()),
            ("Operators", operators_page()),
            ("Passes", passes.join("\n")),
            ("Diagnostics", codes.join("\n")),
        ];
        for (title, body) in pages {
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
    }

    #[test]
    fn the_examples_in_explanations_do_what_they_say() {
        let mut tried = 0;
        for &code in Code::ALL {
            for (heading, expected) in [("Wrong:\n\n```", Some(code)), ("Right:\n\n```", None)] {
                for example in explanation(code).split(heading).skip(1) {
                    let text = example.split_once('\n').unwrap().1.split("```").next().unwrap();
                    let file = Sources::default().add("example", text);
                    let mut found: Vec<Code> =
                        Program::check(&file, Language::of(&file), None).iter().map(|each| each.code).collect();
                    found.dedup();
                    assert_eq!(found, expected.as_slice(), "{text}");
                    tried += 1;
                }
            }
        }
        assert!(tried >= 24);
    }
}
