//! The IR. Each definition is a list of nodes in which operands come before their users, so most
//! passes are one forward loop. A node with two users is computed once; equal nodes stay distinct.

mod graph;
mod operands;

pub use graph::{Graph, Id, PerNode, conflict};
pub use operands::Ids;

use super::device::Device;
use super::ops::vm::VmOp;
use super::ops::{AttrValue, Attrs, Op};
use super::ty::{FunctionType, Name, TensorType, Type};
use crate::base::names::NameSupply;
use crate::base::{Code, Diagnostic, Span, Tensor};
use std::sync::Arc;

/// Graph functions and TIR functions, no two of which have one name. A `.tir` file has no graph functions.
#[derive(Clone, Default)]
pub struct Module {
    pub defs: Vec<Def>,
    pub types: Vec<DataType>,
    pub tir: crate::tir::ir::Module,
    pub primfns: Vec<Primfn>,
    /// What `defs` were made from, if that was Relax and they have not changed since.
    pub relax: Option<Arc<super::written::Module>>,
}

/// A TIR function in the older text that TVM prints among Relay. Only its parameters are read.
#[derive(Clone)]
pub struct Primfn {
    pub name: Name,
    pub buffers: Vec<TensorType>,
    /// The whole definition, as it was written.
    pub text: Arc<str>,
    pub span: Span,
}

impl From<crate::tir::ir::Module> for Module {
    fn from(tir: crate::tir::ir::Module) -> Module {
        Module { tir, ..Module::default() }
    }
}

#[derive(Clone)]
pub struct Def {
    pub name: Name,
    /// Its last node is the function.
    pub graph: Graph,
    pub span: Span,
}

#[derive(Clone, PartialEq)]
pub struct DataType {
    pub name: Name,
    pub params: Vec<Name>,
    /// Each with the types of its fields.
    pub constructors: Vec<(Name, Vec<Type>)>,
}

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    /// A variable's and a function's are declared. Inference fills in the rest.
    pub ty: Type,
    pub span: Span,
}

#[derive(Clone)]
#[rustfmt::skip]
pub enum Kind {
    /// Bound by one function, let or pattern. A let's comes after its value, unless that is a function.
    Var { name: Name, device: Option<Arc<Device>> },
    Global(Name),
    Constant(Arc<Constant>),
    Op { op: Op, args: Vec<Id>, attrs: Attrs },
    Call { callee: Id, args: Vec<Id> },
    Construct { name: Name, args: Vec<Id> },
    Tuple(Vec<Id>),
    Field(Id, usize),
    /// Build one with [`Graph::on_device`].
    OnDevice(Id, Placement),
    Copy { value: Id, from: Arc<Device>, to: Arc<Device> },
    NewRef(Id),
    ReadRef(Id),
    WriteRef { cell: Id, value: Id },
    If { condition: Id, then: Id, otherwise: Id },
    /// Each variable with its value, in order.
    Let { bindings: Vec<(Id, Id)>, body: Id },
    Function(Box<Function>),
    Match { value: Id, clauses: Vec<(Pattern, Id)>, is_partial: bool },
}

pub enum Constant {
    Known(Tensor),
    /// `meta[relay.Constant][index]` in a dump that has no metadata.
    Opaque {
        index: usize,
        ty: TensorType,
    },
}

#[derive(Clone, PartialEq)]
pub struct Placement {
    pub device: Arc<Device>,
    /// Whether the operand must be computed on the device.
    pub constrains_body: bool,
    /// Whether the result must stay there, so that no copy may follow.
    pub is_fixed: bool,
}

#[derive(Clone)]
pub struct Function {
    pub params: Vec<Id>,
    pub body: Id,
    pub attrs: Vec<(Name, AttrValue)>,
    /// Where the result is.
    pub device: Option<Arc<Device>>,
}

#[derive(Clone)]
pub enum Pattern {
    Any,
    Var(Id),
    Tuple(Vec<Pattern>),
    Constructor(Name, Vec<Pattern>, Span),
}

/// The position of a definition in its module, and one of its nodes.
pub type Site = (usize, Id);

/// The type of a node that has not been inferred.
pub const UNTYPED: Type = Type::Unknown(u32::MAX);

impl Module {
    /// Whether it has anything that only Relay or Relax can say.
    pub fn has_graph(&self) -> bool {
        !self.defs.is_empty() || !self.types.is_empty() || !self.primfns.is_empty() || self.relax.is_some()
    }

