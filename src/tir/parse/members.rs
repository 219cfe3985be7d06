//! What follows a dot: the names in `T` and its like, and the fields and methods of values.

use super::arguments::Given;
use super::pending::Pending;
use super::val::{Arg, Method, Namespace, Object, Utility, Val};
use super::{Outcome, Reader, Reported};
use crate::base::diagnostic::suggestion;
use crate::base::text::{listed, nearest};
use crate::base::{Code, DType, Diagnostic, Edit, Span};
use crate::tir::build;
use crate::tir::builtins::{
    Builtin, Form, Intrinsic, Signature, UNSUPPORTED, family_named, is_unsupported_in_ir, unsupported_in_tirx,
};
use crate::tir::ir::Expr;
use std::rc::Rc;

pub const BUFFER_MEMBERS: [&str; 11] =
    ["data", "shape", "strides", "elem_offset", "dtype", "name", "scope", "access_ptr", "vload", "vstore", "view"];

impl Method {
    fn signature(self) -> &'static Signature {
        match self {
            Method::AccessPtr => &Signature {
                name: ".access_ptr",
                params: &["access_mask", "ptr_type?", "content_lanes?", "offset?", "extent?"],
                doc: "",
            },
            Method::Vload => &Signature { name: ".vload", params: &["begin", "dtype?", "predicate?"], doc: "" },
            Method::Vstore => &Signature { name: ".vstore", params: &["begin", "value", "predicate?"], doc: "" },
            Method::View => &Signature { name: ".view", params: &["*shape"], doc: "" },
            Method::Scope => &Signature { name: ".scope", params: &[], doc: "" },
            Method::Astype => &Signature { name: ".astype", params: &["dtype"], doc: "" },
        }
    }
}

impl Namespace {
    /// What `name` is in this namespace, unless it is a function of the module.
    pub fn member(self, name: &str) -> Option<Val> {
        let form = |form: Form| Val::from(Builtin::Form(form));
        let intrinsic = |intrinsic: Intrinsic| Val::from(Builtin::Intrinsic(intrinsic));
        Some(match (self, name) {
            (Namespace::Family("cuda"), "__activemask") => intrinsic(Intrinsic::WarpActivemask),
            (Namespace::Family("cuda"), "__shfl_sync") => intrinsic(Intrinsic::WarpShuffle),
            (Namespace::Family("cuda"), "__shfl_up_sync") => intrinsic(Intrinsic::WarpShuffleUp),
            (Namespace::Family("cuda"), "__shfl_down_sync") => intrinsic(Intrinsic::WarpShuffleDown),
            // The newer printer names the node where an operator would fold two constants.
            (Namespace::Tir, "LShift") => intrinsic(Intrinsic::ShiftLeft),
            (Namespace::Tir, "RShift") => intrinsic(Intrinsic::ShiftRight),
            (Namespace::Tir, "BitwiseAnd") => intrinsic(Intrinsic::BitwiseAnd),
            (Namespace::Tir, "BitwiseOr") => intrinsic(Intrinsic::BitwiseOr),
            (Namespace::Tir, "BitwiseXor") => intrinsic(Intrinsic::BitwiseXor),
            (Namespace::Tir, "BitwiseNot") => intrinsic(Intrinsic::BitwiseNot),
            (Namespace::Operations | Namespace::Tir, "Var") => Utility::Var.into(),
            (Namespace::Tir, "llvm_lookup_intrinsic_id") => Utility::LlvmIntrinsic.into(),
            (Namespace::Tir, "axis") => Val::from(Namespace::Axis),
            (Namespace::Tir, "module_attrs" | "TypeVar") => return None,
            (Namespace::Tir, _) if let Some(family) = family_named(name) => Val::from(Namespace::Family(family)),
            (Namespace::Family(family), _) => Val::from(Builtin::Intrinsic(Intrinsic::in_family(family, name)?)),
            (Namespace::Tir, _) => Builtin::named(name).map(Val::from).or_else(|| DType::parse(name).map(Val::from))?,
            (Namespace::Axis, _) => form(Form::named(&format!("axis.{name}"))?),
            (Namespace::Ir, "module_attrs") => form(Form::ModuleAttrs),
            (Namespace::Ir | Namespace::Script, "ir_module") => Val::from(Namespace::IrModule),
            (Namespace::Tvm, "script") => Val::from(Namespace::Script),
            (Namespace::Tvm, "tir" | "tirx") => Val::from(Namespace::Operations),
            (Namespace::Operations, "const") => Utility::Const.into(),
            (Namespace::Operations, "SizeVar") => Utility::SizeVar.into(),
            (Namespace::Operations, "Let" | "Buffer" | "IterVar" | "Range") => return None,
            (Namespace::Operations, _) => Namespace::Tir.member(name).filter(|val| match val {
                Val::Object(Object::Builtin(Builtin::Form(form))) => form.is_expression(),
                val => matches!(val, Val::Object(Object::Builtin(_))),
            })?,
            (Namespace::Script, "tir" | "tirx") => Val::from(Namespace::Tir),
            (Namespace::Tvm | Namespace::Script, "relax") => Val::from(Namespace::Relax),
            (Namespace::Script, "ir") => Val::from(Namespace::Ir),
            (Namespace::Script, "parser") => Val::from(Namespace::Script),
            _ => return None,
        })
    }
}

