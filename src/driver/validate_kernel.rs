//! Runs a group of operators and the TIR that was made of it on seeded inputs, and compares the results.

use super::compare::shows_a_number;
use super::compiler::LOWERING;
use super::network::{Network, Wanted};
use super::{FUEL, Fault, Results, Tolerance, compare};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::interp::{relay, tir};
use crate::relay::lower::{Custom, Kernel};
use crate::relay::ops::{self, Pattern};
use crate::runtime::random::{Maker, Needs, Spread};

const SEED: u64 = 1;

/// The tensors of some arguments, and what the evaluators make of them.
type Evaluated = (Vec<Tensor>, Results);

pub struct KernelValidator<'v> {
    network: &'v Network,
    machine: Result<relay::Machine<'v>, Diagnostic>,
    customs: &'v [Custom],
    tolerance: Tolerance,
}

impl<'v> KernelValidator<'v> {
    pub fn new(network: &'v Network, customs: &'v [Custom]) -> Self {
        let machine = relay::Machine::new(network.module(), None, u64::MAX);
        KernelValidator { network, machine, customs, tolerance: Tolerance::of(&network.program) }
    }

    /// The diagnostic says that the user's kernel is wrong, or that the group cannot be run.
    pub fn run(&self, call: &Wanted, kernel: &Kernel) -> Result<Option<Diagnostic>, Fault> {
        let usual = match self.evaluate(call, Spread::Small) {
            Ok(evaluated) => evaluated,
            Err(why) => return Ok(Some(skipped(why, kernel))),
        };
        // A sum of large values rounds differently in another order, and what is fused after it may magnify that.
        let adds_nothing =
            |(op, _): (ops::Op, _)| op.pattern() <= Pattern::Injective && !matches!(op.kind(), ops::Kind::Resize(_));
        let is_exact = self.network.group(call.group).is_some_and(|group| group.ops().all(adds_nothing));
        let wide = is_exact.then(|| self.evaluate(call, Spread::Wide).ok()).flatten();
        let mut outcomes = std::iter::once(usual).chain(wide).map(|evaluated| self.compare(kernel, evaluated));
        outcomes.find_map(Result::transpose).transpose()
    }

    fn compare(&self, kernel: &Kernel, (args, expected): Evaluated) -> Result<Option<Diagnostic>, Fault> {
        let Kernel { function, .. } = kernel;
        let mut given: Vec<Option<Tensor>> =
            args.into_iter().chain(kernel.constants.iter().cloned()).map(Some).collect();
        let first_result = given.len();
        given.resize(function.params.len(), None);
        let module = crate::tir::ir::Module { functions: vec![function.clone()], ..Default::default() };
        // The results start as made-up values, as they do when their memory is reused.
        let options = tir::Options { sanitize: false, as_written: Default::default(), seed: Some(SEED), fuel: FUEL };
        let (results, problems) = tir::run(&module, 0, function, &given, options);
        let how = match problems.into_iter().find(Diagnostic::is_error) {
            Some(why) if matches!(why.code, Code::Unsupported | Code::LimitExceeded) => {
                return Ok(Some(skipped(why, kernel)));
            }
            Some(why) if !kernel.customs.is_empty() => return Ok(Some(why)),
            Some(why) => why.message.clone(),
            None => {
                let actual = expected
                    .iter()
                    .zip(&results[first_result..])
                    .map(|((name, _), (_, tensor))| (name.clone(), tensor.clone()));
                let Err(how) = compare(&expected, &actual.collect(), self.tolerance) else { return Ok(None) };
                how
            }
        };
        let Some(used) = kernel.customs.first() else {
            return Err(Fault { pass: LOWERING, what: format!("changed a result of `{}`: {how}", function.name) });
        };
        Ok(Some(super::own_kernel::difference(&self.customs[used.custom], used.span, &how)))
    }

    /// For the first kind of made-up arguments on which the group gives a number.
    fn evaluate(&self, call: &Wanted, spread: Spread) -> Result<Evaluated, Diagnostic> {
        let machine = self.machine.as_ref().map_err(Clone::clone)?;
        let attempt = |[floats, integers]: [Needs; 2]| {
            let mut leaf = |name: &str, ty: &crate::relay::ty::TensorType, span| {
                let mut maker = Maker::new(SEED, spread);
                maker.needs.insert(name.to_owned(), if ty.dtype.is_float() { floats } else { integers });
                let tensor = maker.tensor(name, ty.dtype, ty.sizes().unwrap_or_default());
                tensor.map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
            };
            let made_up = |(ty, number): (_, usize)| relay::assemble(&format!("p{number}"), ty, Span::NONE, &mut leaf);
            let args = call.args.iter().zip(0..).map(made_up).collect::<Result<Vec<_>, _>>()?;
            let tensors = args.iter().flat_map(relay::Value::tensors).map(|(_, tensor)| tensor).collect();
            let results = machine.apply(call.group, args)?.tensors();
            let span = self.network.group(call.group).map_or(Span::NONE, |group| group.span());
            match shows_a_number(&results) {
                true => Ok((tensors, results)),
                false => Err(Diagnostic::error(Code::Unsupported, span, "every element of its result is NaN")),
            }
        };
        // A logarithm may need its argument to be positive. Made-up indices are seldom within their axes, and 0 always is.
        let others =
            [[Needs::POSITIVE, Needs::NOT_ZERO], [Needs::NONE, Needs::index(1)], [Needs::POSITIVE, Needs::index(1)]];
        attempt([Needs::NONE; 2]).or_else(|why| others.into_iter().find_map(|needs| attempt(needs).ok()).ok_or(why))
    }
}

fn skipped(why: Diagnostic, kernel: &Kernel) -> Diagnostic {
    super::validate::not_validated(why, &kernel.function.name, "on made-up inputs")
}
