//! Answers the evaluator's questions from Python's objects, and records each answer that could later change.

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyDict, PyFunction, PyList, PySet, PyString, PyTuple, PyType};
use rustc_hash::{FxHashMap, FxHashSet};
use rutile_lang::{Host, HostResult, Object, ObjectKind, Source, Value};

use super::Read;
use super::convert::{Classes, is_a};

pub(super) struct PythonHost<'py> {
    pub py: Python<'py>,
    pub classes: &'static Classes,
    /// The objects that the evaluator holds, by their ids, and the ids by their addresses.
    pub objects: Vec<Bound<'py, PyAny>>,
    pub ids: FxHashMap<usize, u32>,
    pub builtins: FxHashMap<String, Bound<'py, PyAny>>,
    pub reads: Vec<Read>,
    places_read: FxHashSet<(usize, usize)>,
    /// What the user's own code raised, or an interrupt.
    pub raised: Option<PyErr>,
}

impl<'py> PythonHost<'py> {
    pub fn new(py: Python<'py>) -> PyResult<Self> {
        Ok(PythonHost {
            py,
            classes: Classes::get(py)?,
            objects: Vec::new(),
            ids: FxHashMap::default(),
            builtins: FxHashMap::default(),
            reads: Vec::new(),
            places_read: FxHashSet::default(),
            raised: None,
        })
    }

    fn record(&mut self, read: Read) -> Option<Bound<'py, PyAny>> {
        let found = read.found(self.py);
        if self.places_read.insert(read.key()) {
            self.reads.push(read);
        }
        found
    }

    /// Records what the result of a call depends on.
    fn watch_call(
        &mut self,
        callee: &Bound<'py, PyAny>,
        positional: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
        result: &Bound<'py, PyAny>,
    ) -> PyResult<()> {
        let watch = self.py.import("rutile.language._watch")?;
        for place in watch.call_method1("places", (callee, positional, named, result))?.try_iter()? {
            let (owner, name): (Bound<PyAny>, String) = place?.extract()?;
            self.record(owner.cast().map_or_else(|_| Read::attribute(&owner, &name), |dict| Read::entry(dict, &name)));
        }
        Ok(())
    }

    /// Runs `ask`, and turns what it raises into a sentence.
    fn answer<T>(&mut self, ask: impl FnOnce(&mut Self) -> PyResult<T>) -> HostResult<T> {
        let py = self.py;
        ask(self).map_err(|error| {
            let from_python = error.traceback(py).is_some();
            let sentence = if from_python { error.to_string() } else { error.value(py).to_string() };
            let is_interrupt = |error: &PyErr| !error.is_instance_of::<PyException>(py);
            if (from_python || is_interrupt(&error)) && !self.raised.as_ref().is_some_and(is_interrupt) {
                self.raised = Some(error);
            }
            sentence
        })
    }

    fn python_function(&self, function: Object) -> PyResult<Bound<'py, PyAny>> {
        let object = self.object(function);
        if object.is_instance_of::<PyFunction>() { Ok(object) } else { object.getattr(intern!(self.py, "fn")) }
    }

    fn read_global(&self, jitted: Object, name: &str) -> PyResult<Read> {
        let (py, function) = (self.py, self.python_function(jitted)?);
        let closure = function.getattr(intern!(py, "__closure__"))?;
        if !closure.is_none() {
            let free: Vec<String> = function.getattr("__code__")?.getattr("co_freevars")?.extract()?;
            if let Some(index) = free.iter().position(|free| free == name) {
                return Ok(Read::cell(&closure.get_item(index)?));
            }
        }
        Ok(Read::entry(function.getattr(intern!(py, "__globals__"))?.cast()?, name))
    }

    /// A launch compares globals by identity, which would miss a change made inside one.
    fn refuse_mutable(&self, name: &str, object: &Bound<'py, PyAny>, value: &Value) -> PyResult<()> {
        let classes = self.classes;
        let is_opaque = matches!(value, Value::Object(Object { kind: ObjectKind::Other, .. }));
        if !(is_opaque || is_container(object))
            || object.is_instance_of::<PyType>()
            || object.is_instance_of::<PyCFunction>()
            || is_a(object, &classes.constexpr)?
            || is_a(object, &classes.enumeration)?
        {
            return Ok(());
        }
        if !object.is_instance_of::<PyFunction>() {
            return Err(could_change(name, object)?);
        }
        Err(PyTypeError::new_err(format!(
            "`{name}` is a plain Python function: decorate it with @rutile.jit, \
             or with @rutile.constexpr_function to run it at compile time"
        )))
    }

    fn read_attribute(&mut self, of: &Value, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        let object = self.export(of)?;
        let mut found = object.getattr_opt(name)?;
        if found.is_none() && name == "type" && !matches!(of, Value::Object(_)) {
            found = Some(self.classes.constexpr.bind(self.py).call1((&object,))?.getattr(name)?);
        }
        match of {
            Value::Object(Object { kind: ObjectKind::Module, .. })
                if !is_fixed(&object, intern!(self.py, "__name__"))? =>
            {
                let entry = self.record(Read::entry(object.getattr("__dict__")?.cast()?, name));
                if let Some(entry) = entry.filter(is_container) {
                    return Err(could_change(name, &entry)?);
                }
            }
            Value::Object(Object {
                kind: ObjectKind::Other | ObjectKind::NamedTuple | ObjectKind::Aggregate, ..
            }) if !is_fixed(&object, intern!(self.py, "__module__"))? => {
                // A method or a property may give a new object each time, which identity cannot follow.
                let read = Read::attribute(&object, name);
                if read.still_holds(self.py) {
                    self.record(read);
                }
            }
            _ => {}
        }
        Ok(found)
    }

    fn read_default(&self, jitted: Object, parameter: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        if jitted.kind != ObjectKind::Jitted && matches!(parameter, "_semantic" | "_builder" | "_generator") {
            return self.py.import("rutile.language.semantic")?.getattr("TritonSemantic").map(Some);
        }
        let function = self.python_function(jitted)?;
        let code = function.getattr("__code__")?;
        let (names, count): (Vec<String>, usize) =
            (code.getattr("co_varnames")?.extract()?, code.getattr("co_argcount")?.extract()?);
        let Some(index) = names.iter().take(count).position(|name| name == parameter) else {
            let keywords = function.getattr("__kwdefaults__")?;
            return keywords.cast::<PyDict>().map_or(Ok(None), |keywords| keywords.get_item(parameter));
        };
        let Ok(defaults) = function.getattr("__defaults__")?.cast_into::<PyTuple>() else { return Ok(None) };
        (index + defaults.len()).checked_sub(count).map(|index| defaults.get_item(index)).transpose()
    }
}

