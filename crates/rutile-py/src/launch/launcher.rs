//! A jitted function's compiled variants, and the launch that picks one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;
use rutile_ir::Grid;
use rutile_runtime::Device;

use super::arguments::{Arguments, Trait};
use super::checking::Checking;
use super::options::Options;
use super::refusal::Refusal;
use super::signature::{self, Parameter};
use super::specialization::Specialization;
use super::{description, grid};

/// Variants compiled before the last change of this are compiled again.
static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Makes every kernel compile again, because something that they may have read has changed.
#[pyfunction]
pub fn forget_compiled() {
    EPOCH.fetch_add(1, Ordering::Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Setting {
    device: Device,
    options: Options,
}

struct Variant {
    setting: Setting,
    epoch: u64,
    code: Py<Specialization>,
    /// The `CompiledKernel` that wraps the code.
    kernel: Py<PyAny>,
}

type Variants = FxHashMap<Box<[Trait]>, Vec<Arc<Variant>>>;

#[pyclass(frozen, module = "rutile._rutile")]
pub struct Launcher {
    parameters: Vec<Parameter>,
    objects: Py<PyDict>,
    /// No Python code runs while this is held.
    variants: Mutex<Variants>,
}

#[pymethods]
impl Launcher {
    #[new]
    fn new(py: Python<'_>, params: Vec<Bound<'_, PyAny>>) -> PyResult<Launcher> {
        let parameters = params.iter().map(Parameter::read).collect::<PyResult<_>>()?;
        Ok(Launcher { parameters, objects: PyDict::new(py).unbind(), variants: Mutex::default() })
    }

    /// `launch(function, grid, *arguments, **keywords)`.
    #[pyo3(signature = (function, grid, /, *args, **kwargs))]
    fn launch(
        &self,
        function: &Bound<'_, PyAny>,
        grid: &Bound<'_, PyAny>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        self.run(function, Some(grid), args, kwargs, true)
            .map_err(|refusal| refusal.raise(function.py(), Some(function)))
    }

    /// What `function[grid]` gives.
    fn over(this: Py<Self>, function: Py<PyAny>, grid: Py<PyAny>) -> OverGrid {
        OverGrid { launcher: this, function, grid }
    }

    /// Gives what `launch` would run, over this grid if there is one. Only the front end runs.
    #[pyo3(signature = (function, grid, /, *args, **kwargs))]
    fn translate(
        &self,
        function: &Bound<'_, PyAny>,
        grid: Option<&Bound<'_, PyAny>>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        self.run(function, grid, args, kwargs, false).map_err(|refusal| refusal.raise(function.py(), Some(function)))
    }

    /// Every `CompiledKernel` that a launch would find.
    fn kernels(&self, py: Python<'_>) -> Vec<Py<PyAny>> {
        let all: Vec<Arc<Variant>> = self.variants().values().flatten().cloned().collect();
        all.iter().filter(|variant| variant.is_current(py)).map(|variant| variant.kernel.clone_ref(py)).collect()
    }

    fn forget(&self) {
        let forgotten = std::mem::take(&mut *self.variants());
        drop(forgotten);
    }

    /// A kernel's module holds the kernel, whose variants hold the module's globals.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.objects)?;
        let Ok(variants) = self.variants.try_lock() else { return Ok(()) };
        variants.values().flatten().try_for_each(|variant| {
            visit.call(&variant.code)?;
            visit.call(&variant.kernel)
        })
    }
}

/// A kernel with its grid, waiting for arguments.
#[pyclass(frozen, module = "rutile._rutile")]
struct OverGrid {
    launcher: Py<Launcher>,
    function: Py<PyAny>,
    grid: Py<PyAny>,
}

#[pymethods]
impl OverGrid {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(&self, args: &Bound<'_, PyTuple>, kwargs: Option<&Bound<'_, PyDict>>) -> PyResult<Py<PyAny>> {
        let py = args.py();
        self.launcher.get().launch(self.function.bind(py), self.grid.bind(py), args, kwargs)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.launcher)?;
        visit.call(&self.function)?;
        visit.call(&self.grid)
    }
}

impl Launcher {
    fn run(
        &self,
        function: &Bound<'_, PyAny>,
        grid: Option<&Bound<'_, PyAny>>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
        launches: bool,
    ) -> Result<Py<PyAny>, Refusal> {
        let py = function.py();
        let (values, mut options) = signature::bind(&self.parameters, args.iter(), kwargs, py)?;
        let checking = Checking::asked(py)?;
        if checking.is_some() {
            // Fusing simplifies the function, and the checker must see it as it was written.
            options.fuse_multiply_add = Some(false);
            options.debug = true;
        }
        // The grid's function is the user's code, so it runs before any address is taken.
        let grid = match grid {
            Some(grid) if grid.is_callable() => {
                Some(grid::read(&grid.call1((signature::by_name(&self.parameters, &values, py)?,))?)?)
            }
            Some(grid) => Some(grid::read(grid)?),
            None => None,
        };
        let mut arguments = Arguments::new(&self.parameters, self.objects.bind(py))?;
        let setting = Setting { device: arguments.take(&values)?, options };
        let variant = match self.find(&arguments.traits, setting).filter(|variant| variant.is_current(py)) {
            Some(variant) => variant,
            None => match self.add_variant(function, &arguments, setting, grid, launches)? {
                Some(variant) => variant,
                None => return Ok(py.None()),
            },
        };
        if let Some(grid) = grid.filter(|_| launches) {
            // SAFETY: the variant was compiled for these arguments' traits, and `values` keeps their tensors alive.
            // That the kernel stays inside them is its author's promise.
            unsafe { variant.code.get().compiled()?.launch_as(py, setting.device, grid, &arguments, None, checking)? };
        }
        Ok(variant.kernel.clone_ref(py))
    }

    fn variants(&self) -> MutexGuard<'_, Variants> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, traits: &[Trait], setting: Setting) -> Option<Arc<Variant>> {
        self.variants().get(traits)?.iter().find(|variant| variant.setting == setting).cloned()
    }

    /// Gives none if a hook of the user's declines the compile.
    #[cold]
    fn add_variant<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        arguments: &Arguments<'_, 'py>,
        setting: Setting,
        grid: Option<Grid>,
        launches: bool,
    ) -> PyResult<Option<Arc<Variant>>> {
        let (py, epoch) = (function.py(), EPOCH.load(Ordering::Relaxed));
        let launch = grid.map(|grid| (grid, arguments.words.to_vec()));
        let described = description::of(py, arguments)?;
        let code = Py::new(py, Specialization::on(setting.device, described, setting.options, launch))?;
        let kernel = function.call_method1("_specialize", (&code, !launches))?;
        if kernel.is_none() {
            return Ok(None);
        }
        let variant = Arc::new(Variant { setting, epoch, code, kernel: kernel.unbind() });
        let mut variants = self.variants();
        let alike = variants.entry(arguments.traits[..].into()).or_default();
        let outdated = alike.iter().position(|other| other.setting == setting).map(|at| alike.swap_remove(at));
        alike.push(variant.clone());
        // Dropping Python objects may run Python code, so the lock goes first.
        drop(variants);
        drop(outdated);
        Ok(Some(variant))
    }
}

impl Variant {
    fn is_current(&self, py: Python<'_>) -> bool {
        self.epoch == EPOCH.load(Ordering::Relaxed) && self.code.get().is_current(py)
    }
}
