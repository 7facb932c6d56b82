//! Tensor descriptors. A load or a store through one is an access to a window of the IR, and any other access is
//! one through a tile of pointers.

use std::rc::Rc;

use rutile_ir::{
    Access, AtomicOp, Axis, BinaryOp, Builder, Comparison, DType, HintKind, Op, Ordering, Padding, ValueId, Values,
    Window,
};

use super::arguments::Argument;
use super::{Builtin, Call, atomics, block_pointers, function};
use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::view::{View, ViewKind};

const WRITE: &str = "self, offsets, value";

pub(super) const ROWS: &[Builtin] = &[
    function("tl.make_tensor_descriptor", "base, shape, strides, block_shape, padding_option?", make),
    function("tl.load_tensor_descriptor", "desc, offsets", load),
    function("tl.store_tensor_descriptor", "desc, offsets, value", store),
    function("descriptor.load", "self, offsets", load),
    function("descriptor.store", WRITE, store),
    function("descriptor.atomic_add", WRITE, |e, call| update(e, call, AtomicOp::Add)),
    function("descriptor.atomic_and", WRITE, |e, call| update(e, call, AtomicOp::And)),
    function("descriptor.atomic_or", WRITE, |e, call| update(e, call, AtomicOp::Or)),
    function("descriptor.atomic_xor", WRITE, |e, call| update(e, call, AtomicOp::Xor)),
    function("descriptor.atomic_min", WRITE, |e, call| update(e, call, AtomicOp::Min)),
    function("descriptor.atomic_max", WRITE, |e, call| update(e, call, AtomicOp::Max)),
    function("descriptor.gather", "self, x_offsets, y_offset", gather),
    function("descriptor.scatter", "self, value, x_offsets, y_offset", scatter),
    function(
        "tl.tensor_descriptor",
        "*args",
        |_, _| refuse!("a `tl.tensor_descriptor` cannot be made directly"; help "use `tl.make_tensor_descriptor`"),
    ),
];

fn make(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let block = call[0].block_of(e, &call[3])?;
    View::check_descriptor(&block).map_err(|error| call[3].blame(error))?;
    let strides = call[2].indices(e, block.rank(), Some(DType::I64))?;
    let (last, outer) = strides.split_last().unwrap_or((&Value::None, &[]));
    if last.as_int() != Some(1) {
        let error = call[2].blame("a descriptor's last stride must be known to be 1".to_owned());
        return Err(error.help("describe the transposed tensor, and transpose each tile with `.T`".to_owned()));
    }
    outer.iter().try_for_each(|stride| check_aligned(&call[2], "each stride but the last", stride, block.dtype()))?;
    let view = View {
        kind: ViewKind::Descriptor(call.padding(e, block.dtype())?),
        base: call[0].value().clone(),
        extents: call[1].indices(e, block.rank(), Some(DType::I32))?,
        strides,
        offsets: Vec::new(),
        block,
    };
    Ok(Value::View(Rc::new(view)))
}

/// What is not known is the author's promise, which the interpreter checks.
fn check_aligned(argument: &Argument, what: &str, elements: &Value, dtype: DType) -> Result<()> {
    match elements.as_int().map(|count| count * i128::from(dtype.bytes())) {
        Some(bytes) if bytes % i128::from(Window::ALIGNMENT) != 0 => {
            Err(argument.blame(format!("{what} must come to a multiple of {} bytes, found {bytes}", Window::ALIGNMENT)))
        }
        _ => Ok(()),
    }
}

fn load(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (view, window, padding) = window(e, call)?;
    Ok(Value::Tensor(e.ir.load_window(window, &view.block.shape, padding)))
}

fn store(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (view, window, _) = window(e, call)?;
    let value = call[2].tile_like(e, &view.block)?;
    e.ir.store_window(window, value);
    Ok(Value::None)
}

fn descriptor<'c>(e: &mut Evaluator, call: &'c Call) -> Result<(&'c View, Padding)> {
    match call[0].value() {
        Value::View(view) if let ViewKind::Descriptor(padding) = view.kind => Ok((view, padding)),
        _ => Err(call[0].expected(e, "a tensor descriptor")),
    }
}

fn window<'c>(e: &mut Evaluator, call: &'c Call) -> Result<(&'c View, Window, Padding)> {
    let (view, padding) = descriptor(e, call)?;
    let last = view.block.rank() - 1;
    let offsets = call[1].offsets(e, last + 1)?;
    check_aligned(&call[1], "the last offset", &offsets[last], view.block.dtype())?;
    let base = e.materialize(&view.base)?;
    let mut all = |scalars: &[Value], dtype: DType| -> Result<Values> {
        scalars.iter().map(|scalar| e.lanes(scalar, dtype.into())).collect()
    };
    let (extents, strides) = (all(&view.extents, DType::I32)?, all(&view.strides[..last], DType::I64)?);
    Ok((view, Window { base, extents, strides, offsets: all(&offsets, DType::I32)?, is_paired: false }, padding))
}

