//! Says with the graph's nodes what Relax's bindings say.
//!
//! A function with no effects becomes a plain graph, which the passes may reorder and fuse. One that manages its own
//! memory keeps its order, with a `let` for each binding.

mod kernels;
mod machine;
mod matching;

use super::info::dim_of;
use super::ir::*;
use super::ops::{Builder, Failure, Operands, Operator, Rule, Source, Value};
use crate::base::{Code, Diagnostic, with_stack};
use crate::relay::ir::{self as graph, Def, Id, UNTYPED};
use crate::relay::ty::{Dim, Name, Symbol, TensorType, Type};
use crate::tir::ir::{self as tir, Expr};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

type Result<T> = std::result::Result<T, Failure>;

/// Gives `module` a graph for each function of `relax` that can have one, and keeps `relax` with it.
pub fn translate(relax: &Module, module: &mut graph::Module) {
    let (mut relax, mut kernels) = (relax.clone(), kernels::Kernels::new(module));
    let called: FxHashSet<Name> = relax.functions.iter().flat_map(|function| function.globals()).collect();
    for function in &relax.functions {
        let mut translator = Translator::new(&mut kernels);
        match translator.function(function, !called.contains(&function.name)) {
            Ok(root) => module.defs.push(Def {
                name: function.name.clone(),
                graph: translator.builder.graph.ordered(root),
                span: function.span,
            }),
            Err(Failure { code, predicate }) => {
                let error =
                    Diagnostic::error(code, translator.builder.span, format!("{} {predicate}", translator.subject));
                relax.refused.push((function.name.clone(), error));
            }
        }
    }
    let added = kernels.into_added();
    relax.generated.extend(added.iter().map(|function| function.name.clone()));
    module.tir.functions.extend(added);
    loop {
        while let Some((at, reason)) = module.defs.iter().enumerate().find_map(|(at, def)| {
            Some((at, def.globals().find_map(|name| relax.refused.iter().find(|own| own.0 == *name))?.1.clone()))
        }) {
            relax.refused.push((module.defs.remove(at).name, reason));
        }
        // The reader has found the program's own mistakes, so one that is found now is a gap in the graph's types.
        let Some(problem) = crate::relay::infer::infer(module, true).into_iter().find(Diagnostic::is_error) else {
            break;
        };
        let owner = module.defs.iter().rposition(|def| def.span.start <= problem.span.start).unwrap_or(0);
        let error = Diagnostic::error(Code::Unsupported, problem.span, "irc cannot run this").note(&*problem.message);
        relax.refused.push((module.defs.remove(owner).name, error));
    }
    module.relax = Some(Arc::new(relax));
}

struct Translator<'k> {
    builder: Builder,
    kernels: &'k mut kernels::Kernels,
    values: FxHashMap<Var, Value>,
    /// The bindings of the innermost `let`.
    lets: Vec<(Id, Id)>,
    /// Whether a tensor of the current function may change after it is made.
    is_stateful: bool,
    /// What each slot of the shape heap holds.
    heap: FxHashMap<i128, Expr>,
    /// What a failure is of, to start its sentence.
    subject: String,
}

fn unknown_type() -> Failure {
    Failure::unsupported("with a value whose rank or element type is not known")
}

/// The graph's type, in which a shape is the vector of its sizes and a number is a scalar.
fn type_of(info: &Info) -> Result<Type> {
    Ok(match info {
        Info::Prim(dtype) => Type::scalar(*dtype),
        Info::Shape(dims) => {
            TensorType::new([Dim::from(dims.rank().ok_or_else(unknown_type)? as i64)], crate::base::DType::INT64).into()
        }
        Info::Tensor(TensorInfo { dims, dtype: Some(dtype), .. }) => {
            TensorType::new(dims.for_graph().ok_or_else(unknown_type)?, *dtype).into()
        }
        Info::Tuple(fields) => Type::Tuple(fields.iter().map(type_of).collect::<Result<_>>()?),
        Info::Function(_) => UNTYPED,
        _ => return Err(unknown_type()),
    })
}

