//! Takes one program out of a file that has several, and gives two programs the same names so that they can be compared.

use super::python::{self, NoPick};
use super::{Language, Module, Purpose};
use crate::base::{Diagnostic, SourceFile};
use crate::interp::tir::name_of;
use crate::relax::read::Relax;
use crate::relay::ir::Kind;
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::signature::is_lowered;
use crate::tir::ir::{self, BufferData, Expr, ExprKind, Function, Name, Value, Var, key};
use crate::tir::parse::host;
use crate::tir::rewrite::rewrite_function;
use crate::tir::substitute::Substitution;
use crate::tir::visit::for_each_expr;
use rustc_hash::{FxHashMap, FxHashSet};

/// One program of a file. It is well formed unless there is an error among the diagnostics.
pub struct Picked {
    pub module: Module,
    /// The function that was named, if it is one of a module's.
    pub function: Option<Name>,
    pub diagnostics: Vec<Diagnostic>,
}

/// The names of `first` and of the TIR functions that those call, directly or not.
pub(super) fn reached(module: &ir::Module, first: impl IntoIterator<Item = Name>) -> FxHashSet<Name> {
    let functions: FxHashMap<&str, _> = module.functions.iter().map(|function| (&*function.name, function)).collect();
    let symbols: FxHashMap<&Name, &Name> =
        module.functions.iter().filter_map(|function| Some((function.global_symbol()?, &function.name))).collect();
    let (mut names, mut pending) = (FxHashSet::default(), Vec::from_iter(first));
    while let Some(name) = pending.pop() {
        if let (true, Some(function)) = (names.insert(name.clone()), functions.get(&*name)) {
            pending.extend(callees(function));
            // A launch or an extern call has its function's symbol in a string. One that was set aside has no symbol.
            for_each_expr(&function.body, |expr| {
                if let ExprKind::Str(symbol) = &expr.kind {
                    pending.push(symbols.get(symbol).copied().unwrap_or(symbol).clone());
                }
            });
        }
    }
    names
}

fn names(module: &Module) -> impl Iterator<Item = &Name> {
    let refused = module.refused().map(|(name, _)| name);
    module
        .defs
        .iter()
        .map(|def| &def.name)
        .chain(refused)
        .chain(module.tir.functions.iter().map(|function| &function.name))
}

/// Keeps the functions `first`, and those that they use.
pub(super) fn keep(module: &mut Module, mut first: Vec<Name>) {
    let (defs, mut of_graphs) =
        (FxHashMap::from_iter(module.defs.iter().map(|def| (&def.name, def))), FxHashSet::default());
    while let Some(name) = first.pop() {
        first.extend(
            defs.get(&name).filter(|_| !of_graphs.contains(&name)).into_iter().flat_map(|def| def.globals().cloned()),
        );
        let written = module.relax.iter().flat_map(|relax| &relax.functions).filter(|own| own.name == name);
        first.extend(written.filter(|_| !of_graphs.contains(&name)).flat_map(|function| function.globals()));
        of_graphs.insert(name);
    }
    let kept = reached(&module.tir, of_graphs);
    module.defs.retain(|def| kept.contains(&def.name));
    module.tir.functions.retain(|function| kept.contains(&function.name));
    if let Some(relax) = module.relax.as_mut().map(std::sync::Arc::make_mut) {
        relax.functions.retain(|function| kept.contains(&function.name));
        relax.refused.retain(|(name, _)| kept.contains(name));
    }
    module.relax.take_if(|relax| relax.functions.is_empty());
}

/// Whether the file is read as Python is, where each function or class is a program of its own.
pub fn has_scripts(file: &SourceFile, language: Language, entry: Option<&str>) -> bool {
    let mut classes = file
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("class "))
        .map(|rest| rest.trim_end().trim_end_matches(':'));
    let is_named = |class: &str| entry.is_some_and(|entry| entry.split('.').next() == Some(class));
    file.is_python
        || language == Language::Tir && entry.is_some() && (classes.clone().nth(1).is_some() || classes.any(is_named))
}

