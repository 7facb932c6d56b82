//! Why a launch was refused. Python adds the source lines to it.

use pyo3::prelude::*;

pub enum Refusal {
    /// A `TypeError`, about the parameter with this index if there is one.
    Type(String, Option<usize>),
    /// A `ValueError`, likewise.
    Value(String, Option<usize>),
    /// An `OverflowError`, likewise.
    Overflow(String, Option<usize>),
    Raised(PyErr),
}

impl From<PyErr> for Refusal {
    fn from(error: PyErr) -> Refusal {
        Refusal::Raised(error)
    }
}

impl Refusal {
    /// `function` is the jitted function, if there is one.
    pub fn raise(self, py: Python<'_>, function: Option<&Bound<'_, PyAny>>) -> PyErr {
        let describe = |message: String, parameter: Option<usize>| {
            py.import("rutile._excerpts")?
                .call_method1("at_launch", (message, function, parameter))?
                .extract::<String>()
        };
        let error = match self {
            Refusal::Type(message, parameter) => {
                describe(message, parameter).map(pyo3::exceptions::PyTypeError::new_err)
            }
            Refusal::Value(message, parameter) => {
                describe(message, parameter).map(pyo3::exceptions::PyValueError::new_err)
            }
            Refusal::Overflow(message, parameter) => {
                describe(message, parameter).map(pyo3::exceptions::PyOverflowError::new_err)
            }
            Refusal::Raised(error) => Ok(error),
        };
        error.unwrap_or_else(|failure| failure)
    }
}

/// An object's type, for a message.
pub fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().fully_qualified_name().map_or_else(|_| "object".to_owned(), |name| name.to_string())
}
