//! Operations in, values of the new function out: each is rewritten, shared with an equal one, or placed.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::*;

/// How often a block runs for one run of the block around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frequency {
    /// Work that left the block might be done for nothing.
    AtMostOnce,
    Repeatedly,
}

/// An operation, its type and, for a load, the state of memory that it read.
type Key = (Op, Type, u32);

struct Scope {
    block: BlockId,
    /// The depth of the outermost scope to which pure work may move from here.
    floor: usize,
    available: FxHashMap<Key, ValueId>,
}

pub struct Emitter {
    pub builder: Builder,
    scopes: Vec<Scope>,
    /// The depth of the scope that defines each value.
    depths: SecondaryMap<ValueId, usize>,
    /// Changes wherever memory may.
    memory_state: u32,
}

impl Emitter {
    pub fn new(builder: Builder) -> Emitter {
        let body = Scope { block: builder.current_block(), floor: 0, available: FxHashMap::default() };
        Emitter { builder, scopes: vec![body], depths: SecondaryMap::new(), memory_state: 1 }
    }

    pub fn function(&self) -> &Function {
        self.builder.function()
    }

    /// Opens a new block and gives its parameters.
    pub fn enter(&mut self, params: Vec<Type>, frequency: Frequency) -> Values {
        let (block, depth) = (self.builder.new_block(params), self.scopes.len());
        let floor = if frequency == Frequency::Repeatedly { self.scopes[depth - 1].floor } else { depth };
        self.scopes.push(Scope { block, floor, available: FxHashMap::default() });
        self.builder.enter(block);
        let params = self.function()[block].params.clone();
        params.iter().for_each(|&param| self.depths[param] = depth);
        params
    }

    pub fn leave(&mut self, yields: Values) -> BlockId {
        let block = self.builder.current_block();
        self.builder.function_mut()[block].yields = yields;
        self.builder.leave();
        self.scopes.pop();
        block
    }

    /// Keeps later loads from being shared with earlier ones.
    pub fn forget_memory(&mut self) {
        self.memory_state += 1;
    }

    /// Appends an operation to the current block as it is.
    pub fn inst(&mut self, op: Op, types: Vec<Type>) -> Values {
        if op.has_effect() {
            self.forget_memory();
        }
        self.place(self.scopes.len() - 1, op, types)
    }

    fn place(&mut self, depth: usize, op: Op, types: Vec<Type>) -> Values {
        self.builder.enter(self.scopes[depth].block);
        let results = self.builder.inst(op, types);
        self.builder.leave();
        results.iter().for_each(|&result| self.depths[result] = depth);
        results
    }

    /// The result of an operation that has no blocks and no effect.
    pub fn value(&mut self, mut op: Op, ty: &Type) -> ValueId {
        self.normalise(&mut op);
        if let Some(value) = self.rewrite(&op, ty) {
            return value;
        }
        let is_load = op.reads_through().is_some();
        let unordered = match op {
            Op::Binary(op, a, b) if op.commutes() => Op::Binary(op, a.min(b), a.max(b)),
            _ => op.clone(),
        };
        let key = (unordered, ty.clone(), if is_load { self.memory_state } else { 0 });
        let earliest = op.operands().iter().map(|&operand| self.depths[operand]).max().unwrap_or(0);
        if let Some(&value) = self.scopes[earliest..].iter().find_map(|scope| scope.available.get(&key)) {
            return value;
        }
        let current = self.scopes.len() - 1;
        let depth = match op {
            Op::Const(_) => 0,
            _ if is_load => current,
            _ => earliest.max(self.scopes[current].floor),
        };
        let value = self.place(depth, op, vec![ty.clone()])[0];
        self.scopes[depth].available.insert(key, value);
        value
    }

    /// A number in every lane of `shape`.
    pub fn constant(&mut self, scalar: Scalar, shape: &[u32]) -> ValueId {
        let value = self.value(Op::Const(scalar), &Type::scalar(scalar.dtype()));
        self.spread(value, shape)
    }

    /// Broadcasts a scalar, or a tile of the shape's rank.
    pub fn spread(&mut self, value: ValueId, shape: &[u32]) -> ValueId {
        let from = self.function().ty(value);
        if from.shape[..] == *shape {
            return value;
        }
        self.value(if from.is_scalar() { Op::Splat(value) } else { Op::Broadcast(value) }, &from.with_shape(shape))
    }
}
