//! What a Relay function needs of its inputs: each operator makes demands, which flow back to the parameters.
//!
//! The answer should be the same before and after a pass, so that one seed gives both programs the same inputs.

use super::add_leaves;
use crate::relay::ir::{Graph, Id, Kind, Module, Site};
use crate::relay::ops::{Attrs, Kind as Family, Op};
use crate::relay::ty::Dim;
use crate::runtime::random::{Needs, OPEN_SIZE};
use rustc_hash::FxHashMap;

/// By the names of the inputs of the definition at `entry`.
pub fn of(module: &Module, entry: usize) -> FxHashMap<String, Needs> {
    let mut sources = FxHashMap::<Site, Vec<Site>>::default();
    let mut demands: Vec<(Site, Needs)> = Vec::new();
    let globals: FxHashMap<_, _> = module.defs.iter().map(|def| &def.name).zip(0..).collect();
    let mut may_recur = false;
    let mut conditions = Vec::new();
    for (def, graph) in module.defs.iter().map(|def| &def.graph).enumerate() {
        let lets = graph.let_values();
        for id in graph.ids() {
            let mut flows = |from: Site, to: Site| sources.entry(to).or_default().push(from);
            match &graph[id].kind {
                Kind::Op { op, args, attrs } => {
                    let call = Call { graph, id, op: *op, args, attrs };
                    demands.extend(args.iter().enumerate().map(|(at, &arg)| ((def, arg), call.demand(at))));
                }
                Kind::Var { .. } => lets[id].into_iter().for_each(|value| flows((def, value), (def, id))),
                Kind::Call { callee, args } => {
                    let callee = graph.unplaced(lets[*callee].unwrap_or(*callee));
                    let (home, node) = match &graph[callee].kind {
                        Kind::Global(name) if let Some(&home) = globals.get(name) => {
                            (home, module.defs[home].graph.root())
                        }
                        _ => (def, callee),
                    };
                    let function = module.defs[home].graph[node].as_function();
                    may_recur |= !function.is_some_and(|function| function.is_primitive());
                    match function {
                        Some(function) => {
                            function
                                .params
                                .iter()
                                .zip(args)
                                .for_each(|(&param, &arg)| flows((def, arg), (home, param)));
                            flows((home, function.body), (def, id));
                        }
                        None => demands.extend(args.iter().map(|&arg| ((def, arg), Needs::COUNT))),
                    }
                }
                Kind::If { condition, then, otherwise } => {
                    conditions.push(((def, *condition), Needs::COUNT));
                    [then, otherwise].into_iter().for_each(|&branch| flows((def, branch), (def, id)));
                }
                // What is read from a reference or matched out of a value is not followed, so it may be anything.
                Kind::NewRef(value) | Kind::WriteRef { value, .. } | Kind::Match { value, .. } => {
                    demands.push(((def, *value), Needs::MODERATE))
                }
                Kind::Let { body, .. } => flows((def, *body), (def, id)),
                Kind::Field(tuple, field) if let Kind::Tuple(fields) = &graph[*tuple].kind => {
                    fields.get(*field).into_iter().for_each(|&value| flows((def, value), (def, id)))
                }
                kind => kind.operands().into_iter().for_each(|operand| flows((def, operand), (def, id))),
            }
        }
    }
    demands.extend(conditions.into_iter().filter(|_| may_recur));

    let mut needs = FxHashMap::<Site, Needs>::default();
    while let Some((site @ (def, id), demand)) = demands.pop() {
        let known = needs.entry(site).or_default();
        let joined = known.and(demand);
        if std::mem::replace(known, joined) == joined {
            continue;
        }
        let graph = &module.defs[def].graph;
        demands.extend(sources.get(&site).into_iter().flatten().map(|&source| (source, joined)));
        if let Kind::Op { op, args, attrs } = &graph[id].kind {
            let call = Call { graph, id, op: *op, args, attrs };
            demands.extend(args.iter().enumerate().map(|(at, &arg)| ((def, arg), call.passed_on(at, joined))));
        }
    }
    let (def, mut named) = (&module.defs[entry], FxHashMap::default());
    for (param, &own) in def.params().iter().filter_map(|&param| Some((&def.graph[param], needs.get(&(entry, param))?)))
    {
        let mut leaves = Vec::new();
        add_leaves(param.name(), &param.ty, param.span, &mut leaves);
        named.extend(leaves.into_iter().map(|leaf| (leaf.name, own)));
    }
    named
}

fn product(sizes: &[u64]) -> u64 {
    sizes.iter().fold(1, |all, &size| all.saturating_mul(size))
}

struct Call<'c> {
    graph: &'c Graph,
    id: Id,
    op: Op,
    args: &'c [Id],
    attrs: &'c Attrs,
}

