//! FoldConstant: computes what does not depend on the program's inputs.

use crate::base::pass::{Pass, PassOver};
use crate::base::scalar::Scalar;
use crate::base::{Diagnostic, Tensor};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::ops::{Attrs, Data, Op};
use crate::relay::ty::{TensorType, Type};

pub static FOLD_CONSTANT: PassOver<Module> = Pass {
    level: 2,
    details: "It sees constants under `on_device` and keeps the annotation, picks the branch of a constant condition, \
        and folds shapes and sizes from types. It leaves alone calls with no arguments, stateful operators, \
        `device_copy`, primitive functions, calls that would fail, and results over 64 MiB that are larger than their \
        arguments.",
    changes_floats: true,
    ..Pass::new("FoldConstant", "Computes what does not depend on the inputs.", |module, _, diagnostics| {
        diagnostics.extend(run(module).err())
    })
};

/// A result that is larger than this, and than its arguments, is left to be computed at run time.
pub const MAX_RESULT_BYTES: usize = 64 << 20;
/// So is everything else, once the results in use take this much more than the program's constants did.
const MAX_GROWTH: usize = 512 << 20;

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let effects = Effects::of(module);
    let mut budget = MAX_GROWTH;
    for def in &mut module.defs {
        let old = &def.graph;
        let mut folder = Folder { old, has_effect: effects.in_graph(old), uses: old.use_counts(), budget: &mut budget };
        let (inside, values) = (old.inside_primitives(), old.let_values());
        def.graph = old.rebuild(|new, became, id, node| {
            match values[id].filter(|&value| value < id).map(|value| became[value]) {
                _ if inside[id] => Ok(new.push(node)),
                Some(value) if is_constant(new, value) => Ok(value),
                _ => folder.fold(new, id, node),
            }
        })?;
        def.graph = super::build::with_position_types(std::mem::take(&mut def.graph));
    }
    Ok(())
}

/// Whether it is a constant or a tuple of them, perhaps under `on_device`.
fn is_constant(graph: &Graph, id: Id) -> bool {
    match &graph[graph.unplaced(id)].kind {
        Kind::Tuple(fields) => fields.iter().all(|&field| is_constant(graph, field)),
        kind => matches!(kind, Kind::Constant(_)),
    }
}

/// The value of what [`is_constant`].
fn data(graph: &Graph, id: Id) -> Result<Data, Diagnostic> {
    let node = &graph[graph.unplaced(id)];
    match &node.kind {
        Kind::Tuple(fields) => {
            fields.iter().map(|&field| data(graph, field)).collect::<Result<_, _>>().map(Data::Tuple)
        }
        _ => node.as_tensor().cloned().map(Data::Tensor).ok_or_else(|| missing_values(node.span, "fold it")),
    }
}

fn bytes(ty: &Type) -> usize {
    match ty {
        Type::Tensor(tensor) => {
            tensor.sizes().and_then(|sizes| Tensor::size_in_bytes(tensor.dtype, &sizes).ok()).unwrap_or(usize::MAX)
        }
        _ => ty.parts().map(bytes).fold(0, usize::saturating_add),
    }
}

fn add_data(graph: &mut Graph, data: Data, span: crate::base::Span) -> Id {
    let ty = data.ty();
    let kind = match data {
        Data::Tensor(tensor) => Kind::constant(tensor),
        Data::Tuple(fields) => Kind::Tuple(fields.into_iter().map(|field| add_data(graph, field, span)).collect()),
    };
    graph.add(kind, ty, span)
}

struct Folder<'f> {
    old: &'f Graph,
    has_effect: PerNode<bool>,
    uses: PerNode<u32>,
    budget: &'f mut usize,
}

impl Folder<'_> {
    fn fold(&mut self, new: &mut Graph, id: Id, mut node: Node) -> Result<Id, Diagnostic> {
        match &mut node.kind {
            Kind::Let { bindings, body } => {
                bindings.retain(|(var, value)| var != value);
                return Ok(new.add_let(std::mem::take(bindings), *body, node.span));
            }
            // What is dropped here must not have been there for its effects.
            Kind::Op { op, args, attrs } if !self.has_effect[id] => {
                if let Some(value) = self.call(new, id, *op, args, attrs)? {
                    return Ok(add_data(new, value, node.span));
                }
            }
            Kind::Field(tuple, index) if !self.has_effect[id] => {
                if let Kind::Tuple(fields) = &new[new.unplaced(*tuple)].kind {
                    let field = fields[*index];
                    let Kind::OnDevice(_, placement) = &new[*tuple].kind else { return Ok(field) };
                    return new.on_device(field, placement.clone(), new[*tuple].span);
                }
            }
            Kind::If { condition, then, otherwise } if is_constant(new, *condition) => {
                if let Data::Tensor(test) = data(new, *condition)? {
                    return Ok(if test.get(0) == Scalar::Int(0) { *otherwise } else { *then });
                }
            }
            _ => {}
        }
        new.push_merging(node)
    }

    fn call(
        &mut self,
        new: &mut Graph,
        id: Id,
        op: Op,
        args: &[Id],
        attrs: &Attrs,
    ) -> Result<Option<Data>, Diagnostic> {
        if let ("shape_of" | "vm.shape_of" | "ndarray_size", Some(result)) = (op.name(), self.old[id].ty.as_tensor()) {
            let sizes = new[new.unplaced(args[0])].ty.as_tensor().and_then(TensorType::sizes);
            let tensor = sizes.and_then(|sizes| {
                let sizes = sizes.into_iter().map(|size| size as i128);
                let values: Vec<i128> = if op.name() == "ndarray_size" {
                    vec![sizes.fold(1, i128::saturating_mul)]
                } else {
                    sizes.collect()
                };
                Tensor::from_scalars(result.dtype, result.sizes()?, values.into_iter().map(Scalar::Int)).ok()
            });
            return Ok(tensor.map(Data::Tensor));
        }
        // In training, dropout is random.
        if args.is_empty() || op.name() == "nn.dropout" || !args.iter().all(|&arg| is_constant(new, arg)) {
            return Ok(None);
        }
        let values = args.iter().map(|&arg| data(new, arg)).collect::<Result<Vec<_>, _>>()?;
        let types: Vec<Type> = values.iter().map(Data::ty).collect();
        let Ok(size) = op.infer(&types, attrs).map(|ty| bytes(&ty)) else { return Ok(None) };
        // An argument that nothing else uses is freed, so that a long chain of folds stays small.
        let is_spent = |(position, old): &(usize, Id)| {
            self.uses[*old] == 1
                && matches!(self.old[*old].kind, Kind::Op { .. } | Kind::Constant(_))
                && new[args[*position]].as_tensor().is_some()
        };
        let spent: Vec<usize> = self.old[id]
            .kind
            .operands()
            .into_iter()
            .enumerate()
            .filter(is_spent)
            .map(|(position, _)| position)
            .collect();
        let allowed = self.budget.saturating_add(spent.iter().map(|&position| bytes(&types[position])).sum());
        if size > allowed || size > MAX_RESULT_BYTES.max(types.iter().map(bytes).fold(0, usize::saturating_add)) {
            return Ok(None);
        }
        // A call that fails may be in a branch that never runs, so it is left to fail at run time.
        let Ok(value) = op.eval(&values, attrs) else { return Ok(None) };
        *self.budget = allowed - size;
        spent.into_iter().for_each(|position| new[args[position]].kind = Kind::Tuple(Vec::new()));
        Ok(Some(value.typed_as(&self.old[id].ty)))
    }
}
