//! A kernel: its parameters, and the arenas that hold its values, instructions and blocks.

use std::fmt;
use std::ops::{Index, IndexMut, RangeInclusive};
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use crate::{CompileError, Op, Scalar, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);
entity_impl!(ValueId, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstId(u32);
entity_impl!(InstId, "inst");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId(u32);
entity_impl!(BlockId, "block");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LocationId(u32);
entity_impl!(LocationId, "loc");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FaultId(u32);
entity_impl!(FaultId, "fault");

pub type Values = SmallVec<[ValueId; 4]>;

/// A set of pointer parameters that may overlap. Nothing written through one set is reached through another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StorageId(pub u32);

/// What every launch guarantees of an argument. The default guarantees nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Facts {
    /// A power of two that divides an integer, or a pointer's address in bytes.
    pub multiple_of: u32,
    /// The values that an integer may have.
    pub range: Option<RangeInclusive<i64>>,
    pub storage: StorageId,
}

impl Default for Facts {
    fn default() -> Self {
        Facts { multiple_of: 1, range: None, storage: StorageId(0) }
    }
}

/// A scalar argument. A launch passes it as one `u64`: an address, or the bits of a [`Scalar`].
#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    pub value: ValueId,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    /// The function's parameter with this index.
    Param(usize),
    BlockParam(BlockId, usize),
    Result(InstId, usize),
}

#[derive(Clone, Debug)]
pub struct Value {
    pub ty: Type,
    pub definition: Definition,
}

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub results: Values,
    pub location: Option<LocationId>,
}

/// Instructions that run in order. They see every value defined before them in this block and in those around it.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub params: Values,
    pub insts: Vec<InstId>,
    pub yields: Values,
}

/// A place in the user's source. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u32,
    pub column: u32,
    /// The call through which this place was reached.
    pub caller: Option<LocationId>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultKind {
    Assertion,
    IndexOutOfBounds,
    DivisionByZero,
}

/// What a failed [`Op::Assert`] reports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// One program of a grid. The arenas may hold entries that `body` does not reach, which mean nothing.
#[derive(Clone, Debug)]
pub struct Function {
    /// Any text: a back end makes its own symbol of it.
    pub name: String,
    pub params: Vec<Param>,
    /// It takes and yields nothing.
    pub body: BlockId,
    /// How many warps run one program on a GPU: a power of two. It changes no result beyond the grouping of folds.
    pub num_warps: u32,
    /// How many trips of a loop may have their loads under way at once, unless the loop says. It changes no result.
    pub num_stages: u32,
    /// Whether a GPU may start it before the launch ahead of it has ended, for which it then waits. It changes no result.
    pub starts_early: bool,
    pub values: PrimaryMap<ValueId, Value>,
    pub insts: PrimaryMap<InstId, Inst>,
    pub blocks: PrimaryMap<BlockId, Block>,
    pub locations: PrimaryMap<LocationId, Location>,
    pub faults: PrimaryMap<FaultId, Fault>,
}

impl Function {
    pub const DEFAULT_STAGES: u32 = 3;

    pub fn ty(&self, value: ValueId) -> &Type {
        &self.values[value].ty
    }

    /// The operation of which `value` is a result.
    pub fn defining_op(&self, value: ValueId) -> Option<&Op> {
        match self.values[value].definition {
            Definition::Result(inst, _) => Some(&self.insts[inst].op),
            Definition::Param(_) | Definition::BlockParam(..) => None,
        }
    }

    /// The number in every lane of `value`, if it is a constant in some shape.
    pub fn constant(&self, mut value: ValueId) -> Option<Scalar> {
        loop {
            value = match *self.defining_op(value)? {
                Op::Const(scalar) => return Some(scalar),
                Op::Splat(a) | Op::Broadcast(a) | Op::ExpandDims(a, _) | Op::Reshape(a) | Op::Permute(a, _) => a,
                _ => return None,
            };
        }
    }

    /// Refuses the first operation for which `reason` gives one, with its place.
    pub fn refuse(&self, reason: impl Fn(&Op) -> Option<String>) -> Result<(), CompileError> {
        let mut outcome = Ok(());
        self.walk(self.body, &mut |inst| {
            if let (Ok(()), Some(message)) = (&outcome, reason(&self[inst].op)) {
                outcome = Err(CompileError::Refused { message, location: self[inst].location });
            }
        });
        outcome
    }

    /// Visits the instructions of `block` in order, each before those of its own blocks.
    pub fn walk(&self, block: BlockId, visit: &mut impl FnMut(InstId)) {
        for &inst in &self.blocks[block].insts {
            visit(inst);
            for nested in self.insts[inst].op.blocks() {
                self.walk(nested, visit);
            }
        }
    }
}

macro_rules! index_by {
    ($id:ty => $arena:ident: $entry:ty) => {
        impl Index<$id> for Function {
            type Output = $entry;
            fn index(&self, id: $id) -> &$entry {
                &self.$arena[id]
            }
        }

        impl IndexMut<$id> for Function {
            fn index_mut(&mut self, id: $id) -> &mut $entry {
                &mut self.$arena[id]
            }
        }
    };
}

index_by!(ValueId => values: Value);
index_by!(InstId => insts: Inst);
index_by!(BlockId => blocks: Block);
