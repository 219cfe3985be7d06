//! A schedule as data. Each form is a step of a trace, and what it leaves unsaid follows from the accesses.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// On a CPU, any stage: vectors of at most this many lanes, along the result or else along a reduction.
    VectorLoops { lanes: i128 },
    /// On a CPU, a contraction: tiles of sums that stay in the vector registers.
    RegisterTiles { rows: i128, lanes: i128 },
    /// Stages that go along the same rows: all of them for this many rows at a time, while those are in fast memory.
    RowBlocks { rows: i128 },
    /// On a GPU, any stage: a thread for each element or short vector, in blocks of this many.
    ThreadElements { threads: i128 },
    /// On a GPU, reductions along rows and what uses them: this many threads for each row.
    ThreadRows { threads: i128 },
    /// On a GPU, a contraction whose operands pass through shared memory.
    StagedTiles(Staging),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Staging {
    /// A block's rows and columns, and the steps of the sum that it stages at once.
    pub tile: [i128; 3],
    /// The rows and columns of one thread, or with tensor cores of one warp.
    pub own: [i128; 2],
    /// How many tiles of each operand are in shared memory, or on their way there.
    pub stages: i128,
    /// How many blocks share the sum of a tile.
    pub split: i128,
    pub tensor_cores: bool,
}

impl Form {
    /// The form that suits any stages, and rearranges the least.
    pub fn plainest(hardware: super::Hardware) -> Form {
        match hardware {
            super::Hardware::Cpu(_) => Form::VectorLoops { lanes: 8 },
            super::Hardware::Gpu(gpu) => Form::ThreadElements { threads: gpu.threads.min(128) },
        }
    }

    /// Whether only a GPU has it. Both kinds of device have row blocks.
    pub fn is_for_gpu(self) -> bool {
        matches!(self, Form::ThreadElements { .. } | Form::ThreadRows { .. } | Form::StagedTiles(_))
    }

    /// Its step in a trace, for the blocks that the expression `blocks` gives.
    pub fn step(self, blocks: &str) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Form::VectorLoops { lanes } => write!(f, "sch.vector_loops({blocks}, lanes={lanes})"),
            Form::RegisterTiles { rows, lanes } => {
                write!(f, "sch.register_tiles({blocks}, rows={rows}, lanes={lanes})")
            }
            Form::RowBlocks { rows } => write!(f, "sch.row_blocks({blocks}, rows={rows})"),
            Form::ThreadElements { threads } => write!(f, "sch.thread_elements({blocks}, threads={threads})"),
            Form::ThreadRows { threads } => write!(f, "sch.thread_rows({blocks}, threads={threads})"),
            Form::StagedTiles(Staging { tile, own, stages, split, tensor_cores }) => {
                let unit = if tensor_cores { ", tensor_cores=True" } else { "" };
                write!(
                    f,
                    "sch.staged_tiles({blocks}, tile={tile:?}, own={own:?}, stages={stages}, split={split}{unit})"
                )
            }
        })
    }
}
