//! CommonSubexprElimTIR: names the arithmetic that is repeated, as far out as it is certain to be needed.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{ScopedMap, with_stack};
use crate::tir::analysis::device::runs_on_device;
use crate::tir::arith::Analyzer;
use crate::tir::effects::may_divide_by_zero;
use crate::tir::ir::*;
use crate::tir::print;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::{Visit, any_part, uses_var, walk_expr, walk_stmt};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

options! {
    pub struct Options {
        /// Takes two expressions to be the same if they simplify to the same.
        identify_equiv_terms: bool = "False",
    }
}

pub static COMMON_SUBEXPR_ELIM_TIR: PassOver<Function, Options> = Pass {
    level: 2,
    details: "Each gets a let named `cse_var_N`. Nothing that reads memory, calls a function or could divide by zero \
        is named, and nothing leaves a loop or the only branch that computes it.",
    aliases: &["CommonSubexprElim"],
    ..Pass::new("CommonSubexprElimTIR", "Computes repeated arithmetic once.", |function, options, _| {
        run(function, options.identify_equiv_terms)
    })
};

/// The largest computation that is named.
const MAX_SIZE: u32 = 200;
/// How many nodes it may count in one function. Each let makes it look at the rest of its body again.
const ALLOWANCE: usize = 2_000_000;

/// Names the repeated arithmetic. With `by_value`, two expressions count as one if they simplify to the same form.
pub fn run(function: &mut Function, by_value: bool) {
    let is_host = function.body.contains(&mut |stmt| runs_on_device(stmt));
    let (defined, lets) = Default::default();
    let mut namer = Namer { by_value, is_host, defined, lets, count: 0, allowance: ALLOWANCE };
    function.params.iter().for_each(|param| namer.defined.insert(param.var.clone(), ()));
    function.body = namer.body(&function.body);
}

#[derive(Clone, PartialEq)]
struct Key(Expr);

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut hasher = FxHasher::default();
        any_part(&self.0, |part| {
            match &part.kind {
                ExprKind::Int(value) => value.hash(&mut hasher),
                ExprKind::Var(var) => var.hash(&mut hasher),
                ExprKind::Binary(op, ..) => op.hash(&mut hasher),
                _ => {}
            }
            false
        });
        state.write_u64(hasher.finish());
    }
}

fn key(computation: &Expr, by_value: bool) -> Key {
    Key(if by_value { Analyzer::default().simplify(computation) } else { computation.clone() })
}

fn is_computation(expr: &Expr) -> bool {
    let is_barred = |part: &Expr| {
        matches!(part.kind, ExprKind::Load(_) | ExprKind::Call { .. } | ExprKind::Let { .. })
            || may_divide_by_zero(part)
    };
    let is_trivial = expr.kind.is_leaf() || matches!(expr.kind, ExprKind::Ramp { .. } | ExprKind::Broadcast(_));
    !is_trivial && expr.size <= MAX_SIZE && !any_part(expr, is_barred)
}

/// How often each largest computation appears, of those that are certain to be needed.
#[derive(Default)]
struct Tally {
    counts: IndexMap<Key, usize, FxBuildHasher>,
    nodes: usize,
}

impl Tally {
    /// Counts what at least two of the parts of a branch or a loop compute.
    fn shared<'e>(&mut self, header: impl IntoIterator<Item = &'e Expr>, stmt: &Stmt) {
        let of = |visit: &dyn Fn(&mut Tally)| {
            let mut part = Tally::default();
            visit(&mut part);
            part
        };
        let parts: Vec<Tally> = (header.into_iter().map(|expr| of(&|part| part.expr(expr))))
            .chain(stmt.bodies().map(|body| of(&|part| part.body(body))))
            .collect();
        for part in &parts {
            self.nodes += part.nodes;
            let is_shared = |key: &Key| parts.iter().filter(|other| other.counts.contains_key(key)).count() > 1;
            for (key, count) in part.counts.iter().filter(|(key, _)| is_shared(key)) {
                *self.counts.entry(key.clone()).or_default() += count;
            }
        }
    }
}

