//! Brings the nodes of a large program into the processor's cache just before a walk reaches them.
//!
//! A walk goes depth first, so it waits for one node at a time, and that is most of its cost once the program has
//! outgrown the cache. Going breadth first over the next few statements lets those waits overlap. These are only
//! hints: no result depends on them, and the rarer nodes are left out.

use super::ir::*;

/// How many statements are fetched together.
const BATCH: usize = 16;
/// With fewer statements in a body, or functions in a module, the program is likely to be in the cache, and the second
/// walk costs more than it saves.
const LEAST_STATEMENTS: usize = 4096;
const LEAST_FUNCTIONS: usize = 512;
/// The most nodes to fetch together. More would push the first ones out again.
const MOST_NODES: usize = 4096;
/// The most to take from one list, so that nested long bodies are not gone through once for each level.
const WIDEST: usize = 64;

/// The statements of `body`, for a walk that will go through all that is in them.
#[inline]
pub fn statements(body: &[Stmt]) -> impl Iterator<Item = &Stmt> {
    let is_long = body.len() >= LEAST_STATEMENTS;
    body.iter().enumerate().map(move |(at, stmt)| {
        if is_long && at % BATCH == 0 {
            fetch(&body[at..body.len().min(at + BATCH)]);
        }
        stmt
    })
}

/// To be called before a walk of `function`, which is one of `count`.
pub fn function(function: &Function, count: usize) {
    // A function with nothing nested in it has too few nodes to gain.
    if count >= LEAST_FUNCTIONS && function.body.iter().any(|stmt| stmt.bodies().next().is_some()) {
        fetch(&function.body);
    }
}

#[inline(never)]
fn fetch(stmts: &[Stmt]) {
    let mut queue = Queue(Vec::with_capacity(256));
    queue.0.push(Node::Stmts(stmts));
    let mut next = 0;
    while next < queue.0.len() && queue.0.len() < MOST_NODES {
        queue.open(queue.0[next]);
        next += 1;
    }
}

/// Asks for the cache line that `place` is in, without waiting for it.
#[inline(always)]
fn hint<T>(place: *const T) {
    const NEAREST_CACHE: i32 = 0;
    branches::prefetch_read_data::<T, NEAREST_CACHE>(place);
}

/// Asks for a shared node, and the reference counts before it.
#[inline(always)]
fn hint_node<T>(node: &T) {
    const COUNTS: usize = 2 * size_of::<usize>();
    let start = std::ptr::from_ref(node).cast::<u8>().wrapping_sub(COUNTS);
    for line in 0..(COUNTS + size_of::<T>()).div_ceil(64) {
        hint(start.wrapping_add(64 * line));
    }
}

