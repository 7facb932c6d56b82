//! A schedule in, an LLVM function out, with explicit vectors of the machine's own width.

mod arithmetic;
mod atomic;
mod bounds;
mod bypass;
mod control;
mod convert;
mod exponential;
mod folds;
mod lanes;
mod lookup;
mod memory;
mod microkernel;
mod nest;
mod position;
mod product;
mod scalars;
mod serial;
mod transpose;

use rutile_ir::Function;
use rutile_ir::analysis::Ranges;

use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::machine::Machine;
use crate::schedule::Schedule;
use bypass::Bypass;
use scalars::Scalars;

/// What all of one kernel's code is made from.
struct Kernel<'a> {
    symbol: &'a str,
    function: &'a Function,
    schedule: &'a Schedule,
    machine: Machine,
    ranges: Ranges,
    bypass: Bypass,
    scratch: Node,
    /// See [`crate::Entry`].
    is_alone: Node,
}

/// The definition of `symbol`, as [`crate::Entry`] describes it.
pub fn emit(symbol: &str, function: &Function, schedule: &Schedule, machine: Machine) -> String {
    let code = &mut Code::new();
    let scratch = code.literal(Ty::POINTER, "%scratch");

    let mut scalars = Scalars::default();
    for (index, param) in function.params.iter().enumerate() {
        let bits = argument(code, "%args", Ty::I64, index);
        let value = match Kind::of(function.ty(param.value).element) {
            Kind::Pointer => code.cast("inttoptr", bits, Kind::Pointer),
            kind => {
                let bits = code.resize(bits, kind.bits(), false);
                code.cast("bitcast", bits, kind)
            }
        };
        code.note_zeros(value, param.facts.multiple_of.max(1).trailing_zeros());
        scalars.set(param.value, value);
    }
    scalars.grid = (0..3).map(|axis| argument(code, "%grid", Ty::I32, axis)).collect();
    let bypass = Bypass::new(code, function, schedule, machine, &scalars.grid);
    let is_alone = argument(code, "%grid", Ty::I32, 3);
    let is_alone = code.compare_to("ne", is_alone, 0);
    let kernel =
        Kernel { symbol, function, schedule, machine, ranges: Ranges::of(function), bypass, scratch, is_alone };
    let range = ["%first", "%last"].map(|name| code.literal(Ty::I64, name));
    let first = place_of(code, range[0], &scalars.grid);
    code.count(range, 1, &first, |code, _, place| {
        let next = next_place(code, place, &scalars.grid);
        scalars.place = place.into();
        scalars.ahead = place.iter().copied().zip(next.clone()).collect();
        control::statements(code, &kernel, &mut scalars, &schedule.body);
        next
    });
    kernel.bypass.finish(code);
    let params = "ptr %args, ptr %grid, i64 %first, i64 %last, ptr noalias align 64 %scratch";
    let formats = serial::formats(symbol, function);
    format!("{formats}define i32 @{symbol}({params}) #0 {{\n{}  ret i32 0\n}}\n", code.print())
}

fn argument(code: &mut Code, array: &str, ty: Ty, index: usize) -> Node {
    let array = code.literal(Ty::POINTER, array);
    let pointer = code.advance_bytes(array, index as i64 * i64::from(ty.kind.bytes()));
    code.read(ty, format!("load {ty}, #0"), &[pointer])
}

/// The place in the grid of the program with this number.
fn place_of(code: &mut Code, mut number: Node, grid: &[Node]) -> Nodes {
    let one = code.constant(Ty::I64, 1);
    let digit = |&extent: &Node| {
        let extent = code.resize(extent, 64, false);
        let extent = code.pick("ugt", extent, one);
        let index = code.binary("urem", number, extent);
        number = code.binary("udiv", number, extent);
        code.resize(index, 32, false)
    };
    grid.iter().map(digit).collect()
}

fn next_place(code: &mut Code, place: &[Node], grid: &[Node]) -> Nodes {
    let (mut carry, zero) = (code.constant(Ty::I32, 1), code.constant(Ty::I32, 0));
    let digit = |(&index, &extent): (&Node, &Node)| {
        let next = code.binary("add", index, carry);
        let wraps = code.compare("eq", next, extent);
        carry = code.resize(wraps, 32, false);
        code.select(wraps, zero, next)
    };
    place.iter().zip(grid).map(digit).collect()
}
