//! Writes the lines that take the place of a loop nest's headers, once it is bound to threads.

use crate::base::{DType, Span};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use crate::tir::{build, print};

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
}

impl Lines<'_> {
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
        (!uses_var(expr, is_unnamed)).then(|| print::expr(expr).replace("T.", &format!("{}.", self.tir)))
    }

    fn bounds(&self, range: &Range) -> Option<String> {
        match range.min.as_int() {
            Some(0) => self.expr(&range.extent),
            _ => Some(format!("{}, {}", self.expr(&range.min)?, self.expr(&range.end())?)),
        }
    }

    pub fn serial(&mut self, node: &For) -> Option<()> {
        self.open(format!("for {} in range({}):", node.var.name, self.bounds(&node.range)?));
        Some(())
    }

    pub fn axis(&self, axis: &Axis) -> Option<String> {
        let kind = if axis.kind == AxisKind::Spatial { "spatial" } else { "reduce" };
        let bounds = self.bounds(&axis.domain)?;
        let domain = if axis.domain.min.as_int() == Some(0) { bounds } else { format!("({bounds})") };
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
        let extent = |node: &&For| match build::cast(node.range.extent.clone(), dtype) {
            // Two negative extents must not make a positive product.
            extent if fused.len() > 1 && !node.range.extent.kind.is_leaf() => {
                build::binary(BinOp::Max, extent, Expr::int(0, dtype))
            }
            extent => extent,
        };
        let extents: Vec<Expr> = fused.iter().map(extent).collect();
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
            let value = build::cast(value, node.var.dtype()) + node.range.min.clone();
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
