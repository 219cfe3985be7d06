//! Whether all the threads of a block agree on a value, and so take the same path.

use super::all_reduce::{AllReduce, thread_of};
use super::device::{is_kernel, threads};
use crate::base::{DType, Span};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_body, walk_buffer, walk_expr, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// 0, 1 or 2 for `threadIdx.x`, `.y` or `.z`.
pub fn thread_axis(tag: &str) -> Option<usize> {
    THREAD_TAGS[3..].iter().position(|known| *known == tag)
}

/// How many threads a block of `kernel` has along each axis: the most that any launch in it asks for.
pub fn block_shape(kernel: &Stmt) -> [Expr; 3] {
    let mut shape: [Option<Expr>; 3] = Default::default();
    Body::from(kernel.clone()).for_each(|stmt| {
        if let Some((axis, extent)) = threads(stmt).and_then(|(tag, extent)| Some((thread_axis(tag)?, extent))) {
            let other = shape[axis].take().filter(|known| known != extent);
            shape[axis] = Some(other.map_or(extent.clone(), |known| build::binary(BinOp::Max, known, extent.clone())));
        }
    });
    shape.map(|extent| extent.unwrap_or_else(|| Expr::int(1, DType::INT32)))
}

/// The variables of a kernel, and the private memory, on which its threads may differ.
///
/// Threads that read one element of shared or global memory agree on it, since otherwise they race.
pub struct Uniformity {
    varying: FxHashSet<Var>,
    loads: Loads,
    /// The size of the block, along the axes that are asked about.
    shape: [Option<Expr>; 3],
    is_virtual: bool,
}

impl Uniformity {
    /// `kernel` is an outermost launch.
    pub fn of(kernel: &Stmt) -> Uniformity {
        Uniformity::along(kernel, [true; 3])
    }

    /// Analyses a kernel's own function, or one that a kernel calls. The arguments of a called function may differ
    /// between threads.
    pub fn in_function(function: &Function) -> Uniformity {
        let whole = Stmt::new(StmtKind::Scope(function.body.clone()), function.span);
        let arguments = function.params.iter().map(|param| param.var.clone());
        let start = arguments.filter(|var| !is_kernel(function) && !var.dtype().is_handle()).collect();
        Uniformity::new(block_shape(&whole).map(Some), false).spread(start, &function.body)
    }

    /// Among the threads of a block that differ only along `axes`.
    pub fn along(kernel: &Stmt, axes: [bool; 3]) -> Uniformity {
        let mut shape = block_shape(kernel).map(Some);
        (0..3).filter(|&axis| !axes[axis]).for_each(|axis| shape[axis] = None);
        Uniformity::new(shape, false).spread(Vec::new(), &kernel.clone().into())
    }

    /// Among the virtual threads that `var` numbers, each of which is taken to have all memory to itself.
    pub fn among_virtual(var: &Var, body: &Body) -> Uniformity {
        Uniformity::new(Default::default(), true).spread(vec![var.clone()], body)
    }

    fn new(shape: [Option<Expr>; 3], is_virtual: bool) -> Uniformity {
        Uniformity { varying: FxHashSet::default(), loads: Loads::default(), shape, is_virtual }
    }

    fn spread(mut self, mut pending: Vec<Var>, body: &Body) -> Uniformity {
        let (origin, control) = (node(), node());
        let (edges, allocated, loads) = Default::default();
        let mut flow =
            DivergenceGraph { of: &self, edges, origin, control, allocated, loads, stage: 0, loops: 0, branches: 0 };
        flow.body(body);
        let DivergenceGraph { mut edges, origin, loads, .. } = flow;
        self.loads = loads;
        pending.push(origin);
        while let Some(var) = pending.pop() {
            pending.extend(edges.remove(&var).unwrap_or_default());
            self.varying.insert(var);
        }
        self
    }

