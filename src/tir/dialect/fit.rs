//! Gives a function the form that the newer dialect needs, without changing what it does.
//!
//! There an allocation is a buffer, every other buffer is declared before it is used, nothing ends
//! before its body does, and no variable is marked as a size.

use crate::base::{Dialect, ScopedMap, Span, with_stack};
use crate::tir::extents::declared_extents;
use crate::tir::ir::*;
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_function, rewrite_stmt};
use crate::tir::visit::any_part;
use rustc_hash::{FxHashMap, FxHashSet};

/// Fitting the result again changes nothing.
pub fn fitted(function: &Function) -> Function {
    let has_root =
        matches!(function.body.only().map(|stmt| &stmt.kind), Some(StmtKind::Block(root)) if root.axes.is_empty());
    let own = function.params.iter().filter_map(|param| param.buffer.clone()).collect();
    let mut fitter = Fitter { own, least_depth: 1 + usize::from(has_root), ..Fitter::default() };
    let mut function = function.clone();
    rewrite_function(&mut fitter, &mut function);
    function
}

/// A body that is being rewritten.
#[derive(Default)]
struct Open {
    /// The declarations that go before its current statement.
    needed: Vec<Stmt>,
    declared: Vec<Buffer>,
}

#[derive(Default)]
struct Fitter {
    bodies: Vec<Open>,
    /// A declaration stays inside the root block.
    least_depth: usize,
    /// For each variable in scope, how many bodies are around the first that can name it.
    depths: ScopedMap<Var, usize>,
    is_in_binder: bool,
    /// The buffers that a parameter or a block defines.
    own: FxHashSet<Buffer>,
    declared: FxHashSet<Buffer>,
    /// The buffer of each allocation.
    allocated: FxHashMap<Var, Buffer>,
    bound: FxHashSet<Var>,
    renamed: FxHashMap<Var, Var>,
    versions: BufferVersions,
}

fn is_same_view(a: &Buffer, b: &Buffer) -> bool {
    a.is_plain() && b.is_plain() && (a.dtype, &a.shape) == (b.dtype, &b.shape)
}

