//! The blocks that carry out a reduction across threads: each thread's part, the exchange, and the store.

use super::places::Relocate;
use crate::base::{DType, Span};
use crate::tir::analysis::reduction::{Output, Reduction};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::conditions::{all, is_first};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};

/// A scalar in each thread for each result of a reduction.
pub struct Registers(Vec<(Buffer, Access)>);

impl Registers {
    pub fn new(prefix: &str, reduction: &Reduction) -> Registers {
        let register = |Output { access, span, .. }: &Output| {
            let (name, dtype): (Name, _) = (format!("{prefix}_{}", access.buffer.name).into(), access.buffer.dtype);
            let (pointer, one) =
                (Var::new(name.clone(), Type::pointer(dtype.stored(), "local"), *span), Expr::int(1, DType::INT32));
            let buffer =
                BufferData { strides: vec![one.clone()], ..BufferData::new(name, pointer, dtype, vec![one], *span) };
            (access.buffer.clone(), emit::element(&buffer.into(), emit::int(0)))
        };
        Registers(reduction.outputs.iter().map(register).collect())
    }

    pub fn buffers(&self) -> impl Iterator<Item = Buffer> {
        self.0.iter().map(|(_, access)| access.buffer.clone())
    }

    fn loads(&self, span: Span) -> impl Iterator<Item = Expr> {
        self.0.iter().map(move |(_, access)| emit::load(access.clone(), span))
    }

    fn regions(&self, span: Span) -> Vec<Region> {
        self.0.iter().map(|(_, access)| Region::element(access, span)).collect()
    }
}

impl Relocate for &Registers {
    fn access(&mut self, access: &Access) -> Option<Access> {
        self.0.iter().find(|(result, _)| *result == access.buffer).map(|(_, register)| register.clone())
    }

    fn region(&mut self, _: &Region) -> Option<Region> {
        None
    }
}

impl Rewrite for &Registers {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let stmt = rewrite_stmt(self, stmt);
        out.push(self.relocate_stmt(stmt));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        let expr = rewrite_expr(self, expr);
        self.relocate_expr(expr)
    }
}

/// Builds the blocks that replace `block`.
pub struct Steps<'s> {
    pub block: &'s Block,
    pub reduction: &'s Reduction,
    /// The loops whose threads work together.
    pub threads: &'s [For],
    pub span: Span,
}

impl Steps<'_> {
    fn named(&self, suffix: &str, block: Block) -> Stmt {
        let name = format!("{}_{suffix}", self.block.name).into();
        Stmt::new(StmtKind::Block(Box::new(Block { name, ..block })), self.span)
    }

    /// What the block reads besides its results.
    fn inputs(&self) -> Vec<Region> {
        let is_result =
            |region: &&Region| self.reduction.outputs.iter().any(|output| output.access.buffer == region.buffer);
        self.block.reads.iter().filter(|region| !is_result(region)).cloned().collect()
    }

    pub fn start(&self, partial: &Registers) -> Stmt {
        let store =
            |((_, access), value): (&(Buffer, Access), &Expr)| emit::store(access.clone(), value.clone(), self.span);
        let body = partial.0.iter().zip(&self.reduction.reducer.identity).map(store).collect();
        self.named("in_thread_init", Block { writes: partial.regions(self.span), body, ..Block::default() })
    }

    pub fn update(&self, mut partial: &Registers) -> Stmt {
        let (reads, writes, body) = (self.inputs(), partial.regions(self.span), partial.body(&self.block.body));
        self.named("in_thread", Block { reads, writes, init: None, body, ..self.block.clone() })
    }

    /// Combines the threads' `partial` results or, if each has only one step, its terms.
    pub fn exchange(&self, partial: Option<&Registers>, total: &Registers) -> Stmt {
        let (span, outputs) = (self.span, &self.reduction.outputs);
        let (axes, reads, values): (_, _, Vec<Expr>) = match partial {
            Some(partial) => (Vec::new(), partial.regions(span), partial.loads(span).collect()),
            None => {
                (self.block.axes.clone(), self.inputs(), outputs.iter().map(|output| output.term.clone()).collect())
            }
        };
        let mut args = vec![Expr::int(outputs.len() as i128, DType::UINT32)];
        args.extend(values.into_iter().chain([Expr::bool(true)]).chain(total.loads(span)));
        args.extend(self.threads.iter().map(|node| Expr::var(&node.var, span)));
        let call = Expr::intrinsic(Intrinsic::ThreadAllreduce, args, DType::HANDLE, span);
        let scope = Attr {
            node: Value::Reducer(self.reduction.reducer.clone().into()),
            key: "reduce_scope".into(),
            value: emit::null(span),
            body: Stmt::new(StmtKind::Evaluate(call), span).into(),
        };
        let body = Stmt::new(StmtKind::Attr(scope), span).into();
        self.named("cross_thread", Block { axes, reads, writes: total.regions(span), body, ..Block::default() })
    }

    /// Stores the results where `clauses` hold: in every thread if they are `local`, or else in the first.
    pub fn write_back(&self, total: &Registers, mut clauses: Vec<Expr>) -> Stmt {
        let outputs = &self.reduction.outputs;
        if outputs.iter().all(|output| output.access.buffer.scope() != "local") {
            clauses.extend(self.threads.iter().map(|node| is_first(&node.var, &node.range, self.span)));
        }
        let store = |(output, total): (&Output, Expr)| {
            let value = output.start.clone().map_or(total.clone(), |(op, start)| build::binary(op, start, total));
            emit::store(output.access.clone(), value, output.span)
        };
        let mut block = Block {
            axes: self.block.axes.iter().filter(|axis| axis.kind != AxisKind::Reduce).cloned().collect(),
            predicate: all(clauses),
            body: outputs.iter().zip(total.loads(self.span)).map(store).collect(),
            writes: outputs.iter().map(|output| Region::element(&output.access, output.span)).collect(),
            ..Block::default()
        };
        block.reads = crate::tir::analysis::regions::infer(&block, &Default::default()).0;
        self.named("write_back", block)
    }
}
