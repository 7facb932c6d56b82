//! Functions to one cached object, linked into this process.

use std::any::Any;
use std::sync::Arc;

use rutile_ir::{CpuTarget, Function, GpuArch};
use serde::{Deserialize, Serialize};

use super::launch::{Code, Programs};
use crate::cache::{Cache, Key};
use crate::{Error, HostError, Result, Threads};

/// LLVM, which the host program supplies.
pub trait Assembler: Send + Sync {
    fn version(&self) -> std::result::Result<String, HostError>;
    fn host(&self) -> std::result::Result<CpuTarget, HostError>;
    /// Turns LLVM text into an object file.
    fn assemble(&self, llvm: &str, target: &CpuTarget) -> std::result::Result<Vec<u8>, HostError>;
    /// Turns LLVM text into what HIP loads.
    fn code_object(&self, llvm: &str, arch: GpuArch) -> std::result::Result<Vec<u8>, HostError>;
    fn link(&self, object: &[u8], symbols: &[&str]) -> std::result::Result<Linked, HostError>;
}

/// An object file in this process's memory.
pub struct Linked {
    /// The code lives as long as this does.
    pub owner: Arc<dyn Any + Send + Sync>,
    /// One for each symbol that was asked for.
    pub addresses: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Object {
    image: Vec<u8>,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    symbol: String,
    scratch_bytes: u64,
    cost: u64,
    atomic_cost: u64,
    may_wait: bool,
}

/// All the functions go in one module: LLVM runs under a global lock, and each module has a fixed cost.
pub fn compile(
    functions: &[Function],
    assembler: &dyn Assembler,
    threads: Threads,
    cache: &Cache,
) -> Result<Vec<Code>> {
    let target = assembler.host()?;
    let key = Key::new(&(&target, assembler.version()?), functions);
    let object = cache.get_or_make(key, || assemble(functions, assembler, &target))?;
    let symbols: Vec<&str> = object.entries.iter().map(|entry| entry.symbol.as_str()).collect();
    let Linked { owner, addresses } = assembler.link(&object.image, &symbols)?;
    if addresses.len() != functions.len() || addresses.contains(&0) {
        return Err(Error::Bug(format!("the linker did not find all of {symbols:?}")));
    }
    let code = |(entry, address): (&Entry, usize)| Code {
        // SAFETY: the address is that of a function that `rutile_cpu` emitted with this signature.
        programs: unsafe { std::mem::transmute::<usize, Programs>(address) },
        scratch_bytes: entry.scratch_bytes,
        cost: entry.cost,
        atomic_cost: entry.atomic_cost,
        may_wait: entry.may_wait,
        threads,
        _owner: owner.clone(),
    };
    Ok(object.entries.iter().zip(addresses).map(code).collect())
}

fn assemble(functions: &[Function], assembler: &dyn Assembler, target: &CpuTarget) -> Result<Object> {
    let module = rutile_cpu::compile(functions, target).map_err(|error| {
        let fails = |function: &&Function| rutile_cpu::compile(std::slice::from_ref(*function), target).is_err();
        Error::compiling(functions.iter().find(fails).unwrap_or(&functions[0]), error)
    })?;
    let entry = |kernel: rutile_cpu::Entry| Entry {
        symbol: kernel.symbol,
        scratch_bytes: kernel.scratch_bytes,
        cost: kernel.cost,
        atomic_cost: kernel.atomic_cost,
        may_wait: kernel.may_wait,
    };
    let image = assembler.assemble(&module.llvm, target)?;
    Ok(Object { image, entries: module.kernels.into_iter().map(entry).collect() })
}
