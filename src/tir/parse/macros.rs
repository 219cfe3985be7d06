//! `T.macro` and `T.meta_var`, which give names to text and to values and leave no trace in the IR.

use super::arguments::Given;
use super::names::Binding;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader, Reported};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::script::{Captured, Unit, mentioned};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::BodyBuilder;
use irc_grammar::python::{self as py, ExprId, ExprKind, Suite, Tree};
use std::rc::Rc;

const MAX_DEPTH: usize = 100;
/// The bytes of text that the macros of one file may expand to.
const MAX_TEXT: usize = 1 << 24;

/// Where the names in a macro's body are looked up.
pub enum Home<'t> {
    /// They have the values that the Python around it had given them.
    Python(Captured<'t, Object>),
    /// Names are looked up in the reader's scope at this depth.
    Scope(usize),
    /// Where it is called: it is not hygienic.
    Caller,
}

struct Macro<'t> {
    name: Binding<'t>,
    params: &'t [ExprId],
    body: Suite<'t>,
    home: Home<'t>,
    file: (&'t Tree<'t>, Option<&'t Unit<'t>>),
    names: Vec<&'t str>,
    length: usize,
}

#[derive(Default)]
pub struct Macros<'t> {
    all: Vec<Rc<Macro<'t>>>,
    depth: usize,
    text: usize,
    /// Why the expansion that is under way has stopped.
    exceeded: Option<String>,
}

