//! Whether each intermediate buffer is in memory that its users share, and that no others disturb.
//!
//! No single step can be held to this. A trace makes a cache in shared memory at the root, and only then moves it into
//! a kernel. So it is asked of the schedule as a whole.

use super::dependence::User;
use super::instances::{feeds, is_unit, value_of};
use super::regions::{is_shared_by, regions_of};
use super::{Id, Result, Schedule};
use crate::tir::arith::Linear;
use crate::tir::ir::*;
use crate::tir::passes::blocks::plan_buffer_allocation;

/// Whether each thread with this tag has a copy of `buffer` to itself.
fn is_copied_for(buffer: &Buffer, tag: &str) -> bool {
    let is_fragment = buffer.scope().starts_with("wmma") && tag == "threadIdx.x";
    !buffer.scope().starts_with("global") && !is_shared_by(buffer, tag) && !is_fragment
}

impl Schedule {
    /// Takes every function into the tree, and not only those that steps have named.
    pub fn include_all(&mut self) {
        (0..self.module.functions.len()).for_each(|function| _ = self.root(function));
    }

    /// Refuses if some buffer is certainly in the wrong memory. Otherwise it says whether that is in doubt, which only
    /// a look at single threads can settle.
    pub fn examine_memory(&self) -> Result<bool> {
        let (mut is_in_doubt, mut private) = (false, Vec::new());
        let blocks = self.roots.iter().flat_map(|&(root, _)| [root].into_iter().chain(self.descendants(root)));
        for scope in blocks.filter(|&id| self.as_loop(id).is_none() && !self.children(id).is_empty()) {
            self.require_distinct_tags(scope)?;
            for buffer in self.written_inside(scope) {
                let users = self.users(scope, &buffer);
                for writer in users.iter().filter(|user| user.writes).map(|user| user.id) {
                    is_in_doubt |= self.examine_readers(writer, &buffer, &users)?;
                    is_in_doubt |= self.is_repeated_by_threads(writer, &buffer);
                    for level in
                        self.get_loops(writer).into_iter().filter(|&level| self.may_collide(level, writer, &buffer))
                    {
                        if self.tag(level).is_some() {
                            is_in_doubt = true;
                        } else if self.is_private(level, &buffer)? {
                            private.push((level, writer, buffer.clone()));
                        }
                    }
                }
            }
        }
        self.require_allocated_inside(&private).map(|()| is_in_doubt)
    }

    fn tag(&self, id: Id) -> Option<&str> {
        if let ForKind::Thread(tag) = &self.as_loop(id)?.kind { Some(tag) } else { None }
    }

    /// The loops on a GPU's blocks and threads that are around `id` below `level`, or inside it.
    fn launches(&self, level: Id, id: Id) -> impl Iterator<Item = (Id, &str)> {
        let around = self.ancestors(id).take_while(move |&outer| outer != level);
        around
            .chain(self.descendants(id))
            .filter_map(|each| Some((each, self.tag(each)?)))
            .filter(|(_, tag)| !is_virtual_thread(tag))
    }

    /// The outermost loop on a GPU that is `id` or is around it.
    fn kernel(&self, id: Id) -> Option<Id> {
        [id].into_iter()
            .chain(self.ancestors(id))
            .filter(|&outer| self.tag(outer).is_some_and(|tag| !is_virtual_thread(tag)))
            .last()
    }

    /// Refuses if a block in `scope` needs two loops with one tag, which are the same threads, to differ.
    pub(super) fn require_distinct_tags(&self, scope: Id) -> Result<()> {
        for id in self.stages(scope) {
            let block = self.block(id);
            for outer in self.get_loops(id).into_iter().filter(|&outer| !is_unit(&self.header(outer).range)) {
                let Some(tag) = self.tag(outer).filter(|tag| !is_virtual_thread(tag)) else { continue };
                let is_used = || {
                    self.stage(id).is_open
                        || block
                            .axes
                            .iter()
                            .map(|axis| &axis.value)
                            .chain(&block.predicate)
                            .any(|part| self.uses_loops(part, &[outer]))
                };
                if let Some((inner, _)) = self.launches(outer, id).find(|(_, own)| *own == tag).filter(|_| is_used()) {
                    let message = format!(
                        "{} needs two loops that are both on {tag}, and so always have the same value",
                        self.name(id)
                    );
                    return Err(self.refuse_at(outer, message, "this one").label(self.span(inner), "and this one"));
                }
            }
        }
        Ok(())
    }

    /// Whether another user of `buffer` may be on other threads than `writer`, and not see what that wrote.
    fn examine_readers(&self, writer: Id, buffer: &Buffer, users: &[User]) -> Result<bool> {
        let (mut is_in_doubt, is_global) = (false, buffer.scope().starts_with("global"));
        for other in users.iter().filter(|user| user.id != writer) {
            let level = self.common(writer, other.id);
            let is_in_kernel = self.kernel(level).is_some();
            for (apart, tag) in self.launches(level, writer).chain(self.launches(level, other.id)) {
                let is_many = !is_unit(&self.header(apart).range);
                let (problem, label) = match is_in_kernel {
                    false if !is_global => (
                        format!("is in {} memory, which does not last from one kernel to another", buffer.scope()),
                        "this is a kernel of its own",
                    ),
                    true if is_many && tag.starts_with("blockIdx") => (
                        "passes between the blocks of one kernel, which nothing orders".to_owned(),
                        "only one of the two is in this loop",
                    ),
                    _ => {
                        // Lowering adds barriers for shared memory alone.
                        is_in_doubt |= is_in_kernel
                            && is_many
                            && (is_global
                                || is_copied_for(buffer, tag)
                                    && !self.stays_on_its_thread(writer, other.id, buffer, tag));
                        continue;
                    }
                };
                let error = self
                    .dependence(format!("`{}` {problem}", buffer.name), buffer, writer, other.id)
                    .label(self.span(apart), label);
                return Err(error.help("put both under the same loops with `compute_at` or `reverse_compute_at`, or keep them apart with a `global` buffer"));
            }
        }
        Ok(is_in_doubt)
    }

