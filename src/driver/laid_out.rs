//! A function with its buffers as lowering lays them out. Only then are sizes and addresses those of the GPU.

use super::table::*;
use super::{Choices, Language, Module, Runner};
use crate::base::{Code, Diagnostic, Span, Target};
use crate::check;
use crate::tir::analysis::device::place;
use crate::tir::analysis::traffic::Cost;
use crate::tir::analysis::{calls, verify};
use crate::tir::ir::{self, Function, StmtKind};
use crate::tir::passes::retarget::hosted;
use std::collections::BTreeMap;

/// Takes `module` through a GPU's pipeline as far as VectorizeLoop. Its accesses keep their places in the source.
pub(super) fn lay_out(module: &mut Module, target: Option<&Target>, runner: &mut Runner) -> super::Result<()> {
    let target = target.filter(|target| target.device().is_gpu()).cloned().map_or_else(|| Target::parse("cuda"), Ok)?;
    let (choices, target) = (Choices::at_level(2), hosted(&target));
    let mut passes = super::compile::running(choices.request(Language::Tir, Some(&target)).plan()?);
    passes.truncate(passes.iter().position(|step| step.pass.is(&VECTORIZE_LOOP)).map_or(0, |last| last + 1));
    // These would merge accesses or copy them, and they move no element.
    passes.retain(|step| ![SIMPLIFY.name, LOOP_PARTITION.name, NARROW_DATA_TYPE.name].contains(&step.pass.name));
    runner.run_pipeline(module, &passes)
}

/// One function of `module`, laid out. There is none if it has a fault that would stop the passes.
fn alone(module: &ir::Module, function: &Function, target: Option<&Target>) -> Option<ir::Module> {
    let callees = calls::callees(function);
    let others = module.functions.iter().filter(|other| callees.contains(&other.name) && other.name != function.name);
    let functions: Vec<Function> = [function].into_iter().chain(others).cloned().collect();
    let is_whole = functions.iter().all(|own| module.is_whole(own));
    let mut copy = Module::from(ir::Module { functions, dialect: module.dialect, ..Default::default() });
    (is_whole && verify::module(&copy.tir).is_empty()).then_some(())?;
    lay_out(&mut copy, target, &mut Runner::new(&mut Vec::new())).ok().map(|()| copy.tir)
}

/// The kernels whose blocks allocate more shared memory than there is, once each buffer has shrunk to its tile.
pub(super) fn shared_memory_limits(module: &ir::Module, default: Option<&Target>) -> Vec<Diagnostic> {
    // Every GPU has this much, so most functions need not be lowered.
    const SURELY_FITS: i128 = 16 << 10;
    let mut found = Vec::new();
    for placed in place(module, default) {
        let Some(target) = placed.target.filter(|target| target.device().is_gpu()) else { continue };
        let mut declared: i128 = 0;
        placed.function.body.for_each(|stmt| {
            let StmtKind::Block(block) = &stmt.kind else { return };
            for buffer in block.allocs.iter().filter(|buffer| buffer.scope().starts_with("shared")) {
                let sizes = buffer.shape.iter().map(|size| size.as_int().unwrap_or(i128::MAX));
                declared = declared.saturating_add(sizes.fold(buffer.dtype.bytes(), i128::saturating_mul));
            }
        });
        let lowered = (declared > SURELY_FITS).then(|| alone(module, placed.function, Some(target))).flatten();
        found.extend(lowered.iter().flat_map(check::lowered).filter(|each| each.code == Code::GpuLimit));
    }
    found
}

/// What each access in the kernels of `function` costs, by its place.
pub fn costs(module: &ir::Module, function: &Function, default: Option<&Target>) -> BTreeMap<Span, Cost> {
    let lowered = alone(module, function, function.target().or(default));
    let own = |lowered: &ir::Module| {
        Some(check::traffic(lowered.functions.iter().find(|own| own.span == function.span)?, lowered))
    };
    lowered.as_ref().and_then(own).unwrap_or_default()
}
