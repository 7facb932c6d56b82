//! Copies a buffer to one with another inner axis, a square of vectors at a time, turning each square in registers.

use super::Kernel;
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::schedule::{Buffer, BufferId};

/// LLVM spends longer on the shuffles of a larger square than on the rest of a kernel.
const LONGEST_UNROLLED: u32 = 8;

pub fn emit(code: &mut Code, kernel: &Kernel, from: BufferId, to: BufferId, side: u32) {
    let buffers = [from, to].map(|buffer| &kernel.schedule.buffers[buffer]);
    let corners = buffers.map(|buffer| code.advance_bytes(kernel.scratch, buffer.offset as i64));
    loops(code, buffers, corners, 0, side);
}

fn loops(code: &mut Code, buffers: [&Buffer; 2], corners: [Node; 2], axis: usize, side: u32) {
    let Some(&extent) = buffers[0].shape.get(axis) else { return square(code, buffers, corners, side) };
    let step = if buffers.iter().any(|buffer| buffer.inner == Some(axis)) { side } else { 1 };
    let range = [0, extent].map(|end| code.constant(Ty::I64, end.into()));
    code.count(range, step, &[], |code, counter, _| {
        let corners = [0, 1].map(|end| {
            let count = code.binary_by("mul", counter, buffers[end].strides()[axis] as i64);
            code.advance(corners[end], count, buffers[end].element.dtype().bytes())
        });
        loops(code, buffers, corners, axis + 1, side);
        Nodes::new()
    });
}

fn square(code: &mut Code, buffers: [&Buffer; 2], corners: [Node; 2], side: u32) {
    let bytes = buffers[0].element.dtype().bytes();
    let ty = Kind::Int(bytes * 8).times(side);
    let row = |code: &mut Code, end: usize, row: u32| {
        let stride = buffers[1 - end].inner.map_or(0, |axis| buffers[end].strides()[axis]);
        code.advance_bytes(corners[end], stride as i64 * i64::from(row * bytes))
    };
    let load = |index| {
        let pointer = row(code, 0, index);
        code.read(ty, format!("load {ty}, #0, align {bytes}"), &[pointer])
    };
    let rows: Nodes = (0..side).map(load).collect();
    let rows = if side > LONGEST_UNROLLED {
        let range = [0, side.ilog2()].map(|end| code.constant(Ty::I64, end.into()));
        code.count(range, 1, &rows, |code, _, rows| interleave(code, rows))
    } else {
        (0..side.ilog2()).fold(rows, |rows, _| interleave(code, &rows))
    };
    for (index, vector) in (0..).zip(rows) {
        let pointer = row(code, 1, index);
        code.effect(Ty::VOID, format!("store #1, #0, align {bytes}"), &[pointer, vector]);
    }
}

/// Rotates the bits of each element's row and lane numbers by one, so that log2(side) rounds exchange the two.
fn interleave(code: &mut Code, rows: &[Node]) -> Nodes {
    let (side, half) = (rows.len() as u32, rows.len() / 2);
    let row = |index: usize| {
        let start = (index % 2 * half) as u32;
        code.shuffle(rows[index / 2], rows[index / 2 + half], (0..side).map(|lane| start + lane / 2 + lane % 2 * side))
    };
    (0..rows.len()).map(row).collect()
}
