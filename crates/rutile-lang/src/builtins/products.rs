//! Matrix products.

use rutile_ir::{DType, Precision, Shape, Type, ValueId};

use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::value::spell;

pub(super) const ROWS: &[Builtin] =
    &[function("tl.dot", "input, other, acc?, input_precision?, allow_tf32?, max_num_imprecise_acc?, out_dtype?", dot)];

/// The splits into `BF16` parts are served by a precision that is at least as great.
const PRECISIONS: &[(&str, Precision)] = &[
    ("tf32", Precision::Tf32),
    ("tf32x3", Precision::Tf32x3),
    ("ieee", Precision::Ieee),
    ("bf16x3", Precision::Tf32x3),
    ("bf16x6", Precision::Ieee),
];

/// The precision that Triton calls by this name, in either case.
pub fn precision_named(name: &str) -> Option<Precision> {
    PRECISIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, precision)| precision)
}

fn dot(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (left, right) = (call[0].ty(e)?.shape, call[1].ty(e)?.shape);
    let (shape, sum, precision) = (product_shape(e, call, &left, &right)?, sum_dtype(e, call)?, precision(e, call)?);
    let [a, b] = [call[0].tensor(e)?, call[1].tensor(e)?];
    let widens = widens([a, b].map(|operand| e.ir.dtype(operand)));
    let [mut a, mut b] = [a, b].map(|operand| if widens { e.ir.cast(operand, DType::F16) } else { operand });
    // A matrix unit may drop bits from sums of 8-bit floats. Who limits that gets none dropped.
    if let Some(limit) = call.get("max_num_imprecise_acc").filter(|_| e.ir.dtype(a).is_fp8()) {
        let depth = e.ir.ty(a).shape[shape.len() - 1];
        if !(0..=depth.into()).contains(&limit.int(e)?) {
            return Err(limit.expected(e, &format!("a count from 0 to K, which is {depth},")));
        }
        [a, b] = [a, b].map(|operand| e.ir.cast(operand, DType::F16));
    }
    sum_into(e, call, [a, b], sum, &shape, precision)
}

/// Adds the product to the call's `acc`, or to zeros.
pub(super) fn sum_into(
    e: &mut Evaluator,
    call: &Call,
    [a, b]: [ValueId; 2],
    sum: DType,
    shape: &[u32],
    precision: Precision,
) -> Result<Value> {
    let ty = Type::tile(sum, shape);
    let acc = match call.get("acc") {
        Some(acc) if acc.ty(e)? != ty => return Err(acc.expected(e, &format!("a tile of {}", spell(&ty)))),
        Some(acc) => acc.tensor(e)?,
        None => {
            let zero = e.ir.int(sum, 0);
            e.ir.broadcast_to(zero, shape)
        }
    };
    let [a, b, acc] = [a, b, acc].map(|operand| with_one_batch_axis(e, operand));
    let product = e.ir.dot(a, b, acc, precision);
    Ok(Value::Tensor(e.ir.reshape(product, shape)))
}

fn with_one_batch_axis(e: &mut Evaluator, tile: ValueId) -> ValueId {
    match e.ir.ty(tile).shape[..] {
        [ref batch @ .., rows, columns] if batch.len() > 1 => {
            e.ir.reshape(tile, &[batch.iter().product(), rows, columns])
        }
        _ => tile,
    }
}

pub(super) fn product_shape(e: &mut Evaluator, call: &Call, a: &[u32], b: &[u32]) -> Result<Shape> {
    let shape: Shape = match (a, b) {
        ([batch @ .., m, k], [others @ .., depth, n]) if batch == others && k == depth => {
            batch.iter().chain([m, n]).copied().collect()
        }
        _ => refuse!("`{}` cannot multiply the shapes {a:?} and {b:?}", call.name;
            help "it takes [M, K] and [K, N], after any batch axes that both have; `.T` transposes a tile"),
    };
    e.check_shape(&shape).map(|()| shape)
}

/// Whether these are 8-bit floats that no matrix unit takes. `F16` holds each of their numbers.
fn widens(dtypes: [DType; 2]) -> bool {
    dtypes.iter().all(|dtype| dtype.is_fp8()) && dtypes.iter().any(|dtype| DType::RARE_FP8.contains(dtype))
}

/// As in Triton, `out_dtype` chooses only for operands that have a choice.
fn sum_dtype(e: &mut Evaluator, call: &Call) -> Result<DType> {
    let own = [call[0].dtype(e)?, call[1].dtype(e)?];
    let [a, b] = if widens(own) { [DType::F16; 2] } else { own };
    let sums = [DType::F32, DType::F64, DType::I32, DType::F16].into_iter().filter(|&sum| a.multiplies_into(b, sum));
    let sums: Vec<DType> = sums.collect();
    let Some(&usual) = sums.first() else {
        let [a, b] = [a, b].map(|dtype| spell(&Type::scalar(dtype)));
        refuse!("`tl.dot` cannot multiply {a} by {b}";
            help "give both one type with `.to(...)`: a float type or int8; 8-bit floats may mix");
    };
    let Some(out_dtype) = call.get("out_dtype") else {
        let of_acc = call.get("acc").map(|acc| acc.dtype(e)).transpose()?;
        return Ok(of_acc.filter(|dtype| sums.contains(dtype)).unwrap_or(usual));
    };
    match out_dtype.element(e)?.dtype() {
        wanted if sums.contains(&wanted) => Ok(wanted),
        wanted if usual.is_int() || (sums.len() == 1 && wanted != DType::BF16) => Ok(usual),
        _ => Err(out_dtype.expected(e, "float32 or float16").help("convert the result with `.to(...)`".to_owned())),
    }
}

fn precision(e: &mut Evaluator, call: &Call) -> Result<Precision> {
    match (call.get("input_precision"), call.get("allow_tf32")) {
        (Some(_), Some(both)) => Err(both.blame("give `input_precision` or `allow_tf32`, not both".to_owned())),
        (Some(named), None) => {
            let known = if let Value::Str(name) = named.value() { precision_named(name) } else { None };
            known.map_or_else(|| named.choice(e, PRECISIONS), Ok)
        }
        (None, Some(allowed)) if !allowed.read(e, Evaluator::truth)? => Ok(Precision::Ieee),
        (None, _) => Ok(e.options.precision.unwrap_or(Precision::Tf32)),
    }
}
