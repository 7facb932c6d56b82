//! The kernels that are recorded: every type, layout and mode of the matrix instructions and asynchronous copies.

use rutile_gpu::thread::Operand::Imm;
use rutile_gpu::thread::nvidia::Factor::{self, *};
use rutile_gpu::thread::nvidia::{Left, Mma, Op as Nvidia, Wgmma};
use rutile_gpu::thread::*;
use rutile_ir::{DType, Grid};

use super::transfers;
use super::writer::{Buffer, SHARED_BYTES, THREADS, Writer};

/// The input holds factors up to here, and then four accumulators for each thread.
const SUMS: u32 = SHARED_BYTES;

pub struct Case {
    pub name: String,
    pub kernel: Kernel,
    pub input: Vec<u8>,
    pub output_bytes: usize,
}

impl Case {
    pub fn grid(&self) -> Grid {
        Grid([self.kernel.cluster, 1, 1])
    }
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
pub fn moving(name: String, write: impl FnOnce(&mut Writer)) -> Case {
    case(name, I8, Values::Wild, write)
}

pub fn all() -> Vec<Case> {
    let mut cases = vec![moving("ldmatrix".into(), load_matrices), moving("stmatrix".into(), store_matrices)];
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
    for (name, dtype) in [("cvt_e4m3", DType::F8E4M3), ("cvt_e5m2", DType::F8E5M2)] {
        cases.push(moving(name.into(), |writer| convert_fp8(writer, dtype)));
    }
    cases.extend(transfers::all());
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

/// Widens every byte, and narrows numbers of any size, numbers within the range, and ties.
fn convert_fp8(writer: &mut Writer, dtype: DType) {
    let compute = |writer: &mut Writer, function, args: &[Reg]| {
        writer.define(Class::B32, |dst| Op::Compute {
            function,
            dst,
            args: args.iter().map(|&arg| arg.into()).collect(),
        })
    };
    let (thread, words) = (writer.special(Special::ThreadId), writer.load(Buffer::Input, 0));
    let twice = writer.apply(Arithmetic::Mul, DType::U32, thread, Imm(0x101));
    let bytes = writer.apply(Arithmetic::Or, DType::U32, twice, Imm(0x8000));
    let mut results = vec![compute(writer, Function::FromFp8Pair(dtype), &[bytes])];
    for (kept, set) in [(0xffff_ffff, 0), (0x87ff_ffff, 0x4000_0000), (0x87f8_0000, 0x3800_0000)] {
        let pair = [words[results.len() - 1], words[results.len()]].map(|word| {
            let word = writer.apply(Arithmetic::And, DType::U32, word, Imm(kept));
            writer.apply(Arithmetic::Or, DType::U32, word, Imm(set))
        });
        results.push(compute(writer, Function::ToFp8Pair(dtype), &pair));
    }
    writer.output(&results);
}

fn store_matrices(writer: &mut Writer) {
    writer.fill_shared();
    for count in [1, 2, 4] {
        let (words, offset) = (writer.load(Buffer::Input, 8192), count as u32 * 16 * THREADS);
        let address = writer.address(Buffer::Shared, offset, 16);
        writer.nvidia(Nvidia::StoreMatrices { srcs: words[..count].into(), address });
        writer.push(Op::Barrier);
        let words = writer.load(Buffer::Shared, offset);
        writer.output(&words);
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
