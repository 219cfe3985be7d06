//! The checks of `irc check` that go beyond whether a program is well formed.

mod barrier;
mod bind_loops;
mod blocks;
mod bound_lines;
mod config;
mod device_conflict;
mod division;
mod empty_window;
mod explain;
mod float_function;
mod gpu_limit;
mod misspelling;
mod out_of_bounds;
mod probe;
mod race_fix;
mod reached;
mod tensor_cores;
mod unused;
mod witness;
mod written_bounds;
mod written_input;

pub use config::{Config, Scope};
pub use explain::explanation;
pub use probe::traffic;

use crate::base::{Code, Diagnostic, Dialect, SourceFile, Target};
use crate::tir::analysis::device::{place, threads};
use crate::tir::analysis::unbound;
use crate::tir::ir::{Function, Module};
use crate::tir::{jumps, parallel};
use std::borrow::Cow;
use std::sync::LazyLock;

/// What a function that binds threads and has no target is taken to be for.
static SOME_GPU: LazyLock<Option<Target>> = LazyLock::new(|| Target::parse("cuda").ok());

/// Checks a module as it was read from `file`.
pub fn tir(written: &Module, file: &SourceFile, config: &Config) -> Vec<Diagnostic> {
    let mut module = Cow::Borrowed(written);
    if module.dialect == Dialect::Tirx {
        module.to_mut().functions.iter_mut().for_each(jumps::remove);
    }
    let callees = probe::Callees::of(&module);
    let functions = Vec::from_iter(place(&module, config.target.as_ref()).zip(&written.functions));
    let each = parallel::map(functions, parallel::is_worthwhile(module.functions.iter()), |(mut placed, written)| {
        let (function, mut found) = (placed.function, Vec::new());
        let is_whole = module.is_whole(function);
        let wants_advice = config.scope == Scope::Everything && is_whole;
        gpu_limit::check(&placed, &mut found);
        reached::check(function, wants_advice, &mut found);
        if is_whole && config.scope != Scope::Interpreting {
            add_probed(function, &callees, file, config, &mut found);
        }
        if wants_advice {
            found.extend(unused::check(written).into_iter().chain(misspelling::check(function, file)));
        }
        let is_guessed =
            wants_advice && placed.target.is_none() && function.body.contains(&mut |stmt| threads(stmt).is_some());
        if is_guessed {
            placed.target = SOME_GPU.as_ref();
        }
        (found, unbound::find(&placed), placed, is_guessed)
    });
    let (mut diagnostics, mut binder) = (Vec::new(), bind_loops::Binder::new(file));
    for (found, nests, placed, is_guessed) in each {
        // These may be the fault of a guess.
        diagnostics.extend(
            found
                .into_iter()
                .filter(|each| !config.has_stand_ins || !matches!(each.code, Code::TypeMismatch | Code::BadArgument)),
        );
        let unbound = binder.report(&placed, nests).into_iter();
        diagnostics.extend(unbound.map(|each| if is_guessed { with_no_target(each) } else { each }));
    }
    diagnostics
}

fn with_no_target(mut unbound: Diagnostic) -> Diagnostic {
    unbound.notes = vec!["the function names no target, but it binds threads, so it is taken to be for a GPU".into()];
    unbound.fixes.iter_mut().for_each(|fix| fix.safe = false);
    unbound.into_warning()
}

/// Adds what following the function shows. Where both have a finding, the one that is proved for all sizes stays.
fn add_probed<'m>(
    function: &'m Function,
    callees: &'m probe::Callees<'m>,
    file: &SourceFile,
    config: &Config,
    found: &mut Vec<Diagnostic>,
) {
    let is_compiling = config.scope == Scope::Compiling;
    let options =
        probe::Options { as_written: config.as_written, splits_statements: is_compiling, barrier_before: None };
    let probe::Findings { races, sized, others, is_cut_short } = probe::findings(function, callees, options);
    let races = races.into_iter().filter(|race| race.diagnostic.is_error() || !is_compiling);
    let races = races.map(|race| race_fix::with_fix(race, function, callees, options, file));
    // The sizes that it will be called with may all be safe, and generated code checks them. So may a template's.
    let sized =
        sized.into_iter().map(|each| if is_compiling || config.has_stand_ins { each.into_warning() } else { each });
    for new in races.chain(sized).chain(others) {
        match found.iter_mut().find(|known| (known.code, known.span) == (new.code, new.span)) {
            Some(known) if new.is_error() && !known.is_error() => *known = new,
            Some(_) => {}
            None => found.push(new),
        }
    }
    if is_cut_short && !is_compiling && !found.iter().any(|known| known.code == Code::LimitExceeded) {
        let message = format!("`{}` is too large for all of it to be checked for races", function.name);
        let note = Diagnostic::error(Code::LimitExceeded, function.span, message).into_note();
        found.push(note.help("`irc run --sanitize` checks each access as it is reached"));
    }
}

/// Checks a Relay module as it was read from `file`.
pub fn relay(module: &crate::relay::ir::Module, file: &SourceFile) -> Vec<Diagnostic> {
    let conflicts = device_conflict::relay(module, file).into_iter();
    conflicts.chain(empty_window::check(module)).chain(written_input::check(module)).collect()
}

/// The limits that a lowered module's kernels pass. The size of a block's buffer is not known before that.
pub fn lowered(module: &Module) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    place(module, None).for_each(|placed| gpu_limit::check(&placed, &mut found));
    found
}
