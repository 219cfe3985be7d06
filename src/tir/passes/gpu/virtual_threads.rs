//! InjectVirtualThread: makes one thread do the work of its virtual threads, a statement at a time.

use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::size::Size;
use crate::tir::analysis::uniform::Uniformity;
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::passes::convert_ssa;
use crate::tir::passes::loops::replicate::{Layout, replicate};
use crate::tir::passes::loops::{dependence, unroll};
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;

pub static INJECT_VIRTUAL_THREAD: PassOver<Module> = Pass {
    details: "A statement on which the virtual threads of a `vthread` launch differ is repeated for each of them, and \
        the rest run once. An allocation whose contents differ gets a copy for each. If they may touch one another's \
        elements, or such an allocation is not flat and of constant size, the launch becomes a serial loop. A \
        `cthread` launch stays as it is.",
    needs: "no blocks inside the virtual threads",
    ..Pass::new(
        "InjectVirtualThread",
        "Makes each thread do the work of its virtual threads.",
        |module, _, diagnostics| run(module, diagnostics),
    )
};

/// A statement with no loop in it is copied for fewer virtual threads than this.
const UNROLLED: i128 = 16;

fn is_injected(stmt: &Stmt) -> bool {
    launched(stmt).is_some_and(|(_, tag, ..)| tag.starts_with("vthread"))
}

pub fn run(module: &mut Module, diagnostics: &mut Vec<Diagnostic>) {
    let (mut room, mut has_changed) = (Size::MAX_GROWTH, false);
    for function in module.functions.iter_mut().filter(|function| function.body.contains(&mut is_injected)) {
        function.body =
            Launches { origins: Origins::merging_aliases(function), bound: Vec::new(), room: &mut room, diagnostics }
                .body(&function.body);
        has_changed = true;
    }
    if has_changed {
        convert_ssa::run(module);
    }
}

fn serial_loop(var: &Var, range: &Range, body: Body, span: Span) -> Stmt {
    let node = For { var: var.clone(), range: range.clone(), kind: ForKind::Serial, annotations: Attrs::new(), body };
    Stmt::new(StmtKind::For(node), span)
}

struct Launches<'l> {
    origins: Origins,
    /// The enclosing virtual threads whose tags have an axis, each with its index.
    bound: Vec<(Name, Expr)>,
    room: &'l mut usize,
    diagnostics: &'l mut Vec<Diagnostic>,
}

impl Launches<'_> {
    /// Runs the virtual threads' statements side by side; `None` if each thread must finish before the next starts.
    fn interleave(&mut self, var: &Var, range: &Range, body: &Body, span: Span) -> Option<Body> {
        let count = range.extent.as_int().filter(|&count| count > 0 && effect(&range.min) == Effect::Pure)?;
        if count == 1 {
            return Some(Substitution::from_iter([(var.clone(), range.min.clone())]).body(body));
        }
        let returns = body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Return(_)));
        if returns || dependence::find(var, range, body, &self.origins).is_some() {
            return None;
        }
        let uniformity = Uniformity::among_virtual(var, body);
        let copy = Expr::var(var, span) - range.min.clone();
        let body = replicate(body, &|memory| uniformity.varies(memory), copy, count, Layout::Consecutive)?;
        Some(Injector { var, range, count, span, uniformity, room: self.room }.body(&body))
    }
}

impl Rewrite for Launches<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let outer = self.bound.len();
        if let Some((var, tag, range, body)) = launched(stmt).filter(|(_, tag, ..)| tag.starts_with("vthread.")) {
            // Inside a virtual thread with its tag, it is that thread.
            if let Some((_, index)) = self.bound.iter().find(|(known, _)| known == tag) {
                let index = build::cast(index.clone(), var.dtype());
                let binding = StmtKind::Let { var: var.clone(), value: range.min + index.clone() };
                let body = [Stmt::new(binding, stmt.span)].into_iter().chain(self.body(body).iter().cloned()).collect();
                return out.push(emit::when(build::binary(BinOp::Lt, index, range.extent), body, stmt.span));
            }
            self.bound.push((tag.clone(), Expr::var(var, stmt.span) - range.min));
        }
        let stmt = rewrite_stmt(self, stmt);
        self.bound.truncate(outer);
        let Some((var, _, range, body)) = launched(&stmt).filter(|_| is_injected(&stmt)) else { return out.push(stmt) };
        if body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Realize { .. })) {
            let error = Diagnostic::error(Code::Unsupported, stmt.span, "these virtual threads have a block in them");
            return self.diagnostics.push(error.help("run LowerOpaqueBlock and FlattenBuffer first"));
        }
        match self.interleave(var, &range, body, stmt.span) {
            Some(body) => out.splice(&body),
            None => out.push(serial_loop(var, &range, body.clone(), stmt.span)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// Repeats the smallest statements on which the virtual threads differ, and leaves the rest to run once.
struct Injector<'i> {
    var: &'i Var,
    range: &'i Range,
    count: i128,
    span: Span,
    uniformity: Uniformity,
    room: &'i mut usize,
}

impl Injector<'_> {
    /// Whether they differ on the statement itself, apart from its bodies.
    fn differs(&self, stmt: &Stmt) -> bool {
        use Intrinsic::{PtxCommitGroup, PtxWaitGroup, StorageSync};
        let differs = |expr: &Expr| !self.uniformity.agrees_on(expr);
        match &stmt.kind {
            StmtKind::Evaluate(call)
                if [StorageSync, PtxCommitGroup, PtxWaitGroup].iter().any(|&wait| call.as_call_to(wait).is_some()) =>
            {
                false
            }
            StmtKind::Store { access, .. } => self.uniformity.varies(&access.buffer.data),
            StmtKind::Let { value, .. }
            | StmtKind::Evaluate(value)
            | StmtKind::Attr(Attr { value, .. })
            | StmtKind::Launch(Launch { extent: value, .. })
            | StmtKind::Assert { condition: value, .. }
            | StmtKind::If { condition: value, .. }
            | StmtKind::While { condition: value, .. } => differs(value),
            StmtKind::For(node) => differs(&node.range.min) || differs(&node.range.extent),
            StmtKind::Allocate(node) => node.extents.iter().chain([&node.condition]).any(differs),
            StmtKind::DeclBuffer(buffer) => buffer.layout().any(differs),
            StmtKind::Prefetch(_) => true,
            _ => false,
        }
    }

    fn repeat(&mut self, stmts: &[Stmt], out: &mut BodyBuilder) {
        let body: Body = stmts.iter().cloned().collect();
        let has_loop = body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::For(_) | StmtKind::While { .. }));
        let is_small = self.count < UNROLLED && !has_loop;
        match is_small.then(|| unroll::copies(self.var, &self.range.min, self.count, &body, self.room)).flatten() {
            Some(copies) => out.splice(&copies),
            None => out.push(serial_loop(self.var, self.range, body, self.span)),
        }
    }
}

impl Rewrite for Injector<'_> {
    fn body(&mut self, body: &Body) -> Body {
        let mut out = BodyBuilder::default();
        for (position, stmt) in body.iter().enumerate() {
            if !self.differs(stmt) {
                out.push(with_stack(|| rewrite_stmt(self, stmt)));
            } else if stmt.is_binder() {
                self.repeat(&body[position..], &mut out);
                break;
            } else {
                self.repeat(std::slice::from_ref(stmt), &mut out);
            }
        }
        out.finish()
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
