//! Decides which tensors are computed once and which inside each of their readers, by the bytes and the arithmetic
//! that recomputing would take.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use rutile_ir::{BinaryOp, MathFn, UnaryOp};

use crate::lower::{Demand, Lowered};
use crate::tensor::{Def, Lanewise, Tensor, TensorId, Tensors};
use crate::{Slot, layout};

/// The most arithmetic for each element that is worth repeating, in additions.
const CHEAP: u32 = 14;
/// The arithmetic that takes about as long as one more launch.
const LAUNCH: i64 = 1 << 18;
/// The most primitives and buffers that a tensor may pull into a reader. They bound a kernel's length, its
/// parameters, and the depth of recursion in inlining.
const MOST_PRIMITIVES: u32 = 320;
const MOST_BUFFERS: usize = 24;
/// The most reshapes whose divisions may nest in one index.
const MOST_RESHAPES: u32 = 2;
/// The most memory that the folded tensors of one graph may keep.
const FOLDED_BYTES: i64 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Recomputed by its readers, if it has any.
    #[default]
    Inline,
    /// Already in memory.
    Given,
    /// A stage of every run.
    Computed,
    /// A stage that depends on no input, and is computed once for all runs.
    Folded,
}

impl Role {
    pub fn is_stage(self) -> bool {
        matches!(self, Self::Computed | Self::Folded)
    }
}

pub type Roles = SecondaryMap<TensorId, Role>;

/// How a tensor is read.
#[derive(Clone, Copy, Default)]
struct Uses {
    /// The tensor at whose indices a reader takes it. `None` if nothing needs it.
    context: Option<TensorId>,
    /// It is read in more than one context.
    shared: bool,
    /// Some reader takes it through a view, and so may be unable to share a kernel with it.
    viewed: bool,
    /// The count of elements of the largest reader that takes each of its elements many times.
    repeats: i64,
    last_epoch: usize,
    /// What a call, an output, a scatter or a search asks of it.
    demand: Option<Demand>,
    /// It updates this tensor, which can be done in place only if it is not computed from that on the way.
    updates: Option<TensorId>,
}

/// What a reader takes on by recomputing a tensor.
#[derive(Clone, Default)]
struct Cost {
    arithmetic: u32,
    primitives: u32,
    reshapes: u32,
    /// Each tensor loaded, with the count of its elements that are.
    loads: Vec<(TensorId, i64)>,
    /// It reads under a guard or at indices from data, so its readers cannot tell that they read alike.
    irregular: bool,
    /// It depends on an input or a symbol.
    varies: bool,
}

fn only_moves(def: &Def) -> bool {
    matches!(def, Def::View { .. }) || matches!(def, Def::Reindex { lookups, .. } if lookups.is_empty())
}

fn spreads(reader: &Tensor, source: &Tensor) -> bool {
    layout::hinted_count(&reader.sizes) / 2 >= layout::hinted_count(&source.sizes)
}

fn uses(lowered: &Lowered) -> SecondaryMap<TensorId, Uses> {
    let mut uses: SecondaryMap<TensorId, Uses> = SecondaryMap::new();
    for (id, tensor) in lowered.tensors.iter().rev() {
        if let demand @ Some(_) = lowered.demand[id].max(uses[id].demand) {
            uses[id] = Uses { context: Some(id), last_epoch: tensor.origin.epoch, demand, ..Uses::default() };
        }
        let own = uses[id];
        let Some(context) = own.context else { continue };
        let context = if matches!(tensor.def, Def::Map(..)) && !own.shared { context } else { id };
        // A view is never a stage, so what is asked of it is asked of its source.
        let passed = if only_moves(&tensor.def) { own } else { Uses::default() };
        let mut points = tensor;
        match &tensor.def {
            Def::Scatter(scatter) => {
                scatter.base.iter().for_each(|&base| uses[base].demand = Some(Demand::Written));
                (uses[scatter.updates].updates, points) = (scatter.base, &lowered.tensors[scatter.updates]);
            }
            &Def::Search { sorted, .. } => uses[sorted].demand = uses[sorted].demand.max(Some(Demand::Read)),
            _ => {}
        }
        for operand in tensor.def.operands() {
            let theirs = &mut uses[operand];
            theirs.shared |= passed.shared || theirs.context.is_some_and(|other| other != context);
            theirs.viewed |= only_moves(&tensor.def);
            let repeats =
                if spreads(points, &lowered.tensors[operand]) { layout::hinted_count(&points.sizes) } else { 0 };
            theirs.repeats = theirs.repeats.max(passed.repeats).max(repeats);
            theirs.last_epoch = theirs.last_epoch.max(passed.last_epoch).max(tensor.origin.epoch);
            theirs.context = Some(context);
        }
    }
    uses
}

