//! Writes the lines that take the place of a loop nest's headers, once it is bound to threads.

use super::written_bounds::{Bound, WrittenRange};
use crate::base::{DType, Span};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use crate::tir::{build, print};
use rustc_hash::FxHashMap;

/// New lines, in the style of the file.
pub struct Lines<'s> {
    pub text: String,
    pub indent: String,
    pub step: &'s str,
    pub newline: &'s str,
    /// What the file calls `T`.
    pub tir: &'s str,
    /// Whether a bare `i = ...` would make a name that can change.
    pub has_locals: bool,
    pub source: &'s str,
    pub function: &'s Function,
    /// The bounds of each loop as the source writes them, keyed by the offset of the loop variable's name.
    pub written: &'s FxHashMap<u32, Option<WrittenRange>>,
    /// The variables of the loops that are rewritten, which hide any constant that has one of their names.
    pub hiding: Vec<&'s str>,
    /// The bounds that are kept as text. In expressions, a variable with the name of [`stand_in`] takes each one's place.
    pub kept: Vec<&'s Bound>,
}

/// A loop's range, in which stand-ins take the place of what the file names.
struct Bounds {
    min: Expr,
    stop: Expr,
    extent: Expr,
}

fn stand_in(number: usize) -> String {
    format!("__{number}__")
}

impl<'s> Lines<'s> {
    pub fn verbatim(&mut self, line: &str) {
        self.text.extend([&self.indent, line, self.newline]);
    }

    fn open(&mut self, header: String) {
        self.verbatim(&header);
        self.indent.push_str(self.step);
    }

    /// The text of `expr`, unless it has a variable that the file never spells out.
    fn expr(&self, expr: &Expr) -> Option<String> {
        let is_unnamed = |var: &Var| !var.span.is_none() && self.source[var.span.range()] != *var.name;
        let text = (!uses_var(expr, is_unnamed)).then(|| print::expr(expr).replace("T.", &format!("{}.", self.tir)))?;
        Some(self.kept.iter().enumerate().fold(text, |text, (number, bound)| {
            match bound.is_atom || expr.kind.is_leaf() {
                true => text.replace(&stand_in(number), &bound.text),
                false => text.replace(&stand_in(number), &format!("({})", bound.text)),
            }
        }))
    }

    /// A stand-in for `bound`, if it names anything that `value`, which it was read as, does not.
    fn keep(&mut self, bound: &'s Bound, value: &Expr) -> Option<Expr> {
        let is_in_value =
            |name: &str| name == self.tir || matches!(name, "min" | "max") || uses_var(value, |var| *var.name == *name);
        if bound.names().all(is_in_value) {
            return None;
        }
        self.kept.push(bound);
        Some(Expr::var(&Var::new(stand_in(self.kept.len() - 1), Type::Prim(value.dtype), Span::NONE), Span::NONE))
    }

    fn bounds(&mut self, var: &Var, range: &Range) -> Option<Bounds> {
        let (min, stop, extent) = (range.min.clone(), range.end(), range.extent.clone());
        let Some(written) = self.written.get(&var.span.start) else { return Some(Bounds { min, stop, extent }) };
        let (written, first) = (written.as_ref()?, self.kept.len());
        let kept = (written.start.as_ref().and_then(|start| self.keep(start, &min)), self.keep(&written.stop, &stop));
        if self.kept[first..].iter().flat_map(|bound| bound.names()).any(|name| self.hiding.contains(&name)) {
            return None;
        }
        Some(match kept {
            (None, None) => Bounds { min, stop, extent },
            (start, end) => {
                let (min, stop) = (start.unwrap_or(min), end.unwrap_or(stop));
                Bounds { extent: stop.clone() - min.clone(), min, stop }
            }
        })
    }

    /// The arguments of a `range`, and whether there are two.
    fn arguments(&mut self, var: &Var, range: &Range) -> Option<(String, bool)> {
        let Bounds { min, stop, extent } = self.bounds(var, range)?;
        Some(match min.as_int() {
            Some(0) => (self.expr(&extent)?, false),
            _ => (format!("{}, {}", self.expr(&min)?, self.expr(&stop)?), true),
        })
    }

