//! Reads the text of the rules, and matches it against expressions.

use super::rules::{Guard, RULES, Rule};
use crate::tir::ir::{BinOp, Expr, ExprKind};
use irc_grammar::python::{self as py, BinaryOp, ExprId, Tree, UnaryOp, literal};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// The letters that a pattern may use.
pub(super) const HOLES: &str = "xyzncdpqr";

#[derive(Debug)]
pub(super) enum Pattern {
    /// A position in [`HOLES`].
    Hole(usize),
    Int(i128),
    /// The number of a vector's last lane.
    Last,
    Not(Box<Pattern>),
    Broadcast(Box<Pattern>),
    Ramp(Box<[Pattern; 2]>),
    Binary(BinOp, Box<[Pattern; 2]>),
}

pub(super) struct Compiled {
    pub pattern: Pattern,
    pub result: Pattern,
    pub guards: Vec<(Guard, Pattern)>,
}

pub(super) static COMPILED: LazyLock<Vec<Compiled>> = LazyLock::new(|| RULES.iter().map(compile).collect());

/// The rules whose outermost operation is that of `expr`, in order.
pub(super) fn rules_for(expr: &Expr) -> &'static [&'static Compiled] {
    /// `None` stands for `not`.
    static BY_OPERATOR: LazyLock<FxHashMap<Option<BinOp>, Vec<&Compiled>>> = LazyLock::new(|| {
        let mut rules = FxHashMap::<_, Vec<_>>::default();
        for rule in COMPILED.iter() {
            rules
                .entry(if let Pattern::Binary(op, _) = rule.pattern { Some(op) } else { None })
                .or_default()
                .push(rule);
        }
        rules
    });
    BY_OPERATOR.get(&if let ExprKind::Binary(op, ..) = expr.kind { Some(op) } else { None }).map_or(&[], Vec::as_slice)
}

fn compile(rule: &Rule) -> Compiled {
    let parse = |text: &str| {
        let (tree, _) = py::parse(text);
        let pattern = match tree.top_level().flattened() {
            [py::Stmt { kind: py::StmtKind::Expr(id), .. }] => read(&tree, *id),
            _ => None,
        };
        pattern.unwrap_or_else(|| unreachable!("the rule {} has the bad pattern `{text}`", rule.name))
    };
    let guards = rule.guards.iter().map(|&guard @ (Guard::Proven(text) | Guard::Exact(text))| (guard, parse(text)));
    Compiled { pattern: parse(rule.pattern), result: parse(rule.result), guards: guards.collect() }
}

fn read(tree: &Tree, id: ExprId) -> Option<Pattern> {
    let pair = |a: ExprId, b: ExprId| Some(Box::new([read(tree, a)?, read(tree, b)?]));
    Some(match tree[id].kind {
        py::ExprKind::Name if tree.text(id) == "last" => Pattern::Last,
        py::ExprKind::Name => Pattern::Hole(HOLES.find(tree.text(id))?),
        py::ExprKind::Int => Pattern::Int(literal::int(tree.text(id))?),
        py::ExprKind::Paren(inner) => read(tree, inner)?,
        py::ExprKind::Unary(UnaryOp::Not, inner) => Pattern::Not(Box::new(read(tree, inner)?)),
        py::ExprKind::Call { callee, args } => match (tree.text(callee), &tree[args]) {
            ("min", &[a, b]) => Pattern::Binary(BinOp::Min, pair(a, b)?),
            ("max", &[a, b]) => Pattern::Binary(BinOp::Max, pair(a, b)?),
            ("ramp", &[a, b]) => Pattern::Ramp(pair(a, b)?),
            ("broadcast", &[inner]) => Pattern::Broadcast(Box::new(read(tree, inner)?)),
            _ => return None,
        },
        py::ExprKind::Binary(op, a, b) => {
            let op = match op {
                BinaryOp::Add => BinOp::Add,
                BinaryOp::Sub => BinOp::Sub,
                BinaryOp::Mul => BinOp::Mul,
                BinaryOp::FloorDiv => BinOp::FloorDiv,
                BinaryOp::Mod => BinOp::FloorMod,
                BinaryOp::Eq => BinOp::Eq,
                BinaryOp::Ne => BinOp::Ne,
                BinaryOp::Lt => BinOp::Lt,
                BinaryOp::Le => BinOp::Le,
                BinaryOp::And => BinOp::And,
                BinaryOp::Or => BinOp::Or,
                _ => return None,
            };
            Pattern::Binary(op, pair(a, b)?)
        }
        _ => return None,
    })
}

/// What each of [`HOLES`] has matched.
pub(super) type Bindings<'e> = [Option<&'e Expr>; HOLES.len()];

impl Pattern {
    /// Calls `then` with each way in which `expr` matches, until it gives `true`.
    pub fn matches<'e>(
        &self,
        expr: &'e Expr,
        mut bound: Bindings<'e>,
        then: &mut dyn FnMut(Bindings<'e>) -> bool,
    ) -> bool {
        let mut both = |[first, second]: &[Pattern; 2], a: &'e Expr, b: &'e Expr| {
            first.matches(a, bound, &mut |bound| second.matches(b, bound, then))
        };
        match (self, &expr.kind) {
            (Pattern::Hole(hole), _) => {
                let is_number = expr.dtype.is_integer() && !expr.dtype.is_bool() && expr.dtype.is_scalar();
                let suits = match HOLES.as_bytes()[*hole] {
                    b'c' | b'd' => is_number && expr.as_int().is_some(),
                    b'n' => is_number && expr.as_int().is_none(),
                    b'p' | b'q' | b'r' => expr.dtype.is_bool(),
                    _ => is_number,
                };
                suits && *bound[*hole].get_or_insert(expr) == expr && then(bound)
            }
            (Pattern::Not(pattern), ExprKind::Not(inner))
            | (Pattern::Broadcast(pattern), ExprKind::Broadcast(inner)) => pattern.matches(inner, bound, then),
            (Pattern::Ramp(parts), ExprKind::Ramp { base, stride }) => both(parts, base, stride),
            (Pattern::Binary(op, parts), ExprKind::Binary(found, a, b)) if op == found => {
                both(parts, a, b)
                    || matches!(op, BinOp::Add | BinOp::Mul | BinOp::Min | BinOp::Max) && both(parts, b, a)
            }
            _ => false,
        }
    }
}
