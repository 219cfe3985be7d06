//! Whether two threads, or two lanes of a vector, can touch the same element.
//!
//! What both indices share is cancelled, and the variables that remain are tried at every value. A
//! term that cannot be computed is taken to be any multiple of its coefficient.

use super::addresses::{Address, FlatAccess, Surroundings};
use super::evaluate::evaluate;
use super::uniform::Uniformity;
use crate::base::DType;
use crate::base::scalar::gcd;
use crate::tir::arith::{Analyzer, Interval, Linear};
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::{for_each_var, uses_var};
use rustc_hash::FxHashMap;

/// The most values that are tried for one variable, for one question, and for all questions.
const MAX_VALUES: i128 = 1 << 12;
const MAX_POINTS: i128 = 1 << 17;
const FUEL: i128 = 1 << 23;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    No,
    Maybe,
    Yes,
}

#[derive(Clone, Copy)]
pub struct Question<'q> {
    pub around: &'q Surroundings,
    /// The two accesses are made with different values of at least one of these.
    pub lanes: &'q [Var],
    /// Says which other variables have different values in different lanes.
    pub uniformity: Option<&'q Uniformity>,
    /// The number of outer loops that are in the same iteration for both accesses.
    pub depth: usize,
    /// A loop variable whose value differs between the two accesses.
    pub iteration: Option<&'q Var>,
    /// How many bytes after the first one's memory the second one's starts.
    pub shift: i128,
}

impl Question<'_> {
    /// Whether the variable has one value in both accesses.
    fn is_common(&self, var: &Var) -> bool {
        self.around.definition(var).depth <= self.depth
            && !self.lanes.contains(var)
            && !self.uniformity.is_some_and(|uniformity| match self.around.load(var) {
                Some(load) => !uniformity.agrees_on(load),
                None => uniformity.varies(var),
            })
    }

    fn values(&self, var: &Var) -> Interval {
        self.around.definition(var).values
    }

    fn count(&self, var: &Var) -> i128 {
        let Interval { min, max } = self.values(var);
        (max - min + 1).max(1)
    }

    fn points(&self, vars: &[Var]) -> i128 {
        vars.iter().fold(1, |points, var| points.saturating_mul(self.count(var)))
    }

    /// The variables of `expr`, if it can be computed at each of their values.
    fn variables(&self, expr: &Expr) -> Option<Vec<Var>> {
        let mut vars = Vec::new();
        for_each_var(expr, |var| add(&mut vars, [var.clone()]));
        let greatest: Vec<_> = vars.iter().map(|var| (var.clone(), self.values(var).max)).collect();
        (vars.iter().all(|var| self.count(var) <= MAX_VALUES) && evaluate(expr, &greatest).is_some()).then_some(vars)
    }

    fn ranges(&self, vars: &[Var]) -> Vec<(i128, u32)> {
        vars.iter().map(|var| (self.values(var).min, self.count(var) as u32)).collect()
    }
}

/// Gives the first of `values` the `point`th combination of the values in `ranges`.
fn assign(ranges: &[(i128, u32)], point: i128, values: &mut [(Var, i128)]) {
    let mut rest = point as u32;
    for ((min, count), (_, value)) in ranges.iter().zip(values) {
        (*value, rest) = (min + i128::from(rest % count), rest / count);
    }
}

fn add(vars: &mut Vec<Var>, more: impl IntoIterator<Item = Var>) {
    for var in more {
        if !vars.contains(&var) {
            vars.push(var);
        }
    }
}

/// One of the two accesses.
struct Side {
    /// The address of the access, in bytes.
    address: Linear,
    width: i128,
    guards: Vec<Expr>,
    /// The variables that may have another value in the other access.
    vars: Vec<Var>,
}

/// The lane, and the iteration, that touch a cell. `None` stands for several.
type Owner = [Option<i128>; 2];

/// Answers questions until its fuel is spent, and from then on says [`Overlap::Maybe`].
pub struct Solver {
    fuel: i128,
}

impl Default for Solver {
    fn default() -> Solver {
        Solver { fuel: FUEL }
    }
}

impl Solver {
    pub fn is_spent(&self) -> bool {
        self.fuel <= 0
    }

