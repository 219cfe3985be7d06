//! The IR. Each definition is a list of nodes in which operands come before their users, so most
//! passes are one forward loop. A node with two users is computed once; equal nodes stay distinct.

mod graph;
mod operands;

pub use graph::{Graph, Id, PerNode, conflict};
pub use operands::Ids;

use super::device::Device;
use super::ops::{AttrValue, Attrs, Op};
use super::ty::{FunctionType, Name, TensorType, Type};
use crate::base::{Code, Diagnostic, Span, Tensor};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Module {
    /// Their names are unique.
    pub defs: Vec<Def>,
    pub types: Vec<DataType>,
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

/// The type of a node that has not been inferred.
pub const UNTYPED: Type = Type::Unknown(u32::MAX);

impl Module {
    pub fn def(&self, name: &str) -> Option<&Def> {
        self.defs.iter().find(|def| *def.name == *name)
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
