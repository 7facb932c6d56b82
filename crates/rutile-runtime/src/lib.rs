//! Devices, the cache, launching and running plans: all that touches the machine.
//!
//! [`Runtime::compile`] turns tile IR into [`Kernel`]s for a [`Device`], and [`Kernel::launch`] runs one. Python is
//! reached only through traits that this crate declares.

mod cache;
mod checked;
mod cpu;
mod cuda;
mod device;
mod error;
mod kernel;
mod libtorch;
mod listing;
mod plan;
mod premised;
mod runtime;

pub use cache::BUILD;
pub use cpu::{Assembler, Linked};
pub use cuda::Resources;
pub use device::{Device, Stream};
pub use error::{Error, HostError, Result};
pub use kernel::Kernel;
pub use libtorch::{Extents, Layout, Libtorch, Place, TensorMemory, Tensors, Threads, Unreachable, dtype_name};
pub use listing::assembly;
pub use plan::{Executable, Framework, Literal};
pub use premised::Premised;
pub use runtime::Runtime;
