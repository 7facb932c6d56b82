//! Takes a graph and gives primitives, and the calls that remain.
//!
//! A tensor value is always a strided view of a *root*: an input, a call's result, or a tensor that an operator
//! computed. A root that a call or an output needs is stored with its traced strides, so views of it alias as they
//! do in eager mode.

mod aliasing;
mod contractions;
mod library;
mod lowered;
mod rules;
mod scores;
mod seeds;
mod site;
mod views;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use rutile_ir::{Scalar, Target};

use crate::graph::Node;
use crate::tensor::{Arena, Def, Formula, Origin, TensorId};
use crate::*;
use aliasing::{AS_STRIDED, CLONE, WRITE};
pub use lowered::{Demand, Event, Lowered, Passed, Write};
use rules::Rule;
use site::{Refusal, Site};

#[derive(Clone)]
struct Held {
    passed: Passed,
    /// The tensor with the value's own sizes, if kernels can read it.
    tensor: Option<TensorId>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    targets: &'a [Option<Target>],
    arena: &'a Arena,
    rules: FxHashMap<&'static str, Rule>,
    held: SecondaryMap<ValueId, Option<Held>>,
    /// Whether a value, or a view of it, may be returned or reach a fallback.
    escapes: SecondaryMap<ValueId, bool>,
    /// Whether a rule may read a value, or a view of it.
    fused: SecondaryMap<ValueId, bool>,
    /// The results of rules that the trace has as `None` and nothing reads, as are gradients that were not asked for.
    absent: SecondaryMap<ValueId, bool>,
    /// For the first result of each node that draws random numbers, its `i64` seed.
    seeds: SecondaryMap<ValueId, Option<TensorId>>,
    /// The roots that a value which escapes stands for.
    claimed: SecondaryMap<TensorId, bool>,
    /// The value that each `clone` copied.
    copied: SecondaryMap<TensorId, Option<ValueId>>,
    /// For each symbol, whether a run knows it by now, and whether it is the size of a tensor.
    bound: Vec<bool>,
    sized: Vec<bool>,
    /// The first node that writes to an argument.
    first_mutation: Option<usize>,
    /// Whether attention takes in the functions that modify its scores.
    fuses_scores: bool,
    /// What several contractions may need, and is computed once.
    shared: Vec<(contractions::Shared, TensorId)>,
    lowered: Lowered,
}

impl Node {
    /// The operator as the tables name it, without the namespace `aten`.
    fn name(&self) -> &str {
        self.operator.0.strip_prefix("aten.").unwrap_or(&self.operator.0)
    }
}

pub fn lower(graph: &Graph, targets: &[Option<Target>]) -> Lowered {
    let mut lowered = attempt(graph, targets, true);
    if scores::keep_inside(&mut lowered) { lowered } else { attempt(graph, targets, false) }
}

fn attempt(graph: &Graph, targets: &[Option<Target>], fuses_scores: bool) -> Lowered {
    let arena = Arena::new();
    let (held, escapes, fused, absent, seeds, claimed, copied, lowered) = Default::default();
    let (rules, bound) = (rules::all().collect(), vec![false; graph.symbols]);
    let first_mutation = graph.nodes.iter().position(|node| node.effect == Effect::Mutates);
    let mut this = Lowering {
        graph,
        targets,
        arena: &arena,
        rules,
        held,
        escapes,
        fused,
        absent,
        seeds,
        claimed,
        copied,
        sized: bound.clone(),
        bound,
        first_mutation,
        fuses_scores,
        shared: Vec::new(),
        lowered,
    };
    this.find_escapes();
    this.find_readers();
    this.lowered.inputs = graph.inputs.iter().map(|&input| this.receive(input)).collect();
    this.lowered.constants =
        graph.constants.iter().map(|&(value, handle)| (this.receive(value).slot, handle)).collect();
    (0..arena.next_id().index()).for_each(|index| this.lowered.persistent[TensorId::new(index)] = true);
    this.draw_seeds();
    graph.nodes.iter().enumerate().for_each(|(index, node)| this.node(index, node));
    let outputs = this.passed(&graph.outputs);
    this.demand(&outputs, Demand::Escapes);
    let lowered = this.lowered;
    Lowered { tensors: arena.finish(), outputs, ..lowered }
}

