//! Simplify: simplifies every expression, and drops the branches and lets that this settles.

use crate::base::Span;
use crate::base::pass::{Pass, PassOver, options};
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Effect;
use crate::tir::context::Context;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_function, rewrite_stmt};
use crate::tir::visit::{Visit, for_each_var, walk_function, walk_value};
use rustc_hash::FxHashSet;

options! {
    pub struct Options {
        /// Takes signed arithmetic of 32 bits or more on the function's parameters not to overflow, as TVM does. That
        /// gives TVM's text, and changes a result that wraps around.
        assume_no_overflow: bool = "False",
    }
}

pub static SIMPLIFY: PassOver<Function, Options> = Pass {
    details: "Integer expressions take a canonical form, using the bounds of loops and the conditions around them. A \
        branch whose condition is decided is dropped, and a let of a small integer expression is replaced by its \
        value. Floats are folded but never reordered.",
    aliases: &["StmtSimplify"],
    ..Pass::new("Simplify", "Simplifies expressions and branches.", |function, options, _| {
        run(function, options.assume_no_overflow)
    })
};

pub fn run(function: &mut Function, assumes_no_overflow: bool) {
    let mut pinned = Pinned::default();
    walk_function(&mut pinned, function);
    let analyzer =
        if assumes_no_overflow { Analyzer::assuming_no_overflow(&function.params) } else { Analyzer::default() };
    rewrite_function(&mut Simplifier { analyzer, pinned: pinned.vars }, function);
}

/// The variables that are named where nothing is simplified: in a buffer's layout, or by a pragma.
#[derive(Default)]
struct Pinned {
    vars: FxHashSet<Var>,
    seen: FxHashSet<Buffer>,
}

impl Visit for Pinned {
    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.define_buffer(buffer);
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        if self.seen.insert(buffer.clone()) {
            buffer.layout().for_each(|part| for_each_var(part, |var| _ = self.vars.insert(var.clone())));
        }
    }

    fn value(&mut self, value: &Value, span: Span) {
        if let Value::IterVar(iter) = value {
            self.vars.insert(iter.var.clone());
        }
        walk_value(self, value, span);
    }
}

struct Simplifier {
    analyzer: Analyzer,
    pinned: FxHashSet<Var>,
}

impl Rewrite for Simplifier {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::If { condition, then, otherwise } = &stmt.kind {
            let condition = self.analyzer.simplify(condition);
            if let Some(value) = self.analyzer.decide(&condition).filter(|_| effect(&condition) != Effect::Opaque) {
                let taken = if value { Some(then) } else { otherwise.as_ref() };
                return taken.into_iter().for_each(|body| out.splice(&self.body(body)));
            }
        }
        let mut new = rewrite_stmt(self, stmt);
        match &new.kind {
            StmtKind::Let { var, .. } if self.analyzer.value_of(var).is_some() && !self.pinned.contains(var) => return,
            StmtKind::Store { access, value, .. }
                if matches!(&value.kind, ExprKind::Load(source) if source == access)
                    && effect(value) != Effect::Opaque =>
            {
                return;
            }
            StmtKind::Block(block) if block.predicate.as_ref().and_then(Expr::as_int) == Some(1) => {
                let block = Block { predicate: None, ..Block::clone(block) };
                new = Stmt::new(StmtKind::Block(Box::new(block)), stmt.span);
            }
            _ => {}
        }
        out.push(new);
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        self.analyzer.simplify(expr)
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
