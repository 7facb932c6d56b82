//! What can be proved of a function's values without running it. Every claim holds on every launch that keeps the
//! parameters' facts and the author's hints.

mod axes;
mod dataflow;
mod effects;
mod epilogues;
mod ranges;
mod uses;

pub use axes::Axes;
pub use effects::Effects;
pub use epilogues::{Epilogue, epilogues};
pub use ranges::{Bounds, Ranges};
pub(crate) use uses::count_uses;
