//! Prints TVMScript, with the same text as the printer of TVM 0.19 or 0.27.
//!
//! Whatever is printed reads back to an equal module. Where TVM's own text would not, this wins.

mod block;
mod buffer;
pub mod embedded;
mod expr;
mod scope;
mod sizes;
mod stmt;
mod tirx;
mod usage;
mod value;

use crate::base::{DType, Dialect};
use crate::tir::dialect::fitted;
use crate::tir::ir::*;
use crate::tir::parallel;
use scope::{Frame, Names};
use usage::NameUsage;

/// A lone function as a function, and any other module as a class.
pub fn module(module: &Module) -> String {
    with_marks(module, false)
}

/// With `is_linked`, each statement has a [`crate::base::links::mark`].
pub fn with_marks(module: &Module, is_linked: bool) -> String {
    let mut printer = Printer { is_linked, ..Printer::new(module) };
    let is_lone = module.functions.len() == 1 && module.is_lone_function && module.attrs.is_empty();
    printer.put(if is_lone { "" } else { "# from tvm.script import ir as I\n" });
    if !module.functions.is_empty() {
        printer.put(printer.either(
            "# from tvm.script import tir as T\n",
            "# from tvm.script import tirx as T\n# from tvm.tirx.layout import Axis\n",
        ));
    }
    printer.put("\n");
    let after_imports = printer.out.len();
    if is_lone {
        printer.function(&module.functions[0], 0)
    } else {
        printer.class(module)
    }
    if !printer.tirx.type_vars.is_empty() {
        let lines: String =
            printer.tirx.type_vars.iter().map(|name| format!("{name} = TypeVar(\"{name}\")\n")).collect();
        printer.out.insert_str(after_imports, &lines);
        printer.out.insert_str(0, "# from typing import TypeVar\n");
    }
    printer.out
}

/// An expression on its own, for a message. Variables and buffers go by their own names.
pub fn expr(expr: &Expr) -> String {
    let mut printer = Printer::new(&Module::default());
    printer.expr(expr);
    printer.out
}

/// As [`expr`], but as a person would write it: an integer needs no type.
pub fn plain(value: &Expr) -> String {
    value.as_int().map_or_else(|| expr(value), |number| number.to_string())
}

struct Printer {
    out: String,
    /// Lines that belong at earlier places in `out`, and are put there when the function is done.
    insertions: Vec<(usize, String)>,
    /// The bodies that are open. There are none outside a function.
    frames: Vec<Frame>,
    names: Names,
    usage: NameUsage,
    /// The number of the next statement, as [`NameUsage`] counts them.
    next: u32,
    loops: rustc_hash::FxHashMap<Var, Range>,
    /// What comes before the name of a function that is called.
    callee_prefix: &'static str,
    dialect: Dialect,
    tirx: tirx::State,
    is_linked: bool,
    /// The type of the integers that are written without one.
    bare: DType,
}

impl Printer {
    fn new(module: &Module) -> Printer {
        let is_tirx = module.dialect == Dialect::Tirx;
        // A quoted size with one of these names would be taken for what the name already means.
        let known: &[&str] = if is_tirx { &["TypeVar", "tvm", "min", "max", "abs"] } else { &[] };
        let reserved = ["I", "T", "R", "cls", "Module", "range"].iter().chain(known).map(|&name| Name::from(name));
        // In a class, a call goes through the class's name.
        let function_names = module
            .functions
            .iter()
            .filter(|_| !is_tirx || module.is_lone_function)
            .map(|function| function.name.clone());
        Printer {
            out: String::new(),
            insertions: Vec::new(),
            frames: Vec::new(),
            names: Names::new(reserved.chain(function_names)),
            usage: NameUsage::default(),
            next: 0,
            loops: Default::default(),
            callee_prefix: "Module.",
            dialect: module.dialect,
            tirx: if is_tirx { tirx::State::of(module) } else { tirx::State::default() },
            is_linked: false,
            bare: DType::INT32,
        }
    }

    fn class(&mut self, module: &Module) {
        self.put("@I.ir_module\nclass Module:\n");
        if !module.attrs.is_empty() {
            self.put("    I.module_attrs(");
            self.attrs(module.attrs.iter());
            self.put(")\n");
        } else if module.functions.is_empty() {
            self.put("    pass\n");
        }
        self.members(module, module.functions.iter().collect());
        self.out.truncate(self.out.len() - usize::from(!module.functions.is_empty()));
    }

    /// Writes functions of a class, each with an empty line after it.
    fn members(&mut self, module: &Module, mut functions: Vec<&Function>) {
        functions.sort_by_key(|function| (&*function.name == "main", &function.name));
        let is_parallel = parallel::is_worthwhile(functions.iter().copied());
        let each = if is_parallel { functions.len().div_ceil(2 * rayon::current_num_threads()) } else { usize::MAX };
        let shares = parallel::map(functions.chunks(each).collect(), is_parallel, |share| {
            let mut printer = Printer { is_linked: self.is_linked, ..Printer::new(module) };
            for function in share {
                printer.function(function, 1);
                printer.put("\n");
            }
            (printer.out, printer.tirx.type_vars)
        });
        for (text, type_vars) in shares {
            self.put(&text);
            self.tirx.type_vars.extend(type_vars);
        }
    }

