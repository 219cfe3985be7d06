//! MergeSharedMemoryAllocations: gives each kernel one allocation of shared memory, in which buffers
//! that are never live together overlap.

use super::lifetimes::{Event, Life, Lifetimes, Site, lcm, site};
use super::relocate::{Order, Relocation, bits};
use super::reuse::{round_up, size_constant};
use super::slots::{MAX_RATIO, SMALL};
use crate::base::dtype::Class;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, DType, Diagnostic};
use crate::tir::analysis::memory::Origins;
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::emit;
use crate::tir::ir::*;
use crate::tir::passes::convert_ssa;
use crate::tir::passes::gpu::barriers;
use crate::tir::passes::gpu::hazards::BarrierPolicy;
use crate::tir::passes::gpu::kernels::map_kernels;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

options! {
    pub struct Options {
        /// Merges the `shared` allocations too, into one of their own.
        merge_static_smem: bool = "False" as "tir.merge_static_smem",
    }
}

pub static MERGE_SHARED_MEMORY_ALLOCATIONS: PassOver<Function, Options> = Pass {
    details: "The `shared.dyn` allocations of a kernel become one of bytes, in which those that are never live \
        together overlap. The pass adds the barriers that the overlaps need. If one of them would be under a condition \
        on which a block's threads differ, nothing in that kernel overlaps.",
    ..Pass::new(
        "MergeSharedMemoryAllocations",
        "Gives each kernel one allocation of dynamic shared memory.",
        |function, options, diagnostics| run(function, options.merge_static_smem, diagnostics),
    )
};

pub fn run(function: &mut Function, merges_static: bool, diagnostics: &mut Vec<Diagnostic>) {
    merge(function, "shared.dyn", "buf_dyn_shmem", diagnostics);
    if merges_static {
        merge(function, "shared", "buf_shmem", diagnostics);
    }
}

/// The one kernel that the memory belongs to.
fn owner(life: &Life) -> Option<Site> {
    life.kernel.or_else(|| life.users.iter().next().copied().filter(|_| life.users.len() == 1)?)
}

fn bytes(life: &Life) -> Option<i128> {
    Some(round_up(life.count()? * bits(life.node.dtype), 8) / 8)
}

fn merge(function: &mut Function, scope: &str, name: &str, diagnostics: &mut Vec<Diagnostic>) {
    if !function.body.contains(&mut |stmt| matches!(&stmt.kind, StmtKind::Allocate(node) if node.var.scope() == scope))
    {
        return;
    }
    convert_ssa::function(function);
    let (lifetimes, origins) = (Lifetimes::of(function), Origins::of(function));
    let lives = &lifetimes.lives;
    let mut by_kernel = FxHashMap::<Site, Vec<usize>>::default();
    for (number, life) in lives.iter().enumerate().filter(|(_, life)| life.node.var.scope() == scope) {
        owner(life).into_iter().for_each(|kernel| by_kernel.entry(kernel).or_default().push(number));
    }
    let (mut relocation, mut remover) = (Relocation::new(Order::IndexFirst), Remover::default());
    map_kernels(function, |kernel, _| {
        let Some(mut members) = by_kernel.remove(&site(kernel)).filter(|all| all.len() > 1) else {
            return kernel.clone();
        };
        members.retain(|&life| {
            let Life { node, span, home, kernel, is_fixed, .. } = &lives[life];
            let stays = *is_fixed || lives[life].count().is_none() && kernel.is_some() && home != kernel;
            diagnostics.extend(stays.then(|| {
                let message =
                    format!("`{}` is not merged, since it cannot move to the start of its kernel", node.var.name);
                let warning = Diagnostic::error(Code::Unsupported, *span, message).into_warning();
                warning.help("lower blocks first, and compute its size from constants and parameters alone")
            }));
            !stays
        });
        let mut offsets = overlapped(&lifetimes, &members);
        let kernel = guarded(kernel, &offsets, lives, &origins, scope).unwrap_or_else(|| {
            offsets.clear();
            kernel.clone()
        });
        let byte = DType::scalar(Class::UInt, 8);
        let var = Var::new(name, Type::pointer(byte, scope), kernel.span);
        let placed = offsets.iter().map(|(&life, offset)| offset + bytes(&lives[life]).unwrap_or(0));
        let mut end = size_constant(placed.max().unwrap_or(0));
        for life in members.iter().map(|&number| (offsets.get(&number), &lives[number])) {
            let start = match life {
                (Some(&offset), _) => size_constant(offset),
                (None, life) if life.users.is_empty() => emit::int(0),
                (None, life) => {
                    let start =
                        build::binary(BinOp::FloorDiv, end.clone() + (life.align - 1), size_constant(life.align))
                            * life.align;
                    let size = bytes(life)
                        .map_or_else(|| build::product(&life.node.extents) * life.node.dtype.bytes(), size_constant);
                    end = start.clone() + size;
                    start
                }
            };
            relocation.insert(&life.1.node, &var, start);
            remover.0.insert(life.1.node.var.clone());
        }
        let merged =
            Allocate { var, dtype: byte, extents: vec![end], condition: Expr::bool(true), annotations: Attrs::new() };
        let span = members.first().map(|&life| lives[life].span);
        emit::prepend(&kernel, span.map(|span| Stmt::new(StmtKind::Allocate(merged), span)))
    });
    function.body = relocation.apply(&remover.body(&function.body));
}

