//! Walks a group of operators, and makes the stages that compute its result.

use super::assertions::{Assertions, ProductLimit};
use super::stages::Stages;
use super::{Customs, LoweringJob, Scheduling, Use, custom, images};
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::relay::infer::op_error;
use crate::relay::ir::{Graph, Id, Kind};
use crate::relay::ops::call::{Assumptions, Call};
use crate::relay::ops::{self, Attrs, Op};
use crate::relay::ty::{Dim, Size, TensorType, Type};
use crate::tir::ir::{Body, Buffer};
use crate::tir::rules::{self, Site};
use crate::tir::stage::Producer;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::versions::Version;
use rustc_hash::{FxHashMap, FxHashSet};

/// A formula larger than this is stored, since each use of a formula repeats it.
pub(super) const MAX_FORMULA: u32 = 200;
/// A formula larger than this is stored if several stages need it.
const MAX_REPEATED: u32 = 16;
/// The most steps that one stage may take, which is minutes of work.
const MAX_STEPS: i128 = 1 << 42;
/// The most nodes in the expression of an open size. A slice can double that of the axis which it cuts.
const MAX_SIZE_COMPLEXITY: u32 = 10_000;

/// Operators that are computed together: the body of a primitive function, or one call on its own.
pub struct Group<'g> {
    pub graph: &'g Graph,
    pub params: &'g [Id],
    /// The nodes, in the order that they are computed. The last is the result, unless that is a parameter.
    nodes: Vec<Id>,
    /// The value of each variable that a let binds.
    lets: FxHashMap<Id, Id>,
    result: Id,
    /// For each parameter, its value if that is a constant which nothing else needs. It may be shorter than `params`.
    pub weights: Vec<Option<Tensor>>,
}

impl<'g> Group<'g> {
    /// The group that a node is, if it is an operator, or a primitive function with nothing but data flow in it.
    pub fn at(graph: &'g Graph, id: Id) -> Option<Group<'g>> {
        let (params, result) = match &graph[id].kind {
            Kind::Op { args, .. } => (args, id),
            Kind::Function(function) if function.is_primitive() => (&function.params, function.body),
            _ => return None,
        };
        let mut group =
            Group { graph, params, nodes: Vec::new(), lets: FxHashMap::default(), result, weights: Vec::new() };
        let (mut seen, mut pending): (FxHashSet<Id>, _) = (params.iter().copied().collect(), vec![result]);
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            match &graph[id].kind {
                Kind::Let { bindings, .. } => group.lets.extend(bindings.iter().copied()),
                Kind::Var { .. } if group.lets.contains_key(&id) => {}
                Kind::Op { .. } | Kind::Constant(_) | Kind::Tuple(_) | Kind::Field(..) | Kind::OnDevice(..) => {}
                _ => return None,
            }
            group.nodes.push(id);
            pending.extend(graph[id].kind.operands());
        }
        group.nodes.sort();
        Some(group)
    }

    /// Adds to `graph` a call to `op` on new variables of these types, which is a group on its own.
    pub fn add_call(graph: &mut Graph, op: Op, attrs: &Attrs, (args, result): (&[Type], Type), span: Span) -> Id {
        let args = args.iter().map(|ty| graph.add(Kind::var("x"), ty.clone(), span)).collect();
        graph.add(Kind::Op { op, args, attrs: attrs.clone() }, result, span)
    }

    pub fn ops(&self) -> impl Iterator<Item = (Op, Span)> {
        let nodes = self.nodes.iter().map(|&id| &self.graph[id]);
        nodes.filter_map(|node| if let Kind::Op { op, .. } = node.kind { Some((op, node.span)) } else { None })
    }

    /// The span of its first operator.
    pub fn span(&self) -> Span {
        self.ops().next().map_or(Span::NONE, |(_, span)| span).or(self.graph[self.result].span)
    }

