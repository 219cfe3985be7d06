//! Walks the IR without changing it.
//!
//! Override the methods of [`Visit`] that matter, and call the matching `walk_*` function from an
//! override to go on inwards. Children are visited in the order that they are evaluated.

use super::context::{Context, Fact, branch_of};
use super::ir::*;
use crate::base::{Span, with_stack};

pub trait Visit: Sized {
    fn body(&mut self, body: &Body) {
        walk_body(self, body);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        walk_expr(self, expr);
    }

    /// The subject of an attribute statement, or an annotation. It is never evaluated.
    fn value(&mut self, value: &Value, span: Span) {
        walk_value(self, value, span);
    }

    fn region(&mut self, region: &Region) {
        walk_region(self, region);
    }

    /// One of a block's `T.reads` or `T.writes`, which is never evaluated.
    fn declared_region(&mut self, region: &Region) {
        self.region(region);
    }

    fn use_var(&mut self, _var: &Var, _span: Span) {}

    /// A buffer's own fields are not visited at its uses. [`walk_buffer`] does that.
    fn use_buffer(&mut self, _buffer: &Buffer, _span: Span) {}

    fn define_var(&mut self, _var: &Var) {}

    /// A variable that stands alone in a matched buffer: that defines it, unless it is in scope.
    fn match_var(&mut self, var: &Var) {
        self.define_var(var);
    }

    /// Called after the buffer's fields have been visited.
    fn define_buffer(&mut self, _buffer: &Buffer) {}

    /// A scope begins. What is defined from here on ends at the matching [`Visit::leave`].
    fn enter(&mut self) {}

    fn leave(&mut self) {}

    /// What the walk tells about the loops, lets and conditions around the node being visited.
    fn context(&mut self) -> Option<&mut dyn Context> {
        None
    }
}

fn enter(v: &mut impl Visit) {
    v.context().into_iter().for_each(Context::enter);
    v.enter();
}

fn leave(v: &mut impl Visit) {
    v.leave();
    v.context().into_iter().for_each(Context::leave);
}

fn learn(v: &mut impl Visit, fact: Fact) {
    v.context().into_iter().for_each(|context| context.learn(fact));
}

/// Does `work` while the visitor's context takes `fact` to be true.
pub fn walk_given<V: Visit, T>(v: &mut V, fact: Fact, work: impl FnOnce(&mut V) -> T) -> T {
    v.context().into_iter().for_each(Context::enter);
    learn(v, fact);
    let result = work(v);
    v.context().into_iter().for_each(Context::leave);
    result
}

pub fn walk_function(v: &mut impl Visit, function: &Function) {
    enter(v);
    learn(v, Fact::Arguments(&function.params));
    function.params.iter().for_each(|param| v.define_var(&param.var));
    walk_matched(v, function.buffers());
    function.attrs.values().for_each(|value| v.value(value, function.span));
    v.body(&function.body);
    leave(v);
}

pub fn walk_body(v: &mut impl Visit, body: &Body) {
    enter(v);
    with_stack(|| body.iter().for_each(|stmt| v.stmt(stmt)));
    leave(v);
}

fn walk_exprs<'e>(v: &mut impl Visit, exprs: impl IntoIterator<Item = &'e Expr>) {
    exprs.into_iter().for_each(|expr| v.expr(expr));
}

fn walk_bound(v: &mut impl Visit, var: &Var, range: &Range, body: &Body) {
    enter(v);
    v.define_var(var);
    learn(v, Fact::Ranges(var, range));
    v.body(body);
    leave(v);
}

