//! The process's one runtime, with llvmlite as its assembler.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;
use rutile_ir::CpuTarget;
use rutile_runtime::{Assembler, HostError, Libtorch, Linked, Runtime};

use crate::errors::to_python;

pub fn runtime(py: Python<'_>) -> PyResult<&'static Runtime> {
    static RUNTIME: PyOnceLock<Runtime> = PyOnceLock::new();
    RUNTIME.get_or_try_init(py, || Ok(Runtime::new(Box::new(Llvmlite), libtorch(py)?.threads)))
}

pub fn libtorch(py: Python<'_>) -> PyResult<&'static Libtorch> {
    static LIBTORCH: PyOnceLock<Libtorch> = PyOnceLock::new();
    LIBTORCH.get_or_try_init(py, || {
        let library: PathBuf = py.import("torch._C")?.getattr("__file__")?.extract()?;
        // SAFETY: this is PyTorch's extension module.
        unsafe { Libtorch::open(&library) }.map_err(|error| to_python(py, error))
    })
}

struct Llvmlite;

/// Imports the module on first use, since a program that runs only on a GPU never needs it.
fn with_llvm<T>(call: impl FnOnce(&Bound<'_, PyModule>) -> PyResult<T>) -> Result<T, HostError> {
    Ok(Python::attach(|py| call(&py.import("rutile.llvm")?))?)
}

impl Assembler for Llvmlite {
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

    fn link(&self, object: &[u8], symbols: &[&str]) -> Result<Linked, HostError> {
        with_llvm(|llvm| {
            let (owner, addresses): (Py<PyAny>, _) = llvm.call_method1("load", (object, symbols))?.extract()?;
            Ok(Linked { owner: Arc::new(owner), addresses })
        })
    }
}
