//! Prints thread IR as a PTX module with one entry, in the lowest version of PTX that has its instructions.

mod atomic;
mod instruction;
mod nvidia;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use rutile_ir::{DType, Eviction, FaultId, GpuArch, GpuTarget, LocationId};

use crate::thread::{self, Caching, Class, Function, Inst, Kernel, Op, Operand, Reg, Stmt};

/// Each target with the PTX version that brought it, times ten (PTX ISA, "Release Notes").
const TARGETS: [(u32, u32); 7] = [(80, 70), (86, 71), (87, 74), (89, 78), (90, 78), (100, 86), (120, 87)];

/// The PTX version that brought `.L1::evict_first` and `.L1::evict_last`.
const EVICTION_VERSION: u32 = 74;

/// The one that brought conversions of 8-bit floats to sm_89.
const FP8_VERSION: u32 = 81;

/// Names with a `$` cannot clash with a kernel's symbol.
const SHARED_SYMBOL: &str = "$shared";

/// The kernel must have been compiled for `target`, a GPU of NVIDIA's.
pub fn print(kernel: &Kernel, target: &GpuTarget) -> String {
    let GpuArch::Nvidia(capability) = target.arch else { panic!("{} runs no PTX", target.arch) };
    Module { kernel, capability }.to_string()
}

fn is_assembly(op: &Op) -> bool {
    matches!(op, Op::Nvidia(thread::nvidia::Op::Assembly(_)))
}

struct Module<'a> {
    kernel: &'a Kernel,
    capability: u32,
}

impl Module<'_> {
    /// The newest target that is not above the device, whose driver compiles it forward, and the version of PTX.
    fn target_and_version(&self) -> (String, u32) {
        let capability = self.capability;
        let (target, mut version) = TARGETS.into_iter().rfind(|known| known.0 <= capability).unwrap_or(TARGETS[0]);
        let mut suffix = "";
        thread::walk(&self.kernel.body, &mut |inst| {
            if let Op::Nvidia(op) = &inst.op {
                version = version.max(nvidia::version(op));
                let may_be_specific = target == capability && target >= 90 && is_assembly(&inst.op);
                suffix = if nvidia::is_hoppers_alone(op) || may_be_specific { "a" } else { suffix };
            }
            if let Op::Compute { function: Function::ToFp8Pair(_) | Function::FromFp8Pair(_), .. } = inst.op {
                version = version.max(FP8_VERSION);
            }
            if let Op::Atomic(atomic) = &inst.op {
                version = version.max(atomic::version(atomic));
            }
            if let Op::Load { caching, .. } | Op::Store { caching, .. } = inst.op
                && let Caching::Coherent(eviction) | Caching::ReadOnly(eviction) = caching
                && eviction != Eviction::Normal
            {
                version = version.max(EVICTION_VERSION);
            }
        });
        (format!("{target}{suffix}"), version)
    }
}

