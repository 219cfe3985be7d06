//! The operators, with the meanings that `base::scalar` gives them and none of C's undefined cases.

use super::library::{Library, computed, unsigned};
use super::text::Text;
use crate::base::DType;
use crate::base::dtype::Class;
use crate::tir::arith::Interval;
use crate::tir::ir::BinOp;

/// What is known about an operation on integers, in every lane.
#[derive(Clone, Copy)]
pub struct Known {
    pub left: Interval,
    pub right: Interval,
    pub may_overflow: bool,
}

impl Known {
    pub fn nothing(dtype: DType) -> Known {
        Known { left: Interval::of_type(dtype), right: Interval::of_type(dtype), may_overflow: true }
    }
}

/// C's operator, and the name of the helper for where that will not do.
fn spelling(op: BinOp) -> (&'static str, &'static str) {
    match op {
        BinOp::Add => ("+", "add"),
        BinOp::Sub => ("-", "sub"),
        BinOp::Mul => ("*", "mul"),
        BinOp::Div => ("/", "div"),
        BinOp::Mod => ("%", "mod"),
        BinOp::FloorDiv => ("/", "floor_div"),
        BinOp::FloorMod => ("%", "floor_mod"),
        BinOp::Min => ("<", "min"),
        BinOp::Max => (">", "max"),
        BinOp::Eq => ("==", "eq"),
        BinOp::Ne => ("!=", "ne"),
        BinOp::Lt => ("<", "lt"),
        BinOp::Le => ("<=", "le"),
        BinOp::Gt => (">", "gt"),
        BinOp::Ge => (">=", "ge"),
        BinOp::And => ("&&", "and"),
        BinOp::Or => ("||", "or"),
    }
}

impl Library {
    /// Calls a helper whose operands, `a` and `b`, and result are all of type `dtype`.
    fn helper(
        &mut self,
        stem: &str,
        dtype: DType,
        args: [&Text; 2],
        body: impl FnOnce(&mut Library) -> String,
    ) -> Text {
        let ty = self.ty(dtype);
        Text::call(&self.function(format!("irc_{stem}_{dtype}"), ty, &format!("{ty} a, {ty} b"), body), args)
    }

    /// `dtype` is that of the operands.
    pub fn binary(&mut self, op: BinOp, dtype: DType, a: &Text, b: &Text, known: Known) -> Text {
        let (dtype, (operator, stem)) = (dtype.element(), spelling(op));
        match op {
            _ if op.is_comparison() || op.is_logical() => a.infix(operator, b),
            // With a NaN this gives `b`, which `fmin` and `fmax` do not.
            BinOp::Min | BinOp::Max => {
                self.helper(stem, computed(dtype), [a, b], |_| format!("return a {operator} b ? a : b;"))
            }
            _ if dtype.is_float() => self.float_binary(op, dtype, a, b),
            _ if op.divides() => self.divide(op, dtype, a, b, known),
            _ if dtype.is_bool() => a.infix(if op == BinOp::Mul { "&&" } else { "!=" }, b),
            _ if !known.may_overflow || dtype.class == Class::UInt && dtype.bits >= 32 => a.infix(operator, b),
            _ => self.helper(stem, dtype, [a, b], |library| {
                let (ty, wide) = (library.ty(dtype), library.ty(unsigned(dtype.bits.max(32))));
                format!("return ({ty})(({wide})a {operator} ({wide})b);")
            }),
        }
    }

    fn float_binary(&mut self, op: BinOp, dtype: DType, a: &Text, b: &Text) -> Text {
        let (operator, stem) = spelling(op);
        match op {
            BinOp::Mod => Text::call(&self.maths("fmod", dtype), [a, b]),
            BinOp::FloorDiv => Text::call(&self.maths("floor", dtype), [&self.rounded(a.infix("/", b), dtype)]),
            BinOp::FloorMod => self.helper(stem, dtype, [a, b], |library| {
                let [a, b] = ["a", "b"].map(Text::name);
                let quotient = library.float_binary(BinOp::FloorDiv, dtype, &a, &b);
                let whole = library.float_binary(BinOp::Mul, dtype, &quotient, &b);
                let rest = library.float_binary(BinOp::Sub, dtype, &a, &Text::name("whole"));
                let why = "// A fused multiply-add would change the result by far more than its last bit.";
                format!("{why}\nvolatile {} whole = {whole};\nreturn {rest};", library.ty(dtype))
            }),
            _ => self.rounded(a.infix(operator, b), dtype),
        }
    }