    /// Whether, among the threads with this tag, each finds in its own copy of `buffer` what `other` uses there.
    fn stays_on_its_thread(&self, writer: Id, other: Id, buffer: &Buffer, tag: &str) -> bool {
        let level = self.common(writer, other);
        let thread = |id: Id| self.launches(level, id).find(|(_, own)| *own == tag).map(|(each, _)| self.header(each));
        // Every thread gets the whole of what no loop shares out, and of a sum across the threads.
        let Some(writing) = thread(writer).filter(|node| !feeds(self.block(writer), &node.var, AxisKind::Reduce))
        else {
            return true;
        };
        let Some(using) = thread(other).filter(|node| node.range == writing.range) else { return false };
        // What a block touches in one thread, in each dimension, with the part that the thread's number gives left out.
        let stretches = |id: Id, node: &For| {
            let mut loops = self.loops_below(level, id);
            loops.retain(|&each| self.header(each).var != node.var);
            let (block, thread) = (self.block(id), value_of(&node.var));
            let regions = regions_of(&block.reads, buffer).chain(regions_of(&block.writes, buffer));
            let stretch = |range: Range| {
                let first = Linear::of(&range.min);
                let step = first.coefficient(&thread)?;
                Some((step, first.plus(&Linear::atom(&thread), -step)?, range.extent.as_int()?))
            };
            self.joint_hull(buffer, regions.map(|region| (id, region, loops.clone())))
                .into_iter()
                .map(stretch)
                .collect::<Vec<_>>()
        };
        stretches(writer, writing).into_iter().zip(stretches(other, using)).any(|pair| {
            let (Some((step, first, count)), Some((same_step, start, length))) = pair else { return false };
            step == same_step
                && count <= step
                && start.distance_from(&first).is_some_and(|skipped| skipped >= 0 && skipped + length <= step)
        })
    }

    /// Whether several threads of the kernel may all make the block's update of one element.
    fn is_repeated_by_threads(&self, writer: Id, buffer: &Buffer) -> bool {
        let Some(kernel) = self.kernel(writer).filter(|_| {
            regions_of(&self.block(writer).reads, buffer).next().is_some() || self.block(writer).init.is_some()
        }) else {
            return false;
        };
        let own: Vec<&str> = self.launches(self.parent(kernel).unwrap_or(kernel), writer).map(|(_, tag)| tag).collect();
        self.launches(self.parent(kernel).unwrap_or(kernel), kernel)
            .any(|(each, tag)| !own.contains(&tag) && !is_copied_for(buffer, tag) && !is_unit(&self.header(each).range))
    }

    /// Whether two iterations of `level` that run at once may write one element, unless each has its own buffer.
    fn may_collide(&self, level: Id, writer: Id, buffer: &Buffer) -> bool {
        let node = self.header(level);
        let is_safe = match &node.kind {
            ForKind::Serial | ForKind::Unrolled => true,
            // A loop further in with the same tag stands for the same threads, and shares the work among them.
            ForKind::Thread(tag) => {
                is_copied_for(buffer, tag)
                    || is_virtual_thread(tag)
                    || self.loops_below(level, writer).iter().any(|&each| self.tag(each) == Some(tag))
            }
            ForKind::Parallel | ForKind::Vectorized => false,
        };
        let is_summed_across = || self.tag(level).is_some() && feeds(self.block(writer), &node.var, AxisKind::Reduce);
        !(is_safe || is_unit(&node.range) || self.writes_apart_along(level, writer, buffer) || is_summed_across())
    }

    /// Refuses unless lowering gives each iteration of each loop a buffer of its own.
    fn require_allocated_inside(&self, private: &[(Id, Id, Buffer)]) -> Result<()> {
        let mut functions = if private.is_empty() { Vec::new() } else { self.module().functions };
        functions.iter_mut().for_each(plan_buffer_allocation::run);
        for (level, writer, buffer) in private {
            let is_inside = |stmt: &Stmt| match &stmt.kind {
                StmtKind::For(node) if node.var == self.header(*level).var => Some(node.body.contains(
                    &mut |stmt| matches!(&stmt.kind, StmtKind::Block(block) if block.allocs.contains(buffer)),
                )),
                _ => None,
            };
            if functions[self.function_of(*level)].body.find_map(is_inside) != Some(true) {
                let message = format!(
                    "the iterations of {} write the same elements of `{}`, and cannot each be given a copy",
                    self.name(*level),
                    buffer.name
                );
                return Err(self
                    .dependence(message, buffer, *writer, *writer)
                    .label(self.span(*level), "its iterations run at once"));
            }
        }
        Ok(())
    }
}