    /// Whether threads may have different values of `var`. For a pointer to private memory, the question is whether the
    /// memory's contents ever differ.
    pub fn varies(&self, var: &Var) -> bool {
        self.varying.contains(var)
    }

    pub fn agrees_on(&self, expr: &Expr) -> bool {
        let sources = self.sources(expr);
        !sources.is_unknown && !sources.vars.iter().any(|var| self.varies(var))
    }

    /// What makes only some of the threads that reach `stmt` run one of its bodies, or run it more
    /// often than the others. `analyzer` must know the place of `stmt`.
    pub fn divergence(&self, stmt: &Stmt, analyzer: &mut Analyzer) -> Option<Span> {
        let decider = match &stmt.kind {
            _ if self.is_narrow(stmt) => return Some(stmt.span),
            StmtKind::If { condition, .. } | StmtKind::While { condition, .. } => condition,
            StmtKind::For(node) => &node.range.extent,
            StmtKind::Block(block) => block.predicate.as_ref()?,
            _ => return None,
        };
        (!self.agrees_on(decider) && !self.agrees_on(&analyzer.simplify(decider))).then(|| decider.span.or(stmt.span))
    }

    /// Whether the statement launches fewer threads along its axis than the block has.
    fn is_narrow(&self, stmt: &Stmt) -> bool {
        let sizes = threads(stmt).and_then(|(tag, extent)| Some((extent, self.shape[thread_axis(tag)?].as_ref()?)));
        sizes.is_some_and(|(own, all)| own != all && (own.as_int().is_none() || own.as_int() != all.as_int()))
    }

    fn sources(&self, expr: &Expr) -> Sources<'_> {
        let trusts_promises = !self.is_virtual;
        let mut sources = Sources { loads: &self.loads, vars: Vec::new(), is_unknown: false, trusts_promises };
        sources.expr(expr);
        sources
    }
}

/// By its address, each load from the kernel's own memory, with what stands for the contents at that place. A load
/// that has been rewritten is not among them, and counts as reading what the memory holds at any time.
type Loads = FxHashMap<usize, (Expr, Var)>;

/// What the value of an expression is computed from.
struct Sources<'l> {
    loads: &'l Loads,
    vars: Vec<Var>,
    /// Whether it has a call that may give each thread something else.
    is_unknown: bool,
    trusts_promises: bool,
}

impl Visit for Sources<'_> {
    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Call { callee: Callee::Intrinsic(Intrinsic::ThreadInvariant), .. } if self.trusts_promises => {}
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. } if intrinsic.effect() != Effect::Opaque => {
                walk_expr(self, expr)
            }
            ExprKind::Call { .. } => self.is_unknown = true,
            ExprKind::Load(access) if self.loads.contains_key(&expr.address()) => {
                self.vars.push(self.loads[&expr.address()].1.clone());
                expr.descend(|| expr.kind.operands().chain(access.buffer.layout()).for_each(|part| self.expr(part)));
            }
            _ => walk_expr(self, expr),
        }
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.vars.push(var.clone());
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        walk_buffer(self, buffer, span);
    }
}

fn node() -> Var {
    Var::new("", Type::Prim(DType::BOOL), Span::NONE)
}

/// Builds the graph along which differences between threads spread.
struct DivergenceGraph<'u> {
    of: &'u Uniformity,
    edges: FxHashMap<Var, Vec<Var>>,
    /// The node that feeds every value which differs between threads by nature, such as a thread's index.
    origin: Var,
    /// The node that stands for whether a thread runs the current statement.
    control: Var,
    allocated: FxHashMap<Var, Contents>,
    loads: Loads,
    /// It counts the statements that are in no loop. A write in a later stage cannot reach a read in this one.
    stage: usize,
    /// How many loops and how many conditions are around the current statement.
    loops: usize,
    branches: usize,
}

/// What an allocation holds.
struct Contents {
    /// The node that stands for the contents in the latest stage that has touched the allocation.
    node: Var,
    stage: usize,
    /// Whether one store replaces all of it, and nothing else can write it.
    is_scalar: bool,
}

