//! Tensor graphs to plans and tile IR.

#![forbid(unsafe_code)]
