//! Statements.

use super::Printer;
use super::buffer::{Pointer, has_usual_pointer};
use super::scope::{Frame, Habit};
use crate::base::{DType, Dialect, with_stack};
use crate::tir::extents::declared_extents;
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use std::fmt::Write;

/// Whether one call in `dialect` says all that `allocate` and `next` do.
pub fn declared_together<'s>(allocate: &Allocate, next: Option<&'s Stmt>, dialect: Dialect) -> Option<&'s Buffer> {
    let StmtKind::DeclBuffer(buffer) = &next?.kind else { return None };
    let plain = allocate.condition.as_int() == Some(1) && (allocate.annotations.is_empty() || dialect == Dialect::Tirx);
    let same = buffer.data == allocate.var
        && buffer.dtype == allocate.dtype
        && declared_extents(buffer, dialect) == allocate.extents;
    (plain && same && has_usual_pointer(buffer)).then_some(buffer)
}

fn is_plain_loop(node: &For) -> bool {
    node.kind == ForKind::Serial && node.annotations.is_empty() && node.range.min.as_int() == Some(0)
}

impl Printer {
    /// Opens a frame for `body`, which starts with the next statement.
    fn open_frame(&mut self, body: &[Stmt], indented: bool) {
        let is_branch = std::mem::take(&mut self.frame().is_branch_of_one);
        let mut frame =
            Frame::new(self.frame().indent + usize::from(indented), self.usage.end_of_body(body, self.next));
        frame.habit = if is_branch { Habit::BeforeOwner } else { Habit::None };
        self.frames.push(frame);
    }

    fn body(&mut self, body: &[Stmt], indented: bool) {
        self.open_frame(body, indented);
        self.statements(body);
        self.close_frame();
    }

    /// A branch of an `if`, or a block's first step.
    pub(super) fn branch(&mut self, body: &Body) {
        self.frame().is_branch_of_one = false;
        self.open_frame(body, true);
        if body.first().is_some_and(Stmt::is_binder) {
            self.frame().habit = Habit::BeforeBinder(self.out.len());
        } else {
            self.frame().is_branch_of_one = body.len() == 1;
        }
        self.statements(body);
        self.close_frame();
    }

    /// Prints all that is left of the innermost body.
    pub(super) fn statements(&mut self, mut rest: &[Stmt]) {
        let mut is_first = true;
        while let [stmt, following @ ..] = rest {
            if stmt.is_binder() {
                let Some(following) = self.binder(stmt, following, false) else { return };
                rest = following;
                // To TVM, what follows a binder is a body of its own.
                if !is_first || self.frame().habit == Habit::BeforeOwner {
                    self.frame().habit = Habit::None;
                }
            } else {
                // The newer printer leaves `with` out only for a statement that is alone in its body.
                with_stack(|| self.stmt(stmt, following.is_empty() && (is_first || !self.is_tirx())));
                if following.is_empty() {
                    return;
                }
                rest = following;
            }
            is_first = false;
        }
        self.start_line();
        self.put("T.evaluate(0)\n");
    }

    fn stmt(&mut self, stmt: &Stmt, is_last: bool) {
        self.next += 1;
        if let StmtKind::Scope(body) = &stmt.kind {
            if let [first, rest @ ..] = &body[..] {
                self.binder(first, rest, true);
            }
            return;
        }
        let start = self.start_line();
        self.mark(stmt.span);
        match &stmt.kind {
            StmtKind::Store { access, value, .. } => self.access(access, Some(value)),
            StmtKind::Evaluate(call) if matches!(call.kind, ExprKind::Call { .. }) => self.expr(call),
            StmtKind::Evaluate(value) => {
                self.put("T.evaluate(");
                self.expr(value);
                self.put(")");
            }
            StmtKind::Return(value) => {
                self.put("return ");
                self.expr(value);
            }
            StmtKind::Prefetch(region) => {
                self.put("T.prefetch(");
                self.buffer(&region.buffer);
                self.put(", [");
                self.separated(&region.ranges, Self::range);
                self.put("])");
            }
            StmtKind::For(node) => return self.for_loop(node, start),
            StmtKind::While { condition, body } => {
                self.header("while ", condition);
                return self.body(body, true);
            }
            StmtKind::If { condition, then, otherwise } => {
                self.header("if ", condition);
                self.branch(then);
                if let Some(otherwise) = otherwise {
                    self.continue_statement();
                    self.put("else:\n");
                    self.branch(otherwise);
                }
                return;
            }
            StmtKind::Launch(node) => return self.launch(node, start, is_last),
            StmtKind::Attr(node) => {
                self.put("T.attr(");
                let is_entry =
                    self.is_tirx() && matches!(&node.node, Value::Expr(node) if *node == Expr::int(0, DType::INT32));
                if is_entry {
                    self.put("{");
                } else {
                    self.value(&node.node);
                    self.put(", ");
                }
                self.quoted(&node.key);
                self.put(if is_entry { ": " } else { ", " });
                self.expr(&node.value);
                self.put(if is_entry { "}" } else { "" });
                return self.scope(start, &node.body, !is_last, |_| None);
            }
            StmtKind::Realize { region, scope, condition, body } => {
                self.put("T.realize(");
                self.slices(region);
                if let Some(scope) = scope {
                    self.put(", ");
                    self.quoted(scope);
                    self.condition(condition);
                } else if condition.as_int() != Some(1) {
                    self.put(", condition=");
                    self.expr(condition);
                }
                return self.scope(start, body, !is_last, |_| None);
            }
            StmtKind::Block(block) => return self.block(block),
            StmtKind::Let { .. }
            | StmtKind::Assert { .. }
            | StmtKind::Allocate(_)
            | StmtKind::AllocateConst { .. }
            | StmtKind::DeclBuffer(_)
            | StmtKind::Scope(_) => {}
        }
        self.put("\n");
    }

