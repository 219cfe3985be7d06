//! Blocks.

use super::arguments::Args;
use super::pending::Pending;
use super::val::{Arg, Val};
use super::{Outcome, Reader};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::analysis::regions;
use crate::tir::build;
use crate::tir::builtins::Form;
use crate::tir::ir::*;
use crate::tir::visit::uses_var;

/// A block whose body is being read.
#[derive(Default)]
pub struct OpenBlock {
    pub block: Block,
    /// Where each part that may be given only once was given.
    given: Vec<(Form, Span)>,
    /// How many names the function had bound when the block began, and how deep its own statements are.
    start: Option<(usize, usize)>,
}

impl OpenBlock {
    fn has(&self, form: Form) -> Option<Span> {
        self.given.iter().find(|(given, _)| *given == form).map(|(_, span)| *span)
    }
}

impl Reader<'_> {
    pub(super) fn block(&mut self, name: Name, span: Span, read: &mut dyn FnMut(&mut Self, &mut BodyBuilder)) -> Block {
        let is_outermost = self.language.function.depth == 1;
        let start = Some((self.language.function.bindings.len(), self.language.function.depth + 1));
        self.language.function.blocks.push(OpenBlock {
            block: Block { name, ..Block::default() },
            given: Vec::new(),
            start,
        });
        let body = self.nested(span, 1, read);
        let mut open = self.language.function.blocks.pop().unwrap_or_default();
        open.block.body = body;
        let (has_reads, has_writes) = (open.has(Form::Reads).is_some(), open.has(Form::Writes).is_some());
        if has_reads && has_writes {
            return open.block;
        }
        if is_outermost {
            self.language.function.maybe_root = Some((open.block.reads.clone(), open.block.writes.clone()));
        }
        let (reads, writes) = regions::infer(&open.block, &self.language.function.buffers);
        if !has_reads {
            open.block.reads = reads;
        }
        if !has_writes {
            open.block.writes = writes;
        }
        open.block
    }

    /// The innermost block, which `what` belongs to.
    pub(super) fn open_block(&mut self, span: Span, what: &str) -> Outcome<&mut OpenBlock> {
        let Some(last) = self.language.function.blocks.len().checked_sub(1) else {
            let block = if self.is_tirx() { "sblock" } else { "block" };
            return Err(self.misplaced(span, format!("{what} belongs inside `with T.{block}(...):`")));
        };
        Ok(&mut self.language.function.blocks[last])
    }

    /// Refuses a part of a block's head that uses a variable of its body. The head is worked out before the body runs.
    pub(super) fn belongs_to_head(&mut self, what: &str, exprs: &[&Expr], span: Span) -> Outcome<()> {
        let Some(OpenBlock { block, start: Some((first, depth)), .. }) = self.language.function.blocks.last() else {
            return Ok(());
        };
        if *depth == self.language.function.depth {
            return Ok(());
        }
        let mut inner = None;
        let mut is_inner = |var: &Var| {
            let is_own =
                self.language.function.declared.contains(var) || block.axes.iter().any(|axis| axis.var == *var);
            inner = self.language.function.bindings[*first..]
                .iter()
                .find(|binding| !is_own && binding.span == var.span)
                .copied();
            inner.is_some()
        };
        exprs.iter().any(|expr| uses_var(expr, &mut is_inner));
        let Some(inner) = inner else { return Ok(()) };
        let error = Diagnostic::error(
            Code::Misplaced,
            span,
            format!("{what} belongs to the whole block, but uses `{}` from inside it", inner.name),
        );
        let help = format!("open a block of its own here, or move what defines `{}` outside the block", inner.name);
        Err(self.report(error.label(inner.span, "defined inside the block").help(help)))
    }

    /// The innermost block, which must not have been given `form` yet.
    fn block_without(&mut self, form: Form, span: Span) -> Outcome<&mut Block> {
        let name = format!("`{}`", form.signature().path());
        if let Some(first) = self.open_block(span, &name)?.has(form).filter(|_| form != Form::BlockAttr) {
            let error = Diagnostic::error(Code::DuplicateName, span, format!("this block has {name} twice"));
            return Err(if self.language.function.broken_headers > 0 {
                super::Reported
            } else {
                self.report(error.label(first, "first here"))
            });
        }
        let open = self.open_block(span, &name)?;
        open.given.push((form, span));
        Ok(&mut open.block)
    }

    pub(super) fn describe_block(&mut self, form: Form, args: &Args) -> Outcome<()> {
        let listed = if let [only] = args.rest() { only.items() } else { args.rest() };
        match form {
            Form::Where => {
                let test = self.boolean(&args[0]).unwrap_or_else(|_| self.lost_condition(args.span));
                self.belongs_to_head("`T.where`", &[&test], args.span)?;
                self.block_without(form, args.span)?.predicate = Some(test).filter(|test| test.as_int() != Some(1))
            }
            Form::Reads => self.block_without(form, args.span)?.reads = self.each(listed, Self::region)?,
            Form::Writes => self.block_without(form, args.span)?.writes = self.each(listed, Self::region)?,
            _ => {
                let mut annotations = std::mem::take(&mut self.block_without(form, args.span)?.annotations);
                let outcome = self.add_attrs(&args[0], &mut annotations);
                self.block_without(form, args.span)?.annotations = annotations;
                outcome?;
            }
        }
        Ok(())
    }

    pub(super) fn init(&mut self, span: Span, read: &mut dyn FnMut(&mut Self, &mut BodyBuilder)) {
        let body = self.nested(span, 1, read);
        if let Ok(block) = self.block_without(Form::Init, span) {
            block.init = Some(body);
        }
    }

    pub(super) fn axis(&mut self, kind: AxisKind, args: &Args) -> Outcome<Pending> {
        let (domain, value) = (self.range(&args[0]), self.integer(&args[1]));
        let least = args.optional(2).map_or(Ok(DType::INT32), |dtype| self.dtype(dtype))?;
        let domain = domain?;
        let dtype = if least.is_integer() && least.is_scalar() && least.bits > domain.extent.dtype.bits {
            least
        } else {
            domain.extent.dtype
        };
        let domain = Range { min: build::cast(domain.min, dtype), extent: build::cast(domain.extent, dtype) };
        Ok(Pending::Axis { kind, domain, value: value?, dtype })
    }

    pub(super) fn remap(&mut self, args: &Args) -> Outcome<Val> {
        let (kinds, bindings) = (self.string(&args[0])?, args[1].items());
        if kinds.chars().count() != bindings.len() {
            let message =
                format!("this gives {} to {}", count(kinds.chars().count(), "kind"), count(bindings.len(), "variable"));
            return Err(self.report(
                Diagnostic::error(Code::BadArgument, args[0].span, message).label(args[1].span, "the variables"),
            ));
        }
        let mut axes = Vec::with_capacity(bindings.len());
        for (letter, binding) in kinds.chars().zip(bindings) {
            let kind = match letter {
                'S' => AxisKind::Spatial,
                'R' => AxisKind::Reduce,
                _ => {
                    return Err(self.error(
                        Code::BadArgument,
                        args[0].span,
                        format!("`{letter}` is not a kind of axis: `S` is spatial and `R` is reduce"),
                    ));
                }
            };
            let value = self.integer(binding)?;
            let Some(domain) = value.as_var().and_then(|var| self.language.function.loops.get(var)).cloned() else {
                let error = Diagnostic::error(
                    Code::BadArgument,
                    binding.span,
                    "`T.axis.remap` takes only the variables of loops",
                );
                return Err(self.report(error.help("for any other value, write `T.axis.spatial(extent, value)`")));
            };
            axes.push(Arg { val: Pending::Axis { kind, domain, dtype: value.dtype, value }.into(), span: args.span });
        }
        Ok(if let [only] = &axes[..] { only.val.clone() } else { Val::List(axes.into_iter().collect()) })
    }
}
