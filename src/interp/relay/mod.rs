//! Evaluates Relay. Unless it is given [`Devices`], every value is in the host's memory.

mod value;

pub use value::{Value, assemble};

use crate::base::scalar::Scalar;
use crate::base::{Code, Diagnostic, Span, Tensor, with_stack};
use crate::relay::infer::op_error;
use crate::relay::ir::*;
use crate::relay::ops::Data;
use crate::relay::schedule::{Schedule, ScopeId, Step};
use crate::relay::ty::Type;
use crate::runtime::pool::Resident;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use value::{Closure, Record};

/// The deepest that calls may nest.
pub const MAX_CALL_DEPTH: usize = 100_000;

/// The position of a definition in its module, and one of its nodes.
pub type Site = (usize, Id);

/// What computes operators in place of their evaluators, and keeps tensors out of the host's memory.
pub trait Devices {
    /// The result of the call at `site` to an operator or a primitive function, unless that is to be interpreted.
    fn call(&self, site: Site, callee: Site, args: &[Value]) -> Result<Option<Value>, Diagnostic>;

    /// The result of the `device_copy` at `site`.
    fn copy(&self, site: Site, value: &Value) -> Result<Value, Diagnostic>;

    fn fetch(&self, site: Site, resident: &Resident) -> Result<Tensor, Diagnostic>;
}

/// Calls the function `entry` of a well-formed module. It may make `fuel` calls.
pub fn run(module: &Module, entry: &str, args: Vec<Value>, fuel: u64) -> Result<Value, Diagnostic> {
    let machine = Machine::new(module, None, fuel)?;
    machine.call(&machine.global(entry, Span::NONE)?, args, Span::NONE)
}

/// How to run one definition.
struct Plan<'m> {
    graph: &'m Graph,
    schedule: Schedule,
    /// What each function uses from around it.
    captures: FxHashMap<Id, Vec<Id>>,
    /// How many uses a node has, if all are in its own scope, so that it can be freed after the last.
    local_uses: PerNode<Option<u32>>,
}

impl<'m> Plan<'m> {
    fn of(graph: &'m Graph) -> Result<Self, Diagnostic> {
        let schedule = Schedule::of(graph)?;
        let (mut captured, mut local_uses) = (FxHashSet::default(), graph.per_node(Some(0)));
        let mut captures: FxHashMap<Id, Vec<Id>> = FxHashMap::default();
        for (operand, scope) in graph.ids().flat_map(|id| schedule.uses(graph, id)) {
            let home = schedule.home[operand];
            local_uses[operand] = local_uses[operand].filter(|_| scope == home).map(|uses| uses + 1);
            let mut function = schedule[scope].function;
            while let Some(inner) =
                function.filter(|&inner| Some(inner) != schedule[home].function && captured.insert((inner, operand)))
            {
                captures.entry(inner).or_default().push(operand);
                function = schedule[schedule.home[inner]].function;
            }
        }
        Ok(Plan { graph, schedule, captures, local_uses })
    }
}

pub struct Machine<'m> {
    devices: Option<&'m dyn Devices>,
    plans: Vec<Plan<'m>>,
    globals: FxHashMap<&'m str, usize>,
    depth: Cell<usize>,
    fuel: Cell<u64>,
}

impl<'m> Machine<'m> {
    /// The module must be well formed. The machine may make `fuel` calls.
    pub fn new(module: &'m Module, devices: Option<&'m dyn Devices>, fuel: u64) -> Result<Self, Diagnostic> {
        let plans = module.defs.iter().map(|def| Plan::of(&def.graph)).collect::<Result<_, _>>()?;
        let globals = module.defs.iter().map(|def| &*def.name).zip(0..).collect();
        Ok(Machine { devices, plans, globals, depth: Cell::new(0), fuel: Cell::new(fuel) })
    }

    /// Calls an operator, or a function that uses nothing from around it.
    pub fn apply(&self, (def, id): Site, args: Vec<Value>) -> Result<Value, Diagnostic> {
        if let Kind::Op { .. } = self.plans[def].graph[id].kind {
            return self.operator((def, id), &args);
        }
        let closure = Closure { def, function: id, captured: Vec::new(), own_name: Cell::new(None) };
        self.call(&Value::Closure(Rc::new(closure)), args, Span::NONE)
    }

