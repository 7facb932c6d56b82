//! The kernels that are recorded: every type, layout and mode of the matrix instructions and asynchronous copies.

use rutile_gpu::thread::Operand::Imm;
use rutile_gpu::thread::nvidia::Factor::{self, *};
use rutile_gpu::thread::nvidia::{Block, Left, Mma, Op as Nvidia, Wgmma};
use rutile_gpu::thread::*;
use rutile_ir::{DType, Scalar};

use super::writer::{Buffer, SHARED_BYTES, THREADS, Writer};

/// The input holds factors up to here, and then four accumulators for each thread.
const SUMS: u32 = SHARED_BYTES;

pub struct Case {
    pub name: String,
    pub kernel: Kernel,
    pub input: Vec<u8>,
    pub output_bytes: usize,
}

/// What random bits are made to look like.
#[derive(Clone, Copy, Debug)]
enum Values {
    /// Within a few powers of two of one, so that every term bears on the rounding.
    Moderate,
    /// With subnormal factors or sums.
    Tiny,
    /// With every exponent, infinities and NaNs.
    Wild,
}

impl Values {
    /// The bits of each word to keep, and those to set, for factors and for accumulators.
    fn masks(self, factor: Factor) -> [(u32, u32); 2] {
        const NEAR_ONE: (u32, u32) = (0x83ff_ffff, 0x3c00_0000);
        const NEAR_ZERO: (u32, u32) = (0x80ff_ffff, 0);
        match (self, factor) {
            (Values::Wild, _) | (_, I8) => [(u32::MAX, 0); 2],
            (Values::Moderate, F16 | E5M2) => [(0x9f9f_9f9f, 0x2020_2020), NEAR_ONE],
            (Values::Moderate, BF16) => [(0x83ff_83ff, 0x3c00_3c00), NEAR_ONE],
            (Values::Moderate, Tf32) => [NEAR_ONE; 2],
            (Values::Moderate, E4M3) => [(0xbfbf_bfbf, 0), NEAR_ONE],
            (Values::Tiny, F16 | E5M2 | E4M3) => [(0x8787_8787, 0), NEAR_ZERO],
            (Values::Tiny, BF16) => [(0x83ff_83ff, 0x1c00_1c00), NEAR_ZERO],
            (Values::Tiny, Tf32) => [(0x83ff_ffff, 0x1c00_0000), NEAR_ZERO],
        }
    }
}

fn case(name: String, factor: Factor, values: Values, write: impl FnOnce(&mut Writer)) -> Case {
    let (name, mut writer) = (name.to_lowercase(), Writer::new());
    write(&mut writer);
    let mut input = vec![0; (SUMS + 16 * THREADS) as usize];
    blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut input);
    for (index, word) in input.as_chunks_mut().0.iter_mut().enumerate() {
        let (kept, set) = values.masks(factor)[usize::from(4 * index >= SUMS as usize)];
        *word = (u32::from_le_bytes(*word) & kept | set).to_le_bytes();
    }
    Case { name, kernel: writer.kernel, input, output_bytes: writer.output_bytes as usize }
}

/// A case that only moves bits.
fn moving(name: String, write: impl FnOnce(&mut Writer)) -> Case {
    case(name, I8, Values::Wild, write)
}

