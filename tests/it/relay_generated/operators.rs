//! Guesses calls to the operators of every family. [`Writer::add`] keeps those that are well typed.

use super::program::{DTYPES, Value, Writer};

const LAYOUTS: [&str; 4] = ["NCHW", "NHWC", "NCHW2c", "NCHW4c"];

impl Writer {
    pub fn operator(&mut self) {
        let families = [
            Self::elementwise,
            Self::elementwise,
            Self::broadcast,
            Self::broadcast,
            Self::broadcast,
            Self::fill,
            Self::movement,
            Self::movement,
            Self::join,
            Self::reduce,
            Self::window,
            Self::norm,
        ];
        (0..8).find_map(|_| {
            let data = self.value(|_| true)?;
            self.random.pick(&families)(self, &data)
        });
    }

    /// A convolution or a product, and what follows one in a network.
    pub fn layer(&mut self) {
        let Some(mut data) = self.value(|value| value.shape.len() > 1 && value.dtype != "float16") else { return };
        let Some((mut value, axis)) = (0..4).find_map(|_| {
            if self.one_in(4) {
                let axis = self.random.pick(&[1, data.shape.len() - 1]);
                data = self.per_channel(&data, axis)?;
            }
            if self.one_in(3) { self.product(&data) } else { self.convolution(&data) }
        }) else {
            return;
        };
        for _ in 0..self.random.below(4) {
            value = self.per_channel(&value, axis).unwrap_or(value);
        }
    }

    fn per_channel(&mut self, a: &Value, axis: usize) -> Option<Value> {
        let spread: Vec<usize> = (axis..a.shape.len()).map(|at| if at == axis { a.shape[axis] } else { 1 }).collect();
        let text = match self.random.below(6) {
            0 => format!("nn.relu({a})"),
            1 => format!("nn.bias_add({a}, {}, axis={axis})", self.weight(&spread[..1], a.dtype)),
            2 if a.is_float() => {
                let [gamma, beta, mean, variance] = [0; 4].map(|_| self.constant(&spread[..1], a.dtype));
                format!("nn.batch_norm({a}, {gamma}, {beta}, {mean}, abs({variance}), axis={axis}).0")
            }
            3 => format!("{a} {} {}", self.random.pick(&["+", "-"]), self.weight(&spread, a.dtype)),
            _ => format!("{a} * {}", self.constant(&spread, a.dtype)),
        };
        self.add(&text, false, a.growth)
    }

    fn axis(&mut self, a: &Value) -> usize {
        self.random.below(a.shape.len().max(1))
    }

