//! Every operation on every type, with awkward operands, in a back end and in the interpreter.

use crate::random::Random;
use crate::support::{Folder, command};
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use std::path::Path;

/// The variables that a back end needs in its environment.
pub type Environment<'e> = &'e [(&'e str, &'e Path)];

/// Each pair of a type's 24 awkward values comes first, and then seeded ones.
const COUNT: usize = 24 * 24 + 192;

#[derive(Clone, Copy, PartialEq)]
struct Type(&'static str, Dtype);

const TYPES: [Type; 13] = [
    Type("bool", Dtype::BOOL),
    Type("int8", Dtype::I8),
    Type("uint8", Dtype::U8),
    Type("int16", Dtype::I16),
    Type("uint16", Dtype::U16),
    Type("int32", Dtype::I32),
    Type("uint32", Dtype::U32),
    Type("int64", Dtype::I64),
    Type("uint64", Dtype::U64),
    Type("float16", Dtype::F16),
    Type("bfloat16", Dtype::BF16),
    Type("float32", Dtype::F32),
    Type("float64", Dtype::F64),
];

// In these, `$a` and `$b` are any values, `$d` is never zero, `$t` is the type, and `$u` is the
// unsigned type of its size. No product is added to anything, since a back end may fuse the two.
const ON_ALL: &str = "T.min($a, $b); T.max($a, $b); T.Select($a < $b, $a, $d); T.if_then_else($a >= $b, $d, $b); \
    T.Cast('$t', $a == $b); T.Cast('$t', $a != $b and $a <= $d); T.Cast('$t', not $a > $b or $b == $d)";
const ON_BOOLS: &str = "T.bitwise_xor($a, $b); T.bitwise_and($a, $b); T.bitwise_or($a, $b); T.bitwise_not($a)";
const ON_INTEGERS: &str = "$a + $b; $a - $b; $a * $b; $a // $d; $a % $d; T.truncdiv($a, $d); T.truncmod($a, $d); \
    $a // T.$t(8); $a % T.$t(8); $a // T.$t(7); $a % T.$t(7); T.truncdiv($a, T.$t(4)); T.truncmod($a, T.$t(4)); \
    $a << $b; $a >> $b; $a << T.$t(3); $a >> T.$t(3); $a & $b; $a | $b; $a ^ $b; ~$a; T.popcount($a); \
    T.Cast('$t', T.clz($a)); T.Cast('$t', $a + T.$t(1) > $a); ($a * $b) // T.$t(3); (~$a) >> T.$t(1); \
    T.abs($a); T.min($a + $b, $d); T.max($a, T.min_value('$t')) - T.max_value('$t'); \
    T.Cast('$t', T.reinterpret('$u', $a) // T.$u(3)); T.Cast('$t', $b != T.$t(0) and $a // $b > T.$t(1))";
const ON_INT32: &str = "T.q_multiply_shift($a, $b, 31, $d % 8 - 4); T.q_multiply_shift($a, $b, $d % 3, i % 150 - 75); \
    $a // -3; $a % -3; ($a + i) % 5; (i - 300) // 7";
const ON_FLOATS: &str = "$a + $b; $a - $b; $a * $b; $a / $b; T.fmod($a, $b); T.floor($a); T.ceil($a); T.trunc($a); \
    T.round($a); T.nearbyint($a); T.fabs($a); T.sqrt($a); T.Cast('$t', T.isnan($a)); T.min($a, T.$t('inf')); \
    T.max($a, T.$t('-inf')); T.min($a, T.$t('nan')); $a + T.$t(-0.0); T.copysign($a, $d); \
    T.floordiv($a, $b); T.floormod($a, $b); ($a + $b) - $d; ($a * $b) / $d; \
    $a * T.$t(0.1); $a + T.$t(6e-8); $a - T.$t(1e-45); $a + T.$t(5e-324); T.ldexp($a, i % 40 - 20); \
    T.reinterpret('$t', T.reinterpret('$u', $d) >> T.$u(1))";
/// A library may be a few units in the last place off on these.
const ROUGH: &str = "T.exp($a); T.exp2($a); T.exp10($a); T.erf($a); T.log($a); T.log2($a); T.log10($a); T.log1p($a); \
    T.rsqrt($a); T.sigmoid($a); T.sin($a); T.cos($a); T.tan($a); T.asin($a); T.acos($a); T.atan($a); T.sinh($a); \
    T.cosh($a); T.tanh($a); T.asinh($a); T.acosh($a); T.atanh($a); T.pow($a, $b); T.atan2($a, $b); T.hypot($a, $b)";

/// A kernel with the forms of memory and of vectors that schedules seldom give.
pub const RARE_FORMS: &str = include_str!("../programs/rare_forms.tir");

impl Type {
    fn bytes(self) -> usize {
        self.1.bitsize() / 8
    }

    fn is_float(self) -> bool {
        self.0.contains("float")
    }

    /// Each with whether its result must be exact.
    fn operations(self) -> Vec<(&'static str, bool)> {
        let lists: &[&str] = match self.0 {
            "bool" => &[ON_ALL, ON_BOOLS],
            "int32" => &[ON_ALL, ON_INTEGERS, ON_INT32],
            _ if self.is_float() => &[ON_ALL, ON_FLOATS, ROUGH],
            _ => &[ON_ALL, ON_INTEGERS],
        };
        lists.iter().flat_map(|&list| list.split("; ").map(move |text| (text, list != ROUGH))).collect()
    }

    fn encode(self, value: f64) -> u64 {
        match self.1 {
            Dtype::F16 => f16::from_f64(value).to_bits().into(),
            Dtype::BF16 => bf16::from_f64(value).to_bits().into(),
            Dtype::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    fn decode(self, bits: u64) -> f64 {
        match self.1 {
            Dtype::F16 => f16::from_bits(bits as u16).into(),
            Dtype::BF16 => bf16::from_bits(bits as u16).into(),
            Dtype::F32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    /// The bits of the awkward value at `index`, or else of a seeded one.
    fn value(self, index: Option<usize>, random: &mut Random) -> u64 {
        let (bits, infinity) = (self.bytes() as i64 * 8, f64::INFINITY);
        let (least, noise) = (-1 << (bits - 1), (0..4).fold(0, |all, _| all << 16 | random.below(1 << 16) as u64));
        #[rustfmt::skip]
        let integers = [
            0, 1, -1, 2, -2, 3, 7, -7, 8, -8, bits - 1, bits, bits + 1, 64, 100, -100, 255, 257, 65520, 16777217,
            (1 << 30) + (1 << 22) + 1, least, least + 1, !least,
        ];
        #[rustfmt::skip]
        let floats = [
            0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -3.5, 0.1, 127.9, -128.9, 256.0, 65504.0, 2147483648.0,
            -2147483904.0, 9.223372036854776e18, 1.8446744073709552e19, 1.0 + 0.5f64.powi(11) + 0.5f64.powi(40),
            self.decode(1), self.decode(self.encode(infinity) - 1), infinity, -infinity, f64::NAN,
        ];
        let value = match index {
            _ if self.1 == Dtype::BOOL => noise & 1,
            Some(index) if self.is_float() => self.encode(floats[index]),
            Some(index) => integers[index] as u64,
            None if self.is_float() => self.encode((noise as i64) as f64 / 2f64.powi(52 + random.below(16) as i32)),
            None => (noise as i64 >> random.below(64)) as u64,
        };
        value & u64::MAX >> (64 - bits)
    }

    fn agree(self, expected: u64, found: u64, is_exact: bool) -> bool {
        let (a, b, one) = (self.decode(expected), self.decode(found), self.encode(1.0));
        let error = if self.bytes() == 2 { 1 } else { 16 };
        let is_near = || {
            let is_tiny = (a - b).abs() <= self.decode(error);
            is_tiny || a.is_finite() && (a - b).abs() <= a.abs() * (self.decode(one + error) - 1.0)
        };
        expected == found || self.is_float() && (a.is_nan() && b.is_nan() || !is_exact && is_near())
    }
}

/// One row of the output buffer of its result's type.
struct Row {
    text: String,
    operands: Type,
    result: Type,
    is_exact: bool,
}

/// The operations on `ty`, and its casts to every other type.
fn rows(ty: Type) -> Vec<Row> {
    let row = |text: &str, result: Type, is_exact: bool| {
        let text = text.replace("$t", ty.0).replace("$u", &format!("uint{}", ty.bytes() * 8));
        let operand = |text: String, name: &str| text.replace(&format!("${name}"), &format!("{name}_{}[i]", ty.0));
        Row { text: ["a", "b", "d"].into_iter().fold(text, operand), operands: ty, result, is_exact }
    };
    let cast = |to: Type| row(&format!("T.Cast('{}', $a)", to.0), to, true);
    let casts = TYPES.into_iter().filter(|&to| to != ty).map(cast);
    ty.operations().into_iter().map(|(text, is_exact)| row(text, ty, is_exact)).chain(casts).collect()
}

fn program(rows: &[Row], lanes: usize, is_gpu: bool) -> String {
    let (mut params, mut stores) = (Vec::new(), String::new());
    for ty in TYPES {
        params.extend(["a", "b", "d"].map(|name| format!("{name}_{0}: T.Buffer(({COUNT},), '{0}')", ty.0)));
        let own: Vec<&Row> = rows.iter().filter(|row| row.result == ty).collect();
        params.push(format!("out_{0}: T.Buffer(({1}, {COUNT}), '{0}')", ty.0, own.len().max(1)));
        for (at, row) in own.iter().enumerate() {
            let place = format!("((x * 8 + y) * {lanes} + z)");
            let value = row.text.replace("[i]", &format!("[{place}]")).replace("i % ", &format!("{place} % "));
            let value = value.replace("(i ", &format!("({place} ")).replace(" i)", &format!(" {place})"));
            let kind = if lanes > 1 { "T.vectorized" } else { "range" };
            stores += &format!("            for z in {kind}({lanes}):\n");
            stores += &format!("                out_{}[{at}, {place}] = {value}\n", ty.0);
        }
    }
    let each = |extent: usize, tag: &str| match is_gpu {
        true => format!("T.thread_binding({extent}, thread='{tag}')"),
        false => format!("range({extent})"),
    };
    let (outer, inner) = (each(COUNT / lanes / 8, "blockIdx.x"), each(8, "threadIdx.x"));
    format!(
        "@T.prim_func\ndef main({}):\n    for x in {outer}:\n        for y in {inner}:\n{stores}",
        params.join(", ")
    )
}

fn inputs(random: &mut Random) -> Vec<u8> {
    let mut tensors = Vec::new();
    for (ty, name) in TYPES.into_iter().flat_map(|ty| ["a", "b", "d"].map(|name| (ty, name))) {
        let element = |at: usize| {
            let value = ty.value((at < 24 * 24).then_some(if name == "a" { at / 24 } else { at % 24 }), random);
            // The sign of a NaN is not defined, so the operand that gives a sign is never one.
            let is_unfit = name == "d" && (value == 0 || ty.is_float() && ty.decode(value).is_nan());
            (if is_unfit { 1 } else { value }).to_le_bytes().into_iter().take(ty.bytes())
        };
        tensors.push((format!("{name}_{}", ty.0), ty.1, (0..COUNT).flat_map(element).collect::<Vec<u8>>()));
    }
    let views = tensors.iter().map(|(name, dtype, bytes)| (name, TensorView::new(*dtype, vec![COUNT], bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

/// Runs `main.tir` in the folder, and gives the file of its results.
pub fn results(folder: &Folder, target: &str, environment: Environment, flags: &[&str]) -> Vec<u8> {
    let args = [&["run", "main.tir", "--target", target, "--random-inputs", "-o", "out.safetensors"], flags].concat();
    let ran = command(&folder.path(""), &args).envs(environment.iter().copied()).output().unwrap();
    assert!(ran.status.success(), "irc {}\n{}", args.join(" "), String::from_utf8_lossy(&ran.stderr));
    std::fs::read(folder.path("out.safetensors")).unwrap()
}

/// The first disagreement in each row.
fn disagreements(
    rows: &[Row],
    lanes: usize,
    target: &str,
    environment: Environment,
    random: &mut Random,
) -> Vec<String> {
    let folder = Folder::with(&[("main.tir", &program(rows, lanes, target != "llvm"))]);
    std::fs::write(folder.path("in.safetensors"), inputs(random)).unwrap();
    let files = ["interp", target].map(|target| results(&folder, target, environment, &["--inputs", "in.safetensors"]));
    let files = files.each_ref().map(|file| SafeTensors::deserialize(file).unwrap());
    let read = |file: &SafeTensors, name: &str, ty: Type, at: usize| {
        let bytes = &file.tensor(&format!("{name}_{}", ty.0)).unwrap().data()[at * ty.bytes()..][..ty.bytes()];
        bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))
    };
    let show =
        |ty: Type, bits: u64| if ty.is_float() { format!("{:?}", ty.decode(bits)) } else { format!("{bits:#x}") };
    let check = |(number, row): (usize, &Row)| {
        let start = rows[..number].iter().filter(|earlier| earlier.result == row.result).count() * COUNT;
        (0..COUNT).find_map(|at| {
            let [expected, found] = files.each_ref().map(|file| read(file, "out", row.result, start + at));
            (!row.result.agree(expected, found, row.is_exact)).then(|| {
                let given = ["a", "b", "d"].map(|name| show(row.operands, read(&files[0], name, row.operands, at)));
                let [expected, found] = [expected, found].map(|bits| show(row.result, bits));
                format!("{} in {lanes} lanes, of {given:?}, is {found} and not {expected}", row.text)
            })
        })
    };
    rows.iter().enumerate().filter_map(check).collect()
}

/// Tries every operation on scalars, and a seeded sample of them on vectors of several widths.
/// With `PROPTEST_CASES` set, it tries all of them at every width.
pub fn assert_all_agree(target: &str, environment: Environment) {
    let (mut random, mut wrong) = (Random(0x9E37_79B9_7F4A_7C15), Vec::new());
    let is_thorough = std::env::var_os("PROPTEST_CASES").is_some();
    for (lanes, one_in) in [(1, 1), (2, 16), (3, 24), (4, 12), (16, 48)] {
        let chosen = TYPES.into_iter().flat_map(rows).filter(|_| is_thorough || random.below(one_in) == 0);
        // Compilers take more than linear time over one long kernel.
        for rows in chosen.collect::<Vec<_>>().chunks(400 / lanes) {
            wrong.extend(disagreements(rows, lanes, target, environment, &mut random));
        }
    }
    assert!(wrong.is_empty(), "{target} disagrees with the interpreter:\n{}", wrong.join("\n"));
}

/// One kernel with every operation on scalars, for a compiler that has no device to run it on.
pub fn scalar_kernel() -> String {
    program(&TYPES.into_iter().flat_map(rows).collect::<Vec<_>>(), 1, true)
}
