//! Statements as a pass author sees them.

use super::block::{Block, Region};
use super::expr::{Buffer, DType, Expr, Var, access, unwrapped, wrapped};
use super::value::{self, Attrs, Value};
use crate::base::Span;
use crate::tir::rewrite::rewrite_stmt;
use crate::tir::substitute::Substitution;
use crate::tir::{build, ir};

/// A statement, which is cheap to clone.
#[derive(Clone, Debug)]
pub struct Stmt(pub(super) ir::Stmt);

/// What a [`Stmt`] does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StmtKind {
    /// Gives a variable its value, for the statements that follow in the same body.
    Let(Var, Expr),
    /// `buffer[indices] = value`.
    Store(Buffer, Vec<Expr>, Expr),
    /// Computes an expression for its effect.
    Evaluate(Expr),
    /// A branch, with its two bodies. Either may be empty.
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    /// A loop. One with annotations is inside a [`StmtKind::Annotated`].
    For {
        /// It counts from `min`, in steps of 1.
        var: Var,
        /// The first value.
        min: Expr,
        /// The number of iterations.
        extent: Expr,
        /// How they run.
        kind: LoopKind,
        /// What each does.
        body: Vec<Stmt>,
    },
    /// Statements whose lets end with them, so that copies of one body can stand side by side.
    Scope(Vec<Stmt>),
    /// A loop or an allocation, with its annotations.
    Annotated(Attrs, Stmt),
    /// A store to only those lanes in which the last expression is true.
    MaskedStore(Buffer, Vec<Expr>, Expr, Expr),
    /// `assert condition, message`.
    Assert(Expr, Expr),
    /// Memory for the statements that follow in the same body.
    Allocate {
        /// The pointer to it, which also has its scope.
        data: Var,
        /// The type of an element.
        dtype: DType,
        /// Their product is the number of elements.
        extents: Vec<Expr>,
        /// Nothing is allocated unless this holds.
        condition: Expr,
    },
    /// As [`StmtKind::Allocate`], for constants.
    AllocateConst {
        /// The pointer to them.
        data: Var,
        /// The type of an element.
        dtype: DType,
        /// Their product is the number of elements.
        extents: Vec<Expr>,
        /// The elements.
        values: Vec<Expr>,
    },
    /// Declares a view of memory, for the statements that follow in the same body.
    DeclBuffer(Buffer),
    /// `T.ret(value)`.
    Return(Expr),
    /// `T.prefetch`.
    Prefetch(Region),
    /// A loop that goes on while its condition holds.
    While(Expr, Vec<Stmt>),
    /// `T.launch_thread`.
    Launch {
        /// The number of the thread.
        var: Var,
        /// The axis, such as `threadIdx.x`.
        tag: String,
        /// The number of threads.
        extent: Expr,
        /// What each does.
        body: Vec<Stmt>,
    },
    /// `with T.attr(node, key, value)`.
    Attr {
        /// What it is about.
        node: Value,
        /// Such as `pragma_unroll_explicit`.
        key: String,
        /// What it says.
        value: Expr,
        /// Where that holds.
        body: Vec<Stmt>,
    },
    /// `T.block`.
    Block(Box<Block>),
    /// `T.realize`, from TVM 0.19's TE schedules.
    Realize {
        /// What gets memory.
        region: Region,
        /// The scope that is printed with it.
        scope: Option<String>,
        /// Nothing is allocated unless this holds.
        condition: Expr,
        /// Where the memory lasts.
        body: Vec<Stmt>,
    },
}

/// How the iterations of a loop run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopKind {
    /// `range`.
    Serial,
    /// `T.parallel`.
    Parallel,
    /// `T.vectorized`.
    Vectorized,
    /// `T.unroll`.
    Unrolled,
    /// `T.thread_binding`, with a tag such as `threadIdx.x`.
    Thread(String),
}

pub(super) fn body(stmts: Vec<Stmt>) -> ir::Body {
    stmts.into_iter().map(|stmt| stmt.0).collect()
}

pub(super) fn stmts(body: &ir::Body) -> Vec<Stmt> {
    body.iter().cloned().map(Stmt).collect()
}

