//! Chooses values for the symbolic sizes, and follows which of them each variable depends on.

use super::Probe;
use super::memory::{Memory, Rest, Sharing};
use super::value::Column;
use crate::base::text::listed;
use crate::tir::analysis::device::as_loop;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{any_part, for_each_expr, for_each_var};
use rustc_hash::FxHashMap;

/// The least and the greatest tile that a size is chosen to go just past.
const TILES: [i64; 2] = [64, 1 << 16];

/// All the sizes have one value, which is the choice that is likeliest to meet what a caller knows of them.
pub struct Sizes {
    vars: Vec<Var>,
    value: i64,
    /// Whether they were chosen to overflow an index, and may well be more than any caller has.
    are_huge: bool,
    /// For a variable, a bit for each size that it depends on. The last bit stands for all the later sizes.
    behind: FxHashMap<Var, u64>,
    /// The same for the conditions around the current statement.
    branches: u64,
}

fn size_vars(function: &Function) -> Vec<Var> {
    let mut vars = indexmap::IndexSet::new();
    let sizes = function.buffers().flat_map(|buffer| &buffer.shape);
    sizes.for_each(|size| for_each_var(size, |var| _ = vars.insert(var.clone())));
    vars.into_iter().collect()
}

/// The largest constant by which the extent of a loop is divided.
fn tile(function: &Function) -> i64 {
    let mut largest = TILES[0];
    function.body.for_each(|stmt| {
        let Some(node) = as_loop(stmt) else { return };
        any_part(&node.range.extent, |part| {
            let divisor = match (&part.kind, part.as_call_to(Intrinsic::ShiftRight)) {
                (ExprKind::Binary(BinOp::FloorDiv | BinOp::Div, _, divisor), _) => divisor.as_int(),
                (_, Some([_, bits])) => bits.as_int().map(|bits| 1 << bits.clamp(0, 16)),
                _ => None,
            };
            largest = largest.max(divisor.unwrap_or(0).clamp(0, TILES[1].into()) as i64);
            false
        });
    });
    largest
}

impl Sizes {
    fn new(vars: Vec<Var>, value: i64) -> Sizes {
        let behind = vars.iter().enumerate().map(|(at, var)| (var.clone(), 1 << at.min(63))).collect();
        Sizes { vars, value, are_huge: false, behind, branches: 0 }
    }

    /// One past a whole tile, and then whole tiles for a function that asserts that it has those.
    pub fn to_try(function: &Function) -> Vec<Sizes> {
        let vars = size_vars(function);
        if vars.is_empty() {
            return vec![Sizes::new(vars, 0)];
        }
        let tile = tile(function);
        let fits = |value: &i64| vars.iter().all(|var| var.dtype().int_range().contains(&(*value).into()));
        [tile + 1, tile * 2].into_iter().filter(fits).map(|value| Sizes::new(vars.clone(), value)).collect()
    }

    /// Sizes with which a buffer has more elements than `int32` can count, if an index is cast to that.
    pub fn to_overflow(function: &Function) -> Option<Sizes> {
        let vars = Some(size_vars(function))
            .filter(|vars| !vars.is_empty() && vars.iter().all(|var| var.dtype().bits == 64))?;
        let is_narrowed = |part: &Expr| matches!(&part.kind, ExprKind::Cast(wide) if wide.dtype.is_integer() && wide.dtype.bits == 64 && part.dtype.bits == 32);
        let mut has_cast = false;
        let mut note = |access: &Access| has_cast |= access.indices.iter().any(|index| any_part(index, is_narrowed));
        for_each_expr(&function.body, |expr| {
            if let ExprKind::Load(access) = &expr.kind {
                note(access)
            }
        });
        function.body.for_each(|stmt| {
            if let StmtKind::Store { access, .. } = &stmt.kind {
                note(access)
            }
        });
        let open = |buffer: &Buffer| buffer.shape.iter().filter(|size| size.as_int().is_none()).count();
        let rank = function.buffers().map(open).max()?;
        // The last element is then between 2³¹ and 2³², where it wraps to a negative index.
        has_cast.then(|| Sizes { are_huge: true, ..Sizes::new(vars, 3.2e9_f64.powf(1.0 / rank as f64).round() as i64) })
    }

