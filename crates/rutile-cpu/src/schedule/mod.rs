//! Tile IR in, loop nests out.
//!
//! A tile is a function of its indices, which a nest computes where it needs it. Only a *kept* tile has a buffer in
//! scratch. Axes of extent 1 play no part, so every shape and axis here leaves them out.

mod buffers;
mod carry;
mod display;
mod fuse;
mod hazards;
mod keep;
mod prefetch;
mod products;
mod steps;
mod streams;
mod strides;
mod tables;
mod uses;
mod vectorize;

use cranelift_entity::{PrimaryMap, entity_impl};
use rutile_ir::{BlockId, DType, Element, FaultId, Function, InstId, Shape, Type, ValueId};
use smallvec::SmallVec;

use crate::machine::Machine;

use keep::op_cost;
pub use products::{Matrix, Product};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd)]
pub struct BufferId(u32);
entity_impl!(BufferId, "buffer");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StepId(u32);
entity_impl!(StepId, "s");

pub type Steps = SmallVec<[StepId; 4]>;

/// For each axis of a tile, the axis of the nest that runs along it.
pub type AxisMap = SmallVec<[usize; 4]>;

pub const SPILLED_VECTORS: u64 = 4;

pub struct Schedule {
    pub body: Vec<Statement>,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    pub scratch_bytes: u64,
    /// Where in scratch [`SPILLED_VECTORS`] vectors have room, if a sink takes their lanes one by one.
    pub spill_offset: u64,
}

#[derive(Clone)]
pub struct Buffer {
    pub element: Element,
    pub shape: Shape,
    /// The extents with room for whole vectors.
    pub padded: Shape,
    /// The axis along which elements are adjacent. The others are in row-major order.
    pub inner: Option<usize>,
    /// Whether it is row-major with no padding, as a reshape needs.
    pub dense: bool,
    /// Its place in scratch, in bytes.
    pub offset: u64,
}

pub enum Statement {
    Nest(Nest),
    /// Copies a buffer to one with another inner axis, in squares of `side` by `side` lanes.
    Transpose {
        from: BufferId,
        to: BufferId,
        side: u32,
    },
    Product(Box<Product>),
    /// An `If`, `For` or `While`, with the statements of each of its blocks. Its tiles pass through buffers.
    Control {
        inst: InstId,
        blocks: Vec<Vec<Statement>>,
    },
}

/// Loops over a shape. For each vector of lanes they compute all the steps, then run the sinks in order.
#[derive(Default)]
pub struct Nest {
    pub shape: Shape,
    /// The axis of the innermost loop, which alone works on vectors. A nest of one lane has none.
    pub vector_axis: Option<usize>,
    /// An axis that is walked from its end, for a reverse scan.
    pub mirrored: Option<usize>,
    pub steps: PrimaryMap<StepId, Step>,
    pub scans: Vec<Fold>,
    pub sinks: Vec<Sink>,
}

/// One value at the nest's current indices.
pub struct Step {
    pub value: ValueId,
    pub source: Source,
    pub operands: Steps,
    /// A bit for each axis of the nest along which it may change.
    pub varies: u32,
}

#[derive(Clone)]
pub enum Source {
    /// A scalar that was computed before the nest.
    Scalar,
    /// The index along an axis, or zero.
    Index(Option<usize>),
    /// A lane-wise operation or a load.
    Inst(InstId),
    Read(Place),
    /// As `Read`, but the step's operand is the index along this axis of the buffer.
    Lookup(Place, usize),
    /// A result of one of the nest's scans. The steps for all its results follow one another.
    Scanned {
        scan: usize,
        result: usize,
    },
}

/// The element of a buffer at the nest's current indices.
#[derive(Clone)]
pub struct Place {
    pub buffer: BufferId,
    /// `None` takes the buffer as having the nest's shape, in row-major order.
    pub axes: Option<AxisMap>,
}

pub enum Home {
    Scalar(ValueId),
    Buffer(Place),
}

pub struct Fold {
    pub inputs: Steps,
    pub axis: usize,
    pub combiner: BlockId,
    /// The results of a reduction. A fold across vectors, a scan too, accumulates in them.
    pub totals: Vec<Home>,
}

pub struct Atomic {
    pub inst: InstId,
    /// As the instruction has them: the pointer and the value come first.
    pub operands: Steps,
    pub mask: Option<StepId>,
    /// Where what it finds goes, if anything reads that.
    pub found: Option<Home>,
    /// Whether neighbouring lanes are likely to be neighbours in memory.
    pub is_adjacent: bool,
}

pub enum Sink {
    Keep {
        step: StepId,
        home: Home,
    },
    Store {
        pointer: StepId,
        value: StepId,
        mask: Option<StepId>,
        volatile: bool,
    },
    Assert {
        condition: StepId,
        fault: FaultId,
    },
    Reduce(Fold),
    Atomic(Atomic),
    /// Counts the lanes in a buffer of this many bins, which the nest clears first.
    Count {
        bin: StepId,
        counts: Place,
        bins: u32,
    },
    Print {
        value: StepId,
        inst: InstId,
    },
    /// Asks the cache for what the pointer points to: now, or `ahead` in the next trip of the loop around the nest.
    Prefetch {
        pointer: StepId,
        ahead: bool,
    },
}