fn annotations(kind: &mut ir::StmtKind) -> Option<&mut ir::Attrs> {
    match kind {
        ir::StmtKind::For(ir::For { annotations, .. })
        | ir::StmtKind::Allocate(ir::Allocate { annotations, .. })
        | ir::StmtKind::AllocateConst { annotations, .. } => Some(annotations),
        _ => None,
    }
}

impl Stmt {
    /// Nothing is checked here: a pass's whole result is, when the pass ends.
    ///
    /// # Panics
    ///
    /// If [`StmtKind::Annotated`] is around anything but a loop, an allocation or a block.
    pub fn new(kind: StmtKind) -> Stmt {
        let store = |access, value: Expr| ir::StmtKind::Store { access, value: value.0, target: Span::NONE };
        let kind = match kind {
            StmtKind::Let(var, value) => ir::StmtKind::Let { var: var.0, value: value.0 },
            StmtKind::Store(buffer, indices, value) => store(access(buffer, indices, None), value),
            StmtKind::MaskedStore(buffer, indices, value, mask) => store(access(buffer, indices, Some(mask)), value),
            StmtKind::Evaluate(value) => ir::StmtKind::Evaluate(value.0),
            StmtKind::If(Expr(condition), then, otherwise) => {
                let otherwise = (!otherwise.is_empty()).then(|| body(otherwise));
                ir::StmtKind::If { condition, then: body(then), otherwise }
            }
            StmtKind::For { var: Var(var), min, extent, kind, body: stmts } => {
                let kind = match kind {
                    LoopKind::Serial => ir::ForKind::Serial,
                    LoopKind::Parallel => ir::ForKind::Parallel,
                    LoopKind::Vectorized => ir::ForKind::Vectorized,
                    LoopKind::Unrolled => ir::ForKind::Unrolled,
                    LoopKind::Thread(tag) => ir::ForKind::Thread(tag.into()),
                };
                let [min, extent] = [min, extent].map(|bound| build::cast(bound.0, var.dtype()));
                let (range, annotations) = (ir::Range { min, extent }, ir::Attrs::new());
                ir::StmtKind::For(ir::For { var, range, kind, annotations, body: body(stmts) })
            }
            StmtKind::Scope(stmts) => ir::StmtKind::Scope(body(stmts)),
            StmtKind::Annotated(attrs, Stmt(bare)) => {
                let mut kind = bare.kind.clone();
                let own = if let ir::StmtKind::Block(block) = &mut kind {
                    Some(&mut block.annotations)
                } else {
                    annotations(&mut kind)
                };
                own.expect("only a loop, an allocation or a block has annotations").extend(value::inner_attrs(attrs));
                kind
            }
            StmtKind::Assert(Expr(condition), Expr(message)) => ir::StmtKind::Assert { condition, message },
            StmtKind::Allocate { data: Var(var), dtype: DType(dtype), extents, condition: Expr(condition) } => {
                ir::StmtKind::Allocate(ir::Allocate {
                    var,
                    dtype,
                    extents: unwrapped(extents),
                    condition,
                    annotations: ir::Attrs::new(),
                })
            }
            StmtKind::AllocateConst { data: Var(var), dtype: DType(dtype), extents, values } => {
                ir::StmtKind::AllocateConst {
                    var,
                    dtype,
                    extents: unwrapped(extents),
                    values: unwrapped(values),
                    annotations: ir::Attrs::new(),
                }
            }
            StmtKind::DeclBuffer(buffer) => ir::StmtKind::DeclBuffer(buffer.0),
            StmtKind::Return(value) => ir::StmtKind::Return(value.0),
            StmtKind::Prefetch(region) => ir::StmtKind::Prefetch(region.inner()),
            StmtKind::While(Expr(condition), stmts) => ir::StmtKind::While { condition, body: body(stmts) },
            StmtKind::Launch { var: Var(var), tag, extent: Expr(extent), body: stmts } => {
                ir::StmtKind::Launch(ir::Launch { var, tag: tag.into(), extent, body: body(stmts) })
            }
            StmtKind::Attr { node, key, value: Expr(value), body: stmts } => {
                ir::StmtKind::Attr(ir::Attr { node: node.inner(), key: key.into(), value, body: body(stmts) })
            }
            StmtKind::Block(block) => ir::StmtKind::Block(Box::new(block.inner())),
            StmtKind::Realize { region, scope, condition: Expr(condition), body: stmts } => ir::StmtKind::Realize {
                region: region.inner(),
                scope: scope.map(Into::into),
                condition,
                body: body(stmts),
            },
        };
        Stmt(ir::Stmt::new(kind, Span::NONE))
    }

