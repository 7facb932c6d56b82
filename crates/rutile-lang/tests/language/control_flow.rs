//! Branches, loops, calls and returns.

use rutile_ir::{Op, RunError};

use crate::mock::*;

fn outcomes<const N: usize>(file: &str, arguments: [i32; N]) -> [f64; N] {
    let function = compile(file, 1);
    arguments.map(|n| try_run::<1>(&function, &[n]).unwrap()[0])
}

#[test]
fn a_branch_merges_tuples_and_gives_constants_the_tensors_type() {
    let file = "
def kernel(out, n):
    pair = (0, tl.float32)
    if n > 1:
        pair = (tl.arange(0, 4) * 0.5, tl.float32)
    elif n > 0:
        pair = (tl.full((4,), 3, tl.float32), pair[1])
    tl.store(out, tl.sum(pair[0].to(pair[1])))";
    assert_eq!(outcomes(file, [0, 1, 2]), [0.0, 12.0, 3.0]);
}

#[test]
fn a_branch_that_a_constant_rules_out_is_not_looked_at() {
    assert_eq!(outcomes(&kernel("wide = 4 > 8\nif wide:\n  nonsense()\nelse:\n  tl.store(out, 1)"), [0]), [1.0]);
}

#[test]
fn a_variable_that_nothing_reads_may_change_its_type() {
    let body = "_ = 'text'\nfor i in range(n):\n  _ = tl.arange(0, 2)\nif n:\n  _ = out\ntl.store(out, n)";
    assert_eq!(outcomes(&kernel(body), [2]), [2.0]);
}

#[test]
fn a_loop_carries_what_began_as_a_constant() {
    let file = "
def halvings(span, count, WIDTH):
    while span > 1:
        if WIDTH > 100:
            WIDTH = 100
        span, count = (span + 1) // 2, count + tl.sum(tl.full((WIDTH,), 1, tl.int32))
    return count

def delayed(n, divisor, total):
    for i in range(n):
        if divisor != 0 or i > 0:
            total += 12 // divisor
        divisor += 1
    return total

def kernel(out, n):
    tiles = 0
    for i in range(n):
        tiles += tl.arange(0, 2) * 0.5
    tl.store(out, halvings(11, 0, 2) * 1000 + delayed(n, 0, 0) * 10 + tl.sum(tiles))";
    assert_eq!(outcomes(file, [0, 3]), [8000.0, 8181.5]);
}

#[test]
fn a_loop_carries_only_the_offsets_of_a_block_pointer_that_it_advances() {
    let make = "p = tl.make_block_ptr(out, (n,), (n,), (0,), (8,), (0,))";
    let function = compile(&kernel(&format!("{make}\nfor i in range(n):\n  p = p.advance((8,))")), 1);
    let loops: Vec<_> = function.insts.values().filter(|inst| matches!(inst.op, Op::For { .. })).collect();
    assert!(matches!(loops[..], [only] if only.results.len() == 1), "{function}");
}

#[test]
fn a_body_that_is_evaluated_twice_prints_once() {
    let mut host = Mock::new(&kernel("x = 0\nfor i in range(n):\n  x += 0.5\n  tl.static_print('trip')")).unwrap();
    host.compile(1).unwrap();
    assert_eq!(host.printed, "trip\n");
}

#[test]
fn a_counter_that_had_a_value_keeps_its_last() {
    assert_eq!(
        outcomes(&kernel("i = 9\nfor i in range(n, 0, -2):\n  pass\ntl.store(out, i)"), [0, 5, 6]),
        [9.0, 1.0, 2.0]
    );
}

#[test]
fn returns_at_any_depth_skip_what_follows() {
    let file = "
def classify(n):
    if n > 10:
        if n > 20:
            return 1, n
        n += 100
    for limit in tl.static_range(3):
        if n == limit:
            return 2, limit
    if n < 0:
        return 3, 0
    elif n < 5:
        n *= 2
    else:
        return 4, n
    return 5, n

def kernel(out, n):
    if n == 9:
        return
    kind, rest = classify(n)
    if True:
        if kind == 3:
            return
    tl.store(out, kind * 1000 + rest)";
    assert_eq!(outcomes(file, [21, 11, 1, -1, 4, 7, 9]), [1021.0, 4111.0, 2001.0, -1.0, 5008.0, 4007.0, -1.0]);
}

#[test]
fn an_early_return_costs_one_branch_that_yields_nothing() {
    let function = compile(&kernel("if n > 0:\n  return\nplace = out + n\ntl.store(place, 1)"), 1);
    let branches: Vec<_> = function.insts.values().filter(|inst| matches!(inst.op, Op::If { .. })).collect();
    assert!(matches!(branches[..], [branch] if branch.results.is_empty()), "{function}");
}

#[test]
fn ending_without_the_value_that_other_paths_return_is_a_fault() {
    let function = compile("def sign(n):\n if n > 0:\n  return 1\ndef kernel(out, n):\n tl.store(out, sign(n))", 1);
    assert_eq!(try_run(&function, &[1]), Ok([1.0]));
    assert!(matches!(try_run::<1>(&function, &[0]), Err(RunError::Fault(_))));
}

#[test]
fn calls_take_defaults_keywords_stars_and_functions() {
    let file = "
def digits(a, b=7, *rest, last=7):
    return a * 1000 + b * 100 + len(rest) * 10 + last

def power(x, times):
    return 1 if times == 0 else x * power(x, times - 1)

def apply(function, *arguments):
    return function(*arguments)

def kernel(out, n):
    tl.store(out, digits(n))
    tl.store(out + 1, digits(*(1, 2, 3, 4), last=n))
    tl.store(out + 2, digits(b=n, a=1))
    tl.store(out + 3, apply(power, n, 4) + apply(tl.maximum, n, 5))";
    assert_eq!(run(file, &[3]), [3707.0, 1223.0, 1307.0, 86.0]);
}

#[test]
fn a_combiner_may_branch_and_return_early() {
    let file = "
def restart(a, a_starts, b, b_starts):
    if b_starts:
        return b, b_starts
    return a + b, a_starts

def kernel(out, n):
    i = tl.arange(0, 6)
    sums, _ = tl.associative_scan((i, i % n == 0), 0, restart)
    tl.store(out + i, sums)";
    assert_eq!(run(file, &[4]), [0.0, 1.0, 3.0, 6.0, 4.0, 9.0]);
}

#[test]
fn assertions_heed_their_masks_and_their_branches() {
    let body = "i = tl.arange(0, 4)\ntl.device_assert(i < 2, 'late', mask=i < n)\nif n < 0:\n  assert False";
    let function = compile(&kernel(body), 1);
    assert_eq!([2, 3, -1].map(|n| try_run::<1>(&function, &[n]).is_ok()), [true, false, false]);
}

#[test]
fn every_instruction_has_its_place_and_its_callers() {
    let file = "
class Kernels:
    def half(é):
        if é > 0: é = é + 1
        return é / 2

def kernel(out, n):
    total = 0
    while total < n:
        total += 1
    tl.store(out, half(total))";
    let function = compile(file, 1);
    function.walk(function.body, &mut |inst| assert!(function[inst].location.is_some(), "{:?}", function[inst]));
    let division = function.insts.values().find(|inst| matches!(inst.op, Op::Math(..))).unwrap();
    let place = &function.locations[division.location.unwrap()];
    assert_eq!(place.to_string(), "kernels.py:5:16");
    assert_eq!(function.locations[place.caller.unwrap()].to_string(), "kernels.py:11:19");
}
