//! An operator whose relation, evaluator and lowering are written beside its row.

use super::call::{Call, Job, Result};
use super::lowering::LoweringJob;
use super::recipe::{Recipe, Term};
use super::{Data, Pattern};
use crate::relay::ty::Type;
use crate::tir::stage::formula::Formula;

type Infer = fn(&Call) -> Result<Type>;
type Eval = fn(&Job) -> Result<Data>;
type Lower = fn(&mut LoweringJob) -> Result<Vec<Formula>>;
/// Checks a call, and writes it as calls to other operators.
pub type Compose = for<'r> fn(Recipe<'r>) -> Result<Term<'r>>;

#[derive(Debug)]
pub struct Definition {
    pub pattern: Pattern,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug)]
pub enum Meaning {
    /// The evaluator and the lowering see only calls that have passed the relation, and no result that is certain to
    /// be empty.
    Direct { infer: Infer, eval: Eval, lower: Lower },
    /// One function gives the type, the value and the lowering.
    Composed(Compose),
}

pub const fn direct(pattern: Pattern, infer: Infer, eval: Eval, lower: Lower) -> Definition {
    Definition { pattern, meaning: Meaning::Direct { infer, eval, lower } }
}

pub const fn composed(pattern: Pattern, compose: Compose) -> Definition {
    Definition { pattern, meaning: Meaning::Composed(compose) }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Definition) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Definition {}
