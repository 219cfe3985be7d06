//! LowerTE: adds a TIR function for each group of operators, and calls that in the group's place.

use super::build::text;
use crate::base::pass::{Pass, PassOver, options};
use crate::base::{DType, Diagnostic, Span, Target, Tensor};
use crate::relay::ir::*;
use crate::relay::lower::{self, Customs, Group, Kernel, Scheduling};
use crate::relay::ops::AttrValue;
use crate::relay::ops::vm::VmOp;
use crate::relay::placement::{Place, Placing};
use crate::relay::ty::{Name, Type};
use crate::tir::rules::{FIRST_GUESS, Hardware};
use crate::tir::{self, ir::key};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

options! {
    pub struct Options {
        /// The target of the groups that the program does not place.
        target: Target = "'llvm'",
        /// Lets a blocked 3 × 3 convolution with a constant weight use Winograd's form, as `-O3` does. That rounds more,
        /// and an infinity in the data spoils its whole tile.
        winograd: bool = "False",
    }
}

pub static LOWER_TE: PassOver<Module, Options> = Pass {
    details: "Each call becomes a `call_lowered`, and groups that come out the same share a function. An operator \
        outside any group is a group of its own. Open sizes become symbolic sizes of the function's buffers.",
    changes_floats: true,
    ..Pass::new(
        "LowerTE",
        "Makes each group of operators a TIR function, scheduled for its target.",
        |module, Options { target, winograd }, diagnostics| {
            let lower = |module: &Module, call: &Call| {
                let hardware = Hardware::of(&call.place.target);
                let scheduling = Scheduling { hardware, choose: FIRST_GUESS, allows_winograd: *winograd };
                call.lower(module, scheduling, Customs { all: &[], passed_over: &[] })
            };
            diagnostics.extend(run(module, &Placing::on(target), &lower, |_, _, lowered, _| Ok(lowered)));
        },
    )
};

/// How many groups are lowered in parallel before those that repeat are dropped.
const AT_ONCE: usize = 256;

/// One use of a group.
pub struct Call {
    /// A call to the group, or the group itself: an operator, or a function that is used as a value.
    site: Site,
    pub group: Site,
    pub args: Vec<Type>,
    /// See [`Group::weights`].
    pub weights: Vec<Option<Tensor>>,
    pub place: Place,
}

pub struct Lowered {
    pub kernel: Kernel,
    /// That of its function. The layers of a network that are alike have the same.
    text: String,
}

impl Call {
    pub fn group<'m>(&self, module: &'m Module) -> Group<'m> {
        Group::at(&module.defs[self.group.0].graph, self.group.1).expect("only a group is given a call")
    }

    /// A definition that takes the call's arguments, and has nothing but the group.
    pub fn alone(&self, module: &Module) -> Def {
        let (group, whole) = (self.group(module), &module.defs[self.group.0]);
        let (old, mut graph, mut became) = (group.graph, Graph::default(), FxHashMap::default());
        let param = |(&id, ty): (&Id, &Type)| {
            *became.entry(id).insert_entry(graph.add(Kind::var("x"), ty.clone(), old[id].span)).get()
        };
        let params = group.params.iter().zip(&self.args).map(param).collect();
        let result = old[self.group.1].as_function().map_or(self.group.1, |function| function.body);
        // The group's nodes, each after those that it names.
        let mut pending = vec![result];
        while let Some(&id) = pending.last() {
            let missing: Ids = old[id].kind.ids().into_iter().filter(|own| !became.contains_key(own)).collect();
            if became.contains_key(&id) {
                pending.pop();
            } else if missing.is_empty() {
                let mut node = old[id].clone();
                node.kind.for_each_id(|own| *own = became[own]);
                became.insert(id, graph.push(node));
            } else {
                pending.extend(missing.into_iter().rev());
            }
        }
        let function = Function { params, body: became[&result], attrs: Vec::new(), device: None };
        graph.add(Kind::Function(Box::new(function)), UNTYPED, group.span());
        Def { name: whole.name.clone(), graph, span: whole.span }
    }

    pub fn lower(&self, module: &Module, scheduling: Scheduling, customs: Customs) -> Result<Lowered, Diagnostic> {
        let mut group = self.group(module);
        group.weights = self.weights.clone();
        let mut kernel = lower::lower(&group, &self.args, scheduling, customs)?;
        kernel.function.set(key::TARGET, tir::ir::Value::Target(self.place.target.clone()));
        let alone = tir::ir::Module { functions: vec![kernel.function.clone()], ..Default::default() };
        Ok(Lowered { text: tir::print::module(&alone), kernel })
    }
}

