//! What the analyses must manage to prove. That they claim nothing false is tested in `properties`.

use rutile_ir::analysis::{Axes, Bounds, Effects, Ranges};
use rutile_ir::*;

/// A kernel with the usual ingredients, which ends with `body`. Gives it and the last value that it defines.
fn kernel(body: &str) -> (Function, ValueId) {
    let function = text::parse(&format!(
        r#"kernel "k" (
          %p "p": *f16 multiple_of 16 storage 1
          %q "q": *f16 storage 1
          %r "r": *f16 storage 2
          %n "n": i32 multiple_of 16 range 1 100000
          %any "any": i32
          %aligned "aligned": i32 multiple_of 16
        ) {{
          %zero = const 0 : i32
          %c4 = const 4 : i32
          %c64 = const 64 : i32
          %pid = program_id 0 : i32
          %start = mul %pid, %c64 : i32
          %i = iota : i32[64]
          %fours = splat %c4 : i32[64]
          %starts = splat %start : i32[64]
          %ns = splat %n : i32[64]
          %anys = splat %any : i32[64]
          %aligneds = splat %aligned : i32[64]
          %ps = splat %p : *f16[64]
          %at = add %starts, %i : i32[64]
          {}
        }}"#,
        body.replace("; ", "\n")
    ))
    .unwrap();
    let last = function.values.keys().next_back().unwrap();
    (function, last)
}

#[test]
fn contiguity_divisibility_and_constancy_of_the_last_axis() {
    let cases = [
        ("%v = add %starts, %i : i32[64]", [64, 64, 1]),
        ("%v = add %anys, %i : i32[64]", [64, 1, 1]),
        ("%v = mul %at, %fours : i32[64]", [1, 4, 1]),
        ("%v = offset %ps, %at : *f16[64]", [64, 16, 1]),
        ("%v = lt %at, %ns : bool[64]", [1, 1, 16]),
        ("%v = ge %at, %ns : bool[64]", [1, 1, 16]),
        ("%v = gt %ns, %at : bool[64]", [1, 1, 16]),
        ("%v = le %ns, %at : bool[64]", [1, 1, 16]),
        ("%v = le %at, %ns : bool[64]", [1, 1, 1]),
        ("%v = gt %at, %ns : bool[64]", [1, 1, 1]),
        ("%v = lt %at, %anys : bool[64]", [1, 1, 1]),
        ("%v = div %i, %fours : i32[64]", [1, 1, 4]),
        ("%v = rem %i, %ns : i32[64]", [16, 16, 1]),
        ("%v = shr %at, %fours : i32[64]", [1, 1, 16]),
        ("%a = sub %i, %ns : i32[64]; %v = rem %a, %fours : i32[64]", [1, 1, 1]),
        (
            "%a = div %i, %fours : i32[64]; %b = mul %a, %fours : i32[64]; %c = rem %i, %fours : i32[64]; \
             %v = add %b, %c : i32[64]",
            [64, 1 << 30, 1],
        ),
        // A program's id times 64 may have wrapped to a negative number, whose remainders are in no order.
        ("%v = rem %at, %ns : i32[64]", [1, 1, 1]),
        ("%a = rem %at, %aligneds : i32[64]; %v = offset %ps, %a : *f16[64]", [1, 2, 1]),
        (
            "%a = bitcast %at : u32[64]; %b = bitcast %aligneds : u32[64]; %c = rem %a, %b : u32[64]; \
             %d = bitcast %c : i32[64]; %v = offset %ps, %d : *f16[64]",
            [16, 16, 1],
        ),
        ("%v = cast %at : i64[64]", [64, 64, 1]),
        ("%a = add %anys, %i : i32[64]; %v = cast %a : i64[64]", [1, 1, 1]),
        ("%a = add %anys, %i : i32[64]; %b = cast %a : i64[64]; %v = offset %ps, %b : *f16[64]", [64, 2, 1]),
        (
            "%a = add %anys, %i : i32[64]; %b = cast %a : u8[64]; %c = cast %b : i32[64]; \
             %v = offset %ps, %c : *f16[64]",
            [1, 2, 1],
        ),
        ("%a = div %i, %fours : i32[64]; %b = offset %ps, %a : *f16[64]; %v = load %b : f16[64]", [1, 1, 4]),
        ("%v = load volatile %ps : f16[64]", [1, 1, 1]),
        ("%v = reshape %at : i32[8, 8]", [8, 8, 1]),
        (
            "%a = reshape %at : i32[64, 1]; %b = broadcast %a : i32[64, 8]; %v = permute 1 0 %b : i32[8, 64]",
            [64, 64, 1],
        ),
        ("%a = iota : i32[96]; %v = reshape %a : i32[8, 12]", [4, 4, 1]),
        ("%a = multiple_of 16 %anys : i32[64]; %v = add %a, %i : i32[64]", [64, 16, 1]),
        ("%a = rem %at, %anys : i32[64]; %b = multiple_of 8 %a : i32[64]; %v = contiguous 8 %b : i32[64]", [8, 8, 1]),
        ("%a = rem %at, %anys : i32[64]; %v = multiple_of 8 %a : i32[64]", [1, 1, 1]),
        (
            "%v = for %zero, %n, %c4, %at : i32[64] { (%k: i32, %x: i32[64]); \
             %y = add %x, %fours : i32[64]; yield %y; }",
            [64, 4, 1],
        ),
    ];
    for (body, expected) in cases {
        let (function, v) = kernel(body);
        let (axes, axis) = (Axes::of(&function), Axis(function.ty(v).rank() - 1));
        assert_eq!([axes.contiguity(v, axis), axes.divisibility(v, axis), axes.constancy(v, axis)], expected, "{body}");
    }
}

