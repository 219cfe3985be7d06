//! Types, and the definitions of data types.

use super::literal::Literal;
use super::{FORMS, Meaning, Outcome, Reader, Reported};
use crate::base::diagnostic::suggestion;
use crate::base::scalar::Scalar;
use crate::base::text::{count, nearest};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::relay::ir::{DataType, UNTYPED};
use crate::relay::metadata::Entry;
use crate::relay::ops::Op;
use crate::relay::ty::{Dim, FunctionType, Name, Symbol, TensorType, Type};
use crate::relay::unify::MAX_DEPTH;
use irc_grammar::Range;
use irc_grammar::relay::{Kind as Syntax, List, NodeId, Tree};
use std::sync::Arc;

impl Reader<'_> {
    /// `tree` is the file's, or that of a comment in it.
    pub(super) fn ty(&mut self, tree: &Tree, id: NodeId, depth: usize) -> Outcome<Type> {
        let span = self.at(tree[id].range);
        if depth >= MAX_DEPTH {
            return Err(self.too_deep(span, MAX_DEPTH));
        }
        let (name, args) = match tree[id].kind {
            Syntax::Name => (tree.text(id), &[][..]),
            Syntax::Applied { name, args } => (name.of(tree.source), &tree[args]),
            Syntax::Call { callee, args } if tree.text(callee) == "ref" => ("Ref", &tree[args]),
            Syntax::Tuple(fields) => {
                let is_tuple =
                    tree[fields].len() != 1 || tree.text(id)[..tree.text(id).len() - 1].trim_end().ends_with(',');
                let fields = self.types(tree, &tree[fields], depth)?;
                return Ok(if is_tuple { Type::Tuple(fields.into()) } else { fields[0].clone() });
            }
            Syntax::Function { type_params, params, result: Some(result), .. } => {
                let type_params = self.type_params(tree, type_params);
                let outer = self.local.type_params.len();
                self.local.type_params.extend(type_params.iter().cloned());
                let (params, result) = (self.types(tree, &tree[params], depth), self.ty(tree, result, depth + 1));
                self.local.type_params.truncate(outer);
                return Ok(Type::Function(Arc::new(FunctionType { type_params, params: params?, result: result? })));
            }
            _ => {
                return Err(self.error(Code::TypeMismatch, span, "expected a type, such as `Tensor[(1, 3), float32]`"));
            }
        };
        if self.data_types.contains_key(name) {
            self.note(span.prefix(name.len()), Meaning::DataType(name.into()), false);
        }
        match (name, args, self.data_types.get(name).copied()) {
            ("_", [], _) => Ok(UNTYPED),
            (_, [], _) if self.local.type_params.iter().any(|param| **param == *name) => Ok(Type::Param(name.into())),
            (.., Some(wanted)) if wanted == args.len() => {
                Ok(Type::Data(name.into(), self.types(tree, args, depth)?.into()))
            }
            (.., Some(wanted)) => Err(self.error(
                Code::BadArgument,
                span,
                format!("`{name}` takes {}, but is given {}", count(wanted, "type"), args.len()),
            )),
            ("Ref", &[held], _) => Ok(Type::Ref(Arc::new(self.ty(tree, held, depth + 1)?))),
            ("Tensor", &[shape, dtype], _) => {
                let dims =
                    if let Syntax::Tuple(dims) = tree[shape].kind { &tree[dims] } else { std::slice::from_ref(&shape) };
                if dims.len() > TensorType::MAX_RANK {
                    return Err(self.error(
                        Code::LimitExceeded,
                        span,
                        format!("a tensor has at most {} dimensions", TensorType::MAX_RANK),
                    ));
                }
                let shape = dims.iter().map(|&dim| self.dim(tree, dim)).collect::<Outcome<Vec<Dim>>>()?;
                Ok(TensorType::new(shape, self.dtype(tree.text(dtype), self.at(tree[dtype].range))?).into())
            }
            ("Tensor", ..) => Err(self.error(
                Code::BadArgument,
                span,
                "a tensor's type has a shape and a data type, as in `Tensor[(1, 3), float32]`",
            )),
            _ if self.doubtful.contains(name) => Err(Reported),
            (_, [], _) if DType::parse(name).is_some() => Ok(Type::scalar(self.dtype(name, span)?)),
            _ => {
                let params = self.local.type_params.iter().map(|param| &**param);
                let known = DType::COMMON_NAMES
                    .iter()
                    .copied()
                    .chain(self.data_types.keys().copied())
                    .chain(params)
                    .chain(["Tensor"]);
                let (span, near) =
                    (span.prefix(name.len()), suggestion(&self.diagnostics, name, known).map(str::to_owned));
                Err(self.report(
                    Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not a type"))
                        .suggest(span, near.as_deref()),
                ))
            }
        }
    }

    pub(super) fn type_params(&mut self, tree: &Tree, names: List) -> Vec<Name> {
        tree[names].iter().for_each(|&name| self.refuse_builtin_type(tree.text(name), self.at(tree[name].range)));
        tree[names].iter().map(|&name| tree.text(name).into()).collect()
    }

    fn refuse_builtin_type(&mut self, name: &str, span: Span) {
        if matches!(name, "_" | "Tensor" | "Ref") || DType::parse(name).is_some_and(DType::is_number) {
            self.already_means(name, span);
        }
    }

    /// A name of Relay's own cannot be hidden, since printed text needs it.
    fn already_means(&mut self, name: &str, span: Span) {
        self.error(Code::DuplicateName, span, format!("`{name}` already has a meaning in Relay"));
    }

    fn types(&mut self, tree: &Tree, ids: &[NodeId], depth: usize) -> Outcome<Vec<Type>> {
        ids.iter().map(|&id| self.ty(tree, id, depth + 1)).collect()
    }

    pub(super) fn dtype(&mut self, name: &str, span: Span) -> Outcome<DType> {
        DType::parse(name).filter(|dtype| dtype.is_number()).ok_or_else(|| {
            let error = Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not a data type"));
            self.report(error.suggest(span, nearest(name, DType::COMMON_NAMES.iter().copied())))
        })
    }

    fn dim(&mut self, tree: &Tree, id: NodeId) -> Outcome<Dim> {
        let (text, span) = (tree.text(id), self.at(tree[id].range));
        let mut symbol = |name: String| {
            let new =
                || Arc::new(Symbol { name: name.as_str().into(), dtype: DType::INT32, is_size: true, is_exact: false });
            Ok(Dim::Symbol(self.symbols.entry(name.clone()).or_insert_with(new).clone()))
        };
        match (tree[id].kind, Literal::parse(text)) {
            (Syntax::Any, _) => return Ok(Dim::Any),
            (Syntax::Name, _) => return symbol(text.to_owned()),
            // Without the metadata, only the symbol's name is lost.
            (Syntax::Meta { key, index }, _)
                if self.tree.metadata.is_none() && key.of(tree.source).ends_with("Var") =>
            {
                return symbol(format!(
                    "{}{}",
                    if key.of(tree.source) == "tir.Var" { "v" } else { "n" },
                    index.of(tree.source)
                ));
            }
            (Syntax::Meta { key, index }, _) => match self.entry(key.of(tree.source), index.of(tree.source), span)? {
                Entry::Symbol(symbol) => return Ok(Dim::Symbol(symbol.clone())),
                Entry::Int(size @ 0..) => return Ok((*size).into()),
                // A formula over symbols, whose value is known only at run time.
                Entry::Unsupported(key) if key.starts_with("tir.") => return Ok(Dim::Any),
                _ => {}
            },
            (_, Some(Literal { value: Scalar::Int(size), dtype })) if size <= i64::MAX.into() => {
                return Ok(Dim::Known {
                    size: size as i64,
                    wide: dtype == Some(DType::INT64) || size > i32::MAX.into(),
                });
            }
            _ => {}
        }
        Err(self.error(Code::TypeMismatch, span, "a dimension is a whole number, a name or `?`"))
    }

    pub(super) fn data_type(&mut self, name: Range, params: List, constructors: List) -> DataType {
        let tree = self.tree;
        self.refuse_builtin_type(self.text(name), self.at(name));
        self.local.type_params = self.type_params(tree, params);
        let mut constructor = |&id: &NodeId| {
            let (name, fields) =
                if let Syntax::Call { callee, args } = tree[id].kind { (callee, &tree[args]) } else { (id, &[][..]) };
            let text = tree.text(name);
            if text == "_"
                || Literal::parse(text).is_some()
                || Op::named(text).is_some()
                || FORMS.iter().any(|form| form.name == text)
            {
                self.already_means(text, self.span(name));
            }
            let mut field = |&field: &NodeId| match self.ty(tree, field, 0) {
                Ok(ty) if ty.first_unknown().is_none() => ty,
                outcome => {
                    outcome.is_ok().then(|| {
                        self.error(Code::TypeMismatch, self.span(field), "a field's type must be written in full")
                    });
                    Type::Param("_".into())
                }
            };
            (tree.text(name).into(), fields.iter().map(&mut field).collect())
        };
        let constructors = tree[constructors].iter().map(&mut constructor).collect();
        DataType { name: self.text(name).into(), params: std::mem::take(&mut self.local.type_params), constructors }
    }
}
