//! Which warps run next. A program starts as one group of warps, which splits where they part ways.

use rutile_ir::RunError;

use super::products::Products;
use super::races::TileStores;
use super::registers::{Lanes, Registers, Threads};
use super::{Machine, Stop, WARPGROUP_THREADS, nvidia};
use crate::thread::nvidia::Op as Nvidia;
use crate::thread::{Inst, Kernel, Op, Reg, Stmt};

/// A bit for each warp of a program.
pub(super) type Warps = u64;

/// The body with jumps in place of nesting, so that a place in it is one number.
#[derive(Debug)]
pub(super) enum Step<'a> {
    Inst(&'a Inst),
    JumpUnless(Reg, usize),
    Jump(usize),
}

pub(super) fn flatten(body: &[Stmt]) -> Vec<Step<'_>> {
    let mut code = Vec::new();
    append(body, &mut code);
    code
}

fn append<'a>(body: &'a [Stmt], code: &mut Vec<Step<'a>>) {
    let block_and_gap = |block: &'a [Stmt], code: &mut Vec<Step<'a>>| {
        append(block, code);
        code.push(Step::Jump(0));
        code.len() - 1
    };
    for stmt in body {
        let start = code.len();
        match stmt {
            Stmt::Inst(inst) => code.push(Step::Inst(inst)),
            Stmt::If { condition, then, otherwise } => {
                code.push(Step::Jump(0));
                let middle = block_and_gap(then, code);
                append(otherwise, code);
                (code[start], code[middle]) = (Step::JumpUnless(*condition, middle + 1), Step::Jump(code.len()));
            }
            Stmt::Loop { head, repeat, tail } => {
                let (middle, end) = (block_and_gap(head, code), block_and_gap(tail, code));
                (code[middle], code[end]) = (Step::JumpUnless(*repeat, end + 1), Step::Jump(start));
            }
        }
    }
}

/// Warps that are at one place in the code.
#[derive(Clone)]
pub(super) struct Group {
    pub warps: Warps,
    pub threads: Threads,
    pub registers: Registers,
    /// Only if the kernel has a `wgmma`.
    pub products: Option<Products>,
    pub stores: TileStores,
    next: usize,
}

impl Group {
    fn keep(&mut self, warps: Warps, kernel: &Kernel) {
        let is_kept = |thread: &usize| warps >> (thread / kernel.warp_size as usize) & 1 == 1;
        (self.warps, self.threads) = (warps, (0..kernel.cluster_threads() as usize).filter(is_kept).collect());
    }

    /// Takes some warps out, as a group of their own.
    fn split_off(&mut self, warps: Warps, kernel: &Kernel) -> Group {
        let mut other = self.clone();
        other.keep(warps, kernel);
        self.keep(self.warps & !warps, kernel);
        other
    }

    fn merge(&mut self, other: Group, kernel: &Kernel) {
        let theirs =
            (0..kernel.cluster_threads()).map(|thread| other.warps >> (thread / kernel.warp_size) & 1).collect();
        self.registers.merge(other.registers, &Lanes::each(theirs));
        self.keep(self.warps | other.warps, kernel);
    }

    /// Its warps whose warpgroups it holds whole.
    pub fn whole_warpgroups(&self) -> Warps {
        let warpgroups =
            (0..super::MAX_CLUSTER_THREADS as usize / WARPGROUP_THREADS).map(|index| 0b1111 << (4 * index));
        warpgroups.filter(|warps| self.warps & warps == *warps).sum()
    }
}

impl Machine<'_> {
    pub(super) fn run(&mut self, code: &[Step]) -> Result<(), RunError> {
        let kernel = self.kernel;
        let has_products =
            code.iter().any(|step| matches!(step, Step::Inst(Inst { op: Op::Nvidia(Nvidia::Wgmma(_)), .. })));
        let mut waiting = vec![Group {
            warps: super::ones(kernel.cluster_threads() / kernel.warp_size),
            threads: (0..kernel.cluster_threads() as usize).collect(),
            registers: Registers::new(kernel),
            products: has_products.then(|| Products::new(kernel)),
            stores: TileStores::default(),
            next: 0,
        }];
        while !waiting.is_empty() {
            let (mut ready, mut has_moved, arrivals) = (std::mem::take(&mut waiting), false, self.barriers.arrivals);
            ready.reverse();
            while let Some(mut group) = ready.pop() {
                has_moved |= self.advance(&mut group, code, &mut ready)?;
                let Some(Step::Inst(inst)) = code.get(group.next) else { continue };
                let seeks_warps = matches!(&inst.op, Op::Nvidia(op) if nvidia::needs_whole_warpgroups(op));
                match waiting.iter_mut().find(|other| seeks_warps && other.next == group.next) {
                    Some(other) => {
                        has_moved |= other.whole_warpgroups() != other.warps;
                        other.merge(group, kernel);
                    }
                    None => waiting.push(group),
                }
            }
            if !has_moved && self.barriers.arrivals == arrivals && !waiting.is_empty() {
                let places: Vec<_> = waiting.iter().map(|group| (group.threads[0], &code[group.next])).collect();
                return Err(self.report("the warps that start at these threads wait for ever".into(), &places, None));
            }
        }
        self.check_outlived()
            .and_then(|()| self.order.check_stores_read())
            .map_err(|stop| self.report(stop, &format_args!("its end"), None))
    }

    /// Runs a group until it ends or must wait, and gives whether it moved. Warps that it sheds go to `others`.
    fn advance(&mut self, group: &mut Group, code: &[Step], others: &mut Vec<Group>) -> Result<bool, RunError> {
        let mut has_moved = false;
        while let Some(step) = code.get(group.next) {
            let (going_on, next) = match *step {
                Step::Jump(target) => {
                    group.stores.close();
                    (group.warps, target)
                }
                Step::JumpUnless(condition, target) => {
                    match self.warps_where(group, condition).map_err(|stop| self.report(stop, step, None))? {
                        0 => (group.warps, target),
                        warps => (warps, group.next + 1),
                    }
                }
                Step::Inst(inst) => {
                    (self.execute(group, inst).map_err(|stop| self.report(stop, inst, inst.location))?, group.next + 1)
                }
            };
            match going_on {
                0 => break,
                all if all == group.warps => (group.next, has_moved) = (next, true),
                some => others.push(group.split_off(group.warps & !some, self.kernel)),
            }
        }
        Ok(has_moved)
    }

    /// A branch is printed as `bra.uni`, and the shuffles behind it need every thread of a warp.
    fn warps_where(&self, group: &Group, condition: Reg) -> Result<Warps, Stop> {
        let (truths, warp_size) = (group.registers.read(condition.into(), &group.threads)?, self.kernel.warp_size);
        let bit = |warp: &[usize]| Some(truths.common(warp)? << (warp[0] / warp_size as usize));
        let warps: Option<Warps> = group.threads.chunks(warp_size as usize).map(bit).sum();
        warps.ok_or_else(|| "the threads of a warp diverge".into())
    }
}
