//! What is known of one value's lanes, by the bits of their index, and how changes of shape carry it over.
//!
//! Take `16 * n + 4 * iota(8)`. Setting bit 0, 1 or 2 of a lane's index adds 4, 8 or 16 to its value, whatever the
//! other bits are: those are the bits' *steps*. Every lane ends in two zero bits, every second lane in three and
//! every fourth in four: those are the *zeros*. Contiguity is a run of steps 1, 2, 4, …, and constancy a run of
//! steps 0.

use crate::*;

/// The trailing zeros that the number zero is said to have.
pub const ALL_ZEROS: u32 = 64;

/// One bit of the index along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bit {
    /// What setting the bit adds, modulo the value's width and sign-extended from it. It counts bytes for a
    /// pointer, and can only be zero for a float or a `Bool`.
    pub step: Option<i64>,
    /// The trailing zeros of lanes in whose index this bit and all lower ones are clear.
    pub zeros: u32,
}

impl Bit {
    fn join(self, other: Bit) -> Bit {
        Bit { step: self.step.filter(|_| self.step == other.step), zeros: self.zeros.min(other.zeros) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub ty: Type,
    /// The trailing zeros of every lane.
    pub zeros: u32,
    /// The bits of each axis's index, lowest first.
    pub axes: Vec<Vec<Bit>>,
}

impl Default for Pattern {
    fn default() -> Pattern {
        Pattern::uniform(&Type::scalar(DType::I32), 0)
    }
}

pub fn trailing_zeros(value: i128) -> u32 {
    value.trailing_zeros().min(ALL_ZEROS)
}

fn index_bits(extent: u32) -> usize {
    extent.next_power_of_two().ilog2() as usize
}

impl Pattern {
    /// Takes each bit from its axis and place, and draws the conclusions that follow from them together.
    pub fn new(ty: &Type, zeros: u32, bit: impl Fn(Axis, usize) -> Bit) -> Pattern {
        let axis = |(axis, &extent)| (0..index_bits(extent)).map(|place| bit(Axis(axis), place)).collect();
        let mut pattern = Pattern { ty: ty.clone(), zeros, axes: ty.shape.iter().enumerate().map(axis).collect() };
        pattern.normalise();
        pattern
    }

    /// Lanes that are all equal.
    pub fn uniform(ty: &Type, zeros: u32) -> Pattern {
        Pattern::new(ty, zeros, |_, _| Bit { step: Some(0), zeros })
    }

    /// Lanes that have nothing to do with each other.
    pub fn scattered(ty: &Type, zeros: u32) -> Pattern {
        Pattern::new(ty, zeros, |_, _| Bit { step: None, zeros })
    }

    fn normalise(&mut self) {
        let dtype = self.ty.dtype();
        let counts = dtype.is_int() && dtype != DType::Bool;
        let (spare, most) = (64 - dtype.bits(), if counts { ALL_ZEROS } else { 0 });
        for bits in &mut self.axes {
            // A group's lanes have the zeros that its first lane and its steps share.
            let mut inherited = 0;
            for bit in bits.iter_mut().rev() {
                bit.step = bit.step.filter(|&step| counts || step == 0).map(|step| step << spare >> spare);
                bit.zeros = bit.zeros.max(inherited);
                inherited = bit.step.map_or(0, |step| step.trailing_zeros().min(bit.zeros));
            }
            self.zeros = self.zeros.max(inherited);
        }
        self.zeros = self.zeros.min(most);
        for bits in &mut self.axes {
            let mut zeros = self.zeros;
            for bit in bits {
                zeros = zeros.max(bit.zeros).min(most);
                bit.zeros = zeros;
            }
        }
    }

    pub fn bit(&self, axis: Axis, place: usize) -> Bit {
        self.axes[axis.0][place]
    }

    /// The step of lanes that count up by one.
    pub fn unit(&self) -> i64 {
        self.ty.element.pointee().map_or(1, |pointee| pointee.bytes().into())
    }

    /// The trailing zeros of lanes in whose index the lowest `count` bits are clear.
    pub fn group_zeros(&self, axis: Axis, count: usize) -> u32 {
        let bits = self.axes.get(axis.0).map_or(&[][..], |bits| &bits[..count.min(bits.len())]);
        bits.last().map_or(self.zeros, |bit| bit.zeros)
    }

    /// Over how many low bits each lane adds `stride` to the one before it.
    pub fn linear_bits(&self, axis: Axis, stride: i64) -> usize {
        let bits = self.axes.get(axis.0).into_iter().flatten().enumerate();
        bits.take_while(|&(place, bit)| bit.step == Some(stride << place)).count()
    }

    /// Over how many low bits a group differs only in the value's lowest `limit(bits)` bits, and there by its steps,
    /// with no carry out of them. Such a group neither wraps nor straddles a multiple of that power of two.
    pub fn confined_bits(&self, axis: Axis, limit: impl Fn(usize) -> u32) -> usize {
        let (mut span, mut confined) = (0, 0);
        for (place, bit) in self.axes[axis.0].iter().enumerate() {
            let Some(step @ 0..) = bit.step else { break };
            span += i128::from(step);
            if span < 1 << bit.zeros.min(limit(place + 1)).min(self.ty.dtype().bits() - 1) {
                confined = place + 1;
            }
        }
        confined
    }

    pub fn join(&self, other: &Pattern) -> Pattern {
        Pattern::new(&self.ty, self.zeros.min(other.zeros), |axis, place| {
            self.bit(axis, place).join(other.bit(axis, place))
        })
    }

    /// The pattern of a tile each of whose axes is one of this tile's, or repeats it.
    pub fn rearranged(&self, ty: &Type, source: impl Fn(Axis) -> Option<Axis>) -> Pattern {
        Pattern::new(ty, self.zeros, |axis, place| {
            let bit = source(axis).and_then(|source| self.axes[source.0].get(place).copied());
            bit.unwrap_or(Bit { step: Some(0), zeros: self.zeros })
        })
    }

    /// The bits of the index that `start` leaves alone keep their meaning.
    pub fn sliced(&self, ty: &Type, along: Axis, start: u32) -> Pattern {
        Pattern::new(ty, self.zeros, |axis, place| {
            let is_kept = axis != along || (place as u32) < start.trailing_zeros();
            if is_kept { self.bit(axis, place) } else { Bit { step: None, zeros: self.zeros } }
        })
    }

    /// The pattern of this tile with another after it. Bits that stay within one of them say what holds of both.
    pub fn followed_by(&self, other: &Pattern, ty: &Type, along: Axis) -> Pattern {
        let zeros = self.zeros.min(other.zeros);
        Pattern::new(ty, zeros, |axis, place| {
            let is_within = axis != along || (place as u32) < self.ty.shape[along.0].trailing_zeros();
            match other.axes[axis.0].get(place) {
                Some(&bit) if is_within => self.bit(axis, place).join(bit),
                _ => Bit { step: None, zeros },
            }
        })
    }

    pub fn reshaped(&self, ty: &Type) -> Pattern {
        let (from, to) = (&self.ty.shape, &ty.shape);
        let inner = |shape: &[u32], axis: usize| shape[axis + 1..].iter().product::<u32>();
        let kept =
            |Axis(axis)| (0..from.len()).find(|&old| (from[old], inner(from, old)) == (to[axis], inner(to, axis)));
        let uniform = self.axes.iter().flatten().all(|bit| bit.step == Some(0));
        let (old_bits, new_bits) = (flat_bits(from), flat_bits(to));
        Pattern::new(ty, self.zeros, |axis, place| {
            if let Some(old) = kept(axis) {
                return self.bit(Axis(old), place);
            }
            let Some(flat) =
                new_bits.iter().position(|&bit| bit == (axis, place)).filter(|&flat| flat < old_bits.len())
            else {
                return Bit { step: uniform.then_some(0), zeros: self.zeros };
            };
            // An old axis's zeros hold only if its bits are clear from the lowest up.
            let cleared = old_bits[flat - place..=flat].iter().skip_while(|(_, old_place)| *old_place > 0);
            let zeros = cleared.map(|&(old, old_place)| self.bit(old, old_place).zeros).max().unwrap_or(0);
            Bit { step: self.bit(old_bits[flat].0, old_bits[flat].1).step, zeros }
        })
    }
}

/// The low bits of a lane's row-major number that are bits of an axis's index, as that axis and the place in it.
fn flat_bits(shape: &[u32]) -> Vec<(Axis, usize)> {
    let mut bits = Vec::new();
    for (axis, &extent) in shape.iter().enumerate().rev() {
        let outermost = shape[..axis].iter().all(|&outer| outer == 1);
        let count = if outermost { index_bits(extent) } else { extent.trailing_zeros() as usize };
        bits.extend((0..count).map(|place| (Axis(axis), place)));
        if !extent.is_power_of_two() {
            break;
        }
    }
    bits
}
