//! Copies a buffer to one with another inner axis, a square of vectors at a time, turning each square in registers.

use super::Kernel;
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::schedule::{Buffer, BufferId};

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
    let mut rows: Vec<Node> = (0..side).map(load).collect();
    // Each round exchanges one bit of the row's number with the same bit of the lane's.
    for bit in (0..side.ilog2()).map(|power| 1 << power) {
        let exchanged = |index: u32| {
            let (low, high) = (rows[(index & !bit) as usize], rows[(index | bit) as usize]);
            code.shuffle(
                low,
                high,
                (0..side).map(|lane| if lane & bit == 0 { 0 } else { side } + (lane & !bit | index & bit)),
            )
        };
        rows = (0..side).map(exchanged).collect();
    }
    for (index, vector) in (0..).zip(rows) {
        let pointer = row(code, 1, index);
        code.effect(Ty::VOID, format!("store #1, #0, align {bytes}"), &[pointer, vector]);
    }
}
