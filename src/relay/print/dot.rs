//! Draws a module in Graphviz's language: a box around each function and each fused group, and a colour for each device.

use crate::base::Target;
use crate::relay::ir::*;
use crate::relay::placement::{Placements, Plan};
use rustc_hash::FxHashMap;
use std::fmt::Write;

const COLOURS: [&str; 6] = ["#dbeafe", "#dcfce7", "#fef3c7", "#fae8ff", "#ffe4e6", "#cffafe"];
const MAX_LABEL: usize = 80;

/// A string in which nothing has a meaning for Graphviz, with each of `lines` on its own.
fn quoted(lines: &[&str]) -> String {
    let escaped = |line: &&str| {
        let shown: String =
            line.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).take(MAX_LABEL).collect();
        let cut = if line.chars().nth(MAX_LABEL).is_some() { "…" } else { "" };
        shown.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;") + cut
    };
    format!("\"{}\"", lines.iter().filter(|line| !line.is_empty()).map(escaped).collect::<Vec<_>>().join("\\n"))
}

pub fn module(module: &Module) -> String {
    let plan = module.has_devices().then(|| Placements::of(module).guess(module, &Target::llvm()).ok()).flatten();
    let mut drawing = Drawing { plan, devices: Vec::new(), nodes: String::new(), edges: String::new() };
    module.defs.iter().enumerate().for_each(|(position, def)| drawing.def(position, def));
    let style = "  fontname=\"sans-serif\";\n  node [shape=box, style=\"filled,rounded\", fillcolor=white, fontname=\"sans-serif\"];\n  edge [fontname=\"sans-serif\"];";
    format!("digraph relay {{\n{style}\n{}{}}}\n", drawing.nodes, drawing.edges)
}

struct Drawing {
    plan: Option<Plan>,
    /// In the order of their colours.
    devices: Vec<String>,
    nodes: String,
    /// They come after all the boxes, since an edge inside a box draws both of its ends there.
    edges: String,
}

fn title(node: &Node) -> String {
    match &node.kind {
        Kind::Var { name, .. } => format!("%{name}"),
        Kind::Global(name) => format!("@{name}"),
        Kind::Constant(_) => node
            .as_tensor()
            .filter(|tensor| tensor.count() == 1)
            .map_or("constant".to_owned(), |tensor| tensor.get(0).to_string()),
        Kind::Op { op, .. } => op.name().to_owned(),
        Kind::Construct { name, .. } => name.to_string(),
        Kind::Field(_, index) => format!("field {index}"),
        Kind::Call { .. } => "call".to_owned(),
        Kind::Tuple(_) => "tuple".to_owned(),
        Kind::OnDevice(..) => "on_device".to_owned(),
        Kind::Copy { .. } => "device_copy".to_owned(),
        Kind::NewRef(_) => "ref".to_owned(),
        Kind::ReadRef(_) => "ref_read".to_owned(),
        Kind::WriteRef { .. } => "ref_write".to_owned(),
        Kind::If { .. } => "if".to_owned(),
        Kind::Let { .. } => "let".to_owned(),
        Kind::Function(_) => "fn".to_owned(),
        Kind::Match { .. } => "match".to_owned(),
    }
}

impl Drawing {
    fn def(&mut self, position: usize, def: &Def) {
        let (graph, name) = (&def.graph, |id: Id| format!("n{position}_{}", id.index()));
        let (inside, uses) = (graph.inside_primitives(), graph.use_counts());
        // The node that is drawn for each: an annotation, a let and the call of a group pass a value on.
        let mut drawn: FxHashMap<Id, Id> = FxHashMap::default();
        // For a node of a group that has one call, that call.
        let mut owner: PerNode<Option<Id>> = graph.per_node(None);
        for id in graph.ids().rev() {
            match &graph[id].kind {
                Kind::OnDevice(body, _) | Kind::Let { body, .. } => _ = drawn.insert(id, *body),
                Kind::Function(function) if id == graph.root() || owner[id].is_some() && function.is_primitive() => {
                    _ = drawn.insert(id, function.body)
                }
                Kind::Call { callee, args } if uses[*callee] == 1 => {
                    if let Some(function) = graph[*callee].as_function().filter(|function| function.is_primitive()) {
                        drawn.extend(
                            function.params.iter().copied().zip(args.iter().copied()).chain([(id, function.body)]),
                        );
                        owner[*callee] = owner[id].or(Some(id));
                    }
                }
                _ => {}
            }
            for operand in graph[id].kind.operands().into_iter().filter(|&operand| inside[operand]) {
                owner[operand] = owner[operand].or(owner[id]);
            }
        }
        let resolved = |id: Id| std::iter::successors(Some(id), |id| drawn.get(id).copied()).last().unwrap_or(id);
        let mut boxes: indexmap::IndexMap<Option<Id>, String> = Default::default();
        for id in graph.ids() {
            if let Kind::Let { bindings, .. } = &graph[id].kind {
                bindings.iter().for_each(|&(var, value)| {
                    _ = writeln!(self.edges, "  {} -> {};", name(resolved(value)), name(var))
                });
            }
            if drawn.contains_key(&id) {
                continue;
            }
            let node = &graph[id];
            let device = self
                .plan
                .as_ref()
                .map_or(String::new(), |plan| plan.device(position, owner[id].unwrap_or(id)).to_string());
            let mut style = String::new();
            if !device.is_empty() {
                self.devices.extend((!self.devices.contains(&device)).then(|| device.clone()));
                let number = self.devices.iter().position(|known| *known == device).unwrap_or(0);
                _ = write!(style, ", fillcolor=\"{}\"", COLOURS[number % COLOURS.len()]);
            }
            style += if node.kind.is_atom() { ", style=filled, color=gray60" } else { "" };
            style += if id == resolved(graph.root()) { ", peripheries=2" } else { "" };
            let label = quoted(&[&title(node), &node.ty.to_string(), &device]);
            _ = writeln!(boxes.entry(owner[id]).or_default(), "    {} [label={label}{style}];", name(id));
            for (number, operand) in node.kind.operands().into_iter().enumerate() {
                let role = if let Kind::If { .. } = node.kind {
                    [" [label=test]", " [label=then]", " [label=else]"][number]
                } else {
                    ""
                };
                _ = writeln!(self.edges, "  {} -> {}{role};", name(resolved(operand)), name(id));
            }
        }
        _ = writeln!(
            self.nodes,
            "  subgraph cluster_{position} {{\n    label={};",
            quoted(&[&format!("@{}", def.name)])
        );
        for (group, nodes) in boxes {
            self.nodes += &group.map_or(nodes.clone(), |call| {
                let nodes: String = nodes.lines().map(|line| format!("  {line}\n")).collect();
                format!("    subgraph cluster_{} {{\n      label=\"fused\";\n      labeljust=l;\n      style=dashed;\n{nodes}    }}\n", name(call))
            });
        }
        self.nodes += "  }\n";
    }
}
