//! Conversions between types. None needs a routine from a compiler's runtime library, which the JIT does not have.

use rutile_ir::DType;

use super::arithmetic::by_type;
use crate::llvm::{Code, Kind, Node};
use crate::machine::Machine;

const WORD: Kind = Kind::Int(32);

/// Narrow floats convert only to and from `f32`.
pub fn cast(code: &mut Code, machine: Machine, a: Node, from: DType, to: DType) -> Node {
    let kind = Kind::of(to);
    match (from, to) {
        _ if from == to => a,
        (DType::F16, _) if machine.converts_f16 => {
            let half = code.cast("bitcast", a, Kind::Half);
            code.cast("fpext", half, kind)
        }
        (_, DType::F16) if machine.converts_f16 => {
            let half = code.cast("fptrunc", a, Kind::Half);
            code.cast("bitcast", half, kind)
        }
        (DType::F16, _) => widen_f16(code, a),
        (_, DType::F16) => round_to_f16(code, a),
        (DType::BF16, _) => {
            let bits = code.resize(a, 32, false);
            let bits = code.binary_by("shl", bits, 16);
            code.cast("bitcast", bits, kind)
        }
        (_, DType::BF16) => round_to_bf16(code, a),
        (_, DType::Bool) => code.compare_to(by_type(from, ["une", "ne", "ne"]), a, 0),
        (DType::F32, DType::F64) => code.cast("fpext", a, kind),
        (DType::F64, DType::F32) => code.cast("fptrunc", a, kind),
        _ if to.is_float() => code.cast(by_type(from, ["", "sitofp", "uitofp"]), a, kind),
        _ if from.is_float() => {
            let maybe_poison = code.cast(by_type(to, ["", "fptosi", "fptoui"]), a, kind);
            code.pure(code.ty(maybe_poison), "freeze #0", &[maybe_poison])
        }
        _ => code.resize(a, to.bits(), from.is_signed()),
    }
}

pub fn bitcast(code: &mut Code, a: Node, to: Kind) -> Node {
    let from = code.ty(a).kind;
    if from == to {
        return a;
    }
    let bits = code.cast(if from == Kind::Pointer { "ptrtoint" } else { "bitcast" }, a, Kind::Int(to.bits()));
    code.cast(if to == Kind::Pointer { "inttoptr" } else { "bitcast" }, bits, to)
}

/// Drops the low bits, rounding to nearest even.
fn round_off(code: &mut Code, bits: Node, dropped: i64) -> Node {
    let kept = code.binary_by("lshr", bits, dropped);
    let odd = code.binary_by("and", kept, 1);
    let almost_half = code.binary_by("add", bits, (1 << (dropped - 1)) - 1);
    let rounded = code.binary("add", almost_half, odd);
    code.binary_by("lshr", rounded, dropped)
}

/// The processors' own instructions for this flush subnormals.
fn round_to_bf16(code: &mut Code, a: Node) -> Node {
    let bits = code.cast("bitcast", a, WORD);
    let (rounded, nan) = (round_off(code, bits, 16), code.like(bits, 0x7fc0));
    let is_number = code.compare("ord", a, a);
    let result = code.select(is_number, rounded, nan);
    code.resize(result, 16, false)
}

fn widen_f16(code: &mut Code, a: Node) -> Node {
    let bits = code.resize(a, 32, false);
    let (magnitude, sign) = (code.binary_by("and", bits, 0x7fff), code.binary_by("and", bits, 0x8000));
    let (moved, sign) = (code.binary_by("shl", magnitude, 13), code.binary_by("shl", sign, 16));
    // Scaling by the difference of the biases is exact, and normalises subnormals.
    let unscaled = code.cast("bitcast", moved, Kind::Float);
    let scaled = code.binary_by("fmul", unscaled, (127 + 112) << 23);
    let (finite, special) = (code.cast("bitcast", scaled, WORD), code.binary_by("or", moved, 0x7f80_0000));
    let is_finite = code.compare_to("ult", magnitude, 0x7c00);
    let result = code.select(is_finite, finite, special);
    let signed = code.binary("or", result, sign);
    code.cast("bitcast", signed, Kind::Float)
}

fn round_to_f16(code: &mut Code, a: Node) -> Node {
    const HALF: i64 = 126 << 23;
    let bits = code.cast("bitcast", a, WORD);
    let magnitude = code.binary_by("and", bits, 0x7fff_ffff);
    let rebiased = code.binary_by("sub", magnitude, 112 << 23);
    let (normal, infinity) = (round_off(code, rebiased, 13), code.like(bits, 0x7c00));
    let normal = code.pick("slt", normal, infinity);
    // The last place of 0.5 is that of a subnormal, so adding it does the rounding.
    let absolute = code.cast("bitcast", magnitude, Kind::Float);
    let sum = code.binary_by("fadd", absolute, HALF);
    let sum = code.cast("bitcast", sum, WORD);
    let subnormal = code.binary_by("sub", sum, HALF);
    let (is_small, is_number) = (code.compare_to("slt", magnitude, 113 << 23), code.compare("ord", a, a));
    let (number, nan) = (code.select(is_small, subnormal, normal), code.like(bits, 0x7e00));
    let (result, high) = (code.select(is_number, number, nan), code.binary_by("lshr", bits, 16));
    let sign = code.binary_by("and", high, 0x8000);
    let signed = code.binary("or", result, sign);
    code.resize(signed, 16, false)
}
