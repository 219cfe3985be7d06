//! Replaces all the loops of a kernel that are bound to one tag with a single loop.
//!
//! Every thread of a kernel runs all of it, and a bound loop only names the thread, so such a loop
//! can move outwards freely. A virtual thread is a real loop, and is never moved past a statement.

use super::substitutes;
use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::device::{as_loop, launched, threads};
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::Effect;
use crate::tir::conditions::guarded;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{Visit, any_part, walk_stmt};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// The innermost loop around all the loops with the tag. Launches are let be.
    CommonLoop,
    /// The top of the kernel.
    Top,
}

pub fn merge(function: &mut Function, destination: Destination, diagnostics: &mut Vec<Diagnostic>) {
    function.body = Kernels { destination, diagnostics }.body(&function.body);
}

/// A statement that binds a tag, as a loop.
fn binding(stmt: &Stmt, destination: Destination) -> Option<(Name, For)> {
    let (_, tag, ..) = launched(stmt)?;
    let node = as_loop(stmt).filter(|_| destination == Destination::Top || matches!(stmt.kind, StmtKind::For(_)))?;
    // Without an axis in its tag, each virtual thread is one of its own.
    (!is_virtual_thread(tag) || tag.contains('.')).then(|| (tag.clone(), node))
}

struct Kernels<'d> {
    destination: Destination,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Rewrite for Kernels<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        let Some((tag, _)) = binding(stmt, self.destination) else { return out.push(rewrite_stmt(self, stmt)) };
        let mut survey = Survey {
            destination: self.destination,
            groups: IndexMap::new(),
            path: Vec::new(),
            count: 0,
            // The kernels inside a virtual thread stay apart.
            only: is_virtual_thread(&tag).then_some(tag),
            leading: Some(stmt.clone()),
            virtuals: Vec::new(),
            lets: Substitution::default(),
            defined: FxHashSet::default(),
            memory: Vec::new(),
            diagnostics: self.diagnostics,
        };
        survey.stmt(stmt);
        let (is_partial, mut groups) = (survey.only.is_some(), survey.groups.into_values().collect::<Vec<_>>());
        if self.destination == Destination::CommonLoop {
            groups.sort_by_key(|group| {
                (!group.tag.starts_with("block"), !is_virtual_thread(&group.tag), group.tag.clone())
            });
        }
        let mut merger = Merger::new(self.destination, &groups);
        for merged in merger.body(&stmt.clone().into()).iter() {
            out.push(if is_partial { rewrite_stmt(self, merged) } else { merged.clone() });
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// The loops that become one. Loops are known by their numbers, in the order that they are met.
struct Group {
    tag: Name,
    var: Var,
    extent: Expr,
    annotations: Attrs,
    /// Each loop, with its own extent.
    members: IndexMap<usize, Expr>,
    /// The loops around the new one, outermost first. It takes the place of the last one's body.
    path: Vec<usize>,
    span: Span,
}

struct Survey<'d> {
    destination: Destination,
    /// The groups of loops to merge, keyed by their tag and, for a virtual thread, by the number of its outermost loop.
    groups: IndexMap<(Name, usize), Group>,
    path: Vec<usize>,
    count: usize,
    only: Option<Name>,
    /// The next statement, for as long as the kernel is nothing but bound loops.
    leading: Option<Stmt>,
    /// The enclosing virtual threads.
    virtuals: Vec<(Name, usize)>,
    lets: Substitution,
    defined: FxHashSet<Var>,
    /// Global memory that the kernel allocates, each with the tags that are bound around it.
    memory: Vec<(Var, Vec<Name>)>,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl Survey<'_> {
    fn add(&mut self, tag: Name, node: &For, is_leading: bool, span: Span) {
        let outer = self.virtuals.iter().find(|(known, _)| *known == tag).map(|(_, number)| *number);
        let key = (tag.clone(), if is_virtual_thread(&tag) { outer.unwrap_or(self.count) } else { 0 });
        let goes_to_top = self.destination == Destination::Top && (is_leading || !is_virtual_thread(&tag));
        let extent = self.lets.expr(&node.range.extent);
        let is_inside = |part: &Expr| match &part.kind {
            ExprKind::Var(var) => self.defined.contains(var),
            ExprKind::Load(access) => self.defined.contains(&access.buffer.data),
            _ => false,
        };
        if (goes_to_top || self.groups.contains_key(&key)) && any_part(&extent, is_inside) {
            let message = format!("the extent of `{tag}` depends on a value that is computed inside its kernel");
            let error = Diagnostic::error(Code::InvalidLaunch, node.range.extent.span.or(span), message);
            self.diagnostics.push(error.help("bind the largest extent, and test the thread's index with `if`"));
        }
        let group = self.groups.entry(key).or_insert_with(|| Group {
            var: Var::new(tag.replace('.', "_"), Type::Prim(extent.dtype), node.var.span),
            tag,
            extent: extent.clone(),
            annotations: Attrs::new(),
            members: IndexMap::new(),
            path: self.path[..if goes_to_top { 1 } else { self.path.len() }].to_vec(),
            span,
        });
        let extent = build::cast(extent, group.var.dtype());
        if group.extent != extent {
            group.extent =
                Analyzer::default().simplify(&build::binary(BinOp::Max, group.extent.clone(), extent.clone()));
        }
        group.members.insert(self.count, extent);
        group.path.truncate(group.path.iter().zip(&self.path).take_while(|(a, b)| a == b).count());
        if self.destination == Destination::CommonLoop {
            group.annotations.extend(node.annotations.clone());
        }
    }

    /// Warns of global memory that the threads with `tag` share now, and will each allocate.
    fn check_memory(&mut self, tag: &Name) {
        let is_moved = self.destination == Destination::Top || self.groups.contains_key(&(tag.clone(), 0));
        for (pointer, _) in self.memory.extract_if(.., |(_, bound)| is_moved && !bound.contains(tag)) {
            let message = format!("each thread of `{tag}` gets its own copy of `{}`", pointer.name);
            let help = "if the threads share it, give it the scope `shared`, or allocate it outside the kernel";
            self.diagnostics
                .push(Diagnostic::error(Code::Unsupported, pointer.span, message).help(help).into_warning());
        }
    }

    fn allocate(&mut self, pointer: &Var) {
        if pointer.scope() == "global" {
            let is_open = |group: &&Group| self.path.iter().any(|number| group.members.contains_key(number));
            let bound = self.groups.values().filter(is_open).map(|group| group.tag.clone()).collect();
            self.memory.push((pointer.clone(), bound));
        }
    }
}