    fn axes(&mut self, a: &Value) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..a.shape.len()).collect();
        (1..axes.len()).for_each(|at| axes.swap(at, self.random.below(at + 1)));
        axes
    }

    fn elementwise(&mut self, a: &Value) -> Option<Value> {
        let (dtype, one) = (self.random.pick(&DTYPES), format!("const(1, {})", a.dtype));
        let (text, is_exact) = match self.random.below(8) {
            0 | 1 if a.is_float() => {
                let op = self.random.pick(&["sigmoid", "tanh", "erf", "sin", "cos", "atan", "nn.leaky_relu"]);
                (format!("{op}({a})"), false)
            }
            2 if a.is_float() => {
                let positive = format!("(abs({a}) + {one})");
                let forms = [format!("log{positive}"), format!("{one} / sqrt{positive}"), format!("exp(-abs({a}))")];
                (self.random.pick(&forms), false)
            }
            0 | 1 => (format!("{}({a})", if a.dtype == "bool" { "logical_not" } else { "bitwise_not" }), true),
            3 if a.is_exact => {
                (format!("{}({a})", self.random.pick(&["floor", "ceil", "round", "trunc", "sign"])), true)
            }
            // A wider type would show the rounding of a narrower one, and an integer may be too large for a float.
            4 | 5 if a.is_exact || dtype.starts_with("float") && a.dtype != "float16" => {
                let within = if a.dtype == "bool" { a.to_string() } else { format!("clip({a}, a_min=0f, a_max=6f)") };
                let from = if a.is_float() == dtype.starts_with("float") { a.to_string() } else { within };
                (format!("cast({from}, dtype=\"{dtype}\")"), a.is_exact)
            }
            6 => {
                (self.random.pick(&[format!("nn.dropout({a}).0"), format!("annotation.stop_fusion({a})")]), a.is_exact)
            }
            _ => (format!("{}({a})", self.random.pick(&["negative", "abs", "nn.relu", "copy"])), a.is_exact),
        };
        self.add(&text, is_exact, a.growth)
    }

    fn broadcast(&mut self, a: &Value) -> Option<Value> {
        let own = a.shape[self.random.below(a.shape.len() + 1)..].to_vec();
        let shape: Vec<usize> = own.into_iter().map(|size| if self.one_in(2) { 1 } else { size }).collect();
        let b = match self.random.below(5) {
            0 => Value { name: self.constant(&shape, a.dtype), is_exact: true, growth: 0, ..a.clone() },
            1 => Value { name: format!("const({}, {})", self.random.below(3), a.dtype), growth: 0, ..a.clone() },
            _ => self.value(|other| other.dtype == a.dtype && (other.shape == a.shape || other.name != a.name))?,
        };
        let (a, b) = if self.one_in(3) { (&b, a) } else { (a, &b) };
        let (is_exact, growth, dtype) = (a.is_exact && b.is_exact, a.growth.max(b.growth), a.dtype);
        let op = match self.random.below(8) {
            _ if dtype == "bool" => self.random.pick(&["logical_and", "logical_or", "equal"]),
            0 if is_exact => {
                self.random.pick(&["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"])
            }
            1 if !a.is_float() => self.random.pick(&["bitwise_and", "bitwise_or", "bitwise_xor"]),
            2 => {
                let ops = if a.is_float() { &["divide"][..] } else { &["divide", "floor_divide", "mod", "floor_mod"] };
                let text = format!("{}({a}, maximum({b}, const(1, {dtype})))", self.random.pick(ops));
                return self.add(&text, false, growth);
            }
            3 => {
                let test = self.value(|test| test.dtype == "bool")?;
                return self.add(&format!("where({test}, {a}, {b})"), is_exact, growth);
            }
            4 => self.random.pick(&["maximum", "minimum"]),
            _ => self.random.pick(&["add", "add", "subtract", "multiply", "multiply"]),
        };
        self.add(&format!("{op}({a}, {b})"), false, growth + 1)
    }

    fn fill(&mut self, a: &Value) -> Option<Value> {
        let (scalar, typed) = (self.constant(&[], a.dtype), format!("shape={:?}, dtype=\"{}\"", a.shape, a.dtype));
        let forms = [
            format!("zeros({typed})"),
            format!("ones_like({a})"),
            format!("full({scalar}, {typed})"),
            format!("full_like({a}, {scalar})"),
            format!("shape_of({a})"),
            format!("ndarray_size({a})"),
            format!("one_hot({}, {scalar}, {scalar}, depth=3, dtype=\"{}\")", self.constant(&[2], "int32"), a.dtype),
        ];
        let text = self.random.pick(&forms);
        self.add(&text, true, 0)
    }

    fn movement(&mut self, a: &Value) -> Option<Value> {
        let (axis, axes, small) = (self.axis(a), self.axes(a), 1 + self.random.below(2));
        let sizes: Vec<usize> = axes.iter().map(|&axis| a.shape[axis]).collect();
        let other = self.value(|_| true)?;
        let text = match self.random.below(18) {
            0 => format!("reshape({a}, newshape={sizes:?})"),
            1 => format!(
                "reshape({a}, newshape={})",
                self.random.pick(&["[-1, 4]", "[0, -1]", "[1, 4, 2, -1]", "[2, -1, 4]"])
            ),
            2 => format!("{}({a})", self.random.pick(&["squeeze", "nn.batch_flatten"])),
            3 => format!("expand_dims({a}, axis={axis})"),
            4 | 5 => format!("transpose({a}, axes={axes:?})"),
            6 => {
                let (begin, end, step) = self.random.pick(&[(0, 2, 1), (1, 9, 2), (-1, -9, -1), (0, -1, 1), (4, 8, 1)]);
                format!("strided_slice({a}, begin=[{begin}], end=[{end}], strides=[{step}], axes=[{axis}])")
            }
            7 => format!("reverse({a}, axis={axis})"),
            8 => format!("repeat({a}, repeats={small}, axis={axis})"),
            9 => format!("tile({a}, reps=[{small}, 2])"),
            10 => format!("broadcast_to({a}, shape={:?})", [&[small], &a.shape[..]].concat()),
            11 => format!("{}({a}, {other})", self.random.pick(&["broadcast_to_like", "reshape_like", "slice_like"])),
            12 | 13 => {
                let [from, to] = [0; 2].map(|_| self.random.pick(&LAYOUTS));
                format!("layout_transform({a}, src_layout=\"{from}\", dst_layout=\"{to}\")")
            }
            14 => {
                let widths = sizes.iter().map(|_| self.random.pick(&[[0, 0], [0, 0], [1, 1], [0, 1], [4, 0]]));
                let (widths, mode) = (widths.collect::<Vec<_>>(), self.random.pick(&["constant", "edge", "reflect"]));
                format!("nn.pad({a}, {}, pad_width={widths:?}, pad_mode=\"{mode}\")", self.constant(&[], a.dtype))
            }
            15 | 16 => {
                let indices =
                    self.value(|value| value.dtype == "int32").map_or("const([1, 0, 5])".into(), |own| own.name);
                format!("take({a}, {indices}, axis={axis}, mode=\"{}\")", self.random.pick(&["clip", "wrap"]))
            }
            _ => self.random.pick(&[
                format!("gather({a}, zeros(shape={:?}, dtype=\"int32\"), axis={axis})", a.shape),
                format!("gather_nd({a}, const([[0, 0]]))"),
            ]),
        };
        self.add(&text, a.is_exact, a.growth)
    }

    fn join(&mut self, a: &Value) -> Option<Value> {
        let (axis, b) =
            (self.axis(a), self.value(|other| other.dtype == a.dtype && other.shape.len() == a.shape.len())?);
        let text = match self.random.below(4) {
            0 => format!("stack(({a}, {b}), axis={axis})"),
            1 => {
                let (cuts, field) = (self.random.pick(&["2", "[1]", "[2, 3]"]), self.random.below(2));
                format!("split({a}, indices_or_sections={cuts}, axis={axis}).{field}")
            }
            _ => format!("concatenate(({a}, {b}), axis={axis})"),
        };
        self.add(&text, a.is_exact && b.is_exact, a.growth.max(b.growth))
    }

    fn reduce(&mut self, a: &Value) -> Option<Value> {
        let axes: Vec<usize> = self.axes(a).into_iter().take(1 + self.random.below(2)).collect();
        let how = format!("axis={axes:?}{}", self.random.pick(&["", ", keepdims=True", ", exclude=True"]));
        let op = match self.random.below(6) {
            _ if a.dtype == "bool" => self.random.pick(&["all", "any"]),
            0 if a.is_exact => self.random.pick(&["argmax", "argmin"]),
            1 if a.is_float() => {
                let text = format!("variance({a}, mean({a}, axis={axes:?}, keepdims=True), axis={axes:?})");
                return self.add(&text, false, a.growth + 1);
            }
            2 => return self.add(&format!("collapse_sum_like({a}, max({a}, {how}))"), false, a.growth + 2),
            _ if a.is_float() => self.random.pick(&["sum", "mean", "max", "min"]),
            _ => self.random.pick(&["sum", "prod", "max", "min"]),
        };
        self.add(&format!("{op}({a}, {how})"), false, a.growth + 2 * u8::from(op == "sum"))
    }

    /// The result, and the axis of its channels.
    fn convolution(&mut self, a: &Value) -> Option<(Value, usize)> {
        let spatial = *["W", "HW", "DHW"].get(a.shape.len().checked_sub(3)?)?;
        let is_last = self.one_in(3);
        let axis = if is_last { a.shape.len() - 1 } else { 1 };
        let (inputs, window) = (a.shape[axis], vec![self.random.pick(&[1, 1, 2, 3]); spatial.len()]);
        let groups = self.random.pick(&[1, 1, 1, 2, inputs]);
        let (outputs, is_transposed) =
            (groups * self.random.pick(&[1, 1, 3, 4, 4, 8]), spatial == "HW" && self.one_in(6));
        (inputs * outputs / groups <= 64).then_some(())?;
        let (op, kernel, shape) = match (is_transposed, is_last) {
            (true, _) => ("2d_transpose".into(), "IOHW".into(), [&[inputs, outputs / groups], &window[..]].concat()),
            (_, true) => (
                format!("{}d", spatial.len()),
                format!("{spatial}IO"),
                [&window[..], &[inputs / groups, outputs]].concat(),
            ),
            _ => (
                format!("{}d", spatial.len()),
                format!("OI{spatial}"),
                [&[outputs, inputs / groups], &window[..]].concat(),
            ),
        };
        (!shape.contains(&0)).then_some(())?;
        let layout = if is_last { format!("N{spatial}C") } else { format!("NC{spatial}") };
        let how = self.random.pick(&["", "padding=1, ", "padding=1, ", "strides=2, ", "dilation=2, padding=2, "]);
        let weight = self.weight(&shape, a.dtype);
        let text = format!(
            "nn.conv{op}({a}, {weight}, {how}groups={groups}, data_layout=\"{layout}\", kernel_layout=\"{kernel}\")"
        );
        Some((self.add(&text, false, a.growth + 1)?, axis))
    }

    fn product(&mut self, a: &Value) -> Option<(Value, usize)> {
        let (depth, units) = (*a.shape.last().filter(|depth| **depth < 40)?, 1 + self.random.below(5));
        let text = match (a.shape.len(), self.random.below(3)) {
            (3, 0) => format!("nn.batch_matmul({a}, {})", self.weight(&[a.shape[0], depth, units], a.dtype)),
            (3, 1) => format!("nn.batch_matmul({a}, {}, transpose_b=True)", self.weight(&[1, units, depth], a.dtype)),
            (2, 0) => format!("nn.matmul({a}, {})", self.weight(&[depth, units], a.dtype)),
            _ => format!("nn.dense({a}, {})", self.weight(&[units, depth], a.dtype)),
        };
        Some((self.add(&text, false, a.growth + 1)?, a.shape.len() - 1))
    }

    fn window(&mut self, a: &Value) -> Option<Value> {
        let sliding =
            self.random.pick(&["pool_size=2", "pool_size=3, padding=1", "pool_size=2, strides=2, ceil_mode=True"]);
        let (op, how) = self.random.pick(&[
            ("nn.max_pool2d", sliding),
            ("nn.avg_pool2d", sliding),
            ("nn.global_max_pool2d", "out_layout=\"\""),
            ("nn.global_avg_pool2d", "out_layout=\"\""),
            ("nn.adaptive_avg_pool2d", "output_size=[2, 1]"),
            ("nn.upsampling", "scale_h=2f, scale_w=1f"),
            ("image.resize2d", "size=[3, 5]"),
        ]);
        (a.is_float() || op.contains("max")).then_some(())?;
        let text = format!("{op}({a}, {how}, layout=\"{}\")", self.random.pick(&LAYOUTS));
        self.add(&text, false, a.growth)
    }

    fn norm(&mut self, a: &Value) -> Option<Value> {
        let axis = self.axis(a);
        let size = *a.shape.get(axis).filter(|_| a.is_float() && a.dtype != "float16")?;
        let [gamma, beta] = [0; 2].map(|_| self.weight(&[size], a.dtype));
        // With a small epsilon, values that hardly vary would have their rounding made large.
        let scaled = format!("{a}, {gamma}, {beta}, axis={axis}, epsilon=0.1f");
        let text = self.random.pick(&[
            format!("nn.softmax({a}, axis={axis})"),
            format!("nn.log_softmax({a}, axis={axis})"),
            format!("nn.layer_norm({scaled})"),
            format!("nn.instance_norm({scaled})"),
            format!("nn.group_norm({scaled}, num_groups=2)"),
            format!("nn.l2_normalize({a}, eps=0.1f, axis=[{axis}])"),
            format!("nn.lrn({a}, size=3, axis={axis})"),
            format!("nn.prelu({a}, {gamma}, axis={axis})"),
        ]);
        self.add(&text, false, a.growth)
    }
}
