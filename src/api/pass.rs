//! Passes of your own over TIR.
//!
//! Implement [`Pass`], and give it to [`Program::run_pass`](crate::Program::run_pass) or to [`Tool`](crate::Tool). Take a node apart with
//! [`Expr::kind`] or [`Stmt::kind`], and make one from the same enums with [`Expr::new`] or [`Stmt::new`].
//! `examples/custom_pass.rs` is a whole program that does so.

pub use super::block::{Axis, AxisKind, Block, Range, Region};
pub use super::expr::{BinOp, Buffer, DType, Expr, ExprKind, Intrinsic, Var};
pub use super::function::{Function, Param};
pub use super::stmt::{LoopKind, Stmt, StmtKind};
pub use super::value::{Attrs, Target, Value};

use crate::base::{Code, Diagnostic, Span};
use crate::tir::arith::Analyzer;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_function, rewrite_stmt};
use crate::tir::{context, ir};
use std::ops::RangeInclusive;

/// A rewrite of TIR. Its methods see every node once, in the order of the text, and after the nodes inside it.
///
/// What they return is not rewritten again. It takes the place in the source of the node that it replaces, so a
/// later diagnostic still points at the user's line.
pub trait Pass {
    /// How messages name the pass.
    fn name(&self) -> &str;

    /// One sentence for `irc passes`.
    fn summary(&self) -> &str {
        ""
    }

    /// Whether it may change how floats are rounded. Validation then allows for that.
    fn changes_floats(&self) -> bool {
        false
    }

    /// What replaces `expr`. It must have the same type.
    fn expr(&mut self, expr: Expr, _context: &mut Context) -> Expr {
        expr
    }

    /// What replaces `stmt`: nothing, one statement or several.
    fn stmt(&mut self, stmt: Stmt, _context: &mut Context) -> Vec<Stmt> {
        vec![stmt]
    }

    /// What replaces `function`, once its statements have been rewritten: nothing, one function or several.
    fn function(&mut self, function: Function, _context: &mut Context) -> Vec<Function> {
        vec![function]
    }
}

/// The place of the node that a [`Pass`] is given: the loops, lets and conditions around it, and its line.
pub struct Context {
    function: ir::Name,
    analyzer: Analyzer,
    span: Span,
    diagnostics: Vec<Diagnostic>,
}

impl Context {
    /// The name of the function.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// Whether `condition` certainly holds here. `false` also means that irc cannot tell.
    pub fn proves(&mut self, condition: &Expr) -> bool {
        self.analyzer.proves(&condition.0)
    }

    /// A range that holds every value which an integer can have here.
    pub fn bounds(&self, integer: &Expr) -> RangeInclusive<i128> {
        let bounds = self.analyzer.bounds(&integer.0);
        bounds.min..=bounds.max
    }

    /// An expression with the same value here, as the pass Simplify would write it.
    pub fn simplify(&mut self, expr: &Expr) -> Expr {
        Expr(self.analyzer.simplify(&expr.0))
    }

    /// Warns at the node's line, with the code `unsupported`.
    pub fn warn(&mut self, message: &str) {
        self.diagnostics.push(Diagnostic::error(Code::Unsupported, self.span, message).into_warning());
    }

    /// Rejects the program at the node's line, with the code `unsupported`.
    pub fn reject(&mut self, message: &str) {
        self.diagnostics.push(Diagnostic::error(Code::Unsupported, self.span, message));
    }
}

/// Runs `pass` over every function, and gives what it has reported.
pub(super) fn apply(pass: &mut dyn Pass, module: &mut ir::Module) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for mut function in std::mem::take(&mut module.functions) {
        let (name, span) = (function.name.clone(), function.span);
        let context = Context { function: name, analyzer: Analyzer::default(), span, diagnostics };
        let mut driver = Driver { pass, context };
        rewrite_function(&mut driver, &mut function);
        for new in driver.pass.function(Function::of(function), &mut driver.context) {
            let new = new.inner(span);
            module.functions.push(ir::Function { body: Placer(span).body(&new.body), ..new });
        }
        diagnostics = driver.context.diagnostics;
    }
    module.is_lone_function &= module.functions.len() == 1;
    diagnostics
}

struct Driver<'p> {
    pass: &'p mut dyn Pass,
    context: Context,
}

impl Rewrite for Driver<'_> {
    fn stmt(&mut self, stmt: &ir::Stmt, out: &mut ir::BodyBuilder) {
        let outer = self.context.span;
        self.context.span = stmt.span.or(outer);
        let inner = rewrite_stmt(self, stmt);
        for new in self.pass.stmt(Stmt(inner), &mut self.context) {
            Placer(self.context.span).stmt(&new.0, out);
        }
        self.context.span = outer;
    }

    fn expr(&mut self, expr: &ir::Expr) -> ir::Expr {
        let outer = self.context.span;
        self.context.span = expr.span.or(outer);
        let inner = rewrite_expr(self, expr);
        let new = self.pass.expr(Expr(inner.clone()), &mut self.context).0;
        let new = if new.same(&inner) { inner } else { Placer(self.context.span).expr(&new) };
        self.context.span = outer;
        new
    }

    fn context(&mut self) -> Option<&mut dyn context::Context> {
        Some(&mut self.context.analyzer)
    }
}

/// Gives a span to the new nodes at the top of a tree, which have none.
struct Placer(Span);

impl Rewrite for Placer {
    fn stmt(&mut self, stmt: &ir::Stmt, out: &mut ir::BodyBuilder) {
        if !stmt.span.is_none() {
            return out.push(stmt.clone());
        }
        let mut kind = rewrite_stmt(self, stmt).kind.clone();
        if let ir::StmtKind::Store { target, .. } = &mut kind {
            *target = self.0;
        }
        out.push(ir::Stmt::new(kind, self.0));
    }

    fn expr(&mut self, expr: &ir::Expr) -> ir::Expr {
        if expr.span.is_none() { rewrite_expr(self, expr).at(self.0) } else { expr.clone() }
    }
}
