//! A result of a graph, which other libraries take through DLPack.

use crate::dlpack::Exportable;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use std::sync::Arc;

const CPU: (i32, i32) = (crate::dlpack::CPU, 0);

#[pyclass(frozen, module = "irc")]
pub struct Tensor(Arc<Exportable>);

impl Tensor {
    pub fn new(tensor: irc::Tensor) -> Tensor {
        Tensor(Arc::new(Exportable::new(tensor)))
    }
}

#[pymethods]
impl Tensor {
    /// Its size along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.tensor().shape())
    }

    /// The name of its elements' type, such as `float32`.
    #[getter]
    fn dtype(&self) -> String {
        self.0.tensor().dtype().to_string()
    }

    /// A NumPy array that shares its memory.
    fn numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("numpy")?.call_method1("from_dlpack", (this,))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, options) = (this.py(), PyDict::new(this.py()));
        copy.into_iter().try_for_each(|copy| options.set_item("copy", copy))?;
        let maker = if copy.is_some() { "array" } else { "asarray" };
        py.import("numpy")?.call_method(maker, (Tensor::numpy(this)?, dtype), Some(&options))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if stream.is_some_and(|stream| stream != -1) {
            return Err(PyValueError::new_err("a tensor in the CPU's memory has no stream"));
        }
        if dl_device.is_some_and(|device| device != CPU) {
            return Err(PyBufferError::new_err("an irc.Tensor is exported only to the CPU"));
        }
        let is_copy = copy == Some(true);
        let own = if is_copy { Arc::new(Exportable::new(self.0.tensor().clone())) } else { self.0.clone() };
        own.export(py, max_version.is_some_and(|(major, _)| major >= 1), is_copy)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        CPU
    }

    fn __repr__(&self) -> String {
        format!("irc.Tensor {}", self.0.tensor())
    }
}
