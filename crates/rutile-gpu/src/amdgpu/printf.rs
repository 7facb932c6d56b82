//! Printing, into the buffer that HIP gives a kernel and writes out when the kernel ends (Clang's
//! `-mprintf-kind=buffered`, whose reader is `PrintfDbg::output` in ROCm's CLR).
//!
//! The buffer starts with two words: how many bytes of records it holds, and its size. A record is a word with its size,
//! then the format, then the arguments, each of which is padded to eight bytes.

use super::memory::GLOBAL;
use super::values::{Body, Ty, Value};
use crate::thread::Operand;

/// A kernel gets the buffer only if its module lists a format. Ours are in the records, so this one is never used.
pub const METADATA: &str = "!4 = !{!\"0:0:ffffffff,unused\"}\n!llvm.printf.fmts = !{!4}\n";

/// Where the hidden arguments of code object V4 have the buffer's address.
const BUFFER_OFFSET: usize = 24;

const HEADER_BYTES: u64 = 8;

impl Body<'_> {
    pub(super) fn printf(&mut self, format: &str, numbers: &[Operand], value: Option<Operand>) {
        self.prints = true;
        // As numbers, so that no user's text can be read as LLVM IR.
        let mut text = format.as_bytes().to_vec();
        text.resize((text.len() + 1).next_multiple_of(8), 0);
        let mut fields: Vec<Value> =
            text.as_chunks().0.iter().map(|&bytes| Ty::I64.constant(u64::from_le_bytes(bytes))).collect();
        for &number in numbers {
            let number = self.read(number, Ty::I32);
            fields.push(self.cast("zext", &number, Ty::I64));
        }
        fields.extend(value.map(|value| self.read(value, Ty::I64)));
        let size = 4 + 8 * fields.len() as u64;
        fields.insert(0, Ty::I32.constant(size << 2));

        let buffer = self.launch_field("implicitarg", BUFFER_OFFSET, Ty::Pointer(GLOBAL));
        let (start, fits) = self.reserve(&buffer, size);
        let write = |body: &mut Self| {
            let (record, mut offset) = (body.moved(&buffer, &start), HEADER_BYTES);
            for field in &fields {
                let place = body.moved(&record, &Ty::I32.constant(offset));
                body.line(format_args!("store {field}, {place}, align 4"));
                offset += u64::from(field.ty.bits() / 8);
            }
        };
        self.branch(&fits, &[], write, |_| {});
    }

    /// Gives where a record of `size` bytes starts among the others, and whether it fits. One that does not is dropped,
    /// and must not be counted, so this is a loop of comparisons rather than an addition.
    fn reserve(&mut self, buffer: &Value, size: u64) -> (Value, Value) {
        let size_field = self.moved(buffer, &Ty::I32.constant(4));
        let capacity = self.define(Ty::I32, format_args!("load i32, {size_field}, align 4"));
        let ([top, attempt, end], entry) = ([(); 3].map(|()| self.number()), self.label);
        let [seen, pair] = [(); 2].map(|()| self.fresh(Ty::I32).name);
        self.line(format_args!("br label %b{top}"));
        self.start(top);
        let used = self.define(Ty::I32, format_args!("phi i32 [0, %b{entry}], [{seen}, %b{attempt}]"));
        let next = self.binary("add", &used, &Ty::I32.constant(size));
        let needed = self.binary("add", &next, &Ty::I32.constant(HEADER_BYTES));
        let fits = self.test("icmp ule", &needed, &capacity);
        self.line(format_args!("br {fits}, label %b{attempt}, label %b{end}"));
        self.start(attempt);
        self.line(format_args!(
            "{pair} = cmpxchg {buffer}, {used}, {next} syncscope(\"agent\") monotonic monotonic, align 4"
        ));
        self.line(format_args!("{seen} = extractvalue {{i32, i1}} {pair}, 0"));
        let is_taken = self.define(Ty::I1, format_args!("extractvalue {{i32, i1}} {pair}, 1"));
        self.line(format_args!("br {is_taken}, label %b{end}, label %b{top}"));
        self.start(end);
        (used, fits)
    }
}
