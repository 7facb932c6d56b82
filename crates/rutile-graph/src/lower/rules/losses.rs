//! Loss functions, and their backward forms.

use rutile_ir::{DType, MathFn};

use super::activations::log_sigmoid;
use super::indexing::{can_pick, indices, spread};
use super::over::Over;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula, Index};
use crate::{Expr, Size};

pub const RULES: Table = &[
    ("mse_loss.default", |s| loss(s, 2, |x, y| Ok((x - y) * (x - y)))),
    ("mse_loss_backward.default", |s| gradient(s, 3, |x, y| Ok((x - y) * 2.0))),
    ("smooth_l1_loss.default", |s| {
        loss(s, 2, |x, y| {
            let (distance, beta) = ((x - y).abs(), width(s, 3, 0.0)?);
            Ok((distance * distance * 0.5 / beta).when(distance.lt(beta), distance - 0.5 * beta))
        })
    }),
    ("smooth_l1_loss_backward.default", |s| {
        gradient(s, 3, |x, y| Ok(((x - y) / width(s, 4, f64::MIN_POSITIVE)?).maximum(-1.0).minimum(1.0)))
    }),
    ("huber_loss.default", |s| {
        loss(s, 2, |x, y| {
            let (distance, delta) = ((x - y).abs(), width(s, 3, f64::MIN_POSITIVE)?);
            Ok((distance * distance * 0.5).when(distance.lt(delta), (distance - 0.5 * delta) * delta))
        })
    }),
    ("huber_loss_backward.default", |s| {
        gradient(s, 3, |x, y| width(s, 4, f64::MIN_POSITIVE).map(|delta| (x - y).maximum(-delta).minimum(delta)))
    }),
    ("soft_margin_loss.default", |s| loss(s, 2, |x, y| Ok((-x * y).exp().math(MathFn::Log1p)))),
    ("soft_margin_loss_backward.default", |s| {
        gradient(s, 3, |x, y| {
            let weight = (-x * y).exp();
            Ok(-y * weight / (1.0 + weight))
        })
    }),
    ("binary_cross_entropy.default", binary_cross_entropy),
    ("binary_cross_entropy_backward.default", |s| {
        gradient(s, 4, |x, y| weighted(s, 3, (x - y) / ((1.0 - x) * x).maximum(1e-12)))
    }),
    ("binary_cross_entropy_with_logits.default", |s| {
        loss(s, 4, |x, y| {
            let factor = s.optional(3, Site::operand)?.map(|positive| (positive - 1.0) * y + 1.0);
            weighted(s, 2, (1.0 - y) * x - factor.map_or(log_sigmoid(x), |factor| log_sigmoid(x) * factor))
        })
    }),
    ("nll_loss_forward.default nll_loss2d_forward.default", likelihood),
    ("nll_loss_backward.default nll_loss2d_backward.default", likelihood_backward),
    ("multi_margin_loss.default", margin),
    ("multi_margin_loss_backward.default", margin_backward),
];

/// PyTorch's `at::Reduction`.
#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    None,
    Mean,
    Sum,
}

impl Reduction {
    fn at(site: &Site, place: usize) -> Or<Reduction> {
        let known = [Reduction::None, Reduction::Mean, Reduction::Sum];
        usize::try_from(site.int(place)?).ok().and_then(|number| known.get(number).copied()).ok_or(Refusal::FORM)
    }

    fn of<'a>(self, site: &Site<'a>, losses: Formula<'a>) -> Formula<'a> {
        let all = Over::new(site, &losses.sizes(), 0..losses.rank());
        match self {
            Self::None => losses,
            Self::Mean => all.dropped(all.mean(losses)),
            Self::Sum => all.dropped(all.sum(losses)),
        }
    }

    /// The gradient of each of the losses, which have `sizes`.
    fn backward<'a>(self, g: Formula<'a>, sizes: &[Size]) -> Formula<'a> {
        if self == Self::Mean { g / &Size::product(sizes) } else { g }
    }
}

