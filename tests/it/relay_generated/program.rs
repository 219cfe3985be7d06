//! Writes a well-formed Relay program from a seed: its functions, lets, branches, closures and tuples.

use crate::random::Random;

const MAX_ELEMENTS: usize = 400;
const PRELUDE: &str = "type Maybe[A] { Just(A), Nothing }
def @repeat[A](%f: fn (A) -> A, %x: A, %n: int32) -> A { if (%n <= 0) { %x } else { @repeat(%f, %f(%x), %n - 1) } }
def @apply[A](%f: fn (A) -> A, %x: A, Inline=1) -> A { %f(%x) }
def @twice[A](%f: fn (A) -> A, %x: A, Inline=1) -> A { @apply(%f, @apply(%f, %x)) }
";
pub const DTYPES: [&str; 8] = ["float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bool"];

#[derive(Clone)]
pub struct Value {
    /// A name, which the text of a call shows it by.
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: &'static str,
    /// Whether no pass may round it differently. Only then may it be compared, or rounded to a whole number.
    pub is_exact: bool,
    /// How many calls in a row may have made it larger. The margin for rounding is for values near 1.
    pub growth: u8,
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Value {
    pub fn is_float(&self) -> bool {
        self.dtype.starts_with("float")
    }

    fn ty(&self) -> String {
        format!("Tensor[({}), {}]", self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", "), self.dtype)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Calls,
    Effects,
    /// With no calls, which would tie values to one device.
    Devices,
    /// With calls, fixed annotations and copies, which may conflict.
    Pinned,
    /// With sizes that are known only at run time, which an operator may refuse.
    Open,
}

pub struct Writer {
    pub random: Random,
    /// For the elements of constants, so that a call can be repeated with other weights.
    elements: Random,
    style: Style,
    pub values: Vec<Value>,
    /// Each takes a value like this one, and gives another.
    functions: Vec<(String, Value)>,
    /// Those of `@main`, while that is being written.
    params: Option<Vec<Value>>,
    lines: String,
    names: usize,
}

impl Writer {
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.random.below(odds) == 0
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("%{stem}{}", self.names)
    }

    fn fresh(&mut self, shape: &[usize], dtype: &'static str) -> Value {
        Value { name: self.name("p"), shape: shape.to_vec(), dtype, is_exact: true, growth: 0 }
    }

    /// Nested lists of numbers that are not zero. Most are positive, as the scales of a network are.
    fn numbers(&mut self, shape: &[usize], dtype: &str, is_signed: bool) -> String {
        if let Some((&size, inner)) = shape.split_first() {
            return format!(
                "[{}]",
                (0..size).map(|_| self.numbers(inner, dtype, is_signed)).collect::<Vec<_>>().join(", ")
            );
        }
        let number =
            (1 + self.elements.below(8) as i32) * if is_signed && self.elements.below(2) == 0 { -1 } else { 1 };
        match dtype {
            "bool" => ["True", "False"][self.elements.below(2)].to_owned(),
            "uint8" => number.abs().to_string(),
            _ if dtype.starts_with("int") => number.to_string(),
            _ => format!("{:?}", f64::from(number) / 8.0),
        }
    }

    pub fn constant(&mut self, shape: &[usize], dtype: &str) -> String {
        let is_signed = self.one_in(3);
        format!("const({}, {dtype})", self.numbers(shape, dtype, is_signed))
    }

    /// A constant, or a new parameter of `@main`.
    pub fn weight(&mut self, shape: &[usize], dtype: &'static str) -> String {
        if self.one_in(3) && self.params.is_some() {
            let param = self.fresh(shape, dtype);
            self.params.iter_mut().for_each(|params| params.push(param.clone()));
            return param.name;
        }
        format!("const({}, {dtype})", self.numbers(shape, dtype, true))
    }

