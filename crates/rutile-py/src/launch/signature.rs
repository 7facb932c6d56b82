//! A kernel's parameters, and which argument of a call goes to each.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use rutile_ir::DType;
use smallvec::SmallVec;

use super::options::{OptionValues, Options};
use super::refusal::Refusal;

/// Read from a `rutile.runtime.jit.KernelParam`.
pub struct Parameter {
    pub name: Py<PyString>,
    pub is_constexpr: bool,
    pub default: Option<Py<PyAny>>,
    /// Whether a launch may take note of an integer's value.
    pub specialize: bool,
    /// Whether it may take note of multiples of 16.
    pub align: bool,
    /// The type that an annotation gives to a number.
    pub dtype: Option<DType>,
}

impl Parameter {
    pub fn read(param: &Bound<'_, PyAny>) -> PyResult<Parameter> {
        let flag = |name| param.getattr(name)?.is_truthy();
        let dtype: Option<String> = param.getattr("_ir_name")?.extract()?;
        let specialize = !flag("do_not_specialize")?;
        Ok(Parameter {
            name: PyString::intern(param.py(), param.getattr("name")?.extract()?).unbind(),
            is_constexpr: flag("is_constexpr")?,
            default: if flag("has_default")? { Some(param.getattr("default")?.unbind()) } else { None },
            specialize,
            align: specialize && !flag("do_not_specialize_on_alignment")?,
            dtype: dtype.as_deref().and_then(DType::from_name),
        })
    }
}

/// One argument for each parameter.
pub type Values<'py> = SmallVec<[Bound<'py, PyAny>; 24]>;

/// Binds as Python does. Keywords that name launch options go to those too.
pub fn bind<'py>(
    parameters: &[Parameter],
    positional: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    keywords: Option<&Bound<'py, PyDict>>,
    py: Python<'py>,
) -> Result<(Values<'py>, Options), Refusal> {
    let (given, most) = (positional.len(), parameters.len());
    if given > most {
        return Err(Refusal::Type(format!("expected at most {most} positional arguments, and got {given}"), None));
    }
    let mut named: SmallVec<[Option<Bound<'py, PyAny>>; 24]> = (given..most).map(|_| None).collect();
    let mut options = OptionValues::default();
    for (keyword, value) in keywords.into_iter().flatten() {
        let keyword = keyword.cast_into::<PyString>().map_err(PyErr::from)?;
        let is_option = options.take(keyword.to_str()?, &value)?;
        match find(parameters, &keyword, is_option)? {
            Some(index) if index >= given => named[index - given] = Some(value),
            Some(index) => return Err(Refusal::Type(format!("`{keyword}` is given twice"), Some(index))),
            None if is_option => {}
            None => return Err(unknown_keyword(parameters, &keyword)),
        }
    }
    let mut values: Values<'py> = positional.collect();
    for (index, value) in (given..).zip(named) {
        let Parameter { name, default, .. } = &parameters[index];
        let value = value.or_else(|| Some(default.as_ref()?.bind(py).clone()));
        values.push(value.ok_or_else(|| Refusal::Type(format!("the argument `{name}` is missing"), Some(index)))?);
    }
    Ok((values, options.finish()))
}

fn find(parameters: &[Parameter], keyword: &Bound<'_, PyString>, is_option: bool) -> PyResult<Option<usize>> {
    // A keyword written in a call is interned, as the names are.
    let same = parameters.iter().position(|parameter| parameter.name.is(keyword));
    if same.is_some() || is_option {
        return Ok(same);
    }
    let interned = PyString::intern(keyword.py(), keyword.to_str()?);
    Ok(parameters.iter().position(|parameter| parameter.name.is(&interned)))
}

fn unknown_keyword(parameters: &[Parameter], keyword: &Bound<'_, PyString>) -> Refusal {
    let names: Vec<String> = parameters.iter().map(|parameter| parameter.name.to_string()).collect();
    let expected = format!("a parameter ({}) or a launch option such as num_warps", names.join(", "));
    Refusal::Type(format!("unknown keyword `{keyword}`: expected {expected}"), None)
}

/// The arguments by name, which a callable grid takes.
pub fn by_name<'py>(parameters: &[Parameter], values: &Values<'py>, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
    let names = PyDict::new(py);
    parameters.iter().zip(values).try_for_each(|(parameter, value)| names.set_item(&parameter.name, value))?;
    Ok(names)
}

/// The items of a tuple or a list.
pub fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyTuple>> {
    value.cast::<PyTuple>().ok().cloned().or_else(|| Some(value.cast::<pyo3::types::PyList>().ok()?.to_tuple()))
}
