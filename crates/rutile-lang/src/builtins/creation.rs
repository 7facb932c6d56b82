//! Values made from nothing or from another type: the grid, ranges, filled tiles and casts.

use std::rc::Rc;

use ruff_python_ast::Operator;
use rutile_ir::{Axis, Builder, DType, Element, LoopOptions, Type, ValueId};

use super::{Builtin, Call, function, method_too};
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::{Range, Value};

const CAST: &str = "input, dtype, fp_downcast_rounding?, bitcast?";

pub(super) const ROWS: &[Builtin] = &[
    function("tl.program_id", "axis", |e, call| grid(e, call, Builder::program_id)),
    function("tl.num_programs", "axis", |e, call| grid(e, call, Builder::num_programs)),
    function("tl.arange", "start, end", arange),
    function("tl.full", "shape, value, dtype", full),
    function("tl.zeros", "shape, dtype", |e, call| {
        let (shape, element) = (call[0].shape(e)?, call[1].element(e)?);
        fill(e, &Value::Int(0), element, &shape)
    }),
    function("tl.zeros_like", "input", |e, call| {
        let ty = call[0].ty(e)?;
        fill(e, &Value::Int(0), ty.element, &ty.shape)
    }),
    method_too("tensor.to", CAST, cast),
    method_too("tl.cast", CAST, cast),
    function("tl.to_tensor", "x", |e, call| call[0].ty(e).map(|_| call[0].value().clone().typed())),
    function("tl.constexpr", "value", |_, call| Ok(call[0].value().untyped())),
    function(
        "tl.tensor",
        "*args",
        |_, _| refuse!("a `tl.tensor` cannot be made directly"; help "use `tl.full`, `tl.arange` or `tl.load`"),
    ),
    function("range", "arg1, arg2?, step?", |e, call| range(e, call, false)),
    function("tl.static_range", "arg1, arg2?, step?", |e, call| range(e, call, true)),
    // The options after `step` only advise on scheduling, of which the back ends heed `num_stages` and `flatten`.
    function(
        "tl.range",
        "arg1, arg2?, step?, num_stages?, loop_unroll_factor?, disallow_acc_multi_buffer?, flatten?, \
         warp_specialize?, disable_licm?",
        |e, call| range(e, call, false),
    ),
    function("tl.swizzle2d", "i, j, size_i, size_j, size_g", swizzle2d),
];

fn grid(e: &mut Evaluator, call: &Call, build: fn(&mut Builder, Axis) -> ValueId) -> Result<Value> {
    match call[0].int(e)? {
        axis @ 0..3 => Ok(Value::Tensor(build(&mut e.ir, Axis(axis as usize)))),
        _ => Err(call[0].expected(e, "0, 1 or 2")),
    }
}

fn arange(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (start, end) = (call[0].int(e)?, call[1].int(e)?);
    if end <= start {
        refuse!("`tl.arange` needs an end beyond its start, found {start} and {end}");
    }
    if i32::try_from(start).is_err() || i32::try_from(end - 1).is_err() {
        refuse!("the values of `tl.arange` must fit in int32";
            help "add a large start to `tl.arange(0, n).to(tl.int64)`");
    }
    if end - start > Type::MAX_LANES.into() {
        refuse!("a tile may have at most {} lanes, and this range has {}", Type::MAX_LANES, end - start;
            help "work on smaller tiles, in a loop or in more programs");
    }
    let lanes = Value::Tensor(e.ir.iota((end - start) as u32));
    if start == 0 { Ok(lanes) } else { e.arithmetic(Operator::Add, &lanes, &Value::Int(start)) }
}

fn full(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (shape, element) = (call[0].shape(e)?, call[2].element(e)?);
    if !call[1].value().is_python_number() && call[1].ty(e)?.lanes() > 1 {
        return Err(call[1].expected(e, "a scalar").help("repeat a tile with `tl.broadcast_to`".to_owned()));
    }
    call[1].read(e, |e, value| fill(e, value, element, &shape))
}

fn fill(e: &mut Evaluator, value: &Value, element: Element, shape: &[u32]) -> Result<Value> {
    if shape.is_empty() && !value.is_dynamic() {
        return e.convert(value, element);
    }
    let lane = e.lanes(value, element)?;
    let scalar = e.ir.reshape(lane, &[]);
    Ok(Value::Tensor(e.ir.broadcast_to(scalar, shape)))
}

fn cast(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (from, to) = (call[0].ty(e)?.element, call[1].element(e)?);
    if call.flag(e, "bitcast")? {
        return e.bitcast(call[0].value(), to);
    }
    if let Some(rounding) = call.get("fp_downcast_rounding").filter(|_| from != to) {
        let (from, to): (DType, DType) = (from.dtype(), to.dtype());
        if !(from.is_float() && to.is_float() && to.bits() < from.bits()) {
            return Err(rounding.blame("a rounding applies only where a float becomes a narrower one".to_owned()));
        }
        if rounding.choice(e, &[("rtne", false), ("rtz", true)])? {
            let wide = call[0].tensor(e)?;
            return Ok(Value::Tensor(e.narrow_towards_zero(wide, to)));
        }
    }
    e.convert(call[0].value(), to)
}

fn range(e: &mut Evaluator, call: &Call, unrolled: bool) -> Result<Value> {
    let (start, stop) = call.get("arg2").map_or((None, &call[0]), |stop| (Some(&call[0]), stop));
    let mut bounds = [Value::Int(0), Value::None, Value::Int(1)];
    for (bound, argument) in bounds.iter_mut().zip([start, Some(stop), call.get("step")]) {
        let Some(argument) = argument else { continue };
        let is_count = |ty: Type| ty.lanes() == 1 && !ty.is_pointer() && ty.dtype().is_int();
        if !argument.value().is_numeric() || !is_count(argument.ty(e)?) {
            let found = e.describe(argument.value());
            return Err(argument.blame(format!("`{}` expects integer scalars, found {found}", call.name)));
        }
        if unrolled && argument.value().is_dynamic() {
            let error = argument.blame("the bounds of `tl.static_range` must be known at compile time".to_owned());
            return Err(error.help("use `range`, or annotate the parameter with `tl.constexpr`".to_owned()));
        }
        *bound = argument.value().clone();
    }
    if bounds[2].as_int() == Some(0) {
        return Err(call[2].blame("a range's step cannot be zero".to_owned()));
    }
    let stages = call.get("num_stages").map(|stages| stages.int(e)).transpose()?.map(crate::stages);
    let options = LoopOptions { stages, flatten: call.flag(e, "flatten")? };
    Ok(Value::Range(Rc::new(Range { bounds, unrolled, options })))
}

fn swizzle2d(e: &mut Evaluator, call: &Call) -> Result<Value> {
    use Operator::{Add, FloorDiv, Mod, Mult, Sub};
    let [row, column, rows, columns, band_rows] = [0, 1, 2, 3, 4].map(|position| call[position].value());
    let band = e.operator(Mult, band_rows, columns)?;
    let rank = e.operator(Mult, row, columns).and_then(|before| e.operator(Add, &before, column))?;
    let top = e.operator(FloorDiv, &rank, &band).and_then(|index| e.operator(Mult, &index, band_rows))?;
    let left = e.operator(Sub, rows, &top)?;
    let height = super::math::extremum(e, super::math::Extremum::Least, &left, band_rows, false)?;
    let within = e.operator(Mod, &rank, &band)?;
    let down = e.operator(Mod, &within, &height)?;
    Value::tuple([e.operator(Add, &top, &down)?, e.operator(FloorDiv, &within, &height)?])
}
