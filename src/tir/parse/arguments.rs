//! Matches the arguments of a call with the parameters of a builtin.

use super::val::{Arg, Val};
use super::{Outcome, Reader};
use crate::base::text::{count, nearest};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::builtins::Signature;
use irc_grammar::python::{ExprKind, List};

/// The arguments of a call, as they were written.
pub struct Given<'t> {
    pub positional: Vec<Arg>,
    pub keywords: Vec<Keyword<'t>>,
    pub callee: Span,
    pub span: Span,
}

pub struct Keyword<'t> {
    pub name: &'t str,
    pub span: Span,
    pub arg: Arg,
}

impl Given<'_> {
    /// Removes a keyword argument and gives its value.
    pub fn take(&mut self, name: &str) -> Option<Arg> {
        let index = self.keywords.iter().position(|keyword| keyword.name == name)?;
        Some(self.keywords.remove(index).arg)
    }
}

/// The arguments of a call, in the order of the parameters. One that was left out is `None`.
pub struct Args {
    values: Vec<Arg>,
    /// How many of `values` have a parameter of their own. The others are those of `*name`.
    named: usize,
    pub span: Span,
}

impl Args {
    pub fn optional(&self, index: usize) -> Option<&Arg> {
        self.values.get(index).filter(|arg| !matches!(arg.val, Val::None))
    }

    pub fn rest(&self) -> &[Arg] {
        &self.values[self.named..]
    }

    pub fn all(&self) -> &[Arg] {
        &self.values
    }
}

impl std::ops::Index<usize> for Args {
    type Output = Arg;
    fn index(&self, index: usize) -> &Arg {
        &self.values[index]
    }
}

impl<'t> Reader<'t> {
    pub(super) fn arguments(&mut self, args: List, callee: Span, span: Span) -> Outcome<Given<'t>> {
        let args = &self.tree[args];
        // With room for the optional parameters of any builtin, it need not grow when they are filled in.
        let mut given =
            Given { positional: Vec::with_capacity(args.len().max(12)), keywords: Vec::new(), callee, span };
        let mut outcome = Ok(());
        for &id in args {
            if let ExprKind::Keyword { name, value } = self.tree[id].kind {
                let (span, arg) = (Span::new(self.file, name), self.eval(value));
                given.keywords.push(Keyword { name: name.of(self.tree.source), span, arg });
            } else if given.keywords.is_empty() {
                outcome = self.eval_into(id, &mut given.positional).and(outcome);
            } else if outcome.is_ok() {
                let message = "a positional argument cannot follow a keyword argument";
                outcome = Err(self.error(Code::SyntaxError, self.span(id), message));
            }
        }
        outcome.map(|()| given)
    }

    pub(super) fn match_arguments(&mut self, signature: &Signature, given: Given) -> Outcome<Args> {
        let Given { positional: mut values, keywords, callee, span } = given;
        let variadic = signature.params.last().is_some_and(|param| param.starts_with('*'));
        let params = &signature.params[..signature.params.len() - usize::from(variadic)];
        let source = self.tree.source;
        let name = &source[callee.range()];
        let wrong = |span: Span, message: String| {
            Diagnostic::error(Code::BadArgument, span, message).note(format!("it is called as `{}`", signature.usage()))
        };

        if let Some(extra) = values.get(params.len()).filter(|_| !variadic) {
            let most = if params.iter().any(|param| param.ends_with('?')) { "at most " } else { "" };
            let message =
                format!("`{name}` takes {most}{}, but is given {}", count(params.len(), "argument"), values.len());
            return Err(self.report(wrong(extra.span, message)));
        }
        if values.len() < params.len() {
            values.resize_with(params.len(), || Arg { val: Val::None, span: Span::NONE });
        }
        let names = params.iter().map(|param| param.strip_suffix('?').unwrap_or(param));
        for keyword in keywords {
            let Some(index) = names.clone().position(|param| param == keyword.name) else {
                let error = wrong(keyword.span, format!("`{name}` has no parameter `{}`", keyword.name));
                return Err(self.report(error.suggest(keyword.span, nearest(keyword.name, names))));
            };
            if !values[index].span.is_none() {
                let error = wrong(keyword.span, format!("`{}` is given twice", keyword.name));
                return Err(self.report(error.label(values[index].span, "first given here")));
            }
            values[index] = keyword.arg;
        }
        let missing = params.iter().zip(&values).find(|(param, arg)| arg.span.is_none() && !param.ends_with('?'));
        match missing {
            Some((param, _)) => Err(self.report(wrong(span, format!("`{name}` needs the argument `{param}`")))),
            None => Ok(Args { values, named: params.len(), span }),
        }
    }
}
