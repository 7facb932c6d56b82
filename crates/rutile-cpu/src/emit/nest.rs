//! A nest in, its loops out. Each step runs in the outermost loop that has its indices.
//!
//! The innermost loop comes in up to three parts, any of which may be empty:
//!
//! 1. *Full* vectors, where every bound is known to be true, so accesses need no mask.
//! 2. *Mixed* vectors, where nothing is assumed. This is usually the one vector in which a bound falls.
//! 3. *Dead* vectors, where every mask is false. Stores vanish, and what is left is the same in every lane.

use cranelift_entity::SecondaryMap;
use rutile_ir::{DType, Op, ValueId};

use super::bounds::{self, Bounds};
use super::folds::Combiner;
use super::lanes::{Lanes, Lanewise};
use super::memory::{self, Access};
use super::position::Position;
use super::scalars::Scalars;
use super::{Kernel, atomic, lookup, serial};
use crate::llvm::{Code, Node, Nodes, Ty};
use crate::schedule::{Atomic, Home, Nest, Sink, Source, StepId};

/// The steps that have been computed so far.
pub type Values = SecondaryMap<StepId, Option<Lanes>>;

/// The scalars that a nest defines.
type Defined = Vec<(ValueId, Node)>;

/// In instructions. A short body is bound by memory or by its accumulators. A long one gains too little from losing
/// its masks, where they are cheap, to be worth compiling twice.
const SHORT_BODY: u32 = 14;
const LONG_BODY: u32 = 100;

/// In lanes. Stores to shorter rows never bypass the caches, since many of their lines would be written in part.
const LONG_ROW: u32 = 256;

/// Rows of at most so many vectors would spend much of their time folding one vector's lanes, so several share that.
const SHORT_ROW: u32 = 8;
const ROWS_TOGETHER: u32 = 4;

struct Emitter<'a> {
    kernel: &'a Kernel<'a>,
    nest: &'a Nest,
    /// The nest's scans, then its reductions.
    folds: Vec<Combiner<'a>>,
    /// See [`Scalars::ahead`].
    ahead: Vec<(Node, Node)>,
    /// See [`Scalars::place`].
    place: Nodes,
}

/// What the innermost loop carries for each fold: accumulators, a scan's carry, or nothing.
type State = Vec<Nodes>;

/// A row whose loop has run, and whose lanes are yet to be folded.
struct Row<'a> {
    at: Position<'a>,
    state: State,
    /// See [`Emitter::dead_inputs`].
    dead: Option<Vec<Option<Node>>>,
    dead_lanes: Node,
}

/// [`Code::count`], carrying a state.
fn count(
    code: &mut Code,
    range: [Node; 2],
    step: u32,
    state: State,
    body: impl Fn(&mut Code, Node, &mut State),
) -> State {
    let flatten = |state: &State| state.iter().flatten().copied().collect::<Nodes>();
    let unflatten = |nodes: &[Node]| -> State {
        let mut nodes = nodes.iter().copied();
        state.iter().map(|fold| nodes.by_ref().take(fold.len()).collect()).collect()
    };
    unflatten(&code.count(range, step, &flatten(&state), |code, counter, carried| {
        let mut state = unflatten(carried);
        body(code, counter, &mut state);
        flatten(&state)
    }))
}

fn assuming(code: &mut Code, values: &Values, steps: &[StepId], truth: bool) -> Values {
    let mut values = values.clone();
    steps.iter().for_each(|&step| values[step] = Some(code.truth(truth).into()));
    values
}

pub fn emit(code: &mut Code, kernel: &Kernel, scalars: &mut Scalars, nest: &Nest) {
    let at = Position::outside(code, kernel, nest);
    emit_within(code, scalars, &at);
}

