//! Lets Ctrl-C reach the host program while the runtime works at length.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::runtime::WORKER_STACK_BYTES;
use crate::{Error, HostError, Result};

/// Gives the error that an interrupt has come to, if there was one.
pub type Check = fn() -> std::result::Result<(), HostError>;

const INTERVAL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<Check> = OnceLock::new();

pub fn watch(check: Check) {
    CHECK.get_or_init(|| check);
}

/// Fails if the host program wants this thread's work to stop. Most calls only read the clock.
pub fn poll() -> Result<()> {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() < INTERVAL {
        return Ok(());
    }
    LAST.set(Instant::now());
    Ok(CHECK.get().map_or(Ok(()), |check| check())?)
}

/// Does work that cannot poll, such as LLVM's or the driver's, on another thread. An interrupt ends the wait at once,
/// and leaves that thread to finish alone.
pub fn abandonable<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let started = thread::Builder::new().stack_size(WORKER_STACK_BYTES).spawn(move || drop(sender.send(work())));
    started.map_err(|error| Error::Device(format!("cannot start a thread to compile on: {error}")))?;
    loop {
        match receiver.recv_timeout(INTERVAL) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => poll()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Bug("the compiler panicked".to_owned())),
        }
    }
}
