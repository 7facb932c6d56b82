//! A `TensorDescriptor` made on the host, read afresh at each launch since an autotuner's hooks change them.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rutile_ir::{DType, Padding, Window};
use smallvec::SmallVec;

pub struct Descriptor<'py> {
    pub base: Bound<'py, PyAny>,
    pub extents: SmallVec<[i64; Window::MAX_RANK]>,
    pub strides: SmallVec<[i64; Window::MAX_RANK]>,
    pub block: SmallVec<[i64; Window::MAX_RANK]>,
    pub padding: Option<Padding>,
}

impl<'py> Descriptor<'py> {
    /// Gives none if `value` is no descriptor.
    pub fn read(value: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        if !value.is_instance(CLASS.import(py, "rutile.tools.tensor_descriptor", "TensorDescriptor")?)? {
            return Ok(None);
        }
        let integers = |name| -> PyResult<_> {
            value.getattr(name)?.try_iter()?.take(Window::MAX_RANK + 1).map(|item| item?.extract::<i64>()).collect()
        };
        Ok(Some(Descriptor {
            base: value.getattr(intern!(py, "base"))?,
            extents: integers(intern!(py, "shape"))?,
            strides: integers(intern!(py, "strides"))?,
            block: integers(intern!(py, "block_shape"))?,
            padding: Padding::from_name(&value.getattr(intern!(py, "padding"))?.str()?.to_cow()?),
        }))
    }

    /// Checks what windows rely on. The error says what was expected.
    pub fn check(&self, dtype: DType, address: u64) -> Result<Padding, &'static str> {
        let require = |holds: bool, expected| if holds { Ok(()) } else { Err(expected) };
        let (rank, unit) = (self.extents.len(), i64::from(Window::ALIGNMENT / dtype.bytes()));
        require((1..=Window::MAX_RANK).contains(&rank), "from 1 to 5 axes")?;
        require(
            self.strides.len() == rank && self.block.len() == rank,
            "shape, strides and block_shape of one length",
        )?;
        require(
            self.extents.iter().all(|extent| (0..=i32::MAX.into()).contains(extent)),
            "extents from 0 to 2**31 - 1",
        )?;
        require(self.block.iter().all(|extent| (1..=u32::MAX.into()).contains(extent)), "a positive block_shape")?;
        require(self.strides[rank - 1] == 1, "a last stride of 1")?;
        require(self.strides[..rank - 1].iter().all(|stride| stride % unit == 0), "strides of a multiple of 16 bytes")?;
        require(address.is_multiple_of(Window::ALIGNMENT.into()), "a base at a multiple of 16 bytes")?;
        let padding = self.padding.filter(|&padding| padding == Padding::Zero || dtype.is_float());
        padding.ok_or("the padding \"zero\", or \"nan\" for floats")
    }
}

/// For the launch of a compiled kernel, which takes a descriptor apart itself.
#[pyfunction]
pub fn check_descriptor(value: &Bound<'_, PyAny>, dtype: &str, address: u64) -> PyResult<()> {
    let descriptor = Descriptor::read(value)?.ok_or_else(|| PyTypeError::new_err("expected a TensorDescriptor"))?;
    let checked = descriptor.check(super::description::dtype_named(dtype)?, address);
    checked.map(drop).map_err(|expected| PyValueError::new_err(format!("a descriptor must have {expected}")))
}
