//! Statements.

use super::Outcome;
use super::arithmetic::Known;
use super::calls::may_write;
use super::function::Emitter;
use super::syntax::AsyncCopy;
use super::text::Text;
use crate::base::{DType, with_stack};
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::tensor_cores::as_call;
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::Fact;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::visit::any_part;

/// Whether the statement itself, leaving its bodies aside, makes a call that may write memory.
fn makes_call(stmt: &Stmt) -> bool {
    let has_call = |expr: &Expr| any_part(expr, may_write);
    match &stmt.kind {
        StmtKind::Store { access, value, .. } => access.indices.iter().chain([value]).any(has_call),
        StmtKind::Evaluate(call) if may_write(call) => call.kind.operands().any(has_call),
        StmtKind::Let { value, .. } | StmtKind::Evaluate(value) | StmtKind::Return(value) => has_call(value),
        StmtKind::While { condition, .. } | StmtKind::If { condition, .. } => has_call(condition),
        _ => false,
    }
}

impl Emitter<'_, '_> {
    /// Names are unique in a function, so a scope needs no braces.
    pub fn body(&mut self, body: &Body) {
        let each = |this: &mut Self| {
            for stmt in body.iter() {
                (this.span, this.is_ordered) = (stmt.span.or(this.span), makes_call(stmt));
                let lanes = this.uniformity.as_ref().map(|_| this.lanes.clone());
                if let Err(error) = this.stmt(stmt) {
                    this.unit.report(error);
                }
                lanes.into_iter().for_each(|lanes| this.lanes = lanes);
            }
        };
        with_stack(|| self.scoped(None, each));
    }

    fn block(&mut self, fact: Fact, body: &Body) {
        self.indented(|this| this.scoped(Some(fact), |this| this.body(body)));
    }

    fn stmt(&mut self, stmt: &Stmt) -> Outcome<()> {
        match &stmt.kind {
            StmtKind::Let { var, value } if var.dtype() == DType::VOID => self.evaluate(value)?,
            StmtKind::Let { var, value } => self.bind(var, value)?,
            StmtKind::Assert { condition, .. } if self.analyzer.proves(condition) => {}
            StmtKind::Assert { .. } => {
                let error = self.refuse("an assertion, since a kernel has no way to report it", stmt.span);
                return Err(error.help("move it to the host, or drop it with `--require-pass SkipAssert`"));
            }
            StmtKind::Allocate(node) => self.allocate(node)?,
            StmtKind::AllocateConst { var, dtype, extents, values, .. } => {
                self.constant(var, *dtype, extents, values)?
            }
            StmtKind::DeclBuffer(_) | StmtKind::Prefetch(_) => {}
            StmtKind::Scope(body) => self.body(body),
            StmtKind::Store { access, value, target } => self.store(access, value, *target)?,
            StmtKind::Evaluate(call) if as_call(call).is_some() => self.tensor_cores(stmt, call)?,
            StmtKind::Evaluate(value) => self.evaluate(value)?,
            StmtKind::Return(value) => self.leave(value)?,
            StmtKind::For(For { var, range, kind: ForKind::Thread(tag), body, .. }) => {
                self.launch(var, tag, range, body)?
            }
            StmtKind::For(node) => self.for_loop(stmt, node)?,
            StmtKind::Launch(node) => {
                self.launch(&node.var, &node.tag, &Range::from_extent(node.extent.clone()), &node.body)?;
            }
            StmtKind::While { condition, body } => self.while_loop(stmt, condition, body)?,
            StmtKind::If { condition, then, otherwise } => {
                let holds = self.scalar(condition)?;
                let holds = self.voted(stmt, holds);
                self.line(format!("if ({holds}) {{"));
                self.block(Fact::Holds(condition), then);
                if let Some(otherwise) = otherwise {
                    self.line("} else {");
                    self.block(Fact::Fails(condition), otherwise);
                }
                self.line("}");
            }
            StmtKind::Attr(attr) => self.attr(attr)?,
            StmtKind::Block(_) => return Err(self.refuse("a block that has not been lowered", stmt.span)),
            StmtKind::Realize { .. } => return Err(self.refuse("`T.realize`", stmt.span)),
        }
        Ok(())
    }

    fn evaluate(&mut self, value: &Expr) -> Outcome<()> {
        use Intrinsic::*;
        match &value.kind {
            ExprKind::Call { callee: Callee::Intrinsic(Assume), .. } => {}
            ExprKind::Call { callee: Callee::Intrinsic(StorageSync), args } => self.barrier(args)?,
            ExprKind::Call { callee: Callee::Intrinsic(PtxCpAsync), args } => self.start_copy(args)?,
            ExprKind::Call { callee: Callee::Intrinsic(PtxCommitGroup), .. } => self.copy_step(AsyncCopy::Commit),
            ExprKind::Call { callee: Callee::Intrinsic(PtxWaitGroup), args } => self.wait_for_copies(args.first()),
            _ if may_write(value) => {
                let (call, _) = self.call(value)?;
                self.line(format!("{call};"));
            }
            // Whatever has an effect is written as a statement of its own.
            _ => _ = self.value(value)?,
        }
        Ok(())
    }

