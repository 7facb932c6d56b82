//! Sorting along an axis of any extent, which is padded to a power of two: a tile in, its first lanes out.
//!
//! This is Batcher's bitonic network, in the form whose comparators all put the lesser lane first. A lane meets the one
//! whose place differs in some fixed bits, which is a shuffle on every target.
//! Numbers are first made integers of the same order, so that a comparator is a minimum and a maximum.

use smallvec::smallvec;

use super::lanes::{along, pick};
use super::term::Context;
use crate::*;

/// As in PyTorch, a NaN is greater than every number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// The first `count` lanes in order. Negative zero is less than zero.
pub fn sort(b: &mut Builder, tile: ValueId, axis: Axis, order: Order, count: u32) -> ValueId {
    if b.dtype(tile).is_fp8() {
        return sort_with_places(b, tile, axis, order, count)[0];
    }
    let mut network = Network { tiles: smallvec![to_keys(b, tile, order)], axis };
    network.least(b, count);
    from_keys(b, network.tiles[0], b.dtype(tile), order)
}

/// The first `count` lanes in order, and the `i32` places that they had. Equal lanes keep their order.
pub fn sort_with_places(b: &mut Builder, tile: ValueId, axis: Axis, order: Order, count: u32) -> [ValueId; 2] {
    let mut network = Network::with_places(b, tile, axis, order);
    network.least(b, count);
    [b.gather(tile, network.tiles[1], axis), network.tiles[1]]
}

/// Sorts lanes that rise and then fall, or a rotation of such. Their count is a power of two.
pub fn bitonic_merge(b: &mut Builder, tile: ValueId, axis: Axis, order: Order) -> ValueId {
    let (dtype, extent) = (b.dtype(tile), b.ty(tile).shape[axis.0]);
    if dtype.is_fp8() {
        return sort(b, tile, axis, order, extent);
    }
    let mut network = Network { tiles: smallvec![to_keys(b, tile, order)], axis };
    network.merge(b, extent);
    from_keys(b, network.tiles[0], dtype, order)
}

/// Integers of 32 or 64 bits that ascend as the lanes do in `order`.
fn to_keys(b: &mut Builder, tile: ValueId, order: Order) -> ValueId {
    let context = Context::new(b);
    let mut keys = context.term(tile);
    if keys.dtype.is_float() {
        let (bits, greatest) = (keys.bitcast(keys.dtype.signed()), keys.dtype.signed().int_bounds().1);
        keys = bits.unless(bits.lt(0), bits ^ greatest).unless(keys.nan(), greatest);
    }
    if keys.dtype.bits() < 32 {
        keys = keys.cast(DType::I32);
    }
    if order == Order::Descending { !keys } else { keys }.value
}

fn from_keys(b: &mut Builder, keys: ValueId, dtype: DType, order: Order) -> ValueId {
    let context = Context::new(b);
    let keys = if order == Order::Descending { !context.term(keys) } else { context.term(keys) };
    if dtype.is_int() {
        return keys.cast(dtype).value;
    }
    let bits = keys.cast(dtype.signed());
    bits.unless(bits.lt(0), bits ^ bits.dtype.int_bounds().1).bitcast(dtype).value
}

/// Keys, and perhaps their places, which break ties.
struct Network {
    tiles: Values,
    axis: Axis,
}

impl Network {
    fn with_places(b: &mut Builder, tile: ValueId, axis: Axis, order: Order) -> Network {
        let ty = b.ty(tile).clone();
        let mut compared = b.cast(tile, if ty.dtype().is_fp8() { DType::F32 } else { ty.dtype() });
        if ty.dtype().is_float() {
            // The two zeros tie, and this makes them one.
            let zero = b.float(b.dtype(compared), 0.0);
            compared = b.add(compared, zero);
        }
        let counter = b.iota(ty.shape[axis.0]);
        let places = along(b, counter, axis, ty.rank());
        Network { tiles: smallvec![to_keys(b, compared, order), b.broadcast_to(places, &ty.shape)], axis }
    }

