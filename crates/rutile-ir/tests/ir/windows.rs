//! What accesses to windows do, that their expansion does the same, and what can be proved of it.

use rutile_ir::analysis::{Axes, Effects};
use rutile_ir::passes::{expand_windows, simplify};
use rutile_ir::*;

use crate::support::Random;

/// Copies a window of one tensor to a window of another, of the same extents and strides. The parameters, of which
/// nothing is known, are the two bases, the extents, the strides, and the two lists of offsets.
fn copy(dtype: DType, shape: &[u32], padding: Padding, extent_facts: Facts) -> Function {
    let (mut b, rank) = (Builder::new("copy"), shape.len());
    let [source, target] = [0, 1].map(|_| b.param("base", Element::Pointer(dtype), Facts::default()));
    let extents: Values = (0..rank).map(|_| b.param("extent", DType::I32, extent_facts.clone())).collect();
    let strides: Values = (1..rank).map(|_| b.param("stride", DType::I64, Facts::default())).collect();
    let [from, to] = [source, target].map(|base| {
        let offsets = (0..rank).map(|_| b.param("offset", DType::I32, Facts::default())).collect();
        Window { base, extents: extents.clone(), strides: strides.clone(), offsets, is_paired: false }
    });
    let tile = b.load_window(from, shape, padding);
    b.store_window(to, tile);
    b.finish()
}

fn expanded(function: &Function) -> Function {
    simplify(expand_windows(function.clone(), |_, _| false))
}

fn run(function: &Function, memory: &Buffers, bases: [u64; 2], rest: &[i64]) -> Result<Buffers, RunError> {
    let (mut memory, args) = (memory.clone(), bases.into_iter().chain(rest.iter().map(|&word| word as u64)));
    interpret(function, Grid([1, 1, 1]), &args.collect::<Vec<_>>(), &mut memory).map(|()| memory)
}

#[test]
fn lanes_outside_read_as_padding_and_are_not_written() {
    let bytes = |values: &[f64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let mut memory = Buffers::default();
    let bases = [[1., 2., 3., 4., 5., 6., 7., 8.], [9.; 8]].map(|values| memory.add(bytes(&values)));
    for (padding, pad) in [(Padding::Zero, 0.0), (Padding::Nan, f64::NAN)] {
        let function = copy(DType::F64, &[3, 4], padding, Facts::default());
        for function in [expanded(&function), function] {
            let after = run(&function, &memory, bases, &[2, 3, 4, -1, 2, 0, 0]).unwrap();
            assert_eq!(after.bytes(bases[1]), bytes(&[pad, pad, pad, 9., 3., pad, pad, 9.]));
        }
    }
}

#[test]
fn expansion_changes_no_result() {
    let mut random = Random(0);
    let shapes: [&[u32]; 4] = [&[24], &[4, 16], &[2, 3, 8], &[1, 2, 1, 2, 16]];
    for (shape, dtype) in
        shapes.into_iter().flat_map(|shape| [DType::F8E4M3, DType::BF16, DType::I64].map(|dtype| (shape, dtype)))
    {
        let function = copy(dtype, shape, Padding::Zero, Facts::default());
        let (after, rank, unit) = (expanded(&function), shape.len(), i64::from(Window::ALIGNMENT / dtype.bytes()));
        assert_eq!(text::parse(&function.to_string()).unwrap().to_string(), function.to_string());
        let mut memory = Buffers::default();
        let bases = [0, 1].map(|_| memory.add((0..2048).map(|_| random.bits() as u8).collect()));
        for _ in 0..30 {
            let mut args: Vec<i64> =
                (0..rank).map(|axis| random.below(if axis == rank - 1 { 40 } else { 5 }) as i64).collect();
            args.extend((1..rank).map(|_| unit * random.below(6) as i64));
            args.extend(
                (0..2 * rank).map(|axis| random.pick(&[-1, 0, 0, 1]) * if axis % rank == rank - 1 { unit } else { 1 }),
            );
            let (place, extreme) = (random.below(8 * rank), random.pick(&[i32::MIN, i32::MAX - 15, -16]).into());
            if (place < rank && extreme < 0) || (2 * rank - 1..args.len()).contains(&place) {
                args[place] = extreme;
            }
            assert!(
                run(&after, &memory, bases, &args) == Ok(run(&function, &memory, bases, &args).unwrap()),
                "{args:?}\n{after}"
            );
        }
    }
}

/// The second row of the source lies in another buffer, 2^40 bytes on, and the rows before that are out of reach.
#[test]
fn addresses_are_computed_in_64_bits() {
    let mut memory = Buffers::default();
    let [first, second] = [1, 2].map(|byte| memory.add(vec![byte; 16]));
    let (function, stride) = (copy(DType::U8, &[1, 16], Padding::Zero, Facts::default()), (second - first) as i64);
    for function in [expanded(&function), function] {
        for args in [[2, 16, stride, 1, 0, 0, 0], [i32::MAX.into(), 16, stride >> 30, 1 << 30, 0, 0, 0]] {
            assert_eq!(run(&function, &memory, [first; 2], &args).unwrap().bytes(first), [2; 16]);
        }
    }
}

#[test]
fn the_interpreter_refuses_what_is_not_aligned() {
    let mut memory = Buffers::default();
    let (base, function) = (memory.add(vec![0; 256]), copy(DType::F32, &[2, 4], Padding::Zero, Facts::default()));
    for (shift, stride, offset, part) in [(4, 8, 0, "base"), (0, 6, 0, "stride"), (0, 8, -1, "last offset")] {
        let outcome = run(&function, &memory, [base + shift, base], &[2, 4, stride, 0, offset, 0, 0]);
        assert_eq!(outcome, Err(RunError::MisalignedWindow { part, location: None }));
    }
}

#[test]
fn expanded_accesses_are_proved_to_be_whole_vectors() {
    for dtype in [DType::F8E5M2, DType::F16, DType::F64] {
        let function = expanded(&copy(dtype, &[2, 8, 64], Padding::Nan, Facts { multiple_of: 16, ..Facts::default() }));
        let (axes, mut bytes) = (Axes::of(&function), Vec::new());
        function.walk(function.body, &mut |inst| {
            if let Op::Load { pointer, mask, .. } | Op::Store { pointer, mask, .. } = function[inst].op {
                assert_eq!(axes.stride(pointer, Axis(2)), Some(1));
                bytes.push(axes.vector_lanes(pointer, mask, Axis(2), 16) * dtype.bytes());
            }
        });
        assert_eq!(bytes, [16, 16], "{function}");
    }
}

#[test]
fn effects_follow_a_windows_base_and_a_target_may_keep_some() {
    let function = copy(DType::F32, &[4], Padding::Zero, Facts::default());
    let (effects, source) = (Effects::of(&function), function.params[0].value);
    assert_eq!([0, 1].map(|param| (effects.reads(param), effects.writes(param))), [(true, false), (false, true)]);
    let text = expand_windows(function, |window, _| window.base == source).to_string();
    assert!(text.contains("load_window") && !text.contains("store_window"), "{text}");
}
