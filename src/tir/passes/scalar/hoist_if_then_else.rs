//! HoistIfThenElse: moves a branch out of the loops that do not change its condition.

use super::{remove_no_op, simplify};
use crate::base::pass::{Pass, PassOver, options};
use crate::base::with_stack;
use crate::tir::analysis::size::{Size, size_of};
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::visit::uses_var;
use rustc_hash::FxHashSet;

options! {
    pub struct Options {
        /// Also moves a branch on a thread's index.
        support_block_scope_hoisting: bool = "False",
    }
}

pub static HOIST_IF_THEN_ELSE: PassOver<Function, Options> = Pass {
    level: 2,
    details: "The branch must be all that those loops do, and its condition must read no memory and no thread's index. \
        Simplify and RemoveNoOp are then applied.",
    ..Pass::new(
        "HoistIfThenElse",
        "Moves a branch out of the loops that do not change its condition.",
        |function, options, _| run(function, options.support_block_scope_hoisting),
    )
};

fn run(function: &mut Function, parts_threads: bool) {
    let threads = (!parts_threads).then(FxHashSet::default);
    function.body = Hoister { threads, allowance: Size::MAX_GROWTH }.body(&function.body);
    simplify::run(function, simplify::Options::default());
    remove_no_op::run(function);
}

struct Hoister {
    /// A branch on one of these stays inside: the threads would part for a whole loop.
    threads: Option<FxHashSet<Var>>,
    /// How many more nodes may be copied or searched.
    allowance: usize,
}

impl Hoister {
    /// A branch in `body` that is all that its loops do, and whose condition uses nothing in `inner`.
    fn find(&mut self, body: &Body, inner: &mut FxHashSet<Var>) -> Option<Stmt> {
        let (last, binders) = body.split_last()?;
        self.allowance = self.allowance.checked_sub(body.len())?;
        for binder in binders {
            match &binder.kind {
                StmtKind::Let { var, .. } | StmtKind::Allocate(Allocate { var, .. }) => _ = inner.insert(var.clone()),
                StmtKind::DeclBuffer(_) => {}
                _ => return None,
            }
        }
        match &last.kind {
            StmtKind::For(node) if !matches!(node.kind, ForKind::Thread(_)) => _ = inner.insert(node.var.clone()),
            StmtKind::If { condition, .. } => {
                let is_thread = |var: &Var| self.threads.as_ref().is_some_and(|threads| threads.contains(var));
                let is_fixed = !uses_var(condition, |var| inner.contains(var) || is_thread(var));
                if is_fixed && can_move(condition) {
                    return Some(last.clone());
                }
            }
            _ => return None,
        }
        last.bodies().find_map(|body| with_stack(|| self.find(body, inner)))
    }
}

impl Rewrite for Hoister {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let found = match &stmt.kind {
            StmtKind::Launch(Launch { var, .. }) | StmtKind::For(For { var, kind: ForKind::Thread(_), .. }) => {
                self.threads.iter_mut().for_each(|threads| _ = threads.insert(var.clone()));
                None
            }
            StmtKind::For(node) => self.find(&node.body, &mut FxHashSet::from_iter([node.var.clone()])),
            _ => None,
        };
        if let Some(branch) = found
            && let StmtKind::If { condition, .. } = &branch.kind
            && let nest = Body::from(stmt.clone())
            && let Some(left) = self.allowance.checked_sub(size_of(&nest).nodes)
        {
            self.allowance = left;
            let [then, otherwise] = [true, false].map(|holds| self.body(&Taken { branch: &branch, holds }.body(&nest)));
            let hoisted = StmtKind::If { condition: condition.clone(), then, otherwise: Some(otherwise) };
            return out.push(Stmt::new(hoisted, branch.span));
        }
        out.push(rewrite_stmt(self, stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// Replaces a branch with one of its sides.
struct Taken<'b> {
    branch: &'b Stmt,
    holds: bool,
}

impl Rewrite for Taken<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match stmt.same(self.branch) {
            true => stmt.bodies().nth(usize::from(!self.holds)).into_iter().for_each(|side| out.splice(side)),
            false => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
