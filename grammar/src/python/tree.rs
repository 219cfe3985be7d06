//! The syntax tree. It is stored flat, so that no depth of nesting needs recursion to build or drop.

use crate::Range;
use std::ops::Index;

/// A parsed file.
#[derive(Debug)]
pub struct Tree<'s> {
    pub source: &'s str,
    pub(super) exprs: Vec<Expr>,
    pub(super) items: Vec<ExprId>,
    /// In source order: each statement is followed by those nested in it.
    pub(super) stmts: Vec<Stmt>,
}

impl<'s> Tree<'s> {
    /// The outermost statements.
    pub fn top_level(&self) -> Suite<'_> {
        Suite(&self.stmts)
    }

    /// The outermost statements of one part.
    pub fn suite(&self, part: &super::Part) -> Suite<'_> {
        Suite(&self.stmts[part.stmts.clone()])
    }

    /// The part that has the statements of `suite` from its first to its `count`th, which must be of this tree.
    pub fn part(&self, suite: &Suite, count: usize) -> super::Part {
        let start = suite.0.first().and_then(|first| self.stmts.element_offset(first)).unwrap_or(0);
        let length: usize = suite.clone().take(count).map(|(_, body)| 1 + body.0.len()).sum();
        super::Part { stmts: start..start + length, errors: Vec::new() }
    }

    /// Every expression, each after its parts.
    pub fn exprs(&self) -> &[Expr] {
        &self.exprs
    }

    /// The source text of an expression.
    pub fn text(&self, id: ExprId) -> &'s str {
        self[id].range.of(self.source)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExprId(pub(super) u32);

/// A run of expressions. Index the tree with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Index<ExprId> for Tree<'_> {
    type Output = Expr;
    fn index(&self, id: ExprId) -> &Expr {
        &self.exprs[id.0 as usize]
    }
}

impl Index<List> for Tree<'_> {
    type Output = [ExprId];
    fn index(&self, list: List) -> &[ExprId] {
        &self.items[list.start as usize..list.end as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub range: Range,
}

/// Names and literals carry no value: it is in the source text, and [`super::literal`] decodes it.
#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
pub enum ExprKind {
    Name,
    Int,
    Float,
    Str,
    Bool(bool),
    None,
    Ellipsis,
    /// Two strings side by side.
    Concat(ExprId, ExprId),
    Paren(ExprId),
    Tuple(List),
    List(List),
    /// A list of [`ExprKind::Pair`].
    Dict(List),
    Attribute { base: ExprId, name: Range },
    Call { callee: ExprId, args: List },
    Subscript { base: ExprId, indices: List },
    Unary(UnaryOp, ExprId),
    /// `a < b < c` is `(a < b) < c` here, without a [`ExprKind::Paren`].
    Binary(BinaryOp, ExprId, ExprId),
    Conditional { condition: ExprId, then: ExprId, otherwise: ExprId },
    Lambda { params: List, body: ExprId },

    // These come only from a whole file of Python.
    /// An f-string. Its parts are [`ExprKind::Text`], strings, and the expressions between braces.
    Format(List),
    /// A piece of an f-string that has no escape in it.
    Text,
    /// Each clause is an [`ExprKind::Clause`] or a condition. A dictionary's element is an [`ExprKind::Pair`].
    Comprehension { element: ExprId, clauses: List },
    Clause { target: ExprId, iter: ExprId },
    /// `**value`.
    DoubleStarred(ExprId),
    /// Any other expression, with those that are directly inside it.
    Other(List),

    // The rest appear only inside particular lists.
    Starred(ExprId),
    Keyword { name: Range, value: ExprId },
    Pair(ExprId, ExprId),
    Slice { start: Option<ExprId>, stop: Option<ExprId>, step: Option<ExprId> },
    Param { name: Range, annotation: Option<ExprId>, default: Option<ExprId> },
    /// `value as name`, in `with` or `import`.
    Alias { value: ExprId, name: Option<ExprId> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Plus,
    Minus,
    Invert,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum BinaryOp {
    Or, And, Eq, Ne, Lt, Le, Gt, Ge, BitOr, BitXor, BitAnd, Shl, Shr,
    Add, Sub, Mul, Div, FloorDiv, Mod, Pow, Is, IsNot, In, NotIn,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge) || self.is_python_only()
    }

    /// Whether it is one of the comparisons that TVMScript's own values lack.
    pub fn is_python_only(self) -> bool {
        matches!(self, Self::Is | Self::IsNot | Self::In | Self::NotIn)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    /// For a compound statement, its header without the colon.
    pub range: Range,
    /// How many statements are nested in this one, at any depth.
    pub(super) nested: u32,
}

/// Decorators, `elif` and `else` are statements beside the one that they belong to.
#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
pub enum StmtKind {
    Expr(ExprId),
    Assign { target: ExprId, annotation: Option<ExprId>, value: Option<ExprId> },
    AugAssign { target: ExprId, op: BinaryOp, value: ExprId },
    Assert { condition: ExprId, message: Option<ExprId> },
    Return(Option<ExprId>),
    Pass,
    Break,
    Continue,
    /// A list of [`ExprKind::Alias`], which is empty for `import *`.
    Import { from: Option<ExprId>, names: List },
    Decorator(ExprId),
    Class { name: Range },
    /// `sizes` are the type parameters of `def f[n](...)`.
    Def { name: Range, sizes: List, params: List, returns: Option<ExprId> },
    For { target: ExprId, iter: ExprId },
    While(ExprId),
    If(ExprId),
    Elif(ExprId),
    Else,
    /// A list of [`ExprKind::Alias`].
    With(List),
    /// A line with a syntax error, and the names on it, any of which it may have meant to define.
    Broken { names: List },

    // These come only from a whole file of Python.
    Raise,
    /// `global` or `nonlocal`, with its names.
    Shared(List),
    /// Any other statement, with the targets that it binds or deletes.
    Other(List),
}

impl StmtKind {
    /// Whether the statement ends in a colon and needs a body.
    pub fn is_header(&self) -> bool {
        use StmtKind::*;
        matches!(self, Class { .. } | Def { .. } | For { .. } | While(_) | If(_) | Elif(_) | Else | With(_))
    }
}

/// Statements at one level of indentation. Iterating gives each with its body.
#[derive(Clone, Debug, Default)]
pub struct Suite<'t>(&'t [Stmt]);

impl<'t> Suite<'t> {
    pub fn peek(&self) -> Option<&'t Stmt> {
        self.0.first()
    }

    /// The statements at this level and all those nested in them, in source order.
    pub fn flattened(&self) -> &'t [Stmt] {
        self.0
    }
}

impl<'t> Iterator for Suite<'t> {
    type Item = (&'t Stmt, Suite<'t>);

    fn next(&mut self) -> Option<Self::Item> {
        let (stmt, rest) = self.0.split_first()?;
        let (body, rest) = rest.split_at(stmt.nested as usize);
        self.0 = rest;
        Some((stmt, Suite(body)))
    }
}
