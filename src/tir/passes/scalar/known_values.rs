//! Follows what stores, branches and `T.assume` say of the elements of buffers, and uses it where they are read.

use crate::tir::analysis::writes::Writes;
use crate::tir::arith::Analyzer;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::{Context, Fact, branch_of};
use crate::tir::effects::{can_move, effect};
use crate::tir::extents::is_injective;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_function, rewrite_given, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;
use crate::tir::{build, conditions};
use std::rc::Rc;

/// With these, the work at each statement is bounded. The oldest of what is known goes first.
const MAX_KNOWN: usize = 32;
const MAX_SIZE: u32 = 128;
/// What is known does not enter a statement that is nested deeper, since each level lists the writes inside it.
const MAX_DEPTH: usize = 24;

/// Replaces the loads whose values are known: all of them, or else only to decide conditions.
pub fn propagate(function: &mut Function, analyzer: Analyzer, is_everywhere: bool) {
    let (writes, (known, defined, depth, is_concurrent)) = (Writes::of(function), Default::default());
    rewrite_function(
        &mut Propagator { analyzer, writes, is_everywhere, known, defined, depth, is_concurrent },
        function,
    );
}

/// An element has `value` if `guard` holds, whatever values the variables `free` have.
#[derive(Clone)]
struct Known {
    element: Access,
    /// Each is a whole index of the element, and was the variable of a loop that has ended.
    free: Vec<Var>,
    guard: Expr,
    value: Expr,
}

impl Known {
    fn guarded(&self, condition: Expr) -> Option<Rc<Known>> {
        let guard = build::binary(BinOp::And, self.guard.clone(), condition);
        (guard.size <= MAX_SIZE && can_move(&guard)).then(|| Rc::new(Known { guard, ..self.clone() }))
    }

    fn uses(&self, vars: &[Var]) -> bool {
        let is_among = |var: &Var| vars.contains(var) && !self.free.contains(var);
        self.element.indices.iter().chain([&self.guard, &self.value]).any(|part| uses_var(part, is_among))
    }
}

fn is_plain(access: &Access) -> bool {
    let is_fixed = |index: &Expr| index.dtype.is_scalar() && index.size <= MAX_SIZE && can_move(index);
    access.predicate.is_none() && access.indices.iter().all(is_fixed) && is_injective(&access.buffer)
}

fn same_element(a: &Access, b: &Access) -> Expr {
    build::all(a.indices.iter().zip(&b.indices).map(|(a, b)| build::binary(BinOp::Eq, a.clone(), b.clone())))
}

fn not(condition: &Expr) -> Expr {
    build::all(conditions::clauses(condition, false))
}

struct Propagator {
    analyzer: Analyzer,
    writes: Writes,
    is_everywhere: bool,
    known: Vec<Rc<Known>>,
    /// The variables that have been defined, of which a statement takes off its own when it ends.
    defined: Vec<Var>,
    depth: usize,
    /// Whether other threads or lanes run this code too.
    is_concurrent: bool,
}

impl Propagator {
    fn add(&mut self, element: &Access, guard: Expr, value: Expr) {
        let memory = &element.buffer.data;
        let is_shared = self.is_concurrent && self.writes.has(memory);
        if is_plain(element) && !is_shared && value.size <= MAX_SIZE && can_move(&value) {
            let known = Known { element: element.clone(), free: Vec::new(), guard: Expr::bool(true), value };
            self.known.extend(known.guarded(guard));
            self.known.drain(..self.known.len().saturating_sub(MAX_KNOWN));
        }
    }

    /// Learns from a condition that holds. A float that equals zero may have either sign, unless it is assumed to.
    fn learn_from(&mut self, condition: &Expr, is_assumed: bool) {
        for clause in conditions::clauses(condition, true) {
            // A clause such as `i < 14 or A[i] == 0` says something wherever its other parts fail.
            let (guards, rest): (Vec<_>, Vec<_>) = conditions::clauses(&clause, false).into_iter().partition(can_move);
            let [rest] = &rest[..] else { continue };
            let ExprKind::Binary(BinOp::Eq, a, b) = &not(rest).kind.clone() else { continue };
            for (load, value) in [(a, b), (b, a)] {
                let is_exact = !value.dtype.is_float() || value.as_scalar().is_some_and(|own| own.as_f64() != 0.0);
                if let (ExprKind::Load(element), true) = (&load.kind, is_exact || is_assumed) {
                    self.add(element, build::all(guards.clone()), value.clone());
                }
            }
        }
    }

