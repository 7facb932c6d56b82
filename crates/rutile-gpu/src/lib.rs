//! Tile IR to layouts, thread IR and PTX, and a simulator for thread IR. [`compile`] reads as the pipeline.

#![forbid(unsafe_code)]

mod assign;
mod barriers;
mod dead_code;
mod emit;
mod layout;
mod lower;
mod prefetch;
mod pressure;
pub mod ptx;
mod simulator;
#[cfg(test)]
mod tests;
pub mod thread;

use rutile_ir::analysis::{Axes, Effects, Ranges};
use rutile_ir::{CompileError, DType, Function, GpuArch, GpuTarget, passes};

use assign::Assignment;
use layout::Threads;
pub use simulator::simulate;

/// From the CUDA C++ Programming Guide, "Technical Specifications per Compute Capability".
const MAX_THREADS: u64 = 1024;

/// The oldest compute capability that has every instruction of thread IR.
const MIN_CAPABILITY: u32 = 80;

/// The driver would take minutes over a longer kernel.
const MAX_INSTRUCTIONS: u64 = 1 << 18;

struct Analyses {
    axes: Axes,
    ranges: Ranges,
    effects: Effects,
}

/// Compiles one program of a grid into what each of its threads does.
pub fn compile(function: &Function, target: &GpuTarget) -> Result<thread::Kernel, CompileError> {
    rutile_ir::verify(function)?;
    let threads = threads_of(function, target)?;

    let function = passes::simplify(passes::expand_windows(function.clone(), |_, _| false));
    refuse_products(&function)?;
    let function = passes::expand_fp8(passes::widen_narrow_floats(function));
    let has_instruction = |math, dtype| dtype == DType::F32 && lower::math_instruction(math).is_some();
    let function = passes::expand_math(function, has_instruction);
    lower::check_tiles(&function, threads)?;

    let analyses =
        Analyses { axes: Axes::of(&function), ranges: Ranges::of(&function), effects: Effects::of(&function) };
    let assignment = Assignment::of(&function, &analyses.axes, threads);
    let lower::Lowered { mut regs, mut body, footprints, shared_bytes } =
        lower::lower(&function, &analyses, &assignment, threads)?;
    within("bytes of shared memory", shared_bytes.into(), target.shared_bytes.into())?;
    barriers::place(&mut body, &footprints, &function, &analyses);
    dead_code::remove(&mut body);
    prefetch::add(&mut body, &mut regs, threads.count(), target);
    dead_code::remove(&mut body);

    let mut instructions = 0;
    thread::walk(&body, &mut |_| instructions += 1);
    if instructions > MAX_INSTRUCTIONS {
        return Err(lower::too_long(None));
    }
    Ok(thread::Kernel {
        symbol: symbol(&function.name),
        params: function.params.iter().map(|param| function.ty(param.value).dtype().unsigned()).collect(),
        tensor_maps: Vec::new(),
        threads: threads.count(),
        warp_size: target.warp_size,
        shared_bytes,
        register_limit: pressure::register_limit(&body, &regs, threads.count()),
        regs,
        body,
        faults: function.faults,
        locations: function.locations,
    })
}

fn within(resource: &'static str, required: u64, limit: u64) -> Result<(), CompileError> {
    if required <= limit { Ok(()) } else { Err(CompileError::OutOfResources { resource, required, limit }) }
}

fn threads_of(function: &Function, target: &GpuTarget) -> Result<Threads, CompileError> {
    let GpuArch::Nvidia(capability) = target.arch;
    if capability < MIN_CAPABILITY {
        let message = format!("Rutile needs a GPU of sm_{MIN_CAPABILITY} or later, and this one is sm_{capability}");
        return Err(CompileError::Refused { message, location: None });
    }
    within("threads", u64::from(function.num_warps) * u64::from(target.warp_size), MAX_THREADS)?;
    Ok(Threads { lane_bits: target.warp_size.ilog2(), warp_bits: function.num_warps.ilog2() })
}

/// A name that profilers show as the user wrote it, where an assembler allows. Assemblers keep for themselves the
/// names that start with an underscore and have no lower case, and those that start with two.
fn symbol(name: &str) -> String {
    let name: String = name.chars().take(200).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let starts_well = name.strip_prefix('_').unwrap_or(&name).starts_with(|c: char| c.is_ascii_alphabetic());
    if starts_well && name.contains(|c: char| c.is_ascii_lowercase()) { name } else { format!("kernel_{name}") }
}

fn refuse_products(function: &Function) -> Result<(), CompileError> {
    let Some(dot) = function.insts.values().find(|inst| matches!(inst.op, rutile_ir::Op::Dot { .. })) else {
        return Ok(());
    };
    Err(CompileError::Refused { message: "tl.dot is not supported on a GPU yet".into(), location: dot.location })
}
