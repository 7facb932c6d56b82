//! How refusals read. `cargo insta review` shows what a change does to them.

use crate::mock::*;

/// Compares the messages for kernels of these bodies with the test's snapshot.
macro_rules! assert_refusals {
    ($bodies:expr) => {
        let messages = $bodies.map(|body| refusal(&kernel(body)));
        insta::assert_snapshot!(messages.join("\n\n"));
    };
}

#[test]
fn names() {
    assert_refusals!(["offset = 1\ntl.store(out + ofset, 0)", "arange(0, 4)", "tl.laod(out)", "n.shap", "out.load()",]);
}

#[test]
fn arguments() {
    assert_refusals!([
        "tl.load(out, maks=n > 0)",
        "tl.store(out)",
        "tl.exp(1.0, 2.0)",
        "tl.load(n)",
        "tl.load(out, n)",
        "tl.load(out, other=0)",
        "tl.load(out, eviction_policy='soon')",
        "tl.store(out, tl.arange(0, 4))",
        "tl.arange(0, n)",
        "tl.zeros((4,), 'float32')",
        "tl.sum(tl.arange(0, 4), axis=1)",
        "tl.arange(0, 6).reshape(4, 2)",
        "tl.sqrt(n)",
    ]);
}

#[test]
fn operators() {
    assert_refusals!([
        "tl.arange(0, 4) + tl.arange(0, 8)",
        "n.to(tl.int8) + 300",
        "n // n.to(tl.uint32)",
        "out * 2",
        "n ** 2",
        "n + None",
        "1 // (2 - 2)",
        "tl.arange(0, 4)[n]",
        "tl.arange(0, 4)[4]",
        "tl.arange(0, 4)[2:2]",
        "tl.arange(0, 4)[0, 0]",
        "out[0] = 1",
    ]);
}

#[test]
fn control_flow() {
    assert_refusals!([
        "if tl.arange(0, 4) < n:\n    pass",
        "if n:\n    x = 1\ntl.store(out, x)",
        "x = n\nif n:\n    x = n * 0.5\ntl.store(out, x)",
        "for i in range(n):\n    n = n * 0.5",
        "for i in range(n):\n    x = i\ntl.store(out, x)",
        "while True:\n    continue",
        "for i in (1, 2):\n    if n:\n        break\n    x = i\ntl.store(out, x)",
        "break",
        "for i in tl.static_range(n):\n    pass",
        "tl.static_assert(4 > 8, f'{4} is too small')",
        "assert 4 > 8",
    ]);
}

#[test]
fn lanes() {
    assert_refusals!([
        "tl.split(tl.arange(0, 4))",
        "tl.cat(n, n)",
        "tl.gather(tl.arange(0, 4), tl.zeros((2, 2), tl.int32), 0)",
        "tl.histogram(tl.arange(0, 4), 0)",
        "tl.sort(n)",
        "tl.topk(tl.arange(0, 4), 5)",
        "tl.bitonic_merge(tl.arange(0, 6))",
        "tl.rand(0.5, n)",
        "tl.atomic_add(out, tl.arange(0, 4))",
        "tl.atomic_add(out, 1, sem='strict')",
        "x = tl.zeros((16, 16), tl.uint8)\ntl.dot_scaled(x, x, 'e2m1', x, None, 'e2m1')",
    ]);
}

#[test]
fn products() {
    assert_refusals!([
        "x = tl.zeros((16, 32), tl.float16)\ntl.dot(x, x)",
        "x = tl.zeros((16, 16), tl.float16)\ntl.dot(x, x.to(tl.float32))",
        "x = tl.zeros((16, 16), tl.bfloat16)\ntl.dot(x, x, x)",
        "x = tl.zeros((16, 16), tl.bfloat16)\ntl.dot(x, x, out_dtype=tl.bfloat16)",
        "x = tl.zeros((16, 16), tl.float32)\ntl.dot(x, x, input_precision='fast')",
        "x = tl.zeros((16, 16), tl.float32)\ntl.dot(x, x, input_precision='ieee', allow_tf32=True)",
    ]);
}

#[test]
fn views() {
    let block = "p = tl.make_block_ptr(out, (n,), (1,), (0,), (8,), (0,))";
    assert_refusals!([
        "tl.make_block_ptr(out, (n, n), (1,), (0,), (8,), (0,))",
        "tl.make_block_ptr(out, (n,), (1,), (0,), (8,), (1,))",
        &format!("{block}\np.advance((n.to(tl.int64),))"),
        &format!("{block}\ntl.load(p, n > 0)"),
        &format!("{block}\ntl.store(p, tl.arange(0, 4))"),
        "tl.load(out, boundary_check=(0,))",
        "tl.make_tensor_descriptor(out, [n, n], [1, n], [8, 8])",
        "tl.make_tensor_descriptor(out, [n, n], [3, 1], [8, 8])",
        "tl.make_tensor_descriptor(out, [n, n], [n, 1], [8, 1])",
        "tl.make_tensor_descriptor(out, [n], [1], [8]).load([1])",
        "tl.make_tensor_descriptor(out, [n], [1], [8]).atomic_xor([0], 1)",
    ]);
}

#[test]
fn calls() {
    let chain = "
class Indented:
    def inner(größe, x):
        return größe + x.shape[2]

def outer(x):
    return inner(1,
                 x)

def kernel(out, n):
    tl.store(out, outer(n))";
    let combiner = |body: &str| {
        refusal(&format!("def combine(a, b):\n    {body}\ndef kernel(out, n):\n    tl.reduce(n[None], 0, combine)"))
    };
    let returns = "def f(n):\n    if n:\n        return n\n    return n, n\ndef kernel(out, n):\n    f(n)";
    let messages =
        [refusal(chain), combiner("return a + tl.program_id(0)"), combiner("return a / b"), refusal(returns)];
    insta::assert_snapshot!(messages.join("\n\n"));
}
