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
mod hip;
pub mod interrupts;
mod kernel;
mod libtorch;
mod listing;
mod overlap;
mod plan;
mod premised;
mod runtime;

pub use cache::{BUILD, Cache, Key, Usage};
pub use cpu::{Assembler, Linked};
pub use cuda::{Graphs, Resources};
pub use device::{Device, Stream};
pub use error::{Error, HostError, Result};
pub use kernel::Kernel;
pub use libtorch::{
    Extents, Layout, Libtorch, Place, Product, Products, Strided, TensorMemory, Tensors, Threads, Unreachable,
    dtype_name, watch_forks,
};
pub use listing::{assembly, shared_bytes};
pub use overlap::{Footprint, writes_may_overlap};
pub use plan::{Executable, Framework, Literal, Observer};
pub use premised::Premised;
pub use runtime::Runtime;
