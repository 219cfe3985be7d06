//! Decides which allocations take turns in one piece of memory.

use super::in_place;
use super::lifetimes::{Event, Life, Lifetimes, Site, TimeStep};
use super::relocate::bits;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Memory is not reused by something more than this many times larger or smaller.
pub const MAX_RATIO: i128 = 16;
/// Up to this many bits stay apart, since a back end keeps them in a register.
pub const SMALL: i128 = 32;

#[derive(Clone, Copy)]
pub struct ReusePolicy {
    /// Whether dead memory is reused. If not, memory is shared only by a result and the input that it overwrites.
    pub reuses: bool,
    /// Whether memory may be reused for another type of element.
    pub mixes_types: bool,
}

pub struct Slot {
    /// The lives that use it, in order. The first gives it its name and its type.
    pub members: Vec<usize>,
    /// Size in bits of the largest allocation; `None` if symbolic.
    pub bits: Option<i128>,
}

/// The suffix of a storage scope, such as `.dyn` in `shared.dyn`; `None` for plain `local` and `warp` registers.
pub fn tag(scope: &str) -> Option<&str> {
    ["global", "shared"]
        .iter()
        .find_map(|kind| scope.strip_prefix(kind))
        .or_else(|| ["local", "warp"].iter().find_map(|kind| scope.strip_prefix(kind)).filter(|tag| !tag.is_empty()))
}

fn size(life: &Life) -> Option<i128> {
    Some(life.count()? * bits(life.node.dtype))
}

/// Whether other threads could still be using the memory, with no barrier coming to stop them.
fn is_unguarded(life: &Life) -> bool {
    match life.node.var.scope() {
        scope if scope.starts_with("shared") => life.gets_no_barriers,
        scope if scope.starts_with("global") => life.kernel.is_some(),
        scope => !scope.starts_with("local"),
    }
}

fn is_reusable(life: &Life) -> bool {
    let is_small = life.node.dtype.is_handle() || size(life).is_some_and(|bits| bits <= SMALL);
    let is_memory = tag(life.node.var.scope()).is_some_and(|tag| !tag.is_empty() || !is_small);
    is_memory && life.node.extents.len() == 1 && !is_unguarded(life)
}

/// The slots, in order of first use. A life that is fixed or never used has none.
pub fn assign(lifetimes: &Lifetimes, policy: ReusePolicy) -> Vec<Slot> {
    let (slots, slot_of, free) = Default::default();
    let mut planner = Planner { lives: &lifetimes.lives, policy, slots, slot_of, free, time: 0 };
    for event in &lifetimes.events {
        match *event {
            Event::Begin(step) => {
                lifetimes.steps[step].born.iter().for_each(|&life| planner.place(life, &lifetimes.steps[step]))
            }
            Event::End(step) => lifetimes.steps[step].dying.iter().for_each(|&life| planner.release(life)),
        }
    }
    planner.slots
}

/// Free slots by their bits, with -1 for a size that is not a constant, and then by when they were freed.
type FreeList = BTreeMap<(i128, usize), usize>;

struct Planner<'p> {
    lives: &'p [Life],
    policy: ReusePolicy,
    slots: Vec<Slot>,
    /// For each life that still holds its slot.
    slot_of: FxHashMap<usize, usize>,
    free: FxHashMap<(Option<Site>, &'p str), FreeList>,
    time: usize,
}

impl Planner<'_> {
    fn place(&mut self, number: usize, step: &TimeStep) {
        let life = &self.lives[number];
        if life.is_fixed {
            return;
        }
        let slot = self.overwritten(life, step).or_else(|| self.reused(number)).unwrap_or_else(|| {
            self.slots.push(Slot { members: Vec::new(), bits: size(life) });
            self.slots.len() - 1
        });
        self.slots[slot].members.push(number);
        self.slots[slot].bits = self.slots[slot].bits.max(size(life));
        self.slot_of.insert(number, slot);
    }

    fn release(&mut self, number: usize) {
        let life = &self.lives[number];
        if let Some(slot) = self.slot_of.remove(&number).filter(|_| is_reusable(life)) {
            self.time += 1;
            let key = (self.slots[slot].bits.unwrap_or(-1), self.time);
            self.free.entry((life.home, life.node.var.scope())).or_default().insert(key, slot);
        }
    }

    /// The slot of an input that dies in `step`, if `life` can be written over it.
    fn overwritten(&mut self, life: &Life, step: &TimeStep) -> Option<usize> {
        if step.born.len() > 2 || is_unguarded(life) {
            return None;
        }
        let input = step.dying.iter().find(|input| {
            let Some(slot) = self.slot_of.get(input).map(|&slot| &self.slots[slot]) else { return false };
            let (first, to) = (&self.lives[slot.members[0]], &life.node);
            let is_flat = to.extents.len() == 1 && first.node.extents.len() == 1 && slot.bits.is_some();
            (first.home, first.node.var.scope(), first.node.dtype, slot.bits)
                == (life.home, to.var.scope(), to.dtype, size(life))
                && (is_flat || first.node.extents == to.extents)
                && in_place::is_possible(step, &to.var, &self.lives[**input].node.var)
        })?;
        self.slot_of.remove(input)
    }

    fn reused(&mut self, number: usize) -> Option<usize> {
        let life = &self.lives[number];
        let free = self
            .free
            .get_mut(&(life.home, life.node.var.scope()))
            .filter(|_| self.policy.reuses && is_reusable(life))?;
        let (dtype, held) = (life.node.dtype, |slot: usize| self.lives[self.slots[slot].members[0]].node.dtype);
        let found = match size(life) {
            Some(bits) => {
                let mut larger = free.range((bits, 0)..=(bits * MAX_RATIO, usize::MAX));
                let smaller = free.range((bits / MAX_RATIO, 0)..(bits, 0));
                let is_alike = |slot| {
                    if self.policy.mixes_types { held(slot).element() == dtype.element() } else { held(slot) == dtype }
                };
                let fit = larger.find(|(_, slot)| self.policy.mixes_types || is_alike(**slot));
                fit.or_else(|| smaller.rev().find(|(_, slot)| is_alike(**slot)))
            }
            None => free.range(..(0, 0)).find(|(_, slot)| held(**slot) == dtype),
        };
        let key = *found?.0;
        free.remove(&key)
    }
}
