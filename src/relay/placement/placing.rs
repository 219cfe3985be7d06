//! Which target runs the values of each device that a Relay program names.

use super::{Placements, Plan};
use crate::base::{Diagnostic, Target};
use crate::relay::device::{Device, kind_named};
use crate::relay::ir::{Kind, Module};
use crate::tir::passes::retarget::hosted;

/// One device of one back end.
#[derive(Clone, PartialEq)]
pub struct Place {
    /// With its host.
    pub target: Target,
    /// As `irc devices` numbers it.
    pub number: usize,
}

#[derive(Clone)]
pub struct Placing {
    /// Where the values are that the program does not place.
    pub default: Place,
    /// Whether `default` also runs those that it does place.
    pub overrides: bool,
    /// The target that stands in for a kind of device.
    pub map: Vec<(i32, Target)>,
}

impl Placing {
    /// Keeps the program's devices, and runs the rest on `default`.
    pub fn on(default: &Target) -> Placing {
        Placing { default: Place { target: hosted(default), number: 0 }, overrides: false, map: Vec::new() }
    }

    /// The device of every value.
    pub fn plan(&self, module: &Module) -> Result<Plan, Diagnostic> {
        Placements::of(module).guess(module, &self.default.target.without_host())
    }

    /// Reads `cuda=opencl`.
    pub fn mapping(text: &str) -> Result<(i32, Target), String> {
        let (from, to) = text.split_once('=').ok_or("write a kind of device and a target, as in `cuda=opencl`")?;
        let kind = kind_named(from.trim()).or_else(|| Device::of_target(&Target::parse(from).ok()?).kind);
        Ok((
            kind.ok_or_else(|| format!("`{from}` is not a kind of device, such as cpu, cuda or opencl"))?,
            Target::parse(to)?,
        ))
    }

    /// `device` is one that planning has completed.
    pub fn place(&self, device: &Device) -> Place {
        let mapped = self.map.iter().rfind(|(kind, _)| Some(*kind) == device.kind).map(|(_, target)| target);
        let Some(target) = mapped.or(device.target.as_ref()).filter(|_| !self.overrides) else {
            return self.default.clone();
        };
        // The flags' target wins over the file's for the same kind of device, since the file's was for another machine.
        let is_default = mapped.is_none() && target.device() == self.default.target.device();
        let number = match device.id.unwrap_or(0) {
            _ if !target.device().is_gpu() => 0,
            ..=0 => self.default.number,
            id => id as usize,
        };
        Place { target: if is_default { self.default.target.clone() } else { hosted(target) }, number }
    }

    /// Removes the devices that are overridden, so that no annotation or copy stands between operators.
    pub fn prepare(&self, module: &mut Module) {
        for def in module.defs.iter_mut().filter(|_| self.overrides) {
            def.graph = def.graph.map(|new, _, _, mut node| {
                match &mut node.kind {
                    Kind::OnDevice(value, _) | Kind::Copy { value, .. } => return *value,
                    Kind::Var { device, .. } => *device = None,
                    Kind::Function(function) => function.device = None,
                    _ => {}
                }
                new.push(node)
            });
        }
    }
}
