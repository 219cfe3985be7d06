//! `break` and `continue`. They are rewritten to flags and conditions before a pass, a check or a run
//! sees them, so nothing else needs to know that a loop's body can be left early.

use super::builtins::Intrinsic;
use super::ir::*;
use super::rewrite::{Rewrite, rewrite_stmt};
use super::visit::{Visit, walk_expr, walk_stmt};
use super::{build, emit};
use crate::base::{Code, DType, Diagnostic, Span, with_stack};

/// Each jump nests what follows it one level deeper.
const MAX_JUMPS: usize = 500;

/// The values of a loop's flag.
const RUNS: i128 = 0;
const CONTINUES: i128 = 1;
const BREAKS: i128 = 2;

fn state_after(call: &Expr) -> Option<i128> {
    let is = |jump: Intrinsic| call.as_call_to(jump).is_some();
    is(Intrinsic::BreakLoop).then_some(BREAKS).or_else(|| is(Intrinsic::ContinueLoop).then_some(CONTINUES))
}

fn jump(stmt: &Stmt) -> Option<i128> {
    if let StmtKind::Evaluate(call) = &stmt.kind { state_after(call) } else { None }
}

/// The greatest state that a jump in `body` gives to the loop around it.
fn strongest(body: &[Stmt]) -> i128 {
    let of = |stmt: &Stmt| match stmt.kind {
        StmtKind::For(_) | StmtKind::While { .. } => None,
        _ => jump(stmt).or_else(|| stmt.bodies().map(|body| with_stack(|| strongest(body))).max()),
    };
    body.iter().filter_map(of).max().unwrap_or(RUNS)
}

/// The jumps that have no loop to leave, or cannot leave theirs.
pub fn misplaced(function: &Function) -> Vec<Diagnostic> {
    let mut places = Places { around: None, count: 0, errors: Vec::new() };
    places.body(&function.body);
    places.errors
}

struct Places {
    /// The innermost loop, block or launch.
    around: Option<Stmt>,
    count: usize,
    errors: Vec<Diagnostic>,
}

impl Visit for Places {
    fn stmt(&mut self, stmt: &Stmt) {
        use StmtKind::*;
        let Some(state) = jump(stmt) else {
            let outer = self.around.clone();
            if matches!(stmt.kind, For(_) | While { .. } | Block(_) | Launch(_)) {
                self.around = Some(stmt.clone());
            }
            walk_stmt(self, stmt);
            self.around = outer;
            return;
        };
        self.count += 1;
        let (code, message) = match self.around.as_ref().map(|around| &around.kind) {
            _ if self.count == MAX_JUMPS + 1 => {
                (Code::LimitExceeded, format!("this function has more than {MAX_JUMPS} of `break` and `continue`"))
            }
            Some(For(node)) if state == BREAKS && !node.kind.is_sequential() => {
                (Code::Misplaced, "`break` needs a loop whose iterations run in order".to_owned())
            }
            Some(For(_) | While { .. }) => return,
            _ => (Code::Misplaced, "this belongs in a loop, with no block or launch between them".to_owned()),
        };
        self.errors.push(Diagnostic::error(code, stmt.span, message));
    }

    fn expr(&mut self, expr: &Expr) {
        if state_after(expr).is_some() {
            self.errors.push(Diagnostic::error(Code::Misplaced, expr.span, "this needs a line of its own"));
        }
        walk_expr(self, expr);
    }
}

pub fn remove(function: &mut Function) {
    if function.body.contains(&mut |stmt| jump(stmt).is_some()) {
        function.body = Remover { flag: None }.body(&function.body);
    }
}

struct Remover {
    /// The flag that records a jump in the innermost loop; `None` if that loop has no `break` or `continue`.
    flag: Option<Access>,
}

