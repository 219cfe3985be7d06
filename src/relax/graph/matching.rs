//! Gives symbols their values from the shapes of parameters and of `match_cast`s, and checks the other sizes there.

use super::*;
use crate::base::Span;
use crate::base::scalar::Scalar;
use crate::relax::info::are_equal;

/// Two sizes that must be equal, with the place and the message of the error if they are not.
pub struct Check {
    sizes: [Expr; 2],
    span: Span,
    message: String,
}

impl Translator<'_> {
    /// Whether `size` is a symbol that had no value, and now has that of `source`.
    fn defines(&mut self, size: &Expr, source: Source) -> bool {
        let new = size.as_var().filter(|var| !self.builder.symbols.contains_key(var));
        new.map(|var| self.builder.symbols.insert(var.clone(), source)).is_some()
    }

    pub(super) fn check(&self, sizes: [Expr; 2], message: String) -> Check {
        Check { sizes, span: self.builder.span, message }
    }

    /// The caller of an entry has checked the sizes that are constants or plain symbols.
    pub(super) fn param(
        &mut self,
        id: Id,
        info: &Info,
        name: &str,
        is_entry: bool,
        checks: &mut Vec<Check>,
    ) -> Result<Value> {
        if let Info::Tuple(fields) = info {
            let each = |(at, info): (usize, &Info)| {
                self.builder.field(id, at).and_then(|field| self.param(field, info, name, is_entry, checks))
            };
            return fields.iter().enumerate().map(each).collect::<Result<_>>().map(Value::Tuple);
        }
        let is_tensor = matches!(info, Info::Tensor(_));
        for (axis, size) in info.dims().and_then(Dims::known).into_iter().flatten().enumerate() {
            let source = if is_tensor { Source::Axis(id, axis) } else { Source::Element(id, axis) };
            let is_of_axis = |var: &tir::Var| matches!(self.builder.symbols.get(var), Some(Source::Axis(..)));
            let is_checked =
                is_tensor && (size.as_int().is_some() || is_entry && size.as_var().is_some_and(is_of_axis));
            if !is_checked && !self.defines(size, source) {
                let own = self.builder.symbol(source, size.dtype);
                checks.push(
                    self.check([own, size.clone()], format!("`{name}` is not `{info}`: its size {axis} is another")),
                );
            }
        }
        self.value(id, info)
    }

    pub(super) fn require(&mut self, checks: Vec<Check>) -> Result<()> {
        let nothing = self.builder.constants(crate::base::DType::BOOL, Vec::new(), [Scalar::Int(1)])?;
        self.checked(nothing, checks).map(drop)
    }

    /// `value`, which nothing can use before the checks have passed.
    fn checked(&mut self, mut value: Id, checks: Vec<Check>) -> Result<Id> {
        for Check { sizes: [a, b], span, message } in checks {
            if are_equal(&a, &b) != Some(true) {
                self.builder.span = span;
                let check = self.builder.require_equal(value, [&a, &b], &message)?;
                value = self.bind("checked", check);
            }
        }
        Ok(value)
    }

    /// The sizes of a tensor or of a shape.
    pub(super) fn sizes(&mut self, value: &Value) -> Result<Vec<Expr>> {
        let dims = match value {
            Value::Shape(dims, _) => dims.clone(),
            value => self.builder.shape_of(value.as_node()?)?,
        };
        dims.iter().map(|dim| Some(dim.size()?.wide())).collect::<Option<_>>().ok_or_else(unknown_type)
    }

    pub(super) fn match_cast(&mut self, value: Value, info: &Info) -> Result<Value> {
        let fails = || Failure::mismatch(format!("is given a value that is not `{info}`"));
        match (&value, info) {
            (Value::Node(id), Info::Tuple(_)) => {
                return self.value(*id, info).and_then(|tuple| self.match_cast(tuple, info));
            }
            (Value::Tuple(fields), Info::Tuple(infos)) if fields.len() == infos.len() => {
                let each = |(field, info): (&Value, &Info)| self.match_cast(field.clone(), info);
                return fields.iter().zip(infos).map(each).collect::<Result<_>>().map(Value::Tuple);
            }
            (Value::Node(id), Info::Tensor(wanted))
                if wanted.dtype.is_none_or(|dtype| self.builder.dtype(*id).is_ok_and(|own| own == dtype)) => {}
            (Value::Shape(..), Info::Shape(_)) => {}
            (_, Info::Tuple(_) | Info::Tensor(_) | Info::Shape(_)) => return Err(fails()),
            _ => return Ok(value),
        }
        let (own, dims) = (self.sizes(&value)?, info.dims().cloned().unwrap_or_default());
        if dims.rank().is_some_and(|rank| rank != own.len()) {
            return Err(fails());
        }
        let wanted = match &dims {
            Dims::Of(shape) if let Some(shape) = self.values.get(shape).cloned() => self.sizes(&shape)?,
            Dims::Known(sizes) => sizes.clone(),
            _ => return Ok(value),
        };
        let mut checks = Vec::new();
        for (axis, (own, size)) in own.into_iter().zip(&wanted).enumerate() {
            let source = match (&value, own.as_var().and_then(|var| self.builder.symbols.get(var))) {
                (_, Some(source)) => *source,
                (Value::Node(id), _) => Source::Axis(*id, axis),
                _ => Source::Scalar(self.builder.scalar(&own, true)?),
            };
            if !self.defines(size, source) {
                checks.push(
                    self.check([own, size.clone()], format!("this value is not `{info}`: its size {axis} is another")),
                );
            }
        }
        let dims = Vec::from_iter(wanted.iter().map(dim_of));
        Ok(match value {
            Value::Node(id) if self.is_stateful => {
                self.require(checks)?;
                Value::Node(self.builder.view(id, &Value::Shape(dims, None))?)
            }
            Value::Node(id) => Value::Node(self.checked(id, checks).and_then(|id| self.builder.refined(id, &dims))?),
            _ => self.require(checks).map(|()| Value::Shape(dims, None))?,
        })
    }
}
