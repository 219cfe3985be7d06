//! The state of the emitter, and a function's signature.

use super::library::{Library, computed, is_supported, storage};
use super::survey::Survey;
use super::syntax::Syntax;
use super::text::{Pointee, Space, Text};
use super::unit::Unit;
use super::{Kernel, Outcome, Parameter, refusal};
use crate::base::{Code, DType, Diagnostic, ScopedMap, Span};
use crate::codegen::symbols::Symbols;
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::tensor_cores::Fragments;
use crate::tir::analysis::uniform::Uniformity;
use crate::tir::analysis::writes::Writes;
use crate::tir::arith::Analyzer;
use crate::tir::context::{Context, Fact};
use crate::tir::ir::*;
use rustc_hash::FxHashMap;

const MAX_LANES: u16 = 1024;
/// How many lanes of expressions a module may have in all.
const MAX_WORK: usize = 1 << 24;
/// Deeper statements are not indented further, which keeps the text's size linear.
const MAX_INDENT: usize = 32;
/// A longer list, of parameters or of lanes, gets a line for each.
pub const LINE: usize = 100;

/// The type of a function's result.
pub fn result_type(function: &Function) -> DType {
    let returned =
        function.body.find_map(|stmt| if let StmtKind::Return(value) = &stmt.kind { Some(value.dtype) } else { None });
    function.returns.as_ref().map(Type::dtype).or(returned).unwrap_or(DType::VOID)
}

pub struct Written {
    pub head: String,
    pub body: String,
    pub kernel: Option<Kernel>,
}

/// Writes one function.
pub struct Emitter<'u, 'm> {
    pub unit: &'u mut Unit<'m>,
    pub syntax: &'static dyn Syntax,
    pub function: &'m Function,
    pub instance: usize,
    pub result: DType,
    pub survey: Survey,
    writes: Writes,
    pub analyzer: Analyzer,
    /// The lanes of each variable.
    pub vars: ScopedMap<Var, Vec<Text>>,
    /// The type of each vector that has been loaded, by name.
    pub vectors: FxHashMap<String, String>,
    symbols: Symbols,
    /// The declarations that begin the function.
    pub prologue: String,
    pub out: String,
    pub depth: usize,
    /// That of the current statement, for what has none of its own.
    pub span: Span,
    /// Which of the `THREAD_TAGS` the current statement is under.
    pub bound: [bool; 6],
    /// The parameter that gives dynamic shared memory, in a dialect that has one.
    pub extra_parameter: Option<String>,
    pub has_dynamic_shared: bool,
    /// Whether it has a check, or calls something that may have one.
    pub may_fail: bool,
    /// The bytes of the thread's own arrays that are in scope.
    pub live_bytes: i128,
    /// Whether the statement makes a call that may write memory, so that each load must be done in its turn.
    pub is_ordered: bool,
    /// Whether each lane has a condition of its own, so that nothing may be read ahead of the expression.
    pub is_masked: bool,
    pub fragments: Fragments,
    /// What its threads agree on, if it is to check that whole warps reach its calls to the tensor cores.
    pub uniformity: Option<Uniformity>,
    /// The mask of the lanes that have come to the current statement with this one.
    pub lanes: Text,
}

impl<'u, 'm> Emitter<'u, 'm> {
    pub fn new(unit: &'u mut Unit<'m>, instance: usize) -> Self {
        let function = &unit.module.functions[unit.instances.keys()[instance].0];
        let (survey, syntax) = (Survey::of(function), unit.library.syntax);
        let checks_warps = survey.has_tensor_cores && syntax.has_tensor_cores() && unit.faults.is_some();
        Emitter {
            syntax,
            unit,
            function,
            instance,
            result: result_type(function),
            survey,
            writes: Writes::of(function),
            analyzer: Analyzer::default(),
            vars: ScopedMap::default(),
            vectors: FxHashMap::default(),
            symbols: Symbols::default(),
            prologue: String::new(),
            out: String::new(),
            depth: 1,
            span: function.span,
            bound: [false; 6],
            extra_parameter: None,
            has_dynamic_shared: false,
            may_fail: false,
            live_bytes: 0,
            is_ordered: false,
            is_masked: false,
            fragments: Fragments::of(function),
            uniformity: checks_warps.then(|| Uniformity::in_function(function)),
            lanes: Text::name(super::warps::ALL_LANES),
        }
    }

    pub fn function(mut self) -> Written {
        let (mut declared, mut params) = (Vec::new(), Vec::new());
        for (at, param) in self.function.params.iter().enumerate() {
            match self.parameter(at, param) {
                Ok((declaration, passed)) => {
                    declared.push(declaration);
                    params.push(passed);
                }
                Err(error) => self.unit.report(error),
            }
        }
        self.body(&self.function.body);
        let may_fail = self.may_fail || !is_kernel(self.function) && self.unit.faults.is_some();
        declared.extend(may_fail.then(|| self.fault_declaration()));
        declared.extend(self.extra_parameter.take());

        let symbol = self.unit.instances[self.instance].symbol.clone();
        let start = match is_kernel(self.function) {
            true => self.syntax.kernel_head(self.block_shape(), self.survey.is_staged),
            false => format!("{}{}", self.syntax.words().device_function, self.unit.library.ty(self.result)),
        };
        let head = match declared.join(", ") {
            list if list.len() + symbol.len() > LINE => format!("{start} {symbol}(\n    {})", declared.join(",\n    ")),
            list => format!("{start} {symbol}({list})"),
        };
        let (function, has_dynamic_shared) = (self.function.name.clone(), self.has_dynamic_shared);
        let kernel = Kernel { function, symbol, params, may_fail, private_bytes: 0, has_dynamic_shared };
        let kernel = is_kernel(self.function).then_some(kernel);
        Written { head, body: self.prologue + &self.out, kernel }
    }