    /// One that passes `test`, and most often a recent one, so that there are chains as well as sharing.
    pub fn value(&mut self, test: impl Fn(&Value) -> bool) -> Option<Value> {
        let fitting: Vec<&Value> = self.values.iter().rev().filter(|value| test(value)).collect();
        let reach = self.random.pick(&[1, 1, 3, usize::MAX]).min(fitting.len());
        (reach > 0).then(|| fitting[self.random.below(reach)].clone())
    }

    /// Every scope has one.
    fn real(&mut self) -> Value {
        self.value(|value| value.dtype == "float32").unwrap()
    }

    /// Gives a name to `text`, whose type is that of `like`.
    fn bind(&mut self, text: &str, like: Value, needs_let: bool) -> Value {
        let value = Value { name: self.name("v"), ..like };
        let keyword = if self.one_in(5) || needs_let { "let " } else { "" };
        self.lines += &format!("{keyword}{value} = {text};\n");
        self.values.push(value.clone());
        value
    }

    /// Names a call if it is well typed and small. The type checker decides that, so a caller need only guess.
    pub fn add(&mut self, text: &str, is_exact: bool, growth: u8) -> Option<Value> {
        let known = self.values.iter().chain(self.params.iter().flatten()).filter(|value| text.contains(&value.name));
        let params: std::collections::BTreeSet<String> =
            known.map(|value| format!("{value}: {}", value.ty())).collect();
        let trial = format!("def @main({}) {{ {text} }}", Vec::from_iter(params).join(", "));
        let printed = irc::Program::parse("trial.relay", &trial).ok()?.to_string();
        let ty = printed.split_once(" -> ")?.1.split_once(" {")?.0;
        let (sizes, dtype) = ty.strip_prefix("Tensor[(").map_or(Some(("", ty)), |rest| rest.split_once("), "))?;
        let shape: Vec<usize> = sizes.split(", ").flat_map(|size| size.trim_end_matches("i64").parse()).collect();
        let dtype = DTYPES.into_iter().find(|known| *known == dtype.trim_end_matches(']'))?;
        ((1..=MAX_ELEMENTS).contains(&shape.iter().product()) && shape.len() < 7).then_some(())?;
        let value = Value { name: String::new(), shape, dtype, is_exact, growth };
        Some(match value.is_float() {
            true if growth > 2 => {
                self.bind(&format!("tanh({text})"), Value { is_exact: false, growth: 0, ..value }, false)
            }
            true => self.bind(text, value, false),
            false => self.bind(text, Value { is_exact: true, growth: 0, ..value }, false),
        })
    }

    /// Statements of their own scope, and a result of the type of `like` that needs the last of them.
    fn body(&mut self, like: &Value, param: Option<Value>, depth: usize) -> String {
        let (values, functions, lines) = (self.values.len(), self.functions.len(), std::mem::take(&mut self.lines));
        self.values.extend(param.clone());
        for _ in 0..self.random.below(5) {
            self.statement(depth + 1);
        }
        let last = self.values.iter().rfind(|value| value.dtype != "float16").unwrap();
        let result = format!("{} + tanh(max(cast({last}, dtype=\"float32\")))", param.as_ref().unwrap_or(like));
        self.values.truncate(values);
        self.functions.truncate(functions);
        format!("{{\n{}{result}\n}}", std::mem::replace(&mut self.lines, lines))
    }

