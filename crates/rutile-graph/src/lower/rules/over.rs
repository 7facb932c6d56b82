//! Reductions over some axes, which take two steps where they are long.
//!
//! A fold is cut into chunks so that the device has enough programs. Statistics that need two passes over a row are cut
//! so that a GPU holds each chunk in registers and reads it once.

use rutile_ir::{BinaryOp, MathFn, Target, UnaryOp};

use crate::emit::{HELD_COLUMNS, HELD_ROW};
use crate::lower::site::{Or, Site};
use crate::tensor::{Formula, identity};
use crate::{Expr, Size, layout};

/// The columns that one program takes when the innermost axis is kept.
const COLUMNS: i64 = 64;

/// A chunk of a row that is too long to hold, and the shortest chunk that repays storing its statistics.
const CHUNK: i64 = 4096;
const LEAST_CHUNK: i64 = 32;

/// Some axes of tensors of one shape, to reduce over.
pub struct Over<'s, 'a> {
    pub site: &'s Site<'a>,
    rank: usize,
    pub axes: Vec<usize>,
    /// How many elements each result takes in.
    pub count: Size,
}

/// An axis as chunks, with a new axis after it that runs through each. The last chunks may pass its end.
struct Cut {
    axis: usize,
    extent: Size,
    chunks: Size,
    length: Size,
}

impl Cut {
    /// What is at least zero inside the axis, over the axes of a tensor that is cut.
    fn inside(&self, sizes: &[Size]) -> Expr {
        let indices = Expr::axes(sizes);
        &self.extent - &indices[self.axis] * &self.length - &indices[self.axis + 1] - 1
    }

    /// Past the end lies what `op` passes over.
    fn apply<'a>(&self, op: BinaryOp, x: Formula<'a>) -> Formula<'a> {
        let mut sizes = x.sizes().to_vec();
        sizes.splice(self.axis..=self.axis, [self.chunks.clone(), self.length.clone()]);
        let mut indices = Expr::axes(&sizes);
        indices[self.axis] = &indices[self.axis] * &self.length + indices.remove(self.axis + 1);
        x.reindex(&sizes, indices).within(self.inside(&sizes), x.arena.constant(identity(op, x.dtype())))
    }

    /// Drops the new axis, once it is reduced.
    fn undone<'a>(&self, x: Formula<'a>) -> Formula<'a> {
        let mut sizes = x.sizes().to_vec();
        sizes.remove(self.axis + 1);
        x.reshape(&sizes)
    }

    fn each<'a>(&self, op: BinaryOp, x: Formula<'a>) -> Formula<'a> {
        x.reduce(op, &[self.axis + 1])
    }
}

impl<'s, 'a> Over<'s, 'a> {
    pub fn new(site: &'s Site<'a>, sizes: &[Size], axes: impl IntoIterator<Item = usize>) -> Self {
        let mut axes: Vec<usize> = axes.into_iter().filter(|&axis| axis < sizes.len()).collect();
        axes.sort_unstable();
        axes.dedup();
        Over { site, rank: sizes.len(), count: Size::product(axes.iter().map(|&axis| &sizes[axis])), axes }
    }

    pub fn all(site: &'s Site<'a>) -> Or<Self> {
        let sizes = site.tensor(0)?.sizes();
        Ok(Self::new(site, &sizes, 0..sizes.len()))
    }

    /// The axes of the first argument that another names, or all if it names none.
    pub fn listed(site: &'s Site<'a>, place: usize) -> Or<Self> {
        let sizes = site.tensor(0)?.sizes();
        let axes = site.list(place, |items, item| items.axis(item, sizes.len()))?;
        if axes.is_empty() { Self::all(site) } else { Ok(Self::new(site, &sizes, axes)) }
    }

