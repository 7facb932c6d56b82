//! From `kernel[grid](…)` to a running kernel, in as few steps as can be: bind the arguments, specialise on them,
//! find or compile the variant, and launch it.

mod arguments;
mod checking;
mod compiled;
mod description;
mod descriptor;
mod foreign;
mod grid;
mod launcher;
mod options;
mod refusal;
mod signature;
mod specialization;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<specialization::Specialization>()?;
    module.add_class::<launcher::Launcher>()?;
    module.add_function(wrap_pyfunction!(specialization::compile_ir, module)?)?;
    module.add_function(wrap_pyfunction!(checking::is_checking, module)?)?;
    module.add_function(wrap_pyfunction!(descriptor::check_descriptor, module)?)?;
    module.add_function(wrap_pyfunction!(launcher::forget_compiled, module)?)
}
