//! `irc check`.

use super::console::Style;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::diagnostic::apply_safe_fixes;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Severity, Sources, Target};
use crate::check::Config;
use crate::driver::Module;
use crate::driver::traced::{Heading, Traced};
use crate::files::{self, Encoding, guard};
use crate::tir::parse::host::{has_scripts, is_set_aside};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The target of the functions that name none, such as cuda
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// Count only the barriers that are in the program, and assume none for shared memory
    #[arg(long)]
    as_written: bool,
    /// Leave out what the settings exclude, even a file that is named here
    #[arg(long)]
    force_exclude: bool,
    /// Apply the fixes that are safe. With standard input, the result goes to standard output
    #[arg(long)]
    fix: bool,
    /// Write the diagnostics here
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

/// A fix can still uncover another, such as for a loop that is handed a pointer to a temporary.
const MAX_FIX_ROUNDS: usize = 100;

struct Checked {
    sources: Sources,
    diagnostics: Vec<Diagnostic>,
    fixes: usize,
    /// Whether it has any TVMScript or Relay. A Python file need not.
    has_program: bool,
    /// The text with the fixes applied, and how it was encoded.
    text: Option<(String, Encoding)>,
}

fn check_file(path: &Path, config: &Config, args: &Args, style: Style) -> Result<Checked, Failure> {
    let (target, as_written) = (args.target.clone().or(config.target.clone()), args.as_written || config.as_written);
    let config = Config { target, as_written, ..config.clone() };
    let mut sources = Sources::default();
    style.apply_to(&mut sources);
    let input = files::read(path, &mut sources)?;
    if let Some(refusal) = input.refusal {
        // Python has other encodings, so nothing need be wrong with the file.
        let refusal = match input.file.is_python && !files::is_stdin(path) {
            true => Diagnostic::error(Code::Unsupported, refusal.span, &*refusal.message).into_note(),
            false => refusal,
        };
        return Ok(Checked {
            sources,
            diagnostics: vec![refusal],
            fixes: 0,
            has_program: !input.file.is_python,
            text: None,
        });
    }
    if let Some(heading) = Heading::of(&input.file) {
        let program = files::read_program(&path.parent().unwrap_or(Path::new("")).join(heading.path), &mut sources);
        let diagnostics = Traced::new(input.file.clone(), &heading, program).diagnostics();
        let text = args.fix.then(|| (input.file.text.clone(), input.encoding));
        return Ok(Checked { sources, diagnostics, fixes: 0, has_program: true, text });
    }
    let (language, mut file, mut fixes) = (style.language(&input), input.file, 0);
    let mut diagnostics = Module::check(&file, language, &config);
    for _ in 0..if args.fix { MAX_FIX_ROUNDS } else { 0 } {
        let (text, applied @ 1..) = apply_safe_fixes(&file.text, &diagnostics) else { break };
        let mut new_sources = Sources::default();
        style.apply_to(&mut new_sources);
        let new_file = new_sources.add(&*file.name, text);
        let remaining = Module::check(&new_file, language, &config);
        let others = |all: &[Diagnostic]| {
            all.iter().filter(|each| each.is_error() && each.code != Code::UnboundHostAccess).count()
        };
        if others(&remaining) > others(&diagnostics) {
            return Err(Failure::fault(format!(
                "a fix would have broken `{}`, so the file was left as it is",
                file.name
            )));
        }
        (sources, file, diagnostics, fixes) = (new_sources, new_file, remaining, fixes + applied);
    }
    // A folder's texts are not all kept in memory.
    let sources = if diagnostics.is_empty() { Sources::default() } else { sources };
    let has_program = !file.is_python || has_scripts(&file.text);
    Ok(Checked {
        sources,
        diagnostics,
        fixes,
        has_program,
        text: args.fix.then(|| (file.text.clone(), input.encoding)),
    })
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let paths = console.programs(&args.paths, true, args.force_exclude)?;
    // No file is fixed before all are known not to be the output.
    paths.iter().try_for_each(|(path, _)| guard::reads(path))?;
    let results = console.for_each("checking", &paths, |path, own| check_file(path, &own.config, &args, console.style));

    let (mut report, mut failures) = (String::new(), Vec::new());
    let (mut errors, mut warnings, mut notes, mut fixes, mut printed_text) = (0, 0, 0, 0, false);
    let (mut set_aside, mut plain) = (0, 0);
    for ((path, _), result) in paths.iter().zip(results) {
        let saved = result.and_then(|checked| {
            match &checked.text {
                Some((text, _)) if files::is_stdin(path) || console.capture.is_some() => {
                    printed_text = true;
                    console.result(text, None)?;
                }
                Some((text, encoding)) if checked.fixes > 0 => files::replace(path, &encoding.encode(text))?,
                _ => {}
            }
            Ok(checked)
        });
        let Ok(checked) = saved.map_err(|failure| failures.push(failure)) else { continue };
        report.push_str(&console.render(&checked.sources, &checked.diagnostics));
        for diagnostic in &checked.diagnostics {
            match diagnostic.severity {
                Severity::Error => errors += 1,
                Severity::Warning => warnings += 1,
                Severity::Note => notes += 1,
            }
        }
        fixes += checked.fixes;
        plain += usize::from(!checked.has_program);
        set_aside += checked.diagnostics.iter().filter(|each| checked.has_program && is_set_aside(each)).count();
    }
    report += &console.document();
    if args.output.is_some() || console.style.format.is_for_tools() && !printed_text {
        console.result(&report, args.output.as_deref())?;
    } else {
        console.log(&report);
    }
    console.finish();
    let counts = [
        (errors, count(errors, "error")),
        (warnings, count(warnings, "warning")),
        (notes, count(notes, "note")),
        (fixes, count(fixes, "fix") + " applied"),
    ];
    let left_out =
        [(set_aside, count(set_aside, "definition")), (plain, count(plain, "Python file") + " with no TVMScript")];
    let joined = |title: &str, counts: &[(usize, String)]| {
        let texts: Vec<&str> = counts.iter().filter(|(number, _)| *number > 0).map(|(_, text)| &**text).collect();
        if texts.is_empty() { String::new() } else { format!("{title}{}", texts.join(", ")) }
    };
    let (found, checked) = (joined(": ", &counts), paths.len() - failures.len() - plain);
    if !found.is_empty() || checked == 0 && plain > 0 {
        console.remark(&format!("{} checked{found}{}", count(checked, "file"), joined(". Not checked: ", &left_out)));
    }
    console.conclude(Verdict::good_if(errors == 0), failures)
}
