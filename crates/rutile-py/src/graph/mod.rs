//! Graphs from `torch.compile`: Python builds one here, and gets back a plan to call.

mod builder;
mod overlap;
mod plan;
mod pytorch;
mod size;
mod steps;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(overlap::writes_may_overlap, module)?)?;
    module.add_class::<builder::GraphBuilder>()?;
    module.add_class::<builder::Value>()?;
    module.add_class::<plan::CompiledPlan>()?;
    module.add_class::<steps::Described>()?;
    module.add_class::<size::SymbolicSize>()
}
