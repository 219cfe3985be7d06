//! Schedules: steps that change the loops around blocks, and keep what the blocks compute.
//!
//! A [`Schedule`] holds a module's loops and blocks as a tree that changes in place, so that an [`Id`] names one loop
//! or block from step to step. Each primitive is a method, in a file of its own, that shows its step to be legal or
//! refuses it. [`trace`] reads steps from text.
//!
//! The primitives rely on one fact, and each keeps it true: where two blocks under one loop use a buffer that one of
//! them writes, the other touches only what that iteration writes. A buffer for which the program does not start out
//! so is *tangled*, and steps that could disturb it are refused.

mod affine;
pub mod auto;
mod dependence;
mod import;
mod instances;
mod memory;
mod moving;
mod nest;
mod plain;
mod primitives;
mod redirect;
mod regions;
pub mod trace;
mod tree;

pub use primitives::{IndexMap, Location, Side};
pub use tree::Id;

use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::{Buffer, Module, Range, Var};
use rustc_hash::FxHashMap;
use tree::{Kind, Node};

/// After an error the schedule may be half changed.
pub type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone)]
pub struct Schedule {
    /// The module as it was given, but for parameters whose layout a step has changed.
    module: Module,
    nodes: Vec<Node>,
    /// The root block of each function that a step has named, and the function's position in the module.
    roots: Vec<(Id, usize)>,
    /// The memory of the tangled buffers.
    tangled: FxHashMap<Var, Tangle>,
    /// The function in which blocks are looked for, unless a step names another.
    function: Option<usize>,
    /// What the steps that take a form are for, in place of the function's own target.
    pub target: Option<Target>,
    /// Where the current step is written. A refusal points there.
    pub step: Span,
}

#[derive(Clone, Copy, PartialEq)]
enum Tangle {
    /// Blocks under one loop may pass its elements from one iteration to another.
    Carried,
    /// It has two names, so regions do not say which accesses meet.
    Aliased,
}

impl Schedule {
    pub fn new(module: Module) -> Schedule {
        let (nodes, roots, tangled, function, target, step) = Default::default();
        Schedule { module, nodes, roots, tangled, function, target, step }
    }

    /// The module after the steps so far.
    pub fn module(&self) -> Module {
        let mut module = self.module.clone();
        self.roots.iter().for_each(|&(root, at)| module.functions[at].body = self.export(root).into());
        module
    }

    fn is_aliased(&self, buffer: &Buffer) -> bool {
        self.tangled.get(&buffer.data) == Some(&Tangle::Aliased)
    }

    fn refuse(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(Code::InvalidSchedule, self.step, message)
    }

    /// A refusal that points at a loop or a block too.
    fn refuse_at(&self, id: Id, message: impl Into<String>, label: impl Into<String>) -> Diagnostic {
        self.refuse(message).label(self.span(id), label)
    }

    fn refuse_block(&self, id: Id, message: impl Into<String>) -> Diagnostic {
        self.refuse_at(id, message, "this is the block")
    }

    fn refuse_loop(&self, id: Id, message: impl Into<String>) -> Diagnostic {
        self.refuse_at(id, message, "this is the loop")
    }

    fn unsupported(&self, what: &str) -> Diagnostic {
        Diagnostic::error(Code::Unsupported, self.step, format!("irc does not support {what}"))
    }

    /// The position in the module of the function that `id` is in.
    fn function_of(&self, id: Id) -> usize {
        let top = self.ancestors(id).last().unwrap_or(id);
        self.roots.iter().find(|(root, _)| *root == top).map_or(0, |&(_, at)| at)
    }

    /// An analyzer that knows the ranges of the loops and axes that are in scope inside `id`.
    fn analyzer(&self, id: Id) -> Analyzer {
        self.analyzer_of(id, |_| true)
    }

    /// As [`Schedule::analyzer`], but it leaves in an index the variables that have one value, as TVM's text does.
    fn analyzer_keeping_units(&self, id: Id) -> Analyzer {
        self.analyzer_of(id, |range| !instances::is_unit(range))
    }

    fn analyzer_of(&self, id: Id, is_learned: fn(&Range) -> bool) -> Analyzer {
        let mut analyzer = Analyzer::on_entry(&self.module.functions[self.function_of(id)].params);
        let path: Vec<Id> = [id].into_iter().chain(self.ancestors(id)).collect();
        for &outer in path.iter().rev() {
            let mut learn = |var: &Var, range: &Range| {
                if is_learned(range) {
                    analyzer.learn(Fact::Ranges(var, range));
                }
            };
            match &self.node(outer).kind {
                Kind::Loop(node) => learn(&node.var, &node.range),
                Kind::Stage(stage) => stage.block.axes.iter().for_each(|axis| learn(&axis.var, &axis.domain)),
            }
        }
        analyzer
    }
}
