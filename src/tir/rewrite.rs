//! Rebuilds the IR with changes.
//!
//! Override the methods of [`Rewrite`] that matter, and call the matching `rewrite_*` function from
//! an override to go on inwards. A rebuilt node keeps its span, and a node in which nothing changed
//! is returned as it is. Children are rewritten in the order of [`super::visit`].

use super::build;
use super::builtins::Intrinsic;
use super::context::{Context, Fact, branch_of};
use super::ir::*;
use crate::base::with_stack;
use std::sync::Arc;

pub trait Rewrite: Sized {
    fn body(&mut self, body: &Body) -> Body {
        rewrite_body(self, body)
    }

    /// Adds to `out` whatever replaces `stmt`: nothing, one statement or several.
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(rewrite_stmt(self, stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        rewrite_expr(self, expr)
    }

    fn use_var(&mut self, var: &Var) -> Var {
        var.clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        var.clone()
    }

    /// See [`super::visit::Visit::match_var`]. It is called before the buffer is rewritten.
    fn match_var(&mut self, _var: &Var) {}

    /// Called at a buffer's definition and at each use, and must give the same answer for all.
    /// [`BufferVersions`] does that for a rewrite that can change a buffer's fields.
    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        buffer.clone()
    }

    /// A scope begins. What is defined from here on ends at the matching [`Rewrite::leave`].
    fn enter(&mut self) {}

    fn leave(&mut self) {}

    /// What the walk tells about the rewritten loops, lets and conditions around the current node.
    fn context(&mut self) -> Option<&mut dyn Context> {
        None
    }
}

fn enter(r: &mut impl Rewrite) {
    r.context().into_iter().for_each(Context::enter);
    r.enter();
}

fn leave(r: &mut impl Rewrite) {
    r.leave();
    r.context().into_iter().for_each(Context::leave);
}

fn learn(r: &mut impl Rewrite, fact: Fact) {
    r.context().into_iter().for_each(|context| context.learn(fact));
}

/// Does `work` while the rewrite's context takes `fact` to be true.
pub fn rewrite_given<R: Rewrite, T>(r: &mut R, fact: Fact, work: impl FnOnce(&mut R) -> T) -> T {
    r.context().into_iter().for_each(Context::enter);
    learn(r, fact);
    let result = work(r);
    r.context().into_iter().for_each(Context::leave);
    result
}

pub fn rewrite_function(r: &mut impl Rewrite, function: &mut Function) {
    let mut step = ChildRewriter { r, changed: false };
    enter(step.r);
    for param in &mut function.params {
        param.var = step.define(&param.var);
    }
    function.buffers().for_each(|buffer| step.match_vars(buffer));
    for buffer in function.params.iter_mut().flat_map(|param| &mut param.buffer) {
        *buffer = step.buffer(buffer);
    }
    learn(step.r, Fact::Arguments(&function.params));
    function.attrs = step.attrs(&function.attrs);
    function.body = step.body(&function.body);
    leave(step.r);
}

pub fn rewrite_body(r: &mut impl Rewrite, body: &Body) -> Body {
    let mut out = BodyBuilder::default();
    enter(r);
    with_stack(|| body.iter().for_each(|stmt| r.stmt(stmt, &mut out)));
    leave(r);
    let new = out.finish();
    let unchanged = new.len() == body.len() && new.iter().zip(body.iter()).all(|(a, b)| a.same(b));
    if unchanged { body.clone() } else { new }
}

