//! A function in; out, one that loads the matrices that its loops multiply as windows, or stores their product as one,
//! and the premises for that.
//!
//! An access is a window if its address is a parameter, plus a scalar, plus a row's index times a stride, plus a column's
//! index, and its mask only bounds those indices. The scalar becomes the offsets: an axis that is masked takes what its
//! mask adds to the index, rows take what the stride divides, and columns take the rest.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::forms::Forms;
use super::polynomial::{Monomial, Polynomial};
use super::premises::{Foreseen, Premise, Premises};
use crate::analysis::{Axes, Effects, epilogues};
use crate::passes::replace::replace_insts;
use crate::passes::simplify;
use crate::*;

/// One axis of a window. Without an extent it is not masked.
#[derive(Default)]
struct Span {
    offset: Polynomial,
    extent: Option<Polynomial>,
}

struct Found {
    base: ValueId,
    stride: Polynomial,
    rows: Span,
    columns: Span,
    /// The access's axes along which the window's rows and its columns count.
    order: [Axis; 2],
}

pub fn in_loads(function: &Function) -> Option<(Function, Premises)> {
    if streamed_loads(function).is_empty() {
        return None;
    }
    let function = simplify(function.clone());
    let finder = Finder::of(&function);
    let (mut found, mut operands) = (FxHashMap::default(), Vec::new());
    for load in streamed_loads(&function).into_iter().map(|inst| &function[inst]) {
        if let Op::Load { pointer, mask, other: None, access: Access { volatile: false, .. } } = load.op
            && let Some(window) = finder.window(pointer, mask)
        {
            found.insert(load.results[0], window);
            operands.extend(load.op.operands());
        }
    }
    if found.is_empty() {
        return None;
    }
    let mut claims = finder.forms.premises(operands);
    let function = replace_insts(function, |b, inst| {
        let (found, shape) = (found.get(inst.results.first()?)?, b.ty(inst.results[0]).shape.clone());
        let window = found.build(b, &shape, &mut claims);
        let tile = b.load_window(window, &found.order.map(|axis| shape[axis.0]), Padding::Zero);
        Some(smallvec![b.permute(tile, &found.order)])
    });
    Some((simplify(function.clone()), Premises::new(function, claims)))
}

/// Hardware stores no window that starts before its tensor, so this also shows to the analyses that none does.
pub fn in_stores(function: &Function) -> Option<(Function, Premises)> {
    let mut has_products = false;
    function.walk(function.body, &mut |inst| has_products |= matches!(function[inst].op, Op::Dot { .. }));
    let function = has_products.then(|| simplify(function.clone()))?;
    let (finder, foreseen) = (Finder::of(&function), Foreseen::of(&function));
    // An epilogue is the only access to its storage, so its pointer names it.
    let (mut found, mut operands) = (FxHashMap::default(), Vec::new());
    for (store, _) in epilogues(&function, &Effects::of(&function)) {
        match function[store].op {
            Op::Store { pointer, mask, .. } if let Some(window) = finder.window(pointer, mask) => {
                found.insert(pointer, Some(window));
                operands.extend([pointer].into_iter().chain(mask));
            }
            Op::StoreWindow { ref window, .. } if window.offsets.iter().all(|&offset| foreseen.contains(offset)) => {
                found.insert(window.base, None);
            }
            _ => {}
        }
    }
    if found.is_empty() {
        return None;
    }
    let mut claims = finder.forms.premises(operands);
    let function = replace_insts(function, |b, inst| {
        let (value, found) = (inst.op.written()?, found.get(&inst.op.writes_through()?)?);
        let (mut window, value) = match (&inst.op, found) {
            (Op::StoreWindow { window, .. }, _) => ((**window).clone(), value),
            (_, found) => {
                let (found, shape) = (found.as_ref()?, b.ty(value).shape.clone());
                (found.build(b, &shape, &mut claims), b.permute(value, &found.order))
            }
        };
        let [least, beyond] = [0, Window::UNBOUNDED].map(|bound| b.int(DType::I32, bound));
        for offset in &mut window.offsets {
            claims.extend([Premise::Natural(*offset), Premise::Less(*offset, beyond)]);
            let natural = b.max(*offset, least);
            *offset = b.min(natural, beyond);
        }
        b.store_window(window, value);
        Some(Values::new())
    });
    Some((simplify(function.clone()), Premises::new(function, claims)))
}

/// The loads in counted loops that give an operand of a product, as it is or transposed.
fn streamed_loads(function: &Function) -> Vec<InstId> {
    let (mut looped, mut loads) = (FxHashSet::default(), Vec::new());
    function.walk(function.body, &mut |inst| match function[inst].op {
        Op::For { body, .. } if !looped.contains(&inst) => function.walk(body, &mut |inner| _ = looped.insert(inner)),
        Op::Dot { a, b, .. } => loads.extend([a, b].into_iter().filter_map(|operand| {
            let source =
                if let Some(&Op::Permute(source, _)) = function.defining_op(operand) { source } else { operand };
            let Definition::Result(load, _) = function[source].definition else { return None };
            (looped.contains(&load) && matches!(function[load].op, Op::Load { .. })).then_some(load)
        })),
        _ => {}
    });
    loads
}

