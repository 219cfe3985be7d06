//! `irc passes` and `irc explain`, and the reference pages that say the same.

use super::Pass;
use crate::base::Code;
use crate::base::text::nearest;
use crate::check::explanation;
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

pub fn describe(pass: &Pass) -> String {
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
