//! Large allocations, which may be refused.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

thread_local!(static MAY_FAIL: Cell<bool> = const { Cell::new(false) });

/// Runs `allocate`, which copes with a refusal. Anywhere else, a refusal ends the `irc` program.
pub fn fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    let outer = MAY_FAIL.replace(true);
    let result = allocate();
    MAY_FAIL.set(outer);
    result
}

pub fn may_fail() -> bool {
    MAY_FAIL.get()
}

/// The system gives these their pages only as they are touched.
pub fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>, String> {
    fallibly(|| bytemuck::allocation::try_zeroed_vec(count))
        .map_err(|()| format!("there is not enough memory for {} more bytes", count * size_of::<T>()))
}

/// A count of bytes in use, with the most that it may reach.
pub struct Budget {
    used: AtomicUsize,
    gibibytes: u64,
}

impl Budget {
    pub const fn of_gibibytes(gibibytes: u64) -> Budget {
        Budget { used: AtomicUsize::new(0), gibibytes }
    }
}

/// Memory that counts against a [`Budget`] until it is dropped. Words are aligned for every element type.
pub struct Words {
    pub all: Vec<u64>,
    budget: &'static Budget,
}

impl Words {
    pub fn zeros(bytes: usize, budget: &'static Budget) -> Result<Words, String> {
        if budget.used.load(Relaxed) as u64 + bytes as u64 > budget.gibibytes << 30 {
            return Err(format!("{bytes} more bytes would take the tensors in use past {} GiB", budget.gibibytes));
        }
        Ok(Words::counted(zeros(bytes.div_ceil(8))?, budget))
    }

    fn counted(all: Vec<u64>, budget: &'static Budget) -> Words {
        budget.used.fetch_add(size_of_val(&all[..]), Relaxed);
        Words { all, budget }
    }
}

impl Clone for Words {
    fn clone(&self) -> Words {
        Words::counted(self.all.clone(), self.budget)
    }
}

impl PartialEq for Words {
    fn eq(&self, other: &Words) -> bool {
        self.all == other.all
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(size_of_val(&self.all[..]), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_counts_copies_and_gets_back_what_is_dropped() {
        static BUDGET: Budget = Budget::of_gibibytes(1);
        let small = Words::zeros(8, &BUDGET).unwrap();
        let copy = small.clone();
        let rest = || Words::zeros((1 << 30) - 8, &BUDGET).map(drop);
        assert!(rest().unwrap_err().contains("past 1 GiB"));
        drop(copy);
        assert_eq!(rest(), Ok(()));
    }
}
