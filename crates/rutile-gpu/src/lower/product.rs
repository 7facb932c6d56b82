//! A `Dot`, as multiply-adds, `mma`s, `wgmma`s or `mfma`s.

use rutile_ir::{Axis, Comparison, DType, InstId, ValueId};

use super::buffers::Fragments;
use super::{Lanes, Lowering};
use crate::emit::{ZERO, class_of};
use crate::layout::linear::{LinearMap, bits_of};
use crate::layout::subsets;
use crate::matrix::fragments::{Dims, Unit, WARP_ROWS, WARPGROUP_BITS};
use crate::matrix::storage::Storage;
use crate::matrix::{Product, Source, mfma};
use crate::pressure;
use crate::thread::amd::{Mfma, MfmaShape};
use crate::thread::nvidia::{self, Factor, Left, Mma, Wgmma};
use crate::thread::{Arithmetic, Class, Op, Operand, Reg, Shuffle, Special};

/// The elements of a factor that one 32-bit register holds.
fn per_word(factor: Factor) -> u32 {
    factor.depth() / 8
}

/// Where, in the result of an instruction with this many columns, each of a thread's registers lies.
fn result_places(dims: Dims, columns: u32) -> impl Iterator<Item = u32> {
    (0..columns / 2).map(move |at| dims.sum(at / 2 % 2 * WARP_ROWS / 2, at / 4 * 8 + at % 2))
}

