//! What the rules know of a target.

use crate::base::{Target, VectorUnit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hardware {
    Cpu(VectorUnit),
    Gpu(Gpu),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    /// The most threads, and bytes of shared memory, that a block may have.
    pub threads: i128,
    pub shared: i128,
    /// CUDA's compute capability, such as 86. It is 0 if it is not known, or the GPU is not CUDA's.
    pub capability: i32,
}

impl Gpu {
    /// Whether it has `cp.async`, `ldmatrix` and `mma.m16n8k16`.
    pub fn is_ampere_or_later(self) -> bool {
        self.capability >= 80
    }
}

impl Hardware {
    pub fn of(target: &Target) -> Hardware {
        if !target.device().is_gpu() {
            return Hardware::Cpu(VectorUnit::of(target));
        }
        let is_cuda = target.kind() == "cuda";
        let digits = |arch: &str| arch.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok();
        let capability = target.option("arch").filter(|_| is_cuda).and_then(digits).unwrap_or(0);
        // Code for one architecture also runs on the later ones, so this is the least that any of those has.
        let kibibytes = match capability {
            80.. => 99,
            _ if is_cuda => 48,
            _ => 32,
        };
        let limits = ["max_num_threads", "max_threads_per_block"].into_iter().filter_map(|key| target.number(key));
        let threads = limits.fold(if is_cuda { 1024 } else { 256 }, i64::min).max(1).into();
        // A CPU that stands in for a GPU offers megabytes, which no form has a use for.
        let shared = target.number("max_shared_memory_per_block").unwrap_or(kibibytes << 10).clamp(0, 228 << 10).into();
        Hardware::Gpu(Gpu { threads, shared, capability })
    }
}
