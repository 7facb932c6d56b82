//! Takes the live lanes of vectors one by one, for what has no vector instruction: histograms and printing among it.

use rutile_ir::{Function, InstId, Op};

use super::Kernel;
use super::lanes::Lanes;
use super::position::Position;
use crate::llvm::{Code, Kind, Node, Nodes, Ty, escaped};
use crate::schedule::{Place, SPILLED_VECTORS};

/// Runs `body` on the scalars of each lane that `mask` leaves on, in order. Gives the vector of what it gives, if it
/// has a kind for that, with zero in the other lanes.
pub fn each_lane(
    code: &mut Code,
    at: &Position,
    mask: Lanes,
    operands: &[Lanes],
    result: Option<Kind>,
    mut body: impl FnMut(&mut Code, &[Node]) -> Node,
) -> Option<Node> {
    let (kernel, width) = (at.kernel, at.width);
    let zero = result.map(|kind| code.constant(kind.times(width), 0));
    if width == 1 {
        let operands: Nodes = operands.iter().map(|lanes| lanes.node).collect();
        let arm = |code: &mut Code, is_live: bool| {
            let given = is_live.then(|| body(code, &operands));
            zero.map(|zero| given.unwrap_or(zero)).into_iter().collect()
        };
        return code.branch(mask.node, arm).pop();
    }
    // The vectors go through memory, since no processor picks a lane of a register by a number that varies.
    let spill = |code: &mut Code, slot: usize, vector: Node| {
        let offset = kernel.schedule.spill_offset + slot as u64 * kernel.machine.widest_vector_bytes();
        let start = code.advance_bytes(kernel.scratch, offset as i64);
        code.effect(Ty::VOID, "store #1, #0, align 1", &[start, vector]);
        start
    };
    let spilled = |(slot, lanes): (usize, &Lanes)| (!lanes.is_uniform(code)).then(|| spill(code, slot, lanes.node));
    let starts: Vec<Option<Node>> = operands.iter().enumerate().map(spilled).collect();
    let results = zero.map(|zero| spill(code, SPILLED_VECTORS as usize - 1, zero));

    let (mask, bits) = (mask.vector(code, width), Kind::Int(width).times(1));
    let live = code.pure(bits, format!("bitcast #0 to {bits}"), &[mask]);
    let live = code.resize(live, 64, false);
    let any = code.compare_to("ne", live, 0);
    let mut first_live = |code: &mut Code, left: &[Node]| {
        let no = code.truth(false);
        let lane = code.intrinsic("cttz", &[left[0], no]);
        let scalar = |(lanes, start): (&Lanes, &Option<Node>)| {
            let (Some(start), ty) = (*start, code.ty(lanes.node).kind.times(1)) else { return lanes.node };
            let place = code.advance(start, lane, ty.kind.bytes());
            code.read(ty, format!("load {ty}, #0, align 1"), &[place])
        };
        let scalars: Nodes = operands.iter().zip(&starts).map(scalar).collect();
        let given = body(code, &scalars);
        if let Some(results) = results {
            let place = code.advance(results, lane, code.ty(given).kind.bytes());
            code.effect(Ty::VOID, "store #1, #0, align 1", &[place, given]);
        }
        let below = code.binary_by("sub", left[0], 1);
        let left = code.and(left[0], below);
        (code.compare_to("ne", left, 0), Nodes::from_slice(&[left]))
    };
    code.branch(any, |code, any| {
        if any {
            code.repeat(&[live], &mut first_live);
        }
        Nodes::new()
    });
    zero.zip(results)
        .map(|(zero, start)| code.read(code.ty(zero), format!("load {}, #0, align 1", code.ty(zero)), &[start]))
}

/// Zeroes a histogram. Buffers take whole cache lines.
pub fn clear(code: &mut Code, kernel: &Kernel, counts: &Place, bins: u32) {
    let start = code.advance_bytes(kernel.scratch, kernel.schedule.buffers[counts.buffer].offset as i64);
    let (range, zeros) =
        ([0, bins].map(|end| code.constant(Ty::I64, end.into())), code.constant(Kind::Int(32).times(16), 0));
    code.count(range, 16, &[], |code, bin, _| {
        let place = code.advance(start, bin, 4);
        code.effect(Ty::VOID, "store #1, #0, align 4", &[place, zeros]);
        Nodes::new()
    });
}

pub fn count(code: &mut Code, at: &Position, bin: Lanes, counts: &Place, bins: u32) {
    let is_counted = code.compare_to("ult", bin.node, bins.into());
    let (mask, (start, _)) = (at.within(code, Some(is_counted.into())), at.locate(code, counts, None));
    each_lane(code, at, mask, &[bin], None, |code, scalars| {
        let place = code.advance(start, scalars[0], 4);
        let count = code.read(Ty::I32, "load i32, #0, align 4", &[place]);
        let count = code.binary_by("add", count, 1);
        code.effect(Ty::VOID, "store #1, #0, align 4", &[place, count])
    });
}

fn format_name(symbol: &str, inst: InstId) -> String {
    format!("@{symbol}.format{}", inst.as_u32())
}

/// The constants that hold the formats of a function's prints.
pub fn formats(symbol: &str, function: &Function) -> String {
    let mut text = String::new();
    function.walk(function.body, &mut |inst| {
        if let Op::Print(printed, _) = &function[inst].op {
            let (name, size, format) = (format_name(symbol, inst), printed.label.len() + 1, escaped(&printed.label));
            text += &format!("{name} = private constant [{size} x i8] c\"{format}\\00\"\n");
        }
    });
    text
}

pub fn print(code: &mut Code, at: &Position, place: &[Node], value: Lanes, inst: InstId) {
    let (function, axis) = (at.kernel.function, at.nest.vector_axis);
    let format = code.literal(Ty::POINTER, format_name(at.kernel.symbol, inst));
    let along = axis.map_or(value, |axis| at.index(code, axis));
    each_lane(code, at, at.active, &[value, along], None, |code, scalars| {
        let (mut arguments, mut long_axes) = ([&[format], place].concat(), 0..);
        for &extent in &function.ty(function[inst].op.operands()[0]).shape {
            arguments.push(match (extent > 1).then(|| long_axes.next()).flatten() {
                Some(own) if Some(own) == axis => scalars[1],
                Some(own) => at.index(code, own).node,
                None => code.constant(Ty::I32, 0),
            });
        }
        arguments.push(scalars[0]);
        let list: Vec<String> = (0..arguments.len()).map(|index| format!("#{index}")).collect();
        code.effect(Ty::I32, format!("call i32 (ptr, ...) @printf({})", list.join(", ")), &arguments)
    });
    code.effect(Ty::I32, "call i32 @fflush(ptr null)", &[]);
}
