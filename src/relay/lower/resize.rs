//! Operators that resample images, one axis after the other, by tables of positions and weights.

use super::LoweringJob;
use super::sampling::Tables;
use crate::relay::ops::call::Result;
use crate::relay::ops::resize::{Blend, Resize};
use crate::relay::ty::Condition;
use crate::tir::ir::BinOp;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::*;

pub fn lower(job: &mut LoweringJob, member: Resize) -> Result<Formula> {
    let (call, mut image) = (job.call, job.inputs[0].clone());
    job.require_unless_empty(!Condition::is_empty(image.shape()), || Resize::empty_image(&call))?;
    if image.is_empty() {
        return Ok(job.zeros());
    }
    let sides = Vec::from_iter(member.rules(&call)?.into_iter().map(|rule| Tables {
        rule,
        old: image.shape()[rule.axis].clone(),
        new: job.shape[rule.axis].clone(),
    }));
    let blend = Blend::of(&call, image.dtype(), job.dtype);
    for tables in &sides {
        let axis = tables.rule.axis;
        let (shape, final_position) = (with(image.shape(), axis, tables.new.clone()), &(&tables.old - 1));
        let Some(width) = tables.rule.width() else {
            let sources = tables.nearest(job)?;
            image = Formula::new(&shape, |at| {
                image.at(&with(at, axis, clamp(&sources.at(&[at[axis].clone(), int(0)]), 0, final_position)))
            });
            continue;
        };
        let (dtype, [sources, weights]) = (blend.dtype(), tables.taps(job, width, blend)?);
        let data = image.cast(dtype);
        image = job.stages.fold((&shape, dtype), &[(width as i128).into()], |at, tap, total| {
            let entry = [at[axis].clone(), tap[0].clone()];
            let element = data.at(&with(at, axis, clamp(&sources.at(&entry), 0, final_position)));
            [number(0.0, dtype), apply(BinOp::Add, total, apply(BinOp::Mul, weights.at(&entry), element))]
        });
    }
    if let (Blend::FixedPoint { fraction }, Some(_)) = (blend, sides[0].rule.width()) {
        let range = job.dtype.int_range();
        let [least, most] = [*range.start(), *range.end()].map(|end| end.clamp(i32::MIN.into(), i32::MAX.into()));
        image =
            image.map(|sum| clamp(&index(BinOp::Div, &sum, 1_i128 << (sides.len() as u32 * fraction)), least, most));
    }
    image = image.cast(job.dtype);
    for tables in sides.iter().filter(|tables| tables.rule.crops()) {
        let inside = tables.is_inside(job)?;
        let outside = number(call.attrs.float("extrapolation_value"), job.dtype);
        image = Formula::new(&job.shape, |at| {
            select(inside.at(&[at[tables.rule.axis].clone(), int(0)]), image.at(at), outside)
        });
    }
    Ok(image)
}
