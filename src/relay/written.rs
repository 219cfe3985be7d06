//! Relax functions as they are written: named bindings in blocks, each with its type. A module keeps them beside its
//! graphs for as long as no pass has changed those.

use super::ops::AttrValue;
use super::ty::Name;
use crate::base::{DType, Diagnostic, Span, Target, Tensor};
use crate::tir::ir::{self as tir, Expr};
use rustc_hash::FxHashSet;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Module {
    pub functions: Vec<Arc<Function>>,
    pub devices: Vec<Device>,
    /// Whether it is one function with no class around it.
    pub is_lone_function: bool,
    /// The TIR functions that irc has added for the graphs, and that are not the user's.
    pub generated: Vec<Name>,
    /// The functions that have no graph, and so cannot run, each with the reason.
    pub refused: Vec<(Name, Diagnostic)>,
}

impl Module {
    /// The functions that can be called from outside.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.iter().filter(|function| !function.is_private || self.functions.len() == 1)
    }
}

/// One of the virtual devices that a module declares.
#[derive(Clone)]
pub struct Device {
    pub target: Target,
    pub id: i64,
    pub scope: Name,
}

#[derive(Clone)]
pub struct Function {
    pub name: Name,
    /// The variable by which a local function calls itself.
    pub own: Option<Var>,
    pub params: Vec<Var>,
    /// The symbol that each parameter stands for, if it is a number.
    pub symbols: Vec<Option<tir::Var>>,
    pub result: Info,
    pub attrs: tir::Attrs,
    pub body: Body,
    pub is_private: bool,
    pub is_pure: bool,
    /// Whether all of it could be read, and has no guess in it.
    pub is_whole: bool,
    pub span: Span,
}

#[derive(Clone)]
pub struct Body {
    pub blocks: Vec<Block>,
    pub result: Term,
}

#[derive(Clone, Default)]
pub struct Block {
    pub bindings: Vec<(Var, Term)>,
    /// The variables that outlive it, if it is a dataflow block.
    pub outputs: Option<Vec<Var>>,
}

/// Two are the same only if they are one object.
#[derive(Clone)]
pub struct Var(pub Arc<VarData>);

pub struct VarData {
    pub name: Name,
    pub info: Info,
    pub span: Span,
}

#[derive(Clone)]
pub struct Term(pub Arc<TermData>);

pub struct TermData {
    pub kind: Kind,
    pub info: Info,
    pub span: Span,
}

/// Once a function is read, the parts of a term are all [leaves](Term::is_leaf), but for what a `match_cast` matches.
pub enum Kind {
    Var(Var),
    Global(Name),
    Constant(Tensor),
    /// A constant of a dump that has no metadata, by its number there.
    Omitted(usize),
    Shape(Vec<Expr>),
    Prim(Expr),
    Str(Name),
    DType(DType),
    /// A function of TVM's runtime.
    Extern(Name),
    Tuple(Vec<Term>),
    Field(Term, usize),
    Op(Call),
    Call(Term, Vec<Term>),
    /// Its own type is the one that it is matched with.
    MatchCast(Term),
    If(Term, Body, Body),
    Function(Arc<Function>),
}

/// A call of an operator.
#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub args: Vec<Term>,
    pub attrs: Vec<(&'static str, AttrValue)>,
    /// The types that it is told it gives.
    pub infos: Vec<Info>,
}

/// A type, which TVM also calls struct info.
#[derive(Clone)]
pub enum Info {
    Any,
    Prim(DType),
    Str,
    Shape(Dims),
    Tensor(TensorInfo),
    Tuple(Vec<Info>),
    /// None for a function that may take and give anything.
    Function(Option<Arc<Signature>>),
}

#[derive(Clone, Default)]
pub struct TensorInfo {
    pub dims: Dims,
    pub dtype: Option<DType>,
    /// Such as `cuda:0:global`.
    pub device: Option<Name>,
}

#[derive(Clone, Default)]
pub enum Dims {
    /// Each is an `int64`.
    Known(Vec<Expr>),
    /// Those of a shape that is known only when the program runs.
    Of(Var),
    Rank(usize),
    #[default]
    Unknown,
}

