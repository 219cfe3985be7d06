//! Turns a function into the form in which it is run. Blocks and all stay as they are meant.

mod block;
mod expr;
mod stmt;
mod threads;

use super::code::{Code, Parameter, Slot};
use crate::tir::ir::*;
use rustc_hash::FxHashMap;
use threads::Kernel;

pub fn compile(module: &Module, function: &Function) -> Code {
    let mut compiler = Compiler {
        module,
        slots: FxHashMap::default(),
        slot_count: 0,
        sites: 0,
        views: FxHashMap::default(),
        axes: FxHashMap::default(),
        kernel: None,
        reducer: None,
        virtual_threads: Vec::new(),
    };
    let mut parameter = |param: &Param| Parameter {
        var: compiler.slot(&param.var),
        buffer: param
            .buffer
            .as_ref()
            .map(|buffer| (compiler.slot(&buffer.data), buffer.layout().map(|part| compiler.value(part)).collect())),
    };
    let params = function.params.iter().map(&mut parameter).collect();
    let body = compiler.body(&function.body);
    Code { params, body, slots: compiler.slot_count, sites: compiler.sites }
}

struct Compiler<'m> {
    module: &'m Module,
    slots: FxHashMap<Var, Slot>,
    slot_count: usize,
    sites: usize,
    /// For a matched buffer, its source and the variables that hold where in that it starts.
    views: FxHashMap<Buffer, (Buffer, Vec<Expr>)>,
    /// For each variable, a bit for each axis that its value depends on.
    axes: FxHashMap<Var, u8>,
    kernel: Option<Kernel>,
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
