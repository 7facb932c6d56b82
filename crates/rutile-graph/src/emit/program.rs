//! A kernel before it is tiled, and the choice of its axes: split until indices need no division, ordered by
//! stride, and merged wherever every access allows.

use std::cmp::Reverse;
use std::hash::Hash;

use cranelift_entity::SecondaryMap;
use rutile_ir::DType;

use crate::body::{Body, Kind, Load, Node, NodeId, each_lookup, imported};
use crate::contraction::{Contraction, Form};
use crate::expr::{Atom, Operation, Var, VarId};
use crate::tensor::{Clashes, Scattering};
use crate::{Expr, Size, View, layout};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: Size,
    pub reduced: bool,
}

/// Unless it scatters, its address visits each point of the domain once, or each point of the axes that are not reduced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store<B> {
    pub buffer: B,
    pub address: Expr,
    pub value: NodeId,
    pub scattering: Option<Scattering>,
}

impl<B> Store<B> {
    /// The value, and the nodes that the address looks up.
    pub fn operands(&self) -> Vec<NodeId> {
        let mut operands = vec![self.value];
        each_lookup(&self.address, |node| operands.push(node));
        operands
    }
}

/// `B` names a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program<B: Eq> {
    /// Outermost first, once arranged.
    pub axes: Vec<Axis>,
    pub body: Body<B>,
    pub stores: Vec<Store<B>>,
}

/// How one load or store moves through memory, at typical sizes.
pub struct Walk {
    /// The distance between neighbours along each axis, and 0 where it stays.
    pub strides: Vec<u64>,
    pub elements: i64,
    pub element_bytes: u32,
}

pub(super) fn variables(axes: &[Axis]) -> Vec<Expr> {
    axes.iter().enumerate().map(|(index, axis)| Expr::var(VarId::Axis(index), &axis.extent)).collect()
}

impl<B: Copy + Eq + Hash> Program<B> {
    /// Bounds the work on sizes with very many factors.
    const MOST_AXES: usize = 24;

    /// Copies one view to another of the same sizes.
    pub fn copy(from: &(B, View), to: &(B, View), dtype: DType) -> Self {
        let axes: Vec<Axis> = to.1.sizes.iter().map(|size| Axis { extent: size.clone(), reduced: false }).collect();
        let address = |view: &View| Expr::dot(&variables(&axes), &view.strides) + &view.offset;
        let mut body = Body::new();
        let value = body.add(Kind::Load(Load { buffer: from.0, address: address(&from.1), guard: Vec::new() }), dtype);
        Program { stores: vec![Store { buffer: to.0, address: address(&to.1), value, scattering: None }], axes, body }
    }

    pub fn is_scan(&self) -> bool {
        self.body.nodes.values().any(|node| matches!(node.kind, Kind::Scan(..)))
    }

    pub fn contraction(&self) -> Option<&Contraction> {
        self.body
            .nodes
            .values()
            .find_map(|node| if let Kind::Contract(how, _) = &node.kind { Some(&**how) } else { None })
    }

    /// Whether it is a loop of products around which a GPU copies windows in the background.
    pub fn is_pipelined(&self) -> bool {
        self.contraction().is_some_and(|how| {
            let loops = |(axis, &block): (&Axis, &u32)| axis.reduced && axis.extent.hint() > block.into();
            how.loads_windows && matches!(how.form, Form::Product(_)) && self.axes.iter().zip(&*how.blocks).any(loops)
        })
    }

    pub fn contractions(&self) -> usize {
        self.body.nodes.values().filter(|node| matches!(node.kind, Kind::Contract(..))).count()
    }

    /// Whether it reduces or stores at each point something that follows from a reduction.
    pub fn rereads(&self) -> bool {
        let mut follows: SecondaryMap<NodeId, bool> = SecondaryMap::new();
        for (id, node) in &self.body.nodes {
            follows[id] = node.operands().into_iter().any(|operand| follows[operand]);
            if matches!(node.kind, Kind::Reduce(..)) && std::mem::replace(&mut follows[id], true) {
                return true;
            }
        }
        let is_reduced = |&axis: &usize| self.axes[axis].reduced;
        let is_everywhere = |store: &Store<B>| {
            (0..self.axes.len()).filter(is_reduced).any(|axis| store.address.mentions(VarId::Axis(axis)))
        };
        self.stores.iter().any(|store| follows[store.value] && is_everywhere(store))
    }

    pub fn searches(&self) -> bool {
        self.body.nodes.values().any(|node| matches!(node.kind, Kind::Search(_)))
    }

    /// What becomes of its updates that fall on one element, if it scatters.
    pub fn clashes(&self) -> Option<Clashes> {
        self.stores.iter().find_map(|store| Some(store.scattering?.clashes))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.body.nodes.values().flat_map(Node::exprs).chain(self.stores.iter().map(|store| &store.address))
    }

    /// The program with `indices` in place of its axes, and each buffer and address changed by `access`.
    pub fn rewritten<C: Copy + Eq + Hash>(
        &self,
        axes: Vec<Axis>,
        indices: &[Expr],
        mut access: impl FnMut(B, Expr) -> (C, Expr),
    ) -> Program<C> {
        let mut body = Body::new();
        let became = body.import(&self.body, indices, |body, load, dtype| {
            let (buffer, address) = access(load.buffer, load.address);
            body.add(Kind::Load(Load { buffer, address, guard: load.guard }), dtype)
        });
        let stores = self.stores.iter().map(|store| {
            let (buffer, address) = access(store.buffer, imported(&store.address, indices, &became));
            Store { buffer, address, value: became[store.value], scattering: store.scattering }
        });
        Program { axes, stores: stores.collect(), body }
    }

