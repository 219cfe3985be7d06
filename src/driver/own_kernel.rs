//! Compares a kernel of the user's with the operator that it is to stand for, at one call.
//!
//! TIR does not state the strides or the bounds that it assumes, so only its results can show which calls it suits.

use super::compare::shows_a_number;
use super::validate::is_beyond_interpreter;
use super::{FUEL, Results, Tolerance, compare};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Severity, Span, Tensor};
use crate::interp::relay::{self, Value};
use crate::interp::tir;
use crate::relay::lower::{Custom, Use};
use crate::relay::ops::Pattern;
use crate::relay::ty::TensorType;
use crate::runtime::random;

/// How many statements the sanitizer runs of a kernel. A longer one is compared on its device, where there is one.
const SANITIZED_FUEL: u64 = 4_000_000;
/// A call on few elements is repeated until this many have been tried at each size of value.
const MIN_ELEMENTS: usize = 64;

/// Runs the compiled kernel on each list of arguments. It gives nothing if it cannot be run.
pub type OnDevice<'d> = &'d dyn Fn(Vec<Vec<Value>>) -> Option<Result<Vec<Value>, Diagnostic>>;

#[derive(Clone)]
pub enum Finding {
    Agrees,
    /// It computes something else, or fails. It may be meant for other attributes.
    Differs(Diagnostic),
    Races(Diagnostic),
    /// With a warning that says why.
    NotCompared(Diagnostic),
}

/// Arguments, and what the operator makes of them.
struct Example {
    args: Vec<Value>,
    /// About how large their elements are.
    scale: f64,
    expected: Results,
}

pub struct Trial<'t> {
    pub custom: &'t Custom,
    pub call: &'t Use,
}

impl Trial<'_> {
    pub fn run(&self, on_device: OnDevice) -> Finding {
        let examples = self.examples();
        let Some(first) = examples.first() else {
            return self.not_compared("the operator gives no number on made-up inputs");
        };
        let interpreted = |fuel| examples.iter().map(|example| self.interpret(example, false, fuel)).collect();
        let results: Result<Vec<Results>, Diagnostic> = match self.interpret(first, true, SANITIZED_FUEL) {
            Ok(_) => interpreted(FUEL),
            Err(why) if is_beyond_interpreter(&why) => {
                on_device(examples.iter().map(|each| each.args.clone()).collect())
                    .map_or_else(|| interpreted(FUEL), |ran| Ok(ran?.iter().map(Value::tensors).collect()))
            }
            Err(why) => Err(why),
        };
        let results = match results {
            Ok(results) => results,
            Err(why) if is_beyond_interpreter(&why) => return self.not_compared(&why.message),
            Err(why) if matches!(why.code, Code::DataRace | Code::DivergentBarrier) => {
                return Finding::Races(self.used(why));
            }
            Err(why) => return Finding::Differs(self.used(why)),
        };
        let difference = examples.iter().zip(&results).find_map(|(example, actual)| {
            let how = compare(&example.expected, actual, Tolerance::Rounding).err()?;
            Some(
                difference(self.custom, self.call.span, &how)
                    .note(format!("its inputs were made up, and as large as {}", example.scale)),
            )
        });
        difference.map_or(Finding::Agrees, Finding::Differs)
    }

    fn used(&self, problem: Diagnostic) -> Diagnostic {
        used(self.custom, self.call.span, problem)
    }

    fn not_compared(&self, why: &str) -> Finding {
        let Custom { op, function } = self.custom;
        let message = format!("`{}` was not compared with `{}`: {why}", function.name, op.name());
        let warning = self.used(Diagnostic::error(Code::Unsupported, function.span, message)).into_warning();
        Finding::NotCompared(warning.help("a kernel of any length is compared where this machine can run its target"))
    }

    /// Ordinary values first. Large ones then show a bound that is left out, and small ones a wrong epsilon.
    fn scales(&self) -> Vec<f64> {
        let is_narrow = |ty: &TensorType| ty.dtype.is_float() && ty.dtype.bits < 32;
        // A kernel may add 16-bit floats up in their own type, which has no room for either.
        let has_room = self.custom.op.pattern() <= Pattern::Injective
            || !self.call.args.iter().filter_map(|ty| ty.as_tensor()).any(is_narrow);
        let bounds = self.call.attrs.printed().filter_map(|(_, value)| value.float()).map(|bound| 4.0 * bound.abs());
        let beyond = bounds.filter(|bound| (1e3..1e30).contains(bound));
        [1.0, 16.0].into_iter().chain([1e3, 1e-3].into_iter().chain(beyond).filter(|_| has_room)).collect()
    }

    /// Those on which the operator gives at least one number.
    fn examples(&self) -> Vec<Example> {
        let count = |ty: &TensorType| ty.sizes().unwrap_or_default().into_iter().product::<usize>();
        let count = self.call.args.first().and_then(|ty| ty.as_tensor()).map_or(MIN_ELEMENTS, count);
        let rounds = MIN_ELEMENTS.div_ceil(count.max(4));
        let scales = self.scales().into_iter().flat_map(|scale| std::iter::repeat_n(scale, rounds));
        // Made-up indices are seldom within their axes, and 0 always is.
        let example =
            |(scale, seed)| [scale, 2.0, 0.0].into_iter().find_map(|whole| self.example([scale, whole], seed));
        scales.zip(1..).filter_map(example).collect()
    }

    /// The floats are as large as `scale`, and the integers as `whole`.
    fn example(&self, [scale, whole]: [f64; 2], seed: u64) -> Option<Example> {
        let mut made_up = |name: &str, ty: &TensorType, span: Span| {
            let shape = ty.sizes().unwrap_or_default();
            let element = |value: Scalar| match value.as_f64() {
                value if ty.dtype.is_float() => Scalar::Float(value * scale),
                value if ty.dtype.is_bool() => (value > 0.0).into(),
                // Rounding away from zero leaves no divisor that is 0.
                value => {
                    Scalar::Int((value.abs() * whole).ceil().copysign(if whole > 2.0 { value } else { 1.0 }) as i128)
                }
            };
            random::tensor(DType::FLOAT64, shape.clone(), seed, name)
                .and_then(|uniform| Tensor::from_scalars(ty.dtype, shape, uniform.scalars().map(element)))
                .map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
        };
        let arg = |(ty, number): (_, usize)| relay::assemble(&format!("p{number}"), ty, Span::NONE, &mut made_up).ok();
        let args: Vec<Value> = self.call.args.iter().zip(0..).map(arg).collect::<Option<_>>()?;
        let data: Vec<_> = args.iter().map(Value::to_data).collect::<Option<_>>()?;
        let expected =
            Value::from(self.custom.op.eval(&data, &self.call.attrs).ok()?.typed_as(&self.call.result)).tensors();
        shows_a_number(&expected).then_some(Example { args, scale, expected })
    }

    /// With `sanitize`, a race is an error even where the sanitizer only warns of it.
    fn interpret(&self, example: &Example, sanitize: bool, fuel: u64) -> Result<Results, Diagnostic> {
        let function = &self.custom.function;
        // The results start as made-up values, as they do when their memory is reused.
        let stale = |(name, like): &(String, Tensor)| random::tensor(like.dtype(), like.shape().to_vec(), 0, name).ok();
        let args = example.args.iter().flat_map(Value::tensors).map(|(_, tensor)| Some(tensor));
        let given: Vec<Option<Tensor>> = args.chain(example.expected.iter().map(stale)).collect();
        let module = crate::tir::ir::Module { functions: vec![function.clone()], ..Default::default() };
        let options = tir::Options { sanitize, as_written: Default::default(), fuel };
        let (buffers, problems) = tir::run(&module, 0, function, &given, options);
        if let Some(mut problem) =
            problems.into_iter().find(|problem| problem.is_error() || problem.code == Code::DataRace)
        {
            problem.severity = Severity::Error;
            return Err(problem);
        }
        let results = buffers.into_iter().skip(given.len() - example.expected.len());
        Ok(example.expected.iter().zip(results).map(|((name, _), (_, tensor))| (name.clone(), tensor)).collect())
    }
}

