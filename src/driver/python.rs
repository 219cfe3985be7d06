//! TVMScript in a Python file, which may hold any number of programs.

use super::entry::{Picked, reached};
use super::{Error, Module, Purpose, tir_findings};
use crate::base::text::{listed, nearest};
use crate::base::{Code, Diagnostic, Severity, SourceFile, Span};
use crate::check::Config;
use crate::relax::read::Relax;
use crate::script::Fate;
use crate::tir::ir::Name;
use crate::tir::parse::host::{self, Instance, Program, Script, Scripts, is_set_aside};
use rustc_hash::FxHashSet;

/// How many functions of TVMScript were read whole, in part and not at all.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tally([usize; 3]);

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.0.iter_mut().zip(other.0).for_each(|(own, more)| *own += more);
    }

    pub fn is_empty(self) -> bool {
        self == Tally::default()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [nothing, part, whole] = self.0;
        write!(out, "Functions in Python: {whole} read whole, {part} in part, {nothing} not at all")
    }
}

/// Such as `n = 4 and dtype = "int8"`.
fn values(instance: &Instance) -> String {
    let each = Vec::from_iter(instance.values.iter().take(6).map(|(name, value)| format!("{name} = {value}")));
    listed(&each, "and").replace('`', "")
}

/// What is wrong with one instance of a script: what reading it found, and what the checks do.
fn problems(script: &Script, instance: &Instance, file: &SourceFile, config: &Config) -> [Vec<Diagnostic>; 2] {
    let Program { module, diagnostics, open, .. } = &instance.program;
    let target = match &script.fate {
        Fate::Unknown => config.target.clone(),
        Fate::Built(target) => Some(target.clone()),
        // Its loops are bound later, so it is not yet a function for any device.
        Fate::Scheduled => None,
    };
    let mut found = tir_findings(module, file, &Config { target, has_stand_ins: !open.is_empty(), ..config.clone() });
    // A fix that is worked out for some values need not suit the others.
    let is_template = script.instances.len() > 1 || !open.is_empty() || !file.project.defines.is_empty();
    found.iter_mut().flat_map(|each| &mut each.fixes).for_each(|fix| fix.safe &= !is_template);
    // Only the instance that got furthest says what it could not read.
    let is_kept =
        |each: &&Diagnostic| !is_set_aside(each) || instance.program.extent(each.span) == script.extent(each.span);
    [diagnostics.iter().filter(is_kept).cloned().collect(), found]
}

/// Every problem in the TVMScript. One that only some values show names the first of them.
pub fn check(file: &SourceFile, config: &Config) -> (Vec<Diagnostic>, Tally) {
    let Scripts { all, diagnostics, .. } = host::read(file, false, &Relax, None);
    let (mut lists, mut tally) = ([diagnostics, Vec::new()], Tally::default());
    for script in &all {
        script.functions.iter().for_each(|&function| tally.0[script.extent(function) as usize] += 1);
        let mut instances = Vec::from_iter(&script.instances);
        instances.sort_by_key(|instance| instance.origin.is_some());
        let mut seen = FxHashSet::default();
        for instance in instances {
            let mut own = Vec::new();
            for (list, found) in lists.iter_mut().zip(problems(script, instance, file, config)) {
                for mut each in found {
                    let key = (each.code, each.span, each.severity);
                    if seen.contains(&key) {
                        continue;
                    }
                    if let Some((span, words)) =
                        instance.origin.filter(|_| !is_set_aside(&each) && !instance.values.is_empty())
                    {
                        each.message += &format!(", with {}", values(instance));
                        each = each.label(span, words);
                    }
                    own.push(key);
                    list.push(each);
                }
            }
            seen.extend(own);
        }
    }
    let [read, mut found] = lists;
    // What is a warning for all the values may be an error for some.
    let errors = FxHashSet::from_iter(found.iter().filter(|each| each.is_error()).map(|each| (each.code, each.span)));
    found.retain(|each| each.is_error() || !errors.contains(&(each.code, each.span)));
    (config.gather(file, read, found), tally)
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

/// The program of the instances that have all their values, if they have just one. Without any, it is the general one.
fn only_program(mut instances: Vec<Instance>, title: &str) -> Result<Program, NoPick> {
    let is_exact = |instance: &Instance| {
        instance.program.open.is_empty() && !instance.program.diagnostics.iter().any(is_set_aside)
    };
    instances.sort_by_key(|instance| (!is_exact(instance), instance.origin.is_some()));
    let module = |own: &Instance| Module::of_script(own.program.module.clone(), own.program.guests.clone(), false);
    let first = module(&instances[0]);
    let differs = |other: &&Instance| is_exact(other) && first.difference(&module(other)).is_some();
    if let Some(other) = instances[1..].iter().find(differs) {
        return Err(NoPick {
            message: format!("`{title}` is made with more than one set of values"),
            help: format!(
                "choose with `--define NAME=VALUE`: one has {}, and another {}",
                values(&instances[0]),
                values(other)
            ),
        });
    }
    Ok(instances.swap_remove(0).program)
}

/// The program that `entry` names, or else the only one. A module's function comes with those that it calls.
pub fn pick(file: &SourceFile, entry: Option<&str>, purpose: Purpose) -> Result<Picked, NoPick> {
    let Scripts { all: mut scripts, diagnostics, .. } = host::read(file, purpose == Purpose::Transform, &Relax, None);
    if scripts.is_empty() && !diagnostics.is_empty() {
        return Ok(Picked { module: Module::default(), function: None, diagnostics });
    }
    let (script, member) = choose(file, &scripts, entry)?;
    let script = scripts.swap_remove(script);
    let function = member.map(|member| Name::from(&file.text[member.range()]));
    let programs = script.instances.into_iter().map(|mut instance| {
        let Program { module, guests, diagnostics, open } = &mut instance.program;
        if let Some(kept) =
            function.as_ref().filter(|_| guests.is_none()).map(|function| reached(module, [function.clone()]))
        {
            let is_kept = |name: Span| name == script.name || kept.contains(&file.text[name.range()]);
            module.functions.retain(|function| kept.contains(&function.name));
            diagnostics.retain(|each| !is_set_aside(each) || is_kept(each.span));
            open.retain(|(name, _)| is_kept(*name));
        }
        instance
    });
    let Program { module, guests, mut diagnostics, open } = only_program(programs.collect(), &script.title)?;
    let has_others = function.is_none() && module.functions.iter().any(|own| module.is_whole(own));
    for note in diagnostics.iter_mut().filter(|each| is_set_aside(each)) {
        note.severity = Severity::Error;
        note.help = Some(match has_others {
            true => "`--entry` picks one of the module's other functions".to_owned(),
            false => "irc runs no Python; give values with `--define`, or save what `.script()` gives in a `.tir` file"
                .to_owned(),
        });
    }
    for (name, cause) in
        open.into_iter().filter(|(name, _)| diagnostics.iter().all(|each| each.span != *name)).collect::<Vec<_>>()
    {
        let error = Diagnostic::error(
            Code::Unsupported,
            name,
            format!("`{}` is a template: {cause}", &file.text[name.range()]),
        );
        diagnostics.push(error.help("give the name a value with `--define NAME=VALUE`"));
    }
    let is_to_run = purpose != Purpose::Check && !diagnostics.iter().any(Diagnostic::is_error);
    let mut module = Module::of_script(module, guests, is_to_run);
    if let (Some(function), Some(_)) = (&function, &module.relax) {
        super::entry::keep(&mut module, vec![function.clone()]);
    }
    Ok(Picked { module, function, diagnostics })
}
