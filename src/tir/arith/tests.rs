//! Tries the rules and the simplifier on seeded expressions, against an evaluator that shares no code with them.

use super::pattern::{Bindings, COMPILED, HOLES};
use super::rules::RULES;
use super::simplify::{Simplifier, Site, instantiate};
use super::{Analyzer, Interval};
use crate::base::dtype::{Class, Lanes};
use crate::base::{DType, Span};
use crate::tir::context::{Context, Fact};
use crate::tir::ir::BinOp::{self, *};
use crate::tir::ir::{Expr, ExprKind, Param, Range, Type, Var};
use random::Random;

#[path = "../../../tests/it/random.rs"]
mod random;

/// Variables with ranges, and an analyzer that knows them.
struct World {
    dtype: DType,
    vars: Vec<(Var, i128, i128)>,
    analyzer: Analyzer,
}

#[derive(Clone, Copy, PartialEq)]
enum Sizes {
    Constant,
    Symbolic,
    /// Symbolic, and taken not to overflow.
    Assumed,
}

const INT8: DType = DType::scalar(Class::Int, 8);
const UINT8: DType = DType::scalar(Class::UInt, 8);
const LANES: Lanes = Lanes { count: 4, scalable: false };

impl World {
    /// Makes the variables. Unless `sizes` is `Constant`, the first is a parameter and the second runs up to it.
    fn new(random: &mut Random, dtype: DType, sizes: Sizes) -> World {
        let mut world = World { dtype, vars: Vec::new(), analyzer: Analyzer::default() };
        let Interval { min: least, max: most } = Interval::of_type(dtype);
        for name in ["a", "b", "c"] {
            let var = Var::new(name, Type::Prim(dtype), Span::NONE);
            if sizes == Sizes::Assumed && name == "a" {
                world.analyzer = Analyzer::assuming_no_overflow(&[Param { var: var.clone(), buffer: None }]);
            }
            if sizes != Sizes::Constant && name != "c" {
                if name == "b" {
                    let range = Range::from_extent(Expr::var(&world.vars[0].0, Span::NONE));
                    world.analyzer.learn(Fact::Ranges(&var, &range));
                }
                world.vars.push((var, least, most));
                continue;
            }
            let extent = random.pick(&[1, 2, 3, 4, 4, 8, 9, 32]);
            let min = random.pick(&[0, 0, 0, 0, 1, 5, -3, -40, least, most + 1 - extent]).max(least);
            let range = Range { min: Expr::int(min, dtype), extent: Expr::int(extent, dtype) };
            world.analyzer.learn(Fact::Ranges(&var, &range));
            world.vars.push((var, min, min + extent - 1));
        }
        world
    }

    fn constant(&self, random: &mut Random) -> Expr {
        let Interval { min, max } = Interval::of_type(self.dtype);
        let value = random.pick(&[0, 1, 1, 2, 2, 2, 3, 4, 4, 4, 6, 7, 8, 8, 12, 16, 32, -1, -2, -4, -7, min, max]);
        Expr::int(value.max(min), self.dtype)
    }

    fn integer(&self, random: &mut Random, depth: usize) -> Expr {
        let inner = |random: &mut Random| self.integer(random, depth.saturating_sub(1));
        let node = |op: BinOp, a: Expr, b: Expr| Expr::binary(op, a, b, Span::NONE);
        match random.below(if depth == 0 { 4 } else { 22 }) {
            0 => self.constant(random),
            1..4 => Expr::var(&random.pick(&self.vars).0, Span::NONE),
            4..10 => node(random.pick(&[Add, Add, Sub]), inner(random), inner(random)),
            10..17 => node(random.pick(&[Mul, Mul, FloorDiv, FloorMod]), inner(random), self.constant(random)),
            17..19 => node(random.pick(&[Min, Max, Mul, Div, Mod, FloorDiv, FloorMod]), inner(random), inner(random)),
            19 => {
                let (whole, base) = (inner(random), Expr::int(random.pick(&[2, 3, 4]), self.dtype));
                let high = node(Mul, node(FloorDiv, whole.clone(), base.clone()), base.clone());
                if random.below(2) == 0 { node(Add, high, node(FloorMod, whole, base)) } else { node(Sub, whole, high) }
            }
            20 => {
                let other = random.pick(&[INT8, UINT8, DType::INT32, DType::INT64]);
                let there = Expr::new(ExprKind::Cast(inner(random)), other, Span::NONE);
                let scaled = node(random.pick(&[Add, Mul, FloorDiv]), there, Expr::int(3, other));
                Expr::new(ExprKind::Cast(scaled), self.dtype, Span::NONE)
            }
            _ => {
                let (condition, then, otherwise) = (self.condition(random, depth - 1), inner(random), inner(random));
                Expr::new(ExprKind::Select { condition, then, otherwise }, self.dtype, Span::NONE)
            }
        }
    }

