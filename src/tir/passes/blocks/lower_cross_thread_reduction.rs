//! LowerCrossThreadReduction: turns a reduction whose axes are bound to threads into an all-reduce.

use super::all_reduce::{Registers, Steps};
use super::scopes::inequality;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Diagnostic, Span};
use crate::tir::analysis::captures::Captures;
use crate::tir::analysis::device::{as_loop, threads};
use crate::tir::analysis::reduction::{self, refusal};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::conditions::{all, clauses, is_first};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;
use rustc_hash::FxHashMap;

pub static LOWER_CROSS_THREAD_REDUCTION: PassOver<Function> = Pass {
    details: "Each thread reduces its own steps, `T.tvm_thread_allreduce` combines the threads' results, and the first \
        thread stores the total where the block's `T.where` lets it start. A `local` result is stored by every thread. \
        The update is `+`, `*`, `T.min`, `T.max`, `and`, `or`, or a choice by `T.Select` such as an argmax. Floats are \
        combined in another order, a choice that does not break ties may settle one differently, and a reduction over \
        a symbolic size of zero stores its starting value.",
    needs: "each such block last in its reduction's serial loops, with only threads and loops of one iteration among \
        those",
    changes_floats: true,
    ..Pass::new(
        "LowerCrossThreadReduction",
        "Turns reductions over `threadIdx` into all-reduces.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

pub fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    let mut lowerer = Lowerer {
        loops: Vec::new(),
        conditions: Vec::new(),
        values: Substitution::default(),
        allocs: Vec::new(),
        reduced: FxHashMap::default(),
        diagnostics,
    };
    function.body = lowerer.body(&function.body);
    if !lowerer.allocs.is_empty() {
        let root =
            Block { name: "root".into(), allocs: lowerer.allocs, body: function.body.clone(), ..Block::default() };
        function.body = Stmt::new(StmtKind::Block(Box::new(root)), function.span).into();
    }
}

struct Lowerer<'d> {
    /// The enclosing loops and launches.
    loops: Vec<For>,
    conditions: Vec<Expr>,
    /// The values of lets and axes, in terms of the loops.
    values: Substitution,
    /// The new buffers for the innermost block.
    allocs: Vec<Buffer>,
    /// The results of the current kernel's reductions, each with the loops whose threads made it.
    reduced: FxHashMap<Buffer, Vec<For>>,
    diagnostics: &'d mut Vec<Diagnostic>,
}

fn launched(node: &For) -> Option<&Name> {
    if let ForKind::Thread(tag) = &node.kind { Some(tag).filter(|tag| !is_virtual_thread(tag)) } else { None }
}

fn around(node: &For, body: Body, span: Span) -> Body {
    Stmt::new(StmtKind::For(For { body, ..node.clone() }), span).into()
}

/// A block, with the loops that lead to it, each as the last statement of the one before.
struct BlockNest<'n> {
    loops: Vec<(&'n For, Span)>,
    block: &'n Block,
    span: Span,
}

impl<'n> BlockNest<'n> {
    fn at(mut stmt: &'n Stmt) -> Option<BlockNest<'n>> {
        let mut loops = Vec::new();
        while let StmtKind::For(node) = &stmt.kind {
            loops.push((node, stmt.span));
            stmt = node.body.last()?;
        }
        if let StmtKind::Block(block) = &stmt.kind { Some(BlockNest { loops, block, span: stmt.span }) } else { None }
    }

    /// The statements that come before the next loop, or before the block.
    fn others(node: &For) -> &[Stmt] {
        &node.body[..node.body.len() - 1]
    }
}

impl Lowerer<'_> {
    fn define(&mut self, var: &Var, value: &Expr) {
        let value = self.values.expr(value);
        if var.dtype().is_integer() && value.size < 1000 {
            self.values.insert(var.clone(), build::cast(value, var.dtype()));
        }
    }

    /// The replacement for `stmt`, if it is the outermost loop of a thread's part of a reduction, or
    /// the block of one with no such loop.
    fn reduction(&mut self, stmt: &Stmt) -> Option<Result<Body, Diagnostic>> {
        let nest =
            BlockNest::at(stmt).filter(|nest| nest.block.axes.iter().any(|axis| axis.kind == AxisKind::Reduce))?;
        for other in nest.loops.iter().flat_map(|(node, _)| BlockNest::others(node)) {
            if let StmtKind::Let { var, value } = &other.kind {
                self.define(var, value);
            }
        }
        nest.block.axes.iter().for_each(|axis| self.define(&axis.var, &axis.value));
        let reduce_axes = nest.block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
        let steps: Vec<Expr> = reduce_axes.map(|axis| self.values.expr(&axis.value)).collect();
        let reduces = |node: &&For| steps.iter().any(|step| uses_var(step, |var| *var == node.var));
        let reducing: Vec<For> =
            self.loops.iter().chain(nest.loops.iter().map(|each| each.0)).filter(reduces).cloned().collect();
        let is_start = nest.loops.first().is_none_or(|(node, _)| reduces(node) && launched(node).is_none());
        let is_wanted =
            is_start && reducing.iter().any(|node| launched(node).is_some()) && reduction::accumulates(nest.block);
        is_wanted.then(|| self.lower(&nest, &reducing))
    }