/// `kernel` with the barriers that the overlaps need, unless one cannot be placed.
fn guarded(
    kernel: &Stmt,
    offsets: &FxHashMap<usize, i128>,
    lives: &[Life],
    origins: &Origins,
    scope: &str,
) -> Option<Stmt> {
    let range =
        |(&life, &start): (&usize, &i128)| (&lives[life].node.var, start..start + bytes(&lives[life]).unwrap_or(0));
    let ranges: FxHashMap<&Var, _> = offsets.iter().map(range).collect();
    let shift = |a: &Var, b: &Var| {
        let (a, b) = (&ranges[a], &ranges[b]);
        (a.start < b.end && b.start < a.end).then_some(b.start - a.start)
    };
    let policy = BarrierPolicy {
        scope,
        guards: &|memory| ranges.contains_key(memory),
        is_generous: false,
        merged: Some(&shift),
    };
    barriers::insert(kernel, origins, policy).ok()
}

/// A range of bytes, and where in it each life that has used it starts.
struct Area {
    members: Vec<(usize, i128)>,
    bytes: i128,
    align: i128,
}

impl Area {
    fn append(&mut self, other: Area) {
        let start = round_up(self.bytes, other.align);
        self.members.extend(other.members.into_iter().map(|(life, offset)| (life, start + offset)));
        (self.bytes, self.align) = (start + other.bytes, lcm(self.align, other.align));
    }
}

/// The offset of each of `members` that is used and has a constant size.
fn overlapped(lifetimes: &Lifetimes, members: &[usize]) -> FxHashMap<usize, i128> {
    let members: FxHashSet<usize> = members.iter().copied().collect();
    let (mut held, mut free) = (BTreeMap::<usize, Area>::new(), BTreeMap::<(i128, usize), Area>::new());
    let mut time = 0;
    for event in &lifetimes.events {
        let (Event::Begin(step) | Event::End(step)) = *event;
        let step = &lifetimes.steps[step];
        // A store reads everything before it writes, so it can write over what it reads for the last time.
        let frees_early = matches!(&step.stmt.kind, StmtKind::Store { value, .. } if effect(value) != Effect::Opaque);
        if frees_early || matches!(event, Event::End(_)) {
            for area in step.dying.iter().filter_map(|life| held.remove(life)) {
                time += 1;
                free.insert((area.bytes, time), area);
            }
        }
        for &number in step.born.iter().filter(|life| matches!(event, Event::Begin(_)) && members.contains(life)) {
            let life = &lifetimes.lives[number];
            let Some(bytes) = bytes(life) else { continue };
            let mut area = Area { members: Vec::new(), bytes: 0, align: life.align };
            // The smallest area that is large enough, or else the largest ones until they are.
            while bytes * 8 > SMALL && area.bytes < bytes {
                let larger = free.range((bytes, 0)..=(bytes * MAX_RATIO, usize::MAX)).next();
                let key = larger.or_else(|| free.range(..(bytes, 0)).next_back()).map(|(key, _)| *key);
                let Some(part) = key.and_then(|key| free.remove(&key)) else { break };
                area.append(part);
            }
            area.members.push((number, 0));
            area.bytes = area.bytes.max(bytes);
            held.insert(number, area);
        }
    }
    let mut whole = Area { members: Vec::new(), bytes: 0, align: 1 };
    free.into_values().chain(held.into_values()).for_each(|area| whole.append(area));
    whole.members.into_iter().collect()
}

#[derive(Default)]
struct Remover(FxHashSet<Var>);

impl Rewrite for Remover {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if !matches!(&stmt.kind, StmtKind::Allocate(node) if self.0.contains(&node.var)) {
            out.push(rewrite_stmt(self, stmt));
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}
