//! InjectSoftwarePipeline: overlaps the iterations of a loop, so that one stage's loads run ahead of the next's work.
//!
//! A statement of stage `s` does iteration `k` in round `k + s`, and within a round the statements run in their order.

mod dependences;
mod footprints;
mod queues;
mod rounds;
mod schedule;
mod versions;

use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, Diagnostic, ScopedMap, Span};
use crate::tir::analysis::device::launched;
use crate::tir::analysis::memory::Origins;
use crate::tir::analysis::regions;
use crate::tir::arith::{Analyzer, Domains};
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::{can_move, effect};
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::passes::convert_ssa;
use crate::tir::rewrite::{Rewrite, rewrite_function, rewrite_stmt};
use crate::tir::visit::uses_var;
use rustc_hash::FxHashSet;
use schedule::Schedule;

pub static INJECT_SOFTWARE_PIPELINE: PassOver<Function> = Pass {
    level: 1,
    details: "`software_pipeline_stage` and `software_pipeline_order` have an entry for each statement of the loop. A \
        block of several statements has one for each of them, so a pipelined loop inside has three. The loop becomes \
        a prologue, a steady part and an epilogue, for any extent. A buffer that the loop's block allocates gets a \
        version for each iteration that needs it at once, and at least two with `double_buffer_scope`. The statements \
        of `software_pipeline_async_stages` are committed in groups, and each is waited for just before its first \
        use. An order that breaks a dependence is an error. A loop whose dependences cannot be proved stays as it is, \
        with a warning.",
    needs: "the loop's own buffers allocated by its block, as PlanAndUpdateBufferAllocationLocation leaves them",
    ..Pass::new(
        "InjectSoftwarePipeline",
        "Pipelines the loops that are annotated for it.",
        |function, _, diagnostics| run(function, diagnostics),
    )
};

fn is_annotated(stmt: &Stmt) -> bool {
    matches!(&stmt.kind, StmtKind::For(node) if schedule::KEYS.iter().any(|&key| node.annotations.contains_key(key)))
}

fn run(function: &mut Function, diagnostics: &mut Vec<Diagnostic>) {
    if !function.body.contains(&mut is_annotated) {
        return;
    }
    let mut around = Surroundings {
        analyzer: Analyzer::default(),
        buffers: ScopedMap::default(),
        threads: FxHashSet::default(),
        varying: Domains::default(),
        origins: Origins::merging_aliases(function),
        arguments: function.buffers().map(|buffer| buffer.data.clone()).collect(),
    };
    function.buffers().for_each(|buffer| around.declare(buffer));
    let had_blocks = function.body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Block(_)));
    rewrite_function(&mut Injector { around, refusals: 0, diagnostics }, function);
    if !had_blocks && needs_root(&[], &function.body) {
        let root = Block { name: "root".into(), body: function.body.clone(), ..Block::default() };
        function.body = Stmt::new(StmtKind::Block(Box::new(root)), function.span).into();
    }
    convert_ssa::function(function);
}

/// What is known around a loop.
struct Surroundings {
    analyzer: Analyzer,
    /// The buffers in scope, by their pointers.
    buffers: ScopedMap<Var, Buffer>,
    /// The variables that number the threads of a block.
    threads: FxHashSet<Var>,
    /// Those, and the variables that may differ between the threads, each with its values in all of them.
    varying: Domains,
    origins: Origins,
    /// The pointers of the function's own buffers.
    arguments: FxHashSet<Var>,
}

impl Surroundings {
    fn declare(&mut self, buffer: &Buffer) {
        self.buffers.insert(buffer.data.clone(), buffer.clone());
    }

    fn bind(&mut self, var: &Var, range: &Range) {
        let follows = |part: &Expr| uses_var(part, |used| self.varying.contains_key(used));
        if self.threads.contains(var) || follows(&range.min) || follows(&range.extent) {
            self.varying.insert(var.clone(), footprints::extent(range, &self.varying));
        } else if effect(&range.min) != Effect::Pure {
            self.varying.insert(var.clone(), None);
        }
    }

