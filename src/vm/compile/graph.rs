//! Graph functions to bytecode.

use super::Builder;
use crate::base::{Code, DType, Diagnostic, Span, with_stack};
use crate::relay::ir::{self, Graph, Id, Kind, Module, Pattern, PerNode, Site, missing_values};
use crate::relay::kernels;
use crate::relay::ops::AttrValue;
use crate::relay::ops::vm::VmOp;
use crate::relay::placement::{Place, Placing, Plan};
use crate::relay::schedule::{Captures, Schedule, ScopeId, Step};
use crate::relay::ty::{Name, Type};
use crate::runtime::resident::{self, HOST};
use crate::tir;
use crate::tir::analysis::signature::{is_packed, signature};
use crate::tir::ir::{BufferData, key};
use crate::vm::Result;
use crate::vm::bytecode::{Callee, Function, Instruction, Register, Sizes};
use crate::vm::executable::Constant;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

/// Adds the function at `entry`, and all that it can reach.
pub(super) fn add_functions(builder: &mut Builder, module: &Module, entry: usize, placing: &Placing) -> Result<()> {
    let is_open = |node: &ir::Node| node.ty.as_tensor().is_some_and(|tensor| tensor.sizes().is_none());
    let mut program = Program {
        module,
        placing,
        plan: placing.plan(module)?,
        globals: module.defs.iter().map(|def| &def.name).zip(0..).collect(),
        kernels: module.tir.positions(),
        has_open_sizes: module.defs.iter().any(|def| def.graph.nodes().iter().any(is_open)),
        functions: IndexSet::from([(entry, module.defs[entry].graph.root())]),
        constants: FxHashMap::default(),
    };
    for &param in module.defs[entry].params() {
        let place = builder.place(&program.place((entry, param)))?;
        builder.executable.inputs.push(Some((place, module.defs[entry].graph[param].span)));
    }
    let mut analyses = FxHashMap::default();
    while let Some(&(def, id)) = program.functions.get_index(builder.executable.functions.len()) {
        let ir::Def { name, graph, .. } = &module.defs[def];
        let analysis = match analyses.entry(def) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => place.insert(Analysis::of(graph)?),
        };
        let name = if id == graph.root() { name.to_string() } else { format!("a closure in {name}") };
        let (function, registers) = (Function::new(&name), FxHashMap::default());
        let function = Writer { builder, program: &mut program, def, graph, analysis, function, registers }.run(id)?;
        builder.executable.functions.push(function);
    }
    Ok(())
}

struct Program<'m> {
    module: &'m Module,
    placing: &'m Placing,
    plan: Plan,
    globals: FxHashMap<&'m Name, usize>,
    kernels: FxHashMap<&'m Name, usize>,
    /// If not, the types have proved every shape.
    has_open_sizes: bool,
    /// Those that have been named, in the order of their numbers.
    functions: IndexSet<Site>,
    /// The number of each, by its blob, its shape, its type and its place.
    constants: FxHashMap<(usize, Vec<usize>, DType, usize), usize>,
}

impl Program<'_> {
    fn place(&self, (def, id): Site) -> Place {
        self.placing.place(self.plan.device(def, id))
    }

    fn global(&mut self, name: &Name) -> Option<usize> {
        let &def = self.globals.get(name)?;
        Some(self.functions.insert_full((def, self.module.defs[def].graph.root())).0)
    }
}

/// What the functions of one definition share.
struct Analysis {
    schedule: Schedule,
    captures: FxHashMap<Id, Captures>,
    is_tail_call: PerNode<bool>,
    uses: PerNode<u32>,
    /// Whether it is a tuple that only lists the operands of a kernel, and so is never built.
    is_list: PerNode<bool>,
}

