//! Why compiling or launching failed.

use std::iter::successors;

use rutile_ir::{CompileError, Fault, Function, Location, LocationId, OutOfBounds, RunError};

pub type Result<T> = std::result::Result<T, Error>;

/// An error of the program that hosts the runtime, which gets it back unchanged.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `trace` is the place in the user's source, then each call that led there.
    #[error("{kernel}: {error}")]
    Compile { kernel: String, error: CompileError, trace: Vec<Location> },
    #[error("{}", .0.message)]
    Fault(Fault),
    #[error("{access}")]
    OutOfBounds { access: OutOfBounds, trace: Vec<Location> },
    /// The kernel broke a rule of the language that only the interpreter checks.
    #[error("{message}")]
    Misuse { message: String, trace: Vec<Location> },
    /// What the checker found. `note` is another place that has a part in it.
    #[error("{message}")]
    Check { message: String, trace: Vec<Location>, note: Option<(&'static str, Vec<Location>)>, help: Option<String> },
    #[error("the grid {grid:?} is too large: this device allows {limits:?}, and 2^63 programs in all")]
    Grid { grid: [u32; 3], limits: [u32; 3] },
    /// An operator's result, or a plan's input, is not what the graph was compiled for.
    #[error("{0} as traced; if this is a custom operator, its fake implementation must agree with it")]
    Untraced(String),
    #[error("{0}")]
    Device(String),
    #[error("a bug in Rutile: {0}")]
    Bug(String),
    #[error(transparent)]
    Host(#[from] HostError),
}

fn trace(function: &Function, location: Option<LocationId>) -> Vec<Location> {
    let find = |id: Option<LocationId>| function.locations.get(id?);
    successors(find(location), |place| find(place.caller)).cloned().collect()
}

impl Error {
    pub(crate) fn compiling(function: &Function, error: CompileError) -> Error {
        let location = if let CompileError::Refused { location, .. } = error { location } else { None };
        Error::Compile { kernel: function.name.clone(), error, trace: trace(function, location) }
    }

    pub(crate) fn running(function: &Function, error: RunError) -> Error {
        match error {
            RunError::Fault(id) => match function.faults.get(id) {
                Some(fault) => Error::Fault(fault.clone()),
                None => Error::Bug(format!("{} reported the unknown {id}", function.name)),
            },
            RunError::OutOfBounds { access, location } => {
                Error::OutOfBounds { access, trace: trace(function, location) }
            }
            RunError::MisalignedWindow { location, .. }
            | RunError::Endless { location, .. }
            | RunError::Assembly(location) => {
                Error::Misuse { message: error.to_string(), trace: trace(function, location) }
            }
            RunError::Check(finding) => Error::Check {
                message: format!("{}: {}", function.name, finding.message),
                trace: trace(function, finding.location),
                note: finding.note.map(|(note, location)| (note, trace(function, location))),
                help: finding.help,
            },
            RunError::Stopped => Error::Device(format!("{}: {error}", function.name)),
            RunError::Bug(message) => Error::Bug(format!("{}: {message}", function.name)),
        }
    }
}
