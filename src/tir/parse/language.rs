//! TIR as a language that is embedded in Python: where the evaluator hands over to the reader.

use super::arguments::Given;
use super::names::BORROWED;
use super::pending::Pending;
use super::val::{Arg, Namespace, Object, Unknown, Utility, Val};
use super::{Outcome, Reader, Reported, Tir, host};
use crate::base::{DType, Span};
use crate::script::{Captured, Kind, Language, Script, Term};
use crate::tir::builtins::{Builtin, Form, Signature};
use crate::tir::ir::Type;
use irc_grammar::python::{BinaryOp, List, UnaryOp};

/// The path of an import as the reader's namespaces spell it, if it is in TVMScript's package.
fn canonical(path: &str) -> Option<String> {
    // Inside TVM, imports are relative.
    let inner = path.strip_prefix("tvm.").or(path.strip_prefix('.'))?;
    let parts: Vec<&str> = inner.split('.').filter(|part| *part != "parser").collect();
    match parts[..] {
        ["script", ref rest @ ..] => Some([&["tvm", "script"], rest].concat().join(".")),
        [dialect, "script", ref rest @ ..] => Some([&["tvm", "script", dialect], rest].concat().join(".")),
        _ => None,
    }
}

impl<'t> Language<'t> for Tir<'t> {
    type Object = Object;
    type Program = host::Program;

    fn decorator(path: &str) -> Option<Kind> {
        if path.starts_with("tilelang.") && [".prim_func", ".macro"].iter().any(|end| path.ends_with(end)) {
            return Some(Kind::Refused("TileLang is not supported"));
        }
        Some(match canonical(path)?.strip_prefix("tvm.script.")? {
            "tir.prim_func" | "tirx.prim_func" | "relax.function" => Kind::Function,
            "ir_module" | "ir.ir_module" => Kind::Module,
            "tir.macro" | "tirx.macro" | "tir.inline" | "tirx.inline" => Kind::Macro,
            "tir" => Kind::Refused("it has the TVMScript of TVM 0.7, whose blocks and types are not supported"),
            "tirx.jit" => Kind::Refused("`T.jit` takes its constants from Python"),
            _ => return None,
        })
    }

    fn imported(path: &str) -> Option<Val> {
        match path {
            "typing.TypeVar" => return Some(Builtin::Form(Form::TypeVar).into()),
            "tvm.target.Target" => return Some(Builtin::Form(Form::Target).into()),
            "tvm.runtime.const" => return Some(Utility::Const.into()),
            "tvm.runtime.convert" => return Some(Utility::Convert.into()),
            "tvm.DataType" | "tvm.runtime.DataType" => return Some(Utility::DataType.into()),
            // These stay imports, since most of what is in them is not the reader's.
            "tvm" | "tvm.script" | "tvm.tir" | "tvm.tirx" => return None,
            _ => {}
        }
        let path = canonical(path)
            .or_else(|| path.starts_with("tvm.tir").then(|| path.replace(".op.", ".").replace(".expr.", ".")))?;
        path.split('.').skip(1).try_fold(Namespace::Tvm.into(), |outer, part| match outer {
            Val::Object(Object::Namespace(outer)) => outer.member(part),
            _ => None,
        })
    }

    fn unimported(name: &str) -> Option<&'static str> {
        match name {
            "T" => Some("tvm.script.tir"),
            "I" => Some("tvm.script.ir"),
            "R" => Some("tvm.script.relax"),
            "tvm" => Some("tvm"),
            _ => None,
        }
    }

    fn lookup(this: &mut Reader<'t>, name: &'t str, span: Span) -> Outcome<Val> {
        this.lookup(name, span)
    }

    fn member(this: &mut Reader<'t>, base: &Arg, name: &str, at: Span, span: Span) -> Option<Outcome<Val>> {
        if matches!(base.val, Val::Unknown(_)) && (name != "astype" || !this.is_in_script()) {
            return None;
        }
        let first = this.diagnostics.len();
        let of_guest = this.language.guest.and_then(|guest| guest.member(this, base, name, at));
        let member = of_guest.unwrap_or_else(|| this.member_of(base, name, at, span));
        Some(member.inspect(|val| this.note_member(at, val)).inspect_err(|_| this.doubt_member(first, span)))
    }

    fn call(this: &mut Reader<'t>, callee: Arg, given: Given<'t>) -> Outcome<Val> {
        let is_own_function = this.language.function.is_guest && matches!(callee.val, Val::Object(Object::Function(_)));
        if let Some(guest) = this.guest_for(&[&callee]).or(this.language.guest.filter(|_| is_own_function)) {
            return guest.call(this, &callee, given);
        }
        if !this.is_python() {
            return this.call_object(&callee, given);
        }
        let unknown = given.all().find_map(|arg| arg.val.unknown()).cloned();
        this.with_guesses(unknown, |this| this.call_object(&callee, given))
    }

    fn builtin(name: &str) -> Option<Val> {
        BORROWED[1..].iter().find(|(own, _)| *own == name).map(|(_, form)| Builtin::Form(*form).into())
    }

    fn subscript(this: &mut Reader<'t>, base: Arg, indices: List, span: Span) -> Outcome<Val> {
        if let Some(guest) = this.guest_for(&[&base]) {
            return guest.subscript(this, &base, indices, span);
        }
        let guess = if let Val::Object(Object::Buffer(buffer)) = &base.val { this.guess_for(buffer) } else { None };
        let outer = this.doubt.take();
        let val = this.indexed(base, indices, span);
        // Whatever the indices are, an element has the type of its buffer.
        this.doubt = outer;
        val.map(|val| super::stand_in::doubted(val, guess))
    }

    fn unary(this: &mut Reader<'t>, op: UnaryOp, operand: &Arg, span: Span) -> Outcome<Val> {
        match this.guest_for(&[operand]) {
            Some(guest) => guest.unary(this, op, operand, span),
            None => this.prefixed(op, operand, span).map(Val::from),
        }
    }

    fn binary(this: &mut Reader<'t>, op: BinaryOp, [a, b]: [&Arg; 2], span: Span) -> Outcome<Val> {
        match this.guest_for(&[a, b]) {
            Some(guest) => guest.binary(this, op, [a, b], span),
            None => this.operation(op, a, b, span).map(Val::from),
        }
    }

    fn conditional(this: &mut Reader<'t>, [condition, then, otherwise]: [&Arg; 3], span: Span) -> Outcome<Val> {
        this.if_then_else(condition, then, otherwise, span).map(Val::from)
    }

    /// TVM's printer leaves out each string that has a line end. A message can do without those parts.
    fn special_subscript(this: &Reader<'t>, text: &str) -> Option<Val> {
        (this.language.function.is_in_message && text.starts_with("metadata[") && this.is_tirx())
            .then(|| Val::Str(" ... ".into()))
    }

    fn read(
        this: &mut Reader<'t>,
        script: &'t Script,
        captured: &Captured<'t, Object>,
        is_general: bool,
    ) -> host::Program {
        this.read_script(script, captured, is_general)
    }

    fn define(this: &mut Reader<'t>, script: &'t Script, captured: Captured<'t, Object>) -> Val {
        this.read_macro(script, captured)
    }
}

