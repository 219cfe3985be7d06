//! The calls that only the dialect of TVM 0.24 and later has, or that mean something else in it.

use super::arguments::{Args, Given, Keyword};
use super::pending::Pending;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::{Code, DType, Diagnostic, Dialect, Span};
use crate::tir::builtins::{Form, Intrinsic};
use crate::tir::ir::*;

/// Arguments that belong to the tile layer. They are read only with the value that turns them off.
const TILE_KEYWORDS: [&str; 4] = ["layout", "allocated_addr", "exec_scope", "persistent"];

impl<'t> Reader<'t> {
    pub(super) fn is_tirx(&self) -> bool {
        self.language.dialect == Dialect::Tirx
    }

    /// Refuses `what` unless the file is in the newer dialect.
    pub(super) fn needs_tirx(&mut self, span: Span, what: &str) -> Outcome<()> {
        if self.is_tirx() {
            return Ok(());
        }
        let message = format!("{what} is not supported in the dialect of TVM 0.19");
        let help = "for the newer dialect, start the file with `from tvm.script import tirx as T`";
        Err(self.report(Diagnostic::error(Code::Unsupported, span, message).help(help)))
    }

    /// Carries out a form in the newer dialect.
    pub(super) fn tirx_form(&mut self, form: Form, mut given: Given<'t>) -> Outcome<Val> {
        for name in TILE_KEYWORDS {
            match given.take(name) {
                None | Some(Arg { val: Val::None | Val::Bool(false), .. }) => {}
                Some(Arg { val: Val::Str(text), .. }) if matches!(&*text, "" | "default") => {}
                Some(Arg { val: Val::Poison, .. }) => return Err(Reported),
                Some(arg) => {
                    return Err(self.unsupported(arg.span, &format!("`{name}`, which is part of the tile layer,")));
                }
            }
        }
        let same = match form {
            Form::SBlock => Form::Block,
            Form::SBlockAttr => Form::BlockAttr,
            Form::SBlockAllocBuffer => Form::AllocBuffer,
            Form::Bind => Form::LetStmt,
            Form::Return => Form::Ret,
            Form::Buffer | Form::DeclBuffer => {
                self.offset_in_elements(&mut given)?;
                form
            }
            Form::AllocBuffer | Form::AllocLocal | Form::AllocShared => return self.allocation(form, given),
            Form::Serial | Form::Parallel | Form::Vectorized | Form::Unroll | Form::Grid => {
                return self.loop_with_options(form, given);
            }
            Form::Attr => return self.attr_from_dict(given),
            Form::Assert => {
                let kind = given
                    .take("error_kind")
                    .or_else(|| (given.positional.len() == 3).then(|| given.positional.remove(2)));
                if let (Some(kind), Some(message)) = (kind, given.positional.get_mut(1)) {
                    message.val = Val::List([kind, message.clone()].into_iter().collect());
                }
                form
            }
            Form::LetType => return Err(self.misplaced(given.span, "`T.let` is written as `x: T.let[T.int32] = ...`")),
            Form::TypeVar | Form::CallFfiKernel | Form::MaskedLoad | Form::MaskedStore => {
                return self.tirx_value(form, given);
            }
            _ => form,
        };
        self.common_form(same, given)
    }

    fn tirx_value(&mut self, form: Form, mut given: Given<'t>) -> Outcome<Val> {
        if form == Form::CallFfiKernel {
            // The kernel's own attributes say the same.
            given.take("launch_params").map(|tags| self.each(tags.items(), Self::string)).transpose()?;
            given.take("ret_ty");
            return self.intrinsic(Intrinsic::CallPacked, given).map(Val::from);
        }
        let args = self.match_arguments(form.signature(), given)?;
        let span = args.span;
        if form == Form::TypeVar {
            let var = Var::new(self.string(&args[0])?, Type::Prim(DType::INT64), span);
            return Ok(Val::from(Expr::var(&var, span)));
        }
        let Some((mask, indices)) = args.rest().split_last() else {
            return Err(self.error(Code::BadArgument, span, "this needs the indices and then a mask"));
        };
        if form == Form::MaskedStore {
            let access = self.access(&args[0], indices, Some(mask), span)?;
            return Ok(Pending::Stmt(self.store(access, &args[1], args[0].span, span)?).into());
        }
        let (dtype, access) = (self.dtype(&args[0])?, self.access(&args[1], indices, Some(mask), span)?);
        let value = Arg { val: Val::from(self.load(access, span)?), span };
        self.value_for(&Type::Prim(dtype), &value, args[0].span).map(Val::from)
    }

    /// Turns the `byte_offset` of a buffer, which follows its `elem_offset`, into the latter.
    fn offset_in_elements(&mut self, given: &mut Given<'t>) -> Outcome<()> {
        let by_position = (given.positional.len() > 5).then(|| given.positional.remove(5));
        let Some(bytes) = given.take("byte_offset").or(by_position).filter(|arg| !matches!(arg.val, Val::None)) else {
            return Ok(());
        };
        let named = given.keywords.iter().find(|keyword| keyword.name == "dtype").map(|keyword| &keyword.arg);
        let dtype = named.or(given.positional.get(1)).map_or(Ok(DType::FLOAT32), |dtype| self.dtype(dtype))?;
        let size = Arg { val: Val::Int(dtype.bytes().max(1)), span: bytes.span };
        let arg = Arg { val: Val::from(self.folded(BinOp::FloorDiv, &bytes, &size, bytes.span)?), span: bytes.span };
        match given.positional.get_mut(4) {
            Some(slot @ Arg { val: Val::None, .. }) => *slot = arg,
            _ => given.keywords.push(Keyword { name: "elem_offset".into(), span: bytes.span, arg }),
        }
        Ok(())
    }

