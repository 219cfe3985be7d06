//! MakePackedAPI: a public function takes an array of tagged values, and checks each of them.

use super::tensors::{Tensors, assert, field};
use super::{Prologue, int, to_convert};
use crate::base::pass::{Pass, PassOver};
use crate::base::target::DeviceKind;
use crate::base::{Code, DType, Diagnostic, Span, Target};
use crate::tir::abi::{self, Field, Tag};
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::emit::{self, element};
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use rustc_hash::FxHashMap;

pub static MAKE_PACKED_API: PassOver<Module> = Pass {
    details: "The function then takes an array of tagged values, and asserts each one's type, shape, strides and \
        device before it binds its buffers. Calls to it become `T.call_cpacked`. A public function whose target has no \
        host is left alone, with a warning.",
    needs: "a target with a host",
    ..Pass::new(
        "MakePackedAPI",
        "Gives public functions the calling convention of TVM's runtime.",
        |module, _, diagnostics| run(module, diagnostics),
    )
};

pub fn run(module: &mut Module, diagnostics: &mut Vec<Diagnostic>) {
    let mut symbols = FxHashMap::default();
    for function in &mut module.functions {
        let Some((symbol, target, host)) = to_convert(function, diagnostics) else { continue };
        let vectors = function.params.iter().map(|param| &param.var).filter(|var| !var.dtype().is_scalar());
        diagnostics.extend(vectors.map(|var| {
            Diagnostic::error(Code::Unsupported, var.span, "a packed function cannot take a vector")
                .help("pass it in a buffer")
        }));
        pack(function, &symbol, &target, diagnostics);
        function.set(key::TARGET, Value::Target(host));
        function.set(key::CALLING_CONV, Value::int(abi::PACKED));
        symbols.insert(function.name.clone(), symbol);
    }
    let mut calls = Calls { symbols, diagnostics };
    module.functions.iter_mut().for_each(|function| function.body = calls.body(&function.body));
}

fn pack(function: &mut Function, symbol: &str, target: &Target, diagnostics: &mut Vec<Diagnostic>) {
    let span = function.span;
    let pointer = |element: DType| Type::pointer(element, "");
    let interface = [
        ("args", Type::Prim(DType::HANDLE)),
        ("arg_type_ids", pointer(DType::INT32)),
        ("num_args", Type::Prim(DType::INT32)),
        ("out_ret_value", pointer(DType::VOID)),
        ("out_ret_tcode", pointer(DType::INT32)),
        ("resource_handle", Type::Prim(DType::HANDLE)),
    ]
    .map(|(name, ty)| Var::new(name, ty, span));
    let [args, tags, count, result, result_tag, _] = &interface;
    let params =
        std::mem::replace(&mut function.params, interface.clone().map(|var| Param { var, buffer: None }).into());

    let mut prologue = Prologue::default();
    let is_right_count = build::binary(BinOp::Eq, Expr::var(count, span), int(params.len() as i128));
    prologue.push(assert(is_right_count, format!("{symbol}: num_args should be {}", params.len())), span);
    for (var, what) in
        [(args, "TVMValue* arg pointer"), (tags, "int* type_codes")].into_iter().filter(|_| !params.is_empty())
    {
        prologue.push(assert(super::tensors::is_not_null(var), format!("{symbol}: {what} was NULL")), span);
    }
    let tags =
        BufferData::new(tags.name.clone(), tags.clone(), DType::INT32, vec![int(params.len() as i128)], span).into();
    prologue.push(StmtKind::DeclBuffer(Buffer::clone(&tags)), span);
    params.iter().enumerate().for_each(|(index, param)| {
        check_tag(&param.var, element(&tags, int(index as i128)), index, symbol, &mut prologue)
    });
    for (index, Param { var, .. }) in params.iter().enumerate() {
        let passed = field(args, index, Field::Value, Tag::of(var.dtype()).1);
        prologue.push(StmtKind::Let { var: var.clone(), value: build::cast(passed, var.dtype()) }, var.span);
    }
    let device = Tensors::bind(&params, symbol, target, &mut prologue);
    if let Some(device) = device.filter(|_| target.device() != DeviceKind::Cpu) {
        let args = vec![Expr::string(abi::SET_DEVICE, span), int(target.device().code()), Expr::var(&device, span)];
        prologue.push(StmtKind::Evaluate(Expr::intrinsic(Intrinsic::CallPacked, args, DType::INT32, span)), span);
    }

    let mut results = Results { value: result, tag: result_tag, buffers: FxHashMap::default(), diagnostics };
    let (body, name) = (results.body(&function.body), Expr::string(format!("{symbol}_compute_"), span));
    let compute = Attr { node: Value::int(0), key: "compute_scope".into(), value: name, body };
    function.body = prologue.before(&Stmt::new(StmtKind::Attr(compute), span).into(), span);
    function.returns = Some(Type::Prim(DType::INT32));
}

