//! The user's own kernel in place of an operator.

use super::assertions::Assertions;
use super::stages::Stages;
use crate::base::text::count;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::relay::ir::Id;
use crate::relay::ops::call::Call;
use crate::relay::ops::{Attrs, Op};
use crate::relay::ty::{Dim, Size, TensorType, Type};
use crate::tir::analysis::calls::callees;
use crate::tir::analysis::writes::store_to_input;
use crate::tir::ir::*;
use crate::tir::rewrite::Rewrite;
use crate::tir::stage::formula::Formula;
use crate::tir::stage::{Producer, Verbatim};
use crate::tir::substitute::{Moved, Substitution};
use crate::tir::{build, print};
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
    /// Each pair is the position of a kernel in `all`, and a call that it is not to be used for.
    pub passed_over: &'c [(usize, Id)],
}

/// A call that one of the user's kernels stands for.
#[derive(Clone)]
pub struct Use {
    /// The kernel's position in [`Customs::all`].
    pub custom: usize,
    pub call: Id,
    pub span: Span,
    pub attrs: Attrs,
    /// The types to try the kernel on. Each size that the call leaves open has a small value that the call accepts.
    pub args: Vec<Type>,
    pub result: Type,
}

/// The shape and the element type of a tensor.
type Wanted = (Vec<Size>, DType);

/// A call that one of the user's kernels might stand for.
pub struct Site<'s> {
    pub id: Id,
    pub call: Call<'s>,
    pub inputs: &'s [Formula],
    pub outputs: &'s [Wanted],
    /// The type that the program gives the call.
    pub result: &'s Type,
}

impl Site<'_> {
    /// The call as a use of the kernel at `custom`, with example sizes that pass `assertions`, if any are found.
    fn used(&self, custom: usize, span: Span, assertions: &Assertions) -> Option<Use> {
        let value_of = assertions.example()?;
        let example = |size: &Size| Dim::from(size.given(&value_of) as i64);
        let mut known = |dim: &Dim| dim.size().map_or(dim.clone(), |size| example(&size));
        let args = self.call.args.iter().map(|ty| ty.map_dims(&mut known)).collect();
        let mut outputs = self.outputs.iter();
        let result = self.result.replacing(&mut |ty| {
            let (dtype, (shape, _)) = (ty.as_tensor()?.dtype, outputs.next()?);
            Some(TensorType::new(shape.iter().map(example), dtype).into())
        });
        Some(Use { custom, call: self.id, span, attrs: self.call.attrs.clone(), args, result })
    }
}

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

    /// The values of its symbolic sizes for a call, or the place that does not fit and why. It must fit whatever values
    /// the call's open sizes have, as long as they pass `assertions`.
    fn fit(&self, tensors: &[Wanted], assertions: &mut Assertions) -> Result<Substitution, (Span, String)> {
        if self.function.params.len() != tensors.len() {
            let (has, needs) = (count(self.function.params.len(), "buffer"), tensors.len());
            return Err((self.function.span, format!("this takes {has}, and the arguments and results are {needs}")));
        }
        // Pairs each size, stride and offset of a buffer with the value that it has in a compact tensor of `shape`.
        let parts = |buffer: &Buffer, shape: &[Size]| -> Vec<(Expr, Size)> {
            let strides = (0..shape.len()).map(|axis| Size::product(&shape[axis + 1..]));
            let sizes = buffer.shape.iter().cloned().zip(shape.iter().cloned());
            let offset = (buffer.elem_offset.clone(), 0.into());
            sizes.chain(buffer.strides.iter().cloned().zip(strides)).chain([offset]).collect()
        };
        let mut sizes = FxHashMap::default();
        for (part, value) in self.function.buffers().zip(tensors).flat_map(|(buffer, (shape, _))| parts(buffer, shape))
        {
            if let Some(var) = part.as_var() {
                sizes.entry(var.clone()).or_insert(value.expr_of(part.dtype));
            }
        }
        let mut sizes: Substitution = sizes.into_iter().collect();
        for (buffer, (shape, dtype)) in self.function.buffers().zip(tensors) {
            let agrees = |(part, value): (Expr, Size)| {
                assertions.proves(&build::binary(BinOp::Eq, sizes.expr(&part), value.expr()))
            };
            if (buffer.dtype, buffer.shape.len()) != (*dtype, shape.len())
                || !parts(buffer, shape).into_iter().all(agrees)
            {
                let own: Vec<String> = buffer.shape.iter().map(print::expr).collect();
                let (own, name) = (format!("{} [{}]", buffer.dtype, own.join(", ")), &buffer.name);
                let shape = shape.iter().map(Size::to_string).collect::<Vec<_>>().join(", ");
                return Err((buffer.span, format!("`{name}` is {own}, and the call has a compact {dtype} [{shape}]")));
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

/// Adds the first kernel for the call's operator that fits it, and gives that use and the results. If there are some
/// and none fits, it adds a note.
pub fn apply(
    customs: Customs,
    site: Site,
    stages: &mut Stages,
    assertions: &mut Assertions,
    notes: &mut Vec<Diagnostic>,
) -> Result<Option<(Use, Vec<Formula>)>, Diagnostic> {
    let Site { id: call, call: Call { op, .. }, inputs, outputs, .. } = site;
    let tensors = inputs.iter().map(|input| (input.shape().to_vec(), input.dtype())).chain(outputs.iter().cloned());
    let (tensors, mut misfits): (Vec<Wanted>, _) = (tensors.collect(), Vec::new());
    let is_candidate = |&(at, custom): &(usize, &Custom)| custom.op == op && !customs.passed_over.contains(&(at, call));
    let mut candidates = customs.all.iter().enumerate().filter(is_candidate);
    let mut fit = |(at, custom): (usize, &Custom)| {
        let vars = custom.fit(&tensors, assertions)?;
        let untried =
            || (custom.function.span, "irc found no sizes at which to compare this with the operator".to_owned());
        Ok((site.used(at, stages.span, assertions).ok_or_else(untried)?, vars))
    };
    let fitting =
        candidates.find_map(|(at, custom)| Some((custom, fit((at, custom)).map_err(|why| misfits.push(why)).ok()?)));
    let Some((custom, (used, vars))) = fitting else {
        if !misfits.is_empty() {
            let message = format!("your kernel does not fit this `{}`, so irc's own is used", op.name());
            let note = Diagnostic::error(Code::TypeMismatch, stages.span, message).into_note();
            notes.push(misfits.into_iter().fold(note, |note, (span, why)| note.label(span, why)));
        }
        return Ok(None);
    };
    let own: Vec<&Buffer> = custom.function.buffers().collect();
    if let Some(span) = store_to_input(&Default::default(), &custom.function, inputs.len()) {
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
    let mut moved = Moved::onto(own, reads.iter().chain(&writes), vars);
    let root = custom.function.implicit_root();
    // A group may use one kernel twice.
    let fresh = |buffer: &Buffer| {
        moved.vars.insert(buffer.data.clone(), Expr::var(&buffer.data.fresh(), Span::NONE));
        moved.buffer(buffer)
    };
    let allocs = root.iter().flat_map(|root| &root.allocs).map(fresh).collect();
    let body = moved.body(root.map_or(&custom.function.body, |root| &root.body));
    let results = writes.iter().zip(outputs).map(|(buffer, (shape, _))| Formula::of(buffer, shape)).collect();
    stages.producers.push(Producer::Verbatim(Verbatim { reads, writes, allocs, body }));
    Ok(Some((used, results)))
}
