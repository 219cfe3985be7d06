//! The functions of Python and of its standard library that people use around TVMScript.

use super::{Arg, ArgOf, Evaluator, Given, Items, Language, Object, Outcome, Reported, Term, Unknown, Val, Value};
use crate::base::Span;
use crate::base::scalar::floor_div;
use irc_grammar::python::BinaryOp;

const NATIVE: &str = "abs all any bool dict divmod enumerate float getattr int isinstance len list max min pow print \
    range reversed round sorted str sum tuple zip math.ceil math.floor math.exp math.log math.log2 math.log10 math.sqrt \
    math.pow math.prod math.gcd functools.reduce itertools.product operator.mul operator.add textwrap.dedent \
    tvm.testing.parameter tvm.testing.parameters tvm.script.from_source tvm.script.parse irc.parse irc.check";

/// The rest of the names that Python has without an import, apart from most of the capitalised ones.
const OTHER_BUILTINS: &str = "aiter anext ascii bin breakpoint bytearray bytes callable chr classmethod compile complex \
    delattr dir eval exec filter format frozenset globals hasattr hash help hex id input issubclass iter locals map \
    memoryview next object oct open ord property repr set setattr slice staticmethod super type vars Ellipsis \
    NotImplemented Exception";

/// The function or the constant with this dotted name.
pub fn native<O>(path: &str) -> Option<Value<O>> {
    Some(match path {
        "math.pi" => Value::Float(std::f64::consts::PI),
        "math.e" => Value::Float(std::f64::consts::E),
        "math.inf" => Value::Float(f64::INFINITY),
        "typing.TYPE_CHECKING" => Value::Bool(false),
        _ => Value::Native(NATIVE.split(' ').find(|name| *name == path)?),
    })
}

pub fn is_other_builtin(name: &str) -> bool {
    name.starts_with("__") || name.ends_with("Error") || OTHER_BUILTINS.split(' ').any(|builtin| builtin == name)
}

