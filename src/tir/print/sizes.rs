//! Buffer parameters in the newer dialect, where their sizes may be symbolic.

use super::Printer;
use super::buffer::Fields;
use crate::base::DType;
use crate::tir::ir::*;
use crate::tir::visit::{any_part, for_each_var};
use rustc_hash::FxHashSet;
use std::fmt::Write;

/// The most parts in a quoted size, and the longest name in one. The reader limits its length.
const MAX_QUOTED: usize = 24;

/// The variables of a function's parameters.
pub type Params<'f> = FxHashSet<&'f Var>;

pub fn params_of(params: &[Param]) -> Params<'_> {
    params.iter().map(|param| &param.var).collect()
}

/// Whether a parameter's shape gives its value to an `int64` variable.
pub fn has_wide_size(function: &Function) -> bool {
    let params = params_of(&function.params);
    let sizes = function.buffers().flat_map(|buffer| &buffer.shape);
    sizes.filter_map(Expr::as_var).any(|var| var.dtype() == DType::INT64 && !params.contains(var))
}

impl Printer {
    /// Whether `T.Buffer(...)` in the signature can say all that there is to `buffer`.
    pub(super) fn fits_signature(&self, buffer: &Buffer, params: &Params) -> bool {
        let size_type = if self.tirx.has_wide_sizes { DType::INT64 } else { DType::INT32 };
        let is_obstacle = |part: &Expr| match &part.kind {
            ExprKind::Var(var) => var.name.len() > MAX_QUOTED || var.dtype() != size_type && !params.contains(var),
            kind => !matches!(kind, ExprKind::Int(_) | ExprKind::Binary(..)),
        };
        buffer.shape.iter().all(|size| size.size as usize <= MAX_QUOTED && !any_part(size, is_obstacle))
            && buffer.strides.iter().chain([&buffer.elem_offset]).all(|field| field.as_int().is_some())
            && !buffer.auto_broadcast
            && buffer.axis_separators.is_empty()
    }

    pub(super) fn sized_param(&mut self, buffer: &Buffer, params: &Params, earlier: &Params) {
        let name = self.name_buffer(buffer, Fields::with_data(buffer), 0);
        _ = write!(self.out, "{name}: T.Buffer(");
        self.tuple(&buffer.shape, |this, size| {
            let is_wide = this.tirx.has_wide_sizes;
            let is_type_var = |var: &Var| is_wide && !params.contains(var);
            for_each_var(size, |var| {
                let name = this.define_var(var);
                this.tirx.type_vars.extend(is_type_var(var).then_some(name));
            });
            // Python evaluates an annotation, and there it knows only the type variables and the earlier parameters.
            let quote = if !crate::tir::visit::uses_var(size, |var| !earlier.contains(var))
                || size.as_var().is_some_and(is_type_var)
            {
                ""
            } else {
                "\""
            };
            this.put(quote);
            this.expr(size);
            this.put(quote);
        });
        _ = write!(self.out, ", \"{}\"", buffer.dtype.spelled(self.dialect));
        self.buffer_options(buffer, &Fields::with_data(buffer), "global");
        self.put(")");
    }
}
