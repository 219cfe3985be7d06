//! Some threads for each row. They read it once, in vectors, and keep it in registers between the reductions.

use super::row_view::{Line, View, length};
use super::{TEAM, WARP, launch};
use crate::base::{DType, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::rules::nest::{Nest, Segment, Tile};
use crate::tir::rules::{Gpu, Run, Site, code};
use crate::tir::size::Size;
use crate::tir::stage::address::{loads, uses};
use crate::tir::stage::values::{self, int, typical};
use crate::tir::stage::{Fold, Merge, replace_loads};
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;
use crate::tir::{build, emit};
use rustc_hash::FxHashMap;

/// The most elements of a row that a thread holds in its registers.
const MAX_HELD: i128 = 32;

/// The threads for a row, best guess first.
pub fn candidates(site: &Site, run: &Run, gpu: Gpu) -> Vec<i128> {
    let Some(length) = length(run).filter(|_| site.is_whole_device()) else { return vec![WARP] };
    let (rows, most) = (typical(&run.rows), 1 << gpu.threads.ilog2());
    // A thread takes several vectors, unless the rows are too few to fill the GPU.
    let each = if rows >= 1024 { 16 } else { 4 };
    let best = match length.known() {
        Some(length) => ((length + each - 1) / each)
            .min(256)
            .max(length / MAX_HELD * i128::from(run.stages.len() > 1))
            .max(length.min(8)),
        None if run.rows.is_open() => 2 * WARP,
        None => 256,
    };
    let best = (best as u128).next_power_of_two() as i128;
    [best, best / 2, best * 2, best / 4].map(|threads| threads.clamp(1, most)).into()
}

/// One thread's part in a row.
struct Share<'s> {
    view: &'s View<'s>,
    row: Expr,
    /// Whether the row is one of the run's. A thread past the last computes that again, since all must take part in
    /// the reductions, but it stores nothing.
    is_real: Expr,
    thread: Expr,
    threads: i128,
    lanes: i128,
    /// How many vectors each thread takes.
    turns: Size,
    /// What is in registers: by the load that it stands for, or for a whole row by its buffer.
    held: Vec<(Access, Buffer)>,
    scalars: FxHashMap<Buffer, Buffer>,
    span: Span,
}