impl Visit for Survey<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        let is_leading = self.leading.take().is_some_and(|next| next.same(stmt));
        let mut define = |var: &Var, value: &Expr| {
            let value = build::cast(self.lets.expr(value), var.dtype());
            if var.dtype().is_integer() && value.size < 1000 && effect(&value) != Effect::Opaque {
                self.lets.insert(var.clone(), value);
            }
        };
        match &stmt.kind {
            StmtKind::Let { var, value } => define(var, value),
            StmtKind::Allocate(node) => self.allocate(&node.var),
            StmtKind::Block(block) => {
                block.axes.iter().for_each(|axis| define(&axis.var, &axis.value));
                block.allocs.iter().for_each(|buffer| self.allocate(&buffer.data));
            }
            _ => {}
        }
        if !matches!(stmt.kind, StmtKind::For(_) | StmtKind::Launch(_)) {
            if let (StmtKind::Attr(attr), true) = (&stmt.kind, is_leading) {
                self.leading = attr.body.only().cloned();
            }
            return walk_stmt(self, stmt);
        }
        self.count += 1;
        self.path.push(self.count);
        let virtuals = self.virtuals.len();
        let is_wanted = |(tag, _): &(Name, For)| self.only.as_ref().is_none_or(|only| only == tag);
        if let Some((tag, node)) = binding(stmt, self.destination).filter(is_wanted) {
            if threads(stmt).is_some_and(|(tag, extent)| tag.starts_with("thread") && extent.as_int() != Some(1)) {
                self.check_memory(&tag);
            }
            self.add(tag.clone(), &node, is_leading, stmt.span);
            self.leading = node.body.only().filter(|_| is_leading).cloned();
            self.virtuals.extend(is_virtual_thread(&tag).then_some((tag, self.count)));
        }
        walk_stmt(self, stmt);
        self.virtuals.truncate(virtuals);
        self.path.pop();
    }

    fn expr(&mut self, _: &Expr) {}

    fn define_var(&mut self, var: &Var) {
        self.defined.insert(var.clone());
    }
}

