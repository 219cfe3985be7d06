//! NarrowDataType: computes indices in fewer bits, where every intermediate value is shown to fit.
//!
//! An integer expression is a tree of arithmetic. A leaf is narrowed only if every node above it
//! fits, so an operation whose operands are all narrow cannot overflow.

use crate::base::dtype::Class;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::arith::{Analyzer, Interval};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::Context;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::visit::{Visit, for_each_var, walk_expr, walk_function, walk_stmt, walk_value};
use rustc_hash::{FxHashMap, FxHashSet};

options! {
    pub struct Options {
        /// The width to narrow to: 8, 16, 32 or 64.
        target_bits: usize = "32",
    }
}

pub static NARROW_DATA_TYPE: PassOver<Function, Options> = Pass {
    level: 1,
    details: "The variable of a loop, a thread or an axis is narrowed if its range fits, and so does all the \
        arithmetic that it is a part of. So are the constants and casts in indices and comparisons. Shapes, \
        parameters, lets, stored values and unsigned types keep their types.",
    ..Pass::new("NarrowDataType", "Computes indices in fewer bits, where they certainly fit.", run)
};

fn run(function: &mut Function, options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    match options.target_bits {
        bits @ (8 | 16 | 32 | 64) => narrow(function, bits as u8),
        bits => {
            let message = format!("the indices of `{}` cannot have {bits} bits", function.name);
            let error = Diagnostic::error(Code::BadArgument, function.span, message);
            diagnostics.push(error.help("set `target_bits` to 8, 16, 32 or 64"));
        }
    }
}

fn narrow(function: &mut Function, bits: u8) {
    let target = DType::scalar(Class::Int, bits);
    let mut survey = Survey {
        target,
        analyzer: Analyzer::default(),
        fits: true,
        found: Found::default(),
        seen: FxHashSet::default(),
    };
    walk_function(&mut survey, function);
    let Found { counters, wide_vars, wide_nodes } = survey.found;
    let narrow = |var: &Var| (var.clone(), VarData { ty: Type::Prim(target), ..VarData::clone(var) }.into());
    let vars = counters.difference(&wide_vars).map(narrow).collect();
    function.body = Narrower { target, vars, wide_nodes }.body(&function.body);
}

/// Whether `expr` passes the values of its integer operands on.
fn is_arithmetic(expr: &Expr) -> bool {
    expr.dtype.class == Class::Int
        && match &expr.kind {
            ExprKind::Cast(inner) => inner.dtype.class == Class::Int,
            kind => matches!(
                kind,
                ExprKind::Binary(..) | ExprKind::Select { .. } | ExprKind::Ramp { .. } | ExprKind::Broadcast(_)
            ),
        }
}

fn is_wider(dtype: DType, target: DType) -> bool {
    dtype.class == Class::Int && dtype.bits > target.bits
}

#[derive(Default)]
struct Found {
    /// The variables of loops, threads and axes that are wider than wanted.
    counters: FxHashSet<Var>,
    wide_vars: FxHashSet<Var>,
    /// The addresses of the expressions that may not fit, somewhere that they appear.
    wide_nodes: FxHashSet<usize>,
}

struct Survey {
    target: DType,
    analyzer: Analyzer,
    /// Whether all the arithmetic above the current node fits.
    fits: bool,
    found: Found,
    seen: FxHashSet<Buffer>,
}

impl Survey {
    fn is_small(&self, expr: &Expr) -> bool {
        let (Interval { min, max }, range) = (self.analyzer.bounds(expr), self.target.int_range());
        range.contains(&min) && range.contains(&max)
    }

    fn count(&mut self, var: &Var, parts: &[&Expr]) {
        if is_wider(var.dtype(), self.target) {
            self.found.counters.insert(var.clone());
            if !parts.iter().all(|part| self.is_small(part)) {
                self.found.wide_vars.insert(var.clone());
            }
        }
    }
}