impl DivergenceGraph<'_> {
    fn link(&mut self, from: Var, to: &Var) {
        self.edges.entry(from).or_default().push(to.clone());
    }

    /// What stands for `var` in this stage.
    fn current(&mut self, var: &Var) -> Var {
        let Some(contents) = self.allocated.get_mut(var).filter(|_| !self.of.is_virtual) else { return var.clone() };
        if contents.stage != self.stage {
            let earlier = std::mem::replace(&mut contents.node, node());
            contents.stage = self.stage;
            self.edges.entry(earlier).or_default().push(contents.node.clone());
            self.edges.entry(contents.node.clone()).or_default().push(var.clone());
        }
        contents.node.clone()
    }

    fn derive(&mut self, var: &Var, from: &Expr) {
        let Sources { vars, is_unknown, .. } = self.of.sources(from);
        let unknown = is_unknown.then(|| self.origin.clone());
        for source in vars.into_iter().chain(unknown) {
            let source = self.current(&source);
            self.link(source, var);
        }
    }

    fn depend_on(&mut self, decider: &Expr) {
        let inner = node();
        self.derive(&inner, decider);
        let outer = std::mem::replace(&mut self.control, inner.clone());
        self.link(outer, &inner);
    }

    fn is_private(&self, memory: &Var) -> bool {
        let scope = memory.scope();
        self.of.is_virtual
            || !scope.starts_with("shared") && (!scope.starts_with("global") || self.allocated.contains_key(memory))
    }

    fn write(&mut self, access: &Access, value: Option<&Expr>) {
        let memory = &access.buffer.data;
        if self.is_private(memory) {
            let place = access.indices.iter().chain(&access.predicate).chain(access.buffer.layout());
            let written = node();
            place.chain(value).for_each(|part| self.derive(&written, part));
            self.link(self.control.clone(), &written);
            let is_certain = self.loops + self.branches == 0 && access.predicate.is_none();
            let is_certain = is_certain && Type::pointer(access.buffer.dtype, memory.scope()) == memory.ty;
            if let Some(contents) = self.allocated.get_mut(memory).filter(|contents| contents.is_scalar && is_certain) {
                (contents.node, contents.stage) = (node(), usize::MAX);
            }
            let contents = self.current(memory);
            self.link(written, &contents);
        }
    }

    fn escape(&mut self, memory: &Var) {
        if memory.dtype().is_handle() && self.is_private(memory) {
            self.allocated.get_mut(memory).into_iter().for_each(|contents| contents.is_scalar = false);
            let contents = self.current(memory);
            self.link(self.origin.clone(), &contents);
        }
    }

    fn all_reduce(&mut self, args: &[Expr]) {
        let Some(AllReduce { results, threads, .. }) = AllReduce::of(args) else { return };
        let spread_over = self.of.shape.iter().flatten().filter(|size| size.as_int() != Some(1)).count();
        let launched = |var: &&Var| self.edges.get(&self.origin).is_some_and(|vars| vars.contains(var));
        let over: FxHashSet<&Var> = threads.iter().filter_map(|each| thread_of(each, |var| launched(&var))).collect();
        let is_total = !self.of.is_virtual && over.len() >= spread_over;
        for (access, _) in results {
            if is_total { self.write(access, None) } else { self.escape(&access.buffer.data) }
        }
    }
}

