//! Loads, stores, atomics and barriers in LLVM IR (LLVM's "User Guide for AMDGPU Backend", "Memory Model").
//!
//! A guard is a branch in LLVM IR, and at each the code generator would wait for the loads before it. So a load that is
//! off reads harmless bytes instead, and stores with one guard share a branch.

use rutile_ir::{AtomicOp, DType, MemoryOrder, Scope};

use super::values::{Body, Ty, Value};
use crate::thread::{self, Address, Atomic, Caching, Kernel, Op, Operand, Reg, Space};

/// Address spaces.
pub const GLOBAL: u32 = 1;
const LOCAL: u32 = 3;
const CONSTANT: u32 = 4;

/// The operand of `s_waitcnt` for `vmcnt(0)`, with the other counters at their greatest.
const NO_ACCESS_PENDING: u64 = 0xf70;

/// Whether a kernel may tell other programs that its earlier stores are done.
pub fn releases(kernel: &Kernel) -> bool {
    let mut found = false;
    thread::walk(&kernel.body, &mut |inst| {
        found |= match &inst.op {
            Op::Atomic(atomic) => atomic.ordering.order.releases(),
            op => matches!(op, Op::Fence(_) | Op::Store { caching: Caching::Volatile, .. }),
        };
    });
    found
}

/// Stores that wait for others with their guard. Their operands are computed.
pub struct Stores {
    guard: Value,
    lines: Vec<String>,
}

fn volatility(caching: Caching) -> &'static str {
    if caching == Caching::Volatile { "volatile " } else { "" }
}

fn sync_scope(scope: Scope) -> &'static str {
    match scope {
        Scope::Program => "syncscope(\"workgroup\") ",
        Scope::Device => "syncscope(\"agent\") ",
        Scope::System => "",
    }
}

fn order_name(order: MemoryOrder) -> &'static str {
    if order == MemoryOrder::Relaxed { "monotonic" } else { order.name() }
}

fn operation_name(op: AtomicOp, ty: DType) -> &'static str {
    match op {
        AtomicOp::Add if ty.is_float() => "fadd",
        AtomicOp::Min if !ty.is_signed() => "umin",
        AtomicOp::Max if !ty.is_signed() => "umax",
        AtomicOp::Exchange => "xchg",
        _ => op.name(),
    }
}

