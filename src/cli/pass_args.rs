//! The flags of every command that runs passes.

use super::load::Loaded;
use super::{Console, Failure};
use crate::base::text::nearest;
use crate::base::{Sources, Target};
use crate::driver::{Choices, Invocation, Job, Module, OwnKernels, Pass, Settings, Tuning};
use crate::files;
use crate::relay::ir::Kind;
use crate::relay::ops::{self, Op};
use crate::relay::placement::Placing;
use crate::tir::schedule::trace::PRIMITIVES;
use std::path::PathBuf;

/// The flags that choose the passes of a pipeline.
#[derive(clap::Args, PartialEq)]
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

pub fn names(written: &[String]) -> Result<Vec<&'static str>, String> {
    written.iter().map(|name| Ok(Pass::named(name)?.name)).collect()
}

/// As [`names`], but a primitive of a schedule may be among them.
pub fn shown_names(written: &[String]) -> Result<Vec<&'static str>, String> {
    let step = |name: &String| PRIMITIVES.iter().map(|primitive| primitive.name).find(|known| known == name);
    written.iter().map(|name| step(name).map_or_else(|| Ok(Pass::named(name)?.name), Ok)).collect()
}

impl Selection {
    pub fn checked(&self) -> Result<Choices, Failure> {
        let mut settings = Settings::at_level(self.level);
        self.config.iter().try_for_each(|setting| settings.add(setting))?;
        let (required, disabled) = (names(&self.require_pass)?, names(&self.disable_pass)?);
        let mut choices = Choices { level: self.level, settings, required, disabled, cut: None };
        if self.unchecked {
            choices.disable_checks();
        }
        match choices.required.iter().find(|name| choices.disabled.contains(name)) {
            Some(name) => Err(Failure::usage(format!("{name} is both required and disabled"))),
            None => Ok(choices),
        }
    }
}

#[derive(clap::Args, PartialEq)]
#[command(next_help_heading = "Passes")]
pub struct PassArgs {
    #[command(flatten)]
    selection: Selection,
    /// Apply the schedule in this file before any pass runs
    #[arg(long, value_name = "FILE.py")]
    pub trace: Option<PathBuf>,
    /// Schedule the plain blocks of a TIR program for the target, by irc's own rules, before any pass runs
    #[arg(long, conflicts_with = "trace")]
    pub auto: bool,
    /// The file of records that `irc tune` writes. Without it, the one beside the program that ends in .tuning
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// Bind Relay parameters to the tensors in this file, as constants, before any pass runs
    #[arg(long, value_name = "FILE")]
    pub params: Vec<PathBuf>,
    /// Print the module to standard error before this pass
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    pub print_before: Vec<String>,
    /// Print the module to standard error after this pass
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    pub print_after: Vec<String>,
    /// Print the module to standard error after every pass
    #[arg(long)]
    pub print_after_all: bool,
    /// Print to standard error a diff of what each pass changed
    #[arg(long)]
    pub print_changed: bool,
    /// Write the input and each pass's result to numbered files in this folder
    #[arg(long, value_name = "DIR")]
    pub dump_dir: Option<PathBuf>,
    /// Write a web page with each pass, its time and its diff
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Print to standard error how long each pass took
    #[arg(long)]
    pub time_passes: bool,
    /// Run the module on made-up inputs, and on any that are given, around each pass, and name the first that changes a result
    #[arg(long)]
    pub validate: bool,
    /// Do not verify the module after each pass
    #[arg(long)]
    pub no_verify: bool,
}

/// How far a command takes a program. Tuning records are read only if irc's rules will schedule some of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Transform,
    Lower,
    Tune,
}

impl PassArgs {
    /// It also checks the names of the passes to print.
    pub fn choices(&self) -> Result<Choices, Failure> {
        shown_names(&self.print_before).and(shown_names(&self.print_after))?;
        self.selection.checked()
    }

    /// What a command has when none of these flags is given.
    pub fn none() -> PassArgs {
        let bare = <PassArgs as clap::Args>::augment_args(clap::Command::new("irc"));
        clap::FromArgMatches::from_arg_matches(&bare.get_matches_from(["irc"])).expect("no flag is required")
    }

    /// Whether anything is shown or saved for each pass.
    pub fn shows_passes(&self) -> bool {
        (self.print_after_all || self.print_changed || self.time_passes)
            || (self.dump_dir.is_some() || self.report.is_some())
            || !(self.print_before.is_empty() && self.print_after.is_empty())
    }

    /// Whether any flag is given that is about compiling.
    pub fn is_given(&self) -> bool {
        *self != PassArgs::none()
    }