    /// Lowers one version of the group. Each open size in `args` is a size variable, and what the operators need of
    /// those is added to `assertions`.
    pub(super) fn lower(
        &self,
        args: &[Type],
        scheduling @ Scheduling { hardware, choose, allows_winograd }: Scheduling,
        customs: Customs,
        version: Version,
        assertions: &mut Assertions,
    ) -> Result<(Version, Lowered), Diagnostic> {
        let (site, name, span) = (Site::new(hardware, version, Vec::new()), "result".to_owned(), self.span());
        let stages = Stages { site, name, span, producers: Vec::new(), allows_winograd, checks: Vec::new() };
        let (parts, inputs, checks, used, notes, stage_limits) = Default::default();
        let mut walker =
            Walker { graph: self.graph, customs, assertions, stages, parts, inputs, checks, used, notes, stage_limits };
        for (at, (&param, ty)) in self.params.iter().zip(args).enumerate() {
            let part = walker.input(ty)?;
            let weight = walker.inputs.last().cloned().zip(self.weights.get(at).cloned().flatten());
            walker.stages.site.weights.extend(weight);
            walker.parts.insert(param, part);
        }
        let reused = self.read_across_reductions();
        for &id in &self.nodes {
            let part = match walker.node(self, id)? {
                NodeValue::Tensor(tensor) if reused.contains(&id) && tensor.value.size > MAX_REPEATED => {
                    NodeValue::Tensor(walker.stages.stored("row", &tensor))
                }
                part => part,
            };
            walker.parts.insert(id, part);
        }
        let Walker { mut stages, parts, inputs, checks, used, notes, mut stage_limits, .. } = walker;
        let (result, (flags, checks)): (_, (Vec<_>, Vec<_>)) = (&parts[&self.result], checks.into_iter().unzip());
        let mut results = indexmap::IndexSet::new();
        for tensor in result.tensors().iter().chain(&flags) {
            // A temporary that holds a result becomes the parameter for it.
            let is_free = |buffer: &&Buffer| {
                !inputs.contains(buffer) && !results.contains(*buffer) && stages.site.value_of(buffer).is_none()
            };
            let own = tensor.buffer().filter(is_free).cloned();
            results.insert(own.unwrap_or_else(|| stages.copy(&stages.name.clone(), tensor)));
        }
        let (results, Stages { mut site, producers, .. }) = (Vec::from_iter(results), stages);
        let mut allocs = Vec::new();
        let body = if let [result] = &results[..]
            && let Some(one) = images::one(self, args, (&producers, result), scheduling)
        {
            let body = images::each(&one, &inputs, result, span);
            // The batch's own stages are not computed, so their limits do not apply.
            (site.constants, stage_limits) = (one.constants, Vec::new());
            body
        } else {
            site.schedule(rules::fuse(producers, &results, &site), &results, choose, &mut allocs)
        };
        let (constants, result) = (site.constants, result.ty());
        let lowered =
            Lowered { inputs, results, body, allocs, stage_limits, constants, result, checks, customs: used, notes };
        Ok((site.version, lowered))
    }

    /// The nodes that are used both by a reduction, or ahead of one, and after it. Each use is then in a stage of its own.
    fn read_across_reductions(&self) -> FxHashSet<Id> {
        let (mut first_use, mut found, mut reductions) = (FxHashMap::default(), FxHashSet::default(), 0);
        for &id in &self.nodes {
            let operands = self.graph[id].kind.operands().into_iter();
            found.extend(operands.filter(|&operand| *first_use.entry(operand).or_insert(reductions) < reductions));
            reductions += usize::from(
                matches!(self.graph[id].kind, Kind::Op { op, .. } if matches!(op.kind(), ops::Kind::Reduce(_))),
            );
        }
        found
    }
}

/// One version of a group. The last four fields are those of a [`super::Kernel`].
pub(super) struct Lowered {
    pub inputs: Vec<Buffer>,
    pub results: Vec<Buffer>,
    pub body: Body,
    /// The root allocations of the user's kernels.
    pub allocs: Vec<Buffer>,
    /// The limits on the memory and the work of its stages, each with the message and the span of its assertion.
    pub stage_limits: Vec<(ProductLimit, String, Span)>,
    pub constants: Vec<(Buffer, Tensor)>,
    pub result: Type,
    pub checks: Vec<Diagnostic>,
    pub customs: Vec<Use>,
    pub notes: Vec<Diagnostic>,
}

/// The value of a node.
#[derive(Clone)]
enum NodeValue {
    Tensor(Formula),
    Tuple(Vec<NodeValue>),
}

impl NodeValue {
    fn ty(&self) -> Type {
        match self {
            NodeValue::Tensor(tensor) => TensorType::new(tensor.shape().iter().map(Dim::from), tensor.dtype()).into(),
            NodeValue::Tuple(fields) => Type::Tuple(fields.iter().map(NodeValue::ty).collect()),
        }
    }

    fn tensors(&self) -> Vec<Formula> {
        match self {
            NodeValue::Tensor(tensor) => vec![tensor.clone()],
            NodeValue::Tuple(fields) => fields.iter().flat_map(NodeValue::tensors).collect(),
        }
    }
}

pub(super) fn limit(span: Span, message: String) -> Diagnostic {
    Diagnostic::error(Code::LimitExceeded, span, message)
}

