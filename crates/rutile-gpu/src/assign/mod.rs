//! Layout assignment: from a function to the layouts in which each of its tiles is computed.
//!
//! Tiles joined by lane-wise operations, views or control flow form a [group](groups). The groups choose from the
//! largest down, each the cheapest of the layouts that its accesses would like and that larger tiles want of it. An
//! access that would lose more by that layout than a conversion costs keeps its own. Index arithmetic and masks belong
//! to no group, and are computed in every layout that wants them.

pub mod coalesce;
mod cost;
mod groups;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use rutile_ir::analysis::Axes;
use rutile_ir::{Definition, Function, GpuArch, InstId, Op, ValueId, Values};

use crate::layout::linear::{LinearMap, bits_of, low_bits};
use crate::layout::{Layout, Threads, index};
use coalesce::Pattern;
use cost::Cost;
use groups::{Group, Groups, Member, Node};

/// Beyond this many layouts a tile is converted rather than recomputed, which bounds the code of chains of views.
const MAX_RECOMPUTATIONS: usize = 6;

/// How many layouts a group compares, which bounds the time that a group with very many accesses takes.
const MAX_CANDIDATES: usize = 24;

/// The layout that an instruction must have.
pub struct Pin {
    pub layout: Layout,
    /// The operands and results that have it.
    pub alike: Values,
    /// The other tiles that it reads, each with its layout unless any will do. It ignores the rest of its operands.
    pub others: Vec<(ValueId, Option<Layout>)>,
}

pub type Pins = BTreeMap<InstId, Pin>;

pub struct Assignment {
    uniform: Layout,
    computed: SecondaryMap<ValueId, Vec<Layout>>,
    wanted: SecondaryMap<ValueId, Vec<Layout>>,
    insts: SecondaryMap<InstId, Option<Layout>>,
}

impl Assignment {
    pub fn of(function: &Function, axes: &Axes, threads: Threads, arch: GpuArch, pins: &Pins) -> Assignment {
        let groups = groups::find(function, pins);
        let assignment = Assignment {
            uniform: Layout::uniform(threads),
            computed: SecondaryMap::new(),
            wanted: SecondaryMap::new(),
            insts: SecondaryMap::new(),
        };
        let mut chooser = Chooser { function, axes, threads, arch, pins, groups: &groups, assignment };
        pins.iter().for_each(|(&inst, pin)| chooser.pin(inst, pin));
        let mut order: Vec<&Group> = groups.all.iter().collect();
        order.sort_by_key(|group| Reverse(group.index_bits));
        for group in order {
            chooser.choose(group);
        }
        chooser.assignment
    }

    /// The layouts in which a value is computed. A tile that nothing needs has none.
    pub fn computed(&self, function: &Function, value: ValueId) -> &[Layout] {
        if function.ty(value).lanes() == 1 { std::slice::from_ref(&self.uniform) } else { &self.computed[value] }
    }

    /// The one layout of a value that control flow, a fold or an access gives.
    pub fn home(&self, value: ValueId) -> &Layout {
        self.computed[value].first().unwrap_or(&self.uniform)
    }

    /// The layouts in which a tile is read.
    pub fn wanted(&self, value: ValueId) -> &[Layout] {
        &self.wanted[value]
    }

    /// The layout in which an access, an assertion or a fold takes its operands.
    pub fn of_inst(&self, inst: InstId) -> &Layout {
        self.insts[inst].as_ref().unwrap_or(&self.uniform)
    }
}

/// The index bits that do not change a tile's value.
pub fn constant_bits(function: &Function, axes: &Axes, value: ValueId) -> u32 {
    let shape = &function.ty(value).shape;
    let along = |axis| match axes.constancy(value, axis) {
        length if length >= shape[axis.0] => index::axis_mask(shape, axis),
        length => index::group_mask(shape, axis, length),
    };
    index::axes(shape).map(along).sum()
}

struct Chooser<'a> {
    function: &'a Function,
    axes: &'a Axes,
    threads: Threads,
    arch: GpuArch,
    pins: &'a Pins,
    groups: &'a Groups,
    assignment: Assignment,
}

impl Member {
    fn layout_in(&self, group: &Layout) -> Layout {
        group.through(&self.frame, group.index_bits())
    }
}

