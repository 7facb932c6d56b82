//! Builds graphs of contiguous tensors, and runs plans of `f32` kernels on the interpreter.

use std::collections::BTreeMap;

use rutile_graph::*;
use rutile_ir::{Buffers, CpuTarget, DType, Function, GpuTarget, Grid, Op, RunError, Target, interpret};

pub fn targets() -> [Target; 2] {
    let cpu = CpuTarget { triple: "x86_64-unknown-linux-gnu".into(), cpu: "x86-64".into(), features: String::new() };
    [Target::Cpu(cpu), Target::Gpu(GpuTarget::nvidia(90))]
}

/// The graph's plan for each target.
pub fn plans(graph: &Graph) -> [Plan; 2] {
    targets().map(|target| compile(graph, &[Some(target)]).unwrap())
}

pub fn sizes<const N: usize>(sizes: [i64; N]) -> [Size; N] {
    sizes.map(Size::from)
}

pub fn strided(dtype: DType, sizes: &[Size], strides: &[Size]) -> ValueType {
    ValueType::Tensor(TensorType {
        dtype: Some(dtype),
        device: DeviceId(0),
        sizes: sizes.into(),
        strides: strides.into(),
    })
}

pub fn tensor(dtype: DType, sizes: &[Size]) -> ValueType {
    let strides: Vec<Size> = (0..sizes.len()).map(|axis| Size::product(&sizes[axis + 1..])).collect();
    strided(dtype, sizes, &strides)
}

pub fn floats(sizes: &[Size]) -> ValueType {
    tensor(DType::F32, sizes)
}

pub fn int(value: impl Into<Size>) -> Argument {
    Argument::Int(value.into())
}

pub fn input(graph: &mut Graph, ty: ValueType) -> Argument {
    Argument::Value(graph.input(ty))
}

/// Adds one of ATen's operators, and gives its first result.
pub fn apply<const N: usize>(
    graph: &mut Graph,
    name: &str,
    arguments: &[&Argument],
    results: [ValueType; N],
) -> Argument {
    let arguments = arguments.iter().copied().cloned().collect();
    Argument::Value(graph.node(Operator(format!("aten.{name}")), arguments, results.into(), Effect::Pure)[0])
}

pub fn add(graph: &mut Graph, a: &Argument, b: &Argument, sizes: &[Size]) -> Argument {
    apply(graph, "add.Tensor", &[a, b, &int(1)], [floats(sizes)])
}

pub fn calls(plan: &Plan) -> Vec<&Call> {
    plan.steps.iter().filter_map(|step| if let Step::Call(call) = step { Some(call) } else { None }).collect()
}

pub fn launches(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step, Step::Launch(_))).count()
}

/// The most slots that steps have filled and not yet freed.
pub fn most_alive(plan: &Plan) -> i64 {
    let change = |step: &Step| match step {
        Step::Allocate(_) => 1,
        Step::Call(call) => call.results.len() as i64,
        Step::Free(slot) if plan.inputs.iter().all(|input| input.slot != *slot) => -1,
        Step::Launch(_) | Step::Free(_) => 0,
    };
    plan.steps.iter().map(change).fold((0, 0), |(alive, most), change| (alive + change, most.max(alive + change))).1
}

pub fn count(function: &Function, is_counted: impl Fn(&Op) -> bool) -> usize {
    let mut count = 0;
    function.walk(function.body, &mut |inst| count += usize::from(is_counted(&function[inst].op)));
    count
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Runs a plan that has no calls, and gives its outputs.
pub fn run(plan: &Plan, symbols: &[i64], inputs: &[Vec<u8>]) -> Result<Vec<Vec<f32>>, RunError> {
    let mut memory = Buffers::default();
    let given = plan.inputs.iter().zip(inputs);
    let mut slots: BTreeMap<Slot, u64> = given.map(|(input, bytes)| (input.slot, memory.add(bytes.clone()))).collect();
    for step in plan.setup.iter().chain(&plan.steps) {
        match step {
            Step::Allocate(Allocation { slot, dtype, sizes, .. }) => {
                let length = Size::product(sizes).evaluate(symbols) as usize * dtype.bytes() as usize;
                slots.insert(*slot, memory.add(vec![0xff; length]));
            }
            Step::Launch(launch) => {
                let word = |argument: &KernelArgument| match argument {
                    KernelArgument::Pointer { slot, offset, .. } => slots[slot].wrapping_add_signed(*offset),
                    KernelArgument::Int(size) => size.evaluate(symbols) as u64,
                    KernelArgument::Float(_) => panic!("no test passes a float"),
                };
                let words: Vec<u64> = launch.arguments.iter().map(word).collect();
                let grid = Grid([launch.programs.evaluate(symbols) as u32, 1, 1]);
                interpret(&plan.kernels[launch.kernel].function, grid, &words, &mut memory)?;
            }
            Step::Free(slot) => assert!(slots.remove(slot).is_some(), "{slot:?} is freed twice"),
            Step::Call(call) => panic!("{} was not lowered: {:?}", call.operator, call.kind),
        }
    }
    let read = |output: &Argument<Operand>| {
        let Argument::Value(Operand { slot, view: None }) = output else { panic!("{output:?} is no whole tensor") };
        memory.bytes(slots[slot]).as_chunks().0.iter().map(|&chunk| f32::from_le_bytes(chunk)).collect()
    };
    Ok(plan.outputs.iter().map(read).collect())
}
