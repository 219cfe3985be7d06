//! Seeded calls with odd attributes and shapes, none of which may panic.

use super::*;
use crate::relay::ops::attrs::{Attr, Form};
use crate::relay::ty::Dim;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const EXTREMES: &[i64] = &[i64::MIN, i64::MAX, i32::MAX as i64, 1 << 32, 1 << 62, -(1 << 40)];
const DTYPES: &[&str] = &["float32", "float32", "int32", "int32", "int8", "uint64", "bool", "float16", "float64"];
const LAYOUTS: &[&str] =
    &["NCHW", "NHWC", "NCHW2c", "OIHW", "HWIO", "OIHW2o", "NWC", "NC", "CN3c", "NC4294967295c", "HW", "NCHW2h"];

const BINARY: &str = "int8:a,b; int8:b; ; int32:; b; int32:b; ; int32:";

/// Calls to the operators whose arguments would seldom fit each other by chance.
pub const PLAUSIBLE: &[(&str, &str)] = &[
    ("trilu", "a,b,c; int32:"),
    ("adv_index", "a,b,c; int32:d,1; int64:2"),
    ("meshgrid indexing=xy", "a; b; ; c"),
    ("reverse_sequence", "a,d,c; int32:a"),
    ("nn.mirror_pad pad_width=[[1,0],[2,1]]", "a,d"),
    ("nn.depth_to_space block_size=2", "a,8,b,c"),
    ("nn.depth_to_space block_size=2 mode=CRD layout=NHWC", "a,b,c,4"),
    ("nn.space_to_depth block_size=2", "a,c,b,4"),
    ("scatter_elements axis=1 reduction=add", "a,5; int32:a,c; a,c"),
    ("scatter_elements reduction=max", "d,b; int32:c,b; c,b"),
    ("scatter_nd", "d,4,b; int32:2,c; c,b"),
    ("cumsum axis=1 exclusive=true", "a,b,c"),
    ("cumprod", "int32:a,b"),
    ("topk k=2 axis=1", "a,d,c"),
    ("sort", "float64:a,b"),
    ("unique sorted=false return_counts=true", "int32:d"),
    ("einsum equation=bij,bkj->kbi", "a,b,c; a,d,c"),
    ("einsum equation=...ii,j,jk", "a,b,b; c; c,d"),
    ("nn.max_pool1d pool_size=2 padding=1", "a,b,d"),
    ("nn.avg_pool3d pool_size=[2,1,2] padding=1", "1,a,b,c,d"),
    ("nn.adaptive_max_pool3d output_size=2", "1,a,b,c,d"),
    ("image.resize3d size=[2,3,2]", "uint8:1,a,b,c,d"),
    ("nn.conv1d_transpose strides=2", "a,b,c; b,2,2"),
    ("nn.conv3d_transpose", "1,a,b,c,2; a,2,1,2,2"),
    ("irc.topk", "a,d; bool:0,c"),
    ("irc.slice axis=1 sized_axis=1", "a,d; int32:; int32:; bool:0,c"),
    ("irc.stretch", "1,c; bool:0,a,b,c"),
    ("irc.resize2d", "1,2,a,b; bool:0,c,3"),
    ("dyn.reshape", "2,2; int32:2"),
    ("dyn.strided_slice", "a,b,c; int64:2; int64:2; int64:2"),
    ("dyn.one_hot", "int32:a,b; ; ; int32:"),
    ("qnn.quantize", "a,b; b; int32:"),
    ("qnn.dequantize axis=0", "uint8:a,b; a; int32:a"),
    ("qnn.requantize rounding=TONEAREST", "int32:a,b; b; int32:; ; int32:"),
    ("qnn.add", BINARY),
    ("qnn.subtract", BINARY),
    ("qnn.mul", BINARY),
    ("qnn.concatenate", "int8:a,c; int8:b,c; ; ; int32:; int32:; ; int32:"),
    ("qnn.dense", "uint8:a,b; int8:c,b; int32:; int32:c; ; c"),
    ("qnn.batch_matmul", "int8:a,b,c; int8:a,c,d; int32:; int32:; ; "),
    ("qnn.conv2d padding=1", "uint8:1,a,b,c; int8:d,a,2,2; int32:; int32:; ; d"),
    ("qnn.avg_pool2d pool_size=2 padding=1", "int8:1,a,b,c; ; int32:; ; int32:"),
];

pub struct Maker(TestRng);

impl Maker {
    pub fn seeded() -> Maker {
        Maker(TestRng::deterministic_rng(RngAlgorithm::ChaCha))
    }

    pub fn call(&mut self, op: Op) -> (Attrs, Vec<Data>) {
        let rank = self.pick(&[0, 1, 2, 2, 3, 4, 4, 5]);
        let plausible = PLAUSIBLE.iter().filter(|(call, _)| call.split(' ').next() == Some(op.name()));
        let plausible = Vec::from_iter(plausible.copied());
        if plausible.is_empty() || self.below(2) == 0 {
            return (self.attrs(op, rank), self.args(op, rank));
        }
        let ((call, shapes), sizes) = (self.pick(&plausible), self.shape(4));
        let attrs = if self.below(3) == 0 { self.attrs(op, rank) } else { bind(call).unwrap().1 };
        let mut args = Vec::new();
        for (dtype, shape) in described(shapes, &sizes) {
            args.push(match dtype {
                // A scale is positive, and most integers here are sizes or indices.
                DType::FLOAT32 if op.name().starts_with("qnn.") => {
                    let scales = std::iter::repeat_with(|| Scalar::Float(self.pick(&[0.01, 0.25, 0.7, 1.0, 3.0])));
                    Tensor::from_scalars(dtype, shape, scales).unwrap()
                }
                _ => self.tensor(&dtype.to_string(), shape),
            });
        }
        (attrs, grouped(op, args))
    }