impl Body<'_> {
    pub(super) fn moved(&mut self, pointer: &Value, bytes: &Value) -> Value {
        self.define(pointer.ty, format_args!("getelementptr i8, {pointer}, {bytes}"))
    }

    /// What lies `offset` bytes into the launch's `dispatch` packet or its `implicitarg`uments.
    pub(super) fn launch_field(&mut self, record: &str, offset: usize, ty: Ty) -> Value {
        let record = self.call(Ty::Pointer(CONSTANT), &format!("llvm.amdgcn.{record}.ptr"), &[]);
        let field = self.moved(&record, &Ty::I32.constant(offset as u64));
        self.define(ty, format_args!("load {ty}, {field}, align {}, !invariant.load !2", ty.bits() / 8))
    }

    fn pointer(&mut self, Address { space, base, offset }: Address) -> Value {
        let base = self.bits(base);
        let base = match space {
            Space::Global => self.cast("inttoptr", &base, Ty::Pointer(GLOBAL)),
            Space::Shared => self.moved(&Value::named(Ty::Pointer(LOCAL), "@rutile.lds"), &base),
        };
        if offset == 0 { base } else { self.moved(&base, &Ty::I32.constant(offset as u64)) }
    }

    pub(super) fn load(&mut self, guard: Option<Reg>, ty: DType, dsts: &[Reg], address: Address, caching: Caching) {
        self.flush_stores();
        let (whole, guard, mut pointer) =
            (Ty::lanes(dsts.len(), ty), guard.map(|guard| self.bits(guard)), self.pointer(address));
        if let Some(guard) = &guard {
            let harmless = if address.space == Space::Global { "@rutile.zeros" } else { "@rutile.lds" };
            pointer = self.select(guard, &pointer, &Value::named(pointer.ty, harmless));
        }
        let (volatile, bytes) = (volatility(caching), whole.bits() / 8);
        let loaded = self.define(whole, format_args!("load {volatile}{whole}, {pointer}, align {bytes}"));
        for (&dst, lane) in dsts.iter().zip(self.lanes(&loaded)) {
            let mut lane =
                self.cast(if ty.is_signed() { "sext" } else { "zext" }, &lane, Ty::of(self.kernel.regs[dst]));
            if let Some(guard) = &guard {
                let kept = self.bits(dst);
                if address.space == Space::Shared || kept != kept.ty.constant(0) {
                    lane = self.select(guard, &lane, &kept);
                }
            }
            self.write(dst, lane);
        }
    }

    pub(super) fn store(
        &mut self,
        guard: Option<Reg>,
        ty: DType,
        srcs: &[Operand],
        address: Address,
        caching: Caching,
    ) {
        let guard = guard.map(|guard| self.bits(guard));
        if self.stores.as_ref().map(|stores| &stores.guard) != guard.as_ref() {
            self.flush_stores();
        }
        let lane = |&src: &Operand| {
            let word = self.read(src, Ty::Int(ty.bits().max(32)));
            self.cast("trunc", &word, Ty::number(ty))
        };
        let lanes: Vec<_> = srcs.iter().map(lane).collect();
        let (value, pointer) = (self.vector(&lanes), self.pointer(address));
        let line = format!("store {}{value}, {pointer}, align {}", volatility(caching), value.ty.bits() / 8);
        match guard {
            Some(guard) => self.stores.get_or_insert(Stores { guard, lines: Vec::new() }).lines.push(line),
            None => self.line(format_args!("{line}")),
        }
    }

    pub(super) fn flush_stores(&mut self) {
        if let Some(Stores { guard, lines }) = self.stores.take() {
            self.branch(&guard, &[], |body| lines.iter().for_each(|line| body.line(format_args!("{line}"))), |_| {});
        }
    }

    /// Below the system's scope it promises that the memory is the GPU's own, as PyTorch allocates it. LLVM otherwise
    /// makes a loop of most atomics, since they do not work on the host's memory or over PCIe.
    pub(super) fn atomic(&mut self, Atomic { op, ty, lanes, dsts, values, expected, address, ordering }: &Atomic) {
        let (whole, pointer, order) = (Ty::lanes(*lanes as usize, *ty), self.pointer(*address), ordering.order);
        let value = self.read(values[0], whole);
        let promises = match ordering.scope {
            Scope::System => "",
            _ => ", !amdgpu.no.fine.grained.memory !2, !amdgpu.no.remote.memory !2, !amdgpu.ignore.denormal.mode !2",
        };
        let (scope, end) = (sync_scope(ordering.scope), format!("align {}{promises}", whole.bits() / 8));
        let found = if let Some(expected) = expected {
            let (expected, pair) = (self.read(*expected, whole), self.fresh(Ty::Void).name);
            let failing = if order.acquires() { "acquire" } else { "monotonic" };
            self.line(format_args!(
                "{pair} = cmpxchg {pointer}, {expected}, {value} {scope}{} {failing}, {end}",
                order_name(order)
            ));
            self.define(whole, format_args!("extractvalue {{{whole}, i1}} {pair}, 0"))
        } else {
            let name = operation_name(*op, *ty);
            self.define(whole, format_args!("atomicrmw {name} {pointer}, {value} {scope}{}, {end}", order_name(order)))
        };
        if let [dst] = dsts[..] {
            let found = self.cast("bitcast", &found, Ty::Int(whole.bits()));
            self.write(dst, found);
        }
    }

    pub(super) fn fence(&mut self, scope: Scope, order: &str) {
        self.line(format_args!("fence {}{order}", sync_scope(scope)));
    }

    /// `s_barrier` by itself orders no access. The work-group's fence does not wait for stores to global memory, so
    /// where one wave may go on to release them to other programs, each first waits for its own.
    pub(super) fn barrier(&mut self) {
        self.flush_stores();
        if self.releases {
            self.call(Ty::Void, "llvm.amdgcn.s.waitcnt", &[Ty::I32.constant(NO_ACCESS_PENDING)]);
        }
        self.fence(Scope::Program, "release");
        self.call(Ty::Void, "llvm.amdgcn.s.barrier", &[]);
        self.fence(Scope::Program, "acquire");
    }
}
