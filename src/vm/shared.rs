//! An executable that any thread may call. It keeps the machines that it has loaded, one for each call at a time.
#![allow(unsafe_code)]

use super::{Executable, Lent, Machine, Result, Returned};
use std::mem::transmute;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Shared {
    /// These borrow from the executable, so they are declared, and so dropped, before it.
    idle: Mutex<Vec<Idle>>,
    executable: Arc<Executable>,
}

struct Idle(Box<Machine<'static>>);

// SAFETY: every `Rc` of a machine is inside it between calls, since `Lent` and `Returned` have none, so they all move
// together. ORC and OpenCL tie nothing to a thread, and a CUDA device makes its context current at each use.
unsafe impl Send for Idle {}

impl Shared {
    pub fn new(executable: Executable) -> Shared {
        Shared { idle: Mutex::default(), executable: Arc::new(executable) }
    }

    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Idle>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The arguments must have been checked against the parameters.
    pub fn run(&self, args: Vec<Lent>) -> Result<Returned> {
        // From inside the pool, the thread helps with each parallel loop. For one kernel, getting there costs as much.
        let is_network = self.executable.kernels.len() > 1 && !self.executable.objects.is_empty();
        if is_network { rayon::scope(|_| self.run_here(args)) } else { self.run_here(args) }
    }

    fn run_here(&self, args: Vec<Lent>) -> Result<Returned> {
        let idle = self.idle().pop();
        let Idle(mut machine) = match idle {
            Some(idle) => idle,
            // SAFETY: the executable never moves or changes, and the machine is dropped here or with `self.idle`.
            None => Idle(Box::new(Machine::load(unsafe { &*Arc::as_ptr(&self.executable) }, 0)?)),
        };
        // SAFETY: `run_lent` has let go of the arguments when it returns, and a panic drops the machine.
        let outcome = machine.run_lent(unsafe { transmute::<Vec<Lent<'_>>, Vec<Lent<'static>>>(args) });
        // After a failure a GPU may have launches under way, or a report that nobody has read.
        if outcome.is_ok() || !self.executable.uses_gpu() {
            self.idle().push(Idle(machine));
        }
        outcome
    }
}
