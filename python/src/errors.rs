//! Makes the package's own `Diagnostic`s and exceptions, which are plain Python so that they can be pickled.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("irc._diagnostics")?.getattr(name)
}

fn diagnostic<'py>(py: Python<'py>, own: &irc::Diagnostic) -> PyResult<Bound<'py, PyAny>> {
    let label = |(at, text): (irc::Place, &str)| {
        class(py, "Label")?.call1((at.file, at.line, at.column, at.end_line, at.end_column, text))
    };
    let labels = PyTuple::new(py, own.labels().map(label).collect::<PyResult<Vec<_>>>()?)?;
    let severity = match own.severity() {
        irc::Severity::Error => "error",
        irc::Severity::Warning => "warning",
        _ => "note",
    };
    let (at, notes) = (own.place(), PyTuple::new(py, own.notes())?);
    let head = (own.code(), severity, own.message(), at.file, at.line, at.column, at.end_line, at.end_column);
    let tail = (own.here(), labels, notes, own.help(), own.to_string());
    let fields = head.into_pyobject(py)?.add(tail)?;
    class(py, "Diagnostic")?.call1(fields.cast_into::<PyTuple>()?)
}

pub fn diagnostics<'py>(py: Python<'py>, all: &[irc::Diagnostic]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    all.iter().map(|own| diagnostic(py, own)).collect()
}

pub fn raised(py: Python, error: &irc::Error) -> PyErr {
    let made = || {
        let found = if let irc::Error::Program(found) = error { &found[..] } else { &[] };
        let name = if matches!(error, irc::Error::Fault(_)) { "InternalError" } else { "Error" };
        class(py, name)?.call1((error.to_string().trim_end(), diagnostics(py, found)?))
    };
    made().map_or_else(|failure| failure, PyErr::from_value)
}
