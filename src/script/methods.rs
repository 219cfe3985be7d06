//! The methods of Python's strings, lists and dictionaries.

use super::collections::position_of;
use super::{ArgOf, Evaluator, Given, Items, Language, Outcome, Term, Val, Value};
use crate::base::Span;
use irc_grammar::python::{ExprId, ExprKind};

/// The methods that change a list or a dictionary in place.
pub const CHANGING: [&str; 11] =
    ["append", "extend", "insert", "pop", "popitem", "remove", "clear", "sort", "reverse", "update", "setdefault"];

/// Those that only give a value, whatever they are called on.
const PURE: [&str; 15] = [
    "startswith",
    "endswith",
    "lower",
    "upper",
    "strip",
    "replace",
    "split",
    "join",
    "format",
    "get",
    "items",
    "keys",
    "values",
    "copy",
    "index",
];

impl<'t, L: Language<'t>> Evaluator<'t, L> {
    pub(super) fn has_method(&self, receiver: &Val<'t, L>, name: &str) -> bool {
        match receiver {
            Value::Str(_) | Value::List(_) | Value::Dict(_) => self.is_python() || PURE.contains(&name),
            Value::Int(_) => name == "bit_length",
            Value::Unknown(unknown) => !matches!(unknown.term, Term::Import(..)) && PURE.contains(&name),
            _ => false,
        }
    }

    /// `receiver.name(...)`, where the receiver is written at `written`.
    pub(super) fn method(
        &mut self,
        written: ExprId,
        receiver: &ArgOf<'t, L>,
        name: &str,
        given: Given<'t, L::Object>,
    ) -> Outcome<Val<'t, L>> {
        let (args, span) = (&given.positional[..], given.span);
        let result = match &receiver.val {
            _ if !given.keywords.is_empty() => None,
            Value::Int(value) => Some(Value::Int((128 - value.unsigned_abs().leading_zeros()).into())),
            Value::Str(text) => self.of_string(text, name, args, span)?,
            Value::List(items) if items.is_mutable && matches!(name, "append" | "extend") => {
                let added = match args {
                    [one] if name == "append" => Some(Items::from_iter([one.clone()])),
                    [many] => self.iterated(many),
                    _ => None,
                };
                let longer = added.filter(|added| self.copy_items(items.len() + added.len(), span).is_ok());
                longer.map(|added| {
                    let longer = Items::from_iter(items.iter().chain(added.iter()).cloned());
                    self.replace(written, items, Value::List(longer.mutable(true)), span);
                    Value::None
                })
            }
            Value::Dict(entries) => self.of_dict(entries, name, args, span)?,
            _ => None,
        };
        if let Some(result) = result {
            return Ok(result);
        }
        if !PURE.contains(&name) {
            given.all().chain([receiver]).for_each(|arg| self.scopes.escape(&arg.val));
        }
        match given.all().chain([receiver]).find_map(|arg| arg.val.unknown()) {
            Some(unknown) if given.all().chain([receiver]).all(|arg| arg.val.is_fixed()) => Ok(unknown.leaf()),
            _ => Err(self.unsupported(span, &format!("this use of Python's `{name}`"))),
        }
    }

    /// Notes that the list at `written` has changed from `old` to `new`. Only a name of this frame can keep up with that.
    pub(super) fn replace(&mut self, written: ExprId, old: &Items<L::Object>, new: Val<'t, L>, span: Span) {
        self.scopes.outdate(old);
        let name = matches!(self.tree[written].kind, ExprKind::Name).then(|| self.tree.text(written));
        if let Some(name) = name.filter(|name| self.frame().is_some_and(|frame| frame.vars.contains_key(name)))
            && let Ok(new) = self.within_limits(new, span)
        {
            self.set(name, new);
        }
    }

    /// `pattern` with the text of each argument in place of one of `marks`. It is none if the pattern has any other field.
    pub(super) fn filled(
        &mut self,
        pattern: &str,
        marks: &[&str],
        args: &[ArgOf<'t, L>],
        span: Span,
    ) -> Outcome<Option<Val<'t, L>>> {
        let (mut text, mut rest, opener) = (String::new(), pattern, &marks[0][..1]);
        for arg in args {
            let Some(at) = rest.find(opener) else { return Ok(None) };
            let mark = marks.iter().find(|mark| rest[at..].starts_with(**mark));
            let mark = mark.filter(|mark| **mark != "%d" || matches!(arg.val, Value::Int(_)));
            let Some((mark, own)) = mark.zip(arg.val.text()) else { return Ok(None) };
            self.copy_items(at + own.len(), span)?;
            text.extend([&rest[..at], &own]);
            rest = &rest[at + mark.len()..];
        }
        Ok((!rest.contains(opener) && !pattern.contains("}}")).then(|| Value::Str((text + rest).into())))
    }

    fn of_string(&mut self, text: &str, name: &str, args: &[ArgOf<'t, L>], span: Span) -> Outcome<Option<Val<'t, L>>> {
        let string = |text: &str| Value::Str(text.into());
        let texts = |args: &[ArgOf<'t, L>]| -> Option<Vec<std::sync::Arc<str>>> {
            args.iter().map(|arg| if let Value::Str(text) = &arg.val { Some(text.clone()) } else { None }).collect()
        };
        self.copy_items(text.len() / 16, span)?;
        let of_first = args.first().and_then(|first| texts(first.items()));
        Ok(Some(match (name, args.len(), texts(args).as_deref(), of_first) {
            ("format", ..) => return self.filled(text, &["{}"], args, span),
            ("lower", 0, ..) => string(&text.to_lowercase()),
            ("upper", 0, ..) => string(&text.to_uppercase()),
            ("strip", 0, ..) => string(text.trim()),
            ("startswith", 1, _, Some(all)) => Value::Bool(all.iter().any(|start| text.starts_with(&**start))),
            ("endswith", 1, _, Some(all)) => Value::Bool(all.iter().any(|end| text.ends_with(&**end))),
            ("join", 1, None, Some(all)) => {
                self.copy_items(all.iter().map(|part| part.len() + text.len()).sum(), span)?;
                string(&all.join(text))
            }
            ("replace", _, Some([old, new]), _) => {
                self.copy_items(text.matches(&**old).count().saturating_mul(new.len()), span)?;
                string(&text.replace(&**old, new))
            }
            ("split", _, Some([mark]), _) if !mark.is_empty() => {
                self.copy_items(text.matches(&**mark).count(), span)?;
                Value::List(Items::from_iter(text.split(&**mark).map(|part| string(part).at(span))).mutable(true))
            }
            _ => return Ok(None),
        }))
    }

    fn of_dict(
        &mut self,
        entries: &Items<L::Object>,
        name: &str,
        args: &[ArgOf<'t, L>],
        span: Span,
    ) -> Outcome<Option<Val<'t, L>>> {
        self.copy_items(if name == "get" { 0 } else { entries.len() }, span)?;
        let list =
            |each: &dyn Fn(&[ArgOf<'t, L>]) -> ArgOf<'t, L>| Some(Value::List(entries.chunks(2).map(each).collect()));
        Ok(match (name, args) {
            ("get", [key] | [key, _]) => position_of(entries, &key.val)
                .map(|at| at.map(|at| &entries[at + 1]).or(args.get(1)).map_or(Value::None, |found| found.val.clone())),
            ("keys", []) => list(&|pair| pair[0].clone()),
            ("values", []) => list(&|pair| pair[1].clone()),
            ("items", []) => list(&|pair| Value::List(pair.iter().cloned().collect()).at(span)),
            _ => None,
        })
    }
}
