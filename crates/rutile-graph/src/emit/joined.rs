//! Takes a kernel and gives one that does the work of several of its launches.

use rustc_hash::FxHashMap;
use rutile_ir::{Axis, Builder, Comparison, DType, Facts, Function, Op, Type, ValueId, Values};

/// The parameters are the function's own, and then for each further launch the id of its first program and its
/// parameters. A program finds its launch by halving, so the code of the work itself stands once.
pub fn joined(function: Function, launches: usize) -> Function {
    let (own, body) = (function.params.clone(), function.body);
    let (insts, blocks) = (function.insts.keys(), function.blocks.keys());
    let mut b = Builder::resume(function);
    let work = std::mem::take(&mut b.function_mut()[body].insts);
    let (id, zero) = (b.program_id(Axis(0)), b.int(DType::I32, 0));
    let mut sets: Vec<Values> = vec![[zero].into_iter().chain(own.iter().map(|param| param.value)).collect()];
    for launch in 1..launches {
        let facts = Facts { range: Some(0..=i32::MAX.into()), ..Facts::default() };
        let start = b.param(format!("start{launch}"), DType::I64, facts);
        let mut set = Values::from_slice(&[b.cast(start, DType::I32)]);
        for param in &own {
            set.push(b.param(format!("{}_{launch}", param.name), b.ty(param.value).element, param.facts.clone()));
        }
        sets.push(set);
    }
    let chosen = choose(&mut b, id, &sets);
    let within = b.sub(id, chosen[0]);
    // This changes no id, and shows the analyses that none is negative.
    let within = b.max(within, zero);

    let mut function = b.finish();
    let mut renamed: FxHashMap<ValueId, ValueId> = sets[0].iter().copied().zip(chosen).skip(1).collect();
    let ids = work.iter().map(|&inst| &function[inst]).filter(|inst| matches!(inst.op, Op::ProgramId(_)));
    renamed.extend(ids.map(|inst| (inst.results[0], within)));
    let rename = |value: ValueId| renamed.get(&value).copied().unwrap_or(value);
    insts.for_each(|inst| function.insts[inst].op.map_operands(rename));
    blocks.for_each(|block| function[block].yields.iter_mut().for_each(|value| *value = rename(*value)));
    function[body].insts.extend(work);
    function
}

/// The last of the sets whose first value is at most `id`.
fn choose(b: &mut Builder, id: ValueId, sets: &[Values]) -> Values {
    let (earlier, later) = sets.split_at(sets.len() / 2);
    if earlier.is_empty() {
        return later[0].clone();
    }
    let condition = b.compare(Comparison::Lt, id, later[0][0]);
    let [then, otherwise] = [earlier, later].map(|half| b.block(Vec::new(), |b, _| choose(b, id, half)));
    let types: Vec<Type> = later[0].iter().map(|&value| b.ty(value).clone()).collect();
    b.inst(Op::If { condition, then, otherwise }, types)
}
