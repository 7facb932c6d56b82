//! Packs narrow lanes into the words that memory moves, and takes them out again.
//!
//! Every rearrangement of bytes is traced back to the registers that the bytes first came from. So a tile that is
//! loaded and stored is never unpacked, and a `bf16` goes from its word to an `f32` in one instruction.

use rutile_ir::DType;
use smallvec::SmallVec;

use super::{Emitter, ZERO};
use crate::thread::{Arithmetic, Class, Function, Op, Operand, Rounding};

/// A byte of a 32-bit operand, or its sign in all eight bits.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Byte {
    word: Operand,
    place: u64,
    is_sign: bool,
}

impl Byte {
    const ZERO: Byte = Byte::of(ZERO, 0);

    const fn of(word: Operand, place: u64) -> Byte {
        Byte { word, place, is_sign: false }
    }

    fn constant(self) -> Option<u64> {
        let Operand::Imm(bits) = self.word else { return None };
        let byte = (bits >> (8 * self.place)) as u8;
        Some(if self.is_sign { (byte as i8 >> 7) as u8 } else { byte }.into())
    }
}

/// One of the two 16-bit floats of a word.
#[derive(Clone, Copy)]
pub(super) struct Half {
    dtype: DType,
    word: Operand,
    place: usize,
}

fn narrowing(dtype: DType) -> Function {
    if dtype.is_fp8() { Function::ToFp8Pair(dtype) } else { Function::NarrowPair(dtype) }
}

impl Emitter {
    fn trace(&self, byte: Byte) -> Byte {
        if self.ones(byte.word) >> (8 * byte.place) & 0xff == 0 {
            return Byte::ZERO;
        }
        let source = match self.definition(byte.word) {
            Some(Op::Compute { function: Function::Permute, args, .. }) => {
                let nibble = self.ones(args[2]) >> (4 * byte.place);
                Byte { word: args[(nibble >> 2 & 1) as usize], place: nibble & 3, is_sign: nibble & 8 != 0 }
            }
            _ => return byte,
        };
        if source.word == ZERO { Byte::ZERO } else { Byte { is_sign: source.is_sign || byte.is_sign, ..source } }
    }

    /// The word with these bytes, lowest first.
    fn assemble(&mut self, bytes: [Byte; 4]) -> Operand {
        let words_of = |bytes: &[Byte; 4]| {
            let mut words: SmallVec<[Operand; 4]> = bytes.iter().map(|byte| byte.word).collect();
            words.sort();
            words.dedup();
            words
        };
        let traced = bytes.map(|byte| self.trace(byte));
        if let Some(bits) = traced.iter().rev().try_fold(0, |bits, byte| Some(bits << 8 | byte.constant()?)) {
            return Operand::Imm(bits);
        }
        let bytes = if words_of(&traced).len() <= 2 { traced } else { bytes };
        let words = words_of(&bytes);
        if words.len() > 2 {
            let [low, high] = [0, 2].map(|at| self.assemble([bytes[at], bytes[at + 1], bytes[at], bytes[at + 1]]));
            return self.assemble([Byte::of(low, 0), Byte::of(low, 1), Byte::of(high, 0), Byte::of(high, 1)]);
        }
        let [first, second] = [words[0], words[words.len() - 1]];
        if (0..4).all(|place| bytes[place as usize] == self.trace(Byte::of(first, place))) {
            return first;
        }
        let nibble = |byte: &Byte| u64::from(byte.is_sign) << 3 | u64::from(byte.word != first) << 2 | byte.place;
        let selector = bytes.iter().rev().fold(0, |selector, byte| selector << 4 | nibble(byte));
        self.compute(Function::Permute, &[first, second, Operand::Imm(selector)])
    }

    /// The lane at `place` among those of a word, extended as a register holds it.
    pub fn extract(&mut self, dtype: DType, word: Operand, place: usize) -> Operand {
        let size = u64::from(dtype.bytes());
        let own = |at: u64| Byte::of(word, place as u64 * size + at);
        let fill = if dtype.is_signed() { Byte { is_sign: true, ..own(size - 1) } } else { Byte::ZERO };
        self.assemble([0, 1, 2, 3].map(|at| if at < size { own(at) } else { fill }))
    }

