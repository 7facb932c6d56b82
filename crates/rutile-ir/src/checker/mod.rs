//! The interpreter with a watcher that finds the faults of a kernel's author: a launch in, the first fault out.
//!
//! Beside each value goes a shadow: the parameters that it comes from (`bounds`), and for each lane a mark if it is
//! not to be trusted (`marks`, `overflow`). A marked lane is a fault only once it reaches memory or a branch. Beside
//! memory goes a record of who touched it (`races`), and of how atomic accesses ordered them (`order`).

mod bounds;
mod marks;
mod order;
mod overflow;
mod races;
mod reports;

use std::ops::Range;

use cranelift_entity::EntitySet;

use crate::error::Place;
use crate::interpreter::accesses::Reach;
use crate::interpreter::{self, Watcher};
use crate::*;
use bounds::Origins;
use marks::{Cause, Marks};
use races::Races;
use reports::{Role, User};

/// A fault of the kernel's author.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub message: String,
    /// Where it is best mended.
    pub location: Option<LocationId>,
    /// Another place that has a part in it, with what happens there.
    pub note: Option<(&'static str, Option<LocationId>)>,
    pub help: Option<String>,
}

pub struct Checks<'a> {
    /// For each parameter, the storage of its tensor. A pointer that has none may go wherever `Memory` lets it.
    pub storages: &'a [Option<Range<u64>>],
    /// Whether what would be a warning stops the launch.
    pub strict: bool,
    /// Gets one for each load that has no `other`, if a masked-off lane of it reaches memory or a branch.
    pub warnings: &'a mut Vec<Finding>,
}

/// As [`interpret`], but stops with [`RunError::Check`] before an access or a branch that is wrong. The function
/// should be as its author wrote it, since [`passes::simplify`] takes such faults for impossible or harmless.
pub fn check(
    function: &Function,
    grid: Grid,
    args: &[u64],
    memory: &mut dyn Memory,
    checks: Checks,
) -> Result<(), RunError> {
    interpreter::admit(function, args)?;
    let (races, addressing) = (Races::new(function, grid, checks.storages), overflow::addressing(function));
    let (place, causes, warned) = Default::default();
    let mut checker = Checker { function, args, checks, place, addressing, causes, warned, races };
    interpreter::run(function, grid, args, memory, &mut checker).map_err(|error| {
        let (message, location) = match error {
            RunError::OutOfBounds { access: OutOfBounds { address, .. }, location } => {
                (format!("program {} accesses {address:#x}, where there is no memory", Place(checker.place)), location)
            }
            RunError::MisalignedWindow { location, .. } => {
                (format!("in program {}, {error}", Place(checker.place)), location)
            }
            RunError::Endless { location, .. } => (error.to_string(), location),
            _ => return error,
        };
        Finding { message, location, note: None, help: None }.into()
    })
}

impl From<Finding> for RunError {
    fn from(finding: Finding) -> RunError {
        RunError::Check(finding.into())
    }
}

#[derive(Clone, Default)]
struct Shadow {
    origins: Origins,
    marks: Marks,
}

type Tile = interpreter::Tile<Shadow>;

struct Checker<'a, 'b> {
    function: &'a Function,
    args: &'a [u64],
    checks: Checks<'b>,
    /// That of the program that is running.
    place: [u32; 3],
    /// The integers whose overflow may show in an address.
    addressing: EntitySet<ValueId>,
    /// What marks refer to, for the programs that are under way.
    causes: Vec<Cause>,
    /// The loads for which there is a warning.
    warned: EntitySet<InstId>,
    races: Races,
}

impl Watcher for Checker<'_, '_> {
    type Shadow = Shadow;

    fn param(&mut self, index: usize) -> Shadow {
        Shadow { origins: self.origins_of_param(index), marks: None }
    }

    fn resume(&mut self, place: [u32; 3]) {
        self.place = place;
        self.races.order.resume(place);
    }

    fn leave(&mut self, has_ended: bool) {
        if self.races.order.leave(self.place, has_ended) == 0 {
            self.causes.clear();
        }
    }

    fn derive(&mut self, inst: InstId, operands: &[&Tile], result: &[u64]) -> Shadow {
        Shadow { origins: self.derive_origins(inst, operands), marks: self.derive_marks(inst, operands, result) }
    }

    fn outlasts_program(&self, shadow: &Shadow) -> bool {
        shadow.marks.is_none()
    }

    fn decide(&mut self, inst: InstId, value: ValueId, tile: &Tile) -> Result<(), RunError> {
        let user = User { inst, origins: &[] };
        self.judge(user, Role::Branch, self.function.ty(value), tile, std::iter::once(0..tile.lanes.len()))
    }

    fn access(
        &mut self,
        inst: InstId,
        operands: &[&Tile],
        reach: &Reach,
        memory: &dyn Memory,
    ) -> Result<Shadow, RunError> {
        let (function, op) = (self.function, &self.function[inst].op);
        let user = User { inst, origins: &operands[0].shadow.origins };
        let live = || reach.runs.iter().map(|run| run.lane..run.lane + run.count);
        for (index, (&value, &tile)) in
            op.operands().iter().zip(operands).enumerate().filter(|(_, (_, tile))| tile.shadow.marks.is_some())
        {
            let (ty, all) = (function.ty(value), std::iter::once(0..tile.lanes.len()));
            let is_last = index + 1 == operands.len();
            match op {
                Op::StoreWindow { .. } if is_last => self.judge(user, Role::Data, ty, tile, live())?,
                Op::LoadWindow { .. } | Op::StoreWindow { .. } => self.judge(user, Role::Address, ty, tile, all)?,
                _ if index == 0 => self.judge(user, Role::Address, ty, tile, live())?,
                // The marks of its mask and its `other` go to its result.
                Op::Load { .. } => {}
                _ if is_last && op.mask().is_some() => self.judge(user, Role::Mask, ty, tile, all)?,
                _ => self.judge(user, Role::Data, ty, tile, live())?,
            }
        }
        self.check_bounds(inst, &operands[0].shadow.origins, reach)?;
        self.check_races(inst, operands, reach, memory)?;
        Ok(Shadow { origins: Origins::new(), marks: marks::of_load(inst, op, operands, reach) })
    }
}