pub fn walk_stmt(v: &mut impl Visit, stmt: &Stmt) {
    let span = stmt.span;
    match &stmt.kind {
        StmtKind::Let { var, value } => {
            v.expr(value);
            v.define_var(var);
            learn(v, Fact::Equals(var, value));
        }
        StmtKind::Assert { condition, message } => {
            walk_exprs(v, [condition, message]);
            learn(v, Fact::Holds(condition));
        }
        StmtKind::Allocate(node) => {
            walk_exprs(v, node.extents.iter().chain([&node.condition]));
            node.annotations.values().for_each(|value| v.value(value, span));
            v.define_var(&node.var);
        }
        StmtKind::AllocateConst { var, extents, annotations, .. } => {
            walk_exprs(v, extents);
            annotations.values().for_each(|value| v.value(value, span));
            v.define_var(var);
        }
        StmtKind::DeclBuffer(buffer) => {
            walk_buffer(v, buffer, span);
            v.define_buffer(buffer);
        }
        StmtKind::Scope(body) => v.body(body),
        StmtKind::Store { access, value, target } => {
            v.use_buffer(&access.buffer, *target);
            v.expr(value);
            walk_exprs(v, access.indices.iter().chain(&access.predicate));
        }
        StmtKind::Evaluate(value) | StmtKind::Return(value) => v.expr(value),
        StmtKind::Prefetch(region) => v.region(region),
        StmtKind::For(node) => {
            walk_exprs(v, [&node.range.min, &node.range.extent]);
            node.annotations.values().for_each(|value| v.value(value, span));
            walk_bound(v, &node.var, &node.range, &node.body);
        }
        StmtKind::While { condition, body } => {
            v.expr(condition);
            walk_given(v, Fact::Holds(condition), |v| v.body(body));
        }
        StmtKind::If { condition, then, otherwise } => {
            v.expr(condition);
            walk_given(v, Fact::Holds(condition), |v| v.body(then));
            otherwise.iter().for_each(|body| walk_given(v, Fact::Fails(condition), |v| v.body(body)));
        }
        StmtKind::Launch(node) => {
            v.expr(&node.extent);
            walk_bound(v, &node.var, &Range::from_extent(node.extent.clone()), &node.body);
        }
        StmtKind::Attr(node) => {
            v.value(&node.node, span);
            v.expr(&node.value);
            v.body(&node.body);
        }
        StmtKind::Block(block) => walk_block(v, block, span),
        StmtKind::Realize { region, condition, body, .. } => {
            v.region(region);
            v.expr(condition);
            v.body(body);
        }
    }
}

fn walk_block(v: &mut impl Visit, block: &Block, span: Span) {
    enter(v);
    for axis in &block.axes {
        walk_exprs(v, [&axis.domain.min, &axis.domain.extent, &axis.value]);
        v.define_var(&axis.var);
    }
    walk_exprs(v, &block.predicate);
    block.predicate.iter().for_each(|predicate| learn(v, Fact::Holds(predicate)));
    v.context().into_iter().for_each(|context| block.axes.iter().for_each(|axis| context.learn_axis(axis)));
    block.allocs.iter().for_each(|buffer| walk_matched(v, std::iter::once(buffer)));
    for matched in &block.matches {
        v.region(&matched.source);
        walk_matched(v, std::iter::once(&matched.buffer));
    }
    block.reads.iter().chain(&block.writes).for_each(|region| v.declared_region(region));
    block.annotations.values().for_each(|value| v.value(value, span));
    block.init.iter().for_each(|init| v.body(init));
    v.body(&block.body);
    leave(v);
}

/// Variables that stand alone come first, since `(n + 1,)` may precede the buffer that gives `n`.
fn walk_matched<'b>(v: &mut impl Visit, buffers: impl Iterator<Item = &'b Buffer> + Clone) {
    for buffer in buffers.clone() {
        v.match_var(&buffer.data);
        buffer.layout().filter_map(Expr::as_var).for_each(|var| v.match_var(var));
    }
    for buffer in buffers {
        walk_exprs(v, buffer.layout().filter(|field| field.as_var().is_none()));
        v.define_buffer(buffer);
    }
}

/// Visits the pointer and the layout of a buffer, as uses.
pub fn walk_buffer(v: &mut impl Visit, buffer: &Buffer, span: Span) {
    v.use_var(&buffer.data, span);
    walk_exprs(v, buffer.layout());
}

