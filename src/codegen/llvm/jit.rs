//! Compiles a module for the virtual machine, and calls it.
#![allow(unsafe_code)]

use super::emitter::Emitter;
use super::function::{Interface, passed};
use super::loader::Loaded;
use super::memory::ALIGNMENT;
use super::{Outcome, machine, start};
use crate::base::{DType, Diagnostic, Span, Target};
use crate::tir::abi::Tag;
use crate::tir::ir::Module;
use inkwell::targets::FileType;
use rayon::prelude::*;
use std::alloc::Layout;

/// Takes a word for each parameter: a pointer, an `i64` or an `f64`.
type Native = unsafe extern "C" fn(*const u64) -> i32;
type Task = unsafe extern "C" fn(usize, i64, i64) -> i32;

fn layout(bytes: i64) -> Option<Layout> {
    Layout::from_size_align(usize::try_from(bytes).ok()?.max(1), ALIGNMENT as usize).ok()
}

/// The program's allocator keeps freed blocks for reuse, so it serves as the pool.
extern "C" fn allocate(bytes: i64) -> *mut u8 {
    let Some(layout) = layout(bytes) else { return std::ptr::null_mut() };
    // SAFETY: the size is not zero.
    crate::base::memory::fallibly(|| unsafe { std::alloc::alloc(layout) })
}

unsafe extern "C" fn free(memory: *mut u8, bytes: i64) {
    // SAFETY: generated code gives back what `allocate` gave it, with the same size.
    layout(bytes).into_iter().for_each(|layout| unsafe { std::alloc::dealloc(memory, layout) });
}

unsafe extern "C" fn parallel(task: Task, environment: usize, count: i64) -> i32 {
    // More shares than threads, so that one that starts late holds nobody up.
    let shares = i128::from(count).clamp(0, rayon::current_num_threads() as i128 * 8);
    let edge = |share: usize| (i128::from(count) * share as i128 / shares) as i64;
    // SAFETY: the environment lasts until this returns, and a parallel loop promises independent iterations.
    let run = |share: usize| unsafe { task(environment, edge(share), edge(share + 1)) };
    (0..shares as usize).into_par_iter().with_max_len(1).map(run).min().unwrap_or(0)
}

impl<'c> Emitter<'c, '_> {
    fn entry(&mut self, name: &str, interface: &Interface<'c>) -> Outcome<()> {
        let function =
            self.module.add_function(name, self.context.i32_type().fn_type(&[self.pointer_type().into()], false), None);
        self.builder.position_at_end(self.context.append_basic_block(function, "entry"));
        let (words, mut args) = (function.get_params()[0], Vec::new());
        let types = interface.params.iter().map(|var| (passed(var.dtype()), var.span));
        for (index, (dtype, span)) in types.chain(interface.result.map(|_| (DType::HANDLE, Span::NONE))).enumerate() {
            let (word, held) = (self.offset_by(words, self.int(index as i128 * 8, DType::INT64)?)?, Tag::of(dtype).1);
            args.push(self.cast(self.read(word, held, span)?, held, dtype, span)?);
        }
        self.builder.build_return(Some(&self.call(interface.native, &args)?))?;
        Ok(())
    }
}

pub struct Object {
    pub bytes: Vec<u8>,
    /// For each entry, the type of what it leaves at the pointer that is its last word.
    pub results: Vec<Option<DType>>,
    /// What each negative status means, from -1 on.
    pub faults: Vec<Diagnostic>,
}

/// Compiles a lowered module, and gives the function at the position of each of `entries` that symbol.
pub fn compile(
    source: &Module,
    entries: &[(usize, String)],
    target: &Target,
    has_checks: bool,
    will_run_here: bool,
) -> Outcome<Object> {
    let (context, machine) = (start::context(), machine::machine(target, will_run_here)?);
    let module = context.create_module("irc");
    let mut emitter = machine::generate(&context, &module, source, &machine, (false, has_checks), None)?;
    for (position, symbol) in entries {
        emitter.entry(symbol, &emitter.interfaces[*position].clone())?;
    }
    // Only the entries are called from outside, so nothing else need be compiled on its own.
    emitter.interfaces.iter().for_each(|each| each.native.set_linkage(inkwell::module::Linkage::Internal));
    machine::optimize(&emitter, &machine)?;
    let bytes = machine.write_to_memory_buffer(&module, FileType::Object)?.as_slice().to_vec();
    let results = entries.iter().map(|(position, _)| emitter.interfaces[*position].result).collect();
    Ok(Object { bytes, results, faults: std::mem::take(&mut emitter.faults) })
}

/// Objects from [`compile`], linked into this process.
pub struct Linked(Loaded);

#[derive(Clone, Copy)]
pub struct Entry(Native);

impl Linked {
    pub fn new<'o>(objects: impl Iterator<Item = &'o [u8]>) -> Outcome<Linked> {
        // Saved executables call these by name, so they keep their names and their types.
        let support = [
            (c"irc_alloc", allocate as *const ()),
            (c"irc_free", free as *const ()),
            (c"irc_parallel", parallel as *const ()),
        ];
        Loaded::new(objects, &support).map(Linked)
    }

    pub fn entry(&self, symbol: &str) -> Outcome<Entry> {
        // SAFETY: `Emitter::entry` gave it this type.
        Ok(Entry(unsafe { std::mem::transmute::<*const (), Native>(self.0.address(symbol)?) }))
    }

    /// Calls one of its own entries, with a word for each parameter, and gives the status.
    pub fn call(&self, entry: Entry, words: &[u64]) -> i32 {
        // SAFETY: the code is still loaded, and the arguments have been checked against the parameters. The code checks
        // each access that is not proved in bounds, unless the user has turned that off.
        stacker::maybe_grow(1 << 20, 8 << 20, || unsafe { (entry.0)(words.as_ptr()) })
    }
}
