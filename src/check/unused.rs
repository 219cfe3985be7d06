//! `unused` and `lost-assignment`: values that nothing reads.

use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::signature::is_packed;
use crate::tir::effects::can_move;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_body, walk_function, walk_stmt};
use rustc_hash::FxHashSet;

#[derive(Default)]
struct Uses {
    /// The variables of lets and of allocations, and whether each is an allocation's.
    defined: Vec<(Var, bool)>,
    /// Every variable that is used for anything but to store through it.
    read: FxHashSet<Var>,
    stored: FxHashSet<Var>,
    found: Vec<Diagnostic>,
}

pub fn check(function: &Function) -> Vec<Diagnostic> {
    // MakePackedAPI unpacks every field of every tensor, whether it is needed or not.
    if is_packed(function) {
        return Vec::new();
    }
    let mut uses = Uses::default();
    walk_function(&mut uses, function);
    // A macro defines its variables anew at each call, and one use shows that the definition is needed.
    let needed: FxHashSet<Span> =
        uses.defined.iter().filter(|(var, _)| uses.read.contains(var)).map(|(var, _)| var.span).collect();
    for (var, is_memory) in uses.defined.iter().filter(|(var, _)| !needed.contains(&var.span)) {
        let (name, is_stored) = (&var.name, uses.stored.contains(var));
        let message = match is_stored {
            _ if name.starts_with('_') || var.span.is_none() || is_stored && !is_memory => continue,
            true => format!("`{name}` is written, but never read"),
            false => format!("`{name}` is never used"),
        };
        let warning = Diagnostic::error(Code::Unused, var.span, message).into_warning();
        uses.found.push(warning.help("delete it, or start its name with `_`"));
    }
    uses.found
}

impl Visit for Uses {
    fn body(&mut self, body: &Body) {
        for pair in body.windows(2) {
            if let [StmtKind::Store { access, target, .. }, StmtKind::Store { access: again, value, target: later }] =
                [&pair[0].kind, &pair[1].kind]
                && (access == again && target != later && access.predicate.is_none())
                && access.indices.iter().chain([value]).all(can_move)
            {
                let message = format!("this value of `{}` is replaced before anything reads it", access.buffer.name);
                let warning = Diagnostic::error(Code::LostAssignment, *target, message).into_warning();
                self.found
                    .push(warning.label(*later, "replaced here").help("was one of the two meant for another element?"));
            }
        }
        walk_body(self, body);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value }
                if crate::tir::effects::effect(value) != crate::tir::builtins::Effect::Opaque =>
            {
                self.defined.push((var.clone(), false))
            }
            StmtKind::Allocate(Allocate { var, .. }) => self.defined.push((var.clone(), true)),
            StmtKind::Block(block) => {
                self.defined.extend(block.allocs.iter().map(|buffer| (buffer.data.clone(), true)))
            }
            StmtKind::Store { access, value, .. } => {
                self.stored.insert(access.buffer.data.clone());
                return [value]
                    .into_iter()
                    .chain(&access.indices[..])
                    .chain(&access.predicate)
                    .for_each(|part| self.expr(part));
            }
            StmtKind::DeclBuffer(buffer) => return buffer.layout().for_each(|field| self.expr(field)),
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn declared_region(&mut self, region: &Region) {
        region.ranges.iter().flat_map(|range| [&range.min, &range.extent]).for_each(|bound| self.expr(bound));
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        self.read.insert(var.clone());
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        // A buffer that is made where it is first used has no statement that would show what its layout uses.
        if self.read.insert(buffer.data.clone()) {
            buffer.layout().for_each(|field| self.expr(field));
        }
    }
}
