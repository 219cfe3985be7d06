//! Which loops of a nest have iterations that may run at the same time.
//!
//! A loop qualifies if, for all the memory that the nest writes, two accesses to one element always
//! have the same value of the loop's variable. An index shows that when it is a sum whose terms are
//! like the digits of a number, each too large for the smaller ones to add up to.

use super::accesses::{AccessVisitor, Accesses, Enclosure, MemoryAccess, Place, Usage};
use super::memory::Origins;
use crate::base::dtype::Class;
use crate::base::{DType, Span};
use crate::tir::arith::{Analyzer, Interval, Linear};
use crate::tir::builtins::Effect;
use crate::tir::context::{Context, Fact};
use crate::tir::effects::effect;
use crate::tir::extents;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::any_part;
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

/// How many terms of indices are remembered for one memory. Any others may have any value.
const MAX_ATOMS: usize = 256;

/// Answers the question for the nests of one function.
pub struct Independence {
    origins: Origins,
    params: Vec<Param>,
}

impl Independence {
    pub fn new(function: &Function) -> Independence {
        Independence { origins: Origins::merging_aliases(function), params: function.params.clone() }
    }

    /// For each of `loops`, which are nested directly in one another, whether its iterations are
    /// independent. If the nest does something that threads cannot, this gives the place.
    pub fn of(&self, loops: &[&For]) -> Result<Vec<bool>, Span> {
        let mut nest = NestAccesses {
            origins: &self.origins,
            values: Substitution::default(),
            analyzer: Analyzer::on_entry(&self.params),
            varying: FxHashSet::default(),
            conditions: Vec::new(),
            memory: IndexMap::new(),
            obstacle: None,
        };
        let range = |node: &&For| {
            nest.analyzer.learn(Fact::Ranges(&node.var, &node.range));
            nest.varying.insert(node.var.clone());
            nest.analyzer.bounds(&Expr::var(&node.var, Span::NONE))
        };
        let ranges: Vec<Interval> = loops.iter().map(range).collect();
        loops.last().into_iter().for_each(|innermost| Accesses::of(&innermost.body).replay(&mut nest));
        if let Some(span) = nest.obstacle {
            return Err(span);
        }
        let written: Vec<Vec<Digit>> =
            nest.memory.values().filter(|uses| uses.is_written).map(|uses| nest.digits(uses)).collect();
        let is_independent = |(node, range): (&&For, Interval)| {
            node.range.extent.as_int() == Some(1) || written.iter().all(|digits| spell(digits, &node.var, range))
        };
        Ok(loops.iter().zip(ranges).map(is_independent).collect())
    }
}

/// `var // divisor % modulus`.
struct Digit {
    var: Var,
    divisor: i128,
    modulus: Option<i128>,
}

