//! Steps one program through its blocks. Its place is data, not Rust's stack, so that it can wait for another.

use super::{Activity, Machine, Tile, Watcher};
use crate::*;

/// How many instructions pass before the caller is asked whether to stop.
const STEPS_BETWEEN_POLLS: u64 = 64;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    block: BlockId,
    /// The index of its next instruction.
    next: usize,
    /// The operation that holds the block.
    holder: Option<InstId>,
    /// As it was when the loop's trip began.
    activity: Activity,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    Ended,
    /// A loop looked at what others write, and changed nothing there.
    Waiting,
    /// This loop will repeat its last trip until another program changes memory.
    Stuck(InstId),
}

type Tiles<W> = Vec<Tile<<W as Watcher>::Shadow>>;

impl<W: Watcher> Machine<'_, W> {
    pub(super) fn start(&mut self, place: [u32; 3], args: &[u64]) {
        self.program.place = place;
        for (index, (param, &bits)) in self.function.params.iter().zip(args).enumerate() {
            if self.program.values[param.value].lanes.is_empty() {
                let lanes = vec![Scalar::from_bits(self.function.ty(param.value).dtype(), bits).bits()].into();
                let shadow = self.watcher.param(index);
                self.define(&[param.value], [Tile { lanes, shadow }]);
            }
        }
        self.enter(self.function.body, None, Vec::new(), self.activity);
    }

    pub(super) fn define(&mut self, values: &[ValueId], tiles: impl IntoIterator<Item = Tile<W::Shadow>>) {
        for (&value, tile) in values.iter().zip(tiles) {
            self.watcher.define(value, &tile.lanes);
            self.program.values[value] = tile;
        }
    }

    fn tiles(&self, values: &[ValueId]) -> Tiles<W> {
        values.iter().map(|&value| self.program.values[value].clone()).collect()
    }

    fn enter(&mut self, block: BlockId, holder: Option<InstId>, arguments: Tiles<W>, activity: Activity) {
        self.define(&self.function[block].params, arguments);
        self.program.frames.push(Frame { block, next: 0, holder, activity });
    }

    fn int(&self, value: ValueId) -> i128 {
        Scalar::from_bits(self.function.ty(value).dtype(), self.program.values[value].lanes[0]).as_int()
    }

    /// Whether every lane is true.
    fn decide(&mut self, inst: InstId, value: ValueId) -> Result<bool, RunError> {
        let tile = &self.program.values[value];
        self.watcher.decide(inst, value, tile).map(|()| !tile.lanes.contains(&0))
    }

    pub(super) fn proceed(&mut self) -> Result<Pause, RunError> {
        while let Some(frame) = self.program.frames.last_mut() {
            self.steps += 1;
            if self.steps.is_multiple_of(STEPS_BETWEEN_POLLS) && self.memory.should_stop() {
                return Err(RunError::Stopped);
            }
            let Some(&inst) = self.function[frame.block].insts.get(frame.next) else {
                let frame = *frame;
                self.program.frames.pop();
                match self.finish(frame)? {
                    Some(pause) => return Ok(pause),
                    None => continue,
                }
            };
            frame.next += 1;
            self.inst(inst)?;
        }
        Ok(Pause::Ended)
    }

    fn inst(&mut self, inst: InstId) -> Result<(), RunError> {
        let Inst { op, location, .. } = &self.function[inst];
        match *op {
            Op::If { condition, then, otherwise } => {
                let block = if self.decide(inst, condition)? { then } else { otherwise };
                self.enter(block, Some(inst), Vec::new(), self.activity);
            }
            Op::For { start, stop, step, ref initial, .. } => {
                [start, stop, step].into_iter().try_for_each(|bound| self.decide(inst, bound).map(drop))?;
                self.count(inst, self.int(start), self.tiles(initial));
            }
            Op::While { ref initial, test, .. } => self.enter(test, Some(inst), self.tiles(initial), self.activity),
            Op::Assert { condition, fault } => {
                if !self.decide(inst, condition)? {
                    return Err(RunError::Fault(fault));
                }
            }
            Op::Print(ref printed, value) => {
                let value = value.map(|value| (self.function.ty(value), &self.program.values[value].lanes[..]));
                self.memory.print(&printed.lines(self.program.place, value));
            }
            Op::Assembly(..) => return Err(RunError::Assembly(*location)),
            _ if op.reads_through().or(op.writes_through()).is_some() => self.access(inst)?,
            _ => self.compute(inst),
        }
        Ok(())
    }

    /// Begins a counted loop's trip, or ends the loop.
    fn count(&mut self, inst: InstId, counter: i128, mut carried: Tiles<W>) {
        let Op::For { start, stop, step, body, .. } = self.function[inst].op else { return };
        let (stop, step) = (self.int(stop), self.int(step));
        if (step > 0 && counter < stop) || (step < 0 && counter > stop) {
            let lanes = vec![Scalar::int(self.function.ty(start).dtype(), counter).bits()].into();
            carried.insert(0, Tile { lanes, shadow: self.program.values[start].shadow.clone() });
            self.enter(body, Some(inst), carried, self.activity);
        } else {
            self.define(&self.function[inst].results, carried);
        }
    }

    /// Goes on from the end of a block.
    fn finish(&mut self, frame: Frame) -> Result<Option<Pause>, RunError> {
        let (Some(inst), Block { params, yields, .. }) = (frame.holder, &self.function[frame.block]) else {
            return Ok(None);
        };
        let Inst { op, results, .. } = &self.function[inst];
        match *op {
            Op::For { step, .. } => self.count(inst, self.int(params[0]) + self.int(step), self.tiles(yields)),
            Op::While { test, body, .. } if frame.block == test => match self.decide(inst, yields[0])? {
                true => self.enter(body, Some(inst), self.tiles(params), frame.activity),
                false => self.define(results, self.tiles(params)),
            },
            Op::While { test, .. } => {
                let lanes = |value: &ValueId| &self.program.values[*value].lanes;
                let is_idle = self.activity.changes == frame.activity.changes;
                let is_stuck = is_idle && params.iter().map(lanes).eq(yields.iter().map(lanes));
                let is_waiting = is_idle && self.activity.polls != frame.activity.polls;
                self.enter(test, Some(inst), self.tiles(yields), self.activity);
                return Ok(if is_stuck { Some(Pause::Stuck(inst)) } else { is_waiting.then_some(Pause::Waiting) });
            }
            _ => self.define(results, self.tiles(yields)),
        }
        Ok(None)
    }
}
