//! The assertions that a kernel with open sizes starts with. Once they hold, it cannot leave its buffers.

use crate::base::{DType, Span, Tensor};
use crate::relay::ty::{Condition, Size};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::{BinOp, Expr, Stmt, StmtKind, Var};
use crate::tir::visit::for_each_var;
use rustc_hash::FxHashMap;

/// Says that some open sizes multiply to at most `most`, where a size of 0 counts as 1.
#[derive(Clone, PartialEq)]
pub struct ProductLimit {
    factors: Vec<Size>,
    most: i128,
}

impl ProductLimit {
    /// The limit under which the product of `sizes` is at most `most`. There is none if the known part exceeds that.
    pub fn new<'s>(sizes: impl IntoIterator<Item = &'s Size>, most: i128) -> Option<ProductLimit> {
        let mut limit = ProductLimit { factors: Vec::new(), most };
        for (constant, factors) in sizes.into_iter().map(Size::factors) {
            limit.most /= constant.max(1);
            limit.factors.extend(factors);
        }
        (limit.most > 0).then_some(limit)
    }

    /// The limit under which a tensor can exist, as [`Tensor::size_in_bytes`] decides it for known sizes.
    pub fn of_tensor(dtype: DType, shape: &[Size]) -> Option<ProductLimit> {
        ProductLimit::new(shape, Tensor::MAX_BYTES as i128 / dtype.bytes().max(1))
    }

    fn implies(&self, other: &ProductLimit) -> bool {
        let mut unmatched = self.factors.clone();
        let mut take = |factor| unmatched.iter().position(|own| own == factor).map(|at| unmatched.swap_remove(at));
        self.most <= other.most && other.factors.iter().all(|factor| take(factor).is_some())
    }

    fn condition(&self) -> Expr {
        match &self.factors[..] {
            [] => Expr::bool(true),
            [factor] => factor.at_most(self.most).expr(),
            // A `float64` cannot overflow here, and is exact up to far beyond the limit.
            factors => {
                let factors: Vec<Expr> = factors.iter().map(|factor| factor.max(1).exact_in(DType::FLOAT64)).collect();
                build::binary(BinOp::Le, build::product(&factors), Size::from(self.most).exact_in(DType::FLOAT64))
            }
        }
    }
}

#[derive(Clone)]
struct Assertion {
    condition: Expr,
    message: String,
    span: Span,
}

/// The assertions so far. One that follows from those before it is left out.
#[derive(Default)]
pub struct Assertions {
    list: Vec<Assertion>,
    /// The limits that are among them.
    limits: Vec<ProductLimit>,
    /// It knows that each of them holds.
    analyzer: Analyzer,
}

impl Assertions {
    pub fn proves(&mut self, condition: &Expr) -> bool {
        self.list.iter().any(|known| known.condition == *condition) || self.analyzer.proves(condition)
    }

    pub fn add(&mut self, condition: Expr, message: String, span: Span) {
        if !self.proves(&condition) {
            self.analyzer.learn(Fact::Holds(&condition));
            self.list.push(Assertion { condition, message, span });
        }
    }

    /// Whether `limit` follows from the assertions so far. It looks through `depth` remainders and quotients at most.
    fn implies(&self, limit: &ProductLimit, depth: u32) -> bool {
        /// A factor with a bound up to this is replaced by its bound.
        const SMALL: i128 = 1 << 16;
        let with_simpler = |(at, factor): (usize, &Size)| {
            let holds = |simpler: Size, most: i128| {
                let factors = super::values::with(&limit.factors, at, simpler);
                ProductLimit::new(&factors, most).is_some_and(|limit| self.implies(&limit, depth - 1))
            };
            match factor.as_quotient() {
                _ if factor.most() <= SMALL => holds(factor.most().into(), limit.most),
                // The quotient counts as 1, or else is at most the exact one.
                Some((whole, divisor)) => {
                    holds(1.into(), limit.most) && holds(whole, limit.most.saturating_mul(divisor))
                }
                None => false,
            }
        };
        limit.factors.is_empty()
            || self.limits.iter().any(|known| known.implies(limit))
            || depth > 0 && limit.factors.iter().enumerate().take(8).any(with_simpler)
    }

    /// Asserts `limit` for the sizes that meet the condition `when`.
    pub fn add_limit(&mut self, when: &Condition, limit: ProductLimit, message: String, span: Span) {
        if self.implies(&limit, 2) {
            return;
        }
        self.add(build::binary(BinOp::Or, (!when.clone()).expr(), limit.condition()), message, span);
        self.limits.extend((when.known() == Some(true)).then_some(limit));
    }

    pub fn stmts(&self) -> impl Iterator<Item = Stmt> {
        self.list.iter().map(|Assertion { condition, message, span }| {
            let message = Expr::string(message.as_str(), *span);
            Stmt::new(StmtKind::Assert { condition: condition.at(*span), message }, *span)
        })
    }

    /// Searches for small values of the size variables at which every assertion holds, and none of them is 0.
    pub fn example(&self) -> Option<impl Fn(&Var) -> i128 + use<>> {
        /// It is neither 1 nor a power of two, either of which can hide a wrong index.
        const USUAL: i128 = 6;
        const LARGEST_TRIED: i128 = 64;
        let mut values: FxHashMap<Var, i128> = FxHashMap::default();
        let holding = |values: &FxHashMap<Var, i128>| {
            let value_of = |var: &Var| values.get(var).copied().unwrap_or(USUAL);
            self.list.iter().take_while(|each| Condition::Open(each.condition.clone()).given(&value_of)).count()
        };
        // Each round changes one variable of the first assertion that fails, or all of them, so that more hold.
        while let held = holding(&values)
            && let Some(failed) = self.list.get(held)
        {
            let (mut vars, mut candidates) = (Vec::new(), Vec::from_iter(2..=LARGEST_TRIED));
            for_each_var(&failed.condition, |var| vars.push(var.clone()));
            crate::tir::visit::any_part(&failed.condition, |part| {
                candidates.extend(part.as_int().filter(|value| (1..1 << 20).contains(value)));
                false
            });
            candidates.extend(vars.iter().filter_map(|var| values.get(var)));
            let changes = vars.chunks(1).chain([&vars[..]]);
            let tries = changes.flat_map(|changed| candidates.iter().map(move |&value| (changed, value)));
            let mut tries = tries.map(|(changed, value)| {
                let mut tried = values.clone();
                tried.extend(changed.iter().map(|var| (var.clone(), value)));
                tried
            });
            values = tries.find(|tried| holding(tried) > held)?;
        }
        Some(move |var: &Var| values.get(var).copied().unwrap_or(USUAL))
    }
}