pub fn all() -> Vec<Case> {
    let mut cases = vec![moving("ldmatrix".into(), load_matrices), moving("cp_async".into(), copy_async)];
    for factor in [F16, BF16, Tf32, I8, E4M3, E5M2] {
        for &values in if factor == I8 { &[Values::Wild][..] } else { &[Values::Moderate, Values::Tiny, Values::Wild] }
        {
            if !matches!(factor, E4M3 | E5M2) {
                cases.push(case(format!("mma_{factor:?}_{values:?}"), factor, values, |writer| mma(writer, factor)));
            }
            let product = Product { factors: [factor; 2], ..PLAIN };
            cases.push(case(format!("wgmma_{factor:?}_{values:?}"), factor, values, |writer| product.write(writer)));
        }
    }
    let mut add = |name: String, product: Product| {
        let (name, factor) = (format!("wgmma_{name}"), product.factors[0]);
        cases.push(case(name, factor, Values::Moderate, |writer| product.write(writer)));
    };
    add("mixed".into(), Product { factors: [E5M2, E4M3], ..PLAIN });
    add("fresh".into(), Product { accumulates: false, ..PLAIN });
    for factor in [BF16, Tf32, E4M3] {
        add(format!("registers_{factor:?}"), Product { factors: [factor; 2], from_registers: true, ..PLAIN });
    }
    for swizzle in [32, 64, 128] {
        add(format!("swizzle_{swizzle}"), Product { swizzle, start: swizzle - 32, columns: 24, ..PLAIN });
        add(format!("transposed_{swizzle}"), Product { swizzle, transposed: true, columns: swizzle, ..PLAIN });
    }
    add(
        "transposed_within_a_row".into(),
        Product { transposed: true, from_registers: true, start: 64, columns: 32, ..PLAIN },
    );
    cases.extend(TRANSFERS.map(|transfer| moving(format!("tma_{}", transfer.name), |writer| transfer.write(writer))));
    cases
}

fn mma(writer: &mut Writer, factor: Factor) {
    let ([a, [b0, b1, ..], c], d) = ([0, 4096, SUMS].map(|offset| writer.load(Buffer::Input, offset)), writer.fresh());
    writer.nvidia(Nvidia::Mma(Mma { factor, d, a, b: [b0, b1], c }));
    writer.output(&d);
}

fn load_matrices(writer: &mut Writer) {
    writer.fill_shared();
    for (count, transposed) in [(1, false), (2, true), (4, false), (4, true)] {
        let (dsts, address) = (&writer.fresh::<4>()[..count], writer.address(Buffer::Shared, 16, 48));
        writer.nvidia(Nvidia::LoadMatrices { dsts: dsts.into(), address, transposed });
        writer.output(dsts);
    }
}

#[derive(Clone, Copy)]
struct Product {
    factors: [Factor; 2],
    columns: u64,
    swizzle: u64,
    /// How many bytes into a row each operand starts.
    start: u64,
    transposed: bool,
    from_registers: bool,
    accumulates: bool,
}

const PLAIN: Product = Product {
    factors: [F16; 2],
    columns: 8,
    swizzle: 128,
    start: 0,
    transposed: false,
    from_registers: false,
    accumulates: true,
};

impl Product {
    fn descriptor(&self, writer: &mut Writer, offset: u64) -> Reg {
        let (leading_offset, stride_offset, mode) = (2048, 1024, 8 - u64::from(self.swizzle.ilog2()));
        let fields =
            mode << 62 | (stride_offset / 16) << 32 | (leading_offset / 16) << 16 | ((offset + self.start) / 16);
        let base = writer.special(Special::SharedBase);
        let base = writer.apply(Arithmetic::Shr, DType::U32, base, Imm(4));
        let base = writer.widen(base);
        writer.apply(Arithmetic::Add, DType::U64, base, Imm(fields))
    }

    /// Only the first and the last eight columns are kept.
    fn write(self, writer: &mut Writer) {
        writer.fill_shared();
        let d: Vec<Reg> = (0..self.columns / 8).flat_map(|_| writer.load(Buffer::Input, SUMS)).collect();
        let a = match self.from_registers {
            true => Left::Registers(writer.load(Buffer::Input, 0)),
            false => Left::Shared(self.descriptor(writer, 0)),
        };
        let (b, transposed) =
            (self.descriptor(writer, 8192), [self.transposed && !self.from_registers, self.transposed]);
        let wgmma = Wgmma { factors: self.factors, d: d.clone(), a, b, accumulates: self.accumulates, transposed };
        for op in [Nvidia::WgmmaFence, Nvidia::Wgmma(wgmma), Nvidia::WgmmaCommit, Nvidia::WgmmaWait(0)] {
            writer.nvidia(op);
        }
        d.chunks(4).step_by((d.len() / 4 - 1).max(1)).for_each(|words| writer.output(words));
    }
}

