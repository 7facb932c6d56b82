//! Reads a buffer at an index that the nest has computed. An index outside the buffer gives zero.

use rutile_ir::{BinaryOp, Op};

use super::lanes::{Lanes, Line};
use super::memory::Access;
use super::nest::Values;
use super::position::Position;
use crate::llvm::{Code, Kind};
use crate::schedule::{Place, Source, StepId};

/// `index` is the step that has the index along the buffer's axis `along`.
pub fn load(code: &mut Code, at: &Position, place: &Place, along: usize, index: StepId, values: &Values) -> Lanes {
    let buffer = &at.kernel.schedule.buffers[place.buffer];
    let (extent, stride) = (buffer.shape[along], buffer.strides()[along] as i64);
    let (bytes, (first, step)) = (buffer.element.dtype().bytes(), at.locate(code, place, Some(along)));
    let bounds = at.kernel.ranges.get(at.nest.steps[index].value);
    let is_inside = bounds.is_nonnegative() && bounds.greatest < extent.into();
    let exchange = exchange(code, at, index, values).filter(|_| is_inside && step == 0);
    let index = exchange.map_or_else(|| values[index].expect("operands come first"), |(run, _)| run);

    let inside = (!is_inside).then(|| code.compare_to("ult", index.node, extent.into()).into());
    let offsets = code.sequence(Kind::Int(32), (0..at.width.into()).map(|lane: i64| lane * step));
    let indices = index.vector(code, at.width);
    let moves = code.binary_by("mul", indices, stride);
    let offsets = code.binary("add", moves, offsets);
    let line = index.line(code).map(|line| {
        let [start, slope] = [line.first, line.step].map(|node| {
            let wide = code.resize(node, 64, true);
            code.binary_by("mul", wide, stride)
        });
        let slope = code.binary_by("add", slope, step);
        Line { first: code.advance(first, start, bytes), step: code.binary_by("mul", slope, bytes.into()), ..line }
    });
    let pointers = code.advance(first, offsets, bytes);
    let (pointer, mask) = (Lanes::with_line(code, pointers, line), at.within(code, inside));
    let access = Access { kernel: at.kernel, element: buffer.element, width: at.width, pointer, mask, volatile: false };
    let loaded = access.load(code, None);
    match exchange {
        Some((_, flips)) => code.shuffle(loaded.node, loaded.node, (0..at.width).map(|lane| lane ^ flips)).into(),
        None => loaded,
    }
}

/// A sorting network pairs each lane with the one whose index has some bits flipped. That is an aligned run of lanes
/// and a shuffle: this gives the run's indices, and the bits that the shuffle flips.
fn exchange(code: &mut Code, at: &Position, index: StepId, values: &Values) -> Option<(Lanes, u32)> {
    let step = &at.nest.steps[index];
    let Source::Inst(inst) = step.source else { return None };
    let Op::Binary(BinaryOp::Xor, ..) = at.kernel.function[inst].op else { return None };
    let (line, flips) = (values[step.operands[0]]?.line(code)?, code.known(values[step.operands[1]]?.node)? as u32);
    let is_run = code.is_all_ones(line.holds) && code.known(line.step) == Some(1);
    let is_whole = at.width > 1 && code.zeros(line.first) >= at.width.ilog2() && code.is_all_ones(at.active.node);
    (is_run && is_whole).then(|| {
        let first = code.binary_by("xor", line.first, (flips / at.width * at.width).into());
        (Lanes::counting(code, first, 1, at.width), flips % at.width)
    })
}
