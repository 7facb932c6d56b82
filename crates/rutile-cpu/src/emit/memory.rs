//! Loads and stores of one vector, in global memory or in scratch. A masked-off lane touches neither.
//!
//! No access assumes any alignment: weights mapped from a file may lie at any byte.

use rutile_ir::{DType, Element, Isa};

use super::Kernel;
use super::lanes::{Lanes, Line};
use crate::llvm::{Code, Kind, Node, Nodes, Ty};

const CACHE_LINE: usize = 64;

/// One access to `width` lanes.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub kernel: &'a Kernel<'a>,
    pub element: Element,
    pub width: u32,
    pub pointer: Lanes,
    pub mask: Lanes,
    pub volatile: bool,
}

/// If `holds`, the lanes lie `stride` elements apart from `first` on.
struct Run {
    first: Node,
    stride: i64,
    holds: Node,
}

impl Access<'_> {
    /// How a lane lies in memory.
    fn kind(&self) -> Kind {
        Kind::of(if self.element == DType::Bool.into() { DType::U8.into() } else { self.element })
    }

    fn to_memory(self, code: &mut Code, node: Node) -> Node {
        code.cast("zext", node, self.kind())
    }

    fn run(&self, code: &mut Code, is_quick: impl Fn(i64) -> bool) -> Option<Run> {
        let Line { first, step, holds } = self.pointer.line(code)?;
        let bytes = i64::from(self.kind().bytes());
        let Some(step) = code.known_signed(step) else {
            let is_contiguous = code.compare_to("eq", step, bytes);
            return Some(Run { first, stride: 1, holds: code.and(holds, is_contiguous) });
        };
        (step % bytes == 0 && is_quick(step / bytes)).then_some(Run { first, stride: step / bytes, holds })
    }

    /// The first lane's address, and the condition on which the others follow it.
    pub fn adjacent(&self, code: &mut Code) -> Option<(Node, Node)> {
        self.run(code, |stride| stride == 1).map(|run| (run.first, run.holds))
    }

    pub fn load(&self, code: &mut Code, other: Option<Lanes>) -> Lanes {
        let other = other.unwrap_or_else(|| code.constant(Kind::of(self.element).times(1), 0).into());
        if code.is_zero(self.mask.node) {
            return other;
        }
        let is_uniform = [self.pointer, self.mask, other].iter().all(|lanes| lanes.is_uniform(code));
        let width = if is_uniform { 1 } else { self.width };
        let (mask, other) = (self.mask.vector(code, width), other.vector(code, width));
        let other = self.to_memory(code, other);
        let run = self.run(code, |stride| stride.abs() <= 1 || self.kernel.machine.picks_stride(stride));
        let holds = run.as_ref().map_or_else(|| code.truth(false), |run| run.holds);
        let mut loaded = code.speculate(holds, |code, holds| {
            let loaded = match run.as_ref().filter(|_| holds) {
                Some(run) => self.load_run(code, run, mask, other),
                None => self.call(code, code.ty(other), "gather(<POINTER>, #1, #2)", &[self.pointer.node, mask, other]),
            };
            Nodes::from_slice(&[loaded])
        })[0];
        if self.element == DType::Bool.into() {
            loaded = code.compare_to("ne", loaded, 0);
        }
        // An index that was loaded from one place still leads to a run.
        let line = run.filter(|run| run.stride == 0 && !is_uniform).map(|run| {
            let (first, is_full) = (code.extract(loaded, 0), code.all(mask));
            Line { holds: code.and(run.holds, is_full), ..Line::level(code, first) }
        });
        Lanes::with_line(code, loaded, line)
    }

    fn load_run(&self, code: &mut Code, run: &Run, mask: Node, other: Node) -> Node {
        let width = code.lanes(mask);
        match run.stride {
            0 => {
                let is_needed = code.any(mask);
                let (pointer, always) = (code.select(is_needed, run.first, self.kernel.scratch), code.truth(true));
                let unused = code.constant(self.kind().times(1), 0);
                let loaded = self.load_adjacent(code, pointer, always, unused);
                let loaded = code.splat(loaded, width);
                code.select(mask, loaded, other)
            }
            1 => self.load_adjacent(code, run.first, mask, other),
            -1 => {
                let (lowest, mask, other) = (self.lowest(code, run), code.reverse(mask), code.reverse(other));
                let loaded = self.load_adjacent(code, lowest, mask, other);
                code.reverse(loaded)
            }
            stride => {
                let stride = stride as u32;
                let wide_mask = spread_mask(code, mask, stride);
                let unused = code.constant(self.kind().times(code.lanes(wide_mask)), 0);
                let wide = self.load_adjacent(code, run.first, wide_mask, unused);
                let loaded = code.shuffle(wide, wide, (0..width).map(|lane| lane * stride));
                code.select(mask, loaded, other)
            }
        }
    }

    fn lowest(&self, code: &mut Code, run: &Run) -> Node {
        code.advance_bytes(run.first, -i64::from((self.width - 1) * self.kind().bytes()))
    }

    fn load_adjacent(&self, code: &mut Code, pointer: Node, mask: Node, other: Node) -> Node {
        let ty = code.ty(other);
        match (code.is_all_ones(mask), self.volatile) {
            (true, false) => code.read(ty, format!("load {ty}, #0, align 1"), &[pointer]),
            (true, true) => code.effect(ty, format!("load volatile {ty}, #0, align 1"), &[pointer]),
            (false, _) => {
                // For AVX, LLVM 22 keeps only the sign of each lane of a mask. If that leaves a constant, it takes any
                // lane that is not zero for true.
                let is_misread =
                    matches!(self.kernel.machine.isa, Isa::Avx2 | Isa::Generic) && self.kind().bytes() >= 4;
                let mask = if is_misread { self.disguised(code, mask) } else { mask };
                self.call(code, ty, "load(<POINTER>, #1, #2)", &[pointer, mask, other])
            }
        }
    }

    /// Calls one of LLVM's masked accesses. The first operand is the pointer, wherever the call has it.
    fn call(&self, code: &mut Code, ty: Ty, call: &str, operands: &[Node]) -> Node {
        let pointer = format!("{} align 1 $0", code.ty(operands[0]));
        let template = format!("call {ty} @llvm.masked.{}", call.replace("<POINTER>", &pointer));
        if ty == Ty::VOID || self.volatile {
            code.effect(ty, template, operands)
        } else {
            code.read(ty, template, operands)
        }
    }

    pub fn store(&self, code: &mut Code, value: Lanes) {
        if code.is_zero(self.mask.node) {
            return;
        }
        if [self.pointer, self.mask, value].iter().all(|lanes| lanes.is_uniform(code)) {
            let (pointer, always) =
                (code.select(self.mask.node, self.pointer.node, self.kernel.scratch), code.truth(true));
            let value = self.to_memory(code, value.node);
            return self.store_adjacent(code, pointer, always, value);
        }
        let (mask, value) = (self.mask.vector(code, self.width), value.vector(code, self.width));
        let value = self.to_memory(code, value);
        let run = self.run(code, |stride| stride.abs() == 1 || self.kernel.machine.picks_stride(stride));
        let holds = run.as_ref().map_or_else(|| code.truth(false), |run| run.holds);
        code.speculate(holds, |code, holds| {
            match run.as_ref().filter(|_| holds) {
                Some(run) if run.stride == 1 => self.store_adjacent(code, run.first, mask, value),
                Some(run) if run.stride > 1 => {
                    let (stride, width) = (run.stride as u32, self.width);
                    let mask = spread_mask(code, mask, stride);
                    let value = code.shuffle(value, value, (0..code.lanes(mask)).map(|at| at / stride % width));
                    self.store_adjacent(code, run.first, mask, value);
                }
                Some(run) => {
                    let (lowest, mask, value) = (self.lowest(code, run), code.reverse(mask), code.reverse(value));
                    self.store_adjacent(code, lowest, mask, value);
                }
                None => {
                    let pointers = self.pointer.vector(code, self.width);
                    self.call(code, Ty::VOID, "scatter(#2, <POINTER>, #1)", &[pointers, mask, value]);
                }
            }
            Nodes::new()
        });
    }

    /// As [`Access::store`], but past the caches if `bypasses` holds and the lanes are a whole aligned vector.
    pub fn store_bypassing(&self, code: &mut Code, value: Lanes, bypasses: Node) {
        let bytes = self.width * self.kind().bytes();
        let run = self.run(code, |stride| stride == 1).filter(|run| code.is_all_ones(run.holds));
        let Some(run) = run.filter(|_| code.is_all_ones(self.mask.node) && bytes >= 32 && !code.is_zero(bypasses))
        else {
            return self.store(code, value);
        };
        let alignment = bytes.min(self.kernel.machine.isa.vector_bytes());
        let address = code.cast("ptrtoint", run.first, Kind::Int(64));
        let excess = code.binary_by("and", address, (alignment - 1).into());
        let is_aligned = code.compare_to("eq", excess, 0);
        let (bypasses, value) = (code.and(bypasses, is_aligned), value.vector(code, self.width));
        let value = self.to_memory(code, value);
        code.branch(bypasses, |code, bypasses| {
            if bypasses {
                let template = format!("store #1, #0, align {alignment}, !nontemporal !{{i32 1}}");
                code.effect(Ty::VOID, template, &[run.first, value]);
            } else {
                self.store_adjacent(code, run.first, self.mask.node, value);
            }
            Nodes::new()
        });
    }

    fn store_adjacent(&self, code: &mut Code, pointer: Node, mask: Node, value: Node) {
        if code.is_all_ones(mask) {
            let volatile = if self.volatile { "volatile " } else { "" };
            code.effect(Ty::VOID, format!("store {volatile}#1, #0, align 1"), &[pointer, value]);
        } else {
            // For AVX-512, LLVM 22 merges a truncation into a masked store, and if it then sees that only one lane is
            // true, it writes that lane at its width before the truncation.
            let is_miswritten = self.kernel.machine.isa == Isa::Avx512 && matches!(self.kind(), Kind::Int(..64));
            let mask = if is_miswritten { self.disguised(code, mask) } else { mask };
            self.call(code, Ty::VOID, "store(#2, <POINTER>, #1)", &[pointer, mask, value]);
        }
    }

    /// The same mask, of which LLVM can find no lane to be constant.
    fn disguised(&self, code: &mut Code, mask: Node) -> Node {
        let never = code.compare_to("eq", self.kernel.scratch, 0);
        let never = code.splat(never, code.lanes(mask));
        code.binary("xor", mask, never)
    }
}

/// A longer mask with the lanes `stride` apart, and false between them.
fn spread_mask(code: &mut Code, mask: Node, stride: u32) -> Node {
    let (width, none) = (code.lanes(mask), code.like(mask, 0));
    let picks = (0..(width * stride).next_power_of_two())
        .map(|at| if at % stride == 0 { width.min(at / stride) } else { width });
    if code.is_all_ones(mask) {
        code.sequence(Kind::Int(1), picks.map(|lane| (lane < width).into()))
    } else {
        code.shuffle(mask, none, picks)
    }
}

/// Asks for the bytes from the first lane on, unless the loop around would ask for the same ones on every trip.
pub fn prefetch(code: &mut Code, pointer: Lanes, bytes: u32, is_ahead: bool, next_trip: &[(Node, Node)]) {
    let Some(Line { first, .. }) = pointer.line(code) else { return };
    let next = code.substituted(first, next_trip);
    for offset in (0..bytes).step_by(CACHE_LINE).filter(|_| next != first) {
        let line = code.advance_bytes(if is_ahead { next } else { first }, offset.into());
        // For reading, into the second level, of data.
        code.effect(Ty::VOID, "call void @llvm.prefetch(#0, i32 0, i32 2, i32 1)", &[line]);
    }
}
