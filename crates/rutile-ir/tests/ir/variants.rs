//! Which variants a function has, which launches they suit, and that they agree with it there.

use rutile_ir::passes::{Variant, variants};
use rutile_ir::*;

use crate::support::Random;

/// Those for grids of any size.
fn on_hopper(function: Function) -> Vec<Variant> {
    variants(function, &Target::Gpu(GpuTarget::nvidia(90))).into_iter().skip_while(Variant::bounds_the_grid).collect()
}

/// Divides `(tile * 64 + lane)` by the last parameter, where `body` defines the tile.
fn kernel(body: &str) -> Function {
    let text = format!(
        "kernel \"k\" (%p \"p\": *i32 %a \"a\": i32 %n \"n\": i32) {{; %pid = program_id 0 : i32; \
         %count = num_programs 0 : i32; %c64 = const 64 : i32; %i = iota : i32[64]; \
         for %pid, %a, %count {{ (%k: i32); {body}; %first = mul %tile, %c64 : i32; %firsts = splat %first : i32[64]; \
         %at = add %firsts, %i : i32[64]; %ns = splat %n : i32[64]; %r = rem %at, %ns : i32[64]; }}; }}"
    );
    text::parse(&text.replace("; ", "\n")).unwrap()
}

#[test]
fn premises_hold_up_to_the_first_overflow_or_negative_number() {
    let cases = [
        ("%tile = add %pid, %a : i32", 1 << 25, [0, 48], true),
        ("%tile = add %pid, %a : i32", 1 << 25, [1, 48], false),
        ("%tile = add %pid, %a : i32", 4, [-1, 48], false),
        ("%tile = add %pid, %a : i32", 4, [1, -48], false),
        ("%tile = div %pid, %a : i32", 4, [2, 48], true),
        ("%tile = div %pid, %a : i32", 4, [-2, 48], false),
        ("%tile = max %k, %pid : i32", 4, [1 << 25, 48], true),
        ("%tile = max %k, %pid : i32", 4, [(1 << 25) + 1, 48], false),
        ("%tile = sub %count, %a : i32", 4, [4, 48], true),
        ("%tile = sub %count, %a : i32", 4, [5, 48], false),
    ];
    for (body, programs, [a, n], expected) in cases {
        let unsigned = on_hopper(kernel(body)).remove(0);
        assert_eq!(verify(&unsigned.function), Ok(()));
        assert_eq!(unsigned.suits(Grid([programs, 1, 1]), &[0, a as u64, n as u64]), expected, "{body} with {a}, {n}");
    }
}

#[test]
fn what_comes_from_memory_or_is_already_proved_is_left_alone() {
    for body in ["%tile = load %p : i32", "%tile = and %a, %c64 : i32"] {
        assert_eq!(on_hopper(kernel(body)).len(), 1, "{body}");
    }
}

/// How a loop over `k` reads its 4 by 4 tile at `shift + (pid * 4 + i) * stride + k + j`.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    carried: bool,
    transposed: bool,
    /// `row < rows`.
    rows_masked: bool,
    /// `j < depth - k`.
    columns_masked: bool,
    /// `row % rows`.
    wrapped: bool,
    /// The carried pointer moves by the counter, not by the step.
    hastening: bool,
}

