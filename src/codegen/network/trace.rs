//! Follows a lowered graph without running its kernels, and notes the steps that a run would take.
//!
//! Tuples and functions exist only here: a call is followed into its function, so the steps see nothing but tensors.

use super::record::{Held, Record, bytes_of};
use super::{Address, Network, Result, Step, obstacle};
use crate::base::scalar::Scalar;
use crate::base::{DType, Span, Tensor, with_stack};
use crate::codegen::symbols::Symbols;
use crate::relay::ir::{Graph, Id, Kind, Module, Site, missing_values};
use crate::relay::kernels;
use crate::relay::ops::recipe::tensor_types;
use crate::relay::ops::vm::VmOp;
use crate::relay::schedule::{self, Schedule};
use crate::relay::ty::{Name, TensorType, Type};
use crate::runtime::resident;
use crate::tir::analysis::signature::{is_packed, passed_values, signature};
use crate::tir::ir::{self as tir, BufferData, Expr, Param, Var};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Each call is followed anew, so functions that each call the next twice would otherwise take exponential time.
const MAX_WORK: usize = 200_000;
/// Machine code reaches its constants with a signed offset of 32 bits, and needs some of that room for itself.
const MAX_CONSTANT_BYTES: usize = (2 << 30) - (128 << 20);

#[derive(Clone)]
enum Value {
    Tensor(Held),
    Tuple(Rc<[Value]>),
    /// With the frame that it was made in. A global function has none.
    Function(Site, Option<usize>),
    Storage {
        slot: usize,
    },
}

/// The values of one call.
struct Frame {
    def: usize,
    values: FxHashMap<Id, Value>,
    /// The frame of the function that this one is written in.
    outer: Option<usize>,
}

struct Tracer<'m> {
    module: &'m Module,
    functions: &'m tir::Module,
    globals: FxHashMap<&'m Name, usize>,
    kernels: FxHashMap<&'m Name, usize>,
    schedules: FxHashMap<usize, Rc<Schedule>>,
    frames: Vec<Frame>,
    /// The functions whose calls are under way.
    active: FxHashSet<Site>,
    work: usize,
    record: Record,
}

/// The steps of the function `entry`, which has been through LowerTE. `functions` are the kernels that it may call.
///
/// The error names what keeps it from being such a list.
pub fn trace(module: &Module, entry: &str, functions: &tir::Module) -> Result<Network> {
    let def = module.defs.iter().position(|def| *def.name == *entry);
    let def = def.ok_or_else(|| obstacle("a pass has removed it", Span::NONE))?;
    let (own, graph, span) = (&module.defs[def], &module.defs[def].graph, module.defs[def].span);
    let (globals, kernels) = (module.defs.iter().map(|def| &def.name).zip(0..).collect(), functions.positions());
    let (schedules, frames, active, work, record) = Default::default();
    let mut tracer = Tracer { module, functions, globals, kernels, schedules, frames, active, work, record };
    let (mut params, mut args) = (Vec::new(), Vec::new());
    for node in own.params().iter().map(|&param| &graph[param]) {
        let (mut tensors, first) = (Vec::new(), params.len());
        args.push(tracer.argument(&node.ty, first, &mut tensors, node.span)?);
        params.extend(parameters(node.name(), &tensors, node.span));
    }
    let (inputs, mut results) = (params.len(), Vec::new());
    let result = tracer.call((def, graph.root()), None, args, span)?;
    tracer.flatten(&result, &mut results, span)?;
    params.extend(parameters("result", &results, span));
    let (homes, workspace) = tracer.record.settle(&results, inputs);
    if tracer.record.constants.keys().map(|(_, bytes)| bytes).sum::<usize>() > MAX_CONSTANT_BYTES {
        return Err(obstacle("its constants are too large for a library", span));
    }
    // The kernels choose first, so that they have the names that they would have alone.
    let mut symbols = Symbols::default();
    functions.functions.iter().for_each(|function| _ = symbols.of_function(function));
    let (name, (attrs, body)) = (own.name.clone(), Default::default());
    Ok(Network {
        symbol: symbols.exported(&format!("{name}_run")),
        signature: tir::Function { name, params, returns: None, attrs, body, without_s_tir: false, span },
        inputs,
        constants: tracer.record.constants.into_values().collect(),
        homes,
        workspace,
        steps: tracer.record.steps,
    })
}

