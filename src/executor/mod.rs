//! Runs a compiled Relay program, with each tensor in the memory of its device.
//!
//! The interpreter follows the control flow, and knows each value's last use ahead of the run. It hands every group
//! of operators to a back end, and a tensor's memory goes back to its pool as soon as that last use has started.

mod back_end;
#[cfg(feature = "llvm")]
mod cpu;
pub mod gpu;
mod state;

pub use crate::interp::tir::Stop as Error;

use crate::base::{Code, Diagnostic, Tensor};
use crate::driver::{Compiler, Fault, Network, Runner, Stop, Unit, Validation, Wanted};
use crate::interp::relay::{Devices, Machine, Site, Value};
use crate::relay::ty::Type;
use crate::runtime::device;
use crate::runtime::pool::Resident;
use state::State;
use std::cell::RefCell;
use std::rc::Rc;

/// The stack that a thread needs to compile for a CPU: as much as a main thread has, since LLVM recurses.
pub const STACK_BYTES: usize = 8 << 20;

pub struct Executor<'e> {
    network: &'e Network,
    /// For the calls whose shapes are known only now.
    compiler: &'e Compiler<'e>,
    state: RefCell<State>,
    notes: RefCell<Vec<Diagnostic>>,
    /// An error that is not the program's, kept here while a diagnostic unwinds the interpreter.
    failure: RefCell<Option<device::Error>>,
}

/// What the runs so far have taken.
#[derive(Clone, Copy)]
pub struct Usage {
    /// The bytes that the pools hold, constants and inputs included.
    pub memory: usize,
    /// How many tensors the last run copied from one device to another.
    pub copies: usize,
}

/// Loads a unit that has one call, and makes that call with each list of arguments.
pub fn call_each(unit: Unit, inputs: Vec<Vec<Value>>) -> Result<Vec<Value>, Error> {
    let (mut state, wanted) = (State::default(), unit.calls.first().map(|(wanted, _)| wanted.clone()));
    state.load(unit)?;
    let Some(kernel) = wanted.and_then(|wanted| state.kernel(wanted.group, 0, &wanted.args)) else {
        return Err(device::Error::Fault("a unit has no call".to_owned()).into());
    };
    inputs.iter().map(|args| state.call(&kernel, 0, args).and_then(|result| state.receive(&result))).collect()
}

impl<'e> Executor<'e> {
    pub fn new(network: &'e Network, compiler: &'e Compiler<'e>, units: Vec<Unit>) -> Result<Self, Error> {
        let mut state = State::default();
        units.into_iter().try_for_each(|unit| state.load(unit))?;
        Ok(Executor {
            network,
            compiler,
            state: RefCell::new(state),
            notes: RefCell::default(),
            failure: RefCell::default(),
        })
    }

    /// Puts each argument of the function at `def` on its parameter's device.
    pub fn send(&self, def: usize, args: Vec<Value>) -> Result<Vec<Value>, Error> {
        let params = self.network.module().defs[def].params();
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
        Ok(Machine::new(self.network.module(), Some(self), u64::MAX)?)
    }

    /// Calls the function at `def`, and waits for every device.
    pub fn run(&self, machine: &Machine, def: usize, args: Vec<Value>) -> Result<Value, Error> {
        self.state.borrow_mut().copies = 0;
        let result = machine.apply((def, self.network.module().defs[def].graph.root()), args);
        let result = result.map_err(|error| self.failure.take().map_or(Error::Program(error), Error::Device))?;
        self.state.borrow_mut().places.iter_mut().try_for_each(|(_, back_end)| back_end.memory().finish())?;
        Ok(result)
    }

    /// The value with every tensor on the host.
    pub fn receive(&self, value: &Value) -> Result<Value, Error> {
        self.state.borrow_mut().receive(value)
    }

    pub fn usage(&self) -> Usage {
        let state = self.state.borrow();
        Usage { memory: state.places.iter().map(|(_, back_end)| back_end.held()).sum(), copies: state.copies }
    }

    /// What compiling during the runs had to say.
    pub fn notes(&self) -> Vec<Diagnostic> {
        self.notes.take()
    }

    /// Does `work` for the node at `site`, and blames that node for what the program asks too much of.
    fn attempt<T>(&self, site: Site, work: impl FnOnce(&mut State) -> Result<T, Error>) -> Result<T, Diagnostic> {
        let span = self.network.module().defs[site.0].graph[site.1].span;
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
        self.notes.borrow_mut().extend(found);
        units.into_iter().try_for_each(|unit| state.load(unit))
    }
}

impl Devices for Executor<'_> {
    fn call(&self, site: Site, group: Site, args: &[Value]) -> Result<Option<Value>, Diagnostic> {
        let Some(types) = args.iter().map(Value::ty).collect::<Option<Vec<Type>>>() else { return Ok(None) };
        self.attempt(site, |state| {
            let place = state.place_of(self.network, site)?;
            let mut kernel = state.kernel(group, place, &types);
            if kernel.is_none() && self.network.group(group).is_some() {
                let wanted = Wanted { group, args: types.clone(), place: state.places[place].0.clone() };
                self.compile(state, wanted)?;
                kernel = state.kernel(group, place, &types);
            }
            kernel.map(|kernel| state.call(&kernel, place, args)).transpose()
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
