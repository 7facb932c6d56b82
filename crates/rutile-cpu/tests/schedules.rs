//! What fuses, what is kept and where: the outlines of typical kernels. `tests/cpu` checks what they compute.

use insta::assert_snapshot;
use rutile_ir::*;

fn avx512() -> CpuTarget {
    let features = "+avx512f,+avx512bw,+avx512dq,+avx512vl,+f16c".into();
    CpuTarget { triple: "x86_64-unknown-linux-gnu".into(), cpu: "x86-64-v4".into(), features }
}

/// A kernel of two pointers to `f32` and a size. The pointers may overlap unless they are `apart`.
struct Kernel {
    b: Builder,
    source: ValueId,
    target: ValueId,
    size: ValueId,
}

impl Kernel {
    fn new(apart: bool) -> Kernel {
        let mut b = Builder::new("test");
        let source = b.param("source", Element::Pointer(DType::F32), Facts::default());
        let facts = Facts { storage: StorageId(apart.into()), ..Facts::default() };
        let target = b.param("target", Element::Pointer(DType::F32), facts);
        let size = b.param("size", DType::I32, Facts::default());
        Kernel { b, source, target, size }
    }

    /// The offsets of this program's row, and their mask.
    fn row(&mut self, extent: u32) -> (ValueId, Option<ValueId>) {
        let (column, program) = (self.b.iota(extent), self.b.program_id(Axis(0)));
        let start = self.b.mul(program, self.size);
        (self.b.add(start, column), Some(self.b.compare(Comparison::Lt, column, self.size)))
    }

    /// The offsets of a tile that is contiguous along one axis.
    fn tile(&mut self, shape: [u32; 2], contiguous: usize) -> ValueId {
        let indices = [0, 1].map(|axis| {
            let index = self.b.iota(shape[axis]);
            self.b.expand_dims(index, Axis(1 - axis))
        });
        let start = self.b.mul(indices[1 - contiguous], self.size);
        self.b.add(start, indices[contiguous])
    }

    fn load(&mut self, at: ValueId, mask: Option<ValueId>) -> ValueId {
        let pointer = self.b.offset(self.source, at);
        self.b.load(pointer, mask, None, Access::PLAIN)
    }

    fn store(&mut self, at: ValueId, value: ValueId, mask: Option<ValueId>) {
        let pointer = self.b.offset(self.target, at);
        self.b.store(pointer, value, mask, Access::PLAIN);
    }

    fn outline(self) -> String {
        rutile_cpu::outline(&self.b.finish(), &avx512()).unwrap()
    }
}

fn softmax() -> Kernel {
    let mut k = Kernel::new(true);
    let (at, mask) = k.row(4096);
    let row = k.load(at, mask);
    let top = k.b.reduce_by(BinaryOp::Max, row, Axis(0));
    let shifted = k.b.sub(row, top);
    let weight = k.b.math(MathFn::Exp, &[shifted]);
    let total = k.b.reduce_by(BinaryOp::Add, weight, Axis(0));
    let result = k.b.div(weight, total);
    k.store(at, result, mask);
    k
}

