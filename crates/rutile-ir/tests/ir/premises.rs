//! Which launches may divide their indices as unsigned numbers.

use rutile_ir::passes::divide_unsigned;
use rutile_ir::*;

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
        let (unsigned, premises) = divide_unsigned(&kernel(body)).unwrap();
        assert_eq!(verify(&unsigned), Ok(()));
        assert_eq!(premises.hold(Grid([programs, 1, 1]), &[0, a as u64, n as u64]), expected, "{body} with {a}, {n}");
    }
}

#[test]
fn what_comes_from_memory_or_is_already_proved_is_left_alone() {
    for body in ["%tile = load %p : i32", "%tile = and %a, %c64 : i32"] {
        assert!(divide_unsigned(&kernel(body)).is_none(), "{body}");
    }
}