/// Something that has been asked for, and whose parts have not.
#[derive(Clone, Copy)]
enum Node<'a> {
    Stmts(&'a [Stmt]),
    Stmt(&'a Stmt),
    Block(&'a Block),
    Regions(&'a [Region]),
    Exprs(&'a [Expr]),
    Expr(&'a Expr),
    Buffer(&'a Buffer),
}

struct Queue<'a>(Vec<Node<'a>>);

impl<'a> Queue<'a> {
    #[inline(always)]
    fn expr(&mut self, expr: &'a Expr) {
        hint_node::<ExprNode>(expr);
        self.0.push(Node::Expr(expr));
    }

    #[inline(always)]
    fn list<T>(&mut self, items: &'a [T], node: fn(&'a [T]) -> Node<'a>) {
        if !items.is_empty() {
            hint(items.as_ptr());
            self.0.push(node(&items[..items.len().min(WIDEST)]));
        }
    }

    fn range(&mut self, range: &'a Range) {
        self.expr(&range.min);
        self.expr(&range.extent);
    }

    fn buffer(&mut self, buffer: &'a Buffer) {
        hint_node::<BufferData>(buffer);
        self.0.push(Node::Buffer(buffer));
    }

    #[inline(always)]
    fn open(&mut self, node: Node<'a>) {
        match node {
            Node::Expr(expr) => self.open_expr(expr),
            Node::Exprs(exprs) => exprs.iter().for_each(|expr| self.expr(expr)),
            Node::Stmt(stmt) => self.open_stmt(stmt),
            Node::Stmts(stmts) => {
                for stmt in stmts.iter().take(WIDEST) {
                    hint_node::<StmtNode>(stmt);
                    self.0.push(Node::Stmt(stmt));
                }
            }
            Node::Block(block) => self.open_block(block),
            Node::Regions(regions) => {
                regions.iter().flat_map(|region| &region.ranges).take(WIDEST).for_each(|range| self.range(range));
            }
            Node::Buffer(buffer) => {
                hint_node::<VarData>(&buffer.data);
                hint_node::<ExprNode>(&buffer.elem_offset);
                self.list(&buffer.shape, Node::Exprs);
            }
        }
    }

    #[inline(always)]
    fn open_expr(&mut self, expr: &'a Expr) {
        match &expr.kind {
            // Both operands are leaves.
            ExprKind::Binary(_, a, b) if expr.size == 3 => {
                hint_node::<ExprNode>(a);
                hint_node::<ExprNode>(b);
            }
            ExprKind::Binary(_, a, b) | ExprKind::Ramp { base: a, stride: b } => {
                self.expr(a);
                self.expr(b);
            }
            ExprKind::Cast(a) | ExprKind::Not(a) | ExprKind::Broadcast(a) => self.expr(a),
            ExprKind::Select { condition, then, otherwise } => {
                [condition, then, otherwise].into_iter().for_each(|part| self.expr(part));
            }
            ExprKind::Load(access) => self.list(&access.indices, Node::Exprs),
            ExprKind::Call { args, .. } => self.list(args, Node::Exprs),
            _ => {}
        }
    }

    fn open_stmt(&mut self, stmt: &'a Stmt) {
        match &stmt.kind {
            StmtKind::Block(block) => {
                hint_node::<Block>(block);
                return self.0.push(Node::Block(block));
            }
            StmtKind::Let { var, value } | StmtKind::Launch(Launch { var, extent: value, .. }) => {
                hint_node::<VarData>(var);
                self.expr(value);
            }
            StmtKind::For(node) => {
                hint_node::<VarData>(&node.var);
                self.range(&node.range);
            }
            StmtKind::Allocate(node) => {
                hint_node::<VarData>(&node.var);
                self.list(&node.extents, Node::Exprs);
                self.expr(&node.condition);
            }
            StmtKind::DeclBuffer(buffer) => self.buffer(buffer),
            StmtKind::Store { access, value, .. } => {
                self.expr(value);
                self.list(&access.indices, Node::Exprs);
            }
            StmtKind::Evaluate(value)
            | StmtKind::Assert { condition: value, .. }
            | StmtKind::If { condition: value, .. }
            | StmtKind::Attr(Attr { value, .. }) => self.expr(value),
            _ => {}
        }
        stmt.bodies().for_each(|body| self.list(body, Node::Stmts));
    }

    fn open_block(&mut self, block: &'a Block) {
        block.init.iter().chain([&block.body]).for_each(|body| self.list(body, Node::Stmts));
        self.list(&block.reads, Node::Regions);
        self.list(&block.writes, Node::Regions);
        block.allocs.iter().take(WIDEST).for_each(|buffer| self.buffer(buffer));
        for axis in block.axes.iter().take(WIDEST) {
            hint_node::<VarData>(&axis.var);
            self.expr(&axis.value);
            self.range(&axis.domain);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{DType, Span};

    #[test]
    fn a_long_body_is_given_whole_and_in_order_however_large_its_trees() {
        let double = |sum: Expr, _| Expr::binary(BinOp::Add, sum.clone(), sum, Span::NONE);
        let huge = (0..60).fold(Expr::int(1, DType::INT32), double);
        let value = |at| if at % 1000 == 0 { huge.clone() } else { Expr::int(at, DType::INT32) };
        let length = (LEAST_STATEMENTS + BATCH / 2) as i128;
        let body: Body = (0..length).map(|at| Stmt::new(StmtKind::Evaluate(value(at)), Span::NONE)).collect();
        let given: Vec<&Stmt> = statements(&body).collect();
        assert_eq!(given.len(), LEAST_STATEMENTS + BATCH / 2);
        assert!(given.iter().zip(body.iter()).all(|(a, b)| a.same(b)));
    }
}
