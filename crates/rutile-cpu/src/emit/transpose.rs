//! Copies a buffer to one with another inner axis, a square of vectors at a time, turning each square in registers.

use super::Kernel;
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::schedule::{Buffer, BufferId};

const PIECE_BYTES: u32 = 16;
/// LLVM spends longer on the shuffles of a larger square than on the rest of a kernel.
const LONGEST_PIECE: u32 = 8;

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

/// Shuffles are cheapest within 16 bytes. So each vector is put together from such pieces of several rows as it is
/// loaded, and a few vectors at a time then have all their pieces transposed side by side.
fn square(code: &mut Code, buffers: [&Buffer; 2], corners: [Node; 2], side: u32) {
    let bytes = buffers[0].element.dtype().bytes();
    let piece = side.min(PIECE_BYTES / bytes).min(LONGEST_PIECE);
    let ty = Kind::Int(bytes * 8).times(piece);
    let pitches = [0, 1].map(|end| buffers[1 - end].inner.map_or(0, |axis| buffers[end].strides()[axis] as i64));
    let range = [0, side].map(|end| code.constant(Ty::I64, end.into()));
    code.count(range, piece, &[], |code, column, _| {
        let down = code.binary_by("mul", column, pitches[1]);
        let corners = [code.advance(corners[0], column, bytes), code.advance(corners[1], down, bytes)];
        let row = |code: &mut Code, end: usize, row: u32| {
            code.advance_bytes(corners[end], pitches[end] * i64::from(row * bytes))
        };
        let vector = |first: u32| {
            let load = |index| {
                let pointer = row(code, 0, index);
                code.read(ty, format!("load {ty}, #0, align {bytes}"), &[pointer])
            };
            let pieces: Nodes = (first..side).step_by(piece as usize).map(load).collect();
            joined(code, &pieces)
        };
        let vectors: Nodes = (0..piece).map(vector).collect();
        for (index, vector) in (0..).zip((0..piece.ilog2()).fold(vectors, |vectors, _| interleave(code, &vectors))) {
            let pointer = row(code, 1, index);
            code.effect(Ty::VOID, format!("store #1, #0, align {bytes}"), &[pointer, vector]);
        }
        Nodes::new()
    });
}

fn joined(code: &mut Code, pieces: &[Node]) -> Node {
    if let [piece] = pieces {
        return *piece;
    }
    let (low, high) = pieces.split_at(pieces.len() / 2);
    let (low, high) = (joined(code, low), joined(code, high));
    code.shuffle(low, high, 0..2 * code.lanes(low))
}

/// Within each piece, rotates the bits of each element's row and lane numbers by one, so that as many rounds as there
/// are bits exchange the two.
fn interleave(code: &mut Code, rows: &[Node]) -> Nodes {
    let (piece, half, side) = (rows.len() as u32, rows.len() / 2, code.lanes(rows[0]));
    let row = |index: usize| {
        let start = (index % 2 * half) as u32;
        let pick = |lane: u32| lane / piece * piece + start + lane % piece / 2 + lane % 2 * side;
        code.shuffle(rows[index / 2], rows[index / 2 + half], (0..side).map(pick))
    };
    (0..rows.len()).map(row).collect()
}