    fn put(&mut self, text: &str) {
        self.out.push_str(text);
    }

    fn mark(&mut self, span: crate::base::Span) {
        if self.is_linked {
            self.put(&crate::base::links::mark(span));
        }
    }

    fn quoted(&mut self, text: &str) {
        crate::base::text::write_quoted(&mut self.out, text);
    }

    /// Writes `items` with commas between them.
    fn separated<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        for (index, item) in items.into_iter().enumerate() {
            self.put(if index == 0 { "" } else { ", " });
            write(self, item);
        }
    }

    fn function(&mut self, function: &Function, indent: usize) {
        let newer = self.is_tirx().then(|| fitted(function));
        newer.iter().for_each(|function| self.tirx.start(function));
        let function = newer.as_ref().unwrap_or(function);
        let start = self.out.len();
        (self.usage, self.next) = (NameUsage::of(function), 0);
        self.callee_prefix = if indent == 0 { "" } else { "Module." };
        self.loops.clear();
        let margin = "    ".repeat(indent);
        let options = match (function.global_symbol(), self.is_tirx() && !function.without_s_tir) {
            (None, true) => "(private=True, s_tir=True)",
            (None, false) => "(private=True)",
            (Some(_), true) => "(s_tir=True)",
            (Some(_), false) => "",
        };
        self.put(&format!("{margin}@T.prim_func{options}\n{margin}def {}(", function.name));
        self.mark(function.span);
        self.frames.push(Frame::new(indent + 1, u32::MAX));
        let earlier = std::mem::take(&mut self.tirx.type_vars);
        let matched = self.params(&function.params);
        self.tirx.type_vars.sort();
        let own = std::mem::replace(&mut self.tirx.type_vars, earlier);
        self.tirx.type_vars.extend(own);
        self.put(")");
        if let Some(ty) = &function.returns {
            self.put(" -> ");
            self.ty(ty);
        }
        self.put(":\n");

        let is_implied = |key: &str| key == key::GLOBAL_SYMBOL && function.global_symbol() == Some(&function.name);
        let mut attrs = function.attrs.iter().filter(|(key, _)| !is_implied(key)).peekable();
        if attrs.peek().is_some() {
            self.start_line();
            self.put("T.func_attr(");
            self.attrs(attrs);
            self.put(")\n");
        }
        for (handle, buffer) in matched {
            self.buffer_line(buffer, "T.match_buffer(", |this| this.var(handle));
        }
        match function.implicit_root() {
            Some(root) => {
                self.next += 1;
                self.start_line();
                self.put(self.either("# with T.block(\"root\"):\n", "# with T.sblock(\"root\"):\n"));
                self.own_buffers(root);
                self.statements(&root.body);
            }
            None => self.statements(&function.body),
        }
        self.close_frame();
        self.place_insertions(start);
    }

    /// Writes the parameters, and gives those whose buffers need a line of their own.
    fn params<'f>(&mut self, params: &'f [Param]) -> Vec<(&'f Var, &'f Buffer)> {
        let mut matched = Vec::new();
        let vars = sizes::params_of(if self.is_tirx() { params } else { &[] });
        let mut earlier = sizes::Params::default();
        self.separated(params, |this, Param { var, buffer }| {
            earlier.insert(var);
            if let Some(buffer) = buffer {
                let constant = buffer.shape.iter().all(|size| size.as_int().is_some());
                let alone = !this.usage.var(var).is_used && this.usage.var(&buffer.data).definitions == 1;
                if this.is_tirx() && alone && buffer::has_usual_pointer(buffer) && this.fits_signature(buffer, &vars) {
                    return this.sized_param(buffer, &vars, &earlier);
                }
                if constant
                    && alone
                    && buffer.is_plain()
                    && buffer.scope() == "global"
                    && buffer::has_usual_pointer(buffer)
                {
                    return this.buffer_param(buffer);
                }
                matched.push((var, buffer));
            }
            let name = this.define_var(var);
            this.put(&name);
            this.put(": ");
            if var.is_size { this.declaration(var) } else { this.ty(&var.ty) }
        });
        matched
    }

    fn place_insertions(&mut self, start: usize) {
        if self.insertions.is_empty() {
            return;
        }
        let text = self.out.split_off(start);
        self.insertions.sort_by_key(|(at, _)| *at);
        let mut copied = 0;
        for (at, line) in self.insertions.drain(..) {
            self.out.push_str(&text[copied..at - start]);
            self.out.push_str(&line);
            copied = at - start;
        }
        self.out.push_str(&text[copied..]);
    }
}
