//! Rewrites of a whole function. Each takes one that the verifier accepts and gives another, with the same
//! parameters, locations and faults.

mod expand_fp8;
mod expand_math;
mod expand_windows;
mod fuse_multiply_add;
mod order_reductions;
mod replace;
mod simplify;
mod variants;
mod widen_narrow_floats;

pub use expand_fp8::{expand_fp8, expand_fp8_unless};
pub use expand_math::expand_math;
pub use expand_windows::expand_windows;
pub use fuse_multiply_add::fuse_multiply_add;
pub use order_reductions::order_reductions;
pub use replace::replace_insts;
pub use simplify::simplify;
pub use variants::{Variant, variants};
pub use widen_narrow_floats::widen_narrow_floats;