    fn operator(&self, site: Site, values: &[Value]) -> Result<Value, Diagnostic> {
        let (graph, node) = (self.plans[site.0].graph, &self.plans[site.0].graph[site.1]);
        let Kind::Op { op, args, attrs } = &node.kind else { return Err(ill_typed(node.span)) };
        if let Some(result) = self.devices.map(|devices| devices.call(site, site, values)).transpose()?.flatten() {
            return Ok(result);
        }
        let data: Vec<Data> =
            values.iter().map(Value::to_data).collect::<Option<_>>().ok_or_else(|| ill_typed(node.span))?;
        let refused =
            |error| op_error(graph, *op, args, &data.iter().map(Data::ty).collect::<Vec<_>>(), error, node.span);
        Ok(op.eval(&data, attrs).map_err(refused)?.typed_as(&node.ty).into())
    }

    /// The call at `site`, which a device makes if it is to a primitive function.
    fn call_at(&self, site: Site, callee: &Value, args: Vec<Value>) -> Result<Value, Diagnostic> {
        if let (Some(devices), Value::Closure(closure)) = (self.devices, callee)
            && self.plans[closure.def].graph[closure.function].as_function().is_some_and(Function::is_primitive)
            && let Some(result) = devices.call(site, (closure.def, closure.function), &args)?
        {
            return Ok(result);
        }
        self.call(callee, args, self.plans[site.0].graph[site.1].span)
    }

    fn global(&self, name: &str, span: Span) -> Result<Value, Diagnostic> {
        let &def = self
            .globals
            .get(name)
            .ok_or_else(|| Diagnostic::error(Code::UndefinedName, span, format!("there is no function `@{name}`")))?;
        Ok(Value::Closure(Rc::new(Closure {
            def,
            function: self.plans[def].graph.root(),
            captured: Vec::new(),
            own_name: Cell::new(None),
        })))
    }

    fn call(&self, callee: &Value, args: Vec<Value>, span: Span) -> Result<Value, Diagnostic> {
        let Value::Closure(closure) = callee else { return Err(ill_typed(span)) };
        let plan = &self.plans[closure.def];
        let function = plan.graph[closure.function].as_function().ok_or_else(|| ill_typed(span))?;
        if self.depth.get() >= MAX_CALL_DEPTH {
            let error = Diagnostic::error(
                Code::LimitExceeded,
                span,
                format!("calls are nested more than {MAX_CALL_DEPTH} deep here"),
            );
            return Err(error.help("does this recursion ever end?"));
        }
        let too_long = || {
            Diagnostic::error(
                Code::LimitExceeded,
                span,
                "the program is still running after all the calls that it is allowed",
            )
        };
        self.fuel.set(self.fuel.get().checked_sub(1).ok_or_else(too_long)?);
        let mut frame = Frame { machine: self, plan, def: closure.def, values: FxHashMap::default() };
        let own = closure.own_name.get().map(|var| (var, callee.clone()));
        closure.captured.iter().cloned().chain(own).for_each(|(id, value)| frame.set(id, value));
        for (&param, arg) in function.params.iter().zip(args) {
            check_shape(&arg, &plan.graph[param].ty, span.or(plan.graph[param].span))?;
            frame.set(param, arg);
        }
        self.depth.set(self.depth.get() + 1);
        let result = frame.scope(plan.schedule.inner(closure.function, 0), function.body);
        self.depth.set(self.depth.get() - 1);
        result
    }
}

fn ill_typed(span: Span) -> Diagnostic {
    Diagnostic::error(Code::TypeMismatch, span, "this was given a value of the wrong kind")
}

