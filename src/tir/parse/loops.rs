//! Loops and threads.

use super::arguments::Args;
use super::names::Binding;
use super::pending::Pending;
use super::val::{Arg, Object, Val};
use super::{Outcome, Reader};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::{build, emit};
use irc_grammar::python::{ExprId, Suite};

#[derive(Clone)]
pub struct LoopSpec {
    range: Range,
    kind: ForKind,
    annotations: Attrs,
    /// The first value and the step. `range` then counts the steps.
    stride: Option<(Expr, Expr)>,
}

/// The variable of a launch, if the launch does not make its own.
pub type ThreadSpec = Option<Var>;

impl<'t> Reader<'t> {
    pub(super) fn one_loop(
        &mut self,
        kind: ForKind,
        first: &Arg,
        second: Option<&Arg>,
        annotations: Option<&Arg>,
    ) -> Outcome<Pending> {
        let range = self.range_between(second.and(Some(first)), second.unwrap_or(first))?;
        if let Some(step @ Arg { val: Val::Int(_) | Val::Object(Object::Expr(_)), .. }) = annotations {
            self.needs_tirx(step.span, "a loop with a step")?;
        }
        Ok(Pending::Loops(vec![LoopSpec { range, kind, annotations: self.attrs(annotations)?, stride: None }]))
    }

    /// The options that a loop has in the newer dialect.
    pub(super) fn loop_options(
        &mut self,
        spec: &mut LoopSpec,
        step: Option<&Arg>,
        unroll: Option<&Arg>,
        dtype: Option<&Arg>,
    ) -> Outcome<()> {
        if let Some(arg) = dtype {
            let dtype = self.dtype(arg)?;
            if !dtype.is_integer() || !dtype.is_scalar() {
                return Err(self.error(Code::TypeMismatch, arg.span, "a loop counts in integers"));
            }
            let Range { min, extent } = spec.range.clone();
            spec.range = Range { min: build::cast(min, dtype), extent: build::cast(extent, dtype) };
        }
        match unroll {
            Some(Arg { val: Val::Bool(false), .. }) => {
                _ = spec.annotations.insert("disable_unroll".into(), Value::bool(true))
            }
            Some(times) => _ = spec.annotations.insert("pragma_unroll".into(), self.value(times)?),
            None => {}
        }
        let Some(arg) = step else { return Ok(()) };
        let Range { min, extent } = spec.range.clone();
        let step = build::cast(self.integer(arg)?, extent.dtype);
        match step.as_int() {
            Some(..=0) => return Err(self.error(Code::BadArgument, arg.span, "a loop's step must be positive")),
            Some(1) => return Ok(()),
            None if effect(&step) != Effect::Pure => {
                return Err(self.unsupported(arg.span, "a step that is read from memory"));
            }
            _ => {}
        }
        spec.range =
            Range::from_extent(self.fold(BinOp::FloorDiv, extent + (step.clone() - 1), step.clone(), arg.span)?);
        spec.stride = Some((min, step));
        Ok(())
    }

    pub(super) fn thread_binding(&mut self, args: &Args) -> Outcome<Pending> {
        let (stop, tag) = match (args.optional(1), args.optional(2)) {
            (stop, Some(tag)) => (stop, tag),
            (Some(tag @ Arg { val: Val::Str(_) | Val::Poison, .. }), None) => (None, tag),
            _ => {
                let error = Diagnostic::error(
                    Code::BadArgument,
                    args.span,
                    "this loop does not say which thread it is bound to",
                );
                return Err(self.report(error.help("add `thread=\"threadIdx.x\"`, or another tag")));
            }
        };
        let kind = ForKind::Thread(self.string(tag)?);
        self.one_loop(kind, &args[0], stop, args.optional(3))
    }

    pub(super) fn grid(&mut self, args: &Args) -> Outcome<Pending> {
        let serial = |extent: Expr| LoopSpec {
            range: Range::from_extent(extent),
            kind: ForKind::Serial,
            annotations: Attrs::new(),
            stride: None,
        };
        Ok(Pending::Loops(self.each(args.rest(), Self::integer)?.into_iter().map(serial).collect()))
    }

