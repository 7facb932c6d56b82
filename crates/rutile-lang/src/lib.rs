//! Kernels in Triton's language to tile IR.
//!
//! [`translate`] is a partial evaluator. It walks a function's syntax tree (`syntax`), works out all that is known at
//! compile time, and builds IR for the rest (`eval`). `tensor` holds Triton's rules for run-time values, and
//! `builtins` the tables of `tl`. The Python program around the kernel is reached only through a [`Host`].

#![forbid(unsafe_code)]

mod builtins;
mod diagnostic;
mod eval;
mod host;
mod limits;
mod syntax;
mod tensor;
mod value;
mod view;

use rutile_ir::{Element, Facts, Function, Padding, Precision, Shape, passes, verify};

pub use builtins::{Builtin, builtins, precision_named};
pub use diagnostic::{Error, ErrorKind};
pub use host::{Host, HostResult, Object, ObjectKind, Source};
pub use syntax::{Definition, Definitions};
pub use value::{Range, Record, Tuple, Value};
pub use view::View;

use crate::diagnostic::Diagnostic;

/// What a launch gives one of the kernel's parameters.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A run-time value, which becomes the IR's next parameter.
    Value(Element, Facts),
    Constant(Value),
    Tuple(Vec<Argument>),
    NamedTuple {
        class: Object,
        items: Vec<Argument>,
    },
    /// A tensor descriptor. Its scalars are a pointer, an `i32` extent for each axis of the block, and an `i64` stride
    /// for each but the last.
    Descriptor {
        scalars: Vec<Argument>,
        block: Shape,
        padding: Padding,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Whether a product and a sum may be rounded once, together.
    pub fuse_multiply_add: bool,
    /// Whether `assert` and `tl.device_assert` are compiled. Kernels in use hold some that were never checked.
    pub debug: bool,
    /// That of a matrix product which names none, in place of `Tf32`.
    pub precision: Option<Precision>,
    /// What `tl.extra.cuda.num_warps` gives.
    pub num_warps: u32,
}

/// The IR's count of stages for a `num_stages`, which only advises. Triton's 0 means no pipeline, as 1 does.
pub fn stages(asked: i128) -> u32 {
    asked.clamp(1, limits::STAGES.into()) as u32
}

/// Compiles a jitted function, given one argument for each of its parameters. The result is verified.
pub fn translate(
    host: &mut dyn Host,
    kernel: Object,
    arguments: &[Argument],
    options: Options,
) -> Result<Function, Error> {
    let function =
        syntax::with_stack(|| eval::evaluate(host, kernel, arguments, options)).map_err(Diagnostic::render)?;
    // Passes trust what they are given, so it is verified before them too.
    let function = passes::order_reductions(verified(function)?);
    verified(if options.fuse_multiply_add { passes::fuse_multiply_add(function) } else { function })
}

fn verified(function: Function) -> Result<Function, Error> {
    verify(&function).map_err(|error| Diagnostic::from(error.to_string()).render())?;
    Ok(function)
}