/// Sums the squares of the tiles. The parameters are the source, the target, `shift`, `stride`, `rows` and `depth`.
fn squares(reading: Reading) -> Function {
    let mut b = Builder::new("squares");
    let multiple = |multiple_of| Facts { multiple_of, ..Facts::default() };
    let [source, target] = [0, 1].map(|_| b.param("p", Element::Pointer(DType::F32), multiple(16)));
    let [shift, stride, rows, depth] = [4, 4, 1, 1].map(|unit| b.param("n", DType::I32, multiple(unit)));
    let ([zero, four], pid, lanes) = ([0, 4].map(|value| b.int(DType::I32, value)), b.program_id(Axis(0)), b.iota(4));
    let [i, j] = [1, 0].map(|axis| b.expand_dims(lanes, Axis(axis ^ usize::from(reading.transposed))));
    let first = b.mul(pid, four);
    let row = b.add(first, i);
    let kept = if reading.wrapped { b.rem(row, rows) } else { row };
    let down = b.mul(kept, stride);
    let pointers = [shift, down, j].into_iter().fold(source, |pointer, count| b.offset(pointer, count));
    let nothing = b.float(DType::F32, 0.0);
    let zeros = b.broadcast_to(nothing, &[4, 4]);
    let sum = b.for_loop([zero, depth, four], &[zeros, pointers], |b, k, carried| {
        let at = if reading.carried { carried[1] } else { b.offset(pointers, k) };
        let left = b.sub(depth, k);
        let tests = [(reading.rows_masked, row, rows), (reading.columns_masked, j, left)];
        let tests =
            Vec::from_iter(tests.iter().filter(|test| test.0).map(|test| b.compare(Comparison::Lt, test.1, test.2)));
        let mask = tests.into_iter().reduce(|x, y| b.and(x, y));
        let tile = b.load(at, mask, None, Access::PLAIN);
        let next = b.offset(carried[1], if reading.hastening { k } else { four });
        [b.dot(tile, tile, carried[0], Precision::Ieee), next][..].into()
    })[0];
    let down = b.mul(row, four);
    let pointers = [down, j].into_iter().fold(target, |pointer, count| b.offset(pointer, count));
    b.store(pointers, sum, None, Access::PLAIN);
    b.finish()
}

fn has_windows(variant: &Variant) -> bool {
    variant.function.to_string().contains("load_window")
}

#[test]
fn loads_become_windows_that_read_the_same() {
    let (mut random, mut memory, grid) = (Random(0), Buffers::default(), Grid([2, 1, 1]));
    let source = memory.add((0..1024u16).flat_map(|value| f32::from(value % 251).to_le_bytes()).collect()) + 2048;
    let target = memory.add(vec![0; 128]);
    for flags in 0..32 {
        let [carried, transposed, rows_masked, columns_masked, wrapped] = [1, 2, 4, 8, 16].map(|bit| flags & bit != 0);
        let reading = Reading { carried, transposed, rows_masked, columns_masked, wrapped, hastening: false };
        let variants = on_hopper(squares(reading));
        // The shift has nowhere to go if the columns are masked, unless it is left out.
        let mut unshifted = squares(reading);
        unshifted.params[2].facts.range = Some(0..=0);
        let unshifted = on_hopper(unshifted);
        assert_eq!([has_windows(&variants[0]), has_windows(&unshifted[0])], [!columns_masked, true], "{reading:?}");
        assert!(unshifted[0].suits(grid, &[source, target, 0, 16, 8, 10]), "{reading:?}");
        for _ in 0..12 {
            let numbers: [i32; 4] =
                [[0, 0, 8, -4], [16, 4, 0, -16], [8, 9, 7, 1], [0, 3, 8, 10]].map(|some| random.pick(&some));
            let args = [&[source, target][..], &numbers.map(|number| number as u64)].concat();
            let outcome = |variant: &Variant| {
                let mut memory = memory.clone();
                interpret(&variant.function, grid, &args, &mut memory).unwrap();
                memory
            };
            let all = if numbers[0] == 0 { &unshifted } else { &variants };
            let best = all.iter().find(|variant| variant.suits(grid, &args)).unwrap();
            assert!(outcome(best) == outcome(&all[all.len() - 1]), "{reading:?} {numbers:?}\n{}", best.function);
        }
    }
}

#[test]
fn what_is_no_window_stays_a_load() {
    assert!(!has_windows(&on_hopper(squares(Reading { carried: true, hastening: true, ..Reading::default() }))[0]));
    for param in [0, 2, 3] {
        let mut unaligned = squares(Reading::default());
        unaligned.params[param].facts.multiple_of = 2;
        assert!(!has_windows(&on_hopper(unaligned)[0]), "{param}");
    }
    let windowed = on_hopper(squares(Reading::default())).remove(0);
    let suits = |stride: u64| windowed.suits(Grid([2, 1, 1]), &[0, 0, 0, stride, 8, 8]);
    assert_eq!([0, 4, 1 << 28, 1 << 29].map(suits), [false, true, true, false]);
}
