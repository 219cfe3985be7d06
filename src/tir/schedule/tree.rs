//! The loops and blocks of a schedule, and how they are found and moved.

use super::{Result, Schedule};
use crate::base::{Span, with_stack};
use crate::tir::ir::{Block, Body, For, Stmt, StmtKind};

/// A loop or a block of one [`Schedule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(u32);

#[derive(Clone)]
pub(super) struct Node {
    pub kind: Kind,
    parent: Option<Id>,
    children: Vec<Id>,
    span: Span,
    /// The step that took it out of the program.
    removed_by: Option<Span>,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// Its body is the node's children.
    Loop(For),
    Stage(Box<Stage>),
}

/// A block, or a statement that stands among blocks. Its body is the node's children, if it has any.
#[derive(Clone, Default)]
pub(super) struct Stage {
    /// Its regions cover all that it touches.
    pub block: Block,
    /// Whether it is not a block in the program, but the one statement in `block`'s body.
    pub is_bare: bool,
    /// Whether its body uses the variables of loops around it, and not only its axes.
    pub is_open: bool,
    /// Whether it reads other elements of a buffer than those that it writes there.
    pub reads_neighbours: bool,
}

impl From<Block> for Kind {
    fn from(block: Block) -> Kind {
        Kind::Stage(Box::new(Stage { block, ..Stage::default() }))
    }
}

impl Schedule {
    pub(super) fn node(&self, id: Id) -> &Node {
        &self.nodes[id.0 as usize]
    }