impl<'a> Lowering<'a> {
    fn held(&self, value: ValueId) -> &Held {
        self.held[value].as_ref().expect("a value is defined before it is used")
    }

    fn find_readers(&mut self) {
        let mut read = self.escapes.clone();
        for node in self.graph.nodes.iter().rev() {
            let has_rule = self.rules.contains_key(node.name());
            for &result in &node.results {
                self.absent[result] = has_rule && !read[result] && self.graph.values[result] == ValueType::Opaque;
            }
            let fused = match views::find(node.name()) {
                Some(_) => node.results.iter().any(|&result| self.fused[result]),
                None => has_rule && !library::is_library(node.name()),
            };
            for argument in &node.arguments {
                argument
                    .each_value(&mut |&value| (self.fused[value], read[value]) = (self.fused[value] || fused, true));
            }
        }
    }

    /// Whether a run knows every symbol of `size` by now.
    fn is_bound(&self, size: &Size) -> bool {
        size.all_symbols(|symbol| self.bound[symbol.index])
    }

    /// Says where the tensors defined from now on belong.
    fn locate(&self, device: DeviceId, node: Option<usize>) {
        self.arena.origin.set(Origin { device, node, epoch: self.lowered.events.len() });
    }

    fn hold_root(&mut self, value: ValueId, root: Formula, ty: &TensorType) {
        self.arena.set_strides(root.id, &ty.strides);
        self.claimed[root.id] = self.escapes[value];
        self.held[value] = Some(Held { passed: Passed::Tensor { root: root.id, view: None }, tensor: Some(root.id) });
    }

    /// Gives a slot to a value that comes from outside.
    fn receive(&mut self, value: ValueId) -> Receiver {
        let slot = Slot::new(self.lowered.slots);
        self.lowered.slots += 1;
        self.held[value] = Some(Held { passed: Passed::Object(slot), tensor: None });
        let (measures, expected) = match &self.graph.values[value] {
            ValueType::Int(size) => (vec![(size, Measure::Itself)], None),
            ValueType::Float | ValueType::Opaque => (Vec::new(), None),
            ValueType::Tensor(ty) => {
                if let Some(dtype) = ty.dtype {
                    self.locate(ty.device, None);
                    self.hold_root(value, self.arena.define(Def::Buffer(slot), dtype, &ty.sizes[..]), ty);
                }
                ty.sizes.iter().filter_map(Size::as_symbol).for_each(|symbol| self.sized[symbol.index] = true);
                let sizes = ty.sizes.iter().enumerate().map(|(axis, size)| (size, Measure::Size(axis)));
                let strides = ty.strides.iter().enumerate().map(|(axis, stride)| (stride, Measure::Stride(axis)));
                (sizes.chain(strides).collect(), Some(ty.clone()))
            }
        };
        let symbols = measures.into_iter().filter_map(|(size, measure)| Some((size.as_symbol()?, measure)));
        let bindings = symbols.filter(|(symbol, _)| !std::mem::replace(&mut self.bound[symbol.index], true)).collect();
        Receiver { slot, bindings, expected }
    }

    fn passed(&self, arguments: &[Argument]) -> Vec<Argument<Passed>> {
        arguments.iter().map(|it| it.map(&mut |&value| Argument::Value(self.held(value).passed.clone()))).collect()
    }

    fn demand(&mut self, arguments: &[Argument<Passed>], demand: Demand) {
        for argument in arguments {
            argument.each_value(&mut |passed| {
                if let Passed::Tensor { root, .. } = *passed {
                    self.lowered.require(root, demand);
                }
            });
        }
    }

