//! What a type relation and an evaluator are given, and the checks that the families share.

use super::dims::{self, Shape};
use super::{AttrValue, Attrs, Data, Op, OpError, array};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Tensor, text};
use crate::relay::ty::{Condition, Dim, TensorType, Type};
use std::cell::RefCell;
use std::fmt::Display;

pub type Result<T, E = OpError> = std::result::Result<T, E>;

/// What a call needs of its open sizes: each condition, with the error for sizes that do not meet it.
pub type Assumptions = RefCell<Vec<(Condition, OpError)>>;

/// An operator applied to arguments of known types.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub op: Op,
    pub args: &'a [Type],
    pub attrs: &'a Attrs,
    /// Where [`Call::require`] records the conditions that it cannot decide, if anywhere.
    pub assumptions: Option<&'a Assumptions>,
}

impl<'a> Call<'a> {
    pub fn new(op: Op, args: &'a [Type], attrs: &'a Attrs) -> Call<'a> {
        Call { op, args, attrs, assumptions: None }
    }

    /// Fails with `error` if `condition` is false. If it depends on open sizes, it is recorded for a kernel to test.
    pub fn require(&self, condition: Condition, error: impl FnOnce() -> OpError) -> Result<()> {
        match (condition.known(), self.assumptions) {
            (Some(false), _) => return Err(error()),
            (None, Some(assumptions)) => {
                let error = error();
                assumptions.borrow_mut().push((condition, error));
            }
            _ => {}
        }
        Ok(())
    }

    /// `predicate` is the rest of a sentence that starts with the operator's name.
    pub fn error(&self, code: Code, culprits: &[usize], predicate: impl Display) -> OpError {
        OpError::new(code, culprits, format!("`{}` {predicate}", self.op.name()))
    }

    pub(super) fn mismatch(&self, culprits: &[usize], predicate: impl Display) -> OpError {
        self.error(Code::TypeMismatch, culprits, predicate)
    }

    pub fn invalid(&self, culprits: &[usize], predicate: impl Display) -> OpError {
        self.error(Code::BadArgument, culprits, predicate)
    }

    /// Says that an argument is not `wanted`.
    pub(super) fn needs(&self, index: usize, wanted: impl Display) -> OpError {
        let (name, found) = (self.op.params()[index], &self.args[index]);
        self.mismatch(&[index], format!("needs `{name}` to be {wanted}, but it is `{found}`"))
    }

    pub(super) fn tensor(&self, index: usize) -> Result<&'a TensorType> {
        self.args[index].as_tensor().ok_or_else(|| match &self.args[index] {
            Type::Tuple(fields) if !fields.is_empty() => {
                self.needs(index, "a tensor").help("take one field of the tuple, as in `%result.0`")
            }
            _ => self.needs(index, "a tensor"),
        })
    }

    /// The types in a tuple of one or more tensors.
    pub(super) fn fields(&self, index: usize) -> Result<Vec<&'a TensorType>> {
        let fields = if let Type::Tuple(fields) = &self.args[index] { &fields[..] } else { &[] };
        let tensors = fields.iter().map(Type::as_tensor).collect::<Option<Vec<_>>>();
        tensors.filter(|all| !all.is_empty()).ok_or_else(|| self.needs(index, "a tuple of tensors"))
    }

    pub(super) fn ranked(&self, index: usize, rank: usize) -> Result<&'a TensorType> {
        match self.tensor(index)? {
            tensor if tensor.shape.len() == rank => Ok(tensor),
            _ => Err(self.needs(index, format!("a tensor with {}", text::count(rank, "dimension")))),
        }
    }

    /// A tensor of one element will do, whatever its rank.
    pub(super) fn scalar(&self, index: usize) -> Result<DType> {
        let tensor = self.tensor(index)?;
        self.require(Condition::all(tensor.shape.iter().map(dims::is_one)), || self.needs(index, "a scalar"))?;
        Ok(tensor.dtype)
    }

    pub(super) fn at_least_rank(&self, index: usize, rank: usize) -> Result<&'a TensorType> {
        match self.tensor(index)? {
            tensor if tensor.shape.len() >= rank => Ok(tensor),
            _ => Err(self.needs(index, format!("a tensor with at least {}", text::count(rank, "dimension")))),
        }
    }

    pub fn integers(&self, index: usize) -> Result<&'a TensorType> {
        match self.tensor(index)? {
            tensor if tensor.dtype.is_integer() => Ok(tensor),
            _ => Err(self.needs(index, "a tensor of integers").help("convert it with `cast(..., dtype=\"int32\")`")),
        }
    }

    pub(super) fn same_dtype(&self, first: usize, second: usize) -> Result<DType> {
        let (a, b) = (self.tensor(first)?.dtype, self.tensor(second)?.dtype);
        if a == b {
            return Ok(a);
        }
        let error = self.mismatch(&[first, second], format!("cannot mix `{a}` and `{b}` elements"));
        Err(error.help(format!("Relay never converts by itself; use `cast(..., dtype=\"{a}\")`")))
    }

    /// The type of a vector with an element for each position of the first argument along `axis`.
    pub(super) fn channel_vector(&self) -> Result<TensorType> {
        let data = self.tensor(0)?;
        Ok(TensorType::new([data.shape[self.data_axis()?].clone()], data.dtype))
    }

    pub(super) fn check_channel_vector(&self, index: usize) -> Result<()> {
        let (data, wanted, found) = (self.tensor(0)?, self.channel_vector()?, self.tensor(index)?);
        self.require(dims::all_equal(&found.shape, &wanted.shape), || {
            let (name, axis) = (self.op.params()[index], self.attrs.int("axis"));
            let [data, wanted, found] = [data, &wanted, found].map(|tensor| Shape(&tensor.shape));
            let message =
                format!("needs `{name}` to have shape {wanted}, to match axis {axis} of {data}, but it has {found}");
            self.mismatch(&[0, index], message)
        })?;
        self.same_dtype(0, index).map(drop)
    }

    /// One of `count` positions in the first argument. A negative `axis` counts from the end.
    pub(super) fn axis(&self, axis: i64, count: usize) -> Result<usize> {
        let position = if axis < 0 { axis + count as i64 } else { axis };
        usize::try_from(position).ok().filter(|&position| position < count).ok_or_else(|| {
            let error = self.invalid(&[0], format!("cannot use axis {axis} of `{}`", self.args[0]));
            if count == 0 { error } else { error.help(format!("the axis must be from -{count} to {}", count - 1)) }
        })
    }

    /// The attribute `axis`, as a position in the first argument.
    pub fn data_axis(&self) -> Result<usize> {
        self.axis(self.attrs.int("axis"), self.tensor(0)?.shape.len())
    }

    /// A list of different axes of the first argument.
    pub fn axes(&self, name: &str) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for axis in self.attrs.ints(name) {
            let axis = self.axis(axis, self.tensor(0)?.shape.len())?;
            if axes.contains(&axis) {
                return Err(self.invalid(&[], format!("is given axis {axis} twice in `{name}`")));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    pub(super) fn at_least(&self, name: &str, value: i64, least: i64) -> Result<i64> {
        if value < least {
            return Err(self.invalid(&[], format!("needs `{name}` to be at least {least}, but is given {value}")));
        }
        Ok(value)
    }

    /// An integer attribute that is a size, unless it is `None`.
    pub(super) fn size(&self, name: &str) -> Result<Option<Dim>> {
        self.at_least(name, self.attrs.int(name), 0)?;
        Ok(self.attrs.get(name).dim())
    }

    /// A list attribute that is a shape.
    pub(super) fn shape(&self, name: &str) -> Result<Vec<Dim>> {
        self.attrs.ints(name).into_iter().try_for_each(|size| self.at_least(name, size, 0).map(drop))?;
        Ok(self.attrs.get(name).items().iter().filter_map(AttrValue::dim).collect())
    }

    /// A list attribute with one item for each of `count` axes, or one for all.
    pub(super) fn per_axis<T: Clone>(&self, name: &str, items: Vec<T>, count: usize) -> Result<Vec<T>> {
        match &items[..] {
            [item] => Ok(vec![item.clone(); count]),
            _ if items.len() == count => Ok(items),
            _ => Err(self.wrong_length(name, count)),
        }
    }

    pub(super) fn wrong_length(&self, name: &str, wanted: usize) -> OpError {
        let (wanted, found) = (text::count(wanted, "value"), self.attrs.get(name).items().len());
        self.invalid(&[], format!("needs {wanted} in `{name}`, but is given {found}"))
    }

    pub(super) fn limit_rank(&self, rank: usize) -> Result<()> {
        if rank > TensorType::MAX_RANK {
            let message = format!("would give {rank} dimensions, and the limit is {}", TensorType::MAX_RANK);
            return Err(self.error(Code::LimitExceeded, &[], message));
        }
        Ok(())
    }
}

/// A call that has passed its type relation, with the values of its arguments.
pub struct Job<'a> {
    pub call: Call<'a>,
    /// The arguments, with the fields of a tuple in its place.
    pub inputs: Vec<&'a Tensor>,
    /// The element type and the shape of the result, or of its first field.
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl<'a> Job<'a> {
    /// The most passes through the innermost loop of one call, which keeps it to about a minute.
    pub const MAX_STEPS: u64 = 1 << 32;

    pub fn new(call: Call<'a>, args: &'a [Data], result: &Type) -> Result<Job<'a>> {
        let first = if let Type::Tuple(fields) = result { fields.first() } else { Some(result) };
        let first = first.and_then(Type::as_tensor).filter(|tensor| Tensor::can_hold(tensor.dtype));
        let Some((dtype, shape)) = first.and_then(|tensor| Some((tensor.dtype, tensor.sizes()?))) else {
            return Err(call.error(Code::Unsupported, &[], format!("gives `{result}`, which irc cannot compute with")));
        };
        Tensor::size_in_bytes(dtype, &shape).map_err(array::too_large)?;
        Ok(Job { call, inputs: args.iter().flat_map(Data::tensors).collect(), dtype, shape })
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn zeros(&self) -> Result<Tensor> {
        array::zeros(self.dtype, &self.shape)
    }

    /// The result, from its elements in order. Each is cast to the result's type.
    pub fn collect(&self, values: impl IntoIterator<Item = Scalar>) -> Result<Tensor> {
        array::collect(self.dtype, &self.shape, values)
    }

    /// Refuses loops with these extents if they would take more than `limit` steps.
    pub fn limit_work(&self, extents: &[usize], limit: u64) -> Result<()> {
        let steps = extents.iter().fold(1u64, |steps, &extent| steps.saturating_mul(extent as u64));
        if steps > limit {
            let message = format!("would take {steps} steps, and the limit for one call is {limit}");
            return Err(self.error(Code::LimitExceeded, &[], message));
        }
        Ok(())
    }
}

impl<'a> std::ops::Deref for Job<'a> {
    type Target = Call<'a>;
    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}
