//! Works on the functions of a module in parallel. Results keep the functions' order, so no output depends on timing.

use super::ir::Function;
use rayon::prelude::*;

/// With fewer statements than this, handing out the work takes longer than doing it.
const LEAST_STATEMENTS: usize = 200;

/// Whether there is enough in these functions to share out among threads.
pub fn is_worthwhile<'f>(mut functions: impl ExactSizeIterator<Item = &'f Function>) -> bool {
    let mut count = 0;
    functions.len() > 1
        && functions.any(|function| {
            function.body.contains(&mut |_| {
                count += 1;
                count >= LEAST_STATEMENTS
            })
        })
}

/// What `work` gives for each of `items`, in order.
pub fn map<T: Send, R: Send>(items: Vec<T>, is_parallel: bool, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
    if is_parallel { items.into_par_iter().map(work).collect() } else { items.into_iter().map(work).collect() }
}
