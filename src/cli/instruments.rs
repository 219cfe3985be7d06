//! The flags of every command that runs passes: what to show, dump and time.

use super::console::MAX_SHOWN;
use super::tensors::Inputs;
use super::watcher::Watcher;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::{Code, Diagnostic, Sources, Span, Target, render};
use crate::driver::table::INSERT_CHECKS;
use crate::driver::{
    Cut, Fault, Input, Invocation, Language, Pass, Program, Request, Runner, Settings, Stop, Supplied, Validation,
};
use crate::relay::ir::{Kind, Node};
use crate::relay::passes::bind_params;
use crate::relay::ty::Type;
use std::path::PathBuf;
use std::time::Duration;

/// The flags that choose the passes of a pipeline.
#[derive(clap::Args)]
#[command(next_help_heading = "Passes")]
pub struct Selection {
    /// The optimisation level. A pass named with --pass runs at any level
    #[arg(short = 'O', long = "opt-level", value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=4))]
    level: u8,
    /// Set an option for every run of a pass, such as tir.SplitHostDevice.keep_target=True
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// Run this pass of a pipeline whatever its level
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    require_pass: Vec<String>,
    /// Leave this pass out
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    disable_pass: Vec<String>,
    /// Do not check accesses, divisors and sizes in native code. A mistake can then crash or give wrong values
    #[arg(long)]
    unchecked: bool,
}

/// A [`Selection`], with every name checked.
pub struct Choices {
    pub level: u8,
    settings: Settings,
    pub required: Vec<&'static str>,
    disabled: Vec<&'static str>,
    pub cut: Option<Cut>,
}

fn names(written: &[String]) -> Result<Vec<&'static str>, String> {
    written.iter().map(|name| Ok(Pass::named(name)?.name)).collect()
}

impl Selection {
    pub fn checked(&self) -> Result<Choices, Failure> {
        let mut settings = Settings::at_level(self.level);
        self.config.iter().try_for_each(|setting| settings.add(setting))?;
        let (required, mut disabled) = (names(&self.require_pass)?, names(&self.disable_pass)?);
        disabled.extend(self.unchecked.then_some(INSERT_CHECKS.name));
        if let Some(name) = required.iter().find(|name| disabled.contains(name)) {
            return Err(Failure::usage(format!("{name} is both required and disabled")));
        }
        Ok(Choices { level: self.level, settings, required, disabled, cut: None })
    }
}

impl Choices {
    /// Whether native code checks what is not proved.
    pub fn has_checks(&self) -> bool {
        !self.disabled.contains(&INSERT_CHECKS.name)
    }

    pub fn disable_checks(&mut self) {
        self.disabled.push(INSERT_CHECKS.name);
    }

