//! Prints Relax with the text of TVM 0.27's printer, and the TIR functions beside it.

use super::ir::*;
use super::ops::{Form, Operator};
use crate::base::scalar::Scalar;
use crate::base::text::quoted;
use crate::base::{DType, Dialect, Span, Tensor, links, with_stack};
use crate::relay::ops::AttrValue;
use crate::relay::ty::Name;
use crate::tir::ir::{self as tir, Expr};
use crate::tir::print::embedded;
use crate::tir::rewrite::Rewrite;
use crate::tir::substitute::Substitution;
use crate::tir::visit::{for_each_var, uses_var};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Plain,
    /// Each binding has a [`links::mark`].
    Linked,
    /// As `Linked`, with a number for each name, so that two functions have one text if only their names differ.
    Anonymous,
}

#[derive(Default)]
struct Printer {
    style: Style,
    out: String,
    indent: usize,
    vars: FxHashMap<Var, Name>,
    symbols: FxHashMap<tir::Var, Name>,
    /// The names that are in use, in the order in which they were taken.
    taken: Vec<Name>,
    is_taken: FxHashSet<Name>,
    /// For each hint, the first number that may be free. It is emptied when a name is freed.
    suffixes: FxHashMap<String, usize>,
    /// In the order of the functions that first need them, and by name for each function.
    type_vars: Vec<Name>,
    /// The symbols of the parameters that have been printed.
    numbers: FxHashSet<tir::Var>,
    /// The lines that the current function needs before its first binding.
    declarations: Vec<String>,
    constants: Vec<Tensor>,
    /// Whether a symbol that is met now is one of a signature.
    is_in_signature: bool,
    /// Whether there is no function around what is printed, so that all goes by its own name.
    is_alone: bool,
    is_in_class: bool,
}

fn bracketed(items: Vec<String>) -> String {
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

impl std::fmt::Display for Info {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&crate::base::text::shortened(Printer { is_alone: true, ..Printer::default() }.info(self)))
    }
}