    /// Every form that irc reads has a kind. It gives nothing only for one that a later TVM adds.
    pub fn kind(&self) -> Option<StmtKind> {
        let mut kind = self.0.kind.clone();
        if let Some(attrs) = annotations(&mut kind).map(std::mem::take).filter(|attrs| !attrs.is_empty()) {
            return Some(StmtKind::Annotated(value::attrs_of(&attrs), Stmt(ir::Stmt::new(kind, self.0.span))));
        }
        Some(match kind {
            ir::StmtKind::Let { var, value } => StmtKind::Let(Var(var), Expr(value)),
            ir::StmtKind::Store { access: ir::Access { buffer, indices, predicate }, value, .. } => match predicate {
                Some(mask) => StmtKind::MaskedStore(Buffer(buffer), wrapped(&indices), Expr(value), Expr(mask)),
                None => StmtKind::Store(Buffer(buffer), wrapped(&indices), Expr(value)),
            },
            ir::StmtKind::Evaluate(value) => StmtKind::Evaluate(Expr(value)),
            ir::StmtKind::If { condition, then, otherwise } => {
                StmtKind::If(Expr(condition), stmts(&then), otherwise.as_ref().map(stmts).unwrap_or_default())
            }
            ir::StmtKind::For(node) => StmtKind::For {
                var: Var(node.var),
                min: Expr(node.range.min),
                extent: Expr(node.range.extent),
                kind: match node.kind {
                    ir::ForKind::Serial => LoopKind::Serial,
                    ir::ForKind::Parallel => LoopKind::Parallel,
                    ir::ForKind::Vectorized => LoopKind::Vectorized,
                    ir::ForKind::Unrolled => LoopKind::Unrolled,
                    ir::ForKind::Thread(tag) => LoopKind::Thread(tag.to_string()),
                },
                body: stmts(&node.body),
            },
            ir::StmtKind::Scope(body) => StmtKind::Scope(stmts(&body)),
            ir::StmtKind::Assert { condition, message } => StmtKind::Assert(Expr(condition), Expr(message)),
            ir::StmtKind::Allocate(ir::Allocate { var, dtype, extents, condition, .. }) => StmtKind::Allocate {
                data: Var(var),
                dtype: DType(dtype),
                extents: wrapped(&extents),
                condition: Expr(condition),
            },
            ir::StmtKind::AllocateConst { var, dtype, extents, values, .. } => StmtKind::AllocateConst {
                data: Var(var),
                dtype: DType(dtype),
                extents: wrapped(&extents),
                values: wrapped(&values),
            },
            ir::StmtKind::DeclBuffer(buffer) => StmtKind::DeclBuffer(Buffer(buffer)),
            ir::StmtKind::Return(value) => StmtKind::Return(Expr(value)),
            ir::StmtKind::Prefetch(region) => StmtKind::Prefetch(Region::of(&region)),
            ir::StmtKind::While { condition, body } => StmtKind::While(Expr(condition), stmts(&body)),
            ir::StmtKind::Launch(ir::Launch { var, tag, extent, body }) => {
                StmtKind::Launch { var: Var(var), tag: tag.to_string(), extent: Expr(extent), body: stmts(&body) }
            }
            ir::StmtKind::Attr(ir::Attr { node, key, value, body }) => {
                StmtKind::Attr { node: Value::of(&node), key: key.to_string(), value: Expr(value), body: stmts(&body) }
            }
            ir::StmtKind::Block(block) => StmtKind::Block(Box::new(Block::of(&block))),
            ir::StmtKind::Realize { region, scope, condition, body } => StmtKind::Realize {
                region: Region::of(&region),
                scope: scope.as_deref().map(str::to_owned),
                condition: Expr(condition),
                body: stmts(&body),
            },
        })
    }

    /// The statement with `value` in place of each use of `var`. The two must have one type.
    pub fn substitute(&self, var: &Var, value: &Expr) -> Stmt {
        Stmt(rewrite_stmt(&mut Substitution::from_iter([(var.0.clone(), value.0.clone())]), &self.0))
    }
}
