//! Why a function could not be compiled or run. The user's errors and Rutile's own bugs are told apart.

use std::fmt;

use crate::{Assembly, FaultId, Finding, LocationId, OutOfBounds};

/// Locations index the `locations` of the function that was given, which passes keep as they are.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// The kernel asks for something that the target cannot do.
    #[error("{message}")]
    Refused { message: String, location: Option<LocationId> },
    #[error("the kernel needs {required} {resource}, and the device has {limit}")]
    OutOfResources { resource: &'static str, required: u64, limit: u64 },
    #[error("a bug in Rutile: {0}")]
    Bug(String),
}

/// What stopped the interpreter or the simulator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    #[error("an assertion failed")]
    Fault(FaultId),
    #[error("{access}")]
    OutOfBounds { access: OutOfBounds, location: Option<LocationId> },
    /// A window's base, one of its strides or its last offset is not aligned.
    #[error("a tensor descriptor's {part} is no multiple of 16 bytes")]
    MisalignedWindow { part: &'static str, location: Option<LocationId> },
    #[error("{}", Assembly::ONLY_NVIDIA)]
    Assembly(Option<LocationId>),
    /// Every program that is under way repeats a trip that changes nothing.
    #[error("this loop never ends in program {}: nothing that it looks at will change", Place(*place))]
    Endless { place: [u32; 3], location: Option<LocationId> },
    #[error("{}", .0.message)]
    Check(Box<Finding>),
    #[error("the run was stopped")]
    Stopped,
    /// The code is malformed, or does what hardware leaves undefined, such as a race.
    #[error("a bug in Rutile: {0}")]
    Bug(String),
}

/// A program's place in the grid, as messages show it.
pub(crate) struct Place(pub [u32; 3]);

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "({}, {}, {})", self.0[0], self.0[1], self.0[2])
    }
}
