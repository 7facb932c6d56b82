//! Rewrites of a whole function. Each takes one that the verifier accepts and gives another, with the same
//! parameters, locations and faults.

mod fuse_multiply_add;
mod replace;
mod simplify;
mod widen_narrow_floats;

pub use fuse_multiply_add::fuse_multiply_add;
pub use simplify::simplify;
pub use widen_narrow_floats::widen_narrow_floats;
