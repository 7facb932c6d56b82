//! The host's memory as the interpreter and the simulator see it: only the storages of a launch's arguments.

mod launch;
mod process;

use std::io::Write;
use std::ops::Range;
use std::ptr;

use rutile_ir::{Function, Memory, OutOfBounds, RunError};

use crate::{Error, interrupts};

pub use launch::Remote;

pub struct Storages<'a> {
    ranges: &'a [Range<u64>],
    /// Why the host program stopped the run.
    interrupt: Option<Error>,
}

impl<'a> Storages<'a> {
    /// # Safety
    /// Each range must be memory of this process that may be read and written while the result lives.
    pub unsafe fn new(ranges: &'a [Range<u64>]) -> Self {
        Storages { ranges, interrupt: None }
    }

    /// What ended a run on this memory.
    pub fn explain(self, function: &Function, error: RunError) -> Error {
        self.interrupt.unwrap_or_else(|| Error::running(function, error))
    }

    fn locate(&self, address: u64, bytes: usize) -> Result<*mut u8, OutOfBounds> {
        let holds = |range: &Range<u64>| range.contains(&address) && bytes as u64 <= range.end - address;
        if self.ranges.iter().any(holds) { Ok(address as *mut u8) } else { Err(OutOfBounds { address, bytes }) }
    }
}

impl Memory for Storages<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), OutOfBounds> {
        let from = self.locate(address, into.len())?;
        // SAFETY: the bytes lie in one of the ranges, which `new`'s caller vouched for.
        unsafe { ptr::copy(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), OutOfBounds> {
        let into = self.locate(address, from.len())?;
        // SAFETY: as for `read`.
        unsafe { ptr::copy(from.as_ptr(), into, from.len()) };
        Ok(())
    }

    fn print(&mut self, lines: &str) {
        // As with C's `printf`, a closed output is no error.
        let _ = std::io::stdout().write_all(lines.as_bytes());
    }

    fn should_stop(&mut self) -> bool {
        self.interrupt = interrupts::poll().err();
        self.interrupt.is_some()
    }
}