/// Makes an mbarrier, starts copies that report to it, and puts out the start of shared memory once they are over.
fn copying(writer: &mut Writer, arrivals: u32, start_copies: impl FnOnce(&mut Writer, Address)) {
    writer.fill_shared();
    let (barrier, is_first) = (writer.address(Buffer::Shared, SHARED_BYTES - 8, 0), writer.thread_is_below(1));
    writer.guard = Some(is_first);
    writer.nvidia(Nvidia::InitBarrier { barrier, arrivals });
    writer.nvidia(Nvidia::ProxyFence);
    writer.guard = None;
    writer.push(Op::Barrier);
    start_copies(writer, barrier);
    writer.guard = None;
    writer.nvidia(Nvidia::AwaitPhase { barrier, parity: Imm(0) });
    let words = writer.load(Buffer::Shared, 0);
    writer.output(&words);
}

fn copy_async(writer: &mut Writer) {
    copying(writer, THREADS, |writer, barrier| {
        for (bytes, threads, offset) in [(16, 64, 0), (8, 64, 1024), (4, 128, 1536)] {
            let to = writer.address(Buffer::Shared, offset, bytes.into());
            let (from, condition) = (writer.address(Buffer::Input, 4096, 32), writer.thread_is_below(50));
            let (then, otherwise) = (Imm(bytes.into()), Imm(0));
            let read = writer.define(Class::B32, |dst| Op::Select { dst, condition, then, otherwise }).into();
            writer.guard = Some(writer.thread_is_below(threads));
            writer.nvidia(Nvidia::CopyAsync { to, from, bytes, read });
            writer.guard = None;
        }
        writer.nvidia(Nvidia::ArriveAfterCopies(barrier));
    });
}

/// One tensor copy. Each axis is its extent, its stride, the block's extent and the block's start, innermost first.
#[derive(Clone, Copy)]
struct Transfer {
    name: &'static str,
    element_bytes: u32,
    axes: &'static [(i32, i32, u32, i32)],
    target: u32,
}

const TRANSFERS: [Transfer; 8] = [
    Transfer { name: "whole", element_bytes: 2, axes: &[(200, 1, 64, 72), (30, 208, 16, 5)], target: 0 },
    Transfer { name: "ragged", element_bytes: 1, axes: &[(101, 1, 64, 48), (20, 112, 32, 3)], target: 0 },
    Transfer { name: "negative", element_bytes: 4, axes: &[(50, 1, 8, -4), (70, 52, 64, -9)], target: 0 },
    Transfer { name: "offset", element_bytes: 8, axes: &[(32, 1, 16, 2), (20, 32, 8, 1)], target: 384 },
    Transfer { name: "rank_1", element_bytes: 2, axes: &[(100, 1, 64, 56)], target: 0 },
    Transfer { name: "rank_3", element_bytes: 2, axes: &[(40, 1, 32, 16), (9, 400, 8, 2), (4, 40, 4, 1)], target: 0 },
    Transfer { name: "repeated", element_bytes: 2, axes: &[(64, 1, 64, 0), (9, 0, 8, 0), (1, 3, 2, 0)], target: 0 },
    Transfer { name: "empty", element_bytes: 2, axes: &[(64, 1, 64, 0), (0, 64, 16, 0)], target: 0 },
];

impl Transfer {
    fn write(self, writer: &mut Writer) {
        let (axes, number) = (self.axes.iter(), |value: i32| Formula::Const(Scalar::int(DType::I32, value)));
        let block: Vec<u32> = axes.clone().map(|axis| axis.2).collect();
        let bytes = block.iter().product::<u32>() * self.element_bytes;
        writer.kernel.tensor_maps.push(TensorMap {
            element_bytes: self.element_bytes,
            base: Formula::Param(0, DType::U64),
            extents: axes.clone().map(|axis| number(axis.0)).collect(),
            strides: axes.clone().skip(1).map(|axis| number(axis.1)).collect(),
            swizzle_bytes: block[0] * self.element_bytes,
            block,
        });
        copying(writer, 1, |writer, barrier| {
            let coordinates = axes.map(|axis| Imm(axis.3.cast_unsigned().into())).collect();
            let block = Block { map: 0, coordinates, shared: writer.address(Buffer::Shared, self.target, 0) };
            writer.guard = Some(writer.thread_is_below(1));
            writer.nvidia(Nvidia::Arrive { barrier, expected_bytes: Some(bytes) });
            writer.nvidia(Nvidia::LoadBlock { block, barrier });
        });
    }
}
