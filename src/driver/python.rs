//! TVMScript in a Python file, which may hold any number of programs.

use super::entry::{Picked, reached};
use super::{Error, Module, Purpose, tir_findings};
use crate::base::text::{listed, nearest};
use crate::base::{Diagnostic, Severity, SourceFile, Span};
use crate::check::Config;
use crate::tir::ir::Name;
use crate::tir::parse::host::{self, Fate, Script, Scripts, is_set_aside};

/// Every problem in the TVMScript.
pub fn check(file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
    let Scripts { all, diagnostics: mut read, .. } = host::read(file, false, None);
    let mut found = Vec::new();
    for script in all {
        let target = match script.fate {
            Fate::Unknown => config.target.clone(),
            Fate::Built(target) => Some(target),
            // Its loops are bound later, so it is not yet a function for any device.
            Fate::Scheduled => None,
        };
        found.extend(tir_findings(&script.module, file, &Config { target, ..config.clone() }));
        read.extend(script.diagnostics);
    }
    config.gather(file, read, found)
}

/// Why no program could be picked.
pub struct NoPick {
    pub message: String,
    pub help: String,
}

/// A script, or one function of it.
struct Choice {
    title: String,
    script: usize,
    member: Option<Span>,
}

fn choose(file: &SourceFile, scripts: &[Script], entry: Option<&str>) -> Result<(usize, Option<Span>), NoPick> {
    let mut choices = Vec::new();
    for (script, Script { title, members, .. }) in scripts.iter().enumerate() {
        choices.push(Choice { title: title.clone(), script, member: None });
        choices.extend(members.iter().filter(|_| entry.is_some()).map(|&name| Choice {
            title: format!("{title}.{}", &file.text[name.range()]),
            script,
            member: Some(name),
        }));
    }
    let exact = choices.iter().find(|choice| Some(&*choice.title) == entry);
    let ending = entry.map(|entry| format!(".{entry}")).unwrap_or_default();
    let fitting: Vec<&Choice> = choices.iter().filter(|choice| choice.title.ends_with(&ending)).collect();
    let takes = |all: &mut dyn Iterator<Item = &Choice>| {
        format!("`--entry` takes {}", listed(all.take(20).map(|choice| &choice.title), "or"))
    };
    let (message, help) = match (exact, &fitting[..], entry) {
        (Some(choice), ..) | (_, &[choice], _) => return Ok((choice.script, choice.member)),
        _ if scripts.is_empty() => {
            ("no TVMScript".to_owned(), "irc looks for `@T.prim_func` and `@I.ir_module`".to_owned())
        }
        (_, [], Some(entry)) => {
            let near = nearest(entry, choices.iter().filter_map(|choice| choice.title.rsplit('.').next()));
            let help =
                near.map_or_else(|| takes(&mut choices.iter()), |near| format!("did you mean `--entry {near}`?"));
            (format!("no TVMScript named `{entry}`"), help)
        }
        (_, _, Some(entry)) => (format!("more than one `{entry}`"), takes(&mut fitting.into_iter())),
        _ => ("more than one program".to_owned(), takes(&mut fitting.into_iter())),
    };
    Err(NoPick { message: format!("`{}` has {message}", file.name), help })
}

impl From<Error> for NoPick {
    fn from(error: Error) -> NoPick {
        let help = if let Error::Usage { help: Some(help), .. } = &error { help.clone() } else { String::new() };
        NoPick { message: error.to_string(), help }
    }
}

/// The program that `entry` names, or else the only one. A module's function comes with those that it calls.
pub fn pick(file: &SourceFile, entry: Option<&str>, purpose: Purpose) -> Result<Picked, NoPick> {
    let Scripts { all: mut scripts, diagnostics, .. } = host::read(file, purpose == Purpose::Transform, None);
    if scripts.is_empty() && !diagnostics.is_empty() {
        return Ok(Picked { module: Module::default(), function: None, diagnostics });
    }
    let (script, member) = choose(file, &scripts, entry)?;
    let Script { mut module, mut diagnostics, name, .. } = scripts.swap_remove(script);
    let function = member.map(|member| Name::from(&file.text[member.range()]));
    if let Some(kept) = function.as_ref().map(|function| reached(&module, [function.clone()])) {
        module.functions.retain(|function| kept.contains(&function.name));
        diagnostics
            .retain(|each| !is_set_aside(each) || each.span == name || kept.contains(&file.text[each.span.range()]));
    }
    let has_others = function.is_none() && !module.functions.is_empty();
    for note in diagnostics.iter_mut().filter(|each| is_set_aside(each)) {
        note.severity = Severity::Error;
        note.help = Some(match has_others {
            true => "`--entry` picks one of the module's other functions".to_owned(),
            false => "irc runs no Python; save what `.script()` gives in a `.tir` file".to_owned(),
        });
    }
    Ok(Picked { module: module.into(), function, diagnostics })
}
