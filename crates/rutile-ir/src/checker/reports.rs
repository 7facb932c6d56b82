//! A fault in, its finding out: which program and lane, which argument, and the values.

use std::ops::Range;

use super::bounds::Origins;
use super::marks::{Cause, Mark};
use super::races::{Race, Touch};
use super::{Checker, Finding, Tile, overflow};
use crate::error::Place;
use crate::interpreter::accesses::Reach;
use crate::*;

/// What a value is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Address,
    Mask,
    Data,
    Branch,
}

/// An instruction that uses values, with the tensor that it accesses if there is one.
#[derive(Clone, Copy)]
pub struct User<'a> {
    pub inst: InstId,
    pub origins: &'a [usize],
}

fn verb(op: &Op) -> &'static str {
    match op {
        Op::Atomic { .. } => "updates",
        _ if op.written().is_some() => "writes",
        _ => "reads",
    }
}

impl Checker<'_, '_> {
    fn lane(&self, ty: &Type, lane: usize) -> String {
        let lane = match &ty.index_of(lane)[..] {
            [] => String::new(),
            [index] => format!(", lane {index}"),
            index => format!(", lane {index:?}"),
        };
        format!("program {}{lane}", Place(self.place))
    }

    /// Of the origins, the one whose storage lies nearest to the address.
    fn nearest(&self, origins: &[usize], address: u64) -> Option<(usize, &Range<u64>)> {
        let storages = origins.iter().filter_map(|&param| Some((param, self.storage(param)?)));
        storages
            .min_by_key(|(_, storage)| storage.start.saturating_sub(address).max(address.saturating_sub(storage.end)))
    }

    /// How many elements the address lies past the argument.
    fn index(&self, param: usize, address: u64, size: u64) -> i64 {
        (address.wrapping_sub(self.args[param]) as i64).div_euclid(size as i64)
    }

    fn element(&self, origins: &[usize], address: u64, size: u64) -> String {
        match self.nearest(origins, address) {
            Some((param, _)) => {
                format!("element {} of `{}`", self.index(param, address, size), self.function.params[param].name)
            }
            None => format!("the address {address:#x}"),
        }
    }

    pub(super) fn out_of_bounds(
        &self,
        inst: InstId,
        origins: &Origins,
        reach: &Reach,
        lane: usize,
        address: u64,
    ) -> Finding {
        let (Inst { op, location, .. }, size) = (&self.function[inst], reach.size());
        let holds = match self.nearest(origins, address) {
            Some((param, storage)) if storage.end - storage.start >= size => {
                let [first, end] = [storage.start + size - 1, storage.end].map(|end| self.index(param, end, size));
                format!("elements {first} to {}", end - 1)
            }
            _ => "no element".to_owned(),
        };
        let (lane, element) = (self.lane(reach.ty, lane), self.element(origins, address, size));
        let message = format!("out of bounds: {lane} {} {element}, whose storage holds {holds}", verb(op));
        Finding { message, location: *location, note: None, help: None }
    }

    pub(super) fn race(&self, inst: InstId, touch: Touch, origins: &Origins, reach: &Reach, race: Race) -> Finding {
        let (Inst { op, location, .. }, dtype) = (&self.function[inst], reach.ty.dtype());
        let (lane, element) = (self.lane(reach.ty, race.lane), self.element(origins, race.address, reach.size()));
        let [found, written] = [race.found, race.written.unwrap_or(0)].map(|bits| Scalar::from_bits(dtype, bits));
        let (own, other) = (verb(op), Place(race.rival.place));
        let own = match touch {
            Touch::Read => format!("{own} {element}"),
            Touch::Write => format!("{own} {written} to {element}"),
            Touch::Update => format!("{own} {element} with {written}"),
        };
        let (other, note) = match race.rival.touch {
            Touch::Read => (format!("program {other} read {found} there"), "the other program reads it here"),
            Touch::Write => (format!("program {other} wrote {found} there"), "the other program writes it here"),
            Touch::Update => {
                (format!("program {other} updated it, and it holds {found}"), "the other program updates it here")
            }
        };
        Finding {
            message: format!("a race: {lane} {own}, {other}, and no atomic access orders the two"),
            location: *location,
            note: Some((note, self.function[race.rival.inst].location)),
            help: Some("give each program its own elements, or use atomic accesses such as `tl.atomic_add`".into()),
        }
    }

