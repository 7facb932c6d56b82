//! The PTX of NVIDIA's own instructions.

use rutile_ir::DType;

use super::Body;
use super::instruction::class_name;
use crate::thread::nvidia::{Assembly, Block, Factor, Left, Mma, Op, Wgmma, Word};
use crate::thread::{Operand, Reg};

/// The PTX version, times ten, that has an instruction on the first GPU that does.
pub(super) fn version(op: &Op) -> u32 {
    match op {
        Op::AwaitPhase { .. } | Op::Arrive { expected_bytes: None, .. } => 71,
        Op::Elect(_) | Op::Arrive { .. } | Op::ProxyFence | Op::LoadBlock { .. } => 80,
        Op::StoreMatrices { .. }
        | Op::StoreBlock(_)
        | Op::CommitStores
        | Op::AwaitStores { .. }
        | Op::PrefetchMap(_) => 80,
        Op::InProgram { .. } | Op::ArriveInCluster(_) | Op::ClusterArrive | Op::ClusterWait => 80,
        Op::AwaitEarlierGrids => 78,
        _ if is_hoppers_alone(op) => 80,
        // What it needs is not known. This is the version of the oldest CUDA that PyTorch is built for, 12.6.
        Op::Assembly(_) => 85,
        _ => 70,
    }
}

/// Whether an instruction needs the target sm_90a, whose code runs on no later GPU.
pub(super) fn is_hoppers_alone(op: &Op) -> bool {
    matches!(op, Op::Wgmma(_) | Op::WgmmaFence | Op::WgmmaCommit | Op::WgmmaWait(_) | Op::SetRegisters { .. })
        || matches!(op, Op::LoadBlock { multicast: true, .. })
}

/// The names of a factor and of its accumulator.
fn factor_names(factor: Factor) -> (&'static str, &'static str) {
    match factor {
        Factor::F16 => ("f16", "f32"),
        Factor::BF16 => ("bf16", "f32"),
        Factor::Tf32 => ("tf32", "f32"),
        Factor::I8 => ("s8", "s32"),
        Factor::E4M3 => ("e4m3", "f32"),
        Factor::E5M2 => ("e5m2", "f32"),
    }
}

