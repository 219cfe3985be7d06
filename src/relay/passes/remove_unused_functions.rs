//! RemoveUnusedFunctions: keeps only what the entry functions can reach.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{Code, Diagnostic, Span};
use crate::relay::ir::*;
use crate::relay::ty::Name;
use rustc_hash::FxHashMap;

options! {
    pub struct Options {
        /// The functions to start from.
        entry_functions: Vec<String> = "['main']",
    }
}

pub static REMOVE_UNUSED_FUNCTIONS: PassOver<Module, Options> = Pass {
    level: 1,
    ..Pass::new(
        "RemoveUnusedFunctions",
        "Removes the functions that the entry cannot reach.",
        |module, options, diagnostics| diagnostics.extend(run(module, &options.entry_functions).err()),
    )
};

pub fn run(module: &mut Module, entries: &[String]) -> Result<(), Diagnostic> {
    let mut unreached: FxHashMap<Name, Vec<Name>> =
        module.defs.iter().map(|def| (def.name.clone(), def.globals().cloned().collect())).collect();
    if let Some(missing) = entries.iter().find(|entry| !unreached.contains_key(entry.as_str())) {
        let span = module.defs.first().map_or(Span::NONE, |def| def.span);
        let error =
            Diagnostic::error(Code::UndefinedName, span, format!("the module has no `@{missing}` to start from"));
        return Err(error.help("name the functions to keep with the option `entry_functions`"));
    }
    let mut reached: Vec<Name> = entries.iter().map(|entry| entry.as_str().into()).collect();
    while let Some(name) = reached.pop() {
        reached.extend(unreached.remove(&name).unwrap_or_default());
    }
    module.defs.retain(|def| !unreached.contains_key(&def.name));
    Ok(())
}