impl<'t> Reader<'t> {
    /// What a name or a dotted name stands for. Unlike `eval`, this reports and notes nothing.
    fn peek(&mut self, id: ExprId) -> Option<Val> {
        match self.tree[id].kind {
            ExprKind::Name => self.names.get(&self.tree.text(id)).cloned(),
            ExprKind::Attribute { base, name } => match with_stack(|| self.peek(base))? {
                Val::Object(Object::Namespace(namespace)) => namespace.member(name.of(self.tree.source)),
                module @ Val::Unknown(_) if name.of(self.tree.source) != "astype" => {
                    let span = self.span(id);
                    self.attribute(&module.at(span), name.of(self.tree.source), span, span).ok()
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether `id` is `form`, or a call to it.
    fn is_form(&mut self, id: ExprId, form: Form) -> bool {
        let callee = if let ExprKind::Call { callee, .. } = self.tree[id].kind { callee } else { id };
        matches!(self.peek(callee), Some(Val::Object(Object::Builtin(Builtin::Form(found)))) if found == form)
    }

    /// Whether a decorator is given `option=False`. What is wrong with the value is not reported here.
    pub(super) fn turns_off(&mut self, decorator: ExprId, option: &str) -> bool {
        let ExprKind::Call { args, .. } = self.tree[decorator].kind else { return false };
        let value = self.tree[args].iter().find_map(|&arg| match self.tree[arg].kind {
            ExprKind::Keyword { name, value } if name.of(self.tree.source) == option => Some(value),
            _ => None,
        });
        value.is_some_and(|value| matches!(self.tree[value].kind, ExprKind::Bool(false)))
            || matches!(value.and_then(|value| self.peek(value)), Some(Val::Bool(false)))
    }

    /// If `decorator` marks a macro, takes its `def` from `rest`, and gives its name and its value.
    pub(super) fn take_macro(
        &mut self,
        decorator: ExprId,
        rest: &mut Suite<'t>,
        home: Home<'t>,
    ) -> Option<(Binding<'t>, Val)> {
        let py::StmtKind::Def { name, params, .. } = rest.peek()?.kind else { return None };
        let (stmt, body) = self.is_form(decorator, Form::Macro).then(|| rest.next())??;
        let name = self.binding_at(name);
        if let Val::Poison = self.eval(decorator).val {
            return Some((name, Val::Poison));
        }
        let home = if self.turns_off(decorator, "hygienic") { Home::Caller } else { home };
        let text = stmt.range.to(body.flattened().last().unwrap_or(stmt).range).of(self.tree.source);
        let (params, names) = (&self.tree[params], mentioned(text));
        self.language.macros.all.push(Rc::new(Macro {
            name,
            params,
            body,
            home,
            file: self.current_file(),
            names,
            length: text.len(),
        }));
        Some((name, Val::Object(Object::Macro(self.language.macros.all.len() - 1))))
    }

    /// If `decorator` marks a macro, defines it in the current scope.
    pub(super) fn define_macro(&mut self, decorator: ExprId, rest: &mut Suite<'t>) -> bool {
        let taken = self.take_macro(decorator, rest, Home::Scope(self.names.depth()));
        taken.map(|(name, val)| self.bind(name, val)).is_some()
    }

    /// Carries out `stmt` if it defines a macro, calls one, or assigns a `T.meta_var`.
    pub(super) fn meta_statement(
        &mut self,
        stmt: &py::Stmt,
        rest: &mut Suite<'t>,
        out: &mut BodyBuilder,
    ) -> Option<Outcome<()>> {
        match stmt.kind {
            py::StmtKind::Decorator(id) => self.define_macro(id, rest).then_some(Ok(())),
            py::StmtKind::Assign { target, value: Some(value), .. } if self.is_meta_var(value) => {
                let value = self.eval(value);
                Some(self.constant_binding(target, &value))
            }
            py::StmtKind::Expr(id) if !self.language.macros.all.is_empty() || self.is_python() => {
                let ExprKind::Call { callee, args } = self.tree[id].kind else { return None };
                let Val::Object(Object::Macro(number)) = self.peek(callee)? else { return None };
                let callee = self.eval(callee).span;
                let given = self.arguments(args, callee, self.span(id));
                Some(given.and_then(|given| self.expand(number, given, rest.peek().is_some(), out)))
            }
            _ => None,
        }
    }

    fn is_meta_var(&mut self, id: ExprId) -> bool {
        // This is asked of every assignment, so it first rules out what is spelled otherwise.
        let ExprKind::Call { callee, .. } = self.tree[id].kind else { return false };
        (matches!(self.tree[callee].kind, ExprKind::Name) || self.tree.text(callee).ends_with("meta_var"))
            && self.is_form(id, Form::MetaVar)
    }

    /// A call to `T.macro` or `T.meta_var` as an expression.
    pub(super) fn meta_form(&mut self, form: Form, given: Given) -> Outcome<Val> {
        let args = self.match_arguments(form.signature(), given)?;
        match &args[0].val {
            _ if form == Form::Macro => self.flag(args.optional(0)).map(|_| Val::from(Builtin::Form(form))),
            Val::Object(Object::Pending(pending)) => {
                Err(self.unsupported(args.span, &format!("`T.meta_var` of {}", pending.describe())))
            }
            val => Ok(val.clone()),
        }
    }

    fn expand(&mut self, number: usize, given: Given<'t>, is_followed: bool, out: &mut BodyBuilder) -> Outcome<()> {
        let (called, span, first) = (self.language.macros.all[number].clone(), given.span, self.diagnostics.len());
        self.language.macros.text += called.length;
        let mut outcome = Err(Reported);
        if self.language.macros.depth >= MAX_DEPTH {
            self.language.macros.exceeded = Some(format!("macros are nested more than {MAX_DEPTH} deep here"));
        } else if self.language.macros.text > MAX_TEXT {
            self.language.macros.exceeded =
                Some(format!("this file's macros expand to more than {} MiB", MAX_TEXT >> 20));
        } else if self.language.macros.exceeded.is_none() {
            self.language.macros.depth += 1;
            let expand = |this: &mut Self| {
                this.refuse_escapes(&called, is_followed)?;
                this.enter_home(&called);
                this.bind_arguments(&called, given)?;
                with_stack(|| this.statements(&mut called.body.clone(), out));
                Ok(())
            };
            outcome = self.in_file(called.file, span, |this| this.scoped(expand));
            self.language.macros.depth -= 1;
        }
        if self.language.macros.depth > 0 {
            return outcome;
        }
        for found in self.diagnostics[first..].iter_mut().filter(|found| found.span != span) {
            found.labels.push((span, format!("in this call to `{}`", called.name.name)));
        }
        match self.language.macros.exceeded.take() {
            Some(message) => Err(self.error(Code::LimitExceeded, span, message)),
            None => outcome,
        }
    }

    /// Refuses what would reach from a macro's body into the lines after its call.
    fn refuse_escapes(&mut self, called: &Macro<'t>, is_followed: bool) -> Outcome<()> {
        if let Some(stmt) = called.body.flattened().iter().find(|stmt| matches!(stmt.kind, py::StmtKind::Return(_))) {
            return Err(self.unsupported(self.at(stmt.range), "`return` in a macro"));
        }
        let stays_open = |stmt: &py::Stmt| {
            let text = stmt.range.of(self.tree.source);
            !stmt.kind.is_header() && (text.contains(".launch_thread(") || text.contains(".attr("))
        };
        match called.body.clone().find(|(stmt, _)| is_followed && stays_open(stmt)) {
            Some((stmt, _)) => {
                Err(self.unsupported(self.at(stmt.range), "a launch or an attribute that outlasts its macro"))
            }
            None => Ok(()),
        }
    }

    fn enter_home(&mut self, called: &Macro<'t>) {
        let depth = match called.home {
            Home::Caller => return,
            Home::Scope(depth) => depth,
            Home::Python(_) => 0,
        };
        let Home::Python(captured) = &called.home else {
            return called.names.iter().for_each(|name| self.revert(name, depth));
        };
        // A macro that comes later in the file is no less in reach than one that comes before.
        let later = |name: &&&'t str| matches!(self.names.get(name), Some(Val::Object(Object::Macro(_))));
        let others = Vec::from_iter(called.names.iter().filter(|name| !later(name)));
        others.into_iter().for_each(|name| self.revert(name, depth));
        captured.iter().for_each(|(name, val)| self.names.insert(name, val.clone()));
    }

    fn revert(&mut self, name: &'t str, depth: usize) {
        self.names.revert(name, depth);
        self.language.definitions.revert(name, depth);
    }

    fn bind_arguments(&mut self, called: &Macro<'t>, mut given: Given<'t>) -> Outcome<()> {
        let Binding { name: title, span: defined } = called.name;
        let defined = if self.is_imported() { Span::NONE } else { defined };
        let wrong = |span: Span, message: String| {
            Diagnostic::error(Code::BadArgument, span, message).label(defined, "it is defined here")
        };
        if called.params.iter().any(|&param| !matches!(self.tree[param].kind, ExprKind::Param { .. })) {
            return Err(self.unsupported(given.span, "a macro with a `*` parameter"));
        }
        if let Some(extra) = given.positional.get(called.params.len()) {
            let (most, found) = (count(called.params.len(), "argument"), given.positional.len());
            return Err(self.report(wrong(extra.span, format!("`{title}` takes {most}, but is given {found}"))));
        }
        let mut bound: Vec<(Binding, Arg)> = Vec::new();
        for (position, &param) in called.params.iter().enumerate() {
            let ExprKind::Param { name, default, .. } = self.tree[param].kind else { continue };
            let binding = self.binding_at(name);
            let arg = given.positional.get(position).cloned().or_else(|| given.take(binding.name));
            let Some(arg) = arg.or_else(|| Some(self.eval(default?))) else {
                return Err(self.report(wrong(given.span, format!("`{title}` needs the argument `{}`", binding.name))));
            };
            bound.push((binding, arg));
        }
        if let Some(keyword) = given.keywords.first() {
            let message = match bound.iter().any(|(binding, _)| binding.name == keyword.name) {
                true => format!("`{}` is given twice", keyword.name),
                false => format!("`{title}` has no parameter `{}`", keyword.name),
            };
            return Err(self.report(wrong(keyword.span, message)));
        }
        for (binding, arg) in bound {
            if let Val::Object(Object::Pending(pending)) = &arg.val {
                return Err(self.unsupported(arg.span, &format!("{} as the argument of a macro", pending.describe())));
            }
            self.bind(binding, arg.val);
        }
        Ok(())
    }
}
