//! Where a function uses each variable and buffer, which decides where to declare it.
//!
//! Statements are numbered in the order that they are printed.

use crate::base::{DType, Span};
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_buffer, walk_expr, walk_function, walk_stmt};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    /// The last statement that names it.
    pub last: u32,
    pub definitions: u32,
    pub is_used: bool,
    /// Whether it is named somewhere that no definition reaches, and so needs a declaration.
    pub is_loose: bool,
    in_scope: u32,
}

#[derive(Default)]
pub struct NameUsage {
    /// The uses of each variable and buffer, keyed by its identity.
    uses: FxHashMap<usize, Uses>,
    /// For each statement, the last one inside it, or else itself.
    ends: Vec<u32>,
    /// For each thread's variable, its tag and the type that the reader takes it to have.
    threads: FxHashMap<Var, (Name, DType)>,
    /// For each allocation, the buffers over it, up to two.
    views: FxHashMap<Var, Vec<Buffer>>,
    current: u32,
    defined: Vec<usize>,
    marks: Vec<usize>,
}

impl NameUsage {
    pub fn of(function: &Function) -> NameUsage {
        let mut usage = NameUsage::default();
        walk_function(&mut usage, function);
        usage
    }

    pub fn var(&self, var: &Var) -> Uses {
        self.uses.get(&var.id()).copied().unwrap_or_default()
    }

    pub fn buffer(&self, buffer: &Buffer) -> Uses {
        self.uses.get(&buffer.id()).copied().unwrap_or_default()
    }

    /// TVM calls an allocation after the one buffer over it.
    pub fn name_for(&self, var: &Var) -> Name {
        let stem = |name: &str| name.trim_end_matches(|c: char| c == '_' || c.is_ascii_digit()).to_owned();
        match self.views.get(var).map(Vec::as_slice) {
            Some([only]) if super::buffer::has_usual_pointer(only) && stem(&only.name) != stem(&var.name) => {
                only.name.clone()
            }
            _ => var.name.clone(),
        }
    }

    fn add_view(&mut self, buffer: &Buffer) {
        if let Some(views) = self.views.get_mut(&buffer.data).filter(|views| views.len() < 2 && !views.contains(buffer))
        {
            views.push(buffer.clone());
        }
    }

    pub fn thread_tag(&self, var: &Var) -> Option<&Name> {
        self.threads.get(var).map(|(tag, _)| tag)
    }

    pub fn implied_thread_type(&self, var: &Var) -> DType {
        self.threads.get(var).map_or(DType::INT32, |(_, dtype)| *dtype)
    }

    pub fn end_of(&self, statement: u32) -> u32 {
        self.ends[statement as usize]
    }

    /// The last statement in `body`, which starts with statement `first`.
    pub fn end_of_body(&self, body: &[Stmt], first: u32) -> u32 {
        body.iter().fold(first, |next, _| self.end_of(next) + 1).saturating_sub(1)
    }

    fn mention(&mut self, id: usize) -> &mut Uses {
        let uses = self.uses.entry(id).or_default();
        uses.last = self.current;
        uses
    }

    /// Whether a definition reaches this use.
    fn add_use(&mut self, id: usize) -> bool {
        let uses = self.mention(id);
        uses.is_used = true;
        uses.is_loose |= uses.in_scope == 0;
        uses.in_scope > 0
    }

    fn add_definition(&mut self, id: usize) {
        let uses = self.mention(id);
        uses.definitions += 1;
        uses.in_scope += 1;
        self.defined.push(id);
    }
}

impl Visit for NameUsage {
    fn stmt(&mut self, stmt: &Stmt) {
        let number = self.ends.len();
        self.current = number as u32;
        self.ends.push(0);
        if let StmtKind::Launch(node) = &stmt.kind {
            let implied = if self.var(&node.var).is_used { DType::INT32 } else { node.extent.dtype };
            self.threads.entry(node.var.clone()).or_insert_with(|| (node.tag.clone(), implied));
        }
        if let StmtKind::Allocate(node) = &stmt.kind {
            self.views.entry(node.var.clone()).or_default();
        }
        walk_stmt(self, stmt);
        self.ends[number] = self.ends.len() as u32 - 1;
    }

    fn expr(&mut self, expr: &Expr) {
        if let ExprKind::Let { var, .. } = &expr.kind {
            // `T.Let` has no way to make its own variable.
            self.add_use(var.id());
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.add_use(var.id());
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        if !self.add_use(buffer.id()) {
            self.add_view(buffer);
            walk_buffer(self, buffer, span);
        }
    }

    fn define_var(&mut self, var: &Var) {
        self.add_definition(var.id());
    }

    fn define_buffer(&mut self, buffer: &Buffer) {
        self.add_view(buffer);
        self.add_definition(buffer.id());
    }

    fn enter(&mut self) {
        self.marks.push(self.defined.len());
    }

    fn leave(&mut self) {
        for id in self.defined.drain(self.marks.pop().unwrap_or(0)..) {
            self.uses.entry(id).or_default().in_scope -= 1;
        }
    }
}
