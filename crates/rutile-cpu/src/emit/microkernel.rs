//! A part of a matrix product in, its microkernel out.
//!
//! A block of the result, a few rows by a few vectors, stays in registers for the whole depth. Each step loads one
//! row of the right operand, and multiplies it by one broadcast element of each row of the left.

use super::Kernel;
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::machine::Grouped;
use crate::schedule::Matrix;

/// A matrix at some corner. The strides are in bytes, for the batch, the rows and the columns.
#[derive(Clone, Copy)]
pub struct Cursor {
    pointer: Node,
    strides: [i64; 3],
    pub kind: Kind,
}

pub const BATCH: usize = 0;
pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

impl Cursor {
    pub fn new(code: &mut Code, kernel: &Kernel, matrix: Matrix) -> Cursor {
        let buffer = &kernel.schedule.buffers[matrix.buffer];
        let kind = Some(Kind::of(buffer.element)).filter(|&kind| kind != Kind::Int(1)).unwrap_or(Kind::Int(8));
        let strides = matrix.strides(buffer).map(|stride| stride as i64 * i64::from(kind.bytes()));
        Cursor { pointer: code.advance_bytes(kernel.scratch, buffer.offset as i64), strides, kind }
    }

    pub fn moved(self, code: &mut Code, axis: usize, count: Node) -> Cursor {
        let bytes = code.binary_by("mul", count, self.strides[axis]);
        Cursor { pointer: code.advance(self.pointer, bytes, 1), ..self }
    }

    fn at(self, code: &mut Code, row: u32, column: u32) -> Node {
        code.advance_bytes(
            self.pointer,
            i64::from(row) * self.strides[ROWS] + i64::from(column) * self.strides[COLUMNS],
        )
    }

    fn load(self, code: &mut Code, row: u32, column: u32, lanes: u32) -> Node {
        let (pointer, ty) = (self.at(code, row, column), self.kind.times(lanes));
        code.read(ty, format!("load {ty}, #0, align 1"), &[pointer])
    }

    fn store(self, code: &mut Code, row: u32, column: u32, value: Node) {
        let pointer = self.at(code, row, column);
        code.effect(Ty::VOID, "store #1, #0, align 1", &[pointer, value]);
    }

    pub fn truth(self, code: &mut Code, row: u32) -> Node {
        let byte = self.load(code, row, 0, 1);
        code.compare_to("ne", byte, 0)
    }

    /// Fills the first row with zeros.
    pub fn clear(self, code: &mut Code, columns: u32, width: u32) {
        blocks(code, columns.next_multiple_of(width), width, |code, column, _| {
            let zeros = code.constant(Kind::Int(self.kind.bits()).times(width), 0);
            self.moved(code, COLUMNS, column).store(code, 0, 0, zeros);
        });
    }
}

#[derive(Clone, Copy)]
pub enum Left {
    Packed(Cursor),
    /// See [`Product::masks`](crate::schedule::Product::masks).
    InPlace {
        rows: Cursor,
        masks: Option<[Cursor; 2]>,
    },
}

impl Left {
    fn moved(self, code: &mut Code, axis: usize, count: Node) -> Left {
        match self {
            Left::Packed(cursor) => Left::Packed(cursor.moved(code, axis, count)),
            Left::InPlace { rows, masks } => Left::InPlace {
                rows: rows.moved(code, axis, count),
                masks: masks.map(|[masks, zeros]| [masks.moved(code, axis, count), zeros]),
            },
        }
    }