impl Lowering<'_> {
    pub(super) fn product(&mut self, inst: InstId, acc: ValueId) {
        let product = &self.plan.products[&inst];
        let sums = self.get(acc, &product.accumulator).to_vec();
        let sums = match product.unit {
            Unit::Scalar => self.scalar_product(product, self.dtype(acc), sums),
            Unit::Mma(factor) => self.warp_product(product, factor, sums),
            Unit::Wgmma(factors) => self.warpgroup_product(product, factors, sums),
            Unit::Mfma(shape) => self.wave_product(product, shape, sums),
        };
        self.define(self.function[inst].results[0], &product.accumulator, sums);
    }

    fn announce_factors(&mut self, product: &Product) {
        product.factors.iter().flat_map(|source| &source.shared).for_each(|(buffer, _)| self.announce_read(*buffer));
    }

    fn scalar_product(&mut self, product: &Product, dtype: DType, mut sums: Vec<Operand>) -> Lanes {
        let (dims, [to_a, to_b]) = (product.dims, product.dims.to_factors());
        let [mut a, mut b] = product.factors.each_ref().map(|source| self.fragments(source, [0; 3]));
        self.announce_factors(product);
        for k in 0..self.function.ty(product.factors[0].value).shape.last().copied().unwrap_or(1) {
            for (at, sum) in product.accumulator.indices().zip(&mut sums) {
                let left = self.fragment_lane(&mut a, to_a.apply(at) | dims.a(0, k));
                let right = self.fragment_lane(&mut b, to_b.apply(at) | dims.b(k, 0));
                *sum = self.emit.arithmetic(Arithmetic::MulAdd, dtype, &[left, right, *sum]);
            }
        }
        sums.into()
    }

    fn left_fragments(&mut self, product: &Product, factor: Factor) -> Fragments {
        let dims = product.dims;
        self.fragments(&product.factors[0], [dims.a(0, 1), dims.a(WARP_ROWS / 2, 0), dims.a(0, factor.depth() / 2)])
    }

    /// The four registers of the left factor's block that starts at the index `first`.
    fn left_words(&mut self, a: &mut Fragments, dims: Dims, factor: Factor, first: u32) -> [Reg; 4] {
        let place = |at: u32| dims.a(at % 2 * WARP_ROWS / 2, at / 2 * factor.depth() / 2);
        [0, 1, 2, 3].map(|at| self.fragment_word(a, first | place(at), dims.a(0, per_word(factor) - 1)))
    }

    fn warp_product(&mut self, product: &Product, factor: Factor, mut sums: Vec<Operand>) -> Lanes {
        let (dims, layout, [to_a, to_b]) = (product.dims, &product.accumulator, product.dims.to_factors());
        let (half, in_word) = (dims.b(factor.depth() / 2, 0), dims.b(per_word(factor) - 1, 0));
        let mut a = self.left_fragments(product, factor);
        let mut b = self.fragments(&product.factors[1], [dims.b(1, 0), half, 0]);
        self.announce_factors(product);
        let places: Vec<u32> = result_places(dims, 8).collect();
        for k in (0..dims.k).step_by(factor.depth() as usize) {
            for first in subsets(layout.register_mask() & !places[3]) {
                let registers = [0, 1, 2, 3].map(|at| layout.register_of(first | places[at]));
                let mma = Mma {
                    factor,
                    a: self.left_words(&mut a, dims, factor, to_a.apply(first) | dims.a(0, k)),
                    b: [0, half].map(|at| self.fragment_word(&mut b, to_b.apply(first) | dims.b(k, 0) | at, in_word)),
                    c: registers.map(|register| self.emit.in_register(Class::B32, sums[register])),
                    d: registers.map(|_| self.emit.fresh(Class::B32)),
                };
                registers.into_iter().zip(mma.d).for_each(|(register, sum)| sums[register] = sum.into());
                self.emit.push(Op::Nvidia(nvidia::Op::Mma(mma)));
            }
        }
        sums.into()
    }

    fn wave_product(&mut self, product: &Product, shape: MfmaShape, mut sums: Vec<Operand>) -> Lanes {
        let (dims, layout, [to_a, to_b]) = (product.dims, &product.accumulator, product.dims.to_factors());
        let [mut a, mut b] = product.factors.each_ref().map(|source| self.fragments(source, [0; 3]));
        self.announce_factors(product);
        let along_k = product.factors[0].layout.register_mask() & dims.a(0, !0);
        let within: u32 = bits_of(along_k).take(mfma::each(shape).ilog2() as usize).sum();
        let columns = mfma::sum_columns(shape);
        for k in subsets(along_k & !within) {
            for first in subsets(layout.register_mask() & !dims.sum(0, columns)) {
                let registers: Vec<_> = subsets(columns).map(|n| layout.register_of(first | dims.sum(0, n))).collect();
                let left = subsets(within).map(|along| to_a.apply(first) | dims.a(0, k | along));
                let right = subsets(within).map(|along| to_b.apply(first) | dims.b(k | along, 0));
                let mfma = Mfma {
                    shape,
                    a: self.wave_words(&mut b, shape.factor, right),
                    b: self.wave_words(&mut a, shape.factor, left),
                    c: registers.iter().map(|&register| sums[register]).collect(),
                    d: registers.iter().map(|_| self.emit.fresh(class_of(shape.factor))).collect(),
                };
                registers.into_iter().zip(&mfma.d).for_each(|(register, &sum)| sums[register] = sum.into());
                self.emit.push(Op::Mfma(mfma.into()));
            }
        }
        sums.into()
    }

    fn wave_words(
        &mut self,
        fragments: &mut Fragments,
        dtype: DType,
        indices: impl Iterator<Item = u32>,
    ) -> Vec<Operand> {
        let lanes: Vec<_> = indices.map(|index| self.fragment_lane(fragments, index)).collect();
        self.words(dtype, &lanes).into_vec()
    }

    /// The carried value in whose registers a product sums while the next trip starts, if it does.
    pub(super) fn runs_on(&self, product: &Product) -> Option<ValueId> {
        product.runs_on.filter(|&carried| *self.assignment.home(carried) == product.accumulator)
    }

    fn warpgroup_product(&mut self, product: &Product, factors: [Factor; 2], sums: Vec<Operand>) -> Lanes {
        let accumulates = sums.iter().any(|&sum| sum != ZERO);
        let carried = self.runs_on(product).map(|carried| self.get(carried, &product.accumulator));
        let regs: Vec<Reg> = match &carried {
            Some(lanes) => lanes.iter().filter_map(|lane| lane.reg()).collect(),
            None => sums.iter().map(|_| self.emit.fresh(Class::B32)).collect(),
        };
        let is_live = product.accumulator.indices().map(|at| at % product.dims.n < product.columns);
        let lanes = regs.iter().zip(sums).zip(is_live).map(|((&reg, sum), is_live)| (is_live.then_some(reg), sum));
        let lanes: Vec<(Option<Reg>, Operand)> = lanes.collect();
        let moved =
            |&(dst, src): &(Option<Reg>, Operand)| Some((dst.filter(|&dst| accumulates && src != dst.into())?, src));
        let moves: Vec<_> = lanes.iter().filter_map(moved).collect();
        moves.iter().for_each(|&(dst, src)| self.emit.push(Op::Move { dst, src }));
        let instructions = self.wgmmas(product, factors, &regs, accumulates);
        self.announce_factors(product);
        let batch = instructions.into_iter().map(nvidia::Op::Wgmma);
        for op in [nvidia::Op::WgmmaFence].into_iter().chain(batch).chain([nvidia::Op::WgmmaCommit]) {
            self.emit.push(Op::Nvidia(op));
        }
        match carried {
            None => self.await_products(0),
            Some(_) if moves.is_empty() => self.await_products(1),
            // The wait that came before its sums were rescaled will come again.
            Some(_) => {}
        }
        lanes.into_iter().map(|(reg, padding)| reg.map_or(padding, Operand::Reg)).collect()
    }

    /// The instructions of a product, whose operands are ready in registers once this returns.
    fn wgmmas(&mut self, product: &Product, factors: [Factor; 2], sums: &[Reg], accumulates: bool) -> Vec<Wgmma> {
        let (dims, layout, [to_a, to_b]) = (product.dims, &product.accumulator, product.dims.to_factors());
        let columns = (dims.n >> (layout.warp_mask() & dims.sum(0, !0)).count_ones())
            .min(pressure::wgmma_columns(self.emit.threads));
        let places: Vec<u32> = result_places(dims, columns).collect();
        let mut a = product.factors[0].shared.is_none().then(|| self.left_fragments(product, factors[0]));
        let transposed = [0, 1].map(|side| is_transposed(&product.factors[side], dims.masks()[side][0]));
        let mut instructions = Vec::new();
        for k in (0..dims.k).step_by(factors[0].depth() as usize) {
            for first in subsets(layout.register_mask() & !places[places.len() - 1]) {
                let Some(live @ 1..) = product.columns.checked_sub(first % dims.n) else { continue };
                let firsts = [to_a.apply(first) | dims.a(0, k), to_b.apply(first) | dims.b(k, 0)];
                let a = match &mut a {
                    Some(a) => Left::Registers(self.left_words(a, dims, factors[0], firsts[0])),
                    None => Left::Shared(self.descriptor(&product.factors[0], firsts[0], transposed[0], ZERO)),
                };
                // ptxas 13.0 does only the first of two instructions that it finds equal, as they are if rows repeat, and
                // copies its result too soon.
                let may_repeat = k == 0 && matches!(a, Left::Registers(_)) && firsts[0] != 0;
                let disguise = if may_repeat { self.hidden_zero(firsts[0]) } else { ZERO };
                let b = self.descriptor(&product.factors[1], firsts[1], transposed[1], disguise);
                let d = places.iter().take(live as usize / 2).map(|at| sums[layout.register_of(first | at)]).collect();
                instructions.push(Wgmma { factors, d, a, b, accumulates: accumulates || k > 0, transposed });
            }
        }
        instructions
    }

    /// A zero that the assembler can tell neither from `other`, nor from that of another number.
    fn hidden_zero(&mut self, other: u32) -> Operand {
        let [id, count] = [Special::ProgramId, Special::NumPrograms].map(|special| self.emit.special(special(Axis(0))));
        let never = self.emit.compare(Comparison::Eq, DType::U32, id, count);
        self.emit.select(Class::B32, never, Operand::Imm(other.into()), ZERO)
    }

    /// Works out before any loop what [`Self::warpgroup_offset`] gives, since the assembler does not hoist shuffles.
    pub(super) fn locate_shares(&mut self) {
        let of_warpgroups = self.plan.products.values().filter(|product| matches!(product.unit, Unit::Wgmma(_)));
        for source in of_warpgroups.flat_map(|product| &product.factors) {
            if let Some((_, storage)) = &source.shared {
                self.warpgroup_offset(source, storage);
            }
        }
    }

    /// Where a warpgroup's share of a factor starts. The shuffle tells the assembler that it is the same in each lane.
    fn warpgroup_offset(&mut self, source: &Source, storage: &Storage) -> Operand {
        let within = (self.threads.lane_bits + WARPGROUP_BITS) as usize;
        let images = source.layout.threads().images().iter().enumerate();
        let shares: LinearMap = images.map(|(bit, &image)| if bit < within { 0 } else { image }).collect();
        let offset = self.emit.of_thread(&shares.then(&storage.linear));
        self.emit.shuffle(Shuffle::Index, offset, ZERO)
    }

    /// Of the block that starts at the index `first` (PTX ISA, "Matrix Descriptor Format"). Offsets count 16 bytes.
    fn descriptor(&mut self, source: &Source, first: u32, transposed: bool, disguise: Operand) -> Reg {
        let (buffer, storage) = source.shared.as_ref().expect("the factor lies in shared memory");
        let share = self.warpgroup_offset(source, storage);
        let start = self.emit.integer(Arithmetic::Add, DType::U32, self.starts[*buffer], share);
        let address = self.shared_address(start, storage.linear.apply(first));
        let units = self.emit.integer(Arithmetic::Shr, DType::U32, address.base.into(), Operand::Imm(4));
        let units = self.emit.integer(Arithmetic::And, DType::U32, units, Operand::Imm(0x3fff));
        // A K-major block lies within one panel, and an MN-major one may span several.
        let leading = if transposed { storage.panel_bytes / 16 % (1 << 14) } else { 1 };
        let low = u64::from((leading << 16) | (address.offset as u32 / 16));
        let (stride, mode) = (8 * storage.row_bytes / 16, 8 - storage.row_bytes.ilog2());
        let low = self.emit.integer(Arithmetic::Add, DType::U32, units, Operand::Imm(low));
        let low = self.emit.integer(Arithmetic::Add, DType::U32, low, disguise);
        self.emit.join([low, Operand::Imm(u64::from(mode << 30 | stride))])
    }
}

/// Whether a factor's neighbours in shared memory lie along its own axis rather than along `k`.
fn is_transposed(source: &Source, along_k: u32) -> bool {
    let least_step = |storage: &Storage, mask: u32| storage.linear.apply(mask & mask.wrapping_neg());
    source.shared.as_ref().is_some_and(|(_, storage)| least_step(storage, along_k) >= storage.row_bytes)
}
