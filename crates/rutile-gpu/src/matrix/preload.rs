//! A function in; out, one whose loops load the factors of their products a trip ahead, and carry them in registers.
//!
//! It is how AMD's GPUs overlap memory with products, since they have no asynchronous copies. The last trip loads its
//! own factors again, which needs no mask.

use rustc_hash::FxHashMap;
use rutile_ir::analysis::Effects;
use rutile_ir::{BlockId, Builder, Comparison, Definition, Function, InstId, Op, Value, ValueId, passes};

use super::outline::Outline;
use super::viewed;
use crate::edit::{insert, replace_uses};
use crate::layout::{Threads, index};

/// The most that each thread carries for one loop: an eighth of the registers that it is sure to have.
const MAX_CARRIED_BYTES: u64 = 128;

/// Bounds the values that are computed twice.
const MAX_REPEATED: usize = 256;

struct Preload {
    /// The block that holds the loop.
    block: BlockId,
    repeat: InstId,
    load: InstId,
    /// The places among the loop's carried values of those that the load depends on.
    slots: Vec<usize>,
}

pub fn preload(function: Function, threads: Threads) -> Function {
    let chosen = choose(&function, threads);
    if chosen.is_empty() {
        return function;
    }
    let mut builder = Builder::resume(function);
    chosen.iter().for_each(|preload| rotate(&mut builder, preload));
    passes::simplify(builder.finish())
}

/// The load that gives a tile, in this trip of a loop or the one before.
pub fn load_of(function: &Function, tile: ValueId) -> Option<&Op> {
    let tile = match function[tile].definition {
        Definition::BlockParam(body, place) if function[body].params.len() == function[body].yields.len() + 1 => {
            function[body].yields[place.checked_sub(1)?]
        }
        _ => tile,
    };
    function.defining_op(tile).filter(|op| matches!(op, Op::Load { .. }))
}

fn choose(function: &Function, threads: Threads) -> Vec<Preload> {
    let outline = Outline::of(function);
    let has = |kind: fn(&Op) -> bool| outline.insts.iter().any(|&inst| kind(&function[inst].op));
    // A load ahead would pass the assertion that guards it.
    if !has(|op| matches!(op, Op::Dot { .. })) || has(|op| matches!(op, Op::Assert { .. })) {
        return Vec::new();
    }
    let (effects, written) = (Effects::of(function), crate::lower::written_pointers(function));
    let (mut chosen, mut carried_bytes) = (Vec::<Preload>::new(), FxHashMap::<InstId, u64>::default());
    for &product in &outline.insts {
        let Op::Dot { a, b, .. } = function[product].op else { continue };
        for tile in [a, b].map(|factor| viewed(function, factor).0) {
            let Some(&Op::Load { pointer, .. }) = function.defining_op(tile) else { continue };
            let Some(preload) = candidate(function, &outline, tile) else { continue };
            let (ty, carried) = (function.ty(tile), carried_bytes.entry(preload.repeat).or_default());
            let bytes = (u64::from(ty.dtype().bytes()) << index::bits(&ty.shape)) >> threads.bits();
            let is_settled = !written.iter().any(|&written| effects.may_overlap(pointer, written));
            if is_settled
                && *carried + bytes <= MAX_CARRIED_BYTES
                && chosen.iter().all(|known| known.load != preload.load)
            {
                *carried += bytes;
                chosen.push(preload);
            }
        }
    }
    chosen
}

