//! Integer division by a value that is not a constant, hidden from the optimiser in a function that cannot fail.
//!
//! LLVM 19 leaves such a division under the condition that guards it. Its loop vectorizer then takes the address of a
//! masked load from the first lane, which is wrong if that lane skipped the division. A call that is safe to make early
//! is moved out of the loop instead, and so is also made only once.

use super::Outcome;
use super::emitter::{Emitter, Value};
use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::module::Linkage;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::TargetMachine;
use inkwell::values::{FunctionValue, IntValue};

const PREFIX: &str = "irc_divide.";

impl<'c> Emitter<'c, '_> {
    /// The quotient, rounded towards zero. It must not overflow, and a divisor of 0 counts as 1.
    pub fn hidden_quotient(&self, a: IntValue<'c>, b: IntValue<'c>, is_signed: bool) -> Outcome<Value<'c>> {
        let name = format!("{PREFIX}{}{}", if is_signed { 's' } else { 'u' }, a.get_type().get_bit_width());
        let function = self.module.get_function(&name).map_or_else(|| self.divider(&name, a, is_signed), Ok)?;
        self.call(function, &[a.into(), b.into()])
    }

    fn divider(&self, name: &str, like: IntValue<'c>, is_signed: bool) -> Outcome<FunctionValue<'c>> {
        let (ty, builder) = (like.get_type(), self.context.create_builder());
        let function = self.module.add_function(name, ty.fn_type(&[ty.into(); 2], false), Some(Linkage::Internal));
        // A value of 0 for `memory` says that it touches none.
        for attribute in ["noinline", "speculatable", "willreturn", "memory"] {
            self.mark(function, AttributeLoc::Function, attribute, 0);
        }
        builder.position_at_end(self.context.append_basic_block(function, "entry"));
        let params = function.get_params();
        let ([a, b], one) = ([0, 1].map(|at| params[at].into_int_value()), ty.const_int(1, false));
        let is_zero = builder.build_int_compare(IntPredicate::EQ, b, ty.const_zero(), "")?;
        let b = builder.build_select(is_zero, one, b, "")?.into_int_value();
        let quotient = if is_signed {
            builder.build_int_signed_div(a, b, "")?
        } else {
            builder.build_int_unsigned_div(a, b, "")?
        };
        builder.build_return(Some(&quotient))?;
        Ok(function)
    }

    /// Puts the divisions in place of their calls, once the loops have been vectorized.
    pub fn reveal_quotients(&self, machine: &TargetMachine) -> Outcome<()> {
        let is_divider = |function: &FunctionValue| function.get_name().to_bytes().starts_with(PREFIX.as_bytes());
        let dividers = Vec::from_iter(self.module.get_functions().filter(is_divider));
        for &function in &dividers {
            function.remove_enum_attribute(AttributeLoc::Function, Attribute::get_named_enum_kind_id("noinline"));
            self.mark(function, AttributeLoc::Function, "alwaysinline", 0);
        }
        if !dividers.is_empty() {
            self.module.run_passes("always-inline", machine, PassBuilderOptions::create())?;
        }
        Ok(())
    }
}
