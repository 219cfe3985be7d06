//! Matches the arguments of a call with its parameters, and gives a step's arguments their types.

use super::statements::Argument;
use super::{Primitive, Value};
use crate::base::text::{count, listed, nearest};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::ir::{self, Buffer, Expr, ExprKind};
use crate::tir::schedule::{Id, IndexMap, Location, Result, Schedule, Side};

fn bad(span: Span, message: String) -> Diagnostic {
    Diagnostic::error(Code::InvalidSchedule, span, message)
}

/// The argument for each of `params`, which are names with whether they may be left out. One whose name starts with
/// `*` takes all the positional arguments that are left.
pub(super) fn arrange(
    name: &str,
    params: &[(&str, bool)],
    args: Vec<Argument>,
    call: Span,
) -> Result<Vec<Option<(Value, Span)>>> {
    let mut given: Vec<Option<(Value, Span)>> = vec![None; params.len()];
    let (mut rest, star) = (Vec::new(), params.iter().position(|(param, _)| param.starts_with('*')));
    for (position, (keyword, value, span)) in args.into_iter().enumerate() {
        let at = match keyword {
            None if star.is_some_and(|star| position >= star) => {
                rest.push(value);
                continue;
            }
            None if position < params.len() => position,
            None => return Err(bad(span, format!("`{name}` takes at most {}", count(params.len(), "argument")))),
            Some(keyword) => params.iter().position(|(param, _)| *param == keyword).ok_or_else(|| {
                let names = || params.iter().map(|(param, _)| *param);
                let error = bad(span.prefix(keyword.len()), format!("`{name}` has no parameter `{keyword}`"))
                    .help(format!("it has {}", listed(names(), "and")));
                error.suggest(span.prefix(keyword.len()), nearest(keyword, names()))
            })?,
        };
        if given[at].replace((value, span)).is_some() {
            return Err(bad(span, format!("`{}` is given twice", params[at].0)));
        }
    }
    star.into_iter().for_each(|star| given[star] = Some((Value::list(rest.drain(..)), call)));
    match params.iter().zip(&given).find(|((_, is_optional), given)| !is_optional && given.is_none()) {
        Some(((param, _), _)) => Err(bad(call, format!("`{name}` needs the argument `{param}`"))),
        None => Ok(given),
    }
}

/// The arguments of a step, by the positions of their parameters.
pub(super) struct Arguments {
    params: Vec<(&'static str, bool)>,
    given: Vec<Option<(Value, Span)>>,
    call: Span,
}

impl Arguments {
    pub fn new(primitive: &Primitive, args: Vec<Argument>, call: Span) -> Result<Arguments> {
        let param = |text: &'static str| text.split_once('=').map_or((text, false), |(name, _)| (name, true));
        let params: Vec<(&str, bool)> = primitive.params.iter().copied().map(param).collect();
        Ok(Arguments { given: arrange(primitive.name, &params, args, call)?, params, call })
    }

    /// It is `None` if it was left out.
    pub fn value(&self, at: usize) -> &Value {
        self.given[at].as_ref().map_or(&Value::None, |(value, _)| value)
    }

    fn span(&self, at: usize) -> Span {
        self.given[at].as_ref().map_or(self.call, |(_, span)| *span)
    }

    pub fn wrong(&self, at: usize, wanted: &str, found: &Value) -> Diagnostic {
        bad(
            self.span(at),
            format!("`{}` needs {wanted}, and gets {}", self.params[at].0.trim_start_matches('*'), found.kind()),
        )
    }

    pub fn is_given(&self, at: usize) -> bool {
        !matches!(self.value(at), Value::None)
    }

    pub fn flag(&self, at: usize, default: bool) -> Result<bool> {
        match self.value(at) {
            Value::None => Ok(default),
            Value::Bool(value) => Ok(*value),
            Value::Int(value @ (0 | 1)) => Ok(*value == 1),
            other => Err(self.wrong(at, "True or False", other)),
        }
    }

    pub fn int(&self, at: usize) -> Result<i128> {
        if let Value::Int(value) = self.value(at) {
            Ok(*value)
        } else {
            Err(self.wrong(at, "an integer", self.value(at)))
        }
    }

    pub fn int_or(&self, at: usize, default: i128) -> Result<i128> {
        if self.is_given(at) { self.int(at) } else { Ok(default) }
    }

    fn within(&self, at: usize, value: i128, most: i128) -> Result<i128> {
        let error = || bad(self.span(at), format!("`{}` must be from 1 to {most}, and has {value}", self.params[at].0));
        (1..=most).contains(&value).then_some(value).ok_or_else(error)
    }

    /// An integer from 1 to `most`.
    pub fn size(&self, at: usize, most: i128) -> Result<i128> {
        self.within(at, self.int(at)?, most)
    }

    pub fn sizes<const N: usize>(&self, at: usize, most: i128) -> Result<[i128; N]> {
        let sizes = self.ints(at)?.into_iter().map(|value| self.within(at, value, most)).collect::<Result<Vec<_>>>()?;
        sizes.try_into().map_err(|_| bad(self.span(at), format!("`{}` needs {N} integers", self.params[at].0)))
    }

    pub fn text(&self, at: usize) -> Result<&str> {
        if let Value::Str(text) = self.value(at) { Ok(text) } else { Err(self.wrong(at, "a string", self.value(at))) }
    }

    pub fn items(&self, at: usize) -> Result<&[Value]> {
        match self.value(at) {
            Value::List(items) if items.len() <= 256 => Ok(items),
            Value::List(_) => {
                Err(Diagnostic::error(Code::LimitExceeded, self.span(at), "a step takes at most 256 items in a list"))
            }
            other => Err(self.wrong(at, "a list", other)),
        }
    }

