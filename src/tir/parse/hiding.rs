//! Warns of an assignment that reads as an update, but makes a new variable that ends with the body that it is in.

use super::Reader;
use super::names::Binding;
use super::val::{Arg, Object, Val};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::ir::Var;
use crate::tir::visit::uses_var;

/// An assignment that hides an outer variable, and may yet turn out to be meant that way.
pub struct Hiding {
    at: Span,
    outer: Var,
    is_used: bool,
}

fn warning(name: &str, at: Span, outer: &Var) -> Diagnostic {
    let message = format!("this makes a new `{name}` for the rest of this body, and leaves the outer one as it was");
    let warning = Diagnostic::error(Code::DuplicateName, at, message).into_warning();
    warning
        .label(outer.span, "a variable never changes its value")
        .help("keep a running value in a buffer of one element")
}

impl<'t> Reader<'t> {
    /// `x = x + 1` gets its warning at once. `x = 2` gets one if the new `x` is never used, or the outer one is later.
    pub(super) fn note_hiding(&mut self, binding: Binding<'t>, value: &Arg, augmented: bool) {
        let Some(Val::Object(Object::Expr(old))) = self.names.get(&binding.name) else { return };
        let Some(outer) = old.as_var().filter(|_| !self.names.is_innermost(&binding.name)).cloned() else { return };
        if matches!(&value.val, Val::Object(Object::Expr(new)) if augmented || uses_var(new, |var| *var == outer)) {
            self.report(warning(binding.name, binding.span, &outer));
        } else if !self.language.function.awaits_definition(&outer) {
            self.language.function.hidings.entry(binding.name).or_default().push(Hiding {
                at: binding.span,
                outer,
                is_used: false,
            });
        }
    }

    pub(super) fn note_hidden_use(&mut self, name: &'t str, span: Span) {
        let Some(hidings) = self.language.function.hidings.get_mut(name) else { return };
        let meant =
            if let Some(Val::Object(Object::Expr(expr))) = self.names.get(&name) { expr.as_var() } else { None };
        let lost = hidings.extract_if(.., |hiding| Some(&hiding.outer) == meant);
        self.diagnostics.extend(
            lost.map(|hiding| warning(name, hiding.at, &hiding.outer).label(span, "this is still the outer one")),
        );
        hidings.last_mut().into_iter().for_each(|hiding| hiding.is_used = true);
    }

    /// Warns of each definition that hides a name and is never used. It must be called once the whole function has been
    /// read.
    pub(super) fn warn_of_unused_hidings(&mut self) {
        for (name, hidings) in
            std::mem::take(&mut self.language.function.hidings).into_iter().filter(|_| !self.language.function.damaged)
        {
            let unused = hidings.iter().filter(|hiding| !hiding.is_used);
            self.diagnostics
                .extend(unused.map(|hiding| warning(name, hiding.at, &hiding.outer).here("nothing uses it")));
        }
    }
}
