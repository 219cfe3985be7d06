//! Runs a compiled Relay program, with each tensor in the memory of its device.
//!
//! The interpreter follows the control flow, and knows each value's last use ahead of the run. It hands every group
//! of operators to a back end, and a tensor's memory goes back to its pool as soon as that last use has started.

mod back_end;
#[cfg(feature = "llvm")]
mod cpu;

pub use crate::interp::tir::Stop as Error;

use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Tensor};
use crate::interp::relay::{Devices, Machine, Site, Value};
use crate::pipeline::{Callable, Compiler, Fault, Network, Place, Runner, Stop, Unit, Validation, Wanted};
use crate::relay::ty::Type;
use crate::runtime::device;
use crate::runtime::pool::{Lease, Resident};
use back_end::BackEnd;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

pub struct Executor<'e> {
    network: &'e Network,
    /// For the calls whose shapes are known only now.
    compiler: &'e Compiler<'e>,
    state: RefCell<State>,
    /// An error that is not the program's, kept here while a diagnostic unwinds the interpreter.
    failure: RefCell<Option<device::Error>>,
}

#[derive(Default)]
struct State {
    places: Vec<(Place, Box<dyn BackEnd>)>,
    /// The position in `places` of the nodes that have been asked about.
    sites: FxHashMap<Site, usize>,
    /// For a group and a place, the version for each list of types.
    kernels: FxHashMap<(Site, usize), Vec<(Vec<Type>, Rc<Callable>)>>,
    /// Constants are sent once. Each is kept, so that no other takes its address.
    sent: FxHashMap<(usize, usize), (Tensor, Lease)>,
    notes: Vec<Diagnostic>,
    usage: Usage,
}

/// What the runs so far have taken.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The bytes that the pools hold, constants and inputs included.
    pub memory: usize,
    /// How many tensors the last run copied from one device to another.
    pub copies: usize,
}

impl<'e> Executor<'e> {
    pub fn new(network: &'e Network, compiler: &'e Compiler<'e>, units: Vec<Unit>) -> Result<Self, Error> {
        let mut state = State::default();
        units.into_iter().try_for_each(|unit| state.load(unit))?;
        Ok(Executor { network, compiler, state: RefCell::new(state), failure: RefCell::new(None) })
    }

    /// Puts each argument of the function at `def` on its parameter's device.
    pub fn send(&self, def: usize, args: Vec<Value>) -> Result<Vec<Value>, Error> {
        let params = self.network.module.defs[def].function().map_or(&[][..], |function| &function.params);
        let send = |(&param, arg): (_, Value)| {
            let state = &mut *self.state.borrow_mut();
            let place = state.place_of(self.network, (def, param))?;
            arg.map_tensors(&mut |value| match value {
                Value::Tensor(tensor) => Ok(Value::Resident(Rc::new(state.upload(tensor, place)?))),
                other => Ok(other.clone()),
            })
        };
        params.iter().zip(args).map(send).collect()
    }

