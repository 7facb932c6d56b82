//! PyTorch's tensor class and dtypes, looked up once, and where a tensor's elements lie.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};
use rutile_ir::DType;
use rutile_runtime::{TensorMemory, Unreachable, dtype_name};

use crate::runtime::libtorch;

pub struct Torch {
    tensor: Py<PyType>,
    dtypes: Vec<(Py<PyAny>, DType)>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Torch> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let dtypes = DType::ALL
                .into_iter()
                .filter(|dtype| !dtype.is_fp8())
                .map(|dtype| Ok((torch.getattr(dtype_name(dtype))?.unbind(), dtype)));
            Ok(Torch { tensor: torch.getattr("Tensor")?.extract()?, dtypes: dtypes.collect::<PyResult<_>>()? })
        })
    }

    pub fn is_tensor(&self, value: &Bound<'_, PyAny>) -> bool {
        // SAFETY: both are live objects, and the second is a type. Unlike `isinstance`, this runs no Python code.
        unsafe { pyo3::ffi::PyObject_TypeCheck(value.as_ptr(), self.tensor.as_ptr().cast()) != 0 }
    }

    /// `None` if the object is no `torch.dtype`, or one that graphs leave to PyTorch. The 8-bit floats are such, since
    /// its casts to them do not saturate as a kernel's do.
    pub fn dtype(&self, object: &Bound<'_, PyAny>) -> Option<DType> {
        self.dtypes.iter().find(|(known, _)| known.is(object)).map(|&(_, dtype)| dtype)
    }

    pub fn dtype_object(&self, dtype: DType) -> Option<&Py<PyAny>> {
        self.dtypes.iter().find(|(_, known)| *known == dtype).map(|(object, _)| object)
    }
}

/// The address of a `torch.Tensor`'s `TensorImpl`, which lives as long as it does.
pub fn implementation(tensor: &Bound<'_, PyAny>) -> PyResult<*const c_void> {
    static IMPLEMENTATION: PyOnceLock<Py<PyString>> = PyOnceLock::new();
    let attribute = IMPLEMENTATION.import(tensor.py(), "rutile.torch.handles", "IMPLEMENTATION")?;
    Ok(tensor.getattr(attribute)?.extract::<usize>()? as *const c_void)
}

/// `tensor` must be a `torch.Tensor`. The inner error says what about it rules it out.
pub fn inspect(tensor: &Bound<'_, PyAny>) -> PyResult<Result<TensorMemory, String>> {
    // SAFETY: the tensor keeps its `TensorImpl` alive.
    Ok(Err(match unsafe { libtorch(tensor.py())?.tensors.memory(implementation(tensor)?) } {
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
