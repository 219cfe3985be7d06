//! Statements.

use super::emitter::{Emitter, Value};
use super::{Error, Outcome, refuse};
use crate::base::dtype::Class;
use crate::base::{Code, DType, Diagnostic};
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use inkwell::IntPredicate;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode};

/// LLVM takes more than linear time over a function, so each loop nest after this many gets one of its own.
const MAX_NESTS: usize = 32;

impl<'c> Emitter<'c, '_> {
    pub fn body(&mut self, body: &Body, fact: Option<Fact>) -> Outcome<()> {
        let outer = self.frame.heap.len();
        self.scoped(fact, |this| body.iter().try_for_each(|stmt| this.stmt(stmt)))?;
        self.free_from(outer)?;
        self.frame.heap.truncate(outer);
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Outcome<()> {
        let span = stmt.span;
        self.lines.iter().for_each(|lines| lines.locate(&self.builder, span));
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                let computed = self.expr(value)?;
                self.bind(var, computed);
                self.analyzer.learn(Fact::Equals(var, value));
            }
            StmtKind::Assert { condition, message } => {
                let holds = self.decision(condition)?;
                let text = if let ExprKind::Str(text) = &message.kind { text } else { "" };
                let message = format!("this assertion failed: {text}");
                let fault = Diagnostic::error(Code::AssertionFailed, span, message.trim_end_matches([':', ' ']));
                self.fail_if(self.op(Opcode::Xor, holds, self.int(1, DType::BOOL)?)?, fault)?;
                self.analyzer.learn(Fact::Holds(condition));
            }
            StmtKind::Allocate(node) => self.allocate(node, span)?,
            StmtKind::AllocateConst { var, dtype, values, .. } => self.allocate_constants(var, *dtype, values, span)?,
            StmtKind::DeclBuffer(_) => {}
            StmtKind::Prefetch(region) => self.prefetch(region)?,
            StmtKind::Scope(body) | StmtKind::Attr(Attr { body, .. }) => self.body(body, None)?,
            StmtKind::Store { access, value, target } => self.store(access, value, *target)?,
            StmtKind::Evaluate(value) => _ = self.expr(value)?,
            StmtKind::Return(_) if self.frame.is_parallel_task => return refuse("a `return` in a parallel loop", span),
            StmtKind::Return(value) => {
                let status = match self.frame.result {
                    Some((place, dtype)) => {
                        let result = self.expr_as(value, dtype)?;
                        self.write(place, result, dtype, span)?;
                        self.status(0).into()
                    }
                    None if self.frame.returns_status => self.expr_as(value, DType::INT32)?,
                    None => self.expr(value).map(|_| self.status(0).into())?,
                };
                self.exit(status)?;
            }
            StmtKind::Launch(_) | StmtKind::For(For { kind: ForKind::Thread(_), .. }) => {
                return Err(Error::Program(crate::tir::analysis::device::no_threads_on_cpu(span)));
            }
            StmtKind::For(node) => {
                self.frame.nests += usize::from(self.frame.depth == 0);
                let returns = || node.body.contains(&mut |inner| matches!(inner.kind, StmtKind::Return(_)));
                if self.frame.depth == 0 && self.frame.nests > MAX_NESTS && !returns() {
                    return self.outlined(stmt);
                }
                let (min, extent) = (self.expr(&node.range.min)?, self.expr(&node.range.extent)?);
                if node.kind == ForKind::Parallel && !self.frame.is_parallel_task {
                    return self.parallel(node, min, extent);
                }
                self.iterate(node, min, [extent.get_type().const_zero(), extent])?;
            }
            StmtKind::While { condition, body } => {
                let [test, inside, end] = self.blocks(["while", "do", "endwhile"])?;
                self.builder.build_unconditional_branch(test)?;
                self.builder.position_at_end(test);
                let holds = self.decision(condition)?;
                self.builder.build_conditional_branch(holds.into_int_value(), inside, end)?;
                self.builder.position_at_end(inside);
                self.frame.depth += 1;
                self.body(body, Some(Fact::Holds(condition)))?;
                self.frame.depth -= 1;
                self.builder.build_unconditional_branch(test)?;
                self.builder.position_at_end(end);
            }
            StmtKind::If { condition, then, otherwise } => {
                let holds = self.decision(condition)?;
                self.branch(holds, |this, holds| {
                    let (fact, side) = if holds {
                        (Fact::Holds(condition), Some(then))
                    } else {
                        (Fact::Fails(condition), otherwise.as_ref())
                    };
                    side.map(|side| this.body(side, Some(fact))).transpose().map(|_| None)
                })?;
            }
            StmtKind::Block(_) => return refuse("a block that has not been lowered", span),
            StmtKind::Realize { .. } => return refuse("`T.realize`", span),
        }
        Ok(())
    }

    /// Runs the iterations of a loop from `first` up to `stop`, counted from 0.
    pub fn iterate(&mut self, node: &For, min: Value<'c>, [first, stop]: [Value<'c>; 2]) -> Outcome<()> {
        let (dtype, (_, before)) = (node.var.dtype(), self.current()?);
        let [test, inside, end] = self.blocks(["for", "body", "endfor"])?;
        self.builder.build_unconditional_branch(test)?;
        self.builder.position_at_end(test);
        let phi = self.builder.build_phi(first.get_type(), "")?;
        let (count, is_signed) = (phi.as_basic_value(), dtype.class == Class::Int);
        let goes_on = self.compare(if is_signed { IntPredicate::SLT } else { IntPredicate::ULT }, count, stop)?;
        self.builder.build_conditional_branch(goes_on.into_int_value(), inside, end)?;
        self.builder.position_at_end(inside);
        let value = if node.range.min.as_int() == Some(0) { count } else { self.op(Opcode::Add, count, min)? };
        self.scoped(None, |this| {
            this.bind(&node.var, value);
            this.frame.depth += 1;
            this.body(&node.body, Some(Fact::Ranges(&node.var, &node.range)))
        })?;
        self.frame.depth -= 1;
        let next = self.op(Opcode::Add, count, self.int(1, dtype)?)?;
        next.as_instruction_value()
            .filter(|_| is_signed)
            .into_iter()
            .for_each(|add| _ = add.set_no_signed_wrap_flag(true));
        phi.add_incoming(&[(&first, before), (&next, self.current()?.1)]);
        self.builder.build_unconditional_branch(test)?;
        self.builder.position_at_end(end);
        Ok(())
    }
}