/// A buffer for each tensor of the value `name`. They are numbered if there are several.
fn parameters(name: &str, tensors: &[Held], span: Span) -> Vec<Param> {
    let param = |(number, Held { ty, .. }): (usize, &Held)| {
        let name: Name = if tensors.len() == 1 { name.into() } else { format!("{name}_{number}").into() };
        let shape = ty.sizes().into_iter().flatten().map(|size| Expr::int(size as i128, DType::INT64)).collect();
        let [var, data] = [tir::Type::Prim(DType::HANDLE), tir::Type::pointer(ty.dtype, "")]
            .map(|ty| Var::new(name.clone(), ty, span));
        Param { var, buffer: Some(BufferData::new(name, data, ty.dtype, shape, span).into()) }
    };
    tensors.iter().enumerate().map(param).collect()
}

fn tensor_type(ty: &Type, span: Span) -> Result<&TensorType> {
    ty.as_tensor().ok_or_else(|| obstacle(format!("this has a `{ty}`, which is not a tensor"), span))
}

/// Fails if a tensor that went through an open type turns out not to fit.
fn fit(held: &Held, declared: &Type, span: Span) -> Result<()> {
    match declared.as_tensor().filter(|declared| !declared.may_equal(&held.ty)) {
        Some(declared) => Err(obstacle(format!("this needs a `{declared}`, and is given a `{}`", held.ty), span)),
        None => Ok(()),
    }
}

impl<'m> Tracer<'m> {
    fn spend(&mut self, span: Span) -> Result<()> {
        self.work += 1;
        match self.work > MAX_WORK {
            true => Err(obstacle(format!("it has more than {MAX_WORK} values once its calls are inlined"), span)),
            false => Ok(()),
        }
    }

