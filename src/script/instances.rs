//! Reads each script of a file with each set of values that the Python around it gives it.
//!
//! The module is followed from top to bottom, and a script is read when it is reached, in a call too. Then each function
//! that leads to a script is [entered](super::entries).

use super::entries::{Entry, leading};
use super::frame::Sort;
use super::unknown::named;
use super::{Evaluator, Given, Kind, Language, Outcome, Script, Texts, Unit, Val, Value, find, mentioned};
use crate::base::source::Project;
use crate::base::{SourceFile, Span};
use irc_grammar::python::{self, ExprKind, Stmt, StmtKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::path::PathBuf;

/// The most sets of values that one script is read with.
pub const MAX_INSTANCES: usize = 32;
/// The bytes of script that one file may have read for a second time.
const MAX_REREAD: usize = 4 << 20;

/// The values of the names that a script mentions.
pub type Captured<'t, O> = Vec<(&'t str, Value<O>)>;

/// One reading of a script.
pub struct Instance<P> {
    pub program: P,
    /// Where its values come from, with words to say so there. The general instance has none.
    pub origin: Option<(Span, &'static str)>,
    /// The values that functions gave to the names in it, or that another instance does not share, as they are written.
    pub values: Vec<(String, String)>,
}

/// All the readings of one script.
pub struct Read<P> {
    pub instances: Vec<Instance<P>>,
    /// Whether there were more sets of values than were read.
    pub is_cut_short: bool,
}

type Readings<'t, P, O> = (Read<P>, Vec<Captured<'t, O>>);

/// What is known of the Python around the scripts.
pub struct Host<'t, L: Language<'t>> {
    pub project: &'t Project,
    main: Option<&'t Unit<'t>>,
    pub texts: Option<&'t Texts<'t>>,
    /// The frame of each file that has been looked for.
    pub modules: FxHashMap<PathBuf, Option<usize>>,
    pub roots: Option<Vec<PathBuf>>,
    pub defines: FxHashMap<&'t str, Val<'t, L>>,
    pub is_in_script: bool,
    /// What the current call gives, as far as it has been followed.
    pub returned: Option<Val<'t, L>>,
    /// Whether a `break` or a `continue` in the current loop depends on a condition that is not known.
    pub may_have_left_loop: bool,
    pub origin: Option<(Span, &'static str)>,
    /// The names of the functions that have a script in them, or call one that does.
    pub leading: FxHashSet<&'t str>,
    pub entries: VecDeque<Entry<L::Object>>,
    /// For each script, its readings and what each of them captured.
    read: Vec<Readings<'t, L::Program, L::Object>>,
    reread: usize,
    /// The calls that have TVM parse a string which is not written out in one piece.
    computed_texts: Vec<Span>,
}

impl<'t, L: Language<'t>> Host<'t, L> {
    pub fn new(project: &'t Project) -> Self {
        let (texts, modules, roots, defines, returned, origin, leading, entries, read, reread) = Default::default();
        let (main, may_have_left_loop, computed_texts) = Default::default();
        Host {
            project,
            main,
            texts,
            modules,
            roots,
            defines,
            is_in_script: true,
            returned,
            may_have_left_loop,
            origin,
            leading,
            entries,
            read,
            reread,
            computed_texts,
        }
    }
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    /// Gives the readings of each script of `unit`, which is that of `file`, and the places of the strings that TVM is to
    /// parse and that could not be read.
    pub fn read_python(
        language: L,
        file: &'t SourceFile,
        unit: &'t Unit<'t>,
        texts: &'t Texts<'t>,
    ) -> (Vec<Read<L::Program>>, Vec<Span>) {
        let mut this = Evaluator::new(language, file, &unit.tree);
        (this.unit, this.host.texts, this.host.is_in_script, this.host.leading) =
            (Some(unit), Some(texts), false, leading(unit));
        this.host.read =
            unit.scripts.iter().map(|_| (Read { instances: Vec::new(), is_cut_short: false }, Vec::new())).collect();
        this.host.main = Some(unit);
        this.read_defines(texts);
        let module = this.push_frame(Sort::Module, None);
        this.scopes.frames[module].takes_defines = true;
        this.host.modules.extend(unit.path.clone().map(|path| (path, Some(module))));
        this.scopes.renew();
        this.run_module(unit, module);
        while let Some(entry) = this.host.entries.pop_front() {
            this.enter(entry, module);
        }
        for (number, script) in unit.scripts.iter().enumerate() {
            if this.host.read[number].0.instances.is_empty() && matches!(script.kind, Kind::Function | Kind::Module) {
                this.read_unreached(unit, number);
            }
        }
        (this.host.read.into_iter().map(told_apart).collect(), this.host.computed_texts)
    }

