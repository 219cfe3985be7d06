//! ManifestAlloc: allocates the results of each `call_lowered` by name, and has the function write into them.

use super::shape_function;
use crate::base::names::NameSupply;
use crate::base::pass::{Pass, PassOver};
use crate::base::{Code, DType, Diagnostic, Span, Target, Tensor};
use crate::relay::device::Device;
use crate::relay::ir::*;
use crate::relay::kernels;
use crate::relay::ops::recipe::tensor_types;
use crate::relay::ops::vm::{VmOp, storage_type};
use crate::relay::ops::{AttrValue, Op};
use crate::relay::placement::Placing;
use crate::relay::ty::{Dim, Name, TensorType, Type};
use crate::runtime::resident::BUFFER_ALIGNMENT;
use crate::tir;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub static MANIFEST_ALLOC: PassOver<Module> = Pass {
    details: "Each result gets a `memory.alloc_storage` and a `memory.alloc_tensor`, and the call becomes a \
        `vm.invoke_tvm_op`. A function with symbolic sizes gets a shape function, which runs first, on the host. Lets \
        that only rename a value are removed.",
    needs: "LowerTE. MemoryPlan and ManifestLifetimes do the most with its result if ToANormalForm has run too.",
    ..Pass::new("ManifestAlloc", "Makes the memory for each result of a TIR function explicit.", |module, _, found| {
        found.extend(run(module).err())
    })
};

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let plan = module.has_devices().then(|| Placing::on(&Target::llvm()).plan(module)).transpose()?;
    let mut shapes =
        ShapeFunctions { module, positions: module.tir.positions(), names: None, made: Default::default() };
    let mut graphs = Vec::new();
    for (def, Def { graph: old, .. }) in module.defs.iter().enumerate() {
        let (values, uses) = (old.let_values(), old.use_counts());
        let mut is_bound = old.per_node(false);
        for value in old.ids().filter_map(|id| values[id]).filter(|&value| uses[value] == 1) {
            is_bound[old.unplaced(value)] = uses[old.unplaced(value)] == 1;
        }
        // The lets that each call needs ahead of the one that binds it, and the fields of each variable that is a tuple.
        let (mut ahead, mut tuples) = (FxHashMap::<Id, Vec<(Id, Id)>>::default(), FxHashMap::default());
        let graph = old.rebuild(|new, became, id, node| match (&old[id].kind, &node.kind) {
            (Kind::Var { device: None, .. }, _) if let Some(value) = values[id].filter(|&value| value < id) => {
                match &new[new.unplaced(became[value])].kind {
                    kind if kind.is_atom() && old[id].ty == old[value].ty => Ok(became[value]),
                    Kind::Tuple(fields) if fields.iter().all(|&field| is_atom(new, field)) => {
                        let (fields, var) = (fields.clone(), new.push(node));
                        tuples.insert(var, fields);
                        Ok(var)
                    }
                    _ => Ok(new.push(node)),
                }
            }
            (_, Kind::Field(tuple, index)) if let Some(fields) = tuples.get(tuple) => Ok(fields[*index]),
            (_, Kind::OnDevice(body, placement)) => new.on_device(*body, placement.clone(), node.span),
            (Kind::Let { bindings, .. }, Kind::Let { body, .. }) => {
                let own = |&(var, value): &(Id, Id)| {
                    let kept = Some((became[var], became[value])).filter(|(var, value)| var != value);
                    ahead.remove(&old.unplaced(value)).unwrap_or_default().into_iter().chain(kept)
                };
                Ok(new.add_let(bindings.iter().flat_map(own).collect(), *body, node.span))
            }
            _ if let Some((VmOp::CallLowered, &[callee, inputs], _)) = old[id].as_vm_call() => {
                let device = plan.as_ref().map(|plan| plan.device(def, id).clone());
                let mut call = Allocator { new, bindings: Vec::new(), span: node.span };
                let mut tensors = Vec::new();
                call.flatten(became[inputs], &old[inputs].ty, &tuples, &mut tensors);
                let shape_function = shapes.of(old, callee, tensors.len())?;
                let result = call.expand(became[callee], shape_function, tensors, &old[id].ty, device)?;
                let bindings = call.bindings;
                if !is_bound[id] {
                    return Ok(new.add_let(bindings, result, node.span));
                }
                ahead.insert(id, bindings);
                Ok(result)
            }
            _ => Ok(new.push(node)),
        })?;
        graphs.push(without_unused_tuples(graph));
    }
    let functions: Vec<_> = shapes.made.into_values().collect();
    module.tir.functions.extend(functions);
    module.defs.iter_mut().zip(graphs).for_each(|(def, graph)| def.graph = graph);
    Ok(())
}