fn opened(ty: &Type) -> Type {
    ty.map_dims(&mut |dim| dim.known().map_or(Dim::Any, Dim::from))
}

fn has_state(function: &Function) -> bool {
    let mut found = false;
    function
        .body
        .for_each(&mut |term| found |= matches!(&term.kind, Kind::Op(call) if call.name.ends_with("alloc_tensor")));
    found
}

impl<'k> Translator<'k> {
    fn new(kernels: &'k mut kernels::Kernels) -> Self {
        let (builder, values, lets, heap, subject) = Default::default();
        Translator { builder, kernels, values, lets, is_stateful: false, heap, subject }
    }

    /// Has `value` computed here and once, and gives the variable that holds it.
    fn bind(&mut self, name: &str, value: Id) -> Id {
        let var = self.builder.add(graph::Kind::var(name), UNTYPED, self.builder.ty(value).clone());
        self.lets.push((var, value));
        var
    }

    /// What `build` gives, inside a `let` of the bindings that it makes.
    fn scope(&mut self, build: impl FnOnce(&mut Self) -> Result<Id>) -> Result<Id> {
        let (outer, symbols, sizes) =
            (std::mem::take(&mut self.lets), self.builder.symbols.clone(), self.builder.computed_sizes());
        let body = with_stack(|| build(self))?;
        self.builder.forget_sizes(sizes);
        self.builder.symbols = symbols;
        let (bindings, ty) = (std::mem::replace(&mut self.lets, outer), self.builder.ty(body).clone());
        Ok(if bindings.is_empty() { body } else { self.builder.add(graph::Kind::Let { bindings, body }, UNTYPED, ty) })
    }

    /// The parameters of an entry keep the names of their symbols, so that a user can give those values.
    fn function(&mut self, function: &Function, is_entry: bool) -> Result<Id> {
        let is_stateful = std::mem::replace(&mut self.is_stateful, has_state(function));
        // Inference gives the result of a branch or a call a symbol that only some of its values may have.
        let mut is_exact = is_entry;
        function.body.for_each(&mut |term| is_exact &= !matches!(term.kind, Kind::If(..) | Kind::Call(..)));
        self.builder.has_exact_symbols |= is_exact;
        let (mut params, mut names) = (Vec::new(), FxHashMap::<tir::Var, Dim>::default());
        for param in &function.params {
            (self.builder.span, self.subject) = (param.span, format!("the parameter `{}`", param.name));
            // `nn.Module` passes this handle around to order its effects. It holds nothing.
            let is_effect = matches!(param.info, Info::Any) && &*param.name == "_io";
            let ty = if is_effect { Type::unit() } else { type_of(&param.info)? };
            let declared = ty.map_dims(&mut |dim| match dim {
                Dim::Expr(size) if let Some(var) = size.as_var().filter(|_| is_entry) => {
                    let symbol = || {
                        Dim::Symbol(Arc::new(Symbol {
                            name: var.name.clone(),
                            dtype: var.dtype(),
                            is_size: false,
                            is_exact,
                        }))
                    };
                    names.entry(var.clone()).or_insert_with(symbol).clone()
                }
                dim => dim.known().map_or(Dim::Any, Dim::from),
            });
            params.push(self.builder.add(graph::Kind::var(param.name.clone()), declared, ty));
        }
        let body = self.scope(|this| {
            for (&id, symbol) in params.iter().zip(&function.symbols) {
                this.builder.symbols.extend(symbol.clone().map(|symbol| (symbol, Source::Scalar(id))));
            }
            let mut checks = Vec::new();
            for (param, &id) in function.params.iter().zip(&params) {
                this.builder.span = param.span;
                let value = this.param(id, &param.info, &param.name, is_entry, &mut checks)?;
                this.values.insert(param.clone(), value);
            }
            this.require(checks)?;
            this.body(&function.body)
        })?;
        self.is_stateful = is_stateful;
        self.builder.span = function.span;
        Ok(self.builder.add(
            graph::Kind::Function(Box::new(graph::Function { params, body, attrs: Vec::new(), device: None })),
            UNTYPED,
            UNTYPED,
        ))
    }

