//! What a kernel prints: one lane in, its line out, in Triton's form: `pid (0, 0, 0) idx ( 1,  7) x: 0.500000`.

use crate::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Printed {
    /// All that stands between the lane's index and its value, spaces too.
    pub label: String,
    /// Whether a number shows as its bits. A pointer always does.
    pub hex: bool,
}

/// The digits of the greatest index along an axis.
fn width(extent: u32) -> usize {
    (extent - 1).max(1).ilog10() as usize + 1
}

impl Printed {
    fn shows_bits(&self, ty: &Type) -> bool {
        self.hex || ty.is_pointer()
    }

    /// The lines of the program at `place`, each with its line end.
    pub fn lines(&self, [x, y, z]: [u32; 3], value: Option<(&Type, &[u64])>) -> String {
        let label = &self.label;
        let Some((ty, lanes)) = value else { return format!("pid ({x}, {y}, {z}){label}\n") };
        let line = |(lane, &bits)| {
            let index = std::iter::zip(ty.index_of(lane), &ty.shape);
            let index: Vec<_> = index.map(|(index, &extent)| format!("{index:0$}", width(extent))).collect();
            let number = Scalar::from_bits(ty.dtype(), bits);
            let number = if self.shows_bits(ty) {
                format!("0x{bits:00$x}", 2 * ty.dtype().bytes() as usize)
            } else if ty.dtype().is_int() {
                number.to_string()
            } else {
                format!("{:.6}", number.as_f64()).to_lowercase()
            };
            format!("pid ({x}, {y}, {z}) idx ({}){label}{number}\n", index.join(", "))
        };
        lanes.iter().enumerate().map(line).collect()
    }

    /// The format with which C's `printf` writes one such line. It takes the program's place and the lane's index as
    /// 32-bit integers, then the lane as 64 bits: the result of [`Builder::printable`].
    pub fn c_format(&self, ty: Option<&Type>) -> String {
        let label = self.label.replace('%', "%%").replace('\0', " ");
        let Some(ty) = ty else { return format!("pid (%u, %u, %u){label}\n") };
        let index: Vec<_> = ty.shape.iter().map(|&extent| format!("%{}u", width(extent))).collect();
        let number = match ty.dtype() {
            dtype if self.shows_bits(ty) => format!("0x%0{}llx", 2 * dtype.bytes()),
            dtype if dtype.is_float() => "%f".into(),
            dtype => if dtype.is_signed() { "%lld" } else { "%llu" }.into(),
        };
        format!("pid (%u, %u, %u) idx ({}){label}{number}\n", index.join(", "))
    }
}

impl Builder {
    /// A value as [`Printed::c_format`] takes it: an `f64`, an `i64` or a `u64`.
    pub fn printable(&mut self, printed: &Printed, value: ValueId) -> ValueId {
        let dtype = self.dtype(value);
        if dtype != DType::Bool && printed.shows_bits(self.ty(value)) {
            let bits = self.bitcast(value, dtype.unsigned());
            return self.cast(bits, DType::U64);
        }
        let integer = if dtype.is_signed() { DType::I64 } else { DType::U64 };
        self.cast(value, if dtype.is_float() { DType::F64 } else { integer })
    }
}
