//! A contraction on a GPU. A block stages a tile of each operand in shared memory, a few steps ahead of the one that it
//! multiplies. A convolution gathers its windows there, so it needs no padded copy.

use super::products::{self, Products};
use super::{VECTOR_BYTES, WARP, barrier, choice, launch};
use crate::base::{DType, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::context::branch_of;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::contraction::{Contraction, Operand};
use crate::tir::rules::pack::spread;
use crate::tir::rules::{Gpu, Site, Staging, code};
use crate::tir::size::Size;
use crate::tir::stage::address::{Address, is_aligned, loads};
use crate::tir::stage::formula::{Axes, Formula};
use crate::tir::stage::values::{self, int};
use crate::tir::stage::{Fold, Stage};
use crate::tir::substitute::Substitution;
use crate::tir::{build, emit};

/// A sum of more terms than this moves its total aside as it goes, since a running total loses what is far smaller.
const MAX_TERMS: i128 = 8192;

/// `value` as `dtype`, with the cast inside any branch, and one branch for two that are nested and give zero.
fn as_copy(value: &Expr, dtype: DType) -> Expr {
    match (&value.kind, branch_of(value)) {
        (ExprKind::Cast(inner), _) if value.dtype != dtype && inner.dtype.is_float() => as_copy(inner, dtype),
        (_, Some([condition, then, otherwise])) if otherwise.as_scalar().is_some_and(|zero| zero.as_f64() == 0.0) => {
            guarded(condition.clone(), as_copy(then, dtype))
        }
        _ => values::cast(value.clone(), dtype),
    }
}

fn guarded(condition: Expr, value: Expr) -> Expr {
    let zero = values::number(0.0, value.dtype);
    match branch_of(&value) {
        Some([inner, then, otherwise]) if *otherwise == zero => {
            values::branch(build::all([condition, inner.clone()]), then.clone(), zero)
        }
        _ => values::branch(condition, value, zero),
    }
}

/// An operand as a batch of matrices, and how threads copy it.
struct Matrix {
    /// By the batch, the row, the vector along the sum, and the lane of that.
    elements: Formula,
    lanes: i128,
    /// Whether neighbouring threads take neighbouring rows, since it is those that are neighbours in memory.
    is_by_rows: bool,
}

impl Matrix {
    fn of(found: &Contraction, operand: &Operand, dtype: DType) -> Matrix {
        let (Contraction { stage, fold, batch, .. }, value) = (found, as_copy(&operand.value, dtype));
        let with_lanes = |lanes: i128| {
            let shape = [found.count(batch), found.count(&operand.axes), fold.length().floor_div(lanes), lanes.into()];
            Formula::new(&shape, |at| {
                let own = spread(&stage.axes, &[(batch, &at[0]), (&operand.axes, &at[1])]);
                let mut steps = values::exprs(&fold.over.extents);
                let last = steps.len() - 1;
                steps[last] = fold.over.extents[last].floor_div(lanes).expr();
                let mut step = values::unflatten(&at[2], &steps);
                step[last] = step[last].clone() * lanes + at[3].clone();
                stage.axes.set_to(&own).chain(fold.over.set_to(&step)).collect::<Substitution>().expr(&value)
            })
        };
        let innermost = &fold.over.extents[fold.over.extents.len() - 1];
        let vectors = [1, 2, 4].map(|part| VECTOR_BYTES / dtype.bytes() / part).into_iter();
        let vectors = vectors
            .filter(|&lanes| lanes > 1 && innermost.floor_mod(lanes) == 0)
            .map(|lanes| (with_lanes(lanes), lanes));
        let fits = |(elements, lanes): &(Formula, i128)| {
            is_aligned(&elements.value, &elements.axes.vars[3], *lanes, &[&elements.axes])
        };
        if let Some((elements, lanes)) = vectors.into_iter().find(fits) {
            return Matrix { elements, lanes, is_by_rows: false };
        }
        let stride = |var: &Var| {
            loads(&value).first().and_then(|load| Address::of(load, &stage.all_axes()).stride(var)).map(i128::abs)
        };
        let [down, along] = [operand.axes.last().map(|&axis| &stage.axes.vars[axis]), fold.over.vars.last()]
            .map(|var| var.and_then(stride));
        let is_by_rows = down.is_some_and(|down| down <= 2) && (along != Some(1) || innermost.most() < 8);
        Matrix { elements: with_lanes(1), lanes: 1, is_by_rows }
    }
}

/// One block's work on its tile of the result.
pub struct Work {
    pub staging: Staging,
    pub span: Span,
    /// It is flat, since CompactBufferAllocation would take the padding off its rows.
    pub tiles: Buffer,
    pub warp: Expr,
    pub lane: Expr,
}

impl Work {
    pub fn thread(&self) -> Expr {
        self.warp.clone() * WARP + self.lane.clone()
    }

    /// The position in the tiles of one step of a row. The second side's rows are the columns of the result.
    pub fn position(&self, stage: &Expr, (side, row): (usize, Expr), step: Expr) -> Expr {
        let [down, across, _] = self.staging.tile;
        (stage.clone() * (down + across) + row + side as i128 * down) * self.staging.pitch() + step
    }

    pub fn unrolled(&self, name: &str, count: i128, body: impl FnOnce(Expr) -> Body) -> Body {
        code::repeat(name, int(count), ForKind::Unrolled, self.span, body)
    }

    pub fn call(&self, intrinsic: Intrinsic, args: Vec<Expr>, dtype: DType) -> Body {
        Stmt::new(StmtKind::Evaluate(Expr::intrinsic(intrinsic, args, dtype, self.span)), self.span).into()
    }

    fn marked(&self, key: &str, value: i128, body: Body) -> Body {
        Stmt::new(StmtKind::Attr(Attr { node: Value::int(0), key: key.into(), value: int(value), body }), self.span)
            .into()
    }

    /// Copies into `stage` the tile of one side that starts at the row `first` and the step `depth`. What is outside the
    /// matrix is zero. `reach` is how far the steps of all the blocks go.
    fn fetch(
        &self,
        side: usize,
        matrix: &Matrix,
        [batch, first, depth]: [&Expr; 3],
        stage: &Expr,
        reach: i128,
    ) -> Body {
        let (Staging { tile, .. }, Matrix { elements, lanes, is_by_rows }) = (self.staging, matrix);
        let (rows, across, threads) = (tile[side], tile[2] / lanes, self.staging.threads());
        self.unrolled("piece", (rows * across + threads - 1) / threads, |piece| {
            let position = piece * threads + self.thread();
            let [row, vector] = match is_by_rows {
                true => [values::remainder(&position, rows), values::quotient(&position, rows)],
                false => [values::quotient(&position, across), values::remainder(&position, across)],
            };
            let at = [first.clone() + row.clone(), depth.clone() * across + vector.clone()];
            let is_there = [
                code::is_below(&at[0], &elements.shape()[1], rows),
                code::is_below(&at[1], &elements.shape()[2], reach / lanes),
            ];
            let copy = code::repeat("lane", int(*lanes), ForKind::Vectorized, self.span, |lane| {
                let value = elements.at(&[batch.clone(), at[0].clone(), at[1].clone(), lane.clone()]);
                let row = if side == 1 && self.staging.tensor_cores { products::shuffled(&row) } else { row };
                let place = [self.position(stage, (side, row), vector * *lanes + lane)];
                code::store(&self.tiles, &place, guarded(build::all(is_there), value))
            });
            code::when(code::is_below(&position, &(rows * across).into(), threads), copy, self.span)
        })
    }

    /// Takes `steps` steps. `fetch` and `multiply` are given a step and the stage that holds its tiles.
    fn pipeline(
        &self,
        steps: &Size,
        is_async: bool,
        fetch: &dyn Fn(&Expr, &Expr) -> Body,
        multiply: &dyn Fn(&Expr, &Expr) -> Body,
    ) -> Body {
        let (stages, span) = (self.staging.stages, self.span);
        let each = |body: &dyn Fn(Expr) -> Body| code::repeat("step", steps.expr(), ForKind::Serial, span, body);
        if stages == 1 {
            let step = |step: Expr| {
                code::join([barrier(span), fetch(&step, &int(0)), barrier(span), multiply(&step, &int(0))])
            };
            return self.marked("barriers_placed", 1, each(&step));
        }
        let start = |step: Expr| {
            let copies = fetch(&step, &values::remainder(&step, stages));
            let copies = if is_async { self.marked("async_scope", 1, copies) } else { copies };
            let commit = is_async.then(|| self.call(Intrinsic::PtxCommitGroup, Vec::new(), DType::VOID));
            code::join([code::when(values::index(BinOp::Lt, &step, steps), copies, span)].into_iter().chain(commit))
        };
        // The barrier says both that this step's tiles have arrived, and that the last step's may be overwritten.
        let steps = each(&|step| {
            let wait = is_async.then(|| self.call(Intrinsic::PtxWaitGroup, vec![int(stages - 2)], DType::VOID));
            let rest =
                [barrier(span), start(step.clone() + (stages - 1)), multiply(&step, &values::remainder(&step, stages))];
            code::join(wait.into_iter().chain(rest))
        });
        // ThreadSync cannot tell the stages apart, and would add a second barrier to each step.
        self.marked("barriers_placed", 1, code::join((0..stages - 1).map(|step| start(int(step))).chain([steps])))
    }
}

pub fn apply(site: &mut Site, found: &Contraction, staging: Staging, gpu: Gpu) -> Body {
    let (Contraction { stage, fold, batch, .. }, Staging { tile, split, .. }) = (found, staging);
    let (span, sum, sides) = (stage.buffer.span, fold.total.dtype(), [&found.rows, &found.columns]);
    let dtype = choice::multiplicand(found).filter(|_| staging.tensor_cores).unwrap_or(sum);
    let (matrices, counts) =
        (sides.map(|side| Matrix::of(found, side, dtype)), sides.map(|side| found.count(&side.axes)));
    let steps = fold.length().ceil_div(tile[2]).ceil_div(split);
    let reach = (&steps * (split * tile[2])).known().unwrap_or(tile[2]);

    // A split sum goes to a buffer of parts, and a second kernel adds those and runs the epilogue.
    let shape = [&[split.into()], &stage.axes.extents[..]].concat();
    let parts = (split > 1).then(|| code::temporary("parts", sum, &shape, "global", span));
    let [down, across] = [0, 1].map(|side| code::blocks_of(&counts[side].expr(), tile[side]));
    // Blocks that run together share the larger operand.
    let is_tall = values::typical(&counts[0]) > values::typical(&counts[1]);
    let grid = [
        int(split),
        found.count(batch).expr(),
        if is_tall { down.clone() } else { across.clone() },
        if is_tall { across } else { down },
    ];
    let shape = [Size::from(staging.stages * (tile[0] + tile[1]) * staging.pitch())];
    let tiles = code::temporary("tiles", dtype, &shape, "shared.dyn", span);

    let kernel = launch(site, build::product(&grid), [staging.threads() / WARP, WARP], span, |block, [warp, lane]| {
        let (at, work) = (values::unflatten(&block, &grid), Work { staging, span, tiles: tiles.clone(), warp, lane });
        let first = [0, 1].map(|side| at[if is_tall { 2 + side } else { 3 - side }].clone() * tile[side]);
        let products = Products::new(&work, sum);
        let fetch = |step: &Expr, held: &Expr| {
            let depth = at[0].clone() * &steps + step.clone();
            code::join(
                [0, 1].map(|side| work.fetch(side, &matrices[side], [&at[1], &first[side], &depth], held, reach)),
            )
        };
        let aside = (steps.most().saturating_mul(tile[2]) > MAX_TERMS).then(|| products.more_sums());
        let multiply = |step: &Expr, held: &Expr| {
            // The back end unrolls these loops, which keeps the kernel's text short.
            let sums = work.marked("pragma_unroll_explicit", 0, products.step(held));
            let is_due = values::index(BinOp::Eq, &values::remainder(&(step.clone() + 1), 1024 / tile[2] + 1), 0);
            code::join(
                [sums]
                    .into_iter()
                    .chain(aside.iter().map(|aside| code::when(is_due.clone(), products.move_to(aside), span))),
            )
        };
        let store = |offsets: [Expr; 2], total: Expr| {
            let [row, column] = [0, 1].map(|side| first[side].clone() + offsets[side].clone());
            let own = spread(&stage.axes, &[(batch, &at[1]), (&found.rows.axes, &row), (&found.columns.axes, &column)]);
            match &parts {
                Some(parts) => code::store(parts, &[&at[..1], &own[..]].concat(), total),
                None => {
                    let mut known: Substitution =
                        stage.axes.set_to(&own).chain([(fold.total.clone(), total)]).collect();
                    code::finish(stage, |expr| known.expr(expr))
                }
            }
        };
        let is_there = |side: usize, offset: &Expr| {
            code::is_below(&(first[side].clone() + offset.clone()), &counts[side], tile[side])
        };
        let is_even = stage.axes.extents.last().is_some_and(|width| width.floor_mod(products::NEIGHBOURS) == 0);
        code::join([
            code::declared(&tiles),
            products.start(aside.as_ref()),
            work.pipeline(&steps, gpu.is_ampere_or_later(), &fetch, &multiply),
            products.finish(aside.as_ref(), is_even, &is_there, &store),
        ])
    });
    let Some(parts) = parts else { return kernel };
    let over = Axes::new("k", &[split.into()]);
    let term = emit::load(code::element(&parts, &[over.indices(), stage.axes.indices()].concat()), span);
    let join = Stage { fold: Some(Fold { over, term, ..Fold::clone(fold) }), ..Stage::clone(stage) };
    code::join([code::declared(&parts), kernel, site.alone(&join)])
}
