//! A kernel for one kind of arguments and one set of options, as `rutile.runtime._compiled` sees it: first a request,
//! then tile IR, then machine code.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rutile_ir::{Function, Grid, Target};
use rutile_runtime::{Device, Premised, Stream};

use super::arguments::Arguments;
use super::compiled::Compiled;
use super::options::Options;
use super::refusal::Refusal;
use super::{description, grid, signature};
use crate::errors::to_python;
use crate::{devices, host, runtime};

enum Home {
    /// With the launch that asked, which decides the premises that the first code may rest on.
    Device(Device, Option<(Grid, Vec<u64>)>),
    /// A GPU that need not be here. Its text may be run by others, so it rests on no premises.
    Absent(Target),
}

#[pyclass(frozen, module = "rutile._rutile")]
pub struct Specialization {
    /// A description of each parameter's argument.
    #[pyo3(get)]
    arguments: Py<PyTuple>,
    options: Options,
    home: Home,
    /// With what the front end read of the program around the kernel.
    translated: OnceLock<(Compiled, Vec<host::Read>)>,
}

impl Specialization {
    pub fn on(
        device: Device,
        arguments: Bound<'_, PyTuple>,
        options: Options,
        launch: Option<(Grid, Vec<u64>)>,
    ) -> Self {
        let home = Home::Device(device, launch);
        Specialization { arguments: arguments.unbind(), options, home, translated: OnceLock::new() }
    }

    pub fn is_current(&self, py: Python<'_>) -> bool {
        self.translated.get().is_some_and(|(_, reads)| reads.iter().all(|read| read.still_holds(py)))
    }

    pub fn compiled(&self) -> PyResult<&Compiled> {
        Ok(&self.translated.get().ok_or_else(|| PyRuntimeError::new_err("the kernel is not translated yet"))?.0)
    }

    fn home_target(&self, py: Python<'_>) -> PyResult<Target> {
        match &self.home {
            Home::Device(device, _) => runtime(py)?.target(*device).map_err(|error| to_python(py, error)),
            Home::Absent(target) => Ok(target.clone()),
        }
    }

    fn home_code(&self, py: Python<'_>) -> PyResult<Option<Arc<Premised>>> {
        let Home::Device(device, launch) = &self.home else { return Ok(None) };
        self.compiled()?.code(py, *device, launch.as_ref().map(|(grid, words)| (*grid, &words[..]))).map(Some)
    }

    /// Runs a back end on the form of the function that the home's code is made of.
    fn back_end<T: Send>(
        &self,
        py: Python<'_>,
        run: fn(&Function, &Target) -> rutile_runtime::Result<T>,
    ) -> PyResult<T> {
        let (code, target) = (self.home_code(py)?, self.home_target(py)?);
        let function = code.as_ref().map_or(&self.compiled()?.function, |code| code.usual().function());
        py.detach(|| run(function, &target)).map_err(|error| to_python(py, error))
    }
}

