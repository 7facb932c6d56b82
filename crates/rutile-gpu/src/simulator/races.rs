//! Remembers who has touched each byte of a space, and refuses accesses whose order hardware does not fix.
//!
//! Two accesses race if they meet in a byte, at least one writes it, and neither happens before the other. That holds
//! even within a warp. Programs are the kernel author's to keep apart, so each starts after all before it.

use std::fmt;

use rustc_hash::FxHashMap;
use rutile_ir::LocationId;

use super::order::{Agent, Time, View};

/// No access crosses a page, since each is aligned to its size.
const PAGE_BYTES: u64 = 256;

/// Numbers the accesses of a launch from 1. Zero is none.
type EventId = u64;

/// Writes that are lanes of one store, and so may share an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Store {
    Instruction(Time),
    /// A kernel's store or atomic, by its place in the source and its turn there.
    Tile(Option<LocationId>, u32),
}

/// What some warps have stored. A tile's store is a run of instructions from one place in the source. Warps that run
/// apart count alike, and so agree on which store they are in.
#[derive(Clone, Default)]
pub(super) struct TileStores {
    open: Option<Option<LocationId>>,
    turns: FxHashMap<Option<LocationId>, u32>,
}

impl TileStores {
    /// The store to which an instruction from this place belongs.
    pub fn enter(&mut self, location: Option<LocationId>) -> Store {
        let turn = self.turns.entry(location).or_default();
        *turn += u32::from(self.open.replace(location) != Some(location));
        Store::Tile(location, *turn)
    }

    pub fn close(&mut self) {
        self.open = None;
    }
}

/// An access, at the head of a list of those that still matter and that it does not follow.
struct Event {
    agent: Agent,
    time: Time,
    store: Option<Store>,
    earlier: EventId,
}

#[derive(Clone, Copy, Default)]
struct Byte {
    /// Several only if lanes of one store met here.
    writes: EventId,
    /// Those since the last write.
    reads: EventId,
    read_incoherently: bool,
}

