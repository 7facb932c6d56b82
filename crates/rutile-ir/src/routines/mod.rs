//! Computations that are written once, over the builder, for both front ends and every target.

mod combiners;
mod division;
mod fp8;
mod lanes;
mod math;
mod random;
mod rounding;
mod sort;
mod special;
mod term;

pub use combiners::{Extremum, Moments, arg_extremum, welford};
pub use division::{floored_div, floored_rem, of_naturals};
pub(crate) use fp8::{narrow_to_fp8, widen_fp8};
pub use lanes::{along, flip, strided};
pub use math::{EXP_POLYNOMIAL, math};
pub use random::{PHILOX_ROUNDS, normal_pair, philox, philox_key, random_bits, uniform};
pub use rounding::{Arithmetic, Rounding, cast_rounded, rounded};
pub use sort::{Order, bitonic_merge, sort, sort_with_places};
pub use special::{Special, special};
