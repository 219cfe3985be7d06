//! The call that the cursor is in. It is found in the text, since a call being typed does not parse.

use super::describe::{self, Description};
use super::{Document, Names, is_word};
use crate::base::Index;
use crate::driver::Language;
use crate::relay::ops::Op;
use crate::relay::parse::{FORMS, Meaning as RelayMeaning};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::parse::{Meaning, Namespace};
use std::ops::Range;

/// How far back a call may start.
const MAX_LENGTH: usize = 8192;

pub struct Signature {
    pub label: String,
    pub doc: String,
    /// Where each parameter is in `label`.
    pub params: Vec<Range<usize>>,
    /// The one that the cursor is at.
    pub active: Option<usize>,
}

impl Signature {
    /// Such as `axis` for `axis=-1` or `[axis]`.
    pub fn name_of(&self, param: usize) -> &str {
        self.label[self.params[param].clone()].split(['=', ':']).next().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// What the text before the cursor has left open.
#[derive(Default)]
pub struct Context<'t> {
    /// The innermost call: what is called, and the arguments so far, the unfinished one last.
    pub call: Option<(&'t str, Vec<&'t str>)>,
    /// Where the contents of the open string start.
    pub string: Option<usize>,
    pub in_comment: bool,
    /// Where the open brackets are, outermost first.
    pub open: Vec<usize>,
}

/// The parts of `text` between the commas that are in no bracket or string.
fn split_list(text: &str) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut depth, mut quoted) = (Vec::new(), 0, 0, false);
    for (at, c) in text.char_indices().chain([(text.len(), ',')]) {
        quoted ^= c == '"';
        depth += i32::from(!quoted && "([{".contains(c)) - i32::from(!quoted && ")]}".contains(c));
        if c == ',' && (depth == 0 && !quoted || at == text.len()) {
            parts.push(at - text[start..at].trim_start().len()..at);
            start = at + 1;
        }
    }
    parts
}

