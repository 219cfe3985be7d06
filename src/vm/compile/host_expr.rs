//! The expressions of host code to bytecode, one lane at a time.

use super::host::{Outcome, Writer, refusal};
use crate::base::scalar::{self, BinOp, Scalar};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic};
use crate::codegen::c;
use crate::tir::abi::{self, Tag};
use crate::tir::analysis::calls;
use crate::tir::analysis::signature::is_packed;
use crate::tir::builtins::Intrinsic;
use crate::tir::effects::check_of;
use crate::tir::ir::{Access, Callee, Expr, ExprKind, Function, Var, axis_of};
use crate::vm::bytecode::{HostInstruction as I, Launch, Register};

impl Writer<'_, '_> {
    pub fn lane(&mut self, expr: &Expr, lane: usize) -> Outcome<Register> {
        let outer = self.span;
        self.span = expr.span.or(outer);
        self.check_length()?;
        let register = expr.descend(|| self.lane_here(expr, if expr.dtype.is_scalar() { 0 } else { lane }));
        self.span = outer;
        register
    }

    pub fn lane_as(&mut self, expr: &Expr, lane: usize, dtype: DType) -> Outcome<Register> {
        let from = self.lane(expr, lane)?;
        Ok(self.cast(from, expr.dtype.element(), dtype))
    }

    fn cast(&mut self, from: Register, own: DType, dtype: DType) -> Register {
        if own == dtype || !dtype.is_number() { from } else { self.value(|to| I::Cast { to, from, dtype }) }
    }

    fn variable(&self, var: &Var) -> Outcome<Register> {
        let missing =
            || Diagnostic::error(Code::UndefinedName, self.span, format!("nothing gives `{}` a value here", var.name));
        self.variables.get(var).copied().ok_or_else(missing)
    }

    fn zero(&mut self, dtype: DType) -> Register {
        self.constant(if dtype.is_float() { Scalar::Float(0.0) } else { Scalar::Int(0) }, dtype)
    }

    /// Only the chosen value is computed.
    fn choice(&mut self, condition: &Expr, values: [&Expr; 2], lane: usize) -> Outcome<Register> {
        let (condition, to) = (self.lane(condition, lane)?, self.fresh());
        let give =
            |value| move |this: &mut Self| this.lane(value, lane).map(|from| _ = this.emit(I::Move { to, from }));
        self.branch(condition, give(values[0]), give(values[1])).map(|()| to)
    }

    /// Lane `index` of `vectors` laid end to end.
    fn lane_among(&mut self, vectors: &[Expr], index: Option<i128>) -> Outcome<Register> {
        let mut lanes = vectors.iter().flat_map(|vector| (0..vector.dtype.lanes.count).map(move |lane| (vector, lane)));
        let found = index.and_then(|index| lanes.nth(index.try_into().ok()?));
        let (vector, lane) =
            found.ok_or_else(|| refusal("a shuffle whose lanes are not constants within it", self.span))?;
        self.lane(vector, lane.into())
    }

    /// The register of an access's predicate, if it has one.
    pub fn is_on(&mut self, access: &Access, lane: usize) -> Outcome<Option<Register>> {
        access.predicate.as_ref().map(|mask| self.lane(mask, lane)).transpose()
    }

    /// The pointer to one lane of an element.
    pub fn address(&mut self, Access { buffer, indices, .. }: &Access, lane: usize) -> Outcome<Register> {
        let (own_lanes, bytes) = (usize::from(buffer.dtype.lanes.count), buffer.dtype.element().bytes());
        let mut position = None;
        for (axis, index) in indices.iter().enumerate() {
            let mut term = self.lane(index, lane / own_lanes)?;
            if let Some(stride) = buffer.strides.get(axis) {
                let stride = self.lane(stride, 0)?;
                term = self.binary(BinOp::Mul, DType::INT64, term, stride);
            } else if let Some(earlier) = position {
                let size = self.lane(&buffer.shape[axis], 0)?;
                position = Some(self.binary(BinOp::Mul, DType::INT64, earlier, size));
            }
            position = Some(position.map_or(term, |earlier| self.binary(BinOp::Add, DType::INT64, earlier, term)));
        }
        let offset = (buffer.elem_offset.as_int() != Some(0)).then(|| self.lane(&buffer.elem_offset, 0)).transpose()?;
        let (data, step) = (self.variable(&buffer.data)?, (bytes * own_lanes as i128) as u32);
        let advance = |pointer, count| self.value(|to| I::Advance { to, pointer, count, bytes: step });
        let element = position.into_iter().chain(offset).fold(data, advance);
        Ok(self.past(element, bytes * (lane % own_lanes) as i128))
    }

