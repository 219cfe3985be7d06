//! Expressions, and the variables that they bind and use.

use super::{Meaning, Outcome, Reader, Reported};
use crate::base::diagnostic::suggestion;
use crate::base::{Code, Diagnostic, Span, with_stack};
use crate::relay::ir::*;
use crate::relay::ops::Op;
use crate::relay::ty::{FunctionType, Type};
use irc_grammar::relay::{self as syntax, Kind as Syntax, List, NodeId, Token};
use irc_grammar::{MAX_NESTING, Range};
use std::sync::Arc;

const MAX_PATTERN_DEPTH: usize = 100;

impl<'t> Reader<'t> {
    pub(super) fn add(&mut self, kind: Kind, span: Span) -> Id {
        self.local.graph.add(kind, UNTYPED, span)
    }

    pub(super) fn expr(&mut self, id: NodeId) -> Id {
        let span = self.span(id);
        if let Some(index) = self
            .index
            .as_mut()
            .filter(|index| index.is_probed(span) && matches!(self.tree[id].kind, Syntax::Local | Syntax::Broken))
        {
            let vars = self.local.vars.keys().filter_map(|name| Some((name, self.local.vars.get(name)?)));
            let names =
                vars.chain(&self.local.shared).map(|(name, &id)| (format!("%{name}"), Meaning::Node(self.def, id)));
            index.visible = names.collect();
        }
        self.local.depth += 1;
        let outcome = if self.local.depth <= MAX_NESTING {
            with_stack(|| self.node(id, span))
        } else {
            Err(self.too_deep(span, MAX_NESTING))
        };
        self.local.depth -= 1;
        outcome.unwrap_or_else(|Reported| self.add(Kind::var(""), span))
    }

    pub(super) fn too_deep(&mut self, span: Span, limit: usize) -> Reported {
        if self.diagnostics.last().is_some_and(|last| last.code == Code::LimitExceeded) {
            return Reported;
        }
        self.error(Code::LimitExceeded, span.prefix(1), format!("this is nested more than {limit} deep"))
    }

    pub(super) fn exprs(&mut self, ids: &[NodeId]) -> Vec<Id> {
        ids.iter().map(|&id| self.expr(id)).collect()
    }

    fn node(&mut self, id: NodeId, span: Span) -> Outcome<Id> {
        let tree = self.tree;
        let kind = match tree[id].kind {
            Syntax::Local => return self.local(tree[id].range),
            Syntax::Global => self.global(&tree.text(id)[1..], span)?,
            Syntax::Meta { key, index } => return self.meta_constant(key, index, span),
            Syntax::Name if self.constructors.contains_key(tree.text(id)) => self.constructor(tree.text(id), span),
            Syntax::Name | Syntax::Number | Syntax::Negate(_) => match (self.scalar(id)?, tree[id].kind) {
                (Some(tensor), _) => Kind::constant(tensor),
                (None, Syntax::Negate(operand)) => return self.operator("negative", &[operand], span),
                _ => return Err(self.bare_name(tree.text(id), span)),
            },
            Syntax::Binary { operator, left, right } => return self.operator(operator, &[left, right], span),
            Syntax::Tuple(fields) => Kind::Tuple(self.exprs(&tree[fields])),
            Syntax::Field { tuple, index } => {
                Kind::Field(self.expr(tuple), self.text(index)[1..].parse().unwrap_or(usize::MAX))
            }
            Syntax::Call { callee, args } => return self.call(callee, &tree[args], span),
            Syntax::Body { statements, result } => return self.scoped(|this| this.body(statements, result, span)),
            Syntax::If { condition, then, otherwise } => {
                let kind = Kind::If {
                    condition: self.expr(condition),
                    then: self.expr(then),
                    otherwise: self.expr(otherwise),
                };
                return Ok(self.add(kind, span.prefix("if".len())));
            }
            Syntax::Match { value, clauses, is_partial } => {
                let value = self.expr(value);
                let clauses: Vec<_> =
                    tree[clauses].iter().map(|&clause| self.scoped(|this| this.clause(clause))).collect();
                let kind = Kind::Match { value, clauses: clauses.into_iter().collect::<Outcome<_>>()?, is_partial };
                return Ok(self.add(kind, span.prefix("match".len())));
            }
            Syntax::Function { type_params, params, result, body: Some(body) } => {
                return Ok(self.scoped(|this| this.function(type_params, &tree[params], result, body, span)));
            }
            Syntax::Broken => {
                self.doubt(tree[id].range);
                return Err(Reported);
            }
            Syntax::List(_) => {
                let error = Diagnostic::error(Code::TypeMismatch, span, "a list is not a value");
                return Err(
                    self.report(error.help("for a tensor write `const([1, 2], float32)`, and for a tuple `(a, b)`"))
                );
            }
            _ => return Err(self.error(Code::TypeMismatch, span, "this is not a value")),
        };
        Ok(self.add(kind, span))
    }

    fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let type_params = self.local.type_params.len();
        self.local.vars.enter();
        let result = read(self);
        self.local.vars.leave();
        self.local.type_params.truncate(type_params);
        result
    }

    /// Text that could not be parsed may have been meant to bind any name in it.
    fn doubt(&mut self, range: Range) {
        let source = self.tree.source;
        let start = source[..range.start as usize].rfind([';', '{']).map_or(0, |at| at + 1);
        for (_, name) in
            syntax::tokens(source, Range::new(start as u32, range.end)).filter(|(token, _)| *token == Token::Local)
        {
            let unknown = self.add(Kind::var(""), Span::NONE);
            self.local.shared.entry(&name.of(source)[1..]).or_insert(unknown);
        }
    }

    /// `%name`, with any projections after it.
    fn local(&mut self, range: Range) -> Outcome<Id> {
        let (written, span) = (&self.text(range)[1..], self.at(range));
        let mut name = written;
        let mut id = loop {
            if let Some(&id) = self.local.vars.get(&name).or(self.local.shared.get(name)) {
                self.local.unused.remove(name);
                break id;
            }
            match name.rsplit_once('.').filter(|(_, field)| field.bytes().all(|byte| byte.is_ascii_digit())) {
                Some((shorter, _)) if written.len() - name.len() < 1000 => name = shorter,
                _ => {
                    let span = span.prefix(name.len() + 1);
                    let names = self.local.vars.keys().chain(self.local.shared.keys()).copied();
                    let near = suggestion(&self.diagnostics, name, names)
                        .filter(|_| !name.starts_with(|c: char| c.is_ascii_digit()));
                    let near = near.map(|near| format!("%{near}"));
                    self.report(
                        Diagnostic::error(Code::UndefinedName, span, format!("`%{name}` is not defined"))
                            .suggest(span, near.as_deref()),
                    );
                    let unknown = self.add(Kind::var(""), span);
                    self.local.shared.insert(name, unknown);
                    return Ok(unknown);
                }
            }
        };
        self.note(span.prefix(name.len() + 1), Meaning::Node(self.def, id), false);
        for field in written[name.len()..].split('.').skip(1) {
            id = self.add(Kind::Field(id, field.parse().unwrap_or(usize::MAX)), span);
        }
        Ok(id)
    }

    /// A constructor that is not being called. One with fields is a function that calls it.
    fn constructor(&mut self, name: &str, span: Span) -> Kind {
        self.note(span, Meaning::Constructor(name.into()), false);
        let params: Vec<Id> = (0..self.constructors[name]).map(|_| self.add(Kind::var(""), span)).collect();
        let call = Kind::Construct { name: name.into(), args: params.clone() };
        if params.is_empty() {
            return call;
        }
        Kind::Function(Box::new(Function { params, body: self.add(call, span), attrs: Vec::new(), device: None }))
    }

    fn global(&mut self, name: &str, span: Span) -> Outcome<Kind> {
        if !self.kernels.contains(name) {
            self.note(span, Meaning::Global(name.into()), false);
        }
        match self.globals.get(name) {
            Some(true) => Ok(Kind::Global(name.into())),
            Some(false) => Err(Reported),
            None => {
                let near =
                    suggestion(&self.diagnostics, name, self.globals.keys().copied()).map(|near| format!("@{near}"));
                Err(self.report(
                    Diagnostic::error(Code::UndefinedName, span, format!("there is no function `@{name}`"))
                        .suggest(span, near.as_deref()),
                ))
            }
        }
    }

    /// The error for a name that is neither a value nor being called.
    fn bare_name(&mut self, name: &str, span: Span) -> Reported {
        if let Some(error) = self.missing_operator(name, span) {
            return error;
        }
        let sigil = match () {
            () if self.doubtful.contains(name) => return Reported,
            () if self.local.vars.contains(&name) || self.local.shared.contains_key(name) => Some(format!("%{name}")),
            () if self.globals.contains_key(name) => Some(format!("@{name}")),
            () if Op::named(name).is_some() => {
                let error =
                    Diagnostic::error(Code::Unsupported, span, "an operator that is not being called is not supported");
                return self.report(error.help(format!("wrap it, as in `fn (%x) {{ {name}(%x) }}`")));
            }
            () => suggestion(&self.diagnostics, name, self.constructors.keys().copied().chain(["True", "False"]))
                .map(str::to_owned),
        };
        self.report(
            Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not defined"))
                .suggest(span, sigil.as_deref()),
        )
    }

    /// Makes a variable, and brings it into scope.
    fn binder(&mut self, id: NodeId) -> Id {
        let Syntax::Binder { name, attrs, ty } = self.tree[id].kind else { return self.expr(id) };
        let ty = ty.map_or(UNTYPED, |ty| self.ty(self.tree, ty, 0).unwrap_or(UNTYPED));
        let device = self.binder_device(&self.tree[attrs]).unwrap_or(None);
        let (text, span) = (&self.text(name)[1..], self.at(name));
        let var = self.local.graph.add(Kind::Var { name: text.into(), device }, ty, span);
        self.local.vars.insert(text, var);
        self.note(span, Meaning::Node(self.def, var), true);
        var
    }

    fn body(&mut self, statements: List, result: Option<NodeId>, span: Span) -> Outcome<Id> {
        let tree = self.tree;
        let mut bindings = Vec::new();
        for &statement in &tree[statements] {
            match tree[statement].kind {
                // Only a function may name the variable that it is bound to.
                Syntax::Let { binder, value } if matches!(tree[value].kind, Syntax::Function { .. }) => {
                    bindings.push((self.binder(binder), self.expr(value)))
                }
                Syntax::Let { binder, value } => {
                    let value = self.expr(value);
                    bindings.push((self.binder(binder), value));
                }
                Syntax::Graph { name, value } => {
                    let value = self.expr(value);
                    self.note(self.at(name), Meaning::Node(self.def, value), true);
                    let (span, name) = (self.at(name), &self.text(name)[1..]);
                    if let Some(first) = self.local.unused.insert(name, span) {
                        let message = format!("`%{name}` is bound again before anything uses this");
                        let warning =
                            Diagnostic::error(Code::LostAssignment, first, message).label(span, "bound again here");
                        self.diagnostics.push(warning.into_warning());
                    }
                    if self.local.vars.contains(&name) {
                        self.local.vars.insert(name, value);
                    }
                    self.local.shared.insert(name, value);
                }
                Syntax::FreeVar(binder) => {
                    let var = self.binder(binder);
                    if let Syntax::Binder { name, .. } = tree[binder].kind {
                        self.local.shared.insert(&self.text(name)[1..], var);
                    }
                    match &mut self.local.free_vars {
                        Some(free) => free.push(var),
                        None => {
                            _ = self.error(
                                Code::Misplaced,
                                self.span(statement),
                                "a function has no free variables: make this a parameter",
                            )
                        }
                    }
                }
                _ => {
                    let value = self.expr(statement);
                    bindings.push((self.add(Kind::var(""), self.span(statement)), value));
                }
            }
        }
        let Some(result) = result else {
            return Err(match tree[statements].last() {
                Some(&last) if matches!(tree[last].kind, Syntax::Broken) => Reported,
                last => {
                    let error = Diagnostic::error(
                        Code::SyntaxError,
                        last.map_or(span, |&last| self.span(last)),
                        "this body ends without a result",
                    );
                    self.report(error.help("end it with an expression that has no `;` after it"))
                }
            });
        };
        let (body, span) = (self.expr(result), self.span(result));
        Ok(self.local.graph.add_let(bindings, body, span))
    }

    fn function(
        &mut self,
        type_params: List,
        items: &[NodeId],
        result: Option<NodeId>,
        body: NodeId,
        span: Span,
    ) -> Id {
        let tree = self.tree;
        let type_params = self.type_params(tree, type_params);
        self.local.type_params.extend(type_params.iter().cloned());
        let mut params = Vec::new();
        for &item in items {
            if let Syntax::Binder { name, .. } = tree[item].kind {
                if self.local.vars.is_innermost(&&self.text(name)[1..]) {
                    self.error(
                        Code::DuplicateName,
                        self.at(name),
                        format!("there are two parameters named `{}`", self.text(name)),
                    );
                }
                params.push(self.binder(item));
            }
        }
        let result = result.map_or(UNTYPED, |result| self.ty(tree, result, 0).unwrap_or(UNTYPED));
        let mut function = Function { params, body: self.expr(body), attrs: Vec::new(), device: None };
        let mut given = Default::default();
        items.iter().for_each(|&item| _ = self.function_attr(item, &mut function, &mut given));
        let ty = Type::Function(Arc::new(FunctionType { type_params, params: Vec::new(), result }));
        self.local.graph.add(Kind::Function(Box::new(function)), ty, span.prefix("fn".len()))
    }

    fn clause(&mut self, id: NodeId) -> Outcome<(Pattern, Id)> {
        let Syntax::Clause { pattern, body } = self.tree[id].kind else { return Err(Reported) };
        let (pattern, body) = (self.pattern(pattern, 0), self.expr(body));
        Ok((pattern?, body))
    }

    fn pattern(&mut self, id: NodeId, depth: usize) -> Outcome<Pattern> {
        let tree = self.tree;
        if depth > MAX_PATTERN_DEPTH {
            return Err(self.too_deep(self.span(id), MAX_PATTERN_DEPTH));
        }
        let (name, fields) = match tree[id].kind {
            Syntax::Binder { .. } => return Ok(Pattern::Var(self.binder(id))),
            Syntax::Name if tree.text(id) == "_" => return Ok(Pattern::Any),
            Syntax::Call { callee, args } => (Some(callee), &tree[args]),
            Syntax::Tuple(fields) => (None, &tree[fields]),
            _ => (Some(id), &[][..]),
        };
        let fields: Vec<_> = fields.iter().map(|&field| self.pattern(field, depth + 1)).collect();
        let fields = fields.into_iter().collect::<Outcome<_>>()?;
        name.into_iter()
            .for_each(|name| self.note(self.span(name), Meaning::Constructor(tree.text(name).into()), false));
        match name {
            None => Ok(Pattern::Tuple(fields)),
            Some(name) if self.constructors.contains_key(tree.text(name)) => {
                Ok(Pattern::Constructor(tree.text(name).into(), fields, self.span(id)))
            }
            Some(name) => Err(self.bare_name(tree.text(name), self.span(name))),
        }
    }
}
