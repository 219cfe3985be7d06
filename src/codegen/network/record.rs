//! The steps that have been noted so far, and the memory that they need.

use super::{Address, Home, Result, Step, obstacle};
use crate::base::{Span, Tensor};
use crate::relay::passes::memory_plan::{Life, offsets};
use crate::relay::ty::TensorType;
use crate::runtime::resident::BUFFER_ALIGNMENT;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

/// A tensor whose sizes are all known.
#[derive(Clone)]
pub struct Held {
    pub ty: TensorType,
    pub bytes: usize,
    pub address: Address,
}

pub fn bytes_of(ty: &TensorType, span: Span) -> Result<usize> {
    let sizes = ty.sizes().ok_or_else(|| obstacle(format!("this has a `{ty}`, whose size is open"), span))?;
    Tensor::size_in_bytes(ty.dtype, &sizes).map_err(|why| obstacle(why, span))
}

#[derive(Default)]
pub struct Record {
    /// By the address and the size of their elements.
    pub constants: IndexMap<(*const u8, usize), Tensor>,
    /// The memory for computed tensors, each with the steps in which it is needed.
    pub slots: Vec<Life>,
    /// The slots that a branch has copied from or to. The graph takes the two for one, so neither may be written.
    copied: FxHashSet<usize>,
    pub steps: Vec<Step>,
}

impl Record {
    pub fn slot(&mut self, size: usize) -> usize {
        self.slots.push(Life { first: self.steps.len(), last: self.steps.len(), size });
        self.slots.len() - 1
    }

    pub fn allocate(&mut self, ty: &TensorType, span: Span) -> Result<Held> {
        let bytes = bytes_of(ty, span)?;
        Ok(Held { ty: ty.clone(), bytes, address: Address::Computed { slot: self.slot(bytes), offset: 0 } })
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Held {
        let (ty, bytes) = (TensorType::of(tensor), tensor.bytes().len());
        let entry = self.constants.entry((tensor.bytes().as_ptr(), bytes));
        let address = Address::Constant(entry.index());
        entry.or_insert_with(|| tensor.clone());
        Held { ty, bytes, address }
    }

    /// The address of a tensor for the next step, until which its memory is then kept.
    pub fn used(&mut self, held: &Held) -> Address {
        if let Address::Computed { slot, .. } = held.address {
            self.slots[slot].last = self.steps.len();
        }
        held.address
    }

    pub fn copy(&mut self, to: &Held, from: &Held) {
        let step = Step::Copy { to: self.used(to), from: self.used(from), bytes: from.bytes };
        self.steps.push(step);
    }

    /// Leaves each result in its argument, and gives the other slots their offsets. It gives the workspace's size too.
    pub fn settle(&mut self, results: &[Held], inputs: usize) -> (Vec<Home>, usize) {
        let mut homes = vec![Home::Workspace(0); self.slots.len()];
        for (argument, result) in (inputs..).zip(results) {
            match result.address {
                Address::Computed { slot, offset: 0 } if result.bytes > 0 && self.slots[slot].size == result.bytes => {
                    // It now takes none of the workspace, and a second result that is this tensor is copied from it.
                    (homes[slot], self.slots[slot].size) = (Home::Argument(argument), 0);
                }
                _ => self.copy(&Held { address: Address::Argument(argument), ..result.clone() }, result),
            }
        }
        let mut workspace = 0;
        for (slot, offset) in offsets(&self.slots, BUFFER_ALIGNMENT, isize::MAX as usize) {
            (homes[slot], workspace) = (Home::Workspace(offset), workspace.max(offset + self.slots[slot].size));
        }
        (homes, workspace)
    }

    pub fn known(&self, held: &Held) -> Option<&Tensor> {
        if let Address::Constant(number) = held.address { Some(&self.constants[number]) } else { None }
    }

    /// Copies `from` to a tensor that stands for it after a branch.
    pub fn stand_in(&mut self, to: &Held, from: &Held) {
        self.copy(to, from);
        for address in [to.address, from.address] {
            if let Address::Computed { slot, .. } = address {
                self.copied.insert(slot);
            }
        }
    }

    pub fn may_write(&self, held: &Held) -> bool {
        matches!(held.address, Address::Computed { slot, .. } if !self.copied.contains(&slot))
    }
}
