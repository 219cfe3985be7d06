//! The statements, calls and values that the dialect of TVM 0.24 and later spells in its own way.

use super::Printer;
use super::buffer::{Fields, Pointer};
use crate::base::target::LIST_OPTIONS;
use crate::base::{DType, Dialect, Span, Target};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_function, walk_stmt};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use std::borrow::Cow;
use std::fmt::Write;

#[derive(Default)]
pub struct State {
    /// The launch parameters of each kernel, by its symbol.
    kernels: FxHashMap<Name, Value>,
    /// Whether the module's sizes are `int64` type variables. Their names are global, and would
    /// capture a quoted `int32` size, so a module has only one of the two kinds.
    pub has_wide_sizes: bool,
    /// In the order of the functions that first need them, and by name for each function.
    pub type_vars: IndexSet<Name>,
    /// The buffer after which each pointer is named.
    pub owners: FxHashMap<Var, Buffer>,
    /// The last buffer that was declared over each of those pointers, after which a launch names it.
    pub last_views: FxHashMap<Var, Buffer>,
    /// Whether the function is printed with no `s_tir=True`.
    is_plain: bool,
    mentions: Mentions,
}

impl State {
    pub fn of(module: &Module) -> State {
        let launch = |function: &Function| {
            Some((function.global_symbol()?.clone(), function.attrs.get(key::KERNEL_LAUNCH_PARAMS)?.clone()))
        };
        let has_wide_sizes = module.functions.iter().any(super::sizes::has_wide_size);
        State { kernels: module.functions.iter().filter_map(launch).collect(), has_wide_sizes, ..State::default() }
    }

    pub fn start(&mut self, function: &Function) {
        (self.is_plain, self.mentions) = (function.without_s_tir, Mentions::default());
        if self.is_plain {
            walk_function(&mut self.mentions, function);
        }
    }

    /// Whether `buffer` is written as a local that can change: `x` for `x[0]`.
    pub fn is_scalar(&self, buffer: &Buffer) -> bool {
        let count = |id: usize| self.mentions.0.get(&id).copied().unwrap_or(0);
        self.is_plain
            && matches!(&buffer.shape[..], [size] if *size == Expr::int(1, DType::INT32))
            && buffer.is_plain()
            && buffer.scope() == "local"
            && buffer.dtype.is_number()
            && (count(buffer.id()), count(buffer.data.id())) == (-1, 1)
    }
}

/// How often each variable is used, and each buffer other than as `x[0]`. An allocation that a
/// local could stand for takes one from its buffer's count.
#[derive(Default)]
struct Mentions(FxHashMap<usize, i64>);

impl Mentions {
    fn add(&mut self, id: usize, change: i64) {
        *self.0.entry(id).or_default() += change;
    }

    fn access(&mut self, access: &Access) {
        if access.predicate.is_none() && *access.indices == [Expr::int(0, DType::INT32)] {
            self.add(access.buffer.id(), -1);
        }
    }
}

impl Visit for Mentions {
    fn body(&mut self, body: &Body) {
        for (stmt, next) in body.iter().zip(body.iter().skip(1)) {
            if let StmtKind::Allocate(node) = &stmt.kind
                && let Some(buffer) = super::stmt::declared_together(node, Some(next), Dialect::Tir)
            {
                self.add(buffer.id(), -1);
            }
        }
        crate::tir::visit::walk_body(self, body);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        if let StmtKind::Store { access, .. } = &stmt.kind {
            self.access(access);
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        if let ExprKind::Load(access) = &expr.kind {
            self.access(access);
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.add(var.id(), 1);
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.add(buffer.id(), 1);
    }
}

/// A key or a launch parameter by its name in the newer dialect.
pub fn key_name(name: &str) -> Cow<'_, str> {
    name.strip_prefix("tir.").map_or(name.into(), |rest| format!("tirx.{rest}").into())
}

/// A target as a dictionary, since a string may no longer have options.
pub fn target_dict(target: &Target) -> Json {
    let typed = |(name, text): (&str, &str)| {
        let value = match text.parse::<i64>() {
            _ if name == "keys" || LIST_OPTIONS.contains(&name) => text.split(',').collect(),
            Ok(number) if number.to_string() == text => number.into(),
            _ => text.into(),
        };
        (name.to_owned(), value)
    };
    let mut dict = match target.without_host().to_json() {
        Json::Object(dict) => dict,
        _ => target.options().map(typed).chain([("kind".to_owned(), target.kind().into())]).collect(),
    };
    dict.extend(target.host().map(|host| ("host".to_owned(), target_dict(&host))));
    dict.into()
}

impl Printer {
    pub(super) fn is_tirx(&self) -> bool {
        self.dialect == Dialect::Tirx
    }

    /// `old` in the dialect of TVM 0.19, and else `new`.
    pub(super) fn either(&self, old: &'static str, new: &'static str) -> &'static str {
        if self.is_tirx() { new } else { old }
    }

