//! The simplifier against plain arithmetic, and the forms that views depend on.

use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Tree {
    Number(i64),
    Leaf(usize),
    Add(Box<Tree>, Box<Tree>),
    Mul(Box<Tree>, Box<Tree>),
    Apply(Operation, Box<Tree>, Box<Tree>),
}

fn symbol(index: usize, min: i64) -> Expr {
    Symbol { index, min, max: i64::MAX, hint: 8 }.into()
}

/// Two symbols, then variables below 6, the first symbol, and 4 times the second.
fn leaves() -> Vec<Expr> {
    let symbols = [symbol(0, 2), symbol(1, 1)];
    let axes = Expr::axes(&[6.into(), symbols[0].clone(), &symbols[1] * 4]);
    symbols.into_iter().chain(axes).collect()
}

impl Tree {
    fn build(&self, leaves: &[Expr]) -> Expr {
        match self {
            Tree::Number(number) => (*number).into(),
            Tree::Leaf(leaf) => leaves[*leaf].clone(),
            Tree::Add(a, b) => (a.build(leaves) + b.build(leaves)).recombined(),
            Tree::Mul(a, b) => a.build(leaves) * b.build(leaves),
            Tree::Apply(operation, a, b) => operation.build(&a.build(leaves), &b.build(leaves)),
        }
    }

    fn value(&self, leaves: &[i64]) -> Option<i64> {
        Some(match self {
            Tree::Number(number) => *number,
            Tree::Leaf(leaf) => leaves[*leaf],
            Tree::Add(a, b) => a.value(leaves)? + b.value(leaves)?,
            Tree::Mul(a, b) => a.value(leaves)?.checked_mul(b.value(leaves)?).filter(|it| it.abs() < 1 << 40)?,
            Tree::Apply(operation, a, b) => {
                let (a, b) = (a.value(leaves)?, b.value(leaves)?);
                let quotient = || (b != 0).then(|| (a as f64 / b as f64).floor() as i64);
                match operation {
                    Operation::FloorDiv => quotient()?,
                    Operation::Mod => a - quotient()? * b,
                    Operation::Min => a.min(b),
                    Operation::Max => a.max(b),
                }
            }
        })
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![(-4..13i64).prop_map(Tree::Number), (0..5usize).prop_map(Tree::Leaf)];
    leaf.clone().prop_recursive(4, 24, 2, move |inner| {
        let right = prop_oneof![leaf.clone(), inner.clone()];
        (0..11, inner, right).prop_map(|(kind, a, b)| {
            let (a, b) = (Box::new(a), Box::new(b));
            match kind {
                0..3 => Tree::Add(a, b),
                3..5 => Tree::Mul(a, b),
                5..7 => Tree::Apply(Operation::FloorDiv, a, b),
                7..9 => Tree::Apply(Operation::Mod, a, b),
                9 => Tree::Apply(Operation::Min, a, b),
                _ => Tree::Apply(Operation::Max, a, b),
            }
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn simplifying_keeps_values_and_bounds_hold(tree in trees(), draws in prop::array::uniform5(0..60i64)) {
        let (s0, s1) = (2 + draws[0] % 5, 1 + draws[1] % 5);
        let values = [s0, s1, draws[2] % 6, draws[3] % s0, draws[4] % (4 * s1)];
        let expr = tree.build(&leaves());
        if let Some(expected) = tree.value(&values) {
            let got = expr.evaluate_with(&|atom| match atom {
                Atom::Symbol(symbol) => values[symbol.index],
                Atom::Var(Var { id: VarId::Axis(axis), .. }) => values[2 + axis],
                _ => unreachable!(),
            });
            prop_assert_eq!(got, expected, "{}", expr);
            prop_assert!((expr.interval().low..=expr.interval().high).contains(&expected.into()), "{}", expr);
            prop_assert!(expr.decide().is_none_or(|holds| holds == (expected >= 0)), "{}", expr);
        }
    }
}

#[test]
fn a_flat_index_splits_into_its_digits_and_joins_again() {
    for sizes in [[3.into(), 5.into(), 7.into()], [symbol(0, 2), symbol(1, 2) + 1, symbol(2, 2) * 3]] {
        let axes = Expr::axes(&sizes);
        let strides = [&sizes[1] * &sizes[2], sizes[2].clone(), Expr::ONE];
        let digits = |flat: &Expr| [0, 1, 2].map(|axis| flat.floor_div(&strides[axis]).modulo(&sizes[axis]));
        assert_eq!(digits(&Expr::dot(&axes, &strides))[..], axes[..]);
        let flat = Expr::var(VarId::Axis(0), &Expr::product(&sizes));
        assert_eq!(Expr::dot(&digits(&flat), &strides).recombined(), flat);
    }
}

#[test]
fn the_greatest_integer_is_above_every_size() {
    let size = symbol(0, 2);
    assert_eq!(size.lesser(&i64::MAX.into()), size);
    assert_eq!(size.greater(&i64::MIN.into()), size);
}