fn whole<O>(value: f64) -> Option<Value<O>> {
    (value.abs() < 1e38).then_some(Value::Int(value as i128))
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The result of a function of numbers and strings alone.
fn of_scalars<O: Object>(name: &str, args: &[&Value<O>]) -> Option<Value<O>> {
    let real =
        |function: fn(f64) -> f64| Some(function(args[0].as_float()?)).filter(|own| own.is_finite()).map(Value::Float);
    match (name, args) {
        ("int" | "round" | "math.ceil" | "math.floor", [val]) if let Some(value) = val.as_int() => {
            Some(Value::Int(value))
        }
        ("int", [Value::Object(object)]) => object.as_int().map(Value::Int),
        ("int", [Value::Str(text)]) => text.trim().parse().ok().map(Value::Int),
        ("int", [Value::Float(value)]) => whole(value.trunc()),
        ("round", [Value::Float(value)]) => whole(value.round_ties_even()),
        ("math.ceil", [Value::Float(value)]) => whole(value.ceil()),
        ("math.floor", [Value::Float(value)]) => whole(value.floor()),
        ("float", [Value::Str(text)]) => text.trim().parse().ok().map(Value::Float),
        ("float", [val]) => val.as_float().map(Value::Float),
        ("bool", [val]) => val.truth().map(Value::Bool),
        ("str", [val]) => val.text().map(|text| Value::Str(text.into())),
        ("abs", [Value::Float(value)]) => Some(Value::Float(value.abs())),
        ("abs", [val]) => val.as_int()?.checked_abs().map(Value::Int),
        ("len", [Value::Str(text)]) => Some(Value::Int(text.chars().count() as i128)),
        ("len", [Value::List(items)]) => Some(Value::Int(items.len() as i128)),
        ("len", [Value::Dict(entries)]) if entries.len() <= 2 || args[0].unknown().is_none() => {
            Some(Value::Int(entries.len() as i128 / 2))
        }
        ("math.exp", [_]) => real(f64::exp),
        ("math.log", [_]) => real(f64::ln),
        ("math.log2", [_]) => real(f64::log2),
        ("math.log10", [_]) => real(f64::log10),
        ("math.sqrt", [_]) => real(f64::sqrt),
        ("math.pow", [a, b]) => Some(Value::Float(a.as_float()?.powf(b.as_float()?))),
        ("math.gcd", [a, b]) => {
            gcd(a.as_int()?.unsigned_abs(), b.as_int()?.unsigned_abs()).try_into().ok().map(Value::Int)
        }
        // A script may be indented as a whole, so nothing need be taken from it.
        ("textwrap.dedent", [val @ Value::Str(text)]) if super::find::looks_like_script(text) => Some((*val).clone()),
        ("isinstance", [val, Value::Native(class)]) if val.truth().is_some() => match (*class, val) {
            ("int", _) => Some(val.as_int().is_some()),
            ("bool", _) => Some(matches!(val, Value::Bool(_))),
            ("float", _) => Some(matches!(val, Value::Float(_))),
            ("str", _) => Some(matches!(val, Value::Str(_))),
            ("dict", _) => Some(matches!(val, Value::Dict(_))),
            (_, Value::List(_)) => None,
            _ => Some(false),
        }
        .map(Value::Bool),
        _ => None,
    }
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub(super) fn call_native(&mut self, name: &str, mut given: Given<'t, L::Object>) -> Outcome<Val<'t, L>> {
        let span = given.span;
        if given.all().any(|arg| matches!(arg.val, Value::Poison)) {
            return Err(Reported);
        }
        match name {
            "tvm.script.from_source" | "tvm.script.parse" | "irc.parse" | "irc.check" => return self.read_text(&given),
            "print" => return Ok(Value::None),
            "dict" if given.positional.is_empty() => {
                let pairs =
                    given.keywords.into_iter().flat_map(|own| [Value::Str((*own.name).into()).at(own.span), own.arg]);
                return Ok(Value::Dict(Items::from_iter(pairs).mutable(true)));
            }
            "zip" | "tvm.testing.parameter" | "tvm.testing.parameters" => {
                _ = given.take("strict").or(given.take("ids"))
            }
            _ => {}
        }
        if given.keywords.is_empty() {
            let values = Vec::from_iter(given.positional.iter().map(|arg| &arg.val));
            if let Some(val) =
                of_scalars(name, &values).map_or_else(|| self.of_lists(name, &given), |val| Ok(Some(val)))?
            {
                return Ok(val);
            }
        }
        let is_fixed = given.all().all(|arg| arg.val.is_fixed());
        let unknown = given.all().find_map(|arg| arg.val.unknown()).cloned();
        match (unknown, L::builtin(name), &given.positional[..]) {
            // `int(n)` is `n` wherever `n` is a size.
            (Some(_), _, [only @ Arg { val: Value::Unknown(own), .. }])
                if name == "int" && matches!(own.term, Term::Leaf) =>
            {
                Ok(only.val.clone())
            }
            (Some(unknown), ..) if is_fixed => Ok(unknown.leaf()),
            (_, Some(own), _) if self.host.is_in_script => self.call(own.at(given.callee), given),
            _ => Err(self.unsupported(span, &format!("this use of Python's `{name}`"))),
        }
    }

    fn fold_with(
        &mut self,
        op: BinaryOp,
        first: Val<'t, L>,
        items: &[ArgOf<'t, L>],
        span: Span,
    ) -> Outcome<Val<'t, L>> {
        items.iter().try_fold(first, |all, item| {
            self.operator(op, &all.at(span), item, span).and_then(|val| self.within_limits(val, span))
        })
    }

    /// The result of a function that takes or gives lists, if it is known.
    fn of_lists(&mut self, name: &str, given: &Given<'t, L::Object>) -> Outcome<Option<Val<'t, L>>> {
        let (args, span) = (&given.positional[..], given.span);
        let tuple = |items: Vec<ArgOf<'t, L>>| Value::List(items.into_iter().collect());
        let list = |items: Vec<ArgOf<'t, L>>| Value::List(Items::from_iter(items).mutable(true));
        let lists: Option<Vec<Items<L::Object>>> = args.iter().map(|arg| self.iterated(arg)).collect();
        let first = args.first().and_then(|arg| self.iterated(arg));
        self.copy_items(lists.iter().flatten().map(|items| items.len()).sum(), span)?;
        Ok(Some(match (name, args, first) {
            ("pow", [a, b], _) => self.operator(BinaryOp::Pow, a, b, span)?,
            ("operator.mul", [a, b], _) => self.operator(BinaryOp::Mul, a, b, span)?,
            ("operator.add", [a, b], _) => self.operator(BinaryOp::Add, a, b, span)?,
            ("divmod", [a, b], _) => {
                let [quotient, rest] = [BinaryOp::FloorDiv, BinaryOp::Mod].map(|op| self.operator(op, a, b, span));
                tuple(vec![quotient?.at(span), rest?.at(span)])
            }
            ("getattr", [base, Arg { val: Value::Str(member), span: at }], _) => {
                self.attribute(base, member, *at, span)?
            }
            ("range", _, _) => {
                let bounds: Option<Vec<i64>> = args.iter().map(|arg| arg.val.as_int()?.try_into().ok()).collect();
                let [start, stop, step] = match bounds.as_deref() {
                    Some(&[stop]) => [0, stop, 1],
                    Some(&[start, stop]) => [start, stop, 1],
                    Some(&[start, stop, step]) if step != 0 => [start, stop, step],
                    _ => return Ok(None),
                }
                .map(i128::from);
                let length = -floor_div(start - stop, step).min(0);
                self.spend(usize::try_from(length).unwrap_or(usize::MAX).min(super::frame::ALLOWANCE / 20), span)?;
                if length > 10_000 {
                    return Ok(None);
                }
                tuple((0..length).map(|at| Value::Int(start + at * step).at(span)).collect())
            }
            ("list", [], _) => list(Vec::new()),
            ("list", [_], Some(items)) => list(items.to_vec()),
            ("tuple", [_], Some(items)) => tuple(items.to_vec()),
            ("reversed", [_], Some(items)) => tuple(items.iter().rev().cloned().collect()),
            ("sorted", [_], Some(items)) if items.iter().all(|item| item.val.as_int().is_some()) => {
                let mut items = items.to_vec();
                items.sort_by_key(|item| item.val.as_int());
                list(items)
            }
            ("enumerate", [_], Some(items)) => {
                let pair =
                    |(at, item): (i128, &ArgOf<'t, L>)| tuple(vec![Value::Int(at).at(span), item.clone()]).at(span);
                tuple((0..).zip(items.iter()).map(pair).collect())
            }
            ("zip", _, _) if let Some(lists) = &lists => {
                let row = |at: usize| tuple(lists.iter().map(|items| items[at].clone()).collect()).at(span);
                tuple((0..lists.iter().map(|items| items.len()).min().unwrap_or(0)).map(row).collect())
            }
            ("itertools.product", _, _) if let Some(lists) = &lists => {
                self.copy_items(lists.iter().fold(lists.len(), |all, items| all.saturating_mul(items.len())), span)?;
                let rows = lists.iter().fold(vec![Vec::new()], |rows: Vec<Vec<_>>, items| {
                    rows.iter()
                        .flat_map(|row| items.iter().map(|item| [&row[..], std::slice::from_ref(item)].concat()))
                        .collect()
                });
                tuple(rows.into_iter().map(|row| tuple(row).at(span)).collect())
            }
            ("sum", [_], Some(items)) => self.fold_with(BinaryOp::Add, Value::Int(0), &items, span)?,
            ("math.prod", [_], Some(items)) => self.fold_with(BinaryOp::Mul, Value::Int(1), &items, span)?,
            ("all" | "any", [_], Some(items)) => {
                let truths: Option<Vec<bool>> = items.iter().map(|item| item.val.truth()).collect();
                return Ok(truths.map(|all| Value::Bool(all.contains(&(name == "any")) == (name == "any"))));
            }
            ("min" | "max", _, first) => {
                let all = if let ([_], Some(items)) = (args, &first) { items } else { args };
                let sign = if name == "min" { 1 } else { -1 };
                let pick = |best: &'_ ArgOf<'t, L>, next: &'_ ArgOf<'t, L>| {
                    let order = next.val.as_int().zip(best.val.as_int()).map(|(a, b)| a.cmp(&b));
                    Some(order.or_else(|| next.val.as_float()?.partial_cmp(&best.val.as_float()?))? as i8 * sign < 0)
                };
                let best = all.first().filter(|only| only.val.as_float().is_some());
                let best = best.and_then(|best| {
                    all.iter().try_fold(best, |best, next| Some(if pick(best, next)? { next } else { best }))
                });
                return Ok(best.map(|best| best.val.clone()));
            }
            ("functools.reduce", [function, items, start @ ..], _) if let Some(items) = self.iterated(items) => {
                let mut all = start.iter().chain(items.iter()).cloned();
                let Some(first) = all.next() else { return Ok(None) };
                let step = |all, item| {
                    let given =
                        Given { positional: vec![all, item], keywords: Vec::new(), callee: function.span, span };
                    self.call(function.clone(), given)
                        .and_then(|val| self.within_limits(val, span))
                        .map(|val| val.at(span))
                };
                all.try_fold(first, step)?.val
            }
            ("tvm.testing.parameter", _, _) => fixture(args.iter().cloned().collect()),
            ("tvm.testing.parameters", _, Some(row)) if let Some(rows) = &lists => {
                let column = |at: usize| fixture(rows.iter().filter_map(|row| row.get(at).cloned()).collect()).at(span);
                tuple((0..row.len()).map(column).collect())
            }
            _ => return Ok(None),
        }))
    }
}

fn fixture<O: Object>(values: Items<O>) -> Value<O> {
    Value::Unknown(Unknown::new("tvm.testing.parameter", "has several values", Term::Fixture(values), true))
}