impl Visit for Survey {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::For(For { var, range, .. }) => self.count(var, &[&range.min, &range.extent, &range.end()]),
            StmtKind::Launch(node) => self.count(&node.var, &[&node.extent]),
            StmtKind::Block(block) => {
                // An axis has its value even where the block's predicate fails.
                for Axis { var, domain, value, .. } in &block.axes {
                    self.count(var, &[&domain.min, &domain.extent, &domain.end(), value]);
                }
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        let outer = self.fits;
        if is_wider(expr.dtype, self.target) && !(outer && self.is_small(expr)) {
            // A constant may be shared with a place where it is harmless, and fits or not by itself.
            if outer || expr.as_int().is_none() {
                self.found.wide_nodes.insert(expr.address());
            }
            self.found.wide_vars.extend(expr.as_var().cloned());
            self.fits = false;
        }
        self.fits |= !is_arithmetic(expr);
        walk_expr(self, expr);
        self.fits = outer;
    }

    fn value(&mut self, value: &Value, span: Span) {
        // A pragma names its loop's variable ahead of the loop, where nothing is known of it.
        if !matches!(value, Value::Expr(subject) if subject.as_var().is_some()) {
            walk_value(self, value, span);
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.define_buffer(buffer);
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        if self.seen.insert(buffer.clone()) {
            buffer.layout().for_each(|part| for_each_var(part, |var| _ = self.found.wide_vars.insert(var.clone())));
        }
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

struct Narrower {
    target: DType,
    vars: FxHashMap<Var, Var>,
    wide_nodes: FxHashSet<usize>,
}

/// `a` and `b` in the wider of their types.
fn matched(a: Expr, b: Expr) -> (Expr, Expr) {
    let dtype = build::common_type(a.dtype, b.dtype).unwrap_or(a.dtype);
    (build::cast(a, dtype), build::cast(b, dtype))
}

impl Narrower {
    /// `expr` in whichever type will do. Its constants and casts are narrowed only if `is_index`.
    fn number(&mut self, expr: &Expr, is_index: bool) -> Expr {
        if expr.dtype.class != Class::Int {
            return self.expr(expr);
        }
        let is_wide = self.wide_nodes.contains(&expr.address());
        let is_index = is_index && !is_wide;
        let is_narrowed = is_index && is_wider(expr.dtype, self.target);
        let wanted = if is_narrowed { self.target.with_lanes(expr.dtype.lanes) } else { expr.dtype };
        let mut operand = |part: &Expr| {
            let new = expr.descend(|| self.number(part, is_index));
            if is_wide { build::cast(new, part.dtype) } else { new }
        };
        let (kind, dtype) = match &expr.kind {
            ExprKind::Int(value) if wanted.int_range().contains(value) => return build::cast(expr.clone(), wanted),
            ExprKind::Cast(inner) => {
                let new = operand(inner);
                return if new.same(inner) && !is_narrowed {
                    expr.clone()
                } else {
                    build::cast(new, wanted).at(expr.span)
                };
            }
            ExprKind::Binary(op, a, b) => {
                let (a, b) = matched(operand(a), operand(b));
                (ExprKind::Binary(*op, a.clone(), b), a.dtype)
            }
            ExprKind::Ramp { base, stride } => {
                let (base, stride) = matched(operand(base), operand(stride));
                (ExprKind::Ramp { base: base.clone(), stride }, base.dtype.with_lanes(expr.dtype.lanes))
            }
            ExprKind::Broadcast(inner) => return build::broadcast(operand(inner), expr.dtype.lanes).at(expr.span),
            ExprKind::Select { condition, then, otherwise } => {
                let (then, otherwise) = matched(operand(then), operand(otherwise));
                (ExprKind::Select { condition: self.expr(condition), then: then.clone(), otherwise }, then.dtype)
            }
            _ => return self.other(expr),
        };
        Expr::new(kind, dtype, expr.span)
    }

    /// An expression that is not integer arithmetic.
    fn other(&mut self, expr: &Expr) -> Expr {
        let kind = expr.descend(|| match &expr.kind {
            ExprKind::Load(access) => Some(ExprKind::Load(self.access(access))),
            ExprKind::Cast(inner) if inner.dtype.class == Class::Int => Some(ExprKind::Cast(self.number(inner, false))),
            ExprKind::Binary(op, a, b) if a.dtype.class == Class::Int => {
                let (a, b) = matched(self.number(a, true), self.number(b, true));
                Some(ExprKind::Binary(*op, a, b))
            }
            ExprKind::Call { callee: callee @ Callee::Intrinsic(Intrinsic::ThreadAllreduce), args } => {
                // Its last arguments name threads.
                let named = crate::tir::analysis::writes::named_elements(expr).end;
                let arg = |(position, arg): (usize, &Expr)| {
                    if position < named { self.expr(arg) } else { self.number(arg, true) }
                };
                Some(ExprKind::Call { callee: callee.clone(), args: args.iter().enumerate().map(arg).collect() })
            }
            _ => None,
        });
        kind.map_or_else(|| rewrite_expr(self, expr), |kind| Expr::new(kind, expr.dtype, expr.span))
    }

    fn access(&mut self, access: &Access) -> Access {
        let indices = access.indices.iter().map(|index| self.number(index, true)).collect();
        Access {
            buffer: access.buffer.clone(),
            indices,
            predicate: access.predicate.as_ref().map(|mask| self.expr(mask)),
        }
    }

    fn typed(&mut self, expr: &Expr, dtype: DType) -> Expr {
        build::cast(self.number(expr, true), dtype)
    }

    fn range(&mut self, range: &Range, dtype: DType) -> Range {
        Range { min: self.typed(&range.min, dtype), extent: self.typed(&range.extent, dtype) }
    }

    fn narrow_region(&mut self, region: &mut Region, old: &Region) {
        for (range, old) in
            region.ranges.iter_mut().zip(&old.ranges).filter(|(_, old)| old.min.dtype == old.extent.dtype)
        {
            (range.min, range.extent) = matched(self.number(&old.min, true), self.number(&old.extent, true));
        }
    }

    /// Narrows the header of `block` from that of `old`.
    fn narrow_block(&mut self, block: &mut Block, old: &Block) {
        for (axis, old) in block.axes.iter_mut().zip(&old.axes) {
            axis.domain = self.range(&old.domain, axis.var.dtype());
            axis.value =
                if axis.var == old.var { self.expr(&old.value) } else { self.typed(&old.value, axis.var.dtype()) };
        }
        let regions = block.reads.iter_mut().chain(&mut block.writes).zip(old.reads.iter().chain(&old.writes));
        regions.for_each(|(region, old)| self.narrow_region(region, old));
        for (matched, old) in block.matches.iter_mut().zip(&old.matches) {
            self.narrow_region(&mut matched.source, &old.source);
        }
    }
}

impl Rewrite for Narrower {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let StmtKind::Store { access, value, target } = &stmt.kind {
            let kind = StmtKind::Store { access: self.access(access), value: self.expr(value), target: *target };
            return out.push(Stmt::new(kind, stmt.span));
        }
        let mut kind = rewrite_stmt(self, stmt).kind.clone();
        match (&mut kind, &stmt.kind) {
            (StmtKind::For(node), StmtKind::For(old)) => node.range = self.range(&old.range, node.var.dtype()),
            (StmtKind::Launch(node), StmtKind::Launch(old)) if node.var.dtype() == self.target => {
                node.extent = self.typed(&old.extent, self.target)
            }
            (StmtKind::Block(block), StmtKind::Block(old)) => self.narrow_block(block, old),
            (StmtKind::Attr(attr), StmtKind::Attr(Attr { node: Value::Expr(subject), .. })) => {
                attr.node = Value::Expr(self.number(subject, false))
            }
            _ => {}
        }
        out.push(Stmt::new(kind, stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if expr.dtype.class == Class::Int {
            build::cast(self.number(expr, false), expr.dtype)
        } else {
            self.other(expr)
        }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.vars.get(var).unwrap_or(var).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        self.use_var(var)
    }
}