pub fn schedule(function: &Function, machine: Machine) -> Schedule {
    let mut schedule = fuse::fuse(function, machine);
    buffers::drop_unread(function, &mut schedule);
    vectorize::lay_out(&mut schedule, machine);
    buffers::allocate(&mut schedule, machine);
    schedule
}

impl Schedule {
    /// The pointers for which some nest prefetches.
    pub fn prefetched(&self) -> Vec<ValueId> {
        let mut pointers = Vec::new();
        each_nest(&self.body, &mut |nest| {
            for sink in &nest.sinks {
                if let Sink::Prefetch { pointer, .. } = *sink {
                    pointers.push(nest.steps[pointer].value);
                }
            }
        });
        pointers
    }
}

impl Step {
    pub fn varies_along(&self, axis: usize) -> bool {
        self.varies >> axis & 1 == 1
    }
}

impl Source {
    fn place(&self) -> Option<&Place> {
        if let Source::Read(place) | Source::Lookup(place, _) = self { Some(place) } else { None }
    }

    fn place_mut(&mut self) -> Option<&mut Place> {
        if let Source::Read(place) | Source::Lookup(place, _) = self { Some(place) } else { None }
    }
}

impl Sink {
    /// Whether it may take a vector's lanes one by one.
    pub fn is_serial(&self) -> bool {
        matches!(self, Sink::Atomic(_) | Sink::Count { .. } | Sink::Print { .. })
    }

    /// The pointer and the mask of its access to global memory.
    pub fn access(&self) -> Option<(StepId, Option<StepId>)> {
        match self {
            &Sink::Store { pointer, mask, .. } => Some((pointer, mask)),
            Sink::Atomic(atomic) => Some((atomic.operands[0], atomic.mask)),
            &Sink::Prefetch { pointer, .. } => Some((pointer, None)),
            _ => None,
        }
    }
}

impl Home {
    pub fn place(&self) -> Option<&Place> {
        if let Home::Buffer(place) = self { Some(place) } else { None }
    }
}

impl Nest {
    /// Roughly how many instructions each vector takes, apart from those for addresses and masks.
    pub fn work(&self, function: &Function, axis: usize) -> u32 {
        let is_data = |ty: &Type| !ty.is_pointer() && ty.dtype() != DType::Bool;
        let is_work = |step: &&Step| step.varies_along(axis) && is_data(function.ty(step.value));
        let cost = |step: &Step| if let Source::Inst(inst) = step.source { op_cost(&function[inst].op) } else { 1 };
        self.steps.values().filter(is_work).map(cost).sum()
    }

    pub fn lanes(&self) -> u64 {
        self.shape.iter().map(|&extent| u64::from(extent)).product()
    }

    pub fn reductions(&self) -> impl Iterator<Item = &Fold> {
        self.sinks.iter().filter_map(|sink| if let Sink::Reduce(fold) = sink { Some(fold) } else { None })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.steps.values().filter_map(|step| step.source.place())
    }

    fn writes(&self) -> impl Iterator<Item = &Place> {
        let kept = self.sinks.iter().filter_map(|sink| match sink {
            Sink::Keep { home, .. } | Sink::Atomic(Atomic { found: Some(home), .. }) => home.place(),
            Sink::Count { counts, .. } => Some(counts),
            _ => None,
        });
        let across = self.scans.iter().filter(|scan| Some(scan.axis) != self.vector_axis);
        kept.chain(self.reductions().chain(across).flat_map(|fold| &fold.totals).filter_map(Home::place))
    }
}

impl Buffer {
    fn new(element: Element, shape: Shape) -> Buffer {
        Buffer { element, padded: shape.clone(), shape, inner: None, dense: false, offset: 0 }
    }

    /// In elements.
    pub fn strides(&self) -> Vec<u64> {
        let mut strides = vec![0; self.shape.len()];
        let mut stride = 1;
        for axis in self.inner.into_iter().chain((0..strides.len()).rev().filter(|&axis| Some(axis) != self.inner)) {
            strides[axis] = stride;
            stride *= u64::from(self.padded[axis]);
        }
        strides
    }
}

/// Visits each buffer that the statements read, those inside control flow included.
fn each_read(statements: &[Statement], visit: &mut impl FnMut(BufferId)) {
    for statement in statements {
        match statement {
            Statement::Nest(nest) => nest.reads().for_each(|place| visit(place.buffer)),
            Statement::Transpose { from, .. } => visit(*from),
            Statement::Product(product) => product.reads().for_each(|matrix| visit(matrix.buffer)),
            Statement::Control { blocks, .. } => blocks.iter().for_each(|block| each_read(block, visit)),
        }
    }
}

/// Visits the nests in order, those inside control flow included.
fn each_nest(statements: &[Statement], visit: &mut impl FnMut(&Nest)) {
    for statement in statements {
        match statement {
            Statement::Nest(nest) => visit(nest),
            Statement::Transpose { .. } | Statement::Product(_) => {}
            Statement::Control { blocks, .. } => blocks.iter().for_each(|block| each_nest(block, visit)),
        }
    }
}
