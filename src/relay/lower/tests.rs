//! The TIR of each operator against its evaluator, with known sizes and with open ones.

use super::{Custom, Customs, Group, Kernel, Scheduling, lower};
use crate::base::scalar::Scalar;
use crate::base::{Code, DType, Diagnostic, Span, Target, Tensor};
use crate::interp::tir;
use crate::relay::ir::Graph;
use crate::relay::ops::tests::odd_inputs::{Maker, PLAUSIBLE};
use crate::relay::ops::tests::{bind, described, grouped};
use crate::relay::ops::{self, Attrs, Data, Op};
use crate::relay::ty::{Dim, TensorType, Type};
use crate::runtime::random::{self, Spread};
use crate::tir::ir::{Function, Module, StmtKind};
use crate::tir::rules::{FIRST_GUESS, Hardware};

fn tensors(data: &Data) -> Vec<Tensor> {
    data.leaves().into_iter().cloned().collect()
}

fn targets() -> [Target; 2] {
    [Target::parse("llvm -mcpu=haswell").unwrap(), Target::parse("cuda").unwrap()]
}

/// The types of `args`, with `?` for each dimension that `is_open` picks by its number among all of them.
fn opened(args: &[Data], mut is_open: impl FnMut(usize) -> bool) -> Vec<Type> {
    let mut numbers = 0..;
    let mut open = |dim: &Dim| if is_open(numbers.next().unwrap()) { Dim::Any } else { dim.clone() };
    args.iter().map(|arg| arg.ty().map_dims(&mut open)).collect()
}

fn lower_call(op: Op, attrs: &Attrs, types: &[Type], target: &Target, all: &[Custom]) -> Result<Kernel, Code> {
    let (mut graph, result) = (Graph::default(), op.infer(types, attrs).map_err(|error| error.code)?);
    let call = Group::add_call(&mut graph, op, attrs, (types, result), Span::NONE);
    let customs = Customs { all, passed_over: &[] };
    let scheduling = Scheduling { hardware: Hardware::of(target), choose: FIRST_GUESS, allows_winograd: false };
    lower(&Group::at(&graph, call).unwrap(), types, scheduling, customs).map_err(|error| error.code)
}

fn interpret(function: &Function, given: &[Option<Tensor>]) -> Result<Vec<Tensor>, Diagnostic> {
    let module = Module { functions: vec![function.clone()], ..Module::default() };
    assert_eq!(crate::tir::analysis::verify::module(&module), []);
    let options = tir::Options::plain(1 << 22);
    // The results start with made-up values, so that a kernel that reads one before it writes it is noticed.
    let maker = random::Maker::new(1, Spread::Small);
    let given: Vec<_> = tir::complete(function, given, Some(&maker))?.into_iter().map(Some).collect();
    let (results, problems) = tir::run(&module, 0, function, &given, options);
    problems.into_iter().next().map_or(Ok(results.into_iter().map(|(_, tensor)| tensor).collect()), Err)
}

/// The message of the first of the kernel's leading assertions that these arguments fail.
fn refusal(kernel: &Kernel, args: &[Data]) -> Option<String> {
    let given: Vec<_> = args.iter().flat_map(tensors).map(Some).collect();
    let mut function = kernel.function.clone();
    let body = function.implicit_root().map_or(&function.body, |root| &root.body);
    function.body = body.iter().take_while(|stmt| matches!(stmt.kind, StmtKind::Assert { .. })).cloned().collect();
    function.params.truncate(given.len());
    let problem = interpret(&function, &given).err()?;
    assert_eq!(problem.code, Code::AssertionFailed, "{problem:?}");
    Some(problem.message.clone())
}

/// What the kernel gives, or the code of its error.
fn run(kernel: Kernel, args: &[Data]) -> Result<Vec<Tensor>, Code> {
    if let Some(message) = refusal(&kernel, args) {
        let is_limit = ["larger than 1 GiB", "counts in 32 bits", "steps"].iter().any(|text| message.contains(text));
        return Err(if is_limit { Code::LimitExceeded } else { Code::AssertionFailed });
    }
    let mut given: Vec<_> = args.iter().flat_map(tensors).chain(kernel.constants).map(Some).collect();
    let first = given.len();
    given.resize(kernel.function.params.len(), None);
    let mut results = interpret(&kernel.function, &given).map_err(|problem| {
        let module = Module { functions: vec![kernel.function.clone()], ..Module::default() };
        assert_eq!(problem.code, Code::LimitExceeded, "{problem:?}\n{}", crate::tir::print::module(&module));
        problem.code
    })?;
    let mut results = results.split_off(first);
    let flags = results.split_off(results.len() - kernel.checks.len());
    let failed = flags.iter().zip(kernel.checks).find(|(flag, _)| flag.get(0) != Scalar::Int(0));
    failed.map_or(Ok(results), |(_, error)| Err(error.code))
}

