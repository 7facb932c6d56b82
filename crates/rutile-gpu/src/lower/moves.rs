//! Operations that move elements to other indices: slices, concatenations, gathers, histograms, and the reshapes that
//! move padding. Where registers and shuffles cannot do it, the elements are laid down in shared memory in row-major
//! order, without padding, and picked up from there.

use std::ops::Range;

use rutile_ir::{AtomicOp, Axis, Comparison, DType, InstId, MemoryOrder, Ordering, Scope, ValueId};
use smallvec::smallvec;

use super::shared::tile_bytes;
use super::transfer::Place;
use super::{Lanes, Lowering, Tile};
use crate::barriers::{Footprint, Use};
use crate::emit::{TRUE, ZERO, class_of};
use crate::layout::linear::{LinearMap, bits_of, deposit, extract, low_bits};
use crate::layout::{Layout, index, subsets};
use crate::thread::{Arithmetic, Atomic, Caching, Op, Operand, Shuffle};

/// A gather within a warp takes a shuffle for each register along its axis, and beyond this many shared memory is cheaper.
const MAX_SHUFFLES: usize = 4;

/// A tile in shared memory.
struct Table<'a> {
    dtype: DType,
    shape: &'a [u32],
    bytes: Range<u32>,
}

/// Where some registers lie in a [`Table`].
struct Spots<'a> {
    layout: &'a Layout,
    /// Of the tile that they hold.
    shape: &'a [u32],
    /// The coordinates that they have along one axis in place of their own. The table may lack them.
    moved: Option<(Axis, Lanes)>,
}

