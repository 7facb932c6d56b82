//! What `atom` and `red` do to memory (PTX ISA, "atom"). The threads of an instruction take their turns in order.

use half::{bf16, f16};
use rutile_ir::{AtomicOp, DType};

use super::arithmetic::{self, single, single_bits};
use super::execute::Issue;
use super::memory::{Access, Place};
use super::order::Agent;
use super::registers::Lanes;
use super::{Machine, Stop, ones};
use crate::thread::{Arithmetic, Atomic};

/// From what a lane found, its value and what it expected to what it leaves. `None` where PTX has no such instruction.
fn function(op: AtomicOp, ty: DType) -> Option<arithmetic::Function> {
    let of_integers = |function| arithmetic::function(function, ty).filter(|_| ty.is_int());
    match (op, ty) {
        (AtomicOp::Add, DType::F16) => {
            Some(|a, b, _| (f16::from_bits(a as u16) + f16::from_bits(b as u16)).to_bits().into())
        }
        (AtomicOp::Add, DType::BF16) => {
            Some(|a, b, _| (bf16::from_bits(a as u16) + bf16::from_bits(b as u16)).to_bits().into())
        }
        (AtomicOp::Add, DType::F32) => Some(|a, b, _| single_bits(flushed(flushed(single(a)) + flushed(single(b))))),
        (AtomicOp::Add, DType::U32 | DType::U64 | DType::F64) => arithmetic::function(Arithmetic::Add, ty),
        (AtomicOp::Add, _) => None,
        (AtomicOp::And, _) => of_integers(Arithmetic::And),
        (AtomicOp::Or, _) => of_integers(Arithmetic::Or),
        (AtomicOp::Xor, _) => of_integers(Arithmetic::Xor),
        (AtomicOp::Min, _) => of_integers(Arithmetic::Min),
        (AtomicOp::Max, _) => of_integers(Arithmetic::Max),
        (AtomicOp::Exchange, _) => Some(|_, value, _| value),
        (AtomicOp::CompareExchange, _) => Some(|found, value, expected| if found == expected { value } else { found }),
    }
}

fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

impl Machine<'_> {
    pub(super) fn atomic(&mut self, atomic: &Atomic, issue: &Issue) -> Result<Vec<Lanes>, Stop> {
        let function = function(atomic.op, atomic.ty).ok_or("PTX has no such instruction")?;
        let (sources, size, words) = (&issue.sources, atomic.ty.bytes() as usize, atomic.values.len());
        let access = Access::new(&atomic.address, &sources[sources.len() - 1], size * atomic.lanes as usize);
        let (per_word, width) = (atomic.lanes as usize / words, atomic.ty.bits());
        let mut results = vec![vec![0; self.kernel.cluster_threads() as usize]; words];
        for &thread in issue.threads {
            let (view, whole) = (self.order.view(Agent::Thread(thread), thread), access.of(thread));
            whole.check_alignment(&view)?;
            for lane in 0..atomic.lanes as usize {
                let (word, shift) = (lane / per_word, (lane % per_word) as u32 * width);
                let (value, expected) = (sources[word].get(thread) >> shift & ones(width), sources[words].get(thread));
                let place = Place { address: whole.address + (lane * size) as u64, size, ..whole };
                let found =
                    self.memories.update(&view, place, issue.store, |found| function(found, value, expected))?;
                results[word][thread] |= found << shift;
            }
        }
        Ok(results.into_iter().map(Lanes::each).collect())
    }
}