    /// Two or four lanes of 8 or 16 bits side by side in a word, whose other bytes are arbitrary.
    pub fn pack(&mut self, dtype: DType, lanes: &[Operand]) -> Operand {
        if let [low, high] = *lanes
            && let (Some(low), Some(high)) = (self.before_narrowing(dtype, low), self.before_narrowing(dtype, high))
        {
            return self.compute(narrowing(dtype), &[high, low]);
        }
        if lanes.len() == 4 && lanes.iter().all(|&lane| self.before_narrowing(dtype, lane).is_some()) {
            let pairs = [&lanes[..2], &lanes[2..]].map(|pair| self.pack(dtype, pair));
            return self.pack(DType::U16, &pairs);
        }
        let size = dtype.bytes() as usize;
        self.assemble([0, 1, 2, 3].map(|at| Byte::of(lanes[at / size % lanes.len()], (at % size) as u64)))
    }

    /// Rounds an `f32` to a float of 8 or 16 bits.
    pub fn narrow_float(&mut self, dtype: DType, a: Operand) -> Operand {
        self.compute(narrowing(dtype), &[ZERO, a])
    }

    fn before_narrowing(&self, dtype: DType, lane: Operand) -> Option<Operand> {
        let Op::Compute { function, args, .. } = self.definition(lane)? else { return None };
        (*function == narrowing(dtype) && args[0] == ZERO).then(|| args[1])
    }

    /// A float of 8 or 16 bits as an `f32`.
    pub fn widen_float(&mut self, dtype: DType, lane: Operand) -> Operand {
        if dtype.is_fp8() {
            let own = Byte::of(lane, 0);
            let Byte { word, place, .. } = Some(self.trace(own)).filter(|byte| !byte.is_sign).unwrap_or(own);
            let pair = self.integer(Arithmetic::Shr, DType::U32, word, Operand::Imm(place / 2 * 16));
            let pair = self.in_register(Class::B32, pair).into();
            let word = self.compute(Function::FromFp8Pair(dtype), &[pair]);
            return self.widen_half(Half { dtype: DType::F16, word, place: place as usize % 2 });
        }
        let (word, place) = match [0, 1].map(|place| self.trace(Byte::of(lane, place))) {
            [low, high] if low == Byte::of(low.word, 0) && high == Byte::of(low.word, 1) => (low.word, 0),
            [low, high] if low == Byte::of(low.word, 2) && high == Byte::of(low.word, 3) => (low.word, 1),
            _ => (lane, 0),
        };
        self.widen_half(Half { dtype, word, place })
    }

    /// The lesser or the greater of two `f32`s. Where both were widened it works on their whole words, so that the
    /// neighbouring lanes get theirs from the same instruction.
    pub fn float_extremum(&mut self, function: Arithmetic, a: Operand, b: Operand) -> Operand {
        match (self.widened.get(&a).copied(), self.widened.get(&b).copied()) {
            (Some(a), Some(b)) if (a.dtype, a.place) == (b.dtype, b.place) => {
                let of_pairs = if function == Arithmetic::Min { Function::MinPair } else { Function::MaxPair };
                let words = [a.word, b.word].map(|word| self.in_register(Class::B32, word).into());
                let word = self.compute(of_pairs(a.dtype), &words);
                self.widen_half(Half { word, ..a })
            }
            _ => self.arithmetic(function, DType::F32, &[a, b]),
        }
    }

    fn widen_half(&mut self, half: Half) -> Operand {
        let Half { dtype, word, place } = half;
        let wide = match (dtype, place) {
            (DType::BF16, 0) => self.integer(Arithmetic::Shl, DType::U32, word, Operand::Imm(16)),
            (DType::BF16, _) => self.integer(Arithmetic::And, DType::U32, word, Operand::Imm(0xffff_0000)),
            _ => {
                let word = self.in_register(Class::B32, word);
                let halves = self.unpack(Class::B16, word);
                self.convert(Rounding::Exact, DType::F32, dtype, halves[place])
            }
        };
        // Only then is the word sure to be visible wherever the result is.
        if self.definition(wide).is_some_and(|op| dtype == DType::F16 || op.sources()[0] == word) {
            self.widened.insert(wide, half);
        }
        wide
    }
}
