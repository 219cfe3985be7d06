//! The sums that one thread holds, and how it adds to them the products of two tiles in shared memory.

use super::WARP;
use super::staged::Work;
use crate::base::DType;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rules::code;
use crate::tir::stage::values::{self, apply, int};

/// The rows, columns and steps of one `mma`, and the sums of it that each lane holds.
const MMA: [i128; 3] = [16, 8, 16];
const MMA_SUMS: i128 = 4;
/// The columns side by side that one lane ends up with.
pub const NEIGHBOURS: i128 = 4;
/// The steps that a thread reads from shared memory at once, without tensor cores.
const STEPS: i128 = 4;

pub struct Products<'w> {
    work: &'w Work,
    sums: Buffer,
}

impl Products<'_> {
    pub fn new(work: &Work, dtype: DType) -> Products<'_> {
        let count = work.staging.own[0] * work.staging.own[1] / if work.staging.tensor_cores { WARP } else { 1 };
        Products { work, sums: code::temporary("total", dtype, &[count.into()], "local", work.span) }
    }

    fn registers(&self, name: &str, dtype: DType, count: i128) -> Buffer {
        code::temporary(name, dtype, &[count.into()], "local", self.work.span)
    }

    fn count(&self) -> i128 {
        self.sums.shape[0].as_int().unwrap_or(0)
    }

    /// A buffer for the totals that a long sum moves aside.
    pub fn more_sums(&self) -> Buffer {
        self.registers("earlier", self.sums.dtype, self.count())
    }

    fn cleared(&self, sums: &Buffer) -> Body {
        self.work.unrolled("slot", self.count(), |slot| code::store(sums, &[slot], values::number(0.0, sums.dtype)))
    }

    pub fn start(&self, aside: Option<&Buffer>) -> Body {
        code::join([&self.sums].into_iter().chain(aside).flat_map(|sums| [code::declared(sums), self.cleared(sums)]))
    }

    fn total(&self, aside: Option<&Buffer>, slot: Expr) -> Expr {
        let own = code::load(&self.sums, std::slice::from_ref(&slot));
        aside.map_or(own.clone(), |aside| apply(BinOp::Add, code::load(aside, &[slot]), own))
    }

    pub fn move_to(&self, aside: &Buffer) -> Body {
        let add = |slot: Expr| code::store(aside, std::slice::from_ref(&slot), self.total(Some(aside), slot.clone()));
        code::join([self.work.unrolled("slot", self.count(), add), self.cleared(&self.sums)])
    }

    /// How many threads or warps lie side by side down the tile and across it, and which of them this is.
    fn place(&self) -> ([i128; 2], [Expr; 2]) {
        let (staging, work) = (self.work.staging, self.work);
        let counts = [0, 1].map(|side| staging.tile[side] / staging.own[side]);
        let number = if staging.tensor_cores { work.warp.clone() } else { work.thread() };
        (counts, [values::quotient(&number, counts[1]), values::remainder(&number, counts[1])])
    }

    /// Adds the products of the tiles in `stage`.
    pub fn step(&self, stage: &Expr) -> Body {
        if self.work.staging.tensor_cores { self.with_tensor_cores(stage) } else { self.with_fma(stage) }
    }

    /// A thread's rows and columns are interleaved with its neighbours', so that they read different banks.
    fn with_fma(&self, stage: &Expr) -> Body {
        let (work, (counts, place), dtype) = (self.work, self.place(), self.sums.dtype);
        let ([rows, columns], tile) = (work.staging.own, work.staging.tile);
        let (a, b) = (self.registers("a", dtype, rows * STEPS), self.registers("b", dtype, STEPS));
        let steps = work.unrolled("depth", tile[2] / STEPS, |depth| {
            let read = |to: &Buffer, first: Expr, side: usize, own: &Expr| {
                let row = own.clone() * counts[side] + place[side].clone();
                code::repeat("lane", int(STEPS), ForKind::Vectorized, work.span, |lane| {
                    let value = code::load(
                        &work.tiles,
                        &[work.position(stage, (side, row), depth.clone() * STEPS + lane.clone())],
                    );
                    code::store(to, &[first + lane], value)
                })
            };
            let add = |row: Expr, column: &Expr, step: &Expr| {
                let (slot, own) = ([row.clone() * columns + column.clone()], std::slice::from_ref(step));
                let product = apply(BinOp::Mul, code::load(&a, &[row * STEPS + step.clone()]), code::load(&b, own));
                code::store(&self.sums, &slot, apply(BinOp::Add, code::load(&self.sums, &slot), product))
            };
            let column = |column: Expr| {
                let sums = work.unrolled("k", STEPS, |step| work.unrolled("row", rows, |row| add(row, &column, &step)));
                code::join([read(&b, int(0), 1, &column), sums])
            };
            code::join([
                work.unrolled("row", rows, |row| read(&a, row.clone() * STEPS, 0, &row)),
                work.unrolled("column", columns, column),
            ])
        });
        code::join([code::declared(&a), code::declared(&b), steps])
    }

    /// One `ldmatrix` reads 16 by 16 elements: the first operand of one `mma`, or the second of two.
    fn with_tensor_cores(&self, stage: &Expr) -> Body {
        const HELD: i128 = 16 * 16 / WARP;
        let (work, (_, place), dtype) = (self.work, self.place(), self.work.tiles.dtype);
        let (own, tile, lane) = (work.staging.own, work.staging.tile, &work.lane);
        let fragments = [0, 1].map(|side| self.registers(["a", "b"][side], dtype, own[side] / 16 * HELD));
        let (text, pointer) =
            (|text: &str| Expr::string(text, work.span), |buffer: &Buffer| Expr::var(&buffer.data, work.span));
        let steps = work.unrolled("depth", tile[2] / MMA[2], |depth| {
            // Each lane names one row of one of four 8 by 8 matrices, in the order that `mma` takes them.
            let rows = [values::remainder(lane, 16), values::quotient(lane, 16) * 8 + values::remainder(lane, 8)];
            let halves = [values::quotient(lane, 16), values::remainder(&values::quotient(lane, 8), 2)];
            let read = |side: usize| {
                work.unrolled("part", own[side] / 16, |part| {
                    let row = place[side].clone() * own[side] + part.clone() * 16 + rows[side].clone();
                    let offset = work.position(stage, (side, row), depth.clone() * 16 + halves[side].clone() * 8);
                    let args = [
                        Expr::bool(false),
                        int(4),
                        text(".b16"),
                        pointer(&fragments[side]),
                        part * HELD,
                        pointer(&work.tiles),
                        offset,
                    ];
                    work.call(Intrinsic::PtxLdmatrix, args.into(), dtype)
                })
            };
            let multiply = |row: Expr, column: Expr| {
                let names = ["m16n8k16", "row", "col", &dtype.to_string(), &dtype.to_string(), "float32"].map(text);
                let sums = (row.clone() * (own[1] / MMA[1]) + column.clone()) * MMA_SUMS;
                let places = [
                    pointer(&fragments[0]),
                    row * HELD,
                    pointer(&fragments[1]),
                    column * (HELD / 2),
                    pointer(&self.sums),
                    sums,
                ];
                work.call(Intrinsic::PtxMma, [&names[..], &places, &[Expr::bool(false)]].concat(), DType::FLOAT32)
            };
            let all = work.unrolled("row", own[0] / MMA[0], |row| {
                work.unrolled("column", own[1] / MMA[1], |column| multiply(row, column))
            });
            code::join([read(0), read(1), all])
        });
        code::join(fragments.iter().map(code::declared).chain([steps]))
    }

    /// Gives `store` each sum with its row and column in the tile, where `is_there` accepts both. With `is_even`, the columns
    /// are a multiple of [`NEIGHBOURS`].
    pub fn finish(
        &self,
        aside: Option<&Buffer>,
        is_even: bool,
        is_there: &dyn Fn(usize, &Expr) -> Expr,
        store: &dyn Fn([Expr; 2], Expr) -> Body,
    ) -> Body {
        let (work, (counts, place), own) = (self.work, self.place(), self.work.staging.own);
        let guarded = |at: &[Expr; 2], body: Body| {
            code::when(build::all([0, 1].map(|side| is_there(side, &at[side]))), body, work.span)
        };
        let one = |at: [Expr; 2], slot: Expr| guarded(&at.clone(), store(at, self.total(aside, slot)));
        if !work.staging.tensor_cores {
            return work.unrolled("row", own[0], |row| {
                work.unrolled("column", own[1], |column| {
                    let at = [0, 1].map(|side| [&row, &column][side].clone() * counts[side] + place[side].clone());
                    one(at, row.clone() * own[1] + column)
                })
            });
        }
        let run = self.registers("run", self.sums.dtype, NEIGHBOURS);
        let runs = work.unrolled("row", own[0] / 8, |row| {
            work.unrolled("column", own[1] / 16, |column| {
                let down = place[0].clone() * own[0] + row.clone() * 8 + values::quotient(&work.lane, 4);
                let across =
                    place[1].clone() * own[1] + column.clone() * 16 + values::remainder(&work.lane, 4) * NEIGHBOURS;
                let first =
                    (values::quotient(&row, 2) * (own[1] / 8) + column * 2) * MMA_SUMS + values::remainder(&row, 2) * 2;
                let slot =
                    |lane: &Expr| first.clone() + values::quotient(lane, 2) * MMA_SUMS + values::remainder(lane, 2);
                let at = |lane: &Expr| [down.clone(), across.clone() + lane.clone()];
                if !is_even {
                    return work.unrolled("lane", NEIGHBOURS, |lane| one(at(&lane), slot(&lane)));
                }
                let gather =
                    |lane: Expr| code::store(&run, std::slice::from_ref(&lane), self.total(aside, slot(&lane)));
                let vector = |lane: Expr| store(at(&lane), code::load(&run, &[lane]));
                let stores = code::repeat("lane", int(NEIGHBOURS), ForKind::Vectorized, work.span, vector);
                guarded(&at(&int(0)), code::join([work.unrolled("lane", NEIGHBOURS, gather), stores]))
            })
        });
        code::join([code::declared(&run), runs])
    }
}

/// Where the tile of the second operand keeps a column. An `mma` gives each lane two of its 8 columns, and in this order
/// those of two `mma`s are four neighbours, so that a warp stores whole sectors.
pub fn shuffled(column: &Expr) -> Expr {
    let digit = |unit: i128, count: i128| values::remainder(&values::quotient(column, unit), count);
    values::quotient(column, 16) * 16 + digit(2, 2) * 8 + digit(4, 4) * 2 + digit(1, 2)
}
