//! Calls of TIR functions. The graph passes only tensors, with those that are written last, so a function that takes
//! anything else gets a copy with such a signature.

use super::*;
use crate::base::DType;
use crate::base::names::NameSupply;
use crate::relax::info::{are_equal, size};
use crate::relay::ops::AttrValue;
use crate::tir::analysis::writes::Writes;
use crate::tir::ir::{Access, Buffer, Param, key};
use crate::tir::rewrite::{Rewrite, rewrite_function};
use crate::tir::substitute::Substitution;
use crate::tir::visit::uses_var;

pub struct Kernels {
    own: FxHashMap<Name, Arc<tir::Function>>,
    names: NameSupply,
    /// The copies, each with the function that it is of and the order of that one's parameters.
    added: Vec<(Name, Vec<usize>, tir::Function)>,
}

fn is_in_shapes(function: &tir::Function, var: &tir::Var) -> bool {
    function.buffers().flat_map(|buffer| &buffer.shape).any(|size| uses_var(size, |own| own == var))
}

impl Kernels {
    pub fn new(module: &graph::Module) -> Kernels {
        let own = module.tir.functions.iter().map(|function| (function.name.clone(), Arc::new(function.clone())));
        Kernels { own: own.collect(), names: module.name_supply(), added: Vec::new() }
    }

    pub fn get(&self, name: &str) -> Option<Arc<tir::Function>> {
        self.own.get(name).cloned()
    }

    pub fn into_added(self) -> Vec<tir::Function> {
        self.added.into_iter().map(|added| added.2).collect()
    }

    /// A function that copies its first tensor into its second.
    fn copying(&mut self, dtype: DType, rank: usize) -> Result<tir::Function> {
        let each = |prefix: &str| String::from_iter((0..rank).map(|axis| format!("{prefix}{axis}, ")));
        let (sizes, loops, axes) = (each("n"), each("i"), each("v"));
        let (purpose, declared) =
            (Name::from(format!("copy {dtype} {rank}")), (0..rank).map(|axis| format!("    n{axis} = T.int64()\n")));
        if let Some(added) = self.added.iter().find(|added| added.0 == purpose) {
            return Ok(added.2.clone());
        }
        let body = match rank {
            0 => "with T.block('copy'):\n        B[()] = A[()]".to_owned(),
            _ => format!(
                "for {loops} in T.grid({sizes}):\n        with T.block('copy'):\n            {axes} = T.axis.remap('{}', [{loops}])\n            B[{axes}] = A[{axes}]",
                "S".repeat(rank)
            ),
        };
        let matched = ["A = T.match_buffer(a", "B = T.match_buffer(b"]
            .map(|start| format!("    {start}, ({sizes}), '{dtype}')\n"))
            .concat();
        let text = format!(
            "@T.prim_func(private=True)\ndef copy(a: T.handle, b: T.handle):\n{}{matched}    {body}\n",
            String::from_iter(declared)
        );
        let (mut module, errors) = crate::tir::parse::read(&crate::base::SourceFile::generated(text), true);
        let mut function = module.functions.pop().filter(|_| errors.is_empty()).ok_or_else(unknown_type)?;
        function.name = self.names.fresh("copy").into();
        self.added.push((purpose, Vec::new(), function.clone()));
        Ok(function)
    }