impl Reader<'_> {
    /// `base.name`. The name is written at `at`.
    pub(super) fn member_of(&mut self, base: &Arg, name: &str, at: Span, span: Span) -> Outcome<Val> {
        let list =
            |exprs: &[Expr]| Val::List(exprs.iter().map(|expr| Arg { val: Val::from(expr.at(span)), span }).collect());
        let method = |method: Method| Val::Object(Object::Method(method, Rc::new(base.clone())));
        Ok(match (&base.val, name) {
            (Val::Object(Object::Namespace(Namespace::Module)), _) if self.language.functions.contains_key(name) => {
                Val::Object(Object::Function(name.into()))
            }
            (Val::Object(Object::Namespace(namespace)), _) => match namespace.member(name) {
                Some(val) => val,
                None => return Err(self.not_in_namespace(*namespace, name, at, span)),
            },
            (Val::Object(Object::Buffer(buffer)), "data") => {
                self.language.function.pointee_types.insert(span, buffer.dtype);
                Val::from(Expr::var(&buffer.data, span))
            }
            (Val::Object(Object::Buffer(buffer)), "shape") => list(&buffer.shape),
            (Val::Object(Object::Buffer(buffer)), "strides") => list(&buffer.strides),
            (Val::Object(Object::Buffer(buffer)), "elem_offset") => Val::from(buffer.elem_offset.at(span)),
            (Val::Object(Object::Buffer(buffer)), "dtype")
                if let Some(guess) = self.language.function.stand_ins.types.get(buffer) =>
            {
                Val::Unknown(guess.clone())
            }
            (Val::Object(Object::DataType(dtype)), "bits") => Val::Int(dtype.bits.into()),
            (Val::Object(Object::DataType(dtype)), "lanes") if !dtype.lanes.scalable => {
                Val::Int(dtype.lanes.count.into())
            }
            (Val::Object(Object::Buffer(buffer)), "dtype") => Val::Str(buffer.dtype.to_string().into()),
            (Val::Object(Object::Buffer(buffer)), "name") => Val::Str(buffer.name.clone()),
            (Val::Object(Object::Buffer(_)), "scope") => method(Method::Scope),
            (Val::Object(Object::Buffer(_)), "access_ptr") => method(Method::AccessPtr),
            (Val::Object(Object::Buffer(_)), "view") => method(Method::View),
            (Val::Object(Object::Buffer(_)), "vload") => method(Method::Vload),
            (Val::Object(Object::Buffer(_)), "vstore") => method(Method::Vstore),
            (Val::Object(Object::Buffer(_)), _) => {
                let error = Diagnostic::error(Code::UndefinedName, at, format!("a buffer has no `{name}`"));
                let error = error.help(format!("it has {}", listed(BUFFER_MEMBERS, "and")));
                return Err(self.report(error.suggest(at, nearest(name, BUFFER_MEMBERS))));
            }
            (
                Val::Object(Object::Expr(_))
                | Val::Object(Object::Thread(_))
                | Val::Object(Object::Region(_))
                | Val::Unknown(_),
                "astype",
            ) => method(Method::Astype),
            (Val::Object(Object::Expr(pointer)), "data") if self.allocated(pointer).is_some() => base.val.clone(),
            (Val::Object(Object::Expr(expr)), "dtype") => Val::Str(expr.dtype.to_string().into()),
            (Val::Object(Object::IterVar(iter)), "var") => Val::from(Expr::var(&iter.var, span)),
            (Val::Object(Object::Pending(pending)), "ty") if matches!(**pending, Pending::Var { .. }) => {
                base.val.clone()
            }
            (Val::Poison, _) => return Err(Reported),
            (val, _) => return Err(self.error(Code::UndefinedName, at, format!("{} has no `{name}`", val.describe()))),
        })
    }

    /// TVM's objects and Python's have many members that irc lacks. So in a Python file, the diagnostic at `first` stays
    /// an error about one only if it looks like a slip of the keyboard.
    pub(super) fn doubt_member(&mut self, first: usize, span: Span) {
        let (source, is_python) = (self.source, self.is_python());
        let is_slip = |edit: &Edit| {
            let [written, known] = [&source[edit.span.range()], &edit.text].map(str::to_lowercase);
            let is_cut_short = written.len() >= 8 && known.starts_with(&written) && known.len() - written.len() <= 3;
            is_cut_short || written.len() > 3 && strsim::osa_distance(&written, &known) == 1
        };
        if let Some(found) = self.diagnostics.get_mut(first).filter(|_| is_python)
            && found.code == Code::UndefinedName
            && !found.fixes.iter().flat_map(|fix| &fix.edits).any(is_slip)
        {
            found.code = Code::Unsupported;
            found.message = format!("irc does not know `{}`", &source[span.range()]);
        }
    }

    fn not_in_namespace(&mut self, namespace: Namespace, name: &str, at: Span, span: Span) -> Reported {
        let written = self.written(span);
        let builtins = || Builtin::all().map(|builtin| builtin.signature().name);
        let near = match namespace {
            Namespace::Tir => match UNSUPPORTED
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, what)| *what)
                .or_else(|| unsupported_in_tirx(name).filter(|_| self.is_tirx()))
            {
                Some(what) => return self.unsupported(span, &format!("`{written}`, which is {what},")),
                None => nearest(name, builtins().chain(DType::COMMON_NAMES.iter().copied()).chain(["axis"])),
            },
            Namespace::Axis => nearest(name, builtins().filter_map(|name| name.strip_prefix("axis."))),
            Namespace::Ir if is_unsupported_in_ir(name) => {
                return self.unsupported(span, &format!("`{written}`"));
            }
            Namespace::Family(_) => {
                return self.unsupported(span, &format!("`{written}`, which is one device's intrinsic,"));
            }
            Namespace::Ir => nearest(name, ["ir_module", "module_attrs"]),
            Namespace::Module => suggestion(&self.diagnostics, name, self.language.functions.keys().copied()),
            Namespace::Relax => return self.unsupported(span, &format!("`{written}`, which is part of Relax,")),
            Namespace::Tvm | Namespace::Script | Namespace::Operations | Namespace::IrModule | Namespace::Foreign => {
                return self.unsupported(span, &format!("`{written}`, which needs Python to run,"));
            }
        };
        let message = match namespace {
            Namespace::Module => format!("the module has no function `{name}`"),
            _ => format!("`{written}` is not a builtin"),
        };
        self.report(Diagnostic::error(Code::UndefinedName, at, message).suggest(at, near))
    }

    pub(super) fn call_method(&mut self, method: Method, receiver: &Arg, given: Given) -> Outcome<Val> {
        let args = self.match_arguments(method.signature(), given)?;
        let span = args.span;
        Ok(match method {
            Method::Astype => Val::from(self.cast(receiver, &args[0], span, true)?),
            Method::View => self.view(receiver, &args)?.into(),
            Method::Scope => Val::Str(self.buffer(receiver)?.scope().into()),
            Method::Vload => {
                let dtype = args.optional(1).map_or(Ok(DType::VOID), |dtype| self.dtype(dtype))?;
                let access = self.vector_access(receiver, &args[0], dtype, args.optional(2), span)?;
                Val::from(self.load(access, span)?)
            }
            Method::Vstore => {
                let dtype = args[1].val.as_expr().map_or(DType::VOID, |value| value.dtype);
                let access = self.vector_access(receiver, &args[0], dtype, args.optional(2), span)?;
                Pending::Stmt(self.store(access, &args[1], receiver.span, span)?).into()
            }
            Method::AccessPtr => {
                let buffer = self.buffer(receiver)?;
                let mask = match &args[0].val {
                    Val::Str(letters) if matches!(&**letters, "r" | "w" | "rw" | "wr") => {
                        i128::from(letters.contains('r')) + 2 * i128::from(letters.contains('w'))
                    }
                    Val::Int(mask @ 1..=3) => *mask,
                    _ => return Err(self.expected("`\"r\"`, `\"w\"` or `\"rw\"`", &args[0])),
                };
                if let Some(lanes) = args.optional(2).filter(|lanes| !matches!(lanes.val, Val::Int(1))) {
                    return Err(self.unsupported(lanes.span, "`content_lanes`"));
                }
                // Every pointer is a handle, whatever it points to.
                args.optional(1).filter(|ty| self.as_type(ty).is_none()).map(|ty| self.dtype(ty)).transpose()?;
                let offset = args.optional(3).map_or(Ok(Expr::int(0, DType::INT32)), |offset| self.integer(offset))?;
                let extent = match (args.optional(4), buffer.strides.first().zip(buffer.shape.first())) {
                    (Some(extent), _) => self.integer(extent)?,
                    (None, Some((stride, size))) => stride.clone() * size.clone() - offset.clone(),
                    (None, None) => build::product(&buffer.shape) - offset.clone(),
                };
                let element = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), buffer.dtype, span);
                let (data, start) = (Expr::var(&buffer.data, receiver.span), buffer.elem_offset.clone() + offset);
                let args = vec![element, data, start, extent, Expr::int(mask, DType::INT32)];
                Val::from(Expr::intrinsic(Intrinsic::AccessPtr, args, DType::HANDLE, span))
            }
        })
    }
}
