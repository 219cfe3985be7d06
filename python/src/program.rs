//! Reading, checking, transforming and compiling.

use crate::errors::{diagnostics, raised};
use crate::executable::Executable;
use crate::work::detached;
use crate::{arguments, dlpack};
use pyo3::prelude::*;

type Diagnostics<'py> = Vec<Bound<'py, PyAny>>;

#[pyclass(frozen, module = "irc._irc")]
pub struct Program(irc::Program);

#[pyfunction]
pub fn parse(py: Python, name: &str, text: &str, entry: Option<&str>) -> PyResult<Program> {
    let read = || match entry {
        Some(entry) => irc::Program::parse_entry(name, text, entry),
        None => irc::Program::parse(name, text),
    };
    detached(py, read).map(Program)
}

#[pyfunction]
pub fn check<'py>(py: Python<'py>, name: &str, text: &str, target: Option<&str>) -> PyResult<Diagnostics<'py>> {
    let find = || target.map_or_else(|| Ok(irc::check(name, text)), |target| irc::check_for(name, text, target));
    diagnostics(py, &detached(py, find)?)
}

impl Program {
    /// What `change` makes of a copy, and its warnings.
    fn changed<'py>(
        &self,
        py: Python<'py>,
        validate: bool,
        change: impl FnOnce(&mut irc::Program) -> Result<Vec<irc::Diagnostic>, irc::Error> + Send,
    ) -> PyResult<(Program, Diagnostics<'py>)> {
        let (program, warnings) = detached(py, || {
            let mut program = self.0.clone();
            program.set_validation(validate);
            change(&mut program).map(|warnings| (program, warnings))
        })?;
        Ok((Program(program), diagnostics(py, &warnings)?))
    }
}

#[pymethods]
impl Program {
    fn language(&self) -> &'static str {
        self.0.language()
    }

    fn text(&self, py: Python) -> PyResult<String> {
        detached(py, || Ok(self.0.to_string()))
    }

    fn is_equivalent(&self, py: Python, other: &Program) -> PyResult<bool> {
        detached(py, || Ok(self.0.is_equivalent(&other.0)))
    }

    fn run_passes<'py>(&self, py: Python<'py>, passes: &str, validate: bool) -> PyResult<(Program, Diagnostics<'py>)> {
        self.changed(py, validate, |program| program.run_passes(passes))
    }

    fn schedule<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        trace: &str,
        validate: bool,
    ) -> PyResult<(Program, Diagnostics<'py>)> {
        self.changed(py, validate, |program| program.schedule(name, trace))
    }

    fn schedule_by_rules<'py>(
        &self,
        py: Python<'py>,
        target: Option<&str>,
        validate: bool,
    ) -> PyResult<(Program, Diagnostics<'py>)> {
        self.changed(py, validate, |program| program.schedule_by_rules(target))
    }

    fn compare<'py>(
        &self,
        py: Python<'py>,
        after: &Program,
        synchronized: Vec<String>,
    ) -> PyResult<(&'static str, bool, Diagnostics<'py>)> {
        let scopes = Vec::from_iter(synchronized.iter().map(String::as_str));
        let comparison = detached(py, || Ok(self.0.compare(&after.0, &scopes)))?;
        let verdict = match comparison.verdict {
            irc::Verdict::Same | irc::Verdict::SameInPart => "same",
            irc::Verdict::Different => "different",
            _ => "not compared",
        };
        Ok((verdict, comparison.verdict == irc::Verdict::SameInPart, diagnostics(py, &comparison.diagnostics)?))
    }

    fn compile(
        &self,
        py: Python,
        target: Option<String>,
        level: u8,
        params: Vec<(String, Bound<PyAny>)>,
    ) -> PyResult<Executable> {
        let mut options = irc::Options::default();
        (options.target, options.level) = (target, level);
        for (name, value) in params {
            let refusal = |why: &str| irc::Error::Usage(format!("`{name}` {why}"));
            let imported = dlpack::import(&value).map_err(|why| arguments::refused(&value, why, refusal))?;
            let copy = imported.copy().map_err(|error| raised(py, &error))?;
            options.params.push((name, copy));
        }
        detached(py, || self.0.compile(&options)).map(Executable)
    }
}
