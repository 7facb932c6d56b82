//! A user's kernel, compiled on the strongest premises that a launch bears out, and again for one that bears out others.
//!
//! The premises are that indices are not negative and do not wrap. Code for a CPU checks that as it runs, but code
//! for a GPU has vector accesses and copies of windows only where it is proved.

use std::slice;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rutile_ir::passes::{Variant, variants};
use rutile_ir::{Element, Function, Grid};

use crate::{Device, Kernel, Result, Runtime};

pub struct Premised {
    usual: Arc<Kernel>,
    /// The best first. The last suits every launch.
    variants: Vec<Variant>,
    /// One for each variant, compiled when a launch first needs it.
    kernels: Vec<OnceLock<Arc<Kernel>>>,
    last_choice: Mutex<Option<Choice>>,
}

/// The variant that suits a grid and the integers among the arguments, on which alone that depends.
struct Choice {
    grid: Grid,
    integers: Vec<(usize, u64)>,
    variant: usize,
}

fn compile(runtime: &Runtime, variant: &Variant, device: Device) -> Result<Arc<Kernel>> {
    Ok(runtime.compile(slice::from_ref(&variant.function), device)?.remove(0).into())
}

fn best(variants: &[Variant], grid: Grid, arguments: &[u64]) -> usize {
    variants.iter().take_while(|variant| !variant.suits(grid, arguments)).count()
}

impl Premised {
    /// Compiles for a launch's grid and arguments, or else for the best case that suits a grid of any size.
    pub fn compile(
        runtime: &Runtime,
        function: &Function,
        device: Device,
        launch: Option<(Grid, &[u64])>,
    ) -> Result<Premised> {
        let variants = variants(function.clone(), &runtime.target(device)?);
        let general = variants.iter().take_while(|variant| variant.bounds_the_grid()).count();
        let first = launch.map_or(general, |(grid, arguments)| best(&variants, grid, arguments));
        let usual = compile(runtime, &variants[first], device)?;
        let mut kernels = vec![OnceLock::new(); variants.len()];
        kernels[first] = usual.clone().into();
        Ok(Premised { usual, variants, kernels, last_choice: Mutex::default() })
    }

    /// The kernel that was compiled first.
    pub fn usual(&self) -> &Kernel {
        &self.usual
    }

    /// The kernel that is right for a launch. This may compile it.
    pub fn for_launch(&self, runtime: &Runtime, grid: Grid, arguments: &[u64]) -> Result<&Kernel> {
        // A launch with too few or too many arguments is refused by any of them.
        if self.variants.len() == 1 || arguments.len() != self.usual.function().params.len() {
            return Ok(&self.usual);
        }
        let chosen = self.choose(grid, arguments);
        if let Some(kernel) = self.kernels[chosen].get() {
            return Ok(kernel);
        }
        let kernel = compile(runtime, &self.variants[chosen], self.usual.device())?;
        Ok(self.kernels[chosen].get_or_init(|| kernel))
    }

    /// Most launches repeat the one before, and are spared the proof.
    fn choose(&self, grid: Grid, arguments: &[u64]) -> usize {
        let mut last = self.last_choice.lock().unwrap_or_else(PoisonError::into_inner);
        let repeats =
            |last: &&Choice| last.grid == grid && last.integers.iter().all(|&(at, word)| arguments[at] == word);
        if let Some(choice) = last.as_ref().filter(repeats) {
            return choice.variant;
        }
        let function = self.usual.function();
        let is_int = |at: usize| matches!(function.ty(function.params[at].value).element, Element::Number(dtype) if dtype.is_int());
        let integers = arguments.iter().copied().enumerate().filter(|&(at, _)| is_int(at)).collect();
        last.insert(Choice { grid, integers, variant: best(&self.variants, grid, arguments) }).variant
    }
}