    /// Whether `a` in one lane and `b` in another can touch the same byte.
    pub fn overlap(&mut self, a: &FlatAccess, b: &FlatAccess, question: Question) -> Overlap {
        self.fuel -= 1;
        if question.points(question.lanes) == 1 || question.iteration.is_some_and(|var| question.count(var) == 1) {
            return Overlap::No;
        }
        let is_fixed = |touch: &FlatAccess, place: &Address| place.pointer == touch.memory;
        match (&a.address, &b.address) {
            (Some(first), Some(second))
                if !self.is_spent()
                    && (is_fixed(a, first) && is_fixed(b, second)
                        || first.pointer == second.pointer && question.is_common(&first.pointer)) =>
            {
                let end = |place: &Address| (place.bounds.max + 1) * place.width;
                let start = |place: &Address| place.bounds.min * place.width;
                if end(first) <= start(second) + question.shift || end(second) + question.shift <= start(first) {
                    return Overlap::No;
                }
                self.fuel -= 16;
                let pair = [(a, first), (b, second)];
                match self.compare(pair, &question).unwrap_or(Overlap::Maybe) {
                    Overlap::Maybe if self.are_ordered(pair, &question) == Some(true) => Overlap::No,
                    found => found,
                }
            }
            _ => Overlap::Maybe,
        }
    }

    /// Whether the conditions on the two accesses keep one index above the other. This needs no values to try, so
    /// it settles `S[t] += S[t + reach]` under `t < reach`.
    fn are_ordered(&mut self, pair: [(&FlatAccess, &Address); 2], question: &Question) -> Option<bool> {
        let is_plain = |(_, place): &(&FlatAccess, &Address)| effect(&place.index) == Effect::Pure;
        let has_guards = pair.iter().any(|(touch, _)| !touch.guards.is_empty());
        let width = pair[0].1.width;
        (has_guards && pair.iter().all(is_plain) && width == pair[1].1.width && question.shift == 0).then_some(())?;
        self.fuel -= 256;
        let mut analyzer = Analyzer::default();
        let [first, second] = pair.map(|(touch, place)| {
            let (mut vars, mut own) = (Vec::new(), Substitution::default());
            touch
                .guards
                .iter()
                .chain([&place.index])
                .for_each(|part| for_each_var(part, |var| add(&mut vars, [var.clone()])));
            for var in vars.into_iter().filter(|var| var.dtype().is_integer() || !question.is_common(var)) {
                let copy = Expr::var(&if question.is_common(&var) { var.clone() } else { var.fresh() }, var.span);
                if copy.dtype.is_integer() && copy.dtype.is_scalar() {
                    let Interval { min, max } = question.values(&var).within(Interval::of_type(copy.dtype));
                    let [min, max] = [min, max].map(|end| Expr::int(end, copy.dtype));
                    let inside =
                        [(min, copy.clone()), (copy.clone(), max)].map(|(a, b)| build::binary(BinOp::Le, a, b));
                    analyzer.learn(Fact::Holds(&build::all(inside)));
                }
                own.insert(var, copy);
            }
            touch.guards.iter().for_each(|guard| analyzer.learn(Fact::Holds(&own.expr(guard))));
            Linear::of(&own.expr(&place.index))
        });
        // Indices that have wrapped around are the same element if they differ by a whole period.
        let period = Some(gcd(pair[0].1.period, pair[1].1.period) / width).filter(|&period| period > 0);
        let distance = first.plus(&second, -1)?;
        let mut is_ahead = |distance: &Linear| {
            let is_near =
                analyzer.fits(distance, DType::INT64) && period.is_none_or(|by| analyzer.interval(distance).max < by);
            is_near
                && analyzer.proves(&build::binary(
                    BinOp::Lt,
                    Expr::int(0, DType::INT64),
                    distance.to_expr(DType::INT64),
                ))
        };
        Some(is_ahead(&distance) || is_ahead(&distance.times(-1)?))
    }

