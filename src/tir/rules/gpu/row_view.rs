//! A run of stages as a function of a row and of an element in it, which is how a team of threads sees it.

use super::VECTOR_BYTES;
use crate::base::Span;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::contraction::Contraction;
use crate::tir::rules::{Run, code};
use crate::tir::size::Size;
use crate::tir::stage::address::{is_aligned, is_contiguous, loads, uses};
use crate::tir::stage::formula::{Axes, simplified};
use crate::tir::stage::values;
use crate::tir::stage::{Fold, Stage};
use crate::tir::substitute::Substitution;

/// The length of the rows, if each stage gives one value for a row or one for each of its elements, and a stage reads
/// those of another only at its own element.
pub fn length(run: &Run) -> Option<Size> {
    let length = run.stages.iter().find_map(|stage| stage.fold.as_ref())?.length();
    let fits = |stage: &Stage| match &stage.fold {
        Some(fold) => run.width(stage) == 1 && fold.merge.is_some() && fold.length() == length,
        None => run.width(stage) == 1 || run.width(stage) == length,
    };
    (length != 0 && run.stages.iter().all(fits)).then_some(())?;
    let view = View::of(run, &length);
    let is_own = |line: &Line, load: &Access, along: bool| {
        let source = view.lines.iter().find(|other| other.stage.buffer == load.buffer);
        source.is_none_or(|source| {
            source.is_scalar || along && *load == source.target && line.stage.buffer != load.buffer
        })
    };
    let reads_own = |line: &Line| {
        line.term.iter().flat_map(loads).all(|load| is_own(line, &load, true))
            && loads(&line.value).iter().all(|load| is_own(line, load, !line.is_scalar))
    };
    view.lines.iter().all(reads_own).then_some(length)
}

/// Whether the terms of each reduction are neighbours in memory.
pub fn is_along_memory(run: &Run) -> bool {
    let is_along = |stage: &Stage| {
        let step = stage.fold.as_ref().and_then(|fold| Some((&fold.term, fold.over.vars.last()?)));
        // A product of matrices reads each operand many times, so it has a form of its own.
        Contraction::of(stage).is_none_or(|found| found.rows.axes.is_empty())
            && step.is_none_or(|(term, step)| is_contiguous(term, step, &stage.all_axes()))
    };
    run.stages.iter().all(is_along)
}

/// A stage, in terms of the axes of a [`View`].
pub struct Line<'r> {
    pub stage: &'r Stage,
    pub is_scalar: bool,
    pub term: Option<Expr>,
    pub value: Expr,
    pub target: Access,
}

/// A run as a function of a row, and of an element of that.
pub struct View<'r> {
    pub axes: Axes,
    pub lines: Vec<Line<'r>>,
}

impl View<'_> {
    pub fn of<'r>(run: &'r Run, length: &Size) -> View<'r> {
        let axes = Axes::new("r", &[run.rows.clone(), length.clone()]);
        let line = |stage: &'r Stage| {
            let ((outer, inner), at) = (run.parted(stage), axes.indices());
            let own =
                [(outer, &at[0]), (inner, &at[1])].map(|(shape, at)| values::unflatten(at, &values::exprs(shape)));
            let mut known: Substitution = stage.axes.set_to(&own.concat()).collect();
            for Fold { over, .. } in stage.fold.iter() {
                over.set_to(&values::unflatten(&at[1], &values::exprs(&over.extents)))
                    .for_each(|(var, at)| known.insert(var, at));
            }
            let is_scalar = stage.fold.is_some() || run.width(stage) == 1;
            let term = stage.fold.as_ref().map(|fold| simplified(&known.expr(&fold.term), &[&axes]));
            // A row may be empty, and still has its totals.
            let row = Axes { vars: axes.vars[..1].into(), extents: axes.extents[..1].into() };
            let mut moved = |expr: &Expr| simplified(&known.expr(expr), &[if is_scalar { &row } else { &axes }]);
            let target = code::element(&stage.buffer, &Vec::from_iter(stage.place.iter().map(&mut moved)));
            Line { stage, is_scalar, term, value: moved(&stage.value), target }
        };
        View { lines: run.stages.iter().map(line).collect(), axes }
    }

    /// What is computed for each element of a row.
    pub fn along(&self) -> impl Iterator<Item = &Expr> {
        self.lines.iter().filter_map(|line| line.term.as_ref().or((!line.is_scalar).then_some(&line.value)))
    }

    pub fn lanes(&self, threads: i128) -> i128 {
        let (length, column) = (&self.axes.extents[1], &self.axes.vars[1]);
        let stores =
            self.lines.iter().filter(|line| !line.is_scalar).map(|line| emit::load(line.target.clone(), Span::NONE));
        let all: Vec<Expr> = self.along().cloned().chain(stores).collect();
        let moving = all.iter().flat_map(loads).filter(|load| load.indices.iter().any(|index| uses(index, column)));
        let narrowest = moving.map(|load| load.buffer.dtype.bytes()).min().unwrap_or(VECTOR_BYTES);
        let fits = |&lanes: &i128| {
            (lanes * narrowest <= VECTOR_BYTES && length.floor_mod(lanes) == 0 && length.most() >= lanes * threads)
                && all.iter().all(|expr| is_aligned(expr, column, lanes, &[&self.axes]))
        };
        [8, 4, 2].into_iter().find(fits).unwrap_or(1)
    }
}
