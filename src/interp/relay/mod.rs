//! Evaluates graphs, and through the TIR interpreter the functions that they call.

mod kernels;
mod value;

pub use crate::runtime::value::Value;
pub use value::assemble;

use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span, Tensor, with_stack};
use crate::relay::infer::op_error;
use crate::relay::ir::*;
use crate::relay::ops::vm::VmOp;
use crate::relay::ops::{Data, Op};
use crate::relay::schedule::{Captures, Schedule, ScopeId, Step};
use crate::relay::ty::{Name, Type};
use crate::runtime::resident::Places;
use crate::runtime::value::{Closure, Record, limit_calls};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The fuel that a call takes, where a statement of TIR takes 1.
const CALL_COST: u64 = 100;

/// Calls the function `entry` of a well-formed module, and stops it when it has used up `fuel`.
pub fn run(module: &Module, entry: &str, args: Vec<Value>, fuel: u64) -> Result<Value, Diagnostic> {
    run_watched(module, entry, args, fuel, None)
}

/// Runs a TIR function on a tensor for each parameter, and gives those as they end, or nothing to have it interpreted.
pub type Shortcut<'s> = &'s dyn Fn(&crate::tir::ir::Function, &[Tensor]) -> Option<Result<Vec<Tensor>, Diagnostic>>;

/// As [`run`], and offers each call of a TIR function to `shortcut`. One that it takes uses no fuel.
pub fn run_with(
    module: &Module,
    entry: &str,
    args: Vec<Value>,
    fuel: u64,
    shortcut: Shortcut,
) -> Result<Value, Diagnostic> {
    Machine { shortcut: Some(shortcut), ..Machine::new(module, fuel, &|_| {})? }.run(entry, args)
}

/// What one call of an operator was given, and what it gave.
pub struct Computed<'c> {
    pub graph: &'c Graph,
    pub id: Id,
    pub op: Op,
    pub args: &'c [Data],
    pub result: &'c Data,
}

pub type Watcher<'w> = &'w mut dyn FnMut(&Computed);

/// As [`run`], and shows each call of an operator to `watcher`.
pub fn run_watched(
    module: &Module,
    entry: &str,
    args: Vec<Value>,
    fuel: u64,
    watcher: Option<Watcher>,
) -> Result<Value, Diagnostic> {
    let watcher = watcher.map(RefCell::new);
    let watch = |computed: &Computed| watcher.iter().for_each(|watcher| watcher.borrow_mut()(computed));
    Machine::new(module, fuel, &watch)?.run(entry, args)
}

/// How to run one definition.
struct Plan<'m> {
    graph: &'m Graph,
    schedule: Schedule,
    captures: FxHashMap<Id, Captures>,
    is_tail_call: PerNode<bool>,
    /// How many uses a node has, if all are in its own scope, so that it can be freed after the last.
    local_uses: PerNode<Option<u32>>,
    /// For a function, its position among those of the whole module.
    numbers: PerNode<usize>,
}

struct Machine<'m> {
    module: &'m Module,
    plans: Vec<Plan<'m>>,
    /// The definition and the node of each function.
    functions: Vec<Site>,
    globals: FxHashMap<&'m str, usize>,
    /// The position of each TIR function.
    kernels: FxHashMap<&'m Name, usize>,
    /// The memory of `memory.alloc_storage`.
    places: RefCell<Places>,
    depth: Cell<usize>,
    fuel: Cell<u64>,
    watch: &'m dyn Fn(&Computed),
    shortcut: Option<Shortcut<'m>>,
}

/// Why a function's body stops before it has a value.
enum Exit {
    Error(Diagnostic),
    /// The caller makes this call once the frame is gone, so that a loop of them takes no memory.
    TailCall(Box<(Value, Vec<Value>, Span)>),
}

impl From<Diagnostic> for Exit {
    fn from(error: Diagnostic) -> Exit {
        Exit::Error(error)
    }
}

impl<'m> Machine<'m> {
    /// The module must be well formed.
    fn new(module: &'m Module, fuel: u64, watch: &'m dyn Fn(&Computed)) -> Result<Self, Diagnostic> {
        let (mut plans, mut functions) = (Vec::new(), Vec::new());
        for (def, Def { graph, .. }) in module.defs.iter().enumerate() {
            let (schedule, mut local_uses, mut numbers) =
                (Schedule::of(graph)?, graph.per_node(Some(0)), graph.per_node(0));
            for (operand, scope) in graph.ids().flat_map(|id| schedule.uses(graph, id)) {
                local_uses[operand] =
                    local_uses[operand].filter(|_| scope == schedule.home[operand]).map(|uses| uses + 1);
            }
            for id in graph.ids().filter(|&id| graph[id].as_function().is_some()) {
                numbers[id] = functions.len();
                functions.push((def, id));
            }
            let (captures, is_tail_call) = (schedule.captures(graph), schedule.tail_calls(graph));
            plans.push(Plan { graph, schedule, captures, is_tail_call, local_uses, numbers });
        }
        let (globals, kernels) = (module.defs.iter().map(|def| &*def.name).zip(0..).collect(), module.tir.positions());
        let (places, depth) = Default::default();
        Ok(Machine {
            module,
            plans,
            functions,
            globals,
            kernels,
            places,
            depth,
            fuel: Cell::new(fuel),
            watch,
            shortcut: None,
        })
    }

