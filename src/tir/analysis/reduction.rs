//! Recognises a block as a reduction whose steps may be taken in any order.

use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::evaluate::{combinations, evaluate};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{any_part, for_each_expr, uses_var};

pub struct Reduction {
    /// The reduction's results, in the order of the block's writes.
    pub outputs: Vec<Output>,
    pub reducer: Reducer,
}

impl Reduction {
    /// Whether the order of the steps decides which of two equal values is chosen, as in an argmax with no rule for ties.
    pub fn depends_on_ties(&self) -> bool {
        let count = self.reducer.results.len();
        self.reducer.results.iter().any(|result| matches!(result.kind, ExprKind::Select { .. }))
            && combinations(&vec![0..2; 2 * count]).any(|values| {
                let (a, b) = values.split_at(count);
                combine(&self.reducer, a, b) != combine(&self.reducer, b, a)
            })
    }
}

pub struct Output {
    pub access: Access,
    /// What each step contributes.
    pub term: Expr,
    /// What the total has yet to be combined with, and how.
    pub start: Option<(BinOp, Expr)>,
    pub span: Span,
}

fn is_reduced(block: &Block, expr: &Expr) -> bool {
    uses_var(expr, |var| block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce && axis.var == *var))
}

/// Whether the steps along the block's reduction axes all update one element.
///
/// Without a `T.init`, an update of `local` memory is a thread's own partial result.
pub fn accumulates(block: &Block) -> bool {
    if block.init.is_some() {
        return true;
    }
    if block.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_))) {
        return false;
    }
    let mut loaded = rustc_hash::FxHashSet::default();
    for_each_expr(&block.body, |expr| {
        if let ExprKind::Load(access) = &expr.kind {
            loaded.insert(access.buffer.clone());
        }
    });
    block.body.contains(&mut |stmt| {
        let StmtKind::Store { access: Access { buffer, indices, .. }, .. } = &stmt.kind else { return false };
        loaded.contains(buffer) && buffer.scope() != "local" && !indices.iter().any(|index| is_reduced(block, index))
    })
}

pub fn refusal(span: Span, problem: &str, help: &str) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, format!("this reduction cannot be split across threads: {problem}"))
        .help(help)
}

/// Replaces whole expressions with variables.
struct Abstraction<'a>(&'a [Expr], &'a [Var]);

impl Rewrite for Abstraction<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        match self.0.iter().position(|known| known == expr) {
            Some(position) => Expr::var(&self.1[position], expr.span),
            None => rewrite_expr(self, expr),
        }
    }
}

/// The stores of a body that is lets and then stores, with the lets' values put in.
fn stores(body: &Body) -> Result<Vec<(Access, Expr, Span)>, Diagnostic> {
    let (mut lets, mut found) = (Substitution::default(), Vec::<(Access, Expr, Span)>::new());
    for stmt in body.iter() {
        let is_stored = |buffer: &Buffer| found.iter().any(|(access, ..)| access.buffer.data == buffer.data);
        let is_late = |part: &Expr| matches!(&part.kind, ExprKind::Load(access) if is_stored(&access.buffer));
        let is_plain =
            |value: &Expr| effect(value) != Effect::Opaque && value.dtype.is_scalar() && !any_part(value, is_late);
        match &stmt.kind {
            StmtKind::Let { var, value } if is_plain(value) && lets.expr(value).size < 10_000 => {
                let value = lets.expr(value);
                lets.insert(var.clone(), value);
            }
            StmtKind::Store { access, value, target }
                if is_plain(value) && !is_stored(&access.buffer) && found.len() < 16 =>
            {
                let indices = access.indices.iter().map(|index| lets.expr(index)).collect();
                found.push((Access { indices, ..access.clone() }, lets.expr(value), *target));
            }
            _ => {
                let help =
                    "compute the new values in lets, then store each scalar once; put starting values in `T.init`";
                return Err(refusal(stmt.span, "this is not a plain update of its result", help));
            }
        }
    }
    Ok(found)
}

