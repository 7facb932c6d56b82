//! What a kernel is compiled for, as plain Python data: from a launch's traits, and to the front end's arguments.
//!
//! `rutile.runtime._signatures` gives the form, and makes the same data of a signature that the user wrote.

use std::slice::Iter;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use rutile_ir::{DType, Element, Facts, Padding, StorageId};

use super::arguments::{Arguments, Constant, Trait};
use crate::host;

/// One description for each parameter.
pub fn of<'py>(py: Python<'py>, arguments: &Arguments<'_, 'py>) -> PyResult<Bound<'py, PyTuple>> {
    Reader { py, traits: arguments.traits.iter(), constants: arguments.constants.iter() }.several(usize::MAX)
}

struct Reader<'a, 'py> {
    py: Python<'py>,
    traits: Iter<'a, Trait>,
    constants: Iter<'a, Bound<'py, PyAny>>,
}

impl<'a, 'py> Reader<'a, 'py> {
    fn several(&mut self, most: usize) -> PyResult<Bound<'py, PyTuple>> {
        let py = self.py;
        let next = |_| self.traits.next().copied().map(|first| self.one(first));
        PyTuple::new(py, (0..most).map_while(next).collect::<PyResult<Vec<_>>>()?)
    }

    fn one(&mut self, first: Trait) -> PyResult<Bound<'py, PyTuple>> {
        let (py, multiple) = (self.py, |of_16| if of_16 { 16 } else { 1 });
        match first {
            Trait::Pointer { dtype, aligned, storage } => {
                ("pointer", dtype.name(), multiple(aligned), storage.0).into_pyobject(py)
            }
            Trait::Number { dtype, is_one, multiple_of_16 } => {
                ("number", dtype.name(), multiple(multiple_of_16), is_one).into_pyobject(py)
            }
            Trait::Tuple(length) => ("tuple", self.several(length as usize)?, py.None()).into_pyobject(py),
            Trait::NamedTuple(length) => {
                self.traits.next();
                let class = self.constants.next();
                ("tuple", self.several(length as usize)?, class).into_pyobject(py)
            }
            Trait::Descriptor { rank, padding } => {
                let scalars = self.several(2 * rank as usize)?;
                let block = self.traits.by_ref().take(rank as usize).filter_map(|extent| match *extent {
                    Trait::Constant(Constant::Int(extent)) => Some(extent),
                    _ => None,
                });
                ("descriptor", scalars, block.collect::<Vec<_>>(), padding.name()).into_pyobject(py)
            }
            Trait::Constant(constant) => {
                self.skip_items(constant);
                ("constant", self.constants.next()).into_pyobject(py)
            }
        }
    }

    fn skip_items(&mut self, constant: Constant) {
        let Constant::Sequence(length) = constant else { return };
        for _ in 0..=length {
            if let Some(&Trait::Constant(item)) = self.traits.next() {
                self.skip_items(item);
            }
        }
    }
}

pub fn dtype_named(name: &str) -> PyResult<DType> {
    DType::from_name(name).ok_or_else(|| PyValueError::new_err(format!("kernels do not know the type {name}")))
}

pub fn for_front_end(descriptions: &Bound<'_, PyAny>) -> PyResult<Vec<host::Argument>> {
    descriptions.try_iter()?.map(|description| argument(&description?)).collect()
}

fn argument(description: &Bound<'_, PyAny>) -> PyResult<host::Argument> {
    let field = |index: usize| description.get_item(index);
    let dtype = || dtype_named(field(1)?.extract()?);
    Ok(match field(0)?.extract()? {
        "pointer" => {
            let facts =
                Facts { multiple_of: field(2)?.extract()?, range: None, storage: StorageId(field(3)?.extract()?) };
            host::Argument::Value(Element::Pointer(dtype()?), facts)
        }
        "number" => {
            let range = field(3)?.is_truthy()?.then_some(1..=1);
            host::Argument::Value(
                dtype()?.into(),
                Facts { multiple_of: field(2)?.extract()?, range, ..Facts::default() },
            )
        }
        "tuple" if field(2)?.is_none() => host::Argument::Tuple(for_front_end(&field(1)?)?),
        "tuple" => host::Argument::NamedTuple { class: field(2)?.unbind(), items: for_front_end(&field(1)?)? },
        "descriptor" => host::Argument::Descriptor {
            scalars: for_front_end(&field(1)?)?,
            block: field(2)?.extract::<Vec<u32>>()?.into(),
            padding: Padding::from_name(field(3)?.extract()?).unwrap_or(Padding::Zero),
        },
        _ => host::Argument::Constant(field(1)?.unbind()),
    })
}