/// The addresses of the block at `offsets`, or of its `rows`, and whether each lies inside the tensor.
fn addresses(
    e: &mut Evaluator,
    view: &View,
    offsets: Vec<Value>,
    rows: Option<ValueId>,
) -> Result<(ValueId, Option<ValueId>)> {
    let (mut view, last) = (View { offsets, ..view.clone() }, view.block.rank() - 1);
    let unit = Window::ALIGNMENT / view.block.dtype().bytes();
    let counts = view.strides[..last].iter_mut().map(|stride| (stride, unit));
    for (scalar, figure) in counts.chain([(&mut view.base, Window::ALIGNMENT)]) {
        if let Value::Tensor(value) = scalar {
            *value = e.ir.value(Op::Hint(HintKind::MultipleOf, [figure][..].into(), *value), e.ir.ty(*value).clone());
        }
    }
    block_pointers::addresses(e, &view, rows, &(0..=last).map(Axis).collect::<Vec<_>>())
}

fn update(e: &mut Evaluator, call: &Call, op: AtomicOp) -> Result<Value> {
    let (view, _) = descriptor(e, call)?;
    let (dtype, offsets) = (view.block.dtype(), call[1].offsets(e, view.block.rank())?);
    let (value, (pointers, mask)) = (call[2].tile_like(e, &view.block)?, addresses(e, view, offsets, None)?);
    match (op, dtype, mask) {
        (AtomicOp::Min, DType::F16 | DType::BF16, Some(mask)) => retry(&mut e.ir, BinaryOp::Min, pointers, value, mask),
        (AtomicOp::Max, DType::F16 | DType::BF16, Some(mask)) => retry(&mut e.ir, BinaryOp::Max, pointers, value, mask),
        _ => {
            atomics::check_dtype(call, op, dtype)?;
            e.ir.atomic(op, pointers, value, mask, Ordering::RELAXED);
        }
    }
    Ok(Value::None)
}

/// An update that the IR lacks: each lane tries to exchange what it last saw for the result, until it has succeeded.
fn retry(ir: &mut Builder, op: BinaryOp, pointers: ValueId, value: ValueId, mask: ValueId) {
    let ty = ir.ty(value).clone();
    let any = |ir: &mut Builder, carried: &[ValueId]| {
        let pending = ir.reshape(carried[1], &[ty.lanes() as u32]);
        ir.reduce_by(BinaryOp::Or, pending, Axis(0))
    };
    let mask = ir.broadcast_to(mask, &ty.shape);
    ir.while_loop(&[value, mask], any, |ir, carried| {
        let (seen, pending) = (carried[0], carried[1]);
        let result = ir.binary(op, seen, value);
        let found = ir.compare_exchange(pointers, seen, result, Some(pending), Ordering::RELAXED);
        let [expected, actual] = [seen, found].map(|floats| ir.bitcast(floats, ty.dtype().unsigned()));
        let missed = ir.compare(Comparison::Ne, expected, actual);
        Values::from_slice(&[found, ir.and(pending, missed)])
    });
}

/// The rows that the argument at `position` lists, from the column after it on: their view, addresses and mask.
fn rows(e: &mut Evaluator, call: &Call, position: usize) -> Result<(View, ValueId, Option<ValueId>)> {
    let (mut view, listed) = (descriptor(e, call)?.0.clone(), &call[position]);
    if !matches!(view.block.shape[..], [1, _]) {
        return Err(call[0].expected(e, "a descriptor of two axes whose block is one row"));
    }
    let (&[count], DType::I8 | DType::I16 | DType::I32) = (&listed.ty(e)?.shape[..], listed.dtype(e)?) else {
        return Err(listed.expected(e, "an int32 tile of one axis"));
    };
    view.block.shape[0] = count;
    e.check_shape(&view.block.shape)?;
    let (rows, column) = (e.lanes(listed.value(), DType::I32.into())?, call[position + 1].offsets(e, 1)?);
    let (pointers, mask) = addresses(e, &view, [vec![Value::Int(0)], column].concat(), Some(rows))?;
    Ok((view, pointers, mask))
}

fn gather(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (view, pointers, mask) = rows(e, call, 1)?;
    let padding = descriptor(e, call)?.1.value(view.block.dtype());
    let other = e.ir.constant(padding);
    Ok(Value::Tensor(e.ir.load(pointers, mask, Some(other), Access::PLAIN)))
}

fn scatter(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (view, pointers, mask) = rows(e, call, 2)?;
    let value = call[1].tile_like(e, &view.block)?;
    e.ir.store(pointers, value, mask, Access::PLAIN);
    Ok(Value::None)
}