pub fn recognise(block: &Block, span: Span) -> Result<Reduction, Diagnostic> {
    if let Some(buffer) = block.allocs.iter().chain(block.matches.iter().map(|each| &each.buffer)).next() {
        return Err(refusal(buffer.span, "its block defines a buffer", "access the outer buffers directly"));
    }
    let mut updates = stores(&block.body)?;
    updates.sort_by_key(|(access, ..)| block.writes.iter().position(|region| region.buffer == access.buffer));
    let inits = block.init.as_ref().map(stores).transpose()?;
    let is_updated = |init: &(Access, Expr, Span)| updates.iter().any(|update| update.0 == init.0);
    if updates.is_empty()
        || inits.as_ref().is_some_and(|inits| inits.len() != updates.len() || !inits.iter().all(is_updated))
    {
        return Err(refusal(
            span,
            "`T.init` and the update write different elements",
            "give each result one starting value",
        ));
    }
    let param = |side: &str, (number, update): (usize, &(Access, Expr, Span))| {
        Var::new(format!("{side}{number}"), Type::Prim(update.1.dtype), span)
    };
    let [left, right] =
        ["x", "y"].map(|side| updates.iter().enumerate().map(|each| param(side, each)).collect::<Vec<_>>());
    let load =
        |(access, value, span): &(Access, Expr, Span)| Expr::new(ExprKind::Load(access.clone()), value.dtype, *span);
    let running: Vec<Expr> = updates.iter().map(load).collect();
    let is_output = |part: &Expr| match &part.kind {
        ExprKind::Load(access) => updates.iter().any(|update| update.0.buffer.data == access.buffer.data),
        _ => false,
    };

    let (mut outputs, mut identity) = (Vec::new(), Vec::new());
    for ((access, value, span), own) in updates.iter().zip(&running) {
        let init = inits.iter().flatten().find(|init| init.0 == *access).map(|init| init.1.clone());
        let (op, sides) = match &value.kind {
            ExprKind::Binary(op, a, b) => (Some(*op), Some((a, b))),
            ExprKind::Select { then, otherwise, .. } => (None, Some((then, otherwise))),
            _ => (None, None),
        };
        let term = sides.and_then(|(a, b)| if a == own { Some(b) } else { Some(a).filter(|_| b == own) });
        let is_fixed = |part: &Expr| !is_reduced(block, part) && !any_part(part, is_output);
        let term = term.filter(|term| !any_part(term, is_output) && access.indices.iter().chain(&init).all(is_fixed));
        let neutral = op.map(|op| neutral(op, value.dtype));
        // Where a value may be counted twice, every thread can start from it.
        let repeatable =
            init.clone().filter(|init| init.as_scalar().is_some() && !matches!(op, Some(BinOp::Add | BinOp::Mul)));
        let first = repeatable.filter(|_| neutral != Some(None)).or(neutral.flatten());
        let (Some(term), Some(first)) = (term, first) else { return Err(unknown_operator(*span)) };
        let start = op.zip(Some(init.unwrap_or(own.clone())).filter(|start| start.as_scalar() != first.as_scalar()));
        outputs.push(Output { access: access.clone(), term: term.clone(), start, span: *span });
        identity.push(first);
    }

    let terms: Vec<Expr> = outputs.iter().map(|output| output.term.clone()).collect();
    let result = |(number, (_, value, _)): (usize, &(Access, Expr, Span))| match &value.kind {
        ExprKind::Binary(op, ..) => {
            Expr::binary(*op, Expr::var(&left[number], span), Expr::var(&right[number], span), span)
        }
        _ => Abstraction(&terms, &right).expr(&Abstraction(&running, &left).expr(value)),
    };
    let results = updates.iter().enumerate().map(result).collect();
    let reducer = Reducer { params: [left, right].concat(), results, identity };
    match updates.iter().find(|update| matches!(update.1.kind, ExprKind::Select { .. })) {
        Some((.., span)) if !is_selection(&reducer) => Err(unknown_operator(*span)),
        _ => Ok(Reduction { outputs, reducer }),
    }
}

fn unknown_operator(span: Span) -> Diagnostic {
    let help = "write `B[i] = B[i] + term`, or the same with `*`, `T.min`, `T.max`, `and` or `or`, or choose between the old and new values with `T.Select`";
    refusal(span, "the order of its steps may matter", help)
}

fn neutral(op: BinOp, dtype: DType) -> Option<Expr> {
    let value = match (op, dtype.is_float()) {
        (BinOp::Add | BinOp::Or, _) => Scalar::Int(0),
        (BinOp::Mul | BinOp::And, _) => Scalar::Int(1),
        (BinOp::Min, true) => Scalar::Float(f64::INFINITY),
        (BinOp::Max, true) => Scalar::Float(f64::NEG_INFINITY),
        (BinOp::Min, false) => Scalar::Int(*dtype.int_range().end()),
        (BinOp::Max, false) => Scalar::Int(*dtype.int_range().start()),
        _ => return None,
    };
    Some(build::constant(value, dtype, Span::NONE))
}

fn combine(reducer: &Reducer, a: &[i128], b: &[i128]) -> Option<Vec<i128>> {
    let values: Vec<_> = reducer.params.iter().cloned().zip([a, b].concat()).collect();
    reducer.results.iter().map(|result| evaluate(result, &values)).collect()
}

/// Whether `reducer` only compares and chooses, is associative, and is commutative but for ties.
///
/// Three operands can compare in no more ways than three values show, so trying those is a proof.
fn is_selection(reducer: &Reducer) -> bool {
    let computes = |part: &Expr| match &part.kind {
        ExprKind::Binary(op, ..) => !op.is_comparison() && !op.is_logical(),
        kind => !matches!(kind, ExprKind::Var(_) | ExprKind::Not(_) | ExprKind::Select { .. }),
    };
    let count = reducer.results.len();
    if count > 3 || reducer.results.iter().any(|result| result.size > 100 || any_part(result, computes)) {
        return false;
    }
    let combine = |a: &[i128], b: &[i128]| combine(reducer, a, b);
    combinations(&vec![0..3; 3 * count]).all(|values| {
        let [a, b, c] = [0, 1, 2].map(|operand| &values[operand * count..][..count]);
        let (ab, has_tie) = (combine(a, b), a.iter().zip(b).any(|(a, b)| a == b));
        let associates = ab.as_ref().and_then(|ab| combine(ab, c)) == combine(b, c).and_then(|bc| combine(a, &bc));
        ab.is_some() && associates && (has_tie || ab == combine(b, a))
    })
}
