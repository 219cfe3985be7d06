//! The actions of the grammar: they add nodes to the tree, and never fail.

use super::tree::*;
use crate::Range;

/// Where a list or a chain of operators that is still being read starts on its stack.
#[derive(Clone, Copy)]
pub struct Mark(u32);

/// An operator that is waiting for its right operand.
#[derive(Clone, Copy)]
enum Pending {
    Prefix(u32, UnaryOp),
    Infix(ExprId, BinaryOp),
}

impl Pending {
    fn precedence(self) -> u8 {
        use BinaryOp::*;
        match self {
            Pending::Infix(_, Or) => 1,
            Pending::Infix(_, And) => 2,
            Pending::Prefix(_, UnaryOp::Not) => 3,
            Pending::Infix(_, Eq | Ne | Lt | Le | Gt | Ge | Is | IsNot | In | NotIn) => 4,
            Pending::Infix(_, BitOr) => 5,
            Pending::Infix(_, BitXor) => 6,
            Pending::Infix(_, BitAnd) => 7,
            Pending::Infix(_, Shl | Shr) => 8,
            Pending::Infix(_, Add | Sub) => 9,
            Pending::Infix(_, Mul | Div | FloorDiv | Mod) => 10,
            Pending::Prefix(..) => 11,
            Pending::Infix(_, Pow) => 12,
        }
    }
}

pub struct Builder<'s> {
    pub tree: Tree<'s>,
    /// How many statements there were at the end of each line.
    pub line_ends: Vec<usize>,
    open_items: Vec<ExprId>,
    operators: Vec<Pending>,
}

impl<'s> Builder<'s> {
    pub fn new(source: &'s str) -> Self {
        Builder::adding_to(Tree { source, exprs: Vec::new(), items: Vec::new(), stmts: Vec::new() })
    }

    pub fn adding_to(tree: Tree<'s>) -> Self {
        Builder { tree, line_ends: Vec::new(), open_items: Vec::new(), operators: Vec::new() }
    }

    pub fn expr(&mut self, start: u32, kind: ExprKind, end: u32) -> ExprId {
        self.tree.exprs.push(Expr { kind, range: Range::new(start, end) });
        ExprId(self.tree.exprs.len() as u32 - 1)
    }

    pub fn stmt(&mut self, start: u32, kind: StmtKind, end: u32) {
        self.tree.stmts.push(Stmt { kind, range: Range::new(start, end), nested: 0 });
    }

    pub fn end_line(&mut self) {
        self.line_ends.push(self.tree.stmts.len());
    }

    pub fn open_list(&mut self, first: ExprId) -> Mark {
        self.open_items.push(first);
        Mark(self.open_items.len() as u32 - 1)
    }

    pub fn push(&mut self, list: Mark, item: ExprId) -> Mark {
        self.open_items.push(item);
        list
    }

    pub fn close_list(&mut self, list: Mark) -> List {
        let start = self.tree.items.len() as u32;
        self.tree.items.extend(self.open_items.drain(list.0 as usize..));
        List { start, end: self.tree.items.len() as u32 }
    }

    pub fn tuple(&mut self, start: u32, items: Mark, end: u32) -> ExprId {
        let items = self.close_list(items);
        self.expr(start, ExprKind::Tuple(items), end)
    }

    pub fn open_chain(&self) -> Mark {
        Mark(self.operators.len() as u32)
    }

    pub fn prefix(&mut self, chain: Mark, start: u32, op: UnaryOp) -> Mark {
        self.operators.push(Pending::Prefix(start, op));
        chain
    }

    pub fn infix(&mut self, chain: Mark, operand: ExprId, op: BinaryOp) -> Mark {
        let groups_rightwards = u8::from(op == BinaryOp::Pow);
        let floor = Pending::Infix(operand, op).precedence() + groups_rightwards;
        let left = self.apply(chain, operand, floor);
        self.operators.push(Pending::Infix(left, op));
        chain
    }

    /// Applies to `operand` the waiting operators that bind at least as tightly as `floor`.
    pub fn apply(&mut self, chain: Mark, mut operand: ExprId, floor: u8) -> ExprId {
        while self.operators.len() > chain.0 as usize {
            let Some(top) = self.operators.pop_if(|top| top.precedence() >= floor) else { break };
            let end = self.tree[operand].range.end;
            operand = match top {
                Pending::Prefix(start, op) => self.expr(start, ExprKind::Unary(op, operand), end),
                Pending::Infix(left, op) => {
                    self.expr(self.tree[left].range.start, ExprKind::Binary(op, left, operand), end)
                }
            };
        }
        operand
    }

    /// Discards what a failed line built.
    pub fn replace_with_broken(&mut self, range: Range, names: &[Range]) {
        self.tree.stmts.truncate(self.line_ends.last().copied().unwrap_or(0));
        self.operators.clear();
        self.open_items.clear();
        for name in names {
            let name = self.expr(name.start, ExprKind::Name, name.end);
            self.open_items.push(name);
        }
        let names = self.close_list(Mark(0));
        self.stmt(range.start, StmtKind::Broken { names }, range.end);
        self.end_line();
    }
}
