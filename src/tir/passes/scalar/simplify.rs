//! Simplify: simplifies every expression, and drops the branches and lets that this settles.

use super::booleans::Booleans;
use super::known_values;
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
    #[derive(Copy, Default)]
    pub struct Options {
        /// Takes signed arithmetic of 32 bits or more on the function's parameters not to overflow, as TVM does. That
        /// gives TVM's text, and changes a result that wraps around.
        assume_no_overflow: bool = "False",
        /// Proves `i < k` from `i < j` and `j < k`. irc always does, so this changes nothing.
        transitively_prove_inequalities: bool = "False",
        /// Writes each condition as an `and` of at most 32 `or`s, without the parts that others imply. A condition in
        /// which one part may guard another against a fault stays as it is, here and with the next option.
        convert_boolean_to_and_of_ors: bool = "False",
        /// Simplifies each side of an `and` or an `or` for the case in which the other leaves the result open.
        apply_constraints_to_boolean_branches: bool = "False",
        /// Decides conditions from `T.assume`, and from what earlier stores and branches say of a buffer's elements.
        /// It follows a serial loop whose variable is a whole index, and no memory that threads write.
        propagate_knowns_to_prove_conditional: bool = "False",
        /// Does the same, and replaces every load whose value is known.
        propagate_knowns_to_simplify_expressions: bool = "False",
    }
}

pub static SIMPLIFY: PassOver<Function, Options> = Pass {
    details: "Integer expressions take a canonical form, using the bounds of loops and the conditions around them. A \
        branch whose condition is decided is dropped, and a let of a small integer expression is replaced by its \
        value. Floats are folded but never reordered.",
    aliases: &["StmtSimplify"],
    ..Pass::new("Simplify", "Simplifies expressions and branches.", |function, options, _| run(function, *options))
};

pub fn run(function: &mut Function, options: Options) {
    let analyzer = |function: &Function| match options.assume_no_overflow {
        true => Analyzer::assuming_no_overflow(&function.params),
        false => Analyzer::default(),
    };
    if options.propagate_knowns_to_prove_conditional || options.propagate_knowns_to_simplify_expressions {
        known_values::propagate(function, analyzer(function), options.propagate_knowns_to_simplify_expressions);
    }
    let mut pinned = Pinned::default();
    walk_function(&mut pinned, function);
    rewrite_function(&mut Simplifier { analyzer: analyzer(function), pinned: pinned.vars, options }, function);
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
    options: Options,
}

impl Rewrite for Simplifier {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::If { condition, then, otherwise } = &stmt.kind {
            let condition = self.expr(condition);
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
        let simple = self.analyzer.simplify(expr);
        let uses_other_parts = self.options.apply_constraints_to_boolean_branches;
        let makes_and_of_ors = self.options.convert_boolean_to_and_of_ors;
        if !uses_other_parts && !makes_and_of_ors {
            return simple;
        }
        let rewritten = Booleans { analyzer: &mut self.analyzer, uses_other_parts, makes_and_of_ors }.expr(&simple);
        self.analyzer.simplify(&rewritten)
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}