    /// The name of a function that does what `function` does, and takes its parameters as tensors in this order. A
    /// number that a shape needs comes as the last size of a tensor with no elements, and any other as a scalar.
    fn taking(&mut self, function: &tir::Function, order: Vec<usize>) -> Name {
        if order.is_sorted() && function.params.iter().all(|param| param.buffer.is_some()) {
            return function.name.clone();
        }
        if let Some((_, _, copy)) = self.added.iter().find(|added| added.0 == function.name && added.1 == order) {
            return copy.name.clone();
        }
        let (mut copy, mut loads) = (function.clone(), Substitution::default());
        let mut as_tensor = |Param { var, buffer }: Param| {
            if buffer.is_some() {
                return Param { var, buffer };
            }
            let is_size = is_in_shapes(function, &var);
            let shape = if is_size { vec![size(0), Expr::var(&var, var.span)] } else { Vec::new() };
            let name = Name::from(format!("{}_in", var.name));
            let data = tir::Var::new(
                name.clone(),
                tir::Type::Pointer { element: var.dtype(), scope: "global".into() },
                var.span,
            );
            let buffer = Buffer::from(tir::BufferData::new(name, data, var.dtype(), shape, var.span));
            if !is_size {
                loads.insert(
                    var.clone(),
                    crate::tir::emit::load(
                        Access { buffer: buffer.clone(), indices: [].into(), predicate: None },
                        var.span,
                    ),
                );
            }
            Param {
                var: tir::Var::new(format!("{}_handle", var.name), tir::Type::Prim(DType::HANDLE), var.span),
                buffer: Some(buffer),
            }
        };
        copy.params = order.iter().map(|&at| as_tensor(function.params[at].clone())).collect();
        rewrite_function(&mut loads, &mut copy);
        copy.name = self.names.fresh(&format!("{}_called", function.name)).into();
        copy.attrs.remove(key::GLOBAL_SYMBOL);
        let name = copy.name.clone();
        self.added.push((function.name.clone(), order, copy));
        name
    }
}

