//! VectorizeLoop: replaces each `T.vectorized` loop with operations on vectors.

use super::replicate::{Layout, replicate};
use super::widen::Widener;
use super::{dependence, masks};
use crate::base::dtype::Lanes;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, Diagnostic, Span, Target, with_stack};
use crate::tir::analysis::captures::Captures;
use crate::tir::analysis::device::marked_target;
use crate::tir::analysis::memory::Origins;
use crate::tir::arith::Analyzer;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{Visit, walk_stmt};

options! {
    #[derive(Copy)]
    pub struct Options {
        /// If it is false, every vectorized loop becomes serial.
        enable_vectorize: bool = "True",
        /// Turns `if index < limit` into a mask on the loads and stores at `index`. If it is not given, that is done on
        /// targets with SVE.
        enable_buffer_level_predication: Option<bool> = "None" as "tir.enable_buffer_level_predication",
    }
}

pub static VECTORIZE_LOOP: PassOver<Function, Options> = Pass {
    level: 1,
    details: "A statement that has no vector form, such as an `if` on the loop's variable, gets a serial loop of its \
        own. An allocation in the loop gets an element for each lane. The whole loop becomes serial if it has a \
        `return` or a call with effects. It also does, with a warning, if its extent is not a constant or `T.vscale()` \
        times one, or if two iterations may touch an element that one of them writes.",
    needs: "no blocks inside the loops",
    ..Pass::new("VectorizeLoop", "Replaces each `T.vectorized` loop with operations on vectors.", run)
};

fn run(function: &mut Function, &options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    if function.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::For(For { kind: ForKind::Vectorized, .. }))) {
        let (origins, has_sve) = (Origins::merging_aliases(function), function.target().is_some_and(has_sve));
        function.body = Loops { options, origins, has_sve, diagnostics }.body(&function.body);
    }
}

fn has_sve(target: &Target) -> bool {
    target.options().any(|(name, value)| {
        name == "mattr" && value.split(',').any(|feature| feature.starts_with("+sve") || feature.starts_with("+v9"))
    })
}

/// The lanes of `4` or of `T.vscale() * 4`.
fn lanes_of(extent: &Expr) -> Option<Lanes> {
    let is_vscale = |factor: &Expr| factor.as_call_to(Intrinsic::Vscale).is_some();
    let (count, scalable) = match &extent.kind {
        ExprKind::Binary(BinOp::Mul, a, count) | ExprKind::Binary(BinOp::Mul, count, a) if is_vscale(a) => {
            (count, true)
        }
        _ => (extent, false),
    };
    let count = u16::try_from(Analyzer::default().simplify(count).as_int()?).ok()?;
    Some(Lanes { count, scalable })
}

/// Looks for what must stay in the order of the iterations: a call with effects, or a `return`.
#[derive(Default)]
struct Ordered(bool);

impl Visit for Ordered {
    fn stmt(&mut self, stmt: &Stmt) {
        self.0 |= matches!(stmt.kind, StmtKind::Return(_));
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        self.0 |= effect(expr) == Effect::Opaque;
    }
}

struct Loops<'d> {
    options: Options,
    origins: Origins,
    has_sve: bool,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Loops<'_> {
    /// The loop's vector form; `None` if it is to be serial, or an error if the user would not expect it to be.
    fn vectorize(&self, node: &For, span: Span) -> Result<Option<Body>, Diagnostic> {
        let For { var, range, body, .. } = node;
        let refuse = |why: &str| Diagnostic::error(Code::Unsupported, span, format!("this loop stays serial: {why}"));
        let lanes = lanes_of(&range.extent).ok_or_else(|| {
            refuse("its extent is not a constant of at most 65535")
                .help("split it, and vectorize an inner loop of constant extent")
        })?;
        if body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Realize { .. })) {
            return Err(refuse("it has a block in it").help("run LowerOpaqueBlock and FlattenBuffer first"));
        }
        let mut ordered = Ordered::default();
        ordered.body(body);
        if ordered.0 || lanes.count == 0 || effect(&range.min) != Effect::Pure {
            return Ok(None);
        }
        if lanes == Lanes::ONE {
            return Ok(Some(Substitution::from_iter([(var.clone(), range.min.clone())]).body(body)));
        }
        let count = lanes.most();
        let most = Range { min: range.min.clone(), extent: Expr::int(count, var.dtype()) };
        if let Some(found) = dependence::find(var, &most, body, &self.origins) {
            let error = refuse(&format!("two of its iterations may touch one element of `{}`", found.name))
                .label(found.write, "one writes here");
            let error = if found.other == found.write { error } else { error.label(found.other, "another gets here") };
            return Err(error.help("vectorize a loop whose iterations are independent"));
        }
        let lane = Expr::var(var, span) - range.min.clone();
        let Some(body) = replicate(body, &|_| true, lane, count, Layout::Interleaved) else { return Ok(None) };
        let uses_masks = self.options.enable_buffer_level_predication.unwrap_or(self.has_sve);
        Ok(Vectorizer { widener: Widener::new(var, &range.min, lanes), node, span, uses_masks }.body(&body))
    }
}

