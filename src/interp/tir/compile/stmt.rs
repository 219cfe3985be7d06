//! Statements.

use super::Compiler;
use crate::base::{DType, Span, with_stack};
use crate::interp::tir::code::{Allocation, Op, Sharing, Step, StepKind, Value};
use crate::tir::analysis::copies;
use crate::tir::analysis::device::threads;
use crate::tir::analysis::realized::bound_view;
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::ir::{self, *};
use crate::tir::rewrite::Rewrite;

fn refused(what: String, span: Span) -> Value {
    Value { op: Op::Refused(what), dtype: DType::INT32, span, is_deep: false }
}

impl Compiler<'_> {
    pub(super) fn body(&mut self, body: &[Stmt]) -> Vec<Step> {
        let (mut steps, outer) = (Vec::new(), std::mem::take(&mut self.before));
        with_stack(|| {
            for stmt in body {
                let first = steps.len();
                self.stmt(stmt, &mut steps);
                steps.splice(first..first, self.before.drain(..));
            }
        });
        self.before = outer;
        steps
    }

    pub(super) fn bind(&mut self, var: &Var, value: &Expr) -> StepKind {
        self.axes.insert(var.clone(), self.axes_of(value));
        if let Some(kernel) = self.kernel.as_mut().filter(|_| var.dtype().is_integer() && effect(value) == Effect::Pure)
        {
            let outside = build::cast(kernel.lets.expr(value), var.dtype());
            if outside.size < 1000 {
                kernel.lets.insert(var.clone(), outside);
            }
        }
        StepKind::Let(
            self.slot(var),
            self.value(&if var.dtype().is_number() { build::cast(value.clone(), var.dtype()) } else { value.clone() }),
        )
    }

    pub(super) fn allocate(&mut self, var: &Var, dtype: DType, extents: &[Expr], values: &[Expr]) -> StepKind {
        let sharing = match (var.scope(), &self.kernel) {
            _ if !values.is_empty() => Sharing::All,
            ("global", None) => Sharing::All,
            ("global", Some(kernel)) if kernel.used & !kernel.bound != 0 => Sharing::Block,
            ("warp", _) => Sharing::Warp,
            (scope, _) if scope.starts_with("shared") => Sharing::Block,
            (scope, None) if scope.starts_with("global") => Sharing::All,
            _ => Sharing::Thread,
        };
        self.sites.push(None);
        let values = values.iter().filter_map(Expr::as_scalar).collect();
        StepKind::Allocate(Allocation {
            var: self.slot(var),
            site: self.sites.len() - 1,
            sharing,
            is_dynamic: var.scope() == "shared.dyn",
            dtype,
            extents: self.values(extents),
            values,
        })
    }

    fn stmt(&mut self, stmt: &Stmt, steps: &mut Vec<Step>) {
        let span = stmt.span;
        let kind = match &stmt.kind {
            _ if self.kernel.is_none() && threads(stmt).is_some_and(|(tag, _)| axis_of(tag).is_some()) => {
                self.kernel(stmt)
            }
            StmtKind::Let { var, value } => self.bind(var, value),
            StmtKind::Assert { condition, message } => StepKind::Assert(
                self.value(condition),
                if let ExprKind::Str(text) = &message.kind { text.clone() } else { "".into() },
            ),
            StmtKind::Allocate(node) => self.allocate(&node.var, node.dtype, &node.extents, &[]),
            StmtKind::AllocateConst { var, dtype, extents, values, .. } => self.allocate(var, *dtype, extents, values),
            StmtKind::DeclBuffer(_) | StmtKind::Prefetch(_) => return,
            StmtKind::Scope(body) => return steps.extend(self.body(body)),
            StmtKind::Attr(attr) if let Some(view) = bound_view(attr) => {
                steps.extend(self.matched(&view).into_iter().map(|kind| Step { kind, span }));
                steps.extend(self.body(&attr.body));
                self.views.remove(&view.buffer);
                return;
            }
            StmtKind::Attr(attr) => {
                let own = if let ir::Value::Reducer(reducer) = &attr.node {
                    Some(reducer.clone())
                } else {
                    self.reducer.clone()
                };
                let outer = std::mem::replace(&mut self.reducer, own);
                let was_async = self.is_async;
                self.is_async |= &*attr.key == "async_scope";
                if &*attr.key == "async_wait_inflight_count" {
                    steps.push(Step { kind: StepKind::Wait(self.value(&attr.value)), span });
                }
                steps.extend(self.body(&attr.body));
                steps.extend(
                    (&*attr.key == "async_commit_queue_scope").then_some(Step { kind: StepKind::Commit, span }),
                );
                (self.reducer, self.is_async) = (outer, was_async);
                return;
            }
            StmtKind::Store { access, value, target } => {
                let store = StepKind::Store(self.place(access, *target), self.value(value));
                if self.is_async && copies::is_copy(access, value) {
                    StepKind::Async(vec![Step { kind: store, span }])
                } else {
                    store
                }
            }
            StmtKind::Evaluate(call) if let Some(args) = call.as_call_to(Intrinsic::StorageSync) => {
                match args.first().map(|scope| &scope.kind) {
                    Some(ExprKind::Str(scope)) if &**scope == "warp" => StepKind::WarpBarrier,
                    Some(ExprKind::Str(scope)) if &**scope == "global" => StepKind::GridBarrier,
                    _ => StepKind::Barrier,
                }
            }
            StmtKind::Evaluate(call) if call.as_call_to(Intrinsic::PtxCommitGroup).is_some() => StepKind::Commit,
            StmtKind::Evaluate(call) if let Some([left]) = call.as_call_to(Intrinsic::PtxWaitGroup) => {
                StepKind::Wait(self.value(left))
            }
            StmtKind::Evaluate(call) if call.as_call_to(Intrinsic::PtxCpAsync).is_some() => {
                match copies::as_stores(call) {
                    Some(copy) => StepKind::Async(self.body(&copy)),
                    None => StepKind::Evaluate(refused("this form of `T.ptx_cp_async`".to_owned(), span)),
                }
            }
            StmtKind::Evaluate(_) if let Some(step) = self.tensor_cores(stmt) => step,
            StmtKind::Evaluate(value) => match value.as_call_to(Intrinsic::ThreadAllreduce) {
                Some(args) => self.all_reduce(args).unwrap_or_else(|| {
                    StepKind::Evaluate(refused("this form of `T.tvm_thread_allreduce`".to_owned(), span))
                }),
                None => StepKind::Evaluate(self.value(value)),
            },
            StmtKind::Return(value) => StepKind::Return(self.value(value)),
            StmtKind::For(For { var, range, kind: ForKind::Parallel, body, .. }) if self.kernel.is_none() => {
                let (min, extent) = (self.value(&range.min), self.value(&range.extent));
                let outer = (self.parallel.clone(), self.block_depth);
                if self.parallel.is_none() {
                    (self.parallel, self.block_depth) = (Some(var.clone()), 0);
                }
                let body = self.body(body);
                (self.parallel, self.block_depth) = outer;
                StepKind::Parallel { var: self.slot(var), min, extent, body }
            }
            StmtKind::For(For { var, range, kind, body, .. }) => {
                self.for_loop(var, range, if let ForKind::Thread(tag) = kind { tag } else { "" }, body)
            }
            StmtKind::Launch(node) => {
                self.for_loop(&node.var, &Range::from_extent(node.extent.clone()), &node.tag, &node.body)
            }
            StmtKind::While { condition, body } => {
                let (mut first, mut body) = (self.value(condition), self.body(body));
                // What the threads do together for the condition, they do again after each round.
                if !self.before.is_empty() {
                    let (again, steps) = self.apart(condition);
                    let saved = self.ahead(condition.dtype, span, |slot| {
                        body.extend(steps.into_iter().chain([Step { kind: StepKind::Let(slot, again), span }]));
                        StepKind::Let(slot, first)
                    });
                    first = Value { op: saved, dtype: condition.dtype, span: condition.span, is_deep: false };
                }
                StepKind::While(first, body)
            }
            StmtKind::If { condition, then, otherwise } => StepKind::If(
                self.value(condition),
                self.body(then),
                otherwise.as_ref().map_or(Vec::new(), |body| self.body(body)),
            ),
            StmtKind::Block(block) => return self.block(block, span, steps),
            StmtKind::Realize { region, body, .. } => return self.realize(region, body, span, steps),
        };
        steps.push(Step { kind, span });
    }
}
