//! Loads, stores and atomic accesses. Each is first cut into runs of live lanes that are adjacent in memory.

use smallvec::SmallVec;

use super::lanes::Lanes;
use super::{Machine, Tile, Watcher};
use crate::*;

/// So many lanes are tested at once for going on with a run.
const STRETCH: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub lane: usize,
    pub count: usize,
    pub address: u64,
}

/// All that one access touches.
pub(crate) struct Reach<'a> {
    /// That of the data.
    pub ty: &'a Type,
    /// In the order of their lanes.
    pub runs: Vec<Run>,
}

impl<'a> Reach<'a> {
    /// Of one lane, in bytes.
    pub fn size(&self) -> u64 {
        self.ty.dtype().bytes().into()
    }

    /// Each live lane with its address.
    pub fn lanes(&self) -> impl Iterator<Item = (usize, u64)> {
        let size = self.size();
        let of_run =
            move |run: Run| (0..run.count).map(move |at| (run.lane + at, run.address.wrapping_add(at as u64 * size)));
        self.runs.iter().copied().flat_map(of_run)
    }

    fn of_pointers(ty: &'a Type, addresses: &[u64], mask: Option<&[u64]>) -> Reach<'a> {
        let (size, mut runs, mut lane) = (u64::from(ty.dtype().bytes()), Vec::new(), 0);
        let is_live = |lane: usize| mask.is_none_or(|mask| mask[lane] != 0);
        let follows = |lane: usize| is_live(lane) && addresses[lane].wrapping_sub(addresses[lane - 1]) == size;
        // This has no branches, so that it becomes vector code.
        let all_follow = |lane: usize| {
            let (before, these) = (&addresses[lane - 1..][..STRETCH], &addresses[lane..][..STRETCH]);
            let gaps = std::iter::zip(before, these).fold(0, |gaps, (a, b)| gaps | (b.wrapping_sub(*a) ^ size));
            gaps == 0 && mask.is_none_or(|mask| mask[lane..][..STRETCH].iter().fold(1, |all, live| all & live) == 1)
        };
        while lane < addresses.len() {
            let first = lane;
            lane += 1;
            if is_live(first) {
                while lane + STRETCH <= addresses.len() && follows(lane) && all_follow(lane) {
                    lane += STRETCH;
                }
                while lane < addresses.len() && follows(lane) {
                    lane += 1;
                }
                runs.push(Run { lane: first, count: lane - first, address: addresses[first] });
            }
        }
        Reach { ty, runs }
    }

    /// A run for each row that lies inside the tensor. The error names the part that is not aligned.
    fn of_window(ty: &'a Type, window: &Window, bits: impl Fn(ValueId) -> u64) -> Result<Reach<'a>, &'static str> {
        let (size, last) = (u64::from(ty.dtype().bytes()), ty.rank() - 1);
        let aligned = |bytes: u64, part| bytes.is_multiple_of(Window::ALIGNMENT.into()).then_some(bytes).ok_or(part);
        aligned(bits(window.offsets[last]) * size, "last offset")?;
        let mut runs = vec![Run { lane: 0, count: 0, address: aligned(bits(window.base), "base")? }];
        for (axis, &lanes) in ty.shape.iter().enumerate() {
            let stride = window
                .strides
                .get(axis)
                .map_or(Ok(size), |&stride| aligned(bits(stride).wrapping_mul(size), "stride"))?;
            let [offset, extent] =
                [window.offsets[axis], window.extents[axis]].map(|value| i64::from(bits(value) as i32));
            let inside = (-offset).max(0)..(extent - offset).min(lanes.into());
            let count = inside.clone().count();
            let moved = |run: Run, index: i64| Run {
                lane: run.lane * lanes as usize + index as usize,
                count,
                address: run.address.wrapping_add(stride.wrapping_mul((offset + index) as u64)),
            };
            let starts = inside.take(if axis == last { 1 } else { count });
            runs = runs.iter().flat_map(|&run| starts.clone().map(move |index| moved(run, index))).collect();
        }
        Ok(Reach { ty, runs })
    }

    /// Reads over the live ones of `lanes`.
    fn load(&self, memory: &dyn Memory, mut lanes: Lanes) -> Result<Lanes, OutOfBounds> {
        let (size, mut buffer) = (self.size() as usize, vec![0; self.longest()]);
        for run in &self.runs {
            let (bytes, lanes) = (&mut buffer[..run.count * size], &mut lanes[run.lane..][..run.count]);
            memory.read(run.address, bytes)?;
            match size {
                _ if self.ty.dtype() == DType::Bool => widen(bytes, lanes, |[byte]| (byte != 0).into()),
                1 => widen(bytes, lanes, |[byte]| byte.into()),
                2 => widen(bytes, lanes, |bytes| u16::from_le_bytes(bytes).into()),
                4 => widen(bytes, lanes, |bytes| u32::from_le_bytes(bytes).into()),
                _ => widen(bytes, lanes, u64::from_le_bytes),
            }
        }
        Ok(lanes)
    }

    fn store(&self, memory: &mut dyn Memory, lanes: &[u64]) -> Result<(), OutOfBounds> {
        let (size, mut buffer) = (self.size() as usize, vec![0; self.longest()]);
        for run in &self.runs {
            let (bytes, lanes) = (&mut buffer[..run.count * size], &lanes[run.lane..][..run.count]);
            match size {
                1 => narrow(lanes, bytes, |lane| [lane as u8]),
                2 => narrow(lanes, bytes, |lane| (lane as u16).to_le_bytes()),
                4 => narrow(lanes, bytes, |lane| (lane as u32).to_le_bytes()),
                _ => narrow(lanes, bytes, u64::to_le_bytes),
            }
            memory.write(run.address, bytes)?;
        }
        Ok(())
    }

    /// The bytes of the longest run.
    fn longest(&self) -> usize {
        self.runs.iter().map(|run| run.count).max().unwrap_or(0) * self.size() as usize
    }

    /// The bits that lie at one lane's address.
    pub fn peek(&self, memory: &dyn Memory, address: u64) -> Result<u64, OutOfBounds> {
        let mut bytes = [0; 8];
        memory.read(address, &mut bytes[..self.size() as usize]).map(|()| u64::from_le_bytes(bytes))
    }
}

fn widen<const N: usize>(bytes: &[u8], lanes: &mut [u64], convert: impl Fn([u8; N]) -> u64) {
    std::iter::zip(lanes, bytes.as_chunks().0).for_each(|(lane, &bytes)| *lane = convert(bytes));
}

fn narrow<const N: usize>(lanes: &[u64], bytes: &mut [u8], convert: impl Fn(u64) -> [u8; N]) {
    std::iter::zip(lanes, bytes.as_chunks_mut().0).for_each(|(&lane, bytes)| *bytes = convert(lane));
}

impl<W: Watcher> Machine<'_, W> {
    pub(super) fn access(&mut self, inst: InstId) -> Result<(), RunError> {
        let (function, values) = (self.function, &self.program.values);
        let &Inst { ref op, ref results, location } = &function[inst];
        let lanes = |value: ValueId| &values[value].lanes[..];
        let ty = function.ty(op.written().unwrap_or_else(|| results[0]));
        let reach = match *op {
            Op::LoadWindow { ref window, .. } | Op::StoreWindow { ref window, .. } => {
                let reach = Reach::of_window(ty, window, |value| lanes(value)[0]);
                reach.map_err(|part| RunError::MisalignedWindow { part, location })?
            }
            _ => Reach::of_pointers(ty, lanes(op.operands()[0]), op.mask().map(lanes)),
        };
        let operands: SmallVec<[_; 4]> = op.operands().iter().map(|&operand| &values[operand]).collect();
        let shadow = self.watcher.access(inst, &operands, &reach, self.memory)?;
        drop(operands);

        let (memory, activity) = (&mut *self.memory, &mut self.activity);
        activity.polls += u64::from(op.polls());
        let filled = |bits| vec![bits; ty.lanes() as usize];
        let found = match *op {
            Op::Atomic { op, value, expected, .. } => {
                reach.lanes().try_fold(filled(0), |mut found, (lane, address)| {
                    found[lane] = reach.peek(memory, address)?;
                    let left =
                        op.apply(ty.dtype(), found[lane], lanes(value)[lane], expected.map(|it| lanes(it)[lane]));
                    activity.changes += u64::from(left != found[lane]);
                    memory.write(address, &left.to_le_bytes()[..reach.size() as usize]).map(|()| found)
                })
            }
            _ if let Some(value) = op.written() => {
                activity.changes += 1;
                reach.store(memory, lanes(value)).map(|()| Lanes::new())
            }
            Op::Load { other: Some(other), .. } => reach.load(memory, lanes(other).to_vec()),
            Op::LoadWindow { padding, .. } => reach.load(memory, filled(padding.value(ty.dtype()).bits())),
            _ => reach.load(memory, filled(0)),
        };
        let found = found.map_err(|access| RunError::OutOfBounds { access, location })?;
        self.define(results, [Tile { lanes: found.into(), shadow }]);
        Ok(())
    }
}