pub(super) enum Hazard {
    Race { other: Agent, verb: &'static str },
    Unfenced { other: Agent, verb: &'static str },
    Unwritten,
    Incoherent,
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Hazard::Race { other, verb } => write!(out, "races with {other}, which {verb} there"),
            Hazard::Unfenced { other, verb } => write!(out, "has no proxy fence after {other}, which {verb} there"),
            Hazard::Unwritten => out.write_str("meets unwritten bytes"),
            Hazard::Incoherent => out.write_str("makes a non-coherent load meet a store of the same launch"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    Coherent,
    /// Of bytes that nothing in the launch may write.
    Incoherent,
    /// Of bytes that mean nothing until this program writes them.
    Private,
}

/// The accesses of the running program.
#[derive(Default)]
struct Events {
    /// How many there were in earlier programs.
    past: EventId,
    list: Vec<Event>,
}

impl Events {
    fn get(&self, id: EventId) -> Option<&Event> {
        if id > self.past { Some(&self.list[(id - self.past - 1) as usize]) } else { None }
    }

    fn add(&mut self, view: &View, store: Option<Store>, earlier: EventId) -> EventId {
        self.list.push(Event { agent: view.agent, time: view.order.now, store, earlier });
        self.past + self.list.len() as EventId
    }

    fn read(&mut self, view: &View, byte: Byte, kind: Read) -> Result<Byte, Hazard> {
        match kind {
            Read::Private if byte.writes <= self.past => return Err(Hazard::Unwritten),
            Read::Incoherent if byte.writes != 0 => return Err(Hazard::Incoherent),
            Read::Incoherent => return Ok(Byte { read_incoherently: true, ..byte }),
            _ => self.check_writes(view, byte.writes, None)?,
        };
        // Whatever follows this read also follows those that it follows, so they may be forgotten.
        let (mut earlier, is_a_threads) = (byte.reads, matches!(view.agent, Agent::Thread(_)));
        while let Some(read) = self.get(earlier)
            && (read.agent == view.agent || (is_a_threads && view.follows(read.agent, read.time)))
        {
            earlier = read.earlier;
        }
        Ok(Byte { reads: self.add(view, None, earlier), ..byte })
    }

    /// Also gives whether another lane of the same store came first.
    fn write(&mut self, view: &View, byte: Byte, store: Store) -> Result<(Byte, bool), Hazard> {
        if byte.read_incoherently {
            return Err(Hazard::Incoherent);
        }
        let mut id = byte.reads;
        while let Some(read) = self.get(id) {
            if !view.follows(read.agent, read.time) {
                return Err(Hazard::Race { other: read.agent, verb: "read" });
            }
            if !view.sees(read.agent, read.time) {
                return Err(Hazard::Unfenced { other: read.agent, verb: "read" });
            }
            id = read.earlier;
        }
        let is_lost = self.check_writes(view, byte.writes, Some(store))?;
        Ok((
            Byte { writes: self.add(view, Some(store), if is_lost { byte.writes } else { 0 }), ..Byte::default() },
            is_lost,
        ))
    }

    /// Gives whether it let a write pass only because that is a lane of the `own` store.
    fn check_writes(&self, view: &View, mut id: EventId, own: Option<Store>) -> Result<bool, Hazard> {
        let mut has_rival = false;
        while let Some(&Event { agent, time, store, earlier }) = self.get(id) {
            match view.follows(agent, time) {
                true if view.sees(agent, time) => {}
                true => return Err(Hazard::Unfenced { other: agent, verb: "wrote" }),
                false if store == own => has_rival = true,
                false => return Err(Hazard::Race { other: agent, verb: "wrote" }),
            }
            id = earlier;
        }
        Ok(has_rival)
    }
}

#[derive(Default)]
struct Bytes {
    /// Where in `all` each page starts.
    pages: FxHashMap<u64, usize>,
    last_page: Option<(u64, usize)>,
    all: Vec<Byte>,
}

impl Bytes {
    /// Changes each byte of an access, and calls `change` only once for neighbours with one history. Gives a bit
    /// for each byte that `change` marks.
    fn update(
        &mut self,
        address: u64,
        size: usize,
        mut change: impl FnMut(Byte) -> Result<(Byte, bool), Hazard>,
    ) -> Result<u32, Hazard> {
        let page = address / PAGE_BYTES;
        let start = match self.last_page {
            Some((last, start)) if last == page => start,
            _ => *self.pages.entry(page).or_insert_with(|| {
                self.all.extend_from_slice(&[Byte::default(); PAGE_BYTES as usize]);
                self.all.len() - PAGE_BYTES as usize
            }),
        };
        self.last_page = Some((page, start));
        let (bytes, mut at, mut marks) = (&mut self.all[start + (address % PAGE_BYTES) as usize..], 0, 0);
        while at < size {
            let (old, (new, is_marked)) = (bytes[at], change(bytes[at])?);
            while at < size
                && bytes[at].writes == old.writes
                && bytes[at].reads == old.reads
                && bytes[at].read_incoherently == old.read_incoherently
            {
                bytes[at] = new;
                marks |= (is_marked as u32) << at;
                at += 1;
            }
        }
        Ok(marks)
    }
}

#[derive(Default)]
pub(super) struct History {
    bytes: Bytes,
    events: Events,
}

impl History {
    pub fn start_program(&mut self) {
        self.events.past += self.events.list.len() as EventId;
        self.events.list.clear();
    }

    pub fn read(&mut self, view: &View, address: u64, size: usize, kind: Read) -> Result<(), Hazard> {
        self.bytes.update(address, size, |byte| Ok((self.events.read(view, byte, kind)?, false))).map(drop)
    }

    /// Gives a bit for each byte that another lane of the store wrote first.
    pub fn write(&mut self, view: &View, address: u64, size: usize, store: Store) -> Result<u32, Hazard> {
        self.bytes.update(address, size, |byte| self.events.write(view, byte, store))
    }
}
