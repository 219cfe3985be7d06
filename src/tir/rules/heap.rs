//! Loops that find the least keys along an axis, in order. Each line has a heap of the least so far, whose top is the
//! greatest of them, so most keys of a long line cost one comparison.

use super::Site;
use super::code::{self, load, store};
use crate::base::{DType, Span};
use crate::tir::builtins::Intrinsic;
use crate::tir::emit;
use crate::tir::ir::{BinOp, Body, Buffer, Expr, ForKind, Stmt, StmtKind};
use crate::tir::size::Size;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::values::{self, apply, cast, int};

/// A key and its position, which breaks ties. It is one `int64` if the key has 32 bits, and else two.
pub type Entry = Vec<Expr>;

pub fn entry(key: Expr, position: Expr) -> Entry {
    let position = cast(position, DType::INT64);
    if key.dtype == DType::INT64 { vec![key, position] } else { vec![cast(key, DType::INT64) * (1 << 32) + position] }
}

/// The position in the last word of an entry.
pub fn position_in(word: Expr) -> Expr {
    cast(values::call(Intrinsic::BitwiseAnd, vec![word, Expr::int(i32::MAX.into(), DType::INT64)]), DType::INT32)
}

pub fn is_less(a: &[Expr], b: &[Expr]) -> Expr {
    let compare = |op, word: usize| apply(op, a[word].clone(), b[word].clone());
    match a.len() {
        1 => compare(BinOp::Lt, 0),
        _ => apply(BinOp::Or, compare(BinOp::Lt, 0), values::all([compare(BinOp::Eq, 0), compare(BinOp::Lt, 1)])),
    }
}

/// The heap of one line.
struct Heap<'h> {
    /// A buffer for each word of an entry.
    words: &'h [Buffer],
    line: Expr,
    span: Span,
}

impl Heap<'_> {
    fn get(&self, slot: &Expr) -> Entry {
        self.words.iter().map(|word| load(word, &[self.line.clone(), slot.clone()])).collect()
    }

    fn set(&self, slot: &Expr, entry: &[Expr]) -> Body {
        code::join(
            self.words
                .iter()
                .zip(entry)
                .map(|(word, value)| store(word, &[self.line.clone(), slot.clone()], value.clone())),
        )
    }

    /// Reads the values now, for statements that go on to change what they were read from.
    fn holding(&self, values: &[Expr], then: impl FnOnce(&[Expr]) -> Body) -> Body {
        let mut lets = Vec::new();
        let names = Vec::from_iter(values.iter().map(|value| emit::named(value, &mut lets, self.span)));
        Stmt::new(StmtKind::Scope(code::join([lets.into_iter().collect(), then(&names)])), self.span).into()
    }

    /// Puts `entry` in the place of the one at `top`, among the first `count`, and lets it sink below the greater ones.
    fn sink(&self, entry: &[Expr], top: Expr, count: &Expr) -> Body {
        let state = emit::buffer("hole", DType::INT32, int(2), "local", self.span);
        let [hole, child] = [0, 1].map(|slot| load(&state, &[int(slot)]));
        let move_to =
            |hole: Expr| code::join([store(&state, &[int(0)], hole.clone()), store(&state, &[int(1)], hole * 2 + 1)]);
        let right = apply(BinOp::Min, child.clone() + 1, count.clone() - 1);
        let greater = child.clone() + cast(is_less(&self.get(&child), &self.get(&right)), DType::INT32);
        let body = self.holding(&[greater], |greater| {
            let then = code::join([self.set(&hole, &self.get(&greater[0])), move_to(greater[0].clone())]);
            let (condition, otherwise) =
                (is_less(entry, &self.get(&greater[0])), store(&state, &[int(1)], count.clone()));
            Stmt::new(StmtKind::If { condition, then, otherwise: Some(otherwise) }, self.span).into()
        });
        let descent =
            Stmt::new(StmtKind::While { condition: apply(BinOp::Lt, child.clone(), count.clone()), body }, self.span);
        code::join([code::declared(&state), move_to(top), descent.into(), self.set(&hole, entry)])
    }
}

impl Site {
    /// Finds the positions along `axis` of the `count` least `keys`, which are `int32` or `int64`. It gives the
    /// temporaries that the statements fill, the statements, and the positions in order.
    pub fn least_in_order(
        &self,
        keys: &Formula,
        axis: usize,
        count: &Size,
        span: Span,
    ) -> (Vec<Buffer>, Body, Formula) {
        let (length, others) = (&keys.shape()[axis], values::with(keys.shape(), axis, 1.into()));
        let shape = [Size::product(&others), count.clone()];
        let word = |_| code::temporary("heap", DType::INT64, &shape, "global", span);
        let words = Vec::from_iter((0..keys.dtype().bits / 32).map(word));
        let serial = |extent: Size, body: &dyn Fn(Expr) -> Body| {
            code::repeat("step", extent.expr(), ForKind::Serial, span, body)
        };
        let body = self.tasks(&shape[0], &keys.count(), span, |line| {
            let (first, heap, size) =
                (values::unflatten(&line, &values::exprs(&others)), Heap { words: &words, line, span }, count.expr());
            let given = |position: Expr| entry(keys.at(&values::with(&first, axis, position.clone())), position);
            let half = count.floor_div(2);
            let fill = serial(count.clone(), &|slot| heap.set(&slot, &given(slot.clone())));
            let order = serial(half.clone(), &|step| {
                let top = (&half - 1).expr() - step;
                heap.holding(&heap.get(&top), |entry| heap.sink(entry, top.clone(), &size))
            });
            let offer = serial(length - count, &|step| {
                heap.holding(&given(step + count), |entry| {
                    code::when(is_less(entry, &heap.get(&int(0))), heap.sink(entry, int(0), &size), span)
                })
            });
            let drain = serial(count - 1, &|step| {
                let last = (count - 1).expr() - step;
                heap.holding(&heap.get(&last), |entry| {
                    code::join([heap.set(&last, &heap.get(&int(0))), heap.sink(entry, int(0), &last)])
                })
            });
            code::when(count.at_least(1).expr(), code::join([fill, order, offer, drain]), span)
        });
        let positions = Formula::new(&values::with(keys.shape(), axis, count.clone()), |at| {
            let line = values::flatten(&values::with(at, axis, int(0)), &values::exprs(&others));
            position_in(load(&words[words.len() - 1], &[line, at[axis].clone()]))
        });
        (words, body, positions)
    }
}
