//! A graph to a compiled plan, which Python calls with a list of inputs.

use std::time::Instant;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};
use rutile_graph::{CallKind, Graph, Handle, Plan, Step};
use rutile_ir::FaultKind;
use rutile_runtime::{Device, Error, Executable, Observer};

use super::pytorch::{Host, Object, PyTorch, PythonObserver};
use super::steps::{Described, describe};
use crate::devices::executor_for;
use crate::errors::to_python;
use crate::runtime::runtime;

/// It is compiled when first needed, and is pickled as its graph.
#[pyclass(name = "Plan", module = "rutile._rutile", frozen)]
pub struct CompiledPlan {
    graph: Graph,
    host: Host,
    /// The executors that were in force when this was made.
    devices: Vec<Option<Device>>,
    compiled: PyOnceLock<Compiled>,
}

struct Compiled {
    plan: Plan,
    executable: Executable<Object>,
    /// What the plan took to make, and then its machine code.
    seconds: (f64, f64),
}

impl CompiledPlan {
    pub fn new(graph: Graph, objects: Vec<Py<PyAny>>, host: &Bound<'_, PyAny>) -> PyResult<Self> {
        let devices: Vec<Bound<'_, PyAny>> = host.getattr("devices")?.extract()?;
        let devices = devices.iter().map(executor_for).collect::<PyResult<_>>()?;
        Ok(CompiledPlan { graph, host: Host::new(host, objects)?, devices, compiled: PyOnceLock::new() })
    }

    /// A thread that finds another at work waits for it, without the GIL.
    fn compiled(&self, py: Python<'_>) -> PyResult<&Compiled> {
        self.compiled.get_or_try_init(py, || {
            let (runtime, start) = (runtime(py)?, Instant::now());
            let target = |device: &Option<_>| device.map(|device| runtime.target(device)).transpose();
            let targets = self.devices.iter().map(target).collect::<Result<Vec<_>, _>>();
            let targets = targets.map_err(|error| to_python(py, error))?;
            let loading = start.elapsed();
            let plan = py.detach(|| rutile_graph::compile(&self.graph, &targets));
            let plan = plan.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
            let planning = start.elapsed() - loading;
            let executable = Executable::new(&plan, &self.devices, runtime, &PyTorch::new(py, &self.host)?);
            let seconds = (planning.as_secs_f64(), (start.elapsed() - planning).as_secs_f64());
            Ok(Compiled { executable: executable.map_err(|error| to_python(py, error))?, plan, seconds })
        })
    }

    fn calls(&self, py: Python<'_>) -> PyResult<impl Iterator<Item = (String, &CallKind)>> {
        let plan = &self.compiled(py)?.plan;
        Ok(plan.setup.iter().chain(&plan.steps).filter_map(|step| match step {
            Step::Call(call) => Some((call.operator.to_string(), &call.kind)),
            _ => None,
        }))
    }
}

#[pymethods]
impl CompiledPlan {
    #[new]
    fn unpickle(graph: &[u8], objects: Vec<Py<PyAny>>, host: &Bound<'_, PyAny>) -> PyResult<Self> {
        let graph = Graph::from_bytes(graph).ok_or_else(|| PyValueError::new_err("this build did not save the graph"));
        Self::new(graph?, objects, host)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let graph = self.graph.to_bytes().ok_or_else(|| PyValueError::new_err("the graph has no saved form"))?;
        (py.get_type::<Self>(), (graph, &self.host.objects, &self.host.host)).into_pyobject(py)
    }

    /// The same plan, for runs that always give these tensors, unchanged, at these places.
    fn frozen(&self, py: Python<'_>, weights: Vec<(usize, Py<PyAny>)>) -> PyResult<Self> {
        let mut graph = self.graph.clone();
        let mut objects: Vec<Py<PyAny>> = self.host.objects.iter().map(|object| object.clone_ref(py)).collect();
        graph.settings.frozen = true;
        for (place, weight) in weights {
            graph.make_constant(place, Handle(objects.len()));
            objects.push(weight);
        }
        Self::new(graph, objects, self.host.host.bind(py))
    }

