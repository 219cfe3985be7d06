//! Chooses the tiles of a contraction, by an estimate of the time that each would take.

use super::{TEAM, VECTOR_BYTES, WARP};
use crate::base::DType;
use crate::tir::analysis::tensor_cores::{BFLOAT16, FLOAT16};
use crate::tir::rules::contraction::Contraction;
use crate::tir::rules::{Gpu, Site, Staging};
use crate::tir::size::Size;
use crate::tir::stage::values::typical;
use crate::tir::stage::versions::Case;

/// A block's tile, a thread's or a warp's, and the stages of the pipeline.
type Shape = ([i128; 3], [i128; 2], i128);

const WITH_FMA: &[Shape] = &[
    ([64, 64, 32], [8, 4], 3),
    ([32, 64, 32], [4, 4], 3),
    ([64, 32, 32], [4, 4], 3),
    ([128, 64, 32], [8, 4], 3),
    ([32, 32, 32], [4, 2], 3),
    ([16, 32, 32], [2, 2], 4),
];
const WITH_TENSOR_CORES: &[Shape] = &[
    ([128, 64, 64], [64, 32], 3),
    ([128, 128, 64], [64, 64], 3),
    ([128, 64, 32], [32, 32], 3),
    ([64, 64, 64], [32, 32], 3),
    ([32, 64, 64], [16, 32], 4),
    ([64, 32, 64], [32, 16], 4),
    ([32, 32, 64], [16, 16], 4),
];
/// The most shared memory that the tiles take in a block that computes several stages.
pub const TEAM_TILE_BYTES: i128 = 2 * (32 + 64) * 36 * 4;
/// With fewer rows or columns than this, most of a tile would be padding.
const MIN_SIDE: i128 = 8;
/// The multiprocessors of a large GPU. The blocks of a launch run in waves of this many.
const WAVE: i128 = 132;

pub fn can_stage(found: &Contraction) -> bool {
    let dtype = found.fold.total.dtype();
    dtype.bits == 32 && [&found.rows, &found.columns].iter().all(|side| found.count(&side.axes).most() >= MIN_SIDE)
}

/// The 16-bit type of both operands, if their products are summed as `float32`.
pub fn multiplicand(found: &Contraction) -> Option<DType> {
    let [a, b] = [&found.rows, &found.columns].map(|side| {
        let (mut value, mut is_exact) = (&side.value, true);
        while let crate::tir::ir::ExprKind::Cast(inner) = &value.kind
            && value.dtype.bits > 16
        {
            (value, is_exact) = (inner, is_exact && value.dtype.is_float());
        }
        Some(value.dtype).filter(|dtype| is_exact && [FLOAT16, BFLOAT16].contains(dtype))
    });
    a.filter(|_| a == b && found.fold.total.dtype() == DType::FLOAT32)
}

impl Staging {
    pub fn threads(self) -> i128 {
        (self.tile[0] / self.own[0]) * (self.tile[1] / self.own[1]) * if self.tensor_cores { WARP } else { 1 }
    }

    pub fn element_bytes(self) -> i128 {
        if self.tensor_cores { 2 } else { 4 }
    }

    /// The elements from one row of a staged tile to the next. The padding puts neighbouring rows in different banks.
    pub fn pitch(self) -> i128 {
        self.tile[2] + VECTOR_BYTES / self.element_bytes()
    }

    fn bytes(self) -> i128 {
        self.stages * (self.tile[0] + self.tile[1]) * self.pitch() * self.element_bytes()
    }

    /// A time in arbitrary units, for `batch` products of these sizes. The weights were fitted to an H100's times.
    fn estimate(self, [batch, rows, columns, depth]: [i128; 4]) -> f64 {
        let up = |count: i128, size: i128| ((count + size - 1) / size) as f64;
        let ([down, across, deep], split) = (self.tile, self.split as f64);
        let (waves, steps) = (
            (batch as f64 * up(rows, down) * up(columns, across) * split / WAVE as f64).ceil(),
            (up(depth, deep) / split).ceil(),
        );
        // Beside one multiply-add: staging an element, waiting for a step, a second kernel, and a partial sum's trip.
        // The last is in waves, for the latency that a lone block on a multiprocessor cannot hide.
        let [staging, waiting, kernel, partial, idle] =
            if self.tensor_cores { [400.0, 0.0, 1e7, 20.0, 0.5] } else { [100.0, 1e6, 1e6, 10.0, 1.0] };
        let step = deep as f64 * ((down * across) as f64 + staging * (down + across) as f64);
        let joining = kernel + partial * split * batch as f64 * rows as f64 * columns as f64;
        steps * ((waves + idle) * step + waiting) + if self.split > 1 { joining } else { 0.0 }
    }
}