    fn lower(&mut self, nest: &BlockNest, reducing: &[For]) -> Result<Body, Diagnostic> {
        let threads: Vec<For> = reducing.iter().filter(|node| launched(node).is_some()).cloned().collect();
        let reduction = reduction::recognise(nest.block, nest.span)?;
        self.check(nest, reducing, &reduction.outputs)?;
        let steps = Steps { block: nest.block, reduction: &reduction, threads: &threads, span: nest.span };
        let total = Registers::new("cross_thread", &reduction);
        let partial =
            (!nest.loops.is_empty() || nest.block.predicate.is_some()).then(|| Registers::new("in_thread", &reduction));
        self.allocs.extend(total.buffers().chain(partial.iter().flat_map(Registers::buffers)));

        let mut body = BodyBuilder::default();
        if let Some(partial) = &partial {
            body.push(steps.start(partial));
            body.splice(&nest.loops.iter().rev().fold(steps.update(partial).into(), |inner: Body, (node, span)| {
                let body = BlockNest::others(node).iter().chain(inner.iter()).cloned().collect();
                if launched(node).is_some() { body } else { around(node, body, *span) }
            }));
        }
        body.push(steps.exchange(partial.as_ref(), &total));
        // The loops of one iteration that it names are no longer around it.
        let serial = nest.loops.iter().filter(|(node, _)| launched(node).is_none());
        let mut at_start: Substitution = serial.map(|(node, _)| (node.var.clone(), node.range.min.clone())).collect();
        let write_back = rewrite_stmt(&mut at_start, &steps.write_back(&total, self.first_step(nest, reducing)?));
        let is_inner = |var: &Var| {
            let mut others = nest.loops.iter().flat_map(|(node, _)| BlockNest::others(node));
            others.any(|other| matches!(&other.kind, StmtKind::Let { var: own, .. } if own == var))
        };
        if let Some(var) = Captures::of(std::slice::from_ref(&write_back)).vars.iter().find(|var| is_inner(var)) {
            let help = "move this let out of the reduction's loops";
            return Err(refusal(var.span, "the place of its result depends on a let inside its loops", help));
        }
        body.push(write_back);

        let hoisted = nest.loops.iter().rev().filter(|(node, _)| launched(node).is_some());
        let body = self.body(&hoisted.fold(body.finish(), |body, (node, span)| around(node, body, *span)));
        self.reduced.extend(reduction.outputs.iter().map(|output| (output.access.buffer.clone(), threads.clone())));
        Ok(body)
    }

    /// Refuses a nest in which the threads would not meet once for each result.
    fn check(&mut self, nest: &BlockNest, reducing: &[For], outputs: &[reduction::Output]) -> Result<(), Diagnostic> {
        let is_unit = |node: &For| node.range.extent.as_int() == Some(1);
        let is_reducing = |var: &Var| reducing.iter().any(|node| node.var == *var && !is_unit(node));
        let refuse = |span: Span, problem: &str, help: &str| Err(refusal(span, problem, help));
        for node in reducing.iter().filter(|node| !is_unit(node)) {
            if launched(node).is_some_and(|tag| !tag.starts_with("threadIdx")) {
                return refuse(
                    node.var.span,
                    "the threads of different blocks cannot meet",
                    "bind this loop to `threadIdx`",
                );
            }
            if launched(node).is_none() && nest.loops.iter().all(|(own, _)| own.var != node.var) {
                let help =
                    "make the block the last statement of each of the reduction's loops, with no `if` between them";
                return refuse(node.var.span, "this loop does not end with it", help);
            }
        }
        for (node, span) in &nest.loops {
            if launched(node).is_none() && !is_unit(node) && !is_reducing(&node.var) {
                return refuse(*span, "this loop is inside its loops, and is not one of them", "move it outside them");
            }
            let is_serial =
                |var: &Var| nest.loops.iter().any(|(outer, _)| outer.var == *var && launched(outer).is_none());
            if launched(node).is_some() && uses_var(&self.values.expr(&node.range.end()), is_serial) {
                return refuse(
                    *span,
                    "the number of threads changes from step to step",
                    "bind the largest number, and use `T.where`",
                );
            }
            let is_result = |buffer: &Buffer| outputs.iter().any(|output| output.access.buffer.data == buffer.data);
            if Captures::of(BlockNest::others(node)).buffers.iter().any(is_result) {
                return refuse(
                    *span,
                    "another statement in this loop uses its result",
                    "move that statement out of the loop",
                );
            }
        }
        for axis in nest.block.axes.iter().filter(|axis| axis.kind != AxisKind::Reduce) {
            if uses_var(&self.values.expr(&axis.value), is_reducing) {
                return refuse(
                    axis.value.span,
                    "this axis follows one of its loops",
                    "give the reduction loops of its own",
                );
            }
        }
        match self.conditions.iter().find(|condition| uses_var(condition, is_reducing)) {
            Some(condition) => refuse(
                condition.span,
                "only some of its threads get past this test",
                "move it into the block, as `T.where`",
            ),
            None => Ok(()),
        }
    }

