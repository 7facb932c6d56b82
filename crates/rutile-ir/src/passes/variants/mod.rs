//! A function in; out, faster ones that agree with it on the launches that bear out their premises.
//!
//! Whether an index is negative or wraps depends on the grid and the arguments, so it cannot be proved when
//! compiling. Given those, a few dozen operations on bounds prove it.

mod divide_unsigned;
mod find_windows;
mod forms;
mod polynomial;
mod premises;

use crate::*;
use divide_unsigned::divide_unsigned;
use find_windows::find_windows;
use premises::Premises;

pub struct Variant {
    pub function: Function,
    premises: Vec<Premises>,
}

impl Variant {
    /// Whether the premises are proved of a launch. Bounds may fail to prove what is true.
    pub fn suits(&self, grid: Grid, args: &[u64]) -> bool {
        self.premises.iter().all(|premises| premises.hold(grid, args))
    }
}

/// The best comes first. The last is the function itself, which suits every launch.
pub fn variants(function: Function, target: &Target) -> Vec<Variant> {
    let mut variants = Vec::new();
    // Code for a CPU checks signs as it runs. Code for a GPU has vectors only where they are proved.
    if let Target::Gpu(target) = target {
        if let Some((windowed, premises)) = target.copies_windows().then(|| find_windows(&function)).flatten() {
            let mut variant =
                divide_unsigned(&windowed).unwrap_or(Variant { function: windowed, premises: Vec::new() });
            variant.premises.push(premises);
            variants.push(variant);
        }
        variants.extend(divide_unsigned(&function));
    }
    variants.push(Variant { function, premises: Vec::new() });
    variants
}