struct Merger<'g> {
    destination: Destination,
    /// For each bound loop, the group that it joins.
    joined: FxHashMap<usize, &'g Group>,
    /// Maps a loop's number to the groups that are placed inside it, outermost first.
    placed: FxHashMap<usize, Vec<&'g Group>>,
    count: usize,
    values: Substitution,
}

impl<'g> Merger<'g> {
    fn new(destination: Destination, groups: &'g [Group]) -> Self {
        let (mut joined, mut placed) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for group in groups {
            joined.extend(group.members.keys().map(|&number| (number, group)));
            group.path.last().into_iter().for_each(|&number| placed.entry(number).or_default().push(group));
        }
        Merger { destination, joined, placed, count: 0, values: Substitution::default() }
    }

    /// `body` inside the new loops that belong in the loop with this number.
    fn wrapped(&mut self, number: usize, body: Body) -> Body {
        self.placed.remove(&number).into_iter().flatten().rev().fold(body, |body, group| {
            let (range, kind) =
                (Range::from_extent(self.values.expr(&group.extent)), ForKind::Thread(group.tag.clone()));
            let node = For { var: group.var.clone(), range, kind, annotations: group.annotations.clone(), body };
            Stmt::new(StmtKind::For(node), group.span).into()
        })
    }

    /// What a bound loop leaves behind.
    fn dissolved(&mut self, node: &For, number: usize, span: Span) -> Option<Body> {
        let group = *self.joined.get(&number)?;
        let (index, extent) = (Expr::var(&group.var, node.var.span), self.values.expr(&group.members[&number]));
        let is_widest = group.members[&number] == group.extent
            || Analyzer::default().proves(&build::binary(
                BinOp::Eq,
                group.members[&number].clone(),
                group.extent.clone(),
            ));
        let guard = (!is_widest).then(|| build::binary(BinOp::Lt, index.clone(), extent));
        let min = build::cast(self.values.expr(&node.range.min), node.var.dtype());
        let value = build::cast(index, node.var.dtype()) + min;
        let outer = self.values.expr(&Expr::var(&node.var, span));
        let body = if effect(&value) == Effect::Pure && value.size < 1000 {
            self.values.insert(node.var.clone(), value);
            self.body(&node.body)
        } else {
            let definition = Stmt::new(StmtKind::Let { var: node.var.clone(), value }, span);
            std::iter::once(definition).chain(self.body(&node.body).iter().cloned()).collect()
        };
        self.values.insert(node.var.clone(), outer);
        Some(guarded(guard, body, span))
    }
}

/// Puts `annotations` on the loop that `body` is, or else on a new one of one iteration.
fn annotated(body: Body, annotations: &Attrs, like: &Var, span: Span) -> Body {
    let (mut node, span) = match body.only().map(|stmt| (&stmt.kind, stmt.span)) {
        _ if annotations.is_empty() => return body,
        Some((StmtKind::For(node), span)) => (node.clone(), span),
        _ => {
            let (var, range) = (Var::new("var", like.ty.clone(), span), Range::from_extent(Expr::int(1, like.dtype())));
            (For { var, range, kind: ForKind::Serial, annotations: Attrs::new(), body }, span)
        }
    };
    node.annotations.extend(annotations.clone());
    Stmt::new(StmtKind::For(node), span).into()
}

impl Rewrite for Merger<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        if !matches!(stmt.kind, StmtKind::For(_) | StmtKind::Launch(_)) {
            return out.push(rewrite_stmt(self, stmt));
        }
        self.count += 1;
        let number = self.count;
        if let Some((_, node)) = binding(stmt, self.destination)
            && let Some(body) = self.dissolved(&node, number, stmt.span)
        {
            let body = self.wrapped(number, body);
            let is_kept = self.destination == Destination::Top;
            return out.splice(&if is_kept { annotated(body, &node.annotations, &node.var, stmt.span) } else { body });
        }
        let mut kind = rewrite_stmt(self, stmt).kind.clone();
        if let StmtKind::For(For { body, .. }) | StmtKind::Launch(Launch { body, .. }) = &mut kind {
            *body = self.wrapped(number, body.clone());
        }
        out.push(Stmt::new(kind, stmt.span));
    }

    substitutes!();
}
