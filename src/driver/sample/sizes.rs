//! Chooses the sizes that a function leaves open.
//!
//! A size of 4 hides every fault that needs a second block or a tail, and equal sizes hide two that are confused. But
//! a program may need some of its sizes equal or round, so the choices are tried in turn until it accepts one.

use super::{Given, Input, Sample, add_leaves, tir_needs};
use crate::base::Code;
use crate::interp::tir::name_of;
use crate::relay::infer::infer;
use crate::relay::ir::{Kind, UNTYPED};
use crate::relay::ty::{Dim, FunctionType, TensorType, Type};
use crate::runtime::random::{Maker, OPEN_SIZE, Spread};
use crate::tir::ir::{Function, Module, StmtKind, Var};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Primes, which no tile divides.
const LARGE: [usize; 8] = [67, 71, 73, 79, 83, 89, 97, 101];
const SMALL: [usize; 4] = [3, 5, 2, 7];
const ROUND: usize = 128;
/// An open size is small if a large one would take a tensor past this many elements.
const MAX_ELEMENTS: usize = 1 << 20;
/// How many steps a function is run for, to see whether its assertions accept the sizes.
const PROBE_FUEL: u64 = 2_000;

/// An axis whose size is open.
struct Open {
    input: usize,
    axis: usize,
    /// The same for all axes that have one symbol.
    symbol: usize,
    /// How many axes follow it.
    from_end: usize,
    given: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Unequal,
    /// Axes that broadcasting would pair are equal.
    Aligned,
    Equal,
    Round,
    Usual,
}

struct Shapes<'s> {
    inputs: &'s [Input],
    open: Vec<Open>,
}

type Sizes = FxHashMap<(String, usize), usize>;

impl<'s> Shapes<'s> {
    /// `symbol` names the size of an open axis of an input, if other axes may share it.
    fn new<S: PartialEq>(inputs: &'s [Input], given: &Given, symbol: impl Fn(usize, usize) -> Option<S>) -> Self {
        let (mut open, mut symbols) = (Vec::new(), Vec::new());
        for (input, Input { name, ty, .. }) in inputs.iter().enumerate() {
            for axis in (0..ty.shape.len()).filter(|&axis| ty.shape[axis].known().is_none()) {
                let own = symbol(input, axis);
                let symbol = symbols.iter().position(|known| own.is_some() && *known == own).unwrap_or(symbols.len());
                symbols.extend((symbol == symbols.len()).then_some(own));
                let given = given.get(name).and_then(|tensor| tensor.shape().get(axis).copied());
                open.push(Open { input, axis, symbol, from_end: ty.shape.len() - 1 - axis, given });
            }
        }
        Shapes { inputs, open }
    }

    fn choices(&self, spread: Spread) -> impl Iterator<Item = Sizes> {
        let all = [Choice::Unequal, Choice::Aligned, Choice::Equal, Choice::Round, Choice::Usual];
        let is_wanted = move |choice: &Choice| spread == Spread::Wide || *choice == Choice::Usual;
        all.into_iter().filter(is_wanted).map(|choice| self.sizes(choice))
    }

    fn sizes(&self, choice: Choice) -> Sizes {
        let mut firsts = FxHashMap::default();
        let mut class = |open: &Open| match (choice, *firsts.entry(open.symbol).or_insert(open.from_end)) {
            (Choice::Unequal, _) => open.symbol,
            (Choice::Aligned, from_end) => from_end,
            _ => 0,
        };
        let classes: Vec<usize> = self.open.iter().map(&mut class).collect();
        let given: FxHashMap<_, _> = self.open.iter().filter_map(|open| Some((open.symbol, open.given?))).collect();
        let mut chosen: FxHashMap<_, _> =
            self.open.iter().zip(&classes).filter_map(|(open, &class)| Some((class, open.given?))).collect();
        let size = |at: usize, chosen: &FxHashMap<usize, usize>| {
            given.get(&self.open[at].symbol).or(chosen.get(&classes[at])).copied().unwrap_or(2)
        };
        let fixed = |input: &Input| {
            input.ty.shape.iter().filter_map(Dim::known).fold(1usize, |all, size| all.saturating_mul(size as usize))
        };
        let (mut large, mut small) = (LARGE.into_iter().cycle(), SMALL.into_iter().cycle());
        for &class in &classes {
            if chosen.contains_key(&class) {
                continue;
            }
            chosen.insert(
                class,
                match choice {
                    Choice::Round => ROUND,
                    Choice::Usual => OPEN_SIZE,
                    _ => large.next().unwrap_or(OPEN_SIZE),
                },
            );
            let mut counts: Vec<usize> = self.inputs.iter().map(fixed).collect();
            for (at, open) in self.open.iter().enumerate() {
                counts[open.input] = counts[open.input].saturating_mul(size(at, &chosen));
            }
            let overflows = |(open, own): (&Open, &usize)| *own == class && counts[open.input] > MAX_ELEMENTS;
            if self.open.iter().zip(&classes).any(overflows) {
                let is_round = matches!(choice, Choice::Round | Choice::Usual);
                chosen.insert(class, small.next().filter(|_| !is_round).unwrap_or(OPEN_SIZE));
            }
        }
        let named = |(at, open): (usize, &Open)| ((self.inputs[open.input].name.clone(), open.axis), size(at, &chosen));
        self.open.iter().enumerate().map(named).collect()
    }
}

