//! What expressions evaluate to, and with which types.

use crate::mock::*;

/// The value of the last line, with `n` equal to -7.
fn value(lines: &str) -> f64 {
    let (before, last) = lines.rsplit_once('\n').unwrap_or(("", lines));
    run::<1>(&kernel(&format!("{before}\ntl.store(out, {last})")), &[-7])[0]
}

fn type_of(expression: &str) -> String {
    let setup = ["int1", "int8", "uint8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]
        .map(|dtype| format!("{dtype} = tl.full((2,), n, tl.{dtype})\n"))
        .concat();
    let mut host = Mock::new(&kernel(&format!("{setup}tl.static_print({expression}, end='')"))).unwrap();
    host.compile(1).unwrap_or_else(|error| panic!("{error}"));
    host.printed
}

#[test]
fn constants_follow_python_and_tensors_follow_c() {
    for (lines, expected) in [
        ("-7 // 2", -4.0),
        ("-7 % 2", 1.0),
        ("7 % -2", -1.0),
        ("-7.5 // 2", -4.0),
        ("-7.5 % 2", 0.5),
        ("2 ** -1", 0.5),
        ("(1 << 100) >> 98", 4.0),
        ("0x1_0000_0000_0000_0000 // 2 ** 62", 4.0),
        ("(-1) ** 1001", -1.0),
        ("n // 2", -3.0),
        ("n % 2", -1.0),
        ("n / 2", -3.5),
        ("n >> tl.cast(1, tl.uint32) == -4", 1.0),
        ("a = -7\na // 2", -3.0),
        ("a: tl.constexpr = -7\na // 2", -4.0),
        ("a = 2147483647\na + 1", -2147483648.0),
        ("0.1", 0.1),
        ("a = 0.1\na", f64::from(0.1f32)),
        ("tl.full((), 0.1, tl.float64) == 0.1", 1.0),
    ] {
        assert_eq!(value(lines), expected, "{lines}");
    }
}

#[test]
fn promotion_is_tritons() {
    for (expression, expected) in [
        ("int8 + 1", "int8"),
        ("int8 + uint8", "uint8"),
        ("uint32 + int64", "int64"),
        ("int1 + 1", "int32"),
        ("int1 & True", "int1"),
        ("int64 * 0.5", "float32"),
        ("int64 / int64", "float32"),
        ("float16 * 0.5", "float16"),
        ("float16 / 2", "float32"),
        ("float16 + int64", "float16"),
        ("float16 + bfloat16", "float16"),
        ("bfloat16 + int8", "float32"),
        ("float32 * 1e300", "float32"),
        ("int32 * 1e300", "float64"),
        ("tl.maximum(float16, 0.0)", "float32"),
        ("tl.maximum(bfloat16, bfloat16)", "float32"),
        ("tl.where(int1, float16, 0.0)", "float16"),
        ("tl.cumsum(int8)", "int32"),
        ("tl.cumsum(int1)", "uint32"),
        ("tl.cumsum(float16)", "float16"),
        ("tl.cumsum(bfloat16)", "float32"),
        ("tl.softmax(float16)", "float32"),
        ("libdevice.pow(float64, 2)", "float64"),
        ("libdevice.isnan(float16)", "int1"),
    ] {
        assert_eq!(type_of(expression), format!("{expected}[2]"), "{expression}");
    }
}

#[test]
fn shapes_follow_indexing_and_reductions() {
    for (expression, expected) in [
        ("int8[:, None]", "int8[2, 1]"),
        ("int8[None, ..., None]", "int8[1, 2, 1]"),
        ("n[None]", "int32[1]"),
        ("int8[:, None].T", "int8[1, 2]"),
        ("tl.expand_dims(int8, (0, -1))", "int8[1, 2, 1]"),
        ("int8.broadcast_to(3, 2).permute(1, 0)", "int8[2, 3]"),
        ("tl.sum(int8[:, None] + int8, keep_dims=True)", "int32[1, 1]"),
        ("tl.max(float16.broadcast_to(3, 2), -1, True)", "(float16[3], int32[3])"),
        ("tl.softmax(float32.broadcast_to(3, 2), 1)", "float32[3, 2]"),
        ("out + int8", "pointer<float64>[2]"),
    ] {
        assert_eq!(type_of(expression), expected, "{expression}");
    }
}

#[test]
fn tuples_live_at_compile_time() {
    for (lines, expected) in [
        ("a, (b, *c) = 1, (2, n, 4)\na + b + c[0] + len(c)", -2.0),
        ("sum([i * j for i in range(4) for j in (1, n) if i != 2])", -24.0),
        ("((1, 2) + (3,) * 2)[::-1][1:][1]", 2.0),
        ("(1, 2, 3)[-9:9:2][-1]", 3.0),
        ("max(zip((1, 5), (2, 3))[1])", 5.0),
        ("min(3, n, 1)", -7.0),
        ("n in (1, -7)", 1.0),
        ("'b' not in ('a', None)", 1.0),
        ("half = 16 // 2\ntl.sum(tl.arange(0, half * 2))", 120.0),
        ("isinstance(n, tl.tensor) + 2 * isinstance(1, (float, int)) + 4 * hasattr(n, 'nothing')", 3.0),
    ] {
        assert_eq!(value(lines), expected, "{lines}");
    }
}

#[test]
fn logic_gives_pythons_values() {
    for (lines, expected) in [
        ("-9 < n < 0", 1.0),
        ("-9 < n < -8", 0.0),
        ("n or 5", -7.0),
        ("n + 7 or 5", 5.0),
        ("n and 5", 5.0),
        ("not n", 0.0),
        ("None or 0 or 3", 3.0),
        ("False and undefined", 0.0),
        ("off = False\noff and tl.load(None) > 0", 0.0),
        ("off = False\ntl.sum(not (off and tl.arange(0, 4) < n))", 4.0),
        ("on = True\ntl.sum(tl.arange(0, 4) < n or on)", 4.0),
        ("n > 0 and tl.load(out + n) > 0", 0.0),
        ("n < 0 or tl.load(out + n) > 0", 1.0),
        ("n < 0 and tl.load(out) < 0", 1.0),
        ("tl.load(out + n) if n > 0 else 2", 2.0),
        ("n > 0 and tl.load(tl.multiple_of(out, 8)) > 0", 0.0),
    ] {
        assert_eq!(value(lines), expected, "{lines}");
    }
}

#[test]
fn composed_functions_keep_their_special_cases() {
    let of = |function: &str, operands: &[&str]| {
        let operands: Vec<_> =
            operands.iter().map(|text| format!("tl.full((), float('{text}'), tl.float64)")).collect();
        value(&format!("libdevice.{function}({})", operands.join(", ")))
    };
    for text in
        ["0", "-0.0", "1e-200", "-0.3", "0.5", "1", "-1", "1.0001", "2.5", "-3.5", "1e9", "1e300", "-1e300", "inf"]
    {
        let x: f64 = text.parse().unwrap();
        let asinh = if x.abs() > 1e100 { (x.abs().ln() + 2f64.ln()).copysign(x) } else { x.asinh() };
        let acosh = if x > 1e100 { asinh } else { x.acosh() };
        for (function, expected) in [("asinh", asinh), ("acosh", acosh), ("atanh", x.atanh()), ("round", x.round())] {
            let found = of(function, &[text]);
            let is_close = found.to_bits() == expected.to_bits() || (found / expected - 1.0).abs() < 1e-12;
            assert!(is_close || (found.is_nan() && expected.is_nan()), "{function}({x}) = {found}, not {expected}");
        }
    }
    assert_eq!(of("round", &["0.49999999999999994"]), 0.0);
    assert_eq!(of("hypot", &["3e300", "-4e300"]), 5e300);
    assert_eq!(of("hypot", &["0", "0"]), 0.0);
    assert_eq!(of("hypot", &["nan", "-inf"]), f64::INFINITY);
    assert!(of("hypot", &["nan", "1"]).is_nan());
    assert_eq!([value("libdevice.ffs(n + 7)"), value("libdevice.ffs(n + 19)")], [0.0, 3.0]);
    assert_eq!(value("tl.cast(n * 1e9, tl.float16, 'rtz')"), -65504.0);
    assert_eq!(value("tl.umulhi(n, 2)"), 1.0);
}

#[test]
fn the_place_of_an_extremum_is_the_first_and_passes_over_nans() {
    let tile = "i = tl.arange(0, 6)\nx = tl.where(i % 2 == 0, float('nan'), tl.minimum(i, 3))";
    assert_eq!(value(&format!("{tile}\ntl.argmax(x, 0)")), 3.0);
    assert_eq!(value(&format!("{tile}\ntl.argmin(x.reshape(2, 3), None)")), 1.0);
}

#[test]
fn a_hint_as_a_statement_reaches_later_uses() {
    let text = compile(&kernel("tl.multiple_of(n, 48)\ntl.store(out + n, 1)"), 1).to_string();
    let hinted = text.lines().find(|line| line.contains("multiple_of")).unwrap();
    let name = hinted.split([' ', ':']).find(|word| !word.is_empty()).unwrap();
    assert!(hinted.contains("16"), "{text}");
    assert!(text.lines().any(|line| line.contains("offset") && line.contains(name)), "{text}");
}
