//! A block pointer or a tensor descriptor: the scalars that describe a strided tensor, and the type of its blocks.
//!
//! The IR has no such value. A view's scalars pass through branches and loops one by one, as a tuple's items do.

use std::rc::Rc;

use rutile_ir::{DType, Padding, Scalar, Type, Window};

use crate::diagnostic::{Result, refuse};
use crate::{Record, Value, builtins};

#[derive(Clone, Debug)]
pub struct View {
    pub(crate) kind: ViewKind,
    pub(crate) block: Type,
    pub(crate) base: Value,
    pub(crate) extents: Vec<Value>,
    pub(crate) strides: Vec<Value>,
    /// Where a block pointer stands. A descriptor has none.
    pub(crate) offsets: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ViewKind {
    BlockPointer,
    Descriptor(Padding),
}

impl View {
    /// Refuses a block that no descriptor may have.
    pub(crate) fn check_descriptor(block: &Type) -> Result<()> {
        if !(1..=Window::MAX_RANK).contains(&block.rank()) {
            refuse!("a descriptor has from 1 to {} axes, found {}", Window::MAX_RANK, block.rank());
        }
        let bytes = block.shape[block.rank() - 1].saturating_mul(block.dtype().bytes());
        if bytes < Window::ALIGNMENT {
            refuse!(
                "a descriptor's block needs at least {} bytes along its last axis, found {bytes}",
                Window::ALIGNMENT
            );
        }
        Ok(())
    }

    /// A descriptor from its base, its extents, and its strides but the last.
    pub(crate) fn descriptor(block: Type, padding: Padding, scalars: &[Value]) -> Result<View> {
        View::check_descriptor(&block)?;
        let (extents, strides) = scalars[1..].split_at(block.rank());
        let strides = [strides, &[Value::Scalar(Scalar::int(DType::I64, 1))]].concat();
        let (kind, base) = (ViewKind::Descriptor(padding), scalars[0].clone());
        Ok(View { kind, block, base, extents: extents.to_vec(), strides, offsets: Vec::new() })
    }

    /// The base, the extents, the strides and the offsets.
    pub(crate) fn scalars(&self) -> impl Iterator<Item = &Value> {
        [&self.base].into_iter().chain(&self.extents).chain(&self.strides).chain(&self.offsets)
    }

    pub(crate) fn with_scalars(&self, scalars: Vec<Value>) -> View {
        let mut view = self.clone();
        let places = [&mut view.base].into_iter().chain(&mut view.extents).chain(&mut view.strides);
        places.chain(&mut view.offsets).zip(scalars).for_each(|(place, scalar)| *place = scalar);
        view
    }

    /// Whether the two differ at most in their scalars.
    pub(crate) fn is_like(&self, other: &View) -> bool {
        self.kind == other.kind && self.block == other.block
    }

    pub(crate) fn attribute(self: &Rc<View>, name: &str) -> Result<Option<Value>> {
        let method = |row: &str| builtins::find(row).map(|row| Value::method(row, Value::View(self.clone())));
        let block = Value::Type(self.block.clone());
        Ok(Some(match (self.kind, name) {
            (ViewKind::BlockPointer, "advance" | "store") => return Ok(method(&format!("tl.{name}"))),
            // Its type is that of a pointer to a block, of which kernels read only what it points to.
            (ViewKind::BlockPointer, "dtype" | "type") => {
                Value::record(vec![block], Record { class: None, fields: vec!["element_ty".into()] })?
            }
            (ViewKind::BlockPointer, _) => return Ok(None),
            (_, "dtype") => Value::Type(Type::scalar(self.block.element)),
            (_, "block_type") => block,
            (_, "block_shape") => Value::tuple(self.block.shape.iter().map(|&extent| Value::Int(extent.into())))?,
            (_, "shape") => Value::tuple(self.extents.iter().cloned())?,
            (_, "strides") => Value::tuple(self.strides.iter().cloned())?,
            _ => return Ok(method(&format!("descriptor.{name}"))),
        }))
    }
}
