//! Matches the arguments of a call with the parameters of a builtin, or of one of the guest's operators.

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

    /// As [`Args::optional`], but a `None` that is written counts too.
    pub fn given(&self, index: usize) -> Option<&Arg> {
        self.values[..self.named].get(index).filter(|arg| !arg.span.is_none())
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

/// The name of a parameter that a table writes as `x`, `x?` or `*xs`, and whether it may be left out.
pub fn declared(param: &str) -> (&str, bool) {
    param.strip_suffix('?').map_or((param, param.starts_with('*')), |name| (name, true))
}

impl Reader<'_> {
    pub(super) fn match_arguments(&mut self, signature: &Signature, given: Given) -> Outcome<Args> {
        self.match_params(signature.params.iter().map(|param| declared(param)), given, &|| signature.usage())
    }

    /// Each of `params` comes with whether it may be left out. One that starts with `*` takes all further positional
    /// arguments, so those after it can only be given by keyword.
    pub fn match_params<'p>(
        &mut self,
        params: impl ExactSizeIterator<Item = (&'p str, bool)> + Clone,
        given: Given,
        usage: &dyn Fn() -> String,
    ) -> Outcome<Args> {
        let Given { positional: mut values, keywords, callee, span } = given;
        let star = params.clone().position(|(param, _)| param.starts_with('*'));
        let named = params.len() - usize::from(star.is_some_and(|at| at + 1 == params.len()));
        let (params, name) = (params.take(named), self.written(callee));
        let wrong = |span: Span, message: String| {
            Diagnostic::error(Code::BadArgument, span, message).note(format!("it is called as `{}`", usage()))
        };

        if let Some(extra) = values.get(named).filter(|_| star.is_none()) {
            let most = if params.clone().any(|(_, is_optional)| is_optional) { "at most " } else { "" };
            let message = format!("`{name}` takes {most}{}, but is given {}", count(named, "argument"), values.len());
            return Err(self.report_certain(wrong(extra.span, message)));
        }
        let placed = values.len().min(star.unwrap_or(named));
        let rest = if placed < named { values.drain(placed..).collect() } else { Vec::new() };
        values.resize_with(values.len().max(named), || Arg { val: Val::None, span: Span::NONE });
        values.extend(rest);
        let names = params.clone().map(|(param, _)| param);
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
        match params.zip(&values).find(|((_, is_optional), arg)| arg.span.is_none() && !is_optional) {
            Some(((param, _), _)) => {
                Err(self.report_certain(wrong(span, format!("`{name}` needs the argument `{param}`"))))
            }
            None => Ok(Args { values, named, span }),
        }
    }
}