pub fn rewrite_stmt(r: &mut impl Rewrite, stmt: &Stmt) -> Stmt {
    let mut s = ChildRewriter { r, changed: false };
    let kind = match &stmt.kind {
        StmtKind::Let { var, value } => {
            let (value, var) = (s.expr(value), s.define(var));
            learn(s.r, Fact::Equals(&var, &value));
            StmtKind::Let { var, value }
        }
        StmtKind::Assert { condition, message } => {
            let (condition, message) = (s.expr(condition), s.expr(message));
            learn(s.r, Fact::Holds(&condition));
            StmtKind::Assert { condition, message }
        }
        StmtKind::Allocate(node) => StmtKind::Allocate(Allocate {
            dtype: node.dtype,
            extents: s.exprs(&node.extents),
            condition: s.expr(&node.condition),
            annotations: s.attrs(&node.annotations),
            var: s.define(&node.var),
        }),
        StmtKind::AllocateConst { var, dtype, extents, values, annotations } => StmtKind::AllocateConst {
            dtype: *dtype,
            values: values.clone(),
            extents: s.exprs(extents),
            annotations: s.attrs(annotations),
            var: s.define(var),
        },
        StmtKind::DeclBuffer(buffer) => StmtKind::DeclBuffer(s.buffer(buffer)),
        StmtKind::Scope(body) => StmtKind::Scope(s.body(body)),
        StmtKind::Store { access, value, target } => {
            StmtKind::Store { value: s.expr(value), access: s.access(access), target: *target }
        }
        StmtKind::Evaluate(value) => StmtKind::Evaluate(s.expr(value)),
        StmtKind::Return(value) => StmtKind::Return(s.expr(value)),
        StmtKind::Prefetch(region) => StmtKind::Prefetch(s.region(region)),
        StmtKind::For(node) => {
            let (range, annotations) = (s.range(&node.range), s.attrs(&node.annotations));
            let (var, body) = s.bound(&node.var, &range, &node.body);
            StmtKind::For(For { var, range, kind: node.kind.clone(), annotations, body })
        }
        StmtKind::While { condition, body } => {
            let condition = s.expr(condition);
            StmtKind::While { body: s.body_given(Fact::Holds(&condition), body), condition }
        }
        StmtKind::If { condition, then, otherwise } => {
            let condition = s.expr(condition);
            let then = s.body_given(Fact::Holds(&condition), then);
            let otherwise = otherwise.as_ref().map(|body| s.body_given(Fact::Fails(&condition), body));
            StmtKind::If { condition, then, otherwise }
        }
        StmtKind::Launch(node) => {
            let extent = s.expr(&node.extent);
            let (var, body) = s.bound(&node.var, &Range::from_extent(extent.clone()), &node.body);
            StmtKind::Launch(Launch { var, tag: node.tag.clone(), extent, body })
        }
        StmtKind::Attr(node) => StmtKind::Attr(Attr {
            node: s.value(&node.node),
            key: node.key.clone(),
            value: s.expr(&node.value),
            body: s.body(&node.body),
        }),
        StmtKind::Block(block) => StmtKind::Block(Box::new(s.block(block))),
        StmtKind::Realize { region, scope, condition, body } => StmtKind::Realize {
            region: s.region(region),
            scope: scope.clone(),
            condition: s.expr(condition),
            body: s.body(body),
        },
    };
    if s.changed { Stmt::new(kind, stmt.span) } else { stmt.clone() }
}

/// Nothing is folded here. The type is kept, except that a variable's and a load's follow from
/// what they now refer to, and an operation's from its operands.
pub fn rewrite_expr(r: &mut impl Rewrite, expr: &Expr) -> Expr {
    let mut s = ChildRewriter { r, changed: false };
    let kind = match &expr.kind {
        ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Str(_) => return expr.clone(),
        ExprKind::Var(var) => ExprKind::Var(s.var(var)),
        kind => expr.descend(|| match branch_of(expr) {
            Some(parts) => s.branches(parts),
            None => s.operands(kind),
        }),
    };
    if !s.changed {
        return expr.clone();
    }
    let dtype = match &kind {
        ExprKind::Var(var) => var.dtype(),
        ExprKind::Load(access) => build::access_type(access).unwrap_or(expr.dtype),
        ExprKind::Binary(op, a, _) if op.is_comparison() => expr.dtype.with_lanes(a.dtype.lanes),
        ExprKind::Binary(_, a, _) | ExprKind::Select { then: a, .. } | ExprKind::Let { body: a, .. } => a.dtype,
        ExprKind::Ramp { base: a, .. } | ExprKind::Broadcast(a) => a.dtype.with_lanes(expr.dtype.lanes),
        _ => expr.dtype,
    };
    Expr::new(kind, dtype, expr.span)
}

/// Remembers the buffer that replaces each rewritten one, so that all its uses agree.
#[derive(Default)]
pub struct BufferVersions(rustc_hash::FxHashMap<Buffer, Buffer>);

