//! Which executor serves a tensor's memory, and on which stream.

use std::sync::atomic::{AtomicU32, Ordering};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rutile_ir::{GpuArch, GpuTarget, Target};
use rutile_runtime::{Device, Stream};

use crate::errors::to_python;
use crate::runtime::{libtorch, runtime};

const NATIVE: u32 = 0;
const INTERPRETER: u32 = 1;

/// What runs kernels on CPU tensors: one of the above, or a simulated compute capability.
static HOST_EXECUTOR: AtomicU32 = AtomicU32::new(NATIVE);

/// The executor in force for CPU tensors.
pub fn host() -> Device {
    match HOST_EXECUTOR.load(Ordering::Relaxed) {
        NATIVE => Device::Cpu,
        INTERPRETER => Device::Interpreter,
        capability => Device::Simulator(capability),
    }
}

/// Chooses `cpu`, `interpreter` or a simulated GPU such as `sm_80` for CPU tensors, and gives the last choice.
#[pyfunction]
pub fn set_host_executor(name: &str) -> PyResult<String> {
    let capability = name.strip_prefix("sm_").and_then(|digits| digits.parse().ok());
    let choice = match (name, capability) {
        ("cpu", _) => NATIVE,
        ("interpreter", _) => INTERPRETER,
        (_, Some(capability @ 80..)) => capability,
        _ => return Err(PyValueError::new_err(format!("expected cpu, interpreter, or sm_80 and up, not {name:?}"))),
    };
    Ok(match HOST_EXECUTOR.swap(choice, Ordering::Relaxed) {
        NATIVE => "cpu".to_owned(),
        INTERPRETER => "interpreter".to_owned(),
        capability => format!("sm_{capability}"),
    })
}

/// Compiles for newer GPUs as if they had this compute capability, or with `None` for each as it is.
#[pyfunction]
pub fn limit_capability(py: Python<'_>, newest: Option<u32>) -> PyResult<()> {
    runtime(py)?.limit_capability(newest);
    Ok(())
}

/// The executor for a `torch.device`, if Rutile has one. A CUDA device without an index is the current one.
pub fn executor_for(device: &Bound<'_, PyAny>) -> PyResult<Option<Device>> {
    let py = device.py();
    Ok(match device.getattr(intern!(py, "type"))?.extract()? {
        "cpu" => Some(host()),
        "cuda" => Some(Device::Cuda(match device.getattr(intern!(py, "index"))?.extract()? {
            Some(ordinal) => ordinal,
            None => py.import("torch.cuda")?.call_method0("current_device")?.extract()?,
        })),
        _ => None,
    })
}

/// Where a launch with no tensor runs, whose addresses can only be integers: as in Triton on the current GPU, if the
/// process uses one.
pub fn without_tensors(py: Python<'_>) -> PyResult<Device> {
    let cuda = py.import("torch.cuda")?;
    if host() != Device::Cpu || !cuda.call_method0("is_initialized")?.is_truthy()? {
        return Ok(host());
    }
    Ok(Device::Cuda(cuda.call_method0("current_device")?.extract()?))
}

/// What a kernel is compiled for when all its tensors are mocks: the current GPU, if there is one.
pub fn preferred(py: Python<'_>) -> PyResult<Device> {
    let cuda = py.import("torch.cuda")?;
    if host() != Device::Cpu || !cuda.call_method0("is_available")?.is_truthy()? {
        return Ok(host());
    }
    Ok(Device::Cuda(cuda.call_method0("current_device")?.extract()?))
}

/// A typical GPU of a `GPUTarget`'s kind, which need not be here.
pub fn absent_target(backend: &str, arch: &Bound<'_, PyAny>) -> PyResult<Target> {
    match (backend, arch.extract()) {
        ("cuda", Ok(capability)) => Ok(Target::Gpu(GpuTarget::nvidia(capability))),
        _ => Err(PyValueError::new_err(format!(
            "cannot compile for {backend} {arch}: expected cpu, or cuda with a compute capability such as 90"
        ))),
    }
}

/// The fields of a `GPUTarget`.
pub fn target_fields<'py>(py: Python<'py>, target: &Target) -> PyResult<Bound<'py, PyTuple>> {
    match target {
        // Programs multiply and divide by the size of a warp, so the CPU has the usual one.
        Target::Cpu(cpu) => ("cpu", &cpu.cpu, 32).into_pyobject(py),
        Target::Gpu(gpu) => match gpu.arch {
            GpuArch::Nvidia(capability) => ("cuda", capability, gpu.warp_size).into_pyobject(py),
        },
    }
}

pub fn executor(device: &Bound<'_, PyAny>) -> PyResult<Device> {
    executor_for(device)?.ok_or_else(|| PyValueError::new_err(format!("expected cpu or cuda, not {device}")))
}

/// PyTorch's current stream on a device, for this thread.
pub fn current_stream(py: Python<'_>, device: Device) -> PyResult<Stream> {
    let Device::Cuda(ordinal) = device else { return Ok(Stream::default()) };
    libtorch(py)?.current_stream(ordinal).map_err(|error| to_python(py, error))
}