    fn below(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn int(&mut self) -> i64 {
        if self.below(10) == 0 {
            self.pick(EXTREMES)
        } else {
            self.pick(&[-4, -3, -2, -1, -1, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3])
        }
    }

    fn float(&mut self) -> f64 {
        self.pick(&[0.0, -1.0, 0.5, 1.0, 2.0, 1e300, f64::NAN, f64::NEG_INFINITY])
    }

    fn value(&mut self, form: Form, length: usize) -> AttrValue {
        let mut list = |form, count, length| AttrValue::List((0..count).map(|_| self.value(form, length)).collect());
        match form {
            Form::Sections if length == 0 => self.value(Form::Int, 0),
            Form::Ints | Form::Sections | Form::Any => list(Form::Int, length, 0),
            Form::PerAxis(count) => list(Form::Int, [count, count, 1, length][length % 4], 0),
            Form::Pairs => list(Form::Ints, length, 2),
            Form::Floats => list(Form::Float, length.max(1).next_multiple_of(2), 0),
            Form::Int => AttrValue::Int(self.int()),
            Form::Float => AttrValue::Float(self.float()),
            Form::Flag => AttrValue::Bool(self.below(2) == 0),
            Form::Choice(choices) => AttrValue::Str(self.pick(choices).into()),
            Form::DType if length == 3 => AttrValue::Str(self.pick(&["int4", "float32x4"]).into()),
            Form::DType => AttrValue::Str(self.pick(DTYPES).into()),
            Form::Layout => AttrValue::Str(self.pick(LAYOUTS).into()),
        }
    }

    fn attrs(&mut self, op: Op, rank: usize) -> Attrs {
        let odds = op.row().attrs.len().div_ceil(2).max(2);
        let mut give = |attr: &Attr| {
            let length = self.pick(&[rank, rank, 0, 1, 2, 4]);
            (attr.default.is_none() || self.below(odds) == 0).then(|| (attr.name, self.value(attr.form, length)))
        };
        op.attrs(&op.row().attrs.iter().filter_map(&mut give).collect::<Vec<_>>()).unwrap()
    }

    fn shape(&mut self, rank: usize) -> Vec<usize> {
        (0..rank).map(|_| self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3])).collect()
    }

    fn tensor(&mut self, dtype: &str, shape: Vec<usize>) -> Tensor {
        let mut value =
            || if self.below(8) == 0 { Scalar::Float(self.float()) } else { Scalar::Int(self.int().into()) };
        Tensor::from_scalars(DType::parse(dtype).unwrap(), shape, std::iter::repeat_with(&mut value)).unwrap()
    }

    /// Arguments that resemble each other, so that a fair share of calls is accepted.
    fn args(&mut self, op: Op, rank: usize) -> Vec<Data> {
        let (dtype, shape) = (self.pick(DTYPES), self.shape(rank));
        let mut next = |index: usize| {
            let dtype = if self.below(8) == 0 { self.pick(DTYPES) } else { dtype };
            let other_rank = self.pick(&[0, 0, 1, 1, 1, 2, rank]);
            let mut shape = if index == 0 || self.below(3) == 0 { shape.clone() } else { self.shape(other_rank) };
            if index > 0 && op.params().len() > 3 {
                shape = vec![2];
            }
            self.tensor(dtype, shape)
        };
        let count = if takes_tuple(op) { 2 } else { op.params().len() };
        grouped(op, (0..count).map(&mut next).collect())
    }

    /// The type, with some sizes replaced by ones that no tensor can have.
    fn distort(&mut self, ty: &Type) -> Type {
        let mut dim = |dim: &Dim| match self.below(6) {
            0 => Dim::Any,
            1 => self.pick(&[i64::MAX, 1 << 32]).into(),
            _ => dim.clone(),
        };
        match ty {
            Type::Tensor(tensor) => TensorType::new(tensor.shape.iter().map(&mut dim), tensor.dtype).into(),
            Type::Tuple(fields) => Type::Tuple(fields.iter().map(|field| self.distort(field)).collect()),
            _ => ty.clone(),
        }
    }
}

#[test]
fn a_result_has_the_inferred_type_and_nothing_panics() {
    let rounds = proptest::test_runner::Config::default().cases * 4;
    let mut maker = Maker::seeded();
    for op in Op::all() {
        let mut evaluated = 0;
        for _ in 0..rounds {
            let (attrs, args) = maker.call(op);
            let types: Vec<Type> = args.iter().map(Data::ty).collect();
            let distorted: Vec<Type> = types.iter().map(|ty| maker.distort(ty)).collect();
            let outcome = std::panic::catch_unwind(|| {
                if let Some(first) = distorted.first() {
                    assert_eq!(op.implied_args(first, &attrs).len(), args.len());
                }
                op.infer(&distorted, &attrs).ok();
                let result = op.eval(&args, &attrs).ok()?;
                let inferred = op.infer(&types, &attrs).unwrap();
                if Call::new(op, &types, &attrs).reads_sizes() {
                    assert_eq!(result.ty().either(&inferred), inferred);
                } else {
                    assert_eq!(result.ty(), inferred);
                }
                Some(())
            });
            let outcome = outcome.unwrap_or_else(|_| panic!("{op:?} {attrs:?}\n{args:?}\n{distorted:?}"));
            evaluated += usize::from(outcome.is_some());
        }
        assert_eq!(evaluated > 0, op.vm_op().is_none(), "{op:?} ran {evaluated} times");
    }
}