impl<'t> Reader<'t> {
    fn call_object(&mut self, callee: &Arg, given: Given<'t>) -> Outcome<Val> {
        let Val::Object(object) = &callee.val else { return Err(self.expected("something to call", callee)) };
        match object {
            Object::Builtin(Builtin::Form(form @ (Form::Macro | Form::MetaVar))) => self.meta_form(*form, given),
            Object::Macro(_) => Err(self.unsupported(given.span, "a macro inside an expression")),
            Object::Namespace(Namespace::IrModule) => self.module_decorator(given),
            Object::Builtin(Builtin::Form(form)) => self.form(*form, given),
            Object::Builtin(Builtin::Intrinsic(intrinsic)) => self.intrinsic(*intrinsic, given).map(Val::from),
            Object::Utility(utility) => self.utility(*utility, given),
            Object::DType(dtype) => self.construct(*dtype, given),
            Object::Method(method, receiver) => self.call_method(*method, receiver, given),
            Object::Function(name) => self.call_function(name, given).map(Val::from),
            _ => Err(self.expected("something to call", callee)),
        }
    }

    fn utility(&mut self, utility: Utility, mut given: Given<'t>) -> Outcome<Val> {
        let ty = given.take("ty");
        let first = given.take("name");
        given.positional.splice(..0, first);
        let args = self.match_arguments(&Signature { name: "const", params: &["value", "dtype?"], doc: "" }, given)?;
        match (utility, args.optional(1), &args[0].val) {
            (_, _, Val::Poison) => Err(Reported),
            (Utility::DataType, _, Val::Unknown(unknown)) => Ok(unknown.leaf()),
            (Utility::DataType, ..) => self.dtype(&args[0]).map(|dtype| Val::Object(Object::DataType(dtype))),
            (Utility::Var | Utility::SizeVar, dtype, _) => {
                let ty = match dtype.or(ty.as_ref()) {
                    Some(written) if let Some((ty, _)) = self.as_type(written) => ty,
                    written => Type::Prim(written.map_or(Ok(DType::INT32), |dtype| self.dtype(dtype))?),
                };
                Ok(Pending::Var { ty, is_size: utility == Utility::SizeVar }.into())
            }
            (Utility::LlvmIntrinsic, ..) if self.is_python() => Ok(Val::Unknown(Unknown::new(
                self.written(args.span),
                "is known only to TVM's own LLVM",
                Term::Leaf,
                true,
            ))),
            (Utility::LlvmIntrinsic, ..) => Err(self.unsupported(args.span, "looking up an intrinsic of LLVM")),
            (Utility::Convert, _, val) => Ok(val.clone()),
            (Utility::Const, Some(dtype), _) => {
                let dtype: DType = self.dtype(dtype)?;
                self.convert(&args[0], dtype, args.span).map(Val::from)
            }
            (Utility::Const, None, _) => self.expr(&args[0]).map(Val::from),
        }
    }
}
