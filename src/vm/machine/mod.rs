//! The state of a run: open devices with their kernels and constants, and the memory in use.

mod graph;
mod host;
mod invoke;
mod lent;
mod recall;
mod replay;

pub use lent::{Elements, Lent, Returned};

use super::executable::{Body, Driver, Executable};
use super::native::{self, Entry, Linked};
use super::{Error, Result, item, malformed};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::runtime::device::{self, Buffer, Image};
use crate::runtime::pool::{Lease, Pool};
use crate::runtime::resident::{Places, Resident};
use crate::runtime::value::Value;
use crate::runtime::{cuda, opencl};
use indexmap::IndexMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// By a kernel's name and the place of its call, how often it ran and for how long.
type Timings<'e> = IndexMap<(&'e str, Span), (usize, Duration)>;

pub struct Machine<'e> {
    executable: &'e Executable,
    constants: Vec<Value>,
    /// For each GPU, where its kernels report a failed check, and whether one has been launched since that was read.
    reports: Vec<Option<(Lease, bool)>>,
    /// The last launch since the devices were waited for.
    running: Option<Span>,
    copies: usize,
    /// Kept while a run is profiled.
    profile: Option<Timings<'e>>,
    replay: replay::Replay,
    /// For each kernel.
    last_calls: Vec<recall::LastCall>,
    /// The copies that the last call made of the tensors that it was lent.
    staged: Vec<Rc<Resident>>,
    places: Places,
    /// For each kernel that is machine code, its address.
    entries: Vec<Option<Entry>>,
    linked: Option<Linked>,
}

/// What the runs so far have taken.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The bytes that the pools hold, constants and inputs included.
    pub memory: usize,
    /// How many tensors the last run copied from one place to another.
    pub copies: usize,
}

/// What one kernel took in a run, for the calls at one place in the program.
pub struct Timing {
    pub kernel: String,
    pub span: Span,
    pub calls: usize,
    pub time: Duration,
}

impl<'e> Machine<'e> {
    /// Links the machine code, and sends each GPU its kernels and constants. `first_gpu` stands for device 0.
    pub fn load(executable: &'e Executable, first_gpu: usize) -> Result<Self> {
        let (constants, places, entries) = Default::default();
        let reports = executable.gpus.iter().map(|_| None).collect();
        let mut machine = Machine {
            executable,
            constants,
            reports,
            running: None,
            copies: 0,
            profile: None,
            replay: Default::default(),
            last_calls: vec![Default::default(); executable.kernels.len()],
            staged: Vec::new(),
            places,
            entries,
            linked: None,
        };
        let loaded = machine.link().and_then(|()| machine.open_gpus(first_gpu)).and_then(|()| machine.send_constants());
        loaded.map_err(|error| machine.blame(error, machine.entry_span(), Code::GpuLimit))?;
        Ok(machine)
    }

    fn entry_span(&self) -> Span {
        self.executable.functions.first().map_or(Span::NONE, |entry| entry.span(0))
    }

    fn link(&mut self) -> Result<()> {
        let Executable { objects, blobs, kernels, .. } = self.executable;
        let mut checked = Vec::new();
        for cpu in objects.iter().map(|object| &object.cpu) {
            if !checked.contains(&cpu) {
                native::require(checked.push_mut(cpu))?;
            }
        }
        let code = objects.iter().map(|object| item(blobs, object.blob, "blob")).collect::<Result<Vec<_>>>()?;
        self.linked = (!code.is_empty()).then(|| Linked::new(code.into_iter().map(|bytes| &bytes[..]))).transpose()?;
        for kernel in kernels {
            self.entries.push(match (&kernel.body, &self.linked) {
                (Body::Native { symbol, .. }, Some(linked)) => Some(linked.entry(symbol)?),
                _ => None,
            });
        }
        Ok(())
    }

