//! Puts a group's function together, from the stages of each of its versions.

use super::assertions::Assertions;
use super::custom::Moved;
use super::group::{Group, Lowered, limit};
use super::stages::Producer;
use super::{Customs, Hardware, Kernel, schedule, versions};
use crate::base::{DType, Diagnostic, Span};
use crate::relay::ty::{Condition, Dim, Size, Type};
use crate::tir::analysis::accesses::Accesses;
use crate::tir::ir::{self as tir, Block, Body, Buffer, Function, Param, Stmt, StmtKind, Value, Var, key};
use crate::tir::rewrite::Rewrite;
use rustc_hash::FxHashSet;

/// The most tensors that a function takes. The time that LLVM needs grows with their square.
const MAX_TENSORS: usize = 1_000;
/// How many operators a function is named after.
const MAX_NAMED: usize = 6;

/// Lowers a group for arguments of these types.
///
/// Each open dimension in them becomes a size variable of the function. The function then starts with
/// assertions of all that its operators need of those variables, and the shapes of its results are expressions of them.
pub fn lower(group: &Group, args: &[Type], hardware: Hardware, customs: Customs) -> Result<Kernel, Diagnostic> {
    let (span, mut assertions) = (group.span(), Assertions::default());
    let args = with_size_variables(args, span);
    let mut versions = versions::each(|version| group.lower(&args, hardware, customs, version, &mut assertions))?;
    let params = versions[0].1.params.clone();
    if params.len() > MAX_TENSORS {
        let message = format!("this needs a kernel of {} tensors, and the limit is {MAX_TENSORS}", params.len());
        return Err(limit(span, message));
    }

    let (mut bodies, mut allocs, mut is_undecided) = (Vec::new(), Vec::new(), Condition::from(true));
    for (condition, version) in &mut versions {
        let is_chosen = is_undecided.clone() & condition.clone();
        is_undecided = is_undecided & !condition.clone();
        for (limit, message, span) in std::mem::take(&mut version.stage_limits) {
            assertions.add_limit(&is_chosen, limit, message, span);
        }
        let body = statements(version, hardware, span, &mut allocs);
        let body = if version.params == params {
            body
        } else {
            Moved::onto(&version.params, &params, Default::default()).body(&body)
        };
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
    let param = |buffer: Buffer| Param {
        var: Var::new(format!("{}_handle", buffer.name), tir::Type::Prim(DType::HANDLE), span),
        buffer: Some(buffer),
    };
    let attrs = [(key::NO_ALIAS.into(), Value::bool(true))].into();
    // A weight that was rearranged when compiling need not be kept as well.
    let (mut is_used, mut absorbed) = (FxHashSet::default(), Vec::new());
    if group.weights.iter().any(Option::is_some) && !versions[0].1.constants.is_empty() {
        is_used.extend(Accesses::without_scopes(&body, |_| true).iter().map(|access| access.place.pointer().clone()));
        absorbed.extend(
            (0..group.weights.len()).filter(|&at| group.weights[at].is_some() && !is_used.contains(&params[at].data)),
        );
    }
    let params = params
        .into_iter()
        .enumerate()
        .filter(|(at, _)| !absorbed.contains(at))
        .map(|(_, buffer)| param(buffer))
        .collect();
    let function = Function { name: name.into(), params, returns: None, attrs, body, without_s_tir: false, span };
    let Lowered { constants, result, checks, customs, notes, .. } = versions.swap_remove(0).1;
    let result = result.map_dims(&mut |dim| dim.known().map_or(Dim::Any, Dim::from));
    Ok(Kernel { function, constants, absorbed, result, checks, customs, notes })
}

/// The types with a size variable of its own for each open dimension.
///
/// Two dimensions with the same symbol do not share one, since they can differ: every call to a function has the
/// symbols of that function's result type, whatever the sizes of its arguments are.
fn with_size_variables(args: &[Type], span: Span) -> Vec<Type> {
    let mut names = (0..).map(|number| format!("n{number}"));
    let mut variable = |dim: &Dim| match dim.known() {
        Some(_) => dim.clone(),
        None => Dim::from(&Size::variable(&names.next().unwrap_or_default(), span)),
    };
    args.iter().map(|ty| ty.map_dims(&mut variable)).collect()
}

/// The temporaries and the loops of one version. The root allocations of the user's kernels are added to `allocs`.
fn statements(version: &mut Lowered, hardware: Hardware, span: Span, allocs: &mut Vec<Buffer>) -> Body {
    let (producers, params) = (std::mem::take(&mut version.producers), FxHashSet::from_iter(&version.params));
    let temporaries = producers.iter().flat_map(Producer::writes).filter(|buffer| !params.contains(buffer));
    let mut stmts: Vec<Stmt> = temporaries.flat_map(schedule::declare).collect();
    for producer in producers {
        let body = match producer {
            Producer::Stage(stage) => schedule::nest(&stage, hardware),
            Producer::Verbatim(verbatim) => {
                allocs.extend(verbatim.allocs);
                verbatim.body
            }
        };
        stmts.push(Stmt::new(StmtKind::Scope(body), span));
    }
    stmts.into_iter().collect()
}
