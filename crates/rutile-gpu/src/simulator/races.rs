//! Remembers who last touched each byte of a space, and refuses accesses whose order hardware does not fix.
//!
//! Only a barrier orders the accesses of two threads, even within a warp (PTX ISA, "Memory Consistency Model").
//! So two threads race if they touch a byte with no barrier between them and at least one writes it. Programs are
//! the kernel author's to keep apart, and the start of each counts as a barrier.

use std::fmt;

use rustc_hash::FxHashMap;

/// Who makes an access: a thread, by its number. An asynchronous unit would be one more.
pub(super) type Agent = u16;

const SEVERAL: Agent = Agent::MAX;

/// No access crosses a page, since each is aligned to its size.
const PAGE_BYTES: u64 = 256;

/// Times are those of [`History::now`], and zero is never.
#[derive(Clone, Copy, Default)]
struct Byte {
    written_at: u64,
    read_at: u64,
    writer: Agent,
    reader: Agent,
    /// Another agent has tried to write it since `writer` did.
    contested: bool,
    read_incoherently: bool,
}

pub(super) enum Hazard {
    Race { other: Agent, verb: &'static str },
    Unwritten,
    Incoherent,
}

impl fmt::Display for Hazard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Hazard::Race { other: SEVERAL, verb } => write!(out, "races with several threads, which {verb} there"),
            Hazard::Race { other, verb } => write!(out, "races with thread {other}, which {verb} there"),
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

#[derive(Default)]
pub(super) struct History {
    /// Where in `bytes` each page starts.
    pages: FxHashMap<u64, usize>,
    last_page: Option<(u64, usize)>,
    bytes: Vec<Byte>,
    /// Advances at each barrier and each new store.
    now: u64,
    barrier_at: u64,
    program_at: u64,
}

impl History {
    pub fn start_program(&mut self) {
        self.barrier();
        self.program_at = self.now;
    }

    pub fn barrier(&mut self) {
        self.now += 1;
        self.barrier_at = self.now;
    }

    /// Until the next call, writes are parts of one store, whose lanes may share an address.
    pub fn start_store(&mut self) {
        self.now += 1;
    }

    fn bytes(&mut self, address: u64, size: usize) -> &mut [Byte] {
        let page = address / PAGE_BYTES;
        let start = match self.last_page {
            Some((last, start)) if last == page => start,
            _ => *self.pages.entry(page).or_insert_with(|| {
                self.bytes.extend_from_slice(&[Byte::default(); PAGE_BYTES as usize]);
                self.bytes.len() - PAGE_BYTES as usize
            }),
        };
        self.last_page = Some((page, start));
        &mut self.bytes[start + (address % PAGE_BYTES) as usize..][..size]
    }

    pub fn read(&mut self, agent: Agent, address: u64, size: usize, kind: Read) -> Result<(), Hazard> {
        let History { now, barrier_at, program_at, .. } = *self;
        let (private, incoherent) = (kind == Read::Private, kind == Read::Incoherent);
        for byte in self.bytes(address, size) {
            if private && byte.written_at < program_at {
                return Err(Hazard::Unwritten);
            }
            if incoherent && byte.written_at != 0 {
                return Err(Hazard::Incoherent);
            }
            if byte.written_at >= barrier_at && (byte.writer != agent || byte.contested) {
                return Err(byte.race_with_writer());
            }
            byte.reader = if byte.read_at >= barrier_at && byte.reader != agent { SEVERAL } else { agent };
            byte.read_at = now;
            byte.read_incoherently |= incoherent;
        }
        Ok(())
    }

    /// Gives a bit for each byte that another lane of the same store has written, and that the agent does not win.
    pub fn write(&mut self, agent: Agent, address: u64, size: usize) -> Result<u32, Hazard> {
        let History { now, barrier_at, .. } = *self;
        let (mut lost, mut bit) = (0, 1);
        for byte in self.bytes(address, size) {
            if byte.read_incoherently {
                return Err(Hazard::Incoherent);
            }
            if byte.read_at >= barrier_at && byte.reader != agent {
                return Err(Hazard::Race { other: byte.reader, verb: "read" });
            }
            if byte.written_at < barrier_at || (byte.writer == agent && !byte.contested) {
                (byte.written_at, byte.writer, byte.contested) = (now, agent, false);
            } else if byte.written_at != now {
                return Err(byte.race_with_writer());
            } else if byte.writer != agent {
                byte.contested = true;
                lost |= bit;
            }
            bit <<= 1;
        }
        Ok(lost)
    }
}

impl Byte {
    fn race_with_writer(&self) -> Hazard {
        Hazard::Race { other: if self.contested { SEVERAL } else { self.writer }, verb: "wrote" }
    }
}