    fn open_gpus(&mut self, first_gpu: usize) -> Result<()> {
        for gpu in &self.executable.gpus {
            let number = if gpu.number == 0 { first_gpu } else { gpu.number };
            let mut device = if gpu.driver == Driver::Cuda { cuda::open(number) } else { opencl::open(number) }?;
            let image = |Image { arch, is_machine_code, bytes }: Image<usize>| {
                Ok(Image { arch, is_machine_code, bytes: item(&self.executable.blobs, bytes, "blob")?.clone() })
            };
            let symbols: Vec<&str> = gpu.kernels.iter().map(|kernel| &*kernel.symbol).collect();
            if !symbols.is_empty() {
                device.load(&gpu.images.iter().cloned().map(image).collect::<Result<Vec<_>>>()?, &symbols)?;
            }
            self.places.0.push(Pool::new(device));
        }
        Ok(())
    }

    fn send_constants(&mut self) -> Result<()> {
        for constant in &self.executable.constants {
            let (dtype, shape, place) = (constant.dtype, constant.shape.clone(), constant.place);
            let bytes = item(&self.executable.blobs, constant.blob, "blob")?;
            if Tensor::size_in_bytes(dtype, &shape) != Ok(bytes.len()) {
                return Err(malformed("constant"));
            }
            let lease = self.places.pool(place)?.constant(bytes)?;
            self.constants.push(Resident { dtype, shape, place, lease }.into());
        }
        Ok(())
    }

    /// Puts each argument of the entry on its parameter's place.
    pub fn send(&mut self, args: &[Value]) -> Result<Vec<Value>> {
        let inputs = &self.executable.inputs;
        if args.len() != inputs.len() {
            return Err(malformed("number of parameters"));
        }
        let send = |(arg, input): (&Value, &Option<(usize, Span)>)| match *input {
            Some((place, span)) => arg.map_tensors(&mut |tensor| {
                let size = tensor.layout().and_then(|(dtype, shape)| Tensor::size_in_bytes(dtype, shape).ok());
                let sent = self.on(tensor, place).map(Value::Resident);
                sent.map_err(|error| self.blame_allocation(error, span, size.unwrap_or(0)))
            }),
            None => Ok(arg.clone()),
        };
        let sent = args.iter().zip(inputs).map(send).collect::<Result<_>>()?;
        self.finish().map(|()| sent).map_err(|error| self.blame(error, self.entry_span(), Code::GpuLimit))
    }

    /// Calls the entry with what [`Machine::send`] gave, and waits for every device.
    pub fn run(&mut self, args: &[Value]) -> Result<Value> {
        self.copies = 0;
        let result = self.call_or_replay(args)?;
        self.finish().map_err(|error| self.blame(error, self.entry_span(), Code::GpuLimit))?;
        Ok(result)
    }

    /// Runs with a wait after each kernel, and gives the time of each, in the order that they first ran.
    pub fn profile(&mut self, args: &[Value]) -> Result<Vec<Timing>> {
        self.profile = Some(IndexMap::new());
        let (outcome, profile) = (self.run(args), self.profile.take().unwrap_or_default());
        let timing =
            |((name, span), (calls, time)): ((&str, _), _)| Timing { kernel: name.to_owned(), span, calls, time };
        outcome.map(|_| profile.into_iter().map(timing).collect())
    }

    /// The value with every tensor on the host.
    pub fn receive(&mut self, value: &Value) -> Result<Value> {
        self.places.fetch(value).map_err(|error| self.blame(error.into(), self.entry_span(), Code::LimitExceeded))
    }

    pub fn usage(&self) -> Usage {
        Usage { memory: self.places.0.iter().map(|pool| pool.held).sum(), copies: self.copies }
    }

    fn finish(&mut self) -> Result<()> {
        for place in 0..self.places.0.len() {
            self.places.0[place].device.finish()?;
            self.read_report(place)?;
        }
        self.running = None;
        Ok(())
    }

