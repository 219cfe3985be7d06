//! What an access touches, and what it costs on a GPU.

use super::Document;
use crate::base::Span;
use crate::driver::laid_out;
use crate::tir::analysis::device::threads;
use crate::tir::analysis::traffic::{Cost, Space};
use crate::tir::arith::Analyzer;
use crate::tir::context::Context;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_function, walk_stmt};
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

/// An editor may ask for the hints of a whole file at once, and each function takes a millisecond or two.
const MAX_HINTED_FUNCTIONS: usize = 64;
/// An access gets a hint if it takes this many times its ideal. One that only starts off a sector does not.
const LEAST_WASTE: u64 = 2;

/// Finds the access that starts at an offset, and bounds its indices.
struct Finder {
    start: u32,
    analyzer: Analyzer,
    found: Option<(Span, String)>,
}

impl Finder {
    fn access(&mut self, access: &Access, span: Span) {
        if span.start != self.start || self.found.is_some() {
            return;
        }
        let slice = |index: &Expr| match (self.analyzer.bounds(index), index.dtype.int_range()) {
            (bounds, _) if bounds.min == bounds.max => bounds.min.to_string(),
            (bounds, all) if bounds.min > *all.start() / 2 && bounds.max < *all.end() / 2 => {
                format!("{}:{}", bounds.min, bounds.max + 1)
            }
            _ => ":".to_owned(),
        };
        let slices = Vec::from_iter(access.indices.iter().map(slice));
        let is_known = slices.iter().any(|slice| slice != ":");
        let text = if is_known {
            format!("This access stays within `{}[{}]`.", access.buffer.name, slices.join(", "))
        } else {
            String::new()
        };
        self.found = Some((span, text));
    }
}

impl Visit for Finder {
    fn stmt(&mut self, stmt: &Stmt) {
        if let StmtKind::Store { access, target, .. } = &stmt.kind {
            self.access(access, *target);
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        if let ExprKind::Load(access) = &expr.kind {
            self.access(access, expr.span);
        }
        walk_expr(self, expr);
    }

    fn context(&mut self) -> Option<&mut dyn Context> {
        Some(&mut self.analyzer)
    }
}

impl Document {
    fn costs(&self, module: &Module, function: &Function) -> Arc<BTreeMap<Span, Cost>> {
        let known = || self.costs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(costs) = known().get(&function.span) {
            return costs.clone();
        }
        let has_kernel = function.body.contains(&mut |stmt| threads(stmt).is_some());
        let costs = Arc::new(if has_kernel {
            laid_out::costs(module, function, self.config.target.as_ref())
        } else {
            BTreeMap::new()
        });
        known().insert(function.span, costs.clone());
        costs
    }

    /// The range and the cost of the access that starts at `start`, if one does.
    pub(super) fn about_access(&self, module: &Module, function: &Function, start: u32) -> Vec<String> {
        let mut finder = Finder { start, analyzer: Analyzer::default(), found: None };
        walk_function(&mut finder, function);
        let Some((span, range)) = finder.found else { return Vec::new() };
        let cost = self.costs(module, function).get(&span).map(|cost| match cost.space {
            Space::Global => format!("It takes up to {}.", cost.describe()),
            Space::Shared => format!("It has {}.", cost.describe()),
        });
        [range].into_iter().chain(cost).collect()
    }

    /// A hint after each wasteful access that is in a loop, and in `within`.
    pub(super) fn cost_hints(&self, module: &Module, within: &std::ops::Range<usize>) -> Vec<(usize, String)> {
        let first = module.functions.partition_point(|own| own.span.start as usize <= within.start).saturating_sub(1);
        let functions = module.functions[first..].iter().take_while(|own| own.span.start as usize <= within.end);
        let mut hints = Vec::new();
        for function in functions.take(MAX_HINTED_FUNCTIONS) {
            for (span, cost) in
                self.costs(module, function).iter().filter(|(_, cost)| cost.is_in_loop && cost.waste() >= LEAST_WASTE)
            {
                let text = match cost.space {
                    Space::Global => format!(" {}× transactions", cost.waste()),
                    Space::Shared => format!(" {}-way bank conflicts", cost.waste()),
                };
                hints.extend(
                    (within.start..=within.end).contains(&(span.end as usize)).then_some((span.end as usize, text)),
                );
            }
        }
        hints
    }
}
