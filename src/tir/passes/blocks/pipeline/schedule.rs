//! Reads a loop's annotations, and gives each of its statements a stage and a place in the order.

use super::not_pipelined;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;

const STAGE: &str = "software_pipeline_stage";
const ORDER: &str = "software_pipeline_order";
const ASYNC_STAGES: &str = "software_pipeline_async_stages";
pub const KEYS: [&str; 3] = [STAGE, ORDER, ASYNC_STAGES];

/// With these, the pairs of statements and the distances between their iterations stay few.
const MAX_STAGE: i128 = 63;
const MAX_STATEMENTS: usize = 256;

pub struct Step {
    pub stmt: Stmt,
    pub stage: i128,
    pub order: i128,
    pub is_async: bool,
}

pub struct Schedule {
    /// The loop, with neither its body nor the annotations that have been read.
    pub header: For,
    pub span: Span,
    /// The buffers that live for one iteration.
    pub allocs: Vec<Buffer>,
    /// In the order of the text.
    pub steps: Vec<Step>,
}

/// The block that `stmt` is, if it does no more than group its statements and allocate their buffers.
fn grouped(stmt: &Stmt) -> Option<&Block> {
    let StmtKind::Block(block) = &stmt.kind else { return None };
    let is_plain = block.axes.is_empty() && block.init.is_none() && block.matches.is_empty();
    (is_plain && block.predicate.is_none() && !block.body.iter().any(Stmt::is_binder)).then_some(block)
}

/// How many entries a statement has. TVM first splits a copy that is marked to go through registers into two
/// statements. irc keeps it whole, and runs it where the second would be.
fn entries(stmt: &Stmt) -> usize {
    let is_staged = |stmt: &Stmt| {
        let StmtKind::Block(block) = &stmt.kind else { return false };
        let is_set = |key: &str| block.annotations.get(key).is_some_and(|value| value.as_int() != Some(0));
        is_set("tir.manifest_shared_memory_local_stage") || is_set("auto_copy") && is_set("local_stage")
    };
    1 + usize::from(Body::from(stmt.clone()).contains(&mut { is_staged }))
}

impl Schedule {
    pub fn read(node: &For, span: Span) -> Result<Schedule, Diagnostic> {
        let bad = |message: String| Diagnostic::error(Code::BadArgument, span, message);
        let list = |key: &str| match node.annotations.get(key) {
            None if key == ASYNC_STAGES => Ok(Vec::new()),
            None => Err(bad(format!("this loop is to be pipelined, but has no `{key}`"))),
            Some(value) => {
                let items = if let Value::List(items) = value { Some(items) } else { None };
                let numbers =
                    items.and_then(|items| items.iter().map(|item| item.as_int().filter(|&n| n >= 0)).collect());
                numbers.ok_or_else(|| bad(format!("`{key}` must be a list of whole numbers that are not negative")))
            }
        };
        let (stages, orders, async_stages): (Vec<i128>, _, _) = (list(STAGE)?, list(ORDER)?, list(ASYNC_STAGES)?);
        if !node.kind.is_sequential() {
            return Err(bad("only a loop whose iterations run in order can be pipelined".to_owned()));
        }
        if stages.len() != orders.len() {
            return Err(bad(format!(
                "`{STAGE}` has {}, but `{ORDER}` has {}",
                count(stages.len(), "number"),
                orders.len()
            )));
        }
        if stages.len() > MAX_STATEMENTS || stages.iter().any(|&stage| stage > MAX_STAGE) {
            let message = format!("a pipeline has at most {MAX_STATEMENTS} statements, and stages up to {MAX_STAGE}");
            return Err(Diagnostic::error(Code::LimitExceeded, span, message));
        }
        if let Some(missing) = (0..orders.len() as i128).find(|place| !orders.contains(place)) {
            let help = format!("it must have each number from 0 to {} once", orders.len() - 1);
            return Err(bad(format!("`{ORDER}` puts no statement in place {missing}")).help(help));
        }
        if let Some(stage) = async_stages.iter().find(|stage| !stages.contains(stage)) {
            return Err(bad(format!("`{ASYNC_STAGES}` names stage {stage}, but no statement is in that stage")));
        }

        let (allocs, stmts) = statements(node, stages.len(), span)?;
        if let Some(buffer) = allocs.iter().find(|own| own.layout().any(|part| uses_var(part, |var| *var == node.var)))
        {
            return Err(not_pipelined(span, &format!("the size of `{}` differs between its iterations", buffer.name)));
        }
        let is_split = stmts.len() != stages.len();
        let mut taken = 0;
        let step = |stmt: Stmt| {
            taken += if is_split { entries(&stmt) } else { 1 };
            let (stage, order) = (stages[taken - 1], orders[taken - 1]);
            Step { stmt, stage, order, is_async: async_stages.contains(&stage) }
        };
        let mut header = For { body: Body::default(), ..node.clone() };
        header.annotations.retain(|key, _| !KEYS.contains(&&**key));
        Ok(Schedule { header, span, allocs, steps: stmts.into_iter().map(step).collect() })
    }

    pub fn last_stage(&self) -> i128 {
        self.steps.iter().map(|step| step.stage).max().unwrap_or(0)
    }

    /// The positions of the steps, in the order in which a round runs them.
    pub fn in_order(&self) -> Vec<usize> {
        let mut positions = Vec::from_iter(0..self.steps.len());
        positions.sort_by_key(|&at| self.steps[at].order);
        positions
    }
}

/// The buffers and the statements of the loop, in the reading that has `wanted` entries.
fn statements(node: &For, wanted: usize, span: Span) -> Result<(Vec<Buffer>, Vec<Stmt>), Diagnostic> {
    let (allocs, stmts) = match node.body.only() {
        Some(only) if let Some(block) = grouped(only) => (block.allocs.clone(), &block.body),
        Some(only) if matches!(only.kind, StmtKind::Block(_)) && wanted > 1 && entries(only) != wanted => {
            let reason = "its block has axes, a condition, a view or a definition among its statements";
            return Err(not_pipelined(span, reason).label(only.span, "this block"));
        }
        _ => (Vec::new(), &node.body),
    };
    if let Some(binder) = stmts.iter().find(|stmt| stmt.is_binder()) {
        let warning = not_pipelined(span, "its statements share a definition").label(binder.span, "this one");
        return Err(
            warning.help("allocate with `T.alloc_buffer` in a block, and put a let in the statement that uses it")
        );
    }
    let (mut all_allocs, mut opened) = (allocs.clone(), Vec::new());
    for stmt in stmts.iter() {
        match grouped(stmt).filter(|block| block.body.len() > 1) {
            Some(block) => {
                all_allocs.extend(block.allocs.iter().cloned());
                opened.extend(block.body.iter().cloned());
            }
            None => opened.push(stmt.clone()),
        }
    }
    let found: usize = opened.iter().map(entries).sum();
    let fits =
        |(_, stmts): &(_, Vec<Stmt>)| stmts.len() == wanted || stmts.iter().map(entries).sum::<usize>() == wanted;
    [(all_allocs, opened), (allocs, stmts.to_vec())].into_iter().find(fits).ok_or_else(|| {
        let message =
            format!("`{STAGE}` has {}, but this loop has {}", count(wanted, "number"), count(found, "statement"));
        Diagnostic::error(Code::BadArgument, span, message).help(
            "a block of several statements counts as each of them, and a pipelined loop as three: its prologue, its \
            steady part and its epilogue",
        )
    })
}
