//! The functions that kernels may call, as rows of tables with one file to a family.
//!
//! A row's name is the one that the package `rutile.language` declares: `tl.load`, `libdevice.pow`, or for Python's
//! own functions the bare name.

mod arguments;
mod atomics;
mod block_pointers;
mod creation;
mod descriptors;
mod directives;
mod elementwise;
mod joining;
mod libdevice;
mod math;
mod memory;
mod operators;
mod products;
mod python;
mod random;
mod reductions;
mod scaled_products;
mod shapes;
mod sorting;
mod views;

use std::fmt;

use arguments::Call;
pub use products::precision_named;

use crate::Value;
use crate::diagnostic::Result;
use crate::eval::{Arguments, Evaluator};

type Lowering = fn(&mut Evaluator, &Call) -> Result<Value>;

pub struct Builtin {
    pub name: &'static str,
    /// The parameters' names between commas. `?` follows one that may be left out, and `*` leads a variadic one.
    pub signature: &'static str,
    is_method: bool,
    lower: Lowering,
}

const fn function(name: &'static str, signature: &'static str, lower: Lowering) -> Builtin {
    Builtin { name, signature, is_method: false, lower }
}

/// A function that is also a method of its first argument.
const fn method_too(name: &'static str, signature: &'static str, lower: Lowering) -> Builtin {
    Builtin { name, signature, is_method: true, lower }
}

static FAMILIES: &[&[Builtin]] = &[
    memory::ROWS,
    creation::ROWS,
    shapes::ROWS,
    reductions::ROWS,
    math::ROWS,
    products::ROWS,
    block_pointers::ROWS,
    descriptors::ROWS,
    directives::ROWS,
    python::ROWS,
    atomics::ROWS,
    joining::ROWS,
    sorting::ROWS,
    random::ROWS,
    scaled_products::ROWS,
    elementwise::ROWS,
    libdevice::ROWS,
    libdevice::integers::ROWS,
    libdevice::rounded::ROWS,
    libdevice::special::ROWS,
];

pub fn builtins() -> impl Iterator<Item = &'static Builtin> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
    builtins().find(|builtin| builtin.name == name)
}

pub(crate) fn method_names() -> impl Iterator<Item = &'static str> {
    builtins().filter_map(Builtin::method_name)
}

/// The function behind a tensor's method.
pub(crate) fn method(name: &str) -> Option<&'static Builtin> {
    builtins().chain(operators::ROWS).find(|builtin| builtin.method_name() == Some(name))
}

impl Builtin {
    fn method_name(&self) -> Option<&'static str> {
        self.is_method.then(|| self.name.rsplit('.').next()).flatten()
    }

    pub(crate) fn call(&'static self, evaluator: &mut Evaluator, arguments: Arguments) -> Result<Value> {
        (self.lower)(evaluator, &Call::bind(self, arguments)?)
    }
}

impl fmt::Debug for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
