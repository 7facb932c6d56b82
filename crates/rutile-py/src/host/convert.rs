//! Python objects to the evaluator's values, and back.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyFunction, PyInt, PyList, PyModule, PySlice, PyString, PyTuple, PyType};
use rutile_ir::{DType, Element, Shape, Type};
use rutile_lang::{Object, ObjectKind, Record, Value};

use super::scope::PythonHost;

/// The classes and functions of Python's side that conversion needs.
pub(super) struct Classes {
    pub constexpr: Py<PyAny>,
    constexpr_function: Py<PyAny>,
    extension: Py<PyAny>,
    make_record: Py<PyAny>,
    pub enumeration: Py<PyAny>,
    dtype: Py<PyAny>,
    block_type: Py<PyAny>,
    type_from_ir: Py<PyAny>,
    jitted: Py<PyAny>,
    integral: Py<PyAny>,
    real: Py<PyAny>,
}

impl Classes {
    pub fn get(py: Python) -> PyResult<&'static Classes> {
        static CLASSES: PyOnceLock<Classes> = PyOnceLock::new();
        let find = |module: &str, name: &str| py.import(module)?.getattr(name).map(Bound::unbind);
        CLASSES.get_or_try_init(py, || {
            Ok(Classes {
                constexpr: find("rutile.language._constexpr", "constexpr")?,
                constexpr_function: find("rutile.language._constexpr", "ConstexprFunction")?,
                extension: find("rutile.language._constexpr", "Extension")?,
                make_record: find("rutile.language._aggregates", "from_fields")?,
                enumeration: find("enum", "Enum")?,
                dtype: find("rutile.language._types", "dtype")?,
                block_type: find("rutile.language._types", "block_type")?,
                type_from_ir: find("rutile.language._types", "from_ir")?,
                jitted: find("rutile.runtime.jit", "JITFunction")?,
                integral: find("numbers", "Integral")?,
                real: find("numbers", "Real")?,
            })
        })
    }
}

/// A list may hold itself, so conversion counts what it visits.
struct Budget {
    depth: usize,
    items: usize,
}

pub(super) fn is_a(object: &Bound<PyAny>, class: &Py<PyAny>) -> PyResult<bool> {
    object.is_instance(class.bind(object.py()))
}

impl<'py> PythonHost<'py> {
    pub fn import(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.import_within(object, &mut Budget { depth: 64, items: 1 << 20 })
    }

    fn import_within(&mut self, object: &Bound<'py, PyAny>, budget: &mut Budget) -> PyResult<Value> {
        let (py, classes) = (self.py, self.classes);
        if budget.depth == 0 || budget.items == 0 {
            return Err(PyValueError::new_err("a constant is too large, or nests too deeply"));
        }
        budget.items -= 1;
        Ok(if object.is_none() {
            Value::None
        } else if let Ok(flag) = object.cast::<PyBool>() {
            Value::Bool(flag.is_true())
        } else if object.is_instance_of::<PyInt>() {
            import_int(object)?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            Value::Float(number.value())
        } else if let Ok(text) = object.cast::<PyString>() {
            Value::Str(text.to_cow()?.into())
        } else if object.is_instance_of::<PyModule>() {
            Value::Object(self.handle(object, ObjectKind::Module))
        } else if object.is_instance_of::<PyFunction>() || object.is_instance_of::<PyType>() {
            self.import_callable(object)?
        } else if object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>() {
            self.import_sequence(object, budget)?
        } else if is_a(object, &classes.constexpr)? {
            budget.depth -= 1;
            let value = self.import_within(&object.getattr(intern!(py, "value"))?, budget)?;
            budget.depth += 1;
            value
        } else if is_a(object, &classes.dtype)? {
            self.import_type(object)?
                .map_or_else(|| Value::Object(self.handle(object, ObjectKind::UnsupportedType)), Value::Type)
        } else if is_a(object, &classes.jitted)? {
            Value::Object(self.handle(object, ObjectKind::Jitted))
        } else if is_a(object, &classes.extension)? {
            Value::Object(self.handle(object, ObjectKind::Extension))
        } else if is_a(object, &classes.constexpr_function)? {
            Value::Object(self.handle(object, ObjectKind::Constexpr))
        } else if kind_of_class(&object.get_type())? == ObjectKind::Aggregate {
            self.import_sequence(object, budget)?
        } else if is_a(object, &classes.integral)? {
            import_int(&py.get_type::<PyInt>().call1((object,))?)?
        } else if is_a(object, &classes.real)? {
            Value::Float(object.extract()?)
        } else {
            Value::Object(self.handle(object, ObjectKind::Other))
        })
    }

    fn import_callable(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let Some(name) = object.getattr_opt(intern!(self.py, "_rutile_builtin"))? else {
            let kind = match object.cast::<PyType>() {
                Ok(class) => kind_of_class(class)?,
                // The mark that Triton's `builtin` leaves, which libraries also set by hand.
                Err(_) if object.hasattr(intern!(self.py, "__triton_builtin__"))? => ObjectKind::Extension,
                Err(_) => ObjectKind::Other,
            };
            return Ok(Value::Object(self.handle(object, kind)));
        };
        let name: String = name.extract()?;
        let builtin = Value::builtin(&name).ok_or_else(|| PyValueError::new_err(format!("`{name}` is no builtin")))?;
        self.builtins.insert(name, object.clone());
        Ok(builtin)
    }

