//! Reports an access that the trial takes out of bounds, if the program is to blame and not the choice of sizes.

use super::Probe;
use super::memory::Located;
use super::value::{ANYWHERE, Column, Thread, Value};
use crate::base::{Code, Diagnostic};
use crate::tir::ir::*;
use crate::tir::visit::any_part;

impl Probe<'_> {
    pub(super) fn check_bounds(&mut self, located: &Located, active: &[Thread]) {
        let Access { buffer, indices, .. } = located.access;
        // TVM's passes leave a flat buffer's size behind when they grow or reuse its memory.
        let dimensions = if indices.len() > 1 { &buffer.shape[..] } else { &[] };
        for ((size, column), index) in dimensions.iter().zip(&located.indices).zip(indices) {
            let Column::Same(Value::Int(limit)) = self.eval(size, 0, active) else { continue };
            if let Some(thread) = column.find(active, |own| own.int().is_some_and(|own| !(0..limit).contains(&own))) {
                let sizes: Vec<String> = buffer.shape.iter().map(|size| self.shown(size, thread)).collect();
                let limit = (format!("its shape is ({})", sizes.join(", ")), self.sizes.behind([size]));
                return self.overrun(located, thread, std::slice::from_ref(index), limit);
            }
        }
        let (memories, unit) = (&self.memories, located.unit());
        let is_outside = |pointer: Value| match pointer {
            Value::Pointer { memory, offset } if offset != ANYWHERE => {
                memories[memory as usize].size.is_some_and(|size| offset < 0 || offset > size - unit)
            }
            _ => false,
        };
        if let Some(thread) = located.pointers.find(active, is_outside)
            && let Value::Pointer { memory, .. } = located.pointers.at(thread)
        {
            let memory = &self.memories[memory as usize];
            let held = memory.size.unwrap_or(0) / (buffer.dtype.bytes() as i64).max(1);
            let text = format!("its memory has {}", crate::base::text::count(held as usize, "element"));
            let parts = [&indices[..], &[buffer.elem_offset.clone(), Expr::var(&buffer.data, buffer.span)]].concat();
            let is_start = buffer.data == memory.var;
            self.overrun(
                located,
                thread,
                &parts[..parts.len() - usize::from(is_start)],
                (text, self.sizes.of(&memory.var)),
            );
        }
    }

    fn shown(&mut self, value: &Expr, thread: Thread) -> String {
        self.eval(value, 0, &[thread]).at(thread).int().map_or("?".to_owned(), |value| value.to_string())
    }

    /// The first operation in `index` whose exact result does not fit its type.
    fn overflow(&mut self, index: &Expr, lane: usize, thread: Thread) -> Option<(Expr, i128)> {
        let mut found = None;
        any_part(index, |part| {
            let mut of = |operand: &Expr| {
                let value = crate::tir::effects::can_move(operand).then(|| self.eval(operand, lane, &[thread]));
                Some(Value::wide(value?.at(thread).int()?, operand.dtype))
            };
            let exact = match &part.kind {
                _ if !part.dtype.is_integer() || part.size > 256 => None,
                ExprKind::Cast(inner) => of(inner),
                ExprKind::Binary(BinOp::Add, a, b) => of(a).zip(of(b)).map(|(a, b)| a + b),
                ExprKind::Binary(BinOp::Mul, a, b) => of(a).zip(of(b)).and_then(|(a, b)| a.checked_mul(b)),
                _ => None,
            };
            found = exact.filter(|exact| !part.dtype.int_range().contains(exact)).map(|exact| (part.clone(), exact));
            found.is_some()
        });
        found
    }

    /// `limit` says what was passed, with the sizes that it depends on.
    fn overrun(&mut self, located: &Located, thread: Thread, parts: &[Expr], (limit, of_limit): (String, u64)) {
        let of_index = self.sizes.behind(parts);
        let involved = of_index | of_limit | self.sizes.of_branches();
        let overflow = parts.iter().find_map(|index| self.overflow(index, located.lane, thread));
        self.stop();
        // Where the index and the limit follow different sizes, the caller may know how those are related.
        let is_shared = of_limit & !(of_index | self.sizes.of_branches()) == 0 && of_index & !of_limit == 0;
        if !is_shared && of_limit != 0 {
            return;
        }
        let message = format!("{} is out of bounds{}: {limit}", located.element(thread), self.sizes.when(involved));
        let error = Diagnostic::error(Code::OutOfBounds, located.span, message)
            .here(self.who(thread).map_or(String::new(), |who| format!("in {who}")))
            .label(located.access.buffer.span, "the buffer");
        let error = match overflow {
            Some((part, exact)) => error
                .note(format!("the index overflows: {exact} does not fit in `{}`", part.dtype.element()))
                .help("compute the index in `int64`"),
            None if involved == 0 => error.help(crate::check::out_of_bounds::HELP),
            None => error.help("guard the access with a condition, or `assert` what must be true of the sizes"),
        };
        match involved {
            0 => self.report(error),
            _ if is_shared && !self.sizes.are_huge() => self.found.sized.push(error),
            _ => self.found.sized.push(error.into_warning()),
        }
    }
}
