//! Takes an operator on lists of tensors, such as `_foreach_add`, and gives the plain one for each item.

use crate::{Argument, Operator};

/// An argument that the plain operator takes and the one on lists does not.
#[derive(Clone, Copy)]
enum Extra {
    One,
    None,
    False,
}

/// The overloads, the plain operator, and the arguments to insert with their places.
type Row = (&'static str, &'static str, &'static [(usize, Extra)]);

const ALPHA: &[(usize, Extra)] = &[(2, Extra::One)];

const ROWS: &[Row] = &[
    ("add.List add.Tensor", "add.Tensor", &[]),
    ("add.Scalar add.ScalarList", "add.Scalar", ALPHA),
    ("sub.List", "sub.Tensor", &[]),
    ("sub.Scalar sub.ScalarList", "sub.Scalar", ALPHA),
    ("mul.List mul.Tensor", "mul.Tensor", &[]),
    ("mul.Scalar mul.ScalarList", "mul.Scalar", &[]),
    ("div.List div.Tensor", "div.Tensor", &[]),
    ("div.Scalar div.ScalarList", "div.Scalar", &[]),
    ("pow.List", "pow.Tensor_Tensor", &[]),
    ("pow.Scalar pow.ScalarList", "pow.Tensor_Scalar", &[]),
    ("pow.ScalarAndTensor", "pow.Scalar", &[]),
    ("addcmul.Scalar addcmul.ScalarList", "addcmul.default", &[]),
    ("addcdiv.Scalar addcdiv.ScalarList", "addcdiv.default", &[]),
    ("lerp.List", "lerp.Tensor", &[]),
    ("lerp.Scalar lerp.ScalarList", "lerp.Scalar", &[]),
    ("maximum.List clamp_min.List", "clamp_min.Tensor", &[]),
    ("maximum.Scalar maximum.ScalarList clamp_min.Scalar clamp_min.ScalarList", "clamp_min.default", &[]),
    ("minimum.List clamp_max.List", "clamp_max.Tensor", &[]),
    ("minimum.Scalar minimum.ScalarList clamp_max.Scalar clamp_max.ScalarList", "clamp_max.default", &[]),
    ("norm.Scalar", "linalg_vector_norm.default", &[(2, Extra::None), (3, Extra::False)]),
];

/// Those whose only overload has the plain operator's name and arguments.
const ALIKE: &str =
    "abs acos asin atan ceil copy cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 max
    neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero";

/// The overloads that are split.
#[cfg(test)]
pub fn names() -> impl Iterator<Item = String> {
    let alike = ALIKE.split_ascii_whitespace().map(|name| format!("{name}.default"));
    let rows = ROWS.iter().flat_map(|(names, ..)| names.split_ascii_whitespace()).map(String::from);
    alike.chain(rows).map(|name| format!("_foreach_{name}"))
}

/// The operator and the arguments for each of `count` results, if this is such an operator.
pub fn split(operator: &Operator, arguments: &[Argument], count: usize) -> Option<(Operator, Vec<Vec<Argument>>)> {
    let name = operator.0.strip_prefix("aten._foreach_")?;
    let has = |names: &str, name: &str| names.split_ascii_whitespace().any(|known| known == name);
    let (plain, extras) = match ROWS.iter().find(|(names, ..)| has(names, name)) {
        Some(&(_, plain, extras)) => (plain, extras),
        None => has(ALIKE, name.strip_suffix(".default")?).then_some((name, &[][..]))?,
    };
    let item = |item: usize| {
        let own = |argument: &Argument| match argument {
            Argument::List(items) => (items.len() == count).then(|| items[item].clone()),
            shared => Some(shared.clone()),
        };
        let mut arguments: Vec<Argument> = arguments.iter().map(own).collect::<Option<_>>()?;
        for &(place, extra) in extras {
            let extra = match extra {
                Extra::One => Argument::Int(1.into()),
                Extra::None => Argument::None,
                Extra::False => Argument::Bool(false),
            };
            arguments.insert(place.min(arguments.len()), extra);
        }
        Some(arguments)
    };
    (count > 0).then_some((Operator(format!("aten.{plain}")), (0..count).map(item).collect::<Option<_>>()?))
}
