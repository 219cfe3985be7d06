//! Why the driver could not do what it was asked.

use crate::runtime::device;

#[derive(Debug)]
pub enum Error {
    /// The program is at fault, and there is an error among the diagnostics.
    Rejected,
    /// The program cannot run, for a reason that is not yet among the diagnostics.
    Refused(crate::base::Diagnostic),
    /// What was asked for makes no sense, or this machine lacks something that it needs.
    Usage { message: String, help: Option<String> },
    /// A limit that is not about any place in the program.
    Limit(String),
    /// A fault in irc itself.
    Fault(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn usage(message: impl Into<String>) -> Error {
        Error::Usage { message: message.into(), help: None }
    }

    /// `what` is the end of a sentence that starts with the pass's name.
    pub fn in_pass(pass: &str, what: &str) -> Error {
        Error::Fault(Error::blame(pass, what))
    }

    pub(super) fn blame(pass: &str, what: &str) -> String {
        format!("the pass {pass} {what}")
    }

    pub fn with_help(mut self, text: impl Into<String>) -> Error {
        if let Error::Usage { help, .. } = &mut self {
            *help = Some(text.into());
        }
        self
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Error::Rejected => write!(f, "the program has an error"),
            Error::Refused(reason) => write!(f, "{}", reason.message),
            Error::Usage { message, .. } | Error::Limit(message) => write!(f, "{message}"),
            Error::Fault(what) => write!(f, "a fault in irc: {what}"),
        }
    }
}

/// A message about what was asked for.
impl From<String> for Error {
    fn from(message: String) -> Error {
        Error::usage(message)
    }
}

impl From<device::Error> for Error {
    fn from(error: device::Error) -> Error {
        if let device::Error::Fault(what) = error { Error::Fault(what) } else { Error::usage(error.to_string()) }
    }
}
