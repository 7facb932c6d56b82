//! The matrix products, convolutions and attention that PyTorch's libraries run, and the rewrites that let them take
//! their fastest kernels.

use rutile_ir::{DType, GpuArch, Target};

use super::contractions::LEAST_WORK;
use super::site::{Or, Refusal, Site};
use super::{Event, Lowering, Passed};
use crate::expr::VarId;
use crate::graph::Node;
use crate::tensor::{Def, Formula, Lanewise};
use crate::{Argument, CallKind, Expr, Size, TensorType, ValueType, View, layout};

const LIBRARY: &[&str] = &[
    "mm.default",
    "addmm.default",
    "bmm.default",
    "baddbmm.default",
    "mv.default",
    "addmv.default",
    "dot.default",
    CONVOLUTION,
    ATTENTION,
    "_scaled_dot_product_flash_attention.default",
    "_scaled_dot_product_flash_attention_for_cpu.default",
    "_scaled_dot_product_efficient_attention.default",
    "_scaled_dot_product_cudnn_attention.default",
];

const CONVOLUTION: &str = "convolution.default";
pub const WEIGHT: usize = 1;
pub const BIAS: usize = 2;
pub const TRANSPOSED: usize = 6;

const ATTENTION: &str = "scaled_dot_product_attention.default";
pub const KEY: usize = 1;
pub const VALUE: usize = 2;
pub const MASK: usize = 3;
pub const IS_CAUSAL: usize = 5;
const ENABLE_GQA: usize = 7;

pub fn is_library(name: &str) -> bool {
    LIBRARY.contains(&name)
}

impl<'a> Lowering<'a> {
    pub(super) fn library_call(&mut self, index: usize, node: &'a Node) {
        if self.contraction(index, node).is_ok() || self.convolve_channels_last(index, node).is_ok() {
            return;
        }
        let (mut arguments, mut bias) = (self.passed(&node.arguments), None);
        match (node.name(), Site::new(self, node).ok().filter(|_| self.may_defer(index))) {
            (ATTENTION, Some(site)) if arguments.len() > ENABLE_GQA => {
                if let Some(causal) = needless_mask(&site) {
                    (arguments[MASK], arguments[IS_CAUSAL]) = (Argument::None, Argument::Bool(causal));
                }
                if let (Argument::None, Some([key, value])) = (&arguments[MASK], self.shared_heads(&site)) {
                    (arguments[KEY], arguments[VALUE]) = (Argument::Value(key), Argument::Value(value));
                    arguments[ENABLE_GQA] = Argument::Bool(true);
                }
            }
            (CONVOLUTION, Some(site)) => bias = separate_bias(&site).ok().map(|bias| bias.id),
            _ => {}
        }
        if bias.is_some() {
            arguments[BIAS] = Argument::None;
        }
        self.call(node, arguments, CallKind::Library);
        let Some((&result, root)) = node.results.first().and_then(|it| Some((it, self.held(*it).tensor?))) else {
            return;
        };
        self.lowered.library_results[root] = true;
        if let (Some(bias), ValueType::Tensor(ty)) = (bias, &self.graph.values[result]) {
            self.locate(ty.device, Some(index));
            self.hold_root(result, biased(self.arena.formula(root), self.arena.formula(bias)), ty);
        }
    }

