//! Sorts a call's arguments into the words that the kernel gets and the traits that its code is specialised on.

use std::ops::Range;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple};
use rutile_ir::{DType, Padding, Scalar, StorageId};
use rutile_runtime::{Device, Place, TensorMemory};
use smallvec::SmallVec;

use super::descriptor::Descriptor;
use super::foreign::{self, Foreign};
use super::refusal::{Refusal, type_name};
use super::signature::{Parameter, items};
use crate::devices;
use crate::tensors::{Torch, inspect};

const MOST_NESTING: usize = 16;

/// All that compiled code may depend on of one argument. A tuple's is followed by those of its items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trait {
    Pointer {
        dtype: DType,
        aligned: bool,
        storage: StorageId,
    },
    Number {
        dtype: DType,
        is_one: bool,
        multiple_of_16: bool,
    },
    Tuple(u32),
    /// Followed by its class as a constant, and then its items.
    NamedTuple(u32),
    /// Followed by its base, its extents, its strides but the last, and the block's extents as constants.
    Descriptor {
        rank: u32,
        padding: Padding,
    },
    Constant(Constant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    None,
    Bool(bool),
    Int(i64),
    /// By its bits, so that 0.0 and -0.0 differ and NaN equals itself.
    Float(u64),
    /// A number from the kernel's table of the objects that it has met.
    Object(u32),
    /// A tuple or a list, followed by its type and then its items.
    Sequence(u32),
}

