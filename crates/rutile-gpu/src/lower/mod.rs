//! Lowering: from a function and its layouts to thread IR, with a barrier before everything that might need one.
//!
//! A tile becomes one operand for each register of its layout. It is computed where it is defined, and converted
//! where it is first read in another layout.

mod assembly;
mod atomic;
mod blocks;
mod buffers;
mod control;
mod convert;
mod fold;
mod lanewise;
mod memory;
mod moves;
mod print;
mod product;
mod programs;
mod reduce;
mod rings;
mod scan;
mod shared;
mod transfer;

use std::rc::Rc;

use cranelift_entity::{EntitySet, SecondaryMap};
use rutile_ir::{Axis, BlockId, Comparison, CompileError, DType, Function, GpuArch, InstId, LocationId, Op, ValueId};

pub use lanewise::math_instruction;
pub use memory::written_pointers;
pub use print::to_formats;

use crate::Analyses;
use crate::assign::{Assignment, constant_bits};
use crate::barriers::Footprint;
use crate::emit::{Emitter, FALSE, TRUE, ZERO, class_of};
use crate::layout::linear::{LinearMap, extract};
use crate::layout::{Layout, Threads, index};
use crate::matrix::Plan;
use crate::matrix::streams::Places;
use crate::thread::{self, Address, Arithmetic, Class, Operand, Reg, Special, Stmt};

/// Lowering stops at this many registers, most of which are dead, rather than fill the host's memory.
const MAX_REGISTERS: usize = 1 << 21;

/// The most elements of one tile that a thread may hold. It is far more than fit in its registers.
const MAX_ELEMENTS_PER_THREAD: u64 = 1 << 11;

/// Refuses the first tile that is too large for its threads.
pub fn check_tiles(function: &Function, threads: Threads) -> Result<(), CompileError> {
    let mut refusal = None;
    function.walk(function.body, &mut |inst| {
        for shape in function[inst].results.iter().map(|&result| &function.ty(result).shape) {
            let each = 2u64.saturating_pow(index::bits(shape)) >> threads.bits();
            if each > MAX_ELEMENTS_PER_THREAD {
                let message = format!(
                    "a tile of shape {shape:?} gives each of the program's {} threads {each} elements, and a thread \
                     can take {MAX_ELEMENTS_PER_THREAD}; use a smaller block or more warps",
                    threads.count()
                );
                refusal.get_or_insert(CompileError::Refused { message, location: function[inst].location });
            }
        }
    });
    refusal.map_or(Ok(()), Err)
}

pub fn too_long(location: Option<LocationId>) -> CompileError {
    let message = "the kernel is too long for a GPU; use a smaller block, more warps or less unrolling".into();
    CompileError::Refused { message, location }
}

/// The code of one role, and all that has been decided about it.
pub struct Task<'a> {
    pub function: &'a Function,
    pub analyses: &'a Analyses,
    pub assignment: &'a Assignment,
    pub plan: &'a Plan,
    pub places: &'a Places,
    /// The pointers through which any role stores.
    pub written: &'a [ValueId],
    pub threads: Threads,
    pub arch: GpuArch,
    /// Whether these threads fill the plan's streams, rather than compute.
    pub produces: bool,
    /// The shared memory from here on is theirs.
    pub shared_start: u32,
}

pub struct Lowered {
    pub body: Vec<Stmt>,
    /// What follows each barrier of the body, in the order of the text.
    pub footprints: Vec<Footprint>,
    pub shared_end: u32,
}

pub fn lower(task: Task, emit: &mut Emitter) -> Result<Lowered, CompileError> {
    let Task { function, analyses, assignment, plan, places, written, threads, arch, produces, shared_start } = task;
    let mut lowering = Lowering {
        function,
        analyses,
        assignment,
        plan,
        places,
        written,
        used: memory::used_values(function),
        threads,
        arch,
        produces,
        emit,
        tiles: SecondaryMap::new(),
        converted: Vec::new(),
        footprints: Vec::new(),
        shared: shared::Allocator::new(shared_start),
        starts: vec![ZERO; plan.buffers.len()],
        empties: vec![None; plan.buffers.len()],
        cursors: Vec::new(),
        unreleased: Vec::new(),
    };
    let (body, ()) = lowering.nested(|lowering| {
        lowering.params();
        lowering.start_rings();
        lowering.locate_shares();
        lowering.insts(function.body)?;
        lowering.finish_rings();
        lowering.finish_stores();
        Ok(())
    })?;
    Ok(Lowered { body, footprints: lowering.footprints, shared_end: lowering.shared.peak })
}

/// What one thread holds of a tile: an operand for each register of the layout.
type Lanes = Rc<[Operand]>;

#[derive(Clone)]
struct Tile {
    layout: Layout,
    lanes: Lanes,
}

