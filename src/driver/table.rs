//! What is known about every pass. The runner, `irc passes` and the reference page all read these rows.

use super::request::Options;
use super::{Language, rows};
use crate::base::Diagnostic;
use crate::relay;
use crate::tir::ir::{Function, Module};

pub struct Pass {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The least `-O` at which a pipeline runs it.
    pub level: u8,
    pub summary: &'static str,
    /// More than the summary says. It may be empty.
    pub details: &'static str,
    pub options: &'static [PassOption],
    /// What must be true of its input. It may be empty.
    pub needs: &'static str,
    pub changes_floats: bool,
    pub(super) run: Run,
}

pub struct PassOption {
    pub name: &'static str,
    pub kind: OptionKind,
    /// As it would be written. An option with none is required.
    pub default: Option<&'static str>,
    pub doc: &'static str,
}

#[derive(Clone, Copy)]
pub enum OptionKind {
    Bool,
    /// A whole number that is not negative.
    Count,
    /// An optimisation level, or -1 for that of the command.
    Level,
    /// One of these words.
    Choice(&'static [&'static str]),
    Target,
    Targets,
    Strings,
    /// A list of words for each of some names.
    Table,
}

#[derive(Clone, Copy)]
pub(super) enum Run {
    Module(fn(&mut Module, &Options, &mut Vec<Diagnostic>)),
    Function(fn(&mut Function, &Options, &mut Vec<Diagnostic>)),
    Relay(fn(&mut relay::ir::Module, &Options, &mut Vec<Diagnostic>)),
}

/// A pass at level 0 with no options, which needs nothing and changes no result.
pub(super) const fn pass(name: &'static str, summary: &'static str, run: Run) -> Pass {
    Pass { name, aliases: &[], level: 0, summary, details: "", options: &[], needs: "", changes_floats: false, run }
}

impl Pass {
    pub fn all() -> impl Iterator<Item = &'static Pass> {
        rows::GROUPS.iter().copied().flatten()
    }

    /// Whether `names` has this pass, or the one that it is a half of.
    pub fn is_among(&self, names: &[&str]) -> bool {
        let whole = ["Forward", "Backward"].iter().find_map(|half| self.name.strip_prefix(half));
        names.iter().any(|&name| name == self.name || Some(name) == whole)
    }

    pub fn language(&self) -> Language {
        if let Run::Relay(_) = self.run { Language::Relay } else { Language::Tir }
    }
}