impl Call<'_> {
    fn shape(&self, id: Id) -> Vec<u64> {
        let size = |dim: &Dim| dim.known().map_or(OPEN_SIZE as u64, |size| size as u64);
        self.graph[id].ty.as_tensor().map_or(Vec::new(), |ty| ty.shape.iter().map(size).collect())
    }

    /// What the operator itself needs of an argument.
    fn demand(&self, position: usize) -> Needs {
        let (data, own) = (self.shape(self.args[0]), self.shape(self.args[position]));
        let is_whole = |power: &Id| {
            self.graph[*power]
                .as_tensor()
                .is_some_and(|power| power.scalars().all(|power| power.as_f64().fract() == 0.0))
        };
        // A large factor for each channel, layer after layer, would soon overflow. A norm's shift is as its factor is.
        let scale = Needs { moderate: self.is_broadcast(position) && self.is_float(position), ..Needs::NONE };
        match (self.op.name(), self.op.kind(), position) {
            ("log" | "sqrt" | "rsqrt", ..) => Needs::POSITIVE,
            ("power", _, 0) if !self.args.get(1).is_some_and(is_whole) => Needs::POSITIVE.and(Needs::MODERATE),
            ("power", _, 1) => Needs::COUNT,
            ("exp" | "fast_exp" | "power" | "sin" | "cos" | "tan" | "prod", ..) | ("nn.prelu", _, 1) => Needs::MODERATE,
            ("divide" | "floor_divide" | "mod" | "floor_mod", _, 1) => Needs::NOT_ZERO.and(scale),
            ("multiply" | "add" | "subtract" | "nn.bias_add", ..) => scale,
            ("left_shift" | "right_shift", _, 1) => {
                Needs::index(self.graph[self.id].ty.as_tensor().map_or(8, |ty| ty.dtype.bits.into()))
            }
            ("one_hot", _, 0) => Needs::index(self.attrs.int("depth") as u64),
            ("nn.batch_norm", _, 4) => Needs::POSITIVE.and(Needs::MODERATE),
            (_, Family::Norm(_), 1..) => Needs::MODERATE,
            ("log2" | "log10" | "acosh", ..) => Needs::POSITIVE,
            ("sinh" | "cosh" | "cumprod", ..) => Needs::MODERATE,
            ("scatter_elements", _, 1) => Needs::index(data.get(self.attrs.axis(data.len())).copied().unwrap_or(1)),
            ("scatter_nd", _, 1) => Needs::index(
                data.iter().take(own.first().map_or(1, |&depth| depth as usize)).copied().min().unwrap_or(1),
            ),
            ("arange", ..) => Needs::COUNT,
            (name, _, position) if name.starts_with("dyn.") && !self.is_float(position) => Needs::COUNT,
            ("gather_nd", _, 1) => {
                let axes = data.iter().skip(self.attrs.int("batch_dims").max(0) as usize);
                Needs::index(axes.take(own.first().map_or(1, |&depth| depth as usize)).copied().min().unwrap_or(1))
            }
            (_, Family::Gather(_), 1) if self.attrs.has("axis") => {
                Needs::index(data.get(self.attrs.axis(data.len())).copied().unwrap_or(1))
            }
            (_, Family::Gather(_), 1) => Needs::index(product(&data)),
            (_, Family::Conv(_), 1) => {
                let letters = self.attrs.str("kernel_layout").chars().filter(char::is_ascii_alphabetic);
                let summed: Vec<u64> =
                    letters.zip(own).filter(|(letter, _)| !"Oo".contains(*letter)).map(|(_, size)| size).collect();
                self.weight(product(&summed))
            }
            (_, Family::Matmul(_), 1) => self.weight(data.last().copied().unwrap_or(1)),
            (_, Family::Vm(_), _) => Needs::COUNT,
            _ => Needs::NONE,
        }
    }

    /// Integer weights use their whole range.
    fn weight(&self, terms: u64) -> Needs {
        Needs { terms, moderate: self.is_float(1), ..Needs::NONE }
    }

    fn is_float(&self, position: usize) -> bool {
        self.graph[self.args[position]].ty.as_tensor().is_some_and(|ty| ty.dtype.is_float())
    }

    /// Whether an argument has fewer elements than the result.
    fn is_broadcast(&self, position: usize) -> bool {
        product(&self.shape(self.args[position])) < product(&self.shape(self.id))
    }

    /// What an argument needs, so that the result has what `needs` asks.
    fn passed_on(&self, position: usize, needs: Needs) -> Needs {
        // A norm that is spelled out scales its data by their own mean or variance, whatever their size.
        let is_reduced = matches!(self.op.kind(), Family::Reduce(_)) && !needs.count;
        let size = Needs { moderate: needs.moderate && !is_reduced, count: needs.count, ..Needs::NONE };
        let sign = Needs { positive: needs.positive, ..size };
        // Of an index that is computed, all that is known is that its parts are not far out.
        let part = if needs.below.is_some() { Needs::index(2) } else { Needs::NONE };
        match (self.op.name(), self.op.kind(), position) {
            ("cast" | "copy" | "annotation.stop_fusion" | "cast_like", _, 0) | ("where", _, 1..) => needs,
            (_, Family::Reshape(_) | Family::Movement(_) | Family::Join(_) | Family::Gather(_), 0) => needs,
            // The size of these results does not follow that of their arguments.
            ("sigmoid" | "tanh" | "erf" | "clip" | "argmax" | "argmin" | "nn.softmax" | "where", ..)
            | (_, Family::Fill(_) | Family::Reshape(_) | Family::Gather(_), _) => Needs::NONE,
            ("multiply", ..) if self.args[0] == self.args[1] => size,
            ("multiply" | "divide", ..) => {
                let terms = if self.is_broadcast(position) { 0 } else { needs.terms };
                Needs { not_zero: needs.not_zero, terms, ..sign.and(part) }
            }
            ("add" | "sum" | "mean" | "min" | "max" | "minimum", ..) | (_, Family::Pool(_), _) => sign.and(part),
            _ => size.and(part),
        }
    }
}
