//! What the compilers know of a machine, as plain data.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cpu(CpuTarget),
    Gpu(GpuTarget),
}

/// A processor's widest vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// With F, BW, DQ and VL.
    Avx512,
    /// With FMA and F16C.
    Avx2,
    Neon,
    /// Any other processor, for which LLVM splits vectors as it must.
    Generic,
}

impl Isa {
    pub fn vector_bytes(self) -> u32 {
        match self {
            Self::Avx512 => 64,
            Self::Avx2 => 32,
            Self::Neon | Self::Generic => 16,
        }
    }
}

/// A processor, in LLVM's words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CpuTarget {
    pub triple: String,
    pub cpu: String,
    /// Such as `+avx2,-avx512f`.
    pub features: String,
}

impl CpuTarget {
    pub fn has(&self, feature: &str) -> bool {
        self.features.split(',').any(|entry| entry.strip_prefix('+') == Some(feature))
    }

    pub fn isa(&self) -> Isa {
        let has_all = |features: &[&str]| features.iter().all(|feature| self.has(feature));
        if has_all(&["avx512f", "avx512bw", "avx512dq", "avx512vl"]) {
            Isa::Avx512
        } else if has_all(&["avx2", "fma", "f16c"]) {
            Isa::Avx2
        } else if self.triple.starts_with("aarch64") || self.triple.starts_with("arm64") {
            Isa::Neon
        } else {
            Isa::Generic
        }
    }
}

/// A generation of AMD's Instinct GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cdna {
    /// The MI200 series.
    Gfx90a,
    /// The MI300 series.
    Gfx942,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuArch {
    /// The compute capability times ten: 90 for an H100.
    Nvidia(u32),
    Amd(Cdna),
}

impl GpuArch {
    /// Reads a name such as `sm_90` or `gfx90a`. The features that HIP appends, as in `gfx90a:xnack-`, are ignored.
    pub fn from_name(name: &str) -> Option<GpuArch> {
        match name.split(':').next()? {
            "gfx90a" => Some(GpuArch::Amd(Cdna::Gfx90a)),
            "gfx942" => Some(GpuArch::Amd(Cdna::Gfx942)),
            _ => name.strip_prefix("sm_")?.parse().ok().map(GpuArch::Nvidia),
        }
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GpuArch::Nvidia(capability) => write!(out, "sm_{capability}"),
            GpuArch::Amd(Cdna::Gfx90a) => out.write_str("gfx90a"),
            GpuArch::Amd(Cdna::Gfx942) => out.write_str("gfx942"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GpuTarget {
    pub arch: GpuArch,
    pub warp_size: u32,
    pub multiprocessors: u32,
    /// The most shared memory that one program may ask for.
    pub shared_bytes: u32,
}

impl GpuTarget {
    /// Whether the back end has a unit of the hardware copy windows, so that other loads gain by becoming such.
    pub fn copies_windows(&self) -> bool {
        self.arch == GpuArch::Nvidia(90)
    }

    /// A typical card, for compiling without one. AMD's are one die of an MI250X and an MI300X (ROCm's documentation,
    /// "Accelerator and GPU hardware specifications").
    pub fn typical(arch: GpuArch) -> GpuTarget {
        let multiprocessors = match arch {
            GpuArch::Nvidia(capability) => return GpuTarget::nvidia(capability),
            GpuArch::Amd(Cdna::Gfx90a) => 110,
            GpuArch::Amd(Cdna::Gfx942) => 304,
        };
        GpuTarget { arch, warp_size: 64, multiprocessors, shared_bytes: 64 << 10 }
    }

    /// A typical card of a compute capability, for compiling without one. Shared memory is from the CUDA C++
    /// Programming Guide, "Technical Specifications per Compute Capability".
    pub fn nvidia(capability: u32) -> GpuTarget {
        let (multiprocessors, shared_kib) = match capability {
            80 | 87 => (108, 163),
            90..=110 => (132, 227),
            _ => (84, 99),
        };
        GpuTarget { arch: GpuArch::Nvidia(capability), warp_size: 32, multiprocessors, shared_bytes: shared_kib * 1024 }
    }
}
