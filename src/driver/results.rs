//! The results of a run, as a person, a snapshot test or a file is given them.

use super::execute::Outputs;
use super::{Error, Result, Results};
use crate::base::with_stack;
use crate::runtime::value::Value;
use crate::runtime::view;

/// The tensors in a run's results. Those inside a data type are named after the whole value.
pub fn tensors(outputs: &Outputs) -> Results {
    let own = |(name, value): &(String, Value)| {
        value.tensors().into_iter().map(|(_, tensor)| (name.clone(), tensor)).collect::<Vec<_>>()
    };
    outputs.iter().flat_map(own).collect()
}

/// The results as a file of tensors holds them.
pub fn to_save(outputs: Outputs) -> Result<Results> {
    let tensor = |(name, value): (String, Value)| match value {
        Value::Tensor(tensor) => Ok((name, tensor)),
        _ => Err(Error::usage(format!(
            "`{name}` is not a tensor, so it cannot be saved; without `--output` it is shown"
        ))),
    };
    outputs.into_iter().map(tensor).collect()
}

/// A few elements of each result.
pub fn short(outputs: &Outputs) -> String {
    outputs.iter().map(|(name, value)| format!("{name}: {}\n", show(value, &mut 100).trim_end())).collect()
}

/// A short view of a value, which stops after `budget` parts.
fn show(value: &Value, budget: &mut usize) -> String {
    let Some(left) = budget.checked_sub(1) else { return "...".to_owned() };
    *budget = left;
    match value {
        Value::Tensor(tensor) => view::summary(tensor),
        Value::Resident(_) => "a tensor on a device".to_owned(),
        Value::Ref(cell) => format!("ref({})", show(&cell.borrow(), budget)),
        Value::Closure(_) => "a function".to_owned(),
        Value::Record(record) => match (record.constructor.as_deref(), &record.fields[..]) {
            (Some(name), []) => name.to_owned(),
            (name, fields) => format!(
                "{}({})",
                name.unwrap_or_default(),
                fields.iter().map(|field| show(field, budget).trim_end().to_owned()).collect::<Vec<_>>().join(", ")
            ),
        },
    }
}

/// Every element of each result, for a snapshot.
pub fn whole(outputs: &Outputs) -> Result<String> {
    let mut text = String::new();
    for (name, value) in outputs {
        text += &format!("{name}: ");
        write_whole(value, &mut text)?;
        text.push('\n');
    }
    Ok(text)
}

fn write_whole(value: &Value, out: &mut String) -> Result<()> {
    const MAX_BYTES: usize = 64 << 20;
    let elements = if let Value::Tensor(tensor) = value { tensor.count() } else { 0 };
    // An element takes three characters at the least.
    if out.len() + 3 * elements > MAX_BYTES {
        return Err(Error::Limit(format!("these results would make a snapshot of over {} MiB", MAX_BYTES >> 20)));
    }
    let (name, parts) = match value {
        Value::Tensor(tensor) => (view::whole(tensor), &[][..]),
        Value::Record(record) if !record.fields.is_empty() => {
            (record.constructor.as_deref().unwrap_or_default().to_owned(), &record.fields[..])
        }
        // A reference may hold itself, so it keeps the short view.
        _ => (show(value, &mut 100), &[][..]),
    };
    out.push_str(&name);
    for (position, part) in parts.iter().enumerate() {
        out.push_str(if position == 0 { "(" } else { ", " });
        with_stack(|| write_whole(part, out))?;
    }
    out.extend(parts.first().map(|_| ')'));
    Ok(())
}
