//! The loops, blocks and conditions of a function, as a tree in which its accesses have places.

use crate::tir::arith::{Analyzer, Domains, Extent, Linear, relax_given};
use crate::tir::conditions::as_inequality;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;

/// A position in [`Scopes`]. The function's own is 0.
pub type ScopeId = usize;

pub enum ScopeKind {
    Block,
    Loop(Loop),
    /// The clauses of a condition. One that is not a function of the loops and parameters is `None`.
    Guard(Vec<Option<Expr>>),
    While,
}

pub struct Loop {
    pub var: Var,
    pub range: Option<Range>,
    pub tag: Option<Name>,
}

impl Loop {
    /// Whether it is bound to the threads or the blocks of a GPU.
    pub fn is_launched(&self) -> bool {
        self.tag.as_ref().is_some_and(|tag| !is_virtual_thread(tag))
    }

    /// Whether its threads have one copy between them of memory with this storage scope.
    pub fn shares(&self, storage: &str) -> bool {
        self.tag.as_deref().is_some_and(|tag| match storage.split('.').next() {
            Some("global") => true,
            Some("shared") => !tag.starts_with("blockIdx"),
            Some("warp") => tag == "threadIdx.x",
            _ => false,
        })
    }
}

pub struct Scope {
    parent: ScopeId,
    pub depth: usize,
    pub kind: ScopeKind,
    /// Whether it is a `for` or a block, where buffers can be allocated.
    pub is_site: bool,
}

pub struct Scopes {
    all: Vec<Scope>,
    /// The function's parameters that have symbolic sizes.
    params: Vec<Param>,
}

impl std::ops::Index<ScopeId> for Scopes {
    type Output = Scope;
    fn index(&self, id: ScopeId) -> &Scope {
        &self.all[id]
    }
}

/// A sum that is not negative exactly when `clause` holds.
pub fn inequality(clause: &Expr) -> Option<Linear> {
    let (less, gap, greater) = as_inequality(clause)?;
    Linear::of(greater).plus(&Linear::of(less), -1)?.shifted(-gap)
}

impl Scopes {
    pub fn new(function: &Function) -> Scopes {
        let is_symbolic = |buffer: &Buffer| buffer.shape.iter().any(|size| size.as_int().is_none());
        let params = function.params.iter().filter(|param| param.buffer.iter().any(is_symbolic)).cloned().collect();
        Scopes { all: vec![Scope { parent: 0, depth: 0, kind: ScopeKind::Block, is_site: false }], params }
    }

    pub fn add(&mut self, parent: ScopeId, kind: ScopeKind, is_site: bool) -> ScopeId {
        self.all.push(Scope { parent, depth: self[parent].depth + 1, kind, is_site });
        self.all.len() - 1
    }

    /// The scopes of the function's `for` loops and blocks, in the order in which a walk meets them.
    pub fn sites(&self) -> impl Iterator<Item = ScopeId> {
        (0..self.all.len()).filter(|&id| self[id].is_site)
    }

    pub fn parent(&self, id: ScopeId) -> ScopeId {
        self[id].parent
    }

    /// `id`, then the scopes around it.
    pub fn outwards(&self, id: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(id), |&id| (id != 0).then(|| self[id].parent))
    }

    /// The scopes from the function's own down to `id`. Each scope's depth is its position in the list.
    pub fn path(&self, id: ScopeId) -> Vec<ScopeId> {
        let mut path: Vec<ScopeId> = self.outwards(id).collect();
        path.reverse();
        path
    }

    /// The loops around `id`, outermost first.
    pub fn loops(&self, id: ScopeId) -> impl Iterator<Item = (ScopeId, &Loop)> {
        self.path(id)
            .into_iter()
            .filter_map(|id| if let ScopeKind::Loop(node) = &self[id].kind { Some((id, node)) } else { None })
    }

    pub fn clauses(&self, id: ScopeId) -> impl Iterator<Item = (ScopeId, &Option<Expr>)> {
        self.outwards(id).flat_map(|id| {
            let clauses = if let ScopeKind::Guard(clauses) = &self[id].kind { &clauses[..] } else { &[] };
            clauses.iter().map(move |clause| (id, clause))
        })
    }

    /// The innermost scope around both.
    pub fn common(&self, mut a: ScopeId, mut b: ScopeId) -> ScopeId {
        while a != b {
            if self[a].depth < self[b].depth { b = self[b].parent } else { a = self[a].parent }
        }
        a
    }

    /// An analyzer that knows the ranges of the loops around `id`.
    pub fn analyzer(&self, id: ScopeId) -> Analyzer {
        let mut analyzer = Analyzer::on_entry(&self.params);
        for (_, node) in self.loops(id) {
            node.range.iter().for_each(|range| analyzer.learn(Fact::Ranges(&node.var, range)));
        }
        analyzer
    }

    /// What each of `indices`, at `id`, covers in one run of `within`, in memory of this storage scope.
    pub fn footprint(
        &self,
        indices: &[Option<Expr>],
        id: ScopeId,
        within: ScopeId,
        storage: &str,
    ) -> Vec<Option<Extent>> {
        let mut domains = Domains::default();
        for (scope, node) in self.loops(id) {
            let follows = |part: &Expr| uses_var(part, |var| domains.contains_key(var));
            let follows =
                node.range.as_ref().map_or(!domains.is_empty(), |range| follows(&range.min) || follows(&range.extent));
            if self[scope].depth > self[within].depth || node.shares(storage) || follows {
                let extent = node.range.as_ref().and_then(|range| Extent::of_range(range, &domains));
                domains.insert(node.var.clone(), extent);
            }
        }
        let facts: Vec<Linear> =
            self.clauses(id).filter_map(|(_, clause)| inequality(clause.as_ref()?)).take(32).collect();
        indices.iter().map(|index| relax_given(index.as_ref()?, &domains, &facts)).collect()
    }
}