    pub fn serial(&mut self, node: &For) -> Option<()> {
        let (arguments, _) = self.arguments(&node.var, &node.range)?;
        self.open(format!("for {} in range({arguments}):", node.var.name));
        Some(())
    }

    /// The `T.axis` call that replaces one axis of a `T.axis.remap`. Such an axis has its loop's range as its domain.
    pub fn axis(&mut self, axis: &Axis) -> Option<String> {
        let kind = if axis.kind == AxisKind::Spatial { "spatial" } else { "reduce" };
        let (bounds, is_pair) = self.arguments(axis.value.as_var().unwrap_or(&axis.var), &axis.domain)?;
        let domain = if is_pair { format!("({bounds})") } else { bounds };
        Some(format!("{} = {}.axis.{kind}({domain}, {})", axis.var.name, self.tir, self.expr(&axis.value)?))
    }

    /// The loops over blocks and threads, the guard for the tail, and a let for each fused loop.
    pub fn threads(&mut self, fused: &[&For], most_threads: i128, names: &[String; 2]) -> Option<()> {
        let known = fused
            .iter()
            .filter_map(|node| node.range.extent.as_int())
            .try_fold(1, |total: i128, extent| total.checked_mul(extent).filter(|_| extent > 0))?;
        let is_wide = known + most_threads > i32::MAX.into() || fused.iter().any(|node| node.var.dtype().bits > 32);
        let dtype = Some(if is_wide { DType::INT64 } else { DType::INT32 })
            .filter(|dtype| dtype.int_range().contains(&known))?;
        let bounds = fused.iter().map(|node| self.bounds(&node.var, &node.range)).collect::<Option<Vec<_>>>()?;
        let is_size = |extent: &Expr| {
            extent.as_int().is_some()
                || extent.as_var().is_some_and(|var| var.is_size)
                || extent.kind.is_leaf() && self.function.buffers().any(|buffer| buffer.shape.contains(extent))
        };
        let extent = |(node, bounds): (&&For, &Bounds)| match build::cast(bounds.extent.clone(), dtype) {
            // Two negative extents must not make a positive product.
            extent if fused.len() > 1 && !is_size(&node.range.extent) => {
                build::binary(BinOp::Max, extent, Expr::int(0, dtype))
            }
            extent => extent,
        };
        let extents: Vec<Expr> = fused.iter().zip(&bounds).map(extent).collect();
        let total = build::product(&extents);
        let threads = total.as_int().map_or(most_threads, |total| total.min(most_threads));
        let blocks = build::binary(BinOp::FloorDiv, total.clone() + (threads - 1), Expr::int(threads, dtype));

        let [block, thread] =
            names.each_ref().map(|name| Expr::var(&Var::new(&**name, Type::Prim(dtype), Span::NONE), Span::NONE));
        for (name, extent, tag) in
            [(&names[0], &blocks, "blockIdx.x"), (&names[1], &Expr::int(threads, dtype), "threadIdx.x")]
        {
            self.open(format!("for {name} in {}.thread_binding({}, thread=\"{tag}\"):", self.tir, self.expr(extent)?));
        }
        let index = if blocks.as_int() == Some(1) { thread } else { block * threads + thread };
        if total.as_int().is_none_or(|total| total % threads != 0) {
            self.open(format!("if {}:", self.expr(&build::binary(BinOp::Lt, index.clone(), total))?));
        }
        for (position, node) in fused.iter().enumerate() {
            let inner = build::cast(build::product(&extents[position + 1..]), dtype);
            let mut value = build::binary(BinOp::FloorDiv, index.clone(), inner);
            if extents[position].as_int() == Some(1)
                || extents[..position].iter().any(|outer| outer.as_int() != Some(1))
            {
                value = build::binary(BinOp::FloorMod, value, extents[position].clone());
            }
            let value = build::cast(value, node.var.dtype()) + bounds[position].min.clone();
            // An earlier let may have hidden a name that this one needs.
            if uses_var(&value, |var| fused[..position].iter().any(|earlier| earlier.var.name == var.name)) {
                return None;
            }
            let annotation = if self.has_locals { format!(": {}.let", self.tir) } else { String::new() };
            self.verbatim(&format!("{}{annotation} = {}", node.var.name, self.expr(&value)?));
        }
        Some(())
    }
}
