//! What a launch needs to know of a PyTorch tensor.

use std::ops::Range;

use pyo3::intern;
use pyo3::prelude::*;
use rutile_ir::DType;

use crate::tensors::Torch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Cuda(u32),
}

pub struct Tensor {
    pub address: u64,
    pub dtype: DType,
    pub place: Place,
    /// A kernel may reach all of the storage, not only what the tensor views.
    pub storage: Range<u64>,
}

impl Tensor {
    /// The inner error says what about the tensor rules it out.
    pub fn inspect(torch: &Torch, tensor: &Bound<'_, PyAny>) -> PyResult<Result<Tensor, String>> {
        let py = tensor.py();
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let Some(dtype) = torch.dtype(&dtype) else {
            return Ok(Err(format!("has the dtype {dtype}; expected bool, an integer, or a float of 16 bits or more")));
        };
        let place = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Place::Cuda(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            Place::Host
        } else {
            return Ok(Err(format!("is on the device {}; expected cpu or cuda", tensor.getattr("device")?)));
        };
        Ok(match Self::memory(tensor) {
            Ok((_, storage))
                if (storage.start == 0 || storage.is_empty()) && tensor.call_method0("numel")?.is_truthy()? =>
            {
                Err("has no memory behind its elements; expected a plain tensor whose storage is allocated".to_owned())
            }
            Ok((address, _)) if address % u64::from(dtype.bytes()) != 0 => {
                Err(format!("lies at {address:#x}, which is not a multiple of its element's size"))
            }
            Ok((address, storage)) => Ok(Tensor { address, dtype, place, storage }),
            Err(error) => Err(format!("has no memory that a kernel can reach ({error}); expected a dense tensor")),
        })
    }

    fn memory(tensor: &Bound<'_, PyAny>) -> PyResult<(u64, Range<u64>)> {
        Ok((tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract()?, Torch::storage(tensor)?))
    }
}
