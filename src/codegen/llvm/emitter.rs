//! The state of code generation, and instructions that work on scalars and vectors alike.

use super::function::Interface;
use super::{Error, Outcome, refuse};
use crate::base::dtype::Class;
use crate::base::scalar::{self, Scalar};
use crate::base::{DType, Diagnostic, ScopedMap, Span};
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context as _, Fact};
use crate::tir::ir::{self, Var};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicMetadataTypeEnum, BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{BasicMetadataValueEnum, BasicValueEnum, FunctionValue, InstructionOpcode as Opcode, IntValue};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use rustc_hash::FxHashSet;

pub type Value<'c> = BasicValueEnum<'c>;

pub struct Emitter<'c, 'm> {
    pub context: &'c Context,
    pub module: &'m Module<'c>,
    pub builder: Builder<'c>,
    pub source: &'m ir::Module,
    /// One for each function of `source`.
    pub interfaces: Vec<Interface<'c>>,
    /// Whether a linker will supply the functions that the module does not have.
    pub will_be_linked: bool,
    /// Whether divisors and the arguments of a linked function are checked.
    pub has_checks: bool,
    /// What each status from -1 downwards means.
    pub faults: Vec<Diagnostic>,
    pub analyzer: Analyzer,
    pub frame: Frame<'c>,
    pub lines: Option<super::lines::Lines<'c>>,
}

