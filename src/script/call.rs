//! Calls: their arguments, and following them into lambdas and plain functions.

use super::frame::Sort;
use super::statement::Flow;
use super::{Arg, ArgOf, Evaluator, Items, Language, Object, Outcome, Reported, Term, Unit, Val, Value};
use crate::base::text::count;
use crate::base::{Code, Span, with_stack};
use irc_grammar::python::{ExprId, ExprKind, List, Suite, Tree};
use std::rc::Rc;

const MAX_CALL_DEPTH: usize = 50;

/// The packages whose functions leave the lists that they are given as they are.
const CAREFUL_PACKAGES: [&str; 4] = ["tvm.", "tvm_ffi.", "numpy.", "math."];

/// The arguments of a call, as they were written.
pub struct Given<'t, O> {
    pub positional: Vec<Arg<O>>,
    pub keywords: Vec<Keyword<'t, O>>,
    pub callee: Span,
    pub span: Span,
}

pub struct Keyword<'t, O> {
    pub name: std::borrow::Cow<'t, str>,
    pub span: Span,
    pub arg: Arg<O>,
}

impl<O> Given<'_, O> {
    /// Removes a keyword argument and gives its value.
    pub fn take(&mut self, name: &str) -> Option<Arg<O>> {
        let index = self.keywords.iter().position(|keyword| keyword.name == name)?;
        Some(self.keywords.remove(index).arg)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arg<O>> {
        self.positional.iter().chain(self.keywords.iter().map(|keyword| &keyword.arg))
    }
}

pub enum Body<'t> {
    Lambda(ExprId),
    Def(Suite<'t>),
}

pub struct Closure<'t, O> {
    pub tree: &'t Tree<'t>,
    pub unit: Option<&'t Unit<'t>>,
    pub params: &'t [ExprId],
    /// One for each parameter.
    pub defaults: Vec<Option<Value<O>>>,
    pub body: Body<'t>,
    pub parent: Option<usize>,
    /// Whether there is a script in its text.
    pub has_scripts: bool,
}

