//! Takes an access to a tile over two axes and gives it as a window, if it lies as a window's tensor must.

use rutile_ir::{DType, Padding, ValueId, Window};

use super::indices::width;
use super::{AxisSet, Emitter, Store};
use crate::body::Load;
use crate::expr::{Term, VarId};
use crate::{Expr, Size};

/// With rows this far apart, a tensor of 2^31 of them would fit in no GPU that copies windows.
const WIDE_PITCH_BYTES: u64 = 512;

/// An axis of the window's tensor, other than its last.
struct Outer {
    offset: Expr,
    extent: Size,
    stride: Size,
}

/// A tile as a window, whose last two axes are the tile's, perhaps in the other order.
struct Framed {
    window: Window,
    shape: Vec<u32>,
    is_turned: bool,
    /// Whether no offset passes [`Window::UNBOUNDED`].
    is_bounded: bool,
}

impl Emitter<'_> {
    pub(super) fn load_window(&mut self, load: &Load<usize>, axes: [usize; 2]) -> Option<ValueId> {
        let Framed { window, shape, is_turned, .. } = self.framed(load.buffer, &load.address, axes)?;
        let tile = self.builder.load_window(window, &shape, Padding::Zero);
        let tile = self.builder.reshape(tile, &shape[shape.len() - 2..]);
        Some(if is_turned { self.turned(tile) } else { tile })
    }

    /// Loads a whole tile that meets a product's result.
    pub(super) fn load_addend(&mut self, load: &Load<usize>, depends: AxisSet) -> Option<ValueId> {
        let axes: [usize; 2] = self.axes(self.tiled() & depends).collect::<Vec<_>>().try_into().ok()?;
        let follows = self.program.is_pipelined() && self.in_sight == !self.reduced;
        (follows && load.guard.is_empty()).then(|| self.load_window(load, axes))?
    }

    /// Stores a contraction's result, or what follows from it.
    pub(super) fn store_window(&mut self, store: &Store<usize>) -> Option<()> {
        let axes: [usize; 2] = self.axes(self.tiled()).collect::<Vec<_>>().try_into().ok()?;
        let Framed { mut window, shape, is_turned, is_bounded } = self.framed(store.buffer, &store.address, axes)?;
        // This changes no offset, and shows the analyses that none wraps.
        let [least, most] = [0, Window::UNBOUNDED].map(|end| self.builder.int(DType::I32, end));
        for offset in window.offsets.iter_mut().filter(|_| is_bounded) {
            let natural = self.builder.max(*offset, least);
            *offset = self.builder.min(natural, most);
        }
        let tile = self.builder.broadcast_to(self.value(store.value), &axes.map(|axis| self.extents[axis]));
        let tile = if is_turned { self.turned(tile) } else { tile };
        let tile = self.builder.reshape(tile, &shape);
        self.builder.store_window(window, tile);
        Some(())
    }

    /// Every other term of the address, such as a batch's or a tap's, becomes an axis along which the window is 1 thick.
    fn framed(&mut self, buffer: usize, address: &Expr, axes: [usize; 2]) -> Option<Framed> {
        self.program.contraction()?.loads_windows.then_some(())?;
        let (base, varying) = (self.parameters[buffer], address.by_variables().1);
        let lane = |axis: usize| Expr::var(VarId::Lane(axis), &i64::from(self.extents[axis]).into());
        let stride = |axis: usize| {
            let lane = lane(axis);
            varying.iter().find(|(factors, _)| factors.len() == 1 && lane.as_atom() == factors.first()).map(|it| &it.1)
        };
        let is_turned = stride(axes[0])?.is(1);
        let [outer, inner] = if is_turned { [axes[1], axes[0]] } else { axes };
        let (pitch, [rows, columns]) = (stride(outer)?, [outer, inner].map(|axis| &self.program.axes[axis].extent));
        let [row, column] = [outer, inner].map(|axis| &self.program.axes[axis].extent - &self.inside[axis] - 1);

        let (fixed, rest) = (address - &row * pitch - &column).by_variables();
        let thin = |(factors, stride)| {
            let offset = Expr::from(Term { factors, coefficient: 1 });
            let last = offset.interval().high.min(i128::from(Window::UNBOUNDED) - 1);
            (self.spread(&offset) == 0 && offset.is_nonnegative()).then_some(())?;
            Some(Outer { offset, extent: (last as i64 + 1).into(), stride })
        };
        let mut outers: Vec<Outer> = rest.into_iter().map(thin).collect::<Option<_>>()?;
        outers.push(Outer { offset: &row - lane(outer), extent: rows.clone(), stride: pitch.clone() });
        let bytes = u64::from(self.builder.ty(base).element.pointee()?.bytes());
        let suits = |Outer { offset, extent, stride }: &Outer| {
            let fits = width(&[offset, extent]) == DType::I32 || stride.content() * bytes >= WIDE_PITCH_BYTES;
            fits && Size::ONE.is_at_most(stride) && (stride.content() * bytes).is_multiple_of(Window::ALIGNMENT.into())
        };
        let is_aligned = self.builder.function().params[buffer].facts.multiple_of >= Window::ALIGNMENT;
        let start =
            fixed.as_constant().filter(|it| (it.unsigned_abs() * bytes).is_multiple_of(Window::ALIGNMENT.into()))?;
        (is_aligned && outers.iter().all(suits) && outers.len() < Window::MAX_RANK).then_some(())?;
        (columns.is_at_most(pitch) && width(&[&column]) == DType::I32).then_some(())?;

        let first_column = &column - lane(inner);
        let is_small = |offset: &Expr| offset.interval().high <= Window::UNBOUNDED.into();
        let is_bounded = is_small(&first_column)
            && outers.iter().all(|it| is_small(&it.offset) || it.stride.content() * bytes >= WIDE_PITCH_BYTES);
        let offsets = outers.iter().map(|it| &it.offset).chain([&first_column]);
        let offsets = offsets.map(|offset| self.integer(offset, DType::I32)).collect();
        let extents = outers.iter().map(|it| &it.extent).chain([columns]);
        let extents = extents.map(|extent| self.integer(extent, DType::I32)).collect();
        let strides = outers.iter().map(|it| self.integer(&it.stride, DType::I64)).collect();
        let window = Window { base: self.pointer(base, &start.into()), extents, strides, offsets, is_paired: false };
        let shape = [&vec![1; outers.len() - 1], &[outer, inner].map(|axis| self.extents[axis])[..]].concat();
        Some(Framed { window, shape, is_turned, is_bounded })
    }
}
