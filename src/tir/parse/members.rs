//! What follows a dot: the names in `T` and its like, and the fields and methods of values.

use super::arguments::Given;
use super::pending::Pending;
use super::val::{Arg, Method, Namespace, Val};
use super::{Outcome, Reader, Reported};
use crate::base::diagnostic::suggestion;
use crate::base::text::{listed, nearest};
use crate::base::{Code, DType, Diagnostic, Span};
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
            Method::AccessPtr => {
                &Signature { name: ".access_ptr", params: &["access_mask", "offset?", "extent?"], doc: "" }
            }
            Method::Vload => &Signature { name: ".vload", params: &["begin", "predicate?"], doc: "" },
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
        let form = |form: Form| Val::Builtin(Builtin::Form(form));
        let intrinsic = |intrinsic: Intrinsic| Val::Builtin(Builtin::Intrinsic(intrinsic));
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
            (Namespace::Tir, "axis") => Val::Namespace(Namespace::Axis),
            (Namespace::Tir, "module_attrs" | "TypeVar") => return None,
            (Namespace::Tir, _) if let Some(family) = family_named(name) => Val::Namespace(Namespace::Family(family)),
            (Namespace::Family(family), _) => Val::Builtin(Builtin::Intrinsic(Intrinsic::in_family(family, name)?)),
            (Namespace::Tir, _) => {
                Builtin::named(name).map(Val::Builtin).or_else(|| DType::parse(name).map(Val::DType))?
            }
            (Namespace::Axis, _) => form(Form::named(&format!("axis.{name}"))?),
            (Namespace::Ir, "module_attrs") => form(Form::ModuleAttrs),
            (Namespace::Ir | Namespace::Script, "ir_module") => Val::Namespace(Namespace::IrModule),
            (Namespace::Tvm, "script") => Val::Namespace(Namespace::Script),
            (Namespace::Tvm | Namespace::Script, "tir" | "tirx") => Val::Namespace(Namespace::Tir),
            (Namespace::Tvm | Namespace::Script, "relax") => Val::Namespace(Namespace::Relax),
            (Namespace::Script, "ir") => Val::Namespace(Namespace::Ir),
            (Namespace::Script, "parser") => Val::Namespace(Namespace::Script),
            _ => return None,
        })
    }
}

impl Reader<'_> {
    /// `base.name`. The name is written at `at`.
    pub(super) fn member(&mut self, base: Arg, name: &str, at: Span, span: Span) -> Outcome<Val> {
        let list =
            |exprs: &[Expr]| Val::List(exprs.iter().map(|expr| Arg { val: Val::Expr(expr.at(span)), span }).collect());
        let method = |method: Method| Val::Method(method, Rc::new(base.clone()));
        Ok(match (&base.val, name) {
            (Val::Namespace(Namespace::Module), _) if self.functions.contains_key(name) => Val::Function(name.into()),
            (Val::Namespace(namespace), _) => match namespace.member(name) {
                Some(val) => val,
                None => return Err(self.not_in_namespace(*namespace, name, at, span)),
            },
            (Val::Buffer(buffer), "data") => {
                self.function.pointee_types.insert(span, buffer.dtype);
                Val::Expr(Expr::var(&buffer.data, span))
            }
            (Val::Buffer(buffer), "shape") => list(&buffer.shape),
            (Val::Buffer(buffer), "strides") => list(&buffer.strides),
            (Val::Buffer(buffer), "elem_offset") => Val::Expr(buffer.elem_offset.at(span)),
            (Val::Buffer(buffer), "dtype") => Val::Str(buffer.dtype.to_string().into()),
            (Val::Buffer(buffer), "name") => Val::Str(buffer.name.clone()),
            (Val::Buffer(_), "scope") => method(Method::Scope),
            (Val::Buffer(_), "access_ptr") => method(Method::AccessPtr),
            (Val::Buffer(_), "view") => method(Method::View),
            (Val::Buffer(_), "vload") => method(Method::Vload),
            (Val::Buffer(_), "vstore") => method(Method::Vstore),
            (Val::Buffer(_), _) => {
                let error = Diagnostic::error(Code::UndefinedName, at, format!("a buffer has no `{name}`"));
                let error = error.help(format!("it has {}", listed(BUFFER_MEMBERS, "and")));
                return Err(self.report(error.suggest(at, nearest(name, BUFFER_MEMBERS))));
            }
            (Val::Expr(_) | Val::Thread(_) | Val::Region(_), "astype") => method(Method::Astype),
            (Val::Expr(pointer), "data") if self.allocated(pointer).is_some() => base.val.clone(),
            (Val::Expr(expr), "dtype") => Val::Str(expr.dtype.to_string().into()),
            (Val::IterVar(iter), "var") => Val::Expr(Expr::var(&iter.var, span)),
            (Val::Pending(pending), "ty") if matches!(**pending, Pending::Var { .. }) => base.val.clone(),
            (Val::Poison, _) => return Err(Reported),
            (val, _) => return Err(self.error(Code::UndefinedName, at, format!("{} has no `{name}`", val.describe()))),
        })
    }

    fn not_in_namespace(&mut self, namespace: Namespace, name: &str, at: Span, span: Span) -> Reported {
        let written = &self.tree.source[span.range()];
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
            Namespace::Module => suggestion(&self.diagnostics, name, self.functions.keys().copied()),
            Namespace::Relax => return self.unsupported(span, &format!("`{written}`, which is part of Relax,")),
            Namespace::Tvm | Namespace::Script | Namespace::IrModule | Namespace::Foreign => {
                return self.unsupported(span, &format!("`{written}`, which needs Python to run,"));
            }
        };
        let message = match namespace {
            Namespace::Module => format!("the module has no function `{name}`"),
            _ => format!("`{written}` is not a builtin"),
        };
        self.report(Diagnostic::error(Code::UndefinedName, at, message).suggest(at, near))
    }

    pub(super) fn method(&mut self, method: Method, receiver: &Arg, mut given: Given) -> Outcome<Val> {
        // TVM takes the type from the buffer and the index, whatever these say.
        if method == Method::Vload {
            given.take("dtype");
        }
        let args = self.match_arguments(method.signature(), given)?;
        let span = args.span;
        Ok(match method {
            Method::Astype => Val::Expr(self.cast(receiver, &args[0], span, true)?),
            Method::View => self.view(receiver, &args)?.into(),
            Method::Scope => Val::Str(self.buffer(receiver)?.scope().into()),
            Method::Vload => {
                let access = self.access(receiver, args[0].items(), args.optional(1), span)?;
                Val::Expr(self.load(access, span)?)
            }
            Method::Vstore => {
                let access = self.access(receiver, args[0].items(), args.optional(2), span)?;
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
                let offset = args.optional(1).map_or(Ok(Expr::int(0, DType::INT32)), |offset| self.integer(offset))?;
                let extent = match (args.optional(2), buffer.strides.first().zip(buffer.shape.first())) {
                    (Some(extent), _) => self.integer(extent)?,
                    (None, Some((stride, size))) => stride.clone() * size.clone() - offset.clone(),
                    (None, None) => build::product(&buffer.shape) - offset.clone(),
                };
                let element = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), buffer.dtype, span);
                let (data, start) = (Expr::var(&buffer.data, receiver.span), buffer.elem_offset.clone() + offset);
                let args = vec![element, data, start, extent, Expr::int(mask, DType::INT32)];
                Val::Expr(Expr::intrinsic(Intrinsic::AccessPtr, args, DType::HANDLE, span))
            }
        })
    }
}