pub fn walk_region(v: &mut impl Visit, region: &Region) {
    v.use_buffer(&region.buffer, region.span);
    walk_exprs(v, region.ranges.iter().flat_map(|range| [&range.min, &range.extent]));
}

pub fn walk_value(v: &mut impl Visit, value: &Value, span: Span) {
    match value {
        Value::None | Value::Target(_) => {}
        Value::Expr(expr) => v.expr(expr),
        Value::Buffer(buffer) => v.use_buffer(buffer, span),
        Value::List(items) => items.iter().for_each(|item| walk_value(v, item, span)),
        Value::Dict(entries) => entries.values().for_each(|item| walk_value(v, item, span)),
        Value::IterVar(iter) => {
            v.use_var(&iter.var, span);
            walk_exprs(v, iter.domain.iter().flat_map(|range| [&range.min, &range.extent]));
        }
        Value::Reducer(reducer) => {
            walk_exprs(v, &reducer.identity);
            enter(v);
            reducer.params.iter().for_each(|var| v.define_var(var));
            walk_exprs(v, &reducer.results);
            leave(v);
        }
    }
}

pub fn walk_expr(v: &mut impl Visit, expr: &Expr) {
    if let Some([condition, then, otherwise]) = branch_of(expr) {
        return expr.descend(|| {
            v.expr(condition);
            walk_given(v, Fact::Holds(condition), |v| v.expr(then));
            walk_given(v, Fact::Fails(condition), |v| v.expr(otherwise));
        });
    }
    match &expr.kind {
        ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Str(_) => {}
        ExprKind::Var(var) => v.use_var(var, expr.span),
        ExprKind::Cast(a) | ExprKind::Not(a) | ExprKind::Broadcast(a) => expr.descend(|| v.expr(a)),
        ExprKind::Binary(_, a, b) | ExprKind::Ramp { base: a, stride: b } => expr.descend(|| walk_exprs(v, [a, b])),
        ExprKind::Select { condition, then, otherwise } => expr.descend(|| walk_exprs(v, [condition, then, otherwise])),
        ExprKind::Load(access) => expr.descend(|| {
            v.use_buffer(&access.buffer, expr.span);
            walk_exprs(v, access.indices.iter().chain(&access.predicate));
        }),
        ExprKind::Shuffle { vectors, indices } => expr.descend(|| walk_exprs(v, vectors.iter().chain(indices))),
        ExprKind::Let { var, value, body } => expr.descend(|| {
            v.expr(value);
            enter(v);
            v.define_var(var);
            learn(v, Fact::Equals(var, value));
            v.expr(body);
            leave(v);
        }),
        ExprKind::Call { args, .. } => expr.descend(|| walk_exprs(v, args)),
    }
}

struct EachExpr<F>(F);

impl<F: FnMut(&Expr)> Visit for EachExpr<F> {
    fn expr(&mut self, expr: &Expr) {
        (self.0)(expr);
        walk_expr(self, expr);
    }
}

/// Calls `action` on every expression in `body`, outermost first.
pub fn for_each_expr(body: &Body, action: impl FnMut(&Expr)) {
    EachExpr(action).body(body);
}

/// Whether `expr` or any part of it passes `test`.
pub fn any_part(expr: &Expr, mut test: impl FnMut(&Expr) -> bool) -> bool {
    let mut found = false;
    EachExpr(|part: &Expr| found = found || test(part)).expr(expr);
    found
}

/// Whether `expr` uses a variable that passes `test`.
pub fn uses_var(expr: &Expr, mut test: impl FnMut(&Var) -> bool) -> bool {
    any_part(expr, |part| part.as_var().is_some_and(&mut test))
}

/// Calls `action` at each use of a variable in `expr`.
pub fn for_each_var(expr: &Expr, mut action: impl FnMut(&Var)) {
    EachExpr(|part: &Expr| part.as_var().into_iter().for_each(&mut action)).expr(expr);
}