impl Display for Module<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernel = self.kernel;
        let mut body = Body::new(kernel, self.capability);
        for index in 0..kernel.tensor_maps.len() {
            writeln!(body.text, "  .reg .b64 %map{index};\n  cvta.param.u64 %map{index}, $map{index};")?;
        }
        body.block(&kernel.body)?;
        body.text.push_str("  ret;\n");
        body.failures()?;

        let (target, version) = self.target_and_version();
        writeln!(out, ".version {}.{}\n.target sm_{target}\n.address_size 64\n", version / 10, version % 10)?;
        if kernel.shared_bytes > 0 {
            writeln!(out, ".extern .shared .align 1024 .b8 {SHARED_SYMBOL}[];")?;
        }
        if !body.failures.is_empty() {
            let params = ".param .b64 message, .param .b64 file, .param .b32 line, .param .b64 name, .param .b64 unit";
            writeln!(out, ".extern .func __assertfail({params}) .noreturn;")?;
        }
        if body.printed_bytes > 0 {
            writeln!(out, ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments);")?;
        }
        for (index, text) in body.strings.iter().enumerate() {
            // As numbers, so that no user's text can be read as PTX.
            let bytes: String = text.bytes().map(|byte| format!("{byte},")).collect();
            writeln!(out, ".global .b8 $text{index}[{}] = {{{bytes}0}};", text.len() + 1)?;
        }
        let mut params: Vec<_> = kernel
            .params
            .iter()
            .enumerate()
            .map(|(index, ty)| format!(".param .{} $arg{index}", ty.dtype().unsigned()))
            .collect();
        params.extend((0..kernel.tensor_maps.len()).map(|index| format!(".param .align 64 .b8 $map{index}[128]")));
        writeln!(out, ".visible .entry {}({})", kernel.symbol, params.join(", "))?;
        if kernel.register_limit.is_some() || kernel.threads_bound_registers() {
            writeln!(out, ".reqntid {}", kernel.threads)?;
        }
        if let Some(limit) = kernel.register_limit {
            writeln!(out, ".maxnreg {limit}")?;
        }
        if kernel.cluster > 1 {
            writeln!(out, ".explicitcluster\n.reqnctapercluster {}, 1, 1", kernel.cluster)?;
        }
        writeln!(out, "{{")?;
        for class in [Class::Pred, Class::B16, Class::B32, Class::B64] {
            if let count @ 1.. = body.counts[class as usize] {
                writeln!(out, "  .reg .{} {}<{count}>;", instruction::class_name(class), prefix(class))?;
            }
        }
        if body.printed_bytes > 0 {
            writeln!(out, "  .local .align 8 .b8 $printed[{}];", body.printed_bytes)?;
        }
        if body.text.contains("%done") {
            writeln!(out, "  .reg .pred %done;")?;
        }
        writeln!(out, "{}}}", body.text)
    }
}

fn prefix(class: Class) -> &'static str {
    ["%p", "%h", "%r", "%d"][class as usize]
}

/// The text of the entry, and the declarations that it turns out to need.
struct Body<'a> {
    kernel: &'a Kernel,
    capability: u32,
    text: String,
    /// Registers are numbered within their class as they first appear.
    numbers: cranelift_entity::SecondaryMap<Reg, Option<u32>>,
    counts: [u32; 4],
    labels: u32,
    /// The label of each failure. Their calls lie after the `ret`, out of the way of the code that runs.
    failures: BTreeMap<(FaultId, Option<LocationId>), u32>,
    strings: Vec<String>,
    /// The most that the arguments of one `vprintf` take.
    printed_bytes: usize,
    /// Inline assembly may give the threads of a warp different scalars, and so lead them apart.
    branch: &'static str,
}

impl<'a> Body<'a> {
    fn new(kernel: &'a Kernel, capability: u32) -> Self {
        let mut has_assembly = false;
        thread::walk(&kernel.body, &mut |inst| has_assembly |= is_assembly(&inst.op));
        Body {
            kernel,
            capability,
            text: String::new(),
            numbers: Default::default(),
            counts: [0; 4],
            labels: 0,
            failures: BTreeMap::new(),
            strings: Vec::new(),
            printed_bytes: 0,
            branch: if has_assembly { "bra" } else { "bra.uni" },
        }
    }

    fn reg(&mut self, reg: Reg) -> String {
        let class = self.kernel.regs[reg];
        let count = &mut self.counts[class as usize];
        let number = self.numbers[reg].get_or_insert_with(|| std::mem::replace(count, *count + 1));
        format!("{}{number}", prefix(class))
    }

    fn label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn string(&mut self, text: &str) -> usize {
        self.strings.iter().position(|known| known == text).unwrap_or_else(|| {
            self.strings.push(text.to_owned());
            self.strings.len() - 1
        })
    }

    fn block(&mut self, body: &[Stmt]) -> fmt::Result {
        body.iter().try_for_each(|stmt| self.statement(stmt))
    }