impl BufferVersions {
    /// `buffer` with its pointer and layout rewritten by `r`, whose versions `field` gives.
    pub fn rewrite<R: Rewrite>(r: &mut R, field: fn(&mut R) -> &mut Self, buffer: &Buffer) -> Buffer {
        let mut s = ChildRewriter { r, changed: false };
        let data = s.var(&buffer.data);
        let layout: Vec<Expr> = buffer.layout().map(|part| s.expr(part)).collect();
        if !s.changed {
            return buffer.clone();
        }
        let versions = &mut field(r).0;
        if let Some(known) = versions.get(buffer).filter(|known| known.data == data && known.layout().eq(&layout)) {
            return known.clone();
        }
        let mut new = BufferData { data, ..BufferData::clone(buffer) };
        let fields = new.shape.iter_mut().chain(&mut new.strides).chain([&mut new.elem_offset]);
        fields.zip(layout).for_each(|(field, value)| *field = value);
        let new = Buffer::from(new);
        versions.insert(buffer.clone(), new.clone());
        new
    }
}

/// Rewrites the children of one node, and notes whether any of them changed.
struct ChildRewriter<'r, R> {
    r: &'r mut R,
    changed: bool,
}

impl<R: Rewrite> ChildRewriter<'_, R> {
    fn note<T>(&mut self, new: T, same: impl FnOnce(&T) -> bool) -> T {
        self.changed |= !same(&new);
        new
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let new = self.r.expr(expr);
        self.note(new, |new| new.same(expr))
    }

    fn body(&mut self, body: &Body) -> Body {
        let new = self.r.body(body);
        self.note(new, |new| new.same(body))
    }

    fn var(&mut self, var: &Var) -> Var {
        let new = self.r.use_var(var);
        self.note(new, |new| new == var)
    }

    fn define(&mut self, var: &Var) -> Var {
        let new = self.r.define_var(var);
        self.note(new, |new| new == var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        let new = self.r.buffer(buffer);
        self.note(new, |new| new == buffer)
    }

    fn exprs<C: FromIterator<Expr>>(&mut self, exprs: &[Expr]) -> C {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn bound(&mut self, var: &Var, range: &Range, body: &Body) -> (Var, Body) {
        enter(self.r);
        let var = self.define(var);
        learn(self.r, Fact::Ranges(&var, range));
        let body = self.body(body);
        leave(self.r);
        (var, body)
    }

    fn body_given(&mut self, fact: Fact, body: &Body) -> Body {
        let new = rewrite_given(self.r, fact, |r| r.body(body));
        self.note(new, |new| new.same(body))
    }

    fn branches(&mut self, [condition, then, otherwise]: [&Expr; 3]) -> ExprKind {
        let condition = self.expr(condition);
        let [then, otherwise] =
            [(Fact::Holds(&condition), then), (Fact::Fails(&condition), otherwise)].map(|(fact, value)| {
                let new = rewrite_given(self.r, fact, |r| r.expr(value));
                self.note(new, |new| new.same(value))
            });
        ExprKind::Call { callee: Callee::Intrinsic(Intrinsic::IfThenElse), args: [condition, then, otherwise].into() }
    }

    fn match_vars(&mut self, buffer: &Buffer) {
        self.r.match_var(&buffer.data);
        buffer.layout().filter_map(Expr::as_var).for_each(|var| self.r.match_var(var));
    }

    fn matched(&mut self, buffer: &Buffer) -> Buffer {
        self.match_vars(buffer);
        self.buffer(buffer)
    }

    fn range(&mut self, range: &Range) -> Range {
        Range { min: self.expr(&range.min), extent: self.expr(&range.extent) }
    }

    fn region(&mut self, region: &Region) -> Region {
        let buffer = self.buffer(&region.buffer);
        Region { buffer, ranges: region.ranges.iter().map(|range| self.range(range)).collect(), span: region.span }
    }

    fn access(&mut self, access: &Access) -> Access {
        Access {
            buffer: self.buffer(&access.buffer),
            indices: self.exprs(&access.indices),
            predicate: access.predicate.as_ref().map(|mask| self.expr(mask)),
        }
    }

    fn attrs(&mut self, attrs: &Attrs) -> Attrs {
        attrs.iter().map(|(key, value)| (key.clone(), self.value(value))).collect()
    }

    fn value(&mut self, value: &Value) -> Value {
        match value {
            Value::None | Value::Target(_) => value.clone(),
            Value::Expr(expr) => Value::Expr(self.expr(expr)),
            Value::Buffer(buffer) => Value::Buffer(self.buffer(buffer)),
            Value::List(items) => Value::List(items.iter().map(|item| self.value(item)).collect()),
            Value::Dict(entries) => Value::Dict(Arc::new(self.attrs(entries))),
            Value::IterVar(iter) => Value::IterVar(Arc::new(IterVar {
                var: self.var(&iter.var),
                domain: iter.domain.as_ref().map(|range| self.range(range)),
                ..IterVar::clone(iter)
            })),
            Value::Reducer(reducer) => {
                let identity = self.exprs(&reducer.identity);
                enter(self.r);
                let params = reducer.params.iter().map(|var| self.define(var)).collect();
                let results = self.exprs(&reducer.results);
                leave(self.r);
                Value::Reducer(Arc::new(Reducer { params, results, identity }))
            }
        }
    }

    fn block(&mut self, block: &Block) -> Block {
        enter(self.r);
        let axis = |s: &mut Self, axis: &Axis| Axis {
            kind: axis.kind,
            domain: s.range(&axis.domain),
            value: s.expr(&axis.value),
            var: s.define(&axis.var),
        };
        let matched = |s: &mut Self, m: &Match| Match { source: s.region(&m.source), buffer: s.matched(&m.buffer) };
        let axes: Vec<Axis> = block.axes.iter().map(|each| axis(self, each)).collect();
        let predicate = block.predicate.as_ref().map(|predicate| self.expr(predicate));
        predicate.iter().for_each(|predicate| learn(self.r, Fact::Holds(predicate)));
        self.r.context().into_iter().for_each(|context| axes.iter().for_each(|axis| context.learn_axis(axis)));
        let new = Block {
            name: block.name.clone(),
            axes,
            predicate,
            allocs: block.allocs.iter().map(|buffer| self.matched(buffer)).collect(),
            matches: block.matches.iter().map(|each| matched(self, each)).collect(),
            reads: block.reads.iter().map(|region| self.region(region)).collect(),
            writes: block.writes.iter().map(|region| self.region(region)).collect(),
            annotations: self.attrs(&block.annotations),
            init: block.init.as_ref().map(|init| self.body(init)),
            body: self.body(&block.body),
        };
        leave(self.r);
        new
    }

    fn operands(&mut self, kind: &ExprKind) -> ExprKind {
        match kind {
            ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Str(_) | ExprKind::Var(_) => kind.clone(),
            ExprKind::Cast(a) => ExprKind::Cast(self.expr(a)),
            ExprKind::Not(a) => ExprKind::Not(self.expr(a)),
            ExprKind::Broadcast(a) => ExprKind::Broadcast(self.expr(a)),
            ExprKind::Binary(op, a, b) => ExprKind::Binary(*op, self.expr(a), self.expr(b)),
            ExprKind::Select { condition, then, otherwise } => ExprKind::Select {
                condition: self.expr(condition),
                then: self.expr(then),
                otherwise: self.expr(otherwise),
            },
            ExprKind::Load(access) => ExprKind::Load(self.access(access)),
            ExprKind::Ramp { base, stride } => ExprKind::Ramp { base: self.expr(base), stride: self.expr(stride) },
            ExprKind::Shuffle { vectors, indices } => {
                ExprKind::Shuffle { vectors: self.exprs(vectors), indices: self.exprs(indices) }
            }
            ExprKind::Let { var, value, body } => {
                let value = self.expr(value);
                enter(self.r);
                let var = self.define(var);
                learn(self.r, Fact::Equals(&var, &value));
                let body = self.expr(body);
                leave(self.r);
                ExprKind::Let { var, value, body }
            }
            ExprKind::Call { callee, args } => ExprKind::Call { callee: callee.clone(), args: self.exprs(args) },
        }
    }
}
