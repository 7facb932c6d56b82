//! Arithmetic on sizes and strides.

use crate::{Expr, Size};

pub fn row_major(sizes: &[Size]) -> Vec<Size> {
    (0..sizes.len()).map(|axis| Size::product(&sizes[axis + 1..])).collect()
}

/// The dense strides that put the axes in `order`, outermost first.
pub fn in_order(sizes: &[Size], order: &[usize]) -> Vec<Size> {
    let inside = |axis: usize| order.iter().rev().take_while(move |&&other| other != axis).map(|&other| &sizes[other]);
    (0..sizes.len()).map(|axis| Size::product(inside(axis))).collect()
}

/// The dense strides that put the second axis innermost.
pub fn channels_last(sizes: &[Size]) -> Vec<Size> {
    in_order(sizes, &Vec::from_iter([0].into_iter().chain(2..sizes.len()).chain([1])))
}

pub fn is_empty(sizes: &[Size]) -> bool {
    sizes.iter().any(|size| size.is(0))
}

/// The typical count of elements.
pub fn hinted_count(sizes: &[Size]) -> i64 {
    sizes.iter().fold(1, |count, size| count.saturating_mul(size.hint()))
}

/// Whether the elements are proved to fill their memory once each, in some order of the axes.
pub fn is_dense(sizes: &[Size], strides: &[Size]) -> bool {
    let mut left: Vec<usize> = (0..sizes.len()).filter(|&axis| !sizes[axis].is(1)).collect();
    let mut filled = Size::ONE;
    while let Some(next) = left.iter().position(|&axis| strides[axis] == filled) {
        filled = filled * &sizes[left.swap_remove(next)];
    }
    left.is_empty()
}

/// Whether every element is proved to have its own address: each axis steps over all that those of lesser stride span.
pub fn is_injective(sizes: &[Size], strides: &[Size]) -> bool {
    let mut axes: Vec<usize> = (0..sizes.len()).filter(|&axis| !sizes[axis].is(1)).collect();
    axes.sort_by_key(|&axis| strides[axis].hint());
    let step =
        |span: Size, axis: usize| span.is_at_most(&strides[axis]).then(|| span + (&sizes[axis] - 1) * &strides[axis]);
    is_dense(sizes, strides) || axes.into_iter().try_fold(Size::ONE, step).is_some()
}

/// Whether two sets of strides put every element in the same place.
pub fn same_strides(sizes: &[Size], a: &[Size], b: &[Size]) -> bool {
    sizes.iter().zip(a.iter().zip(b)).all(|(size, (a, b))| size.is(1) || a == b)
}

/// One past the address of the last element.
pub fn span(sizes: &[Size], strides: &[Size]) -> Size {
    sizes.iter().zip(strides).fold(Size::ONE, |span, (size, stride)| span + (size - 1) * stride)
}

/// The indices of the element at `address` in a dense tensor.
pub fn indices_at(address: &Expr, sizes: &[Size], strides: &[Size]) -> Vec<Expr> {
    let count = Size::product(sizes);
    let index = |(size, stride): (&Size, &Size)| match () {
        () if size.is(1) => Expr::ZERO,
        () if size * stride == count => address.floor_div(stride),
        () => address.floor_div(stride).modulo(size),
    };
    sizes.iter().zip(strides).map(index).collect()
}
