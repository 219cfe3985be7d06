//! Calls: to operators, constructors and functions, and the forms that only look like calls.

use super::attrs::Keyword;
use super::{Meaning, Outcome, Reader, Reported};
use crate::base::diagnostic::suggestion;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Span};
use crate::relay::ir::*;
use crate::relay::ops::{self, Op};
use irc_grammar::relay::{Kind as Syntax, NodeId};

/// A name that is called like an operator, and is a node of its own.
pub struct Form {
    pub name: &'static str,
    pub usage: &'static str,
    pub doc: &'static str,
}

const fn form(name: &'static str, usage: &'static str, doc: &'static str) -> Form {
    Form { name, usage, doc }
}

pub static FORMS: [Form; 6] = [
    form(
        "on_device",
        "on_device(body, virtual_device=..., constrain_result=False, constrain_body=True)",
        "Says where `body` is computed, and with `constrain_result` that the result stays there.",
    ),
    form(
        "device_copy",
        "device_copy(data, src_virtual_device=..., dst_virtual_device=...)",
        "Copies a value from one device to another.",
    ),
    form("ref", "ref(value)", "Makes a cell that holds `value`."),
    form("ref_read", "ref_read(cell)", "What a cell holds."),
    form("ref_write", "ref_write(cell, value)", "Changes what a cell holds."),
    form("const", "const(values, dtype, shape=None)", "A tensor, from nested lists. TVM cannot read this."),
];

impl<'t> Reader<'t> {
    /// What an infix or a prefix operator stands for.
    pub(super) fn operator(&mut self, name: &str, operands: &[NodeId], span: Span) -> Outcome<Id> {
        let args = self.exprs(operands);
        let kind = self.op_call(name, span, args, &[], span)?;
        Ok(self.add(kind, span))
    }

    pub(super) fn call(&mut self, callee: NodeId, written: &[NodeId], span: Span) -> Outcome<Id> {
        let tree = self.tree;
        let name = if let Syntax::Name = tree[callee].kind { tree.text(callee) } else { "" };
        let form = FORMS.iter().find(|form| form.name == name);
        let meaning = match form {
            _ if self.index.is_none() => None,
            _ if self.constructors.contains_key(name) => Some(Meaning::Constructor(name.into())),
            form => form.map(Meaning::Form).or(Op::named(name).map(Meaning::Op)),
        };
        meaning.into_iter().for_each(|meaning| self.note(self.span(callee), meaning, false));
        if name == "const" {
            let tensor = self.inline_constant(written, span)?;
            return Ok(self.add(Kind::constant(tensor), span));
        }
        let mut keywords: Vec<Keyword> = written.iter().filter_map(|&arg| self.keyword(arg)).collect();
        let mut positional: Vec<NodeId> =
            written.iter().copied().filter(|&arg| !matches!(tree[arg].kind, Syntax::Keyword { .. })).collect();
        // TVM says which set of attributes a call has where its callee does not.
        let mut names_its_set = keywords.extract_if(.., |keyword| keyword.name == "attrs_type_key").count() > 0;
        if let Some(stored) = positional.last().and_then(|&last| self.stored_keywords(last)) {
            positional.pop();
            keywords.extend(stored?);
            names_its_set = true;
        }
        let function = name.is_empty().then(|| self.expr(callee));
        // On a call to a function they are notes for another compiler, and change no value.
        keywords.retain(|_| function.is_none() || !names_its_set);
        // TVM keeps a lowered function's hash and origin in these, which change no value either.
        let calls_tir = matches!(name, "call_lowered" | "vm.invoke_tvm_op");
        keywords.retain(|keyword| !(calls_tir && matches!(keyword.name, "metadata" | "__dict__")));
        let args = self.exprs(&positional);
        let is_constructor = self.constructors.contains_key(name);
        if let Some(keyword) = keywords
            .first()
            .filter(|_| function.is_some() || is_constructor || name.starts_with("ref") && form.is_some())
        {
            return Err(self.error(Code::BadArgument, keyword.span, "only an operator takes attributes"));
        }
        let kind = match (function, name, &args[..]) {
            (Some(callee), ..) => Kind::Call { callee, args },
            _ if is_constructor => Kind::Construct { name: name.into(), args },
            (_, "ref", &[value]) => Kind::NewRef(value),
            (_, "ref_read", &[cell]) => Kind::ReadRef(cell),
            (_, "ref_write", &[cell, value]) => Kind::WriteRef { cell, value },
            (_, "on_device", &[body]) => Kind::OnDevice(body, self.placement(&keywords, span)?),
            (_, "device_copy", &[value]) => {
                let (from, to) = self.copy_devices(&keywords, span)?;
                Kind::Copy { value, from, to }
            }
            _ if form.is_some() => {
                let wanted = count(1 + usize::from(name == "ref_write"), "argument");
                return Err(self.error(
                    Code::BadArgument,
                    span,
                    format!("`{name}` takes {wanted}, but is given {}", args.len()),
                ));
            }
            _ => self.op_call(name, self.span(callee), args, &keywords, span)?,
        };
        Ok(self.add(kind, span))
    }

