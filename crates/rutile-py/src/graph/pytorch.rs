//! PyTorch as the [`Framework`] of a plan. What is private to PyTorch comes from a `rutile.torch.host.Host`.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rutile_graph::{DeviceId, Operator};
use rutile_ir::DType;
use rutile_runtime::{
    Device, Error, Framework, Layout, Libtorch, Literal, Observer, Place, Product, Result, Stream, Strided,
    TensorMemory,
};
use smallvec::SmallVec;

use crate::devices::current_stream;
use crate::runtime::libtorch;
use crate::tensors::{Torch, implementation, inspect};

/// A Python object. It remembers its `TensorImpl`, which costs more to ask for than all that is then read from it.
pub struct Object {
    pub python: Py<PyAny>,
    /// Zero until it is asked for.
    implementation: AtomicUsize,
}

impl From<Py<PyAny>> for Object {
    fn from(python: Py<PyAny>) -> Self {
        Object { python, implementation: AtomicUsize::new(0) }
    }
}

/// Python's half of one plan, with what every run needs of it looked up once.
pub struct Host {
    pub host: Py<PyAny>,
    /// One for each [`DeviceId`].
    allocators: Vec<Py<PyAny>>,
    view: Py<PyAny>,
    pub is_profiled: Py<PyAny>,
    /// The object that each handle names.
    pub objects: Vec<Py<PyAny>>,
}

impl Host {
    pub fn new(host: &Bound<'_, PyAny>, objects: Vec<Py<PyAny>>) -> PyResult<Host> {
        Ok(Host {
            host: host.clone().unbind(),
            allocators: host.call_method0("allocators")?.extract()?,
            view: host.getattr("view")?.unbind(),
            is_profiled: host.getattr("is_profiled")?.unbind(),
            objects,
        })
    }
}

pub struct PyTorch<'a> {
    py: Python<'a>,
    torch: &'static Torch,
    libtorch: &'static Libtorch,
    host: &'a Host,
}

impl<'a> PyTorch<'a> {
    pub fn new(py: Python<'a>, host: &'a Host) -> PyResult<Self> {
        Ok(PyTorch { py, torch: Torch::get(py)?, libtorch: libtorch(py)?, host })
    }

    /// Asks the host about a call, with `...` for each argument that varies.
    fn ask(&self, method: &str, operator: &Operator, arguments: &[Option<&Object>]) -> PyResult<Py<PyAny>> {
        let varying = self.py.Ellipsis();
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.map_or(&varying, |it| &it.python)).collect();
        self.host.host.call_method1(self.py, method, (&operator.0, arguments))
    }

    /// The address of the object's `TensorImpl`, which lives as long as it does, if it is a tensor.
    fn implementation(&self, object: &Object) -> Result<Option<usize>> {
        let (mut address, tensor) = (object.implementation.load(Ordering::Relaxed), object.python.bind(self.py));
        if address == 0 && self.torch.is_tensor(tensor) {
            address = python(|| implementation(tensor))? as usize;
            object.implementation.store(address, Ordering::Relaxed);
        }
        Ok((address != 0).then_some(address))
    }
}

/// Carries an exception through the runtime.
fn python<T>(work: impl FnOnce() -> PyResult<T>) -> Result<T> {
    work().map_err(|error| Error::Host(Box::new(error)))
}

fn object(work: impl FnOnce() -> PyResult<Py<PyAny>>) -> Result<Object> {
    python(work).map(Object::from)
}

fn tuple<'py>(py: Python<'py>, objects: &[Object]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, objects.iter().map(|object| &object.python))
}

