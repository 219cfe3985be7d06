//! Passes of your own over graphs.
//!
//! Implement [`Pass`], and give it to [`Program::run_graph_pass`](crate::Program::run_graph_pass) or to
//! [`Tool`](crate::Tool). `examples/own_tool` is a whole program that does so.

pub use super::expr::DType;

use crate::base::scalar::Scalar;
use crate::base::{self, Code, Diagnostic};
use crate::relay::ir::{self, Id, Kind};
use crate::relay::ops::{AttrValue, Op};
use crate::relay::passes::build::Builder;

/// A rewrite of graphs. It sees every node but the variables once, after the nodes that it uses.
///
/// What it makes is not rewritten again, and takes the place in the source of the node that it was given.
pub trait Pass {
    /// How messages name the pass.
    fn name(&self) -> &str;

    /// One sentence for `irc passes`.
    fn summary(&self) -> &str {
        ""
    }

    /// Whether it may change how floats are rounded. Validation then allows for that.
    fn changes_floats(&self) -> bool {
        false
    }

    /// What replaces `node`, or else `node`. It must have the same type.
    fn node(&mut self, node: Node, graph: &mut Graph) -> Node;
}

/// A value in the [`Graph`] of one function, which it means nothing outside of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node(Id);

/// What a [`Node`] does with its [operands](Graph::operands).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NodeKind {
    /// A parameter, or a variable of a let or a pattern.
    Var(String),
    /// A function of the module.
    Global(String),
    /// A constant. It has no values in a dump without metadata.
    Constant(Option<Tensor>),
    /// A call to an operator such as `nn.conv2d`, with its attributes.
    Op(String, Vec<(String, Attr)>),
    /// A call to the last operand, with the others.
    Call,
    /// A constructor of a data type.
    Construct(String),
    /// A tuple of the operands.
    Tuple,
    /// The field at this position.
    Field(usize),
    /// `on_device`, with the device as it is printed.
    OnDevice(String),
    /// `device_copy`, from the first device to the second.
    Copy(String, String),
    /// `ref`.
    NewRef,
    /// `ref_read`.
    ReadRef,
    /// `ref_write`.
    WriteRef,
    /// The operands are the condition and the two branches.
    If,
    /// These variables have the values of the first operands, in the last.
    Let(Vec<Node>),
    /// A function with these parameters. The operand is its body.
    Function(Vec<Node>),
    /// The operands are the value, and the result of each clause.
    Match,
}

/// The value of an operator's attribute.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Attr {
    /// `None`.
    None,
    /// `True` or `False`.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string, which also names a layout or a type.
    Str(String),
    /// A list.
    List(Vec<Attr>),
    /// A device or a tensor, which can only be passed on.
    Other(Other),
}

/// See [`Attr::Other`].
#[derive(Clone, Debug)]
pub struct Other(AttrValue);

impl Attr {
    fn of(value: &AttrValue) -> Attr {
        match value {
            AttrValue::None => Attr::None,
            AttrValue::Bool(value) => Attr::Bool(*value),
            AttrValue::Int(value) | AttrValue::Wide(value) | AttrValue::Boxed(value) => Attr::Int(*value),
            AttrValue::Float(value) => Attr::Float(*value),
            AttrValue::Str(text) => Attr::Str(text.to_string()),
            AttrValue::List(items) => Attr::List(items.iter().map(Attr::of).collect()),
            AttrValue::Device(_) | AttrValue::Tensor(_) => Attr::Other(Other(value.clone())),
        }
    }

    fn inner(&self) -> AttrValue {
        match self {
            Attr::None => AttrValue::None,
            Attr::Bool(value) => AttrValue::Bool(*value),
            Attr::Int(value) => AttrValue::Int(*value),
            Attr::Float(value) => AttrValue::Float(*value),
            Attr::Str(text) => AttrValue::Str(text.as_str().into()),
            Attr::List(items) => AttrValue::List(items.iter().map(Attr::inner).collect()),
            Attr::Other(other) => other.0.clone(),
        }
    }
}

/// The values of a constant, which are cheap to clone.
#[derive(Clone, Debug)]
pub struct Tensor(base::Tensor);