    fn statement(&mut self, stmt: &Stmt) -> fmt::Result {
        let bra = self.branch;
        match stmt {
            Stmt::Inst(inst) => self.guarded(inst),
            Stmt::If { condition, then, otherwise } => {
                let (condition, skip) = (self.reg(*condition), self.label());
                writeln!(self.text, "  @!{condition} {bra} $L{skip};")?;
                self.block(then)?;
                if otherwise.is_empty() {
                    return writeln!(self.text, "$L{skip}:");
                }
                let end = self.label();
                writeln!(self.text, "  {bra} $L{end};\n$L{skip}:")?;
                self.block(otherwise)?;
                writeln!(self.text, "$L{end}:")
            }
            Stmt::Loop { head, repeat, tail } => {
                let top = self.label();
                writeln!(self.text, "$L{top}:")?;
                self.block(head)?;
                let repeat = self.reg(*repeat);
                if tail.is_empty() {
                    return writeln!(self.text, "  @{repeat} {bra} $L{top};");
                }
                let end = self.label();
                writeln!(self.text, "  @!{repeat} {bra} $L{end};")?;
                self.block(tail)?;
                writeln!(self.text, "  {bra} $L{top};\n$L{end}:")
            }
        }
    }

    fn guarded(&mut self, inst: &Inst) -> fmt::Result {
        let (guard, text) = (inst.guard.map(|guard| self.reg(guard)), self.instruction(inst));
        match (guard, text.starts_with('{')) {
            (None, false) => writeln!(self.text, "  {text};"),
            (Some(guard), false) => writeln!(self.text, "  @{guard} {text};"),
            (None, true) => writeln!(self.text, "  {text}"),
            (Some(guard), true) => {
                let skip = self.label();
                writeln!(self.text, "  @!{guard} bra $L{skip};\n  {text}\n$L{skip}:")
            }
        }
    }

    /// `vprintf` takes its arguments in memory, each at a multiple of its size (PTX Interoperability, "System Calls").
    fn print(&mut self, format: &str, numbers: &[Operand], value: Option<Operand>) -> String {
        let last = (4 * numbers.len()).next_multiple_of(8);
        self.printed_bytes = self.printed_bytes.max(last + 8);
        let mut text =
            "{\n  .reg .b64 %place;\n  .param .b64 $format;\n  .param .b64 $arguments;\n  .param .b32 $count;\n"
                .to_owned();
        let places = numbers.iter().enumerate().map(|(index, &number)| (32, 4 * index, number));
        for (bits, at, operand) in places.chain(value.map(|value| (64, last, value))) {
            text += &format!("  st.local.b{bits} [$printed+{at}], {};\n", self.operand(operand, DType::U64));
        }
        text +=
            &format!("  cvta.global.u64 %place, $text{};\n  st.param.b64 [$format], %place;\n", self.string(format));
        text + "  cvta.local.u64 %place, $printed;\n  st.param.b64 [$arguments], %place;\n  \
                call ($count), vprintf, ($format, $arguments);\n  }"
    }

    fn failure_label(&mut self, fault: FaultId, location: Option<LocationId>) -> u32 {
        let fresh = self.label();
        *self.failures.entry((fault, location)).or_insert(fresh)
    }

    fn failures(&mut self) -> fmt::Result {
        let kernel = self.kernel;
        for ((fault, location), label) in self.failures.clone() {
            let location = location.map(|location| &kernel.locations[location]);
            let (file, line) = location.map_or(("unknown", 0), |location| (&location.file, location.line));
            writeln!(self.text, "$L{label}:\n  {{\n  .reg .b64 %text;")?;
            writeln!(self.text, "  .param .b64 $message;\n  .param .b64 $file;\n  .param .b32 $line;")?;
            writeln!(self.text, "  .param .b64 $name;\n  .param .b64 $unit;")?;
            for (param, text) in [("message", &*kernel.faults[fault].message), ("file", file), ("name", &kernel.symbol)]
            {
                let index = self.string(text);
                writeln!(self.text, "  cvta.global.u64 %text, $text{index};\n  st.param.b64 [${param}], %text;")?;
            }
            writeln!(self.text, "  st.param.b32 [$line], {line};\n  st.param.b64 [$unit], 1;")?;
            writeln!(self.text, "  call __assertfail, ($message, $file, $line, $name, $unit);\n  }}\n  trap;")?;
        }
        Ok(())
    }
}
