//! Division by a constant, which becomes a multiplication, against the interpreter.

use rutile_gpu::{compile, simulate};
use rutile_ir::*;

const DIVISORS: [i128; 13] =
    [1, 2, 3, 7, 12, 641, 768, 50257, (1 << 31) - 1, 1 << 31, (1 << 32) + 1, (1 << 63) - 25, 1 << 63];

/// The numbers next to the multiples of `divisor` that lie nearest to each end of each type, where errors first show.
fn dividends(divisor: i128) -> Vec<i128> {
    let ends = [0, 1 << 31, -(1 << 31), 1 << 32, 1 << 63, -(1 << 63), 1 << 64];
    let marks = ends.into_iter().flat_map(|end| [end, end / divisor * divisor, end / divisor * divisor - divisor]);
    marks.flat_map(|mark| [mark - 1, mark, mark + 1]).collect()
}

/// Replaces each dividend, cut down by `mask` so that the compiler knows its range, with its quotient and remainder.
fn division(dtype: DType, divisor: Scalar, mask: i128, count: u32) -> Function {
    let mut b = Builder::new("divide");
    let (numbers, places) = (b.param("numbers", Element::Pointer(dtype), Facts::default()), b.iota(count));
    let (first, count) = (b.offset(numbers, places), b.int(DType::I32, count));
    let (loaded, mask, divisor) = (b.load(first, None, None, Access::PLAIN), b.int(dtype, mask), b.constant(divisor));
    let dividends = b.and(loaded, mask);
    let (quotients, remainders, second) =
        (b.div(dividends, divisor), b.rem(dividends, divisor), b.offset(first, count));
    b.store(first, quotients, None, Access::PLAIN);
    b.store(second, remainders, None, Access::PLAIN);
    b.finish()
}

#[test]
fn constant_divisors_give_exact_results() {
    for dtype in [DType::I32, DType::U32, DType::I64, DType::U64] {
        let divisors = DIVISORS.into_iter().flat_map(|size| [size, -size]).map(|divisor| Scalar::int(dtype, divisor));
        for divisor in divisors.filter(|divisor| divisor.bits() != 0) {
            let dividends = dividends(divisor.as_int());
            let bytes =
                dividends.iter().flat_map(|dividend| dividend.to_le_bytes().into_iter().take(dtype.bytes() as usize));
            let mut memory = Buffers::default();
            let args = [memory.add(bytes.collect::<Vec<_>>().repeat(2))];
            for mask in [-1, dtype.signed().int_bounds().1, u32::MAX.into()] {
                let function = division(dtype, divisor, mask, dividends.len() as u32);
                let (mut expected, mut actual) = (memory.clone(), memory.clone());
                interpret(&function, Grid([1; 3]), &args, &mut expected).unwrap();
                simulate(&compile(&function, &GpuTarget::nvidia(90)).unwrap(), Grid([1; 3]), &args, &mut actual)
                    .unwrap();
                assert_eq!(actual, expected, "{function}");
            }
        }
    }
}
