//! Kernels on AMD's GPUs, through the HIP library that PyTorch has loaded. ROCm's PyTorch calls them `cuda`.

mod gpu;
mod launch;
mod library;

pub(crate) use gpu::Gpus;
pub(crate) use launch::Code;
