//! Prints thread IR as a module of LLVM IR with one kernel, for the AMDGPU back end (LLVM's "User Guide for AMDGPU
//! Backend"). The emitter has already shared and folded what it can, so only LLVM's code generator need run on it.

mod arithmetic;
mod control;
mod lanes;
mod memory;
mod printf;
mod values;

use std::fmt::Write;

use rutile_ir::{Axis, Element, GpuTarget};

use crate::thread::{Caching, Inst, Kernel, Op, Special};
use values::{Body, Ty, Value};

pub const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// The version of the code object, times 100. Every ROCm from 4.1 on loads it, and `lld` 14 links no later one.
const CODE_OBJECT_VERSION: u32 = 400;

/// What no kernel reads. Told so, LLVM reserves neither registers nor hidden arguments for it.
const UNUSED: [&str; 11] = [
    "workitem-id-y",
    "workitem-id-z",
    "dispatch-id",
    "queue-ptr",
    "hostcall-ptr",
    "heap-ptr",
    "default-queue",
    "completion-action",
    "multigrid-sync-arg",
    "lds-kernel-id",
    "flat-scratch-init",
];

/// With more threads than this each has only the 256 ordinary registers, and matrix instructions should use those.
const THREADS_WITH_ACCUMULATORS: u32 = 256;

/// Where `hsa_kernel_dispatch_packet_t` has the grid's extents, which count threads.
const GRID_SIZE_OFFSET: usize = 12;

/// The kernel must have been compiled for `target`, a GPU of AMD's.
pub fn print(kernel: &Kernel, target: &GpuTarget) -> String {
    let mut body = Body::new(kernel);
    body.block(&kernel.body);
    body.line(format_args!("ret void"));

    let mut module = format!("target triple = \"{TRIPLE}\"\n\n");
    if body.text.contains("@rutile.lds") {
        let _ = writeln!(
            module,
            "@rutile.lds = internal addrspace(3) global [{} x i8] poison, align 1024",
            kernel.shared_bytes
        );
    }
    if body.text.contains("@rutile.zeros") {
        module += "@rutile.zeros = internal addrspace(1) global [16 x i8] zeroinitializer, align 16\n";
    }
    let params: Vec<_> = (0..kernel.params.len()).map(|index| param(kernel, index).to_string()).collect();
    let _ = write!(
        module,
        "\ndefine amdgpu_kernel void @{}({}) #0 !reqd_work_group_size !0 {{\n",
        kernel.symbol,
        params.join(", ")
    );
    let _ = write!(module, "b0:\n{}}}\n\n", body.text);
    module.extend(body.declarations.iter().map(|declaration| format!("declare {declaration}\n")));
    let _ = writeln!(module, "\nattributes #0 = {{ {} }}\n", attributes(&body, target).join(" "));
    let _ = writeln!(module, "!0 = !{{i32 {}, i32 1, i32 1}}", kernel.threads);
    let _ = writeln!(module, "!1 = !{{i32 1, !\"amdhsa_code_object_version\", i32 {CODE_OBJECT_VERSION}}}");
    module += "!2 = !{}\n!3 = !{float 1.0}\n!llvm.module.flags = !{!1}\n";
    if body.prints {
        module += printf::METADATA;
    }
    module
}

fn attributes(body: &Body, target: &GpuTarget) -> Vec<String> {
    let threads = body.kernel.threads;
    let mut attributes = vec![
        format!("nounwind \"target-cpu\"=\"{}\" \"uniform-work-group-size\"=\"true\"", target.arch),
        format!("\"amdgpu-flat-work-group-size\"=\"{threads},{threads}\""),
    ];
    let is_called =
        |name: &str| body.declarations.iter().any(|declaration| declaration.contains(&name.replace('-', ".")));
    let optional = ["workgroup-id-y", "workgroup-id-z", "dispatch-ptr", "implicitarg-ptr"];
    let unused = UNUSED.into_iter().chain(optional.into_iter().filter(|name| !is_called(name)));
    attributes.extend(unused.map(|name| format!("\"amdgpu-no-{name}\"")));
    if threads > THREADS_WITH_ACCUMULATORS || !is_called("mfma") {
        attributes.push("\"amdgpu-agpr-alloc\"=\"0\"".to_owned());
    }
    attributes
}

