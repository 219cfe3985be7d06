//! Runs a group of operators and the TIR that was made of it on seeded inputs, and compares the results.

use super::compare::shows_a_number;
use super::table::LOWER_TE;
use super::validate::{is_beyond_interpreter, not_validated};
use super::{Error, FUEL, Module, Results, Tolerance, compare};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::interp::{relay, tir};
use crate::relay::lower::{Custom, Kernel};
use crate::relay::ops::{self, Pattern};
use crate::relay::passes::lower_te::Call;
use crate::relay::ty::Type;
use crate::runtime::random::{Maker, Needs, Spread};

const SEED: u64 = 1;

/// The tensors of some arguments, and what the evaluators make of them.
type Evaluated = (Vec<Tensor>, Results);

/// The sizes that open ones are given, until the operators take one.
const OPEN_SIZES: [usize; 6] = [5, 6, 16, 1, 64, 224];

pub struct KernelValidator<'v> {
    module: &'v Module,
    call: &'v Call,
    customs: &'v [Custom],
}

impl<'v> KernelValidator<'v> {
    pub fn new(module: &'v Module, call: &'v Call, customs: &'v [Custom]) -> Self {
        KernelValidator { module, call, customs }
    }

    /// The diagnostic says that the user's kernel is wrong, or that the group cannot be run.
    pub fn run(&self, kernel: &Kernel) -> Result<Option<Diagnostic>, Error> {
        let sizes =
            if self.call.args.iter().all(Type::is_static) { OPEN_SIZES[..1].to_vec() } else { self.open_sizes() };
        let mut tried = sizes.iter().map(|&size| self.evaluate(Spread::Small, size).map(|evaluated| (evaluated, size)));
        let first = tried.next().expect("there is a size to try");
        let (usual, size) = match first.or_else(|why| tried.find_map(Result::ok).ok_or(why)) {
            Ok(found) => found,
            Err(why) => return Ok(Some(skipped(why, kernel))),
        };
        // A sum of large values rounds differently in another order, and what is fused after it may magnify that.
        let adds_nothing =
            |(op, _): (ops::Op, _)| op.pattern() <= Pattern::Injective && !matches!(op.kind(), ops::Kind::Resize(_));
        let is_exact = self.call.group(self.module).ops().all(adds_nothing);
        let wide = is_exact.then(|| self.evaluate(Spread::Wide, size).ok()).flatten();
        let mut outcomes = std::iter::once(usual).chain(wide).map(|evaluated| self.compare(kernel, evaluated));
        outcomes.find_map(Result::transpose).transpose()
    }

    /// The usual sizes, and then those that the group has, since an operator may need an open size to equal one.
    fn open_sizes(&self) -> Vec<usize> {
        let alone = self.call.alone(self.module);
        let dims = alone.graph.nodes().iter().filter_map(|node| node.ty.as_tensor()).flat_map(|ty| ty.shape.iter());
        let own = dims.filter_map(|dim| dim.known()).map(|size| size as usize);
        indexmap::IndexSet::<usize>::from_iter(OPEN_SIZES.into_iter().chain(own)).into_iter().take(16).collect()
    }

    fn compare(&self, kernel: &Kernel, (args, expected): Evaluated) -> Result<Option<Diagnostic>, Error> {
        let Kernel { function, .. } = kernel;
        let mut given: Vec<Option<Tensor>> = args
            .into_iter()
            .enumerate()
            .filter(|(at, _)| !kernel.absorbed.contains(at))
            .map(|(_, arg)| arg)
            .chain(kernel.constants.iter().cloned())
            .map(Some)
            .collect();
        let first_result = given.len();
        given.resize(function.params.len(), None);
        let module = crate::tir::ir::Module { functions: vec![function.clone()], ..Default::default() };
        // The results start as made-up values, as they do when their memory is reused.
        if let Ok(all) = tir::complete(function, &given, Some(&Maker::new(SEED, Spread::Small))) {
            given = all.into_iter().map(Some).collect();
        }
        let options = tir::Options::plain(FUEL);
        let (results, problems) = tir::run(&module, 0, function, &given, options);
        let how = match problems.into_iter().find(Diagnostic::is_error) {
            Some(why) if is_beyond_interpreter(&why) => {
                return Ok(Some(skipped(why, kernel)));
            }
            Some(why) if !kernel.customs.is_empty() => return Ok(Some(why)),
            Some(why) => why.message.clone(),
            None => {
                let actual = expected
                    .iter()
                    .zip(&results[first_result..])
                    .map(|((name, _), (_, tensor))| (name.clone(), tensor.clone()));
                let Err(how) = compare(&expected, &actual.collect(), Tolerance::of(self.module)) else {
                    return Ok(None);
                };
                how
            }
        };
        let Some(used) = kernel.customs.first() else {
            return Err(Error::in_pass(LOWER_TE.name, &format!("changed a result of `{}`: {how}", function.name)));
        };
        Ok(Some(super::own_kernel::difference(&self.customs[used.custom], used.span, &how)))
    }

    /// For the first kind of made-up arguments on which the group gives a number.
    fn evaluate(&self, spread: Spread, open_size: usize) -> Result<Evaluated, Diagnostic> {
        let (call, group) = (self.call, self.call.group(self.module));
        let alone = Module { defs: vec![call.alone(self.module)], ..Module::default() };
        let attempt = |[floats, integers]: [Needs; 2]| {
            let mut leaf = |name: &str, ty: &crate::relay::ty::TensorType, span| {
                let mut maker = Maker::new(SEED, spread);
                maker.needs.insert(name.to_owned(), if ty.dtype.is_float() { floats } else { integers });
                let tensor = maker.tensor(
                    name,
                    ty.dtype,
                    ty.shape.iter().map(|dim| dim.known().map_or(open_size, |size| size as usize)).collect(),
                );
                tensor.map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
            };
            // A kernel may have a weight built into it.
            let made_up = |(ty, number): (_, usize)| match &call.weights[number] {
                Some(weight) => relay::assemble("weight", ty, Span::NONE, &mut |_, _, _| Ok(weight.clone())),
                None => relay::assemble(&format!("p{number}"), ty, Span::NONE, &mut leaf),
            };
            let args = call.args.iter().zip(0..).map(made_up).collect::<Result<Vec<_>, _>>()?;
            let tensors = args.iter().flat_map(relay::Value::tensors).map(|(_, tensor)| tensor).collect();
            let results = relay::run(&alone, &alone.defs[0].name, args, u64::MAX)?.tensors();
            match shows_a_number(&results) {
                true => Ok((tensors, results)),
                false => Err(Diagnostic::error(Code::Unsupported, group.span(), "every element of its result is NaN")),
            }
        };
        // A logarithm may need its argument to be positive. Made-up indices are seldom within their axes, and 0 always is.
        let others =
            [[Needs::POSITIVE, Needs::NOT_ZERO], [Needs::NONE, Needs::index(1)], [Needs::POSITIVE, Needs::index(1)]];
        attempt([Needs::NONE; 2]).or_else(|why| others.into_iter().find_map(|needs| attempt(needs).ok()).ok_or(why))
    }
}

fn skipped(why: Diagnostic, kernel: &Kernel) -> Diagnostic {
    not_validated(why, &kernel.function.name, "on made-up inputs")
}