/// The limit under which a tensor of this shape can exist, or the reason why it never can.
fn tensor_limit(dtype: DType, shape: &[Size]) -> Result<ProductLimit, String> {
    let known = |size: &Size| Some(size.known()?.try_into().unwrap_or(usize::MAX));
    if let Some(sizes) = shape.iter().map(known).collect::<Option<Vec<usize>>>() {
        Tensor::size_in_bytes(dtype, &sizes)?;
    }
    ProductLimit::of_tensor(dtype, shape).ok_or_else(|| {
        let sizes: Vec<String> = shape.iter().map(Size::to_string).collect();
        format!("a `{dtype}` tensor of shape [{}] is larger than 1 GiB", sizes.join(", "))
    })
}

struct Walker<'w> {
    graph: &'w Graph,
    customs: Customs<'w>,
    assertions: &'w mut Assertions,
    stages: Stages,
    parts: FxHashMap<Id, NodeValue>,
    inputs: Vec<Buffer>,
    checks: Vec<(Formula, Diagnostic)>,
    used: Vec<Use>,
    notes: Vec<Diagnostic>,
    stage_limits: Vec<(ProductLimit, String, Span)>,
}

impl Walker<'_> {
    /// The shape of a tensor, which a kernel must be able to hold. `subject` starts the sentence for one that turns out
    /// too large, as in "`add` would give".
    fn shape_of(&mut self, ty: &TensorType, subject: &str) -> Result<Vec<Size>, Diagnostic> {
        let span = self.stages.span;
        let shape =
            ty.shape.iter().map(Dim::size).collect::<Option<Vec<Size>>>().filter(|_| Tensor::can_hold(ty.dtype));
        let shape = shape
            .ok_or_else(|| Diagnostic::error(Code::Unsupported, span, format!("irc cannot compile for `{ty}`")))?;
        if shape.iter().any(|size| size.complexity() > MAX_SIZE_COMPLEXITY) {
            let message = format!("{subject} a size whose formula has more than {MAX_SIZE_COMPLEXITY} parts");
            return Err(limit(span, message).help("`annotation.stop_fusion` on its argument starts a new kernel"));
        }
        let most = tensor_limit(ty.dtype, &shape).map_err(|why| limit(span, why))?;
        self.assertions.add_limit(&true.into(), most, format!("{subject} a tensor that is larger than 1 GiB"), span);
        Ok(shape)
    }

    /// Asserts what the current operator has assumed of open sizes so far.
    fn assert(&mut self, assumptions: &Assumptions) {
        for (condition, error) in assumptions.take() {
            self.assertions.add(condition.expr(), error.message, self.stages.span);
        }
    }

    /// Limits the memory and the work of the stages that `op` has added, which start at position `first`.
    fn limit_stages(&mut self, first: usize, op: Op) -> Result<(), Diagnostic> {
        let (span, name) = (self.stages.span, op.name());
        for producer in &self.stages.producers[first..] {
            let Producer::Stage(stage) = producer else { continue };
            let memory = tensor_limit(stage.buffer.dtype, &stage.axes.extents)
                .map_err(|why| limit(span, format!("`{name}` needs a temporary, and {why}")))?;
            self.stage_limits.push((memory, format!("`{name}` needs a temporary that is larger than 1 GiB"), span));
            let Some(fold) = &stage.fold else { continue };
            let extents = || stage.axes.extents.iter().chain(&fold.over.extents);
            let steps = Size::product(extents());
            let count = steps.known().map_or("too many".to_owned(), |steps| steps.to_string());
            let message = format!("`{name}` would take {count} steps, and the limit is {MAX_STEPS}");
            match ProductLimit::new(extents(), MAX_STEPS) {
                _ if steps == 0 => {}
                Some(work) => self.stage_limits.push((work, message, span)),
                None => return Err(limit(span, message)),
            }
        }
        Ok(())
    }

    fn input(&mut self, ty: &Type) -> Result<NodeValue, Diagnostic> {
        let span = self.stages.span;
        match ty {
            Type::Tensor(ty) => {
                let shape = self.shape_of(ty, "a kernel cannot be given")?;
                let buffer = self.stages.buffer(&format!("p{}", self.inputs.len()), ty.dtype, &shape);
                self.inputs.push(buffer.clone());
                Ok(NodeValue::Tensor(Formula::of(&buffer, &shape)))
            }
            Type::Tuple(fields) => {
                fields.iter().map(|ty| self.input(ty)).collect::<Result<_, _>>().map(NodeValue::Tuple)
            }
            _ => Err(Diagnostic::error(Code::Unsupported, span, format!("a kernel cannot be given `{ty}`"))),
        }
    }

    fn node(&mut self, group: &Group, id: Id) -> Result<NodeValue, Diagnostic> {
        let node = &self.graph[id];
        self.stages.span = node.span.or(self.stages.span);
        let ill_formed = || Diagnostic::error(Code::TypeMismatch, node.span, "this is not a tensor or a tuple of them");
        let part = |id: &Id| self.parts.get(id).cloned().ok_or_else(ill_formed);
        match &node.kind {
            Kind::Var { .. } => part(&group.lets[&id]),
            Kind::OnDevice(body, _) | Kind::Let { body, .. } => part(body),
            Kind::Tuple(fields) => fields.iter().map(part).collect::<Result<_, _>>().map(NodeValue::Tuple),
            Kind::Field(tuple, index) => match self.parts.get(tuple) {
                Some(NodeValue::Tuple(fields)) => fields.get(*index).cloned().ok_or_else(ill_formed),
                _ => Err(ill_formed()),
            },
            Kind::Op { op, args, attrs } => {
                let parts = args.iter().map(part).collect::<Result<Vec<_>, _>>()?;
                self.call(id, *op, attrs, args, &parts)
            }
            _ => {
                let tensor =
                    node.as_tensor().ok_or_else(|| crate::relay::ir::missing_values(node.span, "compile it"))?;
                Ok(NodeValue::Tensor(self.stages.constant(tensor.clone())))
            }
        }
    }

    fn call(
        &mut self,
        id: Id,
        op: Op,
        attrs: &Attrs,
        args: &[Id],
        parts: &[NodeValue],
    ) -> Result<NodeValue, Diagnostic> {
        let (graph, span) = (self.graph, self.stages.span);
        let types: Vec<Type> = parts.iter().map(NodeValue::ty).collect();
        let blame = |error| op_error(graph, op, args, &types, error, span);
        let assumptions = Assumptions::default();
        let call = Call { assumptions: Some(&assumptions), ..Call::new(op, &types, attrs) };
        let result = call.infer().map_err(blame)?;
        self.assert(&assumptions);
        if op.kind() == ops::Kind::Elementwise(ops::elementwise::Elementwise::StopFusion) {
            return Ok(parts[0].clone());
        }
        let fields = if let Type::Tuple(fields) = &result { &fields[..] } else { std::slice::from_ref(&result) };
        // The program's own type says which integers `argmax` gives.
        let declared = graph[id].ty.as_tensor().map(|ty| ty.dtype);
        let subject = format!("`{}` would give", op.name());
        let output = |ty: &TensorType| Ok((self.shape_of(ty, &subject)?, declared.unwrap_or(ty.dtype)));
        let outputs = fields.iter().filter_map(Type::as_tensor).map(output).collect::<Result<Vec<_>, Diagnostic>>()?;
        let inputs: Vec<Formula> = parts.iter().flat_map(NodeValue::tensors).collect();
        self.stages.name = op.name().rsplit('.').next().unwrap_or_default().to_owned();

        let first_producer = self.stages.producers.len();
        let site = custom::Site { id, call, inputs: &inputs, outputs: &outputs, result: &graph[id].ty };
        let tensors = match custom::apply(self.customs, site, &mut self.stages, self.assertions, &mut self.notes)? {
            Some((used, tensors)) => {
                self.used.push(used);
                tensors
            }
            None => {
                let (shape, dtype) = outputs.first().cloned().unwrap_or((Vec::new(), DType::BOOL));
                LoweringJob { call, inputs, shape, dtype, stages: &mut self.stages }.lower().map_err(blame)?
            }
        };
        self.assert(&assumptions);
        self.limit_stages(first_producer, op)?;
        self.checks.extend(self.stages.checks.drain(..).map(|(flag, error)| (flag, blame(error))));
        let mut tensors = tensors.into_iter().zip(&outputs).map(|(tensor, (shape, _))| {
            let tensor =
                tensor.with_shape(shape).map(|value| if value.span.is_none() { value.at(span) } else { value });
            let name = self.stages.name.clone();
            NodeValue::Tensor(if tensor.value.size > MAX_FORMULA { self.stages.stored(&name, &tensor) } else { tensor })
        });
        Ok(match result {
            Type::Tuple(_) => NodeValue::Tuple(tensors.collect()),
            _ => tensors.next().unwrap_or(NodeValue::Tuple(Vec::new())),
        })
    }
}
