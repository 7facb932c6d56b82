//! The shapes that tiles may have, and how operands' shapes meet.

use rutile_ir::{Axis, DType, Shape, Type, ValueId, broadcast_shapes};

use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::{Value, limits};

impl Evaluator<'_> {
    pub fn check_shape(&self, shape: &[u32]) -> Result<()> {
        if shape.len() > limits::RANK {
            refuse!("a tile may have at most {} axes", limits::RANK);
        }
        if Type::tile(DType::Bool, shape).lanes() > Type::MAX_LANES {
            refuse!("a tile of shape {shape:?} has more than the {} lanes that one may have", Type::MAX_LANES;
                help "work on smaller tiles, in a loop or in more programs");
        }
        Ok(())
    }

    /// The shape to which all the operands broadcast.
    pub fn common_shape<'v>(&mut self, operands: impl IntoIterator<Item = &'v Value>) -> Result<Shape> {
        let mut shape = Shape::new();
        for operand in operands.into_iter().filter(|operand| !operand.is_python_number()) {
            let own = self.type_of(operand)?.shape;
            let Some(both) = broadcast_shapes(&shape, &own) else {
                refuse!("the shapes {shape:?} and {own:?} do not broadcast";
                    help "counted from the last axis, extents must be equal or 1; add an axis with `[:, None]`");
            };
            shape = both;
        }
        self.check_shape(&shape)?;
        Ok(shape)
    }

    pub fn expand_dims(&mut self, value: ValueId, axis: Axis) -> Result<ValueId> {
        let expanded = self.ir.expand_dims(value, axis);
        self.check_shape(&self.ir.ty(expanded).shape)?;
        Ok(expanded)
    }

    /// Exchanges the last two axes.
    pub fn transpose(&mut self, tile: &Value) -> Result<Value> {
        let rank = self.type_of(tile)?.rank();
        if rank < 2 {
            refuse!("only a tile of two or more axes can be transposed, found {}", self.describe(tile));
        }
        let order: Vec<Axis> = (0..rank - 2).chain([rank - 1, rank - 2]).map(Axis).collect();
        let tile = self.materialize(tile)?;
        Ok(Value::Tensor(self.ir.permute(tile, &order)))
    }
}
