//! Evaluates the statements of a trace.

use super::{Evaluator, Event, Frame, Function, Outcome, Stop, Value, mismatch, unsupported};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span, with_stack};
use irc_grammar::python::{ExprId, ExprKind, StmtKind, Suite};

/// An argument of a call: its keyword, its value and its place.
pub(super) type Argument<'t> = (Option<&'t str>, Value, Span);

const MAX_CALLS: usize = 100;

impl<'t> Evaluator<'t> {
    pub(super) fn suite(&mut self, suite: Suite<'t>) -> Outcome<()> {
        let (mut is_decorated, mut is_taken) = (false, false);
        for (stmt, body) in suite {
            let span = Span::new(self.file.id, stmt.range);
            self.spend(1, span)?;
            if !matches!(stmt.kind, StmtKind::Def { .. } | StmtKind::Class { .. } | StmtKind::Decorator(_)) {
                self.tell(Event::Statement(span))?;
            }
            match stmt.kind {
                StmtKind::Expr(value) => _ = self.value(value)?,
                StmtKind::Assign { target, value: Some(value), .. } => {
                    let value = self.value(value)?;
                    self.assign(target, value)?;
                }
                StmtKind::AugAssign { target, op, value } => {
                    let value = self.binary(op, target, value, span)?;
                    self.assign(target, value)?;
                }
                StmtKind::Assert { condition, .. } if !self.truth(condition)? => {
                    return Err(Diagnostic::error(Code::AssertionFailed, span, "this does not hold").into());
                }
                StmtKind::Return(value) => {
                    return Err(Stop::Return(value.map_or(Ok(Value::None), |value| self.value(value))?));
                }
                StmtKind::Break => return Err(Stop::Break),
                StmtKind::Continue => return Err(Stop::Continue),
                StmtKind::Import { from, names } => {
                    self.tree[names].iter().for_each(|&alias| self.import(alias, from.is_some()))
                }
                // A decorated definition is the program itself, when that shares the trace's file.
                StmtKind::Class { name } => self.define(name.of(self.tree.source), Value::Named("Module".into())),
                StmtKind::Def { name, .. } if is_decorated => {
                    self.define(name.of(self.tree.source), Value::Named("Module".into()))
                }
                StmtKind::Def { name, params, .. } => {
                    let name = name.of(self.tree.source);
                    let function = self.function(name, &self.tree[params], Ok(body));
                    self.define(name, function);
                }
                StmtKind::For { target, iter } => self.repeat(target, iter, body)?,
                StmtKind::If(condition) | StmtKind::Elif(condition) => {
                    is_taken &= matches!(stmt.kind, StmtKind::Elif(_));
                    if !is_taken && self.truth(condition)? {
                        is_taken = true;
                        with_stack(|| self.suite(body))?;
                    }
                }
                StmtKind::Else if !is_taken => with_stack(|| self.suite(body))?,
                StmtKind::While(_) => return Err(unsupported(span, "`while`")),
                StmtKind::Raise | StmtKind::Shared(_) | StmtKind::Other(_) => {
                    return Err(unsupported(span, "this statement"));
                }
                StmtKind::With(_) => return Err(unsupported(span, "`with`")),
                StmtKind::Broken { .. } => return Err(Stop::Listener),
                StmtKind::Assign { .. }
                | StmtKind::Assert { .. }
                | StmtKind::Else
                | StmtKind::Pass
                | StmtKind::Decorator(_) => {}
            }
            is_decorated = matches!(stmt.kind, StmtKind::Decorator(_));
        }
        Ok(())
    }