/// Allocates one element that starts as `value`.
fn local(name: &str, value: Expr, span: Span, out: &mut Vec<Stmt>) -> Access {
    let buffer = emit::buffer(name, value.dtype, emit::int(1), "local", span);
    let access = emit::element(&buffer, emit::int(0));
    out.extend([emit::allocate(&buffer, span), Stmt::new(StmtKind::DeclBuffer(buffer), span)]);
    out.push(emit::store(access.clone(), value, span));
    access
}

fn compare(op: BinOp, flag: &Access, state: i128, span: Span) -> Expr {
    Expr::binary(op, emit::load(flag.clone(), span), emit::int(state), span)
}

impl Remover {
    /// What replaces the loop `stmt`, whose body may reach `state`.
    fn leaving(&mut self, stmt: &Stmt, body: &Body, state: i128) -> Vec<Stmt> {
        let (span, mut before, mut inside) = (stmt.span, Vec::new(), Vec::new());
        // Without `break`, each iteration has its own flag, and they stay independent.
        let flag = local("jumped", emit::int(RUNS), span, if state == BREAKS { &mut before } else { &mut inside });
        inside.extend((state == BREAKS).then(|| emit::store(flag.clone(), emit::int(RUNS), span)));
        self.flag = Some(flag.clone());
        inside.extend(self.body(body).iter().cloned());
        let goes_on = compare(BinOp::Ne, &flag, BREAKS, span);
        let unless_left = |condition: Expr| {
            let parts = vec![goes_on.clone(), build::cast(condition, DType::BOOL), Expr::bool(false)];
            Expr::intrinsic(Intrinsic::IfThenElse, parts, DType::BOOL, span)
        };
        let mut kind = stmt.kind.clone();
        match &mut kind {
            StmtKind::While { condition, body } => {
                *body = inside.into_iter().collect();
                if state == BREAKS {
                    *condition = unless_left(condition.clone());
                }
            }
            StmtKind::For(node) if state != BREAKS => node.body = inside.into_iter().collect(),
            // Blocks need a variable that has a range.
            StmtKind::For(node) if body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_))) => {
                node.body = emit::when(goes_on, inside.into_iter().collect(), span).into();
            }
            StmtKind::For(For { var, range, .. }) => {
                let end = emit::named(&range.end(), &mut before, span);
                let next = local(&format!("{}_next", var.name), range.min.clone(), span, &mut before);
                let value = emit::load(next.clone(), span);
                let condition = unless_left(Expr::binary(BinOp::Lt, value.clone(), end, span));
                let step = emit::store(next, Expr::var(var, span) + 1, span);
                let start = [Stmt::new(StmtKind::Let { var: var.clone(), value }, span), step];
                kind = StmtKind::While { condition, body: start.into_iter().chain(inside).collect() };
            }
            _ => {}
        }
        before.push(Stmt::new(kind, span));
        before
    }
}

impl Rewrite for Remover {
    fn body(&mut self, body: &Body) -> Body {
        let Some(flag) = self.flag.clone() else { return super::rewrite::rewrite_body(self, body) };
        let mut rest = Body::default();
        for run in body.split_inclusive(|stmt| strongest(std::slice::from_ref(stmt)) != RUNS).rev() {
            let mut out = BodyBuilder::default();
            with_stack(|| run.iter().for_each(|stmt| self.stmt(stmt, &mut out)));
            if let Some(span) = rest.first().map(|first| first.span) {
                out.push(emit::when(compare(BinOp::Eq, &flag, RUNS, span), rest, span));
            }
            rest = out.finish();
        }
        rest
    }

    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let (Some(state), Some(flag)) = (jump(stmt), &self.flag) {
            return out.push(emit::store(flag.clone(), emit::int(state), stmt.span));
        }
        let (StmtKind::For(For { body, .. }) | StmtKind::While { body, .. }) = &stmt.kind else {
            return out.push(rewrite_stmt(self, stmt));
        };
        let outer = self.flag.take();
        match strongest(body) {
            RUNS => out.push(rewrite_stmt(self, stmt)),
            state => out.splice(&self.leaving(stmt, body, state)),
        }
        self.flag = outer;
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
