//! A function in; out, one in which a reduction whose combiner does not commute folds its lanes in order.
//!
//! `Reduce` may fold in any order, but an author may compose affine maps or pick the last nonzero lane. A combiner
//! that is the same expression with its sides exchanged commutes. Any other is tried on samples, which can show
//! that it does not commute but cannot prove that it does.

use rustc_hash::FxHashMap;

use super::replace::replace_insts;
use crate::interpreter::folds::Combiner;
use crate::interpreter::lanes::Lanes;
use crate::*;

const SAMPLES: usize = 256;

pub fn order_reductions(function: Function) -> Function {
    replace_insts(function, |b, inst| {
        let Op::Reduce { ref inputs, axis, combiner } = inst.op else { return None };
        if is_symmetric(b.function(), combiner) || commutes_on_samples(b.function(), combiner) {
            return None;
        }
        let running = b.scan(inputs, axis, Direction::Forward, combiner);
        Some(running.into_iter().map(|tile| last_lane(b, tile, axis)).collect())
    })
}

/// Picks by the lanes' bits, so that a NaN or a -0 comes through.
fn last_lane(b: &mut Builder, tile: ValueId, axis: Axis) -> ValueId {
    let ty = b.ty(tile).clone();
    let (extent, int) = (ty.shape[axis.0], if ty.dtype().is_float() { ty.dtype().unsigned() } else { ty.dtype() });
    let (places, last) = (b.iota(extent), b.int(DType::I32, extent - 1));
    let mut is_last = b.compare(Comparison::Eq, places, last);
    for inner in 1..ty.rank() - axis.0 {
        is_last = b.expand_dims(is_last, Axis(inner));
    }
    let (bits, zero) = (b.bitcast(tile, int), b.int(int, 0));
    let alone = b.select(is_last, bits, zero);
    let picked = b.reduce_by(BinaryOp::Or, alone, axis);
    b.bitcast(picked, ty.element)
}

/// Runs the combiner on symbols, both ways round. Equal expressions get the first value that stood for them.
fn is_symmetric(function: &Function, combiner: BlockId) -> bool {
    let block = &function[combiner];
    let (left, right) = block.params.split_at(block.params.len() / 2);
    let mut expressions: FxHashMap<(Op, &Type), ValueId> = FxHashMap::default();
    let mut run = |arguments: Vec<ValueId>, may_be_new: bool| {
        let mut symbols: FxHashMap<ValueId, ValueId> = block.params.iter().copied().zip(arguments).collect();
        for Inst { op, results, .. } in block.insts.iter().map(|&inst| &function[inst]) {
            let mut op = op.clone();
            op.map_operands(|value| *symbols.get(&value).unwrap_or(&value));
            let op = match op {
                Op::Binary(op, a, b) if op.commutes() && a > b => Op::Binary(op, b, a),
                Op::Compare(comparison, a, b) if a > b => Op::Compare(comparison.mirrored(), b, a),
                op => op,
            };
            let key = (op, function.ty(results[0]));
            let symbol =
                if may_be_new { *expressions.entry(key).or_insert(results[0]) } else { *expressions.get(&key)? };
            symbols.insert(results[0], symbol);
        }
        Some(block.yields.iter().map(|value| *symbols.get(value).unwrap_or(value)).collect::<Values>())
    };
    run([left, right].concat(), true) == run([right, left].concat(), false)
}

/// A number for one parameter in one sample. Most are small, so that ties, zeros and ones meet often. Some
/// lie on both sides of the combiner's `thresholds`, which the small ones would never reach.
fn sample(dtype: DType, param: usize, index: usize, thresholds: &[f64]) -> u64 {
    const SMALL: [f64; 8] = [0.0, 1.0, 2.0, -1.0, 3.0, -2.5, 0.75, 7.0];
    // Fibonacci hashing (Knuth, volume 3, section 6.4), twice over.
    let mix = |bits: u64| (bits ^ (bits >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = mix(mix((param * SAMPLES + index + 1) as u64));
    let small = SMALL[(bits >> 40) as usize % [2, 4, 8, 8][index % 4]];
    if index % 8 == 6 && !thresholds.is_empty() && bits >> 63 == 0 {
        let threshold = thresholds[(bits >> 20) as usize % thresholds.len()];
        return Scalar::float(dtype, threshold + small * (threshold.abs() / 64.0).max(1.0)).bits();
    }
    let wild = index % 4 == 3 && dtype.is_int();
    (if wild { Scalar::from_bits(dtype, bits >> 7) } else { Scalar::float(dtype, small) }).bits()
}

fn commutes_on_samples(function: &Function, combiner: BlockId) -> bool {
    let (block, dtype) = (&function[combiner], |value| function.ty(value).dtype());
    let operands = block.insts.iter().flat_map(|&inst| function[inst].op.operands());
    let constants = operands.filter_map(|value| function.constant(value)).map(Scalar::as_f64);
    let thresholds: Vec<f64> = constants.filter(|value| value.is_finite() && value.abs() > 2.0).collect();
    let column = |(param, &value)| (0..SAMPLES).map(|index| sample(dtype(value), param, index, &thresholds)).collect();
    let mut arguments: Vec<Lanes> = block.params.iter().enumerate().map(column).collect();
    let outside = |value| function.constant(value).unwrap_or(Scalar::int(dtype(value), 2)).bits();
    let combiner = Combiner { function, block: combiner, outside: &outside };
    let forward = combiner.trace(arguments.clone());
    arguments.rotate_left(block.yields.len());
    let backward = combiner.trace(arguments);

    // A sample that divides by zero is no fair one: the mean of two empty sets may be that of either.
    let divisor = |&inst: &InstId| match function[inst].op {
        Op::Binary(BinaryOp::Div, _, divisor) => Some(divisor),
        Op::Math(MathFn::FastDiv, ref operands) => Some(operands[1]),
        _ => None,
    };
    let divisors: Vec<ValueId> = block.insts.iter().filter_map(divisor).collect();
    (0..SAMPLES).all(|index| {
        let both =
            |value: &ValueId| [&forward, &backward].map(|run| Scalar::from_bits(dtype(*value), run[value][index]));
        let unfair = divisors.iter().any(|divisor| both(divisor).iter().all(|divisor| divisor.as_f64() == 0.0));
        unfair || block.yields.iter().map(both).all(|[a, b]| agree(a, b))
    })
}

/// Whether two results differ by no more than the rounding of a few operations on the samples.
fn agree(a: Scalar, b: Scalar) -> bool {
    let tolerance = match a.dtype() {
        DType::F32 | DType::F64 => 1e-5,
        dtype if dtype.is_float() => 2e-2,
        _ => return a == b,
    };
    let (x, y) = (a.as_f64(), b.as_f64());
    x == y || (x.is_nan() && y.is_nan()) || (x - y).abs() <= tolerance * (1.0 + x.abs().min(y.abs()))
}
