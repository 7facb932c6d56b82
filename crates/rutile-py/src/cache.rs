//! The disk cache, for what Python keeps there and for the command that shows and clears it.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use rutile_runtime::{Cache, Key};

use crate::errors::to_python;
use crate::{devices, runtime};

/// What was written under this key by this build, unless it is gone or damaged.
#[pyfunction]
fn cache_read(py: Python<'_>, key: String) -> Option<Vec<u8>> {
    let cache = Cache::from_environment();
    py.detach(|| cache.get(Key::of([key])))
}

#[pyfunction]
fn cache_write(py: Python<'_>, key: String, contents: &[u8]) {
    let cache = Cache::from_environment();
    py.detach(|| cache.put(Key::of([key]), contents));
}

#[pyfunction]
fn cache_directory() -> Option<PathBuf> {
    Cache::from_environment().directory().map(Path::to_owned)
}

/// The count of entries, their bytes, and the limit on those.
#[pyfunction]
fn cache_usage() -> PyResult<(u64, u64, u64)> {
    let cache = Cache::from_environment();
    let usage = cache.usage()?;
    Ok((usage.entries, usage.bytes, cache.limit_bytes()))
}

#[pyfunction]
fn cache_clear() -> PyResult<()> {
    Ok(Cache::from_environment().clear()?)
}

/// For keys: what runs kernels for a `torch.device`, and the target that it compiles for.
#[pyfunction]
fn describe_executor(device: &Bound<'_, PyAny>) -> PyResult<String> {
    let (py, executor) = (device.py(), devices::executor(device)?);
    let target = runtime(py)?.target(executor).map_err(|error| to_python(py, error))?;
    // Cards of one kind share their entries.
    Ok(format!("{:?} {target:?}", std::mem::discriminant(&executor)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(describe_executor, module)?)?;
    module.add_function(wrap_pyfunction!(cache_read, module)?)?;
    module.add_function(wrap_pyfunction!(cache_write, module)?)?;
    module.add_function(wrap_pyfunction!(cache_directory, module)?)?;
    module.add_function(wrap_pyfunction!(cache_usage, module)?)?;
    module.add_function(wrap_pyfunction!(cache_clear, module)?)
}