fn read_options(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Options> {
    Ok(signature::bind(&[], std::iter::empty(), options, py).map_err(|refusal| refusal.raise(py, None))?.1)
}

#[pymethods]
impl Specialization {
    /// For the target with this back end and architecture.
    #[new]
    fn new(
        arguments: Bound<'_, PyTuple>,
        options: &Bound<'_, PyDict>,
        backend: &str,
        arch: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let home = match backend {
            "cpu" => Home::Device(devices::host(), None),
            _ => Home::Absent(devices::absent_target(backend, arch)?),
        };
        let options = read_options(arguments.py(), Some(options))?;
        Ok(Specialization { arguments: arguments.unbind(), options, home, translated: OnceLock::new() })
    }

    /// `num_warps`, `num_stages`, `enable_fp_fusion` and `debug`.
    #[getter]
    fn options(&self) -> (u32, u32, Option<bool>, bool) {
        let Options { num_warps, num_stages, fuse_multiply_add, debug } = self.options;
        (num_warps, num_stages, fuse_multiply_add, debug)
    }

    /// The fields of a `GPUTarget`.
    #[getter]
    fn target<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        devices::target_fields(py, &self.home_target(py)?)
    }

    /// The ordinal of the GPU that this was made for, if it was made for one that is here.
    #[getter]
    fn gpu(&self) -> Option<u32> {
        if let Home::Device(Device::Cuda(ordinal), _) = self.home { Some(ordinal) } else { None }
    }

    /// Runs the front end on a jitted function.
    fn translate(
        &self,
        function: &Bound<'_, PyAny>,
        name: String,
        fuse_multiply_add: bool,
        debug: bool,
    ) -> PyResult<()> {
        let arguments = description::for_front_end(self.arguments.bind(function.py()))?;
        let options =
            rutile_lang::Options { fuse_multiply_add, debug, num_warps: self.options.num_warps, precision: None };
        let host::Translation { mut function, reads } = host::translate(function, &arguments, options)?;
        function.name = name;
        (function.num_warps, function.num_stages) = (self.options.num_warps, self.options.num_stages);
        self.translated.get_or_init(|| (Compiled::new(function), reads));
        Ok(())
    }

    /// Makes machine code, if the device is here. Other threads run meanwhile.
    fn build(&self, py: Python<'_>) -> PyResult<()> {
        self.home_code(py).map(drop)
    }

    fn tile_ir(&self) -> PyResult<String> {
        Ok(self.compiled()?.function.to_string())
    }

    /// The name of the target's language, and the kernel in it.
    fn assembly(&self, py: Python<'_>) -> PyResult<(&'static str, String)> {
        self.back_end(py, rutile_runtime::assembly)
    }

    fn shared_bytes(&self, py: Python<'_>) -> PyResult<u32> {
        self.back_end(py, rutile_runtime::shared_bytes)
    }

    /// One thread's registers and bytes of local memory, on a GPU that is here.
    fn registers(&self, py: Python<'_>, gpu: u32) -> PyResult<(u32, u32)> {
        self.build(py)?;
        let resources = self.compiled()?.code(py, Device::Cuda(gpu), None)?.usual().resources();
        Ok((resources.registers_per_thread, resources.local_bytes_per_thread))
    }

    /// For each of the IR's parameters, whether the kernel may read through it and whether it may write.
    fn accesses(&self) -> PyResult<Vec<(bool, bool)>> {
        Ok(self.compiled()?.accesses().to_vec())
    }

    /// Launches on the values' device with one for each of the IR's parameters, unless they do not bear out its facts.
    /// Gives whether it did.
    #[pyo3(signature = (grid, values, stream=None))]
    fn try_launch(
        &self,
        grid: &Bound<'_, PyAny>,
        values: Vec<Bound<'_, PyAny>>,
        stream: Option<usize>,
    ) -> PyResult<bool> {
        let (py, compiled) = (grid.py(), self.compiled()?);
        let attempt = || -> Result<bool, Refusal> {
            let (grid, objects) = (grid::read(grid)?, PyDict::new(py));
            let mut arguments = Arguments::new(compiled.parameters(py), &objects)?;
            let device = arguments.take(&values)?;
            let suits = compiled.suits(&arguments)?;
            if suits {
                // SAFETY: the arguments bear out the facts, and `values` keeps their tensors alive. That the kernel
                // stays inside them is its author's promise.
                unsafe { compiled.launch(py, device, grid, &arguments, stream.map(Stream))? };
            }
            Ok(suits)
        };
        attempt().map_err(|refusal| refusal.raise(py, None))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.arguments)?;
        self.translated.get().into_iter().flat_map(|(_, reads)| reads).try_for_each(|read| read.traverse(&visit))
    }
}

/// For tests: compiles the text form of tile IR for a `torch.device`.
#[pyfunction]
pub fn compile_ir(text: &str, device: &Bound<'_, PyAny>) -> PyResult<Specialization> {
    let py = device.py();
    let function = rutile_ir::text::parse(text).map_err(|error| PyValueError::new_err(error.to_string()))?;
    let code = Specialization::on(devices::executor(device)?, PyTuple::empty(py), read_options(py, None)?, None);
    code.translated.get_or_init(|| (Compiled::new(function), Vec::new()));
    code.build(py)?;
    Ok(code)
}
