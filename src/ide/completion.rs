//! Completion. To learn what is in scope, it puts a dummy name at the cursor and reads the file again.

use super::call::Context;
use super::describe::{self, Description};
use super::{Document, Names, Sort, is_word};
use crate::base::{DType, Dialect};
use crate::driver::Language;
use crate::relay::ops::Op;
use crate::relay::parse::{FORMS, Meaning as RelayMeaning};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::THREAD_TAGS;
use crate::tir::parse::Meaning;
use crate::tir::vocabulary::*;
use std::ops::Range;

const TIR_KEYWORDS: &[&str] =
    &["and", "as", "assert", "def", "elif", "else", "for", "if", "in", "not", "or", "return", "while", "with"];
const RELAY_KEYWORDS: &[&str] = &["def", "else", "fn", "if", "let", "match", "type"];

pub struct Completion {
    pub label: String,
    pub sort: Sort,
    pub detail: String,
    pub doc: String,
}

impl Completion {
    fn plain(label: impl Into<String>, sort: Sort) -> Completion {
        Completion { label: label.into(), sort, detail: String::new(), doc: String::new() }
    }

    pub(super) fn described(label: impl Into<String>, Description { sort, detail, doc }: Description) -> Completion {
        Completion { label: label.into(), sort, detail, doc }
    }
}

/// The strings that a parameter of this name takes, in an operator of a graph or else in TIR.
fn choices(param: &str, is_of_graph: bool) -> Vec<&'static str> {
    match param {
        // `T.thread_binding(n, "threadIdx.x")` gives the tag in the place of `stop`.
        "thread" | "thread_tag" | "thread_axis" | "stop" => {
            THREAD_TAGS.into_iter().chain(["vthread.x", "vthread.y", "vthread.z"]).collect()
        }
        "dtype" | "out_dtype" => DType::COMMON_NAMES.to_vec(),
        "scope" | "storage_scope" => MEMORY_SCOPES.to_vec(),
        "kernel_layout" => vec!["OIHW", "HWIO", "HWOI", "OHWI", "IOHW", "OIW", "OIDHW"],
        _ if param.ends_with("layout") && !is_of_graph => vec!["row_major", "col_major"],
        _ if param.ends_with("layout") => vec!["NCHW", "NHWC", "NCHW8c", "NCHW16c", "NCW", "NWC", "NCDHW", "NDHWC"],
        "target" | "host" => vec!["llvm", "c", "cuda", "opencl", "vulkan", "metal", "rocm"],
        _ if param.ends_with("virtual_device") => vec!["cpu", "cuda", "opencl"],
        _ => Vec::new(),
    }
}

/// Whether TVM has this name in a dialect. irc also reads some of 0.19's in a newer file, but TVM would not.
fn is_spelled_in(meaning: &Meaning, dialect: Dialect) -> bool {
    use Form::*;
    let Meaning::Builtin(Builtin::Form(form)) = meaning else { return true };
    match dialect {
        Dialect::Tir => !form.is_tirx(),
        Dialect::Tirx => !matches!(
            form,
            Block | BlockAttr | Allocate | AllocateConst | Realize | Prefetch | LetStmt | Ret | All | AnyOf | StringImm
        ),
    }
}

