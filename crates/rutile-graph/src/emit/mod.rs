//! Takes a program and a target, and gives a function of tile IR.
//!
//! Each axis's index becomes `block * extent + lane`. The blocks of the kept axes are the digits of the program's
//! id, and those of the reduced axes are the digits of a loop's counter. Every value has extent 1 along the axes on
//! which it does not depend, so what is the same for a whole row is computed once for it.

mod attention;
mod contractions;
mod indices;
mod joined;
mod order;
mod program;
mod reductions;
mod scatter;
mod search;
mod stencils;
mod tiling;
mod windows;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use rutile_ir::{
    Access, Builder, DType, Element, Facts, Function, Scalar, Shape, StorageId, Target, UnaryOp, ValueId, routines,
};

pub use joined::joined;
pub use program::{Axis, Program, Store};
pub use tiling::{HELD_COLUMNS, HELD_ROW};

use crate::body::{Guard, Kind, Load, NodeId};
use crate::expr::VarId;
use crate::tensor::{Clashes, Lanewise};
use crate::{Expr, Size};

/// What a program's buffers are: each is a place in a list of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// No other parameter reaches what is written through it.
    Pointer { dtype: DType, aligned: bool },
    /// An `f64`, which a load gives whatever its address.
    Float,
}

pub struct Emitted {
    pub function: Function,
    pub programs: Size,
    /// The arguments that follow the parameters given.
    pub sizes: Vec<Size>,
}

/// A set of the domain's axes, one bit for each.
type AxisSet = u64;

/// What has been emitted where the builder stands.
#[derive(Clone, Default)]
struct Scope {
    nodes: SecondaryMap<NodeId, Option<ValueId>>,
    blocks: FxHashMap<usize, ValueId>,
    integers: FxHashMap<(Expr, DType), ValueId>,
    tests: FxHashMap<Expr, ValueId>,
}

struct Emitter<'a> {
    builder: Builder,
    /// Its expressions are over blocks and lanes.
    program: &'a Program<usize>,
    /// The tile's extent along each axis.
    extents: &'a [u32],
    /// How many blocks each axis has.
    counts: Vec<Size>,
    /// For each axis, what is at least zero in the lanes that lie inside it.
    inside: Vec<Expr>,
    reduced: AxisSet,
    /// The axes that the tiles being built may have.
    in_sight: AxisSet,
    folds_blocks: bool,
    is_on_cpu: bool,
    /// The axes on which each node depends.
    depends: PrimaryMap<NodeId, AxisSet>,
    parameters: Vec<ValueId>,
    sizes: Vec<(Size, ValueId)>,
    scope: Scope,
}

/// The kernel does `abreast` contractions, if it is one, each with the parameters over again.
pub fn emit(
    name: &str,
    program: &Program<usize>,
    parameters: &[Parameter],
    abreast: usize,
    target: &Target,
) -> Emitted {
    let blocked = matches!(target, Target::Gpu(_)).then(|| stencils::blocked(program)).flatten();
    let program = blocked.as_ref().unwrap_or(program);
    let tiling = match (program.contraction(), program.clashes()) {
        (Some(how), _) => tiling::of_contractions(how, program.contractions(), target),
        (_, Some(Clashes::InTurn)) if program.axes.iter().any(|axis| axis.reduced) => {
            tiling::in_turn(&program.axes, target)
        }
        _ => tiling::choose(&program.axes, &program.walks(), program.rereads(), target),
    };
    let (mut counts, mut indices, mut inside) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (axis, &block)) in program.axes.iter().zip(&tiling.blocks).enumerate() {
        let block = Size::from(i64::from(block));
        // A row that is known to fit needs no loop, even if it may be empty.
        let count =
            if axis.reduced && axis.extent.is_at_most(&block) { Size::ONE } else { axis.extent.ceil_div(&block) };
        indices.push(Expr::var(VarId::Block(index), &count) * &block + Expr::var(VarId::Lane(index), &block));
        inside.push(&axis.extent - &indices[index] - 1);
        counts.push(count);
    }
    let program = &program.rewritten(program.axes.clone(), &indices, |buffer, address| (buffer, address));
    let mut builder = Builder::new(name);
    builder.function_mut().num_warps = tiling.num_warps;
    builder.function_mut().starts_early = matches!(target, Target::Gpu(_));
    let parameters = parameters.repeat(abreast);
    let parameters = parameters.iter().enumerate().map(|(index, &it)| declare(&mut builder, index, it)).collect();
    let reduced = program.axes.iter().rev().fold(0, |set, axis| set << 1 | AxisSet::from(axis.reduced));
    let (extents, depends, sizes, scope) = (&tiling.blocks[..], PrimaryMap::new(), Vec::new(), Scope::default());
    let mut emitter = Emitter {
        builder,
        program,
        extents,
        counts,
        inside,
        reduced,
        in_sight: AxisSet::MAX,
        folds_blocks: tiling.folds_blocks,
        is_on_cpu: matches!(target, Target::Cpu(_)),
        depends,
        parameters,
        sizes,
        scope,
    };
    emitter.find_dependence();
    let programs = match program.contraction() {
        Some(how) => emitter.each_tile(how, abreast),
        None => {
            let id = emitter.builder.program_id(rutile_ir::Axis(0));
            emitter.enter_blocks(id, !reduced);
            emitter.run();
            emitter.block_count(!reduced)
        }
    };
    Emitted { function: emitter.builder.finish(), programs, sizes: emitter.sizes.into_iter().map(|it| it.0).collect() }
}

