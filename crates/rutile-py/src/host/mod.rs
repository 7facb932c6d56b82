//! A jitted Python function and a launch's arguments in, tile IR out: `rutile-lang`'s host, over live Python objects.

mod convert;
mod read;
mod scope;
mod source;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use rutile_ir::{Element, Facts, Function, Padding, Precision, Shape};
use rutile_lang::{Error, ErrorKind, ObjectKind, Options, Value};

pub use read::Read;
use scope::PythonHost;

/// What a launch gives one parameter.
pub enum Argument {
    /// A run-time value, which becomes the IR's next parameter.
    Value(Element, Facts),
    Constant(Py<PyAny>),
    Tuple(Vec<Argument>),
    NamedTuple {
        class: Py<PyAny>,
        items: Vec<Argument>,
    },
    Descriptor {
        scalars: Vec<Argument>,
        block: Shape,
        padding: Padding,
    },
}

pub struct Translation {
    pub function: Function,
    /// What the compile read of the program around the kernel. The function is good while all of these hold.
    pub reads: Vec<Read>,
}

/// Compiles `kernel`, a `JITFunction`, for one argument to each of its parameters.
pub fn translate(kernel: &Bound<PyAny>, arguments: &[Argument], mut options: Options) -> PyResult<Translation> {
    let mut host = PythonHost::new(kernel.py())?;
    let Value::Object(function) = host.import(kernel)? else {
        return Err(PyValueError::new_err(format!("{kernel} is not a jitted function")));
    };
    let import = |(index, argument)| {
        import_argument(&mut host, argument).or_else(|error| {
            let (name, parameter) = (kernel.getattr("__name__")?, kernel.getattr("arg_names")?.get_item(index)?);
            let message = format!("`{name}` cannot take this `{parameter}`: {}", error.value(host.py));
            Err(exception(host.py, Error { kind: ErrorKind::Refused, message })?)
        })
    };
    let arguments = arguments.iter().enumerate().map(import).collect::<PyResult<Vec<_>>>()?;
    options.debug |= kernel.getattr("debug")?.is_truthy()?;
    options.precision = default_precision()?;
    let outcome = rutile_lang::translate(&mut host, function, &arguments, options);
    match (outcome, host.raised) {
        // An interrupt is not the kernel's fault.
        (_, Some(raised)) if !raised.is_instance_of::<PyException>(host.py) => Err(raised),
        (Ok(function), _) => Ok(Translation { function, reads: host.reads }),
        (Err(error), raised) => {
            let error = exception(host.py, error)?;
            error.set_cause(host.py, raised);
            Err(error)
        }
    }
}

fn import_argument(host: &mut PythonHost, argument: &Argument) -> PyResult<rutile_lang::Argument> {
    Ok(match argument {
        Argument::Value(element, facts) => rutile_lang::Argument::Value(*element, facts.clone()),
        Argument::Constant(object) => rutile_lang::Argument::Constant(host.import(object.bind(host.py))?),
        Argument::Tuple(items) => rutile_lang::Argument::Tuple(import_all(host, items)?),
        Argument::NamedTuple { class, items } => {
            let class = host.handle(class.bind(host.py), ObjectKind::NamedTuple);
            rutile_lang::Argument::NamedTuple { class, items: import_all(host, items)? }
        }
        Argument::Descriptor { scalars, block, padding } => rutile_lang::Argument::Descriptor {
            scalars: import_all(host, scalars)?,
            block: block.clone(),
            padding: *padding,
        },
    })
}

fn import_all(host: &mut PythonHost, arguments: &[Argument]) -> PyResult<Vec<rutile_lang::Argument>> {
    arguments.iter().map(|argument| import_argument(host, argument)).collect()
}

/// The precision that the environment makes the default, as it does for Triton.
fn default_precision() -> PyResult<Option<Precision>> {
    let Some(name) = std::env::var("TRITON_F32_DEFAULT").ok().filter(|name| !name.is_empty()) else { return Ok(None) };
    let refusal = || PyValueError::new_err(format!("TRITON_F32_DEFAULT is {name:?}; expected tf32, tf32x3 or ieee"));
    rutile_lang::precision_named(&name).map(Some).ok_or_else(refusal)
}

fn exception(py: Python, error: Error) -> PyResult<PyErr> {
    let class = match error.kind {
        ErrorKind::Refused => "CompilationError",
        ErrorKind::Assertion => "CompileTimeAssertionFailure",
    };
    Ok(PyErr::from_value(py.import("rutile.errors")?.getattr(class)?.call1((error.message,))?))
}

/// The name and parameters of each of the compiler's builtins, with which the package's declarations must agree.
#[pyfunction]
fn builtin_signatures() -> Vec<(&'static str, &'static str)> {
    rutile_lang::builtins().map(|builtin| (builtin.name, builtin.signature)).collect()
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<source::Definitions>()?;
    module.add_function(wrap_pyfunction!(builtin_signatures, module)?)
}
