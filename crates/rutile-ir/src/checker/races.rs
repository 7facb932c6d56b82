//! Records who last touched each place in memory, and finds two accesses of two programs that nothing orders.
//!
//! A place remembers three accesses, so some races among three programs go unseen, and none is made up.

use std::convert::Infallible;
use std::ops::Range;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use super::order::{Order, Segment};
use super::{Checker, Tile};
use crate::analysis::{Effects, count_uses};
use crate::interpreter::accesses::{Reach, Run};
use crate::*;

const PAGE_CELLS: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Touch {
    Read,
    Write,
    Update,
}

/// One instruction's accesses within one segment.
#[derive(Clone, Copy)]
pub struct Visit {
    pub place: [u32; 3],
    pub inst: InstId,
    pub touch: Touch,
    segment: Segment,
}

/// Counts from 1. Zero stands for none.
type VisitId = u32;

/// The last plain write; a read since, or a write of the same value that is not ordered with it; and an update since.
/// Of two accesses that are not ordered, the earlier stays.
type History = [VisitId; 3];

#[derive(Clone, Copy, Default)]
struct Cell {
    visits: History,
    /// What an acquire here comes to follow.
    released: Segment,
}

enum Page {
    /// Most accesses cover whole pages, whose cells then stay alike.
    Alike(Cell),
    Apart(Box<[Cell]>),
}

#[derive(Clone, Copy)]
struct Verdict {
    /// What the cell remembers afterwards.
    visits: History,
    /// An access that this one races with, unless both are writes of one value.
    rival: Option<Visit>,
}

pub struct Races {
    pub order: Order,
    /// The accesses that may reach a storage that the kernel writes.
    watched: EntitySet<InstId>,
    /// Those after which the program follows what was released there.
    acquiring: EntitySet<InstId>,
    /// A cell stands for this many bytes, which is the least that a watched lane has.
    granule: u64,
    pages: FxHashMap<u64, Page>,
    visits: Vec<Visit>,
    last_visits: SecondaryMap<InstId, VisitId>,
}

fn ordering(op: &Op) -> MemoryOrder {
    match *op {
        Op::Atomic { ordering, .. } if ordering.scope != Scope::Program => ordering.order,
        _ => MemoryOrder::Relaxed,
    }
}

impl Races {
    pub fn new(function: &Function, grid: Grid, storages: &[Option<Range<u64>>]) -> Races {
        let (watched, acquiring, pages, visits, last_visits) = Default::default();
        let mut races = Races { order: Order::new(), watched, acquiring, granule: 8, pages, visits, last_visits };
        if grid.programs() < 2 {
            return races;
        }
        let (effects, uses) = (Effects::of(function), count_uses(function));
        let storage = |param: usize| storages.get(param).cloned().flatten().unwrap_or(0..u64::MAX);
        let written: Vec<_> = (0..function.params.len()).filter(|&param| effects.writes(param)).map(storage).collect();
        let is_written = |own: Range<u64>| written.iter().any(|other| own.start < other.end && other.start < own.end);
        function.walk(function.body, &mut |inst| {
            let Inst { op, results, .. } = &function[inst];
            let Some(pointer) = op.reads_through().or(op.writes_through()) else { return };
            if effects.params_of(pointer).is_none_or(|params| params.iter().copied().map(storage).any(is_written)) {
                races.watched.insert(inst);
                races.granule =
                    races.granule.min(function.ty(pointer).element.pointee().map_or(1, DType::bytes).into());
                // `acq_rel` is Triton's default. A program that ignores what it found has learnt of no order from it.
                let acquires = match ordering(op) {
                    MemoryOrder::AcquireRelease => uses[results[0]] > 0,
                    order => order.acquires() || (op.polls() && op.written().is_none()),
                };
                if acquires {
                    races.acquiring.insert(inst);
                }
            }
        });
        races
    }

    /// Calls `visit` on the cells of each run, a page's worth at a time.
    fn each_stretch<E>(
        &mut self,
        reach: &Reach,
        mut visit: impl FnMut(&mut Stretch, &mut [Cell]) -> Result<(), E>,
    ) -> Result<(), E> {
        let cells_per_lane = reach.size() / self.granule;
        for run in &reach.runs {
            let (first, count, mut done) = (run.address / self.granule, run.count as u64 * cells_per_lane, 0);
            while done < count {
                let (page, start) = (first.wrapping_add(done) / PAGE_CELLS, first.wrapping_add(done) % PAGE_CELLS);
                let length = (count - done).min(PAGE_CELLS - start);
                let page = self.pages.entry(page).or_insert(Page::Alike(Cell::default()));
                if let (&mut Page::Alike(cell), true) = (&mut *page, length < PAGE_CELLS) {
                    *page = Page::Apart(vec![cell; PAGE_CELLS as usize].into());
                }
                let (cells, span) = match page {
                    Page::Alike(cell) => (std::slice::from_mut(cell), PAGE_CELLS),
                    Page::Apart(cells) => (&mut cells[start as usize..][..length as usize], 1),
                };
                let (order, visits) = (&mut self.order, &self.visits[..]);
                visit(&mut Stretch { order, visits, run, done, span, cells_per_lane }, cells)?;
                done += length;
            }
        }
        Ok(())
    }

    /// A volatile load also follows a plain store that it sees, since kernels signal so.
    fn acquire(&mut self, reach: &Reach, is_volatile: bool) {
        let mut segments = Vec::new();
        let Ok(()) = self.each_stretch::<Infallible>(reach, |stretch, cells| {
            for cell in cells {
                let writer = stretch.visit(cell.visits[0]).filter(|writer| is_volatile && writer.touch == Touch::Write);
                segments.push(writer.map_or(cell.released, |writer| writer.segment));
            }
            Ok(())
        });
        self.order.acquire(segments);
    }