    /// Gives the library an image and filters with their channels innermost, which it need not reorder.
    fn convolve_channels_last(&mut self, index: usize, node: &'a Node) -> Or<()> {
        Refusal::FORM.unless(node.name() == CONVOLUTION && self.may_defer(index))?;
        let (site, ty) = (Site::new(self, node)?, self.result_types(node)?[0]);
        let [input, weight] = [site.tensor(0)?, site.tensor(WEIGHT)?].map(|it| self.arena.formula(it.id));
        let is_planar = ty.sizes.len() == 4 && ty.strides == layout::row_major(&ty.sizes) && !ty.strides[1].is(1);
        let is_usual = matches!(site.dtype(), DType::F32 | DType::BF16 | DType::F16) && !site.flag(TRANSPOSED)?;
        let work = layout::hinted_count(&ty.sizes).saturating_mul(layout::hinted_count(&weight.sizes()[1..]));
        let gains = match site.target()? {
            // The filters must then be copied on each run, which only a larger result repays.
            Target::Cpu(_) => layout::hinted_count(&ty.sizes) >= layout::hinted_count(&weight.sizes()),
            // cuDNN would reorder all three for its tensor cores. A result that escapes must be reordered all the same.
            Target::Gpu(gpu) => {
                matches!(gpu.arch, GpuArch::Nvidia(_)) && site.dtype().is_narrow_float() && !site.escapes()
            }
        };
        Refusal::FORM.unless(is_planar && is_usual && work >= LEAST_WORK && gains)?;
        let bias = separate_bias(&site).ok().map(|bias| self.arena.formula(bias.id));

        self.locate(ty.device, Some(index));
        let mut arguments = self.passed(&node.arguments);
        for (place, tensor) in [(0, input), (WEIGHT, weight)] {
            let copy = tensor.copy();
            self.arena.set_strides(copy.id, &layout::channels_last(&copy.sizes()));
            self.lowered.channels_last.push(copy.id);
            arguments[place] = Argument::Value(Passed::Tensor { root: copy.id, view: None });
        }
        if bias.is_some() {
            arguments[BIAS] = Argument::None;
        }
        self.call(node, arguments, CallKind::Library);
        let (result, strides) = (node.results[0], layout::channels_last(&ty.sizes));
        let given = self.held(result).tensor.expect("a site's results can be read");
        self.arena.set_strides(given, &strides);
        if let Some(Event::Call { results, .. }) = self.lowered.events.last_mut() {
            results[0].expected = Some(TensorType { strides, ..ty.clone() });
        }
        self.lowered.library_results[given] = true;
        self.lowered.channels_last.push(given);
        self.locate(ty.device, bias.map(|_| index));
        let plain = self.arena.formula(given);
        self.hold_root(result, bias.map_or_else(|| plain.copy(), |bias| biased(plain, bias)), ty);
        Ok(())
    }

    /// The keys and values before their heads were repeated, if attention is as fast on those.
    pub(super) fn shared_heads(&self, site: &Site) -> Option<[Passed; 2]> {
        let [query, key, value] = [0, KEY, VALUE].map(|place| site.typed(place).ok().map(|(_, ty)| &ty.sizes[..]));
        let ([_, heads, _, width], key, value) = (query?, key?, value?) else { return None };
        // Of a GPU's fused kernels, only those for 16-bit floats take shared heads.
        let flash = site.dtype().is_narrow_float() && width.as_constant().is_some_and(|it| it % 8 == 0 && it <= 256);
        let fast = flash || matches!(site.target().ok()?, Target::Cpu(_));
        (fast && key == value && key.len() == 4 && key[1] == *heads && key[3] == *width).then_some(())?;
        let [(key, repeats), (value, same)] = [self.unrepeated(site, KEY)?, self.unrepeated(site, VALUE)?];
        (repeats == same).then_some([key, value])
    }

    /// For a copy of a view in which runs of heads are equal, a view with one head of each run, and the run's length.
    fn unrepeated(&self, site: &Site, place: usize) -> Option<(Passed, Size)> {
        let (value, ty) = site.typed(place).ok()?;
        let Passed::Tensor { root: copy, view } = &self.held(value).passed else { return None };
        let source = self.copied[*copy]?;
        let Passed::Tensor { root, view: Some(spread) } = &self.held(source).passed else { return None };
        let repeats = spread.sizes.iter().zip(&spread.strides).find(|(size, stride)| stride.is(0) && !size.is(1))?.0;
        let mut sizes = ty.sizes.clone();
        sizes[1] = sizes[1].exact_div(repeats)?;
        let mut indices = Expr::axes(&sizes);
        indices[1] = &indices[1] * repeats + Expr::var(VarId::Axis(sizes.len()), repeats);
        let in_copy = Expr::dot(&indices, &ty.strides) + view.as_ref().map_or(&Size::ZERO, |view| &view.offset);
        let copy = Some(self.arena.formula(*copy)).filter(|copy| layout::is_dense(&copy.sizes(), &copy.strides()))?;
        let address = Expr::dot(&layout::indices_at(&in_copy, &copy.sizes(), &copy.strides()), &spread.strides);
        // This fails if the address depends on the place within a run.
        let (offset, strides) = (address.recombined() + &spread.offset).as_strided(sizes.len())?;
        strides[3]
            .is(1)
            .then(|| (Passed::Tensor { root: *root, view: Some(View { offset, sizes, strides }) }, repeats.clone()))
    }
}