impl Analysis {
    fn of(graph: &Graph) -> Result<Analysis> {
        let (schedule, uses, mut is_list) = (Schedule::of(graph)?, graph.use_counts(), graph.per_node(false));
        for node in graph.nodes() {
            if let Some((VmOp::Invoke, [_, tuples @ ..], _)) = node.as_vm_call() {
                tuples.iter().for_each(|&id| is_list[id] = uses[id] == 1 && matches!(graph[id].kind, Kind::Tuple(_)));
            }
        }
        Ok(Analysis {
            captures: schedule.captures(graph),
            is_tail_call: schedule.tail_calls(graph),
            schedule,
            uses,
            is_list,
        })
    }
}

/// Writes one function. A constant or a global is loaded at each use, and an annotation is the value under it.
struct Writer<'w, 'b, 'm> {
    builder: &'w mut Builder<'b>,
    program: &'w mut Program<'m>,
    def: usize,
    graph: &'m Graph,
    analysis: &'w Analysis,
    function: Function<Instruction>,
    registers: FxHashMap<Id, Register>,
}

impl Writer<'_, '_, '_> {
    fn run(mut self, id: Id) -> Result<Function<Instruction>> {
        let graph = self.graph;
        let function = graph[id].as_function().ok_or_else(|| unplanned(graph[id].span))?;
        let own_name = self.analysis.captures.get(&id).and_then(|captures| captures.own_name);
        for given in function.params.iter().copied().chain(self.captured(id)).chain(own_name) {
            self.define(given);
        }
        self.function.registers += usize::from(own_name.is_none());
        if self.program.has_open_sizes {
            function.params.iter().for_each(|&param| self.check_shape(param, true));
        }
        let value = self.scope(self.analysis.schedule.inner(id, 0), function.body)?;
        self.function.push(Instruction::Return { value }, graph[function.body].span);
        Ok(self.function)
    }

    fn captured(&self, function: Id) -> IndexSet<Id> {
        let all = self.analysis.captures.get(&function).into_iter().flat_map(|captures| &captures.values);
        let is_loaded = |id: &Id| matches!(self.graph[*id].kind, Kind::Constant(_) | Kind::Global(_));
        all.map(|&id| self.graph.unplaced(id)).filter(|id| !is_loaded(id)).collect()
    }

    fn fresh(&mut self) -> Register {
        self.function.registers += 1;
        Register(self.function.registers - 1)
    }

    fn define(&mut self, id: Id) -> Register {
        let register = self.fresh();
        self.registers.insert(id, register);
        register
    }

    fn memory_of(&mut self, id: Id) -> Result<usize> {
        self.builder.place(&self.program.place((self.def, id)))
    }

    fn operand(&mut self, id: Id) -> Result<Register> {
        self.operand_on(id, None)
    }

    fn operands(&mut self, ids: impl IntoIterator<Item = Id>) -> Result<Vec<Register>> {
        ids.into_iter().map(|id| self.operand(id)).collect()
    }

    /// A constant is put on `place`, or without one on its own device.
    fn operand_on(&mut self, placed: Id, place: Option<usize>) -> Result<Register> {
        let id = self.graph.unplaced(placed);
        if let Some(&register) = self.registers.get(&id) {
            return Ok(register);
        }
        let (node, to) = (&self.graph[id], self.fresh());
        let instruction = match &node.kind {
            Kind::Global(name) if let Some(function) = self.program.global(name) => {
                Instruction::Closure { to, function, captured: Vec::new() }
            }
            _ if matches!(node.as_vm_call(), Some((VmOp::Kill, ..))) => {
                Instruction::Record { to, constructor: None, fields: Vec::new() }
            }
            Kind::Constant(_) => {
                let tensor = node.as_tensor().ok_or_else(|| missing_values(node.span, "run the program"))?;
                let (place, blob) = (place.map_or_else(|| self.memory_of(placed), Ok)?, self.builder.blob(tensor));
                let (dtype, shape, all) =
                    (tensor.dtype(), tensor.shape().to_vec(), &mut self.builder.executable.constants);
                let constant =
                    *self.program.constants.entry((blob, shape.clone(), dtype, place)).or_insert_with(|| {
                        all.push(Constant { dtype, shape, place, blob });
                        all.len() - 1
                    });
                Instruction::Constant { to, constant }
            }
            _ => return Err(unplanned(node.span).into()),
        };
        self.function.push(instruction, node.span);
        Ok(to)
    }

    fn sizes(&mut self, id: Id) -> Result<Sizes> {
        let known = self.graph[self.graph.unplaced(id)].as_tensor().and_then(|tensor| resident::sizes(tensor).ok());
        known.map_or_else(|| self.operand_on(id, Some(HOST)).map(Sizes::In), |sizes| Ok(Sizes::Known(sizes)))
    }

    fn check_shape(&mut self, var: Id, is_argument: bool) {
        let Type::Tensor(declared) = &self.graph[var].ty else { return };
        let sizes: Vec<_> = declared.shape.iter().map(|dim| dim.known().map(|size| size as usize)).collect();
        if sizes.iter().any(Option::is_some) {
            let check = Instruction::CheckShape {
                of: self.registers[&var],
                sizes,
                declared: declared.to_string(),
                is_argument,
            };
            self.function.push(check, self.graph[var].span);
        }
    }

    /// Makes the jump at `position` go to the next instruction that is written.
    fn land(&mut self, position: usize) {
        use Instruction::{Jump, JumpUnless, JumpUnlessMadeBy};
        let here = self.function.code.len();
        if let Jump { target } | JumpUnless { target, .. } | JumpUnlessMadeBy { target, .. } =
            &mut self.function.code[position]
        {
            *target = here;
        }
    }

    fn scope(&mut self, scope: ScopeId, result: Id) -> Result<Register> {
        let (graph, Analysis { schedule, uses, .. }) = (self.graph, self.analysis);
        for &step in &schedule[scope].steps {
            match step {
                Step::Compute(id) => with_stack(|| self.compute(id))?,
                Step::Bind { var, .. } if uses[var] == 0 && graph[var].ty == Type::unit() => {}
                Step::Bind { var, value } => {
                    let (from, source) = (self.operand(value)?, graph.unplaced(value));
                    // Killing the variable must leave whatever else has the value.
                    if uses[value] == 1 && uses[source] == 1 && !matches!(graph[source].kind, Kind::Var { .. }) {
                        self.registers.insert(var, from);
                    } else {
                        let to = self.define(var);
                        self.function.push(Instruction::Move { to, from, take: false }, graph[var].span);
                    }
                    if graph[var].ty != graph[value].ty {
                        self.check_shape(var, false);
                    }
                }
            }
        }
        self.operand(result)
    }

    /// Writes the scope that the node `id` opens for `body`, and leaves its value in `to`.
    fn inner(&mut self, id: Id, number: usize, body: Id, to: Register) -> Result<()> {
        let (scope, first_own) = (self.analysis.schedule.inner(id, number), self.function.registers);
        let from = self.scope(scope, body)?;
        self.function.push(Instruction::Move { to, from, take: from.0 >= first_own }, self.graph[body].span);
        Ok(())
    }

    fn compute(&mut self, id: Id) -> Result<()> {
        let (graph, span) = (self.graph, self.graph[id].span);
        if graph[id].kind.is_atom() || graph[id].is_annotation() || self.analysis.is_list[id] {
            return Ok(());
        }
        if let Some((VmOp::Kill, &[killed], _)) = graph[id].as_vm_call() {
            self.kill(graph.unplaced(killed), span);
            // The empty tuple that it gives is loaded if anything asks for it.
            return Ok(());
        }
        let to = self.define(id);
        let instruction = match &graph[id].kind {
            Kind::Op { op, args, .. } if op.vm_op().is_none() => match graph[id].ty.as_tensor() {
                Some(ty) if op.is_for_vm() => Instruction::ShapeOf { to, of: self.operand(args[0])?, dtype: ty.dtype },
                _ => return Err(unplanned(span).into()),
            },
            Kind::Op { .. } => self.vm_call(id, to)?,
            Kind::Call { callee, args } => {
                let callee = match &graph[graph.unplaced(*callee)].kind {
                    Kind::Global(name) if let Some(function) = self.program.global(name) => Callee::Function(function),
                    _ => Callee::Closure(self.operand(*callee)?),
                };
                let args = self.operands(args.iter().copied())?;
                match self.analysis.is_tail_call[id] {
                    true => Instruction::TailCall { callee, args },
                    false => Instruction::Call { to, callee, args, kills: Vec::new() },
                }
            }
            Kind::Construct { name, args } => Instruction::Record {
                to,
                constructor: Some(name.clone()),
                fields: self.operands(args.iter().copied())?,
            },
            Kind::Tuple(fields) => {
                Instruction::Record { to, constructor: None, fields: self.operands(fields.iter().copied())? }
            }
            Kind::Field(tuple, index) => Instruction::Field { to, of: self.operand(*tuple)?, index: *index },
            Kind::Copy { value, .. } => {
                Instruction::Copy { to, from: self.operand(*value)?, place: self.memory_of(id)? }
            }
            Kind::NewRef(value) => Instruction::NewRef { to, value: self.operand(*value)? },
            Kind::ReadRef(cell) => Instruction::ReadRef { to, cell: self.operand(*cell)? },
            Kind::WriteRef { cell, value } => {
                Instruction::WriteRef { to, cell: self.operand(*cell)?, value: self.operand(*value)? }
            }
            Kind::Function(_) => {
                let function = self.program.functions.insert_full((self.def, id)).0;
                Instruction::Closure { to, function, captured: self.operands(self.captured(id))? }
            }
            Kind::Let { body, .. } => return self.inner(id, 0, *body, to),
            Kind::If { condition, then, otherwise } => {
                let condition = self.operand(*condition)?;
                let skip_then = self.function.push(Instruction::JumpUnless { condition, target: 0 }, span);
                self.inner(id, 0, *then, to)?;
                let skip_otherwise = self.function.push(Instruction::Jump { target: 0 }, span);
                self.land(skip_then);
                self.inner(id, 1, *otherwise, to)?;
                self.land(skip_otherwise);
                return Ok(());
            }
            Kind::Match { value, clauses, .. } => {
                let (of, mut ends) = (self.operand(*value)?, Vec::new());
                for (number, (pattern, body)) in clauses.iter().enumerate() {
                    let mut misses = Vec::new();
                    self.pattern(pattern, of, false, &mut misses, span);
                    self.inner(id, number, *body, to)?;
                    ends.push(self.function.push(Instruction::Jump { target: 0 }, span));
                    misses.into_iter().for_each(|miss| self.land(miss));
                }
                self.function.push(Instruction::NoMatch { of }, span);
                ends.into_iter().for_each(|end| self.land(end));
                return Ok(());
            }
            Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_) | Kind::OnDevice(..) => return Ok(()),
        };
        self.function.push(instruction, span);
        Ok(())
    }

    fn kill(&mut self, id: Id, span: Span) {
        let Some(&register) = self.registers.get(&id).filter(|_| self.graph[id].kind.is_atom()) else { return };
        match self.function.code.last_mut() {
            Some(Instruction::Call { to, kills, .. }) if *to != register => kills.push(register),
            Some(Instruction::TailCall { .. }) => {}
            _ => _ = self.function.push(Instruction::Kill { register }, span),
        }
    }

    /// Adds to `misses` the jumps that are taken if `pattern` does not match. With `is_spare`, nothing else needs `of`.
    fn pattern(&mut self, pattern: &Pattern, of: Register, is_spare: bool, misses: &mut Vec<usize>, span: Span) {
        let fields = match pattern {
            Pattern::Any => return,
            Pattern::Var(var) if is_spare => {
                self.registers.insert(*var, of);
                return;
            }
            Pattern::Var(var) => {
                let to = self.define(*var);
                self.function.push(Instruction::Move { to, from: of, take: false }, span);
                return;
            }
            Pattern::Tuple(fields) => fields,
            Pattern::Constructor(name, fields, _) => {
                let test = Instruction::JumpUnlessMadeBy { of, constructor: name.clone(), target: 0 };
                misses.push(self.function.push(test, span));
                fields
            }
        };
        for (index, field) in fields.iter().enumerate().filter(|(_, field)| !matches!(field, Pattern::Any)) {
            let to = self.fresh();
            self.function.push(Instruction::Field { to, of, index }, span);
            self.pattern(field, to, true, misses, span);
        }
    }

    fn vm_call(&mut self, id: Id, to: Register) -> Result<Instruction> {
        let (graph, node) = (self.graph, &self.graph[id]);
        let (member, args, attrs) = node.as_vm_call().ok_or_else(|| unplanned(node.span))?;
        Ok(match (member, args) {
            (VmOp::AllocStorage, &[size, ..]) => {
                let place = match attrs.get("virtual_device") {
                    AttrValue::Device(device) if device.holds_shapes() => HOST,
                    _ => self.memory_of(id)?,
                };
                Instruction::AllocStorage { to, size: self.sizes(size)?, place }
            }
            (VmOp::AllocTensor, &[storage, offset, shape]) => {
                let (storage, dtype) = (self.operand(storage)?, attrs.dtype("dtype").unwrap_or(DType::FLOAT32));
                Instruction::AllocTensor { to, storage, offset: self.sizes(offset)?, shape: self.sizes(shape)?, dtype }
            }
            (VmOp::ReshapeTensor, &[from, shape]) => {
                Instruction::Reshape { to, from: self.operand(from)?, shape: self.sizes(shape)? }
            }
            (VmOp::Check, &[value, failed]) => {
                let error = kernels::failed_check(node).ok_or_else(|| unplanned(node.span))?;
                let (condition, fault) = (self.operand(failed)?, self.builder.executable.add_faults(&[error]).start);
                self.function.push(Instruction::FailIf { condition, fault }, node.span);
                Instruction::Move { to, from: self.operand(value)?, take: false }
            }
            (VmOp::Invoke, &[callee, inputs, outputs]) => {
                let position = kernels::position(&self.program.kernels, self.program.module, graph, callee)?;
                let function = &self.program.module.tir.functions[position];
                let place = (!function.flag(key::IS_SHAPE_FUNC)).then(|| self.program.place((self.def, id)));
                let kernel =
                    self.builder.kernel(position, place.as_ref(), || called_signature(function, &graph[callee].ty))?;
                let memory = self.builder.wanted[kernel].memory;
                let mut listed = |tuple: Id| {
                    let fields =
                        if self.analysis.is_list[tuple] { graph[tuple].kind.operands() } else { [tuple][..].into() };
                    fields.into_iter().map(|field| self.operand_on(field, Some(memory))).collect::<Result<Vec<_>>>()
                };
                Instruction::Invoke { to, kernel, inputs: listed(inputs)?, outputs: listed(outputs)? }
            }
            _ => return Err(unplanned(node.span).into()),
        })
    }
}

/// MakeUnpackedAPI leaves a function with bare pointers, whose shapes then only its type in the graph has.
fn called_signature(function: &tir::ir::Function, ty: &Type) -> tir::ir::Function {
    let mut signature = signature(function);
    let Type::Function(ty) = ty else { return signature };
    for ((param, own), ty) in signature.params.iter_mut().zip(&function.params).zip(&ty.params) {
        if let Some(tensor) = ty.as_tensor().filter(|_| own.buffer.is_none() && !is_packed(function))
            && let Some(sizes) = tensor.sizes()
        {
            let (var, shape) = (&own.var, sizes.iter().map(|&size| tir::emit::int(size as i128)).collect());
            param.buffer = Some(BufferData::new(var.name.clone(), var.clone(), tensor.dtype, shape, var.span).into());
        }
    }
    signature
}

fn unplanned(span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, "the virtual machine cannot run this, since it has not been lowered")
}