#[test]
fn a_load_is_repeated_and_a_dear_value_is_kept() {
    assert_snapshot!(softmax().outline(), @"
    nest [4096] along 0: load, reduce axis 0 to a scalar
    nest [4096] along 0: load, keep in @64, reduce axis 0 to a scalar, prefetch ahead, prefetch
    nest [4096] along 0: read @64, store
    scratch 16448
    ");
}

#[test]
fn a_store_that_may_overlap_waits_for_the_whole_load() {
    let mut k = Kernel::new(false);
    let (at, mask) = k.row(1024);
    let row = k.load(at, mask);
    k.store(at, row, mask);
    assert_snapshot!(k.outline(), @"
    nest [1024] along 0: load, keep in @64, prefetch
    nest [1024] along 0: read @64, store, prefetch ahead
    scratch 4160
    ");
}

#[test]
fn a_store_to_the_lanes_that_were_loaded_shares_their_loop() {
    let mut k = Kernel::new(false);
    k.target = k.source;
    let (at, mask) = k.row(1024);
    let row = k.load(at, mask);
    let square = k.b.mul(row, row);
    k.store(at, square, mask);
    assert_snapshot!(k.outline(), @"
    nest [1024] along 0: load, store
    scratch 64
    ");
}

#[test]
fn accesses_along_different_axes_meet_in_a_transpose() {
    let mut k = Kernel::new(true);
    let (from, to) = (k.tile([64, 40], 1), k.tile([64, 40], 0));
    let tile = k.load(from, None);
    k.store(to, tile, None);
    assert_snapshot!(k.outline(), @"
    nest [64, 40] along 1: load, keep in @64, prefetch ahead
    transpose @64 to @12352 in squares of 16
    nest [64, 40] along 0: read @12352, store, prefetch ahead
    scratch 24640
    ");
}

#[test]
fn vectors_follow_memory_and_not_the_reduction() {
    let outlines = [0, 1].map(|contiguous| {
        let mut k = Kernel::new(true);
        let (from, to) = (k.tile([32, 32], contiguous), k.b.iota(32));
        let tile = k.load(from, None);
        let sums = k.b.reduce_by(BinaryOp::Add, tile, Axis(0));
        k.store(to, sums, None);
        k.outline()
    });
    assert_snapshot!(outlines.join("\n\n"), @"
    nest [32, 32] along 0: load, reduce axis 0 to @64, prefetch ahead
    nest [32] along 0: read @64, store
    scratch 192

    nest [32, 32] along 1: load, reduce axis 0 to @64, prefetch ahead
    nest [32] along 0: read @64, store
    scratch 192
    ");
}

#[test]
fn a_loop_updates_its_accumulator_in_place_and_keeps_no_pointers() {
    let mut k = Kernel::new(true);
    let (at, _) = k.row(256);
    let (pointers, zero) = (k.b.offset(k.source, at), k.b.float(DType::F32, 0.0));
    let zeros = k.b.broadcast_to(zero, &[256]);
    let [start, step] = [0, 256].map(|number| k.b.int(DType::I32, number));
    let results = k.b.for_loop([start, k.size, step], &[zeros, pointers], |b, _, carried| {
        let part = b.load(carried[1], None, None, Access::PLAIN);
        Values::from_slice(&[b.add(carried[0], part), b.offset(carried[1], step)])
    });
    k.store(at, results[0], None);
    assert_snapshot!(k.outline(), @"
    nest [256] along 0: keep in @64
    for
      nest [256] along 0: read @64, load, keep in @64
    nest [256] along 0: read @64, store
    scratch 1088
    ");
}

#[test]
fn a_product_accumulates_in_place_and_packs_a_constant_operand_once() {
    let mut k = Kernel::new(true);
    let (by_rows, by_columns) = (k.tile([32, 32], 1), k.tile([32, 32], 0));
    let (left, pointers, zero) = (k.load(by_rows, None), k.b.offset(k.source, by_columns), k.b.float(DType::F32, 0.0));
    let zeros = k.b.broadcast_to(zero, &[32, 32]);
    let [start, step] = [0, 32].map(|number| k.b.int(DType::I32, number));
    let results = k.b.for_loop([start, k.size, step], &[zeros], |b, counter, carried| {
        let pointers = b.offset(pointers, counter);
        let right = b.load(pointers, None, None, Access::PLAIN);
        Values::from_slice(&[b.dot(left, right, carried[0], Precision::Ieee)])
    });
    k.store(by_rows, results[0], None);
    assert_snapshot!(k.outline(), @"
    nest [32, 32] along 1: load, keep in @64, keep in @4160, prefetch ahead
    for
      nest [32, 32] along 0: load, keep in @8256
      transpose @8256 to @12352 in squares of 16
      product [1, 32, 32, 32]: @4160 = @64 * @12352 + @4160, prefetch ahead
    nest [32, 32] along 1: read @4160, store, prefetch ahead
    scratch 16448
    ");
}

#[test]
fn scans_fuse_with_their_neighbours_and_scratch_is_reused() {
    let mut k = Kernel::new(true);
    let (at, mask) = k.row(64);
    let mut row = k.load(at, mask);
    for direction in [Direction::Forward, Direction::Reverse].repeat(2) {
        let sum = k.b.combiner(&[row], |b, left, right| Values::from_slice(&[b.add(left[0], right[0])]));
        row = k.b.scan(&[row], Axis(0), direction, sum)[0];
    }
    k.store(at, row, mask);
    assert_snapshot!(k.outline(), @"
    nest [64] along 0: load, scan axis 0, keep in @64, prefetch
    nest [64] along 0 with 0 mirrored: read @64, scan axis 0, keep in @320
    nest [64] along 0: read @320, scan axis 0, keep in @64
    nest [64] along 0 with 0 mirrored: read @64, scan axis 0, store, prefetch ahead
    scratch 576
    ");
}

#[test]
fn a_module_is_the_same_each_time_and_names_stay_text() {
    let mut function = softmax().b.finish();
    function.name = "a\"b\n@é".into();
    let functions = [function.clone(), function];
    let module = rutile_cpu::compile(&functions, &avx512()).unwrap();
    assert_eq!(module, rutile_cpu::compile(&functions, &avx512()).unwrap());
    let symbols: Vec<&str> = module.kernels.iter().map(|entry| entry.symbol.as_str()).collect();
    assert_eq!(symbols, ["rutile0_a_b___", "rutile1_a_b___"]);
    assert!(!module.llvm.contains("gather") && !module.llvm.contains("<4096 x"));
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let mut k = Kernel::new(true);
    let (at, mask) = k.row(64);
    let row = k.load(at, mask);
    let scale = k.b.cast(k.size, DType::F32);
    let scale = (0..5000).fold(scale, |product, _| k.b.mul(product, scale));
    let result = (0..5000).fold(row, |sum, _| k.b.add(sum, scale));
    k.store(at, result, mask);
    let module = rutile_cpu::compile(&[k.b.finish()], &avx512()).unwrap();
    assert_eq!(module.llvm.matches("fadd").count(), 5000);
}
