//! What an integer expression leaves when it is divided by a constant.

use super::analyzer::MAX_SIZE;
use super::{Analyzer, Linear};
use crate::base::scalar::gcd;
use crate::tir::ir::{BinOp, Expr, ExprKind};

/// The integers `residue + modulus * k`. A modulus of zero leaves one integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Modular {
    pub modulus: i128,
    pub residue: i128,
}

impl Modular {
    pub const ANY: Modular = Modular { modulus: 1, residue: 0 };

    pub fn new(modulus: i128, residue: i128) -> Modular {
        // This limit keeps a product of two fields within an `i128`.
        const LIMIT: i128 = 1 << 62;
        match modulus.abs() {
            0 if residue.abs() < LIMIT => Modular { modulus: 0, residue },
            modulus @ 1..LIMIT => Modular { modulus, residue: residue.rem_euclid(modulus) },
            _ => Modular::ANY,
        }
    }

    fn plus(self, other: Modular) -> Modular {
        Modular::new(gcd(self.modulus, other.modulus), self.residue + other.residue)
    }

    fn times(self, other: Modular) -> Modular {
        let mixed = gcd(self.modulus * other.residue, other.modulus * self.residue);
        Modular::new(gcd(self.modulus * other.modulus, mixed), self.residue * other.residue)
    }

    fn union(self, other: Modular) -> Modular {
        Modular::new(gcd(gcd(self.modulus, other.modulus), self.residue - other.residue), self.residue)
    }

    /// The floor remainder by a positive `divisor`, if it is the same for all these integers.
    pub fn remainder(self, divisor: i128) -> Option<i128> {
        (self.modulus % divisor == 0).then(|| self.residue.rem_euclid(divisor))
    }

    pub fn excludes_zero(self) -> bool {
        self.residue != 0
    }
}

impl Analyzer {
    /// Whether `expr` is certainly a multiple of `divisor`.
    pub fn divides(&self, expr: &Expr, divisor: i128) -> bool {
        divisor != 0 && self.modular(expr).remainder(divisor.abs()) == Some(0)
    }

    pub(super) fn modular(&self, expr: &Expr) -> Modular {
        if expr.size > MAX_SIZE || !expr.dtype.is_integer() || !expr.dtype.is_scalar() {
            return Modular::ANY;
        }
        self.modular_of_sum(&self.form(expr))
    }

    pub(super) fn modular_of_sum(&self, sum: &Linear) -> Modular {
        sum.terms.iter().fold(Modular::new(0, sum.constant), |total, (atom, coefficient)| {
            total.plus(atom.descend(|| self.modular_of_atom(atom)).times(Modular::new(0, *coefficient)))
        })
    }

    fn modular_of_atom(&self, atom: &Expr) -> Modular {
        match &atom.kind {
            ExprKind::Var(var) => self.known(var).modular,
            ExprKind::Select { then: a, otherwise: b, .. } | ExprKind::Binary(BinOp::Min | BinOp::Max, a, b) => {
                self.modular(a).union(self.modular(b))
            }
            ExprKind::Binary(op @ (BinOp::Add | BinOp::Mul), a, b) => {
                let (a, b) = (self.modular(a), self.modular(b));
                let result = if *op == BinOp::Add { a.plus(b) } else { a.times(b) };
                // Wrapping around subtracts a multiple of this.
                let period = Modular::new(1 << atom.dtype.bits.min(61), 0);
                if self.measure(atom).is_exact { result } else { result.plus(period) }
            }
            ExprKind::Binary(BinOp::FloorMod | BinOp::Mod, a, b) => {
                self.modular(a).plus(self.modular(b).times(Modular::ANY))
            }
            ExprKind::Binary(BinOp::FloorDiv, a, b) => match (self.modular(a), b.as_int()) {
                (Modular { modulus, residue }, Some(divisor @ 1..)) if modulus % divisor == 0 => {
                    Modular::new(modulus / divisor, residue.div_euclid(divisor))
                }
                _ => Modular::ANY,
            },
            _ => Modular::ANY,
        }
    }
}
