//! The process's one runtime, with llvmlite as its assembler.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use rutile_ir::{CpuTarget, GpuArch};
use rutile_runtime::{Assembler, HostError, Libtorch, Linked, Runtime};

use crate::errors::to_python;

pub fn runtime(py: Python<'_>) -> PyResult<&'static Runtime> {
    static RUNTIME: PyOnceLock<Runtime> = PyOnceLock::new();
    RUNTIME.get_or_try_init(py, || {
        let runtime = Runtime::new(Box::new(Llvmlite), libtorch(py)?.threads);
        if py.import("torch.version")?.getattr("hip")?.is_none() {
            return Ok(runtime);
        }
        // SAFETY: this is the extension module of ROCm's PyTorch.
        unsafe { runtime.with_hip(&torch_extension(py)?) }.map_err(|error| to_python(py, error))
    })
}

fn torch_extension(py: Python<'_>) -> PyResult<PathBuf> {
    py.import("torch._C")?.getattr("__file__")?.extract()
}

pub fn libtorch(py: Python<'_>) -> PyResult<&'static Libtorch> {
    static LIBTORCH: PyOnceLock<Libtorch> = PyOnceLock::new();
    LIBTORCH.get_or_try_init(py, || {
        // SAFETY: this is PyTorch's extension module.
        unsafe { Libtorch::open(&torch_extension(py)?) }.map_err(|error| to_python(py, error))
    })
}

struct Llvmlite;

/// Imports the module on first use, since a program that runs only on NVIDIA's GPUs never needs it.
fn with_llvm<T>(call: impl FnOnce(&Bound<'_, PyModule>) -> PyResult<T>) -> Result<T, HostError> {
    Ok(Python::attach(|py| call(&py.import("rutile.llvm")?))?)
}

impl Assembler for Llvmlite {
    fn version(&self) -> Result<String, HostError> {
        with_llvm(|llvm| llvm.call_method0("version")?.extract())
    }

    fn host(&self) -> Result<CpuTarget, HostError> {
        let (triple, cpu, features) = with_llvm(|llvm| llvm.call_method0("host")?.extract())?;
        Ok(CpuTarget { triple, cpu, features })
    }

    fn assemble(&self, text: &str, target: &CpuTarget) -> Result<Vec<u8>, HostError> {
        with_llvm(|llvm| {
            let image = llvm.call_method1("assemble", (text, &target.triple, &target.cpu, &target.features))?;
            Ok(image.cast::<PyBytes>()?.as_bytes().to_vec())
        })
    }

    fn code_object(&self, text: &str, arch: GpuArch) -> Result<Vec<u8>, HostError> {
        with_llvm(|llvm| {
            Ok(llvm.call_method1("code_object", (text, arch.to_string()))?.cast::<PyBytes>()?.as_bytes().to_vec())
        })
    }

    fn link(&self, object: &[u8], symbols: &[&str]) -> Result<Linked, HostError> {
        with_llvm(|llvm| {
            let (owner, addresses): (Py<PyAny>, _) = llvm.call_method1("load", (object, symbols))?.extract()?;
            Ok(Linked { owner: Arc::new(owner), addresses })
        })
    }
}
