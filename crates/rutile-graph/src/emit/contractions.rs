//! Emits contractions: their factors, and the loop around `dot` of a matrix product.
//!
//! Each tile here has two of the domain's axes, so its expressions are emitted with only those in sight.

use rutile_ir::{Access, Axis, DType, Precision, ValueId, Values};

use super::{AxisSet, Emitter, Scope};
use crate::body::{Kind, Node, NodeId};
use crate::contraction::{Contraction, Form};

fn both([a, b]: [usize; 2]) -> AxisSet {
    1 << a | 1 << b
}

impl Emitter<'_> {
    /// Computes the program's contractions, which are all of one form, and leaves the axes of their results in sight.
    pub(super) fn contract(&mut self, how: &Contraction) {
        self.builder.function_mut().num_stages = how.num_stages;
        let nodes = self.program.body.nodes.iter().filter_map(|(id, node)| match &node.kind {
            Kind::Contract(_, operands) => Some((id, &operands[..])),
            _ => None,
        });
        let (nodes, operands): (Vec<NodeId>, Vec<&[NodeId]>) = nodes.unzip();
        let tiled: Vec<usize> = self.axes(self.tiled()).collect();
        let results = match (how.form, &tiled[..]) {
            (Form::Product(precision), &[rows, depth, columns]) => {
                self.products(&operands, [rows, depth, columns], precision)
            }
            (Form::Attention(how), &[queries, width, keys, columns]) => {
                operands.iter().map(|it| self.attention(it, [queries, width, keys, columns], how)).collect()
            }
            _ => unreachable!("a contraction's tile has the axes of its form"),
        };
        self.in_sight = !self.reduced;
        nodes.into_iter().zip(results).for_each(|(node, result)| self.scope.nodes[node] = Some(result));
    }

    /// Starts the small loads that follow a product on a GPU, such as a bias, so that its loop hides their latency.
    pub(super) fn load_early(&mut self, how: &Contraction) {
        let is_early = |&(id, node): &(NodeId, &Node<usize>)| {
            let is_small = (self.depends[id] & self.tiled()).count_ones() <= 1;
            matches!(node.kind, Kind::Load(_))
                && is_small
                && self.depends[id] & self.reduced == 0
                && self.missing([id]) == [id]
        };
        if how.loads_windows && matches!(how.form, Form::Product(_)) {
            let loads: Vec<NodeId> = self.program.body.nodes.iter().filter(is_early).map(|(id, _)| id).collect();
            let whole = std::mem::replace(&mut self.in_sight, !self.reduced);
            self.compute(loads);
            self.in_sight = whole;
        }
    }

    /// Builds a value with only some axes in sight.
    pub(super) fn with_sight(&mut self, axes: AxisSet, build: impl FnOnce(&mut Self) -> ValueId) -> ValueId {
        let inside = Scope { blocks: self.scope.blocks.clone(), ..Scope::default() };
        let outside = (std::mem::replace(&mut self.scope, inside), std::mem::replace(&mut self.in_sight, axes));
        let value = build(self);
        (self.scope, self.in_sight) = outside;
        value
    }

    /// Builds a whole tile over two axes.
    pub(super) fn matrix(&mut self, axes: [usize; 2], build: impl FnOnce(&mut Self) -> ValueId) -> ValueId {
        let tile = self.with_sight(both(axes), build);
        self.builder.broadcast_to(tile, &axes.map(|axis| self.extents[axis]))
    }

    pub(super) fn filled(&mut self, value: f64, shape: &[u32]) -> ValueId {
        let value = self.builder.float(DType::F32, value);
        self.builder.broadcast_to(value, shape)
    }

    /// An operand of `dot`, which is zero past the ends of the reduced axes. Padding with zeros becomes the mask of
    /// its load, since the back ends have faster ways to multiply what is only loaded.
    pub(super) fn factor(&mut self, node: NodeId, axes: [usize; 2]) -> ValueId {
        let (nodes, (inner, mut guard)) = (&self.program.body.nodes, self.padding(node));
        self.matrix(axes, |this| {
            let Kind::Load(load) = &nodes[inner].kind else {
                this.compute([node]);
                let Some(mask) = this.mask(both(axes) & this.reduced, &[]) else { return this.value(node) };
                let zero = this.builder.int(nodes[node].dtype, 0);
                return this.builder.select(mask, this.value(node), zero);
            };
            guard.extend(load.guard.iter().cloned());
            if let Some(tile) = guard.is_empty().then(|| this.load_window(load, axes)).flatten() {
                return tile;
            }
            let (pointer, mask) =
                (this.pointer(this.parameters[load.buffer], &load.address), this.mask(both(axes), &guard));
            this.builder.load(pointer, mask, None, Access::PLAIN)
        })
    }

    /// Runs `body` on each block of the reduced axes.
    pub(super) fn each_block(
        &mut self,
        initial: &[ValueId],
        body: impl FnOnce(&mut Self, &[ValueId]) -> Values,
    ) -> Values {
        if self.block_count(self.reduced).is(1) { body(self, initial) } else { self.pass(&[], initial, body) }
    }

    fn products(&mut self, factors: &[&[NodeId]], [rows, depth, columns]: [usize; 3], precision: Precision) -> Values {
        let zero = self.filled(0.0, &[self.extents[rows], self.extents[columns]]);
        self.each_block(&vec![zero; factors.len()], |this, sums| {
            let add = |(factors, &sum): (&&[NodeId], &ValueId)| {
                let (left, right) = (this.factor(factors[0], [rows, depth]), this.factor(factors[1], [depth, columns]));
                this.builder.dot(left, right, sum, precision)
            };
            factors.iter().zip(sums).map(add).collect()
        })
    }

    pub(super) fn turned(&mut self, tile: ValueId) -> ValueId {
        self.builder.permute(tile, &[Axis(1), Axis(0)])
    }
}
