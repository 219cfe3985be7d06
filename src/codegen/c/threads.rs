//! Threads, and what they do together: barriers, shuffles and copies in the background.

use super::Outcome;
use super::arithmetic::Known;
use super::function::Emitter;
use super::syntax::AsyncCopy;
use super::text::{Pointee, Space, Text};
use crate::base::DType;
use crate::tir::analysis::device::is_kernel;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::Fact;
use crate::tir::ir::*;

impl Emitter<'_, '_> {
    /// The threads of a block along each axis, if the kernel is always launched with the same.
    pub fn block_shape(&self) -> Option<[i128; 3]> {
        let launched = match self.function.attrs.get(key::KERNEL_LAUNCH_PARAMS) {
            Some(Value::List(tags)) => &tags[..],
            _ => &[],
        };
        let size = |axis: usize| {
            let is_launched = launched.iter().any(|tag| tag.as_str().and_then(|tag| axis_of(tag)) == Some(axis));
            let [first, rest @ ..] = &self.survey.extents[axis][..] else { return (!is_launched).then_some(1) };
            let size = first.as_int().filter(|size| (1..1 << 16).contains(size));
            size.filter(|_| rest.iter().all(|other| other.as_int() == size))
        };
        Some([size(3)?, size(4)?, size(5)?])
    }

    pub fn launch(&mut self, var: &Var, tag: &str, range: &Range, body: &Body) -> Outcome<()> {
        let axis = axis_of(tag).ok_or_else(|| self.refuse(format!("threads with the tag `{tag}`"), self.span))?;
        if !is_kernel(self.function) {
            return Err(self.refuse("threads that are launched by a function that a kernel calls", self.span));
        }
        let dtype = var.dtype();
        self.check_type(dtype, var.span)?;
        let mut index = self.syntax.thread_index(axis).cast(self.library().ty(dtype));
        if range.min.as_int() != Some(0) {
            let first = self.scalar_as(&range.min, dtype)?;
            index = self.library().binary(BinOp::Add, dtype, &first, &index, Known::nothing(dtype));
        }
        let name = if self.survey.used.contains(var) { self.declare(&var.name, index, dtype) } else { index };
        let outer = std::mem::replace(&mut self.bound[axis], true);
        self.scoped(Some(Fact::Ranges(var, range)), |this| {
            this.vars.insert(var.clone(), vec![name]);
            this.body(body);
        });
        self.bound[axis] = outer;
        Ok(())
    }

    pub fn barrier(&mut self, args: &[Expr]) -> Outcome<()> {
        let words = self.syntax.words();
        let barrier = match args.first().map(|scope| &scope.kind) {
            Some(ExprKind::Str(scope)) if &**scope == "warp" => words.warp_barrier,
            Some(ExprKind::Str(scope)) if !scope.starts_with("shared") => {
                let error = self.refuse(format!("a barrier in the scope `{scope}`"), self.span);
                return Err(error.help("only the threads of one block can wait for each other: use two kernels"));
            }
            _ => words.block_barrier,
        };
        self.line(format!("{barrier};"));
        Ok(())
    }

    /// Each is a statement, so that it happens once however often its value is used.
    pub fn warp_operation(&mut self, call: &Expr, intrinsic: Intrinsic, args: &[Expr]) -> Outcome<Vec<Text>> {
        let function = self.syntax.warp_function(intrinsic).ok_or_else(|| {
            let error = self.refuse(format!("`{}`", intrinsic.signature().path()), call.span);
            error.note(format!("{} has no warps", self.syntax.name()))
        })?;
        let [mask, value, which, width, _] = args else {
            return Ok(vec![self.declare("t", Text::call(function, []), call.dtype)]);
        };
        self.check_storable(value.dtype, value.span)?;
        let (mask, lanes) = (self.scalar_as(mask, DType::UINT32)?, self.value(value)?);
        let (which, width) = (self.scalar_as(which, DType::INT32)?, self.scalar_as(width, DType::INT32)?);
        let is_narrow = value.dtype.is_integer() && value.dtype.bits < 32;
        let shuffled = |own: Text| {
            let own = if is_narrow { own.cast("int") } else { own };
            self.declare("t", Text::call(function, [&mask, &own, &which, &width]), value.dtype)
        };
        Ok(lanes.into_iter().map(shuffled).collect())
    }

    pub fn start_copy(&mut self, args: &[Expr]) -> Outcome<()> {
        let [to, to_offset, from, from_offset, bytes, condition @ ..] = args else {
            return Err(self.refuse("this form of `T.ptx_cp_async`", self.span));
        };
        let Some(bytes @ (4 | 8 | 16)) = bytes.as_int() else {
            return Err(self.refuse("a `T.ptx_cp_async` of other than 4, 8 or 16 bytes", bytes.span));
        };
        let (to, from) =
            (self.end_of_copy(to, to_offset, Space::Shared)?, self.end_of_copy(from, from_offset, Space::Global)?);
        let wanted = self.scalar_as(condition.first().unwrap_or(&Expr::bool(true)), DType::BOOL)?;
        self.copy_step(AsyncCopy::Start { to, from, bytes, wanted });
        Ok(())
    }

    /// The offset counts the pointer's own elements.
    fn end_of_copy(&mut self, pointer: &Expr, offset: &Expr, space: Space) -> Outcome<Text> {
        let Some(&Type::Pointer { element, .. }) = pointer.as_var().map(|var| &var.ty) else {
            return Err(self.refuse("a `T.ptx_cp_async` whose pointers are not typed variables", pointer.span));
        };
        let end = self.offset_pointer(pointer, element, offset)?;
        match end.pointee.filter(|pointee| pointee.space == space || !is_kernel(self.function)) {
            Some(pointee) => Ok(self.repointed(end, Pointee { is_volatile: false, ..pointee })),
            None => Err(self.refuse("a `T.ptx_cp_async` that is not from global to shared memory", pointer.span)),
        }
    }

    /// The instruction takes a constant. Waiting for every group is right for any other count.
    pub fn wait_for_copies(&mut self, unfinished: Option<&Expr>) {
        self.copy_step(AsyncCopy::Wait(unfinished.and_then(Expr::as_int).unwrap_or(0).clamp(0, 63)));
    }

    pub fn copy_step(&mut self, step: AsyncCopy) {
        if let Some(call) = self.syntax.async_copy(self.library(), step) {
            self.line(format!("{call};"));
        }
    }
}
