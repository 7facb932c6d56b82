//! Tile IR, and its machine code for each device, which is made when it is first needed.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use pyo3::prelude::*;
use rutile_ir::analysis::Effects;
use rutile_ir::{Element, Function, Grid, Param, Scalar};
use rutile_runtime::{Device, Error, Premised, Stream, interrupts};

use super::arguments::{Arguments, Trait};
use super::checking::Checking;
use super::refusal::Refusal;
use super::signature::Parameter;
use crate::errors::to_python;
use crate::{devices, runtime};

/// In values, each counted again for every 1,024 lanes: about where a compile takes long enough to be interrupted.
const LONG: u64 = 2000;

pub struct Compiled {
    pub function: Function,
    /// The code for the device that asked first, which a launch finds without a lock.
    first: OnceLock<(Device, Arc<Premised>)>,
    others: Mutex<Vec<(Device, Arc<Premised>)>>,
    accesses: OnceLock<Vec<(bool, bool)>>,
    parameters: OnceLock<Vec<Parameter>>,
}

impl Compiled {
    pub fn new(function: Function) -> Compiled {
        let (first, accesses, parameters) = Default::default();
        Compiled { function, first, others: Mutex::default(), accesses, parameters }
    }

    /// A first call compiles for the launch's grid and arguments, or else for the best case.
    pub fn code(&self, py: Python<'_>, device: Device, launch: Option<(Grid, &[u64])>) -> PyResult<Arc<Premised>> {
        let others = || self.others.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, code)) = self.first.get().into_iter().chain(&*others()).find(|(known, _)| *known == device) {
            return Ok(code.clone());
        }
        let (runtime, function) = (runtime(py)?, &self.function);
        let size: u64 = function.values.values().map(|value| 1 + value.ty.lanes() / 1024).sum();
        let compiled = py.detach(|| {
            if size < LONG {
                return Premised::compile(runtime, function, device, launch);
            }
            let (function, launch) = (function.clone(), launch.map(|(grid, words)| (grid, words.to_vec())));
            interrupts::abandonable(move || {
                Premised::compile(runtime, &function, device, launch.as_ref().map(|(grid, words)| (*grid, &words[..])))
            })
        });
        let code = Arc::new(compiled.map_err(|error| to_python(py, error))?);
        if self.first.get_or_init(|| (device, code.clone())).0 != device {
            others().push((device, code.clone()));
        }
        Ok(code)
    }

    /// For each parameter, whether the kernel may read through it and whether it may write.
    pub fn accesses(&self) -> &[(bool, bool)] {
        self.accesses.get_or_init(|| {
            let effects = Effects::of(&self.function);
            (0..self.function.params.len()).map(|param| (effects.reads(param), effects.writes(param))).collect()
        })
    }

    /// What binds one value to each of the IR's parameters. A pointer also takes an address as an integer.
    pub fn parameters(&self, py: Python<'_>) -> &[Parameter] {
        let read = |param: &Param| Parameter {
            name: pyo3::types::PyString::new(py, &param.name).unbind(),
            is_constexpr: false,
            default: None,
            specialize: false,
            align: false,
            dtype: Some(match self.function.ty(param.value).element {
                Element::Number(dtype) => dtype,
                Element::Pointer(_) => rutile_ir::DType::U64,
            }),
        };
        self.parameters.get_or_init(|| self.function.params.iter().map(read).collect())
    }

    /// Whether arguments that were bound to [`Compiled::parameters`] bear out the facts that the code rests on.
    pub fn suits(&self, arguments: &Arguments<'_, '_>) -> Result<bool, Refusal> {
        let (params, mut holds) = (&self.function.params, true);
        if arguments.traits.len() != params.len() {
            return Err(Refusal::Type(format!("expected {} tensors and numbers", params.len()), None));
        }
        let pointers =
            || params.iter().zip(&arguments.traits).filter(|(param, _)| self.function.ty(param.value).is_pointer());
        for (index, ((param, &given), &word)) in params.iter().zip(&arguments.traits).zip(&arguments.words).enumerate()
        {
            let shares = |(other, _): (&Param, &Trait)| other.facts.storage == param.facts.storage;
            holds &= word.is_multiple_of(param.facts.multiple_of.into());
            holds &= match (self.function.ty(param.value).element, given) {
                (Element::Number(dtype), Trait::Number { .. }) => {
                    let value = Scalar::from_bits(dtype, word).as_int() as i64;
                    param.facts.range.as_ref().is_none_or(|range| range.contains(&value))
                }
                // As in Triton the signature's type wins, but elements of another size are a mistake, bytes apart.
                (Element::Pointer(own), Trait::Pointer { dtype, storage, .. })
                    if [1, own.bytes()].contains(&dtype.bytes()) =>
                {
                    let overlaps = |(_, other): &(&Param, &Trait)| matches!(other, Trait::Pointer { storage: its, .. } if *its == storage);
                    pointers().filter(overlaps).all(shares)
                }
                // A bare address may lie in any storage.
                (Element::Pointer(_), Trait::Number { .. }) => word == 0 || pointers().all(shares),
                (Element::Number(dtype), _) => {
                    return Err(mistyped(arguments, index, format!("a number of type {dtype}")));
                }
                (Element::Pointer(dtype), _) => return Err(mistyped(arguments, index, format!("a tensor of {dtype}"))),
            };
        }
        Ok(holds)
    }

    /// Without a stream, it goes on PyTorch's current one.
    ///
    /// # Safety
    /// As for [`rutile_runtime::Kernel::launch`].
    pub unsafe fn launch(
        &self,
        py: Python<'_>,
        device: Device,
        grid: Grid,
        arguments: &Arguments<'_, '_>,
        stream: Option<Stream>,
    ) -> Result<(), Refusal> {
        // SAFETY: the caller vouches for it.
        unsafe { self.launch_as(py, device, grid, arguments, stream, Checking::asked(py)?) }
    }

    /// As [`Compiled::launch`], for a caller that has read the environment.
    pub unsafe fn launch_as(
        &self,
        py: Python<'_>,
        device: Device,
        grid: Grid,
        arguments: &Arguments<'_, '_>,
        stream: Option<Stream>,
        checking: Option<Checking>,
    ) -> Result<(), Refusal> {
        if let Some(index) = arguments.first_mock {
            return Err(arguments.mistyped(index, "is a mock, which will do for warmup but not for a launch"));
        }
        if let Some(&(_, index)) = arguments.read_only.iter().find(|&&(word, _)| self.accesses()[word].1) {
            return Err(arguments.mistyped(index, "is a read-only array, and the kernel may write to it"));
        }
        let refusal = |error| match error {
            Error::Grid { .. } => Refusal::Value(error.to_string(), None),
            _ => to_python(py, error).into(),
        };
        if let Some(checking) = checking {
            // SAFETY: the caller vouches for it.
            return unsafe { checking.launch(py, &self.function, device, grid, arguments) }?.map_err(refusal);
        }
        let (words, storages) = (&arguments.words[..], &arguments.storages[..]);
        let made;
        let code = match self.first.get() {
            Some((known, code)) if *known == device => code,
            _ => {
                made = self.code(py, device, Some((grid, words)))?;
                &made
            }
        };
        let (runtime, stream) = (runtime(py)?, stream.map_or_else(|| devices::current_stream(py, device), Ok)?);
        // SAFETY: the caller vouches for it.
        let launch = || unsafe { code.for_launch(runtime, grid, words)?.launch(grid, words, stream, storages) };
        py.detach(launch).map_err(refusal)
    }
}

fn mistyped(arguments: &Arguments<'_, '_>, index: usize, expected: String) -> Refusal {
    arguments.mistyped(index, format_args!("must be {expected}, as the kernel was compiled"))
}
