//! A matrix product in, the loops around its microkernel out.

use super::microkernel::{BATCH, COLUMNS, Corner, Cursor, Left, Microkernel, ROWS, blocks};
use super::position::Position;
use super::scalars::Scalars;
use super::{Kernel, nest};
use crate::llvm::{Code, Node, Nodes, Ty};
use crate::machine::Grouped;
use crate::schedule::{Nest, Product};

/// The most rows of a block: in scratch, and where each row's address takes a register.
const MOST_ROWS: u32 = 12;
const MOST_ROWS_IN_PLACE: u32 = 8;
/// Two units that each take four cycles need more than eight sums to stay busy.
const LEAST_SUMS: u32 = 10;

/// The longest block, unless one of at least `shortest` leaves no remainder to compile.
fn block_length(extent: u32, shortest: u32, longest: u32) -> u32 {
    let lengths = (shortest.max((2 * longest).div_ceil(3))..=longest).rev();
    lengths.into_iter().find(|&length| extent.is_multiple_of(length)).unwrap_or(longest).min(extent)
}

pub fn emit(code: &mut Code, kernel: &Kernel, scalars: &mut Scalars, product: &Product) {
    let ([batch, rows, depth, columns], machine) = (product.extents, kernel.machine);
    let [left, right, result] =
        [product.left, product.right, product.result].map(|matrix| Cursor::new(code, kernel, matrix));
    let masks = product.masks().map(|masks| masks.map(|matrix| Cursor::new(code, kernel, matrix)));
    if let Some([_, zeros]) = masks {
        zeros.clear(code, depth, machine.width(depth));
    }
    let left = if product.in_place.is_some() { Left::InPlace { rows: left, masks } } else { Left::Packed(left) };
    let mut corner =
        Corner { left, right, result, addend: product.addend.map(|addend| Cursor::new(code, kernel, addend)) };
    let mut microkernel = Microkernel { grouped: None, depth, width: machine.width(columns) };
    let vectors = columns.div_ceil(microkernel.width);
    if let Some((grouped, matrix)) = product.grouped {
        microkernel = Microkernel { grouped: Some(grouped), depth: depth / grouped.size(), ..microkernel };
        corner.right = Cursor::new(code, kernel, matrix);
        microkernel.interleave(code, [right, corner.right], batch, vectors);
    }

    // Besides the sums, registers hold one row of the right operand and two broadcast elements.
    let registers =
        machine.registers() / (microkernel.width * result.kind.bytes()).div_ceil(machine.isa.vector_bytes());
    let across = block_length(vectors, 1, (registers / 8).max(1));
    let per_row = across + u32::from(microkernel.grouped == Some(Grouped::UnsignedBytes));
    let most = if product.in_place.is_some() { MOST_ROWS_IN_PLACE } else { MOST_ROWS };
    let down = block_length(rows, LEAST_SUMS.div_ceil(across), ((registers - across - 2) / per_row).min(most));
    let (panel, whole_blocks) = (across * microkernel.width, rows / down);
    let live = masks.filter(|_| whole_blocks > 1 && product.in_place.iter().any(|left| left.may_end_early));
    let live = live.map(|[masks, zeros]| (live_rows(code, masks, rows, down), zeros));
    blocks(code, batch, 1, |code, index, _| {
        let corner = corner.moved(code, BATCH, index);
        blocks(code, vectors * microkernel.width, panel, |code, column, lanes| {
            let (corner, count) = (corner.moved(code, COLUMNS, column), lanes / microkernel.width);
            blocks(code, rows, down, |code, row, height| {
                if (height, lanes) == (down, panel) {
                    let (panels, blocks) = (code.binary_by("udiv", column, panel.into()), i64::from(whole_blocks));
                    let before = [code.binary_by("mul", panels, blocks), code.binary_by("udiv", row, down.into())];
                    let turn = code.binary("add", before[0], before[1]);
                    for stream in &product.streams {
                        fetch_share(code, kernel, scalars, stream, turn, vectors / across * whole_blocks);
                    }
                }
                let is_live = live.map_or(code.truth(true), |(live, _)| code.compare("ult", row, live));
                code.branch(is_live, |code, is_live| {
                    if is_live {
                        let corner = corner.moved(code, ROWS, row);
                        microkernel.block(code, corner, height, count);
                    }
                    Nodes::new()
                });
            });
            if let Some((live, zeros)) = live {
                let end = code.constant(Ty::I64, rows.into());
                microkernel.dead_rows(code, Corner { left: Left::Packed(zeros), ..corner }, [live, end], count);
            }
        });
    });
}

/// The end of the last block that has a row which is not masked.
fn live_rows(code: &mut Code, masks: Cursor, rows: u32, block: u32) -> Node {
    let range = [0, rows].map(|end| code.constant(Ty::I64, end.into()));
    let live = code.count(range, 1, &range[..1], |code, row, live| {
        let (is_live, next) = (masks.moved(code, ROWS, row).truth(code, 0), code.binary_by("add", row, block.into()));
        Nodes::from_slice(&[code.select(is_live, next, live[0])])
    })[0];
    let whole = code.binary_by("udiv", live, block.into());
    code.binary_by("mul", whole, block.into())
}

/// Runs one of `turns` even parts of a nest's rows.
fn fetch_share(code: &mut Code, kernel: &Kernel, scalars: &mut Scalars, stream: &Nest, turn: Node, turns: u32) {
    let axis = usize::from(stream.vector_axis == Some(0));
    let (share, rows) = (stream.shape[axis].div_ceil(turns), code.constant(Ty::I64, stream.shape[axis].into()));
    let first = code.binary_by("mul", turn, share.into());
    let end = code.binary_by("add", first, share.into());
    let (end, outside) = (code.pick("ult", end, rows), Position::outside(code, kernel, stream));
    code.count([first, end], 1, &[], |code, row, _| {
        nest::emit_within(code, scalars, &outside.inside(axis, row));
        Nodes::new()
    });
}
