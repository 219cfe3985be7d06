//! Writes scheduled loop nests that can be run: every access is in bounds, and no threads race.

use crate::random::Random;

pub struct Nests {
    pub random: Random,
    pub text: String,
    depth: usize,
}

/// The rows and columns of every buffer.
#[derive(Clone, Copy)]
struct Shape(usize, usize);

impl Nests {
    pub fn new(seed: u64) -> Nests {
        Nests { random: Random(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15)), text: String::new(), depth: 0 }
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "    ".repeat(self.depth), text.as_ref());
        self.depth += usize::from(text.as_ref().ends_with(':'));
    }

    /// An integer made from `i` and `j`, which may be negative.
    fn index(&mut self, depth: usize) -> String {
        let (inner, constant) = (depth.saturating_sub(1), self.random.pick(&[2, 3, 4, 5, 8, -3]));
        match self.random.below(if depth == 0 { 3 } else { 10 }) {
            0 => "i".to_owned(),
            1 => "j".to_owned(),
            2 => format!("({} + {constant})", self.random.pick(&["i", "j", "k"])),
            3..6 => format!("({} {} {})", self.index(inner), self.random.pick(&["+", "+", "-"]), self.index(inner)),
            6..9 => format!("({} {} {constant})", self.index(inner), self.random.pick(&["*", "*", "//", "%"])),
            _ => format!("T.{}({}, {})", self.random.pick(&["min", "max"]), self.index(inner), self.index(inner)),
        }
    }

    fn condition(&mut self) -> String {
        let test =
            format!("{} {} {}", self.index(1), self.random.pick(&["<", "<=", ">", "==", "!="]), self.random.below(9));
        match self.random.below(5) {
            0 => format!("T.likely({test})"),
            1 => format!("{test} {} {} < k", self.random.pick(&["and", "or"]), self.index(0)),
            2 => "k > 2".to_owned(),
            _ => test,
        }
    }

    fn value(&mut self, sources: &[String], shape @ Shape(rows, columns): Shape, depth: usize) -> String {
        let (source, inner) = (sources[self.random.below(sources.len())].clone(), depth.saturating_sub(1));
        match self.random.below(if depth == 0 { 5 } else { 10 }) {
            0 | 1 => format!("{source}[i, j]"),
            2 => format!("{source}[{} % {rows}, {} % {columns}]", self.index(2), self.index(2)),
            3 => format!("T.if_then_else(0 < j and i + 1 < {rows}, {source}[i + 1, j - 1], 0)"),
            4 => self.index(3),
            5 => {
                let choice = self.random.pick(&["Select", "if_then_else"]);
                let (then, otherwise) = (self.value(sources, shape, inner), self.value(sources, shape, inner));
                format!("T.{choice}({}, {then}, {otherwise})", self.condition())
            }
            6 => format!(
                "({} {} {})",
                self.value(sources, shape, inner),
                self.random.pick(&["//", "%"]),
                self.random.pick(&[3, 4, -5])
            ),
            _ => {
                let op = self.random.pick(&["+", "-", "*"]);
                format!("({} {op} {})", self.value(sources, shape, inner), self.value(sources, shape, inner))
            }
        }
    }

    /// Opens loops over a shape, and gives the row, the column and the guard.
    fn loops(&mut self, Shape(rows, columns): Shape, is_gpu: bool) -> (String, String, String) {
        let factor = self.random.pick(&[2, 3, 4, 8]);
        let is_fused = self.random.below(2) == 0;
        let extent = if is_fused { rows * columns } else { columns };
        let bound = |extent: usize, tag: &str| format!("T.thread_binding({extent}, thread=\"{tag}\")");
        let (outer, inner) = match is_gpu {
            true => (bound(extent.div_ceil(factor), "blockIdx.x"), bound(factor, "threadIdx.x")),
            false => (
                format!("{}({})", self.random.pick(&["range", "range", "T.parallel"]), extent.div_ceil(factor)),
                format!("{}({factor})", self.random.pick(&["range", "T.unroll", "T.vectorized", "T.vectorized"])),
            ),
        };
        self.line(format!("for a in {outer}:"));
        if !is_fused {
            let middle = if is_gpu && self.random.below(2) == 0 {
                bound(rows, self.random.pick(&["vthread.x", "threadIdx.y"]))
            } else {
                format!("range({rows})")
            };
            self.line(format!("for r in {middle}:"));
        }
        self.line(format!("for b in {inner}:"));
        let position = format!("(a * {factor} + b)");
        let guard = format!("{position} < {extent}");
        match is_fused {
            true => (format!("{position} // {columns}"), format!("{position} % {columns}"), guard),
            false => ("r".to_owned(), position, guard),
        }
    }

    fn block(&mut self, Shape(rows, columns): Shape, (row, column, guard): &(String, String, String)) {
        self.line("with T.block():");
        self.line(format!("i = T.axis.spatial({rows}, {row})"));
        self.line(format!("j = T.axis.spatial({columns}, {column})"));
        self.line(format!("T.where({guard})"));
    }

    fn elementwise(&mut self, target: &str, sources: &[String], shape: Shape, is_gpu: bool) {
        let place = self.loops(shape, is_gpu);
        self.block(shape, &place);
        let [first, second] = [2, 1].map(|depth| self.value(sources, shape, depth));
        match self.random.below(4) {
            0 => {
                let condition = self.condition();
                self.line(format!("if {condition}:"));
                self.line(format!("{target}[i, j] = {first}"));
                self.depth -= 1;
                self.line("else:");
                self.line(format!("{target}[i, j] = {second}"));
            }
            1 => {
                self.line(format!("v: T.int32 = {first}"));
                self.line(format!("{target}[i, j] = v * 2 + v - {second}"));
            }
            _ => self.line(format!("{target}[i, j] = {first}")),
        }
    }

    /// A sum along rows, in one thread or across several.
    fn reduction(&mut self, target: &str, source: &str, shape @ Shape(rows, columns): Shape, is_gpu: bool) {
        let (place, step) = if is_gpu && self.random.below(2) == 0 {
            let threads = self.random.pick(&[2, 4, 5, 32]);
            self.line(format!("for a in T.thread_binding({}, thread=\"blockIdx.x\"):", rows * columns));
            self.line(format!("for c in range({}):", columns.div_ceil(threads)));
            self.line(format!("for b in T.thread_binding({threads}, thread=\"threadIdx.x\"):"));
            let step = format!("c * {threads} + b");
            ((format!("a // {columns}"), format!("a % {columns}"), format!("{step} < {columns}")), step)
        } else {
            let place = self.loops(shape, is_gpu);
            let kind = self.random.pick(&["range", "T.unroll"]);
            self.line(format!("for c in {kind}({columns}):"));
            (place, "c".to_owned())
        };
        self.block(shape, &place);
        self.line(format!("s = T.axis.reduce({columns}, {step})"));
        self.line("with T.init():");
        self.line(format!("{target}[i, j] = 0"));
        self.depth -= 1;
        self.line(format!("{target}[i, j] = {target}[i, j] + {source}[i, s] * (j + 1)"));
    }

    /// Each row goes through a buffer of its own, and is read back in another order.
    fn staged(&mut self, target: &str, source: &str, stage: &str, shape @ Shape(rows, columns): Shape, is_gpu: bool) {
        let each = |extent: usize, tag: &str| match is_gpu {
            true => format!("T.thread_binding({extent}, thread=\"{tag}\")"),
            false => format!("range({extent})"),
        };
        self.line(format!("for a in {}:", each(rows, "blockIdx.x")));
        let (depth, shift) = (self.depth, self.random.below(columns));
        for store in [
            format!("{stage}[i, j] = {source}[i, j] + j"),
            format!("{target}[i, j] = {stage}[i, (j + {shift}) % {columns}]"),
        ] {
            self.depth = depth;
            self.line(format!("for b in {}:", each(columns, "threadIdx.x")));
            self.block(shape, &("a".to_owned(), "b".to_owned(), "True".to_owned()));
            self.line(store);
        }
    }

    /// Writes a function of a few stages, each of which may read those before it.
    pub fn function(&mut self, is_gpu: bool) {
        let shape @ Shape(rows, columns) =
            Shape(self.random.pick(&[1, 2, 3, 4, 6]), self.random.pick(&[1, 4, 5, 8, 12]));
        let (stages, size) = (1 + self.random.below(3), format!("({rows}, {columns}), \"int32\""));
        self.line("@T.prim_func");
        self.line(format!("def main(X: T.Buffer({size}), Y: T.Buffer({size}), k: T.int32):"));
        let kinds: Vec<usize> = (0..stages).map(|_| self.random.below(4)).collect();
        for (stage, kind) in kinds.iter().enumerate() {
            if stage + 1 < stages {
                self.line(format!("U{stage} = T.alloc_buffer({size})"));
            }
            if *kind == 0 {
                let scope = if is_gpu {
                    self.random.pick(&["shared", "shared.dyn"])
                } else {
                    self.random.pick(&["global", "local"])
                };
                self.line(format!("S{stage} = T.alloc_buffer({size}, scope=\"{scope}\")"));
            }
        }
        let mut sources = vec!["X".to_owned()];
        for (stage, kind) in kinds.into_iter().enumerate() {
            let target = if stage + 1 < stages { format!("U{stage}") } else { "Y".to_owned() };
            self.depth = 1;
            match kind {
                0 => self.staged(&target, &sources[stage], &format!("S{stage}"), shape, is_gpu),
                1 => self.reduction(&target, &sources[stage], shape, is_gpu),
                _ => self.elementwise(&target, &sources, shape, is_gpu),
            }
            sources.push(target);
        }
    }
}
