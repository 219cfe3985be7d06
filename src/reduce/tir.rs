//! The ways to make TIR smaller. The verifier refuses those that leave something undefined.

use super::Places;
use crate::base::scalar::Scalar;
use crate::base::with_stack;
use crate::tir::build;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::substitute::Substitution;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Functions,
    /// The statements that are this deep in others, or at the greatest depth all that are deeper too.
    Statements(usize),
    Params,
    /// Attributes, annotations, regions, allocations and the like.
    Details,
    /// A statement becomes its body at this position, with what it defines replaced by a value.
    Unwrap(usize),
    /// An expression becomes this number.
    Number(i128),
    /// An expression becomes its operand at this position.
    Operand(usize),
}

const DEEPEST: usize = 3;

#[rustfmt::skip]
pub const WAYS: &[Way] = &[
    Way::Functions, Way::Statements(0), Way::Statements(1), Way::Statements(2), Way::Statements(DEEPEST),
    Way::Details, Way::Params, Way::Unwrap(0), Way::Unwrap(1),
    Way::Number(0), Way::Operand(0), Way::Operand(1), Way::Operand(2), Way::Number(1),
];

pub fn shrink(module: &Module, way: Way, places: &mut Places) -> Module {
    let mut module = module.clone();
    match way {
        Way::Functions => module.functions.retain(|_| !places.next()),
        Way::Details => module.attrs.retain(|_, _| !places.next()),
        _ => {}
    }
    for function in &mut module.functions {
        match way {
            Way::Params => function.params.retain(|_| !places.next()),
            Way::Details => function.attrs.retain(|key, _| &**key == key::GLOBAL_SYMBOL || !places.next()),
            _ => {}
        }
        function.body = Shrinker { way, places, depth: 0 }.body(&function.body);
    }
    // A class around one function only takes lines.
    module.is_lone_function |=
        way == Way::Details && module.functions.len() == 1 && module.attrs.is_empty() && places.next();
    module
}

struct Shrinker<'s> {
    way: Way,
    places: &'s mut Places,
    depth: usize,
}

fn substituted(body: &Body, values: impl IntoIterator<Item = (Var, Expr)>) -> Body {
    values.into_iter().collect::<Substitution>().body(body)
}

/// What is left of a statement without the construct around its body.
fn unwrapped(stmt: &Stmt, position: usize) -> Option<Body> {
    Some(match (&stmt.kind, position) {
        (StmtKind::For(node), 0) => substituted(&node.body, [(node.var.clone(), node.range.min.clone())]),
        (StmtKind::For(node), _) => {
            substituted(&node.body, [(node.var.clone(), build::cast(node.range.end() - 1, node.var.dtype()))])
        }
        (StmtKind::Launch(node), 0) => substituted(&node.body, [(node.var.clone(), Expr::int(0, node.var.dtype()))]),
        (StmtKind::Block(block), 0) => {
            // Its buffers are declared in its place.
            let declared = block.allocs.iter().flat_map(|buffer| {
                [
                    crate::tir::emit::allocate(buffer, stmt.span),
                    Stmt::new(StmtKind::DeclBuffer(buffer.clone()), stmt.span),
                ]
            });
            let body = declared.chain(block.body.iter().cloned()).collect();
            substituted(
                &body,
                block.axes.iter().map(|axis| (axis.var.clone(), build::cast(axis.value.clone(), axis.var.dtype()))),
            )
        }
        (StmtKind::Scope(_), _) | (StmtKind::Block(_), _) => return None,
        _ => stmt.bodies().nth(position)?.clone(),
    })
}

impl Shrinker<'_> {
    fn details(&mut self, stmt: Stmt) -> Stmt {
        let (mut kind, places) = (stmt.kind.clone(), &mut *self.places);
        match &mut kind {
            StmtKind::For(node) => {
                node.annotations.retain(|_, _| !places.next());
                if node.kind != ForKind::Serial && places.next() {
                    node.kind = ForKind::Serial;
                }
            }
            StmtKind::Block(block) => {
                block.annotations.retain(|_, _| !places.next());
                block.allocs.retain(|_| !places.next());
                block.matches.retain(|_| !places.next());
                block.axes.retain(|_| !places.next());
                block.reads.retain(|_| !places.next());
                block.writes.retain(|_| !places.next());
                block.predicate.take_if(|_| places.next());
                block.init.take_if(|_| places.next());
            }
            StmtKind::If { otherwise, .. } => drop(otherwise.take_if(|_| places.next())),
            _ => return stmt,
        }
        Stmt::new(kind, stmt.span)
    }
}

impl Rewrite for Shrinker<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let is_place = matches!(self.way, Way::Statements(depth) if depth == self.depth.min(DEEPEST));
        // What is inside is counted even if it goes, so that each place keeps its number.
        let is_dropped = is_place && self.places.next();
        self.depth += 1;
        let stmt = with_stack(|| rewrite_stmt(self, stmt));
        self.depth -= 1;
        match self.way {
            _ if is_dropped => {}
            Way::Details => out.push(self.details(stmt)),
            Way::Unwrap(position) => match unwrapped(&stmt, position).filter(|_| self.places.next()) {
                Some(body) => out.splice(&body),
                None => out.push(stmt),
            },
            _ => out.push(stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if !matches!(self.way, Way::Number(_) | Way::Operand(_)) {
            return expr.clone();
        }
        let expr = rewrite_expr(self, expr);
        let smaller = match self.way {
            Way::Operand(position) => {
                expr.kind.operands().nth(position).filter(|operand| operand.dtype == expr.dtype).cloned()
            }
            Way::Number(number) if expr.dtype.is_number() && expr.as_scalar().is_none() => {
                Some(build::constant(Scalar::Int(number), expr.dtype, expr.span))
            }
            _ => None,
        };
        smaller.filter(|_| self.places.next()).unwrap_or(expr)
    }
}
