//! What a dotted name of TVMScript means while its line is being typed, and so does not parse.

use super::{Document, Names};
use crate::base::Index;
use crate::relax;
use crate::tir::parse::{Meaning, Namespace, members};

impl Document {
    /// What `name` last meant before `offset`.
    pub(super) fn last_meaning<'i>(&self, index: &'i Index<Meaning>, name: &str, offset: usize) -> Option<&'i Meaning> {
        let earlier = index
            .occurrences
            .iter()
            .filter(|(span, _)| span.end as usize <= offset && self.file.text[span.range()] == *name);
        Some(&index.symbols[earlier.max_by_key(|(span, _)| span.start)?.1].meaning)
    }

    /// What may follow a dot at `offset`, after a name that means `root` and then the names of `path`.
    pub(super) fn members(&self, root: &Meaning, path: &[&str], offset: usize) -> Vec<(String, Meaning)> {
        let of_relax = |root: &str| {
            relax::read::members(&String::from_iter([root].iter().chain(path).flat_map(|name| [name, "."])))
        };
        match root {
            Meaning::Namespace(Namespace::Module) if let (Names::Tir(_, index), []) = (self.names(), path) => {
                let module = self.script_around(offset);
                let own = index.symbols.iter().filter(|symbol| {
                    symbol.meaning.is_of_module()
                        && !symbol.span.is_none()
                        && module.contains(&symbol.span.range().start)
                });
                own.map(|symbol| (self.file.text[symbol.span.range()].to_owned(), symbol.meaning.clone())).collect()
            }
            Meaning::Namespace(Namespace::Relax) => of_relax("R"),
            Meaning::Namespace(Namespace::Ir) => [members(root, path), of_relax("I")].concat(),
            _ => members(root, path),
        }
    }
}