/// If the tile is loaded on each trip of a loop that counts up, from addresses that need nothing but arithmetic.
fn candidate(function: &Function, outline: &Outline, tile: ValueId) -> Option<Preload> {
    let (load, body) = (outline.definer(tile)?, outline.home(tile));
    let repeat = outline.owner(body)?;
    let Op::For { step, options, .. } = function[repeat].op else { return None };
    (function.constant(step)?.as_int() > 0 && options.stages.unwrap_or(function.num_stages) > 1).then_some(())?;
    let (mut pending, mut seen, mut slots) = (function[load].op.operands().into_vec(), Vec::new(), Vec::new());
    while let Some(value) = pending.pop() {
        if outline.home(value) != body || seen.contains(&value) {
            continue;
        }
        seen.push(value);
        match (function[value].definition, function.defining_op(value)) {
            _ if seen.len() > MAX_REPEATED => return None,
            (Definition::BlockParam(_, 0), _) => {}
            (Definition::BlockParam(_, place), _) => {
                slots.push(place - 1);
                pending.push(function[body].yields[place - 1]);
            }
            (_, Some(op)) if op.is_lanewise() || op.operands().is_empty() || index::view(function, value).is_some() => {
                pending.extend(op.operands());
            }
            _ => return None,
        }
    }
    Some(Preload { block: outline.block_of(repeat), repeat, load, slots })
}

/// Computes a value of a loop's body again, given what stands for some others.
fn again(builder: &mut Builder, body: &[InstId], known: &mut FxHashMap<ValueId, ValueId>, value: ValueId) -> ValueId {
    let inst = match builder.function()[value].definition {
        _ if let Some(&twin) = known.get(&value) => return twin,
        Definition::Result(inst, _) if body.contains(&inst) => inst,
        _ => return value,
    };
    let mut op = builder.function()[inst].op.clone();
    op.map_operands(|operand| again(builder, body, known, operand));
    let twin = builder.value(op, builder.ty(value).clone());
    known.insert(value, twin);
    twin
}

fn rotate(builder: &mut Builder, &Preload { block, repeat, load, ref slots }: &Preload) {
    let function = builder.function();
    let Op::For { start, stop, step, ref initial, body, .. } = function[repeat].op else { unreachable!("not a loop") };
    let (initial, old, tile) = (initial.clone(), function[body].clone(), function[load].results[0]);
    let place = |block: BlockId, inst| function[block].insts.iter().position(|&own| own == inst).expect("it is there");
    let (before_loop, before_load, counter) = (place(block, repeat), place(body, load), old.params[0]);
    builder.location = function[load].location;

    let (first, _) = insert(builder, block, before_loop, |builder| {
        let mut known =
            slots.iter().map(|&slot| (old.params[slot + 1], initial[slot])).chain([(counter, start)]).collect();
        let mut op = builder.function()[load].op.clone();
        op.map_operands(|operand| again(builder, &old.insts, &mut known, operand));
        let Op::Load { pointer, mask, other, access } = op else { unreachable!("not a load") };
        let enters = builder.compare(Comparison::Lt, start, stop);
        let mask = mask.map_or(enters, |mask| builder.and(mask, enters));
        builder.load(pointer, Some(mask), other, access)
    });
    let (next, _) = insert(builder, body, before_load, |builder| {
        // The distance that is left fits the unsigned type.
        let (left, unsigned) = (builder.sub(stop, counter), builder.dtype(counter).unsigned());
        let [left, stride] = [left, step].map(|number| builder.bitcast(number, unsigned));
        let goes_on = builder.compare(Comparison::Gt, left, stride);
        let mut ahead = vec![(counter, builder.add(counter, step))];
        let mut own = FxHashMap::default();
        ahead.extend(
            slots.iter().map(|&slot| (old.params[slot + 1], again(builder, &old.insts, &mut own, old.yields[slot]))),
        );
        let mut known = ahead.into_iter().map(|(now, next)| (now, builder.select(goes_on, next, now))).collect();
        again(builder, &old.insts, &mut known, tile)
    });

    let ty = builder.ty(tile).clone();
    let (carried, function) = (builder.block_param(body, ty.clone()), builder.function_mut());
    replace_uses(function, tile, carried, &[]);
    let result = function.values.push(Value { ty, definition: Definition::Result(repeat, initial.len()) });
    function[repeat].results.push(result);
    function[body].yields.push(next);
    if let Op::For { initial, .. } = &mut function[repeat].op {
        initial.push(first);
    }
}
