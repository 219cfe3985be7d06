//! Walks a function with the path to each place, for the checks that depend on values.

use super::barrier;
use super::blocks::Declared;
use super::witness::{Choice, PathEntry, Reach, Trial, loops_behind};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::realized;
use crate::tir::analysis::tensor_cores::Fragments;
use crate::tir::arith::{Analyzer, Linear};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::can_move;
use crate::tir::emit::barrier_scope;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_function, walk_given, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many steps of paths it may follow in one function, which bounds the time that a keystroke costs.
pub(super) const ALLOWANCE: usize = 20_000;

/// With `checks_blocks` it also holds each block to its axes and regions.
pub fn check(function: &Function, checks_blocks: bool, diagnostics: &mut Vec<Diagnostic>) {
    let mut walker = Walker {
        analyzer: Analyzer::default(),
        path: Vec::new(),
        guards: Vec::new(),
        marks: Vec::new(),
        threads: FxHashSet::default(),
        along_x: FxHashSet::default(),
        fragments: Fragments::of(function),
        sized: function.buffers().map(|buffer| (buffer.data.clone(), buffer.clone())).collect(),
        unallocated: realized::pointers(function),
        realized: FxHashMap::default(),
        early_return: early_return(&function.body),
        asserts: false,
        declared: checks_blocks.then(Declared::default),
        allowance: ALLOWANCE,
        has_given_up: false,
        diagnostics,
    };
    walk_function(&mut walker, function);
    if walker.has_given_up {
        let message =
            format!("`{}` is too large for all its indices, divisors and barriers to be checked", function.name);
        let note = Diagnostic::error(Code::LimitExceeded, function.span, message).into_note();
        diagnostics.push(note.help("`irc run --sanitize` checks each one as it is reached"));
    }
}

/// A `return` that may keep later statements or iterations from running.
fn early_return(body: &Body) -> Option<Span> {
    let is_return = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Return(_));
    body.find_map(|stmt| {
        let is_guard = matches!(stmt.kind, StmtKind::If { .. } | StmtKind::For(_) | StmtKind::While { .. });
        (is_guard && stmt.bodies().any(|body| body.iter().any(is_return))).then_some(stmt.span)
    })
}

pub(super) struct Walker<'d> {
    pub analyzer: Analyzer,
    pub path: Vec<PathEntry>,
    /// The conditions and extents on the path that threads might differ on.
    pub guards: Vec<Expr>,
    marks: Vec<(usize, usize)>,
    /// The variables that differ between the threads of a block.
    pub threads: FxHashSet<Var>,
    /// Those of them that count from zero along `threadIdx.x`.
    pub along_x: FxHashSet<Var>,
    pub fragments: Fragments,
    /// Maps a pointer to a buffer that covers all of its memory.
    pub sized: FxHashMap<Var, Buffer>,
    /// The pointers that only a `T.realize` gives memory, and that have none here.
    unallocated: FxHashSet<Var>,
    /// The part that has memory, for each buffer that is realized here.
    pub realized: FxHashMap<Buffer, Region>,
    early_return: Option<Span>,
    /// Whether the next condition to be learned is an assertion's.
    asserts: bool,
    pub declared: Option<Declared>,
    pub allowance: usize,
    pub has_given_up: bool,
    pub diagnostics: &'d mut Vec<Diagnostic>,
}