impl Document {
    /// What the string that starts at `start` may be, if it is the key of an attribute or the scope of a barrier.
    fn keys(&self, context: &Context, start: usize) -> Option<Vec<&'static str>> {
        let (text, (callee, args)) = (&self.file.text, context.call.as_ref()?);
        let is_key =
            text[*context.open.last()?..].starts_with('{') && text[..start - 1].trim_end().ends_with(['{', ',']);
        let known = match callee.rsplit('.').next()? {
            "tvm_storage_sync" => BARRIER_SCOPES,
            "attr" if is_key || args.len() == 2 => STATEMENT_KEYS,
            "func_attr" if is_key => FUNCTION_KEYS,
            name if is_key && (name.ends_with("block_attr") || args.last()?.starts_with("annotations")) => {
                ANNOTATION_KEYS
            }
            _ => return None,
        };
        Some(known.to_vec())
    }

    /// What is in scope at the start of `replaced`.
    fn names_at(&self, replaced: &Range<usize>, context: &Context) -> Names {
        let with = |replaced: Range<usize>, text: &str| {
            Names::of(
                &self.edited(std::slice::from_ref(&replaced), text).file,
                self.language,
                Some(replaced.start as u32),
            )
        };
        match with(replaced.clone(), if self.language == Language::Tir { "dummy" } else { "%dummy" }) {
            // A definition that is still being typed has no end yet.
            Names::Relay(_, index) if index.visible.is_empty() => {
                let closer = |&at: &usize| match self.file.text.as_bytes()[at] {
                    b'(' => ')',
                    b'[' => ']',
                    _ => '}',
                };
                let closers = String::from_iter(context.open.iter().rev().map(closer));
                with(replaced.start..self.file.text.len(), &format!("%dummy{closers}"))
            }
            names => names,
        }
    }

    /// The text that a completion replaces, and the completions.
    pub fn completions(&self, offset: usize) -> (Range<usize>, Vec<Completion>) {
        let (text, context, signature) = (&self.file.text, self.context(offset), self.signature(offset));
        if context.in_comment {
            return (offset..offset, Vec::new());
        }
        if let Some(start) = context.string {
            let param = signature.as_ref().and_then(|signature| Some(signature.name_of(signature.active?)));
            if let Some(traced) =
                self.traced.as_ref().filter(|_| param.is_some_and(|name| name == "name" || name.contains("block")))
            {
                return (start..offset, self.block_names(traced, offset));
            }
            let is_of_graph =
                self.language == Language::Relay || signature.as_ref().is_some_and(|own| own.label.starts_with("R."));
            let known = self.keys(&context, start).unwrap_or_else(|| choices(param.unwrap_or_default(), is_of_graph));
            let is_newer = self.language == Language::Tir && self.file.dialect() == Dialect::Tirx;
            let spelled = |choice: &str| if is_newer { choice.replace("tir.", "tirx.") } else { choice.to_owned() };
            return (
                start..offset,
                known.into_iter().map(|choice| Completion::plain(spelled(choice), Sort::Choice)).collect(),
            );
        }
        if self.traced.is_some() {
            return self.primitives(offset);
        }
        let path = &text[text[..offset].trim_end_matches(|c| is_word(c) || c == '.').len()..offset];
        let sigil = text[..offset - path.len()]
            .chars()
            .next_back()
            .filter(|c| self.language == Language::Relay && "%@".contains(*c));
        let word = if self.language == Language::Tir { path.rsplit('.').next().unwrap_or(path) } else { path };
        let replaced = offset - word.len() - usize::from(sigil.is_some())..offset;

        let mut found = match self.names_at(&replaced, &context) {
            Names::Tir(module, index) => {
                let known = match path.split('.').collect::<Vec<_>>()[..] {
                    [root, ref inner @ .., _] => index
                        .visible
                        .iter()
                        .find(|(name, _)| name == root)
                        .map_or(Vec::new(), |(_, root)| self.members(root, inner, offset)),
                    _ => index.visible,
                };
                known
                    .into_iter()
                    .filter(|(_, meaning)| is_spelled_in(meaning, self.file.dialect()))
                    .map(|(name, meaning)| Completion::described(name, describe::tir(&module, &meaning)))
                    .collect::<Vec<_>>()
            }
            Names::Relay(module, index) => {
                let globals =
                    module.defs.iter().map(|def| (format!("@{}", def.name), RelayMeaning::Global(def.name.clone())));
                let constructors = module
                    .types
                    .iter()
                    .flat_map(|data| &data.constructors)
                    .map(|(name, _)| (name.to_string(), RelayMeaning::Constructor(name.clone())));
                let ops = Op::all()
                    .map(|op| (op.name().to_owned(), RelayMeaning::Op(op)))
                    .chain(FORMS.iter().map(|form| (form.name.to_owned(), RelayMeaning::Form(form))));
                let all = index
                    .visible
                    .into_iter()
                    .filter(|(name, _)| name != "%dummy")
                    .chain(globals)
                    .chain(constructors)
                    .chain(ops);
                let named = all.map(|(name, meaning)| Completion::described(name, describe::relay(&module, &meaning)));
                let types =
                    DType::COMMON_NAMES.iter().chain(&["Tensor"]).map(|name| Completion::plain(*name, Sort::Type));
                named.chain(types).filter(|each| sigil.is_none_or(|sigil| each.label.starts_with(sigil))).collect()
            }
        };
        found.sort_by(|a, b| a.label.cmp(&b.label));
        if word == path && sigil.is_none() && context.call.is_none() {
            let keywords = if self.language == Language::Tir { TIR_KEYWORDS } else { RELAY_KEYWORDS };
            found.extend(keywords.iter().map(|keyword| Completion::plain(*keyword, Sort::Reserved)));
        }

        // A keyword can come only at the start of an argument.
        let args = context
            .call
            .map(|(_, args)| args)
            .filter(|args| args.last() == Some(&word) && word == path && sigil.is_none());
        if let Some((signature, args)) = signature.zip(args) {
            let positional = args[..args.len() - 1].iter().take_while(|arg| !arg.contains('=')).count();
            let takes_keyword = |&param: &usize| {
                // The functions of a module take their arguments by position.
                self.language == Language::Tir && !signature.label.starts_with("def ")
                    || self.language == Language::Relay
                        && signature.label[signature.params[param].clone()].contains('=')
            };
            let keywords = (positional..signature.params.len())
                .filter(takes_keyword)
                .map(|param| format!("{}=", signature.name_of(param)));
            let unused = keywords
                .filter(|keyword| !keyword.starts_with('*') && !args.iter().any(|arg| arg.starts_with(keyword)));
            found.splice(..0, unused.map(|keyword| Completion::plain(keyword, Sort::Keyword)));
        }
        (replaced, found)
    }
}
