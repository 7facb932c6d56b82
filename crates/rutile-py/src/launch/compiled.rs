//! One compiled variant of a kernel, which a launch returns.

use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rutile_ir::{Element, Function, Grid, Scalar};
use rutile_runtime::{Device, Error, Premised};

use super::grid;
use super::refusal::Refusal;
use crate::errors::to_python;
use crate::tensors::{Torch, inspect};
use crate::{devices, runtime};

/// A kernel compiled for one device and one kind of arguments.
#[pyclass(frozen, module = "rutile.compiler")]
pub struct CompiledKernel(Premised);

impl CompiledKernel {
    pub(super) fn new(
        py: Python<'_>,
        function: &Function,
        device: Device,
        launch: Option<(Grid, &[u64])>,
    ) -> PyResult<CompiledKernel> {
        let runtime = runtime(py)?;
        let compiled = py.detach(|| Premised::compile(runtime, function, device, launch));
        compiled.map(CompiledKernel).map_err(|error| to_python(py, error))
    }

    /// # Safety
    /// As for [`rutile_runtime::Kernel::launch`].
    pub(super) unsafe fn launch(
        &self,
        py: Python<'_>,
        grid: Grid,
        words: &[u64],
        storages: &[Range<u64>],
    ) -> Result<(), Refusal> {
        let (runtime, stream) = (runtime(py)?, devices::current_stream(py, self.0.usual().device())?);
        // SAFETY: the caller vouches for it.
        let launch = || unsafe { self.0.for_launch(runtime, grid, words)?.launch(grid, words, stream, storages) };
        py.detach(launch).map_err(|error| match error {
            Error::Grid { .. } => Refusal::Value(error.to_string(), None),
            _ => to_python(py, error).into(),
        })
    }
}

#[pymethods]
impl CompiledKernel {
    #[getter]
    fn name(&self) -> &str {
        &self.0.usual().function().name
    }

    /// The registers of one thread on a GPU.
    #[getter]
    fn n_regs(&self) -> u32 {
        self.0.usual().resources().registers_per_thread
    }

    /// The 32-bit words that one thread keeps in local memory on a GPU.
    #[getter]
    fn n_spills(&self) -> u32 {
        self.0.usual().resources().local_bytes_per_thread / 4
    }

    /// The code as text: the tile IR under `ttir`, and `ptx` or `llir`.
    #[getter]
    fn asm<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let target = runtime(py)?.target(self.0.usual().device());
        let listing = target.and_then(|target| rutile_runtime::assembly(self.0.usual().function(), &target));
        let (language, text) = listing.map_err(|error| to_python(py, error))?;
        let listings = PyDict::new(py);
        listings.set_item("ttir", self.0.usual().function().to_string())?;
        listings.set_item(language, text)?;
        Ok(listings)
    }

    /// For tests of IR text: launches with one tensor or number for each parameter, which must bear out its facts.
    fn _launch_unchecked(&self, grid: &Bound<'_, PyAny>, values: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, function) = (grid.py(), self.0.usual().function());
        let (mut words, mut storages) = (Vec::new(), Vec::new());
        for (param, value) in function.params.iter().zip(&values) {
            words.push(match function.ty(param.value).element {
                Element::Number(dtype) if dtype.is_float() => Scalar::float(dtype, value.extract()?).bits(),
                Element::Number(dtype) => Scalar::int(dtype, value.extract::<i128>()?).bits(),
                Element::Pointer(_) if !Torch::get(py)?.is_tensor(value) => {
                    return Err(PyValueError::new_err("expected a tensor"));
                }
                Element::Pointer(_) => {
                    let tensor = inspect(value)?.map_err(PyValueError::new_err)?;
                    storages.push(tensor.storage);
                    tensor.address
                }
            });
        }
        // SAFETY: `values` keeps the tensors alive, and the test vouches for the rest.
        let launched = grid::read(grid).and_then(|grid| unsafe { self.launch(py, grid, &words, &storages) });
        launched.map_err(|refusal| refusal.raise(py, None))
    }
}

/// For tests: compiles the text form of tile IR for a `torch.device`.
#[pyfunction]
pub fn compile_ir(text: &str, device: &Bound<'_, PyAny>) -> PyResult<CompiledKernel> {
    let function = rutile_ir::text::parse(text).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let executor = devices::executor_for(device)?.ok_or_else(|| PyValueError::new_err("expected cpu or cuda"))?;
    CompiledKernel::new(device.py(), &function, executor, None)
}