    fn lane_here(&mut self, expr: &Expr, lane: usize) -> Outcome<Register> {
        let dtype = expr.dtype.element();
        Ok(match &expr.kind {
            ExprKind::Int(value) => self.constant(Scalar::Int(*value), dtype),
            ExprKind::Float(value) => self.constant(scalar::cast(Scalar::Float(*value), dtype), dtype),
            ExprKind::Str(_) => self.number(0),
            ExprKind::Var(var) => Register(self.variable(var)?.0 + lane),
            ExprKind::Cast(inner) => self.lane_as(inner, lane, dtype)?,
            // As in C, the second operand may rely on the first.
            ExprKind::Binary(BinOp::And, a, b) => self.choice(a, [b, &Expr::bool(false)], lane)?,
            ExprKind::Binary(BinOp::Or, a, b) => self.choice(a, [&Expr::bool(true), b], lane)?,
            ExprKind::Binary(op, a, b) => {
                let (left, right) = (self.lane(a, lane)?, self.lane(b, lane)?);
                self.binary(*op, a.dtype.element(), left, right)
            }
            ExprKind::Not(inner) => {
                let (value, zero) = (self.lane(inner, lane)?, self.number(0));
                self.binary(BinOp::Eq, DType::BOOL, value, zero)
            }
            ExprKind::Select { condition, then, otherwise } => self.choice(condition, [then, otherwise], lane)?,
            ExprKind::Load(access) => {
                self.storable(dtype)?;
                // A lane that the predicate turns off is zero.
                let is_on = self.is_on(access, lane)?;
                let to = if is_on.is_some() { self.zero(dtype) } else { self.fresh() };
                let load = |this: &mut Self| {
                    this.address(access, lane).map(|pointer| _ = this.emit(I::Load { to, pointer, dtype }))
                };
                self.when(is_on, load).map(|()| to)?
            }
            ExprKind::Ramp { base, stride } => {
                let (base, stride, steps) = (self.lane(base, 0)?, self.lane(stride, 0)?, self.number(lane as i128));
                let distance = self.binary(BinOp::Mul, dtype, stride, steps);
                self.binary(BinOp::Add, dtype, base, distance)
            }
            ExprKind::Broadcast(inner) => self.lane(inner, 0)?,
            ExprKind::Shuffle { vectors, indices } => {
                self.lane_among(vectors, indices.get(lane).and_then(Expr::as_int))?
            }
            ExprKind::Let { var, value, body } => self.bind(var, value).and_then(|()| self.lane(body, lane))?,
            ExprKind::Call { .. } if let Some((callee, args)) = calls::callee(self.host.module, expr) => match callee {
                Ok(position) => self.call(position, args)?,
                // The machine chooses the device.
                Err(name) if &**name == abi::SET_DEVICE => self.number(0),
                Err(name) => {
                    return Err(refusal(&format!("a call to `{name}`, which is outside the module"), self.span));
                }
            },
            ExprKind::Call { callee: Callee::Intrinsic(intrinsic), args } => {
                self.intrinsic(expr, *intrinsic, args, lane)?
            }
            ExprKind::Call { .. } => return Err(refusal("this call", self.span)),
        })
    }

    fn intrinsic(&mut self, call: &Expr, name: Intrinsic, args: &[Expr], lane: usize) -> Outcome<Register> {
        use Intrinsic::*;
        let (dtype, half) = (call.dtype.element(), |vector: &Expr| usize::from(vector.dtype.lanes.count / 2));
        Ok(match (name, args) {
            (IfThenElse, [condition, then, otherwise]) => self.choice(condition, [then, otherwise], lane)?,
            (Likely | ThreadInvariant | Vectorlow, [inner]) => self.lane(inner, lane)?,
            (Vectorhigh, [vector]) => self.lane(vector, half(vector) + lane % half(vector).max(1))?,
            (Vectorcombine, _) => self.lane_among(args, Some(lane as i128))?,
            (Assume | Undef | TypeAnnotation | StorageSync, _) => self.zero(dtype),
            (Vscale, _) => self.number(1),
            (Checked, _) if let Some((condition, error)) = check_of(call) => {
                let holds = self.lane(condition, 0)?;
                self.require(holds, error, &[]).map(|()| holds)?
            }
            (AddressOf, [element]) if let ExprKind::Load(access) = &element.kind => self.address(access, 0)?,
            (AccessPtr, [element, data, offset, ..]) => {
                let (pointer, count) = (self.lane(data, 0)?, self.lane(offset, 0)?);
                self.value(|to| I::Advance { to, pointer, count, bytes: element.dtype.bytes() as u32 })
            }
            (StructGet, [of, index, field]) if let Some((offset, stored)) = abi::locate(index, field, dtype) => {
                let pointer = self.lane(of, 0).map(|start| self.past(start, offset))?;
                let value = self.value(|to| I::Load { to, pointer, dtype: stored });
                self.cast(value, stored, dtype)
            }
            (Reinterpret, [inner]) if !dtype.is_bool() && !inner.dtype.is_bool() => {
                let own = inner.dtype.element();
                self.storable(own).and(self.storable(dtype))?;
                let lanes = (0..inner.dtype.lanes.count.into()).map(|lane| Ok((self.lane(inner, lane)?, own)));
                let lanes = lanes.collect::<Outcome<Vec<_>>>()?;
                let memory = self.in_memory(&lanes);
                let pointer = self.past(memory, dtype.bytes() * lane as i128);
                let value = self.value(|to| I::Load { to, pointer, dtype });
                self.emit(I::Free { pointer: memory });
                value
            }
            (_, [first, ..]) if args.len() <= 4 && name.is_evaluated() && dtype.is_number() => {
                let args = args.iter().map(|arg| self.lane(arg, lane)).collect::<Outcome<_>>()?;
                self.value(|to| I::Intrinsic { to, name, args, operand: first.dtype.element(), dtype, lane })
            }
            _ => return Err(refusal(&format!("`{}`", name.signature().path()), self.span)),
        })
    }