    fn graph(&self, frame: usize) -> &'m Graph {
        &self.module.defs[self.frames[frame].def].graph
    }

    /// A parameter's value, whose tensors are the arguments from `first` on.
    fn argument(&mut self, ty: &Type, first: usize, tensors: &mut Vec<Held>, span: Span) -> Result<Value> {
        self.spend(span)?;
        if let Type::Tuple(fields) = ty {
            let fields = fields.iter().map(|field| with_stack(|| self.argument(field, first, tensors, span)));
            return fields.collect::<Result<_>>().map(Value::Tuple);
        }
        let (ty, address) = (tensor_type(ty, span)?, Address::Argument(first + tensors.len()));
        Ok(Value::Tensor(tensors.push_mut(Held { ty: ty.clone(), bytes: bytes_of(ty, span)?, address }).clone()))
    }

    fn flatten(&mut self, value: &Value, tensors: &mut Vec<Held>, span: Span) -> Result<()> {
        self.spend(span)?;
        match value {
            Value::Tensor(held) => tensors.push(held.clone()),
            Value::Tuple(fields) => {
                fields.iter().try_for_each(|field| with_stack(|| self.flatten(field, tensors, span)))?
            }
            _ => return Err(obstacle("this gives something other than tensors", span)),
        }
        Ok(())
    }

    fn value(&mut self, frame: usize, id: Id) -> Result<Value> {
        let graph = self.graph(frame);
        let id = graph.unplaced(id);
        let mut frames = std::iter::successors(Some(frame), |&frame| self.frames[frame].outer);
        if let Some(value) = frames.find_map(|frame| self.frames[frame].values.get(&id)) {
            return Ok(value.clone());
        }
        match &graph[id].kind {
            Kind::Global(name) if let Some(&def) = self.globals.get(name) => {
                Ok(Value::Function((def, self.module.defs[def].graph.root()), None))
            }
            _ if let Some(tensor) = graph[id].as_tensor() => Ok(Value::Tensor(self.record.constant(tensor))),
            Kind::Constant(_) => Err(missing_values(graph[id].span, "put it in the library")),
            _ => Err(obstacle("this has no value that a library can hold", graph[id].span)),
        }
    }

    fn values(&mut self, frame: usize, ids: &[Id]) -> Result<Vec<Value>> {
        ids.iter().map(|&id| self.value(frame, id)).collect()
    }

    fn tensors(&mut self, frame: usize, id: Id) -> Result<Vec<Held>> {
        let (value, mut tensors) = (self.value(frame, id)?, Vec::new());
        self.flatten(&value, &mut tensors, self.graph(frame)[id].span).map(|()| tensors)
    }

    fn tensor(&mut self, frame: usize, id: Id) -> Result<Held> {
        match self.value(frame, id)? {
            Value::Tensor(held) => Ok(held),
            _ => Err(obstacle("this is not a tensor", self.graph(frame)[id].span)),
        }
    }

    fn sizes(&mut self, frame: usize, id: Id) -> Result<Vec<usize>> {
        let held = self.tensor(frame, id)?;
        let tensor = self.record.known(&held).filter(|tensor| tensor.dtype() == held.ty.dtype);
        let sizes = tensor.and_then(|tensor| resident::sizes(tensor).ok());
        sizes.ok_or_else(|| obstacle("this size is known only when it runs", self.graph(frame)[id].span))
    }

    fn size(&mut self, frame: usize, id: Id) -> Result<usize> {
        let size = resident::only(&self.sizes(frame, id)?).ok().filter(|&size| size <= Tensor::MAX_BYTES);
        size.ok_or_else(|| obstacle("this is not a size of at most 1 GiB", self.graph(frame)[id].span))
    }

    fn bind(&mut self, frame: usize, var: Id, value: Value) -> Result<()> {
        let node = &self.graph(frame)[var];
        if let Value::Tensor(held) = &value {
            fit(held, &node.ty, node.span)?;
        }
        self.frames[frame].values.insert(var, value);
        Ok(())
    }

    fn call(&mut self, (def, id): Site, outer: Option<usize>, args: Vec<Value>, span: Span) -> Result<Value> {
        let graph = &self.module.defs[def].graph;
        let function = graph[id].as_function().ok_or_else(|| obstacle("this is not a function", span))?;
        if !self.active.insert((def, id)) {
            return Err(obstacle("this call is recursive", span));
        }
        if !self.schedules.contains_key(&def) {
            self.schedules.extend([(def, Rc::new(Schedule::of(graph)?))]);
        }
        let frame = self.frames.len();
        self.frames.push(Frame { def, values: FxHashMap::default(), outer });
        function.params.iter().zip(args).try_for_each(|(&param, arg)| self.bind(frame, param, arg))?;
        let result = self.inner(frame, id, 0, function.body);
        self.active.remove(&(def, id));
        result
    }

    /// Follows the scope that the node `id` opens for `body`.
    fn inner(&mut self, frame: usize, id: Id, number: usize, body: Id) -> Result<Value> {
        let (graph, schedule) = (self.graph(frame), self.schedules[&self.frames[frame].def].clone());
        for &step in &schedule[schedule.inner(id, number)].steps {
            let (id, value) = match step {
                schedule::Step::Compute(id) if graph[id].kind.is_atom() || graph[id].is_annotation() => continue,
                schedule::Step::Compute(id) => (id, with_stack(|| self.compute(frame, id))?),
                schedule::Step::Bind { var, value } => (var, self.value(frame, value)?),
            };
            self.spend(graph[id].span)?;
            self.bind(frame, id, value)?;
        }
        self.value(frame, body)
    }

    fn compute(&mut self, frame: usize, id: Id) -> Result<Value> {
        let node = &self.graph(frame)[id];
        let span = node.span;
        match &node.kind {
            Kind::Op { .. } if let Some((member, args, _)) = node.as_vm_call() => self.vm_call(frame, id, member, args),
            Kind::Op { op, args, .. } if op.is_for_vm() => {
                let sizes = self.tensor(frame, args[0])?.ty.sizes().unwrap_or_default();
                let (dtype, scalar) = (tensor_type(&node.ty, span)?.dtype, |&size: &usize| Scalar::Int(size as i128));
                let shape = Tensor::from_scalars(dtype, vec![sizes.len()], sizes.iter().map(scalar));
                Ok(Value::Tensor(self.record.constant(&shape.map_err(|why| obstacle(why, span))?)))
            }
            Kind::Call { callee, args } if let Value::Function(site, outer) = self.value(frame, *callee)? => {
                let args = self.values(frame, args)?;
                self.call(site, outer, args, span)
            }
            Kind::Tuple(fields) => Ok(Value::Tuple(self.values(frame, fields)?.into())),
            Kind::Field(tuple, index)
                if let Value::Tuple(fields) = self.value(frame, *tuple)?
                    && let Some(field) = fields.get(*index) =>
            {
                Ok(field.clone())
            }
            // A kernel that is not on a CPU is refused, so there is only one memory.
            Kind::Copy { value, .. } => self.value(frame, *value),
            Kind::Function(_) => Ok(Value::Function((self.frames[frame].def, id), Some(frame))),
            Kind::Let { body, .. } => self.inner(frame, id, 0, *body),
            Kind::If { condition, then, otherwise } => self.branch(frame, id, *condition, [*then, *otherwise]),
            Kind::NewRef(_) | Kind::ReadRef(_) | Kind::WriteRef { .. } => Err(obstacle("this uses a reference", span)),
            Kind::Construct { .. } => Err(obstacle("this uses a data type", span)),
            Kind::Match { .. } => Err(obstacle("this is a `match`", span)),
            _ => Err(obstacle("this has not been lowered to a kernel", span)),
        }
    }

    /// Each side copies its value to the same memory.
    fn branch(&mut self, frame: usize, id: Id, condition: Id, sides: [Id; 2]) -> Result<Value> {
        let (condition, span) = (self.tensor(frame, condition)?, self.graph(frame)[id].span);
        if let Some(holds) = self.record.known(&condition).map(|tensor| tensor.bytes() != [0]) {
            return self.inner(frame, id, usize::from(!holds), sides[usize::from(!holds)]);
        }
        let condition = self.record.used(&condition);
        self.record.steps.push(Step::If { condition });
        let then = self.inner(frame, id, 0, sides[0])?;
        let joined = self.allocate_like(&then, span)?;
        self.join(&joined, &then, span)?;
        self.record.steps.push(Step::Else);
        let otherwise = self.inner(frame, id, 1, sides[1])?;
        self.join(&joined, &otherwise, span)?;
        self.record.steps.push(Step::EndIf);
        Ok(joined)
    }

    fn allocate_like(&mut self, value: &Value, span: Span) -> Result<Value> {
        self.spend(span)?;
        match value {
            Value::Tensor(held) => self.record.allocate(&held.ty, span).map(Value::Tensor),
            Value::Tuple(fields) => {
                let fields = fields.iter().map(|field| with_stack(|| self.allocate_like(field, span)));
                fields.collect::<Result<_>>().map(Value::Tuple)
            }
            _ => Err(obstacle("this branch chooses something other than tensors", span)),
        }
    }

    fn join(&mut self, joined: &Value, side: &Value, span: Span) -> Result<()> {
        let (mut targets, mut sources) = (Vec::new(), Vec::new());
        self.flatten(joined, &mut targets, span)?;
        self.flatten(side, &mut sources, span)?;
        for (to, from) in targets.iter().zip(&sources) {
            if to.ty != from.ty {
                return Err(obstacle(format!("this branch gives a `{}` or a `{}`", to.ty, from.ty), span));
            }
            self.record.stand_in(to, from);
        }
        Ok(())
    }

    fn vm_call(&mut self, frame: usize, id: Id, member: VmOp, args: &[Id]) -> Result<Value> {
        let node = &self.graph(frame)[id];
        let (span, unit) = (node.span, Value::Tuple(Rc::new([])));
        match (member, args) {
            (VmOp::CallLowered, &[callee, inputs]) => {
                let types = tensor_types(&node.ty);
                let outputs = types.map(|ty| self.record.allocate(ty, span)).collect::<Result<Vec<_>>>()?;
                self.invoke(frame, callee, inputs, &outputs, span)?;
                let outputs: Rc<[Value]> = outputs.into_iter().map(Value::Tensor).collect();
                Ok(if node.ty.as_tensor().is_some() { outputs[0].clone() } else { Value::Tuple(outputs) })
            }
            (VmOp::Invoke, &[callee, inputs, outputs]) => {
                let outputs = self.tensors(frame, outputs)?;
                self.invoke(frame, callee, inputs, &outputs, span).map(|()| unit)
            }
            (VmOp::Check, &[value, failed]) if let Some(fault) = kernels::failed_check(node) => {
                let failed = self.tensor(frame, failed)?;
                let step = Step::FailIf { condition: self.record.used(&failed), fault: Box::new(fault) };
                self.record.steps.push(step);
                self.value(frame, value)
            }
            (VmOp::AllocStorage, &[size, ..]) => {
                let size = self.size(frame, size)?;
                Ok(Value::Storage { slot: self.record.slot(size) })
            }
            (VmOp::AllocTensor, &[storage, offset, shape])
                if let Value::Storage { slot } = self.value(frame, storage)? =>
            {
                let (offset, (ty, bytes)) = (self.size(frame, offset)?, self.shaped(frame, id, shape)?);
                if offset + bytes > self.record.slots[slot].size || !offset.is_multiple_of(ty.dtype.bytes() as usize) {
                    return Err(obstacle("this tensor does not fit its storage", span));
                }
                Ok(Value::Tensor(Held { ty, bytes, address: Address::Computed { slot, offset } }))
            }
            (VmOp::ReshapeTensor, &[from, shape]) => {
                let (from, (ty, bytes)) = (self.tensor(frame, from)?, self.shaped(frame, id, shape)?);
                let reshaped = (bytes == from.bytes).then_some(Value::Tensor(Held { ty, ..from }));
                reshaped.ok_or_else(|| obstacle("this tensor does not fill its new shape", span))
            }
            (VmOp::Kill, _) => Ok(unit),
            _ => Err(obstacle("this has not been lowered to a kernel", span)),
        }
    }

    /// The type and the bytes of the tensor `id`, whose sizes are the value of `shape`.
    fn shaped(&mut self, frame: usize, id: Id, shape: Id) -> Result<(TensorType, usize)> {
        let node = &self.graph(frame)[id];
        let dims = self.sizes(frame, shape)?.into_iter().map(|size| (size as i64).into());
        let ty = TensorType::new(dims, tensor_type(&node.ty, node.span)?.dtype);
        bytes_of(&ty, node.span).map(|bytes| (ty, bytes))
    }

    fn invoke(&mut self, frame: usize, callee: Id, inputs: Id, outputs: &[Held], span: Span) -> Result<()> {
        let graph = self.graph(frame);
        let name = if let Kind::Global(name) = &graph[graph.unplaced(callee)].kind { Some(name) } else { None };
        let kernel = name.and_then(|name| self.kernels.get(name).copied());
        let kernel = kernel.ok_or_else(|| obstacle("this kernel is not among those for the CPU", span))?;
        let (function, args) = (&self.functions.functions[kernel], self.tensors(frame, inputs)?);
        let declared = graph[callee].function_type().map_or(&[][..], |ty| &ty.params);
        for (held, declared) in args.iter().chain(outputs).zip(declared) {
            bytes_of(tensor_type(declared, span)?, span)?;
            fit(held, declared, span)?;
        }
        let taken = if is_packed(function) { signature(function).params.len() } else { passed_values(function).len() };
        if taken != args.len() + outputs.len() {
            return Err(obstacle(format!("`{}` leaves a stride or an offset open", function.name), span));
        }
        if !outputs.iter().all(|held| self.record.may_write(held)) {
            return Err(obstacle("this writes to an input, to a constant or to the value of a branch", span));
        }
        let args = args.iter().chain(outputs).map(|held| self.record.used(held)).collect();
        self.record.steps.push(Step::Call { kernel, args });
        Ok(())
    }
}
