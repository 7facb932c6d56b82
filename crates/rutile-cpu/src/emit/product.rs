//! A matrix product on buffers in, its microkernel out.
//!
//! A block of the result, a few rows by a few vectors, stays in registers for the whole depth. Each step loads one
//! row of the right operand, and multiplies it by one broadcast element of each row of the left.

use rutile_ir::DType;

use super::Kernel;
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::machine::Grouped;
use crate::schedule::{Matrix, Product};

/// A matrix at some corner. The strides are in bytes, for the batch, the rows and the columns.
#[derive(Clone, Copy)]
struct Cursor {
    pointer: Node,
    strides: [i64; 3],
    kind: Kind,
}

const BATCH: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;

impl Cursor {
    fn new(code: &mut Code, kernel: &Kernel, matrix: Matrix) -> Cursor {
        let buffer = &kernel.schedule.buffers[matrix.buffer];
        let kind = Kind::of(buffer.element);
        let strides = matrix.strides(buffer).map(|stride| stride as i64 * i64::from(kind.bytes()));
        Cursor { pointer: code.advance_bytes(kernel.scratch, buffer.offset as i64), strides, kind }
    }

    fn moved(self, code: &mut Code, axis: usize, count: Node) -> Cursor {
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
}

/// The operands at the corner of some part of the result.
#[derive(Clone, Copy)]
struct Corner {
    left: Cursor,
    right: Cursor,
    addend: Option<Cursor>,
    result: Cursor,
}

impl Corner {
    fn moved(self, code: &mut Code, axis: usize, count: Node) -> Corner {
        Corner {
            left: if axis == COLUMNS { self.left } else { self.left.moved(code, axis, count) },
            right: if axis == ROWS { self.right } else { self.right.moved(code, axis, count) },
            addend: self.addend.map(|addend| addend.moved(code, axis, count)),
            result: self.result.moved(code, axis, count),
        }
    }
}

struct Microkernel {
    grouped: Option<Grouped>,
    /// In groups, if there are any.
    depth: u32,
    width: u32,
}

/// Runs `body` on each start and length of a block: a loop of whole ones, then what is left.
fn blocks(code: &mut Code, extent: u32, block: u32, mut body: impl FnMut(&mut Code, Node, u32)) {
    let range = [0, extent - extent % block].map(|end| code.constant(Ty::I64, end.into()));
    code.count(range, block, &[], |code, start, _| {
        body(code, start, block);
        Nodes::new()
    });
    if !extent.is_multiple_of(block) {
        body(code, range[1], extent % block);
    }
}

/// The longest block, unless a slightly shorter one leaves no remainder to compile.
fn block_length(extent: u32, longest: u32) -> u32 {
    let lengths = ((2 * longest).div_ceil(3)..=longest).rev();
    lengths.into_iter().find(|&length| extent.is_multiple_of(length)).unwrap_or(longest).min(extent)
}

pub fn emit(code: &mut Code, kernel: &Kernel, product: &Product) {
    let ([batch, rows, depth, columns], machine) = (product.extents, kernel.machine);
    let [left, right, result] =
        [product.left, product.right, product.result].map(|matrix| Cursor::new(code, kernel, matrix));
    let mut corner =
        Corner { left, right, result, addend: product.addend.map(|addend| Cursor::new(code, kernel, addend)) };
    let mut microkernel = Microkernel { grouped: None, depth, width: machine.width(columns) };
    let vectors = columns.div_ceil(microkernel.width);
    if let Some((grouped, matrix)) = product.grouped {
        microkernel = Microkernel { grouped: Some(grouped), depth: depth / grouped.size(), ..microkernel };
        corner.right = Cursor::new(code, kernel, matrix);
        microkernel.interleave(code, [right, corner.right], batch, vectors);
        corner.left =
            Cursor { kind: Kind::of(DType::I32), strides: [left.strides[BATCH], left.strides[ROWS], 4], ..left };
    }

    // Besides the sums, registers hold one row of the right operand and two broadcast elements.
    let registers =
        machine.registers() / (microkernel.width * result.kind.bytes()).div_ceil(machine.isa.vector_bytes());
    let across = block_length(vectors, (registers / 8).max(1));
    let per_row = across + u32::from(microkernel.grouped == Some(Grouped::UnsignedBytes));
    let down = block_length(rows, ((registers - across - 2) / per_row).min(12));
    blocks(code, batch, 1, |code, index, _| {
        let corner = corner.moved(code, BATCH, index);
        blocks(code, vectors * microkernel.width, across * microkernel.width, |code, column, lanes| {
            let corner = corner.moved(code, COLUMNS, column);
            blocks(code, rows, down, |code, row, rows| {
                let corner = corner.moved(code, ROWS, row);
                microkernel.block(code, corner, rows, lanes / microkernel.width);
            });
        });
    });
}

/// Adds 128 to each byte of a word.
const BYTE_BIAS: i64 = 0x8080_8080;

impl Microkernel {
    /// Puts each group of a column's elements in one word.
    fn interleave(&self, code: &mut Code, [from, to]: [Cursor; 2], batch: u32, vectors: u32) {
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

    fn block(&self, code: &mut Code, corner: Corner, rows: u32, vectors: u32) {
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
            let (left, right) = (corner.left.moved(code, COLUMNS, step), corner.right.moved(code, ROWS, step));
            let mut terms: Vec<Node> = (0..vectors).map(|vector| right.load(code, 0, vector * width, width)).collect();
            terms.extend(is_biased.then(|| code.like(zero, BYTE_BIAS)));
            let mut next = Nodes::new();
            for (row, sums) in (0..).zip(sums.chunks(terms.len())) {
                let factor = left.load(code, row, 0, 1);
                let factor = code.splat(factor, width);
                next.extend(terms.iter().zip(sums).map(|(&term, &sum)| self.multiply_add(code, factor, term, sum)));
            }
            next
        });
        for ((row, vector), &sum) in places().zip(&sums).filter(|((_, vector), _)| *vector < vectors) {
            let sum = if is_biased { code.binary("sub", sum, sums[(row * per_row + vectors) as usize]) } else { sum };
            corner.result.store(code, row, vector * width, sum);
        }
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