    fn extent(&self, b: &Builder) -> u32 {
        b.ty(self.tiles[0]).shape[self.axis.0]
    }

    fn each(&self, build: impl FnMut(ValueId) -> ValueId) -> Values {
        self.tiles.iter().copied().map(build).collect()
    }

    /// Leaves the least `count` lanes, in order. It sorts runs that are just long enough, and then halves their number.
    fn least(&mut self, b: &mut Builder, count: u32) {
        let (run, whole, axis) = (count.next_power_of_two(), self.extent(b).next_power_of_two(), self.axis);
        self.pad(b, whole);
        for length in (1..=run.ilog2()).map(|level| 1 << level) {
            self.exchange(b, length - 1);
            self.merge(b, length / 2);
        }
        for half in (run.ilog2()..whole.ilog2()).rev().map(|level| 1 << level) {
            let others = self.each(|tile| {
                let (upper, mirrored) = (b.slice(tile, axis, half..2 * half), partners(b, half, run - 1)[1]);
                if run == 1 { upper } else { pick(b, upper, axis, mirrored) }
            });
            self.tiles = self.each(|tile| b.slice(tile, axis, 0..half));
            let lesser = b.constant(Scalar::bool(true));
            self.tiles = choose(b, &self.tiles, &others, lesser);
            self.merge(b, run);
        }
        if count < self.extent(b) {
            self.tiles = self.each(|tile| b.slice(tile, axis, 0..count));
        }
    }

    /// Appends lanes that come after all others.
    fn pad(&mut self, b: &mut Builder, extent: u32) {
        let missing = extent - self.extent(b);
        if missing > 0 {
            self.tiles = self.each(|tile| {
                let ty = b.ty(tile).with_extent(self.axis, missing);
                let last = b.int(ty.dtype(), ty.dtype().int_bounds().1);
                let padding = b.broadcast_to(last, &ty.shape);
                b.concat(tile, padding, self.axis)
            });
        }
    }

    /// Sorts each bitonic run of this length.
    fn merge(&mut self, b: &mut Builder, length: u32) {
        (0..length.ilog2()).rev().for_each(|bit| self.exchange(b, 1 << bit));
    }

    /// Orders each pair of lanes whose places differ in just these bits.
    fn exchange(&mut self, b: &mut Builder, bits: u32) {
        let (extent, axis, rank) = (self.extent(b), self.axis, b.ty(self.tiles[0]).rank());
        let [own, partner] = partners(b, extent, bits);
        let (others, is_first) =
            (self.each(|tile| pick(b, tile, axis, partner)), b.compare(Comparison::Lt, own, partner));
        let is_first = along(b, is_first, axis, rank);
        self.tiles = choose(b, &self.tiles, &others, is_first);
    }
}

/// Each place, and that place with `bits` flipped.
fn partners(b: &mut Builder, extent: u32, bits: u32) -> [ValueId; 2] {
    let (places, bits) = (b.iota(extent), b.int(DType::I32, bits));
    [places, b.xor(places, bits)]
}

/// The lesser side where `lesser` holds, and elsewhere the greater.
fn choose(b: &mut Builder, own: &[ValueId], others: &[ValueId], lesser: ValueId) -> Values {
    let context = Context::new(b);
    let [key, other, lesser] = [own[0], others[0], lesser].map(|value| context.term(value));
    let (&[_, place], &[_, other_place]) = (own, others) else {
        return smallvec![key.binary(BinaryOp::Max, other).unless(lesser, key.binary(BinaryOp::Min, other)).value];
    };
    let [place, other_place] = [place, other_place].map(|value| context.term(value));
    let stays = (key.gt(other) | (key.eq(other) & place.gt(other_place))) ^ lesser;
    smallvec![other.unless(stays, key).value, other_place.unless(stays, place).value]
}