impl Document {
    pub(super) fn context(&self, offset: usize) -> Context<'_> {
        let text = &self.file.text;
        let start = self.file.line_range(self.file.line_index(offset.saturating_sub(MAX_LENGTH))).start.min(offset);
        let comment = if self.language == Language::Tir { "#" } else { "//" };
        let (mut context, mut open, mut quote) = (Context::default(), Vec::new(), ' ');
        for (at, c) in text[start..offset].char_indices().map(|(at, c)| (start + at, c)) {
            match c {
                '\n' | '\r' => (context.string, context.in_comment) = (None, false),
                _ if context.in_comment => {}
                _ if context.string.is_some() => {
                    context.string = context.string.filter(|_| c != quote || text[..at].ends_with('\\'))
                }
                '"' | '\'' => (context.string, quote) = (Some(at + 1), c),
                '(' | '[' | '{' => open.push(at),
                ')' | ']' | '}' => _ = open.pop(),
                _ => context.in_comment = text[at..].starts_with(comment),
            }
        }
        let callee = |at: usize| &text[text[..at].trim_end_matches(|c| is_word(c) || ".@%".contains(c)).len()..at];
        let call = open.iter().copied().rev().find(|&at| text[at..].starts_with('(') && !callee(at).is_empty());
        context.call = call.map(|at| {
            (callee(at), split_list(&text[at + 1..offset]).into_iter().map(|part| &text[at + 1..][part]).collect())
        });
        Context { open, ..context }
    }

    /// What the name that is called at `offset` means in TVMScript.
    fn script_callee(&self, index: &Index<Meaning>, name: &str, offset: usize) -> Option<Meaning> {
        let parts = Vec::from_iter(name.split('.'));
        let builtin = || Builtin::named(name.split_once('.').map_or(name, |(_, short)| short)).map(Meaning::Builtin);
        match (self.last_meaning(index, parts[0], offset), &parts[1..]) {
            (Some(root @ Meaning::Namespace(Namespace::Relax | Namespace::Module)), [path @ .., last]) => {
                Some(self.members(root, path, offset).into_iter().find(|(own, _)| own == last)?.1)
            }
            (Some(function @ (Meaning::Function(..) | Meaning::Def { .. })), []) => Some(function.clone()),
            _ if name == "range" => Some(Meaning::Builtin(Builtin::Form(Form::Serial))),
            // The line may be the first to name the class, or a function that is defined further down.
            _ => builtin().or_else(|| {
                let functions = self.members(&Meaning::Namespace(Namespace::Module), &[], offset);
                Some(functions.into_iter().find(|(own, _)| parts.last() == Some(&&**own))?.1)
            }),
        }
    }

    fn callee(&self, name: &str, offset: usize) -> Option<Description> {
        if self.traced.is_some() {
            return super::trace::primitive(name);
        }
        Some(match self.names() {
            Names::Tir(module, index) => describe::tir(module, &self.script_callee(index, name, offset)?),
            Names::Relay(module, _) => {
                let is_constructor =
                    module.types.iter().any(|data| data.constructors.iter().any(|(known, _)| **known == *name));
                let meaning = match (name.strip_prefix('@'), FORMS.iter().find(|form| form.name == name)) {
                    (Some(global), _) => RelayMeaning::Global(module.def(global)?.name.clone()),
                    _ if is_constructor => RelayMeaning::Constructor(name.into()),
                    (_, Some(form)) => RelayMeaning::Form(form),
                    _ => RelayMeaning::Op(Op::named(name)?),
                };
                describe::relay(module, &meaning)
            }
        })
    }

    /// The shape of the buffer whose index starts at the bracket at `open`, as its signature.
    fn shape(&self, open: usize, offset: usize) -> Option<Signature> {
        let (text, Names::Tir(_, index)) = (&self.file.text, self.names()) else { return None };
        let name = &text[text[..open].trim_end_matches(is_word).len()..open];
        let Meaning::Buffer(buffer) = self.last_meaning(index, name, open)? else { return None };
        let (mut label, mut params) = (format!("{name}["), Vec::new());
        for size in &buffer.shape {
            label += if params.is_empty() { "" } else { ", " };
            let start = label.len();
            label += &crate::tir::print::plain(size);
            params.push(start..label.len());
        }
        let active = Some(split_list(&text[open + 1..offset]).len() - 1).filter(|active| *active < params.len());
        let doc = format!("Its shape, in `{}` memory.", buffer.scope());
        Some(Signature { label: format!("{label}]: {}", buffer.dtype), doc, params, active })
    }

    pub fn signature(&self, offset: usize) -> Option<Signature> {
        let Context { call, open, .. } = self.context(offset);
        let is_plain =
            |at: &&usize| self.file.text[**at..].starts_with('(') && !self.file.text[..**at].ends_with(is_word);
        let innermost = open.iter().rev().find(|at| !is_plain(at)).filter(|&&at| self.file.text[at..].starts_with('['));
        if let Some(shape) = innermost.and_then(|&at| self.shape(at, offset)) {
            return Some(shape);
        }
        let (name, args) = call?;
        let Description { detail: label, doc, .. } = self.callee(name, offset)?;
        let (open, close) = (
            label.find('(')? + 1,
            label.split(") -> ").next().filter(|head| head.len() < label.len()).map_or(label.len() - 1, str::len),
        );
        let params = split_list(&label[open..close])
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| open + part.start..open + part.end)
            .collect();
        let mut signature = Signature { label, doc, params, active: None };
        let count = signature.params.len();
        signature.active = match args
            .last()?
            .split_once('=')
            .filter(|(name, value)| name.trim().chars().all(is_word) && !value.starts_with('='))
        {
            Some((keyword, _)) => (0..count).find(|&param| signature.name_of(param) == keyword.trim()),
            None => (0..count).find(|&param| param == args.len() - 1 || signature.name_of(param).starts_with('*')),
        };
        Some(signature)
    }
}
