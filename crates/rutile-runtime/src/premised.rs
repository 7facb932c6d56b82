//! A user's kernel, compiled on premises that nearly every launch bears out, and compiled again for one that does not.
//!
//! The premise is that indices which are divided are not negative. Code for a CPU checks signs as it runs, but code
//! for a GPU has vector accesses only where they are proved.

use std::slice;
use std::sync::OnceLock;

use rutile_ir::passes::{Premises, divide_unsigned};
use rutile_ir::{Function, Grid};

use crate::{Device, Kernel, Result, Runtime};

pub struct Premised {
    usual: Kernel,
    premises: Option<Premises>,
    general: OnceLock<Kernel>,
}

fn compile(runtime: &Runtime, function: &Function, device: Device) -> Result<Kernel> {
    Ok(runtime.compile(slice::from_ref(function), device)?.remove(0))
}

impl Premised {
    pub fn compile(runtime: &Runtime, function: &Function, device: Device) -> Result<Premised> {
        let is_gpu = matches!(device, Device::Cuda(_) | Device::Simulator(_));
        let (unsigned, premises) = is_gpu.then(|| divide_unsigned(function)).flatten().unzip();
        let usual = compile(runtime, unsigned.as_ref().unwrap_or(function), device)?;
        Ok(Premised { usual, premises, general: OnceLock::new() })
    }

    /// The kernel for launches that bear out the premises.
    pub fn usual(&self) -> &Kernel {
        &self.usual
    }

    /// The kernel that is right for a launch. This may compile it.
    pub fn for_launch(&self, runtime: &Runtime, grid: Grid, arguments: &[u64]) -> Result<&Kernel> {
        let Some(premises) = self.premises.as_ref().filter(|premises| !premises.hold(grid, arguments)) else {
            return Ok(&self.usual);
        };
        if let Some(general) = self.general.get() {
            return Ok(general);
        }
        let general = compile(runtime, premises.original(), self.usual.device())?;
        Ok(self.general.get_or_init(|| general))
    }
}
