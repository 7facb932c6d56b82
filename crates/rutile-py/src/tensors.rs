//! PyTorch's tensor class and dtypes, looked up once.

use std::ops::Range;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use rutile_ir::DType;
use rutile_runtime::dtype_name;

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

    /// The addresses of all the memory that a tensor is a view of.
    pub fn storage(tensor: &Bound<'_, PyAny>) -> PyResult<Range<u64>> {
        let py = tensor.py();
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
        let start: u64 = storage.call_method0(intern!(py, "data_ptr"))?.extract()?;
        let bytes: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
        Ok(start..start + bytes)
    }
}
