//! The function that a run calls, and what it takes.
//!
//! An interface is a module of one function that has the entry's parameters and does nothing. It stands for the program
//! when inputs are checked or made up, so that a saved executable needs no source.

use super::{Error, Language, Module, Purpose, Result};
use crate::base::text::{listed, nearest};
use crate::base::{Diagnostic, Sources, diagnostic};
use crate::interp::tir::{missing_inputs, name_of};
use crate::relay::ir::{Def, Function, Graph, Kind, UNTYPED};
use crate::relay::ty::Name;
use crate::tir::analysis::device::is_kernel;
use crate::tir::analysis::signature::{is_lowered, is_packed, signature};
use crate::tir::analysis::writes::Writes;
use crate::tir::emit;
use crate::tir::ir::{self as tir, BufferData, Stmt, StmtKind, VarData, key};
use crate::vm::Interface;

/// The function with this name. Without one it is the one that is marked as the entry, `main`, or the only public one.
pub fn entry_name(module: &Module, name: Option<&str>) -> Result<Name> {
    let name = function_name(module, name)?;
    let refused = module.refused().find(|(own, _)| *own == name);
    refused.map_or(Ok(name), |(_, reason)| Err(Error::Refused(reason.clone())))
}

/// As [`entry_name`], for a function that need not run.
pub(super) fn function_name(module: &Module, name: Option<&str>) -> Result<Name> {
    let wanted = name.unwrap_or("main").trim_start_matches('@');
    let only = |test: &dyn Fn(&tir::Function) -> bool| {
        let mut matching = module.tir.functions.iter().filter(|function| test(function));
        matching.next().filter(|_| matching.next().is_none()).map(|function| &function.name)
    };
    let named = only(&|function| *function.name == *wanted)
        .or_else(|| only(&|function| function.global_symbol().is_some_and(|symbol| **symbol == *wanted)));
    let public = || only(&|function| function.global_symbol().is_some() && !is_kernel(function)).or(only(&|_| true));
    let written = module.relax.as_ref().map_or(&[][..], |relax| &relax.functions);
    let mut entries = module.relax.iter().flat_map(|relax| relax.entries());
    let only_entry = entries.next().filter(|_| name.is_none() && entries.next().is_none());
    let found = match (&module.defs[..], name) {
        _ if !written.is_empty() => {
            written.iter().find(|own| *own.name == *wanted).or(only_entry).map(|own| &own.name).or(named)
        }
        ([def], None) => Some(&def.name),
        _ if module.has_graph() => module.def(wanted).map(|def| &def.name),
        (_, Some(_)) => named,
        (_, None) => only(&|function| function.flag(key::IS_ENTRY_FUNC)).or(named).or_else(public),
    };
    found.cloned().ok_or_else(|| {
        let functions = module.tir.functions.iter().filter(|_| !module.has_graph()).map(|function| &*function.name);
        let names: Vec<&str> = module.defs.iter().map(|def| &*def.name).chain(functions).collect();
        let others = format!("`--entry` takes {}", listed(names.iter().take(20), "or"));
        let help = nearest(wanted, names).map_or(others, |near| format!("did you mean `--entry {near}`?"));
        Error::usage(format!("the module has no function `{wanted}`")).with_help(help)
    })
}

pub fn of(module: &Module, entry: &str) -> Module {
    let mut interface = Module::default();
    if let Some(def @ Def { name, graph: whole, span }) = module.def(entry) {
        let mut graph = Graph::default();
        let params = def.params().iter().map(|&param| &whole[param]);
        let params = params.map(|param| graph.add(Kind::var(param.name()), param.ty.clone(), param.span)).collect();
        let body = graph.add(Kind::Tuple(Vec::new()), UNTYPED, *span);
        graph.add(Kind::Function(Box::new(Function { params, body, attrs: Vec::new(), device: None })), UNTYPED, *span);
        interface.defs.push(Def { name: name.clone(), graph, span: *span });
        interface.settle(false);
    } else if let Some(function) = module.tir.functions.iter().find(|function| *function.name == *entry) {
        let body = Stmt::new(StmtKind::Evaluate(emit::int(0)), function.span).into();
        interface.tir.functions.push(tir::Function { body, ..signature(function) });
        interface.tir.is_lone_function = true;
    }
    interface
}