impl Tensor {
    /// Converts `values`, which are in row-major order. The error says why they make no such tensor.
    pub fn from_floats(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Tensor, String> {
        Tensor::of(dtype, shape, values.iter().map(|&value| Scalar::Float(value)))
    }

    /// As [`Tensor::from_floats`].
    pub fn from_ints(dtype: DType, shape: &[usize], values: &[i128]) -> Result<Tensor, String> {
        Tensor::of(dtype, shape, values.iter().map(|&value| Scalar::Int(value)))
    }

    fn of(
        DType(dtype): DType,
        shape: &[usize],
        values: impl ExactSizeIterator<Item = Scalar>,
    ) -> Result<Tensor, String> {
        base::Tensor::size_in_bytes(dtype, shape)?;
        if values.len() != shape.iter().product::<usize>() {
            return Err(format!("{} values do not fill the shape {shape:?}", values.len()));
        }
        base::Tensor::from_scalars(dtype, shape.to_vec(), values).map(Tensor)
    }

    /// The type of an element.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements in row-major order. An integer above 2^53 is rounded.
    pub fn floats(&self) -> Vec<f64> {
        self.0.scalars().map(|value| value.as_f64()).collect()
    }

    /// The elements in row-major order, if they are integers.
    pub fn ints(&self) -> Option<Vec<i128>> {
        self.0.scalars().map(|value| if let Scalar::Int(value) = value { Some(value) } else { None }).collect()
    }
}

/// The graph of one function, as far as it has been rewritten. What no result needs is dropped at the end.
pub struct Graph<'g> {
    function: &'g str,
    build: Builder<'g>,
    /// By the position of each node.
    users: &'g [u32],
    diagnostics: &'g mut Vec<Diagnostic>,
}

fn ids(nodes: &[Node]) -> Vec<Id> {
    nodes.iter().map(|node| node.0).collect()
}