    /// `x: T.int32 = value` for an allocation, with the store at the start of `rest` if there is one.
    pub(super) fn scalar<'s>(&mut self, buffer: &Buffer, rest: &'s [Stmt]) -> &'s [Stmt] {
        let start = self.start_line();
        let reads_itself = |part: &Expr| matches!(&part.kind, ExprKind::Load(access) if access.buffer == *buffer);
        let first = match rest.first().map(|stmt| &stmt.kind) {
            Some(StmtKind::Store { access, value, .. }) if access.buffer == *buffer => {
                Some(value).filter(|value| !crate::tir::visit::any_part(value, reads_itself))
            }
            _ => None,
        };
        if let Some(value) = first {
            self.next += 1;
            self.put(" = ");
            self.expr(value);
        }
        let name = self.define(buffer.id(), &buffer.name);
        self.out.insert_str(start, &format!("{name}: T.{}", buffer.dtype.spelled(self.dialect)));
        self.put("\n");
        &rest[usize::from(first.is_some())..]
    }

    /// The call that allocates or declares `buffer`, without its closing bracket.
    pub(super) fn tirx_buffer(&mut self, buffer: &Buffer, pointer: Pointer, fields: &Fields) {
        if pointer == Pointer::Given
            && let Some(source) = self.viewed(buffer)
        {
            self.buffer(&source);
            self.put(".view(");
            return self.exprs(&buffer.shape);
        }
        let (call, scope) = match (pointer, buffer.scope()) {
            (Pointer::Allocated, "local") => ("T.alloc_local(", "local"),
            (Pointer::Allocated, "shared") => ("T.alloc_shared(", "shared"),
            (Pointer::Allocated, _) => ("T.alloc_buffer(", "global"),
            _ => ("T.decl_buffer(", "global"),
        };
        self.put(call);
        self.shape_and_type(buffer);
        self.buffer_options(buffer, fields, scope);
    }

    /// The buffer that `buffer` only gives another shape to.
    fn viewed(&self, buffer: &Buffer) -> Option<Buffer> {
        let source = self.tirx.owners.get(&buffer.data).filter(|source| self.name_of(source.id()).is_some())?;
        let count =
            |buffer: &Buffer| buffer.shape.iter().try_fold(1, |all: i128, size| all.checked_mul(size.as_int()?));
        let is_reshaped = buffer.dtype == source.dtype
            && !buffer.shape.is_empty()
            && !source.shape.is_empty()
            && buffer.shape != source.shape;
        // With no `s_tir=True`, a view would keep the layout of its source.
        let is_plain = buffer.is_plain() && source.is_plain() && !self.tirx.is_plain;
        // TVM's view keeps the type of its source's offset.
        let has_offset_type =
            [&buffer.elem_offset, buffer.shape.first()?].iter().all(|own| own.dtype == source.elem_offset.dtype);
        let fits = count(buffer).zip(count(source)).is_none_or(|(own, whole)| own <= whole);
        (is_reshaped && is_plain && has_offset_type && fits).then(|| source.clone())
    }

    pub(super) fn assertion_message(&mut self, message: &Expr) {
        let ExprKind::Str(text) = &message.kind else { return self.expr(message) };
        let is_kind =
            |kind: &str| kind.ends_with("Error") && kind != "RuntimeError" && kind.chars().all(char::is_alphabetic);
        let (kind, text) = text.split_once(": ").filter(|(kind, _)| is_kind(kind)).unwrap_or(("RuntimeError", text));
        _ = write!(self.out, "(\"{kind}\", [");
        self.quoted(text);
        self.put("])");
    }

    /// Writes a call if it has a spelling of its own, and says whether it did.
    pub(super) fn tirx_call(&mut self, intrinsic: Intrinsic, args: &[Expr]) -> bool {
        match (intrinsic, args) {
            (Intrinsic::StorageSync, [scope]) => {
                self.put("T.tvm_storage_sync(");
                self.expr(scope);
                self.put(", T.bool(False), -1)");
            }
            (Intrinsic::CallPacked, [symbol, ..]) => {
                let ExprKind::Str(symbol) = &symbol.kind else { return false };
                let Some(tags) = self.tirx.kernels.get(symbol).cloned() else { return false };
                for (position, arg) in args.iter().enumerate() {
                    self.put(if position == 0 { "T.call_ffi_kernel(" } else { ", " });
                    let view = arg.as_var().and_then(|pointer| self.tirx.last_views.get(pointer));
                    match view.and_then(|view| self.name_of(view.id())).map(|name| format!("{name}.data")) {
                        Some(text) => self.put(&text),
                        None => self.expr(arg),
                    }
                }
                self.put(", launch_params=");
                self.launch_params(&tags);
                self.put(", ret_ty=\"int32\")");
            }
            _ => return false,
        }
        true
    }

    pub(super) fn launch_params(&mut self, tags: &Value) {
        let Value::List(tags) = tags else { return self.value(tags) };
        let renamed = |tag: &Value| tag.as_str().map_or(tag.clone(), |name| Value::string(key_name(name)));
        self.value(&Value::List(tags.iter().map(renamed).collect()));
    }

    /// A load or a store that has a predicate.
    pub(super) fn masked(&mut self, access: &Access, stored: Option<&Expr>) {
        match crate::tir::build::access_type(access).filter(|_| stored.is_none()) {
            Some(dtype) => _ = write!(self.out, "T.masked_load(\"{}\", ", dtype.spelled(self.dialect)),
            None => self.put("T.masked_store("),
        }
        self.buffer(&access.buffer);
        self.call(", ", stored.into_iter().chain(&access.indices).chain(&access.predicate));
    }

    /// The value of an attribute. Python's own booleans and floats need no type there.
    pub(super) fn bare_value(&mut self, value: &Expr) {
        match (&value.kind, value.dtype) {
            (ExprKind::Int(value), DType::BOOL) => self.put(if *value == 0 { "False" } else { "True" }),
            (ExprKind::Float(value), DType::FLOAT32) if value.is_finite() => self.bare_float(*value),
            _ => self.expr(value),
        }
    }
}