    /// A division by zero gives zero, and the least value over -1 wraps around.
    fn divide(&mut self, op: BinOp, dtype: DType, a: &Text, b: &Text, known: Known) -> Text {
        let (operator, stem) = spelling(op);
        let (floors, is_remainder) = (matches!(op, BinOp::FloorDiv | BinOp::FloorMod), operator == "%");
        match known.right.as_constant().filter(|&divisor| divisor > 0 && divisor.count_ones() == 1) {
            _ if known.right.min > 0 && (!floors || known.left.min >= 0) => a.infix(operator, b),
            Some(divisor) if is_remainder => a.infix("&", &self.integer(divisor - 1, dtype)),
            Some(divisor) => a.infix(">>", &Text::name(divisor.ilog2())),
            None => self.helper(stem, dtype, [a, b], |library| {
                let (ty, wide) = (library.ty(dtype), library.ty(unsigned(dtype.bits.max(32))));
                let negated = format!("if (b == 0 || b == -1) return b ? ({ty})(0 - ({wide})a) : 0;");
                let (no_rest, is_off) = ("if (b == 0 || b == -1) return 0;", "a % b != 0 && (a < 0) != (b < 0)");
                match op {
                    _ if dtype.class == Class::UInt => format!("return b == 0 ? 0 : a {operator} b;"),
                    BinOp::Div => format!("{negated}\nreturn a / b;"),
                    BinOp::Mod => format!("{no_rest}\nreturn a % b;"),
                    BinOp::FloorDiv => format!("{negated}\nreturn a / b - ({is_off});"),
                    _ => format!("{no_rest}\nreturn a % b + ({is_off} ? b : 0);"),
                }
            }),
        }
    }

    /// A count that is negative, or is the width or more, shifts everything out.
    pub fn shift(&mut self, is_left: bool, dtype: DType, a: &Text, b: &Text, known: Known) -> Text {
        let (dtype, bits) = (dtype.element(), dtype.bits);
        let is_whole = dtype.class == Class::UInt && bits >= 32;
        let is_defined = !is_left || is_whole || !known.may_overflow && known.left.min >= 0;
        if is_defined && Interval::new(0, i128::from(bits) - 1).contains(known.right) {
            return a.infix(if is_left { "<<" } else { ">>" }, b);
        }
        self.helper(if is_left { "shift_left" } else { "shift_right" }, dtype, [a, b], |library| {
            let (ty, wide) = (library.ty(dtype), library.ty(unsigned(bits.max(32))));
            match dtype.class {
                _ if is_left => format!("return ({wide})b < {bits} ? ({ty})(({wide})a << b) : 0;"),
                Class::UInt => format!("return b < {bits} ? a >> b : 0;"),
                _ => format!("return a >> (({wide})b < {bits} ? b : {});", bits - 1),
            }
        })
    }

    /// `x * y * 2**(s - q)` of four `int32`s, with a half rounded up.
    pub fn fixed_point_product(&mut self, args: &[Text]) -> Text {
        let name = self.function("irc_q_multiply_shift".into(), "int", "int x, int y, int q, int s", |library| {
            let (long, wide) = (library.ty(DType::INT64), library.ty(DType::UINT64));
            format!(
                "{long} product = ({long})x * y, right = ({long})q - s;\n\
                 if (right < -63 || right > 64) return 0;\n\
                 return right > 0 ? (int)(((product >> (right - 1)) + 1) >> 1) : (int)(({wide})product << -right);"
            )
        });
        Text::call(&name, args)
    }
}
