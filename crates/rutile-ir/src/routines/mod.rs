//! Computations that are written once, over the builder, for both front ends and every target.

mod combiners;
mod division;
mod fp8;
mod math;
mod random;
mod term;

pub use combiners::{Extremum, Moments, arg_extremum, welford};
pub use division::{floored_div, floored_rem, of_naturals};
pub(crate) use fp8::{narrow_to_fp8, widen_fp8};
pub use math::{EXP_POLYNOMIAL, math};
pub use random::{PHILOX_ROUNDS, normal_pair, philox, philox_key, random_bits, uniform};