    pub(super) fn launch_thread(&mut self, thread: &Arg, extent: &Arg) -> Outcome<Pending> {
        let extent = self.integer(extent)?;
        let found = match &thread.val {
            Val::Str(tag) => Some((None, tag.clone())),
            Val::Object(Object::Thread(thread)) => Some((Some(thread.var(extent.dtype).clone()), thread.tag.clone())),
            Val::Object(Object::IterVar(iter)) => Some((Some(iter.var.clone()), iter.tag.clone())),
            Val::Object(Object::Expr(expr)) => {
                expr.as_var().and_then(|var| Some((Some(var.clone()), self.thread_tag(var)?)))
            }
            _ => None,
        };
        let wanted = "a thread from `T.env_thread`, or a tag such as `\"threadIdx.x\"`";
        let (var, tag) = found.ok_or_else(|| self.expected(wanted, thread))?;
        Ok(Pending::Launch { thread: var, tag, extent })
    }

    fn thread_tag(&self, var: &Var) -> Option<Name> {
        let from_name = || {
            tag_from_name(&var.name)
                .filter(|_| self.language.function.declared.contains(var) && var.dtype().is_integer())
        };
        self.language.function.thread_tags.get(var).cloned().or_else(|| from_name().map(Name::from))
    }

    pub(super) fn thread_var(&mut self, thread: ThreadSpec, binding: Binding<'t>, dtype: DType) -> Var {
        let Some(var) = thread else { return self.define(binding, Type::Prim(dtype)) };
        self.language.function.defined.insert(var.clone(), ());
        self.bind(binding, Val::from(Expr::var(&var, binding.span)));
        var
    }

    pub(super) fn for_loop(&mut self, target: ExprId, iter: ExprId, body: &mut Suite<'t>, span: Span) -> Outcome<Body> {
        let iter = self.eval(iter);
        let Some(Pending::Loops(loops)) = iter.val.as_pending() else {
            return Err(self.expected("a loop, such as `range(n)` or `T.grid(m, n)`", &iter));
        };
        let targets = self.target_list(target).unwrap_or(std::slice::from_ref(&target));
        // One name for a whole grid is the list of its variables.
        let whole =
            (loops.len() > 1 && self.target_list(target).is_none()).then(|| self.binding(target)).transpose()?;
        if targets.len() != loops.len() && whole.is_none() {
            let message = format!("this gives {} to {}", count(targets.len(), "name"), count(loops.len(), "loop"));
            return Err(self.report(
                Diagnostic::error(Code::BadArgument, self.span(target), message).label(iter.span, "the loops"),
            ));
        }
        let bindings = match whole {
            Some(whole) => vec![Binding { name: "", ..whole }; loops.len()],
            None => targets.iter().map(|&target| self.binding(target)).collect::<Outcome<Vec<_>>>()?,
        };
        let (mut vars, mut before) = (Vec::with_capacity(loops.len()), Vec::new());
        let mut inner = self.nested(span, loops.len(), &mut |this, out| {
            for (binding, spec) in bindings.iter().zip(loops) {
                let var = this.define(*binding, Type::Prim(spec.range.extent.dtype));
                let Some((first, step)) = &spec.stride else {
                    this.language.function.loops.insert(var.clone(), spec.range.clone());
                    vars.push(var);
                    continue;
                };
                // The body may change the memory that the first value is read from.
                let first =
                    if effect(first) == Effect::Pure { first.clone() } else { emit::named(first, &mut before, span) };
                let counter = Var::new(format!("{}_step", var.name), var.ty.clone(), var.span);
                let value = first + Expr::var(&counter, span) * step.clone();
                out.push(Stmt::new(StmtKind::Let { var, value }, span));
                vars.push(counter);
            }
            if let Some(whole) = whole {
                let item = |var: &Var| Arg { val: Val::from(Expr::var(var, whole.span)), span: whole.span };
                this.bind(whole, Val::List(vars.iter().map(item).collect()));
            }
            this.statements(body, out);
        });
        for (var, LoopSpec { range, kind, annotations, .. }) in vars.into_iter().zip(loops.iter().cloned()).rev() {
            inner = Stmt::new(StmtKind::For(For { var, range, kind, annotations, body: inner }), span).into();
        }
        Ok(if before.is_empty() { inner } else { before.into_iter().chain(inner.iter().cloned()).collect() })
    }
}