    pub fn machine(&self) -> Result<Machine<'_>, Error> {
        Ok(Machine::new(&self.network.module, Some(self), u64::MAX)?)
    }

    /// Calls the function at `def`, and waits for every device.
    pub fn run(&self, machine: &Machine, def: usize, args: Vec<Value>) -> Result<Value, Error> {
        self.state.borrow_mut().usage.copies = 0;
        let result = machine.apply((def, self.network.module.defs[def].graph.root()), args);
        let result = result.map_err(|error| self.failure.take().map_or(Error::Program(error), Error::Device))?;
        self.state.borrow_mut().places.iter_mut().try_for_each(|(_, back_end)| back_end.memory().finish())?;
        Ok(result)
    }

    /// The value with every tensor on the host.
    pub fn receive(&self, value: &Value) -> Result<Value, Error> {
        value.map_tensors(&mut |value| match value {
            Value::Resident(resident) => Ok(Value::Tensor(self.state.borrow_mut().download(resident)?)),
            other => Ok(other.clone()),
        })
    }

    pub fn usage(&self) -> Usage {
        let state = self.state.borrow();
        Usage { memory: state.places.iter().map(|(_, back_end)| back_end.held()).sum(), ..state.usage }
    }

    /// What compiling during the runs had to say.
    pub fn notes(&self) -> Vec<Diagnostic> {
        self.state.borrow().notes.clone()
    }

    /// Does `work` for the node at `site`, and blames that node for what the program asks too much of.
    fn attempt<T>(&self, site: Site, work: impl FnOnce(&mut State) -> Result<T, Error>) -> Result<T, Diagnostic> {
        let span = self.network.module.defs[site.0].graph[site.1].span;
        work(&mut self.state.borrow_mut()).map_err(|error| match error {
            Error::Program(diagnostic) => diagnostic,
            Error::Device(error @ device::Error::OutOfMemory) => {
                Diagnostic::error(Code::LimitExceeded, span, error.to_string())
            }
            Error::Device(error) => {
                let diagnostic = Diagnostic::error(Code::Unsupported, span, error.to_string());
                self.failure.replace(Some(error));
                diagnostic
            }
        })
    }

    fn compile(&self, state: &mut State, wanted: Wanted) -> Result<(), Error> {
        let mut found = Vec::new();
        let mut runner =
            Runner { verify: true, validation: Validation::Off, observer: &mut (), diagnostics: &mut found };
        let lowered = self.compiler.lower(&mut runner, self.network, vec![wanted]);
        let units = lowered.map_err(|stop| match (stop, found.iter().find(|found| found.is_error())) {
            (Stop::Fault(Fault { pass, what }), _) => device::Error::Fault(format!("the pass {pass} {what}")).into(),
            (Stop::Usage(message), _) => device::Error::Unavailable(message).into(),
            (Stop::Rejected, Some(error)) => Error::Program(error.clone()),
            (Stop::Rejected, None) => device::Error::Fault("a kernel was rejected with no reason".to_owned()).into(),
        })?;
        state.notes.extend(found);
        units.into_iter().try_for_each(|unit| state.load(unit))
    }
}

impl Devices for Executor<'_> {
    fn call(&self, site: Site, group: Site, args: &[Value]) -> Result<Option<Value>, Diagnostic> {
        let Some(types) = args.iter().map(Value::ty).collect::<Option<Vec<Type>>>() else { return Ok(None) };
        self.attempt(site, |state| {
            let place = state.place_of(self.network, site)?;
            if state.kernel(group, place, &types).is_none() && self.network.group(group).is_some() {
                let wanted = Wanted { group, args: types.clone(), place: state.places[place].0.clone() };
                self.compile(state, wanted)?;
            }
            state.kernel(group, place, &types).map(|kernel| state.call(&kernel, place, args)).transpose()
        })
    }

    fn copy(&self, site: Site, value: &Value) -> Result<Value, Diagnostic> {
        self.attempt(site, |state| {
            let place = state.place_of(self.network, site)?;
            value.map_tensors(&mut |tensor| state.at(tensor, place).map(Value::Resident))
        })
    }

    fn fetch(&self, site: Site, resident: &Resident) -> Result<Tensor, Diagnostic> {
        self.attempt(site, |state| state.download(resident))
    }
}

impl State {
    fn open(&mut self, place: &Place) -> Result<usize, Error> {
        if let Some(known) = self.places.iter().position(|(known, _)| known == place) {
            return Ok(known);
        }
        self.places.push((place.clone(), back_end::open(place)?));
        Ok(self.places.len() - 1)
    }

    fn place_of(&mut self, network: &Network, site: Site) -> Result<usize, Error> {
        if let Some(&known) = self.sites.get(&site) {
            return Ok(known);
        }
        let place = self.open(&network.place(site))?;
        self.sites.insert(site, place);
        Ok(place)
    }

    fn load(&mut self, mut unit: Unit) -> Result<(), Error> {
        let (place, calls) = (self.open(&unit.place)?, std::mem::take(&mut unit.calls));
        let first = self.places[place].1.load(unit)?;
        for (Wanted { group, args, .. }, callable) in calls {
            let callable = Callable { function: first + callable.function, ..callable };
            self.kernels.entry((group, place)).or_default().push((args, Rc::new(callable)));
        }
        Ok(())
    }

