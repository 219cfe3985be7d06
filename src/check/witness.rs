//! Finds values of the loop variables at which a place is certainly reached.
//!
//! A check names such values before it reports an error, which is why it reports no false one.

use crate::base::Span;
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::visit::{for_each_var, uses_var};
use crate::tir::{build, print};
use rustc_hash::FxHashSet;

/// One of the things between the start of a function and a place in it.
pub enum PathEntry {
    Loop(Var, Range),
    Let(Var, Expr),
    /// A condition, and the value that leads on.
    Branch(Expr, bool),
    /// An assertion, or something true of every call.
    Given(Expr),
}

/// The value that a loop's variable takes in a trial.
#[derive(Clone, Copy)]
pub enum Choice {
    First,
    Last,
    Value(i128),
}

/// How sure it is that a place is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Certain,
    /// It depends on the inputs, first at this place.
    Depends(Span),
    /// The condition or the loop at this place keeps it away.
    Never(Span),
}

/// A path, followed with one value for each loop.
pub struct Trial {
    pub analyzer: Analyzer,
    pub reach: Reach,
    values: Vec<(Var, Expr)>,
}

impl Trial {
    /// A loop that runs up to a size is taken to run at least once.
    pub fn follow(path: &[PathEntry], choose: &dyn Fn(&Var) -> Choice) -> Trial {
        let mut trial = Trial { analyzer: Analyzer::default(), reach: Reach::Certain, values: Vec::new() };
        let mut locals = FxHashSet::default();
        for step in path {
            let holds = match step {
                PathEntry::Let(var, value) => {
                    locals.insert(var.clone());
                    trial.analyzer.learn(Fact::Equals(var, value));
                    continue;
                }
                PathEntry::Branch(condition, wanted) => trial.require(condition, *wanted, None),
                PathEntry::Given(condition) => trial.require(condition, true, Some(&locals)),
                PathEntry::Loop(var, Range { min, extent }) => {
                    let value = match choose(var) {
                        Choice::First => min.clone(),
                        Choice::Last => min.clone() + extent.clone() - 1,
                        Choice::Value(value) => Expr::int(value, var.dtype()),
                    };
                    let offset = value.clone() - min.clone();
                    let is_inside = build::binary(
                        BinOp::And,
                        build::binary(BinOp::Le, Expr::int(0, offset.dtype), offset.clone()),
                        build::binary(BinOp::Lt, offset, extent.clone()),
                    );
                    let may_assume = !matches!(choose(var), Choice::Value(_));
                    let holds = trial.require(&is_inside.at(extent.span), true, may_assume.then_some(&locals));
                    trial.values.push((var.clone(), trial.analyzer.simplify(&value)));
                    trial.analyzer.learn(Fact::Equals(var, &build::cast(value, var.dtype())));
                    locals.insert(var.clone());
                    holds
                }
            };
            if !holds {
                break;
            }
        }
        trial
    }

    /// Gives `false` if the condition rules the place out. With `locals`, one that is about nothing
    /// but the parameters is assumed.
    fn require(&mut self, condition: &Expr, wanted: bool, locals: Option<&FxHashSet<Var>>) -> bool {
        let simple = self.analyzer.simplify(condition);
        match self.analyzer.decide(&simple) {
            Some(value) if value != wanted => self.reach = Reach::Never(condition.span),
            Some(_) => {}
            None => {
                let is_assumed =
                    locals.is_some_and(|locals| can_move(&simple) && !uses_var(&simple, |var| locals.contains(var)));
                if !is_assumed && self.reach == Reach::Certain {
                    self.reach = Reach::Depends(condition.span);
                }
                self.analyzer.learn(if wanted { Fact::Holds(&simple) } else { Fact::Fails(&simple) });
            }
        }
        !matches!(self.reach, Reach::Never(_))
    }

    /// Describes the values of the loops in `vars`, as in `when i = 3 and j = n - 1`. It is empty if there are none.
    pub fn when(&self, vars: &[Var]) -> String {
        let shown = self.values.iter().filter(|(var, _)| vars.contains(var));
        let shown: Vec<String> = shown.map(|(var, value)| format!("{} = {}", var.name, print::plain(value))).collect();
        match shown.split_last() {
            None => String::new(),
            Some((last, [])) => format!("when {last}"),
            Some((last, rest)) => format!("when {} and {last}", rest.join(", ")),
        }
    }
}

/// The loops of `path` that the values of `exprs` depend on, outermost first.
pub fn loops_behind<'e>(path: &[PathEntry], exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Var> {
    let mut used = FxHashSet::default();
    let note = |expr: &Expr, used: &mut FxHashSet<Var>| {
        for_each_var(expr, |var| _ = used.insert(var.clone()));
    };
    exprs.into_iter().for_each(|expr| note(expr, &mut used));
    let mut loops = Vec::new();
    for step in path.iter().rev() {
        match step {
            PathEntry::Let(var, value) if used.contains(var) => note(value, &mut used),
            PathEntry::Loop(var, range) if used.contains(var) => {
                loops.push(var.clone());
                [&range.min, &range.extent].into_iter().for_each(|bound| note(bound, &mut used));
            }
            _ => {}
        }
    }
    loops.reverse();
    loops
}