    fn body(&mut self, body: &Body) -> Result<Id> {
        for (var, term) in body.bindings() {
            (self.builder.span, self.subject) = (term.span, "a binding".to_owned());
            let value = match &term.kind {
                Kind::Function(function) => {
                    let own = self.builder.add(graph::Kind::var(var.name.clone()), UNTYPED, UNTYPED);
                    self.values.extend(function.own.clone().map(|var| (var, Value::Node(own))));
                    let function = self.function(function, false)?;
                    self.lets.push((own, function));
                    Value::Node(own)
                }
                _ => match self.term(term)? {
                    Value::Node(id) if self.is_stateful && !self.builder.graph[id].kind.is_atom() => {
                        Value::Node(self.bind(&var.name, id))
                    }
                    value => value,
                },
            };
            let value = self.learn(value, &var.info)?;
            self.values.insert(var.clone(), value);
        }
        (self.builder.span, self.subject) = (body.result.span, "a function".to_owned());
        let result = self.term(&body.result)?;
        self.builder.node(&result)
    }

    fn terms(&mut self, terms: &[Term]) -> Result<Vec<Value>> {
        terms.iter().map(|term| self.term(term)).collect()
    }

    fn term(&mut self, term: &Term) -> Result<Value> {
        Ok(match &term.kind {
            Kind::Var(var) => self
                .values
                .get(var)
                .cloned()
                .ok_or_else(|| Failure::invalid(format!("uses `{}` after it has been killed", var.name)))?,
            Kind::Global(name) if self.kernels.get(name).is_some() => Value::Named(name.clone()),
            Kind::Global(name) => Value::Node(self.builder.add(graph::Kind::Global(name.clone()), UNTYPED, UNTYPED)),
            Kind::Extern(name) => Value::Named(name.clone()),
            Kind::Constant(tensor) => Value::Node(self.builder.constant(tensor.clone())),
            Kind::Omitted(_) => {
                self.builder.span = term.span;
                let predicate =
                    "needs the values of this constant, which TVM prints only with `script(show_meta=True)`".to_owned();
                return Err(Failure { code: Code::MissingMetadata, predicate });
            }
            Kind::Shape(sizes) => Value::Shape(sizes.iter().map(dim_of).collect(), None),
            Kind::Prim(value) => Value::Prim(value.clone()),
            Kind::Str(text) => Value::Text(text.clone()),
            Kind::DType(dtype) => Value::DType(*dtype),
            Kind::Tuple(fields) => Value::Tuple(self.terms(fields)?),
            Kind::Field(tuple, index) => match self.term(tuple)? {
                Value::Tuple(fields) => fields
                    .get(*index)
                    .cloned()
                    .ok_or_else(|| Failure::mismatch("takes a field that the tuple lacks"))?,
                tuple => self.builder.field(tuple.as_node()?, *index).map(Value::Node)?,
            },
            Kind::MatchCast(value) => {
                let value = self.term(value)?;
                self.subject = "`R.match_cast`".to_owned();
                self.match_cast(value, &term.info)?
            }
            Kind::Op(call) => {
                self.subject = format!("`R.{}`", call.name);
                let values = self.terms(&call.args)?;
                let operands = Operands::new(&mut self.builder, call, values)?;
                match Operator::of(call).rule {
                    Rule::Graph(build) => Value::Node(build(&mut self.builder, &operands)?),
                    Rule::Runtime(member) => self.runtime(member, operands, &term.info)?,
                }
            }
            Kind::Call(callee, args) => match (self.term(callee)?, self.terms(args)?) {
                (Value::Named(name), args) if self.kernels.get(&name).is_some() => self.call_kernel(&name, args)?,
                (Value::Named(name), args) => self.builtin(&name, &args)?,
                (callee, args) => {
                    let args = args.iter().map(|arg| self.builder.node(arg)).collect::<Result<_>>()?;
                    let id = self.builder.add(
                        graph::Kind::Call { callee: callee.as_node()?, args },
                        UNTYPED,
                        type_of(&term.info)?,
                    );
                    self.value(id, &term.info)?
                }
            },
            Kind::If(condition, then, otherwise) => self.branches(condition, [then, otherwise], &term.info)?,
            Kind::Function(_) => unreachable!("only a binding has one"),
        })
    }