impl Digit {
    fn of(atom: &Expr) -> Option<Digit> {
        match &atom.kind {
            ExprKind::Var(var) => Some(Digit { var: var.clone(), divisor: 1, modulus: None }),
            ExprKind::Cast(inner)
                if atom.size < 10 && inner.dtype.is_integer() && inner.dtype.bits < atom.dtype.bits =>
            {
                Digit::of(inner)
            }
            ExprKind::Binary(op, a, b) if atom.size < 10 => {
                let (digit, by) = (Digit::of(a)?, b.as_int().filter(|&by| by > 0)?);
                let divides = digit.modulus.is_none_or(|modulus| modulus % by == 0);
                match op {
                    BinOp::FloorDiv if divides => Some(Digit {
                        divisor: digit.divisor.checked_mul(by)?,
                        modulus: digit.modulus.map(|modulus| modulus / by),
                        ..digit
                    }),
                    BinOp::FloorMod if divides => Some(Digit { modulus: Some(by), ..digit }),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Whether the values of `digits` give that of `var`.
fn spell(digits: &[Digit], var: &Var, range: Interval) -> bool {
    let mut known = 1;
    while known <= range.max - range.min {
        let next = digits.iter().find(|digit| digit.var == *var && digit.divisor == known && digit.modulus != Some(1));
        match next.map(|digit| digit.modulus) {
            Some(Some(modulus)) => known = known.saturating_mul(modulus),
            found => return found.is_some(),
        }
    }
    true
}

/// The accesses to one piece of memory.
#[derive(Default)]
struct Uses {
    is_written: bool,
    /// The buffer and the indices of each access, with lets and block axes replaced by their values.
    accesses: Vec<(Buffer, Vec<Linear>)>,
    /// The terms of the indices, with the values that they have in any of the accesses.
    atoms: Vec<(Expr, Interval)>,
    /// Whether some access is under a condition, and so may skip iterations.
    is_conditional: bool,
    /// The type of an index that wraps around soonest.
    narrowest: Option<DType>,
}

impl Uses {
    fn bounds(&self, atom: &Expr) -> Interval {
        self.atoms.iter().find(|(known, _)| known == atom).map_or(Interval::of_type(atom.dtype), |(_, values)| *values)
    }

    /// Whether an index with these positions can wrap around, and come back to an element that it has passed.
    fn may_wrap(&self, positions: &[Position]) -> bool {
        let Some(dtype) = self.narrowest else { return false };
        // With no condition to skip them, a signed index would first go out of bounds in the negative numbers.
        let must_fail_first = !self.is_conditional
            && dtype.class == Class::Int
            && positions.iter().all(|position| position.coefficient < 1 << (dtype.bits - 1));
        !must_fail_first && reach(positions) >= 1 << dtype.bits
    }
}

/// How far apart two values of an index with these positions can be.
fn reach(positions: &[Position]) -> i128 {
    let own = |position: &Position| {
        position.coefficient.saturating_mul(position.values.max.saturating_sub(position.values.min))
    };
    positions.iter().map(own).fold(0, i128::saturating_add)
}

/// What is known of one loop nest and its accesses.
struct NestAccesses<'o> {
    origins: &'o Origins,
    values: Substitution,
    analyzer: Analyzer,
    /// The variables that the nest defines.
    varying: FxHashSet<Var>,
    /// For each open scope, whether it is under a condition.
    conditions: Vec<bool>,
    memory: IndexMap<Var, Uses>,
    obstacle: Option<Span>,
}

/// One position of an index that is read as a number with several digits: the terms that have one coefficient.
struct Position {
    coefficient: i128,
    values: Interval,
    /// The atom, if it is the same one in every access.
    atom: Option<Expr>,
}

impl NestAccesses<'_> {
    fn add(&mut self, access: &Access, span: Span, is_write: bool) {
        let origin = self.origins.get(&access.buffer.data);
        if self.varying.contains(origin) {
            return;
        }
        // Memory of a thread or a block would no longer be the same memory in every iteration.
        if origin.scope() != "global" || self.varying.contains(&access.buffer.data) {
            self.obstacle.get_or_insert(span);
        }
        let indices: Vec<Linear> = access.indices.iter().map(|index| scalar_form(&self.values.expr(index))).collect();
        let uses = self.memory.entry(origin.clone()).or_default();
        uses.is_written |= is_write;
        uses.is_conditional |= self.conditions.last() == Some(&true) || access.predicate.is_some();
        let types = access.indices.iter().map(|index| index.dtype).chain(uses.narrowest);
        uses.narrowest = types.min_by_key(|dtype| (dtype.bits, dtype.class == Class::Int));
        for (atom, _) in indices.iter().flat_map(|index| &index.terms) {
            let (values, has_room) = (self.analyzer.bounds(atom), uses.atoms.len() < MAX_ATOMS);
            match uses.atoms.iter_mut().find(|(known, _)| known == atom) {
                Some((_, known)) => *known = known.union(values),
                None if has_room => uses.atoms.push((atom.clone(), values)),
                None => {}
            }
        }
        uses.accesses.push((access.buffer.clone(), indices));
    }

    fn bind(&mut self, var: &Var, value: &Expr) {
        let value = self.values.expr(value);
        self.values.remove(var);
        self.varying.insert(var.clone());
        if var.dtype().is_integer() && value.size < 1000 && effect(&value) == Effect::Pure {
            self.values.insert(var.clone(), crate::tir::build::cast(value, var.dtype()));
        }
    }

    /// The digits that an element of this memory determines.
    fn digits(&self, uses: &Uses) -> Vec<Digit> {
        let Some((first, _)) = uses.accesses.first() else { return Vec::new() };
        let same_view = |(other, _): &(Buffer, _)| {
            other.data == first.data && other.dtype == first.dtype && other.layout().eq(first.layout())
        };
        let varies = |part: &Expr| self.varies(part);
        if !uses.accesses.iter().all(same_view) || first.layout().any(varies) || !extents::is_injective(first) {
            return Vec::new();
        }
        let mut digits = Vec::new();
        for dimension in 0..first.shape.len() {
            let forms: Vec<Linear> = uses.accesses.iter().map(|(_, indices)| indices[dimension].clone()).collect();
            let positions =
                self.positions(&forms, uses).filter(|positions| !uses.may_wrap(positions)).unwrap_or_default();
            for (index, position) in positions.iter().enumerate() {
                if reach(&positions[index + 1..]) >= position.coefficient {
                    break;
                }
                digits.extend(position.atom.as_ref().and_then(Digit::of));
            }
        }
        digits
    }

    fn varies(&self, expr: &Expr) -> bool {
        !expr.dtype.is_scalar()
            || effect(expr) != Effect::Pure
            || any_part(expr, |part| part.as_var().is_some_and(|var| self.varying.contains(var)))
    }

    /// The positions of these indices, largest first. What does not vary must be the same in all.
    fn positions(&self, forms: &[Linear], uses: &Uses) -> Option<Vec<Position>> {
        let is_fixed = |atom: &Expr| !self.varies(atom);
        let fixed = |form: &Linear| Linear {
            terms: form.terms.iter().filter(|(atom, _)| is_fixed(atom)).cloned().collect(),
            constant: 0,
        };
        forms.iter().all(|form| fixed(form).distance_from(&fixed(&forms[0])) == Some(0)).then_some(())?;
        let moving = |form: &'_ Linear| -> Vec<(Expr, i128)> {
            form.terms
                .iter()
                .filter(|(atom, _)| !is_fixed(atom) && uses.bounds(atom).as_constant().is_none())
                .cloned()
                .collect()
        };
        let offset = |form: &Linear| {
            let constant = |(atom, coefficient): &(Expr, i128)| {
                uses.bounds(atom)
                    .as_constant()
                    .filter(|_| !is_fixed(atom))
                    .map_or(0, |value| value.saturating_mul(*coefficient))
            };
            form.terms.iter().map(constant).fold(form.constant, i128::saturating_add)
        };
        let terms: Vec<Vec<(Expr, i128)>> = forms.iter().map(moving).collect();
        let mut coefficients: Vec<i128> = terms.iter().flatten().map(|(_, coefficient)| coefficient.abs()).collect();
        coefficients.sort_unstable_by(|a, b| b.cmp(a));
        coefficients.dedup();

        let mut positions = Vec::new();
        for coefficient in coefficients {
            let here: Vec<Vec<&(Expr, i128)>> =
                terms.iter().map(|own| own.iter().filter(|term| term.1.abs() == coefficient).collect()).collect();
            let sum = |own: &Vec<&(Expr, i128)>| {
                own.iter().fold(Interval::new(0, 0), |sum, (atom, signed)| {
                    let Interval { min, max } = uses.bounds(atom);
                    if *signed > 0 {
                        Interval::new(sum.min + min, sum.max + max)
                    } else {
                        Interval::new(sum.min - max, sum.max - min)
                    }
                })
            };
            let shared = here[0].len() == 1 && here.iter().all(|own| *own == here[0]);
            positions.push(Position {
                coefficient,
                values: here.iter().map(sum).reduce(Interval::union)?,
                atom: shared.then(|| here[0][0].0.clone()),
            });
        }
        let offsets = forms.iter().map(offset).map(|offset| Interval::new(offset, offset)).reduce(Interval::union)?;
        positions.push(Position { coefficient: 1, values: offsets, atom: None });
        Some(positions)
    }
}

/// The form of an index, with a ramp as its base plus an atom for the lanes.
fn scalar_form(index: &Expr) -> Linear {
    let ExprKind::Ramp { base, stride } = &index.kind else { return Linear::of(index) };
    let lanes =
        Expr::new(ExprKind::Ramp { base: Expr::int(0, base.dtype), stride: stride.clone() }, index.dtype, index.span);
    Linear::of(base).plus(&Linear::atom(&lanes), 1).unwrap_or_else(|| Linear::atom(index))
}

impl AccessVisitor<'_> for NestAccesses<'_> {
    /// The analyzer learns each fact with lets and axes replaced by their values, as they are in the indices.
    fn enter(&mut self, scope: &Enclosure) {
        self.analyzer.enter();
        let mut is_conditional = self.conditions.last() == Some(&true);
        match scope {
            Enclosure::Axis(axis) => self.bind(&axis.var, &axis.value),
            Enclosure::Assertion { span, .. } => self.side_effect(*span),
            Enclosure::Allocation(var) | Enclosure::Constant(var) => _ = self.varying.insert((*var).clone()),
            Enclosure::Block(block) => self.varying.extend(block.allocs.iter().map(|buffer| buffer.data.clone())),
            Enclosure::Match(matched) => _ = self.varying.insert(matched.buffer.data.clone()),
            Enclosure::Loop { var, range, .. } => {
                let range = Range { min: self.values.expr(&range.min), extent: self.values.expr(&range.extent) };
                is_conditional |= self.varies(&range.extent);
                self.varying.insert((*var).clone());
                self.analyzer.learn(Fact::Ranges(var, &range));
            }
            Enclosure::Let { var, value } => {
                self.analyzer.learn(Fact::Equals(var, &self.values.expr(value)));
                self.bind(var, value);
            }
            Enclosure::Condition { condition, holds } => {
                let condition = &self.values.expr(condition);
                self.analyzer.learn(if *holds { Fact::Holds(condition) } else { Fact::Fails(condition) });
                is_conditional = true;
            }
            Enclosure::While | Enclosure::Init(_) | Enclosure::Declaration(..) => {}
        }
        self.conditions.push(is_conditional);
    }

    fn leave(&mut self) {
        self.analyzer.leave();
        self.conditions.pop();
    }

    fn access(&mut self, &MemoryAccess { usage, place, span, .. }: &MemoryAccess) {
        match (usage, place) {
            (Usage::Read | Usage::Write, Place::Element(access)) => self.add(access, span, usage == Usage::Write),
            (Usage::Named, _) => {}
            _ => self.side_effect(span),
        }
    }

    fn side_effect(&mut self, span: Span) {
        self.obstacle.get_or_insert(span);
    }
}
