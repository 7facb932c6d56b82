//! Emits reductions and scans: over one tile where a row fits in it, and else in passes over the row.

use cranelift_entity::SecondaryMap;
use rutile_ir::{BinaryOp, DType, Direction, ValueId, Values};

use super::indices::width;
use super::{Emitter, Store};
use crate::body::{Kind, NodeId};
use crate::tensor::identity;

/// A sum that is carried through more blocks than this would drift in fp32.
const MOST_NARROW_TRIPS: i64 = 256;

impl Emitter<'_> {
    /// What a long chain of `op` runs on. On a CPU, eager mode scans in fp64 and sums in a cascade, so neither drifts.
    pub(super) fn widened(&mut self, op: BinaryOp, value: ValueId) -> ValueId {
        let drifts = self.builder.dtype(value) == DType::F32 && matches!(op, BinaryOp::Add | BinaryOp::Mul);
        if drifts && self.is_on_cpu { self.builder.cast(value, DType::F64) } else { value }
    }

    pub(super) fn narrowed(&mut self, value: ValueId, node: NodeId) -> ValueId {
        self.builder.cast(value, self.program.body.nodes[node].dtype)
    }

    /// A node in every lane of the reduced axes, and the fold's identity in the lanes beyond their ends.
    pub(super) fn contribution(&mut self, op: BinaryOp, input: NodeId) -> ValueId {
        let mut value = self.value(input);
        if let Some(mask) = self.mask(self.reduced, &[]) {
            let neutral = self.builder.constant(identity(op, self.builder.dtype(value)));
            value = self.builder.select(mask, value, neutral);
        }
        self.builder.broadcast_to(value, &self.shape(self.depends[input] | self.reduced))
    }

    pub(super) fn fold(&mut self, op: BinaryOp, mut value: ValueId) -> ValueId {
        // Outer axes go first, since they fold lane by lane.
        for axis in self.axes(self.reduced & self.tiled()) {
            value = self.builder.reduce_by(op, value, self.tile_axis(axis));
            if !self.builder.ty(value).is_scalar() {
                value = self.builder.expand_dims(value, self.tile_axis(axis));
            }
        }
        value
    }

    /// Adds a block's fold to that of the blocks before, in whose shape it stays.
    fn combined(&mut self, op: BinaryOp, before: ValueId, block: ValueId) -> ValueId {
        let shape = self.builder.ty(before).shape.clone();
        let block = self.builder.reshape(block, &shape);
        self.joined(op, before, block)
    }

    fn joined(&mut self, op: BinaryOp, before: ValueId, more: ValueId) -> ValueId {
        let more = self.builder.cast(more, self.builder.dtype(before));
        self.builder.binary(op, before, more)
    }

    pub(super) fn running(&mut self, op: BinaryOp, value: ValueId) -> ValueId {
        let Some(axis) = self.axes(self.reduced & self.tiled()).next() else { return value };
        let combiner = self.builder.combiner(&[value], |b, left, right| [b.binary(op, left[0], right[0])][..].into());
        self.builder.scan(&[value], self.tile_axis(axis), Direction::Forward, combiner)[0]
    }

    /// One pass over the blocks of the reduced axes. `roots` are the nodes that `body` will compute.
    pub(super) fn pass(
        &mut self,
        roots: &[NodeId],
        initial: &[ValueId],
        body: impl FnOnce(&mut Self, &[ValueId]) -> Values,
    ) -> Values {
        let invariant =
            self.missing(roots.iter().copied()).into_iter().filter(|&it| self.depends[it] & self.reduced == 0);
        self.compute(invariant.collect::<Vec<_>>());
        let count = self.block_count(self.reduced);
        let dtype = width(&[&count]);
        let (start, stop, step) = (self.builder.int(dtype, 0), self.integer(&count, dtype), self.builder.int(dtype, 1));
        self.counted([start, stop, step], initial, |this, block, carried| {
            this.enter_blocks(block, this.reduced);
            body(this, carried)
        })
    }

    /// A loop, outside which nothing that `body` emits is known.
    pub(super) fn counted(
        &mut self,
        [start, stop, step]: [ValueId; 3],
        initial: &[ValueId],
        body: impl FnOnce(&mut Self, ValueId, &[ValueId]) -> Values,
    ) -> Values {
        let types: Vec<_> = [start].iter().chain(initial).map(|&value| self.builder.ty(value).clone()).collect();
        let block = self.builder.new_block(types.clone());
        let (params, outside) = (self.builder.function()[block].params.clone(), self.scope.clone());
        self.builder.enter(block);
        self.builder.function_mut()[block].yields = body(self, params[0], &params[1..]);
        self.builder.leave();
        self.scope = outside;
        let op =
            rutile_ir::Op::For { start, stop, step, initial: initial.into(), body: block, options: Default::default() };
        self.builder.inst(op, types.into_iter().skip(1))
    }

    fn neutral(&mut self, op: BinaryOp, node: NodeId, axes: u64, is_long: bool) -> ValueId {
        let neutral = self.builder.constant(identity(op, self.program.body.nodes[node].dtype));
        let neutral = if is_long { self.widened(op, neutral) } else { neutral };
        if axes & self.tiled() == 0 { neutral } else { self.builder.broadcast_to(neutral, &self.shape(axes)) }
    }

    /// The reductions as `(node, op, input)`, in rounds that each need only those before.
    fn rounds(&self) -> Vec<Vec<(NodeId, BinaryOp, NodeId)>> {
        let (mut rounds, mut needed) = (Vec::new(), SecondaryMap::<NodeId, usize>::new());
        for (id, node) in &self.program.body.nodes {
            needed[id] = node.operands().into_iter().map(|operand| needed[operand]).max().unwrap_or(0);
            if let Kind::Reduce(op, input) = node.kind {
                rounds.resize_with(rounds.len().max(needed[id] + 1), Vec::new);
                rounds[needed[id]].push((id, op, input));
                needed[id] += 1;
            }
        }
        rounds
    }

    /// One pass for each round of reductions, and a last one for what is stored at every point.
    pub(super) fn run_in_loops(&mut self, stores: Vec<&Store<usize>>, mut checks: Vec<NodeId>) {
        let is_long = self.block_count(self.reduced).interval().high > MOST_NARROW_TRIPS.into();
        for round in self.rounds() {
            let inputs: Vec<NodeId> = round.iter().map(|&(.., input)| input).collect();
            // A check goes in the first pass that has what it needs.
            let is_reduction = |node: &NodeId| matches!(self.program.body.nodes[*node].kind, Kind::Reduce(..));
            let ready = checks.extract_if(.., |check| !self.missing([*check]).iter().any(is_reduction));
            let roots: Vec<NodeId> = ready.chain(inputs).collect();
            let carried = if self.folds_blocks { 0 } else { self.reduced };
            let initial: Values = round
                .iter()
                .map(|&(_, op, input)| {
                    let axes = self.depends[input] & !self.reduced | carried;
                    self.neutral(op, input, axes, is_long && op == BinaryOp::Add)
                })
                .collect();
            let totals = self.pass(&roots, &initial, |this, totals| {
                this.compute(roots.iter().copied());
                let accumulate = |(&(_, op, input), &total): (&(NodeId, BinaryOp, NodeId), &ValueId)| {
                    let lanes = this.contribution(op, input);
                    if this.folds_blocks {
                        let block = this.fold(op, lanes);
                        this.combined(op, total, block)
                    } else {
                        this.joined(op, total, lanes)
                    }
                };
                round.iter().zip(totals).map(accumulate).collect()
            });
            for (&(node, op, _), total) in round.iter().zip(totals) {
                let total = if self.folds_blocks { total } else { self.fold(op, total) };
                self.scope.nodes[node] = Some(self.narrowed(total, node));
            }
        }
        let (each_point, each_row): (Vec<_>, Vec<_>) =
            stores.into_iter().partition(|store| self.reach(store) & self.reduced != 0);
        let (point_checks, row_checks): (Vec<_>, Vec<_>) =
            checks.into_iter().partition(|&check| self.depends[check] & self.reduced != 0);
        self.finish(&each_row, &row_checks);
        if !each_point.is_empty() || !point_checks.is_empty() {
            self.last_pass(&each_point, &point_checks);
        }
    }

    /// Stores each block. A scan carries the fold of the blocks before it.
    fn last_pass(&mut self, stores: &[&Store<usize>], checks: &[NodeId]) {
        let scan = self.program.body.nodes.iter().find_map(|(id, node)| match node.kind {
            Kind::Scan(op, input) => Some((id, op, input)),
            _ => None,
        });
        let initial: Values = scan
            .iter()
            .map(|&(_, op, input)| self.neutral(op, input, self.depends[input] & !self.reduced, true))
            .collect();
        let roots: Vec<NodeId> =
            stores.iter().flat_map(|store| store.operands()).chain(checks.iter().copied()).collect();
        self.pass(&roots, &initial, |this, before| {
            let carried = scan.map(|(node, op, input)| {
                this.compute([input]);
                let lanes = this.contribution(op, input);
                let lanes = this.widened(op, lanes);
                let (running, total) = (this.running(op, lanes), this.fold(op, lanes));
                let running = this.builder.binary(op, before[0], running);
                this.scope.nodes[node] = Some(this.narrowed(running, node));
                this.combined(op, before[0], total)
            });
            this.finish(stores, checks);
            carried.into_iter().collect()
        });
    }
}