impl Framework for PyTorch<'_> {
    type Object = Object;

    fn share(&self, object: &Object) -> Object {
        object.python.clone_ref(self.py).into()
    }

    fn literal(&self, literal: Literal<'_>) -> Result<Object> {
        let py = self.py;
        object(|| match literal {
            Literal::None => Ok(py.None()),
            Literal::Bool(flag) => flag.into_py_any(py),
            Literal::Int(number) => number.into_py_any(py),
            Literal::Float(number) => number.into_py_any(py),
            Literal::Text(text) => text.into_py_any(py),
            Literal::DType(dtype) => self.torch.dtype_object(dtype).into_py_any(py),
            Literal::Extents(numbers) => PyTuple::new(py, numbers)?.into_py_any(py),
            Literal::Handle(handle) => Ok(self.host.objects[handle.0].clone_ref(py)),
        })
    }

    fn list(&self, items: Vec<Object>) -> Result<Object> {
        object(|| PyList::new(self.py, items.into_iter().map(|item| item.python))?.into_py_any(self.py))
    }

    fn as_int(&self, object: &Object) -> Result<i64> {
        python(|| object.python.extract(self.py))
    }

    fn as_float(&self, object: &Object) -> Result<f64> {
        python(|| object.python.extract(self.py))
    }

    fn allocate(&self, device: DeviceId, dtype: DType, sizes: Object, strides: Object) -> Result<Object> {
        let arguments = (sizes.python, strides.python, self.torch.dtype_object(dtype));
        object(|| self.host.allocators[device.0].call1(self.py, arguments))
    }

    fn view(&self, tensor: &Object, sizes: Object, strides: Object, offset: i64) -> Result<Object> {
        object(|| self.host.view.call1(self.py, (&tensor.python, sizes.python, strides.python, offset)))
    }

    fn copy(&self, tensor: &Object, dtype: Option<DType>, strides: &[i64]) -> Result<Object> {
        let dtype = dtype.and_then(|dtype| self.torch.dtype_object(dtype));
        object(|| self.host.host.call_method1(self.py, intern!(self.py, "copy"), (&tensor.python, dtype, strides)))
    }

    fn overwrite(&self, tensor: &Object, from: &Object) -> Result<()> {
        python(|| tensor.python.call_method1(self.py, intern!(self.py, "copy_"), (&from.python,)).map(drop))
    }

    fn layout(&self, object: &Object) -> Result<Option<Layout>> {
        // SAFETY: the tensor keeps its `TensorImpl` alive.
        Ok(self.implementation(object)?.and_then(|it| unsafe { self.libtorch.tensors.layout(it as *const c_void) }))
    }

    fn memory(&self, tensor: &Object) -> Result<TensorMemory> {
        // SAFETY: the tensor keeps its `TensorImpl` alive.
        let read = |address: usize| unsafe { self.libtorch.tensors.memory(address as *const c_void) }.ok();
        let refuse = |why| PyRuntimeError::new_err(format!("a compiled graph was given a tensor that {why}"));
        let explain = || python(|| inspect(tensor.python.bind(self.py))?.map_err(refuse));
        self.implementation(tensor)?.and_then(read).map_or_else(explain, Ok)
    }

    fn bind(&self, operator: &Operator, arguments: &[Option<&Object>]) -> Result<(Object, usize)> {
        let bind = || self.ask("bind", operator, arguments)?.extract(self.py);
        python(bind).map(|(callee, count): (Py<PyAny>, usize)| (callee.into(), count))
    }

    fn call(&self, callee: &Object, arguments: &[Object]) -> Result<Object> {
        object(|| callee.python.call1(self.py, tuple(self.py, arguments)?))
    }

    fn is_stock(&self, operator: &Operator, device: DeviceId) -> Result<bool> {
        python(|| self.host.host.call_method1(self.py, "is_stock", (&operator.0, device.0))?.extract(self.py))
    }

    unsafe fn multiply(&self, product: Product, place: Place, tensors: &[(&Object, Option<Strided>)]) -> Result<bool> {
        let mut operands = SmallVec::<[_; 4]>::new();
        for (tensor, view) in tensors {
            let Some(address) = self.implementation(tensor)? else { return Ok(false) };
            operands.push((address, view.as_ref()));
        }
        let products = &self.libtorch.products;
        // SAFETY: the tensors keep their `TensorImpl`s alive, and the caller vouches for the rest. PyTorch's own
        // bindings also release the GIL here.
        Ok(self.py.detach(|| unsafe { products.multiply(product, place, &operands) }))
    }

    fn may_record(&self, operator: &Operator, arguments: &[Option<&Object>]) -> Result<bool> {
        python(|| self.ask("may_record", operator, arguments)?.extract(self.py))
    }

    fn flatten(&self, object: Object, leaves: &mut Vec<Object>) {
        let bound = object.python.bind(self.py);
        if let Ok(tuple) = bound.cast::<PyTuple>() {
            tuple.iter().for_each(|item| self.flatten(item.unbind().into(), leaves));
        } else if let Ok(list) = bound.cast::<PyList>() {
            list.iter().for_each(|item| self.flatten(item.unbind().into(), leaves));
        } else {
            leaves.push(object);
        }
    }

    fn stream(&self, device: Device) -> Result<Stream> {
        python(|| current_stream(self.py, device))
    }

    fn finish_queued_work(&self) -> Result<bool> {
        python(|| self.host.host.call_method0(self.py, "finish_queued_work")?.extract(self.py))
    }

    fn aside<T>(&self, device: DeviceId, work: impl FnOnce() -> Result<T>) -> Result<Option<(T, Object)>> {
        let py = self.py;
        let scratch = python(|| self.host.host.call_method1(py, "scratch", (device.0,)))?;
        python(|| scratch.call_method0(py, "begin"))?;
        let outcome = work();
        python(|| scratch.call_method1(py, "end", (outcome.as_ref().err().map(ToString::to_string),)))?;
        let is_interrupt = |error: &PyErr| !error.is_instance_of::<PyException>(py);
        match outcome {
            Err(Error::Host(error)) if error.downcast_ref().is_some_and(is_interrupt) => Err(Error::Host(error)),
            outcome => Ok(outcome.ok().map(|made| (made, scratch.into()))),
        }
    }

    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.py.detach(work)
    }
}

/// An object with the methods of `rutile.torch.observers.Observer`.
pub struct PythonObserver<'py>(pub Bound<'py, PyAny>);

impl Observer<Object> for PythonObserver<'_> {
    fn begin(&self, step: usize) -> Result<()> {
        python(|| self.0.call_method1(intern!(self.0.py(), "begin"), (step,)).map(drop))
    }

    fn end(&self, step: usize, call: Option<(&[Object], &Object)>) -> Result<()> {
        let py = self.0.py();
        python(|| {
            let (arguments, returned) = (call.map_or(&[][..], |it| it.0), call.map(|it| &it.1.python));
            self.0.call_method1(intern!(py, "end"), (step, tuple(py, arguments)?, returned)).map(drop)
        })
    }
}
