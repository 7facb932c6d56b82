//! The Python bindings.

mod cache;
mod devices;
mod errors;
mod graph;
mod host;
mod launch;
mod runtime;
mod tensors;

use pyo3::prelude::*;

use crate::runtime::runtime;

#[pymodule]
fn _rutile(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("BUILD", rutile_runtime::BUILD)?;
    module.add_function(wrap_pyfunction!(devices::limit_capability, module)?)?;
    module.add_function(wrap_pyfunction!(devices::new_stream, module)?)?;
    module.add_function(wrap_pyfunction!(devices::set_host_executor, module)?)?;
    rutile_runtime::interrupts::watch(|| Ok(Python::attach(|py| py.check_signals())?));
    rutile_runtime::watch_forks();
    cache::register(module)?;
    graph::register(module)?;
    host::register(module)?;
    launch::register(module)
}
