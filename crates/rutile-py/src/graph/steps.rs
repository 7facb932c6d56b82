//! A plan's steps to what `rutile.explain` shows of them.

use std::collections::BTreeSet;

use pyo3::prelude::*;
use rutile_graph::{Boundary, CallKind, Plan, Step};
use rutile_runtime::dtype_name;

/// A launch or a call.
#[pyclass(name = "Step", module = "rutile._rutile", frozen, get_all)]
#[derive(Default)]
pub struct Described {
    /// A call's operator, or a kernel's name in listings and profiles.
    name: String,
    /// A launch's place among the plan's kernels.
    kernel: Option<usize>,
    /// A launch's place among the host's devices.
    device: Option<usize>,
    is_fallback: bool,
    nodes: BTreeSet<usize>,
    bytes: u64,
    flops: u64,
    factors: Option<&'static str>,
    /// The nodes of each kernel that it reads, and why the two are apart.
    after_kernels: Vec<(BTreeSet<usize>, String)>,
    /// The same for each call, by its operator.
    after_calls: Vec<(String, String)>,
}

pub fn describe(plan: &Plan, step: &Step) -> Option<Described> {
    match step {
        Step::Allocate(_) | Step::Free(_) => None,
        Step::Call(call) => Some(Described {
            name: call.operator.to_string(),
            is_fallback: call.kind != CallKind::Library,
            nodes: call.node.into_iter().collect(),
            ..Described::default()
        }),
        Step::Launch(launch) => {
            let (kernel, work) = (&plan.kernels[launch.kernel], &launch.work);
            let mut described = Described {
                name: kernel.function.name.clone(),
                kernel: Some(launch.kernel),
                device: Some(kernel.device.0),
                nodes: work.nodes.clone(),
                bytes: work.bytes,
                flops: work.flops,
                factors: work.factors.map(dtype_name),
                ..Described::default()
            };
            for boundary in work.boundaries.iter().cloned() {
                match boundary {
                    Boundary::Kernel(nodes, reason) => described.after_kernels.push((nodes, reason)),
                    Boundary::Call(operator, reason) => described.after_calls.push((operator.0, reason)),
                }
            }
            Some(described)
        }
    }
}