/// Whether the module that this attribute names is one whose names nobody rebinds. Each `Read` costs every launch.
fn is_fixed(object: &Bound<PyAny>, attribute: &Bound<PyString>) -> PyResult<bool> {
    let module = object.getattr_opt(attribute)?.map(|module| module.to_string()).unwrap_or_default();
    Ok(matches!(module.split('.').next(), Some("rutile" | "triton" | "math")))
}

fn is_container(object: &Bound<PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyDict>() || object.is_instance_of::<PySet>()
}

fn could_change(name: &str, object: &Bound<PyAny>) -> PyResult<PyErr> {
    Ok(PyTypeError::new_err(format!(
        "the global `{name}` is of type {}, which could change unseen after the kernel is compiled: \
         pass it as an argument, or promise that it stays as it is with `{name} = tl.constexpr(...)`",
        object.get_type().name()?
    )))
}

impl Host for PythonHost<'_> {
    fn source(&mut self, function: Object) -> HostResult<Source> {
        self.answer(|host| {
            let (py, object) = (host.py, host.object(function));
            // The text needs no `Read`: replacing it drops every compiled kernel.
            let (text, source) = if function.kind == ObjectKind::Jitted {
                (object.getattr(intern!(py, "src"))?, object.getattr(intern!(py, "_source"))?)
            } else {
                let found = py
                    .import("rutile.runtime.source")?
                    .call_method1("find_source", (host.python_function(function)?,))?;
                (found.getattr("text")?, found)
            };
            Ok(Source {
                text: text.extract()?,
                file: source.getattr(intern!(py, "file"))?.cast::<PyString>()?.to_string_lossy().into(),
                first_line: source.getattr(intern!(py, "first_line"))?.extract()?,
                indent: source.getattr(intern!(py, "indent"))?.extract()?,
            })
        })
    }

    fn global(&mut self, function: Object, name: &str) -> HostResult<Option<Value>> {
        self.answer(|host| {
            let read = host.read_global(function, name)?;
            let Some(object) = host.record(read) else { return Ok(None) };
            let value = host.import(&object)?;
            // Plain Python may call plain Python.
            if let Value::Object(helper @ Object { kind: ObjectKind::Other, .. }) = value
                && function.kind != ObjectKind::Jitted
                && object.is_instance_of::<PyFunction>()
            {
                return Ok(Some(Value::Object(Object { kind: ObjectKind::Constexpr, ..helper })));
            }
            host.refuse_mutable(name, &object, &value)?;
            Ok(Some(value))
        })
    }

    fn default(&mut self, function: Object, parameter: &str) -> HostResult<Option<Value>> {
        self.answer(|host| host.read_default(function, parameter)?.map(|object| host.import(&object)).transpose())
    }

    fn attribute(&mut self, of: &Value, name: &str) -> HostResult<Option<Value>> {
        self.answer(|host| host.read_attribute(of, name)?.map(|object| host.import(&object)).transpose())
    }

    fn call(&mut self, callee: &Value, positional: &[Value], keywords: &[(&str, Value)]) -> HostResult<Value> {
        self.answer(|host| {
            let named = PyDict::new(host.py);
            for (name, value) in keywords {
                named.set_item(name, host.export(value)?)?;
            }
            let (callee, positional) = (host.export(callee)?, host.export_all(positional)?);
            let result = callee.call(&positional, Some(&named))?;
            host.watch_call(&callee, &positional, &named, &result)?;
            host.import(&result)
        })
    }

    fn python(&mut self, function: &str, arguments: &[Value]) -> HostResult<Value> {
        self.answer(|host| {
            let function = match host.py.import("builtins")?.getattr_opt(function)? {
                Some(builtin) => builtin,
                None => host.py.import("operator")?.getattr(function)?,
            };
            let result = function.call1(host.export_all(arguments)?)?;
            host.import(&result)
        })
    }

    fn names(&mut self, scope: Object) -> Vec<String> {
        let names = self.answer(|host| {
            let listed = match scope.kind {
                kind if kind.is_function() => host.python_function(scope)?.getattr("__globals__")?,
                _ => host.object(scope).dir()?.into_any(),
            };
            listed.try_iter()?.map(|name| Ok(name?.to_string())).collect()
        });
        names.unwrap_or_default()
    }

    fn print(&mut self, text: &str) {
        // A closed stream is no reason to refuse the kernel.
        let _ = self.answer(|host| host.py.import("sys")?.getattr("stdout")?.call_method1("write", (text,)).map(drop));
    }
}