    fn run(&self, entry: &str, args: Vec<Value>) -> Result<Value, Diagnostic> {
        self.fetch(self.call(self.global(entry, Span::NONE)?, args, Span::NONE)?, Span::NONE)
    }

    fn closure(&self, (def, id): Site, captured: Vec<Value>) -> Value {
        Value::Closure(Rc::new(Closure { function: self.plans[def].numbers[id], captured }))
    }

    fn operator(&self, graph: &Graph, id: Id, values: Vec<Value>) -> Result<Value, Diagnostic> {
        let Node { kind: Kind::Op { op, args, attrs }, ty, span } = &graph[id] else {
            return Err(ill_typed(graph[id].span));
        };
        if op.vm_op().is_some() {
            return self.vm_operator(graph, id, &values);
        }
        let data = |value: Value| self.fetch(value, *span)?.to_data().ok_or_else(|| ill_typed(*span));
        let data: Vec<Data> = values.into_iter().map(data).collect::<Result<_, _>>()?;
        let refused = |error| op_error(graph, *op, args, &data.iter().map(Data::ty).collect::<Vec<_>>(), error, *span);
        let result = op.eval(&data, attrs).map_err(refused)?.typed_as(ty);
        (self.watch)(&Computed { graph, id, op: *op, args: &data, result: &result });
        Ok(result.into())
    }

    fn global(&self, name: &str, span: Span) -> Result<Value, Diagnostic> {
        let &def = self
            .globals
            .get(name)
            .ok_or_else(|| Diagnostic::error(Code::UndefinedName, span, format!("there is no function `@{name}`")))?;
        Ok(self.closure((def, self.plans[def].graph.root()), Vec::new()))
    }

    fn call(&self, callee: Value, args: Vec<Value>, span: Span) -> Result<Value, Diagnostic> {
        let (mut next, mut tail_calls, depth) = ((callee, args, span), 0, self.depth.get());
        self.depth.set(depth + 1);
        let result = loop {
            match limit_calls(depth, tail_calls, next.2).map_err(Exit::Error).and_then(|()| self.enter(next)) {
                Ok(value) => break Ok(value),
                Err(Exit::Error(error)) => break Err(error),
                Err(Exit::TailCall(call)) => (next, tail_calls) = (*call, tail_calls + 1),
            }
        };
        self.depth.set(depth);
        result
    }

    fn enter(&self, (callee, args, span): (Value, Vec<Value>, Span)) -> Result<Value, Exit> {
        let Value::Closure(closure) = &callee else { return Err(ill_typed(span).into()) };
        let (def, id) = self.functions[closure.function];
        let plan = &self.plans[def];
        let function = plan.graph[id].as_function().ok_or_else(|| ill_typed(span))?;
        let too_long = "the program is still running after all the calls that it is allowed";
        let left = self.fuel.get().checked_sub(CALL_COST);
        self.fuel.set(left.ok_or_else(|| Diagnostic::error(Code::LimitExceeded, span, too_long))?);
        let mut frame = Frame { machine: self, plan, def, values: FxHashMap::default() };
        if let Some(Captures { values, own_name }) = plan.captures.get(&id) {
            let captured = values.iter().zip(&closure.captured).chain(own_name.iter().zip([&callee]));
            captured.for_each(|(&id, value)| frame.set(id, value.clone()));
        }
        for (&param, arg) in function.params.iter().zip(args) {
            check_shape(&arg, &plan.graph[param].ty, span.or(plan.graph[param].span))?;
            frame.set(param, arg);
        }
        frame.scope(plan.schedule.inner(id, 0), function.body)
    }
}

fn ill_typed(span: Span) -> Diagnostic {
    Diagnostic::error(Code::TypeMismatch, span, "this was given a value of the wrong kind")
}

fn check_shape(value: &Value, ty: &Type, span: Span) -> Result<(), Diagnostic> {
    let Type::Tensor(declared) = ty else { return Ok(()) };
    value.check_shape(declared.shape.iter().map(|dim| dim.known().map(|size| size as usize)), declared, span)
}

/// One call of a function.
struct Frame<'f> {
    machine: &'f Machine<'f>,
    plan: &'f Plan<'f>,
    def: usize,
    /// Each with how many more uses it has, if that is known.
    values: FxHashMap<Id, (Value, Option<u32>)>,
}