    pub fn with_buffers<C: Copy + Eq + Hash>(&self, access: impl FnMut(B, Expr) -> (C, Expr)) -> Program<C> {
        self.rewritten(self.axes.clone(), &variables(&self.axes), access)
    }

    /// The program with another extent along its outermost axis.
    pub fn with_outer_extent(&self, extent: Size) -> Self {
        let mut axes = self.axes.clone();
        axes[0].extent = extent;
        let indices = variables(&axes);
        self.over(axes, &indices)
    }

    pub fn over(&self, axes: Vec<Axis>, indices: &[Expr]) -> Self {
        self.rewritten(axes, indices, |buffer, address| (buffer, address))
    }

    pub fn arranged(mut self) -> Self {
        while let Some((axis, low, high)) = self.helpful_split().filter(|_| self.axes.len() < Self::MOST_AXES) {
            let mut axes = self.axes.clone();
            axes.push(Axis { extent: low.clone(), reduced: axes[axis].reduced });
            axes[axis].extent = high;
            let mut indices = variables(&axes);
            indices[axis] = &indices[axis] * low + &indices[axes.len() - 1];
            self = self.over(axes, &indices);
        }
        let walks = self.walks();
        let mut order: Vec<usize> = (0..self.axes.len()).filter(|&axis| !self.axes[axis].extent.is(1)).collect();
        order.sort_by_key(|&axis| {
            Reverse(walks.iter().map(|walk| walk.strides[axis]).find(|&it| it > 0).unwrap_or(u64::MAX))
        });
        self.merged(&order)
    }

    /// An axis that is divided by one of its factors, with that factor and the rest.
    fn helpful_split(&self) -> Option<(usize, Size, Size)> {
        let (mut found, scan) = (None, self.is_scan());
        let mut consider = |atom: &Atom| {
            let Atom::Apply(Operation::FloorDiv | Operation::Mod, both) = atom else { return };
            for (factors, multiplier) in both[0].by_variables().1 {
                let [Atom::Var(Var { id: VarId::Axis(axis), extent })] = &factors[..] else { continue };
                let low = both[1].exact_div(&multiplier).filter(|low| !low.has_vars() && Expr::from(2).is_at_most(low));
                let high = low.as_ref().and_then(|low| extent.exact_div(low)).filter(|high| !high.is(1));
                if found.is_none() && !(scan && self.axes[*axis].reduced) {
                    found = low.zip(high).map(|(low, high)| (*axis, low, high));
                }
            }
        };
        self.exprs().for_each(|expr| expr.each_atom(&mut consider));
        found
    }

    /// Whether every expression takes the two axes as the digits of one number.
    fn can_merge(&self, outer: usize, inner: usize) -> bool {
        let mut indices = variables(&self.axes);
        indices[inner] = std::mem::take(&mut indices[outer]) * &self.axes[inner].extent + &indices[inner];
        self.axes[outer].reduced == self.axes[inner].reduced && self.exprs().all(|expr| expr.at(&indices) == *expr)
    }

    /// Puts the axes in `order`, and lets each take in those before it that it can.
    fn merged(&self, order: &[usize]) -> Self {
        let mut runs: Vec<(usize, Axis)> = Vec::new();
        for &axis in order {
            match runs.last_mut() {
                Some((lowest, run)) if self.can_merge(*lowest, axis) => {
                    (*lowest, run.extent) = (axis, &run.extent * &self.axes[axis].extent);
                }
                _ => runs.push((axis, self.axes[axis].clone())),
            }
        }
        let mut indices = vec![Expr::ZERO; self.axes.len()];
        for (index, (lowest, run)) in runs.iter().enumerate() {
            indices[*lowest] = Expr::var(VarId::Axis(index), &run.extent);
        }
        self.over(runs.into_iter().map(|(_, run)| run).collect(), &indices)
    }

    /// Every access, those of most elements first, and among equals the stores.
    pub fn walks(&self) -> Vec<Walk> {
        let stores = self.stores.iter().map(|store| (&store.address, self.body.nodes[store.value].dtype));
        let loads = self.body.nodes.values().filter_map(|node| match &node.kind {
            Kind::Load(load) => Some((&load.address, node.dtype)),
            _ => None,
        });
        let walk = |(address, dtype): (&Expr, DType)| {
            let at = |stepped: Option<usize>| {
                address.evaluate_with(&|atom| match atom {
                    Atom::Symbol(symbol) => symbol.hint,
                    Atom::Var(var) => i64::from(stepped.is_some_and(|axis| var.id == VarId::Axis(axis))),
                    Atom::Apply(..) => 0,
                })
            };
            let strides = (0..self.axes.len()).map(|axis| at(Some(axis)).abs_diff(at(None))).collect();
            let moved = self.axes.iter().enumerate().filter(|(index, _)| address.mentions(VarId::Axis(*index)));
            let extents: Vec<Size> = moved.map(|(_, axis)| axis.extent.clone()).collect();
            Walk { strides, elements: layout::hinted_count(&extents), element_bytes: dtype.bytes() }
        };
        let mut walks: Vec<Walk> = stores.chain(loads).map(walk).collect();
        walks.sort_by_key(|walk| Reverse(walk.elements));
        walks
    }
}
