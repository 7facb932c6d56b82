//! Lane-wise functions that a kernel's author supplies: a jitted function, PTX, or a symbol of libdevice.

use rustc_hash::FxHashMap;
use rutile_ir::{Assembly, Axis, BlockId, DType, Element, Op, ValueId, Values, routines};

use super::{Builtin, Call, find, function};
use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::{Arguments, Evaluator};

pub(super) const ROWS: &[Builtin] = &[
    function("tl.map_elementwise", "scalar_fn, *args, pack?", map),
    function("tl.inline_asm_elementwise", "asm, constraints, args, dtype, is_pure, pack", assembly),
    function("tl.extern_elementwise", "lib_name, lib_path, args, arg_type_symbol_dict, is_pure", external),
    function("cuda.globaltimer", "", |e, _| Ok(special_register(e, "mov.u64 $0, %globaltimer;", "=l", DType::I64))),
    function("cuda.smid", "", |e, _| Ok(special_register(e, "mov.u32 $0, %smid;", "=r", DType::I32))),
    function("cuda.num_warps", "", |e, _| Ok(Value::Int(e.options.num_warps.into()))),
    function("cuda.num_threads", "", |e, _| Ok(Value::Int(i128::from(e.options.num_warps) * 32))),
    // A launch never starts before the one ahead of it in its stream has ended.
    function("cuda.gdc_wait", "", |_, _| Ok(Value::None)),
    function("cuda.gdc_launch_dependents", "", |_, _| Ok(Value::None)),
];

const MOST_PACKED: i128 = 1024;

/// The tensors that the argument at `position` holds, broadcast to one shape.
fn operands(e: &mut Evaluator, call: &Call, position: usize) -> Result<Values> {
    call[position].read(e, |e, all| {
        let shape = e.common_shape(all.as_items())?;
        let whole = |item| e.materialize(item).map(|tensor| e.ir.broadcast_to(tensor, &shape));
        all.as_items().iter().map(whole).collect()
    })
}

fn pack(e: &mut Evaluator, call: &Call) -> Result<u32> {
    let Some(pack) = call.get("pack") else { return Ok(1) };
    match pack.int(e)? {
        count @ 1..=MOST_PACKED => Ok(count as u32),
        _ => Err(pack.expected(e, &format!("a count from 1 to {MOST_PACKED}"))),
    }
}

/// The function is evaluated on scalars, as a combiner is, and its instructions are then built again on tiles.
fn map(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (tiles, pack) = (operands(e, call, 1)?, pack(e, call)?);
    let Some(whole) = tiles.first().map(|&tile| e.ir.ty(tile).clone()).filter(|ty| ty.lanes() % u64::from(pack) == 0)
    else {
        return Err(call[1].expected(e, &format!("tensors whose lanes come in groups of {pack}")));
    };
    let groups = whole.lanes() as u32 / pack;
    let mut members = Values::new();
    for tile in tiles {
        let flat = if pack == 1 { tile } else { e.ir.reshape(tile, &[groups * pack]) };
        let member =
            |at| if pack == 1 { flat } else { routines::strided(&mut e.ir, flat, Axis(0), at, pack as i32, groups) };
        members.extend((0..pack).map(member));
    }

    let scalars: Vec<_> = members.iter().map(|&member| e.ir.ty(member).with_shape(&[])).collect();
    let block = e.ir.new_block(scalars);
    let positional = e.ir.function()[block].params.iter().map(|&param| Value::Tensor(param).into()).collect();
    let result = call[0].read(e, |e, function| {
        e.within_combiner(block, |e| {
            let result = e.call(function, Arguments { positional, keywords: Vec::new() })?;
            let yields = result.as_items().iter().map(|item| e.materialize(item)).collect::<Result<Values>>()?;
            let are_alike = |group: &[ValueId]| {
                group.len() == pack as usize
                    && group.iter().all(|&lane| *e.ir.ty(lane) == e.ir.ty(group[0]).with_shape(&[]))
            };
            if !yields.chunks(pack as usize).all(are_alike) {
                refuse!(
                    "the function must return scalars, in groups of {pack} of one type; found {}",
                    e.describe(&result)
                );
            }
            e.ir.function_mut()[block].yields = yields;
            Ok(result)
        })
    })?;

    let lanes = on_tiles(e, block, &members);
    let results = lanes.chunks(pack as usize).map(|group| {
        let [first, rest @ ..] = group else { return Value::None };
        let columns: Values = rest.iter().map(|&member| e.ir.expand_dims(member, Axis(1))).collect();
        let first = if pack == 1 { *first } else { e.ir.expand_dims(*first, Axis(1)) };
        let rows = columns.into_iter().fold(first, |rows, column| e.ir.concat(rows, column, Axis(1)));
        Value::Tensor(e.ir.reshape(rows, &whole.shape))
    });
    let mut results: Vec<_> = results.collect();
    if matches!(result, Value::Tuple(_)) { Value::tuple(results) } else { Ok(results.remove(0)) }
}

