//! A target in, the few facts that scheduling and emission ask of it out.

use rutile_ir::{CpuTarget, DType, Isa, MathFn};

#[derive(Clone, Copy)]
pub struct Machine {
    pub isa: Isa,
    /// Whether instructions convert between `f16` and `f32`. Without them LLVM would call its own runtime library.
    pub converts_f16: bool,
    /// The most bytes that one instruction compares and exchanges.
    pub exchanged_bytes: u32,
    bf16_products: Option<Grouped>,
    i8_products: Option<Grouped>,
}

/// An instruction that multiplies the narrow elements in each 32-bit lane, and adds the products to a sum.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouped {
    /// `vdpbf16ps`, which takes subnormals as zero.
    Bf16Pairs,
    /// VNNI's `vpdpbusd`, one of whose operands is unsigned.
    UnsignedBytes,
    /// NEON's `sdot`.
    SignedBytes,
}

impl Grouped {
    pub fn size(self) -> u32 {
        if self == Grouped::Bf16Pairs { 2 } else { 4 }
    }
}

impl Machine {
    pub fn of(target: &CpuTarget) -> Machine {
        let isa = target.isa();
        let (bf16_products, i8_products) = match isa {
            Isa::Avx512 => (
                target.has("avx512bf16").then_some(Grouped::Bf16Pairs),
                target.has("avx512vnni").then_some(Grouped::UnsignedBytes),
            ),
            Isa::Avx2 => (None, target.has("avxvnni").then_some(Grouped::UnsignedBytes)),
            Isa::Neon => (None, target.has("dotprod").then_some(Grouped::SignedBytes)),
            Isa::Generic => (None, None),
        };
        let converts_f16 = isa == Isa::Neon || target.has("f16c");
        let exchanged_bytes = if isa == Isa::Neon || target.has("cx16") { 16 } else { 8 };
        Machine { isa, converts_f16, exchanged_bytes, bf16_products, i8_products }
    }

    /// How many vector registers there are.
    pub fn registers(self) -> u32 {
        if matches!(self.isa, Isa::Avx512 | Isa::Neon) { 32 } else { 16 }
    }

    /// The most of a right factor's row that a product's microkernel takes.
    pub fn panel_bytes(self) -> u32 {
        self.registers() / 8 * self.isa.vector_bytes()
    }

    /// The instruction for a matrix product of this type and size, if it has whole groups and enough lanes for one.
    pub fn grouped(self, dtype: DType, depth: u32, columns: u32) -> Option<Grouped> {
        let grouped = match dtype {
            DType::BF16 => self.bf16_products,
            DType::I8 => self.i8_products,
            _ => None,
        };
        grouped.filter(|grouped| depth.is_multiple_of(grouped.size()) && columns >= 4)
    }

    /// The lanes in each vector of a loop over `extent` lanes. A full vector is one register of 32-bit elements.
    pub fn width(self, extent: u32) -> u32 {
        extent.next_power_of_two().min(self.isa.vector_bytes() / 4)
    }

    /// The size of a full vector of 64-bit lanes.
    pub fn widest_vector_bytes(self) -> u64 {
        2 * u64::from(self.isa.vector_bytes())
    }

    /// Whether the back end has something better than the shared routine.
    pub fn computes(self, function: MathFn, dtype: DType) -> bool {
        (self.isa, function, dtype) == (Isa::Avx512, MathFn::Exp, DType::F32)
    }

    /// Whether an access of any element type can be masked at no cost.
    pub fn masks_freely(self) -> bool {
        self.isa == Isa::Avx512
    }

    /// Whether lanes this many elements apart are better accessed as whole masked vectors than one by one.
    pub fn picks_stride(self, stride: i64) -> bool {
        self.masks_freely() && (2..=4).contains(&stride)
    }
}
