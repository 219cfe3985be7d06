//! A convolution or a pool of an open batch, as a loop around the code for one image.
//!
//! Every size of that code is known, so it has the tiles of a fixed batch and may take Winograd's form. Its temporaries
//! stay as small as one image, however large the batch is.

use super::assertions::Assertions;
use super::group::{Group, Lowered};
use super::{Customs, Scheduling};
use crate::base::Span;
use crate::relay::ops::Kind;
use crate::relay::ty::{Dim, Size, Type};
use crate::tir::ir::{Access, Body, BodyBuilder, Buffer, Expr, ExprKind, ForKind, Stmt, StmtKind, Var};
use crate::tir::rewrite::{Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::rules::{self, Hardware};
use crate::tir::stage::values::{self, int};
use crate::tir::stage::versions::Version;
use crate::tir::stage::{Producer, Stage, replace_loads};
use crate::tir::substitute::Moved;
use crate::tir::visit::uses_var;

/// With fewer results than this in an image, the threads and the weights are better shared among several images.
const MIN_RESULTS: i128 = 1 << 14;

fn is_batched(buffer: &Buffer) -> bool {
    buffer.shape.first().is_some_and(|size| size.as_int().is_none())
}

/// Whether `stage` does the same for each image, and reads no other image's elements.
fn keeps_images_apart(stage: &Stage) -> bool {
    let is_batch = stage.axes.extents.first().is_some_and(Size::is_open);
    let image = is_batch.then(|| &stage.axes.vars[0]);
    let mut others = stage.all_axes().into_iter().flat_map(|axes| &axes.extents).skip(usize::from(is_batch));
    let in_first_image = |load: &Access| {
        (is_batched(&load.buffer) && image.is_some() && load.indices[0].as_var() == image)
            .then(|| rules::load(&load.buffer, &values::with(&load.indices, 0, int(0))))
    };
    let is_own = |load: &Access| {
        let is_fixed = load.buffer.shape.iter().skip(1).all(|size| size.as_int().is_some());
        is_fixed && (!is_batched(&load.buffer) || in_first_image(load).is_some())
    };
    let is_alike =
        |expr: &Expr| !uses_var(&replace_loads(expr, &in_first_image), |var: &Var| var.is_size || Some(var) == image);
    stage.is_plain() && !others.any(Size::is_open) && stage.loads().iter().all(is_own) && stage.exprs().all(is_alike)
}

/// The code for one image, if the group is faster that way. `producers` give `result` for the whole batch.
pub(super) fn one(
    group: &Group,
    args: &[Type],
    (producers, result): (&[Producer], &Buffer),
    scheduling: Scheduling,
) -> Option<Lowered> {
    let has_window = group.ops().any(|(op, _)| matches!(op.kind(), Kind::Conv(_) | Kind::Pool(_)));
    (has_window && is_batched(result) && matches!(scheduling.hardware, Hardware::Cpu(_))).then_some(())?;
    let stages = producers.iter().map(|each| if let Producer::Stage(stage) = each { Some(stage) } else { None });
    let stages: Vec<&Stage> = stages.collect::<Option<_>>()?;
    let is_large = |stage: &&Stage| {
        stage.fold.is_some()
            && is_batched(&stage.buffer)
            && Size::product(&stage.axes.extents[1..]).known().is_some_and(|results| results >= MIN_RESULTS)
    };
    (stages.iter().any(is_large) && stages.iter().all(|stage| keeps_images_apart(stage))).then_some(())?;
    let single = |ty: &Type| ty.map_dims(&mut |dim| Dim::from(dim.known().unwrap_or(1)));
    let (args, customs) = (Vec::from_iter(args.iter().map(single)), Customs { all: &[], passed_over: &[] });
    let lowered = group.lower(&args, scheduling, customs, Version::general(), &mut Assertions::default());
    lowered.ok().map(|(_, lowered)| lowered)
}

/// The loop that runs `one` on each image of `inputs`, and fills that of `result`.
pub(super) fn each(one: &Lowered, inputs: &[Buffer], result: &Buffer, span: Span) -> Body {
    struct InImage(Vec<Buffer>, Expr);
    impl InImage {
        fn access(&self, access: &mut Access) {
            if self.0.contains(&access.buffer) {
                access.indices = values::with(&access.indices, 0, self.1.clone()).into();
            }
        }
    }
    impl Rewrite for InImage {
        fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
            let mut kind = rewrite_stmt(self, stmt).kind.clone();
            if let StmtKind::Store { access, .. } = &mut kind {
                self.access(access);
            }
            out.push(Stmt::new(kind, stmt.span));
        }

        fn expr(&mut self, expr: &Expr) -> Expr {
            let expr = rewrite_expr(self, expr);
            let ExprKind::Load(mut access) = expr.kind.clone() else { return expr };
            self.access(&mut access);
            Expr::new(ExprKind::Load(access), expr.dtype, expr.span)
        }
    }
    let whole = Vec::from_iter(inputs.iter().chain([result]).cloned());
    let body = Moved::onto(one.inputs.iter().chain(&one.results), &whole, Default::default()).body(&one.body);
    let batched = Vec::from_iter(whole.into_iter().filter(is_batched));
    rules::repeat("image", result.shape[0].clone(), ForKind::Serial, span, |image| InImage(batched, image).body(&body))
}