    fn value_of(&mut self, element: &Access) -> Option<Expr> {
        let candidates = self.known.iter().rev().filter(|known| known.element.buffer == element.buffer);
        candidates.filter(|_| is_plain(element)).find_map(|known| {
            let pairs = known.element.indices.iter().zip(&element.indices);
            let free = pairs.filter_map(|(own, index)| {
                let var = own.as_var().filter(|var| known.free.contains(var) && var.dtype() == index.dtype)?;
                Some((var.clone(), index.clone()))
            });
            let mut here = Substitution::from_iter(free);
            let indices = known.element.indices.iter().map(|index| here.expr(index)).collect();
            let is_same = same_element(&Access { indices, ..element.clone() }, element);
            let applies = build::binary(BinOp::And, is_same, here.expr(&known.guard));
            self.analyzer.proves(&applies).then(|| here.expr(&known.value))
        })
    }

    fn forget_written(&mut self, stmt: &Stmt) {
        if !self.known.is_empty() {
            let written = Writes::within(stmt);
            self.known
                .retain(|known| !written.iter().any(|own| self.writes.aliases(own.0, &known.element.buffer.data)));
        }
    }

    fn store(&mut self, element: &Access, value: &Expr) {
        let value = Loads(self).expr(value);
        for known in std::mem::take(&mut self.known) {
            if !self.writes.aliases(&known.element.buffer.data, &element.buffer.data) {
                self.known.push(known);
            } else if known.element.buffer == element.buffer && is_plain(element) {
                let differs = self.analyzer.simplify(&not(&same_element(&known.element, element)));
                match self.analyzer.decide(&differs) {
                    Some(differs) => self.known.extend(differs.then_some(known)),
                    None => self.known.extend(known.guarded(differs)),
                }
            }
        }
        self.add(element, Expr::bool(true), value);
    }

    fn decided(&mut self, condition: &Expr) -> Expr {
        let known = Loads(self).expr(condition);
        let simple = self.analyzer.simplify(&known);
        let value = self.analyzer.decide(&simple).filter(|_| condition.dtype.is_scalar());
        value.map_or_else(|| self.expr(condition), |value| Expr::bool(value).at(condition.span))
    }

    fn branch(&mut self, condition: &Expr, then: &Body, otherwise: Option<&Body>) -> StmtKind {
        let (condition, before) = (self.decided(condition), self.known.clone());
        let mut side = |holds: Expr, body: &Body| {
            self.known = before.clone();
            self.learn_from(&holds, false);
            let body = rewrite_given(self, Fact::Holds(&holds), |this| this.body(body));
            (body, std::mem::take(&mut self.known), holds)
        };
        let (then, first, taken) = side(condition.clone(), then);
        let (other, second, skipped) = side(not(&condition), otherwise.unwrap_or(&Body::default()));
        let is_in = |all: &[Rc<Known>], known: &Rc<Known>| all.iter().any(|own| Rc::ptr_eq(own, known));
        let (both, first): (Vec<_>, Vec<_>) = first.into_iter().partition(|known| is_in(&second, known));
        let second = second.iter().filter(|known| !is_in(&both, known)).map(|known| known.guarded(skipped.clone()));
        self.known = first.iter().map(|known| known.guarded(taken.clone())).chain(second).flatten().collect();
        self.known.splice(0..0, both);
        self.known.drain(..self.known.len().saturating_sub(MAX_KNOWN));
        StmtKind::If { condition, then, otherwise: otherwise.map(|_| other) }
    }