impl Fitter {
    fn version(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.versions, buffer)
    }

    /// The outermost open body in which `buffer` can be declared, if there is one.
    fn depth_for(&self, buffer: &Buffer) -> Option<usize> {
        let of = |var: &Var| self.depths.get(var).copied().unwrap_or(usize::MAX);
        let mut depth = self.least_depth.max(of(&buffer.data));
        for field in buffer.layout() {
            any_part(field, |part| {
                depth = depth.max(match &part.kind {
                    ExprKind::Var(var) => of(var),
                    ExprKind::Load(_) => self.bodies.len(),
                    _ => 0,
                });
                false
            });
        }
        (depth <= self.bodies.len()).then_some(depth)
    }

    fn declaration(&mut self, buffer: Buffer, depth: usize, span: Span) -> Stmt {
        if self.declared.insert(buffer.clone()) {
            self.bodies[depth - 1].declared.push(buffer.clone());
        }
        Stmt::new(StmtKind::DeclBuffer(buffer), span)
    }

    /// Two definitions of one variable may now share a body, so the second gets its own.
    fn prepare(&mut self, var: &Var, ty: Type) {
        if !self.bound.insert(var.clone()) || ty != var.ty {
            self.renamed.insert(var.clone(), Var::new(var.name.clone(), ty, var.span));
        }
    }

    fn statements(&mut self, mut rest: &[Stmt], out: &mut BodyBuilder) {
        while let [stmt, following @ ..] = rest {
            rest = following;
            match &stmt.kind {
                StmtKind::Scope(body) => {
                    with_stack(|| self.statements(body, out));
                    continue;
                }
                StmtKind::Attr(_) if let Some(body) = super::fragments::annotated(stmt) => {
                    with_stack(|| self.statements(&body, out));
                    continue;
                }
                // It is only a hint, and the newer dialect has no such statement.
                StmtKind::Prefetch(_) => continue,
                StmtKind::Let { var, .. } => self.prepare(var, var.ty.clone()),
                StmtKind::Allocate(node) => {
                    self.prepare(&node.var, Type::pointer(node.dtype.stored(), node.var.scope()))
                }
                StmtKind::Block(block) => {
                    self.own.extend(block.allocs.iter().chain(block.matches.iter().map(|each| &each.buffer)).cloned())
                }
                _ => {}
            }
            self.is_in_binder = stmt.is_binder();
            let depth = self.bodies.len();
            let new = match &stmt.kind {
                // One that comes ahead of its memory is declared again where it is used.
                StmtKind::DeclBuffer(buffer) => Some(self.version(buffer))
                    .filter(|buffer| self.depth_for(buffer).is_some())
                    .map(|buffer| self.declaration(buffer, depth, stmt.span)),
                _ => Some(rewrite_stmt(self, stmt)),
            };
            self.bodies[depth - 1].needed.drain(..).for_each(|needed| out.push(needed));
            match new.as_ref().map(|new| &new.kind) {
                Some(StmtKind::Allocate(node)) => self.allocation(node, stmt.span, &mut rest, out),
                _ => new.into_iter().for_each(|new| out.push(new)),
            }
        }
    }

    /// Adds an allocation and its buffer, which is taken from the start of `rest` if it is there.
    fn allocation(&mut self, node: &Allocate, span: Span, rest: &mut &[Stmt], out: &mut BodyBuilder) {
        let Allocate { var, dtype, extents, .. } = node;
        let next = match rest.first().map(|next| &next.kind) {
            Some(StmtKind::DeclBuffer(next)) if self.use_var(&next.data) == *var => Some(self.version(next)),
            _ => None,
        };
        let next = next.filter(|next| {
            (next.dtype, &declared_extents(next, Dialect::Tirx)) == (*dtype, extents) && self.depth_for(next).is_some()
        });
        *rest = &rest[usize::from(next.is_some())..];
        let buffer = next.unwrap_or_else(|| {
            BufferData::new(var.name.clone(), var.clone(), *dtype, extents.clone(), var.span).into()
        });
        self.allocated.insert(var.clone(), buffer.clone());
        // Memory that was needed only under a condition may as well always be there.
        out.push(Stmt::new(StmtKind::Allocate(Allocate { condition: Expr::bool(true), ..node.clone() }), span));
        out.push(self.declaration(buffer, self.bodies.len(), span));
    }
}

impl Rewrite for Fitter {
    fn body(&mut self, body: &Body) -> Body {
        let mut out = BodyBuilder::default();
        self.enter();
        self.bodies.push(Open::default());
        with_stack(|| self.statements(body, &mut out));
        for buffer in self.bodies.pop().into_iter().flat_map(|open| open.declared) {
            self.declared.remove(&buffer);
        }
        self.leave();
        out.finish()
    }

    fn use_var(&mut self, var: &Var) -> Var {
        if var.is_size && !self.renamed.contains_key(var) {
            self.renamed.insert(var.clone(), Var::new(var.name.clone(), var.ty.clone(), var.span));
        }
        self.renamed.get(var).unwrap_or(var).clone()
    }

    fn define_var(&mut self, var: &Var) -> Var {
        let var = self.use_var(var);
        self.depths.insert(var.clone(), self.bodies.len() + usize::from(!self.is_in_binder));
        var
    }

    fn match_var(&mut self, var: &Var) {
        let new = self.use_var(var);
        if !self.depths.contains(&new) {
            self.define_var(var);
        }
    }

    fn buffer(&mut self, old: &Buffer) -> Buffer {
        let buffer = self.version(old);
        if self.own.contains(old) || self.declared.contains(&buffer) {
            return buffer;
        }
        let Some(depth) = self.depth_for(&buffer) else { return buffer };
        if let Some(whole) = self.allocated.get(&buffer.data).filter(|whole| is_same_view(whole, &buffer)) {
            return whole.clone();
        }
        let declaration = self.declaration(buffer.clone(), depth, buffer.span);
        self.bodies[depth - 1].needed.push(declaration);
        buffer
    }

    fn enter(&mut self) {
        self.depths.enter();
    }

    fn leave(&mut self) {
        self.depths.leave();
    }
}
