//! `storage_align`: asks for a padded stride, as against bank conflicts.

use crate::base::text::count;
use crate::tir::ir::{Value, key};
use crate::tir::schedule::{Id, Result, Schedule, Side};

impl Schedule {
    /// Makes the stride of `axis`, in the buffer that the block writes at `index`, `offset` more than a multiple of `factor`.
    pub fn storage_align(&mut self, id: Id, index: i128, axis: i128, factor: i128, offset: i128) -> Result<()> {
        let buffer = self.buffer_at(id, Side::Write, index)?;
        let rank = buffer.shape.len() as i128;
        if !(-rank..rank).contains(&axis) {
            let message =
                format!("`{}` has {}, so it has no axis {axis}", buffer.name, count(buffer.shape.len(), "dimension"));
            return Err(self.refuse(message).label(buffer.span, "it is defined here"));
        }
        if !(1..=1 << 20).contains(&factor) {
            return Err(self.refuse(format!("the factor must be from 1 to {}, and is {factor}", 1 << 20)));
        }
        if self.owner(id, &buffer).is_none() {
            let message = format!(
                "`{}` is not allocated by the function, so its strides are not the schedule's to choose",
                buffer.name
            );
            return Err(self.refuse(message).label(buffer.span, "it is defined here"));
        }
        let numbers = [index, axis.rem_euclid(rank), factor, offset.rem_euclid(factor)];
        let entry = Value::List(numbers.map(|number| Value::int(number as i32)).into());
        let annotations = &mut self.block_mut(id).annotations;
        let mut entries = if let Some(Value::List(entries)) = annotations.get(key::DIM_ALIGN) {
            entries.to_vec()
        } else {
            Vec::new()
        };
        let is_same = |known: &&mut Value| matches!(known, Value::List(own) if own.iter().take(2).map(Value::as_int).eq(numbers[..2].iter().copied().map(Some)));
        match entries.iter_mut().find(is_same) {
            Some(known) => *known = entry,
            None => entries.push(entry),
        }
        annotations.insert(key::DIM_ALIGN.into(), Value::List(entries.into()));
        Ok(())
    }
}