    /// Takes the value of each `--define`. What is not a literal of Python's is a string.
    pub fn read_defines(&mut self, texts: &'t Texts<'t>) {
        for (name, text) in &self.host.project.defines {
            let (tree, errors) = python::parse(text);
            let is_literal = errors.is_empty()
                && tree.exprs().iter().all(|expr| !matches!(expr.kind, ExprKind::Name | ExprKind::Lambda { .. }));
            let (tree, first) = (texts.keep_tree(tree), self.diagnostics.len());
            let val = match tree.top_level().flattened() {
                [Stmt { kind: StmtKind::Expr(id), .. }] if is_literal => {
                    self.in_file((tree, self.unit), Span::NONE, |this| this.eval(*id).val)
                }
                _ => Value::Poison,
            };
            self.diagnostics.truncate(first);
            self.host.defines.insert(
                name,
                if val.truth().is_some() && val.unknown().is_none() { val } else { Value::Str((**text).into()) },
            );
        }
    }

    /// The value that `--define` gives a name.
    pub fn defined(&self, name: &str) -> Option<&Val<'t, L>> {
        self.host.defines.get(name)
    }

    pub(super) fn run_module(&mut self, unit: &'t Unit<'t>, frame: usize) {
        let is_reflective = |expr: &python::Expr| {
            matches!(expr.kind, ExprKind::Name) && matches!(expr.range.of(unit.tree.source), "globals" | "exec")
        };
        self.scopes.frames[frame].is_open = unit.tree.exprs().iter().any(is_reflective);
        self.in_frame(Some(frame), |this| this.run(unit.tree.suite(&unit.top)));
    }

    /// Does `work` as Python would have done it before any script was read.
    pub(super) fn outside_script(&mut self, work: impl FnOnce(&mut Self)) {
        let outer = (
            std::mem::take(&mut self.host.is_in_script),
            self.has_forked,
            self.doubt.take(),
            self.host.returned.take(),
        );
        work(self);
        (self.host.is_in_script, self.has_forked, self.doubt, self.host.returned) = outer;
    }

    /// Does `work`, whose values come from `span` unless they already come from somewhere.
    pub(super) fn with_origin<T>(&mut self, span: Span, words: &'static str, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.host.origin;
        self.host.origin = outer.or(Some((span, words)));
        let result = work(self);
        self.host.origin = outer;
        result
    }

    /// Whether a statement is a script or a part of one. If it is the script's definition, that is carried out.
    pub(super) fn passes_script(&mut self, stmt: &Stmt) -> bool {
        let Some((unit, frame)) = self.unit.zip(self.scopes.current) else { return false };
        let Some(number) = unit.script_around(stmt.range.start) else { return false };
        let script = &unit.scripts[number];
        if script.start != stmt.range.start {
            return script.kind != Kind::Text;
        }
        let name = script.name.of(unit.tree.source);
        let val = match script.kind {
            Kind::Macro => {
                let captured = self.capture(script, frame);
                self.as_script(|this| L::define(this, script, captured))
            }
            Kind::Function | Kind::Module if !self.is_imported() && !self.host.is_in_script => {
                let captured = self.capture(script, frame);
                self.read_instance(script, number, captured);
                named(name, "is another script")
            }
            _ => named(name, "is another script"),
        };
        self.set(name, val);
        true
    }

    fn capture(&mut self, script: &Script, frame: usize) -> Captured<'t, L::Object> {
        let (source, span) = (self.tree.source, self.at(script.name));
        let mut names = Vec::from_iter(script.ranges.iter().flat_map(|range| mentioned(range.of(source))));
        names.sort_unstable();
        names.dedup();
        let own = &self.scopes.frames[frame];
        // A class shows its names to the annotations of its functions, and hides them from their bodies.
        let of_class =
            Vec::from_iter(names.iter().copied().filter(|name| own.sort == Sort::Class && own.vars.contains_key(name)));
        let mut value = |name: &'t str| match of_class.contains(&name) {
            true => Some(named(name, "is set in a class")),
            false => self.find(name, frame, span).or_else(|| self.builtin(name).filter(|_| name != "range")),
        };
        names.into_iter().filter_map(|name| Some((name, value(name)?))).collect()
    }

    /// Does `work` with a script's own scope, steps and diagnostics.
    fn as_script<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let left = self.scopes.deadline.saturating_sub(self.scopes.steps);
        let was_in_script = std::mem::replace(&mut self.host.is_in_script, true);
        let outer = (
            std::mem::take(&mut self.diagnostics),
            std::mem::take(&mut self.has_forked),
            std::mem::take(&mut self.depth),
        );
        self.scopes.renew();
        let result = self.in_frame(None, work);
        self.scopes.deadline = if left == 0 { 0 } else { self.scopes.steps + left };
        (self.diagnostics, self.has_forked, self.depth) = outer;
        (self.host.is_in_script, self.doubt) = (was_in_script, None);
        result
    }

    fn read_instance(&mut self, script: &'t Script, number: usize, captured: Captured<'t, L::Object>) {
        let (origin, (read, earlier)) = (self.host.origin, &mut self.host.read[number]);
        let is_alike = |other: &Captured<'t, L::Object>| {
            other.len() == captured.len()
                && other.iter().zip(&captured).all(|(a, b)| a.0 == b.0 && a.1.is_same(&b.1, true))
        };
        let is_first_general = origin.is_none() && read.instances.iter().all(|instance| instance.origin.is_some());
        match earlier.iter().position(is_alike) {
            Some(at) if is_first_general => _ = (read.instances.remove(at), earlier.remove(at)),
            Some(_) => return,
            None if is_first_general || earlier.is_empty() => {}
            None if earlier.len() < MAX_INSTANCES && self.host.reread < MAX_REREAD => {
                self.host.reread += (script.whole.end - script.whole.start) as usize
            }
            None => return read.is_cut_short = true,
        }
        let program = self.as_script(|this| L::read(this, script, &captured, is_first_general));
        let is_local = |name: &str| self.scopes.current.is_some_and(|frame| self.is_local(name, frame));
        let values = captured
            .iter()
            .filter(|(name, _)| is_local(name))
            .filter_map(|(name, val)| Some(((*name).to_owned(), val.shown()?)));
        let instance = Instance { program, origin, values: values.collect() };
        self.host.read[number].0.instances.push(instance);
        self.host.read[number].1.push(captured);
    }

    /// Reads a script that no path leads to, with nothing known but the imports.
    fn read_unreached(&mut self, unit: &'t Unit<'t>, number: usize) {
        let script = &unit.scripts[number];
        let value = |name: &'t str| {
            let imported = find::full_path::<L>(&unit.aliases, name).and_then(|path| L::imported(&path));
            (
                name,
                imported
                    .or_else(|| self.builtin(name))
                    .unwrap_or_else(|| named(name, "is set in code that is not reached")),
            )
        };
        let captured =
            mentioned(script.whole.of(self.source)).into_iter().filter(|name| *name != "range").map(value).collect();
        self.read_instance(script, number, captured);
    }

    /// A call that has TVM parse a string. Its second argument gives the string its names.
    pub(super) fn read_text(&mut self, given: &Given<'t, L::Object>) -> Outcome<Val<'t, L>> {
        let result = Ok(named(self.written(given.callee), "is another script"));
        let (Some(unit), Some(Value::Str(text))) = (self.host.main, given.all().next().map(|arg| &arg.val)) else {
            return result;
        };
        if self.host.is_in_script || !find::looks_like_script(text) {
            return result;
        }
        let words = |text: &'_ str| {
            Vec::from_iter(
                text.split(|c: char| c.is_whitespace() || c == '\\').filter(|word| !word.is_empty()).map(str::to_owned),
            )
        };
        let wanted = words(text);
        let is_it = |script: &Script| {
            script.kind == Kind::Text
                && (script.whole.end - script.whole.start) as usize >= text.len()
                && words(script.whole.of(self.source)) == wanted
        };
        let all = Vec::from_iter(unit.scripts.iter().enumerate().filter(|(_, script)| is_it(script)));
        self.host.computed_texts.extend(all.is_empty().then_some(given.span));
        for (number, script) in all {
            let extra = given.positional.get(1).or(given
                .keywords
                .iter()
                .find(|own| own.name == "extra_vars")
                .map(|own| &own.arg));
            let value = |name: &'t str| {
                let own = || L::imported(L::unimported(name)?).or_else(|| self.builtin(name));
                let val = match extra.map(|arg| &arg.val) {
                    None | Some(Value::None) => own(),
                    Some(Value::Dict(entries))
                        if let Some(at) = super::collections::position_of(entries, &Value::Str(name.into())) =>
                    {
                        at.map(|at| entries[at + 1].val.clone()).or_else(own)
                    }
                    Some(_) => own().or_else(|| Some(named(name, "may be one of the names that come with the string"))),
                };
                Some((name, val?))
            };
            let captured = mentioned(script.whole.of(self.source))
                .into_iter()
                .filter(|name| *name != "range")
                .filter_map(value)
                .collect();
            let origin = std::mem::replace(&mut self.host.origin, extra.map(|_| (given.span, "in this call")));
            self.in_file((&unit.tree, Some(unit)), given.span, |this| this.read_instance(script, number, captured));
            self.host.origin = origin;
        }
        result
    }
}

/// Adds to each instance the values that it does not share with all the others.
fn told_apart<P, O: super::Object>((mut read, captured): (Read<P>, Vec<Captured<O>>)) -> Read<P> {
    for (instance, own) in read.instances.iter_mut().zip(&captured).filter(|_| captured.len() > 1) {
        let is_shared = |(name, val): &(&str, Value<O>)| {
            captured.iter().all(|other| other.iter().any(|(own, other)| own == name && other.is_same(val, true)))
        };
        let apart = own.iter().filter(|entry| !is_shared(entry));
        instance.values = apart.filter_map(|(name, val)| Some(((*name).to_owned(), val.shown()?))).collect();
    }
    read
}