impl Share<'_> {
    fn can_hold(&self) -> Option<i128> {
        self.turns.known().map(|turns| turns * self.lanes).filter(|&count| count <= 2 * MAX_HELD)
    }

    fn registers(&self, name: &str, dtype: DType, count: i128) -> Buffer {
        code::temporary(name, dtype, &[count.into()], "local", self.span)
    }

    /// `expr` for the element in `column`, which is in `slot` of the thread's registers.
    fn known(&self, expr: &Expr, column: &Expr, slot: &Expr) -> Expr {
        let held = |load: &Access| match self.scalars.get(&load.buffer) {
            Some(scalar) => Some(code::load(scalar, &[int(0)])),
            None => self
                .held
                .iter()
                .find(|(own, _)| own == load)
                .map(|(_, own)| code::load(own, std::slice::from_ref(slot))),
        };
        self.view
            .axes
            .set_to(&[self.row.clone(), column.clone()])
            .collect::<Substitution>()
            .expr(&replace_loads(expr, &held))
    }

    /// `body` for each lane of one turn, with the lane, the column and the slot.
    fn turn(&self, turn: &Expr, body: &dyn Fn(Expr, &Expr, &Expr) -> Body) -> Body {
        let first = (turn.clone() * self.threads + self.thread.clone()) * self.lanes;
        let vector = code::repeat("lane", int(self.lanes), ForKind::Vectorized, self.span, |lane| {
            body(lane.clone(), &(first.clone() + lane.clone()), &(turn.clone() * self.lanes + lane))
        });
        code::when(code::is_below(&first, &self.view.axes.extents[1], self.threads * self.lanes), vector, self.span)
    }

    fn each(&self, body: &dyn Fn(Expr, &Expr, &Expr) -> Body) -> Body {
        let kind = if self.can_hold().is_some() { ForKind::Unrolled } else { ForKind::Serial };
        code::repeat("turn", self.turns.expr(), kind, self.span, |turn| self.turn(&turn, body))
    }

    fn store(&self, target: &Access, value: Expr, column: &Expr) -> Body {
        let at = target.indices.iter().map(|index| self.known(index, column, &int(0)));
        code::store(&target.buffer, &Vec::from_iter(at), value)
    }

    /// Reads into registers each row that more than one stage needs.
    fn hold_inputs(&mut self, run: &Run) -> Body {
        let Some(count) = self.can_hold() else { return Body::default() };
        let (inputs, column) = (run.inputs(), &self.view.axes.vars[1]);
        // A branch may be all that keeps a load inside its buffer.
        let is_plain = |expr: &&Expr| !any_part(expr, |part| crate::tir::context::branch_of(part).is_some());
        let all: Vec<Vec<Access>> = self.view.along().filter(is_plain).map(loads).collect();
        let mut parts = Vec::new();
        for load in all.iter().flatten() {
            let is_row = inputs.contains(&load.buffer) && load.indices.iter().any(|index| uses(index, column));
            if is_row
                && all.iter().filter(|own| own.contains(load)).count() > 1
                && self.held.iter().all(|(own, _)| own != load)
            {
                let (own, value) =
                    (self.registers("row", load.buffer.dtype, count), code::load(&load.buffer, &load.indices));
                let read = self.each(&|_, column, slot| {
                    code::store(&own, std::slice::from_ref(slot), self.known(&value, column, slot))
                });
                parts.extend([code::declared(&own), read]);
                self.held.push((load.clone(), own));
            }
        }
        code::join(parts)
    }

    /// The statements that reduce a row, and its total in every thread.
    fn reduce(&self, line: &Line, fold: &Fold, merge: Merge, term: &Expr) -> (Body, Expr) {
        let (dtype, nest) = (fold.total.dtype(), Nest::of(line.stage));
        let step = |totals: &Buffer, lane: Expr, column: &Expr, slot: &Expr| {
            let total = values::cast(code::load(totals, std::slice::from_ref(&lane)), dtype);
            code::store(totals, &[lane], merge.of(total, self.known(term, column, slot)))
        };
        let (own, steps) = match self.can_hold() {
            Some(_) => {
                let own = self.registers("own", dtype.stored(), self.lanes);
                let start = code::repeat("lane", int(self.lanes), ForKind::Vectorized, self.span, |lane| {
                    code::store(&own, &[lane], fold.start.clone())
                });
                let steps = self.each(&|lane, column, slot| step(&own, lane, column, slot));
                (own.clone(), code::join([code::declared(&own), start, steps]))
            }
            None => {
                let turns = [Segment::whole("turn", &self.turns)];
                let (own, stmts) = nest.accumulate(&Tile::alike(1, self.lanes), fold, &turns, &|own, turn| {
                    self.turn(&turn[0], &|lane, column, slot| step(own, lane, column, slot))
                });
                (own, stmts.into_iter().collect())
            }
        };
        let lanes = (0..self.lanes).map(|lane| values::cast(code::load(&own, &[int(lane)]), dtype));
        let mut lets = Vec::new();
        let part =
            lanes.reduce(|a, b| emit::named(&merge.of(a, b), &mut lets, self.span)).unwrap_or(fold.start.clone());
        if self.threads == 1 {
            return (code::join([steps, lets.into_iter().collect()]), part);
        }
        let total = self.registers("total", dtype, 1);
        let params = ["a", "b"].map(|name| Var::new(name, Type::Prim(dtype), self.span));
        let [a, b] = params.each_ref().map(|param| Expr::var(param, self.span));
        let reducer =
            Reducer { params: params.into(), results: vec![merge.of(a, b)], identity: vec![fold.start.clone()] };
        let args = vec![
            Expr::int(1, DType::UINT32),
            part,
            Expr::bool(true),
            code::load(&total, &[int(0)]),
            self.thread.clone(),
        ];
        let call = Expr::intrinsic(Intrinsic::ThreadAllreduce, args, DType::HANDLE, self.span);
        let (node, body) = (Value::Reducer(reducer.into()), Stmt::new(StmtKind::Evaluate(call), self.span).into());
        let scope = StmtKind::Attr(Attr { node, key: "reduce_scope".into(), value: emit::null(self.span), body });
        let all = [steps, lets.into_iter().collect(), code::declared(&total), Stmt::new(scope, self.span).into()];
        (code::join(all), code::load(&total, &[int(0)]))
    }

    fn compute(&mut self, line: &Line, is_internal: bool, is_read_later: bool) -> Body {
        let (buffer, zero) = (&line.stage.buffer, int(0));
        if line.is_scalar {
            let (mut parts, mut value) = (Vec::new(), self.known(&line.value, &zero, &zero));
            if let (Some(fold @ Fold { merge: Some(merge), .. }), Some(term)) = (&line.stage.fold, &line.term) {
                let (steps, total) = self.reduce(line, fold, *merge, term);
                value = Substitution::from_iter([(fold.total.clone(), total)]).expr(&value);
                parts.push(steps);
            }
            if is_read_later {
                let own = self.registers(&buffer.name, buffer.dtype, 1);
                parts.extend([code::declared(&own), code::store(&own, &[int(0)], value)]);
                value = code::load(&own, &[int(0)]);
                self.scalars.insert(buffer.clone(), own);
            }
            let is_first = build::all([values::index(BinOp::Eq, &self.thread, 0), self.is_real.clone()]);
            parts.extend(
                (!is_internal).then(|| code::when(is_first, self.store(&line.target, value, &zero), self.span)),
            );
            return code::join(parts);
        }
        let own =
            self.can_hold().filter(|_| is_read_later).map(|count| self.registers(&buffer.name, buffer.dtype, count));
        let mut parts = Vec::new();
        if let Some(own) = &own {
            parts.push(code::declared(own));
            parts.push(self.each(&|_, column, slot| {
                code::store(own, std::slice::from_ref(slot), self.known(&line.value, column, slot))
            }));
            self.held.push((line.target.clone(), own.clone()));
        }
        if !is_internal || own.is_none() {
            let value = if own.is_some() { code::load(buffer, &line.target.indices) } else { line.value.clone() };
            let stores =
                self.each(&|_, column, slot| self.store(&line.target, self.known(&value, column, slot), column));
            parts.push(code::when(self.is_real.clone(), stores, self.span));
        }
        code::join(parts)
    }
}