    /// A new allocation that holds these values, one after another.
    fn in_memory(&mut self, values: &[(Register, DType)]) -> Register {
        let size = self.number(values.iter().map(|(_, dtype)| dtype.bytes()).sum());
        let (start, mut offset) = (self.value(|to| I::Allocate { to, factors: vec![size] }), 0);
        for &(value, dtype) in values {
            let pointer = self.past(start, offset);
            self.emit(I::Store { pointer, value, dtype });
            offset += dtype.bytes();
        }
        start
    }

    fn call(&mut self, position: usize, args: &[Expr]) -> Outcome<Register> {
        let callee = &self.host.module.functions[position];
        let mut kernels = self.host.source.iter().flat_map(|source| &source.kernels).enumerate();
        if let Some((number, kernel)) = kernels.find(|(_, kernel)| kernel.function == callee.name) {
            return self.launch(callee, number, kernel, args).map(|()| self.number(0));
        }
        let function = self.host.number(position);
        if is_packed(callee) {
            return self.call_packed(function, args);
        }
        if callee.params.iter().any(|param| param.buffer.is_some()) || args.len() < callee.params.len() {
            return Err(refusal(
                &format!("a call to `{}`, which takes buffers or more arguments", callee.name),
                self.span,
            ));
        }
        let mut values = Vec::new();
        for (arg, dtype) in args.iter().zip(callee.params.iter().map(|param| param.var.dtype())) {
            for lane in 0..dtype.lanes.count.into() {
                values.push(self.lane_as(arg, lane, dtype.element())?);
            }
        }
        Ok(self.value(|to| I::Call { to, function, args: values }))
    }

    fn call_packed(&mut self, function: usize, args: &[Expr]) -> Outcome<Register> {
        let (mut values, mut tags) = (Vec::new(), Vec::new());
        for arg in args {
            let (tag, held) = Tag::of(arg.dtype);
            values.push((self.lane_as(arg, 0, held)?, held));
            tags.push((self.number(tag as i128), DType::INT32));
        }
        let (count, zero) = (self.number(args.len() as i128), self.number(0));
        let [values, tags, result, tag] =
            [&values[..], &tags, &[(zero, DType::INT64)], &[(zero, DType::INT32)]].map(|all| self.in_memory(all));
        self.value(|to| I::Call { to, function, args: vec![values, tags, count, result, tag, zero] });
        self.emit(I::Free { pointer: values });
        Ok(zero)
    }

    /// The sizes of a launch follow its arguments.
    fn launch(&mut self, callee: &Function, number: usize, kernel: &c::Kernel, args: &[Expr]) -> Outcome<()> {
        let (span, name, tags) = (self.span, &callee.name, callee.launch_params());
        let invalid = |message: String| Diagnostic::error(Code::InvalidLaunch, span, message);
        let Some((args, sizes)) =
            args.split_at_checked(callee.params.len()).filter(|(_, sizes)| sizes.len() == tags.len())
        else {
            let (wanted, given) = (count(tags.len(), "launch size"), args.len().saturating_sub(callee.params.len()));
            return Err(invalid(format!("`{name}` takes {wanted} after its arguments, but is given {given}")));
        };
        let mut launch = Launch { kernel: number, args: Vec::new(), extents: [None; 6], shared_bytes: None };
        for ((arg, param), passed) in args.iter().zip(&callee.params).zip(&kernel.params) {
            let own = param.var.dtype();
            let dtype = if let c::Parameter::Scalar(dtype) = *passed { dtype } else { DType::HANDLE };
            if !dtype.is_scalar() || self.storable(dtype).is_err() {
                let message = format!("a kernel cannot be given a `{dtype}`, as `{}` is here", param.var.name);
                return Err(Diagnostic::error(Code::Unsupported, span, message));
            }
            let value = self.lane_as(arg, 0, own)?;
            launch.args.push((self.cast(value, own, dtype), dtype));
        }
        for (tag, size) in tags.iter().zip(sizes) {
            let (tag, size) = (&***tag, Some(self.lane(size, 0)?));
            match axis_of(tag) {
                Some(axis) => launch.extents[axis] = size,
                None if tag == "tir.use_dyn_shared_memory" => {
                    launch.shared_bytes = size.filter(|_| kernel.has_dynamic_shared)
                }
                None => return Err(invalid(format!("a device has no launch parameter `{tag}`"))),
            }
        }
        if kernel.has_dynamic_shared && launch.shared_bytes.is_none() {
            return Err(invalid(format!("this launch does not say how much `shared.dyn` memory `{name}` has")));
        }
        self.emit(I::Launch(launch));
        Ok(())
    }
}
