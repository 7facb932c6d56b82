//! Takes a program whose neighbouring points load much the same elements, as in a depthwise convolution, and gives
//! one in which a point does the work of several, and loads and widens those elements once.

use cranelift_entity::PrimaryMap;

use super::program::{Program, Store, variables};
use crate::body::{Body, Kind, imported};
use crate::{Expr, layout};

/// How many points to take together, from the most promising.
const COUNTS: [i64; 5] = [4, 3, 5, 7, 2];
/// With fewer loads than this, memory sets the pace.
const LEAST_LOADS: usize = 12;
/// The most nodes of the result, which bound its compile time.
const MOST_NODES: usize = 900;
/// The fewest points that keep a GPU busy.
const LEAST_POINTS: i64 = 1 << 17;
/// The share of its loads that each of the old points must be spared.
const LEAST_SAVING: f64 = 0.4;

pub fn blocked(program: &Program<usize>) -> Option<Program<usize>> {
    let loads = program.body.loads().count();
    let is_plain = |kind: &Kind<usize>| !matches!(kind, Kind::Scan(..) | Kind::Contract(..) | Kind::Search(_));
    (loads >= LEAST_LOADS && program.clashes().is_none()).then_some(())?;
    program.body.nodes.values().all(|node| is_plain(&node.kind)).then_some(())?;
    // The innermost axis is the vectors'.
    let axis = program.axes.len().checked_sub(2).filter(|&axis| !program.axes[axis].reduced)?;
    let extent = program.axes[axis].extent.as_constant()?;
    let points = layout::hinted_count(&Vec::from_iter(program.axes.iter().map(|axis| axis.extent.clone())));
    let counts = COUNTS.into_iter().filter(|count| extent % count == 0 && points / count >= LEAST_POINTS);
    counts.map(|count| (count, repeated(program, axis, count))).find_map(|(count, blocked)| {
        let saves = blocked.body.loads().count() as f64 <= (1.0 - LEAST_SAVING) * (loads * count as usize) as f64;
        (saves && blocked.body.nodes.len() <= MOST_NODES).then_some(blocked)
    })
}

/// Each node stands for all its points before the next does, so that what they share is soon done with.
fn repeated(program: &Program<usize>, axis: usize, count: i64) -> Program<usize> {
    let mut axes = program.axes.clone();
    axes[axis].extent = axes[axis].extent.floor_div(&count.into());
    let point = |place: i64| {
        let mut indices: Vec<Expr> = variables(&axes);
        indices[axis] = &indices[axis] * count + place;
        (indices, PrimaryMap::new())
    };
    let (mut body, mut points) = (Body::new(), Vec::from_iter((0..count).map(point)));
    for node in program.body.nodes.values() {
        for (indices, became) in &mut points {
            became.push(body.import_node(node, indices, became, |body, load, dtype| body.add(Kind::Load(load), dtype)));
        }
    }
    let stores = program.stores.iter().flat_map(|store| {
        points.iter().map(|(indices, became)| Store {
            address: imported(&store.address, indices, became),
            value: became[store.value],
            ..store.clone()
        })
    });
    Program { stores: stores.collect(), axes, body }
}
