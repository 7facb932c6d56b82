//! A host whose whole program is one file of jitted functions, with `tl` and `libdevice` imported.

use rutile_ir::{Buffers, DType, Element, Facts, Function, Grid, RunError, Type, interpret};
use rutile_lang::*;

pub struct Mock {
    definitions: Definitions,
    /// The name and line of each function. The modules' ids follow theirs.
    functions: Vec<(String, u32)>,
    pub printed: String,
}

const MODULES: [&str; 2] = ["tl", "libdevice"];
const DTYPES: [&str; 13] = [
    "int1", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "bfloat16", "float32",
    "float64",
];

impl Mock {
    pub fn new(file: &str) -> Result<Mock, Error> {
        let name = |line: &str| Some(line.trim_start().strip_prefix("def ")?.split('(').next()?.to_owned());
        let functions = file.lines().zip(1..).filter_map(|(line, number)| Some((name(line)?, number))).collect();
        Ok(Mock { definitions: Definitions::of(file)?, functions, printed: String::new() })
    }

    fn find(&self, name: &str) -> Option<Object> {
        let names = self.functions.iter().map(|(name, _)| name.as_str()).chain(MODULES);
        let (_, id) = names.zip(0..).find(|(known, _)| *known == name)?;
        Some(Object { id, kind: if MODULES.contains(&name) { ObjectKind::Module } else { ObjectKind::Jitted } })
    }

    fn module(&self, object: Object) -> &'static str {
        MODULES[object.id as usize - self.functions.len()]
    }

    /// Compiles `kernel`, whose first parameter points to `f64`s and whose others are `i32`s.
    pub fn compile(&mut self, integers: usize) -> Result<Function, Error> {
        let elements = [Element::Pointer(DType::F64)].into_iter().chain(vec![DType::I32.into(); integers]);
        let arguments: Vec<_> = elements.map(|element| Argument::Value(element, Facts::default())).collect();
        let kernel = self.find("kernel").expect("the file defines `kernel`");
        translate(self, kernel, &arguments, Options { debug: true, ..Options::default() })
    }
}

impl Host for Mock {
    fn source(&mut self, function: Object) -> HostResult<Source> {
        let (name, line) = &self.functions[function.id as usize];
        let Definition { text, first_line, indent } = self.definitions.find(name, *line).ok_or("no such function")?;
        Ok(Source { text, file: "kernels.py".into(), first_line, indent })
    }

    fn global(&mut self, _: Object, name: &str) -> HostResult<Option<Value>> {
        Ok(self.find(name).map(Value::Object))
    }

    /// Every default is 7.
    fn default(&mut self, _: Object, _: &str) -> HostResult<Option<Value>> {
        Ok(Some(Value::Int(7)))
    }

    fn attribute(&mut self, of: &Value, name: &str) -> HostResult<Option<Value>> {
        let Value::Object(module @ Object { kind: ObjectKind::Module, .. }) = *of else { return Ok(None) };
        let dtype = DTYPES.iter().position(|&known| known == name).map(|index| Type::scalar(DType::ALL[index]));
        if name == "__name__" {
            return Ok(Some(Value::Str(self.module(module).into())));
        }
        Ok(Value::builtin(&format!("{}.{name}", self.module(module))).or(dtype.map(Value::Type)))
    }

    fn call(&mut self, _: &Value, _: &[Value], _: &[(&str, Value)]) -> HostResult<Value> {
        Err("this host has no functions".to_owned())
    }

    fn python(&mut self, function: &str, _: &[Value]) -> HostResult<Value> {
        Err(format!("this host has no `{function}`"))
    }

    fn names(&mut self, scope: Object) -> Vec<String> {
        if scope.kind == ObjectKind::Jitted {
            return self.functions.iter().map(|(name, _)| name.clone()).collect();
        }
        let prefix = format!("{}.", self.module(scope));
        builtins().filter_map(|builtin| builtin.name.strip_prefix(&prefix)).chain(DTYPES).map(Into::into).collect()
    }

    fn print(&mut self, text: &str) {
        self.printed += text;
    }
}

pub fn compile(file: &str, integers: usize) -> Function {
    Mock::new(file).and_then(|mut host| host.compile(integers)).unwrap_or_else(|error| panic!("{error}"))
}

/// The first `N` numbers of the output, which starts as -1s.
pub fn try_run<const N: usize>(function: &Function, integers: &[i32]) -> Result<[f64; N], RunError> {
    let mut memory = Buffers::default();
    let out = memory.add([(-1f64).to_le_bytes(); N].concat());
    let arguments: Vec<u64> =
        [out].into_iter().chain(integers.iter().map(|&integer| u64::from(integer as u32))).collect();
    interpret(function, Grid([1, 1, 1]), &arguments, &mut memory)?;
    Ok(std::array::from_fn(|index| f64::from_le_bytes(memory.bytes(out).as_chunks().0[index])))
}

pub fn run<const N: usize>(file: &str, integers: &[i32]) -> [f64; N] {
    try_run(&compile(file, integers.len()), integers).unwrap()
}

/// A kernel `(out, n)` of these lines.
pub fn kernel(body: &str) -> String {
    body.lines().fold("def kernel(out, n):\n".to_owned(), |text, line| text + "    " + line + "\n")
}

/// The message with which a file whose kernel is `(out, n)` is refused.
pub fn refusal(file: &str) -> String {
    Mock::new(file).and_then(|mut host| host.compile(1)).expect_err("the kernel is refused").message
}
