//! Remembers the last sizes that each kernel was called with.
//!
//! A network's layers share their kernels, and its sizes seldom change from one run to the next. Checking those anew
//! for each call would take a tenth of a small network's time.

use super::Machine;
use crate::base::Tensor;
use crate::runtime::value::Value;
use crate::vm::{Result, malformed};

#[derive(Clone, Default)]
pub(super) struct LastCall {
    /// The sizes and scalars with which the kernel's guard passed.
    pub guarded: Option<Vec<u64>>,
    /// The inputs of a shape function, and what it left in its outputs.
    shapes: Option<(Vec<Tensor>, Vec<Tensor>)>,
}

impl Machine<'_> {
    /// Has the shape function `kernel` fill `outputs`, by `call` unless it was last given the same `inputs`.
    pub(super) fn recalled(
        &mut self,
        kernel: usize,
        [inputs, outputs]: [&[Value]; 2],
        call: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let read = |machine: &mut Self, values: &[Value]| -> Result<Vec<Tensor>> {
            values.iter().map(|value| machine.tensor(value)).collect()
        };
        let inputs = read(self, inputs)?;
        let fits = |(output, result): (&Value, &Tensor)| {
            matches!(output, Value::Resident(own) if !own.lease.is_lent)
                && output.layout() == Some((result.dtype(), result.shape()))
        };
        let is_repeated =
            |(known, results): &&(Vec<Tensor>, Vec<Tensor>)| *known == inputs && outputs.iter().zip(results).all(fits);
        if let Some((_, results)) = self.last_calls[kernel].shapes.as_ref().filter(is_repeated) {
            for (output, result) in outputs.iter().zip(results).filter(|(_, result)| result.count() > 0) {
                let Value::Resident(output) = output else { return Err(malformed("operand")) };
                self.places.pool(output.place)?.device.copy_in(output.lease.buffer, result.bytes())?;
            }
            return Ok(());
        }
        call(self)?;
        self.last_calls[kernel].shapes = Some((inputs, read(self, outputs)?));
        Ok(())
    }
}