    fn compare(&mut self, pair: [(&FlatAccess, &Address); 2], question: &Question) -> Option<Overlap> {
        let [first, second] = pair.map(|(_, place)| Linear::of(&place.index).times(place.width));
        let (first, second) = (first?, second?.shifted(question.shift)?);
        let is_common = |atom: &Expr| effect(atom) == Effect::Pure && !uses_var(atom, |var| !question.is_common(var));
        let terms = second.terms.iter().filter(|(atom, _)| is_common(atom)).cloned().collect();
        let common = Linear { terms, constant: second.constant };
        let side =
            |address, place: &Address| Side { address, width: place.width, guards: Vec::new(), vars: Vec::new() };
        let mut sides = [side(first.plus(&common, -1)?, pair[0].1), side(second.plus(&common, -1)?, pair[1].1)];

        let period = gcd(pair[0].1.period, pair[1].1.period);
        let step = sides.iter().flat_map(|side| &side.address.terms).fold(period, |step, term| gcd(step, term.1));
        let gap = sides[0].address.constant.checked_rem_euclid(step);
        if gap.is_some_and(|gap| gap >= sides[1].width && step - gap >= sides[0].width) {
            return Some(Overlap::No);
        }

        let (mut modulus, mut shared) = (0, Vec::new());
        for side in &mut sides {
            for (atom, coefficient) in std::mem::take(&mut side.address.terms) {
                match question.variables(&atom) {
                    Some(vars) => {
                        let (common, own): (Vec<_>, _) = vars.into_iter().partition(|var| question.is_common(var));
                        add(&mut shared, common);
                        add(&mut side.vars, own);
                        side.address.terms.push((atom, coefficient));
                    }
                    None => modulus = gcd(modulus, coefficient),
                }
            }
        }
        let points = |shared: &[Var], own: &[Var]| question.points(shared).saturating_mul(question.points(own));
        for (side, (touch, _)) in sides.iter_mut().zip(pair) {
            for guard in touch.guards.iter().rev() {
                let Some(vars) = question.variables(guard) else { continue };
                // One on the common variables alone costs much, and seldom tells two accesses apart.
                let matters = vars.iter().any(|var| !question.is_common(var) || shared.contains(var));
                let (mut with_shared, mut with_own) = (shared.clone(), side.vars.clone());
                for var in vars {
                    add(if question.is_common(&var) { &mut with_shared } else { &mut with_own }, [var]);
                }
                if matters && points(&with_shared, &with_own) <= MAX_POINTS / 4 {
                    (shared, side.vars) = (with_shared, with_own);
                    side.guards.push(guard.clone());
                }
            }
        }
        let unit = [sides[1].width, sides[0].address.constant].into_iter().fold(sides[0].width, gcd);
        let cost = |side: &Side| points(&shared, &side.vars).saturating_mul(side.width / unit);
        let cost = cost(&sides[0]).max(cost(&sides[1]));
        if cost > MAX_POINTS {
            return None;
        }
        self.fuel -= cost;
        Some(match search(&sides, &shared, gcd(modulus, period), unit, question)? {
            false => Overlap::No,
            true if modulus == 0 => Overlap::Yes,
            true => Overlap::Maybe,
        })
    }
}

/// Whether, for some values of `shared`, a cell has owners on the two sides that differ.
fn search(sides: &[Side; 2], shared: &[Var], modulus: i128, unit: i128, question: &Question) -> Option<bool> {
    let mut values: Vec<_> = shared.iter().map(|var| (var.clone(), 0)).collect();
    let ranges = question.ranges(shared);
    let mut cells = FxHashMap::<i128, Owner>::default();
    for point in 0..question.points(shared) {
        assign(&ranges, point, &mut values);
        cells.clear();
        for (side, is_first) in sides.iter().zip([true, false]) {
            let mut found = false;
            each_address(side, &values, question, |start, owner| {
                for address in (start..start + side.width).step_by(unit as usize) {
                    let cell = address.checked_rem_euclid(modulus).unwrap_or(address);
                    if is_first {
                        let known = cells.entry(cell).or_insert(owner);
                        *known = [0, 1].map(|part| known[part].filter(|_| known[part] == owner[part]));
                    } else if let Some(known) = cells.get(&cell) {
                        found |= known.iter().zip(&owner).all(|(a, b)| a.is_none() || a != b);
                    }
                }
            })?;
            if found {
                return Some(true);
            }
        }
    }
    Some(false)
}

fn each_address(
    side: &Side,
    shared: &[(Var, i128)],
    question: &Question,
    mut action: impl FnMut(i128, Owner),
) -> Option<()> {
    let mut values: Vec<_> = side.vars.iter().map(|var| (var.clone(), 0)).chain(shared.iter().cloned()).collect();
    let position = |var: &Var| side.vars.iter().position(|known| known == var);
    let lanes: Option<Vec<usize>> = question.lanes.iter().filter(|var| question.count(var) > 1).map(position).collect();
    let (iteration, ranges) = (question.iteration.and_then(position), question.ranges(&side.vars));
    for point in 0..question.points(&side.vars) {
        assign(&ranges, point, &mut values);
        if side.guards.iter().any(|guard| evaluate(guard, &values) == Some(0)) {
            continue;
        }
        let mut address = side.address.constant;
        for (atom, coefficient) in &side.address.terms {
            address = address.checked_add(evaluate(atom, &values)?.checked_mul(*coefficient)?)?;
        }
        let lane = lanes.as_ref().map(|lanes| lanes.iter().fold(0, |lane, &at| lane * MAX_VALUES + values[at].1));
        action(address.checked_add(side.width)? - side.width, [lane, iteration.map(|at| values[at].1)]);
    }
    Some(())
}
