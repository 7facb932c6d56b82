//! The operators that run in Rutile's kernels, as tables with one file for each family.
//!
//! A rule gives a formula for each result. It need not round or broadcast it: the traced type does both. A rule
//! that refuses leaves its node to the dispatcher.

mod activations;
mod arithmetic;
mod creation;
mod indexing;
mod joining;
mod norms;
mod pooling;
mod random;
mod reductions;
mod scatter;

pub use joining::padded;

use super::site::{Or, Site};
use crate::tensor::Formula;

pub type Results<'a> = Or<Vec<Formula<'a>>>;
pub type Rule = for<'a> fn(&Site<'a>) -> Results<'a>;

/// Each row has operators' names apart by spaces, and their rule.
type Table = &'static [(&'static str, Rule)];

const TABLES: &[Table] = &[
    activations::RULES,
    arithmetic::RULES,
    creation::RULES,
    indexing::RULES,
    joining::RULES,
    norms::RULES,
    pooling::RULES,
    random::RULES,
    reductions::RULES,
    scatter::RULES,
];

pub fn all() -> impl Iterator<Item = (&'static str, Rule)> {
    TABLES.iter().copied().flatten().flat_map(|&(names, rule)| names.split_ascii_whitespace().map(move |it| (it, rule)))
}

/// Whether the operator's rule needs a seed.
pub fn is_random(name: &str) -> bool {
    random::RULES.iter().any(|(names, _)| names.split_ascii_whitespace().any(|known| known == name))
}

fn one(result: Formula) -> Results {
    Ok(vec![result])
}