/// Gives the diagnostics. `review` sees each call in order, with whether its function is a new one, and may replace that.
pub fn run(
    module: &mut Module,
    placing: &Placing,
    lower: &(dyn Fn(&Module, &Call) -> Result<Lowered, Diagnostic> + Sync),
    mut review: impl FnMut(&Module, &Call, Lowered, bool) -> Result<Lowered, Diagnostic>,
) -> Vec<Diagnostic> {
    if let Err(error) = super::expose_sizes::run(module) {
        return vec![error];
    }
    module.defs.iter_mut().for_each(|def| open_control_flow(&mut def.graph));
    let calls = match calls(module, placing) {
        Ok(calls) => calls,
        Err(error) => return vec![error],
    };
    let mut names = module.name_supply();
    let (mut functions, mut by_text) = (Vec::new(), FxHashMap::<String, Name>::default());
    let (mut replacements, mut diagnostics) = (FxHashMap::default(), Vec::new());
    let all =
        calls.chunks(AT_ONCE).flat_map(|some| some.par_iter().map(|call| lower(module, call)).collect::<Vec<_>>());
    for (call, lowered) in calls.iter().zip(all) {
        let reviewed = lowered.and_then(|lowered| {
            let is_new = !by_text.contains_key(&lowered.text);
            review(module, call, lowered, is_new)
        });
        let Ok(Lowered { kernel, text }) = reviewed.map_err(|error| diagnostics.push(error)) else { continue };
        let Kernel { mut function, constants, absorbed, result, checks, notes, .. } = kernel;
        diagnostics.extend(notes);
        let name = by_text.entry(text).or_insert_with(|| {
            function.name = names.fresh(&function.name).into();
            function.set(key::GLOBAL_SYMBOL, tir::ir::Value::string(function.name.clone()));
            functions.push_mut(function).name.clone()
        });
        let span = call.group(module).span();
        replacements.insert(call.site, Replacement { name: name.clone(), constants, absorbed, result, checks, span });
    }
    if replacements.len() == calls.len() {
        module.tir.functions.extend(functions);
        for (def, Def { graph, .. }) in module.defs.iter_mut().enumerate() {
            *graph = graph.map(|new, _, id, node| match replacements.get(&(def, id)) {
                Some(replacement) => replacement.of(new, node),
                None => new.push(node),
            });
        }
    }
    diagnostics
}

fn make_ordinary(function: &mut Function) {
    function.attrs.retain(|(name, _)| &**name != "Primitive");
}

/// A primitive function with a branch, a call or a `vm.sized` in it is no kernel, so its operators are lowered one by one.
fn open_control_flow(graph: &mut Graph) {
    for id in graph.ids() {
        if Group::at(graph, id)
            .is_none_or(|group| graph[id].as_function().is_some() && group.ops().any(|(op, _)| op.name() == "vm.sized"))
            && let Kind::Function(function) = &mut graph[id].kind
        {
            make_ordinary(function);
        }
    }
}