impl Rewrite for Loops<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let outer = self.has_sve;
        self.has_sve = marked_target(stmt).map_or(outer, has_sve);
        let stmt = rewrite_stmt(self, stmt);
        self.has_sve = outer;
        let StmtKind::For(node @ For { kind: ForKind::Vectorized, .. }) = &stmt.kind else { return out.push(stmt) };
        let outcome = if self.options.enable_vectorize { self.vectorize(node, stmt.span) } else { Ok(None) };
        match outcome.map_err(|why| self.diagnostics.push(why.into_warning())) {
            Ok(Some(body)) => out.splice(&body),
            _ => out.push(Stmt::new(StmtKind::For(For { kind: ForKind::Serial, ..node.clone() }), stmt.span)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// Rewrites the body of one loop. What has no vector form gets a serial loop of its own.
struct Vectorizer<'l> {
    widener: Widener,
    node: &'l For,
    span: Span,
    uses_masks: bool,
}

impl Vectorizer<'_> {
    /// The body's vector form; `None` if a part that must be serial needs an outer let that has become a vector.
    fn body(&mut self, body: &Body) -> Option<Body> {
        let mut done = Vec::new();
        // Where the first let that became a vector is, in `body` and in `done`.
        let mut first_vector = None;
        let mut failed_at = None;
        for (position, stmt) in body.iter().enumerate() {
            let new = with_stack(|| self.stmt(stmt));
            let new = new.or_else(|| (!stmt.is_binder()).then(|| self.serial(std::slice::from_ref(stmt))).flatten());
            let Some(new) = new else {
                failed_at = Some((position, done.len()));
                break;
            };
            if matches!(&stmt.kind, StmtKind::Let { var, .. } if self.widener.is_vector(var)) {
                first_vector.get_or_insert((position, done.len()));
            }
            done.push(new);
        }
        let rest = failed_at.map(|at| (at, self.serial(&body[at.0..])));
        for stmt in body.iter() {
            if let StmtKind::Let { var, .. } = &stmt.kind {
                self.widener.forget(var);
            }
        }
        if let Some((at, serial)) = rest {
            let ((_, kept), serial) = match serial {
                Some(serial) => (at, serial),
                None => (first_vector?, self.serial(&body[first_vector?.0..])?),
            };
            done.truncate(kept);
            done.push(serial);
        }
        Some(done.into_iter().collect())
    }

    fn serial(&self, stmts: &[Stmt]) -> Option<Stmt> {
        let For { var, range, .. } = self.node;
        if Captures::of(stmts).vars.iter().any(|used| used != var && self.widener.is_vector(used)) {
            return None;
        }
        let own = Var::new(format!("{}_s", var.name), var.ty.clone(), var.span);
        let body =
            Substitution::from_iter([(var.clone(), Expr::var(&own, var.span))]).body(&stmts.iter().cloned().collect());
        let node = For { var: own, range: range.clone(), kind: ForKind::Serial, annotations: Attrs::new(), body };
        Some(Stmt::new(StmtKind::For(node), self.span))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let kind = match &stmt.kind {
            StmtKind::Let { var, value } => {
                let value = self.widener.expr(value)?;
                StmtKind::Let { var: self.widener.bind(var, &value), value }
            }
            StmtKind::Store { access, value, target } => {
                let (new_access, new_value) = (self.widener.access(access)?, self.widener.expr(value)?);
                if new_access == *access {
                    return new_value.same(value).then(|| stmt.clone());
                }
                StmtKind::Store { access: new_access, value: self.widener.filled(new_value, value)?, target: *target }
            }
            StmtKind::Evaluate(value) => StmtKind::Evaluate(self.widener.expr(value)?),
            StmtKind::Scope(body) => StmtKind::Scope(self.body(body)?),
            StmtKind::For(node)
                if !self.widener.varies(&node.range.min) && !self.widener.varies(&node.range.extent) =>
            {
                StmtKind::For(For { body: self.body(&node.body)?, ..node.clone() })
            }
            StmtKind::Attr(node) if !self.widener.varies(&node.value) => {
                StmtKind::Attr(Attr { body: self.body(&node.body)?, ..node.clone() })
            }
            StmtKind::If { condition, then, otherwise } if !self.widener.varies(condition) => {
                let otherwise = if let Some(body) = otherwise { Some(self.body(body)?) } else { None };
                StmtKind::If { condition: condition.clone(), then: self.body(then)?, otherwise }
            }
            StmtKind::If { condition, then, otherwise: None } if self.uses_masks => {
                StmtKind::Scope(masks::masked(&self.widener.expr(condition)?, &self.body(then)?)?)
            }
            _ if stmt.is_binder() => {
                let used = Captures::of(std::slice::from_ref(stmt)).vars;
                return (!used.iter().any(|var| self.widener.is_vector(var))).then(|| stmt.clone());
            }
            _ => return None,
        };
        Some(Stmt::new(kind, stmt.span))
    }
}
