//! Tile IR to layouts, thread IR and PTX, and a simulator for thread IR.

#![forbid(unsafe_code)]