    fn condition(&self, random: &mut Random, depth: usize) -> Expr {
        let inner = |random: &mut Random| self.condition(random, depth.saturating_sub(1));
        match random.below(if depth == 0 { 5 } else { 8 }) {
            0..5 => {
                let b = if random.below(2) == 0 { self.constant(random) } else { self.integer(random, depth.min(2)) };
                Expr::binary(random.pick(&[Lt, Lt, Le, Gt, Ge, Eq, Ne]), self.integer(random, depth), b, Span::NONE)
            }
            5 => Expr::new(ExprKind::Not(inner(random)), DType::BOOL, Span::NONE),
            _ => Expr::binary(random.pick(&[And, Or]), inner(random), inner(random), Span::NONE),
        }
    }

    fn point(&self, random: &mut Random) -> Vec<(Var, i128)> {
        let mut point: Vec<(Var, i128)> = Vec::new();
        for (var, min, max) in &self.vars {
            let is_symbolic = max - min > 32;
            let value = match point.first() {
                None if is_symbolic => random.pick(&[1, 2, 5, 8, 37, *max, *max - 3, *max / 4]),
                Some((_, size)) if is_symbolic => random.pick(&[0, size / 2, size / 3, size - 1]),
                _ => min + random.below((max - min + 1) as usize) as i128,
            };
            point.push((var.clone(), value));
        }
        point
    }
}

/// The value of one lane, or `None` after a division by zero. `wrapped` notes a signed overflow.
fn evaluate(expr: &Expr, point: &[(Var, i128)], lane: i128, wrapped: &mut bool) -> Option<i128> {
    let mut of = |part: &Expr| evaluate(part, point, lane, wrapped);
    let exact = match &expr.kind {
        ExprKind::Int(value) => *value,
        ExprKind::Var(var) => point.iter().find(|(known, _)| known == var).unwrap().1,
        ExprKind::Cast(a) | ExprKind::Broadcast(a) => of(a)?,
        ExprKind::Not(a) => 1 - of(a)?,
        ExprKind::Ramp { base, stride } => of(base)? + of(stride)? * lane,
        ExprKind::Select { condition, then, otherwise } => [of(otherwise)?, of(then)?][of(condition)? as usize],
        ExprKind::Binary(op, a, b) => {
            let (a, b) = (of(a)?, of(b)?);
            let floor = || Some(if b < 0 { (-a).div_euclid(-b) } else { a.checked_div_euclid(b)? });
            match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a.checked_div(b)?,
                Mod => a.checked_rem(b)?,
                FloorDiv => floor()?,
                FloorMod => a - floor()? * b,
                Min | And => a.min(b),
                Max | Or => a.max(b),
                Eq => (a == b).into(),
                Ne => (a != b).into(),
                Lt => (a < b).into(),
                Le => (a <= b).into(),
                Gt => (a > b).into(),
                Ge => (a >= b).into(),
            }
        }
        other => panic!("{other:?} was not generated"),
    };
    let period = 1i128 << expr.dtype.bits;
    let least = if expr.dtype.class == Class::Int { -period / 2 } else { 0 };
    let value = (exact - least).rem_euclid(period) + least;
    *wrapped |= value != exact && !matches!(expr.kind, ExprKind::Cast(_));
    Some(value)
}

fn value(expr: &Expr, point: &[(Var, i128)], lane: i128) -> Option<i128> {
    evaluate(expr, point, lane, &mut false)
}

fn rounds() -> u64 {
    std::env::var("PROPTEST_CASES").map_or(256, |cases| cases.parse().unwrap())
}