fn param(kernel: &Kernel, index: usize) -> Value {
    let ty = match kernel.params[index] {
        Element::Pointer(_) => Ty::Pointer(memory::GLOBAL),
        Element::Number(dtype) => Ty::Int(8 * dtype.bytes()),
    };
    Value::named(ty, format!("%arg{index}"))
}

impl Body<'_> {
    fn instruction(&mut self, inst: &Inst) {
        let (dsts, class) = (inst.op.destinations(), |reg| Ty::of(self.kernel.regs[reg]));
        let result = match inst.op {
            Op::Load { ty, ref dsts, address, caching: Caching::Volatile } => {
                return self.guarded(inst, |body| body.load(None, ty, dsts, address, Caching::Volatile));
            }
            Op::Load { ty, ref dsts, address, caching } => return self.load(inst.guard, ty, dsts, address, caching),
            Op::Store { ty, ref srcs, address, caching } => return self.store(inst.guard, ty, srcs, address, caching),
            Op::Atomic(ref atomic) => return self.guarded(inst, |body| body.atomic(atomic)),
            Op::Fence(scope) => return self.guarded(inst, |body| body.fence(scope, "acq_rel")),
            Op::Print { ref format, ref numbers, value } => {
                return self.guarded(inst, |body| body.printf(format, numbers, value));
            }
            Op::Fail(_) => return self.guarded(inst, |body| drop(body.call(Ty::Void, "llvm.trap", &[]))),
            Op::Barrier => return self.barrier(),
            Op::Mfma(ref mfma) => return self.mfma(mfma),
            Op::Unpack { halves, src } => {
                let (half, whole) = (class(halves[0]), self.bits(src));
                let high = self.binary("lshr", &whole, &whole.ty.constant(half.bits().into()));
                for (dst, part) in halves.into_iter().zip([whole, high]) {
                    let part = self.cast("trunc", &part, half);
                    self.write(dst, part);
                }
                return;
            }
            Op::Move { dst, src } => self.held(src, class(dst)),
            Op::Param { dst, index } => {
                let (param, ty) = (param(self.kernel, index), class(dst));
                self.cast(if matches!(param.ty, Ty::Pointer(_)) { "ptrtoint" } else { "zext" }, &param, ty)
            }
            Op::Special { special, .. } => self.special(special),
            Op::Arithmetic { function, ty, ref args, .. } => self.arithmetic(function, ty, args),
            Op::Compute { function, ref args, .. } => self.compute(function, args),
            Op::Compare { comparison, ty, a, b, .. } => self.comparison(comparison, ty, [a, b]),
            Op::Select { dst, condition, then, otherwise } => {
                let (bits, condition) = (class(dst), self.bits(condition));
                let then = self.held(then, bits);
                let otherwise = self.read(otherwise, then.ty);
                self.select(&condition, &then, &otherwise)
            }
            Op::Convert { rounding, to, from, src, .. } => self.convert(rounding, to, from, src),
            Op::Pack { dst, halves } => {
                let whole = class(dst);
                let halves = halves.map(|half| self.read(half, Ty::Int(whole.bits() / 2)));
                let pair = self.vector(&halves);
                self.cast("bitcast", &pair, whole)
            }
            Op::Shuffle { mode, src, lane, .. } => self.shuffle(mode, src, lane),
            Op::Prefetch(_) | Op::Nvidia(_) => unreachable!("the kernel was compiled for NVIDIA"),
        };
        assert!(inst.guard.is_none(), "lowering guards only what has an effect");
        self.write(dsts[0], result);
    }

    fn special(&mut self, special: Special) -> Value {
        match special {
            Special::ThreadId => self.call(Ty::I32, "llvm.amdgcn.workitem.id.x", &[]),
            Special::ProgramId(Axis(axis)) => {
                self.call(Ty::I32, &format!("llvm.amdgcn.workgroup.id.{}", ["x", "y", "z"][axis]), &[])
            }
            Special::NumPrograms(Axis(axis)) => {
                let threads = self.launch_field("dispatch", GRID_SIZE_OFFSET + 4 * axis, Ty::I32);
                let shift = if axis == 0 { self.kernel.threads.ilog2() } else { 0 };
                self.binary("lshr", &threads, &Ty::I32.constant(shift.into()))
            }
            // Shared addresses are offsets into one array.
            Special::SharedBase => Ty::I32.constant(0),
        }
    }
}
