//! Lists, tuples and dictionaries: making them, and taking them apart.

use super::{ArgOf, Evaluator, Items, Language, Object, Outcome, Reported, Term, Val, Value};
use crate::base::text::count;
use crate::base::{Code, Span, with_stack};
use irc_grammar::python::{ExprId, ExprKind, List};

/// The positions that a slice takes from `length` items.
fn positions([start, stop, step]: [Option<i128>; 3], length: usize) -> Option<Vec<usize>> {
    let (length, step) = (length as i128, step.unwrap_or(1));
    let (least, most) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let bound = |at: i128| (if at < 0 { at + length } else { at }).clamp(least, most);
    let (first, end) = if step > 0 { (least, most) } else { (most, least) };
    let (first, end) = (start.map_or(first, bound), stop.map_or(end, bound));
    let all = std::iter::successors(Some(first), |at| at.checked_add(step));
    (step != 0).then(|| all.take_while(|at| (end - at).signum() == step.signum()).map(|at| at as usize).collect())
}

/// The position of a key among a dictionary's keys and values, if it is certain whether it is there.
pub(super) fn position_of<O: Object>(entries: &Items<O>, key: &Value<O>) -> Option<Option<usize>> {
    for (at, own) in entries.iter().enumerate().step_by(2).rev() {
        if own.val.equals(key)? {
            return Some(Some(at));
        }
    }
    Some(None)
}

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    /// Adds one item of a list or a call to `args`, or several if it is starred.
    pub fn eval_into(&mut self, id: ExprId, args: &mut Vec<ArgOf<'t, L>>) -> Outcome<()> {
        let ExprKind::Starred(inner) = self.tree[id].kind else {
            args.push(self.eval(id));
            return Ok(());
        };
        let list = self.eval(inner);
        let Value::List(items) = &list.val else { return Err(self.expected("a list", &list)) };
        self.copy_items(items.len(), list.span)?;
        args.extend(items.iter().cloned());
        Ok(())
    }

    pub(super) fn dict(&mut self, entries: List) -> Outcome<Val<'t, L>> {
        // A long table has numbers or strings as its keys, and only one that has been seen needs a search.
        let (mut items, mut seen) = (Vec::<ArgOf<'t, L>>::new(), rustc_hash::FxHashSet::default());
        let mut are_all_seen = true;
        for &entry in &self.tree[entries] {
            match self.tree[entry].kind {
                ExprKind::Pair(key, value) => {
                    let (key, value) = (self.eval(key), self.eval(value));
                    let plain = match &key.val {
                        Value::Int(number) => Some((*number, None)),
                        Value::Str(text) => Some((0, Some(text.clone()))),
                        _ => None,
                    };
                    are_all_seen &= plain.is_some();
                    let is_new = plain.is_some_and(|plain| seen.insert(plain)) && are_all_seen;
                    self.spend(if is_new { 0 } else { items.len() / 16 }, key.span)?;
                    let is_same = |pair: &&mut [ArgOf<'t, L>]| pair[0].val.equals(&key.val) == Some(true);
                    match (!is_new).then(|| items.chunks_mut(2).find(is_same)).flatten() {
                        Some(pair) => pair[1] = value,
                        None => items.extend([key, value]),
                    }
                }
                ExprKind::DoubleStarred(inner) => {
                    are_all_seen = false;
                    for pair in self.entries(inner)?.chunks(2) {
                        self.set_entry(&mut items, pair[0].clone(), pair[1].clone())?;
                    }
                }
                _ => return Err(self.error(Code::SyntaxError, self.span(entry), "expected `key: value`")),
            }
        }
        Ok(Value::Dict(Items::from_iter(items).mutable(true)))
    }

    /// The keys and values of the dictionary that `id` must give.
    pub(super) fn entries(&mut self, id: ExprId) -> Outcome<Items<L::Object>> {
        let dict = self.eval(id);
        let Value::Dict(entries) = &dict.val else { return Err(self.expected("a dictionary", &dict)) };
        self.copy_items(entries.len(), dict.span).map(|()| entries.clone())
    }

    pub(super) fn set_entry(
        &mut self,
        all: &mut Vec<ArgOf<'t, L>>,
        key: ArgOf<'t, L>,
        value: ArgOf<'t, L>,
    ) -> Outcome<()> {
        self.spend(all.len() / 16, key.span)?;
        for pair in all.chunks_mut(2) {
            if pair[0].val.equals(&key.val).ok_or_else(|| self.unsupported(key.span, "a key that is not plain"))? {
                pair[1] = value;
                return Ok(());
            }
        }
        all.extend([key, value]);
        Ok(())
    }

    /// What a `for` takes from a value, if that is known.
    pub(super) fn iterated(&self, arg: &ArgOf<'t, L>) -> Option<Items<L::Object>> {
        match &arg.val {
            Value::List(items) => Some(items.clone()),
            Value::Dict(entries) => Some(entries.iter().step_by(2).cloned().collect()),
            Value::Str(text) if text.len() < 1000 => {
                Some(text.chars().map(|letter| Value::Str(letter.to_string().into()).at(arg.span)).collect())
            }
            _ => None,
        }
    }

    pub(super) fn comprehension(&mut self, element: ExprId, clauses: &[ExprId], span: Span) -> Outcome<Val<'t, L>> {
        let mut items = Vec::new();
        self.in_new_frame(self.scopes.current, |this| this.clauses(element, clauses, &mut items))?;
        self.copy_items(items.len(), span)?;
        let items = Items::from_iter(items).mutable(true);
        Ok(if matches!(self.tree[element].kind, ExprKind::Pair(..)) { Value::Dict(items) } else { Value::List(items) })
    }

    fn clauses(&mut self, element: ExprId, clauses: &[ExprId], items: &mut Vec<ArgOf<'t, L>>) -> Outcome<()> {
        self.spend(1, self.span(element))?;
        let Some((&first, rest)) = clauses.split_first() else {
            let ExprKind::Pair(key, value) = self.tree[element].kind else { return self.eval_into(element, items) };
            let (key, value) = (self.eval(key), self.eval(value));
            return self.set_entry(items, key, value);
        };
        let ExprKind::Clause { target, iter } = self.tree[first].kind else {
            let condition = self.eval(first);
            let holds = condition.val.truth().ok_or_else(|| self.expected("a condition of Python's", &condition))?;
            return if holds { with_stack(|| self.clauses(element, rest, items)) } else { Ok(()) };
        };
        let iter = self.eval(iter);
        for item in self.iterated(&iter).ok_or_else(|| self.expected("a list", &iter))?.iter() {
            self.store_to(target, item.clone());
            with_stack(|| self.clauses(element, rest, items))?;
        }
        Ok(())
    }

    /// An item or a slice of one of Python's own values.
    pub(super) fn item(&mut self, base: &ArgOf<'t, L>, indices: List, span: Span) -> Outcome<Val<'t, L>> {
        let (mut keys, mut is_slice) = (Vec::new(), false);
        for &id in &self.tree[indices] {
            let ExprKind::Slice { start, stop, step } = self.tree[id].kind else {
                self.eval_into(id, &mut keys)?;
                continue;
            };
            keys.extend([start, stop, step].map(|part| part.map_or(Value::None.at(span), |part| self.eval(part))));
            is_slice = true;
        }
        if keys.iter().any(|key| matches!(key.val, Value::Poison)) {
            return Err(Reported);
        }
        let is_fixed = base.val.is_fixed() && keys.iter().all(|key| key.val.is_fixed());
        match (&base.val, &keys[..], keys.iter().find_map(|key| key.val.unknown())) {
            (Value::Unknown(whole), [key], _) if let Some(key) = key.val.shown().filter(|_| is_fixed) => {
                Ok(self.part_of(whole, key))
            }
            (Value::Unknown(unknown), ..) | (_, _, Some(unknown)) if is_fixed => Ok(unknown.derive(Term::Leaf, true)),
            (Value::Unknown(unknown), ..) | (_, _, Some(unknown)) => Err(self.not_known(unknown, span)),
            (Value::List(_) | Value::Str(_), [start, stop, step], _) if is_slice => {
                self.slice_of(base, [start, stop, step])
            }
            (Value::List(_) | Value::Str(_), [index], _) => {
                let items = self.iterated(base).ok_or_else(|| self.unsupported(span, "an index into a long string"))?;
                let position = self.position(index)?;
                let from_start = if position < 0 { position + items.len() as i128 } else { position };
                let item = usize::try_from(from_start).ok().and_then(|at| items.get(at));
                item.map(|item| item.val.clone()).ok_or_else(|| {
                    let message = format!("this list has {}, so it has none at {position}", count(items.len(), "item"));
                    self.error(Code::BadArgument, index.span, message)
                })
            }
            (Value::Dict(entries), _, _) if !is_slice => {
                let key =
                    if let [only] = &keys[..] { only.val.clone() } else { Value::List(keys.into_iter().collect()) };
                let at = position_of(entries, &key).flatten();
                at.map(|at| entries[at + 1].val.clone())
                    .ok_or_else(|| self.unsupported(span, "this key of a dictionary"))
            }
            _ => Err(self.expected("a buffer", base)),
        }
    }

    fn position(&mut self, index: &ArgOf<'t, L>) -> Outcome<i128> {
        let position = index.val.as_int().or_else(|| index.val.as_object()?.as_int());
        position.filter(|at| i64::try_from(*at).is_ok()).ok_or_else(|| self.expected("a constant integer", index))
    }

    fn slice_of(&mut self, base: &ArgOf<'t, L>, bounds: [&ArgOf<'t, L>; 3]) -> Outcome<Val<'t, L>> {
        let mut known = [None; 3];
        for (slot, bound) in known.iter_mut().zip(bounds).filter(|(_, bound)| !matches!(bound.val, Value::None)) {
            *slot = Some(self.position(bound)?);
        }
        let items = self.iterated(base).ok_or_else(|| self.unsupported(base.span, "a slice of a long string"))?;
        let taken = positions(known, items.len());
        let taken = taken.ok_or_else(|| self.error(Code::BadArgument, bounds[2].span, "a step cannot be 0"))?;
        self.copy_items(taken.len(), base.span)?;
        let taken = taken.into_iter().map(|at| items[at].clone());
        Ok(match base.val {
            Value::Str(_) => Value::Str(taken.filter_map(|letter| letter.val.text()).collect::<String>().into()),
            _ => Value::List(Items::from_iter(taken).mutable(items.is_mutable)),
        })
    }
}