impl Walker<'_> {
    /// What would be left of the allowance, if it can pay for a trial here.
    fn after_a_trial(&mut self) -> Option<usize> {
        let left = self.allowance.checked_sub(self.path.len() + 1);
        self.has_given_up |= left.is_none();
        left
    }

    pub fn trial(&mut self, choose: &dyn Fn(&Var) -> Choice) -> Option<Trial> {
        self.allowance = self.after_a_trial()?;
        let mut trial = Trial::follow(&self.path, choose);
        if let (Reach::Certain, Some(span)) = (trial.reach, self.early_return) {
            trial.reach = Reach::Depends(span);
        }
        Some(trial)
    }

    /// A trial in which this place is certainly reached and `fault` holds, which it would if `value` were `goal`.
    /// If it holds at this place always, one in which the place may be reached will do.
    pub fn witness(&mut self, fault: &Expr, value: &Expr, goal: Option<i128>) -> Option<Trial> {
        let simple = self.analyzer.simplify(fault);
        let is_constant = self.analyzer.decide(&simple);
        if is_constant == Some(false) {
            return None;
        }
        // Once no trial can be paid for, the walk along the path would be wasted.
        self.after_a_trial()?;
        let own = loops_behind(&self.path, [fault]);
        let mut choices: Vec<Vec<Choice>> = goal.and_then(|goal| self.solve(value, goal, &own)).into_iter().collect();
        // Every corner of a few loops; of more, the two far ones.
        let corners = if own.len() <= 4 { (0..1 << own.len()).collect() } else { vec![0, usize::MAX] };
        let end = |corner: usize, at: usize| if corner >> at.min(63) & 1 == 0 { Choice::First } else { Choice::Last };
        choices.extend(corners.into_iter().map(|corner| (0..own.len()).map(|at| end(corner, at)).collect()));
        let mut possible = None;
        for chosen in choices {
            for others in [Choice::First, Choice::Last] {
                let mut trial =
                    self.trial(&|var| own.iter().position(|own| own == var).map_or(others, |at| chosen[at]))?;
                match trial.reach {
                    Reach::Never(_) => {}
                    _ if !trial.analyzer.proves(fault) => break,
                    Reach::Certain => return Some(trial),
                    Reach::Depends(_) => possible = possible.or(Some(trial)),
                }
            }
        }
        possible.filter(|_| is_constant == Some(true))
    }

    /// Values for `loops` that make `value` equal `goal`, found a digit at a time.
    fn solve(&mut self, value: &Expr, goal: i128, loops: &[Var]) -> Option<Vec<Choice>> {
        let mut sum = Linear::of(&self.analyzer.simplify(value));
        sum.terms.sort_by_key(|term| std::cmp::Reverse(term.1.abs()));
        let least = |analyzer: &Analyzer, (atom, step): &(Expr, i128)| {
            let bounds = analyzer.bounds(atom);
            if *step > 0 { bounds.min } else { bounds.max }
        };
        let mut left = sum.terms.iter().try_fold(goal - sum.constant, |left, term| {
            left.checked_sub(least(&self.analyzer, term).checked_mul(term.1)?)
        })?;
        let mut choices = vec![Choice::First; loops.len()];
        for term @ (atom, step) in &sum.terms {
            let bounds = self.analyzer.bounds(atom);
            let steps = (left / step.abs()).clamp(0, bounds.max - bounds.min);
            left -= steps * step.abs();
            let at = loops.iter().position(|var| atom.as_var() == Some(var))?;
            choices[at] = Choice::Value(least(&self.analyzer, term) + steps * step.signum());
        }
        Some(choices)
    }

    /// Reports what `trial` has shown: as a warning, if the place may never be reached.
    pub fn report(&mut self, error: Diagnostic, trial: &Trial) {
        self.diagnostics.push(match trial.reach {
            Reach::Depends(span) => error.label(span, "whether it happens depends on this").into_warning(),
            _ => error,
        });
    }

    /// An axis is followed to its value: the range that the block declares is not taken on trust.
    fn block(&mut self, block: &Block, span: Span) {
        Context::enter(self);
        for axis in &block.axes {
            self.expr(&axis.value);
            self.learn(Fact::Equals(&axis.var, &build::cast(axis.value.clone(), axis.var.dtype())));
        }
        if let Some(predicate) = &block.predicate {
            self.expr(predicate);
            self.learn(Fact::Holds(predicate));
        }
        let outer = self.begin_block(block, span);
        self.sized.extend(block.allocs.iter().map(|buffer| (buffer.data.clone(), buffer.clone())));
        if let Some(init) = &block.init {
            walk_given(self, Fact::Holds(&build::is_first_step(block, Span::NONE)), |this| this.body(init));
        }
        self.body(&block.body);
        self.end_block(outer);
        Context::leave(self);
    }
}

impl Context for Walker<'_> {
    fn enter(&mut self) {
        self.analyzer.enter();
        self.marks.push((self.path.len(), self.guards.len()));
    }

    fn leave(&mut self) {
        self.analyzer.leave();
        let (steps, guards) = self.marks.pop().unwrap_or_default();
        self.path.truncate(steps);
        self.guards.truncate(guards);
    }

    fn learn(&mut self, fact: Fact) {
        self.analyzer.learn(fact);
        self.path.push(match fact {
            Fact::Ranges(var, range) => PathEntry::Loop(var.clone(), range.clone()),
            Fact::Equals(var, value) => PathEntry::Let(var.clone(), value.clone()),
            Fact::Holds(condition) if self.asserts => PathEntry::Given(condition.clone()),
            Fact::Holds(condition) => PathEntry::Branch(condition.clone(), true),
            Fact::Fails(condition) => PathEntry::Branch(condition.clone(), false),
            Fact::Arguments(params) => {
                let sizes = params.iter().flat_map(|param| &param.buffer).flat_map(|buffer| &buffer.shape);
                let given =
                    |size: &Expr| PathEntry::Given(build::binary(BinOp::Le, Expr::int(0, size.dtype), size.clone()));
                return self.path.extend(sizes.filter(|size| size.as_int().is_none()).map(given));
            }
        });
        self.guards.extend(self.path.last().and_then(barrier::guard));
    }
}

