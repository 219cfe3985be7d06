//! What stands in the IR for a value of a template that is not known.
//!
//! An integer that is settled before the function is read becomes a symbolic size. Any other number is the result of a
//! call about which the checks can assume nothing. A type is taken to be `float32`, and whatever is computed with a
//! guessed type stays unknown, so that no error can come of the guess.

use super::names::Binding;
use super::val::{Arg, Object, Unknown, Val};
use super::{Outcome, Reader};
use crate::base::names::identifier;
use crate::base::{DType, Span, with_stack};
use crate::script::Term;
use crate::tir::build;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use indexmap::IndexMap;
use irc_grammar::python::{BinaryOp, UnaryOp};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The stand-ins of one function.
#[derive(Default)]
pub struct StandIns {
    /// By the address of the value, which is held so that no other gets it.
    sizes: IndexMap<*const Unknown, (Rc<Unknown>, Var)>,
    /// What the type of each of these buffers is a guess for.
    pub types: FxHashMap<Buffer, Rc<Unknown>>,
    first: Option<Rc<Unknown>>,
    /// Whether the guesses are too rough for the function to be followed as if it ran.
    pub is_rough: bool,
}

impl StandIns {
    pub fn has_sizes(&self) -> bool {
        !self.sizes.is_empty()
    }
}

/// `val`, with its type in doubt if it is an expression and there has been a guess.
pub fn doubted(val: Val, guess: Option<Rc<Unknown>>) -> Val {
    match (val, guess) {
        (Val::Object(expr @ Object::Expr(_)), Some(guess)) => guess.derive(Term::Like(expr), false),
        (val, _) => val,
    }
}

fn opaque(dtype: DType, span: Span) -> Expr {
    Expr::intrinsic(Intrinsic::CallExtern, vec![Expr::string("unknown", span)], dtype, span)
}

/// A value that is computed from `operand` in a way that is not known.
pub fn opaque_of(operand: Expr, dtype: DType, span: Span) -> Expr {
    Expr::intrinsic(Intrinsic::CallExtern, vec![Expr::string("unknown", span), operand], dtype, span)
}

impl<'t> Reader<'t> {
    /// Notes that something has been put in the place of `unknown`.
    pub(super) fn guess(&mut self, unknown: &Rc<Unknown>) {
        self.language.function.stand_ins.first.get_or_insert_with(|| unknown.clone());
        self.doubt = Some(unknown.clone());
    }

    pub(super) fn guess_for(&self, buffer: &Buffer) -> Option<Rc<Unknown>> {
        let types = &self.language.function.stand_ins.types;
        if types.is_empty() { None } else { types.get(buffer).cloned() }
    }

    pub(super) fn doubt_type_of(&mut self, buffer: &Buffer) {
        if let Some(guess) = self.guess_for(buffer) {
            self.doubt = Some(guess);
        }
    }

    /// Carries out a call, some of whose arguments may be `unknown`.
    pub(super) fn with_guesses(
        &mut self,
        unknown: Option<Rc<Unknown>>,
        call: impl FnOnce(&mut Self) -> Outcome<Val>,
    ) -> Outcome<Val> {
        let outer = std::mem::replace(&mut self.doubt, unknown);
        let val = call(self);
        let guess = std::mem::replace(&mut self.doubt, outer);
        val.map(|val| doubted(val, guess))
    }

    /// A condition in place of one that could not be read. What it guards must not seem to be always reached.
    pub(super) fn lost_condition(&mut self, span: Span) -> Expr {
        self.language.function.damaged = true;
        opaque(DType::BOOL, span)
    }

    /// An expression for `unknown`, which has the type `hint` unless its parts say otherwise.
    pub(super) fn stand_in(&mut self, unknown: &Rc<Unknown>, hint: DType, span: Span) -> Expr {
        self.guess(unknown);
        let hint = hint.element();
        let built = with_stack(|| match &unknown.term {
            Term::Like(Object::Expr(expr)) => Ok(expr.clone()),
            Term::Unary(op, operand) => {
                let accepts = match op {
                    UnaryOp::Not => DType::is_bool,
                    UnaryOp::Invert => DType::is_integer,
                    _ => DType::is_number,
                };
                let operand = self.operand_for(operand, accepts, hint);
                self.prefixed(*op, &operand, span)
            }
            Term::Binary(op, a, b) => {
                let accepts = match op {
                    BinaryOp::And | BinaryOp::Or => DType::is_bool,
                    BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor | BinaryOp::Shl | BinaryOp::Shr => {
                        DType::is_integer
                    }
                    BinaryOp::Div => DType::is_float,
                    _ => DType::is_number,
                };
                let beside = |other: &Arg| match &other.val {
                    Val::Float(_) => DType::FLOAT32,
                    val => val.as_any_expr().map_or(hint, |expr| expr.dtype),
                };
                let (a, b) = (self.operand_for(a, accepts, beside(b)), self.operand_for(b, accepts, beside(a)));
                self.operation(*op, &a, &b, span)
            }
            Term::Choice([condition, a, b]) => {
                let condition = self.operand_for(condition, DType::is_bool, DType::BOOL);
                let [a, b] = [a, b].map(|side| self.operand_for(side, |_| true, hint));
                let is_value = |side: &Arg| {
                    side.val.as_expr().is_some() || matches!(side.val, Val::Int(_) | Val::Float(_) | Val::Bool(_))
                };
                match is_value(&a) && is_value(&b) {
                    true => self.if_then_else(&condition, &a, &b, span),
                    false => Err(self.not_known(unknown, span)),
                }
            }
            _ if unknown.is_fixed && hint.is_integer() && !hint.is_bool() => {
                let new = || (unknown.clone(), Var::new(identifier(unknown.name()), Type::Prim(DType::INT32), span));
                Ok(Expr::var(
                    &self.language.function.stand_ins.sizes.entry(Rc::as_ptr(unknown)).or_insert_with(new).1,
                    span,
                ))
            }
            _ => Ok(opaque(hint, span)),
        });
        built.unwrap_or_else(|_| {
            self.language.function.damaged = true;
            opaque(hint, span)
        })
    }