    fn import_sequence(&mut self, object: &Bound<'py, PyAny>, budget: &mut Budget) -> PyResult<Value> {
        let (class, mut record) = (object.get_type(), Record::default());
        let kind = kind_of_class(&class)?;
        if kind != ObjectKind::Other {
            record.class = Some(self.handle(&class, kind));
            record.fields = class.getattr("_fields")?.extract::<Vec<String>>()?.into_iter().map(Into::into).collect();
        }
        let items: Vec<_> = match kind {
            ObjectKind::Aggregate => record.fields.iter().map(|field| object.getattr(&**field)).collect(),
            _ => object.try_iter()?.collect(),
        };
        budget.depth -= 1;
        let items = items.into_iter().map(|item| self.import_within(&item?, budget)).collect::<PyResult<_>>()?;
        budget.depth += 1;
        Value::record(items, record).map_err(PyValueError::new_err)
    }

    fn import_type(&self, object: &Bound<'py, PyAny>) -> PyResult<Option<Type>> {
        let is_tile = is_a(object, &self.classes.block_type)?;
        let shape: Vec<u32> = if is_tile { object.getattr("shape")?.extract()? } else { Vec::new() };
        let lane = if is_tile { object.getattr("element_ty")? } else { object.clone() };
        let name: String = lane.getattr(intern!(self.py, "_ir_name"))?.extract()?;
        let element = match name.strip_prefix('*') {
            Some(pointee) => DType::from_name(pointee).map(Element::Pointer),
            None => DType::from_name(&name).map(Element::Number),
        };
        Ok(element.map(|element| Type { element, shape: Shape::from_vec(shape) }))
    }

    pub fn handle(&mut self, object: &Bound<'py, PyAny>, kind: ObjectKind) -> Object {
        let id = *self.ids.entry(object.as_ptr() as usize).or_insert_with(|| {
            self.objects.push(object.clone());
            self.objects.len() as u32 - 1
        });
        Object { id, kind }
    }

    pub fn object(&self, object: Object) -> Bound<'py, PyAny> {
        self.objects[object.id as usize].clone()
    }

    pub fn export(&self, value: &Value) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        Ok(match value {
            Value::None => py.None().into_bound(py),
            Value::Ellipsis => py.Ellipsis().into_bound(py),
            Value::Bool(flag) => PyBool::new(py, *flag).to_owned().into_any(),
            Value::Int(number) => number.into_pyobject(py)?.into_any(),
            Value::Float(number) => PyFloat::new(py, *number).into_any(),
            Value::Str(text) => PyString::new(py, text).into_any(),
            Value::Scalar(_) => self.export(&value.untyped())?,
            Value::Tuple(tuple) if let Some(class) = tuple.record.class => {
                self.classes.make_record.bind(py).call1((self.object(class), self.export_all(&tuple.items)?))?
            }
            Value::Tuple(tuple) => self.export_all(&tuple.items)?.into_any(),
            Value::Slice(bounds) => py.get_type::<PySlice>().call1(self.export_all(&bounds[..])?)?,
            Value::Range(range) => py.import("builtins")?.call_method1("range", self.export_all(&range.bounds)?)?,
            Value::Type(ty) => {
                let number = ty.element.pointee().unwrap_or(ty.dtype());
                self.classes.type_from_ir.bind(py).call1((number.name(), ty.is_pointer(), ty.shape.to_vec()))?
            }
            Value::Builtin(builtin) => self.export_builtin(builtin.name)?,
            Value::Object(object) => self.object(*object),
            Value::Tensor(_) | Value::View(_) | Value::Method(..) => {
                return Err(PyTypeError::new_err("a tensor cannot leave its kernel"));
            }
        })
    }

    pub fn export_all(&self, values: &[Value]) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(self.py, values.iter().map(|value| self.export(value)).collect::<PyResult<Vec<_>>>()?)
    }

    /// A builtin that was never imported is one of Python's own.
    fn export_builtin(&self, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.builtins.get(name).map_or_else(|| self.py.import("builtins")?.getattr(name), |known| Ok(known.clone()))
    }
}

fn kind_of_class(class: &Bound<PyType>) -> PyResult<ObjectKind> {
    let py = class.py();
    Ok(if class.is_subclass_of::<PyTuple>()? && class.hasattr(intern!(py, "_fields"))? {
        ObjectKind::NamedTuple
    } else if class.hasattr(intern!(py, "__triton_aggregate__"))? {
        ObjectKind::Aggregate
    } else {
        ObjectKind::Other
    })
}

fn import_int(object: &Bound<PyAny>) -> PyResult<Value> {
    object.extract().map(Value::Int).map_err(|_| PyValueError::new_err("an integer constant must fit in 128 bits"))
}
