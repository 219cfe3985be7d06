//! MemoryPlan: gives short-lived tensors of known size offsets in one storage, so that a run allocates once for them all.

use crate::base::pass::{Pass, PassOver, options};
use crate::relay::ir::*;
use crate::relay::ops::AttrValue;
use crate::relay::ops::vm::VmOp;
use crate::runtime::resident::{self, BUFFER_ALIGNMENT};
use indexmap::IndexMap;
use std::collections::BTreeMap;

options! {
    pub struct Options {
        /// Each offset is a multiple of this many bytes, and of 64.
        alignment: usize = "64",
    }
}

pub static MEMORY_PLAN: PassOver<Module, Options> = Pass {
    level: 1,
    details: "It plans a tensor that only kernels use, with no call or branch between its allocation and its last use. \
        Tensors that are never needed at the same time may share bytes. A storage takes at most 512 MiB.",
    needs: "ToANormalForm and ManifestAlloc.",
    ..Pass::new("MemoryPlan", "Places tensors of known size at offsets in a shared storage.", |module, options, _| {
        let alignment = options.alignment.clamp(1, MAX_ARENA_BYTES).next_multiple_of(BUFFER_ALIGNMENT);
        module.defs.iter_mut().for_each(|def| def.graph = planned(std::mem::take(&mut def.graph), alignment));
    })
};

/// Some devices refuse a single allocation that is much larger.
const MAX_ARENA_BYTES: usize = 512 << 20;

/// A tensor with a storage of its own, which no other value ever holds.
struct Temporary {
    /// The positions of the lets of the storage and of the tensor, and of the last that uses it.
    storage: usize,
    tensor: usize,
    last_use: usize,
    size: usize,
    device: AttrValue,
    /// How many of its uses have not been found among the operands of kernels.
    other_uses: u32,
}

fn planned(mut graph: Graph, alignment: usize) -> Graph {
    let (root, uses) = (graph.root(), graph.use_counts());
    for id in graph.ids() {
        let Kind::Let { bindings, body } = graph[id].kind.clone() else { continue };
        let leaves = |&(_, value): &(Id, Id)| {
            let kind = &graph[graph.unplaced(value)].kind;
            matches!(kind, Kind::Call { .. } | Kind::If { .. } | Kind::Match { .. } | Kind::Let { .. })
        };
        // A recursion would otherwise keep a whole storage alive at each level.
        let stretches: Vec<&[(Id, Id)]> = bindings.split_inclusive(leaves).collect();
        let kept =
            stretches.into_iter().flat_map(|stretch| plan_stretch(&mut graph, stretch, &uses, alignment)).collect();
        graph[id].kind = Kind::Let { bindings: kept, body };
    }
    graph.ordered(root)
}

fn temporaries(graph: &Graph, bindings: &[(Id, Id)], uses: &PerNode<u32>) -> Vec<Temporary> {
    let constant = |id: Id| resident::size(graph[graph.unplaced(id)].as_tensor()?).ok();
    let (mut storages, mut found) = (IndexMap::new(), IndexMap::<Id, Temporary>::new());
    for (position, &(var, value)) in bindings.iter().enumerate() {
        let call = graph.unplaced(value);
        match graph[call].as_vm_call().filter(|_| uses[value] == 1 && uses[call] == 1) {
            Some((VmOp::AllocStorage, &[size, ..], attrs)) if uses[var] == 1 => {
                storages.extend(constant(size).map(|size| (var, (position, size, attrs.get("virtual_device")))));
            }
            Some((VmOp::AllocTensor, &[storage, offset, _], _))
                if let (Some(&(storage, size, device)), Some(0)) = (storages.get(&storage), constant(offset)) =>
            {
                let (tensor, last_use, device, other_uses) = (position, position, device.clone(), uses[var]);
                found.insert(var, Temporary { storage, tensor, last_use, size, device, other_uses });
            }
            Some((VmOp::Invoke, [_, tuples @ ..], _)) => {
                let is_own = |tuple: &&Id| uses[**tuple] == 1 && matches!(graph[**tuple].kind, Kind::Tuple(_));
                for field in tuples.iter().filter(is_own).flat_map(|&tuple| graph[tuple].kind.operands()) {
                    let Some(temporary) = found.get_mut(&field) else { continue };
                    (temporary.last_use, temporary.other_uses) = (position, temporary.other_uses - 1);
                }
            }
            _ => {}
        }
    }
    found.into_values().filter(|temporary| temporary.other_uses == 0).collect()
}

