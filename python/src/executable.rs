//! Calling, saving and loading compiled code.

use crate::errors::{diagnostics, raised};
use crate::tensor::Tensor;
use crate::work::detached;
use crate::{arguments, dlpack};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use std::path::PathBuf;

#[pyclass(frozen, module = "irc._irc")]
pub struct Executable(pub irc::Executable);

#[pyfunction]
pub fn load(py: Python, path: PathBuf) -> PyResult<Executable> {
    detached(py, || irc::Executable::load(path)).map(Executable)
}

fn converted(py: Python<'_>, output: irc::Output) -> PyResult<Bound<'_, PyAny>> {
    match output {
        irc::Output::Int(value) => value.into_bound_py_any(py),
        irc::Output::Float(value) => value.into_bound_py_any(py),
        irc::Output::Tensor(tensor) => Tensor::new(tensor).into_bound_py_any(py),
        irc::Output::Tuple(fields) => {
            let fields = fields.into_iter().map(|field| converted(py, field)).collect::<PyResult<Vec<_>>>()?;
            PyTuple::new(py, fields).map(Bound::into_any)
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

#[pymethods]
impl Executable {
    fn call<'py>(&self, args: &Bound<'py, PyTuple>, named: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        let (py, parameters) = (args.py(), self.0.parameters());
        let mut given = arguments::gather(&self.0, args, named)?;
        let lent = dlpack::lend(&mut given, parameters).map_err(|[written, other]| {
            let why = format!("is written, and shares memory with `{}`", parameters[other].name);
            raised(py, &self.0.refusal(written, &why))
        })?;
        converted(py, detached(py, || self.0.run(lent))?)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn parameters(&self) -> Vec<(&str, String, Vec<Option<usize>>, bool)> {
        let all = self.0.parameters().iter();
        all.map(|own| (&*own.name, own.dtype.to_string(), own.shape.clone(), own.is_written)).collect()
    }

    fn warnings<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        diagnostics(py, self.0.warnings())
    }
}