impl Graph<'_> {
    /// The name of the function.
    pub fn function(&self) -> &str {
        self.function
    }

    /// What `node` does.
    pub fn kind(&self, Node(id): Node) -> NodeKind {
        let node = &self.build.graph[id];
        match &node.kind {
            Kind::Var { name, .. } => NodeKind::Var(name.to_string()),
            Kind::Global(name) => NodeKind::Global(name.to_string()),
            Kind::Constant(_) => NodeKind::Constant(node.as_tensor().cloned().map(Tensor)),
            Kind::Op { op, attrs, .. } => NodeKind::Op(
                op.name().to_owned(),
                attrs.all().map(|(name, value)| (name.to_owned(), Attr::of(value))).collect(),
            ),
            Kind::Call { .. } => NodeKind::Call,
            Kind::Construct { name, .. } => NodeKind::Construct(name.to_string()),
            Kind::Tuple(_) => NodeKind::Tuple,
            Kind::Field(_, index) => NodeKind::Field(*index),
            Kind::OnDevice(_, placement) => NodeKind::OnDevice(placement.device.to_string()),
            Kind::Copy { from, to, .. } => NodeKind::Copy(from.to_string(), to.to_string()),
            Kind::NewRef(_) => NodeKind::NewRef,
            Kind::ReadRef(_) => NodeKind::ReadRef,
            Kind::WriteRef { .. } => NodeKind::WriteRef,
            Kind::If { .. } => NodeKind::If,
            Kind::Let { bindings, .. } => NodeKind::Let(bindings.iter().map(|(var, _)| Node(*var)).collect()),
            Kind::Function(function) => NodeKind::Function(function.params.iter().copied().map(Node).collect()),
            Kind::Match { .. } => NodeKind::Match,
        }
    }

    /// The nodes whose values `node` uses, in the order that they are computed.
    pub fn operands(&self, node: Node) -> Vec<Node> {
        self.build.graph[node.0].kind.operands().into_iter().map(Node).collect()
    }

    /// How many times `node`, or what it replaces, was an operand before the pass.
    pub fn uses(&self, node: Node) -> usize {
        self.users.get(node.0.index()).map_or(0, |&count| count as usize)
    }

    /// The type of its elements and its sizes, if it is a tensor. A size that is open is `None`.
    pub fn tensor_type(&self, node: Node) -> Option<(DType, Vec<Option<usize>>)> {
        let ty = self.build.tensor(node.0)?;
        Some((DType(ty.dtype), ty.shape.iter().map(|dim| Some(dim.known()? as usize)).collect()))
    }

    /// A new call to an operator. The error says why the operator does not take these.
    pub fn call(&mut self, op: &str, args: &[Node], attrs: &[(String, Attr)]) -> Result<Node, String> {
        let op = Op::named(op).ok_or_else(|| format!("there is no operator `{op}`"))?;
        let attrs = op.attrs(&Vec::from_iter(attrs.iter().map(|(name, value)| (name.as_str(), value.inner()))));
        self.typed(Kind::Op { op, args: ids(args), attrs: attrs.map_err(|why| why.message)? }, ir::UNTYPED)
    }

    /// A new constant.
    pub fn constant(&mut self, tensor: Tensor) -> Node {
        Node(self.build.constant(tensor.0))
    }

    /// A new tuple.
    pub fn tuple(&mut self, fields: &[Node]) -> Node {
        Node(self.build.tuple(ids(fields)))
    }

    /// A new field of a tuple.
    pub fn field(&mut self, tuple: Node, index: usize) -> Result<Node, String> {
        self.build
            .field(tuple.0, index)
            .map(Node)
            .ok_or_else(|| format!("{} has no field {index}", self.build.graph[tuple.0].ty))
    }

    /// A new node that does what `node` does, with other operands.
    pub fn with_operands(&mut self, node: Node, operands: &[Node]) -> Result<Node, String> {
        let ir::Node { mut kind, ty, .. } = self.build.graph[node.0].clone();
        match kind {
            Kind::Tuple(_) => Ok(self.tuple(operands)),
            _ if kind.operands().len() != operands.len() => {
                Err(format!("the node has {} operands", kind.operands().len()))
            }
            Kind::Field(_, index) => self.field(operands[0], index),
            _ if operands.is_empty() => Ok(node),
            _ => {
                kind.set_operands(ids(operands));
                self.typed(kind, ty)
            }
        }
    }

    /// Adds a node, with the type `otherwise` unless it calls an operator.
    fn typed(&mut self, kind: Kind, otherwise: crate::relay::ty::Type) -> Result<Node, String> {
        let graph = &mut *self.build.graph;
        let ty = match &kind {
            Kind::Op { op, args, attrs } => op
                .infer(&Vec::from_iter(args.iter().map(|&arg| graph[arg].ty.clone())), attrs)
                .map_err(|why| why.message)?,
            _ => otherwise,
        };
        Ok(Node(graph.add(kind, ty, self.build.span)))
    }

    /// Warns at the line of the node that is being rewritten, with the code `unsupported`.
    pub fn warn(&mut self, message: &str) {
        self.diagnostics.push(Diagnostic::error(Code::Unsupported, self.build.span, message).into_warning());
    }

    /// Rejects the program at that line, with the code `unsupported`.
    pub fn reject(&mut self, message: &str) {
        self.diagnostics.push(Diagnostic::error(Code::Unsupported, self.build.span, message));
    }
}

/// Runs `pass` over every function, and gives what it has reported.
pub(super) fn apply(pass: &mut dyn Pass, module: &mut ir::Module) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for ir::Def { name, graph: old, .. } in &mut module.defs {
        let (counts, mut users) = (old.use_counts(), Vec::new());
        *old = old.map(|graph, _, id, node| {
            let (span, is_var) = (node.span, matches!(node.kind, Kind::Var { .. }));
            let same = graph.push(node);
            users.resize(same.index(), 0);
            users.push(counts[id]);
            let graph = &mut Graph {
                function: name,
                build: Builder { graph, span },
                users: &users,
                diagnostics: &mut diagnostics,
            };
            let new = if is_var { same } else { pass.node(Node(same), graph).0 };
            if new != same {
                users.resize(users.len().max(new.index() + 1), 0);
                users[new.index()] += counts[id];
            }
            new
        });
    }
    diagnostics
}