    /// The passes that `--pass` flags name. With `are_all`, no pipeline follows them.
    pub fn named(
        &self,
        passes: &[String],
        choices: &Choices,
        are_all: bool,
        console: &mut Console,
    ) -> Result<Vec<Invocation>, Failure> {
        let mut invocations = Vec::new();
        for text in passes {
            invocations.extend(Invocation::parse_list(text, &choices.settings)?);
        }
        let is_missing = |name: &&&str| are_all && invocations.iter().all(|named| named.pass.name != **name);
        for name in choices.required.iter().filter(is_missing) {
            console.remark(&format!(
                "note: only the passes that are named run here, so add `--pass {name}` to run that one"
            ));
        }
        invocations.retain(|named| !choices.disabled.contains(&named.pass.name));
        Ok(invocations)
    }

    /// Where the tuning records of a program are, unless it is not a file.
    pub fn records_path(&self, loaded: &Loaded) -> Option<PathBuf> {
        self.records.clone().or_else(|| Some(loaded.path.as_ref()?.with_extension("tuning")))
    }

    /// The job for a program that has been read, with the schedule of `--trace` and the tensors of `--params`.
    pub fn job(
        &self,
        loaded: &Loaded,
        (choices, work): (Choices, Work),
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Job, Failure> {
        if let Some(path) = self.records.as_ref().filter(|path| work != Work::Tune && !console.resolve(path).exists()) {
            return Err(
                Failure::usage(format!("there is no file `{}`", path.display())).with_help("`irc tune` writes it")
            );
        }
        let trace = self.trace.as_ref().map(|path| files::read(&console.resolve(path), sources)).transpose()?;
        console.require(sources, trace.as_ref().map_or(&[], |input| input.refusal.as_slice()))?;
        let params = (!self.params.is_empty()).then(|| console.tensors(&self.params)).transpose()?;
        let has_graph = loaded.module.has_graph() || loaded.module.relax.is_some();
        let needs_records = self.auto || work == Work::Tune || work == Work::Lower && has_graph;
        let path = self.records_path(loaded).filter(|_| needs_records).map(|path| console.resolve(&path));
        let records =
            path.filter(|path| path.exists()).map(|path| files::read_records(&path)).transpose()?.unwrap_or_default();
        Ok(Job {
            tuning: Tuning::new(records).into(),
            entry: loaded.entry.clone(),
            trace: trace.map(|input| input.file),
            is_auto: self.auto,
            params,
            config: loaded.config.clone(),
            ..Job::new(loaded.file.clone(), choices)
        })
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Relay")]
pub struct NetworkArgs {
    /// Use your own TIR for an operator wherever its shapes fit and its results agree, as in nn.conv2d=my_conv.tir
    #[arg(long = "impl", value_name = "OP=FILE", value_parser = implementation)]
    implementations: Vec<(Op, PathBuf)>,
    /// Keep the program's devices apart, and run one kind on another target, as in cuda=opencl
    #[arg(long, value_name = "DEVICE=TARGET", value_parser = Placing::mapping)]
    map_device: Vec<(i32, Target)>,
}

fn implementation(text: &str) -> Result<(Op, PathBuf), String> {
    let (name, path) = text.split_once('=').ok_or("write an operator and a file, as in `nn.conv2d=my_conv.tir`")?;
    let unknown = || match nearest(name, Op::all().map(|op| op.name())) {
        Some(near) => format!("there is no operator `{name}`; did you mean `{near}`?"),
        None => format!("there is no operator `{name}`"),
    };
    Ok((Op::named(name).ok_or_else(|| ops::missing(name).unwrap_or_else(unknown))?, path.into()))
}

impl NetworkArgs {
    pub fn is_given(&self) -> bool {
        !self.implementations.is_empty() || self.maps_devices()
    }

    pub fn maps_devices(&self) -> bool {
        !self.map_device.is_empty()
    }

    /// The job, with the devices mapped and the user's kernels read.
    pub fn added_to(
        &self,
        job: Job,
        module: &Module,
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<Job, Failure> {
        if self.is_given() && !module.has_graph() {
            return Err(Failure::usage("`--impl` and `--map-device` are for Relay programs"));
        }
        let (mut own, mut problems) = (OwnKernels::default(), Vec::new());
        for (op, path) in &self.implementations {
            let input = files::read(&console.resolve(path), sources)?;
            let found = own.add(*op, input.file)?;
            problems.extend(input.refusal.map_or(found, |refusal| vec![refusal]));
            let mut nodes = module.defs.iter().flat_map(|def| def.graph.nodes());
            if !nodes.any(|node| matches!(node.kind, Kind::Op { op: called, .. } if called == *op)) {
                console.remark(&format!(
                    "note: the program has no `{}`, so `{}` may go unused",
                    op.name(),
                    path.display()
                ));
            }
        }
        console.require(sources, &problems)?;
        Ok(Job { own_kernels: own.into(), map: self.map_device.clone(), ..job })
    }
}