    pub fn fold(&self, op: BinaryOp, x: Formula<'a>) -> Formula<'a> {
        let Some((place, chunks)) = self.split(&x.sizes()) else { return x.reduce(op, &self.axes) };
        let (axis, extent) = (self.axes[place], x.sizes()[self.axes[place]].clone());
        let length = match extent.ceil_div(&chunks.into()) {
            length if length.hint() >= 256 => length.ceil_div(&64.into()) * 64,
            length => length,
        };
        let cut = Cut { axis, extent, chunks: chunks.into(), length };
        let inner: Vec<usize> = self.axes[place..].iter().map(|axis| axis + 1).collect();
        cut.undone(cut.apply(op, x).reduce(op, &inner).reduce(op, &self.axes[..=place]))
    }

    /// For a long reduction with too few results to occupy the device: which of its axes to cut, and in how many
    /// chunks. The reduced axes before that one are left to the second step too.
    fn split(&self, sizes: &[Size]) -> Option<(usize, i64)> {
        let (wanted, least_work) = match self.site.target().ok()? {
            Target::Gpu(gpu) => (16 * i64::from(gpu.multiprocessors), 1 << 13),
            Target::Cpu(_) => (64, 1 << 15),
        };
        let (elements, innermost) = (layout::hinted_count(sizes), sizes.iter().rposition(|size| !size.is(1))?);
        let columns = if self.axes.contains(&innermost) { 1 } else { sizes[innermost].hint().clamp(1, COLUMNS) };
        let programs = (elements / self.count.hint().max(1) / columns).max(1);
        let work = elements / programs;
        (programs * 4 <= wanted && work >= 8 * least_work).then_some(())?;
        let mut chunks = (wanted / programs).min(work / least_work);
        for (place, &axis) in self.axes.iter().enumerate() {
            let size = sizes[axis].hint().max(1);
            if size * 2 > chunks {
                return Some((place, chunks.min(size)));
            }
            chunks /= size;
        }
        None
    }

    /// If a GPU cannot hold all that makes one result: `x`, which lies as the first argument does, with its last
    /// reduced axes as one, and a cut of that into chunks that it can.
    fn held_chunks(&self, x: Formula<'a>) -> Option<(Formula<'a>, Cut)> {
        let (mut sizes, (_, given)) = (x.sizes().to_vec(), self.site.typed(0).ok()?);
        let is_row_major = layout::same_strides(&given.sizes, &given.strides, &layout::row_major(&given.sizes));
        let strides = match given.sizes == sizes {
            true => given.strides.clone(),
            false => is_row_major.then(|| layout::row_major(&sizes))?,
        };
        let moves = |&axis: &usize| !sizes[axis].is(1) && !strides[axis].is(0);
        let innermost = (0..sizes.len()).filter(moves).min_by_key(|&axis| strides[axis].hint())?;
        let (held, length) = match self.axes.contains(&innermost) {
            true => (HELD_ROW as i64, CHUNK),
            false => {
                let columns = (sizes[innermost].hint().clamp(1, COLUMNS) as u64).next_power_of_two();
                ((4 * HELD_COLUMNS / columns) as i64, (HELD_COLUMNS / columns) as i64)
            }
        };
        (self.site.is_on_gpu() && self.count.hint() > held).then_some(())?;
        let (axis, mut first) = self.axes.iter().rfind(|&&axis| !sizes[axis].is(1)).map(|&axis| (axis, axis))?;
        while first > 0
            && self.axes.contains(&(first - 1))
            && sizes[axis].hint() < length / 4
            && strides[first - 1] == &strides[axis] * &sizes[axis]
        {
            first -= 1;
            sizes[axis] = std::mem::replace(&mut sizes[first], Size::ONE) * &sizes[axis];
        }
        let extent = sizes[axis].clone();
        let length = match extent.as_constant() {
            Some(whole) => whole.min(length),
            None => length.min((extent.hint().max(1) as u64).next_power_of_two() as i64),
        };
        let cut = Cut { axis, chunks: extent.ceil_div(&length.into()), extent, length: length.into() };
        (length >= LEAST_CHUNK).then(|| (x.reshape(&sizes), cut))
    }

    /// The second step, over what each chunk gave.
    fn across(&self, op: BinaryOp, each: Formula<'a>) -> Formula<'a> {
        Over::new(self.site, &each.sizes(), self.axes.iter().copied()).fold(op, each)
    }

    pub fn sum(&self, x: Formula<'a>) -> Formula<'a> {
        // Even a sum of one term starts from a positive zero.
        if self.count.is(1) { x + 0.0 } else { self.fold(BinaryOp::Add, x) }
    }

    pub fn mean(&self, x: Formula<'a>) -> Formula<'a> {
        self.sum(x) / &self.count
    }

    /// The mean, the distances from it and the sum of their squares. No digits cancel, since a mean is always taken first.
    pub fn spread(&self, x: Formula<'a>) -> [Formula<'a>; 3] {
        let Some((merged, cut)) = self.held_chunks(x) else {
            let mean = self.mean(x);
            let distance = x - mean;
            return [mean, distance, self.sum(distance * distance)];
        };
        let chunks = cut.apply(BinaryOp::Add, merged);
        let sums = cut.each(BinaryOp::Add, chunks);
        let counts = (&cut.extent - &Expr::axes(&sums.sizes())[cut.axis] * &cut.length).lesser(&cut.length);
        let counts = x.arena.index(counts, &sums.sizes()).cast(x.dtype());
        let distance = (chunks - sums / counts).within(cut.inside(&chunks.sizes()), x.number(0.0));
        // A chunk's mean is rounded, so the distances from it do not sum to zero.
        let [rest, squares] = [distance, distance * distance].map(|it| cut.each(BinaryOp::Add, it));
        let [sums, counts, rest, squares] = [sums, counts, rest, squares].map(|it| cut.undone(it));
        let mean = self.across(BinaryOp::Add, sums) / &self.count;
        let apart = sums / counts - mean;
        [mean, x - mean, self.across(BinaryOp::Add, apart.fma(apart.fma(counts, rest + rest), squares))]
    }

    /// The greatest element or what `shift` makes of it, the exponentials of the distances from that, and their sum.
    pub fn exponentials(&self, x: Formula<'a>, shift: fn(Formula<'a>) -> Formula<'a>) -> [Formula<'a>; 3] {
        let exp = |x: Formula<'a>| x.math(if self.site.may_be_rough() { MathFn::FastExp } else { MathFn::Exp });
        let Some((merged, cut)) = self.held_chunks(x) else {
            let shift = shift(self.fold(BinaryOp::Max, x));
            let weights = exp(x - shift);
            return [shift, weights, self.sum(weights)];
        };
        let chunks = cut.apply(BinaryOp::Max, merged);
        let greatest = cut.each(BinaryOp::Max, chunks);
        let totals = cut.each(BinaryOp::Add, exp(chunks - finite(greatest)));
        let [greatest, totals] = [greatest, totals].map(|it| cut.undone(it));
        let shift = shift(self.across(BinaryOp::Max, greatest));
        [shift, exp(x - shift), self.across(BinaryOp::Add, totals * (greatest - shift).exp())]
    }

    pub fn norm(&self, x: Formula<'a>, order: f64) -> Formula<'a> {
        match order {
            0.0 => self.sum(x.ne(0.0).cast(x.dtype())),
            1.0 => self.sum(x.abs()),
            _ if self.count.is(1) => x.abs(),
            2.0 => self.sum(x * x).unary(UnaryOp::Sqrt),
            f64::INFINITY => self.fold(BinaryOp::Max, x.abs()),
            f64::NEG_INFINITY => self.fold(BinaryOp::Min, x.abs()),
            _ => self.sum(x.abs().math_with(MathFn::Pow, order)).math_with(MathFn::Pow, 1.0 / order),
        }
    }

    /// A result without the reduced axes, or one that broadcasts to that.
    pub fn dropped(&self, result: Formula<'a>) -> Formula<'a> {
        let sizes = result.sizes();
        let first = self.rank - sizes.len();
        let kept = sizes.iter().enumerate().filter(|(axis, _)| !self.axes.contains(&(first + axis)));
        result.reshape(&Vec::from_iter(kept.map(|(_, size)| size.clone())))
    }
}

/// Zero in place of an infinity.
pub fn finite(x: Formula) -> Formula {
    x.when(x.abs().ne(f64::INFINITY), 0.0)
}
