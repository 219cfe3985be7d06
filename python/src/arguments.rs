//! Matches the objects of a call with an executable's parameters.

use crate::dlpack::{self, Imported, Refusal};
use crate::errors::raised;
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};

pub enum Given<'py> {
    Tensor(Imported<'py>),
    Int(i128),
    Float(f64),
}

/// The exception for an object that gave no tensor. `refusal` puts the parameter's name before a clause.
pub fn refused(object: &Bound<PyAny>, why: Refusal, refusal: impl Fn(&str) -> irc::Error) -> PyErr {
    let py = object.py();
    match why {
        Refusal::Unusable(why) => raised(py, &refusal(&why)),
        Refusal::NoTensor => {
            let kind = object.get_type().name().map(|name| name.to_string()).unwrap_or_default();
            raised(py, &refusal(&format!("is given no tensor: `{kind}` has no `__dlpack__`")))
        }
        Refusal::Raised(cause) if !cause.is_instance_of::<PyException>(py) => cause,
        Refusal::Raised(cause) => {
            let error = raised(py, &refusal(&format!("is given a tensor that will not be exported: {cause}")));
            error.set_cause(py, Some(cause));
            error
        }
    }
}

fn number<'py>(object: &Bound<'py, PyAny>) -> Option<Given<'py>> {
    let whole = || object.extract::<i64>().map(i128::from).or_else(|_| object.extract()).ok();
    let truth = || object.extract::<bool>().ok().map(i128::from);
    let whole = if object.is_instance_of::<PyFloat>() { None } else { whole().or_else(truth) };
    whole.map(Given::Int).or_else(|| object.extract().ok().map(Given::Float))
}

fn convert<'py>(executable: &irc::Executable, position: usize, object: &Bound<'py, PyAny>) -> PyResult<Given<'py>> {
    let is_number = object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>();
    match if is_number { Err(Refusal::NoTensor) } else { dlpack::import(object) } {
        Ok(tensor) => Ok(Given::Tensor(tensor)),
        Err(Refusal::NoTensor) if let Some(number) = number(object) => Ok(number),
        Err(why) => Err(refused(object, why, |why| executable.refusal(position, why))),
    }
}

/// One argument for each parameter: first those in `args`, where a tuple stands for its fields, and then by name.
pub fn gather<'py>(
    executable: &irc::Executable,
    args: &Bound<'py, PyTuple>,
    named: &Bound<'py, PyDict>,
) -> PyResult<Vec<Given<'py>>> {
    let parameters = executable.parameters();
    let wrong = |what: String| {
        let names = Vec::from_iter(parameters.iter().map(|own| &*own.name));
        Err(PyTypeError::new_err(format!("this executable takes ({}), and {what}", names.join(", "))))
    };
    let (mut given, mut outer, mut rest) = (Vec::with_capacity(parameters.len()), Vec::new(), args.clone().into_iter());
    loop {
        match rest.next() {
            Some(object) => match object.cast::<PyTuple>() {
                Ok(fields) => outer.push(std::mem::replace(&mut rest, fields.clone().into_iter())),
                Err(_) if given.len() == parameters.len() => return wrong("is given more".to_owned()),
                Err(_) => given.push(convert(executable, given.len(), &object)?),
            },
            None if let Some(after) = outer.pop() => rest = after,
            None => break,
        }
    }
    let by_name = &parameters[given.len()..];
    for name in named.iter().map(|(name, _)| name.to_string()) {
        match parameters.iter().position(|own| own.name == name) {
            Some(position) if position < given.len() => return wrong(format!("is given `{name}` twice")),
            Some(_) => {}
            None => return wrong(format!("has no `{name}`")),
        }
    }
    for parameter in by_name {
        match named.get_item(&parameter.name)? {
            Some(object) => given.push(convert(executable, given.len(), &object)?),
            None => return wrong(format!("is not given `{}`", parameter.name)),
        }
    }
    Ok(given)
}