impl Visit for Tally {
    fn stmt(&mut self, stmt: &Stmt) {
        self.nodes += 1;
        match &stmt.kind {
            StmtKind::For(node) => self.shared([&node.range.min, &node.range.extent], stmt),
            StmtKind::If { condition, .. } | StmtKind::While { condition, .. } => self.shared([condition], stmt),
            StmtKind::DeclBuffer(_) => {}
            _ => walk_stmt(self, stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        self.nodes += expr.size.min(MAX_SIZE) as usize;
        if is_computation(expr) {
            *self.counts.entry(Key(expr.clone())).or_default() += 1;
        } else {
            walk_expr(self, expr);
        }
    }

    fn value(&mut self, _: &Value, _: crate::base::Span) {}
}

struct Namer {
    by_value: bool,
    /// Whether this is code around kernels. A vector that is named here could not be passed to them.
    is_host: bool,
    /// The variables that a named computation may use. As in TVM, threads and axes are not among them.
    defined: ScopedMap<Var, ()>,
    lets: ScopedMap<Key, Var>,
    count: usize,
    allowance: usize,
}

/// What replaces each computation, and the new lets from the innermost outwards.
struct Names {
    by_value: bool,
    vars: FxHashMap<Key, Var>,
    lets: Vec<(Var, Expr)>,
}

impl Namer {
    /// Goes from the largest computation to the smallest. One that is not named passes its parts on.
    fn choose(&mut self, tally: Tally) -> Names {
        self.allowance = self.allowance.saturating_sub(tally.nodes);
        let mut names = Names { by_value: self.by_value, vars: FxHashMap::default(), lets: Vec::new() };
        let mut found: Vec<(Key, usize)> = tally.counts.into_iter().collect();
        if !self.by_value {
            found.sort_by_cached_key(|(key, _)| print::expr(&key.0));
        }
        found.sort_by_key(|(key, _)| Reverse(key.0.size));
        let (mut queue, mut counts) = (BTreeMap::new(), FxHashMap::<Key, usize>::default());
        let add = |queue: &mut BTreeMap<_, _>, counts: &mut FxHashMap<Key, usize>, expr: &Expr, count: usize| {
            let (key, order) = (key(expr, names.by_value), counts.len());
            *counts.entry(key.clone()).or_insert_with(|| {
                queue.insert((Reverse(expr.size), order), (key, expr.clone()));
                0
            }) += count;
        };
        found.iter().for_each(|(key, count)| add(&mut queue, &mut counts, &key.0, *count));
        while let Some((_, (key, expr))) = queue.pop_first() {
            if let Some(var) = self.lets.get(&key) {
                names.vars.insert(key, var.clone());
            } else if counts[&key] > 1
                && (expr.dtype.is_scalar() || !self.is_host)
                && !uses_var(&expr, |var| !self.defined.contains(var))
            {
                self.count += 1;
                let var = Var::new(format!("cse_var_{}", self.count), Type::Prim(expr.dtype), expr.span);
                names.vars.insert(key, var.clone());
                names.lets.push((var, expr));
            } else {
                let mut parts = Tally::default();
                walk_expr(&mut parts, &expr);
                parts.counts.iter().for_each(|(part, count)| add(&mut queue, &mut counts, &part.0, *count));
            }
        }
        for index in 0..names.lets.len() {
            let value = names.lets[index].1.clone();
            names.lets[index].1 = rewrite_expr(&mut names, &value);
        }
        names
    }

    /// Adds lets for what `stmts` repeat, until they repeat nothing. They are in reverse order.
    fn name(&mut self, mut stmts: Vec<Stmt>) -> Vec<Stmt> {
        while self.allowance > 0 {
            let mut tally = Tally::default();
            stmts.iter().rev().for_each(|stmt| tally.stmt(stmt));
            let mut names = self.choose(tally);
            if !names.vars.is_empty() {
                stmts.iter_mut().for_each(|stmt| *stmt = rewrite_stmt(&mut names, stmt));
            }
            if names.lets.is_empty() {
                break;
            }
            stmts.extend(
                names
                    .lets
                    .into_iter()
                    .map(|(var, value)| Stmt::new(StmtKind::Let { value, var: var.clone() }, var.span)),
            );
        }
        stmts
    }
}

impl Rewrite for Names {
    fn expr(&mut self, expr: &Expr) -> Expr {
        match is_computation(expr).then(|| self.vars.get(&key(expr, self.by_value))).flatten() {
            Some(var) => Expr::var(var, expr.span),
            None => rewrite_expr(self, expr),
        }
    }
}

impl Rewrite for Namer {
    fn body(&mut self, body: &Body) -> Body {
        let mut out = BodyBuilder::default();
        self.defined.enter();
        self.lets.enter();
        // Last statement first, so that the next one is taken from the end.
        let mut rest = self.name(body.iter().rev().cloned().collect());
        while let Some(stmt) = rest.pop() {
            let was_host = self.is_host;
            self.is_host &= !runs_on_device(&stmt);
            match &stmt.kind {
                StmtKind::Let { var, value } => {
                    self.defined.insert(var.clone(), ());
                    if is_computation(value) {
                        self.lets.insert(key(value, self.by_value), var.clone());
                    }
                    out.push(stmt);
                    rest = self.name(rest);
                }
                StmtKind::For(node) => {
                    self.defined.enter();
                    self.defined.insert(node.var.clone(), ());
                    let body = with_stack(|| self.body(&node.body));
                    self.defined.leave();
                    out.push(Stmt::new(StmtKind::For(For { body, ..node.clone() }), stmt.span));
                }
                _ => out.push(with_stack(|| rewrite_stmt(self, &stmt))),
            }
            self.is_host = was_host;
        }
        self.defined.leave();
        self.lets.leave();
        out.finish()
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
