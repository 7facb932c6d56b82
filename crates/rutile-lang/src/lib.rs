//! Kernels in Triton's language to tile IR.

#![forbid(unsafe_code)]