    /// Compiles now what the first run would.
    fn prepare(&self, py: Python<'_>) -> PyResult<()> {
        self.compiled(py).map(drop)
    }

    /// Empties `inputs`, so that each may be freed after its last use.
    #[pyo3(signature = (inputs, observer=None))]
    fn run<'py>(
        this: &Bound<'py, Self>,
        inputs: &Bound<'py, PyList>,
        mut observer: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, plan) = (this.py(), this.get());
        if plan.compiled.get(py).is_none() {
            plan.host.host.call_method1(py, "wait_for", (this,))?;
        }
        let executable = &plan.compiled(py)?.executable;
        if observer.is_none() && plan.host.is_profiled.call0(py)?.is_truthy(py)? {
            observer = Some(plan.host.host.bind(py).call_method1("profiler", (this,))?);
        }
        let observer = observer.map(PythonObserver);
        let observer = observer.as_ref().map(|observer| observer as &dyn Observer<Object>);
        let arguments = inputs.iter().map(|input| input.unbind().into()).collect();
        inputs.del_slice(0, inputs.len())?;
        // SAFETY: the plan is the graph compiler's, and Dynamo's guards keep its symbols within their ranges.
        let outputs = unsafe { executable.run(arguments, &PyTorch::new(py, &plan.host)?, observer) };
        let outputs = outputs.map_err(|error| match error {
            // Eager PyTorch raises this for a failed check and for an integer divided by zero alike.
            Error::Fault(fault) if fault.kind != FaultKind::IndexOutOfBounds => PyRuntimeError::new_err(fault.message),
            _ => to_python(py, error),
        })?;
        PyList::new(py, outputs.into_iter().map(|output| output.python))
    }

    #[getter]
    fn compile_seconds(&self, py: Python<'_>) -> PyResult<(f64, f64)> {
        Ok(self.compiled(py)?.seconds)
    }

    /// In the places by which an observer knows them, with `None` for what is neither a launch nor a call.
    #[getter]
    fn steps(&self, py: Python<'_>) -> PyResult<Vec<Option<Described>>> {
        let plan = &self.compiled(py)?.plan;
        Ok(plan.steps.iter().map(|step| describe(plan, step)).collect())
    }

    /// How many CUDA graphs its runs have launched.
    #[getter]
    fn replays(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.compiled(py)?.executable.replays())
    }

    #[getter]
    fn host(&self) -> &Py<PyAny> {
        &self.host.host
    }

    /// The name of the kernel that each step launches, if it does.
    #[getter]
    fn launched(&self, py: Python<'_>) -> PyResult<Vec<Option<&str>>> {
        let plan = &self.compiled(py)?.plan;
        let name = |step: &Step| match step {
            Step::Launch(launch) => Some(plan.kernels[launch.kernel].function.name.as_str()),
            _ => None,
        };
        Ok(plan.steps.iter().map(name).collect())
    }

    /// Each kernel's operators, and how often a run launches it: never, if it only folds constants.
    #[getter]
    fn kernels(&self, py: Python<'_>) -> PyResult<Vec<(Vec<String>, usize)>> {
        let plan = &self.compiled(py)?.plan;
        let names = plan.kernels.iter().map(|kernel| kernel.operators.iter().map(ToString::to_string).collect());
        let mut kernels: Vec<_> = names.map(|names| (names, 0)).collect();
        for step in &plan.steps {
            if let Step::Launch(launch) = step {
                kernels[launch.kernel].1 += 1;
            }
        }
        Ok(kernels)
    }

    #[getter]
    fn library_calls(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.calls(py)?.filter(|(_, kind)| **kind == CallKind::Library).map(|(operator, _)| operator).collect())
    }

    /// Each operator with its reason.
    #[getter]
    fn fallbacks(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        let fallback = |(operator, kind): (String, &CallKind)| match kind {
            CallKind::Fallback { reason } => Some((operator, reason.clone())),
            CallKind::Library => None,
        };
        Ok(self.calls(py)?.filter_map(fallback).collect())
    }
}
