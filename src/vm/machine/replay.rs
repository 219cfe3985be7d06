//! Runs a network again as one launch, when nothing but its GPU has a part in it.
//!
//! If the host reads nothing back during a run, then what it launches depends only on the shapes of the arguments.

use super::Machine;
use crate::base::{Code, Span};
use crate::runtime::resident::Resident;
use crate::runtime::value::Value;
use crate::vm::Result;
use std::rc::Rc;

/// The place of an executable's only GPU.
const GPU: usize = 1;

#[derive(Default)]
pub enum Replay {
    /// A program that runs once should not pay for a recording.
    #[default]
    NotRun,
    Unrecorded,
    Recorded(Recording),
    Impossible,
}

pub struct Recording {
    args: Vec<Rc<Resident>>,
    result: Value,
    /// How many buffers the pool had given out. The temporaries of the run are idle there, until it gives out another.
    taken: usize,
    last_launch: Option<Span>,
}

impl Machine<'_> {
    /// The tensors of the arguments, if all are on the only GPU.
    fn on_gpu(&self, args: &[Value]) -> Option<Vec<Rc<Resident>>> {
        let executable = self.executable;
        let is_alone = executable.interface.is_graph && executable.gpus.len() == 1 && executable.objects.is_empty();
        let resident = |value: Value| match value {
            Value::Resident(own) if own.place == GPU => Some(own),
            _ => None,
        };
        (is_alone && self.profile.is_none()).then(|| args.iter().flat_map(Value::flattened).map(resident).collect())?
    }

    pub(super) fn call_or_replay(&mut self, args: &[Value]) -> Result<Value> {
        let Some(tensors) = self.on_gpu(args) else { return self.call(args) };
        let pool = self.places.pool(GPU)?;
        let is_current = |recording: &Recording| {
            let is_same = |(a, b)| Rc::ptr_eq(a, b);
            recording.taken == pool.taken && recording.args.iter().zip(&tensors).all(is_same)
        };
        match &self.replay {
            Replay::Impossible => return self.call(args),
            Replay::Recorded(recording) if is_current(recording) => {
                let (result, launched) = (recording.result.clone(), pool.device.replay());
                self.running = recording.last_launch;
                self.reports.iter_mut().flatten().for_each(|(_, is_unread)| *is_unread = true);
                return launched
                    .map(|()| result)
                    .map_err(|error| self.blame(error.into(), self.entry_span(), Code::GpuLimit));
            }
            Replay::NotRun | Replay::Recorded(_) => {
                self.replay = Replay::Unrecorded;
                return self.call(args);
            }
            Replay::Unrecorded => pool.device.start_recording(),
        }
        self.replay = Replay::Impossible;
        let result = self.call(args);
        let pool = self.places.pool(GPU)?;
        if let (true, Ok(result)) = (pool.device.end_recording(), &result) {
            let (taken, last_launch) = (pool.taken, self.running);
            self.replay = Replay::Recorded(Recording { args: tensors, result: result.clone(), taken, last_launch });
        }
        result
    }
}
