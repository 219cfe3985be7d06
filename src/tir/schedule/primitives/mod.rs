//! The steps of a schedule, with TVM's names and meanings. Each is a method of [`Schedule`].

mod add_unit_loop;
mod annotate;
mod blockize;
mod cache_read;
mod cache_write;
mod compute_at;
mod compute_inline;
mod decompose_reduction;
mod forms;
mod fuse;
mod getters;
mod index_map;
mod intrinsics;
mod loop_kind;
mod pad_einsum;
mod reindex;
mod reorder;
mod reverse_compute_at;
mod reverse_compute_inline;
mod rfactor;
mod samplers;
mod set_scope;
mod split;
mod storage_align;
mod tensorize;
mod transform_block_layout;
mod transform_layout;

pub use compute_at::Location;
pub use index_map::IndexMap;

use super::{Id, Result, Schedule};
use crate::base::text::{count, listed};
use crate::tir::ir::{Buffer, ForKind};

/// One of the two lists of regions in a block's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Read,
    Write,
}

impl Schedule {
    /// The buffer at `index` among those that the block reads or writes.
    pub fn buffer_at(&self, id: Id, side: Side, index: i128) -> Result<Buffer> {
        self.scope(id)?;
        let (regions, verb) = match side {
            Side::Read => (&self.block(id).reads, "reads"),
            Side::Write => (&self.block(id).writes, "writes"),
        };
        let found = usize::try_from(index).ok().and_then(|at| regions.get(at));
        found.map(|region| region.buffer.clone()).ok_or_else(|| {
            let message =
                format!("{} {verb} {}, so it has none at index {index}", self.name(id), count(regions.len(), "buffer"));
            let error = self.refuse_block(id, message);
            let known = regions.iter().enumerate().map(|(at, region)| format!("{at} is {}", region.buffer.name));
            if regions.is_empty() { error } else { error.help(known.collect::<Vec<_>>().join(", ")) }
        })
    }

    /// Refuses unless the loop can be replaced by others with nothing lost.
    fn require_plain_loop(&self, id: Id, step: &str) -> Result<()> {
        let node = self.header(id);
        let (problem, help) = match &node.kind {
            ForKind::Thread(tag) => (format!("is bound to {tag}"), format!("{step} it before it is bound")),
            _ if !node.annotations.is_empty() => (
                format!("has the annotation {}", listed(node.annotations.keys().take(3), "and")),
                format!("{step} it before it is annotated"),
            ),
            _ if node.range.min.as_int() != Some(0) => (
                "does not start at 0".to_owned(),
                "count from 0, and add the start where the variable is used".to_owned(),
            ),
            _ => return Ok(()),
        };
        Err(self.refuse_loop(id, format!("cannot {step} {}, since it {problem}", self.name(id))).help(help))
    }

    /// The loops around the block. It refuses unless they hold nothing else.
    fn require_own_nest(&self, id: Id) -> Result<Vec<Id>> {
        self.scope(id)?;
        let loops = self.get_loops(id);
        match loops.iter().find(|&&each| self.children(each).len() > 1) {
            Some(&shared) => {
                let message = format!(
                    "{} shares {} with others, and this step needs it to have its loops to itself",
                    self.name(id),
                    self.name(shared)
                );
                Err(self.refuse_loop(shared, message))
            }
            None => Ok(loops),
        }
    }

    /// The scope of the block, and the position there of the statement that holds it.
    fn nest_position(&self, id: Id) -> Result<(Id, usize)> {
        let scope = self.scope(id)?;
        Ok((scope, self.position_in(scope, id).unwrap_or(0)))
    }
}