impl Frame<'_> {
    fn set(&mut self, id: Id, value: Value) {
        if self.plan.local_uses[id] != Some(0) {
            self.values.insert(id, (value, self.plan.local_uses[id]));
        }
    }

    fn get(&mut self, id: Id) -> Result<Value, Diagnostic> {
        let value = match self.values.get_mut(&id) {
            Some((_, Some(1))) => self.values.remove(&id).map(|(value, _)| value),
            Some((value, uses)) => {
                *uses = uses.map(|uses| uses - 1);
                Some(value.clone())
            }
            None => None,
        };
        value.ok_or_else(|| {
            Diagnostic::error(Code::UndefinedName, self.plan.graph[id].span, "this is used where it has no value")
        })
    }

    fn all(&mut self, ids: &[Id]) -> Result<Vec<Value>, Diagnostic> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    fn scope(&mut self, scope: ScopeId, result: Id) -> Result<Value, Exit> {
        let graph = self.plan.graph;
        for &step in &self.plan.schedule[scope].steps {
            match step {
                Step::Compute(id) => {
                    let value = with_stack(|| self.compute(id))?;
                    self.set(id, value);
                }
                Step::Bind { var, value: id } => {
                    let value = self.get(id)?;
                    check_shape(&value, &graph[var].ty, graph[var].span)?;
                    self.set(var, value);
                }
            }
        }
        Ok(self.get(result)?)
    }

    fn compute(&mut self, id: Id) -> Result<Value, Exit> {
        let Plan { graph, schedule, captures, is_tail_call, .. } = self.plan;
        let (machine, span) = (self.machine, graph[id].span);
        Ok(match &graph[id].kind {
            Kind::Var { .. } => self.get(id)?,
            // A TIR function is no value: the operator that calls it looks at its name.
            Kind::Global(name) if !machine.globals.contains_key(&**name) => Value::tuple(Vec::new()),
            Kind::Global(name) => machine.global(name, span)?,
            Kind::Constant(_) => {
                Value::Tensor(graph[id].as_tensor().ok_or_else(|| missing_values(span, "run the program"))?.clone())
            }
            Kind::Op { op, args, .. } => {
                let values = self.all(args)?;
                if op.vm_op() == Some(VmOp::Kill) && matches!(graph[args[0]].kind, Kind::Var { .. }) {
                    self.values.remove(&args[0]);
                }
                machine.operator(graph, id, values)?
            }
            Kind::Call { callee, args } if is_tail_call[id] => {
                return Err(Exit::TailCall(Box::new((self.get(*callee)?, self.all(args)?, span))));
            }
            Kind::Call { callee, args } => machine.call(self.get(*callee)?, self.all(args)?, span)?,
            Kind::Construct { name, args } => {
                Value::Record(Rc::new(Record { constructor: Some(name.clone()), fields: self.all(args)? }))
            }
            Kind::Tuple(fields) => Value::tuple(self.all(fields)?),
            Kind::OnDevice(value, _) | Kind::Copy { value, .. } => self.get(*value)?,
            Kind::NewRef(value) => Value::Ref(Rc::new(RefCell::new(self.get(*value)?))),
            Kind::Field(operand, _) | Kind::ReadRef(operand) | Kind::WriteRef { cell: operand, .. } => {
                match (&graph[id].kind, self.get(*operand)?) {
                    (Kind::Field(_, index), Value::Record(tuple)) => tuple.fields[*index].clone(),
                    (Kind::ReadRef(_), Value::Ref(cell)) => cell.borrow().clone(),
                    (Kind::WriteRef { value, .. }, Value::Ref(cell)) => {
                        cell.replace(self.get(*value)?);
                        Value::tuple(Vec::new())
                    }
                    _ => return Err(ill_typed(span).into()),
                }
            }
            Kind::If { condition, then, otherwise } => match machine.tensor(&self.get(*condition)?, span)?.get(0) {
                Scalar::Int(0) => self.scope(schedule.inner(id, 1), *otherwise)?,
                _ => self.scope(schedule.inner(id, 0), *then)?,
            },
            Kind::Let { body, .. } => self.scope(schedule.inner(id, 0), *body)?,
            Kind::Function(_) => {
                let used = captures.get(&id).map_or(&[][..], |captures| &captures.values);
                machine.closure((self.def, id), self.all(used)?)
            }
            Kind::Match { value, clauses, .. } => {
                let value = self.get(*value)?;
                let chosen = clauses.iter().position(|(pattern, _)| self.matches(pattern, &value));
                let chosen = chosen.ok_or_else(|| value.no_match(span))?;
                self.scope(schedule.inner(id, chosen), clauses[chosen].1)?
            }
        })
    }

    /// Whether `pattern` matches. It binds its variables as it goes.
    fn matches(&mut self, pattern: &Pattern, value: &Value) -> bool {
        match (pattern, value) {
            (Pattern::Var(var), _) => self.set(*var, value.clone()),
            (Pattern::Constructor(name, ..), Value::Record(record)) if record.constructor.as_ref() != Some(name) => {
                return false;
            }
            (Pattern::Tuple(fields) | Pattern::Constructor(_, fields, _), Value::Record(record)) => {
                return fields.iter().zip(&record.fields).all(|(field, value)| self.matches(field, value));
            }
            _ => {}
        }
        true
    }
}