    fn statement(&mut self, depth: usize) {
        let real = self.real();
        let like = Value { is_exact: false, growth: 1, ..real.clone() };
        let (text, like) = match (self.random.below(if depth < 2 { 24 } else { 21 }), self.style) {
            (0 | 1, _) if !self.functions.is_empty() => {
                let (name, like) = self.random.pick(&self.functions);
                let known = self.value(|value| value.ty() == like.ty());
                let arg = known.map_or_else(|| self.weight(&like.shape, like.dtype), |value| value.name);
                let forms = [format!("@repeat({name}, {arg}, 2)"), format!("@twice({name}, {arg})")];
                (if self.one_in(3) { self.random.pick(&forms) } else { format!("{name}({arg})") }, like)
            }
            (0..3, Style::Devices) => {
                (format!("on_device(negative({real}), device_type={})", 1 + self.random.below(2)), real)
            }
            (0..4, Style::Pinned) => {
                let (device, other) = self.random.pick(&[(1, 2), (2, 1)]);
                let forms = [
                    format!("on_device({real}, device_type={device})"),
                    format!("on_device(abs({real}), device_type={device})"),
                    format!("on_device(abs({real}), device_type={device}, is_fixed=True)"),
                    format!("device_copy({real}, src_dev_type={other}, dst_dev_type={device})"),
                ];
                // FoldConstant and FuseOps would merge two annotations that no let keeps apart.
                let text = self.random.pick(&forms);
                return drop(self.bind(&text, real, true));
            }
            (3, Style::Calls | Style::Open) => {
                let param = self.name("p");
                (format!("fn ({param}, Primitive=1) {{ nn.relu({param}) - tanh({param}) }}({real})"), like)
            }
            (2, Style::Effects) if self.params.is_some() => {
                (format!("(ref_write(%cell, tanh(ref_read(%cell) - max({real}))), {real}).1"), real)
            }
            (3, Style::Effects) if self.params.is_some() => (format!("{real} * ref_read(%cell)"), like),
            (4, _) => {
                let (tuple, other) = (self.name("t"), self.value(|_| true).unwrap());
                let keyword = if self.one_in(2) { "let " } else { "" };
                self.lines += &format!("{keyword}{tuple} = ({real}, ({other},));\n");
                self.bind(&format!("{tuple}.0"), real, false);
                (format!("({tuple}.1).0"), other)
            }
            (5, _) => {
                // The same choices again: a common subexpression, or a parallel branch with other weights.
                let (choices, elements, known) = (self.random.0, self.elements.0, self.values.len());
                let (mut made, is_same) = (Vec::new(), self.one_in(3));
                for _ in 0..3 {
                    (self.random.0, self.elements.0) = (choices, if is_same { elements } else { self.elements.0 });
                    if is_same {
                        self.operator()
                    } else {
                        self.layer()
                    }
                    made.extend(self.values.drain(known..));
                }
                return self.values.extend(made);
            }
            (6..9, _) => return self.layer(),
            (21, _) => {
                let exact = self.value(|value| value.is_exact).unwrap();
                let test = match self.random.below(4) {
                    0 => self.constant(&[], "bool"),
                    _ => format!("take({exact}, 0) < {}", self.constant(&[], exact.dtype)),
                };
                (format!("if ({test}) {} else {}", self.body(&real, None, depth), self.body(&real, None, depth)), like)
            }
            (22, style) if style != Style::Devices => {
                let (name, param) = (self.name("f"), Value { name: self.name("p"), ..like.clone() });
                let body = self.body(&real, Some(param.clone()), depth);
                self.lines += &format!("let {name} = fn ({param}: {}) {body};\n", param.ty());
                self.functions.push((name.clone(), like.clone()));
                (format!("{name}({real})"), like)
            }
            (23, Style::Calls | Style::Pinned | Style::Open) => {
                let field = Value { name: self.name("p"), ..real.clone() };
                let body = self.body(&real, Some(field.clone()), depth);
                (format!("match (Just({real})) {{ Just({field}) => {body}, Nothing => {real} }}"), like)
            }
            _ => return self.operator(),
        };
        // What may have an effect needs a let, which gives it its place in the order.
        self.bind(&text, like, self.style == Style::Effects);
    }

    fn helper(&mut self, like: &Value) -> String {
        let (name, param) = (self.name("helper").replace('%', "@"), Value { name: self.name("p"), ..like.clone() });
        let (body, flag) = (self.body(like, Some(param.clone()), 0), self.random.pick(&["", ", Inline=1"]));
        self.functions.push((name.clone(), like.clone()));
        format!("def {name}({param}: {}{flag}) {body}\n", param.ty())
    }
}