    /// The clauses under which the block takes its first step, and so has a result.
    fn first_step(&mut self, nest: &BlockNest, reducing: &[For]) -> Result<Vec<Expr>, Diagnostic> {
        let is_reducing = |var: &Var| reducing.iter().any(|node| node.var == *var);
        let loops = || self.loops.iter().chain(nest.loops.iter().map(|each| each.0));
        let mut at_start: Substitution =
            reducing.iter().map(|node| (node.var.clone(), node.range.min.clone())).collect();
        let mut kept = Vec::new();
        for clause in nest.block.predicate.iter().flat_map(|predicate| clauses(predicate, true)) {
            let plain = self.values.expr(&clause);
            if !uses_var(&plain, is_reducing) {
                kept.push(clause);
                continue;
            }
            let first = Analyzer::default().simplify(&at_start.expr(&plain));
            let only_falls =
                |(atom, scale): &(Expr, i128)| !uses_var(atom, is_reducing) || atom.as_var().is_some() && *scale < 0;
            let is_prefix = inequality(&plain).is_some_and(|margin| margin.terms.iter().all(only_falls));
            if first.as_int() == Some(1) || nest.block.init.is_none() {
                continue;
            } else if !is_prefix {
                let help = "test it in the term instead, with `T.if_then_else`";
                return Err(refusal(clause.span, "this may skip the step at which `T.init` runs", help));
            }
            // Whether the whole reduction is empty is not tested.
            if first.as_int().is_some() || uses_var(&first, |var| loops().any(|node| node.var == *var)) {
                kept.push(first);
            }
        }
        Ok(kept)
    }

    /// Leaves to one thread a block that stores a result which every thread of a reduction has.
    fn in_one_thread(&self, stmt: &Stmt, block: &Block) -> Option<Body> {
        let mut idle: Vec<For> = Vec::new();
        for node in block.reads.iter().filter_map(|region| self.reduced.get(&region.buffer)).flatten() {
            if self.loops.iter().chain(&idle).all(|bound| bound.kind != node.kind) {
                let name = launched(node)?.replace("hreadIdx.", "");
                idle.push(For {
                    var: Var::new(name, node.var.ty.clone(), stmt.span),
                    annotations: Attrs::new(),
                    ..node.clone()
                });
            }
        }
        let needs_all = |inner: &Stmt| threads(inner).is_some() || matches!(inner.kind, StmtKind::Evaluate(_));
        let is_private = block.writes.iter().any(|region| region.buffer.scope() == "local");
        let is_varying = |node: &For| node.range.min.as_int().is_none();
        if idle.is_empty() || is_private || idle.iter().any(is_varying) || block.body.contains(&mut { needs_all }) {
            return None;
        }
        let firsts = idle.iter().map(|node| is_first(&node.var, &node.range, stmt.span));
        let block = Block { predicate: all(firsts.chain(block.predicate.clone())), ..block.clone() };
        let body = Stmt::new(StmtKind::Block(Box::new(block)), stmt.span).into();
        Some(idle.iter().fold(body, |body, node| around(node, body, stmt.span)))
    }

    fn block(&mut self, stmt: &Stmt, block: &Block) -> Body {
        if let Some(body) = self.in_one_thread(stmt, block) {
            return body;
        }
        block.axes.iter().for_each(|axis| self.define(&axis.var, &axis.value));
        let outer = std::mem::take(&mut self.allocs);
        let mut kind = self.under(block.predicate.as_ref(), stmt).kind.clone();
        if let StmtKind::Block(block) = &mut kind {
            block.allocs.extend(std::mem::replace(&mut self.allocs, outer));
        }
        Stmt::new(kind, stmt.span).into()
    }

    fn under(&mut self, condition: Option<&Expr>, stmt: &Stmt) -> Stmt {
        let outer = self.conditions.len();
        self.conditions.extend(condition.map(|condition| self.values.expr(condition)));
        let stmt = rewrite_stmt(self, stmt);
        self.conditions.truncate(outer);
        stmt
    }
}

impl Rewrite for Lowerer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match (self.reduction(stmt), &stmt.kind) {
            (Some(Ok(body)), _) => out.splice(&body),
            (Some(Err(error)), _) => self.diagnostics.push(error),
            (_, StmtKind::Block(block)) => out.splice(&self.block(stmt, block)),
            (_, StmtKind::If { condition, .. } | StmtKind::While { condition, .. }) => {
                out.push(self.under(Some(condition), stmt))
            }
            (_, StmtKind::Let { var, value }) => {
                self.define(var, value);
                out.push(stmt.clone());
            }
            _ => {
                let outer = self.loops.len();
                self.loops.extend(as_loop(stmt));
                out.push(rewrite_stmt(self, stmt));
                self.loops.truncate(outer);
            }
        }
        if self.loops.iter().all(|node| launched(node).is_none()) {
            self.reduced.clear();
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