/// The evaluators add floats up in 64 bits and in another order, so near the ends of a type they overflow elsewhere.
fn is_beyond_floats(op: Op, attrs: &Attrs, args: &[Data]) -> bool {
    use ops::Kind::*;
    let is_wild = |value: f64| !(..1e4).contains(&value.abs());
    let has_wild_attribute = attrs.printed().any(|(_, value)| {
        value.float().is_some_and(is_wild) || value.items().iter().filter_map(|item| item.float()).any(is_wild)
    });
    let adds = matches!(
        op.kind(),
        Conv(_)
            | Matmul(_)
            | Norm(_)
            | Resize(_)
            | Reduce(ops::reduce::Reduce::Product | ops::reduce::Reduce::Variance)
    );
    adds && (has_wild_attribute
        || args.iter().flat_map(tensors).any(|tensor| tensor.scalars().any(|value| is_wild(value.as_f64()))))
}

fn agree(a: &Tensor, b: &Tensor) -> bool {
    let tolerance = if a.dtype().bits < 32 { 1e-2 } else { 1e-4 };
    let close = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * a.abs().max(1.0)
        }
        (a, b) => a == b,
    };
    (a.dtype(), a.shape()) == (b.dtype(), b.shape()) && a.scalars().zip(b.scalars()).all(close)
}

/// Compares a call that is lowered for `types` with its evaluator, and gives whether both computed a result.
fn compare(op: Op, attrs: &Attrs, args: &[Data], types: &[Type], target: &Target) -> Result<bool, String> {
    let call = || format!("{op:?} {attrs:?} on {target:?} for {}\n  {args:?}", Type::Tuple(types.into()));
    let actual = std::panic::catch_unwind(|| run(lower_call(op, attrs, types, target, &[])?, args));
    let actual = actual.map_err(|_| format!("a panic in {}", call()))?;
    if actual == Err(Code::LimitExceeded) {
        return Ok(false);
    }
    let expected = op.eval(args, attrs).map_err(|error| error.code);
    let is_open = args.iter().zip(types).any(|(arg, ty)| arg.ty() != *ty);
    let is_right = match (&expected, &actual) {
        (Ok(a), Ok(b)) => {
            let a = tensors(&a.clone().typed_as(&op.infer(types, attrs).unwrap()));
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agree(a, b)) || is_beyond_floats(op, attrs, args)
        }
        (Err(Code::LimitExceeded), _) => true,
        (Err(expected), Err(actual)) => expected == actual || is_open,
        // Some calls have no type unless their sizes are known. One that would be wrong whenever its result has
        // elements, such as a shift of floats, is refused when it is compiled.
        (Ok(result), Err(code)) if is_open && *code != Code::AssertionFailed => {
            op.infer(types, attrs).is_err() || tensors(result)[0].count() == 0
        }
        // `index_rank` is ignored unless the number of coordinates is open.
        (Ok(_), Err(_)) => is_open && attrs.has("index_rank"),
        (Err(_), Ok(_)) => false,
    };
    match is_right {
        true => Ok(expected.is_ok() && actual.is_ok()),
        false => Err(format!("{}\n  {expected:?}\n  {actual:?}", call())),
    }
}

/// Whether no one kernel can compute it. The integration tests run these as whole programs.
fn reads_sizes(op: Op) -> bool {
    op.name().starts_with("dyn.") || matches!(op.name(), "arange" | "argwhere")
}