pub fn program(seed: u64) -> String {
    let style = [Style::Calls, Style::Effects, Style::Devices, Style::Pinned, Style::Open][(seed % 5) as usize];
    let mut attempts = (0..100).map(|attempt| write(seed ^ attempt << 40, style).0);
    let may_fail = matches!(style, Style::Pinned | Style::Open);
    attempts.find(|text| !may_fail || irc::check("generated.relay", text).is_empty()).unwrap()
}

/// A program that names no device and whose sizes are all known, with the parameters of its `@main`.
pub fn written_with_known_sizes(seed: u64) -> (String, Vec<Value>) {
    write(seed, if seed.is_multiple_of(4) { Style::Effects } else { Style::Calls })
}

fn write(seed: u64, style: Style) -> (String, Vec<Value>) {
    let mut random = Random(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let image = random.pick(&[[1, 4, 4, 4], [2, 4, 3, 3], [1, 3, 5, 4], [1, 8, 2, 3], [4, 4, 2, 4]]);
    let (values, functions, lines) = Default::default();
    let mut writer =
        Writer { random, elements: Random(!seed), style, values, functions, params: None, lines, names: 0 };
    let (other, shape) =
        (writer.random.pick(&DTYPES), writer.random.pick(&[&[][..], &[5], &[3, 4], &[2, 3, 4], &image]));
    let params = vec![writer.fresh(shape, other), writer.fresh(&[2, 4], "float32"), writer.fresh(&image, "float32")];

    let mut text = PRELUDE.to_owned();
    for _ in 0..if style == Style::Devices { 0 } else { writer.random.below(3) } {
        let like = Value { is_exact: false, growth: 1, ..writer.random.pick(&params[1..]) };
        // A branch in it needs something to test.
        writer.values = vec![Value { name: "ones(shape=[2], dtype=\"int32\")".into(), ..writer.fresh(&[2], "int32") }];
        text += &writer.helper(&like);
    }
    (writer.values, writer.params) = (params.clone(), Some(params));
    for _ in 0..4 + writer.random.below(14) {
        writer.statement(0);
    }

    // Most of the values that nothing uses are results, and the rest are dead.
    let Writer { mut random, values, params, lines, .. } = writer;
    let words: Vec<&str> = lines.split(|letter: char| !letter.is_alphanumeric() && letter != '%').collect();
    let is_used = |value: &Value| words.iter().filter(|word| **word == value.name).count() > 1;
    let results = values.iter().skip(3).filter(|value| random.below(8) < if is_used(value) { 1 } else { 7 });
    // The margin for rounding is a part of a result's largest element, so no result is left near zero.
    let shown = |value: &Value| match value.is_exact {
        true => value.name.clone(),
        false => format!("maximum(abs({value}), const(0.5, {})) + {value} * const(0.5, {0})", value.dtype),
    };
    let (cell, read) =
        if style == Style::Effects { ("let %cell = ref(0.5f);\n", "ref_read(%cell) + 2f") } else { ("", "1") };
    let results: Vec<String> = results.map(shown).chain([read.to_owned(), "2".to_owned()]).collect();
    let inputs = params.unwrap_or_default();
    let mut params: Vec<String> = inputs.iter().map(|param| format!("{param}: {}", param.ty())).collect();
    // A size that is left open is made up as 4.
    let forms = [("(4,", "(?,"), ("(4,", "(n,"), (" 4,", " ?,"), (" 4)", " n)"), (" 4)", " ?)")];
    for param in params.iter_mut().filter(|_| style == Style::Open) {
        let (known, open) = random.pick(&forms);
        *param = param.replacen(known, open, 1);
    }
    (format!("{text}def @main({}) {{\n{cell}{lines}({})\n}}\n", params.join(", "), results.join(", ")), inputs)
}
