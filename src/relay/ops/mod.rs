//! The operators: one table, which the reader, the type checker, the evaluator and the docs all read.
//!
//! A file of [`families`] has all that there is to its operators. A row of [`table`] names its family through a
//! [`Kind`]; that family's file has its type relation and its evaluator, and `relay::lower` has the rest. The
//! relation also guards the evaluator, which sees only arguments that have passed it.
//!
//! `on_device` and `device_copy` are not here. They are nodes of the IR.

mod array;
mod attrs;
pub mod broadcast;
pub mod call;
pub mod conv;
pub mod definition;
mod dims;
pub mod elementwise;
mod families;
pub mod fill;
pub mod gather;
pub mod join;
pub mod layout;
pub mod lowering;
pub mod matmul;
mod missing;
pub mod movement;
pub mod norm;
pub mod pool;
mod precision;
pub mod recipe;
pub mod reduce;
pub mod reshape;
pub mod resize;
mod schemas;
pub mod stages;
mod table;
#[cfg(test)]
pub mod tests;
pub mod vm;
pub mod window;

pub use attrs::{AttrError, AttrValue, Attrs, position};
pub use missing::missing;
pub use precision::{accumulator, operand_type, real};

use super::ty::{TensorType, Type};
use crate::base::{Code, Tensor, text, with_stack};
use call::{Call, Job, Result};
use definition::{Compose, Definition, Meaning};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use table::{Row, TABLE};

static ROWS: LazyLock<Vec<&Row>> = LazyLock::new(|| {
    let (kernels, vm) = TABLE.split_at(TABLE.partition_point(|row| !matches!(row.kind, Kind::Vm(_))));
    kernels.iter().chain(families::ALL.iter().copied().flatten()).chain(vm).collect()
});

/// A row of the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Op(u16);

/// An operator's family, and which member of it the operator is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Elementwise(elementwise::Elementwise),
    Broadcast(broadcast::Broadcast),
    Fill(fill::Fill),
    Reshape(reshape::Reshape),
    Movement(movement::Movement),
    Join(join::Join),
    Gather(gather::Gather),
    Reduce(reduce::Reduce),
    Conv(conv::Conv),
    Matmul(matmul::Matmul),
    Pool(pool::Pool),
    Resize(resize::Resize),
    Norm(norm::Norm),
    Vm(vm::VmOp),
    Defined(&'static Definition),
}

/// How an operator's result depends on its arguments, which decides what it may be fused with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    Elementwise,
    Broadcast,
    Injective,
    Reduction,
    /// Such as a convolution: elementwise operators may be fused after it.
    Anchor,
    Opaque,
}

/// Why an operator cannot be applied.
#[derive(Clone, Debug)]
pub struct OpError {
    pub code: Code,
    /// A sentence with no full stop, which gives the shapes or values on both sides.
    pub message: String,
    /// The positions of the arguments that are at fault. The diagnostic shows their types and origins.
    pub culprits: Vec<usize>,
    pub help: Option<String>,
}

impl OpError {
    fn new(code: Code, culprits: &[usize], message: String) -> OpError {
        OpError { code, message, culprits: culprits.to_vec(), help: None }
    }

    /// Makes an error of `inner` one of the operator `outer`, which is written in terms of that.
    pub fn rename(&mut self, inner: Op, outer: Op) {
        self.message = self.message.replacen(&format!("`{}`", inner.name()), &format!("`{}`", outer.name()), 1);
    }

    fn help(self, help: impl Into<String>) -> OpError {
        OpError { help: Some(help.into()), ..self }
    }
}

/// A value that an operator takes or gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Tensor(Tensor),
    Tuple(Vec<Data>),
}

impl Data {
    /// Converts a tensor to the element type that the program gives it. `argmax` gives `int64` if its argument's first
    /// size is spelled like `4i64`, which an evaluator cannot tell from a tensor.
    pub fn typed_as(self, ty: &Type) -> Data {
        match (&self, ty) {
            (Data::Tensor(tensor), Type::Tensor(ty)) if tensor.dtype() != ty.dtype => {
                Tensor::from_scalars(ty.dtype, tensor.shape().to_vec(), tensor.scalars())
                    .map_or(self.clone(), Data::Tensor)
            }
            _ => self,
        }
    }

    pub fn ty(&self) -> Type {
        match self {
            Data::Tensor(tensor) => TensorType::of(tensor).into(),
            Data::Tuple(fields) => with_stack(|| Type::Tuple(fields.iter().map(Data::ty).collect())),
        }
    }

    /// Every tensor in it, however deep its tuples nest.
    pub fn leaves(&self) -> Vec<&Tensor> {
        match self {
            Data::Tensor(tensor) => vec![tensor],
            Data::Tuple(fields) => fields.iter().flat_map(Data::leaves).collect(),
        }
    }