impl Translator<'_> {
    fn kernel(&self, name: &str) -> Result<Arc<tir::Function>> {
        self.kernels
            .get(name)
            .ok_or_else(|| Failure::unsupported(&format!("with `{name}`, a function of TVM's runtime,")))
    }

    /// Memory for so many bytes.
    pub(super) fn storage(&mut self, bytes: Expr) -> Result<Id> {
        let [size, alignment] = [bytes.clone(), size(64)].map(|size| self.builder.scalar(&size, true));
        let shape = self.builder.vector(&Value::Shape(vec![dim_of(&bytes)], None), true)?;
        let storage = self.builder.op(
            "memory.alloc_storage",
            &[size?, shape, alignment?],
            &[("dtype", AttrValue::Str("uint8".into()))],
        )?;
        Ok(self.bind("storage", storage))
    }

    pub(super) fn tensor_in(&mut self, storage: Id, offset: &Expr, shape: &Value, dtype: DType) -> Result<Id> {
        let dims = Vec::from_iter(self.sizes(shape)?.iter().map(dim_of));
        let known = dims.iter().map(|dim| dim.known().map(AttrValue::Int)).collect::<Option<_>>();
        let attrs = [
            ("dtype", AttrValue::Str(dtype.to_string().into())),
            ("assert_shape", known.map_or(AttrValue::None, AttrValue::List)),
        ];
        let args = [storage, self.builder.scalar(offset, true)?, self.builder.vector(shape, true)?];
        let tensor = self.builder.op("memory.alloc_tensor", &args, &attrs)?;
        self.builder.sized(tensor, &dims)?;
        Ok(self.bind("tensor", tensor))
    }

    pub(super) fn bytes(&mut self, shape: &Value, dtype: DType) -> Result<Expr> {
        Ok(self.sizes(shape)?.into_iter().fold(size(dtype.bytes()), |bytes, size| bytes * size))
    }

    pub(super) fn new_tensor(&mut self, shape: &Value, dtype: DType) -> Result<Id> {
        let storage = self.bytes(shape, dtype).and_then(|bytes| self.storage(bytes))?;
        self.tensor_in(storage, &size(0), shape, dtype)
    }

    /// Runs a function on the values of all its parameters, of which it writes those at `outputs`.
    fn invoke(&mut self, function: &tir::Function, args: &[Value], outputs: &[usize]) -> Result<()> {
        if args.len() != function.params.len() {
            return Err(Failure::unsupported(&format!("with a call of `{}` as it is lowered", function.name)));
        }
        let inputs = Vec::from_iter((0..args.len()).filter(|at| !outputs.contains(at)));
        let name = self.kernels.taking(function, [&inputs, outputs].concat());
        let mut tuples = vec![self.kernel_node(name, function, &[&inputs, outputs].concat())];
        for part in [&inputs, outputs] {
            let mut each = |at: usize| match (&function.params[at], &args[at]) {
                (Param { var, buffer: None }, Value::Prim(value)) if is_in_shapes(function, var) => {
                    let sizes = vec![Dim::from(0), dim_of(&crate::tir::build::cast(value.clone(), DType::INT64))];
                    self.new_tensor(&Value::Shape(sizes, None), var.dtype())
                }
                (Param { var, buffer: None }, Value::Prim(value)) => {
                    self.builder.scalar(&crate::tir::build::cast(value.clone(), var.dtype()), false)
                }
                (_, arg) => arg.as_node(),
            };
            let tensors = part.iter().map(|&at| each(at)).collect::<Result<_>>()?;
            tuples.push(self.builder.tuple(tensors));
        }
        let call = self.builder.op("vm.invoke_tvm_op", &tuples, &[])?;
        self.bind("_", call);
        Ok(())
    }

    fn kernel_node(&mut self, name: Name, function: &tir::Function, order: &[usize]) -> Id {
        let ty = |&at: &usize| match &function.params[at] {
            Param { var, buffer: None } if is_in_shapes(function, var) => {
                TensorType::new([Dim::from(0), Dim::Any], var.dtype())
            }
            param => crate::relay::kernels::tensor_type(param),
        };
        self.builder.add(graph::Kind::Global(name), UNTYPED, crate::relay::kernels::function_type(order.iter().map(ty)))
    }

    /// New memory with the same elements.
    fn copy(&mut self, tensor: &Value) -> Result<Id> {
        let (dtype, shape) = (self.builder.dtype(tensor.as_node()?)?, self.builder.shape_of(tensor.as_node()?)?);
        let kernel = self.kernels.copying(dtype, shape.len())?;
        let copy = self.new_tensor(&Value::Shape(shape, None), dtype)?;
        self.invoke(&kernel, &[tensor.clone(), Value::Node(copy)], &[1]).map(|()| copy)
    }

    /// `cls.kernel(a, b, out)`.
    pub(super) fn call_kernel(&mut self, name: &str, args: Vec<Value>) -> Result<Value> {
        let function = self.kernel(name)?;
        if let [Value::Heap] = args[..] {
            return self.compute_sizes(&function);
        }
        if function.returns.is_some() {
            return Err(Failure::unsupported("with a TIR function that returns a value"));
        }
        let writes = Writes::of(&function);
        let is_written =
            |at: &usize| function.params[*at].buffer.as_ref().is_some_and(|buffer| writes.has(&buffer.data));
        let outputs = Vec::from_iter((0..function.params.len()).filter(is_written));
        let is_allocated = |id: &Id| self.is_stateful && self.builder.graph[*id].as_tensor().is_none();
        if !outputs.iter().all(|&at| matches!(args.get(at), Some(Value::Node(id)) if is_allocated(id))) {
            return Err(Failure::unsupported("that has a TIR function write into an argument or a constant"));
        }
        self.invoke(&function, &args, &outputs).map(|()| Value::Tuple(Vec::new()))
    }

    /// Whether `function` takes only tensors, and the shapes of `args` are certain to give it those of `results`.
    fn gives(&self, function: &tir::Function, args: &[Value], results: &[&Info]) -> bool {
        let Some(buffers) = function.params.iter().map(|param| param.buffer.as_ref()).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let (given, made) = buffers.split_at(args.len().min(buffers.len()));
        let (mut bound, mut known) = (FxHashSet::default(), Substitution::default());
        for (buffer, arg) in given.iter().zip(args) {
            let dims = arg.as_node().and_then(|id| self.builder.dims(id)).unwrap_or_default();
            for (var, dim) in buffer.shape.iter().zip(&dims).filter_map(|(size, dim)| Some((size.as_var()?, dim))) {
                if let Some(size) = dim.size().filter(|_| bound.insert(var)) {
                    known.insert(var.clone(), crate::tir::build::cast(size.wide(), var.dtype()));
                }
            }
        }
        let mut agrees = |(own, stated): (&Expr, &Expr)| {
            !uses_var(own, |var| !bound.contains(var))
                && (stated.as_int().is_some() || are_equal(&known.expr(own), stated) == Some(true))
        };
        made.iter().zip(results).all(|(buffer, info)| match info.dims().and_then(Dims::known) {
            Some(stated) => buffer.shape.iter().zip(stated).all(&mut agrees),
            None => false,
        })
    }

    pub(super) fn call_tir(&mut self, Operands { call, values }: Operands, info: &Info) -> Result<Value> {
        let (Value::Named(name), Value::Tuple(inputs)) = (&values[0], &values[1]) else {
            return Err(Failure::unsupported("with arguments that are not written out"));
        };
        let (function, results, mut args) = (self.kernel(name)?, info.leaves(), inputs.clone());
        let mut tensors = Vec::new();
        if call.name == "call_tir" && self.gives(&function, &args, &results) {
            let inputs = args.iter().map(Value::as_node).collect::<Result<_>>()?;
            let parts = [
                self.kernel_node(name.clone(), &function, &Vec::from_iter(0..function.params.len())),
                self.builder.tuple(inputs),
            ];
            let result = self.builder.op("call_lowered", &parts, &[])?;
            let result = if self.is_stateful { self.bind("result", result) } else { result };
            for at in 0..results.len() {
                tensors.push(if results.len() == 1 { result } else { self.builder.field(result, at)? });
            }
        } else {
            let (places, mut outputs) = (call.attr("inplace_indices").items(), Vec::new());
            for (at, result) in results.iter().enumerate() {
                let place = places.get(at).and_then(AttrValue::int).and_then(|place| usize::try_from(place).ok());
                let tensor = match (place, result) {
                    // Other nodes may still read the argument, so the function changes a copy.
                    (Some(place), _) => self.copy(&args[place])?,
                    (_, Info::Tensor(TensorInfo { dims, dtype: Some(dtype), .. })) => {
                        let shape = match dims {
                            Dims::Of(shape) => self.values.get(shape).cloned(),
                            dims => dims.for_graph().map(|dims| Value::Shape(dims, None)),
                        };
                        self.new_tensor(&shape.ok_or_else(unknown_type)?, *dtype)?
                    }
                    _ => return Err(unknown_type()),
                };
                outputs.push(place.unwrap_or(args.len()));
                match place {
                    Some(place) => args[place] = Value::Node(tensor),
                    None => args.push(Value::Node(tensor)),
                }
                tensors.push(tensor);
            }
            if let Some(numbers) = values.get(2) {
                args.extend(self.sizes(numbers)?.into_iter().map(Value::Prim));
            }
            self.invoke(&function, &args, &outputs)?;
        }
        self.grouped(&mut tensors.into_iter(), info)
    }

    /// The tensors in the tuples of `info`, with the sizes that it says.
    fn grouped(&mut self, tensors: &mut dyn Iterator<Item = Id>, info: &Info) -> Result<Value> {
        if let Info::Tuple(fields) = info {
            return fields.iter().map(|field| self.grouped(tensors, field)).collect::<Result<_>>().map(Value::Tuple);
        }
        let tensor = tensors.next().ok_or_else(unknown_type)?;
        let (own, stated) = (self.builder.dims(tensor)?, info.dims().and_then(Dims::for_graph).unwrap_or_default());
        let is_new = own.iter().zip(&stated).any(|(own, stated)| own.known().is_none() && stated.known().is_some());
        match is_new {
            true => self.builder.view(tensor, &Value::Shape(stated, None)).map(Value::Node),
            false => self.learn(Value::Node(tensor), info),
        }
    }
}
