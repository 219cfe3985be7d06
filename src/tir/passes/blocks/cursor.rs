//! Builds a function's [`Scopes`] during a walk, and puts expressions in terms of its loops.

use super::scopes::{Loop, ScopeId, ScopeKind, Scopes};
use crate::base::dtype::Class;
use crate::base::{DType, Span};
use crate::tir::analysis::writes::Writes;
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::conditions::clauses;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::{any_part, for_each_var, uses_var};
use rustc_hash::FxHashSet;

pub struct Cursor {
    pub scopes: Scopes,
    pub at: ScopeId,
    analyzer: Analyzer,
    /// The values of lets and axes.
    values: Substitution,
    /// The parameters and the loops' variables.
    known: FxHashSet<Var>,
    loops: FxHashSet<Var>,
    writes: Writes,
}

impl Cursor {
    pub fn new(function: &Function) -> Cursor {
        let mut known: FxHashSet<Var> = function.params.iter().map(|param| param.var.clone()).collect();
        for buffer in function.buffers() {
            known.insert(buffer.data.clone());
            buffer.layout().for_each(|part| for_each_var(part, |var| _ = known.insert(var.clone())));
        }
        let (scopes, values) = (Scopes::new(function), Substitution::default());
        let (loops, writes) = (FxHashSet::default(), Writes::of(function));
        Cursor { analyzer: scopes.analyzer(0), scopes, at: 0, values, known, loops, writes }
    }

    /// `expr` in terms of the loops and parameters, if it is a function of them.
    fn known(&mut self, expr: &Expr) -> Option<Expr> {
        let value = Some(expr).filter(|expr| expr.size <= 1000).map(|expr| self.values.expr(expr))?;
        let is_unknown = |part: &Expr| match &part.kind {
            ExprKind::Var(var) => !self.known.contains(var),
            ExprKind::Load(access) => !self.known.contains(&access.buffer.data),
            _ => !part.dtype.is_scalar(),
        };
        (self.writes.can_inline(&value) && !any_part(&value, is_unknown)).then_some(value)
    }

    fn simple(&mut self, expr: &Expr) -> Option<Expr> {
        let value = self.known(expr)?;
        Some(self.analyzer.simplify(&value)).filter(|value| !self.may_wrap(value))
    }

    /// Footprints are worked out in unbounded integers, so no sum may wrap around. One inside a term that follows
    /// no loop may, since that term is taken as a whole.
    fn may_wrap(&self, value: &Expr) -> bool {
        let is_sum = matches!(value.kind, ExprKind::Binary(BinOp::Add | BinOp::Sub | BinOp::Mul, ..));
        if !is_sum || !value.dtype.is_integer() {
            return self.may_wrap_inside(value);
        }
        let sum = Linear::of(value);
        !self.analyzer.fits(&sum, value.dtype) || sum.terms.iter().any(|(atom, _)| self.may_wrap_inside(atom))
    }

    fn may_wrap_inside(&self, term: &Expr) -> bool {
        uses_var(term, |var| self.loops.contains(var))
            && term.descend(|| term.kind.operands().any(|part| self.may_wrap(part)))
    }

    /// A whole index may also add an offset that could overflow. It then moves all the elements alike, and a signed
    /// index that passed the end of its type on the way would be out of bounds.
    fn simple_index(&mut self, index: &Expr) -> Option<Expr> {
        let value = self.known(index).map(|value| self.analyzer.simplify(&value))?;
        let Linear { mut terms, .. } = Linear::of(&value);
        let is_plain = value.dtype.class == Class::Int && !terms.iter().any(|(atom, _)| self.may_wrap_inside(atom));
        let is_offset =
            |atom: &Expr| matches!(atom.kind, ExprKind::Load(_)) || !uses_var(atom, |var| self.loops.contains(var));
        terms.retain(|(atom, _)| !is_offset(atom));
        (is_plain && self.analyzer.fits(&Linear { terms, constant: 0 }, value.dtype) || !self.may_wrap(&value))
            .then_some(value)
    }

    pub fn define(&mut self, var: &Var, value: &Expr) {
        match self.known(value).filter(|_| var.dtype().is_integer()) {
            Some(value) => self.values.insert(var.clone(), build::cast(value, var.dtype())),
            None => self.values.remove(var),
        }
    }

    pub fn mark(&mut self) -> ScopeId {
        self.analyzer.enter();
        self.at
    }

    /// Closes the scopes that were opened since the latest [`Cursor::mark`].
    pub fn back_to(&mut self, mark: ScopeId) {
        self.analyzer.leave();
        self.at = mark;
    }

    /// The scope around all the loops that `value` follows, if it follows any.
    pub fn outside_loops_of(&mut self, value: &Expr) -> Option<ScopeId> {
        let value = self.values.expr(value);
        let (outermost, _) = self.scopes.loops(self.at).find(|(_, node)| uses_var(&value, |var| *var == node.var))?;
        Some(self.scopes.parent(outermost))
    }

    pub fn open(&mut self, kind: ScopeKind, is_site: bool) {
        self.at = self.scopes.add(self.at, kind, is_site);
    }

    pub fn open_loop(&mut self, var: &Var, range: &Range, tag: Option<&Name>, is_site: bool) {
        let range = self.simple(&range.min).zip(self.simple(&range.extent)).map(|(min, extent)| Range { min, extent });
        let range = range.filter(|range| !self.may_wrap(&(range.end() - 1)) || range.min.as_int() == Some(0));
        let node = Loop { var: var.clone(), range, tag: tag.cloned() };
        // A loop inside another with its tag is the same thread.
        let is_same = |outer: &&Loop| outer.tag == node.tag && outer.range == node.range && outer.var != *var;
        let outer = node.is_launched().then(|| self.scopes.loops(self.at).map(|each| each.1).find(is_same));
        match outer.flatten().filter(|outer| outer.range.is_some()) {
            Some(outer) => self.values.insert(var.clone(), build::cast(Expr::var(&outer.var, Span::NONE), var.dtype())),
            None => self.values.remove(var),
        }
        self.known.insert(var.clone());
        self.loops.insert(var.clone());
        node.range.iter().for_each(|range| self.analyzer.learn(Fact::Ranges(var, range)));
        self.open(ScopeKind::Loop(node), is_site);
    }

    pub fn open_guard(&mut self, condition: &Expr, wanted: bool) {
        // Each side alone, which keeps the form that a bound has in common with an index.
        let mut simple = |clause: &Expr| match &clause.kind {
            ExprKind::Binary(op, a, b) if op.is_comparison() => {
                Some(Expr::binary(*op, self.simple(a)?, self.simple(b)?, clause.span))
            }
            _ => self.simple(clause),
        };
        let clauses = clauses(condition, wanted).iter().map(&mut simple).collect();
        self.open(ScopeKind::Guard(clauses), false);
    }

    /// A range of indices, or a vector of them, is one index under a loop of its own.
    pub fn index(&mut self, range: &Range) -> Option<Expr> {
        let (start, step, count) = match &range.min.kind {
            ExprKind::Ramp { base, stride } if range.extent.as_int() == Some(1) => {
                (base, stride.clone(), build::lane_count(range.min.dtype.lanes))
            }
            _ if range.extent.as_int() == Some(1) => return self.simple_index(&range.min),
            _ => (&range.min, Expr::int(1, DType::INT32), range.extent.clone()),
        };
        let each = Var::new("each", Type::Prim(count.dtype), Span::NONE);
        self.open_loop(&each, &Range::from_extent(count), None, false);
        self.simple_index(&(start.clone() + Expr::var(&each, Span::NONE) * step))
    }
}
