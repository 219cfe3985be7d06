//! Solves equations between types.

use super::ty::{FunctionType, Type};
use std::sync::Arc;

/// The most parts that a type may have, and the deepest that they may nest.
pub const MAX_PARTS: usize = 1 << 17;
pub const MAX_DEPTH: usize = 100;
/// The parts that typing a module may look at: this many, and some more for each node.
const WORK: usize = 1 << 25;
const WORK_PER_NODE: usize = 256;

pub enum Failure {
    Mismatch,
    /// A type would have to contain itself.
    Infinite,
    TooLarge,
    /// No one type is too large, but large ones are used again and again.
    TooMany,
}

pub struct Unifier {
    solutions: Vec<Option<Type>>,
    /// The unknowns that have been solved since this was last emptied.
    pub solved: Vec<u32>,
    /// How many more parts the current operation may look at.
    fuel: usize,
    /// How many more all operations together may look at.
    work: usize,
}

impl Unifier {
    pub fn for_nodes(nodes: usize) -> Self {
        Unifier { solutions: Vec::new(), solved: Vec::new(), fuel: 0, work: WORK + WORK_PER_NODE * nodes }
    }

    pub fn fresh(&mut self) -> Type {
        self.solutions.push(None);
        Type::Unknown(self.solutions.len() as u32 - 1)
    }

    /// `ty`, or its solution if it is an unknown that has one.
    pub fn head(&mut self, ty: &Type) -> Type {
        let (mut last, mut links) = (ty, 0);
        while let Type::Unknown(unknown) = last
            && let Some(solution) = &self.solutions[*unknown as usize]
        {
            (last, links) = (solution, links + 1);
        }
        if links < 2 {
            return last.clone();
        }
        // Shorten the chain, so that a long one is walked only once.
        let (head, mut link) = (last.clone(), ty.clone());
        while let Type::Unknown(unknown) = link
            && let Some(solution) = &mut self.solutions[unknown as usize]
        {
            link = std::mem::replace(solution, head.clone());
        }
        head
    }

    /// `ty` with every solved unknown replaced.
    pub fn resolve(&mut self, ty: &Type) -> Result<Type, Failure> {
        self.fuel = MAX_PARTS;
        self.resolve_at(ty, 0)
    }

    fn spend(&mut self, depth: usize) -> Result<(), Failure> {
        self.fuel = self.fuel.checked_sub(1).filter(|_| depth <= MAX_DEPTH).ok_or(Failure::TooLarge)?;
        self.work = self.work.checked_sub(1).ok_or(Failure::TooMany)?;
        Ok(())
    }

    fn resolve_at(&mut self, ty: &Type, depth: usize) -> Result<Type, Failure> {
        self.spend(depth)?;
        match self.head(ty) {
            tensor @ Type::Tensor(_) => Ok(tensor),
            head => head.map_parts(|part| self.resolve_at(part, depth + 1)),
        }
    }

    /// A function's type with a new unknown for each of its type parameters.
    pub fn instantiate(&mut self, ty: &Type) -> Result<Type, Failure> {
        match self.head(ty) {
            Type::Function(function) if !function.type_params.is_empty() => {
                let args: Vec<Type> = function.type_params.iter().map(|_| self.fresh()).collect();
                let plain = Type::Function(Arc::new(FunctionType {
                    type_params: Vec::new(),
                    ..FunctionType::clone(&function)
                }));
                Ok(self.resolve(&plain)?.with_args(&function.type_params, &args))
            }
            other => Ok(other),
        }
    }

    /// Makes the two the same. A size that is known only at run time agrees with any.
    pub fn unify(&mut self, a: &Type, b: &Type) -> Result<(), Failure> {
        self.fuel = 4 * MAX_PARTS;
        self.unify_at(a, b, 0)
    }

    fn unify_at(&mut self, a: &Type, b: &Type, depth: usize) -> Result<(), Failure> {
        self.spend(depth)?;
        let (a, b) = (self.head(a), self.head(b));
        let agrees = match (&a, &b) {
            (Type::Unknown(x), Type::Unknown(y)) if x == y => true,
            (Type::Unknown(unknown), other) | (other, Type::Unknown(unknown)) => {
                self.forbid(*unknown, other, depth)?;
                self.solutions[*unknown as usize] = Some(other.clone());
                self.solved.push(*unknown);
                return Ok(());
            }
            (Type::Tensor(a), Type::Tensor(b)) => a.may_equal(b),
            (Type::Function(x), Type::Function(y)) if x.type_params != y.type_params => {
                let (a, b) = match x.type_params.len() == y.type_params.len() {
                    true => {
                        let renamed: Vec<Type> = x.type_params.iter().cloned().map(Type::Param).collect();
                        let b = Type::Function(Arc::new(FunctionType {
                            type_params: x.type_params.clone(),
                            ..FunctionType::clone(y)
                        }));
                        (a.clone(), self.resolve(&b)?.with_args(&y.type_params, &renamed))
                    }
                    false => (self.instantiate(&a)?, self.instantiate(&b)?),
                };
                return self.unify_at(&a, &b, depth + 1);
            }
            (Type::Param(x), Type::Param(y)) | (Type::Data(x, _), Type::Data(y, _)) => x == y,
            _ => std::mem::discriminant(&a) == std::mem::discriminant(&b),
        };
        if !agrees || a.parts().count() != b.parts().count() {
            return Err(Failure::Mismatch);
        }
        a.parts().zip(b.parts()).try_for_each(|(a, b)| self.unify_at(a, b, depth + 1))
    }

    /// Fails if `unknown` is in `ty`.
    fn forbid(&mut self, unknown: u32, ty: &Type, depth: usize) -> Result<(), Failure> {
        self.spend(depth)?;
        if let Type::Tensor(_) = ty {
            return Ok(());
        }
        match self.head(ty) {
            Type::Unknown(other) if other == unknown => Err(Failure::Infinite),
            head => head.parts().try_for_each(|part| self.forbid(unknown, part, depth + 1)),
        }
    }
}