fn declare(builder: &mut Builder, index: usize, parameter: Parameter) -> ValueId {
    match parameter {
        Parameter::Float => builder.param(format!("number{index}"), DType::F64, Facts::default()),
        Parameter::Pointer { dtype, aligned } => {
            let multiple_of = if aligned { 16 } else { 1 };
            let facts = Facts { multiple_of, range: None, storage: StorageId(index as u32) };
            builder.param(format!("buffer{index}"), Element::Pointer(dtype), facts)
        }
    }
}

impl Emitter<'_> {
    fn axes(&self, set: AxisSet) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.extents.len()).filter(move |axis| set >> axis & 1 == 1)
    }

    fn block_count(&self, set: AxisSet) -> Size {
        Size::product(self.axes(set).map(|axis| &self.counts[axis]))
    }

    /// The axes along which tiles have more than one lane.
    fn tiled(&self) -> AxisSet {
        self.extents.iter().rev().fold(0, |set, &extent| set << 1 | AxisSet::from(extent > 1)) & self.in_sight
    }

    /// Which axis of a tile an axis of the domain is.
    fn tile_axis(&self, axis: usize) -> rutile_ir::Axis {
        rutile_ir::Axis(self.axes(self.tiled()).take_while(|&other| other < axis).count())
    }

    /// The shape of what depends on `set`.
    fn shape(&self, set: AxisSet) -> Shape {
        let extent = |axis: usize| if set >> axis & 1 == 1 { self.extents[axis] } else { 1 };
        self.axes(self.tiled()).map(extent).collect()
    }

    fn dependence(&self, expr: &Expr) -> AxisSet {
        let mut set = 0;
        expr.each_var(&mut |id| match id {
            VarId::Axis(axis) | VarId::Block(axis) | VarId::Lane(axis) => set |= 1 << axis,
            VarId::Lookup(node) => set |= self.depends[NodeId::new(node)],
        });
        set
    }

    /// The axes at whose every point a store takes place.
    fn reach(&self, store: &Store<usize>) -> AxisSet {
        if store.scattering.is_some() { AxisSet::MAX } else { self.dependence(&store.address) }
    }

    fn find_dependence(&mut self) {
        for node in self.program.body.nodes.values() {
            let operands = node.operands().into_iter().map(|operand| self.depends[operand]);
            let set = operands.chain(node.exprs().map(|expr| self.dependence(expr))).fold(0, |a, b| a | b);
            self.depends.push(match node.kind {
                Kind::Reduce(..) => set & !self.reduced,
                Kind::Contract(..) => !self.reduced,
                Kind::Scan(..) => set | self.reduced,
                // The queries and the keys.
                Kind::Apply(Lanewise::Score, _) => 0b101 << (self.extents.len() - 4),
                _ => set,
            });
        }
    }

    /// The value of a node that [`Emitter::compute`] has reached.
    fn value(&self, node: NodeId) -> ValueId {
        self.scope.nodes[node].expect("a node is computed before its readers")
    }

    /// The nodes not yet emitted that `roots` need, in order.
    fn missing(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let (mut pending, mut missing): (Vec<NodeId>, _) = (roots.into_iter().collect(), Vec::new());
        let mut seen: SecondaryMap<NodeId, bool> = SecondaryMap::new();
        while let Some(node) = pending.pop() {
            if self.scope.nodes[node].is_none() && !std::mem::replace(&mut seen[node], true) {
                missing.push(node);
                pending.extend(self.program.body.nodes[node].operands());
            }
        }
        missing.sort_unstable();
        missing
    }

    fn compute(&mut self, roots: impl IntoIterator<Item = NodeId>) {
        for node in self.missing(roots) {
            self.scope.nodes[node] = Some(self.node(node));
        }
    }

    fn node(&mut self, id: NodeId) -> ValueId {
        let node = &self.program.body.nodes[id];
        match &node.kind {
            Kind::Constant(scalar) => self.builder.constant(*scalar),
            Kind::Index(expr) => self.exactly(expr, DType::I64),
            Kind::Test(expr) => self.test(expr),
            Kind::Load(load) => self.load(load, self.depends[id]),
            Kind::Apply(Lanewise::Select, choice) if self.masks_already(id) => self.value(choice[1]),
            Kind::Apply(op, operands) => {
                let operands: Vec<ValueId> = operands.iter().map(|&operand| self.value(operand)).collect();
                self.apply(*op, node.dtype, &operands)
            }
            Kind::Check { condition, guard, fault } => {
                let mut holds = self.value(*condition);
                if let Some(mask) = self.mask(self.depends[id], guard) {
                    let excused = self.builder.unary(UnaryOp::Not, mask);
                    holds = self.builder.or(holds, excused);
                }
                self.builder.assert(holds, fault.0, fault.1);
                holds
            }
            &Kind::Reduce(op, input) => {
                let lanes = self.contribution(op, input);
                self.fold(op, lanes)
            }
            &Kind::Scan(op, input) => {
                let lanes = self.contribution(op, input);
                let lanes = self.widened(op, lanes);
                let running = self.running(op, lanes);
                self.narrowed(running, id)
            }
            Kind::Contract(..) => unreachable!("a contraction is computed before any other node"),
            Kind::Search(search) => self.search(search, self.depends[id]),
        }
    }

    /// The node within any choices between it and zero, and their tests.
    fn padding(&self, mut node: NodeId) -> (NodeId, Guard) {
        let (nodes, mut tests) = (&self.program.body.nodes, Guard::new());
        while let Kind::Apply(Lanewise::Select, choice) = &nodes[node].kind
            && let (Kind::Test(test), Kind::Constant(otherwise)) = (&nodes[choice[0]].kind, &nodes[choice[2]].kind)
            && *otherwise == Scalar::int(otherwise.dtype(), 0)
        {
            tests.push(test.clone());
            node = choice[1];
        }
        (node, tests)
    }

    /// Whether a choice only pads a load with the zeros that its mask gives.
    fn masks_already(&self, choice: NodeId) -> bool {
        let (inner, tests) = self.padding(choice);
        let Kind::Load(load) = &self.program.body.nodes[inner].kind else { return false };
        self.builder.ty(self.parameters[load.buffer]).is_pointer() && tests.iter().all(|test| load.guard.contains(test))
    }

    fn apply(&mut self, op: Lanewise, dtype: DType, operands: &[ValueId]) -> ValueId {
        let builder = &mut self.builder;
        match op {
            Lanewise::Copy | Lanewise::Require(_) => operands[0],
            Lanewise::Score => unreachable!("attention gives the scores before their readers are computed"),
            Lanewise::Unary(op) => builder.unary(op, operands[0]),
            Lanewise::Binary(op) => builder.binary(op, operands[0], operands[1]),
            Lanewise::Compare(how) => builder.compare(how, operands[0], operands[1]),
            Lanewise::Math(function) => builder.math(function, operands),
            Lanewise::Special(function) => routines::special(builder, function, operands),
            Lanewise::Fma => builder.fma(operands[0], operands[1], operands[2]),
            Lanewise::Select => builder.select(operands[0], operands[1], operands[2]),
            Lanewise::Cast | Lanewise::Narrow | Lanewise::Widen => builder.cast(operands[0], dtype),
            Lanewise::Bitcast => builder.bitcast(operands[0], dtype),
            Lanewise::Philox(word) => {
                routines::random_bits(builder, operands[0], operands[1], routines::PHILOX_ROUNDS)[word]
            }
        }
    }

    fn load(&mut self, load: &Load<usize>, depends: AxisSet) -> ValueId {
        let parameter = self.parameters[load.buffer];
        if !self.builder.ty(parameter).is_pointer() {
            return parameter;
        }
        if let Some(tile) = self.load_addend(load, depends) {
            return tile;
        }
        let (pointer, mask) = (self.pointer(parameter, &load.address), self.mask(depends, &load.guard));
        self.builder.load(pointer, mask, None, Access::PLAIN)
    }

    /// Computes every value before it stores any, since a store may overwrite a buffer that is read.
    fn finish(&mut self, stores: &[&Store<usize>], checks: &[NodeId]) {
        self.compute(stores.iter().flat_map(|store| store.operands()).chain(checks.iter().copied()));
        for store in stores {
            if self.store_window(store).is_some() {
                continue;
            }
            let pointer = self.pointer(self.parameters[store.buffer], &store.address);
            let (mask, value) = (self.mask(self.reach(store), &[]), self.value(store.value));
            match store.scattering {
                Some(how) => self.scatter(how, pointer, value, mask),
                None => self.builder.store(pointer, value, mask, Access::PLAIN),
            }
        }
    }

    fn run(&mut self) {
        let stores: Vec<&Store<usize>> = self.program.stores.iter().collect();
        let checks = self.program.body.nodes.iter().filter(|(_, node)| matches!(node.kind, Kind::Check { .. }));
        let mut checks: Vec<NodeId> = checks.map(|(id, _)| id).collect();
        if let Some(how) = self.program.contraction() {
            self.load_early(how);
            self.contract(how);
            // Attention has made those that depend on its keys.
            checks.retain(|&check| self.depends[check] & self.reduced == 0);
            self.finish(&stores, &checks)
        } else if self.block_count(self.reduced).is(1) {
            self.finish(&stores, &checks)
        } else {
            self.run_in_loops(stores, checks)
        }
    }
}
