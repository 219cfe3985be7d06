//! Follows the statements of plain Python. Where a condition is not known it takes both sides, and keeps what they share.

use super::call::Body;
use super::frame::{Sort, Vars};
use super::unknown::{BRANCHED, COMPUTED, either, named};
use super::{ArgOf, Evaluator, Items, Language, Term, Unknown, Val, Value};
use crate::base::{Span, with_stack};
use irc_grammar::python::{BinaryOp, ExprId, ExprKind, List, Stmt, StmtKind, Suite};
use std::rc::Rc;

/// The decorators that leave a function's results as they are, by a part of their names.
const HARMLESS: [&str; 5] = ["cache", "staticmethod", "pytest.mark.", "tvm.testing.", "no_type_check"];

/// How a statement ends. Where two branches end differently, the one that comes first here goes on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Next,
    Continue,
    Break,
    Return,
    Raise,
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub(super) fn run(&mut self, mut suite: Suite<'t>) -> Flow {
        let mut decorators = Vec::new();
        while let Some((stmt, body)) = suite.next() {
            let first = self.diagnostics.len();
            let flow = match stmt.kind {
                StmtKind::Decorator(id) => {
                    decorators.push(id);
                    continue;
                }
                _ if self.passes_script(stmt) => Flow::Next,
                _ => with_stack(|| self.execute(stmt, body, &mut suite, &decorators)),
            };
            decorators.clear();
            if !self.host.is_in_script {
                self.diagnostics.truncate(first);
            }
            if flow != Flow::Next {
                return flow;
            }
        }
        Flow::Next
    }

    fn execute(&mut self, stmt: &'t Stmt, body: Suite<'t>, rest: &mut Suite<'t>, decorators: &[ExprId]) -> Flow {
        let (span, tree) = (self.at(stmt.range), self.tree);
        match stmt.kind {
            StmtKind::Expr(id) if matches!(tree[id].kind, ExprKind::Str | ExprKind::Ellipsis) => {}
            StmtKind::Expr(id) => {
                if !self.eval(id).val.is_fixed() {
                    self.unsupported(span, "a statement of TVMScript in a plain function");
                }
            }
            StmtKind::Assign { target, value: Some(value), .. } => {
                let value = self.eval(value);
                self.store_to(target, value);
            }
            StmtKind::AugAssign { target, op, value } => {
                let (old, operand) = (self.eval(target), self.eval(value));
                let new = self.operator(op, &old, &operand, span).and_then(|val| self.within_limits(val, span));
                let new = new.unwrap_or_else(|_| self.lost(tree.text(target), COMPUTED));
                if let Value::List(items) | Value::Dict(items) = &old.val {
                    self.scopes.outdate(items);
                }
                self.store_to(target, new.at(span));
            }
            StmtKind::Assert { condition, .. } => match self.eval(condition).val.truth() {
                Some(false) => return Flow::Raise,
                _ => _ = self.assume(condition),
            },
            StmtKind::Return(value) => {
                let value = value.map_or(Value::None, |value| self.eval(value).val);
                self.give_back(value, span);
                return Flow::Return;
            }
            StmtKind::Raise => return Flow::Raise,
            StmtKind::Break => return Flow::Break,
            StmtKind::Continue => return Flow::Continue,
            StmtKind::If(condition) => {
                let is_branch = |next: &&Stmt| matches!(next.kind, StmtKind::Elif(_) | StmtKind::Else);
                let others =
                    Vec::from_iter(std::iter::from_fn(|| rest.peek().filter(is_branch).and_then(|_| rest.next())));
                return self.branch(condition, body, &others);
            }
            StmtKind::For { target, iter } => return self.for_each(target, iter, body),
            StmtKind::While(condition) => return self.repeat(condition, body),
            StmtKind::With(items) => return self.with_items(items, body, stmt),
            StmtKind::Import { from, names } => self.run_import(stmt, from, names),
            StmtKind::Def { name, params, .. } => {
                let has_scripts = self.has_scripts(stmt, &body);
                let number = self.closure(params, Body::Def(body), has_scripts);
                self.plan_entry(number, name, decorators);
                let is_harmless = |&id: &ExprId| {
                    HARMLESS.iter().any(|word| tree.text(id).split('(').next().is_some_and(|name| name.contains(word)))
                };
                let name = name.of(tree.source);
                self.set(
                    name,
                    if decorators.iter().all(is_harmless) {
                        Value::Closure(number)
                    } else {
                        named(name, "has a decorator that is not known")
                    },
                );
            }
            StmtKind::Class { name } => {
                if self.has_scripts(stmt, &body) || self.leads_to_scripts(name.of(tree.source)) {
                    let frame = self.push_frame(Sort::Class, self.scopes.current);
                    self.in_frame(Some(frame), |this| this.run(body));
                }
                self.set(name.of(tree.source), named(name.of(tree.source), "is a class of Python"));
            }
            StmtKind::Other(targets) | StmtKind::Broken { names: targets } => {
                for &target in &tree[targets] {
                    self.store_to(target, self.lost(tree.text(target), COMPUTED).at(span));
                }
            }
            StmtKind::Assign { value: None, .. } | StmtKind::Pass | StmtKind::Shared(_) => {}
            StmtKind::Decorator(_) | StmtKind::Elif(_) | StmtKind::Else => {}
        }
        Flow::Next
    }

    /// A value of which track has been lost. Under a script it may depend on the script's own variables.
    fn lost(&self, name: &str, why: &'static str) -> Val<'t, L> {
        Value::Unknown(Unknown::new(name, why, Term::Leaf, !self.host.is_in_script))
    }

    /// Adds a value that the current call may give.
    pub(super) fn give_back(&mut self, val: Val<'t, L>, span: Span) {
        self.host.returned = Some(match self.host.returned.take() {
            Some(earlier) => {
                either(&Unknown::new(self.written(span), BRANCHED, Term::Leaf, true), &earlier, &val, span)
            }
            None => val,
        });
    }

    pub(super) fn store_to(&mut self, target: ExprId, value: ArgOf<'t, L>) {
        let (tree, span) = (self.tree, value.span);
        match tree[target].kind {
            ExprKind::Name => self.set(tree.text(target), value.val),
            ExprKind::Paren(inner) | ExprKind::Starred(inner) => with_stack(|| self.store_to(inner, value)),
            ExprKind::Tuple(targets) | ExprKind::List(targets) => {
                let targets = &tree[targets];
                let star = targets.iter().position(|&own| matches!(tree[own].kind, ExprKind::Starred(_)));
                let mut items = self.iterated(&value).map(|items| items.to_vec()).unwrap_or_default();
                if let Some((at, extra)) =
                    star.zip((items.len() + 1).checked_sub(targets.len())).filter(|_| !items.is_empty())
                {
                    let starred = Value::List(Items::from_iter(items.drain(at..at + extra)).mutable(true));
                    items.insert(at, starred.at(span));
                }
                for (at, &target) in targets.iter().enumerate() {
                    let item = match &value.val {
                        _ if items.len() == targets.len() => items[at].clone(),
                        Value::Unknown(whole) if star.is_none() => self.part_of(whole, at.to_string()).at(span),
                        _ => self.lost(tree.text(target), COMPUTED).at(span),
                    };
                    with_stack(|| self.store_to(target, item));
                }
            }
            ExprKind::Subscript { base, indices } => self.store_item(base, indices, value),
            ExprKind::Attribute { .. } => {
                self.scopes.escape(&value.val);
                self.scopes.changes += 1;
            }
            _ => {}
        }
    }

    fn store_item(&mut self, base: ExprId, indices: List, value: ArgOf<'t, L>) {
        let (whole, span) = (self.eval(base), value.span);
        let (Value::List(old) | Value::Dict(old), &[index]) = (&whole.val, &self.tree[indices]) else {
            [&whole, &value].iter().for_each(|arg| self.scopes.escape(&arg.val));
            self.scopes.changes += 1;
            self.unsupported(span, "this assignment in a plain function");
            return;
        };
        let key = self.eval(index);
        let mut items =
            if self.copy_items(old.len(), span).is_ok() { old.to_vec() } else { return self.scopes.outdate(old) };
        let position = key.val.as_int().and_then(|at| usize::try_from(at).ok()).filter(|at| *at < items.len());
        let new = match (&whole.val, position) {
            (Value::List(_), Some(at)) => {
                items[at] = value;
                Value::List(Items::from_iter(items).mutable(true))
            }
            (Value::Dict(_), _) if self.set_entry(&mut items, key, value).is_ok() => {
                Value::Dict(Items::from_iter(items).mutable(true))
            }
            _ => return self.scopes.outdate(old),
        };
        self.replace(base, old, new, span);
    }

    /// Gives names the values that `condition` says they have, and lists what they had before.
    fn assume(&mut self, condition: ExprId) -> Vec<(&'t str, Val<'t, L>, Val<'t, L>)> {
        match self.tree[condition].kind {
            ExprKind::Binary(BinaryOp::And, a, b) => with_stack(|| [self.assume(a), self.assume(b)].concat()),
            ExprKind::Binary(BinaryOp::Eq, name, value)
                if matches!(self.tree[value].kind, ExprKind::Int | ExprKind::Str) =>
            {
                let (name, new) = (self.tree.text(name), self.eval(value).val);
                let old = self.frame().and_then(|frame| frame.vars.get_mut(name));
                let old = old.filter(|old| matches!(old, Value::Unknown(own) if own.is_fixed));
                old.map(|old| (name, std::mem::replace(old, new.clone()), new)).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn vars(&mut self) -> Vars<'t, L::Object> {
        self.frame().map(|frame| std::mem::take(&mut frame.vars)).unwrap_or_default()
    }

    fn set_vars(&mut self, vars: Vars<'t, L::Object>) {
        self.scopes.steps += vars.len() / 8;
        if let Some(frame) = self.frame() {
            frame.vars = vars;
        }
    }

    /// An `if`, with its `elif` and `else`.
    fn branch(&mut self, written: ExprId, then: Suite<'t>, others: &[(&'t Stmt, Suite<'t>)]) -> Flow {
        let otherwise = |this: &mut Self| match others {
            [(Stmt { kind: StmtKind::Elif(next), .. }, body), rest @ ..] => {
                with_stack(|| this.branch(*next, body.clone(), rest))
            }
            [(_, body), ..] => this.run(body.clone()),
            [] => Flow::Next,
        };
        let condition = self.eval(written);
        let unknown = match (condition.val.truth(), &condition.val) {
            (Some(holds), _) => return if holds { self.run(then) } else { otherwise(self) },
            (None, Value::Unknown(unknown)) => unknown.clone(),
            (None, _) => {
                self.unsupported(condition.span, "Python's test of this value");
                Unknown::new(self.tree.text(written), COMPUTED, Term::Leaf, true)
            }
        };
        self.has_forked = true;
        if self.spend(1, condition.span).is_err() {
            // Copying the names for each side has become too dear, so each side forgets what it sets.
            let bodies = [&then].into_iter().chain(others.iter().map(|(_, body)| body));
            bodies.for_each(|body| self.perhaps(body.clone(), condition.span));
            return Flow::Next;
        }
        let before = self.vars();
        self.set_vars(before.clone());
        let assumed = self.assume(written);
        let (first, mut of_first) = (self.run(then), self.vars());
        self.set_vars(before);
        let (second, of_second) = (otherwise(self), self.vars());
        self.host.may_have_left_loop |=
            first != second && [first, second].iter().any(|flow| matches!(flow, Flow::Break | Flow::Continue));
        let vars = match (first >= Flow::Return, second >= Flow::Return) {
            (true, false) => of_second,
            (false, true) => of_first,
            _ => {
                for (name, old, new) in assumed {
                    of_first
                        .get_mut(name)
                        .filter(|own| own.is_same(&new, false))
                        .into_iter()
                        .for_each(|own| *own = old.clone());
                }
                joined(&unknown, of_first, of_second, condition.span)
            }
        };
        self.set_vars(vars);
        first.min(second)
    }

    /// Runs a body that runs any number of times, and then forgets what it may have changed.
    fn perhaps(&mut self, body: Suite<'t>, span: Span) {
        self.has_forked = true;
        self.with_origin(span, "the first time here", |this| this.run(body.clone()));
        self.forget(&body, span);
    }

    fn forget(&mut self, body: &Suite<'t>, span: Span) {
        let tree = self.tree;
        for stmt in body.flattened() {
            let targets = match &stmt.kind {
                StmtKind::Assign { target, .. } | StmtKind::AugAssign { target, .. } | StmtKind::For { target, .. } => {
                    std::slice::from_ref(target)
                }
                StmtKind::Other(targets) => &tree[*targets],
                StmtKind::Return(_) => {
                    self.give_back(self.lost(self.written(span), BRANCHED), span);
                    continue;
                }
                _ => continue,
            };
            for &target in targets {
                self.store_to(target, self.lost(tree.text(target), "is set in a loop").at(span));
            }
        }
        for name in self.unit.into_iter().flat_map(|unit| unit.changed_in(body)) {
            let val = self.name(name, span);
            val.iter().for_each(|val| self.scopes.escape(val));
        }
    }

    /// Runs the turns of a loop for as long as `next` knows that there is another.
    fn turns(&mut self, body: Suite<'t>, span: Span, mut next: impl FnMut(&mut Self) -> Option<bool>) -> Flow {
        let outer = std::mem::take(&mut self.host.may_have_left_loop);
        let flow = loop {
            match next(self).filter(|_| self.spend(1, span).is_ok()) {
                Some(true) => match self.with_origin(span, "in a turn of this loop", |this| this.run(body.clone())) {
                    Flow::Next | Flow::Continue => {}
                    Flow::Break => break Flow::Next,
                    flow => break flow,
                },
                Some(false) => break Flow::Next,
                None => {
                    self.perhaps(body.clone(), span);
                    break Flow::Next;
                }
            }
        };
        if std::mem::replace(&mut self.host.may_have_left_loop, outer) {
            self.forget(&body, span);
            return Flow::Next;
        }
        flow
    }

    fn for_each(&mut self, target: ExprId, iter: ExprId, body: Suite<'t>) -> Flow {
        let iter = self.eval(iter);
        let (items, mut done) = (self.iterated(&iter), 0);
        let flow = self.turns(body, iter.span, |this| {
            let item = match &items {
                Some(items) if done == items.len() => return Some(false),
                Some(items) => items[done].clone(),
                None => this.lost(this.tree.text(target), "is the variable of a loop").at(iter.span),
            };
            done += 1;
            this.store_to(target, item);
            items.as_ref().map(|_| true)
        });
        if items.is_some() && self.scopes.steps > self.scopes.deadline {
            self.store_to(target, self.lost(self.tree.text(target), "is the variable of a loop").at(iter.span));
        }
        flow
    }

    fn repeat(&mut self, condition: ExprId, body: Suite<'t>) -> Flow {
        // A loop that waits for something must not use up the steps of all that follows it.
        let mut turns = 0..1000;
        self.turns(body, self.span(condition), |this| turns.next().and_then(|_| this.eval(condition).val.truth()))
    }

    fn with_items(&mut self, items: List, body: Suite<'t>, stmt: &Stmt) -> Flow {
        for &item in &self.tree[items] {
            let ExprKind::Alias { value, name } = self.tree[item].kind else { continue };
            let value = self.eval(value);
            if !value.val.is_fixed() {
                self.unsupported(value.span, "a statement of TVMScript in a plain function");
            }
            name.into_iter()
                .for_each(|name| self.store_to(name, self.lost(self.tree.text(name), COMPUTED).at(value.span)));
        }
        if !stmt.range.of(self.tree.source).contains("raises(") {
            return self.run(body);
        }
        // The calls that a test expects to fail say nothing of the values that a template is meant for.
        let deadline = std::mem::take(&mut self.scopes.deadline);
        self.run(body);
        self.scopes.deadline = deadline;
        Flow::Next
    }
}

/// The names after two branches, of which `condition` has chosen one.
fn joined<'t, O: super::Object>(
    condition: &Rc<Unknown<O>>,
    mut first: Vars<'t, O>,
    second: Vars<'t, O>,
    span: Span,
) -> Vars<'t, O> {
    let is_import = |val: &Value<O>| matches!(val, Value::Unknown(own) if matches!(own.term, Term::Import(..)));
    for (name, other) in second {
        let val = match first.get(name) {
            // An import is often tried, with another name for it or a stand-in to fall back on.
            Some(own)
                if is_import(own)
                    && (is_import(&other) || matches!(other, Value::None))
                    && condition.name().is_empty() =>
            {
                continue;
            }
            Some(own) => either(condition, own, &other, span),
            // The branch that does not set a name cannot go on to use it.
            None => other,
        };
        if let Value::Unknown(unknown) = &val {
            unknown.give_name(name);
        }
        first.insert(name, val);
    }
    first
}
