//! Failures of the tool, as opposed to problems in the user's program.

use crate::base::Code;
use crate::base::text::printable;
use crate::driver;
pub use crate::runtime::allocator::Allocator;
use miette::{GraphicalReportHandler, GraphicalTheme, MietteDiagnostic};
use std::io::Write;

/// The most lines that a failure has, such as one with a compiler's log.
const MAX_LINES: usize = 200;

const NO_MEMORY: &str = "there is not enough memory to go on";

/// It ends the program with a message and status 2 if memory runs out.
pub const ALLOCATOR: Allocator = Allocator {
    exhausted: || {
        // Threads that fail later wait here.
        let mut out = std::io::stderr().lock();
        _ = writeln!(out, "error[{}]: {NO_MEMORY}", Code::LimitExceeded.name());
        std::process::exit(2)
    },
};

pub enum Failure {
    /// Bad usage, or something missing from the machine.
    Usage(Box<MietteDiagnostic>),
    /// A fault in irc, or in a pass that was added to it.
    Fault(Box<MietteDiagnostic>),
    /// Whoever was reading the output has gone, which is not an error.
    ClosedPipe,
    /// The program is at fault, and its diagnostics have been shown.
    Rejected,
    /// Another process did the command, has said all there is to say, and ended with this status.
    Relayed(u8),
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Failure {
        Failure::Usage(Box::new(MietteDiagnostic::new(message)))
    }

    pub fn fault(message: impl Into<String>) -> Failure {
        let help = "this is a fault in irc, not in your program; please report it with the input and the command";
        let report = MietteDiagnostic::new(message);
        Failure::Fault(Box::new(if driver::custom::is_blamed(&report.message) {
            report
        } else {
            report.with_help(help)
        }))
    }

    /// A limit that is not about any place in the program.
    pub fn limit(message: impl Into<String>) -> Failure {
        let code = format!("error[{}]", Code::LimitExceeded.name());
        Failure::Usage(Box::new(MietteDiagnostic::new(message).with_code(code)))
    }

    pub fn of_panic(message: &str) -> Failure {
        // Stacks do not come from the allocator, and stacker and rayon panic if they get none.
        match ["failed to allocate stack", "ThreadPoolBuildError"].iter().any(|sign| message.contains(sign)) {
            true => Failure::limit(NO_MEMORY),
            false => Failure::fault(format!("irc failed: {message}")),
        }
    }

    pub fn with_help(mut self, help: impl Into<String>) -> Failure {
        if let Failure::Usage(report) = &mut self {
            report.help = Some(help.into());
        }
        self
    }

    pub fn status(&self) -> u8 {
        match self {
            Failure::Usage(_) => 2,
            Failure::Fault(_) => 70,
            Failure::Rejected => 1,
            Failure::ClosedPipe => 0,
            Failure::Relayed(status) => *status,
        }
    }

    pub fn render(&self, color: bool) -> String {
        let (Failure::Usage(report) | Failure::Fault(report)) = self else { return String::new() };
        let clipped = |text: &str| {
            let lines = text.lines().take(MAX_LINES).map(printable);
            lines.chain(text.lines().nth(MAX_LINES).map(|_| "…".to_owned())).collect::<Vec<_>>().join("\n")
        };
        let (message, help) = (clipped(&report.message), report.help.as_deref().map(clipped));
        let report = MietteDiagnostic { message, help, ..(**report).clone() };
        let theme = if color { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let mut text = String::new();
        match GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).render_report(&mut text, &report) {
            Ok(()) => text,
            Err(_) => format!("{}\n", report.message),
        }
    }
}

impl From<driver::Error> for Failure {
    fn from(error: driver::Error) -> Failure {
        match error {
            driver::Error::Rejected => Failure::Rejected,
            driver::Error::Refused(reason) => Failure::usage(&*reason.message),
            driver::Error::Usage { message, help } => {
                Failure::Usage(Box::new(MietteDiagnostic { help, ..MietteDiagnostic::new(message) }))
            }
            driver::Error::Limit(message) => Failure::limit(message),
            driver::Error::Fault(message) => Failure::fault(message),
        }
    }
}

/// A message about what the user asked for.
impl From<String> for Failure {
    fn from(message: String) -> Failure {
        Failure::usage(message)
    }
}
