//! PyTorch as the [`Framework`] of a plan. What is private to PyTorch comes from a `rutile.torch.host.Host`.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rutile_graph::{DeviceId, Operator};
use rutile_ir::DType;
use rutile_runtime::{Device, Error, Framework, Layout, Literal, Result, Stream, TensorMemory};

use crate::devices::current_stream;
use crate::runtime::libtorch;
use crate::tensors::{Torch, implementation, inspect};

type Object = Py<PyAny>;

/// Python's half of one plan, with what every run needs of it looked up once.
pub struct Host {
    pub host: Object,
    /// One for each [`DeviceId`].
    allocators: Vec<Object>,
    view: Object,
    /// The object that each handle names.
    pub objects: Vec<Object>,
}

impl Host {
    pub fn new(host: &Bound<'_, PyAny>, objects: Vec<Object>) -> PyResult<Host> {
        Ok(Host {
            host: host.clone().unbind(),
            allocators: host.call_method0("allocators")?.extract()?,
            view: host.getattr("view")?.unbind(),
            objects,
        })
    }
}

pub struct PyTorch<'a> {
    py: Python<'a>,
    torch: &'static Torch,
    host: &'a Host,
}

impl<'a> PyTorch<'a> {
    pub fn new(py: Python<'a>, host: &'a Host) -> PyResult<Self> {
        Ok(PyTorch { py, torch: Torch::get(py)?, host })
    }
}

/// Carries an exception through the runtime.
fn python<T>(work: impl FnOnce() -> PyResult<T>) -> Result<T> {
    work().map_err(|error| Error::Host(Box::new(error)))
}

impl Framework for PyTorch<'_> {
    type Object = Object;

    fn share(&self, object: &Object) -> Object {
        object.clone_ref(self.py)
    }

    fn literal(&self, literal: Literal<'_>) -> Result<Object> {
        let py = self.py;
        python(|| match literal {
            Literal::None => Ok(py.None()),
            Literal::Bool(flag) => flag.into_py_any(py),
            Literal::Int(number) => number.into_py_any(py),
            Literal::Float(number) => number.into_py_any(py),
            Literal::Text(text) => text.into_py_any(py),
            Literal::DType(dtype) => self.torch.dtype_object(dtype).into_py_any(py),
            Literal::Extents(numbers) => PyTuple::new(py, numbers)?.into_py_any(py),
            Literal::Handle(handle) => Ok(self.share(&self.host.objects[handle.0])),
        })
    }

    fn list(&self, items: Vec<Object>) -> Result<Object> {
        python(|| items.into_py_any(self.py))
    }

    fn as_int(&self, object: &Object) -> Result<i64> {
        python(|| object.extract(self.py))
    }

    fn as_float(&self, object: &Object) -> Result<f64> {
        python(|| object.extract(self.py))
    }

    fn allocate(&self, device: DeviceId, dtype: DType, sizes: Object, strides: Object) -> Result<Object> {
        python(|| self.host.allocators[device.0].call1(self.py, (sizes, strides, self.torch.dtype_object(dtype))))
    }

    fn view(&self, tensor: &Object, sizes: Object, strides: Object, offset: i64) -> Result<Object> {
        python(|| self.host.view.call1(self.py, (tensor, sizes, strides, offset)))
    }

    fn copy(&self, tensor: &Object, dtype: Option<DType>, strides: &[i64]) -> Result<Object> {
        let dtype = dtype.and_then(|dtype| self.torch.dtype_object(dtype));
        python(|| self.host.host.call_method1(self.py, intern!(self.py, "copy"), (tensor, dtype, strides)))
    }

    fn overwrite(&self, tensor: &Object, with: &Object) -> Result<()> {
        python(|| tensor.call_method1(self.py, "copy_", (with,)).map(drop))
    }

    fn layout(&self, object: &Object) -> Result<Option<Layout>> {
        let (py, tensor) = (self.py, object.bind(self.py));
        if !self.torch.is_tensor(tensor) {
            return Ok(None);
        }
        // SAFETY: the tensor keeps its `TensorImpl` alive.
        python(|| Ok(unsafe { libtorch(py)?.tensors.layout(implementation(tensor)?) }))
    }

    fn memory(&self, tensor: &Object) -> Result<TensorMemory> {
        let refuse = |why| PyRuntimeError::new_err(format!("a compiled graph was given a tensor that {why}"));
        python(|| inspect(tensor.bind(self.py))?.map_err(refuse))
    }

    fn bind(&self, operator: &Operator, arguments: &[Option<&Object>]) -> Result<(Object, usize)> {
        let py = self.py;
        let varying = py.Ellipsis();
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.unwrap_or(&varying)).collect();
        python(|| self.host.host.call_method1(py, intern!(py, "bind"), (&operator.0, arguments))?.extract(py))
    }

    fn call(&self, callee: &Object, arguments: Vec<Object>) -> Result<Object> {
        python(|| callee.call1(self.py, PyTuple::new(self.py, arguments)?))
    }

    fn flatten(&self, object: Object, leaves: &mut Vec<Object>) {
        let bound = object.bind(self.py);
        if let Ok(tuple) = bound.cast::<PyTuple>() {
            tuple.iter().for_each(|item| self.flatten(item.unbind(), leaves));
        } else if let Ok(list) = bound.cast::<PyList>() {
            list.iter().for_each(|item| self.flatten(item.unbind(), leaves));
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

    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.py.detach(work)
    }
}
