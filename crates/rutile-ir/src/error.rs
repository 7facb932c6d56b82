//! Why a function could not be compiled or run. The user's errors and Rutile's own bugs are told apart.

use crate::{Assembly, FaultId, LocationId, OutOfBounds};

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
    /// The code is malformed, or does what hardware leaves undefined, such as a race.
    #[error("a bug in Rutile: {0}")]
    Bug(String),
}
