//! Writes down and solves the equations between the types of nodes.
//!
//! Nodes are typed in order. One that needs a type which is not known yet, as in a closure whose
//! parameters get theirs from a later call, waits for it. One that fails leaves its own type unknown,
//! so its users wait for ever and add no errors of their own.

use super::{op_error, origin, shown, too_large};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::relay::ir::*;
use crate::relay::kernels;
use crate::relay::ops::{Attrs, Op};
use crate::relay::ty::{FunctionType, Name, TensorType, Type};
use crate::relay::unify::{Failure, Unifier};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// For each definition the type of each node, then what the unknowns in those are, and what is wrong.
pub fn solve(module: &Module) -> (Vec<PerNode<Type>>, Unifier, Vec<Diagnostic>) {
    let mut solver = Solver::new(module);
    for (def, _) in module.callees_first() {
        solver.def(def);
    }
    (solver.types, solver.unifier, solver.diagnostics)
}

/// Why a node has no type yet.
enum Halt {
    Waits(u32),
    Fails(Diagnostic),
}

struct Solver<'m> {
    module: &'m Module,
    globals: FxHashMap<Name, usize>,
    /// The type of each TIR function that a graph names.
    kernels: FxHashMap<Name, Result<Type, Diagnostic>>,
    constructors: FxHashMap<&'m str, (&'m DataType, &'m [Type])>,
    unifier: Unifier,
    types: Vec<PerNode<Type>>,
    /// The nodes that wait for each unknown, each with its definition.
    waiting: FxHashMap<u32, Vec<(usize, Id)>>,
    current: usize,
    diagnostics: Vec<Diagnostic>,
}

impl<'m> Solver<'m> {
    fn new(module: &'m Module) -> Self {
        let mut unifier = Unifier::for_nodes(module.defs.iter().map(|def| def.graph.nodes().len()).sum());
        let declared = |def: &Def| {
            let mut types = def.graph.per_node(UNTYPED);
            for id in def.graph.ids() {
                let node = &def.graph[id];
                let mut open =
                    |ty: &Type| ty.replacing(&mut |part| matches!(part, Type::Unknown(_)).then(|| unifier.fresh()));
                types[id] = match &node.kind {
                    Kind::Var { .. } => open(&node.ty),
                    Kind::Function(function) => Type::Function(Arc::new(FunctionType {
                        type_params: node.function_type().map_or(Vec::new(), |ty| ty.type_params.clone()),
                        params: function.params.iter().map(|&param| types[param].clone()).collect(),
                        result: open(node.function_type().map_or(&UNTYPED, |ty| &ty.result)),
                    })),
                    _ => open(&UNTYPED),
                };
            }
            types
        };
        let types = module.defs.iter().map(declared).collect();
        let constructors = module
            .types
            .iter()
            .flat_map(|data| data.constructors.iter().map(move |(name, fields)| (&**name, (data, &fields[..]))));
        Solver {
            module,
            globals: module.defs.iter().enumerate().map(|(index, def)| (def.name.clone(), index)).collect(),
            kernels: kernels::types(module),
            constructors: constructors.collect(),
            unifier,
            types,
            waiting: FxHashMap::default(),
            current: 0,
            diagnostics: Vec::new(),
        }
    }

