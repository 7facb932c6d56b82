//! One thing that a compile read of the Python program, kept so that a launch can tell whether it has changed.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};

/// A place, and the very object that was found there, if any.
pub struct Read {
    place: Place,
    found: Option<Py<PyAny>>,
}

enum Place {
    Entry(Py<PyDict>, Py<PyString>),
    Attribute(Py<PyAny>, Py<PyString>),
}

impl Read {
    pub(super) fn entry(dict: &Bound<PyDict>, name: &str) -> Read {
        Read::of(dict.py(), Place::Entry(dict.clone().unbind(), PyString::intern(dict.py(), name).unbind()))
    }

    pub(super) fn attribute(object: &Bound<PyAny>, name: &str) -> Read {
        Read::of(object.py(), Place::Attribute(object.clone().unbind(), PyString::intern(object.py(), name).unbind()))
    }

    pub(super) fn cell(cell: &Bound<PyAny>) -> Read {
        Read::of(
            cell.py(),
            Place::Attribute(cell.clone().unbind(), intern!(cell.py(), "cell_contents").clone().unbind()),
        )
    }

    fn of(py: Python, place: Place) -> Read {
        Read { found: place.get(py).map(Bound::unbind), place }
    }

    pub(super) fn found<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        self.found.as_ref().map(|found| found.bind(py).clone())
    }

    /// The addresses of the place's owner and of its interned name.
    pub(super) fn key(&self) -> (usize, usize) {
        match &self.place {
            Place::Entry(dict, name) => (dict.as_ptr() as usize, name.as_ptr() as usize),
            Place::Attribute(object, name) => (object.as_ptr() as usize, name.as_ptr() as usize),
        }
    }

    /// Shows the garbage collector each object that this holds.
    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        match &self.place {
            Place::Entry(dict, _) => visit.call(dict)?,
            Place::Attribute(object, _) => visit.call(object)?,
        }
        visit.call(&self.found)
    }

    pub fn still_holds(&self, py: Python) -> bool {
        self.place.get(py).as_ref().map(Bound::as_ptr) == self.found.as_ref().map(Py::as_ptr)
    }
}

impl Place {
    fn get<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        match self {
            Place::Entry(dict, name) => dict.bind(py).get_item(name.bind(py)).ok().flatten(),
            Place::Attribute(object, name) => object.bind(py).getattr(name.bind(py)).ok(),
        }
    }
}
