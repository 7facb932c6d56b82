//! Gives each node that draws random numbers a seed. One call to PyTorch's own generator draws all of a device's at
//! the start of a run, so they follow `torch.manual_seed`, saved generator states and the replay of a CUDA graph.

use std::collections::BTreeMap;

use cranelift_entity::EntityRef;
use rutile_ir::{DType, Scalar};

use super::{Demand, Event, Lowering, Passed, rules};
use crate::tensor::Def;
use crate::*;

/// Seeds lie 16 bytes apart, so that kernels which differ only in their seed are one.
const SPACING: i64 = 2;

impl Lowering<'_> {
    pub(super) fn draw_seeds(&mut self) {
        let mut drawn: BTreeMap<DeviceId, Vec<ValueId>> = BTreeMap::new();
        let nodes = &self.graph.nodes[..self.first_mutation.unwrap_or(self.graph.nodes.len())];
        for &result in nodes.iter().filter(|node| rules::is_random(node.name())).filter_map(|node| node.results.first())
        {
            let ValueType::Tensor(TensorType { dtype: Some(_), device, .. }) = self.graph.values[result] else {
                continue;
            };
            if self.targets.get(device.0).is_some_and(Option::is_some) {
                drawn.entry(device).or_default().push(result);
            }
        }
        for (device, results) in drawn {
            let sizes = vec![Size::from(results.len() as i64 * SPACING)];
            self.locate(device, None);
            let model = self.arena.filled(Scalar::int(DType::I64, 0), &sizes).id;
            self.lowered.require(model, Demand::Read);
            let mut arguments =
                vec![Argument::Value(Passed::Tensor { root: model, view: None }), Argument::Int(i64::MAX.into())];
            arguments.resize(7, Argument::None);
            let slot = Slot::new(self.lowered.slots);
            self.lowered.slots += 1;
            let seeds = self.arena.define(Def::Buffer(slot), DType::I64, &sizes[..]);
            for (place, result) in (0..).zip(results) {
                self.seeds[result] = Some(seeds.reindex(&[], vec![(place * SPACING).into()]).id);
            }
            let expected = Some(TensorType { dtype: Some(DType::I64), device, sizes, strides: vec![Size::ONE] });
            let results = vec![Receiver { slot, bindings: Vec::new(), expected }];
            let operator = Operator("aten.randint_like.default".into());
            self.lowered.events.push(Event::Call { operator, arguments, results, kind: CallKind::Library, node: None });
        }
    }
}
