//! What instructions compute.

use super::*;
use crate::simulator::{arithmetic, convert, functions};
use crate::thread::Function;

#[test]
fn shuffles_stay_within_warps_of_any_size() {
    for (size, mode) in [32, 64]
        .into_iter()
        .flat_map(|size| [Shuffle::Butterfly, Shuffle::Up, Shuffle::Down, Shuffle::Index].map(|mode| (size, mode)))
    {
        let want = |thread: u32| match mode {
            Shuffle::Butterfly => thread ^ 5,
            Shuffle::Up if thread % size >= 5 => thread - 5,
            Shuffle::Down if thread % size < size - 5 => thread + 5,
            Shuffle::Index => thread / size * size + 5,
            _ => thread,
        };
        assert_words(want, |p| {
            let src = p.thread;
            p.kernel.warp_size = size;
            let value = p.define(Class::B32, |dst| Op::Shuffle { mode, dst, src, lane: Imm(64 + 5) });
            p.store(Global, 0, value);
        });
    }
}

#[test]
fn programs_run_in_ascending_order() {
    let words = launch([2, 2, 1], |p| {
        let mut digits = p.load(Global, 0);
        for axis in [1, 0] {
            let args = smallvec![digits.into(), Imm(2), p.special(Special::ProgramId(Axis(axis))).into()];
            digits = p.define(Class::B32, |dst| Op::Arithmetic { function: MulAdd, ty: U32, dst, args });
        }
        p.store(Global, 0, digits);
    });
    assert_eq!(words.unwrap()[0], 0b00_01_10_11);
}

#[test]
fn narrow_vectors_are_little_endian_and_extend_by_their_type() {
    for (ty, want) in [(I8, 0xffff_ff82), (U8, 0x82)] {
        assert_words(
            |_| want,
            |p| {
                let (address, caching) = (p.neighbour(Shared, 0), Caching::PLAIN);
                p.push(Op::Store { ty: U16, srcs: smallvec![Imm(0xaa_8201), Imm(0x0403)], address, caching });
                let dsts: SmallVec<_> = (0..4).map(|_| p.kernel.regs.push(Class::B32)).collect();
                p.push(Op::Load { ty, dsts: dsts.clone(), address, caching });
                p.store(Global, 0, dsts[1]);
            },
        );
    }
}

#[test]
fn halves_are_listed_from_the_low_one() {
    assert_words(
        |thread| thread << 16 | 0xabcd,
        |p| {
            let halves = [(); 2].map(|()| p.kernel.regs.push(Class::B16));
            p.push(Op::Unpack { halves, src: p.thread });
            let value = p.define(Class::B32, |dst| Op::Pack { dst, halves: [Imm(0xabcd), halves[0].into()] });
            p.store(Global, 0, value);
        },
    );
}

fn f(value: f32) -> u64 {
    value.to_bits().into()
}

#[test]
fn arithmetic_at_its_edges() {
    let (minus, least) = (|value: u32| u64::from(value.wrapping_neg()), 1 << 31);
    for (function, ty, [a, b, c], want) in [
        (Div, I32, [least, minus(1), 0], least),
        (Div, I32, [minus(7), 2, 0], minus(3)),
        (Rem, I32, [minus(7), 2, 0], minus(1)),
        (Abs, I32, [minus(7), 0, 0], 7),
        (MulHigh, I32, [minus(1), 2, 0], minus(1)),
        (MulHigh, U64, [u64::MAX, u64::MAX, 0], u64::MAX - 1),
        (Shl, U32, [1, 32, 0], 0),
        (Shr, I32, [least, 200, 0], minus(1)),
        (Shr, U64, [u64::MAX, 64, 0], 0),
        (Min, I32, [minus(1), 1, 0], minus(1)),
        (Min, U32, [minus(1), 1, 0], 1),
        (MulWide, I32, [minus(1), 4, 0], -4i64 as u64),
        (MulWide, U32, [minus(1), 4, 0], (1 << 34) - 4),
        (LeadingZeros, U32, [0, 0, 0], 32),
        (Not, Bool, [1, 0, 0], 0),
        (Min, F32, [f(0.0), f(-0.0), 0], f(-0.0)),
        (Max, F32, [f(f32::NAN), f(-1.0), 0], f(-1.0)),
        (MulAdd, F32, [f(1.0 + f32::EPSILON), f(1.0 - f32::EPSILON), f(-1.0)], f(-f32::EPSILON * f32::EPSILON)),
    ] {
        assert_eq!(arithmetic::function(function, ty).unwrap()(a, b, c), want, "{function:?} {ty}");
    }
    let of_nan = Comparison::ALL.iter().map(|&is| arithmetic::comparison(is, F32).unwrap()(f(f32::NAN), 0, 0));
    assert_eq!(of_nan.collect::<Vec<_>>(), [0, 1, 0, 0, 0, 0]);
}

#[test]
fn conversions_at_their_edges() {
    for (rounding, to, from, bits, want) in [
        (Rounding::Exact, I32, I8, 0x1280, 0xffff_ff80),
        (Rounding::Exact, U64, I32, 0xffff_ffff, u64::MAX),
        (Rounding::Exact, I64, U32, 0xffff_ffff, 0xffff_ffff),
        (Rounding::Exact, F32, F16, 1, f(1.0 / 16_777_216.0)),
        (Rounding::Nearest, F32, U64, (1 << 62) + (1 << 38) + 1, 0x5e80_0001),
        (Rounding::NearestInteger, F32, F32, f(2.5), f(2.0)),
        (Rounding::Trunc, I32, F32, f(3e9), 0x7fff_ffff),
        (Rounding::Trunc, U32, F32, f(-5.0), 0),
        (Rounding::Trunc, I32, F32, f(f32::NAN), 0),
        (Rounding::Trunc, I64, F32, f(f32::NAN), 1 << 63),
        (Rounding::Floor, I32, F32, f(-0.5), 0xffff_ffff),
    ] {
        assert_eq!(convert::function(rounding, to, from).unwrap()(bits), want, "{rounding:?} {to} {from}");
    }
}

#[test]
fn nvidias_own_instructions() {
    for (function, [a, b, c], want) in [
        (Function::Permute, [0x8322_1100, 0x7766_5544, 0xb714], 0xff77_1144),
        (Function::NarrowPair(BF16), [f(1.0), f(f32::NAN), 0], 0x3f80_7fff),
        (Function::NarrowPair(F16), [f(65520.0), f(-2.0), 0], 0x7c00_c000),
        (Function::MaxPair(F16), [0x7fff_3c00, 0xc000_4000, 0], 0xc000_4000),
        (Function::MinNan, [f(1.0), f(f32::NAN), 0], 0x7fff_ffff),
        (Function::Exp2Approx, [f(-149.0), 0, 0], 1),
        (Function::Exp2Flushed, [f(-127.0), 0, 0], 0),
        (Function::ReciprocalFlushed, [f(-f32::MAX), 0, 0], f(-0.0)),
    ] {
        assert_eq!(functions::function(function).unwrap()(a, b, c), want, "{function:?}");
    }
}