pub struct Arguments<'a, 'py> {
    torch: &'static Torch,
    parameters: &'a [Parameter],
    /// From (type, object, text) to its number.
    objects: &'a Bound<'py, PyDict>,
    pub traits: SmallVec<[Trait; 32]>,
    pub words: SmallVec<[u64; 24]>,
    pub storages: SmallVec<[Range<u64>; 12]>,
    /// The constant arguments, in order.
    pub constants: SmallVec<[Bound<'py, PyAny>; 12]>,
    /// The first tensor on each kind of device, by its parameter.
    first_cuda: Option<(usize, u32)>,
    on_host: SmallVec<[(usize, Bound<'py, PyAny>); 12]>,
    /// The first parameter that was given a mock, which will do for compiling but not for a launch.
    pub first_mock: Option<usize>,
    /// The words that are addresses of memory which must not be written, each with its parameter.
    pub read_only: Vec<(usize, usize)>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn new(parameters: &'a [Parameter], objects: &'a Bound<'py, PyDict>) -> PyResult<Self> {
        Ok(Arguments {
            torch: Torch::get(objects.py())?,
            parameters,
            objects,
            traits: SmallVec::new(),
            words: SmallVec::new(),
            storages: SmallVec::new(),
            constants: SmallVec::new(),
            first_cuda: None,
            on_host: SmallVec::new(),
            first_mock: None,
            read_only: Vec::new(),
        })
    }

    /// Takes one value for each parameter, and gives the device that runs them.
    pub fn take(&mut self, values: &[Bound<'py, PyAny>]) -> Result<Device, Refusal> {
        for (index, (parameter, value)) in self.parameters.iter().zip(values).enumerate() {
            if parameter.is_constexpr { self.constant(index, value) } else { self.value(index, value, 0) }?;
        }
        self.group_storages();
        self.device()
    }

    pub fn mistyped(&self, index: usize, fault: impl std::fmt::Display) -> Refusal {
        Refusal::Type(format!("the argument `{}` {fault}", self.parameters[index].name), Some(index))
    }

    fn value(&mut self, index: usize, value: &Bound<'py, PyAny>, depth: usize) -> Result<(), Refusal> {
        if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.number(index, Scalar::bool(flag.is_true()))
        } else if value.is_instance_of::<PyInt>() {
            self.integer(index, value)
        } else if self.torch.is_tensor(value) {
            self.tensor(index, value).map(drop)
        } else if let Ok(float) = value.cast::<PyFloat>() {
            self.float(index, float.value())
        } else if let Some(tuple) = value.cast::<PyTuple>().ok().filter(|_| depth < MOST_NESTING) {
            if tuple.is_exact_instance_of::<PyTuple>() || !tuple.hasattr(intern!(value.py(), "_fields"))? {
                self.traits.push(Trait::Tuple(tuple.len() as u32));
            } else {
                self.traits.push(Trait::NamedTuple(tuple.len() as u32));
                self.constant(index, &tuple.get_type())?;
            }
            tuple.iter().try_for_each(|item| self.value(index, &item, depth + 1))
        } else if value.is_none() || value.is_instance_of::<PyString>() || is_compile_time_object(value)? {
            self.constant(index, value)
        } else if let Some(descriptor) = Descriptor::read(value)? {
            self.descriptor(index, &descriptor)
        } else if is_number(value, "Integral")? {
            self.integer(index, value)
        } else if is_number(value, "Real")? {
            self.float(index, value.extract()?)
        } else if self.foreign(index, value)?.is_some() {
            Ok(())
        } else {
            let expected = "a tensor, array, int, float, bool, None or tuple, or a parameter annotated tl.constexpr";
            Err(self.mistyped(index, format_args!("is of type {}; expected {expected}", type_name(value))))
        }
    }

    fn integer(&mut self, index: usize, value: &Bound<'py, PyAny>) -> Result<(), Refusal> {
        let scalar = match value.extract::<i64>() {
            Ok(int) => Scalar::int(if i32::try_from(int).is_ok() { DType::I32 } else { DType::I64 }, int),
            Err(_) => {
                let name = &self.parameters[index].name;
                let fault = format!("the argument `{name}` is too large: an integer argument must fit in 64 bits");
                let too_large = |_| Refusal::Overflow(fault, Some(index));
                Scalar::int(DType::U64, value.extract::<u64>().map_err(too_large)?)
            }
        };
        self.number(index, scalar)
    }

    fn float(&mut self, index: usize, value: f64) -> Result<(), Refusal> {
        match self.parameters[index].dtype.unwrap_or(DType::F32) {
            dtype if dtype.is_float() => self.number(index, Scalar::float(dtype, value)),
            dtype => Err(self.mistyped(index, format_args!("is the float {value:?}; its annotation expects {dtype}"))),
        }
    }

    fn number(&mut self, index: usize, given: Scalar) -> Result<(), Refusal> {
        let parameter = &self.parameters[index];
        let scalar = parameter.dtype.map_or(given, |dtype| given.cast(dtype));
        let dtype = scalar.dtype();
        if dtype.is_int() && dtype != DType::Bool && scalar.as_int() != given.as_int() {
            return Err(self.mistyped(index, format_args!("is {}; its annotation expects {dtype}", given.as_int())));
        }
        let counts = dtype.is_int() && dtype != DType::Bool;
        let is_one = counts && parameter.specialize && scalar.bits() == 1;
        let multiple_of_16 = counts && parameter.align && scalar.bits().is_multiple_of(16);
        self.traits.push(Trait::Number { dtype, is_one, multiple_of_16 });
        self.words.push(scalar.bits());
        Ok(())
    }

    /// Gives the tensor's dtype and address.
    fn tensor(&mut self, index: usize, value: &Bound<'py, PyAny>) -> Result<(DType, u64), Refusal> {
        let tensor = inspect(value)?.map_err(|fault| self.mistyped(index, fault))?;
        self.place(index, value, tensor.place)?;
        Ok(self.pointer(index, tensor.dtype, tensor.address, tensor.storage))
    }

    /// As [`Arguments::tensor`], for whatever else holds or stands for memory. Gives none for other objects.
    #[cold]
    fn foreign(&mut self, index: usize, value: &Bound<'py, PyAny>) -> Result<Option<(DType, u64)>, Refusal> {
        let Some(found) = foreign::read(value)?.map_err(|fault| self.mistyped(index, fault))? else { return Ok(None) };
        let Foreign { owner, memory: TensorMemory { address, dtype, place, storage }, is_mock, is_read_only } = found;
        if is_mock {
            self.first_mock.get_or_insert(index);
        } else {
            self.place(index, &owner, place)?;
        }
        if is_read_only {
            self.read_only.push((self.words.len(), index));
        }
        Ok(Some(self.pointer(index, dtype, address, storage)))
    }

    fn place(&mut self, index: usize, value: &Bound<'py, PyAny>, place: Place) -> Result<(), Refusal> {
        match (place, self.first_cuda) {
            (Place::Host, _) => self.on_host.push((index, value.clone())),
            (Place::Cuda(ordinal), None) => self.first_cuda = Some((index, ordinal)),
            (Place::Cuda(ordinal), Some(first)) if ordinal != first.1 => {
                return Err(self.apart(index, &format!("cuda:{ordinal}"), first));
            }
            (Place::Cuda(_), Some(_)) => {}
        }
        Ok(())
    }

    fn pointer(&mut self, index: usize, dtype: DType, address: u64, storage: Range<u64>) -> (DType, u64) {
        let aligned = self.parameters[index].align && address.is_multiple_of(16);
        self.traits.push(Trait::Pointer { dtype, aligned, storage: StorageId(0) });
        self.words.push(address);
        self.storages.push(storage);
        (dtype, address)
    }

    fn descriptor(&mut self, index: usize, descriptor: &Descriptor<'py>) -> Result<(), Refusal> {
        let (first, base) = (self.traits.len(), &descriptor.base);
        let found =
            if self.torch.is_tensor(base) { Some(self.tensor(index, base)?) } else { self.foreign(index, base)? };
        let (dtype, address) = found.ok_or_else(|| self.mistyped(index, "is a descriptor whose base is no tensor"))?;
        let padding = descriptor.check(dtype, address).map_err(|expected| {
            Refusal::Value(
                format!("the descriptor `{}` must have {expected}", self.parameters[index].name),
                Some(index),
            )
        })?;
        let rank = descriptor.block.len();
        self.traits.insert(first, Trait::Descriptor { rank: rank as u32, padding });
        // Windows promise that strides are aligned, so only the extents are specialised on.
        for &extent in &descriptor.extents {
            let multiple_of_16 = self.parameters[index].align && extent % 16 == 0;
            self.traits.push(Trait::Number { dtype: DType::I32, is_one: false, multiple_of_16 });
            self.words.push(extent as u64);
        }
        for &stride in &descriptor.strides[..rank - 1] {
            self.traits.push(Trait::Number { dtype: DType::I64, is_one: false, multiple_of_16: false });
            self.words.push(stride as u64);
        }
        self.traits.extend(descriptor.block.iter().map(|&extent| Trait::Constant(Constant::Int(extent))));
        Ok(())
    }

    fn constant(&mut self, index: usize, value: &Bound<'py, PyAny>) -> Result<(), Refusal> {
        self.constants.push(value.clone());
        self.identify(index, value, 0)
    }

    /// Tells constants apart more finely than `==` does, under which 1, 1.0 and True are one value.
    fn identify(&mut self, index: usize, value: &Bound<'py, PyAny>, depth: usize) -> Result<(), Refusal> {
        let py = value.py();
        let constant = if let Some(int) = value.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok()) {
            Constant::Int(int)
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            Constant::Bool(flag.is_true())
        } else if value.is_none() {
            Constant::None
        } else if let Ok(float) = value.cast::<PyFloat>() {
            Constant::Float(float.value().to_bits())
        } else if value.is_instance_of::<PyInt>() && value.extract::<i128>().is_err() {
            return Err(self.mistyped(index, "is too large: a constant integer must fit in 128 bits"));
        } else if depth >= MOST_NESTING {
            return Err(self.mistyped(index, format_args!("is nested more than {MOST_NESTING} deep")));
        } else if let Some(sequence) = items(value) {
            self.traits.push(Trait::Constant(Constant::Sequence(sequence.len() as u32)));
            self.identify(index, &value.get_type(), depth)?;
            return sequence.iter().try_for_each(|item| self.identify(index, &item, depth + 1));
        } else if value.is_instance(constexpr_class(py)?)? {
            return self.identify(index, &value.getattr("value")?, depth + 1);
        } else if self.torch.is_tensor(value) || value.hash().is_err() {
            let expected = "a constexpr must be a number, string, dtype, function or tuple";
            return Err(self.mistyped(index, format_args!("is of type {}; {expected}", type_name(value))));
        } else {
            // Another object's `==` may pass over differences in its fields, which its text shows.
            let is_plain = value.is_instance_of::<PyString>() || is_compile_time_object(value)?;
            let key = (value.get_type(), value, if is_plain { None } else { Some(value.repr()?) });
            let number = self.objects.call_method1("setdefault", (key, self.objects.len()))?;
            Constant::Object(number.extract()?)
        };
        self.traits.push(Trait::Constant(constant));
        Ok(())
    }

    /// Numbers each pointer by the first one whose storage it overlaps, directly or through others.
    fn group_storages(&mut self) {
        let mut groups: SmallVec<[u32; 12]> = (0..self.storages.len() as u32).collect();
        for (later, a) in self.storages.iter().enumerate() {
            for (earlier, b) in self.storages[..later].iter().enumerate() {
                if a.start < b.end && b.start < a.end {
                    let (kept, merged) = (groups[earlier].min(groups[later]), groups[earlier].max(groups[later]));
                    groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
                }
            }
        }
        let storages = self.traits.iter_mut().filter_map(|each| match each {
            Trait::Pointer { storage, .. } => Some(storage),
            _ => None,
        });
        storages.zip(groups).for_each(|(storage, group)| *storage = StorageId(group));
    }

    fn device(&self) -> Result<Device, Refusal> {
        let Some(first) = self.first_cuda else {
            return Ok(match (self.on_host.is_empty(), self.first_mock) {
                (false, _) => devices::host(),
                (true, None) => devices::without_tensors(self.objects.py())?,
                (true, Some(_)) => devices::preferred(self.objects.py())?,
            });
        };
        for (index, tensor) in &self.on_host {
            // An empty tensor often stands for an absent one, and a GPU reaches pinned memory at the host's addresses.
            let holds = |method| tensor.call_method0(method)?.is_truthy();
            if !self.torch.is_tensor(tensor) || holds("numel")? && !holds("is_pinned")? {
                return Err(self.apart(*index, "cpu", first));
            }
        }
        Ok(Device::Cuda(first.1))
    }

    fn apart(&self, index: usize, device: &str, (other, ordinal): (usize, u32)) -> Refusal {
        let (name, other) = (&self.parameters[index].name, &self.parameters[other].name);
        let found = format!("`{name}` is on {device} and `{other}` is on cuda:{ordinal}");
        Refusal::Value(format!("expected all tensors on one device, but {found}"), Some(index))
    }
}

fn constexpr_class(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CLASS.import(py, "rutile.language", "constexpr")
}

/// Whether this is a constant even where its parameter is not annotated so.
fn is_compile_time_object(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    static CLASSES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    value.is_instance(CLASSES.import(value.py(), "rutile.runtime.jit", "_COMPILE_TIME_CLASSES")?)
}

/// Whether this is of an abstract class in `numbers`, as NumPy's scalars are.
fn is_number(value: &Bound<'_, PyAny>, class: &str) -> PyResult<bool> {
    value.is_instance(&value.py().import("numbers")?.getattr(class)?)
}
