//! Combiners and floored division against known answers, and which reductions keep their order.

use rutile_ir::routines::{self, Extremum, Moments};
use rutile_ir::*;
use smallvec::smallvec;

use crate::support::{Formula, floats};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn arg_extremum(b: &mut Builder, extremum: Extremum, values: ValueId) -> Vec<ValueId> {
    let indices = b.iota(b.ty(values).shape[0]);
    routines::arg_extremum(b, extremum, values, indices, Axis(0)).to_vec()
}

fn welford(b: &mut Builder, tiles: &[ValueId]) -> Vec<ValueId> {
    let moments = Moments { mean: tiles[0], squares: b.float(DType::F32, 0.0), count: tiles[1] };
    let Moments { mean, squares, count } = routines::welford(b, moments, Axis(0));
    vec![mean, squares, count]
}

#[test]
fn an_extremum_is_the_first_nan_or_else_the_first_best() {
    let index = |extremum, values: &[f64]| {
        Formula::new(&[floats(DType::F32, values)], |b, tiles| arg_extremum(b, extremum, tiles[0])).run()[1][0].as_int()
    };
    assert_eq!(index(Extremum::Greatest, &[1.0, 5.0, -2.0, 5.0, -2.0]), 1);
    assert_eq!(index(Extremum::Least, &[1.0, 5.0, -2.0, 5.0, -2.0]), 2);
    assert_eq!(index(Extremum::Greatest, &[INF, 0.0, NAN, NAN, 1.0]), 2);
    assert_eq!(index(Extremum::Least, &[-INF, NAN, 0.0, NAN]), 1);
}

#[test]
fn welford_bears_a_large_mean_and_empty_lanes() {
    let moments = |values: &[f64], counts: &[f64]| {
        let results = Formula::new(&[values, counts].map(|column| floats(DType::F32, column)), welford).run();
        [0, 1, 2].map(|index| results[index][0].as_f64())
    };
    let counts = [0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0];
    assert_eq!(moments(&[0.0, 0.0, 1e6 + 1.0, 1e6 + 3.0, 1e6 + 5.0, 1e6 + 7.0, 0.0], &counts), [1e6 + 4.0, 20.0, 4.0]);
    assert_eq!(moments(&[0.0, 0.0, 1e30, 1e30, 1e30, 1e30, 0.0], &counts), [1e30f32.into(), 0.0, 4.0]);
}

#[test]
fn floored_division_agrees_with_python() {
    let both = [
        [7.0, 2.0, 3.0, 1.0],
        [-7.0, 2.0, -4.0, 1.0],
        [7.0, -2.0, -4.0, -1.0],
        [-7.0, -2.0, 3.0, -1.0],
        [6.0, -2.0, -3.0, 0.0],
    ];
    let only_floats =
        [[1.0, 0.1, 9.0, 0.09999999999999995], [-1.0, INF, -1.0, INF], [0.0, -3.0, -0.0, 0.0], [1.0, 0.0, INF, NAN]];
    for (dtype, cases) in
        [(DType::I8, &both[..]), (DType::U32, &both[..1]), (DType::F32, &both), (DType::F64, &only_floats)]
    {
        let [x, y, quotients, rests] =
            [0, 1, 2, 3].map(|column| cases.iter().map(|case| Scalar::float(dtype, case[column])).collect());
        let formula = Formula::new(&[x, y], |b, tiles| {
            vec![routines::floored_div(b, tiles[0], tiles[1]), routines::floored_rem(b, tiles[0], tiles[1])]
        });
        assert_eq!(formula.after(|function| passes::expand_math(function, |_, _| false)).run(), [quotients, rests]);
    }
}

fn is_ordered(formula: &Formula) -> bool {
    formula.function.to_string().contains("scan")
}

#[test]
fn combiners_that_commute_stay_reductions() {
    let inputs = [0; 2].map(|_| floats(DType::F32, &[1.0, 2.0]));
    let formulas = [
        Formula::new(&inputs, |b, tiles| vec![b.reduce_by(BinaryOp::Add, tiles[0], Axis(0))]),
        Formula::new(&inputs, |b, tiles| arg_extremum(b, Extremum::Greatest, tiles[0])),
        Formula::new(&inputs, welford),
    ];
    assert_eq!(formulas.map(|formula| is_ordered(&formula.after(passes::order_reductions))), [false; 3]);
}

#[test]
fn affine_maps_compose_in_order() {
    let inputs = [floats(DType::F32, &[2.0, 3.0, 5.0]), floats(DType::F32, &[1.0, 4.0, 7.0])];
    let formula = Formula::new(&inputs, |b, tiles| {
        let combiner =
            b.combiner(tiles, |b, first, then| smallvec![b.mul(first[0], then[0]), b.fma(first[1], then[0], then[1])]);
        b.reduce(tiles, Axis(0), combiner).to_vec()
    })
    .after(passes::order_reductions);
    assert!(is_ordered(&formula));
    assert_eq!(formula.run(), [floats(DType::F32, &[30.0]), floats(DType::F32, &[42.0])]);
}

#[test]
fn the_last_nonzero_lane_is_picked_along_any_axis() {
    let values = [1.0, -0.0, 3.0, 4.0, 0.0, 0.0];
    for (axis, expected) in [(0, &[4.0, -0.0, 3.0][..]), (1, &[3.0, 4.0])] {
        let formula = Formula::new(&[floats(DType::F16, &values)], |b, tiles| {
            let tile = [b.reshape(tiles[0], &[2, 3])];
            let combiner = b.combiner(&tile, |b, left, right| {
                let nonzero = b.cast(right[0], DType::Bool);
                smallvec![b.select(nonzero, right[0], left[0])]
            });
            b.reduce(&tile, Axis(axis), combiner).to_vec()
        })
        .after(passes::order_reductions);
        assert!(is_ordered(&formula));
        assert_eq!(formula.run(), [floats(DType::F16, expected)]);
    }
}
