//! Each `files/<pass>/<name>.tile` goes through its pass, and must print as `<name>.out` beside it.
//! With `RUTILE_TEST_BLESS=1` the outputs are written afresh.

use std::fs;
use std::path::Path;

use rutile_ir::passes::{fuse_multiply_add, simplify, widen_narrow_floats};
use rutile_ir::*;

fn check_files(folder: &str, pass: fn(Function) -> Function) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ir/files").join(folder);
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let inputs: Vec<_> = paths.filter(|path| path.extension() == Some("tile".as_ref())).collect();
    assert!(!inputs.is_empty());
    for path in inputs {
        let function = pass(text::parse(&fs::read_to_string(&path).unwrap()).unwrap());
        assert_eq!(verify(&function), Ok(()));
        if std::env::var_os("RUTILE_TEST_BLESS").is_some() {
            fs::write(path.with_extension("out"), function.to_string()).unwrap();
        }
        let expected = fs::read_to_string(path.with_extension("out")).unwrap();
        assert!(function.to_string() == expected, "{} became\n{function}", path.display());
    }
}

#[test]
fn simplifies() {
    check_files("simplify", simplify);
}

#[test]
fn widens_narrow_floats() {
    check_files("widen_narrow_floats", widen_narrow_floats);
}

#[test]
fn fuses_products_into_sums() {
    check_files("fuse_multiply_add", fuse_multiply_add);
}

/// A chain of values that a loop hands on one by one outlasts the analyses' patience, and a long chain of
/// operations would overflow the stack of anything that followed it by recursion.
#[test]
fn long_chains_and_deep_loops_are_borne() {
    fn nest(b: &mut Builder, n: ValueId, carried: &[ValueId], depth: usize) -> Values {
        let [zero, one] = [0, 1].map(|value| b.int(DType::I32, value));
        if depth == 0 {
            return carried[1..].iter().copied().chain([(0..5000).fold(n, |sum, _| b.add(sum, carried[0]))]).collect();
        }
        b.for_loop([zero, n, one], carried, |b, _, carried| nest(b, n, carried, depth - 1))
    }
    let mut b = Builder::new("k");
    let (p, n) =
        (b.param("p", Element::Pointer(DType::I32), Facts::default()), b.param("n", DType::I32, Facts::default()));
    let zero = b.int(DType::I32, 0);
    let first = nest(&mut b, n, &[zero; 40], MAX_NESTING)[0];
    b.store(p, first, None, Access::PLAIN);
    assert_eq!(analysis::Ranges::of(b.function()).get(first), analysis::Bounds::of(DType::I32));
    assert_eq!(verify(&simplify(b.finish())), Ok(()));
}
