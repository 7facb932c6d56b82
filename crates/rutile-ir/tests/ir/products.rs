//! What a matrix product gives for each type and shape, and that passes and analyses leave it so.

use rutile_ir::analysis::{Axes, Bounds, Ranges};
use rutile_ir::*;

use crate::support::{Formula, Random, floats};

fn product(inputs: &[Vec<Scalar>; 3], batch: &[u32], [m, k, n]: [u32; 3]) -> Formula {
    Formula::new(inputs, |b, tiles| {
        let shapes = [[m, k], [k, n], [m, n]];
        let [left, right, acc] = [0, 1, 2].map(|which| b.reshape(tiles[which], &[batch, &shapes[which]].concat()));
        vec![b.dot(left, right, acc, Precision::Tf32)]
    })
}

#[test]
fn every_type_and_shape_gives_the_sum_of_products() {
    let pairs = DType::ALL.into_iter().flat_map(|a| DType::ALL.map(|b| (a, b)));
    let triples = pairs.flat_map(|(a, b)| DType::ALL.map(|sum| [a, b, sum]));
    let types: Vec<_> = triples.filter(|&[a, b, sum]| a.multiplies_into(b, sum)).collect();
    assert_eq!(types.len(), 14);
    let mut random = Random(0);
    for (batch, [m, k, n]) in [(&[][..], [3, 5, 2]), (&[], [4, 4, 4]), (&[], [1, 1, 1]), (&[3], [2, 7, 5])] {
        let count: usize = batch.iter().product::<u32>() as usize;
        let [a, b, c] =
            [m * k, k * n, m * n].map(|lanes| Vec::from_iter((0..count * lanes).map(|_| random.below(9) as f64 - 4.0)));
        let sum = |lane: usize| {
            let (row, column) = (lane / n, lane % n);
            (0..k).fold(c[lane], |sum, i| sum + a[row * k + i] * b[(row / m * k + i) * n + column])
        };
        let expected: Vec<f64> = (0..c.len()).map(sum).collect();
        for &[left, right, sum] in &types {
            let inputs = [floats(left, &a), floats(right, &b), floats(sum, &c)];
            let formula = product(&inputs, batch, [m, k, n].map(|extent| extent as u32));
            assert_eq!(formula.run(), [floats(sum, &expected)], "{}", formula.function);
            let formula =
                formula.after(|function| passes::expand_fp8(passes::widen_narrow_floats(passes::simplify(function))));
            assert_eq!(formula.run(), [floats(sum, &expected)], "{}", formula.function);
        }
    }
}

#[test]
fn integer_sums_wrap_and_nothing_is_claimed_of_them() {
    let (least, acc) = (vec![Scalar::int(DType::I8, -128); 4], vec![Scalar::int(DType::I32, i32::MAX); 4]);
    let formula = product(&[least.clone(), least, acc], &[], [2, 2, 2]);
    assert_eq!(formula.run(), [[Scalar::int(DType::I32, i32::MIN + 32767); 4]]);
    let function = &formula.function;
    let sum = function.insts.values().find(|inst| matches!(inst.op, Op::Dot { .. })).unwrap().results[0];
    assert_eq!(
        (Ranges::of(function).get(sum), Axes::of(function).constancy(sum, Axis(0))),
        (Bounds::of(DType::I32), 1)
    );
}
