//! Finds functions and blocks.

use crate::base::text::{did_you_mean, listed};
use crate::tir::ir::{Region, StmtKind};
use crate::tir::schedule::regions::regions_of;
use crate::tir::schedule::{Id, Result, Schedule};

impl Schedule {
    fn function_named(&self, name: &str) -> Result<usize> {
        let functions = &self.module.functions;
        let exact = functions.iter().position(|function| *function.name == *name);
        // TVM calls a function `main` when it is scheduled alone.
        exact.or((functions.len() == 1 && name == "main").then_some(0)).ok_or_else(|| {
            let names = || functions.iter().map(|function| &*function.name);
            let help =
                did_you_mean(name, names()).unwrap_or_else(|| format!("it has {}", listed(names().take(20), "and")));
            self.refuse(format!("the module has no function `{name}`")).help(help)
        })
    }

    /// Makes `function` the one in which blocks are looked for.
    pub fn work_on(&mut self, function: &str) -> Result<()> {
        self.function = Some(self.function_named(function)?);
        Ok(())
    }

    /// All the blocks of a function, the root first.
    pub fn blocks(&mut self, function: Option<&str>) -> Result<Vec<Id>> {
        let function = match (function, self.function) {
            (None, Some(current)) => current,
            (None, None) => self.function_named("main").map_err(|_| {
                let names = listed(self.module.functions.iter().map(|function| &*function.name).take(20), "or");
                self.refuse("the module has no `main`, and the trace does not say which function it is for")
                    .help(format!("give `--entry`, or start with `sch.work_on(...)`, and name {names}"))
            })?,
            (Some(name), _) => self.function_named(name)?,
        };
        let Some(root) = self.root(function) else {
            let function = &self.module.functions[function];
            return Err(self
                .refuse(format!("`{}` has no blocks to schedule", function.name))
                .label(function.span, "this is the function"));
        };
        let is_block = |&id: &Id| self.as_loop(id).is_none() && !self.stage(id).is_bare;
        Ok([root].into_iter().chain(self.descendants(root).filter(is_block)).collect())
    }

    pub fn get_block(&mut self, name: &str, function: Option<&str>) -> Result<Id> {
        let blocks = self.blocks(function)?;
        let mut named = blocks.iter().copied().filter(|&id| *self.block(id).name == *name);
        match (named.next(), named.next()) {
            (Some(id), None) => Ok(id),
            (Some(first), Some(second)) => Err(self
                .refuse_at(first, format!("more than one block is named `{name}`"), "this one")
                .label(self.span(second), "and this one")
                .help("use the handle that the step which made it returned, or `get_child_blocks`")),
            (None, _) => {
                let is_hidden = self.export(blocks[0]).bodies().find_map(|body| {
                    body.find_map(|stmt| {
                        matches!(&stmt.kind, StmtKind::Block(block) if *block.name == *name).then_some(stmt.span)
                    })
                });
                if let Some(span) = is_hidden {
                    let error =
                        self.unsupported("scheduling a block inside a `T.init`, an `if`, a `while` or a `with`");
                    return Err(error.label(span, "this is the block"));
                }
                let names = || blocks[1..].iter().map(|&id| &*self.block(id).name);
                let help = did_you_mean(name, names())
                    .unwrap_or_else(|| format!("the blocks are {}", listed(names().take(20), "and")));
                Err(self.refuse(format!("there is no block `{name}`")).help(help))
            }
        }
    }

    pub fn get_child_blocks(&self, id: Id) -> Vec<Id> {
        self.stages(id).filter(|&inner| !self.stage(inner).is_bare).collect()
    }

    /// Whether `later` reads or writes over something that `earlier` writes.
    fn depends_on(&self, later: Id, earlier: Id) -> bool {
        let later = self.block(later);
        let is_used = |written: &Region| {
            regions_of(&later.reads, &written.buffer).chain(regions_of(&later.writes, &written.buffer)).next().is_some()
        };
        self.block(earlier).writes.iter().any(is_used)
    }

    pub fn get_producers(&self, id: Id) -> Result<Vec<Id>> {
        let earlier = self.get_child_blocks(self.scope(id)?).into_iter().take_while(|&other| other != id);
        Ok(earlier.filter(|&other| self.depends_on(id, other)).collect())
    }

    pub fn get_consumers(&self, id: Id) -> Result<Vec<Id>> {
        let later = self.get_child_blocks(self.scope(id)?).into_iter().skip_while(|&other| other != id).skip(1);
        Ok(later.filter(|&other| self.depends_on(other, id)).collect())
    }

    /// The blocks inside `scope` that write a buffer which it does not allocate.
    pub fn get_output_blocks(&self, scope: Id) -> Vec<Id> {
        let is_output = |region: &Region| !self.block(scope).allocs.contains(&region.buffer);
        self.get_child_blocks(scope).into_iter().filter(|&id| self.block(id).writes.iter().any(is_output)).collect()
    }
}
