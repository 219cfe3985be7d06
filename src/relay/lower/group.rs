//! Walks a group of operators, and puts its function together.

use super::formula::Formula;
use super::stages::{Stages, Step};
use super::{Customs, Hardware, Job, Kernel, Use, custom, schedule};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::relay::infer::op_error;
use crate::relay::ir::{Graph, Id, Kind};
use crate::relay::ops::call::Call;
use crate::relay::ops::{self, Attrs, Op};
use crate::relay::ty::{Dim, TensorType, Type};
use crate::tir::ir::{self as tir, Block, Body, Buffer, Function, Param, Stmt, StmtKind, Value, Var, key};
use rustc_hash::{FxHashMap, FxHashSet};

/// A formula larger than this is stored, since each use of a formula repeats it.
const MAX_FORMULA: u32 = 200;
/// The most steps that one stage may take, which is minutes of work.
const MAX_STEPS: i128 = 1 << 42;
/// The most tensors that a function takes. The time that LLVM needs grows with their square.
const MAX_TENSORS: usize = 1_000;
/// How many operators a function is named after.
const MAX_NAMED: usize = 6;

/// Operators that are computed together: the body of a primitive function, or one call on its own.
pub struct Group<'g> {
    pub graph: &'g Graph,
    pub params: &'g [Id],
    /// In the order that they are computed. The last is the result, unless that is a parameter.
    nodes: Vec<Id>,
    /// The value of each variable that a let binds.
    lets: FxHashMap<Id, Id>,
    result: Id,
}

impl<'g> Group<'g> {
    /// The group that a node is, if it is an operator, or a primitive function with nothing but data flow in it.
    pub fn at(graph: &'g Graph, id: Id) -> Option<Group<'g>> {
        let (params, result) = match &graph[id].kind {
            Kind::Op { args, .. } => (args, id),
            Kind::Function(function) if function.is_primitive() => (&function.params, function.body),
            _ => return None,
        };
        let mut group = Group { graph, params, nodes: Vec::new(), lets: FxHashMap::default(), result };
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

    /// That of its first operator.
    pub fn span(&self) -> Span {
        self.ops().next().map_or(Span::NONE, |(_, span)| span).or(self.graph[self.result].span)
    }
}

/// The value of a node.
#[derive(Clone)]
enum Part {
    Tensor(Formula),
    Tuple(Vec<Part>),
}

impl Part {
    fn ty(&self) -> Type {
        match self {
            Part::Tensor(tensor) => {
                TensorType::new(tensor.shape().iter().map(|&size| Dim::from(size as i64)), tensor.dtype()).into()
            }
            Part::Tuple(fields) => Type::Tuple(fields.iter().map(Part::ty).collect()),
        }
    }

    fn tensors(&self) -> Vec<Formula> {
        match self {
            Part::Tensor(tensor) => vec![tensor.clone()],
            Part::Tuple(fields) => fields.iter().flat_map(Part::tensors).collect(),
        }
    }
}

fn limit(span: Span, message: String) -> Diagnostic {
    Diagnostic::error(Code::LimitExceeded, span, message)
}

/// The shape of a tensor that a kernel can hold.
fn shape_of(ty: &TensorType, span: Span) -> Result<Vec<i128>, Diagnostic> {
    let sizes = ty.sizes().filter(|_| Tensor::can_hold(ty.dtype));
    let sizes =
        sizes.ok_or_else(|| Diagnostic::error(Code::Unsupported, span, format!("irc cannot compile for `{ty}`")))?;
    Tensor::size_in_bytes(ty.dtype, &sizes).map_err(|why| limit(span, why))?;
    Ok(sizes.into_iter().map(|size| size as i128).collect())
}

struct Walker<'w> {
    graph: &'w Graph,
    customs: Customs<'w>,
    stages: Stages,
    parts: FxHashMap<Id, Part>,
    inputs: Vec<Buffer>,
    checks: Vec<(Formula, Diagnostic)>,
    used: Vec<Use>,
    notes: Vec<Diagnostic>,
}

impl Walker<'_> {
    fn input(&mut self, ty: &Type) -> Result<Part, Diagnostic> {
        let span = self.stages.span;
        match ty {
            Type::Tensor(ty) => {
                let buffer = self.stages.buffer(&format!("p{}", self.inputs.len()), ty.dtype, &shape_of(ty, span)?);
                self.inputs.push(buffer.clone());
                Ok(Part::Tensor(Formula::of(&buffer)))
            }
            Type::Tuple(fields) => fields.iter().map(|ty| self.input(ty)).collect::<Result<_, _>>().map(Part::Tuple),
            _ => Err(Diagnostic::error(Code::Unsupported, span, format!("a kernel cannot be given `{ty}`"))),
        }
    }