    fn call(&mut self, node: &Node, arguments: Vec<Argument<Passed>>, kind: CallKind) {
        self.demand(&arguments, if kind == CallKind::Library { Demand::Read } else { Demand::Escapes });
        let results = node.results.iter().map(|&result| self.receive(result)).collect();
        let (operator, node) = (node.operator.clone(), self.graph.nodes.element_offset(node));
        self.lowered.events.push(Event::Call { operator, arguments, results, kind, node });
    }

    fn node(&mut self, index: usize, node: &'a Node) {
        let name = node.name();
        let lowered = match (views::find(name), self.rules.get(name).copied()) {
            _ if name == CLONE && self.skip_clone(node).is_some() => Ok(()),
            _ if name == AS_STRIDED => self.as_strided(node),
            _ if name == WRITE => self.write(index, node),
            _ if name == scores::SCORES => self.scores(index, node),
            _ if name == contractions::ATTEND => self.contraction(index, node),
            (Some(offsets), _) => self.view(node, offsets),
            (_, Some(rule)) => self.compute(index, node, rule),
            (None, None) => Err(Refusal("it has no lowering")),
        };
        match lowered {
            Ok(()) => {}
            Err(_) if library::is_library(name) => self.library_call(index, node),
            Err(Refusal(reason)) => {
                self.call(node, self.passed(&node.arguments), CallKind::Fallback { reason: reason.into() })
            }
        }
    }

    /// Whether node `index` may read memory later than it ran, as anything fused does.
    fn may_defer(&self, index: usize) -> bool {
        self.first_mutation.is_none_or(|first| index < first)
    }

    fn compute(&mut self, index: usize, node: &'a Node, rule: Rule) -> Result<(), Refusal> {
        Refusal("it follows a write to memory").unless(self.may_defer(index) && node.effect != Effect::Mutates)?;
        let site = Site::new(self, node)?;
        site.target()?;
        let types = self.result_types(node)?;
        let injective = |ty: &&TensorType| layout::is_empty(&ty.sizes) || layout::is_injective(&ty.sizes, &ty.strides);
        Refusal("its result's elements may overlap").unless(types.iter().all(injective))?;
        self.locate(types[0].device, Some(index));
        let first_new = self.arena.next_id();
        let computed = if types.iter().all(|ty| layout::is_empty(&ty.sizes)) { Vec::new() } else { rule(&site)? };
        let mut roots: Vec<TensorId> = Vec::new();
        let places: Vec<usize> = (0..node.results.len()).filter(|&place| !self.absent[node.results[place]]).collect();
        for (&place, ty) in places.iter().zip(&types) {
            let root = self.as_traced(computed.get(place).map(|formula| formula.id), ty)?;
            // Each result is storage of its own, even if it equals an operand.
            let taken = root.id < first_new || roots.contains(&root.id) || matches!(root.def(), Def::Float(_));
            roots.push(if taken { root.copy().id } else { root.id });
        }
        if let (CLONE, Some(&Argument::Value(source))) = (node.name(), node.arguments.first()) {
            self.copied[roots[0]] = Some(source);
        }
        for ((place, root), ty) in places.into_iter().zip(roots).zip(types) {
            self.hold_root(node.results[place], self.arena.formula(root), ty);
        }
        Ok(())
    }

    /// A rule's result with the traced type and sizes.
    fn as_traced(&self, computed: Option<TensorId>, ty: &TensorType) -> Result<Formula<'a>, Refusal> {
        let dtype = ty.dtype.ok_or(Refusal::DTYPE)?;
        if layout::is_empty(&ty.sizes) {
            return Ok(self.arena.filled(Scalar::int(dtype, 0), &ty.sizes));
        }
        let formula = self.arena.formula(computed.ok_or(Refusal::FORM)?);
        let sizes = formula.sizes();
        let fit = sizes.iter().rev().zip(ty.sizes.iter().rev()).all(|(a, b)| a.is(1) || a.hint() == b.hint());
        Refusal::FORM.unless(fit && sizes.len() <= ty.sizes.len())?;
        Ok(formula.narrow(dtype).broadcast(&ty.sizes))
    }
}