fn is_atom(graph: &Graph, id: Id) -> bool {
    graph[graph.unplaced(id)].kind.is_atom()
}

/// A tuple that nothing needs any more would keep its fields from sharing memory with other tensors.
fn without_unused_tuples(mut graph: Graph) -> Graph {
    let mut uses = graph.use_counts();
    for id in graph.ids() {
        let Kind::Let { bindings, body } = graph[id].kind.clone() else { continue };
        let is_needed = |&(var, value): &(Id, Id)| match &graph[graph.unplaced(value)].kind {
            Kind::Tuple(fields) if uses[var] == 0 && fields.iter().all(|&field| is_atom(&graph, field)) => {
                let is_last_use = uses[value] == 1 && uses[graph.unplaced(value)] == 1;
                fields.iter().for_each(|&field| uses[field] -= u32::from(is_last_use));
                false
            }
            _ => true,
        };
        let mut kept: Vec<_> = bindings.into_iter().rev().filter(is_needed).collect();
        kept.reverse();
        graph[id].kind = Kind::Let { bindings: kept, body };
    }
    graph.map(|new, _, _, node| match node.kind {
        Kind::Let { bindings, body } => new.add_let(bindings, body, node.span),
        _ => new.push(node),
    })
}

struct ShapeFunctions<'m> {
    module: &'m Module,
    positions: FxHashMap<&'m Name, usize>,
    names: Option<NameSupply>,
    /// By the position of the kernel, and its number of inputs.
    made: indexmap::IndexMap<(usize, usize), tir::ir::Function>,
}

impl ShapeFunctions<'_> {
    /// The name of the one for the function that `callee` names, unless every size of that is known.
    fn of(&mut self, graph: &Graph, callee: Id, inputs: usize) -> Result<Option<Name>, Diagnostic> {
        let is_static = |ty: &Type| ty.as_tensor().is_some_and(|tensor| tensor.sizes().is_some());
        if graph[callee].function_type().is_some_and(|ty| ty.params.iter().all(is_static)) {
            return Ok(None);
        }
        let key = (kernels::position(&self.positions, self.module, graph, callee)?, inputs);
        if !self.made.contains_key(&key) {
            let kernel = &self.module.tir.functions[key.0];
            let names = self.names.get_or_insert_with(|| self.module.name_supply());
            let name = names.fresh(&format!("shape_of_{}", kernel.name));
            self.made.insert(key, shape_function::of(kernel, inputs, name.into())?);
        }
        Ok(Some(self.made[&key].name.clone()))
    }
}

/// Writes the lets of one call.
struct Allocator<'a> {
    new: &'a mut Graph,
    bindings: Vec<(Id, Id)>,
    span: Span,
}

