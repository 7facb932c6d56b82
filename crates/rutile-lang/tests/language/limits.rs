//! Programs that would take unbounded time, memory or stack are refused, and those just short of that compile.

use crate::mock::*;

#[track_caller]
fn assert_refused(file: &str, reason: &str) {
    let message = refusal(file);
    assert!(message.contains(reason), "{}", &message[..message.floor_char_boundary(500)]);
}

#[test]
fn deep_syntax() {
    for expression in [
        format!("{}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("n{}", " + 1".repeat(50_000)),
        format!("{}n", "-".repeat(50_000)),
        format!("n{}", ".T".repeat(50_000)),
        format!("n{}", "(1, 2)".repeat(50_000)),
        format!("{}1", "lambda a, b: ".repeat(50_000)),
    ] {
        assert_refused(&kernel(&expression), "nests too deeply");
    }
    let body = format!("for i in range(1):\n  tl.store(out, {}n)", "-".repeat(2900));
    assert_eq!(run(&kernel(&body), &[5]), [5.0]);
    assert_eq!(run(&kernel(&format!("tl.store(out, 0{})", " + abs(n - 4) * 2".repeat(900))), &[5]), [1800.0]);
}

#[test]
fn deep_control_flow() {
    let guards =
        |count: usize| kernel(&format!("{}tl.store(out, tl.sum(n[None]))", "if n == 0:\n  return\n".repeat(count)));
    assert_eq!(run(&guards(60), &[3]), [3.0]);
    assert_refused(&guards(70), "nest more than 62 deep");
    assert_eq!(
        run(&kernel(&format!("if 0: pass\n{}else: tl.store(out, n)", "elif 0: pass\n".repeat(2000))), &[3]),
        [3.0]
    );
}

#[test]
fn recursion() {
    let message = refusal("def kernel(out, n):\n    if True:\n        kernel(out, n)");
    assert!(message.contains("calls nest more than 100 deep") && message.lines().count() < 60, "{message}");
    assert_refused("def f(d):\n if d:\n  f(d - 1)\n  f(d - 1)\ndef kernel(out, n):\n f(60)", "grows too large");
}

#[test]
fn unrolling() {
    assert_refused(&kernel("for i in tl.static_range(1 << 60):\n  pass"), "at most 65536 items");
    assert_refused(&kernel("for i in tl.static_range(60000):\n  n = (n + 1) * (n + 2)"), "grows too large");
    assert_refused(&kernel("while True:\n  n += 1"), "never ends");
}

#[test]
fn large_constants() {
    for (body, reason) in [
        ("2 ** 2 ** 100", "fit in 128 bits"),
        ("1 << (1 << 100)", "fit in 128 bits"),
        ("-(-(1 << 126) * 2)", "fit in 128 bits"),
        ("1000000000000000000000000000000000000000000", "fit in 128 bits"),
        ("tl.store(out, 1 << 64)", "does not fit in any integer type"),
        ("'ab' * (1 << 100)", "at most 65536"),
        ("(1,) * (1 << 100)", "at most 65536"),
        ("t = ()\nfor i in tl.static_range(99):\n  t = (t, t)", "at most 65536"),
        ("t = ()\nfor i in tl.static_range(99):\n  t = (t,)", "nest at most 32"),
        ("tl.arange(0, 1 << 21)", "at most 1048576 lanes"),
        ("tl.arange(-(1 << 126) * 2, 1 << 126)", "fit in int32"),
        ("tl.zeros((1 << 20,) * 8, tl.int8)", "more than the 1048576 lanes"),
        ("tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)", "more than the 1048576 lanes"),
        ("n[(None,) * 40]", "at most 32 axes"),
    ] {
        assert_refused(&kernel(body), reason);
    }
}

/// Whatever a builtin is given, it is compiled or refused: it never panics or builds IR that does not verify.
#[test]
fn builtins_given_anything() {
    let values = ["n", "out", "tile", "mask", "half", "0", "-1.5", "True", "None", "'a'", "(2, 1)", "tl.int1", "pick"];
    let setup = "def pick(a, b):\n return a\ndef kernel(out, n):\n tile = tl.arange(0, 2)\n mask = tile[:, None] < n\n \
                 half = tile.to(tl.float16)\n";
    let mut seed = 1u64;
    for builtin in rutile_lang::builtins()
        .filter(|builtin| !matches!(builtin.name.split_once('.'), Some(("tensor" | "descriptor", _))))
    {
        let parameters = builtin.signature.split_terminator(", ");
        let (least, most) = (parameters.clone().filter(|name| !name.ends_with('?')).count(), parameters.count());
        for trial in 0..24 * most.min(3) {
            let argument = |_| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                values[(seed >> 33) as usize % values.len()]
            };
            let arguments: Vec<_> = (0..most.min(least + trial % 3)).map(argument).collect();
            let file = format!("{setup} {}({})\n", builtin.name, arguments.join(", "));
            if let Err(error) = Mock::new(&file).unwrap().compile(1) {
                assert!(error.message.contains("kernels.py:7:"), "{file}\n{error}");
            }
        }
    }
}
