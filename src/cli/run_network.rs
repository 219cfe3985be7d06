//! Runs a Relay program on the back ends.

use super::execute::Ran;
use super::timer::Timer;
use super::{Failure, run_relay};
use crate::driver::{Compiler, Network, Unit};
use crate::executor::{Error, Executor};
use crate::interp::relay::Value;

/// `args` are for the entry function, and are on the host.
pub fn run(
    network: &Network,
    compiler: &Compiler,
    units: Vec<Unit>,
    args: Vec<Value>,
    timer: &mut Timer,
) -> Result<Ran, Failure> {
    let entry = network.module().defs.iter().position(|def| *def.name == *compiler.request.entry).unwrap_or(0);
    let work = || {
        let executor = Executor::new(network, compiler, units)?;
        let (machine, args) = (executor.machine()?, executor.send(entry, args)?);
        let result = executor.receive(&timer.time(|| executor.run(&machine, entry, args.clone()))?)?;
        while timer.wants_more() {
            timer.time(|| executor.run(&machine, entry, args.clone()))?;
        }
        timer.usage = Some(executor.usage());
        Ok((run_relay::outputs(&result), executor.notes()))
    };
    match work() {
        Ok(ran) => Ok(ran),
        Err(Error::Program(error)) => Ok((Vec::new(), vec![error])),
        Err(Error::Device(error)) => Err(error.into()),
    }
}
