//! Statements.

use super::{Access, Attrs, Body, Buffer, Expr, Name, Range, Region, Value, Var};
use crate::base::{DType, Span, with_stack};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Stmt(Arc<StmtNode>);

#[derive(Debug)]
pub struct StmtNode {
    pub kind: StmtKind,
    /// Where the statement is in the source. For one with a body, this is only the line that opens it.
    pub span: Span,
}

#[derive(Clone, Debug)]
#[rustfmt::skip]
pub enum StmtKind {
    // These five are binders: each lasts to the end of the body that it is in.
    Let { var: Var, value: Expr },
    Assert { condition: Expr, message: Expr },
    Allocate(Allocate),
    AllocateConst { var: Var, dtype: DType, extents: Vec<Expr>, values: Vec<Expr>, annotations: Attrs },
    DeclBuffer(Buffer),
    /// Ends the binders in it early. [`super::BodyBuilder`] keeps one only where it does that.
    Scope(Body),

    /// `target` is the span of the place written to.
    Store { access: Access, value: Expr, target: Span },
    Evaluate(Expr),
    Return(Expr),
    Prefetch(Region),

    For(For),
    While { condition: Expr, body: Body },
    If { condition: Expr, then: Body, otherwise: Option<Body> },
    /// Runs `body` in `extent` threads. This is TVM's `thread_extent` or `virtual_thread` attribute.
    Launch(Launch),
    Attr(Attr),
    Block(Box<Block>),
    /// Gives memory to `region`, unless its buffer has some. `scope` is only printed: the buffer's own counts.
    Realize { region: Region, scope: Option<Name>, condition: Expr, body: Body },
}

#[derive(Clone, Debug)]
pub struct Allocate {
    /// A pointer, whose type gives the storage scope.
    pub var: Var,
    pub dtype: DType,
    pub extents: Vec<Expr>,
    pub condition: Expr,
    pub annotations: Attrs,
}

#[derive(Clone, Debug)]
pub struct For {
    pub var: Var,
    pub range: Range,
    pub kind: ForKind,
    pub annotations: Attrs,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ForKind {
    Serial,
    Parallel,
    Vectorized,
    Unrolled,
    /// Each iteration is a thread with this tag.
    Thread(Name),
}

impl ForKind {
    /// Whether each iteration ends before the next one starts.
    pub fn is_sequential(&self) -> bool {
        matches!(self, ForKind::Serial | ForKind::Unrolled)
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub var: Var,
    /// The name of the threads' axis, such as `threadIdx.x`.
    pub tag: Name,
    pub extent: Expr,
    pub body: Body,
}

/// Whether threads with this tag are simulated by the compiler instead of launched.
pub fn is_virtual_thread(tag: &str) -> bool {
    tag.starts_with("vthread") || tag.starts_with("cthread")
}

/// The tags of the threads that a GPU launches.
pub const THREAD_TAGS: [&str; 6] =
    ["blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"];

/// The position of `tag` among the [`THREAD_TAGS`].
pub fn axis_of(tag: &str) -> Option<usize> {
    THREAD_TAGS.iter().position(|known| *known == tag)
}

/// The tag of a thread variable that is named after it, such as `threadIdx_x` or `threadIdx_x_1`.
///
/// Some of TVM's dumps say what the tag is in no other way.
pub fn tag_from_name(name: &str) -> Option<&'static str> {
    let stem = name.rsplit_once('_').filter(|(_, suffix)| suffix.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem);
    THREAD_TAGS.into_iter().find(|tag| stem == *tag || stem.split_once('_') == tag.split_once('.'))
}

/// Says something about `node` for the length of `body`.
#[derive(Clone, Debug)]
pub struct Attr {
    pub node: Value,
    pub key: Name,
    pub value: Expr,
    pub body: Body,
}

/// A unit of scheduling: a computation, with the axes it ranges over and the memory it touches.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub name: Name,
    pub axes: Vec<Axis>,
    /// The block runs only where this holds.
    pub predicate: Option<Expr>,
    pub reads: Vec<Region>,
    pub writes: Vec<Region>,
    pub annotations: Attrs,
    pub allocs: Vec<Buffer>,
    pub matches: Vec<Match>,
    /// Runs before `body` on the first step of a reduction.
    pub init: Option<Body>,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub var: Var,
    pub kind: AxisKind,
    pub domain: Range,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AxisKind {
    Spatial,
    Reduce,
    Scan,
    Opaque,
}

/// Gives a region of another buffer a name and a shape of its own.
#[derive(Clone, Debug)]
pub struct Match {
    pub buffer: Buffer,
    pub source: Region,
}

impl Match {
    /// `region`, which is of the matched buffer's memory, as a region of the source. One that is seen through another
    /// buffer may be anywhere in the source.
    pub fn in_source(&self, region: &Region) -> Region {
        let ranges =
            if region.buffer == self.buffer { self.source.within(&region.ranges) } else { self.source.ranges.clone() };
        Region { buffer: self.source.buffer.clone(), ranges, span: region.span }
    }
}

impl Block {
    /// Its `T.init`, if it has one, and then its body.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.init.iter().chain([&self.body])
    }

    pub fn reduced_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce)
    }

    /// Whether the block does no more than allocate buffers, as a function's root block does.
    pub fn only_allocates(&self) -> bool {
        (self.axes.is_empty() && self.predicate.is_none() && self.init.is_none())
            && (self.reads.is_empty() && self.writes.is_empty())
            && (self.annotations.is_empty() && self.matches.is_empty())
    }
}

impl Stmt {
    pub fn new(kind: StmtKind, span: Span) -> Stmt {
        Stmt(Arc::new(StmtNode { kind, span }))
    }

    /// Whether the two are one node, which is how a rewrite tells that nothing changed.
    pub fn same(&self, other: &Stmt) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the statement lasts to the end of the body that it is in.
    pub fn is_binder(&self) -> bool {
        use StmtKind::*;
        matches!(self.kind, Let { .. } | Assert { .. } | Allocate(_) | AllocateConst { .. } | DeclBuffer(_))
    }

    /// The bodies directly inside this statement.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        use StmtKind::*;
        let bodies = match &self.kind {
            Scope(body) | While { body, .. } | Realize { body, .. } => [Some(body), None],
            For(node) => [Some(&node.body), None],
            Launch(node) => [Some(&node.body), None],
            Attr(node) => [Some(&node.body), None],
            If { then, otherwise, .. } => [Some(then), otherwise.as_ref()],
            Block(block) => [block.init.as_ref(), Some(&block.body)],
            Let { .. } | Assert { .. } | Allocate(_) | AllocateConst { .. } | DeclBuffer(_) => [None, None],
            Store { .. } | Evaluate(_) | Return(_) | Prefetch(_) => [None, None],
        };
        bodies.into_iter().flatten()
    }
}

impl std::ops::Deref for Stmt {
    type Target = StmtNode;
    fn deref(&self) -> &StmtNode {
        &self.0
    }
}

impl Drop for StmtNode {
    fn drop(&mut self) {
        if !matches!(self.kind, StmtKind::Store { .. } | StmtKind::Let { .. } | StmtKind::Evaluate(_)) {
            with_stack(|| self.kind = StmtKind::Scope(Body::default()));
        }
    }
}
