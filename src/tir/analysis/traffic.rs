//! Counts what a warp's accesses cost on an NVIDIA GPU: transactions of global memory, and passes over the banks of
//! shared memory. The editor's estimate and the interpreter's profile both give their addresses to this.

use crate::base::Span;
use crate::tir::ir::Buffer;
use std::collections::BTreeMap;

pub const WARP: usize = 32;
/// Global memory moves in sectors of this many bytes.
const SECTOR: usize = 32;
const BANKS: usize = 32;
/// The bytes that a bank gives in one pass.
const WORD: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Global,
    Shared,
}

impl Space {
    /// Registers have none.
    pub fn of(buffer: &Buffer) -> Option<Space> {
        match buffer.scope() {
            "global" => Some(Space::Global),
            scope => scope.starts_with("shared").then_some(Space::Shared),
        }
    }
}

/// Transactions or passes, beside the fewest that would move the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub taken: u64,
    pub ideal: u64,
}

/// The cost of one access in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub space: Space,
    /// How often a warp made it.
    pub requests: u64,
    pub total: Count,
    /// The request that is furthest from its ideal.
    pub worst: Count,
    pub is_in_loop: bool,
}

impl Cost {
    /// How many times its ideal the worst request takes.
    pub fn waste(&self) -> u64 {
        self.worst.taken / self.worst.ideal.max(1)
    }

    /// Such as `32 transactions for each warp, where 4 would do`.
    pub fn describe(&self) -> String {
        let Count { taken, ideal } = self.worst;
        let transactions = crate::base::text::count(taken as usize, "transaction");
        match self.space {
            Space::Global if taken == ideal => format!("{transactions} for each warp, which is the least"),
            Space::Global => format!("{transactions} for each warp, where {ideal} would do"),
            Space::Shared if taken == ideal => "no bank conflicts".to_owned(),
            Space::Shared => format!("{}-way bank conflicts", taken.div_ceil(ideal)),
        }
    }
}

/// Some bytes that a thread touches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub thread: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// The different units of `size` bytes that are touched.
fn units(touches: &[Touch], size: usize) -> Vec<usize> {
    let each = touches.iter().flat_map(|touch| touch.offset / size..(touch.offset + touch.bytes).div_ceil(size));
    let mut all: Vec<usize> = each.collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// `touches` are those of one warp, in order.
fn count(space: Space, touches: &[Touch]) -> Count {
    if space == Space::Global {
        let mut distinct: Vec<(usize, usize)> = touches.iter().map(|touch| (touch.offset, touch.bytes)).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let (bytes, taken) = (distinct.iter().map(|(_, bytes)| bytes).sum::<usize>(), units(touches, SECTOR).len());
        return Count { taken: taken as u64, ideal: bytes.div_ceil(SECTOR).min(taken) as u64 };
    }
    // Wider accesses are served half a warp or a quarter at a time, and only threads served together conflict.
    let of_threads = touches.chunk_by(|a, b| a.thread == b.thread);
    let widest = of_threads.map(|own| own.iter().map(|touch| touch.bytes).sum()).max().unwrap_or(WORD);
    let together = BANKS * WORD / widest.next_power_of_two().clamp(WORD, 4 * WORD);
    let mut all = Count::default();
    for phase in touches.chunk_by(|a, b| a.thread / together == b.thread / together) {
        let (words, mut banks) = (units(phase, WORD), [0; BANKS]);
        words.iter().for_each(|word| banks[word % BANKS] += 1);
        all.taken += banks.into_iter().max().unwrap_or(0);
        all.ideal += words.len().div_ceil(BANKS) as u64;
    }
    all
}

#[derive(Default)]
pub struct Traffic {
    /// What the threads of a block have touched in the current statement, and whether that is in a loop.
    pending: BTreeMap<(Span, Space), (Vec<Touch>, bool)>,
    costs: BTreeMap<Span, Cost>,
}

impl Traffic {
    pub fn add(&mut self, span: Span, space: Space, is_in_loop: bool, touches: impl IntoIterator<Item = Touch>) {
        self.pending.entry((span, space)).or_insert((Vec::new(), is_in_loop)).0.extend(touches);
    }

    /// What was added for one place since the last call counts as one request of each warp.
    pub fn end_statement(&mut self) {
        for ((span, space), (mut touches, is_in_loop)) in std::mem::take(&mut self.pending) {
            touches.sort_unstable();
            touches.dedup();
            for warp in touches.chunk_by(|a, b| a.thread / WARP == b.thread / WARP) {
                let (own, total) = (count(space, warp), Count::default());
                let cost = self.costs.entry(span).or_insert(Cost { space, requests: 0, total, worst: own, is_in_loop });
                cost.requests += 1;
                cost.total = Count { taken: cost.total.taken + own.taken, ideal: cost.total.ideal + own.ideal };
                if (own.taken * cost.worst.ideal, own.taken) > (cost.worst.taken * own.ideal, cost.worst.taken) {
                    cost.worst = own;
                }
            }
        }
    }

    pub fn costs(mut self) -> BTreeMap<Span, Cost> {
        self.end_statement();
        self.costs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_patterns_of_the_cuda_programming_guide() {
        // The space, each thread's bytes, the bytes from one thread to the next and the first offset.
        for (space, bytes, stride, first, expected) in [
            (Space::Global, 4, 4, 0, (4, 4)),
            (Space::Global, 4, 4, 4, (5, 4)),
            (Space::Global, 4, 8, 0, (8, 4)),
            (Space::Global, 4, 128, 0, (32, 4)),
            (Space::Global, 4, 0, 0, (1, 1)),
            (Space::Global, 16, 16, 0, (16, 16)),
            (Space::Shared, 4, 4, 0, (1, 1)),
            (Space::Shared, 4, 8, 0, (2, 1)),
            (Space::Shared, 4, 12, 0, (1, 1)),
            (Space::Shared, 4, 128, 0, (32, 1)),
            (Space::Shared, 4, 132, 0, (1, 1)),
            (Space::Shared, 4, 0, 0, (1, 1)),
            (Space::Shared, 2, 2, 0, (1, 1)),
            (Space::Shared, 16, 16, 0, (4, 4)),
            (Space::Shared, 16, 128, 0, (32, 4)),
        ] {
            let touches =
                Vec::from_iter((0..WARP).map(|thread| Touch { thread, offset: first + thread * stride, bytes }));
            let Count { taken, ideal } = count(space, &touches);
            assert_eq!((taken, ideal), expected, "{space:?} {bytes} {stride} {first}");
        }
    }
}