    /// Does `work`, which runs one kernel on `place`, and times it if the run is profiled.
    fn timed<T>(&mut self, key: (&'e str, Span), place: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.profile.is_none() {
            return work(self);
        }
        self.places.pool(place)?.device.finish()?;
        let (start, result) = (Instant::now(), work(self)?);
        self.places.pool(place)?.device.finish()?;
        let (calls, time) = self.profile.get_or_insert_default().entry(key).or_default();
        (*calls, *time) = (*calls + 1, *time + start.elapsed());
        Ok(result)
    }

    /// The buffer for a kernel that is about to be launched to report in.
    fn report_buffer(&mut self, place: usize) -> Result<Buffer> {
        let report =
            place.checked_sub(1).and_then(|gpu| self.reports.get_mut(gpu)).ok_or_else(|| malformed("place"))?;
        let lease = match report.take() {
            Some((lease, _)) => lease,
            None => self.places.pool(place)?.copy_of(&0u32.to_ne_bytes())?,
        };
        Ok(report.insert((lease, true)).0.buffer)
    }

    /// Fails if a kernel's check has. Reading waits for the kernels, so it is left until their results are wanted.
    fn read_report(&mut self, place: usize) -> Result<()> {
        let report = place.checked_sub(1).and_then(|gpu| self.reports.get_mut(gpu));
        let Some(Some((lease, is_unread @ true))) = report else { return Ok(()) };
        let mut number = [0; 4];
        *is_unread = false;
        self.places.0[place].device.copy_out(lease.buffer, &mut number)?;
        let Some(fault) = (u32::from_ne_bytes(number) as usize).checked_sub(1) else { return Ok(()) };
        self.reports[place - 1] = None;
        Err(self.executable.fault(self.executable.gpus[place - 1].faults.start.saturating_add(fault)))
    }

    /// A tensor's elements, on the host.
    fn tensor(&mut self, value: &Value) -> Result<Tensor> {
        match value {
            Value::Tensor(tensor) => Ok(tensor.clone()),
            Value::Resident(own) => self.read_report(own.place).and_then(|()| Ok(self.places.download(own)?)),
            _ => Err(malformed("operand")),
        }
    }

    /// A tensor in the memory of `place`, where it is copied if it is not there yet.
    fn on(&mut self, value: &Value, place: usize) -> Result<Rc<Resident>> {
        match value {
            Value::Resident(resident) if resident.place == place => return Ok(resident.clone()),
            Value::Resident(_) => self.copies += 1,
            _ => {}
        }
        let tensor = self.tensor(value)?;
        Ok(Rc::new(self.places.upload(&tensor, place)?))
    }

    /// As [`Machine::blame`], for a request of `size` bytes.
    fn blame_allocation(&self, error: Error, span: Span, size: usize) -> Error {
        let mut error = self.blame(error, span, Code::GpuLimit);
        if let Error::Program(errors) = &mut error {
            errors.iter_mut().for_each(|error| error.here = format!("this needs {size} bytes"));
        }
        error
    }

    /// Makes a diagnostic at `span` of what a device has refused, if the program is at fault. `limit` is the code for
    /// a lack of memory.
    fn blame(&self, error: Error, span: Span, limit: Code) -> Error {
        use device::Error::*;
        let Error::Device(own) = &error else { return error };
        let at = |code: Code, span: Span| Diagnostic::error(code, span, own.to_string());
        Error::from(match own {
            Unavailable(_) | Fault(_) => return error,
            Misuse(code, _) => at(*code, span),
            OutOfMemory if limit != Code::GpuLimit || self.reports.is_empty() => at(Code::LimitExceeded, span),
            OutOfMemory | TooLarge(_) => at(Code::GpuLimit, span).help("`irc devices` lists each device's limits"),
            Crashed(_) => at(Code::OutOfBounds, self.running.unwrap_or(span))
                .here("in this launch, or an earlier one")
                .help("`--target interp` finds the access or the assertion that fails"),
        })
    }
}
