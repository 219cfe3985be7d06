//! Lets the memory in which a reduction leaves its total stand in for the user's, which saves a copy.

use crate::base::{Span, with_stack};
use crate::tir::analysis::all_reduce::AllReduce;
use crate::tir::analysis::device::launched;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// The registers that one reduction writes, and that are otherwise only loaded, under the same launches.
pub fn replaceable(kernel: &Stmt) -> FxHashSet<Var> {
    let mut uses = Uses::default();
    uses.stmt(kernel);
    uses.results.into_iter().filter(|var| uses.registers.contains_key(var) && !uses.excluded.contains(var)).collect()
}

#[derive(Default)]
struct Uses {
    /// Each local allocation of one element, with the launches around its first use.
    registers: FxHashMap<Var, Option<Vec<Var>>>,
    results: FxHashSet<Var>,
    excluded: FxHashSet<Var>,
    launches: Vec<Var>,
}

impl Uses {
    fn note(&mut self, access: &Access) {
        let memory = &access.buffer.data;
        let Some(launches) = self.registers.get_mut(memory) else { return };
        let is_whole = access.predicate.is_none() && access.indices.iter().all(|index| index.as_int() == Some(0));
        if *launches.get_or_insert_with(|| self.launches.clone()) != self.launches
            || !is_whole
            || memory.ty != Type::pointer(access.buffer.dtype, "local")
        {
            self.excluded.insert(memory.clone());
        }
    }
}

impl Visit for Uses {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Allocate(node) if node.extents.iter().all(|extent| extent.as_int() == Some(1)) => {
                self.excluded.extend(self.registers.insert(node.var.clone(), None).map(|_| node.var.clone()));
            }
            StmtKind::DeclBuffer(_) => return,
            _ => {}
        }
        let outer = self.launches.len();
        self.launches.extend(launched(stmt).map(|(var, ..)| var.clone()));
        walk_stmt(self, stmt);
        self.launches.truncate(outer);
    }

    fn expr(&mut self, expr: &Expr) {
        if let Some(call) = expr.as_call_to(Intrinsic::ThreadAllreduce).and_then(AllReduce::of) {
            call.values.iter().chain([call.condition]).for_each(|value| self.expr(value));
            for (result, _) in call.results {
                let memory = &result.buffer.data;
                // A use that came first may be in the values, or in an earlier iteration.
                if !self.results.insert(memory.clone()) || matches!(self.registers.get(memory), Some(Some(_))) {
                    self.excluded.insert(memory.clone());
                }
                self.note(result);
            }
        } else if let Some([element]) = expr.as_call_to(Intrinsic::AddressOf) {
            walk_expr(self, element);
        } else if let ExprKind::Load(access) = &expr.kind {
            self.note(access);
            expr.descend(|| expr.kind.operands().for_each(|operand| self.expr(operand)));
        } else {
            walk_expr(self, expr);
        }
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.excluded.extend(self.registers.contains_key(var).then(|| var.clone()));
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        self.use_var(&buffer.data, span);
    }
}

/// For each replaced register, the element that holds its value.
#[derive(Default)]
pub struct Replacements(FxHashMap<Var, Access>);

impl Replacements {
    pub fn insert(&mut self, register: Var, total: Access) {
        self.0.insert(register, total);
    }

    pub fn apply(&mut self, body: &Body) -> Body {
        if self.0.is_empty() { body.clone() } else { self.body(body) }
    }
}

impl Rewrite for Replacements {
    fn body(&mut self, body: &Body) -> Body {
        // An attribute takes the rest of the body, so the body is built from its end.
        let mut rest = std::collections::VecDeque::new();
        for stmt in body.iter().rev() {
            let total = if let StmtKind::Allocate(node) = &stmt.kind { self.0.get(&node.var) } else { None };
            let Some(Access { buffer, .. }) = total else {
                rest.push_front(with_stack(|| rewrite_stmt(self, stmt)));
                continue;
            };
            if buffer.scope() == "shared" {
                let (node, body) = (Value::Expr(Expr::var(&buffer.data, stmt.span)), rest.drain(..).collect());
                let volatile = Attr { node, key: "volatile_scope".into(), value: emit::int(1), body };
                rest.push_front(Stmt::new(StmtKind::Attr(volatile), stmt.span));
            }
            rest.push_front(emit::allocate(buffer, stmt.span));
        }
        rest.into_iter().collect()
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let total = if let ExprKind::Load(access) = &expr.kind { self.0.get(&access.buffer.data) } else { None };
        total.cloned().map_or_else(|| rewrite_expr(self, expr), |total| emit::load(total, expr.span))
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        self.0.get(&buffer.data).map_or(buffer, |total| &total.buffer).clone()
    }
}
