//! StorageRewrite: moves allocations outwards, and lets those that are never live together share memory.

use super::lifetimes::{Life, Lifetimes, Site, lcm, site};
use super::relocate::{Order, Relocation, bits};
use super::slots::{self, ReusePolicy, Slot};
use super::vector_types;
use crate::base::DType;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::target::DeviceKind;
use crate::tir::analysis::signature::is_packed;
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::emit::{int, prepend};
use crate::tir::ir::*;
use crate::tir::passes::convert_ssa;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

options! {
    pub struct Options {
        /// Reuses no dead memory, and leaves that to MergeSharedMemoryAllocations.
        merge_static_smem: bool = "False" as "tir.merge_static_smem",
    }
}

pub static STORAGE_REWRITE: PassOver<Function, Options> = Pass {
    level: 1,
    details: "An allocation moves to the start of its function, kernel or parallel loop, unless its size is not known \
        there, and an unused one is removed. A later allocation reuses the memory of a dead one, and an elementwise \
        result overwrites the input that it uses last. Reused shared memory relies on a later ThreadSync, so none is \
        reused in a kernel that already has barriers, or where only some threads go. The allocations of a tagged \
        scope, such as `local.L0A`, become one. Memory that is only accessed in whole, aligned vectors gets the vector \
        as its element type.",
    needs: "flat buffers and no blocks, or else it leaves their memory alone",
    ..Pass::new("StorageRewrite", "Moves allocations outwards, and reuses their memory.", |function, options, _| {
        run(function, !options.merge_static_smem)
    })
};

pub fn run(function: &mut Function, reuses: bool) {
    convert_ssa::function(function);
    // Their shading languages cannot view memory as another type.
    let is_typed =
        function.target().is_some_and(|target| matches!(target.device(), DeviceKind::Vulkan | DeviceKind::WebGpu));
    share(function, ReusePolicy { reuses, mixes_types: !is_typed });
    vector_types::run(function);
}

/// A constant of the narrowest usual type that holds it.
pub fn size_constant(value: i128) -> Expr {
    Expr::int(value, if DType::INT32.int_range().contains(&value) { DType::INT32 } else { DType::INT64 })
}

pub fn round_up(value: i128, multiple: i128) -> i128 {
    (value + multiple - 1) / multiple * multiple
}

/// Whether all memory of this scope is one allocation, as on an accelerator with one bank of it.
fn is_one_bank(scope: &str) -> bool {
    slots::tag(scope)
        .is_some_and(|tag| !matches!(tag, "" | ".dyn" | ".workspace" | ".vtcm") && !tag.starts_with(".texture"))
}

fn share(function: &mut Function, policy: ReusePolicy) {
    let lifetimes = Lifetimes::of(function);
    let (lives, slots) = (&lifetimes.lives, slots::assign(&lifetimes, policy));
    // The slots of each new allocation. The last part of the key keeps a slot to itself.
    let mut groups = IndexMap::<_, Vec<&Slot>>::new();
    for (number, slot) in slots.iter().enumerate() {
        let Life { node, home, .. } = &lives[slot.members[0]];
        let is_banked = is_one_bank(node.var.scope()) && slot.bits.is_some() && node.extents.len() == 1;
        groups.entry((*home, node.var.scope(), (!is_banked).then_some(number))).or_default().push(slot);
    }
    let removed = lives.iter().filter(|life| !life.is_fixed).map(|life| life.node.var.clone()).collect();
    let mut mover = Mover {
        starts: FxHashMap::default(),
        removed,
        declared: lifetimes.used_buffers.clone(),
        is_packed: is_packed(function),
    };
    let mut relocation = Relocation::new(Order::OffsetFirst);
    for ((home, ..), slots) in groups {
        let first = &lives[slots[0].members[0]];
        let (node, is_unchanged) = allocation(&slots, lives, &mut relocation);
        let start = mover.starts.entry(home).or_default();
        start.push(Stmt::new(StmtKind::Allocate(node), first.span));
        if let Some(buffer) = first.declared.as_ref().filter(|_| is_unchanged) {
            start.push(Stmt::new(StmtKind::DeclBuffer(buffer.clone()), first.span));
            mover.declared.remove(buffer);
        }
    }
    let body = mover.body(&function.body);
    let body = mover.starts.remove(&None).into_iter().flatten().chain(body.iter().cloned()).collect();
    function.body = relocation.apply(&body);
}

/// One allocation for `slots`, laid end to end, and whether it is the same as that of their first member.
fn allocation(slots: &[&Slot], lives: &[Life], relocation: &mut Relocation) -> (Allocate, bool) {
    let members = || slots.iter().flat_map(|slot| &slot.members).map(|&life| &lives[life].node);
    let first = &lives[slots[0].members[0]].node;
    let mut end = 0;
    for slot in slots {
        let align = slot.members.iter().fold(1, |align, &life| lcm(align, lives[life].align));
        let start = round_up(end, align * 8);
        slot.members
            .iter()
            .for_each(|&life| relocation.insert(&lives[life].node, &first.var, size_constant(start / 8)));
        end = start + slot.bits.unwrap_or(0);
    }
    if slots.len() == 1 && members().all(|node| node.dtype == first.dtype && node.extents == first.extents) {
        return (first.clone(), true);
    }
    let size = match slots[0].bits {
        Some(_) => size_constant(round_up(end, bits(first.dtype)) / bits(first.dtype)),
        None => {
            let sizes = members().map(|node| build::product(&node.extents));
            Analyzer::default().simplify(&sizes.reduce(|a, b| build::binary(BinOp::Max, a, b)).unwrap_or(int(0)))
        }
    };
    (Allocate { extents: vec![size], ..first.clone() }, false)
}

struct Mover {
    /// What goes at the start of each home.
    starts: FxHashMap<Option<Site>, Vec<Stmt>>,
    removed: FxHashSet<Var>,
    /// The buffers whose declarations stay.
    declared: FxHashSet<Buffer>,
    /// If so, its declarations are all that says what it takes.
    is_packed: bool,
}

impl Rewrite for Mover {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Allocate(node) if self.removed.contains(&node.var) => {}
            StmtKind::DeclBuffer(buffer) if self.is_packed && !self.removed.contains(&buffer.data) => {
                out.push(stmt.clone())
            }
            StmtKind::DeclBuffer(buffer) if !self.declared.contains(buffer) => {}
            _ => {
                let new = rewrite_stmt(self, stmt);
                out.push(self.starts.remove(&Some(site(stmt))).map_or(new.clone(), |first| prepend(&new, first)));
            }
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
