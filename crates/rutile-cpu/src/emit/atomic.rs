//! Atomic accesses of one vector.
//!
//! A locked instruction takes as long as a hundred others, and no processor has one for vectors. So a thread that
//! runs alone uses none, and elsewhere adjacent lanes share the widest compare-and-exchange that there is.

use rutile_ir::{AtomicOp, BinaryOp, DType, MemoryOrder, Op, Scope};

use super::arithmetic::{self, by_type};
use super::lanes::Lanes;
use super::memory::Access;
use super::position::Position;
use super::{convert, serial};
use crate::llvm::{Code, Kind, Node, Nodes, Ty};
use crate::machine::Machine;
use crate::schedule::Atomic;

#[derive(Clone, Copy)]
struct Update {
    op: AtomicOp,
    dtype: DType,
    order: MemoryOrder,
    machine: Machine,
}

/// `data` has the value, and then what a comparison expects. Gives what the access found, if that is wanted.
pub fn emit(code: &mut Code, at: &Position, atomic: &Atomic, access: Access, data: &[Lanes]) -> Option<Lanes> {
    let Op::Atomic { op, ordering, .. } = at.kernel.function[atomic.inst].op else { return None };
    let update = Update { op, dtype: access.element.dtype(), order: ordering.order, machine: at.kernel.machine };
    let result = atomic.found.is_some().then(|| Kind::of(update.dtype));
    if code.is_zero(access.mask.node) {
        return result.map(|kind| code.constant(kind.times(1), 0).into());
    }
    let one_by_one = |code: &mut Code, is_alone: bool| -> Nodes {
        let lane = |code: &mut Code, scalars: &[Node]| {
            if is_alone {
                update.plainly(code, scalars[0], &scalars[1..])
            } else {
                update.locked(code, scalars[0], &scalars[1..])
            }
        };
        serial::each_lane(code, at, access.mask, &[&[access.pointer], data].concat(), result, lane)
            .into_iter()
            .collect()
    };
    let vectors = |code: &mut Code| -> Nodes { data.iter().map(|lanes| lanes.vector(code, at.width)).collect() };
    let (never, run) = (code.truth(false), access.adjacent(code).filter(|_| at.width > 1));
    let is_alone = if ordering.scope == Scope::System { never } else { at.kernel.is_alone };
    let mut found = code.branch(is_alone, |code, is_alone| {
        let Some((first, holds)) = run else { return one_by_one(code, is_alone) };
        let is_together = match (is_alone, result) {
            (true, _) => holds,
            (false, None) => update.fills_words(code, access, first, holds),
            (false, Some(_)) => never,
        };
        code.branch(is_together, |code, is_together| match (is_together, is_alone) {
            (false, _) => one_by_one(code, is_alone),
            (true, true) => {
                let step = update.dtype.bytes().into();
                let access = Access { pointer: Lanes::stepping(code, first, step, at.width), ..access };
                let (found, data) = (access.load(code, None).vector(code, at.width), vectors(code));
                let left = update.apply(code, found, &data);
                access.store(code, left.into());
                result.map(|_| found).into_iter().collect()
            }
            (true, false) => {
                let data = vectors(code);
                update.by_words(code, first, &data);
                Nodes::new()
            }
        })
    });
    found.pop().map(Lanes::from)
}

fn reinterpret(code: &mut Code, node: Node, ty: Ty) -> Node {
    if code.ty(node) == ty { node } else { code.pure(ty, format!("bitcast #0 to {ty}"), &[node]) }
}

impl Update {
    fn bits(self, code: &mut Code, node: Node) -> Node {
        convert::bitcast(code, node, Kind::Int(self.dtype.bits()))
    }

    /// What the access leaves where it found `found`, for scalars and vectors alike.
    fn apply(self, code: &mut Code, found: Node, data: &[Node]) -> Node {
        let (dtype, value) = (self.dtype, data[0]);
        let op = match self.op {
            AtomicOp::Add if dtype.is_narrow_float() => {
                let [a, b] = [found, value].map(|node| convert::cast(code, self.machine, node, dtype, DType::F32));
                let sum = code.binary("fadd", a, b);
                return convert::cast(code, self.machine, sum, DType::F32, dtype);
            }
            AtomicOp::Min | AtomicOp::Max if dtype.is_float() => {
                // With a negative number's other bits flipped, floats are in the order of signed integers.
                let [a, b] = [found, value].map(|node| {
                    let bits = self.bits(code, node);
                    let sign = code.binary_by("ashr", bits, (dtype.bits() - 1).into());
                    let flips = code.binary_by("lshr", sign, 1);
                    code.binary("xor", bits, flips)
                });
                let stays = code.compare(if self.op == AtomicOp::Min { "slt" } else { "sgt" }, a, b);
                return code.select(stays, found, value);
            }
            AtomicOp::CompareExchange => {
                let [a, b] = [found, data[1]].map(|node| self.bits(code, node));
                let matches = code.compare("eq", a, b);
                return code.select(matches, value, found);
            }
            AtomicOp::Exchange => return value,
            AtomicOp::Add => BinaryOp::Add,
            AtomicOp::And => BinaryOp::And,
            AtomicOp::Or => BinaryOp::Or,
            AtomicOp::Xor => BinaryOp::Xor,
            AtomicOp::Min => BinaryOp::Min,
            AtomicOp::Max => BinaryOp::Max,
        };
        arithmetic::binary(code, op, dtype, found, value)
    }

