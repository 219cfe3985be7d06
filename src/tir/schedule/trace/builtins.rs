//! Calls and attributes: the schedule's own, and the few of Python's and TVM's that people use around them.

use super::arguments::Arguments;
use super::expressions::{arithmetic, as_index};
use super::statements::Argument;
use super::{Evaluator, Event, Outcome, PRIMITIVES, Value, mismatch, unsupported};
use crate::base::text::nearest;
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::ir::{Expr, Type, Var};
use crate::tir::schedule::IndexMap;
use irc_grammar::python::{BinaryOp, ExprId, ExprKind};
use rustc_hash::FxHashMap;

const NAMED: &[&str] = &[
    "T",
    "tvm",
    "tir",
    "tirx",
    "s_tir",
    "print",
    "len",
    "list",
    "tuple",
    "reversed",
    "range",
    "zip",
    "enumerate",
    "int",
    "min",
    "max",
];

/// TVM's primitives that irc lacks, so that none is taken for a misspelling.
const LACKING: &[&str] = &[
    "annotate_buffer_access",
    "cache_index",
    "cache_inplace",
    "decompose_padding",
    "fuse_reduction_epilogue",
    "loop_partition",
    "merge",
    "read_at",
    "reindex_cache_read",
    "reindex_cache_write",
    "reorder_block_iter_var",
    "rolling_buffer",
    "sample_partitioned_tile",
    "set_axis_separator",
    "unsafe_hide_buffer_access",
    "unsafe_set_dtype",
    "write_at",
    "copy",
    "seed",
    "fork_seed",
];

pub(super) fn globals<'t>() -> FxHashMap<&'t str, Value> {
    let named = NAMED.iter().map(|&name| (name, Value::Named(name.into())));
    named.chain([("sch", Value::Schedule), ("__name__", Value::Str("__main__".into()))]).collect()
}

impl<'t> Evaluator<'t> {
    pub(super) fn attribute(&self, base: Value, name: &str, span: Span) -> Outcome<Value> {
        match (&base, name) {
            (Value::Header(id), "extent") => Ok(Value::of_expr(&self.schedule.header(*id).range.extent)),
            (Value::Int(_), "value") => Ok(base),
            (Value::Named(_), _) | (Value::Schedule, "mod" | "trace") => Ok(Value::Named(name.into())),
            _ => Err(unsupported(span, &format!("the attribute `{name}` of {}", base.kind()))),
        }
    }

    pub(super) fn call(&mut self, callee: ExprId, args: &[ExprId], span: Span) -> Outcome<Value> {
        let called = match self.tree[callee].kind {
            ExprKind::Attribute { base, name } => match (self.value(base)?, name.of(self.tree.source)) {
                (Value::Schedule, "show") => return Ok(Value::None),
                (Value::Schedule, _) => return self.step(Span::new(self.file.id, name), args, span),
                (base, name) => self.attribute(base, name, self.span(callee))?,
            },
            _ => self.value(callee)?,
        };
        match called {
            // The program is the one that the command was given.
            Value::Named(name) if &*name == "Schedule" => Ok(Value::Schedule),
            Value::Named(name) => {
                let args = self.arguments(args)?;
                self.builtin(&name, args, span)
            }
            Value::Function(function) => {
                let args = self.arguments(args)?;
                self.call_function(function, args, span)
            }
            other => Err(mismatch(self.span(callee), format!("this is {}, and cannot be called", other.kind()))),
        }
    }

    fn step(&mut self, name: Span, args: &[ExprId], span: Span) -> Outcome<Value> {
        let written = &self.file.text[name.range()];
        let Some(primitive) = PRIMITIVES.iter().find(|primitive| primitive.name == written) else {
            if LACKING.contains(&written) {
                return Err(
                    Diagnostic::error(Code::Unsupported, name, format!("irc does not have TVM's `{written}`")).into()
                );
            }
            let near = nearest(written, PRIMITIVES.iter().map(|primitive| primitive.name));
            return Err(Diagnostic::error(Code::InvalidSchedule, name, format!("a schedule has no `{written}`"))
                .suggest(name, near)
                .into());
        };
        let mut args = self.arguments(args)?;
        for (_, value, span) in &mut args {
            if let Value::Function(function) = *value {
                *value = self.index_map(function, *span)?;
            }
        }
        (self.schedule.step, self.steps) = (span, self.steps + 1);
        let args = Arguments::new(primitive, args, span)?;
        let result = (primitive.apply)(self.schedule, &args)?;
        self.tell(Event::Step(primitive, span))?;
        Ok(result)
    }

