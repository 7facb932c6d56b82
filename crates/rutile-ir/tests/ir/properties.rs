//! Every claim of the analyses, and every exact pass, against the interpreter on random kernels.

use rutile_ir::analysis::{Axes, Effects, Ranges};
use rutile_ir::*;

use crate::generator::{Case, generate};

const GRID: Grid = Grid([2, 1, 1]);

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("RUTILE_TEST_SEEDS").unwrap_or("0:200".to_owned());
    let (first, stop) = seeds.split_once(':').expect("RUTILE_TEST_SEEDS is first:stop");
    first.parse().unwrap()..stop.parse().unwrap()
}

/// The first claim about one axis that the lanes break.
fn broken_claim(axes: &Axes, value: ValueId, ty: &Type, axis: Axis, lanes: &[u64]) -> Option<String> {
    let (inner, extent) = (ty.shape[axis.0 + 1..].iter().product::<u32>() as usize, ty.shape[axis.0] as usize);
    let unit = i64::from(ty.element.pointee().map_or(1, DType::bytes));
    let (contiguity, constancy) = (axes.contiguity(value, axis) as usize, axes.constancy(value, axis) as usize);
    for (lane, &bits) in lanes.iter().enumerate() {
        let index = lane / inner % extent;
        let follows = |stride: i64| {
            let expected = lanes[lane - inner].wrapping_add(stride.wrapping_mul(unit) as u64);
            Scalar::from_bits(ty.dtype(), expected).bits() == bits
        };
        let divisor = axes.group_divisibility(value, axis, 1 << index.trailing_zeros().min(20));
        let claims = [
            ("contiguity", index % contiguity == 0 || follows(1)),
            ("constancy", index % constancy == 0 || follows(0)),
            ("stride", index == 0 || axes.stride(value, axis).is_none_or(follows)),
            ("group divisibility", bits % u64::from(divisor) == 0),
            ("divisibility", index % contiguity != 0 || bits % u64::from(axes.divisibility(value, axis)) == 0),
        ];
        if let Some((claim, _)) = claims.iter().find(|(_, holds)| !holds) {
            return Some(format!("{claim} along {axis:?} at lane {lane}"));
        }
    }
    None
}

fn check_analyses(seed: u64, Case { function, args, mut memory }: Case) {
    let (axes, ranges, effects) = (Axes::of(&function), Ranges::of(&function), Effects::of(&function));
    let mut observe = |value, lanes: &[u64]| {
        let ty = function.ty(value);
        let within = |&bits: &u64| match ty.element {
            Element::Pointer(_) => {
                effects.params_of(value).unwrap().iter().any(|&param| args[param] >> 40 == bits >> 40)
            }
            Element::Number(dtype) => {
                dtype.is_float() || ranges.get(value).contains(Scalar::from_bits(dtype, bits).as_int())
            }
        };
        let divided = !ty.is_scalar() || lanes[0].is_multiple_of(axes.divisibility(value, Axis(0)).into());
        let broken = (!lanes.iter().all(within) || !divided)
            .then(|| format!("{:?}, its origin or its divisor", ranges.get(value)));
        if let Some(claim) =
            broken.or_else(|| (0..ty.rank()).find_map(|axis| broken_claim(&axes, value, ty, Axis(axis), lanes)))
        {
            panic!(
                "seed {seed}: {value} = {:?}: {ty} breaks {claim} with {lanes:x?}\n{function}",
                function.defining_op(value)
            );
        }
    };
    interpret_observing(&function, GRID, &args, &mut memory, &mut observe).unwrap();
}

#[test]
fn analyses_claim_only_what_holds() {
    for seed in seeds() {
        check_analyses(seed, generate(seed));
        let case = generate(seed);
        check_analyses(seed, Case { function: passes::simplify(case.function), ..case });
    }
}

