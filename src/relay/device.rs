//! Where a value lives: TVM's `VirtualDevice`.

use super::ty::Name;
use crate::base::Target;
use crate::base::target::DeviceKind;
use std::fmt;

/// Each `DLDeviceType`, with the name of its constant after `kDL` and its name in messages.
const KINDS: &[(i32, &str, &str)] = &[
    (1, "CPU", "cpu"),
    (2, "CUDA", "cuda"),
    (3, "CUDAHost", "cuda_host"),
    (4, "OpenCL", "opencl"),
    (7, "Vulkan", "vulkan"),
    (8, "Metal", "metal"),
    (9, "VPI", "vpi"),
    (10, "ROCM", "rocm"),
    (11, "ROCMHost", "rocm_host"),
    (12, "ExtDev", "ext_dev"),
    (13, "CUDAManaged", "cuda_managed"),
    (14, "OneAPI", "oneapi"),
    (15, "WebGPU", "webgpu"),
    (16, "Hexagon", "hexagon"),
    (32, "AOCL", "aocl"),
    (33, "SDAccel", "sdaccel"),
];

const SHAPE_SCOPE: &str = "shapes";

/// The `DLDeviceType` with a name such as `kDLCUDA` or `cuda`.
pub fn kind_named(name: &str) -> Option<i32> {
    let found = KINDS.iter().find(|&&(_, constant, short)| name == short || name.strip_prefix("kDL") == Some(constant));
    found.map(|&(kind, ..)| kind)
}

/// A device, any part of which may be left open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    /// A `DLDeviceType`.
    pub kind: Option<i32>,
    pub id: Option<i32>,
    pub target: Option<Target>,
    /// The memory scope, which is empty if it is left open.
    pub scope: Name,
}

impl Device {
    /// The first device that runs a target's code.
    pub fn of_target(target: &Target) -> Device {
        let name = match target.device() {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Cuda => "cuda",
            DeviceKind::OpenCl => "opencl",
            DeviceKind::Vulkan => "vulkan",
            DeviceKind::Metal => "metal",
            DeviceKind::Rocm => "rocm",
            DeviceKind::WebGpu => "webgpu",
            DeviceKind::Aocl => "aocl",
            DeviceKind::Hexagon => "hexagon",
            DeviceKind::External => "ext_dev",
        };
        Device { kind: kind_named(name), id: Some(0), target: Some(target.clone()), scope: Name::default() }
    }

    /// Where shapes are kept. That is the host's own memory, even if the program's CPU is run on another target.
    pub fn for_shapes() -> Device {
        Device { kind: kind_named("cpu"), id: Some(0), target: None, scope: SHAPE_SCOPE.into() }
    }

    pub fn holds_shapes(&self) -> bool {
        &*self.scope == SHAPE_SCOPE
    }

    pub fn is_unconstrained(&self) -> bool {
        self.kind.is_none() && self.id.is_none() && self.target.is_none() && self.scope.is_empty()
    }

    /// The device that is both, unless they disagree.
    pub fn join(&self, other: &Device) -> Option<Device> {
        let joined = self.or(other);
        (joined == other.or(self)).then_some(joined)
    }

    /// This device, with what it leaves open taken from `default`.
    pub fn or(&self, default: &Device) -> Device {
        Device {
            kind: self.kind.or(default.kind),
            id: self.id.or(default.id),
            target: self.target.as_ref().or(default.target.as_ref()).cloned(),
            scope: if self.scope.is_empty() { &default.scope } else { &self.scope }.clone(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.kind, KINDS.iter().find(|(kind, ..)| Some(*kind) == self.kind)) {
            (_, Some((.., name))) => f.write_str(name),
            (Some(kind), None) => write!(f, "device type {kind}"),
            (None, None) => f.write_str("any device"),
        }?;
        if let Some(id) = self.id {
            write!(f, ":{id}")?;
        }
        if self.scope.is_empty() { Ok(()) } else { write!(f, " (scope {:?})", self.scope) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_join_unless_they_disagree() {
        let cuda = Device::of_target(&Target::parse("cuda").unwrap());
        let global = Device { kind: kind_named("kDLCUDA"), scope: "global".into(), ..Device::default() };
        assert_eq!(global.join(&cuda).unwrap().to_string(), "cuda:0 (scope \"global\")");
        assert_eq!(Device::default().join(&cuda).as_ref(), Some(&cuda));
        assert_eq!(cuda.join(&Device { id: Some(1), ..Device::default() }), None);
        assert_eq!(cuda.join(&Device::of_target(&Target::parse("nvptx").unwrap())), None);
        assert_eq!(Device::of_target(&Target::llvm()).or(&global).to_string(), "cpu:0 (scope \"global\")");
        assert!(Device::default().is_unconstrained() && !global.is_unconstrained());
    }
}