fn arithmetic(def: &Def) -> u32 {
    match def {
        Def::Map(Lanewise::Copy | Lanewise::Widen | Lanewise::Narrow, _) => 0,
        Def::Map(Lanewise::Math(MathFn::Rsqrt | MathFn::FastDiv) | Lanewise::Unary(UnaryOp::Sqrt), _) => 3,
        Def::Map(Lanewise::Math(MathFn::FlushExp2 | MathFn::FlushReciprocal | MathFn::RoughTanh), _) => 8,
        Def::Map(Lanewise::Binary(BinaryOp::Div | BinaryOp::Rem), _) => 4,
        Def::Map(Lanewise::Math(_), _) => 16,
        Def::Map(Lanewise::Philox(_) | Lanewise::Special(_), _) | Def::Search { .. } => 64,
        Def::Map(..) | Def::Choose { .. } => 1,
        _ => 0,
    }
}

fn cost(tensors: &Tensors, costs: &SecondaryMap<TensorId, Cost>, tensor: &Tensor) -> Cost {
    let exprs = match &tensor.def {
        Def::Index(expr) | Def::Test(expr) | Def::Choose { condition: expr, .. } | Def::View { address: expr, .. } => {
            std::slice::from_ref(expr)
        }
        Def::Reindex { indices, .. } => &indices[..],
        _ => &[],
    };
    let layout = tensor.sizes.iter().chain(tensor.traced_strides.iter().flat_map(|strides| strides.iter()));
    let varies = matches!(tensor.def, Def::Scatter(_)) || layout.chain(exprs).any(|expr| expr.has_symbols());
    let irregular = matches!(tensor.def, Def::Choose { .. } | Def::Reindex { .. }) && !only_moves(&tensor.def);
    let mut cost = Cost { arithmetic: arithmetic(&tensor.def), primitives: 1, irregular, varies, ..Cost::default() };
    let count = layout::hinted_count(&tensor.sizes);
    let mut operands = tensor.def.operands();
    operands.dedup();
    for operand in operands {
        let theirs = &costs[operand];
        // What is computed at a smaller shape costs little for each element of this one.
        cost.arithmetic += if spreads(tensor, &tensors[operand]) { 0 } else { theirs.arithmetic };
        cost.primitives += theirs.primitives;
        cost.varies |= theirs.varies;
        cost.irregular |= theirs.irregular;
        let reshapes = matches!(tensor.def, Def::View { .. }) && theirs.primitives > 0;
        cost.reshapes = cost.reshapes.max(theirs.reshapes + u32::from(reshapes));
        for &(loaded, elements) in &theirs.loads {
            match cost.loads.iter_mut().find(|(known, _)| *known == loaded) {
                Some((_, known)) => *known = elements.min(count).max(*known),
                None => cost.loads.push((loaded, elements.min(count))),
            }
        }
    }
    cost
}

/// Whether the tensor takes no more memory than one of those that it is computed from.
fn is_no_larger(tensors: &Tensors, tensor: &Tensor, cost: &Cost) -> bool {
    cost.loads.iter().any(|&(loaded, _)| tensor.bytes() <= tensors[loaded].bytes())
}

