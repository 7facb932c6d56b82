//! The graph compiler's integer expressions, for Python to build.

use pyo3::prelude::*;
use rutile_graph::Size;

#[pyclass(name = "Size", module = "rutile._rutile", frozen)]
pub struct SymbolicSize(pub Size);

/// Reads a `Size` or an `int`.
pub fn to_size(object: &Bound<'_, PyAny>) -> PyResult<Size> {
    match object.cast::<SymbolicSize>() {
        Ok(size) => Ok(size.get().0.clone()),
        Err(_) => object.extract::<i64>().map(Size::from),
    }
}

#[pymethods]
impl SymbolicSize {
    #[new]
    fn new(value: i64) -> Self {
        Self(value.into())
    }

    fn plus(&self, other: &Self) -> Self {
        Self(&self.0 + &other.0)
    }

    fn times(&self, other: &Self) -> Self {
        Self(&self.0 * &other.0)
    }

    fn floor_div(&self, other: &Self) -> Self {
        Self(self.0.floor_div(&other.0))
    }

    fn modulo(&self, other: &Self) -> Self {
        Self(self.0.modulo(&other.0))
    }

    fn lesser(&self, other: &Self) -> Self {
        Self(self.0.lesser(&other.0))
    }

    fn greater(&self, other: &Self) -> Self {
        Self(self.0.greater(&other.0))
    }
}
