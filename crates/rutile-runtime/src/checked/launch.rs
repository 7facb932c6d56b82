//! A launch in the checker. The host's tensors are used in place, and a GPU's are copied to the host and back.

use std::ops::Range;

use rutile_ir::{Checks, Function, Grid, Memory, OutOfBounds, RunError};

use super::Storages;
use super::process::Process;
use crate::{Device, Error, Result, cuda};

/// Memory that can only be copied from and to.
pub trait Remote {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;

    /// # Safety
    /// Whatever lies there must be the kernel's to write.
    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()>;
}

struct HostCopy {
    address: u64,
    bytes: Vec<u8>,
    is_written: bool,
}

struct Mirror<'a> {
    in_place: Storages<'a>,
    copies: Vec<HostCopy>,
    /// Takes the accesses outside the arguments' storages, which only a pointer made from an integer may make.
    remote: &'a dyn Remote,
}

impl Mirror<'_> {
    /// The copy that holds these bytes, and their place in it.
    fn locate(&self, address: u64, bytes: usize) -> Option<(usize, Range<usize>)> {
        self.copies.iter().enumerate().find_map(|(index, copy)| {
            let start = address.checked_sub(copy.address)? as usize;
            (start.checked_add(bytes)? <= copy.bytes.len()).then(|| (index, start..start + bytes))
        })
    }
}

impl Memory for Mirror<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> std::result::Result<(), OutOfBounds> {
        let Some((copy, range)) = self.locate(address, into.len()) else {
            return self
                .in_place
                .read(address, into)
                .or_else(|error| self.remote.read(address, into).map_err(|_| error));
        };
        into.copy_from_slice(&self.copies[copy].bytes[range]);
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> std::result::Result<(), OutOfBounds> {
        let Some((copy, range)) = self.locate(address, from.len()) else {
            // SAFETY: the launch's caller vouches for all that the kernel accesses.
            let elsewhere = |error| unsafe { self.remote.write(address, from) }.map_err(|_| error);
            return self.in_place.write(address, from).or_else(elsewhere);
        };
        self.copies[copy].is_written = true;
        self.copies[copy].bytes[range].copy_from_slice(from);
        Ok(())
    }

    fn print(&mut self, lines: &str) {
        self.in_place.print(lines);
    }

    fn should_stop(&mut self) -> bool {
        self.in_place.should_stop()
    }
}

/// One copy for each set of storages that overlap.
fn copy_in(remote: &dyn Remote, storages: &[Range<u64>]) -> Result<Vec<HostCopy>> {
    let mut ranges: Vec<_> = storages.iter().filter(|range| !range.is_empty()).cloned().collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    let copy = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        remote.read(range.start, &mut bytes).map(|()| HostCopy { address: range.start, bytes, is_written: false })
    };
    ranges.into_iter().map(copy).collect()
}

/// As [`Device::run_checked`], on copies of the storages if there is a `gpu`.
unsafe fn run(
    function: &Function,
    grid: Grid,
    arguments: &[u64],
    checks: Checks,
    gpu: Option<&dyn Remote>,
) -> Result<()> {
    let storages: Vec<_> = checks.storages.iter().flatten().cloned().collect();
    let (in_place, copies) =
        gpu.map_or(Ok((&storages[..], Vec::new())), |gpu| copy_in(gpu, &storages).map(|copies| (&[][..], copies)))?;
    // SAFETY: the caller vouches for the storages.
    let in_place = unsafe { Storages::new(in_place) };
    let mut memory = Mirror { in_place, copies, remote: gpu.unwrap_or(&Process) };
    let outcome = rutile_ir::check(function, grid, arguments, &mut memory, checks);
    for copy in memory.copies.iter().filter(|copy| copy.is_written) {
        // SAFETY: it is an argument's storage, to which the kernel wrote.
        unsafe { memory.remote.write(copy.address, &copy.bytes)? };
    }
    outcome.map_err(|error| memory.in_place.explain(function, error))
}

impl Device {
    /// Runs a launch for this device in the checker, to its end. `storages` has that of each pointer's tensor, by
    /// parameter. Even if it fails, `warnings` gets those that came before.
    ///
    /// # Safety
    /// The storages must be live memory of this device, and so must all that the kernel writes through pointers that
    /// come from none of them.
    pub unsafe fn run_checked(
        self,
        function: &Function,
        grid: Grid,
        arguments: &[u64],
        storages: &[Option<Range<u64>>],
        strict: bool,
        warnings: &mut Vec<Error>,
    ) -> Result<()> {
        self.check(grid)?;
        let mut findings = Vec::new();
        let checks = Checks { storages, strict, warnings: &mut findings };
        // SAFETY: the caller vouches for it.
        let run = |gpu: Option<&dyn Remote>| unsafe { run(function, grid, arguments, checks, gpu) };
        let outcome = match self {
            Device::Cuda(ordinal) => cuda::with_memory(ordinal, |gpu| run(Some(gpu))),
            Device::Cpu | Device::Interpreter | Device::Simulator(_) => run(None),
        };
        warnings.extend(findings.into_iter().map(|finding| Error::running(function, RunError::from(finding))));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process's own memory stands in for a GPU's.
    #[test]
    fn overlapping_storages_share_one_copy_which_goes_back() {
        let function = rutile_ir::text::parse(
            r#"kernel "pass on" (
              %a "a": *i32
              %b "b": *i32
              %elsewhere "elsewhere": u64
            ) {
              %one = const 1 : i32
              %second = offset %a, %one : *i32
              store %second, %one
              %seen = load %b : i32
              %foreign = bitcast %elsewhere : *i32
              store %foreign, %seen
            }"#,
        )
        .unwrap();
        let (mut data, mut other) = ([7; 3], 0);
        let (start, elsewhere) = (data.as_mut_ptr() as u64, &raw mut other as u64);
        let storages = &[Some(start..start + 8), Some(start + 4..start + 12), None];
        let checks = Checks { storages, strict: true, warnings: &mut Vec::new() };
        // SAFETY: the kernel touches only the two variables.
        unsafe { run(&function, Grid([1; 3]), &[start, start + 4, elsewhere], checks, Some(&Process)) }.unwrap();
        assert_eq!((data, other), ([7, 1, 7], 1));
    }
}
