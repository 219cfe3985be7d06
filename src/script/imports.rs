//! Follows imports into the other files of the project. Those of installed packages are not followed.

use super::frame::Sort;
use super::unknown::named;
use super::{Evaluator, Language, Term, Unit, Unknown, Val, Value, builtins};
use crate::base::Span;
use irc_grammar::python::{ExprId, ExprKind, List, Stmt};
use std::path::{Path, PathBuf};

/// The most files that are read for one that is checked.
const MAX_FILES: usize = 64;

/// The files that mark a folder as the root of a project.
const ROOT_MARKS: [&str; 4] = ["pyproject.toml", "setup.py", "irc.toml", "conftest.py"];

/// How many dots an import starts with, and the dotted path of each name that it binds.
pub fn bound<'t>(
    tree: &irc_grammar::python::Tree<'t>,
    stmt: &Stmt,
    from: Option<ExprId>,
    names: List,
) -> (usize, Vec<(&'t str, String)>) {
    let rest = stmt.range.of(tree.source).strip_prefix("from");
    let dots = rest
        .map_or(0, |rest| rest.chars().take_while(|c| !c.is_alphanumeric() && *c != '_').filter(|c| *c == '.').count());
    let prefix = from.map(|from| format!("{}.", tree.text(from))).unwrap_or_default();
    let each = tree[names].iter().filter_map(|&item| match tree[item].kind {
        ExprKind::Alias { value, name: Some(name) } => Some((tree.text(name), format!("{prefix}{}", tree.text(value)))),
        // `import a.b` binds `a`.
        ExprKind::Alias { value, name: None } => {
            tree.text(value).split('.').next().map(|root| (root, format!("{prefix}{root}")))
        }
        _ => None,
    });
    (dots, each.collect())
}

fn import_of<O: super::Object>(folder: Option<&Path>, path: &str) -> Value<O> {
    let name = path.rsplit('.').next().unwrap_or(path);
    let subject = if folder.is_some() { name } else { path };
    Value::Unknown(Unknown::new(
        subject,
        "is imported",
        Term::Import(folder.map(Path::to_owned), path.to_owned()),
        true,
    ))
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    /// Binds the names. No file is read until one of them is used.
    pub(super) fn run_import(&mut self, stmt: &Stmt, from: Option<ExprId>, names: List) {
        let (dots, all) = bound(self.tree, stmt, from, names);
        // With no folder to start from, a relative import can still be one of the language's own.
        let own = self.unit.and_then(|unit| unit.path.as_deref()).unwrap_or(Path::new(""));
        let folder = (dots > 0).then(|| own.ancestors().nth(dots).unwrap_or(Path::new("")));
        if all.is_empty() {
            return self.import_all(folder, from.map_or("", |from| self.tree.text(from)), self.at(stmt.range));
        }
        all.into_iter().for_each(|(name, path)| self.set(name, import_of(folder, &path)));
    }

    fn import_all(&mut self, folder: Option<&Path>, path: &str, span: Span) {
        let found = self.module_of(folder, path, span).map(|frame| &self.scopes.frames[frame]);
        let found = found.filter(|frame| !frame.is_open && !frame.vars.contains_key("__all__"));
        let Some(names) = found.map(|frame| Vec::from_iter(frame.vars.keys().copied())) else {
            // Any name so far may have been replaced, though hardly one that is imported itself.
            for frame in self.frame().into_iter() {
                frame.is_open = true;
                frame.vars.retain(|_, val| matches!(val, Value::Unknown(_) | Value::Closure(_)));
            }
            return;
        };
        for name in names.into_iter().filter(|name| !name.starts_with('_')) {
            self.set(name, import_of(folder, format!("{path}.{name}").trim_start_matches('.')));
        }
    }

    /// The value at a dotted path, which stays an import if it is a module or cannot be found.
    pub(super) fn value_at(&mut self, folder: Option<&Path>, path: &str, span: Span) -> Val<'t, L> {
        let own = match folder {
            None => L::imported(path).or_else(|| builtins::native(path).filter(|_| path.contains('.'))),
            Some(_) => L::imported(&format!(".{path}")),
        };
        if let Some(val) = own {
            return val;
        }
        let (module, name) = path.rsplit_once('.').unwrap_or(("", path));
        let frame =
            self.module_of(folder, module, span).filter(|&frame| self.scopes.frames[frame].vars.contains_key(name));
        // Two files may each import a name from the other.
        if self.scopes.call_depth >= MAX_FILES {
            return named(name, "is imported");
        }
        self.scopes.call_depth += 1;
        let is_itself = |val: &Val<'t, L>| matches!(val, Value::Unknown(own) if matches!(&own.term, Term::Import(_, other) if other == name));
        let frame = frame.filter(|&frame| !self.scopes.frames[frame].vars.get(name).is_some_and(is_itself));
        let val = frame.and_then(|frame| self.find(name, frame, span));
        self.scopes.call_depth -= 1;
        val.unwrap_or_else(|| import_of(folder, path))
    }

    /// The folders in which a module whose path starts with `first` may be one of the project's own.
    fn roots(&mut self, first: &str) -> Vec<PathBuf> {
        let Some(own) = self.host.project.path.as_deref().filter(|_| first != "tvm" && !first.is_empty()) else {
            return Vec::new();
        };
        let has = |folder: &Path, name: &str| self.host.project.read(&folder.join(name)).is_some();
        let folders = || own.ancestors().skip(1);
        let general = self.host.roots.get_or_insert_with(|| {
            let beside = folders().next().filter(|folder| !has(folder, "__init__.py")).map(Path::to_owned);
            let roots = folders().take_while(|folder| !folder.ends_with("site-packages"));
            let root = roots.filter(|folder| ROOT_MARKS.iter().any(|mark| has(folder, mark))).take(2);
            beside
                .into_iter()
                .chain(root.flat_map(|root| [root.to_owned(), root.join("src"), root.join("python")]))
                .collect()
        });
        let of_package =
            folders().filter(|folder| folder.ends_with(first)).filter_map(Path::parent).map(Path::to_owned);
        general.iter().cloned().chain(of_package).collect()
    }

    /// The frame of the module at a dotted path.
    fn module_of(&mut self, folder: Option<&Path>, path: &str, span: Span) -> Option<usize> {
        let folders = match folder {
            Some(folder) if folder.as_os_str().is_empty() => return None,
            Some(folder) => vec![folder.to_owned()],
            None => self.roots(path.split('.').next()?),
        };
        folders.into_iter().find_map(|mut place| {
            place.extend(path.split('.').filter(|part| !part.is_empty()));
            let file = (!path.is_empty()).then(|| place.with_extension("py"));
            [place.join("__init__.py")].into_iter().chain(file).find_map(|file| self.load_file(file, span))
        })
    }

    fn load_file(&mut self, path: PathBuf, span: Span) -> Option<usize> {
        if let Some(known) = self.host.modules.get(&path) {
            return *known;
        }
        let texts = self.host.texts?;
        let text =
            (self.host.modules.values().flatten().count() < MAX_FILES).then(|| self.host.project.read(&path)).flatten();
        let unit = text.and_then(|text| Unit::new::<L>(texts.keep(text), Some(path.clone())).ok());
        let Some(unit) = unit.map(|unit| texts.keep_unit(unit)) else {
            self.host.modules.insert(path, None);
            return None;
        };
        self.in_file((&unit.tree, Some(unit)), span, |this| {
            let frame = this.push_frame(Sort::Module, None);
            this.host.modules.insert(path, Some(frame));
            this.outside_script(|this| this.run_module(unit, frame));
            Some(frame)
        })
    }
}
