//! A CPU's vector registers, and the tile of a product that fills them.

use super::{DType, Target};

/// LLVM's names for the x86 CPUs that have AVX-512, or the start of those names.
const AVX512_CPUS: &str = "skylake-avx512 skx cascadelake cooperlake cannonlake icelake tigerlake rocketlake \
    sapphirerapids emeraldrapids graniterapids diamondrapids knl knm znver4 znver5 x86-64-v4";
/// The same for those with 256-bit vectors.
const AVX_CPUS: &str = "sandybridge corei7-avx ivybridge core-avx haswell broadwell skylake alderlake raptorlake \
    meteorlake arrowlake lunarlake pantherlake gracemont sierraforest grandridge clearwaterforest bdver btver2 znver \
    x86-64-v3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorUnit {
    /// The width of one register.
    bits: i128,
    registers: i128,
    /// How many registers lie side by side in a row of a tile.
    across: i128,
}

impl VectorUnit {
    const SSE: VectorUnit = VectorUnit { bits: 128, registers: 16, across: 2 };
    const AVX: VectorUnit = VectorUnit { bits: 256, registers: 16, across: 2 };
    const AVX512: VectorUnit = VectorUnit { bits: 512, registers: 32, across: 2 };
    const NEON: VectorUnit = VectorUnit { bits: 128, registers: 32, across: 4 };

    /// As in the back end, a target that names no CPU and no other architecture means this machine's CPU.
    pub fn of(target: &Target) -> VectorUnit {
        let is_arm = |architecture: &str| architecture.starts_with("aarch64") || architecture.starts_with("arm");
        if is_arm(target.option("mtriple").unwrap_or(std::env::consts::ARCH)) {
            return VectorUnit::NEON;
        }
        let unit = match target.option("mcpu").filter(|cpu| *cpu != "native") {
            None => VectorUnit::of_host(),
            Some(cpu) if AVX512_CPUS.split(' ').any(|name| cpu.starts_with(name)) => VectorUnit::AVX512,
            Some(cpu) if AVX_CPUS.split(' ').any(|name| cpu.starts_with(name)) => VectorUnit::AVX,
            Some(_) => VectorUnit::SSE,
        };
        target.option("mattr").unwrap_or_default().split(',').fold(unit, |unit, feature| match feature {
            _ if feature.starts_with("+avx512") => VectorUnit::AVX512,
            "+avx" | "+avx2" | "+fma" if unit == VectorUnit::SSE => VectorUnit::AVX,
            "-avx512f" | "-avx2" if unit == VectorUnit::AVX512 => VectorUnit::AVX,
            "-avx" => VectorUnit::SSE,
            _ => unit,
        })
    }

    fn of_host() -> VectorUnit {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx512f") {
            return VectorUnit::AVX512;
        } else if std::arch::is_x86_feature_detected!("avx") {
            return VectorUnit::AVX;
        }
        VectorUnit::SSE
    }

    /// How many elements one register holds. Narrow types are mostly computed in 32 bits.
    pub fn lanes(self, dtype: DType) -> i128 {
        self.bits / i128::from(dtype.bits).max(32)
    }

    /// The most elements in a row of a tile.
    pub fn tile_lanes(self, dtype: DType) -> i128 {
        self.across * self.lanes(dtype)
    }

    /// The most elements in a row of a tile that has only a few rows, and so few addresses to keep.
    pub fn widest_tile(self, dtype: DType) -> i128 {
        self.registers / 8 * self.lanes(dtype)
    }

    /// The most rows of a tile that is `lanes` wide. Beside the sums, the registers must hold one row of an operand,
    /// one element of the other operand and a product. Narrow tiles gain nothing from more rows than a full one has.
    pub fn tile_rows(self, lanes: i128, dtype: DType) -> i128 {
        let across = ((lanes + self.lanes(dtype) - 1) / self.lanes(dtype)).max(2);
        ((self.registers - across - 2) / across).max(1)
    }

    /// The sizes that suit a block of channels, from the best to the worst.
    pub fn blocks(self, dtype: DType) -> impl Iterator<Item = i128> {
        std::iter::successors(Some(self.tile_lanes(dtype)), |lanes| Some(lanes / 2)).take_while(|&lanes| lanes >= 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tile_follows_from_the_target() {
        for (options, tile) in [
            ("-mcpu=x86-64", (6, 8)),
            ("-mcpu=skylake", (6, 16)),
            ("-mcpu=znver3", (6, 16)),
            ("-mcpu=nehalem -mattr=+avx2", (6, 16)),
            ("-mcpu=skylake-avx512", (14, 32)),
            ("-mcpu=znver5", (14, 32)),
            ("-mcpu=znver5 -mattr=-avx512f", (6, 16)),
            ("-mcpu=haswell -mattr=+avx512f", (14, 32)),
        ] {
            let unit = VectorUnit::of(&Target::parse(&format!("llvm -mtriple=x86_64-linux-gnu {options}")).unwrap());
            let lanes = unit.tile_lanes(DType::FLOAT32);
            assert_eq!((unit.tile_rows(lanes, DType::FLOAT32), lanes), tile, "{options}");
        }
        assert_eq!(VectorUnit::of(&Target::parse("raspberry-pi/4b-aarch64").unwrap()), VectorUnit::NEON);
    }
}
