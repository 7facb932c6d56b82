//! From `kernel[grid](…)` to a running kernel, in as few steps as can be: bind the arguments, specialise on them,
//! find or compile the variant, and launch it.

mod arguments;
mod compiled;
mod descriptor;
mod grid;
mod launcher;
mod options;
mod refusal;
mod signature;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<compiled::CompiledKernel>()?;
    module.add_class::<launcher::Launcher>()?;
    module.add_function(wrap_pyfunction!(compiled::compile_ir, module)?)?;
    module.add_function(wrap_pyfunction!(launcher::forget_compiled, module)?)
}