fn check_tag(param: &Var, given: Access, index: usize, symbol: &str, prologue: &mut Prologue) {
    let span = param.span;
    let (allowed, what): (&[Tag], _) = match Tag::of(param.dtype()).0 {
        Tag::Bool => (&[Tag::Bool, Tag::Int], "boolean"),
        Tag::Int => (&[Tag::Int, Tag::Bool], "int"),
        Tag::Float => (&[Tag::Float], "float"),
        _ => (&[Tag::Handle, Tag::Array, Tag::Tensor, Tag::Null], "pointer"),
    };
    let tag = Var::new(format!("{}_code", param.name), Type::Prim(DType::INT32), span);
    let is = |allowed: &Tag| build::binary(BinOp::Eq, Expr::var(&tag, span), int(*allowed as i32));
    let is_allowed = allowed.iter().map(is).fold(Expr::bool(false), |any, is| build::binary(BinOp::Or, any, is));
    prologue.push(StmtKind::Let { var: tag, value: emit::load(given, span) }, span);
    prologue.push(assert(is_allowed, format!("{symbol}: Expect arg[{index}] to be {what}")), span);
}

/// Makes each `return` store its value and tag for the caller, and return a status.
struct Results<'r> {
    value: &'r Var,
    tag: &'r Var,
    buffers: FxHashMap<(Var, DType), Buffer>,
    diagnostics: &'r mut Vec<Diagnostic>,
}

impl Results<'_> {
    fn store(&mut self, pointer: &Var, value: Expr, span: Span) -> Stmt {
        let buffer = self.buffers.entry((pointer.clone(), value.dtype)).or_insert_with(|| {
            let plain = BufferData::new(pointer.name.clone(), pointer.clone(), value.dtype, vec![int(1)], span);
            BufferData { strides: vec![int(1)], ..plain }.into()
        });
        emit::store(element(buffer, int(0)), value, span)
    }
}

impl Rewrite for Results<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let StmtKind::Return(value) = &stmt.kind else { return out.push(rewrite_stmt(self, stmt)) };
        if !value.dtype.is_number() || !value.dtype.is_scalar() {
            let message = format!("a packed function cannot return a `{}`", value.dtype);
            return self.diagnostics.push(Diagnostic::error(Code::Unsupported, stmt.span, message));
        }
        let (tag, passed) = Tag::of(value.dtype);
        out.push(self.store(self.value, Expr::new(ExprKind::Cast(value.clone()), passed, value.span), stmt.span));
        out.push(self.store(self.tag, int(tag as i32), stmt.span));
        out.push(Stmt::new(StmtKind::Return(int(0)), stmt.span));
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// Makes each call to a converted function a packed call.
struct Calls<'c> {
    symbols: FxHashMap<Name, Name>,
    diagnostics: &'c mut Vec<Diagnostic>,
}

impl Calls<'_> {
    fn packed(&mut self, call: &Expr) -> Option<Expr> {
        let (name, args) = call.as_function_call()?;
        let symbol = Expr::string(self.symbols.get(name)?.clone(), call.span);
        let no_resource = emit::null(call.span);
        let args = [symbol].into_iter().chain(args.iter().map(|arg| self.expr(arg))).chain([no_resource]).collect();
        Some(Expr::intrinsic(Intrinsic::CallCpacked, args, DType::INT32, call.span))
    }
}

impl Rewrite for Calls<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let packed = if let StmtKind::Evaluate(call) = &stmt.kind { self.packed(call) } else { None };
        out.push(
            packed.map_or_else(|| rewrite_stmt(self, stmt), |call| Stmt::new(StmtKind::Evaluate(call), stmt.span)),
        );
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some((name, _)) = expr.as_function_call().filter(|(name, _)| self.symbols.contains_key(*name)) {
            let message = format!("the result of `{name}` is used here, but once packed it returns only a status");
            let help = format!("make `{name}` private with `@T.prim_func(private=True)`");
            self.diagnostics.push(Diagnostic::error(Code::Unsupported, expr.span, message).help(help));
        }
        rewrite_expr(self, expr)
    }
}
