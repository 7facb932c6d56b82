//! The Python bindings.

use pyo3::prelude::*;

#[pymodule]
fn _rutile(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
