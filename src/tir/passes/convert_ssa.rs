//! ConvertSSA: makes every definition in the module that of a different variable.

use crate::base::ScopedMap;
use crate::base::pass::{Pass, PassOver};
use crate::tir::ir::*;
use crate::tir::parallel;
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_function, rewrite_stmt};
use rustc_hash::{FxHashMap, FxHashSet};

pub static CONVERT_SSA: PassOver<Module> =
    Pass::new("ConvertSSA", "Gives every definition a variable of its own.", |module, _, _| run(module));

pub fn run(module: &mut Module) {
    let rename = |function: &mut Function, taken: &FxHashSet<Var>| {
        let mut renamer = Renamer::new(taken);
        rewrite_function(&mut renamer, function);
        Vec::from_iter(renamer.first.into_keys())
    };
    // Functions seldom share a variable, so each is first renamed as if it shared none.
    let (mut taken, is_parallel) = (FxHashSet::default(), parallel::is_worthwhile(module.functions.iter()));
    let each = parallel::map(module.functions.iter_mut().collect(), is_parallel, |function| {
        (rename(function, &taken), function)
    });
    for (own, function) in each {
        if own.iter().any(|var| taken.contains(var)) {
            rename(function, &taken);
        }
        taken.extend(own);
    }
}

/// Gives every definition in one function a variable of its own, which is all that a pass over that function needs.
pub fn function(function: &mut Function) {
    rewrite_function(&mut Renamer::new(&FxHashSet::default()), function);
}

struct Renamer<'t> {
    /// The variables that belong to something else.
    taken: &'t FxHashSet<Var>,
    /// What each variable is up to and in its first definition, and whether that has been seen.
    /// A pragma that names a variable ahead of its definition thus keeps naming it.
    first: FxHashMap<Var, (Var, bool)>,
    in_scope: ScopedMap<Var, Var>,
    /// The variable of the launch that is being rewritten.
    launched: Option<Var>,
    buffers: BufferVersions,
}

impl<'t> Renamer<'t> {
    fn new(taken: &'t FxHashSet<Var>) -> Self {
        Renamer {
            taken,
            first: FxHashMap::default(),
            in_scope: ScopedMap::default(),
            launched: None,
            buffers: BufferVersions::default(),
        }
    }

    fn first(&mut self, var: &Var) -> &mut (Var, bool) {
        self.first
            .entry(var.clone())
            .or_insert_with(|| (if self.taken.contains(var) { var.fresh() } else { var.clone() }, false))
    }
}

impl Rewrite for Renamer<'_> {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        self.launched = if let StmtKind::Launch(node) = &stmt.kind { Some(node.var.clone()) } else { None };
        out.push(rewrite_stmt(self, stmt));
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.in_scope.get(var).cloned().unwrap_or_else(|| self.first(var).0.clone())
    }

    fn define_var(&mut self, var: &Var) -> Var {
        // A thread's index is the same value each time that it is launched.
        let is_thread = self.launched.as_ref() == Some(var);
        let (first, seen) = self.first(var);
        let new = if std::mem::replace(seen, true) && !is_thread { var.fresh() } else { first.clone() };
        self.in_scope.insert(var.clone(), new.clone());
        new
    }

    fn match_var(&mut self, var: &Var) {
        if !self.in_scope.contains(var) {
            self.define_var(var);
        }
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.buffers, buffer)
    }

    fn enter(&mut self) {
        self.in_scope.enter();
    }

    fn leave(&mut self) {
        self.in_scope.leave();
    }
}
