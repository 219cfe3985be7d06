//! Calls that stay in the IR: those to intrinsics, and those to the module's functions.

use super::arguments::{Given, Keyword};
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::memory::pointee_type;
use crate::tir::build;
use crate::tir::builtins::{Intrinsic, Returns};
use crate::tir::ir::*;

impl Reader<'_> {
    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, mut given: Given) -> Outcome<Expr> {
        // Older scripts give every call a `dtype=`. It matters only where the type is not implied.
        let returns = intrinsic.returns();
        match (given.take("dtype"), returns) {
            (Some(dtype), Returns::Given) => given.positional.insert(0, dtype),
            (Some(arg), Returns::GivenLast) => {
                given.keywords.push(Keyword { name: "dtype".into(), span: arg.span, arg })
            }
            (Some(dtype), _) => _ = self.dtype(&dtype)?,
            (None, _) => self.implied_type(intrinsic, &mut given),
        }
        match (intrinsic, &given.positional[..]) {
            (Intrinsic::BreakLoop | Intrinsic::ContinueLoop, _) => {
                return self
                    .match_arguments(intrinsic.signature(), given)
                    .and_then(|args| self.jump(intrinsic, args.span));
            }
            // The newer printer spells out what a barrier's options are by default.
            (Intrinsic::StorageSync, [_, is_load, blocks])
                if self.is_tirx()
                    && (self.expr(is_load)?.as_int(), self.expr(blocks)?.as_int()) == (Some(0), Some(-1)) =>
            {
                given.positional.truncate(1)
            }
            // CUDA's own shuffles do not name the size of a warp.
            (Intrinsic::WarpShuffle | Intrinsic::WarpShuffleUp | Intrinsic::WarpShuffleDown, [_, _, _, _])
                if self.is_tirx() && given.keywords.is_empty() =>
            {
                given.positional.push(Arg { val: Val::Int(32), span: given.span })
            }
            _ => {}
        }
        let args = self.match_arguments(intrinsic.signature(), given)?;
        let span = args.span;
        let mut written = args.all();
        while let [rest @ .., Arg { val: Val::None, .. }] = written
            && intrinsic.signature().params.get(rest.len()).is_some_and(|param| param.ends_with('?'))
        {
            written = rest;
        }
        let (dtype, written) = match (returns, written) {
            (Returns::Number | Returns::Integer, _) => return self.arithmetic_call(intrinsic, written, span),
            (Returns::Branches, _) => return self.if_then_else(&args[0], &args[1], &args[2], span),
            (Returns::Given, [dtype, rest @ ..]) | (Returns::GivenLast, [rest @ .., dtype]) => {
                (Some(self.dtype(dtype)?), rest)
            }
            (Returns::Count, _) => (
                None,
                self.each(written, |this, arg| this.expr_where(arg, "an integer", DType::is_integer))
                    .map(|_| written)?,
            ),
            _ => (None, written),
        };
        let mut operands = self.each(written, |this, arg| this.operand(intrinsic, arg))?;
        if let (Intrinsic::AccessPtr, Val::Str(_) | Val::Object(Object::DType(_))) =
            (intrinsic, written.first().map_or(&Val::None, |arg| &arg.val))
        {
            operands[0] = Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), self.dtype(&written[0])?, span);
        }
        if intrinsic == Intrinsic::PtxCpAsync && self.is_tirx() {
            for at in [0, 2] {
                operands[at + 1] = self.in_pointer_units(&operands[at], &operands[at + 1])?;
            }
        }
        let types: smallvec::SmallVec<[DType; 4]> = operands.iter().map(|operand| operand.dtype).collect();
        let dtype = dtype.or_else(|| intrinsic.result_type(&types)).unwrap_or(DType::VOID);
        let bits = |dtype: DType| (u32::from(dtype.bits) * u32::from(dtype.lanes.count), dtype.lanes.scalable);
        if intrinsic == Intrinsic::Reinterpret && bits(dtype) != bits(operands[0].dtype) {
            if self.doubt.is_some() {
                return Ok(super::stand_in::opaque_of(operands[0].clone(), dtype, span));
            }
            let message = format!(
                "`{}` and `{dtype}` have different sizes, so one cannot be read as the other",
                operands[0].dtype
            );
            return Err(
                self.report(Diagnostic::error(Code::TypeMismatch, span, message).help("`T.Cast` converts the value"))
            );
        }
        Ok(Expr::intrinsic(intrinsic, operands, dtype, span))
    }

    /// In the newer dialect an offset from `view.data` counts the view's elements, and not those of its allocation.
    fn in_pointer_units(&mut self, pointer: &Expr, offset: &Expr) -> Outcome<Expr> {
        let types = self.language.function.pointee_types.get(&pointer.span).copied().zip(pointee_type(pointer));
        let Some((written, own)) = types.filter(|_| offset.dtype.is_integer()) else { return Ok(offset.clone()) };
        match written.bytes().checked_rem(own.bytes()) {
            Some(0) => Ok(offset.clone() * (written.bytes() / own.bytes())),
            _ => Err(self.unsupported(pointer.span, &format!("a copy of `{written}` in an allocation of `{own}`"))),
        }
    }

    /// The newer dialect prints a call to the tensor cores without its type, which is that of its registers.
    fn implied_type(&self, intrinsic: Intrinsic, given: &mut Given) {
        let registers = match intrinsic {
            Intrinsic::MmaFill => 1,
            Intrinsic::MmaStore | Intrinsic::PtxLdmatrix => 3,
            Intrinsic::PtxMma => 10,
            _ => return,
        };
        let is_given = match given.positional.first().map(|first| &first.val) {
            Some(Val::Str(text)) => DType::parse(text).is_some(),
            first => matches!(first, None | Some(Val::Object(Object::DType(_)))),
        };
        if self.is_tirx() && !is_given {
            let pointer = given.positional.get(registers).map(|pointer| &pointer.val);
            let dtype =
                if let Some(Val::Object(Object::Expr(pointer))) = pointer { pointee_type(pointer) } else { None };
            given.positional.insert(0, Arg { val: Val::from(dtype.unwrap_or(DType::VOID)), span: given.callee });
        }
    }

    pub(super) fn jump(&mut self, jump: Intrinsic, span: Span) -> Outcome<Expr> {
        self.needs_tirx(span, if jump == Intrinsic::BreakLoop { "`break`" } else { "`continue`" })?;
        self.language.function.has_jumps = true;
        Ok(Expr::intrinsic(jump, Vec::new(), DType::VOID, span))
    }

    fn operand(&mut self, intrinsic: Intrinsic, arg: &Arg) -> Outcome<Expr> {
        use Intrinsic::*;
        match (intrinsic, &arg.val) {
            (AddressOf, Val::Object(Object::Buffer(buffer))) => {
                let indices = buffer.shape.iter().map(|_| Expr::int(0, DType::INT32)).collect();
                self.load(Access { buffer: buffer.clone(), indices, predicate: None }, arg.span)
            }
            (AddressOf, _) => {
                let access = self.place(arg)?;
                self.load(access, arg.span)
            }
            (
                CallPacked | CallCpacked | CallPackedLowered | CallCpackedLowered,
                Val::Object(Object::Buffer(buffer)),
            ) => Ok(tensor_header(buffer, arg.span)),
            (AccessPtr, Val::Object(Object::Buffer(buffer))) if self.is_tirx() => Ok(Expr::var(&buffer.data, arg.span)),
            (AccessPtr, Val::Object(Object::DType(_))) => Ok(Expr::bool(false)),
            _ => self.expr(arg),
        }
    }

    /// A call whose arguments and result all have one type.
    pub(super) fn arithmetic_call(&mut self, intrinsic: Intrinsic, args: &[Arg], span: Span) -> Outcome<Expr> {
        let mut operands = match intrinsic.returns() {
            Returns::Integer => self.each(args, |this, arg| this.expr_where(arg, "an integer", DType::is_integer))?,
            _ => self.each(args, Self::number)?,
        };
        // A bare number takes the type of the other operands if it fits that. As in TVM, a bare float still makes
        // `T.pow` of a half float a `float32`, just as it does a product.
        let is_bare = |arg: &Arg| matches!(arg.val, Val::Int(_) | Val::Float(_));
        let typed = args.iter().zip(&operands).filter(|(arg, _)| !is_bare(arg)).map(|(_, operand)| operand.dtype);
        let others = typed.reduce(|a, b| build::common_type(a, b).unwrap_or(a)).filter(|dtype| !dtype.is_bool());
        for (arg, operand) in args.iter().zip(&mut operands) {
            let widens =
                |dtype: &DType| intrinsic == Intrinsic::Pow && dtype.bits < 32 && matches!(arg.val, Val::Float(_));
            if let Some(dtype) = others.filter(|dtype| is_bare(arg) && !widens(dtype)) {
                *operand = self.expr_like(arg, dtype)?;
            }
        }
        let mut widest = operands[0].clone();
        for operand in &operands[1..] {
            let dtype = self.common_type(&widest, operand, span)?;
            widest = build::cast(widest, dtype);
        }
        let operands = operands.into_iter().map(|operand| build::cast(operand, widest.dtype)).collect();
        Ok(Expr::intrinsic(intrinsic, operands, widest.dtype, span))
    }

    /// The condition and the two values of a choice, which are converted to one type.
    pub(super) fn choice(&mut self, condition: &Arg, then: &Arg, otherwise: &Arg, span: Span) -> Outcome<[Expr; 3]> {
        let test = self.boolean(condition);
        let (a, b) = match (&then.val, &otherwise.val) {
            (Val::Object(Object::Expr(a)), Val::Object(Object::Expr(b))) if a.dtype == b.dtype => {
                (a.clone(), b.clone())
            }
            (Val::Str(_), _) | (_, Val::Str(_)) if self.expr(then)?.dtype == self.expr(otherwise)?.dtype => {
                (self.expr(then)?, self.expr(otherwise)?)
            }
            _ => self.operands(then, otherwise, span)?,
        };
        let test = test?;
        if !test.dtype.is_scalar() && test.dtype.lanes != a.dtype.lanes {
            let message = format!("this condition is `{}`, but the values are `{}`", test.dtype, a.dtype);
            return Err(self.error(Code::TypeMismatch, condition.span, message));
        }
        Ok([test, a, b])
    }

    pub(super) fn if_then_else(&mut self, condition: &Arg, then: &Arg, otherwise: &Arg, span: Span) -> Outcome<Expr> {
        let parts = self.choice(condition, then, otherwise, span)?;
        let dtype = parts[1].dtype;
        Ok(Expr::intrinsic(Intrinsic::IfThenElse, parts.into(), dtype, span))
    }

    /// The arguments are checked by the verifier, once every function has been read.
    pub(super) fn call_function(&mut self, name: &Name, given: Given) -> Outcome<Expr> {
        if let Some(keyword) = given.keywords.first() {
            return Err(self.error(
                Code::BadArgument,
                keyword.span,
                "a function of the module takes only positional arguments",
            ));
        }
        let args = self.each(&given.positional, Self::expr)?.into();
        let dtype = self.language.functions.get(&**name).and_then(Option::as_ref).map_or(DType::VOID, Type::dtype);
        Ok(Expr::new(ExprKind::Call { callee: Callee::Function(name.clone()), args }, dtype, given.span))
    }
}

/// What a packed function receives for a buffer.
fn tensor_header(buffer: &Buffer, span: Span) -> Expr {
    let call = |intrinsic: Intrinsic, args: Vec<Expr>| Expr::intrinsic(intrinsic, args, DType::HANDLE, span);
    let list = |sizes: &[Expr]| call(Intrinsic::StackMakeShape, sizes.to_vec());
    let strides = if buffer.strides.is_empty() { Expr::int(0, DType::INT32) } else { list(&buffer.strides) };
    let rank = Expr::int(buffer.shape.len() as i128, DType::INT32);
    let element = match buffer.dtype.is_number() {
        true => build::constant(crate::base::scalar::Scalar::Int(0), buffer.dtype, span),
        false => Expr::intrinsic(Intrinsic::TypeAnnotation, Vec::new(), buffer.dtype, span),
    };
    let parts =
        vec![Expr::var(&buffer.data, span), list(&buffer.shape), strides, rank, element, buffer.elem_offset.clone()];
    call(Intrinsic::StackMakeArray, parts)
}
