//! Turns a function into the form in which it is run. Blocks and all stay as they are meant.

mod block;
mod collective;
mod expr;
mod stmt;
mod tensor_cores;
mod threads;

use super::code::{Code, Parameter, Scratch, Slot, Step};
use crate::tir::analysis::realized;
use crate::tir::analysis::tensor_cores::Fragments;
use crate::tir::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};
use threads::Kernel;

pub fn compile(module: &Module, function: &Function) -> Code {
    let mut compiler = Compiler {
        module,
        slots: FxHashMap::default(),
        slot_count: 0,
        sites: Vec::new(),
        regions: FxHashMap::default(),
        parallel: None,
        block_depth: 0,
        before: Vec::new(),
        meetings: FxHashMap::default(),
        is_async: false,
        views: FxHashMap::default(),
        unallocated: realized::pointers(function),
        axes: FxHashMap::default(),
        kernel: None,
        fragments: Fragments::of(function),
        reducer: None,
        virtual_threads: Vec::new(),
    };
    let mut parameter = |param: &Param| Parameter {
        var: compiler.slot(&param.var),
        buffer: param
            .buffer
            .as_ref()
            .map(|buffer| (compiler.slot(&buffer.data), buffer.layout().map(|part| compiler.value(part)).collect())),
        fits: param.buffer.as_ref().map(|buffer| compiler.value(&crate::tir::arith::size_condition(&buffer.shape))),
    };
    let params = function.params.iter().map(&mut parameter).collect();
    let body = compiler.body(&function.body);
    let scratch = |data: &Option<Var>| Some(compiler.regions.get(data.as_ref()?)?.1);
    let sites = compiler.sites.iter().map(|data| scratch(data).unwrap_or(Scratch::No)).collect();
    Code { params, body, slots: compiler.slot_count, sites }
}

struct Compiler<'m> {
    module: &'m Module,
    slots: FxHashMap<Var, Slot>,
    slot_count: usize,
    /// For each allocation, its pointer if a block owns it.
    sites: Vec<Option<Var>>,
    /// For each pointer, the parallel loop in which it was first used, and whether it has been used only there.
    regions: FxHashMap<Var, (Option<Var>, Scratch)>,
    /// The variable of the outermost parallel loop around the current statement.
    parallel: Option<Var>,
    /// How many blocks inside that loop are around the current statement.
    block_depth: usize,
    /// What the threads must do together before the current statement can compute its values.
    before: Vec<Step>,
    /// By its position, whether threads meet inside a function.
    meetings: FxHashMap<usize, bool>,
    /// Whether the current statement is in an `async_scope`.
    is_async: bool,
    /// For a matched buffer, its source and the variables that hold where in that it starts.
    views: FxHashMap<Buffer, (Buffer, Vec<Expr>)>,
    /// The pointers that only a `T.realize` gives memory, and that have none at the current statement.
    unallocated: FxHashSet<Var>,
    /// For each variable, a bit for each axis that its value depends on.
    axes: FxHashMap<Var, u8>,
    kernel: Option<Kernel>,
    fragments: Fragments,
    reducer: Option<std::sync::Arc<Reducer>>,
    /// The tags of the enclosing virtual threads that have an axis, each with the thread's index.
    virtual_threads: Vec<(String, Expr)>,
}

impl Compiler<'_> {
    fn slot(&mut self, var: &Var) -> Slot {
        *self.slots.entry(var.clone()).or_insert_with(|| {
            self.slot_count += usize::from(var.dtype().lanes.count);
            self.slot_count - usize::from(var.dtype().lanes.count)
        })
    }
}
