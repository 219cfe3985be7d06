//! What must be known about a function or a module before any of it is written.

use crate::base::{DType, Span};
use crate::tir::analysis::device::threads;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Survey {
    /// The type of the first access through each pointer.
    pub accessed_as: FxHashMap<Var, DType>,
    /// The pointers that are used for vectors, for more than one type, or to make other pointers.
    mixed: FxHashSet<Var>,
    /// The variables that some expression names.
    pub used: FxHashSet<Var>,
    pub volatile: FxHashSet<Var>,
    /// The extents that are given for each of the `THREAD_TAGS`.
    pub extents: [Vec<Expr>; 6],
    pub has_async_copies: bool,
    pub has_tensor_cores: bool,
    /// Whether it has one of the staged products that irc's rules make.
    pub is_staged: bool,
    /// Whether it has a barrier, or a call that may hide one. Threads may then see one another's writes.
    pub may_synchronize: bool,
    /// The names that `T.call_extern` calls.
    pub externs: Vec<Name>,
    /// The symbol and the arguments of each packed call, which is how a kernel is launched.
    pub launches: Vec<(Name, Vec<Expr>)>,
    offset_pointers: FxHashSet<Var>,
}

impl Survey {
    pub fn of(function: &Function) -> Survey {
        let mut survey = Survey::default();
        survey.body(&function.body);
        survey
    }

    fn access(&mut self, buffer: &Buffer, dtype: DType) {
        if *self.accessed_as.entry(buffer.data.clone()).or_insert(dtype) != dtype || !dtype.is_scalar() {
            self.mixed.insert(buffer.data.clone());
        }
    }

    /// Whether an array of `dtype` is used as anything else, and so must be aligned for every type.
    pub fn needs_alignment(&self, array: &Var, dtype: DType) -> bool {
        self.mixed.contains(array) || self.accessed_as.get(array).is_some_and(|used| used.bytes() > dtype.bytes())
    }

    /// Whether `pointer` may point into the middle of an allocation.
    pub fn may_be_offset(&self, pointer: &Expr) -> bool {
        match pointer.as_var() {
            Some(var) => self.offset_pointers.contains(var),
            None => pointer.dtype.is_handle() && pointer.as_call_to(Intrinsic::StructGet).is_none(),
        }
    }
}

impl Visit for Survey {
    fn stmt(&mut self, stmt: &Stmt) {
        if let Some((axis, extent)) = threads(stmt).and_then(|(tag, extent)| Some((axis_of(tag)?, extent))) {
            self.extents[axis].push(extent.clone());
        }
        match &stmt.kind {
            StmtKind::Store { access, value, .. } => self.access(&access.buffer, value.dtype),
            StmtKind::Let { var, value } if self.may_be_offset(value) => _ = self.offset_pointers.insert(var.clone()),
            StmtKind::Attr(attr) if &*attr.key == "barriers_placed" => self.is_staged = true,
            StmtKind::Attr(Attr { node: Value::Expr(node), key, .. }) if &**key == "volatile_scope" => {
                self.volatile.extend(node.as_var().cloned());
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        self.may_synchronize |= match &expr.kind {
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), .. } => intrinsic.effect() == Effect::Opaque,
            kind => matches!(kind, ExprKind::Call { .. }),
        };
        match &expr.kind {
            ExprKind::Load(access) => self.access(&access.buffer, expr.dtype),
            ExprKind::Var(var) if var.dtype().is_handle() => _ = self.mixed.insert(var.clone()),
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => {
                match (intrinsic, args.first().map(|first| &first.kind)) {
                    (Intrinsic::PtxCpAsync, _) => self.has_async_copies = true,
                    _ if intrinsic.uses_tensor_cores() => self.has_tensor_cores = true,
                    (Intrinsic::AddressOf, Some(ExprKind::Load(access))) => {
                        self.mixed.insert(access.buffer.data.clone());
                    }
                    (Intrinsic::CallExtern | Intrinsic::CallPureExtern, Some(ExprKind::Str(name))) => {
                        self.externs.push(name.clone());
                    }
                    (Intrinsic::CallPacked, Some(ExprKind::Str(symbol))) => {
                        self.launches.push((symbol.clone(), args[1..].to_vec()));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.used.insert(var.clone());
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        buffer.layout().for_each(|part| self.expr(part));
    }

    fn value(&mut self, _: &Value, _: Span) {}
}