impl Visit for Walker<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Block(block) => return self.block(block, stmt.span),
            StmtKind::Assert { condition, .. } => {
                self.expr(condition);
                self.asserts = true;
                self.learn(Fact::Holds(condition));
                self.asserts = false;
                return;
            }
            StmtKind::Store { access, target, value } => {
                self.check_bounds(access, *target);
                self.check_declared(access, *target, Some(value));
            }
            StmtKind::Realize { region, .. } if self.unallocated.remove(&region.buffer.data) => {
                if region.ranges.iter().all(|range| can_move(&range.min) && can_move(&range.extent)) {
                    self.realized.insert(region.buffer.clone(), region.clone());
                }
                walk_stmt(self, stmt);
                self.realized.remove(&region.buffer);
                self.unallocated.insert(region.buffer.data.clone());
                return;
            }
            StmtKind::Allocate(node) => {
                let whole = BufferData::new(
                    node.var.name.clone(),
                    node.var.clone(),
                    node.dtype,
                    node.extents.clone(),
                    stmt.span,
                );
                self.sized.insert(node.var.clone(), whole.into());
            }
            StmtKind::Launch(Launch { var, tag, .. }) | StmtKind::For(For { var, kind: ForKind::Thread(tag), .. })
                if tag.starts_with("threadIdx") =>
            {
                self.threads.insert(var.clone());
                let is_from_zero = launched(stmt).is_some_and(|(.., range, _)| range.min.as_int() == Some(0));
                self.along_x.extend((&**tag == "threadIdx.x" && is_from_zero).then(|| var.clone()));
            }
            StmtKind::Evaluate(_) => {
                self.check_tensor_cores(stmt);
                if barrier_scope(stmt).is_some_and(|scope| scope != "warp") {
                    self.check_barrier(stmt.span);
                }
            }
            StmtKind::DeclBuffer(_) | StmtKind::Prefetch(_) => return,
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        expr.descend(|| match &expr.kind {
            // A pointer may be one past the end.
            ExprKind::Call { callee: Callee::Intrinsic(Intrinsic::AddressOf), .. } => self.check_float_functions(expr),
            // These may compute both sides, but people write them as guards.
            ExprKind::Select { condition, then, otherwise } => {
                self.expr(condition);
                walk_given(self, Fact::Holds(condition), |this| this.expr(then));
                walk_given(self, Fact::Fails(condition), |this| this.expr(otherwise));
            }
            ExprKind::Binary(op, a, b) if op.is_logical() && expr.size <= 256 && !can_move(b) => {
                self.expr(a);
                walk_given(self, if *op == BinOp::And { Fact::Holds(a) } else { Fact::Fails(a) }, |this| this.expr(b));
            }
            ExprKind::Binary(op, a, b) if op.is_logical() => {
                self.expr(a);
                self.check_float_functions(b);
            }
            kind => {
                match kind {
                    ExprKind::Load(access) => {
                        self.check_bounds(access, expr.span);
                        self.check_declared(access, expr.span, None);
                    }
                    ExprKind::Binary(op, _, divisor) if op.divides() => self.check_divisor(divisor, expr.span),
                    _ => self.check_float_function(expr),
                }
                walk_expr(self, expr);
            }
        });
    }

    fn value(&mut self, _: &Value, _: Span) {}

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(self)
    }
}

/// The value of each lane that is worth a look: all of a short vector's, or else its ends.
pub(super) fn lanes(value: &Expr) -> Vec<Expr> {
    match &value.kind {
        _ if value.dtype.is_scalar() => vec![value.clone()],
        ExprKind::Broadcast(inner) => vec![inner.clone()],
        ExprKind::Ramp { base, stride } if !value.dtype.lanes.scalable => {
            let count = i128::from(value.dtype.lanes.count);
            let chosen = (0..count).filter(|&lane| count <= 16 || lane == 0 || lane == count - 1);
            chosen.map(|lane| base.clone() + stride.clone() * lane).collect()
        }
        _ => Vec::new(),
    }
}