    fn node(&mut self, group: &Group, id: Id) -> Result<Part, Diagnostic> {
        let node = &self.graph[id];
        self.stages.span = node.span.or(self.stages.span);
        let ill_formed = || Diagnostic::error(Code::TypeMismatch, node.span, "this is not a tensor or a tuple of them");
        let part = |id: &Id| self.parts.get(id).cloned().ok_or_else(ill_formed);
        match &node.kind {
            Kind::Var { .. } => part(&group.lets[&id]),
            Kind::OnDevice(body, _) | Kind::Let { body, .. } => part(body),
            Kind::Tuple(fields) => fields.iter().map(part).collect::<Result<_, _>>().map(Part::Tuple),
            Kind::Field(tuple, index) => match self.parts.get(tuple) {
                Some(Part::Tuple(fields)) => fields.get(*index).cloned().ok_or_else(ill_formed),
                _ => Err(ill_formed()),
            },
            Kind::Op { op, args, attrs } => {
                let parts = args.iter().map(part).collect::<Result<Vec<_>, _>>()?;
                self.call(id, *op, attrs, args, &parts)
            }
            _ => {
                let tensor =
                    node.as_tensor().ok_or_else(|| crate::relay::ir::missing_values(node.span, "compile it"))?;
                Ok(Part::Tensor(self.stages.constant(tensor.clone())))
            }
        }
    }

    fn call(&mut self, id: Id, op: Op, attrs: &Attrs, args: &[Id], parts: &[Part]) -> Result<Part, Diagnostic> {
        let (graph, span) = (self.graph, self.stages.span);
        let types: Vec<Type> = parts.iter().map(Part::ty).collect();
        let blame = |error| op_error(graph, op, args, &types, error, span);
        let result = op.infer(&types, attrs).map_err(blame)?;
        if op.kind() == ops::Kind::Elementwise(ops::elementwise::Elementwise::StopFusion) {
            return Ok(parts[0].clone());
        }
        let fields = if let Type::Tuple(fields) = &result { &fields[..] } else { std::slice::from_ref(&result) };
        // The program's own type says which integers `argmax` gives.
        let declared = graph[id].ty.as_tensor().map(|ty| ty.dtype);
        let output = |ty: &TensorType| Ok((shape_of(ty, span)?, declared.unwrap_or(ty.dtype)));
        let outputs = fields.iter().filter_map(Type::as_tensor).map(output).collect::<Result<Vec<_>, Diagnostic>>()?;
        let inputs: Vec<Formula> = parts.iter().flat_map(Part::tensors).collect();
        self.stages.name = op.name().rsplit('.').next().unwrap_or_default().to_owned();

        let first_step = self.stages.steps.len();
        let tensors = match custom::apply(self.customs, (id, op), &inputs, &outputs, &mut self.stages, &mut self.notes)?
        {
            Some((custom, tensors)) => {
                let (attrs, args, result) = (attrs.clone(), types.clone(), graph[id].ty.clone());
                self.used.push(Use { custom, call: id, span, attrs, args, result });
                tensors
            }
            None => {
                let (shape, dtype) = outputs.into_iter().next().unwrap_or((Vec::new(), crate::base::DType::BOOL));
                let call = Call { op, args: &types, attrs };
                Job { call, inputs, shape, dtype, stages: &mut self.stages }.lower().map_err(blame)?
            }
        };
        self.stages.steps[first_step..].iter().try_for_each(|step| within_limits(step, op, span))?;
        self.checks.extend(self.stages.checks.drain(..).map(|(flag, error)| (flag, blame(error))));
        let mut tensors = tensors.into_iter().map(|tensor| {
            let tensor = tensor.map(|value| if value.span.is_none() { value.at(span) } else { value });
            let name = self.stages.name.clone();
            Part::Tensor(if tensor.value.size > MAX_FORMULA { self.stages.stored(&name, &tensor) } else { tensor })
        });
        Ok(match result {
            Type::Tuple(_) => Part::Tuple(tensors.collect()),
            _ => tensors.next().unwrap_or(Part::Tuple(Vec::new())),
        })
    }
}

