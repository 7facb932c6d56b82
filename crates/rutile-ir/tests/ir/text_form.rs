//! The text as a key, and what the parser and the verifier refuse.

use rutile_ir::*;

fn error(body: &str) -> String {
    let head = "kernel \"k\" (%p \"p\": *f32 %n \"n\": i32 %x \"x\": f32 %c \"c\": bool) {\n%i = iota : i32[4]";
    text::parse(&format!("{head}\n{}\n}}", body.replace("; ", "\n"))).unwrap_err().to_string()
}

#[test]
fn dead_entries_and_locations_leave_no_trace() {
    let build = |litter: bool| {
        let mut b = Builder::new("k");
        if litter {
            b.block(vec![Type::scalar(DType::F32)], |b, params| [b.add(params[0], params[0])][..].into());
            b.location = Some(b.function_mut().locations.push(Location {
                file: "a.py".into(),
                line: 1,
                column: 1,
                caller: None,
            }));
        }
        let (pointer, value) = (b.param("p", Element::Pointer(DType::F32), Facts::default()), b.float(DType::F32, 0.1));
        b.store(pointer, value, None, Access::PLAIN);
        b.finish().to_string()
    };
    assert_eq!(build(true), build(false));
}

#[test]
fn every_constant_keeps_its_bits() {
    let mut random = crate::support::Random(0);
    for dtype in DType::ALL {
        let edges = [0, 1, u64::MAX, 1 << (dtype.bits() - 1), Scalar::float(dtype, f64::NEG_INFINITY).bits()];
        for bits in edges.into_iter().chain((0..50).map(|_| random.bits())) {
            let mut b = Builder::new("k");
            let value = b.constant(Scalar::from_bits(dtype, bits));
            assert_eq!(
                text::parse(&b.finish().to_string()).unwrap().constant(value),
                Some(Scalar::from_bits(dtype, bits))
            );
        }
    }
}

#[test]
fn malformed_functions_are_refused() {
    let cases = [
        ("%v = add %n, %ghost : i32", "line 3: expected a value that has been defined, found \"%ghost\""),
        ("%v = const 300 : u8", "expected an operation"),
        ("%v = add %n, %x : i32", "`add(i32, f32) -> (i32)`"),
        ("%v = add %n, %i : i32[4]", "the operands have the result's shape"),
        ("%v = add %c, %c : bool", "element types"),
        ("%v = rem %x, %x : f32", "element types"),
        ("%v = pow %x : f32", "element types"),
        ("%v = bitcast %n : *f32", "element types"),
        ("%v = broadcast %i : i32[8]", "the result's type"),
        ("%v = iota : i32[0]", "lanes"),
        ("%v = splat %n : i32[2048, 1024]", "lanes"),
        ("store %p, %n", "pointee"),
        ("if %c { %v = neg %n : i32; } { }; %w = neg %v : i32", "defined before its use"),
        ("%v = if %c : i32 { yield %n; } { yield %x; }", "yields the right types"),
        ("for %x, %x, %x { (%k: f32); }", "the bounds"),
        ("%v = reduce 1 %i : i32 { (%a: i32, %b: i32); yield %a; }", "the inputs have the axis"),
        ("%v = reduce 0 %i : i32 { (%a: i32, %b: i32); %l = load %p : f32; yield %a; }", "a combiner holds only"),
        ("%t = splat %x : f32[2, 4]; %v = dot ieee %t, %t, %t : f32[2, 4]", "the shapes are"),
        ("%t = splat %n : i32[4, 4]; %v = dot ieee %t, %t, %t : i32[4, 4]", "element types"),
        ("%d = cast %x : f64; %t = splat %d : f64[4, 4]; %v = dot tf32 %t, %t, %t : f64[4, 4]", "only f32 operands"),
        ("%v = load_window zero %p, %n, %n : i32[4]", "the base is one pointer to the data"),
        ("%v = load_window zero %p, %n, %n, %n, %n, %n : f32[4, 4]", "an i64 stride"),
        ("%v = load_window zero %p, %n, %i : f32[4]", "an i32 offset"),
        ("%v = load_window zero %p : f32", "one to five axes"),
        ("%v = slice 0 2 %i : i32[3]", "the result's type"),
        ("%v = concat 0 %i, %i : i32[7]", "the result's type"),
        ("%v = gather 1 %i, %i : i32[4]", "the result's type"),
        ("%v = atomic xor relaxed gpu %p, %x : f32", "element types"),
        ("%v = atomic compare_exchange relaxed gpu %p, %x : f32", "only a comparison expects"),
        ("%v = assembly \"\" \"=r,r\" 1 %i : i32", "one shape"),
        ("store_window %x", "expected an operation"),
        (&"if %c {".repeat(100_000), "nest less deeply"),
    ];
    for (body, expected) in cases {
        assert!(error(body).contains(expected), "{body}: {}", error(body));
    }
}
