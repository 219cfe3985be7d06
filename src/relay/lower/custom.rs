//! The user's own kernel in place of an operator.

use super::formula::Formula;
use super::stages::{Stages, Step, Verbatim};
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::relay::ir::Id;
use crate::relay::ops::{Attrs, Op};
use crate::relay::ty::Type;
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::memory::Origins;
use crate::tir::arith::Analyzer;
use crate::tir::ir::*;
use crate::tir::print;
use crate::tir::rewrite::{Rewrite, rewrite_expr};
use crate::tir::substitute::Substitution;
use rustc_hash::FxHashMap;

/// A function that takes a buffer for each tensor of an operator's arguments, and then for each of its result.
pub struct Custom {
    pub op: Op,
    pub function: Function,
}

/// The user's kernels, and for which calls they are not to be used although they fit.
#[derive(Clone, Copy, Default)]
pub struct Customs<'c> {
    pub all: &'c [Custom],
    /// The position of a kernel, and a call.
    pub passed_over: &'c [(usize, Id)],
}

/// A call that one of the user's kernels stands for.
#[derive(Clone)]
pub struct Use {
    /// The kernel's position.
    pub custom: usize,
    pub call: Id,
    pub span: Span,
    pub attrs: Attrs,
    /// With every size known.
    pub args: Vec<Type>,
    pub result: Type,
}

/// The shape and the element type of a tensor.
type Wanted = (Vec<i128>, DType);

impl Custom {
    /// It fails if the function could stand for no call at all.
    pub fn new(op: Op, function: Function) -> Result<Custom, Diagnostic> {
        let refuse = |span, what: &str| {
            Err(Diagnostic::error(Code::Unsupported, span, format!("a kernel for `{}` cannot {what}", op.name())))
        };
        if let Some(param) = function.params.iter().find(|param| param.buffer.is_none()) {
            return refuse(param.var.span, "take anything but buffers");
        }
        if !callees(&function).is_empty() {
            return refuse(function.span, "call other functions").map_err(|error: Diagnostic| {
                error.help("`irc run-pass --pass InlinePrivateFunctions` puts them in it")
            });
        }
        if let Some(span) = find(&function.body, |kind| matches!(kind, StmtKind::Return(_))) {
            return refuse(span, "return, since other operators are fused after it");
        }
        Ok(Custom { op, function })
    }

    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.function.params.iter().flat_map(|param| &param.buffer)
    }

    /// The values of its symbolic sizes for a call, or the place that does not fit and why.
    fn fit(&self, tensors: &[Wanted]) -> Result<Substitution, (Span, String)> {
        if self.function.params.len() != tensors.len() {
            let (has, needs) = (count(self.function.params.len(), "buffer"), tensors.len());
            return Err((self.function.span, format!("this takes {has}, and the arguments and results are {needs}")));
        }
        // What each part of a buffer's layout must be, for a compact tensor.
        let parts = |buffer: &Buffer, shape: &[i128]| -> Vec<(Expr, i128)> {
            let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
            let sizes = buffer.shape.iter().cloned().zip(shape.iter().copied());
            sizes.chain(buffer.strides.iter().cloned().zip(strides)).chain([(buffer.elem_offset.clone(), 0)]).collect()
        };
        let mut sizes = FxHashMap::default();
        for (part, value) in self.buffers().zip(tensors).flat_map(|(buffer, (shape, _))| parts(buffer, shape)) {
            if let Some(var) = part.as_var() {
                sizes.entry(var.clone()).or_insert(Expr::int(value, part.dtype));
            }
        }
        let mut sizes: Substitution = sizes.into_iter().collect();
        for (buffer, (shape, dtype)) in self.buffers().zip(tensors) {
            let agrees =
                |(part, value): (Expr, i128)| Analyzer::default().simplify(&sizes.expr(&part)).as_int() == Some(value);
            if (buffer.dtype, buffer.shape.len()) != (*dtype, shape.len())
                || !parts(buffer, shape).into_iter().all(agrees)
            {
                let own: Vec<String> = buffer.shape.iter().map(print::expr).collect();
                let (own, name) = (format!("{} [{}]", buffer.dtype, own.join(", ")), &buffer.name);
                return Err((buffer.span, format!("`{name}` is {own}, and the call has a compact {dtype} {shape:?}")));
            }
        }
        Ok(sizes)
    }
}