    pub fn factors(&self, at: usize) -> Result<Vec<Option<i128>>> {
        let factor = |item: &Value| match item {
            Value::None => Ok(None),
            Value::Int(value) => Ok(Some(*value)),
            other => Err(self.wrong(at, "integers or `None`", other)),
        };
        self.items(at)?.iter().map(factor).collect()
    }

    pub fn ints(&self, at: usize) -> Result<Vec<i128>> {
        self.factors(at)?.into_iter().collect::<Option<_>>().ok_or_else(|| self.wrong(at, "integers", &Value::None))
    }

    pub fn map(&self, at: usize) -> Result<&IndexMap> {
        if let Value::Map(map) = self.value(at) {
            Ok(map)
        } else {
            Err(self.wrong(at, "a function, such as `lambda i, j: (j, i)`", self.value(at)))
        }
    }

    fn handle(
        &self,
        schedule: &mut Schedule,
        at: usize,
        value: &Value,
        (takes_loop, takes_block): (bool, bool),
    ) -> Result<Id> {
        let id = match value {
            Value::Loop(id) if takes_loop => *id,
            Value::Block(id) if takes_block => *id,
            Value::Str(name) if takes_block => schedule.get_block(name, None)?,
            _ => {
                return Err(self.wrong(
                    at,
                    if !takes_block {
                        "a loop"
                    } else if takes_loop {
                        "a block or a loop"
                    } else {
                        "a block"
                    },
                    value,
                ));
            }
        };
        match schedule.removed_by(id) {
            Some(step) => Err(bad(self.span(at), format!("{} is no longer in the program", schedule.name(id)))
                .label(step, "this step replaced or removed it")),
            None => Ok(id),
        }
    }

    pub fn loop_at(&self, schedule: &mut Schedule, at: usize) -> Result<Id> {
        self.handle(schedule, at, self.value(at), (true, false))
    }

    pub fn block(&self, schedule: &mut Schedule, at: usize) -> Result<Id> {
        self.handle(schedule, at, self.value(at), (false, true))
    }

    pub fn either(&self, schedule: &mut Schedule, at: usize) -> Result<Id> {
        self.handle(schedule, at, self.value(at), (true, true))
    }

    pub fn loops(&self, schedule: &mut Schedule, at: usize) -> Result<Vec<Id>> {
        self.items(at)?.iter().map(|item| self.handle(schedule, at, item, (true, false))).collect()
    }

    pub fn blocks(&self, schedule: &mut Schedule, at: usize) -> Result<Vec<Id>> {
        let items = if self.is_given(at) { self.items(at)? } else { &[] };
        items.iter().map(|item| self.handle(schedule, at, item, (false, true))).collect()
    }

    pub fn location(&self, schedule: &mut Schedule, at: usize) -> Result<Location> {
        if let Value::Location(location) = self.value(at) {
            Ok(*location)
        } else {
            self.loop_at(schedule, at).map(Location::Loop)
        }
    }

    /// A buffer of the block `id`, given by its name, or as `("read", 0)`.
    pub fn region(&self, schedule: &Schedule, at: usize, id: Id) -> Result<(Side, i128)> {
        let block = schedule.block(id);
        let found = match self.value(at) {
            Value::List(pair) => match &pair[..] {
                [Value::Str(side), Value::Int(index)] if &**side == "read" => Some((Side::Read, *index)),
                [Value::Str(side), Value::Int(index)] if &**side == "write" => Some((Side::Write, *index)),
                _ => None,
            },
            Value::Str(name) => {
                let among = |side: Side, regions: &[ir::Region]| {
                    Some((side, regions.iter().position(|region| region.buffer.name == *name)? as i128))
                };
                let found = among(Side::Write, &block.writes).or_else(|| among(Side::Read, &block.reads));
                return found
                    .ok_or_else(|| bad(self.span(at), format!("{} uses no buffer `{name}`", schedule.name(id))));
            }
            _ => None,
        };
        found.ok_or_else(|| self.wrong(at, "a buffer's name, or a pair such as `(\"read\", 0)`", self.value(at)))
    }

    pub fn buffer(&self, schedule: &Schedule, at: usize, id: Id) -> Result<Buffer> {
        self.region(schedule, at, id).and_then(|(side, index)| schedule.buffer_at(id, side, index))
    }

    /// The position of a buffer on one side of the block `id`, given as a number or by its name.
    pub fn index(&self, schedule: &Schedule, at: usize, id: Id, side: Side) -> Result<i128> {
        let Value::Str(name) = self.value(at) else { return self.int(at) };
        let (regions, verb) = if side == Side::Read {
            (&schedule.block(id).reads, "reads")
        } else {
            (&schedule.block(id).writes, "writes")
        };
        let found = regions.iter().position(|region| region.buffer.name == *name);
        Ok(found.ok_or_else(|| bad(self.span(at), format!("{} {verb} no buffer `{name}`", schedule.name(id))))? as i128)
    }

    pub fn annotation(&self, at: usize, value: &Value) -> Result<ir::Value> {
        Ok(match value {
            Value::Bool(value) => ir::Value::bool(*value),
            Value::Int(value) => ir::Value::Expr(Expr::int(
                *value,
                if i32::try_from(*value).is_ok() { DType::INT32 } else { DType::INT64 },
            )),
            Value::Float(value) => ir::Value::Expr(Expr::new(ExprKind::Float(*value), DType::FLOAT32, Span::NONE)),
            Value::Str(text) => ir::Value::string(text.clone()),
            Value::List(items) if items.len() <= 256 => {
                ir::Value::List(items.iter().map(|item| self.annotation(at, item)).collect::<Result<_>>()?)
            }
            other => return Err(self.wrong(at, "a number, a string or a short list of those", other)),
        })
    }
}
