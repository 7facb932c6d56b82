//! A kernel's code as text, for people and for outside checkers.

use std::path::Path;
use std::{fs, io, slice};

use rutile_ir::{Function, GpuArch, Target};

use crate::cache::{Key, directory_in};
use crate::{Error, Result};

/// The name of the language that a target's back end emits, and the function in that language.
pub fn assembly(function: &Function, target: &Target) -> Result<(&'static str, String)> {
    let listing = match target {
        Target::Cpu(cpu) => rutile_cpu::compile(slice::from_ref(function), cpu).map(|module| ("llir", module.llvm)),
        Target::Gpu(gpu) => rutile_gpu::compile(function, gpu).map(|code| match gpu.arch {
            GpuArch::Nvidia(_) => ("ptx", rutile_gpu::ptx::print(&code, gpu)),
            GpuArch::Amd(_) => ("llir", rutile_gpu::amdgpu::print(&code, gpu)),
        }),
    };
    listing.map_err(|error| Error::compiling(function, error))
}

/// The shared memory that one program takes of a GPU.
pub fn shared_bytes(function: &Function, target: &Target) -> Result<u32> {
    let Target::Gpu(gpu) = target else { return Ok(0) };
    rutile_gpu::compile(function, gpu).map(|code| code.shared_bytes).map_err(|error| Error::compiling(function, error))
}

/// Writes each function's tile IR and assembly into `RUTILE_DUMP_DIR`, if that is set.
pub(crate) fn dump(functions: &[Function], target: &Target) -> Result<()> {
    let Some(directory) = directory_in("RUTILE_DUMP_DIR") else { return Ok(()) };
    for function in functions {
        let name: String = function.name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '_').take(80).collect();
        let stem = directory.join(format!("{name}-{:.16}", Key::new(target, slice::from_ref(function)).name()));
        write(&directory, &stem.with_extension("tile"), &function.to_string())?;
        let (language, text) = assembly(function, target)?;
        write(&directory, &stem.with_extension(language), &text)?;
    }
    Ok(())
}

fn write(directory: &Path, path: &Path, text: &str) -> Result<()> {
    let failed = |error: io::Error| Error::Device(format!("RUTILE_DUMP_DIR: cannot write {}: {error}", path.display()));
    fs::create_dir_all(directory).and_then(|()| fs::write(path, text)).map_err(failed)
}
