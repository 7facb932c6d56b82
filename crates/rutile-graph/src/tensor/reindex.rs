//! Tensors that hold another's elements in other places.

use rutile_ir::{Comparison, DType, Scalar};

use super::{Def, Fault, Formula, TensorId};
use crate::expr::VarId;
use crate::{Expr, Size, View, layout};

/// What picks along one axis in [`Formula::gather`].
#[derive(Clone)]
pub enum Index<'a> {
    /// An expression over the result's axes, known to be in bounds.
    Computed(Expr),
    /// An `i64` tensor that broadcasts to the result, and is checked.
    Read(Formula<'a>),
    /// The same, but known to be in bounds whatever the data.
    Inside(Formula<'a>),
    /// As `Read`, but it comes last and picks among all the axes that are left, in row-major order.
    Across(Formula<'a>),
}

impl<'a> Formula<'a> {
    /// A tensor of `sizes` whose elements are this one's at `indices`, which are over its axes.
    pub fn reindex(self, sizes: &[Size], indices: Vec<Expr>) -> Self {
        if *self.sizes() == *sizes && indices == Expr::axes(sizes) {
            return self;
        }
        let def = self.def();
        let def = match def.closed_at(|| indices.clone()) {
            Some(closed) => closed,
            None if layout::is_empty(&self.sizes()) => Def::Constant(Scalar::int(self.dtype(), 0)),
            None => Def::Reindex { source: self.id, indices, lookups: Vec::new() },
        };
        self.arena.define(def, self.dtype(), sizes)
    }

    /// The same, but for a new size and index along one axis.
    pub fn reindex_axis(self, axis: usize, size: &Size, index: impl FnOnce(&Expr) -> Expr) -> Self {
        let mut sizes = self.sizes().to_vec();
        sizes[axis] = size.clone();
        let mut indices = Expr::axes(&sizes);
        indices[axis] = index(&indices[axis]);
        self.reindex(&sizes, indices)
    }

    /// A strided view of this tensor's memory.
    pub fn view(self, View { offset, sizes, strides }: &View) -> Self {
        let sizes = &sizes[..];
        let (own_sizes, own_strides) = (self.sizes(), self.strides());
        if offset.is(0) && *own_sizes == *sizes && layout::same_strides(sizes, strides, &own_strides) {
            return self;
        }
        if layout::is_empty(sizes) {
            return self.arena.filled(Scalar::int(self.dtype(), 0), sizes);
        }
        let address = Expr::dot(&Expr::axes(sizes), strides) + offset;
        let dense = Some(self.def()).filter(|_| layout::is_dense(&own_sizes, &own_strides));
        let closed = dense.and_then(|def| def.closed_at(|| layout::indices_at(&address, &own_sizes, &own_strides)));
        self.arena.define(closed.unwrap_or(Def::View { source: self.id, address }), self.dtype(), sizes)
    }

    pub fn broadcast(self, sizes: &[Size]) -> Self {
        let (own, axes) = (self.sizes(), Expr::axes(sizes));
        let index = |(size, axis): (&Size, &Expr)| if size.is(1) { Expr::ZERO } else { axis.clone() };
        let mut indices: Vec<Expr> = own.iter().rev().zip(axes.iter().rev()).map(index).collect();
        indices.resize(own.len(), Expr::ZERO);
        indices.reverse();
        self.reindex(sizes, indices)
    }

    /// The same elements in the same row-major order.
    pub fn reshape(self, sizes: &[Size]) -> Self {
        let own = self.sizes();
        if *own == *sizes {
            return self;
        }
        let position = Expr::dot(&Expr::axes(sizes), &layout::row_major(sizes));
        self.reindex(sizes, layout::indices_at(&position, &own, &layout::row_major(&own)))
    }

    /// A vector laid along `axis` of a tensor of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        let mut sizes = vec![Size::ONE; rank - axis];
        sizes[0] = Size::product(self.sizes().iter());
        self.reshape(&sizes)
    }

    /// `self` where `condition` is at least zero, else `otherwise`, which broadcasts to it. Neither is read where
    /// the other is chosen.
    pub fn within(self, condition: Expr, otherwise: Self) -> Self {
        let sizes = self.sizes();
        let otherwise = otherwise.broadcast(&sizes);
        match condition.decide() {
            Some(true) => self,
            Some(false) => otherwise,
            None => {
                let def = Def::Choose { condition, then: self.id, otherwise: otherwise.id };
                self.arena.define(def, self.dtype(), sizes)
            }
        }
    }

    /// Picks elements by one index for each axis. One that is read and out of bounds is a fault.
    pub fn gather(self, sizes: &[Size], indices: Vec<Index<'a>>, fault: Fault) -> Self {
        let (indices, lookups) = resolve(&self.sizes(), sizes, indices, fault);
        if lookups.is_empty() {
            return self.reindex(sizes, indices);
        }
        self.arena.define(Def::Reindex { source: self.id, indices, lookups }, self.dtype(), sizes)
    }

    /// For each element, the place of the first in a row of `sorted` that compares with it by `stop`. The rows run
    /// along the last axis. There is one for all, or one for each of this tensor's.
    pub fn search(self, sorted: Self, stop: Comparison) -> Self {
        if sorted.sizes()[sorted.rank() - 1].is(1) {
            let sole = if sorted.rank() == 1 { sorted.reshape(&[]) } else { sorted };
            return (!sole.widen_exactly().compare(stop, self.widen_exactly())).cast(DType::I64);
        }
        let mut row = Expr::axes(&self.sizes()[..sorted.rank() - 1]);
        row.push(Expr::ZERO);
        self.arena.define(Def::Search { sorted: sorted.id, row, values: self.id, stop }, DType::I64, self.sizes())
    }
}

/// Indices into a tensor of `extents` as expressions over the axes of `sizes`, with the tensors that they look up.
pub(super) fn resolve(
    extents: &[Size],
    sizes: &[Size],
    indices: Vec<Index>,
    fault: Fault,
) -> (Vec<Expr>, Vec<TensorId>) {
    let (mut exprs, mut lookups) = (Vec::new(), Vec::new());
    let mut look_up = |tensor: Formula, extent: &Size, is_checked: bool| {
        debug_assert_eq!(tensor.dtype(), DType::I64);
        tensor.broadcast(sizes).as_index().filter(|expr| expr.is_within(extent)).unwrap_or_else(|| {
            let valid = tensor.ge(0.0) & tensor.lt(extent);
            let safe = if is_checked { tensor.when(valid, 0.0).require(valid, fault) } else { tensor };
            lookups.push(safe.broadcast(sizes).id);
            Expr::var(VarId::Lookup(lookups.len() - 1), extent)
        })
    };
    for (axis, index) in indices.into_iter().enumerate().take(extents.len()) {
        match index {
            Index::Computed(expr) => exprs.push(expr),
            Index::Read(tensor) => exprs.push(look_up(tensor, &extents[axis], true)),
            Index::Inside(tensor) => exprs.push(look_up(tensor, &extents[axis], false)),
            Index::Across(tensor) => {
                let left = &extents[axis..];
                let place = look_up(tensor, &Size::product(left), true);
                exprs.extend(layout::indices_at(&place, left, &layout::row_major(left)));
            }
        }
    }
    (exprs, lookups)
}
