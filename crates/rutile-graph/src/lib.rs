//! Tensor graphs to plans and tile IR.

#![forbid(unsafe_code)]
#![allow(dead_code)]

mod expr;
mod graph;
mod plan;

use cranelift_entity::EntityRef;
use rutile_ir::{CompileError, Target};

pub use expr::{Expr, Size, Symbol};
pub use graph::{Argument, DeviceId, Effect, Graph, Handle, Operator, TensorType, ValueId, ValueType};
pub use plan::{
    Allocation, Call, CallKind, Kernel, KernelArgument, Launch, Measure, Operand, Plan, Receiver, Slot, Step, View,
};

/// The operators that have a lowering or are library calls, which the host should not decompose.
pub fn known_operators() -> Vec<Operator> {
    Vec::new()
}

/// Compiles a graph. `targets` has an entry for each [`DeviceId`]: `None` where only fallbacks can run.
pub fn compile(graph: &Graph, _targets: &[Option<Target>]) -> Result<Plan, CompileError> {
    let slot = |value: ValueId| Slot::new(value.index());
    let mut bound = vec![false; graph.symbols];
    let mut receive = |&value: &ValueId| {
        let (measures, expected) = match &graph.values[value] {
            ValueType::Int(size) => (vec![(size, Measure::Itself)], None),
            ValueType::Tensor(ty) => {
                let sizes = ty.sizes.iter().enumerate().map(|(axis, size)| (size, Measure::Size(axis)));
                let strides = ty.strides.iter().enumerate().map(|(axis, stride)| (stride, Measure::Stride(axis)));
                (sizes.chain(strides).collect(), Some(ty.clone()))
            }
            _ => (Vec::new(), None),
        };
        let symbols = measures.into_iter().filter_map(|(size, measure)| Some((size.as_symbol()?, measure)));
        let bindings = symbols.filter(|(symbol, _)| !std::mem::replace(&mut bound[symbol.index], true)).collect();
        Receiver { slot: slot(value), bindings, expected }
    };
    let pass = |argument: &Argument| argument.map(&mut |&v| Argument::Value(Operand { slot: slot(v), view: None }));
    let inputs = graph.inputs.iter().map(&mut receive).collect();
    let steps = graph.nodes.iter().map(|node| {
        Step::Call(Call {
            operator: node.operator.clone(),
            arguments: node.arguments.iter().map(pass).collect(),
            results: node.results.iter().map(&mut receive).collect(),
            kind: CallKind::Fallback { reason: "it has no lowering".into() },
        })
    });
    Ok(Plan {
        symbols: graph.symbols,
        slots: graph.values.len(),
        inputs,
        constants: graph.constants.iter().map(|&(value, handle)| (slot(value), handle)).collect(),
        steps: steps.collect(),
        outputs: graph.outputs.iter().map(pass).collect(),
        ..Plan::default()
    })
}
