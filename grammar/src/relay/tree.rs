//! The syntax tree. It is stored flat, so that no depth of nesting needs recursion to build or drop.

use crate::Range;
use std::ops::Index;

/// A parsed file.
#[derive(Debug, Default)]
pub struct Tree<'s> {
    pub source: &'s str,
    /// Definitions, or the one body of a file that has none.
    pub items: Vec<NodeId>,
    pub version: Option<Range>,
    /// The TVMScript after `#[tir]`.
    pub script: Option<Range>,
    /// Each `@name = primfn(...) { ... }`.
    pub primfns: Vec<Range>,
    /// The JSON after `#[metadata]`.
    pub metadata: Option<Range>,
    pub(super) nodes: Vec<Node>,
    pub(super) lists: Vec<NodeId>,
    /// The items of the lists that are still being read.
    pub(super) open: Vec<NodeId>,
}

/// Where a list that is being read is in [`Tree::open`]. What a syntax error abandons may follow it there.
#[derive(Clone, Copy)]
pub struct OpenRun {
    start: usize,
    end: usize,
}

impl<'s> Tree<'s> {
    pub fn text(&self, id: NodeId) -> &'s str {
        self[id].range.of(self.source)
    }

    pub(super) fn add(&mut self, start: u32, kind: Kind, end: u32) -> NodeId {
        self.nodes.push(Node { kind, range: Range::new(start, end.max(start)) });
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub(super) fn open_run(&mut self, first: NodeId) -> OpenRun {
        self.extend_run(OpenRun { start: self.open.len(), end: self.open.len() }, first)
    }

    pub(super) fn extend_run(&mut self, run: OpenRun, item: NodeId) -> OpenRun {
        self.open.truncate(run.end);
        self.open.push(item);
        OpenRun { start: run.start, end: run.end + 1 }
    }

    pub(super) fn close_run(&mut self, before: Option<NodeId>, run: OpenRun) -> List {
        let start = self.lists.len() as u32;
        self.lists.extend(before);
        self.lists.extend_from_slice(&self.open[run.start..run.end]);
        self.open.truncate(run.start);
        List { start, end: self.lists.len() as u32 }
    }

    pub(super) fn list(&mut self, items: impl IntoIterator<Item = NodeId>) -> List {
        let start = self.lists.len() as u32;
        self.lists.extend(items);
        List { start, end: self.lists.len() as u32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(u32);

/// A run of nodes. Index the tree with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    start: u32,
    end: u32,
}

impl Index<NodeId> for Tree<'_> {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [NodeId];
    fn index(&self, list: List) -> &[NodeId] {
        &self.lists[list.start as usize..list.end as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub kind: Kind,
    pub range: Range,
}

/// Expressions, types and patterns share their nodes. Names and literals are in the source text.
#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
pub enum Kind {
    Local,
    Global,
    Name,
    Number,
    Str,
    Device,
    /// The dimension `?`.
    Any,
    Meta { key: Range, index: Range },
    Tuple(List),
    List(List),
    Negate(NodeId),
    /// `operator` is the name of the operator that it stands for.
    Binary { operator: &'static str, left: NodeId, right: NodeId },
    Field { tuple: NodeId, index: Range },
    /// Also a pattern, and a constructor's declaration.
    Call { callee: NodeId, args: List },
    Keyword { name: Range, value: NodeId },
    /// Statements, each of which ended in `;`, and then perhaps a result.
    Body { statements: List, result: Option<NodeId> },
    If { condition: NodeId, then: NodeId, otherwise: NodeId },
    /// A list of [`Kind::Clause`].
    Match { value: NodeId, clauses: List, is_partial: bool },
    Clause { pattern: NodeId, body: NodeId },
    /// `params` has [`Kind::Binder`] and [`Kind::Keyword`]. Without a body, it is a type.
    Function { type_params: List, params: List, result: Option<NodeId>, body: Option<NodeId> },
    /// `Tensor[...]`, or a data type with its arguments.
    Applied { name: Range, args: List },
    Binder { name: Range, attrs: List, ty: Option<NodeId> },

    Let { binder: NodeId, value: NodeId },
    /// `%0 = value`.
    Graph { name: Range, value: NodeId },
    FreeVar(NodeId),
    Def { name: Range, function: NodeId },
    TypeDef { name: Range, params: List, constructors: List },
    /// Text with a syntax error, which has been reported.
    Broken,
}
