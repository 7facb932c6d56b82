//! The definition of the IR: a function, a grid and arguments in; their effect on memory out.
//!
//! Programs run one after another in ascending order, and each instruction acts on its whole tile.

pub(crate) mod folds;
pub(crate) mod lanes;
mod moves;
mod product;
mod windows;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use crate::*;
use folds::Folding;
use lanes::Lanes;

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
    verify(function).map_err(|error| match error {
        CompileError::Bug(message) => RunError::Bug(message),
        other => RunError::Bug(other.to_string()),
    })?;
    if args.len() != function.params.len() {
        return Err(RunError::Bug(format!("{} arguments for {} parameters", args.len(), function.params.len())));
    }
    let mut program = Program { function, grid, place: [0; 3], values: SecondaryMap::new(), memory, observe };
    for (param, &bits) in function.params.iter().zip(args) {
        let argument = Scalar::from_bits(function.ty(param.value).dtype(), bits);
        if !param.facts.hold_of(argument) {
            return Err(RunError::Bug(format!(
                "the argument {:?} is {argument}, against {:?}",
                param.name, param.facts
            )));
        }
        program.define(param.value, vec![argument.bits()]);
    }
    grid.places().try_for_each(|place| {
        program.place = place;
        program.block(function.body, Vec::new()).map(drop)
    })
}

impl Facts {
    fn hold_of(&self, argument: Scalar) -> bool {
        let value = argument.as_int();
        let within =
            self.range.as_ref().is_none_or(|range| i64::try_from(value).is_ok_and(|value| range.contains(&value)));
        argument.dtype().is_float() || (within && value % i128::from(self.multiple_of) == 0)
    }
}

struct Program<'a> {
    function: &'a Function,
    grid: Grid,
    place: [u32; 3],
    values: SecondaryMap<ValueId, Lanes>,
    memory: &'a mut dyn Memory,
    observe: &'a mut dyn FnMut(ValueId, &[u64]),
}