/// A function of an input and a target.
trait Pairwise<'a>: FnOnce(Formula<'a>, Formula<'a>) -> Or<Formula<'a>> {}

impl<'a, F: FnOnce(Formula<'a>, Formula<'a>) -> Or<Formula<'a>>> Pairwise<'a> for F {}

fn loss<'a>(site: &Site<'a>, reduction: usize, each: impl Pairwise<'a>) -> Results<'a> {
    Refusal::DTYPE.unless(site.dtype().is_float())?;
    one(Reduction::at(site, reduction)?.of(site, each(site.operand(0)?, site.operand(1)?)?))
}

fn gradient<'a>(site: &Site<'a>, reduction: usize, slope: impl Pairwise<'a>) -> Results<'a> {
    let g = Reduction::at(site, reduction)?.backward(site.operand(0)?, &site.floats(1)?.sizes());
    one(slope(site.operand(1)?, site.operand(2)?)? * g)
}

/// The width of the part that is a parabola. Eager mode refuses one below `least`, or takes it as another case.
fn width(site: &Site, place: usize, least: f64) -> Or<f64> {
    site.number(place).and_then(|width| Refusal::FORM.unless(width >= least).map(|()| width))
}

fn weighted<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<Formula<'a>> {
    site.optional(place, Site::operand)?.map_or(Ok(x), |weight| Ok(x * spread(weight, &x.sizes())?))
}

fn binary_cross_entropy<'a>(site: &Site<'a>) -> Results<'a> {
    loss(site, 3, |x, y| {
        let valid = x.ge(0.0) & x.le(1.0) & y.ge(0.0) & y.le(1.0);
        let [yes, no] = [x.math(MathFn::Log), (-x).math(MathFn::Log1p)].map(|log| log.maximum(-100.0));
        let fault = Fault::invalid("all elements of input and target should be between 0 and 1");
        weighted(site, 2, ((y - 1.0) * no - y * yes).require(valid, fault))
    })
}

/// Scores with one axis of classes, and each sample's class with size 1 along that axis.
struct Classes<'a> {
    scores: Formula<'a>,
    axis: usize,
    targets: Formula<'a>,
}

impl<'a> Classes<'a> {
    /// The targets follow the scores.
    fn at(site: &Site<'a>, place: usize) -> Or<Self> {
        let (scores, targets) = (site.floats(place)?, indices(site, place + 1)?);
        let axis = usize::from(scores.rank() > 1);
        can_pick(scores.sizes().get(axis).ok_or(Refusal::FORM)?)?;
        let classes = Classes { scores, axis, targets };
        Ok(Classes { targets: classes.per_sample(targets)?, ..classes })
    }

    fn samples(&self) -> Vec<Size> {
        let mut sizes = self.scores.sizes().to_vec();
        sizes[self.axis] = Size::ONE;
        sizes
    }

    /// A tensor with one element, or one for each sample.
    fn per_sample(&self, x: Formula<'a>) -> Or<Formula<'a>> {
        let mut flat = self.samples();
        flat.remove(self.axis);
        Ok(spread(x, &flat)?.reshape(&self.samples()))
    }

    fn own_scores(&self, fault: Fault) -> Formula<'a> {
        let mut indices: Vec<Index> = Expr::axes(&self.samples()).into_iter().map(Index::Computed).collect();
        indices[self.axis] = Index::Read(self.targets);
        self.scores.gather(&self.samples(), indices, fault)
    }

