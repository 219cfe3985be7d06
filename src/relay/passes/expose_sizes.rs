//! Writes out each operator whose result has a size that values decide, since a kernel's memory is allocated before it
//! runs. It becomes the operators that compute the sizes, a `vm.sized`, and those that fill a tensor of that shape.

use super::build::Builder;
use crate::base::{Diagnostic, Tensor};
use crate::relay::infer::op_error;
use crate::relay::ir::*;
use crate::relay::ops::call::{Call, Result};
use crate::relay::ops::recipe::{self, Backend, Held};
use crate::relay::ty::Type;

struct Nodes<'g> {
    build: Builder<'g>,
    made: Vec<Id>,
}

impl Nodes<'_> {
    /// Numbers the tensors of a node.
    fn split(&mut self, id: Id, ty: &Type) -> Vec<usize> {
        let first = self.made.len();
        self.made.extend(ty.as_tensor().map(|_| id));
        for (index, field) in ty.parts().enumerate() {
            self.made.push(self.build.graph.add(Kind::Field(id, index), field.clone(), self.build.span));
        }
        (first..self.made.len()).collect()
    }

    /// A value of the type `ty`, from the next of `tensors`.
    fn join(&mut self, ty: &Type, tensors: &mut impl Iterator<Item = usize>) -> Id {
        let fields = Vec::from_iter(tensors.take(recipe::tensor_types(ty).count()).map(|number| self.made[number]));
        if ty.as_tensor().is_some() { fields[0] } else { self.build.tuple(fields) }
    }
}

impl Backend for Nodes<'_> {
    fn constant(&mut self, tensor: &Tensor) -> usize {
        self.made.push(self.build.constant(tensor.clone()));
        self.made.len() - 1
    }

    fn apply(&mut self, call: Call, args: &[usize], result: &Type) -> Result<Vec<usize>> {
        let mut tensors = args.iter().copied();
        let args = call.args.iter().map(|ty| self.join(ty, &mut tensors)).collect();
        let kind = Kind::Op { op: call.op, args, attrs: call.attrs.clone() };
        let id = self.build.graph.add(kind, result.clone(), self.build.span);
        Ok(self.split(id, result))
    }
}

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    for Def { graph: old, .. } in &mut module.defs {
        let recipe_of = |id: Id| match &old[id].kind {
            Kind::Op { op, args, attrs } if op.composition().is_some() => {
                op.composition().filter(|_| Call::new(*op, &old.types_of(args), attrs).reads_sizes())
            }
            _ => None,
        };
        if old.ids().all(|id| recipe_of(id).is_none()) {
            continue;
        }
        *old = old.rebuild(|new, _, id, node| {
            let (Some(compose), Kind::Op { op, args, attrs }, Kind::Op { args: given, .. }) =
                (recipe_of(id), &node.kind, &old[id].kind)
            else {
                return Ok(new.push(node));
            };
            let (types, mut nodes) =
                (old.types_of(given), Nodes { build: Builder { graph: new, span: node.span }, made: Vec::new() });
            let mut held = Vec::new();
            for (&arg, ty) in args.iter().zip(&types) {
                match nodes.build.graph[arg].as_tensor().filter(|tensor| tensor.shape().len() < 2) {
                    Some(constant) => held.push(Held::Constant(constant.clone())),
                    None => held.extend(nodes.split(arg, ty).into_iter().map(Held::Made)),
                }
            }
            let outcome = recipe::apply(compose, Call::new(*op, &types, attrs), &mut nodes, held);
            let outcome = outcome.map_err(|error| op_error(old, *op, given, &types, error, node.span))?;
            let tensors = Vec::from_iter(outcome.tensors.iter().map(|tensor| tensor.number(&mut nodes)));
            Ok::<_, Diagnostic>(nodes.join(&outcome.ty, &mut tensors.into_iter()))
        })?;
    }
    Ok(())
}
