//! The outermost level of a file: imports, constants, the module's class and its functions.

use super::arguments::Given;
use super::function::{Definition, name_after_symbol};
use super::guest;
use super::names::Binding;
use super::pending::Pending;
use super::val::{Arg, Namespace, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::diagnostic::has_errors;
use crate::base::{Code, Diagnostic, SourceFile, Span};
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::verify::Verifier;
use crate::tir::builtins::{Builtin, Form, Signature};
use crate::tir::ir::{Module, Type};
use irc_grammar::python::{self as py, ExprId, List, Suite};
use rustc_hash::{FxHashMap, FxHashSet};

/// Refuses by name the texts that look like TVMScript and are not what is read here.
pub fn other_language(file: &SourceFile) -> Option<Diagnostic> {
    let mut start = 0;
    for line in file.text.split_inclusive('\n').take(20) {
        // It starts its line, or follows `@main =`.
        let is_header = |&at: &usize| {
            let before = line[..at].trim_matches(['\u{FEFF}', ' ', '\t']);
            before.is_empty() || before.ends_with('=') && !before.contains(['#', '"', '\''])
        };
        if let Some(at) = line.find("primfn(").filter(is_header) {
            let span = file.span(start + at..start + at + "primfn".len());
            let error = Diagnostic::error(Code::Unsupported, span, "the old `primfn` syntax is not supported");
            return Some(error.help("print the program with `.script()` in TVM"));
        }
        start += line.len();
    }
    None
}

#[derive(Default)]
struct Found<'t> {
    definitions: Vec<Definition<'t>>,
    guests: Vec<guest::Definition<'t>>,
    names: FxHashMap<&'t str, Span>,
    /// The bodies of lines that could not be read.
    broken: Vec<(List, Suite<'t>, Span)>,
    class: Option<Span>,
    /// The first function that is outside the class.
    outside: Option<Span>,
    /// The names of the functions that have `check_well_formed=False`, and whether the class has it.
    unverified: FxHashSet<&'t str>,
    is_unverified: bool,
}

impl<'t> Reader<'t> {
    pub(super) fn module(&mut self, suite: Suite<'t>) -> (Module, Option<guest::Functions>) {
        let mut found = Found::default();
        self.declarations(suite, false, &mut found);
        if let (Some(class), Some(outside)) = (found.class, found.outside) {
            let error = Diagnostic::error(Code::Misplaced, outside, "this function is outside the module's class");
            self.report(error.label(class, "indent it to put it in this class"));
        }
        let mut module = Module {
            attrs: std::mem::take(&mut self.language.function.attrs),
            dialect: self.language.dialect,
            ..Module::default()
        };
        let mut verifier = Verifier::default();
        for definition in found.definitions {
            // A pass may take it for granted that its input is well formed.
            let is_verified =
                self.language.for_passes || !found.is_unverified && !found.unverified.contains(definition.name.name);
            let first = self.diagnostics.len();
            let (function, is_complete) = self.function(definition);
            let is_complete = !self.is_partial(first, function.span) && is_complete;
            // Now, while it is still in the cache.
            if is_complete && is_verified {
                verifier.function(&function);
            }
            module.incomplete.extend((!is_complete).then_some(function.span));
            module.functions.push(function);
        }
        let guests =
            self.language.guest.and_then(|guest| guest.functions(self, &found.guests, &module, found.class.is_some()));
        for (names, body, span) in found.broken {
            // Its lines would be taken for TIR's.
            if guests.is_some() || self.written(span).contains("R.") {
                continue;
            }
            self.language.function.broken_headers += 1;
            self.scoped(|this| {
                this.poison_unknown(names);
                this.body(body, span);
            });
        }
        // A script in a Python file has a function, whose syntax errors are reported apart.
        let is_empty = module.functions.is_empty() && guests.is_none() && found.class.is_none();
        let is_script = self.language.script.as_ref().is_some_and(|current| !current.script.part.errors.is_empty());
        if is_empty && !is_script && !has_errors(&self.diagnostics) {
            let error = Diagnostic::error(
                Code::SyntaxError,
                Span { file: self.file, start: 0, end: 0 },
                "this file has no function",
            );
            self.report(error.help("start one with `@T.prim_func` or `@R.function` above a `def`"));
        }
        self.diagnostics.extend(verifier.finish(module.functions.iter().filter(|own| module.is_whole(own)), false));

        if let ([function], None, None) = (&mut module.functions[..], found.class, &guests) {
            module.is_lone_function = true;
            if function.global_symbol() != Some(&function.name) && callees(function).is_empty() {
                name_after_symbol(function);
            }
        }
        (module, guests)
    }

    fn declarations(&mut self, mut suite: Suite<'t>, in_class: bool, found: &mut Found<'t>) {
        let mut decorator: Option<Arg> = None;
        let mut is_unverified = false;
        while let Some((stmt, body)) = suite.next() {
            let span = self.at(stmt.range);
            self.note_scope(span);
            if self.language.script.as_ref().is_some_and(|current| !current.script.has(stmt.range.start)) {
                continue;
            }
            let above = decorator.take().or_else(|| self.implied_decorator(stmt, span));
            if let Some(above) = above.as_ref().filter(|_| {
                !matches!(
                    stmt.kind,
                    py::StmtKind::Def { .. } | py::StmtKind::Class { .. } | py::StmtKind::Broken { .. }
                )
            }) {
                self.dangling(above);
            }
            match stmt.kind {
                py::StmtKind::Decorator(id) if self.define_macro(id, &mut suite) => {}
                py::StmtKind::Decorator(id) => {
                    (decorator, is_unverified) = (Some(self.eval(id)), self.turns_off(id, "check_well_formed"))
                }
                py::StmtKind::Def { name, sizes, params, returns } => {
                    let name = self.binding_at(name);
                    if self.definition(name, above, [sizes, params], returns, body, found).is_err() {
                        self.names.insert(name.name, Val::Poison);
                        self.language.functions.entry(name.name).or_default();
                        continue;
                    }
                    found.unverified.extend(is_unverified.then_some(name.name));
                    if !in_class {
                        found.outside.get_or_insert(name.span);
                    }
                }
                py::StmtKind::Class { name } if !in_class && found.class.is_none() => {
                    if !matches!(
                        above.as_ref().map(|above| &above.val),
                        Some(Val::Object(Object::Namespace(Namespace::IrModule)) | Val::Poison | Val::Unknown(_))
                    ) {
                        self.error(Code::Misplaced, span, "a module's class needs `@I.ir_module` above it");
                    }
                    (found.class, found.is_unverified) = (Some(span), is_unverified);
                    self.names.insert(name.of(self.tree.source), Val::from(Namespace::Module));
                    self.declarations(body, true, found);
                }
                py::StmtKind::Class { .. } => _ = self.unsupported(span, "a second module in one file"),
                py::StmtKind::Import { from, names } => self.import(from, names),
                py::StmtKind::Assign { target, value: Some(value), .. }
                    if let Some(guest) = self.language.guest
                        && self.tree.text(value).starts_with("tvm.ir.load_json(") =>
                {
                    let constants = guest.metadata(self, Some(value)).unwrap_or(Val::Poison);
                    self.names.insert(self.tree.text(target), constants);
                }
                py::StmtKind::Assign { target, value: Some(value), .. } => {
                    let value = self.eval(value);
                    if self.constant_binding(target, &self.overridden(target, value)).is_err() {
                        self.poison(target);
                    }
                }
                py::StmtKind::Expr(id) if self.is_filler(id) => {}
                py::StmtKind::Pass => {}
                py::StmtKind::Expr(id) => {
                    if !matches!(self.eval(id).val, Val::None | Val::Poison | Val::Unknown(_)) {
                        self.error(Code::Misplaced, span, "this statement is outside any function");
                    }
                }
                py::StmtKind::Broken { names } => {
                    let text = stmt.range.of(self.tree.source);
                    let is_class = text.starts_with("class")
                        || body.clone().any(|(inner, _)| matches!(inner.kind, py::StmtKind::Def { .. }));
                    if body.peek().is_none() {
                        self.poison_unknown(names);
                        decorator = text.starts_with('@').then_some(Arg { val: Val::Poison, span });
                    } else if is_class && !in_class {
                        self.poison_unknown(names);
                        self.declarations(body, true, found);
                    } else {
                        self.language
                            .functions
                            .extend(self.tree[names].first().map(|&name| (self.tree.text(name), None)));
                        found.broken.push((names, body, span));
                    }
                }
                _ => {
                    let error = Diagnostic::error(Code::Misplaced, span, "this statement is outside any function");
                    self.report(error.help("put it in a `def` that has `@T.prim_func` above it"));
                }
            }
        }
        decorator.iter().for_each(|above| self.dangling(above));
    }

    /// `I.ir_module(...)`, which is the same decorator.
    pub(super) fn module_decorator(&mut self, given: Given) -> Outcome<Val> {
        const SIGNATURE: Signature =
            Signature { name: "ir_module", params: &["check_well_formed?", "s_tir?"], doc: "" };
        let args = self.match_arguments(&SIGNATURE, given)?;
        self.flag(args.optional(0)).and(self.flag(args.optional(1))).map(|_| Val::from(Namespace::IrModule))
    }

    fn dangling(&mut self, decorator: &Arg) {
        if !matches!(decorator.val, Val::Poison) {
            self.error(Code::SyntaxError, decorator.span, "this decorator is not directly above a `def` or a `class`");
        }
    }

    fn definition(
        &mut self,
        name: Binding<'t>,
        decorator: Option<Arg>,
        [sizes, params]: [List; 2],
        returns: Option<ExprId>,
        body: Suite<'t>,
        found: &mut Found<'t>,
    ) -> Outcome<()> {
        let (sizes, params) = (&self.tree[sizes], &self.tree[params]);
        if let Some(decorator) = decorator.clone().filter(guest::is_guest) {
            self.declare_function(name, None, found)?;
            found.guests.push(guest::Definition { name, decorator, sizes, params, returns, body });
            return Ok(());
        }
        let (private, s_tir) = match &decorator {
            Some(Arg { val: Val::Object(Object::Builtin(Builtin::Form(Form::PrimFunc))), .. }) => (false, false),
            Some(Arg { val: Val::Object(Object::Pending(pending)), .. })
                if matches!(**pending, Pending::Decorator { .. }) =>
            {
                (
                    matches!(**pending, Pending::Decorator { private: true, .. }),
                    matches!(**pending, Pending::Decorator { s_tir: true, .. }),
                )
            }
            Some(Arg { val: Val::Unknown(unknown), .. }) => return Err(self.not_known(unknown, name.span)),
            Some(other) => return Err(self.expected("`T.prim_func`", other)),
            None => {
                self.error(Code::Misplaced, name.span, format!("`{}` needs `@T.prim_func` above it", name.name));
                (false, false)
            }
        };
        let returns = returns.map(|returns| self.eval(returns));
        let returns = returns.and_then(|annotation| Some((self.result_type(&annotation).ok()??, annotation.span)));
        self.declare_function(name, returns.as_ref().map(|(ty, _)| ty.clone()), found)?;
        found.definitions.push(Definition { name, private, s_tir, sizes, params, returns, body });
        Ok(())
    }

    fn declare_function(&mut self, name: Binding<'t>, returns: Option<Type>, found: &mut Found<'t>) -> Outcome<()> {
        if self.language.functions.insert(name.name, returns).is_some() {
            let first = found.names.get(name.name).copied().unwrap_or(Span::NONE);
            let error = Diagnostic::error(
                Code::DuplicateName,
                name.span,
                format!("there are two functions named `{}`", name.name),
            );
            return Err(self.report(error.label(first, "the first is here")));
        }
        found.names.insert(name.name, name.span);
        self.note_function(name.name, name.span, true);
        Ok(())
    }

    /// The value that `--define` gives to `target`, or else the one that is written.
    fn overridden(&self, target: ExprId, value: Arg) -> Arg {
        self.defined(self.tree.text(target)).map_or(value.clone(), |val| val.clone().at(value.span))
    }

    /// `N = 1024` outside a function names a constant.
    pub(super) fn constant_binding(&mut self, target: ExprId, value: &Arg) -> Outcome<()> {
        match (self.target_list(target), &value.val) {
            (Some(targets), Val::List(items)) if targets.len() == items.len() => {
                targets.iter().zip(items.iter()).try_for_each(|(&target, item)| self.constant_binding(target, item))
            }
            (_, Val::Poison) => Err(Reported),
            (Some(targets), Val::Unknown(unknown)) => {
                targets.iter().try_for_each(|&target| self.constant_binding(target, &unknown.leaf().at(value.span)))
            }
            (_, Val::Object(Object::Pending(_))) => Err(self.error(
                Code::Misplaced,
                value.span,
                format!("{} belongs inside a function", value.val.describe()),
            )),
            _ => {
                let binding = self.binding(target)?;
                self.bind(binding, value.val.clone());
                if self.language.function.depth == 0
                    && matches!(&value.val, Val::Object(Object::Expr(expr)) if expr.as_var().is_some())
                {
                    self.language.type_vars.insert(binding.name);
                    self.note_type_var(binding, value.span);
                }
                Ok(())
            }
        }
    }

    pub(super) fn import(&mut self, from: Option<ExprId>, names: List) {
        let package = |path: &str| {
            if path == "typing.TypeVar" {
                return Val::from(Builtin::Form(Form::TypeVar));
            }
            let mut parts = path.split('.').map(|part| part.trim_matches(|c: char| c.is_whitespace() || c == '\\'));
            let root = parts.next().filter(|&root| root == "tvm").map(|_| Val::from(Namespace::Tvm));
            let member = |outer: Option<Val>, part: &str| {
                if let Some(Val::Object(Object::Namespace(outer))) = outer { outer.member(part) } else { None }
            };
            parts.fold(root, member).unwrap_or(Val::from(Namespace::Foreign))
        };
        for &item in &self.tree[names] {
            let py::ExprKind::Alias { value, name } = self.tree[item].kind else { continue };
            let path = self.tree.text(value);
            let root = path.split('.').next().unwrap_or(path);
            let val = match (from, name) {
                (Some(from), _) => package(&format!("{}.{path}", self.tree.text(from))),
                (None, Some(_)) => package(path),
                (None, None) => package(root),
            };
            self.names.insert(name.map_or(root, |name| self.tree.text(name)), val);
        }
    }
}
