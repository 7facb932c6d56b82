//! The operators that run in Rutile's kernels, as tables with one file for each family.
//!
//! A rule gives a formula for each result. It need not round or broadcast it: the traced type does both. A rule
//! that refuses leaves its node to the dispatcher.

mod activations;
mod arithmetic;
mod creation;
mod gradients;
mod indexing;
mod joining;
mod losses;
#[cfg(test)]
mod manual;
mod norm_gradients;
mod norms;
mod over;
mod pooling;
mod random;
mod rearranging;
mod reductions;
mod sampling;
mod scatter;
mod special;
mod windows;

pub use joining::padded;

use super::site::{Or, Site};
use crate::tensor::Formula;

pub type Results<'a> = Or<Vec<Formula<'a>>>;
pub type Rule = for<'a> fn(&Site<'a>) -> Results<'a>;

/// Each row has operators' names apart by spaces, and their rule.
type Table = &'static [(&'static str, Rule)];

/// With the name that the manual gives each family.
const TABLES: &[(&str, Table)] = &[
    ("arithmetic, comparisons and logic", arithmetic::RULES),
    ("rarer functions", special::RULES),
    ("activations", activations::RULES),
    ("activations, backward", gradients::RULES),
    ("reductions and scans", reductions::RULES),
    ("norms and softmax", norms::RULES),
    ("norms and softmax, backward", norm_gradients::RULES),
    ("losses", losses::RULES),
    ("pooling", pooling::RULES),
    ("resampling", sampling::RULES),
    ("joining, padding and slices", joining::RULES),
    ("rearranging", rearranging::RULES),
    ("gathers and searches", indexing::RULES),
    ("scatters", scatter::RULES),
    ("constructors and copies", creation::RULES),
    ("random numbers", random::RULES),
];

pub fn all() -> impl Iterator<Item = (&'static str, Rule)> {
    let rows = TABLES.iter().flat_map(|(_, table)| *table);
    rows.flat_map(|&(names, rule)| names.split_ascii_whitespace().map(move |it| (it, rule)))
}

/// Whether the operator's rule needs a seed.
pub fn is_random(name: &str) -> bool {
    random::RULES.iter().any(|(names, _)| names.split_ascii_whitespace().any(|known| known == name))
}

fn one(result: Formula) -> Results {
    Ok(vec![result])
}