/// Chance seldom brings an aligned run, a sign and a divisor together, so these are tried in every combination.
#[test]
fn analyses_hold_of_every_operation_on_a_run() {
    for (dtype, start) in
        [DType::I8, DType::U8].into_iter().flat_map(|dtype| [-32, -8, -3, 0, 48, 120].map(|start| (dtype, start)))
    {
        let (mut b, start) = (Builder::new("runs"), Scalar::int(dtype, start));
        let (multiple_of, value) = (1 << start.bits().trailing_zeros().min(4), start.as_int() as i64);
        let first = b.param("first", dtype, Facts { multiple_of, range: Some(value - 16..=value), ..Facts::default() });
        let mut others = vec![b.param("n", dtype, Facts { multiple_of: 8, range: Some(8..=64), ..Facts::default() })];
        others.extend([2, 3, 4, 15, 16, -4].map(|value| b.int(dtype, value)));
        for stride in [1, 3, 4, -1] {
            let (places, stride) = (b.iota(12), b.int(dtype, stride));
            let places = b.cast(places, dtype);
            let steps = b.mul(places, stride);
            let run = b.add(first, steps);
            for (x, y) in others.iter().flat_map(|&other| [(run, other), (other, run)]) {
                for &op in BinaryOp::ALL.iter().filter(|op| op.takes(dtype)) {
                    b.binary(op, x, y);
                }
                for &comparison in Comparison::ALL {
                    b.compare(comparison, x, y);
                }
            }
        }
        check_analyses(
            start.bits(),
            Case { function: b.finish(), args: vec![start.bits(), 24], memory: Buffers::default() },
        );
    }
}

#[test]
fn exact_passes_change_no_result() {
    for seed in seeds() {
        let Case { function, args, memory } = generate(seed);
        let outcome = |function: &Function| {
            let mut memory = memory.clone();
            interpret(function, GRID, &args, &mut memory).unwrap();
            memory
        };
        let expected = outcome(&function);
        for pass in [passes::simplify, passes::widen_narrow_floats, passes::order_reductions, passes::expand_fp8] {
            let after = pass(function.clone());
            assert!(outcome(&after) == expected, "seed {seed}:\n{function}\nbecame\n{after}");
        }
    }
}

#[test]
fn unsigned_division_changes_no_result_where_its_premises_hold() {
    let mut tried = 0;
    for seed in seeds() {
        let Case { function, args, memory } = generate(seed);
        if let [unsigned, _] = &passes::variants(function.clone(), &Target::Gpu(GpuTarget::nvidia(80)))[..]
            && unsigned.suits(GRID, &args)
        {
            let [before, after] = [&function, &unsigned.function].map(|function| {
                let mut memory = memory.clone();
                interpret(function, GRID, &args, &mut memory).map(|()| memory)
            });
            assert!(before == after, "seed {seed}");
            tried += 1;
        }
    }
    assert!(tried > 0);
}

#[test]
fn no_arithmetic_on_narrow_floats_survives_widening_and_simplifying() {
    for seed in seeds() {
        let function = passes::simplify(passes::widen_narrow_floats(generate(seed).function));
        function.walk(function.body, &mut |inst| {
            let Inst { op, results, .. } = &function[inst];
            let types: Vec<DType> =
                op.operands().iter().chain(results).map(|&value| function.ty(value).dtype()).collect();
            let allowed = match op {
                Op::Cast(_) => types.contains(&DType::F32),
                _ => !op.is_lanewise() || matches!(op, Op::Select(..) | Op::Bitcast(_)),
            };
            assert!(allowed || !types.iter().any(|dtype| dtype.is_narrow_float()), "seed {seed}: {op:?}");
        });
    }
}

#[test]
fn text_parses_back() {
    for seed in seeds() {
        let text = generate(seed).function.to_string();
        assert_eq!(text::parse(&text).unwrap().to_string(), text);
    }
}

/// Whatever the verifier lets through, the analyses and passes must bear.
#[test]
fn damaged_text_is_refused_or_sound() {
    for seed in seeds() {
        let (text, mut random) = (generate(seed).function.to_string(), crate::support::Random(seed));
        let mut words: Vec<&str> = text.split(' ').collect();
        let place = random.below(words.len());
        words[place] = random.pick(&words);
        if let Ok(function) = text::parse(&words.join(" ")) {
            Axes::of(&function);
            assert_eq!(verify(&passes::simplify(function)), Ok(()), "seed {seed}");
        }
    }
}
