//! Tensor descriptors. An access through one is an access to a window of the IR.

use std::rc::Rc;

use rutile_ir::{DType, Padding, Values, Window};

use super::arguments::Argument;
use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::view::{View, ViewKind};

pub(super) const ROWS: &[Builtin] = &[
    function("tl.make_tensor_descriptor", "base, shape, strides, block_shape, padding_option?", make),
    function("tl.load_tensor_descriptor", "desc, offsets", load),
    function("tl.store_tensor_descriptor", "desc, offsets, value", store),
    function("descriptor.load", "self, offsets", load),
    function("descriptor.store", "self, offsets, value", store),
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

fn window<'c>(e: &mut Evaluator, call: &'c Call) -> Result<(&'c View, Window, Padding)> {
    let Value::View(view) = call[0].value() else { return Err(call[0].expected(e, "a tensor descriptor")) };
    let ViewKind::Descriptor(padding) = view.kind else { return Err(call[0].expected(e, "a tensor descriptor")) };
    let last = view.block.rank() - 1;
    let offsets = call[1].offsets(e, last + 1)?;
    check_aligned(&call[1], "the last offset", &offsets[last], view.block.dtype())?;
    let base = e.materialize(&view.base)?;
    let mut all = |scalars: &[Value], dtype: DType| -> Result<Values> {
        scalars.iter().map(|scalar| e.lanes(scalar, dtype.into())).collect()
    };
    let (extents, strides) = (all(&view.extents, DType::I32)?, all(&view.strides[..last], DType::I64)?);
    Ok((view, Window { base, extents, strides, offsets: all(&offsets, DType::I32)? }, padding))
}
