//! A loop's body in; out, one that leaves a carried tile in the buffer from which the next trip reads it.
//!
//! The body comes writing to a buffer of its own. That is copied at the end only if the old tile is still needed.

use cranelift_entity::PrimaryMap;
use rutile_ir::ValueId;

use super::{Buffer, BufferId, Home, Nest, Place, Sink, Source, Statement, Step, Steps, each_read};

pub fn carry(
    body: &mut Vec<Statement>,
    buffers: &mut PrimaryMap<BufferId, Buffer>,
    value: ValueId,
    next: BufferId,
    current: BufferId,
) {
    let shape = buffers[current].shape.clone();
    let whole = |buffer| Place { buffer, axes: Some((0..shape.len()).collect()) };
    let writes_next =
        |sink: &Sink| matches!(sink, Sink::Keep { home: Home::Buffer(place), .. } if place.buffer == next);
    let find = |(at, statement): (usize, &Statement)| match statement {
        Statement::Nest(nest) => nest.sinks.iter().position(writes_next).map(|sink| (at, sink)),
        _ => None,
    };
    if let Some((at, sink)) = body.iter().enumerate().find_map(find)
        && let [Statement::Nest(writer), later @ ..] = &mut body[at..]
        && let Sink::Keep { step, .. } = writer.sinks[sink]
        && !is_read(later, current)
        && writer.steps.values().all(|step| match &step.source {
            Source::Read(place) if place.axes == whole(current).axes => true,
            source => source.place().is_none_or(|place| place.buffer != current),
        })
    {
        writer.sinks[sink] = Sink::Keep { step, home: Home::Buffer(whole(current)) };
        // A buffer from before `next` belongs to some other carried tile, or to the code around the loop.
        if let Source::Read(source) = writer.steps[step].source.clone()
            && source.buffer > next
            && source.axes == whole(current).axes
            && buffers[source.buffer].shape == shape
            && accumulate_in_place(body, source.buffer, current)
            && let Statement::Nest(writer) = &mut body[at]
        {
            writer.sinks.remove(sink);
            buffers[current].inner = buffers[source.buffer].inner;
        }
        return;
    }
    let mut copy = Nest { shape: shape.clone(), ..Nest::default() };
    let varies = (1 << shape.len()) - 1;
    let step = copy.steps.push(Step { value, source: Source::Read(whole(next)), operands: Steps::new(), varies });
    copy.sinks.push(Sink::Keep { step, home: Home::Buffer(whole(current)) });
    body.push(Statement::Nest(copy));
}

fn is_read(statements: &[Statement], buffer: BufferId) -> bool {
    let mut is_read = false;
    each_read(statements, &mut |other| is_read |= other == buffer);
    is_read
}

/// If a product writes `sum`, and needs `current` at most as its addend, makes it write there.
fn accumulate_in_place(body: &mut [Statement], sum: BufferId, current: BufferId) -> bool {
    let at = body
        .iter()
        .position(|statement| matches!(statement, Statement::Product(product) if product.result.buffer == sum));
    let Some([Statement::Product(product), later @ ..]) = at.map(|at| &mut body[at..]) else { return false };
    let is_factor = [product.left, product.right].iter().any(|matrix| matrix.buffer == current);
    let is_turned = product.addend.is_some_and(|addend| addend.buffer == current && addend.axes != product.result.axes);
    if is_factor || is_turned || is_read(later, current) {
        return false;
    }
    product.result.buffer = current;
    redirect(later, sum, current);
    true
}

fn redirect(statements: &mut [Statement], from: BufferId, to: BufferId) {
    let rename = |buffer: &mut BufferId| *buffer = if *buffer == from { to } else { *buffer };
    for statement in statements {
        match statement {
            Statement::Nest(nest) => {
                let places = nest.steps.values_mut().filter_map(|step| step.source.place_mut());
                places.for_each(|place| rename(&mut place.buffer));
            }
            Statement::Transpose { from, .. } => rename(from),
            Statement::Product(product) => {
                let matrices = [&mut product.left, &mut product.right].into_iter().chain(&mut product.addend);
                matrices.for_each(|matrix| rename(&mut matrix.buffer));
            }
            Statement::Control { blocks, .. } => blocks.iter_mut().for_each(|block| redirect(block, from, to)),
        }
    }
}
