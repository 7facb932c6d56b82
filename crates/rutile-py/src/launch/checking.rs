//! Launches in the checker, where the environment asks for that.

use std::env;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict};
use rutile_ir::{Function, Grid};
use rutile_runtime::{Device, Error};

use super::arguments::{Arguments, Trait};
use super::refusal::Refusal;
use crate::errors::warn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checking {
    Usual,
    /// What would be a warning is an error.
    Strict,
}

/// As Triton spells them.
const ON: [&str; 5] = ["1", "true", "on", "yes", "y"];
const OFF: [&str; 6] = ["", "0", "false", "off", "no", "n"];

/// Whether either variable is set. `getenv` goes through all of them, where `os.environ` has a dictionary.
fn may_be_asked(py: Python<'_>) -> PyResult<bool> {
    static WATCHED: PyOnceLock<(Py<PyDict>, [Py<PyBytes>; 2])> = PyOnceLock::new();
    let (variables, [own, tritons]) = WATCHED.get_or_try_init(py, || -> PyResult<_> {
        let variables = py.import("os")?.getattr("environb")?.getattr("_data")?.cast_into::<PyDict>()?;
        Ok((
            variables.unbind(),
            ["RUTILE_CHECK", "TRITON_INTERPRET"].map(|name| PyBytes::new(py, name.as_bytes()).unbind()),
        ))
    })?;
    Ok(variables.bind(py).contains(own)? || variables.bind(py).contains(tritons)?)
}

impl Checking {
    /// It is read at each launch, so that a test may turn it on and off.
    pub fn asked(py: Python<'_>) -> Result<Option<Checking>, Refusal> {
        if !may_be_asked(py)? {
            return Ok(None);
        }
        let read = |name| env::var_os(name).map(|value| value.to_string_lossy().to_lowercase());
        match read("RUTILE_CHECK").as_deref().unwrap_or_default() {
            "strict" => Ok(Some(Checking::Strict)),
            value if ON.contains(&value) => Ok(Some(Checking::Usual)),
            value if OFF.contains(&value) => {
                Ok(read("TRITON_INTERPRET").filter(|value| ON.contains(&&**value)).map(|_| Checking::Usual))
            }
            value => Err(Refusal::Value(format!("RUTILE_CHECK must be 0, 1 or strict, not {value:?}"), None)),
        }
    }

    /// The outer error is a warning that Python's filters have turned into one.
    ///
    /// # Safety
    /// As for [`Device::run_checked`].
    pub unsafe fn launch(
        self,
        py: Python<'_>,
        function: &Function,
        device: Device,
        grid: Grid,
        arguments: &Arguments<'_, '_>,
    ) -> PyResult<Result<(), Error>> {
        let mut of_tensors = arguments.storages.iter().cloned();
        let storage = |given: &Trait| match given {
            Trait::Pointer { .. } => Some(of_tensors.next()),
            Trait::Number { .. } => Some(None),
            _ => None,
        };
        let storages: Vec<_> = arguments.traits.iter().filter_map(storage).collect();
        let (words, is_strict, mut warnings) = (&arguments.words[..], self == Checking::Strict, Vec::new());
        // SAFETY: the caller vouches for it.
        let outcome =
            py.detach(|| unsafe { device.run_checked(function, grid, words, &storages, is_strict, &mut warnings) });
        warnings.iter().try_for_each(|warning| warn(py, warning)).map(|()| outcome)
    }
}

/// Whether a launch would run in the checker.
#[pyfunction]
pub fn is_checking(py: Python<'_>) -> bool {
    matches!(Checking::asked(py), Ok(Some(_)))
}