struct Lowering<'a> {
    function: &'a Function,
    analyses: &'a Analyses,
    assignment: &'a Assignment,
    plan: &'a Plan,
    places: &'a Places,
    written: &'a [ValueId],
    used: EntitySet<ValueId>,
    threads: Threads,
    arch: GpuArch,
    produces: bool,
    emit: &'a mut Emitter,
    /// Each value in every layout in which the current block can see it.
    tiles: SecondaryMap<ValueId, Vec<Tile>>,
    /// The values whose last tile is a conversion, which ends with the block that made it.
    converted: Vec<ValueId>,
    footprints: Vec<Footprint>,
    shared: shared::Allocator,
    /// For each of the plan's buffers: where it now starts in shared memory, and a stream's barrier that frees it.
    starts: Vec<Operand>,
    empties: Vec<Option<Address>>,
    cursors: Vec<rings::Cursor>,
    unreleased: Vec<rings::Unreleased>,
}

impl Lowering<'_> {
    fn dtype(&self, value: ValueId) -> DType {
        self.function.ty(value).dtype()
    }

    fn define(&mut self, value: ValueId, layout: &Layout, lanes: impl Into<Lanes>) {
        self.tiles[value].push(Tile { layout: layout.clone(), lanes: lanes.into() });
    }

    fn get(&mut self, value: ValueId, layout: &Layout) -> Lanes {
        let tiles = &self.tiles[value];
        if let Some(tile) = tiles.iter().find(|tile| tile.layout == *layout) {
            return tile.lanes.clone();
        }
        let source = tiles.iter().find(|tile| tile.layout.thread_covers(layout)).unwrap_or(&tiles[0]).clone();
        let lanes = self.convert(&[(self.dtype(value), source.lanes)], &source.layout, layout).remove(0);
        self.define(value, layout, lanes.clone());
        self.converted.push(value);
        lanes
    }

    /// A value of one element, which every thread holds.
    fn scalar(&self, value: ValueId) -> Operand {
        self.tiles[value][0].lanes[0]
    }

    /// Builds a block of thread IR, whose computations are forgotten when it ends.
    fn nested<T>(
        &mut self,
        fill: impl FnOnce(&mut Self) -> Result<T, CompileError>,
    ) -> Result<(Vec<Stmt>, T), CompileError> {
        let (outer, converted) = (self.emit.enter(), self.converted.len());
        let result = fill(self)?;
        for value in self.converted.drain(converted..) {
            self.tiles[value].pop();
        }
        Ok((self.emit.leave(outer), result))
    }

    /// Announces an access to [`crate::barriers`], which keeps this barrier only if the access needs it.
    fn announce(&mut self, footprint: Footprint) {
        self.emit.push(thread::Op::Barrier);
        self.footprints.push(footprint);
    }

    fn params(&mut self) {
        for (index, param) in self.function.params.iter().enumerate() {
            let dtype = self.dtype(param.value);
            let dst = self.emit.fresh(class_of(dtype).max(Class::B32));
            self.emit.push(thread::Op::Param { dst, index });
            self.emit.assume_zeros(dst, u64::MAX.unbounded_shl(8 * dtype.bytes()));
            if dtype.is_int() && dtype.bits() >= 32 {
                self.assume_facts(dst, param.value);
            }
            let lane = self.lane_of_word(dtype, dst.into(), 0);
            self.define(param.value, &Layout::uniform(self.threads), [lane]);
        }
    }

    /// Tells the emitter what the analyses know of a scalar integer that `reg` alone holds.
    fn assume_facts(&mut self, reg: Reg, value: ValueId) {
        self.emit.assume_zeros(reg, u64::from(self.analyses.axes.divisibility(value, Axis(0))) - 1);
        let bounds = self.analyses.ranges.get(value);
        if bounds.is_nonnegative() {
            self.emit.assume_zeros(reg, !u64::MAX.unbounded_shr((bounds.greatest as u64).leading_zeros()));
        }
    }

    fn insts(&mut self, block: BlockId) -> Result<(), CompileError> {
        self.function[block].insts.iter().try_for_each(|&inst| self.inst(inst))
    }

    fn inst(&mut self, inst: InstId) -> Result<(), CompileError> {
        let function = self.function;
        if self.emit.regs.len() > MAX_REGISTERS {
            return Err(too_long(function[inst].location));
        }
        self.emit.location = function[inst].location;
        self.open_buffers(inst);
        match function[inst].op {
            _ if !self.produces && self.plan.addends.contains_key(&inst) => self.read_addend(inst),
            _ if let Some((buffer, stream)) = self.plan.streams().find(|(_, stream)| stream.load == inst) => {
                self.fill(buffer, stream)
            }
            Op::Dot { acc, .. } => self.product(inst, acc),
            Op::Load { .. } => self.load(inst),
            Op::Store { .. } => self.store(inst),
            Op::StoreWindow { ref window, .. } => self.store_blocks(window, &self.plan.stores[&inst]),
            Op::Atomic { .. } => self.atomic(inst),
            Op::Print(ref printed, value) => self.print(inst, &printed.label, value),
            Op::Assembly(ref assembly, ref operands) => self.assembly(inst, assembly, operands)?,
            Op::Slice(source, axis, start) => self.slice(inst, source, axis, start),
            Op::Gather { source, index, axis } => self.gather(inst, source, index, axis),
            Op::Histogram(values) => self.histogram(inst, values),
            Op::Assert { condition, fault } => self.assert(inst, condition, fault),
            Op::Reduce { ref inputs, axis, combiner } => self.reduce(inst, inputs, axis, combiner),
            Op::Scan { ref inputs, axis, direction, combiner } => self.scan(inst, inputs, axis, direction, combiner),
            Op::If { condition, then, otherwise } => self.branch(inst, condition, [then, otherwise])?,
            Op::For { start, stop, step, ref initial, body, .. } => {
                self.for_loop(inst, [start, stop, step], initial, body)?
            }
            Op::While { ref initial, test, body } => self.while_loop(inst, initial, test, body)?,
            _ => {
                let result = function[inst].results[0];
                for layout in self.assignment.computed(function, result) {
                    let lanes = self.pure(&function[inst].op, result, layout);
                    self.define(result, layout, lanes);
                }
            }
        }
        self.close_buffers(inst);
        Ok(())
    }

    fn pure(&mut self, op: &Op, result: ValueId, layout: &Layout) -> Lanes {
        if let Some((source, map)) = index::view(self.function, result) {
            return self.view(source, &map, layout);
        }
        match *op {
            Op::ProgramId(axis) => [self.program_id(axis)].into(),
            Op::NumPrograms(axis) => [self.emit.special(Special::NumPrograms(axis))].into(),
            Op::Iota => self.coordinates(layout, u32::MAX),
            Op::Reshape(source) => self.reshape_padded(source, result, layout),
            Op::Concat(first, second, axis) => self.concat([first, second], axis, result, layout),
            _ => self.each_lane(op, result, layout),
        }
    }

    /// For each register of `layout`, the element of `source` that `map` takes its index to.
    fn view(&mut self, source: ValueId, map: &LinearMap, layout: &Layout) -> Lanes {
        let held = layout.through(map, index::bits(&self.function.ty(source).shape));
        let lanes = self.get(source, &held);
        layout.indices().map(|at| lanes[held.register_of(map.apply(at))]).collect()
    }

    /// A lane-wise operation, done once for each group of registers that is known to be equal.
    fn each_lane(&mut self, op: &Op, result: ValueId, layout: &Layout) -> Lanes {
        let operands: Vec<Lanes> = op.operands().iter().map(|&operand| self.get(operand, layout)).collect();
        let equal = layout.register_of(constant_bits(self.function, &self.analyses.axes, result));
        let mut lanes = Vec::with_capacity(layout.registers());
        for register in 0..layout.registers() {
            let lane = if register & equal == 0 {
                let args: lanewise::Args = operands.iter().map(|lanes| lanes[register]).collect();
                self.lanewise(op, result, &args)
            } else {
                lanes[register & !equal]
            };
            lanes.push(lane);
        }
        lanes.into()
    }

    /// Each register's coordinate along the axis that has these index bits.
    fn coordinates(&mut self, layout: &Layout, axis: u32) -> Lanes {
        let images: LinearMap = layout.threads().images().iter().map(|&image| extract(image, axis)).collect();
        let first = self.emit.of_thread(&images);
        let along = |at| Operand::Imm(extract(at, axis).into());
        layout.indices().map(|at| self.emit.integer(Arithmetic::Add, DType::I32, first, along(at))).collect()
    }

    /// Whether each register holds an element rather than padding, as far as these axes go.
    fn is_element(&mut self, shape: &[u32], layout: &Layout, axes: impl IntoIterator<Item = Axis>) -> Vec<Operand> {
        let mut inside = vec![TRUE; layout.registers()];
        for axis in axes.into_iter().filter(|axis| !shape[axis.0].is_power_of_two()) {
            let (along, extent) = (index::axis_mask(shape, axis), shape[axis.0]);
            let coordinates = self.coordinates(layout, along);
            for ((inside, &at), first) in inside.iter_mut().zip(coordinates.iter()).zip(layout.indices()) {
                let here = match [first, first | layout.threads().reach()].map(|index| extract(index, along) < extent) {
                    [false, _] => FALSE,
                    [_, true] => TRUE,
                    _ => self.emit.compare(Comparison::Lt, DType::I32, at, Operand::Imm(extent.into())),
                };
                *inside = self.emit.both(*inside, here);
            }
        }
        inside
    }
}
