//! Loads and stores in global and shared memory, checked for alignment, bounds and races.

use std::fmt::Display;

use rutile_ir::{DType, Memory};

use super::execute::Issue;
use super::order::{Agent, View};
use super::races::{History, Read, Store};
use super::registers::Lanes;
use super::{Machine, Stop, ones};
use crate::thread::{Address, Caching, Kernel, Space};

/// No more aligned than a launch promises, so that code which assumes more goes wrong.
pub(super) const SHARED_BASE: u64 = 0x400;

/// Up to 16 bytes, at an address that their number must divide.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub space: Space,
    pub address: u64,
    pub size: usize,
}

impl Place {
    pub fn shared(address: u64, size: usize) -> Place {
        Place { space: Space::Shared, address, size }
    }

    fn undefined(self, view: &View, problem: impl Display) -> Stop {
        let Place { space, address, size } = self;
        let place = match space {
            Space::Global => format!("{address:#x} in global memory"),
            Space::Shared => format!("offset {} in shared memory", address as i64 - SHARED_BASE as i64),
        };
        format!("the access by {} of {size} bytes at {place} {problem}", view.agent).into()
    }

    pub fn check_alignment(self, view: &View) -> Result<(), Stop> {
        if self.address.is_multiple_of(self.size as u64) { Ok(()) } else { Err(self.undefined(view, "is misaligned")) }
    }
}

/// A place for each thread.
pub(super) struct Access {
    space: Space,
    pub addresses: Lanes,
    size: usize,
}

impl Access {
    pub fn new(address: &Address, bases: &Lanes, size: usize) -> Access {
        let (offset, kept) = (address.offset as u64, if address.space == Space::Global { ones(64) } else { ones(32) });
        let addresses = Lanes::map(std::slice::from_ref(bases), |base, _, _| base.wrapping_add(offset) & kept);
        Access { space: address.space, addresses, size }
    }

    pub fn of(&self, thread: usize) -> Place {
        Place { space: self.space, address: self.addresses.get(thread), size: self.size }
    }
}

/// What one program of a cluster has to itself. Its accesses to global memory are not held against the others'.
struct Own {
    global_history: History,
    shared: Vec<u8>,
    shared_history: History,
}

pub(super) struct Memories<'a> {
    global: &'a mut dyn Memory,
    programs: Vec<Own>,
    /// For each thread, whether the grids before this one may still be running.
    is_early: Vec<bool>,
    starts_early: bool,
}

impl<'a> Memories<'a> {
    pub fn new(kernel: &Kernel, global: &'a mut dyn Memory) -> Self {
        let own = |_| {
            let (global_history, shared_history) = Default::default();
            Own { global_history, shared: vec![0; kernel.shared_bytes as usize], shared_history }
        };
        let starts_early = kernel.starts_early();
        let is_early = vec![starts_early; kernel.cluster_threads() as usize];
        Memories { global, programs: (0..kernel.cluster).map(own).collect(), is_early, starts_early }
    }

    pub fn for_next_program(mut self) -> Self {
        for own in &mut self.programs {
            own.global_history.start_program();
            own.shared_history.start_program();
        }
        self.is_early.fill(self.starts_early);
        self
    }

    pub fn await_earlier_grids(&mut self, threads: &[usize]) {
        threads.iter().for_each(|&thread| self.is_early[thread] = false);
    }

    fn check(&self, view: &View, place: Place) -> Result<(), Stop> {
        if place.space == Space::Global && self.is_early[view.thread] {
            return Err(place.undefined(view, "races with an earlier grid"));
        }
        place.check_alignment(view)
    }

    pub fn print(&mut self, lines: &str) {
        self.global.print(lines);
    }

