//! What the virtual machine asks of the back end for CPUs.

use super::executable::Cpu;
use super::{Error, Result};
use crate::base::Target;
use crate::base::text::{count, listed};
use crate::codegen::llvm;
pub use crate::codegen::llvm::{Built, Entry, Format, HEADER_START, Linked, Object, compile};
use crate::codegen::network::Network;
use crate::runtime::device;
use crate::tir::ir::Module;

impl From<llvm::Error> for Error {
    fn from(error: llvm::Error) -> Error {
        match error {
            llvm::Error::Program(diagnostic) => diagnostic.into(),
            llvm::Error::Target(why) => device::Error::Unavailable(why).into(),
            llvm::Error::Internal(what) => device::Error::Fault(format!("the LLVM back end failed: {what}")).into(),
        }
    }
}

pub fn build(
    source: &Module,
    network: Option<&Network>,
    target: &Target,
    format: Format,
    has_checks: bool,
) -> Result<Built> {
    Ok(llvm::build(source, network, target, format, has_checks)?)
}

/// For `irc devices`.
pub fn description() -> String {
    format!("{}, {}", llvm::host_cpu(), count(rayon::current_num_threads(), "thread"))
}

/// What code for `target` may use.
pub(super) fn requirements(target: &Target) -> Result<Cpu> {
    let (triple, features) = llvm::features_of(target)?;
    Ok(Cpu { triple, features })
}

/// Fails unless this computer can run code for `cpu`. An instruction that it lacks would kill the process.
pub(super) fn require(cpu: &Cpu) -> Result<()> {
    let (triple, present) = llvm::host_features();
    // The second part is the vendor, which changes nothing.
    let platform = |triple: &'_ str| triple.split('-').step_by(2).take(2).map(str::to_owned).collect::<Vec<_>>();
    let missing: Vec<&String> = cpu.features.iter().filter(|feature| !present.contains(feature)).collect();
    let problem = match () {
        () if cpu.triple.is_empty() => return Ok(()),
        () if platform(&cpu.triple) != platform(&triple) => {
            format!("is for `{}`, and this machine is `{triple}`", cpu.triple)
        }
        () if missing.is_empty() => return Ok(()),
        () => format!("needs a CPU with {}, which this {} lacks", listed(missing, "and"), llvm::host_cpu()),
    };
    let advice = "build it here, or with an `-mtriple` and an `-mcpu` that suit this machine";
    Err(device::Error::Unavailable(format!("the executable {problem}: {advice}")).into())
}