/// Plans a run of lets with no call or branch in it, and gives those that stay.
fn plan_stretch(graph: &mut Graph, bindings: &[(Id, Id)], uses: &PerNode<u32>, alignment: usize) -> Vec<(Id, Id)> {
    let (mut rest, mut is_kept) = (temporaries(graph, bindings, uses), vec![true; bindings.len()]);
    while let Some(device) = rest.first().map(|first| first.device.clone()) {
        let together: Vec<Temporary> = rest.extract_if(.., |temporary| temporary.device == device).collect();
        let lives = together.iter().map(|own| Life { first: own.tensor, last: own.last_use, size: own.size });
        let placed = offsets(&lives.collect::<Vec<_>>(), alignment, MAX_ARENA_BYTES);
        let placed: Vec<_> = placed.into_iter().map(|(position, offset)| (&together[position], offset)).collect();
        let Some(first) = placed.iter().map(|(own, _)| own.storage).min().filter(|_| placed.len() > 1) else {
            continue;
        };
        let (arena, total) =
            (bindings[first].0, placed.iter().map(|(own, offset)| offset + own.size).fold(0, usize::max));
        let mut set = |position: usize, operands: &dyn Fn(&mut Graph, crate::base::Span) -> [Id; 2]| {
            let call = graph.unplaced(bindings[position].1);
            let operands = operands(graph, graph[call].span);
            graph[call].kind.set_operands(operands);
        };
        set(first, &|graph, span| [false, true].map(|is_vector| graph.add_sizes(&[total], is_vector, span)));
        for (temporary, offset) in placed {
            is_kept[temporary.storage] = temporary.storage == first;
            set(temporary.tensor, &|graph, span| [arena, graph.add_sizes(&[offset], false, span)]);
        }
        let storage = graph.unplaced(bindings[first].1);
        if let Kind::Op { op, attrs, .. } = &mut graph[storage].kind {
            let bytes = op.attrs(&[("dtype", AttrValue::Str("uint8".into())), ("virtual_device", device)]);
            *attrs = bytes.unwrap_or(attrs.clone());
        }
    }
    bindings.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).map(|(binding, _)| *binding).collect()
}

/// Some bytes, and the times from and until which they are needed.
pub struct Life {
    pub first: usize,
    pub last: usize,
    pub size: usize,
}

/// Pairs the position of each of `lives`, which are in the order that they begin, with the lowest offset that is free.
/// Those that are empty, or do not fit in `room` bytes, are left out.
pub fn offsets(lives: &[Life], alignment: usize, room: usize) -> Vec<(usize, usize)> {
    // The free ranges by their starts, and the taken ones by when they become free.
    let (mut free, mut taken) = (BTreeMap::from([(0, room)]), BTreeMap::new());
    let mut placed = Vec::new();
    for (position, life) in lives.iter().enumerate().filter(|(_, life)| (1..=room).contains(&life.size)) {
        while let Some(entry) = taken.first_entry().filter(|entry| *entry.key() < (life.first, 0)) {
            let ((_, start), end): (_, usize) = entry.remove_entry();
            let end = free.remove(&end).unwrap_or(end);
            let before = free.range(..start).next_back().filter(|(_, own_end)| **own_end == start);
            free.insert(before.map_or(start, |(&own_start, _)| own_start), end);
        }
        let size = life.size.next_multiple_of(alignment);
        let Some((&start, &end)) = free.iter().find(|&(start, end)| end - start >= size) else { continue };
        free.remove(&start);
        free.extend((start + size < end).then_some((start + size, end)));
        taken.insert((life.last, start), start + size);
        placed.push((position, start));
    }
    placed
}