/// The function that is being generated.
#[derive(Default)]
pub struct Frame<'c> {
    pub values: ScopedMap<Var, Value<'c>>,
    /// The pointers to memory that no other parameter or allocation shares.
    pub unaliased: FxHashSet<Var>,
    /// The live allocations that must be freed, each with its size.
    pub heap: Vec<[Value<'c>; 2]>,
    pub stack_bytes: i128,
    /// Where `return` stores its value, and as what type.
    pub result: Option<(Value<'c>, DType)>,
    pub returns_status: bool,
    pub is_parallel_task: bool,
    /// How many loops are open, and how many outermost ones the function has so far.
    pub depth: usize,
    pub nests: usize,
    /// Under a condition that differs between lanes, the lanes whose values are wanted.
    pub mask: Option<Value<'c>>,
}

impl<'c> Emitter<'c, '_> {
    pub fn pointer_type(&self) -> BasicTypeEnum<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    /// A `bfloat16` is held as its bits.
    pub fn ty(&self, dtype: DType, span: Span) -> Outcome<BasicTypeEnum<'c>> {
        let context = self.context;
        let element: BasicTypeEnum = match (dtype.class, dtype.bits) {
            _ if dtype.lanes.scalable => return refuse("scalable vectors", span),
            (Class::Handle, _) if dtype.is_scalar() => self.pointer_type(),
            (Class::UInt, 1) => context.bool_type().into(),
            (Class::Int | Class::UInt, 8) => context.i8_type().into(),
            (Class::Int | Class::UInt | Class::BFloat, 16) => context.i16_type().into(),
            (Class::Int | Class::UInt, 32) => context.i32_type().into(),
            (Class::Int | Class::UInt, 64) => context.i64_type().into(),
            (Class::Float, 16) => context.f16_type().into(),
            (Class::Float, 32) => context.f32_type().into(),
            (Class::Float, 64) => context.f64_type().into(),
            _ => return refuse(&format!("values of type `{dtype}`"), span),
        };
        Ok(match (element, u32::from(dtype.lanes.count)) {
            (BasicTypeEnum::IntType(element), lanes @ 2..) => element.vec_type(lanes).into(),
            (BasicTypeEnum::FloatType(element), lanes @ 2..) => element.vec_type(lanes).into(),
            _ => element,
        })
    }

    /// `value` in every lane.
    pub fn constant(&self, value: Scalar, dtype: DType, span: Span) -> Outcome<Value<'c>> {
        let lane: Value = match (self.ty(dtype.element(), span)?, scalar::cast(value, dtype.element())) {
            (BasicTypeEnum::IntType(ty), Scalar::Int(value)) => {
                ty.const_int(value as u64 & u64::MAX >> (64 - dtype.bits), false).into()
            }
            (BasicTypeEnum::IntType(ty), Scalar::Float(value)) => {
                ty.const_int(half::bf16::from_f64(value).to_bits().into(), false).into()
            }
            (BasicTypeEnum::FloatType(ty), value) => ty.const_float(value.as_f64()).into(),
            (ty, _) => ty.const_zero(),
        };
        Ok(if dtype.is_scalar() {
            lane
        } else {
            VectorType::const_vector(&vec![lane; dtype.lanes.count.into()]).into()
        })
    }

    pub fn int(&self, value: i128, dtype: DType) -> Outcome<Value<'c>> {
        self.constant(Scalar::Int(value), dtype, Span::NONE)
    }

    pub fn status(&self, value: i64) -> IntValue<'c> {
        self.context.i32_type().const_int(value as u64, true)
    }

    pub fn op(&self, opcode: Opcode, a: Value<'c>, b: Value<'c>) -> Outcome<Value<'c>> {
        Ok(self.builder.build_binop(opcode, a, b, "")?)
    }

    pub fn convert(&self, opcode: Opcode, value: Value<'c>, to: BasicTypeEnum<'c>) -> Outcome<Value<'c>> {
        Ok(self.builder.build_cast(opcode, value, to, "")?)
    }

    pub fn compare(&self, predicate: IntPredicate, a: Value<'c>, b: Value<'c>) -> Outcome<Value<'c>> {
        let builder = &self.builder;
        Ok(match a {
            Value::VectorValue(a) => builder.build_int_compare(predicate, a, b.into_vector_value(), "")?.into(),
            Value::PointerValue(a) => builder.build_int_compare(predicate, a, b.into_pointer_value(), "")?.into(),
            _ => builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")?.into(),
        })
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: Value<'c>, b: Value<'c>) -> Outcome<Value<'c>> {
        Ok(match a {
            Value::VectorValue(a) => self.builder.build_float_compare(predicate, a, b.into_vector_value(), "")?.into(),
            _ => self.builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), "")?.into(),
        })
    }

    pub fn select(&self, condition: Value<'c>, then: Value<'c>, otherwise: Value<'c>) -> Outcome<Value<'c>> {
        Ok(match condition {
            Value::VectorValue(mask) => self.builder.build_select(mask, then, otherwise, "")?,
            _ => self.builder.build_select(condition.into_int_value(), then, otherwise, "")?,
        })
    }

    /// A scalar is every lane of itself.
    pub fn lane(&self, value: Value<'c>, lane: usize) -> Outcome<Value<'c>> {
        let Value::VectorValue(vector) = value else { return Ok(value) };
        Ok(self.builder.build_extract_element(vector, self.status(lane as i64), "")?)
    }

    /// A value of type `ty`, made a lane at a time.
    pub fn by_lanes(
        &mut self,
        ty: BasicTypeEnum<'c>,
        mut make: impl FnMut(&mut Self, usize) -> Outcome<Value<'c>>,
    ) -> Outcome<Value<'c>> {
        let BasicTypeEnum::VectorType(ty) = ty else { return make(self, 0) };
        let mut vector = ty.get_poison();
        for lane in 0..ty.get_size() as usize {
            let value = make(self, lane)?;
            vector = self.builder.build_insert_element(vector, value, self.status(lane as i64), "")?;
        }
        Ok(vector.into())
    }

    pub fn splat(&self, value: Value<'c>, ty: BasicTypeEnum<'c>) -> Outcome<Value<'c>> {
        let BasicTypeEnum::VectorType(ty) = ty else { return Ok(value) };
        let first = self.builder.build_insert_element(ty.get_poison(), value, self.status(0), "")?;
        let zeros = self.context.i32_type().vec_type(ty.get_size()).const_zero();
        Ok(self.builder.build_shuffle_vector(first, ty.get_poison(), zeros, "")?.into())
    }

    /// Gives zero for a function that returns nothing.
    pub fn call(&self, function: FunctionValue<'c>, args: &[Value<'c>]) -> Outcome<Value<'c>> {
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        Ok(self.builder.build_call(function, &args, "")?.try_as_basic_value().basic().unwrap_or(self.status(0).into()))
    }

    pub fn intrinsic(&self, name: &str, types: &[BasicTypeEnum<'c>], args: &[Value<'c>]) -> Outcome<Value<'c>> {
        let declared = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, types));
        self.call(declared.ok_or_else(|| Error::Internal(format!("LLVM has no `{name}`")))?, args)
    }

    /// Declares a C function that takes values like `args`.
    pub fn external(&self, name: &str, returns: Option<BasicTypeEnum<'c>>, args: &[Value<'c>]) -> FunctionValue<'c> {
        let params: Vec<BasicMetadataTypeEnum> = args.iter().map(|arg| arg.get_type().into()).collect();
        let ty = returns.map_or(self.context.void_type().fn_type(&params, false), |ty| ty.fn_type(&params, false));
        self.module.get_function(name).unwrap_or_else(|| self.module.add_function(name, ty, None))
    }

    pub fn mark(&self, function: FunctionValue<'c>, place: AttributeLoc, name: &str, value: u64) {
        function
            .add_attribute(place, self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value));
    }

    pub fn current(&self) -> Outcome<(FunctionValue<'c>, BasicBlock<'c>)> {
        let block = self.builder.get_insert_block();
        block
            .and_then(|block| Some((block.get_parent()?, block)))
            .ok_or_else(|| Error::Internal("no function is open".into()))
    }

    pub fn blocks<const N: usize>(&self, names: [&str; N]) -> Outcome<[BasicBlock<'c>; N]> {
        let (function, _) = self.current()?;
        Ok(names.map(|name| self.context.append_basic_block(function, name)))
    }

    /// Generates `then` or `otherwise`, according to `condition`. It gives the value of the one that ran, if both have one.
    pub fn branch(
        &mut self,
        condition: Value<'c>,
        mut side: impl FnMut(&mut Self, bool) -> Outcome<Option<Value<'c>>>,
    ) -> Outcome<Value<'c>> {
        let [then, otherwise, end] = self.blocks(["then", "else", "endif"])?;
        self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise)?;
        let mut values = Vec::new();
        for (block, holds) in [(then, true), (otherwise, false)] {
            self.builder.position_at_end(block);
            let value = side(self, holds)?;
            values.extend(value.zip(self.builder.get_insert_block()));
            self.builder.build_unconditional_branch(end)?;
        }
        self.builder.position_at_end(end);
        let [(a, from_a), (b, from_b)] = values[..] else { return Ok(condition) };
        let phi = self.builder.build_phi(a.get_type(), "")?;
        phi.add_incoming(&[(&a, from_a), (&b, from_b)]);
        Ok(phi.as_basic_value())
    }

    /// Frees what is live, and returns. Whatever is generated next is never reached.
    pub fn exit(&mut self, status: Value<'c>) -> Outcome<()> {
        self.free_from(0)?;
        self.builder.build_return(Some(&status))?;
        self.builder.position_at_end(self.blocks(["unreachable"])?[0]);
        Ok(())
    }

    pub fn any(&self, mask: Value<'c>) -> Outcome<Value<'c>> {
        if mask.is_vector_value() {
            self.intrinsic("llvm.vector.reduce.or", &[mask.get_type()], &[mask])
        } else {
            Ok(mask)
        }
    }

    /// Returns `status` if `has_failed`, which is taken to be rare.
    pub fn exit_if(&mut self, has_failed: Value<'c>, status: Value<'c>) -> Outcome<()> {
        let bool_type = self.context.bool_type();
        let any = self.any(has_failed)?;
        let rare = self.intrinsic("llvm.expect", &[bool_type.into()], &[any, bool_type.const_zero().into()])?;
        self.branch(rare, |this, fails| if fails { this.exit(status).map(|()| None) } else { Ok(None) }).map(drop)
    }

    pub fn fail_if(&mut self, has_failed: Value<'c>, fault: Diagnostic) -> Outcome<()> {
        self.faults.push(fault);
        self.exit_if(has_failed, self.status(-(self.faults.len() as i64)).into())
    }

    /// Passes on the status of a call, unless it is 0.
    pub fn check(&mut self, status: Value<'c>) -> Outcome<()> {
        self.exit_if(self.compare(IntPredicate::NE, status, self.status(0).into())?, status)
    }

    /// Does `work` in a scope of its own, in which `fact` is true.
    pub fn scoped<T>(&mut self, fact: Option<Fact>, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        self.analyzer.enter();
        self.frame.values.enter();
        fact.into_iter().for_each(|fact| self.analyzer.learn(fact));
        let result = crate::base::with_stack(|| work(self));
        self.frame.values.leave();
        self.analyzer.leave();
        result
    }
}
