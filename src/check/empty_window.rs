//! Finds a pool whose first or last window lies wholly outside its input.

use crate::base::{Code, Diagnostic};
use crate::relay::ir::{Graph, Kind, Module, Node};
use crate::relay::ops;
use crate::relay::ops::call::Call;
use crate::relay::ops::pool::{self, Pool, Region};

pub fn check(module: &Module) -> impl Iterator<Item = Diagnostic> {
    module.defs.iter().flat_map(|def| def.graph.nodes().iter().filter_map(|node| warning(&def.graph, node)))
}

fn warning(graph: &Graph, node: &Node) -> Option<Diagnostic> {
    let Kind::Op { op, args, attrs } = &node.kind else { return None };
    let result = match op.kind() {
        ops::Kind::Pool(Pool::Max(Region::Sliding)) => "the least value of its type",
        ops::Kind::Pool(Pool::Average(Region::Sliding)) => "0",
        _ => return None,
    };
    let call = Call::new(*op, std::slice::from_ref(&graph[*args.first()?].ty), attrs);
    let (axis, position) = pool::empty_window(&call)?;
    let message = format!("window {position} along the {axis} holds no element of the input, so it gives {result}");
    let help = match attrs.flag("ceil_mode") && position > 0 {
        true => "TVM keeps a last window that starts past the input, where PyTorch and ONNX drop it",
        false => "make the padding smaller than the window",
    };
    Some(Diagnostic::error(Code::BadArgument, node.span, message).into_warning().help(help))
}