    /// A cursor and a row of it, for reading one of this matrix's rows as elements of `kind`.
    fn row(self, code: &mut Code, row: u32, kind: Kind) -> (Cursor, u32) {
        let adjacent = |pointer| Cursor { pointer, strides: [0, 0, kind.bytes().into()], kind };
        match self {
            Left::Packed(cursor) if cursor.kind == kind => (cursor, row),
            Left::Packed(Cursor { pointer, strides: [batch, rows, _], .. }) => {
                (Cursor { strides: [batch, rows, kind.bytes().into()], ..adjacent(pointer) }, row)
            }
            Left::InPlace { rows, masks } => {
                let pointer = rows.load(code, row, 0, 1);
                let masked = masks.map(|[masks, zeros]| (masks.truth(code, row), zeros.pointer));
                (adjacent(masked.map_or(pointer, |(is_live, zeros)| code.select(is_live, pointer, zeros))), 0)
            }
        }
    }
}

/// The operands at the corner of some part of the result.
#[derive(Clone, Copy)]
pub struct Corner {
    pub left: Left,
    pub right: Cursor,
    pub addend: Option<Cursor>,
    pub result: Cursor,
}

impl Corner {
    pub fn moved(self, code: &mut Code, axis: usize, count: Node) -> Corner {
        Corner {
            left: if axis == COLUMNS { self.left } else { self.left.moved(code, axis, count) },
            right: if axis == ROWS { self.right } else { self.right.moved(code, axis, count) },
            addend: self.addend.map(|addend| addend.moved(code, axis, count)),
            result: self.result.moved(code, axis, count),
        }
    }
}

pub struct Microkernel {
    pub grouped: Option<Grouped>,
    /// In groups, if there are any.
    pub depth: u32,
    pub width: u32,
}

/// Runs `body` on each start and length of a block: a loop of whole ones, then what is left.
pub fn blocks(code: &mut Code, extent: u32, block: u32, mut body: impl FnMut(&mut Code, Node, u32)) {
    let range = [0, extent - extent % block].map(|end| code.constant(Ty::I64, end.into()));
    code.count(range, block, &[], |code, start, _| {
        body(code, start, block);
        Nodes::new()
    });
    if !extent.is_multiple_of(block) {
        body(code, range[1], extent % block);
    }
}

/// Adds 128 to each byte of a word.
const BYTE_BIAS: i64 = 0x8080_8080;

impl Microkernel {
    /// Puts each group of a column's elements in one word.
    pub fn interleave(&self, code: &mut Code, [from, to]: [Cursor; 2], batch: u32, vectors: u32) {
        let size = 4 / from.kind.bytes();
        let spread = Cursor {
            strides: [from.strides[BATCH], from.strides[ROWS] * i64::from(size), from.strides[COLUMNS]],
            ..from
        };
        blocks(code, batch, 1, |code, index, _| {
            blocks(code, self.depth, 1, |code, row, _| {
                blocks(code, vectors * self.width, self.width, |code, column, _| {
                    let [spread, to] = [spread, to].map(|cursor| {
                        (0..)
                            .zip([index, row, column])
                            .fold(cursor, |cursor, (axis, count)| cursor.moved(code, axis, count))
                    });
                    let bias = if self.grouped == Some(Grouped::UnsignedBytes) { BYTE_BIAS } else { 0 };
                    let words = (0..size).fold(code.constant(to.kind.times(self.width), bias), |words, member| {
                        let part = Cursor { pointer: spread.pointer, ..from }.load(code, member, 0, self.width);
                        let part = code.resize(part, 32, false);
                        let part = code.binary_by("shl", part, (member * from.kind.bits()).into());
                        code.binary("xor", words, part)
                    });
                    to.store(code, 0, 0, words);
                });
            });
        });
    }

    pub fn block(&self, code: &mut Code, corner: Corner, rows: u32, vectors: u32) {
        for (place, sum) in (0..).zip(self.sums(code, corner, rows, vectors)) {
            corner.result.store(code, place / vectors, place % vectors * self.width, sum);
        }
    }