    /// A new block of `body`, with the regions that it touches.
    fn block(&self, body: Body, allocs: Vec<Buffer>) -> Block {
        let mut block = Block { body, allocs, ..Block::default() };
        (block.reads, block.writes) = regions::infer(&block, &self.buffers);
        block
    }
}

impl Context for Surroundings {
    fn enter(&mut self) {
        self.analyzer.enter();
        self.buffers.enter();
    }

    fn leave(&mut self) {
        self.analyzer.leave();
        self.buffers.leave();
    }

    fn learn(&mut self, fact: Fact) {
        self.analyzer.learn(fact);
        match fact {
            Fact::Ranges(var, range) => self.bind(var, range),
            Fact::Equals(var, value) if var.dtype().is_integer() => self.bind(var, &Range::point(value.clone())),
            _ => {}
        }
    }

    fn learn_axis(&mut self, axis: &Axis) {
        self.analyzer.learn_axis(axis);
        self.bind(&axis.var, &Range::point(axis.value.clone()));
    }
}

/// The warning for a loop that is left as it is.
fn not_pipelined(span: Span, reason: &str) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, format!("this loop is not pipelined, because {reason}")).into_warning()
}

fn block_stmt(block: Block, span: Span) -> Stmt {
    Stmt::new(StmtKind::Block(Box::new(block)), span)
}

struct Injector<'d> {
    around: Surroundings,
    /// How many loops have been left as they are.
    refusals: usize,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Injector<'_> {
    fn pipeline(&mut self, node: &For, span: Span) -> Result<Vec<Stmt>, Diagnostic> {
        // Each part of the pipeline computes the bounds again.
        let mut stmts = Vec::new();
        let mut steady =
            |bound: &Expr| if can_move(bound) { bound.clone() } else { emit::named(bound, &mut stmts, span) };
        let node =
            For { range: Range { min: steady(&node.range.min), extent: steady(&node.range.extent) }, ..node.clone() };

        let schedule = Schedule::read(&node, span)?;
        let mut uses = footprints::of(&schedule, &self.around)?;
        let warnings = queues::keep_safe(&schedule, &mut uses);
        let counts = dependences::check(&schedule, &uses, &mut self.around)?;
        let queues = queues::plan(&schedule, &uses);
        let schedule = versions::apply(schedule, &counts)?;
        schedule.allocs.iter().for_each(|buffer| self.around.declare(buffer));
        stmts.push(rounds::write(&schedule, &queues, &mut self.around));
        self.diagnostics.extend(warnings);
        Ok(stmts)
    }
}

impl Rewrite for Injector<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if let Some((var, ..)) = launched(stmt).filter(|(_, tag, ..)| !tag.starts_with("blockIdx")) {
            self.around.threads.insert(var.clone());
        }
        if let StmtKind::DeclBuffer(buffer) = &stmt.kind
            && !self.around.buffers.contains(&buffer.data)
        {
            self.around.declare(buffer);
        }
        if stmt.is_binder() {
            return out.push(rewrite_stmt(self, stmt));
        }
        self.around.enter();
        if let StmtKind::Block(block) = &stmt.kind {
            let own = block.allocs.iter().chain(block.matches.iter().map(|each| &each.buffer));
            own.for_each(|buffer| self.around.declare(buffer));
        }
        let (refusals, stmt) = (self.refusals, rewrite_stmt(self, stmt));
        match &stmt.kind {
            StmtKind::For(node) if is_annotated(&stmt) => {
                let outcome = match self.refusals == refusals {
                    true => self.pipeline(node, stmt.span),
                    false => Err(not_pipelined(stmt.span, "a loop in it is not")),
                };
                out.splice(&outcome.unwrap_or_else(|problem| {
                    self.refusals += 1;
                    self.diagnostics.push(problem);
                    vec![stmt.clone()]
                }));
            }
            _ => out.push(stmt),
        }
        self.around.leave();
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.around)
    }
}