pub fn apply(site: &Site, run: &Run, length: &Size, threads: i128, gpu: Gpu) -> Body {
    let (view, span) = (View::of(run, length), run.span());
    let lanes = view.lanes(threads);
    let (turns, zero) = (length.ceil_div(threads * lanes), int(0));
    let (held, scalars) = Default::default();
    let mut share = Share {
        view: &view,
        row: zero.clone(),
        is_real: zero.clone(),
        thread: zero,
        threads,
        lanes,
        turns,
        held,
        scalars,
        span,
    };
    // A row that is too long for the registers passes through memory, where a thread that repeats it would race.
    let is_stored =
        |line: &&Line| !line.is_scalar && share.can_hold().is_none() && run.internal.contains(&line.stage.buffer);
    let stored: Vec<Body> =
        view.lines.iter().filter(is_stored).map(|line| code::declared(&line.stage.buffer)).collect();
    let is_alone = share.can_hold().is_none() && run.stages.len() > 1;
    let rows = match site.is_whole_device() {
        true if is_alone => 1,
        true => (TEAM.min(gpu.threads) / threads).clamp(1, run.rows.most().max(1)),
        false => TEAM / WARP,
    };
    let launch =
        launch(site, code::blocks_of(&run.rows.expr(), rows), [rows, threads], span, |block, [down, thread]| {
            let row = block * rows + down;
            share.is_real = code::is_below(&row, &run.rows, rows);
            share.row =
                if share.is_real.as_int().is_some() { row } else { values::index(BinOp::Min, &row, &run.rows - 1) };
            share.thread = thread;
            let mut parts = vec![share.hold_inputs(run)];
            for (at, line) in view.lines.iter().enumerate() {
                let is_read_later = run.stages[at + 1..].iter().any(|later| later.reads().contains(&line.stage.buffer));
                parts.push(share.compute(line, run.internal.contains(&line.stage.buffer), is_read_later));
            }
            code::join(parts)
        });
    code::join(stored.into_iter().chain([launch]))
}
