//! Tile IR to vector loops to LLVM IR.

#![forbid(unsafe_code)]