/// The name of a parameter, without its stars.
pub fn param_name<'t>(tree: &Tree<'t>, id: ExprId) -> &'t str {
    match tree[id].kind {
        ExprKind::Param { name, .. } => name.of(tree.source),
        ExprKind::Starred(inner) | ExprKind::DoubleStarred(inner) => param_name(tree, inner),
        _ => tree.text(id),
    }
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub fn arguments(&mut self, args: List, callee: Span, span: Span) -> Outcome<Given<'t, L::Object>> {
        let args = &self.tree[args];
        // With room for the optional parameters of any builtin, it need not grow when they are filled in.
        let mut given =
            Given { positional: Vec::with_capacity(args.len().max(12)), keywords: Vec::new(), callee, span };
        let mut outcome = Ok(());
        for &id in args {
            match self.tree[id].kind {
                ExprKind::Keyword { name, value } => {
                    let (span, arg) = (self.at(name), self.eval(value));
                    given.keywords.push(Keyword { name: name.of(self.tree.source).into(), span, arg });
                }
                ExprKind::DoubleStarred(inner) => outcome = self.unpack_keywords(inner, &mut given).and(outcome),
                _ if given.keywords.is_empty() => outcome = self.eval_into(id, &mut given.positional).and(outcome),
                _ if outcome.is_ok() => {
                    let message = "a positional argument cannot follow a keyword argument";
                    outcome = Err(self.error(Code::SyntaxError, self.span(id), message));
                }
                _ => {}
            }
        }
        outcome.inspect_err(|_| given.all().for_each(|arg| self.scopes.escape(&arg.val))).map(|()| given)
    }

    fn unpack_keywords(&mut self, id: ExprId, given: &mut Given<'t, L::Object>) -> Outcome<()> {
        for pair in self.entries(id)?.chunks(2) {
            let Value::Str(name) = &pair[0].val else { return Err(self.expected("a string", &pair[0])) };
            given.keywords.push(Keyword { name: name.to_string().into(), span: self.span(id), arg: pair[1].clone() });
        }
        Ok(())
    }

    pub(super) fn call_written(&mut self, callee: ExprId, args: List, span: Span) -> Outcome<Val<'t, L>> {
        let at = self.span(callee);
        let ExprKind::Attribute { base: written, name } = self.tree[callee].kind else {
            let callee = self.eval(callee);
            let given = self.arguments(args, at, span)?;
            return self.call(callee, given);
        };
        let (base, text) = (self.eval(written), name.of(self.tree.source));
        if self.has_method(&base.val, text) {
            let given = self.arguments(args, at, span)?;
            return self.method(written, &base, text, given);
        }
        let member = self.attribute(&base, text, self.at(name), at);
        // What keeps the callee from being read must be the last thing said, since it settles the call's value.
        let cause = member.is_err().then(|| self.diagnostics.pop_if(|last| last.code == Code::Unsupported)).flatten();
        let given = self.arguments(args, at, span);
        self.diagnostics.extend(cause);
        self.call(member?.at(at), given?)
    }

    pub fn call(&mut self, callee: ArgOf<'t, L>, given: Given<'t, L::Object>) -> Outcome<Val<'t, L>> {
        match &callee.val {
            &Value::Closure(number) => self.call_closure(number, given),
            Value::Native(name) => self.call_native(name, given),
            Value::Unknown(unknown) => {
                let is_careful = matches!(&unknown.term, Term::Import(None, path)
                    if CAREFUL_PACKAGES.iter().any(|package| path.starts_with(package)));
                if !is_careful {
                    given.all().for_each(|arg| self.scopes.escape(&arg.val));
                    self.scopes.changes += usize::from(!self.host.is_in_script);
                }
                Err(self.not_known(unknown, callee.span))
            }
            Value::Object(_) if !self.host.is_in_script => {
                // The language can make its guesses only inside a script.
                if let Some(unknown) = given.all().find_map(|arg| arg.val.unknown()) {
                    return Ok(unknown.leaf());
                }
                let val = L::call(self, callee, given)?;
                val.as_object().is_none_or(Object::is_portable).then_some(val).ok_or(Reported)
            }
            _ => L::call(self, callee, given),
        }
    }

    pub(super) fn lambda(&mut self, params: List, body: ExprId) -> Val<'t, L> {
        Value::Closure(self.closure(params, Body::Lambda(body), false))
    }

    pub(super) fn closure(&mut self, params: List, body: Body<'t>, has_scripts: bool) -> usize {
        let (tree, params) = (self.tree, &self.tree[params]);
        let mut default = |&param: &ExprId| match tree[param].kind {
            ExprKind::Param { default, .. } => Some(self.eval(default?).val),
            _ => None,
        };
        let (defaults, mut parent) = (params.iter().map(&mut default).collect(), self.scopes.current);
        // A class hides its names from its functions.
        while let Some(class) = parent.map(|at| &self.scopes.frames[at]).filter(|own| own.sort == Sort::Class) {
            parent = class.parent;
        }
        parent.into_iter().for_each(|at| self.scopes.frames[at].is_captured = true);
        self.scopes.closures.push(Rc::new(Closure {
            tree,
            unit: self.unit,
            params,
            defaults,
            body,
            parent,
            has_scripts,
        }));
        self.scopes.closures.len() - 1
    }

    /// The parameters and the body of a lambda that is written in the current script.
    pub fn own_lambda(&self, val: &Val<'t, L>) -> Option<(&'t [ExprId], ExprId)> {
        let &Value::Closure(number) = val else { return None };
        match &*self.scopes.closures[number] {
            &Closure { tree, params, body: Body::Lambda(body), parent: None, .. } if std::ptr::eq(tree, self.tree) => {
                Some((params, body))
            }
            _ => None,
        }
    }

    /// Does `work` on code that may be in another file, for which the use at `span` then stands.
    pub fn in_file<T>(
        &mut self,
        (tree, unit): (&'t Tree<'t>, Option<&'t Unit<'t>>),
        span: Span,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = (self.tree, self.unit, self.pinned);
        (self.tree, self.unit, self.pinned) = (tree, unit, (!std::ptr::eq(tree.source, self.source)).then_some(span));
        let result = work(self);
        (self.tree, self.unit, self.pinned) = outer;
        result
    }

    /// What [`Self::in_file`] takes to come back to the current code.
    pub fn current_file(&self) -> (&'t Tree<'t>, Option<&'t Unit<'t>>) {
        (self.tree, self.unit)
    }

    fn call_closure(&mut self, number: usize, given: Given<'t, L::Object>) -> Outcome<Val<'t, L>> {
        let (called, span) = (self.scopes.closures[number].clone(), given.span);
        let values = match self.scopes.call_depth {
            MAX_CALL_DEPTH.. => {
                Err(self.error(Code::LimitExceeded, span, format!("calls are nested more than {MAX_CALL_DEPTH} deep")))
            }
            _ => self.spend(10, span).and_then(|()| self.bind_params(&called, &given)),
        };
        let values = values.inspect_err(|_| given.all().for_each(|arg| self.scopes.escape(&arg.val)))?;
        self.with_origin(span, "in this call", |this| this.run_closure(&called, values, span))
    }

    /// The value of each parameter.
    fn bind_params(
        &mut self,
        called: &Closure<'t, L::Object>,
        given: &Given<'t, L::Object>,
    ) -> Outcome<Vec<Val<'t, L>>> {
        let (mut positional, mut keywords) = (given.positional.iter(), Vec::from_iter(&given.keywords));
        let mut values = Vec::new();
        for (&param, default) in called.params.iter().zip(&called.defaults) {
            let name = param_name(called.tree, param);
            values.push(match called.tree[param].kind {
                ExprKind::Starred(_) => Value::List(positional.by_ref().cloned().collect()),
                ExprKind::DoubleStarred(_) => {
                    let pairs = keywords
                        .drain(..)
                        .flat_map(|own| [Value::Str((*own.name).into()).at(own.span), own.arg.clone()]);
                    Value::Dict(Items::from_iter(pairs).mutable(true))
                }
                _ => {
                    let named = || Some(&keywords.remove(keywords.iter().position(|own| own.name == name)?).arg);
                    let value = positional.next().or_else(named).map(|arg| arg.val.clone()).or_else(|| default.clone());
                    value.ok_or_else(|| {
                        self.error(Code::BadArgument, given.span, format!("this needs the argument `{name}`"))
                    })?
                }
            });
        }
        match positional.next().map(|extra| extra.span).or(keywords.first().map(|extra| extra.span)) {
            Some(span) => {
                Err(self.error(Code::BadArgument, span, format!("this takes {}", count(values.len(), "argument"))))
            }
            None => Ok(values),
        }
    }

    pub(super) fn run_closure(
        &mut self,
        called: &Closure<'t, L::Object>,
        values: Vec<Val<'t, L>>,
        span: Span,
    ) -> Outcome<Val<'t, L>> {
        let body = |this: &mut Self| {
            this.frame().into_iter().for_each(|frame| frame.takes_defines = called.has_scripts);
            called.params.iter().zip(values).for_each(|(&param, val)| this.set(param_name(called.tree, param), val));
            match &called.body {
                Body::Lambda(body) => Ok(this.eval(*body).val),
                Body::Def(suite) => {
                    let outer = this.host.returned.take();
                    if this.run(suite.clone()) == Flow::Next {
                        this.give_back(Value::None, span);
                    }
                    let returned = std::mem::replace(&mut this.host.returned, outer);
                    returned.ok_or_else(|| this.unsupported(span, "a call that raises an exception"))
                }
            }
        };
        self.scopes.call_depth += 1;
        let outcome = self
            .in_file((called.tree, called.unit), span, |this| with_stack(|| this.in_new_frame(called.parent, body)));
        self.scopes.call_depth -= 1;
        outcome
    }
}