    fn graph(&self) -> &'m Graph {
        &self.module.defs[self.current].graph
    }

    fn ty(&self, id: Id) -> Type {
        self.types[self.current][id].clone()
    }

    fn def(&mut self, def: usize) {
        self.current = def;
        let graph = self.graph();
        // A variable takes its type as soon as its value has one, ahead of the code that uses it.
        let mut binders: Vec<(Id, Pattern, Id)> = Vec::new();
        for node in graph.nodes() {
            match &node.kind {
                Kind::Let { bindings, .. } => {
                    let when =
                        |var: Id, value: Id| if graph[value].as_function().is_some() { var.min(value) } else { value };
                    binders.extend(bindings.iter().map(|&(var, value)| (when(var, value), Pattern::Var(var), value)));
                }
                Kind::Match { value, clauses, .. } => {
                    binders.extend(clauses.iter().map(|(pattern, _)| (*value, pattern.clone(), *value)))
                }
                _ => {}
            }
        }
        binders.sort_by_key(|(when, ..)| *when);
        let mut binders = binders.into_iter().peekable();
        for id in graph.ids() {
            if self.is_past_a_limit() {
                return;
            }
            self.attempt(id);
            while let Some((_, pattern, value)) = binders.next_if(|(when, ..)| *when == id) {
                if let Err(Halt::Fails(error)) = self.pattern(&pattern, &self.ty(value), value) {
                    self.fail(error);
                }
            }
            while let Some(unknown) = self.unifier.solved.pop() {
                for (owner, id) in self.waiting.remove(&unknown).unwrap_or_default() {
                    self.current = owner;
                    self.attempt(id);
                }
            }
            self.current = def;
        }
    }

    /// A type that keeps doubling would pass the limit again and again.
    fn is_past_a_limit(&self) -> bool {
        self.diagnostics.last().is_some_and(|last| last.code == Code::LimitExceeded)
    }

    fn fail(&mut self, error: Diagnostic) {
        if !self.is_past_a_limit() {
            self.diagnostics.push(error);
        }
    }

    fn attempt(&mut self, id: Id) {
        let outcome = self.node(id).and_then(|ty| {
            let own = self.ty(id);
            self.unify(&own, &ty, id, |own, ty| format!("this gives `{ty}`, but is used as `{own}`"))
        });
        match outcome {
            Ok(()) => {}
            Err(Halt::Waits(unknown)) => self.waiting.entry(unknown).or_default().push((self.current, id)),
            Err(Halt::Fails(error)) => self.fail(error),
        }
    }

    /// Unifies two types. If they differ, the error is at `id`, and `message` is given both.
    fn unify(
        &mut self,
        wanted: &Type,
        found: &Type,
        id: Id,
        message: impl FnOnce(&str, &str) -> String,
    ) -> Result<(), Halt> {
        let span = self.graph()[id].span;
        self.unifier.unify(wanted, found).map_err(|failure| {
            Halt::Fails(match (failure, self.unifier.resolve(wanted), self.unifier.resolve(found)) {
                (Failure::Mismatch, Ok(wanted), Ok(found)) => {
                    Diagnostic::error(Code::TypeMismatch, span, message(&shown(&wanted), &shown(&found)))
                }
                (Failure::Infinite, ..) => {
                    Diagnostic::error(Code::TypeMismatch, span, "the type of this would have to contain itself")
                }
                (Failure::Mismatch, Err(failure), _) | (Failure::Mismatch, _, Err(failure)) | (failure, ..) => {
                    too_large(&failure, span)
                }
            })
        })
    }

    /// Requires `operand` of the node `id` to have the type `wanted`.
    fn expect(
        &mut self,
        wanted: &Type,
        operand: Id,
        id: Id,
        message: impl FnOnce(&str, &str) -> String,
    ) -> Result<(), Halt> {
        let found = self.ty(operand);
        self.unify(wanted, &found, id, message).map_err(|halt| match (halt, self.unifier.resolve(&found)) {
            (Halt::Fails(error), Ok(found)) => Halt::Fails(origin(error, &self.graph()[operand], &found)),
            (halt, _) => halt,
        })
    }

    fn resolve(&mut self, ty: &Type, id: Id) -> Result<Type, Halt> {
        self.unifier.resolve(ty).map_err(|failure| Halt::Fails(too_large(&failure, self.graph()[id].span)))
    }

    /// A data type with unknown arguments, and the fields of one of its constructors.
    fn constructor(&mut self, name: &str, given: usize, span: Span) -> Result<(Type, Vec<Type>), Halt> {
        let fail = |code: Code, message: String| Halt::Fails(Diagnostic::error(code, span, message));
        let &(data, fields) = self
            .constructors
            .get(name)
            .ok_or_else(|| fail(Code::UndefinedName, format!("there is no constructor `{name}`")))?;
        if fields.len() != given {
            return Err(fail(
                Code::BadArgument,
                format!("`{name}` has {}, but is given {given}", count(fields.len(), "field")),
            ));
        }
        let args: Arc<[Type]> = data.params.iter().map(|_| self.unifier.fresh()).collect();
        let fields = fields.iter().map(|field| field.with_args(&data.params, &args)).collect();
        Ok((Type::Data(data.name.clone(), args), fields))
    }

    /// Binds `pattern` to a part of `value` that has the type `ty`.
    fn pattern(&mut self, pattern: &Pattern, ty: &Type, value: Id) -> Result<(), Halt> {
        let (shape, fields, types) = match pattern {
            Pattern::Any => return Ok(()),
            Pattern::Var(var) => {
                let declared = self.ty(*var);
                return self.unify(&declared, ty, *var, |declared, ty| {
                    format!("this is declared as `{declared}`, but its value is `{ty}`")
                });
            }
            Pattern::Tuple(fields) => {
                let types: Vec<Type> = fields.iter().map(|_| self.unifier.fresh()).collect();
                (Type::Tuple(types.clone().into()), fields, types)
            }
            Pattern::Constructor(name, fields, span) => {
                let (shape, types) = self.constructor(name, fields.len(), *span)?;
                (shape, fields, types)
            }
        };
        let matched = self.unify(&shape, ty, value, |shape, ty| format!("a pattern for `{shape}` cannot match `{ty}`"));
        if let (Err(Halt::Fails(error)), Pattern::Constructor(.., span)) = (&matched, pattern) {
            return Err(Halt::Fails(
                Diagnostic::error(error.code, *span, &*error.message).label(error.span, "the value"),
            ));
        }
        matched?;
        fields.iter().zip(types).try_for_each(|(field, ty)| self.pattern(field, &ty, value))
    }

    fn node(&mut self, id: Id) -> Result<Type, Halt> {
        let graph = self.graph();
        let fail = |code: Code, message: String| Halt::Fails(Diagnostic::error(code, graph[id].span, message));
        Ok(match &graph[id].kind {
            Kind::Var { .. } => self.ty(id),
            Kind::Global(name) if let Some(ty) = self.kernels.get(name) => ty.clone().map_err(Halt::Fails)?,
            Kind::Global(name) => {
                let &def = self
                    .globals
                    .get(name)
                    .ok_or_else(|| fail(Code::UndefinedName, format!("there is no function `@{name}`")))?;
                self.types[def][self.module.defs[def].graph.root()].clone()
            }
            Kind::Constant(constant) => match &**constant {
                Constant::Known(tensor) => TensorType::of(tensor).into(),
                Constant::Opaque { ty, .. } => ty.clone().into(),
            },
            Kind::Op { op, args, attrs } => self.op(*op, args, attrs, id)?,
            Kind::Call { callee, args } => self.call(*callee, args, id)?,
            Kind::Construct { name, args } => {
                let (ty, fields) = self.constructor(name, args.len(), graph[id].span)?;
                for (field, &arg) in fields.iter().zip(args) {
                    self.expect(field, arg, id, |field, arg| {
                        format!("`{name}` takes `{field}` here, but is given `{arg}`")
                    })?;
                }
                ty
            }
            Kind::Tuple(fields) => {
                self.resolve(&Type::Tuple(fields.iter().map(|&field| self.ty(field)).collect()), id)?
            }
            Kind::Field(tuple, index) => match self.unifier.head(&self.ty(*tuple)) {
                Type::Unknown(unknown) => return Err(Halt::Waits(unknown)),
                Type::Tuple(fields) if *index < fields.len() => fields[*index].clone(),
                other => {
                    let ty = self.resolve(&other, id)?;
                    let error = Diagnostic::error(
                        Code::TypeMismatch,
                        graph[id].span,
                        format!("`{}` has no field {index}", shown(&ty)),
                    );
                    return Err(Halt::Fails(origin(error, &graph[*tuple], &ty)));
                }
            },
            Kind::OnDevice(value, _) | Kind::Copy { value, .. } | Kind::Let { body: value, .. } => self.ty(*value),
            Kind::NewRef(value) => Type::Ref(Arc::new(self.ty(*value))),
            Kind::ReadRef(cell) | Kind::WriteRef { cell, .. } => {
                let held = self.unifier.fresh();
                self.expect(&Type::Ref(Arc::new(held.clone())), *cell, id, |_, found| {
                    format!("this needs a reference, but is given `{found}`")
                })?;
                let Kind::WriteRef { value, .. } = graph[id].kind else { return Ok(held) };
                self.expect(&held, value, id, |held, found| {
                    format!("this reference holds `{held}`, but is given `{found}`")
                })?;
                Type::unit()
            }
            Kind::If { condition, then, otherwise } => {
                self.expect(&Type::scalar(DType::BOOL), *condition, id, |_, found| {
                    format!("a condition must be one `bool`, but this is `{found}`")
                })?;
                self.branches(&[*then, *otherwise], id)?
            }
            Kind::Match { clauses, .. } => {
                self.branches(&clauses.iter().map(|(_, body)| *body).collect::<Vec<_>>(), id)?
            }
            Kind::Function(function) => {
                let own = self.ty(id);
                if let Type::Function(ty) = &own {
                    self.expect(&ty.result, function.body, id, |declared, found| {
                        format!("this function must give `{declared}`, but its body gives `{found}`")
                    })?;
                }
                own
            }
        })
    }

    fn branches(&mut self, branches: &[Id], id: Id) -> Result<Type, Halt> {
        let Some((&first, rest)) = branches.split_first() else { return Ok(self.ty(id)) };
        let mut ty = self.ty(first);
        for &branch in rest {
            let agreed = self
                .expect(&ty, branch, id, |first, other| format!("one branch gives `{first}`, and another `{other}`"));
            ty = self.resolve(&ty, id)?;
            if let Err(Halt::Fails(error)) = agreed {
                return Err(Halt::Fails(origin(error, &self.graph()[first], &ty)));
            }
            ty = ty.either(&self.resolve(&self.ty(branch), id)?);
        }
        Ok(ty)
    }

    fn call(&mut self, callee: Id, args: &[Id], id: Id) -> Result<Type, Halt> {
        let graph = self.graph();
        let name = || match &graph[callee].kind {
            Kind::Global(name) => format!("`@{name}`"),
            Kind::Var { name, .. } => format!("`%{name}`"),
            _ => "this function".to_owned(),
        };
        let Ok(Type::Function(function)) = self.unifier.instantiate(&self.ty(callee)) else {
            let (params, result) = (args.iter().map(|&arg| self.ty(arg)).collect(), self.ty(id));
            let wanted = Type::Function(Arc::new(FunctionType { type_params: Vec::new(), params, result }));
            self.expect(&wanted, callee, id, |_, found| format!("`{found}` cannot be called"))?;
            return Ok(self.ty(id));
        };
        if function.params.len() != args.len() {
            let defined = match &graph[callee].kind {
                Kind::Global(name) => self.globals.get(name).map_or(Span::NONE, |&def| self.module.defs[def].span),
                Kind::Var { .. } => graph[callee].span,
                _ => Span::NONE,
            };
            let message =
                format!("{} takes {}, but is given {}", name(), count(function.params.len(), "argument"), args.len());
            return Err(Halt::Fails(
                Diagnostic::error(Code::BadArgument, graph[id].span, message).label(defined, "it is defined here"),
            ));
        }
        for (position, (param, &arg)) in function.params.iter().zip(args).enumerate() {
            self.expect(param, arg, id, |param, arg| {
                format!("{} takes `{param}` as argument {}, but is given `{arg}`", name(), position + 1)
            })?;
        }
        Ok(function.result.clone())
    }

    fn op(&mut self, op: Op, args: &[Id], attrs: &Attrs, id: Id) -> Result<Type, Halt> {
        let mut types: Vec<Type> = Vec::with_capacity(args.len());
        for (position, &arg) in args.iter().enumerate() {
            let mut ty = self.resolve(&self.ty(arg), id)?;
            if let (Type::Unknown(_), Kind::Var { .. }, Some(first)) = (&ty, &self.graph()[arg].kind, types.first())
                && let Some(Some(implied)) = op.implied_args(first, attrs).get(position)
            {
                self.unify(&ty, implied, id, |_, implied| format!("this needs `{implied}`"))?;
                ty = implied.clone();
            }
            if let Some(unknown) = ty.first_unknown() {
                return Err(Halt::Waits(unknown));
            }
            types.push(ty);
        }
        op.infer(&types, attrs)
            .map_err(|error| Halt::Fails(op_error(self.graph(), op, args, &types, error, self.graph()[id].span)))
    }
}