    /// Adds the running program's past to what was released at each place before.
    fn release(&mut self, reach: &Reach) {
        let current = self.order.current();
        let mut last = (0, current);
        let Ok(()) = self.each_stretch::<Infallible>(reach, |stretch, cells| {
            for cell in cells {
                if cell.released != last.0 {
                    last = (cell.released, stretch.order.after([cell.released, current]));
                }
                cell.released = last.1;
            }
            Ok(())
        });
        self.order.end_segment();
    }

    fn visit(&mut self, place: [u32; 3], inst: InstId, touch: Touch) -> VisitId {
        let (segment, last) = (self.order.current(), self.last_visits[inst]);
        if last == 0 || self.visits[last as usize - 1].segment != segment {
            self.visits.push(Visit { place, inst, touch, segment });
            self.last_visits[inst] = self.visits.len() as VisitId;
        }
        self.last_visits[inst]
    }
}

/// Some cells of one run, and what it takes to judge them.
struct Stretch<'a> {
    order: &'a mut Order,
    visits: &'a [Visit],
    run: &'a Run,
    /// How many of the run's cells lie before these.
    done: u64,
    /// How many cells each of these stands for.
    span: u64,
    cells_per_lane: u64,
}

impl Stretch<'_> {
    fn visit(&self, id: VisitId) -> Option<Visit> {
        id.checked_sub(1).map(|index| self.visits[index as usize])
    }

    fn judge(&mut self, ids: History, own: VisitId) -> Verdict {
        let (Visit { place, touch, .. }, earlier) = (self.visits[own as usize - 1], ids.map(|id| self.visit(id)));
        let unordered =
            earlier.map(|visit| visit.filter(|visit| visit.place != place && !self.order.follows(visit.segment)));
        let is = |slot: usize, touch| earlier[slot].is_some_and(|visit| visit.touch == touch);
        // Writes that are not ordered have one value, so a read need only follow either.
        let is_settled = touch == Touch::Read && (0..2).any(|slot| is(slot, Touch::Write) && unordered[slot].is_none());
        let rivals = || unordered.into_iter().flatten().filter(|visit| !(is_settled && visit.touch == Touch::Write));
        let rival = rivals().find(|visit| visit.touch != touch).or(rivals().find(|_| touch == Touch::Write));
        let [write, read, update] = ids;
        let visits = match touch {
            Touch::Read if earlier[0].is_some_and(|visit| visit.place == place) && update == 0 => ids,
            Touch::Read if is(1, Touch::Write) || unordered[1].is_some() => ids,
            Touch::Read => [write, own, update],
            Touch::Update if unordered[2].is_some() => ids,
            Touch::Update => [write, read, own],
            Touch::Write => {
                (0..2).find(|&slot| unordered[slot].is_some()).map_or([own, 0, 0], |slot| [ids[slot], own, 0])
            }
        };
        Verdict { visits, rival }
    }
}

/// A lane's access, and the earlier one that it is not ordered with.
pub struct Race {
    pub lane: usize,
    pub address: u64,
    pub rival: Visit,
    /// The bits that lie there, and those that the lane would write.
    pub found: u64,
    pub written: Option<u64>,
}

impl Checker<'_, '_> {
    pub(super) fn check_races(
        &mut self,
        inst: InstId,
        operands: &[&Tile],
        reach: &Reach,
        memory: &dyn Memory,
    ) -> Result<(), RunError> {
        let (races, op) = (&mut self.races, &self.function[inst].op);
        if !races.watched.contains(inst) {
            return Ok(());
        }
        let (touch, data) = match op {
            Op::Atomic { .. } => (Touch::Update, Some(operands[1])),
            Op::Store { .. } => (Touch::Write, Some(operands[1])),
            Op::StoreWindow { .. } => (Touch::Write, operands.last().copied()),
            _ => (Touch::Read, None),
        };
        if touch == Touch::Read && races.acquiring.contains(inst) {
            races.acquire(reach, true);
            return Ok(());
        }
        let own = races.visit(self.place, inst, touch);
        // Neighbours mostly have one history, and so one verdict.
        let mut last = ([VisitId::MAX; 3], Verdict { visits: [0; 3], rival: None });
        let outcome = races.each_stretch(reach, |stretch, cells| {
            for (index, cell) in cells.iter_mut().enumerate() {
                if cell.visits != last.0 {
                    last = (cell.visits, stretch.judge(cell.visits, own));
                }
                let (Verdict { visits, rival }, span) = (&last.1, stretch.span);
                cell.visits = *visits;
                let Some(rival) = *rival else { continue };
                for within in 0..span {
                    let at = (stretch.done + index as u64 + within) / stretch.cells_per_lane;
                    let (lane, address) =
                        (stretch.run.lane + at as usize, stretch.run.address.wrapping_add(at * reach.size()));
                    let (found, written) =
                        (reach.peek(memory, address).unwrap_or(0), data.map(|data| data.lanes[lane]));
                    if [touch, rival.touch] != [Touch::Write; 2] || written != Some(found) {
                        return Err(Race { lane, address, rival, found, written });
                    }
                }
            }
            Ok(())
        });
        // An access is not itself ordered by what it acquires: it might have come first.
        if races.acquiring.contains(inst) {
            races.acquire(reach, false);
        }
        if ordering(op).releases() && !races.acquiring.is_empty() {
            races.release(reach);
        }
        outcome.map_err(|race| self.race(inst, touch, &operands[0].shadow.origins, reach, race).into())
    }
}
