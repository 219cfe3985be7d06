//! How the address of an access moves with the axes of its stage. The rules know a computation by that.

use super::formula::{Axes, simplified};
use super::{Stage, replace_loads, values};
use crate::base::Span;
use crate::tir::arith::Linear;
use crate::tir::context::branch_of;
use crate::tir::ir::{Access, Expr, ExprKind, Var};
use crate::tir::size::Size;
use crate::tir::visit::{any_part, uses_var};

/// The position of an element in its buffer's memory.
pub struct Address(pub Linear);

pub fn uses(expr: &Expr, var: &Var) -> bool {
    uses_var(expr, |own| own == var)
}

pub fn loads(expr: &Expr) -> Vec<Access> {
    let mut found = Vec::new();
    any_part(expr, |part| {
        if let ExprKind::Load(access) = &part.kind {
            found.push(access.clone());
        }
        false
    });
    found
}

/// Whether `var` decides which side of a branch is computed. Its values can then not be the lanes of a vector.
pub fn is_tested(expr: &Expr, var: &Var) -> bool {
    any_part(expr, |part| branch_of(part).is_some_and(|[condition, ..]| uses(condition, var)))
}

/// Whether `expr` reads only single elements and runs of neighbours, as `var` counts up.
pub fn is_contiguous(expr: &Expr, var: &Var, axes: &[&Axes]) -> bool {
    let is_run = |load: &Access| matches!(Address::of(load, axes).stride(var), Some(0 | 1));
    !is_tested(expr, var) && loads(expr).iter().all(is_run)
}

/// The same, with each run of `lanes` starting at a multiple of that, as a GPU's vectors must.
pub fn is_aligned(expr: &Expr, var: &Var, lanes: i128, axes: &[&Axes]) -> bool {
    !is_tested(expr, var) && loads(expr).iter().all(|load| Address::of(load, axes).is_aligned(var, lanes))
}

impl Address {
    pub fn of(Access { buffer, indices, .. }: &Access, axes: &[&Axes]) -> Address {
        let narrow = |sizes: &[Expr]| Vec::from_iter(sizes.iter().map(|size| Size::of_expr(size).expr()));
        let position = match buffer.strides.is_empty() {
            true => values::flatten(indices, &narrow(&buffer.shape)),
            false => (indices.iter().zip(narrow(&buffer.strides)))
                .fold(values::int(0), |sum, (index, stride)| sum + index.clone() * stride),
        };
        Address(Linear::of(&simplified(&(position + Size::of_expr(&buffer.elem_offset).expr()), axes)))
    }

    /// How far it moves when `var` grows by 1, if that is a constant.
    pub fn stride(&self, var: &Var) -> Option<i128> {
        let is_inside = |(atom, _): &(Expr, i128)| atom.as_var().is_none() && uses(atom, var);
        (!self.0.terms.iter().any(is_inside)).then(|| self.0.coefficient(&Expr::var(var, Span::NONE)).unwrap_or(0))
    }

    pub fn is_aligned(&self, var: &Var, lanes: i128) -> bool {
        let others = self.0.terms.iter().filter(|(atom, _)| atom.as_var() != Some(var)).map(|term| term.1);
        match self.stride(var) {
            Some(1) => others.chain([self.0.constant]).all(|step| step % lanes == 0),
            stride => stride == Some(0),
        }
    }
}

/// The axes of `old` that are not 1, with each pair of neighbours that `joins` accepts as one. It also gives the old
/// axes in terms of the new.
fn regrouped(old: &Axes, stem: &str, joins: impl Fn(usize, usize) -> bool) -> Option<(Axes, Vec<Expr>)> {
    let kept: Vec<usize> = (0..old.vars.len()).filter(|&axis| old.extents[axis] != 1).collect();
    let groups: Vec<&[usize]> = kept.chunk_by(|&outer, &inner| joins(outer, inner)).collect();
    (groups.len() < old.vars.len()).then_some(())?;
    let extents = |group: &[usize]| Vec::from_iter(group.iter().map(|&axis| old.extents[axis].clone()));
    let new = Axes::new(stem, &Vec::from_iter(groups.iter().map(|group| Size::product(&extents(group)))));
    let mut indices = vec![values::int(0); old.vars.len()];
    for (group, position) in groups.iter().zip(new.indices()) {
        let parts = values::unflatten(&position, &values::exprs(&extents(group)));
        group.iter().zip(parts).for_each(|(&axis, part)| indices[axis] = part);
    }
    Some((new, indices))
}

impl Stage {
    /// The same stage with no axis of one position.
    pub fn squeezed(&self) -> Stage {
        self.regrouped(|_, _, _| false)
    }

    /// The same, with neighbouring axes as one wherever all its accesses run on from the end of the inner one.
    pub fn coalesced(&self) -> Stage {
        self.coalesced_past_tests(0)
    }

    /// The same, and an inner axis of up to `narrow` positions also joins one that is used outside the accesses, as in
    /// the test for a padded border.
    pub fn coalesced_past_tests(&self, narrow: i128) -> Stage {
        let addresses: Vec<Address> = self.loads().iter().chain([&self.target()]).map(|at| self.address(at)).collect();
        let without_loads = |expr: &Expr| replace_loads(expr, &|load| Some(values::number(0.0, load.buffer.dtype)));
        let others: Vec<Expr> = self.exprs().map(without_loads).collect();
        self.regrouped(|axes, outer, inner| {
            let [a, b] = [outer, inner].map(|axis| &axes.vars[axis]);
            let runs_on = |address: &Address| match (address.stride(a), address.stride(b), axes.extents[inner].known())
            {
                (Some(a), Some(b), Some(extent)) => a == b * extent,
                _ => false,
            };
            let is_narrow = axes.extents[inner].most() <= narrow;
            addresses.iter().all(runs_on) && !others.iter().any(|expr| uses(expr, a) && !is_narrow || uses(expr, b))
        })
    }

    fn regrouped(&self, joins: impl Fn(&Axes, usize, usize) -> bool) -> Stage {
        let mut stage = self.clone();
        if let Some(fold) = &self.fold
            && let Some((over, old)) = regrouped(&fold.over, "k", |a, b| joins(&fold.over, a, b))
        {
            stage.fold = Some(fold.along(over, &old, &self.axes));
        }
        match regrouped(&self.axes, "i", |a, b| joins(&self.axes, a, b)) {
            Some((axes, old)) => stage.along(axes, &old),
            None => stage,
        }
    }
}
