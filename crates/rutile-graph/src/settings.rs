//! What the host says about how a graph will run, apart from its targets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ValueId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// How many threads share a kernel on the CPU. With 0, which is not to know, products there go to the library.
    pub threads: u32,
    /// Whether PyTorch may round the factors of an `f32` product: to TF32 on a GPU, and to TF32 or bf16 on a CPU.
    pub gpu_rounds_factors: bool,
    pub cpu_rounds_factors: bool,
    /// Whether the host's constants never change, so that what follows from them alone is computed once.
    pub frozen: bool,
    /// Whether equal inputs must give equal bits, as `torch.use_deterministic_algorithms` asks.
    pub deterministic: bool,
    /// Whether runs replay their steps on a GPU as CUDA graphs.
    pub cuda_graphs: bool,
    /// Overrides the cost model for the product, convolution or attention that gives each value.
    pub choices: BTreeMap<ValueId, Choice>,
}

/// One way to run a product, a convolution or attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Choice {
    Library,
    /// A kernel with one of the target's tiles, counted from the most promising. Past the last, the library.
    Tile(usize),
}