#[test]
fn a_vector_is_bounded_by_alignment_mask_and_extent() {
    let lanes = |body, max_bytes| {
        let (function, loaded) = kernel(body);
        let Some(&Op::Load { pointer, mask, .. }) = function.defining_op(loaded) else { unreachable!() };
        Axes::of(&function).vector_lanes(pointer, mask, Axis(0), max_bytes)
    };
    let plain = "%a = offset %ps, %at : *f16[64]; %v = load %a : f16[64]";
    assert_eq!([lanes(plain, 64), lanes(plain, 8), lanes(plain, 1)], [8, 4, 1]);
    assert_eq!(
        lanes("%a = offset %ps, %at : *f16[64]; %m = lt %i, %fours : bool[64]; %v = load %a, %m : f16[64]", 16),
        4
    );
    assert_eq!(
        lanes("%j = iota : i32[6]; %b = splat %p : *f16[6]; %a = offset %b, %j : *f16[6]; %v = load %a : f16[6]", 16),
        2
    );
}

#[test]
fn strides_may_be_negative() {
    let (function, v) =
        kernel("%a = mul %i, %fours : i32[64]; %b = sub %ns, %a : i32[64]; %v = offset %ps, %b : *f16[64]");
    assert_eq!(Axes::of(&function).stride(v, Axis(0)), Some(-4));
}

#[test]
fn ranges() {
    let whole = Bounds::of(DType::I32);
    let cases = [
        ("%v = add %ns, %i : i32[64]", Bounds::new(16, 100063)),
        ("%v = add %starts, %i : i32[64]", whole),
        ("%v = rem %any, %c4 : i32", Bounds::new(-3, 3)),
        ("%v = rem %n, %any : i32", whole),
        ("%v = abs %any : i32", whole),
        ("%v = and %any, %c64 : i32", Bounds::new(0, 64)),
        ("%v = for %zero, %any, %c64, %zero : i32 { (%k: i32, %x: i32); yield %k; }", Bounds::new(0, (1 << 31) - 64)),
        ("%v = for %zero, %n, %c4, %zero : i32 { (%k: i32, %x: i32); %y = add %x, %c4 : i32; yield %y; }", whole),
        ("%v = reduce 0 %i : i32 { (%a: i32, %b: i32); %c = max %a, %b : i32; yield %c; }", Bounds::new(0, 63)),
    ];
    for (body, expected) in cases {
        let (function, v) = kernel(body);
        assert_eq!(Ranges::of(&function).get(v), expected, "{body}");
    }
}

#[test]
fn effects_follow_pointers_that_a_loop_exchanges() {
    let (function, v) = kernel(
        "%u, %v = for %zero, %n, %c4, %p, %r : *f16, *f16 { (%k: i32, %a: *f16, %b: *f16); \
         %x = load %q : f16; store %a, %x; yield %b, %a; }",
    );
    let (effects, [p, q, r]) = (Effects::of(&function), [0, 1, 2].map(|index| function.params[index].value));
    assert_eq!(
        [0, 1, 2].map(|param| (effects.reads(param), effects.writes(param))),
        [(false, true), (true, false), (false, true)]
    );
    assert_eq!(effects.params_of(v), Some(&[0, 2][..]));
    assert_eq!([(p, q), (p, r), (v, q)].map(|(a, b)| effects.may_overlap(a, b)), [true, false, true]);
}

#[test]
fn a_pointer_made_from_an_integer_may_reach_anything() {
    let (function, v) = kernel("%x = load %p : f16; %a = cast %any : u64; %v = bitcast %a : *f16; store %v, %x");
    let effects = Effects::of(&function);
    assert_eq!([0, 1, 2, 3].map(|param| effects.writes(param)), [true, true, true, false]);
    assert!(effects.params_of(v).is_none() && effects.may_overlap(v, function.params[2].value));
}