    pub fn are_huge(&self) -> bool {
        self.are_huge
    }

    pub fn of(&self, var: &Var) -> u64 {
        self.behind.get(var).copied().unwrap_or(0)
    }

    pub fn behind<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> u64 {
        let mut bits = 0;
        if !self.vars.is_empty() {
            exprs.into_iter().for_each(|expr| for_each_var(expr, |var| bits |= self.of(var)));
        }
        bits
    }

    /// Notes that `var` is computed from `exprs`.
    pub fn derive<'e>(&mut self, var: &Var, exprs: impl IntoIterator<Item = &'e Expr>) {
        if !self.vars.is_empty() && !self.behind.contains_key(var) {
            self.behind.insert(var.clone(), self.behind(exprs));
        }
    }

    /// Gives what [`Sizes::leave_branch`] takes.
    pub fn enter_branch(&mut self, condition: &Expr) -> u64 {
        let outer = self.branches;
        self.branches |= self.behind([condition]);
        outer
    }

    pub fn leave_branch(&mut self, outer: u64) {
        self.branches = outer;
    }

    pub fn of_branches(&self) -> u64 {
        self.branches
    }

    /// Such as ` when n = 65`, for the sizes in `bits`.
    pub fn when(&self, bits: u64) -> String {
        let chosen = self.vars.iter().filter(|var| self.of(var) & bits != 0).take(8);
        let each: Vec<String> = chosen.map(|var| format!("{} = {}", var.name, self.value)).collect();
        if each.is_empty() {
            String::new()
        } else {
            format!(" when {}", listed(each.iter().map(|own| &**own), "and").replace('`', ""))
        }
    }
}

impl Probe<'_> {
    /// A scalar that is no buffer's size stays unknown, unless only costs are wanted, for which any value will do.
    pub(super) fn bind_arguments(&mut self, function: &Function) {
        let scalars = function
            .params
            .iter()
            .map(|param| &param.var)
            .filter(|var| var.dtype().is_integer() && self.traffic.is_some());
        for var in self.sizes.vars.clone().iter().chain(Vec::from_iter(scalars)) {
            self.set(var, Column::int(self.sizes.value.max(TILES[0])));
        }
        for Param { var, buffer } in &function.params {
            let (pointer, size) = match buffer {
                Some(buffer) => (&buffer.data, self.bind_layout(buffer)),
                None if var.dtype().is_handle() => (var, None),
                None => continue,
            };
            let is_written = self.frames[0].writes.has(pointer);
            self.add_memory(Memory::new(pointer, Sharing::All, size, Rest::Inputs, is_written));
        }
    }

    /// Takes a buffer to be compact, and gives its bytes if nothing says that it may be larger.
    fn bind_layout(&mut self, buffer: &Buffer) -> Option<i64> {
        for (axis, stride) in buffer.strides.iter().enumerate() {
            let Some(var) = stride.as_var().filter(|var| !self.vars.contains_key(var)) else { continue };
            let compact = crate::tir::build::product(buffer.shape.get(axis + 1..).unwrap_or_default());
            self.define(var, &compact, &[0]);
        }
        if let Some(offset) = buffer.elem_offset.as_var().filter(|var| !self.vars.contains_key(var)) {
            self.set(offset, Column::int(0));
        }
        self.sizes.derive(&buffer.data, &buffer.shape);
        let is_compact = buffer.strides.is_empty() && buffer.elem_offset.as_int().is_none_or(|offset| offset == 0);
        self.bytes(buffer.dtype, &buffer.shape, &[0]).filter(|_| is_compact)
    }
}
