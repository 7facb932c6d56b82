//! Memory of this process that no argument vouches for. The system copies it through a pipe, so a wild address is an
//! error and not a crash.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use super::launch::Remote;
use crate::{Error, Result};

/// POSIX lets this much pass through a pipe without a wait.
const CHUNK: usize = 512;

pub struct Process;

fn through_a_pipe(copy: impl FnOnce(PipeReader, PipeWriter) -> io::Result<()>) -> Result<()> {
    io::pipe().and_then(|(reader, writer)| copy(reader, writer)).map_err(|error| Error::Device(error.to_string()))
}

fn is_whole(copied: isize, chunk: &[u8]) -> io::Result<()> {
    if copied == chunk.len() as isize { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}

impl Remote for Process {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        through_a_pipe(|mut reader, writer| {
            into.chunks_mut(CHUNK).enumerate().try_for_each(|(index, chunk)| {
                let from = address.wrapping_add((index * CHUNK) as u64);
                // SAFETY: the system checks the address, and only reads there.
                is_whole(unsafe { libc::write(writer.as_raw_fd(), from as _, chunk.len()) }, chunk)?;
                reader.read_exact(chunk)
            })
        })
    }

    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        through_a_pipe(|reader, mut writer| {
            from.chunks(CHUNK).enumerate().try_for_each(|(index, chunk)| {
                let into = address.wrapping_add((index * CHUNK) as u64);
                writer.write_all(chunk)?;
                // SAFETY: the system checks the address, and the caller vouches for what lies there.
                is_whole(unsafe { libc::read(reader.as_raw_fd(), into as _, chunk.len()) }, chunk)
            })
        })
    }
}