impl Visit for DivergenceGraph<'_> {
    fn body(&mut self, body: &Body) {
        let control = self.control.clone();
        walk_body(self, body);
        self.control = control;
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let (control, outer) = (self.control.clone(), (self.loops, self.branches));
        self.stage += usize::from(self.loops == 0);
        match &stmt.kind {
            StmtKind::For(_) | StmtKind::While { .. } if threads(stmt).is_none() => self.loops += 1,
            StmtKind::Launch(_) if threads(stmt).is_none() => self.loops += 1,
            StmtKind::If { .. } | StmtKind::Block(_) => self.branches += 1,
            _ => {}
        }
        match &stmt.kind {
            StmtKind::Let { var, value } => self.derive(var, value),
            StmtKind::Allocate(node) if node.var.scope() == "warp" => self.escape(&node.var),
            StmtKind::Allocate(Allocate { var, dtype, extents, .. }) => {
                let is_scalar = dtype.is_scalar() && extents.iter().all(|extent| extent.as_int() == Some(1));
                self.allocated.entry(var.clone()).or_insert(Contents { node: node(), stage: usize::MAX, is_scalar });
            }
            StmtKind::Store { access, value, .. } => self.write(access, Some(value)),
            StmtKind::If { condition, .. } | StmtKind::While { condition, .. } => self.depend_on(condition),
            StmtKind::For(For { var, range, .. }) => {
                self.derive(var, &range.min);
                self.depend_on(&range.extent);
                // One virtual thread finishes such a loop before the next begins it.
                if self.of.is_virtual {
                    self.depend_on(&range.min);
                }
            }
            StmtKind::Launch(Launch { extent, .. }) => self.depend_on(extent),
            StmtKind::Attr(attr) if self.of.is_virtual => self.depend_on(&attr.value),
            StmtKind::Block(block) => {
                block.axes.iter().for_each(|axis| self.derive(&axis.var, &axis.value));
                block.predicate.iter().for_each(|predicate| self.depend_on(predicate));
                for Match { buffer, source } in &block.matches {
                    self.escape(&source.buffer.data);
                    self.link(self.origin.clone(), &buffer.data);
                }
            }
            _ => {}
        }
        if let (Some((tag, extent)), StmtKind::For(For { var, .. }) | StmtKind::Launch(Launch { var, .. })) =
            (threads(stmt), &stmt.kind)
            && thread_axis(tag).is_some_and(|axis| self.of.shape[axis].is_some())
        {
            if extent.as_int() != Some(1) {
                self.link(self.origin.clone(), var);
            }
            if self.of.is_narrow(stmt) {
                self.link(self.origin.clone(), &self.control.clone());
            }
        }
        walk_stmt(self, stmt);
        (self.control, (self.loops, self.branches)) = (control, outer);
        // Each virtual thread runs the whole scope of a binder on which they differ.
        match &stmt.kind {
            _ if !self.of.is_virtual => {}
            StmtKind::Let { value, .. } | StmtKind::Assert { condition: value, .. } => self.depend_on(value),
            StmtKind::Allocate(node) => node.extents.iter().chain([&node.condition]).for_each(|e| self.depend_on(e)),
            StmtKind::DeclBuffer(buffer) => buffer.layout().for_each(|field| self.depend_on(field)),
            _ => {}
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Var(var) => self.escape(var),
            ExprKind::Let { var, value, .. } => self.derive(var, value),
            ExprKind::Load(Access { buffer, .. }) if self.allocated.contains_key(&buffer.data) => {
                let own = self.loads.entry(expr.address()).or_insert_with(|| (expr.clone(), node())).1.clone();
                let contents = self.current(&buffer.data);
                self.link(contents, &own);
            }
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => match (intrinsic, &args[..]) {
                (Intrinsic::ThreadAllreduce, _) => self.all_reduce(args),
                (Intrinsic::AccessPtr, [_, _, offset, _, mask]) if mask.as_int() == Some(1) => {
                    return expr.descend(|| self.expr(offset));
                }
                (Intrinsic::AddressOf, [element]) => {
                    if let ExprKind::Load(access) = &element.kind {
                        self.escape(&access.buffer.data);
                    }
                }
                _ => {}
            },
            _ => {}
        }
        walk_expr(self, expr);
    }

    fn value(&mut self, _: &Value, _: Span) {}
}
