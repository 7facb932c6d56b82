//! Loads and stores in global and shared memory, checked for alignment, bounds and races.

use rutile_ir::{DType, LocationId, Memory};

use super::races::{Agent, History, Read};
use super::registers::Lanes;
use super::{Stop, ones};
use crate::thread::{Address, Caching, Kernel, Space};

/// No more aligned than a launch promises, so that code which assumes more goes wrong.
pub(super) const SHARED_BASE: u64 = 0x410;

/// One `ld` or `st` by the active threads.
pub(super) struct Access<'a> {
    ty: DType,
    count: usize,
    space: Space,
    addresses: Lanes,
    active: &'a Lanes,
}

impl<'a> Access<'a> {
    pub fn new(ty: DType, count: usize, address: &Address, bases: &Lanes, active: &'a Lanes) -> Self {
        let (offset, kept) = (address.offset as u64, if address.space == Space::Global { ones(64) } else { ones(32) });
        let addresses = Lanes::map(std::slice::from_ref(bases), |base, _, _| base.wrapping_add(offset) & kept);
        Access { ty, count, space: address.space, addresses, active }
    }

    fn size(&self) -> usize {
        self.count * self.ty.bytes() as usize
    }

    fn undefined(&self, thread: usize, problem: impl std::fmt::Display) -> Stop {
        let (size, address) = (self.size(), self.addresses.get(thread));
        let place = match self.space {
            Space::Global => format!("{address:#x} in global memory"),
            Space::Shared => format!("offset {} in shared memory", address as i64 - SHARED_BASE as i64),
        };
        Stop::Undefined(format!("thread {thread}'s access of {size} bytes at {place} {problem}"))
    }

    /// Visits each active thread with its address.
    fn each(&self, threads: usize, mut visit: impl FnMut(usize, u64) -> Result<(), Stop>) -> Result<(), Stop> {
        let ((active, active_mask), (addresses, mask)) = (self.active.entries(), self.addresses.entries());
        let size = self.size() as u64;
        for thread in 0..threads {
            match addresses[thread & mask] {
                _ if active[thread & active_mask] == 0 => {}
                address if address.is_multiple_of(size) => visit(thread, address)?,
                _ => return Err(self.undefined(thread, "is misaligned")),
            }
        }
        Ok(())
    }
}

pub(super) struct Memories<'a> {
    threads: usize,
    global: &'a mut dyn Memory,
    global_history: History,
    shared: Vec<u8>,
    shared_history: History,
    /// The source of the tile store that the last `st.global` was part of, while more parts may follow.
    open_store: Option<Option<LocationId>>,
}

impl<'a> Memories<'a> {
    pub fn new(kernel: &Kernel, global: &'a mut dyn Memory) -> Self {
        Memories {
            threads: kernel.threads as usize,
            global,
            global_history: History::default(),
            shared: vec![0; kernel.shared_bytes as usize],
            shared_history: History::default(),
            open_store: None,
        }
    }

    pub fn start_program(&mut self) {
        self.global_history.start_program();
        self.shared_history.start_program();
    }

    pub fn barrier(&mut self) {
        self.global_history.barrier();
        self.shared_history.barrier();
    }

    pub fn end_tile_store(&mut self) {
        self.open_store = None;
    }

    /// Gives the value of each destination.
    pub fn load(&mut self, access: &Access, caching: Caching) -> Result<Vec<Lanes>, Stop> {
        let (size, width, signed) = (access.size(), access.ty.bits(), access.ty.is_signed());
        let (spare, kept) = (64 - width, ones(width.max(32)));
        let kind = if matches!(caching, Caching::ReadOnly(_)) { Read::Incoherent } else { Read::Coherent };
        let mut results = vec![vec![0; self.threads]; access.count];
        access.each(self.threads, |thread, address| {
            let mut bytes = [0; 16];
            let checked = if let Space::Global = access.space {
                self.global.read(address, &mut bytes[..size]).map_err(Stop::OutOfBounds)?;
                self.global_history.read(thread as Agent, address, size, kind)
            } else {
                bytes[..size].copy_from_slice(shared_bytes(&mut self.shared, access, thread)?);
                self.shared_history.read(thread as Agent, address, size, Read::Private)
            };
            checked.map_err(|hazard| access.undefined(thread, hazard))?;
            let mut bits = u128::from_le_bytes(bytes);
            for result in &mut results {
                let top = (bits as u64) << spare;
                result[thread] = if signed { (top as i64 >> spare) as u64 & kept } else { top >> spare };
                bits >>= width;
            }
            Ok(())
        })?;
        Ok(results.into_iter().map(Lanes::each).collect())
    }

    pub fn store(&mut self, access: &Access, values: &[Lanes], location: Option<LocationId>) -> Result<(), Stop> {
        // The lanes of a kernel's store may share an address, and that store is a run of instructions from one
        // place in the source. The earliest writer wins, so two stores that are mistaken for one still go wrong.
        if access.space == Space::Shared {
            self.shared_history.start_store();
        } else if self.open_store.replace(location) != Some(location) {
            self.global_history.start_store();
        }
        let (size, width) = (access.size(), access.ty.bits());
        access.each(self.threads, |thread, address| {
            let join = |bits: u128, value: &Lanes| bits << width | u128::from(value.get(thread) & ones(width));
            let bytes = &mut values.iter().rfold(0, join).to_le_bytes()[..size];
            if let Space::Global = access.space {
                self.store_global(access, thread, address, bytes)
            } else {
                self.store_shared(access, thread, address, bytes)
            }
        })
    }

    fn store_global(&mut self, access: &Access, thread: usize, address: u64, bytes: &mut [u8]) -> Result<(), Stop> {
        let lost = self.global_history.write(thread as Agent, address, bytes.len());
        let lost = lost.map_err(|hazard| access.undefined(thread, hazard))?;
        if lost != 0 {
            let old = &mut [0; 16][..bytes.len()];
            self.global.read(address, old).map_err(Stop::OutOfBounds)?;
            (0..bytes.len()).filter(|index| lost >> index & 1 == 1).for_each(|index| bytes[index] = old[index]);
        }
        self.global.write(address, bytes).map_err(Stop::OutOfBounds)
    }

    /// Only the compiler writes shared memory, so threads that share an address there must hold copies of one value.
    fn store_shared(&mut self, access: &Access, thread: usize, address: u64, bytes: &[u8]) -> Result<(), Stop> {
        let place = shared_bytes(&mut self.shared, access, thread)?;
        let lost = self.shared_history.write(thread as Agent, address, bytes.len());
        if lost.map_err(|hazard| access.undefined(thread, hazard))? != 0 && place != bytes {
            return Err(access.undefined(thread, "races with a thread that writes another value there"));
        }
        place.copy_from_slice(bytes);
        Ok(())
    }
}

fn shared_bytes<'a>(shared: &'a mut [u8], access: &Access, thread: usize) -> Result<&'a mut [u8], Stop> {
    let start = access.addresses.get(thread).wrapping_sub(SHARED_BASE) as usize;
    let bytes = shared.get_mut(start..).and_then(|rest| rest.get_mut(..access.size()));
    bytes.ok_or_else(|| access.undefined(thread, "is out of bounds"))
}
