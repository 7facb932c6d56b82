//! Launches in the checker, where the environment asks for that.

use std::env;

use pyo3::prelude::*;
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

impl Checking {
    /// It is read at each launch, so that a test may turn it on and off.
    pub fn asked() -> Result<Option<Checking>, Refusal> {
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
pub fn is_checking() -> bool {
    matches!(Checking::asked(), Ok(Some(_)))
}
