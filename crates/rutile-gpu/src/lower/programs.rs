//! Which program a block of threads runs. It is the one at the block's own place, unless the longest are to start first.

use rutile_ir::{Axis, Comparison, DType};

use super::Lowering;
use crate::matrix::start_order::Longest;
use crate::thread::Arithmetic::{self, *};
use crate::thread::{Class, Operand, Special};

/// So many rows of the grid are sorted together. They are few, since the programs of one row read the same data.
const BAND_ROWS: u64 = 8;

impl Lowering<'_> {
    pub(super) fn program_id(&mut self, axis: Axis) -> Operand {
        let Some(longest) = self.plan.longest.filter(|_| axis.0 < 2) else {
            return self.emit.special(Special::ProgramId(axis));
        };
        let [x, y] = [0, 1].map(|axis| self.emit.special(Special::ProgramId(Axis(axis))));
        let [width, rows] = [0, 1].map(|axis| self.emit.special(Special::NumPrograms(Axis(axis))));
        // Where a band would have too many programs to count, it is one row.
        let is_narrow = self.emit.compare(Comparison::Lt, DType::U32, width, Operand::Imm((1 << 31) / BAND_ROWS));
        let most = self.emit.select(Class::B32, is_narrow, Operand::Imm(BAND_ROWS), Operand::Imm(1));
        let mut apply = |function: Arithmetic, a, b| match function {
            Div | Rem => self.emit.arithmetic(function, DType::U32, &[a, b]),
            _ => self.emit.integer(function, DType::U32, a, b),
        };
        let low_bits = apply(Sub, most, Operand::Imm(1));
        let row = apply(And, y, low_bits);
        let top = apply(Sub, y, row);
        let (before, left) = (apply(Mul, row, width), apply(Sub, rows, top));
        let (place, height) = (apply(Add, before, x), apply(Min, left, most));
        let (across, down) = (apply(Div, place, height), apply(Rem, place, height));
        let last = apply(Sub, width, Operand::Imm(1));
        let id = match (axis, longest) {
            (Axis(0), Longest::First) => across,
            (Axis(0), Longest::Last) => apply(Sub, last, across),
            _ => apply(Add, top, down),
        };
        // This tells the emitter that it is not negative.
        apply(And, id, Operand::Imm(i32::MAX as u64))
    }
}
