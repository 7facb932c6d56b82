//! A function in; out, faster ones that agree with it on the launches that bear out their premises.
//!
//! Whether an index is negative or wraps depends on the grid and the arguments, so it cannot be proved when
//! compiling. Given those, a few dozen operations on bounds prove it.

mod deepen;
mod divide_unsigned;
mod find_windows;
mod forms;
mod pair_programs;
mod polynomial;
mod premises;

use std::sync::Arc;

use crate::*;
use deepen::deepen;
use divide_unsigned::divide_unsigned;
use pair_programs::pair_programs;
use premises::Premises;

pub struct Variant {
    pub function: Function,
    premises: Vec<Arc<Premises>>,
}

impl Variant {
    /// Whether the premises are proved of a launch. Bounds may fail to prove what is true.
    pub fn suits(&self, grid: Grid, args: &[u64]) -> bool {
        self.premises.iter().all(|premises| premises.hold(grid, args))
    }

    /// Whether it is only for grids of few programs, or of many.
    pub fn bounds_the_grid(&self) -> bool {
        self.premises.iter().any(|premises| premises.bound_the_grid())
    }

    fn after(&self, step: impl Fn(&Function) -> Option<(Function, Premises)>) -> Option<Variant> {
        let (function, premises) = step(&self.function)?;
        Some(Variant { function, premises: self.premises.iter().cloned().chain([premises.into()]).collect() })
    }
}

/// The best comes first. The last is the function itself, which suits every launch.
pub fn variants(function: Function, target: &Target) -> Vec<Variant> {
    let mut variants = vec![Variant { function, premises: Vec::new() }];
    // Code for a CPU checks signs as it runs. Code for a GPU has vectors only where they are proved.
    if let Target::Gpu(target) = target {
        variants.extend(variants[0].after(divide_unsigned));
        if target.copies_windows() {
            let windowed = variants[0].after(find_windows::in_loads);
            variants.extend(windowed.map(|windowed| windowed.after(divide_unsigned).unwrap_or(windowed)));
            variants.extend(variants[variants.len() - 1].after(find_windows::in_stores));
            let best = &variants[variants.len() - 1];
            let by_grid = [deepen, pair_programs].map(|step| best.after(|function| step(function, target)));
            variants.extend(by_grid.into_iter().flatten());
        }
    }
    variants.reverse();
    variants
}