/// A size that was `?` may turn out not to be the one that is declared.
fn check_shape(value: &Value, ty: &Type, span: Span) -> Result<(), Diagnostic> {
    let (shape, declared) = match (value, ty) {
        (Value::Tensor(tensor), Type::Tensor(declared)) => (tensor.shape(), declared),
        (Value::Resident(resident), Type::Tensor(declared)) => (&resident.shape[..], declared),
        _ => return Ok(()),
    };
    if declared.shape.iter().zip(shape).all(|(dim, &size)| dim.known().is_none_or(|known| known == size as i64)) {
        return Ok(());
    }
    let given = value.ty().unwrap_or_else(Type::unit);
    Err(Diagnostic::error(Code::TypeMismatch, span, format!("this needs `{declared}`, but was given `{given}`")))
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
            Diagnostic::error(Code::UndefinedName, self.plan.graph[id].span, "this is used before it has a value")
        })
    }

    fn all(&mut self, ids: &[Id]) -> Result<Vec<Value>, Diagnostic> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    fn scope(&mut self, scope: ScopeId, result: Id) -> Result<Value, Diagnostic> {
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
                    if let Value::Closure(closure) = &value
                        && var < id
                    {
                        closure.own_name.set(Some(var));
                    }
                    self.set(var, value);
                }
            }
        }
        self.get(result)
    }

    fn compute(&mut self, id: Id) -> Result<Value, Diagnostic> {
        let Plan { graph, schedule, captures, .. } = self.plan;
        let (site, span, devices) = ((self.def, id), graph[id].span, self.machine.devices);
        Ok(match &graph[id].kind {
            Kind::Var { .. } => self.get(id)?,
            Kind::Global(name) => self.machine.global(name, span)?,
            Kind::Constant(_) => {
                Value::Tensor(graph[id].as_tensor().ok_or_else(|| missing_values(span, "run the program"))?.clone())
            }
            Kind::Op { args, .. } => self.machine.operator(site, &self.all(args)?)?,
            Kind::Call { callee, args } => self.machine.call_at(site, &self.get(*callee)?, self.all(args)?)?,
            Kind::Construct { name, args } => {
                Value::Record(Rc::new(Record { constructor: Some(name.clone()), fields: self.all(args)? }))
            }
            Kind::Tuple(fields) => Value::tuple(self.all(fields)?),
            Kind::OnDevice(value, _) => self.get(*value)?,
            Kind::Copy { value, .. } => match (self.get(*value)?, devices) {
                (value, Some(devices)) => devices.copy(site, &value)?,
                (value, None) => value,
            },
            Kind::NewRef(value) => Value::Ref(Rc::new(RefCell::new(self.get(*value)?))),
            Kind::Field(operand, _)
            | Kind::ReadRef(operand)
            | Kind::WriteRef { cell: operand, .. }
            | Kind::If { condition: operand, .. } => match (&graph[id].kind, self.get(*operand)?) {
                (Kind::Field(_, index), Value::Record(tuple)) => tuple.fields[*index].clone(),
                (Kind::ReadRef(_), Value::Ref(cell)) => cell.borrow().clone(),
                (Kind::WriteRef { value, .. }, Value::Ref(cell)) => {
                    cell.replace(self.get(*value)?);
                    Value::tuple(Vec::new())
                }
                (Kind::If { then, otherwise, .. }, test) => {
                    let test = match (test, devices) {
                        (Value::Tensor(test), _) => test,
                        (Value::Resident(test), Some(devices)) => devices.fetch(site, &test)?,
                        _ => return Err(ill_typed(span)),
                    };
                    match test.get(0) {
                        Scalar::Int(0) => self.scope(schedule.inner(id, 1), *otherwise)?,
                        _ => self.scope(schedule.inner(id, 0), *then)?,
                    }
                }
                _ => return Err(ill_typed(span)),
            },
            Kind::Let { body, .. } => self.scope(schedule.inner(id, 0), *body)?,
            Kind::Function(_) => {
                let used = captures.get(&id).map_or(&[][..], Vec::as_slice);
                let captured = used.iter().filter_map(|id| Some((*id, self.values.get(id)?.0.clone()))).collect();
                Value::Closure(Rc::new(Closure { def: self.def, function: id, captured, own_name: Cell::new(None) }))
            }
            Kind::Match { value, clauses, .. } => {
                let value = self.get(*value)?;
                let Some(chosen) = clauses.iter().position(|(pattern, _)| self.matches(pattern, &value)) else {
                    let name = if let Value::Record(record) = &value { record.constructor.as_deref() } else { None };
                    let what = name.map_or("its value".to_owned(), |name| format!("this `{name}`"));
                    return Err(Diagnostic::error(Code::NoMatch, span, format!("no clause matches {what}")));
                };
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