/// A problem in a kernel, with a label on the call that it is used for.
pub fn used(Custom { op, function }: &Custom, call: Span, problem: Diagnostic) -> Diagnostic {
    problem.label(call, format!("`{}` is used for this `{}`", function.name, op.name()))
}

/// The error for a kernel whose results are not the operator's. `how` names an element.
pub fn difference(Custom { op, function }: &Custom, call: Span, how: &str) -> Diagnostic {
    let message = format!("`{}` does not compute this `{}`: {how}", function.name, op.name());
    Diagnostic::error(Code::Difference, function.span, message)
        .label(call, "its shapes fit this call")
        .help("check the call's attributes, such as its strides and padding, against what the kernel assumes")
}

/// The trials of one compilation.
#[derive(Default)]
pub struct Trials(Vec<(Use, Finding)>);

impl Trials {
    /// What `run` finds, unless the same kernel has been tried on a call that is alike.
    pub fn finding(&mut self, call: &Use, run: impl FnOnce() -> Finding) -> Finding {
        let is_alike =
            |(own, _): &&(Use, _)| (own.custom, &own.attrs, &own.args) == (call.custom, &call.attrs, &call.args);
        self.0.iter().find(is_alike).map(|(_, finding)| finding.clone()).unwrap_or_else(|| {
            let finding = run();
            self.0.push((call.clone(), finding.clone()));
            finding
        })
    }

    /// A difference is only a note where the kernel is evidently meant for other calls: it agrees with the operator
    /// for other attributes only, or another of the user's kernels agrees for this call.
    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let agreeing = || self.0.iter().filter(|(_, finding)| matches!(finding, Finding::Agrees)).map(|(call, _)| call);
        self.0.iter().filter_map(move |(call, finding)| match finding {
            Finding::Agrees => None,
            Finding::Races(found) | Finding::NotCompared(found) => Some(found.clone()),
            Finding::Differs(error) => {
                let own = || agreeing().filter(|other| other.custom == call.custom);
                let is_for_others = own().next().is_some() && own().all(|other| other.attrs != call.attrs);
                let is_replaced = agreeing().any(|other| (other.span, &other.args) == (call.span, &call.args));
                Some(match (is_replaced, is_for_others) {
                    (true, _) => error.clone().into_note().note("another of your kernels is used for this call"),
                    (_, true) => error
                        .clone()
                        .into_note()
                        .note("it is right for other attributes, and irc's own kernel is used here"),
                    _ => error.clone(),
                })
            }
        })
    }
}