    fn parameter(&mut self, at: usize, param: &Param) -> Outcome<(String, Parameter)> {
        let var = param.buffer.as_ref().map_or(&param.var, |buffer| &buffer.data);
        let (name, dtype) = (self.fresh(&var.name), var.dtype());
        self.check_type(dtype, var.span)?;
        if !dtype.is_scalar() || dtype == DType::VOID {
            return Err(self.refuse(format!("a parameter of type `{dtype}`"), var.span));
        }
        if !dtype.is_handle() {
            let passed = computed(dtype).stored();
            let value =
                if dtype.is_bool() { self.library().loaded(Text::name(&name), dtype) } else { Text::name(&name) };
            self.vars.insert(var.clone(), vec![value]);
            return Ok((format!("{} {name}", self.library().ty(passed)), Parameter::Scalar(passed)));
        }
        let symbol = self.function.global_symbol().unwrap_or(&self.function.name);
        let given = self.unit.instances.keys()[self.instance].1.get(at).copied().flatten();
        if var.scope().starts_with("global.") {
            return Err(self.refuse(format!("memory in the scope `{}`", var.scope()), var.span));
        } else if given.is_none() && var.scope() != "global" {
            let error = self.refuse(
                format!("`{}` memory that is allocated outside the kernel that uses it", var.scope()),
                var.span,
            );
            return Err(error.help("allocate it after the kernel's first `T.launch_thread`"));
        }
        let mut pointee = given.unwrap_or_else(|| {
            let used = self.survey.accessed_as.get(var).map_or(declared_element(var), |&dtype| held_as(dtype));
            let is_aligned = !self.unit.offset_arguments.contains(&(symbol.clone(), at));
            Pointee { is_aligned, ..Pointee::new(Space::Global, used) }
        });
        pointee.is_volatile |= self.survey.volatile.contains(var);
        for var in [var, &param.var] {
            self.vars.insert(var.clone(), vec![Text::name(&name).pointing_to(pointee)]);
        }
        // `restrict` also promises that no other thread writes the memory, and lets a value be kept past a barrier.
        let is_shared = self.survey.may_synchronize && self.writes.has(var);
        let is_alone = is_kernel(self.function) && self.function.flag(key::NO_ALIAS) && !is_shared;
        let is_alone = is_alone && !self.unit.overlapping.contains(symbol);
        let restrict = if is_alone { self.syntax.words().restrict } else { "" };
        let ty = format!("{} {restrict}", self.library().pointer_type(pointee));
        Ok((format!("{} {name}", ty.trim_end()), Parameter::Pointer))
    }

    pub fn library(&mut self) -> &mut Library {
        &mut self.unit.library
    }

    pub fn refuse(&self, what: impl std::fmt::Display, span: Span) -> Diagnostic {
        refusal(self.syntax, what, span.or(self.span))
    }

    pub fn check_type(&self, dtype: DType, span: Span) -> Outcome<()> {
        let what = match dtype.lanes {
            lanes if lanes.scalable => "scalable vectors".to_owned(),
            lanes if lanes.count > MAX_LANES => format!("a vector of more than {MAX_LANES} lanes"),
            _ if is_supported(dtype) => return Ok(()),
            _ => format!("the type `{}`", if dtype.is_number() { dtype.element() } else { dtype }),
        };
        Err(self.refuse(what, span))
    }

    pub fn spend(&mut self, work: usize) -> Outcome<()> {
        self.unit.work = self.unit.work.saturating_add(work);
        match self.unit.work {
            ..=MAX_WORK => Ok(()),
            _ => {
                Err(Diagnostic::error(Code::LimitExceeded, self.function.span, "the generated code would be too large"))
            }
        }
    }

    /// A name for a local variable.
    pub fn fresh(&mut self, hint: &str) -> String {
        loop {
            let name = self.symbols.fresh(hint);
            if !self.unit.globals.has(&name) {
                return name;
            }
        }
    }

    /// A name for something outside functions, which no variable so far hides.
    pub fn fresh_global(&mut self, hint: &str) -> String {
        loop {
            let name = self.unit.globals.fresh(hint);
            if !self.symbols.has(&name) {
                return name;
            }
        }
    }

    pub fn line(&mut self, text: impl std::fmt::Display) {
        let mark = if self.unit.is_linked { crate::base::links::mark(self.span) } else { String::new() };
        self.out += &format!("{:width$}{mark}{text}\n", "", width = 4 * self.depth.min(MAX_INDENT));
    }

    /// Does `work` in a scope of its own, in which `fact` is true.
    pub fn scoped<T>(&mut self, fact: Option<Fact>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.vars.enter();
        self.analyzer.enter();
        fact.into_iter().for_each(|fact| self.analyzer.learn(fact));
        let live_bytes = self.live_bytes;
        let result = work(self);
        self.live_bytes = live_bytes;
        self.analyzer.leave();
        self.vars.leave();
        result
    }

    pub fn indented<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Does `work`, and gives the statements that it writes, indented, instead of adding them.
    pub fn captured<T>(&mut self, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<(String, T)> {
        let outer = std::mem::take(&mut self.out);
        let result = self.indented(work);
        let statements = std::mem::replace(&mut self.out, outer);
        self.spend(statements.len() / 256)?;
        Ok((statements, result?))
    }
}

fn held_as(dtype: DType) -> DType {
    if dtype.is_number() && is_supported(dtype) { storage(dtype) } else { DType::VOID }
}

pub fn declared_element(pointer: &Var) -> DType {
    if let Type::Pointer { element, .. } = pointer.ty { held_as(element) } else { DType::VOID }
}
