//! From thread IR to the bounds, if any, that the assembler is given on each thread's registers.
//!
//! Given any bound, ptxas spends up to half as many registers again on relocatable code, which is what the driver's
//! linker asks it for, and fewer programs fit side by side. So there is none where any number would fit. A kernel
//! without `wgmma` has only its count of threads, and is assembled whole. Others get the tightest that they are likely
//! to meet.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use rutile_ir::{GpuArch, GpuTarget};

use crate::thread::{self, Class, Op, Operand, Reg, Stmt, nvidia};

/// From the CUDA C++ Programming Guide, "Technical Specifications per Compute Capability". Each of a multiprocessor's
/// four schedulers has a quarter of its registers, and hands them to a thread eight at a time.
const MULTIPROCESSOR_REGISTERS: u32 = 1 << 16;
const THREAD_REGISTERS: u32 = 256;
const ONE_WARP_EACH: u32 = 128;
const UNIT: u32 = 8;

/// The shared memory that the driver keeps for each program.
const RESERVED_SHARED_BYTES: u32 = 1024;

/// The assembler reorders instructions to need somewhat fewer registers than the text does.
const SLACK: u32 = 8;

/// What it needs on top of the text's for addresses and temporaries, in a loop around a product.
const HEADROOM: u32 = 16;

/// How far below the text's need it can go in such a loop without spilling, since descriptors lie in uniform registers.
const SQUEEZE: u32 = 12;

/// The least that `setmaxnreg` takes.
const MIN_SHARE: u32 = 24;

/// More programs than this to a multiprocessor would leave each too few slots.
const MAX_PROGRAMS: u32 = 4;

/// What ptxas demands beside a `wgmma`'s sums. It refuses a kernel that is launched with fewer, whatever comes later.
const BESIDE_SUMS: u32 = 32;

/// The most columns that one `wgmma` may have in a kernel of so many threads.
pub fn wgmma_columns(threads: u32) -> u32 {
    let sums = each(threads, 1) - BESIDE_SUMS;
    2 << sums.min(128).ilog2()
}

/// The registers that a role's code needs.
#[derive(Clone, Copy)]
pub struct Need {
    /// The most 32-bit words that are live at any place in the text.
    peak: u32,
    /// Without which it cannot be assembled.
    least: u32,
}

pub struct Budget {
    /// For each thread at launch.
    pub limit: Option<u32>,
    /// What each consumer and each producer then change it to.
    pub shares: Option<[u32; 2]>,
    /// Whether the warps that compute are likely to spill because of the producers.
    pub is_short: bool,
    /// How many programs it leaves room for on a multiprocessor, at least.
    pub programs: u32,
}

/// The registers of each thread if a multiprocessor is to hold so many programs.
fn each(threads: u32, programs: u32) -> u32 {
    MULTIPROCESSOR_REGISTERS / (programs * threads).next_multiple_of(ONE_WARP_EACH) / UNIT * UNIT
}

/// The shared memory of each, likewise.
pub fn shared_room(programs: u32, target: &GpuTarget) -> u32 {
    (target.shared_bytes + RESERVED_SHARED_BYTES) / programs - RESERVED_SHARED_BYTES
}

fn limit(registers: u32) -> Option<u32> {
    (registers < THREAD_REGISTERS).then_some(registers)
}

impl Budget {
    /// For threads that all run the same code.
    pub fn of_alike(need: Need, threads: u32) -> Budget {
        let two_fit = each(threads, 2) >= need.least.max(64) && need.peak <= each(threads, 2) + SLACK;
        let limit = limit(each(threads, 1))
            .filter(|_| need.least > 0)
            .map(|alone| if two_fit { each(threads, 2) } else { alone });
        Budget { limit, shares: None, is_short: false, programs: 1 }
    }