/// Whether computing the tensor once is better than leaving it to its readers.
fn pays(lowered: &Lowered, tensor: &Tensor, uses: Uses, cost: &Cost) -> bool {
    let tensors = &lowered.tensors;
    let bytes = tensor.bytes() as f64;
    let moved: f64 = cost.loads.iter().map(|&(id, count)| count as f64 * f64::from(tensors[id].dtype.bytes())).sum();
    let temporaries = cost.loads.iter().filter(|(id, _)| !lowered.persistent[*id]);
    let held: f64 = temporaries.map(|&(id, _)| tensors[id].bytes() as f64).sum();
    let costly = cost.arithmetic > CHEAP;
    let wasteful = uses.repeats.saturating_mul(cost.arithmetic.into()) > LAUNCH;
    (costly && (uses.shared || wasteful || !cost.varies))
        || (uses.shared && cost.irregular && !uses.viewed)
        || (uses.shared && moved > 1.25 * bytes + 64.0)
        || (uses.last_epoch > tensor.origin.epoch && held > 2.1 * bytes)
        || cost.primitives > MOST_PRIMITIVES
        || cost.loads.len() > MOST_BUFFERS
        || cost.reshapes > MOST_RESHAPES
}

/// If the host's constants `are_frozen`, what follows from them alone is folded, whatever memory that takes.
pub fn choose(lowered: &Lowered, are_frozen: bool) -> Roles {
    let (tensors, uses) = (&lowered.tensors, uses(lowered));
    let (mut roles, mut costs) = (Roles::new(), SecondaryMap::<TensorId, Cost>::new());
    let mut room = if are_frozen { i64::MAX } else { FOLDED_BYTES };
    let frozen: BTreeSet<Slot> = lowered.constants.iter().filter(|_| are_frozen).map(|&(slot, _)| slot).collect();
    let is_contraction = |id: TensorId| matches!(tensors[id].def, Def::Contract { .. });
    for (id, tensor) in tensors.iter().filter(|(id, _)| uses[*id].context.is_some()) {
        let (cost, demand) = (cost(tensors, &costs, tensor), uses[id].demand);
        let staged = match tensor.def {
            Def::Reduce { .. } | Def::Scan { .. } | Def::Contract { .. } | Def::Scatter(_) => true,
            _ if lowered.inlined[id] && demand.is_none() => false,
            // A contraction's sums are rounded in its own kernel, so that no more is stored than eager mode stores.
            Def::Map(Lanewise::Narrow, _) if cost.loads.iter().any(|&(it, _)| is_contraction(it)) => true,
            _ if demand.is_some() || cost.loads.iter().any(|&(loaded, _)| Some(loaded) == uses[id].updates) => true,
            _ if only_moves(&tensor.def) => cost.primitives > 2 * MOST_PRIMITIVES,
            _ if are_frozen && !cost.varies && cost.arithmetic > 0 && is_no_larger(tensors, tensor, &cost) => true,
            _ => pays(lowered, tensor, uses[id], &cost),
        };

        roles[id] = match tensor.def {
            Def::Buffer(_) | Def::Float(_) => Role::Given,
            _ if !staged => Role::Inline,
            _ if cost.varies || demand > Some(Demand::Read) || tensor.bytes() > room => Role::Computed,
            _ => Role::Folded,
        };
        room -= if roles[id] == Role::Folded { tensor.bytes() } else { 0 };
        costs[id] = match roles[id] {
            Role::Inline => cost,
            role => {
                let loads = vec![(id, layout::hinted_count(&tensor.sizes))];
                let is_frozen = matches!(tensor.def, Def::Buffer(slot) if frozen.contains(&slot));
                Cost { loads, varies: role != Role::Folded && !is_frozen, ..Cost::default() }
            }
        };
    }
    roles
}