impl Allocator<'_> {
    /// Adds to `tensors` those in `value`, each with its rank.
    fn flatten(&mut self, value: Id, ty: &Type, tuples: &FxHashMap<Id, Vec<Id>>, tensors: &mut Vec<(Id, usize)>) {
        if let Some(tensor) = ty.as_tensor() {
            return tensors.push((value, tensor.shape.len()));
        }
        let fields = match &self.new[value].kind {
            Kind::Tuple(fields) => Some(fields.clone()),
            _ => tuples.get(&value).cloned(),
        };
        for (index, ty) in ty.parts().enumerate() {
            let field = fields.as_ref().map(|fields| fields[index]);
            let field = field.unwrap_or_else(|| self.new.add(Kind::Field(value, index), ty.clone(), self.span));
            self.flatten(field, ty, tuples, tensors);
        }
    }

    fn bind(&mut self, name: &str, ty: Type, mut value: Id, device: Option<&Arc<Device>>) -> Id {
        if let Some(device) = device {
            value = self.new.add(Kind::OnDevice(value, Placement::fixed(device.clone())), ty.clone(), self.span);
        }
        let var = self.new.add(Kind::var(name), ty, self.span);
        self.bindings.push((var, value));
        var
    }

    /// A new tensor of the type `ty`, given the nodes for its shape and its size in bytes.
    fn tensor(&mut self, ty: &TensorType, [shape, bytes]: [Id; 2], device: Option<&Arc<Device>>) -> Id {
        let (span, dtype) = (self.span, ("dtype", AttrValue::Str(ty.dtype.to_string().into())));
        let [alignment, offset] = [BUFFER_ALIGNMENT, 0].map(|size| self.new.add_sizes(&[size], false, span));
        let attrs = [dtype.clone(), ("virtual_device", device.cloned().map_or(AttrValue::None, AttrValue::Device))];
        // Shapes are on the host by the rules of the operators that take them.
        let annotation = device.filter(|device| !device.holds_shapes());
        let storage = self.new.add_vm_call(VmOp::AllocStorage, &[bytes, shape, alignment], &attrs, span);
        let storage = self.bind("storage", storage_type(), storage, annotation);
        let known = ty.sizes().map(|sizes| sizes.into_iter().map(|size| AttrValue::Int(size as i64)).collect());
        let attrs = [dtype, ("assert_shape", known.map_or(AttrValue::None, AttrValue::List))];
        let tensor = self.new.add_vm_call(VmOp::AllocTensor, &[storage, offset, shape], &attrs, span);
        self.bind("tensor", ty.clone().into(), tensor, annotation)
    }

    fn static_tensor(&mut self, ty: &TensorType, device: Option<&Arc<Device>>) -> Result<Id, Diagnostic> {
        let sizes = ty.sizes().unwrap_or_default();
        let bytes = Tensor::size_in_bytes(ty.dtype, &sizes);
        let bytes = bytes.map_err(|why| Diagnostic::error(Code::LimitExceeded, self.span, why))?;
        let layout = [self.new.add_sizes(&sizes, true, self.span), self.new.add_sizes(&[bytes], false, self.span)];
        Ok(self.tensor(ty, layout, device))
    }

    fn invoke(&mut self, callee: Id, inputs: Vec<Id>, outputs: Vec<Id>, device: Option<&Arc<Device>>) {
        let [inputs, outputs] = [inputs, outputs].map(|fields| self.new.add(Kind::Tuple(fields), UNTYPED, self.span));
        let call = self.new.add_vm_call(VmOp::Invoke, &[callee, inputs, outputs], &[], self.span);
        self.bind("done", Type::unit(), call, device);
    }

    /// Calls a shape function, and gives the shape and the size in bytes of each result.
    fn layouts(&mut self, name: Name, inputs: &[(Id, usize)], results: &[&TensorType]) -> Result<Vec<Id>, Diagnostic> {
        let vector = |rank: usize| TensorType::new([Dim::from(rank as i64)], DType::INT64);
        let shape_of = Op::named("vm.shape_of").expect("the table has it");
        let shape = |&(input, rank): &(Id, usize)| {
            let shape = self.new.add_call(shape_of, &[input], &[], self.span);
            self.bind("shape", vector(rank).into(), shape, None)
        };
        let (shapes, host) = (inputs.iter().map(shape).collect(), Arc::new(Device::for_shapes()));
        let types = results.iter().flat_map(|ty| [vector(ty.shape.len()), TensorType::new([], DType::INT64)]);
        let layouts = types.map(|ty| self.static_tensor(&ty, Some(&host))).collect::<Result<Vec<_>, _>>()?;
        let callee = self.new.add(Kind::Global(name), UNTYPED, self.span);
        self.invoke(callee, shapes, layouts.clone(), None);
        Ok(layouts)
    }

    /// Gives the value of the call, whose type is `result`.
    fn expand(
        &mut self,
        callee: Id,
        shape_function: Option<Name>,
        inputs: Vec<(Id, usize)>,
        result: &Type,
        device: Option<Arc<Device>>,
    ) -> Result<Id, Diagnostic> {
        let results: Vec<&TensorType> = tensor_types(result).collect();
        let layouts = shape_function.map(|name| self.layouts(name, &inputs, &results)).transpose()?;
        let output = |(number, ty): (usize, &&TensorType)| match layouts.as_ref().filter(|_| ty.sizes().is_none()) {
            Some(layouts) => Ok(self.tensor(ty, [layouts[2 * number], layouts[2 * number + 1]], device.as_ref())),
            None => self.static_tensor(ty, device.as_ref()),
        };
        let outputs = results.iter().enumerate().map(output).collect::<Result<Vec<_>, _>>()?;
        self.invoke(callee, inputs.into_iter().map(|(input, _)| input).collect(), outputs.clone(), device.as_ref());
        Ok(if result.as_tensor().is_some() {
            outputs[0]
        } else {
            self.new.add(Kind::Tuple(outputs), result.clone(), self.span)
        })
    }
}