    /// Reports the marks of those lanes of a value that matter.
    pub(super) fn judge(
        &mut self,
        user: User,
        role: Role,
        ty: &Type,
        tile: &Tile,
        lanes: impl Iterator<Item = Range<usize>>,
    ) -> Result<(), RunError> {
        let Some(marks) = &tile.shadow.marks else { return Ok(()) };
        let is_marked = |lanes: &Range<usize>| marks[lanes.clone()].iter().fold(0, |any, mark| any | mark) != 0;
        for lane in lanes.filter(is_marked).flatten() {
            let mark = Mark::from_bits(marks[lane]);
            let fate = || self.fate(user, role, ty, lane, tile.lanes[lane]);
            let (source, (message, help)) = match mark {
                Mark::Unset(load) if !self.warned.contains(load) => {
                    let message = format!("a masked-off lane was loaded without `other`, and {}", fate());
                    (load, (message, "give the load `other=0` or a `padding_option`, or pass over the lane with `tl.where` or a mask".into()))
                }
                Mark::Wrapped(cause) if role == Role::Address => {
                    (self.causes[cause].inst, self.wrapped(self.causes[cause], &fate()))
                }
                Mark::Unspecified(cause) => (self.causes[cause].inst, self.unspecified(self.causes[cause], &fate())),
                _ => continue,
            };
            let note = Some(("it is used here", self.function[user.inst].location));
            let finding = Finding { message, location: self.function[source].location, note, help: Some(help) };
            if self.checks.strict || !matches!(mark, Mark::Unset(_)) {
                return Err(finding.into());
            }
            self.warned.insert(source);
            self.checks.warnings.push(finding);
        }
        Ok(())
    }

    /// What becomes of a lane with these bits.
    fn fate(&self, User { inst, origins }: User, role: Role, ty: &Type, lane: usize, bits: u64) -> String {
        let (verb, lane) = (verb(&self.function[inst].op), self.lane(ty, lane));
        let tensor = origins.first().and_then(|&param| self.function.params.get(param));
        let tensor = tensor.map_or("memory".into(), |param| format!("`{}`", param.name));
        match (role, ty.element.pointee()) {
            (Role::Address, Some(pointee)) => {
                format!("so {lane} {verb} {}", self.element(origins, bits, pointee.bytes().into()))
            }
            (Role::Address, None) => format!("it decides where {lane} {verb} {tensor}"),
            (Role::Mask, _) => format!("it decides whether {lane} {verb} {tensor}"),
            (Role::Data, _) => {
                format!("it goes into the {} with which {lane} {verb} {tensor}", Scalar::from_bits(ty.dtype(), bits))
            }
            (Role::Branch, _) => format!("it decides a branch in {lane}"),
        }
    }

    /// The types of a cause's first operand and its result, and its operands as numbers.
    fn operands(&self, cause: Cause) -> ([&Type; 2], [i128; 2]) {
        let Inst { op, results, .. } = &self.function[cause.inst];
        let types = [op.operands()[0], results[0]].map(|value| self.function.ty(value));
        (types, cause.operands.map(|bits| Scalar::from_bits(types[0].dtype(), bits).as_int()))
    }

    fn wrapped(&self, cause: Cause, fate: &str) -> (String, String) {
        let (op, (types, [a, b])) = (&self.function[cause.inst].op, self.operands(cause));
        let exact = overflow::exactly(op, types, [a, b], true).unwrap_or(a);
        let (kept, dtype) =
            (Scalar::int(types[1].dtype(), exact), if types[1].dtype().is_signed() { "int32" } else { "uint32" });
        let (sum, help) = match op {
            Op::Binary(op, ..) => {
                (format!("{a} {} {b} = {exact}", symbol(*op)), "cast an operand with `.to(tl.int64)` first")
            }
            _ => (exact.to_string(), "keep it wide, with `.to(tl.int64)` in the place of this cast"),
        };
        (format!("32-bit overflow: {sum} wraps to {kept} in {dtype}, and {fate}"), help.into())
    }

    fn unspecified(&self, cause: Cause, fate: &str) -> (String, String) {
        let (op, (types, [a, _])) = (&self.function[cause.inst].op, self.operands(cause));
        let lane = self.lane(types[1], cause.lane);
        let (fault, help) = match *op {
            Op::Binary(op, ..) => (
                format!("integer division by zero: {lane} computes {a} {} 0", symbol(op)),
                "divide by `tl.where(d == 0, 1, d)`, or pass over the lane with a mask",
            ),
            _ => (
                format!(
                    "out of bounds: {lane} gathers index {} of a tile of shape {:?}",
                    cause.operands[1] as i32, types[0].shape
                ),
                "keep the index within the tile",
            ),
        };
        (format!("{fault}, and {fate}"), help.into())
    }
}

fn symbol(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "//",
        BinaryOp::Rem => "%",
        BinaryOp::Shl => "<<",
        _ => op.name(),
    }
}
