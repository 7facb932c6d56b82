//! A graph to a compiled plan, which Python calls with a list of inputs.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyList;
use rutile_graph::{CallKind, Graph, Plan, Step};
use rutile_ir::FaultKind;
use rutile_runtime::{Error, Executable};

use super::pytorch::{Host, PyTorch};
use crate::devices::executor_for;
use crate::errors::to_python;
use crate::runtime::runtime;

#[pyclass(name = "Plan", module = "rutile._rutile", frozen)]
pub struct CompiledPlan {
    executable: Executable<Py<PyAny>>,
    host: Host,
    /// Each kernel's operators, and how often a run launches it: never, if it only folds constants.
    #[pyo3(get)]
    kernels: Vec<(Vec<String>, usize)>,
    #[pyo3(get)]
    library_calls: Vec<String>,
    /// Each operator with its reason.
    #[pyo3(get)]
    fallbacks: Vec<(String, String)>,
}

impl CompiledPlan {
    pub fn new(graph: &Graph, objects: Vec<Py<PyAny>>, host: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = host.py();
        let devices: Vec<Bound<'_, PyAny>> = host.getattr("devices")?.extract()?;
        let devices = devices.iter().map(executor_for).collect::<PyResult<Vec<_>>>()?;
        let (runtime, host) = (runtime(py)?, Host::new(host, objects)?);
        let target = |device: &Option<_>| device.map(|device| runtime.target(device)).transpose();
        let targets: Vec<_> = devices.iter().map(target).collect::<Result<_, _>>().map_err(|e| to_python(py, e))?;
        let plan = py.detach(|| rutile_graph::compile(graph, &targets));
        let plan = plan.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let executable = Executable::new(&plan, &devices, runtime, &PyTorch::new(py, &host)?);
        let executable = executable.map_err(|error| to_python(py, error))?;

        let (mut library_calls, mut fallbacks) = (Vec::new(), Vec::new());
        for step in plan.setup.iter().chain(&plan.steps) {
            let Step::Call(call) = step else { continue };
            match &call.kind {
                CallKind::Library => library_calls.push(call.operator.to_string()),
                CallKind::Fallback { reason } => fallbacks.push((call.operator.to_string(), reason.clone())),
            }
        }
        Ok(CompiledPlan { executable, host, kernels: list_kernels(&plan), library_calls, fallbacks })
    }
}

#[pymethods]
impl CompiledPlan {
    /// Empties `inputs`, so that each may be freed after its last use.
    fn run(&self, inputs: &Bound<'_, PyList>) -> PyResult<Vec<Py<PyAny>>> {
        let py = inputs.py();
        let arguments = inputs.iter().map(Bound::unbind).collect();
        inputs.del_slice(0, inputs.len())?;
        // SAFETY: the plan is the graph compiler's, and Dynamo's guards keep its symbols within their ranges.
        let outputs = unsafe { self.executable.run(arguments, &PyTorch::new(py, &self.host)?) };
        outputs.map_err(|error| match error {
            // Eager PyTorch raises this for a failed check and for an integer divided by zero alike.
            Error::Fault(fault) if fault.kind != FaultKind::IndexOutOfBounds => PyRuntimeError::new_err(fault.message),
            _ => to_python(py, error),
        })
    }
}

fn list_kernels(plan: &Plan) -> Vec<(Vec<String>, usize)> {
    let names = plan.kernels.iter().map(|kernel| kernel.operators.iter().map(ToString::to_string).collect());
    let mut kernels: Vec<_> = names.map(|names| (names, 0)).collect();
    for step in &plan.steps {
        if let Step::Launch(launch) = step {
            kernels[launch.kernel].1 += 1;
        }
    }
    kernels
}