impl Body<'_> {
    pub(super) fn nvidia(&mut self, op: &Op) -> String {
        match op {
            Op::Assembly(assembly) => self.assembly(assembly),
            Op::Elect(dst) => format!("elect.sync _|{}, -1", self.reg(*dst)),
            Op::Mma(mma) => self.mma(mma),
            Op::LoadMatrices { dsts, address, transposed } => {
                let (count, trans) = (dsts.len(), if *transposed { ".trans" } else { "" });
                format!(
                    "ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {}, {}",
                    self.list(dsts),
                    self.address(address)
                )
            }
            Op::CopyAsync { to, from, bytes, read } => {
                let (level, read) = (if *bytes == 16 { "cg" } else { "ca" }, self.operand(*read, DType::U32));
                format!("cp.async.{level}.shared.global {}, {}, {bytes}, {read}", self.address(to), self.address(from))
            }
            Op::AwaitCopies => "cp.async.wait_all".into(),
            Op::ArriveAfterCopies(barrier) => {
                format!("cp.async.mbarrier.arrive.noinc.shared.b64 {}", self.address(barrier))
            }
            Op::InitBarrier { barrier, arrivals } => {
                format!("mbarrier.init.shared.b64 {}, {arrivals}", self.address(barrier))
            }
            Op::Arrive { barrier, expected_bytes: None } => {
                format!("mbarrier.arrive.shared.b64 _, {}", self.address(barrier))
            }
            Op::Arrive { barrier, expected_bytes: Some(bytes) } => {
                format!("mbarrier.arrive.expect_tx.shared.b64 _, {}, {bytes}", self.address(barrier))
            }
            Op::AwaitPhase { barrier, parity } => {
                let (label, name) = (self.label(), if self.capability >= 90 { "try_wait" } else { "test_wait" });
                let operands = format!("{}, {}", self.address(barrier), self.operand(*parity, DType::U32));
                format!("$L{label}: mbarrier.{name}.parity.shared.b64 %done, {operands};\n  @!%done bra $L{label}")
            }
            Op::NamedBarrier { id, threads, waits } => {
                format!("bar.{} {}, {threads}", if *waits { "sync" } else { "arrive" }, self.operand(*id, DType::U32))
            }
            Op::ProxyFence => "fence.proxy.async.shared::cta".into(),
            Op::StoreMatrices { srcs, address } => {
                format!(
                    "stmatrix.sync.aligned.m8n8.x{}.shared.b16 {}, {}",
                    srcs.len(),
                    self.address(address),
                    self.list(srcs)
                )
            }
            Op::InProgram { dst, address, rank } => {
                self.plain("mapa.shared::cluster.u32", *dst, &[(*address).into(), *rank], DType::U32)
            }
            Op::ArriveInCluster(barrier) => format!("mbarrier.arrive.shared::cluster.b64 _, {}", self.address(barrier)),
            // Only the mbarriers need be seen, which is quicker than a release of everything.
            Op::ClusterArrive => "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned".into(),
            Op::ClusterWait => "barrier.cluster.wait.aligned".into(),
            Op::StoreBlock(block) => {
                let name = format!("cp.async.bulk.tensor.{}d.global.shared::cta.tile", block.coordinates.len());
                format!("{name}.bulk_group {}, {}", self.block_of_tensor(block), self.address(&block.shared))
            }
            Op::AwaitEarlierGrids => "griddepcontrol.wait".into(),
            Op::CommitStores => "cp.async.bulk.commit_group".into(),
            Op::AwaitStores { written } => format!("cp.async.bulk.wait_group{} 0", if *written { "" } else { ".read" }),
            Op::PrefetchMap(map) => format!("prefetch.tensormap [%map{map}]"),
            Op::LoadBlock { block, barrier, multicast } => {
                let name = format!("cp.async.bulk.tensor.{}d.shared::cluster.global.tile", block.coordinates.len());
                let (to, from, barrier) =
                    (self.address(&block.shared), self.block_of_tensor(block), self.address(barrier));
                let (spread, ranks) = match multicast {
                    true => (".multicast::cluster", format!(", {}", (1 << self.kernel.cluster) - 1)),
                    false => Default::default(),
                };
                format!("{name}.mbarrier::complete_tx::bytes{spread} {to}, {from}, {barrier}{ranks}")
            }
            Op::Wgmma(wgmma) => self.wgmma(wgmma),
            Op::WgmmaFence => "wgmma.fence.sync.aligned".into(),
            Op::WgmmaCommit => "wgmma.commit_group.sync.aligned".into(),
            Op::WgmmaWait(pending) => format!("wgmma.wait_group.sync.aligned {pending}"),
            Op::SetRegisters { count, grows } => {
                format!("setmaxnreg.{}.sync.aligned.u32 {count}", if *grows { "inc" } else { "dec" })
            }
        }
    }

    /// The text has a scope of its own, and sees its operands under names that it is unlikely to declare.
    fn assembly(&mut self, Assembly { words, dsts, srcs, ties, .. }: &Assembly) -> String {
        let (mut before, mut after, mut names) = (String::new(), String::new(), Vec::<String>::new());
        for (number, operand) in dsts.iter().map(|&dst| dst.into()).chain(srcs.iter().copied()).enumerate() {
            let Operand::Reg(reg) = operand else {
                names.push(self.operand(operand, DType::U64));
                continue;
            };
            let (class, own) = (class_name(self.kernel.regs[reg]), self.reg(reg));
            let name = match ties.iter().find(|(source, _)| dsts.len() + source == number) {
                Some(&(_, output)) => names[output].clone(),
                None => {
                    before += &format!("  .reg .{class} $operand{number};\n");
                    format!("$operand{number}")
                }
            };
            if number < dsts.len() {
                after += &format!("  mov.{class} {own}, {name};\n");
            } else {
                before += &format!("  mov.{class} {name}, {own};\n");
            }
            names.push(name);
        }
        let unique = self.label().to_string();
        let spell = |word: &Word| match word {
            Word::Text(text) => text.clone(),
            Word::Operand(number) => names[*number].clone(),
            Word::Unique => unique.clone(),
        };
        format!("{{\n{before}  {{\n{}\n  }}\n{after}  }}", words.iter().map(spell).collect::<String>())
    }

    /// In braces even if there is only one.
    fn list(&mut self, regs: &[Reg]) -> String {
        format!("{{{}}}", regs.iter().map(|&reg| self.reg(reg)).collect::<Vec<_>>().join(", "))
    }

    fn block_of_tensor(&mut self, block: &Block) -> String {
        let coordinates: Vec<_> = block.coordinates.iter().map(|&at| self.operand(at, DType::I32)).collect();
        format!("[%map{}, {{{}}}]", block.map, coordinates.join(", "))
    }

    fn mma(&mut self, Mma { factor, d, a, b, c }: &Mma) -> String {
        let ((name, sum), depth) = (factor_names(*factor), factor.depth());
        let operands = [&d[..], a, b, c].map(|regs| self.list(regs)).join(", ");
        format!("mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{name}.{name}.{sum} {operands}")
    }

    fn wgmma(&mut self, Wgmma { factors, d, a, b, accumulates, transposed }: &Wgmma) -> String {
        let [(a_name, sum), (b_name, _)] = factors.map(factor_names);
        let (a, transposable) = match a {
            Left::Shared(descriptor) => (self.reg(*descriptor), &transposed[..]),
            Left::Registers(regs) => (self.list(regs), &transposed[1..]),
        };
        let mut text = format!("wgmma.mma_async.sync.aligned.m64n{}k{}", 2 * d.len(), factors[0].depth());
        text +=
            &format!(".{sum}.{a_name}.{b_name} {}, {a}, {}, {}", self.list(d), self.reg(*b), u8::from(*accumulates));
        if factors[0] != Factor::I8 {
            text += ", 1, 1";
        }
        if matches!(factors[0], Factor::F16 | Factor::BF16) {
            text.extend(transposable.iter().map(|&is_transposed| if is_transposed { ", 1" } else { ", 0" }));
        }
        text
    }
}