/// The place of the first statement that passes `test`.
fn find(body: &Body, mut test: impl FnMut(&StmtKind) -> bool) -> Option<Span> {
    let mut found = None;
    body.contains(&mut |stmt| {
        found = test(&stmt.kind).then_some(stmt.span);
        found.is_some()
    });
    found
}

/// Moves a function's body onto other buffers.
struct Moved {
    vars: Substitution,
    buffers: FxHashMap<Buffer, Buffer>,
}

impl Rewrite for Moved {
    fn expr(&mut self, expr: &Expr) -> Expr {
        if expr.as_var().is_some() { self.vars.expr(expr) } else { rewrite_expr(self, expr) }
    }

    fn use_var(&mut self, var: &Var) -> Var {
        self.vars.use_var(var)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        self.buffers.get(buffer).cloned().unwrap_or_else(|| self.vars.buffer(buffer))
    }
}

/// Adds the first kernel for `op` that fits a call, and gives its position and the results. If there are some and
/// none fits, it adds a note.
pub fn apply(
    customs: Customs,
    (call, op): (Id, Op),
    inputs: &[Formula],
    outputs: &[Wanted],
    stages: &mut Stages,
    notes: &mut Vec<Diagnostic>,
) -> Result<Option<(usize, Vec<Formula>)>, Diagnostic> {
    let tensors = inputs.iter().map(|input| (input.shape().to_vec(), input.dtype())).chain(outputs.iter().cloned());
    let (tensors, mut misfits): (Vec<Wanted>, _) = (tensors.collect(), Vec::new());
    let is_candidate = |&(at, custom): &(usize, &Custom)| custom.op == op && !customs.passed_over.contains(&(at, call));
    let mut candidates = customs.all.iter().enumerate().filter(is_candidate);
    let fitting = candidates
        .find_map(|(at, custom)| Some((at, custom, custom.fit(&tensors).map_err(|why| misfits.push(why)).ok()?)));
    let Some((position, custom, vars)) = fitting else {
        if !misfits.is_empty() {
            let message = format!("your kernel does not fit this `{}`, so irc's own is used", op.name());
            let note = Diagnostic::error(Code::TypeMismatch, stages.span, message).into_note();
            notes.push(misfits.into_iter().fold(note, |note, (span, why)| note.label(span, why)));
        }
        return Ok(None);
    };
    let (origins, own): (_, Vec<&Buffer>) = (Origins::of(&custom.function), custom.buffers().collect());
    let is_argument = |buffer: &Buffer| own[..inputs.len()].iter().any(|own| own.data == *origins.get(&buffer.data));
    if let Some(span) = find(
        &custom.function.body,
        |kind| matches!(kind, StmtKind::Store { access, .. } if is_argument(&access.buffer)),
    ) {
        let error =
            Diagnostic::error(Code::BadArgument, span, format!("this writes to an argument of `{}`", op.name()));
        return Err(error
            .label(stages.span, "other operators may read the same tensor")
            .help("the arguments come first, and the results last"));
    }

    let held =
        |(input, own): (&Formula, &&Buffer)| input.buffer().cloned().unwrap_or_else(|| stages.copy(&own.name, input));
    let reads: Vec<Buffer> = inputs.iter().zip(&own).map(held).collect();
    let made = |((shape, dtype), own): (&Wanted, &&Buffer)| stages.buffer(&own.name, *dtype, shape);
    let writes: Vec<Buffer> = outputs.iter().zip(&own[inputs.len()..]).map(made).collect();
    let mut moved = Moved { vars, buffers: FxHashMap::default() };
    for (own, buffer) in own.into_iter().zip(reads.iter().chain(&writes)) {
        moved.vars.insert(own.data.clone(), Expr::var(&buffer.data, Span::NONE));
        moved.buffers.insert(own.clone(), buffer.clone());
    }
    let root = custom.function.implicit_root();
    // A group may use one kernel twice.
    let fresh = |buffer: &Buffer| {
        moved.vars.insert(buffer.data.clone(), Expr::var(&buffer.data.fresh(), Span::NONE));
        moved.buffer(buffer)
    };
    let allocs = root.iter().flat_map(|root| &root.allocs).map(fresh).collect();
    let body = moved.body(root.map_or(&custom.function.body, |root| &root.body));
    let results = writes.iter().map(Formula::of).collect();
    stages.steps.push(Step::Verbatim(Verbatim { reads, writes, allocs, body }));
    Ok(Some((position, results)))
}
