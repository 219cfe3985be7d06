//! Finds a TIR function that writes to a tensor which a graph passes to it as an input.

use crate::base::{Code, Diagnostic};
use crate::relay::ir::Module;
use crate::relay::kernels;
use crate::relay::ops::vm::{VmOp, tensors_in};
use crate::tir::analysis::writes::store_to_input;

pub fn check(module: &Module) -> Vec<Diagnostic> {
    let (positions, mut errors) = (module.tir.positions(), Vec::new());
    for graph in module.defs.iter().map(|def| &def.graph).filter(|_| !positions.is_empty()) {
        for node in graph.nodes() {
            if let Some((VmOp::CallLowered | VmOp::Invoke, &[callee, inputs, ..], _)) = node.as_vm_call()
                && let Ok(position) = kernels::position(&positions, module, graph, callee)
                && let Some(inputs) = tensors_in(&graph[inputs].ty)
            {
                let function = &module.tir.functions[position];
                errors.extend(store_to_input(&module.tir, function, inputs.len()).map(|span| {
                    Diagnostic::error(Code::BadArgument, span, format!("`{}` writes to an input here", function.name))
                        .label(node.span, "other operators may read the tensors that this call passes")
                        .help("the inputs are the first buffers, and the results are the rest")
                }));
            }
        }
    }
    errors
}