    /// What `known`, which holds at the end of each iteration, says after the loop. Each must have its own element.
    fn for_all(&self, known: &Known, stmt: &Stmt, node: &For) -> Option<Rc<Known>> {
        let axis = known.element.indices.iter().position(|index| index.as_var() == Some(&node.var))?;
        let is_own = |own: &Access| own.buffer == known.element.buffer && own.indices[axis].as_var() == Some(&node.var);
        let mut written = Writes::within(stmt);
        written.retain(|(pointer, _)| self.writes.aliases(pointer, &known.element.buffer.data));
        if !written.iter().all(|(_, element)| element.is_some_and(is_own)) {
            return None;
        }
        let (var, range) = (Expr::var(&node.var, stmt.span), &node.range);
        let is_inside = [(BinOp::Ge, range.min.clone()), (BinOp::Lt, range.end())];
        let is_inside = build::all(is_inside.map(|(op, end)| build::binary(op, var.clone(), end)));
        Known { free: [&known.free[..], std::slice::from_ref(&node.var)].concat(), ..known.clone() }.guarded(is_inside)
    }

    /// A statement whose bodies may run any number of times, or at once. Only a serial loop leaves anything new.
    fn repeated(&mut self, stmt: &Stmt) -> Stmt {
        let in_order = match &stmt.kind {
            StmtKind::For(node) if node.kind.is_sequential() => Some(node),
            _ => None,
        };
        let has_threads = in_order.is_none() && matches!(stmt.kind, StmtKind::For(_) | StmtKind::Launch(_));
        self.forget_written(stmt);
        let (before, was_concurrent) = (self.known.clone(), self.is_concurrent);
        self.is_concurrent |= has_threads;
        let new = rewrite_stmt(self, stmt);
        self.is_concurrent = was_concurrent;
        for known in std::mem::replace(&mut self.known, before) {
            self.known.extend(in_order.and_then(|node| self.for_all(&known, stmt, node)));
        }
        new
    }
}

impl Rewrite for Propagator {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Evaluate(call) = &stmt.kind
            && let Some([condition]) = call.as_call_to(Intrinsic::Assume)
        {
            self.analyzer.learn(Fact::Holds(condition));
            self.learn_from(condition, true);
            return out.push(stmt.clone());
        }
        let (mark, acts) = (self.defined.len(), |expr: &Expr| effect(expr) == Effect::Opaque);
        self.depth += 1;
        out.push(match &stmt.kind {
            _ if self.depth > MAX_DEPTH => {
                self.known.clear();
                stmt.clone()
            }
            StmtKind::Store { access, value, .. } if !access.indices.iter().chain([value]).any(acts) => {
                let new = rewrite_stmt(self, stmt);
                self.store(access, value);
                new
            }
            StmtKind::If { condition, then, otherwise } if !acts(condition) => {
                Stmt::new(self.branch(condition, then, otherwise.as_ref()), stmt.span)
            }
            StmtKind::Scope(_) => rewrite_stmt(self, stmt),
            // Its `T.init` or one of its two sides may not run, so nothing may pass from one body to the next.
            _ if stmt.bodies().count() > 1 => {
                self.forget_written(stmt);
                stmt.clone()
            }
            _ => self.repeated(stmt),
        });
        self.depth -= 1;
        if !stmt.is_binder() {
            let ended = self.defined.split_off(mark);
            self.known.retain(|known| !known.uses(&ended));
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        match branch_of(expr) {
            _ if effect(expr) == Effect::Opaque => expr.clone(),
            _ if self.is_everywhere => Loads(self).expr(expr),
            Some([condition, then, otherwise]) => {
                let args = vec![self.decided(condition), then.clone(), otherwise.clone()];
                Expr::intrinsic(Intrinsic::IfThenElse, args, expr.dtype, expr.span)
            }
            None => rewrite_expr(self, expr),
        }
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.defined.push(var.clone());
        var.clone()
    }

    fn match_var(&mut self, var: &Var) {
        self.defined.push(var.clone());
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

/// Replaces each load whose value is known.
struct Loads<'p>(&'p mut Propagator);

impl Rewrite for Loads<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        if expr.as_call_to(Intrinsic::AddressOf).is_some() {
            return expr.clone();
        }
        let new = rewrite_expr(self, expr);
        let ExprKind::Load(element) = &new.kind else { return new };
        self.0.value_of(element).map_or(new.clone(), |value| value.at(expr.span))
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.0.analyzer)
    }
}
