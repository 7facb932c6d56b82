//! Each math routine against libm, through the interpreter.

use std::f64::consts::FRAC_PI_2;

use rutile_ir::passes::expand_math;
use rutile_ir::*;

use crate::support::{Formula, Random, floats};

/// The most units in the last place by which each function may miss. libm's own error, of up to one unit, comes on
/// top for `f64`.
fn allowed_error(function: MathFn) -> f64 {
    use MathFn::*;
    match function {
        Fmod => 0.0,
        FastDiv | FastSqrt | FlushReciprocal | Log10 => 0.6,
        Pow | Rsqrt | Cosh => 1.5,
        Expm1 | Log | Log2 | Log1p | Sin | Cos | Atan | Atan2 => 2.0,
        Exp | Exp2 | FastExp | FlushExp2 | Sinh | Tanh | RoughTanh | Erf | Asin | Acos => 2.6,
        Tan | Erfc => 4.0,
    }
}

const SAMPLES: usize = 1500;

fn special_values(dtype: DType) -> Vec<f64> {
    let (tiny, normal, huge) = match dtype {
        DType::F32 => (f32::from_bits(1).into(), f32::MIN_POSITIVE.into(), f32::MAX.into()),
        _ => (f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX),
    };
    let plain = [0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 8388609.0, f64::INFINITY, f64::NAN, tiny, 3.0 * tiny, normal, huge];
    plain.into_iter().flat_map(|value| [value, -value]).collect()
}

/// Any bits, then ever wider intervals, then the places where a function overflows, vanishes or has a zero.
fn samples(dtype: DType, random: &mut Random) -> Vec<f64> {
    let mut samples: Vec<f64> = (0..SAMPLES).map(|_| Scalar::from_bits(dtype, random.bits()).as_f64()).collect();
    for reach in [1.0, 2.0, 7.0, 30.0, if dtype == DType::F32 { 110.0 } else { 760.0 }] {
        samples.extend((0..SAMPLES / 2).map(|_| random.between(-reach, reach)));
    }
    let edges = [1.0, 88.7228, 89.4159, 103.972, 128.0, 150.0, 709.7827, 710.4758, 745.1332, 1024.0, 1075.0];
    for edge in edges.into_iter().flat_map(|edge| [edge, -edge]) {
        samples.extend((-10..10).map(|step| edge * (1.0 + f64::from(step) * 1e-7)));
    }
    samples.extend((1..200).map(|turns| f64::from(turns) * FRAC_PI_2));
    // The `f32` and the `f64` that lie closest to a multiple of π/2.
    samples.extend([16367173.0 * 2f64.powi(72), 6381956970095103.0 * 2f64.powi(797)]);
    samples
}

fn operands(function: MathFn, dtype: DType) -> Vec<Vec<Scalar>> {
    let (mut random, special) = (Random(function as u64), special_values(dtype));
    let mut pairs: Vec<(f64, f64)> = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y))).collect();
    let others = samples(dtype, &mut random);
    for x in samples(dtype, &mut random) {
        let y = match random.below(3) {
            0 if function == MathFn::Pow => random.between(-1.0, 1.0) * special_values(dtype)[24].ln() / x.abs().ln(),
            1 => random.pick(&others).round(),
            _ => random.pick(&others),
        };
        pairs.push((x, y));
    }
    let (xs, ys): (Vec<f64>, Vec<f64>) = pairs.into_iter().unzip();
    [floats(dtype, &xs), floats(dtype, &ys)][..function.arity()].to_vec()
}

/// Infinite if a NaN or a zero's sign is wrong. Infinity counts as the float after the greatest.
fn error(got: Scalar, exact: f64) -> f64 {
    let (got_value, rounded) = (got.as_f64(), Scalar::float(got.dtype(), exact));
    if got == rounded || (got_value.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    if got_value.is_nan()
        || exact.is_nan()
        || got_value.is_sign_negative() != exact.is_sign_negative()
        || exact.is_infinite()
    {
        return f64::INFINITY;
    }
    if got.dtype() == DType::F64 || got_value.is_infinite() || rounded.as_f64().is_infinite() {
        return got.bits().abs_diff(rounded.bits()) as f64;
    }
    (got_value - exact).abs() / 2f64.powf(exact.abs().log2().floor().max(-126.0) - 23.0)
}

fn apply(function: MathFn, inputs: &[Vec<Scalar>], kept: &[MathFn]) -> Vec<Scalar> {
    let formula = Formula::new(inputs, |b, tiles| vec![b.math(function, tiles)]);
    let formula = formula.after(|kernel| expand_math(kernel, |function, _| kept.contains(&function)));
    formula.function.walk(formula.function.body, &mut |inst| {
        assert!(!matches!(formula.function[inst].op, Op::Math(left, _) if !kept.contains(&left)));
    });
    formula.run().remove(0)
}

fn sweep(functions: &[MathFn], dtype: DType, kept: &[MathFn]) {
    let mut failures = Vec::new();
    for &function in functions {
        let inputs = operands(function, dtype);
        let errors = apply(function, &inputs, kept).into_iter().enumerate().map(|(lane, got)| {
            let (x, y) = (inputs[0][lane].as_f64(), inputs[inputs.len() - 1][lane].as_f64());
            (error(got, function.reference(x, y)), x, y, got.as_f64())
        });
        let (worst, x, y, got) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{function:?} {dtype} {worst:.2}");
        let slack = if dtype == DType::F64 && function != MathFn::Fmod { 1.0 } else { 0.0 };
        if worst > allowed_error(function) + slack {
            failures.push(format!("{function:?}({x:e}, {y:e}) gave {got:e}, {worst:.2} units off"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn single_precision_is_accurate() {
    sweep(MathFn::ALL, DType::F32, &[]);
}

#[test]
fn double_precision_is_accurate() {
    sweep(MathFn::ALL, DType::F64, &[]);
}

#[test]
fn routines_over_kept_functions_are_accurate() {
    for dtype in [DType::F32, DType::F64] {
        sweep(&[MathFn::Exp, MathFn::Tanh], dtype, &[MathFn::Exp2, MathFn::FastDiv]);
    }
}

#[test]
fn exact_results_are_exact() {
    use MathFn::*;
    let cases: [(MathFn, &[f64], f64); 16] = [
        (Exp, &[0.0], 1.0),
        (Exp, &[-1e30], 0.0),
        (Exp2, &[-140.0], 2f64.powi(-140)),
        (Exp2, &[10.0], 1024.0),
        (Log, &[1.0], 0.0),
        (Log2, &[4096.0], 12.0),
        (Log10, &[1000.0], 3.0),
        (Pow, &[-2.0, 5.0], -32.0),
        (Pow, &[3.0, 2.0], 9.0),
        (Pow, &[10.0, 4.0], 10000.0),
        (Tanh, &[30.0], 1.0),
        (Erf, &[-7.0], -1.0),
        (Erfc, &[0.0], 1.0),
        (Cos, &[0.0], 1.0),
        (Cosh, &[0.0], 1.0),
        (Acos, &[1.0], 0.0),
    ];
    for dtype in [DType::BF16, DType::F32, DType::F64] {
        for (function, operands, expected) in cases {
            let inputs: Vec<_> = operands.iter().map(|&operand| floats(dtype, &[operand])).collect();
            assert_eq!(apply(function, &inputs, &[]), floats(dtype, &[expected]), "{function:?}{operands:?}");
        }
    }
}
