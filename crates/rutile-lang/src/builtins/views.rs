//! The arguments that block pointers and descriptors share.

use rutile_ir::{DType, Padding, Type, ValueId};

use super::arguments::{Argument, Call};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::view::{View, ViewKind};

impl Call {
    pub(super) fn padding(&self, e: &mut Evaluator, dtype: DType) -> Result<Padding> {
        let Some(option) = self.get("padding_option") else { return Ok(Padding::Zero) };
        match option.choice(e, &[("", Padding::Zero), ("zero", Padding::Zero), ("nan", Padding::Nan)])? {
            Padding::Nan if dtype.is_int() => Err(option.blame("only floats can be padded with NaN".to_owned())),
            padding => Ok(padding),
        }
    }
}

impl Argument {
    pub(super) fn block_pointer(&self) -> Option<&View> {
        match self.value() {
            Value::View(view) if view.kind == ViewKind::BlockPointer => Some(view),
            _ => None,
        }
    }

    /// The type of a block of this shape in the tensor that this argument points to.
    pub(super) fn block_of(&self, e: &mut Evaluator, shape: &Argument) -> Result<Type> {
        let base = self.ty(e)?;
        let Some(dtype) = base.element.pointee().filter(|_| base.is_scalar()) else {
            return Err(self.expected(e, "one pointer"));
        };
        let block = Type::tile(dtype, &shape.shape(e)?);
        if block.is_scalar() { Err(shape.expected(e, "one or more extents")) } else { Ok(block) }
    }

    /// An integer scalar for each of `rank` axes, as `dtype` or else as a signed type of at least 32 bits.
    pub(super) fn indices(&self, e: &mut Evaluator, rank: usize, dtype: Option<DType>) -> Result<Vec<Value>> {
        let items = self.value().as_items();
        let expected = |e: &mut Evaluator| self.expected(e, &format!("an integer scalar for each of {rank} axes"));
        if items.len() != rank {
            return Err(expected(e));
        }
        let index = |item: &Value| {
            let own = e.type_of(item).ok().filter(|ty| ty.lanes() == 1 && !ty.is_pointer() && ty.dtype().is_int());
            let own = own.ok_or_else(|| expected(e))?;
            let is_narrow = own.dtype().int_bounds().1 <= i32::MAX.into();
            let dtype = dtype.unwrap_or(if is_narrow { DType::I32 } else { DType::I64 });
            match (e.convert(item, dtype.into())?, item.as_int()) {
                (Value::Tensor(lane), _) => Ok(Value::Tensor(e.ir.reshape(lane, &[]))),
                (known, exact) if known.as_int() == exact => Ok(known),
                _ => Err(self.expected(e, &format!("integers that fit in {} bits", dtype.bits()))),
            }
        };
        items.iter().map(index).collect()
    }

    /// As in Triton, offsets are not narrowed silently.
    pub(super) fn offsets(&self, e: &mut Evaluator, rank: usize) -> Result<Vec<Value>> {
        let is_wide = |item: &Value| matches!(item, Value::Tensor(id) if e.ir.ty(*id).dtype().bits() == 64);
        if self.value().as_items().iter().any(is_wide) {
            return Err(self.expected(e, "32-bit integers").help("convert with `.to(tl.int32)`".to_owned()));
        }
        self.indices(e, rank, Some(DType::I32))
    }

    /// A scalar or a tile of the block's shape, as a tile of the block's type.
    pub(super) fn tile_like(&self, e: &mut Evaluator, block: &Type) -> Result<ValueId> {
        let own = self.ty(e)?;
        if !own.is_scalar() && own.shape != block.shape {
            return Err(self.expected(e, &format!("a tile of the block's shape {:?}", block.shape)));
        }
        let lanes = self.read(e, |e, value| e.lanes(value, block.element))?;
        Ok(e.ir.broadcast_to(lanes, &block.shape))
    }
}
