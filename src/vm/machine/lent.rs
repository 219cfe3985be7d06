//! Runs the entry on tensors that the caller owns. A CPU works on them where they are, and a GPU on copies.

use super::Machine;
use crate::base::{Code, DType, Diagnostic, Tensor, with_stack};
use crate::runtime::pool::Lease;
use crate::runtime::resident::{HOST, Resident};
use crate::runtime::value::Value;
use crate::vm::{Result, malformed};
use std::rc::Rc;

/// A tensor's memory: compact, row-major, and aligned for one element.
pub enum Elements<'a> {
    Read(&'a [u8]),
    Written(&'a mut [u8]),
}

/// An argument of the entry.
pub enum Lent<'a> {
    Tensor(DType, &'a [usize], Elements<'a>),
    Number(Tensor),
    Tuple(Vec<Lent<'a>>),
}

/// A result, which shares nothing with its machine.
pub enum Returned {
    Tensor(Tensor),
    Tuple(Vec<Returned>),
}

impl Elements<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Elements::Read(bytes) => bytes,
            Elements::Written(bytes) => bytes,
        }
    }
}

#[derive(Default)]
struct Copies {
    /// How many have been made in this call.
    count: usize,
    /// The memory that each is to be copied back to, by its number.
    written: Vec<(usize, &'static mut [u8])>,
}

impl Machine<'_> {
    /// The arguments must have been checked against the parameters. It keeps no reference to them, though its memory's
    /// type has no lifetime to say so. A TIR function gives what it returns, and has written its buffers.
    pub fn run_lent(&mut self, args: Vec<Lent<'static>>) -> Result<Returned> {
        let outcome = self.send_run_receive(args);
        self.places.0[HOST].device.end_loans();
        outcome.map_err(|error| self.blame(error, self.entry_span(), Code::GpuLimit))
    }

    fn send_run_receive(&mut self, args: Vec<Lent<'static>>) -> Result<Returned> {
        let (executable, mut copies) = (self.executable, Copies::default());
        if args.len() != executable.inputs.len() {
            return Err(malformed("number of parameters"));
        }
        let mut values = Vec::with_capacity(args.len());
        for (arg, input) in args.into_iter().zip(&executable.inputs) {
            values.push(self.place(arg, input.map(|(place, _)| place), &mut copies)?);
        }
        let result = self.run(&values)?;
        for (number, bytes) in copies.written.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let Resident { place, lease, .. } = &*self.staged[number];
            self.places.pool(*place)?.device.copy_out(lease.buffer, bytes)?;
        }
        match &result {
            _ if executable.interface.is_graph => self.returned(&result),
            Value::Record(record) => self.returned(record.fields.last().ok_or_else(|| malformed("result"))?),
            _ => Err(malformed("result")),
        }
    }

    /// A scalar of TIR has no place.
    fn place(&mut self, arg: Lent<'static>, place: Option<usize>, copies: &mut Copies) -> Result<Value> {
        match (arg, place) {
            (Lent::Number(tensor), None) => Ok(Value::Tensor(tensor)),
            (Lent::Number(tensor), Some(place)) => self.stage(tensor.dtype(), &[], tensor.bytes(), place, copies),
            (Lent::Tuple(fields), _) => {
                let fields = fields.into_iter().map(|field| with_stack(|| self.place(field, place, copies)));
                fields.collect::<Result<_>>().map(Value::tuple)
            }
            (Lent::Tensor(dtype, shape, elements), Some(HOST)) if self.executable.interface.written.is_some() => {
                let address = match elements {
                    Elements::Written(bytes) => bytes.as_mut_ptr() as usize,
                    Elements::Read(bytes) => {
                        self.places.0[HOST].device.lend(bytes);
                        bytes.as_ptr() as usize
                    }
                };
                Ok(Resident { dtype, shape: shape.to_vec(), place: HOST, lease: Lease::lent(address) }.into())
            }
            (Lent::Tensor(dtype, shape, elements), _) => {
                let (number, copy) =
                    (copies.count, self.stage(dtype, shape, elements.bytes(), place.unwrap_or(HOST), copies)?);
                if let Elements::Written(bytes) = elements {
                    copies.written.push((number, bytes));
                }
                Ok(copy)
            }
        }
    }

    /// A copy on `place`. It is in the last call's buffer if that fits, so that a GPU can replay that call's launches.
    fn stage(
        &mut self,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
        place: usize,
        copies: &mut Copies,
    ) -> Result<Value> {
        let (number, pool) = (copies.count, self.places.pool(place)?);
        copies.count += 1;
        match self.staged.get(number).filter(|old| (old.dtype, &old.shape[..], old.place) == (dtype, shape, place)) {
            Some(_) if bytes.is_empty() => {}
            Some(old) => pool.device.copy_in(old.lease.buffer, bytes)?,
            None => {
                self.staged.truncate(number);
                self.staged.push(Rc::new(Resident {
                    dtype,
                    shape: shape.to_vec(),
                    place,
                    lease: pool.copy_of(bytes)?,
                }));
            }
        }
        Ok(Value::Resident(self.staged[number].clone()))
    }

    fn returned(&mut self, value: &Value) -> Result<Returned> {
        let what = match value {
            Value::Tensor(_) | Value::Resident(_) => return self.tensor(value).map(Returned::Tensor),
            Value::Record(record) => match &record.constructor {
                Some(name) => format!("a `{name}`"),
                None => {
                    let fields = record.fields.iter().map(|field| with_stack(|| self.returned(field)));
                    return fields.collect::<Result<_>>().map(Returned::Tuple);
                }
            },
            Value::Ref(_) => "a reference".to_owned(),
            Value::Closure(_) => "a function".to_owned(),
        };
        let message = format!("the result has {what}, and a caller can be given only tensors and tuples");
        Err(Diagnostic::error(Code::Unsupported, self.entry_span(), message).into())
    }
}
