//! Counter-based random numbers: a seed and offsets in, the bits or floats that Triton gives for them out.
//!
//! The generator is Philox 4x32 or 4x64 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3").

use super::term::Context;
use crate::*;

pub const PHILOX_ROUNDS: u32 = 10;

/// Scrambles a counter under a key. All six words are `U32`, or all `U64`.
pub fn philox(b: &mut Builder, counter: [ValueId; 4], key: [ValueId; 2], rounds: u32) -> [ValueId; 4] {
    let (multipliers, key_steps): ([i128; 2], [i128; 2]) = if b.dtype(counter[0]) == DType::U32 {
        ([0xD251_1F53, 0xCD9E_8D57], [0x9E37_79B9, 0xBB67_AE85])
    } else {
        ([0xD2E7_470E_E14C_6C93, 0xCA5A_8263_9512_1157], [0x9E37_79B9_7F4A_7C15, 0xBB67_AE85_84CA_A73B])
    };
    let context = Context::new(b);
    let (mut words, mut key) = (counter.map(|word| context.term(word)), key.map(|word| context.term(word)));
    for _ in 0..rounds {
        let [(high_0, low_0), (high_1, low_1)] = [0, 1].map(|half| {
            let (word, multiplier) = (words[2 * half], multipliers[half]);
            (word.binary(BinaryOp::MulHigh, multiplier), word * multiplier)
        });
        words = [high_1 ^ words[1] ^ key[0], low_1, high_0 ^ words[3] ^ key[1], low_0];
        key = [0, 1].map(|half| key[half] + key_steps[half]);
    }
    words.map(|word| word.value)
}

/// The key for counters of type `word`, from a seed of any integer type.
pub fn philox_key(b: &mut Builder, seed: ValueId, word: DType) -> [ValueId; 2] {
    let context = Context::new(b);
    let seed = context.term(seed).cast(DType::U64);
    [seed, seed >> i128::from(word.bits())].map(|half| half.cast(word).value)
}

/// Four `U32` for each offset. The seed and the offsets have any integer types.
pub fn random_bits(b: &mut Builder, seed: ValueId, offsets: ValueId, rounds: u32) -> [ValueId; 4] {
    let key = philox_key(b, seed, DType::U32);
    let context = Context::new(b);
    let offsets = context.term(offsets);
    let low = offsets.cast(DType::U32);
    let zero = low.like(0);
    let high = if offsets.dtype.bits() > 32 { (offsets >> 32).cast(DType::U32) } else { zero };
    let counter = [low, high, zero, zero].map(|word| word.value);
    let mut words = philox(b, counter, key, rounds);
    b.broadcast_all(&mut words);
    words
}

/// An `F32` in `[0, 1)` from a random integer of 32 or 64 bits.
pub fn uniform(b: &mut Builder, bits: ValueId) -> ValueId {
    let context = Context::new(b);
    let bits = context.term(bits);
    let (signed, magnitude_bits) = (bits.bitcast(bits.dtype.signed()), bits.dtype.bits() - 1);
    let natural = signed ^ (signed >> i128::from(magnitude_bits));
    // The conversion may round up to 2^magnitude_bits, which this takes to the last float below 1, or the last but one.
    let greatest = if magnitude_bits < 32 { 1.0_f32.next_down() } else { 1.0_f32.next_down().next_down() };
    let scale = f64::from(greatest) / (1u64 << magnitude_bits) as f64;
    (natural.cast(DType::F32) * scale).value
}

/// Two standard normal numbers from two uniform ones of one float type, by Box and Muller's transform.
pub fn normal_pair(b: &mut Builder, uniforms: [ValueId; 2]) -> [ValueId; 2] {
    let context = Context::new(b);
    let [height, turn] = uniforms.map(|value| context.term(value));
    let radius = (height.binary(BinaryOp::Max, 1e-7).math(MathFn::Log) * -2.0).math(MathFn::FastSqrt);
    let angle = turn * std::f64::consts::TAU;
    [MathFn::Cos, MathFn::Sin].map(|side| (radius * angle.math(side)).value)
}
