//! Printing: each lane's first holder hands C's `printf` a format, the program's place, the lane's index and its value.

use std::sync::Arc;

use rutile_ir::{Axis, Function, InstId, Op, ValueId, Values, passes};

use super::Lowering;
use crate::emit::TRUE;
use crate::layout::index;
use crate::thread::{self, Operand, Special};

/// Gives each `Print` its whole format for a label, and its value in the 64 bits that the format takes.
pub fn to_formats(function: Function) -> Function {
    passes::replace_insts(function, |builder, inst| {
        let Op::Print(ref printed, value) = inst.op else { return None };
        let format = printed.c_format(value.map(|value| builder.ty(value)));
        let value = value.map(|value| builder.printable(printed, value));
        builder.print(format, value, false);
        Some(Values::new())
    })
}

impl Lowering<'_> {
    pub(super) fn print(&mut self, inst: InstId, format: &str, value: Option<ValueId>) {
        let (layout, format) = (self.assignment.of_inst(inst), Arc::<str>::from(format));
        let place = [0, 1, 2].map(|axis| self.emit.special(Special::ProgramId(Axis(axis))));
        let shape = value.map_or(&[][..], |value| &self.function.ty(value).shape);
        let indices: Vec<_> =
            index::axes(shape).map(|axis| self.coordinates(layout, index::axis_mask(shape, axis))).collect();
        let active = value.map_or(vec![TRUE], |value| self.is_active(value, None, layout));
        let (lanes, owns) = (value.map(|value| self.get(value, layout)), self.emit.thread_lacks(layout.copies()));
        for (register, active) in active.into_iter().enumerate() {
            let numbers: Vec<Operand> = place.into_iter().chain(indices.iter().map(|along| along[register])).collect();
            let (guard, value) = (self.emit.both(owns, active), lanes.as_ref().map(|lanes| lanes[register]));
            self.emit.push_if(guard, thread::Op::Print { format: format.clone(), numbers, value });
        }
    }
}
