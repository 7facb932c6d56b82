//! `exp` of `f32` for AVX-512: the shared routine, with `vscalefps` in place of the six operations that scale by `2^n`.

use std::f64::consts::{LN_2, LOG2_E};

use rutile_ir::routines::EXP_POLYNOMIAL;

use crate::llvm::{Code, Node};

/// Adding it rounds a small float to a whole number.
const ROUNDER: f32 = (3 << 22) as f32;

/// Beyond these the result is zero and infinity.
const LEAST: f32 = -103.98;
const GREATEST: f32 = 90.0;

pub fn exp(code: &mut Code, x: Node) -> Node {
    let ty = code.ty(x);
    let constant = |code: &mut Code, value: f32| code.constant(ty, value.to_bits().into());
    let high = LN_2 as f32;
    let [least, greatest, rounder, log2_e, minus_high, minus_low, zero] =
        [LEAST, GREATEST, ROUNDER, LOG2_E as f32, -high, (f64::from(high) - LN_2) as f32, 0.0]
            .map(|value| constant(code, value));
    let confined = code.pick("olt", greatest, x);
    let shifted = code.intrinsic("fma", &[confined, log2_e, rounder]);
    let n = code.binary("fsub", shifted, rounder);
    let r = [minus_high, minus_low].into_iter().fold(confined, |r, part| code.intrinsic("fma", &[n, part, r]));
    let terms: Vec<Node> = [1.0].iter().chain(EXP_POLYNOMIAL).map(|&term| constant(code, term)).collect();
    let power = terms.into_iter().rev().reduce(|sum, term| code.intrinsic("fma", &[sum, r, term])).unwrap_or(r);
    let (scaled, is_large_enough) = (scale(code, power, n), code.compare("uge", x, least));
    code.select(is_large_enough, scaled, zero)
}

/// `a * 2^n`. The instruction takes 4 to 16 lanes.
fn scale(code: &mut Code, a: Node, n: Node) -> Node {
    let lanes = code.lanes(a);
    if lanes > 16 {
        let [low, high] = [0..lanes / 2, lanes / 2..lanes].map(|half| {
            let [a, n] = [a, n].map(|node| code.shuffle(node, node, half.clone()));
            scale(code, a, n)
        });
        return code.shuffle(low, high, 0..lanes);
    }
    let [a, n] = [a, n].map(|node| match lanes {
        1 => code.splat(node, 4),
        2 => code.shuffle(node, node, 0..4),
        _ => node,
    });
    let ty = code.ty(a);
    // No mask, and for the widest form the current rounding mode.
    let rest = if ty.lanes == 16 { "i16 -1, i32 4" } else { "i8 -1" };
    let scaled = code.pure(
        ty,
        format!("call {ty} @llvm.x86.avx512.mask.scalef.ps.{}(#0, #1, #0, {rest})", ty.lanes * 32),
        &[a, n],
    );
    if lanes < 4 { code.shuffle(scaled, scaled, 0..lanes) } else { scaled }
}
