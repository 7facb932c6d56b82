//! What a whole wave does together, as LLVM's intrinsics: shuffles and matrix instructions (CDNA3 Instruction Set
//! Architecture, "DPP_CTRL Enumeration", "DS_SWIZZLE_B32" and "DS_BPERMUTE_B32").

use rutile_ir::{Cdna, DType};

use super::values::{Body, Ty, Value};
use crate::thread::amd::{Mfma, MfmaShape};
use crate::thread::{Operand, Reg, Shuffle};

const LAST_LANE: u64 = 63;

/// The control of DPP that rotates each row of 16 lanes by eight.
const ROTATE_ROWS_BY_8: u64 = 0x128;

/// The intrinsic's name after `llvm.amdgcn.mfma.`, the type in which it takes a factor, and that of its sums.
fn signature(shape @ MfmaShape { generation, factor, edge, depth }: MfmaShape) -> (String, Ty, DType) {
    let (suffix, taken, sum) = match (factor, generation) {
        (DType::F16, _) => ("f16", Ty::Vector(4, DType::F16), DType::F32),
        (DType::BF16, _) => ("bf16.1k", Ty::Vector(4, DType::U16), DType::F32),
        (DType::I8, Cdna::Gfx90a) => ("i8", Ty::I32, DType::I32),
        (DType::I8, Cdna::Gfx942) => (".i8", Ty::I64, DType::I32),
        _ if shape.is_reduced() => (".xf32", Ty::Vector(2, DType::F32), DType::F32),
        _ => (factor.name(), Ty::Float(factor), factor),
    };
    (format!("{sum}.{edge}x{edge}x{depth}{suffix}"), taken, sum)
}

impl Body<'_> {
    pub(super) fn shuffle(&mut self, mode: Shuffle, src: Reg, lane: Operand) -> Value {
        let (value, word) = (self.bits(src), |bits| Ty::I32.constant(bits));
        let control = match (mode, lane) {
            // Two bits name the lane that each of four neighbours reads.
            (Shuffle::Butterfly, Operand::Imm(flip @ ..4)) => (0..4).map(|own| (own ^ flip) << (2 * own)).sum(),
            (Shuffle::Butterfly, Operand::Imm(8)) => ROTATE_ROWS_BY_8,
            // Within each half of the wave: five bits each to and, to or and to xor a lane's number with.
            (Shuffle::Butterfly, Operand::Imm(flip @ ..32)) => {
                return self.call(Ty::I32, "llvm.amdgcn.ds.swizzle", &[value, word(flip << 10 | 31)]);
            }
            (Shuffle::Index, Operand::Imm(lane)) => {
                return self.intrinsic("amdgcn.readlane", &[value, word(lane & LAST_LANE)]);
            }
            _ => {
                let lane = self.source_lane(mode, lane);
                let address = self.binary("shl", &lane, &word(2));
                return self.call(Ty::I32, "llvm.amdgcn.ds.bpermute", &[address, value]);
            }
        };
        let (old, every) = (Value::named(Ty::I32, "poison"), word(0xf));
        self.intrinsic("amdgcn.update.dpp", &[old, value, word(control), every.clone(), every, Ty::I1.constant(1)])
    }

    fn source_lane(&mut self, mode: Shuffle, operand: Operand) -> Value {
        let (operand, last) = (self.read(operand, Ty::I32), Ty::I32.constant(LAST_LANE));
        let operand = self.binary("and", &operand, &last);
        let name = match mode {
            Shuffle::Index => return operand,
            Shuffle::Butterfly => "xor",
            Shuffle::Up => "sub",
            Shuffle::Down => "add",
        };
        let thread = self.call(Ty::I32, "llvm.amdgcn.workitem.id.x", &[]);
        let own = self.binary("and", &thread, &last);
        let other = self.binary(name, &own, &operand);
        if mode == Shuffle::Butterfly {
            return other;
        }
        let exists = self.test("icmp ule", &other, &last);
        self.select(&exists, &other, &own)
    }

    pub(super) fn mfma(&mut self, Mfma { shape, d, a, b, c }: &Mfma) {
        let (name, taken, sum) = signature(*shape);
        let mut gather = |operands: &[Operand], lane: Ty, whole: Ty| {
            let lanes: Vec<_> = operands.iter().map(|&operand| self.read(operand, lane)).collect();
            let vector = self.vector(&lanes);
            self.cast("bitcast", &vector, whole)
        };
        let [a, b] = [a, b].map(|factor| gather(factor, Ty::Int(sum.bits()), taken));
        let sums = Ty::Vector(c.len(), if sum.is_int() { sum.unsigned() } else { sum });
        let c = gather(c, Ty::number(sum), sums);
        // No lanes or blocks are broadcast.
        let args: Vec<_> = [a, b, c].into_iter().chain([0; 3].map(|zero| Ty::I32.constant(zero))).collect();
        let sums = self.call(sums, &format!("llvm.amdgcn.mfma.{name}"), &args);
        for (&dst, lane) in d.iter().zip(self.lanes(&sums)) {
            self.write(dst, lane);
        }
    }
}