/// The function or the module `entry`, with the functions that it calls. With no entry it is all that the file has,
/// but for what only `left_out` uses.
pub fn read(
    file: &SourceFile,
    language: Language,
    purpose: Purpose,
    entry: Option<&str>,
    left_out: Option<&str>,
) -> Result<Picked, NoPick> {
    if has_scripts(file, language, entry.or(left_out)) {
        let scripts =
            left_out.filter(|_| entry.is_none()).map(|_| host::read(file, false, &Relax, None).all).unwrap_or_default();
        let others =
            Vec::from_iter(scripts.iter().map(|script| &*script.title).filter(|title| Some(*title) != left_out));
        return python::pick(file, if let [only] = others[..] { Some(only) } else { entry }, purpose);
    }
    let (mut module, diagnostics) = Module::read(file, language, purpose);
    let mut function = None;
    match (entry, left_out) {
        _ if diagnostics.iter().any(Diagnostic::is_error) => {}
        (Some(entry), _) => {
            let name = super::interface::function_name(&module, Some(entry)).map_err(NoPick::from)?;
            keep(&mut module, vec![function.insert(name).clone()]);
        }
        (_, Some(left_out)) => {
            let mut of_expected = module.clone();
            keep(&mut of_expected, vec![left_out.trim_start_matches('@').into()]);
            let others = Vec::from_iter(names(&module).filter(|name| of_expected.span_of(name).is_none()).cloned());
            if !others.is_empty() {
                keep(&mut module, others);
            }
        }
        _ => {}
    }
    Ok(Picked { module, function, diagnostics })
}

/// Gives the parameters of a function these names, as far as there are any.
pub(super) fn rename_params<'n>(function: &mut Function, names: impl Iterator<Item = &'n Name>) {
    let mut renamed = Substitution::default();
    for (param, name) in function.params.iter_mut().zip(names).filter(|(param, name)| name_of(param) != *name) {
        match &mut param.buffer {
            Some(buffer) => *buffer = BufferData { name: name.clone(), ..BufferData::clone(buffer) }.into(),
            None => {
                let new = Var::new(name.clone(), param.var.ty.clone(), param.var.span);
                renamed.insert(std::mem::replace(&mut param.var, new.clone()), Expr::var(&new, new.span));
            }
        }
    }
    rewrite_function(&mut renamed, function);
}

/// If each module has just one function that the other lacks, gives that of `module` the other's name.
pub fn match_function_names(module: &mut Module, other: &Module) {
    let lacking = |own: &Module, other: &Module| {
        let others = FxHashSet::from_iter(names(other));
        Vec::from_iter(names(own).filter(|name| !others.contains(name)).cloned())
    };
    let ([old], [new]) = (&lacking(module, other)[..], &lacking(other, module)[..]) else { return };
    for def in &mut module.defs {
        def.name = if def.name == *old { new.clone() } else { def.name.clone() };
        for id in def.graph.ids() {
            if matches!(&def.graph[id].kind, Kind::Global(name) if name == old) {
                def.graph[id].kind = Kind::Global(new.clone());
            }
        }
    }
    let is_called = crate::tir::analysis::calls::called(&module.tir).contains(old);
    for function in module.tir.functions.iter_mut().filter(|function| function.name == *old && !is_called) {
        if function.global_symbol() == Some(old) {
            function.set(key::GLOBAL_SYMBOL, Value::string(new.clone()));
        }
        function.name = new.clone();
    }
}

fn param_names(module: &Module, name: &str) -> Vec<Name> {
    let of_def = module.def(name).map(|def| def.params().iter().map(|&param| def.graph[param].name().into()).collect());
    let function = module.tir.functions.iter().find(|function| *function.name == *name && !is_lowered(function));
    of_def.or_else(|| Some(function?.params.iter().map(|param| name_of(param).clone()).collect())).unwrap_or_default()
}

/// Names the parameters of the function `name` as those of `model` in `other`, so that both take the same inputs.
pub(super) fn name_params_like(module: &mut Module, name: &str, other: &Module, model: &str) {
    let names = param_names(other, model);
    if names.len() != param_names(module, name).len() {
        return;
    }
    module.tir.functions.iter_mut().filter(|own| *own.name == *name).for_each(|own| rename_params(own, names.iter()));
    for def in module.defs.iter_mut().filter(|def| *def.name == *name) {
        for (param, new) in def.params().to_vec().into_iter().zip(&names) {
            if let Kind::Var { name, .. } = &mut def.graph[param].kind {
                name.clone_from(new);
            }
        }
    }
}

/// As [`match_function_names`], and names each function's parameters as `other` does.
pub fn name_like(module: &mut Module, other: &Module) {
    match_function_names(module, other);
    names(other).for_each(|name| name_params_like(module, name, other, name));
}

/// Why the function to call cannot run, if it is one of Relax that has no graph.
pub fn refusal(module: &Module, entry: Option<&str>) -> Option<Diagnostic> {
    if let Err(super::Error::Refused(reason)) = super::entry_name(module, entry) { Some(reason) } else { None }
}
