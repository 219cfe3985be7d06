//! EliminateCommonSubexpr: computes equal calls once.

use super::build;
use crate::base::Diagnostic;
use crate::base::pass::{Pass, PassOver};
use crate::relay::effects::Effects;
use crate::relay::ir::*;
use crate::relay::schedule::Schedule;
use rustc_hash::FxHashMap;

pub static ELIMINATE_COMMON_SUBEXPR: PassOver<Module> = Pass {
    level: 3,
    details: "Calls on different devices, or in branches of which neither holds the other, stay apart.",
    ..Pass::new("EliminateCommonSubexpr", "Computes equal calls once.", |module, _, diagnostics| {
        diagnostics.extend(run(module).err())
    })
};

pub fn run(module: &mut Module) -> Result<(), Diagnostic> {
    let effects = Effects::of(module);
    super::each_graph(module, |_, old| {
        let (free, schedule) = (build::changeable(old, &effects), Schedule::of(old)?);
        let devices = build::nearest_devices(old);
        // Nodes that are sure to have the same value have the same number.
        let (mut numbers, mut known) = (old.per_node(old.root()), FxHashMap::default());
        let mut computed = FxHashMap::default();
        Ok(build::replacing(old, |_, became, id, node| {
            numbers[id] = id;
            let what = match &node.kind {
                _ if !free[id] => return None,
                Kind::Op { op, attrs, .. } => format!("{op:?} {attrs:?}"),
                Kind::Tuple(_) => "tuple".to_owned(),
                Kind::Field(_, index) => format!("field {index}"),
                _ => {
                    let scalar = node.as_tensor().filter(|tensor| tensor.shape().is_empty())?;
                    format!("{} {:?}", scalar.dtype(), scalar.bytes())
                }
            };
            let operands: Ids = old[id].kind.operands().into_iter().map(|operand| numbers[operand]).collect();
            let device = devices[id].as_ref().map(|device| (device.kind, device.id, device.scope.clone()));
            numbers[id] = *known.entry((what, operands, device)).or_insert(id);
            // Scalars stay apart, so that each can be written into the kernel that uses it.
            if node.kind.is_atom() {
                return None;
            }
            // One in another branch will not do: sharing it would compute it when neither branch is taken.
            let outward = |&scope: &_| Some(schedule[scope].parent).filter(|&parent| parent != scope);
            let mut around = std::iter::successors(Some(schedule.home[id]), outward);
            let earlier = around.find_map(|scope| computed.get(&(numbers[id], scope)).copied());
            if earlier.is_none() {
                computed.insert((numbers[id], schedule.home[id]), id);
            }
            earlier.map(|earlier| became[earlier])
        }))
    })
}