fn calls(module: &Module, placing: &Placing) -> Result<Vec<Call>, Diagnostic> {
    let (plan, mut all) = (placing.plan(module)?, Vec::new());
    for (def, Def { graph, .. }) in module.defs.iter().enumerate() {
        let is_group = |id: Id| graph[id].as_function().is_some_and(Function::is_primitive);
        let (inside, mut uses_as_value) = (graph.inside_primitives(), graph.use_counts());
        uses_as_value[graph.root()] += 1;
        for node in graph.nodes() {
            if let Kind::Call { callee, .. } = node.kind {
                uses_as_value[callee] -= 1;
            }
        }
        for id in graph.ids().filter(|&id| !inside[id]) {
            let (group, args) = match &graph[id].kind {
                Kind::Op { op, args, .. } if !op.is_for_vm() => (id, args),
                Kind::Call { callee, args } if is_group(*callee) => (*callee, args),
                Kind::Function(function) if is_group(id) && uses_as_value[id] > 0 => (id, &function.params),
                _ => continue,
            };
            // A weight that several calls share would be kept once for each.
            let has_tuple = args.iter().any(|&arg| !is_tensor(&graph[arg].ty));
            let weights = args
                .iter()
                .map(|&arg| graph[arg].as_tensor().filter(|_| uses_as_value[arg] == 1 && !has_tuple).cloned())
                .collect();
            let args = graph.types_of(args);
            all.push(Call {
                site: (def, id),
                group: (def, group),
                args,
                weights,
                place: placing.place(plan.device(def, id)),
            });
        }
    }
    Ok(all)
}

/// How to call a group's function, which takes what a [`Kernel`]'s does.
struct Replacement {
    name: Name,
    constants: Vec<Tensor>,
    absorbed: Vec<usize>,
    result: Type,
    checks: Vec<Diagnostic>,
    span: Span,
}

fn count_tensors(ty: &Type) -> usize {
    if ty.as_tensor().is_some() { 1 } else { ty.parts().map(count_tensors).sum() }
}

impl Replacement {
    /// What stands for `node`, whose operands are already those of `new`.
    fn of(&self, new: &mut Graph, mut node: Node) -> Id {
        match &mut node.kind {
            Kind::Op { args, .. } | Kind::Call { args, .. } => self.call(new, std::mem::take(args)),
            Kind::Function(function) => {
                function.body = self.call(new, function.params.clone());
                make_ordinary(function);
                new.push(node)
            }
            _ => new.push(node),
        }
    }

    fn call(&self, new: &mut Graph, mut inputs: Vec<Id>) -> Id {
        let span = self.span;
        self.absorbed.iter().rev().for_each(|&at| _ = inputs.remove(at));
        inputs.extend(self.constants.iter().map(|table| new.add(Kind::constant(table.clone()), UNTYPED, span)));
        let args = [Kind::Global(self.name.clone()), Kind::Tuple(inputs)].map(|kind| new.add(kind, UNTYPED, span));
        let call = new.add_vm_call(VmOp::CallLowered, &args, &[], span);
        let tensors = count_tensors(&self.result);
        let output = |new: &mut Graph, index: usize, ty: &Type| match tensors + self.checks.len() {
            1 => call,
            _ => new.add(Kind::Field(call, index), ty.clone(), span),
        };
        let mut value = match &self.result {
            Type::Tuple(fields) if self.checks.is_empty() && fields.len() != 1 && fields.iter().all(is_tensor) => call,
            result => assemble(new, result, &mut 0, &output, span),
        };
        for (error, index) in self.checks.iter().zip(tensors..) {
            let help = error.help.as_deref().map_or(AttrValue::None, text);
            let attrs = [("code", text(error.code.name())), ("message", text(&error.message)), ("help", help)];
            let failed = output(new, index, &Type::scalar(DType::BOOL));
            value = new.add_vm_call(VmOp::Check, &[value, failed], &attrs, error.span);
        }
        value
    }
}

fn is_tensor(ty: &Type) -> bool {
    ty.as_tensor().is_some()
}

/// A value of the type `ty`, whose tensors are the function's outputs from `next` on.
fn assemble(
    new: &mut Graph,
    ty: &Type,
    next: &mut usize,
    output: &dyn Fn(&mut Graph, usize, &Type) -> Id,
    span: Span,
) -> Id {
    if is_tensor(ty) {
        *next += 1;
        return output(new, *next - 1, ty);
    }
    let fields = ty.parts().map(|field| assemble(new, field, next, output, span)).collect();
    new.add(Kind::Tuple(fields), ty.clone(), span)
}
