//! Runs a tool that the settings file declares, and holds a program that it prints to the values of its input.

use super::process::{self, Ending, MAX_OUTPUT};
use super::snapshot::Capture;
use crate::base::{Diagnostic, SourceFile, Sources, render};
use crate::driver::{Language, Module, Purpose, Validator, entry};
use crate::files::settings::Settings;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

/// The language of the program that a tool has printed, if it has printed one and nothing else.
fn language_of(output: &str) -> Option<Language> {
    let is_preamble = |line: &&str| {
        line.is_empty()
            || line.starts_with("# ")
            || line.starts_with("//")
            || line.starts_with("from ")
            || line.starts_with("import ")
            || line.contains(" = TypeVar(")
    };
    let first = output.lines().map(str::trim).find(|line| !is_preamble(line))?;
    match first.starts_with('@') && (first.contains("prim_func") || first.contains("ir_module")) {
        true => Some(Language::Tir),
        false => ["#[version", "def @"].iter().any(|start| first.starts_with(start)).then_some(Language::Relay),
    }
}

fn shown(found: &[Diagnostic], sources: &Sources) -> String {
    found.iter().filter(|each| each.is_error()).take(5).map(|each| render::human(sources, each, false)).collect()
}

/// Reads the program that a tool has printed, and runs it beside the test's own.
fn judge(
    name: &str,
    [input, output]: [&Arc<SourceFile>; 2],
    args: &[String],
    sources: &Sources,
    capture: &mut Capture,
) -> Result<(), String> {
    let Some(language) = language_of(&output.text) else { return Ok(()) };
    let (mut printed, found) = Module::read(output, language, Purpose::Inspect);
    if found.iter().any(Diagnostic::is_error) {
        return Err(format!("what `{name}` printed does not read back:\n{}", shown(&found, sources)));
    }
    capture.programs.push((name.to_owned(), output.text.clone()));
    let flagged = args.iter().position(|word| word == "--entry").and_then(|at| args.get(at + 1)).map(String::as_str);
    let named = flagged.or_else(|| args.iter().find_map(|word| word.strip_prefix("--entry=")));
    let own = entry::read(input, Language::of(input), Purpose::Transform, named, capture.expected.as_deref());
    let Some(own) = own.ok().filter(|own| !own.diagnostics.iter().any(Diagnostic::is_error)) else {
        capture
            .warnings
            .push(format!("irc cannot read the test's own program, so the values of `{name}` were not compared"));
        return Ok(());
    };
    entry::name_like(&mut printed, &own.module);
    printed.tir.functions.iter_mut().for_each(crate::tir::jumps::remove);
    let mut notes = Vec::new();
    let outcome = Validator::new(&own.module, None, &mut notes).compare(name, &[], &printed, &mut notes);
    outcome.map_err(|what| format!("`{name}` {what}\n{}", shown(&notes, sources)))?;
    capture.warnings.extend(notes.iter().map(|note| note.message.clone()));
    Ok(())
}

/// `words` are the tool's name and its arguments. The error says why the test fails.
pub fn run(
    words: &[String],
    path: &Path,
    test: &SourceFile,
    settings: &Settings,
    capture: &mut Capture,
) -> Result<(), String> {
    let (name, declared) = (&words[0], &settings.tools[&words[0]]);
    let program = Path::new(&declared[0]);
    let mut command =
        Command::new(if program.components().count() > 1 { settings.root.join(program) } else { program.into() });
    let file = std::path::absolute(path).map_err(|why| format!("{why}\n"))?;
    command.args(&declared[1..]).arg(file).args(&words[1..]).current_dir(&settings.root);
    let ran = process::run(command, settings.timeout).map_err(|why| format!("{why}\n"))?;
    let how = match ran.ending {
        Ending::Status(0) => {
            let mut sources = Sources::default();
            let (input, output) = (sources.add(&*test.name, &*test.text), sources.add(format!("<{name}>"), ran.out));
            capture.output += &output.text;
            return judge(name, [&input, &output], &words[1..], &sources, capture);
        }
        Ending::Status(status) => format!("failed with the status {status}"),
        Ending::Killed(how) => format!("crashed ({how})"),
        Ending::TimedOut => {
            format!("was ended after {} s, which `timeout` under `[test]` sets", settings.timeout.as_secs())
        }
        Ending::WroteTooMuch => format!("was ended after it wrote {} MiB", MAX_OUTPUT >> 20),
    };
    let last = Vec::from_iter(ran.out.lines().chain(ran.err.lines()).rev().take(30).map(crate::base::text::printable));
    Err(last.iter().rev().fold(format!("`{name}` {how}\n"), |all, line| all + line + "\n"))
}
