//! The `irc` program: its flags, its terminal, and one command to a file.

mod bisect;
mod build;
mod check;
mod console;
mod diff;
mod execute;
mod failure;
mod fmt;
mod load;
mod lower;
mod pass_args;
mod pipeline;
mod print;
mod progress;
mod reduce;
mod run;
mod run_pass;
mod schedule;
mod style;
mod test;
mod tune;
mod watcher;

use crate::driver::{devices, reference};
use crate::files::{self, guard};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use console::Console;
use failure::Failure;
pub use failure::{ALLOCATOR, Allocator};
use std::path::PathBuf;
use std::process::ExitCode;
use style::Style;

/// Reads, checks, transforms, prints and runs Apache TVM's TIR, Relax and Relay, without Python.
#[derive(Parser)]
#[command(name = "irc", version, arg_required_else_help = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    style: Style,
}

const EXAMPLES: &str = "Examples:
  irc check kernel.tir --fix
  irc run-pass kernel.tir --pass AnnotateDeviceRegions,SplitHostDevice --print-changed
  irc explain unbound-host-access";

#[derive(Subcommand)]
enum Command {
    /// Apply passes in order, and print the module
    RunPass(run_pass::Args),
    /// Apply the steps of a schedule, and print the module
    Schedule(schedule::Args),
    /// Report every problem in files or folders
    Check(check::Args),
    /// Tidy the layout of files or folders, keeping comments and spellings
    Fmt(fmt::Args),
    /// Print a program as TVM's printer would, or disassemble a saved executable
    Print(print::Args),
    /// Run the whole pipeline, and print the host code and the kernels
    Lower(lower::Args),
    /// List the passes that lower would run, and why
    Pipeline(pipeline::Args),
    /// Generate code: a CPU's, the kernels in OpenCL, CUDA or PTX, or a saved executable
    Build(build::Args),
    /// Run a program or a saved executable on inputs
    Run(run::Args),
    /// Time the schedules that suit each kernel on this machine, and save the fastest for later builds
    Tune(tune::Args),
    /// Name the pass that makes a program fail, or give other values, at one level and not at another; or in TVM's dump
    Bisect(bisect::Args),
    /// Shrink a program while it keeps a diagnostic, a failure or the verdict of your own command
    Reduce(reduce::Args),
    /// List what can run programs on this machine
    Devices,
    /// Compare two programs up to local names, or by their values, and point at the first difference
    Diff(diff::Args),
    /// List the passes, or describe one
    Passes {
        /// The pass to describe
        name: Option<String>,
    },
    /// Explain a diagnostic, a builtin or an operator, or list the diagnostics
    Explain {
        /// A code such as unbound-host-access, or a name such as T.grid or nn.conv2d
        code: Option<String>,
    },
    /// Run snapshot tests
    Test(test::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// Whether the user's program was found to be right.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Good,
    Bad,
}

impl Verdict {
    fn good_if(holds: bool) -> Verdict {
        if holds { Verdict::Good } else { Verdict::Bad }
    }
}

type Outcome = Result<Verdict, Failure>;

impl Command {
    fn run(self, console: &mut Console) -> Outcome {
        match self {
            Command::RunPass(args) => run_pass::run(args, console),
            Command::Schedule(args) => schedule::run(args, console),
            Command::Check(args) => check::run(args, console),
            Command::Fmt(args) => fmt::run(args, console),
            Command::Print(args) => print::run(args, console),
            Command::Lower(args) => lower::run(args, console),
            Command::Pipeline(args) => pipeline::run(args, console),
            Command::Build(args) => build::run(args, console),
            Command::Run(args) => run::run(args, console),
            Command::Tune(args) => tune::run(args, console),
            Command::Bisect(args) => bisect::run(args, console),
            Command::Reduce(args) => reduce::run(args, console),
            Command::Devices => console.result(&devices::listing(), None),
            Command::Diff(args) => diff::run(args, console),
            Command::Passes { name } => console.result(&reference::passes(name.as_deref())?, None),
            Command::Explain { code } => console.result(&reference::explain(code.as_deref())?, None),
            Command::Test(args) => test::run(args, console),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "irc", &mut script);
                console.result(&String::from_utf8_lossy(&script), None)
            }
        }
    }

    /// Runs the command, with a panic reported as a fault.
    fn run_guarded(self, console: &mut Console) -> Outcome {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run(console)));
        match outcome {
            Ok(Err(Failure::Rejected)) => Ok(Verdict::Bad),
            Ok(Ok(_)) if console.has_denied() => Ok(Verdict::Bad),
            Ok(outcome) => outcome,
            Err(panic) => Err(Failure::of_panic(crate::base::text::panic_message(&*panic))),
        }
    }
}

/// The files that `-o`, `--report` and `--junit` name, whichever command they are given to.
fn outputs(matches: &ArgMatches) -> Vec<PathBuf> {
    let named = |flag: &str| matches.subcommand()?.1.try_get_one::<PathBuf>(flag).ok()?.cloned();
    ["output", "report", "junit"].into_iter().filter_map(named).filter(|path| !files::is_stdin(path)).collect()
}

/// Runs `irc` with the arguments of this process.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let Cli { command, style } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let mut console = Console::new(style, None);
    let outcome =
        guard::will_write(outputs(&matches)).map_err(Failure::from).and_then(|()| command.run_guarded(&mut console));
    let outcome = match (outcome, console.nothing_compared.take()) {
        (Ok(Verdict::Good), Some((sources, error))) => Ok(console.report(&sources, &[error])),
        (outcome, _) => outcome,
    };
    console.finish();
    match outcome {
        Ok(Verdict::Good) => ExitCode::SUCCESS,
        Ok(Verdict::Bad) => ExitCode::FAILURE,
        Err(failure) => {
            console.log(&failure.render(console.has_color()));
            ExitCode::from(failure.status())
        }
    }
}

#[test]
fn the_reference_page_of_the_commands_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let section = |own: &mut clap::Command| {
        format!("## irc {}\n\n```text\n{}```\n", own.get_name().to_owned(), own.render_help())
    };
    let sections = Vec::from_iter(cli.get_subcommands_mut().filter(|own| own.get_name() != "help").map(section));
    crate::driver::reference_tests::assert_current("Commands", &sections.join("\n"));
}