    /// For names that no function has.
    pub fn name_supply(&self) -> NameSupply {
        let mut names = NameSupply::default();
        self.defs.iter().for_each(|def| names.reserve(&def.name));
        self.primfns.iter().for_each(|primfn| names.reserve(&primfn.name));
        self.tir.functions.iter().for_each(|function| names.reserve(&function.name));
        names
    }

    pub fn def(&self, name: &str) -> Option<&Def> {
        self.defs.iter().find(|def| *def.name == *name)
    }

    /// Where the graph function or the TIR function with this name is defined.
    pub fn span_of(&self, name: &str) -> Option<Span> {
        let function = || self.tir.functions.iter().find(|function| *function.name == *name);
        let written = || self.relax.as_ref()?.functions.iter().find(|function| *function.name == *name);
        self.def(name).map(|def| def.span).or_else(|| Some(function()?.span)).or_else(|| Some(written()?.span))
    }

    /// Whether anything in it names a device.
    pub fn has_devices(&self) -> bool {
        let names_device = |node: &Node| match &node.kind {
            Kind::Function(function) => function.device.is_some(),
            kind => matches!(kind, Kind::OnDevice(..) | Kind::Copy { .. } | Kind::Var { device: Some(_), .. }),
        };
        self.defs.iter().any(|def| def.graph.nodes().iter().any(names_device))
    }
}

impl Def {
    /// The functions that it names, perhaps with repeats.
    pub fn globals(&self) -> impl Iterator<Item = &Name> {
        self.graph.nodes().iter().filter_map(|node| if let Kind::Global(name) = &node.kind { Some(name) } else { None })
    }

    pub fn function(&self) -> Option<&Function> {
        self.graph[self.graph.root()].as_function()
    }

    pub fn params(&self) -> &[Id] {
        self.function().map_or(&[], |function| &function.params)
    }
}

impl Placement {
    pub fn fixed(device: Arc<Device>) -> Placement {
        Placement { device, constrains_body: true, is_fixed: true }
    }
}

impl Function {
    /// Whether the attribute is there and is not zero.
    pub fn flag(&self, key: &str) -> bool {
        self.attrs.iter().any(|(name, value)| {
            **name == *key && matches!(value, AttrValue::Int(1..) | AttrValue::Wide(1..) | AttrValue::Bool(true))
        })
    }

    /// Whether it is a group of fused operators, which passes do not look into.
    pub fn is_primitive(&self) -> bool {
        self.flag("Primitive")
    }
}

impl Node {
    /// That of a variable. Anything else has an empty one.
    pub fn name(&self) -> &str {
        if let Kind::Var { name, .. } = &self.kind { name } else { "" }
    }

    /// Which operator of the virtual machine it calls, if any, with the arguments and the attributes.
    pub fn as_vm_call(&self) -> Option<(VmOp, &[Id], &Attrs)> {
        let Kind::Op { op, args, attrs } = &self.kind else { return None };
        op.vm_op().map(|member| (member, &args[..], attrs))
    }

    pub fn is_annotation(&self) -> bool {
        matches!(self.kind, Kind::OnDevice(..))
    }

    pub fn as_function(&self) -> Option<&Function> {
        if let Kind::Function(function) = &self.kind { Some(function) } else { None }
    }

    pub fn function_type(&self) -> Option<&FunctionType> {
        if let Type::Function(ty) = &self.ty { Some(ty) } else { None }
    }

    /// The number of a constant whose values are not known.
    pub fn opaque_index(&self) -> Option<usize> {
        let Kind::Constant(constant) = &self.kind else { return None };
        if let Constant::Opaque { index, .. } = &**constant { Some(*index) } else { None }
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        let Kind::Constant(constant) = &self.kind else { return None };
        if let Constant::Known(tensor) = &**constant { Some(tensor) } else { None }
    }
}

/// The error for needing the values of a constant that a dump left out.
pub fn missing_values(span: Span, to: &str) -> Diagnostic {
    Diagnostic::error(
        Code::MissingMetadata,
        span,
        format!("the values of this constant are needed to {to}, and the file does not have them"),
    )
    .help("print the module with `mod.astext(show_meta_data=True)`")
}

impl Kind {
    pub fn constant(tensor: Tensor) -> Kind {
        Kind::Constant(Arc::new(Constant::Known(tensor)))
    }

    pub fn var(name: impl Into<Name>) -> Kind {
        Kind::Var { name: name.into(), device: None }
    }

    /// Whether it is written where it is used, and costs nothing to compute.
    pub fn is_atom(&self) -> bool {
        matches!(self, Kind::Var { .. } | Kind::Global(_) | Kind::Constant(_))
    }
}
