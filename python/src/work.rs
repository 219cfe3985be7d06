//! Runs the library's work without the GIL, and makes an exception of whatever goes wrong.

use crate::errors;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// A forked process has its parent's pool but none of that pool's threads, so it would wait on them for ever.
static IS_FORKED: AtomicBool = AtomicBool::new(false);
/// The pool of a forked process. It is locked only under the GIL, so no fork finds it locked.
static OWN_POOL: Mutex<Option<Arc<ThreadPool>>> = Mutex::new(None);

/// Called in the child after each fork.
#[pyfunction]
pub fn forget_threads() {
    IS_FORKED.store(true, Relaxed);
    std::mem::forget(OWN_POOL.lock().unwrap_or_else(PoisonError::into_inner).take());
}

fn own_pool() -> Result<Arc<ThreadPool>, irc::Error> {
    let mut own = OWN_POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(pool) = &*own {
        return Ok(pool.clone());
    }
    let built = ThreadPoolBuilder::new().build();
    let pool = built.map_err(|why| irc::Error::Usage(format!("no thread can be started: {why}")))?;
    Ok(own.insert(Arc::new(pool)).clone())
}

pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T, irc::Error> + Send) -> PyResult<T> {
    let pool = IS_FORKED.load(Relaxed).then(own_pool).transpose().map_err(|error| errors::raised(py, &error))?;
    let in_pool = || match pool {
        Some(pool) => pool.install(work),
        None => work(),
    };
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(in_pool))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(irc::Error::Fault(format!("irc failed: {}", message.unwrap_or("a panic with no message"))))
    });
    outcome.map_err(|error| errors::raised(py, &error))
}
