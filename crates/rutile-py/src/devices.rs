//! Which executor serves a tensor's memory, and on which stream.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rutile_ir::{GpuArch, GpuTarget, Target};
use rutile_runtime::{Device, Stream};

use crate::errors::to_python;
use crate::runtime::{libtorch, runtime};

/// What runs kernels on CPU tensors.
static HOST_EXECUTOR: Mutex<Device> = Mutex::new(Device::Cpu);

fn host_executor() -> MutexGuard<'static, Device> {
    HOST_EXECUTOR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The executor in force for CPU tensors.
pub fn host() -> Device {
    *host_executor()
}

/// Chooses `cpu`, `interpreter` or a simulated GPU such as `sm_80` or `gfx90a` for CPU tensors, and gives the last
/// choice. `cuda:0` is for tests whose mock of a driver runs code on the host.
#[pyfunction]
pub fn set_host_executor(name: &str) -> PyResult<String> {
    let choice = match (name, GpuArch::from_name(name)) {
        ("cpu", _) => Device::Cpu,
        ("interpreter", _) => Device::Interpreter,
        (_, Some(arch @ (GpuArch::Nvidia(80..) | GpuArch::Amd(_)))) => Device::Simulator(arch),
        _ if let Some(Ok(ordinal)) = name.strip_prefix("cuda:").map(str::parse) => Device::Cuda(ordinal),
        _ => {
            let expected = "cpu, interpreter, sm_80 and up, gfx90a or gfx942";
            return Err(PyValueError::new_err(format!("expected {expected}, not {name:?}")));
        }
    };
    Ok(match std::mem::replace(&mut *host_executor(), choice) {
        Device::Cpu => "cpu".to_owned(),
        Device::Interpreter => "interpreter".to_owned(),
        Device::Simulator(arch) => arch.to_string(),
        Device::Cuda(ordinal) => format!("cuda:{ordinal}"),
    })
}

/// Compiles for newer GPUs as if they had this compute capability, or with `None` for each as it is.
#[pyfunction]
pub fn limit_capability(py: Python<'_>, newest: Option<u32>) -> PyResult<()> {
    runtime(py)?.limit_capability(newest);
    Ok(())
}

/// The handle of a new stream of an NVIDIA GPU, on which to record CUDA graphs.
#[pyfunction]
pub fn new_stream(py: Python<'_>, ordinal: u32) -> PyResult<usize> {
    let graphs = runtime(py)?.graphs(ordinal).map_err(|error| to_python(py, error))?;
    let graphs = graphs.ok_or_else(|| PyValueError::new_err("only NVIDIA's GPUs record graphs"))?;
    graphs.new_stream().map(|stream| stream.0).map_err(|error| to_python(py, error))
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
        ("hip", _) if let Some(arch @ GpuArch::Amd(_)) = GpuArch::from_name(&arch.to_string()) => {
            Ok(Target::Gpu(GpuTarget::typical(arch)))
        }
        _ => Err(PyValueError::new_err(format!(
            "cannot compile for {backend} {arch}: expected cpu, cuda with a compute capability such as 90, or hip with \
             gfx90a or gfx942"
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
            GpuArch::Amd(_) => ("hip", gpu.arch.to_string(), gpu.warp_size).into_pyobject(py),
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
