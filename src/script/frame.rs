//! The names of plain Python: those of a module, of a class, or of one call of a function.

use super::call::Closure;
use super::unknown::named;
use super::{Evaluator, Items, Language, Object, Outcome, Term, Unit, Val, Value, builtins};
use crate::base::{Code, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// The steps that one script, or one function of the file, may spend in calls and loops.
pub(super) const ALLOWANCE: usize = 200_000;
/// The steps that all of a file may spend in them.
const MAX_STEPS: usize = 25 * ALLOWANCE;

pub type Vars<'t, O> = FxHashMap<&'t str, Value<O>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Module,
    Class,
    Function,
}

pub struct Frame<'t, O> {
    pub vars: Vars<'t, O>,
    pub sort: Sort,
    /// Where other names are looked up. Without one, that is the script for any frame but a module's.
    pub parent: Option<usize>,
    pub unit: Option<&'t Unit<'t>>,
    /// Whether names may have been bound without being spelled.
    pub is_open: bool,
    /// Whether `--define` gives values to its names.
    pub takes_defines: bool,
    /// Whether a function has been defined in it, which may be called at any later time.
    pub is_captured: bool,
    /// The names that have changed since then.
    pub rebound: FxHashSet<&'t str>,
}

pub struct Scopes<'t, O> {
    pub frames: Vec<Frame<'t, O>>,
    /// None in a script.
    pub current: Option<usize>,
    pub closures: Vec<Rc<Closure<'t, O>>>,
    /// The lists that may have changed in place, by their identity. Holding them keeps that from being used again.
    stale: FxHashMap<usize, Items<O>>,
    /// How often the members of an unknown value may have changed.
    pub changes: usize,
    pub steps: usize,
    /// The step after which calls and loops are no longer followed.
    pub deadline: usize,
    pub call_depth: usize,
}

impl<O> Default for Scopes<'_, O> {
    fn default() -> Self {
        let (frames, current, closures, stale, changes, steps, call_depth) = Default::default();
        Scopes { frames, current, closures, stale, changes, steps, deadline: ALLOWANCE, call_depth }
    }
}

