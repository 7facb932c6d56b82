//! A matrix product in, a statement on buffers out. The nests that keep its operands are what packs them.

use cranelift_entity::PrimaryMap;
use rutile_ir::{DType, Element, Op, ValueId};

use super::fuse::Fuser;
use super::streams::InPlace;
use super::uses::Use;
use super::{Buffer, BufferId, Nest, Statement};
use crate::machine::{Grouped, Machine};

/// `result = left * right + addend`, for each index of the batch.
pub struct Product {
    /// The batch, the rows, the depth and the columns.
    pub extents: [u32; 4],
    pub left: Matrix,
    pub in_place: Option<InPlace>,
    pub right: Matrix,
    /// None for zero. It may be the result's own buffer.
    pub addend: Option<Matrix>,
    pub result: Matrix,
    /// If one instruction multiplies several elements in each lane, the buffer in which `right` is interleaved for it.
    pub grouped: Option<(Grouped, Matrix)>,
    /// Nests that only prefetch, whose rows are shared out among the product's blocks.
    pub streams: Vec<Nest>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Matrix {
    pub buffer: BufferId,
    /// The buffer's axes for the batch, the rows and the columns, where those have extents above 1.
    pub axes: [Option<usize>; 3],
}

impl Matrix {
    /// In elements.
    pub fn strides(&self, buffer: &Buffer) -> [u64; 3] {
        self.axes.map(|axis| axis.map_or(0, |axis| buffer.strides()[axis]))
    }
}

impl Product {
    pub fn reads(&self) -> impl Iterator<Item = Matrix> {
        [self.left, self.right].into_iter().chain(self.addend).chain(self.masks().map(|[masks, _]| masks))
    }

    pub fn masks(&self) -> Option<[Matrix; 2]> {
        self.in_place.as_ref()?.masks
    }

    /// Those that are accessed in vectors along their rows, of which all lanes must exist.
    pub fn in_vectors(&self) -> impl Iterator<Item = Matrix> {
        let own = [self.grouped.map(|(_, matrix)| matrix), self.masks().map(|[_, zeros]| zeros), self.addend];
        [self.right, self.result].into_iter().chain(own.into_iter().flatten())
    }

    /// Lays out the operands by rows where that is needed, and gives the transposes of those that lie otherwise.
    pub(super) fn settle(&mut self, buffers: &mut PrimaryMap<BufferId, Buffer>, machine: Machine) -> Vec<Statement> {
        let left = self.grouped.is_some().then_some(&mut self.left);
        let mut transposes = Vec::new();
        for matrix in [&mut self.right].into_iter().chain(&mut self.addend).chain(left) {
            let Some(inner) = matrix.axes[2] else { continue };
            if *buffers[matrix.buffer].inner.get_or_insert(inner) != inner {
                transposes.push(super::vectorize::transpose(&mut matrix.buffer, inner, buffers, machine));
            }
        }
        transposes
    }
}

impl Fuser<'_> {
    pub fn product(&mut self, op: &Op, result: ValueId, position: usize) {
        let (function, &Op::Dot { a, b, acc, .. }) = (self.function, op) else { return };
        let ([batch, rows, depth], [.., columns]) = (self.extents(a), self.extents(b));
        let extents = [batch, rows, depth, columns];
        let (table, in_place) = self.in_place(a, extents, position).unzip();
        let (left, right) = (table.unwrap_or_else(|| self.operand(a, position)), self.operand(b, position));
        let is_zero = function.constant(acc).is_some_and(|constant| constant.as_f64() == 0.0);
        let addend = (!is_zero).then(|| self.operand(acc, position));
        let grouped = self
            .machine
            .grouped(function.ty(a).dtype(), depth, columns)
            .map(|grouped| (grouped, self.new_matrix(DType::I32, [batch, depth / grouped.size(), columns])));
        let sum = self.new_matrix(function.ty(result).dtype(), self.extents(result));
        self.stored[result] = Some(sum.buffer);
        let unpacked = in_place.as_ref().map(|left| (&left.pointer, [rows, depth]));
        let streams = if batch == 1 { self.streams(unpacked) } else { Vec::new() };
        let product = Product { extents, left, in_place, right, addend, result: sum, grouped, streams };
        self.append(Statement::Product(product.into()));
    }

    fn extents(&self, value: ValueId) -> [u32; 3] {
        let shape = &self.function.ty(value).shape;
        [3, 2, 1].map(|back| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]))
    }

    pub fn new_matrix(&mut self, element: impl Into<Element>, extents: [u32; 3]) -> Matrix {
        let axes = matrix_axes(&long_axes(extents));
        let mut buffer = Buffer::new(element.into(), extents.into_iter().filter(|&extent| extent > 1).collect());
        buffer.inner = axes[2];
        Matrix { buffer: self.buffers.push(buffer), axes }
    }

    fn operand(&mut self, value: ValueId, position: usize) -> Matrix {
        let whole = Use { value, axes: long_axes(self.extents(value)).into() };
        let (buffer, axes) = self.buffer_of(whole, position, |buffer| !buffer.dense);
        Matrix { buffer, axes: matrix_axes(&axes) }
    }
}

fn long_axes(extents: [u32; 3]) -> Vec<usize> {
    (0..3).filter(|&axis| extents[axis] > 1).collect()
}

/// Inverts a list that names the matrix's axis for each of a buffer's.
fn matrix_axes(axes: &[usize]) -> [Option<usize>; 3] {
    [0, 1, 2].map(|wanted| axes.iter().position(|&axis| axis == wanted))
}
