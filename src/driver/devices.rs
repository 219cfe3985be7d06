//! The devices of this machine, and what they add to a target for the rules that make loops.

use super::Goal;
use crate::base::Target;
use crate::relay::placement::Place;
use crate::runtime::device::{Description, Limits};
use crate::runtime::{cuda, opencl};
use crate::vm::native;
use std::sync::OnceLock;

/// Each driver is asked at most once, and only if a target is its own.
#[derive(Default)]
pub struct Devices([OnceLock<Vec<Description>>; 2]);

impl Devices {
    fn find(&self, place: &Place) -> Option<&Description> {
        match place.target.kind() {
            "cuda" => self.0[0].get_or_init(|| cuda::list().unwrap_or_default()).get(place.number),
            "opencl" => self.0[1].get_or_init(|| opencl::list().unwrap_or_default()).get(place.number),
            _ => None,
        }
    }

    /// The target of `place`, with the architecture and the limits of the device that will run the code.
    pub fn target(&self, place: &Place, goal: Goal) -> Target {
        // A saved executable has machine code for this machine's CUDA device, but OpenCL source for any.
        let is_for_here = goal == Goal::Run || goal == Goal::Save && place.target.kind() == "cuda";
        let Some(Description { limits, capability, .. }) = is_for_here.then(|| self.find(place)).flatten() else {
            return place.target.clone();
        };
        let least = |key: &'static str, limit: u64| {
            let asked = place.target.number(key).map_or(limit, |asked| asked.max(1) as u64);
            (key, asked.min(limit).to_string())
        };
        let mut options = vec![
            least("max_num_threads", limits.threads_in_all.min(limits.threads[0])),
            least("max_shared_memory_per_block", limits.shared),
        ];
        options.retain(|_| goal == Goal::Run);
        options.extend(
            capability.filter(|_| place.target.option("arch").is_none()).map(|own| ("arch", format!("sm_{own}"))),
        );
        let all =
            place.target.options().chain([("kind", place.target.kind())]).map(|(key, value)| (key, value.to_owned()));
        let dict = all.chain(options).map(|(key, value)| (key.to_owned(), value.into())).collect();
        Target::from_dict(dict).unwrap_or(place.target.clone())
    }

    /// The name that `irc devices` gives the device of `place`, if this machine has it.
    pub fn name(&self, place: &Place) -> Option<String> {
        if place.target.device().is_gpu() {
            self.find(place).map(|found| found.name.clone())
        } else {
            Some(native::description())
        }
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

fn describe(Description { name, memory, limits, .. }: &Description) -> String {
    let Limits { threads_in_all, shared, .. } = limits;
    format!(
        "{name}, {}; a block has up to {threads_in_all} threads and {} of shared memory",
        size(*memory),
        size(*shared)
    )
}

/// A line for each way to run a program, as `irc devices` prints them.
pub fn listing() -> String {
    let mut rows =
        vec![("interp".to_owned(), "the interpreter".to_owned()), ("llvm".to_owned(), native::description())];
    for (kind, found) in [("opencl", opencl::list()), ("cuda", cuda::list())] {
        match found {
            Ok(devices) => rows.extend(
                devices.iter().enumerate().map(|(number, each)| (format!("{kind} --device {number}"), describe(each))),
            ),
            Err(why) => rows.push((kind.to_owned(), why.to_string())),
        }
    }
    let width = rows.iter().map(|(flags, _)| flags.len()).max().unwrap_or(0);
    let lines = rows.iter().map(|(flags, what)| format!("--target {flags:width$}  {what}\n"));
    lines.collect()
}

/// Whether this machine can run programs for a target. It gives nothing if there is no target with that name.
pub fn has(target: &str) -> Option<bool> {
    Some(match target {
        "interp" => true,
        "llvm" => cfg!(feature = "llvm"),
        "opencl" => opencl::list().is_ok_and(|devices| !devices.is_empty()),
        "cuda" => cuda::list().is_ok_and(|devices| !devices.is_empty()),
        _ => return None,
    })
}