    /// Here `T.alloc_buffer` is a statement, whose memory lasts to the end of the body.
    fn allocation(&mut self, form: Form, mut given: Given<'t>) -> Outcome<Val> {
        self.offset_in_elements(&mut given)?;
        let annotations = given.take("annotations").filter(|arg| !matches!(arg.val, Val::None));
        if form != Form::AllocBuffer && !given.keywords.iter().any(|keyword| keyword.name == "scope") {
            let (scope, span) = (if form == Form::AllocLocal { "local" } else { "shared" }, given.callee);
            given.keywords.push(Keyword { name: "scope".into(), span, arg: Arg { val: Val::Str(scope.into()), span } });
        }
        let args = self.match_arguments(Form::AllocBuffer.signature(), given)?;
        if let Some(data) = args.optional(2) {
            return Err(self.error(
                Code::BadArgument,
                data.span,
                "an allocation has its own `data`; `T.decl_buffer` takes one",
            ));
        }
        Ok(Pending::DeclBuffer(self.buffer_spec(args.all(), None)?, self.attrs(annotations.as_ref())?).into())
    }

    fn loop_with_options(&mut self, form: Form, mut given: Given<'t>) -> Outcome<Val> {
        let is_step = |arg: &Arg| form == Form::Serial && matches!(arg.val, Val::Int(_) | Val::Object(Object::Expr(_)));
        let third = given.positional.get(2).is_some_and(is_step).then(|| given.positional.remove(2));
        let [step, unroll, dtype] =
            ["step", "unroll", "dtype"].map(|name| given.take(name).filter(|arg| !matches!(arg.val, Val::None)));
        let mut loops = self.common_form(form, given)?;
        if let Val::Object(Object::Pending(pending)) = &mut loops
            && let Pending::Loops(specs) = &mut **pending
        {
            for spec in specs {
                self.loop_options(spec, step.as_ref().or(third.as_ref()), unroll.as_ref(), dtype.as_ref())?;
            }
        }
        Ok(loops)
    }

    /// `T.attr({"key": value, ...})`, which is about no node.
    fn attr_from_dict(&mut self, given: Given<'t>) -> Outcome<Val> {
        let [Arg { val: Val::Dict(entries), .. }] = &given.positional[..] else {
            return self.common_form(Form::Attr, given);
        };
        let attr = |entry: &[Arg]| Ok((Value::int(0), self.string(&entry[0])?, self.expr(&entry[1])?));
        entries.chunks(2).map(attr).collect::<Outcome<_>>().map(|attrs| Pending::Attrs(attrs).into())
    }

    /// The text of `("ValueError", ["a", "b"])`.
    pub(super) fn assertion_message(&mut self, message: &Arg) -> Outcome<Expr> {
        self.needs_tirx(message.span, "a message with a kind of error")?;
        let [kind, parts] = message.items() else {
            return Err(self.expected("a kind and parts, such as `(\"ValueError\", [\"too small\"])`", message));
        };
        let (kind, text) = (self.string(kind)?, self.each(parts.items(), Self::string)?.concat());
        Ok(Expr::string(if &*kind == "RuntimeError" { text } else { format!("{kind}: {text}") }, message.span))
    }

    /// `buffer.view(4, -1)` or `buffer.view("float32x4")`.
    pub(super) fn view(&mut self, receiver: &Arg, args: &Args) -> Outcome<Pending> {
        self.needs_tirx(args.span, "`view`")?;
        let source = self.buffer(receiver)?;
        if !source.strides.is_empty() {
            return Err(self.unsupported(args.span, "a view of a buffer that has strides"));
        }
        let (mut dtype, mut offset) = (source.dtype, source.elem_offset.clone());
        let shape = if let [arg @ Arg { val: Val::Str(_) | Val::Object(Object::DType(_)), .. }] = args.rest() {
            dtype = self.dtype(arg)?;
            let mut shape = source.shape.clone();
            for size in shape.last_mut().into_iter().chain([&mut offset]) {
                let bytes = Arg { val: Val::from(size.clone() * source.dtype.bytes()), span: arg.span };
                let each = Arg { val: Val::Int(dtype.bytes()), span: arg.span };
                *size = self.folded(BinOp::FloorDiv, &bytes, &each, arg.span)?;
            }
            shape
        } else {
            let mut shape = self.each(args.rest(), Self::integer)?;
            if let Some(axis) = shape.iter().position(|size| size.as_int() == Some(-1)) {
                shape.remove(axis);
                let [all, known] = [&source.shape, &shape]
                    .map(|sizes| Arg { val: Val::from(crate::tir::build::product(sizes)), span: args.span });
                shape.insert(axis, self.folded(BinOp::FloorDiv, &all, &known, args.span)?);
            }
            shape
        };
        self.view_spec(&source, shape, dtype, offset, args.span).map(|spec| Pending::DeclBuffer(spec, Attrs::new()))
    }

    /// A key or a launch parameter by the name that the IR has for it.
    pub(super) fn known_name(&mut self, name: Name, span: Span) -> Outcome<Name> {
        let Some(rest) = name.strip_prefix("tirx.") else { return Ok(name) };
        self.needs_tirx(span, &format!("`{name}`")).map(|()| format!("tir.{rest}").into())
    }
}