pub struct Signature {
    pub params: Vec<Info>,
    /// The symbol that each parameter stands for, if it is a number.
    pub symbols: Vec<Option<tir::Var>>,
    pub result: Info,
    pub is_pure: bool,
}

impl std::ops::Deref for Var {
    type Target = VarData;
    fn deref(&self) -> &VarData {
        &self.0
    }
}

impl std::ops::Deref for Term {
    type Target = TermData;
    fn deref(&self) -> &TermData {
        &self.0
    }
}

impl PartialEq for Var {
    fn eq(&self, other: &Var) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Var {}

impl std::hash::Hash for Var {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Var {
    pub fn new(name: impl Into<Name>, info: Info, span: Span) -> Var {
        Var(Arc::new(VarData { name: name.into(), info, span }))
    }

    pub fn at(&self, span: Span) -> Term {
        Term::new(Kind::Var(self.clone()), self.info.clone(), span)
    }
}

impl Term {
    pub fn new(kind: Kind, info: Info, span: Span) -> Term {
        Term(Arc::new(TermData { kind, info, span }))
    }

    /// Whether it may be a part of another term, and needs no binding of its own.
    pub fn is_leaf(&self) -> bool {
        use Kind::*;
        !matches!(self.kind, Field(..) | Op(_) | Call(..) | MatchCast(_) | If(..) | Function(_))
    }

    /// The fields of a tuple. Anything else is its own only field.
    pub fn fields(&self) -> &[Term] {
        if let Kind::Tuple(fields) = &self.kind { fields } else { std::slice::from_ref(self) }
    }

    /// Calls `visit` for it and for every term inside it.
    pub fn for_each(&self, visit: &mut dyn FnMut(&Term)) {
        visit(self);
        crate::base::with_stack(|| match &self.kind {
            Kind::Tuple(parts) | Kind::Op(Call { args: parts, .. }) => {
                parts.iter().for_each(|part| part.for_each(visit))
            }
            Kind::Field(part, _) | Kind::MatchCast(part) => part.for_each(visit),
            Kind::Call(callee, args) => std::iter::once(callee).chain(args).for_each(|part| part.for_each(visit)),
            Kind::If(condition, then, otherwise) => {
                condition.for_each(visit);
                [then, otherwise].into_iter().for_each(|body| body.for_each(visit));
            }
            Kind::Function(function) => function.body.for_each(visit),
            _ => {}
        })
    }
}

impl Body {
    pub fn bindings(&self) -> impl Iterator<Item = &(Var, Term)> {
        self.blocks.iter().flat_map(|block| &block.bindings)
    }

    pub fn for_each(&self, visit: &mut dyn FnMut(&Term)) {
        self.bindings().map(|(_, value)| value).chain([&self.result]).for_each(|term| term.for_each(visit));
    }

    /// The variables that its terms name, at any depth.
    pub fn used_vars(&self) -> FxHashSet<Var> {
        let mut used = FxHashSet::default();
        self.for_each(&mut |term| {
            if let Kind::Var(var) = &term.kind {
                used.insert(var.clone());
            }
        });
        used
    }
}

impl Function {
    /// The functions of the module that it names, perhaps with repeats.
    pub fn globals(&self) -> Vec<Name> {
        let mut names = Vec::new();
        self.body.for_each(&mut |term| {
            if let Kind::Global(name) = &term.kind {
                names.push(name.clone());
            }
        });
        names
    }
}

impl Call {
    pub fn attr(&self, name: &str) -> &AttrValue {
        self.attrs.iter().find(|(own, _)| *own == name).map_or(&AttrValue::None, |(_, value)| value)
    }
}

impl Device {
    /// What a type calls each: its kind, its number among those of that kind, and its scope.
    pub fn names(all: &[Device]) -> Vec<Name> {
        let name = |(at, device): (usize, &Device)| {
            let index = all[..at].iter().filter(|own| own.target.kind() == device.target.kind()).count();
            format!("{}:{index}:{}", device.target.kind(), device.scope).into()
        };
        all.iter().enumerate().map(name).collect()
    }
}