    /// The rows in a range all have the one left factor of `corner`, so it is multiplied once. Its zeros must still
    /// be multiplied, since the right factor may not be finite.
    pub fn dead_rows(&self, code: &mut Code, corner: Corner, range: [Node; 2], vectors: u32) {
        let any = code.compare("ult", range[0], range[1]);
        code.branch(any, |code, any| {
            if any {
                let sums = self.sums(code, Corner { addend: None, ..corner }, 1, vectors);
                let add = if corner.result.kind == Kind::Int(32) { "add" } else { "fadd" };
                code.count(range, 1, &[], |code, row, _| {
                    let corner = corner.moved(code, ROWS, row);
                    for (column, &sum) in (0..).step_by(self.width as usize).zip(&sums) {
                        let addend = corner.addend.map(|addend| addend.load(code, 0, column, self.width));
                        let sum = addend.map_or(sum, |addend| code.binary(add, addend, sum));
                        corner.result.store(code, 0, column, sum);
                    }
                    Nodes::new()
                });
            }
            Nodes::new()
        });
    }

    /// A block's sums, row by row.
    fn sums(&self, code: &mut Code, corner: Corner, rows: u32, vectors: u32) -> Nodes {
        let left: Vec<(Cursor, u32)> = (0..rows).map(|row| corner.left.row(code, row, corner.right.kind)).collect();
        let (width, zero) = (self.width, code.constant(corner.result.kind.times(self.width), 0));
        // Biased bytes add 128 times the sum of each row, which one more column of nothing but the bias finds.
        let is_biased = self.grouped == Some(Grouped::UnsignedBytes);
        let per_row = vectors + u32::from(is_biased);
        let places = || (0..rows).flat_map(|row| (0..per_row).map(move |vector| (row, vector)));
        let first = |(row, vector)| match corner.addend {
            Some(addend) if vector < vectors => addend.load(code, row, vector * width, width),
            _ => zero,
        };
        let first: Nodes = places().map(first).collect();
        let range = [0, self.depth].map(|end| code.constant(Ty::I64, end.into()));
        let sums = code.count(range, 1, &first, |code, step, sums| {
            let right = corner.right.moved(code, ROWS, step);
            let mut terms: Vec<Node> = (0..vectors).map(|vector| right.load(code, 0, vector * width, width)).collect();
            terms.extend(is_biased.then(|| code.like(zero, BYTE_BIAS)));
            let mut next = Nodes::new();
            for (&(left, row), sums) in left.iter().zip(sums.chunks(terms.len())) {
                let factor = left.moved(code, COLUMNS, step).load(code, row, 0, 1);
                let factor = code.splat(factor, width);
                next.extend(terms.iter().zip(sums).map(|(&term, &sum)| self.multiply_add(code, factor, term, sum)));
            }
            next
        });
        let unbiased = |((row, _), &sum): ((u32, u32), &Node)| match is_biased {
            true => code.binary("sub", sum, sums[(row * per_row + vectors) as usize]),
            false => sum,
        };
        places().zip(&sums).filter(|((_, vector), _)| *vector < vectors).map(unbiased).collect()
    }

    fn multiply_add(&self, code: &mut Code, left: Node, right: Node, sum: Node) -> Node {
        let (name, member) = match self.grouped {
            None if code.ty(sum).kind == Kind::Int(32) => {
                let product = code.binary("mul", left, right);
                return code.binary("add", sum, product);
            }
            None => return code.intrinsic("fmuladd", &[left, right, sum]),
            Some(Grouped::Bf16Pairs) => (format!("x86.avx512bf16.dpbf16ps.{}", self.width * 32), Kind::Bfloat),
            Some(Grouped::UnsignedBytes) => (format!("x86.avx512.vpdpbusd.{}", self.width * 32), Kind::Int(8)),
            Some(Grouped::SignedBytes) => ("aarch64.neon.sdot".into(), Kind::Int(8)),
        };
        let members = member.times(self.width * 4 / member.bytes());
        let [right, left] = [right, left].map(|words| code.pure(members, format!("bitcast #0 to {members}"), &[words]));
        code.intrinsic(&name, &[sum, right, left])
    }
}
