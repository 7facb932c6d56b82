//! The functions that kernels may call, as rows of tables with one file to a family.
//!
//! A row's name is the one that the package `rutile.language` declares: `tl.load`, `libdevice.pow`, or for Python's
//! own functions the bare name. A name that is declared there and has no row is refused as not supported yet.

mod arguments;
mod block_pointers;
mod creation;
mod descriptors;
mod directives;
mod libdevice;
mod math;
mod memory;
mod products;
mod python;
mod reductions;
mod shapes;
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

static FAMILIES: [&[Builtin]; 11] = [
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
    libdevice::ROWS,
];

/// The methods that Triton's tensors have and Rutile's lack.
const UNSUPPORTED_METHODS: &str = "atomic_add atomic_and atomic_cas atomic_max atomic_min atomic_or \
    atomic_xchg atomic_xor flip gather histogram sort split";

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
pub(crate) fn method(name: &str) -> Option<Value> {
    let unsupported = || UNSUPPORTED_METHODS.split(' ').find(|&known| known == name);
    let found = builtins().find(|builtin| builtin.method_name() == Some(name)).map(Value::Builtin);
    found.or_else(|| unsupported().map(|name| Value::Unsupported(format!("tl.{name}").into())))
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