impl Chooser<'_> {
    fn choose(&mut self, group: &Group) {
        let total = |layout: &Layout| -> Cost {
            let of = |member: &Member| self.cost(member.node, &member.layout_in(layout)) * cost::weight(member.loops);
            group.members.iter().map(of).sum()
        };
        let chosen = self.candidates(group).into_iter().min_by_key(total).expect("a group has a candidate");
        for member in &group.members {
            self.settle(member.node, member.layout_in(&chosen));
        }
    }

    fn pattern(&self, inst: InstId) -> Option<Pattern> {
        Pattern::of(self.function, self.axes, &self.function[inst].op, self.arch)
    }

    /// If `value` is the result of a reduction or an aligned slice whose layout is chosen: that layout, and the index
    /// bits that it loses.
    fn reduction_giving(&self, value: ValueId) -> Option<(&Layout, u32)> {
        let Definition::Result(inst, _) = self.function[value].definition else { return None };
        let lost = match &self.function[inst].op {
            Op::Reduce { inputs, axis, .. } => index::axis_mask(&self.function.ty(inputs[0]).shape, *axis),
            _ => index::fixed_by_slice(self.function, value)?.0,
        };
        Some((self.assignment.insts[inst].as_ref()?, lost))
    }

    fn candidates(&self, group: &Group) -> Vec<Layout> {
        let mut candidates = Vec::new();
        for member in &group.members {
            let liked: Vec<Layout> = match member.node {
                Node::Inst(inst) if let Some(pin) = self.pins.get(&inst) => vec![pin.layout.clone()],
                Node::Inst(inst) => self.pattern(inst).iter().flat_map(|access| access.layouts(self.threads)).collect(),
                Node::Value(value) => {
                    let reduced = self.reduction_giving(value).map(|(layout, axis)| layout.without(axis));
                    self.assignment.wanted[value].iter().cloned().chain(reduced).collect()
                }
            };
            for layout in liked {
                let to_group = member.frame.inverse().expect("a frame permutes bits");
                let layout = layout.through(&to_group, group.index_bits);
                let is_pinned = matches!(member.node, Node::Inst(inst) if self.pins.contains_key(&inst));
                if (is_pinned || candidates.len() < MAX_CANDIDATES) && !candidates.contains(&layout) {
                    candidates.push(layout);
                }
            }
        }
        candidates.push(Layout::row_major(self.threads, group.index_bits));
        candidates
    }

    fn cost(&self, node: Node, layout: &Layout) -> Cost {
        let registers = layout.registers();
        match node {
            Node::Value(value) => {
                let dtype = self.function.ty(value).dtype();
                let arrival =
                    self.reduction_giving(value).map_or(0, |(source, axis)| match axis & source.warp_mask() {
                        0 => cost::conversion(&source.without(axis), layout, dtype),
                        // The warps' parts meet in shared memory, from which any layout can read them.
                        warps => ((registers as Cost) << warps.count_ones()) * cost::INSTRUCTION,
                    });
                let uses = self.assignment.wanted[value].iter().map(|wanted| cost::conversion(layout, wanted, dtype));
                arrival + uses.sum::<Cost>() + registers as Cost * cost::INSTRUCTION
            }
            Node::Inst(inst) if let Some(pin) = self.pins.get(&inst) => {
                let convert = |&value: &ValueId| cost::conversion(layout, &pin.layout, self.function.ty(value).dtype());
                pin.alike.iter().map(convert).sum::<Cost>() * cost::STALL
            }
            Node::Inst(inst) => match &self.function[inst].op {
                op @ (Op::Reduce { inputs, axis, .. } | Op::Scan { inputs, axis, .. }) => {
                    let axis = index::axis_mask(&self.function.ty(inputs[0]).shape, *axis);
                    let of_one = if matches!(op, Op::Reduce { .. }) { cost::reduction } else { cost::scan };
                    of_one(layout, axis) * inputs.len() as Cost
                }
                Op::Slice(..) => index::fixed_by_slice(self.function, self.function[inst].results[0])
                    .map_or(0, |(fixed, _)| cost::reduction(layout, fixed)),
                _ => self.access_layout(inst, layout).1,
            },
        }
    }

    /// The layout in which an instruction runs if its group has `shared`, and the cost if it is an access.
    fn access_layout(&self, inst: InstId, shared: &Layout) -> (Layout, Cost) {
        let Some(pattern) = self.pattern(inst) else { return (shared.clone(), 0) };
        let [own, ..] = pattern.layouts(self.threads);
        let convert = |from, to, value: &ValueId| cost::conversion(from, to, self.function.ty(*value).dtype());
        let mut operands = self.function[inst].op.operands();
        operands.retain(|value| !self.groups.recomputable.contains(*value));
        let conversions = operands.iter().map(|operand| convert(shared, &own, operand)).sum::<Cost>()
            + self.function[inst].results.iter().map(|result| convert(&own, shared, result)).sum::<Cost>();
        let apart = pattern.cost(&own) + conversions;
        std::cmp::min_by_key((shared.clone(), pattern.cost(shared)), (own, apart), |choice| choice.1)
    }

    fn pin(&mut self, inst: InstId, pin: &Pin) {
        let results = &self.function[inst].results;
        let alike = pin.alike.iter().filter(|value| !results.contains(value)).map(|&value| (value, pin.layout.clone()));
        let other = |(value, layout): &(ValueId, Option<Layout>)| {
            Some((*value, layout.clone().or_else(|| self.somewhere(*value))?))
        };
        self.want(pin.others.iter().filter_map(other).chain(alike).collect());
        self.assignment.insts[inst] = Some(pin.layout.clone());
    }

    /// A layout for a tile that is read as it lies, if it would otherwise have none.
    fn somewhere(&self, value: ValueId) -> Option<Layout> {
        let bits = index::bits(&self.function.ty(value).shape);
        self.groups.recomputable.contains(value).then(|| Layout::new(self.threads, bits, bits_of(low_bits(bits))))
    }

    fn settle(&mut self, node: Node, layout: Layout) {
        match node {
            Node::Inst(inst) if self.pins.contains_key(&inst) => {}
            Node::Inst(inst) => {
                let (layout, _) = self.access_layout(inst, &layout);
                let operands = match self.function[inst].op {
                    Op::Gather { source, .. } => Values::from_slice(&[source]),
                    ref op => op.operands(),
                };
                self.want(operands.iter().map(|&value| (value, layout.clone())).collect());
                self.assignment.insts[inst] = Some(layout);
            }
            Node::Value(value) => {
                let mut needs = self.needs(value, &layout);
                needs.extend(self.groups.inflows[value].iter().map(|&inflow| (inflow, layout.clone())));
                self.want(needs);
                self.assignment.computed[value].push(layout);
            }
        }
    }

    /// What a lane-wise operation or a view reads to give `value` in `layout`.
    fn needs(&self, value: ValueId, layout: &Layout) -> Vec<(ValueId, Layout)> {
        let bits = |value| index::bits(&self.function.ty(value).shape);
        let seen = |(source, map): (ValueId, LinearMap)| (source, layout.through(&map, bits(source)));
        match (index::view(self.function, value), self.function.defining_op(value)) {
            (Some(view), _) => vec![seen(view)],
            _ if let Some(parts) = index::parts(self.function, value) => parts.map(seen).into(),
            (_, Some(&Op::Gather { index, .. })) => vec![(index, layout.clone())],
            (_, Some(op)) if op.is_lanewise() => op.operands().iter().map(|&value| (value, layout.clone())).collect(),
            // What goes through shared memory takes its operands as they lie, so they only have to exist.
            (_, Some(op @ (Op::Reshape(_) | Op::Concat(..)))) => {
                op.operands().into_iter().filter_map(|source| Some((source, self.somewhere(source)?))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Records that values are read in layouts, and so in turn is all that they are recomputed from.
    fn want(&mut self, mut pending: Vec<(ValueId, Layout)>) {
        while let Some((value, layout)) = pending.pop() {
            if layout.index_bits() == 0 || self.assignment.wanted[value].contains(&layout) {
                continue;
            }
            if self.groups.recomputable.contains(value) && self.assignment.computed[value].len() < MAX_RECOMPUTATIONS {
                pending.extend(self.needs(value, &layout));
                self.assignment.computed[value].push(layout.clone());
            }
            self.assignment.wanted[value].push(layout);
        }
    }
}