/// Gives `maker` the sizes for a TIR function, and the needs of its inputs, which depend on those.
pub fn for_tir(module: &Module, entry: usize, signature: &Function, given: &Given, maker: &mut Maker) {
    let inputs: Vec<Input> = signature.params.iter().map(Input::of_param).collect();
    let var = |input: usize, axis: usize| signature.params[input].buffer.as_ref()?.shape.get(axis)?.as_var();
    let mut shapes = Shapes::new(&inputs, given, var);
    // A size such as `n + 1` follows from `n`.
    shapes.open.retain(|open| var(open.input, open.axis).is_some());
    for open in &mut shapes.open {
        let param = signature.params.iter().find(|param| Some(&param.var) == var(open.input, open.axis));
        let number = param.and_then(|param| given.get(&**name_of(param))).map(|tensor| tensor.get(0).as_f64() as usize);
        open.given = open.given.or(number);
    }
    let asserts = !shapes.open.is_empty()
        && module.functions[entry].body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::Assert { .. }));
    for sizes in shapes.choices(maker.spread) {
        maker.sizes = sizes;
        let value = |open: &Open| {
            Some((var(open.input, open.axis)?.clone(), maker.size(&inputs[open.input].name, open.axis) as i128))
        };
        let values: Vec<(Var, i128)> = shapes.open.iter().filter_map(value).collect();
        maker.needs = tir_needs::of(module, entry, signature, &values);
        let probe = || {
            Sample { given: given.clone(), maker: Some(maker.clone()) }.call(module, entry, signature, None, PROBE_FUEL)
        };
        if !asserts || !probe().is_err_and(|error| error.code == Code::AssertionFailed) {
            return;
        }
    }
}

/// Gives `maker` the sizes for a Relay function. If it has any that are open, this gives the module typed with them.
pub fn for_relay(
    module: &crate::relay::ir::Module,
    entry: usize,
    given: &Given,
    maker: &mut Maker,
) -> Option<crate::relay::ir::Module> {
    let inputs = Input::of_def(&module.defs[entry]);
    let symbol = |input: usize, axis: usize| match &inputs[input].ty.shape[axis] {
        Dim::Symbol(symbol) => Some(Arc::as_ptr(symbol)),
        _ => None,
    };
    let shapes = Shapes::new(&inputs, given, symbol);
    if shapes.open.is_empty() {
        return None;
    }
    let mut choices = shapes.choices(maker.spread);
    choices.find_map(|sizes| {
        maker.sizes = sizes;
        typed_with(module, entry, maker)
    })
}

/// The module with these sizes in the parameters of `entry`, if its operators accept them.
fn typed_with(module: &crate::relay::ir::Module, entry: usize, maker: &Maker) -> Option<crate::relay::ir::Module> {
    let mut module = module.clone();
    let def = &mut module.defs[entry];
    for param in def.params().to_vec() {
        let (node, mut leaves) = (&mut def.graph[param], Vec::new());
        add_leaves(node.name(), &node.ty, node.span, &mut leaves);
        let leaves = &mut leaves.into_iter();
        node.ty = node.ty.replacing(&mut |part| {
            let Input { name, ty, .. } = part.as_tensor().and_then(|_| leaves.next())?;
            let dim = |(axis, dim): (usize, &Dim)| {
                dim.known().map_or(Dim::from(maker.size(&name, axis) as i64), |_| dim.clone())
            };
            Some(TensorType::new(ty.shape.iter().enumerate().map(dim), ty.dtype).into())
        });
    }
    // Every other declared type with an open size is left to inference, which then follows the sizes into calls.
    for graph in module.defs.iter_mut().map(|def| &mut def.graph) {
        for id in graph.ids() {
            let node = &mut graph[id];
            match (&node.kind, &node.ty) {
                (Kind::Var { .. }, ty) if !ty.is_static() => node.ty = UNTYPED,
                (Kind::Function(_), Type::Function(ty)) if !ty.result.is_static() => {
                    node.ty = Type::Function(Arc::new(FunctionType { result: UNTYPED, ..FunctionType::clone(ty) }))
                }
                _ => {}
            }
        }
    }
    infer(&mut module, false).is_empty().then_some(module)
}
