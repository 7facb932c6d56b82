//! Kernels on NVIDIA GPUs, through the driver alone.

mod context;
mod copies;
mod gpu;
mod launch;
mod link;
#[cfg(test)]
mod recordings;
mod tensor_maps;

pub(crate) use copies::with_memory;
pub(crate) use gpu::Gpus;
pub(crate) use launch::Code;
pub use launch::Resources;