    /// Each sample's weight, by its class.
    fn weights(&self, site: &Site<'a>, place: usize, fault: Fault) -> Or<Formula<'a>> {
        let Some(weights) = site.optional(place, Site::operand)? else {
            return Ok(self.scores.number(1.0).broadcast(&self.samples()));
        };
        let weights = spread(weights, &self.scores.sizes()[self.axis..=self.axis])?;
        Ok(weights.gather(&self.samples(), vec![Index::Read(self.targets)], fault))
    }

    /// Where a score is that of the sample's class. The forward pass has checked the targets.
    fn is_own(&self) -> Formula<'a> {
        let sizes = self.scores.sizes();
        let dtype = if sizes[self.axis].interval().fits_i32() { DType::I32 } else { DType::I64 };
        self.scores.arena.index(Expr::axes(&sizes).remove(self.axis), &sizes).cast(dtype).eq(self.targets.cast(dtype))
    }

    /// With class 0 in place of the one that is ignored, and where that was not so.
    fn ignoring(self, ignored: &Size) -> (Self, Formula<'a>) {
        let counts = self.targets.ne(ignored);
        (Classes { targets: self.targets.when(counts, 0.0), ..self }, counts)
    }
}

fn likelihood<'a>(site: &Site<'a>) -> Results<'a> {
    let ((classes, counts), reduction) = (Classes::at(site, 0)?.ignoring(&site.size(4)?), Reduction::at(site, 3)?);
    let weights = classes.weights(site, 2, Fault::INDEX)?;
    let losses = (-classes.own_scores(Fault::INDEX) * weights).when(counts, 0.0);
    let [total, weight] = [losses, weights.when(counts, 0.0)].map(|each| Reduction::Sum.of(site, each));
    Ok(match reduction {
        Reduction::None if classes.scores.rank() > 1 => vec![losses.reshape(site.sizes()), weight.number(0.0)],
        Reduction::Mean => vec![total / weight, weight],
        _ => vec![total, weight],
    })
}

fn likelihood_backward<'a>(site: &Site<'a>) -> Results<'a> {
    let (classes, counts) = Classes::at(site, 1)?.ignoring(&site.size(5)?);
    let g = classes.per_sample(site.operand(0)?)?;
    let g = if Reduction::at(site, 4)? == Reduction::Mean { g / site.operand(6)? } else { g };
    one((-g * classes.weights(site, 3, Fault::INDEX)?).when(counts, 0.0).when(classes.is_own(), 0.0))
}

/// How far each other class comes within the margin, and whether the loss takes its square. The scores are at `place`.
fn shortfalls<'a>(site: &Site<'a>, classes: &Classes<'a>, place: usize) -> Or<(Formula<'a>, bool)> {
    let power = site.number(place + 2)?;
    Refusal::FORM.unless((power == 1.0 || power == 2.0) && classes.scores.rank() <= 2)?;
    let shortfall = site.operand(place + 3)? - classes.own_scores(Fault::PLACE) + classes.scores;
    Ok((shortfall.when(shortfall.gt(0.0) & !classes.is_own(), 0.0), power == 2.0))
}

fn margin<'a>(site: &Site<'a>) -> Results<'a> {
    let classes = Classes::at(site, 0)?;
    let ((shortfall, squared), row) =
        (shortfalls(site, &classes, 0)?, Over::new(site, &classes.scores.sizes(), [classes.axis]));
    let losses = row.mean(if squared { shortfall * shortfall } else { shortfall });
    one(Reduction::at(site, 5)?.of(site, losses * classes.weights(site, 4, Fault::PLACE)?).reshape(site.sizes()))
}

fn margin_backward<'a>(site: &Site<'a>) -> Results<'a> {
    let classes = Classes::at(site, 1)?;
    let ((shortfall, squared), row) =
        (shortfalls(site, &classes, 1)?, Over::new(site, &classes.scores.sizes(), [classes.axis]));
    let slope = if squared { shortfall * 2.0 } else { shortfall.gt(0.0).cast(shortfall.dtype()) };
    let g = Reduction::at(site, 6)?.backward(classes.per_sample(site.operand(0)?)?, &classes.samples());
    one((-row.sum(slope)).when(classes.is_own(), slope) * (g * classes.weights(site, 5, Fault::PLACE)? / &row.count))
}