    fn repeat(&mut self, target: ExprId, iter: ExprId, body: Suite<'t>) -> Outcome<()> {
        for item in self.items(iter)?.iter() {
            self.assign(target, item.clone())?;
            match with_stack(|| self.suite(body.clone())) {
                Err(Stop::Break) => break,
                Err(Stop::Continue) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn import(&mut self, alias: ExprId, is_from: bool) {
        let ExprKind::Alias { value, name } = self.tree[alias].kind else { return };
        let path = self.tree.text(value);
        let own =
            if is_from || name.is_some() { path.rsplit('.').next() } else { path.split('.').next() }.unwrap_or(path);
        self.define(name.map_or(own, |name| self.tree.text(name)), Value::Named(own.into()));
    }

    fn define(&mut self, name: &'t str, value: Value) {
        self.frames[self.frame].names.insert(name, value);
    }

    pub(super) fn function(&mut self, name: &'t str, params: &'t [ExprId], body: Result<Suite<'t>, ExprId>) -> Value {
        self.functions.push(Function { name, params, body, frame: self.frame, is_called: false });
        Value::Function(self.functions.len() - 1)
    }

    fn assign(&mut self, target: ExprId, value: Value) -> Outcome<()> {
        let span = self.span(target);
        match (self.tree[target].kind, value) {
            (ExprKind::Name, value) => {
                self.tell(Event::Definition(span, &value))?;
                self.define(self.tree.text(target), value);
                Ok(())
            }
            (ExprKind::Paren(inner), value) => with_stack(|| self.assign(inner, value)),
            (ExprKind::Tuple(names) | ExprKind::List(names), Value::List(items)) => {
                with_stack(|| self.unpack(&self.tree[names], &items, span))
            }
            (ExprKind::Tuple(_) | ExprKind::List(_), value) => {
                Err(mismatch(span, format!("this needs a list to unpack, and gets {}", value.kind())))
            }
            _ => Err(unsupported(span, "an assignment to anything but names")),
        }
    }

    fn unpack(&mut self, names: &[ExprId], items: &[Value], span: Span) -> Outcome<()> {
        let is_starred = |&name: &ExprId| matches!(self.tree[name].kind, ExprKind::Starred(_));
        let stars = names.iter().filter(|name| is_starred(name)).count();
        if stars > 1 || items.len() + stars < names.len() || stars == 0 && items.len() > names.len() {
            let noun = if items.iter().all(|item| matches!(item, Value::Loop(_))) && !items.is_empty() {
                "loop"
            } else {
                "value"
            };
            let message = format!(
                "there are {} here, and the step gives {}",
                count(names.len(), "name"),
                count(items.len(), noun)
            );
            let loops: Vec<&str> = items
                .iter()
                .filter_map(|item| {
                    if let Value::Loop(id) = item { Some(&*self.schedule.as_loop(*id)?.var.name) } else { None }
                })
                .collect();
            let error = Diagnostic::error(Code::InvalidSchedule, span, message);
            return Err(
                if loops.is_empty() { error } else { error.help(format!("they are {}", loops.join(", "))) }.into()
            );
        }
        let mut left = items;
        for (at, &name) in names.iter().enumerate() {
            let (target, taken) = match self.tree[name].kind {
                ExprKind::Starred(inner) => (inner, Some(left.len() - (names.len() - at - 1))),
                _ => (name, None),
            };
            let (own, rest) = left.split_at(taken.unwrap_or(1));
            self.assign(target, if taken.is_some() { Value::List(own.into()) } else { own[0].clone() })?;
            left = rest;
        }
        Ok(())
    }

    pub(super) fn call_function(&mut self, function: usize, args: Vec<Argument<'t>>, span: Span) -> Outcome<Value> {
        self.functions[function].is_called = true;
        let Function { name, params, body, frame, .. } = self.functions[function].clone();
        if self.depth >= MAX_CALLS {
            return Err(Diagnostic::error(
                Code::LimitExceeded,
                span,
                format!("calls are nested over {MAX_CALLS} deep"),
            )
            .into());
        }
        let param = |&id: &ExprId| match self.tree[id].kind {
            ExprKind::Param { name, default, .. } => Ok((name.of(self.tree.source), default)),
            ExprKind::Name => Ok((self.tree.text(id), None)),
            _ => Err(unsupported(self.span(id), "this kind of parameter")),
        };
        let params: Vec<(&str, Option<ExprId>)> = params.iter().map(param).collect::<Outcome<_>>()?;
        let declared: Vec<(&str, bool)> = params.iter().map(|(name, default)| (*name, default.is_some())).collect();
        let given = super::arguments::arrange(name, &declared, args, span)?;

        self.frames.push(Frame { outer: Some(frame), ..Frame::default() });
        let caller = std::mem::replace(&mut self.frame, self.frames.len() - 1);
        self.depth += 1;
        for ((name, default), given) in params.into_iter().zip(given) {
            let value = given.map_or_else(
                || default.map_or(Ok(Value::None), |default| self.value(default)),
                |(value, _)| Ok(value),
            )?;
            self.define(name, value);
        }
        let outcome = with_stack(|| match body {
            Ok(suite) => self.suite(suite).map(Value::from),
            Err(value) => self.value(value),
        });
        (self.frame, self.depth) = (caller, self.depth - 1);
        if let Err(Stop::Return(value)) = outcome { Ok(value) } else { outcome }
    }
}
