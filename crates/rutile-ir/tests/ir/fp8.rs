//! The 8-bit floats: their values and rounding against the formats' definition, before and after expansion.

use rutile_ir::passes::{expand_fp8, widen_narrow_floats};
use rutile_ir::*;

use crate::support::{Formula, floats};

/// Each type with its bits of fraction, its bias and its greatest number.
const FORMATS: [(DType, i32, i32, f64); 2] = [(DType::F8E4M3, 3, 7, 448.0), (DType::F8E5M2, 2, 15, 57344.0)];

/// The numbers that the bytes 0, 1, 2, … stand for, as far as they are finite.
fn numbers(fraction_bits: i32, bias: i32, greatest: f64) -> Vec<f64> {
    let number = |byte: i32| {
        let (exponent, fraction) = (byte >> fraction_bits, (f64::from(byte) / 2f64.powi(fraction_bits)).fract());
        if exponent == 0 { fraction * 2f64.powi(1 - bias) } else { (1.0 + fraction) * 2f64.powi(exponent - bias) }
    };
    (0..128).map(number).filter(|&number| number <= greatest).collect()
}

/// What the interpreter makes of a cast, and of its expansion. Every NaN is made alike.
fn cast(lanes: &[Scalar], to: DType) -> [Vec<Scalar>; 2] {
    let formula = || Formula::new(&[lanes.to_vec()], |b, tiles| vec![b.cast(tiles[0], to)]);
    let expanded = formula().after(|function| expand_fp8(widen_narrow_floats(function)));
    for Inst { op, results, .. } in expanded.function.insts.values() {
        let has_fp8 = op.operands().iter().chain(results).any(|&value| expanded.function.ty(value).dtype().is_fp8());
        assert!(!(matches!(op, Op::Cast(_)) && has_fp8), "{}", expanded.function);
    }
    let plain = |lane: &Scalar| if lane.as_f64().is_nan() { Scalar::float(to, f64::NAN) } else { *lane };
    [formula(), expanded].map(|formula| formula.run()[0].iter().map(plain).collect())
}

#[test]
fn every_byte_widens_to_its_value() {
    for (dtype, fraction_bits, bias, greatest) in FORMATS {
        let mut values = numbers(fraction_bits, bias, greatest);
        values.extend((dtype == DType::F8E5M2).then_some(f64::INFINITY));
        values.resize(128, f64::NAN);
        values.extend(values.clone().into_iter().map(|value| if value.is_nan() { value } else { -value }));
        let bytes: Vec<Scalar> = (0..256).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        for to in DType::ALL.into_iter().filter(|&to| to != dtype && (to.is_float() || to == DType::Bool)) {
            assert_eq!(cast(&bytes, to), [floats(to, &values), floats(to, &values)], "{dtype} to {to}");
        }
    }
}

#[test]
fn narrowing_rounds_to_nearest_even_and_saturates() {
    for (dtype, fraction_bits, bias, greatest) in FORMATS {
        let numbers = numbers(fraction_bits, bias, greatest);
        let last = numbers.len() - 1;
        let mut cases = vec![(f32::from_bits(1), 0), (f32::MIN_POSITIVE, 0)];
        cases.extend(
            [greatest as f32, 1.2 * greatest as f32, 65536.0, f32::MAX, f32::INFINITY].map(|value| (value, last)),
        );
        for (byte, pair) in numbers.windows(2).enumerate() {
            let (middle, next) = (f64::midpoint(pair[0], pair[1]) as f32, pair[1] as f32);
            cases.extend([(pair[0] as f32, byte), (middle.next_down(), byte), (middle, byte + byte % 2)]);
            cases.extend([middle.next_up(), next.next_down(), next.next_up()].map(|value| (value, byte + 1)));
        }
        cases.extend(cases.clone().into_iter().map(|(value, byte)| (-value, byte | 0x80)));
        cases.extend([0x7f80_0001, 0xffc0_0000, u32::MAX].map(|nan| (f32::from_bits(nan), 0x7f)));
        let scalars = |&(value, byte): &(f32, usize)| {
            (Scalar::from_bits(DType::F32, value.to_bits().into()), Scalar::from_bits(dtype, byte as u64))
        };
        let (wide, narrow): (Vec<_>, Vec<_>) = cases.iter().map(scalars).unzip();
        assert_eq!(cast(&wide, dtype), [narrow.clone(), narrow], "{dtype}");
    }
}

#[test]
fn an_infinity_that_goes_out_and_back_saturates_after_simplifying_too() {
    let formula = Formula::new(&[vec![Scalar::from_bits(DType::F8E5M2, 0x7c)]], |b, tiles| {
        let (wide, one) = (b.cast(tiles[0], DType::F32), b.float(DType::F8E5M2, 1.0));
        vec![b.cast(wide, DType::F8E5M2), b.mul(tiles[0], one)]
    });
    assert_eq!(formula.after(passes::simplify).run().concat(), floats(DType::F8E5M2, &[57344.0; 2]));
}
