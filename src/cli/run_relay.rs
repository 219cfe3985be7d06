//! The inputs and results of a Relay program, for `irc run`.

use super::Failure;
use super::tensors::{Inputs, no_function};
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::interp::relay::{Value, assemble};
use crate::relay::ir::{Def, Module, Node};
use crate::relay::ty::TensorType;
use crate::runtime::view;

/// The function with this name, or else `@main`, or else the only one.
pub fn entry<'m>(module: &'m Module, name: Option<&str>) -> Result<&'m Def, Failure> {
    let wanted = name.unwrap_or("main").trim_start_matches('@');
    let only = module.defs.first().filter(|_| name.is_none() && module.defs.len() == 1);
    module.def(wanted).or(only).ok_or_else(|| no_function(wanted, module.defs.iter().map(|def| &*def.name).collect()))
}

pub fn arguments(def: &Def, inputs: &mut Inputs, seed: Option<u64>) -> Result<Vec<Value>, Vec<Diagnostic>> {
    let params = def.params().iter().map(|&param| &def.graph[param]);
    let all = |leaf: &mut dyn FnMut(&str, &TensorType, Span) -> Result<Tensor, Diagnostic>| {
        let value = |node: &Node| assemble(node.name(), &node.ty, node.span, leaf);
        params.clone().map(value).collect::<Result<Vec<Value>, _>>().map_err(|error| vec![error])
    };
    // The given ones come first, since they say what the symbolic sizes are.
    let (mut found, mut errors) = (indexmap::IndexMap::new(), Vec::new());
    all(&mut |name, ty, span| {
        found.insert(name.to_owned(), (inputs.take(name, ty, span).map_err(|error| errors.push(error)), span));
        Tensor::zeros(crate::base::DType::BOOL, Vec::new())
            .map_err(|why| Diagnostic::error(Code::LimitExceeded, span, why))
    })?;
    errors.extend(inputs.leftovers(&format!("@{}", def.name), &found.keys().cloned().collect::<Vec<_>>(), def.span));
    let mut missing = found.iter().filter(|(_, (given, _))| matches!(given, Ok(None)) && seed.is_none());
    if let Some((name, (_, span))) = missing.next() {
        let others = Some(missing.count())
            .filter(|&others| others > 0)
            .map_or(String::new(), |others| format!(", or for {others} more"));
        let error = Diagnostic::error(Code::BadArgument, *span, format!("no value is given for `{name}`{others}"));
        errors.push(error.help(format!("add `--input {name}=FILE.npy`, `--inputs FILE.npz` or `--random-inputs`")));
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    all(&mut |name, ty, span| match &found[name].0 {
        Ok(Some(tensor)) => Ok(tensor.clone()),
        _ => inputs.random(name, ty, seed.unwrap_or_default(), span),
    })
}

/// The fields of a result, with tuples flattened.
pub fn outputs(result: &Value) -> Vec<(String, Value)> {
    let mut fields = Vec::new();
    flatten(result, &mut fields);
    fields.into_iter().zip(0..).map(|(value, number): (_, usize)| (format!("output_{number}"), value.clone())).collect()
}

fn flatten<'v>(value: &'v Value, all: &mut Vec<&'v Value>) {
    match value {
        Value::Record(record) if record.constructor.is_none() => {
            record.fields.iter().for_each(|field| flatten(field, all))
        }
        _ => all.push(value),
    }
}

/// A short view of a value, which stops after `budget` parts.
pub fn show(value: &Value, budget: &mut usize) -> String {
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