    fn plainly(self, code: &mut Code, pointer: Node, data: &[Node]) -> Node {
        let ty = code.ty(data[0]);
        let found = code.read(ty, format!("load {ty}, #0, align 1"), &[pointer]);
        let left = self.apply(code, found, data);
        code.effect(Ty::VOID, "store #1, #0, align 1", &[pointer, left]);
        found
    }

    fn order(self) -> &'static str {
        if self.order == MemoryOrder::Relaxed { "monotonic" } else { self.order.name() }
    }

    fn locked(self, code: &mut Code, pointer: Node, data: &[Node]) -> Node {
        let name = match self.op {
            AtomicOp::CompareExchange => {
                let [value, expected] = [data[0], data[1]].map(|node| self.bits(code, node));
                let found = self.compare_exchange(code, pointer, expected, value);
                return reinterpret(code, found, code.ty(data[0]));
            }
            AtomicOp::Exchange => "xchg",
            _ if self.dtype.is_float() => return self.until_unchanged(code, pointer, data),
            AtomicOp::Min => by_type(self.dtype, ["", "min", "umin"]),
            AtomicOp::Max => by_type(self.dtype, ["", "max", "umax"]),
            op => op.name(),
        };
        code.effect(code.ty(data[0]), format!("atomicrmw {name} #0, #1 {}", self.order()), &[pointer, data[0]])
    }

    fn compare_exchange(self, code: &mut Code, pointer: Node, expected: Node, value: Node) -> Node {
        let (ty, failure) = (code.ty(value), if self.order.acquires() { "acquire" } else { "monotonic" });
        let pair =
            code.effect(ty, format!("cmpxchg #0, #1, #2 {} {failure}", self.order()), &[pointer, expected, value]);
        code.pure(ty, format!("extractvalue {{{ty}, i1}} $0, 0"), &[pair])
    }

    /// Updates one word of one or more lanes, again and again until no other thread came between.
    fn until_unchanged(self, code: &mut Code, pointer: Node, data: &[Node]) -> Node {
        let ty = code.ty(data[0]);
        let word = Kind::Int(ty.kind.bits() * ty.lanes).times(1);
        let guess = code.read(word, format!("load volatile {word}, #0"), &[pointer]);
        let found = code.repeat(&[guess], |code, guess| {
            let lanes = reinterpret(code, guess[0], ty);
            let left = self.apply(code, lanes, data);
            let left = reinterpret(code, left, word);
            let found = self.compare_exchange(code, pointer, guess[0], left);
            (code.compare("ne", found, guess[0]), Nodes::from_slice(&[found]))
        });
        reinterpret(code, found[0], ty)
    }

    fn lanes_in_word(self, width: u32) -> u32 {
        width.min(self.machine.exchanged_bytes / self.dtype.bytes())
    }

    /// Whether the lanes, which are adjacent from `first` on if `holds`, are all live and make aligned words.
    fn fills_words(self, code: &mut Code, access: Access, first: Node, holds: Node) -> Node {
        let lanes = self.lanes_in_word(access.width);
        let address = code.cast("ptrtoint", first, Kind::Int(64));
        let excess = code.binary_by("and", address, (lanes * self.dtype.bytes() - 1).into());
        let conditions = [code.compare_to("eq", excess, 0), code.all(access.mask.node), code.truth(lanes > 1)];
        conditions.into_iter().fold(holds, |all, condition| code.and(all, condition))
    }

    fn by_words(self, code: &mut Code, first: Node, data: &[Node]) {
        let width = code.lanes(data[0]);
        let lanes = self.lanes_in_word(width);
        for start in (0..width).step_by(lanes as usize) {
            let part: Nodes = data.iter().map(|&vector| code.shuffle(vector, vector, start..start + lanes)).collect();
            let pointer = code.advance_bytes(first, (start * self.dtype.bytes()).into());
            self.until_unchanged(code, pointer, &part);
        }
    }
}
