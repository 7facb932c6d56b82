//! What a launch needs to know of a PyTorch tensor.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use rutile_runtime::{TensorMemory, Unreachable};

use crate::runtime::libtorch;

/// `tensor` must be a `torch.Tensor`. The inner error says what about it rules it out.
pub fn inspect(tensor: &Bound<'_, PyAny>) -> PyResult<Result<TensorMemory, String>> {
    static IMPLEMENTATION: PyOnceLock<Py<PyString>> = PyOnceLock::new();
    let py = tensor.py();
    let address: usize =
        tensor.getattr(IMPLEMENTATION.import(py, "rutile.torch.handles", "IMPLEMENTATION")?)?.extract()?;
    // SAFETY: the address is that of the tensor's `TensorImpl`, which the tensor keeps alive.
    Ok(Err(match unsafe { libtorch(py)?.tensors.memory(address as *const c_void) } {
        Ok(memory) => return Ok(Ok(memory)),
        Err(Unreachable::DType) => {
            format!(
                "has the dtype {}; expected bool, an integer, or a float that kernels know",
                tensor.getattr("dtype")?
            )
        }
        Err(Unreachable::Device) => format!("is on the device {}; expected cpu or cuda", tensor.getattr("device")?),
        Err(Unreachable::NoMemory) => {
            "has no memory that a kernel can reach; expected a dense, allocated tensor".into()
        }
        Err(Unreachable::Misaligned) => "lies at an address that is no multiple of its element's size".into(),
    }))
}