impl<'a> Lowering<'a> {
    fn table(&mut self, like: ValueId) -> Table<'a> {
        let ty = self.function.ty(like);
        Table {
            dtype: ty.dtype(),
            shape: &ty.shape,
            bytes: self.shared.buffer(tile_bytes(ty.dtype(), ty.lanes() as u32)),
        }
    }

    fn spots<'b>(&self, value: ValueId, layout: &'b Layout) -> Spots<'b>
    where
        'a: 'b,
    {
        Spots { layout, shape: &self.function.ty(value).shape, moved: None }
    }

    /// Each register's number among the elements of a tile of `shape`, in row-major order.
    fn ordinals(&mut self, shape: &[u32], spots: &Spots) -> Vec<Operand> {
        let mut ordinals = vec![ZERO; spots.layout.registers()];
        for axis in index::axes(shape) {
            let coordinates = match &spots.moved {
                Some((moved, coordinates)) if *moved == axis => coordinates.clone(),
                _ => self.coordinates(spots.layout, index::axis_mask(spots.shape, axis)),
            };
            for (ordinal, &at) in ordinals.iter_mut().zip(coordinates.iter()) {
                let before =
                    self.emit.integer(Arithmetic::Mul, DType::I32, *ordinal, Operand::Imm(shape[axis.0].into()));
                *ordinal = self.emit.integer(Arithmetic::Add, DType::I32, before, at);
            }
        }
        ordinals
    }

    /// The place of each register that holds an element which the table has. Only the first of a lane's holders writes.
    fn places(&mut self, table: &Table, spots: &Spots, kind: Use) -> Vec<Place> {
        let ordinals = self.ordinals(if spots.moved.is_some() { table.shape } else { spots.shape }, spots);
        let takes_part = self.emit.thread_lacks(if kind == Use::Write { spots.layout.copies() } else { 0 });
        let mut inside = self.is_element(spots.shape, spots.layout, index::axes(spots.shape));
        if let Some((axis, coordinates)) = &spots.moved {
            for (inside, &at) in inside.iter_mut().zip(coordinates.iter()) {
                let exists =
                    self.emit.compare(Comparison::Lt, DType::U32, at, Operand::Imm(table.shape[axis.0].into()));
                *inside = self.emit.both(*inside, exists);
            }
        }
        let place = |(ordinal, inside)| {
            let offset =
                self.emit.integer(Arithmetic::Mul, DType::U32, ordinal, Operand::Imm(table.dtype.bytes().into()));
            let guard = self.emit.both(takes_part, inside);
            Place { address: self.shared_address(offset, table.bytes.start), caching: Caching::PLAIN, guard }
        };
        ordinals.into_iter().zip(inside).map(place).collect()
    }

    /// Fills a table from some tiles, and reads another from it.
    fn pass_through(&mut self, table: &Table, from: &[(Spots, Lanes)], to: &Spots) -> Lanes {
        let written: Vec<_> = from.iter().flat_map(|(spots, _)| self.places(table, spots, Use::Write)).collect();
        let read = self.places(table, to, Use::Read);
        self.lay_down(table, written, from.iter().flat_map(|(_, lanes)| lanes.iter().copied()));
        self.pick_up(table, read)
    }

    fn lay_down(&mut self, table: &Table, places: Vec<Place>, lanes: impl Iterator<Item = Operand>) {
        self.announce(Footprint::Shared { kind: Use::Write, bytes: table.bytes.clone() });
        places.into_iter().zip(lanes).for_each(|(place, lane)| self.write(place, table.dtype, &[lane]));
    }

    fn pick_up(&mut self, table: &Table, places: Vec<Place>) -> Lanes {
        self.announce(Footprint::Shared { kind: Use::Read, bytes: table.bytes.clone() });
        places.into_iter().map(|place| self.read(place, table.dtype, &[ZERO])[0]).collect()
    }

    /// A tile's registers, moved by `distance` along an axis.
    fn shifted<'b>(&mut self, spots: Spots<'b>, axis: Axis, distance: u32) -> Spots<'b> {
        let own = self.coordinates(spots.layout, index::axis_mask(spots.shape, axis));
        let moved =
            own.iter().map(|&at| self.emit.integer(Arithmetic::Add, DType::I32, at, Operand::Imm(distance.into())));
        Spots { moved: Some((axis, moved.collect())), ..spots }
    }

    /// A reshape that moves the padding, and so is no linear map.
    pub(super) fn reshape_padded(&mut self, source: ValueId, result: ValueId, layout: &Layout) -> Lanes {
        let (Tile { layout: held, lanes }, table) = (self.tiles[source][0].clone(), self.table(result));
        self.pass_through(&table, &[(self.spots(source, &held), lanes)], &self.spots(result, layout))
    }

    pub(super) fn concat(&mut self, parts: [ValueId; 2], axis: Axis, result: ValueId, layout: &Layout) -> Lanes {
        let (ty, boundary) = (self.function.ty(result), self.function.ty(parts[0]).shape[axis.0]);
        if let Some(views) = index::parts(self.function, result) {
            let [first, second] = views.map(|(part, map)| self.view(part, &map, layout));
            let along = self.coordinates(layout, index::axis_mask(&ty.shape, axis));
            let lane = |register: usize| {
                let is_first =
                    self.emit.compare(Comparison::Lt, DType::I32, along[register], Operand::Imm(boundary.into()));
                self.emit.select(class_of(ty.dtype()), is_first, first[register], second[register])
            };
            return (0..layout.registers()).map(lane).collect();
        }
        let (table, tiles) = (self.table(result), parts.map(|part| self.tiles[part][0].clone()));
        let from = [(0, 0), (1, boundary)].map(|(side, distance)| {
            (self.shifted(self.spots(parts[side], &tiles[side].layout), axis, distance), tiles[side].lanes.clone())
        });
        self.pass_through(&table, &from, &self.spots(result, layout))
    }

    pub(super) fn slice(&mut self, inst: InstId, source: ValueId, axis: Axis, start: u32) {
        let (held, result) = (self.assignment.of_inst(inst), self.function[inst].results[0]);
        let lanes = self.get(source, held);
        match index::fixed_by_slice(self.function, result).filter(|(fixed, _)| fixed & held.warp_mask() == 0) {
            Some((fixed, first)) => {
                let lanes_where = |mask: u32| held.threads().inputs_where(|image| image & mask != 0);
                let others = self.emit.thread_bits(low_bits(self.threads.lane_bits) & !lanes_where(fixed));
                let holder =
                    self.emit.integer(Arithmetic::Or, DType::U32, others, Operand::Imm(lanes_where(first).into()));
                let fetch = |at: u32| match (lanes[held.register_of(at | first)], lanes_where(fixed)) {
                    (lane, 0) => lane,
                    (lane, _) => self.emit.shuffle(Shuffle::Index, lane, holder),
                };
                let lanes: Lanes = subsets(held.register_mask() & !fixed).map(fetch).collect();
                self.define(result, &held.without(fixed), lanes);
            }
            None => {
                let (table, layout) = (self.table(result), self.assignment.home(result));
                let from = self.shifted(self.spots(source, held), axis, start.wrapping_neg());
                let lanes = self.pass_through(&table, &[(from, lanes)], &self.spots(result, layout));
                self.define(result, layout, lanes);
            }
        }
    }

    pub(super) fn gather(&mut self, inst: InstId, source: ValueId, index: ValueId, axis: Axis) {
        let (held, result) = (self.assignment.of_inst(inst), self.function[inst].results[0]);
        let (layout, shape) = (self.assignment.home(result), &self.function.ty(source).shape);
        let (lanes, along) = (self.get(source, held), index::axis_mask(shape, axis));
        if let Some(flip) = index::flipped_by_gather(self.function, result) {
            let lanes = self.flip(self.dtype(source), held, lanes, flip);
            return self.define(result, held, lanes);
        }
        let indices = self.get(index, layout);
        let stays_in_warps =
            *shape == self.function.ty(result).shape && held == layout && along & held.warp_mask() == 0;
        let lanes = if stays_in_warps && subsets(along & held.register_mask()).count() <= MAX_SHUFFLES {
            self.gather_in_warps(self.dtype(source), &Tile { layout: held.clone(), lanes }, &indices, along)
        } else {
            let (table, to) =
                (self.table(source), Spots { moved: Some((axis, indices)), ..self.spots(result, layout) });
            self.pass_through(&table, &[(self.spots(source, held), lanes)], &to)
        };
        self.define(result, layout, lanes);
    }

    /// Gives each register the element whose index differs from its own in the bits `flip`.
    fn flip(&mut self, dtype: DType, layout: &Layout, lanes: Lanes, flip: u32) -> Lanes {
        let lanes: Lanes = layout.indices().map(|at| lanes[layout.register_of(at ^ flip)]).collect();
        match layout.threads().inputs_where(|image| image & flip != 0) {
            0 => lanes,
            partner if partner >> self.threads.lane_bits == 0 => lanes
                .iter()
                .map(|&lane| self.emit.shuffle(Shuffle::Butterfly, lane, Operand::Imm(partner.into())))
                .collect(),
            _ => self.exchange_flipped(&[(dtype, lanes)], [layout; 2], flip & !layout.register_mask()).remove(0),
        }
    }

    /// `along` are the index bits of the axis.
    fn gather_in_warps(&mut self, dtype: DType, tile: &Tile, indices: &[Operand], along: u32) -> Lanes {
        let Tile { layout, lanes } = tile;
        let to_lanes: LinearMap =
            bits_of(along).map(|bit| layout.threads().inputs_where(|image| image == bit)).collect();
        let others = self.emit.thread_bits(low_bits(self.threads.lane_bits) & !to_lanes.reach());
        let in_registers = extract(layout.register_mask(), along);
        let pick = |(at, &index): (u32, &Operand)| {
            let holder = self.emit.linear(&to_lanes, index);
            let holder = self.emit.integer(Arithmetic::Or, DType::U32, others, holder);
            let register = self.emit.integer(Arithmetic::And, DType::U32, index, Operand::Imm(in_registers.into()));
            subsets(in_registers).fold(ZERO, |picked, candidate| {
                let lane = lanes[layout.register_of(at & !along | deposit(candidate, along))];
                let lane = if to_lanes.reach() == 0 { lane } else { self.emit.shuffle(Shuffle::Index, lane, holder) };
                let is_it = match candidate {
                    0 => TRUE,
                    _ => self.emit.compare(Comparison::Eq, DType::U32, register, Operand::Imm(candidate.into())),
                };
                self.emit.select(class_of(dtype), is_it, lane, picked)
            })
        };
        layout.indices().zip(indices).map(pick).collect()
    }

    pub(super) fn histogram(&mut self, inst: InstId, values: ValueId) {
        let (held, result) = (self.assignment.of_inst(inst), self.function[inst].results[0]);
        let (layout, moved) = (self.assignment.home(result), Some((Axis(0), self.get(values, held))));
        let (table, bins) = (self.table(result), self.spots(result, layout));
        let [cleared, read] = [Use::Write, Use::Read].map(|kind| self.places(&table, &bins, kind));
        let counted = self.places(&table, &Spots { moved, ..self.spots(values, held) }, Use::Write);
        self.lay_down(&table, cleared, std::iter::repeat(ZERO));
        self.announce(Footprint::Shared { kind: Use::Write, bytes: table.bytes.clone() });
        for Place { address, guard, .. } in counted {
            let count = Atomic {
                op: AtomicOp::Add,
                ty: DType::U32,
                lanes: 1,
                dsts: smallvec![],
                values: smallvec![Operand::Imm(1)],
                expected: None,
                address,
                ordering: Ordering { order: MemoryOrder::Relaxed, scope: Scope::Program },
            };
            self.emit.push_if(guard, Op::Atomic(count.into()));
        }
        let counts = self.pick_up(&table, read);
        self.define(result, layout, counts);
    }
}
