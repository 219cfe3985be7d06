//! What the functions of one file share.

use super::library::Library;
use super::survey::Survey;
use super::syntax::{Syntax, TILE_ALIGN};
use super::text::Pointee;
use crate::base::{Diagnostic, Span};
use crate::codegen::symbols::Symbols;
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::memory::{Origins, base_pointer};
use crate::tir::ir::*;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// A function as it is written once. There is one for each kind of memory that its pointers are given.
pub struct Instance {
    pub symbol: String,
    /// The instances that it calls, and where.
    pub calls: Vec<(usize, Span)>,
    /// The bytes of the arrays that it gives each thread, and where the largest of them is.
    pub private_bytes: i128,
    pub largest_array: (i128, Span),
}

impl Instance {
    pub fn new(symbol: String) -> Instance {
        Instance { symbol, calls: Vec::new(), private_bytes: 0, largest_array: (0, Span::NONE) }
    }
}

pub struct Unit<'m> {
    pub module: &'m Module,
    pub library: Library,
    /// By the function's position in the module and what a caller's arguments point to.
    pub instances: IndexMap<(usize, Vec<Option<Pointee>>), Instance>,
    /// By place and message, since unrolling repeats a problem many times.
    pub errors: IndexMap<(Span, String), Diagnostic>,
    /// What the kernels may report, by place and message, if they are to check anything.
    pub faults: Option<IndexMap<(Span, String), Diagnostic>>,
    /// The names outside functions.
    pub globals: Symbols,
    pub by_name: FxHashMap<&'m Name, usize>,
    pub by_symbol: FxHashMap<&'m Name, usize>,
    /// By kernel symbol and position, the arguments that may not be aligned.
    pub offset_arguments: FxHashSet<(Name, usize)>,
    /// The symbols of the kernels whose arguments may overlap, whatever their own attributes say.
    pub overlapping: FxHashSet<Name>,
    /// How much has been written so far.
    pub work: usize,
    /// The least compute capability that has the instructions written so far.
    pub capability: i32,
    pub is_linked: bool,
}

impl<'m> Unit<'m> {
    pub fn new(module: &'m Module, syntax: &'static dyn Syntax, has_checks: bool) -> Unit<'m> {
        let functions = || module.functions.iter().zip(0..);
        let mut unit = Unit {
            module,
            library: Library::new(syntax),
            instances: IndexMap::new(),
            errors: IndexMap::new(),
            faults: has_checks.then(IndexMap::new),
            globals: Symbols::default(),
            by_name: functions().map(|(function, at)| (&function.name, at)).collect(),
            by_symbol: functions().filter_map(|(function, at)| Some((function.global_symbol()?, at))).collect(),
            offset_arguments: FxHashSet::default(),
            overlapping: FxHashSet::default(),
            work: 0,
            capability: 0,
            is_linked: false,
        };
        module.functions.iter().for_each(|function| unit.note_calls(function));
        for (function, at) in functions().filter(|(function, _)| is_kernel(function)) {
            // The libraries of C and the dialects have thousands of names, and none with this word.
            let name = function.global_symbol().unwrap_or(&function.name);
            let symbol =
                unit.globals.exported(&format!("{name}{}", if name.contains("kernel") { "" } else { "_kernel" }));
            unit.instances.insert((at, Vec::new()), Instance::new(symbol));
        }
        unit
    }

    fn note_calls(&mut self, caller: &Function) {
        let (survey, origins) = (Survey::of(caller), Origins::of(caller));
        if survey.has_tensor_cores {
            self.library.array_align = TILE_ALIGN;
        }
        survey.externs.iter().for_each(|name| self.globals.reserve(name));
        for (symbol, args) in &survey.launches {
            let offset = (0..args.len()).filter(|&at| survey.may_be_offset(&args[at]));
            self.offset_arguments.extend(offset.map(|at| (symbol.clone(), at)));
            // SplitHostDevice gives every kernel `tir.noalias`, which only its caller can promise.
            let mut seen = FxHashSet::default();
            let is_new =
                |pointer: &Expr| base_pointer(pointer).is_some_and(|base| seen.insert(origins.get(base).clone()));
            if !caller.flag(key::NO_ALIAS) || !args.iter().filter(|arg| arg.dtype.is_handle()).all(is_new) {
                self.overlapping.insert(symbol.clone());
            }
        }
    }

    pub fn report(&mut self, error: Diagnostic) {
        self.errors.entry((error.span, error.message.clone())).or_insert(error);
    }
}