    /// Changes up to eight bytes in one step, and gives what they held.
    pub fn update(
        &mut self,
        view: &View,
        place: Place,
        store: Store,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Stop> {
        self.check(view, place)?;
        let own = &mut self.programs[view.rank];
        let (Place { space, address, size }, mut bytes) = (place, [0; 8]);
        let history = if space == Space::Global { &mut own.global_history } else { &mut own.shared_history };
        history.write(view, address, size, store).map_err(|hazard| place.undefined(view, hazard))?;
        if space == Space::Global {
            self.global.read(address, &mut bytes[..size]).map_err(Stop::OutOfBounds)?;
            let changed = change(u64::from_le_bytes(bytes)).to_le_bytes();
            self.global.write(address, &changed[..size]).map_err(Stop::OutOfBounds)?;
        } else {
            let held = shared_bytes(&mut own.shared, view, place)?;
            bytes[..size].copy_from_slice(held);
            held.copy_from_slice(&change(u64::from_le_bytes(bytes)).to_le_bytes()[..size]);
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// Gives the bytes as a little-endian number.
    pub fn read(&mut self, view: &View, place: Place, kind: Read) -> Result<u128, Stop> {
        self.check(view, place)?;
        let own = &mut self.programs[view.rank];
        let (Place { address, size, .. }, mut bytes) = (place, [0; 16]);
        let checked = if let Space::Global = place.space {
            self.global.read(address, &mut bytes[..size]).map_err(Stop::OutOfBounds)?;
            own.global_history.read(view, address, size, kind)
        } else {
            bytes[..size].copy_from_slice(shared_bytes(&mut own.shared, view, place)?);
            own.shared_history.read(view, address, size, Read::Private)
        };
        checked.map_err(|hazard| place.undefined(view, hazard))?;
        Ok(u128::from_le_bytes(bytes))
    }

    /// Only the compiler writes shared memory, so the threads of one instruction that share an address there must
    /// hold copies of one value.
    pub fn write_shared(&mut self, view: &View, place: Place, bits: u128) -> Result<(), Stop> {
        self.check(view, place)?;
        let own = &mut self.programs[view.rank];
        let (bytes, old) = (&bits.to_le_bytes()[..place.size], shared_bytes(&mut own.shared, view, place)?);
        let lost = own.shared_history.write(view, place.address, place.size, Store::Instruction(view.order.now));
        if lost.map_err(|hazard| place.undefined(view, hazard))? != 0 && old != bytes {
            return Err(place.undefined(view, "races with a thread that writes another value there"));
        }
        old.copy_from_slice(bytes);
        Ok(())
    }

    /// The earliest lane of a store wins a byte, so two stores that are mistaken for one still go wrong.
    pub fn write_global(&mut self, view: &View, place: Place, bits: u128, store: Store) -> Result<(), Stop> {
        self.check(view, place)?;
        let own = &mut self.programs[view.rank];
        let (Place { address, size, .. }, mut bytes) = (place, bits.to_le_bytes());
        let lost = own.global_history.write(view, address, size, store);
        let lost = lost.map_err(|hazard| place.undefined(view, hazard))?;
        if lost != 0 {
            let mut old = [0; 16];
            self.global.read(address, &mut old[..size]).map_err(Stop::OutOfBounds)?;
            (0..size).filter(|index| lost >> index & 1 == 1).for_each(|index| bytes[index] = old[index]);
        }
        self.global.write(address, &bytes[..size]).map_err(Stop::OutOfBounds)
    }
}

fn shared_bytes<'a>(shared: &'a mut [u8], view: &View, place: Place) -> Result<&'a mut [u8], Stop> {
    let start = place.address.wrapping_sub(SHARED_BASE) as usize;
    let bytes = shared.get_mut(start..).and_then(|rest| rest.get_mut(..place.size));
    bytes.ok_or_else(|| place.undefined(view, "is out of bounds"))
}

impl Machine<'_> {
    pub(super) fn load(
        &mut self,
        access: &Access,
        ty: DType,
        caching: Caching,
        threads: &[usize],
    ) -> Result<Vec<Lanes>, Stop> {
        let (width, signed) = (ty.bits(), ty.is_signed());
        let (spare, kept) = (64 - width, ones(width.max(32)));
        let kind = if matches!(caching, Caching::ReadOnly(_)) { Read::Incoherent } else { Read::Coherent };
        let mut results = vec![vec![0; self.kernel.cluster_threads() as usize]; access.size / ty.bytes() as usize];
        for &thread in threads {
            let mut bits =
                self.memories.read(&self.order.view(Agent::Thread(thread), thread), access.of(thread), kind)?;
            for result in &mut results {
                let top = (bits as u64) << spare;
                result[thread] = if signed { (top as i64 >> spare) as u64 & kept } else { top >> spare };
                bits >>= width;
            }
        }
        Ok(results.into_iter().map(Lanes::each).collect())
    }

    pub(super) fn store(&mut self, access: &Access, ty: DType, issue: &Issue) -> Result<(), Stop> {
        let (width, values) = (ty.bits(), &issue.sources[..issue.sources.len() - 1]);
        for &thread in issue.threads {
            let join = |bits: u128, value: &Lanes| bits << width | u128::from(value.get(thread) & ones(width));
            let (view, bits) = (self.order.view(Agent::Thread(thread), thread), values.iter().rfold(0, join));
            match access.space {
                Space::Global => self.memories.write_global(&view, access.of(thread), bits, issue.store)?,
                Space::Shared => self.memories.write_shared(&view, access.of(thread), bits)?,
            }
        }
        Ok(())
    }
}
