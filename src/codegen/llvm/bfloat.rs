//! `bfloat16`, which is held as its bits. Each operation is done in `float32` and rounded, as in the interpreter.

use super::Outcome;
use super::emitter::{Emitter, Value};
use crate::base::{DType, Span};
use inkwell::FloatPredicate;
use inkwell::values::InstructionOpcode as Opcode;

impl<'c> Emitter<'c, '_> {
    /// A `bfloat16` is the upper half of the `float32` with its value.
    pub fn bfloat_to_float(&self, value: Value<'c>, float: DType, span: Span) -> Outcome<Value<'c>> {
        let word = DType::UINT32.with_lanes(float.lanes);
        let bits =
            self.op(Opcode::Shl, self.convert(Opcode::ZExt, value, self.ty(word, span)?)?, self.int(16, word)?)?;
        self.convert(Opcode::BitCast, bits, self.ty(float, span)?)
    }

    /// The nearest `bfloat16` to a number of type `from`, with ties going to even.
    pub fn nearest_bfloat(&self, value: Value<'c>, from: DType, to: DType, span: Span) -> Outcome<Value<'c>> {
        let [float, word] = [DType::FLOAT32, DType::UINT32].map(|dtype| dtype.with_lanes(to.lanes));
        let (int, words) = (|value: i128| self.int(value, word), self.ty(word, span)?);
        let narrow = self.cast(value, from, float, span)?;
        let mut bits = self.convert(Opcode::BitCast, narrow, words)?;
        if from != float && from.bits >= 32 {
            // Rounding twice could turn a near tie into a tie. Rounding to odd the first time cannot.
            let double = DType::FLOAT64.with_lanes(to.lanes);
            let size = |value: Value<'c>, dtype: DType| {
                self.intrinsic("llvm.fabs", &[self.ty(double, span)?], &[self.cast(value, dtype, double, span)?])
            };
            let (exact, rounded) = (size(value, from)?, size(narrow, float)?);
            let flag = |test| self.convert(Opcode::ZExt, self.compare_floats(test, rounded, exact)?, words);
            let truncated = self.op(Opcode::Sub, bits, flag(FloatPredicate::OGT)?)?;
            bits = self.op(Opcode::Or, truncated, flag(FloatPredicate::ONE)?)?;
        }
        let is_odd = self.op(Opcode::And, self.op(Opcode::LShr, bits, int(16)?)?, int(1)?)?;
        let rounded = self.op(Opcode::Add, bits, self.op(Opcode::Add, is_odd, int(0x7FFF)?)?)?;
        // A carry out of a NaN's low bits could reach its sign, and losing them could leave an infinity.
        let is_nan = self.compare_floats(FloatPredicate::UNO, narrow, narrow)?;
        let kept = self.select(is_nan, self.op(Opcode::Or, bits, int(0x40_0000)?)?, rounded)?;
        self.convert(Opcode::Trunc, self.op(Opcode::LShr, kept, int(16)?)?, self.ty(to, span)?)
    }
}