impl Program<'_> {
    fn define(&mut self, value: ValueId, lanes: Lanes) {
        (self.observe)(value, &lanes);
        self.values[value] = lanes;
    }

    fn view(&self, values: &[ValueId]) -> SmallVec<[&[u64]; 4]> {
        values.iter().map(|&value| &self.values[value][..]).collect()
    }

    fn copy(&self, values: &[ValueId]) -> Vec<Lanes> {
        values.iter().map(|&value| self.values[value].clone()).collect()
    }

    fn block(&mut self, block: BlockId, arguments: Vec<Lanes>) -> Result<Vec<Lanes>, RunError> {
        let block = &self.function[block];
        for (&param, lanes) in block.params.iter().zip(arguments) {
            self.define(param, lanes);
        }
        for &inst in &block.insts {
            let inst = &self.function[inst];
            for (&result, lanes) in inst.results.iter().zip(self.inst(inst)?) {
                self.define(result, lanes);
            }
        }
        Ok(self.copy(&block.yields))
    }

    fn inst(&mut self, inst: &Inst) -> Result<Vec<Lanes>, RunError> {
        let function = self.function;
        let out_of_bounds = |access| RunError::OutOfBounds { access, location: inst.location };
        Ok(match inst.op {
            Op::Load { pointer, mask, other, .. } => {
                let (addresses, mask) = (&self.values[pointer][..], mask.map(|mask| &self.values[mask][..]));
                let others = other.map_or_else(|| vec![0; addresses.len()], |other| self.values[other].clone());
                let dtype = function.ty(inst.results[0]).dtype();
                vec![load(self.memory, dtype, addresses, mask, others).map_err(out_of_bounds)?]
            }
            Op::Store { pointer, value, mask, .. } => {
                let (addresses, mask) = (&self.values[pointer][..], mask.map(|mask| &self.values[mask][..]));
                store(self.memory, function.ty(value).dtype(), addresses, mask, &self.values[value])
                    .map_err(out_of_bounds)?;
                Vec::new()
            }
            Op::LoadWindow { ref window, padding } => vec![self.load_window(window, padding, inst)?],
            Op::StoreWindow { ref window, value } => {
                self.store_window(window, value, inst)?;
                Vec::new()
            }
            Op::Atomic { op, pointer, value, expected, mask, .. } => {
                let (dtype, mut found) = (function.ty(value).dtype(), vec![0; self.values[pointer].len()]);
                for lane in (0..found.len()).filter(|&lane| mask.is_none_or(|mask| self.values[mask][lane] != 0)) {
                    let (address, expected) = ([self.values[pointer][lane]], expected.map(|it| self.values[it][lane]));
                    found[lane] = load(self.memory, dtype, &address, None, vec![0]).map_err(out_of_bounds)?[0];
                    let left = op.apply(dtype, found[lane], self.values[value][lane], expected);
                    store(self.memory, dtype, &address, None, &[left]).map_err(out_of_bounds)?;
                }
                vec![found]
            }
            Op::Print(ref printed, value) => {
                let value = value.map(|value| (function.ty(value), &self.values[value][..]));
                self.memory.print(&printed.lines(self.place, value));
                Vec::new()
            }
            Op::Assembly(..) => return Err(RunError::Assembly(inst.location)),
            Op::Assert { condition, fault } if self.values[condition].contains(&0) => {
                return Err(RunError::Fault(fault));
            }
            Op::Assert { .. } => Vec::new(),
            Op::Reduce { ref inputs, axis, combiner } | Op::Scan { ref inputs, axis, combiner, .. } => {
                let combine = |arguments| folds::combine(function, combiner, arguments, &|value| self.values[value][0]);
                let folding = Folding::new(&function.ty(inputs[0]).shape, axis);
                match inst.op {
                    Op::Scan { direction, .. } => folding.scan(&self.view(inputs), direction, combine),
                    _ => folding.reduce(&self.view(inputs), combine),
                }
            }
            Op::If { condition, then, otherwise } => {
                self.block(if self.values[condition][0] != 0 { then } else { otherwise }, Vec::new())?
            }
            Op::For { start, stop, step, ref initial, body, .. } => {
                let dtype = function.ty(start).dtype();
                let int = |value| Scalar::from_bits(dtype, self.values[value][0]).as_int();
                let (mut counter, stop, step, mut carried) = (int(start), int(stop), int(step), self.copy(initial));
                while (step > 0 && counter < stop) || (step < 0 && counter > stop) {
                    carried.insert(0, vec![Scalar::int(dtype, counter).bits()]);
                    carried = self.block(body, carried)?;
                    counter += step;
                }
                carried
            }
            Op::While { ref initial, test, body } => {
                let mut carried = self.copy(initial);
                while self.block(test, carried.clone())?[0][0] != 0 {
                    carried = self.block(body, carried)?;
                }
                carried
            }
            ref op => vec![self.compute(op, inst.results[0])],
        })
    }

    /// An operation with one result, no blocks and no effect.
    fn compute(&self, op: &Op, result: ValueId) -> Lanes {
        let ty = self.function.ty(result);
        match *op {
            Op::Const(scalar) => vec![scalar.bits()],
            Op::ProgramId(axis) => vec![self.place[axis.0].into()],
            Op::NumPrograms(axis) => vec![self.grid.0[axis.0].into()],
            Op::Iota => (0..ty.lanes()).collect(),
            _ if let Some(lanes) = moves::rearrange(self.function, op, ty, |value| &self.values[value]) => lanes,
            Op::Gather { source, index, axis } => {
                moves::pick(&self.values[source], &self.values[index], [self.function.ty(source), ty], axis)
            }
            Op::Histogram(a) => {
                let mut counts = vec![0; ty.lanes() as usize];
                self.values[a]
                    .iter()
                    .for_each(|&bin| counts.get_mut(bin as usize).into_iter().for_each(|count| *count += 1));
                counts
            }
            Op::Dot { a, b, acc, .. } => {
                product::dot([a, b, acc].map(|value| (self.function.ty(value), &self.values[value][..])))
            }
            _ => lanes::evaluate_in(self.function, op, result, &self.view(&op.operands())),
        }
    }
}

/// Reads over those of `lanes` that the mask leaves on.
fn load(
    memory: &dyn Memory,
    dtype: DType,
    addresses: &[u64],
    mask: Option<&[u64]>,
    mut lanes: Lanes,
) -> Result<Lanes, OutOfBounds> {
    let (size, is_bool) = (dtype.bytes() as usize, dtype == DType::Bool);
    for (index, lane) in lanes.iter_mut().enumerate() {
        if mask.is_none_or(|mask| mask[index] != 0) {
            let mut bytes = [0; 8];
            memory.read(addresses[index], &mut bytes[..size])?;
            *lane = if is_bool { (bytes[0] != 0).into() } else { u64::from_le_bytes(bytes) };
        }
    }
    Ok(lanes)
}

fn store(
    memory: &mut dyn Memory,
    dtype: DType,
    addresses: &[u64],
    mask: Option<&[u64]>,
    lanes: &[u64],
) -> Result<(), OutOfBounds> {
    let size = dtype.bytes() as usize;
    for (index, lane) in lanes.iter().enumerate() {
        if mask.is_none_or(|mask| mask[index] != 0) {
            memory.write(addresses[index], &lane.to_le_bytes()[..size])?;
        }
    }
    Ok(())
}