    /// For consumers and producers, in that order. Programs share a multiprocessor if they can, so that one computes
    /// while another starts, waits or stores its result. A loop that `pauses` between its products gains so much by a
    /// second program that it may have the fewest registers that it is likely to fit.
    pub fn of_roles(
        needs: [Need; 2],
        threads: [u32; 2],
        pauses: bool,
        shared_bytes: u32,
        target: &GpuTarget,
    ) -> Budget {
        let [need, producers_need] = needs.map(|need| (need.peak + HEADROOM).next_multiple_of(UNIT).max(MIN_SHARE));
        let (all, can_share) =
            (threads[0] + threads[1], target.arch == GpuArch::Nvidia(90) && threads[1].is_multiple_of(ONE_WARP_EACH));
        let with = |programs: u32, need: u32| {
            let even = each(all, programs).min(THREAD_REGISTERS);
            if need <= even || !can_share || producers_need >= even {
                return Budget {
                    limit: limit(even),
                    shares: None,
                    is_short: need.max(producers_need) > even,
                    programs,
                };
            }
            let most =
                ((even * all - producers_need * threads[1]) / threads[0] / UNIT * UNIT).min(THREAD_REGISTERS - UNIT);
            Budget {
                limit: limit(even),
                shares: (most > even).then_some([most, producers_need]),
                is_short: need > most,
                programs,
            }
        };
        let fits =
            |&programs: &u32| shared_bytes <= shared_room(programs, target) && each(all, programs) >= needs[0].least;
        let squeezed = pauses.then(|| (2, needs[0].peak.saturating_sub(SQUEEZE).next_multiple_of(UNIT)));
        (2..=MAX_PROGRAMS)
            .rev()
            .map(|programs| (programs, need))
            .chain(squeezed)
            .filter(|(programs, _)| fits(programs))
            .map(|(programs, need)| with(programs, need))
            .find(|budget| !budget.is_short)
            .unwrap_or_else(|| with(1, need))
    }
}

/// The first and the last place in the text at which each register matters.
#[derive(Default)]
struct Spans {
    of: SecondaryMap<Reg, Option<(usize, usize)>>,
    places: usize,
    /// The registers of `wgmma`s, and each stretch from a read of one to a move into it, in which it does not matter.
    sums: EntitySet<Reg>,
    gaps: Vec<(usize, usize)>,
}

impl Spans {
    fn add(&mut self, body: &[Stmt]) {
        let mut straight_from = self.places;
        for stmt in body {
            match stmt {
                Stmt::Inst(inst) => {
                    if let (None, &Op::Move { dst, .. }) = (inst.guard, &inst.op)
                        && let Some((_, last)) = self.of[dst].filter(|&(_, last)| last >= straight_from)
                        && self.sums.contains(dst)
                    {
                        self.gaps.push((last, self.places));
                    }
                    let sources = inst.op.sources().into_iter().filter_map(Operand::reg);
                    for reg in sources.chain(inst.op.destinations().iter().copied()) {
                        self.of[reg].get_or_insert((self.places, self.places)).1 = self.places;
                    }
                    self.places += 1;
                    continue;
                }
                Stmt::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|body| self.add(body)),
                Stmt::Loop { head, tail, .. } => {
                    let start = self.places;
                    [head, tail].into_iter().for_each(|body| self.add(body));
                    for (_, last) in
                        self.of.values_mut().flatten().filter(|(first, last)| *first < start && *last >= start)
                    {
                        *last = self.places;
                    }
                }
            }
            straight_from = self.places + 1;
        }
    }
}

pub fn need(body: &[Stmt], regs: &PrimaryMap<Reg, Class>) -> Need {
    let (mut least, mut sums) = (0, EntitySet::new());
    thread::walk(body, &mut |inst| {
        if let Op::Nvidia(nvidia::Op::Wgmma(wgmma)) = &inst.op {
            least = least.max(wgmma.d.len() as u32 + BESIDE_SUMS);
            sums.extend(wgmma.d.iter().copied());
        }
    });
    let mut spans = Spans { sums, ..Spans::default() };
    spans.add(body);
    let mut changes = vec![0i32; spans.places + 1];
    for (reg, span) in spans.of.iter() {
        if let Some((first, last)) = *span {
            let words = (regs[reg].bits() / 32) as i32;
            changes[first] += words;
            changes[last] -= words;
        }
    }
    for &(read, written) in &spans.gaps {
        changes[read] -= 1;
        changes[written] += 1;
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    Need { peak: live.max().unwrap_or(0) as u32, least }
}