/// Emits only the loops that are not yet open.
pub fn emit_within(code: &mut Code, scalars: &mut Scalars, at: &Position) {
    let (kernel, nest) = (at.kernel, at.nest);
    let folds =
        nest.scans.iter().chain(nest.reductions()).map(|fold| Combiner::new(code, kernel, scalars, fold)).collect();
    let mut values = Values::new();
    for (id, step) in nest.steps.iter().filter(|(_, step)| matches!(step.source, Source::Scalar)) {
        values[id] = Some(scalars.get(code, kernel, step.value).into());
    }
    for sink in &nest.sinks {
        if let Sink::Count { counts, bins, .. } = sink {
            serial::clear(code, kernel, counts, *bins);
        }
    }
    let emitter = Emitter { kernel, nest, folds, ahead: scalars.ahead.clone(), place: scalars.place.clone() };
    for (value, node) in emitter.outer_loops(code, at, values) {
        scalars.set(value, node);
    }
}

/// Loops.
impl Emitter<'_> {
    fn outer_loops(&self, code: &mut Code, at: &Position, mut values: Values) -> Defined {
        let nest = self.nest;
        self.steps(code, at, &mut values, &mut State::new());
        let mut closed =
            (0..nest.shape.len()).filter(|&axis| at.counters[axis].is_none() && nest.vector_axis != Some(axis));
        match (closed.next(), nest.vector_axis) {
            (Some(axis), Some(along)) if closed.next().is_none() && self.has_short_rows(axis, along) => {
                let range = [0, nest.shape[axis]].map(|end| code.constant(Ty::I64, end.into()));
                code.count(range, ROWS_TOGETHER, &[], |code, first, _| {
                    let row = |row: u32| {
                        let (at, mut values) =
                            (at.inside(axis, code.binary_by("add", first, row.into())), values.clone());
                        self.steps(code, &at, &mut values, &mut State::new());
                        self.row(code, &at, along, &values)
                    };
                    let rows: Vec<Row> = (0..ROWS_TOGETHER).map(row).collect();
                    self.keep_totals(code, &rows, along);
                    Nodes::new()
                });
                Defined::new()
            }
            (Some(axis), _) => {
                let range = [0, nest.shape[axis]].map(|end| code.constant(Ty::I64, end.into()));
                code.count(range, 1, &[], |code, counter, _| {
                    self.outer_loops(code, &at.inside(axis, counter), values.clone());
                    Nodes::new()
                });
                Defined::new()
            }
            (None, Some(axis)) => {
                let row = self.row(code, at, axis, &values);
                self.keep_totals(code, &[row], axis)
            }
            (None, None) => self.sinks(code, at, &values, &mut State::new()),
        }
    }

    fn is_along(&self, fold: &Combiner) -> bool {
        self.nest.vector_axis == Some(fold.fold.axis)
    }

    /// Whether there is no scan, and each fold along a row has an identity.
    fn is_simple(&self) -> bool {
        self.nest.scans.is_empty() && self.folds.iter().filter(|fold| self.is_along(fold)).all(Combiner::has_identity)
    }

    /// Whether the rows along `along` should be taken [`ROWS_TOGETHER`] at a time down `axis`.
    fn has_short_rows(&self, axis: usize, along: usize) -> bool {
        let (nest, width) = (self.nest, self.kernel.machine.width(self.nest.shape[along]));
        let folds_only_rows = !self.folds.is_empty() && self.folds.iter().all(|fold| self.is_along(fold));
        let is_short = nest.shape[along] <= SHORT_ROW * width && nest.work(self.kernel.function, along) <= SHORT_BODY;
        let fills_vectors = width >= ROWS_TOGETHER && nest.shape[axis].is_multiple_of(ROWS_TOGETHER);
        // A nest that reads scratch is one pass of several, and would not repay compiling its row several times.
        let reads_scratch = nest.reads().next().is_some();
        folds_only_rows && self.is_simple() && is_short && fills_vectors && !reads_scratch
    }

    fn row<'a>(&self, code: &mut Code, at: &Position<'a>, axis: usize, values: &Values) -> Row<'a> {
        let extent = self.nest.shape[axis];
        let width = self.kernel.machine.width(extent);
        let (bounds, end) = (bounds::find(code, at, axis, values), code.constant(Ty::I64, extent.into()));

        let dead_values = assuming(code, values, &bounds.masks, false);
        let dead = if bounds.live == end { None } else { self.dead_inputs(code, at, axis, &dead_values) };

        let (start, state) = self.full_part(code, at, axis, values, &bounds);
        let live = if dead.is_some() { bounds.live } else { end };
        let mut state = self.part(code, at, axis, [start, live], values, state);
        let dead_start = code.binary_by("add", live, (width - 1).into());
        let dead_start = code.binary_by("and", dead_start, -i64::from(width));
        if let Some(repeated) = &dead {
            let at = &Position { is_dead: true, ..at.clone() };
            let after = self.part(code, at, axis, [dead_start, end], &dead_values, state.clone());
            let is_looped = |&fold: &usize| fold >= self.nest.scans.len() && repeated[fold].is_none();
            (0..state.len()).filter(is_looped).for_each(|fold| state[fold] = after[fold].clone());
        }
        Row { at: at.clone(), state, dead, dead_lanes: code.binary("sub", end, dead_start) }
    }

    fn keep_totals(&self, code: &mut Code, rows: &[Row], axis: usize) -> Defined {
        let mut defined = Defined::new();
        for (index, fold) in
            self.folds.iter().enumerate().skip(self.nest.scans.len()).filter(|(_, fold)| self.is_along(fold))
        {
            let totals = match rows {
                [row] => vec![fold.across_lanes(code, row.state[index].clone(), self.nest.shape[axis], 1)],
                _ => fold.across_lanes_of_each(code, rows.iter().map(|row| row.state[index][0]).collect()),
            };
            for (row, mut totals) in rows.iter().zip(totals) {
                if let Some(value) = row.dead.as_ref().and_then(|repeated| repeated[index]) {
                    totals[0] = fold.repeated(code, totals[0], value, row.dead_lanes);
                }
                for (home, total) in fold.fold.totals.iter().zip(totals) {
                    keep(code, &row.at, home, total.into(), &mut defined);
                }
            }
        }
        defined
    }

    /// Runs the full vectors, and gives where they end.
    fn full_part(
        &self,
        code: &mut Code,
        at: &Position,
        axis: usize,
        values: &Values,
        bounds: &Bounds,
    ) -> (Node, State) {
        let (extent, machine) = (self.nest.shape[axis], self.kernel.machine);
        let (width, zero) = (machine.width(extent), code.constant(Ty::I64, 0));
        if self.nest.work(self.kernel.function, axis) > LONG_BODY && machine.masks_freely() {
            return (zero, self.empty_state(code, width));
        }
        let wide = width * if bounds.is_streaming { self.registers(axis, extent / width) } else { 1 };
        let end = code.binary_by("and", bounds.full, -i64::from(wide));
        let (values, empty) = (assuming(code, values, &bounds.bounds, true), self.empty_state(code, wide));
        let live_lanes = code.binary_by("mul", end, (self.nest.lanes() / u64::from(extent)) as i64);
        let live_lanes = (extent >= LONG_ROW).then_some(live_lanes);
        let body = |code: &mut Code, counter, state: &mut State| {
            let mut values = values.clone();
            for &(pointer, line) in &bounds.lines {
                let bytes = code.binary("mul", counter, line.step);
                let first = code.advance(line.first, bytes, 1);
                values[pointer] = code.known_signed(line.step).map(|step| Lanes::stepping(code, first, step, wide));
            }
            self.vector(code, &Position { width: wide, live_lanes, ..at.inside(axis, counter) }, values, state);
        };
        let mut state = count(code, [zero, end], wide, empty, body);
        for (fold, totals) in self.folds.iter().zip(&mut state).filter(|(fold, _)| self.is_along(fold)) {
            *totals = fold.across_lanes(code, std::mem::take(totals), wide, width);
        }
        (end, state)
    }

    /// How many registers make one full vector. Several give independent chains of instructions, which a short body
    /// needs between its accumulators, and a long one because the processor does not look far enough ahead. They also
    /// save short rows most of their branches.
    fn registers(&self, axis: usize, vectors: u32) -> u32 {
        let folds_along = self.folds.iter().any(|fold| self.is_along(fold));
        let wanted = match self.nest.work(self.kernel.function, axis) {
            ..=SHORT_BODY if !folds_along && self.nest.shape.len() == 1 => 1,
            ..=SHORT_BODY => 4,
            _ => 2,
        };
        if self.is_simple() && (vectors >= 2 * wanted || vectors == wanted) { wanted } else { 1 }
    }

    fn empty_state(&self, code: &mut Code, width: u32) -> State {
        self.folds.iter().map(|fold| if self.is_along(fold) { fold.empty(code, width) } else { Nodes::new() }).collect()
    }

    fn part(
        &self,
        code: &mut Code,
        at: &Position,
        axis: usize,
        range: [Node; 2],
        values: &Values,
        state: State,
    ) -> State {
        count(code, range, self.kernel.machine.width(self.nest.shape[axis]), state, |code, counter, state| {
            let at = at.near_end(code, axis, counter);
            self.vector(code, &at, values.clone(), state);
        })
    }

    /// If dead vectors leave almost nothing to do, the value that each fold with a closed form sees in all of them.
    fn dead_inputs(&self, code: &mut Code, at: &Position, axis: usize, values: &Values) -> Option<Vec<Option<Node>>> {
        let mut values = values.clone();
        code.trial(|code| {
            let counter = code.read(Ty::I64, "any counter", &[]);
            let at = at.inside(axis, counter);
            let mut state = self.empty_state(code, at.width);
            self.steps(code, &at, &mut values, &mut state);
        });
        let uniform = |step: StepId| values[step].filter(|lanes| lanes.is_uniform(code)).map(|lanes| lanes.node);
        let is_trivial = |sink: &Sink| match *sink {
            Sink::Keep { step, .. } | Sink::Assert { condition: step, .. } => uniform(step).is_some(),
            Sink::Store { mask, .. } | Sink::Atomic(Atomic { mask, .. }) => {
                mask.and_then(uniform).is_some_and(|mask| code.is_zero(mask))
            }
            Sink::Count { .. } | Sink::Print { .. } => false,
            Sink::Prefetch { .. } => true,
            Sink::Reduce(ref fold) => fold.inputs.iter().all(|&input| uniform(input).is_some()),
        };
        let repeated = |fold: &Combiner| {
            uniform(fold.fold.inputs[0])
                .filter(|&input| fold.has_closed_form() && self.is_along(fold) && code.is_visible(input))
        };
        let is_skipped = self.nest.scans.iter().all(|scan| scan.axis == axis) && self.nest.sinks.iter().all(is_trivial);
        is_skipped.then(|| self.folds.iter().map(repeated).collect())
    }
}