fn biased<'a>(plain: Formula<'a>, bias: Formula<'a>) -> Formula<'a> {
    (plain.widen() + bias.widen().along(1, plain.rank())).narrow(plain.dtype())
}

/// The bias of a convolution on a GPU, where the library adds it in a pass of its own that fusion can save.
fn separate_bias<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    let (bias, result) = (site.tensor(BIAS)?, site.results[0]);
    let gains = matches!(site.target()?, Target::Gpu(_)) && layout::is_dense(&result.sizes, &result.strides);
    let plain = bias.dtype() == site.dtype() && result.sizes.get(1..2) == Some(&bias.sizes()[..]);
    Refusal::FORM.unless(gains && plain && site.dtype().is_float() && !layout::is_empty(&result.sizes))?;
    Ok(bias)
}

/// If attention's mask is proved to be causal or to hide nothing, whether it is causal.
fn needless_mask(site: &Site) -> Option<bool> {
    let (query, key, mask) = (site.typed(0).ok()?.1, site.typed(KEY).ok()?.1, site.tensor(MASK).ok()?);
    let [rows, columns] = [query, key].map(|ty| ty.sizes.iter().rev().nth(1).cloned());
    let sizes = [&site.sizes()[..site.sizes().len().checked_sub(2)?], &[rows?, columns?]].concat();
    (mask.rank() <= sizes.len() && !site.flag(IS_CAUSAL).ok()?).then_some(())?;
    let indices = Expr::axes(&sizes);
    let visible = visibility(mask.broadcast(&sizes), indices.clone())?;
    let causal = &indices[sizes.len() - 2] - &indices[sizes.len() - 1];
    if visible.is_nonnegative() { Some(false) } else { visible.equals(&causal).then_some(true) }
}

/// What is at least zero where a mask is true or adds zero, if elsewhere it is false or adds minus infinity.
pub fn visibility(mut mask: Formula, mut indices: Vec<Expr>) -> Option<Expr> {
    let (arena, mut inverted) = (mask.arena, false);
    let number = |id| arena.formula(id).as_constant().map(|scalar| scalar.as_f64());
    // A mask that is worth recognising is a few steps from its test.
    for _ in 0..16 {
        if let Some(test) = mask.as_test() {
            return Some(if inverted { -&test.at(&indices) - 1 } else { test.at(&indices) });
        }
        let floats = mask.dtype().is_float();
        mask = arena.formula(match mask.def() {
            Def::Constant(scalar) => return (floats && scalar.as_f64() == 0.0).then_some(Expr::ZERO),
            Def::Reindex { source, indices: theirs, lookups } if lookups.is_empty() => {
                indices = theirs.iter().map(|index| index.at(&indices)).collect();
                source
            }
            Def::View { source, address } => {
                let viewed = arena.formula(source);
                layout::is_dense(&viewed.sizes(), &viewed.strides()).then_some(())?;
                indices = layout::indices_at(&address.at(&indices), &viewed.sizes(), &viewed.strides());
                source
            }
            Def::Map(Lanewise::Copy, operands) => operands[0],
            Def::Map(Lanewise::Cast | Lanewise::Narrow, operands) if floats => {
                arena.formula(operands[0]).dtype().is_float().then_some(operands[0])?
            }
            Def::Map(Lanewise::Select, operands) if floats => {
                let choices = [number(operands[1])?, number(operands[2])?];
                inverted = choices == [f64::NEG_INFINITY, 0.0];
                (inverted || choices == [0.0, f64::NEG_INFINITY]).then_some(operands[0])?
            }
            _ => return None,
        });
        (mask.dtype() == DType::Bool || mask.dtype().is_float()).then_some(())?;
    }
    None
}
