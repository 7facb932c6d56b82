//! The definition of the IR: a function, a grid and arguments in; their effect on memory out.
//!
//! Programs start one after another in ascending order, and each instruction acts on its whole tile. A program runs
//! to its end, unless a loop of it waits for another program: then it goes on when the others have had their turn.

pub(crate) mod accesses;
mod control;
pub(crate) mod folds;
pub(crate) mod lanes;
pub(crate) mod moves;
mod product;
pub(crate) mod quick;
mod values;

use std::collections::VecDeque;
use std::rc::Rc;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::*;
use accesses::Reach;
use control::{Frame, Pause};
use lanes::Lanes;

/// As many programs as an H100 can hold at once: 32 on each of 132 multiprocessors.
const MOST_WAITING: usize = 32 * 132;

/// Runs every program of `grid`. Each argument is an address, or the bits of a [`Scalar`].
pub fn interpret(function: &Function, grid: Grid, args: &[u64], memory: &mut dyn Memory) -> Result<(), RunError> {
    interpret_observing(function, grid, args, memory, &mut |_, _| {})
}

/// As [`interpret`], and shows `observe` the bits of each lane of each value outside combiners as it is defined.
pub fn interpret_observing(
    function: &Function,
    grid: Grid,
    args: &[u64],
    memory: &mut dyn Memory,
    observe: &mut dyn FnMut(ValueId, &[u64]),
) -> Result<(), RunError> {
    admit(function, args)?;
    run(function, grid, args, memory, &mut Observer(observe))
}

/// A value's lanes, with what a [`Watcher`] knows of them.
#[derive(Clone, Default)]
pub(crate) struct Tile<Shadow> {
    pub lanes: Rc<Lanes>,
    pub shadow: Shadow,
}

/// Follows a run. It may stop it, and changes no value.
pub(crate) trait Watcher {
    type Shadow: Clone + Default;

    fn param(&mut self, _index: usize) -> Self::Shadow {
        Self::Shadow::default()
    }

    /// The program at this place starts or goes on.
    fn resume(&mut self, _place: [u32; 3]) {}

    /// The program has ended, or else waits.
    fn leave(&mut self, _has_ended: bool) {}

    fn define(&mut self, _value: ValueId, _lanes: &[u64]) {}

    /// The shadow of all the results of an operation that touches no memory, of which `result` is the first.
    fn derive(&mut self, _inst: InstId, _operands: &[&Tile<Self::Shadow>], _result: &[u64]) -> Self::Shadow {
        Self::Shadow::default()
    }

    /// Whether another program may use the shadow.
    fn outlasts_program(&self, _shadow: &Self::Shadow) -> bool {
        true
    }

    /// The value is about to steer a branch, a loop or an assertion.
    fn decide(&mut self, _inst: InstId, _value: ValueId, _tile: &Tile<Self::Shadow>) -> Result<(), RunError> {
        Ok(())
    }

    /// Comes before an access, and gives the shadow of what it reads.
    fn access(
        &mut self,
        _inst: InstId,
        _operands: &[&Tile<Self::Shadow>],
        _reach: &Reach,
        _memory: &dyn Memory,
    ) -> Result<Self::Shadow, RunError> {
        Ok(Self::Shadow::default())
    }
}

struct Observer<'a>(&'a mut dyn FnMut(ValueId, &[u64]));

impl Watcher for Observer<'_> {
    type Shadow = ();

    fn define(&mut self, value: ValueId, lanes: &[u64]) {
        self.0(value, lanes);
    }
}

/// Refuses a malformed function, and arguments that do not bear out its facts.
pub(crate) fn admit(function: &Function, args: &[u64]) -> Result<(), RunError> {
    verify(function).map_err(|error| match error {
        CompileError::Bug(message) => RunError::Bug(message),
        other => RunError::Bug(other.to_string()),
    })?;
    if args.len() != function.params.len() {
        return Err(RunError::Bug(format!("{} arguments for {} parameters", args.len(), function.params.len())));
    }
    for (Param { name, value, facts }, &bits) in function.params.iter().zip(args) {
        let argument = Scalar::from_bits(function.ty(*value).dtype(), bits);
        if !facts.hold_of(argument) {
            return Err(RunError::Bug(format!("the argument {name:?} is {argument}, against {facts:?}")));
        }
    }
    Ok(())
}

impl Facts {
    fn hold_of(&self, argument: Scalar) -> bool {
        let value = argument.as_int();
        let within =
            self.range.as_ref().is_none_or(|range| i64::try_from(value).is_ok_and(|value| range.contains(&value)));
        argument.dtype().is_float() || (within && value % i128::from(self.multiple_of) == 0)
    }
}

/// What belongs to one program.
#[derive(Default)]
struct Program<Shadow: Clone + Default> {
    place: [u32; 3],
    values: SecondaryMap<ValueId, Tile<Shadow>>,
    /// The blocks that are under way, innermost last.
    frames: Vec<Frame>,
}

struct Machine<'a, W: Watcher> {
    function: &'a Function,
    grid: Grid,
    memory: &'a mut dyn Memory,
    watcher: &'a mut W,
    /// The values that are the same in every trip of every program, and so are computed once.
    fixed: EntitySet<ValueId>,
    program: Program<W::Shadow>,
    activity: Activity,
    steps: u64,
}

/// Counts that tell a loop that waits from one that works.
#[derive(Clone, Copy, Default)]
struct Activity {
    /// Of accesses that may have changed memory.
    changes: u64,
    /// Of accesses that may see what another program is writing.
    polls: u64,
}

/// Runs a launch that [`admit`] has let through.
pub(crate) fn run<W: Watcher>(
    function: &Function,
    grid: Grid,
    args: &[u64],
    memory: &mut dyn Memory,
    watcher: &mut W,
) -> Result<(), RunError> {
    let (fixed, (program, activity)) = (values::fixed(function), Default::default());
    let mut machine = Machine { function, grid, memory, watcher, fixed, program, activity, steps: 0 };
    let (mut places, mut waiting, mut stuck) = (grid.places(), VecDeque::new(), 0);
    loop {
        match (waiting.len() < MOST_WAITING).then(|| places.next()).flatten() {
            Some(place) => machine.start(place, args),
            None if let Some(program) = waiting.pop_front() => machine.program = program,
            None => return Ok(()),
        }
        let (place, changes) = (machine.program.place, machine.activity.changes);
        machine.watcher.resume(place);
        let pause = machine.proceed()?;
        machine.watcher.leave(pause == Pause::Ended);
        stuck = if matches!(pause, Pause::Stuck(_)) && changes == machine.activity.changes { stuck + 1 } else { 0 };
        if pause != Pause::Ended {
            waiting.push_back(std::mem::take(&mut machine.program));
        }
        // One round may have started them, and the next shows that none can go on.
        if let (Pause::Stuck(inst), true) = (pause, stuck > 2 * waiting.len()) {
            return Err(RunError::Endless { place, location: function[inst].location });
        }
    }
}