/// What a block of lane-wise operations on scalars yields when tiles of one shape stand for its parameters.
fn on_tiles(e: &mut Evaluator, block: BlockId, tiles: &[ValueId]) -> Values {
    let (block, shape) = (e.ir.function()[block].clone(), e.ir.ty(tiles[0]).shape.clone());
    let mut copies: FxHashMap<ValueId, ValueId> = block.params.iter().copied().zip(tiles.iter().copied()).collect();
    for inst in block.insts {
        let mut inst = e.ir.function()[inst].clone();
        inst.op.map_operands(|operand| e.ir.broadcast_to(copies.get(&operand).copied().unwrap_or(operand), &shape));
        let Some(ty) = inst.results.first().map(|&result| e.ir.ty(result).clone()) else {
            e.ir.inst(inst.op, []);
            continue;
        };
        let copy = match inst.op {
            Op::Hint(_, _, value) => value,
            Op::Const(_) => e.ir.value(inst.op, ty),
            _ => e.ir.value(inst.op, ty.with_shape(&shape)),
        };
        copies.insert(inst.results[0], copy);
    }
    block.yields.iter().map(|value| e.ir.broadcast_to(copies.get(value).copied().unwrap_or(*value), &shape)).collect()
}

fn assembly(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (text, constraints) = (call[0].text(e)?, call[1].text(e)?);
    let assembly = Assembly { text, constraints, pack: pack(e, call)?, is_pure: call.flag(e, "is_pure")? };
    let element = |dtype: &Value| if let Value::Type(ty) = dtype { Some(ty.element) } else { None };
    let Some(elements) = call[3].value().as_items().iter().map(element).collect::<Option<Vec<Element>>>() else {
        return Err(call[3].expected(e, "a dtype or a tuple of them"));
    };
    let operands = operands(e, call, 2)?;
    let results = e.ir.assembly(assembly, &operands, &elements);
    match call[3].value() {
        Value::Tuple(_) => Value::tuple(results.into_iter().map(Value::Tensor)),
        _ => Ok(Value::Tensor(results[0])),
    }
}

fn special_register(e: &mut Evaluator, text: &str, constraints: &str, dtype: DType) -> Value {
    let assembly = Assembly { text: text.to_owned(), constraints: constraints.to_owned(), pack: 1, is_pure: false };
    Value::Tensor(e.ir.assembly(assembly, &[], &[dtype.into()])[0])
}

/// Only libdevice's symbols are known, and each is served by the row of its family.
fn external(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let operands = operands(e, call, 2)?;
    let types = Value::tuple(operands.iter().map(|&operand| Value::Type(e.ir.ty(operand).with_shape(&[]))))?;
    let is_listed = e.python("contains", &[call[3].value().clone(), types.clone()])?;
    if !e.truth(&is_listed)? {
        refuse!("the external function has no symbol for the types {}", e.display(&types)?);
    }
    let entry = e.python("getitem", &[call[3].value().clone(), types])?;
    let [Value::Str(symbol), Value::Type(result)] = entry.as_items() else {
        return Err(call[3].expected(e, "a dict from tuples of dtypes to a symbol and a dtype"));
    };
    // A symbol is its family's name, perhaps with a letter before or some after that tell the type.
    let name = symbol.strip_prefix("__nv_").unwrap_or_default();
    let after = ["", "f", "d", "ll"].into_iter().filter_map(|suffix| name.strip_suffix(suffix));
    let before = ["f", "d", "u", "ll"].into_iter().filter_map(|prefix| name.strip_prefix(prefix));
    let others = [("fabsf", "abs"), ("powif", "pow"), ("powi", "pow"), ("fmaf_rn", "fma_rn"), ("mul64hi", "mulhi")];
    let others = others.into_iter().filter_map(|(odd, family)| (odd == name).then_some(family));
    let Some(row) = after.chain(before).chain(others).find_map(|family| find(&format!("libdevice.{family}"))) else {
        refuse!("the external function `{symbol}` is not one of libdevice's, and no other library can be linked");
    };
    let positional = operands.into_iter().map(|operand| Value::Tensor(operand).into()).collect();
    let value = row.call(e, Arguments { positional, keywords: Vec::new() })?;
    e.convert(&value, result.element)
}