fn within_limits(step: &Step, op: Op, span: Span) -> Result<(), Diagnostic> {
    let Step::Stage(stage) = step else { return Ok(()) };
    let sizes: Vec<usize> = stage.axes.extents.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    Tensor::size_in_bytes(stage.buffer.dtype, &sizes)
        .map_err(|why| limit(span, format!("`{}` needs a temporary, and {why}", op.name())))?;
    let extents = stage.axes.extents.iter().chain(stage.fold.iter().flat_map(|fold| &fold.over.extents));
    match extents.fold(1, |steps: i128, &extent| steps.saturating_mul(extent)) {
        ..=MAX_STEPS => Ok(()),
        steps => Err(limit(span, format!("`{}` would take {steps} steps, and the limit is {MAX_STEPS}", op.name()))),
    }
}

/// Lowers a group for arguments of these types, in which every size is known.
pub fn lower(group: &Group, args: &[Type], hardware: Hardware, customs: Customs) -> Result<Kernel, Diagnostic> {
    let span = group.span();
    let (steps, constants, checks) = Default::default();
    let stages = Stages { hardware, name: "result".to_owned(), span, steps, constants, checks };
    let (parts, inputs, checks, used, notes) = Default::default();
    let mut walker = Walker { graph: group.graph, customs, stages, parts, inputs, checks, used, notes };
    for (&param, ty) in group.params.iter().zip(args) {
        let part = walker.input(ty)?;
        walker.parts.insert(param, part);
    }
    for &id in &group.nodes {
        let part = walker.node(group, id)?;
        walker.parts.insert(id, part);
    }
    let Walker { mut stages, parts, inputs, checks, used, notes, .. } = walker;
    let (result, (flags, checks)): (_, (Vec<_>, Vec<_>)) = (&parts[&group.result], checks.into_iter().unzip());
    let (tables, constants): (Vec<Buffer>, Vec<Tensor>) = std::mem::take(&mut stages.constants).into_iter().unzip();
    let mut params: indexmap::IndexSet<Buffer> = inputs.into_iter().chain(tables).collect();
    let first_result = params.len();
    for tensor in result.tensors().iter().chain(&flags) {
        // A temporary that holds a result becomes the parameter for it.
        let own = tensor.buffer().filter(|buffer| !params.contains(*buffer)).cloned();
        params.insert(own.unwrap_or_else(|| stages.copy(&stages.name.clone(), tensor)));
    }
    let params: Vec<Buffer> = params.into_iter().collect();
    if params.len() > MAX_TENSORS {
        return Err(limit(
            span,
            format!("this needs a kernel of {} tensors, and the limit is {MAX_TENSORS}", params.len()),
        ));
    }
    let body = body(stages.needed_for(&params[first_result..]), &params[first_result..], hardware, span);

    let names = group.ops().take(MAX_NAMED).map(|(op, _)| op.name().replace('.', "_"));
    let name = std::iter::once("fused".to_owned()).chain(names).collect::<Vec<_>>().join("_");
    let param = |buffer: Buffer| Param {
        var: Var::new(format!("{}_handle", buffer.name), tir::Type::Prim(crate::base::DType::HANDLE), span),
        buffer: Some(buffer),
    };
    let attrs = [(key::NO_ALIAS.into(), Value::bool(true))].into();
    let params = params.into_iter().map(param).collect();
    let function = Function { name: name.into(), params, returns: None, attrs, body, without_s_tir: false, span };
    Ok(Kernel { function, constants, result: result.ty(), checks, customs: used, notes })
}

fn body(steps: Vec<Step>, results: &[Buffer], hardware: Hardware, span: Span) -> Body {
    let results: FxHashSet<&Buffer> = results.iter().collect();
    let temporaries = steps.iter().flat_map(Step::writes).filter(|buffer| !results.contains(buffer));
    let mut stmts: Vec<Stmt> = temporaries.flat_map(schedule::declare).collect();
    let mut allocs = Vec::new();
    for step in steps {
        let body = match step {
            Step::Stage(stage) => schedule::nest(&stage, hardware),
            Step::Verbatim(verbatim) => {
                allocs.extend(verbatim.allocs);
                verbatim.body
            }
        };
        stmts.push(Stmt::new(StmtKind::Scope(body), span));
    }
    let body = stmts.into_iter().collect();
    if !tir::needs_root(&allocs, &body) {
        return body;
    }
    Stmt::new(StmtKind::Block(Box::new(Block { name: "root".into(), allocs, body, ..Block::default() })), span).into()
}