pub fn module(relax: &Module, kernels: &tir::Module, style: Style) -> String {
    let newer = (kernels.dialect != Dialect::Tirx).then(|| tir::Module { dialect: Dialect::Tirx, ..kernels.clone() });
    let kernels = newer.as_ref().unwrap_or(kernels);
    let own = kernels.functions.iter().filter(|function| !relax.generated.contains(&function.name));
    let (kernel_text, type_vars) = embedded::functions(kernels, own.collect(), style != Style::Plain);
    let is_in_class = !relax.is_lone_function;
    let mut printer = Printer { style, type_vars, is_in_class, indent: is_in_class.into(), ..Printer::default() };
    ["I", "T", "R", "cls", "Module", "metadata", "tvm"].into_iter().for_each(|name| _ = printer.fresh(name));
    if is_in_class {
        printer.out += "@I.ir_module\nclass Module:\n";
        if !kernels.attrs.is_empty() {
            printer.line(&format!("I.module_attrs({})", embedded::attrs(kernels.attrs.iter())), Span::NONE);
        }
        if !relax.devices.is_empty() {
            let each = |own: &Device| {
                format!("I.vdevice({}, {}, {})", embedded::target(&own.target), own.id, quoted(&own.scope))
            };
            let all = Vec::from_iter(relax.devices.iter().map(each)).join(", ");
            printer.line(&format!("I.module_global_infos({{\"vdevice\": [{all}]}})"), Span::NONE);
        }
    }
    printer.out += &kernel_text;
    let mut functions = Vec::from_iter(&relax.functions);
    functions.sort_by_key(|function| (&*function.name == "main", &function.name));
    for function in functions {
        let is_unnamed = !is_in_class && function.is_private && function.globals().is_empty();
        printer.function(function, if is_unnamed { "main" } else { &function.name }, true);
        printer.out += "\n";
    }
    let body = std::mem::take(&mut printer.out);
    let body = body.trim_end_matches('\n');
    let mentions = |prefix: &str| {
        body.match_indices(prefix).any(|(at, _)| !body[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    let mut text = String::new();
    if !printer.constants.is_empty() {
        _ = writeln!(
            text,
            "metadata = tvm.ir.load_json(\"\"{}\"\")",
            quoted(&super::metadata::write(&printer.constants))
        );
    }
    for (is_needed, lines) in [
        (!printer.type_vars.is_empty(), "# from typing import TypeVar\n"),
        (mentions("I."), "# from tvm.script import ir as I\n"),
        (mentions("T."), "# from tvm.script import tirx as T\n# from tvm.tirx.layout import Axis\n"),
        (mentions("R."), "# from tvm.script import relax as R\n"),
    ] {
        text += if is_needed { lines } else { "" };
    }
    text += "\n";
    printer.type_vars.iter().for_each(|name| _ = writeln!(text, "{name} = TypeVar(\"{name}\")"));
    text + body + "\n"
}

/// The text of one function, and the constants that it names by number.
pub fn anonymous(function: &Function) -> (String, Vec<Tensor>) {
    let mut printer = Printer { style: Style::Anonymous, ..Printer::default() };
    printer.function(function, "f", true);
    (printer.out, printer.constants)
}

impl Printer {
    fn line(&mut self, text: &str, span: Span) {
        let mark = if self.style == Style::Plain || span.is_none() { String::new() } else { links::mark(span) };
        _ = writeln!(self.out, "{}{mark}{text}", "    ".repeat(self.indent));
    }

    fn fresh(&mut self, hint: &str) -> Name {
        let hint = if self.style == Style::Anonymous {
            format!("v{}", self.taken.len())
        } else {
            crate::base::names::identifier(hint).into_owned()
        };
        let suffix = self.suffixes.entry(hint.clone()).or_default();
        let name = loop {
            let name = if *suffix == 0 { hint.clone() } else { format!("{hint}_{suffix}") };
            *suffix += 1;
            if !self.is_taken.contains(&*name) {
                break Name::from(name);
            }
        };
        self.is_taken.insert(name.clone());
        self.taken.push(name.clone());
        name
    }

    fn define(&mut self, var: &Var) -> Name {
        let name = self.fresh(&var.name);
        self.vars.insert(var.clone(), name.clone());
        name
    }

    /// Runs `print` one level deeper, and frees the names that it takes.
    fn nested(&mut self, print: impl FnOnce(&mut Printer)) {
        let count = self.taken.len();
        self.indent += 1;
        with_stack(|| print(self));
        self.indent -= 1;
        self.suffixes.clear();
        // A symbol is declared at the head of its function.
        for name in self.taken.split_off(count) {
            match self.symbols.values().any(|own| *own == name) {
                true => self.taken.push(name),
                false => _ = self.is_taken.remove(&name),
            }
        }
    }

    fn symbol(&mut self, var: &tir::Var) -> Name {
        if let Some(name) = self.symbols.get(var).or(self.is_alone.then_some(&var.name)) {
            return name.clone();
        }
        let name = self.fresh(&var.name);
        self.symbols.insert(var.clone(), name.clone());
        if !self.is_in_signature {
            self.declarations.push(format!("{name} = T.{}()", var.dtype()));
        } else if !self.type_vars.contains(&name) {
            self.type_vars.push(name.clone());
        }
        name
    }

    fn size(&mut self, size: &Expr) -> String {
        match (size.as_int(), size.as_var()) {
            (Some(value), _) if size.dtype == DType::INT64 => return value.to_string(),
            (_, Some(var)) => return self.symbol(var).to_string(),
            _ => {}
        }
        let mut renamed = Substitution::default();
        for_each_var(size, |var| {
            renamed.insert(
                var.clone(),
                Expr::var(&tir::Var::new(self.symbol(var), var.ty.clone(), Span::NONE), Span::NONE),
            )
        });
        embedded::size(&renamed.expr(size))
    }

    fn sizes(&mut self, sizes: &[Expr]) -> Vec<String> {
        let each = |size: &Expr| {
            let text = self.size(size);
            // Python evaluates a signature, and there it knows only the type variables and the earlier parameters.
            let is_plain =
                !uses_var(size, |var| !self.numbers.contains(var)) || self.type_vars.iter().any(|name| **name == text);
            if self.is_in_signature && !is_plain { quoted(&text) } else { text }
        };
        sizes.iter().map(each).collect()
    }

    fn var(&self, var: &Var) -> String {
        self.vars.get(var).unwrap_or(&var.name).to_string()
    }

    fn infos(&mut self, infos: &[Info]) -> Vec<String> {
        infos.iter().map(|info| self.info(info)).collect()
    }

    fn info(&mut self, info: &Info) -> String {
        match info {
            Info::Any => "R.Any".to_owned(),
            Info::Prim(dtype) => format!("T.{}", dtype.spelled(Dialect::Tirx)),
            Info::Str => "I.StringType()".to_owned(),
            Info::Shape(dims) if let Some(sizes) = dims.known() => {
                format!("R.Shape([{}])", self.sizes(sizes).join(", "))
            }
            Info::Shape(dims) => format!("R.Shape(ndim={})", dims.rank().map_or(-1, |rank| rank as i64)),
            Info::Tuple(fields) if fields.is_empty() => "R.Tuple".to_owned(),
            Info::Tuple(fields) => format!("R.Tuple({})", self.infos(fields).join(", ")),
            Info::Function(None) => "R.Callable".to_owned(),
            Info::Function(Some(own)) => {
                let params = bracketed(self.infos(&own.params));
                format!(
                    "R.Callable({params}, {}, {})",
                    self.info(&own.result),
                    if own.is_pure { "True" } else { "False" }
                )
            }
            Info::Tensor(TensorInfo { dims, dtype, device }) => {
                let (shape, rank) = match dims {
                    Dims::Known(sizes) => (Some(bracketed(self.sizes(sizes))), None),
                    Dims::Of(shape) => (Some(self.var(shape)), None),
                    dims => (None, dims.rank().map(|rank| format!("ndim={rank}"))),
                };
                let dtype = dtype.map(|dtype| format!("dtype=\"{}\"", dtype.spelled(Dialect::Tirx)));
                let parts = Vec::from_iter(
                    [shape, dtype, rank, device.as_ref().map(|own| format!("vdevice={}", quoted(own)))]
                        .into_iter()
                        .flatten(),
                );
                if parts.is_empty() { "R.Tensor".to_owned() } else { format!("R.Tensor({})", parts.join(", ")) }
            }
        }
    }

    fn constant(&mut self, tensor: &Tensor) -> String {
        if !tensor.shape().is_empty() {
            let number = self
                .constants
                .iter()
                .position(|own| own.shape() == tensor.shape() && own.bytes().as_ptr() == tensor.bytes().as_ptr())
                .unwrap_or_else(|| {
                    self.constants.push(tensor.clone());
                    self.constants.len() - 1
                });
            return format!("metadata[\"{}\"][{number}]", super::metadata::KEY);
        }
        let value = match tensor.get(0) {
            Scalar::Int(value) if tensor.dtype().is_bool() => if value == 0 { "False" } else { "True" }.to_owned(),
            Scalar::Int(value) => value.to_string(),
            Scalar::Float(value) => embedded::float(value),
        };
        format!("R.const({value}, \"{}\")", tensor.dtype().spelled(Dialect::Tirx))
    }

    fn terms(&mut self, terms: &[Term]) -> Vec<String> {
        terms.iter().map(|term| self.term(term)).collect()
    }

    fn term(&mut self, term: &Term) -> String {
        match &term.kind {
            Kind::Var(var) => self.var(var),
            Kind::Global(name) if self.is_in_class => {
                if !self.declarations.iter().any(|line| line == "cls = Module") {
                    self.declarations.push("cls = Module".to_owned());
                }
                format!("cls.{name}")
            }
            Kind::Global(name) => name.to_string(),
            Kind::Constant(tensor) => self.constant(tensor),
            Kind::Omitted(number) => format!("metadata[\"{}\"][{number}]", super::metadata::KEY),
            Kind::Shape(sizes) => format!("R.shape([{}])", self.sizes(sizes).join(", ")),
            Kind::Prim(value) => self.size(value),
            Kind::Str(text) => format!("R.str({})", quoted(text)),
            Kind::DType(dtype) => format!("R.dtype(\"{}\")", dtype.spelled(Dialect::Tirx)),
            Kind::Extern(name) => format!("R.ExternFunc({})", quoted(name)),
            Kind::Tuple(fields) if fields.is_empty() => "R.tuple()".to_owned(),
            Kind::Tuple(fields) => bracketed(self.terms(fields)),
            Kind::Field(tuple, index) => format!("{}[{index}]", self.term(tuple)),
            Kind::Op(call) => self.call(call),
            Kind::Call(callee, args) => format!("{}({})", self.term(callee), self.terms(args).join(", ")),
            Kind::MatchCast(value) => format!("R.match_cast({}, {})", self.term(value), self.info(&term.info)),
            Kind::If(..) | Kind::Function(_) => unreachable!("only a binding has one"),
        }
    }

    fn call(&mut self, call: &Call) -> String {
        let operator = Operator::of(call);
        let mut parts = Vec::from_iter(call.args.iter().enumerate().map(|(at, arg)| match &arg.kind {
            Kind::Extern(name) if at == 0 => quoted(name),
            _ => self.term(arg),
        }));
        let numbers = (call.name == "call_tir" && parts.len() > 2).then(|| format!("tir_vars={}", parts.remove(2)));
        for name in &operator.printed {
            let form = operator.params.iter().find(|param| param.name == *name).map_or(Form::Any, |param| param.form);
            parts.extend(match (*name, &call.infos[..]) {
                ("ty_args", []) => None,
                ("ty_args", infos) => Some(format!("ty_args={}", bracketed(self.infos(infos)))),
                ("out_ty", [only]) => Some(format!("out_ty={}", self.info(only))),
                ("out_ty", infos) => Some(format!("out_ty=[{}]", self.infos(infos).join(", "))),
                ("format", _) => Some(format!("format=R.str({})", attribute(call.attr(name), form))),
                _ if call.name == "hint_on_device" => Some(attribute(call.attr(name), form)),
                _ => Some(format!("{name}={}", attribute(call.attr(name), form))),
            });
        }
        parts.extend(numbers);
        format!("R.{}({})", call.name, parts.join(", "))
    }

    /// A term on the right of `=` or after `return`.
    fn whole(&mut self, value: &Term, is_bound: bool) -> String {
        match &value.kind {
            Kind::Tuple(fields) if fields.len() > 1 && is_bound => self.terms(fields).join(", "),
            _ => self.term(value),
        }
    }

    fn binding(&mut self, var: &Var, value: &Term, used: &FxHashSet<Var>) {
        match &value.kind {
            Kind::Function(function) => {
                let name = self.define(var);
                self.vars.extend(function.own.clone().map(|own| (own, name.clone())));
                self.line("# from tvm.script import relax as R", Span::NONE);
                self.line("", Span::NONE);
                self.function(function, &name, false);
                self.out += "\n";
            }
            Kind::If(condition, then, otherwise) => {
                let (name, condition) = (self.define(var), self.term(condition));
                for (header, body) in [(format!("if {condition}:"), then), ("else:".to_owned(), otherwise)] {
                    self.line(&header, value.span);
                    self.nested(|this| {
                        this.blocks(body, used);
                        let (info, result) = (this.info(&var.info), this.whole(&body.result, true));
                        this.line(&format!("{name}: {info} = {result}"), body.result.span);
                    });
                }
            }
            kind => {
                let text = self.whole(value, true);
                if var.info.is_unit() && !used.contains(var) {
                    return self.line(&text, value.span);
                }
                let says_type = matches!(kind, Kind::Op(call) if matches!(call.name, "call_tir" | "call_dps_packed"));
                let info = if says_type { String::new() } else { format!(": {}", self.info(&var.info)) };
                let name = self.define(var);
                self.line(&format!("{name}{info} = {text}"), value.span);
            }
        }
    }

    fn blocks(&mut self, body: &Body, used: &FxHashSet<Var>) {
        for Block { bindings, outputs } in &body.blocks {
            if outputs.is_some() {
                self.line("with R.dataflow():", Span::NONE);
            }
            self.indent += usize::from(outputs.is_some());
            bindings.iter().for_each(|(var, value)| self.binding(var, value, used));
            if let Some(outputs) = outputs {
                let outputs: FxHashSet<&Var> = outputs.iter().collect();
                let names = bindings.iter().filter(|own| outputs.contains(&own.0) && self.vars.contains_key(&own.0));
                self.line(
                    &format!("R.output({})", Vec::from_iter(names.map(|own| self.var(&own.0))).join(", ")),
                    Span::NONE,
                );
                self.indent -= 1;
            }
        }
    }

    fn function(&mut self, function: &Function, name: &str, is_global: bool) {
        let options = [(!function.is_pure, "pure=False"), (function.is_private && is_global, "private=True")];
        let options =
            Vec::from_iter(options.into_iter().filter_map(|(is_set, text)| is_set.then_some(text))).join(", ");
        self.line(
            &if options.is_empty() { "@R.function".to_owned() } else { format!("@R.function({options})") },
            Span::NONE,
        );
        let (outer, symbols) = (std::mem::take(&mut self.declarations), self.symbols.clone());
        let (count, known_type_vars) = (self.taken.len(), self.type_vars.len());
        self.is_in_signature = true;
        let names = Vec::from_iter(function.params.iter().map(|param| self.define(param)));
        self.symbols.extend(
            function.symbols.iter().zip(&names).filter_map(|(symbol, name)| Some((symbol.clone()?, name.clone()))),
        );
        let param = |((param, symbol), name): ((&Var, &Option<tir::Var>), Name)| {
            self.numbers.extend(symbol.clone());
            format!("{name}: {}", self.info(&param.info))
        };
        let params = Vec::from_iter(function.params.iter().zip(&function.symbols).zip(names).map(param));
        let header = format!("def {name}({}) -> {}:", params.join(", "), self.info(&function.result));
        self.is_in_signature = false;
        self.line(&header, function.span);
        self.indent += 1;
        let is_implied = |key: &str, value: &tir::Value| {
            key == "global_symbol" && value.as_str().is_some_and(|own| **own == *function.name)
        };
        let mut attrs = function.attrs.iter().filter(|(key, value)| !is_implied(key, value)).peekable();
        if attrs.peek().is_some() {
            self.line(&format!("R.func_attr({})", embedded::attrs(attrs)), Span::NONE);
        }
        let (start, used) = (self.out.len(), function.body.used_vars());
        with_stack(|| self.blocks(&function.body, &used));
        let result = self.whole(&function.body.result, false);
        self.line(&format!("return {result}"), function.body.result.span);
        let rest = self.out.split_off(start);
        std::mem::replace(&mut self.declarations, outer).iter().for_each(|line| self.line(line, Span::NONE));
        self.out += &rest;
        self.indent -= 1;
        self.symbols = symbols;
        self.type_vars[known_type_vars..].sort();
        self.suffixes.clear();
        self.taken.split_off(count).iter().for_each(|name| _ = self.is_taken.remove(name));
    }
}

fn attribute(value: &AttrValue, form: Form) -> String {
    match value {
        AttrValue::List(numbers) if let (Form::Device, [kind, index]) = (form, &numbers[..]) => {
            format!("R.device(device_type={}, index={})", attribute(kind, Form::Int), attribute(index, Form::Int))
        }
        AttrValue::List(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(|item| attribute(item, form))).join(", "))
        }
        AttrValue::Float(value) if form == Form::Typed => format!("T.float32({})", embedded::float(*value)),
        AttrValue::Float(value) => embedded::float(*value),
        AttrValue::Bool(value) => if *value { "True" } else { "False" }.to_owned(),
        AttrValue::Str(text) => quoted(text),
        value => value.int().map_or("None".to_owned(), |value| value.to_string()),
    }
}
