//! Computations that are written once, over the builder, for both front ends and every target.

mod combiners;
mod division;
mod math;
mod term;

pub use combiners::{Extremum, Moments, arg_extremum, welford};
pub use division::{floored_div, floored_rem};
pub use math::{EXP_POLYNOMIAL, math};
