//! The functions of one file, for `rutile.runtime.source`.

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

#[pyclass(frozen, module = "rutile._rutile")]
pub struct Definitions(rutile_lang::Definitions);

#[pymethods]
impl Definitions {
    #[new]
    fn new(file: &Bound<PyAny>, text: &str) -> PyResult<Self> {
        let refusal = |error| PyOSError::new_err(format!("cannot read kernels from {file}: {error}"));
        rutile_lang::Definitions::of(text).map(Definitions).map_err(refusal)
    }

    /// A function's text, first line and indent.
    fn find(&self, name: &str, line: u32) -> Option<(String, u32, u32)> {
        self.0.find(name, line).map(|found| (found.text, found.first_line, found.indent))
    }
}