    fn header(&mut self, keyword: &str, condition: &Expr) {
        self.put(keyword);
        self.expr(condition);
        self.put(":\n");
    }

    /// One more argument, unless it is always true.
    fn condition(&mut self, condition: &Expr) {
        if condition.as_int() != Some(1) {
            self.put(", ");
            self.expr(condition);
        }
    }

    /// Ends the call that began at `start`, as `with call as name:` or as `name = call`.
    fn end_call(&mut self, start: usize, name: Option<Name>, with: bool) {
        self.put(")");
        match (name, with) {
            (Some(name), true) => _ = write!(self.out, " as {name}"),
            (Some(name), false) => self.out.insert_str(start, &format!("{name} = ")),
            (None, _) => {}
        }
        if with {
            self.out.insert_str(start, "with ");
        }
        self.put(if with { ":\n" } else { "\n" });
    }

    /// Ends the call that began at `start`, and prints `body` in a frame that starts with `name`.
    fn scope(&mut self, start: usize, body: &[Stmt], with: bool, name: impl FnOnce(&mut Self) -> Option<Name>) {
        self.open_frame(body, with);
        let name = name(self);
        self.end_call(start, name, with);
        self.statements(body);
        self.close_frame();
    }

    /// Prints a binder. With `with`, `rest` is printed as its body. Otherwise it gives what is left to print.
    fn binder<'s>(&mut self, stmt: &Stmt, mut rest: &'s [Stmt], mut with: bool) -> Option<&'s [Stmt]> {
        self.next += 1;
        let mut declared = None;
        match &stmt.kind {
            StmtKind::DeclBuffer(buffer) => declared = Some((buffer, Pointer::Given)),
            StmtKind::Allocate(node) if !self.usage.var(&node.var).is_loose => {
                if let Some(buffer) = declared_together(node, rest.first(), self.dialect) {
                    (declared, rest) = (Some((buffer, Pointer::Allocated)), &rest[1..]);
                    self.next += 1;
                    if self.tirx.is_scalar(buffer) {
                        return Some(self.scalar(buffer, rest));
                    }
                }
            }
            _ => {}
        }
        let fields = declared.map(|(buffer, pointer)| self.new_fields(buffer, pointer, self.frames.len() - 1));
        let start = self.start_line();
        self.mark(stmt.span);
        let mut defines = None;
        match (&stmt.kind, declared.zip(fields.as_ref())) {
            (kind, Some(((buffer, pointer), fields))) if self.is_tirx() => {
                self.tirx_buffer(buffer, pointer, fields);
                if let StmtKind::Allocate(node) = kind {
                    self.annotations(&node.annotations);
                }
            }
            (_, Some(((buffer, _), fields))) => {
                self.put("T.decl_buffer(");
                self.buffer_arguments(buffer, fields);
            }
            (StmtKind::Assert { condition, message }, _) => {
                self.put(if with { "T.Assert(" } else { "assert " });
                self.expr(condition);
                self.put(", ");
                if self.is_tirx() {
                    self.assertion_message(message)
                } else {
                    self.expr(message)
                }
                if !with {
                    self.put("\n");
                    return Some(rest);
                }
            }
            (StmtKind::Let { var, value }, _) => {
                self.declare_if_loose(var);
                let is_declared = self.name_of(var.id()).is_some();
                with |= is_declared && !self.is_tirx();
                if !with && !is_declared {
                    self.plain_let(var, value, start);
                    return Some(rest);
                }
                self.put(self.either("T.LetStmt(", "T.bind("));
                self.expr(value);
                if is_declared {
                    self.put(", var=");
                    self.var(var);
                } else {
                    defines = Some(var);
                    if var.ty != value.as_var().map_or(Type::Prim(value.dtype), |other| other.ty.clone()) {
                        self.put(", ");
                        self.ty(&var.ty);
                    }
                }
            }
            (StmtKind::Allocate(node), _) => {
                self.put("T.allocate(");
                self.list(&node.extents);
                _ = write!(self.out, ", \"{}\", ", node.dtype);
                self.quoted(node.var.scope());
                self.condition(&node.condition);
                self.annotations(&node.annotations);
                defines = Some(&node.var);
            }
            (StmtKind::AllocateConst { var, dtype, extents, values, annotations }, _) => {
                self.put("T.allocate_const([");
                self.separated(values, |this, value| match value.kind {
                    ExprKind::Int(value) => _ = write!(this.out, "{value}"),
                    ExprKind::Float(value) if value.is_finite() => this.bare_float(value),
                    _ => this.expr(value),
                });
                _ = write!(self.out, "], \"{dtype}\", ");
                self.list(extents);
                self.annotations(annotations);
                defines = Some(var);
            }
            _ => {}
        }
        defines.into_iter().for_each(|var| self.declare_if_loose(var));
        let name = |this: &mut Self| match declared.zip(fields) {
            Some(((buffer, _), fields)) => Some(this.name_buffer(buffer, fields, this.frames.len() - 1)),
            None => defines
                .map(|var| this.name_of(var.id()).unwrap_or_else(|| this.define(var.id(), &this.usage.name_for(var)))),
        };
        if with {
            with_stack(|| self.scope(start, rest, true, name));
            return None;
        }
        let name = name(self);
        self.end_call(start, name, false);
        Some(rest)
    }

    fn plain_let(&mut self, var: &Var, value: &Expr, start: usize) {
        // The value comes first, so that what it declares is named first, as in TVM.
        self.expr(value);
        let value_end = self.out.len();
        let name = self.define_var(var);
        self.put(&name);
        if var.dtype() != DType::VOID {
            self.put(self.either(": ", ": T.let["));
            self.ty(&var.ty);
            self.put(self.either("", "]"));
        }
        self.put(" = ");
        let left = self.out.split_off(value_end);
        self.out.insert_str(start, &left);
        self.put("\n");
    }

    fn launch(&mut self, node: &Launch, start: usize, is_last: bool) {
        let Launch { var, tag, extent, body } = node;
        let outlives = self.usage.var(var).last > self.usage.end_of(self.next - 1);
        if self.name_of(var.id()).is_none() && (outlives || var.dtype() != extent.dtype) {
            self.declare(var, Some(tag));
        }
        let is_declared = self.name_of(var.id()).is_some();
        self.put("T.launch_thread(");
        if is_declared {
            self.var(var)
        } else {
            self.quoted(tag)
        }
        self.put(", ");
        self.expr(extent);
        self.scope(start, body, !is_last, |this| (!is_declared).then(|| this.define_var(var)));
    }

    fn for_loop(&mut self, outer: &For, start: usize) {
        let mut loops = vec![outer];
        let mut body = &outer.body;
        while let Some(StmtKind::For(inner)) = body.only().map(|stmt| &stmt.kind)
            && is_plain_loop(outer)
            && is_plain_loop(inner)
            && !uses_var(&inner.range.extent, |var| loops.iter().any(|node| node.var == *var))
        {
            loops.push(inner);
            body = &inner.body;
            self.next += 1;
        }
        loops.iter().for_each(|node| self.declare_if_loose(&node.var));
        self.put(match outer.kind {
            _ if loops.len() > 1 => " in T.grid(",
            ForKind::Serial if outer.annotations.is_empty() => " in range(",
            ForKind::Serial => " in T.serial(",
            ForKind::Parallel => " in T.parallel(",
            ForKind::Vectorized => " in T.vectorized(",
            ForKind::Unrolled => " in T.unroll(",
            ForKind::Thread(_) => " in T.thread_binding(",
        });
        match outer.range.min.as_int() {
            Some(0) => self.separated(&loops, |this, node| this.expr(&node.range.extent)),
            _ => self.bounds(&outer.range),
        }
        if let ForKind::Thread(tag) = &outer.kind {
            self.put(", thread=");
            self.quoted(tag);
        }
        self.annotations(&outer.annotations);
        self.put("):\n");

        self.open_frame(body, true);
        let mut targets = String::from("for ");
        for (index, node) in loops.into_iter().enumerate() {
            targets.push_str(if index == 0 { "" } else { ", " });
            targets.push_str(&self.define_var(&node.var));
            self.loops.insert(node.var.clone(), node.range.clone());
        }
        self.out.insert_str(start, &targets);
        self.statements(body);
        self.close_frame();
    }
}