    /// The tensor, or those that are fields of the tuple.
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let fields = if let Data::Tuple(fields) = self { fields } else { std::slice::from_ref(self) };
        fields.iter().filter_map(|field| if let Data::Tensor(tensor) = field { Some(tensor) } else { None })
    }

    fn tuple(fields: impl IntoIterator<Item = Tensor>) -> Data {
        Data::Tuple(fields.into_iter().map(Data::Tensor).collect())
    }
}

impl Op {
    pub fn all() -> impl DoubleEndedIterator<Item = Op> {
        (0..ROWS.len() as u16).map(Op)
    }

    pub fn named(name: &str) -> Option<Op> {
        static BY_NAME: LazyLock<FxHashMap<&str, Op>> = LazyLock::new(|| Op::all().map(|op| (op.name(), op)).collect());
        BY_NAME.get(name).copied()
    }

    fn row(self) -> &'static Row {
        ROWS[usize::from(self.0)]
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn kind(self) -> Kind {
        self.row().kind
    }

    /// One sentence.
    pub fn doc(self) -> &'static str {
        self.row().doc
    }

    /// The names of its arguments.
    pub fn params(self) -> &'static [&'static str] {
        self.row().params
    }

    /// Such as `nn.softmax(data, axis=-1)`, with every attribute and its default.
    pub fn usage(self) -> String {
        let params = self.params().iter().map(|&param| param.to_owned());
        let parts: Vec<String> = params.chain(self.row().attrs.iter().map(attrs::Attr::usage)).collect();
        format!("{}({})", self.name(), parts.join(", "))
    }

    /// Its fusion pattern. That is the same as TVM's, so that operators are fused as TVM fuses them.
    pub fn pattern(self) -> Pattern {
        use {elementwise::Elementwise, fill::Fill, movement::Movement, norm::Norm};
        match self.kind() {
            Kind::Elementwise(Elementwise::StopFusion | Elementwise::Dropout)
            | Kind::Fill(Fill::ShapeOf)
            | Kind::Norm(Norm::Layer | Norm::Instance | Norm::Group | Norm::LocalResponse)
            | Kind::Vm(_) => Pattern::Opaque,
            Kind::Fill(Fill::OneHot) | Kind::Conv(_) | Kind::Matmul(_) | Kind::Pool(_) | Kind::Norm(_) => {
                Pattern::Anchor
            }
            Kind::Defined(definition) => definition.pattern,
            Kind::Reduce(_) => Pattern::Reduction,
            Kind::Broadcast(_)
            | Kind::Reshape(reshape::Reshape::ExpandDims)
            | Kind::Movement(Movement::Repeat | Movement::Tile | Movement::BroadcastTo | Movement::BroadcastLike) => {
                Pattern::Broadcast
            }
            Kind::Fill(Fill::Size)
            | Kind::Reshape(_)
            | Kind::Movement(_)
            | Kind::Join(_)
            | Kind::Gather(_)
            | Kind::Resize(_) => Pattern::Injective,
            Kind::Elementwise(_) | Kind::Fill(_) => Pattern::Elementwise,
        }
    }

    /// Its recipe, if it is written as calls to other operators.
    pub fn composition(self) -> Option<Compose> {
        if let Kind::Defined(Definition { meaning: Meaning::Composed(compose), .. }) = self.kind() {
            Some(*compose)
        } else {
            None
        }
    }

    /// The letters that its layouts have for the axes of an image.
    pub fn spatial_axes(self) -> &'static str {
        match self.name() {
            name if name.ends_with("1d") => "W",
            name if name.ends_with("3d") => "DHW",
            _ => "HW",
        }
    }

    /// Whether it only gives its one argument another shape.
    pub fn is_reshape(self) -> bool {
        matches!(self.kind(), Kind::Reshape(_)) && self.params().len() == 1
    }

    /// Whether a call does more than give a value, so that it is never folded, merged or removed.
    pub fn is_stateful(self) -> bool {
        use vm::VmOp::{AllocStorage, AllocTensor, Invoke, Kill};
        matches!(self.vm_op(), Some(AllocStorage | AllocTensor | Kill | Invoke))
    }

    pub fn vm_op(self) -> Option<vm::VmOp> {
        if let Kind::Vm(member) = self.kind() { Some(member) } else { None }
    }

    /// Whether the virtual machine runs it itself, so that it is never part of a kernel.
    pub fn is_for_vm(self) -> bool {
        self.vm_op().is_some() || self.name() == "vm.shape_of"
    }

    /// Checks the attributes of a call, and adds the defaults.
    pub fn attrs(self, given: &[(&str, AttrValue)]) -> Result<Attrs, AttrError> {
        Attrs::bind(self.name(), self.row().attrs, given)
    }

    /// The type that each argument must have, where that follows from the first and the attributes,
    /// as a convolution's weight does. It lets a program leave such types out.
    pub fn implied_args(self, first: &Type, attrs: &Attrs) -> Vec<Option<Type>> {
        let call = Call::new(self, std::slice::from_ref(first), attrs);
        let others = match self.kind() {
            Kind::Broadcast(member) => member.implied(&call),
            Kind::Conv(member) => member.implied(&call),
            Kind::Matmul(member) => member.implied(&call),
            Kind::Norm(member) => member.implied(&call),
            _ => None,
        };
        let types = std::iter::once(Some(first.clone())).chain(std::iter::repeat(others.map(Type::from)));
        types.take(self.params().len()).collect()
    }

    /// The type of a call. There is one argument for each of [`Op::params`].
    pub fn infer(self, args: &[Type], attrs: &Attrs) -> Result<Type, OpError> {
        Call::new(self, args, attrs).infer()
    }

    /// The value of a call. The arguments' real shapes are checked first, as [`Op::infer`] does.
    pub fn eval(self, args: &[Data], attrs: &Attrs) -> Result<Data, OpError> {
        let types: Vec<Type> = args.iter().map(Data::ty).collect();
        let call = Call::new(self, &types, attrs);
        let job = || Job::new(call, args, &self.infer(&types, attrs)?);
        // No evaluator of a single tensor has to cope with an empty result.
        let single = |eval: &dyn Fn(&Job) -> Result<Tensor>| {
            let job = job()?;
            if job.shape.contains(&0) { job.zeros() } else { eval(&job) }.map(Data::Tensor)
        };
        match self.kind() {
            Kind::Elementwise(elementwise::Elementwise::StopFusion) if args.len() == 1 => Ok(args[0].clone()),
            Kind::Elementwise(member) => member.eval(&job()?),
            Kind::Broadcast(member) => single(&|job| member.eval(job)),
            Kind::Fill(member) => single(&|job| member.eval(job)),
            Kind::Reshape(_) => single(&|job| Ok(job.inputs[0].reshaped(job.shape.clone()))),
            Kind::Movement(member) => single(&|job| member.eval(job)),
            Kind::Join(join::Join::Split) => join::split(&job()?),
            Kind::Join(_) => single(&join::join),
            Kind::Gather(member) => single(&|job| member.eval(job)),
            Kind::Reduce(member) => single(&|job| member.eval(job)),
            Kind::Conv(member) => single(&|job| member.eval(job)),
            Kind::Matmul(member) => single(&|job| member.eval(job)),
            Kind::Pool(member) => single(&|job| member.eval(job)),
            Kind::Resize(member) => single(&|job| member.eval(job)),
            Kind::Norm(member) => member.eval(&job()?),
            Kind::Defined(Definition { meaning: Meaning::Composed(compose), .. }) => {
                call.infer().and_then(|_| recipe::eval(*compose, call, args))
            }
            Kind::Defined(Definition { meaning: Meaning::Direct { eval, .. }, .. }) => match (job()?, call.infer()?) {
                (job, _) if !job.shape.contains(&0) => eval(&job),
                (job, Type::Tuple(fields)) => {
                    let zeros = fields.iter().filter_map(Type::as_tensor).map(|ty| array::zeros(ty.dtype, &job.shape));
                    zeros.collect::<Result<Vec<_>>>().map(Data::tuple)
                }
                (job, _) => job.zeros().map(Data::Tensor),
            },
            Kind::Vm(_) => Err(call.error(Code::Unsupported, &[], "needs the memory of a running program")),
        }
    }
}

