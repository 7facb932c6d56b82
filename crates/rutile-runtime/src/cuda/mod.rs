//! Kernels on NVIDIA GPUs, through the driver alone.

mod context;
mod copies;
mod gpu;
mod graphs;
mod launch;
mod link;
#[cfg(test)]
mod recordings;
mod tensor_maps;

pub(crate) use copies::with_memory;
pub(crate) use gpu::Gpus;
pub use graphs::Graphs;
pub(crate) use graphs::Recording;
pub(crate) use launch::Code;
pub use launch::Resources;