    fn kernel(&self, group: Site, place: usize, args: &[Type]) -> Option<Rc<Callable>> {
        self.kernels.get(&(group, place))?.iter().find(|(types, _)| types == args).map(|(_, kernel)| kernel.clone())
    }

    /// Its contents are undefined.
    fn allocate(&mut self, dtype: DType, shape: Vec<usize>, place: usize) -> Result<Resident, Error> {
        let size = Tensor::size_in_bytes(dtype, &shape).map_err(|_| device::Error::OutOfMemory)?;
        Ok(Resident { dtype, shape, place, lease: self.places[place].1.take(size)? })
    }

    fn upload(&mut self, tensor: &Tensor, place: usize) -> Result<Resident, Error> {
        let resident = self.allocate(tensor.dtype(), tensor.shape().to_vec(), place)?;
        if tensor.count() > 0 {
            self.places[place].1.memory().copy_in(resident.lease.buffer, tensor.bytes())?;
        }
        Ok(resident)
    }

    fn download(&mut self, resident: &Resident) -> Result<Tensor, Error> {
        let mut tensor =
            Tensor::zeros(resident.dtype, resident.shape.clone()).map_err(|_| device::Error::OutOfMemory)?;
        if tensor.count() > 0 {
            self.places[resident.place].1.memory().copy_out(resident.lease.buffer, tensor.elements_mut())?;
        }
        Ok(tensor)
    }

    /// A tensor in the memory of `place`. One that is still on the host is a constant.
    fn at(&mut self, value: &Value, place: usize) -> Result<Rc<Resident>, Error> {
        match value {
            Value::Resident(resident) if resident.place == place => Ok(resident.clone()),
            Value::Resident(resident) => {
                self.usage.copies += 1;
                let tensor = self.download(resident)?;
                self.upload(&tensor, place).map(Rc::new)
            }
            Value::Tensor(tensor) => {
                let key = (tensor.bytes().as_ptr() as usize, place);
                if !self.sent.contains_key(&key) {
                    let lease = self.upload(tensor, place)?.lease;
                    self.sent.insert(key, (tensor.clone(), lease));
                }
                let lease = self.sent[&key].1.clone();
                Ok(Rc::new(Resident { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), place, lease }))
            }
            _ => Err(Diagnostic::error(Code::TypeMismatch, Span::NONE, "only a tensor can be on a device").into()),
        }
    }

    fn call(&mut self, kernel: &Callable, place: usize, args: &[Value]) -> Result<Value, Error> {
        let mut tensors = Vec::new();
        for arg in args.iter().cloned().chain(kernel.constants.iter().cloned().map(Value::Tensor)) {
            arg.map_tensors(&mut |tensor| {
                self.at(tensor, place).map(|resident| tensors.push(resident)).map(|()| tensor.clone())
            })?;
        }
        let result = self.result(&kernel.result, place, &mut tensors)?;
        let first_flag = tensors.len();
        for _ in &kernel.checks {
            self.result(&Type::scalar(DType::BOOL), place, &mut tensors)?;
        }
        self.places[place].1.call(kernel.function, &tensors.iter().map(|tensor| &**tensor).collect::<Vec<_>>())?;
        for (flag, error) in tensors[first_flag..].iter().zip(&kernel.checks) {
            if self.download(flag)?.get(0) != Scalar::Int(0) {
                return Err(error.clone().into());
            }
        }
        Ok(result)
    }

    /// A value of this type for a kernel to fill. Its tensors are added to `tensors`.
    fn result(&mut self, ty: &Type, place: usize, tensors: &mut Vec<Rc<Resident>>) -> Result<Value, Error> {
        let fields = match ty {
            Type::Tensor(ty) => {
                let resident = Rc::new(self.allocate(ty.dtype, ty.sizes().unwrap_or_default(), place)?);
                tensors.push(resident.clone());
                return Ok(Value::Resident(resident));
            }
            Type::Tuple(fields) => &fields[..],
            _ => &[],
        };
        fields.iter().map(|field| self.result(field, place, tensors)).collect::<Result<_, _>>().map(Value::tuple)
    }
}
