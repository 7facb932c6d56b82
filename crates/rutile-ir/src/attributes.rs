//! What an operation holds beside its operands, with the names that the text form gives it.

/// Declares a plain enum with the names that the text form gives its variants.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }
    };
}

named! {
    /// An exact function of one number. Only `Not` takes `Bool`.
    UnaryOp {
        Neg = "neg",
        Abs = "abs",
        /// Flips every bit of an integer.
        Not = "not",
        /// Of 32- and 64-bit integers.
        LeadingZeros = "leading_zeros",
        /// Of 32- and 64-bit integers.
        CountOnes = "count_ones",
        Floor = "floor",
        Ceil = "ceil",
        Trunc = "trunc",
        RoundEven = "round_even",
        Sqrt = "sqrt",
    }
}

named! {
    /// An exact function of two numbers of one type. Only `And`, `Or` and `Xor` take `Bool`.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// The upper half of the full product of 32- or 64-bit integers.
        MulHigh = "mul_high",
        /// Integers round towards zero, the least value over -1 wraps, and a zero divisor gives an unspecified result.
        Div = "div",
        /// Of integers, with the dividend's sign. A zero divisor gives an unspecified result.
        Rem = "rem",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// The count is read as unsigned, and one past the width shifts every bit out.
        Shl = "shl",
        /// Arithmetic for signed types and logical for unsigned ones. The count is as for `Shl`.
        Shr = "shr",
        /// A NaN loses to a number. Either zero may come of two zeros.
        Min = "min",
        /// A NaN loses to a number. Either zero may come of two zeros.
        Max = "max",
        /// Of floats; a NaN wins.
        MinNan = "min_nan",
        /// Of floats; a NaN wins.
        MaxNan = "max_nan",
    }
}

impl BinaryOp {
    pub fn commutes(self) -> bool {
        !matches!(self, Self::Sub | Self::Div | Self::Rem | Self::Shl | Self::Shr)
    }
}

named! {
    /// With a NaN, only `Ne` holds.
    Comparison {
        Eq = "eq",
        Ne = "ne",
        Lt = "lt",
        Le = "le",
        Gt = "gt",
        Ge = "ge",
    }
}

named! {
    /// A function of floats that a shared routine computes to within a few units in the last place, with C's
    /// special cases. A target replaces the routine where it has an instruction.
    MathFn {
        Exp = "exp",
        Exp2 = "exp2",
        Expm1 = "expm1",
        Log = "log",
        Log2 = "log2",
        Log10 = "log10",
        Log1p = "log1p",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Atan2 = "atan2",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Erf = "erf",
        Erfc = "erfc",
        Pow = "pow",
        /// C's `fmod`, which is exact.
        Fmod = "fmod",
        Rsqrt = "rsqrt",
        /// `Exp2` of the rounded product with log2(e), so its error may grow with the operand.
        FastExp = "fast_exp",
        /// Division to within 2 units in the last place.
        FastDiv = "fast_div",
        /// The square root to within 2 units in the last place.
        FastSqrt = "fast_sqrt",
        /// `Exp2`, which may give zero for a subnormal result.
        FlushExp2 = "flush_exp2",
        /// `1 / x` to within 1 unit in the last place, which may take subnormal numbers for zero.
        FlushReciprocal = "flush_reciprocal",
        /// `Tanh`, of which only 11 bits need be right.
        RoughTanh = "rough_tanh",
    }
}

impl MathFn {
    pub fn arity(self) -> usize {
        if matches!(self, Self::Atan2 | Self::Pow | Self::Fmod | Self::FastDiv) { 2 } else { 1 }
    }
}

named! {
    /// What a kernel's author promises of an integer or a pointer, with one figure for each axis.
    HintKind {
        /// The first value of each contiguous run is a multiple of the figure, in bytes for a pointer.
        MultipleOf = "multiple_of",
        /// Aligned groups of this many lanes count up by one.
        Contiguous = "contiguous",
        /// Aligned groups of this many lanes are equal.
        Constant = "constant",
    }
}

named! {
    /// The end at which a scan starts.
    Direction {
        Forward = "forward",
        Reverse = "reverse",
    }
}

named! {
    /// How soon a cache should give up the data. It changes no result.
    Eviction {
        Normal = "evict_normal",
        First = "evict_first",
        Last = "evict_last",
    }
}

named! {
    /// How much of each `f32` operand a matrix product must use. A target may always use more.
    Precision {
        Ieee = "ieee",
        /// Ten bits of fraction.
        Tf32 = "tf32",
        /// Two parts of ten bits of fraction each, without the product of the two lesser parts.
        Tf32x3 = "tf32x3",
    }
}

named! {
    /// What a window's lanes outside its tensor read as.
    Padding {
        Zero = "zero",
        /// Of floats.
        Nan = "nan",
    }
}

/// What a kernel's author asks of a counted loop. It changes no result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LoopOptions {
    /// Stands in for the function's `num_stages`.
    pub stages: Option<u32>,
    /// One pipeline should run through all the trips of this loop and of those inside it.
    pub flatten: bool,
}

/// How a load or a store treats caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub eviction: Eviction,
    /// Another program may write the place at any time, so the access is neither merged, moved nor dropped.
    pub volatile: bool,
}

impl Access {
    pub const PLAIN: Access = Access { eviction: Eviction::Normal, volatile: false };
}

named! {
    /// What an atomic access leaves in memory, of the number that it found there and its own.
    AtomicOp {
        /// A GPU may count subnormal `f32` numbers as zero.
        Add = "add",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// Floats are in IEEE 754's total order: -0 is below 0, and a NaN is beyond the infinity of its own sign.
        Min = "min",
        /// In the order of `Min`.
        Max = "max",
        Exchange = "exchange",
        /// Its own if it found the bits that it expected, else what it found.
        CompareExchange = "compare_exchange",
    }
}

named! {
    /// As in C++, with a whole program for a thread: a release covers every earlier access of all its lanes, and an
    /// acquire every later one.
    MemoryOrder {
        Relaxed = "relaxed",
        Acquire = "acquire",
        Release = "release",
        AcquireRelease = "acq_rel",
    }
}

impl MemoryOrder {
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcquireRelease)
    }

    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcquireRelease)
    }
}

named! {
    /// To whom an access must be atomic and ordered. A target may always take a wider scope.
    Scope {
        Program = "cta",
        Device = "gpu",
        System = "sys",
    }
}

/// How an atomic access orders others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ordering {
    pub order: MemoryOrder,
    pub scope: Scope,
}

impl Ordering {
    /// Enough for sums that are read only after the launch.
    pub const RELAXED: Ordering = Ordering { order: MemoryOrder::Relaxed, scope: Scope::Device };
}

/// PTX that a kernel's author wrote, as LLVM's inline assembly takes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assembly {
    /// `$0`, `$1`, … stand for the registers of the results and then of the operands.
    pub text: String,
    /// Such as `=r,r`.
    pub constraints: String,
    /// How many lanes of each operand and result one copy of the text handles. Lanes of less than 32 bits share
    /// registers.
    pub pack: u32,
    /// Whether it only computes its results, so that it may be dropped if they go unused.
    pub is_pure: bool,
}

impl Assembly {
    /// Why every other executor refuses it.
    pub const ONLY_NVIDIA: &str = "inline assembly is PTX, which only an NVIDIA GPU can run";
}