    /// The request for a program in `language`, with `@main` as its entry, that is not for a back end.
    pub fn request<'r>(&'r self, language: Language, target: Option<&'r Target>) -> Request<'r> {
        let Choices { level, settings, required, disabled, cut } = self;
        let (is_for_back_end, entry, kept_ops) = (false, "main", &[][..]);
        Request {
            language,
            target,
            level: *level,
            required,
            disabled,
            settings,
            is_for_back_end,
            entry,
            kept_ops,
            cut: *cut,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Passes")]
pub struct PassArgs {
    #[command(flatten)]
    selection: Selection,
    /// Bind Relay parameters to the tensors in this file, as constants, before any pass runs
    #[arg(long, value_name = "FILE")]
    pub(super) params: Vec<PathBuf>,
    /// Print the module to standard error before this pass
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    print_before: Vec<String>,
    /// Print the module to standard error after this pass
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    print_after: Vec<String>,
    /// Print the module to standard error after every pass
    #[arg(long)]
    pub(super) print_after_all: bool,
    /// Print to standard error a diff of what each pass changed
    #[arg(long)]
    pub(super) print_changed: bool,
    /// Write the input and each pass's result to numbered files in this folder
    #[arg(long, value_name = "DIR")]
    pub(super) dump_dir: Option<PathBuf>,
    /// Write a web page with each pass, its time and its diff
    #[arg(long, value_name = "FILE.html")]
    pub(super) report: Option<PathBuf>,
    /// Print to standard error how long each pass took
    #[arg(long)]
    time_passes: bool,
    /// Run the module on made-up inputs, and on any that are given, around each pass, and name the first that changes a result
    #[arg(long)]
    pub(super) validate: bool,
    /// Do not verify the module after each pass
    #[arg(long)]
    no_verify: bool,
}

/// [`PassArgs`], with every name checked.
pub struct Plan<'a> {
    pub(super) args: &'a PassArgs,
    pub choices: Choices,
    pub(super) print_before: Vec<&'static str>,
    pub(super) print_after: Vec<&'static str>,
    /// A pass whose diff is shown, and how many times it runs before that in its pipeline.
    pub suspect: Option<(&'static str, usize)>,
    pub supplied: Option<Supplied>,
    /// Whether `--report` and `--dump-dir` are written. Of a command's several runs, only one writes them.
    pub saves: bool,
}

impl PassArgs {
    pub fn plan(&self) -> Result<Plan<'_>, Failure> {
        Ok(Plan {
            args: self,
            choices: self.selection.checked()?,
            print_before: names(&self.print_before)?,
            print_after: names(&self.print_after)?,
            suspect: None,
            supplied: None,
            saves: true,
        })
    }
}

impl Plan<'_> {
    pub fn report(&self) -> Option<&PathBuf> {
        self.args.report.as_ref().filter(|_| self.saves)
    }

    pub fn dump_dir(&self) -> Option<&PathBuf> {
        self.args.dump_dir.as_ref().filter(|_| self.saves)
    }

    /// The passes that `--pass` flags name. With `are_all`, no pipeline follows them.
    pub fn named(&self, passes: &[String], are_all: bool, console: &mut Console) -> Result<Vec<Invocation>, Failure> {
        let mut invocations = Vec::new();
        for text in passes {
            invocations.extend(Invocation::parse_list(text, &self.choices.settings)?);
        }
        let is_missing = |name: &&&str| are_all && invocations.iter().all(|named| named.pass.name != **name);
        for name in self.choices.required.iter().filter(is_missing) {
            console.remark(&format!(
                "note: only the passes that are named run here, so add `--pass {name}` to run that one"
            ));
        }
        invocations.retain(|named| !self.choices.disabled.contains(&named.pass.name));

        Ok(invocations)
    }

    /// Binds `--params` in the function `entry`.
    fn bind_params(
        &self,
        program: &mut Program,
        entry: Option<&str>,
        console: &mut Console,
    ) -> Result<Vec<Diagnostic>, Failure> {
        let Program::Relay(module) = program else { return Err(Failure::usage("`--params` is for Relay programs")) };
        let mut inputs = Inputs::from_files(&self.args.params, console)?;
        let name = super::run_relay::entry(module, entry)?.name.clone();
        inputs.rename_for(&Input::all(program, &name));
        let Program::Relay(module) = program else { return Ok(Vec::new()) };
        let Some(def) = module.defs.iter_mut().find(|def| def.name == name) else { return Ok(Vec::new()) };
        let (mut values, mut names, mut problems) = (rustc_hash::FxHashMap::default(), Vec::new(), Vec::new());
        for &param in def.function().map_or(&[][..], |function| &function.params) {
            let Node { kind: Kind::Var { name, .. }, ty: Type::Tensor(ty), span } = &def.graph[param] else { continue };
            names.push(name.to_string());
            match inputs.take(name, ty, *span) {
                Ok(tensor) => values.extend(tensor.map(|tensor| (param, tensor))),
                Err(error) => problems.push(error),
            }
        }
        // A checkpoint often holds more than the model uses.
        let unused = inputs.leftovers(&format!("@{name}"), &names, def.span);
        problems.extend(unused.map(|error| if values.is_empty() { error } else { error.into_warning() }));
        problems.extend(bind_params::run(def, &values).err());
        problems.extend(program.settle(true));
        Ok(problems)
    }

    /// Binds `--params`, if any are given.
    pub fn bind(
        &self,
        program: &mut Program,
        entry: Option<&str>,
        sources: &Sources,
        console: &mut Console,
    ) -> Outcome {
        if self.args.params.is_empty() {
            return Ok(Verdict::Good);
        }
        let problems = self.bind_params(program, entry, console)?;
        Ok(console.report(sources, &problems))
    }

    pub fn run(
        &self,
        program: &mut Program,
        entry: Option<&str>,
        invocations: &[Invocation],
        sources: &Sources,
        console: &mut Console,
    ) -> Outcome {
        if self.bind(program, entry, sources, console)? == Verdict::Bad {
            return Ok(Verdict::Bad);
        }
        Ok(Verdict::good_if(self.watch(sources, console, |runner| runner.run(program, invocations))?.is_some()))
    }

    /// Lends `work` a runner with the instruments that were asked for. It gives nothing if it has reported an error.
    pub fn watch<T>(
        &self,
        sources: &Sources,
        console: &mut Console,
        work: impl FnOnce(&mut Runner) -> Result<T, Stop>,
    ) -> Result<Option<T>, Failure> {
        if let Some(folder) = self.dump_dir().filter(|_| !console.is_test()) {
            std::fs::create_dir_all(folder).map_err(|error| Failure::io("create", folder, &error))?;
        }
        let validation = match (self.args.validate, &console.capture) {
            (true, _) => Validation::On,
            (_, Some(capture)) if !capture.is_trial => Validation::IfRunnable,
            _ => Validation::Off,
        };
        let mut diagnostics = Vec::new();
        let mut watcher = Watcher::new(self, console);
        let verify = !self.args.no_verify;
        let outcome = work(&mut Runner { verify, validation, observer: &mut watcher, diagnostics: &mut diagnostics });
        let Watcher { times, failure, report, has_validated, .. } = watcher;
        if self.args.validate && outcome.is_ok() && !has_validated {
            let help = match times.is_empty() {
                true => "no pass runs here: add `--pass`, or a `--target` that is compiled",
                false => "the warnings say why; without `--validate` the passes run unchecked",
            };
            let error = Diagnostic::error(Code::Unsupported, Span::NONE, "nothing was validated").help(help);
            console.nothing_compared = Some((sources.clone(), error));
        }
        if self.args.time_passes {
            let total = [("total", times.iter().map(|(_, took)| *took).sum())];
            let line = |(name, took): &(&str, Duration)| format!("{:>10.3} ms  {name}\n", took.as_secs_f64() * 1e3);
            console.log(&times.iter().chain(&total).map(line).collect::<String>());
        }
        let verdict = console.report(sources, &diagnostics);
        if let Some((path, report)) = self.report().zip(report) {
            let mut problems: String =
                diagnostics.iter().take(MAX_SHOWN).map(|found| render::human(sources, found, false)).collect();
            if let Err(Stop::Fault(Fault { pass, what })) = &outcome {
                problems += &format!("the pass {pass} {what}");
            }
            console.save(path, report.page(sources.first().map_or("", |file| &file.name), &problems).as_bytes())?;
        }
        match (outcome, failure) {
            (Err(Stop::Fault(Fault { pass, what })), _) => Err(Failure::fault(format!("the pass {pass} {what}"))),
            (Err(Stop::Usage(message)), _) => Err(message.into()),
            (_, Some(failure)) => Err(failure),
            (outcome, None) => Ok(outcome.ok().filter(|_| verdict == Verdict::Good)),
        }
    }
}
