//! UnrollLoop: replaces a loop with a copy of its body for each iteration.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::size::{Size, size_of};
use crate::tir::arith::Analyzer;
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::passes::convert_ssa;
use crate::tir::rewrite::{Rewrite, rewrite_body, rewrite_expr, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::for_each_var;
use rustc_hash::FxHashSet;

options! {
    #[derive(Copy)]
    pub struct Options {
        /// Chooses a loop that runs at most this many stores and calls in all.
        auto_max_step: usize = "0",
        /// Chooses no loop that has unrolled loops nested deeper than this in it.
        auto_max_depth: usize = "8",
        /// Chooses a loop of at most this many iterations, whatever its body's size.
        auto_max_extent: usize = "0",
        /// If it is false, a chosen loop is only marked `T.unroll`, for the back end to unroll.
        explicit_unroll: bool = "True",
        /// Chooses every serial loop whose variable indexes `local` or `warp` memory.
        unroll_local_access: bool = "False",
    }
}

pub static UNROLL_LOOP: PassOver<Module, Options> = Pass {
    level: 1,
    details: "Every `T.unroll` loop is unrolled, and so is a serial loop that the options choose, if every loop in it \
        is. The attributes `pragma_auto_unroll_max_step` and `pragma_unroll_explicit` set those options for their \
        bodies, and are removed. A `T.unroll` loop whose extent is not a constant stays, with a warning. One that \
        would add more than about four million nodes is an error.",
    ..Pass::new("UnrollLoop", "Replaces loops with a copy of the body for each iteration.", run)
};

fn run(module: &mut Module, &options: &Options, diagnostics: &mut Vec<Diagnostic>) {
    let (nest, is_sequence, local_indices) = Default::default();
    let mut unroller = Unroller { options, nest, is_sequence, local_indices, room: Size::MAX_GROWTH, diagnostics };
    for function in &mut module.functions {
        unroller.nest = LoopContents::default();
        function.body = unroller.body(&function.body);
    }
    if unroller.room < Size::MAX_GROWTH {
        convert_ssa::run(module);
    }
}

/// `count` copies of `body`, in which `var` counts up from `start`. It gives nothing if they would
/// have more than `room` nodes, and otherwise takes their size from it.
pub fn copies(var: &Var, start: &Expr, count: i128, body: &Body, room: &mut usize) -> Option<Body> {
    let added = usize::try_from(count - 1).unwrap_or(if count < 1 { 0 } else { usize::MAX });
    *room = room.checked_sub(added.checked_mul((size_of(body).nodes + 1) * start.size as usize)?)?;
    let mut out = BodyBuilder::default();
    for iteration in 0..count {
        out.splice(&Substitution::from_iter([(var.clone(), start.clone() + iteration)]).body(body));
    }
    Some(out.finish())
}

/// What is in a statement, which decides whether a loop around it is unrolled.
#[derive(Clone, Copy, Default)]
struct LoopContents {
    /// Stores and calls, counting each unrolled copy.
    steps: i128,
    unrolled_depth: usize,
    has_loop: bool,
}

struct Unroller<'d> {
    options: Options,
    nest: LoopContents,
    /// Whether the current statement is one of several, which are each judged alone. As in TVM, a lone
    /// statement under `else` is judged together with the first branch.
    is_sequence: bool,
    /// The variables in the indices of memory that can live in registers.
    local_indices: FxHashSet<Var>,
    room: usize,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Unroller<'_> {
    fn note(&mut self, access: &Access) {
        if self.options.unroll_local_access && ["local", "warp"].iter().any(|&at| access.buffer.scope().starts_with(at))
        {
            access
                .indices
                .iter()
                .for_each(|index| for_each_var(index, |var| _ = self.local_indices.insert(var.clone())));
        }
    }

    /// The options inside `attr`, if it is a pragma that sets one.
    fn pragma(&mut self, attr: &Attr, span: Span) -> Option<Options> {
        let value = attr.value.as_int().unwrap_or_default();
        let options = match &*attr.key {
            "pragma_auto_unroll_max_step" => {
                Options { auto_max_step: usize::try_from(value.max(0)).unwrap_or(usize::MAX), ..self.options }
            }
            "pragma_unroll_explicit" => Options { explicit_unroll: value != 0, ..self.options },
            _ => return None,
        };
        if attr.value.as_int().is_none() {
            let message = format!("the value of `{}` must be a constant integer", attr.key);
            self.diagnostics.push(Diagnostic::error(Code::BadArgument, attr.value.span.or(span), message));
        }
        Some(options)
    }

    /// The loop's body has been rewritten, and `self.nest` describes it.
    fn unroll(&mut self, stmt: &Stmt, node: &For) -> Option<Body> {
        let (options, nest, is_marked) = (self.options, self.nest, node.kind == ForKind::Unrolled);
        let Some(extent) = Analyzer::default().simplify(&node.range.extent).as_int().map(|extent| extent.max(0)) else {
            if is_marked {
                let message = "this loop is not unrolled: its extent is not a constant";
                let warning = Diagnostic::error(Code::Unsupported, stmt.span, message).into_warning();
                self.diagnostics.push(warning.help("split it, and unroll an inner loop of constant extent"));
            }
            return None;
        };
        let is_serial = node.kind == ForKind::Serial;
        let is_small = extent.saturating_mul(nest.steps) <= options.auto_max_step as i128
            || extent <= options.auto_max_extent as i128;
        let is_chosen = is_marked
            || is_serial && is_small && !nest.has_loop && nest.unrolled_depth <= options.auto_max_depth
            || is_serial && extent > 0 && self.local_indices.contains(&node.var);
        let is_trivial = extent <= 1 && options.auto_max_extent == 1 && !matches!(node.kind, ForKind::Thread(_));
        let unrolled = if is_chosen && options.explicit_unroll || is_trivial {
            self.expand(node, extent, stmt.span)?
        } else {
            let marked = || Stmt::new(StmtKind::For(For { kind: ForKind::Unrolled, ..node.clone() }), stmt.span);
            is_chosen.then(marked)?.into()
        };
        self.nest = match is_chosen {
            true => LoopContents {
                steps: nest.steps.saturating_mul(extent),
                unrolled_depth: nest.unrolled_depth + 1,
                ..nest
            },
            false => LoopContents { has_loop: true, ..nest },
        };
        Some(unrolled)
    }

    fn expand(&mut self, node: &For, extent: i128, span: Span) -> Option<Body> {
        // The start is computed once, before the body can change what it reads.
        let first = (effect(&node.range.min) != Effect::Pure).then(|| node.var.fresh());
        let start = first.as_ref().map_or(node.range.min.clone(), |var| Expr::var(var, span));
        let body = copies(&node.var, &start, extent, &node.body, &mut self.room);
        if body.is_none() && node.kind == ForKind::Unrolled {
            let message = format!("unrolling this loop {extent} times would make the program too large");
            let error = Diagnostic::error(Code::LimitExceeded, span, message)
                .note(format!("a pass may add at most {} nodes", Size::MAX_GROWTH));
            self.diagnostics.push(error.help("split it and unroll only the inner loop, or make it a `range`"));
        }
        let binding = first.map(|var| Stmt::new(StmtKind::Let { var, value: node.range.min.clone() }, span));
        Some(binding.into_iter().chain(body?.iter().cloned()).collect())
    }
}