impl<O: Object> Scopes<'_, O> {
    /// Notes that code which is not followed has been given `val`.
    pub fn escape(&mut self, val: &Value<O>) {
        if let Value::List(items) | Value::Dict(items) = val {
            self.outdate(items);
            items.iter().filter(|_| items.depth > 1).for_each(|item| self.escape(&item.val));
        }
    }

    /// Notes that a list no longer has these items.
    pub fn outdate(&mut self, items: &Items<O>) {
        self.stale.extend(items.is_mutable.then(|| (items.identity(), items.clone())));
    }

    fn is_stale(&self, val: &Value<O>) -> bool {
        matches!(val, Value::List(items) | Value::Dict(items) if self.stale.contains_key(&items.identity())
            || items.depth > 1 && items.iter().any(|item| self.is_stale(&item.val)))
    }

    /// Allows more steps, as far as the file has any left.
    pub fn renew(&mut self) {
        self.deadline = MAX_STEPS.min(self.steps + ALLOWANCE);
    }
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    /// Whether the code that is being evaluated is Python's to run, and not part of a script.
    pub fn is_plain_python(&self) -> bool {
        self.scopes.current.is_some()
    }

    /// Whether a script is being read, or a function that one has called.
    pub fn is_in_script(&self) -> bool {
        self.host.is_in_script
    }

    /// Counts work that the length of the file does not bound.
    pub(super) fn spend(&mut self, steps: usize, span: Span) -> Outcome<()> {
        self.scopes.steps += steps;
        match self.scopes.steps > self.scopes.deadline {
            true => Err(self.error(Code::LimitExceeded, span, format!("this takes more than {ALLOWANCE} steps"))),
            false => Ok(()),
        }
    }

    pub(super) fn frame(&mut self) -> Option<&mut Frame<'t, L::Object>> {
        self.scopes.current.map(|at| &mut self.scopes.frames[at])
    }

    pub(super) fn push_frame(&mut self, sort: Sort, parent: Option<usize>) -> usize {
        let (vars, rebound, is_open, takes_defines, is_captured) = Default::default();
        self.scopes.frames.push(Frame {
            vars,
            sort,
            parent,
            unit: self.unit,
            is_open,
            takes_defines,
            is_captured,
            rebound,
        });
        self.scopes.frames.len() - 1
    }

    pub(super) fn in_frame<T>(&mut self, frame: Option<usize>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scopes.current, frame);
        let result = work(self);
        self.scopes.current = outer;
        result
    }

    pub(super) fn in_new_frame<T>(&mut self, parent: Option<usize>, work: impl FnOnce(&mut Self) -> T) -> T {
        let frame = self.push_frame(Sort::Function, parent);
        let result = self.in_frame(Some(frame), work);
        if frame + 1 == self.scopes.frames.len() && !self.scopes.frames[frame].is_captured {
            self.scopes.frames.pop();
        }
        result
    }

    pub(super) fn set(&mut self, name: &'t str, val: Val<'t, L>) {
        let Some(frame) = self.scopes.current.map(|at| &mut self.scopes.frames[at]) else { return };
        let val = self.host.defines.get(name).filter(|_| frame.takes_defines).cloned().unwrap_or(val);
        if let Value::Unknown(unknown) = &val {
            unknown.give_name(name);
        }
        let is_rebound = frame.is_captured && frame.vars.get(name).is_some_and(|old| !old.is_same(&val, false));
        frame.rebound.extend(is_rebound.then_some(name));
        frame.vars.insert(name, val);
    }

    pub(super) fn name(&mut self, name: &'t str, span: Span) -> Outcome<Val<'t, L>> {
        let Some(frame) = self.scopes.current else { return L::lookup(self, name, span) };
        let is_in_script = self.chain(frame).last().is_some_and(|root| root.sort != Sort::Module);
        match self.find(name, frame, span) {
            Some(val) => Ok(val),
            // In a script `range` is a loop.
            None if is_in_script && name != "range" => L::lookup(self, name, span),
            None => Ok(self.builtin(name).unwrap_or_else(|| named(name, "is not defined"))),
        }
    }

    fn chain(&self, frame: usize) -> impl Iterator<Item = &Frame<'t, L::Object>> {
        std::iter::successors(Some(&self.scopes.frames[frame]), |own| Some(&self.scopes.frames[own.parent?]))
    }

    /// Whether a function around `frame` binds `name`, and not the module.
    pub(super) fn is_local(&self, name: &str, frame: usize) -> bool {
        self.chain(frame).find(|own| own.vars.contains_key(name)).is_some_and(|own| own.sort != Sort::Module)
    }

    /// The value that `name` has in a frame or those around it.
    pub(super) fn find(&mut self, name: &str, frame: usize, span: Span) -> Option<Val<'t, L>> {
        let unit = self.scopes.frames[frame].unit;
        if unit.is_some_and(|unit| unit.shared.contains(name)) && !self.host.defines.contains_key(name) {
            return Some(named(name, "may be set in more than one place"));
        }
        let Some((owner, val)) = self.chain(frame).find_map(|own| Some((own, own.vars.get(name)?))) else {
            let is_main = self.chain(frame).last().is_some_and(|root| root.takes_defines);
            let defined = self.host.defines.get(name).filter(|_| is_main).cloned();
            let is_open = self.chain(frame).any(|own| own.is_open) && self.builtin(name).is_none();
            let unimported = || L::imported(L::unimported(name).filter(|_| unit.is_some())?);
            return defined
                .or_else(unimported)
                .or_else(|| is_open.then(|| named(name, "may come from `import *` or the like")));
        };
        let is_at_risk =
            owner.sort == Sort::Module && unit.is_some_and(|unit| unit.changed_in_functions.contains(name));
        Some(match val.clone() {
            Value::List(items) | Value::Dict(items) if is_at_risk && (items.is_mutable || items.depth > 1) => {
                named(name, "may be changed in place")
            }
            val if self.scopes.is_stale(&val) => named(name, "may be changed in place"),
            Value::Unknown(ref unknown) if let Term::Import(folder, path) = &unknown.term => {
                match self.value_at(folder.as_deref(), path, span) {
                    Value::Unknown(other) if matches!(other.term, Term::Import(..)) => Value::Unknown(unknown.clone()),
                    val => val,
                }
            }
            val => val,
        })
    }

    /// The value of one of the names that Python has without an import.
    pub fn builtin(&self, name: &str) -> Option<Val<'t, L>> {
        let is_other = self.is_python() && builtins::is_other_builtin(name);
        builtins::native(name).or_else(|| is_other.then(|| named(name, "is one of Python's builtins")))
    }
}
