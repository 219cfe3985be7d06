//! Enters each function that leads to a script: with parameters that are not known, with its defaults, and with its
//! test cases.

use super::call::param_name;
use super::instances::MAX_INSTANCES;
use super::unit::extent;
use super::unknown::{PARAMETER, named};
use super::{Evaluator, Items, Kind, Language, Term, Unit, Val, Value, mentioned};
use crate::base::Span;
use irc_grammar::Range;
use irc_grammar::python::{ExprId, ExprKind, Stmt, StmtKind, Suite};
use rustc_hash::FxHashSet;

/// A function to enter once the module has been followed.
pub struct Entry<O> {
    closure: usize,
    name: Span,
    origin: Option<(Span, &'static str)>,
    /// The values that its tests' decorators give to each parameter.
    cases: Vec<(String, Items<O>)>,
}

/// The names of the functions and classes through which a script can be reached.
pub fn leading<'t>(unit: &Unit<'t>) -> FxHashSet<&'t str> {
    let (source, mut definitions, mut pending) = (unit.tree.source, Vec::new(), vec![unit.tree.suite(&unit.top)]);
    while let Some(suite) = pending.pop() {
        for (stmt, body) in suite.filter(|(stmt, _)| unit.script_around(stmt.range.start).is_none()) {
            if let StmtKind::Def { name, .. } | StmtKind::Class { name } = stmt.kind {
                definitions.push((name.of(source), extent(stmt, &body)));
            }
            pending.push(body);
        }
    }
    let has_text = unit.scripts.iter().any(|script| script.kind == Kind::Text);
    let parses = |whole: &Range| {
        has_text && ["from_source", "parse(", "check("].iter().any(|word| whole.of(source).contains(word))
    };
    let (direct, others): (Vec<_>, Vec<_>) =
        definitions.into_iter().partition(|(_, whole)| holds_script(unit, *whole) || parses(whole));
    let mut names = FxHashSet::from_iter(direct.into_iter().map(|(name, _)| name));
    let others = Vec::from_iter(
        others.into_iter().filter(|_| !names.is_empty()).map(|(name, whole)| (name, mentioned(whole.of(source)))),
    );
    // A chain of more callers than this is left to be entered in the middle.
    for _ in 0..4 {
        let callers = Vec::from_iter(
            others.iter().filter(|(_, used)| used.iter().any(|name| names.contains(name))).map(|(name, _)| *name),
        );
        names.extend(callers);
    }
    names
}

fn holds_script(unit: &Unit, whole: Range) -> bool {
    let from = &unit.scripts[unit.scripts.partition_point(|script| script.whole.start < whole.start)..];
    from.iter().take_while(|script| script.whole.start < whole.end).any(|script| script.kind != Kind::Text)
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub(super) fn has_scripts(&self, stmt: &Stmt, body: &Suite) -> bool {
        !self.is_imported() && self.unit.is_some_and(|unit| holds_script(unit, extent(stmt, body)))
    }

    pub(super) fn leads_to_scripts(&self, name: &str) -> bool {
        !self.is_imported() && !self.host.is_in_script && self.host.leading.contains(name)
    }

    pub(super) fn plan_entry(&mut self, closure: usize, name: Range, decorators: &[ExprId]) {
        if !self.leads_to_scripts(name.of(self.tree.source)) {
            return;
        }
        let mut cases = Vec::new();
        for &decorator in decorators {
            let ExprKind::Call { callee, args } = self.tree[decorator].kind else { continue };
            let (true, &[names, rows, ..]) = (self.tree.text(callee).ends_with(".parametrize"), &self.tree[args])
            else {
                continue;
            };
            let (names, rows) = (self.eval(names), self.eval(rows));
            let Some(rows) = self.iterated(&rows) else { continue };
            let written = Vec::from_iter(names.items().iter().filter_map(|name| name.val.text())).join(",");
            let is_single = !written.contains(',') && matches!(names.val, Value::Str(_));
            for (at, name) in written.split(',').map(str::trim).filter(|name| !name.is_empty()).enumerate() {
                let value = |row: &super::Arg<L::Object>| match &row.val {
                    _ if is_single => row.clone(),
                    Value::List(items) if at < items.len() => items[at].clone(),
                    _ => named(name, PARAMETER).at(row.span),
                };
                cases.push((name.to_owned(), rows.iter().map(value).collect()));
            }
        }
        let (name, origin) = (self.at(name), self.host.origin);
        self.host.entries.push_back(Entry { closure, name, origin, cases });
    }

    pub(super) fn enter(&mut self, entry: Entry<L::Object>, module: usize) {
        let called = self.scopes.closures[entry.closure].clone();
        // It may be called at any time, so a name that has had two values may have either.
        let mut around = called.parent;
        while let Some(frame) = around.map(|at| &mut self.scopes.frames[at]) {
            let rebound = frame.rebound.drain().filter(|name| !self.host.defines.contains_key(name));
            let is_data = |val: &Val<'t, L>| !matches!(val, Value::Unknown(_));
            for name in rebound {
                frame
                    .vars
                    .get_mut(name)
                    .filter(|val| is_data(val))
                    .into_iter()
                    .for_each(|val| *val = named(name, "may be set in more than one place"));
            }
            around = frame.parent;
        }
        let names = Vec::from_iter(called.params.iter().map(|&param| param_name(called.tree, param)));
        let cases = Vec::from_iter(names.iter().map(|name| {
            let fixture = || match self.scopes.frames[module].vars.get(name)? {
                Value::Unknown(unknown) if let Term::Fixture(values) = &unknown.term => Some(values.clone()),
                _ => None,
            };
            entry
                .cases
                .iter()
                .find(|(own, _)| own == name)
                .map(|(_, values)| values.clone())
                .or_else(fixture)
                .filter(|values| !values.is_empty())
        }));
        let mut run = |origin: Option<(Span, &'static str)>, known: &dyn Fn(usize) -> Option<Val<'t, L>>| {
            let values = names.iter().enumerate().map(|(at, name)| known(at).unwrap_or_else(|| named(name, PARAMETER)));
            self.host.origin = entry.origin.or(origin);
            self.scopes.renew();
            _ = self.run_closure(&called, values.collect(), entry.name);
            self.host.origin = None;
        };
        // Only what a function passes on to the scripts inside it is general.
        run((!called.has_scripts).then_some((entry.name, "in this function")), &|_| None);
        let most = cases.iter().flatten().map(|values| values.len()).max();
        for turn in 0..most.unwrap_or(0).min(MAX_INSTANCES + 1) {
            let case = |at: usize| cases[at].as_ref().map(|values| values[turn % values.len()].val.clone());
            run(Some((entry.name, "in a case of this test")), &|at| case(at).or_else(|| called.defaults[at].clone()));
        }
        if most.is_none() && called.defaults.iter().any(Option::is_some) {
            run(Some((entry.name, "with the defaults of this function")), &|at| called.defaults[at].clone());
        }
    }
}
