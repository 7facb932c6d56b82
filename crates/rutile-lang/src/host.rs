//! What the evaluator asks of the Python program around a kernel. Nothing else reaches outside this crate.

use std::sync::Arc;

use crate::Value;

/// A function's text from its `def` line on, dedented, and where that text stands in its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    pub file: Arc<str>,
    pub first_line: u32,
    /// How many characters were taken from the start of each line.
    pub indent: u32,
}

/// A host's object that has no form of its own as a [`Value`]. One object always has one `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub id: u32,
    pub kind: ObjectKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    /// A function in the kernel language, which is inlined where it is called.
    Jitted,
    /// A function of plain Python, which the host runs. Given a run-time value it is inlined instead.
    Constexpr,
    /// A function of plain Python that calls `tl` with Triton's `_semantic`, and is always inlined.
    Extension,
    /// A class of named tuples, whose `_fields` names their items.
    NamedTuple,
    /// A class whose instances may hold run-time values, in the fields that its `_fields` names.
    Aggregate,
    Module,
    /// A dtype that the IR lacks.
    UnsupportedType,
    Other,
}

impl ObjectKind {
    /// Whether the host has the source of such an object.
    pub fn is_function(self) -> bool {
        matches!(self, Self::Jitted | Self::Constexpr | Self::Extension)
    }
}

/// The error is a sentence for the user, to which the evaluator adds the place.
pub type HostResult<T> = Result<T, String>;

/// The values given to a host never hold a run-time value.
pub trait Host {
    fn source(&mut self, function: Object) -> HostResult<Source>;

    /// What a name means in a jitted function's closure or globals. Python's own builtins are not the host's.
    fn global(&mut self, function: Object, name: &str) -> HostResult<Option<Value>>;

    /// The default of a jitted function's parameter.
    fn default(&mut self, function: Object, parameter: &str) -> HostResult<Option<Value>>;

    fn attribute(&mut self, of: &Value, name: &str) -> HostResult<Option<Value>>;

    fn call(&mut self, callee: &Value, positional: &[Value], keywords: &[(&str, Value)]) -> HostResult<Value>;

    /// Calls one of Python's own functions, named as in its module `builtins` or else `operator`.
    fn python(&mut self, function: &str, arguments: &[Value]) -> HostResult<Value>;

    /// A module's attributes or a jitted function's globals, from which to suggest a misspelt name.
    fn names(&mut self, scope: Object) -> Vec<String>;

    /// Shows what `tl.static_print` printed.
    fn print(&mut self, text: &str);
}
