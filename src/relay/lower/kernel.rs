//! Puts a group's function together, from the stages of each of its versions.

use super::assertions::Assertions;
use super::group::{Group, Lowered, limit};
use super::{Customs, Kernel, Scheduling};
use crate::base::{Diagnostic, Span, Tensor};
use crate::relay::ty::{Condition, Dim, Size, Type};
use crate::tir::analysis::accesses::Accesses;
use crate::tir::ir::{self as tir, Block, Body, Buffer, Function, Stmt, StmtKind, Var};
use crate::tir::rewrite::Rewrite;
use crate::tir::stage::versions;
use crate::tir::substitute::Moved;
use rustc_hash::FxHashSet;

/// The most tensors that a function takes. The time that LLVM needs grows with their square.
const MAX_TENSORS: usize = 1_000;
/// How many operators a function is named after.
const MAX_NAMED: usize = 6;

/// Lowers a group for arguments of these types.
///
/// Each open dimension in them becomes a size variable of the function. The function then starts with
/// assertions of all that its operators need of those variables, and the shapes of its results are expressions of them.
pub fn lower(group: &Group, args: &[Type], scheduling: Scheduling, customs: Customs) -> Result<Kernel, Diagnostic> {
    let (span, mut assertions) = (group.span(), Assertions::default());
    let args = with_size_variables(args, span);
    let mut versions = versions::each(|version| group.lower(&args, scheduling, customs, version, &mut assertions))?;
    // The versions may have packed a weight in different ways. They share each constant that they have in common.
    let mut constants: Vec<(Buffer, Tensor)> = Vec::new();
    let mut shared = |(buffer, tensor): &(Buffer, Tensor), earlier: usize| {
        let known = constants.iter().take(earlier).find(|(_, known)| known == tensor).map(|(own, _)| own.clone());
        known.unwrap_or_else(|| constants.push_mut((buffer.clone(), tensor.clone())).0.clone())
    };
    let mut tables = Vec::new();
    for (at, (_, version)) in versions.iter().enumerate() {
        tables.push(Vec::from_iter(
            version.constants.iter().map(|each| shared(each, if at == 0 { 0 } else { usize::MAX })),
        ));
    }
    let (all, constants): (Vec<Buffer>, Vec<Tensor>) = constants.into_iter().unzip();
    let (inputs, results) = (versions[0].1.inputs.clone(), versions[0].1.results.clone());
    let params = [&inputs[..], &all, &results].concat();
    if params.len() > MAX_TENSORS {
        let message = format!("this needs a kernel of {} tensors, and the limit is {MAX_TENSORS}", params.len());
        return Err(limit(span, message));
    }

    let (mut bodies, mut allocs, mut is_undecided) = (Vec::new(), Vec::new(), Condition::from(true));
    for ((condition, version), tables) in versions.iter_mut().zip(tables) {
        let is_chosen = is_undecided.clone() & condition.clone();
        is_undecided = is_undecided & !condition.clone();
        for (limit, message, span) in std::mem::take(&mut version.stage_limits) {
            assertions.add_limit(&is_chosen, limit, message, span);
        }
        allocs.append(&mut version.allocs);
        let body = std::mem::take(&mut version.body);
        let own = version.constants.iter().map(|(buffer, _)| buffer);
        let own = Vec::from_iter(version.inputs.iter().chain(own).chain(&version.results).cloned());
        let common = [&inputs[..], &tables, &results].concat();
        let body = if own == common { body } else { Moved::onto(&own, &common, Default::default()).body(&body) };
        bodies.push((condition.expr(), body));
    }
    let choose = |otherwise: Option<Body>, (condition, then): (tir::Expr, Body)| match condition.as_int() {
        Some(_) => Some(then),
        None => Some(Stmt::new(StmtKind::If { condition, then, otherwise }, span).into()),
    };
    let chosen = bodies.into_iter().rev().fold(None, choose).unwrap_or_default();
    let mut body: Body = assertions.stmts().chain(chosen.iter().cloned()).collect();
    if tir::needs_root(&allocs, &body) {
        let root = Block { name: "root".into(), allocs, body, ..Block::default() };
        body = Stmt::new(StmtKind::Block(Box::new(root)), span).into();
    }

    let names = group.ops().take(MAX_NAMED).map(|(op, _)| op.name().replace('.', "_"));
    let name = std::iter::once("fused".to_owned()).chain(names).collect::<Vec<_>>().join("_");
    // A weight that was rearranged when compiling need not be kept as well.
    let mut is_used: FxHashSet<Var> = params.iter().map(|buffer| buffer.data.clone()).collect();
    if !all.is_empty() {
        let accesses = Accesses::without_scopes(&body, |_| true);
        let used: FxHashSet<Var> = accesses.iter().map(|access| access.place.pointer().clone()).collect();
        let weights =
            inputs.iter().zip(&group.weights).filter(|(_, weight)| weight.is_some()).map(|(buffer, _)| buffer);
        weights
            .chain(&all)
            .filter(|buffer| !used.contains(&buffer.data))
            .for_each(|buffer| _ = is_used.remove(&buffer.data));
    }
    let absorbed = Vec::from_iter((0..inputs.len()).filter(|&at| !is_used.contains(&inputs[at].data)));
    let constants = all
        .iter()
        .zip(constants)
        .filter(|(buffer, _)| is_used.contains(&buffer.data))
        .map(|(_, tensor)| tensor)
        .collect();
    let taken = params.into_iter().filter(|buffer| is_used.contains(&buffer.data));
    let function = Function::taking(&name, &Vec::from_iter(taken), body, span);
    let Lowered { result, checks, customs, notes, .. } = versions.swap_remove(0).1;
    let result = result.map_dims(&mut |dim| dim.known().map_or(Dim::Any, Dim::from));
    Ok(Kernel { function, constants, absorbed, result, checks, customs, notes })
}

/// The types with a size variable of its own for each open dimension.
///
/// Two dimensions with the same symbol share one only if that is exact, since others can differ: every call to a function
/// has the symbols of that function's result type, whatever the sizes of its arguments are.
fn with_size_variables(args: &[Type], span: Span) -> Vec<Type> {
    let mut made: Vec<(Dim, Dim)> = Vec::new();
    let mut variable = |dim: &Dim| match dim {
        Dim::Known { .. } => dim.clone(),
        Dim::Symbol(symbol)
            if symbol.is_exact
                && let Some((_, size)) = made.iter().find(|own| own.0 == *dim) =>
        {
            size.clone()
        }
        _ => {
            let size = Dim::from(&Size::variable(&format!("n{}", made.len()), span));
            made.push((dim.clone(), size.clone()));
            size
        }
    };
    args.iter().map(|ty| ty.map_dims(&mut variable)).collect()
}
