//! The runtime's errors as Python exceptions.

use pyo3::exceptions::{PyAssertionError, PyIndexError, PyRuntimeError, PyValueError, PyZeroDivisionError};
use pyo3::prelude::*;
use rutile_ir::{CompileError, FaultKind, Location};
use rutile_runtime::Error;

pub fn to_python(py: Python<'_>, error: Error) -> PyErr {
    convert(py, error).unwrap_or_else(|failure| failure)
}

fn convert(py: Python<'_>, error: Error) -> PyResult<PyErr> {
    let class = |name: &str| py.import("rutile.errors")?.getattr(name);
    let message = error.to_string();
    Ok(match error {
        Error::Compile { error: CompileError::OutOfResources { resource, required, limit }, .. } => {
            PyErr::from_value(class("OutOfResources")?.call1((required, limit, resource))?)
        }
        Error::Compile { trace, .. } => {
            PyErr::from_value(class("CompilationError")?.call1((with_source(py, &message, &trace)?,))?)
        }
        Error::Fault(fault) => match fault.kind {
            FaultKind::Assertion => PyAssertionError::new_err(message),
            FaultKind::IndexOutOfBounds => PyIndexError::new_err(message),
            FaultKind::DivisionByZero => PyZeroDivisionError::new_err(message),
        },
        Error::OutOfBounds { trace, .. } => PyIndexError::new_err(with_source(py, &message, &trace)?),
        Error::Misuse { trace, .. } => PyValueError::new_err(with_source(py, &message, &trace)?),
        Error::Check { .. } => PyErr::from_value(class("CheckError")?.call1((describe(py, &error)?,))?),
        Error::Grid { .. } => PyValueError::new_err(message),
        Error::Host(error) => error.downcast().map_or_else(|_| PyRuntimeError::new_err(message), |error| *error),
        _ => PyRuntimeError::new_err(message),
    })
}

fn with_source(py: Python<'_>, message: &str, trace: &[Location]) -> PyResult<String> {
    let places: Vec<_> = trace.iter().map(|place| (&*place.file, place.line, place.column)).collect();
    py.import("rutile._excerpts")?.call_method1("with_calls", (message, places))?.extract()
}

/// A finding of the checker, with its source lines.
fn describe(py: Python<'_>, finding: &Error) -> PyResult<String> {
    let Error::Check { message, trace, note, help } = finding else { return Ok(finding.to_string()) };
    let mut parts = vec![with_source(py, message, trace)?];
    if let Some((note, other)) = note.as_ref().filter(|(_, other)| other != trace) {
        parts.push(with_source(py, &format!("note: {note}"), other)?);
    }
    parts.extend(help.iter().map(|help| format!("help: {help}")));
    Ok(parts.join("\n"))
}

/// Shows a finding of the checker as a warning, unless its line has had one.
pub fn warn(py: Python<'_>, finding: &Error) -> PyResult<()> {
    let Error::Check { trace, .. } = finding else { return Ok(()) };
    let (file, line) = trace.first().map_or(("", 0), |place| (&*place.file, place.line));
    py.import("rutile._excerpts")?.call_method1("warn_once", (describe(py, finding)?, file, line)).map(drop)
}
