//! The nodes whose results share memory with an argument: views, clones that need no copy, and writes to inputs.

use super::contractions::ATTEND;
use super::scores::SCORES;
use super::site::{Or, Refusal, Site};
use super::{Demand, Event, Held, Lowering, Passed, Write, library, views};
use crate::graph::Node;
use crate::tensor::{Def, TensorId};
use crate::{Argument, Effect, Size, ValueId, ValueType, View, layout};

pub const CLONE: &str = "clone.default";
pub const WRITE: &str = "copy_.default";
pub const AS_STRIDED: &str = "as_strided.default";

impl<'a> Lowering<'a> {
    pub(super) fn find_escapes(&mut self) {
        self.graph.outputs.iter().for_each(|output| output.each_value(&mut |&value| self.escapes[value] = true));
        for node in self.graph.nodes.iter().rev() {
            let is_flexible = self.fuses_scores && [SCORES, ATTEND].contains(&node.name());
            let escapes = match views::find(node.name()) {
                Some(_) => node.results.iter().any(|&result| self.escapes[result]),
                None => !self.rules.contains_key(node.name()) && !library::is_library(node.name()) && !is_flexible,
            };
            for argument in &node.arguments {
                argument.each_value(&mut |&value| self.escapes[value] |= escapes);
            }
        }
    }

    /// The root of a tensor value, and where the value lies in it.
    fn place(&self, value: ValueId) -> Or<(TensorId, View)> {
        let Passed::Tensor { root, view } = &self.held(value).passed else { return Err(Refusal::DTYPE) };
        Ok((*root, view.clone().unwrap_or_else(|| self.arena.formula(*root).whole())))
    }

    /// Whether the graph made this root, with storage of its own.
    fn is_fresh(&self, root: TensorId) -> bool {
        self.lowered.library_results[root] || !matches!(self.arena.formula(root).def(), Def::Buffer(_))
    }

    /// Lets a clone be its source where no one could tell them apart. One that is not pure keeps its own memory.
    pub(super) fn skip_clone(&mut self, node: &Node) -> Option<()> {
        let (&[Argument::Value(source), ..], &[result]) = (&node.arguments[..], &node.results[..]) else { return None };
        let (held, values) = (self.held(source).clone(), &self.graph.values);
        let Passed::Tensor { root, ref view } = held.passed else { return None };
        (node.effect == Effect::Pure).then_some(())?;
        (self.first_mutation.is_none() && values[source] == values[result]).then_some(())?;
        if self.escapes[result] {
            (self.is_fresh(root) && view.is_none() && !self.claimed[root]).then_some(())?;
            self.claimed[root] = true;
        }
        self.held[result] = Some(held);
        Some(())
    }

    fn hold_view(&mut self, value: ValueId, root: TensorId, offset: Size) {
        let ValueType::Tensor(ty) = &self.graph.values[value] else { return };
        let (formula, view) =
            (self.arena.formula(root), View { offset, sizes: ty.sizes.clone(), strides: ty.strides.clone() });
        // An address gives back its indices only in a dense tensor, so any other is viewed in memory.
        if !layout::is_dense(&formula.sizes(), &formula.strides()) {
            self.lowered.require(root, Demand::Read);
        }
        self.locate(ty.device, None);
        let tensor = Some(formula.view(&view).id);
        self.held[value] = Some(Held { passed: Passed::Tensor { root, view: Some(view) }, tensor });
    }

    pub(super) fn view(&mut self, node: &'a Node, offsets: views::Offsets) -> Or<()> {
        let site = Site::new(self, node)?;
        let ((root, base), offsets) = (self.place(site.typed(0)?.0)?, offsets(&site)?);
        for (&result, offset) in node.results.iter().zip(offsets) {
            self.hold_view(result, root, offset + &base.offset);
        }
        Ok(())
    }

    /// Its offset counts from the start of the storage, which is known only for what the graph made.
    pub(super) fn as_strided(&mut self, node: &'a Node) -> Or<()> {
        let site = Site::new(self, node)?;
        let ((root, base), ty) = (self.place(site.typed(0)?.0)?, site.results[0]);
        let whole = self.arena.formula(root).whole();
        Refusal::FORM
            .unless(layout::is_dense(&whole.sizes, &whole.strides) && (self.is_fresh(root) || !site.is_given(3)))?;
        let offset = site.optional(3, Site::size)?.unwrap_or(base.offset);
        let end = layout::span(&ty.sizes, &ty.strides) + &offset;
        Refusal::FORM.unless(offset.is_nonnegative() && end.is_at_most(&Size::product(&whole.sizes)))?;
        self.hold_view(node.results[0], root, offset);
        Ok(())
    }

    /// The `copy_` by which a functional graph gives an input its new value.
    pub(super) fn write(&mut self, index: usize, node: &'a Node) -> Or<()> {
        let site = Site::new(self, node)?;
        let [(destination, to_type), (source, from_type)] = [site.typed(0)?, site.typed(1)?];
        let (to, from) = (self.place(destination)?, self.place(source)?);
        site.target().and(site.tensor(1))?;
        Refusal::FORM.unless((to_type.dtype, &to_type.sizes) == (from_type.dtype, &from_type.sizes))?;
        let apart =
            self.lowered.persistent[to.0] && self.is_fresh(from.0) && layout::is_injective(&to.1.sizes, &to.1.strides);
        Refusal("what it reads and writes may overlap").unless(apart)?;
        self.lowered.require(from.0, Demand::Written);
        self.lowered.events.push(Event::Write(Write { from, to, node: index }));
        self.held[node.results[0]] = Some(self.held(destination).clone());
        Ok(())
    }
}