impl Rewrite for Unroller<'_> {
    fn body(&mut self, body: &Body) -> Body {
        let outer =
            std::mem::replace(&mut self.is_sequence, body.iter().skip_while(|stmt| stmt.is_binder()).count() > 1);
        let new = rewrite_body(self, body);
        self.is_sequence = outer;
        new
    }

    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let before = if self.is_sequence { std::mem::take(&mut self.nest) } else { LoopContents::default() };
        let pragma = if let StmtKind::Attr(attr) = &stmt.kind { self.pragma(attr, stmt.span) } else { None };
        let outer = self.options;
        self.options = pragma.unwrap_or(outer);
        let new = rewrite_stmt(self, stmt);
        self.options = outer;
        match &new.kind {
            StmtKind::Attr(attr) if pragma.is_some() => out.splice(&attr.body),
            StmtKind::For(node) => {
                self.nest.steps += i128::from(node.body.is_empty());
                match self.unroll(&new, node) {
                    Some(body) => out.splice(&body),
                    None => {
                        self.nest.has_loop = true;
                        out.push(new);
                    }
                }
            }
            kind => {
                if let StmtKind::Store { access, .. } = kind {
                    self.note(access);
                }
                self.nest.steps += i128::from(matches!(kind, StmtKind::Store { .. } | StmtKind::Evaluate(_)));
                out.push(new);
            }
        }
        self.nest = LoopContents {
            steps: before.steps.saturating_add(self.nest.steps),
            unrolled_depth: before.unrolled_depth.max(self.nest.unrolled_depth),
            has_loop: before.has_loop || self.nest.has_loop,
        };
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let ExprKind::Load(access) = &expr.kind {
            self.note(access);
        }
        if self.options.unroll_local_access { rewrite_expr(self, expr) } else { expr.clone() }
    }
}
