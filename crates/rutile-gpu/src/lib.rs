//! Tile IR to layouts, thread IR, and PTX or LLVM IR for AMD, and a simulator for thread IR. [`compile`] reads as the pipeline.

#![forbid(unsafe_code)]

pub mod amdgpu;
mod assign;
mod barriers;
mod dead_code;
mod dependence;
mod edit;
mod emit;
mod layout;
mod lower;
mod matrix;
mod moving_pointers;
mod prefetch;
mod pressure;
pub mod ptx;
mod roles;
mod simulator;
mod startup;
#[cfg(test)]
mod tests;
pub mod thread;
mod turns;
mod warps;

use rutile_ir::analysis::{Axes, Effects, Ranges};
use rutile_ir::{Assembly, CompileError, DType, Function, GpuArch, GpuTarget, Op, passes};

use layout::Threads;
use matrix::outline::Outline;
use matrix::{Detached, Plan, Scene};
pub use simulator::simulate;

/// From the CUDA C++ Programming Guide, "Technical Specifications per Compute Capability". AMD's limit is the same.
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
    let is_nvidias = matches!(target.arch, GpuArch::Nvidia(_));
    function.refuse(|op| (matches!(op, Op::Assembly(..)) && !is_nvidias).then(|| Assembly::ONLY_NVIDIA.to_owned()))?;

    let function = moving_pointers::fix(passes::simplify(lower::to_formats(function.clone())));
    let function = matrix::legalize(function, threads, target);
    let converts = |dtype| matches!((target.arch, dtype), (GpuArch::Nvidia(89..), DType::F8E4M3 | DType::F8E5M2));
    let function = passes::expand_fp8_unless(passes::widen_narrow_floats(function), converts);
    let has_instruction = |math, dtype| dtype == DType::F32 && lower::math_instruction(math, target.arch).is_some();
    let function = passes::expand_math(function, has_instruction);
    lower::check_tiles(&function, threads)?;
    let threads = warps::enough(&function, threads);

    let function = if is_nvidias {
        function
    } else {
        matrix::preload(passes::simplify(passes::expand_windows(function, |_, _| false)), threads)
    };
    let has_room = is_nvidias && u64::from(threads.count() + roles::producers(threads).count()) <= MAX_THREADS;
    let streamed = if has_room { attempt(function.clone(), threads, target, Detached::AddendsToo)? } else { None };
    let kernel =
        streamed.map_or_else(|| attempt(function, threads, target, Detached::Nothing), |kernel| Ok(Some(kernel)))?;
    let kernel = kernel.expect("an attempt without streams gives a kernel");

    within("bytes of shared memory", kernel.shared_bytes.into(), target.shared_bytes.into())?;
    let mut instructions = 0;
    thread::walk(&kernel.body, &mut |_| instructions += 1);
    if instructions > MAX_INSTRUCTIONS { Err(lower::too_long(None)) } else { Ok(kernel) }
}

/// Gives nothing if the function's streams leave too little shared memory or too few registers.
fn attempt(
    function: Function,
    threads: Threads,
    target: &GpuTarget,
    detached: Detached,
) -> Result<Option<thread::Kernel>, CompileError> {
    let analyses =
        Analyses { axes: Axes::of(&function), ranges: Ranges::of(&function), effects: Effects::of(&function) };
    let scene = Scene { function: &function, outline: &Outline::of(&function), analyses: &analyses, threads, target };
    let plan = Plan::of(scene, detached);
    let plain = plan.plain_windows(scene);
    if !plain.is_empty() {
        let expanded = passes::expand_windows(function.clone(), |window, _| !plain.contains(&window));
        return attempt(passes::simplify(expanded), threads, target, detached);
    }
    let Some(roles::Body { mut stmts, mut regs, threads, shared_bytes, budget }) = roles::build(scene, &plan)? else {
        return plan.modester().map_or(Ok(None), |detached| attempt(function, threads, target, detached));
    };
    if let GpuArch::Nvidia(_) = target.arch {
        prefetch::add(&mut stmts, &mut regs, threads, target);
    }
    dead_code::remove(&mut stmts);
    if function.starts_early && matches!(target.arch, GpuArch::Nvidia(90..)) {
        dependence::start_early(&mut stmts);
    }
    Ok(Some(thread::Kernel {
        symbol: symbol(&function.name),
        params: function.params.iter().map(|param| function.ty(param.value).element).collect(),
        tensor_maps: plan.tensor_maps(),
        threads,
        warp_size: target.warp_size,
        cluster: plan.cluster(),
        shared_bytes,
        register_limit: budget.limit,
        regs,
        body: stmts,
        faults: function.faults.clone(),
        locations: function.locations.clone(),
    }))
}

fn within(resource: &'static str, required: u64, limit: u64) -> Result<(), CompileError> {
    if required <= limit { Ok(()) } else { Err(CompileError::OutOfResources { resource, required, limit }) }
}

fn threads_of(function: &Function, target: &GpuTarget) -> Result<Threads, CompileError> {
    let lane_bits = target.warp_size.ilog2();
    let GpuArch::Nvidia(capability) = target.arch else {
        // A kernel that asks for 32 warps of NVIDIA's gets as many threads.
        return Ok(Threads { lane_bits, warp_bits: function.num_warps.ilog2().min(MAX_THREADS.ilog2() - lane_bits) });
    };
    if capability < MIN_CAPABILITY {
        let message = format!("Rutile needs a GPU of sm_{MIN_CAPABILITY} or later, and this one is sm_{capability}");
        return Err(CompileError::Refused { message, location: None });
    }
    within("threads", u64::from(function.num_warps) * u64::from(target.warp_size), MAX_THREADS)?;
    Ok(Threads { lane_bits, warp_bits: function.num_warps.ilog2() })
}

/// A name that profilers show as the user wrote it, where an assembler allows. Assemblers keep for themselves the
/// names that start with an underscore and have no lower case, and those that start with two.
fn symbol(name: &str) -> String {
    let name: String = name.chars().take(200).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let starts_well = name.strip_prefix('_').unwrap_or(&name).starts_with(|c: char| c.is_ascii_alphabetic());
    if starts_well && name.contains(|c: char| c.is_ascii_lowercase()) { name } else { format!("kernel_{name}") }
}