    /// What a function makes of symbolic indices.
    fn index_map(&mut self, function: usize, span: Span) -> Outcome<Value> {
        let count = self.functions[function].params.len();
        let params: Vec<Var> =
            (0..count).map(|at| Var::new(format!("i{at}"), Type::Prim(DType::INT64), Span::NONE)).collect();
        let args = params.iter().map(|var| (None, Value::Expr(Expr::var(var, Span::NONE)), span)).collect();
        // A bare number is an `int32`, as in TVMScript.
        let index = |value: &Value| match value {
            Value::Int(number) if i32::try_from(*number).is_ok() => Some(Expr::int(*number, DType::INT32)),
            _ => as_index(value),
        };
        self.is_in_map = true;
        let results = match self.call_function(function, args, span)? {
            Value::List(items) => items.iter().map(index).collect(),
            one => index(&one).map(|index| vec![index]),
        };
        self.is_in_map = false;
        let results = results.ok_or_else(|| {
            unsupported(span, "an index map whose results are not all integers, such as one with an axis separator")
        })?;
        Ok(Value::Map(IndexMap { params, results }.into()))
    }

    fn builtin(&mut self, name: &str, args: Vec<Argument<'t>>, span: Span) -> Outcome<Value> {
        let values: Vec<Value> = args.into_iter().map(|(_, value, _)| value).collect();
        self.spend(
            values.iter().map(|value| if let Value::List(items) = value { items.len() } else { 1 }).sum(),
            span,
        )?;
        let is_in_map = self.is_in_map;
        let mut range = |start: i128, stop: i128, step: i128| {
            let length = if step == 0 { 0 } else { ((stop - start + step - step.signum()) / step).max(0) };
            self.spend(usize::try_from(length).unwrap_or(usize::MAX), span)?;
            Ok(Value::list((0..length).map(|at| Value::Int(start + at * step))))
        };
        let pair = |a: &Value, b: &Value| Value::list([a.clone(), b.clone()]);
        let is_flat = |items: &[Value]| {
            !items.iter().any(
                |item| matches!(item, Value::List(inner) if inner.iter().any(|item| matches!(item, Value::List(_)))),
            )
        };
        match (name, &values[..]) {
            ("print" | "show" | "script", _) => Ok(Value::None),
            ("int64", [Value::Int(value)]) if is_in_map => Ok(Value::Expr(Expr::int(*value, DType::INT64))),
            ("int" | "int32" | "int64", [value @ (Value::Int(_) | Value::Expr(_))])
            | ("list" | "tuple", [value @ Value::List(_)])
            | ("from_func", [value @ Value::Function(_), ..])
            | ("bool", [value @ Value::Bool(_)])
            | ("float32" | "float64", [value @ Value::Float(_)]) => Ok(value.clone()),
            ("float16" | "float32" | "float64", [Value::Int(value)]) => Ok(Value::Float(*value as f64)),
            ("len", [Value::List(items)]) => Ok(Value::Int(items.len() as i128)),
            ("reversed", [Value::List(items)]) => Ok(Value::list(items.iter().rev().cloned())),
            ("zip", [Value::List(a), Value::List(b)]) if is_flat(a) && is_flat(b) => {
                Ok(Value::list(a.iter().zip(&**b).map(|(a, b)| pair(a, b))))
            }
            ("enumerate", [Value::List(items)]) if is_flat(items) => {
                Ok(Value::list((0..).zip(&**items).map(|(at, item)| pair(&Value::Int(at), item))))
            }
            ("range", [Value::Int(stop)]) => range(0, *stop, 1),
            ("range", [Value::Int(start), Value::Int(stop)]) => range(*start, *stop, 1),
            ("range", [Value::Int(start), Value::Int(stop), Value::Int(step)]) if *step != 0 => {
                range(*start, *stop, *step)
            }
            ("min", [Value::Int(a), Value::Int(b)]) => Ok(Value::Int(*a.min(b))),
            ("max", [Value::Int(a), Value::Int(b)]) => Ok(Value::Int(*a.max(b))),
            ("floordiv", [a, b]) => arithmetic(BinaryOp::FloorDiv, a.clone(), b.clone(), span),
            ("floormod", [a, b]) => arithmetic(BinaryOp::Mod, a.clone(), b.clone(), span),
            _ => Err(unsupported(span, &format!("this call of `{name}`, since no Python is run"))),
        }
    }
}
