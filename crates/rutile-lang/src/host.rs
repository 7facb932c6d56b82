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
    Module,
    /// A dtype that the IR lacks.
    UnsupportedType,
    Other,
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