#[test]
fn every_rule_keeps_the_value_and_applies_often() {
    for (rule, compiled) in RULES.iter().zip(COMPILED.iter()) {
        let mut applied = 0;
        for seed in 0..rounds().max(256) * 6 {
            let random = &mut Random(seed);
            let dtype = random.pick(&[INT8, UINT8, DType::INT32, DType::INT32, DType::INT64]);
            let mut world = World::new(random, dtype, Sizes::Constant);
            let parts = HOLES.chars().map(|hole| match hole {
                'c' | 'd' => world.constant(random),
                'p' | 'q' | 'r' => world.condition(random, 0),
                _ => world.integer(random, (seed % 2) as usize),
            });
            let parts: Vec<Expr> = parts.collect();
            let bound: Bindings = std::array::from_fn(|hole| Some(&parts[hole]));
            let site = Site { integer: dtype, lanes: LANES, span: Span::NONE };
            let before = instantiate(&compiled.pattern, &bound, site, &mut |node| node).unwrap();
            let Some(after) = Simplifier::new(&mut world.analyzer).apply(compiled, &before) else { continue };
            applied += 1;
            assert_eq!(after.dtype, before.dtype, "{}", rule.name);
            for trial in 0..16 {
                let (point, lane) = (world.point(random), trial % 4);
                let expected = value(&before, &point, lane);
                let is_kept = expected.is_none() || value(&after, &point, lane) == expected;
                assert!(is_kept, "{}: {before:?} became {after:?}, which differs at {point:?} in {dtype}", rule.name);
            }
        }
        assert!(applied >= 50, "{} applied only {applied} times", rule.name);
    }
}

/// Returns how many expressions were made smaller.
fn check_simplifier(dtypes: &[DType], sizes: Sizes) -> u64 {
    let mut smaller = 0;
    for seed in 0..rounds() * 100 {
        let random = &mut Random(seed);
        let dtype = random.pick(dtypes);
        let mut world = World::new(random, dtype, sizes);
        let given: Vec<Expr> = (0..random.below(3)).map(|_| world.condition(random, 1)).collect();
        given.iter().for_each(|condition| world.analyzer.learn(Fact::Holds(condition)));
        let before = if seed % 2 == 0 { world.integer(random, 4) } else { world.condition(random, 3) };
        let after = world.analyzer.simplify(&before);
        let (bounds, modular) = (world.analyzer.bounds(&before), world.analyzer.modular(&before));
        assert_eq!(after.dtype, before.dtype);
        smaller += u64::from(after.size < before.size);
        for _ in 0..24 {
            let (point, wrapped) = (world.point(random), &mut false);
            let is_reached = given.iter().all(|condition| evaluate(condition, &point, 0, wrapped) == Some(1));
            let Some(expected) = evaluate(&before, &point, 0, wrapped).filter(|_| is_reached) else { continue };
            if sizes == Sizes::Assumed && *wrapped {
                continue;
            }
            let place =
                || format!("seed {seed}: {before:?} at {point:?} in {dtype}, given {given:?} and {:?}", world.vars);
            assert_eq!(value(&after, &point, 0), Some(expected), "{} became {after:?}", place());
            assert!(bounds.contains(Interval::new(expected, expected)), "{} is outside {bounds:?}", place());
            let offset = expected - modular.residue;
            assert_eq!(offset.checked_rem(modular.modulus).unwrap_or(offset), 0, "{} is not {modular:?}", place());
        }
    }
    smaller
}

#[test]
fn simplifying_keeps_values_that_wrap_around() {
    assert!(
        check_simplifier(&[INT8, UINT8, DType::INT32, DType::INT32, DType::INT64], Sizes::Constant) > rounds() * 50
    );
}

#[test]
fn simplifying_keeps_values_that_wrap_around_with_a_parameter() {
    assert!(check_simplifier(&[DType::INT32, DType::INT64], Sizes::Symbolic) > rounds() * 40);
}

#[test]
fn simplifying_on_the_assumption_of_no_overflow_adds_none() {
    assert!(check_simplifier(&[DType::INT32, DType::INT64], Sizes::Assumed) > rounds() * 40);
}
