//! Matrix products, convolutions and attention as primitives, where Rutile's kernels beat the library's.
//!
//! A rule here that refuses leaves its node to the library.

mod attention;
mod convolutions;
mod gpu_tiles;
mod products;
mod tiles;

use std::rc::Rc;

use rutile_ir::{DType, Target};

pub use tiles::LEAST_WORK;

use super::site::{Or, Refusal, Site};
use super::{Demand, Lowering, Passed};
use crate::contraction::Contraction;
use crate::graph::Node;
use crate::tensor::{Def, Formula, TensorId};
use crate::{Choice, Settings, Size, View, layout};

type Rule = for<'a> fn(&mut Attempt<'a>) -> Or<Formula<'a>>;

const RULES: &[(&str, Rule)] = &[
    ("mm.default", products::plain),
    ("bmm.default", products::plain),
    ("addmm.default", products::with_addend),
    ("baddbmm.default", products::with_addend),
    ("convolution.default", convolutions::convolution),
    ("scaled_dot_product_attention.default", attention::attention),
    (ATTEND, attention::flexible),
];

pub const ATTEND: &str = "rutile.attend.default";

const SLOWER: Refusal = Refusal("the library is likely to be faster");

/// Names a tensor that several contractions may need.
#[derive(PartialEq)]
pub enum Shared {
    /// For a mask, which of its tiles of so many queries and keys show any key.
    LiveTiles(TensorId, [i64; 2]),
    /// A copy of a view of a root, with dense or aligned rows.
    Copy(TensorId, View),
}

/// A node, with what its rule will need if it does not refuse.
struct Attempt<'a> {
    lowering: &'a Lowering<'a>,
    site: Site<'a>,
    target: &'a Target,
    settings: &'a Settings,
    /// The place of the tile that the host has chosen. `None` leaves all to the cost model.
    chosen: Option<usize>,
    /// The tensors that must lie in memory.
    stored: Vec<TensorId>,
    /// The tensors that are computed with their second axis innermost, or are copied so.
    channels_last: Vec<TensorId>,
    shared: Vec<(Shared, TensorId)>,
}

impl<'a> Lowering<'a> {
    pub(super) fn contraction(&mut self, index: usize, node: &'a Node) -> Or<()> {
        let (_, rule) = RULES.iter().find(|(name, _)| *name == node.name()).ok_or(Refusal::FORM)?;
        let (site, settings) = (Site::new(self, node)?, &self.graph.settings);
        let (target, ty) = (site.target()?, self.result_types(node)?[0]);
        let chosen = match (settings.choices.get(&node.results[0]), target) {
            (Some(&Choice::Tile(place)), _) => Some(place),
            (None, Target::Cpu(_)) if settings.threads > 0 => None,
            (None, Target::Gpu(_)) => None,
            _ => return Err(SLOWER),
        };
        Refusal::DTYPE.unless(matches!(site.dtype(), DType::F32 | DType::BF16 | DType::F16))?;
        let is_plain = !layout::is_empty(&ty.sizes) && layout::is_injective(&ty.sizes, &ty.strides);
        Refusal::FORM.unless(is_plain && self.may_defer(index))?;
        self.locate(ty.device, Some(index));
        let (stored, channels_last, shared) = Default::default();
        let mut attempt = Attempt { lowering: self, site, target, settings, chosen, stored, channels_last, shared };
        let result = rule(&mut attempt)?.id;
        let Attempt { stored, channels_last, shared, .. } = attempt;
        let root = self.as_traced(Some(result), ty)?.copy();
        stored.into_iter().for_each(|tensor| self.lowered.require(tensor, Demand::Read));
        self.lowered.channels_last.extend(channels_last);
        self.shared.extend(shared);
        self.hold_root(node.results[0], root, ty);
        Ok(())
    }
}

impl<'a> Attempt<'a> {
    /// An argument of the result's dtype that is not empty.
    fn operand(&self, place: usize) -> Or<Formula<'a>> {
        let tensor = self.site.tensor(place)?;
        Refusal::DTYPE.unless(tensor.dtype() == self.site.dtype())?;
        Refusal::FORM.unless(!layout::is_empty(&tensor.sizes())).map(|()| tensor)
    }

    /// Has an argument computed once, since many programs read each element. Gives its strides in memory.
    fn store(&mut self, place: usize) -> Or<&'a [Size]> {
        let (value, ty) = self.site.typed(place)?;
        let Passed::Tensor { root, .. } = self.lowering.held(value).passed else { return Err(Refusal::DTYPE) };
        self.stored.push(root);
        Ok(&ty.strides)
    }

    /// Whether an argument follows from frozen weights alone, by element-wise steps such as autocast's.
    fn is_frozen(&self, place: usize) -> bool {
        let (lowered, mut tensor) = (&self.lowering.lowered, self.site.tensor(place).ok());
        while let Some(def) = tensor.filter(|_| self.settings.frozen).map(Formula::def) {
            tensor = match (&def, &def.operands()[..]) {
                (&Def::Buffer(slot), _) => return lowered.constants.iter().any(|&(constant, _)| constant == slot),
                (Def::View { .. } | Def::Map(..), &[source]) => Some(self.site.arena.formula(source)),
                _ => None,
            };
        }
        false
    }

    /// A copy that lies in memory with the strides that `strides` gives for its sizes.
    fn laid_out(&mut self, tensor: Formula<'a>, strides: impl FnOnce(&[Size]) -> Vec<Size>) -> Formula<'a> {
        let copy = tensor.copy();
        tensor.arena.set_strides(copy.id, &strides(&copy.sizes()));
        self.stored.push(copy.id);
        copy
    }

    /// The tensor that an earlier contraction made under this name, or else a new one.
    fn shared(&mut self, name: Shared, make: impl FnOnce(&mut Self) -> Formula<'a>) -> Formula<'a> {
        if let Some((_, known)) = self.lowering.shared.iter().find(|(known, _)| *known == name) {
            return self.site.arena.formula(*known);
        }
        let made = make(self);
        self.shared.push((name, made.id));
        made
    }

    /// The sums in `f32`, with the reduced `axes` left at size 1. Each operand has the domain's sizes.
    fn contract(&self, how: Contraction, operands: &[Formula<'a>], axes: Vec<usize>) -> Formula<'a> {
        let mut sizes = operands[0].sizes().to_vec();
        axes.iter().for_each(|&axis| sizes[axis] = Size::ONE);
        let operands = operands.iter().map(|operand| operand.id).collect();
        self.site.arena.define(Def::Contract { how: Rc::new(how), operands, axes }, DType::F32, sizes)
    }
}
