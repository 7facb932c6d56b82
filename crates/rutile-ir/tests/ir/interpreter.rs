//! The meaning of operations at their edges, and how a run fails.

use rutile_ir::*;

/// Runs `body` on a buffer of eight `i64`, and gives the buffer.
fn run(body: &str, programs: u32) -> Result<Vec<i64>, RunError> {
    let function = text::parse(&format!("kernel \"k\" (%p \"p\": *i64) {{\n{}\n}}", body.replace("; ", "\n"))).unwrap();
    let mut memory = Buffers::default();
    let address = memory.add((1..=8i64).flat_map(i64::to_le_bytes).collect());
    interpret(&function, Grid([programs, 1, 1]), &[address], &mut memory)?;
    Ok(memory.bytes(address).as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect())
}

#[test]
fn arithmetic_at_its_edges() {
    let cases = [
        ("div", "i32", "-7", "2", -3),
        ("rem", "i32", "-7", "2", -1),
        ("div", "i64", "-9223372036854775808", "-1", i64::MIN),
        ("div", "u8", "200", "3", 66),
        ("add", "i8", "127", "1", -128),
        ("mul_high", "u64", "18446744073709551615", "18446744073709551615", -2),
        ("mul_high", "i32", "-2", "3", -1),
        ("shl", "i32", "1", "32", 0),
        ("shr", "i32", "-8", "-1", -1),
        ("shr", "u32", "4294967288", "1", 2147483644),
        ("max", "f32", "NaN", "3", 3),
        ("min", "f64", "3", "NaN", 3),
        ("add", "bf16", "256", "1", 256),
        ("add", "f16", "2048", "3", 2052),
    ];
    for (op, dtype, a, b, expected) in cases {
        let body = format!("%a = const {a} : {dtype}; %b = const {b} : {dtype}; %c = {op} %a, %b : {dtype}");
        assert_eq!(run(&format!("{body}; %d = cast %c : i64; store %p, %d"), 1).unwrap()[0], expected, "{body}");
    }
}

const TILE: &str =
    "%i = iota : i32[6]; %ps = splat %p : *i64[6]; %at = offset %ps, %i : *i64[6]; %x = load %at : i64[6]";

#[test]
fn a_scan_has_the_lanes_met_earlier_on_its_left() {
    let scan = |direction| {
        let body = format!(
            "{TILE}; %m = reshape %x : i64[3, 2]; %s = scan 0 {direction} %m : i64[3, 2] {{ (%a: i64, %b: i64); \
             %c = const 10 : i64; %d = mul %a, %c : i64; %e = add %d, %b : i64; yield %e; }}; \
             %y = reshape %s : i64[6]; store %at, %y"
        );
        run(&body, 1).unwrap()
    };
    assert_eq!(scan("forward")[..6], [1, 2, 13, 24, 135, 246]);
    assert_eq!(scan("reverse")[..6], [531, 642, 53, 64, 5, 6]);
}

#[test]
fn a_reduction_takes_any_extent() {
    let body = "%m = reshape %x : i64[2, 3]; %t = permute 1 0 %m : i64[3, 2]; \
                %s = reduce 0 %t : i64[2] { (%a: i64, %b: i64); %c = add %a, %b : i64; yield %c; }; \
                %u = expand_dims 0 %s : i64[1, 2]; %w = broadcast %u : i64[3, 2]; \
                %y = reshape %w : i64[6]; store %at, %y";
    assert_eq!(run(&format!("{TILE}; {body}"), 1).unwrap()[..6], [6, 15, 6, 15, 6, 15]);
}

#[test]
fn a_loop_counts_to_the_end_of_its_type() {
    let body = "%a = const 2147483640 : i32; %b = const 2147483647 : i32; %c = const 5 : i32; %z = const 0 : i64; \
                %s = for %a, %b, %c, %z : i64 { (%k: i32, %x: i64); %w = cast %k : i64; \
                %y = add %x, %w : i64; yield %y; }; store %p, %s";
    assert_eq!(run(body, 1).unwrap()[0], 2147483640 + 2147483645);
}

#[test]
fn programs_run_in_ascending_order() {
    let body = "%k = program_id 0 : i32; %w = cast %k : i64; %x = load %p : i64; %t = const 10 : i64; \
                %y = mul %x, %t : i64; %z = add %y, %w : i64; store %p, %z";
    assert_eq!(run(body, 4).unwrap()[0], 10123);
}

#[test]
fn only_lanes_that_are_not_masked_off_can_be_out_of_bounds() {
    let far = "%n = const 8 : i32; %a = offset %p, %n : *i64; %no = const 0 : bool";
    assert_eq!(run(&format!("{far}; %x = load %a, %no : i64; store %a, %x, %no; store %p, %x"), 1).unwrap()[0], 0);
    assert!(matches!(run(&format!("{far}; %x = load %a : i64"), 1), Err(RunError::OutOfBounds { .. })));
}

#[test]
fn a_failed_assertion_names_its_fault() {
    assert_eq!(
        run("%no = const 0 : bool; assert 2 assertion \"no\" %no", 1),
        Err(RunError::Fault(FaultId::from_u32(2)))
    );
}

#[test]
fn an_argument_against_its_facts_is_a_bug() {
    let function = text::parse("kernel \"k\" (%n \"n\": i32 multiple_of 4 range 0 9) {}").unwrap();
    let runs = |n| interpret(&function, Grid([1, 1, 1]), &[n], &mut Buffers::default()).is_ok();
    assert_eq!([8, 6, 12].map(runs), [true, false, false]);
}