    fn op_call(
        &mut self,
        name: &str,
        name_span: Span,
        args: Vec<Id>,
        keywords: &[Keyword],
        span: Span,
    ) -> Outcome<Kind> {
        let Some(op) = Op::named(name) else { return Err(self.unknown_operator(name, name_span)) };
        let usage = || format!("it is called as `{}`", op.usage());
        if args.len() != op.params().len() {
            let message =
                format!("`{name}` takes {}, but is given {}", count(op.params().len(), "argument"), args.len());
            return Err(self.report(Diagnostic::error(Code::BadArgument, span, message).note(usage())));
        }
        let mut given = Vec::new();
        for keyword in keywords {
            let is_unread = op.name() == "arange" && self.is_expression(keyword.value);
            given.push((keyword.name, if is_unread { ops::AttrValue::None } else { self.attr(keyword.value)? }));
        }
        // The attributes of `arange` repeat its arguments, and constants among them give it a length.
        for (&name, &arg) in op.params().iter().zip(&args).filter(|_| op.name() == "arange") {
            let Some(value) = self.local.graph[arg].as_tensor().cloned().map(ops::AttrValue::Tensor) else { continue };
            match given.iter_mut().find(|(own, _)| *own == name) {
                Some((_, ops::AttrValue::None)) => {}
                Some(written) => written.1 = value,
                None => given.push((name, value)),
            }
        }
        let attrs = op.attrs(&given).map_err(|error| {
            let at = error.index.map_or(span, |index| keywords[index].span);
            self.report(
                Diagnostic::error(Code::BadArgument, at, error.message).note(usage()).suggest(at, error.suggestion),
            )
        })?;
        Ok(Kind::Op { op, args, attrs })
    }

    /// Reports `name` if it is an operator that only TVM has.
    pub(super) fn missing_operator(&mut self, name: &str, span: Span) -> Option<Reported> {
        let message =
            ops::missing(name).filter(|_| !self.globals.contains_key(name) && !self.local.vars.contains(&name))?;
        Some(self.report(
            Diagnostic::error(Code::Unsupported, span, message).help("docs/reference/operators.md lists irc's"),
        ))
    }

    fn unknown_operator(&mut self, name: &str, span: Span) -> Reported {
        if self.doubtful.contains(name) {
            return Reported;
        }
        if let Some(error) = self.missing_operator(name, span) {
            return error;
        }
        let builtins = || Op::all().map(|op| -> &str { op.name() }).chain(FORMS.iter().map(|form| form.name));
        let names = builtins().chain(self.constructors.keys().copied());
        let is_namesake = |known: &&str| known.rsplit('.').next() == name.rsplit('.').next();
        let near = match () {
            () if self.globals.contains_key(name) => Some(format!("@{name}")),
            () if self.local.vars.contains(&name) => Some(format!("%{name}")),
            () if name.starts_with("qnn.") || name.starts_with("dyn.") => None,
            () => {
                builtins().find(is_namesake).or_else(|| suggestion(&self.diagnostics, name, names)).map(str::to_owned)
            }
        };
        let error = Diagnostic::error(Code::UndefinedName, span, format!("`{name}` is not an operator that irc has"));
        self.report(error.help("docs/reference/operators.md lists them").suggest(span, near.as_deref()))
    }
}
