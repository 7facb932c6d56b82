//! Random numbers, which have the bits that Triton's have.

use rutile_ir::routines::{self, PHILOX_ROUNDS};
use rutile_ir::{DType, ValueId};

use super::arguments::Argument;
use super::math::wide_floats;
use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

const STREAM: &str = "seed, offset, n_rounds?";
const MOST_ROUNDS: i128 = 1000;

pub(super) const ROWS: &[Builtin] = &[
    function("tl.randint", STREAM, |e, call| bits(e, call).map(first)),
    function("tl.randint4x", STREAM, |e, call| bits(e, call).and_then(all)),
    function("tl.rand", STREAM, |e, call| uniforms(e, call).map(first)),
    function("tl.rand4x", "seed, offsets, n_rounds?", |e, call| uniforms(e, call).and_then(all)),
    function("tl.randn", STREAM, |e, call| normals(e, call).map(first)),
    function("tl.randn4x", STREAM, |e, call| normals(e, call).and_then(all)),
    function("tl.philox", "seed, c0, c1, c2, c3, n_rounds?", |e, call| {
        call[0].integer_dtype(e)?;
        let (seed, word) = (call[0].tensor(e)?, word_type(e, &call[1])?);
        let key = routines::philox_key(&mut e.ir, seed, word);
        philox(e, call, 1, key)
    }),
    function("tl.philox_impl", "c0, c1, c2, c3, k0, k1, n_rounds?", |e, call| {
        let word = word_type(e, &call[0])?;
        let key = [as_word(e, &call[4], word)?, as_word(e, &call[5], word)?];
        philox(e, call, 0, key)
    }),
    function("tl.uint_to_uniform_float", "x", |e, call| {
        word_type(e, &call[0])?;
        let bits = call[0].tensor(e)?;
        Ok(Value::Tensor(routines::uniform(&mut e.ir, bits)))
    }),
    function("tl.pair_uniform_to_normal", "u1, u2", |e, call| {
        let (pair, _) = wide_floats(e, &call.arguments, |ir, x| routines::normal_pair(ir, [x[0], x[1]]))?;
        Value::tuple(pair.map(Value::Tensor))
    }),
];

fn first(four: [ValueId; 4]) -> Value {
    Value::Tensor(four[0])
}

fn all(four: [ValueId; 4]) -> Result<Value> {
    Value::tuple(four.map(Value::Tensor))
}

/// The count of rounds, once the other arguments are known to broadcast.
fn rounds(e: &mut Evaluator, call: &Call) -> Result<u32> {
    e.common_shape(call.arguments[..call.arguments.len() - 1].iter().map(Argument::value))?;
    let Some(rounds) = call.get("n_rounds") else { return Ok(PHILOX_ROUNDS) };
    match rounds.int(e)? {
        count @ 0..=MOST_ROUNDS => Ok(count as u32),
        _ => Err(rounds.expected(e, &format!("a count from 0 to {MOST_ROUNDS}"))),
    }
}

fn bits(e: &mut Evaluator, call: &Call) -> Result<[ValueId; 4]> {
    call[0].integer_dtype(e).and(call[1].integer_dtype(e))?;
    let (seed, offsets, rounds) = (call[0].tensor(e)?, call[1].tensor(e)?, rounds(e, call)?);
    Ok(routines::random_bits(&mut e.ir, seed, offsets, rounds))
}

fn uniforms(e: &mut Evaluator, call: &Call) -> Result<[ValueId; 4]> {
    Ok(bits(e, call)?.map(|word| routines::uniform(&mut e.ir, word)))
}

fn normals(e: &mut Evaluator, call: &Call) -> Result<[ValueId; 4]> {
    let [a, b, c, d] = uniforms(e, call)?;
    let [[a, b], [c, d]] = [[a, b], [c, d]].map(|pair| routines::normal_pair(&mut e.ir, pair));
    Ok([a, b, c, d])
}

fn word_type(e: &mut Evaluator, argument: &Argument) -> Result<DType> {
    argument.word_dtype(e).map(DType::unsigned)
}

fn as_word(e: &mut Evaluator, argument: &Argument, word: DType) -> Result<ValueId> {
    argument.integer_dtype(e)?;
    e.lanes(argument.value(), word.into())
}

/// Scrambles the four arguments from `position` on.
fn philox(e: &mut Evaluator, call: &Call, position: usize, key: [ValueId; 2]) -> Result<Value> {
    let [a, b, c, d] = [0, 1, 2, 3].map(|index| as_word(e, &call[position + index], e.ir.dtype(key[0])));
    let (counter, rounds) = ([a?, b?, c?, d?], rounds(e, call)?);
    let mut words = routines::philox(&mut e.ir, counter, key, rounds);
    e.ir.broadcast_all(&mut words);
    all(words)
}