/// Refuses tiles that the contraction or the GPU cannot have, with the end of a sentence.
pub fn examine(found: &Contraction, staging: Staging, gpu: Gpu) -> Result<(), String> {
    let Staging { tile, own, stages, split, tensor_cores } = staging;
    let (unit, deep) = if tensor_cores { (16, 16) } else { (1, 4) };
    let problem = if found.fold.total.dtype().bits != 32 {
        format!("needs sums of 32 bits, and these are `{}`", found.fold.total.dtype())
    } else if tensor_cores && multiplicand(found).is_none() {
        "needs two `float16` or `bfloat16` operands and `float32` sums for tensor cores".to_owned()
    } else if tensor_cores && !gpu.is_ampere_or_later() {
        "needs `-arch=sm_80` or later for tensor cores".to_owned()
    } else if (0..2).any(|side| tile[side] % own[side] != 0 || own[side] % unit != 0) || tile[2] % deep != 0 {
        format!("needs `own` to divide the tile and be multiples of {unit}, and a depth that is a multiple of {deep}")
    } else if staging.threads() % WARP != 0 || staging.threads() > gpu.threads {
        format!("needs whole warps and at most {} threads in a block, and has {}", gpu.threads, staging.threads())
    } else if own[0] * own[1] > 256 * if tensor_cores { WARP } else { 1 } {
        "would give a thread more than 256 sums".to_owned()
    } else if staging.bytes() > gpu.shared || stages > 8 {
        format!("needs {} bytes of shared memory in {stages} stages, and may have {} in 8", staging.bytes(), gpu.shared)
    } else if split > 1 && (found.stage.count() * split).known().is_none_or(|count| count > 1 << 28) {
        "can split only a sum whose parts are of a known size, and within 1 GiB".to_owned()
    } else {
        return Ok(());
    };
    Err(problem)
}

/// There are none if another form is better.
pub fn candidates(site: &mut Site, found: &Contraction, gpu: Gpu) -> Vec<Staging> {
    let is_narrow =
        |site: &mut Site| site.version.is_for(Case::FewRows, found.count(&found.rows.axes).at_most(MIN_SIDE - 1));
    if !can_stage(found) || !found.rows.has_window && is_narrow(site) {
        return Vec::new();
    }
    let tensor_cores = gpu.is_ampere_or_later() && multiplicand(found).is_some();
    let expected = |size: Size| size.known().unwrap_or_else(|| typical(&size).max(128));
    let sides = [&found.rows, &found.columns].map(|side| expected(found.count(&side.axes)));
    let sizes = [found.typical(&found.batch), sides[0], sides[1], expected(found.fold.length())];
    if !site.is_whole_device() {
        let across = if sides[1] > 32 { 64 } else { 32 };
        let own = if tensor_cores { [16, across / 2] } else { [4, across / 16] };
        let staging = Staging { tile: [32, across, 32], own, stages: 1, split: 1, tensor_cores };
        debug_assert_eq!(staging.threads(), TEAM);
        return vec![staging];
    }
    let shapes = if tensor_cores { WITH_TENSOR_CORES } else { WITH_FMA };
    let mut all = Vec::new();
    for &(tile, own, most) in shapes {
        let steps = (sizes[3] + tile[2] - 1) / tile[2];
        // Without asynchronous copies, more stages would only take memory.
        let stages = (1..=if gpu.is_ampere_or_later() { most.min(steps + 1) } else { 1 }).rev();
        let splits = (0..9)
            .map(|power| 1 << power)
            .filter(|&split| split == 1 || !found.fold.length().is_open() && steps >= 2 * split);
        // Past 16 the join is slow, which only a sum that could else not fill the GPU repays.
        let tiles = sizes[0] * ((sizes[1] + tile[0] - 1) / tile[0]) * ((sizes[2] + tile[1] - 1) / tile[1]);
        for split in splits.filter(|&split| {
            split == 1 || tiles * split <= if split <= 16 { 8 * WAVE } else { WAVE.min(steps / 16 * tiles) }
        }) {
            let mut choices = stages.clone().map(|stages| Staging { tile, own, stages, split, tensor_cores });
            all.extend(choices.find(|&staging| examine(found, staging, gpu).is_ok()));
        }
    }
    all.sort_by(|a, b| a.estimate(sizes).total_cmp(&b.estimate(sizes)));
    all.truncate(12);
    all
}
