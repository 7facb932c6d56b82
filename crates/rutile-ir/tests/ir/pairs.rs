//! Where two programs are said to load the same windows, they do.

use rutile_ir::passes::{Variant, variants};
use rutile_ir::*;

use crate::support::Random;

/// The most loads of one program.
const LOG: usize = 1024;

#[derive(Clone)]
enum Term {
    Id,
    Count,
    Param(usize),
    Number(i32),
    Of(BinaryOp, Box<[Term; 2]>),
}

impl Term {
    fn of(op: BinaryOp, a: Term, b: Term) -> Term {
        Term::Of(op, Box::new([a, b]))
    }

    fn random(random: &mut Random, depth: u32) -> Term {
        use BinaryOp::*;
        let (number, param) = (Term::Number(random.pick(&[1, 2, 3, 4, 6])), Term::Param(random.pick(&[0, 1])));
        let fixed = [number, param, Term::Count][random.pick(&[0, 0, 1, 1, 2])].clone();
        if depth == 0 {
            return if random.pick(&[true, true, false]) { Term::Id } else { fixed };
        }
        let op = random.pick(&[Add, Add, Sub, Mul, Div, Div, Rem, Rem, Min, Max, And, Shr]);
        let is_fixed = matches!(op, Div | Rem | Shr) || random.pick(&[true, false]);
        Term::of(op, Term::random(random, depth - 1), if is_fixed { fixed } else { Term::random(random, depth - 1) })
    }

    fn build(&self, b: &mut Builder, id: ValueId, params: [ValueId; 2]) -> ValueId {
        match self {
            Term::Id => id,
            Term::Count => b.value(Op::NumPrograms(Axis(0)), Type::scalar(DType::I32)),
            Term::Param(index) => params[*index],
            Term::Number(number) => b.int(DType::I32, *number),
            Term::Of(op, sides) => {
                let [left, right] = sides.each_ref().map(|side| side.build(b, id, params));
                b.binary(*op, left, right)
            }
        }
    }
}

/// For each tile from `start` to the first parameter, a long loop loads a window at the `row` of that tile. Each
/// program logs those rows.
fn logger(start: &Term, row: &Term) -> Function {
    let mut b = Builder::new("logger");
    let aligned = Facts { multiple_of: 16, ..Facts::default() };
    let [base, log] = [0, 1].map(|_| b.param("p", Element::Pointer(DType::I32), aligned.clone()));
    let params = [0, 1].map(|_| b.param("n", DType::I32, Facts::default()));
    let ([zero, one, four, trips, length], id) =
        ([0, 1, 4, 64, LOG as i32].map(|n| b.int(DType::I32, n)), b.program_id(Axis(0)));
    let (start, count, own) =
        (start.build(&mut b, id, params), Term::Count.build(&mut b, id, params), b.mul(id, length));
    let log = b.offset(log, own);
    b.for_loop([start, params[0], count], &[log], |b, tile, log| {
        let (row, stride) = (row.build(b, tile, params), b.int(DType::I64, 4));
        b.for_loop([zero, trips, one], &[], |b, _, _| {
            let (extents, strides, offsets) = ([one, four][..].into(), [stride][..].into(), [row, zero][..].into());
            b.load_window(Window { base, extents, strides, offsets, is_paired: false }, &[1, 4], Padding::Zero);
            Values::new()
        });
        b.store(log[0], row, None, Access::PLAIN);
        [b.offset(log[0], one)][..].into()
    });
    b.finish()
}

fn paired(function: Function) -> Option<Variant> {
    let best = variants(function, &Target::Gpu(GpuTarget { multiprocessors: 1, ..GpuTarget::nvidia(90) })).remove(0);
    let text = best.function.to_string();
    assert_eq!(text::parse(&text).unwrap().to_string(), text);
    text.contains("paired").then_some(best)
}

#[test]
fn a_band_of_even_height_shares_its_columns() {
    let variant = paired(logger(&Term::Id, &Term::of(BinaryOp::Div, Term::Id, Term::Param(1)))).unwrap();
    let suits = |[programs, tiles, height]: [u32; 3]| {
        variant.suits(Grid([programs, 1, 1]), &[0, 0, tiles.into(), height.into()])
    };
    assert_eq!(
        [[4, 12, 2], [3, 12, 2], [4, 11, 2], [4, 12, 3], [4, 12, 0]].map(suits),
        [true, false, false, false, false]
    );
}

#[test]
fn paired_programs_log_the_same_rows() {
    let (mut random, mut checked) = (Random(0), 0);
    for case in 0..1500 {
        let [start, row] = [case % 2, 1 + case % 3].map(|depth| Term::random(&mut random, depth));
        let Some(variant) = paired(logger(&start, &row)) else { continue };
        let (grid, mut memory) = (Grid([random.pick(&[2, 3, 4, 6]), 1, 1]), Buffers::default());
        let [base, log] = [16, 4 * LOG * 6].map(|bytes| memory.add(vec![0x55; bytes]));
        let args = [base, log, random.pick(&[4, 5, 8, 10]), random.pick(&[1, 2, 3, 4, 6])];
        if variant.suits(grid, &args) {
            interpret(&variant.function, grid, &args, &mut memory).unwrap();
            let agrees = |pair: &[u8]| pair[..4 * LOG] == pair[4 * LOG..];
            assert!(memory.bytes(log).chunks(8 * LOG).all(agrees), "{grid:?} {args:?}\n{}", variant.function);
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}