    fn branches(&mut self, condition: &Term, bodies: [&Body; 2], info: &Info) -> Result<Value> {
        let (span, condition) = (self.builder.span, self.term(condition)?);
        let condition = self.builder.node(&condition)?;
        let condition = if self.builder.rank(condition)? == 0 {
            condition
        } else {
            self.builder.reshape(condition, &Value::Shape(Vec::new(), None))?
        };
        let condition = self.builder.cast(condition, crate::base::DType::BOOL)?;
        let (ty, heap) = (type_of(info)?, self.heap.clone());
        let [then, otherwise] = bodies.map(|body| {
            self.heap = heap.clone();
            self.scope(|this| this.body(body).and_then(|result| this.widened(result, &ty)))
        });
        (self.builder.span, self.heap) = (span, heap);
        let id = self.builder.add(graph::Kind::If { condition, then: then?, otherwise: otherwise? }, UNTYPED, ty);
        self.value(id, info)
    }

    /// `id`, with no size in its type that `ty` leaves open, since the graph needs one type for both branches.
    fn widened(&mut self, id: Id, ty: &Type) -> Result<Id> {
        match ty {
            _ if opened(ty) == opened(self.builder.ty(id)) => Ok(id),
            Type::Tuple(fields) => {
                let each =
                    |(at, ty): (usize, &Type)| self.builder.field(id, at).and_then(|field| self.widened(field, ty));
                let fields = fields.iter().enumerate().map(each).collect::<Result<_>>()?;
                Ok(self.builder.tuple(fields))
            }
            Type::Tensor(tensor) => {
                let sizes = self.builder.op(
                    "vm.shape_of",
                    &[id],
                    &[("dtype", crate::relay::ops::AttrValue::Str("int64".into()))],
                )?;
                self.builder.view(
                    id,
                    &Value::Shape(
                        tensor.shape.iter().map(|dim| dim.known().map_or(Dim::Any, Dim::from)).collect(),
                        Some(sizes),
                    ),
                )
            }
            _ => Ok(id),
        }
    }

    /// What a node is as a value of the type `info`.
    fn value(&mut self, id: Id, info: &Info) -> Result<Value> {
        Ok(match info {
            Info::Prim(dtype) => Value::Prim(self.builder.symbol(Source::Scalar(id), *dtype)),
            Info::Shape(dims) if let Some(sizes) = dims.known() => {
                Value::Shape(sizes.iter().map(dim_of).collect(), None)
            }
            Info::Shape(_) => self.builder.shape_in(id)?,
            Info::Tuple(fields) => {
                let each =
                    |(at, info): (usize, &Info)| self.builder.field(id, at).and_then(|field| self.value(field, info));
                Value::Tuple(fields.iter().enumerate().map(each).collect::<Result<_>>()?)
            }
            _ => Value::Node(id),
        })
    }

    /// Notes the symbolic sizes that a binding's type has and its operator could not work out.
    fn learn(&mut self, value: Value, info: &Info) -> Result<Value> {
        if let (Value::Node(id), Info::Tensor(tensor)) = (&value, info)
            && let (Some(sizes), Ok(own)) = (tensor.dims.known(), self.builder.dims(*id))
            && own.len() == sizes.len()
        {
            let better = |(own, size): (Dim, &Expr)| {
                if matches!(own, Dim::Any) && size.as_int().is_none() { dim_of(size) } else { own }
            };
            self.builder.sized(*id, &Vec::from_iter(own.into_iter().zip(sizes).map(better)))?;
        }
        Ok(value)
    }
}