/// Compares every operator on seeded calls with odd attributes, shapes and values. `open` gives the types to lower
/// a call for, from its arguments and its number.
fn compare_odd_calls(open: impl Fn(&[Data], usize) -> Vec<Type>) {
    let rounds = proptest::test_runner::Config::default().cases as usize * 4;
    let (mut maker, targets, mut wrong) = (Maker::seeded(), targets(), Vec::new());
    for op in Op::all().filter(|&op| op.vm_op().is_none() && !reads_sizes(op)) {
        let mut compared = 0;
        for (round, target) in (0..rounds).zip(targets.iter().cycle()) {
            let (attrs, args) = maker.call(op);
            match compare(op, &attrs, &args, &open(&args, round / targets.len()), target) {
                Ok(has_run) => compared += usize::from(has_run),
                Err(difference) => {
                    wrong.push(difference);
                    compared = rounds;
                }
            }
            if compared >= rounds / 8 {
                break;
            }
        }
        assert!(compared > 0, "{op:?} never ran");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_operator_computes_what_its_evaluator_does() {
    compare_odd_calls(|args, _| opened(args, |_| false));
}

#[test]
fn with_open_sizes_each_operator_computes_and_refuses_what_its_evaluator_does() {
    // One call in three has every size open, and the bits of a scrambled number choose for the others.
    compare_odd_calls(|args, round| opened(args, |dim| round % 3 == 0 || ((round * 40_503) >> (3 + dim)) & 1 == 1));
}

/// Arguments of the types that [`described`] reads.
fn arguments(op: Op, shapes: &str, sizes: &[usize]) -> Vec<Data> {
    let tensor = |(number, (dtype, shape)): (usize, _)| {
        // The floats are positive sixteenths, so that a sum of them is exact in any order.
        let value = |at: usize| (at * at / 3 + at * 7 + number * 5) % 23;
        let scalar = |at| match dtype {
            DType::FLOAT32 => Scalar::Float((value(at) + 1) as f64 / 16.0),
            DType::INT32 => Scalar::Int(value(at) as i128 % 3),
            _ => Scalar::Int(value(at) as i128 * 11),
        };
        Tensor::from_scalars(dtype, shape, (0..).map(scalar)).unwrap()
    };
    grouped(op, described(shapes, sizes).into_iter().enumerate().map(tensor).collect())
}

/// Compares each call at each of `sizes`, with each dimension open in turn and then with all of them open.
fn compare_with_open_sizes(calls: &[(&str, &str)], sizes: &[&[usize]]) {
    for (call, shapes) in calls {
        let ((op, attrs), mut compared) = (bind(call).unwrap(), 0);
        for (sizes, target) in sizes.iter().flat_map(|sizes| targets().map(|target| (sizes, target))) {
            let args = arguments(op, shapes, sizes);
            let count: usize = args.iter().flat_map(tensors).map(|tensor| tensor.shape().len()).sum();
            for chosen in 0..=count {
                let types = opened(&args, |dim| dim == chosen || chosen == count);
                compared +=
                    usize::from(compare(op, &attrs, &args, &types, &target).unwrap_or_else(|why| panic!("{why}")));
            }
        }
        assert!(compared > 0, "`{call}` never ran");
    }
}

const SMALL: &[&[usize]] =
    &[&[2, 4, 5, 7], &[1, 1, 1, 1], &[3, 6, 1, 4], &[0, 2, 3, 4], &[2, 0, 3, 4], &[2, 2, 0, 3], &[2, 2, 3, 0]];

#[test]
fn elementwise_operators_and_broadcasts_take_open_sizes() {
    let calls = [
        ("nn.dropout", "a,b"),
        ("add", "a,1,d; b,d"),
        ("add", "a,b; c,d"),
        ("subtract", "a,1; 1,c"),
        ("where", "a,1; 1,b; a,c"),
        ("divide", "int32:a,b; int32:c"),
        ("power", "int32:a,b; int32:b"),
        ("nn.bias_add", "a,b,c; b"),
        ("nn.prelu", "a,b; d"),
        ("full_like", "a,b; c"),
        ("shape_of", "a,b,c"),
        ("ndarray_size", "a,b,c"),
        ("one_hot depth=3 axis=1 dtype=float32", "int32:a,b; ; "),
    ];
    compare_with_open_sizes(&calls, SMALL);
}

#[test]
fn reshapes_and_movements_take_open_sizes() {
    let calls = [
        ("reshape newshape=[-1,4]", "a,b,c"),
        ("reshape newshape=[-3,-4,-1,2]", "a,c,b"),
        ("reshape newshape=[2,20]", "a,b,c"),
        ("reshape_like", "a,b,c; c,b,a"),
        ("squeeze axis=[1]", "a,c,b"),
        ("nn.batch_flatten", "a,b,c"),
        ("transpose axes=[2,0,1]", "a,b,c"),
        ("strided_slice begin=[1,-3,-1] end=[100,-1,-9] strides=[1,2,-2]", "a,d,c"),
        ("strided_slice begin=[1,-2] end=[2,-1] slice_mode=size", "c,d"),
        ("slice_like", "c,d; a,b"),
        ("reverse axis=1", "a,b"),
        ("repeat repeats=3 axis=0", "a,b"),
        ("tile reps=[2,1,3]", "a,b"),
        ("broadcast_to shape=[2,3,4]", "c,d"),
        ("broadcast_to_like", "c,1; a,b,d"),
        ("layout_transform src_layout=NCW dst_layout=NCW4c", "a,d,c"),
        ("layout_transform src_layout=NC4c dst_layout=CN3c", "a,c,b"),
        ("nn.pad pad_width=[[1,2],[-2,1]]", "a,c; "),
        ("nn.pad pad_width=[[1,0],[2,3]] pad_mode=edge", "a,c; "),
        ("nn.pad pad_width=[[0,0],[2,1]] pad_mode=reflect", "a,c; "),
        ("concatenate axis=1", "a,b; a,c; a,d"),
        ("concatenate axis=0", "a,b; c,d"),
        ("stack axis=1", "a,b; a,b"),
        ("split indices_or_sections=2 axis=1", "a,b"),
        ("split indices_or_sections=[1,3]", "c,a"),
    ];
    compare_with_open_sizes(&calls, SMALL);
}

#[test]
fn operators_with_arguments_of_several_kinds_take_open_sizes() {
    let calls = Vec::from_iter(PLAUSIBLE.iter().copied().filter(|(call, _)| !reads_sizes(bind(call).unwrap().0)));
    compare_with_open_sizes(&calls, &[SMALL[0], SMALL[1], SMALL[3], SMALL[5]]);
}

#[test]
fn long_lines_are_scanned_and_sorted() {
    let calls = [
        ("cumsum axis=0", "b,a"),
        ("cumsum exclusive=true", "int32:a,b"),
        ("topk k=40", "a,b"),
        ("argsort", "int64:b"),
    ];
    compare_with_open_sizes(&calls, &[&[2, 300]]);
    compare_with_open_sizes(&[("cumsum axis=1", "int32:a,b"), ("cumsum axis=0", "int32:a,b")], &[&[1, 33_000]]);
}

#[test]
fn gathers_take_open_sizes() {
    let calls = [
        ("take", "a,b; int32:c"),
        ("take axis=1 mode=wrap", "a,b; int32:c,d"),
        ("take axis=1 batch_dims=1 mode=fast", "a,b,d; int32:a,c"),
        ("gather axis=1", "a,b; int32:a,c"),
        ("gather_nd index_rank=2", "c,d,a; int32:2,b"),
    ];
    compare_with_open_sizes(&calls, SMALL);
}

#[test]
fn reductions_and_norms_take_open_sizes() {
    let calls = [
        ("sum axis=[0,2]", "a,b,c"),
        ("prod axis=[1] keepdims=true", "a,b"),
        ("mean axis=[1]", "int32:a,b"),
        ("variance axis=[1] unbiased=true", "a,b; a,1"),
        ("max axis=[1]", "a,b,c"),
        ("argmin axis=[0,2]", "a,b,c"),
        ("collapse_sum_like", "a,b,d; c,d"),
        ("collapse_sum_like", "a,b,d; 1,b,1"),
        ("nn.log_softmax axis=1", "a,b,c"),
        ("nn.batch_norm", "a,b,c; b; b; b; b"),
        ("nn.layer_norm", "a,d; d; d"),
        ("nn.instance_norm", "a,b,c; b; b"),
        ("nn.group_norm num_groups=2", "a,b,c; b; b"),
        ("nn.l2_normalize eps=0.001 axis=[1]", "a,b"),
        ("nn.lrn size=3", "a,b,c"),
        ("nn.lrn size=99", "a,b,c"),
    ];
    compare_with_open_sizes(&calls, SMALL);
}

#[test]
fn long_reductions_take_open_sizes() {
    let calls =
        [("sum axis=[1]", "a,b"), ("sum", "b,a"), ("sum axis=[0]", "b,a"), ("max", "a,b"), ("argmax axis=[1]", "a,b")];
    compare_with_open_sizes(&calls, &[&[3, 150], &[40, 1100], &[1, 35_001]]);
}

#[test]
fn convolutions_take_open_sizes() {
    let calls = [
        ("nn.conv2d padding=1 strides=[2,1]", "a,b,c,d; 5,b,3,2"),
        ("nn.conv2d data_layout=NHWC kernel_layout=HWIO dilation=[1,2]", "1,5,7,b; c,a,b,d"),
        ("nn.conv2d groups=2 padding=1", "a,4,c,d; b,2,3,3"),
        ("nn.conv2d groups=2", "a,2,c,d; 2,b,1,1"),
        ("nn.conv2d data_layout=NCHW2c kernel_layout=OIHW2i4o out_layout=NCHW4c padding=1", "a,1,c,d,2; b,1,2,2,2,4"),
        ("nn.conv1d channels=3 kernel_size=2", "a,b,d; 3,b,2"),
        ("nn.conv2d_transpose strides=2 padding=1 groups=2", "a,b,c,d; b,2,3,2"),
    ];
    compare_with_open_sizes(&calls, SMALL);
    compare_with_open_sizes(&[("nn.conv2d padding=[0,1]", "a,2,c,d; b,2,1,3")], &[&[2, 23, 2, 11]]);
}

#[test]
fn products_take_open_sizes() {
    let calls = [
        ("nn.dense", "a,b; c,b"),
        ("nn.dense", "a,b; c,d"),
        ("nn.matmul transpose_a=true", "b,a; b,c"),
        ("nn.batch_matmul transpose_b=true", "2,a,b; 2,c,b"),
        ("nn.batch_matmul transpose_b=false", "1,a,b; d,b,c"),
    ];
    compare_with_open_sizes(&calls, SMALL);
    compare_with_open_sizes(&calls, &[&[17, 3, 39, 3], &[2, 131, 7, 2]]);
    // This one has enough elements for a thread of a GPU to take several rows.
    compare_with_open_sizes(&calls[..1], &[&[11, 1, 600]]);
}

#[test]
fn pools_and_resizes_take_open_sizes() {
    let calls = [
        ("nn.max_pool2d pool_size=2 padding=1 strides=2 ceil_mode=true", "a,b,c,d"),
        ("nn.max_pool2d pool_size=3 padding=1 layout=NHWC", "a,c,d,b"),
        ("nn.avg_pool2d pool_size=[3,2] padding=1 dilation=[1,2] count_include_pad=true", "a,b,c,d"),
        ("nn.global_avg_pool2d", "a,b,c,d"),
        ("nn.global_max_pool2d", "a,b,c,d"),
        ("nn.adaptive_avg_pool2d output_size=[3,2]", "a,b,c,d"),
        ("nn.upsampling scale_h=2.0 scale_w=1.5", "a,b,c,d"),
        ("nn.upsampling scale_h=0.7 scale_w=3.0 method=bilinear align_corners=true", "uint8:a,1,c,d"),
        ("image.resize2d size=[7,3] method=nearest_neighbor rounding_method=round", "a,b,c,d"),
        ("image.resize2d size=[6,9] method=cubic cubic_exclude=1", "a,1,c,d"),
        ("image.resize2d size=[6,9] method=cubic", "uint8:a,1,c,d"),
        ("image.resize2d size=4 coordinate_transformation_mode=tf_crop_and_resize roi=[0.2,-0.3,1.2,0.9]", "a,1,c,d"),
    ];
    compare_with_open_sizes(&calls, SMALL);
}

#[test]
fn a_refusal_names_the_operator_and_what_it_needs() {
    for (call, shapes, expected) in [
        ("add", "2; 3", "`add` cannot broadcast shapes (?) and (?) together"),
        (
            "nn.max_pool2d pool_size=3",
            "1,1,2,4",
            "`nn.max_pool2d` cannot fit a window of 3 into an axis of (?, ?, ?, ?)",
        ),
        ("split indices_or_sections=2", "3", "`split` cannot cut axis 0 of (?) into 2 equal parts"),
        ("argmax axis=[1]", "2,0", "`argmax` has no elements to choose from"),
        ("tile reps=[100000000]", "3", "`tile` would give a tensor that is larger than 1 GiB"),
        ("add", "70000,1; 1,70000", "`add` would give a tensor that is larger than 1 GiB"),
    ] {
        let (op, attrs) = bind(call).unwrap();
        let args = arguments(op, shapes, &[]);
        let kernel = lower_call(op, &attrs, &opened(&args, |_| true), &targets()[0], &[]).unwrap();
        let message = refusal(&kernel, &args).unwrap();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_sum_over_an_open_length_keeps_its_small_terms() {
    // A running total that has reached 2^24 loses each 1 that is added to it.
    let values = || std::iter::once(16_777_216.0).chain(std::iter::repeat(1.0)).map(Scalar::Float);
    for (call, shape) in
        [("sum axis=[0]", vec![20_000, 1]), ("sum axis=[0,1]", vec![10_000, 2, 1]), ("sum", vec![40_000])]
    {
        let (op, attrs) = bind(call).unwrap();
        let data = Tensor::from_scalars(DType::FLOAT32, shape, values()).unwrap();
        let (exact, args) = (16_777_215.0 + data.count() as f64, [Data::Tensor(data)]);
        for target in targets() {
            let kernel = lower_call(op, &attrs, &opened(&args, |_| true), &target, &[]).unwrap();
            let lost = exact - run(kernel, &args).unwrap()[0].get(0).as_f64();
            assert!(lost.abs() <= 1100.0, "`{call}` on {target:?} lost {lost}");
        }
    }
}

#[test]
fn each_open_size_is_a_variable_and_a_result_is_an_expression_of_those() {
    let symbol = crate::relay::ty::Symbol { name: "n".into(), dtype: DType::INT32, is_size: true, is_exact: false };
    let n = Dim::Symbol(symbol.into());
    let image = TensorType::new([n.clone(), n, Dim::Any, Dim::Any], DType::FLOAT32).into();
    let (op, attrs) = bind("nn.max_pool2d pool_size=2 strides=[2,1]").unwrap();
    let kernel = lower_call(op, &attrs, &[image], &targets()[0], &[]).unwrap();
    let buffers = kernel.function.params.iter().map(|param| param.buffer.as_ref().unwrap());
    let shapes: Vec<String> =
        buffers.map(|buffer| Vec::from_iter(buffer.shape.iter().map(crate::tir::print::expr)).join(", ")).collect();
    assert_eq!(shapes, ["n0, n1, n2, n3", "n0, n1, n2 // 2, n3 - 1"]);
    assert_eq!(kernel.result.to_string(), "Tensor[(?, ?, ?, ?), float32]");
}

#[test]
fn a_users_kernel_fits_open_sizes_only_if_it_leaves_them_open() {
    let dense = |rows: &str| {
        let text = format!(
            "@T.prim_func
def dense(a: T.handle, b: T.handle, c: T.handle):
    n, k = T.int32(), T.int32()
    A, B, C = T.match_buffer(a, ({rows}, k)), T.match_buffer(b, (3, k)), T.match_buffer(c, ({rows}, 3))
    for i, j, r in T.grid({rows}, 3, k):
        with T.block('C'):
            vi, vj, vr = T.axis.remap('SSR', [i, j, r])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + A[vi, vr] * B[vj, vr]
"
        );
        let file = crate::base::Sources::default().add("dense.tir", text);
        let (mut module, problems) = crate::tir::parse::read(&file, true);
        assert_eq!(problems, []);
        [Custom::new(Op::named("nn.dense").unwrap(), module.functions.remove(0)).unwrap()]
    };
    let (op, attrs) = bind("nn.dense").unwrap();
    let args = arguments(op, "2,100; 3,100", &[]);
    let (types, expected) = (opened(&args, |dim| dim < 2), tensors(&op.eval(&args, &attrs).unwrap()));

    let kernel = lower_call(op, &attrs, &types, &targets()[0], &dense("n")).unwrap();
    assert_eq!(kernel.notes, []);
    let tried = Type::Tuple(kernel.customs[0].args.clone().into());
    assert_eq!(tried.to_string(), "(Tensor[(6, 100), float32], Tensor[(3, 100), float32])");
    assert!(refusal(&kernel, &arguments(op, "2,99; 3,100", &[])).unwrap().contains("`nn.dense` cannot multiply"));
    assert_eq!(run(kernel, &args).unwrap(), expected);

    let kernel = lower_call(op, &attrs, &types, &targets()[0], &dense("2")).unwrap();
    assert!(kernel.customs.is_empty());
    assert_eq!(kernel.notes[0].labels[0].1, "`A` is float32 [2, k], and the call has a compact float32 [?, ?]");
    assert_eq!(run(kernel, &args).unwrap(), expected);
}