/// The signature of a function after its passes. Once it is packed, what it returns shows only as a 64-bit number.
pub fn lowered_signature(function: &tir::Function, declared: &tir::Function) -> tir::Function {
    let own = signature(function);
    let is_hidden = is_packed(function) && own.returns.is_some();
    tir::Function { returns: declared.returns.clone().filter(|_| is_hidden).or(own.returns.clone()), ..own }
}

/// The form in which an interface is saved. `whole` is the module that it is of, as that was written.
pub fn to_save(interface: &Module, whole: &Module) -> Interface {
    let mut saved = Interface { is_graph: interface.has_graph(), ..Interface::default() };
    let (mut printed, mut written) = (interface.clone(), Vec::new());
    for def in &interface.defs {
        saved.names = def.params().iter().map(|&param| def.graph[param].name().to_owned()).collect();
    }
    for function in &mut printed.tir.functions {
        function.returns = None;
        saved.names = function.params.iter().map(|param| name_of(param).to_string()).collect();
        let entry = whole.tir.functions.iter().position(|own| own.name == function.name);
        let warnings =
            entry.map_or(Vec::new(), |entry| missing_inputs(&whole.tir, entry, &vec![None; saved.names.len()]));
        let is_about = |warning: &Diagnostic, name: &String| warning.message.starts_with(&format!("`{name}` "));
        let named = |warning: &Diagnostic| {
            Some((saved.names.iter().find(|name| is_about(warning, name))?.clone(), warning.into()))
        };
        saved.needed = warnings.iter().filter_map(named).collect();
        // Lowered code reaches its buffers through pointers that it loads, so there any of them may be written.
        let own = entry.map(|entry| &whole.tir.functions[entry]).filter(|own| !is_lowered(own));
        let writes = own.map(|own| (own, Writes::of(own)));
        let is_written = |&position: &usize| {
            writes.as_ref().is_none_or(|(own, writes)| {
                let tir::Param { var, buffer } = &own.params[position];
                writes.has(var) || buffer.as_ref().is_some_and(|buffer| writes.has(&buffer.data))
            })
        };
        let buffers = (0..function.params.len()).filter(|&position| function.params[position].buffer.is_some());
        written = buffers.filter(is_written).collect();
    }
    Interface { text: printed.print(true), written: Some(written), ..saved }
}

/// The inverse of [`to_save`]. The text becomes a file of `sources` that is called `name`.
pub fn from_saved(saved: &Interface, name: &str, sources: &mut Sources) -> Option<Module> {
    let (file, language) =
        (sources.add(name, &*saved.text), if saved.is_graph { Language::Relay } else { Language::Tir });
    let (mut module, problems) = Module::read(&file, language, Purpose::Transform);
    for def in &mut module.defs {
        for (param, name) in def.params().to_vec().into_iter().zip(&saved.names) {
            def.graph[param].kind = Kind::var(&**name);
        }
    }
    for (param, name) in
        module.tir.functions.iter_mut().flat_map(|function| function.params.iter_mut().zip(&saved.names))
    {
        match &mut param.buffer {
            Some(buffer) => *buffer = BufferData { name: (**name).into(), ..BufferData::clone(buffer) }.into(),
            // A size may be this very variable, so it is replaced only if its name has really changed.
            None if *param.var.name != **name => {
                param.var = VarData { name: (**name).into(), ..VarData::clone(&param.var) }.into()
            }
            None => {}
        }
    }
    (!diagnostic::has_errors(&problems) && module.defs.len() + module.tir.functions.len() == 1).then_some(module)
}
