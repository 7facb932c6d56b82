//! A function in; out, the parameters that each pointer comes from and those that are read and written.

use smallvec::SmallVec;

use super::dataflow::{Known, Rules, solve};
use crate::*;

/// The indices of the parameters that a pointer may come from, in order. `None` for one made from an integer.
///
/// A number has them too, since the difference of two addresses leads from one storage into another.
type Origins = Option<SmallVec<[usize; 2]>>;

pub struct Effects {
    origins: Known<Origins>,
    storages: Vec<StorageId>,
    reads: Vec<bool>,
    writes: Vec<bool>,
    updates: Vec<bool>,
}

impl Effects {
    pub fn of(function: &Function) -> Effects {
        let origins = solve(function, &OriginRules(function));
        let [mut reads, mut writes, mut updates] = [(); 3].map(|()| vec![false; function.params.len()]);
        let touch = |touched: &mut Vec<bool>, origins: &Origins| match origins {
            Some(params) => params.iter().for_each(|&param| touched[param] = true),
            None => *touched = function.params.iter().map(|param| function.ty(param.value).is_pointer()).collect(),
        };
        function.walk(function.body, &mut |inst| match function[inst].op {
            Op::Assembly(ref assembly, _) if !assembly.is_pure => {
                touch(&mut reads, &None);
                touch(&mut writes, &None);
            }
            Op::Assembly(_, ref operands) => operands.iter().for_each(|&operand| touch(&mut reads, &origins[operand])),
            ref op => {
                let updated = op.reads_through().and(op.writes_through());
                for (touched, pointer) in
                    [(&mut reads, op.reads_through()), (&mut writes, op.writes_through()), (&mut updates, updated)]
                {
                    pointer.into_iter().for_each(|pointer| touch(touched, &origins[pointer]));
                }
            }
        });
        let storages = function.params.iter().map(|param| param.facts.storage).collect();
        Effects { origins, storages, reads, writes, updates }
    }

    /// Whether a load may go through the parameter with this index. One of unknown origin counts for every pointer.
    pub fn reads(&self, param: usize) -> bool {
        self.reads[param]
    }

    /// As [`Effects::reads`], for stores.
    pub fn writes(&self, param: usize) -> bool {
        self.writes[param]
    }

    /// As [`Effects::reads`], for atomic accesses, which also count as loads and as stores.
    pub fn updates(&self, param: usize) -> bool {
        self.updates[param]
    }

    /// The indices of the parameters that `pointer` may come from, or `None` if it may point anywhere.
    pub fn params_of(&self, pointer: ValueId) -> Option<&[usize]> {
        self.origins[pointer].as_deref()
    }

    pub fn may_overlap(&self, a: ValueId, b: ValueId) -> bool {
        let (Some(a), Some(b)) = (self.params_of(a), self.params_of(b)) else { return true };
        a.iter().any(|&a| b.iter().any(|&b| self.storages[a] == self.storages[b]))
    }
}

struct OriginRules<'a>(&'a Function);

impl Rules for OriginRules<'_> {
    type Fact = Origins;

    fn unknown(&self, ty: &Type) -> Origins {
        (!ty.is_pointer()).then(SmallVec::new)
    }

    fn param(&self, index: usize) -> Origins {
        Some(self.0.ty(self.0.params[index].value).is_pointer().then_some(index).into_iter().collect())
    }

    fn result(&self, op: &Op, result: ValueId, known: &Known<Origins>) -> Origins {
        match *op {
            Op::Bitcast(a) if self.0.ty(result).is_pointer() && !self.0.ty(a).is_pointer() => None,
            Op::Assembly(..) if self.0.ty(result).is_pointer() => None,
            Op::Select(_, a, b) => self.join(&known[a], &known[b]),
            _ if matches!(op, Op::Compare(..)) || op.reads_through().is_some() => self.unknown(self.0.ty(result)),
            _ => op.operands().iter().try_fold(SmallVec::new(), |all, &operand| self.join(&Some(all), &known[operand])),
        }
    }

    fn counter(&self, [start, _, step]: [ValueId; 3], known: &Known<Origins>) -> Origins {
        self.join(&known[start], &known[step])
    }

    fn join(&self, a: &Origins, b: &Origins) -> Origins {
        let mut both = a.clone()?;
        both.extend_from_slice(b.as_ref()?);
        both.sort_unstable();
        both.dedup();
        Some(both)
    }
}
