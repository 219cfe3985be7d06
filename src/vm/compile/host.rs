//! The statements of host code to bytecode: what launches a GPU's kernels, and shape functions. It needs no LLVM.

use crate::base::scalar::{self, BinOp, Scalar};
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::codegen::c::Source;
use crate::runtime::raw;
use crate::tir::analysis::device::{launched, threads};
use crate::tir::analysis::signature::passed_values;
use crate::tir::ir::{self, Expr, ExprKind, Module, Range, Stmt, StmtKind, Var};
use crate::vm::bytecode::{Function, HostInstruction as I, Register, word_of};
use crate::vm::executable::{Executable, HostFunction};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

pub(super) type Outcome<T> = Result<T, Diagnostic>;

/// Each lane of a vector is written out, so a short function can be long.
const MAX_INSTRUCTIONS: usize = 1 << 22;

pub(super) fn refusal(what: &str, span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, format!("host code cannot have {what}"))
}

/// Adds the host functions for one place.
pub(super) struct HostCode<'h> {
    pub module: &'h Module,
    /// The kernels of the place, if it is a GPU.
    pub source: Option<&'h Source>,
    pub executable: &'h mut Executable,
    /// The number of the first that this adds.
    first: usize,
    /// The positions of those that have been named, in the order of their numbers.
    named: IndexSet<usize>,
}

impl<'h> HostCode<'h> {
    pub fn new(module: &'h Module, source: Option<&'h Source>, executable: &'h mut Executable) -> Self {
        HostCode { module, source, first: executable.host_functions.len(), executable, named: IndexSet::new() }
    }

    /// The number that the function at `position` has or will have.
    pub fn number(&mut self, position: usize) -> usize {
        self.first + self.named.insert_full(position).0
    }

    /// Adds the function at `position`, with all that it calls, and gives its number.
    pub fn function(&mut self, position: usize) -> Outcome<usize> {
        let number = self.number(position);
        while let Some(&next) = self.named.get_index(self.executable.host_functions.len() - self.first) {
            let function = &self.module.functions[next];
            let (code, variables) = (Function::new(&function.name), FxHashMap::default());
            let mut writer = Writer { host: self, code, variables, next: 0, span: function.span };
            let params = passed_values(function);
            params.iter().for_each(|param| _ = writer.define(param));
            writer.body(&function.body)?;
            writer.emit(I::Return { value: None });
            let lanes = |param: &Var| vec![param.dtype().element(); param.dtype().lanes.count.into()];
            let function = HostFunction { params: params.iter().flat_map(lanes).collect(), body: writer.code };
            self.executable.host_functions.push(function);
        }
        Ok(number)
    }
}

pub(super) struct Writer<'w, 'h> {
    pub host: &'w mut HostCode<'h>,
    pub code: Function<I>,
    /// The register of each variable's first lane.
    pub variables: FxHashMap<Var, Register>,
    /// The first register that is free. A statement's temporaries are free again after it.
    next: usize,
    /// That of what is being written.
    pub span: Span,
}

impl Writer<'_, '_> {
    pub fn emit(&mut self, instruction: I) -> usize {
        self.code.push(instruction, self.span)
    }

    pub fn fresh(&mut self) -> Register {
        self.next += 1;
        self.code.registers = self.code.registers.max(self.next);
        Register(self.next - 1)
    }

