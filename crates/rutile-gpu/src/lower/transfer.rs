//! One load or store instruction of neighbouring lanes, in global or shared memory.

use rutile_ir::DType;
use smallvec::SmallVec;

use super::Lowering;
use crate::emit::{FALSE, TRUE, class_of};
use crate::thread::{Address, Caching, Class, Op, Operand};

pub type Vector = SmallVec<[Operand; 16]>;

/// Where an instruction moves its lanes, and in which threads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub address: Address,
    pub caching: Caching,
    pub guard: Operand,
}

/// The type of the registers in which `count` lanes move, and how many lanes each holds.
fn carrier(dtype: DType, count: usize) -> (DType, usize) {
    match (count as u32 * dtype.bytes(), dtype.bytes()) {
        _ if count == 1 && dtype.is_signed() => (dtype, 1),
        (_, 4 | 8) | (1, _) => (dtype.unsigned(), 1),
        (2, _) => (DType::U16, count),
        (_, size) => (DType::U32, 4 / size as usize),
    }
}

impl Lowering<'_> {
    /// The lane at `place` in a register that came from memory.
    pub(super) fn lane_of_word(&mut self, dtype: DType, word: Operand, place: usize) -> Operand {
        match dtype {
            DType::Bool => {
                let byte = self.emit.extract(DType::U8, word, place);
                self.emit.is_nonzero(DType::U32, byte)
            }
            _ if dtype.bytes() < 4 => self.emit.extract(dtype, word, place),
            _ => word,
        }
    }

    pub(super) fn words(&mut self, dtype: DType, lanes: &[Operand]) -> SmallVec<[Operand; 4]> {
        let as_number = |&lane: &Operand| if dtype == DType::Bool { self.emit.count_of(lane) } else { lane };
        let lanes: Vector = lanes.iter().map(as_number).collect();
        let (_, per_word) = carrier(dtype, lanes.len());
        lanes
            .chunks(per_word)
            .map(|lanes| if let [only] = *lanes { only } else { self.emit.pack(dtype, lanes) })
            .collect()
    }

    pub(super) fn write(&mut self, place: Place, dtype: DType, lanes: &[Operand]) {
        let (ty, srcs) = (carrier(dtype, lanes.len()).0, self.words(dtype, lanes));
        self.emit.push_if(place.guard, Op::Store { ty, srcs, address: place.address, caching: place.caching });
    }

    /// Gives as many lanes as `otherwise`, which is what the threads that do not read get.
    pub(super) fn read(&mut self, place: Place, dtype: DType, otherwise: &[Operand]) -> Vector {
        if place.guard == FALSE {
            return otherwise.into();
        }
        let (ty, per_word) = carrier(dtype, otherwise.len());
        let class = class_of(ty).max(Class::B32);
        let mut possible = if ty.is_signed() { u64::MAX } else { ty.int_bounds().1 as u64 };
        let dsts: SmallVec<_> = if place.guard == TRUE {
            (0..otherwise.len() / per_word).map(|_| self.emit.fresh(class)).collect()
        } else {
            let words = self.words(dtype, otherwise);
            possible |= self.emit.ones(words[0]);
            words.into_iter().map(|word| self.emit.variable(class, word)).collect()
        };
        self.emit.assume_zeros(dsts[0], !possible);
        self.emit
            .push_if(place.guard, Op::Load { ty, dsts: dsts.clone(), address: place.address, caching: place.caching });
        if ty == dtype && per_word == 1 {
            return dsts.into_iter().map(Operand::Reg).collect();
        }
        (0..otherwise.len()).map(|at| self.lane_of_word(dtype, dsts[at / per_word].into(), at % per_word)).collect()
    }
}
