//! A target in, the few facts that scheduling and emission ask of it out.

use rutile_ir::{CpuTarget, DType, Isa, MathFn};

#[derive(Clone, Copy)]
pub struct Machine {
    pub isa: Isa,
    /// Whether instructions convert between `f16` and `f32`. Without them LLVM would call its own runtime library.
    pub converts_f16: bool,
}

impl Machine {
    pub fn of(target: &CpuTarget) -> Machine {
        let isa = target.isa();
        Machine { isa, converts_f16: isa == Isa::Neon || target.has("f16c") }
    }

    /// The lanes in each vector of a loop over `extent` lanes. A full vector is one register of 32-bit elements.
    pub fn width(self, extent: u32) -> u32 {
        extent.next_power_of_two().min(self.isa.vector_bytes() / 4)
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