    pub(super) fn node_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }

    pub fn as_loop(&self, id: Id) -> Option<&For> {
        if let Kind::Loop(node) = &self.node(id).kind { Some(node) } else { None }
    }

    pub(super) fn header(&self, id: Id) -> &For {
        self.as_loop(id).expect("the handle is a loop's")
    }

    pub(super) fn header_mut(&mut self, id: Id) -> &mut For {
        let Kind::Loop(node) = &mut self.node_mut(id).kind else { panic!("the handle is a loop's") };
        node
    }

    pub(super) fn stage(&self, id: Id) -> &Stage {
        let Kind::Stage(stage) = &self.node(id).kind else { panic!("the handle is a block's") };
        stage
    }

    pub(super) fn stage_mut(&mut self, id: Id) -> &mut Stage {
        let Kind::Stage(stage) = &mut self.node_mut(id).kind else { panic!("the handle is a block's") };
        stage
    }

    /// The header of a block. Its body is there only if no block is inside it.
    pub fn block(&self, id: Id) -> &Block {
        &self.stage(id).block
    }

    pub(super) fn block_mut(&mut self, id: Id) -> &mut Block {
        &mut self.stage_mut(id).block
    }

    /// Whether the stage is a statement such as a let or an assertion, which lasts to the end of its body.
    pub(super) fn is_binder(&self, id: Id) -> bool {
        self.stage(id).is_bare && self.block(id).body.iter().any(Stmt::is_binder)
    }

    pub fn span(&self, id: Id) -> Span {
        self.node(id).span
    }

    /// The step that took `id` out of the program, if one has.
    pub fn removed_by(&self, id: Id) -> Option<Span> {
        self.node(id).removed_by
    }

    /// How a message names it.
    pub fn name(&self, id: Id) -> String {
        match &self.node(id).kind {
            Kind::Loop(node) => format!("the loop `{}`", node.var.name),
            Kind::Stage(stage) if stage.is_bare => "a statement outside any block".to_owned(),
            Kind::Stage(stage) => format!("the block `{}`", stage.block.name),
        }
    }

    pub(super) fn parent(&self, id: Id) -> Option<Id> {
        self.node(id).parent
    }

    pub(super) fn children(&self, id: Id) -> &[Id] {
        &self.node(id).children
    }

    /// The loops and blocks around `id`, innermost first.
    pub(super) fn ancestors(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(self.parent(id), |&inner| self.parent(inner))
    }

    pub(super) fn is_inside(&self, id: Id, outer: Id) -> bool {
        self.ancestors(id).any(|found| found == outer)
    }

    /// The nearest block around `id`. Dependences are between the blocks of one scope.
    pub(super) fn scope(&self, id: Id) -> Result<Id> {
        let found = self.ancestors(id).find(|&outer| self.as_loop(outer).is_none());
        found
            .ok_or_else(|| self.refuse("this step cannot take the root block").help("name one of the blocks inside it"))
    }

    /// The loops between `id` and its scope, outermost first.
    pub fn get_loops(&self, id: Id) -> Vec<Id> {
        let mut loops: Vec<Id> = self.ancestors(id).take_while(|&outer| self.as_loop(outer).is_some()).collect();
        loops.reverse();
        loops
    }

    /// The loops around `id` that are inside `level`, which is a loop or the scope.
    pub(super) fn loops_below(&self, level: Id, id: Id) -> Vec<Id> {
        let mut loops: Vec<Id> = self.ancestors(id).take_while(|&outer| outer != level).collect();
        loops.reverse();
        loops
    }

    /// The loop `top`, and those inside it that are around `id`.
    pub(super) fn loops_from(&self, top: Id, id: Id) -> Vec<Id> {
        [vec![top], self.loops_below(top, id)].concat()
    }

    /// The nearest loop or block that is around both.
    pub(super) fn common(&self, a: Id, b: Id) -> Id {
        self.ancestors(a).find(|&outer| outer == b || self.is_inside(b, outer)).unwrap_or(a)
    }

    /// The position, among the children of `level`, of the one that is or holds `id`.
    pub(super) fn position_in(&self, level: Id, id: Id) -> Option<usize> {
        let child = [id].into_iter().chain(self.ancestors(id)).find(|&inner| self.parent(inner) == Some(level))?;
        self.children(level).iter().position(|&found| found == child)
    }

    /// Whether `a` is written before `b`, and neither holds the other.
    pub(super) fn precedes(&self, a: Id, b: Id) -> bool {
        let level = self.common(a, b);
        self.position_in(level, a).zip(self.position_in(level, b)).is_some_and(|(a, b)| a < b)
    }

    /// All that is inside `id`, in the order of the text. `enters` says whether to look inside a block.
    fn walk(&self, id: Id, enters: bool) -> impl Iterator<Item = Id> {
        let mut pending: Vec<Id> = self.children(id).iter().rev().copied().collect();
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            if enters || self.as_loop(next).is_some() {
                pending.extend(self.children(next).iter().rev());
            }
            Some(next)
        })
    }

    pub(super) fn descendants(&self, id: Id) -> impl Iterator<Item = Id> {
        self.walk(id, true)
    }

    /// The outermost blocks and bare statements inside `id`.
    pub(super) fn stages(&self, id: Id) -> impl Iterator<Item = Id> {
        self.walk(id, false).filter(|&inner| self.as_loop(inner).is_none())
    }

    /// A node that is not in the program yet.
    pub(super) fn add(&mut self, kind: Kind, span: Span) -> Id {
        self.nodes.push(Node { kind, parent: None, children: Vec::new(), span, removed_by: None });
        Id(self.nodes.len() as u32 - 1)
    }

    pub(super) fn insert(&mut self, parent: Id, position: usize, id: Id) {
        self.node_mut(id).parent = Some(parent);
        self.node_mut(parent).children.insert(position, id);
    }

    pub(super) fn adopt(&mut self, parent: Id, children: Vec<Id>) {
        children.iter().for_each(|&child| self.node_mut(child).parent = Some(parent));
        self.node_mut(parent).children = children;
    }

    pub(super) fn take_children(&mut self, id: Id) -> Vec<Id> {
        std::mem::take(&mut self.node_mut(id).children)
    }

    /// Takes `id` from its parent, and says where it was. The root block has no such place.
    pub(super) fn detach(&mut self, id: Id) -> (Id, usize) {
        let parent = self.parent(id).expect("the root block stays");
        let position = self.position_in(parent, id).unwrap_or(0);
        self.node_mut(parent).children.remove(position);
        self.node_mut(id).parent = None;
        (parent, position)
    }

    pub(super) fn retire(&mut self, id: Id) {
        self.node_mut(id).removed_by = Some(self.step);
    }

    /// Takes the block out of the program, with the loops that it leaves empty.
    pub(super) fn remove(&mut self, id: Id) {
        self.retire(id);
        let (parent, _) = self.detach(id);
        self.prune(parent);
    }

    /// Removes the loop `id` if it has become empty, and so on outwards.
    pub(super) fn prune(&mut self, mut id: Id) {
        while self.as_loop(id).is_some() && self.children(id).is_empty() {
            self.retire(id);
            id = self.detach(id).0;
        }
    }

    /// Nests `loops` in one another around `inner`, and gives the outermost node.
    pub(super) fn chain(&mut self, loops: &[Id], inner: Vec<Id>) -> Vec<Id> {
        loops.iter().rev().fold(inner, |inner, &outer| {
            self.adopt(outer, inner);
            vec![outer]
        })
    }

    /// The block with its whole body.
    pub(super) fn whole_block(&self, id: Id) -> Block {
        let block = self.block(id);
        if self.children(id).is_empty() { block.clone() } else { Block { body: self.body(id), ..block.clone() } }
    }

    pub(super) fn body(&self, id: Id) -> Body {
        with_stack(|| self.children(id).iter().map(|&child| self.export(child)).collect())
    }

    pub(super) fn export(&self, id: Id) -> Stmt {
        let kind = match &self.node(id).kind {
            Kind::Loop(node) => StmtKind::For(For { body: self.body(id), ..node.clone() }),
            Kind::Stage(stage) if stage.is_bare => match stage.block.body.only() {
                Some(stmt) => return stmt.clone(),
                None => StmtKind::Scope(stage.block.body.clone()),
            },
            Kind::Stage(_) => StmtKind::Block(Box::new(self.whole_block(id))),
        };
        Stmt::new(kind, self.span(id))
    }
}
