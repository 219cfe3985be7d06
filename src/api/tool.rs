//! The `irc` command with passes of one's own in it.

use super::{graph, pass};
use crate::driver::{self, Language, custom};
use std::process::ExitCode;

/// Builds a program that has all of irc's commands, in which your passes run by their names as irc's own do.
///
/// ```no_run
/// # struct Mine;
/// # impl irc::pass::Pass for Mine { fn name(&self) -> &str { "Mine" } }
/// fn main() -> std::process::ExitCode {
///     irc::Tool::default().pass(|| Mine).main()
/// }
/// ```
#[derive(Default)]
pub struct Tool {
    passes: Vec<&'static driver::Pass>,
}

impl Tool {
    /// Adds a pass over TIR. Tests run side by side, so `make` gives a new one for each run.
    pub fn pass<P: pass::Pass + 'static>(mut self, make: fn() -> P) -> Tool {
        let (own, work) = (make(), move |module: &mut driver::Module| pass::apply(&mut make(), &mut module.tir));
        self.passes.push(custom::describe(
            own.name(),
            own.summary(),
            own.changes_floats(),
            Language::Tir,
            Box::new(work),
        ));
        self
    }

    /// Adds a pass over graphs.
    pub fn graph_pass<P: graph::Pass + 'static>(mut self, make: fn() -> P) -> Tool {
        let (own, work) = (make(), move |module: &mut driver::Module| graph::apply(&mut make(), module));
        self.passes.push(custom::describe(
            own.name(),
            own.summary(),
            own.changes_floats(),
            Language::Relay,
            Box::new(work),
        ));
        self
    }

    /// Runs the command that this process was given. `reduce` and `bisect` start the same program again.
    pub fn main(self) -> ExitCode {
        match custom::add(self.passes) {
            Ok(()) => crate::cli::main(),
            Err(why) => {
                eprintln!("error: {why}");
                ExitCode::from(2)
            }
        }
    }
}