    /// Emits an instruction that gives a value, and gives the register of that.
    pub fn value(&mut self, instruction: impl FnOnce(Register) -> I) -> Register {
        let to = self.fresh();
        self.emit(instruction(to));
        to
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Register {
        self.value(|to| I::Constant { to, word: word_of(value), dtype })
    }

    pub fn number(&mut self, value: i128) -> Register {
        self.constant(Scalar::Int(value), DType::INT64)
    }

    pub fn binary(&mut self, op: BinOp, dtype: DType, a: Register, b: Register) -> Register {
        self.value(|to| I::Binary { to, op, dtype, a, b })
    }

    /// Makes the jump at `position` go to the next instruction that is written.
    pub fn land(&mut self, position: usize) {
        let here = self.code.code.len();
        if let I::Jump { target } | I::JumpUnless { target, .. } = &mut self.code.code[position] {
            *target = here;
        }
    }

    /// Runs `then` if `condition` holds, and else `otherwise`.
    pub fn branch(
        &mut self,
        condition: Register,
        then: impl FnOnce(&mut Self) -> Outcome<()>,
        otherwise: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let skip_then = self.emit(I::JumpUnless { condition, target: 0 });
        then(self)?;
        let skip_otherwise = self.emit(I::Jump { target: 0 });
        self.land(skip_then);
        otherwise(self)?;
        self.land(skip_otherwise);
        Ok(())
    }

    /// Fails with `error` unless `condition` holds. The error shows what the `sides` of a comparison were.
    pub fn require(&mut self, condition: Register, error: Diagnostic, sides: &[&Expr]) -> Outcome<()> {
        let fault = self.host.executable.add_faults(&[error]).start;
        let fail = |this: &mut Self| {
            let shown = sides.iter().map(|side| Ok((this.lane(side, 0)?, side.span))).collect::<Outcome<_>>()?;
            this.emit(I::Fail { fault, shown });
            Ok(())
        };
        self.branch(condition, |_| Ok(()), fail)
    }

    pub fn check_length(&self) -> Outcome<()> {
        let message =
            || format!("this host code is over {MAX_INSTRUCTIONS} instructions long, with its vectors written out");
        if self.code.code.len() > MAX_INSTRUCTIONS {
            Err(Diagnostic::error(Code::LimitExceeded, self.span, message()))
        } else {
            Ok(())
        }
    }

    pub fn define(&mut self, var: &Var) -> Register {
        let first = Register(self.next);
        (0..var.dtype().lanes.count).for_each(|_| _ = self.fresh());
        self.variables.insert(var.clone(), first);
        first
    }

    pub fn bind(&mut self, var: &Var, value: &Expr) -> Outcome<()> {
        let first = self.define(var);
        let kept = self.next;
        for lane in 0..usize::from(var.dtype().lanes.count) {
            let (to, from) = (Register(first.0 + lane), self.lane_as(value, lane, var.dtype().element())?);
            self.emit(I::Move { to, from });
        }
        self.next = kept;
        Ok(())
    }

    fn body(&mut self, body: &[Stmt]) -> Outcome<()> {
        let mut first_allocation = None;
        for stmt in body {
            let (kept, outer) = (self.next, self.span);
            self.span = stmt.span.or(outer);
            with_stack(|| self.stmt(stmt))?;
            match &stmt.kind {
                StmtKind::Allocate(ir::Allocate { var, .. }) | StmtKind::AllocateConst { var, .. } => {
                    first_allocation = first_allocation.or(Some(self.variables[var]));
                }
                StmtKind::Let { .. } => {}
                _ => self.next = kept,
            }
            self.span = outer;
        }
        first_allocation.into_iter().for_each(|pointer| _ = self.emit(I::Free { pointer }));
        Ok(())
    }

    fn allocate(&mut self, var: &Var, dtype: DType, extents: &[Expr], values: &[Expr]) -> Outcome<()> {
        let (to, element) = (self.define(var), dtype.element());
        let (kept, bytes) = (self.next, self.number(element.bytes() * i128::from(dtype.lanes.count)));
        let factors = extents.iter().map(|extent| self.lane(extent, 0)).chain([Ok(bytes)]).collect::<Outcome<_>>()?;
        self.emit(I::Allocate { to, factors });
        for (value, position) in values.iter().filter_map(Expr::as_scalar).zip(0..) {
            self.next = kept;
            self.storable(element)?;
            let (value, pointer) =
                (self.constant(scalar::cast(value, element), element), self.past(to, position * element.bytes()));
            self.emit(I::Store { pointer, value, dtype: element });
        }
        self.next = kept;
        self.check_length()
    }

    pub fn storable(&self, dtype: DType) -> Outcome<()> {
        if raw::is_storable(dtype) { Ok(()) } else { Err(refusal(&format!("`{dtype}` in memory"), self.span)) }
    }

    /// A pointer that is this many bytes past another.
    pub fn past(&mut self, pointer: Register, bytes: i128) -> Register {
        if bytes == 0 {
            return pointer;
        }
        let count = self.number(bytes);
        self.value(|to| I::Advance { to, pointer, count, bytes: 1 })
    }

    /// Runs `body` for as long as `condition` holds.
    fn repeat(
        &mut self,
        condition: impl FnOnce(&mut Self) -> Outcome<Register>,
        body: impl FnOnce(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let (start, condition) = (self.code.code.len(), condition(self)?);
        let exit = self.emit(I::JumpUnless { condition, target: 0 });
        body(self)?;
        self.emit(I::Jump { target: start });
        self.land(exit);
        Ok(())
    }

    fn for_loop(&mut self, var: &Var, range: &Range, body: &[Stmt]) -> Outcome<()> {
        let (min, extent, one, done) =
            (self.lane(&range.min, 0)?, self.lane(&range.extent, 0)?, self.number(1), self.number(0));
        let own = self.define(var);
        self.repeat(
            |this| Ok(this.binary(BinOp::Lt, DType::INT64, done, extent)),
            |this| {
                this.emit(I::Binary { to: own, op: BinOp::Add, dtype: var.dtype(), a: min, b: done });
                this.body(body)?;
                this.emit(I::Binary { to: done, op: BinOp::Add, dtype: DType::INT64, a: done, b: one });
                Ok(())
            },
        )
    }

    fn stmt(&mut self, stmt: &Stmt) -> Outcome<()> {
        match &stmt.kind {
            _ if threads(stmt).is_some() => {
                let message = "these threads cannot run on the device, because no host function launches them";
                Err(Diagnostic::error(Code::InvalidLaunch, stmt.span, message).help("`--target interp` runs them"))
            }
            _ if let Some((var, _, range, body)) = launched(stmt) => self.for_loop(var, &range, body),
            StmtKind::For(node) => self.for_loop(&node.var, &node.range, &node.body),
            StmtKind::While { condition, body } => self.repeat(|this| this.lane(condition, 0), |this| this.body(body)),
            StmtKind::If { condition, then, otherwise } => {
                let (condition, otherwise) = (self.lane(condition, 0)?, otherwise.as_deref().unwrap_or_default());
                self.branch(condition, |this| this.body(then), |this| this.body(otherwise))
            }
            StmtKind::Scope(body) => self.body(body),
            StmtKind::Attr(attr) => self.body(&attr.body),
            StmtKind::Let { var, value } => self.bind(var, value),
            StmtKind::Allocate(node) => self.allocate(&node.var, node.dtype, &node.extents, &[]),
            StmtKind::AllocateConst { var, dtype, extents, values, .. } => self.allocate(var, *dtype, extents, values),
            StmtKind::Assert { condition, message } => {
                let text = if let ExprKind::Str(text) = &message.kind { &**text } else { "" };
                let message = format!("this assertion failed: {text}");
                let error = Diagnostic::error(Code::AssertionFailed, stmt.span, message.trim_end_matches([':', ' ']));
                let sides = if let ExprKind::Binary(_, a, b) = &condition.kind { vec![a, b] } else { Vec::new() };
                let sides: Vec<&Expr> = sides.into_iter().filter(|side| side.as_scalar().is_none()).collect();
                let holds = self.lane(condition, 0)?;
                self.require(holds, error, &sides)
            }
            StmtKind::Store { access, value, target } => {
                // A lane may read what another writes, so all are computed before any is stored.
                let (mut stores, dtype) = (Vec::new(), access.buffer.dtype.element());
                self.span = target.or(self.span);
                self.storable(dtype)?;
                for lane in 0..usize::from(value.dtype.lanes.count) {
                    let (is_on, pointer, stored) = (self.is_on(access, lane)?, self.fresh(), self.fresh());
                    let compute = |this: &mut Self| {
                        let (address, value) = (this.address(access, lane)?, this.lane(value, lane)?);
                        this.emit(I::Move { to: pointer, from: address });
                        this.emit(I::Move { to: stored, from: value });
                        Ok(())
                    };
                    self.when(is_on, compute)?;
                    stores.push((is_on, I::Store { pointer, value: stored, dtype }));
                }
                stores.into_iter().try_for_each(|(is_on, store)| self.when(is_on, |this| Ok(_ = this.emit(store))))
            }
            StmtKind::Evaluate(value) => self.lane(value, 0).map(drop),
            StmtKind::Return(value) => {
                let value = Some(self.lane(value, 0)?);
                self.emit(I::Return { value });
                Ok(())
            }
            StmtKind::DeclBuffer(_) | StmtKind::Prefetch(_) => Ok(()),
            StmtKind::Realize { .. } => Err(refusal("`T.realize`", stmt.span)),
            StmtKind::Block(_) | StmtKind::Launch(_) => Err(refusal("a block", stmt.span)),
        }
    }

    /// Runs `work` if there is no condition, or if it holds.
    pub fn when(&mut self, condition: Option<Register>, work: impl FnOnce(&mut Self) -> Outcome<()>) -> Outcome<()> {
        let skip = condition.map(|condition| self.emit(I::JumpUnless { condition, target: 0 }));
        work(self)?;
        skip.into_iter().for_each(|skip| self.land(skip));
        Ok(())
    }
}