/// The body.
impl Emitter<'_> {
    fn vector(&self, code: &mut Code, at: &Position, mut values: Values, state: &mut State) {
        self.steps(code, at, &mut values, state);
        self.sinks(code, at, &values, state);
    }

    /// Computes the steps whose loops are all open.
    fn steps(&self, code: &mut Code, at: &Position, values: &mut Values, state: &mut State) {
        let (open, lanewise) = (at.open_axes(), Lanewise { kernel: self.kernel, width: at.width, reach: at.width });
        let mut scanned = Nodes::new();
        for (id, step) in self.nest.steps.iter().filter(|(_, step)| step.varies & !open == 0) {
            let operands: Vec<Lanes> = step.operands.iter().filter_map(|&operand| values[operand]).collect();
            if let Source::Scanned { scan, result: 0 } = step.source {
                let (fold, inputs) = (&self.folds[scan], vectors(code, at, operands.iter().copied()));
                if self.is_along(fold) {
                    (scanned, state[scan]) = fold.scan_along(code, at, &state[scan], &inputs);
                } else {
                    scanned = fold.fold_across(code, at, &inputs);
                }
            }
            values[id] = Some(match step.source {
                _ if values[id].is_some() => continue,
                Source::Scalar => continue,
                Source::Index(Some(axis)) => at.index(code, axis),
                Source::Index(None) => code.constant(Ty::I32, 0).into(),
                Source::Read(ref place) => at.access(code, place).load(code, None),
                Source::Lookup(ref place, along) => lookup::load(code, at, place, along, step.operands[0], values),
                Source::Scanned { result, .. } => scanned[result].into(),
                Source::Inst(inst) => match &self.kernel.function[inst].op {
                    Op::Load { access, .. } => {
                        let access =
                            self.access(code, at, step.value, operands[0], operands.get(1).copied(), access.volatile);
                        access.load(code, operands.get(2).copied())
                    }
                    op => lanewise.apply(code, op, step.value, &operands),
                },
            });
        }
    }

    fn access(
        &self,
        code: &mut Code,
        at: &Position,
        value: ValueId,
        pointer: Lanes,
        mask: Option<Lanes>,
        volatile: bool,
    ) -> Access<'_> {
        let (kernel, mask) = (self.kernel, at.within(code, mask));
        Access { kernel, element: kernel.function.ty(value).element, width: at.width, pointer, mask, volatile }
    }

    fn sinks(&self, code: &mut Code, at: &Position, values: &Values, state: &mut State) -> Defined {
        let mut defined = Defined::new();
        let mut reduction = self.nest.scans.len();
        let get = |step: StepId| values[step].expect("every step is computed before the sinks");
        for sink in &self.nest.sinks {
            match *sink {
                Sink::Keep { step, ref home } => keep(code, at, home, get(step), &mut defined),
                Sink::Store { pointer, value, mask, volatile } => {
                    let access =
                        self.access(code, at, self.nest.steps[value].value, get(pointer), mask.map(get), volatile);
                    let Some(lanes) = at.live_lanes else {
                        access.store(code, get(value));
                        continue;
                    };
                    let bytes = code.binary_by("mul", lanes, access.element.dtype().bytes().into());
                    let bypasses = self.kernel.bypass.applies(code, self.nest.steps[pointer].value, bytes);
                    access.store_bypassing(code, get(value), bypasses);
                }
                Sink::Atomic(ref update @ Atomic { ref operands, mask, .. }) => {
                    let value = self.nest.steps[operands[1]].value;
                    let access = self.access(code, at, value, get(operands[0]), mask.map(get), false);
                    let data = &operands[1..operands.len() - usize::from(mask.is_some())];
                    let found =
                        atomic::emit(code, at, update, access, &data.iter().copied().map(get).collect::<Vec<_>>());
                    update.found.iter().zip(found).for_each(|(home, found)| keep(code, at, home, found, &mut defined));
                }
                Sink::Count { bin, ref counts, bins } => serial::count(code, at, get(bin), counts, bins),
                Sink::Print { value, inst } => serial::print(code, at, &self.place, get(value), inst),
                Sink::Prefetch { .. } if at.is_dead => {}
                Sink::Prefetch { pointer, ahead } => {
                    let element = self.kernel.function.ty(self.nest.steps[pointer].value).element;
                    let bytes = at.width * element.pointee().map_or(1, DType::bytes);
                    memory::prefetch(code, get(pointer), bytes, ahead, &self.ahead);
                }
                Sink::Assert { condition, fault } => {
                    let fails = code.not(get(condition).node);
                    let fails = at.within(code, Some(fails.into()));
                    let any = code.any(fails.node);
                    code.exit_if(any, fault.as_u32() + 1);
                }
                Sink::Reduce(ref fold) => {
                    let (combiner, inputs) =
                        (&self.folds[reduction], vectors(code, at, fold.inputs.iter().copied().map(get)));
                    if self.is_along(combiner) {
                        state[reduction] = combiner.accumulate(code, at, &state[reduction], &inputs);
                    } else {
                        combiner.fold_across(code, at, &inputs);
                    }
                    reduction += 1;
                }
            }
        }
        defined
    }
}

fn vectors(code: &mut Code, at: &Position, values: impl Iterator<Item = Lanes>) -> Nodes {
    values.map(|lanes| lanes.vector(code, at.width)).collect()
}

fn keep(code: &mut Code, at: &Position, home: &Home, value: Lanes, defined: &mut Defined) {
    match home {
        Home::Scalar(scalar) => defined.push((*scalar, value.node)),
        Home::Buffer(place) => at.access(code, place).store(code, value),
    }
}