    fn operand_for(&mut self, arg: &Arg, accepts: fn(DType) -> bool, hint: DType) -> Arg {
        let Val::Unknown(unknown) = &arg.val else { return arg.clone() };
        let is_usable =
            accepts(hint.element()) && (accepts(DType::HANDLE) || !accepts(DType::INT32) || !hint.is_bool());
        let expr = match is_usable {
            true => Some(self.stand_in(unknown, hint, arg.span)),
            false => None,
        };
        let expr = match expr {
            Some(expr) if accepts(expr.dtype) => expr,
            Some(expr) => converted(expr, hint.element(), arg.span),
            None => self.stand_in_where(unknown, &accepts, arg.span),
        };
        Val::from(expr).at(arg.span)
    }

    /// An expression of the type `dtype` for `unknown`.
    pub(super) fn stand_in_as(&mut self, unknown: &Rc<Unknown>, dtype: DType, span: Span) -> Expr {
        converted(self.stand_in(unknown, dtype, span), dtype, span)
    }

    /// An expression for `unknown` whose type is one that `accepts` takes.
    pub(super) fn stand_in_where(
        &mut self,
        unknown: &Rc<Unknown>,
        accepts: &dyn Fn(DType) -> bool,
        span: Span,
    ) -> Expr {
        let hint =
            [DType::INT32, DType::FLOAT32, DType::BOOL].into_iter().find(|own| accepts(*own)).unwrap_or(DType::HANDLE);
        let expr = self.stand_in(unknown, hint, span);
        if accepts(expr.dtype) { expr } else { converted(expr, hint, span) }
    }

    /// `name = value`. TVM makes a variable of a number, and only a name for anything else.
    pub(super) fn assign_unknown(
        &mut self,
        binding: Binding<'t>,
        unknown: &Rc<Unknown>,
        value: &Arg,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<()> {
        if self.is_tirx() && self.local_named(binding.name).is_some() {
            return self.unannotated(binding, value, span, out);
        }
        let is_number = unknown.is_number() || !unknown.is_fixed && matches!(unknown.term, Term::Binary(..));
        if !is_number && !self.language.function.stand_ins.sizes.contains_key(&Rc::as_ptr(unknown)) {
            // In the newer dialect a number's name may be given another value later.
            self.bind(binding, if self.is_tirx() { unknown.derive(Term::Leaf, false) } else { value.val.clone() });
            return Ok(());
        }
        if self.is_tirx() {
            self.unannotated(binding, value, span, out)?;
        } else {
            out.push(Stmt::new(self.let_binding(binding, None, value)?, span));
        }
        if let Some(val) = self.names.get(&binding.name).cloned() {
            self.names.insert(binding.name, doubted(val, Some(unknown.clone())));
        }
        Ok(())
    }

    /// Keeps in scope the names that were bound from `first` on, under a condition that may have been Python's.
    pub(super) fn outlive_branch(&mut self, first: usize, condition: &Unknown) {
        for at in first..self.language.function.bindings.len() {
            let name = self.language.function.bindings[at].name;
            if self.local_named(name).is_none() {
                self.names.insert(name, condition.derive(Term::Leaf, false));
            }
        }
    }

    /// Makes parameters of a function's sizes, and notes what it needs before it can be printed or run.
    pub(super) fn finish_stand_ins(&mut self, stand_ins: StandIns, params: &mut Vec<Param>, function: Span) {
        params.extend(stand_ins.sizes.into_values().map(|(_, var)| Param { var, buffer: None }));
        let has_forked = std::mem::take(&mut self.has_forked);
        let cause = stand_ins.first.map(|unknown| unknown.cause());
        let cause = cause.or_else(|| has_forked.then(|| "it depends on a condition that is not known".to_owned()));
        self.language
            .script
            .iter_mut()
            .for_each(|current| current.open.extend(cause.clone().map(|cause| (function, cause))));
    }
}

/// `expr` as a `dtype`. Where no cast would do, the guess was wrong, and nothing is known of the value.
fn converted(expr: Expr, dtype: DType, span: Span) -> Expr {
    match expr.dtype {
        own if own == dtype => expr,
        own if own.is_number() && dtype.is_number() && (own.is_scalar() || own.lanes == dtype.lanes) => {
            build::cast(expr, dtype)
        }
        _ => opaque_of(expr, dtype, span),
    }
}