    fn leave(&mut self, value: &Expr) -> Outcome<()> {
        if is_kernel(self.function) && value.as_int() != Some(0) {
            return Err(self.refuse("a kernel that returns anything but 0", value.span));
        }
        if is_kernel(self.function) || self.result == DType::VOID {
            self.evaluate(value)?;
            self.line("return;");
        } else {
            let result = self.scalar_as(value, self.result)?;
            self.line(format!("return {result};"));
        }
        Ok(())
    }

    /// Any attribute that is not named here is a hint, or is about a stage that is over.
    fn attr(&mut self, attr: &Attr) -> Outcome<()> {
        let has_copies = self.survey.has_async_copies;
        match (&*attr.key, &attr.value.kind) {
            ("async_wait_inflight_count", _) if has_copies => self.wait_for_copies(Some(&attr.value)),
            ("pragma_import_c", ExprKind::Str(code)) => {
                self.library().define(format!("import {code}"), |_| format!("{}\n", code.trim()));
            }
            (key @ ("pragma_import_c" | "pragma_import_llvm" | "buffer_bind_scope"), _) => {
                return Err(self.refuse(format!("this `{key}` attribute"), self.span));
            }
            _ => {}
        }
        self.body(&attr.body);
        if has_copies && &*attr.key == "async_commit_queue_scope" {
            self.copy_step(AsyncCopy::Commit);
        }
        Ok(())
    }

    /// A value that is computed once, before a loop that may change what it reads.
    fn settled(&mut self, expr: &Expr, dtype: DType) -> Outcome<Text> {
        let value = self.scalar_as(expr, dtype)?;
        Ok(if effect(expr) == Effect::Pure { value } else { self.share(value, dtype) })
    }

    /// One thread runs all the iterations of a parallel or a vectorized loop, in order.
    fn for_loop(&mut self, stmt: &Stmt, For { var, range, kind, body, .. }: &For) -> Outcome<()> {
        let (dtype, name) = (var.dtype(), Text::name(self.fresh(&var.name)));
        let (first, end) =
            (self.settled(&range.min, dtype)?, build::binary(BinOp::Add, range.min.clone(), range.extent.clone()));
        let end_fits =
            range.min.as_int() == Some(0) || effect(&range.min) == Effect::Pure && !self.analyzer.may_overflow(&end);
        let is_folded_badly =
            |end: i128| Some(end) != range.min.as_int().zip(range.extent.as_int()).map(|(a, b)| a + b);
        let is_direct =
            end.dtype == dtype && end_fits && !dtype.is_bool() && !end.as_int().is_some_and(is_folded_badly);
        let (counter, counted, start, limit) = match is_direct {
            true => (name.clone(), dtype, first.clone(), self.settled(&end, dtype)?),
            // The end may not fit the variable's type, so the steps are counted instead.
            false => {
                let limit = self.settled(&range.extent, DType::INT64)?;
                (Text::name(self.fresh("count")), DType::INT64, Text::name(0), limit)
            }
        };
        let (ty, goes_on) = (self.library().ty(counted), self.voted(stmt, counter.infix("<", &limit)));
        if *kind == ForKind::Unrolled {
            self.line("#pragma unroll");
        }
        self.line(format!("for ({ty} {counter} = {start}; {goes_on}; ++{counter}) {{"));
        if !is_direct {
            let steps = self.library().cast(counter, counted, dtype);
            let value = self.library().binary(BinOp::Add, dtype, &first, &steps, Known::nothing(dtype));
            let ty = self.library().ty(dtype);
            self.indented(|this| this.line(format!("{ty} {name} = {value};")));
        }
        self.scoped(None, |this| {
            this.vars.insert(var.clone(), vec![name]);
            this.block(Fact::Ranges(var, range), body);
        });
        self.line("}");
        Ok(())
    }

    fn while_loop(&mut self, stmt: &Stmt, condition: &Expr, body: &Body) -> Outcome<()> {
        let (statements, holds) = self.captured(|this| this.scalar(condition))?;
        let holds = self.voted(stmt, holds);
        if statements.is_empty() {
            self.line(format!("while ({holds}) {{"));
        } else {
            self.line("while (true) {");
            self.out += &statements;
            self.indented(|this| this.line(format!("if ({}) break;", holds.prefix("!"))));
        }
        self.block(Fact::Holds(condition), body);
        self.line("}");
        Ok(())
    }
}