struct Finder<'a> {
    function: &'a Function,
    forms: Forms<'a>,
    axes: Axes,
}

fn index(axis: Axis) -> Polynomial {
    Polynomial::term(1, Some(axis), &[])
}

impl Finder<'_> {
    fn of(function: &Function) -> Finder<'_> {
        Finder { function, forms: Forms::of(function), axes: Axes::of(function) }
    }

    fn window(&self, pointer: ValueId, mask: Option<ValueId>) -> Option<Found> {
        let ty = Some(self.function.ty(pointer)).filter(|ty| ty.rank() == 2)?;
        let (lanes, scalar) = self.forms.polynomial(pointer)?.split(|term| term.lane.is_some());
        let (base, scalar) =
            scalar.split(|term| term.factors.iter().any(|&factor| self.function.ty(factor).is_pointer()));
        let base = base.terms().next()?.0.factors[0];
        let step = |axis| lanes.divided(&index(axis)).0;
        let order = [[0, 1], [1, 0]]
            .map(|order| order.map(Axis))
            .into_iter()
            .find(|order| step(order[1]) == Polynomial::term(1, None, &[]))?;
        let stride = step(order[0]);

        let mut spans = self.masked_spans(mask)?;
        let [mut rows, mut columns] = order.map(|axis| std::mem::take(&mut spans[axis.0]));
        let mut rest = scalar.minus(&rows.offset.times(&stride)?)?.minus(&columns.offset)?;
        if rows.extent.is_none() {
            (rows.offset, rest) = rest.divided(&stride);
        }
        if columns.extent.is_none() {
            columns.offset = std::mem::take(&mut rest);
        }
        let size = ty.element.pointee()?.bytes();
        let aligned = self.axes.divisibility(base, Axis(0)) >= Window::ALIGNMENT
            && self.is_aligned(&stride, size)
            && self.is_aligned(&columns.offset, size);
        let fixed = !stride.is_zero() && stride.terms().all(|(term, _)| self.is_fixed(term));
        (rest.is_zero() && aligned && fixed).then_some(Found { base, stride, rows, columns, order })
    }

    /// By the access's axes. `index + a < b` has `a` for its offset, less what of `b` changes within a launch.
    fn masked_spans(&self, mask: Option<ValueId>) -> Option<[Span; 2]> {
        let mut spans = <[Span; 2]>::default();
        for [left, right] in mask.map_or(Some(&[][..]), |mask| self.forms.sides(mask))?.as_chunks().0 {
            let (extent, changing) = right.split(|term| self.is_fixed(term));
            let (lanes, offset) = left.minus(&changing)?.split(|term| term.lane.is_some());
            let axis = (0..2).find(|&axis| lanes == index(Axis(axis)) && spans[axis].extent.is_none())?;
            spans[axis] = Span { offset, extent: Some(extent) };
        }
        Some(spans)
    }

    /// Whether the host can work the term out from the arguments.
    fn is_fixed(&self, term: &Monomial) -> bool {
        term.lane.is_none()
            && term.factors.iter().all(|&factor| matches!(self.function[factor].definition, Definition::Param(_)))
    }

    fn is_aligned(&self, elements: &Polynomial, size: u32) -> bool {
        elements.terms().all(|(term, coefficient)| {
            let zeros: u32 = term.factors.iter().map(|&factor| self.axes.divisibility(factor, Axis(0)).ilog2()).sum();
            zeros + coefficient.trailing_zeros() + size.ilog2() >= Window::ALIGNMENT.ilog2()
        })
    }
}

impl Found {
    fn build(&self, b: &mut Builder, shape: &[u32], claims: &mut Vec<Premise>) -> Window {
        let shape = self.order.map(|axis| shape[axis.0]);
        let stride = self.stride.build(b);
        // The driver does not say that it encodes a stride of zero.
        claims.push(Premise::Less(b.int(DType::I32, 0), b.cast(stride, DType::I32)));
        let (rows, columns) = (self.rows.build(b, shape[0], claims), self.columns.build(b, shape[1], claims));
        let (offsets, extents) = (smallvec![rows.0, columns.0], smallvec![rows.1, columns.1]);
        Window { base: self.base, extents, strides: smallvec![stride], offsets, is_paired: false }
    }
}

impl Span {
    /// Gives the offset and the extent. An access may reach before its parameter, where a window would pad.
    fn build(&self, b: &mut Builder, lanes: u32, claims: &mut Vec<Premise>) -> (ValueId, ValueId) {
        let mut narrow = |polynomial: &Polynomial| {
            let wide = polynomial.build(b);
            let narrow = b.cast(wide, DType::I32);
            claims.push(Premise::Natural(narrow));
            narrow
        };
        let offset = narrow(&self.offset);
        let extent = match &self.extent {
            Some(extent) => narrow(extent),
            None if self.offset.is_zero() => b.int(DType::I32, lanes),
            None => {
                claims.push(Premise::Less(offset, b.int(DType::I32, Window::UNBOUNDED - lanes)));
                b.int(DType::I32, Window::UNBOUNDED)
            }
        };
        (offset, extent)
    }
}
