//! Tile IR to vector loops to LLVM IR.
//!
//! `prepare` runs the passes on tile IR, `schedule` fuses tiles into loop nests and places the rest in scratch, and
//! `emit` writes those with explicit vectors, through the builder in `llvm`.

#![forbid(unsafe_code)]

mod cost;
mod emit;
mod factors;
mod induction;
mod legalize;
mod llvm;
mod machine;
mod schedule;

use rutile_ir::{Assembly, CompileError, CpuTarget, Function, Op, passes, verify};

use machine::Machine;

/// LLVM text, with one entry for each function that was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub llvm: String,
    pub kernels: Vec<Entry>,
}

/// A compiled kernel. Its symbol has the type
/// `extern "C" fn(args: *const u64, grid: *const [u32; 4], first: u64, last: u64, scratch: *mut u8) -> u32`.
///
/// It runs the programs `first..last`, numbered with x fastest, and gives 0, or 1 + the index of the fault that
/// stopped it. The word after the grid's extents is 1 if this thread runs *alone*: no other makes an atomic access
/// until it returns, so that its own can be plain ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub symbol: String,
    /// The size of `scratch`, which is aligned to 64 bytes and belongs to one thread.
    pub scratch_bytes: u64,
    /// A rough count of the lane-operations in one program.
    pub cost: u64,
    /// What atomic accesses add to that unless the thread runs alone. It is zero only if there are none.
    pub atomic_cost: u64,
    /// Whether a program may wait for another thread.
    pub may_wait: bool,
}

/// Every kernel has these. LLVM would otherwise split 512-bit vectors on some processors.
const ATTRIBUTES: &str = r#"attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }"#;

pub fn compile(functions: &[Function], target: &CpuTarget) -> Result<Module, CompileError> {
    let machine = Machine::of(target);
    let triple = llvm::escaped(&target.triple);
    let mut module = Module { llvm: format!("target triple = \"{triple}\"\n\n{ATTRIBUTES}\n"), kernels: Vec::new() };
    for (index, function) in functions.iter().enumerate() {
        let symbol = symbol(index, &function.name);
        let function = prepare(function, machine)?;
        let schedule = schedule::schedule(&function, machine);
        module.llvm += &format!("\n{}", emit::emit(&symbol, &function, &schedule, machine));
        let [cost, atomic_cost] = cost::estimate(&function, &schedule);
        let may_wait = cost::may_wait(&function);
        module.kernels.push(Entry { symbol, scratch_bytes: schedule.scratch_bytes, cost, atomic_cost, may_wait });
    }
    if module.llvm.contains("@printf(") {
        module.llvm += "\ndeclare i32 @printf(ptr, ...)\ndeclare i32 @fflush(ptr)\n";
    }
    Ok(module)
}

/// The loop nests that [`compile`] makes of a function, a line for each, for people to read.
pub fn outline(function: &Function, target: &CpuTarget) -> Result<String, CompileError> {
    let machine = Machine::of(target);
    let function = prepare(function, machine)?;
    Ok(schedule::schedule(&function, machine).outline(&function))
}

fn prepare(function: &Function, machine: Machine) -> Result<Function, CompileError> {
    verify(function)?;
    function.refuse(|op| matches!(op, Op::Assembly(..)).then(|| Assembly::ONLY_NVIDIA.into()))?;
    let function = passes::expand_windows(legalize::spell_prints(function.clone()), |_, _| false);
    let function = passes::simplify(factors::widen_factors(function, machine));
    let function = passes::expand_fp8(passes::widen_narrow_floats(function));
    let function = passes::expand_math(function, |function, dtype| machine.computes(function, dtype));
    Ok(induction::carry_scalars(legalize::gather_moves(function)))
}

/// The prefix keeps a kernel called `floorf` from standing in for the C library's.
fn symbol(index: usize, name: &str) -> String {
    let name: String = name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("rutile{index}_{name}")
}
