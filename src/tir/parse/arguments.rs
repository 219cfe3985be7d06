//! Matches the arguments of a call with the parameters of a builtin.

use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::text::{count, nearest};
use crate::base::{Code, Diagnostic, Span};
use crate::tir::builtins::Signature;

pub type Given<'t> = crate::script::Given<'t, Object>;
pub type Keyword<'t> = crate::script::Keyword<'t, Object>;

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

impl Reader<'_> {
    pub(super) fn match_arguments(&mut self, signature: &Signature, given: Given) -> Outcome<Args> {
        let Given { positional: mut values, keywords, callee, span } = given;
        let variadic = signature.params.last().is_some_and(|param| param.starts_with('*'));
        let params = &signature.params[..signature.params.len() - usize::from(variadic)];
        let name = self.written(callee);
        let wrong = |span: Span, message: String| {
            Diagnostic::error(Code::BadArgument, span, message).note(format!("it is called as `{}`", signature.usage()))
        };

        if let Some(extra) = values.get(params.len()).filter(|_| !variadic) {
            let most = if params.iter().any(|param| param.ends_with('?')) { "at most " } else { "" };
            let message =
                format!("`{name}` takes {most}{}, but is given {}", count(params.len(), "argument"), values.len());
            return Err(self.report_certain(wrong(extra.span, message)));
        }
        if values.len() < params.len() {
            values.resize_with(params.len(), || Arg { val: Val::None, span: Span::NONE });
        }
        let names = params.iter().map(|param| param.strip_suffix('?').unwrap_or(param));
        for keyword in keywords {
            let Some(index) = names.clone().position(|param| param == keyword.name) else {
                let error = wrong(keyword.span, format!("`{name}` has no parameter `{}`", keyword.name));
                return Err(self.report_certain(error.suggest(keyword.span, nearest(&keyword.name, names))));
            };
            if !values[index].span.is_none() {
                let error = wrong(keyword.span, format!("`{}` is given twice", keyword.name));
                return Err(self.report_certain(error.label(values[index].span, "first given here")));
            }
            values[index] = keyword.arg;
        }
        let missing = params.iter().zip(&values).find(|(param, arg)| arg.span.is_none() && !param.ends_with('?'));
        match missing {
            Some((param, _)) => Err(self.report_certain(wrong(span, format!("`{name}` needs the argument `{param}`")))),
            None => Ok(Args { values, named: params.len(), span }),
        }
    }
}
