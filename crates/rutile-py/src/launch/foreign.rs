//! The memory of an argument that is no tensor: an array, a tensor under another dtype, or a mock.
//!
//! `rutile.runtime._foreign` knows the protocols.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rutile_ir::DType;
use rutile_runtime::{Place, TensorMemory};

use crate::tensors::inspect;

pub struct Foreign<'py> {
    /// The tensor whose memory this is, or else the argument.
    pub owner: Bound<'py, PyAny>,
    pub memory: TensorMemory,
    pub is_mock: bool,
    pub is_read_only: bool,
}

#[derive(FromPyObject)]
struct Found<'py> {
    dtype: Option<String>,
    tensor: Option<Bound<'py, PyAny>>,
    address: u64,
    storage: (u64, u64),
    gpu: Option<u32>,
    is_mock: bool,
    is_read_only: bool,
}

/// Gives none for an object that has no memory. The inner error says what about one rules it out.
pub fn read<'py>(value: &Bound<'py, PyAny>) -> PyResult<Result<Option<Foreign<'py>>, String>> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let found = match FIND.import(py, "rutile.runtime._foreign", "find_memory")?.call1((value,)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => return Ok(Err(error.value(py).to_string())),
        found => found?.extract::<Option<Found<'py>>>()?,
    };
    let Some(Found { dtype, tensor, address, storage, gpu, is_mock, is_read_only }) = found else {
        return Ok(Ok(None));
    };
    let place = gpu.map_or(Place::Host, Place::Cuda);
    let mut memory = TensorMemory { address, dtype: DType::U8, place, storage: storage.0..storage.1 };
    if let Some(tensor) = &tensor {
        memory = match inspect(tensor)? {
            Ok(memory) => memory,
            Err(fault) => return Ok(Err(fault)),
        };
    }
    if let Some(name) = dtype {
        let Some(dtype) = DType::from_name(&name) else {
            return Ok(Err(format!("has the dtype {name}; expected bool, an integer, or a float that kernels know")));
        };
        memory.dtype = dtype;
    }
    if memory.place != Place::Host && !memory.address.is_multiple_of(memory.dtype.bytes().into()) {
        return Ok(Err("lies at an address that is no multiple of its element's size".to_owned()));
    }
    Ok(Ok(Some(Foreign { owner: tensor.unwrap_or_else(|| value.clone()), memory, is_mock, is_read_only })))
}
