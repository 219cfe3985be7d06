//! What the devices of this machine add to a target, for the rules that make loops.

use super::Goal;
use crate::base::Target;
use crate::relay::placement::Place;
use crate::runtime::device::Description;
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