impl Call<'_> {
    /// Whether the values of its arguments decide a size of its result.
    pub fn reads_sizes(&self) -> bool {
        self.op
            .composition()
            .is_some_and(|compose| recipe::infer(compose, *self).is_ok_and(|outcome| outcome.reads_sizes))
    }

    /// Applies the operator's type relation, and gives the type of the result.
    pub fn infer(&self) -> Result<Type> {
        if self.args.len() != self.op.params().len() {
            let wanted = text::count(self.op.params().len(), "argument");
            return Err(self.invalid(&[], format!("takes {wanted}, but is given {}", self.args.len())));
        }
        let result = match self.op.kind() {
            Kind::Elementwise(member) => member.infer(self)?,
            Kind::Broadcast(member) => member.infer(self)?.into(),
            Kind::Fill(member) => member.infer(self)?.into(),
            Kind::Reshape(member) => member.infer(self)?.into(),
            Kind::Movement(member) => member.infer(self)?.into(),
            Kind::Join(member) => member.infer(self)?,
            Kind::Gather(member) => member.infer(self)?.into(),
            Kind::Reduce(member) => member.infer(self)?.into(),
            Kind::Conv(member) => member.infer(self)?.into(),
            Kind::Matmul(member) => member.infer(self)?.into(),
            Kind::Pool(member) => member.infer(self)?.into(),
            Kind::Resize(member) => member.infer(self)?.into(),
            Kind::Norm(member) => member.infer(self)?,
            Kind::Vm(member) => member.infer(self)?,
            Kind::Defined(Definition { meaning: Meaning::Direct { infer, .. }, .. }) => infer(self)?,
            Kind::Defined(Definition { meaning: Meaning::Composed(compose), .. }) => recipe::infer(*compose, *self)?.ty,
        };
        self.limit_rank(result.as_tensor().map_or(0, |tensor| tensor.shape.len()))?;
        Ok(result)
    }
}

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
